"""Parse the two `ps` tables that systrace adds to its HTML."""

import re

import polars as pl

from perfdive.loaders.formats.parsing.source import Source
from perfdive.loaders.formats.sched.events import MEMBERSHIPS, NAMES

_DUMP_TIME = 2**63 - 1  # `ps` runs after the recording
_ID_PATTERN = r"[1-9][0-9]{0,8}"


def parse_process_dump(source: Source) -> tuple[pl.DataFrame, pl.DataFrame]:
    """Return the MEMBERSHIPS of threads, and the full NAMES of processes."""
    memberships, names = [], []
    start = source.data.find(b"\nPROCESS DUMP\n")
    dump = source.data[start : source.data.find(b"</script>", start)] if start >= 0 else b""
    header: list[str] = []
    for words in map(str.split, dump.decode(errors="replace").splitlines()):
        row = dict(zip(header, words, strict=False))
        if words[:2] == ["USER", "PID"]:
            header = words
        elif all(re.fullmatch(_ID_PATTERN, row.get(key, "")) for key in ("PID", "TID")):
            memberships.append((_DUMP_TIME, int(row["TID"]), int(row["PID"])))
        elif "NAME" in row and re.fullmatch(_ID_PATTERN, row["PID"]) and not row["NAME"].startswith("["):
            names.append((_DUMP_TIME, int(row["PID"]), row["NAME"]))
    return pl.DataFrame(memberships, MEMBERSHIPS, orient="row"), pl.DataFrame(names, NAMES, orient="row")
