"""Report the guesses about a table's values, and the results beside it, that could change a verdict."""

import re

import polars as pl

from perfdive.loaders.formats.table import vocabulary
from perfdive.loaders.formats.table.grid import Grid
from perfdive.loaders.formats.table.parameters import MAX_DISPERSION, is_dispersed
from perfdive.loaders.formats.table.quantities import is_number, is_speed_metric, is_throughput
from perfdive.loaders.formats.table.roles import ColumnRoles
from perfdive.model import Notice
lazy from perfdive.loaders.formats.settings import CONFIGURED_WORD

_TEXT, _VALUE = pl.col("text"), pl.col("value")
_SERIES = ("source", "section", "run", "benchmark", "metric")
_MIN_HISTORY_DAYS = 3
_LABELED_VALUE = re.compile(r"[-*#\s]*+([^:=]{1,60}?)\s*[:=]\s*(\d.{0,40})")


def report_ambiguities(grid: Grid, roles: ColumnRoles, cells: pl.DataFrame) -> list[Notice]:
    """Return at most one notice for each kind of guess. `cells` have values in base units."""
    ambiguities = [_check_row_units(grid, cells)]
    if roles.repetition is None and (cells["repetition"] > 0).any():
        ambiguities += [_check_dispersion(roles, cells), _check_dates(grid, roles, cells)]
    return [
        Notice(grid.file, cause, grid.lines[row], "ambiguous") for row, cause in filter(None, ambiguities)
    ]


def report_unread_results(grid: Grid) -> list[Notice]:
    """Report the first line outside the table that states a rate, a latency or a score."""
    for line, text in grid.titles:
        match = _LABELED_VALUE.fullmatch(text.strip())
        if match and is_number(match[2]) and _is_result(*match.groups()):
            cause = f"{match[1]!r} is outside the table and is not compared; add it as a row or a column"
            return [Notice(grid.file, cause, line, "unread")]
    return []


def _is_result(label: str, value: str) -> bool:
    has_keyword = not {"latency", "score"}.isdisjoint(vocabulary.split_words(label))
    is_rate = is_throughput(label) or is_throughput(value.lstrip("0123456789., "))
    return (has_keyword or is_rate) and not CONFIGURED_WORD.search(label)


def _check_row_units(grid: Grid, cells: pl.DataFrame) -> tuple[int, str] | None:
    """Find a row whose label contradicts the unit in its column's header."""
    label = (
        pl.when(pl.col("benchmark") != "", pl.col("is_metric_unnamed")).then("benchmark").otherwise("metric")
    )
    if cells["column_metric"].null_count() == 0 or cells["column_unit"].null_count() == cells.height:
        return None
    has_other_scale = (pl.col("row_unit") == pl.col("column_unit")) & (
        pl.col("row_factor") != pl.col("column_factor")
    )
    names_rate = label.str.contains(rf"(?i)(?:^|[ _-])(?:{'|'.join(vocabulary.THROUGHPUT_WORDS)})$")
    is_rate_in_seconds = names_rate & pl.col("row_unit").is_null() & (pl.col("column_unit") == "s")
    conflicts = cells.filter(pl.col("cell_unit").is_null(), has_other_scale | is_rate_in_seconds)
    for row, column, name in conflicts.head(1).select("row", "column", label).iter_rows():
        return row, f"{name!r} contradicts the unit of {grid.header[column]!r}; write the unit in its cells"
    return None


def _check_dispersion(roles: ColumnRoles, cells: pl.DataFrame) -> tuple[int, str] | None:
    """Find rows that are pooled only because their labels are equal, and that disagree beyond noise."""
    has_wide_range = (_VALUE.max() > MAX_DISPERSION * _VALUE.min()).over(_SERIES)  # a fast prefilter
    samples = cells.filter(pl.col("failure").is_null(), has_wide_range)
    series = samples.group_by(_SERIES).agg(
        pl.col("row", "unit").first(),
        row_count=pl.col("row").n_unique(),
        is_dispersed=is_dispersed(_VALUE),
        low=_TEXT.get(_VALUE.fill_null(0).arg_min()),
        high=_TEXT.get(_VALUE.fill_null(0).arg_max()),
    )
    dispersed = series.filter("is_dispersed", pl.col("row_count") > 1).sort("row", "metric")
    for row, metric, unit, low, high in dispersed.select("row", "metric", "unit", "low", "high").iter_rows():
        if unit == "s" or is_speed_metric(metric) or len(roles.value_columns) == 1:
            return row, (
                f"rows with equal labels are pooled, but {metric!r} ranges from {low} to {high}; add a "
                "'benchmark' or 'param' column that distinguishes them, or a 'repetition' column"
            )
    return None


def _check_dates(grid: Grid, roles: ColumnRoles, cells: pl.DataFrame) -> tuple[int, str] | None:
    """Find a history: rows from many days, with no column that identifies the measured build."""
    if not roles.timestamps or roles.run is not None:
        return None
    # The first five digits of a Unix time change every 28 hours.
    days = grid.get_column(roles.timestamps[0]).str.extract(r"^(\d+[-./]\d+[-./]\d+|\d{5})")
    day_count = pl.col("day").n_unique().over(_SERIES)
    history = cells.with_columns(day=days.gather(cells["row"])).filter(day_count >= _MIN_HISTORY_DAYS)
    cause = "rows from different days are pooled; add a 'commit' column, or a 'repetition' column"
    return None if history.is_empty() else (history["row"][0], cause)
