"""The findings of the symbols domain, and the headline of its pane."""

from collections.abc import Callable, Iterator
from dataclasses import replace

import polars as pl

from perfdive.analysis.finding import MAX_HEADLINE_LENGTH, Finding, FindingKind
from perfdive.analysis.formatting import format_change, format_count, format_list, format_percent
from perfdive.analysis.options import ComparisonOptions
from perfdive.analysis.session import Session, cache_in_session
from perfdive.analysis.symbols.comparison import SymbolComparison, compare_symbols
from perfdive.analysis.symbols.contributors import select_top_nodes
from perfdive.analysis.symbols.descriptions import (
    describe_cost_total,
    describe_move,
    describe_size_total,
    describe_symbol,
    describe_top_symbols,
)
from perfdive.analysis.symbols.estimates import find_significant_deltas
from perfdive.analysis.symbols.messages import create_finding, get_label
from perfdive.analysis.symbols.pair import Node, select_runs
from perfdive.analysis.symbols.totals import compare_totals, list_size_totals
from perfdive.analysis.symbols.unpaired import explain_unpaired_symbols
from perfdive.analysis.thresholds import exceeds_threshold
from perfdive.analysis.totals import list_gated_totals, sort_by_priority

_MAX_FINDINGS_PER_VERDICT = 4
_MAX_FINDINGS = 12  # over all runs
_MAX_SYMBOL_FINDINGS = 2
_MIN_UNPAIRED_SHARE = {"cost": 0.01, "size": 0.001}  # of the benchmark
_VERDICT_LABELS = {"worse": "regressed", "better": "improved", "unsure": "inconclusive"}
_FAILURE_KINDS = (FindingKind.NEW_FAILURE, FindingKind.OLD_FAILURE)


@cache_in_session
def collect_findings(session: Session, options: ComparisonOptions) -> list[Finding]:
    runs, described_runs = select_runs(session, options)[1], select_described_runs(session, options)
    distinct: dict[str, Finding] = {}
    for run in described_runs:
        comparison = compare_symbols(session, options, run)
        findings = [
            *_collect_pair_findings(comparison, _MAX_FINDINGS_PER_VERDICT),
            *_report_unpaired(session, comparison),
        ]
        distinct |= {finding.text: finding for finding in findings}
    findings = sorted(distinct.values(), key=lambda finding: (finding.kind, -abs(finding.impact)))
    if len(findings) > _MAX_FINDINGS and len(runs) > 1:
        text = f"+{format_count(len(findings) - _MAX_FINDINGS, 'more symbol finding')}"
        if other_count := len(runs) - len(described_runs):
            text += f", and those of {format_count(other_count, 'other run')}"
        findings[_MAX_FINDINGS:] = [
            replace(findings[_MAX_FINDINGS], text=text, impact=0.0, contributors=(), subject="")
        ]
    return findings


@cache_in_session
def select_described_runs(session: Session, options: ComparisonOptions) -> list[str]:
    """Return the compared runs or, of more than the findings can list, those whose totals changed most."""
    runs = list(select_runs(session, options)[1])
    if len(runs) <= _MAX_FINDINGS or not (comparisons := compare_totals(session, options)):
        return runs
    columns = ("run", "verdict", "issue_text", "is_inconclusive", "change")
    totals = pl.concat(list_gated_totals(comparison)[columns] for comparison in comparisons)
    selected = sort_by_priority(totals)["run"].unique(maintain_order=True).head(_MAX_FINDINGS).to_list()
    return [run for run in runs if run in selected] if len(selected) == _MAX_FINDINGS else runs


def select_headline(comparison: SymbolComparison, node: int | None = None) -> list[Finding]:
    """Return the findings that fit in two lines, about the whole comparison or about `node`."""
    if node is None:
        findings = _collect_pair_findings(comparison, 1)
    else:
        findings = _collect_node_findings(comparison, comparison.get_node(node))
    selected = [finding for finding in findings if finding.kind in _FAILURE_KINDS]
    if not (others := [finding for finding in findings if finding not in selected]):
        return selected
    contributors = others[0].contributors[:2]
    selected += [others[0], *contributors[:1]]  # even if they overflow
    listed = [contributor.location for contributor in contributors]
    for finding in (*contributors[1:], *(other for other in others[1:2] if other.location not in listed)):
        if (
            len(selected) > 1
            and sum(len(item.text) + 2 for item in (*selected, finding)) > MAX_HEADLINE_LENGTH
        ):
            break
        selected.append(finding)
    return selected


def _collect_pair_findings(comparison: SymbolComparison, max_count: int) -> list[Finding]:
    """Return findings in order of importance, with at most `max_count` totals of each verdict."""
    has_data = pl.any_horizontal(pl.col("cost", "base_cost", "size", "base_size").is_not_null(), "is_failed")
    benchmarks = comparison.benchmarks
    failures = list(_report_failures(comparison, benchmarks.filter(has_data)))
    benchmarks = benchmarks.filter(~pl.col("is_failed")).sort(
        "rank", "id", descending=[True, False], nulls_last=True
    )
    if comparison.base is None:
        return [
            *failures,
            *(describe_top_symbols(comparison, comparison.get_node(node)) for node in benchmarks["id"][:1]),
        ]
    benchmarks = benchmarks.filter(has_data)
    totals = [
        finding
        for verdict in ("worse", "better")
        for finding in (
            *_report_costs(comparison, benchmarks, verdict, max_count),
            *_report_sizes(comparison, verdict, max_count),
        )
    ]
    if comparison.incomparable_reason:
        text = f"{comparison.new.run} not compared with {comparison.baseline}"
        text += f": cost {comparison.incomparable_reason}"
        totals.append(create_finding(comparison, None, text, FindingKind.DATA_ISSUE))
    inconclusive = list(_report_costs(comparison, benchmarks, "unsure", max_count))
    warnings = list(_report_warnings(comparison, benchmarks))
    symbols = list(_report_symbols(comparison, min(max_count, _MAX_SYMBOL_FINDINGS)))
    unchanged = []
    if all(finding.kind == FindingKind.DATA_ISSUE for finding in totals):
        unchanged = _report_unchanged(
            comparison, benchmarks, has_others=bool(failures or inconclusive or warnings)
        )
    if benchmarks.height == 1:
        # The total comes first, and a symbol's own finding replaces its contributors.
        unchanged = [replace(finding, contributors=()) if symbols else finding for finding in unchanged]
        return [*failures, *totals, *inconclusive, *unchanged, *symbols, *warnings]
    major = [finding for finding in inconclusive if finding.impact > comparison.thresholds["cost"]]
    return [*failures, *totals, *symbols, *major, *unchanged, *inconclusive[len(major) :], *warnings]


def _collect_node_findings(comparison: SymbolComparison, node: Node) -> list[Finding]:
    aggregates = comparison.aggregates
    if node["is_failed"]:
        return list(_report_failures(comparison, aggregates.filter(id=node["benchmark_node"])))
    if node["level"] == "symbol":
        node = comparison.get_node(node["parent"])
    is_cost = comparison.measure == "cost"
    if is_cost and node["benchmark"] and aggregates.filter(parent=node["benchmark_node"]).height == 1:
        node = comparison.get_node(node["benchmark_node"])
    if comparison.base is None:
        return [describe_top_symbols(comparison, node)]
    if is_cost and node["verdict"] is not None:
        return [describe_cost_total(comparison, node)]
    for row in aggregates.filter(pl.col("size_verdict").is_not_null(), id=node["id"]).iter_rows(named=True):
        return [describe_size_total(comparison, row | {"benchmark": get_label(node)})]
    if comparison.incomparable_reason:
        return _collect_pair_findings(comparison, 1)
    runs = [
        side.run for prefix, side in comparison.sides.items() if node[prefix + comparison.measure] is not None
    ]
    status = f"only in {runs[0]}" if len(runs) == 1 else f"no {comparison.measure} to compare"
    return [create_finding(comparison, node, f"{get_label(node)}: {status}", FindingKind.DATA_ISSUE)]


def _report_failures(comparison: SymbolComparison, benchmarks: pl.DataFrame) -> Iterator[Finding]:
    base_failures, failures = (comparison.base or comparison.new).failures, comparison.new.failures
    if not base_failures and not failures:
        return
    failed = benchmarks.filter("is_failed").sort("name")
    is_in_base, is_in_new = (pl.col("id").is_in(list(nodes)) for nodes in (base_failures, failures))
    groups = (
        (~is_in_base, f"failed in {comparison.new.run}", FindingKind.NEW_FAILURE),
        (
            is_in_base & is_in_new,
            "failed in both runs" if comparison.base else "failed",
            FindingKind.OLD_FAILURE,
        ),
        (~is_in_new, f"failed only in {comparison.baseline}", FindingKind.OLD_FAILURE),
    )
    for condition, status, kind in groups:
        if (rows := failed.filter(condition)).is_empty():
            continue
        node = comparison.get_node(rows["id"][0])
        if rows.height == 1:
            cause = failures.get(node["id"]) or base_failures[node["id"]]
            text = f"{node['name'] or 'benchmark'}: {status} ({cause})"
        else:
            text = f"{rows.height:,} of {format_count(benchmarks.height, 'benchmark')} {status}"
            text += f": {format_list(rows['name'].to_list(), 2)}" if kind == FindingKind.NEW_FAILURE else ""
        impact = rows.height / benchmarks.height
        yield create_finding(
            comparison, node, text, kind, verdict="failed", impact=impact, metric=comparison.measure
        )


def _report_totals(
    rows: pl.DataFrame, max_count: int, describe: Callable[[Node], Finding], summary: str
) -> Iterator[Finding]:
    """Yield a finding for each of the first `max_count` rows, and one that counts the others."""
    findings = [describe(row) for row in rows.head(max_count + 1).iter_rows(named=True)]
    yield from findings[:max_count]
    for finding in findings[max_count:]:
        yield replace(
            finding, text=f"+{rows.height - max_count:,} more {summary}", impact=0.0, contributors=()
        )


def _report_costs(
    comparison: SymbolComparison, benchmarks: pl.DataFrame, verdict: str, max_count: int
) -> Iterator[Finding]:
    return _report_totals(
        benchmarks.filter(comparison.measure == "cost", verdict=verdict),
        max_count,
        lambda row: describe_cost_total(comparison, comparison.get_node(row["id"])),
        f"{_VERDICT_LABELS[verdict]} in {comparison.new.run}",
    )


def _report_sizes(comparison: SymbolComparison, verdict: str, max_count: int) -> Iterator[Finding]:
    rows = list_size_totals(comparison).filter(size_verdict=verdict)
    return _report_totals(
        rows.sort((pl.col("size") - pl.col("base_size")).abs(), "id", descending=[True, False]),
        max_count,
        lambda row: describe_size_total(comparison, row),
        f"{_VERDICT_LABELS[verdict]} in size in {comparison.new.run}",
    )


def _report_symbols(comparison: SymbolComparison, max_count: int) -> Iterator[Finding]:
    """Yield cost moves, and symbols whose impact exceeds the threshold without a like change of the total."""
    if comparison.incomparable_reason or comparison.measure != "cost":
        return
    frame, threshold = comparison.frame, comparison.thresholds["cost"]
    rows = frame.filter((pl.col("rank") > threshold / 2) | pl.col("move_peer").is_not_null(), level="symbol")
    if rows.is_empty():
        return
    totals = frame[rows["benchmark_node"]]
    is_contributor = totals["verdict"].is_in(["worse", "better"]) & (totals["delta"] * rows["net_delta"] > 0)
    is_contributor |= totals["issue"].eq_missing("suspected_crash")
    candidates = rows.filter(
        totals["change"].is_not_null() & ~is_contributor,
        exceeds_threshold(pl.col("net_delta") / totals["base_cost"], threshold),
        pl.col("net_delta") * pl.col("delta") > 0,
    )
    if not candidates.is_empty():
        is_unpaired = pl.col("verdict").is_null() & find_significant_deltas(comparison, candidates)
        candidates = candidates.filter(is_unpaired | pl.col("verdict").is_in(["worse", "better"]))
        for node in select_top_nodes(comparison, candidates.lazy(), pl.col("rank"), max_count):
            yield describe_symbol(comparison, node)
    primary = rows.filter(pl.col("id") == frame["move_peer"].gather(rows["move_peer"]))
    for node in select_top_nodes(comparison, primary.lazy(), pl.col("delta"), max_count):
        yield describe_move(comparison, node)


def _report_warnings(comparison: SymbolComparison, benchmarks: pl.DataFrame) -> Iterator[Finding]:
    measure, run = comparison.measure, comparison.new.run
    if comparison.incomparable_reason and measure == "cost":
        return
    totals = (
        benchmarks
        if measure == "cost"
        else comparison.aggregates.filter(~pl.col("is_failed"), level="binary")
    )
    is_in_base, is_in_new = pl.col(f"base_{measure}").is_not_null(), pl.col(measure).is_not_null()
    conditions = {
        f"missing from {run}": is_in_base & ~is_in_new,
        f"only in {run}": ~is_in_base & is_in_new,
        "not compared, because the main binary has no value": is_in_base
        & is_in_new
        & (pl.col("issue") == "incomparable"),
        f"fell by over 90% in {run}, which may not have finished": pl.col("issue") == "suspected_crash",
    }
    for status, mask in totals.select(**conditions).to_dict().items():
        if mask.any():
            rows = totals.filter(mask).sort("id")
            text = f"{format_list([name or 'profile' for name in rows['name']], 2)}: {status}"
            node = comparison.get_node(rows["id"][0])
            yield create_finding(
                comparison, node, text, FindingKind.DATA_ISSUE, impact=rows.height / totals.height
            )


def _report_unpaired(session: Session, comparison: SymbolComparison) -> Iterator[Finding]:
    if comparison.base is None or comparison.incomparable_reason:
        return
    rows = explain_unpaired_symbols(session, comparison).filter(
        pl.col("share") >= _MIN_UNPAIRED_SHARE[comparison.measure]
    )
    if rows.is_empty():
        return
    node, other_count = comparison.get_node(rows["id"][0]), rows["family"].n_unique() - 1
    text = f"{get_label(node)} not paired: {rows['reason'][0]}"
    text += f"; +{other_count:,} more" if other_count else ""
    yield create_finding(comparison, node, text, FindingKind.DATA_ISSUE, subject=get_label(node))


def _report_unchanged(
    comparison: SymbolComparison, benchmarks: pl.DataFrame, *, has_others: bool
) -> list[Finding]:
    threshold = comparison.thresholds[comparison.measure]
    status = f"no change over {format_percent(threshold).replace('.0%', '%')}"
    if comparison.measure == "size":
        rows = (
            list_size_totals(comparison)
            .filter(size_verdict="same")
            .sort("rank", "id", descending=[True, False])
        )
        first = [describe_size_total(comparison, row) for row in rows.head(1).iter_rows(named=True)]
        if rows.height < 2:
            return first
        text = f"{rows.height:,} binaries: size, {status}"
        return [
            create_finding(
                comparison, None, text, verdict="same", contributors=(*first, *first[0].contributors[:1])
            )
        ]
    rows = benchmarks.filter(verdict="same").sort(pl.col("change").abs(), "id", descending=[True, False])
    if rows.is_empty():
        return []
    largest = comparison.get_node(rows["id"][0])
    finding = describe_cost_total(comparison, largest)
    if rows.height == 1:
        return [finding]
    text = f"{rows.height:,} {'other ' if has_others else ''}benchmarks: {status}"
    if change := largest["change"]:
        # Just under the threshold, one decimal would print the threshold itself.
        is_close = f"{abs(change):.1%}" == f"{threshold:.1%}"
        text += f" (max delta: {largest['name']} {f'{change:+.2%}' if is_close else format_change(change)})"
    text += "; identical code" if rows["code"].eq_missing("same").all() else ""
    return [replace(finding, text=text, impact=0.0)]
