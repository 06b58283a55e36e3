"""The listing of one function: its source lines with their context, grouped by inlined function.

A block is the lines of one file that belong to the function itself, or to one function inlined in it.
"""

import re
from bisect import bisect_left
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from itertools import pairwise
from typing import Any, NamedTuple

import polars as pl

from perfdive.analysis.session import cache_per_owner
from perfdive.analysis.symbols.disassembly import (
    ADDED,
    CHANGED,
    REMOVED,
    SAME,
    Disassembly,
    classify_lines,
    pair_lines,
    remove_local_targets,
)
from perfdive.analysis.symbols.lines import FilePair, LineComparison, add_line_keys
from perfdive.analysis.symbols.lines_costs import locate_instructions

BLOCK, LINE, GAP, INSTRUCTION = "block", "line", "gap", "instruction"

_SIDE_COLUMNS = {
    "line": pl.Int32(),
    "text": pl.String(),
    "part": pl.String(),
    "offset": pl.UInt64(),
    "cost": pl.Float64(),
    "samples": pl.Float64(),
}
LISTING = pl.Schema(
    {
        "kind": pl.String(),
        "file_pair": pl.UInt32(),
        "inlined": pl.String(),
        "position": pl.Float64(),
        "status": pl.String(),  # of the text; null unless that of both runs is known
        "change": pl.Float64(),
        "delta": pl.Float64(),
        "verdict": pl.String(),
        **{prefix + name: dtype for prefix in ("base_", "") for name, dtype in _SIDE_COLUMNS.items()},
    }
)

_LINE_KEY = ["file_pair", "inlined", "position"]
_CODE_LINE = r"^\s*(?:[^\s/#*]|\*[^\s/])"  # neither blank nor a comment
_CONTEXT_LINES = 3
_MAX_DEFINITION_DISTANCE = 12  # lines searched for the start and the end of a function
_MAX_FILLED_GAP = 8
_DEFINITION_START = re.compile(r"[A-Za-z_].*\(|\s*(?:async |pub )?(?:def|fn|function) ")

type _Row = dict[str, Any]
type _BlockKey = tuple[int | None, str | None]  # file_pair and inlined


class InstructionGroups(NamedTuple):
    """The instructions of both runs, paired within each source line."""

    groups: Mapping[_BlockKey, Mapping[float | None, int]]  # the number of each position's group
    rows: pl.DataFrame  # columns of LISTING, and `group`


def group_instructions(lines: LineComparison, node: int, disassembly: Disassembly) -> InstructionGroups:
    sides = [_locate_side(lines, node, disassembly, prefix) for prefix in ("base_", "")]
    instructions = pl.concat(sides, rechunk=True)
    patterns = remove_local_targets(instructions["text"])
    members = instructions.with_row_index().group_by(_LINE_KEY, maintain_order=True).agg("index")
    pattern_list, groups = patterns.to_list(), defaultdict[_BlockKey, dict[float | None, int]](dict)
    numbers: list[int] = []
    paired: tuple[list[int | None], ...] = [], []
    for number, (file_pair, inlined, position, indexes) in enumerate(members.iter_rows()):
        groups[file_pair, inlined][position] = number
        base_count = bisect_left(indexes, sides[0].height)
        side_indexes = indexes[:base_count], indexes[base_count:]
        pairs = pair_lines(*([pattern_list[index] for index in side] for side in side_indexes))
        for result, side, rows in zip(paired, side_indexes, pairs, strict=True):
            result += [None if row is None else side[row] for row in rows]
        numbers += [number] * len(pairs[0])
    base_rows, new_rows = (pl.Series(rows, dtype=pl.UInt32) for rows in paired)
    group = pl.Series("group", numbers, pl.UInt32)
    values = instructions.drop(_LINE_KEY)
    is_equal = patterns[base_rows] == patterns[new_rows]
    status = classify_lines(pl.lit(is_equal)) if disassembly.is_diff else pl.lit(None, pl.String)
    frame = members.drop("index")[group].hstack(
        [group, *values[base_rows].select(pl.all().name.prefix("base_")), *values[new_rows]]
    )
    return InstructionGroups(dict(groups), frame.with_columns(kind=pl.lit(INSTRUCTION), status=status))


def _locate_side(lines: LineComparison, node: int, disassembly: Disassembly, prefix: str) -> pl.DataFrame:
    """Return one run's instructions with their cost and source line."""
    schema = {name: LISTING[name] for name in (*_LINE_KEY, "text", "part", "offset", "cost")}
    if not (code := disassembly.sides.get(prefix)):
        return pl.DataFrame(schema=schema)
    side = lines.symbols.sides[prefix]
    frames = locate_instructions(lines.symbols.index, side, [node])[0].filter(depth=0)
    rows = code.lines.join(frames, on=["part", "offset"], how="left", maintain_order="left")
    cost = pl.col("share") * pl.lit(side.get_value("cost", node), pl.Float64)
    return add_line_keys(rows, lines.file_pairs, prefix).with_columns(cost=cost).select(*schema)


def build_listing(
    lines: LineComparison, instructions: InstructionGroups | None, *, is_interleaved: bool
) -> pl.DataFrame:
    """Return the LISTING of the one function in `lines`, starting with the block that changed most.

    It has the lines that have samples or, if there are none, those of `instructions`.
    """
    rank = pl.col("delta").abs().fill_null(0), pl.coalesce("cost", "base_cost")
    totals = lines.blocks.sort(pl.col("file_pair").is_not_null(), *rank, descending=True)
    blocks = {(row["file_pair"], row["inlined"]): row for row in totals.iter_rows(named=True)}
    costs: dict[_BlockKey, dict[float | None, _Row]] = {}
    for row in lines.rows.iter_rows(named=True):
        costs.setdefault((row["file_pair"], row["inlined"]), {})[row["position"]] = row
    groups = instructions.groups if instructions else {}
    if is_interleaved or not blocks:
        blocks |= {key: {} for key in groups if key not in blocks and (is_interleaved or key[0] is not None)}
    rows: list[_Row] = []
    preceding_rows = {}  # by group of instructions
    for key, total in blocks.items():
        labels = {"file_pair": key[0], "inlined": key[1]}
        line_costs, code = costs.get(key, {}), groups.get(key, {})
        rows.append({**total, **labels, "kind": BLOCK})
        positions = sorted(filter(None, {*line_costs, *code}))
        for row in [{}] if key[0] is None else _list_lines(lines.file_pairs[key[0]], positions):
            position = row.get("position")
            rows += [{**line_costs.get(position, {}), **row, **labels}] if row else []
            if position in code and row.get("kind") != GAP:
                preceding_rows[code[position]] = len(rows) - 1
    listing = pl.from_dicts(rows, LISTING) if rows else LISTING.to_frame()
    if not (is_interleaved and instructions):
        return listing
    index = pl.col("group").replace_strict(preceding_rows, default=None, return_dtype=pl.UInt32)
    code_rows = instructions.rows.with_columns(index=index).drop_nulls("index")
    merged = pl.concat([listing.with_row_index(), code_rows], how="diagonal")
    return merged.sort("index", maintain_order=True).drop("index", "group")


@cache_per_owner
def list_edited_lines(lines: LineComparison) -> list[tuple[FilePair, float]]:
    """Return the file and position of each listed line of code whose text differs between the runs."""
    if not any(pair.method == "text" and pair.positions for pair in lines.file_pairs):
        return []
    is_code = pl.coalesce("text", "base_text").str.contains(_CODE_LINE)
    rows = build_listing(lines, None, is_interleaved=False).filter(is_code, pl.col("status") != SAME)
    keys = rows.select("file_pair", "position").unique(maintain_order=True)
    return [(lines.file_pairs[index], position) for index, position in keys.iter_rows()]


def _list_lines(pair: FilePair, positions: Sequence[float]) -> Iterator[_Row]:
    """Yield a row for each of the sorted `positions`, for their context, and for each omitted range."""
    displayed = _add_context(pair, positions)
    for previous, position in zip([None, *displayed], displayed, strict=False):
        if previous and position - previous > 1 and (pair.source or pair.base_source):
            yield {"kind": GAP}
        (base_line, line), (base_text, text) = pair.get_line_numbers(position), pair.get_texts(position)
        yield {
            "kind": LINE,
            "position": position,
            "line": line,
            "base_line": base_line,
            "text": text,
            "base_text": base_text,
            "status": _compare_texts(base_text, text) if pair.method == "text" else None,
        }


def _compare_texts(base_text: str | None, text: str | None) -> str | None:
    if base_text is None or text is None:
        return ADDED if text is not None else REMOVED if base_text is not None else None
    return SAME if base_text.split() == text.split() else CHANGED


def _add_context(pair: FilePair, positions: Sequence[float]) -> list[float]:
    """Add the edited lines between `positions`, the lines around all of those, and short gaps."""
    source = pair.source or (pair.base_source if pair.positions is None else None)
    if not source or not positions:
        return list(positions)
    first, last = _find_definition(source.lines, max(int(positions[0]), 1), int(positions[-1]))
    anchors = set(positions)
    if pair.method == "text" and pair.positions:
        candidates = {
            *range(first, last + 1),
            *(other for other in pair.positions.values() if first <= other <= last),
        }
        anchors |= {other for other in candidates if _compare_texts(*pair.get_texts(other)) != SAME}
    numbers = sorted({first, last, *map(int, anchors)})
    displayed = anchors | {*range(first, int(positions[0])), *range(int(positions[-1]) + 1, last + 1), first}
    for start, end in pairwise(numbers):
        context = (*range(start, start + _CONTEXT_LINES), *range(end - _CONTEXT_LINES + 1, end + 1))
        lines = range(start, end + 1) if end - start <= _MAX_FILLED_GAP + 2 * _CONTEXT_LINES else context
        displayed.update(number for number in lines if 0 < number <= len(source.lines))
    return sorted(displayed)


def _find_definition(text: Sequence[str], first: int, last: int) -> tuple[int, int]:
    """Extend the lines from `first` to `last` to the bounds of their function, as indentation shows them."""
    if last > len(text):
        return first, last
    preceding_lines = range(first, max(first - _MAX_DEFINITION_DISTANCE, 0), -1)
    start = next((number for number in preceding_lines if _DEFINITION_START.match(text[number - 1])), None)
    indentation = _measure_indentation(text[start - 1]) if start else 0
    end = last
    for number in range(last + 1, min(last + _MAX_DEFINITION_DISTANCE, len(text)) + 1):
        line = text[number - 1]
        if text[end - 1].startswith("}"):
            break
        if line and not line.startswith(("#", "{")) and _measure_indentation(line) <= indentation:
            end = number if line.lstrip().startswith("}") else end
            break
        end = number if line else end
    return start or max(first - _CONTEXT_LINES, 1), end


def _measure_indentation(line: str) -> int:
    return len(line) - len(line.lstrip())
