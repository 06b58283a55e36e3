"""The text of `perf script`: a line for each sample, then its stack if one was recorded."""

import re
from collections.abc import Sequence

from perfdive.loaders.formats.parsing.source import Source, SourcePrefix
from perfdive.model import Dataset
lazy from perfdive.loaders.formats.profiles.script import read_scripts

_MAX_LINE_PREFIX = 300  # symbols can be very long, and the identifying fields precede them
_FRAME = re.compile(
    r"^\t(?=[ \da-f]{16} \S) *[\da-f]+ \S"  # in a stack
    r"|(?:^| ) (?=[ \da-f]{14}[\da-f] \S) *[\da-f]{4,} [^\s\d]"  # on the sample's line
    r"|(?:^|  )f{4}[\da-f]{12} [^\s\d]"
)
_FRAME_WITH_BINARY = re.compile(r"(?:^\s+|:\s+)[\da-f]+ \S.* \((?:[/\[].*|inlined)\)\s*$")
_SAMPLE = re.compile(r" \d+\.\d{6,9}: +\d+ +\S+:(?: |$)")


def sniff(prefix: SourcePrefix) -> bool:
    lines = [line for line in prefix.lines if not line.startswith("#") and "PERF_RECORD_" not in line]
    match_count = sum(
        bool(_FRAME.search(start := line[:_MAX_LINE_PREFIX]) or _SAMPLE.search(start) or _has_binary(line))
        for line in lines
    )
    return match_count > 0 and match_count >= 0.3 * len(lines)


def _has_binary(line: str) -> bool:
    return line.rstrip().endswith(")") and bool(
        _FRAME_WITH_BINARY.search(" ".join(["", *line.split()])[:1000])
    )


def load(source: Source) -> Dataset:
    return read_scripts([source])[0]


def load_batch(sources: Sequence[Source]) -> list[Dataset]:
    return read_scripts(sources)
