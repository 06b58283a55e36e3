"""Styled text without markup, and the cells that every pane renders identically.

Views may use any Unicode and any text from the input. `OutputCharset` escapes control characters,
and converts glyphs to ASCII if required, at output time.
"""

import re
from collections.abc import Sequence
from typing import NamedTuple

from perfdive.analysis.formatting import format_change


class Span(NamedTuple):
    text: str
    style: str = ""  # space-separated: dim, bold, accent, added, removed, or a verdict


type StyledText = str | Span | Sequence[str | Span]  # a cell, or one line

VERDICT_LABELS = {"worse": "regressed", "better": "improved", "same": "no change", "unsure": "inconclusive"}
# The marks identify a verdict without colour.
VERDICT_MARKS = {"worse": "!", "better": "✓", "unsure": "?"}
_MIN_BOLD_CHANGE = 0.1
_STATUS_WORD = re.compile(r"(?<!\S)([-+][\d.,]+%|[\d.]+x\b|failed\b)")
_SPARKLINE_LEVELS = "▁▂▃▄▅▆▇█"


def split_spans(text: StyledText) -> list[Span]:
    if isinstance(text, str):
        return [Span(text)]
    if isinstance(text, Span):
        return [text]
    return [Span(part) if isinstance(part, str) else part for part in text]


def get_plain_text(text: StyledText) -> str:
    if isinstance(text, str):
        return text
    if isinstance(text, Span):
        return text.text
    return "".join([part if isinstance(part, str) else part.text for part in text])


def render_change(change: float | None, verdict: str | None) -> Span:
    """Return `change` followed by the mark of `verdict`, or by a space so that cells stay aligned."""
    if verdict == "failed":
        return Span("failed ", "failed")
    if change is None:
        return Span("")
    style = "dim" if verdict in (None, "same") else str(verdict)
    if verdict == "changed":  # no direction, so no colour; bold from a factor of two
        style = "" if -0.5 < change < 1 else "bold"
    elif verdict in ("worse", "better") and abs(change) >= _MIN_BOLD_CHANGE:
        style += " bold"
    return Span(format_change(change) + VERDICT_MARKS.get(verdict or "", " "), style)


def highlight_status(text: str, style: str) -> list[Span]:
    """Apply `style` to the first delta or "failed" in `text`, so that no whole sentence is coloured."""
    parts = _STATUS_WORD.split(text, maxsplit=1)
    return [Span(part, f"{style} bold" if style and index == 1 else "") for index, part in enumerate(parts)]


def render_bar(share: float | None, width: int) -> str:
    """Return a bar of `width` cells at a `share` of 1, padded to `width`."""
    full_cells, half_cells = divmod(round(min(max(share or 0, 0), 1) * width * 2), 2)
    return ("━" * full_cells + "╸" * half_cells).ljust(width)  # blocks would touch the next row


def render_share_bar(share: float, width: int) -> StyledText:
    return [f"{share:6.1%} ", Span(render_bar(share, width), "accent")]


def render_sparkline(values: Sequence[float | None], low: float, high: float) -> str:
    """Return one cell for each of `values`, scaled from `low` to `high`. None is a space."""
    step = (high - low) / len(_SPARKLINE_LEVELS) or 1
    max_level = len(_SPARKLINE_LEVELS) - 1
    levels = (
        None if value is None else max(0, min(int((value - low) / step), max_level)) for value in values
    )
    return "".join(" " if level is None else _SPARKLINE_LEVELS[level] for level in levels)
