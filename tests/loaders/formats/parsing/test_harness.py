"""Captions, console detection and name qualification, which all harness readers share."""

import json

import pytest
from pytest import approx

from perfdive.loaders.detection import detect_format
from tests.support import create_source, find_row, get_report
from tests.support.counter_formats import load_text

# By format, the output for benchmark {0} with a time of {1} ns.
TEMPLATES = {
    "libtest": "test {0} ... bench: {1} ns/iter (+/- 1)\n",
    "criterion": "{0}\n     time:   [{1} ns {1} ns {1} ns]\n",
    "google_benchmark": "{0}     {1} ns      {1} ns     1000\n",
    "jmh": "Benchmark  Mode  Cnt  Score  Error  Units\n{0}  avgt  5  {1}.000 ± 1.000  ns/op\n",
    "pytest_benchmark": "Name (time in ns)  Median  Rounds\n{0}  {1}.0000  5\n",
}


def load_layout(format_name, layout):
    """Load `layout`, in which a line such as `a=100` stands for a result."""
    lines = (
        TEMPLATES[format_name].format(*line.split("="))
        if line[1:2] == "=" and line[0].isalpha()
        else f"{line}\n"
        for line in layout.split("|")
    )
    return load_text(format_name, "".join(lines))


@pytest.mark.parametrize("format_name", TEMPLATES)
@pytest.mark.parametrize(
    ("layout", "expected_runs"),
    [
        ("Before:|a=100|b=100|After:|z=100|a=101", "Before,Before,After,After"),
        ("# T|## x|Old:|a=100|New:|a=101|## y|Old:|b=100|New:|b=101", "Old,New,Old,New"),
        ("## x|### 1|a=100|### 2|a=101|## y|### 2|a=102", "x / 1,x / 2,y / 2"),
        ("gcc 12||a=100||gcc 13||a=101", "gcc 12,gcc 13"),
        ("$ ./old|a=100|$ ./new|a=101|$ ./old|a=100", "./old,./new,./old"),
        ("a=100||With the patch:|a=101", "#1,With the patch"),
        ("a=100|b=100||a=300|b=300", "#1,#1,#2,#2"),
        ("=== Run 1/2 ===|a=100|=== Run 2/2 ===|a=101", ","),
        ("   Compiling x v1|make: Entering directory|$ ./bench|a=100|$ ./bench|a=101", ","),
        ("a=100||done|a=101||done", ","),
        ("checksum 81234||a=100||checksum 90011||a=101", ","),
        ("## x|a=100|## y|b=900", ","),
    ],
)
def test_captions_divide_repeated_benchmarks_into_runs(format_name, layout, expected_runs):
    dataset = load_layout(format_name, layout)
    assert ",".join(dataset.measurements.filter(primary=True)["run"]) == expected_runs
    assert not dataset.notices


@pytest.mark.parametrize("format_name", TEMPLATES)
def test_results_are_detected_after_a_long_build_log(format_name):
    text = "[ 5%] Building object\n" * 9000 + TEMPLATES[format_name].format("a", 100)
    assert detect_format(create_source(text)) == format_name


def test_harness_under_perf_stat_is_read_as_perf_stat():
    counters = " Performance counter stats for './a':\n\n  1,000  cycles\n\n  1.5 seconds time elapsed\n"
    assert (
        detect_format(create_source(TEMPLATES["google_benchmark"].format("a", 1) + counters)) == "perf_stat"
    )


def test_results_of_a_second_harness_are_reported_as_unread():
    dataset = load_text("jmh", TEMPLATES["jmh"].format("a", 1) + TEMPLATES["libtest"].format("b", 1))
    assert [(notice.kind, notice.line) for notice in dataset.notices] == [("unread", 3)]


def create_go_log(*results):
    return "".join(f"pkg: m/{package}\nBenchmarkA-8 1 {time} ns/op\n" for package, time in results)


def create_jmh_json(*results):
    return json.dumps(
        [
            {"benchmark": "org.B.a", "mode": "avgt", "threads": threads}
            | {"primaryMetric": {"score": time, "scoreUnit": "ns/op"}}
            for threads, time in results
        ]
    )


@pytest.mark.parametrize(
    ("old", "new", "name"),
    [
        (create_go_log(("x", 100)), create_go_log(("a", 900), ("x", 150)), "x.A-8"),
        (create_go_log(("x", 100), ("y", 900)), create_go_log(("x", 150)), "x.A-8"),
        (create_go_log(("x", 100), ("y", 9)), create_go_log(("x", 150), ("v/x", 900)), "m/x.A-8"),
        (create_go_log(("x", 100)), create_go_log(("renamed", 150)), "A-8"),
        (create_jmh_json((4, 100)), create_jmh_json((1, 900), (4, 150)), "org.B.a/threads=4"),
        (TEMPLATES["jmh"].format("B.a", 100), create_jmh_json((1, 150)), "org.B.a"),
    ],
    ids=[
        "package_added",
        "package_removed",
        "path_added",
        "package_renamed",
        "threads_added",
        "console_and_json",
    ],
)
def test_differently_qualified_names_pair(tmp_path, old, new, name):
    (tmp_path / "old").write_text(old)
    (tmp_path / "new").write_text(new)
    rows = get_report("counters", tmp_path / "old", tmp_path / "new")["rows"]
    assert find_row(rows, run="new", benchmark=name)["change"] == approx(0.5)
