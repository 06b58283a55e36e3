"""Convert the rows of a TCWG file to one symbol table per run.

Rows nest by their order: a name that starts with "[.] " or "[k] " is a symbol of the nearest
binary above it in the same benchmark.
"""

from typing import cast

import polars as pl

from perfdive.frames import find_run_starts, list_distinct, repeat_until_next
from perfdive.loaders.formats.parsing.source import Source
from perfdive.loaders.formats.tcwg.cells import NUMERIC_FIELDS, TEXT_FIELDS, read_cells
from perfdive.loaders.formats.tcwg.header import Header
from perfdive.model import SYMBOL_LEVEL, UNNAMED, Dataset, Notice, SymbolTable

_COLUMN_BY_FIELD = dict(
    zip(
        (*NUMERIC_FIELDS, *TEXT_FIELDS),
        ("cost", "size", "vector_loops", "sve_loops", "md5", "status"),
        strict=True,
    )
)
_BINARY, _SYMBOL = (pl.lit(level, SYMBOL_LEVEL) for level in ("binary", "symbol"))
_AGGREGATE_NAMES = ("mean", "geomean", "average", "total")
_SUCCESS_STATUSES = ("success", "ok", "pass", "passed")
# Older results store these codes in place of a value.
_FAILURE_CODES = {999_999_999: "failed-to-build", 888_888_888: "failed-to-run"}


def build_dataset(source: Source, header: Header) -> Dataset:
    is_comparison = any(name in header.names for name in ("sample_x", "size_x"))
    for name in header.names:
        if name in ("sample_x", "size_x") and f"{name[:-1]}y" not in header.names:
            raise source.create_error(f"the header has {name} but no {name[:-1]}y", header.line)
    cells, notices = read_cells(source, header)
    cells = cells.with_columns(cells["benchmark"].rechunk(), cells["binary"].rechunk())
    cells = _drop_duplicate_rows(_drop_aggregate_rows(cells, source, notices), source, notices)
    if cells.is_empty():
        cause, line = (notices[0].text, notices[0].line) if notices else ("a header but no rows", None)
        raise source.create_error(cause, line)
    runs = {"x": "_x", "y": "_y"} if is_comparison else {UNNAMED: ""}
    values = {run: _build_values(cells, suffix) for run, suffix in runs.items()}
    nodes = _build_nodes(cells["benchmark"], cells["binary"], cells["symbol"])
    event = "samples" if any("cost" in frame for frame in values.values()) else None
    symbol_tables = [
        SymbolTable(nodes, values[run], run, event=event, unit=event, hash_source="tcwg") for run in runs
    ]
    return Dataset(runs=tuple(runs), symbol_tables=tuple(symbol_tables), notices=tuple(notices))


def _drop_aggregate_rows(cells: pl.DataFrame, source: Source, notices: list[Notice]) -> pl.DataFrame:
    names = [name for name in list_distinct(cells["benchmark"]) if name.lower() in _AGGREGATE_NAMES]
    if not names:
        return cells
    notices.append(
        Notice(source.name, f"aggregate rows are skipped: {', '.join(sorted(names))}", kind="skipped")
    )
    return cells.filter(~pl.col("benchmark").is_in(names))


def _drop_duplicate_rows(cells: pl.DataFrame, source: Source, notices: list[Notice]) -> pl.DataFrame:
    is_binary = cells["binary"].is_not_null()
    binaries = pl.DataFrame([cells[name].filter(is_binary) for name in ("benchmark", "binary")])
    if binaries.n_unique() == binaries.height:
        return cells
    benchmark, binary = binaries.filter(binaries.is_duplicated()).row(0)
    notices.append(
        source.create_warning(f"{binary} is listed twice in {benchmark}; repeated rows are skipped")
    )
    parent_binary = pl.col("binary").forward_fill().over("benchmark")
    return cells.filter(pl.struct("benchmark", parent_binary, "symbol").is_first_distinct())


def _build_nodes(benchmarks: pl.Series, binaries: pl.Series, symbols: pl.Series) -> pl.DataFrame:
    """Build the nodes column by column: selecting from a frame of unevenly chunked columns copies it."""
    starts = binaries.is_not_null().scatter(find_run_starts(benchmarks), True).arg_true()
    groups = pl.DataFrame([benchmarks[starts], binaries[starts]])
    names = groups.select(pl.col("binary").forward_fill().over("benchmark").fill_null("")).to_series()
    levels = pl.select(level=pl.when(symbols.is_null().rechunk()).then(_BINARY).otherwise(_SYMBOL))
    loops = pl.Series("loop", dtype=pl.String).clear(len(symbols))
    return levels.hstack([benchmarks, repeat_until_next(names, starts, len(symbols)), symbols, loops])


def _has_failure_code(column: pl.Series) -> bool:
    maximum = cast(float, column.max())
    return any(code <= maximum and (column == code).any() for code in _FAILURE_CODES)


def _build_values(cells: pl.DataFrame, suffix: str) -> pl.DataFrame:
    """Return the value columns of the run with `suffix`, omitting those that are entirely null."""
    values = {
        value: cells[field_name + suffix]
        for field_name, value in _COLUMN_BY_FIELD.items()
        if field_name + suffix in cells
    }
    values = {name: column for name, column in values.items() if column.count()}
    if "status" in values:
        status = values["status"]
        successes = [word for word in status.drop_nulls().unique() if word.lower() in _SUCCESS_STATUSES]
        values["status"] = pl.select(pl.when(~status.is_in(successes)).then(status)).to_series()
    for name in ("cost", "size"):
        if name in values and _has_failure_code(values[name]):
            failure = values[name].cast(pl.Int64).replace_strict(_FAILURE_CODES, default=None)
            declared_status = values.get("status", failure).cast(pl.String)
            values["status"] = failure.zip_with(failure.is_not_null(), declared_status)
            values[name] = values[name].set(failure.is_not_null(), None)
    if "cost" in values:
        values["samples"] = values["cost"]
    if cells["kernel"].any():
        values["kind"] = pl.select(pl.when(cells["kernel"]).then(pl.lit("kernel"))).to_series()
    non_null_columns = {name: column for name, column in values.items() if column.null_count() < cells.height}
    if "status" in non_null_columns:
        non_null_columns["status"] = non_null_columns["status"].cast(pl.String)
    return pl.DataFrame(non_null_columns or {"size": pl.Series(dtype=pl.Int64).clear(cells.height)})
