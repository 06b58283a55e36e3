"""The Annotate view: one function's cost by source line, as source, assembly or both."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from functools import cached_property, partial
from typing import Literal

import polars as pl

from perfdive.analysis.formatting import format_percent
from perfdive.analysis.symbols.annotation import BLOCK, INSTRUCTION, LINE, build_listing, group_instructions
from perfdive.analysis.symbols.disassembly import SAME
from perfdive.analysis.symbols.lines import LineComparison, compare_lines
from perfdive.analysis.symbols.lines_costs import Location, find_inlined_calls
from perfdive.analysis.symbols.lines_findings import (
    describe_edits,
    describe_line_change,
    find_dominant_change,
    format_location,
)
from perfdive.analysis.symbols.messages import append_unit, format_amount, get_cost_label
from perfdive.analysis.symbols.names import abbreviate_symbol, demangle_name
from perfdive.analysis.symbols.pair import Node
from perfdive.immutable import value_class
from perfdive.views.cells import Span, StyledText, render_change, split_spans
from perfdive.views.symbols.annotate_columns import NO_LINE_LABEL, build_listing_columns, build_listing_frame
from perfdive.views.symbols.annotate_details import render_line_details
from perfdive.views.symbols.details import chart_hottest_lines
from perfdive.views.symbols.disassembly import DisassemblyView, build_hunk_mask
from perfdive.views.table import (
    ActionResult,
    CursorPosition,
    DetailSection,
    NavigationTarget,
    Row,
    StatusMessage,
    TableModel,
    ViewAction,
    build_verdict_filters,
)

type Mode = Literal["source", "interleaved", "assembly"]


_NEXT_MODES: dict[Mode, Mode] = {"source": "interleaved", "interleaved": "assembly", "assembly": "source"}
_LINE_COLUMNS = ("file_pair", "inlined", "position")


@value_class
class AnnotateView(DisassemblyView):
    requested_mode: Mode | None = None  # by default, source if the function's samples have lines

    @cached_property
    def node(self) -> int | None:
        return self.comparison.index.find_node(self.benchmark, self.binary, self.symbol)

    @cached_property
    def lines(self) -> LineComparison | None:
        if self.node is None:
            return None
        lines = compare_lines(self.session, self.comparison, self.node)
        if self.requested_mode == "interleaved" or (self.requested_mode == "source" and not lines.file_pairs):
            return compare_lines(self.session, self.comparison, self.node, includes_code=True)
        return lines

    @property
    def mode(self) -> Mode:
        return (self.requested_mode or "source") if self.lines and self.lines.file_pairs else "assembly"

    @property
    def has_code(self) -> bool:
        tables = (table for side in self.comparison.sides.values() for table in side.symbol_tables)
        return self.node is not None and any(
            table.disassemble and self.comparison.index.find_rows(table, self.node) for table in tables
        )

    def explain_missing_content(self) -> str:
        """Return why the function has neither source lines nor machine code."""
        reason = next(iter(self.lines.reasons.values()), None) if self.lines else None
        return f"No source lines or machine code: {reason or 'the input has none for this function'}"

    @cached_property
    def _inlined_calls(self) -> Mapping[str, Mapping[Location, Sequence[Location]]]:
        assert self.node is not None
        sides = self.comparison.sides.items()
        return {prefix: find_inlined_calls(self.comparison.index, side, self.node) for prefix, side in sides}

    def _build_frame(self, lines: LineComparison, node: int) -> tuple[pl.DataFrame, bool]:
        """Return the listing's rows, and whether the runs are side by side."""
        is_interleaved = self.mode == "interleaved"
        needs_code = is_interleaved or not lines.rows["position"].count()
        instructions = group_instructions(lines, node, self.disassembly) if needs_code else None
        listing = build_listing(lines, instructions, is_interleaved=is_interleaved)
        is_split = not self.is_narrow and bool((listing["status"] != SAME).any())
        totals = {prefix: side.get_value("cost", node) for prefix, side in self.comparison.sides.items()}
        return build_listing_frame(
            listing, totals, is_unified=not is_split, is_narrow=self.is_narrow
        ), is_split

    def build_table_model(self) -> TableModel:
        if self.mode == "assembly" or not (lines := self.lines) or self.node is None:
            model = super().build_table_model()
            return replace(model, headline=[*split_spans(model.headline), *self._render_warnings()])
        frame, is_split = self.session.get_or_compute(
            build_listing, (lines, self.mode, self.is_narrow), partial(self._build_frame, lines, self.node)
        )
        has_share = not (self.is_narrow and self.comparison.base)
        search_text = pl.concat_str("base_text", "text", "inlined", separator="\n", ignore_nulls=True)
        verdict = pl.when(kind=LINE).then("verdict")
        return TableModel(
            frame,
            list(build_listing_columns(lines, self.symbol, is_split, has_share)),
            headline=[*self._render_headline(lines, self.node), *self._render_warnings()],
            caption=get_cost_label(self.comparison) if self.comparison.event else self.caption,
            row_mask=build_hunk_mask(frame) if self.shows_hunks_only else None,
            get_search_text=lambda: frame.select(search_text).to_series(),
            empty_message="No source lines.",
            breadcrumb=self.breadcrumb,
            quick_filters=build_verdict_filters(verdict) if self.comparison.base else {},
        )

    def _render_headline(self, lines: LineComparison, index: int) -> list[Span]:
        symbols, node = self.comparison, self.comparison.get_node(index)
        spans = [Span(abbreviate_symbol(self.symbol), "bold")]
        if node["change"] is not None and symbols.measure == "cost":
            change = render_change(node["change"], node["verdict"])
            spans.append(Span(f" {change.text.rstrip()}", change.style))
        elif (cost := node["cost"] or node["base_cost"]) is not None:
            spans.append(Span(f" {append_unit(format_amount(cost, symbols.unit), symbols.unit)}"))
        if row := find_dominant_change(lines, node):
            text = describe_line_change(lines, node, row) + describe_edits(lines, node, row)
            return [*spans, Span(f": {text}")]
        key = "cost" if node["cost"] else "base_cost"
        for row in lines.rows.drop_nulls(["position", key]).top_k(1, by=key).iter_rows(named=True):
            location = format_location(lines.file_pairs[row["file_pair"]], row["position"])
            share = format_percent(row[key] / node[key])
            spans.append(Span(f": hottest line {location.removeprefix('line ')} ({share})"))
        return [*spans, Span(describe_edits(lines, node, None))]

    def _render_warnings(self) -> list[Span]:
        """Describe why lines or their text are missing, or may be out of date."""
        if not self.lines:
            return []
        reasons, pairs = self.lines.reasons, self.lines.file_pairs
        is_common = len(reasons) == len(self.comparison.sides) and len(set(reasons.values())) == 1
        warnings = [reason if is_common else f"in {run}, {reason}" for run, reason in reasons.items()]
        if self.mode != "assembly":
            modified = [format_location(pair, None) for pair in pairs if pair.is_modified]
            warnings += [f"{location} was modified after the run" for location in modified[:1]]
            if any(pair.method == "shift" for pair in pairs):
                warnings.append("lines moved; their pairing is estimated")
            warnings += [] if any(pair.source or pair.base_source for pair in pairs) else ["source not found"]
        return [span for text in dict.fromkeys(warnings) for span in (Span("; "), Span(text, "unsure"))]

    def render_details(self, cursor: CursorPosition, width: int) -> Sequence[StyledText]:
        row = cursor.row
        if self.mode == "assembly" or not self.lines or row["kind"] == INSTRUCTION:
            return super().render_details(cursor, width)
        calls: Sequence[Location] = ()
        if row["kind"] == LINE and row["inlined"]:
            pair = self.lines.file_pairs[row["file_pair"]]
            files = {"base_": pair.base_file, "": pair.file}
            for prefix, chains in self._inlined_calls.items():
                calls = chains.get((row["inlined"], files[prefix], row[f"{prefix}line"]), calls)
        return render_line_details(self.lines, self.symbol, row, calls)

    def list_detail_sections(self, cursor: CursorPosition) -> Iterator[DetailSection]:
        yield from super().list_detail_sections(cursor)
        if self.node is not None:
            yield from chart_hottest_lines(self.session, self.comparison, self.comparison.get_node(self.node))

    def get_details_title(self, cursor: CursorPosition) -> StyledText:
        if self.mode == "assembly" or not self.lines:
            return super().get_details_title(cursor)
        if (file_pair := cursor.row["file_pair"]) is None:
            return NO_LINE_LABEL
        location = format_location(self.lines.file_pairs[file_pair], cursor.row["position"])
        return f"{location} in {demangle_name(cursor.row['inlined'] or self.symbol)}"

    def prefetch_results(self) -> None:
        """Without lines, the other modes would start the symbolizer, whose time and memory have no limit."""
        if self.lines and self.lines.file_pairs and self.has_code:
            for mode in ("interleaved", "source"):
                replace(self, requested_mode=mode).build_table_model()

    def locate_initial_row(self) -> NavigationTarget:
        """Return this view at the line with the largest significant change, or else at the hottest."""
        if self.mode != "assembly" and self.node is not None:
            impact = pl.col("delta") * (-1 if (self.comparison.frame["delta"][self.node] or 0) < 0 else 1)
            rows = self.table_model.frame.with_row_index().filter(
                pl.col("verdict").is_in(["worse", "better"]), kind=LINE
            )
            for row in rows.top_k(1, by=impact)["index"]:
                return self.locate_row(row)
        return super().locate_initial_row()

    def locate_line(self, path: str | None, inlined: str | None, position: float | None) -> NavigationTarget:
        """Return this view at the line at `position` in the file `path`, or else at its initial row."""
        if self.mode != "assembly" and self.lines:
            file_pairs = [index for index, pair in enumerate(self.lines.file_pairs) if pair.path == path]
            is_line = pl.col("file_pair").is_in(file_pairs) & pl.col("inlined").eq_missing(
                pl.lit(inlined, pl.String)
            )
            rows = self.table_model.frame.with_row_index().filter(is_line, ~pl.col("is_old_text"), kind=LINE)
            for row in rows.filter(pl.col("position") == pl.lit(position, pl.Float64))["index"]:
                return self.locate_row(row)
        return self.locate_initial_row()

    def _select_next_mode(self, cursor: CursorPosition) -> ActionResult:
        """Keep the cursor on the same line, or on its hottest instruction."""
        view = replace(self, requested_mode=_NEXT_MODES[self.mode])
        if view.mode == self.mode:
            reasons = view.lines.reasons.values() if view.lines else ()
            return StatusMessage(f"No source lines: {next(iter(reasons), 'the debug information has none')}")
        if self.mode == "source":
            return view
        interleaved_view = self if self.mode == "interleaved" else replace(self, requested_mode="interleaved")
        instructions = interleaved_view.table_model.frame.filter(kind=INSTRUCTION)
        if self.mode == "interleaved" and cursor.row["kind"] != INSTRUCTION:
            names = _LINE_COLUMNS[: 2 if cursor.row["kind"] == BLOCK else 3]
            candidates = instructions.filter(pl.col(name).eq_missing(cursor.row[name]) for name in names)
        else:
            candidates = instructions.filter(_is_same_instruction(cursor.row))
        target = view.locate_initial_row()
        hottest = candidates.sort("cost", "base_cost", descending=True, nulls_last=True).head(1)
        for row in hottest.iter_rows(named=True):
            if view.mode == "assembly":
                index = view.table_model.frame.select(_is_same_instruction(row).arg_max()).item()
                target = view.locate_row(index)
            elif interleaved_view.lines and row["file_pair"] is not None:
                path = interleaved_view.lines.file_pairs[row["file_pair"]].path
                target = view.locate_line(path, row["inlined"], row["position"])
        return replace(target, replaces_view=True)

    ACTIONS = (
        ViewAction(
            "v",
            "mode",
            "Show source, source with its instructions, or assembly",
            _select_next_mode,
            lambda view: view.has_code,
            unavailable_reason="No machine code: this function's binary is not loaded",
        ),
        *DisassemblyView.ACTIONS,
    )


def _is_same_instruction(row: Row | Node) -> pl.Expr:
    prefix = "base_" if row["offset"] is None else ""
    return pl.all_horizontal(
        pl.col(prefix + name).eq_missing(row[prefix + name]) for name in ("part", "offset")
    )
