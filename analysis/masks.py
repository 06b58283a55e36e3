"""Operations on masks and constants that avoid the overhead of Polars' query engines.

Arithmetic, comparisons and `zip_with` on a series take microseconds. `fill_null`, `is_in`, `pl.repeat` and
every expression run a query, which takes a hundred times longer on a small table.
"""

import polars as pl

_MAX_IN_MEMORY_ROWS = 100_000
_FALSE = pl.Series([False])


def repeat_value(value: object, dtype: pl.DataType | type[pl.DataType], length: int) -> pl.Series:
    return pl.Series([value], dtype=dtype).new_from_index(0, length)


def create_false_mask(length: int) -> pl.Series:
    return _FALSE.new_from_index(0, length)


def fill_false(mask: pl.Series) -> pl.Series:
    """Return `mask` with false in place of null."""
    return mask.zip_with(mask, _FALSE) if mask.has_nulls() else mask


def keep_where(values: pl.Series, mask: pl.Series) -> pl.Series:
    """Return `values`, with null wherever `mask` is not true."""
    return values.zip_with(mask, pl.Series([None], dtype=values.dtype))


def is_present(values: pl.Series) -> pl.Series:
    """Return a mask of the `values` that are not null."""
    if 0 < values.count() < len(values):
        return fill_false(values == values)
    mask = create_false_mask(len(values)).alias(values.name)
    return mask if values.has_nulls() else ~mask


def fill_nulls(values: pl.Series, fallback: pl.Series) -> pl.Series:
    """Return `values` with each null replaced from `fallback`, which may be one value."""
    if not values.count() and (len(values), values.dtype) == (len(fallback), fallback.dtype):
        return fallback.alias(values.name)
    return values.zip_with(is_present(values), fallback) if values.has_nulls() else values


def invert_indices(indices: pl.Series, length: int) -> pl.Series:
    """Return, for each index below `length`, its last position in `indices`, or null."""
    positions = pl.int_range(len(indices), dtype=pl.UInt32, eager=True)
    return positions.clear(length).scatter(indices, positions)


def add_outer(outer: pl.Series, inner: pl.Series) -> pl.Series:
    """Return each of `outer` plus each of `inner`, as nested loops would."""
    if outer.is_empty() or inner.is_empty():
        return outer.clear()
    return (inner.reshape((1, -1)).new_from_index(0, len(outer)) + outer).reshape((-1,))


def find_span(mask: pl.Series) -> slice:
    """Return the shortest slice that contains every true element of `mask`."""
    rows = mask.arg_true()
    return slice(rows[0], rows[-1] + 1) if len(rows) else slice(0, 0)


def collect_columns(query: pl.LazyFrame, row_count: int) -> list[pl.Series]:
    """Streaming takes longer to start, but uses all cores, and never holds whole intermediate columns."""
    is_large = row_count > _MAX_IN_MEMORY_ROWS
    return query.collect(engine="streaming" if is_large else "in-memory").rechunk().get_columns()
