"""Run the explorer on the terminal. Loading starts before Textual is imported."""

import os
import shutil
import sys
from collections.abc import Callable, Sequence
from concurrent.futures import wait

from perfdive.analysis.options import ComparisonOptions
from perfdive.analysis.session import Session
from perfdive.model import Dataset, InputError
from perfdive.tui.loading import LoadJob, run_in_daemon_thread
from perfdive.tui.state import ExplorerState
from perfdive.views.text import OutputCharset
lazy from perfdive.analysis.symbols.comparison import SymbolComparison
lazy from perfdive.tui.app import ExplorerApp
lazy from perfdive.tui.driver import TerminalDriver
lazy from perfdive.tui.screens.explorer import ExplorerScreen
lazy from perfdive.tui.widgets.bars import KeyFooter
lazy from perfdive.tui.widgets.pane import Pane
lazy from perfdive.tui.widgets.tree_table import TreeTable
lazy from perfdive.views.symbols.view import SymbolsView
lazy from perfdive.views.tree import TableTree

# Until it first calls Polars' parser, the load imports modules and needs the GIL to itself.
_TEXTUAL_IMPORT_DELAY = 0.04
# A load that ends within this time needs no loading screen, and reports an error on the normal screen.
_LOADING_SCREEN_DELAY = 0.15


def configure_terminal() -> int:
    """Set the variables that Textual reads on import, and return the terminal's width."""
    for name in ("COLUMNS", "LINES"):  # they would override the terminal's real size
        os.environ.pop(name, None)
    os.environ.setdefault("ESCDELAY", "25")
    os.environ.update(TEXTUAL_DISABLE_KITTY_KEY="1", TEXTUAL_FPS="250", TEXTUAL_THEME="ansi-dark")
    return shutil.get_terminal_size().columns


def run_in_terminal(
    job: LoadJob,
    charset: OutputCharset,
    keys: Sequence[str] = (),
    start_load: Callable[[tuple[str, ...]], LoadJob] | None = None,
) -> int:
    """Return the explorer's exit status. An error is raised only after the terminal is restored."""
    _wait_for_load(job, _TEXTUAL_IMPORT_DELAY)
    app = ExplorerApp(job, charset, keys, start_load=start_load, driver_class=TerminalDriver)
    # Naming a class resolves its lazy import, which overlaps with the load's calls to Polars.
    _ = ExplorerScreen, Pane, TreeTable, KeyFooter
    if not _wait_for_load(job, _LOADING_SCREEN_DELAY):
        _ = SymbolsView, SymbolComparison, TableTree  # most large inputs are profiles or binaries
    if error := app.run() or app.unhandled_error:
        raise error
    return app.return_code or 0


def _wait_for_load(job: LoadJob, timeout: float) -> bool:
    """Return whether `job` finishes within `timeout` seconds, and raise its error if it fails."""
    if is_done := bool(wait([job.state], timeout).done):
        job.state.result()
    return is_done


def explore_dataset(dataset: Dataset) -> None:
    if not (sys.stdin.isatty() and sys.stdout.isatty()):
        raise InputError("", "the explorer needs a terminal; perfdive.tui.compare gives its rows as a frame")
    width = configure_terminal()
    state = run_in_daemon_thread(lambda: ExplorerState(Session(dataset), ComparisonOptions(), width))
    run_in_terminal(LoadJob(state), OutputCharset.for_output())
