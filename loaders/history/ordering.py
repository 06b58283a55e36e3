"""Order the commits of a history, and name its machines."""

import re
from bisect import bisect_left
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from datetime import datetime

from perfdive.loaders.formats.parsing.commits import CommitInfo, parse_dates
from perfdive.loaders.history.identification import Observation
from perfdive.loaders.labels import get_natural_sort_key
from perfdive.model import InputError, Notice
lazy from perfdive.loaders.history.repository import list_first_parents

_HASH = re.compile(r"[0-9a-f]{7,64}")
_SHORT_HASH_LENGTH = 7
_MIN_TRANSIENT_NAMES = 4
_MAX_TRANSIENT_FRACTION = 0.1  # of the commits, that the most frequent of transient names has


@dataclass
class Commit:
    name: str  # the longest spelling in the input
    observations: list[Observation] = field(default_factory=list)
    date: datetime | None = None
    subject: str | None = None
    position: int | None = None  # in first-parent order

    def list_declared_values(self, field_name: str) -> list[str]:
        return [value for item in self.observations if (value := getattr(item.info, field_name))]


def is_same_commit(first: str, second: str) -> bool:
    shorter, longer = sorted((first, second), key=len)
    return first == second or (longer.startswith(shorter) and all(map(_HASH.fullmatch, (first, second))))


def group_by_commit(observations: Iterable[Observation]) -> list[Commit]:
    """Return the commits in order of appearance. A short hash joins the only one that it is a prefix of."""
    observations = list(observations)
    names = sorted({str(item.info.commit) for item in observations})
    full_names: dict[str, str] = {}
    for index, name in reversed(list(enumerate(names))):
        longer_names = {
            full_names[other] for other in names[index + 1 : index + 4] if is_same_commit(name, other)
        }
        full_names[name] = longer_names.pop() if len(longer_names) == 1 else name
    commits: dict[str, Commit] = {}
    for item in observations:
        name = full_names[str(item.info.commit)]
        commit = commits.setdefault(name, Commit(name))
        commit.observations.append(item)
        commit.subject = commit.subject or item.info.subject
    return list(commits.values())


def abbreviate_commits(commits: Sequence[Commit]) -> list[str]:
    """Shorten each hash to the least length at which all names differ, and each date to its day."""
    names = [commit.name for commit in commits]
    if all(commit.date and commit.name in commit.list_declared_values("run_time") for commit in commits):
        for length in (10, 16, 19):
            labels = [str(commit.date)[:length] for commit in commits]
            if len(set(labels)) == len(names):
                return labels
    for length in range(_SHORT_HASH_LENGTH, 64):
        labels = [name[:length] if _HASH.fullmatch(name) and not name.isdecimal() else name for name in names]
        if len(set(labels)) == len(names):
            return labels
    return list(names)


def order_commits(
    commits: list[Commit], repository: str | None, notices: list[Notice]
) -> tuple[list[Commit], str] | None:
    """Return `commits` oldest first, and what ordered them. Return None if only their hashes could."""
    if repository:
        return _order_by_repository(commits, repository, notices), "first-parent order"
    is_by_run = commits[0].observations[0].source_run is not None
    order = "file order"
    if not is_by_run:
        names = [commit.observations[0].name for commit in commits]
        is_sorted = names in (
            sorted(names),
            sorted(names, key=get_natural_sort_key),
            sorted(names, key=str.lower),
        )
        order = "name" if is_sorted else "argument order"
        if is_sorted:
            commits = sorted(commits, key=lambda commit: get_natural_sort_key(commit.observations[0].name))
    for field_name in ("commit_time", "run_time"):
        if dates := _list_dates(commits, field_name):
            for commit, date in zip(commits, dates, strict=True):
                commit.date = date
            commits = _sort_by_date(commits)
            is_undated_column = commits[0].observations[0].source.format == "history_table"
            order = "date" if is_undated_column and field_name == "run_time" else field_name.replace("_", " ")
            break
    positions = [next(iter(commit.list_declared_values("position")), "") for commit in commits]
    if all(map(str.isdecimal, positions)) and len(set(positions)) == len(commits):
        for commit, position in zip(commits, positions, strict=True):
            commit.position = int(position)
        return sorted(commits, key=lambda commit: commit.position or 0), "first-parent order"
    return None if order == "name" and _is_ordered_by_hash(commits) else (commits, order)


def _list_dates(commits: Sequence[Commit], field_name: str) -> list[datetime | None]:
    """Return each commit's earliest date, or nothing if many have none."""
    texts = [commit.list_declared_values(field_name) for commit in commits]
    parsed = parse_dates(text for declared in texts for text in declared)
    dates = [min((parsed[text] for text in declared if text in parsed), default=None) for declared in texts]
    # Only in a file does the position of an undated commit suggest its date.
    max_undated_count = len(commits) // 2 if commits[0].observations[0].source_run is not None else 0
    return dates if dates.count(None) <= max_undated_count and any(dates) else []


def _sort_by_date(commits: list[Commit]) -> list[Commit]:
    """Commits of equal or unknown date keep their order, which is reversed if the newest is first."""
    times = [commit.date.timestamp() for commit in commits if commit.date]
    if times[0] > times[-1] and times == sorted(times, reverse=True):
        commits = commits[::-1]
    keys, previous = [], min(times)
    for commit in commits:
        previous = commit.date.timestamp() if commit.date else previous
        keys.append(previous)
    return [commits[index] for index in sorted(range(len(commits)), key=keys.__getitem__)]


def _is_ordered_by_hash(commits: Sequence[Commit]) -> bool:
    """Return whether the names differ first in their hashes, and so have no sequence number before them."""
    hashes = [commit for commit in commits if _HASH.fullmatch(commit.name) and not commit.name.isdecimal()]
    names = [(commit.observations[0].name, commit.name[:_SHORT_HASH_LENGTH]) for commit in hashes]
    prefixes = {name.partition(short_hash)[0] for name, short_hash in names}
    return len(hashes) > 1 and 2 * len(hashes) > len(commits) and len(prefixes) == 1


def _order_by_repository(commits: Sequence[Commit], repository: str, notices: list[Notice]) -> list[Commit]:
    ancestors = list_first_parents(repository)
    positions = {ancestor.hash: position for position, ancestor in enumerate(ancestors)}
    hashes = sorted(positions)
    positions |= {tag: position for position, ancestor in enumerate(ancestors) for tag in ancestor.tags}
    commits_by_position: dict[int, Commit] = {}
    unknown_names = []
    for commit in commits:
        index = bisect_left(hashes, commit.name)
        matches = [name for name in hashes[index : index + 2] if is_same_commit(commit.name, name)]
        position = positions.get(matches[0] if len(matches) == 1 else commit.name)
        if position is None:
            unknown_names.append(commit.name)
        elif position in commits_by_position:
            commits_by_position[position].observations += commit.observations
        else:
            commit.position, commit.subject = position, ancestors[position].subject
            commit.date = datetime.fromisoformat(ancestors[position].time)
            commits_by_position[position] = commit
    scope = f"the first-parent history of HEAD in {repository}"
    if not commits_by_position:
        raise InputError("--repository", f"no commit of the input, such as {unknown_names[0]}, is in {scope}")
    if unknown_names:
        count = f"{len(unknown_names):,} of {len(commits):,}"
        text = f"skipped {count} commits, such as {unknown_names[0]}: not in {scope}"
        notices.append(Notice("", text, kind="unread"))
    return [commits_by_position[position] for position in sorted(commits_by_position)]


def select_machine_fields(commits: Sequence[Commit], notices: list[Notice]) -> list[str]:
    """Return the fields of `CommitInfo` that name a machine.

    Containers and pull requests have a new host or branch for nearly every commit, which names none.
    """
    fields = []
    for name in ("host", "environment", "branch"):
        values = [{getattr(item.info, name) for item in commit.observations} for commit in commits]
        counts = Counter(value for declared in values for value in declared)
        max_count = max(2, _MAX_TRANSIENT_FRACTION * len(commits))
        min_name_count = min(_MIN_TRANSIENT_NAMES, max(len(commits), 2))
        if len(counts) >= min_name_count and max(counts.values()) <= max_count:
            text = f"{len(counts):,} {name} names in {len(commits):,} commits are treated as one machine"
            notices.append(Notice("", text, kind="assumed"))
        elif len(counts) > 1 or name == "host":
            fields.append(name)
    return fields


def get_machine_name(info: CommitInfo, fields: Sequence[str]) -> str:
    parts = (
        part for name in fields for part in (getattr(info, name) or "").split("/", name == "environment")
    )
    return "/".join(dict.fromkeys(filter(None, parts)))


def group_by_machine(commit: Commit, fields: Sequence[str]) -> dict[str, list[Observation]]:
    groups = defaultdict(list)
    for item in commit.observations:
        groups[get_machine_name(item.info, fields)].append(item)
    return groups
