"""pytest-benchmark, on a synthetic sample and on the corpus."""

import json
import math

import pytest

from tests.support.counter_formats import (
    check_mutations,
    check_truncations,
    get_rows,
    get_settings,
    get_values,
    load_corpus_file,
    load_text,
)

STATS = {"min": 1.5, "max": 9.5, "mean": 4.5, "median": 2.5, "stddev": 4, "rounds": 3, "iterations": 10}
SAMPLE = json.dumps(
    {
        "machine_info": {
            "python_implementation": "CPython",
            "cpu": {"flags": ["sse", "avx"], "hz_actual": [9, 0]},
        },
        "benchmarks": [
            {"name": "test_x", "fullname": "a.py::test_x", "stats": STATS},
            {"name": "test_x", "fullname": "b.py::test_x", "stats": STATS | {"data": [9.5, 1.5, 2.5]}},
            {"name": "test_x", "fullname": "c.py::test_x", "stats": STATS | {"data": [9.5, "..."]}},
        ],
        "datetime": "2030-01-01",
    },
    indent=1,
)


def test_incomplete_round_list_falls_back_to_the_summary():
    dataset = load_text("pytest_benchmark", SAMPLE)
    assert get_values(dataset, "time", benchmark="b.py::test_x") == [9.5, 1.5, 2.5]
    for name in ("a.py::test_x", "c.py::test_x"):
        (row,) = get_rows(dataset, "time", benchmark=name)
        assert [row[field] for field in ("value", "statistic", "n", "stddev", "max")] == [
            2.5,
            "median",
            3,
            4,
            9.5,
        ]


def test_rounds_are_repetitions_across_documents():
    def create_document(times):
        return json.dumps({"benchmarks": [{"fullname": "a.py::test_x", "stats": {"data": times}}]}) + "\n"

    dataset = load_text(
        "pytest_benchmark", create_document([2.0, 2.1]) + create_document([2, math.nan, None])
    )
    assert dataset.measurements.select("repetition", "value", "missing", "unit").rows() == [
        (0, 2.0, None, "s"),
        (1, 2.1, None, "s"),
        (2, 2.0, None, "s"),
        (3, None, "not a number", "s"),
        (4, None, "not a number", "s"),
    ]


def test_median_standard_error_uses_quartiles():
    stats = STATS | {"q1": 2.0, "q3": 3.349, "stddev": 400, "max": 8000, "rounds": 400}
    text = json.dumps({"benchmarks": [{"fullname": "a.py::test_x", "stats": stats}]})
    (row,) = get_rows(load_text("pytest_benchmark", text), "time")
    assert row["stderr"] == pytest.approx(math.sqrt(math.pi / 2) / 20, rel=1e-3)


def test_machine_info_is_loaded_as_settings():
    actual = get_settings(load_text("pytest_benchmark", SAMPLE))
    assert actual["machine_info.cpu.flags"] == ("sse avx", "setting")
    assert actual["datetime"][1] == actual["machine_info.cpu.hz_actual.0"][1] == "noise"


def test_mutated_and_truncated_input():
    check_mutations("pytest_benchmark", SAMPLE)
    check_truncations("pytest_benchmark", SAMPLE, 7)


def test_corpus_file_has_expected_values():
    dataset = load_corpus_file("pytest_benchmark", "counters/pytest-benchmark/several-units.json")
    assert (dataset.measurements["benchmark"].n_unique(), dataset.notices) == (4, ())
    assert get_values(dataset, "time", benchmark="bench.py::test_fib_10") == [0.000028052999999861328]


def test_single_round_has_no_standard_deviation():
    text = SAMPLE.replace('"rounds": 3', '"rounds": 1').replace('"stddev": 4', '"stddev": 0')
    (row,) = get_rows(load_text("pytest_benchmark", text), "time", benchmark="a.py::test_x")
    assert (row["n"], row["stddev"]) == (1, None)


def create_table(*names, group=""):
    rows = "".join(
        f"{name}   1,200.0000 (1.0)  1,312.5000 (>1000.0)  12;20  0.7397 (0.04)  480\n" for name in names
    )
    title = f" '{group}'" if group else ""
    return (
        f"------ benchmark{title}: {len(names)} tests ------\n"
        f"Name (time in us)   Min   Median   Outliers  OPS (Kops/s)  Rounds\n------\n{rows}------\n\n"
    )


def test_console_table_and_failed_test():
    text = create_table("test_a[x y]", "test_b") + "FAILED t.py::Suite::test_b - assert 1 == 2\n"
    dataset = load_text("pytest_benchmark", text)
    assert dataset.measurements.select("benchmark", "value", "n", "failure").rows() == [
        ("test_a[x y]", pytest.approx(1312.5e-6), 480, None),
        ("test_b", pytest.approx(1312.5e-6), 480, "assert 1 == 2"),
    ]
    check_mutations("pytest_benchmark", text)
    check_truncations("pytest_benchmark", text, 3)


def test_compared_saved_runs_are_runs():
    text = create_table("a (NOW)", "a (0001_abc)", "b (0001_abc)", "b (NOW)")
    dataset = load_text("pytest_benchmark", text)
    assert (dataset.runs, set(dataset.measurements["benchmark"])) == (("0001_abc", "NOW"), {"a", "b"})


def test_duplicate_console_names_are_not_pooled():
    dataset = load_text("pytest_benchmark", create_table("a", group="x") + create_table("a", "a", group="y"))
    assert dataset.measurements["benchmark"].to_list() == ["x::a", "y::a", "y::a #2"]
    assert dataset.notices[0].kind == "ambiguous"
