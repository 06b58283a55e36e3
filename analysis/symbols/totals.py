"""The totals that `check` gates: each benchmark's cost, and each binary's size."""

from collections.abc import Iterator, Sequence
from itertools import chain

import polars as pl

from perfdive.analysis.comparison import Comparison
from perfdive.analysis.options import ComparisonOptions
from perfdive.analysis.session import Session, cache_in_session, cache_per_owner
from perfdive.analysis.symbols.estimates import compare_costs, compare_sizes
from perfdive.analysis.symbols.events import group_benchmarks_without_event
from perfdive.analysis.symbols.pair import Measure, RunPair, build_run_pair, get_run_pair, select_runs
from perfdive.analysis.workloads import CONTENTION_EVENTS, has_harness_results, list_time_based_benchmarks
lazy from perfdive.analysis.symbols.sizes import find_masked_changes, measure_totals


@cache_in_session
def compare_totals(session: Session, options: ComparisonOptions) -> list[Comparison]:
    """Return comparisons of the cost totals and of the size totals, for each run but the baseline."""
    baseline, runs = select_runs(session, options)
    comparisons = []
    for run in runs if baseline is not None else ():
        pair = get_run_pair(session, options, run)
        benchmarks = pair.benchmarks
        if any("cost" in side.columns for side in pair.sides.values()):
            has_cost = pl.coalesce("cost", "base_cost").is_not_null()
            rows = benchmarks.filter(has_cost | "is_failed")
            if new_failures := _list_new_failures(pair, pair.measure):
                rows = rows.sort(~pl.col("id").is_in(new_failures), maintain_order=True)
            comparisons.append(_compare_cost_totals(session, pair, rows, options))
            comparisons += _compare_other_events(session, pair, options) if not options.event else ()
        binaries = list_size_totals(pair)
        gated_nodes = _list_new_failures(pair, "size")
        gated_nodes += binaries["id"].to_list() if not options.gates or "size" in options.gates else []
        failures = benchmarks.filter("is_failed") if pair.measure == "size" else benchmarks.clear()
        if not (rows := pl.concat([failures, binaries])).is_empty():
            comparisons.append(compare_sizes(pair, rows, options.get_threshold("size"), gated_nodes))
        if any(table.sections is not None for side in pair.sides.values() for table in side.symbol_tables):
            comparisons += _compare_section_totals(pair, binaries, options)
    return comparisons


def _compare_section_totals(
    pair: RunPair, binaries: pl.DataFrame, options: ComparisonOptions
) -> Iterator[Comparison]:
    """Compare the file and image sizes that `options` name, and by default any change that bss masks."""
    thresholds = {
        "file_size": options.get_threshold("file_size"),
        "image_size": dict(options.metric_thresholds).get("image_size", options.get_threshold("size")),
    }
    for metric, threshold in thresholds.items():
        is_default = metric == "image_size" and not options.gates
        if metric in options.gates or (is_default and metric in dict(options.metric_thresholds)):
            rows = measure_totals(pair, binaries, metric)
        else:
            rows = find_masked_changes(pair, binaries, threshold) if is_default else binaries.clear()
        if not rows.is_empty():
            yield compare_sizes(pair, rows, threshold, rows["id"].to_list(), metric)


def _compare_other_events(
    session: Session, pair: RunPair, options: ComparisonOptions
) -> Iterator[Comparison]:
    """Compare the benchmarks that lack the event of `pair`, such as a heap profile beside a CPU profile."""
    assert pair.baseline is not None
    for event, benchmarks in group_benchmarks_without_event(session, pair.baseline, pair.event).items():
        other = build_run_pair(session, pair.baseline, pair.new.run, event)
        rows = other.aggregates.filter(
            pl.col("benchmark").is_in(benchmarks), ~pl.col("is_failed"), level="benchmark"
        )
        if not rows.is_empty():
            yield _compare_cost_totals(session, other, rows, options)


def _compare_cost_totals(
    session: Session, pair: RunPair, rows: pl.DataFrame, options: ComparisonOptions
) -> Comparison:
    gated_nodes = list_gated_costs(session, pair, options.gates)
    issues = find_workload_issues(session, pair, options.gates)
    return compare_costs(pair, rows, gated_nodes, options.get_threshold("cost"), issues, is_totals=True)


def list_gated_costs(session: Session, pair: RunPair, gates: Sequence[str]) -> list[int]:
    """Return the benchmark nodes whose cost is gated. `gates` are the metrics of `--gate`."""
    has_cost = pl.coalesce("cost", "base_cost") if pair.incomparable_reason else pl.col("base_cost")
    rows = pair.aggregates.filter(~pl.col("is_failed"), has_cost.is_not_null(), level="benchmark")
    if not gates:
        if timed_benchmarks := _list_timed_benchmarks(session, pair):
            rows = rows.filter(~pl.col("benchmark").is_in(timed_benchmarks))
        unreliable_nodes = list(chain.from_iterable(find_workload_issues(session, pair, gates).values()))
        if unreliable_nodes and has_harness_results(session.dataset, (pair.baseline, pair.new.run)):
            rows = rows.filter(~pl.col("id").is_in(unreliable_nodes))
    elif "cost" not in gates:
        rows = rows.clear()
    return [*_list_new_failures(pair, "cost"), *rows["id"]]


@cache_per_owner
def list_size_totals(pair: RunPair) -> pl.DataFrame:
    """Return the baseline's distinct binaries, each with its name in the gate as `benchmark`."""
    if not pair.aggregates["base_size"].count():
        return pair.aggregates.clear()
    rows = pair.aggregates.filter(~pl.col("is_failed"), pl.col("base_size").is_not_null(), level="binary")
    if pair.measure == "cost":
        # A profile lists only the binaries that were sampled, so an absent one is not an error.
        rows = rows.filter(pl.col("size").is_not_null())
    benchmark = pl.col("benchmark")
    build = pl.struct("name", "size", "base_size")  # several benchmarks may share one
    label = (
        pl.when(build.is_duplicated())
        .then("name")
        .when(benchmark != "", pl.len().over("parent") == 1)
        .then(benchmark)
        .otherwise((benchmark + " " + pl.col("name")).str.strip_chars())
    )
    return rows.with_columns(benchmark=label).filter(build.is_first_distinct())


def find_size_total(pair: RunPair, name: str) -> int | None:
    """Return the binary that the gate calls `name`."""
    return next(iter(list_size_totals(pair).filter(benchmark=name)["id"]), None)


def _list_new_failures(pair: RunPair, metric: Measure) -> list[int]:
    """A new failure is gated once, under the pair's measure, whichever metrics are selected."""
    if pair.base is None or metric != pair.measure:
        return []
    return [node for node in pair.new.failures if node not in pair.base.failures]


def find_workload_issues(session: Session, pair: RunPair, gates: Sequence[str]) -> dict[str, list[int]]:
    """Return the benchmark nodes that have each of the issues `variable_iterations` and `unknown_noise`.

    With `cost` among `gates`, the user states that the iteration count is fixed.
    """
    if pair.base is None or pair.event is None:
        return {}
    benchmarks, issues = pair.benchmarks, {}
    runs = (pair.baseline, pair.new.run)
    if "cost" not in gates and (names := list_time_based_benchmarks(session.dataset, runs)):
        issues["variable_iterations"] = benchmarks.filter(pl.col("benchmark").is_in(names))["id"].to_list()
    is_repeated = all("repetition_costs" in side.columns for side in pair.sides.values())
    if pair.event.name in CONTENTION_EVENTS and not is_repeated:
        issues["unknown_noise"] = benchmarks["id"].to_list()
    return issues


def _list_timed_benchmarks(session: Session, pair: RunPair) -> list[str]:
    """Return the benchmarks that both runs timed, for which a sampled cost is not the primary metric."""
    if session.dataset.measurements.is_empty():
        return []
    timed = session.dataset.measurements.filter(
        pl.col("primary") | (pl.col("unit") == "s"), pl.col("value").is_not_null()
    )
    names = set(timed.filter(run=pair.new.run)["benchmark"]) & set(
        timed.filter(run=pair.baseline)["benchmark"]
    )
    # An unnamed profile belongs to the only benchmark.
    return [*names, ""] if len(names) == 1 else list(names)
