"""The priority of each change, which is the default sort order of rows."""

import polars as pl

from perfdive.analysis.counters.comparison import CounterComparison
from perfdive.analysis.counters.traits import MIN_COST_FRACTION
from perfdive.analysis.masks import fill_nulls, keep_where
from perfdive.analysis.schema import VERDICT

# A magnitude is at most 1, so the verdict is the primary sort key.
_VERDICT_PRIORITIES = {"failed": 8.0, "worse": 6.0, "better": 4.0, "changed": 4.0, "unsure": 2.0, "same": 0.0}
_ONE, _FAILED = pl.Series([1.0]), pl.Series(["failed"], dtype=VERDICT)


def compute_change_magnitudes(cells: pl.DataFrame) -> pl.Series:
    """Return 0 to 1, equal for a doubling and a halving; null without a verdict."""
    change = cells["change"]
    magnitudes = fill_nulls((change / (change + 1)).zip_with(change > 0, -change), _ONE)
    return keep_where(_ONE.zip_with(magnitudes > 1, magnitudes), cells["verdict"] != _FAILED)


def compute_priorities(
    comparison: CounterComparison, cells: pl.DataFrame, magnitudes: pl.Series | None = None
) -> pl.Series:
    """Return a priority for each of `cells`, scaled down for an event that costs few cycles."""
    magnitude = pl.lit(compute_change_magnitudes(cells) if magnitudes is None else magnitudes)
    series = comparison.series
    cycles = series.filter(pl.col("role") == "cycles").unique("benchmark", keep="first")
    if cycles.height:
        indices = series[["benchmark"]].join(cycles, "benchmark", "left", maintain_order="left")["series"]
        base_cycles = comparison.cells["base_value"].gather(indices * len(comparison.runs))
        scale = series["penalty"] / (base_cycles * MIN_COST_FRACTION)
        cost = (pl.col("value") - pl.col("base_value")).abs() * pl.lit(scale).gather(pl.col("series"))
        magnitude *= cost.fill_nan(1).clip(0, 1).fill_null(1)
    priority = pl.lit(pl.Series([_VERDICT_PRIORITIES[name] for name in VERDICT.categories]))
    priority = priority.gather(pl.col("verdict").to_physical())
    return cells.select(priority + magnitude.fill_null(0)).to_series()
