"""Resolve the rows that name one metric twice for the same repetition, scope and interval."""

import polars as pl

_KEY = ("run", "repetition", "benchmark", "scope", "time", "metric")
_ESTIMATES = ("value", "stderr", "stddev")
_MAX_RELATIVE_DIFFERENCE = 0.03  # between two counts of one event, without a note


def has_duplicates(rows: pl.DataFrame) -> bool:
    return rows.select(_KEY).is_duplicated().any()


def has_duplicate_intervals(intervals: pl.DataFrame) -> bool:
    """Check only the first interval of each series, since all intervals list the same events."""
    first_times = intervals.filter(pl.col("line") == pl.col("block_line"))["time"]
    return has_duplicates(intervals.filter(pl.col("time").is_in(first_times.implode())))


def resolve_duplicates(rows: pl.DataFrame) -> pl.DataFrame:
    return _average_duplicates(_restore_atom_heading(rows))


def _restore_atom_heading(rows: pl.DataFrame) -> pl.DataFrame:
    """Some versions omit the cpu_atom heading, so its metrics repeat under that of cpu_core."""
    metric = pl.col("metric")
    is_atom = pl.col("is_in_core_group") & ~pl.struct(_KEY).is_first_distinct()
    return rows.with_columns(
        pl.when(is_atom).then(metric.str.replace("cpu_core", "cpu_atom")).otherwise(metric)
    )


def _average_duplicates(rows: pl.DataFrame) -> pl.DataFrame:
    """Each event group's count is an estimate of the same total, so weight it by its running time."""
    value, running_fraction = pl.col("value"), pl.col("running_fraction").fill_null(1)
    weight = pl.when(value.is_not_null()).then(running_fraction.clip(1e-4))
    is_inconsistent = value.max() - value.min() > _MAX_RELATIVE_DIFFERENCE * value.abs().max()
    note = pl.lit("listed more than once with different values; this is their mean, weighted by running time")
    aggregates = {
        **{
            name: pl.when(pl.col(name).count() > 0).then((pl.col(name) * (weight / weight.sum())).sum())
            for name in _ESTIMATES
        },
        "running_fraction": pl.when(weight.max() < 1).then(weight.max()),
        "missing": pl.when(value.count() == 0).then(pl.col("missing").first()),
        "note": pl.coalesce(pl.col("note").first(), pl.when(is_inconsistent).then(note)),
    }
    other_columns = pl.exclude(*_KEY, *aggregates).first(ignore_nulls=True)
    return rows.group_by(_KEY, maintain_order=True).agg(other_columns, **aggregates)
