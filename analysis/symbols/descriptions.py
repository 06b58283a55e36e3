"""The finding for one node: a cost total, a size total, a symbol, or a cost move."""

from dataclasses import replace

import polars as pl

from perfdive.analysis.finding import Finding, FindingKind
from perfdive.analysis.formatting import format_change, format_count, format_percent
from perfdive.analysis.symbols.comparison import SymbolComparison
from perfdive.analysis.symbols.contributors import (
    list_cost_contributors,
    list_size_contributors,
    select_symbols,
    select_top_nodes,
)
from perfdive.analysis.symbols.events import PERCENT_UNIT
from perfdive.analysis.symbols.messages import (
    CODE_LABELS,
    append_unit,
    create_finding,
    describe_code_change,
    describe_cost_change,
    format_amount,
    format_delta,
    get_cost_label,
    get_label,
)
from perfdive.analysis.symbols.names import demangle_name
from perfdive.analysis.symbols.pair import Measure, Node
lazy from perfdive.analysis.symbols.size_contributors import describe_masked_change

_FINDING_KINDS = {
    "worse": FindingKind.REGRESSION,
    "better": FindingKind.IMPROVEMENT,
    "unsure": FindingKind.DATA_ISSUE,
}
_VERDICT_SUFFIXES = {"unsure": ", inconclusive", "same": ", no change"}
_MAX_CONTRIBUTORS = 3
_SECONDARY_SIZE_WEIGHT = 0.1  # with a profile, a change of size ranks below an equal change of cost


def describe_cost_total(comparison: SymbolComparison, node: Node) -> Finding:
    verdict = node["verdict"]
    text = _format_total(comparison, node, get_label(node), "cost", node["change"], verdict)
    contributors = list_cost_contributors(comparison, node)[: 1 if verdict == "same" else _MAX_CONTRIBUTORS]
    kind = _FINDING_KINDS.get(verdict, FindingKind.OVERVIEW)
    return create_finding(
        comparison,
        node,
        text,
        kind,
        verdict=verdict,
        impact=node["rank"],
        contributors=tuple(contributors),
        metric="cost",
    )


def describe_size_total(comparison: SymbolComparison, row: Node) -> Finding:
    """`row` is a row of `list_size_totals`."""
    node, change, verdict = comparison.get_node(row["id"]), row["size_change"], row["size_verdict"]
    text = _format_total(comparison, node, row["benchmark"] or "total", "size", change, verdict)
    if any(table.sections is not None for table in comparison.new.symbol_tables):
        text += describe_masked_change(comparison, node["id"], comparison.thresholds["size"])
    contributors = list_size_contributors(comparison, node)[:_MAX_CONTRIBUTORS]
    if node["id"] in comparison.new.complete_binaries:
        statuses = select_symbols(comparison, node).group_by("code").len().drop_nulls().collect()
        if counts := dict(statuses.iter_rows()):
            parts = [
                f"{counts[code]:,} {CODE_LABELS[code]}"
                for code in ("changed", "new", "gone", "same")
                if code in counts
            ]
            counts_text = f"{format_count(sum(counts.values()), 'symbol')}: {', '.join(parts)}"
            contributors.insert(
                len(contributors) if change else 1, create_finding(comparison, node, counts_text)
            )
    finding = create_finding(
        comparison,
        None,
        text,
        _FINDING_KINDS.get(verdict, FindingKind.OVERVIEW),
        verdict=verdict,
        impact=(change or 0.0) * (_SECONDARY_SIZE_WEIGHT if comparison.measure == "cost" else 1),
        contributors=tuple(contributors),
        metric="size",
    )
    return replace(finding, location={**finding.location, "benchmark": row["benchmark"]})


def describe_symbol(comparison: SymbolComparison, node: Node) -> Finding:
    """Describe a symbol with a large impact, which the verdict of its benchmark does not reflect."""
    total = comparison.get_node(node["benchmark_node"])
    impact = format_change(node["net_delta"] / total["base_cost"])
    text = f"{describe_cost_change(comparison, node)}, impact {impact} on {total['name'] or 'the total'}"
    kind, verdict = FindingKind.OVERVIEW, None
    if node["move_peer"] is None and None in (node["cost"], node["base_cost"]):
        # The other run probably has its cost in another symbol, so it is not a regression or improvement.
        text += "; possibly inlined" if node["net_delta"] < 0 else ""
    else:
        text += f" in {comparison.new.run}{describe_code_change(comparison, node)}"
        kind, verdict = _FINDING_KINDS["worse" if node["net_delta"] > 0 else "better"], node["verdict"]
    return create_finding(
        comparison, node, text, kind, verdict=verdict, impact=node["rank"], subject=get_label(node)
    )


def describe_move(comparison: SymbolComparison, target: Node) -> Finding:
    source, unit = comparison.get_node(target["move_peer"]), comparison.unit
    share = min(target["delta"], -source["delta"]) / comparison.frame["base_cost"][target["benchmark_node"]]
    labels = [get_label(source), get_label(target)]
    if labels[0] == labels[1]:
        labels = [demangle_name(node["name"]) for node in (source, target)]
    scope = target["benchmark"] or comparison.new.run
    cause = "renamed" if source["cost"] is None and target["base_cost"] is None else "inlining"
    text = (
        f"{scope}: {format_percent(share)} of {get_cost_label(comparison)} "
        f"moved from {labels[0]} to {labels[1]}, "
        f"net {append_unit(format_delta(target['net_delta'], unit), unit)}; possibly {cause}"
    )
    return create_finding(comparison, target, text, impact=target["rank"])


def describe_top_symbols(comparison: SymbolComparison, node: Node) -> Finding:
    """Name the hottest or largest symbols of `node`, in a run without a baseline."""
    measure = comparison.measure
    if not node["name"] and (binaries := comparison.aggregates.filter(parent=node["id"])).height == 1:
        node = comparison.get_node(binaries["id"][0])
    unit, total = comparison.unit if measure == "cost" else "B", node[measure]
    location = f" in {node['name']}" if node["name"] else ""
    symbols = select_top_nodes(
        comparison, select_symbols(comparison, node).filter(level="symbol"), pl.col(measure), 2
    )
    if not symbols:
        return create_finding(comparison, node, f"No symbol{location} has a known {measure}")
    amounts = [
        format_percent(symbol[measure] / total) if total else format_amount(symbol[measure], unit)
        for symbol in symbols
    ]
    parts = [f"{get_label(symbol)} {amount}" for symbol, amount in zip(symbols, amounts, strict=True)]
    text = f"{'Hottest' if measure == 'cost' else 'Largest'}{location}: {', '.join(parts)}"
    if total and unit != PERCENT_UNIT:
        text += f"; total {append_unit(format_amount(total, unit), unit)}"
    return create_finding(comparison, symbols[0], text)


def _format_total(
    comparison: SymbolComparison, node: Node, name: str, measure: Measure, change: float | None, verdict: str
) -> str:
    """Return "resize: samples +21.7% (before → after, 7420 → 9030)"."""
    label, unit = (get_cost_label(comparison), comparison.unit) if measure == "cost" else ("size", "B")
    values = " → ".join(format_amount(node[prefix + measure], unit) for prefix in comparison.sides)
    text = f"{name}: {label} {format_change(change) or 'new'}{_VERDICT_SUFFIXES.get(verdict, '')}"
    text += f" ({comparison.baseline} → {comparison.new.run}, {values})"
    return f"{text}; identical code" if node["code"] == "same" else text
