"""Encode the difference between two frames in few bytes.

Only sequences that xterm, tmux, screen and the Linux console all support are used: SGR, CUP, CHA, CUF,
CR, VT, BS, EL and ECH. Nothing is erased with a background colour, which screen ignores by default.
"""

import re
from collections.abc import Iterable
from functools import lru_cache
from itertools import groupby
from operator import attrgetter
from typing import NamedTuple

from rich.cells import cell_len
from rich.color import ColorSystem
from rich.style import Style

_ATTRIBUTE_CODES = {"bold": "1", "dim": "2", "italic": "3", "underline": "4", "reverse": "7"}
_ATTRIBUTE_RESET_CODES = {"1": "22", "2": "22", "3": "23", "4": "24", "7": "27"}
# In a line's change mask, "x" is a cell to write, "_" one to erase, " " an unchanged blank and "=" the rest.
_CHANGED_RUN = re.compile(r"x+|_(?:[_ ]*_)?")
_BLANK_RUN = re.compile(r"( +(?= |$))")
_MAX_SEQUENCE_LENGTH = 4  # of ECH and CUF, for counts at which writing the cells may be shorter
_MIN_VERTICAL_LINE_HEIGHT = 4


class _Rendition(NamedTuple):
    """The SGR parameters of a style."""

    attributes: tuple[str, ...] = ()
    foreground: str = ""
    background: str = ""


class Cell(NamedTuple):
    text: str
    rendition: _Rendition
    cluster: tuple[str, int] | None = None  # the indivisible text that covers the cell, and the offset in it


_DEFAULT_RENDITION = _Rendition()
_BLANK_CELL = Cell(" ", _DEFAULT_RENDITION)
_get_text, _get_rendition, _get_cluster = map(attrgetter, Cell._fields)


class _Edit(NamedTuple):
    """Output at one position of a row. Edits do not overlap, so their order is arbitrary."""

    text: str
    rendition: _Rendition | None  # None is any rendition that is invisible on blanks
    advance: int | None  # of the cursor, in cells; None if terminals disagree about it


class FrameEncoder:
    """Accumulates one update. The terminal has the default rendition before and after it."""

    def __init__(self) -> None:
        self._rows: dict[int, list[Cell]] = {}
        self._edits: dict[tuple[int, int], _Edit] = {}  # by x and y
        self._rendition = _DEFAULT_RENDITION
        self._x: int | None = None  # the cursor's position; None is unknown
        self._y: int | None = None

    def add_line(self, old_cells: list[Cell], cells: list[Cell], y: int) -> None:
        """Replace `old_cells` with `cells` in row `y`. If `old_cells` is empty, the content is unknown."""
        self._rows[y] = cells
        if len(old_cells) != len(cells):
            old_cells = [Cell("", _DEFAULT_RENDITION)] * len(cells)
        mask = "".join(
            [
                (" " if old_cell is cell else "_")
                if cell is _BLANK_CELL
                else "="
                if old_cell is cell or old_cell == cell
                else "x"
                for old_cell, cell in zip(old_cells, cells, strict=True)
            ]
        )
        content_width = len(mask.rstrip("_ "))
        for match in _CHANGED_RUN.finditer(mask):
            x, end = match.span()
            if mask[x] == "x":
                for rendition, group in groupby(cells[x:end], _get_rendition):
                    run = list(group)
                    # The cursor's position is undefined after the last column.
                    is_uncertain = x + len(run) == len(cells) or any(map(_get_cluster, run))
                    text = "".join(map(_get_text, run))
                    self._edits[x, y] = _Edit(text, rendition, None if is_uncertain else len(run))
                    x += len(run)
            elif x >= content_width and (end - x > 2 or end == len(cells)):
                self._edits[x, y] = _Edit("\x1b[K", None, 0)
            elif end - x > _MAX_SEQUENCE_LENGTH * (2 if mask[end : end + 1] == "x" else 1):
                self._edits[x, y] = _Edit(_format_sequence(end - x, "X"), None, 0)
            else:
                self._edits[x, y] = _Edit(" " * (end - x), None, end - x)

    def render_output(self) -> str:
        """Return the edits in reading order, except that a vertical line is drawn from top to bottom."""
        output: list[str] = []
        for x, top in list(self._edits):
            for y in range(top, top + self._measure_vertical_line(x, top)):
                edit = self._edits.pop((x, y))
                output += self._move_cursor(x, y), self._select_rendition(edit.rendition), edit.text
                self._x, self._y = None if edit.advance is None else x + edit.advance, y
        return "".join(output) + self._select_rendition(_DEFAULT_RENDITION)

    def _measure_vertical_line(self, x: int, top: int) -> int:
        """Return the number of pending edits to write in column `x` from row `top` down."""
        if (first := self._edits.get((x, top))) is None:
            return 0
        if first.advance != 1:
            return 1
        height = 0
        while (
            (edit := self._edits.get((x, top + height)))
            and edit.rendition == first.rendition
            and edit.advance == 1
        ):
            height += 1
        return height if height >= _MIN_VERTICAL_LINE_HEIGHT else 1

    def _move_cursor(self, x: int, y: int) -> str:
        if y == self._y and self._x is not None and x >= self._x:
            return self._move_right(self._x, x, y)
        moves = [f"\x1b[{y + 1};{x + 1}H" if x else f"\x1b[{y + 1}H"]
        if self._y is not None and y >= self._y:
            # The terminal driver adds a carriage return to LF, but not to VT.
            down = "\v" * (y - self._y)
            moves += down + _format_sequence(x + 1, "G"), f"\r{down}{self._move_right(0, x, y)}"
            if self._x is not None:
                moves.append(down + ("\b" * (self._x - x) or self._move_right(self._x, x, y)))
        return min(moves, key=len)

    def _move_right(self, start: int, end: int, y: int) -> str:
        """Write the cells from `start` to `end` again if that is shorter than skipping them."""
        if end - start < _MAX_SEQUENCE_LENGTH:
            cells = self._rows[y][start:end]
            if all(map(self._is_cell_rewritable, cells)):
                return "".join(map(_get_text, cells))
        return _format_sequence(end - start, "C")

    def _is_cell_rewritable(self, cell: Cell) -> bool:
        if cell is _BLANK_CELL:
            return not _is_visible_on_blanks(self._rendition)
        return cell.rendition == self._rendition and cell.text.isascii() and not cell.cluster

    def _select_rendition(self, rendition: _Rendition | None) -> str:
        previous = self._rendition
        self._rendition = rendition or (_DEFAULT_RENDITION if _is_visible_on_blanks(previous) else previous)
        return "" if self._rendition == previous else _format_transition(previous, self._rendition)


def _format_sequence(count: int, command: str) -> str:
    return f"\x1b[{command}" if count == 1 else f"\x1b[{count}{command}"


def _is_visible_on_blanks(rendition: _Rendition) -> bool:
    return bool(rendition.background) or "4" in rendition.attributes or "7" in rendition.attributes


@lru_cache(maxsize=1024)
def _format_transition(old: _Rendition, new: _Rendition) -> str:
    """Return the shorter of two SGR sequences: one resets first, and one changes only what differs."""
    resets = sorted({_ATTRIBUTE_RESET_CODES[code] for code in old.attributes if code not in new.attributes})
    changes = [
        *resets,
        *(c for c in new.attributes if c not in old.attributes or _ATTRIBUTE_RESET_CODES[c] in resets),
        *([new.foreground or "39"] if new.foreground != old.foreground else []),
        *([new.background or "49"] if new.background != old.background else []),
    ]
    after_reset = ["", *new.attributes, *filter(None, (new.foreground, new.background))]
    return f"\x1b[{min(';'.join(changes), ';'.join(after_reset), key=len)}m"


def _convert_style(style: Style | None, color_system: ColorSystem) -> _Rendition:
    if style is None:
        return _DEFAULT_RENDITION
    foreground, background = (
        ";".join(color.downgrade(color_system).get_ansi_codes(is_foreground)) if color else ""
        for color, is_foreground in ((style.color, True), (style.bgcolor, False))
    )
    attributes = tuple(code for name, code in _ATTRIBUTE_CODES.items() if getattr(style, name))
    return _Rendition(attributes, foreground, background)


class CellFactory(dict[str, Cell]):
    """The cells of one style, by character. Each is created once."""

    def __init__(self, style: Style | None, color_system: ColorSystem) -> None:
        self._rendition = _convert_style(style, color_system)
        if not _is_visible_on_blanks(self._rendition):
            self[" "] = _BLANK_CELL

    def __missing__(self, char: str) -> Cell:
        return self.setdefault(char, Cell(char, self._rendition))

    def split_into_cells(self, text: str) -> Iterable[Cell]:
        """Return one item for each column of `text`.

        A part with wide or combining characters is indivisible: its first cell has the whole text.
        """
        if text.isascii() or _has_only_narrow_characters(text):
            return map(self.__getitem__, text)
        cells: list[Cell] = []
        for part in _BLANK_RUN.split(text):
            if _has_only_narrow_characters(part):
                cells += map(self.__getitem__, part)
            else:
                cells += [Cell("" if x else part, self._rendition, (part, x)) for x in range(cell_len(part))]
        return cells


@lru_cache(maxsize=2048)
def _has_only_narrow_characters(text: str) -> bool:
    return all(cell_len(char) == 1 for char in set(text))
