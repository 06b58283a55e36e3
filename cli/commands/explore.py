"""The default command: open the explorer on the terminal, or render one screen to a file."""

import os
import signal
from argparse import Namespace
from contextlib import ExitStack
from functools import partial
from pathlib import Path
lazy import asyncio

from perfdive.analysis.concurrency import MIN_CONCURRENT_ROWS
from perfdive.analysis.options import ComparisonOptions
from perfdive.analysis.session import Session
from perfdive.cli.options import create_inputs, create_options
from perfdive.cli.process import exit_process
from perfdive.model import Dataset, InputError
from perfdive.tui.launch import configure_terminal, run_in_terminal
from perfdive.tui.loading import DatasetLoader, LoadJob, run_in_daemon_thread
from perfdive.tui.state import ExplorerState
from perfdive.views.panes import open_subview, resolve_pane
from perfdive.views.projection import resolve_sort
from perfdive.views.table import NavigationTarget
from perfdive.views.text import OutputCharset
lazy from perfdive.loaders.discovery import discover_inputs
lazy from perfdive.loaders.export import write_atomically
lazy from perfdive.tui.action_runner import prepare_cells
lazy from perfdive.tui.app import ExplorerApp
lazy from perfdive.tui.screenshot import capture_screenshot
lazy from perfdive.views.input_picker import InputPickerView

_KEY_NAMES = frozenset(
    {"up", "down", "left", "right", "pageup", "pagedown", "home", "end"}
    | {"enter", "escape", "backspace", "delete", "space", "tab", "shift+tab", "f1"}
    | {f"ctrl+{letter}" for letter in "abdefkpuw"}
)


def run_explorer(arguments: Namespace) -> int | None:
    """Return the exit status, or None if there is no terminal."""
    with ExitStack() as cleanup:
        if arguments.screenshot:
            _write_screenshot(arguments, cleanup)
            return 0
        if (keyboard := _open_keyboard()) is None:
            return None
        width = configure_terminal()
        job = _start_load(arguments, arguments.paths, cleanup, width, is_partial=not arguments.keys)
        os.dup2(keyboard, 0)  # only after a pipe on standard input has been read

        def handle_hangup(*_: object) -> None:
            """Exit without restoring the terminal: it is gone, and a write to it could block."""
            cleanup.close()
            exit_process(128 + signal.SIGHUP)

        signal.signal(signal.SIGHUP, handle_hangup)
        return run_in_terminal(
            job,
            OutputCharset.for_output(arguments.ascii),
            parse_keys(arguments.keys),
            lambda paths: _start_load(arguments, paths, cleanup, width),
        )


def parse_keys(script: str) -> list[str]:
    """Split the value of `--keys`. A word that is not a key's name is typed character by character."""
    return [key for word in script.split() for key in ([word] if word in _KEY_NAMES else word)]


def create_headless_app(arguments: Namespace, cleanup: ExitStack) -> ExplorerApp:
    """Return the application with its input loaded, for screenshots and tests."""
    width = arguments.size[0]
    job = _start_load(arguments, arguments.paths, cleanup, width)
    job.state.result()
    return ExplorerApp(
        job,
        OutputCharset(arguments.ascii),
        parse_keys(arguments.keys),
        start_load=lambda paths: _start_load(arguments, paths, cleanup, width),
    )


def _open_keyboard() -> int | None:
    """Return a descriptor for key input, which is /dev/tty if standard input carries data."""
    if os.environ.get("TERM") == "dumb":
        return None
    try:
        return 0 if os.isatty(0) else os.open("/dev/tty", os.O_RDWR)
    except OSError:
        return None


def _start_load(
    arguments: Namespace, paths: tuple[str, ...], cleanup: ExitStack, width: int, *, is_partial: bool = False
) -> LoadJob:
    if not paths:
        return LoadJob(run_in_daemon_thread(lambda: _create_picker_state(width)))
    inputs = cleanup.enter_context(create_inputs(Namespace(**vars(arguments) | {"paths": paths})))
    loader = DatasetLoader(inputs, is_watched=arguments.watch)

    def create_state() -> ExplorerState:
        session = Session(loader.load_partial_dataset() if is_partial else loader.load_dataset())
        loader.stage, loader.progress = "Comparing runs", ""
        options = create_options(arguments, session.dataset)
        state = ExplorerState(session, options, width, resolve_pane(arguments.view, session))
        if subview := open_subview(arguments.view, session, options):
            state.apply_result(NavigationTarget(subview))
        navigation = state.navigation
        navigation.projection = navigation.projection.replace_query(
            sort=resolve_sort(navigation.view, arguments.sort), top=arguments.top or None
        )
        navigation.set_filter(arguments.filter)
        navigation.projection.get_rows(0, 1)  # sort in this thread
        if len(navigation.view.table_model.frame) >= MIN_CONCURRENT_ROWS:
            run_in_daemon_thread(partial(prepare_cells, navigation))  # while the screen is mounted
        return state

    return LoadJob(run_in_daemon_thread(create_state), loader)


def _create_picker_state(width: int) -> ExplorerState:
    session, options = Session(Dataset(runs=())), ComparisonOptions()
    picker = InputPickerView(session, options, entries=tuple(discover_inputs(Path())))
    return ExplorerState(session, options, width, picker)


def _write_screenshot(arguments: Namespace, cleanup: ExitStack) -> None:
    target = Path(arguments.screenshot)
    if target.suffix not in (".svg", ".txt"):
        raise InputError(str(target), "the name must end in .svg or .txt")
    app = create_headless_app(arguments, cleanup)
    content = asyncio.run(
        capture_screenshot(app, arguments.size, is_svg=target.suffix == ".svg", is_light=arguments.light)
    )
    write_atomically(
        target, lambda file: file.write_text(content, "utf-8"), app.dataset, overwrite=arguments.force
    )
