"""The pane: the main panel and the detail panel of the current view, and that view's bindings."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import ClassVar

from textual.app import ComposeResult
from textual.binding import Binding, BindingsMap, BindingType
from textual.geometry import Size
from textual.message import Message
from textual.widget import Widget

from perfdive.tui.action_runner import ActionRunner, InterfaceRequest
from perfdive.tui.state import ExplorerState
from perfdive.tui.view_actions import call_action, cycle_tab, list_tab_actions, open_tab
from perfdive.tui.widgets.details import DetailPanel
from perfdive.tui.widgets.lines import LayoutBox
from perfdive.tui.widgets.pane_header import PaneHeader
from perfdive.tui.widgets.registry import VIEW_WIDGETS
from perfdive.tui.widgets.view_widget import ViewWidget
from perfdive.views.table import (
    ActionResult,
    LoadRequest,
    PromptRequest,
    StatusMessage,
    View,
    ViewAction,
)

_MIN_WIDTH_FOR_SIDE_DETAILS = 140
_MIN_SIDE_DETAILS_WIDTH = 52
_MAX_SIDE_DETAILS_WIDTH = 100
_MIN_DETAILS_HEIGHT = 4  # the rule and three lines
_MIN_MAIN_HEIGHT = 6
_MIN_FIRST_WIDGET_HEIGHT = 5  # above another widget


class Pane(LayoutBox):
    """Displays the top view of the current navigation stack. One instance serves every pane.

    To add a key, add a `ViewAction` to the view's `ACTIONS`. It becomes a binding of this widget, which
    overrides other keys, and appears in the footer, help, palette and manual.

    To add a view tab, give that action a `tab`, and give the view that it opens the same `TAB`. In that
    view, the key returns to the table.

    To add a pane, see `views/panes.py`.

    To display a view as something other than a table, subclass `ViewWidget` with its own `BINDINGS`,
    add it to `registry.VIEW_WIDGETS`, and return its key from `View.list_widgets`: alone to replace the
    table, or after "table" to appear below it. The view still builds a `TableModel`, whose rows are what
    the cursor, the details, the filter and the export refer to.
    """

    BINDINGS: ClassVar[list[BindingType]] = [
        Binding("escape,backspace", "go_back", "back", tooltip="Back, or clear the filter"),
        Binding("i", "toggle_details", tooltip="Show or hide the details"),
        Binding("tab", "focus_panel(1)", "details", tooltip="Focus the next panel"),
        Binding("shift+tab", "focus_panel(-1)"),
        Binding("z", "toggle_maximized", tooltip="Maximize the focused panel, or restore it"),
        Binding("]", "cycle_tab(1)", tooltip="Next view tab"),
        Binding("[", "cycle_tab(-1)", tooltip="Previous view tab"),
    ]

    @dataclass
    class Updated(Message):
        is_cursor_only: bool

    @dataclass
    class StatusReported(Message):
        text: str

    @dataclass
    class PromptRequested(Message):
        request: PromptRequest

    @dataclass
    class LoadRequested(Message):
        paths: tuple[str, ...]

    def __init__(self, state: ExplorerState) -> None:
        super().__init__()
        self.state = state
        self.view_actions: dict[str, ViewAction] = {}
        self.view_bindings: list[Binding] = []
        self._action_runner = ActionRunner(
            self, state, self._prepare_widgets, self._post_request, self.update_view
        )
        self._header = PaneHeader(self)
        self._main_panel = LayoutBox(self._header, id="main-panel")
        self._details = DetailPanel(self._open_target)
        self._widgets: dict[str, ViewWidget] = {}
        self._layout_size = Size()
        self._panels: list[Widget] = []
        self._are_details_hidden = False
        self._maximized_panel: Widget | None = None

    @property
    def view_widgets(self) -> list[ViewWidget]:
        return [self._get_widget(name) for name in self.state.navigation.view.list_widgets()]

    @property
    def active_widget(self) -> ViewWidget:
        """The view widget that has the focus, or else the first."""
        widgets = self.view_widgets
        return next((widget for widget in widgets if widget is self.screen.focused), widgets[0])

    @property
    def is_detail_panel_next(self) -> bool:
        """Whether `tab` moves the focus from the first panel to the details."""
        return self._panels[1:] == [self._details]

    @property
    def can_go_back(self) -> bool:
        navigation = self.state.navigation
        query = navigation.projection.query
        modes = (
            navigation.is_details_expanded,
            query.filter,
            query.quick_filter,
            self._maximized_panel is not None,
        )
        return len(self.state.stack) > 1 or any(modes)

    def compose(self) -> ComposeResult:
        yield self._main_panel
        yield self._details

    def on_resize(self) -> None:
        if self.size != self._layout_size:
            self.update_view()

    def on_descendant_focus(self) -> None:
        was_active, self._header.is_active = self._header.is_active, self.screen.focused is not self._details
        if not (was_active and self._header.is_active):  # the details gain or lose the focus
            self._details.invalidate_lines()
        for widget in (self._header, *self.view_widgets):
            widget.invalidate_lines()
        if len(self.view_widgets) > 1:  # the footer lists the keys of the focused one
            self.post_message(self.Updated(is_cursor_only=False))

    def update_view(self) -> None:
        """Update the layout, the bindings and every panel from the state."""
        self.state.width = self.app.size.width
        navigation = self.state.navigation
        self._update_layout()
        self._update_bindings()
        if self.screen.focused is None or (self.has_focus_within and self.screen.focused not in self._panels):
            self.screen.set_focus(self._panels[0], scroll_visible=False)
        for widget in (self._header, *self.view_widgets):
            widget.invalidate_lines()
        self._details.show_details(navigation.view, self.active_widget.get_cursor())
        self.post_message(self.Updated(is_cursor_only=False))

    def update_cursor(self) -> None:
        for widget in self.view_widgets:
            widget.invalidate_lines()
        self._details.follow_cursor(self.state.navigation.view, self.active_widget.get_cursor)
        self.post_message(self.Updated(is_cursor_only=True))

    def run_view_action(self, handler: Callable[[], ActionResult]) -> None:
        """Call `handler` in a worker thread and apply its result. It must not modify a widget."""
        self._action_runner.run_handler(handler)

    def action_run_view_key(self, key: str) -> None:
        action = self.view_actions[key]
        if action.tab:
            is_active = action.tab == self.state.navigation.view.TAB
            self.run_view_action(partial(open_tab, self.state, None if is_active else action))
        else:
            view, cursor = self.state.navigation.view, self.active_widget.get_cursor()
            self.run_view_action(partial(call_action, action, view, cursor))

    def action_go_back(self) -> None:
        if self._maximized_panel is not None or self.screen.focused is self._details:
            self._maximized_panel = None
            self.update_view()
            self.screen.set_focus(self._panels[0], scroll_visible=False)
        else:
            self.run_view_action(self._go_back)

    def action_toggle_details(self) -> None:
        if not self._has_details():
            self.post_message(self.StatusReported("This view has no details."))
            return
        self._are_details_hidden = self._details in self._panels
        self.state.navigation.is_details_expanded = False
        self._maximized_panel = None
        self.update_view()

    def action_focus_panel(self, step: int) -> None:
        focused, self._maximized_panel = self.screen.focused, None
        self.update_view()
        index = self._panels.index(focused) if focused in self._panels else 0
        self.screen.set_focus(self._panels[(index + step) % len(self._panels)], scroll_visible=False)

    def action_toggle_maximized(self) -> None:
        self._maximized_panel = self.screen.focused if self._maximized_panel is None else None
        self.update_view()

    def action_cycle_tab(self, step: int) -> None:
        self.run_view_action(partial(cycle_tab, self.state, step))

    def _open_target(self, target: ActionResult) -> None:
        self._maximized_panel = None
        self.screen.set_focus(None)  # the update focuses the first panel
        self.run_view_action(lambda: target)

    def _prepare_widgets(self) -> None:
        for name in self._widgets.keys() & self.state.navigation.view.list_widgets():
            self._widgets[name].get_cursor()

    def _post_request(self, request: InterfaceRequest) -> None:
        match request:
            case PromptRequest():
                self.post_message(self.PromptRequested(request))
            case StatusMessage():
                self.post_message(self.StatusReported(request.text))
            case LoadRequest():
                self.post_message(self.LoadRequested(request.paths))

    def _go_back(self) -> None:
        navigation = self.state.navigation
        projection = navigation.projection
        if navigation.is_details_expanded:
            navigation.is_details_expanded = False
        elif projection.query.filter:
            navigation.set_filter("")
        elif projection.query.quick_filter:
            navigation.update_query(quick_filter=None, reveal_cursor=True)
        elif self.active_widget.go_back():
            pass
        elif len(self.state.stack) > 1:
            del self.state.stack[-2 if navigation.closes_tab_owner else -1 :]
        elif projection.query.flat:
            navigation.update_query(flat=False, reveal_cursor=True)
        elif (cursor := navigation.cursor) and (ancestors := projection.tree.list_ancestors(cursor.row.id)):
            navigation.move_to_row(ancestors[-1])

    def _update_bindings(self) -> None:
        view, owner = self.state.navigation.view, self.state.find_tab_owner()
        self.view_actions, self.view_bindings = {}, []
        available = []
        for action in (*view.ACTIONS, *list_tab_actions(self.state)):
            is_available = action.is_available(owner.view if action.tab and owner else view)
            if action.key not in available:  # of two actions on one key, the available one is used
                self.view_actions[action.key] = action
                available += [action.key] if is_available else []
        bindings = [
            Binding(
                key,
                f"run_view_key({key!r})",
                "table" if action.tab == view.TAB else action.label,
                show=key in available,
                priority=True,
                tooltip=action.description,
            )
            for key, action in self.view_actions.items()
        ]
        self.view_bindings = list(Binding.make_bindings(bindings))
        self._bindings = BindingsMap([*bindings, *self.BINDINGS])

    def _get_widget(self, name: str) -> ViewWidget:
        if name not in self._widgets:
            self._widgets[name] = VIEW_WIDGETS[name]()(self)
            self._main_panel.mount(self._widgets[name], after=self._header if name == "table" else None)
        return self._widgets[name]

    def _has_details(self) -> bool:
        view_type = type(self.state.navigation.view)
        methods = view_type.render_details, view_type.list_detail_sections
        return methods != (View.render_details, View.list_detail_sections)

    def _update_layout(self) -> None:
        is_expanded, widgets = self.state.navigation.is_details_expanded, self.view_widgets
        shows_details = self._has_details() and (is_expanded or not self._are_details_hidden)
        self._panels = [*widgets, self._details] if shows_details else [*widgets]
        if self._maximized_panel in self._panels:
            self._panels = [self._maximized_panel]
        else:
            self._maximized_panel = None
        for panel in (*self._widgets.values(), self._details):
            panel.display = panel in self._panels
        widgets = [widget for widget in widgets if widget in self._panels]
        self._main_panel.display = bool(widgets)

        # Before Textual's first layout, assume one line each for the tab bar and the footer.
        width, height = self._layout_size = self.size or self.app.size - Size(0, 2)
        details_width = self._measure_side_details(widgets) if self._details.display else 0
        width -= details_width
        header_height = self._header.measure_height(width)
        # The first widget keeps some rows, even if the others and the details would take them all.
        max_height = height - header_height - _MIN_FIRST_WIDGET_HEIGHT
        if self._details.display and not details_width:
            max_height -= _MIN_DETAILS_HEIGHT
        heights = [
            max(min(widget.measure_height(width, height // 2), max_height), 0) for widget in widgets[1:]
        ]
        details_height = height
        if widgets and self._details.display and not details_width:
            used_height = header_height + widgets[0].measure_height(width, height) + sum(heights)
            is_short = self.state.navigation.view.table_model.has_short_details
            minimum = max(
                _MIN_DETAILS_HEIGHT, height * 2 // 3 if is_expanded else 0 if is_short else height // 4
            )
            main_height = (
                _MIN_FIRST_WIDGET_HEIGHT + sum(heights) if heights and not is_expanded else _MIN_MAIN_HEIGHT
            )
            details_height = min(max(height - used_height - 1, minimum), height - header_height - main_height)
            details_height = max(details_height, min(height - used_height, minimum))
            if details_height < 2:
                self._details.display = False
                self._panels.remove(self._details)
        self.styles.layout = "horizontal" if details_width else "vertical"
        self._header.styles.height = header_height
        for widget, widget_height in zip(widgets[1:], heights, strict=True):
            widget.styles.height = widget_height
        for widget in widgets[:1]:
            widget.styles.height = "1fr"
        self._details.styles.width = details_width or "1fr"
        self._details.styles.height = max(details_height, 1)
        self._details.has_left_border, self._details.is_expanded = details_width > 0, is_expanded

    def _measure_side_details(self, widgets: list[ViewWidget]) -> int:
        """Return the details' width beside `widgets`, or 0 to put the details below them.

        They go below if they would hide a column, or if `widgets` leave half of the height free.
        """
        (width, height), navigation = self._layout_size, self.state.navigation
        if width < _MIN_WIDTH_FOR_SIDE_DETAILS or not widgets or navigation.is_details_expanded:
            return 0
        # The first row count decides, so that filtering or expanding rows does not move the details.
        row_count = navigation.widget_state.setdefault("initial_row_count", len(navigation.projection))
        if navigation.view.table_model.has_short_details or (
            len(widgets) == 1 and row_count + 4 <= height // 2
        ):
            return 0
        free_width = width - widgets[0].measure_width(width - _MIN_SIDE_DETAILS_WIDTH)
        if free_width < _MIN_SIDE_DETAILS_WIDTH:
            return 0
        return min(free_width, max(_MIN_SIDE_DETAILS_WIDTH, width * 2 // 5), _MAX_SIDE_DETAILS_WIDTH)
