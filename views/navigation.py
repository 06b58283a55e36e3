"""The user's state in one view: the query, the cursor and the scroll position."""

from dataclasses import dataclass, field, replace
from typing import Any

from perfdive.views.projection import TableProjection
from perfdive.views.table import Column, CursorPosition, NavigationTarget, View
from perfdive.views.tree import SortOrder


@dataclass(eq=False)
class NavigationState:
    projection: TableProjection
    pane: str
    cursor_index: int = 0  # among the visible rows
    column_key: str | None = None  # None is the first column
    scroll_index: int = 0  # the first row on screen
    is_details_expanded: bool = False
    closes_tab_owner: bool = False  # `esc` skips the table below this view, which was never displayed
    widget_state: dict[str, Any] = field(default_factory=dict)  # for a custom widget's zoom or selection

    @classmethod
    def from_target(cls, target: NavigationTarget, pane: str) -> NavigationState:
        state = cls(TableProjection(target.view), target.pane or pane, column_key=target.column)
        state.move_to_row(state.projection.tree.find_row(target.path))
        return state

    @property
    def view(self) -> View:
        return self.projection.view

    @property
    def cursor(self) -> CursorPosition | None:
        rows = self.projection.get_rows(self.cursor_index, 1)
        return CursorPosition(rows[0], self.column) if rows else None

    @property
    def column(self) -> Column:
        columns = self.projection.columns
        return next((column for column in columns if column.key == self.column_key), columns[0])

    @property
    def _cursor_row(self) -> int | None:
        return next(iter(self.projection.visible_rows.get_slice(self.cursor_index, 1).to_list()), None)

    def move_cursor(self, row_offset: int) -> None:
        self.cursor_index = max(min(self.cursor_index + row_offset, len(self.projection) - 1), 0)

    def move_to_row(self, row: int | None, *, expand: bool = True) -> None:
        """Move to the frame index `row`, or its nearest visible ancestor, or else the first row."""
        path_rows = [] if row is None else [*self.projection.tree.list_ancestors(row), row]
        if (
            expand
            and row is not None
            and len(path_rows) > 1
            and not self.projection.visible_rows.visible[row]
        ):
            ancestors, query = frozenset(path_rows[:-1]), self.projection.query
            expanded = self.projection.replace_query(
                expanded=query.expanded | ancestors, collapsed=query.collapsed - ancestors
            )
            if expanded.visible_rows.visible[row]:
                self.projection = expanded
        indices = map(self.projection.visible_rows.get_display_index, reversed(path_rows))
        self.cursor_index = next((index for index in indices if index is not None), 0)

    def update_query(self, *, reveal_cursor: bool = False, **changes: Any) -> None:
        """Apply `changes` to the query, and keep the cursor on its row."""
        row = self._cursor_row
        self.projection = self.projection.replace_query(**changes)
        self.move_to_row(row, expand=reveal_cursor)

    def set_sort(self, sort: SortOrder | None) -> None:
        self.projection = self.projection.replace_query(sort=sort)
        self.cursor_index = self.scroll_index = 0

    def cycle_sort(self) -> None:
        """Sort by the cursor's column, then in reverse, then in the view's default order."""
        key, sort = self.column.key, self.projection.query.sort
        if sort is None or sort.column != key:
            self.set_sort(SortOrder(key))
        else:
            self.set_sort(None if sort.reverse else SortOrder(key, reverse=True))

    def set_filter(self, text: str) -> None:
        query = self.projection.query
        if text == query.filter:
            return
        row = self._cursor_row
        self.projection = self.projection.replace_query(
            filter=text, collapsed=frozenset(), expand_all=query.expand_all or None
        )
        self.scroll_index = 0
        if not text or (row is not None and self.projection.visible_rows.is_match(row)):
            self.move_to_row(row)
        else:
            self.cursor_index = self.projection.visible_rows.find_first_match()

    def set_expanded(self, row: int, *, is_expanded: bool) -> None:
        query = self.projection.query
        if is_expanded:
            self.update_query(expanded=query.expanded | {row}, collapsed=query.collapsed - {row})
        else:
            self.update_query(expanded=query.expanded - {row}, collapsed=query.collapsed | {row})

    def replace_view(self, view: View) -> None:
        """Display `view` with the same query, and with the cursor on the corresponding row."""
        old, new = self.projection, TableProjection(view)
        has_same_frame = new.table_model.frame is old.table_model.frame

        def map_row(row: int | None) -> int | None:
            return row if has_same_frame or row is None else new.tree.find_equal_row(old.tree, row)

        def map_rows(rows: frozenset[int]) -> frozenset[int]:
            return frozenset(row for row in map(map_row, rows) if row is not None)

        row = map_row(self._cursor_row)
        query = replace(
            old.query, expanded=map_rows(old.query.expanded), collapsed=map_rows(old.query.collapsed)
        )
        self.projection = TableProjection(view, query, new.tree)
        self.move_to_row(row, expand=False)
