"""Traces are synthetic and written by the official classes, except those of the corpus."""

import gzip
import random
import zlib
from collections import Counter
from compression import zstd
from itertools import pairwise

import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from perfetto.protos.perfetto.trace.perfetto_trace_pb2 import FtraceEvent, Trace

from perfdive import loaders
from perfdive.loaders.formats import android_cpu, perfetto_trace
from perfdive.loaders.formats.parsing.source import SourcePrefix
from perfdive.loaders.formats.perfetto import bundles, packets
from perfdive.loaders.reading import read_file
from perfdive.model import TRACE_FRAMES, InputError
from tests.support import create_source, get_corpus_path, run_cli
from tests.support.cpu_traces import get_runtimes
from tests.support.perfetto_traces import (
    MS,
    START_NS,
    build_app_trace,
    create_bundle,
    create_event,
    create_marker,
    create_process_tree,
    create_switch,
    serialize_packets,
    write_traces,
)

APP_TRACE = build_app_trace([("draw", 10, 30)])
APP_RUNTIMES = {"main": 100 * MS, "log": 300 * MS, "render": 200 * MS}


def load_bytes(data):
    return perfetto_trace.load(create_source(data))


def load_packets(*trace_packets):
    return load_bytes(serialize_packets(*trace_packets))


def list_notice_texts(dataset, kind="damaged"):
    return [notice.text for notice in dataset.notices if notice.kind == kind]


def wrap_field(tag, body):
    """Pad the length to four bytes, as Perfetto's own writer does."""
    return (
        tag
        + bytes(len(body) >> shift & 0x7F | (0x80 if shift < 21 else 0) for shift in (0, 7, 14, 21))
        + body
    )


@st.composite
def generate_traces(draw):
    """Cores are plain or compact, with other events between their switches, and fields that may be absent."""
    base_time = draw(st.sampled_from([1, 10**12, 2**62]))
    bundle_lists = []
    for core in draw(st.sets(st.integers(0, 300), min_size=1, max_size=3)):
        time, running_tid, is_compact, core_bundles = base_time, 0, draw(st.booleans()), []
        for _ in range(draw(st.integers(1, 3))):
            events, compact, previous_time = [], {}, 0
            for kind in draw(st.lists(st.sampled_from("sssfwp"), max_size=8)):
                time += draw(st.integers(0, 10**7))
                tid = draw(st.sampled_from([0, 1, 127, 128, 70_000, 2**22]))
                event = {
                    "timestamp": time,
                    **draw(st.sampled_from([{}, {"pid": tid}, {"pid": 2**32 - 1, "common_flags": 1}])),
                }
                if kind == "s" and is_compact:
                    values = {"switch_timestamp": time - previous_time, "switch_next_pid": tid}
                    values |= {
                        "switch_next_comm_index": len(compact.get("intern_table", ())),
                        "intern_table": f"é{tid}",
                    }
                    for field, value in values.items():
                        compact.setdefault(field, []).append(value)
                    previous_time = time
                elif kind == "s":
                    fields = {"prev_pid": running_tid, "next_pid": tid, "next_comm": f"é{tid}"}
                    if draw(st.booleans()):  # zero is the default, so a writer may omit it
                        fields = {field: value for field, value in fields.items() if value}
                    events.append(event | {"sched_switch": fields})
                    running_tid = tid
                elif kind == "f":
                    events.append(event | {"cpu_frequency": {"state": tid + 1, "cpu_id": core}})
                else:
                    events.append(
                        event
                        | ({"print": {"buf": "C|1|x|1"}} if kind == "p" else {"sched_waking": {"pid": tid}})
                    )
            core_bundles.append(create_bundle(core, *events, compact_sched=compact))
        bundle_lists.append(core_bundles)
    order = draw(st.permutations([index for index, items in enumerate(bundle_lists) for _ in items]))
    return serialize_packets(*(bundle_lists[index].pop(0) for index in order))


def sum_with_official_classes(data):
    """Return nanoseconds and kHz times nanoseconds, by tid and core."""
    switches, frequencies = {}, {}
    for bundle in (packet.ftrace_events for packet in Trace.FromString(data).packet):
        core_switches, time = switches.setdefault(bundle.cpu, []), 0
        for delta, tid in zip(
            bundle.compact_sched.switch_timestamp, bundle.compact_sched.switch_next_pid, strict=True
        ):
            time += delta
            core_switches.append((time, tid if core_switches else 0))
        for event in bundle.event:
            if event.HasField("sched_switch"):
                core_switches.append((event.timestamp, event.sched_switch.next_pid))
            elif event.HasField("cpu_frequency"):
                frequencies.setdefault(bundle.cpu, []).append((event.timestamp, event.cpu_frequency.state))
    runtimes, cycles = Counter(), Counter()
    for core, core_switches in switches.items():
        for (start, tid), (end, _) in pairwise(core_switches):
            if tid and end > start:
                runtimes[tid, core] += end - start
                for (step_start, khz), (step_end, _) in pairwise([*frequencies.get(core, []), (2**63, 0)]):
                    cycles[tid, core] += khz * max(min(end, step_end) - max(start, step_start), 0)
    return runtimes, cycles


@settings(max_examples=80, deadline=None, derandomize=True)
@given(generate_traces(), st.sampled_from([3, 50_000]))
def test_decoder_agrees_with_official_classes(data, batch_size):
    runtimes, cycles = sum_with_official_classes(data)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(bundles, "_BATCH_EVENTS", batch_size)
        if not runtimes:
            with pytest.raises(InputError, match=r"no sched_switch events|empty"):
                load_bytes(data)
            return
        dataset = load_bytes(data)
    rows = dataset.cpu.filter(level="core").to_dicts()
    assert {(row["tid"], row["core"]): row["runtime_ns"] for row in rows} == runtimes
    for row in rows:
        assert (row["mcycles"] or 0) == pytest.approx(cycles[row["tid"], row["core"]] / 1e12)
    assert all(name == f"é{tid}" for tid, name in dataset.cpu.filter(level="thread")["tid", "name"].rows())
    assert not list_notice_texts(dataset)


def test_field_order_and_invalid_utf8_are_accepted():
    def serialize_event(ms, previous_tid, tid):
        switch = create_switch(ms, previous_tid, tid, "ab")
        parts = (
            FtraceEvent(**{field: value}).SerializeToString() for field, value in reversed(switch.items())
        )
        return wrap_field(b"\x12", b"".join(parts).replace(b"ab", b"a\xc3"))

    data = wrap_field(b"\x0a", wrap_field(b"\x0a", serialize_event(0, 0, 7) + serialize_event(3, 7, 0)))
    assert get_runtimes(load_bytes(data), "thread") == {"a\ufffd": 3 * MS}


@pytest.mark.parametrize(
    "compress",
    [
        gzip.compress,
        lambda data: serialize_packets({"compressed_packets": zlib.compress(data)}),
        lambda data: serialize_packets({"zstd_compressed_packets": zstd.compress(data)}),
    ],
)
def test_compressed_trace_equals_plain_trace(tmp_path, compress):
    dataset = loaders.load(*write_traces(tmp_path, app=compress(APP_TRACE)))
    assert get_runtimes(dataset, "thread") == APP_RUNTIMES


def test_decompression_limit_covers_the_total_of_nested_packets(monkeypatch):
    monkeypatch.setattr(packets, "MIN_BOMB_BYTES", 1 << 20)
    nested = {
        "compressed_packets": zlib.compress(serialize_packets({"synchronization_marker": bytes(600_000)}))
    }
    assert get_runtimes(load_bytes(APP_TRACE + serialize_packets(nested)), "thread") == APP_RUNTIMES
    with pytest.raises(InputError, match="expand past the limit of 500 times"):
        load_packets({"zstd_compressed_packets": zstd.compress(serialize_packets(nested, nested))})


def test_compression_depth_is_limited():
    data = APP_TRACE
    for _ in range(5):
        data = serialize_packets({"compressed_packets": zlib.compress(data)})
    with pytest.raises(InputError, match="limit of 4 levels"):
        load_bytes(data)


def test_truncated_trace_keeps_complete_packets(tmp_path):
    dataset = load_bytes(APP_TRACE[:-5])
    assert get_runtimes(dataset, "thread") == APP_RUNTIMES
    assert "truncated at byte" in list_notice_texts(dataset)[0]
    assert run_cli("check", *write_traces(tmp_path, before=APP_TRACE, after=APP_TRACE[:-5]))[0] == 2


@pytest.mark.parametrize(
    ("extra_data", "cause"),
    [
        (b"\x0a\x02\x0a\x05", "malformed packet"),
        (serialize_packets({"compressed_packets": b"junk"}), "malformed packet"),
        (serialize_packets(create_bundle(3, compact_sched={"switch_timestamp": [1]})), "malformed packet"),
        (wrap_field(b"\x0a", wrap_field(b"\x0a", b"\x12\x02\x22\x09")), "malformed event; 1 skipped"),
        (b"trailing text", "malformed at byte"),
        (
            serialize_packets(
                *(
                    {"ftrace_stats": {"phase": phase, "cpu_stats": [{"overrun": 5 * phase}]}}
                    for phase in (1, 2)
                )
            ),
            "5 events were lost",
        ),
    ],
)
def test_malformed_packet_is_reported_and_others_are_loaded(extra_data, cause):
    dataset = load_bytes(APP_TRACE + extra_data)
    assert get_runtimes(dataset, "thread") == APP_RUNTIMES
    assert cause in list_notice_texts(dataset)[0]


def test_interval_with_lost_events_is_skipped():
    dataset = load_packets(
        create_bundle(0, create_switch(0, 0, 1), create_switch(2, 1, 2)),
        create_bundle(0, create_switch(50, 2, 1), create_switch(51, 1, 0), lost_events=True),
    )
    assert get_runtimes(dataset, "thread") == {"task1": 3 * MS}
    assert list_notice_texts(dataset) == ["some events were lost; time slices skipped: 1 of 4"]


@pytest.mark.parametrize(("preserves_buffer", "expected_ms"), [(False, 4), (True, 10)])
def test_events_before_tracing_started_are_dropped(preserves_buffer, expected_ms):
    config = {"data_sources": [{"config": {"ftrace_config": {"preserve_ftrace_buffer": preserves_buffer}}}]}
    dataset = load_packets(
        {"trace_config": config},
        create_bundle(0, create_switch(0, 0, 1), create_switch(6, 1, 1), create_switch(10, 1, 0)),
        {"timestamp": START_NS + MS, "service_event": {"tracing_started": True}},
    )
    assert get_runtimes(dataset, "thread") == {"task1": expected_ms * MS}


def test_gap_between_concatenated_traces_is_not_cpu_time():
    def create_recording(ms):
        switches = create_bundle(0, create_switch(ms, 1, 2), create_switch(ms + 2, 2, 1))
        return {"timestamp": START_NS + ms * MS, "service_event": {"tracing_started": True}}, switches

    assert get_runtimes(load_packets(*create_recording(0), *create_recording(900)), "thread") == {
        "task2": 4 * MS
    }


def test_clock_offset_comes_from_the_latest_preceding_pair():
    def create_pair(ms, offset_ms):
        time = START_NS + ms * MS
        return {"ftrace_clock": 2, "ftrace_timestamp": time, "boot_timestamp": time + offset_ms * MS}

    dataset = load_packets(
        create_bundle(0, create_switch(0, 0, 1), **create_pair(1, 100)),
        create_bundle(0, create_switch(3, 1, 2), create_switch(6, 2, 0), **create_pair(5, 102)),
    )
    assert get_runtimes(dataset, "thread") == {"task1": 3 * MS, "task2": 5 * MS}


def test_processes_come_from_tree_task_events_and_markers():
    def create_task(creator, tid, flags):
        return create_event(0, creator, task_newtask={"pid": tid, "comm": "sh", "clone_flags": flags})

    switches = [
        create_switch(1 + index, *tids) for index, tids in enumerate(pairwise([0, 11, 30, 31, 41, 50, 0]))
    ]
    dataset = load_packets(
        create_bundle(0, *switches, create_event(9, 30, task_rename={"pid": 30, "newcomm": "ls"})),
        create_bundle(1, create_task(10, 11, 0x10000), create_task(10, 30, 0), create_task(30, 31, 0x10000)),
        create_bundle(1, create_marker(1, 41, "B|40|x")),
        create_process_tree(**{"app": [10], "kworker/2:1-events": [40]}),
    )
    assert get_runtimes(dataset, "process") == {
        "app": MS,
        "ls": 2 * MS,
        "kworker/2:1": MS,
        "(process unknown)": MS,
    }


def test_reused_tid_is_a_separate_task():
    dataset = load_packets(
        create_bundle(0, create_switch(0, 0, 5, "cc1"), create_switch(2, 5, 0)),
        create_bundle(0, create_event(3, 1, task_newtask={"pid": 5, "comm": "sh", "clone_flags": 0})),
        create_bundle(0, create_switch(4, 0, 5, "ld"), create_switch(9, 5, 0)),
    )
    assert get_runtimes(dataset, "thread") == {"cc1": 2 * MS, "ld": 5 * MS}
    assert get_runtimes(dataset, "process") == {"(process unknown)": 2 * MS, "ld": 5 * MS}


def test_markers_pair_across_cores_in_time_order():
    dataset = load_packets(
        create_bundle(
            1, create_marker(5, 7, "E"), create_marker(8, 7, "E|7"), create_marker(9, 8, "F|7|load|3")
        ),
        create_bundle(
            0, create_marker(0, 7, "E"), create_marker(1, 7, "B|7|a|b"), create_marker(2, 7, "B|7|c")
        ),
        create_bundle(0, create_marker(3, 7, "S|7|load|3"), create_marker(10, 7, "B|7|unfinished")),
        create_bundle(0, create_marker(4, 7, "G|7|jobs|sync|3"), create_marker(6, 8, "H|7|jobs|3")),
    )
    slices = dataset.traces[0].slices.select("name", "thread_id", pl.col("start_ns", "end_ns") // MS)
    assert slices.rows() == [("a|b", 7, 1, 8), ("c", 7, 2, 5), ("load", None, 3, 9), ("sync", None, 4, 6)]
    assert dataset.cpu.is_empty()
    assert "sched/sched_switch" in dataset.notices[0].text


@pytest.mark.parametrize("extension", ["parquet", "csv"])
def test_traces_survive_export(tmp_path, extension):
    paths = write_traces(tmp_path, before=APP_TRACE, after=build_app_trace(render_ms=300))
    assert run_cli("export", *paths, "-o", tmp_path / f"all.{extension}")[0] == 0
    for original, exported in zip(
        loaders.load(*paths).traces, loaders.load(tmp_path / f"all.{extension}").traces, strict=True
    ):
        assert (exported.run, exported.duration_ns) == (original.run, original.duration_ns)
        assert all(getattr(exported, name).equals(getattr(original, name)) for name in TRACE_FRAMES)


def test_secrets_in_slice_names_are_masked(tmp_path):
    paths = write_traces(tmp_path, app=build_app_trace([("curl https://user:hunter2hunter2@host/x", 1, 2)]))
    assert "hunter2" not in loaders.load(*paths).traces[0].slices["name"][0]


def test_trace_that_starts_with_long_names_is_not_read_as_text(tmp_path):
    data = serialize_packets(create_process_tree(**{"é" * 900: [99]})) + APP_TRACE
    assert get_runtimes(loaders.load(*write_traces(tmp_path, app=data)), "thread") == APP_RUNTIMES


def test_corrupt_trace_loads_or_raises_input_error():
    rng, loaded_count = random.Random(1), 0
    for _ in range(100):
        data = bytearray(APP_TRACE)
        for _ in range(2):
            data[rng.randrange(1, len(data))] = rng.choice([0, 0x7F, 0x80, 0xFF, rng.randrange(256)])
        try:
            loaded_count += len(load_bytes(bytes(data)).traces)
        except InputError:
            continue
    assert loaded_count > 50


@pytest.mark.parametrize("data", [APP_TRACE, APP_TRACE[:-2], APP_TRACE + b"\x0a\x90"])
def test_complete_and_truncated_traces_are_detected(data):
    assert perfetto_trace.sniff(SourcePrefix(data))


@pytest.mark.parametrize(
    "data", [b"\n Performance counter stats\n", b"\n\n\n", b"2,3\n", b"\n\x03\x07\x07\x07"]
)
def test_other_files_are_not_detected(data):
    assert not perfetto_trace.sniff(SourcePrefix(data))


def test_truncated_gzip_keeps_complete_packets(tmp_path):
    padding = serialize_packets(
        *({"synchronization_marker": random.Random(1).randbytes(9000)} for _ in range(300))
    )
    (tmp_path / "trace.gz").write_bytes(gzip.compress(APP_TRACE + padding, 0)[:-100_000])
    dataset = loaders.load(tmp_path / "trace.gz")
    assert get_runtimes(dataset, "thread") == APP_RUNTIMES
    assert "truncated at byte" in list_notice_texts(dataset)[0]


def test_binary_metrics_have_distinct_error():
    metrics = b"\x32\x05\x0a\x03\x0a\x01a"
    assert perfetto_trace.sniff(SourcePrefix(metrics))
    with pytest.raises(InputError, match="--metrics-output=text TRACE"):
        load_bytes(metrics)


def test_trace_without_switches_names_the_event_to_record():
    with pytest.raises(InputError, match="sched/sched_switch"):
        loaders.load(get_corpus_path("cpu/perfetto-raw/no-sched.perfetto-trace"))


def test_real_trace_matches_trace_processor_in_every_process():
    metrics = android_cpu.load(
        read_file(get_corpus_path("cpu/android-cpu-text/galaxy-j5.textproto"), "metrics")
    )
    expected = dict(metrics.cpu.filter(level="process")["pid", "runtime_ns"].rows())
    cpu = loaders.load(get_corpus_path("cpu/perfetto-raw/galaxy-j5.perfetto-trace.gz")).cpu
    cores = cpu.filter(level="core").drop_nulls("pid")
    assert dict(cores.group_by("pid").agg(pl.col("runtime_ns").sum()).rows()) == expected


def test_real_truncated_trace_keeps_its_complete_packets():
    dataset = loaders.load(get_corpus_path("cpu/perfetto-raw/pixel6a-startup-truncated.perfetto-trace"))
    assert dataset.cpu["runtime_ns"].sum() == 517_512_448
    assert "290,962" in list_notice_texts(dataset)[0]
