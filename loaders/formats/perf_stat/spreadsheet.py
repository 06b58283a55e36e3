"""Restore `perf stat -x` output that a spreadsheet has saved.

A spreadsheet drops trailing zeros (100.00 becomes 100), quotes cells, pads short rows with
separators, groups digits, and writes large numbers in scientific notation.
"""

import csv
import re
from collections.abc import Iterable

from perfdive.loaders.formats.parsing.source import PREFIX_BYTES, Source
from perfdive.loaders.formats.perf_stat.markers import iterate_candidate_lines
from perfdive.loaders.formats.perf_stat.syntax import UNIT_PATTERN, get_csv_syntax

_SEPARATORS = ",;\t"
_NUMBER_PATTERN = re.compile(r"\d{1,20}(?:\.\d{1,20})?(?:[Ee]\+\d\d)?")


def detect_spreadsheet_separator(lines: Iterable[str]) -> str | None:
    """Return the separator of a line that is a counter row only after it is restored."""
    for line in lines:
        for separator in _SEPARATORS:
            if line.count(separator) < 4 or (syntax := get_csv_syntax(separator)).parse_fields(line):
                continue
            if "event" in (syntax.parse_fields(_restore_line(line, separator)) or ()):
                return separator
    return None


def restore_csv(source: Source) -> Source:
    if source.data.find(b" seconds time elapsed", 0, PREFIX_BYTES) >= 0 or source.data.endswith(b"}\n"):
        return source
    terminated_data = source.data[: source.data.rfind(b"\n") + 1]
    separator = detect_spreadsheet_separator(iterate_candidate_lines(terminated_data or source.data))
    if separator is None:
        return source
    *lines, last_line = source.text.split("\n")
    # Without a terminator, a final "10" may be the start of "100".
    is_complete = not last_line[-1:].isdigit() or last_line.endswith(f"{separator}100")
    restored = [_restore_line(line, separator) for line in lines]
    restored.append(_restore_line(last_line, separator) if is_complete else last_line)
    return Source(source.name, "\n".join(restored).encode())


def _restore_line(line: str, separator: str) -> str:
    try:
        cells = [
            cell.strip() for cell in next(csv.reader([line], delimiter=separator, skipinitialspace=True))
        ]
    except csv.Error:
        return line
    numbers = [_normalize_number(cell, separator) for cell in cells]
    for event_index in range(2, min(len(cells), 6)):
        value, unit, event = cells[event_index - 2 : event_index + 1]
        has_value = numbers[event_index - 2] or value.startswith("<not ")
        if has_value and re.fullmatch(f"|{UNIT_PATTERN}", unit) and re.match("[A-Za-z_]", event):
            return _restore_counter(cells, numbers, event_index, separator) or line
    if len(cells) > 1 and numbers[0] and cells[1:4] == ["", "", ""]:  # an interval's additional metric
        cells[0] = f"{float(numbers[0]):.9f}"
    return separator.join(cells).rstrip(separator)


def _restore_counter(
    cells: list[str], numbers: list[str | None], event_index: int, separator: str
) -> str | None:
    for index in range(event_index + 1, len(cells) - 1):
        runtime, running_percent = numbers[index : index + 2]
        if runtime and running_percent and float(running_percent) <= 100:
            restored = [number or cell for number, cell in zip(numbers, cells, strict=True)]
            restored[index : index + 2] = f"{float(runtime):.0f}", f"{float(running_percent):.2f}"
            if event_index > 2 and numbers[0]:
                restored[0] = f"{float(numbers[0]):.9f}"
            return separator.join(restored[: index + 4])
    return None


def _normalize_number(cell: str, separator: str) -> str | None:
    """Return `cell` with a decimal point and no digit groups, or None if it is not a number."""
    if separator == "," or cell.count(",") > 1:
        cell = cell.replace(",", "") if re.fullmatch(r"\d{1,3}(?:,\d{3})+(?:\.\d+)?", cell) else cell
    cell = cell.replace(",", ".")
    return cell if _NUMBER_PATTERN.fullmatch(cell) else None
