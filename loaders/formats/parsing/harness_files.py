"""The JSON and CSV that harnesses export. A file may hold several documents or tables, amid other text."""

import contextlib
import json
import re
from collections.abc import Sequence
from typing import Any
lazy import csv

lazy import jiter

from perfdive.loaders.formats.parsing.documents import read_json
from perfdive.loaders.formats.parsing.harness import Entry, ResultList
from perfdive.loaders.formats.parsing.harness_captions import CaptionTracker
from perfdive.loaders.formats.parsing.source import PREFIX_BYTES, Source, SourcePrefix
from perfdive.model import InputError, Notice

_DOCUMENT_START = r'[ \t]*+((?:\{|\[\s*+\{)\s*+")'


def has_json_keys(prefix: SourcePrefix, *keys: str) -> bool:
    """Return whether a JSON document starts on a line of `prefix`, and all of `keys` occur in it."""
    text = prefix.text
    has_keys = "{" in text and all(f'"{key}"' in text for key in keys)
    return has_keys and _find_document(text, 0) is not None


def _find_document(text: str, position: int) -> int | None:
    match = re.compile(_DOCUMENT_START).match(text, position)
    match = match or re.compile(f"(?m)^{_DOCUMENT_START}").search(text, position)
    return match.start(1) if match else None


def read_json_results(source: Source, key: str | None, harness_output: str = "(?!)") -> ResultList:
    """Return the complete entries of each document's list `key`, or of each document that is a list."""
    text, captions, results = source.text, CaptionTracker(harness_output), ResultList([], [])
    position, truncated_line, foreign_offset = 0, None, None
    while (start := _find_document(text, position)) is not None:
        for line in text[position:start].split("\n"):
            captions.add_line(line)
        try:
            document, position = _decode_document(text, start, is_first=not position)
        except ValueError, RecursionError:
            document, position = _read_truncated_document(source, start), len(text)
            truncated_line = text.rstrip().count("\n") + 1
        items = document if key is None else document.get(key) if isinstance(document, dict) else None
        if not isinstance(items, list):
            foreign_offset = foreign_offset or start
            continue
        if truncated_line and not _ends_between_entries(text[start:], depth=1 if key else 0):
            items = items[:-1]
        in_scope = captions.get_captions()
        results.entries.extend(Entry(item, document, in_scope) for item in items)
    if not (count := len(results.entries)):
        if not position:
            read_json(source)
        cause = "the JSON is truncated before its first result" if truncated_line else "contains no results"
        raise source.create_error(cause, truncated_line)
    if truncated_line or text[position:].strip() in ("{", "["):
        cause = f"the JSON is truncated after {count:,} complete result{'s' if count > 1 else ''}"
        results.notices.append(source.create_warning(cause, truncated_line))
    elif foreign_offset is not None:
        line_number = text.count("\n", 0, foreign_offset) + 1
        results.notices.append(source.create_warning("this JSON document contains no results", line_number))
    return results


def _decode_document(text: str, start: int, *, is_first: bool) -> tuple[Any, int]:
    """Return the document at `start`, and its end. jiter is faster, but rejects any text after it."""
    if is_first:
        with contextlib.suppress(ValueError):
            return jiter.from_json(text[start:].encode()), len(text)
    return json.JSONDecoder().raw_decode(text, start)


def _read_truncated_document(source: Source, start: int) -> Any:
    """Return the readable part of a document that ends early. Raise InputError for any other fault."""
    data = b"\n" * source.text.count("\n", 0, start) + source.text[start:].encode()
    try:
        jiter.from_json(data)
    except ValueError as error:
        if str(error).startswith("EOF"):
            with contextlib.suppress(ValueError):
                return jiter.from_json(data, partial_mode=True)
    read_json(Source(source.name, data))  # raises an error with the line and the cause
    raise InputError(source.name, "invalid JSON")


def _ends_between_entries(text: str, depth: int) -> bool:
    return text.rstrip(" \t\n,]").endswith("}") and text.count("{") - text.count("}") <= depth


def find_csv_header(text: str, columns: Sequence[str], marker: str) -> re.Match[str] | None:
    """Find the line that starts with the patterns `columns` and holds `marker`. Group 1 is the delimiter."""
    start = text.lstrip("\n")[:PREFIX_BYTES]
    if start.startswith(("{\n", '{"')) or (marker not in start and marker.upper() not in start):
        return None
    first, second, *others = (f' *+"?{column}"? *+' for column in columns)
    pattern = rf"(?im)^{first}([,;\t]){second}" + "".join(rf"\1{column}" for column in others)
    return re.compile(pattern).search(text, 0, text.find(start) + len(start))


def read_csv_results(source: Source, header: re.Match[str], harness_output: str = "(?!)") -> ResultList:
    """Return each row's non-empty cells by column. A table's document is the list of lines above it."""
    preamble = source.text[: header.start()].split("\n")[:-1]
    text, delimiter = source.text[header.start() :], header[1]
    lines, line_offset, captions = text.split("\n"), len(preamble), CaptionTracker(harness_output)
    reader = csv.reader(lines, delimiter=delimiter, skipinitialspace=True)
    try:
        rows = [([cell.strip() for cell in cells], reader.line_num) for cells in reader]
    except csv.Error as error:
        raise source.create_error(f"invalid CSV: {error}", reader.line_num + line_offset) from None
    for line in preamble:
        captions.add_line(line)
    columns, document, last_line = rows[0][0], preamble, rows[-1][1]
    results, malformed_lines = ResultList([], []), []
    for cells, line_number in rows:
        if cells[:1] == rows[0][0][:1] and re.match(header.re, lines[line_number - 1]):
            # A spreadsheet that changed the case of the harness's columns changed the user's too.
            columns = [
                name if cells[0].islower() or name.startswith("Param: ") else name.lower() for name in cells
            ]
            document, preamble = preamble, []
        elif any(cells) and (len(cells) == len(columns) or _ends_in_error(cells, columns)):
            if delimiter != ",":
                cells = [re.sub(r"^(-?\d+),(?=[\de+-]+$)", r"\1.", cell) for cell in cells]
            fields = {name: cell for name, cell in zip(columns, cells, strict=False) if cell}
            results.entries.append(Entry(fields, document, captions.get_captions()))
        elif (
            any(cells)
            and (len(cells) > 1 or line_number == last_line)
            and not captions.is_harness_output(lines[line_number - 1])
        ):
            malformed_lines.append(line_number)
        else:
            preamble.append(lines[line_number - 1])
            captions.add_line(lines[line_number - 1])
    is_unterminated = results.entries and text[-1].isdigit() and last_line not in malformed_lines
    if is_unterminated and columns[-1] in results.entries[-1].fields:
        if columns[-1].lower().startswith("param"):  # without it, the row would be another benchmark's
            results.entries.pop()
            malformed_lines.append(last_line)
        else:
            del results.entries[-1].fields[columns[-1]]
            cause = f"the last line has no newline, so its {columns[-1]} may be truncated and is omitted"
            results.notices.append(Notice(source.name, cause, last_line + line_offset, "skipped"))
    first_malformed = line_offset + (malformed_lines[0] if malformed_lines else 1)
    if not results.entries:
        raise source.create_error("contains no complete results", first_malformed)
    if malformed_lines:
        results.notices.append(source.create_warning("this row is truncated or malformed", first_malformed))
    return results


def _ends_in_error(cells: list[str], columns: list[str]) -> bool:
    """Google Benchmark writes no cells after an error message."""
    return columns[len(cells) - 1 : len(cells)] == ["error_message"] and bool(cells[-1])
