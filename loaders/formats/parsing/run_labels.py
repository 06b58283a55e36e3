"""Decide which blocks of a counter tool's output are repetitions of one run, and name the runs.

Blocks are pooled only if they have the same command and the same label, and their measurements
agree within noise. A label comes from the preamble: the text between a block and the previous one.
"""

import re
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from itertools import pairwise
from typing import NamedTuple
lazy from statistics import median_low

from perfdive.loaders.formats.parsing.levels import expand_summary, find_levels
from perfdive.loaders.formats.parsing.source import Source
from perfdive.model import UNNAMED, Notice

_PREAMBLE_WINDOW = 20  # lines examined at each end of a preamble
_MAX_PLAIN_LINES = 3  # more lines than this that are specific to a block are program output
_MAX_LABEL_LENGTH = 120
_MAX_OUTLIER_FRACTION = 0.2
_MAX_RATIO_WITHOUT_COMMAND, _MAX_RATIO_WITH_COMMAND = 3.0, 10.0
_STARTUP_NOISE_SECONDS = 0.05  # added to each time, so that noise in a short run is not a large ratio
_DECORATION = " \t#/=*_~`:>$+-"
_HEADING_PATTERN = re.compile(r"(?:#|//|[=*_~-]{2}|>>|(?:\S+@\S+)?[$+] ).*|\[.*\]|.*:")
_TIMESTAMP_PATTERN = re.compile(
    r"\[?(?:(?:[A-Z][a-z]{2},? +){1,2}\d+ +(?:[A-Z][a-z]{2} +\d{4} +)?|\d{4}-\d\d-\d\d[T ])?"
    r"\d\d:\d\d:\d\d[\d.,+:Z-]*(?: [A-Z]{2,5}\b){0,2}(?: \d{4}\b)?\]?|^\[ *\d+\.\d+\]"
)
_REPETITION_NAMES = (
    r"(?:run|iter(?:ation)?|rep(?:eat|etition)?|trial|round|pass|attempt|sample|try|loop|measurement"
    r"|execution)"
)
_REPETITION_PATTERN = re.compile(
    rf"(?i)\b(?:{_REPETITION_NAMES}|seed|pid|i)[ _=:#-]*(?:number |no\.? ?)?\d+(?: ?(?:/|of) ?\d+)?\b"
    rf"|\b(?:\d+(?:st|nd|rd|th)|first|second|third|fourth|fifth) {_REPETITION_NAMES}\b|^\W*\d+/\d+\W*$"
)
_MEASUREMENT_PATTERN = re.compile(
    r"(?i)\d ?(?:%|(?:[mnuµ]?s|[mnu]?secs?|\w*seconds?|[KMGT]?FLOPS|\w+/s(?:ec)?)\b)"
    r"|\b(?:time|elapsed|took|duration|latency|score|result|total|sum)\b[^\d]{0,20}\b\d"
)
_PARAMETER_NAMES = (
    r"(?:threads?|procs?|process(?:es)?|workers?|jobs?|cores?|cpus|ranks?|clients?|connections?|\w*size|n"
    r"|iterations|batch|depth|length|level|dim|scale|stride|case|config|variant)"
)
_PARAMETER_PATTERN = re.compile(
    rf"(?i)(?<![a-z]){_PARAMETER_NAMES}[ =:]+\d++(?!\.\d)\w*|(?<![\d.])\d+[ -]{_PARAMETER_NAMES}\b"
    r"|^(?:version|test|gcc|clang|python|linux|jdk|go|node|rust)[ -]\d[\d.]*"
    r"|^(?:commit|rev(?:ision)?)[ :=]+[0-9a-f]{7,40}\b"
    r"|^(?!time|result|total|sum|errors)\w+=(?:\d{1,2}0*|128|256|512|1024|2048|4096|8192)$"
)
_VOLATILE_PATTERN = re.compile(r"(?<![\w.])\d[\d.,e+-]*|\b0x\w+|\b[0-9a-f]{16,}\b|/tmp/\S+")
_DIAGNOSTIC_PATTERN = re.compile(
    r"(?i)\W*(?:\S+: )?(?:warn(?:ing)?|error|note|info|debug(?! build| mode))\b|```|~~~"
)


class WorkloadSize(NamedTuple):
    value: float
    max_ratio: float  # the largest ratio between two repetitions that noise can explain
    deviation: float | None = None  # of the repetitions, if `value` is their mean


class BlockContext(NamedTuple):
    line: int
    command: str | None
    preamble: Sequence[str]
    sizes: Mapping[str, WorkloadSize]  # by metric


class _LabelLine(NamedTuple):
    key: str  # the text without the parts that vary between repetitions
    text: str
    is_heading: bool


def is_heading(line: str) -> bool:
    return bool(_HEADING_PATTERN.fullmatch(line.strip()))


def measure_duration(seconds: float, *, has_command: bool) -> WorkloadSize:
    """Return the size for a time. Blocks that name the same command may differ more and still be pooled."""
    max_ratio = _MAX_RATIO_WITH_COMMAND if has_command else _MAX_RATIO_WITHOUT_COMMAND
    return WorkloadSize(abs(seconds) + _STARTUP_NOISE_SECONDS, max_ratio)


def assign_run_names(source: Source, blocks: Sequence[BlockContext]) -> tuple[list[str], list[Notice]]:
    """Return the run name of each of `blocks`, which is `UNNAMED` if they are all one run."""
    if len(blocks) < 2:
        return [UNNAMED] * len(blocks), []
    names = _name_blocks(blocks)
    notices = []
    for name, indices in _group_indices(names).items():
        if separation := _separate_blocks([blocks[index] for index in indices]):
            cause, levels = separation
            for level, index in zip(levels, indices, strict=True):
                names[index] = f"{name or blocks[index].command or 'block'} #{level + 1}"
            text = (
                f"{cause}, so each is a separate run; "
                "put a heading above each group of repetitions, or save each group to its own file"
            )
            notices.append(Notice(source.name, text, blocks[indices[0]].line, "ambiguous"))
    return names, notices


def _group_indices[T](keys: Iterable[T]) -> dict[T, list[int]]:
    groups = defaultdict(list)
    for index, key in enumerate(keys):
        groups[key].append(index)
    return groups


def _name_blocks(blocks: Sequence[BlockContext]) -> list[str]:
    labels = _find_labels(blocks)
    indices_by_command = _group_indices(block.command for block in blocks)
    names = [UNNAMED] * len(blocks)
    for command, indices in indices_by_command.items():
        common_lines = set.intersection(*(set(labels[index]) for index in indices))
        has_labels = len({labels[index] for index in indices}) > 1
        for index in indices:
            parts = [command or "untitled"] if len(indices_by_command) > 1 else []
            if has_labels:
                parts.append(" / ".join(line for line in labels[index] if line not in common_lines))
            names[index] = ": ".join(filter(None, parts)) or ("untitled" if has_labels else UNNAMED)
    return names


def _find_labels(blocks: Sequence[BlockContext]) -> list[tuple[str, ...]]:
    """Return each block's label. Its lines replace as many final lines of the previous block's label.

    So a block without a label continues the previous run, and a subheading keeps its parent heading.
    """
    preambles = _drop_counter_headings([_parse_preamble(block.preamble) for block in blocks])
    for indices in _group_indices(block.command for block in blocks).values():
        # A line that precedes every block of a command is that command's output.
        common_keys = set.intersection(*({line.key for line in preambles[index]} for index in indices))
        for index in indices:
            preambles[index] = [
                line
                for line in preambles[index]
                if line.key not in common_keys or (line.is_heading and len(indices) == 1)
            ]
    # Plain text that first appears before a later block is occasional output, not a label.
    allows_plain_labels = bool(preambles[0])
    texts: dict[str, str] = {}
    labels: list[tuple[str, ...]] = []
    label: tuple[str, ...] = ()
    for index, lines in enumerate(preambles):
        headings = [line for line in lines if line.is_heading]
        plain_count = len(lines) - len(headings)
        if not allows_plain_labels or (plain_count > _MAX_PLAIN_LINES and index > 0):
            lines = headings
        label = (*label[: max(len(label) - len(lines), 0)], *(texts.setdefault(*line[:2]) for line in lines))
        labels.append(label)
    return labels


def _drop_counter_headings(preambles: list[list[_LabelLine]]) -> list[list[_LabelLine]]:
    """Drop headings that are bare numbers if they count 1, 2, 3. Other sequences are parameter values."""
    numbers = [
        int(line.key) for lines in preambles for line in lines if line.is_heading and line.key.isdecimal()
    ]
    if all(number <= 1 or number == previous + 1 for previous, number in pairwise([0, *numbers])):
        return [[line for line in lines if not line.key.isdecimal()] for lines in preambles]
    return preambles


def _parse_preamble(preamble: Sequence[str]) -> list[_LabelLine]:
    if len(preamble) > 2 * _PREAMBLE_WINDOW:
        preamble = [*preamble[:_PREAMBLE_WINDOW], *preamble[-_PREAMBLE_WINDOW:]]
    lines = []
    for raw_line in preamble:
        line = _TIMESTAMP_PATTERN.sub("", raw_line[: 2 * _MAX_LABEL_LENGTH]).strip()
        has_heading_syntax = is_heading(line)
        text = " ".join(_REPETITION_PATTERN.sub("", line).replace("()", "").split()).strip(_DECORATION + ",")
        if len(line) > _MAX_LABEL_LENGTH or _DIAGNOSTIC_PATTERN.match(line) or not re.search(r"\w", text):
            continue
        has_measurement = _MEASUREMENT_PATTERN.search(text)
        if has_heading_syntax and not has_measurement:
            lines.append(_LabelLine(text, text, is_heading=True))
        elif parameters := " ".join(_PARAMETER_PATTERN.findall(text)):
            # The line's other numbers may be results.
            has_other_numbers = _VOLATILE_PATTERN.search(_PARAMETER_PATTERN.sub("", text))
            text = parameters if has_other_numbers else text
            lines.append(_LabelLine(text, text, has_heading_syntax))
        elif has_heading_syntax or not has_measurement:
            lines.append(_LabelLine(_VOLATILE_PATTERN.sub("0", text), text, has_heading_syntax))
    return lines


def _separate_blocks(blocks: Sequence[BlockContext]) -> tuple[str, Sequence[int]] | None:
    """Describe a metric that shows `blocks` not to be repetitions, and return each block's run index."""
    sizes_by_metric: dict[str, dict[int, WorkloadSize]] = defaultdict(dict)
    for index, block in enumerate(blocks):
        for metric, size in block.sizes.items():
            sizes_by_metric[metric][index] = size
    for metric, sizes in sizes_by_metric.items():
        executions = {index: expand_summary(size.value, size.deviation) for index, size in sizes.items()}
        if levels := find_levels([executions.get(index, ()) for index in range(len(blocks))]):
            return f"{metric} has {max(levels) + 1} distinct levels in {len(blocks):,} blocks", levels
    for metric, sizes in sizes_by_metric.items():
        values = [size.value for size in sizes.values()]
        center, max_ratio = median_low(values), max(size.max_ratio for size in sizes.values())
        outlier_count = sum(not center / max_ratio <= value <= center * max_ratio for value in values)
        if outlier_count > _MAX_OUTLIER_FRACTION * len(values):
            return f"{metric} differs by more than noise between {len(blocks):,} blocks", range(len(blocks))
    return None
