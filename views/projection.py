"""A view under one query: its rows in display order, fetched one window at a time."""

from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property, lru_cache
from typing import Any

import polars as pl

from perfdive.analysis.formatting import format_list
from perfdive.model import InputError
from perfdive.views.cells import Span, StyledText, get_plain_text
from perfdive.views.table import Column, Row, TableModel, View
from perfdive.views.tree import SortOrder, TableQuery, TableTree, VisibleRows

_MAX_CACHED_QUERIES = 3
_MAX_ROWS_FOR_BLANK_CHECK, _MAX_COLUMNS_FOR_BLANK_CHECK = 200, 100
# Scripts pass column titles to --sort, so a title that was renamed maps to its successor.
_RENAMED_TITLES = {
    "change": "delta",
    "difference": "abs",
    "growth": "size delta",
    "moved to": "cluster residency",
    "of total": "impact",
    "vect loops": "vectorized loops",
}


class _RowWindow:
    """Some rows of a frame. Each column is gathered on first access."""

    def __init__(self, frame: pl.DataFrame, indices: pl.Series) -> None:
        self._frame, self._indices = frame, indices
        self._columns: dict[str, list[Any]] = {}

    def get_column(self, name: str) -> list[Any]:
        if name not in self._columns:
            self._columns[name] = self._frame.get_column(name)[self._indices].to_list()
        return self._columns[name]


class _WindowRow:
    __slots__ = ("_offset", "_window", "id")

    def __init__(self, window: _RowWindow, offset: int, frame_index: int) -> None:
        self._window, self._offset, self.id = window, offset, frame_index

    def __getitem__(self, column: str, /) -> Any:
        return self._window.get_column(column)[self._offset]


class TableProjection:
    def __init__(self, view: View, query: TableQuery | None = None, tree: TableTree | None = None) -> None:
        self.view = view
        self.query = query or TableQuery()
        self.tree = tree or TableTree(view.table_model)
        self._run_query = lru_cache(_MAX_CACHED_QUERIES)(self.tree.run_query)

    def replace_query(self, **changes: Any) -> TableProjection:
        """The copy shares the recent results, so that undoing a sort, filter or flattening is immediate."""
        projection = TableProjection(self.view, replace(self.query, **changes), self.tree)
        projection._run_query = self._run_query
        return projection

    @property
    def table_model(self) -> TableModel:
        return self.view.table_model

    @cached_property
    def visible_rows(self) -> VisibleRows:
        return self._run_query(self.query)

    def __len__(self) -> int:
        return len(self.visible_rows)

    @cached_property
    def columns(self) -> Sequence[Column]:
        """The columns that are not hidden. A flattened tree gains one for each row's ancestors."""
        name, *others = [column for column in self.table_model.columns if not column.is_hidden]
        if not (self.query.flat and self.tree.is_nested):
            return [name, *others]
        ancestors = Column("in", "in", self._render_ancestors, align="left", overflow="end")
        has_name_title = any(column.title == "name" for column in others)
        return [name if has_name_title else replace(name, title="name"), ancestors, *others]

    @cached_property
    def non_blank_columns(self) -> Sequence[Column]:
        """`columns`, without those that are blank in every row of a small table."""
        if len(self.columns) > _MAX_COLUMNS_FOR_BLANK_CHECK:
            return self.columns
        row_count = len(self.table_model.frame)
        if row_count <= _MAX_ROWS_FOR_BLANK_CHECK and self.table_model.root is None:
            rows = self.fetch_rows(pl.int_range(row_count, dtype=pl.UInt32, eager=True))
        elif len(self) <= _MAX_ROWS_FOR_BLANK_CHECK:
            rows = self.get_rows(0, len(self))
        else:
            return self.columns
        rows = [row for row in rows if self.render_spanning_cell(row) is None]
        name, *others = self.columns
        return [name, *([column for column in others if _has_text(column, rows)] or others[:1])]

    @cached_property
    def drawn_columns(self) -> Sequence[Column]:
        """`non_blank_columns` and the charts."""
        non_blank = set(self.non_blank_columns)
        return [column for column in self.columns if column.draw_chart or column in non_blank]

    @property
    def is_indented(self) -> bool:
        return self.tree.is_nested and not self.query.flat

    def get_rows(self, start: int, count: int) -> list[Row]:
        """Return up to `count` visible rows from the display index `start`."""
        return self.fetch_rows(self.visible_rows.get_slice(start, count))

    def fetch_rows(self, frame_indices: pl.Series) -> list[Row]:
        window = _RowWindow(self.table_model.frame, frame_indices)
        return [_WindowRow(window, offset, index) for offset, index in enumerate(frame_indices.to_list())]

    def get_depth(self, row: Row) -> int:
        return self.tree.count_ancestors(row.id) if self.is_indented else 0

    def is_branch(self, row: Row) -> bool:
        return self.is_indented and bool(self.tree.hierarchy.branches[row.id])

    def is_expanded(self, row: Row) -> bool:
        return bool(self.visible_rows.expanded[row.id])

    def get_prefix(self, row: Row) -> str:
        """Return the indentation and expander that precede the name of `row`."""
        if not self.is_indented:
            return ""
        expander = ("▾ " if self.is_expanded(row) else "▸ ") if self.is_branch(row) else "  "
        return "  " * self.get_depth(row) + expander

    def render_spanning_cell(self, row: Row) -> StyledText | None:
        render = self.table_model.render_spanning_cell
        return render(row) if render else None

    def format_ancestors(self, row: Row) -> str:
        names = (self.table_model.frame["name"][index] for index in self.tree.list_ancestors(row.id))
        return " > ".join(filter(None, names))

    def _render_ancestors(self, row: Row) -> Span:
        return Span(self.format_ancestors(row), "dim")


def _has_text(column: Column, rows: Sequence[Row]) -> bool:
    return any(get_plain_text(column.render_cell(row)).strip() for row in rows)


def resolve_sort(view: View, name: str | None) -> SortOrder | None:
    """Find the column whose key, title or run is `name`. The suffix ":reverse" reverses the order."""
    if not name:
        return None
    columns = [column for column in view.table_model.columns if column.sort_key is not None]
    requested = name.removesuffix(":reverse")
    text = requested.strip().lower()
    for field, expected in (
        ("key", text),
        ("title", text),
        ("run", text),
        ("title", _RENAMED_TITLES.get(text)),
    ):
        for column in columns:
            if (value := getattr(column, field)) and value.strip().lower() == expected:
                return SortOrder(column.key, reverse=requested != name)
    keys = format_list([column.key for column in columns], 20) or "none"
    raise InputError("--sort", f"no column is named {requested}; this view has {keys}")
