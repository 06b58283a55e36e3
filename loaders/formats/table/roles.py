"""Assign a role to each column of a table, which determines the table's orientation."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import partial
from itertools import accumulate, pairwise

from perfdive.loaders.formats.table import vocabulary
from perfdive.loaders.formats.table.dotnet import find_first_result_index
from perfdive.loaders.formats.table.grid import Grid, decide_cells
from perfdive.loaders.formats.table.headers import ValueColumn, describe_value_columns, is_delta_header
from perfdive.loaders.formats.table.layout import is_numeric_column
from perfdive.loaders.formats.table.parameters import (
    REPETITION_INDEX_HEADERS,
    find_parameters,
    find_positional_parameters,
    find_unnamed_parameters,
    is_iteration_parameter,
    is_long_form,
    is_swept,
)
from perfdive.loaders.formats.table.quantities import (
    find_unit,
    has_unit,
    is_metric_name,
    is_number,
    is_speed_metric,
)
from perfdive.loaders.formats.table.sides import MAX_SIDE_COUNT, are_sides, find_side
from perfdive.loaders.formats.table.statuses import FAILURE_PATTERN, is_status_header
from perfdive.loaders.formats.table.timestamps import (
    find_clock_columns,
    is_timestamp_header,
    starts_with_timestamp,
)
from perfdive.loaders.formats.table.vocabulary import normalize_label
from perfdive.model import InputError, Notice

type _ColumnSample = list[list[str]]  # some cells of each source

_SAMPLE_ROW_COUNT = 24
_MAX_ERROR_COUNT = 1000
_COUNT = re.compile(r"(?i)(?:[a-z]+[ _-]?|#)?[\d,. ]+")
_NUMERIC_PREFIX = re.compile(r"(?!\d{4}-\d\d-\d\d|[\da-f]{7,}$|\d+\.\d+\.\d)[<>~≈]? ?\d")
_LEADING_DIGIT = re.compile(r"[-+]?\d")


@dataclass
class ColumnRoles:
    value_columns: list[ValueColumn] = field(default_factory=list)
    metric: int | None = None
    unit: int | None = None
    run: int | None = None  # the column that names the builds being compared
    repetition: int | None = None  # a column that numbers repetitions
    timestamps: list[int] = field(default_factory=list)
    statuses: list[int] = field(default_factory=list)
    benchmarks: list[int] = field(default_factory=list)
    choices: list[int] = field(default_factory=list)  # columns that identify or describe runs
    numeric: set[int] = field(default_factory=set)
    notices: list[Notice] = field(default_factory=list)


def assign_roles(grid: Grid) -> ColumnRoles:
    samples = _sample_columns(grid)
    roles = ColumnRoles(
        numeric={index for index, column in enumerate(samples) if decide_cells(column, is_numeric_column)}
    )
    labels, values = _classify_by_header(grid, samples, roles)
    if roles.metric is None and labels:
        has_metric_rows = decide_cells(samples[labels[0]], partial(_has_metric_rows, grid, labels[0], values))
        roles.metric = labels.pop(0) if has_metric_rows else None
    parameters = find_positional_parameters(grid, labels, values)
    labels, values = _exclude_indices(labels, parameters), _exclude_indices(values, parameters)
    columns_may_be_metrics = roles.metric is None or is_long_form(grid, values)
    if roles.metric is not None and not columns_may_be_metrics:
        # Beside a metric column, a run column may contain text rows or malformed cells.
        following = (index for index in labels if index > roles.metric)
        mixed_indices = [index for index in following if decide_cells(samples[index], _has_leading_digit)]
        labels, values = _exclude_indices(labels, mixed_indices), sorted(values + mixed_indices)
    parameters += find_parameters(grid, labels + parameters, values, roles.metric)
    values = _exclude_indices(values, parameters)
    if columns_may_be_metrics:
        keys = [*labels, *parameters, *([] if roles.metric is None else [roles.metric])]
        clock_indices, notices = find_clock_columns(grid, keys, values)
        roles.timestamps += clock_indices
        roles.notices += notices
        values = _exclude_indices(values, clock_indices)
        parameters += find_unnamed_parameters(grid, keys, values, roles.repetition)
        values = _exclude_indices(values, parameters)
    if not values:
        raise InputError(grid.file, "no column of the table contains measurements", grid.header_line)
    roles.run = _find_run_column(grid, labels)
    label_headers = {"run" if index == roles.run else normalize_label(grid.header[index]) for index in labels}
    roles.value_columns = describe_value_columns(grid, values, label_headers, roles.metric is not None)
    _report_unused_columns(grid, samples, roles, labels, values)
    if any(column.run for column in roles.value_columns):
        _assign_labels_for_run_columns(grid, sorted(labels + parameters), roles)
    else:
        _assign_labels_for_metric_columns(grid, sorted(labels + parameters), roles)
    return roles


def _has_leading_digit(cells: list[str]) -> bool:
    return any(map(_LEADING_DIGIT.match, cells))


def _exclude_indices(indices: list[int], excluded: list[int]) -> list[int]:
    return [index for index in indices if index not in excluded]


def _find_run_column(grid: Grid, labels: list[int]) -> int | None:
    """Return the first label column that names builds, by its header or by cells such as old and new."""
    for index in labels:
        name = normalize_label(grid.header[index])
        if name in vocabulary.RUN_HEADERS and decide_cells(
            grid.list_distinct(index, 2), lambda names: len(names) > 1
        ):
            return index
    for index in labels:
        is_benchmark = normalize_label(grid.header[index]) in vocabulary.BENCHMARK_HEADERS
        if not is_benchmark and decide_cells(grid.list_distinct(index, MAX_SIDE_COUNT), are_sides):
            return index
    return None


def _report_unused_columns(
    grid: Grid, samples: list[_ColumnSample], roles: ColumnRoles, labels: list[int], values: list[int]
) -> None:
    used = {index for column in roles.value_columns for index in (column.index, *column.spreads.values())}
    if omitted := [repr(grid.header[index]) for index in values if index not in used]:
        cause = f"derived columns are skipped: {', '.join(omitted)}"
        roles.notices.append(Notice(grid.file, cause, grid.header_line, "skipped"))
    for index in labels:
        header = grid.header[index]
        is_speed = is_speed_metric(header)
        is_result = (index > values[0] or is_speed) and not is_delta_header(header)
        if is_result and decide_cells(samples[index], _are_compound_numbers):
            grid.require_single_source()
            cell = next(filter(_is_compound_number, samples[index][0]))
            cause = f"{header!r} is not compared: {cell!r} is not one number"
            roles.notices.append(
                Notice(grid.file, cause, grid.header_line, "unread" if is_speed else "skipped")
            )


def _are_compound_numbers(cells: list[str]) -> bool:
    return 2 * sum(map(_is_compound_number, cells)) > len(cells)


def _is_compound_number(cell: str) -> bool:
    """Match "12-20 MB", "<1 ms" or "3.1 / 4.5", but not a date, a hash or a version."""
    return bool(_NUMERIC_PREFIX.match(cell)) and not is_number(cell)


def _sample_columns(grid: Grid) -> list[_ColumnSample]:
    """Return evenly spaced cells of each column."""
    width = len(grid.header)
    first_rows = [0] if len(grid.source_starts) == 1 else grid.sources.arg_unique().to_list()
    rows_by_source = [
        range(start, end)
        if end - start <= _SAMPLE_ROW_COUNT
        else [start + step * (end - start) // _SAMPLE_ROW_COUNT for step in range(_SAMPLE_ROW_COUNT)]
        for start, end in pairwise([*first_rows, len(grid.lines)])
    ]
    indices = [row * width + index for rows in rows_by_source for row in rows for index in range(width)]
    cells = grid.cells.gather(indices).to_list()
    bounds = list(pairwise(accumulate((len(rows) * width for rows in rows_by_source), initial=0)))
    samples = [[cells[start + index : end : width] for start, end in bounds] for index in range(width)]
    for index, sample in enumerate(samples):
        if len(cells) < len(grid.cells) and not all(map(any, sample)):
            grid.require_single_source()
            column = grid.get_column(index)
            sample[0] = column.filter(column != "").head(_SAMPLE_ROW_COUNT).to_list()
    return samples


def _classify_by_header(
    grid: Grid, samples: list[_ColumnSample], roles: ColumnRoles
) -> tuple[list[int], list[int]]:
    """Record in `roles` the columns identified by header. Return the label and value columns that remain."""
    labels, values, first_result_index = list[int](), list[int](), find_first_result_index(grid)
    for index, (header, sample) in enumerate(zip(grid.header, samples, strict=True)):
        name, is_numeric = normalize_label(header), index in roles.numeric
        if name in vocabulary.ERROR_HEADERS:  # errors are rare, so the sample may miss them
            sample = grid.list_distinct(index, _MAX_ERROR_COUNT)
        decide = partial(decide_cells, sample)
        is_iteration_count = name in vocabulary.ITERATION_COUNT_HEADERS and is_numeric
        if index < first_result_index or (is_iteration_count and is_iteration_parameter(grid, index, labels)):
            labels.append(index)
        elif is_timestamp_header(name) or decide(starts_with_timestamp):
            roles.timestamps.append(index)
        elif name in vocabulary.NOTE_HEADERS and decide(all) and is_swept(grid, index, labels):
            labels.append(index)  # notes that repeat, such as "warm" and "cold", label different work
        elif decide(partial(_is_metadata, header)):
            is_repetition = name.removesuffix(" id") in REPETITION_INDEX_HEADERS
            roles.repetition = index if is_repetition else roles.repetition
        elif name in vocabulary.UNIT_HEADERS:
            roles.unit = index
        elif decide(partial(is_status_header, header)):
            roles.statuses.append(index)
        elif name in vocabulary.METRIC_HEADERS and not (is_numeric and decide(any)) and roles.metric is None:
            roles.metric = index
        elif not is_numeric and decide(
            partial(_has_failed_values, header, follows_value=index - 1 in values)
        ):
            values.append(index)
        elif not is_numeric or (roles.metric is None and _is_identifier(name, is_leading=not values)):
            labels.append(index)
        elif not name.endswith(" id"):
            values.append(index)
        elif is_swept(grid, index, labels) and roles.metric is None:
            labels.append(index)
    return labels, values


def _has_failed_values(header: str, cells: list[str], follows_value: bool) -> bool:
    """Return whether a text column is a value column in which error messages replace the numbers."""
    is_failure = [bool(re.search(FAILURE_PATTERN, cell)) for cell in cells if cell]
    is_value_header = normalize_label(header) in vocabulary.SIDE_WORDS or has_unit(header)
    return any(is_failure) and (is_value_header or (follows_value and all(is_failure)))


def _is_identifier(name: str, is_leading: bool) -> bool:
    """Return whether the numbers under the header `name` identify a run or a benchmark."""
    headers = vocabulary.RUN_HEADERS | vocabulary.BENCHMARK_HEADERS
    if name.endswith(" id"):
        return (
            name.removesuffix(" id") in headers | vocabulary.WORK_HEADERS | vocabulary.CONFIGURATION_HEADERS
        )
    # After a value column, "build" and "test" may be the times of those steps.
    return name in ("version", "commit", "revision") or (is_leading and name in headers | {"query"})


def _is_metadata(header: str, cells: list[str]) -> bool:
    """Return whether the column is a row counter or a comment."""
    name, present = normalize_label(header), filter(None, cells)
    if name.removesuffix(" id") in vocabulary.REPETITION_HEADERS:
        return all(_COUNT.fullmatch(cell) for cell in present)
    if name in ("run", "run id", "id") or header in ("", "#", "(index)"):
        return all(cell.isdigit() for cell in present)
    return name in vocabulary.METADATA_HEADERS or name in vocabulary.NOTE_HEADERS


def _has_metric_rows(grid: Grid, index: int, values: list[int], labels: list[str]) -> bool:
    def get_metric_fraction(names: Sequence[str]) -> float:
        return sum(map(is_metric_name, names)) / max(len(names), 1)

    label_header, headers = normalize_label(grid.header[index]), [grid.header[other] for other in values]
    if label_header in vocabulary.BENCHMARK_HEADERS:
        return False
    if len(labels) > 2 and normalize_label(labels[-1]) in vocabulary.CENTER_STATISTICS:
        labels = labels[:-1]  # the mean of the other rows
    rows, columns = (
        get_metric_fraction([label for label in labels if label]),
        get_metric_fraction([header for header in headers if not is_delta_header(header)]),
    )
    if label_header in vocabulary.SUBJECT_HEADERS | vocabulary.RUN_HEADERS | vocabulary.CONFIGURATION_HEADERS:
        return rows > 0.5 and rows > columns
    return rows > columns or (columns == 0 and any(map(find_unit, labels)))


def _assign_labels_for_run_columns(grid: Grid, labels: list[int], roles: ColumnRoles) -> None:
    if roles.metric is None and not any(find_side(column.run or "") for column in roles.value_columns):
        headers = {normalize_label(grid.header[index]) for index in labels if index not in roles.numeric}
        is_certain = not headers or bool(
            headers & (vocabulary.BENCHMARK_HEADERS | vocabulary.SUBJECT_HEADERS - {"name"})
        )
        cause = (
            "the columns are read as runs; rename the first column 'benchmark', or 'run' if the rows are runs"
        )
        if is_certain:
            cause = "the columns are read as runs; if the rows are runs, rename the first column 'run'"
        roles.notices.append(
            Notice(grid.file, cause, grid.header_line, "assumed" if is_certain else "ambiguous")
        )
    if roles.metric is None and len(labels) == 1 and not _are_benchmarks(grid, labels[0], roles):
        roles.metric = labels.pop()
    roles.benchmarks = labels
    for index in roles.statuses:  # a status beside several runs cannot be attributed to one of them
        column = grid.get_column(index)
        for row in column.str.contains(FAILURE_PATTERN).arg_true().head(1):
            cause = f"{column[row]!r} does not name the failed run; write FAIL in place of that run's value"
            roles.notices.append(Notice(grid.file, cause, grid.lines[row], "ambiguous"))
    roles.statuses, roles.run = [], None


def _assign_labels_for_metric_columns(grid: Grid, labels: list[int], roles: ColumnRoles) -> None:
    names = {
        index: re.sub(" (?:name|id)$", "", normalize_label(grid.header[index]))
        for index in labels
        if index != roles.run
    }
    roles.benchmarks = [index for index, name in names.items() if name in vocabulary.BENCHMARK_HEADERS]
    roles.benchmarks = roles.benchmarks or _find_work_columns(grid, names, roles)
    roles.choices = _exclude_indices(labels, roles.benchmarks)


def _find_work_columns(grid: Grid, names: dict[int, str], roles: ColumnRoles) -> list[int]:
    """Return the columns that name the work. A program does so only if another column names the run."""
    work = [index for index, name in names.items() if name in vocabulary.WORK_HEADERS]
    run_headers = vocabulary.RUN_HEADERS | vocabulary.CONFIGURATION_HEADERS
    if roles.run is not None or not run_headers.isdisjoint(names.values()):
        subjects = [index for index, name in names.items() if name in vocabulary.SUBJECT_HEADERS]
        return sorted({*subjects[:1], *work})
    text_indices = (index for index in names if index not in work and index not in roles.numeric)
    if work and any(is_swept(grid, index, work) for index in text_indices):
        return work
    return [index for index in work if names[index] in vocabulary.TASK_HEADERS]


def _are_benchmarks(grid: Grid, label: int, roles: ColumnRoles) -> bool:
    """Return whether the rows are benchmarks of one quantity, rather than one metric each."""
    has_benchmark_header = (
        normalize_label(grid.header[label]) in vocabulary.BENCHMARK_HEADERS | vocabulary.SUBJECT_HEADERS
    )
    has_one_quantity = any(
        column.metric or find_unit(grid.header[column.index]) for column in roles.value_columns
    )
    return has_benchmark_header or has_one_quantity or label in roles.numeric
