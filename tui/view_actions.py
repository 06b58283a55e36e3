"""Run a view's actions, including those that are view tabs."""

from perfdive.tui.state import ExplorerState
from perfdive.views.table import (
    ActionResult,
    CursorPosition,
    NavigationTarget,
    StatusMessage,
    View,
    ViewAction,
)


def call_action(action: ViewAction, view: View, cursor: CursorPosition | None) -> ActionResult:
    """Return the result of `action`, or the reason why it is unavailable."""
    if not action.is_available(view):
        return StatusMessage(action.unavailable_reason or f"Not available for this input: {action.label}.")
    if cursor is None and action.needs_row:
        return StatusMessage(f"No row is selected for {action.label}.")
    return action.handler(view, cursor)


def list_tab_actions(state: ExplorerState) -> list[ViewAction]:
    owner = state.find_tab_owner()
    return [action for action in owner.view.ACTIONS if action.tab] if owner else []


def open_tab(state: ExplorerState, action: ViewAction | None) -> ActionResult:
    """Run `action` on the view that declares it. None returns to that view."""
    owner = state.find_tab_owner()
    assert owner
    state.update_navigation(owner)
    result = call_action(action, owner.view, owner.cursor) if action else None
    if action is None or not isinstance(result, StatusMessage | None):
        state.pop_to(owner)
    return NavigationTarget(result) if isinstance(result, View) else result


def cycle_tab(state: ExplorerState, step: int) -> ActionResult:
    """Open the nearest tab in the direction `step` that is available for the cursor's row."""
    tabs = [None, *list_tab_actions(state)]
    index = next((i for i, tab in enumerate(tabs) if tab and tab.tab == state.navigation.view.TAB), 0)
    result: ActionResult = StatusMessage("This view has no other tabs.")
    for distance in range(1, len(tabs)):
        tab = tabs[(index + step * distance) % len(tabs)]
        result = open_tab(state, tab)
        if tab is None or not isinstance(result, StatusMessage | None):
            break
    return result
