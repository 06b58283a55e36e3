"""Keys and clicks in the real application. All inputs are synthetic."""

import asyncio
import csv
import gc
import re
import weakref
from dataclasses import replace
from pathlib import Path

import pytest

from perfdive.analysis.options import ComparisonOptions
from perfdive.analysis.session import Session
from perfdive.loaders import load
from perfdive.tui.prefetch import Prefetcher, list_prefetch_tasks
from perfdive.tui.state import ExplorerState
from tests.support import get_corpus_path, run_cli, wait_until
from tests.support.explorer import ExplorerDriver
from tests.tui.scene_inputs import BUILDS


@pytest.fixture(autouse=True)
def write_inputs(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("old").write_text("m;alpha 1000\nm;beta 5000\nm;=gamma 3000\n")
    Path("new").write_text("m;alpha 9000\nm;beta 5500\nm;=gamma 1000\n")
    Path("long").write_text("".join(f"symbol_000;symbol_{index:03} {1000 - index}\n" for index in range(500)))
    Path("builds.md").write_text(BUILDS)


def find_details_rule(explorer):
    return next((y, line.index("── ")) for y, line in enumerate(explorer.lines) if "── " in line)


def test_sort_cycles_through_descending_ascending_and_default(open_explorer):
    explorer = open_explorer("old", "new").click_text(" old  ", 1)
    assert [explorer.cursor_name, *(explorer.press("s").cursor_name for _ in range(2))] == [
        "beta",
        "m",
        "alpha",
    ]


def test_angle_brackets_sort_by_adjacent_column(open_explorer):
    explorer = open_explorer("old", "new", "--sort", "old")
    assert (explorer.cursor_name, explorer.press(">").cursor_name) == ("beta", "alpha")
    assert "new▼" in explorer.text and "old▼" in explorer.press("<").text


def test_cursor_stays_on_row_across_filter_baseline_and_reload(open_explorer):
    explorer = open_explorer("old", "new").press("/beta enter escape")
    assert (explorer.cursor_name, explorer.press("b").cursor_name) == ("beta", "beta")
    assert "Baseline: new" in explorer.lines[-1]
    Path("new").write_text("m;beta 99000\nm;delta 5\n")
    assert (explorer.press("r").cursor_name, "99000" in explorer.text) == ("beta", True)


def test_reload_that_invalidates_formula_keeps_data(open_explorer):
    Path("t.csv").write_text("counter,a,b\ncycles,4,8\nloads,1,2\n")
    explorer = open_explorer("t.csv").type_ahead("= ratio=cycles/loads enter")
    Path("t.csv").write_text("counter,a,b\ncycles,4,8\nstores,1,2\n")
    assert re.search("Not reloaded: .*loads", explorer.press("r").lines[-1])
    assert "stores" not in "".join(explorer.lines[:-1]) and "ratio" in explorer.text


def test_reload_fills_empty_pane(open_explorer):
    Path("results").mkdir()
    Path("results/counters.csv").write_text("counter,value\ncycles,4\n")
    explorer = open_explorer("results").press("3")
    assert "[3 Symbols]" in explorer.text and "$ perf record -g" in explorer.text
    Path("results/profile.folded").write_text("main;alpha 10\n")
    assert "alpha" in explorer.press("r").text


def test_filter_expands_ancestors_of_matches(open_explorer):
    explorer = open_explorer("demo").type_ahead("4 - /renderthr")
    assert "com.example.gallery" in explorer.text and "kworker" not in explorer.text
    assert explorer.state.navigation.projection.query.filter == "renderthr"
    assert explorer.cursor_name == "RenderThread"
    assert "kworker" in explorer.press("escape").text
    assert "No rows match zzz" in explorer.press("/zzz").text


def test_filter_input_moves_cursor_and_closes_on_backspace(open_explorer):
    explorer = open_explorer("long").type_ahead("/_1 down down")
    assert explorer.cursor_name == "symbol_102"
    assert "? help" in explorer.type_ahead("backspace backspace backspace").lines[-1]


@pytest.mark.parametrize(
    "script",
    [
        "3 f /filter enter j",
        "2 = x=cycles*2 enter enter /x enter",
        ":to_linear enter k",
        "? j q 4 space j",
        "3 e escape 5 j",
    ],
)
def test_type_ahead_equals_slow_typing(open_explorer, script):
    expected = open_explorer("demo").press(script).text
    assert open_explorer("demo").type_ahead(script).text == expected
    assert open_explorer("demo", "--keys", script).text == expected


def test_enter_opens_evidence_and_escape_returns(open_explorer):
    explorer = open_explorer("demo")
    summary = explorer.text
    assert summary.startswith("[1 Summary]") and "[2 Counters]" in explorer.press("enter").text
    assert explorer.press("escape").text == summary


def test_page_keys_move_by_visible_rows(open_explorer):
    explorer = open_explorer("long")
    page_size = sum(
        bool(re.match(r". symbol_\d+  ", line)) for line in explorer.lines[: find_details_rule(explorer)[0]]
    )
    assert explorer.press("ctrl+f").cursor_name == f"symbol_{page_size:03}"
    assert explorer.press("pageup ctrl+d").cursor_name == f"symbol_{page_size // 2:03}"
    assert "500/500" in explorer.press("G").lines[-1]


@pytest.mark.parametrize("size", [(80, 24), (160, 48)])
def test_details_follow_cursor_without_moving(open_explorer, size):
    explorer = open_explorer("long", size=size)
    y, x = find_details_rule(explorer)
    assert (x > 0) == (size[0] >= 140)
    assert explorer.type_ahead("j" * 70).lines[y][x:].startswith("── symbol_070 ")
    assert "── " not in explorer.press("i").text


def test_tab_focuses_details_and_z_maximizes_them(open_explorer):
    explorer = open_explorer("old", "new").press("tab j")
    assert explorer.cursor_name == "alpha" and "━━ alpha" in explorer.text
    assert explorer.press("z").lines[1].startswith("━━ alpha") and "beta" not in explorer.text
    assert explorer.press("escape j").cursor_name != "alpha"


def test_enter_enlarges_details(open_explorer):
    explorer = open_explorer("builds.md", size=(80, 24)).press("j")
    y, _ = find_details_rule(explorer)
    assert any(line.startswith("━━ ") for line in explorer.press("enter").lines[2:y])
    assert find_details_rule(explorer.press("escape"))[0] == y


def test_q_closes_help_before_it_quits(open_explorer):
    explorer = open_explorer("old", "new")
    table = explorer.text
    assert "Legend" in explorer.press("?").text
    assert explorer.press("q").text == table and explorer.app.return_code is None
    assert explorer.type_ahead("q").app.return_code == 0


@pytest.mark.parametrize(
    ("keys", "reason"),
    [("2 b", "only one run"), ("X", "No run is hidden"), ("3 f", "no nested rows")],
)
def test_unavailable_key_gives_reason(open_explorer, keys, reason):
    assert reason in open_explorer("long").press(keys).lines[-1]


@pytest.mark.parametrize(
    ("query", "pane", "name"),
    [
        ("to_linear", "symbols", "to_linear"),
        ("rndrthrd", "cpu", "RenderThread"),
        ("cflags", "setup", "cflags"),
    ],
)
def test_palette_jumps_to_row(open_explorer, query, pane, name):
    explorer = open_explorer("demo").type_ahead(f":{query} enter")
    assert explorer.state.pane == pane and name in explorer.cursor_name


def test_palette_runs_actions_and_sets_baseline(open_explorer):
    explorer = open_explorer("builds.md").type_ahead(":neon enter")
    assert explorer.state.options.baselines == ("gemm-neon",)
    assert explorer.type_ahead("ctrl+p flatten enter").state.navigation.projection.query.flat


def test_palette_and_prompts_do_not_parse_markup(open_explorer):
    Path("t.csv").write_text("counter,a,[/x],[b]c\n[/y],4,8,9\ncycles,1,2,3\n")
    explorer = open_explorer("t.csv")
    assert "[/x]" in explorer.press("b").text
    assert "Set baseline: [/x]" in explorer.type_ahead("escape :[/").text and "[/y]" in explorer.text


def test_export_keeps_order_and_prompts_before_overwriting(open_explorer):
    explorer = open_explorer("old", "new", "--sort", "old").type_ahead("/a enter e enter")
    exported = Path("symbols.csv").read_text()
    assert [row["symbol"] for row in csv.DictReader(exported.splitlines()) if row["symbol"]] == [
        "beta",
        "'=gamma",
        "alpha",
    ]
    assert "Overwrite" in explorer.type_ahead("s e enter").text
    explorer.press("enter")
    assert Path("symbols.csv").read_text() == exported
    explorer.type_ahead("e enter yes enter")
    assert Path("symbols.csv").read_text() != exported


def test_export_refuses_input_file(open_explorer):
    assert "one of the inputs" in open_explorer("builds.md").type_ahead("e ctrl+u builds.md enter").text
    assert Path("builds.md").read_text() == BUILDS


def test_copy_escapes_spreadsheet_formula(open_explorer):
    assert open_explorer("old", "new").type_ahead("/gamma enter y").app.clipboard == "'=gamma"


def test_clicks_select_rows_and_activate_tabs_and_footer_keys(open_explorer):
    explorer = open_explorer("old", "new")
    assert explorer.click_text("  beta").cursor_name == "beta"
    assert explorer.click_text("Summary").state.pane == "summary"
    assert "Legend" in explorer.click_text("? help").text


def test_click_selects_the_column_under_it(open_explorer):
    explorer = open_explorer("old", "new")
    y = next(y for y, line in enumerate(explorer.lines) if line.startswith("  beta"))
    header = next(line for line in explorer.lines if " old  " in line and "delta" in line)
    for title in ("new", "old", "delta"):
        x = header.index(f" {title}") + len(title)
        assert explorer.click(x, y).state.navigation.column.title == title
    assert explorer.cursor_name == "beta"


def test_brackets_and_clicks_select_view_tabs(open_explorer):
    explorer = open_explorer("old", "new")
    assert "[Table]" not in explorer.press("]").lines[1] and "[Table]" in explorer.press("[").lines[1]
    assert "[Callers]" in explorer.click_text("Callers").lines[1]
    assert "[Table]" in explorer.click_text("Table").lines[1] and len(explorer.state.stack) == 1


def test_click_on_breadcrumb_goes_back(open_explorer):
    explorer = open_explorer("demo").press("3 enter enter")
    assert len(explorer.click_text("resize › thumbd").state.stack) == 2


def test_quick_filters_select_regressions_or_improvements(open_explorer):
    explorer = open_explorer("old", "new")

    def list_names():
        projection = explorer.state.navigation.projection
        return {row["name"] for row in projection.get_rows(0, len(projection))}

    assert "only regressions" in explorer.press("R").lines[1] and list_names() == {"alpha", "beta"}
    assert "only improvements" in explorer.press("I").lines[1] and list_names() == {"=gamma"}
    assert "only" not in explorer.press("escape").lines[1] and len(list_names()) == 4


@pytest.mark.parametrize("width", [80, 100, 120, 139, 140, 160, 200])
def test_all_six_runs_are_visible_at_any_width(open_explorer, width):
    explorer = open_explorer(get_corpus_path("core/lu-counters.txt"), size=(width, 24))
    header = next(line for line in explorer.lines if line.startswith("  metric"))
    assert {"v1w1", "v1w128", "v2w128", "v4w1", "v4w128", "v4w256"} <= set(header.split())


def test_click_on_scrollbar_jumps(open_explorer):
    explorer = open_explorer("long", size=(80, 24))
    y, _ = find_details_rule(explorer)
    assert explorer.click(79, y - 1).cursor_name == "symbol_499"


@pytest.mark.parametrize("keys", ["2", "2 j enter", "3 enter enter", "3 f", "4 +", "5 a"])
def test_every_column_sorts_without_losing_rows(open_explorer, keys):
    explorer = open_explorer("demo", "--keys", keys, size=(200, 40))
    projection = explorer.state.navigation.projection
    for _ in projection.columns:
        assert len(explorer.type_ahead(">").state.navigation.projection.visible_rows.rows) == len(projection)


def test_value_is_visible_beside_name_wider_than_screen(open_explorer):
    Path("wide").write_text(f"m;{'long_' * 9} 1234\n")
    assert re.search(r"^▌ .*  1234", open_explorer("wide", size=(24, 20)).text, re.MULTILINE)


def test_input_picker_loads_selected_runs(open_explorer):
    explorer = open_explorer().type_ahead("G space k space enter")
    assert explorer.state.session.dataset.runs == ("old", "new")


def test_screenshot_after_quit_key_shows_last_screen():
    assert run_cli("old", "new", "--keys", "q", "--screenshot", "screen.txt")[0] == 0
    assert "alpha" in Path("screen.txt").read_text()


def test_prefetch_prepares_search_text():
    for run, cost in (("old", 100), ("new", 90_000)):
        Path(run).write_text("".join(f"main;f{index} 50\n" for index in range(21_000)) + f"main;Hot {cost}\n")
    state = ExplorerState(Session(load("old", "new")), ComparisonOptions(), 100)
    navigation = state.navigation
    assert navigation.projection.tree.is_search_slow
    for run_task in list_prefetch_tasks(state):
        run_task()
    assert not navigation.projection.tree.is_search_slow
    navigation.set_filter("hot")
    assert navigation.cursor.row["name"] == "Hot"


def test_idle_explorer_frees_a_replaced_session():
    state = ExplorerState(Session(load("old", "new")), ComparisonOptions(), 100)
    replaced_session, prefetcher = weakref.ref(state.session), Prefetcher()

    async def reload_and_wait():
        task = asyncio.create_task(prefetcher.prefetch_views(state, lambda: False))
        await asyncio.sleep(0)
        state.replace_session(Session(load("old", "new")))
        prefetcher.has_activity.set()
        await asyncio.to_thread(wait_until, lambda: replaced_session() is None)
        task.cancel()

    gc.disable()  # the command collects only after a million allocations
    try:
        asyncio.run(reload_and_wait())
    finally:
        gc.enable()
    assert replaced_session() is None


def test_prefetch_covers_the_keys_that_compare_again_at_the_cursor(monkeypatch):
    Path("runs.csv").write_text("metric,a,b,c,d,e\ncycles,100,200,300,400,500\ninstructions,1,4,5,8,10\n")
    navigation = ExplorerState(Session(load("runs.csv")), ComparisonOptions(), 100, "counters").navigation
    view = navigation.view
    navigation.move_to_row(navigation.projection.tree.find_row(["instructions"]))
    navigation.column_key = next(column.key for column in navigation.projection.columns if column.run == "c")
    Prefetcher().prefetch_cursor(view, navigation.cursor)
    for function in ("compare_runs", "select_runs"):
        monkeypatch.setattr(f"perfdive.analysis.counters.comparison.{function}", None)

    def list_cycles(field, **changes):
        return replace(view, **changes).comparison.cells.filter(metric="cycles")[field].to_list()

    assert list_cycles("base_value", options=view.options.with_baseline("c")) == [300] * 5
    assert list_cycles("value", options=view.options.with_hidden_run("c")) == [100, 200, 400, 500]
    assert list_cycles("value", denominator="instructions") == [100, 50, 60, 50, 50]


def test_return_from_change_point_restores_the_comparison_beside_a_history(open_explorer):
    explorer = open_explorer("demo").press("6 enter")
    assert explorer.state.session.dataset.runs == ("4f1c9ab", "d27e305")
    assert "worker-*" in explorer.press("escape 4").text
    assert explorer.state.session.dataset.runs == ("before", "after")


def test_prefetch_leaves_the_view_unchanged(open_explorer):
    explorer = open_explorer("demo")
    for script in ("3 F", "v", "4 T +", "6 enter"):
        expected = explorer.type_ahead(script).text
        for run_task in list_prefetch_tasks(explorer.state):
            run_task()
        assert explorer.type_ahead("i i").text == expected


@pytest.mark.parametrize(("view", "tab"), [("size", "Size"), ("lines", "Annotate"), ("calltree", "Flame")])
def test_initial_subview_has_view_tabs(open_explorer, view, tab):
    explorer = open_explorer("demo", "--view", view, size=(120, 30))
    assert f"[{tab}]" in explorer.lines[1]
    assert "[Table]" in explorer.click_text(" Table ", 1).lines[1]


def test_pane_reuses_the_view_that_was_prefetched_for_a_new_baseline(open_explorer):
    explorer = open_explorer("demo").press("2 1 b")
    views = [create_view() for create_view in explorer.state.list_adjacent_views()]
    assert "baseline after" in explorer.press("2").text
    assert any(view is explorer.state.navigation.view for view in views)


def test_error_while_painting_ends_the_application(monkeypatch):
    def raise_error(*_):
        raise ZeroDivisionError

    with pytest.raises(ZeroDivisionError), ExplorerDriver("old", "new") as explorer:
        monkeypatch.setattr("perfdive.tui.widgets.table_display.TableDisplay.build_lines", raise_error)
        explorer.type_ahead("1")
