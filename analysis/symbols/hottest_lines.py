"""The source lines of a function that have most of its self cost."""

import polars as pl

from perfdive.analysis.session import Session
from perfdive.analysis.symbols.comparison import SymbolComparison
from perfdive.analysis.symbols.lines import FilePair, LineComparison
from perfdive.analysis.symbols.lines_costs import collect_line_costs
from perfdive.analysis.symbols.lines_findings import format_location
from perfdive.analysis.symbols.pair import Node
from perfdive.analysis.symbols.source_files import get_source_finder

_MAX_DETAILS_DEBUG_BYTES = 4 << 20
_MAX_HOTTEST_LINES = 5
_MAX_CODE_LENGTH = 100


def list_hottest_lines(
    session: Session, symbols: SymbolComparison, node: Node
) -> list[tuple[str, float, str]]:
    """Return the location, share and code of the hottest lines in the compared run, unless that is slow."""
    if not node["cost"]:
        return []
    nodes = pl.Series([node["id"]], dtype=pl.UInt32)
    costs = collect_line_costs(symbols.index, symbols.new, nodes, _MAX_DETAILS_DEBUG_BYTES)[0]
    rows = costs.drop_nulls("line").select("node", "file", "line").unique()
    if rows.is_empty():
        return []
    comparison = LineComparison(symbols, (), {"": costs.with_columns(position="line")}, {})
    sums = rows.select("file", "line", comparison.combine_costs("", rows)["cost"]).filter(pl.col("cost") > 0)
    ranked = sums.sort("cost", "file", "line", descending=[True, False, False])
    finder, lines = get_source_finder(session, symbols.new.run), []
    for file, line, cost in ranked.head(_MAX_HOTTEST_LINES).iter_rows():
        source = finder.find_file(file)
        code = (source.get_line(line) or "") if source and not finder.is_modified(source) else ""
        location = format_location(FilePair(node["id"], None, file), line)
        lines.append((location, cost / node["cost"], code.strip()[:_MAX_CODE_LENGTH]))
    return lines
