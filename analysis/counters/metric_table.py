"""The `MetricTable` of the counters: a node for each series, and an estimate for each cell."""

import polars as pl

from perfdive.analysis.counters.frames import has_values
from perfdive.analysis.counters.summaries import ABSENT
from perfdive.analysis.masks import add_outer, create_false_mask, fill_false, is_present
from perfdive.analysis.schema import ISSUE, MetricTable
from perfdive.model import TRUNCATED_TOTAL_NOTE

_TIME_TO_WORK = pl.Enum(["elapsed", "task_clock", "cycles", "instructions"])
_SCALE_MISMATCH_RATIO = 500
INVALID_TIME = "a time of zero or less is not a measurement"


def transpose_indices(outer_count: int, inner_count: int) -> pl.Series:
    """Return the indices that reorder `outer_count` blocks of `inner_count` rows by inner index."""
    outer, inner = (pl.int_range(count, dtype=pl.UInt32, eager=True) for count in (outer_count, inner_count))
    return add_outer(inner, outer * inner_count)


def build_metric_table(
    runs: tuple[str, ...], series: pl.DataFrame, cells: pl.DataFrame, samples: pl.Series
) -> MetricTable:
    """`series` has `is_gated`. `cells` have `base_` fields, `is_other_size` and `is_invalid_time`."""
    nodes = series[
        "series", "benchmark", "metric", "unit", "direction", "is_gated", "resolution", "noise_floor"
    ]
    nodes = nodes.with_columns(
        is_exact=series["exact"],
        noise_group=pl.when(pl.len() > 1).then(pl.col("series").min()).over("metric", "unit"),
        crash_group=pl.col("series").min().over("benchmark"),
    )
    has_pair = is_present(cells["value"] + cells["base_value"]) & ~cells["is_baseline"]
    is_paired = has_pair.reshape((-1, len(runs))).arr.any().alias("is_paired")
    nodes = nodes.hstack(_select_crash_indicators(series.hstack([nodes["crash_group"], is_paired])))
    # A condition that no cell can meet is left out, because a table may have millions of cells.
    issues: dict[str, pl.Expr] = {}
    reasons: list[pl.Expr] = []
    if cells["is_invalid_time"].any():
        reasons.append(pl.when("is_invalid_time").then(pl.lit(INVALID_TIME)))
    if has_values(cells, "ambiguity"):
        issues["incomparable"] = pl.coalesce("ambiguity", "base_ambiguity").is_not_null()
        reasons.append(pl.coalesce("ambiguity", "base_ambiguity"))
    if cells["is_other_size"].any():
        issues["size_mismatch"] = pl.col("is_other_size")
    if cells["unit"].ne_missing(cells["base_unit"]).any():
        issues["unit_mismatch"] = _has_unit_mismatch()
    if has_values(cells, "note"):
        issues["truncated"] = pl.col("note") == TRUNCATED_TOTAL_NOTE
    if cells["value"].has_nulls():
        reasons += [pl.when(pl.col("missing") != ABSENT).then("missing"), _describe_unpaired(series, cells)]
    optional: dict[str, list[pl.Expr]] = {
        "issue": [pl.when(condition).then(pl.lit(name, ISSUE)) for name, condition in issues.items()],
        "reason": reasons,
    }
    estimates = cells.select(
        pl.when(~pl.col("is_invalid_time")).then("value"),
        is_failed=pl.col("failure").is_not_null(),
        **{name: pl.coalesce(cases) for name, cases in optional.items() if cases},
    ).hstack(cells["sample_offset", "n", "stderr", "stddev"])
    if not (cells["min"].equals(cells["value"]) and cells["max"].equals(cells["value"])):
        estimates = estimates.hstack(cells["min", "max"])
    estimates = _drop_null_columns(estimates)[transpose_indices(series.height, len(runs))]
    return MetricTable(runs, _drop_null_columns(nodes), estimates, samples, ignore_zero_pairs=True)


def _describe_unpaired(series: pl.DataFrame, cells: pl.DataFrame) -> pl.Expr:
    """A benchmark that the baseline measured, but by no gated metric, must not pass as a new one."""
    is_measured = is_present(cells["value"].filter(cells["is_baseline"]))
    measured, gated = (series["benchmark"].filter(is_measured & flag) for flag in (True, series["is_gated"]))
    is_unpaired = pl.col("benchmark").is_in(list(set(measured.unique()) - set(gated)))
    return pl.when("is_baseline", is_unpaired, pl.col("value").is_null()).then(
        pl.lit("it has only other metrics")
    )


def _drop_null_columns(frame: pl.DataFrame) -> pl.DataFrame:
    return frame[[name for name in frame.columns if name == "value" or has_values(frame, name)]]


def _select_crash_indicators(series: pl.DataFrame) -> pl.DataFrame:
    """Select each benchmark's time and work, unless its harness records failures.

    A table without units is assumed to hold finished runs, so only the gate checks it for crashes.
    """
    rank = pl.col("role").cast(_TIME_TO_WORK, strict=False).to_physical()
    series = series.with_columns(role=pl.when("is_paired").then(rank))
    role, time, work = pl.col("role"), pl.col("time"), pl.col("work")
    is_indicator = has_units = create_false_mask(series.height)
    if has_values(series, "role"):
        series = series.with_columns(
            has_harness=(pl.col("primary") & (pl.col("metric") != "elapsed")).any().over("crash_group"),
            has_units=(pl.col("unit").is_not_null() | role.is_null()).all().over("crash_group"),
            time=role.min().over("crash_group"),
            work=role.max().over("crash_group"),
        )
        # A table's only time is no crash indicator, unlike the only counter of perf stat.
        is_perf_counter = (
            pl.col("primary") | (pl.col("unit") == "") | pl.col("metric").str.contains("^(task|cpu)-clock")
        )
        is_extreme = ((time != work) | is_perf_counter) & ((role == time) | (role == work))
        is_indicator = fill_false(series.select(is_extreme & ~pl.col("has_harness")).to_series())
        has_units = series["has_units"]
    return pl.DataFrame(
        {"is_crash_indicator": is_indicator & has_units, "is_gate_crash_indicator": is_indicator}
    )


def _has_unit_mismatch() -> pl.Expr:
    """A value without a unit is taken as a count, unless its scale suggests thousands or billions."""
    ratio = pl.col("value") / pl.col("base_value")
    has_scale_mismatch = (ratio > _SCALE_MISMATCH_RATIO) | ratio.is_between(
        0, 1 / _SCALE_MISMATCH_RATIO, "none"
    )
    unit, base_unit = pl.col("unit"), pl.col("base_unit")
    return (unit.fill_null("") != base_unit.fill_null("")) | (unit.ne_missing(base_unit) & has_scale_mismatch)
