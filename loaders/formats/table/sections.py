"""Name the sections of a file after the headings and captions above its tables.

Rows are repetitions only if all the text above them is equal, apart from timestamps and "Run 2".
"""

import re
from bisect import bisect_left
from collections.abc import Callable, Sequence
from itertools import pairwise
from typing import NamedTuple

import polars as pl

from perfdive.loaders.formats.table.grid import Grid

_MAX_NAME_LENGTH = 60
_MAX_CAPTION_COUNT = 50
_REPETITION_NUMBER = re.compile(
    r"(?i)\b(?:run|rep|repeat|repetition|iter|iteration|trial|round)\W*\d+(?:(?:/| of )\d+)?\b"
)
_TIMESTAMP = re.compile(r"(?:\d{4}-\d\d-\d\d[T ])?\d\d:\d\d:\d\d\S*")


class _Context(NamedTuple):
    headings: tuple[tuple[int, str], ...] = ()  # (level, text) of the enclosing Markdown headings
    captions: tuple[str, ...] = ()  # the other lines since the last heading


def assign_sections(grids: Sequence[Grid]) -> list[pl.Series]:
    """Return the section name of each row, for each of the `grids` of one file."""
    context, blocks_by_grid = _Context(), []
    for number, grid in enumerate(grids, 1):
        lines = grid.lines.to_list() if grid.titles else []
        texts_by_row: dict[int, list[str]] = {}
        for line, text in grid.titles:
            texts_by_row.setdefault(bisect_left(lines, line), []).append(text)
        texts_by_row.pop(len(grid.lines), None)  # text after the last row
        blocks = {}
        for row, texts in ({0: [f"table {number}"] if len(grids) > 1 else []} | texts_by_row).items():
            context = blocks[row] = _update_context(context, texts)
        blocks_by_grid.append(blocks)
    names = _name_contexts(
        list(dict.fromkeys(context for blocks in blocks_by_grid for context in blocks.values()))
    )
    return [
        pl.concat(
            pl.Series([names[context]]).new_from_index(0, end - start)
            for (start, end), context in zip(
                pairwise([*blocks, len(grid.lines)]), blocks.values(), strict=True
            )
        ).rechunk()
        for grid, blocks in zip(grids, blocks_by_grid, strict=True)
    ]


def _update_context(context: _Context, texts: list[str]) -> _Context:
    """Apply the lines above a block. Its captions replace as many of the previous block's last captions."""
    headings, inherited, captions = context.headings, context.captions, list[str]()
    own_headings: set[str] = set()
    for text in texts:
        level = len(text) - len(text.lstrip("#"))
        title = _TIMESTAMP.sub("", _REPETITION_NUMBER.sub("", text)).strip("#=-:,()[] ")
        if level and title:
            # Consecutive comment lines are one heading, so only an earlier block's headings are replaced.
            enclosing = (
                (depth, name)
                for depth, name in headings
                if depth < level or (depth == level and name in own_headings)
            )
            headings = (*enclosing, (level, title))[-_MAX_CAPTION_COUNT:]
            own_headings.add(title)
            inherited, captions = (), []
        elif title:
            captions.append(title)
    retained_count = max(len(inherited) - len(captions), 0)
    return _Context(headings, (*inherited[:retained_count], *captions)[-_MAX_CAPTION_COUNT:])


def _name_contexts(contexts: list[_Context]) -> dict[_Context, str]:
    """Name each context by the least text that distinguishes all `contexts`."""

    def list_headings(context: _Context) -> list[str]:
        return [text for _, text in context.headings]

    def list_lines(context: _Context) -> list[str]:
        return [*list_headings(context), *context.captions]

    common_lines = set.intersection(*(set(list_lines(context)) for context in contexts))
    selectors: list[Callable[[_Context], list[str]]] = [
        lambda context: (list_headings(context) or list(context.captions))[-1:],
        lambda context: [text for text in list_headings(context) if text not in common_lines],
        lambda context: list(context.captions[-1:]),
        lambda context: [text for text in list_lines(context) if text not in common_lines],
    ]
    for select_lines in selectors:
        names = ["/".join(text[:_MAX_NAME_LENGTH] for text in select_lines(context)) for context in contexts]
        if len(set(names)) == len(contexts) and all(names[1:]):
            return dict(zip(contexts, names, strict=True))
    return {
        context: f"{name} #{number}"
        for number, (context, name) in enumerate(zip(contexts, names, strict=True), 1)
    }
