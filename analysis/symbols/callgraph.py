"""One symbol's callers and callees, compared between a run and the baseline."""

import polars as pl

from perfdive.analysis.formatting import format_change, format_percent
from perfdive.analysis.masks import repeat_value
from perfdive.analysis.session import cache_per_owner
from perfdive.analysis.symbols.breakdown import add_deltas, compare_parts
from perfdive.analysis.symbols.comparison import SymbolComparison
from perfdive.analysis.symbols.index import SymbolIndex
from perfdive.analysis.symbols.messages import append_unit, format_amount, format_delta
from perfdive.analysis.symbols.names import abbreviate_symbol
from perfdive.analysis.symbols.stacks import CALLS, compute_call_costs, has_call_costs
from perfdive.analysis.symbols.tables import combine_repetitions
from perfdive.analysis.symbols.values import RunValues, sum_or_null
from perfdive.model import SymbolTable

_CALL_KEY = ("relation", "node")
_MAX_NAME_LENGTH = 28


def compare_calls(comparison: SymbolComparison, node: int) -> pl.DataFrame:
    """Return a row for each `relation` and `node` of CALLS, starting with the inclusive cost of `node`.

    Each has symbol, binary, cost and samples (the baseline's with the prefix `base_`), change, delta
    and verdict. A call that a run's stacks lack costs 0 there; a run without stacks has nulls.
    """
    repetitions = {
        prefix: collect_call_costs(side, comparison.index, node) for prefix, side in comparison.sides.items()
    }
    rows = pl.concat([CALLS.to_frame(), *(calls for run in repetitions.values() for calls in run)])
    rows = rows.select(_CALL_KEY).unique().sort(_CALL_KEY)
    costs = {prefix: _align_repetitions(rows, repetitions.get(prefix, [])) for prefix in ("base_", "")}
    first_rows = repeat_value(0, pl.UInt32, rows.height)
    benchmarks = repeat_value(comparison.frame["benchmark_node"][node], pl.UInt32, rows.height)
    result = compare_parts(comparison, first_rows.to_frame("total_node"), benchmarks, costs)
    for prefix, frame in costs.items():
        rows = rows.hstack(frame.select(pl.col("cost", "samples").name.prefix(prefix)))
    names = comparison.index.nodes.select("symbol", "binary")[rows["node"].fill_null(node)]
    return add_deltas(rows.with_columns(*result, *names), "cost")


@cache_per_owner
def group_call_tables(run: RunValues, index: SymbolIndex) -> dict[int, list[SymbolTable]]:
    """Return the tables of `run` that have stacks or call edges, by benchmark node."""
    tables: dict[int, list[SymbolTable]] = {}
    benchmarks = index.links["benchmark_node"]
    for table in filter(has_call_costs, run.profiles):
        nodes = benchmarks[index.ids[table]]
        for node in nodes.head(1) if nodes.min() == nodes.max() else nodes.unique():
            tables.setdefault(node, []).append(table)
    return tables


@cache_per_owner
def collect_call_costs(run: RunValues, index: SymbolIndex, node: int) -> list[pl.DataFrame]:
    """Return the CALLS of `node` in each repetition of `run` that has stacks or edges of its benchmark."""
    repetitions: dict[int, list[pl.DataFrame]] = {}
    for table in group_call_tables(run, index).get(index.links["benchmark_node"][node], ()):
        if has_call_costs(table, rows := index.find_rows(table, node)):
            calls = compute_call_costs(table, rows, index.ids[table])
            repetitions.setdefault(table.repetition, []).append(calls)
    sums = pl.col("cost").sum(), sum_or_null(pl.col("samples"))
    return [
        pl.concat(frames).group_by(_CALL_KEY).agg(sums) if len(frames) > 1 else frames[0]
        for frames in repetitions.values()
    ]


def describe_calls(comparison: SymbolComparison, rows: pl.DataFrame) -> str:
    """Return the headline for the result of `compare_calls`."""
    total, unit = rows.row(0, named=True), comparison.unit
    costs = [format_amount(total[name], unit) for name in ("base_cost", "cost") if total[name] is not None]
    text = f"{abbreviate_symbol(total['symbol'], _MAX_NAME_LENGTH)}: total "
    values = append_unit(" → ".join(costs), unit)
    if comparison.base is None:
        self_cost = rows.filter(relation="self")["cost"].sum()
        return (
            f"{text}{values}, self {format_percent(self_cost / total['cost'])}"
            if total["cost"]
            else text + values
        )
    if total["delta"] is None:
        runs = [side.run for prefix, side in comparison.sides.items() if total[f"{prefix}cost"] is None]
        return f"{text}{values}; {f'no call stacks in {runs[0]}' if runs else 'not compared'}"
    qualifier = ", inconclusive" if total["verdict"] == "unsure" else ""
    text += f"{format_change(total['change']) or 'new'}{qualifier} ({values})"
    if total["verdict"] in ("same", "unsure"):
        return text
    contributors = []
    for relations in (["self", "callee"], ["caller"]):
        key = pl.col("delta") * total["delta"]
        for row in (
            rows.filter(pl.col("relation").is_in(relations), key > 0).top_k(1, by=key).iter_rows(named=True)
        ):
            name = (
                "" if row["relation"] == "self" else f" {abbreviate_symbol(row['symbol'], _MAX_NAME_LENGTH)}"
            )
            contributors.append(f"{row['relation']}{name} {format_delta(row['delta'], unit)}")
    return f"{text}; max delta: {', '.join(contributors)}"


def _align_repetitions(rows: pl.DataFrame, repetitions: list[pl.DataFrame]) -> pl.DataFrame:
    if not repetitions:
        return CALLS.to_frame().select("cost", "samples").clear(rows.height)
    has_counts = not any(calls["samples"].has_nulls() for calls in repetitions)
    aligned = [
        rows.join(calls, _CALL_KEY, how="left", nulls_equal=True, maintain_order="left")
        for calls in repetitions
    ]
    costs = [calls["cost"].fill_null(0) for calls in aligned]
    samples = [
        calls["samples"].fill_null(0) if has_counts else calls["samples"].clear(rows.height)
        for calls in aligned
    ]
    return combine_repetitions(costs, samples) if len(aligned) > 1 else pl.DataFrame([*costs, *samples])
