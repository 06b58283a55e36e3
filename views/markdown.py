"""Markdown in which users' text stays text."""

import re
from collections.abc import Iterable, Sequence

from perfdive.analysis.formatting import format_count
from perfdive.model import Notice
from perfdive.views.text import escape_control_characters

MAX_COMMENT_LENGTH = 59_000  # GitHub refuses a comment of 65,536 characters
_MARKUP = re.compile(r"[\\`*\[\]<>|~&$#]|(?<![A-Za-z0-9])_|_(?![A-Za-z0-9])|:(?=[\w+-]+:|//)")
_LIST_MARKER = re.compile(r"^(?=[-+] )|(?<=^\d)(?=[.)] )")


def escape_markdown(text: str) -> str:
    """Escape `text` so that it makes no emphasis, link, HTML, emoji, mention or table cell."""
    return _MARKUP.sub(r"\\\g<0>", escape_control_characters(text)).replace("@", "@&#8203;")


def escape_paragraph(text: str) -> str:
    """Escape `text` for the start of a line, where it must not start a list either."""
    return _LIST_MARKER.sub(r"\\", escape_markdown(text).strip())


def quote_notices(notices: Iterable[Notice]) -> str:
    return "".join(f"> {notice.severity.title()}: {escape_markdown(str(notice))}\n\n" for notice in notices)


def format_code(text: str) -> str:
    """Return `text` as a code span, for use outside a table."""
    text = escape_control_characters(text)
    fence = "`" * (max(map(len, re.findall("`+", text)), default=0) + 1)
    return f"{fence} {text} {fence}" if len(fence) > 1 else f"`{text}`"


def format_table(
    header: Sequence[str], alignments: Iterable[str], rows: Iterable[Sequence[str]]
) -> list[str]:
    """Return the lines of a table whose cells are already escaped."""
    rule = ["--:" if alignment == "right" else ":--" for alignment in alignments]
    return [f"| {' | '.join(cells)} |" for cells in (header, rule, *rows)]


def truncate_markdown(text: str, max_length: int) -> str:
    """Remove whole lines from the end of `text` until it has at most `max_length` characters."""
    if len(text) <= max_length:
        return text
    prefix = text[: max(max_length - 100, 0)].rpartition("\n")[0]
    omitted = format_count(text.count("\n", len(prefix) + 1), "more line")
    return f"{prefix}\n\n{omitted}; `--view PANE --top 0` prints them all.\n"
