"""Every node of a run pair with the core's change and verdict, ranked by impact."""

from dataclasses import fields
from functools import cached_property, partial

import polars as pl

from perfdive.analysis.comparison import Comparison
from perfdive.analysis.concurrency import run_concurrently
from perfdive.analysis.masks import collect_columns, is_present, keep_where
from perfdive.analysis.options import ComparisonOptions
from perfdive.analysis.session import Session, cache_in_session
from perfdive.analysis.symbols.estimates import compare_costs, compare_sizes
from perfdive.analysis.symbols.inlining import find_cost_moves
from perfdive.analysis.symbols.pair import Measure, RunPair, get_run_pair
from perfdive.analysis.symbols.totals import find_workload_issues, list_gated_costs
from perfdive.analysis.symbols.values import get_cutoff
from perfdive.immutable import identity_class

# A benchmark with fewer samples ranks as if it had this many, so that 1 to 2 samples is not +100%.
_MIN_RANKING_SAMPLES = 1000
MIN_REPORTED_RANK = 0.001  # a smaller fraction of a benchmark is never named
_TIE_BREAK_SCALE, _SIZE_TIE_BREAK_SCALE = 1e-9, 1e-13


@identity_class
class SymbolComparison(RunPair):
    """A run pair whose `frame` also has these columns, for its `measure`:

    change, verdict, issue  from the comparison core
    delta      new minus base; an unlisted symbol counts as the highest cost that it can have had
    move_peer  the symbol that its cost moved to or from
    net_delta  the delta of its whole move; 0 for all but the two largest members of one
    rank       the default sort key
    """

    thresholds: dict[Measure, float]
    core: Comparison  # its rows are the nodes

    @cached_property
    def aggregates(self) -> pl.DataFrame:
        """The rows of the benchmarks and binaries, with their names and the columns of `compare_size`."""
        rows = self._select_aggregates()  # `super().aggregates` would show other threads a partial result
        return rows.hstack(self.compare_size(rows))

    @cached_property
    def size_verdicts(self) -> pl.Series:
        """The size verdict of each node whose size changed; null for the others."""
        rows = self.frame.filter(pl.col("size") != pl.col("base_size"))
        verdicts = self.compare_size(rows)["size_verdict"]
        return verdicts.clear(self.frame.height).scatter(rows["id"], verdicts)

    def compare_size(self, rows: pl.DataFrame) -> pl.DataFrame:
        """Return `size_change` and `size_verdict` for `rows` of `frame`."""
        result = rows if self.measure == "size" else compare_sizes(self, rows, self.thresholds["size"]).frame
        return result.select(size_change="change", size_verdict=pl.when(~rows["is_failed"]).then("verdict"))


def compare_symbols(session: Session, options: ComparisonOptions, run: str | None = None) -> SymbolComparison:
    """Compare the baseline with `run` or, if that is not a compared run, with the first one."""
    thresholds = options.get_threshold("cost"), options.get_threshold("size")
    return _compare_pair(session, get_run_pair(session, options, run), options.gates, *thresholds)


@cache_in_session
def _compare_pair(
    session: Session, pair: RunPair, gates: tuple[str, ...], cost_threshold: float, size_threshold: float
) -> SymbolComparison:
    def compare_nodes() -> Comparison:
        if pair.measure == "size":
            return compare_sizes(pair, pair.frame, size_threshold)
        issues = find_workload_issues(session, pair, gates)
        return compare_costs(pair, pair.frame, list_gated_costs(session, pair, gates), cost_threshold, issues)

    core, frame = run_concurrently(compare_nodes, partial(_rank_nodes, pair), pair.frame.height)
    frame = frame.hstack(core.frame["change", "verdict", "issue"])
    values = {field.name: getattr(pair, field.name) for field in fields(pair)}
    values["frame"] = frame
    return SymbolComparison(**values, thresholds={"cost": cost_threshold, "size": size_threshold}, core=core)


def _rank_nodes(pair: RunPair) -> pl.DataFrame:
    """Return `pair.frame` with `move_peer`, `delta`, `net_delta` and `rank`."""
    frame = pair.frame.with_columns(move_peer=pl.lit(None, pl.UInt32))
    if pair.base is None:
        rank = pl.coalesce(pair.measure, pl.col("size") * _TIE_BREAK_SCALE**2)
        return frame.with_columns(
            delta=pl.lit(None, pl.Float64), net_delta=pl.lit(None, pl.Float64), rank=rank
        )
    frame = frame.with_columns(delta=_compute_deltas(pair)).with_columns(net_delta="delta")
    if pair.measure == "cost":
        return _rank_by_cost(pair, frame)
    return frame.with_columns(rank=_evaluate_expression(frame, _get_size_rank()))


def _compute_deltas(pair: RunPair) -> pl.Series:
    base_value, value = pl.col(f"base_{pair.measure}"), pl.col(pair.measure)
    values, base_values = pair.frame[pair.measure, f"base_{pair.measure}"]
    deltas = values - base_values
    if deltas.has_nulls():
        rows = pair.frame["id"].filter(~is_present(deltas))
        deltas.scatter(rows, values[rows].fill_null(0) - base_values[rows].fill_null(0))
    deltas = keep_where(deltas.cast(pl.Float64), ~pair.frame["is_failed"])
    if pair.measure == "size" or all(side.cutoffs.is_empty() for side in pair.sides.values()):
        return deltas
    # A symbol that only one run lists may have cost up to the cutoff in the other.
    unpaired = pair.frame.filter(value.is_null() != base_value.is_null(), ~pl.col("is_failed"))
    base_cutoff, cutoff = (get_cutoff(side.cutoffs).fill_null(0) for side in pair.sides.values())
    min_delta = pl.coalesce((value - base_cutoff).clip(0), (cutoff - base_value).clip(upper_bound=0))
    return deltas.scatter(unpaired["id"], unpaired.select(min_delta).to_series())


def _rank_by_cost(pair: RunPair, frame: pl.DataFrame) -> pl.DataFrame:
    """Rank by the delta as a fraction of the benchmark, then by cost, then by size."""
    benchmarks = pair.benchmarks
    penalty = (_MIN_RANKING_SAMPLES / pl.max_horizontal("base_samples", "samples")).clip(1).fill_null(1)
    total = pl.when(pl.col("base_cost") > 0).then("base_cost").otherwise("cost")
    is_paired = pl.all_horizontal(pl.col("base_cost", "cost").is_not_null())
    weight = pl.when(is_paired).then(1).otherwise(_TIE_BREAK_SCALE) / (total * penalty)
    weights = pl.zeros(frame.height, pl.Float32, eager=True).scatter(
        benchmarks["id"], benchmarks.select(weight.fill_nan(0).clip(upper_bound=1e30)).to_series()
    )

    def compute_ranks(rows: pl.DataFrame) -> pl.Series:
        cost = pl.coalesce("cost", "base_cost")
        rank = (pl.col("net_delta").abs().fill_null(0) + cost * _TIE_BREAK_SCALE) * pl.col("weight")
        if rows["cost"].has_nulls():
            rank = rank.fill_null(_get_size_rank() * _TIE_BREAK_SCALE**3)
        return _evaluate_expression(rows.with_columns(weight=weights[rows["benchmark_node"]]), rank)

    frame = frame.with_columns(rank=compute_ranks(frame))
    if pair.incomparable_reason:
        return frame
    moves = find_cost_moves(pair, frame.filter(pl.col("rank") >= MIN_REPORTED_RANK, level="symbol"))
    if moves.is_empty():
        return frame
    # The members of a move share one rank.
    moved = frame[moves["id"]].with_columns(moves)
    moved = moved.with_columns(
        rank=compute_ranks(moved), net_delta=pl.col("net_delta") * pl.col("is_primary")
    )
    return frame.with_columns(
        frame[name].scatter(moves["id"], moved[name]) for name in ("net_delta", "move_peer", "rank")
    )


def _get_size_rank() -> pl.Expr:
    """Rank by the size delta, then by whether the code changed, then by size."""
    base_size, size = pl.col("base_size").fill_null(0), pl.col("size").fill_null(0)
    is_unknown = pl.col("code").is_null() & pl.any_horizontal(pl.col("base_size", "size").is_null())
    delta = pl.when(is_unknown, pl.col("level") != "benchmark").then(0).otherwise((size - base_size).abs())
    is_changed = (pl.col("code") != "same").fill_null(False)
    return delta + is_changed * 0.5 + (base_size + size) * _SIZE_TIE_BREAK_SCALE


def _evaluate_expression(frame: pl.DataFrame, expression: pl.Expr) -> pl.Series:
    return collect_columns(frame.lazy().select(expression), frame.height)[0]
