"""`perf stat --metric-only`: a header of metric names, then a line of values for each CPU or interval."""

import re
from collections.abc import Iterable, Iterator

from perfdive.loaders.formats.perf_stat.metrics import SHARE_NAMES_PATTERN, parse_metric_label
from perfdive.loaders.formats.perf_stat.operands import parse_metric_value
from perfdive.loaders.formats.perf_stat.syntax import (
    AGGREGATE_PATTERN,
    DECIMAL_PATTERN,
    JSON_PAIR_PATTERN,
    JSON_SYNTAX,
    JSON_TIME_PATTERN,
    TIME_PATTERN,
    Syntax,
    get_csv_syntax,
    get_text_syntax,
)
from perfdive.loaders.formats.perf_stat.totals import Row

_PHRASE_PATTERN = (
    rf"{SHARE_NAMES_PATTERN}|insns? per cycle|"
    r"stalled cycles per insn|(?:front|back)end cycles idle|CPUs utilized|"
    r"(?:\S++ )?of all (?:branches|cache refs|\S++ (?:cache )?(?:accesses|hits))"
)
# Long names are only one space apart, so the header is split by vocabulary, not by spacing.
_UNIT_PATTERN = (
    r"%\w*+|percent of \w++|per (?:\w++ )?\w++|\S*/\S++|[A-Z][A-Za-z]{0,3}|[mun]s|instructions|per_\w++"
)
_NAME_PATTERN = rf"(?:% ++)?(?:{_PHRASE_PATTERN})(?!\S)|(?:{_UNIT_PATTERN})  \S++|% \S++|\S++"
_SCOPE_COLUMNS = (
    "#",
    "time",
    "cpu",
    "cpus",
    "ctrs",
    "CPU",
    "core",
    "die",
    "socket",
    "node",
    "cache",
    "cluster",
    "comm-pid",
)
_KNOWN_METRIC_PATTERN = r"(?<![\w-])(?:tma_\w+|insn.per.cycle|(?:front|back)end bound)(?!\w)"
_CSV_HEADER_START_PATTERN = r" *(?:time[,;\t])?(?:core|die|socket|node|cache|cluster)([,;\t])(?:cpus|ctrs)\1"
_VALUE_PATTERN = rf"-?(?:{DECIMAL_PATTERN}|nan|inf)"
_SCOPED_LINE_PATTERN = (
    rf" *+(?:{TIME_PATTERN}(?! ++(?:seconds|\+-|\())|CPU\d++|{AGGREGATE_PATTERN}|\S+-\d++)\s.*\d%? *$"
)

type Cells = list[tuple[str, str]]  # each metric's label and value


def detect_header_syntax(line: str) -> Syntax | None:
    if re.match(r'\{(?:"\w++" : "?[\w.-]++"?, )*+"[^"]{1,40}  \w++" : "', line):
        return JSON_SYNTAX
    if not re.search(f"{_KNOWN_METRIC_PATTERN}|{_CSV_HEADER_START_PATTERN}% ", line) and not re.match(
        r"# {5,}time .*[A-Za-z]", line
    ):
        return None
    if line.startswith("{"):
        return JSON_SYNTAX if line.startswith('{"') and " : " in line else None
    if scope_columns := re.match(_CSV_HEADER_START_PATTERN, line):
        return get_csv_syntax(scope_columns[1])
    if line[-1] in ",;\t" and line[0] != "|":  # perf ends every cell with the separator
        return get_csv_syntax(line[-1])
    return get_text_syntax() if re.match(r"(?:#| {2,})[^|,:]*$", line) else None


def iterate_metric_rows(
    lines: Iterable[tuple[int, str]], syntax: Syntax
) -> Iterator[tuple[int, list[Row] | None]]:
    """Yield each value line's number and rows. The rows are None if the line does not match the header."""
    header, has_scopes = "", False
    for line_number, line in lines:
        if syntax.kind == "json":
            yield line_number, _parse_json_line(line)
        elif values := _match_values(line, syntax):
            if header:
                cells = (
                    _pair_csv_cells(header, values, syntax)
                    if syntax.kind == "csv"
                    else _pair_text_cells(header, values)
                )
                scope = values["id"] or values["aggregate"]
                is_wrapped = has_scopes and not scope  # a continuation of the previous line
                has_scopes |= bool(scope)
                yield (
                    line_number,
                    None if cells is None or is_wrapped else _create_rows(cells, values["time"], scope),
                )
        elif header and re.match(_SCOPED_LINE_PATTERN, line):
            yield line_number, None
        elif _is_header(line, header, syntax):
            header, has_scopes = line, False


def _is_header(line: str, previous_header: str, syntax: Syntax) -> bool:
    if syntax.kind == "csv":
        has_header_layout = line.endswith(syntax.separator) or re.match(_CSV_HEADER_START_PATTERN, line)
        return bool(has_header_layout and re.search("[A-Za-z]", line))
    return bool(
        re.match(r"# +time | {2,}[^\s\d#]", line)
        or (not previous_header and re.search(_KNOWN_METRIC_PATTERN, line))
    )


def _match_values(line: str, syntax: Syntax) -> re.Match[str] | None:
    delimiter = re.escape(syntax.separator) or r"\s++"
    return re.match(
        rf" *+(?:(?P<time>{TIME_PATTERN}){delimiter})?"
        rf"(?:(?P<id>CPU\d++){delimiter}|(?P<aggregate>{AGGREGATE_PATTERN}){delimiter}\d++{delimiter})?"
        rf"(?P<cells>(?:{delimiter})*+{_VALUE_PATTERN}%?(?:{delimiter}|{_VALUE_PATTERN}%?)*+)$",
        line,
    )


def _pair_csv_cells(header: str, values: re.Match[str], syntax: Syntax) -> Cells | None:
    names = header.removesuffix(syntax.separator).split(syntax.separator)
    names = [name for name in names if name.strip() not in _SCOPE_COLUMNS]
    cells = values["cells"].split(syntax.separator)
    if cells[-1] and not header.endswith(syntax.separator):  # a spreadsheet drops the final separator
        cells.append("")
    # Counters without a metric leave an empty cell, which some versions' headers lack.
    for value_cells in (cells[:-1], [cell for cell in cells[:-1] if cell]):
        for labels in (names, [name for name in names if name]):
            if len(value_cells) == len(labels) and not cells[-1]:
                return [
                    (label, cell) for label, cell in zip(labels, value_cells, strict=True) if label and cell
                ]
    return None


def _pair_text_cells(header: str, values: re.Match[str]) -> Cells | None:
    names = [name for name in re.finditer(_NAME_PATTERN, header) if name[0] not in _SCOPE_COLUMNS]
    cells = list(re.compile(r"\S+").finditer(values.string, values.start("cells")))
    if len(cells) < len(names):  # a blank cell; both lines are aligned to the right
        names = [min(names, key=lambda name: abs(name.end() - cell.end())) for cell in cells]
        if any(abs(name.end() - cell.end()) > 9 for name, cell in zip(names, cells, strict=True)):
            return None
    if len({name.start() for name in names}) != len(cells):
        return None
    return [(name[0], cell[0].removesuffix("%")) for name, cell in zip(names, cells, strict=True)]


def _parse_json_line(line: str) -> list[Row] | None:
    pairs = {pair[1]: pair[2] or pair[3] or "" for pair in re.finditer(JSON_PAIR_PATTERN, line)}
    time = pairs.pop("interval", None)
    if pairs and not (line.rstrip().endswith("}") and re.fullmatch(JSON_TIME_PATTERN, time or "0")):
        return None
    ids = [pairs.pop(key) for key in (*_SCOPE_COLUMNS, "thread") if key in pairs]
    scope = (f"CPU{ids[0]}" if ids[0].isdigit() else ids[0]) if ids else None
    ignored_keys = ("", "aggregate-number", "counters", "metric-value", "unit")
    return _create_rows(
        [cell for cell in pairs.items() if cell[0] not in ignored_keys and cell[1]], time, scope
    )


def _create_rows(cells: Cells, time: str | None, scope: str | None) -> list[Row]:
    rows = {}
    position = {"time": float(time) if time else None, "scope": scope} if time or scope else {}
    for label, literal in cells:
        metric = parse_metric_label(label)
        name = metric.name
        while name in rows:  # hybrid CPUs repeat a name without its PMU
            name += "'"
        rows[name] = {
            "metric": name,
            "unit": metric.unit,
            **parse_metric_value(literal, metric.factor),
            "is_ratio": True,
            **position,
        }
    return list(rows.values())
