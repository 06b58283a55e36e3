"""The frames of the History pane: a row for each series, a tree of commits, and the JSON records.

Each has `series`, which the chart draws, and `change_index`, a row of `HistoryAnalysis.changes` or null.
They are cached with the analysis, which outlives the session that each opened change point replaces.
"""

import re
from collections import defaultdict

import numpy as np
import polars as pl

from perfdive.analysis.formatting import find_common_prefix
from perfdive.analysis.history.changes import HistoryAnalysis
from perfdive.analysis.history.series import SERIES_KEYS
from perfdive.analysis.session import cache_per_owner

ALL_METRICS = "all metrics"
PRIMARY_METRICS = "primary metrics"

IS_OPEN_REGRESSION = (pl.col("verdict") == "worse") & pl.col("fixed_run").is_null()
_MAGNITUDE = (pl.col("value") / pl.col("base_value")).abs().log().abs().fill_nan(0)
_MAX_EXPANDED_CHANGES = 3
_MIN_SHARED_PATH_LENGTH = 16
_MIN_COMMON_SERIES = 5
_COMMON_FRACTION = 0.8


@cache_per_owner
def select_series(analysis: HistoryAnalysis, metric: str) -> pl.DataFrame:
    """Return the series of `metric`, with `series`, a unique `key`, and a `name` without redundant parts."""
    series = analysis.table.series.with_row_index("series")
    if metric == PRIMARY_METRICS:
        series = series.filter("is_primary")
    elif metric != ALL_METRICS:
        series = series.filter(metric=metric)
    benchmark, machine = pl.col("benchmark"), pl.col("machine")
    needs_metric = (benchmark == "") | (pl.col("metric").n_unique().over("benchmark") > 1)
    parts = (
        pl.when(benchmark != "").then(benchmark.str.strip_prefix(_find_shared_path(series["benchmark"]))),
        pl.when(needs_metric).then("metric"),
        pl.when(pl.len().over("benchmark", "metric", "machine") > 1).then(pl.format("({})", "unit")),
    )
    return series.with_columns(
        key=pl.concat_str(pl.col(SERIES_KEYS).fill_null(""), separator="\0"),
        name=pl.concat_str(parts, separator=" ", ignore_nulls=True),
        machine=pl.when(machine != "").then(machine),
        machine_label=machine.replace(_abbreviate_machines(series["machine"].unique().to_list())),
    )


def _find_shared_path(benchmarks: pl.Series) -> str:
    """Return the long module or class with which all of `benchmarks` start, if any."""
    match = re.match(r"[^(\[]*::", find_common_prefix(benchmarks.unique().to_list()))
    return match[0] if match and len(match[0]) >= _MIN_SHARED_PATH_LENGTH else ""


def _abbreviate_machines(machines: list[str]) -> dict[str, str]:
    """Remove the words that all of a host's environments share, such as asv's requirements."""
    environments = defaultdict(list)
    for host, _, environment in (machine.partition("/") for machine in machines):
        environments[host].append(environment.split("-"))
    labels = {}
    for machine in machines:
        host, _, environment = machine.partition("/")
        shared = set.intersection(*map(set, environments[host]))
        words = [word for word in environment.split("-") if word not in shared]
        labels[machine] = "/".join(filter(None, [host, "-".join(words)]))
    return labels if len(set(labels.values())) == len(labels) else {}


@cache_per_owner
def list_changes(analysis: HistoryAnalysis, metric: str) -> pl.DataFrame:
    changes = analysis.changes.with_row_index("change_index").with_columns(
        pl.col("series").cast(pl.UInt32), magnitude=_MAGNITUDE
    )
    labels = select_series(analysis, metric).select("series", "key", "name", "machine_label", *SERIES_KEYS)
    return changes.join(labels, "series", maintain_order="left")


@cache_per_owner
def build_series_frame(analysis: HistoryAnalysis, metric: str) -> pl.DataFrame:
    """Return the series of `metric` with their latest points and changes, the most recently changed first."""
    series = select_series(analysis, metric)
    latest_fields = (
        "change_index",
        "run_index",
        "range_start",
        "range_end",
        "group_run",
        "change",
        "verdict",
    )
    changes = list_changes(analysis, metric).group_by("series")
    latest = changes.agg(
        pl.col(*latest_fields, "magnitude").last(),
        change_count=pl.len(),
        has_regression=IS_OPEN_REGRESSION.any(),
        has_improvement=(pl.col("verdict") == "better").any(),
        open_run=pl.col("run_index").filter(IS_OPEN_REGRESSION).last(),
        fixed_regression_run=pl.col("run_index")
        .filter(pl.col("fixed_run") == pl.col("run_index").last())
        .first(),
    )
    points = analysis.table.points[series["offset"] + series["n"] - 1]
    frame = series.with_columns(latest=points["value"], latest_run=points["run_index"])
    return frame.join(latest, "series", "left", maintain_order="left").sort(
        "group_run", "magnitude", descending=True, nulls_last=True, maintain_order=True
    )


@cache_per_owner
def group_changes(analysis: HistoryAnalysis, metric: str) -> pl.DataFrame:
    """Return a row for each commit with changes, newest first, with the fields of its main change."""
    verdict = pl.col("verdict")
    changes = list_changes(analysis, metric).sort(
        IS_OPEN_REGRESSION, verdict == "worse", verdict != "unsure", "magnitude", descending=True
    )
    groups = changes.group_by("group_run").agg(
        pl.col("series", "change_index", "change", "verdict", "magnitude").first(),
        pl.col("range_start").max(),
        pl.col("range_end").min(),
        main_name=pl.col("name").first(),
        fixed_run=pl.when(~IS_OPEN_REGRESSION.any()).then(pl.max("fixed_run")),
        series_count=pl.len(),
        regression_count=(verdict == "worse").sum(),
        improvement_count=(verdict == "better").sum(),
        fixed_count=pl.count("fixed_run"),
        impact=pl.col("magnitude").filter(IS_OPEN_REGRESSION).sum(),
    )
    return groups.sort("group_run", descending=True)


@cache_per_owner
def build_commit_tree(analysis: HistoryAnalysis, metric: str) -> pl.DataFrame:
    groups, commits = group_changes(analysis, metric), pl.lit(analysis.runs["commit_index"])
    is_listed = np.isin(np.arange(analysis.table.series.height), select_series(analysis, metric)["series"])
    run_indices = analysis.table.points["run_index"].to_numpy()[is_listed.repeat(analysis.table.series["n"])]
    run_counts = analysis.runs.with_columns(len=np.bincount(run_indices, minlength=analysis.runs.height))
    measured = run_counts.group_by(commit="commit_index").agg(pl.sum("len"))
    count = pl.col("series_count")
    groups = (
        groups.with_columns(commit=commits.gather("group_run"))
        .join(measured, "commit", "left", maintain_order="left")
        .with_columns(is_common=(count >= _MIN_COMMON_SERIES) & (count >= _COMMON_FRACTION * pl.col("len")))
    )
    labels = analysis.runs["commit_label"].gather(groups["group_run"])
    parents = groups.with_columns(
        key=labels,
        name=labels,
        subject=analysis.runs["subject"].gather(groups["group_run"]),
        open=pl.col("series_count") <= _MAX_EXPANDED_CHANGES,
    )
    children = list_changes(analysis, metric).join(
        groups.select("group_run").with_row_index("parent"), "group_run"
    )
    children = children.sort("parent", "magnitude", "series", descending=[False, True, False])
    return pl.concat([parents, children], how="diagonal_relaxed")


def build_record_tree(analysis: HistoryAnalysis) -> pl.DataFrame:
    """Return every series, with its change points as its children, in the fields of the JSON report."""
    series = build_series_frame(analysis, ALL_METRICS)
    changes = list_changes(analysis, ALL_METRICS).join(
        series.select("series").with_row_index("parent"), "series", maintain_order="left"
    )
    parents = series.select(
        "key",
        "name",
        *SERIES_KEYS,
        level=pl.lit("series"),
        run_index="latest_run",
        value="latest",
        n="n",
        change_count=pl.col("change_count").fill_null(0),
    )
    rows = pl.concat([parents, changes.with_columns(level=pl.lit("change_point"))], how="diagonal_relaxed")
    runs = analysis.runs
    commit_columns = {
        "commit": "run_index",
        "previous_commit": "previous_run",
        "range_start": "range_start",
        "range_end": "range_end",
        "group_commit": "group_run",
        "fixed_by": "fixed_run",
    }
    return rows.with_columns(
        *runs.select("date", "subject")[rows["run_index"]],
        *(runs["commit"].gather(rows[source]).alias(name) for name, source in commit_columns.items()),
    )


RECORD_FIELDS = (
    *("level", "benchmark", "metric", "machine", "commit", "previous_commit", "date", "subject"),
    *("value", "base_value", "unit", "change", "verdict", "n", "base_n", "change_count"),
    *("range_start", "range_end", "group_commit", "fixed_by"),
)
