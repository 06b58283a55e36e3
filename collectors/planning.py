"""Choose the numbers of repetitions and profiles from a pilot, before any sample that is kept is taken.

The plan never depends on a difference between the commands, so it cannot raise the false-alarm rate.
"""

import math
import statistics
from collections.abc import Sequence

from perfdive.analysis.noise import FAMILY_ERROR_RATE, estimate_log_variance

MIN_REPETITIONS = 3  # even past the time limit
MAX_PILOT_ROUNDS = 20
PILOT_TIME_SHARE = 0.15

_MIN_PLANNED_REPETITIONS, _MAX_PLANNED_REPETITIONS = 10, 1000
_POWER = 0.8
_MAX_PROFILES, _MAX_TOTAL_PROFILES = 5, 20  # each takes about 8 MB
_PROFILE_TIME_SHARE = 0.35
_PROFILE_OVERHEAD_SECONDS = 0.4  # for perf to start, and to cache the binaries
_SAMPLES_PER_PROFILE, _MIN_SAMPLES_PER_PROFILE = 1000, 25
_MIN_FREQUENCY, _MAX_FREQUENCY = 11, 4999


def estimate_required_repetitions(pilot_times: Sequence[Sequence[float]], threshold: float) -> int | None:
    """Return the repetitions that detect a change of `threshold` with 80% power, by Guenther's formula.

    `pilot_times` has the elapsed times of each command. Return None if they are too few.
    """
    if not threshold or min(map(len, pilot_times), default=0) < MIN_REPETITIONS:
        return None
    variance = statistics.fmean(map(estimate_log_variance, pilot_times))
    normal = statistics.NormalDist()
    z = -normal.inv_cdf(FAMILY_ERROR_RATE / max(len(pilot_times) - 1, 1))
    return math.ceil(2 * (z + normal.inv_cdf(_POWER)) ** 2 * variance / math.log1p(threshold) ** 2 + z**2 / 4)


def plan_repetitions(required_count: int | None, round_seconds: float, available_seconds: float) -> int:
    """Limit `required_count` to the rounds of `round_seconds` that fit in `available_seconds`."""
    count = max(required_count or _MAX_PLANNED_REPETITIONS, _MIN_PLANNED_REPETITIONS)
    max_count_in_time = max(int(available_seconds / round_seconds), MIN_REPETITIONS)
    return min(count, max_count_in_time, _MAX_PLANNED_REPETITIONS)


def estimate_profile_round_seconds(round_seconds: float, target_count: int) -> float:
    return round_seconds + _PROFILE_OVERHEAD_SECONDS * target_count


def plan_profile_count(profile_round_seconds: float, target_count: int, time_limit: float) -> int:
    max_count_in_time = _PROFILE_TIME_SHARE * time_limit / profile_round_seconds
    return max(int(min(max_count_in_time, _MAX_PROFILES, _MAX_TOTAL_PROFILES / target_count)), 1)


def select_frequency(cpu_seconds: Sequence[float]) -> int | None:
    """Return one sampling frequency for commands of `cpu_seconds`; None if one is too short to sample."""
    shortest, longest = min(cpu_seconds), max(cpu_seconds)
    if shortest * _MAX_FREQUENCY < _MIN_SAMPLES_PER_PROFILE:
        return None
    frequency = max(_SAMPLES_PER_PROFILE / longest, _MIN_SAMPLES_PER_PROFILE / shortest, _MIN_FREQUENCY)
    return int(min(frequency, _MAX_FREQUENCY)) | 1  # an odd rate avoids lockstep with periodic work
