"""Split a table's lines into cells, and classify the other lines as titles or malformed rows."""

import re
from collections.abc import Callable, Hashable, Iterable, Sequence
from dataclasses import replace
from functools import cached_property
from typing import Any

import polars as pl
from polars.dataframe.group_by import GroupBy

from perfdive.immutable import identity_class
from perfdive.loaders.formats.parsing.source import Source
from perfdive.loaders.formats.table import vocabulary
from perfdive.loaders.formats.table.layout import (
    ALIGNING_SEPARATORS,
    BOX_BARS,
    HORIZONTAL_RULE,
    MAX_COLUMNS,
    PIPE,
    TableRegion,
    build_cell_pattern,
    split_cells,
)
from perfdive.loaders.formats.table.quantities import is_number
from perfdive.model import InputError, Notice

_TEXT, _CELLS = pl.col("text"), pl.col("cells")
_MAX_MALFORMED_ROWS = 10  # or the number of valid rows, whichever is larger
_SUBGROUP_COUNT = 8


class SourceMismatchError(Exception):
    """The sources of a grid need different treatment. Those with equal `keys` may still be batched."""

    def __init__(self, keys: Sequence[Hashable]) -> None:
        super().__init__()
        self.keys = keys


@identity_class
class Grid:
    """The cells of one table, or of the concatenated tables of several sources that have one header.

    Each source must load as it would alone. So a decision that depends on cells goes through `decide` or
    `require_equal`, and every grouping of rows includes `source`.
    """

    file: str
    header: list[str]
    cells: pl.Series  # strings, in row-major order
    lines: pl.Series  # the line number of each row
    titles: tuple[tuple[int, str], ...] = ()  # (line, text) of the lines that are not rows
    separator: str | None = None  # None for a frame, whose numbers were never printed
    header_line: int | None = None
    notices: tuple[Notice, ...] = ()
    source_starts: Sequence[int] = (0,)  # the first line of each source

    @cached_property
    def sources(self) -> pl.Series:
        """The index of each row's source."""
        if len(self.source_starts) == 1:
            return pl.Series("source", [0], pl.UInt32).new_from_index(0, len(self.lines))
        starts = pl.Series("source", self.source_starts, pl.UInt32)
        return starts.search_sorted(self.lines, "right").cast(pl.UInt32) - 1

    def get_column(self, index: int) -> pl.Series:
        return self.cells.gather_every(len(self.header), index)

    def select_columns(self, indices: Iterable[int]) -> pl.DataFrame:
        """Return `source`, and the columns named by their indices."""
        columns = {str(index): self.get_column(index) for index in indices}
        return pl.DataFrame({"source": self.sources, **columns})

    def group_columns(self, indices: Sequence[int], key_indices: Sequence[int]) -> GroupBy:
        """Group the columns `indices` by source and by the columns `key_indices`, which may be empty."""
        return self.select_columns([*key_indices, *indices]).group_by("source", *map(str, key_indices))

    def aggregate_sources(self, rows: pl.DataFrame, aggregation: pl.Expr) -> list[Any]:
        """Return `aggregation` of each source's `rows`, or None for a source that has none."""
        if len(self.source_starts) == 1:
            return rows.select(aggregation).to_series().to_list() if rows.height else [None]
        sources, results = rows.group_by("source").agg(result=aggregation).get_columns()
        results_by_source = dict(zip(sources.to_list(), results.to_list(), strict=True))
        return list(map(results_by_source.get, range(len(self.source_starts))))

    def decide(self, rows: pl.DataFrame, condition: pl.Expr) -> bool:
        """Return whether each source's `rows` meet the aggregate `condition`."""
        return require_equal(list(map(bool, self.aggregate_sources(rows, condition))))

    def list_distinct(self, index: int, limit: int) -> list[list[str]]:
        """Return the first `limit` distinct cells of column `index` in each source."""
        cells = pl.col(str(index)).unique(maintain_order=True).head(limit).implode()
        return self.aggregate_sources(self.select_columns([index]), cells)

    def require_single_source(self) -> None:
        """Precede a rare case that is not implemented for several sources."""
        require_equal(assign_subgroups(len(self.source_starts)))


def require_equal[T: Hashable](results: Sequence[T]) -> T:
    """Return the result that all sources of a grid share, or raise `SourceMismatchError`."""
    if len(set(results)) > 1:
        raise SourceMismatchError(results)
    return results[0]


def decide_cells(cells_by_source: Iterable[list[str]], predicate: Callable[[list[str]], object]) -> bool:
    return require_equal([bool(predicate(cells)) for cells in cells_by_source])


def assign_subgroups(source_count: int) -> list[int]:
    """Return the keys that divide a batch in which some unknown sources must be loaded alone."""
    return [index * _SUBGROUP_COUNT // source_count for index in range(source_count)]


def count_distinct_rows(indices: Iterable[int]) -> pl.Expr:
    """Aggregate to the number of distinct combinations of the columns `indices`, which may be empty."""
    names = list(map(str, dict.fromkeys(indices)))
    return pl.struct(names or ["source"]).n_unique()


def convert_frame_to_grid(frame: pl.DataFrame, name: str) -> Grid:
    if frame.is_empty():
        raise InputError(name, "the table is empty")

    def cast_to_text(column: str, dtype: pl.DataType) -> pl.Expr:
        if dtype.is_nested() or dtype in (pl.Object, pl.Binary):
            raise InputError(name, f"column {column!r} holds {dtype}; give one number or name in each cell")
        cell = pl.nth(frame.get_column_index(column))
        if dtype == pl.Duration:
            return cell.dt.total_nanoseconds().cast(pl.String) + " ns"
        return cell.cast(pl.String)

    cells = pl.concat_list(cast_to_text(*entry).fill_null("") for entry in frame.schema.items())
    lines = pl.int_range(1, frame.height + 1, dtype=pl.UInt32, eager=True)
    return Grid(name, frame.columns, frame.select(cells.explode()).to_series(), lines)


def read_grid(source: Source, lines: pl.DataFrame, table: TableRegion) -> Grid:
    width = len(table.header)
    if width > MAX_COLUMNS:
        raise source.create_error(f"more than the limit of {MAX_COLUMNS:,} columns", table.line)
    table_lines = lines[table.start - 1 : table.end - 1 if table.end else None]
    table_lines = table_lines.with_columns(cells=_split_lines(source, table.separator))
    is_row = (pl.col("line") > (table.units_line or table.line)) & ~_TEXT.str.contains(HORIZONTAL_RULE)
    extra_cells = pl.when(_CELLS.list.len() > width).then(_CELLS).list.slice(width).list.join("")
    is_row &= (_CELLS.list.len() >= width) & ~extra_cells.str.contains(r'[^\s"]').fill_null(False)
    if table.separator == PIPE and lines["text"][table.line - 1].rstrip().endswith(PIPE):
        is_row &= _TEXT.str.strip_chars_end().str.ends_with(PIPE)
    table_lines = table_lines.with_columns(
        is_row=is_row & ~_TEXT.str.contains(_build_non_row_pattern(table.separator))
    )
    rows = table_lines["line", "cells"].filter(table_lines["is_row"])
    cells = _clean_cells(source, rows["cells"].list.head(width).explode())
    titles, notices = _classify_other_lines(source, table, table_lines)
    grid = Grid(source.name, table.header, cells, rows["line"], titles, table.separator, table.line, notices)
    if rows.is_empty():
        raise InputError(source.name, notices[0].text if notices else "the table has no rows", table.line + 1)
    grid = _drop_repeated_headers(grid, split_cells(lines["text"][table.line - 1], table.separator)[:width])
    may_be_truncated = rows["line"][-1] == lines.height and _is_unterminated(source)
    return _drop_truncated_number(grid) if may_be_truncated else grid


def _split_lines(source: Source, separator: str) -> pl.Expr:
    if separator in ALIGNING_SEPARATORS:
        return _TEXT.str.strip_chars().str.replace_all(separator, "\t").str.split("\t")
    text = _TEXT
    if separator == PIPE:
        text = text if source.data.isascii() else text.str.replace_all(BOX_BARS, PIPE)
        text = text.str.strip_chars().str.strip_prefix(PIPE).str.strip_suffix(PIPE)
    if (rb"\|" if separator == PIPE else b'"') not in source.data:
        return text.str.split(separator)
    # Regex splitting is slow, so it is limited to lines with a quoted or escaped separator.
    has_escaped_separator = text.str.contains(
        r"\\\|" if separator == PIPE else rf'(?:^|{separator}) *"(?:[^"]|"")*{separator}'
    )
    cells = (pl.when(has_escaped_separator).then(text) + separator).str.extract_all(
        build_cell_pattern(separator)
    )
    return pl.coalesce(cells.list.eval(pl.element().str.strip_suffix(separator)), text.str.split(separator))


def _build_non_row_pattern(separator: str) -> str:
    """Return a pattern for a comment, or a line whose only non-empty cell is the first."""
    return r"^#\s" if separator in ALIGNING_SEPARATORS else rf'^#\s|^\|?[^{separator}│┃║┆]*[{separator}\s"]*$'


def _clean_cells(source: Source, cells: pl.Series) -> pl.Series:
    cell = pl.first().str.strip_chars()
    if b'"' in source.data:
        inner = cell.str.strip_prefix('"').str.strip_suffix('"').str.replace_all('""', '"', literal=True)
        cell = pl.when(cell.str.starts_with('"') & cell.str.ends_with('"')).then(inner).otherwise(cell)
        cell = cell.str.strip_chars()
    if any(marker in source.data for marker in (b"*", b"`", b"<", b"&", b"\\")):
        cell = cell.str.replace_all(vocabulary.MARKUP_PATTERN, "").str.replace_all(r"\|", PIPE, literal=True)
        cell = cell.str.strip_chars()
    return cells.to_frame().select(cell).to_series()


def _is_unterminated(source: Source) -> bool:
    """Return whether `source` ends without a newline or closing delimiter."""
    return not source.data.endswith((b"\n", b"|", b'"', b" "))


def _classify_other_lines(
    source: Source, table: TableRegion, table_lines: pl.DataFrame
) -> tuple[tuple[tuple[int, str], ...], tuple[Notice, ...]]:
    """Return the titles among the non-row lines, and a warning for rows with a wrong cell count."""
    if table_lines["line"].filter(~table_lines["is_row"]).head(2).to_list() == [table.line]:
        return (), ()
    row, has_text = pl.col("is_row"), _TEXT.str.contains(r"\w") & ~_TEXT.str.contains(HORIZONTAL_RULE)
    follows_row = (row | (pl.col("line") == table.line)).shift(fill_value=False)
    other_lines = table_lines.with_columns(
        is_adjacent=follows_row | row.shift(-1, fill_value=False), follows_row=follows_row
    )
    other_lines = other_lines.filter(
        has_text & ~row & (pl.col("line") != table.line) & (pl.col("line") != (table.units_line or 0))
    )
    unterminated_line = (
        table_lines["line"][-1] if table.end is None and not source.data.endswith(b"\n") else None
    )
    titles: list[tuple[int, str]] = []
    malformed: list[tuple[int, str]] = []
    follows_failure = False
    for line, text, is_adjacent, follows_row in other_lines.select(
        "line", "text", "is_adjacent", "follows_row"
    ).iter_rows():
        cells, is_comment = split_cells(text, table.separator), text.startswith("#")
        number_count = sum(map(is_number, cells[1:]))
        is_failure = all(cells[:2]) and not vocabulary.FAILURE_CELLS.isdisjoint(
            vocabulary.split_words(" ".join(cells[1:]))
        )
        is_failure &= follows_failure or is_adjacent
        follows_failure = is_failure
        has_values = number_count > 1 or (number_count and is_adjacent) or is_failure
        if line == unterminated_line and (follows_row or number_count) and not is_comment:
            malformed.append((line, "the last row is truncated"))
        elif line > table.line and not is_comment and has_values:
            malformed.append(
                (line, f"the row has {len(cells)} cells, but the header has {len(table.header)}")
            )
        else:
            title = " ".join(filter(None, cells)) if not all(cells) or PIPE in text else text
            titles.append((line, vocabulary.strip_markup(title)))
    if not malformed:
        return tuple(titles), ()
    line, cause = malformed[0]
    if len(malformed) > max(_MAX_MALFORMED_ROWS, table_lines["is_row"].sum()):
        raise source.create_error(f"{cause}, and most rows ({len(malformed):,}) are malformed", line)
    suffix = f" (+{len(malformed) - 1:,} more malformed rows)" if len(malformed) > 1 else ""
    return tuple(titles), (source.create_warning(f"{cause}; it is skipped{suffix}", line),)


def filter_rows(grid: Grid, mask: pl.Series, *notices: Notice) -> Grid:
    width = len(grid.header)
    cells = grid.cells.filter(mask.gather(pl.int_range(len(grid.cells), eager=True) // width))
    if not len(cells):
        raise InputError(grid.file, "the table has no complete row", grid.header_line)
    return replace(grid, cells=cells, lines=grid.lines.filter(mask), notices=grid.notices + notices)


def _drop_repeated_headers(grid: Grid, header: list[str]) -> Grid:
    """Drop the repeated headers of concatenated files, and all rows from a different header onward."""
    is_candidate = grid.get_column(0) == header[0] if header[0] else grid.get_column(1) == header[1]
    if not is_candidate.any():
        return grid
    width, mask = len(header), pl.repeat(True, len(grid.lines), eager=True)
    repeated_rows = []
    for row in is_candidate.arg_true():
        cells = grid.cells[row * width : (row + 1) * width].to_list()
        if cells == header:
            repeated_rows.append(row)
        elif not any(is_number(cell) or vocabulary.is_placeholder(cell) for cell in cells):
            cause = "another table starts here and is skipped; give it a file of its own"
            mask = pl.int_range(len(mask), eager=True) < row
            return filter_rows(
                grid, mask.scatter(repeated_rows, False), Notice(grid.file, cause, grid.lines[row], "damaged")
            )
    return filter_rows(grid, mask.scatter(repeated_rows, False))


def _drop_truncated_number(grid: Grid) -> Grid:
    """Drop the last row if its decimals show truncation. A missing final newline alone is no evidence."""
    column = grid.get_column(len(grid.header) - 1)
    last, previous_cells = column[-1], column[:-1].tail(1000).filter(column[:-1].tail(1000) != "")
    if previous_cells.is_empty() or not re.fullmatch(r"-?[\d.,]*", last) or not is_number(previous_cells[-1]):
        return grid
    reference_cells = (
        pl.concat([previous_cells, grid.cells[-2:-1]]) if len(previous_cells) < 2 else previous_cells
    )
    fraction_lengths = reference_cells.str.extract(r"([.,]\d+)$").str.len_chars()
    fraction = re.search(r"[.,]\d*$", last)
    line = grid.lines[-1]
    if fraction_lengths.n_unique() == 1 and len(fraction[0] if fraction else "") < (fraction_lengths[0] or 0):
        cause = (
            f"the file ends in {last!r}, which has fewer digits than the numbers above; the row is skipped"
        )
        return filter_rows(grid, grid.lines != line, Notice(grid.file, cause, line, "damaged"))
    if (previous_cells.str.len_chars() > len(last) + 1).all() and len(grid.cells[-2]) > len(last):
        cause = f"{last!r} may be truncated; if the file is complete, end it with a newline"
        notice = Notice(grid.file, cause, line, "ambiguous")
        return replace(grid, notices=(*grid.notices, notice))
    return grid
