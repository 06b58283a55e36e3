"""Build symbol tables from the lines of a callgrind or cachegrind file."""

import math
import re
from collections.abc import Hashable, Iterator, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import polars as pl

from perfdive.frames import cast_to_schema
from perfdive.loaders.formats.parsing.source import Source
from perfdive.loaders.formats.profiles.batches import process_groups, split_symbol_tables
from perfdive.loaders.formats.profiles.call_graph import find_recursive_nodes
from perfdive.loaders.formats.profiles.callgrind_functions import resolve_functions
from perfdive.loaders.formats.profiles.callgrind_lines import CallgrindLines, split_lines
from perfdive.loaders.formats.profiles.names import UNRESOLVED, normalize_cost_unit
from perfdive.loaders.formats.profiles.symbol_tables import MAX_LINE, build_nodes, sum_by_index
from perfdive.model import CALL_EDGES, COMMAND_PATH, LINE_COSTS, Dataset, Notice, SymbolTable

# Valgrind simulates these. Times, and the events of other tools, are measurements.
_EXACT_EVENT = re.compile(r"Ir|D[rw]|[ID][12L]d?m[rw]|B[ci]m?|Ge|sysCount|(?:AcCost|SpLoss)[12]")
_EVENT_UNIT = re.compile(r"\w+\((\d{0,6})(\w+)\)")  # Xdebug's Time_(10ns), pprof's cpu(ms)
_VALGRIND_HEADER = re.compile(
    rb"^(?:creator: callgrind|desc: I1 cache:)|\A\s*cmd:.*\nevents: Ir", re.MULTILINE
)
_LAYOUT_FIELD = re.compile(rb"(?m)^(?:events|positions|creator):.*")
_HEADER_BYTES = 1 << 12


def read_callgrind(sources: Sequence[Source]) -> list[Dataset]:
    return process_groups(sources, map(_find_layout, sources), lambda members, _: _read_sources(members))


def _find_layout(source: Source) -> Hashable:
    """Return a value that is equal for the sources that can be parsed together."""
    return tuple(_LAYOUT_FIELD.findall(source.data, 0, _HEADER_BYTES)), b"\ncalls=" in source.data


def _is_from_valgrind(source: Source) -> bool:
    return bool(_VALGRIND_HEADER.search(source.data, 0, _HEADER_BYTES))


def _terminate_last_line(source: Source) -> Source:
    """Valgrind ends each line, so an incomplete one is dropped, unless it has the totals."""
    data, last_start = source.data, source.data.rfind(b"\n") + 1
    if last_start == len(data):
        return source
    is_dropped = (
        _is_from_valgrind(source)
        and last_start
        and not data.startswith((b"totals:", b"summary:"), last_start)
    )
    return replace(source, data=data[:last_start] if is_dropped else data + b"\n")


def _read_sources(sources: Sequence[Source]) -> Iterator[Dataset]:
    lines = split_lines([_terminate_last_line(source) for source in sources])
    for index, source in enumerate(sources):
        if len(commands := lines.list_fields(index, "cmd")) > 1:
            raise source.create_error(
                "a second profile starts here; save each in its own file", commands[1].line
            )
    tables, node_sources = _build_tables(lines)
    costs = pl.DataFrame(
        {event: table.values["cost"] for event, table in zip(lines.events, tables, strict=True)}
    )
    by_source = costs.select(pl.all().name.prefix("event ")).group_by(node_sources, maintain_order=True)
    last_lines = dict(lines.specifications.group_by("source").agg(pl.col("line").max()).rows())
    parts = split_symbol_tables([_convert_unit(table) for table in tables], node_sources)
    for (index, *totals), (_, *minima) in zip(by_source.sum().rows(), by_source.min().rows(), strict=True):
        source, notices = sources[index], []
        if not source.data.endswith(b"\n") and not _is_from_valgrind(source):
            message = "the last line has no newline; it is assumed to be complete"
            notices.append(Notice(source.name, message, source.data.count(b"\n") + 1, "assumed"))
        if warning := _check_totals(source, lines, index, totals, last_lines[index]):
            notices.append(warning)
        if minima[0] < 0:
            raise source.create_error("the profile is a difference, with negative costs; open its two inputs")
        valid_tables = []
        for table, minimum in zip(parts[index], minima, strict=True):
            if minimum < 0:
                notices.append(
                    Notice(source.name, f"skipped {table.event}, which has negative costs", kind="skipped")
                )
            else:
                valid_tables.append(replace(table, is_truncated=True) if warning else table)
        yield Dataset(
            symbol_tables=tuple(valid_tables), settings=_list_settings(lines, index), notices=tuple(notices)
        )


def _list_settings(lines: CallgrindLines, index: int) -> list[dict[str, Any]]:
    commands, creators, descriptions = (
        [field.value for field in lines.list_fields(index, key)] for key in ("cmd", "creator", "desc")
    )
    caches = dict(text.split(" cache:", 1) for text in descriptions if " cache:" in text)
    return [
        *({"path": COMMAND_PATH, "value": command} for command in commands if command),
        *({"path": ["profiler", "creator"], "value": creator} for creator in creators[:1]),
        *(
            {"path": ["profiler", "cache", name], "value": value.strip()}
            for name, value in caches.items()
            if value
        ),
    ]


def _build_tables(lines: CallgrindLines) -> tuple[list[SymbolTable], pl.Series]:
    """Return a table for each event, and the source of each of their nodes."""
    functions, blocks, calls = resolve_functions(lines)
    costs = lines.costs
    # The cost line after `calls=` is the inclusive cost of that call, and no self cost.
    call_costs = costs[calls["start"]].cast(pl.Float64)
    is_self = np.ones(costs.height, bool)
    is_self[calls["start"].to_numpy()] = False
    block_costs = pl.DataFrame(
        {each.name: np.add.reduceat(each.to_numpy() * is_self, blocks["start"].to_numpy()) for each in costs}
    )
    totals = sum_by_index(block_costs, blocks["node"], functions.height)
    inclusive = edges = None
    if not calls.is_empty():
        is_outermost = ~blocks["is_recursive"]
        outermost_totals = sum_by_index(
            block_costs.filter(is_outermost), blocks["node"].filter(is_outermost), functions.height
        )
        is_unresolved = functions["symbol"] == UNRESOLVED
        recursive_sources = functions["source"][blocks["node"].filter(~is_outermost)].unique()
        has_merged_recursion = ~functions["source"].is_in(recursive_sources.implode())
        inclusive, edges = _sum_calls(
            calls.hstack(call_costs), outermost_totals, is_unresolved, has_merged_recursion
        )

    positions = None
    if lines.source_lines is not None:
        has_line = lines.source_lines.is_between(1, MAX_LINE) & pl.Series(is_self)
        block_indexes = np.repeat(np.arange(blocks.height, dtype=np.uint32), blocks["count"].to_numpy())
        positions = blocks.select("node", "file")[pl.Series(block_indexes).filter(has_line)]
        positions = cast_to_schema(positions.with_columns(lines.source_lines.filter(has_line)), LINE_COSTS)
        costs = costs.filter(has_line)

    nodes = build_nodes(functions)
    tables = []
    for event, column in zip(lines.events, costs.columns, strict=True):
        values = functions.select("origin", cost=totals[column])
        line_costs = None
        if positions is not None and not positions.is_empty():
            line_costs = positions.with_columns(cost=costs[column])
        tables.append(
            SymbolTable(
                nodes,
                values if inclusive is None else values.with_columns(inclusive=inclusive[column]),
                event=event,
                unit=event,
                is_exact=bool(_EXACT_EVENT.fullmatch(event)),
                call_edges=None
                if edges is None
                else cast_to_schema(edges.rename({column: "cost"}), CALL_EDGES),
                line_costs=line_costs,
            )
        )
    return tables, functions["source"]


def _sum_calls(
    calls: pl.DataFrame,
    outermost_costs: pl.DataFrame,
    is_unresolved: pl.Series,
    has_merged_recursion: pl.Series,
) -> tuple[pl.DataFrame, pl.DataFrame]:
    """Return inclusive costs by node, and the edges, with a column for each one of `outermost_costs`.

    Callgrind names the recursive calls of `f` as `f'2`. The outermost call contains them, and a stack has
    at most one edge into or out of it. Without such names, the costs within a cycle are unknown.
    """
    columns, node_count = outermost_costs.columns, outermost_costs.height
    is_self_call = pl.col("caller") == pl.col("callee")
    outgoing = calls.filter(~pl.col("is_recursive"), ~is_self_call | pl.col("is_callee_recursive"))
    inclusive = outermost_costs + sum_by_index(outgoing.select(columns), outgoing["caller"], node_count)
    is_nested = pl.col("is_recursive") & pl.col("is_callee_recursive")
    edges = (
        calls.filter(~is_self_call)
        .select("caller", "callee", "call_count", pl.when(~is_nested).then(pl.col(columns)).name.keep())
        .group_by("caller", "callee", maintain_order=True)
        .sum()
    )
    # An unresolved node represents several functions, which may call each other.
    merged_edges = edges.filter((has_merged_recursion & ~is_unresolved)[edges["callee"]])
    is_unknown = is_unresolved | find_recursive_nodes(merged_edges, node_count)
    inclusive = inclusive.select(pl.when(~is_unknown).then(pl.all()).name.keep())
    return inclusive, edges


def _check_totals(
    source: Source,
    lines: CallgrindLines,
    source_index: int,
    totals: list[float],
    last_specification_line: int,
) -> Notice | None:
    """Compare the costs with the file's totals, which end each part of a file from Valgrind."""
    is_from_valgrind = _is_from_valgrind(source)
    is_cachegrind = is_from_valgrind and not lines.list_fields(source_index, "creator")
    key = "summary" if is_cachegrind else "totals"
    fields = lines.list_fields(source_index, key)
    last_line = max(lines.fields[source_index][-1].line, last_specification_line)
    if is_from_valgrind and (not fields or fields[-1].line < last_line):
        line = source.data.count(b"\n", 0, -1) + 1
        return source.create_warning(f"the profile is truncated: it does not end with `{key}:`", line)
    if not fields:
        return None
    expected_totals = [0] * len(totals)
    for field in fields:
        if not re.fullmatch(r"(?:-?[0-9]{1,19}\b\s*)*", field.value):
            return source.create_warning(f"malformed `{key}:`", field.line)
        for index, word in enumerate(field.value.split()[: len(totals)]):
            expected_totals[index] += int(word)
    for event, total, expected in zip(lines.events, totals, expected_totals, strict=True):
        if not math.isclose(total, expected, rel_tol=1e-14):
            cause = f"the costs of {event} add up to {total:,.0f}, but `{key}:` states {expected:,}"
            return source.create_warning(cause, fields[-1].line)
    return None


def _convert_unit(table: SymbolTable) -> SymbolTable:
    """Scale the costs of `table` to nanoseconds or bytes, if the name of its event includes the unit."""
    match = _EVENT_UNIT.fullmatch(table.event or "")
    unit, factor = normalize_cost_unit(match[2]) if match else ("", 1)
    if not match or unit not in ("ns", "B"):
        return table
    scaled = pl.selectors.by_name("cost", "inclusive", require_all=False) * (factor * int(match[1] or 1))
    return replace(
        table,
        unit=unit,
        values=table.values.with_columns(scaled),
        call_edges=None if table.call_edges is None else table.call_edges.with_columns(scaled),
        line_costs=None if table.line_costs is None else table.line_costs.with_columns(scaled),
    )
