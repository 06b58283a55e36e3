"""Folded stacks, the input of flame graphs: `main;parse;read 12`, with one weight or two."""

import re
from collections.abc import Sequence

from perfdive.loaders.formats.parsing.source import PREFIX_BYTES, Source, SourcePrefix
from perfdive.model import Dataset
lazy from perfdive.loaders.formats.profiles.folded_stacks import read_folded

_MAX_SNIFFED_LINES = 200
_TRAILING_WEIGHT = re.compile(r"[^\s;] \d+(?:\.\d+)?$")
_NUMERIC_CELL = re.compile(r"; ?[-+]?[\d.,]+ ?(?:;|$)")


def sniff(prefix: SourcePrefix) -> bool:
    # One stack can be longer than the prefix, and its weight is at its end.
    end = prefix.data.find(b"\n", PREFIX_BYTES)
    text = (prefix.data[:end] if end > 0 else prefix.data).decode(errors="replace")
    lines = [line for line in map(str.rstrip, text.split("\n")) if line and line[0] != "#"][
        :_MAX_SNIFFED_LINES
    ]
    stacks = [line for line in lines if _TRAILING_WEIGHT.search(line[-40:])]
    # A table with semicolons has a header without a weight, and cells that are numbers.
    nested_stacks = [line for line in stacks if ";" in line and not _NUMERIC_CELL.search(line)]
    return (
        bool(nested_stacks)
        and len(nested_stacks) * 5 >= len(stacks)
        and len(stacks) >= 0.8 * (len(lines) - 1)
    )


def load(source: Source) -> Dataset:
    return read_folded([source])[0]


def load_batch(sources: Sequence[Source]) -> list[Dataset]:
    return read_folded(sources)
