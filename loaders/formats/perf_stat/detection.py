"""Detect which syntax of `perf stat` some lines are in."""

import re
from collections.abc import Iterable, Sequence
from functools import lru_cache
from itertools import chain

from perfdive.loaders.formats.parsing.source import DIGITS_TO_ZERO, Source, find_marker
from perfdive.loaders.formats.perf_stat.markers import has_title, is_common_event, iterate_candidate_lines
from perfdive.loaders.formats.perf_stat.syntax import (
    JSON_SYNTAX,
    UNIT_PATTERN,
    Fields,
    Syntax,
    get_csv_syntax,
    get_text_syntax,
)
lazy from perfdive.loaders.formats.perf_stat.metric_only import detect_header_syntax


def detect_syntax(candidates: Iterable[str]) -> Syntax | None:
    """Return the syntax of the first of `candidates` that is specific to perf, or None."""
    lines = []
    for line in candidates:
        lines.append(line)
        if syntax := detect_delimited_syntax(line):
            return syntax
    for line in lines:
        if re.match(r"\s*\d[\d.,+ -]* seconds time elapsed|\s*# +time .*counts +(unit +)?events", line):
            return get_text_syntax()
        row = get_text_syntax().parse_fields(line) if re.search(r"[\d>] +[A-Za-z]", line) else None
        if row and "cgroup" not in row and _is_perf_specific(row):
            return get_text_syntax()
    return next(filter(None, map(detect_header_syntax, lines)), None)


def detect_delimited_syntax(line: str) -> Syntax | None:
    """Return the JSON or CSV syntax in which `line` appears to be a counter."""
    if '"counter-value"' in line:
        return JSON_SYNTAX
    return get_csv_syntax(separator) if (separator := _detect_separator(line)) else None


def _is_perf_specific(row: Fields) -> bool:
    """Return whether `row` has more of perf's syntax than program output such as "1000 cycles"."""
    event = row.get("event", "")
    has_perf_fields = (
        row.keys() & {"metric_value", "running_percent", "stderr_percent", "time"}
        or not row.get("value", "0").isdigit()
    )
    return is_common_event(event) and ";" not in event and bool(has_perf_fields or not event.isalpha())


def _detect_separator(line: str) -> str | None:
    return _detect_shape_separator(line.encode().translate(DIGITS_TO_ZERO))


@lru_cache(maxsize=1024)
def _detect_shape_separator(shape: bytes) -> str | None:
    line = shape.decode()
    for match in re.finditer(r"\d(\D{1,8})\d{1,3}[.,]\d\d(?=\1|\s*$)", line):
        if line.count(match[1]) < 4:
            continue
        row = get_csv_syntax(match[1]).parse_fields(line)
        if row and "event" in row and re.fullmatch(UNIT_PATTERN, row.get("unit", "ns")):
            return match[1]
    return None


def detect_primary_syntax(source: Source) -> Syntax:
    if find_marker(source.data, b" seconds time elapsed") >= 0 or has_title(source.data):
        return get_text_syntax()
    first_lines = source.data[:4096].decode(errors="replace").split("\n")
    if syntax := detect_syntax(chain(iterate_candidate_lines(source.data), first_lines[:8])):
        return syntax
    # Under a date, the header of --metric-only may name any metrics.
    line = next((line for line in first_lines if line.strip() and not line.startswith("#")), " ")
    if line[0] == "{":
        return JSON_SYNTAX
    return get_csv_syntax(line[-1]) if line[-1] in ",;|\t" else get_text_syntax()


def detect_other_syntax(lines: Sequence[str], excluded: Sequence[Syntax]) -> Syntax | None:
    """Return a CSV or JSON syntax, other than `excluded`, in which one of `lines` is a counter row."""
    for line in lines:
        if '"counter-value"' in line:
            syntax = JSON_SYNTAX
        elif is_common_event(line) and (separator := _detect_separator(line[:1000])):
            syntax = get_csv_syntax(separator)
        else:
            continue
        if syntax not in excluded and syntax.parse_fields(line):
            return syntax
    return None
