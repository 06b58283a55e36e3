"""Precompute what the next key may need, while the user reads the screen."""

import asyncio
import gc
import weakref
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from functools import partial
from itertools import takewhile

from perfdive.analysis.concurrency import pause_hook
from perfdive.tui.action_runner import prepare_cells
from perfdive.tui.loading import KeyPause, run_in_daemon_thread
from perfdive.tui.state import ExplorerState
from perfdive.tui.view_actions import call_action
from perfdive.tui.widgets.registry import VIEW_WIDGETS
from perfdive.views.navigation import NavigationState
from perfdive.views.panes import open_pane
from perfdive.views.projection import TableProjection
from perfdive.views.table import CursorPosition, FindingTarget, NavigationTarget, View, ViewAction

PREFETCH_DELAY = 0.3
_DETAILS_SIZE = (80, 10)


class Prefetcher:
    def __init__(self) -> None:
        self.has_activity = asyncio.Event()  # a key or an update of the view
        self._key_pause = KeyPause()
        self.is_loading = False  # a load creates so many objects that collecting them would delay a key

    async def prefetch_views(self, state: ExplorerState, is_busy: Callable[[], object]) -> None:
        """Prefetch for the first view, and for each later one that stays on screen for `PREFETCH_DELAY`."""
        gc.freeze()  # a collection then skips the objects of start-up, and takes 10 ms in place of 80
        try:
            await self._prefetch_while_idle(state, is_busy)
        finally:
            gc.unfreeze()

    def postpone(self) -> None:
        """Restart the idle delay after a key, even one that does not update the view."""
        self._key_pause.restart()
        self.has_activity.set()

    async def _prefetch_while_idle(self, state: ExplorerState, is_busy: Callable[[], object]) -> None:
        completed_key, session, options = None, weakref.ref(state.session), state.options
        while True:
            self.has_activity.clear()
            if not is_busy():
                # A replaced view is in a reference cycle, which holds its results and its whole session.
                if session() is not state.session:
                    gc.unfreeze()
                    gc.collect()
                    gc.freeze()
                elif options != state.options:
                    gc.collect()
                session, options = weakref.ref(state.session), state.options
                await self._run_tasks(self._list_cursor_tasks(state.navigation))
            if not is_busy() and (key := _get_prefetch_key(state.navigation.view)) != completed_key:
                completed_key = key if await self._run_tasks(list_prefetch_tasks(state)) else None
            await self.has_activity.wait()
            with suppress(TimeoutError):
                while True:
                    self.has_activity.clear()
                    await asyncio.wait_for(self.has_activity.wait(), PREFETCH_DELAY)

    async def _run_tasks(self, tasks: list[Callable[[], object]]) -> bool:
        """Return false if a key interrupted `tasks`, which would compete with the next one for the CPU."""
        for task in tasks:
            if self.has_activity.is_set():
                return False
            with suppress(Exception):  # reported if a key requests the same result
                await asyncio.wrap_future(run_in_daemon_thread(partial(self._run_task, task)))
        return True

    def _run_task(self, task: Callable[[], object]) -> None:
        pause_hook.set(self._key_pause.wait)
        task()

    def prefetch_cursor(self, view: View, cursor: CursorPosition) -> None:
        """Fill the caches for the keys whose result depends on `cursor`."""
        if target := view.prefetch_row(cursor):
            _prepare_view(partial(_open_target, view, target))
        if next_views := view.list_next_views(cursor):
            with view.session.speculate():
                for next_view in takewhile(lambda _: not self.has_activity.is_set(), next_views):
                    next_view.build_table_model()

    def _list_cursor_tasks(self, navigation: NavigationState) -> list[Callable[[], object]]:
        cursor = navigation.cursor
        return [partial(self.prefetch_cursor, navigation.view, cursor), self._free_views] if cursor else []

    def _free_views(self) -> None:
        """A prefetched view is in a reference cycle, which keeps results that the session has evicted."""
        if not self.is_loading:
            gc.collect(0)


def list_prefetch_tasks(state: ExplorerState) -> list[Callable[[], object]]:
    """Return functions that fill the caches of the current view and its session, in order of likely use."""
    projection = state.navigation.projection
    view = projection.view
    tasks: list[Callable[[], object]] = [view.prefetch_results]
    if len(runs := view.options.select_visible_runs(view.runs)) == 2:  # `b` can only select the other run
        other_run = next(run for run in runs if run != view.options.select_baseline(runs))
        options = view.options.with_baseline(other_run)
        tasks.append(partial(_prepare_view, partial(replace, view, options=options)))
    tasks.append(lambda: projection.tree.search_text)  # after the comparison, which needs temporary memory
    factories: list[Callable[[], View | None]] = [*state.list_adjacent_views()]
    factories += [partial(_open_tab, view, tab) for tab in view.ACTIONS if tab.tab and not tab.needs_row]
    return [*tasks, *(partial(_prepare_view, create_view) for create_view in factories)]


def _open_target(view: View, target: View | FindingTarget) -> View:
    if isinstance(target, View):
        return target
    pane = replace(open_pane(target.pane, view.session, view.options), is_narrow=view.is_narrow)
    return pane.locate_finding(target.names).view


def _open_tab(view: View, action: ViewAction) -> View | None:
    result = call_action(action, view, None)
    return result.view if isinstance(result, NavigationTarget) else None


def _prepare_view(create_view: Callable[[], View | None]) -> None:
    """Build the table and the first row's details, which also runs the imports that they need."""
    if view := create_view():
        for name in (widgets := view.list_widgets()):
            VIEW_WIDGETS[name]()
        navigation = NavigationState(TableProjection(view), "")
        if (cursor := navigation.cursor) and "table" in widgets:
            prepare_cells(navigation)
            for section in view.list_detail_sections(cursor):
                section.render_lines(*_DETAILS_SIZE)


def _get_prefetch_key(view: View) -> object:
    return type(view), weakref.ref(view.session), view.options
