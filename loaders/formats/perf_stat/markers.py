"""Checks for the text that identifies `perf stat` output. They run on every input, so must be fast."""

import re
from collections.abc import Iterator

from perfdive.loaders.formats.parsing.source import PREFIX_BYTES, find_marker

TITLE = "Performance counter stats for"
DATE_PREFIX = "# started on "
COMMON_EVENTS = ("cycles", "instructions", "-clock", "faults", "-misses", "branches", "-switches")
_KEYWORDS = (
    *(*COMMON_EVENTS, "<not ", "100.00", "100,00", "seconds time elapsed", '"counter-value"'),
    *("tma_", "insn per cycle", "insn_per_cycle", "end bound", "GHz", '" : "', "#           time", "# time"),
)
_MAX_ROW_LENGTH = 1000
_CANDIDATE_PATTERN = (
    r'^[\s\[]*(?:[\d<{"%]|CPU\d|[SN]\d|# +time|(?:time|cpu)\W|GHz|insn|retiring|[a-z]+\W(?:cpus|ctrs)\W)'
    r"|-\d+\W+[\d<]"
)


def is_common_event(event: str) -> bool:
    return any(word in event for word in COMMON_EVENTS)


def is_title(line: str) -> bool:
    """Return whether `line` is a block title. A log prefix may precede it, but a quoted title is not one."""
    before, title, after = line.partition(TITLE)
    return bool(title) and (not before.strip() or after.rstrip().endswith(("':", "):")))


def has_title(data: bytes) -> bool:
    end = 0
    while (offset := find_marker(data, TITLE.encode(), end)) >= 0:
        end = data.find(b"\n", offset) % (len(data) + 1)
        if is_title(data[data.rfind(b"\n", 0, offset) + 1 : end].decode(errors="replace")):
            return True
    return False


def iterate_candidate_lines(data: bytes) -> Iterator[str]:
    """Yield a few lines from both ends of `data` that may be rows or headers, without parsing them."""
    seen_lines = set[str]()
    for chunk in {data[:PREFIX_BYTES]: None, data[-PREFIX_BYTES:]: None}:
        text = chunk.decode(errors="replace")
        for keyword in filter(text.__contains__, _KEYWORDS):
            for offset in {text.find(keyword), text.rfind(keyword)}:
                start = text.rfind("\n", 0, offset) + 1
                line = text[start : start + _MAX_ROW_LENGTH].partition("\n")[0]
                # This rejects tables and profiles that name the same events, before the grammar is compiled.
                if line not in seen_lines and re.search(_CANDIDATE_PATTERN, line):
                    yield line
                seen_lines.add(line)
