"""Each trace's time, cycles and frequencies, totalled by any of process, thread, core and core type."""

from collections.abc import Sequence
from dataclasses import field
from functools import cached_property

import polars as pl

from perfdive.analysis.cpu.tasks import TaskMatching, identify_tasks
from perfdive.analysis.session import Session, cache_in_session
from perfdive.immutable import identity_class

PROCESS, THREAD, CORE, CORE_TYPE = LEVELS = ("process", "thread", "core", "core_type")
CORE_LEVELS = (CORE, CORE_TYPE)
VALUE_COLUMNS = ("runtime_ns", "clocked_ns", "mcycles", "min_freq_khz", "avg_freq_khz", "max_freq_khz")

type Granularity = tuple[str, ...]  # the levels that identify a row, in the order of LEVELS

# The rows that are summed for each granularity, where the source omits it.
_CHILD_GRANULARITY: dict[Granularity, Granularity] = {
    (PROCESS, THREAD): (PROCESS, THREAD, CORE),
    (PROCESS, CORE): (PROCESS, THREAD, CORE),
    (PROCESS, CORE_TYPE): (PROCESS, THREAD, CORE_TYPE),
    (PROCESS,): (PROCESS, THREAD),
}
ID_STRIDE = 2**32  # a task id plus this multiple of its trace's index is unique across traces
_CORE_TYPE_ORDER = ("little", "medium", "mid", "big", "bigger", "prime")
_UNKNOWN = "unknown"  # Perfetto classifies the cores of Pixel phones only
_MAX_CORE_TYPES = 4
_MIN_DOMINANT_SHARE = 0.9  # of a trace's CPU time
_MIN_CPU_BOUND_UTILIZATION = 2 / 3  # of a core; on a shared machine a busy thread gets no more


@identity_class
class TraceSet:
    """The traces of one benchmark in some runs, with task ids that are unique across them."""

    table: pl.DataFrame  # trace, duration_ns, tick_ns, and the `run_index`
    rows: pl.DataFrame
    _rows_by_granularity: dict[Granularity, pl.DataFrame] = field(default_factory=dict)

    def get_rows(self, granularity: Granularity) -> pl.DataFrame:
        """Return the source's rows of one `granularity`, and sums for the rows that it omits."""
        if granularity not in self._rows_by_granularity:
            is_thread_row = pl.col(THREAD).is_not_null() == (THREAD in granularity)
            rows = self.rows.filter(is_thread_row, level=granularity[-1])
            self._rows_by_granularity[granularity] = (
                self._fill_totals(rows, granularity) if granularity in _CHILD_GRANULARITY else rows
            )
        return self._rows_by_granularity[granularity]

    def _fill_totals(self, rows: pl.DataFrame, granularity: Granularity) -> pl.DataFrame:
        task, keys = THREAD if THREAD in granularity else PROCESS, ["trace", *granularity]
        timed_tasks = rows.select(pl.col(task).filter(pl.col("runtime_ns").is_not_null()).implode())[task]
        children = self.get_rows(_CHILD_GRANULARITY[granularity]).filter(~pl.col(task).is_in(timed_tasks))
        if not children.is_empty():
            sums = sum_usage(children, keys)
            rows = rows.join(sums, keys, "full", coalesce=True, nulls_equal=True, maintain_order="left_right")
            rows = rows.with_columns(pl.coalesce(name, f"{name}_right") for name in VALUE_COLUMNS)
        # A task with no time anywhere is one that never ran.
        return rows.with_columns(pl.col("runtime_ns").fill_null(0))

    @cached_property
    def levels(self) -> set[str]:
        """The levels that every trace has. At any other level, all rows would appear new or removed."""
        trace_counts = self.rows.group_by("level").agg(pl.col("trace").n_unique())
        return {PROCESS, *trace_counts.filter(trace=self.table["repetition"].count())["level"]}

    @cached_property
    def is_cpu_bound(self) -> bool:
        """True if each trace is of one program that saturated a core, so its utilization cannot rise."""
        runtime = pl.col("runtime_ns")
        tasks = self.get_rows((PROCESS, THREAD) if THREAD in self.levels else (PROCESS,))
        statistics = self.table.join(tasks.group_by("trace").agg(max_runtime=runtime.max()), "trace").join(
            self.get_rows((PROCESS,)).group_by("trace").agg(share=runtime.max() / runtime.sum()), "trace"
        )
        is_saturated = (
            statistics["max_runtime"] >= _MIN_CPU_BOUND_UTILIZATION * statistics["duration_ns"]
        ) & (statistics["share"] >= _MIN_DOMINANT_SHARE)
        return is_saturated.sum() == self.table["repetition"].count()

    @cached_property
    def core_types(self) -> tuple[str, ...]:
        """The core types, smallest first; empty unless they distinguish cores in every trace."""
        names = self.rows[CORE_TYPE].drop_nulls().unique().sort().to_list()
        if CORE_TYPE not in self.levels or not 1 < len(names) <= _MAX_CORE_TYPES or _UNKNOWN in names:
            return ()
        return tuple(sorted(names, key=lambda name: (*_CORE_TYPE_ORDER, name).index(name)))


@identity_class
class CpuUsage:
    """Usage totals in which processes and threads are indices into their task tables."""

    traces: TraceSet
    matching: TaskMatching
    _totals: dict[Granularity, pl.DataFrame] = field(default_factory=dict)

    def sum_by(self, levels: Sequence[str]) -> pl.DataFrame:
        """Return one row for each trace and each combination of `levels` that it has."""
        granularity = tuple(level for level in LEVELS if level in levels)
        if granularity not in self._totals:
            rows = (
                self._match_tasks(granularity)
                if PROCESS in granularity
                else self.sum_by((PROCESS, *granularity))
            )
            is_unmerged = self.matching is TaskMatching.ID and PROCESS in granularity
            keys = ["trace", *granularity]
            self._totals[granularity] = rows[*keys, *VALUE_COLUMNS] if is_unmerged else sum_usage(rows, keys)
        return self._totals[granularity]

    def get_tasks(self, level: str) -> pl.DataFrame:
        """Return the processes or threads: `name`, `number`, `count` and `duplicate_index`."""
        return (self._threads if level == THREAD else self._processes)[1]

    def get_task_ids(self, level: str) -> pl.DataFrame:
        """Return each `id` of the trace set's rows, and its task index in the column `level`."""
        return (self._threads if level == THREAD else self._processes)[0]

    def _match_tasks(self, granularity: Granularity) -> pl.DataFrame:
        rows = _replace_ids(self.traces.get_rows(granularity), PROCESS, self._processes[0])
        return _replace_ids(rows, THREAD, self._threads[0]) if THREAD in granularity else rows

    @cached_property
    def _processes(self) -> tuple[pl.DataFrame, pl.DataFrame]:
        rows = self.traces.get_rows((PROCESS,))
        return identify_tasks(
            rows.select("trace", "name", id=PROCESS, number="pid", owner=0), PROCESS, self.matching
        )

    @cached_property
    def _threads(self) -> tuple[pl.DataFrame, pl.DataFrame]:
        rows = _replace_ids(self.traces.get_rows((PROCESS, THREAD)), PROCESS, self._processes[0])
        return identify_tasks(
            rows.select("trace", "name", id=THREAD, number="tid", owner=PROCESS), THREAD, self.matching
        )


@cache_in_session
def collect_traces(session: Session, benchmark: str, runs: tuple[str, ...]) -> TraceSet:
    """A run without a trace of `benchmark` gets one empty trace, whose `repetition` is null."""
    cpu = session.dataset.cpu.filter(benchmark=benchmark)
    durations = cpu.group_by("run", "repetition").agg(pl.col("duration_ns", "tick_ns").max())
    table = (
        pl.DataFrame({"run": runs})
        .with_row_index("run_index")
        .join(durations, on="run", how="left")
        .sort("run_index", "repetition")
        .with_row_index("trace")
    )
    trace, level, runtime = pl.col("trace").cast(pl.UInt64) * ID_STRIDE, pl.col("level"), pl.col("runtime_ns")
    clocked = pl.when(pl.col("avg_freq_khz").is_not_null()).then(runtime)
    rows = cpu.join(table["run", "repetition", "trace"], ["run", "repetition"], maintain_order="left").select(
        "trace",
        "level",
        "name",
        "pid",
        "tid",
        "core",
        *(name for name in VALUE_COLUMNS if name != "clocked_ns"),
        clocked_ns=pl.coalesce("clocked_ns", clocked),
        process=trace + pl.col("process_id"),
        thread=trace + pl.col("thread_id"),
        core_type=pl.when(level == CORE_TYPE).then(pl.col("name").fill_null(_UNKNOWN)),
    )
    return TraceSet(table, rows.filter((level != CORE) | pl.col(CORE).is_not_null()))


@cache_in_session
def compute_usage(session: Session, benchmark: str, runs: tuple[str, ...], merge_pools: bool) -> CpuUsage:
    traces = collect_traces(session, benchmark, runs)
    return CpuUsage(
        traces,
        TaskMatching.POOL if merge_pools else TaskMatching.NAME if len(traces.table) > 1 else TaskMatching.ID,
    )


def sum_usage(rows: pl.DataFrame, keys: Sequence[str]) -> pl.DataFrame:
    """Sum the non-overlapping `rows` by `keys`. A value that is null in all of them stays null."""
    clocked, cycles = pl.col("clocked_ns"), pl.col("mcycles")
    summed = (
        rows.with_columns(work=pl.col("avg_freq_khz") * clocked)
        .group_by(keys, maintain_order=True)
        .agg(
            pl.col("runtime_ns", "clocked_ns", "mcycles", "work").sum(),
            pl.col("min_freq_khz").min(),
            pl.col("max_freq_khz").max(),
            cycles_count=cycles.count(),
        )
    )
    return summed.with_columns(
        mcycles=pl.when(pl.col("cycles_count") > 0).then(cycles),
        avg_freq_khz=pl.when(clocked > 0).then(pl.col("work") / clocked).round(),
    )[*keys, *VALUE_COLUMNS]


def _replace_ids(rows: pl.DataFrame, level: str, indices: pl.DataFrame) -> pl.DataFrame:
    # An empty column keeps its type through a replacement, and in an expression Polars removes the cast.
    return rows.with_columns(rows[level].replace_strict(indices["id"], indices[level]).cast(pl.UInt32))
