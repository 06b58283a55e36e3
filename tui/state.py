"""The explorer's state: the session, the options, and a navigation stack for each pane."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from threading import RLock

from perfdive.analysis.options import ComparisonOptions
from perfdive.analysis.session import Session
from perfdive.model import InputError
from perfdive.views.empty import EmptyPaneView
from perfdive.views.navigation import NavigationState
from perfdive.views.panes import list_available_panes, open_pane, select_default_pane
from perfdive.views.projection import TableProjection
from perfdive.views.table import CursorMove, DatasetTarget, FindingTarget, NavigationTarget, View

_MIN_WIDE_COLUMNS = 110


class ExplorerState:
    def __init__(
        self, session: Session, options: ComparisonOptions, width: int, start: str | View | None = None
    ) -> None:
        """`start` is the name of the initial pane, or a view that belongs to no pane."""
        self.lock = RLock()  # an action holds it, so that other threads never see a partial update
        self.session = session
        self.options = options
        self.width = width
        self.pane = start if isinstance(start, str) else select_default_pane(session)
        self._stacks: dict[str, list[NavigationState]] = {}
        # By pane: its view on the stack, and the prefetched copy of it for newer options.
        self._prefetched_views: dict[str, tuple[View, View]] = {}
        # The input's own comparison, while two commits of its attached history replace it.
        self._suspended_comparison: tuple[Session, ComparisonOptions] | None = None
        if isinstance(start, View):
            self._stacks[self.pane] = [NavigationState(TableProjection(start), self.pane)]

    @property
    def stack(self) -> list[NavigationState]:
        if not self._stacks.get(self.pane):
            self._stacks[self.pane] = [NavigationState(self.create_root_projection(self.pane), self.pane)]
        return self._stacks[self.pane]

    @property
    def navigation(self) -> NavigationState:
        """The top of the current pane's stack, updated to the current session, options and width."""
        with self.lock:
            if self._suspended_comparison and self.stack[-1].pane == "history":
                self._select_comparison(*self._suspended_comparison)
            try:
                return self.update_navigation(self.stack[-1])
            except LookupError:  # the view's subject is not in the reloaded data
                self.stack.pop()
                return self.navigation

    def update_navigation(self, navigation: NavigationState) -> NavigationState:
        if (view := self._update_view(navigation.view)) is not navigation.view:
            navigation.replace_view(view)
        return navigation

    def create_root_projection(self, pane: str) -> TableProjection:
        """Return the initial view of `pane` without a query. This does not modify the state."""
        for root in self._stacks.get(pane, [])[:1]:
            if self._update_view(root.view) is root.view:
                return TableProjection(root.view, tree=root.projection.tree)
        return TableProjection(self._update_view(open_pane(pane, self.session, self.options)))

    def list_adjacent_views(self) -> list[Callable[[], View]]:
        """Return a function for each view that one key returns or switches to. Any thread may call them."""
        with self.lock:
            session, options, is_narrow = self.session, self.options, self.navigation.view.is_narrow
            views = {pane: stack[-1].view for pane, stack in self._stacks.items() if stack}
            del views[self.pane]
            if len(self.stack) > 1:
                views[self.pane] = self.stack[-2].view
            panes = [self.pane] if self.pane in views else []
            panes += [pane for pane in list_available_panes(session) if pane != self.pane]

        def create_view(pane: str) -> View:
            view = views.get(pane) or open_pane(pane, session, options)
            updated = replace(view, session=session, options=options, is_narrow=is_narrow)
            with self.lock:
                if pane in views and session is self.session and not self._is_view_current(view):
                    self._prefetched_views[pane] = view, updated
            return updated

        return [partial(create_view, pane) for pane in panes]

    def switch_pane(self, pane: str) -> None:
        """Display `pane`. If it is the current pane, return to its initial view."""
        if pane == self.pane:
            del self.stack[1:]
        self.pane = pane

    def reset_pane(self, pane: str, navigation: NavigationState) -> None:
        self.pane = pane
        self._stacks[pane] = [navigation]

    def replace_session(self, session: Session) -> None:
        """Continue with reloaded data. Raise `InputError` and change nothing if the view rejects it."""
        with self.roll_back_on_error():
            previous_panes, panes = list_available_panes(self.session), list_available_panes(session)
            self.session = session
            self._prefetched_views.clear()
            if self.pane in previous_panes and self.pane not in panes:
                self.pane = select_default_pane(session)
            self._stacks = {
                pane: stack
                for pane, stack in self._stacks.items()
                if stack and pane in panes and not isinstance(stack[0].view, EmptyPaneView)
            }
            self._suspended_comparison = None

    @contextmanager
    def roll_back_on_error(self) -> Iterator[None]:
        """Restore the state if the block, or building the view that it selects, raises `InputError`."""
        with self.lock:
            snapshot = self.session, self.options, self.pane, {k: list(v) for k, v in self._stacks.items()}
            try:
                yield
                self.navigation.move_cursor(0)
            except InputError:
                self.session, self.options, self.pane, self._stacks = snapshot
                raise

    def apply_result(
        self, result: View | ComparisonOptions | NavigationTarget | FindingTarget | DatasetTarget | CursorMove
    ) -> None:
        match result:
            case View():
                navigation, self.options = self.navigation, result.options
                navigation.replace_view(self._update_view(result))
            case ComparisonOptions():
                self.options = result
            case NavigationTarget():
                pane = self.navigation.pane  # with the new options, this would rebuild the current view
                self.options = result.view.options
                target = replace(result, view=self._update_view(result.view))
                navigation = NavigationState.from_target(target, pane)
                if target.tab_owner:
                    self.apply_result(replace(target.tab_owner, pane=target.pane))
                    navigation.closes_tab_owner = True
                if target.replaces_view:
                    self.stack[-1] = navigation
                else:
                    self.stack.append(navigation)
            case FindingTarget():
                view = self._update_view(open_pane(result.pane, self.session, self.options))
                self.apply_result(replace(view.locate_finding(result.names), pane=result.pane))
            case DatasetTarget():
                previous, history = (self.session, self.options), self.session.dataset.history
                self._select_comparison(result.summary.session, result.summary.options)
                self.apply_result(NavigationTarget(result.summary, pane="summary"))
                self._suspended_comparison = previous if history and not history.is_primary else None
            case CursorMove():
                self.navigation.move_to_row(result.row)

    def find_tab_owner(self) -> NavigationState | None:
        """Return the nearest state on the stack whose view is the tab "Table"."""
        return next((state for state in reversed(self.stack) if state.view.TAB == View.TAB), None)

    def pop_to(self, navigation: NavigationState) -> None:
        del self.stack[self.stack.index(navigation) + 1 :]

    def _select_comparison(self, session: Session, options: ComparisonOptions) -> None:
        self.session, self.options, self._suspended_comparison = session, options, None
        self._stacks = {self.pane: self.stack}

    def _update_view(self, view: View) -> View:
        if self._is_view_current(view):
            return view
        for source, prefetched in list(self._prefetched_views.values()):
            if source is view and self._is_view_current(prefetched):
                return prefetched
        is_narrow = self.width < _MIN_WIDE_COLUMNS
        return replace(view, session=self.session, options=self.options, is_narrow=is_narrow)

    def _is_view_current(self, view: View) -> bool:
        is_narrow = self.width < _MIN_WIDE_COLUMNS
        return view.session is self.session and view.options == self.options and view.is_narrow == is_narrow
