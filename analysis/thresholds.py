"""Relative changes and their comparison with a threshold, as expressions."""

import polars as pl

_EPSILON = 1e-12  # 103 / 100 - 1 is slightly above 0.03 in floating point


def compute_change(base: pl.Expr, value: pl.Expr) -> pl.Expr:
    """Return `value / base - 1`; null if either is null, or if only `base` is zero."""
    change = (value.cast(pl.Float64) - base) / base.abs()
    return pl.when(value == base).then(0.0).when(change.is_finite()).then(change)


def exceeds_threshold(change: pl.Expr, threshold: pl.Expr | float) -> pl.Expr:
    return change.abs() > threshold + _EPSILON
