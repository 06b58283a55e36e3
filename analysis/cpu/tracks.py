"""The timeline's tracks: utilization by core and by task, and frequency, in any time bucket."""

from collections.abc import Sequence
from functools import cached_property

import polars as pl
lazy import numpy as np

from perfdive.analysis.cpu.ranges import select_blocks
from perfdive.analysis.cpu.tree import build_cpu_tree
from perfdive.analysis.cpu.usage import ID_STRIDE, PROCESS, THREAD, compute_usage
from perfdive.analysis.session import Session, cache_in_session, cache_per_owner
from perfdive.analysis.timeline import FloatArray, SpanIndex, divide_or_nan
from perfdive.cpu_spans import clip_to_range, sum_spans
from perfdive.immutable import identity_class
from perfdive.model import Trace

# The time of a process that is in none of its threads is a track of its own.
_TASK_TRACK = pl.coalesce(pl.col("thread_id").cast(pl.Int64), pl.col("process_id").cast(pl.Int64) + ID_STRIDE)
_CLUSTER_BUCKETS = 64
_CLUSTER_TOLERANCE = 0.02


@cache_per_owner
def index_cores(trace: Trace) -> SpanIndex:
    spans = trace.spans if trace.spans["core"].count() else trace.spans.clear()
    return SpanIndex(spans.select("start_ns", "end_ns", track="core"))


@cache_per_owner
def _index_tasks(trace: Trace) -> SpanIndex:
    return SpanIndex(trace.spans.select("start_ns", "end_ns", track=_TASK_TRACK, weight="utilization"))


@cache_per_owner
def _index_frequencies(trace: Trace) -> tuple[SpanIndex, SpanIndex]:
    spans = trace.frequencies.select("start_ns", "end_ns", track="core", weight="khz")
    return SpanIndex(spans), SpanIndex(spans.drop("weight"))


@identity_class
class TraceTracks:
    trace: Trace
    task_tracks: pl.DataFrame  # track, process_id, thread_id, and the `process_node` and `thread_node`

    @cached_property
    def _track_ids_by_node(self) -> dict[int, list[int]]:
        levels = (self.task_tracks.group_by(key).agg("track") for key in ("process_node", "thread_node"))
        return dict(row for level in levels for row in level.iter_rows())

    def select_node_tracks(self, node: int) -> pl.DataFrame:
        tracks = self.task_tracks
        return tracks.filter((tracks["process_node"] == node) | (tracks["thread_node"] == node))

    def compute_total_utilization(self, edges: FloatArray) -> FloatArray:
        index = cores if len((cores := index_cores(self.trace)).tracks) else _index_tasks(self.trace)
        return index.compute_means(index.tracks, edges, self.trace.duration_ns)

    def compute_task_utilization(self, node: int, edges: FloatArray) -> FloatArray:
        track_ids = self._track_ids_by_node.get(node, [])
        return _index_tasks(self.trace).compute_means(track_ids, edges, self.trace.duration_ns)

    def compute_frequency(self, cores: Sequence[int], edges: FloatArray) -> FloatArray:
        """Return the mean kHz over the time for which it is known, or NaN."""
        indexes = _index_frequencies(self.trace)
        khz_ns, known_ns = (index.integrate_tracks(cores, edges).sum(axis=0) for index in indexes)
        return divide_or_nan(khz_ns, known_ns.round())

    def sum_nodes(self, start_ns: int, end_ns: int, node_count: int) -> FloatArray:
        """Return the nanoseconds of CPU time of each process and thread, indexed by its node."""
        tracks, edges = self.task_tracks, np.array([start_ns, end_ns], float)
        runtimes = _index_tasks(self.trace).integrate_tracks(tracks["track"].to_numpy(), edges)[:, 0]
        nodes = pl.concat([tracks["process_node"], tracks["thread_node"]]).fill_null(node_count)
        return np.bincount(nodes.to_numpy(), np.tile(runtimes, 2), node_count + 1)[:-1].astype(float)

    def sum_threads(self, start_ns: int, end_ns: int, condition: pl.Expr) -> pl.DataFrame:
        """Return the times of the spans that meet `condition`, by thread and core, with the tasks' names."""
        spans = select_blocks(self.trace, "spans", start_ns, end_ns)
        usage = sum_spans(clip_to_range(spans, start_ns, end_ns).filter(condition))
        tasks = self.trace.tasks.lazy()
        processes = tasks.filter(pl.col("thread_id").is_null()).select("process_id", "pid", process="name")
        threads = tasks.select("thread_id", "tid", thread="name")
        return (
            usage.select("process_id", "thread_id", "core", "runtime_ns", "clocked_ns", "khz_ns")
            .join(processes, "process_id", "left")
            .join(threads, "thread_id", "left")
            .collect(engine="in-memory")
        )

    def list_slices(self, start_ns: int, end_ns: int, thread_ids: pl.Series) -> pl.DataFrame:
        """Return the slices of `thread_ids` that overlap a range, the longest `overlap_ns` first."""
        start, end = pl.col("start_ns"), pl.col("end_ns")
        overlap = end.clip(upper_bound=end_ns) - start.clip(lower_bound=start_ns)
        return (
            select_blocks(self.trace, "slices", start_ns, end_ns)
            .filter(start < end_ns, end > start_ns, pl.col("thread_id").is_in(thread_ids.implode()))
            .with_columns(overlap_ns=overlap)
            .sort("overlap_ns", descending=True, maintain_order=True)
            .collect(engine="in-memory")
        )


@identity_class
class CpuTracks:
    traces: Sequence[TraceTracks]  # one for each run that has a trace of the benchmark
    nodes: pl.DataFrame  # the processes and threads of a `CpuTree`
    repetition_count: int

    @property
    def duration_ns(self) -> int:
        return max(tracks.trace.duration_ns for tracks in self.traces)

    def compute_max_runtimes(self, start_ns: int, end_ns: int) -> FloatArray:
        """Return the largest `sum_nodes` of any trace."""
        node_count = self.nodes["node"][-1] + 1 if len(self.nodes) else 0
        runtimes: FloatArray = np.max(
            [each.sum_nodes(start_ns, end_ns, node_count) for each in self.traces], 0
        )
        return runtimes

    @cached_property
    def cores(self) -> list[int]:
        return sorted({core for tracks in self.traces for core in index_cores(tracks.trace).tracks.tolist()})

    @cached_property
    def max_khz(self) -> int:
        return max(max(tracks.trace.frequencies["khz"].unique(), default=0) for tracks in self.traces)

    @cached_property
    def clusters(self) -> list[list[int]]:
        """Adjacent cores whose frequencies agree throughout every trace."""
        edges = np.linspace(0, self.duration_ns, _CLUSTER_BUCKETS + 1)
        clusters: list[list[int]] = []
        previous = None
        for core in sorted(
            {core for tracks in self.traces for core in tracks.trace.frequencies["core"].unique()}
        ):
            series = np.array([tracks.compute_frequency([core], edges) for tracks in self.traces])
            if (
                previous is not None
                and clusters[-1][-1] == core - 1
                and np.allclose(series, previous, rtol=_CLUSTER_TOLERANCE, equal_nan=True)
            ):
                clusters[-1].append(core)
            else:
                clusters.append([core])
                previous = series
        return clusters


@cache_in_session
def collect_tracks(
    session: Session, benchmark: str, runs: tuple[str, ...], repetition: int, merge_pools: bool
) -> CpuTracks:
    """Select the trace `repetition` of each of `runs`, or its last. Raises LookupError if there is none."""
    usage = compute_usage(session, benchmark, runs, merge_pools)
    table = usage.traces.table
    indices = {(run, number): index for index, run, number in table["trace", "run", "repetition"].rows()}
    traces = (trace for trace in session.dataset.traces if trace.benchmark == benchmark)
    candidates = [trace for trace in traces if (trace.run, trace.repetition) in indices]
    if not candidates:
        raise LookupError(benchmark)
    levels = tuple(level for level in (PROCESS, THREAD) if level in usage.traces.levels)
    nodes = build_cpu_tree(usage, levels).nodes.filter(pl.col("level").is_in(levels))

    def build_tracks(trace: Trace) -> TraceTracks:
        tracks = trace.tasks.select("process_id", "thread_id", track=_TASK_TRACK)
        tracks = tracks.with_columns(thread_node=pl.lit(None, pl.UInt32))
        for level in levels:
            matches = usage.get_task_ids(level).join(nodes.filter(level=level), level)
            task_id = pl.col(f"{level}_id").cast(pl.UInt64) + indices[trace.run, trace.repetition] * ID_STRIDE
            node = task_id.replace_strict(
                matches["id"], matches["node"], default=None, return_dtype=pl.UInt32
            )
            tracks = tracks.with_columns(node.alias(f"{level}_node"))
        return TraceTracks(trace, tracks)

    traces_by_run = list(filter(None, ([each for each in candidates if each.run == run] for run in runs)))
    selected = [build_tracks(each[min(repetition, len(each) - 1)]) for each in traces_by_run]
    return CpuTracks(selected, nodes, max(map(len, traces_by_run)))
