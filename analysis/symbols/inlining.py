"""Detection of cost that moved between the symbols of one binary, as it does with inlining."""

import re
from collections import defaultdict
from collections.abc import Iterator, Sequence

import polars as pl

from perfdive.analysis.symbols.estimates import find_significant_deltas
from perfdive.analysis.symbols.index import SymbolIndex
from perfdive.analysis.symbols.pair import Node, RunPair
from perfdive.analysis.symbols.values import RunValues
lazy from perfdive.analysis.symbols.stacks import compute_call_costs

_MIN_IMPACT = 0.02  # of the benchmark's cost
_MAX_IMBALANCE = 0.2  # the sum of two opposite deltas, over the larger
_NEGLIGIBLE_FRACTION = 0.1  # of a function's cost
_INTERPRETED_FUNCTION = r"\.(?:py|rb|php)(?::\d+)*\)$"  # an interpreter does not inline
_MOVES = pl.Schema(
    {"id": pl.UInt32(), "move_peer": pl.UInt32(), "net_delta": pl.Float64(), "is_primary": pl.Boolean()}
)


def find_cost_moves(pair: RunPair, rows: pl.DataFrame) -> pl.DataFrame:
    """Return the symbols of `rows` that belong to a move, each with the move's `net_delta`.

    The largest increase and the largest decrease are primary, and are the `move_peer` of the other side.
    """
    rows = rows.filter(rows["delta"].abs() >= _MIN_IMPACT * pair.frame["base_cost"][rows["benchmark_node"]])
    delta = pl.col("delta")
    if not rows.is_empty():
        rows = rows.filter(delta.min().over("parent") < 0, delta.max().over("parent") > 0)
    if rows.is_empty():
        return _MOVES.to_frame()
    rows = rows.filter(~pair.index.nodes["symbol"].gather(rows["id"]).str.contains(_INTERPRETED_FUNCTION))
    symbols_by_binary = defaultdict(list)
    for symbol in rows.filter(find_significant_deltas(pair, rows)).iter_rows(named=True):
        symbols_by_binary[symbol["parent"]].append(symbol)
    moves = []
    for symbols in symbols_by_binary.values():
        symbols.sort(key=lambda symbol: -abs(symbol["delta"]))
        groups = _group_by_calls(pair, symbols)
        ungrouped: list[Node] = [symbol for symbol in symbols if not any(symbol in group for group in groups)]
        for group in (*groups, *_group_by_deltas(ungrouped)):
            source, *_, target = sorted(group, key=lambda symbol: symbol["delta"])
            net_delta = sum(symbol["delta"] for symbol in group)
            for member in group:
                peer = source if member["delta"] > 0 else target
                moves.append((member["id"], peer["id"], net_delta, member in (source, target)))
    return pl.DataFrame(moves, schema=_MOVES, orient="row")


def _group_by_calls(pair: RunPair, symbols: Sequence[Node]) -> list[list[Node]]:
    """Group each function that has almost no cost in one run with its callers, whatever their deltas."""
    if not _has_opposite_deltas(symbols):
        return []
    groups: list[list[Node]] = []
    for callee in filter(_is_negligible_in_one_run, symbols):
        is_decrease = callee["delta"] < 0
        candidates = [
            other
            for other in symbols
            if other is not callee
            and other["code"] != "same"
            and ((other["delta"] > 0) == is_decrease or _is_negligible_in_one_run(other))
        ]
        run = pair.sides["base_" if is_decrease else ""]
        callers = set(_find_callers(pair.index, run, callee["id"], [other["id"] for other in candidates]))
        group = [callee, *(other for other in candidates if other["id"] in callers)]
        for overlapping in [other for other in groups if any(symbol in other for symbol in group)]:
            groups.remove(overlapping)
            group += [symbol for symbol in overlapping if symbol not in group]
        groups.append(group)
    return list(filter(_has_opposite_deltas, groups))


def _has_opposite_deltas(symbols: Sequence[Node]) -> bool:
    return len({symbol["delta"] > 0 for symbol in symbols}) == 2


def _is_negligible_in_one_run(symbol: Node) -> bool:
    low, high = sorted((symbol["base_cost"] or 0, symbol["cost"] or 0))
    return bool(low <= _NEGLIGIBLE_FRACTION * high)


def _find_callers(index: SymbolIndex, run: RunValues, callee: int, candidates: list[int]) -> Iterator[int]:
    """Search both stacks and code, because stacks omit the caller of a function without a frame."""
    for table in run.symbol_tables:
        has_stacks = table.stacks is not None and table in run.profiles
        rows = index.find_rows(table, callee) if candidates and (has_stacks or table.disassemble) else []
        if rows and table.disassemble:
            reference = rf"<{re.escape(table.nodes['symbol'][rows[0]].partition('.')[0])}[.>]"
            for caller in candidates:
                parts = map(table.disassemble, index.find_rows(table, caller))
                if any(re.search(reference, "\n".join(part["text"])) for part in parts):
                    yield caller
        elif rows:
            calls = compute_call_costs(table, rows, index.ids[table])
            min_cost = _NEGLIGIBLE_FRACTION * pl.col("cost").max()
            yield from calls.filter(pl.col("cost") > min_cost, relation="caller")["node"]


def _group_by_deltas(symbols: list[Node]) -> Iterator[list[Node]]:
    """Yield and remove the pairs of `symbols` with opposite deltas, of which one halved or doubled.

    Smaller opposite deltas are a regression and an improvement, and must not cancel.
    """
    while symbols:
        larger = symbols.pop(0)
        if smaller := next((other for other in symbols if _is_balanced_move(larger, other)), None):
            symbols.remove(smaller)
            yield [larger, smaller]


def _is_balanced_move(larger: Node, smaller: Node) -> bool:
    if abs(larger["delta"] + smaller["delta"]) > _MAX_IMBALANCE * abs(larger["delta"]):
        return False
    source, target = sorted((larger, smaller), key=lambda symbol: symbol["delta"])
    is_large = -source["delta"] >= (source["cost"] or 0) or target["delta"] >= (target["base_cost"] or 0)
    # Inlining always changes the caller's code.
    return is_large and not (source["code"] == target["code"] == "same")
