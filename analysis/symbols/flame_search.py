"""Search of a call tree by symbol name, without expanding the frames that lead to no match."""

from functools import cached_property

import numpy as np
import polars as pl

from perfdive.analysis.search import match_filter
from perfdive.analysis.symbols.calltree import CallFrame, CallTree
from perfdive.analysis.symbols.calltree_sources import Array
from perfdive.analysis.symbols.values import RunValues

# In an estimated tree, a cycle can hide the match that a path was expected to reach.
_MAX_BACKTRACK_COUNT = 200


class FrameSearch:
    """The matches of `text` in `run`. Stacks count once, at their outermost match."""

    def __init__(self, tree: CallTree, run: RunValues, search_text: pl.Series, text: str) -> None:
        """`search_text` has the lowercase text of each node of the symbol index."""
        self._tree, self._recordings = tree, tree.recordings[run]
        is_symbol = tree.index.links["level"] == "symbol"
        self._node_mask = (match_filter(search_text.head(len(is_symbol)), text) & is_symbol).to_numpy()
        self._get_fractions = tree.source.match_nodes(self._node_mask, self._recordings)
        self._has_match: dict[tuple[CallFrame, int], bool] = {}
        self._child_orders: dict[CallFrame, Array] = {}

    @cached_property
    def share(self) -> float:
        """The fraction of the run's cost that is in stacks with a match."""
        root = self._tree.root
        total = root.totals.costs[0, self._recordings].sum()
        return float(self._compute_matched_costs(root.level.members)[1].sum() / total) if total else 0.0

    def is_match(self, frame: CallFrame) -> bool:
        return bool(self._node_mask[frame.node])

    def contains_match(self, parent: CallFrame, rows: Array) -> bool:
        """Return whether any of the children `rows` of `parent` is a match, or leads to a first one."""
        level, key = parent.child_level, (parent, len(rows))
        if key not in self._has_match:
            self._has_match[key] = bool(self._node_mask[level.nodes[rows]].any()) or (
                not self._find_outermost_match(parent)
                and bool(self._compute_matched_costs(level.select_members(rows))[1].any())
            )
        return self._has_match[key]

    def find_next(self, current: CallFrame, step: int) -> CallFrame | None:
        """Return the match after `current`, or before it if `step` is -1, and wrap around at the end.

        The order is depth first, with siblings by descending matched cost.
        """
        start = self._find_outermost_match(current)
        return (start and self._find_adjacent_match(start, step)) or self._find_adjacent_match(
            self._tree.root, step
        )

    def _find_adjacent_match(self, frame: CallFrame, step: int) -> CallFrame | None:
        """Start below `frame` if it is the root, and otherwise after it."""
        is_exhausted, backtrack_count = frame.parent is not None, 0
        while backtrack_count < _MAX_BACKTRACK_COUNT:
            if is_exhausted:
                if (parent := frame.parent) is None:
                    break
                rows = self._order_children(parent)[::step]
                following = rows[np.flatnonzero(rows == frame.row)[0] + 1 :] if frame.row in rows else rows
                frame, is_exhausted = (
                    (parent.get_child(int(following[0])), False) if len(following) else (parent, True)
                )
            elif self.is_match(frame):
                return frame
            elif len(rows := self._order_children(frame)[::step]):
                frame = frame.get_child(int(rows[0]))
            else:
                is_exhausted, backtrack_count = True, backtrack_count + 1
        return None

    def _find_outermost_match(self, frame: CallFrame) -> CallFrame | None:
        return next(filter(self.is_match, frame.list_path_frames()), None)

    def _order_children(self, frame: CallFrame) -> Array:
        if frame not in self._child_orders:
            level = frame.child_level
            indices, member_costs = self._compute_matched_costs(level.members)
            costs = np.bincount(level.bounds.searchsorted(indices, "right") - 1, member_costs)
            self._child_orders[frame] = np.argsort(-costs, kind="stable")[: np.count_nonzero(costs)]
        return self._child_orders[frame]

    def _compute_matched_costs(self, members: Array) -> tuple[Array, Array]:
        """Return the indices of the `members` that reach a match, and the cost of that in the run."""
        fractions = self._get_fractions(members)
        indices = np.flatnonzero(fractions)
        recordings, costs, _ = self._tree.source.get_weights(members.take(indices))
        in_run = (recordings >= self._recordings.start) & (recordings < self._recordings.stop)
        return indices, costs * fractions.take(indices) * in_run
