"""The History pane, driven by keys."""

import json
import re

import pytest

from tests.support.histories import generate_series, get_date, get_hash, write_google_benchmark, write_history

FIRST, SECOND = get_hash(11)[:7], get_hash(23)[:7]


@pytest.fixture
def explorer(open_explorer, tmp_path):
    series = {
        "sort": generate_series({0: 100, 11: 120, 23: 100}),
        "read": generate_series({0: 10, 11: 15}, seed=2),
        "idle": generate_series({0: 5}, seed=3),
    }
    return open_explorer(str(write_history(tmp_path / "history.csv", series)), size=(100, 30))


def test_keys_move_between_change_points_and_commits(explorer):
    assert "[6 History]" in explorer.text
    assert f"{FIRST}: read +50" in explorer.text
    assert "change point 2/2" in explorer.text
    explorer.press("N")
    assert f"fixed by {SECOND}" in explorer.text
    explorer.press("l l h")
    assert "point 13/30" in explorer.text
    explorer.press("+")
    assert "zoom 2x" in explorer.text
    explorer.press("G n")
    assert "This series has no change point." in explorer.text


def test_sparklines_are_drawn_again_after_a_change_point_was_opened(explorer):
    rows = explorer.lines[3:7]
    assert sum(bool(re.search("[▁-█]{16}", row)) for row in rows) == 3
    assert explorer.press("enter escape").lines[3:7] == rows


def test_enter_reuses_the_comparison_that_was_prefetched_for_the_cursor(explorer):
    navigation = explorer.press("j N").state.navigation
    summary = navigation.view.prefetch_row(navigation.cursor)
    assert explorer.press("enter").state.session is summary.session


def test_commits_tab_groups_series_and_filters_open_regressions(explorer):
    explorer.press("c R")
    rows = explorer.state.navigation.projection.get_rows(0, 10)
    assert [row["name"] for row in rows] == [FIRST, "read"]


def test_enter_compares_symbols_and_settings_and_escape_returns(open_explorer, tmp_path):
    for index, value in enumerate(generate_series({0: 10, 6: 13}, 12)):
        directory = tmp_path / get_hash(index)[:12]
        write_google_benchmark(directory / "bench.json", {"sort": [value]}, date=get_date(index))
        (directory / "app.folded").write_text(
            f"main;partition {9000 if index < 6 else 12000}\nmain;read 1000\n"
        )
        (directory / "setup.json").write_text(json.dumps({"cflags": "-O3" if index < 6 else "-O1"}))
    explorer = open_explorer(str(tmp_path), size=(100, 30))
    explorer.press("enter")
    assert explorer.state.session.dataset.runs == (get_hash(5)[:7], get_hash(6)[:7])
    assert "[1 Summary]" in explorer.text
    explorer.press("escape")
    assert "change point 1/1" in explorer.text
    explorer.press("3")
    assert "partition" in explorer.text
    explorer.press("5")
    assert "-O1" in explorer.text
