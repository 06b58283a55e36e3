"""Derive each row's run, benchmark, metric, unit and repetition from the table's label columns."""

import re
from collections.abc import Sequence
from itertools import pairwise
from typing import NamedTuple

import polars as pl

from perfdive.loaders.formats.table import vocabulary
from perfdive.loaders.formats.table.grid import Grid, count_distinct_rows, decide_cells
from perfdive.loaders.formats.table.numbers import build_unit_columns
from perfdive.loaders.formats.table.quantities import Unit, find_unit, is_throughput, parse_unit
from perfdive.loaders.formats.table.roles import ColumnRoles
from perfdive.loaders.formats.table.sides import MAX_SIDE_COUNT, are_sides
from perfdive.loaders.formats.table.statuses import build_failure
from perfdive.model import UNNAMED

_MAY_STATE_UNIT = (
    r"[a-z\d][A-Z]|(?i)[(\[/%]|(?:^|[ _])per[ _]|"
    r"(?:^|[ _,])(?:[a-zµμ]{1,4}|\w*(?:seconds?|secs?|bytes?|flops|joules))$"
)
_NULL_TEXT = pl.lit(None, pl.String)


class LabeledRows(NamedTuple):
    rows: pl.DataFrame
    runs: list[list[str]]  # of each source
    settings: pl.DataFrame  # any columns of SETTINGS, and `source`
    runs_are_variants: bool


def label_rows(grid: Grid, roles: ColumnRoles, sections: pl.Series) -> LabeledRows:
    labels = sorted(index for index in (*roles.benchmarks, *roles.choices, roles.metric) if index is not None)
    rows = grid.select_columns([*labels, *roles.statuses, *([] if roles.unit is None else [roles.unit])])
    rows = rows.with_row_index("row").hstack([sections.alias("section")])
    if len(labels) > 1 and labels[0] not in roles.numeric and labels[0] < roles.value_columns[0].index:
        # A spreadsheet exports a merged cell only in its first row.
        rows = rows.with_columns(
            _select_column(labels[0]).replace("", None).forward_fill().over("source").fill_null("")
        )
    benchmarks, run_indices = _find_name_columns(grid, rows, roles)
    failures = (build_failure(grid.header[index], _select_column(index)) for index in roles.statuses)
    rows = rows.with_columns(
        *_build_row_units(grid, roles, rows),
        run=_build_name(grid, roles, run_indices),
        benchmark=_build_name(grid, roles, benchmarks),
        metric=_NULL_TEXT if roles.metric is None else _select_column(roles.metric).replace("", "(blank)"),
        failure=pl.coalesce(*failures, _NULL_TEXT),
    )
    keys = ("source", "section", "run", "benchmark", "metric")
    # With many groups, ranking is three times faster than a range for each.
    first_row = pl.col("first_row")
    rows = rows.with_columns(first_row=pl.min("row").over(keys)).with_columns(
        repetition=first_row.rank("ordinal") - first_row.rank("min")
    )
    has_run_column = any(
        index == roles.run or vocabulary.normalize_label(grid.header[index]) in vocabulary.RUN_HEADERS
        for index in run_indices
    )
    settings = _build_settings(grid, roles, rows, run_indices)
    return LabeledRows(
        rows["row", *keys, "repetition", "failure", "row_unit", "row_factor"],
        grid.aggregate_sources(rows, pl.col("run").unique(maintain_order=True).implode()),
        settings,
        runs_are_variants=bool(run_indices) and not has_run_column,
    )


def _select_column(index: int) -> pl.Expr:
    return pl.col(str(index))


def _find_distinguishing_columns(
    grid: Grid, rows: pl.DataFrame, candidates: Sequence[int], key_indices: Sequence[int]
) -> list[int]:
    """Return the `candidates` that distinguish more rows than `key_indices` and earlier candidates do."""
    if not candidates:
        return []
    steps = [[*key_indices, *candidates[:count]] for count in range(len(candidates) + 1)]
    return [
        index
        for index, (before, after) in zip(candidates, pairwise(map(count_distinct_rows, steps)), strict=True)
        if grid.decide(rows, after > before)
    ]


def _find_name_columns(grid: Grid, rows: pl.DataFrame, roles: ColumnRoles) -> tuple[list[int], list[int]]:
    """Return the indices of the columns that name benchmarks, and of those that name runs."""
    metric = [] if roles.metric is None else [roles.metric]
    # Beside metrics, a column such as "category" names benchmarks only if it distinguishes rows.
    named = (
        i
        for i in roles.benchmarks
        if vocabulary.normalize_label(grid.header[i]) in vocabulary.BENCHMARK_HEADERS
    )
    required = list(named if metric else roles.benchmarks)[:1]
    optional = [index for index in roles.benchmarks if index not in required]
    benchmarks = required + _find_distinguishing_columns(
        grid, rows, optional, required + metric + roles.choices
    )
    runs = [] if roles.run is None else [roles.run]
    parameters = _find_distinguishing_columns(
        grid, rows, [index for index in roles.choices if index not in runs], benchmarks + metric + runs
    )
    if runs and (benchmarks or _has_sides(grid, rows, runs[0])):
        return benchmarks + parameters, runs  # builds are compared at each size, not across sizes
    return benchmarks, sorted(runs + parameters)


def _has_sides(grid: Grid, rows: pl.DataFrame, index: int) -> bool:
    names = _select_column(index).unique(maintain_order=True).head(MAX_SIDE_COUNT).implode()
    return decide_cells(grid.aggregate_sources(rows, names), are_sides)


def _build_name(grid: Grid, roles: ColumnRoles, columns: Sequence[int]) -> pl.Expr:
    def format_part(index: int) -> pl.Expr:
        header, cell = grid.header[index], _select_column(index).replace("", None)
        name = vocabulary.normalize_label(header)
        if not header or name in vocabulary.RUN_HEADERS | vocabulary.BENCHMARK_HEADERS:
            return cell
        prefix = header.removeprefix("Param: ") + "="
        if index in roles.numeric:
            return prefix + cell.str.strip_suffix(".0")

        return (
            pl.when(cell.str.contains("^(?i:true|false|yes|no|on|off)$")).then(prefix + cell).otherwise(cell)
        )

    if not columns:
        return pl.lit(UNNAMED)
    return pl.concat_str(map(format_part, columns), separator=" ", ignore_nulls=True).replace("", "(blank)")


def _build_row_units(grid: Grid, roles: ColumnRoles, rows: pl.DataFrame) -> list[pl.Expr]:
    """Return `row_unit` and `row_factor`, from the unit column, the row's label or the first header."""
    sources = []
    if roles.unit is not None:
        unit_texts = (text for text in rows[str(roles.unit)].unique() if not vocabulary.is_placeholder(text))
        units = {text: parse_unit(text) or (text, 1.0) for text in unit_texts}
        sources.append(build_unit_columns(_select_column(roles.unit), units, "row"))
    if roles.metric is not None:
        labels = rows[str(roles.metric)]
        labels = labels.filter(labels.str.contains(_MAY_STATE_UNIT)).unique()
        units = {label: unit for label in labels if (unit := find_unit(label))}
        sources.append(build_unit_columns(_select_column(roles.metric), units, "row"))
    elif roles.benchmarks and not any(column.metric for column in roles.value_columns):
        column = _select_column(roles.benchmarks[-1])
        labels = rows.select(column.filter(column.str.contains(_MAY_STATE_UNIT)).unique()).to_series()
        units = {label: unit for label in labels if (unit := _find_benchmark_unit(label))}
        sources.append(build_unit_columns(column, units, "row"))
    names_rows = 0 in (roles.metric, *roles.benchmarks) and 0 not in roles.numeric
    header_unit, factor = (names_rows and find_unit(grid.header[0])) or (None, None)
    sources.append([pl.lit(header_unit, pl.String), pl.lit(factor, pl.Float64)])
    unit_sources, factor_sources = zip(*sources, strict=True)
    return [pl.coalesce(unit_sources).alias("row_unit"), pl.coalesce(factor_sources).alias("row_factor")]


def _find_benchmark_unit(label: str) -> Unit | None:
    """Return the unit of "parse (ms)" or "ops_per_sec", but not of "copy_kb" or "sort (B)"."""
    unit = find_unit(label)
    if not unit or not unit[0] or unit[0] in ("%", "x"):
        return None
    has_keyword = not vocabulary.METRIC_WORDS.isdisjoint(vocabulary.split_words(label))
    is_bracketed = re.search(r"[(\[](?:s|[^()\[\]]{2,})[)\]]$", label) is not None
    is_rate = is_throughput(label) and re.search(r"(?i)(?:/|per[ _]?)s(?:ec(?:ond)?)?$", label)
    return unit if has_keyword or is_bracketed or is_rate else None


def _build_settings(
    grid: Grid, roles: ColumnRoles, rows: pl.DataFrame, run_indices: list[int]
) -> pl.DataFrame:
    """Return each label that is constant within a run, except one that only repeats the run's name."""
    run_headers = [vocabulary.normalize_label(grid.header[index]) for index in run_indices]
    is_name_only = len(run_headers) == 1 and run_headers[0] in ("", "run", "name", "label")
    columns = [index for index in roles.choices if not (is_name_only and index in run_indices)]
    if not columns:
        return pl.DataFrame()
    constants = rows.group_by("source", "run", maintain_order=True).agg(
        pl.when((_select_column(index) == _select_column(index).first()).all()).then(
            _select_column(index).first()
        )
        for index in columns
    )
    frames = [
        constants.select(
            "source",
            "run",
            path=pl.lit([grid.header[index].removeprefix("Param: ") or "name"]),
            value=_select_column(index),
            role=pl.lit("choice" if index in run_indices else "setting"),
        )
        for index in columns
    ]
    return pl.concat(frames).filter(pl.col("value") != "")
