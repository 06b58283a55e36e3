"""Annotate and --view lines, on synthetic profiles whose expected values follow from arithmetic."""

import os
import subprocess
from dataclasses import replace

import polars as pl
import pytest

from perfdive.analysis.options import ComparisonOptions
from perfdive.analysis.session import Session
from perfdive.analysis.symbols import source_files
from perfdive.analysis.symbols.contributors import explain_change
from perfdive.analysis.symbols.hottest_lines import list_hottest_lines
from perfdive.frames import cast_to_schema
from perfdive.model import LINE_COSTS, SETTINGS, SYMBOL_NODES, Dataset, SymbolTable
from perfdive.views.cells import get_plain_text
from perfdive.views.symbols.annotate import AnnotateView
from perfdive.views.symbols.lines import LinesView
from perfdive.views.symbols.view import SymbolsView
from tests.support import find_row, get_corpus_path, get_report, require_program, run_cli
from tests.views.test_disassembly_view import get_cells, press_key

OLD_SOURCE = """\
def count_words(words, stop_words):
    total = 0
    for word in words:
        log(word)
        if word in stop_words:
            total += 1
    return total
"""
NEW_SOURCE = "import sys\n\n" + OLD_SOURCE.replace("        log(word)\n", "").replace(
    "in stop_words", "in list(stop_words)"
)
OLD_COSTS, NEW_COSTS = {3: 400, 4: 90, 5: 200, 6: 1000}, {5: 400, 6: 2200, 7: 1000}


def create_profile(run, file, costs, unlocated_cost=0, **fields):
    total = float(sum(costs.values()) + unlocated_cost)
    names = ["cost"] if fields.get("is_exact") else ["cost", "samples"]
    rows = [
        {"node": 0, "file": file, "line": line} | dict.fromkeys(names, cost) for line, cost in costs.items()
    ]
    return SymbolTable(
        cast_to_schema([{"level": "symbol", "binary": "", "symbol": "count_words"}], SYMBOL_NODES),
        pl.DataFrame(dict.fromkeys(names, total)),
        run=run,
        event="samples",
        unit="samples",
        line_costs=cast_to_schema(rows, LINE_COSTS),
        **fields,
    )


def create_session(*tables, sources=None):
    runs = tuple(dict.fromkeys(table.run for table in tables))
    return Session(Dataset(runs=runs, symbol_tables=tables, sources=sources or {}))


def create_view(session, **state):
    return AnnotateView(session, ComparisonOptions(), symbol="count_words", **{"is_narrow": True, **state})


def list_records(session, *fields):
    view = LinesView(session, ComparisonOptions())
    return set(
        view.build_records(pl.int_range(view.table_model.frame.height, eager=True)).select(fields).rows()
    )


def get_headline(view):
    return get_plain_text(view.table_model.headline)


def write_file(path, text, modified_time=None):
    path.parent.mkdir(exist_ok=True)
    path.write_text(text)
    if modified_time:
        os.utime(path, (modified_time, modified_time))
    return str(path)


@pytest.fixture
def session(tmp_path):
    return create_session(
        create_profile("old", write_file(tmp_path / "old/app.py", OLD_SOURCE), OLD_COSTS),
        create_profile("new", write_file(tmp_path / "new/app.py", NEW_SOURCE), NEW_COSTS),
    )


def test_lines_pair_by_text(session):
    assert list_records(session, "base_line", "line", "base_cost", "cost", "verdict") == {
        (3, 5, 400, 400, "same"),
        (4, None, 90, 0, "better"),
        (5, 6, 200, 2200, "worse"),
        (6, 7, 1000, 1000, "same"),
    }


def test_revisions_use_the_source_of_their_commits(tmp_path, monkeypatch):
    git = [require_program("git"), "-c", "user.name=Test", "-c", "user.email=test@example.invalid"]
    monkeypatch.chdir(tmp_path)
    subprocess.run([*git, "init", "-q"], check=True)
    settings = []
    for run, text in (("old", OLD_SOURCE), ("new", NEW_SOURCE), ("later", f"\n\n{NEW_SOURCE}")):
        subprocess.run([*git, "add", write_file(tmp_path / "src/app.py", text)], check=True)
        subprocess.run([*git, "commit", "-qm", run], check=True)
        commit = subprocess.check_output([*git, "rev-parse", "HEAD"], text=True).strip()
        settings.append({"run": run, "path": ["git", "commit"], "value": commit, "role": "choice"})
    tables = (
        create_profile("old", "/removed/000/src/app.py", OLD_COSTS),
        create_profile("new", "/removed/001/build/../src/app.py", NEW_COSTS),
    )
    dataset = Dataset(runs=("old", "new"), symbol_tables=tables, settings=cast_to_schema(settings, SETTINGS))
    assert get_cells(create_view(Session(dataset)))[4:6] == [
        ["-", "", "", "", "if word in stop_words:"],
        ["6 +", "200", "2200", "11.0x!", "if word in list(stop_words):"],
    ]
    (tmp_path / ".git").rename(tmp_path / "moved")
    assert "stop_words" not in str(get_cells(create_view(Session(dataset))))


def test_narrow_view_is_a_unified_diff(session):
    assert get_cells(create_view(session))[2:7] == [
        ["5", "400", "400", "", "for word in words:"],
        ["4 -", "90", "", "-100%✓", "log(word)"],
        ["-", "", "", "", "if word in stop_words:"],
        ["6 +", "200", "2200", "11.0x!", "if word in list(stop_words):"],
        ["7", "1000", "1000", "", "total += 1"],
    ]


def test_wide_view_is_side_by_side(session):
    expected = [
        "5 ~",
        "200",
        "if word in stop_words:",
        "6 ~",
        "2200",
        "11.0x!",
        "if word in list(stop_words):",
    ]
    assert expected in get_cells(create_view(session, is_narrow=False))


def test_summary_finding_opens_the_dominant_line(session):
    finding = explain_change(session, ComparisonOptions(), "", "new")[1]
    assert finding.text.startswith("app.py:6 11.0x, all of the function's delta")
    target = SymbolsView(session, ComparisonOptions()).locate_finding(finding.location)
    assert target.view.table_model.frame.filter(key=target.path[-1])["line"].item() == 6


def test_each_benchmark_of_a_batch_has_its_own_dominant_line():
    costs_by_benchmark = {"first": {1: 2000, 2: 500}, "second": {1: 500, 2: 1500}, "third": {1: 900, 2: 900}}
    tables = []
    for benchmark, costs in costs_by_benchmark.items():
        for table in (create_profile("old", "a.py", {1: 500, 2: 500}), create_profile("new", "a.py", costs)):
            tables.append(replace(table, nodes=table.nodes.with_columns(benchmark=pl.lit(benchmark))))
    session, batch = create_session(*tables), tuple(costs_by_benchmark)
    explanations = [explain_change(session, ComparisonOptions(), name, "new", batch) for name in batch]
    assert [[finding.text for finding in findings[1:]] for findings in explanations] == [
        ["a.py:1 +300%, all of the function's delta"],
        ["a.py:2 +200%, all of the function's delta"],
        [],
    ]


def test_no_line_is_named_if_none_dominates():
    tables = (
        create_profile("old", "a.py", {1: 500, 2: 500, 3: 500}),
        create_profile("new", "a.py", {1: 900, 2: 900, 3: 900}),
    )
    assert len(explain_change(create_session(*tables), ComparisonOptions(), "", "new")) == 1


@pytest.mark.parametrize(
    ("modified_time", "expected_pairs"),
    [(150, {(3, 5), (5, 7), (6, 8)}), (50, {(3, 3), (5, 5), (6, 6), (7, 7), (8, 8)})],
)
def test_lines_shift_only_in_a_file_that_was_edited_between_the_runs(tmp_path, modified_time, expected_pairs):
    file = write_file(tmp_path / "app.py", "\n\n" + OLD_SOURCE, modified_time)
    sources = {run: (write_file(tmp_path / run, "", time),) for run, time in (("old", 100), ("new", 200))}
    tables = (
        create_profile("old", file, {3: 400, 5: 200, 6: 990}),
        create_profile("new", file, {5: 410, 7: 2200, 8: 1000}),
    )
    session = create_session(*tables, sources=sources)
    assert list_records(session, "base_line", "line") == expected_pairs
    assert ("estimated" in get_headline(create_view(session))) == (modified_time == 150)


def test_copy_in_the_run_directory_replaces_a_modified_file(tmp_path):
    file = write_file(tmp_path / "app.py", NEW_SOURCE, 150)
    write_file(tmp_path / "old/app.py", OLD_SOURCE, 90)
    sources = {
        run: (write_file(tmp_path / run / "profile", "", time),) for run, time in (("old", 100), ("new", 200))
    }
    session = create_session(
        create_profile("old", file, OLD_COSTS), create_profile("new", file, NEW_COSTS), sources=sources
    )
    assert [pair.method for pair in create_view(session).lines.file_pairs] == ["text"]


def test_source_modified_after_the_run_is_reported(tmp_path):
    table = create_profile("old", write_file(tmp_path / "app.py", OLD_SOURCE, 200), OLD_COSTS)
    session = create_session(table, sources={"old": (write_file(tmp_path / "profile", "", 100),)})
    assert "app.py was modified after the run" in get_headline(create_view(session))


def test_missing_source_shows_locations_and_the_remainder():
    view = create_view(create_session(create_profile("old", "/absent/app.py", {3: 70}, unlocated_cost=30)))
    assert get_headline(view) == "count_words 100 samples: hottest line app.py:3 (70%); source not found"
    assert [(row[1], row[-1]) for row in get_cells(view)[1:]] == [("70", "app.py:3"), ("30", "[no line]")]


@pytest.mark.parametrize("name", ["credentials", "large.py", "binary.py", "fifo.py", "link.py"])
def test_only_source_code_is_read(tmp_path, monkeypatch, name):
    monkeypatch.setattr(source_files, "MAX_SOURCE_BYTES", 20)
    for file, text in {"credentials": "secret", "large.py": "x" * 21, "binary.py": "a\0b"}.items():
        write_file(tmp_path / file, text)
    os.mkfifo(tmp_path / "fifo.py")
    (tmp_path / "link.py").symlink_to("credentials")
    view = create_view(create_session(create_profile("old", str(tmp_path / name), {1: 5})))
    assert get_cells(view)[0][-1] == f"{name}:1"


def test_control_characters_in_source_are_escaped(tmp_path):
    source = write_file(tmp_path / "app.py", "x = '\x1b[2J'\n")
    _, output, _ = run_cli(
        "report",
        write_file(tmp_path / "a.folded", f"start;main ({source}:1) 50\nstart 5\n"),
        "--view",
        "lines",
    )
    assert r"x = '\x1b[2J'" in output


def test_run_without_lines_has_no_verdict():
    old = replace(create_profile("old", "a.py", {1: 100}), line_costs=None)
    session = create_session(old, create_profile("new", "a.py", {1: 900}))
    assert list_records(session, "base_cost", "cost", "verdict") == {(None, 900, None)}


def test_repetitions_combine_by_median():
    tables = [
        create_profile("old", "a.py", costs, repetition=index)
        for index, costs in enumerate([{1: 10, 2: 9}, {1: 50}, {1: 20}])
    ]
    assert list_records(create_session(*tables), "line", "cost") == {(1, 20), (2, 0)}


@pytest.mark.parametrize(("is_exact", "expected"), [(True, "worse"), (False, "unsure")])
def test_exact_counts_need_only_the_threshold(is_exact, expected):
    tables = (
        create_profile(run, "a.py", {1: cost}, is_exact=is_exact) for run, cost in (("old", 10), ("new", 12))
    )
    assert list_records(create_session(*tables), "verdict") == {(expected,)}


def test_every_compared_run_has_records():
    tables = (create_profile(run, "a.py", {1: cost}) for run, cost in (("a", 10), ("b", 20), ("c", 30)))
    assert list_records(create_session(*tables), "run", "base_cost", "cost") == {("b", 10, 20), ("c", 10, 30)}


@pytest.mark.parametrize(
    ("file", "line", "expected"),
    [("pprof/go-cpu-before.pb.gz", 35, 390e6), ("callgrind/callgrind.out.before", 17, 184_320)],
)
def test_costs_equal_those_of_pprof_and_callgrind(file, line, expected):
    rows = get_report("lines", get_corpus_path(f"symbols/{file}"))["rows"]
    assert find_row(rows, level="line", line=line, cost=expected)["file"].endswith(("main.go", "main.c"))


def test_profile_without_lines_is_an_error(tmp_path):
    status, _, error = run_cli("report", write_file(tmp_path / "a.folded", "a;b 5\na 2\n"), "--view", "lines")
    assert status == 2 and "No source lines" in error


def test_next_hunk_is_the_edited_line(session):
    view = create_view(session)
    assert get_cells(view)[press_key(view, "n", 3).row][:3] == ["6 +", "200", "2200"]


def test_details_and_listing_have_the_same_share_with_repetitions():
    """The medians are 60 for line 3 and 100 for the function. The sums would give 52%."""
    repetitions = [{3: 60, 5: 40}, {3: 60, 5: 30}, {3: 90, 5: 120}]
    session = create_session(
        *(create_profile("new", "a.py", costs, repetition=index) for index, costs in enumerate(repetitions))
    )
    view = create_view(session)
    lines = list_hottest_lines(session, view.comparison, view.comparison.get_node(view.node))
    assert lines == [("a.py:3", 0.6, ""), ("a.py:5", 0.4, "")]
    assert view.table_model.frame["share"].drop_nulls().to_list() == [0.6, 0.4]
