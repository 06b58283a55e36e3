"""Send only the cells that changed. This reads the updates of Textual's compositor, a private API.

Textual repaints the whole screen for a change of focus, layout or screen, and styles every blank.
Diffing against the previous frame keeps all widgets usable over a slow link. As every cell passes
through here, this is also where `NO_COLOR` and ASCII apply to Textual's own widgets.
"""

from functools import lru_cache
from itertools import groupby

from rich.color import ColorSystem
from rich.console import Console
from rich.segment import Segment
from rich.style import Style
from textual._compositor import ChopsUpdate, CompositorUpdate, LayoutUpdate
from textual.strip import Strip

from perfdive.tui.ansi_encoder import Cell, CellFactory, FrameEncoder
from perfdive.views.text import OutputCharset, get_text_width


class FrameDiff(CompositorUpdate):
    """Escape sequences that `App._display` writes unchanged."""

    def __init__(self, sequences: str) -> None:
        self._sequences = sequences

    def render_segments(self, console: Console) -> str:
        return self._sequences

    def __rich__(self) -> str:
        return ""


class FrameBuffer:
    def __init__(self, charset: OutputCharset, *, has_color: bool) -> None:
        self.source_lines: list[Strip] = []  # as the compositor rendered them
        self._charset = charset
        self._has_color = has_color
        self._terminal_rows: list[list[Cell]] = []

    def render_lines(self) -> list[Strip]:
        """Return the frame as the terminal displays it."""
        return [self._normalize_line(line) for line in self.source_lines]

    def invalidate_terminal(self) -> None:
        """Make the next update rewrite every line."""
        self._terminal_rows = []

    def apply_update(self, update: LayoutUpdate | ChopsUpdate, console: Console) -> FrameDiff | None:
        """Store `update`, and return the output that it requires, if any."""
        old_lines, lines = self.source_lines, self._merge_update(update)
        is_resized = [line.cell_length for line in lines] != [line.cell_length for line in old_lines]
        if is_resized or not self._terminal_rows:
            self._terminal_rows = [[] for _ in lines]
        encoder = FrameEncoder()
        for y, (line, old_cells) in enumerate(zip(lines, self._terminal_rows, strict=True)):
            if not old_cells or line != old_lines[y]:
                cells = self._list_cells(line, console._color_system or ColorSystem.STANDARD)
                encoder.add_line(old_cells, cells, y)
                self._terminal_rows[y] = cells
        self.source_lines = lines
        return FrameDiff(output) if (output := encoder.render_output()) else None

    def _list_cells(self, line: Strip, color_system: ColorSystem) -> list[Cell]:
        cells: list[Cell] = []
        for text, style, _ in line:
            factory = _get_cell_factory(style, self._has_color, color_system)
            cells += factory.split_into_cells(self._encode_text(text) if self._charset.ascii else text)
        return cells

    def _merge_update(self, update: LayoutUpdate | ChopsUpdate) -> list[Strip]:
        if isinstance(update, LayoutUpdate):
            return [Strip.join(strips) for strips in update.strips]
        lines = self.source_lines[: len(update.chops)]
        lines += [Strip([])] * (len(update.chops) - len(lines))
        for y, span_start, span_end in update.spans:
            ends = update.chop_ends[y]
            # A chop outside the span may hold only the background of a widget that was not rendered.
            strips = [
                strip if x < span_end and end > span_start else None
                for (x, strip), end in zip(update.chops[y].items(), ends, strict=True)
            ]
            if not all(strips):
                previous = lines[y].adjust_cell_length(ends[-1]).divide(ends)
                strips = [strip or old_strip for strip, old_strip in zip(strips, previous, strict=True)]
            lines[y] = Strip.join(strips)
        return lines

    def _normalize_line(self, line: Strip) -> Strip:
        """Reduce `line` to the fewest segments, each with only the attributes that are visible."""
        segments: list[Segment] = []
        for text, source_style, _ in line:
            style = _normalize_style(source_style, self._has_color)
            if not text.strip() and not _is_visible_on_blanks(style):
                previous_style = segments[-1].style if segments else None
                style = None if _is_visible_on_blanks(previous_style) else previous_style
            segments.append(Segment(self._encode_text(text), style))
        runs = groupby(segments, lambda segment: segment.style)
        return Strip([Segment("".join(segment.text for segment in run), style) for style, run in runs])

    def _encode_text(self, text: str) -> str:
        if text.isascii() or not self._charset.ascii:
            return text
        widths = ((self._charset(char), get_text_width(char)) for char in text)
        return "".join(encoded.ljust(width)[:width] for encoded, width in widths)


@lru_cache(maxsize=4096)
def _get_cell_factory(style: Style | None, has_color: bool, color_system: ColorSystem) -> CellFactory:
    return CellFactory(_normalize_style(style, has_color), color_system)


@lru_cache(maxsize=4096)
def _normalize_style(style: Style | None, has_color: bool) -> Style | None:
    if style is None:
        return None
    color, bgcolor = (
        c if has_color and c and not c.is_default else None for c in (style.color, style.bgcolor)
    )
    attributes = {
        name: True for name in ("bold", "dim", "italic", "underline", "reverse") if getattr(style, name)
    }
    return Style(color=color, bgcolor=bgcolor, **attributes) or None  # type: ignore[arg-type]


def _is_visible_on_blanks(style: Style | None) -> bool:
    return style is not None and bool(style.bgcolor or style.reverse or style.underline)
