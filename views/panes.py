"""The registry of panes, and the resolution of `--view` and `--baseline`.

To add a pane, add its title to `PANE_TITLES` and one entry to `_PANES`. To let `--view` open a
view within a pane, add one entry to `_SUBVIEWS`.
"""

from collections.abc import Callable
from typing import NamedTuple, Protocol

from perfdive.analysis.domain import list_domains_with_data
from perfdive.analysis.formatting import format_list
from perfdive.analysis.options import ComparisonOptions
from perfdive.analysis.session import Session
from perfdive.model import InputError
from perfdive.views.empty import EmptyPaneView
from perfdive.views.table import View
lazy import perfdive.views.counters as counters_pane
lazy import perfdive.views.cpu as cpu_pane
lazy import perfdive.views.history as history_pane
lazy import perfdive.views.setup as setup_pane
lazy import perfdive.views.summary as summary_pane
lazy import perfdive.views.symbols as symbols_pane
lazy from perfdive.analysis.counters.domain import is_sweep_default_view
lazy from perfdive.views.cpu.slices import open_slices
lazy from perfdive.views.symbols.lines import open_lines
lazy from perfdive.views.symbols.size import open_size_view


class PaneModule(Protocol):
    def open_view(self, session: Session, options: ComparisonOptions) -> View: ...


class _PaneEntry(NamedTuple):
    get_module: Callable[[], PaneModule]  # a function, so that the import stays lazy
    record_commands: tuple[str, ...] = ()  # displayed if the input has no data for the pane


_PANES = {
    "summary": _PaneEntry(lambda: summary_pane),
    "counters": _PaneEntry(
        lambda: counters_pane, ("perf stat -r 5 -o counters.txt ./app", "perfdive counters.txt")
    ),
    "symbols": _PaneEntry(lambda: symbols_pane, ("perf record -g ./app", "perfdive perf.data")),
    "cpu": _PaneEntry(lambda: cpu_pane, ("pidstat -t 1 10 > cpu.txt", "perfdive cpu.txt")),
    "setup": _PaneEntry(lambda: setup_pane, ("env > results/setup.env", "perfdive results")),
    "history": _PaneEntry(
        lambda: history_pane,
        ("perfdive run ./app --revisions v1.0..main --build make", "perfdive results --view history"),
    ),
}


class _SubviewEntry(NamedTuple):
    pane: str
    open_view: Callable[[Session, ComparisonOptions], View]  # a lambda keeps the view's import lazy


_SUBVIEWS: dict[str, _SubviewEntry] = {
    "calltree": _SubviewEntry("symbols", lambda *arguments: symbols_pane.open_call_tree(*arguments)),
    "lines": _SubviewEntry("symbols", lambda session, options: open_lines(session, options)),
    "slices": _SubviewEntry("cpu", lambda session, options: open_slices(session, options)),
    "size": _SubviewEntry("symbols", lambda session, options: open_size_view(session, options)),
}


def get_pane(name: str) -> PaneModule:
    return _PANES[name].get_module()


def open_pane(name: str, session: Session, options: ComparisonOptions) -> View:
    """Return the initial view of the pane `name`, or its empty state."""
    if name in list_available_panes(session):
        return get_pane(name).open_view(session, options)
    return EmptyPaneView(session, options, pane=name, commands=_PANES[name].record_commands)


def list_available_panes(session: Session) -> list[str]:
    return ["summary", *list_domains_with_data(session), *(["history"] if session.dataset.history else [])]


def select_default_pane(session: Session) -> str:
    """Return the only pane with data, or else Summary. Most formats have settings, so Setup is last."""
    history = session.dataset.history
    if history and history.is_primary and history.runs.height > len(session.dataset.runs):
        return "history"
    domains = list_domains_with_data(session)
    candidates = [name for name in domains if name != "setup"] or domains
    if len(candidates) > 1 and "counters" in candidates and is_sweep_default_view(session):
        return "counters"  # a sweep's table of runs is its summary
    return candidates[0] if len(candidates) == 1 else "summary"


def open_subview(name: str | None, session: Session, options: ComparisonOptions) -> View | None:
    """Return the view of `--view name`, or None if `name` is a pane or absent."""
    return _SUBVIEWS[name].open_view(session, options) if name in _SUBVIEWS else None


def open_named_view(name: str | None, session: Session, options: ComparisonOptions) -> View:
    """Return the view of `--view name`, or the default view. Raise `InputError` if it has no data."""
    pane = resolve_pane(name, session)
    return open_subview(name, session, options) or get_pane(pane).open_view(session, options)


def resolve_pane(name: str | None, session: Session) -> str:
    """Return the pane that contains the view `name`, or the default pane."""
    pane = _SUBVIEWS[name].pane if name in _SUBVIEWS else name
    if pane and pane not in list_available_panes(session):
        available = format_list(list_domains_with_data(session), 4) or "nothing"
        raise InputError("--view", f"the input has no data for {name}; it has {available}")
    return pane or select_default_pane(session)


def resolve_run(name: str, session: Session) -> str:
    """Return the run whose label, input path or unique label suffix is `name`."""
    dataset = session.dataset
    if name in dataset.runs:
        return name
    prefix = f"{name.rstrip('/')}/"
    path_matches = [
        run for run, files in dataset.sources.items() if any(f"{file}/".startswith(prefix) for file in files)
    ]
    for candidates in (path_matches, [run for run in dataset.runs if run.endswith(name)]):
        if len(candidates) == 1:
            return candidates[0]
    raise InputError("--baseline", f"no run is named {name}; the runs are {format_list(dataset.runs, 10)}")
