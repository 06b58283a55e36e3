"""JMH, on a synthetic sample and on the corpus."""

import json
from statistics import fmean

from pytest import approx, mark, raises

from perfdive.model import InputError
from tests.support.counter_formats import (
    check_mutations,
    check_truncations,
    get_rows,
    get_settings,
    get_values,
    load_corpus_file,
    load_text,
)


def create_entry(name, mode, unit, threads=1, secondary=None, **metric):
    return {
        "jmhVersion": "1.37",
        "benchmark": name,
        "mode": mode,
        "threads": threads,
        "jvmArgs": ["-Xmx1g", "-ea"],
        "params": {"size": "8", "kind": "x"},
        "primaryMetric": {"score": 7, "scoreError": "NaN", "scoreUnit": unit, **metric},
        "secondaryMetrics": secondary or {},
    }


ALLOCATION = {
    "gc.alloc.rate": {"score": 5, "scoreUnit": "MB/sec", "rawData": [[5]]},
    "gc.alloc.rate.norm": {"score": 64, "scoreUnit": "B/op", "rawData": [[64]]},
}
SAMPLE = json.dumps(
    [
        create_entry("a", "thrpt", "ops/ms", secondary=ALLOCATION, rawData=[[11, 12], [13, "NaN"]]),
        create_entry("a", "avgt", "us/op", rawData=[[25]]),
        create_entry("b", "sample", "s/op", rawDataHistogram=[[[[1, 3], [5, 1]], [[4, 2]]]]),
        create_entry("c", "ss", "s/op"),
        create_entry("c", "ss", "s/op", threads=4, rawData=[[9]]),
    ],
    indent=1,
)


def test_modes_forks_and_parameters():
    dataset = load_text("jmh", SAMPLE)
    assert get_values(dataset, "thrpt", benchmark="a/kind=x/size=8") == [11e3, 12e3, 13e3, None]
    first_rows = [
        get_rows(dataset, name)[0] for name in ("thrpt", "avgt", "gc.alloc.rate", "gc.alloc.rate.norm")
    ]
    assert [(row["unit"], row["direction"], bool(row["primary"])) for row in first_rows] == [
        ("ops/s", 1, True),
        ("s", -1, True),
        ("B/s", 0, False),
        ("B", None, False),
    ]
    assert get_values(dataset, "sample") == [2, 4]
    assert [(row["benchmark"][-9:], row["statistic"]) for row in get_rows(dataset, "ss")] == [
        ("threads=1", "mean"),
        ("threads=4", None),
    ]
    assert get_settings(dataset)["jvmArgs"][0] == "-Xmx1g -ea"


def test_mutated_and_truncated_input():
    check_mutations("jmh", SAMPLE)
    check_truncations("jmh", SAMPLE, 19)


def test_corpus_file_has_expected_values():
    dataset = load_corpus_file("jmh", "counters/jmh/blake3-intel.json")
    assert dataset.measurements["benchmark"].n_unique() == 24
    assert fmean(get_values(dataset, "avgt", benchmark=dataset.measurements["benchmark"][0])) == approx(
        32.978e-6, rel=1e-4
    )


def test_csv_holds_means():
    text = (
        '"Benchmark","Mode","Threads","Samples","Score","Score Error (99,9%)","Unit","Param: bufSize"\n'
        '"a","avgt",1,5,"12,5","0,3","us/op",8\n'
        '"a:gc.alloc.rate.norm","avgt",1,5,24.0,NaN,"B/op",8\n'
        '"b","thrpt",1,5,3.5,0.1,"ops/ms",\n'
    )
    actual = load_text("jmh", text).measurements.select("benchmark", "metric", "value", "direction", "n")
    assert actual.rows() == [
        ("a/bufSize=8", "avgt", approx(12.5e-6), -1, 5),
        ("a/bufSize=8", "gc.alloc.rate.norm", 24, None, 5),
        ("b", "thrpt", 3500, 1, 5),
    ]
    truncated = load_text("jmh", text + '"a","avgt",1,5,9,0,"us/op",1')
    assert (truncated.measurements.height, truncated.notices[0].kind) == (3, "damaged")
    check_mutations("jmh", text)
    check_truncations("jmh", text)


def test_oversized_integer_is_refused():
    with raises(InputError, match="thousands of digits"):
        load_text("jmh", SAMPLE.replace('"threads": 4', '"threads": ' + "4" * 5000))


@mark.parametrize(("n", "t_quantile"), [(2, 636.619), (5, 8.6103), (10, 4.7809), (25, 3.7454), (1, None)])
def test_score_error_is_converted_to_standard_error(n, t_quantile):
    text = (
        '"Benchmark","Mode","Threads","Samples","Score","Score Error (99,9%)","Unit"\n'
        f'"a","avgt",1,{n},"12,5","4,5","ms/op"\n'
    )
    (row,) = get_rows(load_text("jmh", text), "avgt")
    assert row["stderr"] == (t_quantile and approx(4.5e-3 / t_quantile, rel=0.005))


def test_gc_profiler_units_and_omitted_zeros():
    profile = ALLOCATION | {"·gc.time": {"score": 6, "scoreUnit": "ms", "rawData": [[6], []]}}
    dataset = load_text(
        "jmh", json.dumps([create_entry("a", "avgt", "s/op", secondary=profile, rawData=[[1], [2, 3]])])
    )
    assert get_values(dataset, "·gc.time") == [0.006, 0, 0]
    assert get_values(dataset, "gc.alloc.rate")[0] == 5 * 2**20
    assert get_rows(dataset, "gc.alloc.rate.norm")[0]["resolution"] == 0.1


@mark.parametrize(("mode", "unit", "direction"), [("avgt", "ops/s", 1), ("thrpt", "ms/op", -1)])
def test_unit_decides_the_direction(mode, unit, direction):
    dataset = load_text("jmh", json.dumps([create_entry("a", mode, unit)]))
    assert dataset.measurements["direction"].to_list() == [direction]


def test_csv_scores_have_six_decimals():
    text = '"Benchmark","Mode","Threads","Samples","Score","Unit"\n"a","avgt",1,25,0.000002,"ms/op"\n'
    assert get_rows(load_text("jmh", text), "avgt")[0]["resolution"] == approx(1e-9)


TABLE = """Benchmark                   (kind)  (n)   Mode  Cnt     Score    Error   Units
B.get                          a b    8  thrpt    2  4821,375 ± 48,114   ops/s
B.get:gc.alloc.rate.norm       a b    8  thrpt    2    ≈ 10⁻⁴             B/op
B.put                          N/A    8   avgt         12,625            us/op
"""
LOG = """# JMH version: 1.37
# Threads: 4 threads, will synchronize iterations
# Benchmark mode: Throughput, ops/time
# Benchmark: org.demo.B.get
# Parameters: (kind = a b, n = 8)

# Fork: 1 of 1
# Warmup Iteration   1: 99,000 ops/s
Iteration   1: 4820,000 ±(99.9%) 0,100 ops/s
                 gc.alloc.rate.norm: 16,000 B/op
Iteration   2: the benchmark prints 5 ops/s here
4822,750 ops/s

Result "org.demo.B.get":
  4821,375 ops/s

# Benchmark mode: Average time, time/op
# Benchmark: org.demo.B.bad
# Warmup Iteration   1: <failure>

java.lang.IllegalStateException: no

# Run complete. Total time: 00:00:03

"""


@mark.parametrize("margin", ["", "[info] ", " * ", "// "])
def test_result_table(margin):
    dataset = load_text("jmh", "".join(margin + line for line in TABLE.splitlines(keepends=True)))
    assert dataset.measurements.select("benchmark", "metric", "value", "n").rows() == [
        ("B.get/kind=a b/n=8", "thrpt", 4821.375, 2),
        ("B.get/kind=a b/n=8", "gc.alloc.rate.norm", 1e-4, 2),
        ("B.put/n=8", "avgt", approx(12.625e-6), 1),
    ]
    assert not dataset.notices


def test_log_gives_iterations_full_names_and_failures():
    dataset = load_text("jmh", LOG + TABLE)
    assert get_values(dataset, "thrpt", benchmark="org.demo.B.get/kind=a b/n=8") == [4820, 4822.75]
    assert get_rows(dataset, "avgt", benchmark="org.demo.B.bad")[0]["failure"] == "failed"
    assert (dataset.runs, get_settings(dataset)["threads"][0], dataset.notices) == (("",), "4", ())
    assert load_text("jmh", (LOG + TABLE) * 3).runs == ("",)
    check_mutations("jmh", LOG + TABLE)
    check_truncations("jmh", LOG + TABLE, 5)


def test_order_of_magnitude_is_not_a_measurement():
    dataset = load_text("jmh", TABLE.replace("12,625", "≈ 10⁻⁶"))
    assert (get_values(dataset, "avgt"), dataset.notices[0].kind) == ([None], "unread")
