"""Criterion's console output and output directory, on synthetic samples."""

import json

import pytest
from pytest import approx

from tests.support import find_row, get_report, run_cli
from tests.support.counter_formats import (
    check_mutations,
    check_truncations,
    get_parse_warnings,
    get_rows,
    get_values,
    load_text,
)

CONSOLE = """   Compiling demo v0.1.0
     Running benches/codec.rs (target/release/deps/codec-0123456789abcdef)
Gnuplot not found, using plotters backend
encode/1 KiB            time:   [996.08 ns 1.0000 µs 1.0039 µs]
                        thrpt:  [1.0000 GiB/s 2.0000 GiB/s 3.0000 GiB/s]
                 change:
                        time:   [\N{MINUS SIGN}4.3522% +3.6862% +5.0672%] (p = 0.00 < 0.05)
                        thrpt:  [+3.1642% +3.8273% +4.5503%]
Found 3 outliers among 50 measurements (6.00%)
  3 (6.00%) high mild

Benchmarking decode_with_dictionary/65536
Benchmarking decode_with_dictionary/65536: Collecting 100 samples in estimated 5.0 s (35M iterations)
decode_with_dictionary/65536
                        time:   [3.383 ms 3.4172 ms 3.4582 ms]
                        thrpt:  [5.1414  elem/s 5.5000 Kelem/s 5.6 Kelem/s]
"""


def test_console_output():
    dataset = load_text("criterion", CONSOLE)
    assert dataset.measurements.select("benchmark", "metric", "value", "unit", "n").rows() == [
        ("encode/1 KiB", "time", 1e-6, "s", 50),
        ("encode/1 KiB", "thrpt", 2**31, "B/s", 50),
        ("decode_with_dictionary/65536", "time", approx(3.4172e-3), "s", 100),
        ("decode_with_dictionary/65536", "thrpt", 5500, "elem/s", 100),
    ]
    assert (get_rows(dataset, "time")[0]["stderr"], dataset.notices) == (approx(2e-9, rel=0.01), ())
    assert load_text("criterion", CONSOLE * 3).runs == ("",)
    check_mutations("criterion", CONSOLE)
    check_truncations("criterion", CONSOLE, 3)


def test_panic_fails_the_running_benchmark():
    started = CONSOLE + "Benchmarking next: Warming up for 3.0000 s\n"
    assert get_parse_warnings(load_text("criterion", started))[0].line == 17
    dataset = load_text("criterion", started + "thread 'main' panicked at a.rs:1:1:\nerror: bench failed\n")
    assert "panicked" in get_rows(dataset, "time", benchmark="next")[0]["failure"]


def test_libtest_target_in_the_same_log_is_read():
    dataset = load_text("criterion", CONSOLE + "test a ... bench: 5 ns/iter (+/- 1)\n")
    assert (get_values(dataset, "time", benchmark="a"), dataset.notices) == ([5e-9], ())


def save_baselines(root, name, **nanoseconds_by_baseline):
    for baseline, nanoseconds in nanoseconds_by_baseline.items():
        counts = list(range(1, 12))
        documents = {
            "benchmark": {"full_id": name, "directory_name": name, "throughput": {"Bytes": 1000}},
            "sample": {"iters": counts, "times": [n * (nanoseconds + n - 6) for n in counts]},
            "estimates": {},
        }
        (root / name / baseline).mkdir(parents=True)
        for stem, document in documents.items():
            (root / name / baseline / f"{stem}.json").write_text(json.dumps(document))


@pytest.mark.parametrize(
    ("baselines", "run"), [({"main": 500, "new": 1000}, "new"), ({"main": 500, "a": 1000, "new": 1000}, "a")]
)
def test_saved_baselines_are_runs(tmp_path, baselines, run):
    save_baselines(tmp_path, "codec/encode/64", **baselines)
    rows = get_report("counters", tmp_path)["rows"]
    row = find_row(rows, run=run, benchmark="codec/encode/64", metric="time")
    assert (row["value"], row["change"], row["n"]) == (approx(1e-6), approx(1), 11)
    assert find_row(rows, run=run, benchmark="codec/encode/64", metric="thrpt")["value"] == approx(1e9)


def test_parent_of_two_output_directories_is_two_runs(tmp_path):
    save_baselines(tmp_path / "old", "encode", base=500, new=500)
    save_baselines(tmp_path / "new", "encode", base=1000, new=1000)
    assert run_cli("check", tmp_path / "old", tmp_path / "new")[0] == 1
    rows = get_report("counters", tmp_path)["rows"]
    assert find_row(rows, run="new", benchmark="encode", metric="time")["change"] == approx(1)


def test_malformed_sample_is_reported(tmp_path):
    for name in "ab":
        save_baselines(tmp_path, name, main=500, new=501)
    (tmp_path / "b/new/sample.json").write_text('{"iters": [1]}')
    status, output, errors = run_cli("check", tmp_path)
    assert (status, "sample.json" in output + errors) == (2, True)


def test_estimates_file():
    estimate = {"point_estimate": 250.0, "standard_error": 2.0}
    text = json.dumps(dict.fromkeys(("mean", "median", "median_abs_dev", "std_dev"), estimate))
    assert get_values(load_text("criterion", text), "time") == approx([250e-9])


@pytest.mark.parametrize(
    "name_line", ["Benchmarking test a:", "Benchmarking test a: Collecting 50 samples itest a", "test a"]
)
def test_name_after_overwritten_progress_messages(name_line):
    dataset = load_text("criterion", f"{name_line}\n      time:   [1 ms 2 ms 3 ms]\n")
    assert get_values(dataset, "time", benchmark="test a") == [0.002]
