"""The CPU domain's entry points, as `analysis.domain.Domain` declares them."""

from perfdive.analysis.comparison import Comparison
from perfdive.analysis.cpu.comparison import list_traced_runs
from perfdive.analysis.cpu.findings import compare_overview, describe_benchmark, list_contributors
from perfdive.analysis.cpu.slice_findings import describe_slices
from perfdive.analysis.cpu.slices import compare_slices, list_sliced_runs
from perfdive.analysis.finding import Finding
from perfdive.analysis.options import ComparisonOptions
from perfdive.analysis.session import Session, cache_in_session


def compare_totals(session: Session, options: ComparisonOptions) -> list[Comparison]:
    """Runs without a trace are included, so that the gate reports their totals as missing."""
    runs = options.select_visible_runs(session.dataset.runs)
    if options.select_baseline(runs) not in list_traced_runs(session):
        return []
    return [comparison.result for comparison in compare_overview(session, options, runs) if comparison.result]


def collect_findings(session: Session, options: ComparisonOptions) -> list[Finding]:
    findings = collect_time_findings(session, options) if list_traced_runs(session) else []
    return [
        *findings,
        *(describe_slices(compare_slices(session, options)) if list_sliced_runs(session) else ()),
    ]


@cache_in_session
def collect_time_findings(session: Session, options: ComparisonOptions) -> list[Finding]:
    comparisons = compare_overview(session, options, options.select_visible_runs(list_traced_runs(session)))
    findings = [finding for comparison in comparisons for finding in describe_benchmark(comparison, options)]
    return sorted(findings, key=lambda finding: (finding.kind, -finding.impact))


def explain_change(
    session: Session, options: ComparisonOptions, benchmark: str, run: str, batch: tuple[str, ...] = ()
) -> list[Finding]:
    runs = options.select_visible_runs(list_traced_runs(session))
    if run not in runs or run == options.select_baseline(runs):
        return []
    return [
        contributor
        for comparison in compare_overview(session, options, runs)
        if comparison.benchmark == benchmark
        for contributor in list_contributors(comparison, runs.index(run))
    ]
