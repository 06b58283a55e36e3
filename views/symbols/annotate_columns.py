"""The rows and columns of an annotated listing, side by side or as a unified diff."""

from collections.abc import Iterator, Mapping
from functools import partial

import polars as pl

from perfdive.analysis.symbols.annotation import BLOCK, GAP, INSTRUCTION, LINE
from perfdive.analysis.symbols.disassembly import ADDED, CHANGED, REMOVED, SAME, number_hunks
from perfdive.analysis.symbols.lines import LineComparison
from perfdive.analysis.symbols.lines_findings import format_location
from perfdive.analysis.symbols.messages import format_amount, get_cost_label
from perfdive.analysis.symbols.names import abbreviate_symbol
from perfdive.analysis.symbols.pair import RunPair
from perfdive.views.cells import VERDICT_MARKS, Span, StyledText, render_change, render_share_bar
from perfdive.views.symbols.disassembly import MIN_HOT_SHARE, STATUS_MARKS, STATUS_STYLES, render_instruction
from perfdive.views.table import Column, Row

NO_LINE_LABEL = "[no line]"
_BAR_WIDTH = 6
_INSTRUCTION_INDENT = "    "
_BLOCK_KEY = ("file_pair", "inlined")
_INSTRUCTION_KEY = ("base_part", "base_offset", "part", "offset")


def build_listing_frame(
    listing: pl.DataFrame, totals: Mapping[str, float | None], *, is_unified: bool, is_narrow: bool
) -> pl.DataFrame:
    """Add the columns of a table model to `listing`. `totals` has the function's cost by column prefix."""
    kind, text = pl.col("kind"), pl.coalesce("text", "base_text")
    rows = listing.with_columns(is_old_text=False)
    rows = _add_display_columns(_unify_rows(rows) if is_unified else rows, is_narrow)
    index = pl.int_range(pl.len(), dtype=pl.UInt32)
    if (rows["kind"] == BLOCK).sum() == 1 and not rows["inlined"].count() and rows["file_pair"].count():
        rows = rows.slice(1)  # the headline already names the only block
    else:
        block_index = pl.when(kind == BLOCK).then(index).forward_fill()
        rows = rows.with_columns(parent=pl.when(kind != BLOCK).then(block_index), open=True)
    is_old_line = rows["is_old_text"] & (rows["kind"] == LINE)  # the next row has its costs
    differs = (rows["status"] != SAME).fill_null(False) & ~is_old_line
    if not differs.any():
        differs = (rows["verdict"].is_in(["worse", "better"]) & (rows["kind"] == LINE)).fill_null(False)
    shares = {
        f"{prefix}share": pl.when(kind == LINE, pl.col(f"{prefix}cost") > 0).then(
            pl.col(f"{prefix}cost") / pl.lit(totals.get(prefix) or None, pl.Float64)
        )
        for prefix in ("base_", "")
    }
    identity = pl.col("kind", *_BLOCK_KEY, "position", "is_old_text", *_INSTRUCTION_KEY)
    return rows.with_columns(
        **shares,
        name=pl.coalesce(text.str.strip_chars(), "inlined", pl.lit("")),
        key=pl.concat_str(
            identity.cast(pl.String).fill_null(""),
            pl.when(kind == GAP).then(index).otherwise(0),
            separator=" ",
        ),
        hunk=number_hunks(pl.lit(differs)),
    )


def _add_display_columns(rows: pl.DataFrame, is_narrow: bool) -> pl.DataFrame:
    """Add each run's `number`, a padded line number or offset, and `code`, its reindented source text.

    Each range of consecutive lines loses its common indentation and, if `is_narrow`, half of the rest.
    """

    def measure_indentation(text: pl.Expr) -> pl.Expr:
        return (text.str.len_chars() - text.str.strip_chars_start().str.len_chars()).cast(pl.Int32)

    any_text = pl.coalesce("text", "base_text")
    is_code = (pl.col("kind") == LINE) & any_text.str.contains(r"^\s*[^\s#]")
    range_index = pl.col("kind").is_in([BLOCK, GAP]).cum_sum()
    common = pl.when(is_code).then(measure_indentation(any_text)).min().over(range_index).fill_null(0)
    for prefix in ("base_", ""):
        text = pl.col(f"{prefix}text")
        indentation = (measure_indentation(text) - common).clip(0) // (2 if is_narrow else 1)
        offsets = [None if offset is None else f"+{offset:x}" for offset in rows[f"{prefix}offset"].to_list()]
        line = pl.when(~pl.col("is_old_text")).then(pl.col(f"{prefix}line").cast(pl.String))
        rows = rows.with_columns(
            (pl.lit("").str.pad_start(indentation) + text.str.strip_chars_start()).alias(f"{prefix}code"),
            pl.coalesce(pl.Series(offsets, dtype=pl.String), line).alias(f"{prefix}number"),
        )
    width = pl.max_horizontal(pl.col("base_number", "number").str.len_chars()).max().fill_null(1)
    return rows.with_columns(number_width=width)


def _unify_rows(rows: pl.DataFrame) -> pl.DataFrame:
    """Split each changed row into a removed and an added row. An added source line keeps both costs."""
    is_changed, is_instruction = pl.col("status").eq_missing(CHANGED), pl.col("kind") == INSTRUCTION
    is_in_hunk = (is_instruction & (pl.col("status") != SAME)).fill_null(False)
    hunk_start = pl.when(is_in_hunk).then(pl.col("index").min().over(is_in_hunk.rle_id()))
    rows = rows.with_row_index().with_columns(start=hunk_start.otherwise("index"))
    removed = rows.filter(is_changed).select(
        *("index", "start", "kind", *_BLOCK_KEY, "position", "^base_(line|text|part|offset)$"),
        base_cost=pl.when(is_instruction).then("base_cost"),
        status=pl.lit(REMOVED),
        is_old_text=True,
    )
    others = rows.with_columns(
        pl.when(~(is_changed & is_instruction)).then(pl.col("^base_(cost|text|part|offset)$")).name.keep(),
        status=pl.col("status").replace(CHANGED, ADDED),
    )
    unified = pl.concat([others, removed], how="diagonal")
    return unified.sort("start", pl.col("status").ne_missing(REMOVED), "index").drop("start", "index")


def build_listing_columns(
    lines: LineComparison, symbol: str, is_split: bool, has_share: bool
) -> Iterator[Column]:
    symbols = lines.symbols

    def build_text_column(key: str, title: str, prefix: str | None, run: str | None = None) -> Column:
        return Column(
            key, title, partial(_render_text, lines, symbol, prefix), align="left", overflow="end", run=run
        )

    costs = list(build_cost_columns(symbols)) if symbols.event else []
    if is_split:
        for prefix, side in symbols.sides.items():
            yield Column(
                f"{prefix}line", "line", partial(_render_number, [prefix]), align="left", run=side.run
            )
            yield from (column for column in costs if column.run == side.run)
            yield build_text_column(f"{prefix}text", "source" if costs else side.run, prefix, side.run)
        return
    yield Column("line", "line", partial(_render_number, ["", "base_"]), pl.col("position"), "left")
    yield from costs
    if has_share and costs:
        yield Column("share", "self%", render_share, pl.col("share"), "left")
    yield build_text_column("text", "source", None)


def build_cost_columns(symbols: RunPair) -> Iterator[Column]:
    """Yield each run's cost, and the change. Rows have `kind` and the columns of `LineComparison.rows`."""
    for prefix, side in symbols.sides.items():
        title = side.run if symbols.base else get_cost_label(symbols)
        render_cell = partial(_render_cost, prefix, symbols.unit)
        yield Column(f"{prefix}cost", title, render_cell, pl.col(f"{prefix}cost"), run=side.run)
    if symbols.base:
        yield Column("change", "delta", _render_change, pl.col("delta"), run=symbols.new.run)


def _render_cost(prefix: str, unit: str | None, row: Row) -> StyledText:
    if not (cost := row[f"{prefix}cost"]):
        return ""
    is_bold = row["kind"] == BLOCK or (row[f"{prefix}share"] or 0) >= MIN_HOT_SHARE
    return Span(format_amount(cost, unit), "bold" if is_bold else "dim" if row["kind"] == INSTRUCTION else "")


def _render_change(row: Row) -> StyledText:
    """Only a significant change is displayed: most lines have so few samples that their ratio is noise."""
    if (verdict := row["verdict"]) not in ("worse", "better", "failed"):
        return ""
    if row["change"] is None and verdict != "failed":
        return Span(f"new{VERDICT_MARKS[verdict]}", f"{verdict} bold")
    return render_change(row["change"], verdict)


def render_share(row: Row) -> StyledText:
    share = row["share"]
    return render_share_bar(share, _BAR_WIDTH) if share else ""


def _render_number(prefixes: list[str], row: Row) -> StyledText:
    """Return the line number or the instruction's offset, followed by the mark of a difference."""
    number = next(
        filter(None, (row[f"{prefix}number"] for prefix in prefixes)), "…" if row["kind"] == GAP else ""
    )
    mark = STATUS_MARKS.get(row["status"], "") if number or row["is_old_text"] else ""
    return [
        Span(number.rjust(row["number_width"]), "dim"),
        Span(f" {mark}", STATUS_STYLES.get(row["status"], "")),
    ]


def _render_text(lines: LineComparison, symbol: str, prefix: str | None, row: Row) -> StyledText:
    """`prefix` selects the run. With None it is the compared run, if that has the row."""
    if row["kind"] == BLOCK:
        return render_block_title(lines, symbol, row)
    is_unified = prefix is None
    if prefix is None:
        prefix = "base_" if row["text"] is None else ""
    if row["kind"] == INSTRUCTION:
        return [_INSTRUCTION_INDENT, *render_instruction(row, prefix)]
    if (text := row[f"{prefix}code"]) is None:
        if row["kind"] == LINE and (is_unified or row[f"{prefix}line"] is not None):
            return Span(format_location(lines.file_pairs[row["file_pair"]], row["position"]), "dim")
        return ""
    has_cost = row["cost"] or row["base_cost"] or not lines.rows.height
    return Span(text, STATUS_STYLES.get(row["status"], "" if has_cost else "dim"))


def render_block_title(lines: LineComparison, symbol: str, row: Row) -> list[Span]:
    if row["file_pair"] is None:
        return [Span(NO_LINE_LABEL, "dim")]
    file = format_location(lines.file_pairs[row["file_pair"]], None)
    note = f"  inlined, {file}" if row["inlined"] not in (None, symbol) else f"  {file}"
    return [Span(abbreviate_symbol(row["inlined"] or symbol, 60), "accent bold"), Span(note, "dim")]
