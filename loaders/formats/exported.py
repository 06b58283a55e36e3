"""The output of `perfdive export`: every frame of a dataset in one table, as Parquet or CSV.

The first column is the format's version, and `frame` names the frame that a row belongs to. A
reader for version N must keep reading every earlier version.
"""

import io
import re
from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import Any, cast

import polars as pl

from perfdive import model
from perfdive.frames import cast_to_schema
from perfdive.loaders.formats.parsing.source import PREFIX_BYTES, Source, SourcePrefix
from perfdive.model import Dataset, Notice, SymbolTable, Trace
from perfdive.spreadsheet import ESCAPES
lazy from perfdive.loaders.formats.table import load_frame

VERSION = 2
VERSION_COLUMN = "perfdive_format"
# Fields of Dataset, each stored as the frame of the same name. To export a new one, add it here.
DATASET_FRAMES = {
    "measurements": model.MEASUREMENTS,
    "cpu": model.CPU,
}
# Optional fields of SymbolTable, with the name of the stored frame. To export a new one, add it here.
SYMBOL_TABLE_FRAMES = {
    "stacks": ("stacks", model.STACKS),
    "instruction_samples": ("instructions", model.INSTRUCTION_SAMPLES),
    "line_costs": ("lines", model.LINE_COSTS),
    "call_edges": ("calls", model.CALL_EDGES),
    "sections": ("sections", model.SECTIONS),
}
# The runs of a history. Its dataset is a nested export, whose frames have this name and a dot as prefix.
HISTORY_FRAME = "history"
SYMBOL_TABLE_FIELDS = ("run", "repetition", "event", "unit", "hash_source")
SYMBOL_TABLE_FLAGS = ("complete", "is_truncated", "is_exact")
TRACE_FIELDS = ("run", "benchmark", "repetition", "duration_ns")
# The columns whose name in an export differs from their name in the model.
STORED_COLUMN_NAMES = {
    "running_fraction": "counted",
    "display_value": "shown",
    "duplicate_names_hash": "namesakes",
    "is_truncated": "cut_short",
}

# Matches any CSV dialect, so that an export saved by a spreadsheet is never read as a generic table.
_HEADER = r"""(?im)^(?=.*[,;\t|])(?:[\w ,;\t|"-]*[,;\t|])?[ "]*perfdive[_ ]format[ "]*(?:[,;\t|].*|$)"""
_OTHER_FRAMES = ("dataset", "runs", "notices", "settings", "benchmark_ids", "listings", "symbols", "traces")
_RESAVED_CAUSE = (
    "this export was saved again with other separators, quotes or headers, which loses the "
    "difference between an empty name and none; open the file as perfdive wrote it"
)
_MAX_TITLE_LINES = 2
_SEPARATOR_ROW = r"^[\s\-=]*$"


def _find_header(prefix: SourcePrefix) -> re.Match[str] | None:
    return re.search(_HEADER, prefix.text) if b"perfdive" in prefix.data[:PREFIX_BYTES].lower() else None


def sniff(prefix: SourcePrefix) -> bool:
    return prefix.data.startswith(b"PAR1") or bool(_find_header(prefix))


def load(source: Source) -> Dataset:
    try:
        table, notices = _read_table(source)
        if VERSION_COLUMN not in table.columns:
            return load_frame(table, source.name)
        if (version := int(table[VERSION_COLUMN][0])) > VERSION:
            raise source.create_error(
                f"written in export format {version} by a newer perfdive; this one reads up to {VERSION}"
            )
        data = _build_dataset(source, table)
        return replace(data, notices=(*data.notices, *notices))
    except (
        pl.exceptions.PolarsError,
        pl.exceptions.PanicException,
        OSError,
        LookupError,
        TypeError,
        ValueError,
    ) as error:
        raise source.create_error(f"malformed export: {str(error).partition(chr(10))[0]}") from None


def _read_table(source: Source) -> tuple[pl.DataFrame, list[Notice]]:
    if source.data.startswith(b"PAR1"):
        return pl.read_parquet(io.BytesIO(source.data)), []
    if not (header := _find_header(SourcePrefix(source.data))):
        raise source.create_error(f"not an export: it has no column {VERSION_COLUMN}", 1)
    header_index = source.data.count(b"\n", 0, source.data.find(header[0].encode()))
    if not re.fullmatch(r"[a-z0-9_,]+", header[0]):
        raise source.create_error(_RESAVED_CAUSE, header_index + 1)
    if not source.data.endswith(b"\n"):
        cause = "the export ends without a newline, so it may be truncated"
        raise source.create_error(cause, source.data.count(b"\n") + 1)
    table = pl.read_csv(source.data, infer_schema=False, skip_lines=header_index)
    table = table.filter(~pl.col("frame").fill_null("").str.contains(_SEPARATOR_ROW))
    if table.is_empty():
        raise source.create_error("the export is truncated: it has no rows", header_index + 1)
    if _has_null_name(table):
        raise source.create_error(_RESAVED_CAUSE, header_index + 1)
    nonempty_columns = [column.name for column in table if column.null_count() < len(column)]
    text = pl.col(nonempty_columns).str.strip_prefix("'")
    table = table.with_columns(text.str.replace_many(list(ESCAPES.values()), list(ESCAPES)))
    # Text longer than a title may be the results of another tool.
    skipped_count = sum(bool(line.strip(" ,")) for line in header.string[: header.start()].split("\n"))
    notice = Notice(source.name, f"skipped {skipped_count:,} lines above the export's header", 1, "skipped")
    return table, [notice] if skipped_count > _MAX_TITLE_LINES else []


def _has_null_name(table: pl.DataFrame) -> bool:
    """Return whether a name is null that is always written, if only as a quoted empty string."""
    frame = pl.col("frame").str.strip_prefix(f"{HISTORY_FRAME}.")
    conditions = {
        "run": frame == "runs",
        "file": frame == "runs",
        "benchmark": frame.is_in(["measurements", "symbols"]),
        "binary": (frame == "symbols") & (pl.col("level") == "symbol"),
    }
    is_null = (rows & pl.col(name).is_null() for name, rows in conditions.items() if name in table)
    return bool(table.select(pl.any_horizontal(is_null).any()).item())


def _build_dataset(source: Source, table: pl.DataFrame) -> Dataset:
    table = table.rename(
        {stored_name: name for name, stored_name in STORED_COLUMN_NAMES.items()}, strict=False
    )
    is_history = pl.col("frame").str.starts_with(HISTORY_FRAME)
    partitions = table.filter(~is_history).partition_by("frame", as_dict=True)
    frames_by_name = {str(key[0]): rows for key, rows in partitions.items()}

    def get_frame(name: str) -> pl.DataFrame:
        return frames_by_name.get(name, table.clear())

    known_names = {
        *_OTHER_FRAMES,
        *DATASET_FRAMES,
        *model.TRACE_FRAMES,
        *(name for name, _ in SYMBOL_TABLE_FRAMES.values()),
    }
    if unknown_names := frames_by_name.keys() - known_names:
        raise source.create_error(f"the export has the unknown frame {min(unknown_names)}")
    (header,) = get_frame("dataset").iter_rows(named=True)
    if int(header["n"]) != len(table):
        raise source.create_error(
            f"the export is truncated or edited: it has {len(table):,} of {int(header['n']):,} rows"
        )
    sources: dict[str, list[str]] = {}
    for run, file in get_frame("runs").select("run", "file").iter_rows():
        sources.setdefault(run, []).extend([file] if file else [])
    settings = get_frame("settings").with_columns(
        value="text", path=pl.col("path").str.json_decode(pl.List(pl.String))
    )
    frames: dict[str, Any] = {
        name: _convert_types(get_frame(name), schema) for name, schema in DATASET_FRAMES.items()
    }
    return Dataset(
        runs=tuple(sources),
        symbol_tables=tuple(_build_symbol_tables(get_frame)),
        traces=tuple(_build_traces(get_frame)),
        settings=_convert_types(settings, model.SETTINGS),
        notices=tuple(
            Notice(file or "", text, int(line) if line else None, kind)
            for file, text, line, kind in get_frame("notices")
            .select("file", "text", "line", "kind")
            .iter_rows()
        ),
        benchmark_ids={row["benchmark"]: row["text"] for row in get_frame("benchmark_ids").to_dicts()},
        sources={run: tuple(files) for run, files in sources.items()},
        is_baseline_guessed=header["text"] == "baseline guessed",
        history=_build_history(source, table.filter(is_history)),
        **frames,
    )


def _build_history(source: Source, table: pl.DataFrame) -> model.History | None:
    if table.is_empty():
        return None
    runs, nested = table.filter(frame=HISTORY_FRAME), table.filter(pl.col("frame") != HISTORY_FRAME)
    data = _build_dataset(source, nested.with_columns(pl.col("frame").str.strip_prefix(f"{HISTORY_FRAME}.")))
    if runs.height != len(data.runs):
        raise ValueError(f"its history describes {runs.height:,} of {len(data.runs):,} runs")
    is_primary = str(runs["primary"][0]).lower() == "true"
    return model.History(data, _convert_types(runs, model.HISTORY_RUNS), runs["text"][0], is_primary)


def _convert_types(rows: pl.DataFrame, schema: pl.Schema) -> pl.DataFrame:
    boolean_columns = [
        name for name in rows.columns if schema.get(name) == pl.Boolean and rows.schema[name] == pl.String
    ]
    return cast_to_schema(rows.with_columns(pl.col(boolean_columns).str.to_lowercase() == "true"), schema)


def _build_symbol_tables(get_frame: Callable[[str], pl.DataFrame]) -> list[SymbolTable]:
    def partition_by_table(name: str) -> dict[int, pl.DataFrame]:
        groups = get_frame(name).partition_by("listing", as_dict=True)
        return {int(cast(Any, key[0])): rows for key, rows in groups.items()}

    symbols = partition_by_table("symbols")
    partitions = {field: partition_by_table(name) for field, (name, _) in SYMBOL_TABLE_FRAMES.items()}
    tables: list[SymbolTable] = []
    for row in get_frame("listings").iter_rows(named=True):
        index = int(row["listing"])
        rows = symbols.get(index, get_frame("symbols").clear())
        nodes, values = _convert_types(rows, model.SYMBOL_NODES), _convert_types(rows, model.SYMBOL_VALUES)
        fields: dict[str, Any] = {name: row.get(name) for name in SYMBOL_TABLE_FIELDS}
        fields |= {name: str(row.get(name)).lower() == "true" for name in SYMBOL_TABLE_FLAGS}
        fields["repetition"] = int(row["repetition"])
        for field, (name, schema) in SYMBOL_TABLE_FRAMES.items():
            if index in partitions[field]:
                fields[field] = _read_node_frame(name, partitions[field][index], schema, nodes.height)
        nodes = tables[-1].nodes if tables and tables[-1].nodes.equals(nodes) else nodes
        values = values.select(c.name for c in values if c.null_count() < len(c) or c.name == "cost")
        tables.append(SymbolTable(nodes, values, **fields))
    return tables


def _build_traces(get_frame: Callable[[str], pl.DataFrame]) -> Iterator[Trace]:
    for row in get_frame("traces").iter_rows(named=True):
        frames: dict[str, Any] = {
            name: _convert_types(get_frame(name).filter(trace=row["trace"]), schema)
            for name, schema in model.TRACE_FRAMES.items()
        }
        for name, rows in frames.items():
            if "start_ns" in rows and not (rows["end_ns"] >= rows["start_ns"]).fill_null(False).all():
                raise ValueError(f"a row of the frame {name} has no time range")
        labels = {"run": row["run"], "benchmark": row["benchmark"], "repetition": int(row["repetition"])}
        yield Trace(int(row["duration_ns"]), **frames, **labels)


def _read_node_frame(name: str, rows: pl.DataFrame, schema: pl.Schema, node_count: int) -> pl.DataFrame:
    """Convert `rows` to `schema`, whose unsigned 32-bit columns are row numbers below `node_count`."""
    if "frames" in schema:
        rows = rows.with_columns(pl.col("frames").str.split(" ").cast(pl.List(pl.UInt32)))
    rows = _convert_types(rows, schema)
    for column in rows.select(pl.col(pl.UInt32, pl.List(pl.UInt32))):
        nodes = column.explode() if column.dtype == pl.List else column
        if nodes.has_nulls() or (nodes >= node_count).any():
            raise ValueError(f"`{column.name}` in the frame {name} refers to no symbol")
    return rows
