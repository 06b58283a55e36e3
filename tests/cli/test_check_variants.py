"""Synthetic inputs on which `check` must not pass a regression, a crash or a guess."""

import pytest
from pytest import approx

from tests.support import find_row, get_report, run_cli
from tests.support.results import write_file, write_perf_stat


@pytest.fixture(autouse=True)
def change_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def check_table(*lines):
    write_file("results.csv", "\n".join(lines) + "\n")
    return run_cli("check", "results.csv")[0]


@pytest.mark.parametrize(
    ("candidate", "baseline", "expected"),
    [
        ("HEAD", "HEAD~1", 1),
        ("topic", "origin/main", 1),
        ("nightly", "stable", 1),
        ("post", "pre", 1),
        ("2024-06-02", "2024-06-01", 2),
    ],
)
def test_baseline_in_last_row(candidate, baseline, expected):
    assert check_table("run,benchmark,time_ms", f"{candidate},x,20", f"{baseline},x,10") == expected


@pytest.mark.parametrize("template", ["202401011015{:02}", "20240101_1015{:02}", "3:{:02} PM"])
def test_timestamp_under_time_header_is_not_gated(template):
    samples = [("old", 10.0), ("old", 10.1), ("new", 40.0), ("new", 40.1)]
    rows = [f"{run},{template.format(index)},{value}" for index, (run, value) in enumerate(samples)]
    assert check_table("build,time,latency_ms", *rows) == 1


@pytest.mark.parametrize(
    ("lines", "expected"),
    [
        (["build,time_s,score", "old,30,6000", "new,30,3000"], 1),
        (["build,time_s,verification", "old,10.0,SUCCESSFUL", "new,2.0,UNSUCCESSFUL"], 1),
        (["benchmark,old cycles,new cycles", "a,1000000,-1", "b,2000000,2000000"], 2),
    ],
)
def test_table_with_failure_or_lower_score(lines, expected):
    assert check_table(*lines) == expected


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("time_ms\nParse,10", "time_ms\nparse,30"),
        ("time_ms\ncaf\u00e9,10", "time_ms\ncafe\u0301,30"),
        ("Time (ms)\na b,10", "time (ms)\na  b,30"),
        ("time (ms)\na,500", "time (s)\na,1.50"),
    ],
)
def test_names_pair_across_spellings(old, new):
    write_file("old.csv", f"benchmark,{old}\n")
    write_file("new.csv", f"benchmark,{new}\n")
    assert find_row(get_report("counters", "old.csv", "new.csv")["rows"], run="new")["change"] == approx(2)


def test_names_that_differ_in_case_within_one_run_stay_separate():
    for run in ("old", "new"):
        write_file(f"{run}.csv", "benchmark,time_ms\nSort,10\nsort,30\n")
    rows = get_report("counters", "old.csv", "new.csv")["rows"]
    assert [find_row(rows, run="new", benchmark=name)["value"] for name in ("Sort", "sort")] == [0.01, 0.03]


@pytest.mark.parametrize(("stem", "expected"), [("threads_", 1), ("q", 1), ("run", 0)])
def test_numbered_files_after_parameter_name_are_benchmarks(stem, expected):
    for run, times in {"old": [1, 1.01, 1.02], "new": [1, 1.01, 1.45]}.items():
        for number, seconds in enumerate(times, 1):
            write_perf_stat(f"{run}/{stem}{number}.txt", seconds)
    assert run_cli("check", "old", "new")[0] == expected


@pytest.mark.parametrize(
    ("name", "text", "expected"),
    [
        ("wrk.txt", "12 threads and 400 connections\nRequests/sec: 748868.53\n", 2),
        ("solver.out", "solved in 12.5 seconds\n", 2),
        ("k6.json", '{"metrics": {"http_req_duration": {"avg": 10.1, "max": 20}}}', 2),
        ("build.log", "Finished in 2.3s\n", 0),
        ("notes.txt", "Each run takes 10 s.\n", 0),
        ("app.out", "solved in 12.5 seconds\n", 0),
    ],
)
def test_result_in_unknown_format_is_unread(name, text, expected):
    for run in ("old", "new"):
        write_perf_stat(f"{run}/app.txt", 1)
        write_file(f"{run}/{name}", text)
    assert run_cli("check", "old", "new")[0] == expected


@pytest.mark.parametrize(
    ("output", "expected"),
    [
        ("Segmentation fault (core dumped)", 1),
        ("run: line 3:  1234 Segmentation fault      ./app", 1),
        ("Workload failed: No such file or directory", 1),
        ("thread 'main' panicked at src/main.rs:2:5:\nindex out of bounds", 1),
        ('Traceback (most recent call last):\n  File "a.py", line 1, in <module>\nValueError: x', 1),
        ('Traceback (most recent call last):\n  File "a.py", line 1\nValueError: x\nretried, done', 0),
    ],
)
def test_fatal_error_before_perf_stat_block(tmp_path, output, expected):
    write_perf_stat("old.txt", 2)
    write_perf_stat("new.txt", 1)
    write_file("new.txt", f"{output}\n\n{(tmp_path / 'new.txt').read_text()}")
    assert run_cli("check", "old.txt", "new.txt")[0] == expected


@pytest.mark.parametrize(("error", "expected"), [("9.57", 0.1), ("0.30", 1.0)])
def test_sum_of_repeated_runs_is_divided_by_run_count(error, expected):
    write_file(
        "stat.txt",
        " Performance counter stats for './app' (10 runs):\n\n"
        f"  1,000.00 msec task-clock  ( +- {error}% )\n  3,000,000,000  cycles  ( +- {error}% )\n\n"
        "  0.1002 +- 0.0003 seconds time elapsed  ( +- 0.30% )\n",
    )
    rows = get_report("counters", "stat.txt")["rows"]
    assert find_row(rows, metric="task-clock")["value"] == approx(expected)


@pytest.mark.parametrize(
    ("old", "new", "expected"), [(60_000_001, 160_000_007, 1), (200, 900.5, 1), (200, 160_000_007, 2)]
)
def test_folded_units_agree_if_totals_are_comparable(old, new, expected):
    write_file("old.folded", f"main;a {old}\nmain;b 400\n")
    write_file("new.folded", f"main;a {new}\nmain;b 400\n")
    assert run_cli("check", "old.folded", "new.folded")[0] == expected


def test_cost_does_not_move_between_interpreted_functions():
    write_file("old.folded", "main (a.py:1);f (a.py:4) 500\nmain (a.py:1);g (a.py:9) 200\n")
    write_file("new.folded", "main (a.py:1);f (a.py:4) 200\nmain (a.py:1);g (a.py:9) 500\n")
    rows = get_report("symbols", "old.folded", "new.folded")["rows"]
    assert find_row(rows, symbol="g (a.py)")["moved_with"] is None


@pytest.mark.parametrize(("second", "run_count"), [(500, 2), (110, 1)])
def test_go_executions_that_disagree_are_runs(second, run_count):
    results = ["".join(f"BenchmarkA-8\t1000\t{base + i} ns/op\n" for i in range(3)) for base in (100, second)]
    write_file("go.txt", "".join(f"goos: linux\npkg: x\n{lines}PASS\nok  \tx\t1.0s\n" for lines in results))
    assert len(get_report("counters", "go.txt")["runs"]) == run_count


def test_secret_name_with_trailing_digit_is_masked():
    write_file("a.env", "APIKEY1=Xx9abcdefgh23\nPASSWORD2=Xx9abcdefgh24\nHOME=/home/a\n")
    assert "abcdefgh" not in run_cli("report", "a.env", "--view", "setup")[1]


def test_profile_total_is_labelled_by_event():
    frames = '"shared": {"frames": [{"name": "main"}]}'
    for run, weight in (("old", 1.5), ("new", 4.5)):
        profile = f'{{"type": "sampled", "unit": "seconds", "samples": [[0]], "weights": [{weight}]}}'
        schema = '"$schema": "https://www.speedscope.app/file-format-schema.json"'
        write_file(f"{run}.json", f'{{{schema}, {frames}, "profiles": [{profile}]}}')
    assert "time is +200% in new" in run_cli("check", "old.json", "new.json")[1]


@pytest.mark.parametrize(
    ("first", "second", "expected"),
    [
        ("With patch:", "Without patch:", 2),
        ("Patched:", "Vanilla:", 2),
        ("After the change:", "Before the change:", 2),
        ("## This PR", "## The main branch", 2),
        ("Without patch:", "With patch:", 0),
        ("debug build", "release build", 0),
        ("commit 1234567", "commit 7654321", 0),
    ],
)
def test_captions_name_runs_and_baseline(tmp_path, first, second, expected):
    write_perf_stat("first.txt", 1.4)
    write_perf_stat("second.txt", 1)
    blocks = [(tmp_path / name).read_text() for name in ("first.txt", "second.txt")]
    write_file("log.txt", f"{first}\n{blocks[0]}{second}\n{blocks[1]}")
    assert run_cli("check", "log.txt")[0] == expected


@pytest.mark.parametrize(
    ("text", "tool"),
    [
        ("% time  seconds  usecs/call  calls  errors syscall\n 60.00  0.0006  10  60  2 read\n", "strace"),
        ("Flat profile:\n\n time  seconds  calls  name\n 33.34  0.02  7208  open\n", "gprof"),
        (" ncalls  tottime  percall  filename:lineno(function)\n 1  0.100  0.100 a.py:1(f)\n", "cProfile"),
    ],
)
def test_text_report_of_other_profiler_is_refused(text, tool):
    write_file("report.txt", text)
    status, _, stderr = run_cli("report", "report.txt")
    assert (status, tool in stderr) == (2, True)


def test_topdown_share_is_weighted_by_slots_of_each_cpu():
    write_file(
        "stat.txt",
        " Performance counter stats for 'system wide':\n\n"
        "CPU0  9,000,000  TOPDOWN.SLOTS  #  60.0 %  tma_retiring\n"
        "CPU1  1,000,000  TOPDOWN.SLOTS  #  10.0 %  tma_retiring\n\n"
        "  1.000000000 seconds time elapsed\n",
    )
    assert find_row(get_report("counters", "stat.txt")["rows"], metric="tma_retiring")["value"] == approx(55)


def test_single_go_sub_benchmarks_with_different_numbers_do_not_pair(tmp_path):
    for run, size in (("old", 20), ("new", 10)):
        (tmp_path / f"{run}.txt").write_text(f"goos: linux\nBenchmarkA/size-{size} 100 {size}00 ns/op\n")
    assert run_cli("check", tmp_path / "old.txt", tmp_path / "new.txt")[0] == 2
