"""The one-line widgets around the pane: tabs, warning, status and footer."""

from collections.abc import Iterator, Sequence
from functools import partial
from typing import Any

from rich.segment import Segment
from rich.text import Text
from textual.app import ComposeResult
from textual.binding import Binding
from textual.geometry import Region, Size
from textual.reactive import Reactive
from textual.screen import Screen
from textual.strip import Strip
from textual.widgets import Footer
from textual.widgets._footer import FooterKey

from perfdive.analysis.formatting import format_count
from perfdive.analysis.grouping import describe_grouping
from perfdive.model import Notice
from perfdive.tui.key_table import format_key
from perfdive.tui.state import ExplorerState
from perfdive.tui.theme import resolve_span_style
from perfdive.tui.widgets.lines import LineWidget
from perfdive.views.cells import Span
from perfdive.views.panes import list_available_panes
from perfdive.views.table import PANE_TITLES
from perfdive.views.text import Line, get_line_width, pad_line


def list_warnings(state: ExplorerState) -> list[Notice]:
    """Return the notices that make `perfdive check` exit 2."""
    return [n for n in state.session.dataset.notices if n.kind in ("damaged", "unread", "ambiguous")]


def render_active_tab(title: str) -> Line:
    return [Span("[", "tab-bracket"), Span(title, "tab bold"), Span("]", "tab-bracket")]


class TabBar(LineWidget):
    """One tab for each pane, dim if it has no data, and a description of the input."""

    def __init__(self, state: ExplorerState | None = None) -> None:
        super().__init__()
        self._state = state

    def build_lines(self, width: int, height: int) -> Sequence[Line]:
        state = self._state if self._state and self._state.session.dataset.runs else None
        available = list_available_panes(state.session) if state else []
        line: Line = []
        for number, (pane, title) in enumerate(PANE_TITLES.items(), 1):
            if state and pane == state.navigation.pane:
                tab = render_active_tab(f"{number} {title}")
            else:
                tab = [Span(f" {number} ", "dim"), Span(f"{title} ", "" if pane in available else "dim")]
            self.append_link(line, 0, tab, partial(self._run_screen_action, f"switch_pane('{pane}')"))
        free_width = width - get_line_width(line)
        for description in self._describe_input(state) if state else ():
            if get_line_width(description) < free_width - 1:
                self.append_link(
                    line,
                    0,
                    pad_line(description, free_width - 1, "right"),
                    partial(self._run_screen_action, "toggle_warnings"),
                )
                break
        return [line]

    def _describe_input(self, state: ExplorerState) -> Iterator[Line]:
        """Yield successively shorter descriptions."""
        notice_count, warning_count = len(state.session.dataset.notices), len(list_warnings(state))
        suffix = [Span(f"  {len(state.options.hidden)} hidden", "unsure")] if state.options.hidden else []
        if warning_count:
            suffix.append(Span(f"  {format_count(warning_count, 'warning')}", "unsure"))
        elif any(notice.kind == "synthetic" for notice in state.session.dataset.notices):
            suffix.append(Span("  synthetic data", "unsure"))
        elif notice_count:
            suffix.append(Span(f"  {format_count(notice_count, 'note')}", "dim"))
        history = state.session.dataset.history
        if state.navigation.pane != "history" and not (history and history.is_primary):
            parts = describe_grouping(state.session).split(", ")
        else:  # the other panes compare two of the history's runs
            parts = ["" if state.navigation.pane == "history" else " → ".join(state.session.dataset.runs)]
        compact = [f"n={part.split()[0]}" if part.endswith(" repetitions") else part for part in parts]
        for selected in (parts, compact, [compact[0], *compact[2:]], compact[:1], []):
            yield self.charset.encode_line([Span(", ".join(selected), "dim"), *suffix])

    def _run_screen_action(self, action: str) -> None:
        self.call_next(self.screen.run_action, action)


class WarningBar(LineWidget):
    """The first warning about the input. `w` lists all of them."""

    def __init__(self, state: ExplorerState) -> None:
        super().__init__()
        self._state = state

    def build_lines(self, width: int, height: int) -> Sequence[Line]:
        if not (warnings := list_warnings(self._state)):
            return []
        label = " Warning: " if len(warnings) == 1 else f" {len(warnings):,} warnings: "
        line = self.charset.encode_line([Span(label, "unsure bold"), str(warnings[0])])
        self.add_click_target(0, 0, width, partial(self.call_next, self.screen.run_action, "toggle_warnings"))
        return [self.charset.truncate_line(line, width, "middle")]


class StatusBar(LineWidget):
    """A message that replaces the footer until the next key."""

    message = ""

    def build_lines(self, width: int, height: int) -> Sequence[Line]:
        line = self.charset.encode_line(Span(f" {self.message}", "bold"))
        return [self.charset.truncate_line(line, width, "middle")]


class PositionLabel(LineWidget):
    text = ""

    def build_lines(self, width: int, height: int) -> Sequence[Line]:
        return [pad_line([Span(self.text, "dim")], width, "right")]


class KeyHint(FooterKey, inherit_css=False):
    """A footer key that is drawn directly: measuring and styling a dozen takes longer than most actions."""

    virtual_size = Reactive(Size())  # as in `LayoutBox`

    def __init__(self, binding: Binding) -> None:
        super().__init__(binding.key, format_key(binding.key), binding.description, binding.action)

    def show_binding(self, binding: Binding) -> None:
        if (binding.key, binding.description) != (self.key, self.description):
            self.key, self.key_display, self.description = (
                binding.key,
                format_key(binding.key),
                binding.description,
            )
            self.refresh(layout=True)

    def render(self) -> Text:
        return Text(f"{self.key_display} {self.description}")

    def get_content_width(self, container: Size, viewport: Size) -> int:
        return self.render().cell_len

    def render_lines(self, crop: Region) -> list[Strip]:
        key = Segment(self.key_display, resolve_span_style("accent bold", 0 if self.app.no_color else 16))
        return [Strip([key, Segment(f" {self.description}")]).crop(crop.x, crop.right)]


class KeyFooter(Footer):
    """A footer whose owner selects the bindings, as `Footer` would crop those that do not fit."""

    BLANK = True
    virtual_size = Reactive(Size())

    def __init__(self, bindings: Sequence[Binding] = (), classes: str = "") -> None:
        super().__init__(classes=classes, compact=True, show_command_palette=False)
        self._keys = [KeyHint(binding) for binding in bindings]

    def compose(self) -> ComposeResult:
        yield from self._keys

    def bindings_changed(self, screen: Screen[Any]) -> None:
        """Ignore changes of focus."""

    def show_bindings(self, bindings: Sequence[Binding], width: int) -> None:
        """Display those of `bindings` that fit into `width`, in order of priority."""
        selected = []
        for binding in bindings:
            if (key_width := len(f"{format_key(binding.key)} {binding.description}  ")) <= width + 1:
                selected.append(binding)
                width -= key_width
        # The mounted keys are reused, because recomposing is slow.
        for key, binding in zip(self._keys, selected, strict=False):
            key.show_binding(binding)
        for index, key in enumerate(self._keys):
            key.display = index < len(selected)
        if new_keys := [KeyHint(binding) for binding in selected[len(self._keys) :]]:
            self._keys += new_keys
            self.mount_all(new_keys)
