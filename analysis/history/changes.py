"""The change points of a history, with verdicts from the comparison core, attributed to commits."""

from collections.abc import Mapping

import numpy as np
import polars as pl

from perfdive.analysis.comparison import Comparison, compare_runs, compute_intervals, describe_rows
from perfdive.analysis.evidence import MIN_INTERVAL_SAMPLES
from perfdive.analysis.history.change_points import detect_change_points
from perfdive.analysis.history.series import PointTable, get_point_table
from perfdive.analysis.options import ComparisonOptions
from perfdive.analysis.schema import MetricTable
from perfdive.analysis.session import cache_per_owner
from perfdive.immutable import identity_class
from perfdive.model import History

_MAX_SIDE_POINTS = 30  # the nearest ones, so that a slow drift is not part of a step
_MIN_DETECTED_POINTS = 10  # a shorter series is also compared commit by commit, if it has repetitions
_MIN_REPETITIONS = 3


@identity_class
class HistoryAnalysis:
    runs: pl.DataFrame  # HISTORY_RUNS
    table: PointTable
    # One row for each change point, sorted by `point`: the row in `table.points` that starts the new level.
    #   series, first_point, last_point      its series, and the rows that could be `point`
    #   start_point, end_point               the old level's first row, and the end of the new level
    #   run_index, previous_run              the runs of `point` and of the row before it
    #   range_start, range_end               the runs before `first_point` and of `last_point`
    #   group_run                            a run of the commit to which it is attributed
    #   base_value, value, change, verdict   from its `comparison_row` in `comparison`
    #   base_n, n                            the number of points in the old and the new level
    #   fixed_run                            for a regression, the run in which the series recovered
    changes: pl.DataFrame
    comparison: Comparison

    def compute_interval(self, comparison_row: int) -> tuple[float, float] | None:
        """Return the 95% confidence interval of one change point's delta, if it has one."""
        row = compute_intervals(self.comparison, pl.Series([comparison_row], dtype=pl.UInt32))
        return row["low", "high"].row(0) if row["has_interval"].item() else None

    def get_changes(self, series: int) -> pl.DataFrame:
        start, end = self.changes["series"].to_numpy().searchsorted([series, series + 1]).tolist()
        return self.changes.slice(start, end - start)


def analyze_history(history: History, options: ComparisonOptions) -> HistoryAnalysis:
    thresholds = ComparisonOptions(threshold=options.threshold, metric_thresholds=options.metric_thresholds)
    return _analyze_history(history, thresholds)


@cache_per_owner
def _analyze_history(history: History, options: ComparisonOptions) -> HistoryAnalysis:
    table = get_point_table(history)
    thresholds = get_thresholds(table, options)
    changes, comparison = find_changes(table, history.runs, thresholds)
    changes = _attribute_to_commits(_mark_fixed(changes, table, thresholds), history.runs)
    return HistoryAnalysis(history.runs, table, changes, comparison)


def get_thresholds(table: PointTable, options: ComparisonOptions) -> pl.Series:
    declared = dict(options.metric_thresholds)
    metrics = table.series["metric"]
    thresholds = {metric: declared.get(metric, options.threshold) for metric in metrics.unique()}
    return metrics.replace_strict(thresholds, return_dtype=pl.Float64).cast(pl.Float64).alias("threshold")


def find_changes(
    table: PointTable, runs: pl.DataFrame, thresholds: pl.Series
) -> tuple[pl.DataFrame, Comparison]:
    """Return `HistoryAnalysis.changes` without `fixed_run` and `group_run`, and its `comparison`."""
    steps = _list_repeated_steps(table, thresholds)
    boundaries = _detect_boundaries(table, runs, thresholds).join(steps, "series", "anti")
    boundaries = pl.concat([boundaries, steps]).sort("point")
    levels, comparison = _compare_levels(table, boundaries, thresholds)
    if not (is_change := (comparison.frame["verdict"] != "same").fill_null(False)).all():
        levels, comparison = _compare_levels(table, boundaries.filter(is_change), thresholds)
    levels = levels.with_row_index("comparison_row")
    rows = describe_rows(comparison, levels["comparison_row"])
    changes = levels.hstack(rows["base_value", "value", "change", "verdict"])
    run_index = table.points["run_index"]
    changes = changes.filter(pl.col("verdict") != "same").with_columns(
        pl.lit(run_index).gather(point).alias(name)
        for name, point in {
            "run_index": pl.col("point"),
            "previous_run": pl.col("point") - 1,
            "range_start": pl.col("first_point") - 1,
            "range_end": pl.col("last_point"),
        }.items()
    )
    return changes, comparison


def _detect_boundaries(table: PointTable, runs: pl.DataFrame, thresholds: pl.Series) -> pl.DataFrame:
    names = ("series", "point", "first_point", "last_point")
    frames = [pl.DataFrame(schema=dict.fromkeys(names, pl.Int64))]
    # Machines share no runner noise, so a run represents its commit.
    commits = table.points["run_index"].cast(pl.Int64).to_numpy()
    if runs["machine"].n_unique() > 1:
        commits = runs["machine"].rank("ordinal").cast(pl.Int64).to_numpy()[commits] - 1
    values = table.points["value"].to_numpy()
    for threshold in thresholds.unique():
        is_selected = (thresholds == threshold).to_numpy()
        series, counts = np.flatnonzero(is_selected), table.series["n"].cast(pl.Int64).to_numpy()
        mask = slice(None) if is_selected.all() else np.repeat(is_selected, counts)
        offsets = np.concatenate([[0], np.cumsum(counts[series])])
        steps = detect_change_points(values[mask], offsets, commits=commits[mask], min_change=threshold)
        starts = table.series["offset"].cast(pl.Int64).to_numpy()[series[steps.series]]
        columns = (
            series[steps.series],
            *(starts + index for index in (steps.index, steps.first_index, steps.last_index)),
        )
        frames.append(pl.DataFrame(dict(zip(names, columns, strict=True))))
    return pl.concat(frames)


def _list_repeated_steps(table: PointTable, thresholds: pl.Series) -> pl.DataFrame:
    """Return the significant steps between adjacent commits of the short series that have repetitions."""
    series = table.series.with_row_index("series").filter(pl.col("n").is_between(2, _MIN_DETECTED_POINTS - 1))
    points = series.select(
        pl.col("series").cast(pl.Int64),
        point=pl.int_ranges(pl.col("offset") + 1, pl.col("offset") + pl.col("n"), dtype=pl.Int64),
        is_exact="is_exact",
    )
    points = points.explode("point").drop_nulls()
    counts = pl.lit(table.points["n"])
    is_repeated = (
        pl.min_horizontal(counts.gather("point"), counts.gather(pl.col("point") - 1)) >= _MIN_REPETITIONS
    )
    steps = points.filter(is_repeated | pl.col("is_exact")).select(
        "series", "point", first_point="point", last_point="point"
    )
    verdicts = _compare_levels(table, steps, thresholds)[1].frame["verdict"]
    return steps.filter(verdicts.is_in(["worse", "better", "changed"]))


def _compare_levels(
    table: PointTable, boundaries: pl.DataFrame, thresholds: pl.Series
) -> tuple[pl.DataFrame, Comparison]:
    """Return `boundaries` with the extent of their two levels, and the comparison of those levels."""
    point, series = pl.col("point"), table.series[boundaries["series"]]
    frame = boundaries.with_columns(
        start_point=point.shift().over("series").fill_null(series["offset"].cast(pl.Int64)),
        end_point=point.shift(-1).over("series").fill_null((series["offset"] + series["n"]).cast(pl.Int64)),
    )
    sides = {
        "before": frame.select(start=pl.max_horizontal("start_point", point - _MAX_SIDE_POINTS), end=point),
        "after": frame.select(start=point, end=pl.min_horizontal("end_point", point + _MAX_SIDE_POINTS)),
    }
    metric_table = build_metric_table(
        series.select("direction", "is_exact"),
        {name: list_samples(table, side["start"], side["end"]) for name, side in sides.items()},
    )
    comparison = compare_runs(metric_table, "before", ["after"], thresholds.gather(boundaries["series"]))
    counts = {"base_n": point - pl.col("start_point"), "n": pl.col("end_point") - point}
    return frame.with_columns(**counts), comparison


def list_samples(table: PointTable, starts: pl.Series, ends: pl.Series) -> pl.Series:
    """Return the values of each nonempty range of points. Very few points give their repetitions instead."""
    ranges = pl.DataFrame({"start": starts, "end": ends}).cast(pl.Int64).with_row_index("range")
    offsets, counts = (pl.lit(table.points[name]) for name in ("sample_offset", "n"))
    start, last = pl.col("start"), pl.col("end") - 1
    is_short = pl.col("end") - start < MIN_INTERVAL_SAMPLES
    parts = [
        selected.select("range", index=indices)
        .explode("index")
        .drop_nulls()
        .select("range", value=pl.lit(values).gather("index"))
        for selected, indices, values in (
            (ranges.filter(~is_short), pl.int_ranges(start, "end"), table.points["value"]),
            (
                ranges.filter(is_short),
                pl.int_ranges(offsets.gather(start), offsets.gather(last) + counts.gather(last)),
                table.samples["value"],
            ),
        )
    ]
    return pl.concat(parts).group_by("range").agg("value").sort("range")["value"]


def build_metric_table(nodes: pl.DataFrame, samples: Mapping[str, pl.Series]) -> MetricTable:
    """`samples` has, for each run, a list of values for each of `nodes`."""
    lists = pl.concat(list(samples.values())).list.sort()
    counts = lists.list.len()
    estimates = pl.DataFrame(
        {
            "value": lists.list.median(),
            "n": counts,
            "sample_offset": counts.cum_sum() - counts,
            "min": lists.list.min(),
            "max": lists.list.max(),
        }
    )
    return MetricTable(tuple(samples), nodes, estimates, lists.explode().drop_nulls())


def _mark_fixed(changes: pl.DataFrame, table: PointTable, thresholds: pl.Series) -> pl.DataFrame:
    """A regression is fixed by the first improvement that returns close to its old level, or beyond it."""
    rows = changes.select("series", "point", "run_index", "base_value", "value", "verdict").with_columns(
        direction=table.series["direction"].gather(changes["series"]),
        threshold=thresholds.gather(changes["series"]),
    )
    pairs = rows.filter(verdict="worse").join(rows.filter(verdict="better"), "series", suffix="_later")
    base = pl.col("base_value")
    size = (pl.col("value") - base).abs()
    tolerance = pl.min_horizontal(size / 2, pl.max_horizontal(pl.col("threshold") * base.abs(), size / 10))
    is_recovered = (base - pl.col("value_later")) * pl.col("direction") <= tolerance
    fixes = pairs.filter(pl.col("point_later") > pl.col("point"), is_recovered).group_by("point")
    return changes.join(
        fixes.agg(fixed_run=pl.min("run_index_later")), "point", "left", maintain_order="left"
    )


def _attribute_to_commits(changes: pl.DataFrame, runs: pl.DataFrame) -> pl.DataFrame:
    """Attribute each change to the commit in its range that most series name exactly, or else to its own."""
    commit_of_run = runs["commit_index"].cast(pl.Int64).to_numpy()
    commits, starts, ends = (
        commit_of_run[changes[name].to_numpy()] for name in ("run_index", "range_start", "range_end")
    )
    is_exact = ends - starts == 1
    # Inexact changes decide only between commits that equally many series name exactly.
    weights = np.where(is_exact, 1.0, 1 / (len(commits) + 1))
    votes = np.bincount(commits, weights, minlength=commit_of_run[-1] + 1)
    groups = commits.copy()
    for index in np.flatnonzero(~is_exact):
        best = starts[index] + 1 + votes[starts[index] + 1 : ends[index] + 1].argmax()
        if votes[best] > votes[commits[index]]:
            groups[index] = best
    return changes.with_columns(group_run=pl.Series(np.searchsorted(commit_of_run, groups), dtype=pl.UInt32))
