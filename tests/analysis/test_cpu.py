"""Comparisons, findings and the gate, on synthetic traces."""

import random
from collections import Counter

import pandas as pd
import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from perfdive.analysis.cpu.comparison import compare_traces
from perfdive.analysis.cpu.domain import collect_findings, compare_totals
from perfdive.analysis.finding import FindingKind
from perfdive.analysis.options import ComparisonOptions
from perfdive.analysis.session import Session
from perfdive.analysis.totals import list_gated_totals
from perfdive.model import Dataset
from perfdive.views.cpu import open_view
from tests.support import find_row
from tests.support.cpu_traces import (
    MS,
    build_dataset,
    build_metric,
    build_process_metric,
    get_records,
    get_runtimes,
)

TREES = [
    ("process", "thread", "core"),
    ("process", "core"),
    ("process", "core_type"),
    ("core", "process", "thread"),
    ("core_type", "process", "thread"),
]
CORES = st.dictionaries(st.sampled_from([0, 1, 4]), st.integers(1, 10**9), max_size=3)
THREADS = st.lists(st.tuples(st.sampled_from(["main", "pool-1", "pool-2", ""]), CORES), max_size=3)
PROCESSES = st.lists(
    st.tuples(st.sampled_from(["a", "b", "kworker/1:0", None]), THREADS), min_size=1, max_size=3
)


def find_process(data, name, options=None):
    return find_row(get_records(data, options), level="process", process=name)


def get_gate(data, options=None):
    (row,) = list_gates(data, options).to_dicts()
    return row


def list_gates(data, options=None):
    return pl.concat(map(list_gated_totals, compare_totals(Session(data), options or ComparisonOptions())))


def get_headline(data, options=None):
    return open_view(Session(data), options or ComparisonOptions()).table_model.headline


@settings(max_examples=30)
@given(st.lists(PROCESSES, min_size=1, max_size=2), st.sampled_from(TREES), st.booleans(), st.integers())
def test_every_breakdown_sums_to_its_parent(traces, levels, pools, seed):
    messages, rng = [build_metric(processes) for processes in traces], random.Random(seed)
    for message in messages:
        for listed in message["android_cpu"]["process_info"]:
            # As pidstat does, list only some of the children.
            for key in {"threads", "core", "core_type"} & set(listed):
                listed[key] = [child for child in listed[key] if rng.random() < 0.8]
    data = build_dataset(**{f"run{index}": message for index, message in enumerate(messages)})
    (comparison,) = compare_traces(Session(data), ComparisonOptions(), data.runs, levels, pools)
    for run, processes in enumerate(traces):
        runtimes, sums = comparison.get_values(run)["runtime_ns"].fill_null(0), Counter()
        for parent, runtime in zip(comparison.nodes["parent"][1:], runtimes[1:], strict=True):
            sums[parent] += runtime
        assert all(runtimes[parent] == total for parent, total in sums.items())
        assert runtimes[0] == sums[0] == sum(sum(cores.values()) for _, ts in processes for _, cores in ts)


def test_inverted_tree_matches_pandas():
    rng = random.Random(2)
    slices = [
        (f"p{p}", f"t{t}", core, rng.randrange(1, 9) * MS)
        for p in range(3)
        for t in range(3)
        for core in (0, 5)
    ]
    table = pd.DataFrame(slices, columns=["process", "thread", "core", "ns"])
    processes = [
        (name, [(thread, dict(on[["core", "ns"]].values.tolist())) for thread, on in rows.groupby("thread")])
        for name, rows in table.groupby("process")
    ]
    rows = get_records(build_dataset(a=build_metric(processes)), group_by="core", is_inverted=True)
    for depth, level in enumerate(("core", "process", "thread")):
        keys = ["core", "process", "thread"][: depth + 1]
        actual = {tuple(row[key] for key in keys): row["runtime_ns"] for row in rows if row["level"] == level}
        assert actual == {key: group["ns"].sum() for key, group in table.groupby(keys)}


def test_tasks_match_by_name_and_never_by_pid():
    old = build_metric([("a", [("Binder:100_1", {0: 10 * MS})]), ("b", [("b", {0: 50 * MS})])])
    new = build_metric([("b", [("b", {0: 50 * MS})]), ("a", [("Binder:101_1", {0: 15 * MS})])])
    data = build_dataset(old=old, new=new)
    assert (find_process(data, "a")["change"], find_process(data, "a")["verdict"]) == (0.5, "worse")
    assert find_process(data, "b")["verdict"] == "same"
    assert find_row(get_records(data), level="thread", thread="Binder:*_1")["change"] == 0.5


def test_new_and_removed_tasks_have_null_values():
    data = build_dataset(old=build_process_metric(a=10, removed=5), new=build_process_metric(a=10, added=5))
    added, removed = find_process(data, "added"), find_process(data, "removed")
    assert (added["status"], added["base_runtime_ns"], added["change"]) == ("new", None, None)
    assert (removed["status"], removed["runtime_ns"], removed["change"]) == ("gone", None, None)
    assert [
        finding.text for finding in collect_findings(Session(data), ComparisonOptions())[0].contributors
    ] == [
        "removed -5.000 ms (removed)",
        "added +5.000 ms (new)",
    ]


def test_pools_merge_with_a_count_and_other_numbered_names_do_not():
    names = ["Binder:12_1", "Binder:12_A", "pool-1-thread-7", "pool-2-thread-1", "io", "io", "p2-t2", "p2-t3"]
    others = [
        (name, [("t", {0: MS})])
        for name in ("Process1", "Process2", "kworker/0:1", "kworker/u8:2", None, None)
    ]
    data = build_dataset(a=build_metric([("app", [(name, {0: MS}) for name in names]), *others]))
    rows = get_records(data, merge_pools=True)
    threads = {
        row["thread"]: row["count"] for row in rows if (row["level"], row["process"]) == ("thread", "app")
    }
    assert threads == {"Binder:*_*": 2, "pool-*-thread-*": 2, "io": 2, "p2-t2": 1, "p2-t3": 1}
    processes = [row["process"] for row in rows if row["level"] == "process"]
    assert processes == ["app", "Process1", "Process2", "kworker/*", None, None]


@pytest.mark.parametrize(
    ("old", "new", "verdict"),
    [
        ([100], [102], "same"),
        ([100], [105], "unsure"),
        ([100], [107], "worse"),
        ([100], [50], "better"),
        ([90, 100, 115], [112, 120, 130], "unsure"),
        ([100, 100.2, 100.4, 99.8], [104.5, 104.7, 104.9, 105], "worse"),
        ([100, 80, 120, 90, 110], [110, 90, 130, 100, 120], "unsure"),
        ([100, 101, 99, 100, 100], [100, 101, 99, 100, 900], "same"),
        ([100], [200, 201, 202, 203], "worse"),
    ],
)
def test_verdict_requires_evidence(old, new, verdict):
    data = build_dataset(
        old=[build_process_metric(a=ms) for ms in old], new=[build_process_metric(a=ms) for ms in new]
    )
    assert get_gate(data)["verdict"] == find_process(data, "a")["verdict"] == verdict


def test_negligible_row_is_never_worse():
    data = build_dataset(
        old=build_process_metric(a=1000, small=0.01), new=build_process_metric(a=1000, small=0.03)
    )
    assert find_process(data, "small")["verdict"] == "unsure"
    assert [finding.verdict for finding in collect_findings(Session(data), ComparisonOptions())] == ["same"]


def test_two_clock_ticks_are_not_significant():
    data = build_dataset(old=build_process_metric(a=20), new=build_process_metric(a=40))
    assert get_gate(data)["verdict"] == "worse"
    ticked = Dataset(data.runs, cpu=data.cpu.with_columns(tick_ns=pl.lit(10 * MS, pl.Int64)))
    assert get_gate(ticked)["verdict"] == "unsure"


def test_task_absent_from_pooled_trace_has_zero_runtime():
    data = build_dataset(
        a=[build_process_metric(x=1, y=8), build_process_metric(y=6), build_process_metric(y=1, x=3)]
    )
    assert get_runtimes(data, "process") == {"x": MS, "y": 6 * MS}


def test_traces_of_different_durations_are_compared_per_second():
    data = build_dataset(
        old=build_process_metric(10, a=100),
        new=build_process_metric(20, a=200),
        unknown=build_process_metric(a=200),
    )
    rows = {row["run"]: row for row in get_records(data) if row["level"] == "process"}
    assert [rows["new"][key] for key in ("change", "runtime_change", "verdict", "per_second")] == [
        0,
        1,
        "same",
        True,
    ]
    assert (rows["new"]["mcycles_change"], rows["unknown"]["verdict"]) == (0, "worse")
    headline = get_headline(data, ComparisonOptions(hidden=frozenset({"unknown"})))
    assert "per second" in headline and "10 s → 20 s" in headline
    (warning,) = [
        finding
        for finding in collect_findings(Session(data), ComparisonOptions())
        if finding.kind == FindingKind.DATA_ISSUE
    ]
    assert warning.text.endswith("its total CPU time applies: +100%")


def test_cpu_bound_trace_of_other_duration_is_inconclusive():
    data = build_dataset(old=build_process_metric(2, app=1800), new=build_process_metric(6, app=4500))
    row = find_process(data, "app")
    assert (row["change"], row["verdict"], row["per_second"]) == (1.5, "unsure", False)
    assert "CPU-bound" in get_gate(data)["issue_text"] and "CPU-bound" in get_headline(
        data, ComparisonOptions()
    )
    faster = get_gate(data, ComparisonOptions(baselines=("new",)))
    assert (faster["change"], faster["issue_text"]) == (pytest.approx(-0.6), None)
    assert (
        get_gate(build_dataset(old=build_process_metric(2, app=1500), new=build_process_metric(2, app=1900)))[
            "verdict"
        ]
        == "worse"
    )


def test_total_that_falls_by_98_percent_is_suspected_crash():
    total = get_gate(build_dataset(old=build_process_metric(a=100), new=build_process_metric(a=2)))
    assert (total["verdict"], total["issue"]) == ("unsure", "suspected_crash")


def test_each_benchmark_is_compared_separately():
    traces = {"idle": (100, 100), "scroll": (10, 90)}
    frames = [
        build_dataset(old=build_process_metric(a=old), new=build_process_metric(a=new)).cpu.with_columns(
            benchmark=pl.lit(name)
        )
        for name, (old, new) in traces.items()
    ]
    frames.append(build_dataset(old=build_process_metric(a=1)).cpu.with_columns(benchmark=pl.lit("launch")))
    data = Dataset(("old", "new"), cpu=pl.concat(frames))
    assert list_gates(data).select("benchmark", "verdict", "issue_text").rows() == [
        ("idle", "same", None),
        ("scroll", "worse", None),
        ("launch", None, "is missing from new"),
    ]
    assert find_row(get_records(data), level="process", benchmark="scroll")["change"] == 8


def test_pooled_traces_are_normalized_by_their_durations():
    data = build_dataset(
        old=[build_process_metric(s, a=10 * s) for s in (1, 2, 3, 4)],
        new=[build_process_metric(s, a=11 * s) for s in (4, 3, 2, 1)],
    )
    assert (get_gate(data)["change"], get_gate(data)["verdict"]) == (pytest.approx(0.1), "worse")


def test_regression_lists_contributing_processes_and_thread():
    def build_trace(render, others):
        app = ("app", [("main", {0: 50 * MS}), ("render", {0: render * MS})])
        return build_metric([app, *((f"d{n}", [("d", {0: others * MS})]) for n in range(5))])

    (finding,) = collect_findings(
        Session(build_dataset(old=build_trace(50, 20), new=build_trace(90, 24))), ComparisonOptions()
    )
    assert (finding.kind, finding.impact) == (FindingKind.REGRESSION, pytest.approx(0.3))
    assert finding.text == "new: CPU time +30.0% (200.0 ms → 260.0 ms, n=1, duration unknown)"
    assert finding.contributors[0].text == "app +40.00 ms (+40.0%), mostly in render"
    assert finding.contributors[-1].text == "3 other processes +12.00 ms"


def test_core_type_migration_is_reported():
    old, new = (build_metric([("app", [("t", {0: on * MS, 4: (10 - on) * MS})])]) for on in (9, 2))
    (total,) = collect_findings(Session(build_dataset(old=old, new=new)), ComparisonOptions())
    assert total.verdict == "same"
    assert total.contributors[0].text == "app big cluster residency 10% → 80%"


def test_level_that_one_run_lacks_is_not_compared():
    coarse = build_process_metric(a=10)
    coarse["android_cpu"]["process_info"][0]["threads"] = []
    rows = get_records(build_dataset(old=build_process_metric(a=10), new=coarse))
    assert {row["status"] for row in rows} == {None}


def test_gate_follows_the_options():
    data = build_dataset(old=build_process_metric(a=100), new=build_process_metric(a=120))
    assert (get_gate(data)["metric"], get_gate(data)["loss"]) == ("runtime", pytest.approx(0.2))
    assert get_gate(data, ComparisonOptions(baselines=("new",)))["verdict"] == "better"
    assert get_gate(data, ComparisonOptions(metric_thresholds=(("runtime", 0.25),)))["verdict"] == "same"
    assert list_gates(data, ComparisonOptions(gates=("cycles",))).is_empty()


def test_run_without_trace_does_not_pass():
    assert (
        get_gate(Dataset(("old", "new"), cpu=build_dataset(old=build_process_metric(a=1)).cpu))["issue_text"]
        == "is missing from new"
    )
