"""The disassembly view, on two real builds of a synthetic program."""

from dataclasses import replace

import polars as pl
import pytest

from perfdive.analysis.options import ComparisonOptions
from perfdive.analysis.session import Session
from perfdive.frames import cast_to_schema
from perfdive.model import INSTRUCTION_SAMPLES, LINE_COSTS, SYMBOL_NODES, Dataset, SymbolTable
from perfdive.views.cells import get_plain_text
from perfdive.views.projection import TableProjection
from perfdive.views.symbols import open_view
from perfdive.views.symbols.disassembly import DisassemblyView
from perfdive.views.table import CursorPosition
from tests.support.binaries import compile_binary, load_binary, read_symbol_rows
from tests.support.details import run_action

PROGRAM = """
volatile int sink;
#define PAD sink = 1; sink = 2; sink = 3; sink = 4; sink = 5; sink = 6; sink = 7; sink = 8;
void work(int n) { while (n--) { sink = %s; PAD %s PAD } }
void %s(void) {}
int main(void) { return sink; }
"""


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    directory = tmp_path_factory.mktemp("builds")
    tables = []
    for run, parts in (("old", (100, "", "dropped")), ("new", (200, "sink = 99;", "added"))):
        path = compile_binary(directory / run / "app", PROGRAM % parts, "-O0")
        tables.append(replace(load_binary(path).symbol_tables[0], run=run))
    offsets = tables[1].disassemble(read_symbol_rows(path)["work"]["row"])["offset"]
    # The second sample is in the middle of its instruction.
    samples = [(0, offsets[4], 30.0), (0, offsets[6] + 1, 10.0), (1, 0, 60.0)]
    profile = SymbolTable(
        cast_to_schema(
            [{"level": "symbol", "binary": "app", "symbol": name} for name in ("work", "main")], SYMBOL_NODES
        ),
        pl.DataFrame({"cost": [40.0, 60.0]}),
        run="new",
        event="cycles",
        instruction_samples=pl.DataFrame(samples, INSTRUCTION_SAMPLES, orient="row"),
    )
    return Dataset(runs=("old", "new"), symbol_tables=(*tables, profile))


def create_view(data, symbol="work", options=ComparisonOptions(), **state):  # noqa: B008
    return DisassemblyView(
        Session(data), options, benchmark="", binary="app", symbol=symbol, run="new", **state
    )


def get_cells(view):
    projection = TableProjection(view)
    return [
        [" ".join(get_plain_text(c.render_cell(row)).split()) for c in projection.columns]
        for row in projection.get_rows(0, len(projection))
    ]


def get_cursor(view, row):
    projection = TableProjection(view)
    return CursorPosition(projection.get_rows(row, 1)[0], projection.columns[0])


def press_key(view, key, row):
    return run_action(view, key, get_cursor(view, row))


def test_enter_opens_the_assembly_and_annotate_the_source(data):
    *binaries, profile = data.symbol_tables
    line_costs = cast_to_schema([{"node": 0, "file": "app.c", "line": 4, "cost": 40.0}], LINE_COSTS)
    tables = (binaries[1], replace(profile, line_costs=line_costs))
    view = open_view(Session(Dataset(runs=("new",), symbol_tables=tables)), ComparisonOptions())
    cursor = get_cursor(view, [cells[0] for cells in get_cells(view)].index("work"))
    assert (view.open_row(cursor).view.mode, view.open_annotation(cursor).view.mode) == ("assembly", "source")


def test_wide_view_is_side_by_side(data):
    view = create_view(data)
    assert get_plain_text(view.table_model.headline).endswith(" instructions: 1 changed, 1 added")
    changed, added = (row for row in get_cells(view) if row[2][-1] in "~+")
    assert (changed[1], changed[4]) == ("movl $0x64, <sink>(%rip)", "movl $0xc8, <sink>(%rip)")
    assert added[:2] + added[4:] == ["", "", "movl $0x63, <sink>(%rip)"]


def test_narrow_view_is_unified(data):
    rows = [
        (row[0][-1], row[-1]) for row in get_cells(create_view(data, is_narrow=True)) if row[0][-1] in "+-"
    ]
    assert [(sign, text.split()[1]) for sign, text in rows] == [
        ("-", "$0x64,"),
        ("+", "$0xc8,"),
        ("+", "$0x63,"),
    ]


def test_hunk_navigation_wraps_around(data):
    view = create_view(data)
    assert [press_key(view, "n", row).row for row in (0, 4, 13)] == [4, 13, 4]
    assert [press_key(view, "N", row).row for row in (0, 13, 20)] == [13, 4, 13]


def test_hunks_only_keeps_context(data):
    assert len(get_cells(press_key(create_view(data), "c", 0))) == 2 * 7


def test_shares_are_relative_to_function(data):
    view = create_view(data)
    assert {index: row[3] for index, row in enumerate(get_cells(view)) if row[3]} == {4: "75.0%", 6: "25.0%"}
    assert [press_key(view, "H", row).row for row in (0, 4, 6)] == [4, 6, 4]
    assert "75.0% of self cycles" in "".join(
        map(get_plain_text, view.render_details(get_cursor(view, 4), 80))
    )


@pytest.mark.parametrize(
    ("symbol", "expected", "runs"),
    [
        ("main", "identical code", ["old", "new"]),
        ("added", "new in new", ["new"]),
        ("dropped", "removed in new", ["old"]),
        ("sink", "not a function", ["new"]),
        ("no such name", "not a function", ["new"]),
    ],
)
def test_headline_describes_diff(data, symbol, expected, runs):
    view = create_view(data, symbol)
    assert expected in get_plain_text(view.table_model.headline)
    assert [column.title for column in view.table_model.columns if column.key.endswith("text")] == runs
    assert not any(key.is_available(view) for key in view.ACTIONS if key.key == "n")


def test_single_run_has_no_diff(data):
    view = create_view(Dataset(runs=("old",), symbol_tables=data.symbol_tables[:1]), "main")
    assert get_cells(view)[0] == ["0", "pushq %rbp"]
    assert get_plain_text(view.table_model.headline) == "main: 5 instructions"


def test_run_without_binary_is_not_reported_as_removed(data):
    view = create_view(Dataset(runs=data.runs, symbol_tables=data.symbol_tables[::2]))
    assert "no machine code in new" in get_plain_text(view.table_model.headline)


def test_changing_baseline_swaps_sides(data):
    view = create_view(data, options=ComparisonOptions(baselines=("new",)))
    assert view.table_model.caption == "new → old"
    assert get_plain_text(view.table_model.headline).endswith("1 changed, 1 removed")
