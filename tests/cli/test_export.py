"""`perfdive export`, and loading what it writes."""

import csv
import io
import re
import subprocess
from dataclasses import replace
from pathlib import Path

import polars as pl
import pytest
from polars.testing import assert_frame_equal

from perfdive.analysis.session import Session
from perfdive.frames import cast_to_schema
from perfdive.loaders import load
from perfdive.loaders.export import build_export_table, write_atomically
from perfdive.model import CPU, SYMBOL_VALUES, Dataset, Notice
from perfdive.views.panes import list_available_panes
from tests.support import ROOT, get_corpus_path, get_report, run_cli
from tests.support.results import DEMO, write_special_names
from tests.support.terminal import PERFDIVE


@pytest.fixture(autouse=True)
def special_names_profile(working_directory):
    write_special_names("names")


def assert_export_round_trips(paths, extension):
    assert run_cli("export", *paths, "-o", f"out.{extension}", "--force")[0] == 0
    for view in list_available_panes(Session(load(*paths))):
        assert get_report(view, f"out.{extension}") == get_report(view, *paths)


@pytest.mark.parametrize("extension", ["parquet", "csv"])
@pytest.mark.parametrize("paths", [DEMO, ["names"]])
def test_export_round_trips(paths, extension):
    assert_export_round_trips(paths, extension)


@pytest.mark.parametrize("extension", ["parquet", "csv"])
@pytest.mark.parametrize(
    "pattern",
    [
        "core/*",
        "setup/ck/sgemm-mali-subset",
        "setup/maqao-json/al-dense-c*",
        "symbols/captured/report-n-[ab]*",
    ],
)
def test_export_of_real_files_round_trips(pattern, extension):
    assert_export_round_trips(sorted(get_corpus_path().glob(pattern)), extension)


@pytest.mark.parametrize("extension", ["parquet", "csv"])
def test_format_1_export_loads(extension):
    rows = get_report("counters", ROOT / f"tests/fixtures/export-1.{extension}")["rows"]
    assert [(row["run"], row["value"]) for row in rows if row["metric"] == "cycles"] == [
        ("a", 100),
        ("b", 150),
    ]


@pytest.mark.parametrize("extension", ["parquet", "csv"])
@pytest.mark.parametrize(
    "pattern",
    [
        "pprof/go-cpu-*",
        "callgrind/callgrind.out.before",
        "callgrind/cachegrind.out.before",
        "cpuprofile/node-before*",
        "speedscope/py-spy-before*",
        "pstats/cprofile-before*",
        "python-sampling/before.pstats",
        "python-sampling/after.*",
    ],
)
def test_export_keeps_lines_edges_and_exactness(pattern, extension):
    paths = sorted(get_corpus_path("symbols").glob(pattern))
    assert run_cli("export", *paths, "-o", f"out.{extension}")[0] == 0
    expected_data = load(*paths)
    assert build_export_table(expected_data)["perfdive_format"][0] == 2
    for table, expected in zip(
        load(f"out.{extension}").symbol_tables, expected_data.symbol_tables, strict=True
    ):
        assert (table.event, table.unit, table.is_exact) == (expected.event, expected.unit, expected.is_exact)
        assert_frame_equal(*(cast_to_schema(each.values, SYMBOL_VALUES) for each in (table, expected)))
        for name in ("nodes", "stacks", "line_costs", "call_edges"):
            if getattr(expected, name) is None:
                assert getattr(table, name) is None
            else:
                assert_frame_equal(getattr(table, name), getattr(expected, name))


def test_version_is_2_only_if_format_1_would_lose_data():
    def get_version(data):
        return build_export_table(data)["perfdive_format"][0]

    data = load(*DEMO)
    assert get_version(data) == 1
    assert get_version(replace(data, symbol_tables=(replace(data.symbol_tables[0], is_exact=True),))) == 2
    assert get_version(replace(data, notices=(Notice("a", "a guess", kind="ambiguous"),))) == 2
    assert get_version(replace(data, cpu=cast_to_schema([{"level": "trace"}], CPU))) == 1
    assert get_version(replace(data, cpu=cast_to_schema([{"level": "trace", "benchmark": "boot"}], CPU))) == 2


@pytest.mark.parametrize(
    ("column", "value", "message"),
    [("node", 99, "refers to no symbol"), ("frame", "future", "unknown frame")],
)
def test_edited_line_frame_is_refused(column, value, message):
    Path("profile").write_text("main (a.py:1);run (a.py:5) 3\n")
    table = build_export_table(load("profile"))
    edited_column = pl.when(frame="lines").then(pl.lit(value)).otherwise(column).alias(column)
    table.with_columns(edited_column).write_parquet("edited.parquet")
    assert message in run_cli("report", "edited.parquet")[2]


@pytest.mark.parametrize("extension", ["parquet", "csv"])
def test_exported_benchmark_pairs_with_its_qualified_name(extension):
    Path("old").write_text("pkg: example.com/a\nBenchmarkParse-8 100 10 ns/op\n")
    Path("new").write_text(Path("old").read_text() + "pkg: example.com/b\nBenchmarkParse-8 100 30 ns/op\n")
    assert run_cli("export", "old", "-o", f"old.{extension}")[0] == 0
    benchmarks = load(f"old.{extension}", "new").measurements["benchmark"]
    assert benchmarks.to_list() == load("old", "new").measurements["benchmark"].to_list()
    assert benchmarks.n_unique() == 2


def test_export_is_escaped_atomic_and_versioned():
    assert run_cli("export", "names", "-o", "out.csv")[0] == 0
    text = Path("out.csv").read_text()
    assert not any(cell.startswith(("=", "+", "@")) for row in csv.reader(io.StringIO(text)) for cell in row)
    assert "--force" in run_cli("export", "names", "-o", "out.csv")[2]
    assert "one of the inputs" in run_cli("export", "out.csv", "-o", "out.csv", "--force")[2]
    Path("truncated.csv").write_text(text[: text.rindex("\n", 0, -1) + 1])
    assert "export is truncated" in run_cli("report", "truncated.csv")[2]
    Path("newer.csv").write_text(text.replace("\n1,", "\n99,"))
    assert "newer perfdive" in run_cli("report", "newer.csv")[2]
    assert sorted(path.name for path in Path().iterdir()) == [
        "names",
        "newer.csv",
        "out.csv",
        "truncated.csv",
    ]


@pytest.mark.parametrize(
    "edit_text",
    [
        lambda text: f"Results of Monday\n\n{text}\n  \n",
        lambda text: "sep=,\r\n" + text.replace("\n", "\r\n"),
        lambda text: re.sub(r"(?m)^(\w+),(.*)", r"\2,\1", text),
    ],
    ids=["title and blank lines", "Windows", "columns moved"],
)
def test_reformatted_export_gives_the_same_report(edit_text):
    run_cli("export", *DEMO, "-o", "out.csv")
    Path("changed.csv").write_text(edit_text(Path("out.csv").read_text()))
    assert get_report("summary", "changed.csv") == get_report("summary", *DEMO)


def test_lines_above_an_export_header_give_a_warning():
    run_cli("export", *DEMO, "-o", "out.csv")
    Path("joined.csv").write_text("run,time\na,1\nb,2\n" + Path("out.csv").read_text())
    assert "skipped 3 lines above the export's header" in str(get_report("summary", "joined.csv")["warnings"])


@pytest.mark.parametrize("dialect", [{"delimiter": ";"}, {"delimiter": "\t"}, {"quoting": csv.QUOTE_ALL}, {}])
def test_export_in_another_csv_dialect_is_refused(dialect):
    Path("table.csv").write_text("run,time\na,1\nb,2\n")  # its benchmark has the empty name
    run_cli("export", "table.csv", "-o", "out.csv")
    with Path("again.csv").open("w") as file:
        csv.writer(file, **dialect).writerows(csv.reader(Path("out.csv").read_text().splitlines()))
    status, _, error = run_cli("report", "again.csv")
    assert status == 2
    assert "again.csv:1: this export was saved again" in error


@pytest.mark.parametrize("extension", ["parquet", "csv"])
@pytest.mark.parametrize("mode", [0o600, 0o640, 0o400, 0o664])
def test_force_keeps_the_file_mode(extension, mode):
    output = Path(f"out.{extension}")
    output.touch()
    output.chmod(mode)
    assert run_cli("export", "names", "-o", output, "--force")[0] == 0
    assert output.stat().st_mode & 0o777 == mode


def test_temporary_file_is_private_while_it_replaces_a_private_file():
    output, modes = Path("out.parquet"), []
    output.touch(0o600)

    def write_frame(path):
        pl.DataFrame({"a": [1]}).write_parquet(path)
        modes.append(path.stat().st_mode & 0o777)

    write_atomically(output, write_frame, Dataset(), overwrite=True)
    assert modes == [0o600]


@pytest.mark.parametrize("extension", ["parquet", "csv"])
def test_write_error_prints_one_line_and_leaves_no_file(extension):
    command = [
        "sh",
        "-c",
        'ulimit -f 1; exec "$@"',
        "sh",
        PERFDIVE,
        "export",
        *DEMO,
        "-o",
        f"out.{extension}",
    ]
    result = subprocess.run(command, capture_output=True, text=True)
    assert result.returncode == 2
    assert re.fullmatch(rf"perfdive: out\.{extension}: cannot be written: .*too large.*\n", result.stderr)
    assert [path.name for path in Path().iterdir()] == ["names"]
