"""Sort, filter and collapse a `TableModel`, giving the frame indices of the visible rows.

The frame is never reordered. Sets of rows are the masks of `RowHierarchy`.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from itertools import count
from typing import NamedTuple

import polars as pl

from perfdive.analysis.masks import repeat_value
from perfdive.analysis.search import match_filter
from perfdive.immutable import value_class
from perfdive.views.hierarchy import RowHierarchy, pad_mask
from perfdive.views.ordering import PartialSorter, SortKey, sort_masked_rows
from perfdive.views.table import Column, QuickFilter, TableModel

_HEAD_ROW_COUNT = 1000
_MAX_ROWS_FOR_FAST_SEARCH = 20_000


@value_class
class SortOrder:
    column: str
    reverse: bool = False


@value_class
class TableQuery:
    sort: SortOrder | None = None
    filter: str = ""
    flat: bool = False
    expand_all: bool | None = None  # None expands the rows that the model or the filter selects
    expanded: frozenset[int] = frozenset()
    collapsed: frozenset[int] = frozenset()
    top: int | None = None  # the maximum number of siblings
    quick_filter: QuickFilter | None = None


class _FilterMasks(NamedTuple):
    """Each mask is None if no filter defines it."""

    included: pl.Series | None = None
    match_ancestors: pl.Series | None = None
    matches: pl.Series | None = None


@dataclass(eq=False)
class VisibleRows:
    """The result of a query. Only the requested window is sorted."""

    visible: pl.Series
    expanded: pl.Series
    matches: pl.Series | None  # the rows whose own text matches the filter
    create_sorter: Callable[[], PartialSorter]
    _window: tuple[int, pl.Series] | None = None

    def __len__(self) -> int:
        return self._row_count

    @cached_property
    def _row_count(self) -> int:
        return int(self.visible.sum())

    @cached_property
    def _head(self) -> pl.Series:
        return sort_masked_rows(*self._sorter, _HEAD_ROW_COUNT)

    @cached_property
    def rows(self) -> pl.Series:
        return self._head if len(self) <= _HEAD_ROW_COUNT else sort_masked_rows(*self._sorter)

    @cached_property
    def _sorter(self) -> PartialSorter:
        return self.create_sorter()

    def get_slice(self, start: int, count: int) -> pl.Series:
        if (end := min(start + count, len(self))) <= _HEAD_ROW_COUNT:
            return self._head.slice(start, count)
        if end - start > len(self) // 2:  # a partial sort would save nothing
            return self.rows.slice(start, count)
        first_rank, rows = self._window or (0, pl.Series())
        if start < first_rank or end > first_rank + len(rows):
            first_rank, rows = self._window = self._sorter.sort_window(start, end)
        return rows.slice(start - first_rank, count)

    def get_display_index(self, row: int) -> int | None:
        if not self.visible[row]:
            return None
        is_head_cheap = "_head" in vars(self) or len(self) <= _HEAD_ROW_COUNT
        index = self._head.index_of(row) if is_head_cheap else None
        return self._sorter.get_rank(row) if index is None else index

    def is_match(self, row: int) -> bool:
        return self.matches is not None and bool(self.matches[row])

    def find_first_match(self) -> int:
        return 0 if self.matches is None else self.matches[self._head].arg_max() or 0


class TableTree:
    """The hierarchy of a `TableModel`, with the caches that its queries share."""

    def __init__(self, table_model: TableModel) -> None:
        self.table_model = table_model
        self._frame = table_model.frame
        self.hierarchy = table_model.hierarchy or RowHierarchy(self._frame)
        self._size = len(self._frame)
        self._root = self._size if table_model.root is None else table_model.root
        self._depths = {self._size: -1, self._root: -1}
        self._cached_sort_keys: tuple[SortOrder | None, list[SortKey]] | None = None

    @cached_property
    def is_nested(self) -> bool:
        """Whether any child of the root has children."""
        return (self.hierarchy.parents.filter(self.hierarchy.branches.head(self._size)) == self._root).any()

    @cached_property
    def search_text(self) -> pl.Series:
        model = self.table_model
        text = model.get_search_text() if model.get_search_text else self._frame["name"]
        return text if model.is_search_text_lowercase else text.cast(pl.String).str.to_lowercase()

    @property
    def is_search_slow(self) -> bool:
        return self._size > _MAX_ROWS_FOR_FAST_SEARCH and "search_text" not in vars(self)

    def list_ancestors(self, row: int, *, stop_at_root: bool = True) -> list[int]:
        """Return the ancestors of `row`, outermost first."""
        ancestors = []
        while (row := self.hierarchy.parents[row]) != self._size and not (stop_at_root and row == self._root):
            ancestors.append(row)
        return ancestors[::-1]

    def count_ancestors(self, row: int) -> int:
        """Return the length of `list_ancestors(row)`. The rows on a screen share most of their ancestors."""
        path = []
        while row not in self._depths:
            path.append(row)
            row = self.hierarchy.parents[row]
        self._depths |= zip(reversed(path), count(self._depths[row] + 1), strict=False)
        return self._depths[path[0] if path else row]

    def get_path(self, row: int) -> tuple[str, ...]:
        return tuple(self._keys[[*self.list_ancestors(row, stop_at_root=False), row]])

    def find_row(self, path: Sequence[str]) -> int | None:
        """Return the row at `path`, a sequence of keys or names, or else its nearest existing ancestor."""
        row = None
        for name in path:
            is_sibling = self.hierarchy.parents == (self._size if row is None else row)
            for names in (self._keys, self._frame["name"]):
                if (is_match := names.filter(is_sibling).cast(pl.String) == name).any():
                    row = int(is_sibling.arg_true().filter(is_match)[0])
                    break
            else:
                break
        return row

    def find_equal_row(self, other: TableTree, row: int) -> int | None:
        """Return `find_row` for the path of `row` in `other`. The same index is tried first."""
        path = other.get_path(row)
        return row if row < self._size and self.get_path(row) == path else self.find_row(path)

    @property
    def _keys(self) -> pl.Series:
        return self._frame["key" if "key" in self._frame.columns else "name"]

    def run_query(self, query: TableQuery) -> VisibleRows:
        included, match_ancestors, matches = self._apply_filters(query)
        expanded = (
            self.hierarchy.create_mask([]) if query.flat else self._mask_expanded(query, match_ancestors)
        )
        keys = self._get_sort_keys(query.sort)
        if query.flat:
            visible = self._mask_leaves() if included is None else self._mask_leaves() & included
            if query.top:
                visible = self.hierarchy.create_mask(
                    sort_masked_rows(visible.head(self._size), keys, query.top)
                )
        else:
            visible = self._mask_visible(expanded, included)
            if query.top:
                # Limiting the outline first excludes most leaves without sorting them.
                outline = self._mask_outline(visible, expanded)
                included = visible & ~outline | self._limit_siblings(outline, keys, query.top)
                visible = self._mask_visible(expanded, included)
                visible = visible & outline | self._limit_siblings(visible & ~outline, keys, query.top)
        return VisibleRows(visible, expanded, matches, partial(self._create_sorter, visible, expanded, keys))

    def sort_by_default(self, mask: pl.Series, limit: int) -> pl.Series:
        """Return the first `limit` rows of `mask` in the default order, regardless of their parents."""
        return sort_masked_rows(mask, self._get_sort_keys(None), limit)

    def is_descending(self, column: Column, sort: SortOrder) -> bool:
        dtype = self._frame.lazy().select(column.sort_expression).collect_schema().dtypes()[0]
        return dtype.is_numeric() != sort.reverse

    def _mask_column(self, column: str) -> pl.Series:
        return (
            pad_mask(self._frame[column]) if column in self._frame.columns else self.hierarchy.create_mask([])
        )

    def _mask_leaves(self) -> pl.Series:
        leaves = self._mask_column("leaf") if "leaf" in self._frame.columns else ~self.hierarchy.branches
        return leaves & self._root_descendants

    def _mask_visible(self, expanded: pl.Series, included: pl.Series | None) -> pl.Series:
        root = self.hierarchy.create_mask([self._root])
        expanded = expanded if included is None else expanded & included
        children = self.hierarchy.mask_children(root | self.hierarchy.mask_connected(expanded, root))
        return children if included is None else children & included

    def _mask_outline(self, visible: pl.Series, expanded: pl.Series) -> pl.Series:
        """Return the `visible` rows that are expanded or have an expanded sibling. They are usually few."""
        return visible & self.hierarchy.mask_children(self.hierarchy.mask_parents(visible & expanded))

    def _limit_siblings(self, mask: pl.Series, keys: list[SortKey], limit: int) -> pl.Series:
        rows = sort_masked_rows(mask, keys)
        sibling_rank = pl.int_range(pl.len()).over(self.hierarchy.parents[rows])
        return self.hierarchy.create_mask(rows.to_frame().filter(sibling_rank < limit).to_series())

    def _mask_expanded(self, query: TableQuery, match_ancestors: pl.Series | None) -> pl.Series:
        if query.expand_all is not None:
            initial = self.hierarchy.branches if query.expand_all else self.hierarchy.create_mask([])
        else:
            initial = self._mask_column("open")
            initial = initial if match_ancestors is None else initial | match_ancestors
        expanded = initial | self.hierarchy.create_mask(query.expanded)
        return expanded & ~self.hierarchy.create_mask(query.collapsed) & self.hierarchy.branches

    @cached_property
    def _root_descendants(self) -> pl.Series:
        if self.table_model.root is None:
            return ~self.hierarchy.create_mask([self._size])
        return self.hierarchy.mask_descendants(self.hierarchy.create_mask([self._root]))

    def _apply_filters(self, query: TableQuery) -> _FilterMasks:
        model = self.table_model
        selected = None if model.row_mask is None else pad_mask(model.row_mask)
        if query.quick_filter and query.quick_filter in model.quick_filters:
            passes = pad_mask(
                self._frame.with_columns(_mask=model.quick_filters[query.quick_filter])["_mask"]
            )
            selected = passes if selected is None else selected & passes
        if not query.filter:
            if selected is None:
                return _FilterMasks()
            ancestors = self.hierarchy.mask_ancestors(selected)
            return _FilterMasks(selected | ancestors, ancestors)
        matches = pad_mask(match_filter(self.search_text, query.filter)) & self._root_descendants
        subtrees = matches | self.hierarchy.mask_descendants(matches)
        if selected is not None:
            matches = subtrees = subtrees & selected
        ancestors = self.hierarchy.mask_ancestors(matches)
        return _FilterMasks(subtrees | ancestors, ancestors, matches)

    def _get_sort_keys(self, sort: SortOrder | None) -> list[SortKey]:
        if self._cached_sort_keys is None or self._cached_sort_keys[0] != sort:
            keys = [SortKey(self._frame["pin"].fill_null(0))] if "pin" in self._frame.columns else []
            expression, descending = self.table_model.default_sort_key, True
            for column in self.table_model.columns:
                if sort and column.key == sort.column and column.sort_key is not None:
                    expression, descending = column.sort_expression, self.is_descending(column, sort)
            if expression is not None:
                values = self._frame.with_columns(_key=expression)["_key"]
                has_nan = values.dtype.is_float() and values.is_nan().any()
                keys.append(SortKey(values.fill_nan(None) if has_nan else values, descending))
            self._cached_sort_keys = sort, keys
        return self._cached_sort_keys[1]

    def _create_sorter(self, visible: pl.Series, expanded: pl.Series, keys: list[SortKey]) -> PartialSorter:
        """Sort only the outline. Every other row follows its parent, in the order of `keys`."""
        if (visible & expanded).any():
            outline = self._mask_outline(visible, expanded)
            rows = sort_masked_rows(outline, [SortKey(self.hierarchy.parents), *keys])
            ranks = self.hierarchy.compute_preorder_ranks(rows) * 2
            parent_ranks = repeat_value(0, pl.UInt32, self._size + 1).scatter(rows, ranks + 1)[
                self.hierarchy.parents
            ]
            keys = [SortKey(parent_ranks.scatter(rows, ranks)), *keys]
        return PartialSorter(visible.head(self._size), keys)
