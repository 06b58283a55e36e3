"""Assign each loaded source to a run and a benchmark.

Each path argument arrives as an `InputGroup`. Groups with the same label merge, and each group is then
one run unless a source in it has several.
"""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from posixpath import basename

from perfdive.immutable import identity_class
from perfdive.loaders.benchmark_names import name_benchmarks, name_variants
from perfdive.loaders.detection import LoadedSource
from perfdive.loaders.duplicates import skip_converted_profiles, skip_exports
from perfdive.loaders.labels import (
    compile_split_template,
    find_shortest_unique_labels,
    get_numeric_suffix,
    has_later_baseline,
    sort_baseline_first,
    strip_extension,
    strip_numeric_suffix,
)
from perfdive.loaders.merging import RunAssignment, RunMapping
from perfdive.loaders.series import MAX_SPREAD, compute_spreads, has_repetition_indices
from perfdive.model import UNNAMED, InputError, Notice


@identity_class
class InputGroup:
    """The sources of one path or pattern argument."""

    name: str
    sources: Sequence[LoadedSource]
    label: str | None = None
    is_directory: bool = False


def assign_runs(inputs: Sequence[InputGroup], split: str | None = None) -> RunMapping:
    if split:
        return _assign_by_template(inputs, split)
    notices: list[Notice] = []
    inputs = [
        replace(group, sources=skip_converted_profiles(group.sources, notices))
        if group.is_directory
        else group
        for group in inputs
    ]
    expanded = _expand_directory(inputs[0], notices) if len(inputs) == 1 else inputs
    groups = _label_groups([replace(g, sources=skip_exports(g.sources, notices)) for g in expanded], notices)
    if is_unordered := len(inputs) == 1 and len(groups) > 1:
        groups = {label: groups[label] for label in sort_baseline_first(list(groups))}
    assignments = list(_assign_groups(groups, notices))
    runs = list(dict.fromkeys(item.run for item in assignments))
    # The order of a sweep directory's points is arbitrary.
    if len(inputs) == 1 and inputs[0].is_directory:
        is_unordered |= any(item.source.data.runs_are_variants for item in assignments)
    is_guessed = len(runs) > 1 and (is_unordered or _is_source_order_guessed(assignments))
    return RunMapping(assignments, runs, notices, is_guessed)


def _is_source_order_guessed(assignments: Sequence[RunAssignment]) -> bool:
    """Return whether the baseline is one of several runs of a source that does not determine their order."""
    source = assignments[0].source
    if len({item.run for item in assignments if item.source is source}) < 2:
        return False
    return source.data.is_baseline_guessed or (has_later_baseline(source.data.runs) and not source.is_export)


def _expand_directory(group: InputGroup, notices: list[Notice]) -> Sequence[InputGroup]:
    """Return a group for each entry of the directory `group`, if its entries are all of one kind."""
    if not group.is_directory or group.label or not all(source.relative_path for source in group.sources):
        return [group]
    if any(source.is_export and "/" not in source.relative_path for source in group.sources):
        group = replace(group, sources=skip_exports(group.sources, notices))
    entries: dict[str, list[LoadedSource]] = defaultdict(list)
    for source in group.sources:
        entry_name, _, relative_path = source.relative_path.partition("/")
        entries[entry_name].append(replace(source, relative_path=relative_path))
    subdirectories = {name for name, sources in entries.items() if sources[0].relative_path}
    kinds = {"directory" if name in subdirectories else sources[0].kind for name, sources in entries.items()}
    if len(kinds) > 1 and not (kinds == {"directory", "settings"} and len(subdirectories) > 1):
        return [group]
    groups = [
        InputGroup(f"{group.name}/{name}", sources, is_directory=name in subdirectories)
        for name, sources in entries.items()
    ]
    return _expand_directory(groups[0], notices) if len(groups) == 1 else groups


def _label_groups(groups: Sequence[InputGroup], notices: list[Notice]) -> dict[str, InputGroup]:
    """Merge the groups that share a label or are repetitions, and give each result a unique label."""
    first_in_series = {group: series[0] for series in _find_repetitions(groups, notices) for group in series}
    pools: dict[str | InputGroup, list[InputGroup]] = defaultdict(list)
    for group in groups:
        pools[group.label or first_in_series.get(group, group)].append(group)
    paths = [strip_numeric_suffix(pool[0].name) if len(pool) > 1 else pool[0].name for pool in pools.values()]
    explicit_labels = {group.label for group in groups}
    groups_by_label: dict[str, InputGroup] = {}
    for pool, derived_label in zip(pools.values(), find_shortest_unique_labels(paths), strict=True):
        first = pool[0]
        label = first.label or (first.name if derived_label in explicit_labels else derived_label)
        groups_by_label[label] = replace(
            first, sources=[source for group in pool for source in group.sources]
        )
    return groups_by_label


def _find_repetitions(groups: Sequence[InputGroup], notices: list[Notice]) -> Iterator[list[InputGroup]]:
    """Yield each series of file arguments that has one command, repetition indices and similar totals."""
    name_counts = Counter(group.name for group in groups)
    by_command: dict[tuple[str, str], list[InputGroup]] = defaultdict(list)
    for group in groups:
        is_file = not group.is_directory and len(group.sources) == 1 and name_counts[group.name] == 1
        if is_file and not group.label and get_numeric_suffix(group.name) and group.sources[0].command:
            by_command[strip_numeric_suffix(group.name), group.sources[0].command].append(group)
    candidates = [series for series in by_command.values() if len(series) > 1]
    suffixes = [frozenset(get_numeric_suffix(group.name) for group in series) for series in candidates]
    suffix_counts = Counter(suffixes)
    spreads = compute_spreads([[group.sources[0] for group in series] for series in candidates])
    for series, series_suffixes, spread in zip(candidates, suffixes, spreads, strict=True):
        name, hint = series[0].name, "LABEL=PATH or --split sets the grouping"
        if not has_repetition_indices([group.name for group in series]):
            if suffix_counts[series_suffixes] > 1:
                text = f"each file of this series is a run, but another series has the same numbers; {hint}"
                notices.append(Notice(name, text, kind="ambiguous"))
        elif spread > MAX_SPREAD:
            text = f"the files of this series differ by {spread:.1f}x, so each is a run; {hint}"
            notices.append(Notice(name, text, kind="ambiguous" if len(series) < len(groups) else "note"))
        else:
            text = f"pooled with {len(series) - 1} more as repetitions; LABEL=PATH keeps them apart"
            notices.append(Notice(name, text))
            yield series


def _assign_groups(groups: dict[str, InputGroup], notices: list[Notice]) -> Iterator[RunAssignment]:
    benchmarks = name_benchmarks([group.sources for group in groups.values()], notices)
    sources = [(label, source) for label, group in groups.items() for source in group.sources]
    # In a comparison of several groups, the variants of an experiment become its benchmarks.
    experiments = [source for _, source in sources if source.data.runs_are_variants]
    counter_labels = {label for label, source in sources if source.kind == "counters"}
    variants = name_variants(experiments) if experiments and len(counter_labels) > 1 else {}
    labels_by_run: dict[str, set[str]] = defaultdict(set)
    for label, source in sources:
        for run in [UNNAMED] if source in variants else source.data.runs:
            labels_by_run[run or label].add(label)
    for label, source in sources:
        if len(groups) > 1 and source.data.runs[:2] == ("#1", "#2"):
            text = "its executions differ by more than noise, so each is a run; save them to separate files"
            notices.append(Notice(source.name, text, kind="ambiguous"))
        benchmark, has_explicit_label = benchmarks.get(source, ""), bool(groups[label].label)
        for run in source.data.runs:
            is_name_shared = len(labels_by_run[run]) > 1
            if source in variants:
                yield RunAssignment(
                    source, run, label, "/".join(filter(None, [benchmark, variants[source][run]]))
                )
            elif run == UNNAMED or (len(source.data.runs) == 1 and (has_explicit_label or is_name_shared)):
                # A file with one command pairs with that command in a file that has several.
                command = source.command if variants and source.kind == "counters" else None
                yield RunAssignment(source, run, label, benchmark or command or "")
            else:
                needs_prefix = is_name_shared or (has_explicit_label and len(groups) > 1)
                yield RunAssignment(source, run, f"{label}/{run}" if needs_prefix else run, benchmark)


def _assign_by_template(groups: Iterable[InputGroup], template: str) -> RunMapping:
    extract_fields = compile_split_template(template)
    assignments, notices = [], list[Notice]()
    for group in groups:
        for source in skip_exports(group.sources, notices):
            for run in source.data.runs:
                if (fields := extract_fields(run or source.name)) is None:
                    text = f"skipped: {run or 'its name'} does not match {template}"
                    notices.append(
                        Notice(source.name, text, kind="skipped" if source.kind == "settings" else "unread")
                    )
                    continue
                default_label = strip_extension(basename(group.name)) if group.is_directory or run else "all"
                label = fields.get("run") or group.label or default_label
                assignments.append(RunAssignment(source, run, label, fields.get("benchmark", "")))
    if not assignments:
        raise InputError("--split", f"no path or column name matches {template}")
    runs = list(dict.fromkeys(item.run for item in assignments))
    is_guessed = "{run}" in template and len(runs) > 1
    return RunMapping(assignments, sort_baseline_first(runs) if is_guessed else runs, notices, is_guessed)
