"""The CPU timeline: utilization by core, process and thread, and frequency."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import cached_property, partial
from typing import Any, ClassVar, cast

import polars as pl
lazy import numpy as np

from perfdive.analysis.cpu.comparison import list_traced_runs
from perfdive.analysis.cpu.ranges import TimeRange, find_untimed_run
from perfdive.analysis.cpu.tracks import CpuTracks, TraceTracks, collect_tracks, index_cores
from perfdive.analysis.cpu.usage import CORE, PROCESS, THREAD
from perfdive.analysis.session import cache_per_owner
from perfdive.analysis.timeline import FloatArray
from perfdive.immutable import value_class
from perfdive.views.cells import Span, StyledText
from perfdive.views.cpu.columns import format_gigahertz, render_task_name
from perfdive.views.cpu.timeline_details import (
    DetailBlock,
    arrange_blocks,
    build_slice_block,
    build_usage_block,
    format_utilization,
)
from perfdive.views.table import Column, CursorPosition, Row, TableModel, ViewAction, join_search_text
from perfdive.views.timeline.chart import ChartStyle, merge_spans
from perfdive.views.timeline.view import TimeCursor, TimelineView, Track
from perfdive.views.timeline.window import TimeWindow

_TOTAL, _FREQUENCY = "total", "frequency"
_MAX_EXPANDED_CORES = 16
_SCALED_TASK_COUNT = 8
_ROUND_SCALES = (0.1, 0.2, 0.5)


@value_class
class CpuTimelineView(TimelineView):
    benchmark: str = ""
    group_by: str = CORE
    merge_pools: bool = False
    repetition: int = 0

    @property
    def runs(self) -> tuple[str, ...]:
        return list_traced_runs(self.session)

    @cached_property
    def tracks(self) -> CpuTracks:
        if (run := find_untimed_run(self.session.dataset)) is not None:
            raise LookupError(run)
        runs = self.options.select_visible_runs(self.runs)
        return collect_tracks(self.session, self.benchmark, runs, self.repetition, self.merge_pools)

    @cached_property
    def traces(self) -> list[TraceTracks]:
        baseline = self.options.select_baseline(self.runs)
        return sorted(self.tracks.traces, key=lambda tracks: tracks.trace.run != baseline)

    @property
    def track_runs(self) -> list[str]:
        return [tracks.trace.run for tracks in self.traces]

    @cached_property
    def window(self) -> TimeWindow:
        return TimeWindow.from_range(self.options.time_range, self.tracks.duration_ns)

    @cached_property
    def groupings(self) -> list[str]:
        has_threads = (self.tracks.nodes["level"] == THREAD).any()
        is_available = {CORE: self.tracks.cores, PROCESS: True, THREAD: has_threads}
        return [level for level in is_available if is_available[level]]

    @property
    def grouping(self) -> str:
        return self.group_by if self.group_by in self.groupings else PROCESS

    def with_time_range(self, time_range: TimeRange | None) -> CpuTimelineView:
        return replace(self, options=replace(self.options, time_range=time_range))

    def build_table_model(self) -> TableModel:
        """A task's `runtime_ns` is its largest in any run, within the window."""
        frame = _build_rows(self.tracks, self.grouping)
        runtimes = pl.Series("runtime_ns", self.tracks.compute_max_runtimes(*self.window[:2]).round())
        frame = frame.hstack([runtimes[frame["node"]]])
        caption = [f"by {self.grouping}"]
        if self.tracks.repetition_count > 1:
            caption.append(f"trace {self.repetition + 1} of {self.tracks.repetition_count}")
        return TableModel(
            frame,
            [
                Column("name", "track", _render_name, pl.col("name"), "left", "middle"),
                *self._build_value_columns(),
            ],
            caption=", ".join(caption),
            default_sort_key=pl.col("runtime_ns"),
            get_search_text=join_search_text(frame, "name", "id", "owner"),
            breadcrumb=[self.benchmark or "CPU", self.format_window()],
        )

    def find_task(
        self, process: str | None, thread: str | None, task_id: int | None
    ) -> dict[str, Any] | None:
        """Return the row of a thread, or of the process if `thread` is None. `task_id` breaks a tie."""
        has_name = pl.col("process_name").eq_missing(process) & pl.col("thread_name").eq_missing(thread)
        rows = self.table_model.frame.filter(has_name, pl.col("node").is_not_null())
        return next(
            rows.sort(pl.col("id").ne_missing(task_id), maintain_order=True).iter_rows(named=True), None
        )

    def render_overview(self, row: Any, width: int, height: int) -> Iterator[list[list[Span]]]:
        """Yield `height` lines of `width` cells for each run of the task `row`, for the table's details."""
        track = self.compute_track(row, self.window.compute_edges(width))
        for index, series in enumerate(track.series):
            is_baseline = index == 0 and len(track.series) > 1
            lines = ChartStyle().render_values(series, track.scale, track.palette, height, is_baseline)
            yield list(map(merge_spans, lines))

    def prefetch_tracks(self) -> None:
        """Render one row of each kind, which builds the traces' indexes and runs the imports."""
        model = self.table_model
        for row in model.frame.unique("kind").iter_rows(named=True):
            list(self.render_overview(row, 2, 1))
            self.render_details(TimeCursor(cast(Row, row), model.columns[0], 0, 1000), 80)

    def _build_value_columns(self) -> Iterator[Column]:
        """Each run's mean over the window, for copy and export."""

        def render_mean(index: int, row: Row) -> str:
            return "" if math.isnan(mean := self.compute_means(row)[index]) else self.format_value(row, mean)

        for index, run in enumerate(self.track_runs):
            yield Column(f"mean:{run}", run, partial(render_mean, index), run=run)

    def build_records(self, rows: pl.Series) -> pl.DataFrame:
        records = []
        for row in self.table_model.frame[rows].iter_rows(named=True):
            value_field = "avg_freq_khz" if row["kind"] == _FREQUENCY else "utilisation"
            for run, mean in zip(self.track_runs, self.compute_means(row), strict=True):
                record = {"level": row["kind"], "run": run, "name": row["name"]}
                record |= {"start_ns": self.window.start_ns, "end_ns": self.window.end_ns}
                records.append(record | {value_field: mean})
        return pl.DataFrame(records, infer_schema_length=None)

    def _compute_series(
        self, tracks: TraceTracks, row: Row | dict[str, Any], edges: FloatArray
    ) -> FloatArray:
        if row["kind"] == _TOTAL:
            return tracks.compute_total_utilization(edges)
        if row["kind"] == _FREQUENCY:
            return tracks.compute_frequency(row["cores"], edges)
        if row["kind"] == CORE:
            return index_cores(tracks.trace).compute_means(row["cores"], edges, tracks.trace.duration_ns)
        return tracks.compute_task_utilization(row["node"], edges)

    @cached_property
    def _series_cache(self) -> dict[tuple[int | None, str, int], list[FloatArray]]:
        return {}

    def _get_window_series(self, row: Row | dict[str, Any], edges: FloatArray) -> list[FloatArray]:
        """Return each run's series. `edges` divide the window evenly, so their number identifies them."""
        if (key := (row["node"], row["key"], len(edges))) not in self._series_cache:
            self._series_cache[key] = [self._compute_series(tracks, row, edges) for tracks in self.traces]
        return self._series_cache[key]

    def compute_track(self, row: Row, edges: FloatArray) -> Track:
        """All cores share one scale, and all tasks another, which only a task over 100% exceeds."""
        series = self._get_window_series(row, edges)
        if row["kind"] == _FREQUENCY:
            return Track(series, self.tracks.max_khz, "frequency", has_direction=False)
        peak, is_task = float(np.nan_to_num(series).max()), row["kind"] in (PROCESS, THREAD)
        if row["kind"] != _TOTAL and len(edges) > 2:
            peak = max(peak, self._get_shared_scale(is_task, edges))
        return Track(series, peak, "task" if is_task else "core")

    def compute_means(self, row: Row | dict[str, Any]) -> list[float]:
        edges = np.array(self.window[:2], float)
        return [float(self._compute_series(tracks, row, edges)[0]) for tracks in self.traces]

    @cached_property
    def _shared_scales(self) -> dict[tuple[bool, int], float]:
        return {}

    def _get_shared_scale(self, is_task: bool, edges: FloatArray) -> float:
        """Return the smallest round utilization that covers every core, or the top tasks."""
        if (key := (is_task, len(edges))) not in self._shared_scales:
            if is_task:
                nodes = self.table_model.frame.drop_nulls("node").top_k(_SCALED_TASK_COUNT, by="runtime_ns")
                series = [self._get_window_series(row, edges) for row in nodes.iter_rows(named=True)]
                peak = np.nan_to_num(series).max()
            else:
                indexes = (index_cores(tracks.trace) for tracks in self.traces)
                runtimes = [index.integrate_tracks(self.tracks.cores, edges) for index in indexes]
                peak = (np.array(runtimes) / np.diff(edges).clip(1)).max()
            self._shared_scales[key] = next((scale for scale in _ROUND_SCALES if scale >= peak), 1)
        return self._shared_scales[key]

    def format_value(self, row: Row, value: float) -> str:
        return f"{format_gigahertz(value)} GHz" if row["kind"] == _FREQUENCY else format_utilization(value)

    def render_details(self, cursor: CursorPosition, width: int) -> Sequence[StyledText]:
        start, end = self.get_cursor_range(cursor)
        row, edges = cursor.row, np.array([start, end], float)
        usage_blocks, slice_blocks = [], []
        for tracks in self.traces:
            label = [Span(f"{tracks.trace.run}  ", "dim")] if len(self.traces) > 1 else []
            (value,) = self._compute_series(tracks, row, edges)
            heading = [
                *label,
                Span("not recorded" if math.isnan(value) else self.format_value(row, value), "bold"),
            ]
            if math.isnan(value) or row["kind"] == _FREQUENCY:
                usage_blocks.append(DetailBlock(heading, []))
                continue
            usage = tracks.sum_threads(start, end, _select_spans(tracks, row))
            usage_blocks.append(
                build_usage_block(heading, usage, row["kind"], min(end, tracks.trace.duration_ns) - start)
            )
            threads = usage if row["node"] is None else tracks.select_node_tracks(row["node"])
            if len(slices := tracks.list_slices(start, end, threads["thread_id"])):
                slice_blocks.append(build_slice_block([*label, Span("slices", "bold")], slices, end - start))
        lines = arrange_blocks([*usage_blocks, *slice_blocks], width)
        fields = [
            row["owner"] and f"in {row['owner']}",
            row["id"] and f"{'tid' if row['kind'] == THREAD else 'pid'} {row['id']}",
        ]
        return [*lines, Span(", ".join(filter(None, fields)), "dim")] if any(fields) else lines

    def _cycle_grouping(self, _: CursorPosition | None) -> CpuTimelineView:
        return replace(
            self, group_by=self.groupings[(self.groupings.index(self.grouping) + 1) % len(self.groupings)]
        )

    ACTIONS: ClassVar[tuple[ViewAction, ...]] = (
        ViewAction(
            "v",
            "group by",
            "List cores and processes, only processes, or all threads",
            _cycle_grouping,
            is_available=lambda view: len(view.groupings) > 1,
            needs_row=False,
            unavailable_reason="No threads: record with pidstat -t",
        ),
        *TimelineView.ACTIONS,
        ViewAction(
            "n",
            "next trace",
            "Show the next repetition of each run",
            lambda view, _: replace(view, repetition=(view.repetition + 1) % view.tracks.repetition_count),
            is_available=lambda view: view.tracks.repetition_count > 1,
            needs_row=False,
            unavailable_reason="Each run has one trace",
        ),
    )


@cache_per_owner
def _build_rows(tracks: CpuTracks, grouping: str) -> pl.DataFrame:
    """Return the columns that do not depend on the window."""
    system_rows = _build_system_rows(tracks, grouping)
    task_rows = _build_task_rows(tracks, grouping, len(system_rows))
    return pl.concat([system_rows, task_rows], how="diagonal_relaxed", rechunk=True)


def _build_system_rows(tracks: CpuTracks, grouping: str) -> pl.DataFrame:
    """The total, with the cores as its children; then each cluster's frequency."""
    cores, clusters = (tracks.cores, tracks.clusters) if grouping == CORE else ([], [])
    rows: list[dict[str, object]] = [
        {"kind": _TOTAL, "name": "total", "open": len(cores) <= _MAX_EXPANDED_CORES},
        *({"kind": CORE, "name": f"core {core}", "cores": [core], "parent": 0} for core in cores),
    ]
    is_grouped = len(clusters) > _MAX_EXPANDED_CORES // 4
    parent = len(rows) if is_grouped else None
    if is_grouped:
        all_cores = [core for cluster in clusters for core in cluster]
        rows.append({"kind": _FREQUENCY, "name": "frequency", "cores": all_cores})
    for cluster in clusters:
        label = f"{cluster[0]}–{cluster[-1]}" if len(cluster) > 1 else cluster[0]
        rows.append({"kind": _FREQUENCY, "name": f"frequency {label}", "cores": cluster, "parent": parent})
    schema = {"kind": pl.String, "name": pl.String, "open": pl.Boolean}
    frame = pl.DataFrame(rows, schema | {"cores": pl.List(pl.Int32), "parent": pl.UInt32})
    return frame.with_columns(
        pl.col("open").fill_null(False),
        key="name",
        is_tall=pl.col("kind") == _TOTAL,
        pin=pl.int_range(pl.len()) - pl.len(),
    )


def _build_task_rows(tracks: CpuTracks, grouping: str, first_index: int) -> pl.DataFrame:
    level, name, is_flat = pl.col("level"), pl.col("name"), grouping == THREAD
    nodes = tracks.nodes.filter(level=THREAD) if is_flat else tracks.nodes
    parent = pl.when(level == THREAD).then(pl.col("node").search_sorted(pl.col("parent")) + first_index)
    return nodes.select(
        "node",
        "name",
        "count",
        "process_name",
        "thread_name",
        kind=level.cast(pl.String),
        key=pl.concat_str("process_name", name, "duplicate_index", separator="\n", ignore_nulls=True),
        id=pl.when(level == THREAD).then("tid").otherwise("pid"),
        owner=pl.when(level == THREAD).then("process_name"),
        parent=pl.lit(None, pl.UInt32) if is_flat else parent.cast(pl.UInt32),
        open=(level == PROCESS).sum() == 1,
        pin=pl.lit(0, pl.Int64),
    )


def _render_name(row: Row) -> StyledText:
    return render_task_name(row, "bold" if row["kind"] == _TOTAL else "")


def _select_spans(tracks: TraceTracks, row: Row) -> pl.Expr:
    if row["kind"] in (PROCESS, THREAD):
        column = f"{row['kind']}_id"
        return pl.col(column).is_in(tracks.select_node_tracks(row["node"])[column].implode())
    return pl.col("core").is_in(row["cores"]) if row["kind"] == CORE else pl.lit(True)
