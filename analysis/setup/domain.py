"""The setup domain's entry points, as `analysis.domain.Domain` declares them."""

from perfdive.analysis.comparison import Comparison
from perfdive.analysis.finding import Finding
from perfdive.analysis.options import ComparisonOptions
from perfdive.analysis.session import Session
from perfdive.analysis.setup.findings import collect_findings

__all__ = ["collect_findings", "compare_totals", "explain_change"]


def compare_totals(session: Session, options: ComparisonOptions) -> list[Comparison]:
    return []


def explain_change(
    session: Session, options: ComparisonOptions, benchmark: str, run: str, batch: tuple[str, ...] = ()
) -> list[Finding]:
    """Settings belong to whole runs, so their findings have rows of their own."""
    return []
