"""`go test -bench`, on synthetic samples and on benchstat's own."""

import json
from statistics import median

import pytest
from pytest import approx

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

SAMPLE = """goos: linux
pkg: example.org/m/json
Unit hits/op better=higher assume=exact
BenchmarkEncode/n=1-8   \t  1000\t  1250 ns/op\t  80.5 MB/s\t  64 B/op\t  3 hits/op
BenchmarkEncode/n=1-8   \tthe program says hello
  1000\t  1350 ns/op
BenchmarkOnly-8\t10\t55 ns/op
PASS
ok  \texample.org/m/json\t1.2s
pkg: example.org/m/gob
BenchmarkEncode/n=1-8   \t  1000\t  2250 ns/op
PASS
ok  \texample.org/m/gob\t1.2s
"""


def load_log(text):
    return load_text("go_bench", text)


def test_results_units_and_packages():
    dataset = load_log(SAMPLE)
    assert [(row["benchmark"], row["repetition"], row["value"]) for row in get_rows(dataset, "ns/op")] == [
        ("json.Encode/n=1-8", 0, approx(1250e-9)),
        ("json.Encode/n=1-8", 1, approx(1350e-9)),
        ("Only-8", 0, approx(55e-9)),
        ("gob.Encode/n=1-8", 0, approx(2250e-9)),
    ]
    others = [get_rows(dataset, name)[0] for name in ("MB/s", "B/op", "hits/op")]
    assert [(row["value"], row["unit"], row["direction"], row["exact"]) for row in others] == [
        (80.5e6, "B/s", 1, None),
        (64, "B", -1, None),
        (3, "hits/op", 1, True),
    ]
    assert (dataset.runs, get_settings(dataset)["goos"][0], dataset.notices) == (("",), "linux", ())


def test_results_are_found_beyond_the_detection_prefix():
    assert load_log("compiling\n" * 9000 + SAMPLE).measurements.equals(load_log(SAMPLE).measurements)


def test_json_events_match_plain_text():
    fragments = [SAMPLE[offset : offset + 30] for offset in range(0, len(SAMPLE), 30)]
    text = "".join(json.dumps({"Action": "output", "Output": fragment}) + "\n" for fragment in fragments)
    assert load_log(text).measurements.equals(load_log(SAMPLE).measurements)


def test_one_benchmark_under_two_configurations_is_two_runs():
    block = "date: {0}\ncommit: {1}\nBenchmarkA 1 {0} ns/op\n"
    dataset = load_log(block.format(1, "old") + block.format(2, "old") + block.format(3, "new"))
    assert (dataset.runs, get_values(dataset, "ns/op", run="old")) == (("old", "new"), [1e-9, 2e-9])


@pytest.mark.parametrize(
    ("output", "name", "failure"),
    [
        ("--- FAIL: BenchmarkB\n    b_test.go:9: wrong\n", "B-8", "failed"),
        ("BenchmarkB-8   \t--- FAIL: BenchmarkB-8\n", "B-8", "failed"),
        ("--- FAIL: BenchmarkB/x\n--- FAIL: BenchmarkB\n", "B/x-8", "failed"),
        ("BenchmarkB-8   \tpanic: oops\n\ngoroutine 1 [running]:\n", "B-8", "panic: oops"),
    ],
)
def test_failure_output_marks_benchmark_as_failed(output, name, failure):
    dataset = load_log(f"BenchmarkA-8 1 5 ns/op\n{output}FAIL\nexit status 1\nFAIL\tm\t1.0s\n")
    assert [(row["benchmark"], row["failure"]) for row in get_rows(dataset, "ns/op")] == [
        ("A-8", None),
        (name, failure),
    ]
    assert not dataset.notices


@pytest.mark.parametrize(
    "end", ["FAIL\tm [build failed]\n", "BenchmarkB-8 10 12", "BenchmarkB-8 10 12 ns/o", "BenchmarkB-8"]
)
def test_truncated_result_is_reported(end):
    dataset = load_log(f"BenchmarkA-8 1 5 ns/op\n{end}")
    assert (get_values(dataset, "ns/op"), get_parse_warnings(dataset)[0].line) == ([5e-9], 2)


def test_mutated_and_truncated_input():
    check_mutations("go_bench", SAMPLE)
    check_truncations("go_bench", SAMPLE, 2)


def test_corpus_file_has_expected_values():
    dataset = load_corpus_file("go_bench", "counters/oracle-benchstat/old.txt")
    assert median(get_values(dataset, "ns/op", benchmark="Encode/format=json-48")) == approx(1.718e-6)
    assert load_corpus_file("go_bench", "counters/oracle-benchstat/issue19634.txt").runs == (
        "before",
        "after",
    )


def test_program_output_on_a_result_line_is_skipped():
    dataset = load_log(
        "\tBenchmarkA-8 \t100\t 14 ns/op\nBenchmarkA-8 \tdots...     100\t 15 ns/op\t 8 B/op\n"
        "BenchmarkA-8 \tlevel: 3\n 100\t 16 ns/op\nBenchmarkA-8 \tlevel: 4\n 100\t 17 ns/op\n"
    )
    assert get_values(dataset, "ns/op", run="") == approx([14e-9, 15e-9, 16e-9, 17e-9])
    assert (get_values(dataset, "B/op"), dataset.notices) == ([8], ())
    assert (
        get_parse_warnings(load_log("BenchmarkA-8 1 5 ns/op\nBenchmarkB-8 dots... 1 5 ns/op\nPASS\n"))[0].line
        == 2
    )


@pytest.mark.parametrize(
    "text",
    [
        "BenchmarkA-8 \tsize: 1\nsize: 70\n 70\t 4 ns/op\nBenchmarkA-8 \tsize: 1\nsize: 90\n 90\t 6 ns/op\n",
        "BenchmarkA\nsize: 70\nBenchmarkA-8 70 4 ns/op\nsize: 90\nBenchmarkA-8 90 6 ns/op\n",
    ],
    ids=["plain", "verbose"],
)
def test_key_printed_by_a_benchmark_does_not_split_runs(text):
    dataset = load_log(f"goos: linux\ncommit: old\n{text}commit: new\n{text}")
    assert (dataset.runs, get_values(dataset, "ns/op", run="new")) == (("old", "new"), approx([4e-9, 6e-9]))
    assert get_settings(dataset, "new")["size"][1] == "noise"


def test_unit_may_start_with_a_digit():
    dataset = load_log("BenchmarkA-8 10 5 ns/op 7.5 95th-ms 2 99.9%ile\nBenchmarkA-8 10 6 ns/op 12 3e4\n")
    assert [get_values(dataset, name) for name in ("ns/op", "95th-ms", "99.9%ile")] == [[5e-9], [0.0075], [2]]
    assert get_parse_warnings(dataset)[0].line == 2


@pytest.mark.parametrize("output", ["ok 3 fixtures loaded", "ok ready", "FAIL fast mode", "ok"])
def test_program_output_is_not_a_package_trailer(output):
    dataset = load_log(f"{output}\nBenchmarkA-8 \t{output}\n{output}\n 100\t 14 ns/op\nPASS\nok  \tm\t1.0s\n")
    assert (get_values(dataset, "ns/op"), dataset.notices) == (approx([14e-9]), ())


@pytest.mark.parametrize(
    ("metric", "unit", "value"),
    [
        ("p99-ns", "s", 3e-9),
        ("user-ms/op", "s", 3e-3),
        ("peak-RSS-bytes", "peak-RSS-bytes", 3),
        ("heap-MB", "B", 3e6),
        ("latency-min", "latency-min", 3),
        ("cache-misses/op", "cache-misses/op", 3),
    ],
)
def test_custom_units_are_normalized(metric, unit, value):
    (row,) = get_rows(load_log(f"BenchmarkA-8 10 5 ns/op 3 {metric}\n"), metric)
    assert (row["unit"], row["value"]) == (unit, approx(value))


@pytest.mark.parametrize("labels", [("Before:", "After:"), ("before:", "after:"), ("## v1", "## v2")])
def test_captions_separate_runs(labels):
    block = "{}\ngoos: linux\npkg: m\nBenchmarkA-8 1 {} ns/op\nPASS\nok  \tm\t1.0s\n"
    dataset = load_log(block.format(labels[0], 10) + block.format(labels[1], 11))
    assert dataset.runs == tuple(label.strip("#: ") for label in labels)
