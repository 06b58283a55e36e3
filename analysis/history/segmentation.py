"""Fit a piecewise constant level to each row of a matrix, under a noise density learned from that row.

A row is one series, left-aligned and padded with NaN. The first pass assumes heavy-tailed noise. The
second uses the density and autocorrelation of the first pass's residuals, so that a series' own outliers
and modes have a low cost as noise.
"""

import numpy as np
from numpy.typing import NDArray

from perfdive.immutable import value_class

type Floats = NDArray[np.floating]
type Indices = NDArray[np.integer]
type Mask = NDArray[np.bool_]

MIN_SIGMA = 1e-4
_BINS_PER_SIGMA = 4
_CENTER_BIN = 96
_BIN_COUNT = 2 * _CENTER_BIN + 1
_BIN_CENTERS = (np.arange(_BIN_COUNT) - _CENTER_BIN) / _BINS_PER_SIGMA  # in sigmas
_LEVEL_COUNT = 32
_FIRST_PENALTY, _SECOND_PENALTY = 2.5, 0.9  # for each segment, times the logarithm of the point count
_MIN_DENSITY_POINTS = 20
_TYPICAL_POINT_COUNT, _LENGTH_EXPONENT = 300, 0.35
_AUTOCORRELATION_EXPONENT = 0.8


@value_class
class NoiseModel:
    """One AR(1) model for each row."""

    sigma: Floats
    autocorrelation: Floats
    costs: Floats  # the negative log likelihood of an innovation, by row and bin

    def select_rows(self, rows: Indices) -> NoiseModel:
        return NoiseModel(self.sigma[rows], self.autocorrelation[rows], self.costs[rows])

    def compute_costs(self, rows: Indices, innovations: Floats) -> Floats:
        """Return the cost of `innovations`, whose first axis follows `rows`. NaN costs nothing."""
        rows = rows.reshape(-1, *[1] * (innovations.ndim - 1))
        return np.where(
            np.isnan(innovations), 0, self.costs[rows, _find_bins(innovations / self.sigma[rows])]
        )


@value_class
class Segmentation:
    is_start: Mask  # with the shape of the signal
    levels: Floats  # the median of each point's segment
    noise: NoiseModel
    signal_sigma: Floats  # `estimate_sigma` of the signal, where `noise` has that of the innovations


def compute_quantile(values: Floats, quantile: float = 0.5) -> Floats:
    """Return a quantile along the last axis, ignoring NaN. `np.nanquantile` loops over the rows."""
    ordered = np.sort(values, axis=-1)
    position = (count_points(values)[..., None] - 1).clip(0) * quantile
    low, high = (
        np.take_along_axis(ordered, round_(position).astype(int), -1) for round_ in (np.floor, np.ceil)
    )
    return np.asarray(low + (high - low) * (position % 1))[..., 0]


def count_points(values: Floats) -> Indices:
    return np.asarray((~np.isnan(values)).sum(axis=-1))


def estimate_sigma(signal: Floats) -> Floats:
    """Estimate each row's noise from a low quantile of its differences, which a second mode leaves intact."""
    differences = np.abs(np.diff(signal, axis=1))
    sigma = compute_quantile(differences, 0.35) / 0.642
    # Coarsely rounded values have many differences of zero.
    is_coarse = ~(sigma > 0)
    sigma[is_coarse] = compute_quantile(differences[is_coarse], 0.9) / 2.33
    return np.fmax(sigma, MIN_SIGMA)


def segment_signal(signal: Floats) -> Segmentation:
    point_counts, sigma = count_points(signal), estimate_sigma(signal)
    log_counts = np.log(point_counts.clip(_MIN_DENSITY_POINTS))
    heavy_tail = np.minimum(2.5 * np.log1p(_BIN_CENTERS**2 / 4), 6.0)
    noise = NoiseModel(sigma, np.zeros(len(signal)), np.tile(heavy_tail, (len(signal), 1)))
    candidates = _select_candidate_levels(signal, sigma)
    # A short series has too few points to outweigh the full penalty of a segment.
    first_penalty = np.minimum(
        _FIRST_PENALTY * log_counts.clip(np.log(_TYPICAL_POINT_COUNT)), point_counts / 2 + 2
    )
    is_start = _find_segment_starts(signal, candidates, noise, first_penalty)
    noise = _fit_noise(signal - _compute_segment_medians(signal, is_start))
    # Long series leave their level more often than independent noise would, so their penalty is higher.
    length_factor = (point_counts / _TYPICAL_POINT_COUNT).clip(1) ** _LENGTH_EXPONENT
    penalty = (
        _SECOND_PENALTY
        * log_counts
        * length_factor
        / (1 - noise.autocorrelation) ** _AUTOCORRELATION_EXPONENT
    )
    order = np.argsort(-noise.autocorrelation, kind="stable")
    is_start[order] = _find_segment_starts(
        signal[order], candidates[order], noise.select_rows(order), penalty[order]
    )
    return Segmentation(is_start, _compute_segment_medians(signal, is_start), noise, sigma)


def _find_bins(sigmas: Floats) -> Indices:
    return (
        (np.nan_to_num(sigmas) * _BINS_PER_SIGMA + _CENTER_BIN + 0.5).clip(0, _BIN_COUNT - 1).astype(np.intp)
    )


def _select_candidate_levels(signal: Floats, sigma: Floats) -> Floats:
    """Spread levels evenly over the values that two adjacent points of a row share."""
    is_stable = np.abs(np.diff(signal, axis=1)) <= 3 * sigma[:, None]
    means = np.sort(np.where(is_stable, (signal[:, 1:] + signal[:, :-1]) / 2, np.nan), axis=1)
    gaps = np.diff(means, axis=1, prepend=means[:, :1]) / sigma[:, None]
    distances = np.cumsum(np.nan_to_num(gaps.clip(max=0.5) + 4 / count_points(signal)[:, None]), axis=1)
    # Each row gets its own interval of one sorted array, so that one search serves all rows.
    row_offsets = 2 * np.arange(len(signal))[:, None]
    positions = distances / distances[:, -1:].clip(1e-9) + row_offsets
    indices = np.searchsorted(positions.ravel(), np.linspace(1e-6, 1 - 1e-6, _LEVEL_COUNT) + row_offsets)
    return np.nan_to_num(means.ravel()[indices.clip(max=means.size - 1)])


def _find_segment_starts(signal: Floats, candidates: Floats, noise: NoiseModel, penalty: Floats) -> Mask:
    """Minimize the cost of the innovations plus `penalty` for each segment of 2+ points (Viterbi).

    The autocorrelated rows must come first.
    """
    row_count, column_count = signal.shape
    rows, scale = np.arange(row_count), _BINS_PER_SIGMA / noise.sigma
    points = np.ascontiguousarray(np.nan_to_num(signal.T) * scale, np.float32)
    levels = np.ascontiguousarray(candidates.T * scale, np.float32)
    autocorrelation, penalty = noise.autocorrelation.astype(np.float32), penalty.astype(np.float32)
    damped_levels = levels * (1 - autocorrelation)
    costs = noise.costs.astype(np.float32).ravel()
    cost_offsets = (rows * _BIN_COUNT + _CENTER_BIN + 0.5).astype(np.float32)

    def look_up_costs(innovations: Floats) -> Floats:
        innovations.clip(-_CENTER_BIN, _CENTER_BIN, out=innovations)
        innovations += cost_offsets[: innovations.shape[1]]
        return costs.take(innovations.astype(np.intp), mode="wrap")  # "wrap" skips the bounds check

    # By level and row: the least cost of ending in a segment of at least two points, and of exactly one.
    totals, start_costs = np.full(levels.shape, np.inf, np.float32), look_up_costs(points[0] - levels)
    index_type = np.min_scalar_type(column_count).type
    starts, best_starts = np.zeros(levels.shape, index_type), np.zeros((column_count, row_count), np.int32)
    best_total, best_level = np.full(row_count, np.inf, np.float32), np.zeros(row_count, np.float32)
    correlated_count = np.count_nonzero(autocorrelation)
    priorities = np.arange(_LEVEL_COUNT, dtype=np.uint8)[::-1, None]
    last_level = rows + (_LEVEL_COUNT - 1) * row_count
    for column in range(1, column_count):
        point, previous = points[column], points[column - 1]
        np.maximum(starts, (start_costs < totals) * index_type(column - 1), out=starts)
        np.minimum(totals, start_costs, out=totals)
        start_costs = look_up_costs((point - autocorrelation * previous) - damped_levels)
        totals += start_costs
        if correlated_count:  # the point before a new segment was at another level
            innovations = (point - autocorrelation * (previous - best_level))[:correlated_count]
            start_costs[:, :correlated_count] = look_up_costs(innovations - levels[:, :correlated_count])
        start_costs += best_total + penalty
        best_total = totals.min(axis=0)
        # The flat index of each minimum. `argmin` would first transpose `totals`.
        best = last_level - ((totals == best_total).view(np.uint8) * priorities).max(axis=0) * np.intp(
            row_count
        )
        best_level, best_starts[column] = levels.take(best), starts.take(best)
    is_start, stops = np.zeros(signal.shape, bool), count_points(signal)
    while stops.any():
        stops = np.where(stops > 0, best_starts[stops - 1, rows], 0)
        is_start[rows, stops] = True
    return is_start


def _compute_segment_medians(signal: Floats, is_start: Mask) -> Floats:
    """Shift each segment above the previous one, so that one sort of a row sorts all of its segments."""
    shifts = (2 * np.nanmax(np.abs(signal), axis=1, keepdims=True) + 2) * np.cumsum(is_start, axis=1)
    ordered = (np.sort(signal + shifts, axis=1) - shifts).ravel()
    segments, starts = np.cumsum(is_start) - 1, np.flatnonzero(is_start)
    lengths = np.bincount(segments, ~np.isnan(signal).ravel()).astype(int)
    medians = (ordered[starts + (lengths - 1) // 2] + ordered[starts + lengths // 2]) / 2
    return np.asarray(medians[segments].reshape(signal.shape))


def _fit_noise(residuals: Floats) -> NoiseModel:
    """Fit each row's autocorrelation, and a kernel density estimate of its innovations."""
    row_count, point_counts = len(residuals), count_points(residuals)
    bound = 4 * np.fmax(compute_quantile(np.abs(residuals)), 1e-9)[:, None]
    clipped = residuals.clip(-bound, bound)
    clipped = np.nan_to_num(clipped - np.nanmean(clipped, axis=1, keepdims=True))
    autocorrelation = (clipped[:, 1:] * clipped[:, :-1]).sum(axis=1) / (clipped**2).sum(axis=1).clip(1e-12)
    autocorrelation = np.where(autocorrelation > 3 / np.sqrt(point_counts), autocorrelation.clip(max=0.9), 0)
    innovations = residuals[:, 1:] - autocorrelation[:, None] * residuals[:, :-1]
    sigma = estimate_sigma(innovations)
    bins = _find_bins(innovations / sigma[:, None]) + _BIN_COUNT * np.arange(row_count)[:, None]
    counts = np.bincount(bins[~np.isnan(innovations)], minlength=row_count * _BIN_COUNT).reshape(
        row_count, -1
    )
    # The bandwidth grows in the tails, where observations are sparse.
    centers = _BIN_CENTERS[:, None]
    kernel = np.exp(-0.5 * ((centers - _BIN_CENTERS) / (0.4 + 0.12 * np.abs(centers))) ** 2)
    prior = (1 + _BIN_CENTERS**2 / 3) ** -2
    density = counts @ (kernel / kernel.sum(axis=1, keepdims=True)) + 5 * prior / prior.sum()
    # This floor bounds the cost of an outlier by the row's own frequency of outliers.
    outlier_counts = counts[:, np.abs(_BIN_CENTERS) > 4].sum(axis=1, keepdims=True)
    density += (0.02 * outlier_counts + 0.002) / _BINS_PER_SIGMA
    return NoiseModel(sigma, autocorrelation, np.log(density.max(axis=1, keepdims=True) / density))
