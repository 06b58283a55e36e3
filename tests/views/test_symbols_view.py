"""The Symbols pane as rows and cells, on synthetic data and on real builds."""

import subprocess
from dataclasses import replace

import pytest

from perfdive.analysis.options import ComparisonOptions
from perfdive.analysis.session import Session
from perfdive.analysis.symbols import callgraph, stacks
from perfdive.analysis.symbols.values import get_inclusive_costs
from perfdive.loaders import load
from perfdive.loaders.formats import elf, tcwg
from perfdive.loaders.reading import read_file
from perfdive.views.cells import get_plain_text
from perfdive.views.navigation import NavigationState
from perfdive.views.projection import TableProjection
from perfdive.views.symbols import open_view
from perfdive.views.table import CursorPosition
from perfdive.views.tree import SortOrder, TableQuery
from tests.support import ROOT, create_source, find_row, get_report, require_program
from tests.support.details import render_detail_lines, run_action
from tests.support.symbol_tables import (
    COMPARISON,
    NEW,
    OLD,
    create_binary,
    create_dataset,
    create_profile,
    create_symbol_table,
)


@pytest.fixture
def view():
    return open_view(Session(tcwg.load(create_source(COMPARISON))), ComparisonOptions())


def get_cells(view, *keys, **query):
    projection = TableProjection(view, TableQuery(**query))
    columns = {column.key: column for column in view.table_model.columns}
    rows = [
        tuple(get_plain_text(columns[key].render_cell(row)).strip() for key in keys)
        for row in projection.get_rows(0, len(projection))
    ]
    return rows if len(keys) > 1 else [cell for (cell,) in rows]


def get_cursor(view, position):
    return CursorPosition(TableProjection(view).get_rows(position, 1)[0], view.table_model.columns[0])


def press_key(view, key, position=None):
    return run_action(view, key, None if position is None else get_cursor(view, position))


def open_rows(view, *positions):
    for position in positions:
        view = view.open_row(get_cursor(view, position)).view
    return view


def test_initial_view_lists_failed_benchmarks_last(view):
    assert get_cells(view, "name", "change") == [
        ("2.slower", "+20.0%!"),
        ("1.steady", "+0.2%"),
        ("3.broken", "failed"),
    ]
    assert get_cells(view, "name", sort=SortOrder("name", reverse=True))[-1] == "3.broken"
    assert get_plain_text(view.table_model.headline) == (
        "3.broken: failed in both runs (failed-to-run); 2.slower: samples +20.0% (x → y, 10000 → 12000); "
        "blur +60.0%, 75% of all increases; vectorized loops 3 → 0"
    )


def test_opening_rows_descends_levels(view):
    assert get_cells(open_rows(view, 0), "name") == ["slower_base", "libm.so.6"]
    symbols = open_rows(view, 0, 0)
    assert symbols.table_model.frame is view.table_model.frame
    assert symbols.table_model.breadcrumb == ["2.slower", "slower_base"]
    assert get_cells(
        symbols, "name", "base_cost", "cost", "impact", "code", "size_change", "vector_loops", "md5"
    ) == [
        (
            "blur(float*, int)",
            "3000",
            "4800",
            "+18.0%",
            "changed",
            "+1500 B!",
            "3 → 0",
            "aaaaaaaa → bbbbbbbb",
        ),
        ("copy", "4000", "3600", "-4.0%", "identical", "", "1", "aaaaaaaa"),
        ("[other]", "2000", "2600", "+6.0%", "", "+500 B", "", ""),
    ]
    assert symbols.open_row(get_cursor(symbols, 0)) is None


def test_single_binary_and_empty_columns_are_skipped(view):
    assert open_rows(view, 1).table_model.breadcrumb == ["1.steady", "steady_base"]
    keys = [column.key for column in open_rows(view, 0, 1).table_model.columns]
    assert keys == ["name", "share", "base_cost", "cost", "change", "impact", "bar"]


def test_quick_filters(view):
    model = view.table_model
    assert {name: set(model.frame.filter(mask)["name"]) for name, mask in model.quick_filters.items()} == {
        "regressions": {"2.slower", "slower_base", "_Z4blurPfi", "[other]"},
        "improvements": {"copy"},
        "changed code": {"2.slower", "slower_base", "_Z4blurPfi"},
    }


def test_report_marks_negligible_symbols():
    before, after = {"hot": 900, "cold": 1, "warming": 1}, {"hot": 900, "cold": 4, "warming": 50}
    data = create_dataset(create_profile("old", before), create_profile("new", after))
    frame = open_view(Session(data), ComparisonOptions()).get_report_view().table_model.frame
    assert frame.filter("is_negligible")["name"].to_list() == ["cold"]


def test_binary_without_machine_code_explains_missing_disassembly():
    view = open_view(Session(create_dataset(create_binary("a", [("f", 8, "h")]))), ComparisonOptions())
    (action,) = [action for action in view.ACTIONS if action.key == "a"]
    assert not action.is_available(view) and "export" in action.unavailable_reason
    assert view.open_row(get_cursor(view, 0)) is None
    assert "export" in "".join(render_detail_lines(view, get_cursor(view, 0)))


@pytest.mark.parametrize("text", ["blur(float*", "_Z4blur"])
def test_search_matches_mangled_and_demangled_names(view, text):
    assert get_cells(view, "name", filter=text, flat=True) == ["blur(float*, int)"]


def test_details_list_name_hashes_and_evidence(view):
    symbols = open_rows(view, 0, 0)
    text = "\n".join(render_detail_lines(symbols, get_cursor(symbols, 0)))
    for expected_text in (
        "_Z4blurPfi",
        OLD,
        NEW,
        "3 → 0",
        "400 B → 1900 B  +1500 B",
        "±177 samples (2σ), delta +1800",
    ):
        assert expected_text in text


def test_finding_is_located(view):
    target = view.locate_finding({"benchmark": "2.slower", "binary": "slower_base", "symbol": "copy"})
    assert NavigationState.from_target(target, "symbols").cursor.row["name"] == "copy"
    assert get_cells(view.locate_finding({"benchmark": "2.slower"}).view, "name") == [
        "slower_base",
        "libm.so.6",
    ]
    size_view = view.locate_finding({"benchmark": "2.slower", "metric": "size"}).view
    assert size_view.table_model.breadcrumb == ["2.slower", "slower_base"]


def test_profile_lists_symbols_across_binaries():
    costs = {"f": 30, "[unresolved]": 5, "libc.so.6`copy": 55, "libc.so.6`[unresolved]": 10}
    view = open_view(Session(create_dataset(create_profile("run", costs))), ComparisonOptions())
    assert get_cells(view, "name", "binary") == [
        ("copy", "libc.so.6"),
        ("f", "app"),
        ("[unresolved]", "libc.so.6"),
        ("[unresolved]", "app"),
    ]
    assert get_cells(press_key(view, "v"), "name", "cost") == [("libc.so.6", "65"), ("app", "35")]
    projection = TableProjection(view)
    assert [
        projection.tree.find_row(projection.tree.get_path(row)) for row in projection.visible_rows.rows
    ] == projection.visible_rows.rows.to_list()


def test_compared_run_is_selectable():
    data = create_dataset(
        create_profile("a", {"f": 100}),
        create_profile("b", {"f": 200}),
        create_profile("c", {"f": 400, "g": 1}),
    )
    view = open_view(Session(data), ComparisonOptions())
    assert get_cells(view, "name", "cost") == [("f", "200")]
    assert get_cells(press_key(view, "n"), "name", "cost") == [("f", "400"), ("g", "1")]
    assert replace(view, options=ComparisonOptions(("b",))).table_model.caption == "b → a, cycles"
    report = view.get_report_view()
    rows = report.build_records(
        TableProjection(report, TableQuery(expand_all=True)).visible_rows.rows
    ).filter(level="symbol")
    assert rows.select("symbol", "run", "change").rows() == [
        ("f", "b", 1.0),
        ("f", "c", 3.0),
        ("g", "c", None),
    ]


def test_event_key_cycles_events():
    view = open_view(
        Session(
            create_dataset(create_profile("a", {"f": 1}, "cycles"), create_profile("a", {"f": 2}, "faults"))
        ),
        ComparisonOptions(),
    )
    assert get_cells(replace(view, options=press_key(view, "E")), "cost") == ["2"]


def test_loops_are_children_of_their_symbol():
    loop = {"level": "loop", "symbol": "f", "loop": "a.c:3-9", "cost": 1.5, "vectorised": 0.25}
    data = create_dataset(
        create_symbol_table("a", [{"symbol": "f", "cost": 2.0}, loop], event="time", unit="s")
    )
    loops = open_rows(open_view(Session(data), ComparisonOptions()), 0)
    assert get_cells(loops, "name", "cost", "vectorised") == [
        ("a.c:3-9", "1.500 s", "25%"),
        ("[other]", "500.0 ms", ""),
    ]


DATASETS = [
    tcwg.load(create_source(COMPARISON)),
    tcwg.load(create_source("benchmark,symbol,size\nb,app,-1\nb,[.] f,8\n")),
    tcwg.load(
        create_source("benchmark,symbol,sample_x,sample_y\nb,app,0,0\nb,[.] f,0,0\nc,app,0,4\nd,app,-1,-1\n")
    ),
    create_dataset(create_binary("a", [("f", 8, "h")]), create_binary("b", [("g", 9, "i")])),
    create_dataset(create_binary("a", [("f", 8, "h")]), create_profile("b", {"f": 9, "libc.so`g": 1})),
    create_dataset(create_profile("a", {"f": 9}, unit="%"), create_profile("b", {"g": 9}, unit="%")),
    create_dataset(
        *(create_profile(r, {"f": c}, repetition=n) for r, c in (("a", 90), ("b", 900)) for n in range(4))
    ),
    create_dataset(create_symbol_table("a", [], event="cycles", unit="cycles")),
]


def test_unnamed_levels_appear_only_in_records():
    view = open_view(
        Session(create_dataset(create_profile("a", {"f": 9, "g": 1}, binary=""))), ComparisonOptions()
    ).get_report_view()
    assert get_cells(view, "name", expand_all=True) == ["f", "g"]
    rows = view.build_records(TableProjection(view, TableQuery(expand_all=True)).visible_rows.rows)
    assert rows.select("level", "cost").rows() == [
        ("benchmark", 10),
        ("binary", 10),
        ("symbol", 9),
        ("symbol", 1),
    ]


@pytest.mark.parametrize("data", DATASETS)
def test_all_rows_render_sort_and_open(data):
    view = open_view(Session(data), ComparisonOptions())
    projection = TableProjection(view.get_report_view(), TableQuery(expand_all=True))
    keys = [column.key for column in projection.columns]
    assert len(set(keys)) == len(keys)
    for key in keys:
        assert len(projection.replace_query(sort=SortOrder(key))) == len(projection)
    assert projection.view.build_records(projection.visible_rows.rows).height >= len(
        get_cells(projection.view, *keys, expand_all=True)
    )
    for row in projection.get_rows(0, len(projection)):
        cursor = CursorPosition(row, projection.columns[0])
        assert render_detail_lines(projection.view, cursor) or row["name"] in ("b", "d")
        assert projection.view.get_details_title(cursor)
        assert projection.view.get_details_caption(cursor) in ("", "n=1: no CI", "95% CI [10.0x, 10.0x]  n=4")
        if target := projection.view.open_row(CursorPosition(row, projection.columns[0])):
            assert get_plain_text(target.view.table_model.headline)


PROGRAM = """
namespace demo {
volatile unsigned long sink;
#define SPIN(count) { auto x = sink; for (long i = 0; i < count; i++) x = x * x + i; sink = x; }
template <int N> __attribute__((noinline)) void steady() SPIN(N)
__attribute__((noinline)) void tuned(long n) SPIN(n * FACTOR)
}
int main(int count, char **) { demo::steady<20000000>(); demo::tuned(count * 20000000L); }
"""


def test_duplicate_static_functions_have_separate_disassembly(tmp_path):
    for name, step in (("a", "x + 1111"), ("b", "x * x")):
        code = f"static int init(int x) {{ return {step}; }}\nint (*{name})(int) = init;\n"
        (tmp_path / f"{name}.c").write_text(code)
    command = [require_program("gcc"), "-O1", "-shared", "-fPIC", "-o", "lib.so", "a.c", "b.c"]
    subprocess.run(command, cwd=tmp_path, check=True)
    view = open_view(Session(elf.load(read_file(tmp_path / "lib.so", "lib.so"))), ComparisonOptions())
    disassemblies = set()
    for position, name in enumerate(get_cells(view, "name")):
        if name == "init":
            opened = open_rows(view, position)
            disassemblies.add(
                tuple(get_cells(opened, *(column.key for column in opened.table_model.columns)))
            )
    assert len(disassemblies) == 2


def test_recorded_profile_is_joined_to_renamed_binary(tmp_path):
    for name, factor in (("old", 1), ("new", 7)):
        directory = tmp_path / name
        directory.mkdir()
        app, recording = directory / f"app-{name}", tmp_path / f"{name}.data"
        compile_ = [require_program("g++"), "-O2", f"-DFACTOR={factor}", "-xc++", "-o", app, "-"]
        subprocess.run(compile_, input=PROGRAM, text=True, check=True)
        record = [require_program("perf"), "record", "-q", "-N", "-e", "cpu-clock:u", "-o", recording, app]
        subprocess.run(record, check=True)
        printed = subprocess.check_output(
            [require_program("perf"), "report", "--stdio", "-n", "-i", recording]
        )
        (directory / "profile.txt").write_bytes(printed)
    rows = [
        row
        for row in get_report("symbols", tmp_path / "old", tmp_path / "new")["rows"]
        if row["level"] == "symbol"
    ]
    assert (rows[0]["symbol"], rows[0]["code"], rows[0]["verdict"]) == (
        "_ZN4demo5tunedEl",
        "changed",
        "worse",
    )
    steady = find_row(rows, symbol="_ZN4demo6steadyILi20000000EEEvv")
    assert steady["code"] == "same"
    assert steady["cost"] and steady["base_cost"]


def test_prefetch_prepares_the_next_event(monkeypatch):
    session = Session(load(str(ROOT / "tests/fixtures/profiles/go-heap.pprof")))
    view = open_view(session, ComparisonOptions())
    view.prefetch_results()
    monkeypatch.setattr(stacks, "compute_inclusive_costs", None)
    comparison = open_view(session, view.select_next_event(None)).comparison
    assert comparison.event != view.comparison.event
    assert get_inclusive_costs(session, comparison.new).max() <= comparison.benchmarks["cost"].item()


def test_prefetch_prepares_the_callers_of_a_row(monkeypatch):
    session = Session(load(str(ROOT / "tests/fixtures/profiles/go-cpu.pprof")))
    view = open_view(session, ComparisonOptions())
    cursor = NavigationState(TableProjection(view), "symbols").cursor
    assert view.prefetch_row(cursor).TAB == "Annotate"
    monkeypatch.setattr(callgraph, "compute_call_costs", None)
    calls = view.open_callers(cursor).view.table_model.frame
    assert calls.filter(relation="self")["cost"].item() == cursor.row["cost"]
