"""Run each action in a worker thread, so that a slow one is acknowledged and can be interrupted.

Most actions finish while the interface waits for them. Otherwise the status bar reports it, and the
application queues further input until the action has finished.
"""

import asyncio
from collections.abc import Callable
from concurrent.futures import Future, wait
from dataclasses import dataclass
from threading import Event

from textual.widget import Widget

from perfdive.model import InputError
from perfdive.tui.loading import run_in_daemon_thread
from perfdive.tui.state import ExplorerState
from perfdive.views.navigation import NavigationState
from perfdive.views.table import ActionResult, LoadRequest, PromptRequest, StatusMessage

type InterfaceRequest = PromptRequest | StatusMessage | LoadRequest | None

ACTION_WORKER_GROUP = "action"  # input is queued while a worker of this group runs
BUSY_MESSAGE = "Working…"
_MAX_BLOCKING_SECONDS = 0.06
_MAX_PREPARED_COLUMNS, _MAX_PREPARED_ROWS = 12, 50
_PREPARED_CHART_WIDTH = 10


def prepare_cells(navigation: NavigationState) -> None:
    """Render one cell of each leading column and of each row on screen, which fills their caches."""
    if cursor := navigation.cursor:
        projection = navigation.projection
        columns = projection.drawn_columns[:_MAX_PREPARED_COLUMNS]
        for column in columns:
            column.render_cell(cursor.row)
            if column.draw_chart:
                column.draw_chart(cursor.row, _PREPARED_CHART_WIDTH)
        if len(columns) == _MAX_PREPARED_COLUMNS:  # only the rows of a wide table are slow
            for row in projection.get_rows(navigation.scroll_index, _MAX_PREPARED_ROWS):
                if projection.render_spanning_cell(row) is None:
                    columns[1].render_cell(row)


@dataclass(eq=False)
class ActionRunner:
    widget: Widget
    state: ExplorerState
    prepare_widgets: Callable[[], None]  # fills the widgets' caches, in the worker thread
    post_request: Callable[[InterfaceRequest], None]
    update_view: Callable[[], None]
    _action: Future[InterfaceRequest] | None = None

    def run_handler(self, handler: Callable[[], ActionResult]) -> None:
        if self._action:  # a deferred callback can start an action while input is queued
            self._finish_action(self._action, is_acknowledged=True)
        is_locked = Event()

        def apply_locked() -> InterfaceRequest:
            with self.state.lock:
                is_locked.set()
                return self._apply_handler(handler)

        action = self._action = run_in_daemon_thread(apply_locked)
        is_locked.wait()
        if wait([action], self.get_timeout()).done:
            self._finish_action(action)
        else:
            self.post_request(StatusMessage(BUSY_MESSAGE))
            self.widget.run_worker(self._wait_for_action(action), group=ACTION_WORKER_GROUP)

    def get_timeout(self) -> float | None:
        """Return the seconds for which an action may block the interface. Screenshots have no limit."""
        return None if self.widget.app.is_headless else _MAX_BLOCKING_SECONDS

    def _apply_handler(self, handler: Callable[[], ActionResult]) -> InterfaceRequest:
        try:
            with self.state.roll_back_on_error():
                result = handler()
                if not isinstance(result, PromptRequest | StatusMessage | LoadRequest | None):
                    self.state.apply_result(result)
                    result = None
        except InputError as error:
            result = StatusMessage(str(error))
        # Widgets and cells compute some results on first use, which would block the interface.
        self.prepare_widgets()
        prepare_cells(self.state.navigation)
        return result

    async def _wait_for_action(self, action: Future[InterfaceRequest]) -> None:
        await asyncio.wrap_future(action)
        if action is self._action:
            self._finish_action(action, is_acknowledged=True)

    def _finish_action(self, action: Future[InterfaceRequest], *, is_acknowledged: bool = False) -> None:
        self._action = None
        if is_acknowledged:
            self.post_request(StatusMessage(""))
        self.post_request(request := action.result())
        if not isinstance(request, PromptRequest):  # only its response changes the state
            self.update_view()
