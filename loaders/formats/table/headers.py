"""Interpret the headers of value columns as metrics, runs, repetitions or statistics."""

import re
from collections import Counter, defaultdict
from dataclasses import dataclass, field

import polars as pl

from perfdive.loaders.formats.table import vocabulary
from perfdive.loaders.formats.table.grid import Grid
from perfdive.loaders.formats.table.quantities import find_unit, is_metric_name, parse_unit, strip_unit
from perfdive.loaders.formats.table.sides import are_sides, find_side
from perfdive.loaders.formats.table.vocabulary import normalize_label, split_words
from perfdive.model import InputError

_DELTA_CELL = r"^\W*(?:[-+−][\d.,]+ ?%|0[.0]*%|[\d.,]+ ?[x×](?:$| \D))"
_STATISTICS = vocabulary.CENTER_STATISTICS | vocabulary.SPREAD_STATISTICS
_REPETITION_HEADER = re.compile(r"(?:rep|repetition|repeat|trial|iter|iteration|sample|round) ?\d+")


@dataclass
class ValueColumn:
    """A column of values. Its header names a metric, a run, both or neither."""

    index: int
    metric: str | None = None
    run: str | None = None
    statistic: str | None = None
    spreads: dict[str, int] = field(default_factory=dict)  # the columns of its stddev, min and max


def describe_value_columns(
    grid: Grid, value_indices: list[int], label_headers: set[str], rows_name_metrics: bool
) -> list[ValueColumn]:
    """Describe the columns at `value_indices`. Delta columns beside run columns are omitted."""
    headers = {index: grid.header[index] for index in value_indices}
    candidates = {
        index: header for index, header in headers.items() if not is_delta_header(header)
    } or headers
    *leading_indices, last_index = candidates
    if (
        len(leading_indices) > 1
        and _contains_deltas(grid, last_index)
        and not _contains_deltas(grid, leading_indices[-1])
    ):
        candidates = {index: candidates[index] for index in leading_indices}
    has_value = any(normalize_label(header) in vocabulary.VALUE_HEADERS for header in candidates.values())
    if repetitions := _find_repetition_columns(candidates):
        return repetitions
    if rows_name_metrics and (has_value or _has_statistics(candidates)):
        return _attach_statistics(grid, candidates, is_long_form=True)
    if not rows_name_metrics and are_sides(candidates.values()):
        return [_split_side_header(index, header) for index, header in candidates.items()]
    if rows_name_metrics or (not has_value and _has_run_columns(list(candidates.values()), label_headers)):
        return [ValueColumn(index, run=strip_unit(header)) for index, header in candidates.items()]
    return _attach_statistics(
        grid, headers, is_long_form=[*map(normalize_label, headers.values())] == ["value"]
    )


def _find_repetition_columns(headers: dict[int, str]) -> list[ValueColumn]:
    """Return columns such as "trial 1" as repetitions. "run 1" qualifies only beside a mean column."""
    samples = {index: normalize_label(name) for index, name in headers.items() if _parse_statistic(name)[0]}
    has_summary = len(samples) < len(headers)
    numbered = (
        _REPETITION_HEADER.fullmatch(name) or (has_summary and re.fullmatch(r"run ?\d+", name))
        for name in samples.values()
    )
    return [ValueColumn(index) for index in samples] if all(numbered) else []


def is_delta_header(header: str) -> bool:
    return header in ("%", "+/-", "±") or not vocabulary.DELTA_WORDS.isdisjoint(split_words(header))


def _contains_deltas(grid: Grid, index: int) -> bool:
    """Return whether all numbers in column `index` are deltas such as "+12%" or "1.5x"."""
    cells = pl.col(str(index)).head(100)
    is_delta = cells.filter(cells.str.contains(r"\d")).str.contains(_DELTA_CELL)
    return grid.decide(grid.select_columns([index]), is_delta.any() & is_delta.all())


def _has_run_columns(headers: list[str], label_headers: set[str]) -> bool:
    label_headers = {header.removesuffix(" name") for header in label_headers}
    has_baseline = not vocabulary.BASELINE_WORDS.isdisjoint(map(normalize_label, headers))
    run_headers = vocabulary.RUN_HEADERS | (frozenset() if has_baseline else vocabulary.CONFIGURATION_HEADERS)
    if len(headers) < 2 or label_headers & run_headers:
        return False
    has_size_header = any(normalize_label(header) in ("size", "text", "bytes") for header in headers)
    return (
        not has_size_header
        and not any(map(is_metric_name, headers))
        and len({unit and unit[0] for unit in map(find_unit, headers)}) == 1
    )


def _split_side_header(index: int, header: str) -> ValueColumn:
    """Split a header such as "old time (ms)" or "cycles_after" into a metric and a run."""
    side = find_side(header)
    match = re.search(rf"(?<![a-z]){side}(?![a-z])", header, re.IGNORECASE) or re.search(side, header, re.I)
    assert match
    metric = f"{header[: match.start()].rstrip(' _-')} {header[match.end() :].lstrip(' _-')}".strip()
    if split_words(metric) and (
        is_metric_name(metric) or not vocabulary.SIZE_WORDS.isdisjoint(split_words(metric))
    ):
        return ValueColumn(index, metric, match[0])
    return ValueColumn(index, run=strip_unit(header))


def _parse_statistic(header: str) -> tuple[tuple[str, ...], str | None]:
    """Split `header` into metric words and a statistic: "time_stddev" is ("time",) and "stddev"."""
    name = re.sub(r"\b(?:std|standard) dev\w*", "stddev", normalize_label(header))
    name = re.sub(r"\bci ?\d* (?:hi|high|upper)\b", "cihigh", name)
    header_words = tuple(re.sub(r"\bci ?\d* (?:lo|low|lower)\b", "cilow", name).split())
    statistic = next((word for word in header_words if word in _STATISTICS), None)
    stem = tuple(word for word in header_words if word != statistic and word not in vocabulary.VALUE_HEADERS)
    return stem[:-1] if stem and find_unit(header) and parse_unit(stem[-1]) else stem, statistic


def is_statistic_header(header: str) -> bool:
    """Return whether `header` is only the name of a statistic, such as "stddev" or "max (ms)"."""
    stem, statistic = _parse_statistic(header)
    return statistic is not None and not stem


def _has_statistics(headers: dict[int, str]) -> bool:
    return any(
        not stem and statistic in vocabulary.CENTER_STATISTICS
        for stem, statistic in map(_parse_statistic, headers.values())
    )


def _attach_statistics(grid: Grid, headers: dict[int, str], is_long_form: bool) -> list[ValueColumn]:
    """Return one column per metric, with the indices of its spread columns attached."""
    families: dict[tuple[str, ...], dict[str | None, int]] = defaultdict(dict)
    columns: dict[int, ValueColumn] = {}
    header_counts = Counter(headers.values())
    for index, header in headers.items():
        stem, statistic = _parse_statistic(header)
        if not is_long_form and header_counts[header] > 1:
            raise InputError(grid.file, f"two columns are named {header!r}; rename one", grid.header_line)
        families[stem].setdefault(statistic, index)
        columns[index] = ValueColumn(index, None if is_long_form else header)
    for stem, family in families.items():
        word = next((word for word in (*vocabulary.CENTER_STATISTICS, None) if word in family), "")
        if word == "":
            continue
        center = columns[family[word]]
        center.statistic = vocabulary.CENTER_STATISTICS.get(word or "")
        for statistic, index in family.items():
            # Beside "rss", "max rss" is a separate metric.
            if statistic in vocabulary.SPREAD_STATISTICS and (
                word or is_long_form or vocabulary.SPREAD_STATISTICS[statistic] not in ("min", "max")
            ):
                del columns[index]
                center.spreads[vocabulary.SPREAD_STATISTICS[statistic]] = index
                center.statistic = center.statistic or "mean"
        center.spreads.pop("", None)  # an error bar of unknown width
        if is_long_form and not stem:
            return [center]
        if not center.spreads:
            center.statistic = None  # without a spread, each row is an ordinary sample
        elif word != "median" and "median" in family:  # the median shares the spread of the mean's samples
            median = columns[family["median"]]
            median.statistic, median.spreads = "median", center.spreads
    return list(columns.values())
