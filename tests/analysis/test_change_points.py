"""The change-point detector, on seeded synthetic series with planted steps."""

import numpy as np
import pytest

from perfdive.analysis.history.change_points import detect_change_points


def detect_in_series(*series):
    offsets = np.cumsum([0, *map(len, series)])
    commits = np.concatenate([np.arange(len(values)) for values in series])
    points = detect_change_points(np.concatenate(series).astype(float), offsets, commits=commits)
    assert (points.first_index <= points.index).all() and (points.index <= points.last_index).all()
    return [points.index[points.series == index].tolist() for index in range(len(series))]


def draw_series(levels, sigma=0.01, seed=1):
    """`levels` are (length, value) pairs, and `sigma` is relative to the largest value."""
    values = np.repeat([value for _, value in levels], [length for length, _ in levels]).astype(float)
    return values + np.random.default_rng(seed).normal(0, sigma * np.abs(values).max(), len(values))


@pytest.mark.parametrize(
    ("values", "expected"),
    [
        (draw_series([(11, 100), (12, 115), (7, 130)]), [11, 23]),
        (draw_series([(50, 100), (4, 130), (50, 100)]), [50, 54]),
        (draw_series([(50, 100), (1, 150), (50, 100)]), []),
        (draw_series([(50, 100), (50, 101.5)], sigma=0.001), []),
        (draw_series([(5, 100), (5, 120)]), [5]),
        (draw_series([(30, -100), (30, -80)]), [30]),
        (draw_series([(30, 0), (30, 50)]), [30]),
        ([0] * 10 + [3] * 10, [10]),
        ([7] * 9 + [9], [9]),
        ([10] * 20 + [11] + [10] * 20 + [11], []),
        ([0] * 10, []),
        ([1, 2], []),
        ([], []),
    ],
)
def test_steps_are_found_at_their_index(values, expected):
    assert detect_in_series(values, [5.0]) == [expected, []]


def test_series_of_different_lengths_are_independent():
    lengths = (12, 40, 41, 700)
    series = [
        draw_series([(length // 2, 100), (length - length // 2, 125)], seed=length) for length in lengths
    ]
    assert detect_in_series(*series) == [[length // 2] for length in lengths]


def test_noise_shared_by_all_series_is_removed():
    runner = np.exp(np.random.default_rng(0).normal(0, 0.05, 120))
    series = [
        draw_series([(60, 100), (60, 106 if seed == 0 else 100)], 0.005, seed) * runner for seed in range(20)
    ]
    assert detect_in_series(*series) == [[60]] + [[]] * 19


def test_step_shared_by_all_series_is_not_removed_as_noise():
    series = [draw_series([(60, 100), (60, 110)], seed=seed) for seed in range(20)]
    assert detect_in_series(*series) == [[60]] * 20


def test_unchanged_series_have_few_false_alarms():
    rng = np.random.default_rng(2)
    noise = np.vstack([rng.normal(0, 0.02, (50, 200)), 0.02 * rng.standard_t(3, (50, 200))])
    assert sum(map(len, detect_in_series(*np.exp(noise)))) <= 3  # 0.15 for each 1,000 points


def test_range_covers_uncertain_position():
    values = np.concatenate([draw_series([(40, 100), (40, 107)], 0.025, seed) for seed in range(100)])
    points = detect_change_points(values, np.arange(101) * 80)
    is_covered = (points.first_index <= 40) & (points.last_index >= 40)
    assert is_covered.mean() > max(0.85, (points.index == 40).mean())
