"""Select the columns that fit a width, and assign their widths. A larger width never selects fewer."""

from collections.abc import Callable, Collection, Sequence
from dataclasses import replace
from functools import cache
from itertools import groupby
from typing import NamedTuple

from perfdive.immutable import value_class
from perfdive.views.table import Column

MIN_COLUMN_GAP = 2
_MAX_COLUMN_GAP = 4
_MAX_CHART_WIDTH, _MAX_TILE_WIDTH = 41, 22
_NAME_WIDTH_FRACTION = 0.34  # of the table, which optional columns leave to a long name
_OVERFLOW_MARK_WIDTH = 5  # " +12▸"


class WidthRange(NamedTuple):
    minimum: int
    preferred: int


type ColumnMeasurer = Callable[[Column], WidthRange]


class PlacedColumn(NamedTuple):
    column: Column
    x: int
    width: int


@value_class
class ColumnLayout:
    placed: Sequence[PlacedColumn]
    navigable: Sequence[Column]  # the cursor's order: required and fitting columns, then dropped ones
    cursor_key: str  # differs from the requested key if that column's delta replaced it
    first_group: int  # the horizontal scroll position, among the groups that are not pinned
    hidden_left_count: int
    hidden_right_count: int


def fit_columns(
    columns: Sequence[Column],
    measure_column: ColumnMeasurer,
    width: int,
    cursor_key: str,
    first_group: int = 0,
) -> ColumnLayout:
    """Truncate text, drop optional columns, replace values with deltas, and scroll, in that order.

    `measure_column` renders a column's cells, so it is called only for columns that may be displayed.
    """
    selected, dropped, titles = _select_columns(columns, measure_column, width)

    @cache  # only a few of the deltas of many runs are ever measured
    def apply_title(column: Column) -> Column:
        return replace(column, title=titles[column]) if column in titles else column

    @cache
    def measure(column: Column) -> WidthRange:
        return measure_column(apply_title(column))

    dropped = [column for column in dropped if not column.draw_chart]
    if not dropped and _fits_in_width(selected, measure, width):
        available_width = width
    else:
        available_width = width - _OVERFLOW_MARK_WIDTH
    navigable = [column for column in (*selected, *dropped) if not column.draw_chart]
    cursor_key = _resolve_cursor_key(columns, navigable, cursor_key)
    if _fits_in_width(selected, measure, width) and any(column.key == cursor_key for column in selected):
        displayed, first_group, hidden_left_count = selected, 0, 0
        if not _fits_in_width(selected, measure, available_width):
            available_width = width
    else:
        displayed, first_group, hidden_left_count = _scroll_columns(
            navigable, measure, available_width, cursor_key, first_group
        )
    return ColumnLayout(
        _position_columns([*map(apply_title, displayed)], measure_column, available_width),
        navigable,
        cursor_key,
        first_group,
        hidden_left_count,
        len(set(navigable).difference(displayed)) - hidden_left_count,
    )


def _fits_in_width(columns: Collection[Column], measure: ColumnMeasurer, width: int) -> bool:
    remaining = width + MIN_COLUMN_GAP
    if len(columns) * MIN_COLUMN_GAP > remaining:
        return False
    return all((remaining := remaining - measure(column).minimum - MIN_COLUMN_GAP) >= 0 for column in columns)


def _select_columns(
    columns: Sequence[Column], measure: ColumnMeasurer, width: int
) -> tuple[list[Column], list[Column], dict[Column, str]]:
    """Return the columns to display, the optional ones that were dropped, and the titles that change."""
    name, *others = columns
    selected = [name, *(column for column in others if column.priority is None)]
    if _fits_in_width(selected, measure, width):
        name_reserve = _measure_name_reserve(measure(find_name_column(selected)), width)
        for priority in sorted({c.priority for c in others if c.priority is not None}, reverse=True):
            candidate = [name, *(c for c in others if c.priority is None or c.priority >= priority)]
            if not _fits_in_width(candidate, measure, width - name_reserve):
                break
            selected = candidate
        kept = set(selected)
        return selected, [column for column in others if column not in kept], {}
    deltas = [column for column in selected if column.role == "delta"]
    delta_groups = {column.group for column in deltas}
    values = {c.group: c for c in selected if c.role == "value" and c.group in delta_groups}
    return (
        [column for column in selected if values.get(column.group) is not column],
        [column for column in others if column.priority is not None],
        # A delta takes the title of the value that it replaces. The space is over the verdict's mark.
        {column: f"{values[column.group].title} " for column in deltas if column.group in values},
    )


def find_name_column(columns: Sequence[Column]) -> Column:
    """Return the column that identifies a row: the first, unless that is a status beside a name."""
    has_status = columns[0].overflow is None and len(columns) > 1 and columns[1].overflow == "middle"
    return columns[1] if has_status else columns[0]


def _measure_name_reserve(name: WidthRange, width: int) -> int:
    """Return the cells beyond its minimum that the name gets before any optional column."""
    return max(min(name.preferred, int(width * _NAME_WIDTH_FRACTION)) - name.minimum, 0)


def _resolve_cursor_key(columns: Sequence[Column], navigable: Sequence[Column], key: str) -> str:
    if any(column.key == key for column in navigable):
        return key
    group = next((column.group for column in columns if column.key == key), None)
    return next((column.key for column in navigable if group and column.group == group), columns[0].key)


def _scroll_columns(
    columns: Sequence[Column], measure: ColumnMeasurer, width: int, cursor_key: str, first_group: int
) -> tuple[list[Column], int, int]:
    """Return the displayed columns, the new `first_group`, and the number scrolled off to the left."""
    name, *others = columns
    groups = [list(group) for _, group in groupby(others, lambda column: column.group or (column.key,))]
    cursor_group = next((group for group in groups if any(c.key == cursor_key for c in group)), [])
    if not _fits_in_width([name, *cursor_group], measure, width):
        groups = [[column] for column in others]
        cursor_group = [column for column in cursor_group if column.key == cursor_key]
    pinned = [name, *(c for group in groups if any(column.is_pinned for column in group) for c in group)]
    if not _fits_in_width(dict.fromkeys([*pinned, *cursor_group]), measure, width):
        pinned = [name]
    groups = [group for group in groups if group[0] not in pinned]

    def list_columns(start: int, end: int) -> list[Column]:
        return [*pinned, *(column for group in groups[start:end] for column in group)]

    start = 0 if cursor_key == name.key else min(first_group, max(len(groups) - 1, 0))
    if cursor_group in groups:
        end = groups.index(cursor_group) + 1
        limit, start = min(start, end - 1), end - 1
        while start > limit and _fits_in_width(list_columns(start - 1, end), measure, width):
            start -= 1
    else:
        end = start + 1 if len(pinned) == 1 else start  # a name alone is useless, so truncate it further
    while end < len(groups) and _fits_in_width(list_columns(start, end + 1), measure, width):
        end += 1
    displayed = set(list_columns(start, end))
    return [column for column in columns if column in displayed], start, sum(map(len, groups[:start]))


def _position_columns(columns: Sequence[Column], measure: ColumnMeasurer, width: int) -> list[PlacedColumn]:
    """Start from the minimum widths, and share the remaining cells among truncated text, gaps and charts."""
    ranges = [measure(column) for column in columns]
    widths = [width_range.minimum for width_range in ranges]
    remaining = width - sum(widths) - MIN_COLUMN_GAP * (len(columns) - 1)
    while remaining < 0 and max(widths) > 1:
        widths[widths.index(max(widths))] -= 1
        remaining += 1
    name_index = columns.index(find_name_column(columns))
    name_increment = max(min(_measure_name_reserve(ranges[name_index], width), remaining), 0)
    widths[name_index] += name_increment
    remaining -= name_increment
    while remaining > 0 and (truncated := [i for i, r in enumerate(ranges) if widths[i] < r.preferred]):
        share = max(remaining // len(truncated), 1)
        for index in truncated:
            increment = min(share, ranges[index].preferred - widths[index], remaining)
            widths[index] += increment
            remaining -= increment
    stretched = [index for index, column in enumerate(columns) if column.draw_chart or column.is_tile]
    has_tiles = any(column.is_tile for column in columns)
    extra_gap = 0 if has_tiles else remaining // (len(columns) * (3 if stretched else 1))
    gap = min(MIN_COLUMN_GAP + extra_gap, _MAX_COLUMN_GAP)
    remaining -= (gap - MIN_COLUMN_GAP) * (len(columns) - 1)
    for index in stretched:
        limit = _MAX_TILE_WIDTH if has_tiles else _MAX_CHART_WIDTH
        widths[index] = max(min(widths[index] + remaining // len(stretched), limit), widths[index])
    if has_tiles:  # they touch, so each takes the gap after it
        widths, gap = [*(size + gap for size in widths[:-1]), widths[-1]], 0
    placed, x = [], 0
    for column, column_width in zip(columns, widths, strict=True):
        placed.append(PlacedColumn(column, x, column_width))
        x += column_width + gap
    return placed
