"""Intervals and tests for repeated measurements, for many pairs of samples at once.

A sample is an offset and a size `n` in one flat series whose samples are each sorted.
"""

import math
from bisect import bisect_left, bisect_right
from collections import Counter
from functools import lru_cache, partial

import polars as pl

from perfdive.analysis.masks import add_outer

type PValueCache = dict[tuple[tuple[int, int], ...], float]  # by the size and offset of both samples

CONFIDENCE = 0.95
_Z = 1.959963984540054
# The sizes up to which benchstat uses the exact distributions.
_MAX_EXACT_MEDIAN_SIZE, _MAX_EXACT_U_SIZE, _MAX_EXACT_TIED_SIZE = 30, 50, 25
_MAX_SHIFT_SAMPLES = 250  # a larger sample is replaced by this many of its quantiles
_MIN_SAMPLES_FOR_QUERY = 3000  # Python ranks fewer in less time than a query takes
_MAX_BLOCK_SIZE = 1 << 21  # pairwise differences held at once


def _compute_normal_cdf(z: float) -> float:
    return math.erfc(-z / math.sqrt(2)) / 2


def compute_median_ranks(n: int) -> tuple[int, int] | None:
    """The 1-based ranks that bound benchstat's 95% interval of a median. None below six values."""
    if n > _MAX_EXACT_MEDIAN_SIZE:
        center, sigma = n / 2, math.sqrt(n) / 2
        low, high = math.floor(center - _Z * sigma - 0.5) + 1, math.ceil(center + _Z * sigma - 0.5) + 1
        narrower = _compute_normal_cdf((high - 1.5 - center) / sigma) - _compute_normal_cdf(
            (low - 0.5 - center) / sigma
        )
        return low, high - (narrower >= CONFIDENCE)
    low, high = n // 2, n // 2 + 1
    while sum(math.comb(n, below) for below in range(low, high)) < CONFIDENCE * 2**n:
        if low > 0 and math.comb(n, low - 1) >= math.comb(n, high):
            low -= 1
        else:
            high += 1
    return (low, high) if low >= 1 and high <= n else None


def compute_t_critical(freedom: pl.Expr) -> pl.Expr:
    """Student's t for a 95% interval, by Fisher's series: within 0.2% from three degrees of freedom."""
    return _Z + (2.372272 + (2.822499 + (2.555850 + 1.589534 / freedom) / freedom) / freedom) / freedom


def compute_welch_margin(base: tuple[pl.Expr, pl.Expr], new: tuple[pl.Expr, pl.Expr]) -> pl.Expr:
    """Half the 95% interval of a difference of means, from each side's (standard error, n)."""
    variance = base[0] ** 2 + new[0] ** 2
    freedom = variance**2 / (base[0] ** 4 / (base[1] - 1) + new[0] ** 4 / (new[1] - 1))
    return pl.when(variance == 0).then(0.0).otherwise(compute_t_critical(freedom) * variance.sqrt())


def compute_shift_intervals(values: pl.Series, pairs: pl.DataFrame) -> pl.DataFrame:
    """The `low` and `high` ends of the 95% Hodges-Lehmann interval of new - base.

    `pairs` has `sample_offset` and `n`, also with the prefix `base_`. Each `n` must be at least 4.
    """
    intervals = [pl.DataFrame(schema={"pair": pl.UInt32, "low": pl.Float64, "high": pl.Float64})]
    pairs = pairs.with_row_index("pair")
    for (m, n), members in pairs.partition_by("base_n", "n", as_dict=True).items():
        base_ranks, ranks = _list_quantile_ranks(m), _list_quantile_ranks(n)
        count = len(base_ranks) * len(ranks)
        fraction = _compute_critical_u(m, n) * count // (m * n) / (count - 1)
        for block in members.iter_slices(max(_MAX_BLOCK_SIZE // count, 1)):
            base = _gather_samples(
                values, block["base_sample_offset"], [r for r in base_ranks for _ in ranks]
            )
            new = _gather_samples(values, block["sample_offset"], ranks * len(base_ranks))
            differences = (new - base).reshape((-1, count)).arr
            low, high = (
                differences.agg(pl.element().quantile(q, "nearest")) for q in (fraction, 1 - fraction)
            )
            intervals.append(pl.DataFrame({"pair": block["pair"], "low": low, "high": high}))
    return pl.concat(intervals).sort("pair")["low", "high"]


def _list_quantile_ranks(n: int) -> list[int]:
    size = min(n, _MAX_SHIFT_SAMPLES)
    return [(2 * index + 1) * n // (2 * size) for index in range(size)]


def _gather_samples(values: pl.Series, offsets: pl.Series, ranks: list[int]) -> pl.Series:
    """Return the values at `ranks` of the sample at each of `offsets`, in that order."""
    return values[add_outer(offsets, pl.Series(ranks, dtype=pl.UInt32))]


def compute_mann_whitney_p_values(values: pl.Series, pairs: pl.DataFrame, cache: PValueCache) -> pl.Series:
    """The two-sided Mann-Whitney test of each pair, exact wherever benchstat's is.

    It is null without a `sample_offset` and two samples on each side. `cache` belongs to `values`.
    """

    def get_p_value(base_offset: int | None, m: int, offset: int | None, n: int) -> float | None:
        if base_offset is None or offset is None or min(m, n) < 2:
            return None
        smaller, larger = key = tuple(sorted([(m, base_offset), (n, offset)]))  # the test is symmetric
        if key not in cache:
            samples = (values.slice(start, size) for size, start in (smaller, larger))
            cache[key] = _compute_mann_whitney_p(*samples)
        return cache[key]

    columns = (pairs[name].to_list() for name in ("base_sample_offset", "base_n", "sample_offset", "n"))
    return pl.Series("p", list(map(get_p_value, *columns, strict=True)), pl.Float64)


def _compute_mann_whitney_p(smaller: pl.Series, larger: pl.Series) -> float:
    m, n = len(smaller), len(larger)
    u, tie_sizes = (_rank_in_python if n < _MIN_SAMPLES_FOR_QUERY else _rank_in_polars)(smaller, larger)
    if u == m * n:
        return 1.0
    if n > (_MAX_EXACT_TIED_SIZE if max(tie_sizes, default=1) > 1 else _MAX_EXACT_U_SIZE):
        ties = sum(size**3 - size for size in tie_sizes)
        variance = m * n / 12 * (m + n + 1 - ties / ((m + n) * (m + n - 1)))
        return min(2 * _compute_normal_cdf(-(abs(u - m * n) - 1) / 2 / math.sqrt(variance)), 1)
    # An upper tail is the lower tail of the values in reverse order.
    tail = _compute_u_cdf(tie_sizes, m, u) if u < m * n else _compute_u_cdf(tie_sizes[::-1], m, 2 * m * n - u)
    return min(2 * tail, 1)


def _rank_in_python(smaller: pl.Series, larger: pl.Series) -> tuple[int, tuple[int, ...]]:
    """Return twice U, which is an integer with ties, and the count of each distinct value in order."""
    first, second = smaller.to_list(), larger.to_list()
    u = sum(sum(map(partial(search, second), first)) for search in (bisect_left, bisect_right))
    return u, tuple(Counter(sorted(first + second)).values())


def _rank_in_polars(smaller: pl.Series, larger: pl.Series) -> tuple[int, tuple[int, ...]]:
    """Like `_rank_in_python`, but without the counts of 1, which only the exact test needs."""
    first, second = (sample.to_frame("value").lazy() for sample in (smaller, larger))
    value, size = pl.col("value"), pl.col("len")
    left, right = (
        pl.lit(larger).search_sorted(value, side).cast(pl.Int64).sum() for side in ("left", "right")
    )
    sizes = first.merge_sorted(second, "value").select(value.rle().struct.field("len")).filter(size > 1)
    u, ties = pl.collect_all([first.select(left + right), sizes])
    return u.item(), tuple(ties["len"].to_list())


@lru_cache
def _compute_critical_u(m: int, n: int) -> int:
    """The largest U whose lower tail has no more than 2.5%."""
    u = math.floor(m * n / 2 - 0.5 - _Z * math.sqrt(m * n * (m + n + 1) / 12))
    if max(m, n) > _MAX_EXACT_U_SIZE:
        return u
    u += 2  # the normal approximation is too low by less than this
    while u >= 0 and _compute_u_cdf((1,) * (m + n), min(m, n), 2 * u) > (1 - CONFIDENCE) / 2:
        u -= 1
    return u


def _compute_u_cdf(tie_sizes: tuple[int, ...], m: int, doubled_u: int) -> float:
    """Return the probability that `m` of the pooled values, chosen at random, have at most this U.

    `tie_sizes` counts the occurrences of each distinct value, in ascending order.
    """
    size = sum(tie_sizes)
    choice_count = math.comb(size, m)
    bits = choice_count.bit_length() + 1
    # Samples without ties share one distribution, which is computed up to its mean.
    counts = _count_choices(tie_sizes, m, bits, m * (size - m) if len(tie_sizes) == size else doubled_u)
    counts &= _get_mask(bits * (doubled_u + 1))
    return counts % _get_mask(bits) / choice_count  # the remainder is the sum of the coefficients


@lru_cache(maxsize=1024)
def _get_mask(bit_count: int) -> int:
    return (1 << bit_count) - 1


@lru_cache(maxsize=1024)
def _count_choices(tie_sizes: tuple[int, ...], m: int, bits: int, max_degree: int) -> int:
    """Return the polynomial whose coefficient of x^j counts the choices of `m` values with a doubled U of j.

    A polynomial is held as one integer, with `bits` bits for each coefficient.
    """
    size = sum(tie_sizes)
    counts, smaller_count = [1] + [0] * m, 0
    for tie_size in tie_sizes:
        previous, pooled_count = counts.copy(), smaller_count + tie_size
        for taken in range(1, min(tie_size, m) + 1):
            weight = math.comb(tie_size, taken)
            # Only the counts that can have been reached, and can still reach `m`.
            for k in range(max(m - size + pooled_count, taken), min(m, smaller_count + taken) + 1):
                step = taken * (2 * (smaller_count - k) + taken + tie_size)
                # Each value that is still to be chosen exceeds all that were not.
                if (degree := max_degree - step - 2 * (m - k) * (pooled_count - k)) >= 0:
                    shifted = (previous[k - taken] & _get_mask(bits * (degree + 1))) << bits * step
                    counts[k] += shifted if weight == 1 else shifted * weight
        smaller_count = pooled_count
    return counts[m]
