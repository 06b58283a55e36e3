"""Format the cells of a comparison for findings and details."""

from collections.abc import Mapping
from typing import Any

from perfdive.analysis.finding import Finding, FindingKind
from perfdive.analysis.formatting import format_change, format_quantity

type Cell = Mapping[str, Any]


def create_finding(text: str, kind: FindingKind, cell: Cell | None = None, **fields: Any) -> Finding:
    location = {name: cell[name] for name in ("benchmark", "metric", "run")} if cell else {}
    return Finding(text, kind, "counters", location=location, **fields)


def get_display_unit(metric: str, unit: str | None) -> str | None:
    """Omit the unit of a metric that is named after it, such as allocs/op."""
    return "" if unit == metric else unit


def format_name(cell: Cell) -> str:
    return f"{cell['benchmark']} {cell['metric']}".strip()


def format_value(cell: Cell, field: str = "value") -> str:
    return format_quantity(cell[field], get_display_unit(cell["metric"], cell["unit"]))


def format_sample_sizes(cell: Cell) -> str:
    """Return "n=5", or "n=5+8" for unequal runs; an empty string if the sizes are unknown or irrelevant."""
    sizes = dict.fromkeys(size for size in (cell["base_n"], cell["n"]) if size)
    return f"n={'+'.join(map(str, sizes))}" if sizes and cell["evidence"] != "exact" else ""


def format_values(cell: Cell) -> str:
    return f"{format_value(cell, 'base_value')} → {format_value(cell)}"


def format_delta(cell: Cell) -> str:
    return f"{cell['metric']} {format_change(cell['change']) or 'new'}"


def describe_change(cell: Cell, *, has_values: bool = True) -> str:
    """Return "resize: elapsed +21.7% in after (1.848 s → 2.249 s, n=8)"."""
    if cell["benchmark"]:
        text = f"{cell['benchmark']}: {format_delta(cell)} in {cell['run']}"
    else:
        text = f"{cell['run']}: {format_delta(cell)}"
    fields = ", ".join(filter(None, (format_values(cell), format_sample_sizes(cell))))
    return f"{text} ({fields})" if has_values else text


def format_remainder(count: int) -> str:
    return f"; +{count:,} more" if count > 0 else ""
