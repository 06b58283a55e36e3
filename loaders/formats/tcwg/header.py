"""Locate and split the header row of a TCWG file."""

import csv
from typing import NamedTuple

from perfdive.loaders.formats.parsing.source import SourcePrefix

_MAX_TITLE_LINES = 20
_VALUE_COLUMNS = {"sample", "size", "sample_x", "size_x"}
_EXCLUDED_COLUMNS = {"binary", "run"}  # tables with these columns, such as exports, do not nest by row order


class Header(NamedTuple):
    separator: str
    names: list[str]
    line: int


def find_header(prefix: SourcePrefix) -> Header | None:
    for text in prefix.lines[:_MAX_TITLE_LINES]:
        if "benchmark" not in text.lower():
            continue
        for separator in ",;\t":
            cells = next(
                csv.reader([text[:4096].replace("\0", "")], delimiter=separator, skipinitialspace=True)
            )
            names = ["_".join(cell.lower().split()) for cell in cells]
            if (
                {"benchmark", "symbol"} <= set(names)
                and _VALUE_COLUMNS & set(names)
                and not _EXCLUDED_COLUMNS & set(names)
            ):
                start = prefix.data.find(text.encode())
                return Header(separator, names, prefix.data.count(b"\n", 0, max(start, 0)) + 1)
    return None
