"""asv, github-action-benchmark and history tables. The corpus values were read with asv, Node.js and awk."""

import json

import pytest

from perfdive.loaders import load
from perfdive.loaders.formats.parsing.commits import parse_dates
from perfdive.model import InputError
from tests.support import find_row, get_corpus_path, get_report, run_cli
from tests.support.histories import get_date, get_hash, get_history_rows, list_changes


def load_history(path):
    return load(path, history=True).history


def list_values(history, *columns):
    return history.data.measurements.select(*columns, "value").rows()


@pytest.mark.parametrize(
    ("path", "commit_count", "commit", "benchmark", "value"),
    [
        ("asv-v2/uxarray", 40, "b986ef3@GH", "time_n_nodes_per_face('480km')", 5.401065442666856e-06),
        ("asv-v1/flowkit", 60, "90de581", "'mode', True, True)", 128.5),
        (
            "github-action-benchmark/markdown-it-py/data.js",
            75,
            "e717248",
            "markdown_it_py",
            4.736335001080673,
        ),
        ("github-action-benchmark/eleven-suites/data.js", 8, "45cba09", "bench_fib_10", 159.39e-9),
        ("csv/hisab-bench-history.csv", 33, "e1f8f4c", "vec3_add:", 189000e-9),
        ("csv/perfherder-4975396.csv", 273, "1f258dd", "webrender", 1.3856),
        ("csv/otava-sample.csv", 10, "aaa0", "", 154023),
        ("per-commit-json/bpfilter", 40, "0c29423", "loadChainLargeSet/100000/iterations:10", 0.504897),
    ],
)
def test_corpus_history_has_known_value(path, commit_count, commit, benchmark, value):
    history = load(get_corpus_path(f"history/{path}")).history
    assert history.runs["commit"].n_unique() == commit_count
    rows = list_values(history, "run", "benchmark")
    values = [actual for run, name, actual in rows if run.startswith(commit) and name.endswith(benchmark)]
    assert values[0] == pytest.approx(value, rel=1e-5)


def write_asv(root, results_by_commit, **fields):
    (root / "lab").mkdir()
    (root / "lab/machine.json").write_text('{"machine": "lab"}')
    (root / "benchmarks.json").write_text('{"a.track_size": {"unit": "KiB"}, "version": 2}')
    for index, results in enumerate(results_by_commit):
        document = {"commit_hash": get_hash(index), "date": 1767225600000 + index * 1000, "results": results}
        document |= {"params": {"machine": "lab"}, "env_name": "py", **fields}
        (root / f"lab/{get_hash(index)[:8]}-py.json").write_text(json.dumps(document))
    return root


def test_asv_2_expands_parameters_with_the_last_fastest(tmp_path):
    results = {
        "a.time_sort": [[1, None, float("nan"), 4], [["1", "2"], ["'x'", "'y'"]]],
        "a.track_size": [[2]],
    }
    history = load_history(
        write_asv(tmp_path, [results], version=2, result_columns=["result", "params", "version"])
    )
    assert list_values(history, "benchmark", "unit", "failure") == [
        ("a.time_sort(1, 'x')", "s", None, 1),
        ("a.time_sort(1, 'y')", "s", "asv recorded no result", None),
        ("a.time_sort(2, 'y')", "s", None, 4),
        ("a.track_size", "B", None, 2048),
    ]


def test_asv_1_has_numbers_nulls_and_objects(tmp_path):
    results = {"a.time_a": 0.5, "a.time_b": None, "a.peakmem_c": {"result": [7, 8], "params": [["1", "2"]]}}
    assert list_values(load_history(write_asv(tmp_path, [results], version=1)), "benchmark", "unit") == [
        ("a.time_a", "s", 0.5),
        ("a.time_b", "s", None),
        ("a.peakmem_c(1)", "B", 7),
        ("a.peakmem_c(2)", "B", 8),
    ]


def test_asv_marks_a_new_benchmark_version_and_skips_a_malformed_file(tmp_path):
    results = [{"a.time_a": [[1], [], version]} for version in "aab"] + [{"a.time_a": [[1, 2], [], "b"]}]
    history = load_history(
        write_asv(tmp_path, results, version=2, result_columns=["result", "params", "version"])
    )
    assert history.data.measurements["note"].to_list() == [None, None, "the benchmark's code changed"]
    assert "2 results for 1 parameter combinations" in history.data.notices[0].text


@pytest.mark.parametrize(("slowdown", "expected_status"), [(1, 0), (1.1, 2), (1.3, 1), (9, 1)])
@pytest.mark.parametrize("version", [1, 2])
def test_asv_samples_confirm_a_large_slowdown(tmp_path, version, slowdown, expected_status):
    values = [1 + index % 3 / 1000 for index in range(12)] + [slowdown]
    results = [
        [[value], [10]] if version == 2 else {"result": [value], "stats": [{"repeat": 10}]}
        for value in values
    ]
    columns = {"result_columns": ["result", "stats_repeat"]} if version == 2 else {}
    write_asv(tmp_path, [{"a.time_a": result} for result in results], version=version, **columns)
    assert run_cli("check", tmp_path, "--history", tmp_path)[0] == expected_status


def write_data_js(path, benches_by_commit, tool="go"):
    entries = [
        {"commit": {"id": get_hash(index), "timestamp": get_date(index)}, "tool": tool, "benches": benches}
        for index, benches in enumerate(benches_by_commit)
    ]
    path.write_text(f"window.BENCHMARK_DATA = {json.dumps({'entries': {'Suite': entries}})};\n")
    return path


def test_data_js_lists_each_go_metric_once_in_base_units(tmp_path):
    first = [
        {"name": "Fib", "value": 1500, "unit": "ns/op\t  64 B/op"},
        {"name": "Fib - ns/op", "value": 1500, "unit": "ns/op"},
        {"name": "Fib - B/op", "value": 64, "unit": "B/op"},
    ]
    path = write_data_js(tmp_path / "data.js", [first, [{"name": "Fib", "value": 2, "unit": "us"}]])
    assert list_values(load_history(path), "benchmark", "metric") == [
        ("Fib", "time", pytest.approx(1.5e-6)),
        ("Fib", "memory", 64),
        ("Fib", "time", pytest.approx(2e-6)),
    ]


def test_data_js_takes_the_direction_of_a_custom_tool(tmp_path):
    benches = [[{"name": "hits", "value": 90 if index < 6 else 70, "unit": "%"}] for index in range(12)]
    assert list_changes(write_data_js(tmp_path / "data.js", benches, "customBiggerIsBetter")) == [
        (get_hash(6), "worse")
    ]


def test_data_js_with_code_is_refused(tmp_path):
    (path := tmp_path / "data.js").write_text("window.BENCHMARK_DATA =\n  loadResults()\n")
    with pytest.raises(InputError, match=r"data\.js:2: invalid JSON"):
        load(path)


def write_table(path, header, rows):
    path.write_text("\n".join([header, *rows, ""]))
    return path


def test_table_keeps_numeric_hashes_and_joins_short_ones(tmp_path):
    rows = ["0123456,sort,1", "1234e56,sort,2", f"{get_hash(0)[:7]},sort,3", f"{get_hash(0)},sort,4"]
    history = load_history(write_table(tmp_path / "h.csv", "commit,benchmark,time_ms", rows))
    assert history.runs["commit"].to_list() == ["0123456", "1234e56", get_hash(0)]
    assert history.data.measurements["repetition"].to_list() == [0, 0, 0, 1]


def test_table_separates_parameters_and_machines_but_not_repetitions(tmp_path):
    rows = [
        f"{get_hash(index)},{host},sort,{threads},{trial},{8 / threads + trial},{trial / 10}"
        for index in range(9)
        for host in "ab"
        for threads in (1, 4)
        for trial in range(3)
    ]
    path = write_table(tmp_path / "h.csv", "sha,host,test,threads,trial,time (s),stddev", rows)
    assert [
        (row["benchmark"], row["machine"], row["n"], row["value"]) for row in get_history_rows("series", path)
    ] == [(f"sort/threads={threads}", host, 9, value) for host in "ab" for threads, value in ((1, 9), (4, 3))]


def test_wide_table_is_ordered_by_date_and_reports_invalid_cells(tmp_path):
    cells = {3: "timeout", 4: "oops", 5: ""}
    rows = [f"{index + 1:02}/01/2026,{cells.get(index, index)},7" for index in reversed(range(14))]
    report = get_report("history", write_table(tmp_path / "h.csv", "date,resize (ms),decode (ms)", rows))
    resize = find_row(report["rows"], level="series", benchmark="resize")
    assert (resize["commit"], resize["n"], resize["value"]) == ("14/01/2026", 11, pytest.approx(0.013))
    assert report["warnings"] == [f"{tmp_path}/h.csv:11: 'oops' is not a number; it is skipped"]


@pytest.mark.parametrize(
    ("header", "row"),
    [
        ("timestamp,latency_ms", "2026-01-01T10:00:{index:02},5"),
        ("date,build,time_ms", "2026-01-{index:02},{side},5"),
        ("benchmark,time", "b{index},17000000{index:02}"),
    ],
)
def test_time_series_and_two_sided_tables_are_not_histories(tmp_path, header, row):
    rows = [row.format(index=index, side=("old", "new")[index % 2]) for index in range(1, 21)]
    assert load(write_table(tmp_path / "t.csv", header, rows)).history is None


@pytest.mark.parametrize(
    "text",
    [
        "2026.03.14 3:00:00 +0100",
        "2026-03-14T02:00:00Z",
        "14/03/2026 2:00 AM",
        "3/14/26 2:00",
        "1773453600",
        "14-Mar-26 02:00",
        "March 14, 2026 2:00 AM",
        "1773453600000",
        "Sat Mar 14 03:00:00 2026 +0100",
    ],
)
def test_date_spellings_name_one_instant(text):
    assert parse_dates([text])[text].timestamp() == 1773453600


def test_serial_dates_and_a_total_row_of_a_spreadsheet(tmp_path):
    path = tmp_path / "history.csv"
    path.write_text("date,commit,time (s)\n46086.427083,abc1234,1\n46087.427083,def5678,2\nTotal,,3\n")
    assert load(path, history=True).notices == ()
    rows = get_report("history", path)["rows"]
    assert [(row["date"], row["n"]) for row in rows] == [("2026-03-06T10:15:00+00:00", 2)]


@pytest.mark.parametrize("extreme", ["1e-320", "1e308", "-1e308"])
def test_extreme_value_does_not_overflow(tmp_path, extreme):
    path = tmp_path / "history.csv"
    values = [5, 5, extreme, 5, 5, 5, 5, 5, 5]
    path.write_text("commit,score\n" + "".join(f"{get_hash(i)},{value}\n" for i, value in enumerate(values)))
    status, output, _ = run_cli("report", path, "--view", "history")
    assert status == 0 and "score" in output
    assert [(row["value"], row["change_count"]) for row in get_history_rows("series", path)] == [(5, 0)]


def write_constant_data_js(path, tool, benches):
    return write_data_js(
        path, [[dict(zip(("name", "value", "unit"), bench, strict=True)) for bench in benches]] * 9, tool
    )


def format_go_result(slowdown):
    return "pkg: example.org/app\n" + f"BenchmarkSort/n=8-4\t100\t{500 * slowdown} ns/op\n" * 3


def format_jmh_result(slowdown):
    metric = {"score": 500 / slowdown, "scoreUnit": "ops/s", "rawData": [[500 / slowdown] * 3]}
    entry = {"jmhVersion": "1.37", "benchmark": "app.B.sort", "mode": "thrpt", "params": {"n": "8", "k": "2"}}
    return json.dumps([entry | {"primaryMetric": metric, "secondaryMetrics": {}}])


def format_pytest_result(slowdown):
    stats = {"data": [0.001, 0.001, 0.004 * slowdown], "median": 0.001, "rounds": 3}
    benchmarks = [{"name": "test_sort", "fullname": "t.py::test_sort", "stats": stats}]
    return json.dumps({"machine_info": {}, "commit_info": {}, "benchmarks": benchmarks})


def format_custom_result(slowdown):
    return json.dumps([{"name": "bundle", "unit": "KB", "value": 500 * slowdown, "extra": "{gzip}"}])


@pytest.mark.parametrize(
    ("tool", "bench", "format_result"),
    [
        ("go", ("BenchmarkSort/n=8", 500, "ns/op"), format_go_result),
        ("go", ("BenchmarkSort/n=8 (example.org/app)", 500, "ns/op"), format_go_result),
        ("jmh", ('app.B.sort ( {"n":"8","k":"2"} )', 500, "ops/s"), format_jmh_result),
        ("pytest", ("t.py::test_sort", 500, "iter/sec"), format_pytest_result),
        ("customSmallerIsBetter", ("bundle", 500, "KB"), format_custom_result),
    ],
)
def test_harness_output_is_gated_against_data_js(tmp_path, tool, bench, format_result):
    history, new = write_constant_data_js(tmp_path / "data.js", tool, [bench]), tmp_path / "new"
    for slowdown, expected_status in ((1, 0), (2, 1)):
        new.write_text(format_result(slowdown))
        assert run_cli("check", new, "--history", history)[0] == expected_status


def test_data_js_omits_google_benchmark_aggregates(tmp_path):
    values = {
        "a": 1,
        "a_mean": 1,
        "a_stddev": 9,
        "b_mean": 3,
        "b_median": 2,
        "b_stddev": 9,
        "rolling_mean": 4,
    }
    benches = [(name, value, "s/iter") for name, value in values.items()]
    history = load_history(write_constant_data_js(tmp_path / "data.js", "googlecpp", benches))
    assert set(list_values(history, "benchmark")) == {("a", 1), ("b", 2), ("rolling_mean", 4)}
