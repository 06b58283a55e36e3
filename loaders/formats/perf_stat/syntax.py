"""The row grammars of perf's text, CSV and JSON output.

A row is a counter (`value`, `event`), an additional metric of the preceding counter (`metric_value`,
`comment`) or the heading of a metric group (`group`). The grammars depend on the positions of digits
and never on their values, so lines that differ only in digits have the same field spans. A line's
shape is its text with every digit replaced by 0.
"""

import re
from collections.abc import Callable, Iterable
from functools import cache, lru_cache
from typing import Literal

from perfdive.loaders.formats.parsing.source import DIGITS_TO_ZERO

type Spans = dict[str, tuple[int, int]]
type Fields = dict[str, str]

TIME_PATTERN = r"\d{1,12}+\.\d{9}"
JSON_TIME_PATTERN = r"\d{1,12}(\.\d+)?"
AGGREGATE_PATTERN = r"[SN]\d++(?:-[A-Z]++\d++)*+"  # a socket, die, cluster, cache, core or node
DECIMAL_PATTERN = r"\d++(?:[.,]\d++)?"
_THREAD_PATTERN = r"\S.{0,63}?-\d++"
_MISSING_PATTERN = r"<not[ ][a-z]++>"
_GROUPED_NUMBER_PATTERN = r"\d{1,3}(?:[ ]\d{3})++(?:[.,]\d++)?|\d++(?:[.,'’\u202f\xa0\u2009]\d++)*+"
_DIGIT_GROUP_DELETIONS = str.maketrans("0123456789", "0123456789", " .,'’\u202f\xa0\u2009")
_METRIC_GROUP_PATTERN = r"[A-Z]\w++(?:[ ]\(\w++\))?"
UNIT_PATTERN = r"[mun]?sec|[mun]s|Joules|[mu]J|[KMG]i?B(?:/s)?|Bytes"
# One space after the value. A word after more spaces is the event, which a cgroup may follow.
_OTHER_UNIT_PATTERN = r"(?!seconds|cycles|faults|cs\b|slots)[A-Za-z%'/]{1,7}"

# A group name with trailing underscores is an alternative position of the same field.
_TEXT_ROW_PATTERN = rf"""\s*+
    (?:(?P<time>{TIME_PATTERN})\s++(?!seconds|\+-))?+
    (?:(?P<id>CPU\d++|{_THREAD_PATTERN})\s++|(?P<id_>{AGGREGATE_PATTERN})\s++\d++\s++)??
    (?: (?P<value>{_MISSING_PATTERN}|{_GROUPED_NUMBER_PATTERN})
        (?:(?:\s++(?P<unit>{UNIT_PATTERN})|[ ](?P<unit_>{_OTHER_UNIT_PATTERN}))(?=\s++\w))?
        \s++(?P<event>(?!nan\b|seconds\b)[A-Za-z_][^\s\#]*+(?<!:)(?:[ ]\[\w++\])?)
        (?:[ ]\((?P<unit__>msec)\))?
        (?:\s++(?P<cgroup>(?!//)[\w/][^\s\#]*+))?
      | (?P<group>{_METRIC_GROUP_PATTERN})(?=\s++\#)
      | (?=\#\s++(?:-?\d|-?nan))
    )\s*+
    (?:\#\s*+(?P<metric_value>-?(?:{DECIMAL_PATTERN}|nan|inf))?(?P<comment>(?:(?![(\[]\s*+[+\ds]|//|<[-=]).)*+))?
    (?:\(\s*+\+-\s*+(?P<stderr_percent>{DECIMAL_PATTERN})%\s*+\)\s*+)?
    (?:[(\[](?:scaled[ ]from)?\s*+(?P<running_percent>{DECIMAL_PATTERN})%[)\]]\s*+)?
    (?:(?://|<[-=]).*+)?$"""

_FIELD_BY_JSON_KEY = {
    "interval": "time",
    "cpu": "cpu",
    **dict.fromkeys(("core", "die", "socket", "node", "cache", "cluster", "thread"), "id"),
    "counter-value": "value",
    "unit": "unit",
    "event": "event",
    "cgroup": "cgroup",
    "variance": "stderr_percent",
    "pcnt-running": "running_percent",
    "metric-value": "metric_value",
    "metric-unit": "comment",
    "metricgroup": "group",
}
# Not a JSON parser, because perf's JSON is invalid with decimal commas and with several metrics.
JSON_PAIR_PATTERN = (
    rf'"([^"]*+)"\s*+:\s*+(?:"((?:[^"\\]|\\.)*+)"|(-?{DECIMAL_PATTERN}(?:e[-+]?\d++)?|-?nan)(?=\s*+[,}}]))'
)


class Syntax:
    def __init__(
        self,
        kind: Literal["text", "csv", "json"],
        find_spans: Callable[[str], Spans | None],
        separator: str = "",
    ) -> None:
        self.kind, self.find_spans, self.separator = kind, find_spans, separator
        self.parse_fields = create_field_parser(find_spans)


def create_field_parser(find_spans: Callable[[str], Spans | None]) -> Callable[[str], Fields | None]:
    """Return a function that parses a line, and calls `find_spans` only once for each shape."""

    @lru_cache(maxsize=4096)
    def find_slices(shape: bytes) -> list[tuple[str, slice]]:
        return [(name, slice(*span)) for name, span in (find_spans(shape.decode()) or {}).items()]

    def parse_fields(line: str) -> Fields | None:
        slices = find_slices(line.encode().translate(DIGITS_TO_ZERO))
        return {name: line[span] for name, span in slices} if slices else None

    return parse_fields


@cache
def get_text_syntax() -> Syntax:
    return Syntax("text", create_span_finder(re.compile(_TEXT_ROW_PATTERN, re.VERBOSE)))


@cache
def get_csv_syntax(separator: str) -> Syntax:
    delimiter = re.escape(separator)
    character_pattern = rf"(?:(?!{delimiter}).)"
    if separator in ":-/_.":  # event names hold these, so a cgroup cannot be told from them
        event = r"(?P<event>[A-Za-z_].{0,200}?)"
    else:
        name = rf"(?:\w++/[^/\s]*+/)?{character_pattern}*+(?: \[\w++\])?"  # the terms of a PMU hold commas
        event = rf"(?P<event>(?=[A-Za-z_]){name})(?:{delimiter}(?P<cgroup>{character_pattern}*+))??"
    stderr_percent = rf"(?:{delimiter}(?P<stderr_percent>{DECIMAL_PATTERN})%)?"
    running_pattern = rf"{delimiter}\d++{delimiter}(?P<running_percent>\d++[.,]\d\d)"
    fraction = r"\.\d++" if separator == "," else r"[.,]\d++"
    metric = rf"(?P<metric_value_>-?(?:\d++(?:{fraction})?|nan|inf))?{delimiter}(?P<comment_>.*+)"
    row = (
        rf" *+(?:(?P<time>{TIME_PATTERN}){delimiter}|summary{delimiter})?+"
        rf"(?:(?P<id>CPU\d++|{_THREAD_PATTERN}){delimiter}|(?P<id_>{AGGREGATE_PATTERN}){delimiter}\d++{delimiter})??"
        rf"(?:(?P<value>{_MISSING_PATTERN}|{DECIMAL_PATTERN}(?:[Ee]\+\d\d)?){delimiter}"
        rf"(?P<unit>(?!\d){character_pattern}*+){delimiter}{event}{stderr_percent}{running_pattern}"
        rf"{stderr_percent.replace('percent>', 'percent_>')}(?:{delimiter}{metric}|{delimiter}|\s*+)"
        rf"|(?:{delimiter}){{2,}}+{metric.replace('_>', '>')}"
        rf"|{delimiter}(?:{delimiter}|[\d.,%])++(?P<group>{_METRIC_GROUP_PATTERN})(?:{delimiter})*+)$"
    )
    return Syntax("csv", create_span_finder(re.compile(row)), separator)


def create_span_finder(pattern: re.Pattern[str]) -> Callable[[str], Spans | None]:
    groups = [(name.rstrip("_"), index) for name, index in pattern.groupindex.items()]

    def find_spans(line: str) -> Spans | None:
        match = pattern.match(line)
        if not match:
            return None
        spans = match.regs
        return {name: spans[index] for name, index in groups if spans[index][0] < spans[index][1]}

    return find_spans


def _find_json_spans(line: str) -> Spans | None:
    spans = {}
    for pair in re.finditer(JSON_PAIR_PATTERN, line):
        start, end = pair.span(pair.lastindex or 0)
        if pair[1] in _FIELD_BY_JSON_KEY and start < end:
            spans[_FIELD_BY_JSON_KEY[pair[1]]] = start, end
    for name, pattern in _JSON_NUMBER_PATTERNS:
        if name in spans and not re.fullmatch(pattern, line[slice(*spans[name])]):
            return None
    if "value" in spans or "event" in spans:
        is_complete = "running_percent" in spans or line.rstrip(", ").endswith("}")
        return spans if is_complete and "value" in spans and "event" in spans else None
    return spans if "comment" in spans or "group" in spans else None


_JSON_NUMBER_PATTERNS = (
    ("value", f"{_MISSING_PATTERN}|{DECIMAL_PATTERN}"),
    ("time", JSON_TIME_PATTERN),
    ("stderr_percent", DECIMAL_PATTERN),
    ("running_percent", DECIMAL_PATTERN),
)
JSON_SYNTAX = Syntax("json", _find_json_spans)


def detect_decimal_mark(rows: Iterable[Fields], default: str = ".") -> str:
    """Return the decimal mark of `rows`. One value is not enough, because 2.909 may be 2909."""
    for row in rows:
        for name in ("seconds", "running_percent", "stderr_percent", "value", "metric_value"):
            if not (literal := row.get(name)):
                continue
            mark_index = max(literal.rfind("."), literal.rfind(","))
            if mark_index < 0 or "+" in literal:
                continue
            mark = literal[mark_index]
            if name != "value" or len(literal) - mark_index - 1 not in (3, 4):
                return mark
            if "unit" not in row or literal.count(mark) > 1:
                return "," if mark == "." else "."
    return default


def parse_decimal(literal: str) -> float:
    """Return the value of a `literal` that matches `DECIMAL_PATTERN`."""
    return float(literal.replace(",", "."))


def parse_number(literal: str, mark: str | None = None) -> tuple[float, float | None]:
    """Return the value of `literal` and, if it has a fraction, its resolution. `mark` allows digit groups."""
    if (digits := literal.replace(",", "") if mark == "." else literal).isdigit():
        return float(digits), None
    # Only a spreadsheet writes scientific notation.
    if "+" in literal and (scientific := re.fullmatch(r"\d+(?:\.(\d+))?[Ee]\+(\d\d)", literal)):
        return float(literal), 10.0 ** (int(scientific[2]) - len(scientific[1] or ""))
    if mark and literal.count(mark) != 1:
        return float(literal.translate(_DIGIT_GROUP_DELETIONS)), None
    integer_part, _, fraction = literal.partition(mark) if mark else literal.replace(",", ".").partition(".")
    if mark and not (integer_part.isdigit() and fraction.isdigit()):
        integer_part, fraction = (part.translate(_DIGIT_GROUP_DELETIONS) for part in (integer_part, fraction))
    return float(f"{integer_part}.{fraction}"), 10.0 ** -len(fraction) if fraction else None
