"""Name benchmarks after their files, where a run has several files or several variants."""

import re
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from posixpath import basename

import polars as pl

from perfdive.loaders.detection import LoadedSource
from perfdive.loaders.labels import strip_extension, strip_numeric_suffix
from perfdive.loaders.merging import concat_source_rows
from perfdive.loaders.series import MAX_SPREAD, compute_spreads, has_repetition_indices
from perfdive.model import Notice
lazy from perfdive.loaders.formats.parsing.choices import label_by_choices

_NUMBERED_PROFILE = re.compile(r"(.+)\.perf-\d+\.data")  # as `perfdive run` names them

type SourceNames = dict[LoadedSource, str]


def name_benchmarks(runs: Sequence[Sequence[LoadedSource]], notices: list[Notice]) -> SourceNames:
    """Return the benchmark name of each source that needs one. `runs` has the sources of each run."""
    benchmarks: SourceNames = {}
    for kind in ("counters", "profile", "cpu", "settings"):
        unnamed = [[s for s in sources if s.kind == kind and s not in benchmarks] for sources in runs]
        paths = list(map(_get_distinguishing_paths, unnamed))
        names_by_run = _name_series(paths, notices)
        has_several_names = any(len(set(names.values())) > 1 for names in names_by_run)
        has_common_name = len({name for names in names_by_run for name in names.values()}) == 1
        # A file argument has no name, and must pair with the only file of a directory.
        has_common_name &= all(names or not sources for names, sources in zip(paths, unnamed, strict=True))
        # With one name in each run, the sources pair whatever those names are.
        if has_several_names or (kind == "counters" and has_common_name):
            for names in names_by_run:
                benchmarks.update(_drop_redundant_names(names))
        if kind == "counters":
            for sources in runs:
                benchmarks.update(_name_numbered_profiles(sources, benchmarks))
    for sources in runs:
        profiles = [source for source in sources if source.kind == "profile" and benchmarks.get(source)]
        for binary in (source for source in sources if profiles and source.kind == "binary"):
            file_name = basename(binary.name)
            matches = (p for p in profiles if file_name in p.data.symbol_tables[0].nodes["binary"])
            benchmarks[binary] = next((benchmarks[profile] for profile in matches), file_name)
    return benchmarks


def _name_numbered_profiles(sources: Sequence[LoadedSource], benchmarks: SourceNames) -> SourceNames:
    """Make each STEM.perf-N.data a repetition of the benchmark of the counter file STEM beside it."""
    matches = {
        source: _NUMBERED_PROFILE.fullmatch(source.name) for source in sources if source.kind == "profile"
    }
    names_by_stem = {
        strip_extension(source.name): benchmarks.get(source, "")
        for source in (sources if matches else ())
        if source.kind == "counters"
    }
    return {
        source: names_by_stem[match[1]]
        for source, match in matches.items()
        if match and match[1] in names_by_stem
    }


def _get_distinguishing_paths(sources: Sequence[LoadedSource]) -> SourceNames:
    """Return no paths for files that a label or pattern pools, unless their commands differ."""
    if any(source.relative_path for source in sources) or len({s.command for s in sources} - {None}) > 1:
        return {source: source.relative_path or basename(source.name) for source in sources}
    return {}


def _name_series(paths_by_run: Sequence[SourceNames], notices: list[Notice]) -> list[SourceNames]:
    """Give the files of a series one name if they are repetitions, deciding once for all runs."""
    series: dict[str, dict[int, SourceNames]] = defaultdict(lambda: defaultdict(dict))
    for run_index, paths in enumerate(paths_by_run):
        for source, path in paths.items():
            series[strip_numeric_suffix(path)][run_index][source] = path
    candidates = {name: _list_pool_candidates(list(members.values())) for name, members in series.items()}
    all_spreads = iter(compute_spreads([sources for pools in candidates.values() for sources in pools]))
    names_by_run: list[SourceNames] = [{} for _ in paths_by_run]
    for series_name, members_by_run in series.items():
        spreads = {sources[0].name: next(all_spreads) for sources in candidates[series_name]}
        is_pooled = bool(spreads) and max(spreads.values()) <= MAX_SPREAD
        if spreads and not is_pooled:
            notices.append(_create_spread_notice(spreads))
        for run_index, members in members_by_run.items():
            names = dict.fromkeys(members, series_name) if is_pooled else _assign_distinct_names(members)
            names_by_run[run_index].update(names)
    return names_by_run


def _list_pool_candidates(members_by_run: Sequence[SourceNames]) -> list[list[LoadedSource]]:
    """Return each run's files of one series, if their commands and numbers suggest repetitions."""
    candidates = [list(members) for members in members_by_run if len(members) > 1]
    if not candidates or not all(map(_have_same_workload, candidates)):
        return []
    path_counts = Counter(path for members in members_by_run for path in set(members.values()))
    # Another number that recurs in two runs is a parameter. One that does not is a time or a process ID.
    return candidates if has_repetition_indices(path_counts) or max(path_counts.values()) == 1 else []


def _create_spread_notice(spreads: Mapping[str, float]) -> Notice:
    """`spreads` has one file name for each run. A series that agrees in only some runs is ambiguous."""
    name, spread = max(spreads.items(), key=lambda item: item[1])
    text = (
        f"the files of this series differ by {spread:.1f}x, so each is a benchmark; "
        "LABEL='PATTERN' pools them, and --split '{run}/{benchmark}' keeps them apart"
    )
    return Notice(name, text, kind="note" if min(spreads.values()) > MAX_SPREAD else "ambiguous")


def _have_same_workload(sources: Sequence[LoadedSource]) -> bool:
    """Without a command, only traces and files that name their benchmarks can be repetitions."""
    first = sources[0]
    is_identified = first.command is not None or first.kind == "cpu" or bool(first.benchmarks)
    return is_identified and len({source.command for source in sources}) == 1


def _assign_distinct_names(paths: Mapping[LoadedSource, str]) -> SourceNames:
    stems = {source: strip_extension(path) for source, path in paths.items()}
    if len(set(stems.values())) == len(stems):
        return stems
    has_several_commands = len({source.command for source in paths}) > 1
    return {source: (has_several_commands and source.command) or path for source, path in paths.items()}


def _drop_redundant_names(names: SourceNames) -> SourceNames:
    """A source that names its benchmarks needs a prefix only if another source uses one of those names."""
    pairs = {(benchmark, name) for source, name in names.items() for benchmark in source.benchmarks}
    counts = Counter(benchmark for benchmark, _ in pairs)
    return {
        source: name
        for source, name in names.items()
        if not source.benchmarks or any(counts[benchmark] > 1 for benchmark in source.benchmarks)
    }


def name_variants(sources: Sequence[LoadedSource]) -> dict[LoadedSource, dict[str, str]]:
    """Return a benchmark name for each run of each of `sources`, from the parameters that any one varies."""
    points = {(source, run): dict[tuple[str, ...], str]() for source in sources for run in source.data.runs}
    varied_keys: set[tuple[str, ...]] = set()
    choices = concat_source_rows(sources, "settings").filter(pl.col("role") == "choice")
    for index, run, path, value in choices.select("source", "run", "path", "value").iter_rows():
        points[sources[index], run][tuple(path)] = value
    for source in sources:
        source_points = [points[source, run] for run in source.data.runs]
        keys = set().union(*source_points)
        varied_keys |= {key for key in keys if len({point.get(key) for point in source_points}) > 1}
    labels = label_by_choices(
        [{key: point[key] for key in point if key in varied_keys} for point in points.values()]
    )
    names: dict[LoadedSource, dict[str, str]] = defaultdict(dict)
    for (source, run), label in zip(points, labels, strict=True):
        # A harness's commands are its benchmark names, whatever parameters produced them.
        names[source][run] = label if source.format == "ck" else run
    return dict(names)
