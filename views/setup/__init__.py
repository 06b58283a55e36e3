"""The Setup pane: a tree of keys, with a column of values for each run."""

from perfdive.analysis.options import ComparisonOptions
from perfdive.analysis.session import Session
from perfdive.views.setup.view import SetupView
from perfdive.views.table import View


def open_view(session: Session, options: ComparisonOptions) -> View:
    return SetupView(session, options)
