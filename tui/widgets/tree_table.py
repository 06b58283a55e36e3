"""The tree table's keys and mouse actions. `DataTable` and `Tree` do work for every row, so are not used."""

from typing import Any, ClassVar

from textual.binding import Binding, BindingType

from perfdive.tui.widgets.lines import WHEEL_ROWS
from perfdive.tui.widgets.table_display import TableDisplay
from perfdive.views.table import ActionResult, Column, QuickFilter, StatusMessage, View
from perfdive.views.tree import SortOrder

_UNLIMITED = 1 << 40
_NOT_NESTED = StatusMessage("This table has no nested rows.")


class TreeTable(TableDisplay):
    BINDINGS: ClassVar[list[BindingType]] = [
        Binding("enter", "open_row", "open", tooltip="Open the row, expand it, or enlarge its details"),
        Binding("s", "cycle_sort", "sort", tooltip="Sort by this column; again to reverse, again to undo"),
        Binding("<", "sort_adjacent(-1)", tooltip="Sort by the previous column"),
        Binding(">", "sort_adjacent(1)", tooltip="Sort by the next column"),
        Binding("space", "toggle_expanded", "expand", tooltip="Expand or collapse the row"),
        Binding("+", "expand_all(True)", tooltip="Expand all rows"),
        Binding("-", "expand_all(False)", tooltip="Collapse all rows"),
        Binding("f", "toggle_flat", "flatten", tooltip="Flatten the tree, or restore it"),
        Binding("R", "toggle_quick_filter('regressions')", "regressions", tooltip="Show only regressions"),
        Binding("I", "toggle_quick_filter('improvements')", tooltip="Show only improvements"),
        Binding("C", "toggle_quick_filter('changed code')", "changed code", tooltip="Show only changed code"),
        Binding("down,j", "move_rows(1)", tooltip="Next row"),
        Binding("up,k", "move_rows(-1)", tooltip="Previous row"),
        Binding("right,l", "move_columns(1)", tooltip="Next column"),
        Binding("left,h", "move_columns(-1)", tooltip="Previous column"),
        Binding("pagedown,ctrl+f", "move_pages(1)", tooltip="Page down"),
        Binding("pageup,ctrl+b", "move_pages(-1)", tooltip="Page up"),
        Binding("ctrl+d", "move_pages(0.5)", tooltip="Half a page down"),
        Binding("ctrl+u", "move_pages(-0.5)", tooltip="Half a page up"),
        Binding("g,home", f"move_rows(-{_UNLIMITED})", tooltip="First row"),
        Binding("G,end", f"move_rows({_UNLIMITED})", tooltip="Last row"),
        Binding("0", f"move_columns(-{_UNLIMITED})", tooltip="First column"),
        Binding("$", f"move_columns({_UNLIMITED})", tooltip="Last column"),
    ]

    def is_action_listed(self, action: str) -> bool:
        projection = self.navigation.projection
        if action.startswith("toggle_quick_filter"):
            return any(name in action for name in projection.table_model.quick_filters)
        return len(projection) > 0 and {
            "open_row": type(projection.view).open_row is not View.open_row,
            "cycle_sort": any(column.sort_key is not None for column in projection.columns),
            "toggle_expanded": projection.is_indented,
            "toggle_flat": projection.tree.is_nested,
        }.get(action, True)

    def action_move_pages(self, count: float) -> None:
        navigation, page_size = self.navigation, self.update_viewport().complete_row_count
        row_count = int(count * page_size) or (1 if count > 0 else -1)
        last_start = len(navigation.projection) - page_size
        navigation.scroll_index = max(min(navigation.scroll_index + row_count, last_start), 0)
        self.action_move_rows(row_count)

    def action_move_columns(self, count: int) -> None:
        layout = self.update_viewport().layout
        keys = [column.key for column in layout.navigable]
        self.navigation.column_key = keys[max(min(keys.index(layout.cursor_key) + count, len(keys) - 1), 0)]
        self.host.update_cursor()

    def action_open_row(self) -> None:
        self.host.run_view_action(self._open_row)

    def action_cycle_sort(self) -> None:
        self.navigation.column_key = self.update_viewport().layout.cursor_key
        self.host.run_view_action(self._cycle_sort)

    def action_sort_adjacent(self, step: int) -> None:
        navigation, layout = self.navigation, self.update_viewport().layout
        sort, keys = navigation.projection.query.sort, [column.key for column in layout.navigable]
        index = keys.index(sort.column if sort and sort.column in keys else layout.cursor_key)
        candidates = layout.navigable[index + 1 :] if step > 0 else layout.navigable[:index][::-1]
        if column := next((column for column in candidates if column.sort_key is not None), None):
            navigation.column_key = column.key
            self.host.run_view_action(lambda: navigation.set_sort(SortOrder(column.key)))
        else:
            side = "right" if step > 0 else "left"
            self.host.run_view_action(lambda: StatusMessage(f"No sortable column to the {side}."))

    def action_toggle_expanded(self) -> None:
        self.host.run_view_action(self._toggle_expanded)

    def action_expand_all(self, is_expanded: bool) -> None:
        self._update_tree_query(
            expand_all=is_expanded, expanded=frozenset(), collapsed=frozenset(), flat=False
        )

    def action_toggle_flat(self) -> None:
        is_flat = self.navigation.projection.query.flat
        self._update_tree_query(flat=not is_flat, reveal_cursor=is_flat)

    def action_toggle_quick_filter(self, name: QuickFilter) -> None:
        navigation = self.navigation
        query = navigation.projection.query
        if name != query.quick_filter and name not in navigation.projection.table_model.quick_filters:
            reason = "code hashes for two runs" if name == "changed code" else "verdicts"
            self.host.run_view_action(
                lambda: StatusMessage(f"Cannot filter by {name}: this view has no {reason}.")
            )
            return
        self.host.run_view_action(
            lambda: navigation.update_query(
                quick_filter=None if query.quick_filter == name else name,
                collapsed=frozenset(),
                expand_all=query.expand_all or None,
            )
        )

    def on_mouse_scroll_down(self) -> None:
        self.action_move_rows(WHEEL_ROWS)

    def on_mouse_scroll_up(self) -> None:
        self.action_move_rows(-WHEEL_ROWS)

    def select_cell(self, display_index: int, column: Column) -> None:
        """Move the cursor to the clicked cell, or open its row if the cursor is already there."""
        navigation = self.navigation
        if (display_index, column.key) == (navigation.cursor_index, navigation.column.key):
            self.action_open_row()
        else:
            navigation.column_key = column.key
            self.scroll_to_row(display_index)

    def sort_by_column(self, column: Column) -> None:
        self.navigation.column_key = column.key
        self.action_cycle_sort()

    def toggle_row(self, display_index: int) -> None:
        self.navigation.cursor_index = display_index
        self.action_toggle_expanded()

    def _open_row(self) -> ActionResult:
        navigation = self.navigation
        if not (cursor := navigation.cursor):
            return None
        if (result := navigation.view.open_row(cursor)) is not None:
            return result
        is_branch = navigation.projection.is_branch(cursor.row)
        if is_branch and not navigation.projection.is_expanded(cursor.row):
            return self._toggle_expanded()
        sections = navigation.view.list_detail_sections(cursor)
        if navigation.is_details_expanded or any(item.render_lines(self.size.width, 0) for item in sections):
            navigation.is_details_expanded = not navigation.is_details_expanded
            return None
        return self._toggle_expanded() if is_branch else None

    def _cycle_sort(self) -> ActionResult:
        if self.navigation.column.sort_key is None:
            return StatusMessage("This column is not sortable. Move to another with the arrow keys.")
        self.navigation.cycle_sort()
        return None

    def _toggle_expanded(self) -> ActionResult:
        navigation = self.navigation
        projection = navigation.projection
        if not (cursor := navigation.cursor) or not projection.is_indented:
            return _NOT_NESTED
        if projection.is_branch(cursor.row):
            navigation.set_expanded(cursor.row.id, is_expanded=not projection.is_expanded(cursor.row))
        elif ancestors := projection.tree.list_ancestors(cursor.row.id):
            navigation.set_expanded(ancestors[-1], is_expanded=False)
        return None

    def _update_tree_query(self, **changes: Any) -> None:
        navigation = self.navigation
        is_nested = navigation.projection.tree.is_nested
        self.host.run_view_action(lambda: navigation.update_query(**changes) if is_nested else _NOT_NESTED)
