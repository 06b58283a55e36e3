"""The text of `perf report --stdio` and of `simpleperf report`."""

import re
from collections.abc import Sequence

from perfdive.loaders.formats.parsing.source import Source, SourcePrefix
from perfdive.model import Dataset
lazy from perfdive.loaders.formats.profiles.report import read_reports

_HEADING = re.compile(
    r"^(?: *# )?Samples: \d+[KMG]? +of events? '"
    r"|^Event: \S+ \(type \d+, config \w+\)"
    r"|^(?: *#)? *(?:Overhead|Children +Self)\W.{0,200}(?:Shared Object|Symbol)"
    r"|^ *# (?=.*\b(?:Overhead|Self|Period)\b).*(?:Shared Object|Symbol).*\n *# +\.{3}",
    re.MULTILINE,
)
_ROW = re.compile(r"[ +-]{0,12}\d+[.,]\d+% {1,40}[^ +-].{0,200}?\[[.k]\] ")


def sniff(prefix: SourcePrefix) -> bool:
    if any(line.startswith("# Baseline") for line in prefix.lines):  # perf diff
        return False
    if _HEADING.search("\n".join(line[:400] for line in prefix.lines)):
        return True
    rows = [line for line in prefix.lines if not line.startswith(("#", " " * 10))]
    return bool(rows) and sum(bool(_ROW.match(line)) for line in rows) * 2 >= len(rows)


def load(source: Source) -> Dataset:
    return read_reports([source])[0]


def load_batch(sources: Sequence[Source]) -> list[Dataset]:
    return read_reports(sources)
