"""The two sides of a change point, as an ordinary dataset of two runs."""

from dataclasses import replace

import numpy as np
import polars as pl

from perfdive.analysis.history.changes import HistoryAnalysis
from perfdive.analysis.history.series import SERIES_KEYS
from perfdive.frames import cast_to_schema
from perfdive.model import MEASUREMENTS, Dataset, History

_MAX_POOLED_COMMITS = 10
_MIN_REPETITIONS = 3


def select_sides(history: History, analysis: HistoryAnalysis, before: int, after: int) -> Dataset:
    """Return the runs with the indices `before` and `after`.

    Where they lack repetitions, each series is pooled over the nearest commits of its own level.
    """
    runs = history.data.runs
    pair = replace(history.data.select_runs([runs[before], runs[after]]), history=history)
    points = analysis.table.points
    counts = points["n"].filter((points["run_index"] == before) | (points["run_index"] == after))
    if pair.measurements.is_empty() or 2 * (counts >= _MIN_REPETITIONS).sum() > len(counts):
        return pair
    keys = analysis.table.series.select(*SERIES_KEYS, "direction").with_row_index("series")
    labels = pair.measurements.select(
        "run", *SERIES_KEYS[:3], "primary", "exact", "failure", "missing", "value"
    )
    labels = labels.group_by("run", *SERIES_KEYS[:3], maintain_order=True).agg(
        pl.col("primary", "exact").any(), pl.col("failure", "missing").max(), has_value=pl.count("value") > 0
    )
    keys = keys.filter(machine=history.runs["machine"][after])
    labels = labels.join(keys, SERIES_KEYS[:3], "left", nulls_equal=True, maintain_order="left")
    samples = [
        _list_nearest_points(analysis, run_index, step).with_columns(run=pl.lit(runs[run_index]))
        for run_index, step in ((before, -1), (after, 1))
    ]
    # A series that failed or is missing in one of the two runs stays so.
    is_measured = pl.col("has_value") & pl.col("failure").is_null()
    rows = labels.with_columns(series=pl.when(is_measured).then("series")).join(
        pl.concat(samples), ["run", "series"], "left", maintain_order="left_right"
    )
    # The nearest commits need not have the same exact value.
    rows = rows.filter(~pl.col("exact") | (pl.col("repetition").fill_null(0) == 0))
    return replace(pair, measurements=cast_to_schema(rows, MEASUREMENTS))


def _list_nearest_points(analysis: HistoryAnalysis, run_index: int, step: int) -> pl.DataFrame:
    """Return each series' points of one level, from `run_index` in the direction `step`."""
    table = analysis.table
    starts, counts = (table.series[name].cast(pl.Int64).to_numpy()[:, None] for name in ("offset", "n"))
    run_indices = table.points["run_index"].to_numpy()
    is_earlier = run_indices < run_index + (step < 0)
    boundaries = starts + np.add.reduceat(is_earlier, starts[:, 0], dtype=np.int32)[:, None]
    indices = boundaries - (step < 0) + step * np.arange(_MAX_POOLED_COMMITS)
    levels = analysis.changes["point"].to_numpy().searchsorted(indices, "right")
    is_pooled = (indices >= starts) & (indices < starts + counts) & (levels == levels[:, :1])
    points = table.points["series", "value"][pl.Series(indices[is_pooled])]
    return points.with_columns(repetition=is_pooled.nonzero()[1])
