"""The symbols domain's entry points, as `analysis.domain.Domain` declares them."""

from perfdive.analysis.symbols.totals import compare_totals
lazy from perfdive.analysis.symbols.contributors import explain_change
lazy from perfdive.analysis.symbols.findings import collect_findings

__all__ = ["collect_findings", "compare_totals", "explain_change"]
