"""Split a total over time, or by CPU, socket or thread."""

from functools import cached_property

import polars as pl
lazy import numpy as np

from perfdive.analysis.counters.derived import compute_breakdown
from perfdive.analysis.counters.summaries import summarize_counters
from perfdive.analysis.session import Session, cache_in_session
from perfdive.immutable import value_class
lazy from perfdive.analysis.timeline import FloatArray, divide_or_nan

_TIME, _DURATION, _VALUE = pl.col("time"), pl.col("duration"), pl.col("value")


@value_class
class IntervalValues:
    values: list[float | None]  # in time buckets of equal length
    seconds: float


class IntervalSeries:
    """The intervals of one series. Counts become rates, so that a short last interval is not a drop."""

    def __init__(self, rows: pl.DataFrame, *, is_ratio: bool) -> None:
        self._rows, self.is_ratio = rows, is_ratio
        self._buckets: dict[int, dict[str, IntervalValues]] = {}
        self._prefix_sums: dict[str, list[tuple[FloatArray, ...]]] = {}

    @cached_property
    def _repetitions(self) -> dict[str, list[pl.DataFrame]]:
        """By run: each repetition's `time`, `duration`, and the `integral` of its value or null."""
        integral = _VALUE * _DURATION if self.is_ratio else _VALUE
        repetitions: dict[str, list[pl.DataFrame]] = {}
        for (run, _), rows in self._rows.group_by("run", "repetition", maintain_order=True):
            intervals = (
                rows.lazy()
                .select("time", "value")
                .sort("time")
                .with_columns(duration=_TIME - _TIME.shift(fill_value=0))
                .select("time", "duration", integral=pl.when(_DURATION > 0).then(integral))
            )
            repetitions.setdefault(run, []).append(intervals.collect())
        return repetitions

    @cached_property
    def end_times(self) -> dict[str, float]:
        """The seconds until the last value of each run that has one."""
        rows = self._rows.filter(_TIME > 0, _VALUE.is_finite())
        return dict(rows.group_by("run").agg(_TIME.max()).iter_rows())

    def get_buckets(self, max_count: int) -> dict[str, IntervalValues]:
        """Return each run's mean over its repetitions, in at most `max_count` buckets."""
        if max_count not in self._buckets:
            runs = {run: _compute_buckets(frames, max_count) for run, frames in self._repetitions.items()}
            self._buckets[max_count] = {run: values for run, values in runs.items() if values}
        return self._buckets[max_count]

    def compute_means(self, run: str, edges_ns: FloatArray) -> FloatArray:
        """Return the mean between `edges_ns` over the intervals that have a value, or NaN."""
        if run not in self._prefix_sums:
            self._prefix_sums[run] = list(map(_compute_prefix_sums, self._repetitions.get(run, ())))
        totals, covered_ns = np.zeros((2, len(edges_ns) - 1))
        for ends_ns, integrals, coverage_ns in self._prefix_sums[run]:
            totals += np.diff(np.interp(edges_ns, ends_ns, integrals))
            covered_ns += np.diff(np.interp(edges_ns, ends_ns, coverage_ns))
        return divide_or_nan(totals * 1e9, covered_ns.round())


def _compute_buckets(repetitions: list[pl.DataFrame], max_count: int) -> IntervalValues | None:
    count = min(max_count, *map(len, repetitions))
    seconds = max(intervals["time"][-1] for intervals in repetitions)
    bucket = ((_TIME - _DURATION / 2) / seconds * count).cast(pl.Int64).clip(0, count - 1)
    buckets = pl.concat(repetitions).drop_nulls("integral").group_by(bucket=bucket)
    means = dict(buckets.agg(pl.col("integral").sum() / _DURATION.sum()).iter_rows())
    return IntervalValues(list(map(means.get, range(count))), seconds) if means else None


def _compute_prefix_sums(intervals: pl.DataFrame) -> tuple[FloatArray, ...]:
    """Return each interval's end, and the integral and measured time until then. All start with 0."""
    ends_ns = np.r_[0, (intervals["time"].to_numpy() * 1e9).round()]
    integrals = np.r_[0, intervals["integral"].to_numpy()]
    coverage_ns = np.diff(ends_ns, prepend=0) * np.isfinite(integrals)
    return ends_ns, np.nan_to_num(integrals, posinf=0, neginf=0).cumsum(), coverage_ns.cumsum()


@cache_in_session
def collect_intervals(session: Session, formulas: tuple[str, ...]) -> dict[tuple[str, str], IntervalSeries]:
    """Return the series that have intervals, by benchmark and metric."""
    if not session.dataset.measurements["time"].count():
        return {}
    rows = compute_breakdown(session, formulas, "time")[
        "benchmark", "metric", "run", "repetition", "time", "value"
    ]
    partitions = rows.partition_by("benchmark", "metric", as_dict=True, include_key=False)
    series = summarize_counters(session, formulas, None).series["benchmark", "metric", "is_ratio"]
    return {
        (benchmark, metric): IntervalSeries(partitions[benchmark, metric], is_ratio=is_ratio)
        for benchmark, metric, is_ratio in series.iter_rows()
        if (benchmark, metric) in partitions
    }


def split_by_scope(
    session: Session, formulas: tuple[str, ...], benchmark: str, metric: str, run: str
) -> pl.DataFrame:
    """Return each `scope` with its median `value`, in descending order."""
    parts = compute_breakdown(session, formulas, "scope").filter(benchmark=benchmark, metric=metric, run=run)
    medians = parts.group_by("scope", maintain_order=True).agg(pl.col("value").median())
    return medians.sort("value", descending=True, nulls_last=True, maintain_order=True)
