"""The base of the pane's two tables: series as rows and runs as columns, or transposed."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import cached_property, partial
from typing import NamedTuple

import polars as pl

from perfdive.analysis.counters.comparison import CounterComparison, compare_counters
from perfdive.analysis.counters.derived import compute_samples
from perfdive.analysis.counters.findings import build_headline
from perfdive.analysis.counters.prefixes import find_run_prefix
from perfdive.analysis.counters.priority import compute_change_magnitudes, compute_priorities
from perfdive.analysis.session import cache_per_owner
from perfdive.immutable import value_class
from perfdive.views.cells import Span, StyledText, highlight_status
from perfdive.views.charts import clamp_change, compute_change_extent, create_bar_column, render_delta_bar
from perfdive.views.counters.cell_renderer import MULTIPLEXED_MARK, NOTE_MARK, CellRenderer
from perfdive.views.counters.columns import (
    CounterLayout,
    DisplayMode,
    TransposedTable,
    build_run_columns,
    build_transposed_table,
    select_filter_flags,
)
from perfdive.views.table import (
    ActionResult,
    Column,
    CursorPosition,
    DetailSection,
    PromptRequest,
    Row,
    StatusMessage,
    TableModel,
    View,
    ViewAction,
)
lazy from perfdive.views.counters.details import CellDetails

_MAX_REPORTED_VALUE_COLUMNS = 8  # a report of more runs has only their deltas
_MAX_TRANSPOSED_SERIES = 500  # their columns are all built at once
_MAX_PREFETCHED_BASELINES = 4
_NEXT_MODE: dict[DisplayMode, DisplayMode] = {"both": "deltas", "deltas": "values", "values": "both"}


class RunOrder(NamedTuple):
    benchmark: str
    metric: str
    descending: bool = False


@value_class
class CounterTableView(View):
    mode: DisplayMode = "both"
    is_transposed: bool = False
    run_order: RunOrder | None = None

    def build_rows(self) -> pl.DataFrame:
        """Return the table's frame, in which a group's header has a null `series`."""
        raise NotImplementedError

    def get_name_title(self) -> str:
        raise NotImplementedError

    def get_benchmark(self) -> str | None:
        """Return the displayed benchmark, if the table has only one."""
        return None

    def get_denominator(self) -> str | None:
        return None

    def get_name_prefix(self) -> str:
        """Return the common prefix to omit from the rows' names."""
        return ""

    def build_extra_columns(self, run_index: int) -> list[Column]:
        return []

    @cached_property
    def comparison(self) -> CounterComparison:
        return compare_counters(self.session, self.options, self.get_denominator())

    @property
    def runs(self) -> tuple[str, ...]:
        return self.comparison.summary.runs

    @cached_property
    def layout(self) -> CounterLayout:
        comparison, order = self.comparison, self.run_order
        indices = sorted(range(len(comparison.runs)), key=lambda i: comparison.runs[i] != comparison.baseline)
        if (
            order
            and (cells := comparison.cells.filter(benchmark=order.benchmark, metric=order.metric)).height
        ):
            values = cells.head(len(indices)).select(pl.when(pl.col("failure").is_null()).then("value"))
            indices = values.to_series().arg_sort(descending=order.descending, nulls_last=True).to_list()
        return CounterLayout(
            comparison, CellRenderer(comparison), indices, find_run_prefix(comparison.runs), self.mode
        )

    @cached_property
    def _rows(self) -> pl.DataFrame:
        return self.build_rows()

    @cached_property
    def _series_rows(self) -> pl.DataFrame:
        """The rows that are series, in their default order."""
        keys = [name for name in ("parent", "pin") if name in self._rows]
        rows = self._rows.drop_nulls("series")
        return rows.sort(*keys, -pl.col("rank"), maintain_order=True)

    @cached_property
    def _transposed_table(self) -> TransposedTable:
        return build_transposed_table(self.layout, self._series_rows.head(_MAX_TRANSPOSED_SERIES))

    def build_table_model(self) -> TableModel:
        if self.is_transposed:
            frame, columns, _ = self._transposed_table
        else:
            render_name = partial(_render_name, self.get_name_prefix())
            name = Column("name", self.get_name_title(), render_name, pl.col("name"), "left", "middle")
            columns = [
                name,
                *build_run_columns(self.layout, self._find_extreme_runs(), self.build_extra_columns),
            ]
            frame = self._rows
            if len(self.comparison.runs) == 2 and self.mode != "values":
                columns.append(create_bar_column(self._draw_delta_bar, priority=0))
        benchmark = self.get_benchmark()
        scope = benchmark if len(self.comparison.benchmarks) > 1 else None
        findings = build_headline(self.session, self.options, scope) if self.has_headline else []
        return TableModel(
            frame,
            columns,
            [
                span
                for finding in findings
                for span in (Span("; "), *highlight_status(finding.text, finding.verdict or ""))
            ][1:],
            self._format_caption(),
            default_sort_key=None if self.is_transposed else pl.col("rank"),
            breadcrumb=(benchmark,) if benchmark else (),
            quick_filters={
                "regressions": pl.col("has_regression").fill_null(False),
                "improvements": pl.col("has_improvement").fill_null(False),
            },
        )

    @cached_property
    def _bar_extent(self) -> tuple[float, ...]:
        cells = self.comparison.cells.select("change", "verdict")
        first_cells = self._rows["series"].drop_nulls() * 2
        changes = cells[pl.concat([first_cells, first_cells + 1])].drop_nulls("verdict")["change"]
        return compute_change_extent((changes.min(), changes.max()))

    def _draw_delta_bar(self, row: Row, width: int) -> StyledText:
        if row["series"] is None:
            return ""
        run = 1 - self.comparison.runs.index(self.comparison.baseline)
        change, verdict = (
            self.layout.renderer.get_field(name, row["series"], run) for name in ("change", "verdict")
        )
        return render_delta_bar(clamp_change(change) if verdict else 0, verdict, self._bar_extent, width)

    def _find_extreme_runs(self) -> dict[str, str]:
        """Return the most improved and the most regressed run of the first row, with their verdicts."""
        cells = self.comparison.get_cells(self._series_rows["series"].head(1), "run", "change", "verdict")
        changed = cells.filter(pl.col("verdict").is_in(["better", "worse"]))
        extremes = changed.sort(pl.col("change").abs(), descending=True).unique("verdict", keep="first")
        return dict(extremes["run", "verdict"].iter_rows())

    def _format_caption(self) -> str:
        comparison, denominator, prefix = self.comparison, self.get_denominator(), self.layout.run_prefix
        parts = [
            denominator and f"per {denominator}",
            prefix and f"{prefix}…",
            len(comparison.runs) > 1 and f"baseline {self.layout.abbreviate_run(comparison.baseline)}",
            self.run_order and f"runs by {self.run_order.metric}",
            comparison.cells["running_fraction"].count() and f"{MULTIPLEXED_MARK} multiplexed",
            comparison.cells["note"].count() and f"{NOTE_MARK} see notes",
        ]
        if self.is_transposed and self._series_rows.height > _MAX_TRANSPOSED_SERIES:
            parts.append(f"first {_MAX_TRANSPOSED_SERIES} of {self._series_rows.height:,}")
        return "  ".join(str(part) for part in parts if part)

    def find_row_path(self, name: str | None) -> tuple[str, ...]:
        rows = self._series_rows.filter(pl.col("name").eq_missing(name))
        if name is None or rows.is_empty():
            return ()
        parent = rows["parent"][0] if "parent" in rows else None
        return (name,) if parent is None else (self._rows["name"][parent], name)

    def find_column_key(self, run: str | None) -> str | None:
        """Return the key of the delta column of `run`, or else of its value column."""
        columns = [column for column in self.table_model.columns if run is not None and column.run == run]
        return min(columns, key=lambda column: column.role != "delta").key if columns else None

    def get_cell_at(self, cursor: CursorPosition) -> tuple[int | None, str | None]:
        """Return the series and the run under `cursor`."""
        if self.is_transposed:
            return self._transposed_table.series_by_column.get(cursor.column.key), cursor.row["key"]
        return cursor.row["series"], cursor.column.run

    def get_run_at(self, cursor: CursorPosition) -> str | None:
        return self.get_cell_at(cursor)[1]

    def _get_details(self, cursor: CursorPosition) -> CellDetails | None:
        series, run = self.get_cell_at(cursor)
        if series is None and self.is_transposed and self._series_rows.height:
            series = self._series_rows["series"][0]
        elif series is None and "parent" in self._rows.columns:  # a group's heading shows its first member
            series = next(iter(self._series_rows.filter(parent=cursor.row.id)["series"]), None)
        if series is None:
            return None
        return CellDetails(self.session, self.options, self.layout, series, run, self.get_denominator())

    def list_detail_sections(self, cursor: CursorPosition) -> Iterator[DetailSection]:
        if details := self._get_details(cursor):
            yield from details.list_sections(lists_benchmarks=self.get_benchmark() is not None)

    def list_supplementary_sections(self, cursor: CursorPosition) -> Iterator[DetailSection]:
        if details := self._get_details(cursor):
            yield from details.chart_members()

    def get_supplement_label(self) -> str:
        has_geomean = self.comparison.series["is_geomean"][self._series_rows["series"]].any()
        return "geomean charts" if has_geomean and (self.comparison.cells["n"] > 1).any() else ""

    def get_details_title(self, cursor: CursorPosition) -> StyledText:
        return details.format_title() if (details := self._get_details(cursor)) else str(cursor.row["name"])

    def get_details_caption(self, cursor: CursorPosition) -> StyledText:
        return details.format_caption() if (details := self._get_details(cursor)) else ""

    def list_next_views(self, cursor: CursorPosition) -> list[View]:
        """Return the views after `b` and `x` on the cursor's run, and after `b` on each of a few runs."""
        runs, run = self.comparison.runs, self.get_run_at(cursor)
        choices = [self.options.with_baseline(run), self.options.with_hidden_run(run)] if run else []
        if len(runs) <= _MAX_PREFETCHED_BASELINES:
            choices += [self.options.with_baseline(other) for other in runs if other != run]
        return [replace(self, options=options) for options in choices]

    def get_report_view(self) -> View:
        exceeds_column_limit = (
            len(self.comparison.runs) > _MAX_REPORTED_VALUE_COLUMNS and not self.is_transposed
        )
        return replace(self, mode="deltas") if exceeds_column_limit and self.mode == "both" else self

    def build_records(self, rows: pl.Series) -> pl.DataFrame:
        runs = pl.Series("run_index", self.layout.run_indices, pl.UInt32)
        outer, inner = (
            (runs, self._series_rows["series"]) if self.is_transposed else (self._rows["series"], runs)
        )
        selected = outer.gather(rows).drop_nulls().to_frame()
        pairs = selected.join(inner.to_frame(), how="cross", maintain_order="left_right")
        return self.comparison.build_records(
            self.comparison.cells[pairs["series"] * len(runs) + pairs["run_index"]]
        )

    def _order_runs(self, cursor: CursorPosition) -> ActionResult:
        series, _ = self.get_cell_at(cursor)
        if series is None:
            return StatusMessage("Select a row with values to order the runs")
        ascending = RunOrder(*self.comparison.series["benchmark", "metric"].row(series))
        descending = ascending._replace(descending=True)
        next_orders: dict[RunOrder | None, RunOrder | None] = {ascending: descending, descending: None}
        return replace(self, run_order=next_orders.get(self.run_order, ascending))

    def _prompt_for_formula(self, _: CursorPosition | None) -> ActionResult:
        def add_formula(text: str) -> ActionResult:
            formulas = (*self.options.formulas, text)
            compute_samples(self.session, formulas)  # raises while the prompt can display the error
            return replace(self.options, formulas=formulas)

        return PromptRequest("Derived metric (name=expression)", add_formula)


@cache_per_owner
def list_series(comparison: CounterComparison) -> pl.DataFrame:
    """Return the series, with their highest `priority`, the `run_index` of their max delta, and flags."""
    cells, shape = comparison.cells, (-1, len(comparison.runs))
    flags = cells.select(
        is_empty=(pl.col("value").is_null() & pl.col("failure").is_null()).reshape(shape).arr.all(),
        **select_filter_flags(lambda flag: flag.reshape(shape).arr.any()),
    )
    magnitudes = compute_change_magnitudes(cells)
    return comparison.series.with_columns(
        *flags,
        priority=compute_priorities(comparison, cells, magnitudes).reshape(shape).arr.max(),
        run_index=magnitudes.reshape(shape).arr.arg_max(),
    )


def _render_name(prefix: str, row: Row) -> StyledText:
    if row["series"] is None:
        return [
            Span(row["name"], "bold" if row["open"] else "dim"),
            Span(f" ({row['member_count']:,})", "dim"),
        ]
    if prefix and not row["pin"]:
        return [Span("…", "dim"), row["name"].removeprefix(prefix)]
    return Span(row["name"], "bold" if row["pin"] else "")


def _has_several_runs(view: CounterTableView) -> bool:
    return len(view.comparison.runs) > 1


TABLE_ACTIONS = (
    ViewAction(
        "v",
        "values",
        "Show values and deltas, deltas only, or values only",
        lambda view, _: replace(view, mode=_NEXT_MODE[view.mode]),
        _has_several_runs,
        needs_row=False,
        unavailable_reason="No deltas: there is only one run",
    ),
    ViewAction(
        "t",
        "transpose",
        "Swap the rows and the runs",
        lambda view, _: replace(view, is_transposed=not view.is_transposed),
        needs_row=False,
    ),
    ViewAction(
        "o",
        "order runs",
        "Order the runs by this row; again to reverse, and again to undo",
        CounterTableView._order_runs,
        _has_several_runs,
        unavailable_reason="Nothing to order: there is only one run",
    ),
    ViewAction(
        "=",
        "new metric",
        "Add a derived metric, as name=expression",
        CounterTableView._prompt_for_formula,
        needs_row=False,
    ),
)


def group_rows(rows: pl.DataFrame, group: pl.Expr, groups: Sequence[str]) -> pl.DataFrame:
    """Add a header for each of `groups` that has rows. A row with a null `group` stays at the top level.

    Empty rows go last, and a group that has no others starts collapsed.
    """
    rank = pl.when("is_empty").then(-1.0).otherwise(pl.col("rank").fill_null(0))
    fields = ("name", "series", "run_index", "pin", "is_empty", "has_regression", "has_improvement")
    rows = rows.select(*fields, rank=rank, group=group.cast(pl.String))
    sizes = rows.group_by(name="group").agg(member_count=pl.len(), open=~pl.col("is_empty").all())
    if sizes.height < 2:
        return rows.drop("group")
    headers = pl.DataFrame({"name": groups}, {"name": pl.String}).join(
        sizes, on="name", maintain_order="left"
    )
    headers = headers.with_columns(pin=pl.int_range(1, pl.len() + 1, dtype=pl.Int32))  # fixes their order
    parent = pl.col("group").cast(pl.Enum(headers["name"])).to_physical().cast(pl.UInt32)
    return pl.concat([headers, rows.with_columns(parent=parent).drop("group")], how="diagonal")
