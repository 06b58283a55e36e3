"""The source line, or the inlined function, that accounts for most of the change of a function."""

from dataclasses import replace
from pathlib import PurePosixPath

import polars as pl

from perfdive.analysis.finding import Finding
from perfdive.analysis.formatting import format_change, format_list, truncate_text
from perfdive.analysis.session import Session, cache_per_owner
from perfdive.analysis.symbols.annotation import list_edited_lines
from perfdive.analysis.symbols.comparison import SymbolComparison
from perfdive.analysis.symbols.lines import FilePair, LineComparison, compare_lines, get_line_number
from perfdive.analysis.symbols.lines_costs import has_line_costs
from perfdive.analysis.symbols.messages import append_unit, create_finding, format_delta
from perfdive.analysis.symbols.names import abbreviate_symbol
from perfdive.analysis.symbols.pair import Node

_MIN_DOMINANT_SHARE = 0.5
_MAX_SUMMARY_DEBUG_BYTES = 48 << 20  # a symbolizer reads this much in about 0.2 s
_MAX_TEXT_LENGTH = 60


def format_location(pair: FilePair, position: float | None) -> str:
    """Return "scale.cc:88". A removed line has its number in the baseline."""
    name = PurePosixPath(pair.path or "").name
    if position is None:
        return name
    number = get_line_number(position) or pair.get_base_line(position)
    return f"{name}:{number}" if name else f"line {number}"


def find_dominant_change(lines: LineComparison, node: Node) -> Node | None:
    """Return the line, or else the inlined function, that has over half of the delta of `node`."""
    if not node["delta"] or node["verdict"] not in ("worse", "better") or not lines.file_pairs:
        return None
    share = pl.col("delta") / node["delta"]
    is_dominant = (share > _MIN_DOMINANT_SHARE) & (pl.col("verdict") == node["verdict"])
    is_dominant &= pl.col("node") == node["id"]
    rows = lines.rows.filter(is_dominant).drop_nulls("position")
    if rows.is_empty():
        rows = lines.blocks.filter(is_dominant, pl.col("inlined") != node["symbol"]).with_columns(
            position=None
        )
    return next(rows.with_columns(share=share).top_k(1, by="share").iter_rows(named=True), None)


def describe_line_change(lines: LineComparison, node: Node, row: Node, owner: str = "the") -> str:
    """Describe a result of `find_dominant_change`: "scale.cc:88 in clamp +310%, 92% of the delta"."""
    unit, pair = lines.symbols.unit, lines.file_pairs[row["file_pair"]]
    text = format_location(pair, row["position"])
    if row["inlined"] not in (None, node["symbol"]):
        inlined = abbreviate_symbol(row["inlined"])
        text = f"{text} in {inlined}" if row["position"] else f"inlined {inlined} ({text})"
    change = format_change(row["change"]) or append_unit(format_delta(row["delta"], unit), unit)
    share = "all" if row["share"] >= 1 else f"{row['share']:.0%}"
    return f"{text} {change}, {share} of {owner} delta"


def describe_edits(lines: LineComparison, node: Node, row: Node | None) -> str:
    """Return "; edited scale.cc:87", unless the dominant `row` is the only edited line.

    A sample is often attributed to the line that waits for a slow instruction, not on the line that has it.
    """
    locations = [format_location(*edit) for edit in list_edited_lines(lines) if edit[0].node == node["id"]]
    if row and locations == [format_location(lines.file_pairs[row["file_pair"]], row["position"])]:
        return ""
    return f"; edited {format_list(locations, 2)}" if locations else ""


def find_symbol(symbols: SymbolComparison, finding: Finding) -> Node | None:
    """Return the node at the location of `finding`, if it is a symbol."""
    return _find_symbol_by_path(
        symbols, *(finding.location[name] for name in ("benchmark", "binary", "symbol"))
    )


@cache_per_owner
def _find_symbol_by_path(symbols: SymbolComparison, benchmark: str, binary: str, symbol: str) -> Node | None:
    index = symbols.index.find_node(benchmark, binary, symbol)
    return None if index is None or (node := symbols.get_node(index))["level"] != "symbol" else node


def explain_symbol_change(
    session: Session, symbols: SymbolComparison, contributor: Finding, batch: tuple[int, ...]
) -> list[Finding]:
    """Return a finding for the line that dominates the change of the symbol `contributor`, if one does.

    `batch` has the nodes whose lines are compared together, including that symbol.
    """
    profiles = [list(filter(has_line_costs, side.profiles)) for side in symbols.sides.values()]
    if not all(profiles) or not (node := find_symbol(symbols, contributor)):
        return []
    # Beside a profile with sample counts, one without them would count as having no samples.
    is_uniform = all(len({"samples" in table.values for table in tables}) == 1 for tables in profiles)
    nodes = batch if is_uniform else (node["id"],)
    lines = compare_lines(session, symbols, *nodes, max_debug_bytes=_MAX_SUMMARY_DEBUG_BYTES)
    if not (row := find_dominant_change(lines, node)):
        return []
    text, pair = describe_line_change(lines, node, row, "the function's"), lines.file_pairs[row["file_pair"]]
    base_code, code = pair.get_texts(row["position"]) if row["position"] else (None, None)
    edits = describe_edits(lines, node, row)
    code = "" if pair.is_modified else truncate_text((code or base_code or "").strip(), _MAX_TEXT_LENGTH)
    text += edits or (code and f": {code}")
    finding = create_finding(symbols, node, text, verdict=row["verdict"], impact=contributor.impact)
    return [replace(finding, location={**finding.location, "line": format_location(pair, row["position"])})]
