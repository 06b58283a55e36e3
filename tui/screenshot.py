"""Run the application without a terminal, and render its screen as text or self-contained SVG."""

import io
from collections.abc import Sequence

from rich.color import parse_rgb_hex
from rich.console import Console
from rich.segment import Segment, Segments
from rich.terminal_theme import TerminalTheme
from textual.strip import Strip

from perfdive.tui.app import ExplorerApp

# The background, the foreground, the eight normal colours and the eight bright ones.
_DARK_COLORS = (
    "181a1f d6dae0 000000 ff6e6e 82c878 e5c064 2b5797 cd8ceb 50c8d7 d6dae0"
    " 6e7680 ff8c8c 9be08f f0d282 6ea0ff dca5f5 78dce8 ffffff"
)
_LIGHT_COLORS = (
    "fdfdfb 24292f 000000 c81e28 147832 966400 2f6fd0 8741be 007d91 6e7680"
    " 8c959f e5484d 1a9a44 b88000 0a5ac8 a05ad7 1b95aa ffffff"
)
_SVG_TEMPLATE = """\
<svg xml:space="preserve" viewBox="0 0 {width} {height}" xmlns="http://www.w3.org/2000/svg">
<style>
.{unique_id}-matrix {{
    font-family: "DejaVu Sans Mono", Menlo, Consolas, monospace;
    font-size: {char_height}px;
    white-space: pre;
    line-height: {line_height}px;
}}
.{unique_id}-title {{ font-size: 18px; font-weight: bold; font-family: sans-serif; }}
{styles}
</style>
<defs>{lines}</defs>
{chrome}
<g transform="translate({terminal_x}, {terminal_y})">
{backgrounds}
<g class="{unique_id}-matrix">{matrix}</g>
</g>
</svg>
"""


async def capture_screenshot(app: ExplorerApp, size: tuple[int, int], *, is_svg: bool, is_light: bool) -> str:
    """Return the screen after the initial keys. If one of them quits, return the screen before it."""
    async with app.run_test(size=size):
        await app.wait_until_idle()
    if app.return_value:
        raise app.return_value
    return render_svg(app.frame_lines, is_light=is_light) if is_svg else render_text(app.frame_lines)


def render_text(lines: Sequence[Strip]) -> str:
    return "".join(f"{line.text.rstrip()}\n" for line in lines)


def render_svg(lines: Sequence[Strip], *, is_light: bool) -> str:
    console = Console(
        width=max(line.cell_length for line in lines),
        file=io.StringIO(),
        force_terminal=True,
        color_system="truecolor",
        record=True,
        no_color=False,
    )
    console.print(Segments([segment for line in lines for segment in (*line, Segment.line())]), end="")
    background, foreground, *colors = map(
        parse_rgb_hex, (_LIGHT_COLORS if is_light else _DARK_COLORS).split()
    )
    theme = TerminalTheme(background, foreground, list(colors[:8]), list(colors[8:]))
    return console.export_svg(
        title="perfdive", theme=theme, code_format=_SVG_TEMPLATE, font_aspect_ratio=0.602
    )
