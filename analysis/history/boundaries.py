"""Measure the boundaries between segments: the size of each step, and its possible positions."""

import numpy as np

from perfdive.analysis.history.segmentation import (
    Floats,
    Indices,
    compute_quantile,
    count_points,
    segment_signal,
)
from perfdive.immutable import value_class

SEARCH_RADIUS = 10
_WINDOW = 25  # points on each side; drift further away does not count toward a step
_DRIFT_SIGMAS = 0.2  # in sigmas
# A shorter series does not reveal its modes, drift and autocorrelation, so its errors are inflated.
_RELIABLE_POINT_COUNT, _INFLATION_EXPONENT, _MAX_INFLATION = 240, 0.4, 2.0


@value_class
class Boundaries:
    """Parallel arrays with one entry for each boundary."""

    rows: Indices
    columns: Indices  # of the first point of the new level
    before: Floats  # the local levels
    after: Floats
    z_scores: Floats
    jitter: Floats  # the mean absolute difference between adjacent points nearby
    likelihoods: Floats  # of each column from `columns - SEARCH_RADIUS` to `columns + SEARCH_RADIUS`


def find_boundaries(signal: Floats) -> Boundaries:
    """Segment the rows of `signal`, which are left-aligned and padded with NaN."""
    segmentation = segment_signal(signal)
    noise, point_counts = segmentation.noise, count_points(signal)
    rows, columns = np.nonzero(segmentation.is_start)
    next_columns = np.roll(columns, -1)
    starts, stops = np.roll(columns, 1), np.where(next_columns > 0, next_columns, point_counts[rows])
    rows, columns, starts, stops = (array[columns > 0] for array in (rows, columns, starts, stops))
    sigma, autocorrelation = noise.sigma[rows], noise.autocorrelation[rows]

    def gather_points(offsets: Indices) -> Floats:
        """Return the points at `offsets` from each boundary; NaN outside its two segments."""
        indices = columns[:, None] + offsets
        is_inside = (indices >= starts[:, None]) & (indices < stops[:, None])
        return np.where(is_inside, signal[rows[:, None], indices.clip(0, signal.shape[1] - 1)], np.nan)

    def estimate_level(offsets: Indices, segment_level: Floats) -> Floats:
        """Return the posterior mean under the noise density, which for two modes differs from the median."""
        points = gather_points(offsets)
        median, shifts = compute_quantile(points), np.linspace(-1.5, 1.5, 13) * sigma[:, None]
        levels = np.hstack([median[:, None] + shifts, segment_level[:, None] + shifts[:, 2::2]])
        weights = _convert_to_probabilities(
            noise.compute_costs(rows, points[:, None] - levels[..., None]).sum(axis=2)
        )
        return np.where(autocorrelation > 0, median, (weights * levels).sum(axis=1))

    before = estimate_level(np.arange(-_WINDOW, 0), segmentation.levels[rows, columns - 1])
    after = estimate_level(np.arange(_WINDOW), segmentation.levels[rows, columns])
    lengths = np.minimum([columns - starts, stops - columns], _WINDOW)
    standard_error = sigma * (np.sqrt((1 / lengths).sum(axis=0)) / (1 - autocorrelation)).clip(max=np.sqrt(2))
    # Real series drift, so no number of points makes a step of about one sigma significant.
    standard_error = np.hypot(standard_error, _DRIFT_SIGMAS * segmentation.signal_sigma[rows])
    standard_error *= ((_RELIABLE_POINT_COUNT / point_counts[rows]) ** _INFLATION_EXPONENT).clip(
        1, _MAX_INFLATION
    )

    offsets = np.arange(-SEARCH_RADIUS, SEARCH_RADIUS + 1)
    points, previous = gather_points(offsets), gather_points(offsets - 1)

    def compute_costs(previous_level: Floats, level: Floats) -> Floats:
        autoregressive_term = np.nan_to_num(autocorrelation[:, None] * (previous - previous_level[:, None]))
        return noise.compute_costs(rows, points - level[:, None] - autoregressive_term)

    old_costs, new_costs = compute_costs(before, before), compute_costs(after, after)
    costs = np.cumsum(old_costs - new_costs, axis=1) - old_costs + compute_costs(before, after)
    costs[np.isnan(points) | np.isnan(previous)] = np.inf
    jitter = np.nanmean(np.abs(np.diff(gather_points(np.arange(-_WINDOW, _WINDOW)), axis=1)), axis=1)
    z_scores = np.abs(after - before) / standard_error
    return Boundaries(rows, columns, before, after, z_scores, jitter, _convert_to_probabilities(costs))


def _convert_to_probabilities(costs: Floats) -> Floats:
    weights = np.exp(costs.min(axis=1, keepdims=True) - costs)
    return np.asarray(weights / weights.sum(axis=1, keepdims=True))
