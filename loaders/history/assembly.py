"""Merge loaded sources into a `History`, with one run for each commit and machine."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import takewhile

from perfdive.frames import cast_to_schema
from perfdive.immutable import value_class
from perfdive.loaders.detection import LoadedSource
from perfdive.loaders.formats.parsing.commits import MIN_HISTORY_COMMITS, CommitInfo
from perfdive.loaders.grouping import InputGroup, assign_runs
from perfdive.loaders.history.identification import (
    Observation,
    list_observations,
    may_identify_commits,
    merge_commit_infos,
)
from perfdive.loaders.history.ordering import (
    Commit,
    abbreviate_commits,
    get_machine_name,
    group_by_commit,
    group_by_machine,
    is_same_commit,
    order_commits,
    select_machine_fields,
)
from perfdive.loaders.history.request import MIN_ORDERED_COMMITS, HistoryRequest, has_commit_runs
from perfdive.loaders.merging import RunAssignment, RunMapping, merge_sources
from perfdive.model import HISTORY_RUNS, History, InputError, Notice

_MAIN_BRANCHES = ("main", "master", "trunk")
_MAX_LISTED_MACHINES = 5


@value_class
class _Run:
    name: str
    commit: Commit
    commit_label: str
    commit_index: int
    machine: str
    observations: list[Observation]

    def get_fields(self) -> dict[str, object]:
        """Return its row of HISTORY_RUNS."""
        commit = self.commit
        return {
            "commit": commit.name,
            "commit_label": self.commit_label,
            "commit_index": self.commit_index,
            "position": commit.position,
            "machine": self.machine,
            "date": commit.date.isoformat(timespec="seconds") if commit.date else None,
            "subject": commit.subject,
        }


def build_history(
    groups: Sequence[InputGroup],
    request: HistoryRequest,
    notices: Sequence[Notice],
    candidate_groups: Sequence[InputGroup] = (),
) -> History | None:
    """Return None if `groups` are not detected as a history, and `request` does not require one.

    The last run of `candidate_groups` becomes the last run, and only its machine is kept.
    """
    sources = [source for group in groups for source in group.sources]
    results = [source for source in sources if source.kind != "settings"]
    is_by_run = bool(results) and all(map(has_commit_runs, results))
    # Several tables that each span many commits or days are the runs of a comparison.
    table_count = sum(source.format == "history_table" for source in results)
    if not request.is_forced and any(map(has_commit_runs, results)) and (table_count > 1 or not is_by_run):
        return None
    is_required = request.is_forced or is_by_run
    if not is_required and not may_identify_commits(sources, MIN_ORDERED_COMMITS):
        return None
    if request.is_forced and len(results) == 1:
        is_by_run |= len(results[0].data.runs) > 1 and not results[0].data.runs_are_variants
    observations = list_observations([InputGroup("", results)] if is_by_run else groups, is_by_run=is_by_run)
    commits = group_by_commit(observations)
    if not commits or not (is_required or _detect_history(groups, commits, request)):
        return None
    notices = list(notices)
    if not (ordered := order_commits(commits, request.repository, notices)):
        if not is_required:
            return None
        raise InputError(groups[0].name, "the commits have no dates; order them with --repository PATH")
    commits, order = ordered
    fields = select_machine_fields(commits, notices)
    candidate = None
    if {source.name for group in candidate_groups for source in group.sources} == {s.name for s in sources}:
        candidate = commits[-1]
    elif candidate_groups:
        candidate = _select_candidate(candidate_groups)
    if candidate:
        commits = _exclude_candidate(commits, candidate)
    runs = _list_runs(commits, fields)
    if candidate:
        runs = _append_candidate(runs, candidate, fields, notices)
    assignments = list(_assign_observations(runs, notices))
    data = merge_sources(RunMapping(assignments, [run.name for run in runs], ()), notices)
    if candidate:  # an unreadable commit is a gap, and does not fail the gate
        candidate_notices = {notice for item in candidate.observations for notice in item.source.data.notices}
        data = replace(
            data,
            notices=tuple(n if n in candidate_notices else replace(n, kind="note") for n in data.notices),
        )
    return History(data, cast_to_schema(map(_Run.get_fields, runs), HISTORY_RUNS), order)


def _detect_history(groups: Sequence[InputGroup], commits: Sequence[Commit], request: HistoryRequest) -> bool:
    identities = [identity for commit in commits if (identity := commit.observations[0].identity)]
    if any(group.label for group in groups) or len(identities) < 0.8 * len(commits):
        return False
    if request.repository or all(commit.list_declared_values("position") for commit in commits):
        return len(commits) >= MIN_ORDERED_COMMITS
    return len(set(identities)) >= MIN_HISTORY_COMMITS


def _list_runs(commits: Sequence[Commit], fields: Sequence[str]) -> list[_Run]:
    runs = [
        _Run(label, commit, label, index, machine, observations)
        for index, (commit, label) in enumerate(zip(commits, abbreviate_commits(commits), strict=True))
        for machine, observations in group_by_machine(commit, fields).items()
    ]
    # A host that has one environment and branch is named without them.
    hosts = {run.machine: run.observations[0].info.host if "host" in fields else None for run in runs}
    host_counts = Counter(hosts.values())
    names = {machine: host if host and host_counts[host] == 1 else machine for machine, host in hosts.items()}
    return [
        replace(
            run,
            machine=names[run.machine],
            name=f"{run.name}@{names[run.machine]}" if len(names) > 1 else run.name,
        )
        for run in runs
    ]


def _assign_observations(runs: Sequence[_Run], notices: list[Notice]) -> Iterator[RunAssignment]:
    """Assign whole sources as `LABEL=PATH` would, so that their benchmarks have the usual names."""
    groups = []
    for run in runs:
        for item in run.observations:
            if item.source_run is not None:
                yield RunAssignment(item.source, item.source_run, run.name)
        if sources := [item.source for item in run.observations if item.source_run is None]:
            groups.append(InputGroup(run.name, sources, run.name, any(s.relative_path for s in sources)))
    if not groups:
        return
    names = {source: group.name for group in groups for source in group.sources}
    mapping = assign_runs(groups)
    notices += mapping.notices
    for assignment in mapping.assignments:
        name, benchmark = names[assignment.source], assignment.benchmark
        if assignment.run != name:  # one of the source's own runs
            benchmark = "/".join(filter(None, [benchmark, assignment.source_run]))
        yield assignment._replace(run=name, benchmark=benchmark)


def _select_candidate(groups: Sequence[InputGroup]) -> Commit:
    """Return the last run of `groups`. A single directory is one run."""
    sources = [source for group in groups for source in group.sources]
    if all(map(has_commit_runs, sources)):
        commits = group_by_commit(list_observations(groups, is_by_run=True))
        return (order_commits(commits, None, []) or (commits, ""))[0][-1]
    name = groups[-1].label or "new"
    assignments = assign_runs([replace(groups[0], label=name)] if len(groups) == 1 else groups).assignments
    last = [item for item in assignments if item.run == assignments[-1].run]
    is_part = len(last[0].source.data.runs) > 1 and not last[0].source.data.runs_are_variants
    selected: list[LoadedSource] = list(dict.fromkeys(item.source for item in last))
    info = merge_commit_infos(selected)
    observations = [
        Observation(source, last[0].source_run if is_part else None, info, name) for source in selected
    ]
    is_clean = (info.is_dirty or "false").lower() == "false"
    return Commit(info.commit if info.commit and is_clean else name, observations)


def _exclude_candidate(commits: Sequence[Commit], candidate: Commit) -> list[Commit]:
    """Return the commits that precede the candidate, if its commit or its files are among them."""
    files = {item.source.name for item in candidate.observations if item.source_run is None}

    def is_other(commit: Commit) -> bool:
        is_same_file = any(item.source.name in files for item in commit.observations)
        return not is_same_file and not is_same_commit(commit.name, candidate.name)

    if not (preceding_commits := list(takewhile(is_other, commits))):
        raise InputError("--history", "it has no commit before the one to check")
    return preceding_commits


def _append_candidate(
    runs: Sequence[_Run], candidate: Commit, fields: Sequence[str], notices: list[Notice]
) -> list[_Run]:
    """Return the runs of the candidate's machine, followed by the candidate."""
    observations = [*group_by_machine(candidate, fields).values()][-1]
    machine = _match_machine(runs, observations[0].info, fields, notices)
    machine_runs = [replace(run, name=run.commit_label) for run in runs if run.machine == machine]
    (label,) = abbreviate_commits([candidate])
    label = f"{label} (new)" if any(run.name == label for run in machine_runs) else label
    return [
        *machine_runs,
        _Run(label, candidate, label, machine_runs[-1].commit_index + 1, machine, observations),
    ]


def _match_machine(
    runs: Sequence[_Run], info: CommitInfo, fields: Sequence[str], notices: list[Notice]
) -> str:
    """Return the only machine that agrees with all that `info` states, preferring the main branch."""
    machines = {run.machine: run.observations[0].info for run in runs}
    declared = [name for name in fields if getattr(info, name) and name != "branch"]
    candidate_machine = get_machine_name(info, declared)
    matches = [
        machine
        for machine, other in machines.items()
        if get_machine_name(other, declared) == candidate_machine
    ]
    for branches in (_MAIN_BRANCHES, (info.branch,)):
        matches = [machine for machine in matches if machines[machine].branch in branches] or matches
    if not matches and len(machines) == 1:
        matches = list(machines)
        if matches[0]:
            text = f"the new run is from {candidate_machine}, but its history is from {matches[0]}"
            notices.append(Notice("", text, kind="assumed"))
    if len(matches) != 1:
        names = ", ".join(name or "unnamed" for name in list(machines)[:_MAX_LISTED_MACHINES])
        cause = f"it has the machines {names}; state one as the new run's `machine`, or give only its results"
        raise InputError("--history", cause)
    return matches[0]
