"""A view's table as text, Markdown, CSV or JSON."""

import json
import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import KW_ONLY, replace
from itertools import zip_longest
from typing import Literal

import polars as pl

from perfdive.immutable import value_class
from perfdive.spreadsheet import escape_csv_formulas
from perfdive.views.cells import Span, get_plain_text
from perfdive.views.markdown import escape_markdown, escape_paragraph, format_table
from perfdive.views.projection import TableProjection, resolve_sort
from perfdive.views.table import Column, TableModel, View
from perfdive.views.text import Line, OutputCharset, get_line_width, get_text_width, wrap_line
from perfdive.views.tree import TableQuery

type Format = Literal["text", "md", "csv", "json"]
FORMATS: tuple[Format, ...] = ("text", "md", "csv", "json")

_MAX_ROWS = 500
_MAX_CELLS = 40_000
_ROWS_PER_CHUNK = 20_000
_MAX_WRAPPED_WIDTH = 100
_NON_ASCII = re.compile("[^\x00-\x7f]+")


def build_expanded_table(
    view: View, output_format: Format, sort: str | None = None, pattern: str = "", top: int | None = None
) -> TableProjection:
    is_records = output_format in ("csv", "json")
    view = replace(view.get_records_view(), has_headline=False) if is_records else view.get_report_view()
    return TableProjection(
        view, TableQuery(resolve_sort(view, sort), pattern, expand_all=True, top=top or None)
    )


@value_class
class _MaskedView(View):
    """The rows of `source` that are in `mask`."""

    _: KW_ONLY
    source: View
    mask: pl.Series

    def build_table_model(self) -> TableModel:
        model = self.source.table_model
        return replace(model, row_mask=self.mask if model.row_mask is None else self.mask & model.row_mask)


def limit_row_count(table: TableProjection, max_rows: int = _MAX_ROWS) -> TableProjection:
    """Drop negligible rows, then limit the rows among siblings until there are at most `max_rows`."""
    frame, view = table.table_model.frame, table.view
    if "is_negligible" in frame and not table.query.filter:
        mask = ~frame["is_negligible"].fill_null(False)
        if mask.any() and not mask.all():
            table = TableProjection(
                _MaskedView(view.session, view.options, source=view, mask=mask), table.query
            )
    for top in (200, 50, 20, 10, 5, 3, 1):
        if len(table) <= min(max_rows, _MAX_CELLS // len(table.columns)):
            break
        table = table.replace_query(top=top)
    return table


def render_table(
    table: TableProjection, output_format: Format, charset: OutputCharset, width: int | None = None
) -> Iterable[str]:
    """Return the output in chunks, so that a million rows are never one string."""
    if output_format in ("json", "csv"):
        return render_json(table) if output_format == "json" else _render_csv(table)
    return [_render_markdown(table) if output_format == "md" else _render_text(table, charset, width)]


def build_records(table: TableProjection) -> pl.DataFrame:
    floats = pl.selectors.float()
    return table.view.build_records(table.visible_rows.rows).with_columns(
        pl.when(floats.is_finite()).then(floats).name.keep()
    )


def _render_csv(table: TableProjection) -> Iterator[str]:
    records = escape_csv_formulas(build_records(table))
    yield records.clear().write_csv()
    yield from (rows.write_csv(include_header=False) for rows in records.iter_slices(_ROWS_PER_CHUNK))


def render_json(table: TableProjection, **fields: object) -> Iterator[str]:
    """Yield one row a line, in ASCII, so that neither a locale nor a terminal can change it."""
    view, records = table.view, build_records(table)
    runs = view.options.select_visible_runs(view.runs)
    yield (
        json.dumps({"runs": runs, "baseline": view.options.select_baseline(runs), **fields})[:-1]
        + ', "rows": ['
    )
    for index, rows in enumerate(records.iter_slices(_ROWS_PER_CHUNK)):
        text = ("\n" + rows.write_ndjson()[:-1]).replace("\n", ",\n")[index == 0 :]
        yield text if text.isascii() else _NON_ASCII.sub(lambda match: json.dumps(match[0])[1:-1], text)
    yield f'\n], "warnings": {json.dumps([str(notice) for notice in view.session.dataset.notices])}}}\n'


def _render_cells(
    table: TableProjection, charset: OutputCharset
) -> tuple[list[Column], list[list[Line]], list[int]]:
    """Return the columns that are not blank, each row's cells, and each row's depth.

    A row with a spanning cell has only two cells.
    """
    rows = table.get_rows(0, len(table))
    render_span = table.table_model.render_spanning_cell
    spans = [render_span(row) if render_span else None for row in rows]
    columns, cells_by_column = [], []
    for index, column in enumerate(table.columns):
        if not column.is_hidden:
            cells = [charset.encode_line(column.render_cell(row)) for row in rows]
            if index == 0 or any(get_plain_text(cell).strip() for cell in cells):
                columns.append(column)
                cells_by_column.append(cells)
    if len(columns) == 1 and any(spans):
        columns.append(table.columns[1])
    grid = [
        list(cells) if span is None else [cells[0], charset.encode_line(span)]
        for span, *cells in zip(spans, *cells_by_column, strict=True)
    ]
    return columns, grid, [table.get_depth(row) for row in rows]


def _describe_omitted_rows(table: TableProjection) -> list[str]:
    if not len(table):
        return [table.table_model.empty_message]
    if not isinstance(table.view, _MaskedView) and table.query.top is None:
        return []
    view = table.view.source if isinstance(table.view, _MaskedView) else table.view
    omitted_count = len(TableProjection(view, replace(table.query, top=None))) - len(table)
    return [f"{omitted_count:,} more rows; --top 0 prints them all."] if omitted_count else []


def _list_titles(table: TableProjection) -> list[str]:
    return [text for text in (get_plain_text(table.table_model.headline), table.table_model.caption) if text]


def _render_text(table: TableProjection, charset: OutputCharset, width: int | None) -> str:
    columns, grid, depths = _render_cells(table, charset)
    grid = [[[Span("  " * depth), *cells[0]], *cells[1:]] for depth, cells in zip(depths, grid, strict=True)]
    grid.insert(0, [charset.encode_line(column.title) for column in columns])
    widths = [
        max(get_line_width(cells[index]) for cells in grid if index == 0 or len(cells) == len(columns))
        for index in range(len(columns))
    ]
    for index, column in enumerate(columns):
        if column.overflow and width:
            other_widths = sum(widths) - widths[index] + 2 * len(widths)
            widths[index] = min(widths[index], max(width - other_widths, width // 3))
        elif column.overflow == "wrap":
            widths[index] = min(widths[index], _MAX_WRAPPED_WIDTH)
    span_width = max(width - widths[0] - 3, 20) if width else _MAX_WRAPPED_WIDTH
    lines = [charset(title) for title in _list_titles(table)]
    for cells in grid if len(table) else []:
        if len(cells) < len(columns):
            layout = [(widths[0], "left", [cells[0]]), (0, "left", wrap_line(cells[1], span_width))]
        else:
            layout = [
                (
                    size,
                    column.align,
                    wrap_line(cell, size)
                    if column.overflow == "wrap"
                    else [charset.truncate_line(cell, size, column.overflow)],
                )
                for column, size, cell in zip(columns, widths, cells, strict=True)
            ]
        for parts in zip_longest(*(cell_lines for _, _, cell_lines in layout)):
            padded = [
                _pad_text(get_plain_text(part or ""), size, align)
                for part, (size, align, _) in zip(parts, layout, strict=True)
            ]
            lines.append("  ".join(padded).rstrip())
    return "\n".join([*lines, *_describe_omitted_rows(table)]) + "\n"


def _pad_text(text: str, width: int, align: str) -> str:
    padding = " " * (width - get_text_width(text))
    return padding + text if align == "right" else text + padding


def _format_markdown_cell(line: Sequence[Span]) -> str:
    text = escape_markdown(get_plain_text(line)).strip(" ")
    is_bold = text and any("worse" in span.style or "failed" in span.style for span in line)
    return f"**{text}**" if is_bold else text


def _render_markdown(table: TableProjection) -> str:
    blocks = [escape_paragraph(title) for title in _list_titles(table)]
    if len(table):
        columns, grid, depths = _render_cells(table, OutputCharset())
        rows = [[*map(_format_markdown_cell, cells), *[""] * (len(columns) - len(cells))] for cells in grid]
        for depth, cells in zip(depths, rows, strict=True):
            cells[0] = "&emsp;" * depth + cells[0]
        header = [escape_markdown(column.title).strip() for column in columns]
        blocks.append("\n".join(format_table(header, (column.align for column in columns), rows)))
    return "\n\n".join([*blocks, *_describe_omitted_rows(table)]) + "\n"
