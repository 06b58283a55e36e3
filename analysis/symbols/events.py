"""The symbol tables and profile events of each run. Different events are never added or compared."""

import re
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import field, replace
from functools import lru_cache

import polars as pl

from perfdive.analysis.formatting import format_list
from perfdive.analysis.session import Session, cache_in_session
from perfdive.immutable import value_class
from perfdive.model import InputError, SymbolTable

PERCENT_UNIT = "%"  # the unit of a profile that has no totals

_PRECISION_MODIFIER = re.compile(r"(?:(?<=:)|(?<=/))([ukhHGIS]*)[pP]+([ukhHGIS]*)$")
_CPU_PMU = re.compile(r"^cpu/([\w-]+)/(\w*)$")
_ALIASES = {
    "cpu-cycles": "cycles",
    "branch-instructions": "branches",
    "faults": "page-faults",
    "cs": "context-switches",
}
_TIME_EVENT = re.compile(r"cycles|cpu-clock|task-clock|^cpu$")


@value_class
class ProfileEvent:
    """Two events are equal if their names and units are aliases of each other."""

    name: str = field(compare=False)
    unit: str | None = field(compare=False)
    canonical_name: str
    canonical_unit: str | None

    def matches_name(self, name: str) -> bool:
        return _canonicalize_event(name) in (self.canonical_name, self.canonical_name.partition(":")[0])


def get_event(table: SymbolTable) -> ProfileEvent | None:
    return None if table.event is None else _create_event(table.event, table.unit)


@lru_cache
def _create_event(name: str, unit: str | None) -> ProfileEvent:
    name, unit = _strip_precision(name), unit and _strip_precision(unit)
    return ProfileEvent(name, unit, _canonicalize_event(name), unit and _canonicalize_event(unit))


def _strip_precision(name: str) -> str:
    """The precision of cycles:P or cycles:ppp does not affect what the event counts."""
    return _PRECISION_MODIFIER.sub(r"\1\2", name).removesuffix(":")


def _canonicalize_event(name: str) -> str:
    event, _, modifiers = _CPU_PMU.sub(r"\1:\2", _strip_precision(name)).partition(":")
    return f"{_ALIASES.get(event, event)}:{modifiers}".removesuffix(":")


@cache_in_session
def group_tables_by_run(session: Session) -> dict[str, list[SymbolTable]]:
    """Return the symbol tables of each run that has any, in run order."""
    runs: dict[str, list[SymbolTable]] = {run: [] for run in session.dataset.runs}
    for table in session.dataset.symbol_tables:
        runs.setdefault(table.run, []).append(table)
    return {run: _replicate_shared_binaries(tables) for run, tables in runs.items() if tables}


def _replicate_shared_binaries(tables: list[SymbolTable]) -> list[SymbolTable]:
    """List a binary under each benchmark whose profile names it. perf.data brings its own binaries."""
    binaries = [table for table in tables if table.event is None and table.nodes["binary"].n_unique() == 1]
    profiles = (
        [table for table in tables if table.event and table.instruction_samples is None] if binaries else []
    )
    sampled = {
        path for table in profiles for path in table.nodes.select("benchmark", "binary").unique().rows()
    }
    if len({benchmark for benchmark, _ in sampled}) < 2:
        return tables
    name_counts = Counter(binary.nodes["binary"][0] for binary in binaries)
    replicas = {}
    for binary in binaries:
        name, assigned = binary.nodes["binary"][0], binary.nodes["benchmark"][0]
        # Folded stacks name no binary.
        benchmarks = {
            benchmark for benchmark, other in sampled if other == name or (not other and len(binaries) == 1)
        }
        if len(benchmarks) > 1 and name_counts[name] == 1:
            if any(assigned in table.nodes["benchmark"] for table in tables if table.event):
                benchmarks.add(assigned)
            replicas[binary] = [
                replace(binary, nodes=binary.nodes.with_columns(benchmark=pl.lit(benchmark)))
                for benchmark in sorted(benchmarks)
            ]
    return [replica for table in tables for replica in replicas.get(table, [table])]


def list_events(session: Session, run: str) -> list[ProfileEvent]:
    """Return the events of `run`, starting with those that measure time."""
    return _group_events_by_run(session)[run]


@cache_in_session
def _group_events_by_run(session: Session) -> dict[str, list[ProfileEvent]]:
    return {run: _list_table_events(tables) for run, tables in group_tables_by_run(session).items()}


def _list_table_events(tables: Sequence[SymbolTable]) -> list[ProfileEvent]:
    events = dict.fromkeys(filter(None, map(get_event, tables)))
    return sorted(events, key=lambda event: not _TIME_EVENT.search(event.name))


def group_benchmarks_without_event(
    session: Session, run: str, event: ProfileEvent | None
) -> dict[ProfileEvent, list[str]]:
    """Return the profiled benchmarks of `run` that lack `event`, by their own default event."""
    tables_by_benchmark = defaultdict(list)
    benchmarks_by_frame: dict[int, list[str]] = {}  # the events of one profile share their nodes
    for table in group_tables_by_run(session)[run] if len(list_events(session, run)) > 1 else ():
        if table.event and id(table.nodes) not in benchmarks_by_frame:
            benchmarks_by_frame[id(table.nodes)] = (
                table.nodes["benchmark"].unique(maintain_order=True).to_list()
            )
        for benchmark in benchmarks_by_frame[id(table.nodes)] if table.event else ():
            tables_by_benchmark[benchmark].append(table)
    groups = defaultdict(list)
    for benchmark, tables in tables_by_benchmark.items():
        if event not in (events := _list_table_events(tables)):
            groups[events[0]].append(benchmark)
    return groups


def select_event(session: Session, runs: Sequence[str], requested: str | None) -> ProfileEvent | None:
    """Return the `requested` event, or else one common to `runs`, or else one of the last run."""
    run_events = [list_events(session, run) for run in reversed(runs)]
    candidates = [event for events in run_events for event in events]
    candidates.sort(key=lambda event: not all(event in events for events in run_events))
    if requested:
        available = [event for run in group_tables_by_run(session) for event in list_events(session, run)]
        if available and not any(event.matches_name(requested) for event in available):
            names = format_list(list(dict.fromkeys(event.name for event in available)), 8)
            raise InputError("--event", f"no profile has {requested}; they have {names}")
        name = _canonicalize_event(requested)
        candidates.sort(key=lambda event: (event.canonical_name != name, not event.matches_name(requested)))
    return candidates[0] if candidates else None


def is_nanoseconds(unit: str | None) -> bool:
    """The periods of perf's clock events are in nanoseconds."""
    return unit is not None and unit.partition(":")[0] in ("ns", "cpu-clock", "task-clock")
