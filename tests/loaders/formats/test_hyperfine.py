"""hyperfine, on the real tool and on synthetic samples."""

import json
import subprocess

import pytest
from pytest import approx

from tests.support import require_program
from tests.support.counter_formats import (
    check_mutations,
    check_truncations,
    get_rows,
    get_settings,
    get_values,
    load_text,
)


def create_result(command, times, codes):
    return {
        "command": command,
        "mean": 1,
        "stddev": 0,
        "user": 0.5,
        "system": 0.25,
        "times": times,
        "exit_codes": codes,
    }


JSON = json.dumps(
    {"results": [create_result("a", [1.25, 2.25, 3.25], [0, 3, None]), create_result("a", [4.25], [0])]},
    indent=1,
)
CSV = """command,mean,stddev,median,user,system,min,max
"a, b",2.5,0.5,2.25,1.5,0.25,2,3.125
c,5.5,0,5.5,1,1,5,5.75
"""
MARKDOWN = """| Command | Mean [ms] | Min [ms] | Max [ms] | Relative |
|:---|---:|---:|---:|---:|
| `a \\| b` | 12.5 ± 0.5 | 12.0 | 13.0 | 1.00 |
| `c` | 25.0 | 25.0 | 25.0 | 2.00 |
"""


@pytest.fixture(scope="module")
def exports(tmp_path_factory):
    output_directory = tmp_path_factory.mktemp("hyperfine")
    kinds = ("json", "csv", "markdown", "asciidoc", "orgmode")
    options = [f"--export-{kind}={output_directory / kind}" for kind in kinds]
    command = [
        require_program("hyperfine"),
        "-N",
        "-i",
        "-r3",
        "-L",
        "n",
        "1,2",
        "sleep 0.00{n}",
        "false",
        *options,
    ]
    console = subprocess.check_output(command, stderr=subprocess.STDOUT, text=True)
    return {kind: (output_directory / kind).read_text() for kind in kinds} | {"console": console}


def test_real_exports_agree(exports):
    dataset = load_text("hyperfine", exports["json"])
    assert (dataset.runs, dataset.runs_are_variants) == (
        ("sleep 0.001", "false (n=1)", "sleep 0.002", "false (n=2)"),
        True,
    )
    assert get_settings(dataset, "sleep 0.002") == {
        "command": ("sleep 0.002", "setting"),
        "parameters.n": ("2", "choice"),
    }
    assert {row["failure"] for row in get_rows(dataset, "time", run="false (n=1)")} == {"exit code 1"}
    times = sorted(get_values(dataset, "time", run="sleep 0.002"))
    assert get_values(load_text("hyperfine", exports["csv"]), "time", run="sleep 0.002") == [approx(times[1])]
    (row,) = get_rows(load_text("hyperfine", exports["markdown"]), "time", run="sleep 0.002")
    assert (row["value"], row["statistic"]) == (approx(sum(times) / 3, abs=1e-3), "mean")


def test_exit_codes_and_duplicate_commands():
    dataset = load_text("hyperfine", JSON)
    assert dataset.runs == ("a", "a #2")
    assert [row["failure"] for row in get_rows(dataset, "time", run="a")] == [
        None,
        "exit code 3",
        "killed by a signal",
    ]
    assert [(row["value"], row["statistic"], row["n"]) for row in get_rows(dataset, "user", run="a")] == [
        (0.5, "mean", 3)
    ]


def test_version_2():
    runs = [
        {
            "time_wall_clock": {"value": time, "unit": "second"},
            "instructions": {"value": 9},
            "exit_code": code,
        }
        for time, code in ((1.5, 0), (2.5, 1))
    ]
    dataset = load_text(
        "hyperfine", json.dumps({"results": [{"command": "a", "name": "b", "measurements": runs}]})
    )
    assert (dataset.runs, get_values(dataset, "instructions")) == (("",), [9, 9])
    assert [
        (row["value"], row["unit"], row["primary"], row["failure"]) for row in get_rows(dataset, "time")
    ] == [
        (1.5, "s", True, None),
        (2.5, "s", True, "exit code 1"),
    ]


def test_csv_saved_by_a_spreadsheet():
    saved = "Timings\n" + CSV.replace(",", ";").replace(".", ",").replace("command", '"Command"')
    assert get_values(load_text("hyperfine", saved), "time") == [2.25, 5.5]


def test_tables_are_summaries():
    (row,) = get_rows(load_text("hyperfine", CSV), "time", run="a, b")
    assert [row[name] for name in ("value", "statistic", "n", "min", "max")] == [
        2.25,
        "median",
        None,
        2,
        3.125,
    ]
    dataset = load_text("hyperfine", f"Results:\n\n{MARKDOWN}")
    assert (dataset.runs, get_values(dataset, "time")) == (("a | b", "c"), approx([0.0125, 0.025]))


@pytest.mark.parametrize("text", [JSON, CSV, MARKDOWN], ids=["json", "csv", "markdown"])
def test_mutated_and_truncated_input(text):
    check_mutations("hyperfine", text)
    check_truncations("hyperfine", text, 3)


@pytest.mark.parametrize("kind", ["asciidoc", "orgmode", "console"])
def test_real_text_output_matches_json(exports, kind):
    times = get_values(load_text("hyperfine", exports["json"]), "time", run="sleep 0.002")
    dataset = load_text("hyperfine", exports[kind])
    assert get_values(dataset, "time", run="sleep 0.002") == [approx(sum(times) / 3, abs=1e-3)]
    assert (len(dataset.runs), dataset.notices) == (4, ())


CONSOLE = """Benchmark 1: ./old data
  Time (mean ± σ):      1.284 s ±  0.011 s    [User: 956.5 ms, System: 0.080 s]
  Range (min … max):    1.269 s …  1.304 s    10 runs

  Warning: Ignoring non-zero exit code.
Benchmark 2: ./new data
output of the command:
  Time (abs ≡):        642.0 ms               [User: 577.8 ms, System: 6.0 ms]

Benchmark 3: ./crash
Error: Command terminated with non-zero exit code: 3. Use the '-i' option.
"""
V2_CONSOLE = """Benchmark 1: ./app (12 runs)
                    mean     ±       σ          min     …     max
  Instructions       1.5 B   ±     0.1 B        1.4 B   …     1.6 B
  Wall Time         20.5 ms  ±     0.5 ms      20.0 ms  …    21.0 ms
  Memory             2.0 MiB ±     0.0 MiB      2.0 MiB …     2.0 MiB
"""
V2_CSV = (
    "command,"
    + ",".join(
        f"{metric}_{column}"
        for metric in ("instructions", "time_wall_clock", "memory_peak_resident")
        for column in ("unit", "mean", "stddev", "median", "min", "max")
    )
    + "\n./app,B,1.5,0.1,1.5,1.4,1.6,ms,20.5,0.5,20.5,20,21,MiB,2,0,2,2,2\n"
)


def test_console_output():
    dataset = load_text("hyperfine", CONSOLE)
    assert dataset.measurements.filter(metric="time").select(
        "run", "value", "n", "max", "failure"
    ).rows() == [
        ("./old data", 1.284, 10, 1.304, "non-zero exit code"),
        ("./new data", 0.642, 1, None, None),
        ("./crash", None, None, None, "exit code 3"),
    ]
    assert (get_values(dataset, "user"), dataset.notices) == (approx([0.9565, 0.5778]), ())


@pytest.mark.parametrize("text", [V2_CONSOLE, V2_CSV], ids=["console", "csv"])
def test_version_2_units_and_primary_metric(text):
    assert load_text("hyperfine", text).measurements.select("metric", "value", "unit", "primary").rows() == [
        ("instructions", 1.5e9, "", True),
        ("time", approx(0.0205), "s", False),
        ("memory_peak_resident", 2**21, "B", False),
    ]


@pytest.mark.parametrize("text", [CONSOLE, V2_CONSOLE, V2_CSV * 2], ids=["console", "v2_console", "v2_csv"])
def test_mutated_and_truncated_text(text):
    check_mutations("hyperfine", text)
    check_truncations("hyperfine", text, 3)


def test_version_2_json_context():
    result = {
        "command": "./app",
        "parameters": {"threads": {"value": "8"}},
        "environment": {"OMP_NUM_THREADS": "1"},
        "measurements": [{"time_wall_clock": {"value": 1, "unit": "second"}, "instructions": {"value": 9}}],
    }
    metadata = {"hyperfine_version": "2.0.0", "start_time": "2030-01-01"}
    text = json.dumps({"metadata": metadata, "primary_metric": "instructions", "results": [result]})
    dataset = load_text("hyperfine", text)
    assert dataset.measurements.filter(primary=True).select("metric", "direction").rows() == [
        ("instructions", -1)
    ]
    assert get_settings(dataset) == {
        "command": ("./app", "setting"),
        "parameters.threads": ("8", "choice"),
        "environment.OMP_NUM_THREADS": ("1", "setting"),
        "metadata.hyperfine_version": ("2.0.0", "setting"),
        "metadata.start_time": ("2030-01-01", "noise"),
    }


@pytest.mark.parametrize(
    "row", ["| `a` | **42.0 ± 0.4** | | |", "| **`a`** | **42.0** ± 0.4 | +1.0% | |", "| =a= | *42.0* | | |"]
)
def test_version_2_table_with_emphasis(row):
    dataset = load_text("hyperfine", f"| Command | Mean Wall Time [ms] | Change | Factor |\n{row}\n")
    assert dataset.measurements.select("metric", "value").rows() == [("time", 0.042)]
    assert get_settings(dataset)["command"][0] == "a"


def create_section(caption, *commands):
    header = MARKDOWN[: MARKDOWN.index("| `")]
    return f"{caption}\n\n{header}" + "".join(f"| `{name}` | 5.0 | 5.0 | 5.0 | 1 |\n" for name in commands)


@pytest.mark.parametrize(
    ("sections", "expected"),
    [
        ([("## x", "a", "b"), ("## y", "b", "a")], [("a", "x"), ("b", "x"), ("b", "y"), ("a", "y")]),
        ([("## x", "a 1", "b 1"), ("## y", "a 2", "b 2")], [("a", "x"), ("b", "x"), ("a", "y"), ("b", "y")]),
        ([("Old:", "a", "b"), ("New:", "a", "b")], [("Old", "a"), ("Old", "b"), ("New", "a"), ("New", "b")]),
        ([("## gcc", "a"), ("## clang", "a")], [("gcc", ""), ("clang", "")]),
        ([("## gcc", "a"), ("## clang", "b")], [("a", ""), ("b", "")]),
    ],
)
def test_captioned_tables(sections, expected):
    text = "# Results\n" + "\n".join(create_section(*section) for section in sections)
    assert load_text("hyperfine", text).measurements.select("run", "benchmark").rows() == expected


@pytest.mark.parametrize(
    ("sizes", "expected"), [([90, 90], [90, None]), ([90, 95], [90, 95]), ([90, 90, 30], [90, 90, 30])]
)
def test_memory_inherited_from_an_earlier_command_is_missing(sizes, expected):
    results = [create_result("a", [1], [0]) | {"memory_usage_byte": [size]} for size in sizes]
    assert (
        get_values(load_text("hyperfine", json.dumps({"results": results})), "memory_usage_byte") == expected
    )


def test_version_2_csv_with_reordered_and_retitled_columns():
    header, row = (",".join(reversed(line.split(","))) for line in V2_CSV.splitlines())
    dataset = load_text("hyperfine", f"{header.replace('_', ' ').title()}\n{row}\n")
    assert dataset.measurements.filter(primary=True)["metric", "value"].rows() == [("time", approx(0.0205))]
