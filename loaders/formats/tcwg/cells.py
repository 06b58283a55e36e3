"""Parse a TCWG file into typed columns, with a warning for each malformed row."""

import re
from collections import Counter
from collections.abc import Iterable
from contextlib import suppress
from itertools import count
from typing import cast
lazy from concurrent.futures import ThreadPoolExecutor

import polars as pl

from perfdive.frames import find_run_starts, repeat_until_next
from perfdive.loaders.formats.parsing.source import BlockSource, Source
from perfdive.loaders.formats.tcwg.header import Header
from perfdive.model import Notice

NUMERIC_FIELDS = {
    "sample": pl.Float64,
    "size": pl.Int64,
    "num_vect_loops": pl.Int32,
    "num_sve_loops": pl.Int32,
}
TEXT_FIELDS = ("symbol_md5sum", "status")
NAME_FIELDS = ("benchmark", "symbol")

_MISSING_CELLS = ("-1", "−1", "-1.0", "n/a", "N/A", "nan", "NaN", "")
_MAX_MISSING_CELL_BYTES = max(len(cell.encode()) for cell in _MISSING_CELLS)
_STATUSES = ("failed-to-run", "failed-to-build", "success")
_GROUPED_DIGITS = r"^\d{1,3}(?:[,.' \u00a0\u202f]\d{3})+(?:[.,]0{1,2})?$"
_OVERFLOW_COLUMN = "overflow"
_COMMON_PREFIX, *_OTHER_PREFIXES = "[.] ", "[k] ", "[g] ", "[u] ", "[H] "
_PREFIX_LENGTH = len(_COMMON_PREFIX)
_MAX_COUNT = 10**15
_PARSER_THREADS = 3  # each block has a serial part, which then overlaps with another block
_MAX_WARNINGS = 10


def get_field_name(column: str) -> str:
    return column.removesuffix("_x").removesuffix("_y")


def read_cells(source: Source, header: Header) -> tuple[pl.DataFrame, list[Notice]]:
    """Return the typed cells and the warnings. The `rel_*` ratios are derived values, and are not read."""
    used_columns = [
        name
        for name in header.names
        if name in NAME_FIELDS or get_field_name(name) in (*NUMERIC_FIELDS, *TEXT_FIELDS)
    ]
    if duplicates := [name for name, count in Counter(used_columns).items() if count > 1]:
        raise source.create_error(f"two columns are named {duplicates[0]}", header.line)
    columns = [name if name in used_columns else f"column {index}" for index, name in enumerate(header.names)]
    parser = _BlockParser(header, columns, used_columns)
    if isinstance(source, BlockSource):
        if (cells := parser.parse_blocks(source.iterate_blocks())) is not None:
            return cells, []
        source = source.read_whole()
    source, notices = _drop_truncated_row(source, header)
    cells = parser.parse_block(source.data, 0)
    if cells is None:
        cells, errors = _parse_by_line(source, header, columns, used_columns)
        notices += [
            source.create_warning(cause, line) for line, cause in errors.head(_MAX_WARNINGS).iter_rows()
        ]
        if errors.height > _MAX_WARNINGS:
            notices.append(
                source.create_warning(f"{errors.height - _MAX_WARNINGS:,} more rows are malformed")
            )
    return cells, notices


def _drop_truncated_row(source: Source, header: Header) -> tuple[Source, list[Notice]]:
    start = source.data.rfind(b"\n") + 1
    last_line = source.data[start:].decode(errors="replace")
    if not last_line.strip(f" {header.separator}"):
        return source, []
    line = source.data.count(b"\n") + 1
    cells = [cell.strip() for cell in re.sub(r'"[^"]*"', '""', last_line).split(header.separator)]
    field_name, cell = get_field_name(header.names[-1]), cells[-1]
    # An empty last cell is complete only if the previous row also ends with one.
    is_truncated = {
        "status": cell == "-" or any(word.startswith(cell) and word != cell for word in _STATUSES),
        "symbol_md5sum": len(cell) < 32 and cell not in (*_MISSING_CELLS, '""'),
    }.get(field_name, cell == "-")
    if not cell:
        is_truncated = not source.data.endswith(f"{header.separator}\n".encode(), 0, start)
    if line > header.line and (is_truncated or len(cells) < len(header.names) or last_line.count('"') % 2):
        warning = source.create_warning("the file is truncated in this row, which is skipped", line)
        return Source(source.name, source.data[:start]), [warning]
    if field_name in NUMERIC_FIELDS and cell.isdigit():
        text = f"the last {field_name} may be truncated; if the file is complete, end it with a newline"
        is_short = header.names[-1].endswith("_y") and len(cell) < len(cells[-2])  # beside its _x value
        return source, [Notice(source.name, text, line, "ambiguous" if is_short else "assumed")]
    return source, []


def _select_cells(rows: pl.LazyFrame, used_columns: list[str], **checks: pl.Expr) -> pl.LazyFrame:
    """Return the input of `_convert_cells`."""
    name = pl.col("symbol")
    return rows.select(
        *used_columns,
        unprefixed=name.str.slice(_PREFIX_LENGTH),
        is_uncommon=name.str.starts_with(_COMMON_PREFIX).ne_missing(True),
        **checks,
    )


def _convert_cells(cells: pl.DataFrame) -> pl.DataFrame:
    """Drop the value columns that are entirely missing, and store the bytes of two equal hashes once."""
    columns = {"benchmark": _convert_benchmarks(cells["benchmark"]), **_split_names(cells)}
    for column in cells:
        if (field_name := get_field_name(column.name)) in NUMERIC_FIELDS:
            column = _convert_counts(column, NUMERIC_FIELDS[field_name])
        elif field_name == "status":
            column = _convert_statuses(column)
        elif field_name == "symbol_md5sum":
            column = _convert_hashes(column)
        if field_name in (*NUMERIC_FIELDS, *TEXT_FIELDS) and column.count():
            columns[column.name] = column.rechunk()
    if "symbol_md5sum_x" in columns and "symbol_md5sum_y" in columns:
        x, y = columns["symbol_md5sum_x"], columns["symbol_md5sum_y"]
        rows = x.ne_missing(y).arg_true()
        columns[y.name] = x.alias(y.name).scatter(rows, y[rows])
    return pl.DataFrame(columns)


def _convert_benchmarks(names: pl.Series) -> pl.Series:
    """Only the first of adjacent equal names is hashed."""
    starts = find_run_starts(names)
    return repeat_until_next(names[starts].cast(pl.Categorical), starts, len(names))


def _split_names(cells: pl.DataFrame) -> dict[str, pl.Series]:
    """The file's `symbol` also names binaries, which lack a symbol's prefix."""
    rows = cells["is_uncommon"].arg_true()
    names = cells["symbol"][rows].fill_null("")
    prefixes = names.str.head(_PREFIX_LENGTH)
    is_binary = ~prefixes.is_in(_OTHER_PREFIXES)
    binaries, binary_rows = names.filter(is_binary).cast(pl.Categorical), rows.filter(is_binary)
    return {
        "binary": binaries.clear(cells.height).scatter(binary_rows, binaries),
        "symbol": cells["unprefixed"].rechunk().scatter(binary_rows, None),
        "kernel": cells["is_uncommon"].rechunk().scatter(rows, prefixes == "[k] "),
    }


def _clear_missing(words: pl.Expr) -> pl.Expr:
    return pl.when(~words.is_in(_MISSING_CELLS)).then(words)


def _convert_hashes(hashes: pl.Series) -> pl.Series:
    has_short_cells = (hashes.str.len_bytes() <= _MAX_MISSING_CELL_BYTES).any()
    return hashes.to_frame().select(_clear_missing(pl.first())).to_series() if has_short_cells else hashes


def _convert_counts(counts: pl.Series, dtype: type[pl.DataType]) -> pl.Series:
    """A negative count is missing. The extremes decide most columns, much faster than a mask does."""
    low, high = _get_extremes(counts)
    if high < 0:
        return counts.clear()
    return (counts.set(counts < 0, None) if low < 0 else counts).cast(dtype, strict=False)


def _get_extremes(counts: pl.Series) -> tuple[float, float]:
    return cast("tuple[float, float]", (counts.min(), counts.max())) if counts.count() else (-1, -1)


def _convert_statuses(statuses: pl.Series) -> pl.Series:
    if not statuses.count() or (statuses[0] in _MISSING_CELLS and (statuses == statuses[0]).all()):
        return statuses.clear()
    return statuses.to_frame().select(_clear_missing(pl.first()).cast(pl.Categorical)).to_series()


def _is_count(number: pl.Expr) -> pl.Expr:
    """Match a count, or -1 for a missing value."""
    return number.is_between(-1, _MAX_COUNT)


class _BlockParser:
    """Parses with the CSV reader. Each method returns None unless every row is well formed."""

    def __init__(self, header: Header, columns: list[str], used_columns: list[str]) -> None:
        self._header, self._columns, self._used_columns = header, columns, used_columns
        self._numeric_columns = [name for name in used_columns if get_field_name(name) in NUMERIC_FIELDS]
        self._has_floats = False  # integers parse faster, and are tried until a block has another number

    def parse_blocks(self, blocks: Iterable[bytes | None]) -> pl.DataFrame | None:
        """Parse without holding all of the file's bytes."""
        frames = []
        with ThreadPoolExecutor(_PARSER_THREADS) as pool:
            for cells in pool.map(self.parse_block, blocks, count(), buffersize=_PARSER_THREADS):
                if cells is None:
                    return None
                frames.append(cells)
        return pl.concat(frames, how="diagonal", rechunk=False) if frames else None

    def parse_block(self, data: bytes | None, index: int) -> pl.DataFrame | None:
        if data is None:
            return None
        for has_floats in (True,) if self._has_floats else (False, True):
            with suppress(pl.exceptions.PolarsError):
                query = self._build_query(data, 0 if index else self._header.line, has_floats)
                cells = query.collect(engine="streaming")
                self._has_floats |= has_floats
                return self._convert_block(cells)
        return None

    def _convert_block(self, cells: pl.DataFrame) -> pl.DataFrame | None:
        extremes = (_get_extremes(cells[name]) for name in self._numeric_columns)
        is_in_range = all(low >= -1 and high <= _MAX_COUNT for low, high in extremes)
        if cells.drop_in_place("is_irregular").any() or not is_in_range:
            return None
        cells = _convert_cells(cells)
        is_padded = cells["binary"].drop_nulls().cast(pl.String).str.starts_with(" ").any()
        return None if is_padded or _has_invalid_status(cells) else cells

    def _build_query(self, data: bytes, skipped_lines: int, has_floats: bool) -> pl.LazyFrame:
        schema = dict.fromkeys([*self._columns, _OVERFLOW_COLUMN], pl.String) | dict.fromkeys(
            self._numeric_columns, pl.Float64 if has_floats else pl.Int64
        )
        rows = pl.scan_csv(
            data,
            separator=self._header.separator,
            skip_lines=skipped_lines,
            has_header=False,
            schema=schema,
            missing_columns="insert",
        )
        # Polars fills a short row with nulls, ignores the end of a long one, and reads "10.240" as ten.
        numbers = pl.col(self._numeric_columns)
        is_irregular = pl.any_horizontal(
            pl.col(self._columns[-1]).is_null(),
            pl.col(_OVERFLOW_COLUMN).is_not_null(),
            pl.col("benchmark").is_null(),
            *([numbers.is_nan() | (numbers != numbers.floor())] if has_floats else []),
            pl.col("symbol").str.ends_with(" "),
        )
        return _select_cells(rows, self._used_columns, is_irregular=is_irregular)


def _has_invalid_status(cells: pl.DataFrame) -> bool:
    columns = (column for column in cells if get_field_name(column.name) == "status" and column.count())
    return not all(status[0].isalpha() for column in columns for status in column.drop_nulls().unique())


def _parse_by_line(
    source: Source, header: Header, columns: list[str], used_columns: list[str]
) -> tuple[pl.DataFrame, pl.DataFrame]:
    """Parse an edited or malformed file. Return its cells, and the `line` and `cause` of each error.

    A malformed row keeps its names, since the following symbols may belong to it.
    """
    text, separator = pl.col("text"), header.separator
    lines = source.read_lines().filter(pl.col("line") > header.line, text.str.contains(rf'[^\s"{separator}]'))
    field = rf'(?: *"(?:[^"]|"")*" *|[^{separator}]*){separator}'
    fields = (text + separator).str.extract_all(field)
    rows = lines.select("line", fields=fields).with_columns(count=pl.col("fields").list.len())
    overflow = pl.col("fields").list.slice(len(columns)).list.join("").str.strip_chars(f" {separator}")
    ragged = (pl.col("count") < len(columns)) | (overflow != "")
    rows = rows.select(
        "line",
        "count",
        *(_extract_cell(columns.index(name)).alias(name) for name in used_columns),
        ragged=ragged,
    )
    rows = rows.filter(pl.col("benchmark").str.to_lowercase().ne_missing("benchmark"))
    numbers = {
        name: _parse_count(pl.col(name)) for name in used_columns if get_field_name(name) in NUMERIC_FIELDS
    }
    unreadable = {name: ~_is_count(number).fill_null(False) for name, number in numbers.items()}
    unreadable |= {
        name: ~pl.col(name).str.contains(r"^\pL") for name in used_columns if get_field_name(name) == "status"
    }
    cause = pl.coalesce(
        pl.when("ragged").then(pl.format(f"{{}} cells where the header has {len(columns)}", "count")),
        pl.when(benchmark="").then(pl.lit("the row names no benchmark")),
        *(
            pl.when(is_invalid, ~pl.col(name).is_in(_MISSING_CELLS)).then(
                pl.format(f'cannot read "{{}}" as {name}', pl.col(name).str.head(40))
            )
            for name, is_invalid in unreadable.items()
        ),
    )
    rows = rows.with_columns(**numbers, cause=cause)
    valid_rows = rows.with_columns(
        pl.when(pl.col("cause").is_null()).then(name) for name in used_columns if name not in NAME_FIELDS
    )
    named_rows = valid_rows.filter(
        pl.col("benchmark") != "", pl.col("cause").is_null() | (pl.col("symbol") != "")
    )
    cells = _select_cells(named_rows.lazy(), used_columns).collect()
    return _convert_cells(cells), rows.select("line", "cause").drop_nulls()


def _extract_cell(index: int) -> pl.Expr:
    cell = pl.col("fields").list.get(index, null_on_oob=True).str.head(-1).str.strip_chars()
    quoted = cell.str.starts_with('"') & cell.str.ends_with('"')
    inner = cell.str.slice(1).str.head(-1).str.replace_all('""', '"', literal=True).str.strip_chars()
    return pl.when(quoted).then(inner).otherwise(cell)


def _parse_count(cell: pl.Expr) -> pl.Expr:
    """Parse a count. A point or comma before three digits is always a thousands separator."""
    digits = cell.str.replace(r"[.,]0{1,2}$", "").str.replace_all(r"\D", "")
    plain = cell.str.replace(",", ".", literal=True).str.replace("−", "-", literal=True)
    return (
        pl.when(cell.str.contains(_GROUPED_DIGITS))
        .then(digits)
        .otherwise(plain)
        .cast(pl.Float64, strict=False)
        .fill_nan(None)
    )
