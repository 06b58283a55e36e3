"""Tables whose misreading would change a verdict. All fixtures are synthetic; " / " is a newline."""

import pytest
from pytest import approx

from perfdive.model import InputError
from tests.support import find_row, get_report, run_cli
from tests.support.tables import get_values, list_notices, load_table


def join_lines(text):
    return text.replace(" / ", "\n") + "\n"


def load_lines(text):
    return load_table(join_lines(text))


def list_names(dataset, column):
    return dataset.measurements[column].unique(maintain_order=True).to_list()


def list_ambiguities(dataset):
    return [notice.text for notice in dataset.notices if notice.kind == "ambiguous"]


@pytest.mark.parametrize(("value", "status"), [("1.534", 2), ("1.5340", 0), ("1534", 1), ("900.534", 0)])
def test_thousands_separator_across_files_is_not_an_improvement(tmp_path, value, status):
    for run, text in (("old", "987"), ("new", value)):
        (tmp_path / f"{run}.csv").write_text(f"benchmark,time_ms\na,{text}\n")
    assert run_cli("check", tmp_path / "old.csv", tmp_path / "new.csv")[0] == status


@pytest.mark.parametrize(
    ("text", "is_ambiguous"),
    [
        ("benchmark,old,new / a,987 ms,1.534 ms", True),
        ("benchmark,old,new / a,1.534 ms,987 ms", True),
        ("benchmark;old;new / a;987;1,534", True),
        ("benchmark\told\tnew / a\t2\t1,534", True),
        ("build,repetition,time_ms / old,1,987 / old,2,990 / new,1,985 / new,2,991 / new,3,1.534", True),
        ("benchmark\told\tnew / a\t987\t1,534", False),
        ("benchmark,old,new / a,2,1.534", False),
        ("benchmark,old,new / a,987 ms,1.534 s", False),
        ("benchmark,old,new / a,987,1.534 / b,0.25,0.5", False),
    ],
)
def test_value_whose_other_reading_fits_better_has_no_verdict(tmp_path, text, is_ambiguous):
    (tmp_path / "results.txt").write_text(join_lines(text))
    row = get_report("counters", tmp_path / "results.txt")["rows"][1]
    expected = "may have a thousands separator in one run: write 1534 or 1.5340" if is_ambiguous else None
    assert (row["doubt"], row["verdict"] is None) == (expected, is_ambiguous)


CHECKS = {
    "functions as runs": ("function,time_ms / parse,100 / emit,50", 2),
    "URLs as runs": ("url,time_ms / index.html,100 / about.html,50", 2),
    "compilers as runs": ("compiler,time_ms / gcc,100 / clang,50", 0),
    "sides under name": ("name,time_ms / old,100 / new,50", 0),
    "time of day": ("benchmark,build,time,latency_ms / a,old,10:15:02,10 / a,new,10:16:02,40", 1),
    "unix time": ("benchmark,build,time,latency_ms / a,old,1767225600,10 / a,new,1767225700,40", 1),
    "fixed duration": ("benchmark,build,elapsed_s,ops_per_sec / a,old,10.0,1000 / a,new,10.0,400", 1),
    "fixed duration, count": ("build,time (s),requests / old,30.01,90000 / new,30.02,30000", 1),
    "fixed work": ("build,time_s,MB/s / old,10.0,100 / new,20.0,100", 1),
    "baseline row": ("benchmark,build,time_ms / a,feature,200 / a,main,100", 1),
    "baseline column": ("benchmark,candidate (ms),baseline (ms) / a,200,100 / b,200,100", 1),
    "unknown status": ("benchmark,build,time_ms,status / a,old,100,ok / a,new,20,SIGSEGV", 1),
    "error column": ("benchmark,build,time_ms,error / a,old,100, / a,new,20,segmentation fault", 1),
    "parameter": ("build,time_ms,fanout / old,10,2 / old,100,16 / new,20,2 / new,100,16", 1),
    "row unit": ("benchmark,old (ms),new (ms) / parse,100,101 / throughput (MB/s),500,250", 1),
    "row unit only": ("benchmark,old,new / latency (ms),10,25 / throughput (ops/s),500,500", 1),
    "thousands": ("benchmark\told (ms)\tnew (ms) / a\t987\t1.534 / b\t987\t990", 2),
    "lone query": ("query,time_ms / Q1,120 / Q2,950 / Q3,40", 2),
    "sides as captions": (
        "Before: / threads,time_s / 1,8.0 / 2,4.0 /  / After: / threads,time_s / 1,16.0 / 2,8.0",
        1,
    ),
    "totals": ("test,build,time / a,old,1 / b,old,2 / Total,old,3 / a,new,1 / b,new,2 / Total,new,3", 0),
    "fixed duration, latency": ("build,elapsed_s,qps,p99_ms / old,10.0,500,4.0 / new,10.0,500,9.0", 1),
    "concatenated": (
        "\ufeffbenchmark,build,time_ms / a,old,100 / \ufeffbenchmark,build,time_ms / a,new,200",
        1,
    ),
    "descending versions": ("version,time_ms / v2.0,20 / v1.0,10", 2),
    "column of errors": ("test,v1,v2,v3 / a,10 ms,10 ms,did not finish / b,9 ms,9 ms,killed (OOM)", 2),
    "error header": ("size,build,time_ms,error / 5,old,3.1, / 5,new,1.0,bad input", 1),
    "clean": ("benchmark,build,time_ms,status,error / a,main,100.0,PASS, / a,feature,100.1,PASS,", 0),
}


@pytest.mark.parametrize("name", CHECKS)
def test_check_exit_status(tmp_path, name):
    text, expected_status = CHECKS[name]
    path = tmp_path / "results.csv"
    path.write_text(join_lines(text))
    status, out, err = run_cli("check", path)
    assert status == expected_status, out + err


@pytest.mark.parametrize(
    ("text", "metrics", "is_ambiguous"),
    [
        ("build,time,latency_ms / a,1767225600123,10 / b,1767225700456,40", ["latency_ms"], False),
        ("build,start_time,ops/s / a,1767225600.5,10 / b,1767225700.5,40", ["ops/s"], False),
        ("build,created_at,time_ms / a,17672,10 / b,17673,40", ["time_ms"], False),
        ("build,time,latency_ms / a,2026/01/02 10:15,10 / b,2026/01/02 10:16,40", ["latency_ms"], False),
        ("time_s,latency_ms / 1,10 / 2,11 / 3,10 / 4,12", ["latency_ms"], False),
        ("build,time_ns,cycles / a,1767225600,10 / b,1967225700,40", ["time_ns", "cycles"], False),
        ("build,time,ops/s / a,00:01:10,10 / b,00:02:10,5", ["time", "ops/s"], False),
        ("build,time,rss / a,10:15:02,10 / b,10:16:02,40", ["time", "rss"], True),
        ("time,rss / 1767225600,10 / 1767225700,11", ["rss"], True),
        ("date,time_ms / 2026-01-01,10 / 2026-02-01,11 / 2026-03-01,14", ["time_ms"], True),
    ],
)
def test_timestamps_are_not_metrics(text, metrics, is_ambiguous):
    dataset = load_lines(text)
    assert (list_names(dataset, "metric"), bool(list_ambiguities(dataset))) == (metrics, is_ambiguous)


@pytest.mark.parametrize(
    ("durations", "direction"), [((30.01, 30.02), 1), ((30, 60), None), ((1.2, 1.2), None)]
)
def test_completed_work_has_a_direction_only_beside_a_fixed_duration(durations, direction):
    dataset = load_lines("build,time_s,requests / a,{},900 / b,{},300".format(*durations))
    assert get_values(dataset, "metric", field="direction")["requests"] == [direction] * 2


@pytest.mark.parametrize(
    ("names", "baseline"),
    [
        ("my-fix master", "master"),
        ("treatment control", "control"),
        ("main old", "old"),
        ("gcc-patched gcc-base", "gcc-base"),
        ("candidate v1.2", "v1.2"),
        ("new current", "current"),
        ("bert-large bert-base", "bert-large"),
        ("gcc clang", "gcc"),
    ],
)
def test_run_names_identify_the_baseline(names, baseline):
    first, second = names.split()
    assert load_lines(f"build,time / {first},2 / {second},1").runs[0] == baseline
    assert load_lines(f"benchmark,{first},{second} / a,2,1").runs[0] == baseline


@pytest.mark.parametrize(
    ("header", "success", "failure"),
    [
        ("status", "done", "Killed by OOM"),
        ("status", "200", "503"),
        ("Status", "✅ Pass", "❌"),
        ("run_status", "OK", "TLE"),
        ("state", "COMPLETED", "CANCELLED"),
        ("result", "pass", "wrong answer"),
        ("is_valid", "True", "False"),
        ("success", "1", "0"),
        ("timed_out", "false", "true"),
        ("error", "None", "timeout"),
        ("error_message", "", "out of memory"),
        ("signal", "0", "11"),
    ],
)
def test_status_other_than_a_known_success_is_a_failure(header, success, failure):
    dataset = load_lines(f"build,exit_code,time,{header} / a,0,5,{success} / b,0,1,{failure}")
    assert get_values(dataset, "run", field="failure") == {"a": None, "b": f"{header} {failure}"}


def test_rare_error_in_a_long_table_is_a_failure():
    rows = [f"case{index},5,{'crash' if index == 501 else 0}" for index in range(1000)]
    failures = load_lines(" / ".join(["benchmark,time,error", *rows])).measurements.drop_nulls("failure")
    assert failures["benchmark"].to_list() == ["case501"]


@pytest.mark.parametrize(
    ("row", "failure"), [("status,ok,SIGSEGV", "status SIGSEGV"), ("exit code,0,139", "exit code 139")]
)
def test_status_row_fails_its_run(row, failure):
    dataset = load_lines(f"metric,old,new / time,5,1 / {row}")
    assert get_values(dataset, "run", field="failure") == {"old": None, "new": failure}


def test_failure_beside_several_runs_is_ambiguous():
    assert list_notices(load_lines("test,old,new,status / a,5,5,ok / b,5,1,SIGSEGV")) == [("ambiguous", 3)]
    assert list_notices(load_lines("test,old,new,status / a,5,5,same / b,5,1,improved")) == []


@pytest.mark.parametrize(
    ("text", "runs", "benchmarks"),
    [
        ("time_ms,fanout / 10,2 / 11,16 / 12,128", ["fanout=2", "fanout=16", "fanout=128"], [""]),
        ("time_ms,alpha / 10,0.9 / 90,0.1", ["alpha=0.9", "alpha=0.1"], [""]),
        ("build,time,k2 / old,10,1 / old,12,2 / new,11,1 / new,12,2", ["old", "new"], ["k2=1", "k2=2"]),
        (
            "build,trial,time,q / old,1,10,5 / old,1,12,6 / new,1,11,5 / new,1,12,6",
            ["old", "new"],
            ["q=5", "q=6"],
        ),
        (
            "build,time,chunk_kb / old,10,4 / old,12,64 / new,11,4 / new,12,64",
            ["old", "new"],
            ["chunk_kb=4", "chunk_kb=64"],
        ),
        ("config,n,time / old,1,10 / old,2,20 / new,1,11 / new,2,21", ["old", "new"], ["n=1", "n=2"]),
        ("build,trial,time,gcs / a,1,10,2 / a,2,11,3 / b,1,11,3 / b,2,10,2", ["a", "b"], [""]),
        ("build,time,gcs / a,10,21 / a,11,23 / b,11,22 / b,10,25", ["a", "b"], [""]),
        ("build,time,retries / a,10,0 / a,11,1 / b,10,1 / b,11,0", ["a", "b"], [""]),
        (
            "build,time,note / old,9,warm / old,12,cold / new,9,warm / new,20,cold",
            ["old", "new"],
            ["warm", "cold"],
        ),
        (
            "matrix_id,build,time / 1,old,9 / 2,old,12 / 1,new,9 / 2,new,9",
            ["old", "new"],
            ["matrix_id=1", "matrix_id=2"],
        ),
        ("config,base (ms),simd (ms) / mono,2,1 / stereo,4,2", ["base", "simd"], ["mono", "stereo"]),
        (
            "heads,seq,base (ms),simd (ms) / 4,8,2,1 / 4,9,4,2",
            ["base", "simd"],
            ["heads=4 seq=8", "heads=4 seq=9"],
        ),
        ("step,old (ms),new (ms) / a,2,1 / b,4,2 / Average,3,1.5", ["old", "new"], ["a", "b"]),
        ("time_ms,version / 10,1.1 / 12,1.2", ["1.1", "1.2"], [""]),
        ("query_id,time_ms / 1,10 / 2,12", [""], ["query_id=1", "query_id=2"]),
        ("endpoint,latency_ms / a,10 / b,90", [""], ["a", "b"]),
        ("input,time_ms / old,10 / new,90", ["old", "new"], [""]),
        ("name,parse,link / old,1,2 / new,2,3", ["old", "new"], [""]),
    ],
)
def test_only_identical_work_is_pooled(text, runs, benchmarks):
    dataset = load_lines(text)
    assert (list(dataset.runs), list_names(dataset, "benchmark")) == (runs, benchmarks)
    assert not list_ambiguities(dataset)


def test_pooled_rows_that_disagree_beyond_noise_are_ambiguous():
    (cause,) = list_ambiguities(load_lines("build,time_ms,note / a,10,small / a,100,medium / a,1000,large"))
    assert "'time_ms' ranges from 10 to 1000" in cause
    assert not list_ambiguities(load_lines("build,time_ms / a,100 / a,10 / a,11"))  # one cold start
    assert not list_ambiguities(load_lines("build,repetition,time_ms / a,1,10 / a,2,100"))


@pytest.mark.parametrize(
    ("captions", "benchmarks"),
    [
        (["Grid: 64\n\nRaw numbers", "Grid: 256\n\nRaw numbers"], ["Grid: 64", "Grid: 256"]),
        (["# x\n## f", "## g", "# y\n## f", "## g"], ["x/f", "x/g", "y/f", "y/g"]),
        (["N=1\nRead", "Write", "N=2\nRead", "Write"], ["N=1/Read", "N=1/Write", "N=2/Read", "N=2/Write"]),
        (["## f\n### Run 1", "### Run 2", "## g\n### Run 1"], ["f", "g"]),
        (["## Results\nWith LTO", "## Results\nWithout LTO"], ["With LTO", "Without LTO"]),
        (["Started 10:00:01", "Started 10:00:09"], [""]),
        (["x" * 70 + "1", "x" * 70 + "2"], ["x" * 60 + " #1", "x" * 60 + " #2"]),
    ],
)
def test_tables_under_different_captions_are_not_pooled(captions, benchmarks):
    dataset = load_table("".join(f"{caption}\nbuild,time\na,1\nb,2\n\n" for caption in captions))
    assert list_names(dataset, "benchmark") == benchmarks


@pytest.mark.parametrize(
    ("text", "column", "names"),
    [
        ("build,time_ms / old,100 / new,101 / Average,100.5 / Std dev,0.7", "run", ["old", "new"]),
        ("build,time_ms / Total,201 / old,100 / new,101", "run", ["old", "new"]),
        ("run,time / 1,4 / 2,6 / Mean,5 / Min,4 / Max,6", "value", [4, 6]),
        ("trial,old,new / 1,4,5 / 2,6,7 / Mean,5,6", "run", ["old", "new"]),
        ("test,time / a,1.0 / b,2.0 / c,6.0 / Mean,3.0 / Max,6.0", "benchmark", ["a", "b", "c"]),
        ("test,time / a,1.0 / b,4.0 / **Geomean**,2.0 / c,9.0", "benchmark", ["a", "b", "c"]),
        (
            "test,time / sort,3.1 / sum,1.2 / dot,2.4 / max,3.1 / mean,1.3",
            "benchmark",
            ["sort", "sum", "dot", "max", "mean"],
        ),
        (
            "pooling,time / none,1.0 / strided,4.0 / max,2.0 / avg,3.0",
            "run",
            ["none", "strided", "max", "avg"],
        ),
        (
            "counter,a,b / time (ms),100,110 / cycles,300,330 / Total,400,440",
            "metric",
            ["time (ms)", "cycles"],
        ),
        (
            "phase,old,new / parse,1 s,2 s / link,2 s,2 s / total,3 s,4 s",
            "metric",
            ["parse", "link", "total"],
        ),
    ],
)
def test_only_real_aggregate_rows_are_skipped(text, column, names):
    assert list_names(load_lines(text), column) == names


@pytest.mark.parametrize(
    ("text", "is_ambiguous"),
    [
        ("benchmark,old (ms),new (s) / parse (ms),100,0.1", True),
        ("benchmark,old (ms),new (ms) / read throughput,500,250", True),
        ("name,foo,bar / x,1,2 / y,3,4", True),
    ],
)
def test_guess_that_could_change_a_verdict_is_ambiguous(text, is_ambiguous):
    assert bool(list_ambiguities(load_lines(text))) == is_ambiguous


def test_unit_of_a_benchmark_row_overrides_that_of_its_column():
    dataset = load_lines("benchmark,old (ms),new (ms) / copy_kb,1,1 / sort (B),1,1 / read (MB/s),5,2")
    assert get_values(dataset, "benchmark") == {
        "copy_kb": [1e-3] * 2,
        "sort (B)": [1e-3] * 2,
        "read (MB/s)": [5e6, 2e6],
    }


@pytest.mark.parametrize("cell", ["**3.0 ± 0.8**", "**3.0** ± 0.8", "__3.0 ± 0.8__", "<b>3.0</b> ± 0.8"])
def test_bold_mean_keeps_its_deviation_and_range(cell):
    dataset = load_lines(
        f"| build | Mean [ms] | Min [ms] | Max [ms] | / |-|-|-|-| / | a | {cell} | 2.7 | **19.4** |"
    )
    assert dataset.measurements.select("value", "stddev", "min", "max").row(0) == approx(
        (3e-3, 8e-4, 2.7e-3, 0.0194)
    )


@pytest.mark.parametrize(
    ("header", "old_rows", "new_rows", "expected_status"),
    [
        ("elapsed_s,ops_per_sec", "10.3,1000", "10.3,400", 1),
        ("time_s,requests", "30.0,1000", "30.0,400", 1),
        ("time_s,MB/s", "10.0,100", "20.0,100", 1),
        ("time_ms,fanout", "10,2 / 100,16 / 1000,128", "20,2 / 100,16 / 2000,128", 1),
        ("query,time_ms", "Q1,120 / Q2,950", "Q1,120 / Q2,1950", 1),
        ("benchmark,time_ms", "a,987 / b,900", "a,1.534 / b,900", 2),
    ],
)
def test_check_exit_status_with_one_file_per_run(tmp_path, header, old_rows, new_rows, expected_status):
    for name, rows in (("old.csv", old_rows), ("new.csv", new_rows)):
        (tmp_path / name).write_text(join_lines(f"{header} / {rows}"))
    status, out, err = run_cli("check", tmp_path / "old.csv", tmp_path / "new.csv")
    assert status == expected_status, out + err


def test_table_with_mostly_malformed_rows_is_refused():
    with pytest.raises(InputError, match=r"input:4: .*most rows \(20\) are malformed"):
        load_table("build,time\na,1\nb,2\n" + "1,2,3,4\n" * 20)


def test_time_column_of_ranges_is_unread():
    assert list_notices(load_lines("build,rss,latency / a,5,10-20 ms / b,5,30-40 ms")) == [("unread", 1)]


@pytest.mark.parametrize(
    ("text", "verdict"),
    [
        ("benchmark,run,allocations (allocs/op) / a,old,300 / a,new,600", "worse"),
        ("benchmark,run,gc [allocations per call] / a,old,300 / a,new,600", "worse"),
        ("benchmark,run,hash (cycles/byte) / a,old,600 / a,new,300", "better"),
        ("benchmark,old (allocs/op),new (allocs/op) / a,300,600", "worse"),
        ("metric,old,new / parse (allocs/op),300,600", "worse"),
        ("benchmark,run,CPI (cycles/instruction) / a,old,1.25 / a,new,2.55", "changed"),
        ("benchmark,run,cycles per instruction / a,old,1.25 / a,new,2.55", "changed"),
    ],
)
def test_cost_per_item_in_brackets_has_a_direction(tmp_path, text, verdict):
    path = tmp_path / "results.csv"
    path.write_text(join_lines(text))
    assert find_row(get_report("counters", path)["rows"], run="new")["verdict"] == verdict


@pytest.mark.parametrize(
    ("line", "is_unread"),
    [
        ("Requests/sec: 748868.53", True),
        ("Transfer/sec:    606.33MB", True),
        ("Overall score = 1234", True),
        ("p99 latency: 12.5 ms", True),
        ("Copy: 12.5 GB/s", True),
        ("Target requests/sec: 1000", False),
        ("Threads: 12", False),
        ("Latency: lower is better", False),
    ],
)
def test_result_outside_the_table_is_unread(line, is_unread):
    text = "  Thread Stats   Avg      Stdev\n    Latency   635.91us    0.89ms\n\n"
    assert (("unread", 4) in list_notices(load_table(f"{text}{line}\n"))) == is_unread
