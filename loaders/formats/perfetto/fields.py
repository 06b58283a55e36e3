"""Parse protobuf text or JSON into one frame of fields, in document order.

A field has a `key`, a `value` (null for a block), a `line`, and the `index` of its `parent`, which
is null at the top level. Values keep protobuf's quotes and escapes; see `unquote_string`.
No schema is needed, so every version parses identically; protobuf's own parser is ten times slower, and
rejects old fields and names that were truncated inside a character.
"""

import codecs
import json
import re
from dataclasses import replace
from functools import cache
from typing import Any

import polars as pl

from perfdive.immutable import value_class
from perfdive.loaders.formats.parsing.documents import read_json
from perfdive.loaders.formats.parsing.source import MAX_NESTING, Source, SourcePrefix
from perfdive.loaders.formats.perfetto.detection import find_first_metric
from perfdive.model import Notice

_SCHEMA = pl.Schema({"key": pl.String(), "value": pl.String(), "line": pl.UInt32(), "parent": pl.UInt32()})
_TOKEN_PATTERN = (
    r""""(?:[^"\\]|\\.)*"|'(?:[^'\\]|\\.)*'|#.*|(?:[-+.0-9A-Z_a-z]+|\[[.0-9A-Z_a-z]+\])(?: *:)?|[^\s,;]"""
)
_ESCAPE_PATTERN = re.compile(rb"\\(?:[0-3]?[0-7]{1,2}|x[0-9a-fA-F]{2}|[abfnrtv'\"\\])")


@value_class
class FieldTable:
    fields: pl.DataFrame
    unclosed_blocks: tuple[int, ...] = ()  # the indices of the blocks that are open at the end of the file
    notices: tuple[Notice, ...] = ()


def read_fields(source: Source) -> FieldTable:
    prefix = SourcePrefix(source.data)
    blank_line_count = len(source.data) - len(source.data.lstrip(b"\n"))
    if line_count := blank_line_count + prefix.text.count("\n", 0, find_first_metric(prefix) or 0):
        source = replace(source, data=b"\n" * line_count + source.data.split(b"\n", line_count)[-1])
    return _parse_json(source) if re.match(rb"\s*\{", source.data) else _parse_text(source)


def unquote_string(value: str) -> str:
    """Decode a string literal. Escapes denote bytes, and a name may be truncated inside a character."""
    if value[:1] not in ("'", '"'):
        return value
    raw = value[1:-1].encode(errors="replace")
    return _ESCAPE_PATTERN.sub(lambda escape: codecs.escape_decode(escape[0])[0], raw).decode(
        errors="replace"
    )


def _parse_text(source: Source) -> FieldTable:
    token, depth = pl.col("token"), pl.col("depth")
    is_open, is_close, is_key = pl.col("is_open"), pl.col("is_close"), pl.col("is_key")
    tokens = (
        source.replace_invalid_utf8()
        .read_lines()
        .lazy()
        .select("line", token=pl.col("text").str.extract_all(_TOKEN_PATTERN))
        .explode("token")
        .filter(~token.str.starts_with("#"))
        .with_columns(is_open=(token == "{") | (token == "<"), is_close=(token == "}") | (token == ">"))
        .with_columns(is_key=token.str.ends_with(":"))
        .collect()
        .rechunk()
        .with_columns(depth=(is_open.cast(pl.Int32) - is_close.cast(pl.Int32)).cum_sum())
    )
    is_literal = ~(is_open | is_close | is_key)
    tokens = tokens.with_columns(
        is_block=is_open.shift(-1, fill_value=False) & ~(is_open | is_close),
        is_scalar=is_key & is_literal.shift(-1, fill_value=False) & (token.shift(-1) != '"') & (depth > 0),
        value=token.shift(-1),
    )
    fields = tokens.filter(pl.col("is_block") | pl.col("is_scalar")).select(
        "line", "depth", key=token.str.strip_chars(" :[]"), value=pl.when("is_scalar").then("value")
    )
    if fields.is_empty():
        raise source.create_error("contains no metric")
    if (tokens["depth"] > MAX_NESTING).any():
        raise source.create_nesting_error()
    notices = _check_unexpected_tokens(source, tokens)
    fields = _add_parents(fields)
    unclosed_blocks = _find_unclosed_blocks(fields, tokens["depth"][-1])
    if unclosed_blocks:
        last_line = tokens["line"][-1]
        notices.append(source.create_warning("the file is truncated; unclosed blocks are skipped", last_line))
    return FieldTable(fields, unclosed_blocks, tuple(notices))


def _check_unexpected_tokens(source: Source, tokens: pl.DataFrame) -> list[Notice]:
    """Report tokens inside a block that are not fields. Prompts and log lines may surround the blocks."""
    is_block, is_scalar, depth = pl.col("is_block"), pl.col("is_scalar"), pl.col("depth")
    is_expected = is_block | is_scalar | (is_block | is_scalar).shift(fill_value=False) | pl.col("is_close")
    unexpected_tokens = tokens.filter((depth < 0) | (~is_expected & (depth > 0)))
    if unexpected_tokens.is_empty():
        return []
    unbalanced = unexpected_tokens.filter((depth < 0) | pl.col("is_open"))
    if not unbalanced.is_empty():
        raise source.create_error("unmatched brace", unbalanced["line"][0])
    line, token = unexpected_tokens.select("line", "token").row(0)
    if line == tokens["line"][-1] and tokens["depth"][-1]:
        return []
    return [source.create_warning(f"'{token[:40]}' is not a field; text may be missing", line)]


def _add_parents(fields: pl.DataFrame) -> pl.DataFrame:
    """A field's parent is the last block before it that is one level up."""
    indexed = fields.with_row_index("index")
    blocks = indexed.filter(pl.col("value").is_null()).select(pl.col("depth") + 1, parent="index")
    return indexed.join_asof(blocks, left_on="index", right_on="parent", by="depth", check_sortedness=False)


def _find_unclosed_blocks(fields: pl.DataFrame, depth: int) -> tuple[int, ...]:
    if not depth:
        return ()
    blocks = fields.filter(pl.col("value").is_null(), pl.col("depth") < depth)
    return tuple(blocks.group_by("depth").agg(pl.col("index").max())["index"].sort())


def _parse_json(source: Source) -> FieldTable:
    keys: list[str] = []
    values: list[str | None] = []
    parents: list[int | None] = []

    def add_fields(message: dict[str, Any], parent: int | None, depth: int) -> None:
        if depth > MAX_NESTING:
            raise source.create_nesting_error()
        for name, content in message.items():
            key = _to_snake_case(name)
            for value in content if isinstance(content, list) else () if content is None else (content,):
                keys.append(key)
                parents.append(parent)
                values.append(None if isinstance(value, dict) else _format_literal(value))
                if isinstance(value, dict):
                    add_fields(value, len(keys) - 1, depth + 1)

    add_fields(read_json(source), None, 0)
    columns = {"key": keys, "value": values, "line": [None] * len(keys), "parent": parents}
    return FieldTable(pl.DataFrame(columns, schema=_SCHEMA).with_row_index("index"))


def _format_literal(value: object) -> str:
    if isinstance(value, str):
        return '"' + value.encode(errors="replace").decode().replace("\\", "\\\\") + '"'
    return str(value) if type(value) is int else json.dumps(value)


@cache
def _to_snake_case(key: str) -> str:
    return re.sub(
        r"(?<=[a-z0-9])[A-Z]", lambda capital: "_" + capital[0].lower(), key.encode(errors="replace").decode()
    )
