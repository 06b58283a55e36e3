"""Captions, the text around a harness's results, and the runs into which they divide one source.

Two results of one benchmark are repetitions only if their captions agree.
"""

import re
from bisect import bisect
from collections import Counter, defaultdict
from collections.abc import Hashable, Sequence
from itertools import groupby
from typing import NamedTuple
lazy from statistics import median

from perfdive.loaders.formats.parsing.levels import find_levels
from perfdive.model import UNNAMED

# A caption's rank gives its scope: it applies until the next caption of the same or a lower rank.
# Markdown headings have the ranks 1 to 6.
LABEL_RANK, COMMAND_RANK, PROSE_RANK = 7, 8, 9
REVISION_WORD = r"(?i)\b(?:before|after|old|new|baseline|(?:un)?patched|master|main|this (?:pr|branch))\b"

type Captions = tuple[tuple[int, str], ...]  # rank and text

_MAX_CAPTIONS_PER_RANK = 5
_MAX_POOLED_RATIO = 1.5
_BUILD_OUTPUT = (
    r"(?:Compiling|Finished|Building|Built|Linking|Downloaded|Downloading|Updating|Blocking|BUILD|Task)\b"
    r"|(?i:warning|warn|note|info|debug|error|help)\b|g?make\b|ninja:|-- |\[ *\d+(?:%|/\d+)\]|-->|\d* *\|"
    r"|(?:real|user|sys)\s+\d|</?(?:details|pre|code|p)>$|\[cols=|```|~~~"
)
_TIMESTAMP = (
    r"\d{4}-\d\d-\d\d[T ]\d\d:\d\d\S*|(?:\w{3} +){0,2}(?:\d+ +)?\d\d:\d\d:\d\d(?:\.\d+)?(?: \w+ \d{4})?"
)
_LOOP_COUNTER = (
    r"(?i)\b(run|iteration|iter|round|trial|attempt|pass|repetition|repeat|rep|sample)[ :#=]*\d+"
    r"(?: ?(?:/|of) ?\d+)?(?![\w.]\w)"
)
_PROMPT = r"(?:\S{0,80}[$❯➜]|%|\[[^]]{1,80}\][$#]|\S{1,40}@\S{1,80}#|PS \S{1,80}>|\+|Running) +(\S.*)"


class Occurrence(NamedTuple):
    key: Hashable  # identifies the benchmark
    captions: Captions
    samples: Sequence[float] = ()  # of the primary metric
    execution: int | None = None  # identifies the process, if it repeats each benchmark in place


class CaptionTracker:
    """Classifies the lines between results, and keeps the captions that are in scope."""

    def __init__(self, harness_output: str = "(?!)") -> None:
        """`harness_output` matches the start of lines that the harness prints, which are never captions."""
        self._harness_output = harness_output
        self._in_scope: Captions = ()
        self._pending: list[tuple[int, str]] = []
        self._has_separator = True

    def is_harness_output(self, line: str) -> bool:
        return bool(re.match(self._harness_output, line.strip()))

    def add_line(self, line: str) -> None:
        line = line.strip()[:300]
        if not line or self.is_harness_output(line) or not (caption := _classify_line(line)):
            self._has_separator = True
            return
        if caption[0] < LABEL_RANK:
            self._pending = [earlier for earlier in self._pending if earlier[0] < caption[0]]
        self._pending.append(caption)

    def get_captions(self) -> Captions:
        """Return the captions of a result at the current line."""
        if self._pending:
            # Prose directly between two results is the benchmarked program's output.
            added = [caption for caption in self._pending if self._has_separator or caption[0] < PROSE_RANK]
            if ranks := sorted({rank for rank, _ in added}):
                in_scope = [caption for caption in self._in_scope if caption[0] < ranks[0]]
                for rank in ranks:
                    same_rank = dict.fromkeys(caption for caption in added if caption[0] == rank)
                    in_scope += list(same_rank)[-_MAX_CAPTIONS_PER_RANK:]
                self._in_scope = tuple(in_scope)
            self._pending = []
        self._has_separator = False
        return self._in_scope

    def get_trailer(self) -> set[tuple[int, str]]:
        """Return the prose after the last result. A loop prints the same after every other iteration."""
        return {caption for caption in self._pending if caption[0] == PROSE_RANK}


def _classify_line(line: str) -> tuple[int, str] | None:
    if re.match(_BUILD_OUTPUT, line) and not line.endswith(" --"):
        return None
    line = re.sub(_LOOP_COUNTER, r"\1", re.sub(_TIMESTAMP, "", line)).strip()
    if prompt := re.match(_PROMPT, line):
        changes_revision = re.search(r"\bgit (?:checkout|switch|stash|apply|reset)\b", line)
        return LABEL_RANK if changes_revision else COMMAND_RANK, prompt[1]
    text = re.sub(r"</?(?:details|summary|b|strong|h\d)>", "", line).strip("#*=-_`:[] \t")
    if not re.search(r"[^\W_]", text):
        return None
    if heading := re.match(r"#{1,6}(?= )", line):
        return len(heading[0]), text
    if line.endswith((":", "**", "==", "--", "</summary>")):
        return LABEL_RANK, text
    if re.search(REVISION_WORD, text) and not re.search(r"\d{4}|\d\.\d\d", text):
        return LABEL_RANK, text
    # A number with several digits is a value that the program computed, unless it is a version or a commit.
    is_value = re.search(r"(?<![\w.])\d+(?:\d{3}|\.\d\d)", text) and not re.search(
        r"(?i)\b(?:commit|version|revision|rustc|gcc|clang|jdk|python)\b|\d\.\d+\.\d|\w=\d+$", text
    )
    return None if is_value else (PROSE_RANK, text)


def label_runs(occurrences: Sequence[Occurrence]) -> list[str]:
    """Return each occurrence's run: the captions that distinguish it from others of its benchmark."""
    sections = [
        (captions, [occurrence.key for occurrence in group])
        for captions, group in groupby(occurrences, lambda occurrence: occurrence.captions)
    ]
    labels = _label_sections(sections) if len(sections) > 1 else []
    if len(set(labels)) < 2:
        return _split_executions(occurrences)
    return [label for label, (_, keys) in zip(labels, sections, strict=True) for _ in keys]


def _label_sections(sections: list[tuple[Captions, list[Hashable]]]) -> list[str]:
    captions_by_key = defaultdict(list)
    for captions, keys in sections:
        for key in set(keys):
            captions_by_key[key].append(frozenset(captions))
    common = {key: frozenset.intersection(*sets) for key, sets in captions_by_key.items() if len(sets) > 1}
    # None marks a section whose benchmarks occur nowhere else.
    distinct: list[Captions | None] = []
    for captions, keys in sections:
        shared = [common[key] for key in keys if key in common]
        own = tuple(caption for caption in captions if not all(caption in others for others in shared))
        explicit = tuple(caption for caption in own if caption[0] < PROSE_RANK)
        distinct.append(explicit or own if shared else None)
    following: Captions = ()
    for index in reversed(range(len(sections))):
        if (own_captions := distinct[index]) is not None:
            following = own_captions
        elif set(following) <= set(sections[index][0]):
            distinct[index] = following
    label = _format_label(following) or "#1"
    return [label := _format_label(captions or ()) or label for captions in distinct]


def _format_label(captions: Captions) -> str:
    return " / ".join(text for _, text in captions)


def _split_executions(occurrences: Sequence[Occurrence]) -> list[str]:
    """Uncaptioned executions of a suite are separate runs if they differ by more than noise could."""
    executions_by_key: dict[Hashable, dict[int, tuple[int, list[float]]]] = defaultdict(dict)
    for index, (key, _, samples, execution) in enumerate(occurrences):
        executions = executions_by_key[key]
        executions.setdefault(index if execution is None else execution, (index, []))[1].extend(samples)
    count = max(map(len, executions_by_key.values()), default=0)
    suite = [
        list(executions.values()) for executions in executions_by_key.values() if len(executions) == count
    ]
    # The indices of the occurrences in each execution of the suite.
    indices = [[executions[number][0] for executions in suite] for number in range(count)]
    starts = list(map(min, indices[1:]))
    is_repeated_in_place = any(
        max(previous) > start for previous, start in zip(indices, starts, strict=False)
    )
    if count < 2 or is_repeated_in_place:
        return [UNNAMED] * len(occurrences)
    if not (levels := _find_suite_levels([[samples for _, samples in executions] for executions in suite])):
        return [UNNAMED] * len(occurrences)
    return [f"#{levels[bisect(starts, index)] + 1}" for index in range(len(occurrences))]


def _find_suite_levels(suite: list[list[list[float]]]) -> Sequence[int] | None:
    """`suite` has the samples of each execution of each benchmark. Return the level of each execution.

    Between processes, a few benchmarks shift by chance. So half must show the levels, or one by far.
    """
    ratios = []
    level_counts: Counter[tuple[int, ...]] = Counter()
    for executions in suite:
        medians = [median(samples) for samples in executions if samples]
        ratio = max(medians) / min(medians) if len(medians) > 1 and min(medians) > 0 else None
        if ratio and (levels := find_levels(executions)):
            level_counts[tuple(levels)] += len(suite) if ratio > _MAX_POOLED_RATIO else 1
        ratios += [ratio] if ratio else []
    for common_levels, benchmark_count in level_counts.most_common(1):
        if 2 * benchmark_count >= len(ratios):
            return common_levels
    return (0, 1) if len(suite[0]) == 2 and ratios and median(ratios) > _MAX_POOLED_RATIO else None
