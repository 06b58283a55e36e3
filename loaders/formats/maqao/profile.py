"""The functions and loops of one ONE View run as a symbol table, with costs in seconds."""

import re
from collections import Counter
from collections.abc import Iterable, Sequence
from typing import Any

import polars as pl

from perfdive.frames import cast_to_schema
from perfdive.loaders.formats.maqao.tables import MISSING_VALUES, Record, parse_number, read_table
from perfdive.loaders.formats.parsing.source import Source
from perfdive.model import SYMBOL_NODES, SYMBOL_VALUES, UNNAMED, Notice, SymbolTable

type Node = dict[str, Any]

_RANGE = re.compile(r"([^,:]+):(\d{1,9})-(\d{1,9})")
_HEADER_EXTENSIONS = (".h", ".hh", ".hpp", ".hxx", ".tcc", ".inl")
_MAX_LINE_GAP = 100
_VECTORIZATION_COLUMNS = {
    "vectorised": "vectorization ratio (%)",
    "vector_use": "vectorization efficiency (%)",
}
_COLUMN_ALIASES = {
    "source function": "function_name",
    "source location": "source_info",
    "time w.r.t. wall time (s)": "time_s",
    "exc_time_s": "time_s",  # 2.21 separates self time from inclusive time
    "vector length use (%)": _VECTORIZATION_COLUMNS["vector_use"],
}


def read_profile(source: Source, notices: list[Notice]) -> list[Record]:
    """The rows of lprof's functions, loops or modules, or of expert_loops.csv, under lprof's names."""
    rows = [
        {_COLUMN_ALIASES.get(key, key): text for key, text in row.items()}
        for row in read_table(source, notices)
    ]
    for row in rows:
        if "id" in row:
            row["loop_id"] = row["id"].removeprefix("Loop ")
        if "name" in row:
            row["module"] = row["name"]
    if rows and not {"module", "time_s"} <= rows[0].keys():
        raise source.create_error("no column of modules, or none of times in seconds", 1)
    for row in rows:
        if row["module"] and row["time_s"] not in MISSING_VALUES and parse_number(row["time_s"]) is None:
            notices.append(source.create_warning(f"invalid time {row['time_s']!r} in module {row['module']}"))
    valid_rows = [row for row in rows if row["module"] and parse_number(row["time_s"]) is not None]
    if len(valid_rows) < len(rows):
        text = f"rows without a module or a time are omitted ({len(rows) - len(valid_rows)})"
        notices.append(Notice(source.name, text, kind="skipped"))
    return valid_rows


def build_nodes(rows: Sequence[Record], expert_loops: Iterable[Record] = ()) -> list[Node]:
    """Return a node for each of `rows`, with vectorization ratios joined from `expert_loops` by loop id."""
    expert_loops_by_id = {(row["module"], row.get("loop_id")): row for row in expert_loops}
    # A loop identifies its function by name only, so same-named functions with loops share one node.
    functions_with_loops = {(row["module"], row.get("function_name")) for row in rows if "loop_id" in row}
    anonymous_loop_counts: Counter[tuple[str, str | None]] = Counter()
    nodes = []
    for row in sorted(rows, key=lambda row: -(parse_number(row["time_s"]) or 0)):
        module, function = row["module"].rpartition("/")[2], row.get("function_name")
        node: Node = {
            "level": "symbol" if function is not None else "binary",
            "binary": module,
            "symbol": function,
        }
        if "loop_id" in row:
            # Loop ids change between builds, so a loop without source lines is named by its cost rank.
            source_range = _get_source_range(row.get("source_info", ""))
            anonymous_loop_counts[module, function] += source_range is None
            expert_row = expert_loops_by_id.get((row["module"], row["loop_id"]), row)
            node |= {
                "level": "loop",
                "loop": source_range or f"loop #{anonymous_loop_counts[module, function]}",
            }
            node |= {
                name: _parse_percentage(expert_row.get(column))
                for name, column in _VECTORIZATION_COLUMNS.items()
            }
        elif function is not None and (row["module"], function) not in functions_with_loops:
            source_file = (_get_source_range(row.get("source_info", "")) or "").partition(":")[0]
            node |= {"function_id": row.get("function_id"), "origin": source_file or None}
        nodes.append(
            node | {"cost": parse_number(row["time_s"]), "kind": "kernel" if module == "kernel" else None}
        )
    return nodes


def _get_source_range(ranges: str) -> str | None:
    """Return the loop's line range, ignoring ranges of inlined code: in headers, or past `_MAX_LINE_GAP`."""
    line_ranges = [match.groups() for part in ranges.split(",") if (match := _RANGE.fullmatch(part.strip()))]
    if not line_ranges:
        return ranges.strip() or None
    file = next(
        (name for name, *_ in line_ranges if not name.endswith(_HEADER_EXTENSIONS)), line_ranges[0][0]
    )
    (first, last), *later_ranges = sorted(
        (int(start), int(end)) for name, start, end in line_ranges if name == file
    )
    for start, end in later_ranges:
        if start - last <= _MAX_LINE_GAP:
            last = max(last, end)
    return f"{file}:{first}-{last}"


def _parse_percentage(percent: str | None) -> float | None:
    value = parse_number(percent)
    return None if value is None else value / 100


def build_symbol_tables(
    nodes: Sequence[Node], run: str = UNNAMED, total: float | None = None, sampling_rate: float | None = None
) -> tuple[SymbolTable, ...]:
    """Merge the versions of each loop (main, peeled, remainder), weighting their ratios by time."""
    if not nodes:
        return ()
    total_nodes = [{"level": "benchmark", "cost": total}] if total else []
    cost = pl.col("cost")

    def compute_weighted_mean(name: str) -> pl.Expr:
        weight = pl.when(pl.col(name).is_not_null()).then(cost.fill_null(0) + 1e-9)
        return ((pl.col(name) * weight).sum() / weight.sum()).fill_nan(None).round(6)

    rows = (
        cast_to_schema(
            [*total_nodes, *nodes], pl.Schema({**SYMBOL_NODES, **SYMBOL_VALUES, "function_id": pl.String()})
        )
        .group_by(*SYMBOL_NODES, "function_id", maintain_order=True)
        .agg(
            pl.when(cost.count() > 0).then(cost.sum()),
            pl.first("kind", "origin"),
            *map(compute_weighted_mean, _VECTORIZATION_COLUMNS),
        )
        .drop("function_id")
        .with_columns(origin=pl.when(pl.len().over(SYMBOL_NODES.names()) > 1).then("origin"))
        .with_columns(samples=(cost * pl.lit(sampling_rate, pl.Float64)).round())
    )
    values = rows.drop(SYMBOL_NODES.names())
    value_columns = [column.name for column in values if column.name == "cost" or column.count()]
    node_rows = rows.select(SYMBOL_NODES.names())
    return (SymbolTable(node_rows, values.select(value_columns), run, event="time", unit="s"),)
