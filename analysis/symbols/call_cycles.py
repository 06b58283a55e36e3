"""Turn a call graph into an acyclic one in which every function keeps its self cost."""

import heapq
from itertools import chain
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from perfdive.graphs import group_by_vertex, list_components


class CallGraph(NamedTuple):
    self_costs: NDArray[Any]  # by vertex
    totals: NDArray[Any]  # by vertex, with callees
    root_costs: NDArray[Any]  # by vertex: the part of its total that has no caller
    callers: NDArray[Any]  # by edge
    callees: NDArray[Any]
    costs: NDArray[Any]


def remove_cycles(graph: CallGraph) -> CallGraph:
    """Drop the calls that re-enter a cycle, whose costs count nested calls repeatedly.

    As in gprof, each function's total is then divided among its remaining callers, in proportion to the
    costs of their calls. The totals of functions that reach no cycle are unchanged.
    """
    vertex_count = len(graph.totals)
    order = _sort_vertices(graph)
    ranks = np.argsort(order)
    is_forward = ranks[graph.callers] < ranks[graph.callees]
    edges = np.flatnonzero(is_forward)[np.argsort(-ranks[graph.callers[is_forward]], kind="stable")]
    callers, callees, costs = graph.callers[edges], graph.callees[edges], graph.costs[edges]
    incoming = np.bincount(callees, costs, vertex_count) + graph.root_costs
    shares = costs / incoming[callees]
    sums = graph.self_costs.tolist()
    for caller, callee, share in zip(callers.tolist(), callees.tolist(), shares.tolist(), strict=True):
        sums[caller] += share * sums[callee]
    totals = np.array(sums)
    root_shares = np.divide(graph.root_costs, incoming, out=np.ones(vertex_count), where=incoming > 0)
    return CallGraph(
        graph.self_costs, totals, totals * root_shares, callers, callees, shares * totals[callees]
    )


def _sort_vertices(graph: CallGraph) -> NDArray[Any]:
    """Return the vertices with callers first. A cycle starts where most of a total enters it."""
    vertex_count = len(graph.totals)
    totals, callees, costs = graph.totals.tolist(), graph.callees.tolist(), graph.costs.tolist()
    members = list_components(range(vertex_count), graph.callers.tolist(), callees)
    components = np.empty(vertex_count, int)
    components[list(chain(*members))] = np.repeat(np.arange(len(members)), list(map(len, members)))
    is_outer = components[graph.callers] != components[graph.callees]
    inner = np.flatnonzero(~is_outer & (graph.callers != graph.callees))
    outer_costs = np.bincount(graph.callees[is_outer], graph.costs[is_outer], vertex_count)
    entry_costs = (graph.root_costs + outer_costs).tolist()
    pending_counts = np.bincount(graph.callees[inner], minlength=vertex_count).tolist()
    calls = group_by_vertex(graph.callers[inner].tolist(), inner.tolist())

    def get_priority(vertex: int) -> tuple[bool, float, int]:
        return pending_counts[vertex] > 0, -entry_costs[vertex] / (totals[vertex] or 1), vertex

    heap = sorted(map(get_priority, set(graph.callees[inner].tolist())))
    ranks: dict[int, int] = {}
    while heap:
        if (vertex := heapq.heappop(heap)[-1]) not in ranks:
            ranks[vertex] = len(ranks)
            for edge in calls[vertex]:
                pending_counts[callees[edge]] -= 1
                entry_costs[callees[edge]] += costs[edge]
                heapq.heappush(heap, get_priority(callees[edge]))
    return np.lexsort(([ranks.get(vertex, 0) for vertex in range(vertex_count)], components))
