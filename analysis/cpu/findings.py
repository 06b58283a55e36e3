"""Findings about CPU time: the top task, the change of the total, and the tasks that explain it."""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import Any

import polars as pl

from perfdive.analysis.cpu.comparison import (
    METRIC,
    CpuComparison,
    TracedRun,
    compare_traces,
    find_shared_levels,
)
from perfdive.analysis.cpu.ranges import format_time_range
from perfdive.analysis.cpu.tree import ROOT, get_core_type_column
from perfdive.analysis.cpu.usage import CORE, PROCESS, THREAD
from perfdive.analysis.finding import KIND_BY_VERDICT, Finding, FindingKind
from perfdive.analysis.formatting import format_change, format_count, format_percent, format_quantity
from perfdive.analysis.options import ComparisonOptions
from perfdive.analysis.session import Session

type NodeValues = Mapping[str, Any]

MIN_MIGRATION = 0.2  # the fraction of a task's time that must move between core types to be reported
_PANE = "cpu"
_MIN_REPORTED_IMPACT = 0.01
_MAX_REPORTED_TASKS = 3


def compare_overview(
    session: Session, options: ComparisonOptions, runs: tuple[str, ...]
) -> list[CpuComparison]:
    """Merge pools between runs, since their members divide the work at random.

    One run uses the pane's initial levels, so that its tree is built once.
    """
    levels = (PROCESS, THREAD) if len(runs) > 1 else (PROCESS, THREAD, CORE)
    shared_levels = find_shared_levels(session, runs)
    return compare_traces(
        session, options, runs, tuple(filter(shared_levels.__contains__, levels)), len(runs) > 1
    )


def format_cpu_time(nanoseconds: float | None, is_per_second: bool = False) -> str:
    if nanoseconds is None:
        return ""
    return format_quantity(nanoseconds / 1e9, "s") + ("/s" if is_per_second else "")


def format_cpu_delta(nanoseconds: float, is_per_second: bool = False) -> str:
    return (
        ("+" if nanoseconds > 0 else "") + format_cpu_time(nanoseconds, is_per_second) if nanoseconds else "0"
    )


def describe_benchmark(comparison: CpuComparison, options: ComparisonOptions) -> Iterator[Finding]:
    suffix = f", {format_time_range(options.time_range)}" if options.time_range else ""
    if not comparison.compared_indices:
        finding = _describe_top_task(comparison)
        yield replace(finding, text=finding.text + suffix)
    base = comparison.runs[comparison.baseline_index]
    for run_index in comparison.compared_indices:
        run, total = comparison.runs[run_index], comparison.get_values(run_index).row(ROOT, named=True)
        if not (run.trace_count and base.trace_count):
            continue
        location, impact = _build_location(comparison, run_index), abs(total["change"] or 0)
        yield Finding(
            _describe_total(comparison.benchmark, total, run, base) + suffix,
            KIND_BY_VERDICT.get(total["verdict"], FindingKind.OVERVIEW),
            _PANE,
            total["verdict"],
            impact,
            location,
            tuple(list_contributors(comparison, run_index)),
        )
        if warning := _describe_duration_ambiguity(total, run, options.get_threshold(METRIC)):
            yield Finding(warning, FindingKind.DATA_ISSUE, _PANE, impact=impact, location=location)


def list_contributors(comparison: CpuComparison, run_index: int) -> Iterator[Finding]:
    """Yield the tasks whose time changed most, then those that moved to another core type."""
    tasks, impact = _select_tasks(comparison, run_index), pl.col("impact").abs()
    is_changed = pl.col("verdict").is_in(list(KIND_BY_VERDICT)) | pl.col("status").is_not_null()
    changed = tasks.filter(is_changed, impact >= _MIN_REPORTED_IMPACT).sort(
        impact, descending=True, maintain_order=True
    )
    for task in changed.head(_MAX_REPORTED_TASKS).iter_rows(named=True):
        change = {"new": "new", "gone": "removed"}.get(task["status"]) or format_change(task["change"])
        text = f"{task['name']} {format_cpu_delta(task['delta'], task['per_second'])} ({change})"
        if not task["status"] and (thread := _find_dominant_thread(comparison, run_index, task)):
            text += f", mostly in {thread}"
        kind = FindingKind.REGRESSION if task["delta"] > 0 else FindingKind.IMPROVEMENT
        location = _build_location(comparison, run_index, task)
        yield Finding(text, kind, _PANE, task["verdict"], abs(task["impact"]), location, subject=task["name"])
    if len(others := changed[_MAX_REPORTED_TASKS:]):
        delta = format_cpu_delta(float(others["delta"].sum()), comparison.runs[run_index].is_per_second)
        text = f"{_format_task_count(len(others), others['level'][0], 'other ')} {delta}"
        yield Finding(text, FindingKind.OVERVIEW, _PANE, location=_build_location(comparison, run_index))
    weight = pl.col("migration") * pl.min_horizontal("share", "base_share")
    migrated = tasks.with_columns(weight=weight).filter(
        pl.col("migration") >= MIN_MIGRATION, weight >= _MIN_REPORTED_IMPACT
    )
    migrated = migrated.sort("weight", descending=True, maintain_order=True)
    for task in migrated.head(_MAX_REPORTED_TASKS).iter_rows(named=True):
        columns = {name: get_core_type_column(name) for name in comparison.core_types}
        core_type = max(columns, key=lambda name: task[columns[name]] - task[f"base_{columns[name]}"])
        column = columns[core_type]
        text = (
            f"{task['name']} {core_type} cluster residency {task[f'base_{column}']:.0%} → {task[column]:.0%}"
        )
        location = _build_location(comparison, run_index, task)
        yield Finding(
            text, FindingKind.OVERVIEW, _PANE, "changed", task["weight"], location, subject=task["name"]
        )


def _select_tasks(comparison: CpuComparison, run_index: int) -> pl.DataFrame:
    """Return the processes, or the threads if all belong to one process."""
    rows = comparison.get_rows(run_index)
    processes, threads = rows.filter(level=PROCESS), rows.filter(level=THREAD)
    return threads if len(processes) == 1 and len(threads) > 1 else processes


def _build_location(
    comparison: CpuComparison, run_index: int, task: NodeValues | None = None
) -> dict[str, str]:
    names = {"run": comparison.runs[run_index].name, "benchmark": comparison.benchmark}
    if task:
        names[task["level"]] = task["name"]
        if task["level"] == THREAD:
            names[PROCESS] = comparison.nodes["name"][task["parent"]]
    return names


def _format_task_count(count: int, level: str, adjective: str = "") -> str:
    return format_count(count, adjective + level, f"{adjective}processes" if level == PROCESS else None)


def _format_duration(run: TracedRun) -> str:
    return format_cpu_time(run.duration_ns).replace(".000 ", " ").replace(".00 ", " ")


def _describe_top_task(comparison: CpuComparison) -> Finding:
    total, tasks = comparison.get_values(0).row(ROOT, named=True), _select_tasks(comparison, 0)
    (run,), task = comparison.runs, tasks.row(tasks["runtime_ns"].arg_max() or 0, named=True)
    task_count = _format_task_count(len(tasks), task["level"])
    prefix = f"{comparison.benchmark}: " if comparison.benchmark else ""
    if not total["runtime_ns"]:
        return Finding(f"{prefix}No CPU time in {task_count}", FindingKind.OVERVIEW, _PANE)
    text = f"{prefix}{task['name']}: CPU time {format_cpu_time(task['runtime_ns'])}"
    if len(tasks) > 1:
        text += f", {format_percent(task['share'])} of {format_cpu_time(total['runtime_ns'])} in {task_count}"
    if run.trace_count > 1:
        text += f" (median, n={run.trace_count})"
    if run.duration_ns:
        text += f"; total {format_percent(total['utilization'])} CPU over {_format_duration(run)}"
    return Finding(text, FindingKind.OVERVIEW, _PANE, location=_build_location(comparison, 0, task))


def _describe_total(benchmark: str, total: NodeValues, run: TracedRun, base: TracedRun) -> str:
    subject = f"{benchmark or run.name}: CPU time{' per second' if run.is_per_second else ''}"
    values = " → ".join(format_cpu_time(total[name], run.is_per_second) for name in ("base_cost", "cost"))
    fields = [values, f"n={min(run.trace_count, base.trace_count)}"]
    if run.is_per_second or run.is_duration_ambiguous:
        fields.append(f"duration {_format_duration(base)} → {_format_duration(run)}")
    elif not (run.duration_ns and base.duration_ns):
        fields.append("duration unknown")
    qualifier = {"unsure": ", inconclusive", "same": ", no change"}.get(total["verdict"], "")
    return f"{subject} {format_change(total['change']) or 'new'}{qualifier} ({', '.join(fields)})"


def _describe_duration_ambiguity(total: NodeValues, run: TracedRun, threshold: float) -> str | None:
    """A trace may be longer because its work took longer, or only because it was recorded for longer."""
    if total["change"] is None or total["runtime_change"] is None:
        return None
    if run.is_per_second and abs(total["runtime_change"] - total["change"]) > threshold:
        change = format_change(total["runtime_change"])
        return f"If {run.name} did the same work, its total CPU time applies: {change}"
    if run.is_duration_ambiguous and total["verdict"] == "unsure":
        return f"{run.name} was CPU-bound: the change is real only if it did the same work"
    return None


def _find_dominant_thread(comparison: CpuComparison, run_index: int, process: NodeValues) -> str | None:
    """Return the one thread of several that has over half of the delta of `process`."""
    fraction = comparison.get_values(run_index)["delta"] / process["delta"]
    threads = comparison.nodes.with_columns(fraction=fraction).filter(parent=process["node"], level=THREAD)
    dominant = threads.filter(pl.col("fraction") > 0.5)
    return dominant["name"][0] if len(threads) > 1 and len(dominant) == 1 else None
