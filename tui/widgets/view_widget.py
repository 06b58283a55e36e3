"""The base class of the widgets that display a `View`."""

from collections.abc import Callable
from typing import ClassVar, Protocol

from perfdive.tui.state import ExplorerState
from perfdive.tui.widgets.lines import LineWidget
from perfdive.views.navigation import NavigationState
from perfdive.views.table import ActionResult, CursorPosition


class ViewHost(Protocol):
    """The part of `Pane` that a `ViewWidget` uses."""

    state: ExplorerState

    def run_view_action(self, handler: Callable[[], ActionResult]) -> None:
        """Call `handler`, apply its result, and update the screen. An `InputError` becomes a status."""

    def update_cursor(self) -> None:
        """Repaint after a cursor move. The layout does not change."""


class ViewWidget(LineWidget, can_focus=True):
    """One instance serves every view that lists it, so state belongs in `navigation.widget_state`."""

    HELP_TITLE: ClassVar[str] = "Table"  # the heading of its keys in the help and the manual

    def __init__(self, host: ViewHost) -> None:
        super().__init__()
        self.host = host

    @property
    def navigation(self) -> NavigationState:
        return self.host.state.navigation

    def get_cursor(self) -> CursorPosition | None:
        """Return the cursor that the detail panel and the view's actions receive."""
        return self.navigation.cursor

    def measure_width(self, max_width: int) -> int:
        """Return the width that shows everything, or any value over `max_width` if that is too small.

        The details go beside the widget only if it leaves room for them.
        """
        return max_width + 1

    def measure_height(self, width: int, max_height: int) -> int:
        """Return the height that shows everything, up to `max_height`. The details get the rest."""
        return max_height

    def format_position(self) -> str:
        """Return the cursor's position for the footer, or "" for none."""
        return ""

    def is_action_listed(self, action: str) -> bool:
        """Return whether the footer lists `action`. Its key stays bound, so that it can give a reason."""
        return True

    def action_move_rows(self, count: int) -> None:
        self.navigation.move_cursor(count)
        self.host.update_cursor()

    def go_back(self) -> bool:
        """Handle `esc`, for example by zooming out. Return false to let the pane handle it."""
        return False
