"""The costs of call-tree frames as columns, with the comparison core's change and verdict."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np
import polars as pl

from perfdive.analysis.schema import NODES, VERDICT
from perfdive.analysis.session import Session, cache_in_session
from perfdive.analysis.symbols.breakdown import add_deltas, compare_parts
from perfdive.analysis.symbols.calltree import Amounts, CallTree
from perfdive.analysis.symbols.calltree_sources import Array
from perfdive.analysis.symbols.comparison import SymbolComparison
from perfdive.analysis.symbols.index import get_symbol_index
from perfdive.analysis.symbols.tables import combine_repetitions
from perfdive.analysis.symbols.values import get_inclusive_costs
from perfdive.model import NO_DIRECTION

_UNRESOLVED = "[unresolved]"
_MAX_MOVED_SHARE = 0.5  # the delta of a function's total, over that of one of its paths


def concatenate_amounts(parts: Iterable[Amounts]) -> Amounts:
    return Amounts(*map(np.concatenate, zip(*parts, strict=True)))


class TreeAmounts(NamedTuple):
    """Frames of `tree`, the first of which is its root."""

    tree: CallTree
    nodes: Array
    totals: Amounts
    self_amounts: Amounts


def compare_amounts(
    session: Session, comparison: SymbolComparison, parts: Sequence[TreeAmounts]
) -> pl.DataFrame:
    """Return a row for each frame of `parts`.

    The columns are root (the row of the frame's root), cost (self), inclusive, samples (inclusive), the
    baseline's with the prefix `base_`, and the change, verdict and delta of the inclusive cost. A path
    that a run lacks costs 0 there; a run without call data has nulls.
    """
    counts = [len(part.nodes) for part in parts]
    roots = pl.Series("root", np.cumsum(counts) - counts, pl.UInt32)
    columns, totals = {"root": pl.Series(np.repeat(roots.to_numpy(), counts))}, {}
    for prefix, side in (("base_", comparison.base), ("", comparison.new)):
        recordings = [part.tree.recordings[side] if side else range(0) for part in parts]
        combined = totals[prefix] = _combine_recordings([part.totals for part in parts], recordings)
        self_amounts = _combine_recordings([part.self_amounts for part in parts], recordings)
        columns[f"{prefix}cost"] = self_amounts["cost"]
        columns |= {f"{prefix}inclusive": combined["cost"], f"{prefix}samples": combined["samples"]}
    frame = pl.DataFrame(columns)
    if comparison.base is None:
        no_value = pl.lit(None, pl.Float64)
        return frame.with_columns(change=no_value, verdict=pl.lit(None, VERDICT), delta=no_value)
    nodes = pl.Series(np.concatenate([part.nodes for part in parts]), dtype=pl.UInt32)
    is_moved = _find_moved_frames(session, comparison, frame, nodes)
    direction = pl.when(is_moved).then(pl.lit(NO_DIRECTION, NODES["direction"]))  # neither worse nor better
    paths = frame.select(total_node="root", direction=direction)
    change, verdict = compare_parts(comparison, paths, nodes[frame["root"]], totals)
    # A root is a benchmark, whose verdict also uses the noise of the other benchmarks.
    compared_roots = roots.filter(verdict[roots].is_not_null())
    verdict = verdict.scatter(compared_roots, comparison.frame["verdict"][nodes[compared_roots]])
    return add_deltas(frame.hstack([change, verdict]), "inclusive")


def _find_moved_frames(
    session: Session, comparison: SymbolComparison, frames: pl.DataFrame, nodes: pl.Series
) -> pl.Series:
    """Return a mask of the paths whose delta is cost that moved from or to another path.

    `nodes` has the function of each of `frames`. Cost moves when a caller is inlined or renamed, or a stack
    is truncated.
    """
    assert comparison.base is not None
    is_in_one_run = (frames["inclusive"] == 0) != (frames["base_inclusive"] == 0)
    unresolved = _list_unresolved_nodes(session)
    if unresolved.is_empty() and not is_in_one_run.any():
        return is_in_one_run
    delta = frames["inclusive"] - frames["base_inclusive"]
    functions = comparison.frame["benchmark_node", "delta"][nodes]
    base, new = (get_inclusive_costs(session, side) for side in (comparison.base, comparison.new))
    is_moved = is_in_one_run & (base[nodes] > 0) & (new[nodes] > 0)
    is_moved &= (new[nodes] - base[nodes]) / delta < _MAX_MOVED_SHARE
    # An unresolved frame replaces the callers of a truncated stack, which lose the cost of its callees.
    callers = comparison.frame[unresolved].with_columns(
        delta=new[unresolved].fill_null(0) - base[unresolved].fill_null(0) - pl.col("delta").fill_null(0)
    )
    truncated_delta = functions["benchmark_node"].replace_strict(
        *callers.group_by("benchmark_node").agg(pl.sum("delta")), default=0.0, return_dtype=pl.Float64
    )
    is_truncation = (1 + truncated_delta / delta).abs() < _MAX_MOVED_SHARE
    is_truncation |= is_in_one_run & nodes.is_in(unresolved.implode())
    return is_moved | (is_truncation & (functions["delta"].fill_null(0) / delta < _MAX_MOVED_SHARE))


@cache_in_session
def _list_unresolved_nodes(session: Session) -> pl.Series:
    index = get_symbol_index(session)
    return ((index.names == _UNRESOLVED) & (index.links["level"] == "symbol")).arg_true()


def _combine_recordings(parts: Sequence[Amounts], recordings: Sequence[range]) -> pl.DataFrame:
    """Combine the columns `recordings[i]` of each `parts[i]`. The parts may differ in their number."""
    shape = (max(1, *map(len, recordings)), sum(len(part.costs) for part in parts))
    costs, samples, start = np.full(shape, np.nan), np.full(shape, np.nan), 0
    for part, columns in zip(parts, recordings, strict=True):
        cells = np.s_[: len(columns), start : start + len(part.costs)]
        costs[cells] = part.costs[:, columns].T
        if not np.isnan(part.samples[0, columns]).any():  # the first row includes every other
            samples[cells] = part.samples[:, columns].T
        start += len(part.costs)
    cost_series, sample_series = (
        [pl.Series(name, values, nan_to_null=True) for values in matrix]
        for name, matrix in (("cost", costs), ("samples", samples))
    )
    if len(costs) > 1:
        return combine_repetitions(cost_series, sample_series)
    return pl.DataFrame([*cost_series, *sample_series])
