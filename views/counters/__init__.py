"""The Counters pane: metrics by runs, benchmarks by runs, or the ranked runs of a sweep."""

from perfdive.analysis.counters.sweeps.ranking import is_sweep_default_view
from perfdive.analysis.options import ComparisonOptions
from perfdive.analysis.session import Session
from perfdive.views.counters.benchmarks import open_matrix
from perfdive.views.counters.sweep import SweepView
from perfdive.views.table import View


def open_view(session: Session, options: ComparisonOptions) -> View:
    return SweepView(session, options) if is_sweep_default_view(session) else open_matrix(session, options)
