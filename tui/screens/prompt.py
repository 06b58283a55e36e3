"""The dialog of a `PromptRequest`: a line of text, which narrows the choices if there are any."""

from collections.abc import Callable
from functools import partial
from typing import ClassVar, cast

from rich.text import Text
from textual.app import ComposeResult
from textual.binding import Binding, BindingType
from textual.containers import Vertical
from textual.widgets import Input, OptionList
from textual.widgets.option_list import Option

from perfdive.tui.screens.overlay import OverlayScreen
from perfdive.tui.terminal_app import MAX_INPUT_LENGTH, TerminalApp
from perfdive.views.table import ActionResult, PromptRequest

_MAX_LISTED_CHOICES = 200


class _ChoiceList(OptionList, can_focus=False):
    pass


class PromptScreen(OverlayScreen):
    BINDINGS: ClassVar[list[BindingType]] = [
        Binding("escape", "dismiss"),
        Binding("down,tab", "move_highlight('cursor_down')"),
        Binding("up,shift+tab", "move_highlight('cursor_up')"),
        Binding("pagedown", "move_highlight('page_down')"),
        Binding("pageup", "move_highlight('page_up')"),
    ]

    def __init__(
        self, request: PromptRequest, run_handler: Callable[[Callable[[], ActionResult]], None]
    ) -> None:
        """`run_handler` calls the request's `on_submit`, and applies its result."""
        super().__init__()
        self._request = request
        self._run_handler = run_handler
        self._matches: list[str] = []
        self._choice_list = _ChoiceList(markup=False)
        self._choice_list.display = bool(request.choices)

    def compose(self) -> ComposeResult:
        request = self._request
        title = request.prompt.rstrip(": ")
        with Vertical(classes="dialog") as dialog:
            dialog.border_title = Text(cast(TerminalApp, self.app).charset(title))
            dialog.border_subtitle = "enter confirm  esc cancel"
            yield Input(
                request.initial_text,
                "Type to filter" if request.choices else "",
                compact=True,
                select_on_focus=False,
                max_length=MAX_INPUT_LENGTH,
            )
            yield self._choice_list

    def on_mount(self) -> None:
        self._filter_choices(self._request.initial_text)

    def on_input_changed(self, event: Input.Changed) -> None:
        self._filter_choices(event.value)

    def on_input_submitted(self, event: Input.Submitted) -> None:
        if not self._request.choices:
            self._submit_response(event.value)
        elif self._matches:
            self._submit_response(self._matches[self._choice_list.highlighted or 0])

    def on_option_list_option_selected(self, event: OptionList.OptionSelected) -> None:
        self._submit_response(self._matches[event.option_index])

    async def action_move_highlight(self, action: str) -> None:
        await self._choice_list.run_action(action)

    def _filter_choices(self, text: str) -> None:
        """List the choices that contain `text`, with an exact match first."""
        text, charset = text.lower(), cast(TerminalApp, self.app).charset
        matches = [choice for choice in self._request.choices if text in choice.lower()]
        self._matches = sorted(matches, key=lambda choice: choice.lower() != text)[:_MAX_LISTED_CHOICES]
        options = [Option(Text(charset(choice))) for choice in self._matches]
        if len(matches) != len(options) or not matches:
            note = f"+{len(matches) - len(options):,} more; type to filter" if matches else "No matches"
            options.append(Option(Text(note, "dim"), disabled=True))
        self._choice_list.set_options(options)
        self._choice_list.highlighted = 0 if matches else None

    def _submit_response(self, response: str) -> None:
        self.dismiss()
        self._run_handler(partial(self._request.on_submit, response))
