"""Fixtures are synthetic, with times computed by hand. The corpus is checked against Perfetto."""

import json

import pytest

from perfdive.loaders.formats import android_cpu, ftrace
from perfdive.loaders.formats.parsing.source import SourcePrefix
from perfdive.loaders.reading import read_file
from perfdive.model import InputError
from tests.support import create_source, find_row, get_corpus_path
from tests.support.cpu_traces import MS, count_loadable_mutations, get_records, get_runtimes

IDLE, APP, WORKER, ORPHAN = ("swapper/0", 0, 0), ("app", 10, 10), ("a b-1:2 [3]", 11, 10), ("orphan", 20, 0)
# Milliseconds, core, from, to. The last slice of each core has no end.
SWITCHES = [
    (0, 0, IDLE, APP),
    (1, 1, IDLE, WORKER),
    (4, 0, APP, ORPHAN),
    (6, 0, ORPHAN, IDLE),
    (8, 1, WORKER, APP),
    (9, 1, APP, ORPHAN),
]
EXPECTED_RUNTIMES = {"app": 5 * MS, "a b-1:2 [3]": 7 * MS, "orphan": 2 * MS}

KEY_VALUE_ARGS = (
    "prev_comm={0} prev_pid={1} prev_prio=120 prev_state=S ==> next_comm={3} next_pid={4} next_prio=120"
)
SHORT_ARGS = "        {0}:{1} [120] S ==> {3}:{4} [120]"
WITH_TGID = "{comm:>16}-{tid:<5} ({tgid:>5}) [{core:03}] d..3 {time:.6f}: "


def format_switches(head=WITH_TGID, args=KEY_VALUE_ARGS, switches=SWITCHES, start=100):
    return [
        head.format(comm=old[0], tid=old[1], tgid=old[2] or "-----", core=core, time=start + ms / 1000)
        + f"sched_switch: {args.format(*old, *new)}\n"
        for ms, core, old, new in switches
    ]


def format_frequency_event(ms, core, khz):
    return f"sugov-5 [003] ...1 {100 + ms / 1000:.6f}: cpu_frequency: state={khz} cpu_id={core}\n"


def load_trace(parts):
    text = "".join(parts)
    assert ftrace.sniff(SourcePrefix(text.encode()))
    return ftrace.load(create_source(text))


@pytest.mark.parametrize(
    "parts",
    [
        format_switches(),
        format_switches(args=KEY_VALUE_ARGS.replace(" ==>", "")),
        format_switches("{comm}-{tid} [{core:03}] {time:.9f}: ", SHORT_ARGS),
        format_switches("{comm}-{tid} [{core:03}]{time:.6f}: ", SHORT_ARGS, start=1_700_000),
        format_switches("{comm}-{tid}   {core}d..2. {time:.6f}: "),
        format_switches("<...>-{tid} [{core:03}] d..2. {time:.6f}: "),
        sorted(format_switches(), key=lambda line: "[001]" in line),
        [line.replace("\n", "\\n\\\n") for line in format_switches()],
        [
            "<!DOCTYPE html>\n<script>",
            "x" * 70_000,
            "</script>\n# tracer: nop\n",
            *format_switches(),
            "</html>",
        ],
        [json.dumps({"traceEvents": [], "systemTraceEvents": "".join(format_switches())})],
        [*format_switches(), f"a-1 [000] 100.5: tracing_mark_write: {format_switches()[0]}"],
        ["".join(format_switches()).rstrip()],
    ],
)
def test_all_layouts_give_equal_runtimes(parts):
    dataset = load_trace(parts)
    assert get_runtimes(dataset, "thread") == EXPECTED_RUNTIMES
    assert not dataset.notices


def test_threads_without_tgid_are_grouped_under_unknown_process():
    dataset = load_trace(format_switches())
    assert get_runtimes(dataset, "process") == {"app": 12 * MS, "(process unknown)": 2 * MS}
    assert find_row(get_records(dataset), level="process", pid=10)["utilisation"] == pytest.approx(12 / 9)
    assert get_runtimes(dataset, "core", group_by="core", is_inverted=True) == {0: 6 * MS, 1: 8 * MS}


def test_process_dump_supplies_pids_and_full_names():
    dump = (
        "\nPROCESS DUMP\nUSER PID PPID VSZ RSS WCHAN PC S NAME COMM\nu0 10 1 5 5 0 0 S com.example.app app\n"
        "USER PID TID CMD\nu0 10 20 orphan\n</script>\n"
    )
    dataset = load_trace(["<html><script>", dump, "# tracer: nop\n", *format_switches(), "</html>\n"])
    assert get_runtimes(dataset, "process") == {"com.example.app": 14 * MS}


def test_cycles_follow_the_frequency_of_cpu_id_once_it_is_known():
    dataset = load_trace(
        [
            *format_switches(),
            format_frequency_event(1, 0, 1_000_000),
            format_frequency_event(3, 0, 4_000_000),
            format_frequency_event(6, 0, 9_000_000),
        ]
    )
    app = find_row(get_records(dataset), level="thread", thread="app")
    # 2 ms at 1 GHz and 1 ms at 4 GHz. Its first millisecond, and that on core 1, have no frequency.
    assert (app["mcycles"], app["runtime_ns"]) == (6, 5 * MS)
    assert [app[f"{kind}_freq_khz"] for kind in ("min", "avg", "max")] == [1_000_000, 2_000_000, 4_000_000]
    assert find_row(get_records(dataset), level="thread", tid=11)["mcycles"] is None
    assert find_row(get_records(dataset), level="process", pid=10)["avg_freq_khz"] == 2_000_000
    assert "cover 36%" in dataset.notices[0].text


@pytest.mark.parametrize(
    ("marker", "message_prefix"),
    [
        ("CPU:0 [LOST 12 EVENTS]", "12 events"),
        ("CPU:0 [12 EVENTS DROPPED]", "12 events"),
        ("CPU:0 [EVENTS DROPPED]", "some"),
    ],
)
def test_slice_spanning_lost_events_is_skipped(marker, message_prefix):
    parts = format_switches()
    parts.insert(2, marker + "\n")
    dataset = load_trace(parts)
    assert get_runtimes(dataset, "thread") == EXPECTED_RUNTIMES | {"app": MS}
    (notice,) = dataset.notices
    assert (notice.kind, notice.line, notice.text.startswith(message_prefix)) == ("damaged", 3, True)


def test_loss_without_marker_is_reported():
    dataset = load_trace(format_switches(switches=SWITCHES[:2] + SWITCHES[3:]))
    assert get_runtimes(dataset, "thread") == {"app": MS, "a b-1:2 [3]": 7 * MS}
    assert "lost" in dataset.notices[0].text


def test_overrun_buffer_is_reported():
    (notice,) = load_trace(
        ["# tracer: nop\n# entries-in-buffer/entries-written: 6/1006   #P:2\n", *format_switches()]
    ).notices
    assert (notice.line, notice.text[:22]) == (2, "1,000 events were lost")


@pytest.mark.parametrize("length", [20, 45, 70, -16])
def test_truncated_line_is_reported_and_skipped(length):
    *complete_lines, last = format_switches()
    dataset = load_trace([*complete_lines, last[:length]])
    assert get_runtimes(dataset, "thread") == EXPECTED_RUNTIMES | {"app": 4 * MS}
    assert [(notice.text, notice.line) for notice in dataset.notices] == [("the trace is truncated", 6)]


@pytest.mark.parametrize(
    ("parts", "cause"),
    [
        (["# tracer: function\n", "a-1 [000] 1.5: schedule <-x\n"], "no sched_switch events"),
        (["# tracer: nop\n", *format_switches("{comm}-{tid} [{core:03}] d..2 {time:.0f}: ")], "in seconds"),
        (["TRACE:\nx\x01\x02"], "without -z"),
        (format_switches()[:1], "empty"),
    ],
)
def test_trace_without_slices_raises_error_with_cause(parts, cause):
    with pytest.raises(InputError, match=cause):
        load_trace(parts)


def test_perf_script_is_not_detected():
    assert not ftrace.sniff(
        SourcePrefix(b"app-1 10 [000] 100.000001: sched:sched_switch: prev_comm=a prev_pid=1\n")
    )


def test_corrupt_input_loads_or_raises_input_error():
    text = "".join(
        [
            *format_switches(),
            format_frequency_event(1, 0, 500_000),
            "CPU:1 [LOST 3 EVENTS]\n",
            *format_switches(args=SHORT_ARGS, start=101),
        ]
    )
    assert count_loadable_mutations(ftrace.load, text) > 0


def test_systrace_runtimes_match_perfetto():
    def load_runtime_by_pid(reader, name):
        rows = get_records(reader.load(read_file(get_corpus_path(name), name)))
        return {row["pid"]: row["runtime_ns"] for row in rows if row["level"] == "process"}

    runtimes = load_runtime_by_pid(ftrace, "cpu/ftrace/surfaceflinger.html")
    assert runtimes.pop(None) == 15_775_000
    assert runtimes == pytest.approx(
        load_runtime_by_pid(android_cpu, "cpu/android-cpu-text/surfaceflinger-unnamed.textproto"), abs=10
    )


@pytest.mark.parametrize(
    "event",
    [
        "sched_wakeup: comm=app pid=10 prio=120 target_cpu=0",
        "cpu_frequency: state=300000 cpu_id=0",
        "sched_migrate_task: comm=app pid=10 prio=120 orig_cpu=0 dest_cpu=1",
    ],
)
def test_truncation_inside_any_event_is_reported(event):
    line = f"app-10 [000] d..3 100.500000: {event}"
    preceding = [*format_switches(), line + "\n"]
    assert not load_trace([*preceding, line]).notices
    for removed_count in (1, 4, 11, 15):
        (notice,) = load_trace([*preceding, line[:-removed_count]]).notices
        assert (notice.kind, notice.line) == ("damaged", 8)


@pytest.mark.parametrize(
    "args", [KEY_VALUE_ARGS.replace("state=S", "state={6}"), SHORT_ARGS.replace(" S ", " {6} ")]
)
def test_reused_tid_is_a_separate_task(args):
    first, second = ("cc1", 30, 30), ("ld", 30, 30)
    switches = [(0, IDLE, first, "R"), (2, first, IDLE, "Z"), (3, IDLE, second, "R"), (8, second, IDLE, "S")]
    dataset = load_trace(
        line
        for ms, old, new, state in switches
        for line in format_switches(args=args.replace("{6}", state), switches=[(ms, 0, old, new)])
    )
    assert (
        get_runtimes(dataset, "process") == get_runtimes(dataset, "thread") == {"cc1": 2 * MS, "ld": 5 * MS}
    )
    assert set(dataset.cpu["tid"].drop_nulls()) == {30}
