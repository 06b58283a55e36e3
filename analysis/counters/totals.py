"""Sum measurements over intervals and scopes, to one value for each repetition."""

from typing import Literal

import polars as pl

from perfdive.analysis.counters.frames import aggregate_columns, has_values, select_first_values
from perfdive.analysis.counters.traits import get_traits
from perfdive.ratios import REPETITION_KEYS, compute_ratio_weights

IS_NUMBER = pl.col("value").abs() < 1e100  # not NaN or infinite, and safe to sum and square
type BreakdownAxis = Literal["scope", "time"]
ADDITIVE_COLUMNS = ("value", "resolution", "stddev", "stderr", "min", "max")
_LABEL_COLUMNS = ("unit", "direction", "primary", "exact", "missing", "failure", "note", "statistic", "n")


def sum_measurements(measurements: pl.DataFrame, preserved_axis: BreakdownAxis | None = None) -> pl.DataFrame:
    """Return a row for each metric, repetition and value of `preserved_axis`.

    Counts are summed. Wall time is not summed over scopes. See `_weight_ratios` for ratios and rates.
    """
    axes = [axis for axis in ("scope", "time") if axis != preserved_axis]
    measurements = measurements.with_columns(value=pl.when(IS_NUMBER).then("value"))
    if not any(has_values(measurements, axis) for axis in axes):
        return measurements.drop(axes)
    keys = [*REPETITION_KEYS, "metric", *([preserved_axis] if preserved_axis else [])]
    sums = _sum_rows(measurements, keys)
    traits = {name: get_traits(name, unit) for name, unit in sums["metric", "unit"].unique().rows()}
    wall_times = [name for name in traits if traits[name].role == "elapsed" and "scope" in axes]
    ratios = [name for name in traits if traits[name].is_ratio and name not in wall_times]
    if not wall_times and not ratios:
        return sums
    metric = pl.col("metric")
    # All CPUs share one wall time, so only the maximum is kept.
    wall_time_rows = measurements.filter(metric.is_in(wall_times)).sort(
        "value", descending=True, nulls_last=True, maintain_order=True
    )
    parts = (
        wall_time_rows.unique([*REPETITION_KEYS, "metric", "time"], keep="first"),
        _weight_ratios(measurements.filter(metric.is_in(ratios)), measurements, keys),
    )
    corrected = pl.concat(
        [_sum_rows(pl.concat(parts), keys), sums.filter(~metric.is_in(wall_times + ratios))], how="diagonal"
    )
    return sums[keys].join(corrected, on=keys, nulls_equal=True, maintain_order="left")


def _weight_ratios(ratios: pl.DataFrame, measurements: pl.DataFrame, keys: list[str]) -> pl.DataFrame:
    """Scale `ratios` so that their sum is their weighted mean.

    A rate such as B/s is averaged over time only, and summed over concurrent CPUs and threads.
    """
    is_rate = pl.col("unit").fill_null("").str.ends_with("/s")
    ratios = ratios.with_columns(
        compute_ratio_weights(ratios, measurements), rate_scope=pl.when(is_rate).then("scope")
    )
    weight, group_keys = pl.col("weight"), [*keys, "rate_scope"]
    part_count = weight.count().over(group_keys)
    return ratios.with_columns(
        pl.col(ADDITIVE_COLUMNS) * weight / weight.sum().over(group_keys),
        note=pl.coalesce("note", pl.when(part_count > 1).then(pl.format("the mean of {} parts", part_count))),
    ).drop("weight", "rate_scope")


def _sum_rows(measurements: pl.DataFrame, keys: list[str]) -> pl.DataFrame:
    """Sum by `keys`. Errors may be correlated, so they are added linearly."""
    value = pl.col("value")
    aggregations: dict[str, pl.Expr] = {
        name: pl.when(pl.col(name).count() > 0).then(pl.col(name).sum()) for name in ADDITIVE_COLUMNS
    }
    aggregations["running_fraction"] = (
        pl.col("running_fraction").fill_null(1).filter(value.is_not_null()).mean()
    )
    return aggregate_columns(measurements, keys, select_first_values(*_LABEL_COLUMNS) | aggregations)
