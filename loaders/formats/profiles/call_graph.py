"""Recursion in the formats that store caller-to-callee totals instead of stacks."""

import polars as pl
lazy import numpy as np

from perfdive.graphs import list_components

_MAX_PRUNING_ROUNDS = 64


def find_recursive_nodes(edges: pl.DataFrame, node_count: int) -> pl.Series:
    """Return a mask of the nodes that are in a cycle of several `edges` (caller, callee).

    Under mutual recursion, the totals of the edges within a cycle count one stack several times.
    """
    callers, callees = edges["caller"].to_numpy(), edges["callee"].to_numpy()
    # Most edges start at a source or end at a sink, repeatedly, and need no search in Python.
    for _ in range(_MAX_PRUNING_ROUNDS):
        is_caller, is_callee = np.zeros((2, node_count), bool)
        is_caller[callers] = is_callee[callees] = True
        is_inner = is_callee[callers] & is_caller[callees] & (callers != callees)
        if is_inner.all():
            break
        callers, callees = callers[is_inner], callees[is_inner]
    components = list_components(callers.tolist(), callers.tolist(), callees.tolist())
    is_recursive = np.zeros(node_count, bool)
    is_recursive[[node for nodes in components if len(nodes) > 1 for node in nodes]] = True
    return pl.Series(is_recursive)
