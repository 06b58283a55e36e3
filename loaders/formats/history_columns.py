"""Classify the columns of a history table."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import pairwise

from perfdive.loaders.formats.parsing.commits import SERIAL_DATE, parse_dates
from perfdive.loaders.formats.table import vocabulary
from perfdive.loaders.formats.table.grid import Grid, count_distinct_rows
from perfdive.loaders.formats.table.quantities import is_number
from perfdive.loaders.formats.table.statuses import is_status_header
from perfdive.loaders.formats.table.vocabulary import normalize_label

_SAMPLE_SIZE = 200
_COMMIT = re.compile(
    r"(?:git |svn |hg )?(?:short )?(?:commit|sha1?|rev|revision|changeset)(?: id| hash| sha)?"
)
_OTHER_COMMIT = re.compile(r"gitrev|(?:git |short )hash|hash")
_DATE = re.compile(
    r"(?:\w+ )?(?:date|time|timestamp|datetime|time stamp)(?: utc)?|\w+ed at|day|when|ts|epoch"
)
_COMMIT_DATE = re.compile(r"commit|push|author|git")
_VALUE = re.compile(r"(?:value|val|result|estimate|measurement)(?: \w+)?")
_VERSION = re.compile(r"\d+\.\d{1,2}\.\d+")
_IGNORED = re.compile(
    r"(?:.* )?(?:id|hash|url|link|author|email|job|pr|number|seed|uuid|pid|log|log ?file|log path)"
    r"|(?:commit|git|push|job) .*"
)
_LABELS = {
    "subject": re.compile(r"(?:commit |git )?(?:subject|message|msg|title)"),
    "host": re.compile(r"(?:machine|host|node|runner|device|board)(?: ?name| id| platform)?|testbed"),
    "environment": re.compile(r"env|environment|platform|os|arch|architecture"),
    "branch": re.compile(r"(?:git )?branch(?: name)?|ref"),
    "direction": re.compile(r"(?:lower|smaller|higher|bigger) is better"),
}
_SUBJECT_HEADERS = vocabulary.SUBJECT_HEADERS - {"application"}
_METRIC_HEADERS = vocabulary.METRIC_HEADERS - {"stat", "statistic"}
_NON_METRIC_HEADERS = vocabulary.REPETITION_HEADERS | vocabulary.NOTE_HEADERS | {"run", "build"}


@dataclass
class HistoryColumnRoles:
    """Column indices by role."""

    commit: list[int] = field(default_factory=list)
    date: list[int] = field(default_factory=list)
    subject: list[int] = field(default_factory=list)
    host: list[int] = field(default_factory=list)
    environment: list[int] = field(default_factory=list)
    branch: list[int] = field(default_factory=list)
    direction: list[int] = field(default_factory=list)
    benchmark: list[int] = field(default_factory=list)
    parameters: list[int] = field(default_factory=list)  # they distinguish the rows of one benchmark
    metric: list[int] = field(default_factory=list)
    unit: list[int] = field(default_factory=list)
    statuses: list[int] = field(default_factory=list)
    values: list[int] = field(default_factory=list)
    is_commit_date: bool = False
    is_generic_value: bool = False  # the only value column has a header such as `value`
    has_sides: bool = False  # a column names runs to compare, such as `old` and `new`


def has_history_column(header: Sequence[str]) -> bool:
    names = map(normalize_label, header)
    return any(_is_commit_header(name) or _DATE.fullmatch(name) for name in names)


def _is_commit_header(name: str) -> bool:
    return bool(_COMMIT.fullmatch(name) or _OTHER_COMMIT.fullmatch(name))


def assign_roles(grid: Grid) -> HistoryColumnRoles:
    roles, names = HistoryColumnRoles(), [normalize_label(header) for header in grid.header]
    numeric: list[int] = []
    others: list[int] = []
    for index, name in enumerate(names):
        if not (cells := _sample_cells(grid, index)):
            continue
        is_numeric = 2 * sum(map(is_number, cells)) > sum(
            not vocabulary.is_placeholder(cell) for cell in cells
        )
        is_numeric &= "version" not in name.split() and not _VERSION.fullmatch(cells[-1])
        label = next((role for role, pattern in _LABELS.items() if pattern.fullmatch(name)), None)
        if _is_commit_header(name):
            roles.commit.append(index)
        elif _DATE.fullmatch(name) and _are_dates(name, cells):
            roles.date.append(index)
        elif label:
            getattr(roles, label).append(index)
        elif name in vocabulary.UNIT_HEADERS:
            roles.unit = [index]
        elif name in _METRIC_HEADERS and not is_numeric:
            roles.metric.append(index)
        elif name in vocabulary.BENCHMARK_HEADERS or (name in _SUBJECT_HEADERS and not is_numeric):
            roles.benchmark.append(index)
        elif is_status_header(grid.header[index], cells):
            roles.statuses.append(index)
        elif not _IGNORED.fullmatch(name):
            (numeric if is_numeric else others).append(index)
    roles.commit = sorted(roles.commit, key=lambda index: not _COMMIT.fullmatch(names[index]))[:1]
    roles.date = sorted(roles.date, key=lambda index: not _COMMIT_DATE.search(names[index]))[:1]
    roles.is_commit_date = any(_COMMIT_DATE.search(names[index]) for index in roles.date)
    roles.benchmark.sort(key=lambda index: names[index] != "suite")
    roles.values = _select_values(grid, names, numeric, has_benchmarks=bool(roles.benchmark or roles.metric))
    roles.is_generic_value = any(_VALUE.fullmatch(names[index]) for index in roles.values)
    others += [index for index in numeric if index not in roles.values and _is_parameter_name(names[index])]
    others = [index for index in others if names[index] not in vocabulary.REPETITION_HEADERS]
    roles.has_sides = not roles.commit and _has_sides(grid, names, others, roles)
    roles.parameters = _select_parameters(grid, roles, others)
    return roles


def _sample_cells(grid: Grid, index: int) -> list[str]:
    column = grid.get_column(index)
    cells = column.filter(column != "")
    return cells.gather_every(len(cells) // _SAMPLE_SIZE + 1).to_list()


def _are_dates(name: str, cells: list[str]) -> bool:
    """A duration in nanoseconds can resemble a Unix time, but does not stay ordered."""
    dates = parse_dates(cells)
    if 2 * len(dates) <= len(set(cells)) or ("date" not in name and SERIAL_DATE.fullmatch(cells[0])):
        return False
    if not name.endswith("time") or not all(map(is_number, cells)):
        return True
    distinct = list(dates.values())
    ascent_count = sum(earlier < later for earlier, later in pairwise(distinct))
    is_ordered = abs(2 * ascent_count - (len(distinct) - 1)) >= 0.8 * (len(distinct) - 1)
    return is_ordered and (name == "time" or bool(_COMMIT_DATE.search(name)))


def _is_parameter_name(name: str) -> bool:
    words = set(name.split())
    is_size = words <= vocabulary.SIZE_WORDS or bool(words & vocabulary.INPUT_WORDS)
    return (is_size or bool(words & vocabulary.PARAMETER_WORDS)) and not words & vocabulary.METRIC_WORDS


def _select_values(grid: Grid, names: list[str], numeric: list[int], has_benchmarks: bool) -> list[int]:
    """Return the column named `value`, or else those that are no parameter, counter or spread."""
    numeric = [index for index in numeric if names[index] not in _NON_METRIC_HEADERS]
    centers = [i for i in numeric if vocabulary.SPREAD_STATISTICS.keys().isdisjoint(names[i].split())]
    generic = [index for index in centers if _VALUE.fullmatch(names[index])]
    if len(generic) == 1 and has_benchmarks:
        return generic

    def is_parameter(index: int) -> bool:
        """A parameter repeats its values, where a measured size varies or is the only number."""
        column = grid.get_column(index)
        is_size = bool({"size", "bytes"} & set(names[index].split())) and not _is_swept(grid, names, index)
        return (
            _is_parameter_name(names[index]) and not is_size and 2 * column.n_unique() <= max(len(column), 2)
        )

    # "peak", "max_rss" and the like are metrics unless another column is their center.
    spreads = [i for i in numeric if i not in centers and {"rss", "memory", "mem"} & set(names[i].split())]
    return sorted(index for index in centers + spreads if not is_parameter(index)) or numeric[:1]


def _is_swept(grid: Grid, names: list[str], index: int) -> bool:
    """Return whether column `index` varies among the rows of one commit and benchmark."""
    keys = [
        key
        for key, name in enumerate(names)
        if _is_commit_header(name) or name in vocabulary.BENCHMARK_HEADERS | _SUBJECT_HEADERS | {"date"}
    ]
    return _varies_within(grid, keys, index)


def _varies_within(grid: Grid, keys: list[int], index: int) -> bool:
    if grid.get_column(index).rle().len() == 1:
        return False
    has_more_rows = count_distinct_rows([*keys, index]) > count_distinct_rows(keys)
    return bool(grid.select_columns([*keys, index]).select(has_more_rows).item())


def _select_parameters(grid: Grid, roles: HistoryColumnRoles, candidates: list[int]) -> list[int]:
    """Return the `candidates` that distinguish rows of one commit, with values that recur across commits."""
    commit = roles.commit or roles.date
    keys = [*commit, *roles.host, *roles.environment, *roles.branch, *roles.benchmark, *roles.metric]
    parameters: list[int] = []
    for index in candidates if commit else ():
        name = normalize_label(grid.header[index])
        if name in _NON_METRIC_HEADERS - {"build"}:
            continue
        cells = grid.select_columns([commit[0], index]).unique()
        commit_counts = cells.group_by(str(index)).len()["len"]
        is_recurring = 2 * commit_counts.filter(commit_counts > 1).sum() > cells.height
        is_only_commit = cells[str(commit[0])].n_unique() == 1
        if is_recurring or is_only_commit:
            run_keys = keys if not roles.commit else [*keys, *roles.date]
            is_concurrent = _varies_within(grid, [*run_keys, *parameters], index)
            is_named = name in vocabulary.CONFIGURATION_HEADERS or _is_parameter_name(name)
            if is_concurrent or (is_named and _varies_within(grid, [*keys, *parameters], index)):
                parameters.append(index)
    return parameters


def _has_sides(grid: Grid, names: list[str], others: list[int], roles: HistoryColumnRoles) -> bool:
    if any(vocabulary.SIDE_WORDS.intersection(names[index].split()) for index in roles.values):
        return True
    run_columns = [index for index in others if names[index] in vocabulary.RUN_HEADERS]
    return any(1 < grid.get_column(index).n_unique() <= 4 for index in run_columns)
