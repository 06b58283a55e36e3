"""The state that the views of the Symbols pane share."""

from collections.abc import Sequence
from functools import cached_property

import polars as pl

from perfdive.analysis.session import Session
from perfdive.analysis.symbols.comparison import SymbolComparison, compare_symbols
from perfdive.analysis.symbols.events import group_tables_by_run
from perfdive.analysis.symbols.messages import format_delta
from perfdive.analysis.symbols.names import abbreviate_symbol
from perfdive.analysis.symbols.pair import select_runs
from perfdive.immutable import value_class
from perfdive.views.cells import Span, StyledText
from perfdive.views.table import Column, Row, View

NO_STACKS_MESSAGE = "No call stacks: record with perf record -g, and open perf.data"
NO_SECTIONS_MESSAGE = "No sections: open the ELF binaries too"


def rank_by_delta(cost_column: str) -> pl.Expr:
    """Return a sort key: the magnitude of `delta`, then the cost."""
    return pl.col("delta").abs().fill_null(0) + pl.coalesce(cost_column, f"base_{cost_column}") * 1e-9


def create_delta_column(unit: str | None, priority: int) -> Column:
    def render_cell(row: Row) -> StyledText:
        style = "" if row["verdict"] in ("worse", "better") else "dim"
        return Span(format_delta(row["delta"], unit), style) if row["delta"] else ""

    return Column("difference", "abs", render_cell, pl.col("delta"), priority=priority)


def has_sections(session: Session) -> bool:
    return any(table.sections is not None for table in session.dataset.symbol_tables)


@value_class
class RunPairView(View):
    run: str | None = None  # the run that is compared with the baseline; by default, the first

    @property
    def runs(self) -> tuple[str, ...]:
        return tuple(group_tables_by_run(self.session))

    @property
    def compared_runs(self) -> Sequence[str]:
        return select_runs(self.session, self.options)[1]

    @cached_property
    def comparison(self) -> SymbolComparison:
        return compare_symbols(self.session, self.options, self.run)

    def list_comparisons(self) -> tuple[SymbolComparison, ...]:
        """Return `comparison`, followed by that of each other run."""
        runs = (run for run in self.compared_runs if run != self.comparison.new.run)
        return self.comparison, *(compare_symbols(self.session, self.options, run) for run in runs)


@value_class
class FunctionView(RunPairView):
    benchmark: str = ""
    binary: str = ""
    symbol: str = ""

    @property
    def breadcrumb(self) -> list[str]:
        return [name for name in (self.benchmark, self.binary, abbreviate_symbol(self.symbol)) if name]

    @property
    def caption(self) -> str:
        return " → ".join(side.run for side in self.comparison.sides.values())
