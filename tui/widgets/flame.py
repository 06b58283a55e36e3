"""The flame graph's keys and mouse actions."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import ClassVar

from textual.binding import Binding, BindingType

from perfdive.analysis.formatting import format_percent
from perfdive.tui.widgets.lines import WHEEL_ROWS
from perfdive.tui.widgets.view_widget import ViewWidget
from perfdive.views.cells import Span
from perfdive.views.symbols.flame import FlameView
from perfdive.views.table import ActionResult, CursorPosition, StatusMessage
from perfdive.views.text import Line, get_text_width
lazy from perfdive.views.symbols.flame_layout import Selection
lazy from perfdive.views.symbols.flame_lines import FlameRenderer
lazy from perfdive.views.symbols.flame_state import FlameState

_MAX_STEP_COUNT = 1 << 16
_TALL_ROW_HEIGHT = 3


class FlameGraph(ViewWidget):
    HELP_TITLE = "Flame graph"
    BINDINGS: ClassVar[list[BindingType]] = [
        Binding("enter", "open_row", "zoom", tooltip="Zoom in to the frame; a second click does the same"),
        Binding("/", "open_filter", "search", tooltip="Highlight the functions that match"),
        Binding("n", "find_match(1)", "next match", tooltip="Next match of the search, by cost"),
        Binding("N", "find_match(-1)", tooltip="Previous match"),
        Binding(
            "H", "move_to_hottest", "hottest", tooltip="The frame with the most self cost, or increase of it"
        ),
        Binding("down,j", "move_vertically(1)", tooltip="Widest child"),
        Binding("up,k", "move_vertically(-1)", tooltip="Parent"),
        Binding("right,l", "move_horizontally(1)", tooltip="Next frame of this depth"),
        Binding("left,h", "move_horizontally(-1)", tooltip="Previous frame of this depth"),
        Binding("pagedown,ctrl+f", "move_pages(1)", tooltip="Page down"),
        Binding("pageup,ctrl+b", "move_pages(-1)", tooltip="Page up"),
        Binding("ctrl+d", "move_pages(0.5)", tooltip="Half a page down"),
        Binding("ctrl+u", "move_pages(-0.5)", tooltip="Half a page up"),
        Binding("g,home", f"move_vertically(-{_MAX_STEP_COUNT})", tooltip="Root"),
        Binding("G,end", f"move_vertically({_MAX_STEP_COUNT})", tooltip="Follow the widest children down"),
        Binding("0", f"move_horizontally(-{_MAX_STEP_COUNT})", tooltip="First frame of this depth"),
        Binding("$", f"move_horizontally({_MAX_STEP_COUNT})", tooltip="Last frame of this depth"),
    ]

    @property
    def state(self) -> FlameState:
        navigation = self.navigation
        view, width = navigation.view, max(self.host.state.width - 1, 1)  # the last column is the scrollbar's
        assert isinstance(view, FlameView)
        if "flame" not in navigation.widget_state:
            navigation.widget_state["flame"] = FlameState(view, width)
        state: FlameState = navigation.widget_state["flame"]
        state.update_view(view, width, navigation.projection.query.filter)
        return state

    def build_lines(self, width: int, height: int) -> Sequence[Line]:
        if "flame" not in self.navigation.view.list_widgets():  # a repaint after the view has closed
            return []
        state = self.state
        row_height = self._measure_row_height()
        state.scroll_to_selection(height)
        rows = state.layout.rows
        window = range(state.first_depth, min(state.first_depth + height, len(rows)))
        for y in range(len(window) * row_height):
            for box in rows[window[y // row_height]]:
                self.add_click_target(
                    box.cells.start, y, len(box.cells), partial(self._select_or_zoom, box.selection)
                )
        renderer = FlameRenderer(state, self.charset, self.color_count)
        lines = renderer.render_rows(rows[window.start : window.stop])
        if row_height > 1:
            lines = [tall for line in lines for tall in (_erase_labels(line), line, _erase_labels(line))]
        return self.add_scrollbar(lines, 0, window, len(rows), self._scroll_to_depth)

    def get_cursor(self) -> CursorPosition | None:
        return self.state.get_cursor()

    def measure_height(self, width: int, max_height: int) -> int:
        return min(len(self.state.layout.rows) * self._measure_row_height(), max_height)

    def _measure_row_height(self) -> int:
        """A shallow graph has tall frames, unless brackets delimit them."""
        is_shallow = len(self.state.layout.rows) * _TALL_ROW_HEIGHT <= self.app.size.height // 2
        return _TALL_ROW_HEIGHT if is_shallow and self.color_count == 256 and not self.charset.ascii else 1

    def format_position(self) -> str:
        if (search := self.state.search) is None:
            return ""
        return f"matched {format_percent(search.share)}" if search.share else "no matches"

    def is_action_listed(self, action: str) -> bool:
        return not action.startswith("find_match") or self.state.search is not None

    def go_back(self) -> bool:
        return self.state.zoom_out()

    def action_open_row(self) -> None:
        self.host.run_view_action(self.state.zoom_in)

    async def action_open_filter(self) -> None:
        await self.screen.run_action("open_filter")

    def action_find_match(self, step: int) -> None:
        def find_match() -> ActionResult:
            if self.state.move_to_match(step):
                return None
            return StatusMessage("No matches." if self.state.search else "No search: press / to start one.")

        self.host.run_view_action(find_match)

    def action_move_to_hottest(self) -> None:
        self._move_cursor(self.state.move_to_hottest)

    def action_move_vertically(self, count: int) -> None:
        move = partial(self.state.move_vertically, count)
        if count == _MAX_STEP_COUNT:  # expanding a very deep stack is slow, so it runs in a worker
            self.host.run_view_action(move)
        else:
            self._move_cursor(move)

    def action_move_horizontally(self, count: int) -> None:
        self._move_cursor(partial(self.state.move_horizontally, count))

    def action_move_pages(self, count: float) -> None:
        self.action_move_vertically(round(count * max(self.size.height, 2)))

    def on_mouse_scroll_down(self) -> None:
        self.action_move_vertically(WHEEL_ROWS)

    def on_mouse_scroll_up(self) -> None:
        self.action_move_vertically(-WHEEL_ROWS)

    def _move_cursor(self, move: Callable[[], None]) -> None:
        move()
        self.host.update_cursor()

    def _select_or_zoom(self, selection: Selection) -> None:
        if selection == self.state.selected_box.selection:
            self.action_open_row()
        else:
            self._move_cursor(partial(self.state.select_frame, selection))

    def _scroll_to_depth(self, depth: int) -> None:
        self.action_move_vertically(depth - self.state.selected_box.selection.depth)


def _erase_labels(line: Line) -> Line:
    """Keep only the colours and the left edges of the frames."""
    return [
        Span(text[:1].ljust(get_text_width(text)) if text[:1] in "▏▌" else " " * get_text_width(text), style)
        for text, style in line
    ]
