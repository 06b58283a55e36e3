"""Seeded random keys, clicks and sizes. Every screen must fit the terminal and show its cursor."""

import random

import pytest
from wcwidth import wcswidth

from perfdive.tui.screens.explorer import ExplorerScreen
from tests.support import get_corpus_path

KEYS = [
    *"12345ibxXyYw?:/sf<>+-RICz[]gG0$hjkl",
    *("space", "escape", "tab", "pagedown", "pageup", "ctrl+d"),
    *["enter", "j", "l"] * 4,
]
TEXT_KEYS = [*"a(*=1", "down", "enter", "enter", "escape", "backspace"]


def send_random_input(explorer, seed, step_count):
    rng, (width, height) = random.Random(seed), explorer.app.size
    for _ in range(step_count):
        screen = explorer.app.screen
        if rng.random() < 0.04:
            width, height = rng.choice(
                [(80, 24), (200, 50), (20, 5), (rng.randint(20, 170), rng.randint(5, 50))]
            )
            explorer.resize(width, height)
        elif rng.random() < 0.08:
            explorer.click(rng.randrange(width), rng.randrange(height - 1))  # the footer could quit
        elif isinstance(screen, ExplorerScreen) and screen.pane.has_focus_within:
            explorer.type_ahead(rng.choice(KEYS + list(screen.pane.view_actions) * 2))
        else:
            explorer.type_ahead(rng.choice(TEXT_KEYS))
        assert [wcswidth(line.text) for line in explorer.app.frame_lines] == [width] * height
        screen = explorer.app.screen
        if isinstance(screen, ExplorerScreen) and height >= 12 and len(screen.state.navigation.projection):
            is_table_focused = screen.state.navigation.view.list_widgets()[0] == "table" and (
                screen.focused is screen.pane.view_widgets[0]
            )
            assert not is_table_focused or any(line[:1] in ("▌", ">") for line in explorer.lines)


@pytest.mark.parametrize("options", [[], ["--ascii"]], ids=["unicode", "ascii"])
def test_random_input_on_demo(open_explorer, options, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    explorer = open_explorer("demo", *options)
    send_random_input(explorer, len(options), 120)
    assert explorer.text.isascii() == bool(options)


@pytest.mark.parametrize(
    "pattern",
    [
        "core/*",
        "setup/ck/sgemm-mali-subset",
        "setup/maqao-lua/sobel-scalability",
        "counters/oracle-benchstat/crc-[on]*.txt",
        "counters/captured/per-cpu-interval-summary.csv",
        "symbols/folded/inferno-[ab]*",
        "cpu/ftrace/atrace-*",
    ],
)
def test_random_input_on_corpus(open_explorer, pattern, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    send_random_input(open_explorer(*sorted(get_corpus_path().glob(pattern))), pattern, 50)
