"""Whether a change is distinguishable from noise. The input is a frame from `describe_rows`.

Planning expressions dominates the time on a small table. So cases that no row can have are left out, and
simple steps work on series (see `masks`).
"""

import polars as pl

from perfdive.analysis.masks import (
    create_false_mask,
    fill_false,
    fill_nulls,
    is_present,
    keep_where,
    repeat_value,
)
from perfdive.analysis.noise import (
    GROUP_KEYS,
    MIN_SUITE_SIZE,
    compute_critical_z,
    estimate_repeated_noise,
    estimate_suite_noise,
    get_slowness_sign,
)
from perfdive.analysis.schema import EVIDENCE
from perfdive.analysis.statistics import compute_shift_intervals, compute_welch_margin
from perfdive.analysis.thresholds import exceeds_threshold

MIN_INTERVAL_SAMPLES = 4  # with fewer in either run, there is no 95% interval
_SIDES = ("base_", "")
_MIN_REPEATED_SAMPLES = 4  # in both runs together, to estimate a variance
_SUSPECT_THRESHOLDS = 2.5
_MAX_RERUN_RATIO = 1.5  # two single runs of identical code can differ by this much
_POWER_Z = 0.8416
_EVIDENCE = {name: pl.Series("evidence", [name], EVIDENCE) for name in EVIDENCE.categories}

ASSESSMENT = pl.Schema(
    {
        "is_significant": pl.Boolean(),
        "is_suspect": pl.Boolean(),  # too large to pass the gate, even if it is not significant
        "detectable_change": pl.Float64(),  # the smallest regression that would be significant
        "required_repetitions": pl.UInt32(),  # to resolve a change of this size; null if noise is unknown
    }
)


def classify_evidence(pairs: pl.DataFrame) -> pl.Series:
    evidence = _EVIDENCE["ranges"].new_from_index(0, pairs.height)
    has_interval = (pairs["n"] >= MIN_INTERVAL_SAMPLES) & (pairs["base_n"] >= MIN_INTERVAL_SAMPLES)
    for name, column in (("summaries", "stderr"), ("samples", "sample_offset")):
        if _has_values(pairs, column):
            has_column = is_present(pairs[column]) & is_present(pairs[f"base_{column}"])
            evidence = _EVIDENCE[name].zip_with(has_interval & has_column, evidence)
    if pairs["is_exact"].any():
        (base_low, base_high), (low, high) = (_get_extent(pairs, side) for side in _SIDES)
        is_exact = pairs["is_exact"] & (low == high) & (base_low == base_high)
        evidence = _EVIDENCE["exact"].zip_with(is_exact, evidence)
    return evidence


def compute_delta_bounds(pairs: pl.DataFrame, samples: pl.Series) -> pl.DataFrame:
    """Return `low` and `high`, which bound `delta`, and `has_interval` if they are a 95% interval."""
    (base_low, base_high), (low, high) = (_get_extent(pairs, side) for side in _SIDES)
    low, high = low - base_high, high - base_low
    is_sampled, is_summary = (_has_evidence(pairs, name) for name in ("samples", "summaries"))
    if is_summary.any():
        sides = ((pl.col(f"{side}stderr"), pl.col(f"{side}n")) for side in _SIDES)
        margin = pairs.select(compute_welch_margin(*sides)).to_series()
        low = (pairs["delta"] - margin).zip_with(is_summary, low)
        high = (pairs["delta"] + margin).zip_with(is_summary, high)
    if is_sampled.any():
        rows = is_sampled.arg_true()
        shifts = compute_shift_intervals(
            samples, pairs["base_sample_offset", "sample_offset", "base_n", "n"][rows]
        )
        low, high = low.scatter(rows, shifts["low"]), high.scatter(rows, shifts["high"])
    return pl.DataFrame({"low": low, "high": high, "has_interval": is_sampled | is_summary})


def assess_evidence(pairs: pl.DataFrame, samples: pl.Series, gated_count: int) -> pl.DataFrame:
    """Return ASSESSMENT for each of `pairs`. The significance level is divided among `gated_count` tests."""
    is_noisy = ~(_has_evidence(pairs, "exact") | pairs["is_confidence_interval"])
    for column in pairs["value", "base_value", "min", "base_min"]:
        is_noisy &= ~fill_false(column <= 0)
    is_repeated = is_single = create_false_mask(pairs.height)
    if _has_values(pairs, "n", "base_n"):
        sample_count = _count_measurable(pairs, "base_") + _count_measurable(pairs, "")
        is_repeated = is_noisy & fill_false(sample_count >= _MIN_REPEATED_SAMPLES)
    has_group, group_size = pl.col("noise_group").is_not_null(), pl.lit(1, pl.UInt32)
    if pairs["noise_group"].count():
        group_size = pl.when(has_group).then(pl.len().over(GROUP_KEYS)).otherwise(1)
    if pairs["noise_group"].count() >= MIN_SUITE_SIZE:
        is_single = is_noisy & _is_single_sample(pairs, "base_") & _is_single_sample(pairs, "")
        is_single &= is_present(pairs["noise_group"])
    if is_single.any():
        is_suite = pl.col("is_single").sum().over(GROUP_KEYS) >= MIN_SUITE_SIZE
        is_single &= pairs.with_columns(is_single=is_single).select(is_suite).to_series()
    if (is_repeated | is_single).any():
        pairs = pairs.with_columns(test_count=group_size.clip(gated_count))
    methods = (
        (is_repeated, _assess_repetitions),
        (is_single, _assess_single_samples),
        (~(is_repeated | is_single), _assess_ranges),
    )
    parts = [
        (mask, assess(pairs if mask.all() else pairs.filter(mask), samples))
        for mask, assess in methods
        if mask.any()
    ]
    assessments = parts[0][1]
    if len(parts) > 1:
        order = pl.concat([mask.arg_true() for mask, _ in parts]).arg_sort()
        assessments = pl.concat([part for _, part in parts], how="diagonal_relaxed")[order]
    columns = {
        name: assessments[name] if name in assessments else repeat_value(None, dtype, pairs.height)
        for name, dtype in ASSESSMENT.items()
    }
    columns["is_significant"] = fill_false(columns["is_significant"]) & exceeds_sampling_error(pairs)
    return pl.DataFrame(columns)


def _assess_repetitions(pairs: pl.DataFrame, samples: pl.Series) -> pl.DataFrame:
    pairs = pairs.with_columns(z=compute_critical_z(pairs["test_count"]))
    pairs = pairs.hstack(estimate_repeated_noise(pairs, samples))
    threshold = pl.col("threshold")
    shift, minimum_shift = _convert_to_change("shift"), _convert_to_change("minimum_shift")
    is_beyond_noise = pl.col("shift").abs() > pl.col("limit")
    is_large = shift > _SUSPECT_THRESHOLDS * threshold
    return pairs.select(
        is_significant=is_beyond_noise & (shift > threshold) & (minimum_shift > threshold / 2),
        is_suspect=is_large & ((minimum_shift > _SUSPECT_THRESHOLDS * threshold) | is_beyond_noise),
        detectable_change=_convert_to_loss(pl.col("limit"), threshold),
        required_repetitions=_estimate_required_repetitions(),
    )


def _assess_single_samples(pairs: pl.DataFrame, _: pl.Series) -> pl.DataFrame:
    pairs = pairs.with_columns(z=compute_critical_z(pairs["test_count"]))
    pairs = pairs.hstack(estimate_suite_noise(pairs))
    size, margin = pl.col("shift").abs(), 2 * pl.col("threshold")
    has_margin = exceeds_threshold(pl.col("change"), margin)
    is_beyond_noise = ((size > pl.col("limit")) & has_margin) | pl.col("is_common_shift")
    return pairs.select(
        is_significant=is_beyond_noise & ~_is_plausible_rerun(),
        is_suspect=has_margin & ((size > pl.col("noise_limit")) | is_beyond_noise),
        detectable_change=_convert_to_loss(pl.col("limit"), margin),
        required_repetitions=_estimate_required_repetitions(),
    )


def _assess_ranges(pairs: pl.DataFrame, samples: pl.Series) -> pl.DataFrame:
    """Where noise cannot be estimated, require the runs' ranges, or the interval, to be far enough apart."""
    low, high, _ = compute_delta_bounds(pairs, samples)
    delta, threshold, base = pairs["delta"], pairs["threshold"], pairs["base_value"].abs()
    # Only the bound that is nearer to zero can prove a change.
    is_gap = (low > 0).zip_with(delta > 0, high < 0)
    relative_gap = low.zip_with(delta > 0, high) / base
    needs_margin = _has_evidence(pairs, "ranges") & ~pairs["is_confidence_interval"]
    required = (threshold * 2).zip_with(needs_margin, threshold)
    detectable = required + (high - low) / 2 / base
    is_significant = exceeds_threshold(pl.lit(relative_gap).fill_nan(0), pl.lit(required)) & is_gap
    if (is_rerun := needs_margin & pairs["is_identical_code"]).any():
        is_significant &= ~(_is_plausible_rerun() & needs_margin)
        detectable = pl.Series([_MAX_RERUN_RATIO - 1]).zip_with(is_rerun, detectable)
    return pairs.select(
        is_significant=is_significant,
        is_suspect=exceeds_threshold(pl.col("change"), pl.lit(threshold * 2)).fill_null(True),
        detectable_change=keep_where(detectable, detectable.is_finite()),
    )


def _is_plausible_rerun() -> pl.Expr:
    ratio = pl.col("value") / pl.col("base_value")
    return pl.col("is_identical_code") & ratio.is_between(1 / _MAX_RERUN_RATIO, _MAX_RERUN_RATIO, "none")


def _count_measurable(pairs: pl.DataFrame, side: str) -> pl.Series:
    """Return the number of samples; null for a summary whose variance or size is unknown."""
    n, offset, stderr, stddev = (pairs[side + name] for name in ("n", "sample_offset", "stderr", "stddev"))
    has_variance = is_present(offset) | is_present(stderr) | is_present(stddev)
    counts = keep_where(n, has_variance & (n > 1))
    return pl.Series([1], dtype=n.dtype).zip_with(_is_single_sample(pairs, side), counts)


def _is_single_sample(pairs: pl.DataFrame, side: str) -> pl.Series:
    n, offset, stderr, stddev = (pairs[side + name] for name in ("n", "sample_offset", "stderr", "stddev"))
    has_spread = pairs[f"{side}min"].ne_missing(pairs[f"{side}max"]) | is_present(stderr) | is_present(stddev)
    return ~has_spread & fill_false((n == 1) | ~is_present(offset))


def _convert_to_change(log_shift: str) -> pl.Expr:
    """Return a shift as a fraction, positive if it has the same direction as `delta`."""
    return ((pl.col(log_shift) * get_slowness_sign()).exp() - 1) * pl.col("delta").sign()


def _convert_to_loss(log_limit: pl.Expr, minimum: pl.Expr) -> pl.Expr:
    return pl.max_horizontal(((log_limit * get_slowness_sign()).exp() - 1).abs(), minimum)


def _estimate_required_repetitions() -> pl.Expr:
    """Return the samples a side that would detect `shift` with 80% power, by Guenther's formula."""
    z, shift = pl.col("z"), pl.max_horizontal(pl.col("shift").abs(), pl.col("threshold"))
    count = (2 * ((z + _POWER_Z) * pl.col("sigma") / shift) ** 2 + z**2 / 4).ceil()
    return pl.max_horizontal(count, pl.min_horizontal("n", "base_n") + 2, 3).cast(pl.UInt32, strict=False)


def exceeds_sampling_error(pairs: pl.DataFrame) -> pl.Series:
    """Return true where two sampled costs differ by over two standard errors, or their counts are unknown.

    `pairs` needs only each run's `value`, `event_count` and `period`, and `n` if any has repetitions.
    """
    if not _has_values(pairs, "event_count"):
        return ~create_false_mask(pairs.height)
    base_count, count = (pairs[f"{side}event_count"] for side in _SIDES)
    base_period, period = (
        (pairs[f"{side}value"] / counts).zip_with(counts > 0, pairs[f"{side}period"])
        for side, counts in zip(_SIDES, (base_count, count), strict=True)
    )
    delta = pairs["value"] - pairs["base_value"]
    if "n" in pairs and _has_values(pairs, "n"):
        repetitions = pairs.select(pl.min_horizontal(pl.col("n", "base_n").fill_null(1))).to_series()
        base_count, count, delta = (column * repetitions for column in (base_count, count, delta))
    # Recordings at different rates have different counts for equal costs, so the costs must differ too.
    variance = (base_count + count) * fill_nulls(base_period, period) * fill_nulls(period, base_period)
    costs_differ = delta.abs() > variance.sqrt() * 2
    counts_differ = (count - base_count).abs() > (count + base_count).sqrt() * 2
    return ~fill_false(~(counts_differ & costs_differ))


def _get_extent(pairs: pl.DataFrame, side: str) -> tuple[pl.Series, pl.Series]:
    """Return the range of one run's samples or, for a summary, the range that its spread allows."""
    value, n, low, high = (pairs[side + name] for name in ("value", "n", "min", "max"))
    stderr, stddev = pairs[f"{side}stderr"], pairs[f"{side}stddev"]
    if not (stderr.count() or stddev.count()):
        return fill_nulls(low, value), fill_nulls(high, value)
    # No sample is over n - 1 standard errors from the mean (Samuelson). Two serve for any other n.
    error_count = (n.cast(pl.Float64) - 1).zip_with(n < MIN_INTERVAL_SAMPLES, pl.Series([2.0]))
    spread = fill_nulls(fill_nulls(error_count * stderr, stddev), pl.Series([0.0]))
    # Without n, the extremes may be outliers among thousands of samples, so the deviation is preferred.
    has_extremes = is_present(n) | ~is_present(stddev)
    low, high = keep_where(low, has_extremes), keep_where(high, has_extremes)
    return fill_nulls(low, value - spread), fill_nulls(high, value + spread)


def _has_evidence(pairs: pl.DataFrame, name: str) -> pl.Series:
    return fill_false(pairs["evidence"] == _EVIDENCE[name])


def _has_values(pairs: pl.DataFrame, *names: str) -> bool:
    return any(pairs[name].count() for name in names)
