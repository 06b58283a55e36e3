"""The nodes of a run pair as input to the comparison core. `rows` are any rows of `RunPair.frame`."""

from collections.abc import Mapping, Sequence

import polars as pl

from perfdive.analysis.comparison import Comparison, compare_runs
from perfdive.analysis.evidence import exceeds_sampling_error
from perfdive.analysis.schema import ISSUE
from perfdive.analysis.symbols.events import is_nanoseconds
from perfdive.analysis.symbols.messages import get_cost_label
from perfdive.analysis.symbols.pair import RunPair
from perfdive.analysis.symbols.tables import build_cost_table, build_size_table
from perfdive.analysis.thresholds import compute_change, exceeds_threshold


def compare_costs(
    pair: RunPair,
    rows: pl.DataFrame,
    gated_nodes: Sequence[int],
    threshold: float,
    benchmark_issues: Mapping[str, Sequence[int]],
    *,
    is_totals: bool = False,
) -> Comparison:
    """Compare the costs of all nodes or, with `is_totals`, of the benchmarks in `rows`.

    A benchmark has the same verdict either way, unless only the baseline failed. `benchmark_issues`
    lists the benchmarks whose nodes all have an issue.
    """
    is_benchmark = pl.col("level") == "benchmark"
    nodes = rows.select(
        total_node=pl.int_range(pl.len(), dtype=pl.UInt32) if is_totals else "benchmark_node",
        is_gated=pl.col("id").is_in(gated_nodes),
        noise_group=pl.when(is_benchmark).then(pl.lit(0, pl.UInt32)),
        crash_group="benchmark_node",
        is_crash_indicator=is_benchmark,
    )
    if all(profile.is_exact for side in pair.sides.values() for profile in side.profiles):
        nodes = nodes.with_columns(is_exact=True)
    costs = {}
    for prefix, side in pair.sides.items():
        columns = {"cost": pl.col(f"{prefix}cost"), "samples": pl.col(f"{prefix}samples")}
        if (repetitions := side.columns.get("repetition_costs")) is not None:
            columns["repetition_costs"] = pl.lit(repetitions.gather(rows["id"]) if is_totals else repetitions)
        if side is pair.new and (issue := _get_issue(pair, benchmark_issues)) is not None:
            columns["issue"] = issue
            if is_totals:
                reason = pl.lit(pair.incomparable_reason or "has no value for its main binary")
                columns["reason"] = pl.when(issue == "incomparable").then(reason)
        if pair.identical_benchmarks:
            columns["is_identical_code"] = pl.col("benchmark_node").is_in(pair.identical_benchmarks)
        costs[side.run] = rows.select(**columns, is_failed=_get_failure_flag(pair, prefix, is_totals))
    if is_totals:
        nodes = nodes.hstack(_label_totals(rows, "cost", pair.unit))
        if pair.unit in ("ns", "s", "B"):  # these units do not name the event
            nodes = nodes.with_columns(label=pl.lit(get_cost_label(pair)))
    return compare_runs(build_cost_table(nodes, costs), pair.baseline, [pair.new.run], threshold)


def compare_sizes(
    pair: RunPair,
    rows: pl.DataFrame,
    threshold: float,
    gated_nodes: Sequence[int] | None = None,
    metric: str = "size",
) -> Comparison:
    """Compare the sizes of `rows`. With `gated_nodes`, they are totals that have a `benchmark`."""
    nodes = pl.DataFrame()
    if gated_nodes is not None:
        nodes = _label_totals(rows, metric, "B").with_columns(is_gated=rows["id"].is_in(gated_nodes))
        if any(table.sections is not None for table in pair.new.symbol_tables):
            nodes = nodes.with_columns(
                label=pl.lit("memory size" if metric == "size" else metric.replace("_", " "))
            )
    sizes = {
        side.run: rows.select(
            size=f"{prefix}size", is_failed=_get_failure_flag(pair, prefix, gated_nodes is not None)
        )
        for prefix, side in pair.sides.items()
    }
    return compare_runs(build_size_table(nodes, sizes), pair.baseline, [pair.new.run], threshold)


def find_significant_deltas(pair: RunPair, rows: pl.DataFrame) -> pl.Series:
    """Return a mask of the `rows` whose delta exceeds sampling error, if an unlisted symbol cost 0."""
    totals = pair.frame[rows["benchmark_node"]]
    columns: dict[str, pl.Expr] = {}
    for prefix in pair.sides:
        cost, samples = f"{prefix}cost", f"{prefix}samples"
        columns |= {
            f"{prefix}value": pl.col(cost).fill_null(0),
            f"{prefix}event_count": pl.when(pl.col(cost).is_null()).then(0).otherwise(samples),
            f"{prefix}period": pl.lit(totals[cost] / totals[samples]).fill_nan(None),
        }
    pairs = rows.select(**columns)
    change = compute_change(pl.col("base_value"), pl.col("value"))
    is_changed = pairs.select(exceeds_threshold(change, 0.0).fill_null(True)).to_series()
    return is_changed & exceeds_sampling_error(pairs)


def _label_totals(rows: pl.DataFrame, metric: str, unit: str | None) -> pl.DataFrame:
    label = pl.lit(unit if is_nanoseconds(unit) else None, pl.String)
    unit = "ns" if is_nanoseconds(unit) else unit
    return rows.select("benchmark", "level", metric=pl.lit(metric), unit=pl.lit(unit, pl.String), label=label)


def _get_failure_flag(pair: RunPair, prefix: str, is_totals: bool) -> pl.Expr:
    """The gate needs each run's own failures. The pane marks a benchmark that failed in either run."""
    if is_totals:
        return pl.col("benchmark_node").is_in(list(pair.sides[prefix].failures))
    return pl.col("is_failed")


def _get_issue(pair: RunPair, benchmark_issues: Mapping[str, Sequence[int]]) -> pl.Expr | None:
    if pair.incomparable_reason:
        return pl.lit("incomparable", ISSUE)
    if pair.base is None:
        return None
    issues = {"incomparable": _find_partial_totals(pair), "rounding": _find_imprecise_rest_nodes(pair)}
    cases = [
        pl.when(pl.col(column).is_in(nodes)).then(pl.lit(issue, ISSUE))
        for column, nodes_by_issue in (("id", issues), ("benchmark_node", benchmark_issues))
        for issue, nodes in nodes_by_issue.items()
        if nodes
    ]
    return pl.coalesce(cases) if cases else None


def _find_partial_totals(pair: RunPair) -> list[int]:
    """Return the benchmarks whose main binary is listed without a cost in one run."""
    binaries = pair.aggregates.filter(~pl.col("is_failed"), level="binary")
    benchmarks = []
    for prefix, side in pair.sides.items():
        if binaries[f"{prefix}cost"].has_nulls():
            other_cost = pl.col("cost" if prefix else "base_cost")
            is_main = other_cost > other_cost.sum().over("benchmark_node") / 2
            main = binaries.filter(pl.col(f"{prefix}cost").is_null(), is_main)
            benchmarks += [
                benchmark
                for binary, benchmark in main.select("id", "benchmark_node").iter_rows()
                if any(pair.index.find_rows(profile, binary) for profile in side.profiles)
            ]
    return benchmarks


def _find_imprecise_rest_nodes(pair: RunPair) -> list[int]:
    """Return the rest nodes that may include a symbol that only the other run lists."""
    if all(side.cutoffs.is_empty() for side in pair.sides.values()):
        return []
    frame = pair.frame
    parents = frame["parent"].filter(frame["cost"].is_null() != frame["base_cost"].is_null())
    return pair.index.get_rest_nodes(parents.drop_nulls().unique()).drop_nulls().to_list()
