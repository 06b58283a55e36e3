"""Check the differential output against a terminal emulator."""

import pyte
from hypothesis import given
from hypothesis import strategies as st
from rich.console import Console
from rich.segment import Segment
from rich.style import Style
from textual._compositor import LayoutUpdate
from textual.geometry import Region
from textual.strip import Strip

from perfdive.tui.frame_buffer import FrameBuffer
from perfdive.views.text import OutputCharset

WIDTH, HEIGHT = 40, 3
DISABLE_WRAPPING = "\x1b[?7l"  # as Textual does
CONSOLE = Console(color_system="standard", force_terminal=True)
STYLES = st.sampled_from(
    ["none", "red", "bold", "reverse", "on blue", "bold red", "underline", "italic red on blue"]
).map(Style.parse)
SEGMENTS = st.builds(
    Segment,
    st.sampled_from(["a", "bc", " ", "   ", " " * 13, "d ", "━", "世界", "e\u0301", "a世  b"]),
    STYLES,
    st.none(),
)
LINES = st.lists(SEGMENTS, max_size=12).map(lambda segments: Strip(segments).crop_extend(0, WIDTH, None))
FRAMES = st.lists(LINES, min_size=HEIGHT, max_size=HEIGHT)


def emulate_output(output):
    """Return each cell's character and visible attributes after `output`."""
    screen = pyte.Screen(WIDTH, HEIGHT)
    pyte.Stream(screen).feed(DISABLE_WRAPPING + output)
    cells = [screen.buffer[y][x] for y in range(HEIGHT) for x in range(WIDTH)]
    return [
        (c.data, c.bg, c.reverse, c.underscore, c.data == " " or (c.fg, c.bold, c.italics)) for c in cells
    ]


@given(st.lists(FRAMES, min_size=1, max_size=4))
def test_diffs_reproduce_last_frame(frames):
    frame_buffer, output = FrameBuffer(OutputCharset(), has_color=True), ""
    for frame in frames:
        update = LayoutUpdate([[line] for line in frame], Region(0, 0, WIDTH, HEIGHT))
        if diff := frame_buffer.apply_update(update, CONSOLE):
            output += diff.render_segments(CONSOLE)
    assert emulate_output(output) == emulate_output(update.render_segments(CONSOLE))
    assert frame_buffer.apply_update(update, CONSOLE) is None
