"""Verdicts, ranks, findings and gates of symbols. All inputs but the corpus's are synthetic."""

import subprocess
from dataclasses import replace

import pytest

from perfdive.analysis.finding import FindingKind
from perfdive.analysis.gate import evaluate_gate
from perfdive.analysis.options import ComparisonOptions
from perfdive.analysis.session import Session
from perfdive.analysis.symbols.comparison import compare_symbols
from perfdive.analysis.symbols.domain import compare_totals, explain_change
from perfdive.analysis.symbols.findings import collect_findings, select_headline
from perfdive.frames import cast_to_schema
from perfdive.loaders import load
from perfdive.loaders.formats import tcwg
from perfdive.model import COMMAND_PATH, SETTINGS, InputError
from tests.support import binaries as builds
from tests.support import create_source, get_corpus_path, require_program, run_cli
from tests.support.symbol_tables import (
    COMPARISON,
    OLD,
    create_binary,
    create_dataset,
    create_profile,
    create_symbol_table,
    get_fields_by_name,
    get_nodes,
)


def create_pair(before, after, **fields):
    return create_dataset(create_profile("old", before, **fields), create_profile("new", after, **fields))


def load_tcwg(text=COMPARISON):
    return tcwg.load(create_source(text))


def get_finding_texts(data, **options):
    return [
        finding.text
        for all_findings in collect_findings(Session(data), ComparisonOptions(**options))
        for finding in (all_findings, *all_findings.contributors)
    ]


def get_gates(data, **options):
    return (
        evaluate_gate(Session(data), ComparisonOptions(**options))
        .gates.select("benchmark", "metric", "verdict", "issue_text")
        .rows()
    )


def get_ranked_names(data, level="symbol"):
    return [node["name"] for node in sorted(get_nodes(data, level), key=lambda node: -(node["rank"] or 0))]


@pytest.mark.parametrize(
    ("before", "after", "verdict"),
    [
        (10_000, 10_300, "same"),
        (10_000, 10_301, "unsure"),
        (10_000, 10_601, "worse"),
        (100, 130, "unsure"),
        (100, 131, "worse"),
        (100, 50, "better"),
    ],
)
def test_sampled_cost_requires_threshold_and_sample_count(before, after, verdict):
    assert get_fields_by_name(create_pair({"f": before}, {"f": after}), "verdict") == {"f": (verdict,)}


def test_different_sampling_rates_are_inconclusive():
    data = create_dataset(
        create_profile("old", {"f": 100}, period=10), create_profile("new", {"f": 1100}, period=1)
    )
    assert get_fields_by_name(data, "change", "verdict") == {"f": (pytest.approx(0.1), "unsure")}


@pytest.mark.parametrize(("period", "verdict"), [(1, "better"), (13, "unsure")])
def test_zero_samples_use_benchmark_period(period, verdict):
    old, new = (
        create_profile("old", {"f": 7, "g": 1300}, period=1),
        create_profile("new", {"f": 0, "g": 1300 // period}, period=period),
    )
    assert get_fields_by_name(create_dataset(old, new), "verdict")["f"] == (verdict,)


def test_costs_are_compared_instead_of_shares():
    data = create_pair({"find": 1100, "hash": 8900}, {"find": 800, "hash": 200})
    assert get_fields_by_name(data, "verdict") == {"find": ("better",), "hash": ("better",)}
    assert get_finding_texts(data)[:2] == [
        "total: samples -90.0% (old → new, 10000 → 1000)",
        "hash -97.8%, 97% of the delta",
    ]


def test_symbols_rank_by_impact():
    assert get_ranked_names(
        create_pair({"tiny": 1, "big": 9000, "flat": 500}, {"tiny": 2, "big": 9400, "flat": 500})
    ) == [
        "big",
        "tiny",
        "flat",
    ]
    benchmarks = {"tiny": (1, 2), "long": (90_000, 91_000), "short": (2000, 3000)}
    data = create_dataset(
        *(
            create_profile(r, {"f": costs[n]}, benchmark=b)
            for n, r in enumerate("xy")
            for b, costs in benchmarks.items()
        )
    )
    assert get_ranked_names(data, "benchmark") == ["short", "long", "tiny"]


def create_repetitions(before, after):
    runs = {"old": before, "new": after}
    return create_dataset(
        *(create_profile(r, {"f": c}, repetition=n) for r, costs in runs.items() for n, c in enumerate(costs))
    )


@pytest.mark.parametrize(
    ("before", "after", "verdict"),
    [
        ([5000, 5010, 4990, 5020, 9000], [5500, 5510, 5490, 5520, 5505], "worse"),
        ([5000, 5010, 4990, 5020, 5005], [5500, 5510, 5490, 5520, 5505], "worse"),
        ([5000, 5300], [5500, 5800], "unsure"),
        ([5000, 5010], [5500], "worse"),
    ],
)
def test_repetitions_determine_verdict(before, after, verdict):
    assert get_fields_by_name(create_repetitions(before, after), "verdict") == {"f": (verdict,)}


def test_symbol_absent_from_repetition_has_zero_cost():
    tables = [
        create_profile("run", {"f": 10} | extra, repetition=n) for n, extra in enumerate([{"g": 9}, {}, {}])
    ]
    other = create_profile("run", {"h": 4}, benchmark="once")
    assert get_fields_by_name(create_dataset(*tables, other), "cost") == {"f": (10,), "g": (0,), "h": (4,)}


def test_events_are_never_added():
    costs = {"old": (30, 100), "new": (10, 200)}
    events = ("cache-misses", "cycles:u")
    data = create_dataset(
        *(create_profile(r, {"f": c}, e, 1) for r in costs for e, c in zip(events, costs[r], strict=True))
    )
    assert get_fields_by_name(data, "base_cost", "cost") == {"f": (100, 200)}
    assert get_fields_by_name(data, "base_cost", "cost", event="cache-misses") == {"f": (30, 10)}
    assert get_fields_by_name(data, "cost", event="cycles") == {"f": (200,)}
    with pytest.raises(InputError, match="no profile has branches"):
        get_nodes(data, event="branches")


@pytest.mark.parametrize(
    ("event", "is_comparable"),
    [
        ("cycles:ppp", True),
        ("cpu-cycles", True),
        ("cpu/cycles/P", True),
        ("cycles:u", False),
        ("instructions", False),
    ],
)
def test_only_common_events_are_compared(event, is_comparable):
    data = create_dataset(
        create_profile("old", {"f": 100}, "cycles:P", 1), create_profile("new", {"f": 900}, event, 1)
    )
    issue_text = f"is counted in {event} in new, but in cycles in old"
    assert get_gates(data) == [
        ("", "cost", "worse", None) if is_comparable else ("", "cost", None, issue_text)
    ]
    assert is_comparable or get_finding_texts(data) == [f"new not compared with old: cost {issue_text}"]


def test_percentages_have_no_verdict():
    data = create_pair({"f": 10, "g": 90}, {"f": 60, "g": 40}, unit="%")
    assert set(get_fields_by_name(data, "change", "verdict", "move_peer").values()) == {(None, None, None)}
    assert get_gates(data) == [("", "cost", None, "is known only as percentages")]


def test_new_and_gone_require_complete_table():
    old, new = [("kept", 8, "a"), ("dropped", 8, "b")], [("kept", 8, None), ("added", 8, "c")]
    assert get_fields_by_name(
        create_dataset(create_binary("old", old), create_binary("new", new)), "code"
    ) == {
        "kept": (None,),
        "dropped": ("gone",),
        "added": ("new",),
    }
    stripped = create_dataset(create_binary("old", old), create_binary("new", new, complete=False))
    assert get_fields_by_name(stripped, "code")["dropped"] == (None,)
    assert set(get_fields_by_name(create_pair({"f": 5}, {"g": 5}), "code").values()) == {(None,)}


def test_hashes_of_different_tools_are_not_compared():
    data = create_dataset(
        create_binary("old", [("f", 8, "a")]), create_binary("new", [("f", 8, "a")], hash_source="other")
    )
    assert get_fields_by_name(data, "code") == {"f": (None,)}


def test_size_deltas_sum_to_total():
    old = create_binary("old", [("f", 100, "a"), ("g", 50, "b"), ("k", 7, "k")], padding=843)
    new = create_binary("new", [("f", 160, "c"), ("h", 70, "d"), ("k", 7, "k")], padding=863)
    data = create_dataset(old, new)
    children = get_nodes(data) + get_nodes(data, "rest")
    assert [sum(row[key] or 0 for row in children) for key in ("base_size", "size", "delta")] == [
        1000,
        1100,
        100,
    ]
    assert get_ranked_names(data) == ["h", "f", "g", "k"]
    assert get_finding_texts(data) == [
        "app: size +10.0% (old → new, 1000 B → 1100 B)",
        "h new (+70 B), 54% of all increases",
        "f +60 B, 46% of all increases; changed code",
        "4 symbols: 1 changed, 1 new, 1 removed, 1 identical",
    ]
    assert get_gates(data) == [("app", "size", "worse", None)]
    assert get_gates(data, metric_thresholds=(("size", 0.2),)) == [("app", "size", "same", None)]
    assert old.values["size"].to_list() == [1000, 100, 50, 7]


def test_inlining_ranks_by_net_delta():
    data = create_pair({"caller": 1000, "callee": 4000, "other": 5000}, {"caller": 5050, "other": 5600})
    assert get_ranked_names(data) == ["other", "caller", "callee"]
    assert get_fields_by_name(data, "net_delta")["callee"] == (50,)
    assert get_finding_texts(data) == [
        "total: samples +6.5% (old → new, 10000 → 10650)",
        "other +12.0%, 92% of the delta",
        "caller +50 samples net of callee, 8% of the delta",
        "new: 40% of samples moved from callee to caller, net +50 samples; possibly inlining",
    ]


def test_inlining_is_detected_from_stacks(tmp_path):
    (old := tmp_path / "old").write_text(
        "main;sort 5000\nmain;sort;less 2000\nmain;sort;less;key 1000\nmain;io 2000\n"
    )
    (new := tmp_path / "new").write_text("main;sort 10000\nmain;io 2000\n")
    assert get_finding_texts(load(old, new)) == [
        "total: samples +20.0% (old → new, 10000 → 12000)",
        "sort +2000 samples net of less, 100% of the delta",
        "new: 20% of samples moved from less to sort, net +2000 samples; possibly inlining",
    ]


def test_inlining_is_detected_from_disassembly(tmp_path):
    text = "static INLINE int less(int x) { return x % 7; } int main(int n) { return less(n) + less(n + 9); }"
    tables = []
    for name, inline_prefix, costs in (
        ("old", "no", {"main": 5000, "less": 3000}),
        ("new", "always_", {"main": 10_000}),
    ):
        binary = builds.compile_binary(
            tmp_path / name / "app", text, f"-O1 -DINLINE=__attribute__(({inline_prefix}inline))"
        )
        tables += [
            replace(builds.load_binary(binary).symbol_tables[0], run=name),
            create_profile(name, costs),
        ]
    assert get_fields_by_name(create_dataset(*tables), "net_delta", "code")["less"] == (2000, "gone")


def test_removed_symbol_is_not_an_improvement():
    all_findings = collect_findings(
        Session(create_pair({"f": 5000, "g": 3000}, {"f": 10_000})), ComparisonOptions()
    )
    assert [finding.kind for finding in all_findings] == [FindingKind.REGRESSION, FindingKind.OVERVIEW]
    assert (
        all_findings[1].text == "g only in old (-3000 samples), impact -37.5% on the total; possibly inlined"
    )


def test_shared_binary_is_gated_once():
    def create_run(name, size):
        profiles = [create_profile(name, {"f": 5}, benchmark=benchmark) for benchmark in ("sort", "sum")]
        return [create_binary(name, [("f", size, str(size))]), *profiles]

    data = create_dataset(*create_run("old", 100), *create_run("new", 200))
    assert sorted((row["benchmark"], row["cost"], row["size"], row["code"]) for row in get_nodes(data)) == [
        ("sort", 5, 200, "changed"),
        ("sum", 5, 200, "changed"),
    ]
    assert [gate for gate in get_gates(data) if gate[1] == "size"] == [("app", "size", "worse", None)]
    assert [text for text in get_finding_texts(data) if ": size" in text] == [
        "app: size +100% (old → new, 100 B → 200 B)"
    ]


@pytest.mark.parametrize("after", [{"f": 6000, "g": 4000}, {"f": 10_000, "libc.so.6`g": 10}])
def test_opposite_changes_are_not_a_move(after):
    data = create_pair(dict.fromkeys(after, 5000), after)
    assert set(get_fields_by_name(data, "move_peer").values()) == {(None,)}
    assert collect_findings(Session(data), ComparisonOptions())[0].kind == FindingKind.REGRESSION


def test_tcwg_findings_and_gates():
    assert get_finding_texts(load_tcwg()) == [
        "2.slower: samples +20.0% (x → y, 10000 → 12000)",
        "blur +60.0%, 75% of all increases; vectorized loops 3 → 0",
        "[other] in slower_base +30.0%, 25% of all increases",
        "2.slower: size +10.0% (x → y, 20.00 kB → 22.00 kB)",
        "blur +1500 B, 75% of the delta; vectorized loops 3 → 0",
        "copy -10.0%, impact -4.0% on 2.slower in y; identical code",
        "3.broken: failed in both runs (failed-to-run)",
    ]
    assert get_gates(load_tcwg()) == [
        ("1.steady", "cost", "same", None),
        ("2.slower", "cost", "worse", None),
        ("1.steady", "size", "same", None),
        ("2.slower", "size", "worse", None),
    ]
    assert {row[1] for row in get_gates(load_tcwg(), gates=("size",))} == {"size"}


def test_failure_applies_to_whole_benchmark():
    rows = [row for level in ("binary", "symbol") for row in get_nodes(load_tcwg(), level)]
    assert {(row["verdict"], row["change"]) for row in rows if row["benchmark"] == "3.broken"} == {
        ("failed", None)
    }


def test_only_new_failures_are_gated():
    data = load_tcwg(COMPARISON.replace("failed-to-run,failed-to-run", "-1,failed-to-build"))
    assert get_gates(data)[0] == ("3.broken", "cost", "failed", None)
    assert get_finding_texts(data)[0] == "3.broken: failed in y (failed-to-build)"
    assert "3.broken" not in [row[0] for row in get_gates(data, baselines=("y",))]
    assert "3.broken: failed only in y (failed-to-build)" in get_finding_texts(data, baselines=("y",))


def test_unlisted_symbol_delta_subtracts_cutoff():
    rows = "b,app,1000,1000\nb,[.] hot,700,700\nb,[.] warm,60,60\nb,[.] edge,-1,55\nb,[.] leap,-1,150\n"
    data = load_tcwg(f"benchmark,symbol,sample_x,sample_y\n{rows}")
    assert get_fields_by_name(data, "delta") == {"hot": (0,), "warm": (0,), "edge": (0,), "leap": (90,)}
    assert get_fields_by_name(data, "base_cost", "cost", "verdict", level="rest") == {
        "[other]": (240, 35, None)
    }


def test_missing_and_crashed_benchmarks_have_no_verdict():
    old = [create_profile("old", {"f": 5000}, benchmark=name) for name in ("kept", "lost", "cut")]
    new = [
        create_profile("new", {"f": n}, benchmark=name)
        for name, n in (("kept", 5000), ("cut", 9), ("added", 7))
    ]
    data = create_dataset(*old, *new)
    assert {row[0]: row[3] for row in get_gates(data)} == {
        "kept": None,
        "lost": "is missing from new",
        "cut": "fell by over 90% in new, which may not have finished",
    }
    assert {"lost: missing from new", "added: only in new"} <= set(get_finding_texts(data))


def test_total_without_main_binary_has_no_verdict():
    data = load_tcwg("benchmark,symbol,sample_x,sample_y\nb,libc.so.6,20,21\nb,app,-1,9000\n")
    assert get_gates(data) == [("b", "cost", None, "has no value for its main binary")]
    assert get_finding_texts(data) == ["b: not compared, because the main binary has no value"]


def test_newly_sampled_library_does_not_increase_size():
    library = create_binary("new", [("g", 9000, "g")], binary="libz.so")
    builds = [
        x
        for run in ("old", "new")
        for x in (create_binary(run, [("f", 8, "f")]), create_profile(run, {"f": 50}))
    ]
    for data in (create_dataset(*builds, library), create_dataset(*builds[::2], library)):
        assert get_fields_by_name(data, "base_size", "size", level="benchmark") == {"": (8, 8)}


def test_benchmarks_of_other_runs_are_not_counted():
    text = COMPARISON.replace(f"{OLD},-1,-1\n1.steady", f"{OLD},crashed,crashed\n1.steady")
    data = create_dataset(
        *load_tcwg(text).symbol_tables, create_profile("z", {"f": 1}, benchmark="elsewhere")
    )
    assert "2 of 3 benchmarks failed in both runs" in get_finding_texts(data)


def test_clock_periods_are_formatted_as_time():
    data = create_dataset(create_profile("run", {"f": 400}, "cpu-clock:u", 250_000))
    assert get_finding_texts(data) == ["Hottest in app: f 100%; total 100.0 ms"]


def test_headline_keeps_largest_contributor():
    long, runs = (
        "a_very_long_name_of_the_function_to_blame",
        ("the-build-of-last-night", "the-build-of-today"),
    )
    costs = ({long: 1000, "g": 1000}, {long: 9000, "g": 3000})
    data = create_dataset(*map(create_profile, runs, costs, strict=True))
    assert [
        finding.location.get("symbol")
        for finding in select_headline(compare_symbols(Session(data), ComparisonOptions()))
    ] == [None, long]


def test_excess_findings_are_counted():
    data = create_dataset(
        *(
            create_profile(r, {"f": c + n}, benchmark=f"b{n}")
            for r, c in (("x", 900), ("y", 2000))
            for n in range(9)
        )
    )
    assert [finding.text for finding in collect_findings(Session(data), ComparisonOptions())][4:] == [
        "+5 more regressed in y"
    ]


def test_single_run_reports_hottest_symbols():
    data = create_dataset(create_profile("run", {"_Z4blurPfi": 600, "libc.so.6`copy": 300, "main": 100}))
    assert get_finding_texts(data) == ["Hottest: blur 60%, copy 30%; total 1000 samples"]
    assert get_gates(data) == []


def test_empty_table_has_no_gates():
    empty = create_symbol_table("old", [], event="cycles", unit="samples")
    assert get_gates(create_dataset(empty, replace(empty, run="new"))) == []
    assert get_gates(create_dataset(create_profile("new", {"f": 5}), empty))[0][3] == "is missing from old"


def test_corpus_tcwg_comparison(tmp_path):
    path = get_corpus_path("core/tcwg-comparison.txt")
    assert set(get_finding_texts(load(path))) >= {
        "13 of 16 benchmarks failed in both runs",
        "3 other benchmarks: no change over 3% (max delta: 531.deepsjeng_r +2.97%); identical code",
    }
    text, passing_row = path.read_text(), "2b663999cfa121706b80dee5328c07af,-1,-1"
    (tmp_path / "failing").write_text(text.replace(passing_row, f"{passing_row[:-2]}failed-to-run"))
    (tmp_path / "truncated").write_text(text[: text.index("5406,") + 2])
    argument_lists = ([path], [path, "--threshold", 1], [tmp_path / "failing"], [tmp_path / "truncated"])
    assert [run_cli("check", *call)[0] for call in argument_lists] == [0, 2, 1, 2]


def test_contributor_shares_never_exceed_100_percent():
    before = {"a": 10_000, "b": 10_000, "c": 10_000}
    assert get_finding_texts(create_pair(before, {"a": 14_000, "b": 11_800, "c": 9_200}))[1:3] == [
        "a +40.0%, 69% of all increases",
        "b +18.0%, 31% of all increases",
    ]


def explain_last_run(data, benchmark=""):
    return explain_change(Session(data), ComparisonOptions(), benchmark, data.runs[-1])


def test_explain_change_omits_negligible_symbols():
    data = create_pair({"_Z4blurPfi": 100}, {"_Z4blurPfi": 140, "[kernel.kallsyms]`clear_page": 1})
    (finding,) = explain_last_run(data)
    assert (finding.text, finding.subject) == ("blur +40.0%, 98% of the delta", "blur")
    assert finding.location == {"run": "new", "benchmark": "", "binary": "app", "symbol": "_Z4blurPfi"}


def test_explain_change_lists_at_most_five_symbols():
    data = create_pair(
        dict.fromkeys("abcdefg", 1000), {name: 2000 - index for index, name in enumerate("abcdefg")}
    )
    assert [finding.subject for finding in explain_last_run(data)] == list("abcde")


def test_explain_change_selects_benchmark_or_size_total():
    assert [finding.subject for finding in explain_last_run(load_tcwg(), "2.slower")] == ["blur"]
    assert explain_last_run(load_tcwg(), "3.broken") == explain_last_run(load_tcwg(), "absent") == []
    data = create_dataset(create_binary("old", [("f", 100, "a")]), create_binary("new", [("f", 150, "b")]))
    for name in ("", "app"):
        assert [finding.text for finding in explain_last_run(data, name)] == [
            "f +50 B, 100% of the delta; changed code"
        ]


def test_totals_and_pane_have_equal_verdicts():
    costs = [(100_000, 100_000 + 300 * index * (-1) ** index) for index in range(20)] + [
        (100_000, 250_000),
        (9000, 10),
        (0, 900),
    ]
    data = create_dataset(
        *(
            create_profile(run, {"f": pair[side]}, benchmark=f"b{index}")
            for side, run in enumerate(("old", "new"))
            for index, pair in enumerate(costs)
        )
    )
    verdicts = {row[0]: (row[2],) for row in get_gates(data)}
    assert verdicts == get_fields_by_name(data, "verdict", level="benchmark")
    assert [verdicts[name][0] for name in ("b1", "b18", "b20", "b21", "b22")] == [
        "same",
        "unsure",
        "worse",
        "unsure",
        "worse",
    ]


@pytest.mark.parametrize(
    ("md5", "command", "verdict"),
    [("a", "new/app -n 5", "unsure"), ("a", "new/app -n 6", "worse"), ("b", "new/app -n 5", "worse")],
)
def test_identical_code_requires_equal_hashes_and_arguments(md5, command, verdict):
    tables = []
    for run, digest, cost in (("old", "a", 10_000), ("new", md5, 12_000)):
        rows = [{"level": "binary", "size": 8, "md5": digest}]
        tables += [create_symbol_table(run, rows), create_profile(run, {"f": cost, "libc.so.6`copy": 900})]
    commands = [
        {"run": run, "path": COMMAND_PATH, "value": value}
        for run, value in (("old", "old/app -n 5"), ("new", command))
    ]
    data = replace(create_dataset(*tables), settings=cast_to_schema(commands, SETTINGS))
    assert get_gates(data)[0][2] == get_fields_by_name(data, "verdict")["f"][0] == verdict


def test_two_recordings_of_one_binary_have_identical_code(tmp_path):
    program = builds.compile_binary(
        tmp_path / "app", "int main() { for (volatile int i = 0; i < 30000000; i++); }", "-O1"
    )
    paths = [tmp_path / "old.data", tmp_path / "new.data"]
    for path in paths:
        subprocess.run(
            [require_program("perf"), "record", "-q", "-N", "-e", "cpu-clock:u", "-o", path, program],
            check=True,
        )
    costs = compare_totals(Session(load(*paths)), ComparisonOptions())[0]
    assert costs.table.estimates["is_identical_code"].to_list() == [True, True]


@pytest.mark.parametrize(
    ("binary_hash", "cost", "code"), [("bb", 3900, "new"), ("aa", 3900, None), ("bb", 50, None)]
)
def test_tcwg_symbol_above_cutoff_in_changed_binary_is_new(binary_hash, cost, code):
    data = load_tcwg(
        "benchmark,symbol,sample_x,sample_y,size_x,size_y,symbol_md5sum_x,symbol_md5sum_y\n"
        f"b,app,9100,9900,20000,20000,aa,{binary_hash}\n"
        f"b,[.] added,-1,{cost},-1,900,-1,dd\n"
        "b,[.] kept,9000,6000,100,100,ee,ee\n"
    )
    assert get_fields_by_name(data, "code")["added"] == (code,)
    assert get_fields_by_name(data, "code", baselines=("y",))["added"] == (code and "gone",)


@pytest.mark.parametrize(
    ("before", "after", "expected"),
    [
        (["f.1", "f.2"], ["f.3", "f.4"], "f.3 not paired: ambiguous, 2 in old and 2 in new"),
        (["f(int)"], ["f(long)"], "f not paired: different signature or ordinal"),
        (["libm.so`f"], ["app`f"], "f not paired: in different binaries"),
    ],
)
def test_unpaired_symbols_are_reported_with_reason(before, after, expected):
    common = {"main": 9000, "libm.so`exp": 9000}
    assert expected in get_finding_texts(
        create_pair(common | dict.fromkeys(before, 900), common | dict.fromkeys(after, 900))
    )


def test_largest_regression_among_many_runs_leads_the_findings():
    costs = [1000, *[300] * 7, *range(1200, 1900, 100), 9000, 1000]
    runs = (create_profile(f"r{index}", {"f": 10 * cost}) for index, cost in enumerate(costs))
    findings = collect_findings(Session(create_dataset(*runs)), ComparisonOptions())
    assert findings[0].location["run"] == "r15"
    regressed = {finding.location["run"] for finding in findings if finding.verdict == "worse"}
    assert regressed == {f"r{index}" for index in range(8, 16)}
