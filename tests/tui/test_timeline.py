"""The timeline's keys and mouse, on synthetic traces."""

import pytest

from tests.support.perfetto_traces import MS, build_app_trace, write_traces
from tests.support.results import DEMO


@pytest.fixture
def trace_paths(tmp_path):
    slices = [("resume", 20, 80)]
    return write_traces(
        tmp_path, before=build_app_trace(slices), after=build_app_trace(slices, render_ms=400)
    )


def find_line(explorer, text):
    return next(line for line in explorer.lines if text in line)


def test_zoom_restricts_the_table_and_escape_restores_it(open_explorer, trace_paths):
    explorer = open_explorer(trace_paths[0])
    explorer.press("T 0 +")
    assert explorer.state.options.time_range == (0, 500 * MS)
    explorer.press("T")
    assert "0–0.5 s" in explorer.text
    assert "100.0 ms" in find_line(explorer, "▸ app")
    explorer.press("T escape escape")
    assert "300.0 ms" in find_line(explorer, "▸ app")


def test_timeline_opens_on_the_selected_thread(open_explorer, trace_paths):
    explorer = open_explorer(*trace_paths, "--view", "cpu")
    explorer.press("space j T")
    row = explorer.state.navigation.cursor.row
    assert (row["kind"], row["name"]) == ("thread", "render")


def test_cursor_pans_at_the_edge_of_the_range(open_explorer, trace_paths):
    explorer = open_explorer(trace_paths[0], "--range", "0.2:0.6")
    explorer.press("T L")
    assert explorer.state.options.time_range == (400 * MS, 800 * MS)
    explorer.press("$ H l")
    assert explorer.state.options.time_range == (500 * MS, 900 * MS)


def test_click_selects_a_track_and_a_time(open_explorer, trace_paths):
    explorer = open_explorer(trace_paths[0], size=(80, 30))
    explorer.press("T")
    explorer.click_text("core 1")
    explorer.press("p")
    assert "100%" in find_line(explorer, " render")
    explorer.click_text("▇")
    assert "core 1, 0.5" not in explorer.text


def test_differential_mode_shows_the_change_of_the_mean(open_explorer, trace_paths):
    explorer = open_explorer(*trace_paths)
    explorer.press("T d")
    assert "+20%" in find_line(explorer, "core 1")
    explorer.press("b")
    assert "-20%" in find_line(explorer, "core 1")


def test_slice_opens_the_timeline_at_its_thread_and_time(open_explorer, trace_paths):
    explorer = open_explorer(*trace_paths, "--view", "slices")
    explorer.press("enter")
    assert explorer.state.options.time_range == (0, 100 * MS)
    assert explorer.state.navigation.cursor.row["name"] == "main"
    assert "60.00 ms" in find_line(explorer, " resume")


def test_timeline_without_timestamps_gives_the_reason(open_explorer):
    explorer = open_explorer(*DEMO)
    explorer.press("4 T")
    assert "No timestamps" in explorer.text


@pytest.mark.parametrize("size", [(20, 5), (45, 12)])
def test_keys_work_on_a_small_ascii_screen(open_explorer, trace_paths, size):
    explorer = open_explorer(*trace_paths, "--ascii", size=size)
    explorer.press("T + + G space j v v d $ l p - /nothing enter j + p space escape x g")
    assert explorer.state.navigation.view.TAB == "Timeline"
    assert explorer.text.isascii()
