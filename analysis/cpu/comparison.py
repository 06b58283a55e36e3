"""A tree of CPU time in each run, and its metric table for the comparison core."""

from collections.abc import Mapping
from statistics import median

import polars as pl

from perfdive.analysis.comparison import Comparison, compare_runs
from perfdive.analysis.cpu.ranges import restrict_session
from perfdive.analysis.cpu.tree import ROOT, CpuTree, build_cpu_tree, get_core_type_column
from perfdive.analysis.cpu.usage import CORE, CpuUsage, TraceSet, collect_traces, compute_usage
from perfdive.analysis.masks import invert_indices
from perfdive.analysis.options import ComparisonOptions
from perfdive.analysis.schema import ISSUE, MetricTable
from perfdive.analysis.session import Session, cache_in_session
from perfdive.analysis.thresholds import compute_change
from perfdive.immutable import identity_class, value_class
from perfdive.model import InputError

METRIC = "runtime"  # its name for `--gate` and `--threshold`
DURATION_TOLERANCE = 0.005
_MIN_IMPACT = 0.001  # one more wake-up can double a row that is smaller than this
_MIN_CLOCKED_FRACTION = 0.95
_NS_PER_SECOND = 1e9


@value_class
class TracedRun:
    name: str
    trace_count: int
    duration_ns: float | None  # the median, if every trace states one
    is_per_second: bool  # it is compared by CPU time per second of trace
    # It was CPU-bound and has another duration: either its work or only its recording took longer.
    is_duration_ambiguous: bool


@identity_class
class RunTable[Run]:
    """`values` has every node of the first run, then of the next; with several traces, their medians."""

    runs: tuple[Run, ...]
    baseline_index: int
    nodes: pl.DataFrame
    values: pl.DataFrame

    @property
    def compared_indices(self) -> list[int]:
        return [index for index in range(len(self.runs)) if index != self.baseline_index]

    @property
    def ordered_indices(self) -> list[int]:
        """The baseline, and then the compared runs."""
        return [self.baseline_index, *self.compared_indices]

    def get_values(self, run_index: int) -> pl.DataFrame:
        return self.values.slice(run_index * len(self.nodes), len(self.nodes))

    def get_rows(self, run_index: int) -> pl.DataFrame:
        return self.nodes.hstack(self.get_values(run_index).drop("node"))


@identity_class
class CpuComparison(RunTable[TracedRun]):
    """The CPU time of one benchmark's tasks.

    `utilization` is CPU time over the trace's duration. With several runs `values` has the baseline's
    columns under `base_` names, `change`, `verdict`, `impact`, and `migration`: the fraction of a
    row's time that moved to another core type.
    """

    benchmark: str
    usage: CpuUsage
    result: Comparison | None  # None with one run

    @property
    def core_types(self) -> tuple[str, ...]:
        return self.usage.traces.core_types

    def compute_residency(self, task: Mapping[str, int], level: str) -> dict[object, list[float]]:
        """Return, for each core or core type, its fraction of the time of `task` in each run."""
        traces = self.usage.traces.table.select("trace", "run_index")
        rows = self.usage.sum_by([*task, level]).filter(**task).join(traces, "trace")
        runtime = pl.col("runtime_ns")
        times = rows.filter(runtime > 0).group_by("run_index", level).agg(runtime.sum())
        shares = times.select(level, "run_index", runtime / runtime.sum().over("run_index"))
        keys = times[level].unique().sort() if level == CORE else self.core_types
        residency: dict[object, list[float]] = {key: [0.0] * len(self.runs) for key in keys}
        for key, run_index, share in shares.iter_rows():
            residency[key][run_index] = share
        return residency if len(shares) else {}


@cache_in_session
def list_traced_runs(session: Session) -> tuple[str, ...]:
    return session.dataset.list_runs_in(session.dataset.cpu)


@cache_in_session
def list_benchmarks(session: Session, runs: tuple[str, ...]) -> list[str]:
    traced = session.dataset.cpu["run", "benchmark"].unique(maintain_order=True)
    return traced.filter(pl.col("run").is_in(runs))["benchmark"].unique(maintain_order=True).to_list()


@cache_in_session
def find_shared_levels(session: Session, runs: tuple[str, ...]) -> set[str]:
    """Return the levels that every trace of `runs` has."""
    benchmarks = list_benchmarks(session, runs)
    return set.intersection(*(collect_traces(session, benchmark, runs).levels for benchmark in benchmarks))


@cache_in_session
def compare_traces(
    session: Session,
    options: ComparisonOptions,
    runs: tuple[str, ...],
    levels: tuple[str, ...],
    merge_pools: bool,
) -> list[CpuComparison]:
    """Return one comparison of `runs` for each benchmark, within `options.time_range`."""
    session = restrict_session(session, options.time_range)
    if options.time_range and not list_benchmarks(session, runs):
        raise InputError("--range", "starts after the end of every trace")
    return [
        _compare_benchmark(
            benchmark, compute_usage(session, benchmark, runs, merge_pools), options, runs, levels
        )
        for benchmark in list_benchmarks(session, runs)
    ]


def _compare_benchmark(
    benchmark: str,
    usage: CpuUsage,
    options: ComparisonOptions,
    names: tuple[str, ...],
    levels: tuple[str, ...],
) -> CpuComparison:
    baseline_index = names.index(options.select_baseline(names))
    tree = build_cpu_tree(usage, levels)
    runs = _describe_runs(usage.traces, names, baseline_index)
    samples = _expand_to_all_nodes(tree, usage.traces)
    values = _aggregate_by_run(samples, usage.traces, len(runs))
    result = None
    if len(runs) > 1:
        table = _build_metric_table(benchmark, samples, usage.traces, runs, baseline_index, options)
        result = compare_runs(table, names[baseline_index], names, options.get_threshold(METRIC))
        values = _add_deltas(values, runs, baseline_index, usage.traces.core_types)
        values = values.hstack(result.frame["change", "verdict"])
    return CpuComparison(runs, baseline_index, tree.nodes, values, benchmark, usage, result)


def _describe_runs(traces: TraceSet, names: tuple[str, ...], baseline_index: int) -> tuple[TracedRun, ...]:
    durations: list[list[int]] = [[] for _ in names]
    for run_index, duration in traces.table.drop_nulls("repetition")["run_index", "duration_ns"].rows():
        durations[run_index].append(duration or 0)
    known_durations = [duration for run in durations if all(run) for duration in run]
    has_different_durations = bool(known_durations) and max(known_durations) > min(known_durations) * (
        1 + DURATION_TOLERANCE
    )
    is_cpu_bound = has_different_durations and traces.is_cpu_bound
    base_durations = durations[baseline_index]
    return tuple(
        TracedRun(
            name,
            trace_count=len(run),
            duration_ns=median(run) if run and all(run) else None,
            is_per_second=has_different_durations and all(run + base_durations) and not is_cpu_bound,
            is_duration_ambiguous=is_cpu_bound and sorted(run) != sorted(base_durations),
        )
        for name, run in zip(names, durations, strict=True)
    )


def _expand_to_all_nodes(tree: CpuTree, traces: TraceSet) -> pl.DataFrame:
    """Return a row for each trace and node, with null values where the trace lacks the node."""
    node_count, values = len(tree.nodes), tree.values
    indices = pl.int_range(len(traces.table) * node_count, dtype=pl.UInt32, eager=True)
    rows = invert_indices(values["trace"] * node_count + values["node"], len(indices))
    samples = traces.table["run_index", "trace", "duration_ns"][indices // node_count].hstack(
        [(indices % node_count).alias("node"), *values.drop("trace", "node")[rows]]
    )
    duration = pl.col("duration_ns")
    return samples.with_columns(utilization=pl.when(duration > 0).then(pl.col("runtime_ns") / duration))


def _aggregate_by_run(samples: pl.DataFrame, traces: TraceSet, run_count: int) -> pl.DataFrame:
    runtime = pl.col("runtime_ns")
    type_columns = [get_core_type_column(name) for name in traces.core_types]
    values = samples
    if len(traces.table) > run_count:
        # A task that one of the traces lacks took no time in that trace.
        additive = ("runtime_ns", "clocked_ns", "mcycles", "utilization")
        values = samples.group_by("run_index", "node", maintain_order=True).agg(
            *(_fill_absent(pl.col(name)).median().alias(name) for name in additive),
            *(pl.col(name).sum() for name in type_columns),
            pl.col("min_freq_khz").min(),
            pl.col("avg_freq_khz").median(),
            pl.col("max_freq_khz").max(),
        )
        values = values.with_columns(runtime.round().cast(pl.Int64))
    typed_time = pl.sum_horizontal(type_columns) if type_columns else pl.lit(0)
    total = _get_root_value(runtime)
    return values.with_columns(
        *(pl.when(typed_time > 0).then(pl.col(name) / typed_time).alias(name) for name in type_columns),
        share=pl.when(total > 0).then(runtime / total),
    )


def _fill_absent(column: pl.Expr) -> pl.Expr:
    return pl.when(pl.col("runtime_ns").is_null(), column.count() > 0).then(0).otherwise(column)


def _get_root_value(column: pl.Expr) -> pl.Expr:
    return column.gather(pl.int_range(pl.len()) - pl.col("node") + ROOT)


def _build_metric_table(
    benchmark: str,
    samples: pl.DataFrame,
    traces: TraceSet,
    runs: tuple[TracedRun, ...],
    baseline_index: int,
    options: ComparisonOptions,
) -> MetricTable:
    """Each trace is one sample. A run that is compared per second is scaled to the baseline's duration."""
    base_duration = runs[baseline_index].duration_ns or 0
    run_index, node_count = pl.col("run_index"), samples.height // len(traces.table)
    is_per_second = pl.lit(pl.Series([run.is_per_second for run in runs])).gather(run_index)
    is_ambiguous = pl.lit(pl.Series([run.is_duration_ambiguous for run in runs])).gather(run_index)
    scale = pl.when(is_per_second).then(base_duration / pl.col("duration_ns")).otherwise(1.0)
    estimates, sample_values = aggregate_samples(
        samples.select(run_index, "node", value=pl.col("runtime_ns") * scale), len(runs) * node_count
    )
    estimates = estimates.with_columns(issue=pl.when(is_ambiguous).then(pl.lit("ambiguous_duration", ISSUE)))
    # Time that is counted in clock ticks is truncated to a whole tick at both ends of the trace.
    max_scale = max(
        [1, *(base_duration / run.duration_ns for run in runs if run.is_per_second and run.duration_ns)]
    )
    is_root = pl.int_range(node_count, eager=True) == ROOT
    nodes = pl.DataFrame({"is_crash_indicator": is_root}).with_columns(
        benchmark=pl.lit(benchmark),
        metric=pl.lit(METRIC),
        label=pl.lit("CPU time, scaled" if any(run.is_per_second for run in runs) else "CPU time"),
        unit=pl.lit("ns"),
        is_gated=is_root & (not options.gates or METRIC in options.gates),
        total_node=pl.lit(ROOT, pl.UInt32),
        crash_group=pl.lit(0, pl.UInt32),
        min_delta=pl.lit(2 * max(traces.table["tick_ns"].fill_null(0)) * max_scale, pl.Float64),
    )
    return MetricTable(tuple(run.name for run in runs), nodes, estimates, sample_values, _MIN_IMPACT)


def aggregate_samples(samples: pl.DataFrame, estimate_count: int) -> tuple[pl.DataFrame, pl.Series]:
    """Return the estimates and samples of a `MetricTable`, which has `estimate_count` rows.

    `samples` has a `value` for each `run_index`, `node` and trace. A null is zero, unless all are null.
    """
    if len(samples) == estimate_count:
        return samples.select("run_index", pl.col("value").cast(pl.Float64)), pl.Series(dtype=pl.Float64)
    value = pl.col("value").cast(pl.Float64).fill_null(0)
    estimates = samples.group_by("run_index", "node", maintain_order=True).agg(
        value=pl.when(pl.col("value").count() > 0).then(value.median()),
        min=value.min(),
        max=value.max(),
        samples=value.sort(),
        n=pl.len(),
    )
    offsets = pl.col("n").cum_sum() - pl.col("n")
    return estimates.drop("samples").with_columns(sample_offset=offsets), estimates["samples"].explode()


def add_baseline_columns(values: pl.DataFrame, run_count: int, baseline_index: int) -> pl.DataFrame:
    """Repeat the baseline's rows of `values` beside those of each run, with the prefix `base_`."""
    node_count = len(values) // run_count
    base_values = values.slice(baseline_index * node_count, node_count).select(pl.all().name.prefix("base_"))
    return values.hstack(pl.concat([base_values] * run_count))


def _add_deltas(
    values: pl.DataFrame, runs: tuple[TracedRun, ...], baseline_index: int, core_types: tuple[str, ...]
) -> pl.DataFrame:
    """Add the baseline's columns, and `cost` in nanoseconds, which is per second where `per_second`."""
    run_columns = pl.DataFrame(
        {
            "per_second": [run.is_per_second for run in runs],
            "seconds": [(run.duration_ns or _NS_PER_SECOND) / _NS_PER_SECOND for run in runs],
        }
    )
    values = values.hstack(run_columns[values["run_index"]])
    values = add_baseline_columns(values, len(runs), baseline_index)

    def get_cost(side: str) -> pl.Expr:
        rate = pl.col(f"{side}utilization") * _NS_PER_SECOND
        return pl.when("per_second").then(rate).otherwise(f"{side}runtime_ns").fill_null(0)

    def get_cycles(side: str) -> pl.Expr:
        is_clocked = pl.col(f"{side}clocked_ns") >= _MIN_CLOCKED_FRACTION * pl.col(f"{side}runtime_ns")
        seconds = pl.when("per_second").then(f"{side}seconds").otherwise(1)
        return pl.when(is_clocked).then(f"{side}mcycles") / seconds

    base, cost = pl.col("base_cost"), pl.col("cost")
    total = _get_root_value(base)
    type_columns = map(get_core_type_column, core_types)
    return values.with_columns(base_cost=get_cost("base_"), cost=get_cost("")).with_columns(
        mcycles_change=compute_change(get_cycles("base_"), get_cycles("")),
        runtime_change=compute_change(pl.col("base_runtime_ns"), pl.col("runtime_ns")),
        delta=cost - base,
        impact=pl.when(total > 0).then((cost - base) / total),
        status=pl.when(base == 0, cost > 0)
        .then(pl.lit("new"))
        .when(base > 0, pl.col("runtime_ns").is_null())
        .then(pl.lit("gone")),
        migration=sum(((pl.col(name) - pl.col(f"base_{name}")).abs() for name in type_columns), pl.lit(0.0))
        / 2,
    )
