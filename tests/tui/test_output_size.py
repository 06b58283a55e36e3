"""The output of cursor moves in the demo at 160x48, computed from successive frames."""

from itertools import pairwise

import pyte
import pytest
from rich.console import Console
from textual._compositor import LayoutUpdate
from textual.geometry import Region

from perfdive.tui.frame_buffer import FrameBuffer
from perfdive.tui.widgets import details
from perfdive.views.text import OutputCharset

WIDTH, HEIGHT = 160, 48
MAX_MOVE_BYTES = 700 + 1500


def encode_frame(previous_frame, frame):
    frame_buffer, console = FrameBuffer(OutputCharset(), has_color=True), Console(color_system="256")
    for lines in (previous_frame, frame):
        update = LayoutUpdate([[line] for line in lines], Region(0, 0, WIDTH, HEIGHT))
        diff = frame_buffer.apply_update(update, console)
    return diff.render_segments(console)


def assert_output_reproduces_frames(frames):
    screen = pyte.Screen(WIDTH, HEIGHT)
    stream = pyte.Stream(screen)
    for previous_frame, frame in pairwise([[], *frames]):
        stream.feed(encode_frame(previous_frame, frame))
        assert screen.display == [line.text for line in frame]


@pytest.mark.parametrize("pane", "123456")
def test_cursor_moves_are_small_and_exact(open_explorer, monkeypatch, pane):
    monkeypatch.setattr(details, "_DEBOUNCE_SECONDS", -1)
    explorer = open_explorer("demo", f"--keys={pane}", size=(WIDTH, HEIGHT))
    frames = [list(explorer.app.frame_lines)]
    frames += (
        list(explorer.type_ahead("j").app.frame_lines)
        for _ in range(len(explorer.state.navigation.projection) - 1)
    )
    assert len(frames) > 2
    for rows in pairwise(range(len(frames))):
        for source, target in (rows, rows[::-1]):
            byte_count = len(encode_frame(frames[source], frames[target]).encode())
            assert 0 < byte_count <= MAX_MOVE_BYTES, (source, target)
    assert_output_reproduces_frames(frames)
