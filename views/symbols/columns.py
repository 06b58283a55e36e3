"""The columns of the Symbols table. A column without a value in the displayed subtree is omitted."""

import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import cache, cached_property, partial

import polars as pl

from perfdive.analysis.formatting import find_common_prefix, format_change
from perfdive.analysis.session import Session, cache_in_session
from perfdive.analysis.symbols.comparison import SymbolComparison
from perfdive.analysis.symbols.messages import (
    CODE_LABELS,
    VECTOR_LABELS,
    format_amount,
    format_delta,
    format_vector_value,
    get_cost_label,
)
from perfdive.analysis.symbols.names import abbreviate_symbol, demangle_name
from perfdive.analysis.symbols.values import RunValues, get_inclusive_costs
from perfdive.analysis.thresholds import compute_change
from perfdive.immutable import value_class
from perfdive.views.cells import VERDICT_MARKS, Span, StyledText, render_bar, render_change
from perfdive.views.charts import compute_change_extent, create_bar_column, render_delta_bar
from perfdive.views.symbols.rows import SymbolTree, get_search_text
from perfdive.views.table import Column, Row

_UNNAMED_LABELS = {"benchmark": "(all)", "binary": "(unnamed binary)"}
_CODE_STYLES = {"same": "dim", "changed": "changed bold", "new": "changed", "gone": "changed"}
_HASH_LENGTH = 8
_BAR_WIDTH = 8
_MAX_UNABBREVIATED_TITLE_LENGTH, _MAX_TITLE_LENGTH = 10, 16
# The optional columns, in the order in which a narrow terminal drops them.
_DROP_ORDER = (
    *("md5", "base_size", "size", "size_change", "base_cost", "cost", "bar", *reversed(VECTOR_LABELS)),
    *("inclusive", "binary", "share", "impact", "note", "code"),
)


@value_class
class ColumnContext:
    session: Session
    comparisons: Sequence[SymbolComparison]  # more than one only in a report
    tree: SymbolTree
    root: int  # of the displayed subtree
    level: str  # of its top rows
    is_report: bool

    @property
    def comparison(self) -> SymbolComparison:
        return self.comparisons[0]

    @cached_property
    def row_mask(self) -> pl.Series:
        return self.tree.find_descendants(self.root)

    def has_values(self, column: pl.Series | None) -> bool:
        if column is None or not column.count():
            return False
        return column.null_count() < self.row_mask.sum() or (column.is_not_null() & self.row_mask).any()

    def has_run_values(self, name: str) -> bool:
        return any(self.has_values(side.columns.get(name)) for side in self.comparison.sides.values())


def build_columns(context: ColumnContext) -> list[Column]:
    comparison = context.comparison
    name_key = _create_lazy_sort_key(lambda: get_search_text(context.session), pl.String())
    required = [*_build_value_columns(context, comparison.measure), *_build_change_columns(context)]
    shares = [*_build_share_column(context), *_build_inclusive_columns(context)]
    status = [*_build_impact_column(context), *_build_code_column(context), *_build_note_column(context)]
    if comparison.measure == "size":
        secondary = list(_build_value_columns(context, "cost"))
    else:
        # With a profile, the explorer shows sizes in the details.
        secondary = [
            replace(column, is_hidden=not context.is_report) for column in _build_size_columns(context)
        ]
    columns = [*shares, *required] if comparison.base else [*required, *shares]
    columns += [*status, *secondary, *_build_attribute_columns(context)]
    return [
        Column("name", context.level, _render_name, name_key, "left", "symbol"),
        *(
            column
            if column in required or column.is_hidden
            else replace(column, priority=_DROP_ORDER.index(column.key))
            for column in columns
        ),
    ]


def describe_failure(comparison: SymbolComparison, benchmark: int) -> str:
    statuses = {
        side.run: side.failures[benchmark] for side in comparison.sides.values() if benchmark in side.failures
    }
    if len(statuses) == len(comparison.sides) and len(set(statuses.values())) == 1:
        return statuses[comparison.new.run]
    return ", ".join(f"{status} in {run}" for run, status in statuses.items())


def _create_lazy_sort_key(get_values: Callable[[], pl.Series], dtype: pl.DataType) -> pl.Expr:
    """Return a sort key for values in node order that the frame lacks, computed only when sorting."""

    def align_values(ids: pl.Series) -> pl.Series:
        values = get_values()
        return values.extend_constant(None, len(ids) - len(values))  # the frame also has a root row

    return pl.col("id").map_batches(align_values, dtype)


def _abbreviate_run(comparison: SymbolComparison, run: str) -> str:
    """Elide the leading words that long run names share."""
    runs = [side.run for side in comparison.sides.values()]
    if len(runs) > 1 and max(map(len, runs)) > _MAX_UNABBREVIATED_TITLE_LENGTH and run in runs:
        prefix = re.sub(r"[^\W_]*$", "", find_common_prefix(runs))
        run = f"…{run[len(prefix) :]}" if len(prefix) > 2 and prefix not in runs else run
    return run if len(run) <= _MAX_TITLE_LENGTH else f"…{run[1 - _MAX_TITLE_LENGTH :]}"


def _render_name(row: Row) -> StyledText:
    style = "dim" if row["level"] == "rest" or row["is_failed"] or not row["name"] else ""
    return Span(demangle_name(row["name"]) or _UNNAMED_LABELS.get(row["level"], "(unnamed)"), style)


def _render_amount(key: str, unit: str | None, row: Row) -> StyledText:
    return Span(format_amount(row[key], unit), "dim" if row["is_failed"] else "")


def _render_change(row: Row) -> StyledText:
    if row["change"] is None and row["move_peer"] is not None:
        return Span("moved ", "accent")
    return render_change(row["change"], row["verdict"])


def _render_size_delta(row: Row) -> StyledText:
    return format_delta(row["delta"], "B") if row["delta"] and (row["code"] or row["verdict"]) else ""


def _build_value_columns(context: ColumnContext, name: str) -> Iterator[Column]:
    """Yield each run's cost or size."""
    comparison = context.comparison
    unit, label = (comparison.unit, get_cost_label(comparison)) if name == "cost" else ("B", "size")
    for prefix, side in comparison.sides.items() if context.has_run_values(name) else ():
        key, run = prefix + name, _abbreviate_run(comparison, side.run)
        column = Column(
            key,
            f"{label} {run}" if comparison.base else label,
            partial(_render_amount, key, unit),
            pl.col(key),
            run=side.run,
        )
        if name == comparison.measure and comparison.base:
            yield replace(column, title=run, group=side.run, role="value", is_pinned=side is comparison.base)
        elif name == comparison.measure or name in side.columns:
            yield column


def _build_change_columns(context: ColumnContext) -> Iterator[Column]:
    comparison = context.comparison
    if comparison.base is None or not context.has_run_values(comparison.measure):
        return
    run = comparison.new.run
    if comparison.measure == "size":
        yield Column("delta", "size delta", _render_size_delta, pl.col("delta"), group=run)
    if context.has_values(comparison.frame["verdict"]) or context.has_values(comparison.frame["move_peer"]):
        yield Column("change", "delta", _render_change, pl.col("change"), group=run, role="delta")
    for other in context.comparisons[1:]:
        yield from _build_other_run_columns(other)


def _build_other_run_columns(comparison: SymbolComparison) -> Iterator[Column]:
    run, unit = comparison.new.run, comparison.unit if comparison.measure == "cost" else "B"
    values, changes, verdicts = comparison.frame.select(comparison.measure, "change", "verdict")
    value_key, change_key = (
        _create_lazy_sort_key(series.clone, series.dtype) for series in (values, changes)
    )
    yield Column(
        f"value {run}",
        _abbreviate_run(comparison, run),
        lambda row: format_amount(values[row.id], unit),
        value_key,
        run=run,
        group=run,
        role="value",
    )
    yield Column(
        f"change {run}",
        "delta",
        lambda row: render_change(changes[row.id], verdicts[row.id]),
        change_key,
        group=run,
        role="delta",
    )


def _build_share_column(context: ColumnContext) -> Iterator[Column]:
    """Yield a row's share of its benchmark in the compared run, and a benchmark's share of that run."""
    comparison = context.comparison
    measure, is_compared = comparison.measure, comparison.base is not None
    is_omitted = measure == "size" or context.level == "benchmark" or len(context.comparisons) > 1
    if (is_compared and is_omitted) or not context.has_run_values(measure):
        return
    values = comparison.frame[measure]
    run_total = comparison.aggregates.filter(~pl.col("is_failed"), level="benchmark")[measure].sum()

    def render_cell(row: Row) -> StyledText:
        total = run_total if row["level"] == "benchmark" else values[row["benchmark_node"]]
        if not total or row[measure] is None or row["is_failed"]:
            return "" if is_compared else render_change(None, row["verdict"])
        share = row[measure] / total
        return (
            f"{share:.1%}"
            if is_compared
            else [f"{share:6.1%} ", Span(render_bar(share, _BAR_WIDTH), "accent")]
        )

    total = (
        pl.when(level="benchmark").then(run_total).otherwise(pl.col(measure).gather(pl.col("benchmark_node")))
    )
    title = "self%" if measure == "cost" else "size%"
    yield Column(
        "share",
        title if is_compared else f" {title}",
        render_cell,
        pl.col(measure) / total,
        "right" if is_compared else "left",
    )


def _build_inclusive_columns(context: ColumnContext) -> Iterator[Column]:
    """Yield each run's cost including callees. Only the compared run's is displayed."""

    def build_column(prefix: str, side: RunValues) -> Column:
        get_costs = cache(lambda: get_inclusive_costs(context.session, side))

        def render_cell(row: Row) -> StyledText:
            total = side.get_value("cost", row["benchmark_node"])
            cost = get_costs()[row.id] if row["level"] == "symbol" else None
            return f"{cost / total:.1%}" if cost is not None and total else ""

        sort_key = _create_lazy_sort_key(get_costs, pl.Float64())
        return Column(f"{prefix}inclusive", f"{prefix}total%", render_cell, sort_key, is_hidden=bool(prefix))

    return (
        build_column(prefix, side)
        for prefix, side in context.comparison.sides.items()
        if side.has_inclusive_costs
    )


def _build_impact_column(context: ColumnContext) -> Iterator[Column]:
    """Yield a row's delta as a fraction of its benchmark's baseline cost."""
    comparison = context.comparison
    if comparison.measure == "size" or comparison.incomparable_reason or len(context.comparisons) > 1:
        return
    base_costs, changes = comparison.frame.select("base_cost", "change")

    def compute_impact(row: Row) -> float | None:
        benchmark = row["benchmark_node"]
        has_cost = row["cost"] is not None or row["base_cost"] is not None
        if row["delta"] is None or not has_cost or changes[benchmark] is None or not base_costs[benchmark]:
            return None
        return float(row["delta"] / base_costs[benchmark])

    def render_cell(row: Row) -> StyledText:
        if (impact := compute_impact(row)) is None:
            return ""
        is_minor = abs(impact) <= comparison.thresholds["cost"] or row["move_peer"] is not None
        return Span(format_change(impact) if impact < 1 else f"{impact:+.0%}", "dim" if is_minor else "")

    impact = pl.col("delta") / pl.col("base_cost").gather(pl.col("benchmark_node"))

    def draw_bar(row: Row, width: int) -> StyledText:
        value = compute_impact(row)
        return "" if value is None else render_delta_bar(value, row["verdict"], get_extent(), width)

    if context.has_values(comparison.frame["delta"]):
        get_extent = cache(
            partial(_compute_impact_extent, context.session, comparison, context.tree, context.root)
        )
        yield Column("impact", "impact", render_cell, impact)
        yield create_bar_column(draw_bar, priority=0)


@cache_in_session
def _compute_impact_extent(
    _: Session, comparison: SymbolComparison, tree: SymbolTree, root: int
) -> tuple[float, float]:
    """Only each benchmark's extreme deltas are divided: all impacts would take 40 bytes a row."""
    rows = comparison.frame["benchmark_node", "delta"].hstack(
        [tree.find_descendants(root).alias("is_visible")]
    )
    groups = rows.lazy().filter("is_visible").group_by("benchmark_node")
    nodes, *deltas = groups.agg(low=pl.min("delta"), high=pl.max("delta")).collect(engine="streaming")
    impacts = pl.concat([delta / comparison.frame["base_cost"][nodes] for delta in deltas]).fill_nan(None)
    return compute_change_extent((impacts.min(), impacts.max()))


def _build_size_columns(context: ColumnContext) -> Iterator[Column]:
    """Yield the size beside a cost, and its delta if any size changed."""
    comparison, frame = context.comparison, context.comparison.frame
    if not context.has_run_values("size"):
        return
    if not ((frame["size"] != frame["base_size"]) & context.row_mask).any():
        yield Column(
            "size",
            "size",
            lambda row: _render_amount("base_size" if row["size"] is None else "size", "B", row),
            pl.coalesce("size", "base_size"),
        )
        return

    def render_delta(row: Row) -> StyledText:
        if None in (row["base_size"], row["size"]) or row["base_size"] == row["size"] or row["is_failed"]:
            return ""
        verdict = comparison.size_verdicts[row.id]
        text = format_delta(row["size"] - row["base_size"], "B") + VERDICT_MARKS.get(verdict, " ")
        return Span(text, verdict if verdict in VERDICT_MARKS else "dim")

    yield from _build_value_columns(context, "size")
    yield Column(
        "size_change", "size delta", render_delta, compute_change(pl.col("base_size"), pl.col("size"))
    )


def _build_code_column(context: ColumnContext) -> Iterator[Column]:
    def render_cell(row: Row) -> StyledText:
        return Span(CODE_LABELS.get(row["code"], ""), _CODE_STYLES.get(row["code"], ""))

    if context.has_values(context.comparison.frame["code"]):
        yield Column("code", "code", render_cell, pl.col("code").cast(pl.String), "left")


def _build_note_column(context: ColumnContext) -> Iterator[Column]:
    comparison = context.comparison

    def render_cell(row: Row) -> StyledText:
        if row["move_peer"] is not None:
            peer = abbreviate_symbol(comparison.index.names[row["move_peer"]], 24)
            return Span(f"moved {'from' if row['delta'] > 0 else 'to'} {peer}", "accent")
        is_failed_benchmark = row["is_failed"] and row["level"] == "benchmark"
        return Span(describe_failure(comparison, row.id), "failed") if is_failed_benchmark else ""

    if (comparison.frame["is_failed"] & context.row_mask).any() or context.has_values(
        comparison.frame["move_peer"]
    ):
        yield Column("note", "note", render_cell, None, "left")


def _build_attribute_columns(context: ColumnContext) -> Iterator[Column]:
    comparison = context.comparison
    for name, title in VECTOR_LABELS.items():
        if context.has_run_values(name):
            yield _build_attribute_column(comparison, name, title, partial(format_vector_value, name))
    if context.tree.is_across_binaries:
        binaries = comparison.index.nodes["binary"]
        sort_key = _create_lazy_sort_key(lambda: binaries.cast(pl.String), pl.String())
        yield Column(
            "binary", "binary", lambda row: Span(binaries[row.id] or "", "dim"), sort_key, "left", "middle"
        )
    if context.has_run_values("md5"):
        column = _build_attribute_column(
            comparison, "md5", "code hash", lambda md5: str(md5)[:_HASH_LENGTH], "dim"
        )
        yield replace(column, align="left", is_hidden=comparison.measure == "cost" and not context.is_report)


def _build_attribute_column(
    comparison: SymbolComparison, name: str, title: str, format_value: Callable[[float], str], style: str = ""
) -> Column:
    """Return a column with one value where the runs agree, and "before → after" elsewhere."""
    columns = [side.columns[name] for side in comparison.sides.values() if name in side.columns]

    def render_cell(row: Row) -> StyledText:
        values = dict.fromkeys(value for column in columns if (value := column[row.id]) is not None)
        return Span(" → ".join(map(format_value, values)), style or ("changed" if len(values) > 1 else ""))

    return Column(name, title, render_cell, _create_lazy_sort_key(columns[-1].clone, columns[-1].dtype))
