"""The entry points of the counters domain, as `analysis.domain.Domain` declares them."""

from perfdive.analysis.comparison import Comparison
from perfdive.analysis.counters.gating import compare_gates
from perfdive.analysis.options import ComparisonOptions
from perfdive.analysis.session import Session
lazy from perfdive.analysis.counters.findings import collect_findings, explain_change
lazy from perfdive.analysis.counters.sweeps.ranking import is_sweep_default_view

__all__ = ["collect_findings", "compare_totals", "explain_change", "is_sweep_default_view"]


def compare_totals(session: Session, options: ComparisonOptions) -> list[Comparison]:
    return [compare_gates(session, options)]
