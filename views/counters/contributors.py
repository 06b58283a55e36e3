"""The charts of the counters that changed in one benchmark, and of one metric in every benchmark."""

from collections.abc import Iterator

import polars as pl

from perfdive.analysis.counters.comparison import CounterComparison
from perfdive.analysis.counters.priority import compute_priorities
from perfdive.views.charts import DeltaBar, clamp_change, create_delta_section
from perfdive.views.table import ActionResult, DetailSection

_MAX_BARS = 10


def chart_changed_counters(
    comparison: CounterComparison, benchmark: str, run: str, target: ActionResult = None
) -> Iterator[DetailSection]:
    """Chart the significant changes of `benchmark` in `run` that matter most, unless there is only one."""
    members = (comparison.series["benchmark"] == benchmark).arg_true()
    cells = comparison.get_run_cells(
        members, run, "series", "metric", "value", "base_value", "change", "verdict"
    )
    changed = cells.filter(pl.col("verdict").is_in(["worse", "better", "changed"]))
    if (changed := changed.drop_nulls("change")).height > 1:
        ranked = changed.sort(compute_priorities(comparison, changed), descending=True, maintain_order=True)
        note = f"deltas in {run}" if len(comparison.runs) > 2 else "significant deltas"
        yield create_delta_section("Counters", note, _list_bars(ranked, "metric"), target)


def chart_benchmarks(comparison: CounterComparison, metric: str, run: str) -> Iterator[DetailSection]:
    """Chart the largest changes of `metric` in `run`, if several benchmarks have it."""
    members = (comparison.summary.series["metric"] == metric).arg_true()
    cells = comparison.get_run_cells(members, run, "benchmark", "change", "verdict")
    if (cells := cells.drop_nulls("change")).height > 1:
        ranked = cells.sort(pl.col("change").abs(), descending=True, maintain_order=True)
        yield create_delta_section("Benchmarks", metric, _list_bars(ranked, "benchmark"))


def _list_bars(ranked: pl.DataFrame, label: str) -> list[DeltaBar]:
    top = ranked.head(_MAX_BARS).sort("change", descending=True, maintain_order=True)
    return [
        DeltaBar(name, clamp_change(change), change, verdict)
        for name, change, verdict in top.select(label, "change", "verdict").iter_rows()
    ]
