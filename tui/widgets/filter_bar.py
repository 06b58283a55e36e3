"""The input line of the `/` filter."""

from typing import ClassVar

from textual.app import ComposeResult
from textual.binding import Binding, BindingType
from textual.widgets import Input, Label

from perfdive.tui.terminal_app import MAX_INPUT_LENGTH
from perfdive.tui.widgets.lines import LayoutBox


class _FilterInput(Input):
    BINDINGS: ClassVar[list[BindingType]] = [
        Binding("escape", "screen.close_filter(True)"),
        Binding("backspace", "delete_or_close"),
        *(
            Binding(key, f"screen.run_view_widget_key('{key}')")
            for key in ("up", "down", "pageup", "pagedown")
        ),
    ]

    async def action_delete_or_close(self) -> None:
        await self.run_action("delete_left" if self.value else "screen.close_filter(True)")


class FilterBar(LayoutBox):
    def __init__(self, text: str) -> None:
        super().__init__()
        self.input = _FilterInput(text, compact=True, select_on_focus=False, max_length=MAX_INPUT_LENGTH)

    def compose(self) -> ComposeResult:
        yield Label("/")
        yield self.input
