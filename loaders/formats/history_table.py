"""A long or wide table with a commit or date column, read as one run for each commit and machine.

The `table` format reads the same files as a comparison, so this module is not in the format registry.
"""

import re
from dataclasses import replace
from typing import NamedTuple

import polars as pl

from perfdive.frames import cast_to_schema
from perfdive.loaders.formats.history_columns import HistoryColumnRoles, assign_roles, has_history_column
from perfdive.loaders.formats.parsing.commits import (
    MIN_HISTORY_COMMITS,
    CommitInfo,
    build_commit_settings,
    parse_dates,
)
from perfdive.loaders.formats.parsing.source import Source, SourcePrefix
from perfdive.loaders.formats.table import vocabulary
from perfdive.loaders.formats.table.grid import Grid, read_grid
from perfdive.loaders.formats.table.layout import find_tables, join_multiline_cells, split_cells
from perfdive.loaders.formats.table.numbers import build_unit_columns, parse_numbers
from perfdive.loaders.formats.table.quantities import find_unit, is_metric_name, parse_unit, strip_unit
from perfdive.loaders.formats.table.statuses import build_failure
from perfdive.model import HIGHER_IS_BETTER, LOWER_IS_BETTER, MEASUREMENTS, Dataset, Notice

_RUN_KEYS = ("commit", "host", "environment", "branch")
_METRICS_BY_UNIT = {"s": "time", "B": "bytes"}
_SUMMARY_LABEL = r"(?i)^(?:(?:grand )?totals?|sum|mean|average|median|geomean)$"
_MIN_ROWS_PER_WIDTH = 2
_TRUE_CELLS, _FALSE_CELLS = ("true", "yes", "1"), ("false", "no", "0")


class HistoryTable(NamedTuple):
    data: Dataset
    grid: Grid | None  # if the `table` format would split the source into the same cells


def read_history_table(source: Source, is_requested: bool) -> HistoryTable | None:
    """Return None if `source` is no such table or, unless `is_requested`, is not detected as a history."""
    padded = _pad_early_rows(source)
    tables = find_tables(padded.data)
    if len(tables) != 1 or not has_history_column(tables[0].header):
        return None
    grid = read_grid(padded, replace(padded, data=join_multiline_cells(padded.data)).read_lines(), tables[0])
    roles = assign_roles(grid)
    if not roles.values or not (roles.commit or roles.date):
        return None
    rows, notices = _label_rows(grid, roles)
    if not is_requested and not _detect_history(rows, roles):
        return None
    keys = [key for key in _RUN_KEYS if getattr(roles, key) or key == "commit"]
    run_name = pl.concat_str(keys, separator=" ", ignore_nulls=True) if keys[1:] else pl.col("commit")
    rows = rows.with_columns(run=run_name)
    runs = rows.group_by(keys, maintain_order=True).agg(
        pl.col("run", "date", "subject").first(ignore_nulls=True)
    )
    time_field = "commit_time" if roles.is_commit_date else "run_time"
    infos = {
        run["run"]: CommitInfo(**{key: run[key] for key in (*keys, "subject")}, **{time_field: run["date"]})
        for run in runs.iter_rows(named=True)
    }
    measurements, value_notices = _read_values(grid, roles, rows)
    data = Dataset(
        runs=tuple(infos),
        measurements=cast_to_schema(measurements, MEASUREMENTS),
        settings=build_commit_settings(infos),
        notices=(*grid.notices, *notices, *value_notices),
    )
    return HistoryTable(data, grid if padded is source else None)


def _pad_early_rows(source: Source) -> Source:
    """Pad the rows of `source` that predate its later columns."""
    lines = SourcePrefix(source.data).lines
    for separator in ",\t;":
        header = split_cells(lines[0], separator) if lines else []
        if len(header) > 2 and has_history_column(header):
            widths = {len(split_cells(line, separator)) for line in lines[1 : _MIN_ROWS_PER_WIDTH + 1]}
            is_narrow = len(widths) == 1 and 2 < min(widths) < len(header)
            return _pad_rows(source, separator, len(header)) if is_narrow else source
    return source


def _pad_rows(source: Source, separator: str, width: int) -> Source:
    """Pad each row that is as wide as all rows above it. A narrower one is truncated, and stays malformed."""
    header, *lines = source.text.lstrip("\n").split("\n")
    padded, max_width = [source.text[: source.text.index(header)] + header], 0
    for line in lines:
        row_width = len(split_cells(line, separator)) if line else 0
        max_width = max(max_width, min(row_width, width))
        padded.append(line + separator * (width - row_width) if line and row_width == max_width else line)
    return replace(source, data="\n".join(padded).encode())


def _get_cells(grid: Grid, indices: list[int]) -> pl.Series:
    """Return the nonempty cells of the columns `indices`, joined by "/"; null where there is none."""
    if not indices:
        return pl.repeat(None, len(grid.lines), dtype=pl.String, eager=True)
    cells = [pl.when(pl.lit(column) != "").then(column) for column in map(grid.get_column, indices)]
    if len(cells) == 1:
        return pl.select(cells).to_series()
    return pl.select(pl.concat_str(cells, separator="/", ignore_nulls=True).replace("", None)).to_series()


def _label_rows(grid: Grid, roles: HistoryColumnRoles) -> tuple[pl.DataFrame, list[Notice]]:
    """Return the labels of each row, with its index in `row`. A row without a commit is dropped."""
    names = ("date", "subject", "host", "environment", "branch", "benchmark", "metric", "unit", "commit")
    rows = pl.DataFrame({name: _get_cells(grid, getattr(roles, name)) for name in names}).with_row_index(
        "row"
    )
    parameters = [
        pl.when(pl.lit(column := grid.get_column(index)) != "").then(f"{grid.header[index]}=" + column)
        for index in roles.parameters
    ]
    if parameters:
        rows = rows.with_columns(pl.concat_str("benchmark", *parameters, separator="/", ignore_nulls=True))
    label = pl.coalesce("commit", "date")
    labels = rows.select(label.rle().struct.field("value")).to_series()
    if len(summary_labels := labels.filter(labels.str.contains(_SUMMARY_LABEL))):
        rows = rows.filter(~label.is_in(summary_labels.implode()).fill_null(False))
    if not roles.commit:
        rows = rows.with_columns(commit=_name_commits_by_date(rows))
    if not (unlabeled_rows := rows["commit"].is_null().arg_true()).is_empty():
        text = f"skipped {len(unlabeled_rows):,} of {len(rows):,} rows, which have no commit or date"
        return rows.drop_nulls("commit"), [
            Notice(grid.file, text, grid.lines[rows["row"][unlabeled_rows[0]]], "damaged")
        ]
    return rows, []


def _name_commits_by_date(rows: pl.DataFrame) -> pl.Series:
    """Name each row after its date, or after its day's first if no series has two times in a day."""
    days = {text: date.date().isoformat() for text, date in parse_dates(rows["date"].unique()).items()}
    rows = rows.with_columns(day=pl.col("date").replace_strict(days, default=None, return_dtype=pl.String))
    times = rows.group_by("day", "benchmark", "metric", *_RUN_KEYS[1:]).agg(pl.col("date").n_unique())
    name = pl.col("date").first().over("day") if (times["date"] == 1).all() else pl.col("date")
    return rows.select(pl.when(pl.col("day").is_not_null()).then(name)).to_series()


def _detect_history(rows: pl.DataFrame, roles: HistoryColumnRoles) -> bool:
    """Return whether a series has enough commits, or without commits enough days, and no sides to compare."""
    if roles.has_sides:
        return False
    point = pl.col("commit")
    if not roles.commit:
        days = {text: date.date() for text, date in parse_dates(rows["commit"].unique()).items()}
        point = point.replace_strict(days, return_dtype=pl.Date)
    first_benchmark = rows.filter(pl.col("benchmark") == pl.col("benchmark").first())  # it usually decides
    return any(
        (
            sample.group_by("benchmark", "metric").agg(count=point.n_unique())["count"] >= MIN_HISTORY_COMMITS
        ).any()
        for sample in (first_benchmark, rows)
    )


def _read_values(
    grid: Grid, roles: HistoryColumnRoles, rows: pl.DataFrame
) -> tuple[pl.DataFrame, list[Notice]]:
    headers = [grid.header[index] for index in roles.values]
    failures = [build_failure(grid.header[index], pl.lit(grid.get_column(index))) for index in roles.statuses]
    if failures:
        rows = rows.with_columns(failure=pl.select(pl.coalesce(failures)).to_series().gather(rows["row"]))
    for index in roles.direction:
        sign = HIGHER_IS_BETTER if re.match("(?i)higher|bigger", grid.header[index]) else LOWER_IS_BETTER
        directions = dict.fromkeys(_TRUE_CELLS, sign) | dict.fromkeys(_FALSE_CELLS, -sign)
        declared = grid.get_column(index).gather(rows["row"]).str.to_lowercase()
        rows = rows.with_columns(direction=declared.replace_strict(directions, default=None))
    rows = rows.drop("date", "subject", *_RUN_KEYS).rename({"unit": "declared_unit"})
    columns = pl.DataFrame({"column": roles.values, "header": headers})
    cells = columns.join(rows, how="cross", maintain_order="left_right")
    texts = grid.cells[cells["row"].cast(pl.Int64) * len(grid.header) + cells["column"]]
    cells = cells.drop("column").with_columns(text=texts).filter(pl.col("text") != "")
    cells, notices = parse_numbers(grid, cells)
    cells = _name_series(_convert_units(cells, headers), roles, headers)
    if cells["value"].has_nulls():
        cells = _classify_other_cells(grid, cells, notices)
    return cells.with_columns(repetition=_number_repetitions(cells)), notices


def _number_repetitions(cells: pl.DataFrame) -> pl.Series:
    """Return each cell's index within its run and series. With so many groups, `over` is much slower."""
    keys, indices = ("run", "benchmark", "metric"), pl.zeros(cells.height, pl.UInt32, eager=True)
    if cells.select(pl.struct(keys).hash().n_unique()).item() == cells.height:
        return indices
    groups = cells.select(keys).with_row_index().group_by(keys).agg("index")
    ranks = groups.select(pl.int_ranges(pl.col("index").list.len(), dtype=pl.UInt32)).to_series()
    return indices.scatter(groups["index"].explode(), ranks.explode())


def _convert_units(cells: pl.DataFrame, headers: list[str]) -> pl.DataFrame:
    """Apply the unit of the cell, or else of the unit column, the header or the metric's name."""
    declared_units = {
        text: parse_unit(text) or (text, 1.0) for text in cells["declared_unit"].drop_nulls().unique()
    }
    labels = {"header": headers, "metric": cells["metric"].drop_nulls().unique().to_list()}
    columns = build_unit_columns(pl.col("declared_unit"), declared_units, "column")
    for name, texts in labels.items():
        units = {text: unit for text in texts if (unit := find_unit(text))}
        columns += build_unit_columns(pl.col(name), units, name)
    origins = ("column", "header", "metric")
    # A bare multiplier in a cell, as in 1.2k, scales the unit of its column.
    outer_factor = pl.when(pl.col("cell_unit").is_null()).then(pl.coalesce(f"{o}_factor" for o in origins))
    factor = pl.col("cell_factor").fill_null(1) * outer_factor.fill_null(1)
    return cells.with_columns(columns).with_columns(
        pl.col("value", "resolution") * factor, unit=pl.coalesce(f"{o}_unit" for o in ("cell", *origins))
    )


def _name_series(cells: pl.DataFrame, roles: HistoryColumnRoles, headers: list[str]) -> pl.DataFrame:
    """Name the metric of a column such as `value` after its unit. Other headers may name benchmarks."""
    header = pl.col("header").replace({text: strip_unit(text) for text in headers})
    metric = pl.concat_str("metric", header, separator=" ", ignore_nulls=True)
    if len(headers) == 1 and (roles.metric or roles.is_generic_value):
        unit_metric = pl.col("unit").replace_strict(_METRICS_BY_UNIT, default=None)
        count_metric = pl.when(pl.col("unit") == "").then("declared_unit")
        metric = pl.coalesce("metric", unit_metric, count_metric, pl.lit("value"))
    elif not (roles.benchmark or roles.metric or any(map(is_metric_name, headers))):
        benchmark = pl.concat_str(header, "benchmark", separator="/", ignore_nulls=True)
        return cells.with_columns(benchmark=benchmark, metric=metric)
    return cells.with_columns(metric=metric)


def _classify_other_cells(grid: Grid, cells: pl.DataFrame, notices: list[Notice]) -> pl.DataFrame:
    """Keep the cells that report a failure, and append a notice of those that are malformed."""
    text, is_number = pl.col("text").str.to_lowercase(), pl.col("value").is_not_null()
    is_failure = text.is_in(list(vocabulary.FAILURE_CELLS))
    malformed = cells.filter(~is_number, ~is_failure, ~text.is_in(list(vocabulary.MISSING_CELLS)))
    if not malformed.is_empty():
        suffix = f" (+{len(malformed) - 1:,} more)" if len(malformed) > 1 else ""
        cause = f"{malformed['text'][0][:40]!r} is not a number; it is skipped{suffix}"
        notices.append(Notice(grid.file, cause, grid.lines[malformed["row"][0]], "damaged"))
    failure = pl.when(is_failure).then("text").otherwise("failure" if "failure" in cells else None)
    return cells.filter(is_number | is_failure).with_columns(failure=failure)
