"""Parse likwid's tables, and group them by region and event group."""

import re
from collections.abc import Iterator
from functools import lru_cache
from typing import NamedTuple

from perfdive.loaders.formats.parsing import harness
from perfdive.loaders.formats.parsing.harness import MeasurementRow
from perfdive.loaders.formats.parsing.source import Source
from perfdive.model import Notice

HEADER_PATTERN = (
    r"^[| ]*+(?:Event *+[|,] *+Counter|Metric|Region Info) *+[|,] *+"
    r"(?:(?:[Cc]ore|HWThread) \d|[\w.-]++:\d++:\d|Sum *+[|,] *+Min)"
)
_NUMBER_PATTERN = re.compile(r"-?\d+(?:\.(\d+))?(?:[eE]([-+]?\d{1,3}))?")
_HEADING_PATTERN = r"(?:TABLE,)?(?:Region:? (?P<region>.+?), ?)?Group:? (?P<number>\d+)\b(?P<rest>.*)"
_MAX_COUNT_DIGITS = 100  # a longer number may overflow
_INFO_PATTERN = r"CPU (?:name|type|clock):|STRUCT,|[-+|]"


class LikwidTable(NamedTuple):
    region: str
    group_name: str
    group_number: str
    header: list[str]
    line: int
    rows: list[list[str]]
    preamble: list[str]  # the text since the previous table that likwid did not print


def parse_tables(source: Source) -> tuple[list[LikwidTable], list[Notice]]:
    tables: list[LikwidTable] = []
    table, region, group_name, group_number, expected_row_count = None, "", "", "", 0
    malformed_lines, preamble = [], list[str]()
    lines = source.text.split("\n")
    for line_number, line in enumerate((line.strip() for line in lines), 1):
        if heading := re.match(_HEADING_PATTERN, line):
            table, region, group_number = None, heading["region"] or "", heading["number"]
            name = re.match(r"(?:: |[ A-Za-z]*,)(\w+)", heading["rest"])
            group_name = name[1] if name else group_number
            row_count = re.search(r",(\d{1,9}),*$", heading["rest"])
            expected_row_count = int(row_count[1]) if row_count else 0
        elif heading := re.match(r"Region: (.+)", line):
            table, region = None, heading[1]
        elif re.match(HEADER_PATTERN, line):
            table = LikwidTable(
                region, group_name, group_number, _split_cells(line), line_number, [], preamble
            )
            tables.append(table)
            is_text_table, preamble = line.startswith("|"), []
        elif line.strip("+-|:,"):
            is_row = table and (line[0] == "|" if is_text_table else "," in line and line[0] != "|")
            if not table or not is_row or line.startswith("STRUCT,"):
                table = None
                preamble += [] if re.match(_INFO_PATTERN, line) else [line]
                continue
            line = re.sub(r"\| *+(?:<[-=]|#|//)[^|]*+$", "|", line)  # a manual annotation
            cells = _split_cells(line)
            is_terminated = line[-1] == "|" if is_text_table else line_number < len(lines) or line[-1] == ","
            if len(cells) == len(table.header) and is_terminated:
                table.rows.append(cells)
            else:
                malformed_lines.append(line_number)
    if malformed_lines:
        return tables, [source.create_warning("truncated or malformed row", malformed_lines[0])]
    lacks_border = "+--" in source.text and source.text.rstrip().rpartition("\n")[2].lstrip().startswith("|")
    if tables and (lacks_border or len(tables[-1].rows) < max(expected_row_count, 1)):
        return tables, [source.create_warning("the last table is truncated", tables[-1].line)]
    return tables, []


def restore_csv(text: str) -> str:
    """Revert a spreadsheet's separator, decimal commas and quotes."""
    separator = re.search(r'^"?(?:STRUCT|TABLE)"?([,;\t])', text, re.MULTILINE)
    if separator and separator[1] != ",":
        text = text.replace(",", ".").replace(separator[1], ",")
    return text.replace('"', "").replace(", ", ",") if separator else text


def _split_cells(line: str) -> list[str]:
    cells = line.strip("|").split("|") if line.startswith("|") else line.rstrip(",").split(",")
    return [cell.strip() for cell in cells]


def iterate_groups(tables: list[LikwidTable]) -> Iterator[list[LikwidTable]]:
    """Yield the tables of one event group for one region."""
    group: list[LikwidTable] = []
    for table in tables:
        kinds = [(other.header[0], "Sum" in other.header) for other in (*group, table)]
        starts_group = table.header[0] == "Region Info" or bool(
            {kinds[-1], (table.header[0], True)} & {*kinds[:-1]}
        )
        # One thread has no STAT table, so this table belongs to another run.
        starts_group |= count_threads(table) > 1 and any(count_threads(other) == 1 for other in group)
        if group and (table[:3] != group[0][:3] or starts_group):
            yield group
            group = []
        group.append(table)
    if group:
        yield group


def count_threads(table: LikwidTable) -> int:
    """Return the thread count of `table`, or 0 if unknown. For a STAT table it is Sum divided by Avg."""
    if "Sum" not in table.header:
        return len(table.header) - 1 - (table.header[0] == "Event")
    for cells in table.rows:
        fields = dict(zip(table.header, cells, strict=True))
        total, mean = (parse_value(fields.get(column, "")) for column in ("Sum", "Avg"))
        if total and mean and mean > 0.1:  # it has four decimals
            return round(min(abs(total) / mean, 1e9))
    return 0


def parse_value(cell: str) -> float | None:
    return harness.parse_number(cell) if cell.isdecimal() or _NUMBER_PATTERN.fullmatch(cell) else None


def parse_cell(cell: str, factor: float) -> MeasurementRow:
    if cell.isdecimal() and len(cell) < _MAX_COUNT_DIGITS:  # most cells are counts
        return {"value": float(cell) * factor, "resolution": None}
    match = _NUMBER_PATTERN.fullmatch(cell)
    if not match:
        return {"value": None, "missing": "not counted"}
    row = harness.create_value_row(cell, factor)
    row["resolution"] = _compute_resolution(len(match[1]), match[2], factor) if match[1] else None
    return row


@lru_cache
def _compute_resolution(decimal_count: int, exponent: str | None, factor: float) -> float | None:
    return harness.parse_number(f"1e{int(exponent or 0) - decimal_count}", factor)
