"""The chart below the History tables. Its keys are the view's, so that they also work from the table."""

from collections.abc import Sequence
from functools import partial
from typing import ClassVar

from textual.binding import Binding, BindingType

from perfdive.tui.widgets.view_widget import ViewWidget
from perfdive.views.cells import Span
from perfdive.views.history.base import HistoryView
from perfdive.views.history.chart import render_chart
from perfdive.views.text import Line

_MIN_HEIGHT = 7
_RESERVED_TABLE_ROWS = 14
_MAX_HEIGHT = 24


class HistoryChart(ViewWidget):
    HELP_TITLE: ClassVar[str] = "History chart"
    BINDINGS: ClassVar[list[BindingType]] = [
        Binding("enter", "open_point", "compare", tooltip="Compare the two sides of the selected commit"),
        Binding("left", "move_commits(-1)", tooltip="Previous commit"),
        Binding("right", "move_commits(1)", tooltip="Next commit"),
        Binding("down,j", "move_rows(1)", tooltip="Next row of the table"),
        Binding("up,k", "move_rows(-1)", tooltip="Previous row of the table"),
    ]

    @property
    def _view(self) -> HistoryView:
        view = self.navigation.view
        assert isinstance(view, HistoryView)
        return view

    def measure_height(self, width: int, max_height: int) -> int:
        """`max_height` is half of the pane, of which the details may take a quarter."""
        row_count = min(self.navigation.projection.table_model.frame.height, _RESERVED_TABLE_ROWS)
        free_height = max_height * 2 - (0 if width < self.app.size.width else max_height // 2) - row_count - 3
        return min(
            max(free_height, _MIN_HEIGHT, max_height * 3 // 4), _MAX_HEIGHT, max_height + max_height // 5
        )

    def build_lines(self, width: int, height: int) -> Sequence[Line]:
        if not isinstance(view := self.navigation.view, HistoryView) or not (cursor := self.get_cursor()):
            return []
        series = view.analysis.table.series.row(cursor.row["series"], named=True)
        chart = render_chart(
            view.history,
            view.analysis,
            view.get_selected_point(cursor),
            zoom=view.zoom,
            size=(width, height - 1),
            is_ascii=self.charset.ascii,
        )
        for column, point in chart.points_by_column.items():
            select = partial(self.host.run_view_action, partial(view.select_point, cursor, point))
            for y in range(1, height):
                self.add_click_target(column, y, 1, select)
        title = " ".join(dict.fromkeys(filter(None, (series["benchmark"], series["metric"]))))
        if view.series["machine"].n_unique() > 1:
            title += f" on {view.series.filter(series=cursor.row['series'])['machine_label'].item()}"
        notes = [
            {-1: "lower is better", 1: "higher is better"}.get(series["direction"], ""),
            f"zoom {1 << view.zoom}x" if view.zoom else "",
        ]
        caption = Span(", ".join(filter(None, notes)), "dim")
        encode = self.charset.encode_line
        rule = self.build_rule(encode(title), encode(caption), width, is_active=self.has_focus)
        return [rule, *map(encode, chart.lines)]

    def action_open_point(self) -> None:
        if cursor := self.get_cursor():
            self.host.run_view_action(partial(self._view.open_row, cursor))

    def action_move_commits(self, step: int) -> None:
        if cursor := self.get_cursor():
            self.host.run_view_action(partial(self._view.move_by_commit, cursor, step))
