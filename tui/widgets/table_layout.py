"""Render the rows of a table that are on screen. The cost does not depend on the row count."""

import re
from collections import defaultdict
from collections.abc import Callable, Sequence
from functools import partial
from itertools import zip_longest
from typing import NamedTuple

from perfdive.views.cells import Span
from perfdive.views.fitting import ColumnLayout, PlacedColumn, WidthRange, find_name_column
from perfdive.views.projection import TableProjection
from perfdive.views.table import Column, Row
from perfdive.views.text import (
    Line,
    OutputCharset,
    elide_shared_scope,
    elide_shared_text,
    get_line_width,
    get_text_width,
    pad_line,
    wrap_line,
)

_MIN_NAME_WIDTH = 22  # and the gutter
_MIN_TEXT_WIDTH = 14
_MIN_WRAPPED_WIDTH = 40
_MIN_TITLE_WIDTH = 16
_MIN_CHART_WIDTH = 7
_TALL_TILE_HEIGHT = 3
_MAX_LINES_PER_ROW = 12
_TITLE_SUFFIX = re.compile(r" \((?:base|best|worst)\)")


class TableLine(NamedTuple):
    display_index: int
    cells: list[Line]  # one for each placed column, padded to its width
    spanning_cell: Line | None = None  # replaces every cell but the first


class RenderedRows:
    """Up to `row_count` rows from the display index `start`. Cells are rendered on demand, once."""

    def __init__(
        self,
        projection: TableProjection,
        start: int,
        row_count: int,
        charset: OutputCharset,
        widths: dict[str, int],
        has_shades: bool,
    ) -> None:
        """`widths` holds each column's widest cell so far, so that columns never shrink on scrolling."""
        self.projection, self.start, self.row_count = projection, start, row_count
        self.rows: Sequence[Row] = projection.get_rows(start, row_count)
        self._charset = charset
        self._widths = widths
        self._has_shades = has_shades
        self._name_key = projection.columns[0].key
        self._spanning_cells = [projection.render_spanning_cell(row) for row in self.rows]
        self._cells: dict[str, list[Line]] = {}
        self._width_ranges: dict[tuple[str, str], WidthRange] = {}  # by column key and title
        self._short_names: dict[tuple[str, int], Line] = {}  # by column key and row offset
        self._lines: tuple[object, list[TableLine]] | None = None

    def measure_column(self, column: Column) -> WidthRange:
        if (key := (column.key, column.title)) not in self._width_ranges:
            self._width_ranges[key] = self._compute_width_range(column)
        return self._width_ranges[key]

    def _compute_width_range(self, column: Column) -> WidthRange:
        if column.draw_chart:
            return WidthRange(_MIN_CHART_WIDTH, max(_MIN_CHART_WIDTH, get_text_width(column.title)))
        self._render_cells(column)
        content_width, title_width = self._widths[column.key], get_line_width(self.render_title(column))
        short_title_width = get_line_width(self.render_title(column, 0))
        minimum = max(content_width, min(short_title_width, _MIN_TITLE_WIDTH))
        if column.overflow == "wrap":
            minimum = min(minimum, _MIN_WRAPPED_WIDTH)
        elif column.key == self._name_key or column.overflow == "symbol":
            minimum = min(minimum, _MIN_NAME_WIDTH)
        elif column.overflow:
            minimum = min(minimum, _MIN_TEXT_WIDTH)
        return WidthRange(minimum, max(content_width, title_width))

    def render_title(self, column: Column, width: int | None = None) -> Line:
        """Return the column's header, without a suffix such as " (best)" if it exceeds `width`."""
        title = column.title
        if width is not None and get_text_width(title) > width:
            title = _TITLE_SUFFIX.sub("", title)
        sort = self.projection.query.sort
        if not (sort and sort.column == column.key and column.sort_key is not None):
            return self._charset.encode_line(Span(title, "header bold"))
        arrow = "▼" if self.projection.tree.is_descending(column, sort) else "▲"
        return self._charset.encode_line([Span(title.rstrip(), "bold"), Span(arrow, "bold")])

    def render_lines(self, layout: ColumnLayout, width: int) -> list[TableLine]:
        """Return the lines of every row. A row has several if one of its cells wraps."""
        cache_key = width, [(column.key, x, size) for column, x, size in layout.placed]
        if self._lines is None or self._lines[0] != cache_key:
            name = find_name_column([column for column, _, _ in layout.placed])
            self._short_names = self._shorten_names(
                next(item for item in layout.placed if item.column is name)
            )
            self._lines = (
                cache_key,
                [
                    line
                    for offset in range(len(self.rows))
                    for line in self._render_row(offset, layout.placed, width)
                ],
            )
        return self._lines[1]

    def _shorten_names(self, name: PlacedColumn) -> dict[tuple[str, int], Line]:
        """Remove from the names that are too long their shared scope, and what else would make them equal."""
        column, _, width = name
        cells = {i: cell for i, cell in enumerate(self._render_cells(column)) if get_line_width(cell) > width}

        def replace_texts(offsets: Sequence[int], shorten: Callable[[list[str]], list[str]]) -> None:
            for offset, text in zip(offsets, shorten([cells[i][-1].text for i in offsets]), strict=True):
                *prefix, last = cells[offset]
                cells[offset] = [*prefix, Span(self._charset(text), last.style)]

        if column.overflow == "middle":
            replace_texts(list(cells), elide_shared_scope)
        groups = defaultdict(list)
        for offset, cell in cells.items():
            groups[tuple(self._charset.truncate_line(cell, width, column.overflow))].append(offset)
        for offsets in groups.values():
            if len({cells[offset][-1].text for offset in offsets}) > 1:
                margin = get_line_width(cells[offsets[0]][:-1]) + (2 if self._charset.ascii else 0)
                replace_texts(offsets, partial(elide_shared_text, width=width - margin))
        return {(column.key, offset): cell for offset, cell in cells.items()}

    def _render_row(self, offset: int, placed: Sequence[PlacedColumn], table_width: int) -> list[TableLine]:
        if (text := self._spanning_cells[offset]) is not None and len(placed) > 1:
            name, _, name_width = placed[0]
            name_cell = pad_line(
                self._charset.truncate_line(self._render_cells(name)[offset], name_width), name_width
            )
            width = max(table_width - placed[1].x, 2)
            return [
                TableLine(
                    self.start + offset,
                    [pad_line([], name_width) if depth else name_cell],
                    self._charset.truncate_line(line, width),
                )
                for depth, line in enumerate(
                    wrap_line(self._charset.encode_line(text), width, _MAX_LINES_PER_ROW)
                )
            ]
        if any(column.is_tile for column, _, _ in placed):
            return self._render_tiles(offset, placed)
        stacks = []
        for column, _, width in placed:
            if column.draw_chart:
                cell = self._charset.encode_line(column.draw_chart(self.rows[offset], width))
            else:
                cell = self._short_names.get((column.key, offset)) or self._render_cells(column)[offset]
            if column.overflow == "wrap":
                lines = wrap_line(cell, width, _MAX_LINES_PER_ROW)
                stacks.append([self._fit_cell(line, column, width) for line in lines])
            else:
                stacks.append([self._fit_cell(cell, column, width)])
        return [
            TableLine(
                self.start + offset,
                [cell or pad_line([], width) for cell, (_, _, width) in zip(cells, placed, strict=True)],
            )
            for cells in zip_longest(*stacks)
        ]

    def _fit_cell(self, cell: Line, column: Column, width: int) -> Line:
        if (cell_width := get_line_width(cell)) > width:
            cell = self._charset.truncate_line(cell, width, column.overflow)
        return cell if cell_width == width else pad_line(cell, width, column.align)

    def _render_tiles(self, offset: int, placed: Sequence[PlacedColumn]) -> list[TableLine]:
        """Center each cell in its tile. Shaded tiles are tall if they then take about half of the screen."""
        is_tall = len(self.projection.table_model.frame) * _TALL_TILE_HEIGHT <= self.row_count * 0.55
        middle, blank = [], []
        for column, _, width in placed:
            cell = self._charset.truncate_line(self._render_cells(column)[offset], width, column.overflow)
            style = cell[0].style if column.is_tile and cell else ""
            padding = width - get_line_width(cell)
            left = padding // 2 if column.is_tile else 0
            middle.append([Span(" " * left, style), *cell, Span(" " * (padding - left), style)])
            blank.append([Span(" " * width, style)])
        lines = [blank, middle, blank] if is_tall and self._has_shades else [middle]
        return [TableLine(self.start + offset, cells) for cells in lines]

    def _render_cells(self, column: Column) -> list[Line]:
        if column.key not in self._cells:
            encode = self._charset.encode_line
            cells = [
                encode(column.render_cell(row)) if spanning is None or column.key == self._name_key else []
                for row, spanning in zip(self.rows, self._spanning_cells, strict=True)
            ]
            if column.key == self._name_key:
                prefixes = (encode(Span(self.projection.get_prefix(row), "dim")) for row in self.rows)
                cells = [prefix + cell for prefix, cell in zip(prefixes, cells, strict=True)]
            self._cells[column.key] = cells
            self._widths[column.key] = max([self._widths.get(column.key, 1), *map(get_line_width, cells)])
        return self._cells[column.key]
