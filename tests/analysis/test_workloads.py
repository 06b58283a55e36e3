"""The gate on profiles of time-based benchmarks, and on contention profiles. The profiles are synthetic."""

import pytest

from tests.loaders.formats.test_pprof import encode_fields
from tests.support import run_cli

HARNESS = "testing.(*B).runN"


def write_profile(path, event, unit, caller, cost):
    strings = ["", event, unit, "example.com/app.work", caller]
    profile = encode_fields(
        (1, encode_fields((1, 1), (2, 2))),
        (2, encode_fields((1, 1), (1, 2), (2, cost))),
        *((4, encode_fields((1, index), (4, encode_fields((1, index))))) for index in (1, 2)),
        *((5, encode_fields((1, index), (2, index + 2))) for index in (1, 2)),
        *((6, text.encode()) for text in strings),
    )
    path.write_bytes(profile)
    return path


def write_run(directory, cost, time_per_op=None):
    """Only the CPU profile shows the harness, and its total is constant."""
    directory.mkdir()
    write_profile(directory / "cpu.pprof", "cpu", "nanoseconds", HARNESS, 10**9)
    write_profile(directory / "mem.pprof", "alloc_space", "bytes", "example.com/app.worker", cost)
    write_profile(directory / "mutex.pprof", "delay", "nanoseconds", "example.com/app.worker", cost)
    if time_per_op:
        lines = [f"BenchmarkWork-2\t1000\t{time_per_op + index} ns/op\n" for index in range(5)]
        (directory / "bench.txt").write_text("".join(lines))
    return directory


@pytest.mark.parametrize(("time_per_op", "expected_status"), [(1000, 0), (2000, 1)])
def test_profiles_beside_harness_results_are_not_gated(tmp_path, time_per_op, expected_status):
    runs = write_run(tmp_path / "old", 10**9, 1000), write_run(tmp_path / "new", 2 * 10**9, time_per_op)
    status, stdout, _ = run_cli("check", *runs)
    assert status == expected_status
    assert "1 gated total" in stdout
    assert stdout.count("REGRESSED") == expected_status


def test_mutex_profile_without_contention_is_not_malformed(tmp_path):
    runs = write_run(tmp_path / "old", 10**9, 1000), write_run(tmp_path / "new", 10**9, 1000)
    sample_types = [(1, encode_fields((1, index), (2, index + 1))) for index in (1, 3)]
    strings = [(6, text) for text in (b"", b"contentions", b"count", b"delay", b"nanoseconds")]
    (tmp_path / "new/mutex.pprof").write_bytes(encode_fields(*sample_types, *strings))
    assert run_cli("check", *runs)[0] == 0


@pytest.mark.parametrize("cost", [10**9, 2 * 10**9])
def test_profiles_alone_are_inconclusive_unless_the_iteration_count_is_fixed(tmp_path, cost):
    runs = write_run(tmp_path / "old", 10**9), write_run(tmp_path / "new", cost)
    status, stdout, _ = run_cli("check", *runs)
    assert status == 2
    assert "3 of 3 gated totals cannot be compared" in stdout
    assert "--gate 'cost'" in stdout
    assert run_cli("check", *runs, "--gate", "cost")[0] == (cost > 10**9)


@pytest.mark.parametrize(("time_per_op", "expected_status"), [(1000, 0), (None, 2)])
def test_history_gate_does_not_fail_on_time_based_profiles(tmp_path, time_per_op, expected_status):
    for index in range(9):
        write_run(tmp_path / f"v{index}", 10**9 * (3 if index == 8 else 1), time_per_op)
    assert run_cli("check", tmp_path, "--history", tmp_path)[0] == expected_status


@pytest.mark.parametrize(
    ("event", "cost", "expected_status"), [("delay", 1000, 0), ("delay", 3000, 2), ("wall", 3000, 1)]
)
def test_one_contention_profile_proves_no_regression(tmp_path, event, cost, expected_status):
    paths = [
        write_profile(tmp_path / f"{name}.pprof", event, "milliseconds", "main.main", value)
        for name, value in (("old", 1000), ("new", cost))
    ]
    assert run_cli("check", *paths)[0] == expected_status
