"""A sweep as a table: a row for each run, the best first, and a column for each varying setting."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial

import polars as pl

from perfdive.analysis.counters.comparison import compare_counters
from perfdive.analysis.counters.messages import format_value
from perfdive.analysis.counters.sweep_axes import SweepAxis
from perfdive.analysis.counters.sweeps.findings import SWEEP_RUN_KEY, describe_sweep, is_named_after_settings
from perfdive.analysis.counters.sweeps.ranking import SweepRanking
from perfdive.analysis.formatting import format_percent, format_quantity
from perfdive.immutable import value_class
from perfdive.views.cells import Span, StyledText, render_change
from perfdive.views.counters.benchmarks import open_matrix
from perfdive.views.counters.columns import select_filter_flags
from perfdive.views.counters.sweep_plots import (
    METRIC_ACTION,
    HeatMapView,
    PlotView,
    RankedView,
    build_bar_column,
    build_scaling_columns,
    build_value_column,
    chart_parameter_effects,
    create_empty_model,
)
from perfdive.views.table import (
    ActionResult,
    Column,
    CursorPosition,
    DetailSection,
    NavigationTarget,
    PromptRequest,
    Row,
    TableModel,
    View,
    ViewAction,
)

_MAX_IDENTIFYING_SETTINGS = 6  # up to this many setting columns replace a name that repeats them
_MAX_CELL_LENGTH = 24


@value_class
class SweepView(RankedView):
    HELP_TITLE = "Sweep"

    @property
    def axes(self) -> tuple[SweepAxis, ...]:
        return self.ranking.sweep.axes if self.ranking else ()

    @property
    def matrix(self) -> View:
        return replace(open_matrix(self.session, self.options), is_narrow=self.is_narrow)

    def build_table_model(self) -> TableModel:
        if not (ranking := self.ranking):
            return create_empty_model()
        rows, sweep = ranking.rows, ranking.sweep
        is_against_best = ranking.best is not None and ranking.reference == rows["run"][0]
        settings = {axis: _build_setting_column(axis) for axis in sweep.axes}
        is_redundant_name = len(settings) <= _MAX_IDENTIFYING_SETTINGS and is_named_after_settings(
            sweep, rows["run_index"][0]
        )
        name = Column("run", "run", lambda row: row["run"], pl.col("run"), "left", "middle")
        if is_redundant_name and len(settings) > 1:
            name = Column("rank", "#", partial(_render_rank, ranking), -pl.int_range(pl.len()))
        elif is_redundant_name:
            settings = {}
        delta_title = "vs best" if is_against_best else "vs baseline"
        columns = [
            name,
            *(column for axis, column in settings.items() if axis is ranking.workers),
            build_value_column(ranking),
            *build_scaling_columns(ranking),
            Column("change", delta_title, partial(_render_delta, ranking), pl.col("change")),
            *(column for axis, column in settings.items() if axis is not ranking.workers),
        ]
        if rows["spread"].count():
            columns.append(Column("spread", "±", _render_spread, pl.col("spread"), priority=1))
        columns.append(build_bar_column(ranking, rows, 12 if self.is_narrow else 24, priority=0))
        flags = select_filter_flags(lambda flag: flag)
        return TableModel(
            rows.with_columns(name="run", pin=(~pl.col("is_valid")).cast(pl.Int8)),
            columns,
            describe_sweep(ranking),
            "" if is_against_best else f"baseline {ranking.reference}",
            get_search_text=lambda: pl.Series(
                [" ".join([sweep.runs[index], *sweep.list_settings(index)]) for index in rows["run_index"]]
            ),
            breadcrumb=(ranking.name,),
            quick_filters={"regressions": flags["has_regression"], "improvements": flags["has_improvement"]},
        )

    def prefetch_row(self, cursor: CursorPosition) -> View | None:
        return self.matrix

    def get_run_at(self, cursor: CursorPosition) -> str | None:
        return str(cursor.row["run"])

    def get_details_caption(self, cursor: CursorPosition) -> StyledText:
        return f"n={cursor.row['n']}" if cursor.row["n"] else ""

    def render_details(self, cursor: CursorPosition, width: int) -> Sequence[StyledText]:
        if not (ranking := self.ranking):
            return ()
        row = cursor.row
        lines: list[StyledText] = [Span(f"failed: {row['failure']}", "failed")] if row["failure"] else []
        if (settings := " ".join(ranking.sweep.list_settings(row["run_index"]))) != row["run"]:
            lines.append(settings)
        cells = compare_counters(self.session, self.options, None).cells
        cells = cells.filter(run=row["run"], benchmark=ranking.series[0]).drop_nulls("value")
        cells = cells.sort(pl.col("metric") != ranking.series[1], maintain_order=True)
        values = [
            (cell["metric"], format_value(cell)) for cell in cells["metric", "value", "unit"].to_dicts()
        ]
        if (row["n"] or 0) > 1 and row["min"] is not None:
            values.insert(
                1, ("range", " to ".join(format_quantity(row[end], ranking.unit) for end in ("min", "max")))
            )
        label_width = min(max((len(label) for label, _ in values), default=0), width // 2)
        for label, value in values:
            lines.append([Span(f"{label:{label_width}}  ", "dim"), value])
        return lines

    def list_detail_sections(self, cursor: CursorPosition) -> Iterator[DetailSection]:
        yield from super().list_detail_sections(cursor)
        if self.ranking:
            yield from chart_parameter_effects(self.ranking, cursor.row["run_index"])

    def locate_finding(self, names: Mapping[str, str]) -> NavigationTarget:
        if SWEEP_RUN_KEY in names:
            return NavigationTarget(self, (names[SWEEP_RUN_KEY],))
        return self.matrix.locate_finding(names)

    def get_records_view(self) -> View:
        return self.matrix.get_report_view()

    def build_records(self, rows: pl.Series) -> pl.DataFrame:
        """Return every metric of the runs in `rows`, compared with the baseline as in the matrix."""
        comparison = compare_counters(self.session, self.options, None)
        runs = self.table_model.frame[rows].select(run="name")
        return comparison.build_records(runs.join(comparison.cells, on="run", maintain_order="left_right"))

    def _select_axis(
        self,
        prompt: str,
        cursor: CursorPosition | None,
        excluded: SweepAxis | None,
        on_select: Callable[[SweepAxis], ActionResult],
    ) -> ActionResult:
        """Call `on_select` with the axis under `cursor` or the only one, and otherwise prompt for one."""
        axes = [axis for axis in self.axes if axis is not excluded]
        for axis in axes:
            if len(axes) == 1 or (cursor and cursor.column.key == _get_column_key(axis)):
                return on_select(axis)
        has_unique_titles = len({axis.title for axis in axes}) == len(axes)
        axes_by_name = {axis.title if has_unique_titles else axis.key: axis for axis in axes}
        return PromptRequest(prompt, lambda name: on_select(axes_by_name[name]), tuple(axes_by_name))

    def _open_chart(self, view_class: type[PlotView | HeatMapView], *axes: SweepAxis) -> ActionResult:
        """The axis with the most levels gives the rows."""
        keys = tuple(axis.key for axis in sorted(axes, key=lambda axis: -len(axis.levels)))
        return NavigationTarget(view_class(self.session, self.options, self.is_narrow, self.series, keys))

    def _open_plot(self, cursor: CursorPosition) -> ActionResult:
        return self._select_axis("Plot against", cursor, None, partial(self._open_chart, PlotView))

    def _open_heat_map(self, cursor: CursorPosition) -> ActionResult:
        def select_second_axis(first: SweepAxis) -> ActionResult:
            open_heat_map = partial(self._open_chart, HeatMapView, first)
            return self._select_axis(f"{first.title} against", None, first, open_heat_map)

        if len(self.axes) == 2:
            return self._open_chart(HeatMapView, *self.axes)
        return self._select_axis("Heat map of", cursor, None, select_second_axis)

    ACTIONS = (
        METRIC_ACTION,
        ViewAction(
            "a",
            "all metrics",
            "Show every metric, with a column for each run",
            lambda view, _: NavigationTarget(view.matrix),
            needs_row=False,
        ),
        ViewAction("p", "plot", "Plot the metric against one setting", _open_plot, tab=PlotView.TAB),
        ViewAction(
            "H",
            "heat map",
            "Map the metric against two settings",
            _open_heat_map,
            lambda view: len(view.axes) > 1,
            unavailable_reason="No heat map: only one setting varies",
            tab=HeatMapView.TAB,
        ),
    )


def _get_column_key(axis: SweepAxis) -> str:
    return f"setting:{axis.key}"


def _build_setting_column(axis: SweepAxis) -> Column:
    return Column(
        _get_column_key(axis),
        axis.title,
        lambda row: axis.levels[axis.level_indices[row["run_index"]]],
        pl.lit(pl.Series(axis.level_indices)).gather(pl.col("run_index")) * (1 if axis.numbers else -1),
        align="right" if axis.numbers else "left",
        overflow="middle" if max(map(len, axis.levels)) > _MAX_CELL_LENGTH else None,
    )


def _render_rank(ranking: SweepRanking, row: Row) -> StyledText:
    is_ranked = ranking.best and row["is_valid"] and (row["has_same_problem_size"] or ranking.direction > 0)
    return Span(str(row.id + 1) if is_ranked else "-", "dim")


def _render_delta(ranking: SweepRanking, row: Row) -> StyledText:
    if row["failure"]:
        return Span(row["failure"][:_MAX_CELL_LENGTH], "failed")
    if row["warning"]:
        return Span(row["warning"], "unsure")
    if row["run"] == ranking.reference:
        return Span("best ", "better bold") if row.id == 0 and ranking.best else Span("base ", "dim")
    if not row["is_comparable"]:
        return Span("different problem size", "dim")
    return render_change(row["change"], row["verdict"])


def _render_spread(row: Row) -> StyledText:
    return Span("" if row["spread"] is None else format_percent(row["spread"]), "dim")
