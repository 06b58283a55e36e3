"""Estimates of run-to-run noise, pooled over the benchmarks of one metric. docs/statistics.md has the method.

All work is in logarithms, signed so that positive is slower. The input frames are from `describe_rows`.
"""

import math
from collections.abc import Sequence
lazy from statistics import NormalDist

import polars as pl

from perfdive.model import HIGHER_IS_BETTER

FAMILY_ERROR_RATE = 0.005
MIN_SUITE_SIZE = 10  # benchmarks from which one sample a side reveals the noise
GROUP_KEYS = ("run_index", "noise_group")

_OUTLIER_SIGMAS = 3.5
_MIN_TRIMMED_SAMPLES = 5  # without a suite, fewer samples cannot reveal an outlier
_MIN_POOLED_BENCHMARKS = 3
_MAX_PRIOR_FREEDOM = 50
_SAMPLES_PER_SKIPPED_MINIMUM = 10
_MAD_TO_SIGMA = 1.4826
_MAD_EFFICIENCY = 0.37
_MEDIAN_STANDARD_ERROR = 1.2533
_RATIO_TAIL_FREEDOM = 5
_MAX_NOISE_LIMIT = math.log(1.25)
_MAX_OUTLIER_LIMIT = math.log(1.7)
_OUTLIER_WIDENING = 3
_MAX_ALL_OUTLIER_PROBABILITY = 0.03
# Samples that are faster than the median give a scale that slow outliers cannot inflate.
_SQUARED_FAST_DEVIATION = pl.col("deviation").clip(upper_bound=0) ** 2


def get_slowness_sign() -> pl.Expr:
    return pl.when(pl.col("direction") == HIGHER_IS_BETTER).then(-1.0).otherwise(1.0)


def compute_critical_z(test_counts: pl.Series) -> pl.Series:
    """Return the one-sided normal quantile for `FAMILY_ERROR_RATE` over each of `test_counts` tests."""
    quantiles = {count: -NormalDist().inv_cdf(FAMILY_ERROR_RATE / count) for count in test_counts.unique()}
    return test_counts.replace_strict(quantiles, return_dtype=pl.Float64)


def convert_z_to_t(z: pl.Expr, freedom: pl.Expr) -> pl.Expr:
    """Return the Student's t with the tail of `z`, by Wallace's approximation, which errs high."""
    exponent = (z * (8 * freedom + 3) / (8 * freedom + 1)) ** 2 / freedom
    return (freedom * (exponent.exp() - 1)).sqrt()


def estimate_repeated_noise(pairs: pl.DataFrame, samples: pl.Series) -> pl.DataFrame:
    """Return `shift`, `minimum_shift`, `sigma` and `limit` for `pairs` that have repetitions and a `z`.

    `shift` discounts slow outliers, `sigma` is one sample's deviation, and a shift beyond `limit` is
    significant.
    """
    moments = _compute_moments(pairs, samples)
    base_n, n = pl.col("base_inlier_count"), pl.col("inlier_count")
    weight = 1 / base_n + 1 / n
    # A side with one sample takes the other side's variance.
    mean_variance = (
        pl.coalesce("base_variance", "variance") / base_n + pl.coalesce("variance", "base_variance") / n
    )
    satterthwaite = weight**2 / (1 / (base_n**2 * (base_n - 1)) + 1 / (n**2 * (n - 1)))
    quantization = (pl.col("resolution") / pl.col("base_value")) ** 2 / 12
    frame = pairs.select(*GROUP_KEYS, "z", "resolution", "base_value", "n", "base_n").hstack(moments)
    frame = frame.with_columns(
        own_variance=pl.max_horizontal(mean_variance / weight, quantization),
        own_freedom=pl.when((base_n > 1) & (n > 1)).then(satterthwaite).otherwise(base_n + n - 2),
    )
    # In a large suite with many outliers, all samples of some benchmark are outliers by chance.
    outlier_rate = 1 - ((base_n + n).sum() / (pl.col("base_n") + pl.col("n")).fill_null(base_n + n).sum())
    expected_count = (outlier_rate ** pl.col("n") * pl.len()).over(GROUP_KEYS)
    is_explained = pl.col("noise_group").is_not_null() & (expected_count > _MAX_ALL_OUTLIER_PROBABILITY)
    outlier_limit = pl.when(is_explained).then(_MAX_OUTLIER_LIMIT)
    return _shrink_variances(frame).select(
        shift=pl.col("mean") - pl.col("base_mean"),
        minimum_shift=pl.col("minimum") - pl.col("base_minimum"),
        sigma=pl.col("variance").sqrt(),
        limit=pl.max_horizontal(
            convert_z_to_t(pl.col("z"), pl.col("freedom")) * (pl.col("variance") * weight).sqrt(),
            outlier_limit,
        ),
    )


def _compute_moments(pairs: pl.DataFrame, samples: pl.Series) -> pl.DataFrame:
    """Return each side's `mean`, `variance`, `minimum` and `inlier_count`, without its slow outliers."""
    sign, pair = get_slowness_sign(), pl.int_range(pl.len(), dtype=pl.UInt32)
    sides = pl.concat(
        pairs.select(
            pair=pair,
            sign=sign,
            center=sign * pl.col(f"{side}value").log(),
            n=pl.col(f"{side}n").fill_null(1).cast(pl.Float64),
            offset=pl.col(f"{side}sample_offset").cast(pl.Int64),
            variance=pl.coalesce(
                pl.col(f"{side}stderr") ** 2 * pl.col(f"{side}n"), pl.col(f"{side}stddev") ** 2
            )
            / pl.col(f"{side}value") ** 2,
        )
        for side in ("base_", "")
    ).with_row_index("row")
    moments = sides.select("variance", mean="center", minimum="center", inlier_count="n")
    if not (sampled := sides.drop_nulls("offset")).is_empty():
        measured = _measure_samples(sampled.with_row_index("side"), samples, pairs)
        moments = moments.with_columns(
            column.scatter(measured["row"], measured[column.name]) for column in moments
        )
    return moments.head(pairs.height).select(pl.all().name.prefix("base_")).hstack(moments.tail(pairs.height))


def _measure_samples(sides: pl.DataFrame, samples: pl.Series, pairs: pl.DataFrame) -> pl.DataFrame:
    """Return the moments of each of `sides`. Their samples stay in order, which makes grouping fast."""
    offset, n, value = pl.col("offset"), pl.col("n").cast(pl.Int64), pl.col("value")

    def get_sample(index: pl.Expr) -> pl.Expr:
        return pl.col("sign") * pl.lit(samples).gather(index).log()

    values = (
        sides.select("side", "sign", "center", index=pl.int_ranges(offset, offset + n))
        .explode("index")
        .select(pl.col("side").set_sorted(), "center", value=get_sample(pl.col("index")))
        .select("side", value, deviation=value - pl.col("center"))
    )
    squares = (
        values.select("side", square=_SQUARED_FAST_DEVIATION).group_by("side", maintain_order=True).sum()
    )
    sums = sides.select("pair", squares["square"], count=n // 2).group_by("pair").sum()
    scales = pairs.select(GROUP_KEYS).with_row_index("pair").join(sums, "pair", "left", maintain_order="left")
    semivariance = (pl.col("square") / pl.col("count")).fill_nan(None)
    has_suite = pl.col("noise_group").is_not_null() & (
        semivariance.count().over(GROUP_KEYS) >= MIN_SUITE_SIZE
    )
    scale = pl.max_horizontal(
        semivariance, pl.when(has_suite).then(semivariance.quantile(0.75).over(GROUP_KEYS))
    ).sqrt()
    # Among many samples, a few may be fast by accident, such as an early exit.
    rank = (n - 1) // _SAMPLES_PER_SKIPPED_MINIMUM
    sides = sides.hstack(scales.select(has_suite=has_suite, scale=scale)[sides["pair"]]).select(
        "row",
        minimum=get_sample(offset + pl.when(pl.col("sign") > 0).then(rank).otherwise(n - 1 - rank)),
        limit=_compute_outlier_limit(pl.col("scale"), pl.col("has_suite")),
    )
    moments = (
        values.filter(values["deviation"] <= sides["limit"][values["side"]])
        .group_by("side", maintain_order=True)
        .agg(mean=value.mean(), variance=value.var(), inlier_count=pl.len().cast(pl.Float64))
    )
    return moments.hstack(sides["row", "minimum"][moments["side"]])


def _compute_outlier_limit(scale: pl.Expr, has_suite: pl.Expr) -> pl.Expr:
    """Return the deviation from the median above which a sample is a slow outlier."""
    can_trim = (has_suite & (pl.col("n") > 2)) | (pl.col("n") >= _MIN_TRIMMED_SAMPLES)
    return pl.when(can_trim).then(_OUTLIER_SIGMAS * scale).fill_null(math.inf)


def estimate_log_variance(times: Sequence[float]) -> float:
    """Return the variance of the logarithms of `times`, without slow outliers."""
    time = pl.col("time")
    samples = pl.DataFrame({"time": times}).with_columns(deviation=(time / time.median()).log(), n=len(times))
    scale = (_SQUARED_FAST_DEVIATION.sum() / (len(times) // 2)).sqrt()
    inliers = samples.filter(pl.col("deviation") <= _compute_outlier_limit(scale, has_suite=pl.lit(False)))
    return float(inliers.select(pl.col("deviation").var()).item())


def _shrink_variances(frame: pl.DataFrame) -> pl.DataFrame:
    """Add `variance` and `freedom`, from a scaled inverse chi-squared prior fitted to each noise group."""
    own, own_freedom = pl.col("own_variance"), pl.col("own_freedom")
    if not frame["noise_group"].count():
        return frame.with_columns(variance=own, freedom=own_freedom)
    log_variance = pl.col("log_variance")
    priors = (
        frame.filter(own > 0, own_freedom > 0, pl.col("noise_group").is_not_null())
        .with_columns(
            log_variance=own.log() - _compute_log_bias(own_freedom),
            spread=_approximate_trigamma(own_freedom / 2),
        )
        .group_by(GROUP_KEYS)
        .agg(pl.col("spread").mean(), center=log_variance.mean(), observed=log_variance.var(), count=pl.len())
        .filter(pl.col("count") >= _MIN_POOLED_BENCHMARKS)
    )
    # One standard error is added, so that a small suite gives a weak prior.
    spread = pl.col("spread")
    excess = (pl.col("observed") - spread).clip(0) + spread * (2 / (pl.col("count") - 1)).sqrt()
    prior_freedom, prior = pl.col("prior_freedom"), pl.col("prior_variance")
    priors = priors.with_columns(
        prior_freedom=((1 + (1 + 2 * excess).sqrt()) / excess).clip(upper_bound=_MAX_PRIOR_FREEDOM)
    )
    priors = priors.select(
        *GROUP_KEYS, prior_freedom, prior_variance=(pl.col("center") + _compute_log_bias(prior_freedom)).exp()
    )
    # A benchmark far noisier than its suite is not shrunk: it is over the prior's 99.9th percentile.
    is_typical = (own / prior).log() < 3.1 * (
        _approximate_trigamma(own_freedom / 2) + _approximate_trigamma(prior_freedom / 2)
    ).sqrt()
    weight = pl.when(is_typical).then(prior_freedom).otherwise(0)
    return frame.join(priors, GROUP_KEYS, "left", maintain_order="left").with_columns(
        variance=(own * own_freedom + prior.fill_null(0) * weight) / (own_freedom + weight),
        freedom=own_freedom + weight,
    )


def _compute_log_bias(freedom: pl.Expr) -> pl.Expr:
    """Return the mean logarithm of chi-squared over its `freedom`: digamma(x) - log(x) at x = freedom / 2."""
    x = freedom / 2
    return (1 + 1 / x).log() - 1 / x - 1 / (2 * (x + 1)) - 1 / (12 * (x + 1) ** 2)


def _approximate_trigamma(x: pl.Expr) -> pl.Expr:
    return 1 / x**2 + 1 / (x + 1) + 1 / (2 * (x + 1) ** 2) + 1 / (6 * (x + 1) ** 3)


def estimate_suite_noise(pairs: pl.DataFrame) -> pl.DataFrame:
    """Return `shift`, `sigma`, `noise_limit`, `limit` and `is_common_shift`, for one sample a side.

    `pairs` has `z`, and at least `MIN_SUITE_SIZE` rows in each noise group. `limit` is `noise_limit`
    widened for the outliers that apparent improvements reveal.
    """
    shift, z, center, spread = pl.col("shift"), pl.col("z"), pl.col("center"), pl.col("spread")
    count = pl.len().over(GROUP_KEYS)
    frame = (
        pairs.select(
            *GROUP_KEYS,
            z,
            "threshold",
            shift=get_slowness_sign() * (pl.col("value") / pl.col("base_value")).log(),
        )
        .with_columns(center=shift.median().over(GROUP_KEYS), freedom=_MAD_EFFICIENCY * count, count=count)
        .with_columns(spread=_MAD_TO_SIGMA * (shift - center).abs().median().over(GROUP_KEYS))
    )
    # Benchmarks differ in their noise, which gives the ratios a heavy tail.
    tail_limit = convert_z_to_t(z, pl.col("freedom").clip(upper_bound=_RATIO_TAIL_FREEDOM)) * spread
    largest_outlier = pl.when(center - shift > z * spread).then(center - shift).max().over(GROUP_KEYS)
    widened = pl.max_horizontal(tail_limit, _OUTLIER_WIDENING * largest_outlier)
    center_margin = (
        convert_z_to_t(z, pl.col("freedom")) * _MEDIAN_STANDARD_ERROR * spread / pl.col("count").sqrt()
    )
    return frame.select(
        shift,
        sigma=spread / math.sqrt(2),
        noise_limit=tail_limit.clip(upper_bound=_MAX_NOISE_LIMIT),
        limit=widened.clip(upper_bound=_MAX_OUTLIER_LIMIT),
        is_common_shift=(center.abs() - center_margin > pl.col("threshold").log1p()) & (shift * center > 0),
    )
