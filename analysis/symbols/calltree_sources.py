"""The two inputs of a call tree: recorded stacks, and call edges, from which stacks are estimated.

A frame of the tree is a set of members: the stacks that start with its path, or one estimated path for
each profile. A source moves members one call deeper, so a tree costs only what is expanded.
"""

from collections.abc import Callable, Iterator, Sequence
from functools import cached_property
from typing import Any, NamedTuple, Protocol

import numpy as np
import polars as pl
from numpy.typing import NDArray

from perfdive.analysis.symbols.call_cycles import CallGraph, remove_cycles
from perfdive.model import SymbolTable

type Array = NDArray[Any]

MAX_ESTIMATED_DEPTH = 200
_RELATIVE_EPSILON = 1e-9
_MATCH_TOLERANCE = 1e-4
_STACKS_PER_CHUNK = 2048


class Profile(NamedTuple):
    table: SymbolTable
    node_ids: pl.Series  # the symbol index's node for each row of `table`
    in_benchmark: pl.Series  # a mask of the rows of `table`
    benchmark: int  # a node of the symbol index
    recording: int  # identifies a run and repetition


class Weights(NamedTuple):
    """Parallel arrays. `samples` is NaN where the profile has no sample counts."""

    recordings: Array
    costs: Array
    samples: Array


class Step(NamedTuple):
    """The members that continue one call deeper, and the cost that ends in the current frames."""

    origins: Array  # for each of `members`, an index into the previous members
    nodes: Array
    members: Array
    self_origins: Array
    self_weights: Weights


class CallSource(Protocol):
    root_members: Array

    def get_weights(self, members: Array) -> Weights: ...

    def advance_members(self, members: Array, depth: int) -> Step:
        """Advance `members`, whose paths have `depth` frames."""

    def count_steps(self, members: Array, depth: int) -> Array:
        """Return an upper bound on the number of members that each of `members` becomes."""

    def match_nodes(self, node_mask: Array, recordings: range) -> Callable[[Array], Array]:
        """Return a function from members to the fraction of each one's cost that reaches `node_mask`.

        Its result is only valid for the members of `recordings`.
        """

    def sum_exclusive_costs(self, included: range, excluded: range) -> float:
        """Return the cost in the recordings `included` that has no counterpart in `excluded`."""


class StackSource:
    """A member is the index of a stack."""

    def __init__(self, profiles: Sequence[Profile], node_count: int, *, is_inverted: bool) -> None:
        # NumPy sorts 16-bit keys by radix, which is several times faster.
        dtype = pl.UInt16 if node_count <= 1 << 16 else pl.UInt32
        stacks = [_select_stacks(profile) for profile in profiles]
        frames = [
            profile.node_ids.cast(dtype).gather(rows["frames"].explode(empty_as_null=False))
            for profile, rows in zip(profiles, stacks, strict=True)
        ]
        self._frames = pl.concat(frames, rechunk=True).to_numpy()
        rows = pl.concat(stacks, rechunk=False)
        self._lengths = rows["frames"].list.len().to_numpy().astype(np.int32)
        self._starts = np.cumsum(self._lengths, dtype=np.intp) - self._lengths
        self._roots = self._starts + self._lengths - 1 if is_inverted else self._starts
        self._direction = -1 if is_inverted else 1
        self._weights = Weights(*(rows[name].to_numpy() for name in ("recording", "cost", "samples")))
        self.root_members: Array = np.arange(rows.height)

    def get_weights(self, members: Array) -> Weights:
        return Weights(*(column.take(members) for column in self._weights))

    def advance_members(self, members: Array, depth: int) -> Step:
        has_next_frame = self._lengths.take(members) > depth
        origins, self_origins = np.flatnonzero(has_next_frame), np.flatnonzero(~has_next_frame)
        next_members = members.take(origins) if len(self_origins) else members
        nodes = self._frames.take(self._roots.take(next_members) + self._direction * depth)
        return Step(origins, nodes, next_members, self_origins, self.get_weights(members.take(self_origins)))

    def count_steps(self, members: Array, depth: int) -> Array:
        counts: Array = (self._lengths.take(members) > depth).astype(np.int8)
        return counts

    def match_nodes(self, node_mask: Array, recordings: range) -> Callable[[Array], Array]:
        has_match = np.zeros(len(self._lengths), bool)
        for stacks, frames, starts in self._split_stacks(recordings):
            has_match[stacks] = np.logical_or.reduceat(node_mask.take(frames), starts)
        return has_match.take

    def sum_exclusive_costs(self, included: range, excluded: range) -> float:
        recordings, costs, _ = self._weights
        hashes = self._hashes
        is_included, is_excluded = (
            (recordings >= side.start) & (recordings < side.stop) for side in (included, excluded)
        )
        others = pl.Series(hashes[is_excluded & (costs > 0)])
        is_shared = pl.Series(hashes[is_included]).is_in(others.implode()).to_numpy()
        return float(costs[is_included][~is_shared].sum())

    @cached_property
    def _hashes(self) -> Array:
        """For each stack, the sum of the hashes of its (depth, node) pairs."""
        hashes = np.zeros(len(self._lengths), np.uint64)
        for stacks, frames, starts in self._split_stacks(range(self._weights.recordings.max(initial=0) + 1)):
            depths = np.arange(len(frames)) - np.repeat(starts, self._lengths[stacks])
            hashes[stacks] = np.add.reduceat(pl.Series(depths << 32 | frames).hash().to_numpy(), starts)
        return hashes

    def _split_stacks(self, recordings: range) -> Iterator[tuple[Array, Array, Array]]:
        """Yield the non-empty stacks of `recordings`, their frames, and their offsets in those frames.

        The chunks are small, so that intermediate arrays stay in the CPU cache.
        """
        column = self._weights.recordings
        selected = np.flatnonzero(
            (column >= recordings.start) & (column < recordings.stop) & (self._lengths > 0)
        )
        for offset in range(0, len(selected), _STACKS_PER_CHUNK):
            stacks = selected[offset : offset + _STACKS_PER_CHUNK]
            starts = self._starts[stacks]
            yield stacks, self._frames[starts[0] : starts[-1] + self._lengths[stacks[-1]]], starts - starts[0]


class EdgeSource:
    """A member is a path's last vertex and its estimated cost. A vertex is a function of a profile.

    A function divides its cost between itself and its callees in the same proportions on every path.
    """

    def __init__(self, profiles: Sequence[Profile], *, is_inverted: bool) -> None:
        vertex_frames, edge_frames, offset = [], [], 0
        for profile in profiles:
            vertices, edges = _build_graph(profile, is_inverted)
            vertex_frames.append(vertices)
            edge_frames.append(edges.with_columns(pl.col("source", "target") + offset))
            offset += vertices.height
        vertices, edges = pl.concat(vertex_frames), pl.concat(edge_frames).sort("source", maintain_order=True)
        self._nodes, self._recordings, self._self_costs, self._totals, self._sample_rates = (
            vertices[name].to_numpy() for name in ("node", "recording", "self", "total", "sample_rate")
        )
        self._sources, self._targets, self._edge_costs = (column.to_numpy() for column in edges)
        self._edge_counts = np.bincount(self._sources, minlength=vertices.height)
        self._edge_starts = np.cumsum(self._edge_counts) - self._edge_counts
        roots = np.cumsum([frame.height for frame in vertex_frames]) - 1
        self.root_members = _create_members(self._totals[roots], roots)

    def get_weights(self, members: Array) -> Weights:
        return self._create_weights(members["vertex"], members["cost"])

    def advance_members(self, members: Array, depth: int) -> Step:
        vertices = members["vertex"]
        counts = self._edge_counts[vertices] * (depth < MAX_ESTIMATED_DEPTH)
        origins = np.repeat(np.arange(len(members)), counts)
        edges = concatenate_ranges(self._edge_starts[vertices], counts)
        shares = members["cost"] / np.maximum(self._totals[vertices], np.finfo(float).tiny)
        self_costs = np.where(counts > 0, shares * self._self_costs[vertices], members["cost"])
        targets = self._targets[edges]
        next_members = _create_members(shares[origins] * self._edge_costs[edges], targets)
        self_weights = self._create_weights(vertices, self_costs)
        return Step(origins, self._nodes[targets], next_members, np.arange(len(members)), self_weights)

    def count_steps(self, members: Array, depth: int) -> Array:
        counts: Array = self._edge_counts[members["vertex"]]
        return counts

    def match_nodes(self, node_mask: Array, recordings: range) -> Callable[[Array], Array]:
        is_match = node_mask[self._nodes]
        shares = self._edge_costs / self._totals[self._sources]
        fractions = is_match.astype(float)
        for _ in range(MAX_ESTIMATED_DEPTH):
            previous = fractions
            fractions = np.bincount(self._sources, shares * previous.take(self._targets), len(is_match))
            fractions = np.where(is_match, 1.0, fractions)
            has_new_matches = np.count_nonzero(fractions) > np.count_nonzero(previous)
            if not has_new_matches and (fractions - previous).max() < _MATCH_TOLERANCE:
                break
        return lambda members: fractions.take(members["vertex"])

    def sum_exclusive_costs(self, included: range, excluded: range) -> float:
        """Edges do not determine stacks, so this sums the functions that `excluded` lacks."""
        others = self._nodes[np.isin(self._recordings, excluded) & (self._totals > 0)]
        is_exclusive = np.isin(self._recordings, included) & ~np.isin(self._nodes, others)
        return float(self._self_costs[is_exclusive].sum())

    def _create_weights(self, vertices: Array, costs: Array) -> Weights:
        return Weights(self._recordings[vertices], costs, costs * self._sample_rates[vertices])


def concatenate_ranges(starts: Array, counts: Array) -> Array:
    """Return `range(start, start + count)` for each of `starts` and `counts`, concatenated."""
    indices = np.repeat(starts - (np.cumsum(counts) - counts), counts)
    indices += np.arange(len(indices))
    return indices


def _select_stacks(profile: Profile) -> pl.DataFrame:
    stacks = profile.table.stacks
    assert stacks is not None
    if not profile.in_benchmark.all():
        stacks = stacks.filter(profile.in_benchmark.gather(stacks["frames"].list.first()))
    return stacks.with_columns(pl.col("cost").fill_null(0), recording=pl.lit(profile.recording, pl.Int32))


def _create_members(costs: Array, vertices: Array) -> Array:
    members = np.empty(len(costs), [("cost", float), ("vertex", np.uint32)])
    members["cost"], members["vertex"] = costs, vertices
    return members


def _build_graph(profile: Profile, is_inverted: bool) -> tuple[pl.DataFrame, pl.DataFrame]:
    """Return the vertices and edges of `profile`. An additional last vertex calls the roots."""
    table, root = profile.table, profile.table.nodes.height
    assert table.call_edges is not None
    is_function = (profile.in_benchmark & (table.nodes["level"] == "symbol")).to_numpy()
    calls = table.call_edges.filter(pl.col("cost") > 0, pl.lit(pl.Series(is_function)).gather("caller"))
    callers, callees, costs = (calls[name].to_numpy() for name in ("caller", "callee", "cost"))
    self_costs = table.values["cost"].fill_null(0).to_numpy().clip(0) * is_function
    incoming, outgoing = (np.bincount(vertices, costs, root) for vertices in (callees, callers))
    total = self_costs.sum()
    totals = np.minimum(self_costs + outgoing, total)
    if "inclusive" in table.values:
        declared = table.values["inclusive"].to_numpy()
        totals = np.where(np.isnan(declared) | ~is_function, totals, np.maximum(declared, self_costs))
    root_costs = np.where(totals - incoming > totals * _RELATIVE_EPSILON, totals - incoming, 0)
    if root_costs.sum() < total * (1 - _RELATIVE_EPSILON):  # the entry point is in a cycle
        entry = (totals - root_costs * (incoming == 0)).argmax()
        root_costs[entry] = min(totals[entry], root_costs[entry] + total - root_costs.sum())
    graph = CallGraph(self_costs, totals, root_costs, callers, callees, np.minimum(costs, totals[callees]))
    _, totals, root_costs, callers, callees, costs = remove_cycles(graph)
    if is_inverted:
        callers, callees, self_costs, root_costs = callees, callers, root_costs, self_costs
    roots = np.flatnonzero(root_costs)
    sample_count = table.values["samples"].sum() if "samples" in table.values else 0
    vertices = pl.DataFrame(
        {
            "node": profile.node_ids.extend_constant(profile.benchmark, 1),
            "self": np.append(self_costs, 0.0),
            "total": np.append(totals, total),
        }
    ).with_columns(
        recording=profile.recording, sample_rate=sample_count / total if sample_count and total else np.nan
    )
    edges = {
        "source": np.append(callers, np.full(len(roots), root)),
        "target": np.append(callees, roots),
        "cost": np.append(costs, root_costs[roots]),
    }
    return vertices, pl.DataFrame(edges).filter(pl.col("cost") > 0)
