"""Locate the tables in a text: their separator, header and line range.

Only a prefix of the text is scanned. The last table in that prefix extends to the end of the text.
"""

import re
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from functools import cached_property, lru_cache
from itertools import compress, filterfalse, islice
from typing import NamedTuple

from perfdive.loaders.formats.parsing.source import MAX_BATCH_SOURCES, PREFIX_BYTES, Source, SourcePrefix
from perfdive.loaders.formats.table import vocabulary
from perfdive.loaders.formats.table.quantities import (
    find_unit,
    has_unit,
    is_metric_name,
    is_number,
    parse_unit,
)
from perfdive.loaders.formats.table.vocabulary import is_placeholder, normalize_label, split_words

PIPE, WIDE_SPACES, SPACES = "|", r"\s{2,}|\t", r"\s+"
ALIGNING_SEPARATORS = (WIDE_SPACES, SPACES)
SEPARATORS = (PIPE, "\t", ";", ",", *ALIGNING_SEPARATORS)
BOX_BARS = "[│┃║┆]"
HORIZONTAL_RULE = r"^[\s|+:]*[-=─━═┌└├╞╭╰┏┡╔╚╠][-=+:|\s─-╿]*$"
_MULTILINE_CELL = re.compile(rb'"(?<![^,;\t\n]")[^"\n,;\t][^"\n]{0,500}+\n[^"]{1,500}+"(?![^,;\t\n])[^\n]*')
_SOURCE_CODE = (
    r"^(?:#\s*(?:include|define|ifn?def)\b|/\*| \* |\}$|.*[={]\s*[\[{(]$"
    r"|(?:import|from|def|class) [\w.]+(?:$|[(:]| import))"
)
MAX_COLUMNS = 20_000
_MAX_LINE_LENGTH = 100 * MAX_COLUMNS
_MAX_CACHED_BYTES = 2048
_MIN_SCANNED_LINES = 8  # scanned beyond PREFIX_BYTES, for tables with very long lines
_LABEL_HEADERS = (
    vocabulary.METRIC_HEADERS
    | vocabulary.BENCHMARK_HEADERS
    | vocabulary.RUN_HEADERS
    | vocabulary.SUBJECT_HEADERS
    | vocabulary.CONFIGURATION_HEADERS
)


def build_cell_pattern(separator: str) -> str:
    """Return a pattern for one cell and its trailing `separator`, allowing quoted or escaped separators."""
    if separator == PIPE:
        return r"(?:[^|]*\\\|)*[^|]*\|"
    return rf' *"[^"]*(?:""[^"]*)*" *{separator}|[^{separator}]*{separator}'


def split_cells(line: str, separator: str) -> list[str]:
    """Return the cells of `line`, at most `MAX_COLUMNS` + 1 of them."""
    line = line[:_MAX_LINE_LENGTH]
    if separator in ALIGNING_SEPARATORS:
        return [
            vocabulary.strip_markup(cell) for cell in re.split(separator, line.strip(), maxsplit=MAX_COLUMNS)
        ]
    if separator == PIPE:
        line = re.sub(BOX_BARS, PIPE, line).strip().removeprefix(PIPE).removesuffix(PIPE)
    if '"' not in line and "\\" not in line:
        strip_cell = vocabulary.strip_markup if vocabulary.MARKUP.search(line) else str.strip
        return list(map(strip_cell, line.split(separator)[: MAX_COLUMNS + 1]))
    matches = islice(re.finditer(build_cell_pattern(separator), line + separator), MAX_COLUMNS + 1)
    cells = (cell[0][:-1].strip() for cell in matches)
    unquoted = (cell[1:-1].replace('""', '"') if cell[:1] == '"' == cell[-1:] else cell for cell in cells)
    return [vocabulary.strip_markup(cell.replace(r"\|", PIPE)) for cell in unquoted]


@dataclass(eq=False)
class TableRegion:
    separator: str
    header: list[str]
    line: int  # the header's line number
    start: int  # the first line of the preceding text, which may contain a title
    end: int | None = None  # exclusive; None for the last table
    units_line: int | None = None  # a row of units beneath the header
    rows: list[list[str]] = field(default_factory=list)  # only those in the scanned prefix

    @cached_property
    def has_measurements(self) -> bool:
        """Whether the headers name measurements, or the table is a labelled matrix of numbers."""
        rows = self.rows[:50]
        numeric = list(map(is_numeric_column, zip(*rows, strict=True)))
        headers = [name for name, numbers in zip(self.header, numeric, strict=True) if numbers]
        start = _get_first_value_index(self.header)
        if not any(is_number(cell) for row in rows for cell in row[start:]) or not headers:
            return False
        if self.separator in ALIGNING_SEPARATORS and not self._is_aligned_table(numeric):
            return False
        labels = [row[0] for row in rows if not numeric[0]]
        has_keywords = (
            any(is_metric_name(name) or has_unit(name) for name in headers)
            or 2 * sum(map(is_metric_name, labels)) > len(labels)
            or not (vocabulary.METRIC_HEADERS | vocabulary.BENCHMARK_HEADERS).isdisjoint(
                map(normalize_label, self.header)
            )
            or len(vocabulary.SIDE_WORDS.intersection(word for name in headers for word in split_words(name)))
            > 1
        )
        first_header = normalize_label(self.header[0])
        starts_with_parameter = first_header in vocabulary.PARAMETER_WORDS | vocabulary.SIZE_WORDS
        is_matrix = len(headers) > 1 and (starts_with_parameter or not numeric[0]) and all(numeric[1:])
        is_delimited = self.separator not in ALIGNING_SEPARATORS
        return has_keywords or (is_matrix and (is_delimited or first_header in _LABEL_HEADERS))

    def _is_aligned_table(self, numeric: list[bool]) -> bool:
        """Reject prose, code and logs whose lines happen to have equal word counts."""
        has_plain_names = not any(
            re.search(r"[:=;{}]$|^[=#/*{<]", name) for name in (*self.header, self.rows[0][0])
        )
        cells = [cell for row in self.rows[:50] for cell in compress(row, numeric)]
        is_dense = 3 * sum(is_number(cell) or is_placeholder(cell) for cell in cells) > 2 * len(cells)
        has_numbers = 2 * sum(numeric) >= len(numeric) and (len(self.rows) > 1 or sum(numeric) > 1)
        return has_plain_names and is_dense and has_numbers


def _get_first_value_index(header: list[str]) -> int:
    """Return 1, since numbers in the first column are labels, unless it is a metric and another labels it."""
    is_metric = is_metric_name(header[0]) or normalize_label(header[0]) in vocabulary.VALUE_HEADERS
    label_headers = vocabulary.BENCHMARK_HEADERS | vocabulary.RUN_HEADERS
    return 0 if is_metric and not label_headers.isdisjoint(map(normalize_label, header[1:])) else 1


def is_numeric_column(cells: tuple[str, ...] | list[str]) -> bool:
    """Return whether at least half of the `cells` that are not placeholders are numbers."""
    text_count = sum(not is_placeholder(cell) for cell in filterfalse(is_number, cells))
    return not text_count or sum(map(is_number, cells)) >= text_count


def join_multiline_cells(data: bytes) -> bytes:
    """Join the lines of each multi-line quoted cell, appending blank lines to preserve line numbers."""
    if b'"' not in data:
        return data
    return _MULTILINE_CELL.sub(lambda row: row[0].replace(b"\n", b" ") + b"\n" * row[0].count(b"\n"), data)


def is_truncated_header(lines: list[str]) -> bool:
    """Return whether `lines` are a measurement table truncated before the end of its first row."""
    if not 0 < sum(not re.match(HORIZONTAL_RULE, line) for line in lines[:4]) <= 2 or len(lines) > 3:
        return False
    headers = (split_cells(lines[0][:512], separator) for separator in SEPARATORS[:4])
    return any(
        len(names) > 1
        and normalize_label(names[0]) in _LABEL_HEADERS - vocabulary.SUBJECT_HEADERS
        and "=" not in names[0]
        for names in headers
    )


def find_width_mismatch(lines: list[str]) -> str | None:
    """Return an error message if the first row's cell count differs from that of a header of metrics."""
    for separator in SEPARATORS[1:4] if len(lines) > 1 else ():
        names, cells = (split_cells(line[:PREFIX_BYTES], separator) for line in lines[:2])
        is_header = len(names) > 2 and any(map(is_metric_name, names)) and not any(map(is_number, names))
        has_label_header = not _LABEL_HEADERS.isdisjoint(map(normalize_label, names))
        has_values = any(map(is_number, cells)) and (has_label_header or is_numeric_column(cells))
        if is_header and len(cells) > 2 and has_values and not trim_to_width(cells, len(names)):
            return f"the row has {len(cells)} cells, but the header has {len(names)}"
    return None


def is_single_column(lines: list[str]) -> bool:
    """Return whether `lines` are a metric name followed by one number per line."""
    title = lines[0] if len(lines) >= 3 else ""
    if not title or len(title) > 60 or re.search(r"[,;|\t:#]|  ", title.strip()) or is_number(title):
        return False
    is_single_number = all(is_number(line.strip()) and " " not in line.strip() for line in lines[1:])
    return is_single_number and (is_metric_name(title) or has_unit(title))


def add_index_column(source: Source) -> Source:
    """Return `source`, with a column of repetitions before its values if it is a single column."""
    if not is_single_column(SourcePrefix(source.data).lines):
        return source
    return replace(source, data=re.sub(rb"(?m)^(?=.)", b"0\t", source.data).replace(b"0", b"iteration", 1))


def find_tables(data: bytes) -> list[TableRegion]:
    if len(data) <= _MAX_CACHED_BYTES:
        return _find_tables_in_small_source(data)
    end = PREFIX_BYTES
    for _ in range(_MIN_SCANNED_LINES):
        end = data.find(b"\n", end) + 1 or len(data)
    return _find_tables_in_prefix(data[: min(end, 64 * PREFIX_BYTES)])


@lru_cache(maxsize=MAX_BATCH_SOURCES)  # `load_batch` follows the `sniff` of each source
def _find_tables_in_small_source(data: bytes) -> list[TableRegion]:
    return _find_tables_in_prefix(data)


@lru_cache(maxsize=1)  # `load` follows `sniff`
def _find_tables_in_prefix(prefix: bytes) -> list[TableRegion]:
    text = join_multiline_cells(prefix).decode(errors="replace")
    if b"\0" in prefix[:PREFIX_BYTES] or re.match(r'\s*(?:\{|\[\s*[\[{"]|<[!?a-zA-Z]|#!|/\*)', text):
        return []
    lines = text.split("\n")
    # A report may quote source code, so pipe tables are still accepted in such text.
    is_code = len(re.findall(_SOURCE_CODE, text[:PREFIX_BYTES], re.MULTILINE)) > 1
    best_tables: list[TableRegion] = []
    for separator in SEPARATORS[:1] if is_code else SEPARATORS:
        is_aligned = separator in ALIGNING_SEPARATORS
        if (
            is_aligned
            and _score_tables(best_tables)[0]
            and best_tables[0].separator not in ALIGNING_SEPARATORS
        ):
            break
        if (
            is_aligned
            or separator in text
            or (separator == PIPE and not text.isascii() and re.search(BOX_BARS, text))
        ):
            tables = _group_rows(list(_iterate_rows(lines, separator)), separator)
            best_tables = max(best_tables, tables, key=_score_tables)
    return best_tables


def _score_tables(tables: list[TableRegion]) -> tuple[int, int]:
    return sum(len(table.rows) for table in tables if table.has_measurements), len(tables)


class _CandidateRow(NamedTuple):
    line: int
    cells: list[str]
    follows_gap: bool  # preceded by a blank line or by text
    is_underlined: bool
    is_indented: bool

    @property
    def has_values(self) -> bool:
        return any(is_number(cell) or (cell and is_placeholder(cell)) for cell in self.cells[1:])


def _iterate_rows(lines: list[str], separator: str) -> Iterator[_CandidateRow]:
    """Yield the lines that have at least two non-empty cells, or only a unit."""
    is_rule = [*map(re.compile(HORIZONTAL_RULE).match, lines), None]
    follows_gap = True
    for line_number, line in enumerate(lines, 1):
        if is_rule[line_number - 1]:
            continue
        cells = split_cells(line, separator)
        cell_count = sum(map(bool, cells))
        is_row = cell_count > 1 or (cell_count == 1 and not cells[0] and any(_parse_units_row(cells) or ()))
        if is_row:
            yield _CandidateRow(
                line_number, cells, follows_gap, bool(is_rule[line_number]), line.startswith(" ")
            )
        follows_gap = not is_row


def _group_rows(rows: list[_CandidateRow], separator: str) -> list[TableRegion]:
    tables: list[TableRegion] = []
    last_line = 0
    for index, row in enumerate(rows):
        table = tables[-1] if tables else None
        if table and row.cells == table.header:
            continue
        if _can_start_table(row, table) and (
            header := _parse_header(row, rows[index + 1 : index + 12], separator)
        ):
            if table:
                table.end = last_line + 1
            tables.append(TableRegion(separator, header, row.line, last_line + 1))
            last_line = row.line
        elif table and (cells := trim_to_width(row.cells, len(table.header))):
            last_line = row.line
            if not table.rows and (units := _parse_units_row(cells)):
                pairs = zip(table.header, units, strict=True)
                table.header = [
                    f"{name} ({unit})" if unit and not find_unit(name) else name for name, unit in pairs
                ]
                table.units_line = row.line
            else:
                table.rows.append(cells)
    return [table for table in tables if table.rows]


def _can_start_table(row: _CandidateRow, table: TableRegion | None) -> bool:
    if table is None:
        return True
    if row.cells[0] == table.header[0] and table.rows and not row.has_values:
        return True
    if table.separator == PIPE:
        return row.follows_gap and (row.is_underlined or not row.has_values)
    return (row.follows_gap or not trim_to_width(row.cells, len(table.header))) and not row.has_values


def _parse_header(row: _CandidateRow, next_rows: list[_CandidateRow], separator: str) -> list[str] | None:
    """Return the column names if `row` is a valid header for `next_rows`."""
    names = [row.cells[0].removeprefix("#").strip(), *row.cells[1:]]
    if separator in ALIGNING_SEPARATORS and next_rows:
        if not names[0]:
            names = names[1:]
        if row.is_indented and len(next_rows[0].cells) == len(names) + 1:  # as pandas and R print an index
            names = ["", *names]
    if not all(names):
        filled = {
            i
            for cells in (names, *(other.cells for other in next_rows))
            for i, cell in enumerate(cells)
            if cell
        }
        names = names if names[-1] else names[: max(filled, default=-1) + 1]
        present = [name for index, name in enumerate(names) if index in filled]
    else:
        present = names
    if len(names) < 2 or not all(present[1:]) or not present or present[0].endswith(":"):
        return None
    if row.has_values and not (row.is_underlined or _is_numeric_header(names)):
        return None
    for next_row in next_rows:
        if not trim_to_width(next_row.cells, len(names)):
            if next_row.has_values and separator not in ALIGNING_SEPARATORS:
                continue  # a malformed row
            return None
        if next_row.has_values or (is_number(next_row.cells[0]) and _get_first_value_index(names) == 0):
            return names
        if next_row.follows_gap and next_row is next_rows[0] and separator != PIPE:
            return None
    return None


def _is_numeric_header(names: list[str]) -> bool:
    """Return whether `names` are a header, although they include numbers such as the runs 1, 2 and 4."""
    label_headers = _LABEL_HEADERS | vocabulary.PARAMETER_WORDS if len(names) > 2 else _LABEL_HEADERS
    has_label_header = not names[0] or normalize_label(names[0]) in label_headers
    return has_label_header or _has_failure_header(names) or _is_percentile_header(names)


def _has_failure_header(names: list[str]) -> bool:
    """Return whether the only `names` that look like cells are headers such as "error" or "timeout"."""
    failure_headers = vocabulary.ERROR_HEADERS | vocabulary.EXIT_CODE_HEADERS
    other_names = (name for name in names if name and normalize_label(name) not in failure_headers)
    has_values = any(is_number(name) or is_placeholder(name) for name in other_names)
    return any(map(is_metric_name, names)) and not has_values


def _is_percentile_header(names: list[str]) -> bool:
    """Return whether the only numeric `names` are percentiles such as "50%" and "99%"."""
    numbers = [name for name in names if is_number(name) or is_placeholder(name)]
    return (
        {"50%", "99%"} <= {*numbers}
        and all("%" in name for name in numbers)
        and any(map(is_metric_name, names))
    )


def trim_to_width(cells: list[str], width: int) -> list[str] | None:
    return cells[:width] if len(cells) >= width and not any(cells[width:]) else None


def _parse_units_row(cells: list[str]) -> list[str] | None:
    """Return the unit of each column if `cells` contains only units."""
    units = [
        "" if is_placeholder(unit) or normalize_label(unit) in vocabulary.UNIT_HEADERS else unit
        for unit in (cell.strip("()[]") for cell in cells)
    ]
    # parse_unit accepts any text per second, including "12 MB/s".
    if any(is_number(unit) or re.match(r"\W*(?!1/|10\^)\d", unit) for unit in units[1:]):
        return None
    is_units = all(map(parse_unit, filter(None, units[1:]))) and (not units[0] or any(units[1:]))
    return units if is_units else None
