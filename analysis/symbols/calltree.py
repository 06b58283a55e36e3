"""The call tree of one benchmark, merged across runs and repetitions, and expanded on demand."""

from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import NamedTuple

import numpy as np
import polars as pl

from perfdive.analysis.session import Session, cache_in_session
from perfdive.analysis.symbols.callgraph import group_call_tables
from perfdive.analysis.symbols.calltree_sources import (
    Array,
    CallSource,
    EdgeSource,
    Profile,
    StackSource,
    Weights,
    concatenate_ranges,
)
from perfdive.analysis.symbols.index import SymbolIndex, get_symbol_index
from perfdive.analysis.symbols.values import RunValues
from perfdive.immutable import identity_class
from perfdive.model import SymbolTable

# By run: the tables that have calls, each with a mask of its rows in one benchmark.
type _Tables = Mapping[RunValues, Sequence[tuple[SymbolTable, pl.Series]]]


class Amounts(NamedTuple):
    """Two matrices with a row for each frame and a column for each recording."""

    costs: Array
    samples: Array


class Ranking(NamedTuple):
    rows: Array  # of a frame's `child_level`
    widths: Array


@identity_class
class Level:
    """Frames of one depth, ordered by parent. Frame `i` has `members[bounds[i] : bounds[i + 1]]`."""

    depth: int
    parents: Array  # indices into the rows that were expanded
    nodes: Array  # of the symbol index
    bounds: Array
    members: Array
    totals: Amounts

    def select_members(self, rows: Array) -> Array:
        starts, ends = self.bounds[rows], self.bounds[rows + 1]
        if len(rows) == 1:
            return self.members[starts[0] : ends[0]]
        return self.members.take(concatenate_ranges(starts, ends - starts))


class CallTree:
    """The root frame has depth 0, and the benchmark as its node."""

    def __init__(
        self,
        index: SymbolIndex,
        tables: _Tables,
        benchmark: int,
        renamed_roots: Mapping[int, int],
        *,
        is_inverted: bool,
    ) -> None:
        self.index, self.benchmark, self.is_inverted = index, benchmark, is_inverted
        self.renamed_roots = renamed_roots
        self.is_estimated = all(table.stacks is None for pairs in tables.values() for table, _ in pairs)
        self.recordings: dict[RunValues, range] = {}  # empty for a run without call data
        profiles: list[Profile] = []
        self._recording_count = 0
        for run, pairs in tables.items():
            selected = [
                (table, mask) for table, mask in pairs if self.is_estimated or table.stacks is not None
            ]
            repetitions, first = sorted({table.repetition for table, _ in selected}), self._recording_count
            self._recording_count += len(repetitions)
            self.recordings[run] = range(first, self._recording_count)
            # The sources rely on each run's profiles being adjacent.
            profiles += [
                Profile(
                    table,
                    index.ids[table].replace(self.renamed_roots) if self.renamed_roots else index.ids[table],
                    mask,
                    benchmark,
                    first + repetitions.index(table.repetition),
                )
                for table, mask in selected
            ]
        self.source: CallSource = (
            EdgeSource(profiles, is_inverted=is_inverted)
            if self.is_estimated
            else StackSource(profiles, index.nodes.height, is_inverted=is_inverted)
        )
        members = self.source.root_members
        totals = self._sum_weights(self.source.get_weights(members), np.zeros(len(members), np.intp), 1)
        level = Level(
            0, np.zeros(1, int), np.array([benchmark]), np.array([0, len(members)]), members, totals
        )
        self.root = CallFrame(self, level, 0, None)

    def expand_frames(self, level: Level, rows: Array) -> tuple[Level, Amounts]:
        """Return the children of the frames `rows` of `level`, and the self cost of those frames."""
        members = level.select_members(rows)
        step = self.source.advance_members(members, level.depth)
        keys, parent_rows = step.nodes, np.zeros(len(members), np.intp)
        if len(rows) > 1:
            parent_rows = np.repeat(np.arange(len(rows)), level.bounds[rows + 1] - level.bounds[rows])
            keys = parent_rows[step.origins] * self.index.nodes.height + keys
        order = np.argsort(keys, kind="stable")
        keys = keys.take(order)
        is_bound = np.ones(len(keys) + 1, bool)
        is_bound[1:-1] = keys[1:] != keys[:-1]
        bounds = is_bound.nonzero()[0]
        starts = bounds[:-1]
        first_indices = order[starts]
        members = step.members.take(order)
        children = np.arange(len(starts)).repeat(bounds[1:] - starts)
        totals = self._sum_weights(self.source.get_weights(members), children, len(starts))
        return (
            Level(
                level.depth + 1,
                parent_rows[step.origins[first_indices]],
                step.nodes[first_indices],
                bounds,
                members,
                totals,
            ),
            self._sum_weights(step.self_weights, parent_rows[step.self_origins], len(rows)),
        )

    def compute_widths(self, costs: Array, run: RunValues) -> Array:
        """Return the mean of `costs` over the repetitions of `run`. Unlike medians, means add up."""
        recordings = self.recordings[run]
        widths: Array = costs[..., recordings.start : recordings.stop].sum(axis=-1) / max(len(recordings), 1)
        return widths

    def _sum_weights(self, weights: Weights, frames: Array, frame_count: int) -> Amounts:
        shape = (frame_count, self._recording_count)
        cells = frames * shape[1] + weights.recordings
        sums = (np.bincount(cells, values, shape[0] * shape[1]) for values in weights[1:])
        return Amounts(*(values.astype(float, copy=False).reshape(shape) for values in sums))


class CallFrame:
    """One path of a `CallTree`. There is one instance for each path, so frames compare by identity."""

    def __init__(self, tree: CallTree, level: Level, row: int, parent: CallFrame | None) -> None:
        self.tree, self.level, self.row, self.parent = tree, level, row, parent
        self.node, self.depth = int(level.nodes[row]), level.depth
        self._children: dict[int, CallFrame] = {}
        self._widths: dict[RunValues, float] = {}
        self._rankings: dict[tuple[RunValues, RunValues | None], Ranking] = {}

    @cached_property
    def _expansion(self) -> tuple[Level, Amounts]:
        return self.tree.expand_frames(self.level, np.array([self.row]))

    @property
    def child_level(self) -> Level:
        return self._expansion[0]

    @property
    def self_amounts(self) -> Amounts:
        return self._expansion[1]

    @property
    def totals(self) -> Amounts:
        (costs, samples), rows = self.level.totals, slice(self.row, self.row + 1)
        return Amounts(costs[rows], samples[rows])

    @cached_property
    def name(self) -> str:
        return str(self.tree.index.names[self.node])

    def compute_width(self, run: RunValues) -> float:
        if run not in self._widths:
            self._widths[run] = float(self.tree.compute_widths(self.level.totals.costs[self.row], run))
        return self._widths[run]

    def rank_children(self, run: RunValues, base: RunValues | None = None) -> Ranking:
        """Return the children that have a cost in `run`, widest first.

        With `base`, return every child, by the magnitude of its delta from `base`.
        """
        if (run, base) not in self._rankings:
            costs = self.child_level.totals.costs
            widths = self.tree.compute_widths(costs, run)
            if base is None:
                rows = np.argsort(-widths)[: np.count_nonzero(widths > 0)]
            else:
                rows = np.lexsort((-widths, -np.abs(widths - self.tree.compute_widths(costs, base))))
            self._rankings[run, base] = Ranking(rows, widths[rows])
        return self._rankings[run, base]

    def get_child(self, row: int) -> CallFrame:
        if row not in self._children:
            # The prefetch thread may create the same child.
            self._children.setdefault(row, CallFrame(self.tree, self.child_level, row, self))
        return self._children[row]

    def list_path_frames(self) -> list[CallFrame]:
        """Return the frames from the root to this one."""
        frames = [self]
        while parent := frames[-1].parent:
            frames.append(parent)
        return frames[::-1]

    def find_in(self, tree: CallTree) -> CallFrame:
        """Return the frame of `tree` with the longest prefix of this frame's path, compared by name."""
        match = tree.root
        for frame in self.list_path_frames()[1:]:
            if (row := tree.index.names.gather(match.child_level.nodes).index_of(frame.name)) is None:
                break
            match = match.get_child(row)
        return match


def get_call_tree(
    session: Session, runs: tuple[RunValues, ...], benchmark: int, is_inverted: bool
) -> CallTree:
    """`benchmark` must be one of `list_call_benchmarks`. A change of baseline reuses the tree."""
    renamed_roots = tuple(_pair_renamed_roots(session, runs, benchmark).items())
    ordered_runs = tuple(sorted(runs, key=lambda run: run.run))
    return _build_call_tree(session, ordered_runs, benchmark, is_inverted, renamed_roots)


@cache_in_session
def _build_call_tree(
    session: Session,
    runs: tuple[RunValues, ...],
    benchmark: int,
    is_inverted: bool,
    renamed_roots: tuple[tuple[int, int], ...],
) -> CallTree:
    index = get_symbol_index(session)
    tables = _select_tables(index, runs, benchmark)
    return CallTree(index, tables, benchmark, dict(renamed_roots), is_inverted=is_inverted)


def list_call_benchmarks(session: Session, runs: tuple[RunValues, ...]) -> list[int]:
    """Return the benchmark nodes that have stacks or call edges in any of `runs`."""
    index = get_symbol_index(session)
    return sorted({node for run in runs for node in group_call_tables(run, index)})


@cache_in_session
def compute_baseline_only_share(session: Session, tree: CallTree, base: RunValues, new: RunValues) -> float:
    """Return the fraction of the cost of `base` that is in stacks which `new` lacks."""
    included, excluded = tree.recordings[base], tree.recordings[new]
    total = tree.root.totals.costs[0, included].sum()
    return tree.source.sum_exclusive_costs(included, excluded) / total if total and excluded else 0.0


def _select_tables(index: SymbolIndex, runs: Sequence[RunValues], benchmark: int) -> _Tables:
    benchmarks = index.links["benchmark_node"]
    return {
        run: [
            (table, benchmarks[index.ids[table]] == benchmark)
            for table in group_call_tables(run, index).get(benchmark, ())
        ]
        for run in runs
    }


@cache_in_session
def _pair_renamed_roots(session: Session, runs: tuple[RunValues, ...], benchmark: int) -> dict[int, int]:
    """Map each run's main root to the last run's, if neither has self cost or occurs in the other run.

    Folded stacks start with the name of the process, which would make every path of `app-v2` a new one.
    """
    index, last_run = get_symbol_index(session), runs[-1]
    roots: dict[RunValues, int] = {}
    for run, pairs in _select_tables(index, runs, benchmark).items() if len(runs) > 1 else ():
        stacks = [
            table.stacks["cost"]
            .to_frame()
            .hstack([index.ids[table][table.stacks["frames"].list.first()].alias("root")])
            for table, mask in pairs
            if table.stacks is not None and mask.all()
        ]
        if stacks:
            nodes, costs = (pl.concat(stacks).drop_nulls()[name].to_numpy() for name in ("root", "cost"))
            sums = np.bincount(nodes, costs)
            for root in np.flatnonzero(sums > sums.sum() / 2).tolist():
                roots |= {} if run.get_value("cost", root) else {run: root}
    return {
        root: roots[last_run]
        for run, root in roots.items()
        if last_run in roots
        and last_run.get_value("cost", root) is None
        and run.get_value("cost", roots[last_run]) is None
    }
