"""The timeline of `perf stat -I`: each count per second, and each ratio's mean."""

import math
from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property, partial
from itertools import islice, product

import polars as pl
lazy import numpy as np

from perfdive.analysis.counters.summaries import summarize_counters
from perfdive.analysis.cpu.ranges import TimeRange
from perfdive.analysis.formatting import format_quantity
from perfdive.analysis.timeline import FloatArray
from perfdive.immutable import value_class
from perfdive.views.cells import Span, StyledText
from perfdive.views.table import Column, CursorPosition, Row, TableModel
from perfdive.views.timeline.view import TimelineView, Track
from perfdive.views.timeline.window import TimeWindow
lazy from perfdive.analysis.counters.breakdowns import IntervalSeries, collect_intervals

_MAX_PREFETCHED_TRACKS = 50


@value_class
class CounterTimelineView(TimelineView):
    benchmark: str = ""
    time_range: TimeRange | None = None  # its own, because the table keeps its totals

    @cached_property
    def tracks(self) -> dict[str, IntervalSeries]:
        """By metric. Raise LookupError if the benchmark has no intervals."""
        intervals = collect_intervals(self.session, self.options.formulas)
        tracks = {
            metric: series
            for (benchmark, metric), series in intervals.items()
            if benchmark == self.benchmark and series.end_times
        }
        if not tracks:
            raise LookupError(self.benchmark)
        return tracks

    @cached_property
    def runs(self) -> tuple[str, ...]:
        recorded = {run for series in self.tracks.values() for run in series.end_times}
        return tuple(run for run in self.session.dataset.runs if run in recorded)

    @cached_property
    def track_runs(self) -> list[str]:
        baseline = self.options.select_baseline(self.runs)
        return sorted(self.options.select_visible_runs(self.runs), key=lambda run: run != baseline)

    @cached_property
    def window(self) -> TimeWindow:
        seconds = max(max(series.end_times.values()) for series in self.tracks.values())
        return TimeWindow.from_range(self.time_range, round(seconds * 1e9))

    def prefetch_results(self) -> None:
        for series, run in product(islice(self.tracks.values(), _MAX_PREFETCHED_TRACKS), self.track_runs[:2]):
            series.compute_means(run, self.window.compute_edges(1))

    def with_time_range(self, time_range: TimeRange | None) -> CounterTimelineView:
        return replace(self, time_range=time_range)

    def build_table_model(self) -> TableModel:
        series = summarize_counters(self.session, self.options.formulas, None).series
        frame = series.filter(pl.col("metric").is_in(list(self.tracks)), benchmark=self.benchmark).select(
            "unit", "is_ratio", name="metric", is_tall=False
        )
        means = (
            Column(f"mean:{run}", run, partial(self._format_mean, run, *self.window[:2]), run=run)
            for run in self.track_runs
        )
        return TableModel(
            frame,
            [Column("name", "metric", lambda row: row["name"], pl.col("name"), "left", "middle"), *means],
            breadcrumb=[self.benchmark or "Counters", self.format_window()],
        )

    def build_records(self, rows: pl.Series) -> pl.DataFrame:
        edges, bounds = (
            self.window.compute_edges(1),
            {"start_ns": self.window.start_ns, "end_ns": self.window.end_ns},
        )
        return pl.DataFrame(
            {
                "run": run,
                "metric": name,
                **bounds,
                "value": self.tracks[name].compute_means(run, edges)[0],
                "unit": unit,
                "per_second": not is_ratio,
            }
            for name, unit, is_ratio in self.table_model.frame[rows].select("name", "unit", "is_ratio").rows()
            for run in self.track_runs
        )

    def compute_track(self, row: Row, edges: FloatArray) -> Track:
        series = [self.tracks[row["name"]].compute_means(run, edges) for run in self.track_runs]
        return Track(
            series,
            float(np.nan_to_num(series).max()),
            "frequency" if row["is_ratio"] else "core",
            has_direction=False,
        )

    def format_value(self, row: Row, value: float) -> str:
        return format_quantity(value, row["unit"]) + ("" if row["is_ratio"] else "/s")

    def render_details(self, cursor: CursorPosition, width: int) -> Sequence[StyledText]:
        label_width = max(map(len, self.track_runs))
        start, end = self.get_cursor_range(cursor)
        return [
            [
                Span(run.ljust(label_width + 2), "dim"),
                self._format_mean(run, start, end, cursor.row) or "not recorded",
            ]
            for run in self.track_runs
        ]

    def _format_mean(self, run: str, start_ns: int, end_ns: int, row: Row) -> str:
        (value,) = self.tracks[row["name"]].compute_means(run, np.array([start_ns, end_ns], float))
        return "" if math.isnan(value) else self.format_value(row, value)
