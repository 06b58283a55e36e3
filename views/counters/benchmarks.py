"""Benchmarks by runs for one metric, with their geomean. Each benchmark opens its matrix."""

from collections.abc import Mapping
from dataclasses import replace
from functools import cached_property, partial
from typing import ClassVar

import polars as pl

from perfdive.analysis.counters.geomean import GEOMEAN
from perfdive.analysis.counters.pairing import pair_measurements
from perfdive.analysis.counters.prefixes import find_benchmark_prefix
from perfdive.analysis.counters.primaries import select_default_gates
from perfdive.analysis.counters.summaries import summarize_counters
from perfdive.analysis.options import ComparisonOptions
from perfdive.analysis.session import Session, cache_in_session
from perfdive.immutable import value_class
from perfdive.views.counters.columns import render_series_cell
from perfdive.views.counters.matrix import MatrixView
from perfdive.views.counters.table import TABLE_ACTIONS, CounterTableView, group_rows, list_series
from perfdive.views.table import (
    ActionResult,
    Column,
    CursorPosition,
    NavigationTarget,
    PromptRequest,
    View,
    ViewAction,
)


def open_matrix(session: Session, options: ComparisonOptions) -> CounterTableView:
    benchmarks = pair_measurements(session)["benchmark"]
    return (BenchmarksView if (benchmarks != benchmarks.first()).any() else MatrixView)(session, options)


@cache_in_session
def _list_primary_metrics(session: Session, formulas: tuple[str, ...]) -> list[str]:
    """By descending number of benchmarks. A benchmark without a primary metric counts for its first."""
    primaries = select_default_gates(session).filter("is_primary")["benchmark", "metric"]
    rows = pl.concat([primaries, summarize_counters(session, formulas, None).series["benchmark", "metric"]])
    counts = rows.unique("benchmark", keep="first")["metric"].value_counts()
    return counts.sort("count", "metric", descending=[True, False])["metric"].to_list()


@cache_in_session
def _list_metrics(session: Session, formulas: tuple[str, ...]) -> list[str]:
    series = summarize_counters(session, formulas, None).series["group", "metric"]
    others = series.sort("group", maintain_order=True)["metric"].unique(maintain_order=True)
    return list(dict.fromkeys([*_list_primary_metrics(session, formulas), *others]))


@value_class
class BenchmarksView(CounterTableView):
    metric: str | None = None  # None selects each benchmark's primary metric
    has_all_metrics: bool = False

    @property
    def metrics(self) -> list[str]:
        return _list_metrics(self.session, self.options.formulas)

    @cached_property
    def _visible_metrics(self) -> list[str]:
        if self.has_all_metrics:
            return self.metrics
        return (
            [self.metric]
            if self.metric is not None and self.metric in self.metrics
            else _list_primary_metrics(self.session, self.options.formulas)
        )

    def get_name_title(self) -> str:
        return f"benchmark: {self._visible_metrics[0]}" if len(self._visible_metrics) == 1 else "benchmark"

    def get_name_prefix(self) -> str:
        return find_benchmark_prefix(self.comparison.benchmarks) if self.is_narrow else ""

    def build_rows(self) -> pl.DataFrame:
        rows = list_series(self.comparison).filter(pl.col("metric").is_in(self._visible_metrics))
        rows = rows.with_columns(name="benchmark", rank="priority", pin=-pl.col("is_geomean").cast(pl.Int32))
        return group_rows(rows, pl.col("metric"), self._visible_metrics)

    def build_extra_columns(self, run_index: int) -> list[Column]:
        runs, baseline = self.comparison.runs, self.comparison.baseline
        if len(runs) > 2 or runs[run_index] == baseline or not (self.comparison.cells["n"] > 1).any():
            return []
        render_p_value = partial(self.layout.renderer.render_p_value, run=run_index)
        return [Column("p", "p", partial(render_series_cell, render_p_value), priority=1)]

    def open_row(self, cursor: CursorPosition) -> ActionResult:
        series, run = self.get_cell_at(cursor)
        if series is None:
            return None
        benchmark, metric = self.comparison.series["benchmark", "metric"].row(series)
        return self._locate_in_matrix(
            {"benchmark": benchmark, "metric": metric} | ({"run": run} if run else {})
        )

    def _locate_in_matrix(self, names: Mapping[str, str]) -> NavigationTarget | None:
        """Return None for a geomean, and for a benchmark with one metric, which this table already has."""
        benchmark = names.get("benchmark", GEOMEAN)
        if benchmark == GEOMEAN or (self.comparison.series["benchmark"] == benchmark).sum() < 2:
            return None
        matrix = MatrixView(self.session, self.options, self.is_narrow, self.mode, run_order=self.run_order)
        return matrix.locate_finding(names)

    def locate_finding(self, names: Mapping[str, str]) -> NavigationTarget:
        if target := self._locate_in_matrix(names):
            return target
        view = replace(self, metric=names.get("metric"), has_all_metrics=False, is_transposed=False)
        path = view.find_row_path(names.get("benchmark"))
        return NavigationTarget(view, path, view.find_column_key(names.get("run")))

    def get_report_view(self) -> View:
        return CounterTableView.get_report_view(replace(self, has_all_metrics=True, is_transposed=False))

    def _prompt_for_metric(self, _: CursorPosition | None) -> ActionResult:
        return PromptRequest(
            "Metric", lambda name: replace(self, metric=name, has_all_metrics=False), self.metrics
        )

    ACTIONS: ClassVar[tuple[ViewAction, ...]] = (
        ViewAction(
            "m",
            "metric",
            "Select the metric",
            _prompt_for_metric,
            lambda view: len(view.metrics) > 1,
            needs_row=False,
            unavailable_reason="There is only one metric",
        ),
        *TABLE_ACTIONS,
    )
