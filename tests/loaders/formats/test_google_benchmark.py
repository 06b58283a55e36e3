"""Google Benchmark, on synthetic samples and on the corpus."""

import json

import pytest
from pytest import approx

from perfdive.model import InputError
from tests.support.counter_formats import (
    check_mutations,
    check_truncations,
    get_parse_warnings,
    get_rows,
    get_settings,
    get_values,
    load_corpus_file,
    load_text,
)

CONTEXT = {"date": "2030-01-01", "executable": "./bench", "num_cpus": 4, "mhz_per_cpu": 900, "load_avg": [1]}
CSV = """Running ./bench
name,iterations,real_time,cpu_time,time_unit,bytes_per_second,items_per_second,label,error_occurred,error_message,"n"
"sort/1,2",900,2.5,2.25,us,1e+06,,,,,100
"sort/1,2",900,3.5,3.25,us,2e+06,,,,,100
"sort/1,2_mean",2,3,2.75,us,1.5e+06,,,,,100
"sort/1,2_stddev",2,0.7,0.7,us,7e+05,,,,,0
"sort/1,2_cv",2,0.23,0.25,,0.47,,,,,0
"only_mean",7,5,5,ms,,,,,,100
"only_stddev",7,1,1,ms,,,,,,100
"gpu",,,,,,,,true,"no device, sorry"
"""


def create_entry(name, time, **extra):
    return {"name": name, "iterations": 50, "real_time": time, "cpu_time": time, "time_unit": "ms", **extra}


def create_aggregate(name, kind, time):
    return create_entry(
        f"{name}_{kind}", time, run_name=name, run_type="aggregate", aggregate_name=kind, repetitions=5
    )


def create_document(*entries):
    return json.dumps({"context": CONTEXT, "benchmarks": entries}, indent=1)


SAMPLE = create_document(
    create_entry("a", 12, threads=1, bytes_per_second=55, misses=7),
    create_entry("a", 14000, time_unit="us"),
    create_aggregate("a", "mean", 13),
    *(
        create_aggregate("b", kind, time)
        for kind, time in (("mean", 5), ("median", 4), ("stddev", 1), ("cv", 0.2))
    ),
    {"name": "a_BigO", "run_name": "a", "aggregate_name": "BigO", "cpu_coefficient": 2.0},
    create_entry("c", 0, error_occurred=True, error_message="no device"),
    create_entry("d", 0, skipped=True, skip_message="no AVX"),
    create_entry("geometric_mean", 3),
)


def load_results(text):
    return load_text("google_benchmark", text)


def test_repetitions_counters_and_context():
    dataset = load_results("Running ./bench\n" + SAMPLE)
    assert get_values(dataset, "real_time", benchmark="a") == approx([0.012, 0.014])
    assert get_values(dataset, "real_time", benchmark="geometric_mean") == [0.003]
    assert set(dataset.measurements["metric"]) == {"real_time", "cpu_time", "bytes_per_second", "misses"}
    assert [(row["unit"], row["direction"]) for row in get_rows(dataset, "bytes_per_second")] == [("B/s", 1)]
    assert get_settings(dataset)["command"] == ("./bench", "setting")
    assert {key for key, (_, role) in get_settings(dataset).items() if role == "noise"} == {
        "date",
        "mhz_per_cpu",
        "load_avg.0",
    }


def test_aggregates_alone_are_a_summary():
    (row,) = get_rows(load_results(SAMPLE), "real_time", benchmark="b")
    assert [row[name] for name in ("value", "statistic", "n", "stddev")] == [0.004, "median", 5, 0.001]


def test_error_is_failure_and_skip_is_not():
    actual = [row for name in "cd" for row in get_rows(load_results(SAMPLE), "real_time", benchmark=name)]
    assert [(row["value"], row["failure"], row["missing"]) for row in actual] == [
        (None, "no device", "no device"),
        (None, None, "skipped: no AVX"),
    ]


def test_csv_output_is_loaded():
    dataset = load_results(CSV)
    assert get_values(dataset, "real_time") == approx([2.5e-6, 3.5e-6, 0.005, None])
    assert dataset.measurements["benchmark"].unique(maintain_order=True).to_list() == [
        "sort/1,2",
        "only",
        "gpu",
    ]
    assert get_rows(dataset, "real_time", benchmark="only")[0]["n"] == 7
    assert get_rows(dataset, "real_time", benchmark="gpu")[0]["failure"] == "no device, sorry"
    assert not dataset.notices


@pytest.mark.parametrize(("end", "expected_count"), [("4000", 1), (',\n  {\n   "name": "a_mean"', 2)])
def test_truncated_json_keeps_complete_entries(end, expected_count):
    dataset = load_results(SAMPLE[: SAMPLE.index(end)])
    assert get_values(dataset, "real_time") == approx([0.012, 0.014][:expected_count])
    assert f"truncated after {expected_count} complete" in get_parse_warnings(dataset)[0].text


def test_malformed_json_is_reported():
    with pytest.raises(InputError, match="invalid JSON"):
        load_results(SAMPLE.replace('"misses":', '"misses"'))
    assert (
        "result 2 has no 'real_time'"
        in get_parse_warnings(load_results(create_document(create_entry("a", 1), {"name": "b"})))[0].text
    )


@pytest.mark.parametrize("text", [SAMPLE, CSV], ids=["json", "csv"])
def test_mutated_and_truncated_input(text):
    check_mutations("google_benchmark", text)
    check_truncations(
        "google_benchmark",
        create_document(create_entry("a", 1234), create_entry("b", 5678)) if text is SAMPLE else CSV[:215],
        3,
    )


def test_corpus_file_has_expected_values():
    dataset = load_corpus_file("google_benchmark", "counters/gbench/aggregates-perf-cycles.json")
    assert [row["n"] for row in get_rows(dataset, "CYCLES")] == [10] * 20
    assert get_values(dataset, "real_time")[0] == approx(216.02568e-9)
    dataset = load_corpus_file("google_benchmark", "other/captured/gbench-repetitions.csv")
    assert len(get_values(dataset, "real_time", benchmark="total/100")) == 6
    with pytest.raises(InputError, match=":40: the JSON is truncated before its first result"):
        load_corpus_file("google_benchmark", "counters/gbench/truncated.json")


def test_skipped_csv_row_is_not_malformed():
    dataset = load_results(CSV + '"wide",,,,,,,,false,"no SVE"\n')
    (row,) = get_rows(dataset, "real_time", benchmark="wide")
    assert (row["missing"], row["failure"], dataset.notices) == ("skipped: no SVE", None, ())


def test_custom_csv_statistic_is_not_a_benchmark():
    extra = '"only_p_95",7,9,9,ms,,,,,,100\n"only_fast",800,2,2,ms,,,,,,100\n'
    dataset = load_results(CSV.replace('"gpu"', extra + '"gpu"'))
    assert set(dataset.measurements["benchmark"]) == {"sort/1,2", "only", "only_fast", "gpu"}
    assert get_values(dataset, "real_time", benchmark="only") == [0.005]


def test_duplicate_names_are_separate_benchmarks():
    dataset = load_results(
        create_document(*(create_entry("a", time, family_index=time // 100) for time in (1, 2, 300)))
    )
    assert [get_values(dataset, "real_time", benchmark=name) for name in ("a", "a #2")] == [
        [0.001, 0.002],
        [0.3],
    ]


def test_each_aggregate_set_is_a_repetition():
    dataset = load_results(
        create_document(
            *(create_aggregate("a", kind, time) for time in (4, 8) for kind in ("mean", "median"))
        )
    )
    assert [(row["repetition"], row["value"]) for row in get_rows(dataset, "real_time")] == [
        (0, 0.004),
        (1, 0.008),
    ]


@pytest.mark.parametrize(
    ("field", "expected"),
    [
        ("inf", None),
        ("-nan", None),
        ("-nan(ind)", None),
        ("4%", None),
        ("1,284,096", 1284096),
        ("12,84,096", 1284096),
        ("1.284.096", 1284096),
        ("1\N{NARROW NO-BREAK SPACE}284", 1284),
        ("2,5000000000000000e+02", 250),
    ],
)
def test_invalid_json_numbers_are_repaired(field, expected):
    text = create_document(create_entry("a", 2, size=7777)).replace("7777", field)
    dataset = load_results(text.replace("./bench", r"C:\work\bench.exe"))
    assert (get_values(dataset, "real_time"), get_values(dataset, "size")) == ([0.002], [expected])
    assert get_settings(dataset)["command"][0] == r"C:\work\bench.exe"


def test_concatenated_documents_are_repetitions_unless_the_executable_differs():
    first, second = (create_document(create_entry("a", time, family_index=time)) for time in (10, 11))
    assert get_values(load_results(first + second), "real_time", benchmark="a") == approx([0.01, 0.011])
    assert load_results(first + second.replace("./bench", "./new")).runs == ("./bench", "./new")
    dataset = load_results(f"{first}\n{second[:-40]}")
    assert (get_values(dataset, "real_time"), len(get_parse_warnings(dataset))) == ([0.01], 1)


def test_concatenated_csv_is_not_malformed():
    table = "Load Average: 0.1, 0.2, 0.3\n" + CSV
    dataset = load_results(table + table)
    assert (len(get_values(dataset, "real_time", benchmark="sort/1,2")), dataset.notices) == (4, ())


@pytest.mark.parametrize("name", ["BM_RMS", "BM_BigO", "BM_max"])
def test_benchmark_named_like_an_aggregate_is_loaded(name):
    assert get_values(load_results(create_document(create_entry(name, 3))), "real_time") == [0.003]
    failed = create_document(create_entry(name, 0, error_occurred=True))
    assert get_rows(load_results(failed), "real_time", benchmark=name)[0]["failure"] == "failed"


def test_duplicate_names_in_csv_are_separate_benchmarks():
    dataset = load_results(CSV + '"dup",900,2,2,ms,,,,,,1\n"dup",50,40,40,ms,,,,,,1\n')
    assert get_values(dataset, "real_time", benchmark="dup #2") == [0.04]


@pytest.mark.parametrize("counter", ["Samples/WallTime", "rows_per_cpu_time", "FramesPerRealTime"])
def test_rate_named_after_a_time_has_no_direction(counter):
    (row,) = get_rows(load_results(create_document(create_entry("a", 1, **{counter: 5}))), counter)
    assert row["direction"] == 0


CONSOLE = """[100%] Built target bench
Running ./bench
Run on (8 X 3100 MHz CPU s)
-------------------------------------------------------------------
Benchmark                   Time             CPU   Iterations UserCounters...
-------------------------------------------------------------------
Scan<int, 2>/64          29.3 ns         29.1 ns       228053 bytes_per_second=2G/s my rate=3.5M/s label 5
Scan<int, 2>_BigO        0.47 N          0.47 N
Scan<int, 2>_RMS            1 %             0 %
Sort_mean                2.50 ms         2.40 ms            5 latency=250us
Sort_median              2.46 ms         2.40 ms            5 latency=240us
Sort_stddev             0.100 ms        0.100 ms            5 latency=1us
Sort_cv                  4.00 %          4.10 %             5 latency=0.40%
Gpu                ERROR OCCURRED: 'no device'
Sve                SKIPPED: 'no SVE'
"""


def test_console_output():
    dataset = load_results(CONSOLE)
    times = dataset.measurements.filter(metric="real_time").select("benchmark", "value", "n", "missing")
    assert times.rows() == [
        ("Scan<int, 2>/64", approx(29.3e-9), None, None),
        ("Sort", approx(2.46e-3), 5, None),
        ("Gpu", None, None, "no device"),
        ("Sve", None, None, "skipped: no SVE"),
    ]
    counters = [get_values(dataset, name)[0] for name in ("bytes_per_second", "my rate", "latency")]
    assert counters == approx([2 * 2**30, 3.5e6, 240e-6])
    assert (get_settings(dataset)["command"][0], dataset.notices) == ("./bench", ())
    check_mutations("google_benchmark", CONSOLE)
    check_truncations("google_benchmark", CONSOLE[: CONSOLE.index("Sort")], 3)


@pytest.mark.parametrize(
    ("header", "row", "expected"),
    [
        (
            "CPU Iterations        big    my rate",
            "5 ns 5 ns 9   1.5k  3Gi/s x",
            {"big": 1500, "my rate": 3 * 2**30},
        ),
        (
            "CPU Iterations",
            "5 ns 5 ns 9   2MB/s   3k items/s",
            {"bytes_per_second": 2**21, "items_per_second": 3072},
        ),
    ],
    ids=["tabular", "legacy"],
)
def test_console_counter_layouts(header, row, expected):
    dataset = load_results(f"Benchmark Time {header}\nA {row}\n")
    assert {name: get_values(dataset, name)[0] for name in expected} == expected


@pytest.mark.parametrize("line", ["Next        12.5 ns         12", "Segmentation fault (core dumped)"])
def test_incomplete_console_output_is_reported(line):
    assert get_parse_warnings(load_results(CONSOLE + line))[0].line == 16
