"""The values that a Lua file assigns, read from its syntax tree. Nothing is ever run."""

import re
from itertools import accumulate
from typing import Any

import tree_sitter_lua
from tree_sitter import Language, Node, Parser

from perfdive.loaders.formats.parsing.source import MAX_NESTING, Source
from perfdive.model import Notice

_ESCAPE = re.compile(rb"\\(?:(\d{1,3})|x([0-9a-fA-F]{2})|z\s*|(.))", re.DOTALL)
_ESCAPE_CODES = dict(zip(b"abfnrtv", b"\a\b\f\n\r\t\v", strict=True))


def read_lua(source: Source, notices: list[Notice]) -> dict[str, Any]:
    """Return the variables that `source` assigns.

    Tables become dicts, with keys "1", "2"... for positional items. Other values are unevaluated text.
    """
    # The parser's error recovery is quadratic in the nesting depth.
    brackets = re.findall(rb"[][(){}]", source.data)
    if max(accumulate(1 if bracket in b"[({" else -1 for bracket in brackets), default=0) > 10 * MAX_NESTING:
        raise source.create_nesting_error()
    tree = Parser(Language(tree_sitter_lua.language())).parse(source.data)
    variables: dict[str, Any] = {}
    for statement in _list_children(tree.root_node):
        line = statement.start_point.row + 1
        if statement.has_error:
            # Statements after a syntax error may be misparsed table fields.
            if not variables:
                raise source.create_error("invalid Lua, or truncated", line)
            notices.append(source.create_warning("invalid Lua, or truncated; the remainder is ignored", line))
            break
        if statement.type == "variable_declaration":
            statement = _list_children(statement)[0]
        if statement.type != "assignment_statement":
            notices.append(Notice(source.name, "only assignments are read; Lua is not run", line, "skipped"))
            continue
        targets, values = map(_list_children, _list_children(statement))
        for target, value in zip(targets, values, strict=False):
            _assign_path(variables, _get_target_path(source, target), _convert_node(source, value, 0))
    if not variables:
        raise source.create_error("this Lua file has no assignments")
    return variables


def _list_children(node: Node) -> list[Node]:
    return [child for child in node.named_children if child.type not in ("comment", "hash_bang_line")]


def _get_node_text(node: Node) -> str:
    return (node.text or b"").decode(errors="replace")


def _get_target_path(source: Source, node: Node) -> list[str]:
    path: list[str] = []
    while (table := node.child_by_field_name("table")) and (field := node.child_by_field_name("field")):
        path.append(str(_convert_node(source, field, len(path))))
        node = table
    return [_get_node_text(node), *reversed(path)]


def _assign_path(table: dict[str, Any], path: list[str], value: Any) -> None:
    for key in path[:-1]:
        if not isinstance(table.get(key), dict):
            table[key] = {}
        table = table[key]
    table[path[-1]] = value


def _convert_node(source: Source, node: Node, depth: int) -> Any:
    if depth > MAX_NESTING:
        raise source.create_nesting_error(node.start_point.row + 1)
    if node.type == "string":
        content = node.child_by_field_name("content")
        raw = (content.text if content else None) or b""
        is_long_string = (node.text or b"").startswith(b"[")
        unescaped = raw.removeprefix(b"\n") if is_long_string else _ESCAPE.sub(_decode_escape, raw)
        return unescaped.decode(errors="replace")
    if node.type != "table_constructor":
        return _get_node_text(node)
    table: dict[str, Any] = {}
    positional_count = 0
    for field in _list_children(node):
        name, value = field.child_by_field_name("name"), field.child_by_field_name("value")
        positional_count += name is None
        if value:
            key = _convert_node(source, name, depth + 1) if name else positional_count
            table[str(key)] = _convert_node(source, value, depth + 1)
    return table


def _decode_escape(escape: re.Match[bytes]) -> bytes:
    decimal, hexadecimal, character = escape.groups()
    if decimal or hexadecimal:
        return bytes([int(decimal) % 256 if decimal else int(hexadecimal, 16)])
    return bytes(_ESCAPE_CODES.get(code, code) for code in character or b"")
