"""Parse a text trace's context switches, frequency changes, atrace markers and lost events."""

import re
from dataclasses import replace

import polars as pl

from perfdive.frames import cast_to_schema
from perfdive.loaders.formats.ftrace.process_dump import parse_process_dump
from perfdive.loaders.formats.parsing.documents import read_json
from perfdive.loaders.formats.parsing.source import Source, find_marker
from perfdive.loaders.formats.sched.accounting import build_dataset
from perfdive.loaders.formats.sched.events import (
    EXITS,
    FREQUENCIES,
    LOSSES,
    MARKERS,
    MEMBERSHIPS,
    NAMES,
    SWITCHES,
    SchedEvents,
)
from perfdive.loaders.formats.sched.markers import MARKER_PATTERN
from perfdive.model import Dataset, Notice

_SWITCH_MARKER, _FREQUENCY_MARKER = ": sched_switch:", ": cpu_frequency:"
# The text before the timestamp. The TGID and flags are optional; `trace-cmd report -l` has no brackets.
_TASK_PATTERN = (
    r"-(?<tid>[0-9]+) +(?:\( *(?<tgid>[-0-9]+)\) +)?"
    r"(?:\[(?<core>[0-9]{1,4})\](?: +\S+)?|(?<latency_core>[0-9]{1,4})[a-zA-Z.]\S*) *$"
)
_PREVIOUS_TASK_PATTERN = r"prev_pid=(?<pid>[0-9]+) prev_prio=|:(?<short_pid>[0-9]+) \[-?[0-9]+\] \S+ *$"
_NEXT_TASK_PATTERN = (
    r"^(?<comm>.*) next_pid=(?<pid>[0-9]+) next_prio=|^(?<short_comm>.*):(?<short_pid>[0-9]+) \[-?[0-9]+\]"
)
_LOST_EVENTS_PATTERN = r"CPU: ?(?<core>[0-9]{1,4}) \[(?:LOST )?(?<count>[0-9]*) ?EVENTS(?: DROPPED)?\]"
_EXIT_PATTERN = r"(?: prev_state=|\] )[XZx](?: ==>)? *$"
_OVERRUN_LABEL = b"entries-in-buffer/entries-written: "
_MARKER_EVENTS = ("tracing_mark_write", "print", "bprint")
_ATRACE_PATTERN = "(?:tracing_mark_write|: 0): [BESFGH]"
_ATRACE_TAG = "\n"  # replaces the event name, and cannot occur in a line
_NO_SWITCHES_MESSAGE = "the trace has no sched_switch events; record with `trace-cmd record -e sched_switch`"
_FINAL_KEYS = {
    **dict.fromkeys(("sched_wakeup", "sched_wakeup_new", "sched_waking"), "target_cpu"),
    **dict.fromkeys(("cpu_frequency", "cpu_idle"), "cpu_id"),
}


def read_text_trace(source: Source) -> Dataset:
    dumped_pids, dumped_names = parse_process_dump(source)
    source = _extract_trace_text(source)
    pattern = "|".join([_SWITCH_MARKER, _FREQUENCY_MARKER, "EVENTS", _ATRACE_PATTERN])
    lines = source.read_lines().lazy().filter(pl.col("text").str.contains(pattern)).collect()
    all_switches = _parse_switches(_select_events(lines, _SWITCH_MARKER))
    all_frequencies = _parse_frequencies(_select_events(lines, _FREQUENCY_MARKER))
    switches, malformed_switches = _split_malformed(all_switches, "time", "core", "previous_tid", "tid")
    frequencies, malformed_frequencies = _split_malformed(all_frequencies, "time", "core", "khz")
    malformed_lines = pl.concat([malformed_switches, malformed_frequencies]).sort()
    if switches.is_empty() and len(malformed_lines):
        cause = "no sched_switch event can be parsed; timestamps must be in seconds"
        raise source.create_error(cause, malformed_lines[0])
    markers = _parse_markers(lines)
    logged_pids = pl.concat(
        [switches.select("time", tid="task", pid="tgid"), markers.select("time", "tid", pid="tgid")]
    ).filter(pl.col("pid") > 0)
    marker_names = markers.select(time=pl.lit(0, pl.Int64), tid="tid", name="name")
    events = SchedEvents(
        switches=cast_to_schema(switches.rename({"line": "position"}), SWITCHES),
        losses=_parse_losses(lines),
        frequencies=cast_to_schema(frequencies, FREQUENCIES),
        markers=cast_to_schema(markers, MARKERS),
        exits=cast_to_schema(switches.filter("is_exit").select("time", tid="previous_tid"), EXITS),
        thread_names=cast_to_schema(pl.concat([marker_names, switches[list(NAMES)]]), NAMES),
        process_names=dumped_names,
        memberships=pl.concat([cast_to_schema(logged_pids, MEMBERSHIPS), dumped_pids]),
        has_line_numbers=True,
    )
    dataset = build_dataset(source, events, _NO_SWITCHES_MESSAGE)
    return replace(dataset, notices=(*_create_parse_warnings(source, malformed_lines), *dataset.notices))


def _split_malformed(events: pl.DataFrame, *required: str) -> tuple[pl.DataFrame, pl.Series]:
    """Return the `events` that have all `required` columns, and the line numbers of the others."""
    is_valid = events.select(pl.all_horizontal(pl.col(required).is_not_null())).to_series()
    return events.filter(is_valid), events["line"].filter(~is_valid)


def _extract_trace_text(source: Source) -> Source:
    if re.match(rb"\s*\{", source.data):
        embedded = read_json(source).get("systemTraceEvents")
        return replace(
            source, data=(embedded if isinstance(embedded, str) else "").encode(errors="replace") + b"\n"
        )
    if b"TRACE:\nx" in source.data[:100]:
        raise source.create_error(
            "atrace compressed this trace; record without -z, or run `traceconv systrace` on it"
        )
    return source.replace_invalid_utf8()


def _select_events(lines: pl.DataFrame, marker: str) -> pl.DataFrame:
    """Return the `task`, `time` (ns) and `args` of each of `lines` that contains `marker`."""
    line_prefix, timestamp = pl.col("line_prefix"), pl.col("timestamp")
    parts = pl.col("text").str.splitn(marker, 2).struct.rename_fields(["line_prefix", "args"])
    seconds, fraction = pl.col("field_0"), pl.col("field_1")
    valid_seconds = pl.when(timestamp.str.len_bytes() < 22).then(seconds.cast(pl.Int32, strict=False))
    nanoseconds = fraction.str.pad_end(9, "0").str.head(9).cast(pl.Int64, strict=False)
    return (
        lines.lazy()
        .filter(pl.col("text").str.contains(marker, literal=True))
        .select("line", parts)
        .unnest("text")
        .with_columns(task=line_prefix.str.strip_chars_end("0123456789."))
        # A trace marker contains arbitrary user text, which may resemble an event.
        .filter(~line_prefix.str.contains(rf"[0-9]: +(?:{'|'.join(_MARKER_EVENTS)})\b"))
        .with_columns(timestamp=line_prefix.str.strip_prefix(pl.col("task")))
        .with_columns(fields=timestamp.str.split_exact(".", 1))
        .unnest("fields")
        .select("line", "task", "args", time=valid_seconds.cast(pl.Int64) * 10**9 + nanoseconds)
        .collect()
    )


def _parse_fields(texts: pl.Series, pattern: str, **fields: pl.Expr) -> pl.DataFrame:
    """Evaluate `fields` on the groups of `pattern`. Capturing is slow, so it runs on the distinct `texts`."""
    distinct = texts.unique().to_frame("text")
    groups = distinct.with_columns(groups=pl.col("text").str.extract_groups(pattern)).unnest("groups")
    indices = pl.int_range(len(distinct), dtype=pl.UInt32, eager=True)
    return groups.select(**fields)[texts.replace_strict(distinct["text"], indices).cast(pl.UInt32)]


def _parse_integer(*groups: str) -> pl.Expr:
    return pl.coalesce(groups).cast(pl.Int32, strict=False)


def _parse_switches(events: pl.DataFrame) -> pl.DataFrame:
    """Arguments are key=value, with or without an arrow, or trace-cmd's `comm:tid [prio] S ==> ...`."""
    args = pl.col("args")
    key_value_fields, short_fields = args.str.splitn(" next_comm=", 2), args.str.splitn(" ==> ", 2)
    task_fields = (
        events.lazy()
        .select(
            pl.when(args.str.contains(" next_comm=", literal=True))
            .then(key_value_fields)
            .otherwise(short_fields)
        )
        .collect()
        .unnest("args")
    )
    task_id, core = _parse_integer("pid", "short_pid"), _parse_integer("core", "latency_core")
    is_exit = pl.col("text").str.contains(_EXIT_PATTERN)
    columns = [
        events["line", "time"],
        _parse_fields(
            events["task"], _TASK_PATTERN, core=core, task=_parse_integer("tid"), tgid=_parse_integer("tgid")
        ),
        _parse_fields(task_fields["field_0"], _PREVIOUS_TASK_PATTERN, previous_tid=task_id, is_exit=is_exit),
        _parse_fields(
            task_fields["field_1"], _NEXT_TASK_PATTERN, tid=task_id, name=pl.coalesce("comm", "short_comm")
        ),
    ]
    return pl.concat(columns, how="horizontal")


def _parse_frequencies(events: pl.DataFrame) -> pl.DataFrame:
    """The event applies to `cpu_id`, not to the core that logged it."""
    pattern = r"state=(?<khz>[0-9]+) cpu_id=(?<core>[0-9]+)"
    fields = _parse_fields(events["args"], pattern, core=_parse_integer("core"), khz=_parse_integer("khz"))
    return events["line", "time"].hstack(fields)


def _parse_markers(lines: pl.DataFrame) -> pl.DataFrame:
    """Return each atrace marker's `time`, `text`, and the `tid`, `tgid` and `name` of its writer."""
    text = pl.col("text")
    # trace-cmd writes `print: tracing_mark_write:`, old kernels `0:`, and old systrace ends lines in `\\n\\`.
    normalized = text.str.replace(r"([0-9]): +(?:print: +)?(?:tracing_mark_write|0): ", "${1}:" + _ATRACE_TAG)
    markers = lines.filter(text.str.contains(_ATRACE_PATTERN)).with_columns(normalized)
    events = _select_events(markers, ":" + _ATRACE_TAG).filter(
        pl.col("args").str.contains(MARKER_PATTERN + r"|^E\\")
    )
    writers = _parse_fields(
        events["task"],
        r"^\s*(?<name>.*)" + _TASK_PATTERN,
        tid=_parse_integer("tid"),
        tgid=_parse_integer("tgid"),
        name=pl.col("name").str.replace(r"^<.*>$", ""),
    )
    markers = events.select("time", text=pl.col("args").str.strip_suffix("\\n\\"))
    return markers.hstack(writers).drop_nulls(["time", "tid"])


def _parse_losses(lines: pl.DataFrame) -> pl.DataFrame:
    text = pl.col("text")
    losses = lines.filter(text.str.contains("EVENTS", literal=True)).select(
        text.str.extract_groups(_LOST_EVENTS_PATTERN), position="line"
    )
    return losses.unnest("text").cast(LOSSES, strict=False).drop_nulls("core")


def _create_parse_warnings(source: Source, malformed_lines: pl.Series) -> list[Notice]:
    notices = []
    if _is_truncated(source):
        last_line = source.data.count(b"\n") + 1
        malformed_lines = malformed_lines.filter(malformed_lines != last_line)
        notices.append(source.create_warning("the trace is truncated", last_line))
    if len(malformed_lines):
        notices.append(
            source.create_warning(f"malformed event; {len(malformed_lines):,} skipped", malformed_lines[0])
        )
    offset = find_marker(source.data, _OVERRUN_LABEL)
    pattern = re.compile(_OVERRUN_LABEL + rb"(\d{1,18})/(\d{1,18})")
    overrun = pattern.search(source.data, offset) if offset >= 0 else None
    if overrun and (lost_count := int(overrun[2]) - int(overrun[1])) > 0:
        cause = f"{lost_count:,} events were lost in a buffer overrun; increase buffer_size_kb"
        notices.append(source.create_warning(cause, source.data.count(b"\n", 0, overrun.start()) + 1))
    return notices


def _is_truncated(source: Source) -> bool:
    """A paste may lack only its final newline, so a last line that parses completely is not truncated."""
    if source.data[:100].lstrip().lower().startswith((b"<!doctype", b"<html")):
        return b"</html>" not in source.data[-200:]
    last_line = source.data[source.data.rfind(b"\n") + 1 :].decode(errors="replace")
    if _SWITCH_MARKER in last_line:
        return not re.search(r"next_prio=-?\d+|==> .*\]", last_line[-300:])
    if event := re.search(r"\d: +(\w+): +(\S.*)", last_line[:1000]):
        return _has_incomplete_arguments(source, event[1], event[2].strip())
    return not re.match(r"\s*(?:#|$)", last_line)


def _has_incomplete_arguments(source: Source, event_name: str, arguments: str) -> bool:
    """Return whether `key=value` arguments end before the final key that `event_name` has."""
    final_key = _FINAL_KEYS.get(event_name)
    if not final_key and event_name not in _MARKER_EVENTS:
        first_event = re.search(rf"\d: +{event_name}: .*\b(\w+)=[^=\n]*\n".encode(), source.data)
        final_key = first_event[1].decode() if first_event else None
    return bool(final_key) and not re.search(rf"\b{final_key}=\S|\] .*CPU:\d", arguments)
