"""Inclusive costs, callers and callees, compared with plain loops over synthetic stacks."""

from collections import Counter
from itertools import pairwise

import polars as pl
from hypothesis import given
from hypothesis import strategies as st

from perfdive.analysis.symbols.stacks import compute_call_costs, compute_inclusive_costs
from perfdive.frames import cast_to_schema
from perfdive.model import STACKS, SYMBOL_NODES, SymbolTable

STACK_LISTS = st.lists(st.tuples(st.lists(st.integers(0, 4), min_size=1), st.integers(1, 99)), min_size=1)
NODES = cast_to_schema([{"level": "symbol", "symbol": name} for name in "abcde"], SYMBOL_NODES)


def create_table(stacks):
    rows = [{"frames": frames, "cost": cost} for frames, cost in stacks]
    return SymbolTable(NODES, pl.DataFrame({"cost": [0.0] * 5}), stacks=cast_to_schema(rows, STACKS))


@given(STACK_LISTS)
def test_recursion_counts_once(stacks):
    expected = [sum(cost for frames, cost in stacks if node in frames) or None for node in range(5)]
    assert compute_inclusive_costs(create_table(stacks)).to_list() == expected


@given(STACK_LISTS)
def test_calls_of_function_with_two_rows(stacks):
    node_ids = [0, 0, 7, 7, 9]
    expected = Counter()
    for frames, cost in stacks:
        path = [node_ids[frame] for frame in frames]
        relations = {("caller", a) for a, b in pairwise(path) if a != b == 0}
        relations |= {("callee", b) for a, b in pairwise(path) if b != a == 0}
        relations |= {("inclusive", None)} if 0 in path else set()
        relations |= {("self", None)} if path[-1] == 0 else set()
        expected.update(dict.fromkeys(relations, cost))
    rows = compute_call_costs(create_table(stacks), [0, 1], pl.Series(node_ids)).rows()
    assert {(relation, node): cost for relation, node, cost, _ in rows} == expected


def test_table_without_stacks_uses_listed_inclusive_costs():
    inclusive_costs = [5.0, None, 1.0, 1.0, 1.0]
    assert (
        compute_inclusive_costs(SymbolTable(NODES, pl.DataFrame({"inclusive": inclusive_costs}))).to_list()
        == inclusive_costs
    )
    flat = SymbolTable(NODES, pl.DataFrame({"cost": [1.0] * 5}))
    assert compute_inclusive_costs(flat).to_list() == [None] * 5
    assert compute_call_costs(flat, [0], pl.Series(range(5))).is_empty()
