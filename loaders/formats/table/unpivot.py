"""Unpivot a table's cells into measurements and settings, one per value cell."""

import re
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import replace
from itertools import chain
from typing import NamedTuple

import polars as pl

from perfdive.frames import RowSet, cast_to_schema
from perfdive.loaders.formats.table import vocabulary
from perfdive.loaders.formats.table.aggregates import drop_aggregate_rows
from perfdive.loaders.formats.table.ambiguities import report_ambiguities, report_unread_results
from perfdive.loaders.formats.table.dotnet import normalize_allocations
from perfdive.loaders.formats.table.grid import Grid
from perfdive.loaders.formats.table.labels import label_rows
from perfdive.loaders.formats.table.load_tests import set_completed_work_direction
from perfdive.loaders.formats.table.numbers import build_unit_columns, parse_numbers
from perfdive.loaders.formats.table.quantities import find_unit
from perfdive.loaders.formats.table.roles import ColumnRoles, assign_roles
from perfdive.loaders.formats.table.sections import assign_sections
from perfdive.loaders.formats.table.sides import (
    are_sides,
    find_side,
    move_baseline_first,
    starts_with_later_version,
)
from perfdive.loaders.formats.table.statuses import apply_status_rows
from perfdive.model import (
    HIGHER_IS_BETTER,
    LOWER_IS_BETTER,
    MEASUREMENTS,
    SETTINGS,
    UNNAMED,
    Dataset,
    InputError,
    Notice,
)

_TEXT, _VALUE, _UNIT = pl.col("text"), pl.col("value"), pl.col("unit")
_RUN, _BENCHMARK, _SECTION = pl.col("run"), pl.col("benchmark"), pl.col("section")
_DIRECTION_PHRASE = re.compile(
    r"(?i)(?:(high(?:er)?|more|bigger|larger|greater|↑)|\blow(?:er)?|\bless|smaller|fewer|shorter|↓)"
    r"(?: (?:value|number|score|result)s?)?[ =:-]+(?:(?:is|are|the)[ -])?better"
)
_COLUMN_SCHEMA = {
    "column": pl.UInt32,
    "column_run": pl.String,
    "column_metric": pl.String,
    "statistic": pl.String,
    "column_unit": pl.String,
    "column_factor": pl.Float64,
    "duplicate_index": pl.UInt32,  # the number of earlier columns with the same run and metric
}


class _UnpivotedGrid(NamedTuple):
    cells: pl.DataFrame  # any columns of MEASUREMENTS, with `source` and `section`
    runs: list[list[str]]  # of each source
    settings: list[pl.DataFrame]  # any columns of SETTINGS, with `source`
    notices: list[Notice]
    runs_are_variants: bool
    is_baseline_guessed: bool


def build_dataset(grids: Sequence[Grid], skipped_lines: Sequence[int] = ()) -> Dataset:
    """Combine the tables of one file."""
    return build_datasets(grids, [grids[0].file], skipped_lines)[0]


def build_datasets(
    grids: Sequence[Grid], files: Sequence[str], skipped_lines: Sequence[int] = ()
) -> list[Dataset]:
    """Return a dataset for each of `files`. `grids` are the tables of one source, or one grid of several.

    `skipped_lines` locate the tables that contain no measurements.
    """
    grids, all_roles = zip(*map(_prepare_grid, grids), strict=True)
    grid, parts = grids[0], list(map(_unpivot_grid, grids, all_roles, assign_sections(grids), strict=True))
    cells = pl.concat([part.cells for part in parts], how="diagonal")
    runs_by_source = [
        tuple(dict.fromkeys(chain(*runs))) for runs in zip(*(part.runs for part in parts), strict=True)
    ]
    runs_are_variants = all(part.runs_are_variants for part in parts)
    if _has_repeated_sections(cells):
        (runs,), sections = runs_by_source, tuple(cells["section"].unique(maintain_order=True))
        if runs == (UNNAMED,) or (are_sides(sections) and not are_sides(runs)):
            benchmark = (_RUN + "/" + _BENCHMARK).str.strip_chars("/") if len(runs) > 1 else _BENCHMARK
            cells = cells.with_columns(run=_SECTION, benchmark=benchmark)
            runs_by_source, runs_are_variants = [sections], True
        else:
            cells = cells.with_columns(benchmark=(_SECTION + "/" + _BENCHMARK).str.strip_chars("/"))
    notices = [notice for part in parts for notice in part.notices]
    if any(notice.line != grid.header_line for notice in notices):
        grid.require_single_source()
    notices += [
        Notice(grid.file, "this table contains no measurements", line, "skipped") for line in skipped_lines
    ]
    if not grid.decide(cells, _VALUE.count() + pl.col("failure").count() > 0):
        raise InputError(grid.file, "the table contains no number", grid.header_line)
    settings = pl.concat([frame for part in parts for frame in part.settings], how="diagonal")
    if settings.height:
        settings = settings.filter(_RUN.is_in(set(chain(*runs_by_source)))).sort(
            "source", maintain_order=True
        )
    has_subjects_as_runs = any(part.is_baseline_guessed for part in parts)
    return [
        Dataset(
            move_baseline_first(runs),
            measurement_rows,
            settings=setting_rows,
            notices=tuple(replace(notice, file=file) for notice in notices),
            runs_are_variants=runs_are_variants,
            is_baseline_guessed=starts_with_later_version(runs)
            or (has_subjects_as_runs and not any(map(find_side, runs))),
        )
        for file, runs, measurement_rows, setting_rows in zip(
            files,
            runs_by_source,
            _split_by_source(grid, set_completed_work_direction(cells), MEASUREMENTS),
            _split_by_source(grid, settings, SETTINGS),
            strict=True,
        )
    ]


def _split_by_source(grid: Grid, rows: pl.DataFrame, schema: pl.Schema) -> Sequence[pl.DataFrame | RowSet]:
    frame = cast_to_schema(rows, schema)
    if len(grid.source_starts) == 1:
        return [frame]
    counts = grid.aggregate_sources(rows, pl.len()) if rows.height else [0] * len(grid.source_starts)
    return RowSet.split_frame(frame, [count or 0 for count in counts])


def _has_repeated_sections(cells: pl.DataFrame) -> bool:
    """Return whether a measurement occurs in more than one section."""
    if cells.is_empty() or (cells["section"] == cells["section"][0]).all():
        return False
    return bool(cells.group_by("run", "benchmark", "metric").agg(_SECTION.n_unique() > 1)["section"].any())


def _prepare_grid(grid: Grid) -> tuple[Grid, ColumnRoles]:
    """Return `grid` without aggregate rows, and the roles of its columns."""
    grid = normalize_allocations(grid)
    roles = assign_roles(grid)
    filtered = drop_aggregate_rows(grid, roles)
    return filtered, roles if filtered is grid else assign_roles(filtered)


def _unpivot_grid(grid: Grid, roles: ColumnRoles, sections: pl.Series) -> _UnpivotedGrid:
    rows, runs, label_settings, runs_are_variants = label_rows(grid, roles, sections)
    cells = _build_cells(grid, roles, rows)
    cells, notices = parse_numbers(
        grid, cells if roles.metric is None else apply_status_rows(grid, cells, rows["metric"])
    )
    cells, text_settings = _extract_text_rows(cells, roles)
    cells, value_notices = _add_missing_reasons(grid, _convert_to_base_units(grid, roles, cells))
    cells, unit_notices = _discard_mismatched_units(grid, cells)
    cells = cells.with_columns(is_metric_unnamed=pl.col("metric").is_null())
    if cells["metric"].has_nulls():
        cells = cells.with_columns(metric=pl.coalesce("metric", _build_default_metric()))
    notices += report_ambiguities(grid, roles, cells) + report_unread_results(grid)
    if grid.separator is None:
        cells = cells.drop("resolution")
    column_runs = [column.run for column in roles.value_columns if column.run]
    return _UnpivotedGrid(
        cells[[name for name in cells.columns if name in MEASUREMENTS or name in ("source", "section")]],
        [column_runs or source_runs for source_runs in runs],
        [label_settings, text_settings],
        [*grid.notices, *roles.notices, *notices, *value_notices, *unit_notices],
        runs_are_variants,
        is_baseline_guessed=_has_subjects_as_runs(grid, roles),
    )


def _has_subjects_as_runs(grid: Grid, roles: ColumnRoles) -> bool:
    """Return whether the runs are named by a column, such as `function`, that may list unrelated work."""
    headers = {vocabulary.normalize_label(grid.header[index]) for index in roles.choices}
    is_unknown_label = (
        len(roles.choices) == 1
        and roles.choices[0] not in roles.numeric
        and not headers & {"", *vocabulary.CONFIGURATION_HEADERS, *vocabulary.RUN_HEADERS}
    )
    return roles.run is None and (
        is_unknown_label or (bool(headers) and headers <= vocabulary.SUBJECT_HEADERS)
    )


def _build_cells(grid: Grid, roles: ColumnRoles, rows: pl.DataFrame) -> pl.DataFrame:
    """Return each value cell's `text`, joined with the attributes of its row and column."""
    column_counts: Counter[tuple[str | None, str | None]] = Counter()
    descriptions = []
    for column in roles.value_columns:
        header = grid.header[column.index]
        unit, factor = find_unit(header) or (None, None)
        duplicate_index = column_counts[column.run, column.metric]
        column_counts[column.run, column.metric] += 1
        descriptions.append(
            (column.index, column.run, column.metric, column.statistic, unit, factor, duplicate_index)
        )
    columns = pl.DataFrame(descriptions, _COLUMN_SCHEMA, orient="row")
    cells = rows.join(columns, how="cross", maintain_order="left_right")
    return cells.with_columns(
        text=grid.cells[cells["row"] * len(grid.header) + cells["column"]],
        run=pl.coalesce("column_run", "run"),
        metric=pl.coalesce("metric", "column_metric"),
        repetition=pl.col("repetition") * max(column_counts.values()) + pl.col("duplicate_index"),
    )


def _extract_text_rows(cells: pl.DataFrame, roles: ColumnRoles) -> tuple[pl.DataFrame, pl.DataFrame]:
    """Split off as settings the text rows among metric rows, such as "compiler | gcc | clang"."""
    if roles.metric is None or not cells["value"].has_nulls():
        return cells, pl.DataFrame()
    is_text = ~_TEXT.str.to_lowercase().is_in(vocabulary.PLACEHOLDER_CELLS)
    is_text_row = cells.select((_VALUE.is_null().all() & is_text.any()).over("source", "metric")).to_series()
    text_cells = cells.filter(is_text_row & (_TEXT != "")).unique(
        ["source", "run", "metric"], keep="first", maintain_order=True
    )
    settings = text_cells.select("source", "run", path=pl.concat_list("metric"), value="text")
    return cells.filter(~is_text_row), settings


def _convert_to_base_units(grid: Grid, roles: ColumnRoles, cells: pl.DataFrame) -> pl.DataFrame:
    """Scale the values. The unit of a cell takes precedence over its row's, and that over its column's."""
    factor = pl.coalesce("row_factor", "column_factor", 1.0)
    has_cell_unit = pl.col("cell_unit").is_not_null()
    cells = cells.with_columns(
        unit=pl.coalesce("cell_unit", "row_unit", "column_unit"),
        factor=pl.when(has_cell_unit)
        .then("cell_factor")
        .otherwise(pl.col("cell_factor").fill_null(1) * factor),
    )
    cells = cells.with_columns(
        pl.col("value", "resolution") * pl.col("factor"),
        stddev=pl.col("spread") * pl.col("factor"),
        statistic=pl.coalesce("statistic", pl.when(pl.col("spread").is_not_null()).then(pl.lit("mean"))),
        direction=_build_direction(grid, roles),
    )
    for name in sorted({name for column in roles.value_columns for name in column.spreads}):
        cells = cells.with_columns(_read_spread(grid, roles, cells, name).alias(name))
    return cells


def _build_default_metric() -> pl.Expr:
    """Return a default metric name, derived from the unit."""
    return (
        pl.when(_UNIT == "s")
        .then(pl.lit("time"))
        .when(_UNIT == "B")
        .then(pl.lit("size"))
        .when(_UNIT.str.contains("(?i)/s$|^(?:[fqrt]ps|iops|.?flops)$"))
        .then(pl.lit("throughput"))
        .otherwise(pl.lit("value"))
    )


def _read_spread(grid: Grid, roles: ColumnRoles, cells: pl.DataFrame, name: str) -> pl.Series:
    """Return each cell's stddev, min or max (`name`) from the corresponding spread column."""
    spread_indices = {
        column.index: column.spreads[name] for column in roles.value_columns if name in column.spreads
    }
    units = {
        index: unit for index, other in spread_indices.items() if (unit := find_unit(grid.header[other]))
    }
    cell_indices = cells["row"] * len(grid.header) + cells["column"].replace_strict(
        spread_indices, default=None
    )
    spread_units = build_unit_columns(pl.col("column"), units, "spread_column")
    texts = cells.select(
        "row", "factor", "unit", *spread_units, center=_VALUE, text=grid.cells.gather(cell_indices)
    )
    parsed, _ = parse_numbers(grid, texts.with_columns(_TEXT.fill_null("")))
    is_relative = (pl.coalesce("cell_unit", "spread_column_unit") == "%") & _UNIT.ne_missing("%")
    factor = (
        pl.when(is_relative)
        .then(pl.col("center") / 100)
        .otherwise(pl.coalesce("cell_factor", "spread_column_factor", "factor"))
    )
    spreads = parsed.select(_VALUE * factor).to_series()
    return spreads.fill_null(cells[name]) if name in cells.columns else spreads


def _build_direction(grid: Grid, roles: ColumnRoles) -> pl.Expr:
    """Parse "higher is better" from headers and labels, and from titles if there is only one metric."""

    def parse_direction(text: str) -> int | None:
        match = _DIRECTION_PHRASE.search(text)
        return match and (HIGHER_IS_BETTER if match[1] else LOWER_IS_BETTER)

    labels: list[str] = [column.metric for column in roles.value_columns if column.metric]
    if roles.metric is not None:
        column = grid.get_column(roles.metric)
        labels += column.filter(column.str.contains("(?i)better")).unique().to_list()
    elif len(set(labels)) < 2:
        texts = [*grid.header, *(title for _, title in grid.titles)]
        directions = {parse_direction(text) for text in texts} - {None}
        return pl.lit(directions.pop() if len(directions) == 1 else None, pl.Int8)
    direction_by_label = {label: direction for label in labels if (direction := parse_direction(label))}
    if not direction_by_label:
        return pl.lit(None, pl.Int8)
    return pl.col("metric").replace_strict(direction_by_label, default=None, return_dtype=pl.Int8)


def _add_missing_reasons(grid: Grid, cells: pl.DataFrame) -> tuple[pl.DataFrame, list[Notice]]:
    """Add the `missing` and `failure` reasons of the cells that have no value."""
    if not cells["value"].has_nulls():
        return cells, []
    word = pl.when(_VALUE.is_null()).then(_TEXT).str.to_lowercase()
    is_unparsed = ~word.is_in(vocabulary.PLACEHOLDER_CELLS)
    declared_reason = pl.when(word.str.contains("^<?not ")).then(word.str.strip_chars("<>"))
    reason = (
        declared_reason.when(is_unparsed)
        .then(pl.lit("not a number"))
        .when(word.is_not_null())
        .then(pl.lit("no value"))
    )
    failure = pl.coalesce("failure", pl.when(word.is_in(vocabulary.FAILURE_CELLS)).then(word))
    notices = _create_cell_warnings(
        grid,
        cells.filter(is_unparsed),
        lambda text: f"{text!r} is not a number; write one, or leave the cell empty",
    )
    return cells.with_columns(missing=reason, failure=failure), notices


def _discard_mismatched_units(grid: Grid, cells: pl.DataFrame) -> tuple[pl.DataFrame, list[Notice]]:
    """Discard values whose unit differs from the rest of their series, such as 12 beside 11 ms."""
    has_own_units = cells["cell_unit"].count() or cells["row_unit"].count()
    if not (has_own_units or cells["column_metric"].has_nulls()) or not grid.decide(
        cells, _UNIT.n_unique() > 1
    ):
        return cells, []
    series_unit = (
        _UNIT.filter(_VALUE.is_not_null()).drop_nulls().first().over("source", "benchmark", "metric")
    )
    cells = cells.with_columns(series_unit=series_unit)
    is_mismatched = (
        _UNIT.ne_missing(pl.col("series_unit")) & (_VALUE != 0) & pl.col("series_unit").is_not_null()
    )
    is_mismatched &= _UNIT.is_not_null() | (pl.col("series_unit") != "")
    cause = "has a different unit from the rest of its series; write all in one unit"
    notices = _create_cell_warnings(grid, cells.filter(is_mismatched), lambda text: f"{text!r} {cause}")
    return cells.with_columns(
        value=pl.when(is_mismatched).then(None).otherwise(_VALUE),
        missing=pl.when(is_mismatched)
        .then(pl.lit("unit unclear"))
        .otherwise("missing" if "missing" in cells else None),
        unit=pl.coalesce("series_unit", _UNIT),
    ), notices


def _create_cell_warnings(
    grid: Grid, cells: pl.DataFrame, format_cause: Callable[[str], str]
) -> list[Notice]:
    if cells.is_empty():
        return []
    suffix = f" (+{cells.height - 1:,} more cells)" if cells.height > 1 else ""
    cause = format_cause(cells["text"][0][:40]) + suffix
    return [Notice(grid.file, cause, grid.lines[cells["row"][0]], "damaged")]
