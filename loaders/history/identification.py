"""Find the commit, time and machine of each loaded source, from its settings or its path."""

import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import lru_cache
from posixpath import basename

from perfdive.immutable import identity_class
from perfdive.loaders.detection import LoadedSource
from perfdive.loaders.formats.parsing.commits import CommitInfo, parse_dates
from perfdive.loaders.grouping import InputGroup
from perfdive.loaders.labels import strip_extension
from perfdive.model import History

_COMMIT = r"(?:git|vcs|scm|github|ci)?_?(?:commit|rev|revision|sha)"
_SETTING_KEYS = {
    "commit": rf"(?:context_)?(?:{_COMMIT}(?:_?(?:id|hash|sha))?|git_hash)|commit_info_id",
    "commit_time": r"(?:context_)?(?:git_?|(?:git_)?commit_(?:info_)?)(?:date|time|timestamp)",
    "run_time": r"(?:context_)?(?:date|datetime|timestamp|start_time|started(?:_at|_on)?|captured_on)",
    "subject": r"(?:git|commit)_(?:subject|message)",
    "host": r"machine|(?:context_|machine_info_|host_)?(?:host_?name|node)|host",
    "environment": r"environment",
    "branch": r"branch",
    "position": r"(?:git|commit)_position",
    "is_dirty": r"(?:git|commit_info)_dirty",
    # pytest-benchmark keeps its results apart by these.
    "platform": r"machine_info_(?:system|python_implementation|python_version)",
}
_SETTING_KEY = "^(?:" + "|".join(f"(?P<{name}>{pattern})" for name, pattern in _SETTING_KEYS.items()) + ")$"
_UNKNOWN_VALUES = ("unversioned", "unknown", "null")
_HASH = re.compile(r"(?<![0-9A-Za-z])g?((?=\d*[a-f])[0-9a-f]{7,64})(?![0-9A-Za-z])")
_DIGITS_ONLY_HASH = re.compile(r"(?<![0-9A-Za-z])\d{7,12}(?![0-9A-Za-z])")
_DATE = re.compile(
    r"(?<![0-9A-Za-z])(20\d\d)([-_.]?)(0[1-9]|1[0-2])\2([0-2]\d|3[01])"
    r"(?:[-T_ .]?([0-2]\d)[-_:.]?([0-5]\d)(?:[-_:.]?([0-5]\d))?Z?)?(?![0-9A-Za-z])"
)
_NUMBERED_RUN = re.compile(r"(?i)(?:build|run|job|results?|[cr])?[-_ ]?\d+")
_NUMBERED_COMMIT = re.compile(r"(?i)(?<![a-z])(?:commit|revision|rev|nightly)[-_ ]?\d+$")


@identity_class
class Observation:
    """One run of one source, or all runs of a source that belongs to one commit."""

    source: LoadedSource
    source_run: str | None  # None is all of them
    info: CommitInfo
    name: str  # of its entry: the file or directory that represents the commit
    identity: str | None = None  # its commit or else its day, if that is declared or evident from its name


def may_identify_commits(sources: Sequence[LoadedSource], min_count: int) -> bool:
    """Return False if no setting names a commit, and fewer than `min_count` path components can be one."""
    setting_paths = (source.data.get_row_set("settings").list_values("path") for source in sources)
    if "commit" in map(_classify_setting, set().union(*setting_paths)):
        return True
    names = {name for source in sources for name in source.name.split("/")}
    stems = map(strip_extension, names)
    return sum(bool(_NUMBERED_RUN.fullmatch(stem) or _is_identifying(stem)) for stem in stems) >= min_count


def list_observations(groups: Sequence[InputGroup], *, is_by_run: bool) -> list[Observation]:
    """Return the observations in input order. With `is_by_run`, each run of a source is a commit."""
    if is_by_run:
        sources = [source for group in groups for source in group.sources]
        if exported := sources[0].data.history:
            return _list_export_observations(sources[0], exported)
        infos = [(source, run, info) for source in sources for run, info in read_commit_infos(source).items()]
        return [
            Observation(source, run, info._replace(commit=info.commit or run), run, info.commit)
            for source, run, info in infos
        ]
    entries = _split_entries(groups)
    observations = [
        item for key, sources in entries.items() for item in _iterate_entry_observations(*key, sources)
    ]
    declared_commits = {item.info.commit for item in observations if not _is_dirty(item.info)} - {None}
    # A commit that never changes is that of the harness, if the names identify others.
    names = {item.name for item in observations}
    is_constant = len(declared_commits) == 1 and len(names) > 1 and all(map(_is_identifying, names))
    has_hashes = 2 * sum(bool(_HASH.search(name)) for name in names) > len(names)
    return [_name_commit(item, is_constant, has_hashes) for item in observations]


def _list_export_observations(source: LoadedSource, history: History) -> list[Observation]:
    source = replace(source, data=history.data)
    columns = ("commit", "date", "subject", "machine", "commit_index")
    return [
        Observation(source, run, CommitInfo(commit, date, None, subject, machine, position=str(index)), run)
        for run, (commit, date, subject, machine, index) in zip(
            history.data.runs, history.runs.select(columns).rows(), strict=True
        )
    ]


def read_commit_infos(source: LoadedSource) -> dict[str, CommitInfo]:
    """Return what the settings of `source` state about each of its runs."""
    settings = source.data.get_row_set("settings")
    fields: dict[str, dict[str, str]] = {run: {} for run in source.data.runs}
    for run, path, value in zip(*map(settings.list_values, ("run", "path", "value")), strict=True):
        if not (field_name := _classify_setting(path)) or not value or value in _UNKNOWN_VALUES:
            continue
        declared = fields[run]
        if field_name == "platform":
            part = ".".join(value.split(".")[:2])
            declared["environment"] = "-".join(sorted([part, *declared.get("environment", "").split("-")]))
        else:
            declared.setdefault(field_name, value)
    default = CommitInfo(run_time=source.start_time)
    return {run: _trim_environment(default._replace(**declared)) for run, declared in fields.items()}


@lru_cache(maxsize=4096)
def _classify_setting(path: tuple[str, ...]) -> str | None:
    """Return the key of `_SETTING_KEYS` that `path` matches, if any."""
    match = re.match(_SETTING_KEY, re.sub("[-. ]", "_", "_".join(path).lower()))
    return match.lastgroup if match else None


def _trim_environment(info: CommitInfo) -> CommitInfo:
    return info._replace(environment=info.environment.strip("-")) if info.environment else info


def merge_commit_infos(sources: Sequence[LoadedSource]) -> CommitInfo:
    """Return the first value that any of `sources` states for each field."""
    return _merge_infos([info for source in sources for info in read_commit_infos(source).values()])


def _merge_infos(infos: Sequence[CommitInfo]) -> CommitInfo:
    return CommitInfo(*(next(filter(None, values), None) for values in zip(*infos, strict=True)))


def _is_dirty(info: CommitInfo) -> bool:
    return (info.is_dirty or "").lower() in ("true", "1", "yes")


def _is_identifying(name: str) -> bool:
    return bool(_HASH.search(name) or _DATE.search(name) or _NUMBERED_COMMIT.search(name))


def _split_entries(groups: Sequence[InputGroup]) -> dict[tuple[str, str], list[LoadedSource]]:
    """Group the sources by parent directory and entry, and make their relative paths start at the entry.

    The entry is the outermost path component whose values identify commits, or else that varies.
    """
    sources = [source for group in groups for source in group.sources]
    labels = {source: group.label for group in groups for source in group.sources if group.label}
    paths = {
        source: [labels[source], *filter(None, source.relative_path.split("/"))]
        if source in labels and len(groups) > 1
        else source.name.split("/")
        for source in sources
    }
    results = [paths[source] for source in sources if source.kind != "settings"]
    depths = range(max(map(len, results), default=0))
    names = [{strip_extension(path[depth]) for path in results if depth < len(path)} for depth in depths]
    varying = [depth for depth in depths if len(names[depth]) > 1]
    identifying = [d for d in varying if 2 * sum(map(_is_identifying, names[d])) > len(names[d])]
    if not varying:  # the only commit
        return {("", strip_extension(basename(groups[0].name))): sources}
    depth = (identifying or varying)[0]
    entries: dict[tuple[str, str], list[LoadedSource]] = defaultdict(list)
    for source, path in paths.items():
        if depth < len(path):
            parent = "/".join(path[index] for index in varying if index < depth)
            name = strip_extension(path[depth]) if depth == len(path) - 1 else path[depth]
            entries[parent, name].append(replace(source, relative_path="/".join(path[depth + 1 :])))
    return {key: members for key, members in entries.items() if any(s.kind != "settings" for s in members)}


def _iterate_entry_observations(parent: str, name: str, sources: list[LoadedSource]) -> Iterator[Observation]:
    infos = [merge_commit_infos([source]) for source in sources]
    # A directory such as pytest-benchmark's, for one platform, has files of many commits.
    has_several_commits = len({info.commit for info in infos} - {None}) > 2
    entry_info = _merge_infos(infos)
    for source, source_info in zip(sources, infos, strict=True):
        info = source_info if has_several_commits else entry_info
        info = info._replace(environment="/".join(filter(None, [parent, info.environment])) or None)
        if has_several_commits:
            file_name = strip_extension(source.relative_path)
            yield Observation(replace(source, relative_path=""), None, info, file_name)
        else:
            yield Observation(source, None, info, name)


def _name_commit(item: Observation, ignore_declared_commit: bool, has_hashes: bool) -> Observation:
    info, name = item.info, item.name
    date = _DATE.search(name)
    undated_name = _DATE.sub("", name) if date and (not has_hashes or _HASH.search(name)) else name
    named_hash = _HASH.search(undated_name)
    digits = _DIGITS_ONLY_HASH.search(undated_name) if has_hashes else None
    declared = None if ignore_declared_commit else info.commit
    commit = declared or (named_hash[1] if named_hash else digits[0] if digits else None)
    if declared and _is_dirty(info):  # uncommitted changes are not that commit
        number = re.match(r"\d+(?=_)", name)
        commit = f"{declared[:7]}+dirty.{number[0] if number else name}"
    if date and not info.run_time and not digits:
        info = info._replace(run_time="{0}-{2}-{3}T{4}:{5}:{6}".format(*date.groups("00")))
    # Files that are named after times of one day are repetitions or variants.
    day = "".join(date.group(1, 3, 4)) if date else None
    if _NUMBERED_RUN.fullmatch(name) and (dates := parse_dates([info.run_time])):
        day = dates.popitem()[1].strftime("%Y%m%d")
    identity = commit or (name if _NUMBERED_COMMIT.search(name) else day)
    return replace(item, info=info._replace(commit=commit or name), identity=identity)
