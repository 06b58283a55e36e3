"""Callers and callees, on synthetic folded stacks."""

from dataclasses import replace
from types import SimpleNamespace

import polars as pl
from pytest import approx

from perfdive.analysis.options import ComparisonOptions
from perfdive.analysis.session import Session
from perfdive.loaders.formats import callgrind, folded
from perfdive.model import Dataset
from perfdive.views.cells import get_plain_text
from perfdive.views.symbols.callgraph import CallGraphView
from perfdive.views.table import CursorPosition
from tests.support import create_source

OLD = "main;parse;read 100\nmain;parse 200\nmain;load;parse;parse;read 300\nmain;parse;log 1\n"
NEW = "main;parse;read 100\nmain;parse 201\nmain;load;parse;parse;read 900\nmain;parse;alloc 2\n"


def create_view(symbol="parse", reader=folded, **runs):
    tables = [
        replace(reader.load(create_source(text)).symbol_tables[0], run=run, repetition=repetition)
        for run, texts in runs.items()
        for repetition, text in enumerate(texts)
    ]
    return CallGraphView(
        Session(Dataset(tuple(runs), symbol_tables=tuple(tables))), ComparisonOptions(), symbol=symbol
    )


def get_results(view):
    rows = view.build_records(pl.int_range(view.table_model.frame.height, eager=True)).to_dicts()
    return {(r["relation"], r["symbol"]): (r["base_cost"], r["cost"], r["verdict"]) for r in rows}


def get_cursor(view, name):
    return CursorPosition(
        view.table_model.frame.filter(name=name).row(0, named=True), view.table_model.columns[0]
    )


def test_exact_call_edges_are_compared():
    template = (
        "events: Ir\nfn=main\n1 1\ncfn=parse\ncalls=1 1\n1 {total}\n"
        "fn=parse\n1 4\ncfn=read\ncalls=5 1\n1 {read}\nfn=read\n1 {read}\n"
    )
    runs = {"old": [template.format(total=24, read=20)], "new": [template.format(total=26, read=22)]}
    assert get_results(create_view(reader=callgrind, **runs)) == {
        ("inclusive", "parse"): (24, 26, "worse"),
        ("self", "parse"): (4, 4, "same"),
        ("caller", "main"): (24, 26, "worse"),
        ("callee", "read"): (20, 22, "worse"),
    }


def test_callers_and_callees_are_compared():
    view = create_view(old=[OLD], new=[NEW])
    assert get_results(view) == {
        ("inclusive", "parse"): (601, 1203, "worse"),
        ("self", "parse"): (200, 201, "same"),
        ("caller", "main"): (301, 303, "same"),
        ("caller", "load"): (300, 900, "worse"),
        ("callee", "read"): (400, 1000, "worse"),
        ("callee", "log"): (1, 0, "unsure"),
        ("callee", "alloc"): (0, 2, "unsure"),
    }
    assert view.table_model.headline == (
        "parse: total +100% (601 → 1203 samples); max delta: callee read +600, caller load +600"
    )
    cells = [
        get_plain_text(column.render_cell(get_cursor(view, "read").row)).strip()
        for column in view.table_model.columns
    ]
    assert cells[:5] == ["read", "400", "1000", "+150%!", "+600"]


def test_opening_row_shows_its_calls():
    view = create_view(old=[OLD], new=[NEW])
    assert get_results(view.open_row(get_cursor(view, "load")).view)["callee", "parse"] == (300, 900, "worse")
    assert view.open_row(get_cursor(view, "(self)")) is view.open_row(get_cursor(view, "callees")) is None
    assert get_plain_text(view.render_details(get_cursor(view, "load"), 80)[1]) == "new  900 samples"


def test_changing_baseline_inverts_change():
    view = replace(
        create_view(old=[OLD], new=[NEW]), options=ComparisonOptions().with_baseline("new"), run="new"
    )
    assert get_results(view)["caller", "load"] == (900, 300, "better")


def test_noisy_repetitions_are_inconclusive():
    noisy = create_view(old=[OLD, OLD, NEW], new=[NEW, NEW, OLD])
    assert get_results(noisy)["caller", "load"] == (300, 900, "unsure")
    assert get_results(noisy)["callee", "log"][:2] == (1, 0)
    assert "inconclusive" in noisy.table_model.headline


def test_single_run_shows_shares():
    view = create_view(only=[OLD])
    assert get_cursor(view, "read").row["share"] == approx(400 / 601)
    assert view.table_model.headline == "parse: total 601 samples, self 33%"


def test_run_without_stacks_has_null_costs():
    view = create_view(old=["parse 5\n"], new=[NEW])
    assert get_results(view)["caller", "load"] == (None, 900, None)
    assert "no call stacks in old" in view.table_model.headline
    for empty in (create_view(old=["parse 5\n"]), create_view("absent", old=[OLD])):
        assert empty.table_model.frame.is_empty() and "perf record -g" in empty.table_model.empty_message


def test_call_under_the_minimum_impact_is_inconclusive_without_sample_counts():
    def load_times(source):
        (table,) = folded.load(source).symbol_tables
        values, stacks = (
            table.values.drop("samples"),
            table.stacks.with_columns(samples=pl.lit(None, pl.Float64)),
        )
        return Dataset(symbol_tables=(replace(table, unit="ns", values=values, stacks=stacks),))

    template = "main;parse;read {}\nmain;parse;log {}\n"
    runs = {"old": [template.format(1_000_000, 500)], "new": [template.format(2_000_000, 1000)]}
    results = get_results(create_view(reader=SimpleNamespace(load=load_times), **runs))
    assert results["callee", "read"] == (1_000_000, 2_000_000, "worse")
    assert results["callee", "log"] == (500, 1000, "unsure")  # 0.05% of the total
