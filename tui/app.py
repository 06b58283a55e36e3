"""The application: it selects the screen, and runs the workers that load and reload the input."""

import asyncio
import signal
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import ClassVar

from textual import events, work
from textual.binding import Binding, BindingType
from textual.driver import Driver
from textual.screen import Screen

from perfdive.analysis.session import Session
from perfdive.model import Dataset, InputError
from perfdive.tui.loading import DatasetLoader, LoadJob, run_in_daemon_thread
from perfdive.tui.prefetch import PREFETCH_DELAY, Prefetcher
from perfdive.tui.screens.explorer import ExplorerScreen
from perfdive.tui.screens.loading import PROGRESS_INTERVAL, LoadingScreen
from perfdive.tui.terminal_app import TerminalApp
from perfdive.tui.theme import THEME
from perfdive.tui.widgets.pane import Pane
from perfdive.views.text import OutputCharset
lazy from perfdive.tui.screens.palette import ExplorerPalette

_PERMANENT_WORKER_GROUPS = ("input", "watch", "prefetch")
_OVERLAY_KEYS = ("/", ":", "=", "?", "e")


class ExplorerApp(TerminalApp):
    """`run` returns the `InputError` that prevented the first load, if any."""

    TITLE = "perfdive"
    CSS_PATH = "app.tcss"
    ENABLE_COMMAND_PALETTE = False  # the explorer screen opens a subclass of the palette
    BINDINGS: ClassVar[list[BindingType]] = [
        Binding("ctrl+l", "repaint", show=False, priority=True),
    ]

    def __init__(
        self,
        job: LoadJob,
        charset: OutputCharset,
        keys: Sequence[str] = (),
        *,
        start_load: Callable[[tuple[str, ...]], LoadJob] | None = None,
        driver_class: type[Driver] | None = None,
    ) -> None:
        """`start_load` loads the paths that the user selects in the input picker."""
        super().__init__(charset, keys, driver_class)
        self.register_theme(THEME)
        self.set_reactive(ExplorerApp.theme, THEME.name)
        self.stylesheet.set_variables(self.get_css_variables())
        self._job = job
        self._start_load = start_load
        self._is_loaded = asyncio.Event()
        self._prefetcher = Prefetcher()
        self._explorer: ExplorerScreen | None = None

    @property
    def dataset(self) -> Dataset:
        return self._job.state.result().session.dataset

    def get_default_screen(self) -> Screen[None]:
        if self._job.state.done() and not self._job.state.exception():
            self._explorer = ExplorerScreen(self._job.state.result())
        return self._explorer or LoadingScreen(self._job.loader)

    def on_load(self) -> None:
        if not self.is_headless:
            asyncio.get_running_loop().add_signal_handler(
                signal.SIGTERM, lambda: self.exit(return_code=128 + signal.SIGTERM)
            )

    def on_mount(self) -> None:
        self.app_resume_signal.subscribe(self, lambda _: self.repaint_terminal())
        self._open_explorer()
        self.run_worker(self.dispatch_input(), group="input")

    def queue_input(self, event: events.Event) -> None:
        """Handle the keys that quit or suspend without waiting for the load or for earlier keys."""
        if isinstance(event, events.Key) and event.key == "ctrl+c":
            self.exit(return_code=128 + signal.SIGINT)
        elif isinstance(event, events.Key) and event.key == "ctrl+z":
            self.action_suspend_process()
            return
        elif isinstance(event, events.Key) and event.key == "q" and not self._is_loaded.is_set():
            typed = [key.character for key in self.pending_input if isinstance(key, events.Key)]
            if not any(character in _OVERLAY_KEYS for character in typed):
                self.exit()
        if self._explorer and self._job.loader:
            self._job.loader.key_pause.restart()
        self._prefetcher.postpone()
        super().queue_input(event)

    async def prepare_for_input(self) -> None:
        await self._is_loaded.wait()
        if self._explorer and self.pending_input and not isinstance(self.pending_input[0], events.MouseUp):
            self._explorer.show_status("")
        following = self.pending_input[0] if self.pending_input else None
        if len(self.screen_stack) > 1 and not (isinstance(following, events.Key) and following.is_printable):
            # The palette's results must be complete before a key selects one.
            await self.wait_for_workers([worker for worker in self.workers if worker.node is self.screen])

    async def wait_until_idle(self) -> None:
        """Wait until the input is loaded, all keys are handled, and the screen shows their result."""
        await self.wait_for_input()
        while self.return_code is None and (
            workers := [
                w for w in self.workers if w.group not in _PERMANENT_WORKER_GROUPS and not w.is_finished
            ]
        ):
            await self.wait_for_workers(workers)
        await self.wait_for_input()

    def action_repaint(self) -> None:
        self.repaint_terminal()

    def action_open_palette(self) -> None:
        self.push_screen(ExplorerPalette())

    def on_pane_updated(self) -> None:
        self._prefetcher.has_activity.set()

    def on_pane_load_requested(self, message: Pane.LoadRequested) -> None:
        if self._start_load and self._explorer:
            try:
                self._job = self._start_load(message.paths)
            except InputError as error:
                self._explorer.show_status(str(error))
                return
            self._explorer = None
            self._is_loaded.clear()
            self.push_screen(LoadingScreen(self._job.loader))
            self._open_explorer()

    def action_reload(self) -> None:
        if self._explorer and self._job.loader:
            self.run_worker(
                self._reload_dataset(self._job.loader, self._explorer), group="reload", exclusive=True
            )
        elif self._explorer:
            self._explorer.show_status("Cannot reload: the data was not loaded from files.")

    @work(group="load")
    async def _open_explorer(self) -> None:
        try:
            state = await asyncio.wrap_future(self._job.state)
        except InputError as error:
            self.exit(error, return_code=2)
            return
        if self._explorer is None:
            self._explorer = ExplorerScreen(state)
            await self.push_screen(self._explorer)
        await self.wait_for_screen_refresh()
        self._is_loaded.set()
        if not self.is_headless:
            self._watch_inputs(self._explorer)

    @work(group="watch", exclusive=True)
    async def _watch_inputs(self, explorer: ExplorerScreen) -> None:
        await asyncio.sleep(PREFETCH_DELAY)
        prefetch = self._prefetcher.prefetch_views(explorer.state, self.list_action_workers)
        self.run_worker(prefetch, group="prefetch", exclusive=True)
        if self._job.loader and self._job.loader.partial_dataset:
            await self._reload_dataset(self._job.loader, explorer, success_message="")
        while (loader := self._job.loader) and loader.is_watched:
            try:
                await asyncio.wrap_future(run_in_daemon_thread(loader.wait_for_change))
            except InputError as error:
                explorer.show_status(f"Not reloaded: {error}")
            else:
                await self._reload_dataset(loader, explorer, success_message="")

    async def _reload_dataset(
        self, loader: DatasetLoader, explorer: ExplorerScreen, success_message: str = "Reloaded."
    ) -> None:
        """Reload the inputs or, if the first load is still partial, only complete it."""
        navigation, is_partial = explorer.state.navigation, loader.partial_dataset is not None
        view, cursor_index = navigation.view, navigation.cursor_index
        load, action = (
            (loader.complete_dataset, "Comparing code:")
            if is_partial
            else (loader.reload_dataset, "Reloading")
        )

        def load_session() -> Session:
            session = Session(load(view.session.dataset))
            with suppress(InputError, LookupError):  # `replace_session` handles both
                replace(view, session=session).build_table_model()  # fills the session's caches
            return session

        start_time = time.monotonic()
        loading = asyncio.wrap_future(run_in_daemon_thread(load_session))
        self._prefetcher.is_loading = True
        try:
            while not (await asyncio.wait([loading], timeout=2 * PROGRESS_INTERVAL))[0]:
                explorer.show_status(f"{action} {loader.progress} ({time.monotonic() - start_time:.0f} s)")
            is_cursor_idle = navigation.cursor_index == cursor_index
            explorer.state.replace_session(loading.result())
            if is_partial and is_cursor_idle:  # following its row would scroll the changed code out of view
                navigation.cursor_index = cursor_index
        except InputError as error:
            explorer.show_status(f"Not reloaded: {error}")
        else:
            explorer.show_status(success_message)
            explorer.pane.update_view()
        finally:
            loading.cancel()
            self._prefetcher.is_loading = False
