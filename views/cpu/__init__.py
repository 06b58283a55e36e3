"""The CPU pane: a tree of CPU time by task and core, a timeline, and slices."""

from perfdive.analysis.options import ComparisonOptions
from perfdive.analysis.session import Session
from perfdive.views.cpu.slices import SlicesView
from perfdive.views.cpu.view import CpuView
from perfdive.views.table import View


def open_view(session: Session, options: ComparisonOptions) -> View:
    """A trace of markers alone has no CPU time."""
    return SlicesView(session, options) if session.dataset.cpu.is_empty() else CpuView(session, options)
