"""Which counter totals `check` gates, and its exit status, on synthetic data."""

import pytest

from perfdive.analysis.counters.primaries import get_primary_metrics
from perfdive.analysis.gate import evaluate_gate
from perfdive.analysis.options import ComparisonOptions
from perfdive.analysis.session import Session
from perfdive.loaders import load
from tests.support import run_cli
from tests.support.measurements import create_dataset, create_perf_counters

FAILURE = {"value": 0.1, "failure": "exit status 1"}


def run_gate(old, new, **options):
    return evaluate_gate(Session(create_dataset({"old": old, "new": new})), ComparisonOptions(**options))


def test_default_gates_are_primary_metric_and_binary_size():
    run = create_perf_counters(user=1, sys=1, binary_size={"value": 1e4, "unit": "B"})
    assert run_gate(run, run).gates["metric"].to_list() == ["elapsed", "binary_size"]
    assert run_gate(run, run | {"user": 2, "sys": 2, "cycles": 4e9}).status == 0
    assert run_gate(run, run | {"binary_size": {"value": 1.04e4, "unit": "B"}}).status == 1


@pytest.mark.parametrize(
    ("old", "new", "expected"),
    [
        ({"time": 1}, {"time": FAILURE}, 1),
        ({"score": 1}, {"score": FAILURE}, 1),
        ({("a", "time"): 1, ("b", "time"): FAILURE}, {("a", "time"): 1, ("b", "time"): FAILURE}, 0),
        ({("a", "time"): 1, ("b", "time"): FAILURE}, {("a", "time"): 1, ("b", "time"): 9}, 0),
        ({("a", "time"): 1, ("b", "time"): 1}, {("a", "time"): 1}, 2),
        ({("a", "time"): 1}, {("a", "time"): 1, ("b", "time"): 1}, 0),
        (create_perf_counters(), create_perf_counters(1e6, 1e6, 0.001, 0.001), 2),
        ({"cycles": 1e9}, {"cycles": 1e6}, 2),
        ({"time": 100}, {"time": 1}, 0),
        ({"time": {"value": 0.01, "resolution": 0.01}}, {"time": {"value": 0.02, "resolution": 0.01}}, 2),
        ({"score": {"value": 500, "primary": True}}, {"score": 900}, 2),
        ({"branches": 1e6}, {"branches": 1e6}, 2),
        (
            {"time": 1, "B/op": {"value": 100, "unit": "B"}},
            {"time": 1, "B/op": {"value": 150, "unit": "B"}},
            0,
        ),
    ],
)
def test_exit_status(old, new, expected):
    assert run_gate(old, new).status == expected


@pytest.mark.parametrize(
    ("old", "new", "expected"),
    [(1, 0, 2), (1, -1, 2), (0, 1, 2), (-1, 1, 2), ([1, 1, 1], [1, -1, 1], 2), (-1, -1, 0), (0, 0, 0)],
)
def test_non_positive_time_is_not_a_measurement(old, new, expected):
    result = run_gate({("a", "time"): old, ("b", "time"): 1}, {("a", "time"): new, ("b", "time"): 1})
    assert result.status == expected
    assert all("zero or less" in reason for reason in result.reasons)


@pytest.mark.parametrize(
    ("old", "new", "expected"),
    [
        ({"score": 1000}, {"score": 400}, 2),
        ({"score": 1000}, {"score": 1001}, 0),
        ({"branches": 1000}, {"cycles": 1000}, 2),
        ({"cycles:u": 1000}, {"cycles": 1000}, 2),
    ],
)
def test_benchmark_in_both_runs_is_compared_or_inconclusive(old, new, expected):
    old, new = ({("a", "time"): 1} | {("b", metric): run[metric] for metric in run} for run in (old, new))
    assert run_gate(old, new).status == expected


@pytest.mark.parametrize(
    ("header", "old", "new", "regressed"),
    [
        ("parse_ms,emit_ms", "100.5,100.5", "100.5,200.5", ["emit_ms"]),
        ("elapsed_s,ops_per_sec", "10.0,1000", "10.0,400", ["ops_per_sec"]),
        ("elapsed_s,ops_per_sec", "10.00,1000", "10.45,400", ["ops_per_sec"]),
        ("elapsed_s,qps,p99_ms", "10.0,500,4.0", "10.0,500,9.0", ["p99_ms"]),
        ("elapsed_s,qps,p99_ms", "10.01,500,4.0", "10.02,501,9.0", ["p99_ms"]),
        ("latency_ms,qps", "4.00,500", "4.00,200", ["qps"]),
        ("time_s,GFLOPS", "10.0,800", "20.0,400", ["time_s"]),
    ],
)
def test_independent_results_of_a_table_are_gated(tmp_path, header, old, new, regressed):
    (tmp_path / "table.csv").write_text(f"build,{header}\nold,{old}\nnew,{new}\n")
    result = evaluate_gate(Session(load(tmp_path / "table.csv")), ComparisonOptions())
    assert (result.status, result.gates.filter(verdict="worse")["metric"].to_list()) == (1, regressed)


def test_each_harness_mode_is_gated():
    time = {"avgt": {"value": 1, "unit": "s", "primary": True}}
    old, new = (time | {"thrpt": {"value": rate, "unit": "ops/s", "primary": True}} for rate in (900, 400))
    assert run_gate(old, new).gates.select("metric", "verdict").rows() == [
        ("avgt", "same"),
        ("thrpt", "worse"),
    ]


def test_work_count_beside_fixed_duration_is_gated():
    old, new = (
        {"time": time, "requests": {"value": count, "direction": 1}}
        for time, count in ((30.01, 9e4), (30.02, 3e4))
    )
    assert run_gate(old, new).status == 1


@pytest.mark.parametrize(
    ("header", "expected"),
    [
        ("Duration (s),QPS", "QPS"),
        ("Time (s),QPS", "Time (s)"),
        ("serial_ms,parallel_ms", "parallel_ms"),
        ("decode_ms,total_ms", "total_ms"),
    ],
)
def test_primary_metric_of_a_table(tmp_path, header, expected):
    (tmp_path / "table.csv").write_text(f"run,{header}\nold,10.5,200.5\nnew,11.5,900.5\n")
    assert list(get_primary_metrics(Session(load(tmp_path / "table.csv"))).values()) == [expected]


def test_explicit_gate_takes_a_rise_as_worse_except_for_ipc():
    old = {"instructions:u": 4e9, "cycles:u": 2e9, "elapsed": 1}
    increased, decreased = old | {"instructions:u": 5e9}, old | {"instructions:u": 3e9}
    assert [run_gate(old, new, gates=("instructions",)).status for new in (increased, decreased)] == [1, 0]
    assert [run_gate(old, new, gates=("IPC",)).status for new in (increased, decreased)] == [0, 1]
    assert run_gate(old, old, gates=("cycles", "cpu-cycles:u")).status == 0
    assert run_gate(old, increased, gates=("unknown",)).status == 2


def test_sparse_table_beyond_the_limit_is_refused(tmp_path):
    rows = [f"build{index}x,case{index + offset},100.5" for index in range(800) for offset in range(2)]
    (tmp_path / "sparse.csv").write_text("\n".join(["build,benchmark,time_ms", *rows, ""]))
    status, _, error = run_cli("report", tmp_path / "sparse.csv")
    assert status == 2
    assert "801 benchmark metrics by 800 runs, with only 1,600 values" in error
