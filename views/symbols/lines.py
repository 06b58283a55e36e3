"""The view of `--view lines`: the source lines of every function, by their change or their cost."""

from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property

import polars as pl

from perfdive.analysis.formatting import format_count
from perfdive.analysis.options import ComparisonOptions
from perfdive.analysis.session import Session
from perfdive.analysis.symbols.annotation import LINE
from perfdive.analysis.symbols.lines import LineComparison, compare_lines
from perfdive.analysis.symbols.lines_costs import has_line_costs
from perfdive.analysis.symbols.lines_findings import format_location
from perfdive.analysis.symbols.messages import get_cost_label
from perfdive.analysis.symbols.names import abbreviate_symbol, demangle_name, demangle_names
from perfdive.immutable import value_class
from perfdive.model import InputError
from perfdive.views.cells import Span, StyledText
from perfdive.views.symbols.annotate import AnnotateView
from perfdive.views.symbols.annotate_columns import NO_LINE_LABEL, build_cost_columns, render_share
from perfdive.views.symbols.annotate_details import render_line_details
from perfdive.views.symbols.base import RunPairView, create_delta_column, rank_by_delta
from perfdive.views.table import ActionResult, Column, CursorPosition, Row, TableModel, build_verdict_filters

NO_LINES_MESSAGE = (
    "No source lines: open the perf.data of a program built with -g, or a profile that has lines"
)


@value_class
class LinesView(RunPairView):
    TAB = "Annotate"
    HELP_TITLE = "Source lines"

    @cached_property
    def lines(self) -> LineComparison:
        return compare_lines(self.session, self.comparison)

    def build_table_model(self) -> TableModel:
        symbols, frame = self.comparison, _build_frame(self.lines)
        columns = [Column("location", "location", lambda row: row["name"], pl.col("name"), "left", "middle")]
        columns += build_cost_columns(symbols)
        if symbols.base:
            columns.append(create_delta_column(symbols.unit, priority=1))
        else:
            columns.append(Column("share", "self%", render_share, pl.col("share"), "left", priority=1))
        columns += [
            Column("symbol", "symbol", _render_symbol, pl.col("symbol"), "left", "end"),
            Column("text", "source", self._render_text, None, "left", "end", priority=2),
        ]
        names = ("name", "symbol", "inlined")
        return TableModel(
            frame,
            columns,
            headline=self._describe_lines(frame),
            caption=f"{' → '.join(side.run for side in symbols.sides.values())}, {get_cost_label(symbols)}",
            default_sort_key=rank_by_delta("cost"),
            get_search_text=lambda: pl.select(
                pl.concat_str(
                    [demangle_names(frame[name]) for name in names], separator="\n", ignore_nulls=True
                )
            ).to_series(),
            empty_message=next(iter(self.lines.reasons.values()), NO_LINES_MESSAGE),
            breadcrumb=["source lines"],
            quick_filters=build_verdict_filters(pl.col("verdict")) if symbols.base else {},
        )

    def _describe_lines(self, frame: pl.DataFrame) -> str:
        lines = frame.drop_nulls("position")
        text = format_count(lines.height, "source line")
        if self.comparison.base:
            worse, better = ((lines["verdict"] == verdict).sum() for verdict in ("worse", "better"))
            text += f": {worse:,} regressed, {better:,} improved"
        return text

    def _render_text(self, row: Row) -> StyledText:
        if row["position"] is None:
            return ""
        base_text, text = self.lines.file_pairs[row["file_pair"]].get_texts(row["position"])
        return (text or base_text or "").strip()

    def open_row(self, cursor: CursorPosition) -> ActionResult:
        row, symbols = cursor.row, self.comparison
        if row["position"] is None:
            return None
        benchmark, binary, symbol = symbols.index.get_path(row["node"])
        view = AnnotateView(
            self.session, self.options, self.is_narrow, symbols.new.run, benchmark, binary, symbol
        )
        return view.locate_line(self.lines.file_pairs[row["file_pair"]].path, row["inlined"], row["position"])

    def render_details(self, cursor: CursorPosition, width: int) -> Sequence[StyledText]:
        return render_line_details(self.lines, cursor.row["symbol"], cursor.row)

    def get_details_title(self, cursor: CursorPosition) -> StyledText:
        return f"{cursor.row['name']} in {demangle_name(cursor.row['symbol'])}"

    def build_records(self, rows: pl.Series) -> pl.DataFrame:
        records = self.table_model.frame[rows]
        frames = [_select_fields(self.lines, records)]
        for run in self.compared_runs:
            if run != self.comparison.new.run:
                frames.append(_select_fields(other := replace(self, run=run).lines, _build_frame(other)))
        return pl.concat(frames)


def open_lines(session: Session, options: ComparisonOptions) -> LinesView:
    if not any(map(has_line_costs, session.dataset.symbol_tables)):
        raise InputError("--view", NO_LINES_MESSAGE)
    return LinesView(session, options)


def _build_frame(lines: LineComparison) -> pl.DataFrame:
    symbols, rows = lines.symbols, lines.rows
    file_names = pl.Series([format_location(pair, None) for pair in lines.file_pairs], dtype=pl.String)
    file_name = pl.lit(file_names.gather(rows["file_pair"]))
    prefix = pl.when(file_name == "").then(pl.lit("line ")).otherwise(file_name + ":")
    number = pl.coalesce("line", "base_line").cast(pl.String)
    totals = symbols.frame.select("cost", "base_cost")[symbols.frame["benchmark_node"][rows["node"]]]
    rows = rows.hstack(lines.locate_rows()).with_columns(
        *symbols.index.nodes.select("benchmark", "binary", "symbol")[rows["node"]],
        *((rows[f"{side}cost"] / totals[f"{side}cost"]).alias(f"{side}share") for side in ("base_", "")),
        name=(prefix + number).fill_null(NO_LINE_LABEL),
        base_line=pl.when(symbols.base is not None).then("base_line"),
        kind=pl.lit(LINE),
    )
    return (rows if lines.file_pairs else rows.clear()).with_columns(
        key=pl.concat_str(
            "benchmark", "binary", "symbol", "inlined", "file", "position", separator="\n", ignore_nulls=True
        )
    )


def _select_fields(lines: LineComparison, rows: pl.DataFrame) -> pl.DataFrame:
    return rows.select(
        pl.when(pl.col("position").is_null()).then(pl.lit("rest")).otherwise(pl.lit("line")).alias("level"),
        *("benchmark", "binary"),
        pl.lit(lines.symbols.new.run).alias("run"),
        *("symbol", "inlined", "file", "line", "base_line", "cost", "base_cost"),
        pl.lit(lines.symbols.unit, pl.String).alias("unit"),
        *("change", "verdict", "samples", "base_samples"),
    )


def _render_symbol(row: Row) -> StyledText:
    symbol = abbreviate_symbol(row["symbol"])
    if row["inlined"] in (None, row["symbol"]):
        return symbol
    return [abbreviate_symbol(row["inlined"]), Span(f" in {symbol}", "dim")]
