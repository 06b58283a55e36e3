"""The Callers view: a symbol's callers and callees, each with the cost of the stacks through that call."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial

import polars as pl

from perfdive.analysis.formatting import format_quantity
from perfdive.analysis.symbols.messages import append_unit, format_amount, get_cost_label
from perfdive.analysis.symbols.names import demangle_name, demangle_names
from perfdive.immutable import value_class
from perfdive.views.cells import Span, StyledText, render_change, render_share_bar
from perfdive.views.symbols.base import NO_STACKS_MESSAGE, FunctionView, create_delta_column, rank_by_delta
from perfdive.views.table import (
    ActionResult,
    Column,
    CursorPosition,
    DetailSection,
    NavigationTarget,
    Row,
    TableModel,
    build_verdict_filters,
)
lazy from perfdive.analysis.symbols.callgraph import compare_calls, describe_calls
lazy from perfdive.views.symbols.details import chart_calls, chart_hottest_lines

_RELATION_CAPTIONS = {
    "inclusive": "total; recursion counts once",
    "self": "self",
    "caller": "caller",
    "callee": "callee, with its own callees",
}
_NAME_STYLES = {None: "accent", "inclusive": "bold", "self": "dim"}
_BAR_WIDTH = 8


@value_class
class CallGraphView(FunctionView):
    TAB = "Callers"

    def build_table_model(self) -> TableModel:
        node = self.comparison.index.find_node(self.benchmark, self.binary, self.symbol)
        calls = None if node is None else compare_calls(self.comparison, node)
        model = TableModel(
            pl.DataFrame(schema={"name": pl.String}),
            [Column("name", "symbol", _render_name, pl.col("name"), "left", "symbol")],
            caption=self.caption,
            empty_message=NO_STACKS_MESSAGE,
            breadcrumb=self.breadcrumb,
        )
        if calls is None or calls.is_empty():
            return model
        frame = _build_tree(calls)
        return replace(
            model,
            frame=frame,
            columns=[*model.columns, *self._build_columns(frame)],
            headline=describe_calls(self.comparison, calls),
            default_sort_key=rank_by_delta("cost"),
            get_search_text=lambda: demangle_names(frame["name"]),
            empty_message="No calls.",
            quick_filters=build_verdict_filters(pl.col("verdict")) if self.comparison.base else {},
        )

    def _build_columns(self, frame: pl.DataFrame) -> Iterator[Column]:
        comparison, run = self.comparison, self.comparison.new.run
        for prefix, side in comparison.sides.items():
            key, title = f"{prefix}cost", side.run if comparison.base else get_cost_label(comparison)
            render_cell = partial(_render_cost, key, comparison.unit)
            yield Column(key, title, render_cell, pl.col(key), run=side.run, group=side.run, role="value")
        if frame["delta"].count():
            yield Column(
                "change",
                "delta",
                lambda row: render_change(row["change"], row["verdict"]),
                pl.col("change"),
                run=run,
                group=run,
                role="delta",
            )
            yield create_delta_column(comparison.unit, priority=2)
        yield Column("share", "% of total", _render_share, pl.col("share"), "left", priority=1)
        if (frame["binary"] != "").any():
            yield Column(
                "binary",
                "binary",
                lambda row: Span(row["binary"] or "", "dim"),
                pl.col("binary"),
                "left",
                "end",
                priority=0,
            )

    def open_row(self, cursor: CursorPosition) -> ActionResult:
        if cursor.row["node"] is None:
            return None
        _, binary, symbol = self.comparison.index.get_path(cursor.row["node"])
        return NavigationTarget(replace(self, binary=binary, symbol=symbol))

    def render_details(self, cursor: CursorPosition, width: int) -> Sequence[StyledText]:
        row, unit, sides = cursor.row, self.comparison.unit, self.comparison.sides
        if row["relation"] is None:
            return ()
        fields = []
        for prefix, side in sides.items():
            cost, samples = row[f"{prefix}cost"], row[f"{prefix}samples"]
            text = "no call stacks" if cost is None else append_unit(format_amount(cost, unit), unit)
            text += "" if samples is None or unit == "samples" else f", {format_quantity(samples)} samples"
            fields.append((side.run, text))
        fields += [("binary", row["binary"])] if row["binary"] else []
        label_width = max(len(label) for label, _ in fields) + 2
        return [[Span(label.ljust(label_width), "dim"), text] for label, text in fields]

    def list_detail_sections(self, cursor: CursorPosition) -> Iterator[DetailSection]:
        yield from super().list_detail_sections(cursor)
        if cursor.row["relation"] in ("caller", "callee"):  # one more step along the call graph
            yield from chart_calls(self.comparison, self.comparison.get_node(cursor.row["node"]))
        elif (node := self.comparison.index.find_node(self.benchmark, self.binary, self.symbol)) is not None:
            yield from chart_hottest_lines(self.session, self.comparison, self.comparison.get_node(node))

    def get_details_title(self, cursor: CursorPosition) -> StyledText:
        return demangle_name(cursor.row["symbol"] or cursor.row["name"])

    def get_details_caption(self, cursor: CursorPosition) -> StyledText:
        return _RELATION_CAPTIONS.get(cursor.row["relation"], "")

    def build_records(self, rows: pl.Series) -> pl.DataFrame:
        if (frame := self.table_model.frame).is_empty():
            return frame
        run, unit = pl.lit(self.comparison.new.run), pl.lit(self.comparison.unit, pl.String)
        calls = frame[rows].drop_nulls("relation").with_columns(run=run, unit=unit)
        return calls.select(
            "relation", "binary", "symbol", "run", "cost", "base_cost", "unit", "change", "verdict"
        )


def _build_tree(calls: pl.DataFrame) -> pl.DataFrame:
    """Return the symbol's total, a branch of its callers, and a branch of its callees and self cost."""
    relation, cost = pl.col("relation"), pl.coalesce("cost", "base_cost")
    names = ["callers", "callees"] if (calls["relation"] == "caller").any() else ["callees"]
    branches = pl.DataFrame({"name": names, "key": names, "open": True}).with_row_index("pin", offset=1)
    rows = calls.with_columns(
        name=pl.when(relation == "self").then(pl.lit("(self)")).otherwise("symbol"),
        key=pl.concat_str(relation, "binary", "symbol", separator="\n"),
        parent=pl.when(relation == "caller")
        .then(0)
        .when(relation != "inclusive")
        .then(len(names) - 1)
        .cast(pl.UInt32),
        pin=pl.lit(0),
        open=False,
        share=(cost / cost.first()).fill_nan(None),
    )
    return pl.concat([branches, rows], how="diagonal_relaxed")


def _render_name(row: Row) -> StyledText:
    return Span(demangle_name(row["name"]), _NAME_STYLES.get(row["relation"], ""))


def _render_cost(key: str, unit: str | None, row: Row) -> StyledText:
    return format_amount(row[key], unit)


def _render_share(row: Row) -> StyledText:
    share = row["share"]
    return "" if share is None else render_share_bar(share, _BAR_WIDTH)
