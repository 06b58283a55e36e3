"""The flame graph's layout, keys and colours, on synthetic folded stacks."""

import json
from pathlib import Path

import pytest

OLD = "main;parse;read 1000\nmain;parse 1000\nmain;load;decode 1000\nmain;legacy;read 1000\n"
NEW = "main;parse;read 1000\nmain;parse 1000\nmain;load;decode 2000\n"
NARROW = "main;wide 9000\nmain;first;target 30\nmain;second;target;target 20\nmain;third 10\n"


@pytest.fixture
def open_flame(open_explorer, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def open_profiles(**texts):
        for name, text in texts.items():
            Path(f"{name}.folded").write_text(text)
        return open_explorer(*(f"{name}.folded" for name in texts), "--ascii", size=(81, 24)).press("F")

    return open_profiles


def get_graph(explorer):
    lines = [line for line in explorer.lines[2:] if line.lstrip().startswith("[")]
    return [line[:80].rstrip() for line in lines]


def get_selected_name(explorer):
    return explorer.app.screen.pane.active_widget.get_cursor().row["name"]


def create_box(label, width):
    return f"[{label:{width - 2}}]"


def get_background(explorer, text):
    segment = next(segment for line in explorer.app.frame_lines for segment in line if text in segment.text)
    return segment.style.bgcolor.number


def test_widths_are_proportional_and_siblings_sort_by_name(open_flame):
    assert get_graph(open_flame(new=NEW)) == [
        create_box("all 100%", 80),
        create_box("main 100%", 80),
        create_box("load 50%", 40) + create_box("parse 50%", 40),
        create_box("*decode 50%", 40) + create_box("read 25%", 20),
    ]


def test_differential_mode_marks_significant_changes_and_totals_removed_stacks(open_flame):
    explorer = open_flame(old=OLD, new=NEW).press("g j")
    assert get_graph(explorer)[2] == create_box("load +100%!", 40) + create_box("parse", 40)
    assert "only in old: 25%" in explorer.text
    assert any("legacy" in line and "-100%" in line for line in explorer.lines)
    assert get_background(explorer, "[decode") == 160  # the self cost changed here
    assert get_background(explorer, "[load") == 217
    assert get_background(explorer, "[parse") == 240


def test_d_cycles_through_the_runs_and_keeps_the_cursor(open_flame):
    explorer = open_flame(old=OLD, new=NEW).press("g j j $ d")
    expected = create_box("legacy 25%", 20) + create_box("load 25%", 20) + create_box("*parse 50%", 40)
    assert get_graph(explorer)[2] == expected
    assert "[legacy" not in explorer.press("0 enter d").text  # the zoomed frame has no cost in this run
    assert "+100%!" in explorer.press("d").text


def test_inversion_starts_from_self_cost(open_flame):
    assert get_graph(open_flame(new=NEW).press("t"))[1:3] == [
        create_box("*decode 50%", 40) + create_box("parse 25%", 20) + create_box("read 25%", 20),
        create_box("load 50%", 40) + create_box("main 25%", 20) + create_box("parse 25%", 20),
    ]


def test_clicks_select_then_zoom_and_escape_zooms_out(open_flame):
    explorer = open_flame(new=NEW).click_text("[parse", 3)
    assert get_selected_name(explorer) == "parse"
    explorer.click_text("[*parse", 3)
    assert get_graph(explorer)[2:] == [create_box("*parse 50%", 80), create_box("read 25%", 40)]
    assert "[load" in explorer.press("escape").text
    assert "[Table]" in explorer.press("escape").text


def test_merged_frames_open_with_enter(open_flame):
    explorer = open_flame(app=NARROW).press("g j j l")
    assert "3 narrow frames" in explorer.text
    assert "60 samples" in explorer.text
    row = get_graph(explorer.press("enter"))[2]
    assert row == create_box("*first", 40) + create_box("second", 27) + create_box("third", 13)


def test_search_counts_recursion_once_and_zooms_to_hidden_matches(open_flame):
    explorer = open_flame(app=NARROW).press("/target enter")
    assert "matched 0.6%" in explorer.text  # 50 of 9060
    for key, caller in (("n", "first"), ("n", "second"), ("n", "first"), ("N", "second")):
        assert f"main > {caller} > target" in explorer.press(key).text
        assert "[*target" in explorer.text
    assert "no matches" in explorer.press("/ x enter").text


def test_hottest_selects_the_regressed_self_cost(open_flame):
    assert get_selected_name(open_flame(old=OLD, new=NEW).press("g H")) == "decode"


def test_callers_open_for_the_frame_and_export_writes_the_whole_tree(open_flame):
    explorer = open_flame(new=NEW).press("l c")
    assert explorer.state.navigation.view.symbol == "read"
    explorer.press("escape e ctrl+u tree.json enter")
    assert len(json.loads(Path("tree.json").read_text())["rows"]) == 5


def test_deep_stack_scrolls(open_flame):
    explorer = open_flame(deep=";".join(f"f{depth}" for depth in range(600)) + " 7\n")
    assert "[*f599 100%" in explorer.press("G").text
    assert "[*all 100%" in explorer.press("g").text


def test_call_tree_lists_only_the_benchmark_of_the_graph(open_explorer, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for run, cost in (("old", 1000), ("new", 3000)):
        Path(run).mkdir()
        Path(run, "encode.folded").write_text(f"main;pack {cost}\n")
        Path(run, "decode.folded").write_text("main;unpack 1000\n")
    frame = open_explorer("old", "new").press("F v").state.navigation.view.table_model.frame
    assert frame["name"].to_list() == ["encode", "main", "pack"]
