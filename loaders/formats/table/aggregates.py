"""Find the rows that aggregate other rows: totals, means and standard deviations.

A benchmark may be called "sum" or "median", so such a label needs arithmetic or positional evidence.
"""

import math
import re
import statistics
from collections.abc import Callable

import polars as pl

from perfdive.loaders.formats.table import vocabulary
from perfdive.loaders.formats.table.grid import Grid, filter_rows
from perfdive.loaders.formats.table.numbers import parse_numbers
from perfdive.loaders.formats.table.quantities import find_unit, is_number
from perfdive.loaders.formats.table.roles import ColumnRoles
from perfdive.model import Notice

type _Aggregate = Callable[[list[float]], float]

_TOTAL = r"(?:grand |sub-?)?totals?"
_GEOMEAN = r"geo(?:metric)?[ ._-]?mean"
_DEVIATION = r"(?:std?|standard)[ ._-]*dev(?:iation)?"
_AGGREGATES: dict[str, tuple[_Aggregate, ...]] = {
    f"{_TOTAL}|sum": (math.fsum,),
    "average|avg|(?:arithmetic )?mean": (statistics.fmean,),
    "overall|aggregated": (math.fsum, statistics.fmean),
    _GEOMEAN: (statistics.geometric_mean,),
    f"{_DEVIATION}|std|sd": (statistics.stdev, statistics.pstdev),
    "median": (statistics.median,),
    "min(?:imum)?": (min,),
    "max(?:imum)?": (max,),
}
_ORDER_STATISTICS = "median|min(?:imum)?|max(?:imum)?"  # any row equals one of these by chance
_NEVER_RUNS = f"{_TOTAL}|{_DEVIATION}|average|overall|aggregated"
_MAX_VERIFIED_COLUMNS = 8


def drop_aggregate_rows(grid: Grid, roles: ColumnRoles) -> Grid:
    """Return `grid` without its aggregate rows, or `grid` itself if it has none."""
    value_indices = {column.index for column in roles.value_columns}
    is_dropped = pl.Series([False]).new_from_index(0, len(grid.lines))
    labels: list[str] = []
    for index in range(len(grid.header)):
        if index == 0 or (index not in value_indices and index <= max(value_indices)):
            column = grid.get_column(index)
            if column_labels := _find_aggregate_labels(grid, roles, index, column):
                is_dropped |= column.is_in(column_labels)
                labels += column_labels
    if not labels:
        return grid
    cause = f"aggregate rows are skipped: {', '.join(map(repr, labels))}"
    return filter_rows(
        grid, ~is_dropped, Notice(grid.file, cause, grid.lines.filter(is_dropped)[0], "skipped")
    )


def _build_pattern(alternatives: str) -> str:
    return rf"(?i)^[_* ]*(?:{alternatives})(?: ?\([^()]*\))?[.:_* ]*$"


def _matches_label(alternatives: str, label: str) -> bool:
    return re.match(_build_pattern(alternatives), label) is not None


def _find_aggregate_labels(grid: Grid, roles: ColumnRoles, index: int, column: pl.Series) -> list[str]:
    is_candidate = column.str.contains(_build_pattern("|".join(_AGGREGATES)))
    if not is_candidate.any():
        return []
    grid.require_single_source()
    other_labels = column.filter(~is_candidate).head(100).to_list()
    if len(other_labels) < 2:
        return []
    labels: list[str] = column.filter(is_candidate).unique(maintain_order=True).head(20).to_list()
    header = vocabulary.normalize_label(grid.header[index])
    if header in vocabulary.REPETITION_HEADERS or all(map(is_number, other_labels)):
        return labels

    def is_verified(label: str) -> bool:
        return _verify_aggregate(grid, roles, index, is_candidate, label)

    if index == roles.metric:
        # The total of one quantity, such as the times of phases, is a metric. That of counters is not.
        is_mixed = header in ("counter", "event") or len({*map(find_unit, other_labels)}) > 1
        return [
            label for label in labels if is_mixed and _matches_label(_TOTAL, label) and is_verified(label)
        ]
    reserved_labels = _GEOMEAN if index in roles.benchmarks else f"{_GEOMEAN}|{_NEVER_RUNS}"
    if index not in roles.benchmarks and header in vocabulary.RUN_HEADERS:
        reserved_labels += "|sum|mean|avg|median"
    aggregates = [label for label in labels if _matches_label(reserved_labels, label) or is_verified(label)]
    is_coincidental_match = all(
        _matches_label(_ORDER_STATISTICS, label) and not _matches_label(reserved_labels, label)
        for label in aggregates
    )
    return [] if is_coincidental_match else aggregates


def _verify_aggregate(
    grid: Grid, roles: ColumnRoles, index: int, is_candidate: pl.Series, label: str
) -> bool:
    """Return whether the first row with `label` aggregates the preceding rows or its own group."""
    row = int((grid.get_column(index) == label).arg_true()[0])
    is_above = ~is_candidate & (grid.lines < grid.lines[row])
    is_peer = ~is_candidate
    for other_index in {*roles.benchmarks, *roles.choices, roles.metric} - {index}:
        if other_index is not None and (column := grid.get_column(other_index))[row]:
            is_peer &= column == column[row]
    functions = next(
        functions for pattern, functions in _AGGREGATES.items() if _matches_label(pattern, label)
    )
    results = []
    for value_column in roles.value_columns[:_MAX_VERIFIED_COLUMNS]:
        cells = grid.get_column(value_column.index).to_frame("text").with_row_index("row")
        factor = pl.col("cell_factor").fill_null(1)
        values, resolutions = parse_numbers(grid, cells)[0].select(pl.col("value", "resolution") * factor)
        if values[row] is not None:
            groups = (
                values.filter(mask).drop_nulls().to_list() for mask in (is_above, is_peer, ~is_candidate)
            )
            results.append(
                any(
                    _is_close(function, group, values[row], resolutions[row])
                    for group in groups
                    for function in functions
                )
            )
    # A total row may average some columns, such as latencies and ratios.
    return any(results) if _matches_label(_NEVER_RUNS, label) else 2 * sum(results) > len(results)


def _is_close(function: _Aggregate, values: list[float], declared: float, resolution: float) -> bool:
    """Return whether `function(values)` is `declared`, within the rounding of the printed numbers."""
    if len(values) < 2 or (function is statistics.geometric_mean and min(values) <= 0):
        return False
    rounding_count = math.sqrt(len(values)) if function is math.fsum else 0.51
    return math.isclose(function(values), declared, abs_tol=resolution * rounding_count)
