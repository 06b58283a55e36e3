"""The numbers of repetitions and profiles."""

import math

import pytest
from scipy import stats

from perfdive.collectors import planning


def test_required_repetitions_give_80_percent_power():
    times = [
        math.exp(offset) for offset in (-0.05, 0, 0.05)
    ]  # the standard deviation of the logarithms is 0.05
    count = planning.estimate_required_repetitions([times, times], 0.03)
    freedom, noncentrality = 2 * count - 2, math.log(1.03) / 0.05 * math.sqrt(count / 2)
    assert stats.nct.sf(stats.t.isf(0.005, freedom), freedom, noncentrality) == pytest.approx(0.8, abs=0.01)


def test_required_repetitions_ignore_slow_outliers():
    times = [1 + index / 200 for index in range(19)]
    counts = [planning.estimate_required_repetitions([sample] * 2, 0.03) for sample in (times, [*times, 2.0])]
    assert counts[0] == counts[1]


def test_required_repetitions_ignore_the_difference_between_commands():
    times = [1.0, 1.04, 0.97, 1.1]
    counts = {
        planning.estimate_required_repetitions([times, [factor * time for time in times]], 0.03)
        for factor in (1, 1.03, 5)
    }
    assert len(counts) == 1


@pytest.mark.parametrize(
    ("required_count", "available_seconds", "expected"),
    [(2, 100, 10), (40, 100, 40), (400, 100, 50), (None, 100, 50), (40, -5, 3), (10**6, 10**9, 1000)],
)
def test_repetitions_fit_the_time_limit(required_count, available_seconds, expected):
    assert planning.plan_repetitions(required_count, 2.0, available_seconds) == expected


@pytest.mark.parametrize(
    ("cpu_seconds", "expected"), [([1, 0.5], 1001), ([0.02, 0.02], 4999), ([0.001, 1], None), ([600], 11)]
)
def test_sampling_frequency(cpu_seconds, expected):
    assert planning.select_frequency(cpu_seconds) == expected
