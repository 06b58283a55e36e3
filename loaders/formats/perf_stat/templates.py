"""Parse only one of many files that differ in nothing but their numbers, command, date and program output.

Each distinct line shape is classified once. The classes of a file's lines, with the names that contain
digits, are its key. The first file with a key is parsed in full, and if it is one complete block of totals,
its `TotalsLayout` is applied to the numbers of the others. A class must therefore include every property
of a line that the parser branches on, and a line for which that is impractical has none.
"""

import re
import sys
from collections.abc import Callable, Hashable, Mapping
from functools import cache, lru_cache, partial
from typing import NamedTuple

from perfdive.frames import Columns
from perfdive.loaders.formats.parsing.source import DIGITS_TO_ZERO, Source
from perfdive.loaders.formats.perf_stat.blocks import StatBlock, find_footer_spans, parse_title
from perfdive.loaders.formats.perf_stat.context import iterate_contexts
from perfdive.loaders.formats.perf_stat.detection import detect_delimited_syntax
from perfdive.loaders.formats.perf_stat.markers import DATE_PREFIX, TITLE
from perfdive.loaders.formats.perf_stat.operands import parse_metric_value
from perfdive.loaders.formats.perf_stat.repetitions import Repetition, has_interval_rows, parse_output
from perfdive.loaders.formats.perf_stat.syntax import (
    Fields,
    Syntax,
    detect_decimal_mark,
    get_text_syntax,
    parse_number,
)
from perfdive.loaders.formats.perf_stat.totals import TotalsLayout, are_whole_totals
from perfdive.loaders.formats.perf_stat.validation import ROW_START_PATTERN

_MAX_SOURCE_BYTES = 16 << 10
_MAX_LINE_BYTES, _SYNTAX_LINE_COUNT = 500, 8  # `detect_primary_syntax` examines at least these first lines
_MAX_TEMPLATES = 4096
_DECIMAL_FIELDS = ("running_percent", "stderr_percent", "seconds", "error")


class TemplateMatch(NamedTuple):
    columns: Columns
    command: str | None
    date: str | None


class _LineClass(NamedTuple):
    key: str | None  # None if the file must be parsed in full
    slices: Mapping[str, slice] = frozendict()  # by field name
    name_slices: tuple[slice, ...] = ()  # of the fields whose digits are part of the key


class _Template(NamedTuple):
    layout: TotalsLayout
    operands: list[tuple[int, str]]  # the line index in the file, and the field name
    date_index: int | None
    preamble_length: int  # the number of lines before the block, or 0 if none is program output


_templates: dict[Hashable, _Template | None] = {}


def match_template(source: Source) -> TemplateMatch | None:
    """Return the content of `source`, or None if it must be parsed in full."""
    data = source.data
    if len(data) > _MAX_SOURCE_BYTES or not data.endswith(b"\n"):
        return None
    lines, shapes = data.decode(errors="replace").split("\n"), data.translate(DIGITS_TO_ZERO).split(b"\n")
    if data.rfind(b" seconds time elapsed") >= 0:
        syntax: Syntax | None = get_text_syntax()
    else:
        syntax = next(filter(None, map(_detect_shape_syntax, shapes[:_SYNTAX_LINE_COUNT])), None)
    if syntax is None:
        return None
    keys, slices, name_slices = zip(*map(_get_classifier(syntax), shapes), strict=True)
    title = parse_title([lines[keys.index("title")].partition(TITLE)[2]]) if "title" in keys else (None, None)
    if None in keys or not title:
        return None
    command, run_count = title
    names = (
        [line[span] for line, spans in zip(lines, name_slices, strict=True) for span in spans]
        if any(name_slices)
        else ()
    )
    key = syntax, keys, run_count, *names
    try:
        template = _templates[key]
    except KeyError:
        if len(_templates) >= _MAX_TEMPLATES:
            _templates.clear()
        template = _templates[key] = _create_template(source, syntax, keys, slices)
    if template is None:
        return None
    layout, operands, date_index, preamble_length = template
    if preamble_length and _reports_failure(lines[:preamble_length], command):
        return None
    literals = [lines[index][slices[index][name]] for index, name in operands]
    date = None if date_index is None else lines[date_index].removeprefix(DATE_PREFIX).strip()
    return TemplateMatch(layout.compute_columns(literals), command, date)


def _create_template(
    source: Source, syntax: Syntax, keys: tuple[str, ...], slices: tuple[Mapping[str, slice], ...]
) -> _Template | None:
    output = parse_output(source)
    if output.notices or len(output.repetitions) != 1 or keys.count("title") > 1 or keys.count("date") > 1:
        return None
    block = output.repetitions[0].block
    layout = TotalsLayout(block, syntax)
    indices = [index for index, line_slices in enumerate(slices) if line_slices]
    fields = [
        {name: output.lines[index][1][span] for name, span in slices[index].items()} for index in indices
    ]
    is_exact = (
        fields == layout.operands.lines
        and block.rows
        and not block.elapsed_times
        and (block.command is not None) == ("title" in keys)
        and all(detect_decimal_mark([row], layout.operands.mark) == layout.operands.mark for row in fields)
    )
    if not (is_exact and are_whole_totals(layout.constant_columns)):
        return None
    has_preamble = not {"", "date"}.issuperset(keys[: block.first_line - 1])
    return _Template(
        layout,
        [(indices[line], name) for line, name in layout.operands.fields],
        block.date[0] - 1 if block.date else None,
        block.first_line - 1 if has_preamble else 0,
    )


def _reports_failure(preamble: list[str], command: str | None) -> bool:
    repetition = Repetition(StatBlock(len(preamble) + 1, command=command), {})
    return any(failure for _, failure in iterate_contexts([repetition], list(enumerate(preamble, 1))))


@lru_cache(maxsize=4096)
def _detect_shape_syntax(shape: bytes) -> Syntax | None:
    return detect_delimited_syntax(shape.decode(errors="replace"))


@cache
def _get_classifier(syntax: Syntax) -> Callable[[bytes], _LineClass]:
    return lru_cache(maxsize=8192)(partial(_classify_shape, syntax))


def _classify_shape(syntax: Syntax, shape: bytes) -> _LineClass:
    line, is_text = shape.decode(errors="replace"), syntax.kind == "text"
    if TITLE in line:
        return _LineClass("title" if is_text and line.lstrip().startswith(TITLE) else None)
    if len(shape) > _MAX_LINE_BYTES or has_interval_rows(shape, syntax):
        return _LineClass(None)
    if not is_text and (detect_delimited_syntax(line) not in (None, syntax) or line.lstrip().startswith("[")):
        return _LineClass(None)
    if not line or line.startswith(DATE_PREFIX):
        return _LineClass(line and "date")
    if not (spans := find_footer_spans(line) or syntax.find_spans(line)):
        if not is_text or detect_delimited_syntax(line):
            return _LineClass(None)
        return _LineClass(repr(line) if re.match(ROW_START_PATTERN, line) else "output")
    slices = {name: slice(*span) for name, span in spans.items()}
    fields = {name: line[span] for name, span in slices.items()}
    numbers = _describe_numbers(fields)
    name_slices = tuple(slices[name] for name in fields if name not in numbers and "0" in fields[name])
    # Equal keys then compare by identity.
    return _LineClass(
        sys.intern(repr((fields | numbers, detect_decimal_mark([fields], "")))), slices, name_slices
    )


def _describe_numbers(fields: Fields) -> dict[str, object]:
    """Return the properties, other than its value, of each number in `fields`."""
    numbers: dict[str, object] = {name: "," in fields[name] for name in _DECIMAL_FIELDS if name in fields}
    if (metric := parse_metric_value(literal := fields.get("metric_value", ""), 1.0))["value"] is not None:
        numbers["metric_value"] = metric["resolution"], "," in literal
    # The resolution of scientific notation depends on its digits.
    if (literal := fields.get("value", "<"))[0] != "<" and "+" not in literal:
        numbers["value"] = [parse_number(literal, mark)[1] for mark in detect_decimal_mark([fields], ".,")]
    return numbers
