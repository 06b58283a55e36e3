"""Drive the real explorer through Textual's Pilot, from synchronous tests."""

import asyncio
from contextlib import AsyncExitStack, ExitStack

from textual import events

from perfdive.cli.arguments import parse_arguments
from perfdive.cli.commands.explore import create_headless_app, parse_keys
from perfdive.tui.screenshot import render_text
from perfdive.tui.terminal_app import create_key_event


class ExplorerDriver:
    """A context manager that runs `perfdive ARGUMENTS`. Each method returns once the screen is stable."""

    def __init__(self, *arguments, size=(100, 30)):
        self._arguments = parse_arguments([*map(str, arguments), "--size", "{}x{}".format(*size)])
        self._cleanup = ExitStack()

    def __enter__(self):
        self._runner = self._cleanup.enter_context(asyncio.Runner())
        self.app = create_headless_app(self._arguments, self._cleanup)
        stack = AsyncExitStack()
        self.pilot = self._runner.run(stack.enter_async_context(self.app.run_test(size=self._arguments.size)))
        self._cleanup.callback(lambda: self._runner.run(stack.aclose()))
        return self.run_coroutine(asyncio.sleep(0))

    def __exit__(self, *_):
        self._cleanup.close()

    @property
    def state(self):
        return self.app.screen_stack[-1].state

    @property
    def text(self):
        return render_text(self.app.frame_lines)

    @property
    def lines(self):
        return self.text.splitlines()

    @property
    def cursor_name(self):
        return self.state.navigation.cursor.row["name"]

    def press(self, script):
        """Press the keys of `script`, in the syntax of `--keys`, one at a time."""
        return self.run_coroutine(self.pilot.press(*parse_keys(script)))

    def type_ahead(self, script):
        """Send the keys of `script` at once, as a slow link delivers them."""
        return self._post_events(*map(create_key_event, parse_keys(script)))

    def click(self, x, y):
        return self._post_events(
            *(
                kind(None, x, y, 0, 0, 1, False, False, False, x, y)
                for kind in (events.MouseDown, events.MouseUp)
            )
        )

    def click_text(self, text, offset=0):
        y, line = next((y, line) for y, line in enumerate(self.lines) if text in line)
        return self.click(line.index(text) + offset, y)

    def resize(self, width, height):
        self.run_coroutine(self.pilot.resize_terminal(width, height))
        while (self.app.frame_lines[0].cell_length, len(self.app.frame_lines)) != (width, height):
            self.run_coroutine(self.pilot.pause())
        return self.run_coroutine(self.pilot.pause())

    def _post_events(self, *input_events):
        async def post_events():
            for event in input_events:
                await self.app.on_event(event)

        return self.run_coroutine(post_events())

    def run_coroutine(self, coroutine):
        async def run_until_idle():
            await coroutine
            await self.app.wait_until_idle()

        self._runner.run(run_until_idle())
        if self.app.unhandled_error:
            raise self.app.unhandled_error
        return self
