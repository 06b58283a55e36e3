"""The detail panel of a source line: its costs, its text, its inlined calls, and how it was paired."""

from collections.abc import Iterator, Sequence
from pathlib import Path, PurePosixPath

from perfdive.analysis.formatting import format_change
from perfdive.analysis.symbols.lines import FilePair, LineComparison
from perfdive.analysis.symbols.lines_costs import Location
from perfdive.analysis.symbols.messages import append_unit, format_amount, format_delta, get_cost_label
from perfdive.analysis.symbols.names import abbreviate_symbol
from perfdive.views.cells import VERDICT_LABELS, Span, StyledText
from perfdive.views.table import Row

_LABEL_WIDTH = 11
_PAIRING_LABELS = {
    "text": "by text",
    "number": "by line number",
    "shift": "by an estimated shift; for a diff, keep a copy of the file in each run's directory",
}

type _Field = tuple[str, str | Span]


def render_line_details(
    lines: LineComparison, symbol: str, row: Row, calls: Sequence[Location] = ()
) -> list[StyledText]:
    """`calls` is the chain of inlined calls that contains the line, innermost first."""
    fields = list(_list_cost_fields(lines, row))
    if row["file_pair"] is None:
        fields.append(("no line", "the profile or the debug information has no line for this code"))
    else:
        pair = lines.file_pairs[row["file_pair"]]
        base_text, text = pair.get_texts(row["position"]) if row["position"] else (None, None)
        if base_text and text and base_text.split() != text.split():
            fields += [("-", Span(base_text.strip(), "removed")), ("+", Span(text.strip(), "added"))]
        else:
            fields.append(("source", (text or base_text or "").strip()))
        for depth, (function, file, line) in enumerate(calls):
            location = f"  {PurePosixPath(file).name}:{line}" if file else ""
            fields.append(("" if depth else "inlined in", abbreviate_symbol(function or symbol) + location))
        fields += _list_file_fields(lines, pair, row["position"])
    return [[Span(label.ljust(_LABEL_WIDTH - 1) + " ", "dim"), value] for label, value in fields if value]


def _list_cost_fields(lines: LineComparison, row: Row) -> Iterator[_Field]:
    symbols, unit = lines.symbols, lines.symbols.unit
    costs, samples = ([row[prefix + name] for prefix in symbols.sides] for name in ("cost", "samples"))
    if not any(costs):
        return
    text = " → ".join("-" if cost is None else format_amount(cost, unit) for cost in costs)
    if unit != "samples" and None not in samples:
        text += f" ({' → '.join(f'{count:,.0f}' for count in samples)} samples)"
    yield get_cost_label(symbols), text
    if (verdict := row["verdict"]) in VERDICT_LABELS:
        parts = (
            VERDICT_LABELS[verdict],
            format_change(row["change"]),
            append_unit(format_delta(row["delta"], unit), unit),
        )
        yield "verdict", Span(", ".join(filter(None, parts)), "" if verdict == "same" else verdict)


def _list_file_fields(lines: LineComparison, pair: FilePair, position: float | None) -> Iterator[_Field]:
    if lines.symbols.base and position:
        base_line = pair.get_base_line(position)
        is_moved = base_line not in (None, position)
        origin = f", with line {base_line} of {lines.symbols.baseline}" if is_moved else ""
        method, separator, hint = _PAIRING_LABELS[pair.method].partition(";")
        yield "paired", method + origin + separator + hint
    sources = [source for source in (pair.base_source, pair.source) if source]
    for path in dict.fromkeys(source.path for source in sources):
        yield "file", str(path.relative_to(Path.cwd()) if path.is_relative_to(Path.cwd()) else path)
    if not sources and pair.path:
        yield "not found", f"{pair.path}; run perfdive in its source tree"
