"""Text that names the commits of a history."""

import polars as pl

from perfdive.analysis.formatting import format_count
from perfdive.model import History


def get_commit_label(history: History, run: int | None) -> str:
    return "" if run is None else str(history.runs["commit_label"][run])


def get_commit_date(history: History, run: int | None) -> str:
    return "" if run is None else (history.runs["date"][run] or "")[:10]


def count_commits(history: History, start: int, end: int) -> int:
    """Return how many commits follow the run `start`, up to and including the run `end`."""
    runs = history.runs
    column = runs["commit_index"] if runs["position"].has_nulls() else runs["position"]
    return int(column[end] - column[start])


def format_range(history: History, start: int, end: int) -> str:
    """Return the commit of `end` if it alone follows `start`, and otherwise git's `START..END`."""
    if count_commits(history, start, end) <= 1:
        return get_commit_label(history, end)
    return f"{get_commit_label(history, start)}..{get_commit_label(history, end)}"


def get_commit_subject(history: History, start: int | None, end: int | None) -> str:
    """Return the subject of `end`, unless it is only one of the commits that follow `start`."""
    is_single = start is not None and end is not None and count_commits(history, start, end) <= 1
    return (history.runs["subject"][end] or "") if is_single and end else ""


def describe_range(history: History, start: int, end: int, measured_count: int) -> str:
    """`measured_count` of the commits in the range have a point."""
    if (count := count_commits(history, start, end)) <= 1:
        return f"follows {get_commit_label(history, start)}"
    unmeasured = f", {count - measured_count:,} unmeasured" if count > measured_count else ""
    return f"range {format_range(history, start, end)}: {format_count(count, 'commit')}{unmeasured}"


def describe_history(history: History) -> str:
    runs = history.runs
    text = f"{format_count(runs['commit_index'].n_unique(), 'commit')} by {history.order}"
    machine_count = runs.select(pl.col("machine").n_unique()).item()
    return f"{text}, {machine_count} machines" if machine_count > 1 else text
