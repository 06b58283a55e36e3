"""Sum pidstat's per-interval percentages into each task's CPU time."""

import re
from collections import Counter
from itertools import pairwise
from typing import NamedTuple

import polars as pl

from perfdive.frames import cast_to_schema
from perfdive.loaders.formats.parsing.source import Source
from perfdive.loaders.formats.pidstat.reports import MAX_PERCENT, read_reports
from perfdive.model import CPU, CPU_SPANS, SETTINGS, TASKS, Dataset, Notice, Trace

_TICK_NS = 10_000_000  # USER_HZ is 100
_NO_INTERVAL_MESSAGE = (
    "no interval is recorded, so times are those of one second; give pidstat an interval and a count"
)


class _Timing(NamedTuple):
    """In seconds."""

    interval: int
    duration: int
    start_time: int | None  # of the first interval, as `_parse_timestamp` counts


def read_runtimes(source: Source) -> Dataset:
    reports = read_reports(source)
    notices = list(reports.notices)
    is_valid = pl.col("percent").is_between(0, MAX_PERCENT)
    overflow_rows = reports.rows.filter(~is_valid).filter(pl.col("timestamp").str.contains("[0-9]"))
    if len(overflow_rows):
        cause = f"{overflow_rows['name'][0]} has a wrapped %CPU counter; {len(overflow_rows):,} skipped"
        notices.append(source.create_warning(cause, overflow_rows["line"][0]))
    cpu_frames: list[pl.DataFrame] = []
    traces: list[Trace] = []
    for (recording,), rows in reports.rows.filter(is_valid).partition_by("recording", as_dict=True).items():
        timing = _infer_timing(
            reports.timestamps.filter(recording=recording)["timestamp"], rows["timestamp"][0]
        )
        if timing is None:
            notices.append(Notice(source.name, _NO_INTERVAL_MESSAGE, rows["line"][0], "ambiguous"))
        has_intervals = rows["timestamp"].str.contains("[0-9]")
        # `Average` rows omit exited tasks, so they are used only if there are no others.
        rows = rows.filter(has_intervals) if has_intervals.any() else rows
        cpu, spans = _sum_runtimes(rows, timing or _Timing(1, 1, None))
        if timing and has_intervals.any():
            tasks = cast_to_schema(cpu.filter(pl.col("level") != "trace"), TASKS)
            spans = _assign_times(spans, rows["timestamp"], timing)
            traces.append(Trace(timing.duration * 10**9, tasks, spans, repetition=len(cpu_frames)))
        cpu_frames.append(cpu.with_columns(repetition=len(cpu_frames)))
    if not cpu_frames:
        cause = "the CPU table is empty or missing; record with `pidstat -u -t INTERVAL COUNT`"
        raise source.create_empty_error(notices, cause)
    settings = ({"path": ["machine", key], "value": value} for key, value in reports.machine.items())
    return Dataset(
        cpu=cast_to_schema(pl.concat(cpu_frames), CPU),
        traces=tuple(traces),
        settings=cast_to_schema(settings, SETTINGS),
        notices=tuple(notices),
    )


def _infer_timing(timestamps: pl.Series, first_report_timestamp: str) -> _Timing | None:
    """Return None if the interval is unknown.

    The interval is the most common step, because timestamps are in integer seconds and an interval
    without an active task may print nothing. A header's timestamp is the start of its interval.
    """
    distinct = timestamps.filter(timestamps != timestamps.shift(fill_value="")).drop_nulls()
    times = [time for time in map(_parse_timestamp, distinct) if time]
    steps = [step for (before, _), (after, period) in pairwise(times) if (step := (after - before) % period)]
    if not steps:
        return None
    counts = Counter(steps)
    interval = min(counts, key=lambda step: (-counts[step], step))
    start_offset = interval if _parse_timestamp(first_report_timestamp) == times[0] else 0
    return _Timing(interval, sum(steps) + start_offset, times[0][0] - start_offset)


def _parse_timestamp(timestamp: str) -> tuple[int, int] | None:
    """Return `timestamp` in seconds and the period at which it wraps, or None for `Average:` rows."""
    numbers = [int(digits) for digits in re.findall(r"[0-9]{1,10}", timestamp)]
    if len(numbers) == 3:
        hours, minutes, seconds = numbers
        return 3600 * hours + 60 * minutes + seconds, 43_200 if " " in timestamp else 86_400
    return (numbers[0], 10**8) if len(numbers) == 1 else None


def _sum_runtimes(rows: pl.DataFrame, timing: _Timing) -> tuple[pl.DataFrame, pl.DataFrame]:
    """Return CPU rows, and each report's time in each thread and in the rest of each process."""
    tid, runtime = pl.col("tid"), pl.col("runtime_ns")
    rows = rows.with_columns(
        runtime_ns=(pl.col("percent") * (timing.interval * 1e7)).round().cast(pl.Int64, strict=False),
        report=pl.col("timestamp").rle_id(),
        process_id=pl.col("pid").rank("dense").fill_null(0),
    )
    thread_rows = rows.select("process_id", "report", "pid", tid, runtime, "name").drop_nulls("tid")
    threads = (
        thread_rows.group_by("process_id", "tid", maintain_order=True)
        .agg(runtime.sum(), pl.col("pid", "name").last())
        .with_columns(thread_id=pl.struct("process_id", "tid").rank("dense"))
    )
    thread_spans = thread_rows.drop("pid", "name").join(
        threads["process_id", "tid", "thread_id"], ["process_id", "tid"], maintain_order="left"
    )
    # A process row includes the time of all its threads, listed or not. In a report without that
    # row, the sum of the thread rows replaces it.
    rows = rows.select("process_id", "report", "pid", tid, runtime, "leader")
    has_process_row = rows.select(tid.is_null().any().over("process_id", "report")).to_series()
    processes = (
        rows.filter(tid.is_null() | ~has_process_row)
        .group_by("process_id", "pid", maintain_order=True)
        .agg(runtime.sum(), name=pl.col("leader").drop_nulls().last())
    )
    tables = [
        pl.DataFrame({"level": "trace", "duration_ns": [timing.duration * 10**9], "tick_ns": _TICK_NS}),
        processes.with_columns(level=pl.lit("process")),
        threads.with_columns(level=pl.lit("thread")),
    ]
    remainders = (
        rows.filter(has_process_row)
        .with_columns(pl.when(tid.is_null()).then(runtime).otherwise(-runtime))
        .group_by("process_id", "report", maintain_order=True)
        .agg(runtime.sum())
    )
    spans = pl.concat([thread_spans, remainders], how="diagonal").filter(runtime != 0)
    return pl.concat(tables, how="diagonal_relaxed"), spans


def _assign_times(spans: pl.DataFrame, timestamps: pl.Series, timing: _Timing) -> pl.DataFrame:
    """Return CPU_SPANS. A report's timestamp ends its interval, which never overlaps the previous one."""
    starts, ends, previous_time = [], [0], timing.start_time or 0
    for timestamp in timestamps.rle().struct.field("value"):
        time, period = _parse_timestamp(timestamp) or (previous_time + timing.interval, 10**8)
        step = (time - previous_time) % period or timing.interval
        starts.append(ends[-1] + max(step - timing.interval, 0))
        ends.append(ends[-1] + step)
        previous_time = time
    start_ns, end_ns = ((pl.Series(times) * 10**9).gather(spans["report"]) for times in (starts, ends[1:]))
    utilization = spans["runtime_ns"] / (end_ns - start_ns)
    return cast_to_schema(
        spans.with_columns(start_ns=start_ns, end_ns=end_ns, utilization=utilization), CPU_SPANS
    )
