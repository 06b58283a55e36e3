"""The state, table model and actions of the Symbols table."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from functools import cached_property, partial

import polars as pl

from perfdive.analysis.concurrency import run_concurrently
from perfdive.analysis.finding import Finding, FindingKind
from perfdive.analysis.session import Session, cache_in_session
from perfdive.analysis.symbols.comparison import SymbolComparison
from perfdive.analysis.symbols.events import list_events
from perfdive.analysis.symbols.findings import select_described_runs, select_headline
from perfdive.analysis.symbols.lines_costs import collect_line_costs, has_line_costs
from perfdive.analysis.symbols.names import abbreviate_symbol, demangle_name
from perfdive.analysis.symbols.stacks import has_call_costs
from perfdive.analysis.symbols.totals import find_size_total
from perfdive.analysis.symbols.unpaired import explain_unpaired_symbols
from perfdive.analysis.symbols.values import get_inclusive_costs
from perfdive.immutable import value_class
from perfdive.views.cells import Span, StyledText, highlight_status
from perfdive.views.symbols.annotate import AnnotateView
from perfdive.views.symbols.base import (
    NO_SECTIONS_MESSAGE,
    NO_STACKS_MESSAGE,
    FunctionView,
    RunPairView,
    has_sections,
)
from perfdive.views.symbols.callgraph import CallGraphView
from perfdive.views.symbols.columns import ColumnContext, build_columns
from perfdive.views.symbols.flame import FlameView
from perfdive.views.symbols.rows import (
    SymbolTree,
    build_symbol_tree,
    get_search_text,
    has_several_binaries,
    is_grouped_by_default,
)
from perfdive.views.symbols.size import SizeView
from perfdive.views.table import (
    ActionResult,
    CursorPosition,
    DetailSection,
    NavigationTarget,
    PromptRequest,
    QuickFilter,
    StatusMessage,
    TableModel,
    View,
    ViewAction,
)
lazy from perfdive.views.symbols.details import describe_confidence, list_node_sections
lazy from perfdive.views.symbols.records import build_records

_NO_CONTENT_MESSAGE = "No source lines or machine code: open perf.data or the binaries; an export has no code"
_PATH_LEVELS = ("benchmark", "binary", "symbol")
_TAB_KEYS = {"section", "namespace", "line"}  # in the location of a finding that another tab displays
_MAX_CYCLED_CHOICES = 4  # with more choices, a key opens a picker
_MIN_UNPAIRED_IMPACT = 0.01  # for the quick filters to include a symbol without a verdict
_PREFETCHED_FUNCTION_COUNT, _MAX_PREFETCHED_DEBUG_BYTES = 50, 64 << 20
_HEADLINE_STYLES = {
    FindingKind.NEW_FAILURE: "failed",
    FindingKind.REGRESSION: "worse",
    FindingKind.IMPROVEMENT: "better",
}


@value_class
class SymbolsView(RunPairView):
    path: tuple[str, ...] = ()  # the benchmark, binary and symbol that are open
    is_grouped_by_binary: bool | None = None  # by default, true unless the input is only profiles
    is_report: bool = False  # includes every level and every run
    marks_negligible: bool = False  # for the report formats that omit such rows

    @cached_property
    def comparisons(self) -> tuple[SymbolComparison, ...]:
        return self.list_comparisons() if self.is_report else (self.comparison,)

    @property
    def has_several_binaries(self) -> bool:
        return has_several_binaries(self.comparison)

    @cached_property
    def tree(self) -> SymbolTree:
        if (is_grouped := self.is_grouped_by_binary) is None:
            is_grouped = is_grouped_by_default(self.comparison)
        is_across_binaries = self.has_several_binaries and not is_grouped and not self.is_report
        return build_symbol_tree(self.session, self.comparisons, is_across_binaries, self.marks_negligible)

    @cached_property
    def root(self) -> int:
        """The deepest node of `path` that exists."""
        nodes = (
            self.comparison.index.find_node(*self.path[:depth]) for depth in range(len(self.path), 0, -1)
        )
        row = next(
            (node for node in nodes if node is not None and self.tree.contains_row(node)), self.tree.root
        )
        return self.tree.skip_single_children(row, only_unnamed=self.is_report)

    @property
    def event_names(self) -> list[str]:
        runs = (side.run for side in reversed(self.comparison.sides.values()))
        return [
            event.name
            for event in dict.fromkeys(event for run in runs for event in list_events(self.session, run))
        ]

    def build_table_model(self) -> TableModel:
        headline, model = run_concurrently(
            lambda: self._render_headline() if self.has_headline else "",
            self._build_table,
            self.comparison.frame.height,
        )
        return replace(model, headline=headline)

    def _build_table(self) -> TableModel:
        comparison, tree = self.comparison, self.tree
        level = next((tree.frame["level"][row] for row in tree.list_first_children(self.root)), "symbol")
        context = ColumnContext(
            self.session,
            self.comparisons,
            tree,
            self.root,
            level,
            self.is_report,
        )
        measure = comparison.event.name if comparison.event and comparison.measure == "cost" else "size"
        runs = ", ".join(other.new.run for other in self.comparisons)
        names = tree.frame["name"].gather(tree.list_path_rows(self.root))
        return TableModel(
            tree.frame,
            build_columns(context),
            caption=f"{comparison.baseline} → {runs}, {measure}" if comparison.base else measure,
            default_sort_key=pl.col("rank"),
            root=self.root,
            hierarchy=tree.hierarchy,
            get_search_text=lambda: get_search_text(self.session),
            is_search_text_lowercase=True,
            empty_message="No symbols.",
            breadcrumb=[abbreviate_symbol(name) for name in names if name],
            quick_filters=_build_quick_filters(comparison),
        )

    def _render_headline(self) -> StyledText:
        is_opened = self.path and self.root != self.tree.skip_single_children(self.tree.root)
        runs = select_described_runs(self.session, self.options) if self.is_report and not is_opened else None
        findings = min(
            (
                _select_cached_headline(self.session, comparison, self.root if is_opened else None)
                for comparison in self.comparisons
                if runs is None or comparison.new.run in runs
            ),
            key=lambda headline: min(
                ((item.kind, -abs(item.impact)) for item in headline), default=(len(FindingKind), 0)
            ),
        )
        spans = [
            span
            for finding in findings
            for span in (*highlight_status(finding.text, _HEADLINE_STYLES.get(finding.kind, "")), Span("; "))
        ]
        return spans[:-1]

    def open_row(self, cursor: CursorPosition) -> ActionResult:
        if self.tree.has_children(cursor.row.id):
            return NavigationTarget(
                replace(self, path=self.comparison.index.get_path(cursor.row.id), is_report=False)
            )
        target = self.open_annotation(cursor, prefers_assembly=True) if self.can_annotate else None
        return target if isinstance(target, NavigationTarget) else None

    def list_detail_sections(self, cursor: CursorPosition) -> Iterator[DetailSection]:
        return list_node_sections(self.session, self.comparison, self.comparison.get_node(cursor.row.id))

    def get_details_title(self, cursor: CursorPosition) -> StyledText:
        return demangle_name(cursor.row["name"]) or f"(unnamed {cursor.row['level']})"

    def get_details_caption(self, cursor: CursorPosition) -> StyledText:
        return describe_confidence(self.comparison, self.comparison.get_node(cursor.row.id))

    def locate_finding(self, names: Mapping[str, str]) -> NavigationTarget:
        owner = None
        if names.keys() & _TAB_KEYS:
            owner = self.locate_finding({key: name for key, name in names.items() if key not in _TAB_KEYS})
        if "section" in names or "namespace" in names:
            target = SizeView(self.session, self.options, self.is_narrow).locate_finding(names)
            return replace(target, tab_owner=owner)
        view = replace(self, path=(), run=names.get("run"), is_report=False)
        comparison, index = view.comparison, view.comparison.index
        path = [names[level] for level in _PATH_LEVELS if level in names]
        node = index.find_node(*path) if path else None
        if len(path) == 1 and (node is None or names.get("metric") == "size"):
            binary = find_size_total(comparison, path[0])
            node = node if binary is None else binary
        if node is None or not view.tree.contains_row(node):
            return NavigationTarget(view)
        if "line" in names:
            return replace(
                view._create_function_view(AnnotateView, node).locate_initial_row(), tab_owner=owner
            )
        # A benchmark or binary that changed is opened; any other node is shown among its siblings.
        node_path = index.get_path(node)
        is_changed = (
            comparison.frame["verdict"][node] in ("worse", "better", "unsure")
            or names.get("metric") == "size"
        )
        if len(node_path) < len(_PATH_LEVELS) and is_changed and view.tree.has_children(node):
            return NavigationTarget(replace(view, path=node_path))
        return NavigationTarget(replace(view, path=node_path[:-1]), view.tree.get_path(node))

    def get_report_view(self) -> View:
        return replace(self, path=(), is_report=True, marks_negligible=True)

    def get_records_view(self) -> View:
        return replace(self, path=(), is_report=True)

    def build_records(self, rows: pl.Series) -> pl.DataFrame:
        # The table skips an unnamed benchmark and binary, but they hold the totals.
        skipped = self.tree.list_path_rows(self.root)[1:] if self.is_report and len(rows) else []
        return build_records(
            self.session, self.comparisons, pl.concat([pl.Series(skipped, dtype=rows.dtype), rows])
        )

    def select_next_run(self, _: CursorPosition | None) -> ActionResult:
        runs = self.compared_runs
        if len(runs) > _MAX_CYCLED_CHOICES:
            return PromptRequest("Compare with the baseline", lambda run: replace(self, run=run), runs)
        return replace(self, run=_get_next_choice(runs, self.comparison.new.run))

    def select_adjacent_run(self, step: int) -> SymbolsView:
        return replace(self, run=_get_next_choice(self.compared_runs[::step], self.comparison.new.run))

    def select_next_event(self, _: CursorPosition | None) -> ActionResult:
        names, event = self.event_names, self.comparison.event
        if len(names) > _MAX_CYCLED_CHOICES:
            return PromptRequest("Event", lambda name: replace(self.options, event=name), names)
        return replace(self.options, event=_get_next_choice(names, event.name if event else ""))

    @property
    def has_calls(self) -> bool:
        return any(
            has_call_costs(table) for side in self.comparison.sides.values() for table in side.profiles
        )

    @property
    def can_annotate(self) -> bool:
        return any(table.disassemble or has_line_costs(table) for table in self.session.dataset.symbol_tables)

    def prefetch_results(self) -> None:
        if self.comparison.base:  # for the details of a new or removed symbol
            explain_unpaired_symbols(self.session, self.comparison)
        if self.has_calls:
            self._create_flame_view(()).prefetch_results()
        if self.can_annotate:
            symbols = self.comparison.frame["id", "level", "rank"].filter(level="symbol")
            self._symbolize_nodes(symbols.top_k(_PREFETCHED_FUNCTION_COUNT, by="rank")["id"])
        # The session's caches have room for one more comparison.
        if len(names := self.event_names) > 1 and (event := self.comparison.event):
            next_view = replace(
                self, options=replace(self.options, event=_get_next_choice(names, event.name))
            )
        else:
            next_view = self.select_adjacent_run(1)
        next_view.build_table_model()
        for side in next_view.comparison.sides.values() if self.has_calls else ():
            get_inclusive_costs(self.session, side)

    def prefetch_row(self, cursor: CursorPosition) -> View | None:
        if cursor.row["level"] != "symbol":
            return None
        if self.has_calls:
            self._create_function_view(CallGraphView, cursor.row.id).build_table_model()
        # Annotate would also symbolize a binary that exceeds the limit.
        if self.can_annotate and self._symbolize_nodes(pl.Series([cursor.row.id], dtype=pl.UInt32)):
            target = self.open_annotation(cursor)
            return target.view if isinstance(target, NavigationTarget) else None
        return None

    def _symbolize_nodes(self, nodes: pl.Series) -> bool:
        """Resolve the sampled addresses of `nodes` in one batch. Return whether no binary was skipped."""
        reasons = [
            collect_line_costs(self.comparison.index, side, nodes, _MAX_PREFETCHED_DEBUG_BYTES)[1]
            for side in self.comparison.sides.values()
        ]
        return not any(reasons)

    def open_flame_graph(self, cursor: CursorPosition | None) -> ActionResult:
        path = self.comparison.index.get_path(cursor.row.id) if cursor else self.path
        return NavigationTarget(self._create_flame_view(path))

    def _create_flame_view(self, path: tuple[str, ...]) -> FlameView:
        run = self.comparison.new.run
        return FlameView(self.session, self.options, self.is_narrow, run, table_type=type(self), path=path)

    def open_callers(self, cursor: CursorPosition) -> ActionResult:
        if cursor.row["level"] != "symbol":
            return StatusMessage("Only a symbol has callers and callees")
        return NavigationTarget(self._create_function_view(CallGraphView, cursor.row.id))

    def open_annotation(self, cursor: CursorPosition, *, prefers_assembly: bool = False) -> ActionResult:
        node, sides = cursor.row.id, self.comparison.sides.values()
        if cursor.row["level"] != "symbol" or any(
            side.get_value("kind", node) in ("data", "bss") for side in sides
        ):
            return StatusMessage("Only a function can be annotated")
        view = self._create_function_view(AnnotateView, node)
        if prefers_assembly and view.has_code:
            view = replace(view, requested_mode="assembly")
        if view.mode == "assembly" and not view.has_code:
            return StatusMessage(view.explain_missing_content())
        return view.locate_initial_row()

    def open_sizes(self, cursor: CursorPosition | None) -> ActionResult:
        path = self.comparison.index.get_path(cursor.row.id)[:2] if cursor else ()
        run, grouping = self.comparison.new.run, self.options.size_grouping
        return NavigationTarget(SizeView(self.session, self.options, self.is_narrow, run, path, grouping))

    def _create_function_view[V: FunctionView](self, view_type: type[V], node: int) -> V:
        path = self.comparison.index.get_path(node)
        return view_type(self.session, self.options, self.is_narrow, self.comparison.new.run, *path)

    ACTIONS = (
        ViewAction(
            "F",
            "flame graph",
            "Show the benchmark's flame graph",
            open_flame_graph,
            lambda view: view.has_calls,
            needs_row=False,
            unavailable_reason=NO_STACKS_MESSAGE,
            tab="Flame",
        ),
        ViewAction(
            "c",
            "callers",
            "Show the symbol's callers and callees",
            open_callers,
            lambda view: view.has_calls,
            unavailable_reason=NO_STACKS_MESSAGE,
            tab="Callers",
        ),
        ViewAction(
            "a",
            "annotate",
            "Show the function's cost by source line, and its disassembly",
            open_annotation,
            lambda view: view.can_annotate,
            unavailable_reason=_NO_CONTENT_MESSAGE,
            tab="Annotate",
        ),
        ViewAction(
            "S",
            "size",
            "Show the binary's size by section, compile unit or namespace",
            open_sizes,
            lambda view: has_sections(view.session),
            needs_row=False,
            unavailable_reason=NO_SECTIONS_MESSAGE,
            tab="Size",
        ),
        ViewAction(
            "n",
            "next run",
            "Compare another run with the baseline",
            select_next_run,
            lambda view: len(view.compared_runs) > 1,
            needs_row=False,
            unavailable_reason="No other run has symbols",
        ),
        *(
            ViewAction(
                key,
                "",
                f"Compare the {direction} run with the baseline",
                partial(lambda step, view, _: view.select_adjacent_run(step), step),
                lambda view: len(view.compared_runs) > 1,
                needs_row=False,
                unavailable_reason="No other run has symbols",
            )
            for key, direction, step in (("{", "previous", -1), ("}", "next", 1))
        ),
        ViewAction(
            "E",
            "event",
            "Compare another event of the profiles",
            select_next_event,
            lambda view: len(view.event_names) > 1,
            needs_row=False,
            unavailable_reason="No other event: record several with perf record -e",
        ),
        ViewAction(
            "v",
            "group by",
            "Group symbols by binary, or list them across binaries",
            lambda view, _: replace(view, is_grouped_by_binary=view.tree.is_across_binaries),
            lambda view: view.has_several_binaries,
            needs_row=False,
            unavailable_reason="Each benchmark has only one binary",
        ),
    )


@cache_in_session
def _select_cached_headline(_: Session, comparison: SymbolComparison, node: int | None) -> list[Finding]:
    return select_headline(comparison, node)


def _build_quick_filters(comparison: SymbolComparison) -> dict[QuickFilter, pl.Expr]:
    if comparison.base is None:
        return {}
    is_significant = pl.col("code").is_not_null()
    if comparison.measure == "cost":
        is_significant = (pl.col("rank") > _MIN_UNPAIRED_IMPACT) & (not comparison.incomparable_reason)
    is_unpaired = is_significant & pl.col("verdict").is_null() & (pl.col("level") == "symbol")
    base_failures, failures = (set(side.failures) for side in comparison.sides.values())
    filters: dict[QuickFilter, pl.Expr] = {
        "regressions": (((pl.col("verdict") == "worse") | is_unpaired) & (pl.col("net_delta") > 0))
        | pl.col("id").is_in(list(failures - base_failures)),
        "improvements": (((pl.col("verdict") == "better") | is_unpaired) & (pl.col("net_delta") < 0))
        | pl.col("id").is_in(list(base_failures - failures)),
    }
    if comparison.frame["code"].count():
        filters["changed code"] = pl.col("code") != "same"
    return filters


def _get_next_choice(choices: Sequence[str], current: str) -> str:
    return choices[(choices.index(current) + 1) % len(choices)] if current in choices else choices[0]
