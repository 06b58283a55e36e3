"""Recognize the status, exit code and error columns of a table, and the failures that they report."""

import re
from collections.abc import Sequence

import polars as pl

from perfdive.loaders.formats.table import vocabulary
from perfdive.loaders.formats.table.grid import Grid, require_equal
from perfdive.loaders.formats.table.quantities import is_number
from perfdive.loaders.formats.table.vocabulary import normalize_label

FAILURE_PATTERN = (
    r"(?i)\b(?:fail(?:ed|ure)?|error|crash(?:ed)?|sig(?:segv|kill|abrt|bus|ill|fpe|term)|segfault|segmentation"
    r"|time.?out|timed.out|oom|out of memory|killed|abort(?:ed)?|did not finish)\b"
)
_NO_ERROR = ("0", "0.0", "false", "no", "n", *vocabulary.MISSING_CELLS - {"skipped"})


def is_status_header(header: str, cells: Sequence[str]) -> bool:
    """Return whether the `cells` under `header` state if a measurement succeeded."""
    name = normalize_label(header).removeprefix("is ")
    texts = (cell for cell in cells if not is_number(cell) and cell.lower() not in _NO_ERROR)
    if name in vocabulary.EXIT_CODE_HEADERS or name in ("status", "status code"):
        return True
    if name in vocabulary.ERROR_HEADERS:
        return any(not re.match(r"\W*\d", text) for text in texts) or not any(map(is_number, cells))
    if name in ("result", "state") or name.endswith(" status"):  # also the header of a value or a label
        is_known = (
            text.lower() in vocabulary.SUCCESS_CELLS or re.match(FAILURE_PATTERN, text) for text in texts
        )
        return any(is_known) and not any(map(is_number, cells))
    return name in vocabulary.STATUS_HEADERS


def build_failure(header: str, cell: pl.Expr) -> pl.Expr:
    """Return the failure that `cell` reports, or null. A status that is not a known success is a failure."""
    name, text = normalize_label(header).removeprefix("is "), cell.str.to_lowercase()
    is_success = text.str.strip_chars(" ✓✔✅\ufe0f.").is_in(["", *vocabulary.SUCCESS_CELLS])
    if name in vocabulary.EXIT_CODE_HEADERS | vocabulary.ERROR_HEADERS:
        is_success = text.is_in([*_NO_ERROR, "ok", "success", "no error"])
    elif "status" in name:
        is_success |= text.str.contains(r"^(?:0|20\d)(?:\.0| ok)?$")  # an exit status or an HTTP status
    else:
        is_success |= text.str.contains(r"^[1-9]")  # a boolean, or a count of successes
    is_absent = text.is_in(vocabulary.MISSING_CELLS - {"skipped"})
    return pl.when(~is_success, ~is_absent).then(f"{header} " + cell.str.head(80))


def apply_status_rows(grid: Grid, cells: pl.DataFrame, metrics: pl.Series) -> pl.DataFrame:
    """Convert the status rows among metric rows, such as "status | ok | SIGSEGV", to failures."""
    names = metrics.filter(metrics.str.contains("(?i)^(?:status|exit|return|error$|success$)"))
    if names.is_empty():
        return cells
    candidates = cells.filter(pl.col("metric").is_in(names.implode()))
    keys = ("source", "section", "run", "benchmark", "repetition")
    for (metric,), rows in candidates.group_by("metric", maintain_order=True):
        texts = grid.aggregate_sources(rows, pl.col("text").unique().implode())
        if require_equal([bool(each) and is_status_header(metric, each) for each in texts]):
            is_status = pl.col("metric") == metric
            failure = pl.when(is_status).then(build_failure(metric, pl.col("text"))).max().over(keys)
            cells = cells.with_columns(failure=pl.coalesce("failure", failure)).filter(~is_status)
    return cells
