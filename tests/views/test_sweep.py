"""The sweep's table, plot and heat map, on a synthetic grid of tiles and threads."""

from dataclasses import replace

import pytest

from perfdive.analysis.options import ComparisonOptions
from perfdive.analysis.session import Session
from perfdive.analysis.summary import collect_findings
from perfdive.frames import cast_to_schema
from perfdive.model import MEASUREMENTS, SETTINGS, Dataset
from perfdive.views.cells import get_plain_text
from perfdive.views.counters import open_view
from perfdive.views.counters.matrix import MatrixView
from perfdive.views.projection import TableProjection
from perfdive.views.table import CursorPosition
from perfdive.views.tree import SortOrder
from tests.support.details import render_detail_lines, run_action

TIMES = {(8, 1): 12, (8, 2): 8, (8, 4): 6, (16, 1): 10, (16, 2): 4}


@pytest.fixture
def view():
    runs = {f"tile={tile} threads={threads}": (tile, threads) for tile, threads in TIMES}
    measurements = [
        {"run": run, "metric": metric, "unit": unit, "value": value, "primary": metric == "time"}
        for run, point in runs.items()
        for metric, unit, value in (("time", "s", TIMES[point]), ("rss", "B", sum(point)))
    ]
    settings = [
        {"run": run, "path": [name], "value": str(value), "role": "choice"}
        for run, point in runs.items()
        for name, value in zip(("tile", "threads"), point, strict=True)
    ]
    dataset = Dataset(
        tuple(runs), cast_to_schema(measurements, MEASUREMENTS), settings=cast_to_schema(settings, SETTINGS)
    )
    return open_view(Session(dataset), ComparisonOptions())


def render_rows(view):
    projection = TableProjection(view)
    rows = [
        [get_plain_text(column.render_cell(row)).strip() for column in projection.columns]
        for row in projection.get_rows(0, len(projection))
    ]
    return [[column.title for column in projection.columns], *rows]


def get_cursor(view, title):
    projection = TableProjection(view)
    return CursorPosition(
        projection.get_rows(0, 1)[0], next(column for column in projection.columns if column.title == title)
    )


def press_key(view, key, title="#"):
    return run_action(view, key, get_cursor(view, title))


def test_runs_are_rows_with_best_first(view):
    header, best, second, *_ = render_rows(view)
    assert header[:7] == ["#", "threads", "time", "speed-up", "efficiency", "vs best", "tile"]
    assert best[:7] == ["1", "2", "4.000 s", "2.50", "125%", "best", "16"]
    assert second[:7] == ["2", "4", "6.000 s", "2.00", "50%", "+50.0%!", "8"]


def test_selected_metric_ranks_runs(view):
    prompt = press_key(view, "m")
    assert prompt.choices == ("time", "rss")
    assert render_rows(prompt.on_submit("rss"))[1][:5] == ["1", "9 B", "best", "8", "1"]


def test_all_metrics_action_opens_matrix(view):
    assert isinstance(press_key(view, "a").view, MatrixView)


def test_plot_uses_cursor_setting_or_prompts(view):
    plot = press_key(view, "p", "tile").view
    assert press_key(view, "p").on_submit("tile").view == plot
    _, small, large = render_rows(plot)
    assert (small[0], small[1], small[3:]) == ("8", "6.000 s", ["3", "8.000 s", "12.00 s"])
    assert len(large[2]) == pytest.approx(len(small[2]) * 4 / 6, abs=1)


def test_heat_map_shades_by_rank_and_omits_missing_points(view):
    heat_map = press_key(view, "H").view
    assert render_rows(heat_map) == [
        ["threads \\ tile", "8", "16"],
        ["1", "12.00 s ░░", "10.00 s ▒▒"],
        ["2", "8.000 s ▓▓", "4.000 s ██"],
        ["4", "6.000 s ██", "·"],
    ]
    assert render_detail_lines(heat_map, get_cursor(heat_map, "16"))[0].startswith("tile=16 threads=1")
    assert heat_map.build_records(TableProjection(heat_map).visible_rows.rows)["value"].to_list() == [
        12,
        10,
        8,
        4,
        6,
    ]


def test_every_column_sorts(view):
    for chart in (view, press_key(view, "p", "tile").view, press_key(view, "H").view):
        projection = TableProjection(chart)
        for column in (column for column in projection.columns if column.sort_key is not None):
            assert len(projection.replace_query(sort=SortOrder(column.key, False))) == len(projection)


def test_sweep_finding_locates_best_run(view):
    (best,) = [
        finding
        for finding in collect_findings(Session(view.session.dataset), view.options)
        if "is best" in finding.text
    ]
    assert view.locate_finding(best.location).path == ("tile=16 threads=2",)


def test_views_are_empty_after_reload_without_sweep(view):
    bare = replace(view.session.dataset, settings=SETTINGS.to_frame())
    for chart in (view, press_key(view, "p", "tile").view, press_key(view, "H").view):
        assert len(TableProjection(replace(chart, session=Session(bare)))) == 0
