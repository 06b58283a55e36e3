"""The view of `perfdive` without a path: the results in the current directory."""

from dataclasses import replace

import polars as pl

from perfdive.immutable import value_class
from perfdive.views.cells import Span, StyledText
from perfdive.views.table import (
    ActionResult,
    Column,
    CursorPosition,
    LoadRequest,
    Row,
    TableModel,
    View,
    ViewAction,
)


@value_class
class InputPickerView(View):
    entries: tuple[tuple[str, str], ...] = ()  # a name and its formats
    selected: tuple[str, ...] = ()

    def build_table_model(self) -> TableModel:
        columns = [
            Column("name", "name", lambda row: row["name"], pl.col("name"), "left", "middle"),
            Column("formats", "format", lambda row: row["formats"], pl.col("formats"), "left", "end"),
            Column("selection", "selected as", self._render_selection, align="left"),
        ]
        return TableModel(
            pl.DataFrame(self.entries, schema={"name": pl.String, "formats": pl.String}, orient="row"),
            columns,
            "Open one result, or select several with space, the baseline first.",
            breadcrumb=("Results in this directory",),
        )

    def open_row(self, cursor: CursorPosition) -> ActionResult:
        return LoadRequest(tuple(f"./{name}" for name in self.selected or [cursor.row["name"]]))

    def _render_selection(self, row: Row) -> StyledText:
        if row["name"] not in self.selected:
            return ""
        run_number = self.selected.index(row["name"]) + 1
        return Span("baseline" if run_number == 1 else f"run {run_number}", "accent")

    def _toggle_selection(self, cursor: CursorPosition) -> ActionResult:
        name = cursor.row["name"]
        others = tuple(other for other in self.selected if other != name)
        return replace(self, selected=others if name in self.selected else (*others, name))

    ACTIONS = (ViewAction("space", "select", "Select this entry as a run to compare", _toggle_selection),)
