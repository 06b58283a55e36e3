"""Findings about slices: the longest one of a run, or those whose duration changed most."""

from collections.abc import Iterator, Mapping
from typing import Any

import polars as pl

from perfdive.analysis.cpu.findings import format_cpu_time
from perfdive.analysis.cpu.slices import SliceComparison
from perfdive.analysis.finding import Finding, FindingKind
from perfdive.analysis.formatting import format_change, truncate_text

_MAX_FINDINGS = 3  # for each run
_MAX_NAME_LENGTH = 60
_MIN_EXPLAINED_FRACTION = 0.8


def describe_slices(comparison: SliceComparison) -> Iterator[Finding]:
    """A finding has no verdict, because `check` gates no slice."""
    for run_index in comparison.compared_indices or [0]:
        rows = comparison.get_rows(run_index)
        run = comparison.runs[run_index]
        if not comparison.compared_indices:
            for row in rows.sort("duration_ns", descending=True, maintain_order=True).head(1).to_dicts():
                yield _create_finding(
                    row, run, f"is the longest slice: {format_cpu_time(row['duration_ns'])}"
                )
        for row in _select_largest_changes(rows):
            values = " → ".join(format_cpu_time(row[name]) for name in ("base_duration_ns", "duration_ns"))
            fields = [format_change(row["change"]) or "from zero"]
            if row["count"] != row["base_count"]:
                fields.append(f"count {row['base_count']:,} → {row['count']:,}")
            if len(comparison.runs) > 2:
                fields.append(f"in {run}")
            yield _create_finding(
                row, run, f"{values} ({', '.join(fields)}, n={min(row['n'], row['base_n'])})"
            )


def _select_largest_changes(rows: pl.DataFrame) -> Iterator[dict[str, Any]]:
    """A thread's enclosing slices share one delta, so report only the one that changed by most percent."""
    delta = pl.col("delta").abs()
    changed = rows.filter(pl.col("verdict").is_in(["worse", "better"]))
    for _ in range(_MAX_FINDINGS):
        if changed.is_empty():
            return
        changed = changed.sort(delta, descending=True, maintain_order=True)
        shares_delta = pl.all_horizontal(
            *(pl.col(key).eq_missing(pl.col(key).first()) for key in ("benchmark", "process", "thread")),
            pl.col("delta") / pl.col("delta").first() >= _MIN_EXPLAINED_FRACTION,
        )
        candidates, changed = changed.filter(shares_delta), changed.filter(~shares_delta)
        yield candidates.row(candidates["change"].abs().arg_max() or 0, named=True)


def _create_finding(row: Mapping[str, Any], run: str, predicate: str) -> Finding:
    name = truncate_text(row["name"], _MAX_NAME_LENGTH)
    prefix = f"{row['benchmark']}: " if row["benchmark"] else ""
    task = row["thread"] or row["process"]
    text = f"{prefix}{name} {predicate}" + (f" on {task}" if task else "")
    location = {"run": run, "benchmark": row["benchmark"], "slice": row["key"]}
    return Finding(text, FindingKind.OVERVIEW, "cpu", location=location, subject=name)
