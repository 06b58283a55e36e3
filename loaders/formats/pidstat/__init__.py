"""sysstat's pidstat, with or without threads, as text or JSON."""

import re

from perfdive.loaders.formats.parsing.source import Source, SourcePrefix
from perfdive.loaders.formats.pidstat.header import HEADER_PATTERN
from perfdive.model import Dataset
lazy from perfdive.loaders.formats.pidstat.runtimes import read_runtimes


def sniff(prefix: SourcePrefix) -> bool:
    if '"sysstat"' in prefix.text[:100]:
        return '"task-' in prefix.text or '"child-' in prefix.text
    return "Command" in prefix.text and any(
        line.rstrip().endswith(" Command") and re.search(HEADER_PATTERN, line) for line in prefix.lines
    )


def load(source: Source) -> Dataset:
    return read_runtimes(source)
