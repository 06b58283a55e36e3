"""Totals, verdicts and geomeans, on synthetic counters whose answers are plain arithmetic."""

import random

import pandas as pd
import pytest
from polars.testing import assert_frame_equal

from perfdive.analysis.counters.breakdowns import collect_intervals, split_by_scope
from perfdive.analysis.counters.gating import compare_gates
from perfdive.analysis.counters.prefixes import find_run_prefix
from perfdive.analysis.counters.primaries import get_primary_metrics
from perfdive.analysis.counters.traits import get_traits
from perfdive.analysis.options import ComparisonOptions
from perfdive.analysis.session import Session
from perfdive.analysis.totals import GATES, list_gated_totals
from tests.support.measurements import (
    build_records,
    create_dataset,
    create_dataset_from_rows,
    generate_rows,
    get_cells,
)


def compare_values(old, new, metric="elapsed", **fields):
    return get_cells(create_dataset({"old": {metric: old}, "new": {metric: new}}, **fields))[metric]


def create_interval_rows(metric, unit, values, **fields):
    """Two CPUs over three intervals, of which the last is half as long."""
    points = [(scope, time) for scope in ("CPU0", "CPU1") for time in (1.0, 2.0, 2.5)]
    return [
        {"run": "a", "metric": metric, "unit": unit, "scope": scope, "time": time, "value": value, **fields}
        for (scope, time), value in zip(points, values, strict=True)
    ]


def test_counts_are_summed_but_ratios_and_wall_time_are_not():
    dataset = create_dataset_from_rows(
        create_interval_rows("cycles", "", [100, 100, 50, 300, 300, None])
        + create_interval_rows("instructions", "", [200, 200, 100, 300, 300, 0])
        + create_interval_rows("busy", "%", [10, 20, 30, 40, 50, 60])
        + create_interval_rows("duration_time", "s", [1, 1, 0.5, 1, 1, 0.5])
        + create_interval_rows("branches", "", [None] * 6, missing="not counted")
    )
    cells = get_cells(dataset)
    values = {metric: row["value"] for metric, row in cells.items()}
    assert values == {"cycles": 850, "instructions": 1100, "duration_time": 2.5} | {
        "busy": pytest.approx((10 + 20 + 30 / 2 + 40 + 50 + 60 / 2) / 5),
        "branches": None,
        "IPC": pytest.approx(1100 / 850),
    }
    assert cells["branches"]["missing"] == "not counted"
    assert split_by_scope(Session(dataset), (), "", "IPC", "a").rows() == [("CPU0", 2.0), ("CPU1", 1.0)]
    # Values are rates, so the short last interval is not a drop.
    assert collect_intervals(Session(dataset), ())["", "instructions"].get_buckets(10)["a"].values == [
        500,
        500,
        200,
    ]


def test_rate_is_summed_over_cpus_and_averaged_over_time():
    dataset = create_dataset_from_rows(create_interval_rows("bandwidth", "B/s", [10, 10, 60, 30, 30, 30]))
    assert get_cells(dataset)["bandwidth"]["value"] == pytest.approx((10 + 10 + 60 / 2) / 2.5 + 30)
    assert dict(split_by_scope(Session(dataset), (), "", "bandwidth", "a").rows()) == pytest.approx(
        {"CPU0": 20, "CPU1": 30}
    )
    assert collect_intervals(Session(dataset), ())["", "bandwidth"].get_buckets(10)[
        "a"
    ].values == pytest.approx([40, 40, 90])


def test_medians_match_pandas():
    runs = {
        run: {
            (f"b{b}", m): [float((b * 7 + r * 13 + len(run + m)) % 11) for r in range(b + 1)]
            for b in range(8)
            for m in ("x", "yy")
        }
        for run in ("a", "bb")
    }
    table = pd.DataFrame(generate_rows(runs)).query("run == 'bb'").groupby(["benchmark", "metric"])["value"]
    cells = {
        key: (row["value"], row["n"])
        for key, row in get_cells(create_dataset(runs)).items()
        if key[0] != "geomean"
    }
    assert cells == {key: (group.median(), len(group)) for key, group in table}


@pytest.mark.parametrize(
    ("old", "new", "verdict"),
    [
        (100, 102.9, "same"),
        (100, 103, "same"),
        (100, 105, "unsure"),
        (100, 107, "worse"),
        (100, 93, "better"),
        ([90, 100, 115], [100, 110, 125], "unsure"),
        ([100, 101, 102], [109, 110, 111], "worse"),
        ([100, 100.1, 100.2, 100.3], [104, 104.1, 104.2, 104.3], "worse"),
        ([100, 101, 102, 103], [1, 2, 201, 202], "same"),
        (0, 5, None),
    ],
)
def test_verdict_requires_evidence(old, new, verdict):
    assert compare_values(old, new)["verdict"] == verdict


def test_only_directed_metrics_regress_or_improve():
    assert compare_values(1e6, 2e6, "cache-misses")["verdict"] == "changed"
    assert compare_values(0, 2e6, "cache-misses")["verdict"] == "changed"
    assert compare_values(1e6, 2e6, "served", unit="ops/s")["verdict"] == "better"
    assert compare_values(1e6, 2e6, "cache-misses", direction=-1)["verdict"] == "worse"


@pytest.mark.parametrize(
    ("metric", "unit", "direction"),
    [
        ("cpu_core/cpu-cycles/u", "", -1),
        ("stalled-cycles-backend", "", 0),
        ("l2_cycles_waiting_on_fills", None, 0),
        ("mem_trans_retired.load_latency_gt_4", "", 0),
        ("p99 latency", None, -1),
        ("latency_us", None, -1),
        ("requests per second", None, 1),
        ("throughput_gbps", None, 1),
        ("QPS", "QPS", 1),
        ("read_iops", "iops", 1),
        ("goodput (Mbps)", "Mbps", 1),
        ("dropped_fps", "fps", 0),
        ("lat_p99", None, -1),
        ("max RSS", None, -1),
        ("cache size", None, 0),
        ("power/energy-pkg/", "J", -1),
        ("loops_time", "%", 0),
        ("time stddev", "s", 0),
        ("page-faults", "faults/s", 0),
        ("Memory bandwidth", "B/s", 0),
        ("gc.alloc.rate", "B/s", 0),
        ("retries/s", None, 0),
        ("requests/min", None, 1),
        ("bytes saved", None, 0),
        ("Time reduction (ms)", "s", 0),
        ("reduction time (ms)", "s", -1),
        ("Memory freed", "B", 0),
        ("Battery life (hours)", "s", 0),
        ("Cost per hour", None, 0),
        ("cycles_per_second", None, 0),
        ("FLOPS", None, 1),
        ("Samples/WallTime", None, 1),
        ("rows_per_cpu_time", None, 1),
        ("time per call", None, -1),
        ("efficiency", "MB/J", 1),
        ("Latency at 100 req/s", None, -1),
        ("free memory", "B", 0),
        ("free time (ns)", "s", -1),
        ("bytes/cycle", None, 0),
        ("start_time", None, 0),
        ("cold start time", None, -1),
        ("score", None, 0),
        ("IPC", None, 0),
    ],
)
def test_direction_is_inferred_from_name_and_unit(metric, unit, direction):
    assert get_traits(metric, unit).direction == direction


def test_binary_size_is_exact_but_memory_use_is_not():
    assert compare_values(1000, 1040, "binary_size", unit="B")["verdict"] == "worse"
    assert compare_values(1000, 1040, "max_rss", unit="B")["verdict"] == "unsure"
    assert compare_values(1000, 1040, "spills", direction=-1, exact=True)["verdict"] == "worse"


def test_insufficient_precision_has_no_verdict():
    assert (
        compare_values(0.0002, 0.0009, "L1-icache-load-misses", unit=None, resolution=1e-4)["verdict"] is None
    )
    assert compare_values(1, 2, "cpu-migrations")["verdict"] is None
    assert compare_values(0.004, 0.012, "sys")["verdict"] is None
    assert compare_values(0.01, 0.02, resolution=0.01)["verdict"] is None
    assert compare_values(0, 0)["verdict"] is None
    assert compare_values(0.0008, 0.0017, "user", statistic="mean", n=10)["verdict"] is None
    assert compare_values(0.001, 0.074, "sys")["verdict"] == "worse"
    assert compare_values(7, 50, "context-switches")["verdict"] == "changed"
    assert compare_values(5, 10, resolution=1)["verdict"] == "worse"
    assert compare_values(1, 2, "allocs/op", direction=-1)["verdict"] == "worse"


def test_different_units_are_not_compared():
    for base, new in (({"unit": None, "value": 1200}, 1.2), ({"unit": "B", "value": 1.0}, 1.2)):
        row = compare_values(base, new)
        assert (row["change"], row["verdict"]) == (None, None)
    assert compare_values({"unit": None, "value": 69.9}, 7e10, "cycles")["change"] is None
    assert compare_values({"unit": None, "value": 3.5e10}, 7e10, "cycles")["change"] == 1


def test_summary_verdict_uses_its_standard_error():
    def create_mean(value, stderr, n=10):
        return {"value": value, "stderr": stderr, "n": n, "statistic": "mean"}

    row = compare_values(create_mean(100, 0.2), create_mean(105, 0.2))
    assert (row["n"], row["p"], row["statistic"], row["verdict"]) == (10, None, "mean", "worse")
    assert row["change_low"] == pytest.approx((5 - 2.101 * 0.2 * 2**0.5) / 100, rel=1e-3)
    assert compare_values(create_mean(100, 8), create_mean(120, 8))["verdict"] == "unsure"
    assert compare_values(create_mean(100, 8, None), create_mean(120, 8, None))["verdict"] == "unsure"
    assert compare_values(create_mean(100, 8, None), create_mean(200, 8, None))["verdict"] == "worse"
    assert compare_values([99, 100, 100, 101], create_mean(110, 0.5))["verdict"] == "worse"


def test_deviation_without_sample_size_is_used():
    def create_mean(value, stddev):
        return {"value": value, "stddev": stddev, "statistic": "mean"}

    assert (
        compare_values(create_mean(100, 8), create_mean(120, 8))["verdict"] == "unsure"
    )  # a gap of 4%, from 108 to 112
    assert compare_values(create_mean(100, 6), create_mean(120, 6))["verdict"] == "worse"  # and of 8%


def test_failure_applies_to_every_metric_and_is_excluded_from_geomean():
    crash = {"value": 0.001, "failure": "exit status 139"}
    old = {("a", "time"): [1, 1, 1], ("a", "user"): 1, ("b", "time"): 2, ("c", "time"): 8}
    cells = get_cells(
        create_dataset({"old": old, "new": old | {("a", "time"): [1.5, crash, 1.5], ("b", "time"): 8}})
    )
    assert (cells["a", "time"]["value"], cells["a", "time"]["change"]) == (1.5, None)
    assert cells["a", "time"]["failure"] == "exit status 139 in 1 of 3 repetitions"
    assert cells["a", "time"]["verdict"] == cells["a", "user"]["verdict"] == "failed"
    assert (cells["geomean", "time"]["value"], cells["geomean", "time"]["change"]) == pytest.approx((8, 1))


@pytest.mark.parametrize("failing_run", ["old", "mid", "new"])
def test_failure_in_any_run_excludes_benchmark_from_every_geomean(failing_run):
    runs = {run: {("a", "time"): 1, ("b", "time"): 4, ("c", "time"): 50} for run in ("old", "mid", "new")}
    runs[failing_run]["c", "time"] = {"value": 0.001, "failure": "exit status 1"}
    for run in runs:
        assert get_cells(create_dataset(runs), run)["geomean", "time"]["value"] == pytest.approx(2)


def test_geomean_without_change_has_no_verdict():
    dataset = create_dataset(
        {"old": {("a", "memory"): 0, ("b", "memory"): 1}, "new": {("a", "memory"): 1, ("b", "memory"): 4}}
    )
    row = get_cells(dataset)["geomean", "memory"]
    assert (row["change"], row["verdict"]) == (None, None)


def test_geomean_covers_benchmarks_of_all_visible_runs():
    runs = {"old": {"a": 1, "b": 4, "c": 100}, "mid": {"a": 1}, "new": {"a": 2, "b": 32, "d": 7}}
    dataset = create_dataset(
        {run: {(name, "time"): value for name, value in times.items()} for run, times in runs.items()}
    )
    assert get_cells(dataset)["geomean", "time"]["change"] == pytest.approx(1)
    visible_cells = get_cells(dataset, hidden=frozenset({"mid"}))
    assert (visible_cells["geomean", "time"]["change"], visible_cells["geomean", "time"]["verdict"]) == (
        pytest.approx(3),
        "worse",
    )
    assert visible_cells["c", "time"]["missing"] == "not in this run"


def generate_suite(rng):
    """Only the first run has every metric. The others have gaps, failures and changes."""
    benchmark_count, repetition_count = rng.choice([1, 3, 12]), rng.choice([1, 5])
    names = [
        (f"bench{index}", metric) for index in range(benchmark_count) for metric in ("elapsed", "cycles")
    ]

    def generate_values(run):
        if run != "a" and rng.random() < 0.05:
            return {"value": 0.1, "failure": "exit status 1"}
        level = rng.choice([100, 100, 104, 130])
        return [level * rng.gauss(1, 0.02) for _ in range(repetition_count)]

    return {
        run: {
            name: generate_values(run)
            for name in names
            if run == "a" or name == names[0] or rng.random() < 0.9
        }
        for run in "abcde"
    }


@pytest.mark.parametrize("seed", range(12))
def test_hiding_runs_equals_not_loading_them(seed):
    rng = random.Random(seed)
    runs, hidden = generate_suite(rng), frozenset(rng.sample("bcde", rng.randint(1, 3)))
    baselines = (rng.choice([run for run in runs if run not in hidden]),)

    def compare(visible_runs, **fields):
        dataset, options = create_dataset(visible_runs), ComparisonOptions(baselines, **fields)
        gates = list_gated_totals(compare_gates(Session(dataset), options))
        return build_records(dataset, options), gates[[name for name in GATES if name != "pane"]]

    expected = compare({run: values for run, values in runs.items() if run not in hidden})
    for frame, expected_frame in zip(compare(runs, hidden=hidden), expected, strict=True):
        assert_frame_equal(frame, expected_frame)


def test_zero_over_zero_is_one_in_geomean():
    dataset = create_dataset(
        {"old": {("a", "time"): 0, ("b", "time"): 1}, "new": {("a", "time"): 0, ("b", "time"): 4}}
    )
    row = get_cells(dataset)["geomean", "time"]
    assert (row["value"], row["change"], row["verdict"]) == (None, pytest.approx(1), "worse")


def test_drop_in_time_and_work_is_suspected_crash():
    old = {"elapsed": {"value": 10, "primary": True}, "instructions": 1e10}
    crashed = get_cells(create_dataset({"old": old, "new": {"elapsed": 0.1, "instructions": 1e8}}))["elapsed"]
    assert (crashed["verdict"], crashed["doubt"]) == ("unsure", "may not have finished")
    parallel = get_cells(create_dataset({"old": old, "new": {"elapsed": 0.5, "instructions": 1e10}}))[
        "elapsed"
    ]
    assert (parallel["verdict"], parallel["doubt"]) == ("better", None)
    harness_run = {"time": {"value": 10, "primary": True}, "instructions": 1e10}
    assert (
        get_cells(create_dataset({"old": harness_run, "new": {"time": 0.1, "instructions": 1e8}}))["time"][
            "verdict"
        ]
        == "better"
    )


def test_metric_threshold_matches_without_modifier():
    dataset = create_dataset(
        {"old": {"cycles:u": 1000, "elapsed": 1}, "new": {"cycles:u": 1025, "elapsed": 1.025}}
    )
    cells = get_cells(dataset, metric_thresholds=(("cycles", 0.01),))
    assert (cells["cycles:u"]["verdict"], cells["elapsed"]["verdict"]) == ("worse", "same")


@pytest.mark.parametrize(
    ("metrics", "primary"),
    [
        ({"user": 1, "cycles": 1, "task-clock": 1, "elapsed": 1}, "elapsed"),
        ({"user": 1, "cycles": 1, "task-clock": 1}, "task-clock"),
        ({"elapsed": 0, "cpu_atom/cycles/": 1, "cpu_core/cycles/": 1}, "cpu_core/cycles/"),
        ({"elapsed": 1, "rate": {"value": 1, "primary": True}}, "rate"),
        ({"cycles": 1, "Total time (ms)": {"value": 1, "unit": "s"}}, "Total time (ms)"),
        ({"user": 1, "sys": 1, "branches": 1}, None),
    ],
)
def test_primary_metric_precedence(metrics, primary):
    assert get_primary_metrics(Session(create_dataset({"a": metrics}))).get("") == primary


def test_primary_metric_is_present_in_both_runs():
    dataset = create_dataset(
        {"text": {"elapsed": {"value": 1, "primary": True}, "task-clock": 1}, "csv": {"task-clock": 1}}
    )
    assert get_primary_metrics(Session(dataset)) == {"": "task-clock"}


@pytest.mark.parametrize(
    ("runs", "prefix"),
    [
        (["LUsmallv1w1", "LUsmallv4w256"], "LUsmall"),
        (["matrix-v1", "matrix-v2"], "matrix-"),
        (["clang -O2", "clang -O3"], "clang "),
        (["build001", "build002"], ""),
        (["nightly-run-1", "nightly-run-2"], "nightly-"),
        (["baseline", "basement"], ""),
        (["results-", "results-new"], ""),
        (["alone-here"], ""),
        (["./run.sh 2000", "./run.sh 8000"], ""),
        (["org.demo.Read", "org.demo.Write"], "org.demo."),
        (["-e cpu-cycles ls", "-e cpu-cycles /bin/ls"], ""),
    ],
)
def test_run_prefix_leaves_readable_names(runs, prefix):
    assert find_run_prefix(runs) == prefix


def test_summed_metrics_keep_the_order_of_their_source():
    names = ["faults", "duration_time", "busy", "branches"]
    units = {"duration_time": "s", "busy": "%"}
    rows = [row for name in names for row in create_interval_rows(name, units.get(name, ""), [1] * 6)]
    assert list(get_cells(create_dataset_from_rows(rows))) == names
