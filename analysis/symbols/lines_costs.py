"""One run's cost and instructions by source line. `node` is a node of the symbol index."""

from collections.abc import Sequence
from itertools import accumulate

import polars as pl

from perfdive.analysis.session import cache_per_owner
from perfdive.analysis.symbols.index import SymbolIndex
from perfdive.analysis.symbols.values import RunValues, sum_or_null
from perfdive.frames import cast_to_schema
from perfdive.model import LINE_COSTS, SOURCE_FRAMES, SymbolTable

LOCATION = ("inlined", "file", "line")
_RUN_COSTS = pl.Schema({**LINE_COSTS, "repetition": pl.UInt32()})
_INSTRUCTION_LINES = pl.Schema({**SOURCE_FRAMES, "part": pl.String()})
_MAX_UNFILTERED_LINES = 20_000  # smaller tables are filtered together, in one query
_RELATIVE_EPSILON = 1e-9

type Location = tuple[str | None, str | None, int | None]  # the values of LOCATION


def has_line_costs(table: SymbolTable) -> bool:
    return table.line_costs is not None or (table.instruction_samples is not None and bool(table.symbolize))


def collect_line_costs(
    index: SymbolIndex, run: RunValues, nodes: pl.Series, max_debug_bytes: int | None
) -> tuple[pl.DataFrame, str]:
    """Return the LINE_COSTS of `nodes` with `repetition`, and the reason why a binary has no lines.

    A row whose `line` is null has the rest of its node's cost. The symbolizer skips a binary with more
    than `max_debug_bytes` of debug information.
    """
    tables = _select_tables(index, list(filter(has_line_costs, run.profiles)), nodes)
    if not tables:
        return _RUN_COSTS.to_frame(), ""
    parts, reason = [], ""
    for table in tables:
        if (lines := table.line_costs) is not None:
            is_large = lines.height > _MAX_UNFILTERED_LINES
            parts.append(lines.filter(_is_in_nodes(index, table, nodes)) if is_large else lines)
        else:
            assert table.symbolize and table.instruction_samples is not None
            instructions = table.instruction_samples.filter(_is_in_nodes(index, table, nodes))
            symbolization = table.symbolize(instructions.select("node", "offset"), max_debug_bytes)
            parts.append(table.convert_to_line_costs(symbolization.frames))
            reason = reason or symbolization.reason

    # Until the end, `node` is a row of the concatenated tables.
    node, ids = pl.col("node"), pl.concat(index.ids[table] for table in tables)
    offsets = pl.Series(
        list(accumulate((table.nodes.height for table in tables[:-1]), initial=0)), dtype=pl.UInt32
    )
    row_offsets = offsets.repeat_by(pl.Series([part.height for part in parts])).explode(empty_as_null=False)
    rows = ids.is_in(nodes.implode()).arg_true()
    costs = pl.concat(parts).with_columns(node + row_offsets).filter(node.is_in(rows.implode()))
    values = pl.concat((table.values for table in tables), how="diagonal_relaxed", rechunk=False)
    costs = pl.concat([costs, _compute_remainders(values, rows, costs)]).filter(pl.col("cost") != 0)
    table_indexes = offsets.search_sorted(costs["node"], side="right") - 1
    repetitions = pl.Series([table.repetition for table in tables])
    costs = costs.with_columns(
        node=ids[costs["node"]], repetition=repetitions[table_indexes], table=table_indexes
    )
    return cast_to_schema(costs.sort("table", maintain_order=True), _RUN_COSTS), reason


def _is_in_nodes(index: SymbolIndex, table: SymbolTable, nodes: pl.Series) -> pl.Expr:
    """Return whether the column `node`, a row of `table`, is one of the index's `nodes`."""
    return pl.col("node").is_in(index.ids[table].is_in(nodes.implode()).arg_true().implode())


def _select_tables(index: SymbolIndex, tables: Sequence[SymbolTable], nodes: pl.Series) -> list[SymbolTable]:
    """Return the `tables` that list any of `nodes`. A run has a table for each of its benchmarks."""
    if len(tables) < 2:
        return list(tables)
    rows = pl.concat(index.ids[table] for table in tables).is_in(nodes.implode()).arg_true()
    ends = pl.Series([table.nodes.height for table in tables], dtype=pl.UInt32).cum_sum()
    return [tables[table_index] for table_index in ends.search_sorted(rows, side="right").unique().sort()]


def _compute_remainders(values: pl.DataFrame, rows: pl.Series, costs: pl.DataFrame) -> pl.DataFrame:
    totals = cast_to_schema(values[rows].with_columns(node=rows), LINE_COSTS)
    sums = costs.group_by("node").agg(pl.col("cost").sum(), sum_or_null(pl.col("samples")))
    cost, samples = (pl.col(name) - pl.col(f"{name}_right").fill_null(0) for name in ("cost", "samples"))
    remainders = totals.join(sums, on="node", how="left").filter(cost > pl.col("cost") * _RELATIVE_EPSILON)
    return remainders.with_columns(cost, samples.clip(0)).select(LINE_COSTS.names())


def locate_instructions(index: SymbolIndex, run: RunValues, nodes: Sequence[int]) -> tuple[pl.DataFrame, str]:
    """Return the SOURCE_FRAMES of every instruction of `nodes` with its `part`, or why there are none."""
    frames, reason, remaining = [_INSTRUCTION_LINES.to_frame()], "", set(nodes)
    for table in run.symbol_tables:
        if not (table.disassemble and table.symbolize):
            continue
        if not len(rows := index.ids[table].is_in(list(remaining)).arg_true()):
            continue
        remaining -= set(index.ids[table][rows])  # each repetition has a copy of the binary
        instructions = pl.concat(
            table.disassemble(row).select("offset", node=pl.lit(row, pl.UInt32)) for row in rows
        )
        located, table_reason = table.symbolize(instructions, None)
        own_rows = located["node"]
        frames.append(
            located.with_columns(node=index.ids[table][own_rows], part=table.nodes["symbol"][own_rows])
        )
        reason = reason or table_reason
    return pl.concat(frames), reason


@cache_per_owner
def find_inlined_calls(index: SymbolIndex, run: RunValues, node: int) -> dict[Location, list[Location]]:
    """Return for each sampled line of `node` its highest-cost chain of inlined calls, innermost first."""
    for table in run.profiles:
        if table.symbolize and table.instruction_samples is not None:
            samples = table.instruction_samples.filter(pl.col("node").is_in(index.find_rows(table, node)))
            if samples.is_empty():
                continue
            frames = table.symbolize(samples.select("node", "offset"), None).frames
            chains = (
                frames.group_by("node", "offset", maintain_order=True)
                .agg(chain=pl.struct(LOCATION))
                .join(samples, on=["node", "offset"], maintain_order="left")
                .group_by("chain", maintain_order=True)
                .agg(pl.col("cost").sum())
                .sort("cost", maintain_order=True)["chain"]
            )
            locations = ([tuple(frame.values()) for frame in chain] for chain in chains.to_list())
            return {chain[0]: chain[1:] for chain in locations}
    return {}
