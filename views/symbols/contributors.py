"""The chart of the symbols that contribute most to a benchmark's or a binary's change."""

from collections.abc import Iterator

import polars as pl

from perfdive.analysis.options import ComparisonOptions
from perfdive.analysis.session import Session
from perfdive.analysis.symbols.comparison import MIN_REPORTED_RANK, SymbolComparison, compare_symbols
from perfdive.analysis.symbols.messages import format_amount, get_cost_label, get_label
from perfdive.analysis.symbols.pair import Node, select_runs
from perfdive.views.charts import DeltaBar, ValueBar, create_delta_section, create_value_section
from perfdive.views.table import ActionResult, DetailSection

_MAX_SYMBOLS = 10
_MIN_SAMPLES = 5


def chart_top_symbols(
    comparison: SymbolComparison, node: Node, target: ActionResult = None
) -> Iterator[DetailSection]:
    """Chart the highest-ranked symbols in `node`. Yield nothing unless it is a benchmark or a binary."""
    if node["level"] not in ("benchmark", "binary") or node["is_failed"] or comparison.incomparable_reason:
        return
    frame, measure = comparison.frame, comparison.measure
    owner = frame["benchmark_node" if node["level"] == "benchmark" else "parent"]
    candidates = frame.select("id", "level", "rank").filter(owner == node["id"]).filter(level="symbol")
    if comparison.base and measure == "cost":
        candidates = candidates.filter(pl.col("rank") >= MIN_REPORTED_RANK)
    top = candidates.top_k(_MAX_SYMBOLS, by="rank").sort(
        "rank", "id", descending=[True, False], nulls_last=True
    )
    symbols = [comparison.get_node(index) for index in top["id"]]
    label, unit = (
        (f"self {get_cost_label(comparison)}", comparison.unit) if measure == "cost" else ("size", "B")
    )
    if comparison.base:
        deltas = [
            DeltaBar(get_label(s), s["delta"], s["change"], s["verdict"])
            for s in symbols
            if s["delta"] and not _is_undersampled(s)
        ]
        if deltas:
            yield create_delta_section("Symbols", f"bar: delta of {label}", deltas, target)
    else:
        values = [
            ValueBar(get_label(s), s[measure], format_amount(s[measure], unit)) for s in symbols if s[measure]
        ]
        if values:
            yield create_value_section("Symbols", label, values, target=target)


def _is_undersampled(symbol: Node) -> bool:
    """A symbol that is only absent from a run's samples must not appear as new or removed."""
    counts = [symbol[key] for key in ("base_samples", "samples") if symbol[key] is not None]
    return symbol["verdict"] is None and 0 < max(counts, default=0) < _MIN_SAMPLES


def chart_benchmark_symbols(
    session: Session, options: ComparisonOptions, benchmark: str, run: str, target: ActionResult
) -> Iterator[DetailSection]:
    """Chart the top symbols of `benchmark`, if `run` has symbols and the baseline, if any, has too."""
    baseline, compared_runs = select_runs(session, options)
    runs = session.dataset.runs
    if run not in compared_runs or (len(runs) > 1 and baseline != options.select_baseline(runs)):
        return
    comparison = compare_symbols(session, options, run)
    nodes = comparison.aggregates.filter(level="benchmark", benchmark=benchmark)["id"]
    if len(nodes):
        yield from chart_top_symbols(comparison, comparison.get_node(nodes[0]), target)
