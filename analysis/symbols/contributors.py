"""The symbols that account for the change of a benchmark's cost or a binary's size."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

import polars as pl

from perfdive.analysis.finding import Finding
from perfdive.analysis.masks import find_span
from perfdive.analysis.options import ComparisonOptions
from perfdive.analysis.session import Session, cache_in_session, cache_per_owner
from perfdive.analysis.symbols.comparison import MIN_REPORTED_RANK, SymbolComparison, compare_symbols
from perfdive.analysis.symbols.estimates import find_significant_deltas
from perfdive.analysis.symbols.lines_costs import has_line_costs
from perfdive.analysis.symbols.messages import (
    CODE_LABELS,
    create_finding,
    describe_code_change,
    describe_cost_change,
    format_delta,
    get_label,
)
from perfdive.analysis.symbols.pair import Node, select_runs
from perfdive.analysis.symbols.totals import find_size_total
lazy from perfdive.analysis.symbols.lines_findings import explain_symbol_change, find_symbol
lazy from perfdive.analysis.symbols.size_contributors import (
    describe_contributor,
    describe_file_size,
    narrow_contributor,
    rank_contributors,
)
lazy from perfdive.analysis.symbols.sizes import BinaryPair, list_binaries

_MAX_CONTRIBUTORS = 5
_CONTRIBUTOR_KEYS = ("symbol", "section", "namespace")
_MIN_SHARE = 0.02  # of the total's delta
_ROUNDING_TOLERANCE = 1.005


def explain_change(
    session: Session, options: ComparisonOptions, benchmark: str, run: str, batch: tuple[str, ...] = ()
) -> list[Finding]:
    """Return the largest contributors to the change in `run` of the total named `benchmark`."""
    baseline, runs = select_runs(session, options)
    if baseline is None or run not in runs:
        return []
    comparison = compare_symbols(session, options, run)
    findings = _list_total_contributors(session, comparison, benchmark)
    if findings and findings[0].verdict and any(map(has_line_costs, comparison.new.profiles)):
        nodes = _find_top_symbols(session, comparison, batch if benchmark in batch else (benchmark,))
        findings[1:1] = explain_symbol_change(session, comparison, findings[0], nodes)
    return findings


@cache_in_session
def _find_top_symbols(
    session: Session, comparison: SymbolComparison, benchmarks: tuple[str, ...]
) -> tuple[int, ...]:
    """Return the node of the largest contributor of each of `benchmarks`, if it is a symbol."""
    contributors = (_list_total_contributors(session, comparison, name) for name in benchmarks)
    nodes = (find_symbol(comparison, each[0]) for each in contributors if each and each[0].verdict)
    return tuple(sorted({node["id"] for node in nodes if node}))


def _list_total_contributors(session: Session, comparison: SymbolComparison, benchmark: str) -> list[Finding]:
    benchmarks = comparison.aggregates.filter(level="benchmark")
    # An unnamed profile belongs to the only benchmark, and conversely.
    is_only = benchmarks.height == 1 and not (benchmark and benchmarks["name"][0])
    node = benchmarks["id"][0] if is_only else comparison.index.find_node(benchmark)
    binary = find_size_total(comparison, benchmark)
    is_benchmark = benchmark in benchmarks["name"] or benchmark in session.dataset.measurements["benchmark"]
    if binary is not None and (comparison.measure == "size" or not is_benchmark):
        findings = list_size_contributors(comparison, comparison.get_node(binary))
    elif node is None:
        return []
    else:
        list_contributors = list_cost_contributors if comparison.measure == "cost" else list_size_contributors
        findings = list_contributors(comparison, comparison.get_node(node))
    return [finding for finding in findings if finding.location.keys() & _CONTRIBUTOR_KEYS]


def list_cost_contributors(comparison: SymbolComparison, total: Node) -> list[Finding]:
    """Return the symbols and rest nodes that changed as `total` did, by more than sampling error."""
    return list(_find_cost_contributors(comparison, total["id"]))


@cache_per_owner
def _find_cost_contributors(comparison: SymbolComparison, total_node: int) -> list[Finding]:
    total = comparison.get_node(total_node)
    if total["verdict"] in (None, "failed") or not total["delta"]:
        return []
    share = pl.col("net_delta") / total["delta"]
    # A move is represented by the member whose own delta has the sign of the total's.
    rows = select_symbols(comparison, total).filter(share > 0, pl.col("delta") * total["delta"] > 0)
    shares = rows.select("id", share=share).collect(engine="streaming").rechunk()
    min_share = max(_MIN_SHARE, MIN_REPORTED_RANK * total["base_cost"] / abs(total["delta"]))
    candidates = shares.filter(pl.col("share") >= min_share).sort("share", "id", descending=[True, False])
    if not candidates.is_empty():
        candidates = candidates.filter(
            find_significant_deltas(comparison, comparison.frame[candidates["id"]])
        )
    candidates = candidates.head(_MAX_CONTRIBUTORS)
    share_texts = _format_shares(candidates["share"].to_list(), float(shares["share"].sum()), total["delta"])
    findings = []
    for node, share_text in zip(map(comparison.get_node, candidates["id"]), share_texts, strict=True):
        # The delta of a symbol that one run does not list is a lower bound.
        is_bound = node["delta"] != (node["cost"] or 0) - (node["base_cost"] or 0)
        text = f"{describe_cost_change(comparison, node)}, {'at least ' if is_bound else ''}{share_text}"
        text += describe_code_change(comparison, node)
        fields = {"verdict": node["verdict"], "impact": node["rank"], "subject": get_label(node)}
        findings.append(create_finding(comparison, node, text, **fields))
    return findings


def list_size_contributors(comparison: SymbolComparison, total: Node) -> list[Finding]:
    """Return the symbols whose size changed as `total` did or, if its size is equal, any that changed."""
    if total["is_failed"] or total["size"] is None or total["base_size"] is None:
        return []
    total_delta = total["size"] - total["base_size"]
    binaries = [
        binary
        for node, binary in list_binaries(comparison).items()
        if len(binary.tables) == 2 and total["id"] in (node, comparison.frame["parent"][node])
    ]
    if total_delta and len(binaries) == 1 and binaries[0].get_size_delta() == total_delta:
        return _list_binary_contributors(binaries[0], total_delta)
    is_known = pl.col("code").is_not_null() | (pl.col("size") != pl.col("base_size"))
    rows = select_symbols(comparison, total).filter(is_known, level="symbol")
    delta = pl.col("size").fill_null(0) - pl.col("base_size").fill_null(0)
    if total_delta:
        share = delta / total_delta
        nodes = select_top_nodes(comparison, rows.filter(share >= _MIN_SHARE), share, _MAX_CONTRIBUTORS)
        nodes = nodes or select_top_nodes(comparison, rows, share, 1)
    else:
        nodes = select_top_nodes(
            comparison, rows, delta.abs() + pl.col("code").eq_missing("changed") / 2, _MAX_CONTRIBUTORS
        )
    deltas = [(node["size"] or 0) - (node["base_size"] or 0) for node in nodes]
    suffixes = [""] * len(nodes)
    if total_delta:
        gross_share = rows.select(share.clip(0).sum()).collect().item()
        suffixes = [
            f", {text}"
            for text in _format_shares([value / total_delta for value in deltas], gross_share, total_delta)
        ]
    findings = []
    for node, value, suffix in zip(nodes, deltas, suffixes, strict=True):
        change = format_delta(value, "B") if value else "same size"
        if node["code"] in ("new", "gone"):
            change = f"{CODE_LABELS[node['code']]} ({change})"
        text = f"{get_label(node)} {change}{suffix}{describe_code_change(comparison, node)}"
        findings.append(create_finding(comparison, node, text, subject=get_label(node)))
    return findings


def _list_binary_contributors(binary: BinaryPair, total_delta: int) -> list[Finding]:
    """Return the namespaces, symbols and sections that changed as `binary` did, and then its file size."""
    groups = rank_contributors(binary, total_delta)
    shares = groups["delta"] / total_delta
    count = min(max(int((shares >= _MIN_SHARE).sum()), 1), _MAX_CONTRIBUTORS - 1)
    selected = [narrow_contributor(members.struct.unnest()) for members in groups["members"].head(count)]
    selected.sort(key=lambda item: -abs(int(item[0]["delta"].sum())))
    texts = _format_shares(
        [int(members["delta"].sum()) / total_delta for members, _ in selected],
        float(shares.sum()),
        total_delta,
    )
    findings = []
    for (members, path), share_text in zip(selected, texts, strict=True):
        finding, symbol = describe_contributor(binary, members, path)
        code = describe_code_change(binary.pair, symbol) if symbol else ""
        findings.append(replace(finding, text=f"{finding.text}, {share_text}{code}"))
    return [*findings, describe_file_size(binary)]


def select_symbols(comparison: SymbolComparison, total: Node) -> pl.LazyFrame:
    """Return the symbols and rest nodes of a benchmark or a binary."""
    link = "benchmark_node" if total["level"] == "benchmark" else "parent"
    span = comparison.frame[find_span(comparison.frame[link] == total["id"])]
    rows = span.lazy().filter(pl.col(link) == total["id"])
    if comparison.index.has_loops:
        rows = rows.filter(pl.lit(comparison.frame["level"]).gather(pl.col("parent")) != "symbol")
    return rows.filter(pl.col("level").is_in(["symbol", "rest"]))


def select_top_nodes(
    comparison: SymbolComparison, rows: pl.LazyFrame, key: pl.Expr, count: int
) -> list[Node]:
    """Return the `count` nodes of `rows` with the largest positive `key`. The lower id wins a tie."""
    keys = rows.select("id", key=key).filter(pl.col("key") > 0)
    top = keys.sort("key", "id", descending=[True, False]).head(count).collect(engine="in-memory")
    return [comparison.get_node(node) for node in top["id"]]


def _format_shares(shares: Sequence[float], gross_share: float, delta: float) -> Iterator[str]:
    """Yield percentages that sum to at most 100.

    `shares` are of `delta`. If opposite changes make them exceed it, they are rescaled to `gross_share`,
    the sum of all shares of that sign.
    """
    scale, denominator = 1.0, "the delta"
    if sum(shares) > _ROUNDING_TOLERANCE:
        scale, denominator = gross_share, "all increases" if delta > 0 else "all decreases"
    remaining = 100
    for share in shares:
        percent = min(round(100 * share / scale), remaining)
        remaining -= percent
        yield f"{f'{percent}%' if percent else 'under 1%'} of {denominator}"
