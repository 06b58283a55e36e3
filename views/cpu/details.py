"""The detail panel of the CPU table: each run's statistics, and its residency on each core as bars."""

from collections.abc import Callable, Iterator
from typing import Any

import polars as pl

from perfdive.analysis.cpu.comparison import CpuComparison
from perfdive.analysis.cpu.findings import format_cpu_time
from perfdive.analysis.cpu.usage import CORE, CORE_TYPE, LEVELS, PROCESS, THREAD
from perfdive.analysis.formatting import format_count, format_percent
from perfdive.views.cells import Span, StyledText, render_bar
from perfdive.views.charts import DeltaBar, ValueBar, create_delta_section, create_value_section
from perfdive.views.cpu.columns import format_gigahertz, format_mcycles
from perfdive.views.cpu.rows import get_column_name, select_run_column
from perfdive.views.cpu.timeline import CpuTimelineView
from perfdive.views.table import ActionResult, DetailSection, Row

_MAX_CORES = 12
_MAX_RUNS = 3  # side by side
_LABEL_WIDTH = 12
_MAX_CHILDREN = 10
_MAX_OVERVIEW_HEIGHT = 3
_MAX_BAR_COLUMN_WIDTH = 26
_STATISTICS: dict[str, tuple[str, Callable[[Any], str]]] = {
    "runtime_ns": ("CPU time", format_cpu_time),
    "share": ("% of total", format_percent),
    "utilization": ("%CPU", format_percent),
    "mcycles": ("Mcycles", format_mcycles),
    "avg_freq_khz": ("avg GHz", format_gigahertz),
    "min_freq_khz": ("min GHz", format_gigahertz),
    "max_freq_khz": ("max GHz", format_gigahertz),
}


def render_title(row: Row) -> StyledText:
    fields = [f"{name} {row[name]}" for name in ("pid", "tid") if row[name] is not None]
    if row["level"] not in (PROCESS, THREAD) and row["thread_name"]:
        fields.insert(0, f"thread {row['thread_name']}")
    if row["level"] != PROCESS and row["process_name"]:
        fields.insert(0, f"in {row['process_name']}")
    if (row["count"] or 0) > 1:
        fields.append(f"{row['count']} merged")
    return [row["name"], Span(f"  {', '.join(fields)}".rstrip(), "dim")]


def list_sections(
    comparison: CpuComparison, row: Row, children: pl.DataFrame, timeline: CpuTimelineView | None
) -> Iterator[DetailSection]:
    if row["members"] is not None:
        yield DetailSection("", lambda _width, _height: ["Threads without CPU time. Press n to list them."])
        return
    runs = comparison.ordered_indices[:_MAX_RUNS]
    yield DetailSection("", lambda width, _: list(_render_statistics(comparison, row, runs, width)))
    if row["level"] != "rest" and row[CORE] is None and row[CORE_TYPE] is None:
        task = {name: row[name] for name in LEVELS if row[name] is not None}
        levels = (CORE_TYPE, CORE) if comparison.core_types else (CORE,)
        residencies = {level: comparison.compute_residency(task, level) for level in levels}
        if any(residencies.values()):
            note = " → ".join(comparison.runs[run].name for run in runs) if len(runs) > 1 else ""
            yield DetailSection(
                "Residency", lambda width, _: list(_render_residency(residencies, runs, width)), note
            )
    if timeline:
        yield from _chart_overview(timeline, row)
    if children.height > 1 and children["level"].is_in([PROCESS, THREAD]).any():
        yield from chart_tasks(comparison, children, runs[min(len(runs) - 1, 1)])


def chart_tasks(
    comparison: CpuComparison, tasks: pl.DataFrame, run: int, target: ActionResult = None
) -> Iterator[DetailSection]:
    """Chart the deltas of `tasks` in the index `run`, or their CPU time if that is the baseline."""
    title = "Threads" if (tasks["level"] == THREAD).any() else "Processes"
    is_compared = run != comparison.baseline_index
    value = select_run_column("delta" if is_compared else "runtime_ns", run)
    top = tasks.filter(value != 0).sort(value.abs(), descending=True, maintain_order=True).head(_MAX_CHILDREN)
    if top.is_empty():
        return
    if is_compared:
        rows = top.select(
            "name", value, *(select_run_column(name, run) for name in ("change", "verdict"))
        ).rows()
        yield create_delta_section(title, "bar: delta of CPU time", [DeltaBar(*row) for row in rows], target)
    else:
        bars = [
            ValueBar(name, time, format_cpu_time(time)) for name, time in top.select("name", value).rows()
        ]
        yield create_value_section(title, "CPU time", bars, target=target)


def _render_statistics(
    comparison: CpuComparison, row: Row, runs: list[int], width: int
) -> Iterator[StyledText]:
    column_width = min((width - _LABEL_WIDTH) // len(runs), 14)

    def render_line(label: str, cells: list[str], style: str = "") -> StyledText:
        text = "".join(cell[: column_width - 1].rjust(column_width) for cell in cells)
        return [Span(label.ljust(_LABEL_WIDTH), "dim"), Span(text, style)]

    if len(runs) > 1:
        yield render_line("", [comparison.runs[run].name for run in runs], "dim")
    for name, (label, format_value) in _STATISTICS.items():
        values = [row[get_column_name(name, run)] for run in runs]
        if any(value is not None for value in values):
            yield render_line(label, ["-" if value is None else format_value(value) for value in values])
    yield from (Span(note, "dim") for note in _list_notes(comparison, row, runs))


def _chart_overview(timeline: CpuTimelineView, row: Row) -> Iterator[DetailSection]:
    """Chart the task's utilization over time, with one run above the other."""
    if row["level"] not in (PROCESS, THREAD) or row[CORE] is not None or row[CORE_TYPE] is not None:
        return
    task = timeline.find_task(row["process_name"], row["thread_name"], row["id"])
    runs = [tracks.trace.run[: _LABEL_WIDTH - 1] for tracks in timeline.traces]
    label_width = max(map(len, runs)) + 1 if len(runs) > 1 else 0

    def render_lines(width: int, height: int) -> list[StyledText]:
        height = max(min(height // len(runs), _MAX_OVERVIEW_HEIGHT), 1)
        charts = timeline.render_overview(task, width - label_width, height)
        return [
            [Span((run if y == height else "")[:label_width].ljust(label_width), "dim"), *line]
            for run, lines in zip(runs[:_MAX_RUNS], charts, strict=False)
            for y, line in enumerate(lines, 1)
        ]

    if (
        task
        and task["kind"] == row["level"]
        and len(runs) == len(timeline.options.select_visible_runs(timeline.runs))
    ):
        yield DetailSection("Over time", render_lines, timeline.format_window(), is_elastic=True)


def _list_notes(comparison: CpuComparison, row: Row, runs: list[int]) -> Iterator[str]:
    for run in runs:
        clocked, runtime = (row[get_column_name(name, run)] or 0 for name in ("clocked_ns", "runtime_ns"))
        if 0 < clocked < 0.99 * runtime:
            fraction = format_percent(clocked / runtime)
            yield f"{comparison.runs[run].name}: frequency known for {fraction} of the time"
    if row["level"] == "rest":
        yield "The parent's time minus its children's. Rounding to clock ticks can make it negative."
    if row["level"] == PROCESS and row["process_name"] is None:
        yield "The trace has no name for this process."


def _render_residency(
    residencies: dict[str, dict[object, list[float]]], runs: list[int], width: int
) -> Iterator[StyledText]:
    bar_width = min((width - _LABEL_WIDTH) // len(runs), _MAX_BAR_COLUMN_WIDTH) - 6
    for level, residency in residencies.items():
        top_keys = sorted(residency, key=lambda key: -max(residency[key]))[:_MAX_CORES]
        for key in filter(top_keys.__contains__, residency):
            line = [Span((f"core {key}" if level == CORE else str(key)).ljust(_LABEL_WIDTH), "dim")]
            for share in (residency[key][run] for run in runs):
                style = "accent" if level == CORE else "changed"
                line += [Span(f"{share:4.0%} "), Span(render_bar(share, bar_width) + " ", style)]
            yield line
        if len(residency) > len(top_keys):
            yield Span(f"+{format_count(len(residency) - len(top_keys), 'more core')}", "dim")
