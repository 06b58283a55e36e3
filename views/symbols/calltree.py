"""The call tree as a table: a row for each call path."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import cached_property, partial

import polars as pl

from perfdive.analysis.session import Session, cache_in_session
from perfdive.analysis.symbols.comparison import SymbolComparison
from perfdive.analysis.symbols.messages import append_unit, format_amount, get_cost_label
from perfdive.analysis.symbols.names import demangle_name
from perfdive.immutable import identity_class, value_class
from perfdive.views.cells import Span, StyledText
from perfdive.views.symbols.base import NO_STACKS_MESSAGE, create_delta_column, rank_by_delta
from perfdive.views.symbols.calltree_base import (
    INVERT_ACTION,
    ROOT_NAME,
    TABLE_ACTIONS,
    CallPathView,
    MappingRow,
    render_frame_change,
)
from perfdive.views.symbols.rows import get_search_text
from perfdive.views.table import Column, CursorPosition, Row, TableModel, View, build_verdict_filters
lazy from perfdive.analysis.symbols.calltree import CallTree, get_call_tree, list_call_benchmarks
lazy from perfdive.analysis.symbols.calltree_comparison import compare_amounts
lazy from perfdive.analysis.symbols.calltree_rows import TreeRows, build_paths, concatenate_trees, expand_tree

# These limits apply to the table. JSON and CSV have every frame.
_MAX_TABLE_DEPTH = 256
_MIN_LARGE_TREE_SHARE, _MAX_SMALL_TREE_STACKS = 1e-4, 20_000
_MIN_OPEN_SHARE = 0.05


@identity_class
class _CallTreeRows:
    frames: Sequence[pl.DataFrame]  # one for each comparison, row for row
    trees: Sequence[CallTree]


@value_class
class CallTreeView(CallPathView):
    benchmark: str | None = None  # by default, every benchmark
    is_report: bool = False  # includes every run
    is_complete: bool = False  # ignores the limits of the table

    HELP_TITLE = "Call tree"

    @cached_property
    def comparisons(self) -> tuple[SymbolComparison, ...]:
        return self.list_comparisons() if self.is_report else (self.comparison,)

    @cached_property
    def _table(self) -> _CallTreeRows | None:
        return _build_tree_table(
            self.session, self.comparisons, self.benchmark, self.is_inverted, self.is_complete
        )

    def build_table_model(self) -> TableModel:
        comparison = self.comparison
        name = Column("name", "frame", _render_name, pl.col("name"), "left", "symbol")
        if (table := self._table) is None:
            return TableModel(
                pl.DataFrame(schema={"name": pl.String}), [name], empty_message=NO_STACKS_MESSAGE
            )
        frame = table.frames[0]
        is_single = not frame["root"][-1]
        runs = ", ".join(other.new.run for other in self.comparisons)
        notes = [f"{comparison.baseline} → {runs}" if comparison.base else runs, get_cost_label(comparison)]
        breadcrumb = [comparison.index.names[frame["node"][0]] if is_single else "", "call tree"]
        return TableModel(
            frame,
            [name, *self._build_columns(table)],
            headline=self._render_headline(table, is_single),
            caption=", ".join(filter(None, notes)),
            default_sort_key=rank_by_delta("inclusive"),
            root=0 if is_single else None,
            get_search_text=lambda: get_search_text(self.session).gather(frame["node"]),
            is_search_text_lowercase=True,
            empty_message="No frames.",
            breadcrumb=list(filter(None, breadcrumb)),
            quick_filters=build_verdict_filters(pl.col("verdict")) if comparison.base else {},
        )

    def _render_headline(self, table: _CallTreeRows, is_single: bool) -> StyledText:
        frame, unit, line = table.frames[0], self.comparison.unit, list[str | Span]()
        if is_single:
            root = MappingRow(0, frame.row(0, named=True))
            totals = [root[f"{prefix}inclusive"] for prefix in self.comparison.sides]
            values = " → ".join(
                "no call stacks" if cost is None else format_amount(cost, unit) for cost in totals
            )
            change = render_frame_change(root)
            line += [f"total {append_unit(values, unit)}"]
            line += [" ", Span(change.text.rstrip(), change.style)] if change.text else []
        notes = self.describe_trees(table.trees)
        notes += ["… marks a frame whose callees are merged into it"] if frame["is_truncated"].any() else []
        for note in notes:
            line += ["; ", note] if line else [note]
        return line

    def _build_columns(self, table: _CallTreeRows) -> Iterator[Column]:
        comparison, frame = self.comparison, table.frames[0]
        unit, totals = comparison.unit, frame["inclusive"]

        def render_share(name: str, row: Row) -> StyledText:
            total = totals[row["root"]]
            return f"{row[name] / total:.1%}" if total and row[name] else ""

        for key, title, name in (("total_share", "total%", "inclusive"), ("share", "self%", "cost")):
            if name == "inclusive" or not self.is_inverted:
                yield Column(key, title, partial(render_share, name), pl.col(name), priority=2)
        for prefix, side in comparison.sides.items():
            key, title = f"{prefix}inclusive", side.run if comparison.base else "total"
            render_cell = partial(_render_amount, frame[key], unit)
            yield Column(key, title, render_cell, pl.col(key), run=side.run, group=side.run, role="value")
        if comparison.base:
            run = comparison.new.run
            yield Column(
                "change", "delta", render_frame_change, pl.col("change"), run=run, group=run, role="delta"
            )
            yield create_delta_column(unit, priority=1)
        render_self = partial(_render_amount, frame["cost"], unit)
        is_hidden = comparison.base is not None or self.is_inverted
        yield Column("cost", "self", render_self, pl.col("cost"), priority=0, is_hidden=is_hidden)
        for other, rows in zip(self.comparisons[1:], table.frames[1:], strict=True):
            run = other.new.run
            yield Column(f"value {run}", run, partial(_render_amount, rows["inclusive"], other.unit), run=run)
            yield Column(f"change {run}", "delta", partial(_render_other_change, rows))

    def render_details(self, cursor: CursorPosition, width: int) -> Sequence[StyledText]:
        root = MappingRow(0, self.table_model.frame.row(cursor.row["root"], named=True))
        binary = self.comparison.index.nodes["binary"][cursor.row["node"]]
        return [*self.render_costs(cursor.row, root), *([[Span("binary ", "dim"), binary]] if binary else [])]

    def prefetch_results(self) -> None:
        replace(self, is_inverted=not self.is_inverted).build_table_model()

    def get_report_view(self) -> View:
        return replace(self, is_report=True)

    def get_records_view(self) -> View:
        return replace(self, is_report=True, is_complete=True)

    def build_records(self, rows: pl.Series) -> pl.DataFrame:
        if (table := self._table) is None:
            return pl.DataFrame()
        frame, names = table.frames[0], self.comparison.index.nodes
        rows = rows.filter(frame["depth"].gather(rows) > 0)
        nodes, paths = frame["node"].gather(rows), build_paths(frame, rows)
        records = [
            values[rows].select(
                pl.int_range(pl.len()).alias("index"),
                pl.lit("frame").alias("level"),
                *(names[name].gather(nodes) for name in ("benchmark", "binary")),
                pl.lit(comparison.new.run).alias("run"),
                paths,
                pl.col("name").alias("symbol"),
                pl.col("depth") - 1,
                *("cost", "base_cost", "inclusive", "base_inclusive"),
                pl.lit(comparison.unit, pl.String).alias("unit"),
                *("change", "verdict"),
                is_estimated="is_estimated",
                is_truncated="is_truncated",
            )
            for comparison, values in zip(self.comparisons, table.frames, strict=True)
        ]
        if len(records) == 1:
            return records[0].drop("index")
        has_cost = pl.any_horizontal(pl.col("inclusive", "base_inclusive") > 0)
        return pl.concat(records).filter(has_cost).sort("index", maintain_order=True).drop("index")

    ACTIONS = (INVERT_ACTION, *TABLE_ACTIONS)


@cache_in_session
def _build_tree_table(
    session: Session,
    comparisons: tuple[SymbolComparison, ...],
    benchmark: str | None,
    is_inverted: bool,
    is_complete: bool,
) -> _CallTreeRows | None:
    runs = tuple(dict.fromkeys(side for comparison in comparisons for side in comparison.sides.values()))
    names = comparisons[0].index.names
    nodes = [node for node in list_call_benchmarks(session, runs) if benchmark in (None, names[node])]
    if not (trees := [get_call_tree(session, runs, node, is_inverted) for node in nodes]):
        return None
    parts = [expand_tree(tree) if is_complete else _expand_within_limits(session, tree) for tree in trees]
    rows = concatenate_trees(parts)
    name, total = pl.lit(names[rows["node"]]), pl.coalesce("inclusive", "base_inclusive")
    frames = [
        rows.hstack(compare_amounts(session, comparison, [part.amounts for part in parts])).with_columns(
            name=pl.when(name.fill_null("") == "", depth=0).then(pl.lit(ROOT_NAME)).otherwise(name),
            open=total >= total.gather("root") * _MIN_OPEN_SHARE,
        )
        for comparison in comparisons
    ]
    return _CallTreeRows(frames, trees)


@cache_in_session
def _expand_within_limits(_: Session, tree: CallTree) -> TreeRows:
    is_large = tree.is_estimated or len(tree.root.level.members) > _MAX_SMALL_TREE_STACKS
    return expand_tree(tree, _MIN_LARGE_TREE_SHARE if is_large else 0.0, _MAX_TABLE_DEPTH)


def _render_name(row: Row) -> StyledText:
    return [demangle_name(row["name"]), Span(" …" if row["is_truncated"] else "", "dim")]


def _render_amount(values: pl.Series, unit: str | None, row: Row) -> StyledText:
    return format_amount(values[row.id], unit)


def _render_other_change(frame: pl.DataFrame, row: Row) -> StyledText:
    return render_frame_change(MappingRow(row.id, frame.row(row.id, named=True)))
