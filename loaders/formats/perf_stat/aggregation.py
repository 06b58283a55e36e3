"""Make rows additive over CPUs, cgroups and intervals, as the model requires."""

from collections.abc import Collection
from itertools import pairwise

import polars as pl

from perfdive.frames import cast_to_schema
from perfdive.model import MEASUREMENTS
from perfdive.ratios import REPETITION_KEYS, SENSOR_UNITS, compute_ratio_weights


def build_additive_rows(rows: pl.DataFrame) -> pl.DataFrame:
    return cast_to_schema(_combine_ratios(_move_cgroups_to_scope(rows)), MEASUREMENTS)


def _move_cgroups_to_scope(rows: pl.DataFrame) -> pl.DataFrame:
    """Move each cgroup from `benchmark` to `scope`, unless one cgroup contains another."""
    cgroup = pl.col("benchmark").replace("", None)
    if not rows.select(cgroup.is_not_null().any()).item():
        return rows
    # An event that is also counted outside any cgroup is counted for the root.
    cgroups = rows.filter(cgroup.is_not_null().any().over("metric"))["benchmark"].fill_null("").unique()
    if _has_nested_cgroups(cgroups.to_list()):
        return rows
    scope = pl.concat_str("scope", cgroup, separator=" ", ignore_nulls=True).replace("", None)
    return rows.with_columns(scope=scope, benchmark=pl.lit(""))


def _has_nested_cgroups(cgroups: Collection[str]) -> bool:
    paths = sorted(f"{name.strip('/')}/".lstrip("/") for name in cgroups)
    return any(inner.startswith(outer) for outer, inner in pairwise(paths))


def _combine_ratios(rows: pl.DataFrame) -> pl.DataFrame:
    """Sum rates over CPUs, and average the ratios that analysis cannot identify by name or unit."""
    unit = pl.col("unit").fill_null("")
    is_rate = unit.str.ends_with("/s")
    is_identifiable = unit.is_in(["%", "B", "hits", "misses"]) | (pl.col("metric") == "GHz")
    is_ratio = (pl.col("is_ratio").fill_null(False) & ~is_identifiable) | unit.is_in(SENSOR_UNITS)
    needs_combining = pl.when(is_rate).then(pl.col("scope").is_not_null()).otherwise(is_ratio)
    mask = rows.select(needs_combining).to_series()
    if not mask.any():
        return rows
    value = pl.col("value")
    parts = rows.filter(mask)
    parts = parts.with_columns(compute_ratio_weights(parts, rows), time=pl.when(is_rate).then("time"))
    weight = pl.col("weight")
    mean = (value * weight / weight.sum()).sum()
    combined_rows = parts.group_by(*REPETITION_KEYS, "metric", "time", maintain_order=True).agg(
        pl.col("unit", "failure").first(),
        resolution=pl.col("resolution").max(),
        value=pl.when(value.count() == 0).then(None).when(is_rate.first()).then(value.sum()).otherwise(mean),
        missing=pl.when(value.count() == 0).then(pl.col("missing").first()),
        note=pl.when(value.count() > 1, ~is_rate.first()).then(
            pl.format("the mean of {} parts", value.count())
        ),
    )
    return pl.concat([rows.filter(~mask), combined_rows], how="diagonal")
