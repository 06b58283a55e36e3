"""Build a trace's spans, slices and CPU rows from its kernel events."""

from typing import cast

import polars as pl

from perfdive.cpu_spans import build_cpu_rows
from perfdive.frames import cast_to_schema
from perfdive.loaders.formats.parsing.source import Source
from perfdive.loaders.formats.sched.events import IDLE_TID, SchedEvents
from perfdive.loaders.formats.sched.markers import pair_markers, parse_markers
from perfdive.loaders.formats.sched.tasks import UNKNOWN_PROCESS_ID, TaskKeys, build_tasks, resolve_processes
from perfdive.model import CPU_SPANS, FREQUENCY_SPANS, SLICES, Dataset, Notice, Trace

_MIN_FREQUENCY_COVERAGE = 0.98


def build_dataset(source: Source, events: SchedEvents, no_switches_message: str) -> Dataset:
    """Raise `InputError` if `events` give neither CPU time nor a slice."""
    keys = TaskKeys.from_events(events)
    markers = keys.replace_ids(parse_markers(events.markers), "tid", "pid")
    slices = pair_markers(markers)
    if events.switches.is_empty() and slices.is_empty():
        raise source.create_error(no_switches_message)
    times = events.switches["time"] if len(events.switches) else markers["time"]
    origin, end = cast(int, times.min()), cast(int, times.max())
    frequencies = events.frequencies.sort("time", maintain_order=True)
    processes = pl.DataFrame(
        list(resolve_processes(events, markers, keys).items()),
        {"thread": pl.UInt32, "process": pl.UInt32},
        orient="row",
    )
    process_id = pl.col("thread_id").replace_strict(
        *processes, default=UNKNOWN_PROCESS_ID, return_dtype=pl.UInt32
    )
    core_spans, skipped_positions = [], [events.switches["position"].clear()]
    # One core at a time, which keeps the intermediate columns small.
    for core in events.switches["core"].unique().sort():
        switches = _flag_interruptions(events, core)
        skipped_positions.append(switches["position"].filter(switches["is_interrupted"]))
        running = switches.select("time", thread_id=pl.when(~pl.col("is_interrupted")).then("tid"))
        rows = _split_at_frequency_changes(
            keys.replace_ids(running, "thread_id"), frequencies.filter(core=core), origin
        )
        core_spans.append(
            cast_to_schema(rows.with_columns(process_id=process_id, core=pl.lit(core, pl.Int32)), CPU_SPANS)
        )
    spans = pl.concat([CPU_SPANS.to_frame(), *core_spans])
    if spans.is_empty() and slices.is_empty():
        raise source.create_error("the trace is empty: no thread has both a switch-in and a switch-out event")

    slices = slices.with_columns(
        start_ns=pl.col("time") - origin, end_ns=pl.col("end_time") - origin, thread_id="tid"
    )
    slices = cast_to_schema(slices.with_columns(process_id=pl.coalesce("pid", process_id)), SLICES)
    thread_ids = (
        pl.concat([rows["thread_id"].unique() for rows in (*core_spans, slices)]).drop_nulls().unique().sort()
    )
    threads = thread_ids.to_frame().with_columns(process_id=process_id)
    tasks = build_tasks(events, keys, threads, pl.concat([threads["process_id"], slices["process_id"]]))
    trace = Trace(end - origin, tasks, spans, _build_frequency_spans(frequencies, origin, end), slices)

    notices = _create_loss_warnings(source, events, pl.concat(skipped_positions))
    if spans.is_empty():
        return Dataset(traces=(trace,), notices=(*notices, Notice(source.name, no_switches_message)))
    cpu = build_cpu_rows(tasks, spans.lazy(), trace.duration_ns)
    return Dataset(cpu=cpu, traces=(trace,), notices=(*notices, *_create_coverage_notices(source, cpu)))


def _flag_interruptions(events: SchedEvents, core: int) -> pl.DataFrame:
    """Return the switches of `core` in time order. After one that `is_interrupted`, events were lost."""
    switches = events.switches.filter(core=core)
    if not switches["time"].is_sorted():
        switches = switches.sort("time", maintain_order=True)
    is_interrupted = pl.col("previous_tid").shift(-1) != pl.col("tid")
    if len(losses := events.losses.filter(core=core)):
        loss_count = pl.lit(losses["position"].search_sorted(switches["position"], "right"))
        is_interrupted |= loss_count.shift(-1) != loss_count
    return switches.with_columns(is_interrupted=is_interrupted.fill_null(False))


def _split_at_frequency_changes(
    running: pl.DataFrame, frequencies: pl.DataFrame, origin: int
) -> pl.DataFrame:
    """Return one core's spans. Each of `running` lasts until the next, so the last has no span."""
    time, thread_id, khz = pl.col("time"), pl.col("thread_id"), pl.col("khz")
    changes = running.select(time, thread_id.fill_null(IDLE_TID), khz=pl.lit(None, pl.UInt32))
    if len(frequencies):
        steps = frequencies.filter(time < running["time"][-1]).select(
            time, pl.lit(None, pl.UInt32).alias("thread_id"), khz
        )
        changes = changes.merge_sorted(steps, "time").select(
            time, thread_id.forward_fill(), khz.forward_fill().replace(0, None)
        )
    # Switches with equal timestamps keep their order, so all but the last give an empty span.
    return changes.select(
        start_ns=time - origin, end_ns=time.shift(-1) - origin, thread_id=thread_id, khz=khz
    ).filter(thread_id != IDLE_TID, pl.col("end_ns") > pl.col("start_ns"))


def _build_frequency_spans(frequencies: pl.DataFrame, origin: int, end: int) -> pl.DataFrame:
    time = pl.col("time").clip(origin, end) - origin
    spans = frequencies.with_columns(
        start_ns=time, end_ns=time.shift(-1).over("core").fill_null(end - origin)
    )
    return cast_to_schema(
        spans.filter(pl.col("end_ns") > pl.col("start_ns"), pl.col("khz") > 0), FREQUENCY_SPANS
    )


def _create_loss_warnings(source: Source, events: SchedEvents, skipped_positions: pl.Series) -> list[Notice]:
    """Report lost events. Without a marker, a loss appears as a switch-out with no matching switch-in."""
    losses = events.losses
    if len(losses):
        count = "some" if losses["count"].has_nulls() else f"{sum(losses['count']):,}"
        cause, position = f"{count} events were lost", losses["position"][0]
    elif len(skipped_positions):
        cause, position = "events were lost or filtered out", skipped_positions.min()
    else:
        return []
    if len(skipped_positions):
        cause += f"; time slices skipped: {len(skipped_positions):,} of {len(events.switches):,}"
    return [source.create_warning(cause, position if events.has_line_numbers else None)]


def _create_coverage_notices(source: Source, cpu: pl.DataFrame) -> list[Notice]:
    coverage = cpu.select(pl.col("clocked_ns").sum() / pl.col("runtime_ns").sum()).item()
    text = f"cycles cover {coverage:.0%} of the CPU time: a core's frequency is unknown until it is logged"
    return [Notice(source.name, text)] if 0 < coverage < _MIN_FREQUENCY_COVERAGE else []
