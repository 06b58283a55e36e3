"""The Summary and the pull-request comment, on the demo and on synthetic Go suites."""

import json
import random

import pytest
from markdown_it import MarkdownIt

from tests.support import ROOT, find_row, get_report, run_cli

DEMO = (ROOT / "tests/fixtures/thumbd/before", ROOT / "tests/fixtures/thumbd/after")


def write_suites(directory, slowdowns, repetitions=5):
    """Write two runs with 1% noise, in which each named benchmark has the given slowdown."""
    rng = random.Random(1)
    for run in ("old", "new"):
        lines = [
            f"Benchmark{name} 100 {1e6 * (factor if run == 'new' else 1) * rng.gauss(1, 0.01):.0f} ns/op"
            for name, factor in slowdowns.items()
            for _ in range(repetitions)
        ]
        (directory / f"{run}.txt").write_text("\n".join(["goos: linux", *lines, ""]))
    return directory / "old.txt", directory / "new.txt"


def write_profiles(directory, old, new):
    for run, costs in (("old", old), ("new", new)):
        (directory / f"{run}.folded").write_text(
            "".join(f"main;{name} {cost}\n" for name, cost in costs.items())
        )
    return directory / "old.folded", directory / "new.folded"


def list_visible_lines(comment):
    visible, *sections = comment.split("<details>")
    return [*visible.splitlines(), *sections]


def test_slowdown_in_counters_and_profile_is_one_regression():
    rows = get_report("summary", *DEMO)["rows"]
    resize = find_row(rows, benchmark="resize")
    assert (resize["verdict"], resize["metric"]) == ("worse", "elapsed")
    assert resize["change"] == pytest.approx(2.249 / 1.848 - 1, abs=1e-3)
    assert [row["metric"] for row in rows if row["verdict"] == "worse" and not row["lead"]] == [
        "elapsed",
        "runtime",
    ]
    contributors = rows[1 : next(index for index in range(1, len(rows)) if not rows[index]["lead"])]
    assert {row["view"] for row in contributors} == {"counters", "symbols"}


def test_inconclusive_profile_total_is_no_warning_beside_a_timed_regression(tmp_path):
    paths = write_suites(tmp_path, {"Parse": 1.2}), write_profiles(tmp_path, {"parse": 100}, {"parse": 115})
    arguments = [f"{path.stem}={path}" for pair in paths for path in pair]
    rows = get_report("summary", *arguments)["rows"]
    assert [row["verdict"] for row in rows if not row["lead"]] == ["worse"]


def test_symbol_change_inside_unchanged_total_is_not_ranked_first(tmp_path):
    paths = write_profiles(tmp_path, {"parse": 5000, "emit": 5000}, {"parse": 7000, "emit": 3000})
    rows = get_report("summary", *paths)["rows"]
    assert rows[0]["verdict"] == "same"
    assert not [row for row in rows if row["verdict"] in ("worse", "better") and not row["lead"]]


def test_unchanged_benchmarks_are_counted_in_one_row(tmp_path):
    paths = write_suites(tmp_path, {f"B{index}": 1.5 if index == 7 else 1 for index in range(50)})
    rows = [row for row in get_report("summary", *paths)["rows"] if not row["lead"]]
    assert (rows[0]["benchmark"], rows[0]["verdict"]) == ("B7", "worse")
    assert rows[1]["text"].startswith("49 benchmarks")


def test_comment_has_decision_interval_and_code_spans():
    status, comment, _ = run_cli("check", *DEMO, "--format", "md")
    lines = list_visible_lines(comment)
    assert (status, lines[0]) == (1, "### Regression in 2 of 5 gated totals.")
    assert (
        "| **regressed** | resize | elapsed | 1.848 s | 2.249 s | **+21.7%** | \\[+21.2%, +22.7%\\] | 8 |"
        in lines
    )
    assert any("filter_row`" in line for line in lines)
    assert not any("encode" in line for line in lines[: lines.index("**Notes**")])


@pytest.mark.parametrize("command", ["report", "check"])
def test_comment_of_large_suite_stays_within_limits(tmp_path, command):
    paths = write_suites(tmp_path, {f"{'Long' * 60}{index}": 1 + index % 3 for index in range(900)}, 3)
    comment = run_cli(command, *paths, "--format", "md")[1]
    assert len(comment) < 60_000 and len(list_visible_lines(comment)) <= 40
    assert comment.count("<details>") == comment.count("</details>") > 0


def test_symbol_names_stay_text_in_comment(tmp_path):
    name = "`f`<img>|@team"
    comment = run_cli("report", *write_profiles(tmp_path, {name: 1000}, {name: 2000}), "--format", "md")[1]
    html = MarkdownIt("gfm-like", {"linkify": False}).render(comment)
    assert "<code>`f`&lt;img&gt;|@team</code>" in html and "<img" not in html


def test_report_omits_negligible_symbols_unless_top_is_given(tmp_path):
    paths = write_profiles(tmp_path, {"parse": 50_000, "irq_exit": 1}, {"parse": 60_000, "irq_enter": 1})
    assert "irq_" not in run_cli("report", *paths)[1]
    assert "irq_exit" in run_cli("report", *paths, "--top", "0")[1]


def test_check_states_sensitivity_and_required_repetitions(tmp_path):
    for run, values in (("old", (100, 104, 96)), ("new", (108, 116, 124))):
        (tmp_path / f"{run}.txt").write_text(
            "goos: linux\n" + "".join(f"BenchmarkA 1 {value}000 ns/op\n" for value in values)
        )
    status, output, _ = run_cli("check", tmp_path / "old.txt", tmp_path / "new.txt", "--format", "json")
    result = json.loads(output)
    # The deviation is 5.7% and the shift 14.7%, so n = 2 * ((2.576 + 0.842) * 5.7 / 14.7)^2 + 2.576^2 / 4.
    assert (status, result["gates"][0]["required_repetitions"]) == (2, 6)
    assert result["reasons"][0].endswith("about 6 repetitions of each run would resolve it")
    assert result["sensitivity"] == "Smallest detectable regression: 24%."
