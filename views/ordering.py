"""Full and partial sorts of row indices. At a million rows, sorting one window is many times faster."""

from collections.abc import Sequence
from math import isqrt
from operator import ge, gt, le, lt
from typing import NamedTuple

import polars as pl

from perfdive.analysis.masks import create_false_mask, fill_false

_SAMPLE_STRIDE = 97
_MAX_ROWS_FOR_FULL_SORT = 2000
_MAX_GATHERED_SHARE = 0.1


class SortKey(NamedTuple):
    values: pl.Series  # one for each row of the frame
    descending: bool = False


def sort_masked_rows(mask: pl.Series, keys: Sequence[SortKey], limit: int | None = None) -> pl.Series:
    """Return the first `limit` indices of `mask`, sorted by `keys` with nulls last, then by index."""
    if limit is not None and mask.sum() > _MAX_ROWS_FOR_FULL_SORT:
        return PartialSorter(mask, keys).sort_window(0, limit)[1].head(limit)
    return _sort_rows(mask.arg_true(), keys).slice(0, limit)


def _sort_rows(rows: pl.Series, keys: Sequence[SortKey]) -> pl.Series:
    for key in reversed(keys):
        values = key.values[rows]
        if len(rows) > 1 and (values.has_nulls() or values.min() != values.max()):
            rows = rows[values.arg_sort(descending=key.descending, nulls_last=True)]
    return rows


class PartialSorter(NamedTuple):
    """Queries on the order of `sort_masked_rows(mask, keys)` that avoid a full sort."""

    mask: pl.Series  # as long as the keys
    keys: Sequence[SortKey]

    def get_rank(self, row: int) -> int:
        return int(self._mask_predecessors(row).sum())

    def sort_window(self, start: int, end: int) -> tuple[int, pl.Series]:
        """Return the first rank and the rows of a sorted window that covers the ranks `start` to `end`.

        Two pivots from a sorted sample bound the window. Their distance grows until it covers the ranks.
        """
        pivots = _sort_rows(self.mask.gather_every(_SAMPLE_STRIDE).arg_true() * _SAMPLE_STRIDE, self.keys)
        row_count = int(self.mask.sum())
        first_pivot, last_pivot = (rank * len(pivots) // row_count for rank in (start, end))
        # Over three standard deviations of a pivot's rank, which is more certain near either end.
        margin = 3 * isqrt(max(min(last_pivot, len(pivots) - first_pivot), 0)) + 4
        while True:
            low, high = first_pivot - margin, last_pivot + margin
            below_low = (
                self._mask_predecessors(pivots[low])
                if 0 <= low < len(pivots)
                else create_false_mask(len(self.mask))
            )
            below_high = self._mask_predecessors(pivots[high]) if high < len(pivots) else self.mask
            first_rank = int(below_low.sum())
            if first_rank <= start and below_high.sum() >= min(end, row_count):
                return first_rank, _sort_rows((below_high & ~below_low).arg_true(), self.keys)
            margin *= 8

    def _mask_predecessors(self, row: int) -> pl.Series:
        precedes, ties = create_false_mask(len(self.mask)), self.mask
        for key in self.keys:
            pivot, is_last = key.values.slice(row, 1), key is self.keys[-1]
            if ties.sum() > len(ties) * _MAX_GATHERED_SHARE:
                is_before, is_equal = _compare_with_pivot(key, pivot, row if is_last else None)
            else:
                rows = ties.arg_true()
                index = int(ties.head(row).sum()) if is_last else None
                is_before, is_equal = (
                    create_false_mask(len(ties)).scatter(rows.filter(mask), True)
                    for mask in _compare_with_pivot(key._replace(values=key.values[rows]), pivot, index)
                )
            precedes, ties = precedes | ties & is_before, ties & is_equal
        if not ties.any():  # the last key resolves them, unless its pivot is null
            return precedes
        is_earlier = (~create_false_mask(row)).append(create_false_mask(len(ties) - row)).rechunk()
        return precedes | ties & is_earlier


def _compare_with_pivot(key: SortKey, pivot: pl.Series, index: int | None) -> tuple[pl.Series, pl.Series]:
    """Return masks of the values of `key` that precede `pivot`, and of those that tie with it.

    With `index`, an equal value precedes `pivot` if it is before that index. Each is then compared only once.
    """
    values = key.values
    if pivot.has_nulls():
        return values.is_not_null(), values.is_null()
    precedes, precedes_or_equals = (gt, ge) if key.descending else (lt, le)
    if index is None:
        return fill_false(precedes(values, pivot)), values.eq_missing(pivot)
    is_before = precedes_or_equals(values.head(index), pivot).append(precedes(values.slice(index), pivot))
    return fill_false(is_before).rechunk(), create_false_mask(len(values))
