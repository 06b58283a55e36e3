"""Draw a track's values and the time axis as lines of spans."""

import math
from collections.abc import Sequence
from functools import cache
from itertools import groupby
from operator import attrgetter

lazy import numpy as np

from perfdive.analysis.timeline import FloatArray
from perfdive.immutable import value_class
from perfdive.views.cells import Span
from perfdive.views.text import Line
from perfdive.views.timeline.window import TimeWindow

# A style for 16 colors, then shades of the 256 from the lowest value to the highest.
PALETTES = {
    "core": ("accent", (25, 26, 32, 33, 39)),
    "task": ("added", (29, 28, 34, 35, 41)),
    "frequency": ("changed", (60, 97, 98, 134, 135)),
}
_BASELINE_SHADES = (244,)
_LEVELS, _ASCII_LEVELS = " ▁▂▃▄▅▆▇█", " ..::**##"
_NEGATIVE_LEVELS, _ASCII_NEGATIVE_LEVELS = " ▔▔▔▀▀▀▀▀", ' \'\'\'"""""'
_LEVEL_COUNT = len(_LEVELS) - 1
_MIN_DIFFERENCE = 0.02  # of the scale


@value_class
class ChartStyle:
    is_ascii: bool = False
    has_shades: bool = False

    def render_values(
        self, values: FloatArray, scale: float, palette: str, height: int, is_baseline: bool
    ) -> list[list[Span]]:
        """Return `height` lines, top first, with a span for each of `values`."""
        glyphs = _ASCII_LEVELS if self.is_ascii else _LEVELS
        role, shades = PALETTES[palette]
        if self.has_shades:
            styles = tuple(f"color({shade})" for shade in (_BASELINE_SHADES if is_baseline else shades))
        else:
            styles = ("dim" if is_baseline else role,)
        is_missing = np.isnan(values)
        fractions = np.where(is_missing, 0, values / (scale or 1)).clip(0, 1)
        # A full block at the top would touch the track above.
        levels = np.maximum((fractions * (height * _LEVEL_COUNT - 1)).round().astype(int), fractions > 1e-6)
        style_offsets = np.minimum((fractions * len(styles)).astype(int), len(styles) - 1) * len(glyphs)
        lines = [
            style_offsets + (levels - index * _LEVEL_COUNT).clip(0, _LEVEL_COUNT)
            for index in reversed(range(height))
        ]
        lines[-1][is_missing] = -1
        cells = _create_cells(glyphs, styles, "~" if self.is_ascii else "·")
        return [[cells[index] for index in line.tolist()] for line in lines]

    def render_differences(self, differences: FloatArray, scale: float, has_direction: bool) -> list[Span]:
        """An increase rises from the bottom of its cell, and a decrease hangs from the top."""
        positive, negative = (
            (_ASCII_LEVELS, _ASCII_NEGATIVE_LEVELS) if self.is_ascii else (_LEVELS, _NEGATIVE_LEVELS)
        )
        cells = []
        for difference in (differences / (scale or 1)).tolist():
            if not abs(difference) >= _MIN_DIFFERENCE:
                cells.append(Span(" "))
                continue
            level = math.ceil(min(abs(difference), 1) * (_LEVEL_COUNT - 1))
            glyph, style = (positive[level], "worse") if difference > 0 else (negative[level], "better")
            cells.append(Span(glyph, style if has_direction else "changed"))
        return cells


@cache
def _create_cells(glyphs: str, styles: tuple[str, ...], missing_glyph: str) -> list[Span]:
    """Return each of `glyphs` in each of `styles`, and last the cell for a missing value."""
    return [*(Span(glyph, style) for style in styles for glyph in glyphs), Span(missing_glyph, "dim")]


def render_axis(window: TimeWindow, column_count: int, cursor_column: int) -> Line:
    """A tick's label follows it, unless the cursor's marker would hide a part of that label."""
    text = ""
    for column, label in window.list_ticks(column_count):
        is_visible = column + len(label) < column_count and not column < cursor_column <= column + len(label)
        text = f"{text.ljust(column)}▏{label if is_visible else ''}"
    text = text.ljust(column_count)
    return [
        Span(text[:cursor_column], "dim"),
        Span("▾", "accent bold"),
        Span(text[cursor_column + 1 :], "dim"),
    ]


def merge_spans(cells: Sequence[Span]) -> Line:
    return [
        Span("".join([cell.text for cell in group]), style)
        for style, group in groupby(cells, attrgetter("style"))
    ]
