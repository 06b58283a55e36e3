"""Traces are synthetic, with durations known by construction, except one of the corpus."""

import polars as pl
import pytest

from perfdive.analysis.cpu.slice_groups import group_slice_names
from tests.support import find_row, get_corpus_path, get_report, run_cli
from tests.support.perfetto_traces import (
    MS,
    build_app_trace,
    create_bundle,
    create_marker,
    serialize_packets,
    write_traces,
)


def report_slices(directory, *options, **traces):
    return get_report("slices", *write_traces(directory, **traces), *options)["rows"]


def list_frames(count, duration_ms):
    return [(f"doFrame {7000 + index}", 16 * index, 16 * index + duration_ms) for index in range(count)]


@pytest.mark.parametrize(
    ("first", "second", "group"),
    [
        ("Choreographer#doFrame 191274", "Choreographer#doFrame 9", "Choreographer#doFrame *"),
        ("ActivityRecord{d180cd6 u0}", "ActivityRecord{fadebec u10}", "ActivityRecord{* u*}"),
        ("Surface/@0xc97747d", "Surface/@0x1F", "Surface/@*"),
        ("commit vsyncIn 9.83ms", "commit vsyncIn -12ms", "commit vsyncIn *ms"),
        (
            "open ~~PLy8KnEqqTCBGV1QDmIgJA==/base.apk",
            "open ~~a-y8KnEqqTCBGV1QDmIg_Q==/base.apk",
            "open ~~*/base.apk",
        ),
        ("add face", "add face", "add face"),
    ],
)
def test_names_that_differ_in_numbers_or_ids_share_a_group(first, second, group):
    assert group_slice_names(pl.Series([first, second])).to_list() == [group, group]


def test_slices_are_totalled_by_thread_and_group(tmp_path):
    rows = report_slices(tmp_path, app=build_app_trace([*list_frames(3, 4), ("sha256", 60, 70)]))
    assert [(row["name"], row["count"], row["duration_ns"]) for row in rows] == [
        ("doFrame *", 3, 12 * MS),
        ("sha256", 1, 10 * MS),
    ]
    assert rows[0] | {"level": "slice", "process": "app", "thread": "main", "base_count": None} == rows[0]


def test_recursion_counts_its_duration_once(tmp_path):
    (row,) = report_slices(
        tmp_path, app=build_app_trace([("inflate", 0, 50), ("inflate", 10, 30), ("inflate", 60, 65)])
    )
    assert (row["count"], row["duration_ns"], row["mean_ns"], row["max_ns"]) == (3, 55 * MS, 25 * MS, 50 * MS)


def test_slower_slice_is_a_finding_and_is_not_gated(tmp_path):
    paths = write_traces(
        tmp_path,
        before=build_app_trace([("handleMessage", 0, 300), ("activityResume", 10, 116), ("old", 400, 410)]),
        after=build_app_trace([("handleMessage", 0, 374), ("activityResume", 10, 190), ("new", 400, 410)]),
    )
    rows = get_report("slices", *paths)["rows"]
    row = find_row(rows, name="activityResume")
    assert (row["run"], row["base_duration_ns"], row["duration_ns"], row["verdict"]) == (
        "after",
        106 * MS,
        180 * MS,
        "worse",
    )
    assert row["change"] == pytest.approx(74 / 106)
    assert [find_row(rows, name=name)["status"] for name in ("old", "new")] == ["gone", "new"]
    summary = run_cli("report", *paths, "--view", "summary")[1]
    assert "activityResume 106.0 ms → 180.0 ms" in summary
    assert "handleMessage" not in summary
    assert run_cli("check", *paths)[0] == 0


@pytest.mark.parametrize(
    ("frames", "duration_ms", "verdict"),
    [
        (list_frames(40, 4), 2000, "unsure"),
        (list_frames(40, 6), 2000, "worse"),
        (list_frames(40, 4), 1000, "worse"),
        (list_frames(20, 4), 2000, "same"),
    ],
)
def test_more_frames_in_a_longer_trace_are_inconclusive(tmp_path, frames, duration_ms, verdict):
    (row,) = report_slices(
        tmp_path, before=build_app_trace(list_frames(20, 4)), after=build_app_trace(frames, duration_ms)
    )
    assert row["verdict"] == verdict


def test_delta_under_one_millisecond_is_inconclusive(tmp_path):
    (row,) = report_slices(
        tmp_path, a=build_app_trace([("lock", 0, 0.1)]), b=build_app_trace([("lock", 0, 0.5)])
    )
    assert row["verdict"] == "unsure"


def test_repetitions_give_medians_and_overlapping_samples_are_inconclusive(tmp_path):
    durations = {"old": (100, 110, 190), "new": (105, 130, 180)}
    for run, values in durations.items():
        write_traces(
            tmp_path,
            **{f"{run}{index}": build_app_trace([("start", 0, ms)]) for index, ms in enumerate(values)},
        )
    (row,) = get_report("slices", *(f"{run}={tmp_path}/{run}*" for run in durations))["rows"]
    assert (row["base_duration_ns"], row["duration_ns"], row["verdict"]) == (110 * MS, 130 * MS, "unsure")


def test_range_clips_slices(tmp_path):
    trace = build_app_trace([("a", 0, 100), ("b", 150, 300), ("c", 400, 500)])
    rows = report_slices(tmp_path, "--range", "0.1:0.2", app=trace)
    assert [(row["name"], row["duration_ns"]) for row in rows] == [("b", 50 * MS)]
    assert report_slices(tmp_path, "--range", "0.9:", app=trace, other=trace) == []


def test_trace_of_markers_alone_opens_on_slices_and_cannot_pass_the_gate(tmp_path):
    data = serialize_packets(
        create_bundle(0, create_marker(0, 7, "B|7|load"), create_marker(9, 7, "E|7")), {"timestamp": 1}
    )
    paths = write_traces(tmp_path, before=data, after=data)
    assert get_report("cpu", *paths)["rows"][0]["duration_ns"] == 9 * MS
    assert "load" in run_cli("report", *paths)[1]
    assert run_cli("check", *paths)[0] == 2


def test_trace_without_markers_names_what_to_record(tmp_path):
    status, _, error = run_cli("report", *write_traces(tmp_path, app=build_app_trace()), "--view", "slices")
    assert (status, "atrace categories" in error) == (2, True)


@pytest.mark.parametrize(
    ("event", "suffix"),
    [("tracing_mark_write: ", ""), ("print:     tracing_mark_write: ", ""), ("0: ", "\\n\\")],
)
def test_text_markers_give_slices(tmp_path, event, suffix):
    markers = [("1.000000", "B|7|draw: a|b"), ("1.001000", "C|7|depth|3"), ("1.004000", "E")]
    (tmp_path / "t.txt").write_text(
        "".join(f"  ui-8  [000] ...1 {time}: {event}{text}{suffix}\n" for time, text in markers)
    )
    (row,) = get_report("slices", tmp_path / "t.txt")["rows"]
    assert (row["pid"], row["thread"], row["name"], row["duration_ns"]) == (7, "ui", "draw: a|b", 4 * MS)


def test_real_trace_has_the_slices_that_the_official_classes_give():
    rows = get_report("slices", get_corpus_path("cpu/perfetto-raw/pixel6a-startup.perfetto-trace"))["rows"]
    assert sum(row["count"] for row in rows if row["level"] == "slice") == 5280
    assert find_row(rows, tid=7663, name="activityResume")["duration_ns"] == 106_506_104
    assert find_row(rows, tid=7547, name="measureBlock")["duration_ns"] == 1_839_102_743
