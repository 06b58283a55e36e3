"""The help overlay: the view's own keys, a legend, and the other keys."""

from collections.abc import Mapping, Sequence
from itertools import zip_longest
from typing import ClassVar

from textual.app import ComposeResult
from textual.binding import Binding, BindingType
from textual.containers import Vertical

from perfdive.tui.key_table import list_key_descriptions
from perfdive.tui.screens.overlay import OverlayScreen
from perfdive.tui.widgets.lines import ScrollingLines
from perfdive.views.cells import Span, render_change
from perfdive.views.text import Line, pad_line

_KEY_WIDTH = 13
_COLUMN_WIDTH = 68
_LEGEND = (
    (render_change(0.125, "worse"), "Regressed: over the threshold, and significant"),
    (render_change(-0.125, "better"), "Improved: over the threshold, and significant"),
    (render_change(0.125, "unsure"), "Inconclusive: over the threshold, not significant"),
    (render_change(0.125, "changed"), "Changed: the metric has no better direction"),
    (render_change(0.012, "same"), "No change: within the threshold"),
)


class _HelpText(ScrollingLines):
    def __init__(self, sections: Mapping[str, Sequence[Binding]]) -> None:
        super().__init__()
        entries = [
            (title, [(Span(keys, "accent bold"), text) for keys, text in list_key_descriptions(bindings)])
            for title, bindings in sections.items()
        ]
        entries.insert(1, ("Legend", list(_LEGEND)))
        self._sections = [(title, rows) for title, rows in entries if rows]

    def build_content(self, width: int) -> list[Line]:
        """Lay the sections out in one column, or in two of similar height if `width` allows."""
        column_width = min(width - 1, _COLUMN_WIDTH) if width > 2 * _COLUMN_WIDTH else width - 1
        blocks = [self._build_section(title, rows, column_width) for title, rows in self._sections]
        if width <= 2 * _COLUMN_WIDTH:
            return [line for block in blocks for line in block][:-1]
        left: list[Line] = []
        right: list[Line] = []
        for index, block in enumerate(blocks):
            (left if index < 2 or len(left) < len(right) else right).extend(block)
        blank: Line = []
        return [pad_line(a, column_width) + b for a, b in zip_longest(left, right, fillvalue=blank)][:-1]

    def build_lines(self, width: int, height: int) -> Sequence[Line]:
        return self.crop_lines([], self.build_content(width), height)

    def _build_section(self, title: str, rows: Sequence[tuple[Span, str]], width: int) -> list[Line]:
        lines = [[Span(f" {title}", "bold")]]
        for keys, description in rows:
            for index, line in enumerate(self.wrap_text([description], width - _KEY_WIDTH - 3)):
                prefix = pad_line([] if index else self.charset.encode_line(keys), _KEY_WIDTH + 1, "right")
                lines.append([*prefix, Span("  "), *line])
        return [*lines, []]


class HelpScreen(OverlayScreen):
    BINDINGS: ClassVar[list[BindingType]] = [Binding("escape,backspace,enter,q,?,f1", "dismiss")]

    def __init__(self, sections: Mapping[str, Sequence[Binding]]) -> None:
        super().__init__()
        self._text = _HelpText(sections)
        self._dialog = Vertical(self._text, classes="dialog")
        self._dialog.border_title = "Help"
        self._dialog.border_subtitle = "j k scroll  q close"

    def compose(self) -> ComposeResult:
        yield self._dialog

    def on_mount(self) -> None:
        self.on_resize()

    def on_resize(self) -> None:
        screen_width, screen_height = self.app.size
        width = 2 * _COLUMN_WIDTH + 1 if screen_width > 2 * _COLUMN_WIDTH + 2 else min(screen_width - 2, 78)
        self._dialog.styles.width = width + 2
        self._text.styles.height = min(len(self._text.build_content(width)), screen_height - 2)
