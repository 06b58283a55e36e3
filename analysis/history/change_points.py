"""Detect the commits at which series change level. docs/statistics.md has the method and its scores."""

from collections.abc import Iterator

import numpy as np
from numpy.typing import NDArray

from perfdive.analysis.history.boundaries import SEARCH_RADIUS, find_boundaries
from perfdive.analysis.history.runner_noise import (
    MAX_SAMPLED_SERIES,
    estimate_runner_offsets,
    subtract_runner_offsets,
)
from perfdive.analysis.history.segmentation import Floats, Indices, Mask, compute_quantile
from perfdive.immutable import value_class

_MIN_NOISY_POINTS = 4
_MAX_EXACT_CHANGE_RATE = 0.2  # a series is exact if at most this fraction of its points differ from the last
_MIN_POSITIVE_FRACTION = 0.8  # a series with fewer positive values is fitted on a linear scale
_MAX_BLOCK_POINTS = 1 << 20
_THRESHOLD_TOLERANCE = 0.9  # a step of exactly the threshold is underestimated half of the time
_MIN_Z_SCORE = 4.0
_MIN_LIKELIHOOD = 0.3
_MIN_JITTER_RATIO = 1.0
_MIN_SUPPORTED_Z_SCORE = 3.5  # where other series change at the same commit
_MIN_SUPPORT = 1.5  # in series
_MIN_CERTAIN_PROBABILITY = 0.8
_MIN_RANGE_PROBABILITY = 0.05


@value_class
class ChangePoints:
    """Parallel arrays with one entry for each change point, sorted by series and index."""

    series: NDArray[np.int64]
    index: NDArray[np.int64]  # within the series, of the first point of the new level
    first_index: NDArray[np.int64]  # the range of indices that could be that point
    last_index: NDArray[np.int64]


def detect_change_points(
    values: Floats, offsets: Indices, *, commits: Indices | None = None, min_change: float = 0.03
) -> ChangePoints:
    """Find the steps of at least `min_change` in each series, which is `values[offsets[i]:offsets[i + 1]]`.

    `commits` numbers the commit of each value across all series, which lets series share evidence.
    """
    lengths = np.diff(offsets)
    series = np.repeat(np.arange(len(lengths)), lengths)
    is_step = np.diff(values, prepend=np.nan) != 0
    is_step[offsets[:-1][lengths > 0]] = False
    is_exact = np.bincount(series, is_step, len(lengths)) <= _MAX_EXACT_CHANGE_RATE * lengths
    with np.errstate(divide="ignore", invalid="ignore", over="ignore"):
        exact_steps = _find_exact_steps(values, series, is_step & is_exact[series], min_change)
        noisy_series = np.flatnonzero(~is_exact & (lengths >= _MIN_NOISY_POINTS))
        noisy_steps = _find_noisy_steps(values, offsets, commits, noisy_series, exact_steps, min_change)
    positions, first, last = np.hstack([np.tile(exact_steps, (3, 1)), noisy_steps]).astype(np.int64)
    positions, unique = np.unique(positions, return_index=True)
    first, last = first[unique], last[unique]
    # Ranges never cross a series' ends, so adjacent ones from different series cannot overlap.
    first[1:] = np.maximum(first[1:], positions[:-1] + 1)
    last[:-1] = np.minimum(last[:-1], first[1:] - 1)
    starts = offsets[series[positions]]
    return ChangePoints(series[positions], positions - starts, first - starts, last - starts)


def _exceeds_change(before: Floats, after: Floats, min_change: float) -> Mask:
    return np.asarray(np.abs(after - before) > min_change * np.minimum(np.abs(before), np.abs(after)))


def _find_exact_steps(values: Floats, series: Indices, is_step: Mask, min_change: float) -> Indices:
    """Return the positions of the steps. A single point away from its level is a spike."""
    steps = np.flatnonzero(is_step)
    steps = steps[_exceeds_change(values[steps - 1], values[steps], min_change * _THRESHOLD_TOLERANCE)]
    is_spike_start = (np.diff(steps) == 1) & (values[steps[:-1] - 1] == values[steps[1:]])
    is_spike = np.zeros(len(steps), bool)
    is_spike[:-1] |= is_spike_start
    is_spike[1:] |= is_spike_start
    # In a series that has spikes, a different last point may be one too.
    is_last = np.append(series, -1)[steps + 1] != series[steps]
    return steps[~is_spike & ~(is_last & np.isin(series[steps], series[steps[is_spike]]))]


def _iterate_blocks(offsets: Indices, series: Indices) -> Iterator[tuple[Indices, Mask]]:
    """Yield matrices of positions for `series` of similar lengths, and masks of the valid ones."""
    lengths = np.diff(offsets)
    series = series[np.argsort(-lengths[series], kind="stable")]
    while len(series):
        width = lengths[series[0]]
        count = min(int((2 * lengths[series] > width).sum()), max(_MAX_BLOCK_POINTS // max(width, 256), 1))
        block, series = series[:count, None], series[count:]
        yield (
            offsets[block] + np.minimum(np.arange(width), lengths[block] - 1),
            np.arange(width) < lengths[block],
        )


def _normalize_points(points: Floats) -> tuple[Floats, Mask]:
    """Return logarithms centered on zero or, for rows with many values of zero or less, scaled values."""
    is_logarithmic = (points > 0).sum(axis=1) >= _MIN_POSITIVE_FRACTION * (~np.isnan(points)).sum(axis=1)
    floor = np.where(points > 0, points, np.inf).min(axis=1, keepdims=True) / 4
    logarithms = np.log(np.maximum(points, floor))
    logarithms -= compute_quantile(logarithms)[:, None]
    scaled = points / np.nanmax(np.abs(points), axis=1, keepdims=True)
    return np.where(is_logarithmic[:, None], logarithms, scaled), is_logarithmic


def _find_noisy_steps(
    values: Floats,
    offsets: Indices,
    commits: Indices | None,
    series: Indices,
    exact_steps: Indices,
    min_change: float,
) -> Indices:
    """Return three rows: the most probable position of each step, and the first and last possible one."""
    parts: list[tuple[Indices, Floats, Mask]] = []
    runner_offsets = None
    for positions, is_valid in _iterate_blocks(offsets, series):
        signal, is_logarithmic = _normalize_points(np.where(is_valid, values[positions], np.nan))
        if commits is not None and not parts:
            sample = slice(None, None, -(-len(signal) // MAX_SAMPLED_SERIES))
            runner_offsets = estimate_runner_offsets(
                signal[sample], commits[positions[sample]], int(commits.max()) + 1
            )
        if commits is not None and runner_offsets is not None:
            signal = subtract_runner_offsets(signal, runner_offsets[commits[positions]])
        boundaries = find_boundaries(signal)
        before, after = (
            np.where(is_logarithmic[boundaries.rows], np.exp(level), level)
            for level in (boundaries.before, boundaries.after)
        )
        is_candidate = _exceeds_change(before, after, min_change * _THRESHOLD_TOLERANCE) & (
            boundaries.z_scores >= _MIN_SUPPORTED_Z_SCORE
        )
        columns = (
            boundaries.columns[is_candidate, None] + np.arange(-SEARCH_RADIUS, SEARCH_RADIUS + 1)
        ).clip(0, signal.shape[1] - 1)
        # A step within the nearby jitter, or one without a clear position, is more likely to be drift.
        is_significant = (boundaries.z_scores >= _MIN_Z_SCORE) & (
            boundaries.likelihoods.max(axis=1) >= _MIN_LIKELIHOOD
        )
        is_significant &= (
            np.abs(boundaries.after - boundaries.before) >= _MIN_JITTER_RATIO * boundaries.jitter
        )
        parts.append(
            (
                positions[boundaries.rows[is_candidate, None], columns],
                boundaries.likelihoods[is_candidate],
                is_significant[is_candidate],
            )
        )
    if not parts:
        return np.empty((3, 0), np.int64)
    candidates, probabilities, is_reported = map(np.concatenate, zip(*parts, strict=True))
    if commits is not None:
        probabilities, support = _pool_commits(
            commits[candidates], probabilities, is_reported, commits[exact_steps], int(commits.max()) + 1
        )
        is_reported |= support >= _MIN_SUPPORT
    candidates, probabilities = candidates[is_reported], probabilities[is_reported]
    best_positions = np.take_along_axis(candidates, probabilities.argmax(axis=1)[:, None], 1)
    max_probabilities = probabilities.max(axis=1, keepdims=True)
    is_possible = (probabilities >= _MIN_RANGE_PROBABILITY) & (max_probabilities < _MIN_CERTAIN_PROBABILITY)
    possible_positions = np.where(is_possible, candidates, best_positions)
    return np.stack([best_positions[:, 0], possible_positions.min(axis=1), possible_positions.max(axis=1)])


def _pool_commits(
    candidates: Indices, likelihoods: Floats, is_significant: Mask, exact_commits: Indices, commit_count: int
) -> tuple[Floats, Floats]:
    """Prefer the commits at which other series change, since one commit often moves many.

    Return each candidate's probability, and for each step the number of other series that change with it.
    """
    base_rate = max(0.5 * is_significant.sum() / commit_count, 0.05)
    probabilities, other_votes = likelihoods, np.zeros_like(likelihoods)
    for _ in range(4):
        votes = probabilities * is_significant[:, None]
        totals = np.bincount(candidates.ravel(), votes.ravel(), commit_count) + np.bincount(
            exact_commits, minlength=commit_count
        )
        other_votes = (totals[candidates] - votes - base_rate).clip(0)
        probabilities = likelihoods * (base_rate + other_votes)
        probabilities /= probabilities.sum(axis=1, keepdims=True)
    return probabilities, (probabilities * other_votes).sum(axis=1) / max(2 * base_rate, 1)
