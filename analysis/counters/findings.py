"""The findings of the counters, for the Summary and for the pane's headline."""

from collections.abc import Iterator
from itertools import accumulate

import polars as pl

from perfdive.analysis.counters.comparison import CounterComparison, compare_counters
from perfdive.analysis.counters.contributors import attribute_change
from perfdive.analysis.counters.frames import filter_rows
from perfdive.analysis.counters.gating import list_gated_cells
from perfdive.analysis.counters.messages import (
    Cell,
    create_finding,
    describe_change,
    format_delta,
    format_values,
)
from perfdive.analysis.counters.overview import describe_geomean, describe_single_run, describe_unchanged
from perfdive.analysis.counters.prefixes import find_benchmark_prefix, find_run_prefix
from perfdive.analysis.counters.traits import MEMORY
from perfdive.analysis.counters.validation import find_blocking_issues, find_data_quality_issues
from perfdive.analysis.finding import KIND_BY_VERDICT, MAX_HEADLINE_LENGTH, Finding, FindingKind
from perfdive.analysis.formatting import format_count, format_list
from perfdive.analysis.options import ComparisonOptions
from perfdive.analysis.session import Session, cache_in_session
from perfdive.model import LOWER_IS_BETTER
lazy from perfdive.analysis.counters.sweeps.findings import add_sweep_finding

_MAX_FINDINGS_PER_KIND = 3
_PRIORITY_KINDS = (FindingKind.NEW_FAILURE, FindingKind.REGRESSION, FindingKind.DATA_ISSUE)
_IS_CHANGE = pl.col("verdict").is_in(list(KIND_BY_VERDICT))
_UNGATED_WEIGHT = 0.01  # ranks a metric that is not gated after the gated totals


@cache_in_session
def collect_findings(session: Session, options: ComparisonOptions) -> list[Finding]:
    comparison, totals = compare_counters(session, options, None), list_gated_cells(session, options)
    changes = _select_changes(session, options)
    findings = list(_describe_failures(comparison, totals, _MAX_FINDINGS_PER_KIND))
    for verdict, kind in KIND_BY_VERDICT.items():
        rows = filter_rows(changes, pl.col("verdict") == verdict)
        count = rows.height if rows.height <= _MAX_FINDINGS_PER_KIND + 1 else _MAX_FINDINGS_PER_KIND
        for cell in rows.head(count).iter_rows(named=True):
            contributors = tuple(_list_contributors(comparison, cell, kind))
            text = describe_change(cell)
            findings.append(
                create_finding(
                    text, kind, cell, verdict=verdict, impact=cell["impact"], contributors=contributors
                )
            )
        findings += _count_remaining(rows.slice(count), kind)
    findings += _describe_overview(comparison, totals, findings, None, "")
    return add_sweep_finding(session, options, [*findings, *find_data_quality_issues(comparison, totals)])


@cache_in_session
def build_headline(session: Session, options: ComparisonOptions, benchmark: str | None) -> list[Finding]:
    """Return the abbreviated findings that fit two lines, for one `benchmark` or for all."""
    comparison, totals = compare_counters(session, options, None), list_gated_cells(session, options)
    changes = _select_changes(session, options)
    if benchmark is not None:
        totals, changes = (filter_rows(rows, pl.col("benchmark") == benchmark) for rows in (totals, changes))
    run_prefix, benchmark_prefix = (
        find_run_prefix(comparison.runs),
        find_benchmark_prefix(comparison.benchmarks),
    )
    findings = list(_describe_failures(comparison, totals, 1))
    for verdict, kind in KIND_BY_VERDICT.items():
        for cell in filter_rows(changes, pl.col("verdict") == verdict).head(1).iter_rows(named=True):
            name = cell["benchmark"].removeprefix(benchmark_prefix) if len(comparison.benchmarks) > 1 else ""
            names = {"benchmark": name, "run": cell["run"].removeprefix(run_prefix)}
            text = describe_change(cell | names, has_values=False)
            if contributor := attribute_change(comparison, cell).format_main_contributor():
                text += f" ({contributor})"
            findings.append(create_finding(text, kind, cell, verdict=verdict))
    findings += find_blocking_issues(totals)
    overview = _describe_overview(comparison, totals, findings, benchmark, run_prefix)
    priority_findings = [finding for finding in findings if finding.kind in _PRIORITY_KINDS]
    others = [finding for finding in findings if finding.kind not in _PRIORITY_KINDS]
    # A geomean is more informative than the largest improvement, and counts the other regressions.
    ordered = [*priority_findings, *overview, *others] if priority_findings else [*others, *overview]
    if not overview:
        regressions = filter_rows(changes, pl.col("verdict") == "worse")
        ordered += _count_remaining(regressions.slice(1), FindingKind.REGRESSION)
    ends = accumulate(len(finding.text) + 2 for finding in ordered)
    return [f for f, end in zip(ordered, ends, strict=True) if end <= MAX_HEADLINE_LENGTH] or ordered[:1]


def explain_change(
    session: Session, options: ComparisonOptions, benchmark: str, run: str, batch: tuple[str, ...] = ()
) -> list[Finding]:
    """Return the contributors to the change of `benchmark` ("" if unnamed) in `run`."""
    comparison = compare_counters(session, options, None)
    is_selected = (pl.col("benchmark") == benchmark) & (pl.col("run") == run)
    contributors = []
    for cell in filter_rows(list_gated_cells(session, options), is_selected).iter_rows(named=True):
        if cell["verdict"] not in (*KIND_BY_VERDICT, "unsure"):
            continue
        kind = KIND_BY_VERDICT.get(cell["verdict"], FindingKind.OVERVIEW)
        if contributors := list(_list_contributors(comparison, cell, kind)):
            if (attribution := attribute_change(comparison, cell)).factors:
                contributors.append(create_finding(attribution.format_product(), kind, cell))
            break
    for cell in filter_rows(_select_ungated_changes(session, options), is_selected).iter_rows(named=True):
        text, verdict = f"{format_delta(cell)} ({format_values(cell)})", cell["verdict"]
        contributors.append(create_finding(text, KIND_BY_VERDICT[verdict], cell, verdict=verdict))
    return contributors


def _list_contributors(comparison: CounterComparison, cell: Cell, kind: FindingKind) -> Iterator[Finding]:
    """One of a table's several gated times is not explained by counters of the whole run."""
    if not cell["has_peers"]:
        for text, metric in attribute_change(comparison, cell).list_contributors():
            yield create_finding(text, kind, {**cell, "metric": metric})


@cache_in_session
def _select_changes(session: Session, options: ComparisonOptions) -> pl.DataFrame:
    """Return the regressions and improvements, by descending `impact`."""
    impact = pl.col("change").abs().fill_null(1)
    changes = filter_rows(list_gated_cells(session, options), _IS_CHANGE).with_columns(impact=impact)
    if (ungated := _select_ungated_changes(session, options)).height:
        ungated = ungated.with_columns(impact=impact * _UNGATED_WEIGHT, has_peers=False)
        changes = pl.concat([changes, ungated], how="diagonal")
    return changes.sort("impact", descending=True, maintain_order=True)


@cache_in_session
def _select_ungated_changes(session: Session, options: ComparisonOptions) -> pl.DataFrame:
    """Return the changes in memory and energy, and those in CPU time that no gated total shows."""
    comparison = compare_counters(session, options, None)
    is_cost = pl.col("group").is_in([MEMORY, "Energy"]) | pl.col("role").is_in(
        ["allocs_per_op", "task_clock"]
    )
    is_cost &= pl.col("direction") == LOWER_IS_BETTER
    series = filter_rows(comparison.series, is_cost & ~pl.col("is_geomean") & ~pl.col("is_gated"))
    if (cells := filter_rows(comparison.get_cells(series["series"]), _IS_CHANGE)).is_empty():
        return cells
    keys = ["benchmark", "run", "verdict"]
    totals = list_gated_cells(session, options)[[*keys, "exact"]]
    task_clock_keys = totals.filter(~pl.col("exact")).select(*keys, role=pl.lit("task_clock"))
    return cells.join(task_clock_keys, on=[*keys, "role"], how="anti", maintain_order="left")


def _count_remaining(rows: pl.DataFrame, kind: FindingKind) -> list[Finding]:
    if rows.is_empty():
        return []
    cell, noun = rows.row(0, named=True), kind.name.lower().replace("_", " ")
    return [
        create_finding(f"+{format_count(rows.height, f'more {noun}')}", kind, cell, verdict=cell["verdict"])
    ]


def _describe_failures(
    comparison: CounterComparison, totals: pl.DataFrame, max_count: int
) -> Iterator[Finding]:
    if not totals["failure"].count():
        return
    failed = totals.drop_nulls("failure").unique(["benchmark", "run"], keep="first", maintain_order=True)
    new = failed.filter(verdict="failed")
    for cell in new.head(max_count).iter_rows(named=True):
        subject = (
            f"{cell['benchmark']} now fails in {cell['run']}"
            if cell["benchmark"]
            else f"{cell['run']} failed"
        )
        text = f"{subject}: {cell['failure']}"
        yield create_finding(text, FindingKind.NEW_FAILURE, cell, verdict="failed", impact=1)
    yield from _count_remaining(new.slice(max_count), FindingKind.NEW_FAILURE)
    if (old := failed.filter("is_baseline")).height:
        cell, names = old.row(0, named=True), format_list(old["benchmark"].to_list(), 2)
        subject = f"{names} failed in {comparison.baseline}" if names else f"{comparison.baseline} failed"
        text = f"{subject}{' (not compared)' if len(comparison.runs) > 1 else ''}: {cell['failure']}"
        yield create_finding(text, FindingKind.OLD_FAILURE, cell, verdict="failed", impact=0.5)


def _describe_overview(
    comparison: CounterComparison,
    totals: pl.DataFrame,
    findings: list[Finding],
    benchmark: str | None,
    run_prefix: str,
) -> list[Finding]:
    if len(comparison.runs) == 1:
        return [describe_single_run(comparison, totals, benchmark)]
    geomeans = describe_geomean(comparison, totals, run_prefix) if benchmark is None else []
    if any(f.verdict in KIND_BY_VERDICT or f.kind == FindingKind.NEW_FAILURE for f in findings):
        return geomeans
    return [*describe_unchanged(comparison, totals, benchmark), *geomeans]
