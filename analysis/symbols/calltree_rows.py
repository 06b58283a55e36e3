"""A whole call tree as a frame, with parents before their children."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import polars as pl

from perfdive.analysis.symbols.calltree import Amounts, CallTree
from perfdive.analysis.symbols.calltree_comparison import TreeAmounts, concatenate_amounts
from perfdive.analysis.symbols.calltree_sources import Array
from perfdive.model import InputError

# The number of paths through a call graph is exponential in its depth.
MAX_ESTIMATED_FRAMES = 200_000
_MIN_ESTIMATED_SHARE = 1e-6
_MAX_PATH_FRAMES = 20_000_000


class TreeRows(NamedTuple):
    amounts: TreeAmounts  # a truncated frame has no children, and includes their cost in its self cost
    parents: Array  # -1 for the root
    depths: Array
    is_truncated: Array


def expand_tree(tree: CallTree, min_share: float = 0.0, max_depth: int | None = None) -> TreeRows:
    """Expand the frames above `max_depth` that have `min_share` of the total in any recording."""
    level, parents, row_count = tree.root.level, np.array([-1]), 0
    min_share = max(min_share, _MIN_ESTIMATED_SHARE) if tree.is_estimated else min_share
    root_costs = np.maximum(level.totals.costs[0], np.finfo(float).tiny)
    columns, totals, self_parts = [], [], []
    while len(level.nodes):
        shares = (level.totals.costs / root_costs).max(axis=1)
        is_expanded = ((shares >= min_share) | (not min_share)) & (level.depth != max_depth)
        if level.depth and (tree.is_estimated or not is_expanded.all()):
            steps = tree.source.count_steps(level.members, level.depth)
            child_counts = np.maximum.reduceat(steps, level.bounds[:-1])
            if tree.is_estimated:
                is_expanded &= _apply_size_limit(shares, child_counts, row_count)
            is_expanded |= child_counts == 0
        rows = np.flatnonzero(is_expanded)
        children, expanded_self = tree.expand_frames(level, rows)
        self_amounts = Amounts(*(values.copy() for values in level.totals))
        self_amounts.costs[rows], self_amounts.samples[rows] = expanded_self
        columns.append((parents, level.nodes, np.full(len(parents), level.depth), ~is_expanded))
        totals.append(level.totals)
        self_parts.append(self_amounts)
        parents = rows[children.parents] + row_count
        level, row_count = children, row_count + len(level.nodes)
    parents, nodes, depths, is_truncated = map(np.concatenate, zip(*columns, strict=True))
    amounts = TreeAmounts(tree, nodes, concatenate_amounts(totals), concatenate_amounts(self_parts))
    return TreeRows(amounts, parents, depths, is_truncated)


def build_paths(frame: pl.DataFrame, rows: pl.Series) -> pl.Series:
    """Return the names from depth 1 to each of `rows`, joined with ";"."""
    depths = frame["depth"].gather(rows).cast(pl.Int64)
    if (count := depths.sum()) > _MAX_PATH_FRAMES:
        raise InputError(
            "--view calltree",
            f"the paths have {count:,} frames, over the limit of {_MAX_PATH_FRAMES:,}; use --top or --filter",
        )
    parents, ends = frame["parent"].fill_null(0).to_numpy(), depths.cum_sum().to_numpy()
    path_rows = np.empty(int(count), np.uint32)
    current, offsets, remaining = rows.to_numpy(), ends - 1, depths.to_numpy()
    while (is_active := remaining > 0).any():
        current, offsets = current[is_active], offsets[is_active]
        path_rows[offsets] = current
        current, offsets, remaining = parents[current], offsets - 1, remaining[is_active] - 1
    path_indices = np.repeat(np.arange(len(rows), dtype=np.uint32), depths.to_numpy())
    names = pl.DataFrame(
        {"path_index": pl.Series(path_indices).set_sorted(), "path": frame["name"].gather(path_rows)}
    )
    return names.group_by("path_index", maintain_order=True).agg(pl.col("path").str.join(";"))["path"]


def concatenate_trees(trees: Sequence[TreeRows]) -> pl.DataFrame:
    """Return the parent, node, depth, is_truncated and is_estimated of the frames of `trees`."""
    parts, offset = [], 0
    for amounts, parents, depths, is_truncated in trees:
        is_estimated = np.full(len(parents), amounts.tree.is_estimated)
        parts.append((parents + offset * (parents >= 0), amounts.nodes, depths, is_truncated, is_estimated))
        offset += len(parents)
    names = ("parent", "node", "depth", "is_truncated", "is_estimated")
    frame = pl.DataFrame(list(map(np.concatenate, zip(*parts, strict=True))), names, orient="col")
    return frame.with_columns(pl.col("parent", "node", "depth").cast(pl.UInt32, strict=False))


def _apply_size_limit(shares: Array, child_counts: Array, row_count: int) -> Array:
    """Return a mask of the widest frames whose children fit into a quarter of the remaining rows."""
    order = np.argsort(-shares, kind="stable")
    is_within_limit = np.empty(len(order), bool)
    is_within_limit[order] = (
        np.cumsum(child_counts[order]) <= (MAX_ESTIMATED_FRAMES - row_count - len(order)) / 4
    )
    return is_within_limit
