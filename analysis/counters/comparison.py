"""The core's comparison of the counters, arranged as a grid with one cell for each series and run."""

from dataclasses import replace
from functools import cached_property

import polars as pl

from perfdive.analysis.comparison import Comparison, compare_runs, compute_intervals, select_runs
from perfdive.analysis.counters.events import matches_event_alias
from perfdive.analysis.counters.frames import create_nulls, gather_rows
from perfdive.analysis.counters.geomean import compare_geomeans
from perfdive.analysis.counters.metric_table import (
    INVALID_TIME,
    build_metric_table,
    transpose_indices,
)
from perfdive.analysis.counters.primaries import select_default_gates, select_gates
from perfdive.analysis.counters.summaries import CounterSummary, summarize_counters
from perfdive.analysis.counters.sweep_axes import find_sweep
from perfdive.analysis.counters.traits import TIME
from perfdive.analysis.evidence import classify_evidence
from perfdive.analysis.masks import (
    add_outer,
    create_false_mask,
    fill_false,
    is_present,
    keep_where,
    repeat_value,
)
from perfdive.analysis.options import ComparisonOptions
from perfdive.analysis.schema import EVIDENCE
from perfdive.analysis.session import Session, cache_in_session
from perfdive.analysis.statistics import compute_mann_whitney_p_values
from perfdive.frames import find_indices, rechunk_frame
from perfdive.immutable import identity_class

UNFINISHED = "may not have finished"
_RECORD_FIELDS = (
    *("benchmark", "metric", "run", "value", "unit", "n", "change", "p", "verdict", "missing"),
    *("direction", "spread", "min", "max", "change_low", "change_high", "evidence", "statistic"),
    *("running_fraction", "failure", "warning", "note"),
)
_SLICE_ROWS = 50_000  # a described row has over 60 columns, so they are not all held at once
_BASELINE_FIELDS = (
    *("value", "unit", "n", "min", "max", "stderr", "stddev"),
    *("failure", "ambiguity", "sample_offset"),
)
_EVIDENCE = pl.Enum([*EVIDENCE.categories, "units", "zero", "rounding"])


@identity_class
class CounterComparison:
    """The grid of `CounterSummary` for the visible runs, with each cell's change, evidence and verdict.

    With several benchmarks, a series for each metric's geomean follows the others.
    """

    runs: tuple[str, ...]
    baseline: str
    series: pl.DataFrame
    cells: pl.DataFrame
    summary: CounterSummary
    core: Comparison  # its nodes are the series, without the geomeans

    @cached_property
    def benchmarks(self) -> list[str]:
        return self.summary.series["benchmark"].unique(maintain_order=True).to_list()

    def get_cells(self, series: pl.Series, *columns: str) -> pl.DataFrame:
        """Return each run's cell of each of `series`, in that order, with only `columns` if any are given."""
        run_indices = pl.int_range(len(self.runs), dtype=pl.UInt32, eager=True)
        cells = self.cells[columns] if columns else self.cells
        return cells[add_outer(series * len(self.runs), run_indices)]

    def get_run_cells(self, series: pl.Series, run: str, *columns: str) -> pl.DataFrame:
        """Return `columns` of the cell in `run` of each of `series`."""
        return self.cells[columns][series * len(self.runs) + self.runs.index(run)]

    def add_bounds(self, cells: pl.DataFrame) -> pl.DataFrame:
        """Return `cells` with `low` and `high`, the bounds on each delta. Geomeans need them in advance."""
        return cells if "low" in cells else _add_bounds(cells, self.core)

    def compute_p_values(self, cells: pl.DataFrame) -> pl.Series:
        """No verdict depends on these, so they are computed only for the requested `cells`."""
        pairs = select_sample_pairs(cells)
        if pairs["n"].max() in (None, 0, 1):
            return create_nulls(cells["value"], cells.height)
        return compute_mann_whitney_p_values(self.summary.values, pairs, self.summary.p_values)

    def build_records(self, cells: pl.DataFrame) -> pl.DataFrame:
        """Return the JSON and CSV fields of `cells`."""
        has_interval = pl.col("evidence").is_in(["samples", "summaries"]) & (pl.col("base_value") != 0)
        bounds = {
            f"change_{end}": pl.when(has_interval).then(pl.col(end) / pl.col("base_value").abs())
            for end in ("low", "high")
        }
        records = self.add_bounds(cells).with_columns(
            pl.col("evidence").cast(pl.String), **bounds, p=self.compute_p_values(cells)
        )
        return records.select(_RECORD_FIELDS).rename({"running_fraction": "counted", "warning": "doubt"})


def select_sample_pairs(cells: pl.DataFrame) -> pl.DataFrame:
    """Return the offset and count of each cell's samples and of its baseline's, if it is compared."""
    offsets = keep_where(cells["sample_offset"], cells["is_compared"])
    return cells["base_sample_offset", "base_n", "n"].hstack([offsets])


def compare_counters(
    session: Session, options: ComparisonOptions, denominator: str | None
) -> CounterComparison:
    """With a `denominator`, each count is first divided by that metric, and there are no geomeans."""
    runs = summarize_counters(session, options.formulas, None).runs
    # The key names only the baseline in effect, so that returning to one reuses its comparison.
    options = replace(options, baselines=(options.select_baseline(runs),))
    if options.select_visible_runs(runs) != runs:
        return _compare_visible_runs(session, options, denominator)
    return _compare_all_runs(session, replace(options, hidden=frozenset()), denominator)


@cache_in_session
def _compare_all_runs(
    session: Session, options: ComparisonOptions, denominator: str | None
) -> CounterComparison:
    summary = summarize_counters(session, options.formulas, denominator)
    runs, baseline, cells = summary.runs, options.select_baseline(summary.runs), summary.cells
    base_cells = gather_rows(cells[_BASELINE_FIELDS], cells["series"] * len(runs) + runs.index(baseline))
    other_sizes = _list_runs_of_other_size(session, baseline)
    flags = {
        "is_baseline": cells["run"] == baseline,
        "is_other_size": cells["run"].is_in(other_sizes) if other_sizes else create_false_mask(cells.height),
        "is_invalid_time": _find_invalid_times(session, cells),
    }
    cells = cells.hstack([column.alias(f"base_{column.name}") for column in base_cells]).hstack(
        pl.DataFrame(flags)
    )
    gated_series = select_gates(session, options.formulas, options.gates)["series"].implode()
    series = summary.series.with_columns(is_geomean=False, is_gated=pl.col("series").is_in(gated_series))
    table = build_metric_table(runs, series, cells, summary.values)
    core = compare_runs(table, baseline, runs, _resolve_thresholds(series["metric"], options))
    comparison = CounterComparison(runs, baseline, series, _add_results(cells, core), summary, core)
    return (
        _append_geomeans(comparison) if series["benchmark"].n_unique() > 1 and not denominator else comparison
    )


@cache_in_session
def _compare_visible_runs(
    session: Session, options: ComparisonOptions, denominator: str | None
) -> CounterComparison:
    """Of the results for all runs, only the geomeans depend on which runs are hidden."""
    complete = compare_counters(session, replace(options, hidden=frozenset()), denominator)
    runs = options.select_visible_runs(complete.runs)
    series = complete.series.head(complete.summary.series.height)
    rows = add_outer(series["series"] * len(complete.runs), find_indices(pl.Series(runs), complete.runs))
    cells, core = gather_rows(complete.cells, rows), select_runs(complete.core, runs)
    comparison = replace(complete, runs=runs, series=series, cells=cells, core=core)
    return _append_geomeans(comparison) if series.height < complete.series.height else comparison


def _append_geomeans(comparison: CounterComparison) -> CounterComparison:
    series, cells = comparison.series, comparison.add_bounds(comparison.cells)
    geomean_series, geomean_cells = compare_geomeans(series, cells, comparison.core)
    return replace(
        comparison,
        series=pl.concat([series, geomean_series], rechunk=True),
        cells=rechunk_frame(pl.concat([cells, geomean_cells], how="diagonal")),
    )


def _resolve_thresholds(metrics: pl.Series, options: ComparisonOptions) -> float | pl.Series:
    """Return the threshold of each of `metrics`. An exact name takes precedence over an alias."""
    if not options.metric_thresholds:
        return options.threshold
    names = [name for name, _ in options.metric_thresholds]

    def resolve_threshold(metric: str) -> float:
        alias = next((name for name in names if matches_event_alias(name, metric)), metric)
        return options.get_threshold(metric if metric in names else alias)

    thresholds = {metric: resolve_threshold(metric) for metric in metrics.unique()}
    return metrics.replace_strict(thresholds, return_dtype=pl.Float64)


def _find_invalid_times(session: Session, cells: pl.DataFrame) -> pl.Series:
    """Return true for a gated time or cycle count of zero or less, which is a placeholder or was clamped."""
    is_invalid = fill_false((cells["value"] <= 0) | (cells["min"] < 0)) & ~is_present(cells["failure"])
    if not is_invalid.any():
        return is_invalid
    times = select_default_gates(session).filter(pl.col("group").is_in([TIME, "Pipeline"]))
    candidates = cells["benchmark", "metric"].with_row_index("cell").filter(is_invalid)
    invalid = candidates.join(times, on=["benchmark", "metric"], how="semi")["cell"]
    return create_false_mask(cells.height).scatter(invalid, True)


def _list_runs_of_other_size(session: Session, baseline: str) -> list[str]:
    if not (sweep := find_sweep(session)) or not sweep.sizes:
        return []
    sizes = dict(zip(sweep.runs, sweep.group_runs(sweep.sizes), strict=True))
    return [run for run, size in sizes.items() if size != sizes[baseline]]


def _add_results(cells: pl.DataFrame, core: Comparison) -> pl.DataFrame:
    """Add the core's results, with the documented values of `evidence` and `warning`."""
    rows = transpose_indices(len(core.runs), core.table.node_count)
    threshold = core.threshold
    if isinstance(threshold, pl.Series):
        thresholds = threshold[cells["series"]]
    else:
        thresholds = repeat_value(threshold, pl.Float64, cells.height)
    kinds = classify_evidence(cells.rename({"exact": "is_exact"})).to_physical()
    evidence = pl.Series(EVIDENCE.categories, dtype=_EVIDENCE)[kinds]  # a cast would compare strings
    cells = cells.hstack([*core.frame["change", "verdict", "issue"][rows], thresholds.alias("threshold")])
    issue = pl.col("issue")
    is_compared = pl.col("change").is_not_null() | issue.eq_missing("zero_baseline")
    evidence_cases = (
        pl.when(issue == "unit_mismatch")
        .then(pl.lit("units", _EVIDENCE))
        .when("is_other_size")
        .then(None)
        .when(pl.col("change") == 0, pl.col("value") == 0)
        .then(pl.lit("zero", _EVIDENCE))
        .when(issue == "rounding")
        .then(pl.lit("rounding", _EVIDENCE))
        .when(is_compared)
        .then(evidence)
    )
    has_warnings = cells["issue"].count() or cells["is_other_size"].any() or cells["is_invalid_time"].any()
    warning = _describe_warning() if has_warnings else pl.lit(None, pl.String)
    # `is_compared` is null for a geomean.
    return cells.with_columns(evidence=evidence_cases, warning=warning, is_compared=is_compared)


def _describe_warning() -> pl.Expr:
    issue = pl.col("issue")
    return (
        pl.when("is_other_size")
        .then("is for a different problem size in " + pl.col("run"))
        .when("is_invalid_time")
        .then(pl.lit(INVALID_TIME))
        .when(issue == "suspected_crash")
        .then(pl.lit(UNFINISHED))
        .when(issue == "incomparable")
        .then(pl.coalesce("ambiguity", "base_ambiguity"))
        .when(issue == "truncated")
        .then(pl.lit("is incomplete, because a file is truncated"))
    )


def _add_bounds(cells: pl.DataFrame, core: Comparison) -> pl.DataFrame:
    rows = find_indices(cells["run"], core.runs) * core.table.node_count + cells["series"]
    bounds = pl.concat(
        compute_intervals(core, rows.slice(offset, _SLICE_ROWS))["low", "high"]
        for offset in range(0, max(len(rows), 1), _SLICE_ROWS)
    )
    return cells.hstack(bounds.rechunk())
