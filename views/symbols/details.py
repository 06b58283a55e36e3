"""The detail panel of the Symbols table: one node's values in each run, its evidence, and its names."""

import math
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any

import polars as pl

from perfdive.analysis.comparison import compute_intervals
from perfdive.analysis.formatting import format_change, format_count, format_percent, truncate_text
from perfdive.analysis.session import Session, cache_in_session
from perfdive.analysis.symbols.callgraph import collect_call_costs
from perfdive.analysis.symbols.comparison import SymbolComparison
from perfdive.analysis.symbols.lines_costs import has_line_costs
from perfdive.analysis.symbols.messages import (
    VECTOR_LABELS,
    append_unit,
    format_amount,
    format_delta,
    format_vector_value,
    get_cost_label,
    get_label,
)
from perfdive.analysis.symbols.names import demangle_name, normalize_names
from perfdive.analysis.symbols.pair import Node
from perfdive.analysis.symbols.unpaired import explain_unpaired_symbols
from perfdive.analysis.symbols.values import RunValues, get_inclusive_costs
from perfdive.views.cells import VERDICT_LABELS, Span, StyledText, render_bar
from perfdive.views.charts import ValueBar, create_value_section, get_bar_style, render_value_chart
from perfdive.views.symbols.columns import describe_failure
from perfdive.views.symbols.contributors import chart_top_symbols
from perfdive.views.table import DetailSection
from perfdive.views.text import OutputCharset
lazy from perfdive.analysis.symbols.hottest_lines import list_hottest_lines

_KIND_LABELS = {"data": "data", "bss": "zero-initialized data", "kernel": "kernel"}
_MIN_LABEL_WIDTH = 16  # fits the usual labels, so that values keep their column when the cursor moves
_LINE_BAR_WIDTH = 6
_MAX_CODE_LENGTH = 36
_MAX_CALLS, _MIN_CALL_SHARE = 6, 0.005
_MAX_STACKS_FOR_CALLERS = 100_000  # the panel follows the cursor, and each update scans the stacks

type _Field = tuple[str, str | Span]


def list_node_sections(session: Session, comparison: SymbolComparison, node: Node) -> Iterator[DetailSection]:
    """The fields that the table lacks come first, because only three lines may be visible."""
    lines = _list_lines(session, comparison, node["id"])
    fields = (
        *_list_status_fields(session, comparison, node),
        *_list_code_fields(comparison, node),
        *(
            (
                "hottest line",
                f"{location}  {format_percent(share)}  {truncate_text(code, _MAX_CODE_LENGTH)}".rstrip(),
            )
            for location, share, code in lines[:1]
        ),
        *_list_evidence_fields(comparison, node),
        *_list_cost_fields(session, comparison, node),
    )
    texts = _render_fields(fields)
    yield DetailSection("", lambda width, _: [*texts, *_render_run_bars(comparison, node, width)])
    yield from chart_top_symbols(comparison, node)
    yield from chart_hottest_lines(session, comparison, node)
    yield from chart_calls(comparison, node)
    if names := _render_fields((*_list_hash_fields(comparison, node), *_list_name_fields(comparison, node))):
        yield DetailSection("Identity", lambda _width, _height: names)


def _render_fields(fields: Sequence[_Field]) -> list[StyledText]:
    label_width = max((len(label) for label, value in fields if value), default=0) + 2
    return [
        [Span(label.ljust(max(label_width, _MIN_LABEL_WIDTH)), "dim"), value]
        for label, value in fields
        if value
    ]


def chart_hottest_lines(
    session: Session, comparison: SymbolComparison, node: Node
) -> Iterator[DetailSection]:
    lines, charset = _list_lines(session, comparison, node["id"]), OutputCharset()
    if len(lines) < 2:
        return
    label_width = max(len(location) for location, _, _ in lines)
    texts = [
        charset.encode_line(
            [
                Span(f"{location:{label_width}}", "dim"),
                f" {format_percent(share):>5} ",
                Span(render_bar(share, _LINE_BAR_WIDTH), "accent"),
                f" {code}",
            ]
        )
        for location, share, code in lines
    ]
    yield DetailSection(
        "Hottest lines",
        lambda width, _: [charset.truncate_line(text, width) for text in texts],
        "share of self",
    )


@cache_in_session
def _list_lines(session: Session, comparison: SymbolComparison, node_id: int) -> list[tuple[str, float, str]]:
    node = comparison.get_node(node_id)
    if node["level"] != "symbol" or not any(map(has_line_costs, comparison.new.profiles)):
        return []
    return list_hottest_lines(session, comparison, node)


def _render_run_bars(comparison: SymbolComparison, node: Node, width: int) -> list[StyledText]:
    """Chart the node's measure in both runs, if both have it."""
    measure = comparison.measure
    unit = comparison.unit if measure == "cost" else "B"
    styles = "accent", get_bar_style(node["verdict"])
    bars = [
        ValueBar(side.run, value, format_amount(value, unit), style)
        for (prefix, side), style in zip(comparison.sides.items(), styles, strict=False)
        if (value := node[f"{prefix}{measure}"]) is not None
    ]
    if len(bars) < 2 or node["is_failed"] or comparison.incomparable_reason:
        return []
    return ["", *render_value_chart(bars, width)]


def describe_confidence(comparison: SymbolComparison, node: Node) -> str:
    """Return the 95% confidence interval of the change of cost, or the reason that there is none."""
    if comparison.measure == "size" or node["verdict"] in (None, "failed"):
        return ""
    if not any("repetition_costs" in side.columns for side in comparison.sides.values()):
        return "exact" if comparison.is_exact else "n=1: no CI"
    row = compute_intervals(comparison.core, pl.Series([node["id"]], dtype=pl.UInt32)).row(0, named=True)
    count = min(row["n"] or 1, row["base_n"] or 1)
    if not row["has_interval"] or not row["base_value"]:
        return f"n={count}: no CI"
    low, high = (format_change(row[end] / row["base_value"]) for end in ("low", "high"))
    return f"95% CI [{low}, {high}]  n={count}"


def _format_values(values: Sequence[Any], format_value: Callable[[Any], str], missing: str = "-") -> str:
    """Return "before → after", one value if the runs agree, or "" if neither has one."""
    if all(value is None for value in values):
        return ""
    return " → ".join(dict.fromkeys(missing if value is None else format_value(value) for value in values))


def _get_run_values(comparison: SymbolComparison, column: str, node: int) -> list[Any]:
    return [side.get_value(column, node) for side in comparison.sides.values()]


def _list_status_fields(session: Session, comparison: SymbolComparison, node: Node) -> Iterator[_Field]:
    if node["is_failed"]:
        yield "failed", Span(describe_failure(comparison, node["benchmark_node"]), "failed")
    if comparison.incomparable_reason:
        yield "not compared", f"cost {comparison.incomparable_reason}"
    if node["move_peer"] is not None:
        peer = comparison.get_node(node["move_peer"])
        net_delta = append_unit(format_delta(peer["net_delta"], comparison.unit), comparison.unit)
        yield f"moved {'from' if node['delta'] > 0 else 'to'}", f"{get_label(peer)}, net {net_delta}"
    if node["level"] == "rest":
        yield "remainder", "the parent's total minus its listed children"
    if node["level"] == "symbol" and node["issue"] == "missing":
        for reason in explain_unpaired_symbols(session, comparison).filter(id=node["id"])["reason"]:
            yield "not paired", reason


def _list_code_fields(comparison: SymbolComparison, node: Node) -> Iterator[_Field]:
    sizes = [node[f"{prefix}size"] for prefix in comparison.sides]
    delta = (
        f"  {format_delta(sizes[-1] - sizes[0], 'B')}" if None not in sizes and sizes[0] != sizes[-1] else ""
    )
    yield "size", _format_values(sizes, "{} B".format) + delta
    for column, label in VECTOR_LABELS.items():
        yield (
            label,
            _format_values(
                _get_run_values(comparison, column, node["id"]), partial(format_vector_value, column)
            ),
        )
    if node["code"] == "same" and node["verdict"] in ("worse", "better", "unsure"):
        yield "identical code", "callers, data or alignment may differ"


def _list_cost_fields(session: Session, comparison: SymbolComparison, node: Node) -> Iterator[_Field]:
    sides, format_cost = comparison.sides.values(), partial(format_amount, unit=comparison.unit)
    costs = _get_run_values(comparison, "cost", node["id"])
    yield get_cost_label(comparison), _format_values(costs, format_cost, "no samples")
    if node["level"] != "benchmark":
        totals = _get_run_values(comparison, "cost", node["benchmark_node"])
        shares = [
            cost / total if cost is not None and total else None
            for cost, total in zip(costs, totals, strict=True)
        ]
        yield "self%", _format_values(shares, "{:.1%}".format)
    if node["level"] == "symbol":
        inclusive = [
            get_inclusive_costs(session, side)[node["id"]] if side.has_inclusive_costs else None
            for side in sides
        ]
        yield "total", _format_values(inclusive, format_cost)
    if comparison.unit != "samples":
        is_mean = any("repetition_costs" in side.columns for side in sides)
        yield (
            "mean samples" if is_mean else "samples",
            _format_values(_get_run_values(comparison, "samples", node["id"]), "{:,.0f}".format),
        )
    for side in sides:
        if (repetitions := side.get_value("repetition_costs", node["id"])) is not None and len(
            repetitions
        ) > 1:
            extent = f"{format_cost(repetitions[0])} to {format_cost(repetitions[-1])}"
            yield "range", f"{extent} in {side.run}, n={len(repetitions)}"


def chart_calls(comparison: SymbolComparison, node: Node) -> Iterator[DetailSection]:
    """Chart the largest callers and callees of the symbol `node` in the compared run."""
    run = comparison.new
    stack_count = sum(len(table.stacks) for table in run.profiles if table.stacks is not None)
    if node["level"] != "symbol" or stack_count > _MAX_STACKS_FOR_CALLERS:
        return
    if not (repetitions := collect_call_costs(run, comparison.index, node["id"])):
        return
    calls = pl.concat(repetitions).group_by("relation", "node").agg(pl.col("cost").sum())
    total = float(calls.filter(relation="inclusive")["cost"].sum())
    ranked = calls.filter(pl.col("cost") > total * _MIN_CALL_SHARE).sort(
        "cost", "node", descending=[True, False]
    )
    for relation, title in (("caller", "Callers"), ("callee", "Callees")) if total else ():
        bars = [
            ValueBar(get_label(comparison.get_node(other)), cost / total, format_percent(cost / total))
            for other, cost in ranked.filter(relation=relation).head(_MAX_CALLS)["node", "cost"].iter_rows()
        ]
        if bars:
            yield create_value_section(title, "share of total", bars, scale=1)


def _list_evidence_fields(comparison: SymbolComparison, node: Node) -> Iterator[_Field]:
    if (verdict := node["verdict"]) not in VERDICT_LABELS:
        return
    parts = [VERDICT_LABELS[verdict], format_change(node["change"]) or "new"]
    parts.append(f"threshold {comparison.thresholds[comparison.measure] * 100:g}%")
    parts += ["suspected crash"] if node["issue"] == "suspected_crash" else []
    yield "verdict", Span(", ".join(parts), "" if verdict == "same" else verdict)
    if comparison.measure == "cost" and None not in (node["base_samples"], node["samples"]):
        repetitions = _get_run_values(comparison, "repetition_costs", node["id"])
        count = min(1 if costs is None else len(costs) for costs in repetitions) or 1
        error = 2 * math.sqrt((node["base_samples"] + node["samples"]) / count)
        yield (
            "sampling error",
            f"±{error:.0f} samples (2σ), delta {node['samples'] - node['base_samples']:+.0f}",
        )


def _list_hash_fields(comparison: SymbolComparison, node: Node) -> Iterator[_Field]:
    hashes = _get_run_values(comparison, "md5", node["id"])
    yield "code hash", _format_values(hashes, str)
    if node["level"] != "symbol":
        return
    if comparison.base and node["code"] is None and all(hashes):
        if len(set(_get_run_values(comparison, "hash_source", node["id"]))) > 1:
            yield "code", "not compared: the hashes are from different tools"
        else:
            yield "code", "equal instructions; a callee of the same name may differ"
    tables = [table for side in comparison.sides.values() for table in side.symbol_tables]
    if any(hashes) and not any(table.disassemble for table in tables):
        yield "no disassembly", "an export or CSV file has no machine code; open the binaries"
    if (
        node["size"] is None
        and node["base_size"] is None
        and (count := _count_overloads(comparison, node)) > 1
    ):
        yield "ambiguous name", f"{format_count(count, 'function')} of the binary have it"


def _list_name_fields(comparison: SymbolComparison, node: Node) -> Iterator[_Field]:
    if demangle_name(node["name"]) != node["name"]:
        yield "mangled name", node["name"]
    for side in comparison.sides.values():
        yield "alias", ", ".join(f"{name} in {side.run}" for name in _list_aliases(comparison, side, node))
    for level in ("benchmark", "binary", "symbol"):
        yield level, demangle_name(node[level] or "") if level != node["level"] else ""
    yield (
        "kind",
        _format_values(
            [_KIND_LABELS.get(kind) for kind in _get_run_values(comparison, "kind", node["id"])], str
        ),
    )
    yield "source file", _format_values(_get_run_values(comparison, "origin", node["id"]), str)


def _list_aliases(comparison: SymbolComparison, side: RunValues, node: Node) -> list[str]:
    """Return the other names of `node` in the binaries of `side` or, without any, in its profile."""
    if node["level"] not in ("binary", "symbol"):
        return []
    index, names = comparison.index, []
    for table in [table for table in side.symbol_tables if table.event is None][:4] or side.profiles[:1]:
        rows = index.find_rows(table, node["id"])
        if not rows and node["level"] == "binary":
            rows = (index.links["parent"].gather(index.ids[table]) == node["id"]).arg_true()[:1].to_list()
        names += [table.nodes[node["level"]][row] for row in rows]
    return [name for name in dict.fromkeys(names) if name and name != node["name"]]


def _count_overloads(comparison: SymbolComparison, node: Node) -> int:
    if "size" not in comparison.new.columns:
        return 0
    names, frame = comparison.index.names, comparison.frame
    defined = names.filter(frame["size"].is_not_null() & (frame["benchmark_node"] == node["benchmark_node"]))
    name = normalize_names(names.slice(node["id"], 1))[0]
    # Only the names that contain its last identifier need demangling.
    identifier = name.partition("<")[0].rpartition("::")[2].lstrip("~")
    return int(
        (normalize_names(defined.filter(defined.str.contains(identifier, literal=True))) == name).sum()
    )
