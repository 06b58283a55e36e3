"""Detect that measurements without a label come from several experiments, by their own spread."""

import math
from collections.abc import Sequence
from itertools import groupby, pairwise
lazy from statistics import fmean, stdev

_MIN_GAP = math.log(1.1)
_MAX_OUTLIER_FRACTION = 0.2
# The distance between two levels, in standard deviations. Two samples underestimate a deviation more often.
_MIN_DISTANCE, _MIN_DISTANCE_OF_PAIRS = 10, 40


def expand_summary(value: float, deviation: float | None) -> list[float]:
    """Return samples whose mean is `value`, and whose standard deviation is `deviation` if it is known."""
    return [value - deviation, value, value + deviation] if deviation else [value]


def find_levels(executions: Sequence[Sequence[float]]) -> list[int] | None:
    """Return the level of each execution's samples, numbered from 0 in order of appearance.

    Return None unless there are several levels far beyond their spread, which follow one another or
    alternate strictly. Levels in random order are noise, such as that of big and little cores.
    """
    values = [value for samples in executions for value in samples]
    if len(values) < 4 or min(values) <= 0 or math.log(max(values) / min(values)) <= _MIN_GAP:
        return None
    logs = [math.log(value) for value in values]
    order = sorted(range(len(logs)), key=logs.__getitem__)
    clusters = [order[:1]]
    for previous, index in pairwise(order):
        if logs[index] - logs[previous] > _MIN_GAP:
            clusters.append([])
        clusters[-1].append(index)
    clusters = [cluster for cluster in clusters if len(cluster) > 1]  # the others are outliers
    if len(clusters) < 2 or len(logs) - sum(map(len, clusters)) > _MAX_OUTLIER_FRACTION * len(logs):
        return None
    samples = [[logs[index] for index in cluster] for cluster in clusters]
    distance = min(high - low for low, high in pairwise(map(fmean, samples)))
    min_distance = _MIN_DISTANCE if min(map(len, samples)) > 2 else _MIN_DISTANCE_OF_PAIRS
    if distance <= min_distance * max(map(stdev, samples)):
        return None
    owners = [execution for execution, samples in enumerate(executions) for _ in samples]
    pairs = {(owners[i], level) for level, cluster in enumerate(sorted(clusters, key=min)) for i in cluster}
    levels, count = dict(sorted(pairs)), len(clusters)
    if len(levels) < len(pairs):  # one execution has several levels
        return None
    if len(list(groupby(levels.values()))) == count:
        level = 0
        return [level := levels.get(index, level) for index in range(len(executions))]
    is_alternating = len({(index % count, level) for index, level in pairs}) == count
    return [index % count for index in range(len(executions))] if is_alternating else None
