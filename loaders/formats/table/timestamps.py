"""Recognize timestamp columns, although their header may name a time."""

import re
from collections.abc import Sequence

import polars as pl

from perfdive.loaders.formats.table import vocabulary
from perfdive.loaders.formats.table.grid import Grid, require_equal
from perfdive.loaders.formats.table.quantities import find_unit, is_speed_metric
from perfdive.model import Notice

_DATE_TIME = re.compile(
    r"(?:\d{4}[-./]\d\d?[-./]\d\d?|\d\d?[./]\d\d?[./]\d{4})[T ]\d\d?:\d\d"
    r"|20\d\d(?:0[1-9]|1[0-2])[0-3]\d[T_-][0-2]\d[0-5]\d|\d\d?(?::\d\d){1,2} ?(?:[AaPp][Mm]|UTC|Z)$"
)
_TIMESTAMP_HEADER = re.compile(
    r"\b(?:timestamp|unix|datetime)\b|^(?:ts|date|time stamp|started)$|(?:ed|end) at$"
)
_INSTANT_HEADER = re.compile(r"(?:t|time|epoch|when|clock|start|end|(?:start|end|finish|epoch) time)(?: s)?")
_UNIX_TIME = r"^(?:1[2-9]|2[01])\d{8}(?:\d{3}){0,3}(?:\.\d+)?$"  # 2008 to 2039, in s, ms, µs or ns
_COMPACT_DATE_TIME = r"^20\d\d(?:0[1-9]|1[0-2])[0-3]\d[0-2]\d(?:[0-5]\d){1,2}$"
_TIME_OF_DAY = r"^(?:[01]\d|2[0-3]):[0-5]\d:[0-5]\d(?:\.\d+)?$"
_MIN_SERIES_LENGTH = 4


def is_timestamp_header(name: str) -> bool:
    return bool(_TIMESTAMP_HEADER.search(name))


def starts_with_timestamp(cells: Sequence[str]) -> bool:
    return bool(_DATE_TIME.match(next(filter(None, cells), "")))


def find_clock_columns(
    grid: Grid, key_indices: list[int], value_indices: list[int]
) -> tuple[list[int], list[Notice]]:
    """Return the value columns that hold a Unix time, a time of day or the offsets of a time series."""
    speed_indices = [index for index in value_indices if is_speed_metric(grid.header[index])]
    clock_indices, notices = [], []
    for index in value_indices if len(value_indices) > 1 else ():
        header, name = grid.header[index], vocabulary.normalize_label(grid.header[index])
        has_other_speed = any(other != index for other in speed_indices[:2])
        kind = None
        if _INSTANT_HEADER.fullmatch(name) and find_unit(header) in (None, ("s", 1.0)):
            kind = _classify_instants(grid, index, key_indices)
        if not kind and has_other_speed and re.match(r"(?:t|time|elapsed|seconds?)\b", name):
            kind = "an offset in a time series" if _is_offset(grid, index, key_indices) else None
        if not kind:
            continue
        if has_other_speed:
            clock_indices.append(index)
            cause = f"{header!r} is read as {kind}; if it is a duration, rename it 'duration'"
            notices.append(Notice(grid.file, cause, grid.header_line, "assumed"))
        else:
            clock_indices += [index] if kind == "a Unix time" else []
            cause = f"{header!r} may be {kind} or a duration; rename it 'timestamp' or 'duration'"
            notices.append(Notice(grid.file, cause, grid.header_line, "ambiguous"))
    return clock_indices, notices


def _classify_instants(grid: Grid, index: int, key_indices: list[int]) -> str | None:
    """Return the kind of instant in column `index`. Instants are ordered within each series."""
    rows, cell = grid.select_columns([index]), pl.col(str(index)).replace("", None)
    kinds = (
        pl.when(cell.count() == 0)
        .then(None)
        .when(cell.str.contains(_UNIX_TIME).all())
        .then(pl.lit("a Unix time"))
        .when(cell.str.contains(_COMPACT_DATE_TIME).all())
        .then(pl.lit("a date and time"))
        .when(cell.str.contains(_TIME_OF_DAY).all() & ~cell.str.starts_with("00").all())
        .then(pl.lit("a time of day"))
    )
    kind: str | None = require_equal(grid.aggregate_sources(rows, kinds))
    if kind is None:
        return None
    is_ordered = (cell >= cell.shift()).all() | (cell <= cell.shift()).all()
    series = grid.group_columns([index], key_indices).agg(is_ordered=is_ordered)
    return kind if grid.decide(series, pl.col("is_ordered").mean() >= 0.5) else None


def _is_offset(grid: Grid, index: int, key_indices: list[int]) -> bool:
    """Return whether column `index` counts up from zero in equal steps within each series."""
    value = pl.col(str(index)).cast(pl.Float64, strict=False)
    if not grid.decide(grid.select_columns([index]), value.max() >= 2 * value.min()):
        return False
    step = value.diff().median()
    is_offset = (
        value.is_not_null().all()
        & (pl.len() >= _MIN_SERIES_LENGTH)
        & (step > 0)
        & (value.first() <= 1.5 * step)
    )
    is_offset &= ((value.diff() - step).abs() <= step / 10).mean() >= 0.9
    series = grid.group_columns([index], key_indices)
    return grid.decide(series.agg(is_offset=is_offset.fill_null(False)), pl.col("is_offset").all())
