"""The main screen: the tab bar, the pane, and the footer, which the filter or a status replaces."""

import asyncio
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import ClassVar

from textual import events, work
from textual.app import ComposeResult
from textual.binding import Binding, BindingType
from textual.dom import DOMNode
from textual.screen import Screen

from perfdive.tui.actions import format_for_clipboard, hide_run, prompt_for_export, select_run, set_baseline
from perfdive.tui.loading import run_in_daemon_thread
from perfdive.tui.state import ExplorerState
from perfdive.tui.widgets.bars import KeyFooter, PositionLabel, StatusBar, TabBar, WarningBar, list_warnings
from perfdive.tui.widgets.lines import LayoutBox
from perfdive.tui.widgets.pane import Pane
from perfdive.views.notices import NoticesView
from perfdive.views.table import PANE_TITLES, ActionResult, NavigationTarget, StatusMessage
lazy from perfdive.tui.screens.help import HelpScreen
lazy from perfdive.tui.screens.prompt import PromptScreen
lazy from perfdive.tui.widgets.filter_bar import FilterBar

_GLOBAL_FOOTER_ACTIONS = ("app.open_palette", "show_help", "app.quit")
_GLOBAL_FOOTER_WIDTH = 28  # as in app.tcss
_MAX_FLUSH_PASSES = 10


class ExplorerScreen(Screen[None], inherit_bindings=False):
    AUTO_FOCUS = ""
    BLANK = True
    BINDINGS: ClassVar[list[BindingType]] = [
        *(
            Binding(str(number), f"switch_pane('{pane}')", tooltip=f"{title} pane")
            for number, (pane, title) in enumerate(PANE_TITLES.items(), 1)
        ),
        Binding("/", "open_filter", "filter", tooltip="Filter by text or regular expression"),
        Binding("b", "select_baseline", "baseline", tooltip="Set the baseline"),
        Binding("x", "hide_run", tooltip="Hide a run"),
        Binding("X", "show_all_runs", "show all", tooltip="Show all runs"),
        Binding("y", "copy_cells(False)", tooltip="Copy the cell"),
        Binding("Y", "copy_cells(True)", tooltip="Copy the row"),
        Binding("e", "export_view", "export", tooltip="Export this view, as sorted and filtered"),
        Binding("r", "app.reload", tooltip="Reload the input files"),
        Binding("w", "toggle_warnings", "warnings", tooltip="List warnings and input files"),
        Binding(":,ctrl+p", "app.open_palette", "commands", tooltip="Search actions, runs and symbols"),
        Binding("?,f1", "show_help", "help", tooltip="Help"),
        Binding("q", "app.quit", "quit", tooltip="Close the overlay, or else quit"),
    ]

    def __init__(self, state: ExplorerState) -> None:
        super().__init__()
        self.state = state
        self.pane = Pane(state)
        self._tab_bar = TabBar(state)
        self._warning_bar = WarningBar(state)
        self._status_bar = StatusBar()
        self._position = PositionLabel()
        self._filter_bar: FilterBar | None = None
        self._global_footer = KeyFooter(self._list_global_footer_bindings(), "-global")
        self._view_footer = KeyFooter()
        self._footer_bar = LayoutBox(self._view_footer, self._position, self._global_footer, id="footer-bar")
        self._status_bar.display = False
        self._warning_bar.display = bool(list_warnings(state))

    def compose(self) -> ComposeResult:
        yield self._tab_bar
        yield self.pane
        yield self._warning_bar
        yield self._footer_bar
        yield self._status_bar

    def on_mount(self) -> None:
        self.pane.update_view()
        self.on_pane_updated(Pane.Updated(is_cursor_only=False))  # the message would follow the first frame

    def on_screen_resume(self, event: events.ScreenResume) -> None:
        event.refresh_styles = False  # the styles never change, and reapplying them is slow

    def _on_timer_update(self, pass_count: int = 0) -> None:
        """Let pending messages reach their widgets first, or the bars would follow in a second frame."""
        widgets = self.walk_children(with_self=True)
        if pass_count < _MAX_FLUSH_PASSES and any(widget.message_queue_size for widget in widgets):
            asyncio.get_running_loop().call_soon(self._on_timer_update, pass_count + 1)
        elif self.is_running:
            try:
                super()._on_timer_update()
            except Exception as error:  # the timer would report it, but `call_soon` would only log it
                self.app._handle_exception(error)

    def show_status(self, message: str) -> None:
        """Display `message` in place of the footer until the next key. "" restores the footer."""
        if message != self._status_bar.message:
            self._status_bar.message = message
            self._status_bar.invalidate_lines()
            self._update_bottom_bar()

    def list_view_bindings(self) -> list[tuple[DOMNode, Binding]]:
        """Return the current view's bindings, each with the node that runs it."""
        pane = self.pane
        return [(pane, binding) for binding in pane.view_bindings]

    def list_common_bindings(self) -> list[tuple[DOMNode, Binding]]:
        """Return the bindings of the view's widget, the pane and this screen, unless overridden."""
        bindings: dict[str, tuple[DOMNode, Binding]] = {}
        view_keys = {binding.key for binding in self.pane.view_bindings}
        for node in (self.pane.active_widget, self.pane, self):
            for binding in Binding.make_bindings(node.BINDINGS):
                if binding.key not in view_keys:
                    bindings.setdefault(binding.key, (node, binding))
        return list(bindings.values())

    def on_pane_updated(self, message: Pane.Updated) -> None:
        position = self.pane.active_widget.format_position()
        self._position.text = position
        self._position.invalidate_lines()
        if not message.is_cursor_only:
            position_width = 2 * len(position.rpartition("/")[2]) + 2 if position else 0
            self._position.styles.width = position_width
            self._global_footer.display = self.app.size.width >= 2 * _GLOBAL_FOOTER_WIDTH
            used_width = position_width + (_GLOBAL_FOOTER_WIDTH if self._global_footer.display else 0)
            self._view_footer.show_bindings(self._list_footer_bindings(), self.app.size.width - used_width)
            self._warning_bar.display = bool(list_warnings(self.state))
            self._warning_bar.invalidate_lines()
            self._tab_bar.invalidate_lines()

    def on_pane_status_reported(self, message: Pane.StatusReported) -> None:
        self.show_status(message.text)

    def on_pane_prompt_requested(self, message: Pane.PromptRequested) -> None:
        self.app.push_screen(PromptScreen(message.request, self.pane.run_view_action))

    def action_switch_pane(self, pane: str) -> None:
        if self.state.session.dataset.runs:
            self.pane.run_view_action(partial(self.state.switch_pane, pane))
        else:
            self.show_status("Open a result first.")

    def action_select_baseline(self) -> None:
        self._select_run("Baseline", set_baseline)

    def action_hide_run(self) -> None:
        self._select_run("Hide run", hide_run)

    def action_show_all_runs(self) -> None:
        options = self.state.options
        self.pane.run_view_action(
            lambda: (
                replace(options, hidden=frozenset()) if options.hidden else StatusMessage("No run is hidden.")
            )
        )

    def action_copy_cells(self, whole_row: bool) -> None:
        if cursor := self.pane.active_widget.get_cursor():
            text = format_for_clipboard(self.state.navigation.projection, cursor, whole_row=whole_row)
            self.app.copy_to_clipboard(text)
            self.show_status(f"Sent to the terminal's clipboard: {text}")

    def action_export_view(self) -> None:
        self.pane.run_view_action(partial(prompt_for_export, self.state))

    def action_toggle_warnings(self) -> None:
        state = self.state
        if isinstance(state.navigation.view, NoticesView):
            self.pane.run_view_action(partial(state.pop_to, state.stack[-2]))
        else:
            self.pane.run_view_action(lambda: NavigationTarget(NoticesView(state.session, state.options)))

    def action_show_help(self) -> None:
        view_bindings, common_bindings = self.list_view_bindings(), self.list_common_bindings()
        widget = self.pane.active_widget
        sections = {
            "This view": [binding for _, binding in view_bindings],
            widget.HELP_TITLE: [binding for node, binding in common_bindings if node is widget],
            "Global": [binding for node, binding in common_bindings if node is not widget],
        }
        self.app.push_screen(HelpScreen(sections))

    # The filter

    async def action_open_filter(self) -> None:
        projection = self.state.navigation.projection
        self._filter_bar = FilterBar(projection.query.filter)
        self._update_bottom_bar()
        await self.mount(self._filter_bar)
        self.set_focus(self._filter_bar.input, scroll_visible=False)
        if projection.tree.is_search_slow:
            self._prepare_search()

    def action_close_filter(self, clear: bool) -> None:
        if (filter_bar := self._filter_bar) is None:
            return
        self._filter_bar = None
        self.set_focus(None)
        filter_bar.display = False
        filter_bar.remove()
        self._update_bottom_bar()
        text = "" if clear else filter_bar.input.value
        self.pane.run_view_action(partial(self.state.navigation.set_filter, text))

    async def action_run_view_widget_key(self, key: str) -> None:
        self._apply_filter()
        for node, binding in self.list_common_bindings():
            if binding.key == key:
                await self.app.run_action(binding.action, node)

    def on_input_changed(self) -> None:
        # Deferred, so that the text is echoed first and a burst of keys filters once.
        self.call_after_refresh(self._apply_filter)

    def on_input_submitted(self) -> None:
        self.action_close_filter(clear=False)

    def on_input_blurred(self) -> None:
        self.action_close_filter(clear=False)

    @work(exclusive=True)
    async def _prepare_search(self) -> None:
        """Compute the search text, which may demangle every name, while the user types."""
        tree = self.state.navigation.projection.tree
        await asyncio.wrap_future(run_in_daemon_thread(lambda: tree.search_text))
        self._apply_filter()

    def _apply_filter(self) -> None:
        navigation = self.state.navigation
        if self._filter_bar is None or navigation.projection.tree.is_search_slow:
            return
        if (text := self._filter_bar.input.value) != navigation.projection.query.filter:
            self.pane.run_view_action(partial(navigation.set_filter, text))

    # The footer

    def _update_bottom_bar(self) -> None:
        is_filtering, has_status = self._filter_bar is not None, bool(self._status_bar.message)
        self._status_bar.display = has_status and not is_filtering
        self._footer_bar.display = not (has_status or is_filtering)

    def _list_footer_bindings(self) -> list[Binding]:
        """Return the bindings that apply in the current state, the most important first."""
        state, widget = self.state, self.pane.active_widget
        runs = state.options.select_visible_runs(state.navigation.view.runs)
        is_listed = {
            "go_back": self.pane.can_go_back,
            "focus_panel(1)": self.pane.is_detail_panel_next,
            "select_baseline": len(runs) > 1 and len(state.navigation.projection) > 0,
            "show_all_runs": bool(state.options.hidden),
            "toggle_warnings": bool(state.session.dataset.notices),
            "open_filter": len(state.navigation.projection) > 0,
            "export_view": len(state.navigation.projection) > 0,
        } | dict.fromkeys(_GLOBAL_FOOTER_ACTIONS, False)
        bindings: dict[str, Binding] = {}
        for node, binding in (*self.list_view_bindings(), *self.list_common_bindings()):
            action = binding.action
            if binding.show and (
                widget.is_action_listed(action) if node is widget else is_listed.get(action, True)
            ):
                bindings.setdefault(action, binding)
        leading_actions = ["go_back", "open_row", "show_all_runs", "open_filter"]
        if (action := "focus_panel(1)") in bindings and (
            label := state.navigation.view.get_supplement_label()
        ):
            bindings[action] = replace(bindings[action], description=label)
            leading_actions += ["toggle_expanded", action]
        leading = [bindings.pop(name) for name in leading_actions if name in bindings]
        return [*leading, *bindings.values()]

    def _list_global_footer_bindings(self) -> list[Binding]:
        bindings = list(Binding.make_bindings(self.BINDINGS))
        return [
            next(binding for binding in bindings if binding.action == name) for name in _GLOBAL_FOOTER_ACTIONS
        ]

    def _select_run(self, prompt: str, on_select: Callable[[ExplorerState, str], ActionResult]) -> None:
        cursor = self.pane.active_widget.get_cursor()
        self.pane.run_view_action(
            partial(select_run, self.state, cursor, prompt, partial(on_select, self.state))
        )
