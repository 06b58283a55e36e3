"""Rank a sweep's runs by one metric, and compute speed-ups over a worker count."""

from collections.abc import Sequence
from functools import cached_property
from typing import Any

import polars as pl

from perfdive.analysis.counters.comparison import UNFINISHED, compare_counters
from perfdive.analysis.counters.geomean import GEOMEAN
from perfdive.analysis.counters.primaries import get_primary_metrics
from perfdive.analysis.counters.summaries import summarize_counters
from perfdive.analysis.counters.sweep_axes import Sweep, SweepAxis, find_sweep
from perfdive.analysis.counters.traits import THROUGHPUT, TIME
from perfdive.analysis.options import ComparisonOptions
from perfdive.analysis.session import Session, cache_in_session
from perfdive.immutable import identity_class
from perfdive.model import HIGHER_IS_BETTER, NO_DIRECTION

type SeriesKey = tuple[str, str]  # a benchmark and a metric

_FIELDS = ("run", "value", "n", "min", "max", "spread", "failure", "missing", "warning", "change", "verdict")


@identity_class
class SweepRanking:
    """`rows` has a row for each visible run, the best first and the failed last.

    Besides a cell's fields it has `run_index`, `is_valid`, `size` (a problem size's index) and
    `has_same_problem_size` (as the first row). `change` and `verdict` are against `reference`. With
    `workers` it has `worker_count`, `base_worker_count`, `speedup` and `efficiency`.
    """

    sweep: Sweep
    series: SeriesKey
    unit: str | None
    direction: int
    rows: pl.DataFrame
    reference: str  # the best run, unless the user chose a baseline
    workers: SweepAxis | None

    @property
    def name(self) -> str:
        return format_series_name(self.series)

    @cached_property
    def best(self) -> dict[str, Any] | None:
        """The first row, or None if the metric has no direction or no two runs are comparable."""
        first = self.rows.row(0, named=True)
        comparable_runs = self.rows.filter(
            "is_valid", pl.col("has_same_problem_size") | (self.direction == HIGHER_IS_BETTER)
        )
        return first if self.direction and first["is_valid"] and comparable_runs.height > 1 else None


def format_series_name(series: SeriesKey) -> str:
    return " ".join(filter(None, series))


@cache_in_session
def list_rankable_series(session: Session, options: ComparisonOptions) -> list[SeriesKey]:
    """Return the series that have a non-zero value, the primary one first."""
    comparison = compare_counters(session, options, None)
    keys: list[SeriesKey] = (
        comparison.cells.filter(pl.col("value") != 0)
        .group_by("benchmark", "metric", maintain_order=True)
        .agg(is_directed=pl.col("direction").first() != NO_DIRECTION, run_count=pl.len())
        .sort("run_count", "is_directed", descending=True, maintain_order=True)["benchmark", "metric"]
        .rows()
    )
    primaries = get_primary_metrics(session)
    geomeans = {(GEOMEAN, metric) for metric in primaries.values()}
    return sorted(keys, key=lambda series: (series not in geomeans, primaries.get(series[0]) != series[1]))


def is_sweep_default_view(session: Session) -> bool:
    """Return true for a sweep that has a metric with a known direction."""
    return find_sweep(session) is not None and bool(get_primary_metrics(session))


@cache_in_session
def rank_runs(
    session: Session, options: ComparisonOptions, requested: SeriesKey | None = None
) -> SweepRanking | None:
    sweep = find_sweep(session)
    rankable = list_rankable_series(session, options) if sweep else []
    if not sweep or not rankable:
        return None
    series = requested if requested and requested in rankable else rankable[0]
    attributes = summarize_counters(session, options.formulas, None).series.filter(metric=series[1])
    unit, direction, group = attributes.select("unit", "direction", "group").row(0)
    rows = _sort_runs(sweep, _select_cells(session, options, series), direction, group == TIME)
    baselines = [run for run in options.baselines if run in options.select_visible_runs(sweep.runs)]
    reference = baselines[0] if baselines else rows["run"][0]
    changes = _select_cells(session, options.with_baseline(reference), series)["run", "change", "verdict"]
    is_comparable = pl.col("size") == pl.col("size").filter(pl.col("run") == reference).first()
    rows = (
        rows.drop("change", "verdict")
        .join(changes, on="run", maintain_order="left")
        .with_columns(
            pl.when(is_comparable).then(pl.col("change", "verdict")).name.keep(), is_comparable=is_comparable
        )
    )
    workers = None
    if direction and group in (TIME, THROUGHPUT):
        workers, rows = _add_scaling(sweep, rows, direction)
    return SweepRanking(sweep, series, unit, direction, rows, reference, workers)


def _select_cells(session: Session, options: ComparisonOptions, series: SeriesKey) -> pl.DataFrame:
    """Return the cells of `series`. A geomean takes any failure of its run."""
    cells = compare_counters(session, options, None).cells
    selected = cells.filter(benchmark=series[0], metric=series[1]).select(_FIELDS)
    if series[0] != GEOMEAN:
        return selected
    failures = cells.group_by("run").agg(pl.col("failure", "warning").first(ignore_nulls=True))
    return selected.update(failures, on="run")


def _sort_runs(sweep: Sweep, cells: pl.DataFrame, direction: int, is_time: bool) -> pl.DataFrame:
    """Sort the best first. A cost is ranked within each problem size."""
    runs = pl.DataFrame({"run": sweep.runs, "size": sweep.group_runs(sweep.sizes)}).with_row_index(
        "run_index"
    )
    value = pl.col("value")
    # A time of zero suggests a crash, as does far less work than the baseline's at one problem size.
    warning = (
        pl.when((value <= 0) & is_time).then(pl.lit(UNFINISHED)).when(pl.lit(not sweep.sizes)).then("warning")
    )
    is_valid = value.is_not_null() & pl.col("failure").is_null() & warning.is_null()
    rows = cells.join(runs, on="run").with_columns(warning=warning, is_valid=is_valid)
    # The most common size comes first; ties go to the largest.
    by_size = [] if direction == HIGHER_IS_BETTER else [pl.col("is_valid").sum().over("size"), pl.col("size")]
    order = [pl.col("is_valid"), *by_size, value * (direction or 1), -pl.col("run_index").cast(pl.Int64)]
    ordered = rows.sort(order, descending=True, nulls_last=True)
    return ordered.with_columns(has_same_problem_size=pl.col("size") == pl.col("size").first())


def _add_scaling(sweep: Sweep, rows: pl.DataFrame, direction: int) -> tuple[SweepAxis | None, pl.DataFrame]:
    """Add each run's speed-up over the run with the fewest workers and otherwise equal settings."""
    for axis in (axis for axis in sweep.axes if axis.workers and axis.numbers):
        others = [other for other in sweep.axes if not _is_redundant_axis(other, axis)]
        is_usable = pl.col("is_valid") & (pl.col("value") > 0)
        count, value = pl.when(is_usable).then("worker_count"), pl.when(is_usable).then("value")
        base_count = count.min().over("peer_group")
        base = value.filter(count == count.min()).median().over("peer_group")
        speedup = pl.when(count.max().over("peer_group") > base_count).then((value / base) ** direction)
        scaled = (
            rows.with_columns(
                worker_count=pl.Series(axis.numbers).gather(
                    pl.Series(axis.level_indices).gather(rows["run_index"])
                ),
                peer_group=sweep.group_runs(others).gather(rows["run_index"]),
            )
            .with_columns(base_worker_count=base_count, speedup=speedup)
            .with_columns(efficiency=pl.col("speedup") * pl.col("base_worker_count") / pl.col("worker_count"))
        )
        if scaled["speedup"].count():
            return axis, scaled
    return None, rows


def _is_redundant_axis(other: SweepAxis, workers: SweepAxis) -> bool:
    """Return true if `other` follows `workers` without changing the work, as a launch command does."""
    if other.is_problem_size or not other.is_correlated_with(workers):
        return False
    if not (other.workers and other.numbers and workers.numbers):
        return True
    pairs = zip(other.level_indices, workers.level_indices, strict=True)
    return len({other.numbers[index] / workers.numbers[worker_index] for index, worker_index in pairs}) == 1


def aggregate_by_levels(
    ranking: SweepRanking, axes: Sequence[SweepAxis]
) -> tuple[pl.DataFrame, list[SweepAxis]]:
    """Aggregate the valid runs by `level0`, `level1`..., and return the fixed size axes too.

    If the problem size varies independently of `axes`, only runs of the best run's size are included.
    """
    sweep, rows = ranking.sweep, ranking.rows
    fixed_axes = [size for size in sweep.sizes if not any(size.is_correlated_with(axis) for axis in axes)]
    levels = {
        f"level{n}": pl.Series(axis.level_indices).gather(rows["run_index"]) for n, axis in enumerate(axes)
    }
    size = sweep.group_runs(fixed_axes).gather(rows["run_index"])
    selected = rows.with_columns(**levels).filter("is_valid", size == size[0])
    value = pl.col("value")
    best_first = selected.sort(value * (ranking.direction or 1), descending=True, maintain_order=True)
    aggregates = best_first.group_by(list(levels), maintain_order=True).agg(
        pl.exclude(*levels).first(), median=value.median(), worst=value.last(), runs=pl.len()
    )
    return aggregates, fixed_axes
