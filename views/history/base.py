"""What the tables of the History pane share: the selected point, its details, and the keys that move it."""

from dataclasses import replace
from functools import cached_property
from typing import Any, ClassVar

import polars as pl

from perfdive.analysis.formatting import format_change, format_count, format_quantity
from perfdive.analysis.history.changes import HistoryAnalysis, analyze_history
from perfdive.analysis.session import Session, cache_in_session
from perfdive.immutable import value_class
from perfdive.model import History
from perfdive.views.cells import Span, StyledText, render_change
from perfdive.views.history.chart import get_max_zoom
from perfdive.views.history.commits import describe_range, get_commit_date, get_commit_label
from perfdive.views.history.rows import ALL_METRICS, PRIMARY_METRICS, list_changes, select_series
from perfdive.views.table import (
    ActionResult,
    CursorPosition,
    DatasetTarget,
    PromptRequest,
    StatusMessage,
    View,
    ViewAction,
)
lazy from perfdive.analysis.history.sides import select_sides
lazy from perfdive.views.summary import SummaryView

_MAX_OTHER_SERIES = 3


@cache_in_session
def _open_sides(session: Session, analysis: HistoryAnalysis, before: int, after: int) -> Session:
    assert session.dataset.history
    return Session(select_sides(session.dataset.history, analysis, before, after))


@value_class
class HistoryView(View):
    metric: str = PRIMARY_METRICS
    zoom: int = 0
    # The chart's cursor applies while the table's cursor is on the row where it was moved.
    selected_row: tuple[object, ...] = ()
    selected_run: str = ""

    @property
    def history(self) -> History:
        if not (history := self.session.dataset.history):
            raise LookupError("the input is no longer a history")
        return history

    @cached_property
    def analysis(self) -> HistoryAnalysis:
        return analyze_history(self.history, self.options)

    @property
    def series(self) -> pl.DataFrame:
        return select_series(self.analysis, self.metric)

    def list_widgets(self) -> tuple[str, ...]:
        return ("table", "history") if self.table_model.frame.height else ("table",)

    def get_selected_point(self, cursor: CursorPosition) -> int:
        """Return the point that was selected, or else the row's change point, or else its latest point."""
        table, row = self.analysis.table, cursor.row
        offset, points = table.series["offset"][row["series"]], table.get_points(row["series"])
        runs = self.history.data.runs
        if self.selected_row == self._identify_row(cursor) and self.selected_run in runs:
            index = points["run_index"].index_of(runs.index(self.selected_run))
            if index is not None:
                return int(offset + index)
        if row["change_index"] is None:
            return int(offset + points.height - 1)
        return int(self.analysis.changes["point"][row["change_index"]])

    def select_point(self, cursor: CursorPosition, point: int) -> HistoryView:
        run = self.history.data.runs[self.analysis.table.points["run_index"][point]]
        return self._copy_with_table(selected_row=self._identify_row(cursor), selected_run=run)

    def _identify_row(self, cursor: CursorPosition) -> tuple[object, ...]:
        return cursor.row["key"], cursor.row["change_index"]

    def _copy_with_table(self, **changes: Any) -> HistoryView:
        """Return a copy that shares the cached table, on which `changes` have no effect."""
        view = replace(self, **changes)
        vars(view).update(table_model=self.table_model)
        return view

    def _get_change(self, point: int) -> dict[str, Any] | None:
        index = self.analysis.changes["point"].index_of(point)
        return None if index is None else self.analysis.changes.row(index, named=True)

    def move_by_commit(self, cursor: CursorPosition, step: int) -> ActionResult:
        series = self.analysis.table.series.row(cursor.row["series"], named=True)
        point = self.get_selected_point(cursor) + step
        return self.select_point(
            cursor, min(max(point, series["offset"]), series["offset"] + series["n"] - 1)
        )

    def move_by_change(self, cursor: CursorPosition, step: int) -> ActionResult:
        points = self.analysis.get_changes(cursor.row["series"])["point"].to_list()[::step]
        if not points:
            return StatusMessage("This series has no change point.")
        current = self.get_selected_point(cursor)
        return self.select_point(cursor, next((p for p in points if (p - current) * step > 0), points[0]))

    def change_zoom(self, step: int) -> ActionResult:
        return self._copy_with_table(zoom=min(max(self.zoom + step, 0), get_max_zoom(self.history)))

    def prompt_for_metric(self) -> ActionResult:
        choices = [
            PRIMARY_METRICS,
            ALL_METRICS,
            *self.analysis.table.series["metric"].unique(maintain_order=True),
        ]
        return PromptRequest("Metric", lambda metric: replace(self, metric=metric), choices)

    def open_row(self, cursor: CursorPosition) -> ActionResult:
        point, points = self.get_selected_point(cursor), self.analysis.table.points
        if point == self.analysis.table.series["offset"][cursor.row["series"]]:
            return StatusMessage("The first commit has no predecessor to compare with.")
        change = self._get_change(point)
        before, after = points["run_index"][point - 1], points["run_index"][point]
        if change:
            before, after = change["range_start"], change["range_end"]
        options = replace(self.options, baselines=(), hidden=frozenset())
        return DatasetTarget(SummaryView(_open_sides(self.session, self.analysis, before, after), options))

    def prefetch_row(self, cursor: CursorPosition) -> View | None:
        return result.summary if isinstance(result := self.open_row(cursor), DatasetTarget) else None

    def get_details_title(self, cursor: CursorPosition) -> StyledText:
        point = self.get_selected_point(cursor)
        points = self.analysis.get_changes(cursor.row["series"])["point"]
        if (index := points.index_of(point)) is not None:
            return f"change point {index + 1}/{len(points)}"
        series = self.analysis.table.series.row(cursor.row["series"], named=True)
        return f"point {point - series['offset'] + 1:,}/{series['n']:,}"

    def get_details_caption(self, cursor: CursorPosition) -> StyledText:
        return get_commit_date(
            self.history, self.analysis.table.points["run_index"][self.get_selected_point(cursor)]
        )

    def render_details(self, cursor: CursorPosition, width: int) -> list[StyledText]:
        history, table, index = self.history, self.analysis.table, self.get_selected_point(cursor)
        point, series = (
            table.points.row(index, named=True),
            table.series.row(cursor.row["series"], named=True),
        )
        run = point["run_index"]
        lines: list[StyledText] = [
            [Span(get_commit_label(history, run), "bold"), "  ", history.runs["subject"][run] or ""]
        ]
        if change := self._get_change(index):
            lines += self._describe_change(change, series["unit"])
        else:
            repetitions = f"  median of {point['n']:,}" if point["n"] > 1 else ""
            lines.append([format_quantity(point["value"], series["unit"]), Span(repetitions, "dim")])
        if point["note"]:
            lines.append(Span(point["note"], "unsure"))
        failures = table.failures.filter(benchmark=series["benchmark"])["run_index"].unique().sort()
        failures = failures.filter(history.runs["machine"].gather(failures) == series["machine"])
        if len(failures):
            label = get_commit_label(history, failures[-1])
            text = f" at {format_count(len(failures), 'commit')}, last at {label}"
            lines.append([Span("failed", "failed"), text])
        lines += self._list_other_series(change) if change else []
        return [*lines, *self._list_changes(cursor.row["series"], index, series["unit"])]

    def _describe_change(self, change: dict[str, Any], unit: str | None) -> list[StyledText]:
        base = change["base_value"]
        levels = f"{format_quantity(base, unit)} → {format_quantity(change['value'], unit)}  "
        evidence = f"  n={change['base_n']:,}+{change['n']:,}"
        if (
            base
            and (interval := self.analysis.compute_interval(change["comparison_row"]))
            and interval[0] != interval[1]
        ):
            low, high = (format_change(bound / abs(base)) for bound in interval)
            evidence = f"  95% CI [{low}, {high}]"
        measured_count = change["last_point"] - change["first_point"] + 1
        context: list[str | Span] = [
            describe_range(self.history, change["range_start"], change["range_end"], measured_count)
        ]
        if change["fixed_run"] is not None:
            context += [
                "; ",
                Span("fixed", "better"),
                f" by {get_commit_label(self.history, change['fixed_run'])}",
            ]
        return [[levels, render_change(change["change"], change["verdict"]), Span(evidence, "dim")], context]

    def _list_other_series(self, change: dict[str, Any]) -> list[StyledText]:
        others = list_changes(self.analysis, self.metric).filter(
            pl.col("point") != change["point"], group_run=change["group_run"]
        )
        largest = others.sort("magnitude", descending=True).head(_MAX_OTHER_SERIES)
        line: list[str | Span] = [Span("also changed", "dim")]
        for name, delta, verdict in largest["name", "change", "verdict"].rows():
            line += [f"  {name} ", render_change(delta, verdict)]
        if others.height > largest.height:
            line.append(Span(f"  +{others.height - largest.height:,} more", "dim"))
        return [line] if others.height else []

    def _list_changes(self, series: int, point: int, unit: str | None) -> list[StyledText]:
        changes = self.analysis.get_changes(series)
        if changes.filter(pl.col("point") != point).is_empty():
            return []
        lines: list[StyledText] = ["", Span("change points", "dim")]
        for change in changes.reverse().iter_rows(named=True):
            delta, run = render_change(change["change"], change["verdict"]), change["run_index"]
            lines.append(
                [
                    Span(get_commit_label(self.history, run), "bold" if change["point"] == point else ""),
                    Span(f" {get_commit_date(self.history, run)}", "dim"),
                    Span(f"{delta.text:>9}", delta.style),
                    f"{format_quantity(change['value'], unit):>11}",
                    Span("" if change["fixed_run"] is None else "  fixed", "dim"),
                ]
            )
        return lines

    ACTIONS: ClassVar[tuple[ViewAction, ...]] = (
        ViewAction("n", "next", "Next change point", lambda view, cursor: view.move_by_change(cursor, 1)),
        ViewAction(
            "N", "prev", "Previous change point", lambda view, cursor: view.move_by_change(cursor, -1)
        ),
        ViewAction("h", "earlier", "Previous commit", lambda view, cursor: view.move_by_commit(cursor, -1)),
        ViewAction("l", "later", "Next commit", lambda view, cursor: view.move_by_commit(cursor, 1)),
        ViewAction("+", "zoom", "Zoom the chart in", lambda view, _: view.change_zoom(1)),
        ViewAction("-", "zoom out", "Zoom the chart out", lambda view, _: view.change_zoom(-1)),
        ViewAction(
            "m",
            "metric",
            "Select the metrics to list",
            lambda view, _: view.prompt_for_metric(),
            is_available=lambda view: view.analysis.table.series["metric"].n_unique() > 1,
            needs_row=False,
            unavailable_reason="The history has one metric.",
        ),
    )
