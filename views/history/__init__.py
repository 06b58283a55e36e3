"""The History pane."""

from perfdive.analysis.options import ComparisonOptions
from perfdive.analysis.session import Session
from perfdive.views.history.tables import SeriesView
from perfdive.views.table import View


def open_view(session: Session, options: ComparisonOptions) -> View:
    return SeriesView(session, options)
