"""The matrix: one benchmark's metrics by runs, in collapsible groups."""

from collections.abc import Mapping
from dataclasses import replace
from functools import cached_property, partial
from typing import ClassVar

import polars as pl

from perfdive.analysis.counters.primaries import get_primary_metrics
from perfdive.analysis.counters.traits import GROUPS, TIME
from perfdive.immutable import value_class
from perfdive.views.cells import Span, StyledText, render_sparkline
from perfdive.views.counters.cell_renderer import SPARKLINE_WIDTH
from perfdive.views.counters.columns import render_series_cell
from perfdive.views.counters.table import TABLE_ACTIONS, CounterTableView, group_rows, list_series
from perfdive.views.counters.timeline import CounterTimelineView
from perfdive.views.table import (
    ActionResult,
    Column,
    CursorPosition,
    NavigationTarget,
    StatusMessage,
    View,
    ViewAction,
)
lazy from perfdive.analysis.counters.breakdowns import collect_intervals

# These ranks exceed every priority.
_PRIMARY_RANK, _DERIVED_RANK = 300.0, 200.0
_ROLE_RANKS = {"elapsed": 104.0, "task_clock": 103.0, "cycles": 102.0, "instructions": 101.0}
_MIN_GROUPED_ROWS = 9
_SPARKLINE_SCALE_FACTOR = 1.4  # keeps the sparklines of constant counters from merging into one block


@value_class
class MatrixView(CounterTableView):
    benchmark: str | None = None  # None selects the first
    denominator: str | None = None  # the metric by which the others are normalized

    def get_name_title(self) -> str:
        return "metric"

    def get_denominator(self) -> str | None:
        return self.denominator

    def get_benchmark(self) -> str:
        benchmarks = self.comparison.benchmarks
        return (
            self.benchmark if self.benchmark is not None and self.benchmark in benchmarks else benchmarks[0]
        )

    def build_rows(self) -> pl.DataFrame:
        rows = list_series(self.comparison).filter(benchmark=self.get_benchmark(), is_geomean=False)
        rank = pl.coalesce(
            pl.col("metric").replace_strict(
                self._rank_named_metrics(rows), default=None, return_dtype=pl.Float64
            ),
            pl.col("role").replace_strict(_ROLE_RANKS, default=None, return_dtype=pl.Float64),
            pl.when(pl.col("group") != TIME).then("priority"),
            0.0,
        )
        rows = rows.with_columns(name="metric", rank=rank, pin=pl.lit(0, pl.Int32))
        group = pl.col("group").cast(pl.String)
        if rows.height - rows["is_empty"].sum() < _MIN_GROUPED_ROWS:
            rows = rows.sort("group", -pl.col("rank"), maintain_order=True).with_columns(rank=0.0)
            group = pl.lit(None, pl.String)
        reasons = self.comparison.get_cells(rows["series"].filter(rows["is_empty"]), "missing").to_series()
        empty_group = "unsupported events" if (reasons == "not supported").all() else "events without values"
        return group_rows(
            rows, pl.when("is_empty").then(pl.lit(empty_group)).otherwise(group), (*GROUPS, empty_group)
        )

    def _rank_named_metrics(self, rows: pl.DataFrame) -> dict[str, float]:
        """Rank the primary metric first, then IPC, the user's metrics and the other main derived metrics.

        A secondary derived metric follows its first input.
        """
        formulas = self.comparison.summary.samples.formulas
        user_metrics = {formula.partition("=")[0].strip() for formula in self.options.formulas}
        names = sorted(formulas, key=lambda name: (not name.startswith("IPC"), name not in user_metrics))
        priorities = (
            dict(rows.select("metric", pl.col("priority").fill_null(0)).iter_rows()) if formulas else {}
        )
        ranks = {}
        for position, name in enumerate(names, 1):
            formula = formulas[name][0]
            input_priority = priorities.get(next(iter(formula.inputs.values())), 0)
            ranks[name] = (input_priority if formula.is_secondary else _DERIVED_RANK) - position * 1e-9
        return ranks | {get_primary_metrics(self.session).get(self.get_benchmark(), ""): _PRIMARY_RANK}

    def build_extra_columns(self, run_index: int) -> list[Column]:
        if not self._has_intervals or self.denominator:
            return []
        run = self.comparison.runs[run_index]
        render_cell = partial(render_series_cell, partial(self._render_sparkline, run))
        return [Column(f"{run} over time", "over time", render_cell, align="left", priority=4)]

    @cached_property
    def _has_intervals(self) -> bool:
        return self.session.dataset.measurements["time"].count() > 0

    @cached_property
    def has_timeline(self) -> bool:
        intervals = collect_intervals(self.session, self.options.formulas) if self._has_intervals else {}
        return any(
            series.end_times for (name, _), series in intervals.items() if name == self.get_benchmark()
        )

    def _open_timeline(self, _: CursorPosition | None = None) -> NavigationTarget:
        return NavigationTarget(
            CounterTimelineView(self.session, self.options, benchmark=self.get_benchmark())
        )

    def prefetch_results(self) -> None:
        if self.has_timeline:
            self._open_timeline().view.prefetch_results()

    def list_next_views(self, cursor: CursorPosition) -> list[View]:
        normalized, views = self._toggle_normalization(cursor), super().list_next_views(cursor)
        has_other_rows = self._series_rows.height > 1
        return [normalized, *views] if has_other_rows and isinstance(normalized, View) else views

    def _render_sparkline(self, run: str, series: int) -> StyledText:
        width = SPARKLINE_WIDTH // 2 if self.is_narrow and len(self.comparison.runs) > 1 else SPARKLINE_WIDTH
        key = self.comparison.series["benchmark", "metric"].row(series)
        intervals = collect_intervals(self.session, self.options.formulas).get(key)
        timelines = intervals.get_buckets(width) if intervals else {}
        if run not in timelines:
            return ""
        values = [value for timeline in timelines.values() for value in timeline.values if value is not None]
        low = min([0, *values])
        high = low + (max(values, default=0) - low) * _SPARKLINE_SCALE_FACTOR
        return Span(render_sparkline(timelines[run].values, low, high), "accent")

    def locate_finding(self, names: Mapping[str, str]) -> NavigationTarget:
        view = replace(self, benchmark=names.get("benchmark"), is_transposed=False)
        return NavigationTarget(
            view, view.find_row_path(names.get("metric")), view.find_column_key(names.get("run"))
        )

    def _toggle_normalization(self, cursor: CursorPosition) -> ActionResult:
        series, _ = self.get_cell_at(cursor)
        metric = None if series is None else self.comparison.series["metric"][series]
        if self.denominator and metric in (None, self.denominator):
            return replace(self, denominator=None)
        if series is None or self.comparison.series["is_ratio"][series]:
            return StatusMessage("Select a count, such as instructions, to normalize by")
        return replace(self, denominator=metric)

    ACTIONS: ClassVar[tuple[ViewAction, ...]] = (
        TABLE_ACTIONS[0],
        ViewAction("p", "normalize", "Divide every count by this row; again to undo", _toggle_normalization),
        *TABLE_ACTIONS[1:],
        ViewAction(
            "T",
            "timeline",
            "Show each metric over time, with zoom and pan",
            _open_timeline,
            is_available=lambda view: view.has_timeline,
            needs_row=False,
            unavailable_reason="No intervals: record with perf stat -I 100",
        ),
    )
