"""The base application, which adds ordered input and differential output to Textual's `App`.

Textual routes each key when it arrives and handles it later, so keys that arrive together race a
change of focus or screen: `/abc` loses its text. Here each input event is handled completely before
the next one is routed.
"""

import asyncio
import time
from collections import deque
from collections.abc import Coroutine, Sequence
from typing import Any

from rich.console import RenderableType
from textual import events
from textual._compositor import ChopsUpdate, LayoutUpdate
from textual.app import App
from textual.driver import Driver
from textual.keys import _character_to_key
from textual.message_pump import MessagePump
from textual.screen import Screen
from textual.strip import Strip
from textual.widgets import Input
from textual.worker import Worker, WorkerFailed

from perfdive.model import InputError
from perfdive.tui.action_runner import ACTION_WORKER_GROUP
from perfdive.tui.frame_buffer import FrameBuffer
from perfdive.views.text import OutputCharset, escape_control_characters

MAX_INPUT_LENGTH = 2000
_MAX_FLUSH_PASSES = 10
_MAX_BURST_SECONDS = 0.1


def create_key_event(key: str) -> events.Key:
    """Return the event for `key`, which is a character or the name of a key."""
    character = " " if key == "space" else key if len(key) == 1 else None
    return events.Key(_character_to_key(key) if len(key) == 1 else key, character)


class TerminalApp(App[InputError]):
    ALLOW_SELECT = False

    def __init__(
        self, charset: OutputCharset, keys: Sequence[str], driver_class: type[Driver] | None
    ) -> None:
        super().__init__(driver_class=driver_class, ansi_color=True)
        self.animation_level = "none"
        self._disable_tooltips = self._disable_notifications = True  # two widgets on every screen
        self.charset = charset
        self.pending_input: deque[events.Event] = deque(map(create_key_event, keys))
        self._frame_buffer = FrameBuffer(charset, has_color=not self.no_color)
        self._has_input = asyncio.Event()
        self._is_exiting = asyncio.Event()
        self._is_input_drained = asyncio.Event()
        self.set_class(charset.ascii, "-ascii", update=False)

    @property
    def frame_lines(self) -> Sequence[Strip]:
        return self._frame_buffer.render_lines()

    @property
    def unhandled_error(self) -> BaseException | None:
        return self._exception.error if isinstance(self._exception, WorkerFailed) else self._exception

    async def on_event(self, event: events.Event) -> None:
        if isinstance(event, events.AppBlur | events.AppFocus):
            return  # Textual would clear the focus while the terminal's window is inactive
        if isinstance(event, events.InputEvent | events.Paste) and not event.is_forwarded:
            for normalized in _normalize_input(event):
                self.queue_input(normalized)
        else:
            await super().on_event(event)

    def exit(self, *args: Any, **kwargs: Any) -> None:
        self._is_exiting.set()
        super().exit(*args, **kwargs)

    def delay_update(self, delay: float = 0.05) -> None:
        """Do not suspend painting when the palette closes, or the frame would lag behind the next keys."""

    def _refresh_notifications(self) -> None:
        """There are none, and Textual would import their widget."""

    def queue_input(self, event: events.Event) -> None:
        self.pending_input.append(event)
        self._is_input_drained.clear()
        self._has_input.set()

    def on_descendant_focus(self, event: events.DescendantFocus) -> None:
        if isinstance(event.widget, Input):
            event.widget.cursor_blink = False

    async def dispatch_input(self) -> None:
        """Deliver the queued input events in order, until the application exits."""
        while True:
            self._has_input.clear()
            while self.pending_input and not self._is_exiting.is_set():
                while workers := self.list_action_workers():
                    await self.wait_for_workers(workers)
                    await self.wait_for_screen_refresh()
                await self.prepare_for_input()
                if self._is_burst_continued(event := await self._deliver_next_event()):
                    deadline = time.monotonic() + _MAX_BURST_SECONDS
                    with self.batch_update():  # paint once for the whole burst
                        while self._is_burst_continued(event) and time.monotonic() < deadline:
                            await self.prepare_for_input()
                            event = await self._deliver_next_event()
                await self.wait_for_screen_refresh()
            self._is_input_drained.set()
            await self._has_input.wait()

    async def prepare_for_input(self) -> None:
        """Called before the first of `pending_input` is delivered. Subclasses override this."""

    async def wait_for_input(self) -> None:
        """Wait until every queued event is handled and displayed, or the application exits."""
        await self._wait_unless_closed(self, self._is_input_drained.wait())
        previous_frame = None
        while self.screen_stack and previous_frame != self._frame_buffer.source_lines:
            previous_frame = self._frame_buffer.source_lines
            for _ in range(2):  # a message can cause another
                await asyncio.gather(*map(self._flush_queue, self.screen.walk_children(with_self=True)))
                await self.wait_for_screen_refresh()

    async def wait_for_workers(self, workers: Sequence[Worker[Any]]) -> None:
        await asyncio.gather(*(worker.wait() for worker in workers), return_exceptions=True)
        await self._flush_messages()

    def repaint_terminal(self) -> None:
        self._frame_buffer.invalidate_terminal()
        self.screen.refresh(layout=True)

    async def _deliver_next_event(self) -> events.Event:
        event = self.pending_input.popleft()
        await super().on_event(event)
        await self._flush_messages(event)
        return event

    def list_action_workers(self) -> list[Worker[Any]]:
        return [w for w in self.workers if w.group == ACTION_WORKER_GROUP and not w.is_finished]

    def _is_burst_continued(self, event: events.Event) -> bool:
        """Return true if the next event continues typed text or repeats `event`, so needs no new layout."""
        if self._is_exiting.is_set() or not self.pending_input or self.list_action_workers():
            return False
        if type(following := self.pending_input[0]) is not type(event):
            return False
        if not (isinstance(event, events.Key) and isinstance(following, events.Key)):
            return True
        if event.key == "enter":  # it may start a load, whose progress must be painted
            return False
        return following.key == event.key or (isinstance(self.focused, Input) and following.is_printable)

    async def _flush_messages(self, event: events.Event | None = None) -> None:
        """Wait until `event`, and the messages that it causes, have bubbled up to the application."""
        if isinstance(event, events.MouseEvent) and self.screen.region.contains_point(event.screen_offset):
            for node in self.get_widget_at(*event.screen_offset)[0].ancestors_with_self:
                await self._flush_queue(node)
        previous_path = None
        for _ in range(_MAX_FLUSH_PASSES):
            path = self._list_bubbling_path()
            for pump in path:
                await self._flush_queue(pump)
            is_stable = previous_path == path == self._list_bubbling_path()
            if is_stable and not any(pump.message_queue_size for pump in path):
                break
            previous_path = path

    async def wait_for_screen_refresh(self) -> None:
        if self.screen_stack:
            screen = self.screen
            await self._flush_queue(screen)
            await self._wait_unless_closed(screen, screen.wait_for_refresh())

    def _list_bubbling_path(self) -> list[MessagePump]:
        """Return the focused widget and its ancestors, or every widget of an overlay, innermost first."""
        if not self.screen_stack:
            return []
        if self.screen.is_modal:
            return [*self.screen.walk_children(with_self=True, method="breadth", reverse=True), self]
        return list((self.focused or self.screen).ancestors_with_self)

    async def _flush_queue(self, pump: MessagePump) -> None:
        is_flushed = asyncio.Event()
        if pump.call_later(is_flushed.set):
            await self._wait_unless_closed(pump, is_flushed.wait())

    async def _wait_unless_closed(self, pump: MessagePump, coroutine: Coroutine[Any, Any, object]) -> None:
        """Wait for `coroutine`, which never finishes if `pump` or the application stops first."""
        tasks = [asyncio.create_task(coroutine), asyncio.create_task(self._is_exiting.wait())]
        try:
            await asyncio.wait(
                tasks if pump is self else [*tasks, pump.task], return_when=asyncio.FIRST_COMPLETED
            )
        finally:
            for task in tasks:
                task.cancel()

    def _display(self, screen: Screen[Any], renderable: RenderableType | None) -> None:
        if self._batch_count:
            screen.refresh()  # Textual discards an update during a batch
        elif isinstance(renderable, LayoutUpdate | ChopsUpdate):
            renderable = self._frame_buffer.apply_update(renderable, self.console)
        super()._display(screen, renderable)

    def _fatal_error(self) -> None:
        """Exit without Textual's traceback, which prints local variables and so the user's data."""
        self._is_exiting.set()
        self._close_messages_no_wait()


def _normalize_input(event: events.Event) -> list[events.Event]:
    if isinstance(event, events.Paste):
        return [events.Paste(escape_control_characters(" ".join(event.text.split()))[:MAX_INPUT_LENGTH])]
    if isinstance(event, events.Key) and event.key.startswith("alt+"):  # escape and a key in one read
        key = event.key.removeprefix("alt+")
        key = key.removeprefix("shift+").upper() if key[:-1] == "shift+" else key
        return [create_key_event("escape"), create_key_event(key)]
    if isinstance(event, events.Key) and event.key == "ctrl+j":  # enter, typed before raw mode was set
        return [create_key_event("enter")]
    return [event]
