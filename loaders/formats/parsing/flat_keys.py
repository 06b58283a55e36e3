"""Nested documents as flat dicts, for formats with thousands of files.

A key is a path joined by `KEY_SEPARATOR`, since real keys hold dots, slashes and `#`. No object is made for
each leaf, and Polars splits text ten times as fast as it reads lists.
"""

import json
from typing import Any

from perfdive.loaders.formats.parsing.source import MAX_NESTING, Source

KEY_SEPARATOR = "\x1f"
FlatDocument = dict[str, Any]


def flatten_document(source: Source, document: dict[str, Any] | list[Any]) -> FlatDocument:
    leaves: FlatDocument = {}

    def collect_leaves(prefix: str, node: Any, depth: int) -> None:
        if depth > MAX_NESTING:
            raise source.create_nesting_error()
        for key, child in node.items() if type(node) is dict else enumerate(node):
            if type(child) is dict or type(child) is list:
                collect_leaves(f"{prefix}{key}{KEY_SEPARATOR}", child, depth + 1)
            else:
                leaves[f"{prefix}{key}"] = child

    collect_leaves("", document, 0)
    return leaves


def format_value(value: object) -> str:
    return value if type(value) is str else str(value) if type(value) is int else json.dumps(value)
