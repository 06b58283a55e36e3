"""The flame graph's view. Its table has only the root frame: the widget expands the others on demand."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import cached_property
from typing import Literal

import polars as pl

from perfdive.analysis.formatting import format_count, format_percent
from perfdive.analysis.symbols.messages import format_amount, get_cost_label
from perfdive.analysis.symbols.names import abbreviate_symbol, demangle_name
from perfdive.analysis.symbols.values import RunValues, get_inclusive_costs
from perfdive.immutable import value_class
from perfdive.views.cells import Span, StyledText
from perfdive.views.charts import ValueBar, create_value_section, get_bar_style
from perfdive.views.symbols.base import NO_STACKS_MESSAGE
from perfdive.views.symbols.calltree import CallTreeView
from perfdive.views.symbols.calltree_base import (
    INVERT_ACTION,
    TABLE_ACTIONS,
    CallPathView,
    MappingRow,
    render_frame_change,
)
from perfdive.views.symbols.contributors import chart_top_symbols
from perfdive.views.table import (
    Column,
    CursorPosition,
    DetailSection,
    NavigationTarget,
    Row,
    TableModel,
    View,
    ViewAction,
)
lazy from perfdive.analysis.symbols.calltree import (
    CallFrame,
    CallTree,
    compute_baseline_only_share,
    get_call_tree,
    list_call_benchmarks,
)
lazy from perfdive.views.symbols.details import chart_hottest_lines
lazy from perfdive.views.symbols.flame_layout import (
    LAYOUT_DEPTH,
    FrameValues,
    expand_wide_frames,
)

type FlameMode = Literal["differential", "baseline", "compared"]

_NEXT_MODES: dict[FlameMode, FlameMode] = {
    "differential": "baseline",
    "baseline": "compared",
    "compared": "differential",
}
_MAX_LISTED_CHILDREN = 6
_MAX_PREFETCH_DEPTH = 10_000


@value_class
class FlameView(CallPathView):
    path: tuple[str, ...] = ()  # the benchmark; optionally the binary and symbol that the cursor starts on
    mode: FlameMode = "differential"

    HELP_TITLE = "Flame graph"

    @cached_property
    def tree(self) -> CallTree | None:
        runs = tuple(self.comparison.sides.values())
        if not (benchmarks := list_call_benchmarks(self.session, runs)):
            return None
        node = self.comparison.index.find_node(self.path[0]) if self.path else None
        benchmark = benchmarks[0] if node is None else node
        if benchmark not in benchmarks:
            return None
        return get_call_tree(self.session, runs, benchmark, self.is_inverted)

    @property
    def frame_values(self) -> FrameValues:
        return FrameValues(self.session, self.comparison)

    @property
    def has_two_runs(self) -> bool:
        return self.tree is not None and sum(map(bool, self.tree.recordings.values())) > 1

    @property
    def is_differential(self) -> bool:
        return self.has_two_runs and self.mode == "differential"

    @property
    def displayed_run(self) -> RunValues:
        """The run whose costs are the widths."""
        base, new = self.comparison.base, self.comparison.new
        has_new = self.tree is not None and self.tree.recordings[new]
        return base if base and (not has_new or (self.has_two_runs and self.mode == "baseline")) else new

    def list_widgets(self) -> tuple[str, ...]:
        return ("flame",) if self.tree else ("table",)

    def build_table_model(self) -> TableModel:
        unit, frame = self.comparison.unit, pl.DataFrame(schema={"name": pl.String})
        columns = [
            Column("name", "frame", lambda row: demangle_name(row["name"]), pl.col("name"), "left"),
            Column("base_inclusive", "baseline", lambda row: format_amount(row["base_inclusive"], unit)),
            Column("inclusive", "total", lambda row: format_amount(row["inclusive"], unit)),
            Column("change", "delta", render_frame_change),
        ]
        if (tree := self.tree) is None:
            return TableModel(frame, columns[:1], empty_message=NO_STACKS_MESSAGE)
        expand_wide_frames(tree.root, self.displayed_run, LAYOUT_DEPTH)
        runs = " → ".join(side.run for side in self.comparison.sides.values())
        title = runs if self.is_differential else self.displayed_run.run
        return TableModel(
            pl.DataFrame([self.frame_values.get_row(tree.root).values]),
            columns if self.comparison.base else [columns[0], columns[2]],
            headline=self._render_headline(tree),
            breadcrumb=list(filter(None, (tree.root.name, title))),
        )

    def _render_headline(self, tree: CallTree) -> StyledText:
        comparison, label = self.comparison, get_cost_label(self.comparison)
        line: list[str | Span] = [Span("width: ", "dim"), label]
        if comparison.base:
            line.append(f" in {self.displayed_run.run}")
        if self.is_differential and comparison.base:
            line += ["  ", Span("regressed!", "worse"), " ", Span("improved✓", "better")]
            if share := compute_baseline_only_share(self.session, tree, comparison.base, comparison.new):
                line += [Span(f"  only in {comparison.baseline}: ", "dim"), format_percent(share)]
        elif missing := [side.run for side in comparison.sides.values() if not tree.recordings[side]]:
            line.append(Span(f"  no call stacks in {missing[0]}", "unsure"))
        notes = self.describe_trees([tree])
        return [*line, *(Span(f"  {note}", "unsure") for note in notes)]

    def render_details(self, cursor: CursorPosition, width: int) -> Sequence[StyledText]:
        frame, first_rank = cursor.row["selection"]
        lines = list(self.render_costs(cursor.row, self.frame_values.get_row(frame.tree.root)))
        path: list[StyledText] = (
            [[Span("path   ", "dim"), _format_path(frame, width - 7)]] if frame.depth else []
        )
        return [*(lines if first_rank is None else lines[:1]), *path]

    def list_detail_sections(self, cursor: CursorPosition) -> Iterator[DetailSection]:
        yield from super().list_detail_sections(cursor)
        yield from self._chart_children(*cursor.row["selection"])
        # These two charts are of the compared run, and of all call paths.
        comparison, node = self.comparison, cursor.row["node"]
        if self.tree and (self.is_differential or not comparison.base):
            yield from chart_top_symbols(comparison, comparison.get_node(self.tree.benchmark))
            if node is not None:
                yield from chart_hottest_lines(self.session, comparison, comparison.get_node(node))

    def list_charted_children(self, frame: CallFrame, first_rank: int | None) -> list[CallFrame]:
        """Return the children with the largest delta, including removed ones, from `first_rank` by width."""
        base = self.comparison.base if self.is_differential else None
        displayed = set(
            frame.rank_children(self.displayed_run).rows[:first_rank].tolist() if first_rank else ()
        )
        ranked = frame.rank_children(self.displayed_run, base).rows[: len(displayed) + _MAX_LISTED_CHILDREN]
        rows = [row for row in ranked.tolist() if row not in displayed][:_MAX_LISTED_CHILDREN]
        return [frame.get_child(row) for row in rows]

    def _chart_children(self, frame: CallFrame, first_rank: int | None) -> Iterator[DetailSection]:
        children = self.frame_values.get_rows(self.list_charted_children(frame, first_rank))
        unit, title = self.comparison.unit, "Callers" if self.is_inverted and frame.depth else "Callees"
        key = "base_inclusive" if self.displayed_run is self.comparison.base else "inclusive"

        def create_bar(child: Row) -> ValueBar:
            text = format_amount(child[key], unit)
            if self.is_differential and child["delta"] is not None:
                text += f" {render_frame_change(child).text:>8}"
            return ValueBar(
                abbreviate_symbol(child["name"]),
                child[key] or 0,
                text,
                get_bar_style(child["verdict"] if self.is_differential else None),
            )

        if children:
            yield create_value_section(
                title, f"total {get_cost_label(self.comparison)}", list(map(create_bar, children))
            )

    def get_details_title(self, cursor: CursorPosition) -> StyledText:
        if cursor.row["node"] is None:
            return format_count(cursor.row["merged_count"], "narrow frame")
        return super().get_details_title(cursor)

    def get_details_caption(self, cursor: CursorPosition) -> StyledText:
        node, notes = cursor.row["node"], []
        if node is not None and (binary := self.comparison.index.nodes["binary"][node]):
            notes.append(binary)
        if self.tree and self.has_two_runs:
            count = min(map(len, self.tree.recordings.values()))
            if count > 1 or not self.comparison.is_exact:
                notes.append(f"median, n={count}" if count > 1 else "n=1: no CI")
        return "  ".join(notes)

    def create_table_view(self) -> CallTreeView:
        benchmark = self.tree.root.name if self.tree else None
        return CallTreeView(
            self.session, self.options, self.is_narrow, self.run, self.is_inverted, self.table_type, benchmark
        )

    def prefetch_results(self) -> None:
        """Prepare this graph to its full depth, then its table, its inverse and its baseline."""
        for side in self.comparison.sides.values():
            get_inclusive_costs(self.session, side)
        if self.tree:
            self.build_table_model()
            expand_wide_frames(self.tree.root, self.displayed_run, _MAX_PREFETCH_DEPTH)
            self.create_table_view().build_table_model()
            replace(self, is_inverted=not self.is_inverted).build_table_model()
            replace(self, mode="baseline").build_table_model()

    def get_export_view(self) -> View:
        return replace(self.create_table_view(), is_complete=True)

    def create_cursor(self, row: MappingRow) -> CursorPosition:
        return CursorPosition(row, self.table_model.columns[0])

    ACTIONS = (
        ViewAction(
            "d",
            "diff",
            "Show the differential graph, the baseline, or the compared run",
            lambda view, _: replace(view, mode=_NEXT_MODES[view.mode]),
            lambda view: view.has_two_runs,
            needs_row=False,
            unavailable_reason="A differential graph needs call stacks in two runs",
        ),
        INVERT_ACTION,
        *TABLE_ACTIONS,
        ViewAction(
            "v",
            "call tree",
            "Show the call tree as a table",
            lambda view, _: NavigationTarget(view.create_table_view()),
            needs_row=False,
        ),
    )


def _format_path(frame: CallFrame, width: int) -> str:
    """Return as many of the last names of the path of `frame` as fit into `width`."""
    text = abbreviate_symbol(frame.name)
    while frame.parent and frame.parent.depth:
        frame = frame.parent
        if len(candidate := f"{abbreviate_symbol(frame.name)} › {text}") > width - 5:
            return f"… › {text}"
        text = candidate
    return text
