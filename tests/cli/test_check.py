"""`perfdive check`: exit statuses."""

import json
from pathlib import Path

import pytest

from tests.support import find_row, get_corpus_path, run_cli
from tests.support.results import write_special_names


@pytest.fixture(autouse=True)
def special_names_profile(working_directory):
    write_special_names("names")


def test_check_on_the_core_comparison():
    path = get_corpus_path("core/tcwg-comparison.txt")
    text = path.read_text()
    assert run_cli("check", path)[0] == 0
    assert run_cli("check", path, "--threshold", "1")[0] == 2  # +3% with identical code
    assert run_cli("check", path, "--threshold", "1", "--filter", "mcf")[0] == 0
    passing_line = next(line for line in text.splitlines() if line.startswith("557.xz_r,xz_r"))
    Path("failing").write_text(text.replace(passing_line, passing_line.removesuffix("-1") + "failed-to-run"))
    assert run_cli("check", "failing")[0] == 1
    Path("truncated").write_text(text[: text.index("lzma_mf_bt4_find") + 30])
    assert run_cli("check", "truncated")[0] == 2


@pytest.mark.parametrize(
    ("new", "options", "status"),
    [
        ("a,100\nb,100", "", 0),
        ("a,50\nb,100", "", 0),
        ("a,200\nb,100", "", 1),
        ("a,200\nb,100", "--threshold ns/op=60", 0),
        ("a,200\nb,100", "--filter b", 0),
        ("a,200\nb,100", "--filter nothing", 2),
        ("a,100", "", 2),  # b is missing
        ("c,100", "", 2),  # no benchmark pairs
        ("a,100\nb,100", "--gate absent", 2),
        ("a,100\nb,100", "--threshold absent=1", 2),
        ("a,110\na,150\na,400\nb,100", "", 2),  # a large but inconclusive regression
    ],
)
def test_check_statuses(new, options, status):
    for name, rows in (("old", "a,100\nb,100"), ("new", new)):
        pairs = (row.split(",") for row in rows.split())
        Path(name).write_text("".join(f"Benchmark{b.upper()} 1000 {value} ns/op\n" for b, value in pairs))
    assert run_cli("check", "old", "new", *options.split())[0] == status
    assert (
        json.loads(run_cli("check", "old", "new", "--format", "json", *options.split())[1])["status"]
        == status
    )


def test_check_exits_2_for_one_run():
    assert run_cli("check", "names")[0] == 2


def test_json_uses_documented_names_for_data_issues():
    Path("old").write_text("BenchmarkA 1000 100 ns/op\nBenchmarkB 1000 100 ns/op\n")
    Path("new").write_text("BenchmarkA 1000 100 ns/op\n")
    report = json.loads(run_cli("check", "old", "new", "--format", "json")[1])
    gate = find_row(report["gates"], benchmark="B")
    assert " ".join(gate) == (
        "view benchmark metric run change loss threshold verdict doubt detectable_change required_repetitions"
    )
    assert (gate["view"], gate["doubt"]) == ("counters", "is missing from new")
    assert find_row(report["rows"], benchmark="B", kind="doubt", view="counters", lead=False)
