"""The labels and colours of a flame graph's boxes."""

import re
import zlib
from bisect import bisect
from collections.abc import Sequence
from functools import lru_cache
from typing import Literal

from perfdive.analysis.symbols.names import abbreviate_symbol
from perfdive.immutable import value_class
from perfdive.views.cells import Span
from perfdive.views.symbols.calltree_base import render_frame_change
from perfdive.views.symbols.flame_layout import MERGED_NAME, Box, Selection
from perfdive.views.symbols.flame_state import FlameState
from perfdive.views.table import Row
from perfdive.views.text import Line, OutputCharset, get_text_width

type ColorCount = Literal[0, 16, 256]

_STYLES_16 = {
    "user": "black on yellow",
    "kernel": "black on magenta",
    "jit": "black on green",
    "worse": "bright_white on red",
    "better": "black on cyan",
    "match": "black on bright_yellow",
}
# Indices into the 256-colour palette. A function keeps its shade in every run.
_KIND_SHADES = {
    "user": (208, 209, 214, 215, 216, 220, 221, 222),
    "kernel": (140, 176, 177, 183),
    "jit": (113, 114, 149, 150),
}
# From a frame that only inherits a change from its callees, to one whose self cost is the change.
_CHANGE_SHADES = {"worse": (217, 210, 203, 160), "better": (152, 116, 80, 38)}
_ALTERNATE_SHADES = {217: 181, 152: 109}  # for every second depth, which separates a chain of callers
_SHADE_IMPACTS = (0.01, 0.03, 0.08)
_NEUTRAL_SHADES, _INACTIVE_SHADES = (240, 239), (237, 236)
_MATCH_SHADE = 220
_TEXT_SHADES = {160: 231, 240: 255, 239: 255, 237: 248, 236: 248}  # on a dark shade; otherwise black
_MIN_NAME_CELLS = 10  # beside a change
_MIN_ELLIPSIS_CELLS = 6
_SOURCE_POSITION = re.compile(r"(?<=\S) \([^()]*\)$")
_QUALIFIER = re.compile(r"^(?:[^<(\[ ]*/|[^<(\[ ]*?(?:::|\.(?!\d)))(?=.{3})")


@value_class
class FlameRenderer:
    state: FlameState
    charset: OutputCharset
    color_count: ColorCount

    def render_rows(self, rows: Sequence[Sequence[Box]]) -> list[Line]:
        selected = self.state.selected_box
        selections = [Selection(self.state.tree.root), *(box.selection for row in rows for box in row)]
        root, *values = self.state.get_rows(selections)
        lines: list[Line] = [[] for _ in rows]
        remaining_values = iter(values)
        for line, boxes in zip(lines, rows, strict=True):
            x = 0
            for box, row in zip(boxes, remaining_values, strict=False):
                note, style = self._format_note(row, root), self._get_style(box, row, root)
                line.append(Span(" " * (box.cells.start - x)))
                line += self._render_box(box, row, note, style, box == selected)
                x = box.cells.stop
        return lines

    def _render_box(self, box: Box, row: Row, note: str, style: str, is_selected: bool) -> Line:
        width = len(box.cells)
        has_brackets = self.charset.ascii or not self.color_count or " on " not in style
        prefix, suffix = ("[", "]") if has_brackets else ("▏", "")
        if is_selected:
            prefix, style = "[*" if has_brackets else "▌", "cursor bold"
        if width <= len(prefix + suffix):
            prefix, suffix = prefix[-1] if is_selected else ".", ""
        label_width = width - len(prefix + suffix)
        note = self.charset(note)
        if row["node"] is None:
            label = f"{MERGED_NAME} {row['merged_count']:,} more"
            label = label if len(label) <= label_width else MERGED_NAME[:label_width]
        else:
            # A box that is too narrow for the change keeps the mark of its verdict.
            is_marked = self.state.view.is_differential and row["verdict"] in ("worse", "better")
            name = self.charset(_get_short_name(row["name"]))
            name_width = min(get_text_width(name), _MIN_NAME_CELLS) if is_marked else get_text_width(name)
            if name_width + len(note) > label_width:
                note = note[-1] if is_marked and label_width else ""
            label = _fit_name(name, label_width - len(note), self.charset) + note
        padding = " " * (label_width - get_text_width(label))
        if prefix == "▏":  # a dark edge on every shade
            return [Span(prefix, f"black on {style.partition(' on ')[2]}"), Span(label + padding, style)]
        return [Span(f"{prefix}{label}{padding}{suffix}", style)]

    def _format_note(self, row: Row, root: Row) -> str:
        view = self.state.view
        if view.is_differential:
            is_visible = row["verdict"] in ("worse", "better", "changed", "failed") or row is root
            return f" {render_frame_change(row).text}".rstrip() if is_visible else ""
        name = "base_inclusive" if view.displayed_run is view.comparison.base else "inclusive"
        return f" {row[name] / root[name]:.0%}" if root[name] and row[name] >= root[name] / 100 else ""

    def _get_style(self, box: Box, row: Row, root: Row) -> str:
        role = self._get_role(box, row)
        if not self.color_count:
            return {"match": "bold underline", "worse": "bold", "inactive": "dim"}.get(role, "")
        if self.color_count == 16:
            return _STYLES_16.get(role, "dim" if role == "inactive" else "")
        parity = box.selection.depth % 2
        if role in _CHANGE_SHADES:
            name = "inclusive" if self.state.view.is_inverted else "cost"
            delta = (row[name] - row[f"base_{name}"]) * (1 if role == "worse" else -1)
            impact = delta / (root["base_inclusive"] or root["inclusive"])
            shade = _CHANGE_SHADES[role][bisect(_SHADE_IMPACTS, impact)]
            shade = _ALTERNATE_SHADES.get(shade, shade) if parity else shade
        elif shades := _KIND_SHADES.get(role):
            shade = shades[zlib.crc32(row["name"].encode()) % len(shades)]
        elif role == "match":
            shade = _MATCH_SHADE
        else:
            shade = (_INACTIVE_SHADES if role == "inactive" else _NEUTRAL_SHADES)[parity]
        return f"color({_TEXT_SHADES.get(shade, 16)}) on color({shade})"

    def _get_role(self, box: Box, row: Row) -> str:
        view, search, (frame, first_rank) = self.state.view, self.state.search, box.selection
        if search:
            if first_rank is None:
                return "match" if search.is_match(frame) else "inactive"
            merged_rows = frame.rank_children(view.displayed_run).rows[first_rank:]
            return "match" if search.contains_match(frame, merged_rows) else "inactive"
        if frame.depth < self.state.zoom.depth or first_rank is not None:
            return "inactive"
        if view.is_differential:
            return str(row["verdict"]) if row["verdict"] in _CHANGE_SHADES else "neutral"
        if view.displayed_run.get_value("kind", frame.node) == "kernel":
            return "kernel"
        is_jit = view.comparison.index.nodes["binary"][frame.node] == "[JIT]" or row["name"].endswith("_[j]")
        return "jit" if is_jit else "user"


@lru_cache(maxsize=4096)
def _get_short_name(name: str) -> str:
    return abbreviate_symbol(name, 200).rstrip()


@lru_cache(maxsize=4096)
def _fit_name(name: str, width: int, charset: OutputCharset) -> str:
    """Drop the source position, template arguments and leading qualifiers, and then crop the end."""
    if get_text_width(name) > width:
        name = _SOURCE_POSITION.sub("", name)
    if get_text_width(name) > width:
        name = re.sub(r"(?<=\w)<.*>", "", name)
    while get_text_width(name) > width and (qualifier := _QUALIFIER.match(name)):
        name = name[qualifier.end() :]
    if width < _MIN_ELLIPSIS_CELLS:
        while get_text_width(name := name[: max(width, 0)]) > max(width, 0):
            name = name[:-1]
        return name
    return "".join(span.text for span in charset.truncate_line([Span(name)], width))
