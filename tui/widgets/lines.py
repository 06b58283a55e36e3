"""The base of every line-API widget: it displays lines of `Span`s, which are never markup."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import ClassVar, Literal, NamedTuple, cast

from rich.segment import Segment
from textual import events
from textual.binding import Binding, BindingType
from textual.geometry import Region, Size
from textual.reactive import Reactive
from textual.strip import Strip
from textual.widget import Widget

from perfdive.tui.terminal_app import TerminalApp
from perfdive.tui.theme import resolve_span_style
from perfdive.views.cells import Span, StyledText
from perfdive.views.text import Line, OutputCharset, get_line_width, pad_line, split_line, wrap_line

WHEEL_ROWS = 3
_MAX_WRAPPED_LINES = 200


class _ClickTarget(NamedTuple):
    region: Region
    callback: Callable[[], object]


class LayoutBox(Widget):
    """A container that its children cover, so that its own background needs no styling."""

    BLANK = True
    virtual_size = Reactive(Size())  # by default, each change of size causes a second layout pass


class LineWidget(Widget):
    """Subclasses implement `build_lines`, and call `invalidate_lines` when its result changes."""

    virtual_size = Reactive(Size())  # as in `LayoutBox`

    def __init__(self, *, id: str | None = None) -> None:
        super().__init__(id=id)
        self._strips: tuple[Size, list[Strip]] | None = None
        self._strip_cache: dict[object, Strip] = {}  # the previous lines, most of which recur
        self._click_targets: list[_ClickTarget] = []
        self.click_x = 0  # for the callback of a click target

    @property
    def charset(self) -> OutputCharset:
        return cast(TerminalApp, self.app).charset

    @property
    def color_count(self) -> Literal[0, 16, 256]:
        if self.app.no_color:
            return 0
        # A screenshot must not depend on the terminal that requested it.
        return 256 if self.app.is_headless or self.app.console.color_system in ("256", "truecolor") else 16

    def build_lines(self, width: int, height: int) -> Sequence[Line]:
        """Return at most `height` lines. Pass all text through `charset.encode_line`."""
        raise NotImplementedError

    def invalidate_lines(self) -> None:
        self._strips = None
        self.refresh()

    def add_click_target(self, x: int, y: int, width: int, callback: Callable[[], object]) -> None:
        """From `build_lines`, make `width` cells clickable. Of overlapping targets, the first wins."""
        self._click_targets.append(_ClickTarget(Region(x, y, width, 1), callback))

    def append_link(self, line: Line, y: int, text: StyledText, callback: Callable[[], object]) -> None:
        """Append the clickable `text` to `line`, which starts at the left edge of the row `y`."""
        spans = self.charset.encode_line(text)
        self.add_click_target(get_line_width(line), y, get_line_width(spans), callback)
        line += spans

    def on_mouse_down(self, event: events.MouseDown) -> None:
        self._get_strips()
        for region, callback in self._click_targets if event.button == 1 else ():
            if region.contains_point(event.offset):
                self.click_x = event.x
                callback()
                return

    def render_lines(self, crop: Region) -> list[Strip]:
        """Bypass Textual's style cache, which is slower: this widget has no border or padding."""
        strips, (start, end) = self._get_strips(), crop.column_span
        blank = Strip.blank(crop.width)
        return [strips[y].crop(start, end) if y < len(strips) else blank for y in crop.line_range]

    def _get_strips(self) -> list[Strip]:
        size = self.size
        if self._strips is None or self._strips[0] != size:
            self._click_targets = []
            lines = self.build_lines(*size) if size.area else []
            keys, color_count = [(size.width, *line) for line in lines], self.color_count
            strips = [
                self._strip_cache.get(key) or self._create_strip(line, size.width, color_count)
                for key, line in zip(keys, lines, strict=True)
            ]
            self._strips, self._strip_cache = (size, strips), dict(zip(keys, strips, strict=True))
        return self._strips[1]

    def _create_strip(self, line: Line, width: int, color_count: int) -> Strip:
        if get_line_width(line) != width:
            line = pad_line(self.charset.truncate_line(line, width), width)
        return Strip([Segment(text, resolve_span_style(style, color_count)) for text, style in line], width)

    def add_scrollbar(
        self,
        lines: Sequence[Line],
        first_y: int,
        window: range,
        total: int,
        scroll_to: Callable[[int], object],
    ) -> list[Line]:
        """Draw a scrollbar for the items `window` of `total` in the last column, from the row `first_y`."""
        width, height = self.size
        track_height = height - first_y
        if len(window) >= total or track_height < 1:
            return list(lines)
        thumb_height = max(track_height * len(window) // total, 1)
        thumb_y = min(
            round((track_height - thumb_height) * window.start / (total - len(window))),
            track_height - thumb_height,
        )
        result = [*lines, *([] for _ in range(height - len(lines)))]
        track, thumb = Span(" ", "dim"), Span(self.charset("┃"), "dim")
        for offset in range(track_height):
            y = first_y + offset
            content = split_line(result[y], width - 1)[0] if get_line_width(result[y]) >= width else result[y]
            result[y] = [
                *pad_line(content, width - 1),
                thumb if 0 <= offset - thumb_y < thumb_height else track,
            ]
            index = (total - 1) * offset // max(track_height - 1, 1)
            self._click_targets.insert(0, _ClickTarget(Region(width - 1, y, 1, 1), partial(scroll_to, index)))
        return result

    def build_rule(self, left: Line, right: Line, width: int, *, is_active: bool) -> Line:
        """Return a horizontal rule that contains `left` and `right`. `right` ends 3 cells from the edge."""
        glyph = ("=" if is_active else "-") if self.charset.ascii else "━" if is_active else "─"
        style = "accent" if is_active else "dim"
        ending = [Span(" "), *right, Span(f" {glyph * 2}", style)] if right else []
        title = self.charset.truncate_line(left, width - get_line_width(ending) - 5, "symbol")
        beginning = [Span(f"{glyph * 2} ", style), *title, Span(" ")] if title else []
        return [*beginning, Span(glyph * (width - get_line_width([*beginning, *ending])), style), *ending]

    def wrap_text(self, texts: Sequence[StyledText], width: int) -> list[Line]:
        """Wrap each of `texts`. If one starts with a dim label, its continuation lines clear the label."""
        lines: list[Line] = []
        for line in map(self.charset.encode_line, texts):
            has_label = len(line) > 1 and line[0].style == "dim" and line[0].text.endswith(" ")
            label = line[:1] if has_label and get_line_width(line[:1]) < width // 2 else []
            indent = get_line_width(label)
            first, *others = wrap_line(line[len(label) :], width - indent, _MAX_WRAPPED_LINES)
            lines += [label + first, *([Span(" " * indent), *other] for other in others)]
        return lines


class ScrollingLines(LineWidget, can_focus=True):
    """Lines that scroll vertically, without a cursor."""

    BINDINGS: ClassVar[list[BindingType]] = [
        Binding("down,j", "scroll_lines(1)"),
        Binding("up,k", "scroll_lines(-1)"),
        Binding("pagedown,ctrl+f,space", "scroll_pages(1)"),
        Binding("pageup,ctrl+b", "scroll_pages(-1)"),
        Binding("ctrl+d", "scroll_pages(0.5)"),
        Binding("ctrl+u", "scroll_pages(-0.5)"),
        Binding("end,G", "scroll_pages(1000000)"),
        Binding("home,g", "scroll_pages(-1000000)"),
    ]

    first_line = 0

    def crop_lines(self, header: Sequence[Line], body: Sequence[Line], height: int) -> list[Line]:
        """Return `header` and the visible part of `body`, with a scrollbar if `body` overflows."""
        body_height = max(height - len(header), 0)
        self.first_line = max(min(self.first_line, len(body) - body_height), 0)
        window = range(self.first_line, min(self.first_line + body_height, len(body)))
        lines = [*header, *body[window.start : window.stop]]
        return self.add_scrollbar(lines, len(header), window, len(body), self._scroll_to_line)

    def action_scroll_lines(self, count: int) -> None:
        self._scroll_to_line(self.first_line + count)

    def action_scroll_pages(self, count: float) -> None:
        self.action_scroll_lines(round(count * max(self.size.height - 1, 1)))

    def on_mouse_scroll_down(self) -> None:
        self.action_scroll_lines(WHEEL_ROWS)

    def on_mouse_scroll_up(self) -> None:
        self.action_scroll_lines(-WHEEL_ROWS)

    def _scroll_to_line(self, index: int) -> None:
        self.first_line = index
        self.invalidate_lines()
        self._get_strips()  # clamps `first_line` before the next key
