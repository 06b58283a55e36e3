"""The CPU table, its actions and its details, on synthetic traces."""

from dataclasses import replace

import polars as pl
import pytest

from perfdive.analysis.cpu.domain import collect_findings
from perfdive.analysis.options import ComparisonOptions
from perfdive.analysis.session import Session
from perfdive.views.cells import get_plain_text
from perfdive.views.cpu import open_view
from perfdive.views.projection import TableProjection
from perfdive.views.table import CursorPosition
from perfdive.views.tree import TableQuery, TableTree
from tests.support.cpu_traces import MS, build_dataset, build_metric, build_process_metric
from tests.support.details import render_detail_lines

APP = ("app", [("main", {0: 3 * MS, 4: MS}), ("w-1", {4: MS}), ("w-2", {4: MS}), ("idle", {}), ("idle", {})])
SINGLE_TRACE = build_dataset(
    a=build_metric(
        [("sh", [("sh", {0: MS})]), APP, ("sh", [("sh", {1: MS})]), (None, [("gc", {0: 2 * MS})])], 1
    )
)


def render_rows(view, **query):
    """Return the cells of each visible row, by column key."""
    model = view.table_model
    rows = model.frame[TableTree(model).run_query(TableQuery(**query)).rows].iter_rows(named=True)
    return [
        {column.key: get_plain_text(column.render_cell(row)).strip() for column in model.columns}
        for row in rows
    ]


def list_names(view, **query):
    return [row["name"] for row in render_rows(view, **query)]


def list_available_actions(view):
    return {key.key: key for key in view.ACTIONS if key.is_available(view)}


def press_keys(view, keys):
    for key in keys:
        view = list_available_actions(view)[key].handler(view, None)
    return view


def render_details(view, *path):
    (row,) = TableProjection(view).fetch_rows(pl.Series([TableTree(view.table_model).find_row(path)]))
    return [
        " ".join(line.split())
        for line in render_detail_lines(view, CursorPosition(row, view.table_model.columns[0]))
    ]


def test_initial_view_is_collapsed_and_sorted_by_cpu_time():
    view = open_view(Session(SINGLE_TRACE), ComparisonOptions())
    assert list_names(view) == ["app", "pid 103 (gc)", "sh", "sh"]
    app = render_rows(view)[0]
    assert (app["runtime"], app["share"][:5], app["utilisation"]) == ("6.000 ms", "60.0%", "0.6%")
    assert (app["mcycles"], app["avg"], app["core-types"]) == ("9", "1.50", "50%/ 50%")
    assert view.table_model.headline.startswith("app: CPU time 6.000 ms, 60% of 10.00 ms in 4 processes")


def test_duplicate_names_have_unique_keys():
    frame = open_view(Session(SINGLE_TRACE), ComparisonOptions()).table_model.frame
    assert not frame.select("parent", "key").is_duplicated().any()


def test_idle_threads_collapse_into_count():
    view = open_view(Session(SINGLE_TRACE), ComparisonOptions())
    assert "[2 idle threads]" in list_names(view, expand_all=True)
    assert list_names(press_keys(view, "n"), expand_all=True).count("idle") == 2


def test_merging_shows_counts():
    assert {"sh ×2", "w-* ×2"} < set(
        list_names(press_keys(open_view(Session(SINGLE_TRACE), ComparisonOptions()), "m"), expand_all=True)
    )


@pytest.mark.parametrize(
    ("keys", "caption", "first"),
    [
        ("", "by thread", ["app", "main", "core 0"]),
        ("v", "by core", ["app", "core 0", "core 4"]),
        ("vv", "by core type", ["app", "little", "big"]),
        ("vvv", "by thread", ["app", "main", "core 0"]),
        ("t", "cores first", ["core 0", "app", "main"]),
        ("tv", "core types first", ["little", "app", "main"]),
        ("tt", "by thread", ["app", "main", "core 0"]),
        ("vvtt", "by core type", ["app", "little", "big"]),
    ],
)
def test_keys_change_the_breakdown(keys, caption, first):
    view = press_keys(open_view(Session(SINGLE_TRACE), ComparisonOptions()), keys)
    assert (view.table_model.caption, list_names(view, expand_all=True)[:3]) == (caption, first)


def test_flat_list_shows_threads_and_filter_matches_pids():
    view = open_view(Session(SINGLE_TRACE), ComparisonOptions())
    assert list_names(view, flat=True)[:2] == ["main", "gc"]
    assert list_names(view, filter="101") == ["app"]


def test_details_split_a_row_across_cores():
    lines = render_details(open_view(Session(SINGLE_TRACE), ComparisonOptions()), "app", "main")
    assert lines[:2] == ["CPU time 4.000 ms", "% of total 40%"]
    assert [line.rstrip(" ━╸") for line in lines[-4:]] == [
        "little 75%",
        "big 25%",
        "core 0 75%",
        "core 4 25%",
    ]


def test_unrecorded_levels_are_unavailable():
    message = {"android_cpu": {"process_info": [{"name": "a", "metrics": {"runtime_ns": 5}}]}}
    view = open_view(Session(build_dataset(a=message)), ComparisonOptions(by="core"))
    assert [column.key for column in view.table_model.columns] == ["name", "runtime", "share"]
    assert (view.table_model.caption, list(list_available_actions(view))) == ("no cores recorded", ["m"])


def test_comparison_is_sorted_by_impact():
    data = build_dataset(
        old=build_process_metric(huge=900, small=1, mid=50, left=5),
        new=build_process_metric(huge=900, small=3, mid=30, added=9),
    )
    view = open_view(Session(data), ComparisonOptions())
    assert [(row["name"], row["change"], row["difference"]) for row in render_rows(view)] == [
        ("mid", "-40.0%✓", "-20.00 ms"),
        ("added", "new", "+9.000 ms"),
        ("left", "removed", "-5.000 ms"),
        ("small", "+200%!", "+2.000 ms"),
        ("huge", "0.0%", "0"),
    ]
    assert render_details(view, "added")[:2] == ["old new", "CPU time - 9.000 ms"]
    assert "share" in render_rows(replace(view, options=ComparisonOptions(hidden=frozenset({"old"}))))[0]


def test_different_lengths_are_shown_per_second():
    (row, *_) = render_rows(
        open_view(
            Session(build_dataset(old=build_process_metric(10, a=100), new=build_process_metric(20, a=200))),
            ComparisonOptions(),
        )
    )
    assert (row["runtime:old"], row["runtime"], row["change"]) == ("10.00 ms/s", "10.00 ms/s", "0.0%")


def test_migration_has_column():
    old, new = (build_metric([("app", [("t", {0: on * MS, 4: (10 - on) * MS})])]) for on in (9, 2))
    assert (
        render_rows(open_view(Session(build_dataset(old=old, new=new)), ComparisonOptions()))[0]["moved"]
        == "big 10%→80%"
    )


def test_finding_locates_its_pool():
    def build_trace(ms):
        return build_metric(
            [("app", [("app", {0: MS})]), *((f"kworker/{n}:0", [("k", {0: ms * MS})]) for n in (0, 1))]
        )

    data = build_dataset(old=build_trace(1), new=build_trace(5))
    (finding,) = collect_findings(Session(data), ComparisonOptions())
    opened = open_view(Session(data), ComparisonOptions(by="core")).locate_finding(
        finding.contributors[0].location
    )
    assert (
        opened.view.table_model.frame["name"][TableTree(opened.view.table_model).find_row(opened.path)]
        == "kworker/*"
    )
