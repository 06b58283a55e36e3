"""ONE View's CSV files: semicolon-delimited, usually with a trailing delimiter."""

import csv
import io
import math
import re
from collections.abc import Sequence

from perfdive.loaders.formats.maqao.detection import find_csv_header
from perfdive.loaders.formats.parsing.source import Source
from perfdive.model import Notice

type Record = dict[str, str]  # by lowercase column name, except for percentages such as "MPI (%)"

MISSING_VALUES = ("Not Available", "Not Implemented Yet", "NA", "nan", "-nan", "inf", "nil", "")
_PERCENTAGE_COLUMN = re.compile(r"\S+ \(%\)")


def read_table(source: Source, notices: list[Notice], required_columns: Sequence[str] = ()) -> list[Record]:
    """Return the complete rows. Polars is not used, because it pads a truncated row with nulls."""
    # One cell lists every source range of a function, and can exceed the module's default limit.
    csv.field_size_limit(max(csv.field_size_limit(), len(source.text)))
    blank_line_count = len(source.text) - len(source.text.lstrip("\n"))
    header_index = blank_line_count + (find_csv_header(source.text[blank_line_count:]) or ("", 0))[1]
    text = "\n" * header_index + source.text.split("\n", header_index)[-1]
    separator = re.search(r"[;,\t]", text)
    reader = csv.reader(
        io.StringIO(text), delimiter=separator[0] if separator else ";", skipinitialspace=True
    )
    try:
        lines = [(reader.line_num, cells) for cells in reader if any(map(str.strip, cells))]
    except csv.Error as error:
        raise source.create_error(f"invalid CSV: {error}", reader.line_num) from None
    header_line, header_cells = lines[0] if lines else (1, [])
    header = [
        name if _PERCENTAGE_COLUMN.fullmatch(name) else name.lower() for name in map(str.strip, header_cells)
    ]
    if missing_columns := [name for name in required_columns if name not in header]:
        raise source.create_error(f"no column named {missing_columns[0]}", header_line)
    rows = []
    for line_number, cells in lines[1:]:
        if len(cells) >= len(header) and not any(cells[len(header) :]):
            rows.append(dict(zip(header, map(str.strip, cells), strict=False)))
        else:
            cause = "is truncated" if len(cells) < len(header) else "has more cells than the header"
            notices.append(source.create_warning(f"this row {cause}", line_number))
    return rows


def parse_number(text: str | None) -> float | None:
    """Return None for "NA", "Not Available" or "nan". A comma is decimal: MAQAO never groups digits."""
    try:
        value = float((text or "").replace(",", "."))
    except ValueError:
        return None
    return value if math.isfinite(value) else None
