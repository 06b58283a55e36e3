"""Slices totalled by process, thread and name in each run, and their metric table."""

import polars as pl

from perfdive.analysis.comparison import compare_runs
from perfdive.analysis.cpu.comparison import (
    DURATION_TOLERANCE,
    RunTable,
    add_baseline_columns,
    aggregate_samples,
)
from perfdive.analysis.cpu.ranges import TimeRange, get_duration_in_range
from perfdive.analysis.cpu.slice_groups import SliceGroups, group_slices
from perfdive.analysis.options import ComparisonOptions
from perfdive.analysis.schema import ISSUE, VERDICT, MetricTable
from perfdive.analysis.session import Session, cache_in_session
from perfdive.analysis.thresholds import compute_change
from perfdive.immutable import identity_class

SLICE_METRIC = "slice"  # its name for `--threshold`
_MIN_DELTA_NS = 1e6  # one preemption adds this much to a slice
_MIN_DELTA_FRACTION = 0.001  # of the trace's duration, which lowers that limit for a short trace


@identity_class
class SliceComparison(RunTable[str]):
    # benchmark, process, pid, thread, tid, is_async, name, a unique key, and its `group` in `groups`
    nodes: pl.DataFrame
    # n (traces), count, duration_ns, mean_ns, change, verdict, issue, status, delta; the longest instance's
    # max_ns, max_start_ns and max_repetition; and the baseline's values with the prefix `base_`
    values: pl.DataFrame
    groups: SliceGroups


def list_sliced_runs(session: Session) -> tuple[str, ...]:
    runs = {trace.run for trace in session.dataset.traces if len(trace.slices)}
    return tuple(run for run in session.dataset.runs if run in runs)


@cache_in_session
def compare_slices(session: Session, options: ComparisonOptions) -> SliceComparison:
    """At least one run must have slices."""
    runs = options.select_visible_runs(list_sliced_runs(session))
    baseline_index = runs.index(options.select_baseline(runs))
    nodes, values, estimates, sample_values = _aggregate_slices(session, runs, options.time_range)
    values = add_baseline_columns(values, len(runs), baseline_index)

    threshold = options.get_threshold(SLICE_METRIC)
    is_ambiguous = _is_explained_by_trace_duration(threshold)
    estimates = estimates.with_columns(
        values.select(issue=pl.when(is_ambiguous).then(pl.lit("ambiguous_duration", ISSUE)))
    )
    min_delta = (values["base_trace_ns"].head(len(nodes)) * _MIN_DELTA_FRACTION).clip(
        upper_bound=_MIN_DELTA_NS
    )
    table = MetricTable(runs, min_delta.to_frame("min_delta"), estimates, sample_values)
    if len(runs) > 1 and len(nodes):
        verdicts = compare_runs(table, runs[baseline_index], runs, threshold).frame
        values = values.hstack(verdicts.select("change", "verdict", "issue"))
    else:
        types = {"change": pl.Float64(), "verdict": VERDICT, "issue": ISSUE}
        values = values.hstack(pl.DataFrame(schema=types).clear(len(values)))
    duration, base_duration = pl.col("duration_ns"), pl.col("base_duration_ns")
    has_both_traces = (pl.col("n") > 0) & (pl.col("base_n") > 0)
    values = values.with_columns(
        delta=pl.when(has_both_traces).then(duration.fill_null(0) - base_duration.fill_null(0)),
        status=pl.when(has_both_traces & (duration.is_null() != base_duration.is_null())).then(
            pl.when(duration.is_null()).then(pl.lit("gone")).otherwise(pl.lit("new"))
        ),
    )
    return SliceComparison(runs, baseline_index, nodes, values, group_slices(session, runs))


def _is_explained_by_trace_duration(threshold: float) -> pl.Expr:
    """A longer trace has more frames and timers. That is no change, unless their mean rose as well."""
    trace, count, mean = (
        compute_change(pl.col(f"base_{name}"), pl.col(name)) for name in ("trace_ns", "count", "mean_ns")
    )
    return (trace.abs() > DURATION_TOLERANCE) & (count * trace > 0) & (mean * trace.sign() <= 2 * threshold)


@cache_in_session
def _aggregate_slices(
    session: Session, runs: tuple[str, ...], time_range: TimeRange | None
) -> tuple[pl.DataFrame, pl.DataFrame, pl.DataFrame, pl.Series]:
    """Return the nodes, their values in each run, and the estimates and samples of their `MetricTable`."""
    groups = group_slices(session, runs)
    trace_table = pl.DataFrame(
        [
            (runs.index(t.run), t.benchmark, t.repetition, get_duration_in_range(t, time_range))
            for t in groups.traces
        ],
        {"run_index": pl.UInt32, "benchmark": pl.String, "repetition": pl.UInt32, "trace_ns": pl.Int64},
        orient="row",
    ).with_row_index("trace")
    nodes, totals = groups.sum_groups(time_range)
    samples = (
        nodes.select("node", "benchmark")
        .join(pl.DataFrame({"run_index": range(len(runs))}, {"run_index": pl.UInt32}), how="cross")
        .join(trace_table.filter(pl.col("trace_ns") > 0), ["run_index", "benchmark"], "left")
        .join(totals, ["trace", "node"], "left")
        .sort("run_index", "node", "trace")
    )
    count = pl.col("count")
    values = samples.group_by("run_index", "node", maintain_order=True).agg(
        pl.col("trace_ns").median(),
        pl.col("max_ns").max(),
        pl.col("max_start_ns").sort_by("max_ns").last(),
        max_repetition=pl.col("repetition").sort_by("max_ns").last(),
        n=pl.col("trace").count(),
        count=pl.when(count.count() > 0).then(count.fill_null(0).median()).round().cast(pl.Int64),
        mean_ns=pl.when(count.count() > 0).then(pl.col("sum_ns").sum() / count.sum()),
    )
    estimates, sample_values = aggregate_samples(samples.rename({"duration_ns": "value"}), len(values))
    values = values.with_columns(duration_ns=estimates["value"].round().cast(pl.Int64))
    return nodes, values, estimates, sample_values
