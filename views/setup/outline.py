"""Arrange settings as the rows of a tree."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import polars as pl

from perfdive.analysis.formatting import format_count, format_list
from perfdive.analysis.setup.alignment import KeyPath, Setting

_MAX_EXPANDED_ROWS = 40  # a longer block is initially collapsed
_SCHEMA = {
    "name": pl.String,
    "parent": pl.UInt32,
    "open": pl.Boolean,
    "pin": pl.Int8,
    "path": pl.String,
    "setting": pl.Int64,
    "role": pl.String,
    "differs": pl.Boolean,
    "value_count": pl.UInt32,
    "annotation": pl.String,
}
_EMPTY_FIELDS = (None, None, False, None)


class OutlineSection(NamedTuple):
    """Settings that are listed together, under a heading row if `title` is not empty."""

    title: str
    settings: Sequence[Setting]
    is_expanded: bool = True
    collapses_blocks: bool = False  # in a large section, so that the next section stays visible


@dataclass
class _Node:
    children: dict[str, _Node] = field(default_factory=dict)
    setting: Setting | None = None
    has_choice: bool = False
    is_auxiliary: bool = True  # contains only volatile, duplicate and internal keys


def build_outline(
    sections: Sequence[OutlineSection], duplicate_blocks: Mapping[KeyPath, Sequence[str]]
) -> pl.DataFrame:
    rows: list[tuple[object, ...]] = []

    def append_rows(
        name: str, node: _Node, path: KeyPath, parent: int | None, section: OutlineSection
    ) -> None:
        # Merge a chain of single children into one dotted key.
        while (
            len(node.children) == 1
            and not node.setting
            and (node.is_auxiliary or path not in duplicate_blocks)
        ):
            ((child_name, node),) = node.children.items()
            name, path = f"{name}.{child_name}", (*path, child_name)
        setting, row_index = node.setting, len(rows)
        annotation = (
            f"same as {format_list(duplicate_blocks[path])}"
            if path in duplicate_blocks and not node.is_auxiliary
            else None
        )
        is_large = len(section.settings) > _MAX_EXPANDED_ROWS
        is_expanded = not (is_large and (section.collapses_blocks or _is_collapsed_by_default(node, path)))
        fields = (
            (setting.index, setting.role, setting.differs, setting.value_count) if setting else _EMPTY_FIELDS
        )
        rows.append((name, parent, is_expanded, 0, ".".join(path), *fields, annotation))
        for child, child_node in node.children.items():
            append_rows(child, child_node, (*path, child), row_index, section)

    for pin, section in enumerate(sections):
        parent = None
        if section.title and section.settings:
            parent = len(rows)
            key_count = format_count(len(section.settings), "key")
            rows.append((f"({section.title})", None, section.is_expanded, pin, "", *_EMPTY_FIELDS, key_count))
        for name, node in _build_trie(section.settings).children.items():
            append_rows(name, node, (name,), parent, section)
    return pl.DataFrame(rows, _SCHEMA, orient="row")


def _build_trie(settings: Sequence[Setting]) -> _Node:
    root = _Node()
    for setting in settings:
        node = root
        for name in setting.path:
            node = node.children.get(name) or node.children.setdefault(name, _Node())
            node.is_auxiliary &= not setting.is_relevant
            node.has_choice |= setting.role == "choice"
        node.setting = setting
    return root


def _is_collapsed_by_default(node: _Node, path: KeyPath) -> bool:
    """Return whether `node` is a numbered block or has many keys, and contains no choice."""
    return (
        len(path) > 1
        and not node.has_choice
        and (path[-1].isdigit() or len(node.children) > _MAX_EXPANDED_ROWS)
    )
