"""Total a trace's spans into CPU rows: a loader for the whole trace, and analysis for a time range."""

import polars as pl

from perfdive.frames import cast_to_schema
from perfdive.model import CPU

_KHZ_NS_PER_MEGACYCLE = 1e12
_TASK_KEYS = ["process_id", "thread_id"]


def clip_to_range(spans: pl.LazyFrame, start_ns: int, end_ns: int) -> pl.LazyFrame:
    """Return the part of each of `spans` that is in the half-open range from `start_ns` to `end_ns`."""
    start, end = pl.col("start_ns"), pl.col("end_ns")
    return spans.filter(start < end_ns, (end > start_ns) | (start >= start_ns)).with_columns(
        start.clip(lower_bound=start_ns), end.clip(upper_bound=end_ns)
    )


def sum_spans(spans: pl.LazyFrame) -> pl.LazyFrame:
    """Return the time, cycles and frequencies of each thread on each core."""
    duration, khz = pl.col("end_ns") - pl.col("start_ns"), pl.col("khz")
    runtime = pl.coalesce((duration * pl.col("utilization")).round().cast(pl.Int64, strict=False), duration)
    khz_ns = pl.when(pl.col("clocked_ns") > 0).then("khz_ns")
    return (
        spans.with_columns(
            runtime_ns=runtime,
            clocked_ns=duration * khz.is_not_null(),
            khz_ns=duration.cast(pl.Float64) * khz,
        )
        .group_by(*_TASK_KEYS, "core")
        .agg(
            pl.col("runtime_ns", "clocked_ns", "khz_ns").sum(), min_freq_khz=khz.min(), max_freq_khz=khz.max()
        )
        .with_columns(
            mcycles=khz_ns / _KHZ_NS_PER_MEGACYCLE, avg_freq_khz=(khz_ns / pl.col("clocked_ns")).round()
        )
    )


def build_cpu_rows(tasks: pl.DataFrame, spans: pl.LazyFrame, duration_ns: int) -> pl.DataFrame:
    """Return the CPU rows of the `tasks` that have `spans`, after the trace's own row."""
    usage = sum_spans(spans).sort("thread_id", "core", "process_id").collect(engine="streaming")
    threads = tasks.join(usage, "thread_id", "semi", maintain_order="left")
    processes = tasks.filter(pl.col("thread_id").is_null())
    # A trace without any span in a range keeps its processes, each with no time.
    processes = (
        processes.join(usage, "process_id", "semi", maintain_order="left") if len(usage) else processes
    )
    cores = usage.drop_nulls("core").join(threads.drop("name"), _TASK_KEYS, maintain_order="left")
    if cores.is_empty():  # sampled spans have no core, so their totals are stored on the tasks
        thread_totals = usage.select("thread_id", "runtime_ns")
        process_totals = usage.group_by("process_id").agg(pl.col("runtime_ns").sum())
        threads = threads.join(thread_totals, "thread_id", maintain_order="left")
        processes = processes.join(process_totals, "process_id", "left", maintain_order="left")
    rows = {
        "trace": pl.DataFrame({"duration_ns": [duration_ns]}),
        "process": processes,
        "thread": threads,
        "core": cores,
    }
    levels = (frame.with_columns(level=pl.lit(level)) for level, frame in rows.items())
    return cast_to_schema(pl.concat(levels, how="diagonal_relaxed"), CPU)
