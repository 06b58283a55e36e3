"""Select each benchmark's primary metric, and the series that `check` gates."""

import polars as pl

from perfdive.analysis.counters.events import CounterEvent, matches_event_alias, parse_event
from perfdive.analysis.counters.frames import filter_rows
from perfdive.analysis.counters.summaries import CounterSummary, summarize_counters
from perfdive.analysis.counters.traits import THROUGHPUT, TIME
from perfdive.analysis.masks import is_present
from perfdive.analysis.session import Session, cache_in_session
from perfdive.model import HIGHER_IS_BETTER, LOWER_IS_BETTER, NO_DIRECTION

_STANDARD_ROLES = {"elapsed": 0, "task_clock": 1, "cycles": 2}
_REFERENCE_WORDS = frozenset({"serial", "sequential", "seq", "baseline", "reference", "ref"})
_TICK_BASED_ROLES = ("user", "sys")
_MAX_CONSTANT_RATIO = 1.03  # of a series' largest value to its smallest
# Only a benchmark's lowest tier is gated.
_STANDARD_TIER, _TIME_TIER, _THROUGHPUT_TIER, _OTHER_TIER = range(4)


@cache_in_session
def select_default_gates(session: Session) -> pl.DataFrame:
    """Return the `series`, `benchmark`, `metric` and `group` of each gate, and `is_primary`.

    The primary metric is the harness's result, elapsed time, task-clock or cycles: the first that two
    runs have. Without one, every time is gated, or else every throughput. A binary's size always is.
    """
    ranked = _rank_candidates(summarize_counters(session, (), None))
    ranked = ranked.with_columns(is_primary=pl.col("benchmark").is_first_distinct())
    tier = pl.col("tier")
    is_peer = (tier != _STANDARD_TIER) & (tier == tier.min().over("benchmark"))
    is_gated = pl.col("is_primary") | pl.col("primary") | is_peer | pl.col("exact")
    if (ranked["is_primary"] & ~ranked["primary"]).any():
        is_gated |= pl.col("series").is_in(_find_independent_results(ranked).implode())
    return filter_rows(ranked, is_gated)["series", "benchmark", "metric", "group", "is_primary"].sort(
        "series"
    )


@cache_in_session
def get_primary_metrics(session: Session) -> dict[str, str]:
    """Return the primary metric of each benchmark that has a metric with a known direction."""
    return dict(select_default_gates(session).filter("is_primary")["benchmark", "metric"].iter_rows())


@cache_in_session
def select_gates(session: Session, formulas: tuple[str, ...], names: tuple[str, ...]) -> pl.DataFrame:
    """Return each gated `series`; with the `names` of `--gate`, also its `gate` and `direction`."""
    summary = summarize_counters(session, formulas, None)
    if names:
        metrics = summary.series["metric"].unique(maintain_order=True).to_list()
        matches = [
            (name, metric)
            for name in dict.fromkeys(names)
            for metric in metrics
            if (metric == name if name in metrics else matches_event_alias(name, metric))
        ]
        gates = pl.DataFrame(matches, {"gate": pl.String, "metric": pl.String}, orient="row")
        direction = pl.when(pl.col("direction") == NO_DIRECTION).then("gate_direction").otherwise("direction")
        series = summary.series.join(gates, on="metric", maintain_order="left")
        return series.select("series", "gate", direction=direction)
    defaults = select_default_gates(session)
    if not formulas and defaults["benchmark"].n_unique() == summary.series["benchmark"].n_unique():
        return defaults[["series"]]
    series = summary.series.join(defaults, on=["benchmark", "metric"], how="left", maintain_order="left")
    # A benchmark without a default gate can still fail or change, which the others' passing must not hide.
    benchmark = pl.col("benchmark")
    has_failed = benchmark.is_in(summary.cells["benchmark", "failure"].drop_nulls()["benchmark"].implode())
    is_fallback = benchmark.is_first_distinct() & has_failed
    if not defaults.is_empty():
        is_fallback |= ~pl.col("is_derived")
    is_fallback &= ~benchmark.is_in(defaults["benchmark"].implode())
    return series.filter(pl.col("is_primary").is_not_null() | is_fallback).select("series")


def _rank_candidates(summary: CounterSummary) -> pl.DataFrame:
    """Return the series that can be gated by default, in order of preference, with their `tier`."""
    shape = (summary.series.height, len(summary.runs))
    values, run_count = pl.col("values"), pl.col("run_count")
    candidates = summary.series.with_columns(
        values=summary.cells["value"].reshape(shape),
        run_count=pl.lit(is_present(summary.cells["value"]).reshape(shape)).arr.sum(),
        has_failure=pl.lit(is_present(summary.cells["failure"]).reshape(shape)).arr.any(),
    )
    is_measured = ((values.arr.max() != 0) | (values.arr.min() != 0)).fill_null(False)
    is_directed = (pl.col("direction") != NO_DIRECTION) & ~pl.col("role").is_in(_TICK_BASED_ROLES)
    candidates = candidates.filter(
        (is_measured & is_directed) | (pl.col("primary") & (is_measured | pl.col("has_failure"))),
        ~pl.col("is_derived"),
    )
    events = {metric: parse_event(metric) for metric in candidates["metric"].unique()}
    preferences = pl.DataFrame(
        [(metric, *_get_preferences(event)) for metric, event in events.items()],
        {"metric": pl.String, "alias_rank": pl.Int32, "time_rank": pl.Int32, "is_duration": pl.Boolean},
        orient="row",
    )
    candidates = candidates.join(preferences, on="metric", maintain_order="left")

    # A load test runs for a fixed duration, and its result is a throughput.
    is_throughput = pl.col("direction") == HIGHER_IS_BETTER
    is_fixed = (pl.col("role") == "elapsed") & _is_constant(values).all().over("metric")
    is_fixed &= (is_throughput & ~_is_constant(values)).any()
    is_fixed = (is_fixed | pl.col("is_duration")) & ~pl.col("primary") & is_throughput.any().over("benchmark")
    role_rank = pl.col("role").replace_strict(_STANDARD_ROLES, default=None)
    group_tiers = {TIME: _TIME_TIER, THROUGHPUT: _THROUGHPUT_TIER}
    tier = (
        pl.when(is_fixed)
        .then(_OTHER_TIER)
        .when(pl.col("primary") | role_rank.is_not_null())
        .then(_STANDARD_TIER)
        .otherwise(pl.col("group").replace_strict(group_tiers, default=_OTHER_TIER, return_dtype=pl.Int32))
    )
    is_standard = pl.col("tier") == _STANDARD_TIER
    standard_keys = (run_count < 2, ~pl.col("primary"), role_rank, "alias_rank")
    return candidates.with_columns(tier=tier).sort(
        "tier",
        *(pl.when(is_standard).then(key) for key in standard_keys),
        pl.when(~is_standard).then("time_rank"),
        "series",
    )


def _get_preferences(event: CounterEvent) -> tuple[int, int, bool]:
    """Return `alias_rank`, `time_rank` and `is_duration`. A lower rank is preferred.

    A hybrid CPU's big cores precede its small ones. A total time is first, and a reference time last.
    """
    time_rank = bool(_REFERENCE_WORDS.intersection(event.words)) - ("total" in event.words)
    return 2 * event.preference + ("atom" in event.pmu), time_rank, "duration" in event.words


def _find_independent_results(ranked: pl.DataFrame) -> pl.Series:
    """Return the series of a table whose regression its primary metric would not show.

    These are a throughput that is not the primary's inverse, and a time beside a fixed duration.
    """
    primaries = ranked.filter("is_primary", ~pl.col("primary"), direction=LOWER_IS_BETTER)
    pairs = ranked.filter(~pl.col("is_primary")).join(primaries, on="benchmark", suffix="_primary")
    values, primary = pl.col("values"), pl.col("values_primary")
    has_throughput = (pl.col("direction") == HIGHER_IS_BETTER).any().over("benchmark")
    is_fixed = (pl.col("is_duration_primary") | has_throughput) & _is_constant(primary)
    is_fixed |= primary.arr.min() == primary.arr.max()
    return pairs.filter(
        ((pl.col("direction") == HIGHER_IS_BETTER) & ~_is_constant(values * primary))
        | ((pl.col("tier") == _TIME_TIER) & is_fixed & ~_is_constant(values))
    )["series"]


def _is_constant(values: pl.Expr) -> pl.Expr:
    return (values.arr.max() <= _MAX_CONSTANT_RATIO * values.arr.min()).fill_null(True)
