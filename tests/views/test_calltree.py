"""The call tree's records, on synthetic profiles and against other tools."""

import itertools
import random
import re
from collections import Counter
from pathlib import Path

import pytest
from pytest import approx

from perfdive.analysis.symbols.calltree_rows import MAX_ESTIMATED_FRAMES
from tests.support import get_corpus_path, get_report, run_cli

OLD = "main;parse;read 1000\nmain;parse 2000\nmain;load;parse;parse 3000\nmain;legacy;read 500\nmain;log 10\n"
NEW = "main;parse;read 1010\nmain;parse 2000\nmain;load;parse;parse 6000\nmain;cache 400\nmain;log 14\n"


@pytest.fixture(autouse=True)
def enter_temporary_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def write_profiles(**texts):
    for name, text in texts.items():
        Path(f"{name}.folded").write_text(text)
    return [f"{name}.folded" for name in texts]


def write_callgrind(functions):
    """`functions` maps a name to its self cost, and to the inclusive cost of its calls by callee."""
    lines = ["events: Ir", "fl=app.c"]
    for name, (cost, calls) in functions.items():
        lines += [f"fn={name}", f"1 {cost}"]
        lines += [f"cfn={callee}\ncalls=1 1\n1 {inclusive}" for callee, inclusive in calls.items()]
    Path("callgrind.out").write_text("\n".join([*lines, ""]))
    return "callgrind.out"


def get_frames(*arguments):
    return {row["path"]: row for row in get_report("calltree", *arguments)["rows"]}


def select_fields(frames, *fields):
    return {path: tuple(row[field] for field in fields) for path, row in frames.items()}


def test_records_have_both_runs_and_the_verdict_of_the_total():
    frames = get_frames(*write_profiles(old=OLD, new=NEW))
    assert select_fields(frames, "depth", "base_cost", "cost", "base_inclusive", "inclusive", "verdict") == {
        "main": (0, 0, 0, 6510, 9424, "worse"),
        "main;load": (1, 0, 0, 3000, 6000, "worse"),
        "main;load;parse": (2, 0, 0, 3000, 6000, "worse"),
        "main;load;parse;parse": (3, 3000, 6000, 3000, 6000, "worse"),
        "main;legacy": (1, 0, 0, 500, 0, "better"),
        "main;legacy;read": (2, 500, 0, 500, 0, "better"),
        "main;cache": (1, 0, 400, 0, 400, "worse"),
        "main;parse": (1, 2000, 2000, 3000, 3010, "same"),
        "main;parse;read": (2, 1000, 1010, 1000, 1010, "same"),
        "main;log": (1, 10, 14, 10, 14, "unsure"),
    }
    fields = select_fields(frames, "level", "run", "symbol", "unit", "change", "is_estimated")
    assert fields["main;load"] == ("frame", "new", "load", "samples", approx(1), False)


def test_function_whose_caller_was_inlined_has_moved():
    paths = write_profiles(
        old="main;wrap;pack 5000\nmain;copy 100\n", new="main;pack 5050\nmain;copy 100\nmain;log;copy 900\n"
    )
    verdicts = {path: row["verdict"] for path, row in get_frames(*paths).items()}
    assert (verdicts["main;pack"], verdicts["main;wrap;pack"]) == ("changed", "changed")
    assert verdicts["main;log;copy"] == "worse"
    assert re.search(r"pack .* moved", run_cli("report", *paths, "--view", "calltree")[1])


@pytest.mark.parametrize("is_baseline_truncated", [False, True])
def test_truncated_stacks_are_moved_and_hide_no_regression(is_baseline_truncated):
    stacks = ["main;outer;big;leaf 5000\n", "[unknown];big;leaf 5000\n"]
    old, new = reversed(stacks) if is_baseline_truncated else stacks
    frames = get_frames(*write_profiles(old=f"{old}main;log 500\n", new=f"{new}main;log 1000\n"))
    assert {path: row["verdict"] for path, row in frames.items() if path and row["verdict"] != "changed"} == {
        "main;log": "worse"
    }
    assert {"[unresolved]", "main;outer"} <= frames.keys()


@pytest.mark.parametrize("seed", range(3))
def test_random_stacks_equal_their_prefix_sums(seed):
    generator, self_costs, totals = random.Random(seed), Counter(), Counter()
    for _ in range(200):
        stack, cost = generator.choices("abcd", k=generator.randint(1, 7)), generator.randint(1, 99)
        self_costs[";".join(stack)] += cost
        totals.update(dict.fromkeys(itertools.accumulate(stack, "{};{}".format), cost))
    text = "".join(f"{path} {cost}\n" for path, cost in self_costs.items())
    expected = {path: (self_costs[path], total) for path, total in totals.items()}
    assert select_fields(get_frames(*write_profiles(random=text)), "cost", "inclusive") == expected


def test_every_compared_run_has_records():
    paths = write_profiles(a="main;f 100\n", b="main;f 200\n", c="main;g 300\n")
    rows = get_report("calltree", *paths)["rows"]
    assert {(row["run"], row["path"]): row["inclusive"] for row in rows} == {
        ("b", "main"): 200,
        ("b", "main;f"): 200,
        ("c", "main"): 300,
        ("c", "main;f"): 0,
        ("c", "main;g"): 300,
    }


def test_repetitions_give_medians_and_reveal_noise():
    costs = {
        "old": [(1000, 5000), (1010, 9000), (990, 7000)],
        "new": [(1500, 6000), (1510, 9900), (1490, 8400)],
    }
    for run, repetitions in costs.items():
        for number, (stable, noisy) in enumerate(repetitions, 1):
            Path(f"{run}-{number}.folded").write_text(f"main;stable {stable}\nmain;noisy {noisy}\n")
    fields = select_fields(
        get_frames("old=old-*.folded", "new=new-*.folded"), "base_inclusive", "inclusive", "verdict"
    )
    assert fields["main;stable"] == (1000, 1500, "worse")
    assert fields["main;noisy"] == (7000, 8400, "unsure")


def test_renamed_process_pairs_with_its_baseline():
    paths = write_profiles(old="app-v1;main;work 1000\n", new="app-v2;main;work 1005\n")
    assert select_fields(get_frames(*paths), "verdict") == dict.fromkeys(
        ("app-v2", "app-v2;main", "app-v2;main;work"), ("same",)
    )
    assert "app-v1 paired with app-v2" in run_cli("report", *paths, "--view", "calltree")[1]


def test_filter_and_top_select_paths():
    paths = write_profiles(old=OLD, new=NEW)
    assert list(get_frames(*paths, "--filter", "legacy")) == ["main", "main;legacy", "main;legacy;read"]
    assert list(get_frames(*paths, "--top", "1"))[-1] == "main;load;parse;parse"


def test_table_marks_the_frame_at_its_depth_limit():
    text = ";".join(f"f{depth}" for depth in range(5000)) + " 7\n"
    output = run_cli("report", *write_profiles(deep=text), "--view", "calltree")[1]
    assert re.match(r" *f255 … +100.0% +100.0% +7", output.splitlines()[-1])


def test_edges_divide_a_function_among_its_callers():
    path = write_callgrind(
        {
            "main": (10, {"a": 310, "b": 110}),
            "a": (10, {"shared": 300}),
            "b": (10, {"shared": 100}),
            "shared": (100, {"leaf": 300}),
            "leaf": (300, {}),
        }
    )
    fields = select_fields(get_frames(path), "cost", "inclusive", "is_estimated")
    assert fields["main;a;shared"] == (75, 300, True)
    assert fields["main;b;shared;leaf"] == (75, 75, True)
    assert "estimated from call edges" in run_cli("report", path, "--view", "calltree")[1]


def test_cycle_counts_once():
    path = write_callgrind({"main": (0, {"a": 100}), "a": (60, {"b": 70}), "b": (40, {"a": 30})})
    frames = get_frames(path)
    assert list(frames) == ["main", "main;a", "main;a;b"]
    assert [row["cost"] for row in frames.values()] == approx([0, 60, 40])


def test_nested_calls_in_a_cycle_take_no_cost_from_other_functions():
    """Python's imports: `execute` runs `app`, which imports `outer`, which imports `inner`."""
    path = write_callgrind(
        {
            "start": (0, {"execute": 1000}),
            "execute": (0, {"app": 1000, "outer": 590, "inner": 480}),
            "app": (0, {"work": 400, "load": 600}),
            "work": (400, {}),
            "load": (20, {"execute": 1070}),
            "outer": (100, {"load": 490}),
            "inner": (480, {}),
        }
    )
    frames = get_frames(path)
    assert frames["start;execute;app;work"]["inclusive"] == approx(400)
    self_costs = Counter()
    for row in frames.values():
        self_costs[row["symbol"]] += row["cost"]
    assert +self_costs == approx({"work": 400, "load": 20, "outer": 100, "inner": 480})


def test_exponential_number_of_paths_is_bounded_and_keeps_the_total():
    layers = [[f"f{depth}_{index}" for index in range(4)] for depth in range(12)]
    functions = {"main": (0, dict.fromkeys(layers[0], 4000))}
    for callers, callees in itertools.pairwise(layers):
        functions |= dict.fromkeys(callers, (0, dict.fromkeys(callees, 1000)))
    frames = get_frames(write_callgrind(functions | dict.fromkeys(layers[-1], (4000, {}))))
    assert len(frames) <= MAX_ESTIMATED_FRAMES
    assert sum(row["cost"] for row in frames.values()) == approx(16000)
    assert any(row["is_truncated"] for row in frames.values())


def test_totals_equal_go_tool_pprof():
    path = get_corpus_path("symbols/pprof/go-cpu-after.pb.gz")
    # The `cum` column of `go tool pprof -top`, in milliseconds.
    expected = {
        "runtime.main": 2070,
        "main.main": 2070,
        "main.computeChecksum": 1270,
        "main.mixBits": 1270,
        "main.sumValues": 650,
        "main.visitTree": 410,
    }
    totals = Counter()
    for frame_path, row in get_frames(path).items():
        if frame_path.split(";").count(row["symbol"]) == 1:
            totals[row["symbol"]] += row["inclusive"] / 1e6
    assert totals == expected


def test_benchmarks_with_different_repetition_counts_keep_their_own_medians():
    costs = {
        "old": {"encode": [100], "decode": [10, 90, 20]},
        "new": {"encode": [300], "decode": [40, 50, 70]},
    }
    for run, benchmarks in costs.items():
        Path(run).mkdir()
        for benchmark, repetitions in benchmarks.items():
            for index, cost in enumerate(repetitions, 1):
                Path(run, f"{benchmark}-{index}.folded").write_text(f"main;work {cost}\nmain 5\n")
    report = get_report("calltree", ".", "--split", "{run}/{benchmark}-{rep}", "--baseline", "old")
    rows = [row for row in report["rows"] if row["path"] == "main;work"]
    actual = {row["benchmark"]: (row["base_inclusive"], row["inclusive"]) for row in rows}
    assert actual == {"encode": (100, 300), "decode": (20, 50)}
