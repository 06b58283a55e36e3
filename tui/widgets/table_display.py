"""The drawing and scrolling of the tree table."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import NamedTuple

from perfdive.tui.widgets.table_layout import RenderedRows, TableLine
from perfdive.tui.widgets.view_widget import ViewHost, ViewWidget
from perfdive.views.cells import Span
from perfdive.views.fitting import MIN_COLUMN_GAP, ColumnLayout, fit_columns
from perfdive.views.table import Column
from perfdive.views.text import Line, get_line_width, get_text_width, pad_line

_GUTTER_WIDTH = 2  # for the cursor's mark
_MARGIN_WIDTH = _GUTTER_WIDTH + 1  # and the scrollbar
_MAX_NAME_WIDTH_BESIDE_DETAILS = 40


class Viewport(NamedTuple):
    window: RenderedRows
    layout: ColumnLayout
    lines: Sequence[TableLine]
    complete_row_count: int


class TableDisplay(ViewWidget):
    def __init__(self, host: ViewHost) -> None:
        super().__init__(host)
        self._window: RenderedRows | None = None
        self._column_widths: dict[str, int] = {}
        self._first_group = 0

    def select_cell(self, display_index: int, column: Column) -> None:
        raise NotImplementedError

    def sort_by_column(self, column: Column) -> None:
        raise NotImplementedError

    def toggle_row(self, display_index: int) -> None:
        raise NotImplementedError

    def scroll_to_row(self, display_index: int) -> None:
        self.navigation.cursor_index = display_index
        self.host.update_cursor()

    def measure_width(self, max_width: int) -> int:
        """Very long names may be truncated to fit `max_width`, but no column may be dropped."""
        window = self._get_window(self.navigation.scroll_index)
        required_width = full_width = _MARGIN_WIDTH
        columns = window.projection.drawn_columns
        if (gap_width := len(columns) * MIN_COLUMN_GAP) > max_width:
            return gap_width
        for column in columns:
            minimum, preferred = window.measure_column(column)
            full_width += preferred + MIN_COLUMN_GAP
            if column.overflow != "wrap":
                preferred = min(preferred, max(minimum, _MAX_NAME_WIDTH_BESIDE_DETAILS))
            if (required_width := required_width + preferred + MIN_COLUMN_GAP) > max_width:
                return required_width
        return min(full_width, max_width)

    def measure_height(self, width: int, max_height: int) -> int:
        if not 0 < len(self.navigation.projection) < max_height:
            return max_height
        window = self._get_window(0)
        return min(
            1 + len(window.render_lines(self._fit_columns(window, width), width - _MARGIN_WIDTH)), max_height
        )

    def format_position(self) -> str:
        navigation = self.navigation
        row_count = len(navigation.projection)
        return f"{navigation.cursor_index + 1:,}/{row_count:,}" if row_count else ""

    def update_viewport(self) -> Viewport:
        """Scroll to the cursor in jumps of half a screen: scrolling by one row would repaint every row."""
        navigation, (width, height) = self.navigation, self.size
        projection, cursor, line_count = navigation.projection, navigation.cursor_index, max(height - 1, 1)
        start = navigation.scroll_index
        if not start <= cursor < start + line_count:
            start = cursor - line_count // 2
        has_wrapped_cells = any(column.overflow == "wrap" for column in projection.columns)
        if not (has_wrapped_cells or projection.table_model.render_spanning_cell):
            start = min(start, len(projection) - line_count)
        start = max(start, 0)
        while True:
            window = self._get_window(start)
            layout = self._fit_columns(window, width)
            lines = window.render_lines(layout, width - _MARGIN_WIDTH)
            end = lines[line_count].display_index if len(lines) > line_count else start + len(window.rows)
            if cursor < end or start >= cursor:
                break
            start = min(start + max((end - start) // 2, 1), cursor)
        navigation.scroll_index, self._first_group = start, layout.first_group
        return Viewport(window, layout, lines[:line_count], max(end - start, 1))

    def build_lines(self, width: int, height: int) -> Sequence[Line]:
        navigation = self.navigation
        if not len(navigation.projection):
            return self._build_empty_state(width, height)
        window, layout, table_lines, row_count = self.update_viewport()
        lines = [self._build_header(window, layout, width)]
        gaps = _list_gaps(layout)
        for y, (display_index, cells, spanning_cell) in enumerate(table_lines, 1):
            cells = cells if spanning_cell is None else [*cells, spanning_cell]
            if display_index == navigation.cursor_index:
                lines.append(self._build_cursor_line(layout, cells, width))
            else:
                lines.append(_join_cells(gaps, cells))
            row = window.rows[display_index - window.start]
            if prefix_width := get_text_width(window.projection.get_prefix(row)):
                self.add_click_target(prefix_width, y, 2, partial(self.toggle_row, display_index))
            self.add_click_target(0, y, width, partial(self._select_clicked_cell, layout, display_index))
        visible = range(window.start, window.start + row_count)
        return self.add_scrollbar(lines, 1, visible, len(window.projection), self.scroll_to_row)

    def _get_window(self, start: int) -> RenderedRows:
        """The window is as tall as the screen, so that measuring and drawing share it."""
        projection, row_count, window = self.navigation.projection, self.app.size.height, self._window
        if window is None or window.projection.view is not projection.view:
            self._column_widths, self._first_group = {}, 0
        if window is None or (window.projection, window.start, window.row_count) != (
            projection,
            start,
            row_count,
        ):
            window = self._window = RenderedRows(
                projection, start, row_count, self.charset, self._column_widths, self.color_count == 256
            )
        return window

    def _fit_columns(self, window: RenderedRows, width: int) -> ColumnLayout:
        sort = window.projection.query.sort
        columns = [
            replace(column, priority=None) if sort and sort.column == column.key else column
            for column in window.projection.drawn_columns
        ]
        cursor_key = self.navigation.column.key
        return fit_columns(
            columns, window.measure_column, width - _MARGIN_WIDTH, cursor_key, self._first_group
        )

    def _select_clicked_cell(self, layout: ColumnLayout, display_index: int) -> None:
        self.select_cell(display_index, self._find_clicked_column(layout))

    def _find_clicked_column(self, layout: ColumnLayout) -> Column:
        """A column extends from one cell before its text to the next column."""
        columns = [column for column, x, _ in layout.placed if x + _GUTTER_WIDTH - 1 <= self.click_x]
        return columns[-1] if columns else layout.placed[0].column

    def _build_header(self, window: RenderedRows, layout: ColumnLayout, width: int) -> Line:
        titles = [
            pad_line(
                self.charset.truncate_line(window.render_title(column, size), size, "middle"),
                size,
                "center" if column.is_tile else column.align,
            )
            for column, _, size in layout.placed
        ]
        header = _join_cells(_list_gaps(layout), titles)
        if layout.hidden_left_count:
            header[0] = Span(self.charset("◂ "), "accent")
        if count := layout.hidden_right_count:
            free_width = width - get_line_width(header)
            marks = (f" +{count} {'column' if count == 1 else 'columns'} ▸", f" +{count}▸", "▸")
            mark = next((mark for mark in marks if len(mark) <= free_width), "")
            header += pad_line([Span(self.charset(mark), "accent")], free_width, "right")
        self.add_click_target(0, 0, width, lambda: self.sort_by_column(self._find_clicked_column(layout)))
        return header

    def _build_cursor_line(self, layout: ColumnLayout, cells: Sequence[Line], width: int) -> Line:
        mark = Span(self.charset("▌ "), "accent")
        if not self.has_focus or any(column.is_tile for column, _, _ in layout.placed):
            # A highlighted row would hide the shades of tiles.
            cells = [
                [
                    Span(text, f"{style} bold reverse" if text.strip(" ░▒▓█") else style)
                    for text, style in cell
                ]
                if self.has_focus and column.key == layout.cursor_key
                else cell
                for (column, _, _), cell in zip(layout.placed, cells, strict=False)
            ]
            return [mark, *_join_cells(_list_gaps(layout), cells)[1:]]
        cells = [
            [Span("".join(span.text for span in cell), "cursor-cell")]
            if index and column.key == layout.cursor_key
            else cell
            for index, ((column, _, _), cell) in enumerate(zip(layout.placed, cells, strict=False))
        ]
        line = pad_line([mark, *_join_cells(_list_gaps(layout), cells)[1:]], width - 1)
        return [
            Span(text, "cursor bold cursor-cell" if style == "cursor-cell" else "cursor bold")
            for text, style in line
        ]

    def _build_empty_state(self, width: int, height: int) -> list[Line]:
        projection = self.navigation.projection
        if projection.query.filter:
            message = f"No rows match {projection.query.filter}"
        elif projection.query.quick_filter:
            message = f"No {projection.query.quick_filter} in this view."
        else:
            message = projection.table_model.empty_message
        texts = [
            [Span("$ ", "dim"), Span(text[2:], "accent")] if text.startswith("$ ") else text
            for text in message.split("\n")
        ]
        lines = self.wrap_text(texts, width - 2)
        indent = Span(" " * ((width - max(map(get_line_width, lines))) // 2))
        return [[] for _ in range((height - len(lines)) // 3)] + [[indent, *line] for line in lines]


def _list_gaps(layout: ColumnLayout) -> list[Span]:
    """Return the blanks that precede each column."""
    ends = [-_GUTTER_WIDTH, *(x + width for _, x, width in layout.placed)]
    return [Span(" " * (column.x - end)) for column, end in zip(layout.placed, ends, strict=False)]


def _join_cells(gaps: Sequence[Span], cells: Sequence[Line]) -> Line:
    line: Line = []
    for gap, cell in zip(gaps, cells, strict=False):
        line += gap, *cell
    return line
