"""The arrangement of the table and the details in the real application. All inputs are synthetic."""

import re
from pathlib import Path

import pytest

from tests.tui.scene_inputs import write_text_inputs

# Each side of every width at which the layout changes.
WIDTHS = (80, 103, 104, 109, 110, 139, 140, 179, 180)


@pytest.fixture(autouse=True)
def write_inputs(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_text_inputs()


def list_section_titles(explorer):
    return re.findall(r"── ([A-Z][a-z]+) ─", explorer.text)


@pytest.mark.parametrize("arguments", ["demo", "demo --keys=3,f", "demo --view=cpu", "builds.md"])
def test_wider_terminal_keeps_every_column(open_explorer, arguments):
    explorer = open_explorer(*(word.replace(",", " ") for word in arguments.split()), size=(WIDTHS[0], 24))
    previous_keys = set()
    for width in WIDTHS:
        table = explorer.resize(width, 24).app.screen.pane.active_widget
        keys = {column.key for column, _, _ in table.update_viewport().layout.placed}
        assert keys >= previous_keys, width
        previous_keys = keys


def test_summary_names_top_contributor_and_charts_every_source(open_explorer):
    explorer = open_explorer("demo", size=(200, 50))
    assert re.search(r"resize .* \+21\.7%! .* scale::Lanczos<3>::filter_row", explorer.lines[3])
    assert set(list_section_titles(explorer)) == {"Symbols", "Setup"}
    assert "tab charts" in explorer.lines[-1]
    assert set(list_section_titles(explorer.press("tab"))) == {"Symbols", "Counters", "Setup", "History"}
    assert "Processes" in list_section_titles(explorer.press("tab j"))


def test_low_details_have_both_histograms(open_explorer):
    text = open_explorer("demo", size=(120, 24)).text
    assert re.search(r"before +1\.848 s [▁-█]", text) and re.search(r"after +2\.249 s _+[▁-█]", text)


def test_details_stay_below_short_table_when_it_expands(open_explorer):
    explorer = open_explorer("demo", "--view", "cpu", size=(200, 40)).press("+")
    assert "┬" not in explorer.lines[1] and any(line.startswith("── thumbd") for line in explorer.lines)


def test_scrolling_details_reveals_remaining_sections(open_explorer):
    explorer = open_explorer("demo", size=(80, 24))
    assert "History" not in list_section_titles(explorer)
    assert "History" in list_section_titles(explorer.press("tab G"))


def test_section_is_reachable_below_one_that_fills_the_details(open_explorer):
    explorer = open_explorer("cpu.json", size=(80, 24)).press("+")
    assert "core 6" not in explorer.text.partition("── thumbd")[2]
    assert "Residency" in list_section_titles(explorer.press("tab j j j j j j"))


def test_click_on_contributor_opens_it_with_view_tabs(open_explorer):
    explorer = open_explorer("demo", size=(160, 40))
    summary = explorer.text
    assert "[Annotate]" in explorer.click_text("[3] scale.cc:19", 5).lines[1]
    assert explorer.press("escape").text == summary
    assert "filter_row" in explorer.click_text("[3] scale.cc:19", 5).click_text("Table").cursor_name


def test_palette_lists_function_once(open_explorer):
    assert (
        len(re.findall(r"filter_row.*Symbols >", open_explorer("demo").type_ahead(":filter_row").text)) == 1
    )


@pytest.mark.parametrize("pane", ["summary", "counters"])
def test_truncated_names_stay_distinct(open_explorer, pane):
    kinds = ("insert", "delete", "lookup")
    for run, time in (("old", 5), ("new", 9)):
        lines = (f"Benchmark{'Package' * 6}_{kind}{'_variant' * 6} 1 {time} ns/op\n" for kind in kinds)
        Path(run).write_text("goos: linux\n" + "".join(lines))
    rows = [line for line in open_explorer("old", "new", "--view", pane).press("i").lines if " ns " in line]
    assert all(any(kind in row for row in rows) for kind in kinds)


def test_top_contributor_is_the_factor_that_moved_with_the_time(open_explorer):
    Path("t.csv").write_text(
        "counter,old,new\nelapsed (ms),1.000,1.500\ncycles,3000000,4500000\ninstructions,6000000,4500000\n"
    )
    assert re.search(
        r"REGRESSED .* IPC -50\.0%", open_explorer("t.csv", "--view", "summary", size=(140, 24)).text
    )


def test_summary_of_one_run_charts_its_largest_costs(open_explorer):
    assert "Symbols" in list_section_titles(open_explorer("old.folded").press("1"))
    assert "Processes" in list_section_titles(open_explorer("cpu.json").press("1"))


def test_heat_map_has_a_shade_for_each_level(open_explorer):
    segments = [segment for line in open_explorer("tiles.csv").press("H").app.frame_lines for segment in line]
    shades = {
        text.split()[0]: style.bgcolor
        for text, style, _ in segments
        if " ms" in text and style and style.bgcolor
    }
    assert len({shades[value] for value in ("96.00", "81.00", "69.00", "60.00", "54.00", "40.00")}) == 6


def test_setup_block_lists_its_own_differences_and_the_shared_settings(open_explorer):
    for run, level in (("old", 2), ("new", 3)):
        Path(f"{run}.env").write_text(
            f"cc.flags=-O{level} -g -Wall\ncc.jobs={level}\nrun.size={level}\nrun.seed={level}\nos=linux\n"
        )
    details = open_explorer("old.env", "new.env", size=(120, 30)).text.partition("── cc ")[2]
    assert "[--O2-] {+-O3+} -g -Wall" in details and "os  linux" in details and "run.size" not in details


def test_symbol_chart_omits_symbol_that_one_run_did_not_sample(open_explorer):
    Path("old").write_text("m;parse 200\nm;irq 1\n")
    Path("new").write_text("m;parse 400\nm;emit 90\n")
    chart = open_explorer("old", "new", size=(80, 40)).press("1").text.partition("── Symbols ")[2]
    assert "parse" in chart and "emit" in chart and "irq" not in chart
