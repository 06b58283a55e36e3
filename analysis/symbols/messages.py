"""Labels, amounts and findings for the nodes of a symbol comparison."""

from typing import Any

from perfdive.analysis.finding import Finding, FindingKind
from perfdive.analysis.formatting import format_change, format_quantity
from perfdive.analysis.symbols.events import PERCENT_UNIT, is_nanoseconds
from perfdive.analysis.symbols.names import abbreviate_symbol
from perfdive.analysis.symbols.pair import Node, RunPair

CODE_LABELS = {"same": "identical", "changed": "changed", "new": "new", "gone": "removed"}
VECTOR_LABELS = {
    "vector_loops": "vectorized loops",
    "sve_loops": "SVE loops",
    "vectorised": "vectorized",
    "vector_use": "vector use",
}
_SUFFIXED_UNITS = ("s", "B", PERCENT_UNIT)


def create_finding(
    pair: RunPair, node: Node | None, text: str, kind: FindingKind = FindingKind.OVERVIEW, **fields: Any
) -> Finding:
    """Return a finding located at `node`. `fields["metric"]` names the gated total that it is about."""
    location = {"run": pair.new.run}
    if node is not None:
        location |= dict(
            zip(("benchmark", "binary", "symbol"), pair.index.get_path(node["id"]), strict=False)
        )
    if metric := fields.pop("metric", None):
        location["metric"] = metric
    return Finding(text, kind, "symbols", location=location, **fields)


def format_amount(value: float | None, unit: str | None) -> str:
    """Format a time, size or percentage with its unit, and a count without."""
    if value is not None and is_nanoseconds(unit):
        return format_quantity(value / 1e9, "s")
    return format_quantity(value, unit if unit in _SUFFIXED_UNITS else "")


def format_delta(delta: float, unit: str | None) -> str:
    return f"{'+' if delta > 0 else ''}{format_amount(delta, unit)}"


def append_unit(text: str, unit: str | None) -> str:
    """Append `unit` to `text`, unless `format_amount` has included it."""
    return text if not unit or unit in _SUFFIXED_UNITS or is_nanoseconds(unit) else f"{text} {unit}"


def get_cost_label(pair: RunPair) -> str:
    """Return the display name of the cost: "samples", "time", or the event."""
    if pair.event is None or pair.unit in (None, PERCENT_UNIT):
        return "cost"
    return "samples" if pair.unit == "samples" else "time" if pair.unit in ("s", "ns") else pair.event.name


def get_label(node: Node) -> str:
    if node["level"] == "rest":
        return f"[other] in {abbreviate_symbol(node['symbol'] or node['binary'] or node['benchmark'])}"
    if node["level"] == "symbol" and node["name"].startswith("[") and node["binary"]:
        return f"{node['name']} in {node['binary']}"
    return abbreviate_symbol(node["name"]) or "total"


def format_vector_value(column: str, value: float) -> str:
    return str(value) if column.endswith("_loops") else f"{value:.0%}"


def describe_cost_change(pair: RunPair, node: Node) -> str:
    """Return the label of `node` with its change: "filter_row +51.8%"."""
    delta = append_unit(format_delta(node["net_delta"], pair.unit), pair.unit)
    if node["move_peer"] is not None:
        change = f"{delta} net of {get_label(pair.get_node(node['move_peer']))}"
    elif node["change"] is not None:
        change = format_change(node["change"])
    elif node["code"] in ("new", "gone"):
        change = f"{CODE_LABELS[node['code']]} ({delta})"
    else:
        change = f"only in {pair.new.run if node['net_delta'] > 0 else pair.baseline} ({delta})"
    return f"{get_label(node)} {change}"


def describe_code_change(pair: RunPair, node: Node) -> str:
    """Return a suffix such as "; vectorized loops 2 → 0" or "; identical code", which may be empty."""
    notes = ["identical code"] if node["code"] == "same" else []
    for column, label in VECTOR_LABELS.items():
        values = [side.get_value(column, node["id"]) for side in pair.sides.values()]
        texts = dict.fromkeys(format_vector_value(column, value) for value in values if value is not None)
        if len(texts) > 1:
            notes.append(f"{label} {' → '.join(texts)}")
    if not notes and node["code"] == "changed":
        notes.append("changed code")
    return f"; {', '.join(notes)}" if notes else ""
