"""Find results among logs and settings files, from measurements that differ between runs."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from functools import lru_cache
from pathlib import Path
from posixpath import basename

import polars as pl

from perfdive.loaders.detection import MAX_SEARCH_BYTES, LoadedSource
from perfdive.loaders.directories import UnparsedFile
from perfdive.loaders.formats.settings import CONFIGURED_WORD
from perfdive.loaders.labels import mask_numbers
from perfdive.loaders.reading import read_file, read_prefix_if_decisive
from perfdive.model import InputError, Notice

_MAX_COMPARED_CHARACTERS = 100_000  # of the last matches in each file
_MAX_LINE_LENGTH = 400

# These patterns apply to lowercase text, and are valid in both Python and Polars.
_NUMBER = r"[0-9]+(?:[.,:m][0-9]+)*(?:e[-+]?[0-9]+)?"
_RATE = r"[a-z]*(?:/|[ _]per[ _])(?:s|sec|second|op|iter)|[qrtf]ps|[kmg]bps|[kmgt]?flops|i?ops"
_UNIT = rf"[mnuµμ]?s|[mnu]?secs?|[a-z]*seconds?|cycles|d?mips|{_RATE}"
_QUANTITY = (
    r"(?:run|wall)?time|elapsed|duration|latency|throughput|bandwidth|score|took|seconds|cycles|instructions"
    rf"|mean|median|(?:max|peak)[ _]?(?:rss|mem|memory)|{_RATE}"
)
_NAMED_QUANTITY = rf"(?:^|[^a-z])(?:{_QUANTITY})(?:[^a-z]|$)|(?:_| [(\[])(?:{_UNIT})\b"
_MEASUREMENT = (
    rf"(?:^|[^a-z0-9]){_NUMBER} ?(?:{_UNIT})(?:[^a-z0-9]|$)"
    rf"|(?:{_NAMED_QUANTITY})[^0-9\n]{{0,20}}{_NUMBER}"
    rf"|(?:^|[^a-z0-9])p(?:50|9[059]+)[\" ]*[:=] *{_NUMBER}"
)
# A number with more digits than a version has, and with a fraction, unlike an ID.
_PRECISE_NUMBER = r"[:=,| \t](?:[0-9]{3,}\.[0-9]+|[0-9]+\.[0-9]{3,})(?:[,| \t]|$)"
_ROW = rf"[^\n]{{0,60}}?(?:[ \t|,;±]+{_NUMBER}%?)+[ \t|]*"
_NAMED_FRACTION = r"[a-z][a-z0-9_/.-]*[,: \t]+[0-9]+\.[0-9]+"
# A line with a measurement or a column heading, and the rows of numbers below it; or headerless rows.
_BLOCK = (
    rf"(?m)^.*(?:{_MEASUREMENT}|{_NAMED_QUANTITY}|{_PRECISE_NUMBER}).*(?:\n(?:[-=+|: ]*\n)?{_ROW}$)*"
    rf"|^{_NAMED_FRACTION}(?:\n{_NAMED_FRACTION}$)+"
)

_TIMESTAMP = re.compile(
    r"(?i)^\[ *\d+\.\d+\]|\d{4}[-/]\d\d[-/]\d\d(?:[t ]\d\d:\d\d[\d:.,+z-]*)?"
    r"|(?:^|(?!00))\d\d:\d\d:\d\d(?:[.,]\d+)?"  # 00:01:23 after a label is a duration
    r"|\b(?:20[12]\d[01]\d[0-3]\d(?:\d{6})?|1[5-9]\d{8}(?:\d{3})*(?:\.\d+)?)\b"
)
# Build tools and test runners also print times.
_BUILD_OR_TEST_LINE = re.compile(
    r"\b(?:build (?:succe|complete|finish|fail)|built|compil(?:ed|ing)|link(?:ed|ing)\b|install|download"
    r"|fetched|receiving|resolved|passed|test result|total test time|ran \d+ test|target\(s\)|packages?\b"
    r"|startup finished|eta\b)|^ok\s"
)
_CLOCK_OR_PLATFORM = re.compile(
    r"(?<![a-z])(?<!to.)(?:start|end|stop|current|local|system)[ _.-]?time"
    r"|time\b\D{0,20}\b(?:mon|tue|wed|thu|fri|sat|sun)\b|version|uptime|bogo.?mips|[mg]hz|[mg]t/s"
    r"|(?:cuda|rocm|hip|opencl|sycl|java|jvm|dotnet|\.net|node|container|docker|onnx)[ _.-]?runtime"
)
_SYSCTL_ROOTS = ("kernel", "vm", "net", "fs", "dev")
_CONFIGURATION_NAME = re.compile(r"(?i)config|\.(?:conf|cfg|ini)$|setting|param|option|sysctl|(?<![a-z])env")

type _Measurements = Mapping[str, set[str]]  # the values of each key, or of each line without its numbers


def _extract_log_measurements(path: Path) -> _Measurements:
    """Return the numbers in the lines of the file `path` that state a time, a rate or a score."""
    try:
        source = read_prefix_if_decisive(path, path.name, MAX_SEARCH_BYTES) or read_file(path, path.name)
    except InputError:  # deleted since the directory was loaded
        return {}
    blocks = pl.Series([source.text]).str.to_lowercase().str.extract_all(_BLOCK)[0]
    blocks = blocks.str.head(_MAX_COMPARED_CHARACTERS)
    blocks = blocks.filter(blocks.str.len_chars().cum_sum(reverse=True) <= _MAX_COMPARED_CHARACTERS)
    values: dict[str, set[str]] = defaultdict(set)
    for block in blocks:
        lines = [_TIMESTAMP.sub("", line[:_MAX_LINE_LENGTH]) for line in block.split("\n")]
        heading = None
        for line in lines:
            if _BUILD_OR_TEST_LINE.search(line) or _CLOCK_OR_PLATFORM.search(line):
                continue
            # The rest of a line with a measurement may have a process ID or a counter.
            if matches := re.findall(_MEASUREMENT, line) or re.findall(_PRECISE_NUMBER, line):
                values[_remove_values(line)].update(matches)
            elif re.fullmatch(_NAMED_FRACTION, line):
                values[_remove_values(line)].add(line)
            if heading:
                values[f"{heading} {_remove_values(line)}"].add(" ".join(line.split()))
            elif not matches and line is lines[0]:
                heading = _remove_values(line)
    return values


def _remove_values(line: str) -> str:
    return " ".join(re.findall(r"[^\W\d]+", re.sub(rf"{_NUMBER}(?: ?(?:{_UNIT})\b)?", " ", line)))


def _extract_setting_measurements(source: LoadedSource) -> _Measurements:
    """Return the settings of `source` that may be a time, a rate or a score."""
    if _CONFIGURATION_NAME.search(basename(source.name)):
        return {}
    settings = source.data.get_row_set("settings")
    return {
        ".".join(path): {value}
        for path, value in zip(settings.list_values("path"), settings.list_values("value"), strict=True)
        if value[:1].isdigit() and _is_measurement(path, value)
    }


@lru_cache(maxsize=1 << 14)  # the files of a sweep have mostly the same settings
def _is_measurement(path: tuple[str, ...], value: str) -> bool:
    key = ".".join(path)
    words = re.sub(r"(?<=[a-z])(?=[A-Z])", "_", key[-_MAX_LINE_LENGTH:]).lower()
    line = f"{words}: {value.lower()}"
    return bool(
        re.fullmatch(r"[\d,]+(?:\.\d+)?(?:[eE][-+]?\d+)? ?[^\s.]{0,12}", value)
        and not _TIMESTAMP.match(value)
        and key.partition(".")[0] not in _SYSCTL_ROOTS
        and re.search(f"{_NAMED_QUANTITY}|{_MEASUREMENT}", line)
        and not CONFIGURED_WORD.search(re.sub(r"max.?(?=rss)", "", words))
        and not _CLOCK_OR_PLATFORM.search(line)
    )


def report_changed_measurements(files: Sequence[UnparsedFile]) -> Iterator[Notice]:
    """Yield a notice for each of `files` that has a measurement with another value in another run.

    Files pair by their path, apart from its numbers. Those whose path no other run has pair with each other.
    """
    paths = [mask_numbers(file.path_in_run) for file in files]
    run_counts = Counter(path for path, _ in set(zip(paths, (file.run for file in files), strict=True)))
    paths = [path if run_counts[path] > 1 else "" for path in paths]
    values: dict[tuple[str, str], dict[str, set[str]]] = defaultdict(lambda: defaultdict(set))
    measurements = [
        _extract_log_measurements(file.content)
        if isinstance(file.content, Path)
        else _extract_setting_measurements(file.content)
        for file in files
    ]
    for path, file, texts_by_label in zip(paths, files, measurements, strict=True):
        for label, texts in texts_by_label.items():
            values[path, label][file.run] |= texts
    changed = {key for key, by_run in values.items() if len(set(map(frozenset, by_run.values()))) > 1}
    for path, file, labels in zip(paths, files, measurements, strict=True):
        if (changed_label := next((label for label in labels if (path, label) in changed), None)) is None:
            continue
        if isinstance(file.content, LoadedSource):
            text = (
                f"{changed_label!r} differs between runs and looks like a result, but is loaded as a "
                "setting; write results as a CSV table, or put `config` in the file's name"
            )
        else:
            text = (
                "not read: its measurements differ between runs, but its format is unknown; "
                "write them as a CSV table, or move it"
            )
        yield Notice(file.name, text, kind="unread")
