"""Inclusive costs, callers and callees. A stack counts once, however often a recursive function is in it."""

from collections.abc import Sequence
from itertools import accumulate

import polars as pl

from perfdive.analysis.session import cache_per_owner
from perfdive.model import SymbolTable

_MAX_BATCHED_STACKS = 2000
_PAIR_BASE = 2**32
_RELATION = pl.Enum(["inclusive", "self", "caller", "callee"])
CALLS = pl.Schema({"relation": _RELATION, "node": pl.UInt32(), "cost": pl.Float64(), "samples": pl.Float64()})


def compute_inclusive_costs(table: SymbolTable) -> pl.Series:
    """Return the cost of each row of `table` including its callees, or null if it is unknown."""
    if table.stacks is None and "inclusive" in table.values:
        return table.values["inclusive"]
    nulls = pl.Series("inclusive", dtype=pl.Float64).extend_constant(None, table.nodes.height)
    if table.stacks is None:
        return nulls
    # Streaming is twice as fast, but adds in no fixed order, which changes the last digit of fractions.
    is_integral = (table.stacks["cost"] % 1 == 0).all()
    totals = (
        table.stacks.lazy()
        .select(pl.col("frames").list.unique(), "cost")
        .explode("frames")
        .group_by("frames")
        .sum()
        .drop_nulls()
        .collect(engine="streaming" if is_integral else "in-memory")
    )
    return nulls.scatter(totals["frames"], totals["cost"])


def compute_all_inclusive_costs(tables: Sequence[SymbolTable]) -> dict[SymbolTable, pl.Series]:
    """Return `compute_inclusive_costs` of each of `tables`. Small ones are concatenated into one query."""
    batch = {
        table: table.stacks
        for table in tables
        if table.stacks is not None and table.stacks.height <= _MAX_BATCHED_STACKS
    }
    costs = {table: compute_inclusive_costs(table) for table in tables if table not in batch}
    if batch:
        offsets = list(accumulate((table.nodes.height for table in batch), initial=0))
        stack_counts = pl.Series([stacks.height for stacks in batch.values()], dtype=pl.UInt32)
        stack_offsets = pl.Series(offsets[:-1], dtype=pl.UInt32).repeat_by(stack_counts)
        frames = pl.col("frames") + stack_offsets.explode(empty_as_null=False)
        nodes = pl.int_range(offsets[-1], eager=True).to_frame()
        stacks = pl.concat(batch.values(), rechunk=True).with_columns(frames)
        totals = compute_inclusive_costs(SymbolTable(nodes, nodes, stacks=stacks))
        costs |= {
            table: totals.slice(offset, table.nodes.height)
            for table, offset in zip(batch, offsets, strict=False)
        }
    return {table: costs[table] for table in tables}


def has_call_costs(table: SymbolTable, rows: Sequence[int] = ()) -> bool:
    """Return whether `table` has stacks, or call edges and the inclusive cost of each of `rows`."""
    if table.call_edges is None:
        return table.stacks is not None
    return not (rows and compute_inclusive_costs(table).gather(list(rows)).has_nulls())


def compute_call_costs(table: SymbolTable, rows: Sequence[int], node_ids: pl.Series) -> pl.DataFrame:
    """Return the cost of the stacks that contain one function, by caller and by callee, as CALLS.

    `rows` are the function's rows of `table`; calls among them are omitted. `node_ids` maps each row of
    `table` to the result's `node`, which is null for the relations `inclusive` and `self`.
    """
    if not rows or not has_call_costs(table, rows):
        return CALLS.to_frame()
    if table.stacks is None:
        return _sum_call_edges(table, rows, node_ids)
    frames = table.stacks["frames"].explode(empty_as_null=False)
    starts, ends = _compute_stack_bounds(table)
    # For the few rows of one function, comparisons are many times faster than `is_in`.
    is_function = pl.any_horizontal(pl.col("frames") == row for row in rows)
    indices = frames.to_frame().lazy().select(is_function.arg_true()).collect(engine="streaming").to_series()
    stacks = ends.search_sorted(indices, side="right")
    is_outermost, is_leaf = stacks.ne_missing(stacks.shift()), indices + 1 == ends[stacks]
    has_caller = indices != starts[stacks]
    has_caller &= indices.ne_missing(indices.shift() + 1)
    has_callee = ~is_leaf & (indices + 1).ne_missing(indices.shift(-1))

    def select_calls(has_call: pl.Series, adjacent: pl.Series) -> tuple[pl.Series, pl.Series]:
        """Return the distinct pairs of a stack and a node. Sorting them is many times faster than hashing."""
        nodes = node_ids[frames[adjacent]].cast(pl.UInt64)
        pairs = (stacks.filter(has_call).cast(pl.UInt64) * _PAIR_BASE + nodes).sort()
        pairs = pairs.filter(pairs.ne_missing(pairs.shift()))
        return pairs // _PAIR_BASE, (pairs % _PAIR_BASE).cast(pl.UInt32)

    relations: dict[str, tuple[pl.Series, pl.Series | pl.Expr]] = {
        "inclusive": (stacks.filter(is_outermost), pl.lit(None, pl.UInt32)),
        "self": (stacks.filter(is_leaf), pl.lit(None, pl.UInt32)),
        "caller": select_calls(has_caller, indices.filter(has_caller) - 1),
        "callee": select_calls(has_callee, indices.filter(has_callee) + 1),
    }
    samples = pl.col("samples")
    return pl.concat(
        pl.LazyFrame([table.stacks[name][selected] for name in ("cost", "samples")])
        .with_columns(node=nodes)
        .group_by("node")
        .agg(pl.col("cost").sum(), pl.when(samples.count() > 0).then(samples.sum()))
        .select(pl.lit(relation, _RELATION).alias("relation"), pl.all())
        for relation, (selected, nodes) in relations.items()
    ).collect(engine="in-memory")


@cache_per_owner
def _compute_stack_bounds(table: SymbolTable) -> tuple[pl.Series, pl.Series]:
    """Return the start and end offsets of each stack in the concatenated frames."""
    assert table.stacks is not None
    lengths = table.stacks["frames"].list.len().rechunk()
    return (ends := lengths.cum_sum()) - lengths, ends


def _sum_call_edges(table: SymbolTable, rows: Sequence[int], node_ids: pl.Series) -> pl.DataFrame:
    assert table.call_edges is not None
    is_caller, is_callee = pl.col("caller").is_in(rows), pl.col("callee").is_in(rows)
    edges = table.call_edges.filter(is_caller | is_callee)
    # A clone's inclusive cost is already in that of the clone that calls it.
    nested_cost = float(edges.filter(is_caller & is_callee)["cost"].sum())
    inclusive_cost = float(compute_inclusive_costs(table).gather(list(rows)).sum()) - nested_cost
    totals = [("inclusive", inclusive_cost), ("self", table.values["cost"].gather(list(rows)).sum())]
    parts = [pl.DataFrame(totals, {"relation": _RELATION, "cost": pl.Float64}, orient="row")]
    for relation, is_selected in (("caller", ~is_caller), ("callee", ~is_callee)):
        selected = edges.filter(is_selected)
        sums = selected.group_by(node=node_ids[selected[relation]].cast(pl.UInt32)).agg(pl.col("cost").sum())
        parts.append(sums.with_columns(relation=pl.lit(relation, _RELATION)))
    samples = pl.col("cost") if table.unit == "samples" else pl.lit(None, pl.Float64)
    return pl.concat(parts, how="diagonal").select("relation", "node", "cost", samples=samples)
