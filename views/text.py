"""Prepare text for a terminal: escape control characters, measure it, and truncate or wrap it."""

import re
import sys
import unicodedata
from collections.abc import Sequence
from functools import lru_cache

lazy from rich.cells import cell_len, set_cell_size

from perfdive.analysis.formatting import find_common_prefix
from perfdive.immutable import value_class
from perfdive.views.cells import Span, StyledText, split_spans

type Line = list[Span]

_ASCII_PAIRS = (
    "▸> ▾v ◂< ▲^ ▼v ›> →-> ←<- ↑^ ↓v ✓v ●* •* ·. ….. –- —- −- ’' ×x ±+- ≥>= ≤<= ≈~ ∞inf µu μu σs"
    " ░. ▒: ▓* █# ━# ╸- ╺- ─- │| ┃# ▏| ▌> ▁_ ▂. ▃, ▄- ▅= ▆+ ▇*"
)
_ASCII_TRANSLATION = {ord(pair[0]): pair[1:] for pair in _ASCII_PAIRS.split()}
_INNERMOST_BRACKETS = (
    re.compile(r"<(?![^<>]{0,3}>)(?:[^<>]|<[^<>]{0,3}>)+>"),
    re.compile(r"\((?!…\))[^()]{4,}\)"),
)
_ELIDED_PARAMETERS = re.compile(r"(?<=[\w>])(?<!operator)\(…?\)(?: const)?$")
# The brackets of "<Type as Trait>::method" and "<Type>::method" enclose a type, not template arguments.
_RUST_IMPL = re.compile(r"^<(?P<type>.{1,400}?)(?: as .{1,400}?)?>(?=::[\w{])")
_SCOPE = re.compile(r"[^(\[=]{8,}[./:]")
_MAX_BRACKET_DEPTH = 20


def escape_control_characters(text: str) -> str:
    """Replace each character that a terminal would interpret with its backslash escape."""
    return text if text.isprintable() else "".join(map(_escape_character, text))


def _escape_character(char: str) -> str:
    if char.isprintable():
        return char
    return " " if char == "\t" or unicodedata.category(char) == "Zs" else ascii(char)[1:-1]


def get_text_width(text: str) -> int:
    # Every shortened name has an ellipsis, for which Rich would measure each character.
    return len(text) if text.isascii() or text.replace("…", "").isascii() else cell_len(text)


def get_line_width(line: Sequence[Span]) -> int:
    text = line[0].text if len(line) == 1 else "".join([span.text for span in line])
    return len(text) if text.isascii() else get_text_width(text)


@value_class
class OutputCharset:
    """The characters that the output can display. Calling it makes a string safe for that output."""

    ascii: bool = False

    @classmethod
    def for_output(cls, force_ascii: bool = False) -> OutputCharset:
        return cls(force_ascii or (sys.stdout.encoding or "utf-8").lower().replace("-", "") != "utf8")

    def __call__(self, text: str) -> str:
        escaped = escape_control_characters(text)
        if not self.ascii or escaped.isascii():
            return escaped
        return "".join(map(_approximate_in_ascii, escaped.translate(_ASCII_TRANSLATION)))

    def encode_line(self, text: StyledText) -> Line:
        return [
            span if not self.ascii and span.text.isprintable() else Span(self(span.text), span.style)
            for span in split_spans(text)
            if span.text
        ]

    def truncate_line(self, line: Line, width: int, overflow: str | None = "end") -> Line:
        """Fit `line` into `width` cells. "middle" and "symbol" shorten its longest span."""
        excess = get_line_width(line) - width
        if excess <= 0 or not line:
            return line
        ellipsis = self("…")[: max(width, 0)]
        if overflow in ("middle", "symbol"):
            index, (text, style) = max(enumerate(line), key=lambda item: len(item[1].text))
            if (span_width := get_text_width(text) - excess) >= 6:
                if overflow == "symbol":
                    text = self(_abbreviate_symbol(text, span_width - (3 if self.ascii else 0)))
                if get_text_width(text) > span_width:
                    tail = _crop_text(text[::-1], (span_width - len(ellipsis)) // 2)[::-1]
                    text = (
                        _crop_text(text, span_width - len(ellipsis) - get_text_width(tail)) + ellipsis + tail
                    )
                return [*line[:index], Span(text, style), *line[index + 1 :]]
        head = split_line(line, width - len(ellipsis))[0]
        return [*head, Span(ellipsis, head[-1].style if head else "")] if width > 0 else []


def elide_shared_scope(texts: Sequence[str]) -> list[str]:
    """Replace the long package or directory with which all of `texts` start by an ellipsis."""
    scope = _SCOPE.match(find_common_prefix(texts)) if len(set(texts)) > 1 else None
    return [f"…{text[scope.end() :]}" if scope else text for text in texts]


def elide_shared_text(texts: Sequence[str], width: int) -> list[str]:
    """Keep the part in which `texts` differ, and as much of its context as fits into `width`."""
    prefix_length = len(find_common_prefix(texts))
    suffix_length = len(find_common_prefix([text[prefix_length:][::-1] for text in texts]))
    context_length = max(width - 2 - (max(map(len, texts)) - prefix_length - suffix_length), 0)
    visible_suffix_length = min(suffix_length, max(context_length // 3, context_length - prefix_length))
    start = max(prefix_length - (context_length - visible_suffix_length), 0)
    elided_length = suffix_length - visible_suffix_length
    head, tail = ("…" if length > 1 else "" for length in (start, elided_length))
    return [head + text[start if head else 0 : -elided_length if tail else None] + tail for text in texts]


def pad_line(line: Line, width: int, align: str = "left") -> Line:
    gap = width - get_line_width(line)
    if gap <= 0:
        return line
    if align == "center":
        return [Span(" " * (gap // 2)), *line, Span(" " * (gap - gap // 2))]
    return [Span(" " * gap), *line] if align == "right" else [*line, Span(" " * gap)]


def wrap_line(line: Line, width: int, max_lines: int = 1000) -> list[Line]:
    """Break `line` at spaces. The last of `max_lines` lines holds all the remaining text."""
    lines: list[Line] = []
    while len(lines) < max_lines - 1 and get_line_width(line) > width > 1:
        candidate = _crop_text("".join(span.text for span in line), width + 1)
        space_index = candidate.rfind(" ")
        breaks_at_space = space_index > len(candidate) // 3
        head, line = split_line(line, get_text_width(candidate[:space_index]) if breaks_at_space else width)
        lines.append(head)
        if breaks_at_space:
            line = split_line(line, 1)[1]
    return [*lines, line]


def _approximate_in_ascii(char: str) -> str:
    if char.isascii():
        return char
    if "─" <= char <= "╿":
        return "+"
    if "▀" <= char <= "◿" or "⠁" <= char <= "⣿":
        return "*"
    if unicodedata.combining(char):
        return ""
    return unicodedata.normalize("NFKD", char)[0].encode("ascii", "replace").decode()


def _crop_text(text: str, width: int) -> str:
    """Return the longest prefix of `text` that fits into `width` cells."""
    if text.isascii() or width <= 0:
        return text[: max(width, 0)]
    cropped = set_cell_size(text, width)  # pads with spaces after a short text or half a wide character
    return cropped if text.startswith(cropped) else text if cell_len(text) <= width else cropped[:-1]


def split_line(line: Line, width: int) -> tuple[Line, Line]:
    for index, (text, style) in enumerate(line):
        if get_text_width(text) > width:
            head = _crop_text(text, width)
            return [*line[:index], Span(head, style)], [Span(text[len(head) :], style), *line[index + 1 :]]
        width -= get_text_width(text)
    return line, []


@lru_cache(maxsize=256)
def _abbreviate_symbol(name: str, width: int) -> str:
    """Elide a Rust trait, template arguments, parameters and then namespaces, until `name` fits."""
    if get_text_width(name) > width:
        name = _RUST_IMPL.sub(lambda match: match["type"], name)
    for pattern in _INNERMOST_BRACKETS:
        for _ in range(_MAX_BRACKET_DEPTH):
            if get_text_width(name) <= width or (elided := pattern.sub(_elide_arguments, name)) == name:
                break
            name = elided
    if get_text_width(name) > width:
        name = _ELIDED_PARAMETERS.sub("", name)
    scopes = name.split("::")
    while len(scopes) > 1 and get_text_width(name) > width:
        scopes.pop(0)
        name = "…" + "::".join(scopes)
    return name


def _elide_arguments(match: re.Match[str]) -> str:
    """Outermost brackets that start a word are a part of the name, as in "<module> (app.py)"."""
    before, opening, closing = match.string[: match.start()], match[0][0], match[0][-1]
    is_name = before[-1:] in ("", " ") and before.count(opening) == before.count(closing)
    return match[0] if is_name else f"{opening}…{closing}"
