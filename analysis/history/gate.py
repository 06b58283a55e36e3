"""Compare the last run of a history with each series' own level and noise."""

import math
from dataclasses import replace

import polars as pl

from perfdive.analysis.comparison import compare_runs
from perfdive.analysis.formatting import format_change, format_count, format_percent
from perfdive.analysis.gate import GateResult, decide_gate
from perfdive.analysis.history.changes import build_metric_table, find_changes, get_thresholds, list_samples
from perfdive.analysis.history.series import PROFILE_SUFFIX, PointTable, get_point_table
from perfdive.analysis.noise import MIN_SUITE_SIZE, compute_critical_z, convert_z_to_t
from perfdive.analysis.options import ComparisonOptions
from perfdive.analysis.schema import ISSUE
from perfdive.analysis.session import Session
from perfdive.analysis.totals import list_gated_totals
from perfdive.analysis.workloads import has_harness_results, list_time_based_benchmarks
from perfdive.immutable import identity_class
from perfdive.model import HIGHER_IS_BETTER, History

BASELINE = "history"
REQUIRED_REPETITIONS = 3
_LEVEL_POINTS = 9
_NOISE_POINTS = 100
_MIN_ERROR_COUNT = 6  # with fewer, the noise is unknown and the points are compared as samples
_NOISE_QUANTILE = 0.8
_NORMAL_NOISE_QUANTILE = 1.2816  # of an absolute standard normal deviate
_QUANTILE_EFFICIENCY = 0.6
# A limit may be exceeded by chance this much more often than a verdict errs, since three repetitions must.
_SERIES_PER_TEST = 4
_MAX_EXACT_NOISE = 1e-4
_REPETITIONS_PER_SKIPPED_BEST = 4
_OUTLIER_MARGIN = 1.5  # a new outlier can be this many times a series' largest error
_LARGE_SHIFT = math.log(1.2)
_MIN_DECISIVE_SHIFT = math.log(1.7)  # beyond a series' largest error; it needs no repetitions
_IS_RATE = pl.col("direction") == HIGHER_IS_BETTER


@identity_class
class HistoryGate:
    result: GateResult
    totals: pl.DataFrame  # `list_gated_totals`, with `noise` and `level_points`


def evaluate_history_gate(session: Session, options: ComparisonOptions, pattern: str = "") -> HistoryGate:
    history = session.dataset.history
    assert history
    totals = compare_last_run(history, options)
    frame = totals.with_columns(pane=pl.lit("history"))
    return HistoryGate(decide_gate([frame], session, options, pattern), totals)


def compare_last_run(
    history: History, options: ComparisonOptions, suite_size: int | None = None
) -> pl.DataFrame:
    """Return the gated totals. Their limits allow for `suite_size` tests; by default, for all of them."""
    table, last_run = get_point_table(history), len(history.data.runs) - 1
    prior = _select_prior_points(table, last_run)
    nodes = _pair_series(table, _estimate_levels(prior, history, options), last_run, options)
    nodes = _mark_time_based_profiles(nodes, history, options)
    suite_size = suite_size or nodes.height
    z = compute_critical_z(pl.Series([max(suite_size // _SERIES_PER_TEST, 1)])).item()
    noise = pl.col("noise")
    spread = (
        noise
        / _NORMAL_NOISE_QUANTILE
        * convert_z_to_t(pl.lit(z), _QUANTILE_EFFICIENCY * pl.col("error_count"))
    )
    is_count = ~pl.col("unit").fill_null("s").str.contains("^s$|/s$")
    nodes = nodes.with_columns(
        is_exact=pl.col("is_exact") | (is_count & (noise <= _MAX_EXACT_NOISE)).fill_null(False),
        threshold=pl.max_horizontal("threshold", _convert_to_loss(spread)),
        is_gated=True,
        is_crash_indicator="omits_failures",
        crash_group=pl.col("series").min().over("benchmark"),
    )
    nodes = _assess_outliers(nodes, spread, suite_size)
    run = history.data.runs[-1]
    metric_table = build_metric_table(nodes, {BASELINE: nodes["level_values"], run: nodes["values"]})
    estimates = pl.concat(
        _bound_estimates(nodes, *map(metric_table.get_estimates, metric_table.runs)), how="diagonal"
    )
    comparison = compare_runs(replace(metric_table, estimates=estimates), BASELINE, [run], nodes["threshold"])
    totals = list_gated_totals(comparison).with_columns(
        *nodes.select("noise", "repetition_count", "is_confirmed", "outlier_limit"),
        *nodes.select(level_points=pl.col("level_values").list.len()),
    )
    # Slow outliers can move the median of a few repetitions, but leave the best one at the level.
    best = pl.when(_IS_RATE).then("max").otherwise("min")
    is_at_level = (best - pl.col("base_value")).abs() < pl.col("threshold") / 2 * pl.col("base_value").abs()
    is_outlier = (pl.col("is_confidence_interval") & is_at_level).fill_null(False)
    return _request_repetitions(totals.with_columns(pl.col("is_inconclusive") & ~is_outlier))


def _convert_to_loss(shift: pl.Expr) -> pl.Expr:
    return pl.when(_IS_RATE).then(1 - (-shift).exp()).otherwise(shift.exp() - 1)


def _assess_outliers(nodes: pl.DataFrame, spread: pl.Expr, suite_size: int) -> pl.DataFrame:
    """Add `is_confirmed`, where the new values cannot be an outlier, and the `outlier_limit` of a loss.

    `spread` is the logarithmic noise limit. The samples behind a summary without a spread, such as asv's
    median, share the error of one job, so they confirm only a large shift.
    """
    values, level = pl.col("values").list, pl.col("level_values").list.median()
    is_increase = values.median() > level
    shift = (pl.when(is_increase).then(values.min()).otherwise(values.max()) / level).log().abs()
    max_error = pl.when(is_increase).then("max_increase").otherwise("max_decrease")
    is_decisive = shift.is_finite() & (shift > pl.max_horizontal(max_error + _MIN_DECISIVE_SHIFT, 2 * spread))
    is_large = shift > (_OUTLIER_MARGIN * max_error).clip(_LARGE_SHIFT)
    is_repeated = pl.col("repetition_count") >= REQUIRED_REPETITIONS
    is_repeated &= ~pl.col("lacks_spread") | (values.len() >= REQUIRED_REPETITIONS) | is_large
    # Among many series, some repeat an earlier outlier in nearly every run.
    outlier_shift = _OUTLIER_MARGIN * pl.when(_IS_RATE).then("max_decrease").otherwise("max_increase")
    return nodes.with_columns(
        is_confirmed=(pl.col("is_exact") | is_repeated | is_decisive).fill_null(False),
        outlier_limit=pl.when(suite_size >= MIN_SUITE_SIZE, ~pl.col("is_exact"), repetition_count=1).then(
            _convert_to_loss(outlier_shift.clip(upper_bound=_LARGE_SHIFT))
        ),
    )


def _select_prior_points(table: PointTable, last_run: int) -> PointTable:
    """Remove the points of `last_run`. Every series keeps its index, though it may have no point left."""
    is_last = table.points["run_index"].gather(table.series["offset"] + table.series["n"] - 1) == last_run
    counts = table.series["n"] - is_last.cast(pl.UInt32)
    series = table.series.with_columns(n=counts, offset=counts.cum_sum() - counts)
    is_prior = table.points["run_index"] != last_run
    points = table.points.filter(is_prior)
    samples = table.samples.filter(is_prior.repeat_by(table.points["n"]).explode().drop_nulls())
    points = points.with_columns(sample_offset=pl.col("n").cum_sum() - pl.col("n"))
    return replace(table, series=series, points=points, samples=samples)


def _estimate_levels(prior: PointTable, history: History, options: ComparisonOptions) -> pl.DataFrame:
    """Return each series of `prior`, with its `level_values`, `noise`, `error_count` and `latest_run`.

    `noise` is a quantile of the points' logarithmic errors against the level that preceded each of them.
    `max_increase` and `max_decrease` are the largest of those errors in each direction.
    """
    thresholds = get_thresholds(prior, options)
    starts = find_changes(prior, history.runs, thresholds)[0]["point"]
    is_start = pl.repeat(False, prior.points.height, eager=True).scatter(starts, True)
    is_start |= prior.points["series"].is_first_distinct()
    is_start |= prior.points["note"].is_not_null() & prior.points["note"].ne_missing(
        prior.points["note"].shift()
    )
    points = prior.points.with_row_index("point").with_columns(level=is_start.cum_sum())
    points = points.group_by("series", maintain_order=True).tail(_NOISE_POINTS + _LEVEL_POINTS)
    value = pl.col("value")
    expected = value.rolling_median(_LEVEL_POINTS, min_samples=1).shift().over("level")
    # Across or at zero, a ratio shows only that the noise is as large as the level.
    error = (
        pl.when(value == expected).then(0.0).when(value * expected > 0).then((value / expected).log().abs())
    )
    errors = pl.col("error").drop_nulls().tail(_NOISE_POINTS)
    levels = (
        points.with_columns(error=error.when(expected.is_not_null()).then(1.0) * (value - expected).sign())
        .group_by("series", maintain_order=True)
        .agg(
            noise=pl.when(errors.len() >= _MIN_ERROR_COUNT).then(
                errors.abs().quantile(_NOISE_QUANTILE, "linear")
            ),
            error_count=errors.len(),
            max_increase=errors.max().clip(0),
            max_decrease=(-errors.min()).clip(0),
            start=pl.col("point")
            .filter(pl.col("level") == pl.col("level").last())
            .tail(_LEVEL_POINTS)
            .first(),
            end=pl.col("point").last() + 1,
            latest_run=pl.col("run_index").last(),
        )
    )
    series = prior.series.with_columns(thresholds).drop("n", "offset")[levels["series"]]
    return series.hstack(levels).with_columns(
        level_values=list_samples(prior, levels["start"], levels["end"])
    )


def _pair_series(
    table: PointTable, levels: pl.DataFrame, last_run: int, options: ComparisonOptions
) -> pl.DataFrame:
    """Return the gated rows of `levels`, with the new run's `values`, `repetition_count` and `is_failed`."""
    points = table.points.filter(run_index=last_run)
    indices = pl.int_ranges("sample_offset", pl.col("sample_offset") + pl.col("n"))
    samples = points.select("series", index=indices).explode("index").drop_nulls()
    new_series = (
        samples.hstack(table.samples[samples["index"]])
        .group_by("series", maintain_order=True)
        .agg(
            values="value",
            repetition_count=pl.col("n").fill_null(1).sum(),
            lacks_spread=pl.col("lacks_spread").any(),
        )
    )
    new_series = new_series.hstack(
        table.series.select("benchmark", "unit", "is_primary")[new_series["series"]]
    )
    new_series = _match_renamed_metrics(new_series, levels)
    failures = table.failures.filter(run_index=last_run)["benchmark"].implode()
    old_failures = table.failures.filter(run_index=last_run - 1)["benchmark"].implode()
    nodes = levels.join(
        new_series.select("series", "values", "repetition_count", "lacks_spread"),
        "series",
        "left",
        maintain_order="left",
    )
    is_new = pl.col("values").is_not_null()
    if options.gates:
        nodes = nodes.filter(pl.col("metric").is_in(options.gates)).with_columns(direction="gate_direction")
    else:
        # The new run's primary metric may have another name than the history's.
        nodes = nodes.filter(pl.col("is_primary") | ~pl.col("is_primary").any().over("benchmark"))
    benchmark, latest_run = pl.col("benchmark"), pl.col("latest_run")
    is_failed = benchmark.is_in(failures) & ~benchmark.is_in(old_failures)
    is_unpaired = (benchmark.is_in(new_series["benchmark"].implode()) | is_failed) & ~is_new.any().over(
        benchmark
    )
    # A benchmark that neither the latest commit nor the new run has was removed, and is not missing.
    is_current = (latest_run == last_run - 1) | (
        is_unpaired & (latest_run == latest_run.max().over(benchmark))
    )
    return nodes.filter(is_new | is_current).with_columns(pl.col("values").fill_null([]), is_failed=is_failed)


def _mark_time_based_profiles(
    nodes: pl.DataFrame, history: History, options: ComparisonOptions
) -> pl.DataFrame:
    """Add the `issue` of a time-based benchmark's profile. Beside the harness's results, it is not gated."""
    runs = history.data.runs[-1:]
    names = [] if options.gates else list_time_based_benchmarks(history.data, runs)
    is_time_based = pl.col("metric").str.ends_with(PROFILE_SUFFIX) & pl.col("benchmark").is_in(names)
    if names and has_harness_results(history.data, runs):
        nodes = nodes.filter(~is_time_based)
    return nodes.with_columns(issue=pl.when(is_time_based).then(pl.lit("variable_iterations", ISSUE)))


def _match_renamed_metrics(new_series: pl.DataFrame, levels: pl.DataFrame) -> pl.DataFrame:
    """Pair a harness's metric with a table's, where one of that benchmark and unit remains on each side."""
    keys = ["benchmark", "unit"]
    is_unique = pl.len().over(keys) == 1
    is_preferred = pl.col("is_primary") | ~pl.col("is_primary").any().over(keys)
    is_zero_time = pl.col("unit").eq_missing("s") & (pl.col("values").list.max() <= 0)
    unpaired_new = (
        new_series.join(levels, "series", "anti").filter(is_preferred, ~is_zero_time).filter(is_unique)
    )
    unpaired_old = levels.join(new_series, "series", "anti").filter(is_unique)
    pairs = unpaired_new.join(unpaired_old, keys, nulls_equal=True)
    return new_series.with_columns(pl.col("series").replace(pairs["series"], pairs["series_right"]))


def _bound_estimates(nodes: pl.DataFrame, base: pl.DataFrame, new: pl.DataFrame) -> list[pl.DataFrame]:
    """Where the noise is known, it is in the threshold, and the evidence is the new run's best repetition.

    Unconfirmed values bound nothing, so their interval is extended to the level.
    """
    is_bounded, level = pl.lit(nodes["noise"].is_not_null() | nodes["is_exact"]), pl.lit(base["value"])
    values = pl.lit(nodes["values"]).list.sort()
    rank = (pl.col("n").cast(pl.Int64) - 1) // _REPETITIONS_PER_SKIPPED_BEST
    low, high = (values.list.get(index, null_on_oob=True) for index in (rank, -1 - rank))

    def replace_bounds(estimates: pl.DataFrame, low: pl.Expr, high: pl.Expr) -> pl.DataFrame:
        return estimates.with_columns(
            min=pl.when(is_bounded).then(low).otherwise("min"),
            max=pl.when(is_bounded).then(high).otherwise("max"),
            sample_offset=pl.when(~is_bounded).then("sample_offset"),
            is_confidence_interval=is_bounded,
        )

    extension = pl.when(~nodes["is_confirmed"]).then(level)
    return [
        replace_bounds(base, level, level),
        replace_bounds(
            new, pl.min_horizontal(low, extension), pl.max_horizontal(high, extension)
        ).with_columns(nodes["is_failed", "issue"]),
    ]


def _request_repetitions(totals: pl.DataFrame) -> pl.DataFrame:
    """Make each total inconclusive that is over its limit and its `outlier_limit`, but unconfirmed."""
    is_loss = pl.col("direction") * pl.col("delta") < 0
    needs_repetitions = (pl.col("verdict") == "unsure") & is_loss & pl.col("issue_text").is_null()
    needs_repetitions &= pl.col("is_confidence_interval") & ~pl.col("is_confirmed")
    is_outlier = (pl.col("is_confidence_interval") & (pl.col("loss") <= pl.col("outlier_limit"))).fill_null(
        False
    )
    totals = totals.with_columns(
        pl.col("is_inconclusive") & ~is_outlier,
        needs_repetitions=needs_repetitions.fill_null(False) & ~is_outlier,
    )
    issue_texts = [
        f"{f'is {format_change(change)}' if change is not None else 'changed from zero'}, over its limit of "
        f"{format_percent(limit)}, in {format_count(count, 'repetition')}"
        f"{' of one run' if n == 1 < count else ''}; repeat it {REQUIRED_REPETITIONS} times"
        for change, limit, count, n in totals.filter("needs_repetitions")[
            "change", "threshold", "repetition_count", "n"
        ].rows()
    ]
    return totals.with_columns(
        totals["issue_text"].scatter(
            totals["needs_repetitions"].arg_true(), pl.Series(issue_texts, dtype=pl.String)
        ),
        required_repetitions=pl.when("needs_repetitions")
        .then(REQUIRED_REPETITIONS)
        .otherwise("required_repetitions"),
        detectable_change=pl.when("is_confidence_interval")
        .then(pl.max_horizontal("threshold", "outlier_limit"))
        .otherwise("detectable_change"),
    )
