"""Export a dataset as one table, and write output files atomically."""

import io
import json
import os
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import replace
from functools import partial
from pathlib import Path

import polars as pl

from perfdive.loaders.formats.exported import (
    DATASET_FRAMES,
    HISTORY_FRAME,
    STORED_COLUMN_NAMES,
    SYMBOL_TABLE_FIELDS,
    SYMBOL_TABLE_FLAGS,
    SYMBOL_TABLE_FRAMES,
    TRACE_FIELDS,
    VERSION,
    VERSION_COLUMN,
)
from perfdive.loaders.reading import describe_os_error
from perfdive.model import TRACE_FRAMES, Dataset, InputError, SymbolTable
from perfdive.spreadsheet import escape_csv_formulas

_REQUIRED_COLUMNS = {
    "run": pl.String,
    "file": pl.String,
    "line": pl.UInt32,
    "kind": pl.String,
    "text": pl.String,
    "path": pl.String,
    "listing": pl.UInt32,
    "n": pl.UInt32,
}
# All that a reader of format 1 keeps, by the model's names. It drops anything else without a warning.
_FORMAT_1_COLUMNS = {
    "runs": "run file",
    "notices": "file text line kind",
    "measurements": "run benchmark metric unit value direction primary exact repetition scope time "
    "running_fraction missing failure note resolution statistic n stddev stderr min max",
    "cpu": "run repetition level process_id thread_id name pid tid core runtime_ns clocked_ns mcycles "
    "min_freq_khz avg_freq_khz max_freq_khz duration_ns tick_ns",
    "settings": "run path text display_value role",
    "listings": "listing run repetition event unit hash_source complete is_truncated",
    "symbols": "listing run event level benchmark binary symbol loop cost samples inclusive size md5 "
    "duplicate_names_hash vector_loops sve_loops vectorised vector_use status kind origin",
    "stacks": "listing run event frames cost samples",
    "instructions": "listing run event node offset cost",
}
_FORMAT_1_NOTICE_KINDS = ("damaged", "assumed", "skipped", "note")


def build_export_table(data: Dataset) -> pl.DataFrame:
    """Concatenate every frame of `data`, omitting all-null columns, in the oldest lossless format."""
    parts = [
        rows.select(c.name for c in rows if c.null_count() < len(c)).with_columns(
            (pl.selectors.enum() | pl.selectors.categorical()).cast(pl.String), frame=pl.lit(name)
        )
        for name, rows in _iterate_frames(data)
        if not rows.is_empty()
    ]
    if history := data.history:
        runs = history.runs.with_columns(text=pl.lit(history.order), primary=history.is_primary)
        nested = build_export_table(history.data).drop(VERSION_COLUMN)
        nested = nested.rename({stored: name for name, stored in STORED_COLUMN_NAMES.items()}, strict=False)
        parts += [
            runs.with_columns(frame=pl.lit(HISTORY_FRAME)),
            nested.with_columns(frame=f"{HISTORY_FRAME}." + pl.col("frame")),
        ]
    has_new_notices = any(notice.kind not in _FORMAT_1_NOTICE_KINDS for notice in data.notices)
    version = 1 if not has_new_notices and all(map(_fits_format_1, parts)) else VERSION
    header = {
        "frame": "dataset",
        "n": sum(map(len, parts)) + 1,
        "text": "baseline guessed" if data.is_baseline_guessed else None,
    }
    header_row = pl.DataFrame([header], schema={"frame": pl.String, **_REQUIRED_COLUMNS})
    return (
        pl.concat([header_row, *parts], how="diagonal_relaxed")
        .rename(STORED_COLUMN_NAMES, strict=False)
        .select(pl.lit(version).alias(VERSION_COLUMN), pl.all())
    )


def _fits_format_1(rows: pl.DataFrame) -> bool:
    """Return whether a reader of format 1 loses nothing of `rows`. "" and false are the defaults."""
    name = rows["frame"][0]
    if name not in _FORMAT_1_COLUMNS:
        return False
    defaults: dict[object, object] = {pl.String: "", pl.Boolean: False}
    new_columns = rows.drop("frame", *_FORMAT_1_COLUMNS[name].split(), strict=False)
    return all(each.dtype in defaults and (each == defaults[each.dtype]).all() for each in new_columns)


def _iterate_frames(data: Dataset) -> Iterator[tuple[str, pl.DataFrame]]:
    yield (
        "runs",
        pl.DataFrame(
            [{"run": run, "file": file} for run in data.runs for file in data.sources.get(run) or [""]]
        ),
    )
    notices = [(n.file, n.text, n.line, n.kind) for n in data.notices]
    yield (
        "notices",
        pl.DataFrame(
            notices,
            {name: _REQUIRED_COLUMNS[name] for name in ("file", "text", "line", "kind")},
            orient="row",
        ),
    )
    id_schema = {"benchmark": pl.String, "text": pl.String}
    ids = pl.DataFrame(list(data.benchmark_ids.items()), id_schema, orient="row")
    # A name that has since been prefixed, or masked as a secret, is omitted.
    yield "benchmark_ids", ids.join(data.measurements, "benchmark", "semi", maintain_order="left")
    for name in DATASET_FRAMES:
        yield name, getattr(data, name)
    for index, trace in enumerate(data.traces):
        yield (
            "traces",
            pl.DataFrame([{"trace": index, **{name: getattr(trace, name) for name in TRACE_FIELDS}}]),
        )
        for name in TRACE_FRAMES:
            yield name, getattr(trace, name).with_columns(trace=pl.lit(index, pl.UInt32))
    paths = pl.Series("path", [json.dumps(path) for path in data.settings["path"].to_list()], pl.String)
    yield "settings", data.settings.rename({"value": "text"}).with_columns(paths)
    for index, table in enumerate(data.symbol_tables):
        fields = {name: getattr(table, name) for name in (*SYMBOL_TABLE_FIELDS, *SYMBOL_TABLE_FLAGS)}
        yield "listings", pl.DataFrame([{"listing": index, **fields}])
    for index, table in enumerate(map(_resolve_line_costs, data.symbol_tables)):
        labels = {
            "listing": pl.lit(index, pl.UInt32),
            "run": pl.lit(table.run),
            "event": pl.lit(table.event, pl.String),
        }
        yield "symbols", table.nodes.hstack(_read_values(table)).with_columns(**labels)
        for field, (name, schema) in SYMBOL_TABLE_FRAMES.items():
            if (rows := getattr(table, field)) is not None:
                if "frames" in schema:
                    rows = rows.with_columns(pl.col("frames").cast(pl.List(pl.String)).list.join(" "))
                yield name, rows.with_columns(**labels)


def _resolve_line_costs(table: SymbolTable) -> SymbolTable:
    """An export has no binaries, so the lines of its instruction samples are resolved now."""
    if table.instruction_samples is None or table.symbolize is None:
        return table
    frames = table.symbolize(table.instruction_samples.select("node", "offset"), None).frames
    return replace(table, line_costs=table.convert_to_line_costs(frames))


def _read_values(table: SymbolTable) -> pl.DataFrame:
    """Malformed debug information has no compile units to export, but the other values are valid."""
    with suppress(InputError):
        return table.read_values()
    return table.values


def export(data: Dataset, path: str | os.PathLike[str], *, overwrite: bool = False) -> None:
    """Write `data` as Parquet or CSV, according to the extension of `path`. `load` can read the result."""
    target = Path(path)
    if target.suffix.lower() not in (".parquet", ".csv"):
        raise InputError(str(path), "the name must end in .parquet or .csv")
    table = build_export_table(data)
    write: Callable[[Path], object]
    if target.suffix.lower() == ".parquet":
        # Polars' Parquet writer sometimes hides the cause of an OSError.
        buffer = io.BytesIO()
        table.write_parquet(buffer)
        write = partial(Path.write_bytes, data=buffer.getbuffer())
    else:
        write = escape_csv_formulas(table, reversible=True).write_csv
    write_atomically(target, write, data, overwrite=overwrite)


def write_atomically(
    target: Path, write: Callable[[Path], object], data: Dataset, *, overwrite: bool
) -> None:
    """Call `write` on a temporary file and rename it to `target`, which must not be an input of `data`."""
    if os.path.lexists(target):
        sources = [*data.sources.values(), *(data.history.data.sources.values() if data.history else ())]
        inputs = {file for files in sources for file in files} | {n.file for n in data.notices}
        if any(os.path.realpath(file) == os.path.realpath(target) for file in inputs):
            raise InputError(str(target), "is one of the inputs, which are never written to")
        if not target.is_file():
            raise InputError(str(target), "exists, and is not a regular file")
        if not overwrite:
            raise FileExistsError(target)
    temporary_path = target.with_name(f".perfdive-{os.urandom(4).hex()}")
    try:
        previous = target.stat() if target.exists() else None
        temporary_path.touch(0o600 if previous else 0o666, exist_ok=False)
        write(temporary_path)
        if previous:
            _copy_permissions(previous, temporary_path)
        temporary_path.replace(target)
    except (OSError, pl.exceptions.PolarsError) as error:
        cause = describe_os_error(error) if isinstance(error, OSError) else str(error).partition("\n")[0]
        raise InputError(str(target), f"cannot be written: {cause}") from None
    finally:
        if os.path.lexists(temporary_path):
            temporary_path.unlink()


def _copy_permissions(status: os.stat_result, path: Path) -> None:
    """Give `path` the group and mode in `status`. A different group gets no permissions."""
    with suppress(OSError):
        os.chown(path, -1, status.st_gid)
    with suppress(OSError):  # FAT and some network file systems have no modes
        path.chmod(status.st_mode & (0o777 if path.stat().st_gid == status.st_gid else 0o707))
