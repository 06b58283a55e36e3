"""The time range of `--range` and of the timeline's zoom, and the CPU rows within it."""

import re
from dataclasses import replace
from decimal import Decimal
from typing import Literal

import polars as pl

from perfdive.analysis.session import Session, cache_in_session, cache_per_owner
from perfdive.cpu_spans import build_cpu_rows, clip_to_range
from perfdive.model import CPU, Dataset, InputError, Trace

type TimeRange = tuple[int, int | None]  # nanoseconds from a trace's start; None is its end

_BLOCK_ROWS = 2048
_OPTION = "--range"
_NS_PER_UNIT = {"": 10**9, "s": 10**9, "ms": 10**6, "us": 10**3, "µs": 10**3, "ns": 1}
_TIME_PATTERN = r"\s*(?:([0-9]{1,9}(?:\.[0-9]*)?|\.[0-9]+)\s*([mµun]?s)?)?\s*"


def parse_time_range(text: str) -> TimeRange | None:
    """Parse START:END, each optional and in seconds or with a unit. None is the whole trace."""
    if not (match := re.fullmatch(f"{_TIME_PATTERN}:{_TIME_PATTERN}", text)):
        raise InputError(_OPTION, f"{text} is not START:END in seconds, such as 1.5:2, 200ms: or :3")
    start, end = (
        round(Decimal(number) * _NS_PER_UNIT[unit]) if number else None
        for number, unit in (match.groups("")[:2], match.groups("")[2:])
    )
    if end is not None and end <= (start or 0):
        raise InputError(_OPTION, f"{text} is empty: END must be greater than START")
    return None if end is None and not start else (start or 0, end)


def format_seconds(nanoseconds: int) -> str:
    return f"{Decimal(nanoseconds).scaleb(-9).normalize():f}"


def format_time_range(time_range: TimeRange) -> str:
    start, end = time_range
    if end is None:
        return f"from {format_seconds(start)} s"
    return f"{format_seconds(start)}–{format_seconds(end)} s"


@cache_per_owner
def find_untimed_run(dataset: Dataset) -> str | None:
    """Return a run that has CPU rows without timestamps, if there is one."""
    timed = {(trace.run, trace.benchmark, trace.repetition) for trace in dataset.traces}
    labels = dataset.cpu.select("run", "benchmark", "repetition").unique(maintain_order=True).rows()
    return next((label[0] for label in labels if label not in timed), None)


def resolve_time_range(text: str, dataset: Dataset) -> TimeRange | None:
    """Parse `text`. Raise `InputError` unless every trace has timestamps, and ends after the range starts."""
    time_range = parse_time_range(text)
    if (run := find_untimed_run(dataset)) is not None or not dataset.traces:
        cause = "has no timestamped CPU data; open a raw Perfetto trace, ftrace text or pidstat intervals"
        raise InputError(_OPTION, f"{run or 'the input'} {cause}")
    shortest = min(dataset.traces, key=lambda trace: trace.duration_ns)
    if time_range and time_range[0] >= shortest.duration_ns:
        cause = f"starts after the end of {shortest.run}, at {format_seconds(shortest.duration_ns)} s"
        raise InputError(_OPTION, cause)
    return time_range


def get_duration_in_range(trace: Trace, time_range: TimeRange | None) -> int:
    start, end = time_range or (0, None)
    return min(trace.duration_ns, end or trace.duration_ns) - start


def select_blocks(trace: Trace, name: Literal["spans", "slices"], start_ns: int, end_ns: int) -> pl.LazyFrame:
    """Return the blocks of rows of the frame `name` that overlap a range, without scanning the others."""
    blocks, frame = _index_blocks(trace, name), trace.spans if name == "spans" else trace.slices
    overlaps = (blocks["start_ns"] < end_ns) & (blocks["end_ns"] >= start_ns)
    parts, offset = [frame.clear()], 0
    for block_count, is_overlapping in overlaps.rle().struct.unnest().iter_rows():
        if is_overlapping:
            parts.append(frame.slice(offset, block_count * _BLOCK_ROWS))
        offset += block_count * _BLOCK_ROWS
    return pl.concat(parts).lazy()


@cache_per_owner
def _index_blocks(trace: Trace, name: str) -> pl.DataFrame:
    rows: pl.LazyFrame = getattr(trace, name).lazy().with_row_index()
    blocks = rows.group_by(pl.col("index") // _BLOCK_ROWS).agg(pl.min("start_ns"), pl.max("end_ns"))
    return blocks.sort("index").collect(engine="streaming")


def restrict_session(session: Session, time_range: TimeRange | None) -> Session:
    """Return a session whose CPU rows cover only `time_range`. A trace that ends before it has none."""
    return _build_restricted_session(session, time_range) if time_range else session


@cache_in_session
def _build_restricted_session(session: Session, time_range: TimeRange) -> Session:
    dataset, start = session.dataset, time_range[0]
    frames = [CPU.to_frame()]
    for trace in dataset.traces:
        labels = {"run": trace.run, "benchmark": trace.benchmark, "repetition": trace.repetition}
        whole_rows = dataset.cpu.filter(**labels, level="trace")
        if (duration := get_duration_in_range(trace, time_range)) > 0 and len(whole_rows):
            rows = build_cpu_rows(
                trace.tasks, clip_to_range(trace.spans.lazy(), start, start + duration), duration
            )
            frames.append(
                rows.with_columns(
                    pl.lit(whole_rows[name][0], CPU[name]).alias(name) for name in (*labels, "tick_ns")
                )
            )
    return Session(replace(dataset, cpu=pl.concat(frames)))
