"""Executions without a label are separate runs if their own spread shows distinct levels."""

import json
import random

import pytest

from perfdive.loaders.formats.parsing.levels import find_levels
from tests.support import run_cli
from tests.support.counter_formats import load_text

FAST, SLOW = [1.0, 1.01, 0.99], [1.2, 1.21, 1.19]


@pytest.mark.parametrize(
    ("values", "expected"),
    [
        ([*FAST, *SLOW], [0, 0, 0, 1, 1, 1]),
        ([*SLOW, *FAST, 2.0, 2.01, 2.02], [0, 0, 0, 1, 1, 1, 2, 2, 2]),
        ([1.0, 1.2, 1.01, 1.21, 0.99, 1.19], [0, 1, 0, 1, 0, 1]),
        ([*FAST, 3.0, *SLOW], [0, 0, 0, 0, 1, 1, 1]),
        ([1.0, 1.001, 1.3, 1.301], [0, 0, 1, 1]),
        ([1.0, 1.02, 1.3, 1.32], None),
        ([1.0, 1.2, 1.21, 1.01, 1.19, 0.99], None),
        ([*FAST, 1.05, 1.06, 1.05], None),
        ([1.0, 1.08, 0.93, 1.25, 1.35, 1.2], None),
        ([*FAST, 2.0], None),
    ],
)
def test_levels(values, expected):
    assert find_levels([[value] for value in values]) == expected


@pytest.mark.parametrize("count", [4, 6, 10])
def test_noise_rarely_has_levels(count):
    generator = random.Random(count)
    series = ([[generator.lognormvariate(0, 0.1)] for _ in range(count)] for _ in range(2000))
    assert sum(find_levels(executions) is not None for executions in series) <= 4


def format_perf_stat(executions):
    block = " Performance counter stats for './app':\n 5,000 faults\n {} seconds time elapsed\n"
    return "".join(block.format(value) for values in executions for value in values)


def format_go(executions):
    results = ("".join(f"BenchmarkA-8\t10\t{value} ns/op\n" for value in values) for values in executions)
    return "".join(f"goos: linux\n{lines}PASS\nok\tapp\t1.0s\n" for lines in results)


def format_google_benchmark(executions):
    fields = {"name": "BM_a", "iterations": 10, "time_unit": "ns"}
    records = (
        [fields | {"real_time": value, "cpu_time": value} for value in values] for values in executions
    )
    return "".join(json.dumps({"context": {}, "benchmarks": entries}) + "\n" for entries in records)


def format_libtest(executions):
    result = "running 1 test\ntest a ... bench: {:.0f} ns/iter (+/- {:.0f})\n\n"
    return "".join(result.format(values[0] * 1000, (values[1] - values[2]) * 500) for values in executions)


@pytest.mark.parametrize(
    ("format_name", "format_log"),
    [
        ("perf_stat", format_perf_stat),
        ("go_bench", format_go),
        ("google_benchmark", format_google_benchmark),
        ("libtest", format_libtest),
    ],
)
@pytest.mark.parametrize(
    ("executions", "run_count"),
    [([FAST, SLOW], 2), ([FAST, FAST, SLOW, SLOW], 2), ([FAST, FAST], 1), ([FAST, [1.2, 1.3, 1.1]], 1)],
)
def test_executions_are_pooled_only_without_distinct_levels(format_name, format_log, executions, run_count):
    assert len(load_text(format_name, format_log(executions)).runs) == run_count


@pytest.mark.parametrize("format_log", [format_perf_stat, format_go])
def test_baseline_with_two_levels_is_ambiguous(tmp_path, format_log):
    (tmp_path / "old.txt").write_text(format_log([SLOW, FAST]))
    (tmp_path / "new.txt").write_text(format_log([SLOW, SLOW]))
    assert run_cli("check", tmp_path / "old.txt", tmp_path / "new.txt")[0] == 2
