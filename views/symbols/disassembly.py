"""The assembly mode of Annotate: one function's instructions, side by side or, when narrow, unified."""

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property, partial
from typing import ClassVar

import polars as pl

from perfdive.analysis.formatting import format_count
from perfdive.analysis.session import cache_per_owner
from perfdive.analysis.symbols.disassembly import (
    ADDED,
    CHANGED,
    LINES,
    LOCAL_TARGET,
    REMOVED,
    SAME,
    Disassembly,
    FunctionCode,
    disassemble_symbol,
)
from perfdive.analysis.symbols.names import abbreviate_symbol, demangle_name
from perfdive.immutable import value_class
from perfdive.views.cells import Span, StyledText
from perfdive.views.symbols.base import FunctionView
from perfdive.views.table import (
    ActionResult,
    Column,
    CursorMove,
    CursorPosition,
    NavigationTarget,
    Row,
    TableModel,
    ViewAction,
)

NO_CODE_MESSAGE = "No machine code: open the binaries or perf.data; an export does not contain them"

STATUS_MARKS = {CHANGED: "~", ADDED: "+", REMOVED: "-"}
STATUS_STYLES = {CHANGED: "changed", ADDED: "added", REMOVED: "removed"}
_CONTEXT_LINES = 3
MIN_HOT_SHARE = 0.1
_MNEMONIC_WIDTH = 7
_MAX_INSTRUCTION_LENGTH = 200
_MANGLED_OPERAND = re.compile(r"(?<=<)_[ZR][\w.$]+")
_NO_HUNKS_MESSAGE = "No line differs"


@value_class
class DisassemblyView(FunctionView):
    shows_hunks_only: bool = False

    TAB = "Annotate"

    @cached_property
    def disassembly(self) -> Disassembly:
        base, run = self.comparison.base, self.comparison.new.run
        path = (self.benchmark, self.binary, self.symbol)
        return disassemble_symbol(self.session, path, base.run if base else None, run, self.options.event)

    def build_table_model(self) -> TableModel:
        disassembly = self.disassembly
        is_unified = disassembly.is_diff and self.is_narrow
        frame = _build_frame(disassembly, is_unified)
        search_text = pl.concat_str("base_text", "text", separator="\n", ignore_nulls=True)
        return TableModel(
            frame,
            _build_unified_columns(disassembly) if is_unified else _build_split_columns(disassembly),
            headline=[
                Span(abbreviate_symbol(self.symbol), "bold"),
                f": {_describe_disassembly(disassembly)}",
            ],
            caption=self.caption,
            row_mask=build_hunk_mask(frame) if self.shows_hunks_only else None,
            get_search_text=lambda: frame.select(search_text).to_series(),
            empty_message="No instructions.",
            breadcrumb=self.breadcrumb,
        )

    def render_details(self, cursor: CursorPosition, width: int) -> Sequence[StyledText]:
        row, event = cursor.row, self.disassembly.event
        lines: list[StyledText] = []
        for prefix, code in self.disassembly.sides.items():
            if (text := row[f"{prefix}text"]) is not None:
                location = f"{abbreviate_symbol(row[f'{prefix}part'])}+{row[f'{prefix}offset']:#x}"
                share = row[f"{prefix}share"]
                location += f", {share:.1%} of self {event.name}" if share and event else ""
                instruction = _MANGLED_OPERAND.sub(lambda match: demangle_name(match[0]), text)
                lines.append([Span(f"{code.run}  ", "dim"), instruction, Span(f"  {location}", "dim")])
        return lines

    def get_details_title(self, cursor: CursorPosition) -> StyledText:
        return demangle_name(self.symbol)

    def locate_initial_row(self) -> NavigationTarget:
        """Return this view at its hottest line or, without samples, at its first hunk."""
        frame = self.table_model.frame
        rows = self._rank_sampled_rows() or frame["hunk"].is_not_null().arg_true()[:1].to_list()
        return self.locate_row(rows[0]) if rows else NavigationTarget(self)

    def locate_row(self, row: int) -> NavigationTarget:
        frame = self.table_model.frame
        parent = frame["parent"][row] if "parent" in frame else None
        return NavigationTarget(
            self, tuple(frame["key"][index] for index in (parent, row) if index is not None)
        )

    def _move_to_hunk(self, cursor: CursorPosition, *, is_forward: bool) -> ActionResult:
        """Move to the start of the next or previous hunk, wrapping around."""
        hunks = self.table_model.frame["hunk"]
        starts = (hunks.is_not_null() & hunks.is_first_distinct()).arg_true().to_list()
        if is_forward:
            return CursorMove(next((row for row in starts if row > cursor.row.id), starts[0]))
        return CursorMove(next((row for row in reversed(starts) if row < cursor.row.id), starts[-1]))

    def _rank_sampled_rows(self) -> list[int]:
        shares = self.table_model.frame.select(pl.max_horizontal("share", "base_share")).with_row_index()
        return shares.drop_nulls().sort("share", descending=True, maintain_order=True)["index"].to_list()

    def _move_to_next_hottest(self, cursor: CursorPosition) -> ActionResult:
        rows = self._rank_sampled_rows()
        return CursorMove(rows[(rows.index(cursor.row.id) + 1) % len(rows) if cursor.row.id in rows else 0])

    def _has_hunks(self) -> bool:
        return self.table_model.frame["hunk"].count() > 0

    ACTIONS: ClassVar[tuple[ViewAction, ...]] = (
        ViewAction(
            "n",
            "next hunk",
            "Go to the next hunk",
            partial(_move_to_hunk, is_forward=True),
            _has_hunks,
            unavailable_reason=_NO_HUNKS_MESSAGE,
        ),
        ViewAction(
            "N",
            "previous",
            "Go to the previous hunk",
            partial(_move_to_hunk, is_forward=False),
            _has_hunks,
            unavailable_reason=_NO_HUNKS_MESSAGE,
        ),
        ViewAction(
            "c",
            "hunks only",
            "Show only the hunks with their context, or all lines",
            lambda view, _: replace(view, shows_hunks_only=not view.shows_hunks_only),
            _has_hunks,
            needs_row=False,
            unavailable_reason=_NO_HUNKS_MESSAGE,
        ),
        ViewAction(
            "H",
            "hottest",
            "Go to the hottest line or instruction, then to the next hottest",
            _move_to_next_hottest,
            lambda view: bool(view._rank_sampled_rows()),
            unavailable_reason="No samples in this function: open perf.data",
        ),
    )


@cache_per_owner
def _build_frame(disassembly: Disassembly, is_unified: bool) -> pl.DataFrame:
    rows = _unify_rows(disassembly.rows) if is_unified else disassembly.rows
    location = pl.col("^(base_)?(part|offset)$").cast(pl.String).fill_null("-")
    return rows.with_columns(
        name=pl.coalesce("text", "base_text"), key=pl.concat_str(location, separator=" ")
    )


def build_hunk_mask(frame: pl.DataFrame) -> pl.Series | None:
    """Return a mask of the hunks and their context, or None if there is no hunk."""
    differs = frame["hunk"].is_not_null().cast(pl.Int8)
    return (
        differs.rolling_max(2 * _CONTEXT_LINES + 1, center=True, min_samples=1) > 0 if differs.sum() else None
    )


def _has_samples(code: FunctionCode) -> bool:
    return code.lines["share"].count() > 0


def _describe_disassembly(disassembly: Disassembly) -> str:
    base, new, sides = disassembly.base, disassembly.new, list(disassembly.sides.values())
    if not sides:
        has_binary = new.has_binary or (base and base.has_binary)
        return "not a function of this binary" if has_binary else NO_CODE_MESSAGE
    length = format_count(sides[-1].lines.height, "instruction")
    if base is None:
        return length
    if not disassembly.is_diff:
        other = new if sides[0] is base else base
        if other.is_complete:
            return f"{'removed' if other is new else 'new'} in {new.run}, {length}"
        return f"{length} in {sides[0].run}; no machine code in {other.run}"
    counts = {status: (disassembly.rows["status"] == status).sum() for status in STATUS_MARKS}
    changes = ", ".join(f"{count:,} {status}" for status, count in counts.items() if count)
    has_hashes = None not in (*base.hashes, *new.hashes)
    if has_hashes and Counter(base.hashes) == Counter(new.hashes):
        if base.duplicate_names_hashes != new.duplicate_names_hashes:
            return f"{length}, equal text; a callee of the same name may differ"
        return f"identical code{' except for padding' if changes else ''}, {length}"
    if changes:
        base_length = f"{base.lines.height:,} → " if base.lines.height != new.lines.height else ""
        return f"{base_length}{length}: {changes}"
    if disassembly.is_preview:
        return f"{length}, equal text; constants are not compared yet"
    return f"{length}, equal text; {'the bytes differ' if has_hashes else 'some references are unresolved'}"


def _unify_rows(rows: pl.DataFrame) -> pl.DataFrame:
    """Return each hunk as its removed lines followed by its added lines."""
    start = pl.when(pl.col("hunk").is_null()).then("row").otherwise(pl.col("row").min().over("hunk"))
    rows = rows.with_row_index("row").with_columns(start=start)
    differing = rows.filter(pl.col("status") != SAME)
    parts = [
        rows.filter(status=SAME),
        differing.drop_nulls("base_text").drop(LINES.names()).with_columns(status=pl.lit(REMOVED)),
        differing.drop_nulls("text")
        .drop(pl.selectors.starts_with("base_"))
        .with_columns(status=pl.lit(ADDED)),
    ]
    return pl.concat(parts, how="diagonal").sort("start", maintain_order=True).drop("row", "start")


def _build_split_columns(disassembly: Disassembly) -> list[Column]:
    columns = []
    for prefix, code in (disassembly.sides or {"": disassembly.new}).items():
        render_offset = partial(_render_offset, prefixes=[prefix], has_mark=disassembly.is_diff)
        columns.append(Column(f"{prefix}offset", "offset", render_offset, run=code.run))
        if _has_samples(code):
            columns.append(_build_share_column(prefix, "self%", code.run))
        render_text = partial(render_instruction, prefix=prefix)
        columns.append(
            Column(f"{prefix}text", code.run, render_text, align="left", overflow="end", run=code.run)
        )
    return columns


def _build_unified_columns(disassembly: Disassembly) -> list[Column]:
    def render_text(row: Row) -> StyledText:
        return render_instruction(row, "base_" if row["text"] is None else "")

    return [
        Column("offset", "offset", partial(_render_offset, prefixes=["", "base_"], has_mark=True)),
        *(
            _build_share_column(prefix, code.run, code.run)
            for prefix, code in disassembly.sides.items()
            if _has_samples(code)
        ),
        Column("text", "instruction", render_text, align="left", overflow="end"),
    ]


def _build_share_column(prefix: str, title: str, run: str) -> Column:
    def render_cell(row: Row) -> StyledText:
        share = row[f"{prefix}share"]
        return Span(f"{share:.1%}", "bold" if share >= MIN_HOT_SHARE else "") if share else ""

    return Column(f"{prefix}share", title, render_cell, pl.col(f"{prefix}share"), run=run)


def _render_offset(row: Row, prefixes: Sequence[str], has_mark: bool) -> StyledText:
    offset = next((offset for prefix in prefixes if (offset := row[f"{prefix}offset"]) is not None), None)
    if offset is None:
        return ""
    mark = f" {STATUS_MARKS.get(row['status'], ' ')}" if has_mark else ""
    return [Span(f"{offset:x}", "dim"), Span(mark, STATUS_STYLES.get(row["status"], ""))]


def render_instruction(row: Row, prefix: str) -> list[Span]:
    """In a changed line, the operands that differ are bold."""
    if (text := row[f"{prefix}text"]) is None:
        return []
    tokens = _split_tokens(text)
    other = _split_tokens(row["text" if prefix else "base_text"]) if row["status"] == CHANGED else tokens
    without_targets = ([re.sub(LOCAL_TARGET, "", token) for token in line] for line in (tokens, other))
    differing = _find_differing_tokens(*without_targets) or _find_differing_tokens(tokens, other)
    style = STATUS_STYLES.get(row["status"], "")
    return [
        Span(token, "changed bold" if index in differing else style) for index, token in enumerate(tokens)
    ]


def _find_differing_tokens(tokens: list[str], other: list[str]) -> set[int]:
    return {index for index, token in enumerate(tokens) if other[index : index + 1] != [token]}


def _split_tokens(text: str) -> list[str]:
    text = _MANGLED_OPERAND.sub(lambda match: abbreviate_symbol(match[0], 60), text)
    mnemonic, _, operands = text[:_MAX_INSTRUCTION_LENGTH].partition(" ")
    return [f"{mnemonic:{_MNEMONIC_WIDTH}} " if operands else mnemonic, *re.split("(, )", operands)]
