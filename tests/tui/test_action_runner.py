"""An action that exceeds its timeout. Each test blocks the action's thread, so none depends on timing."""

import asyncio
from threading import Event

import pytest

from perfdive.model import InputError
from perfdive.tui.action_runner import BUSY_MESSAGE, ActionRunner
from perfdive.tui.screenshot import render_text
from perfdive.tui.terminal_app import create_key_event

SCRIPTS = [
    "3 enter j s s / filter enter escape F j j enter v + b escape",
    "2 b enter j = a=1 enter x enter X 1",
]


def run_blocked_action(explorer, handler, keys):
    """Type `keys` while `handler` is blocked. Return the number of keys that were queued."""
    app, is_released, observed = explorer.app, Event(), []

    async def type_keys():
        app.screen.pane.run_view_action(lambda: is_released.wait() and handler())
        try:
            for key in keys:
                await app.on_event(create_key_event(key))
            async with asyncio.timeout(60):
                while BUSY_MESSAGE not in render_text(app.frame_lines):
                    await asyncio.sleep(0.01)
            observed.append(len(app.pending_input))
        finally:
            is_released.set()

    explorer.run_coroutine(type_keys())
    return observed[0]


def test_slow_action_is_acknowledged_and_queues_keys(open_explorer, monkeypatch):
    expected = open_explorer("demo").press("3 j j").text
    explorer = open_explorer("demo")
    monkeypatch.setattr(ActionRunner, "get_timeout", lambda _: 0)
    assert run_blocked_action(explorer, lambda: explorer.state.switch_pane("symbols"), "jj") == 2
    assert explorer.text == expected


def test_error_of_slow_action_replaces_the_acknowledgement(open_explorer, monkeypatch):
    def raise_error():
        raise InputError("--range", "is empty")

    explorer = open_explorer("demo")
    monkeypatch.setattr(ActionRunner, "get_timeout", lambda _: 0)
    run_blocked_action(explorer, raise_error, "")
    assert explorer.lines[-1].strip() == "--range: is empty"


@pytest.mark.parametrize("script", SCRIPTS)
def test_type_ahead_gives_the_same_screen_if_actions_exceed_the_timeout(open_explorer, monkeypatch, script):
    expected = open_explorer("demo").type_ahead(script).text
    monkeypatch.setattr(ActionRunner, "get_timeout", lambda _: 0)
    assert open_explorer("demo").type_ahead(script).text == expected
