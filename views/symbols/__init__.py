"""The Symbols pane: benchmarks, binaries, symbols and loops, with callers and disassembly."""

from perfdive.analysis.options import ComparisonOptions
from perfdive.analysis.session import Session
from perfdive.views.symbols.calltree import CallTreeView
from perfdive.views.symbols.view import SymbolsView
from perfdive.views.table import View


def open_view(session: Session, options: ComparisonOptions) -> View:
    return SymbolsView(session, options)


def open_call_tree(session: Session, options: ComparisonOptions) -> View:
    return CallTreeView(session, options, table_type=SymbolsView)
