"""Time ranges and tracks. Traces are synthetic, with values known by construction, except the corpus's."""

import numpy as np
import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from perfdive import loaders
from perfdive.analysis.cpu.ranges import parse_time_range, select_blocks
from perfdive.analysis.options import ComparisonOptions
from perfdive.analysis.session import Session
from perfdive.analysis.timeline import SpanIndex
from perfdive.model import TASKS, Trace
from perfdive.views.counters.timeline import CounterTimelineView
from perfdive.views.cpu.timeline import CpuTimelineView
from perfdive.views.timeline.window import TimeWindow
from tests.support import find_row, get_corpus_path, get_report, run_cli
from tests.support.perfetto_traces import MS, build_app_trace, write_traces

PIDSTAT = """\
Linux 6.1.0 (host) 01/01/26 _x86_64_ (2 CPU)

23:59:58 UID TGID TID %usr %system %guest %CPU CPU Command
00:00:00   0    7   - 150.00 0.00 0.00 150.00 0 app
00:00:00   0    -   8 100.00 0.00 0.00 100.00 0 |__worker

00:00:00 UID TGID TID %usr %system %guest %CPU CPU Command
00:00:02   0    7   - 20.00 0.00 0.00 20.00 0 app
00:00:02   0    -   8 10.00 0.00 0.00 10.00 0 |__worker
"""


def compute_series(view, name, bucket_count, kind=None):
    rows = view.table_model.frame.filter(name=name, **({"kind": kind} if kind else {}))
    return np.array(
        view.compute_track(rows.row(0, named=True), view.window.compute_edges(bucket_count)).series
    )


def open_timeline(*paths, view=CpuTimelineView, **state):
    return view(Session(loaders.load(*paths)), ComparisonOptions(), **state)


def test_selected_blocks_contain_every_overlapping_span_and_few_others():
    starts = np.tile(np.arange(0, 200_000, 10), 3)
    spans = pl.DataFrame({"start_ns": starts, "end_ns": starts + 10}).with_row_index("row")
    spans[5, "end_ns"] = 200_000
    trace = Trace(200_000, TASKS.to_frame(), spans)
    for start, end in ((0, 1), (20_475, 20_485), (150_000, 151_000), (199_999, 200_000)):
        overlaps = (pl.col("start_ns") < end) & (pl.col("end_ns") > start)
        selected = select_blocks(trace, "spans", start, end).collect()
        assert selected.filter(overlaps).equals(spans.filter(overlaps))
        assert len(selected) < len(spans) / 3


@settings(max_examples=60, deadline=None, derandomize=True)
@given(
    st.dictionaries(st.integers(0, 3), st.lists(st.integers(0, 50), max_size=9).map(sorted)),
    st.lists(st.integers(0, 60), min_size=2, max_size=6).map(sorted),
)
def test_span_index_equals_direct_sum(times_by_track, edges):
    spans = [
        (track, start, end, track + 0.5)
        for track, times in times_by_track.items()
        for start, end in zip(times[::2], times[1::2], strict=False)
        if end > start
    ]
    schema = {"track": pl.Int32, "start_ns": pl.Int64, "end_ns": pl.Int64, "weight": pl.Float64}
    totals = SpanIndex(pl.DataFrame(spans[::-1], schema, orient="row")).integrate_tracks(
        list(range(5)), np.array(edges, float)
    )
    for track, bucket in np.ndindex(totals.shape):
        overlaps = (
            weight * max(min(end, edges[bucket + 1]) - max(start, edges[bucket]), 0)
            for owner, start, end, weight in spans
            if owner == track
        )
        assert totals[track, bucket] == sum(overlaps)


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("1.5:2", (1500 * MS, 2000 * MS)),
        (":.25", (0, 250 * MS)),
        ("200ms:", (200 * MS, None)),
        ("0:", None),
        ("0.000000001:3 us", (1, 3000)),
    ],
)
def test_range_is_parsed(text, expected):
    assert parse_time_range(text) == expected


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("2", "is not START:END"),
        ("1,5:2", "is not START:END"),
        ("2:1", "is empty"),
        ("1:", "after the end of app, at 1 s"),
    ],
)
def test_invalid_range_is_refused(tmp_path, text, cause):
    status, _, error = run_cli("report", *write_traces(tmp_path, app=build_app_trace()), "--range", text)
    assert (status, cause in error) == (2, True)


def test_range_is_refused_without_timestamps():
    status, _, error = run_cli("report", get_corpus_path("core/android-cpu.txt"), "--range", "0:1")
    assert (status, "no timestamped CPU data" in error) == (2, True)


def test_range_restricts_time_cycles_and_utilization(tmp_path):
    rows = get_report("cpu", *write_traces(tmp_path, app=build_app_trace()), "--range", "0.2:0.6")["rows"]
    assert {row["thread"]: row["runtime_ns"] for row in rows if row["level"] == "thread"} == {
        "log": 200 * MS,
        "render": 100 * MS,
    }
    log = find_row(rows, level="process", process="log")
    assert (log["mcycles"], log["utilisation"]) == (pytest.approx(50 + 2 * 150), 0.5)


def test_range_applies_to_the_gate(tmp_path):
    paths = write_traces(tmp_path, before=build_app_trace(), after=build_app_trace(render_ms=400))
    assert [run_cli("check", *paths, "--range", text)[0] for text in (":0.7", "0.5:", "0.95:")] == [0, 1, 0]


def test_tracks_give_utilization_and_frequency_of_both_runs(tmp_path):
    view = open_timeline(
        *write_traces(
            tmp_path, before=build_app_trace(), after=build_app_trace(duration_ms=1250, render_ms=375)
        )
    )
    expected_by_name = {
        "total": [[1, 0.6, 0.8, 0, np.nan], [1, 0.6, 1, 0.5, 0]],
        "core 1": [[0, 0, 0.8, 0, np.nan], [0, 0, 1, 0.5, 0]],
        "app": [[0.4, 0, 0.8, 0, np.nan], [0.4, 0, 1, 0.5, 0]],
        "main": [[0.4, 0, 0, 0, np.nan], [0.4, 0, 0, 0, 0]],
        "frequency 0": [[1e6, 2e6, 2e6, 2e6, np.nan], [1e6, 2e6, 2e6, 2e6, 2e6]],
    }
    for name, expected in expected_by_name.items():
        np.testing.assert_allclose(compute_series(view, name, 5), expected)


def test_pidstat_intervals_give_tracks_and_ranges(tmp_path):
    (path := tmp_path / "pidstat.txt").write_text(PIDSTAT)
    view = open_timeline(path)
    np.testing.assert_allclose(compute_series(view, "app", 4), [[1.5, 1.5, 0.2, 0.2]])
    np.testing.assert_allclose(compute_series(view, "worker", 2), [[1, 0.1]])
    rows = get_report("cpu", path, "--range", "1:3")["rows"]
    assert [(row["level"], row["runtime_ns"]) for row in rows] == [
        ("process", 1700 * MS),
        ("thread", 1100 * MS),
        ("rest", 600 * MS),
    ]


def test_counter_intervals_give_rates_and_ratios(tmp_path):
    counts = [(1, 4e9, 2e9), (2, 2e9, 4e9), (2.5, 1e9, 1e9)]
    lines = (
        f"{time:.9f},{count:.0f},,{event},1000,100.00,,\n"
        for time, *pair in counts
        for count, event in zip(pair, ("cycles", "instructions"), strict=True)
    )
    (path := tmp_path / "stat.csv").write_text("".join(lines))
    view = open_timeline(path, view=CounterTimelineView)
    np.testing.assert_allclose(compute_series(view, "cycles", 5), [[4e9, 4e9, 2e9, 2e9, 2e9]])
    np.testing.assert_allclose(compute_series(view, "IPC", 5), [[0.5, 0.5, 2, 2, 1]])


@pytest.mark.parametrize(
    "name",
    ["perfetto-raw/galaxy-j5.perfetto-trace.gz", "ftrace/surfaceflinger.html", "pidstat/sysstat-At.txt"],
)
def test_real_trace_has_the_same_total_in_table_ranges_and_timeline(name):
    path = get_corpus_path(f"cpu/{name}")

    def sum_processes(*options):
        return sum(
            row["runtime_ns"]
            for row in get_report("cpu", path, *options)["rows"]
            if row["level"] == "process"
        )

    total, view = sum_processes(), open_timeline(path)
    assert sum_processes("--range", ":0.3") + sum_processes("--range", "0.3:") == pytest.approx(total, abs=50)
    assert compute_series(view, "total", 7).mean() * view.window.width_ns == pytest.approx(total)


@settings(max_examples=100, deadline=None, derandomize=True)
@given(st.integers(1, 10**13), st.lists(st.tuples(st.sampled_from("++-p"), st.floats(0, 1)), max_size=30))
def test_zoom_and_pan_keep_a_valid_window(duration_ns, steps):
    window = TimeWindow.from_range(None, duration_ns)
    for action, fraction in steps:
        window = (
            window.pan_by(4 * fraction - 2)
            if action == "p"
            else window.zoom_at(window.start_ns + fraction * window.width_ns, action == "+")
        )
        assert 0 <= window.start_ns < min(window.end_ns, duration_ns)
        assert TimeWindow.from_range(window.to_range(), duration_ns) == window
        assert all(0 <= column < 40 for column, _ in window.list_ticks(40))
