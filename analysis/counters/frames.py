"""Frame operations that skip all-null columns."""

from collections.abc import Mapping

import polars as pl

from perfdive.analysis.masks import invert_indices, repeat_value


def has_values(frame: pl.DataFrame, column: str) -> bool:
    return frame[column].null_count() < frame.height


def filter_rows(frame: pl.DataFrame, condition: pl.Expr) -> pl.DataFrame:
    """Equal to `frame.filter`, but several times faster on a wide frame of which few rows match."""
    return frame[frame.select(condition.arg_true()).to_series()] if frame.height else frame


def gather_rows(frame: pl.DataFrame, indices: pl.Series) -> pl.DataFrame:
    """Equal to `frame[indices]`, but an all-null column is not gathered."""
    gathered = frame[[name for name in frame.columns if has_values(frame, name)]][indices].to_dict()
    return pl.DataFrame(
        [
            gathered[column.name] if column.name in gathered else create_nulls(column, len(indices))
            for column in frame
        ]
    )


def aggregate_columns(
    frame: pl.DataFrame, keys: list[str], aggregations: Mapping[str, pl.Expr]
) -> pl.DataFrame:
    """Group `frame` by `keys` and apply `aggregations`. An all-null column is not aggregated."""
    required = {
        name: aggregation
        for name, aggregation in aggregations.items()
        if name not in frame or has_values(frame, name)
    }
    groups = frame.group_by(keys, maintain_order=True).agg(**required)
    return groups.hstack(
        [create_nulls(frame[name], groups.height) for name in aggregations if name not in required]
    )


def select_first_values(*columns: str) -> dict[str, pl.Expr]:
    return {name: pl.col(name).first(ignore_nulls=True) for name in columns}


def create_nulls(column: pl.Series, size: int) -> pl.Series:
    """Return `size` nulls with the name and type of `column`."""
    return repeat_value(None, column.dtype, size).alias(column.name)


def gather_by_slot(column: pl.Series, slots: pl.Series, size: int) -> pl.Series:
    """Return `size` values, with each of `column` at its index in `slots`. The last of a slot is kept."""
    return column[invert_indices(slots, size)]
