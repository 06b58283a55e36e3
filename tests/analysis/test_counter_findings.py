"""The findings and contributors of the counters, on synthetic data."""

import pytest

from perfdive.analysis.counters.domain import explain_change
from perfdive.analysis.counters.findings import build_headline, collect_findings
from perfdive.analysis.finding import FindingKind
from perfdive.analysis.options import ComparisonOptions
from perfdive.analysis.session import Session
from perfdive.loaders import load
from tests.support import get_corpus_path
from tests.support.measurements import create_dataset, create_perf_counters


def list_findings(runs, **options):
    dataset = create_dataset(runs) if isinstance(runs, dict) else runs
    return collect_findings(Session(dataset), ComparisonOptions(**options))


def join_texts(runs):
    return "\n".join(
        item.text for finding in list_findings(runs) for item in (finding, *finding.contributors)
    )


def list_headline_texts(dataset):
    return [finding.text for finding in build_headline(Session(dataset), ComparisonOptions(), None)]


def test_core_table_reports_changes_and_contributors():
    dataset = load(get_corpus_path("core/lu-counters.txt"))
    text = join_texts(dataset)
    assert "LUsmallv4w256: duration -45.8% (19980 → 10837, n=1)\ninstructions -78.3%, IPC -59.9%" in text
    assert "instructions -24.5%, IPC -48.4%, frequency 0.0%" in text
    assert "L1-dcache-prefetches +564% (1.072 → 7.118), cache-misses +360%" in text
    assert "stalled" not in text
    assert "icache" not in text
    assert list_headline_texts(dataset) == [
        "v4w1: duration +46.3% (IPC -48.4%)",
        "v4w256: duration -45.8% (instructions -78.3%)",
    ]


@pytest.mark.parametrize(
    ("counters", "factors", "product"),
    [
        ((6e9, 3e9, 1.5), "instructions +50.0%, IPC 0.0%, frequency 0.0%", "instructions 1.50x"),
        ((4e9, 3e9, 1.5), "instructions 0.0%, IPC -33.3%, frequency 0.0%", "CPI 1.50x"),
        ((9e9, 3e9, 1.5), "instructions +125%, IPC +50.0%, frequency 0.0%", "instructions 2.25x * CPI 0.67x"),
        (
            (5e9, 2.5e9, 1.5),
            "instructions +25.0%, IPC 0.0%, frequency -16.7%",
            "instructions 1.25x / frequency 0.83x",
        ),
        (
            (4e9, 2e9, 1),
            "instructions 0.0%, IPC 0.0%, frequency 0.0%, CPU utilization -33.3%",
            "1 / CPU utilization 0.67x",
        ),
    ],
)
def test_change_in_time_is_factored(counters, factors, product):
    dataset = create_dataset(
        {"old": create_perf_counters(), "new": create_perf_counters(*counters, elapsed=1.5)}
    )
    regression = list_findings(dataset)[0]
    assert (regression.text, regression.contributors[0].text) == (
        "new: elapsed +50.0% (1.000 s → 1.500 s, n=1)",
        factors,
    )
    contributors = explain_change(Session(dataset), ComparisonOptions(), "", "new")
    assert [contributor.text for contributor in contributors] == [factors, f"elapsed 1.50x = {product}"]
    assert contributors[0].location == {"benchmark": "", "metric": "elapsed", "run": "new"}


@pytest.mark.parametrize(("benchmark", "run"), [("", "old"), ("other", "new"), ("", "other")])
def test_baseline_and_unknown_names_have_no_contributors(benchmark, run):
    dataset = create_dataset({"old": create_perf_counters(), "new": create_perf_counters(elapsed=2)})
    assert explain_change(Session(dataset), ComparisonOptions(), benchmark, run) == []


def test_user_time_is_not_factored():
    runs = {"old": create_perf_counters(user=0.5), "new": create_perf_counters(user=1)}
    assert not list_findings(runs, gates=("user",))[0].contributors


def test_headline_names_related_counter_without_hardware_counters():
    old = {"elapsed": 1, "task-clock": 1, "page-faults": 300}
    dataset = create_dataset({"old": old, "new": {"elapsed": 2, "task-clock": 2.2, "page-faults": 900_000}})
    assert list_headline_texts(dataset) == ["new: elapsed +100% (page-faults 3000x)"]


def test_headline_counts_omitted_regressions():
    dataset = create_dataset({run: {"elapsed": index + 1} for index, run in enumerate("abcd")})
    assert list_headline_texts(dataset) == ["d: elapsed +300%", "+2 more regressions"]


def test_rare_event_is_not_a_contributor():
    old = create_perf_counters() | {"branch-misses": 1e3, "cache-misses": 1e7}
    new = create_perf_counters(4e9, 3e9, 1.5, 1.5) | {"branch-misses": 1e5, "cache-misses": 3e7}
    text = join_texts({"old": old, "new": new})
    assert "related: cache-misses +200%" in text
    assert "branch-misses" not in text


def test_hybrid_core_counts_are_not_contributors():
    events = [f"cpu_{core}/{name}/" for core in ("core", "atom") for name in ("cycles", "instructions")]
    runs = {f"run{scale}": dict.fromkeys(events, 1e9 * scale) | {"elapsed": scale} for scale in (1, 2)}
    assert "instructions" not in join_texts(runs)


def test_no_change_states_what_was_compared():
    text = join_texts(
        {"old": {("a", "time"): 1, ("b", "time"): 2}, "new": {("a", "time"): 1.01, ("b", "time"): 2}}
    )
    assert "No change over 3.0% in time (old → new, 2 benchmarks, max delta +1.0%)" in text
    assert "n=1: no CI" in text


def test_findings_are_limited_and_count_the_remainder():
    old = {(f"b{index}", "time"): [1, 1, 1] for index in range(1, 21)}
    new = {(f"b{index}", "time"): [1 + index] * 3 for index in range(1, 21)}
    regressions = [f for f in list_findings({"old": old, "new": new}) if f.kind == FindingKind.REGRESSION]
    assert [finding.text.split()[0] for finding in regressions] == ["b20:", "b19:", "b18:", "+17"]


def test_ungated_memory_regression_is_reported():
    old, new = ({"time": 1, "B/op": {"value": size, "unit": "B"}} for size in (100, 150))
    assert "new: B/op +50.0% (100 B → 150 B, n=1)" in join_texts({"old": old, "new": new})


def test_task_clock_regression_is_reported_if_elapsed_is_inconclusive():
    old = {"elapsed": [1, 2, 3, 4, 5], "task-clock": [0.99, 1, 1, 1, 1.01]}
    new = {"elapsed": [1.2, 2.4, 3.6, 4.8, 6], "task-clock": [1.19, 1.2, 1.2, 1.2, 1.21]}
    dataset = create_dataset({"old": old, "new": new})
    regression = list_findings(dataset)[0]
    assert (regression.verdict, regression.text) == (
        "worse",
        "new: task-clock +20.0% (1.000 s → 1.200 s, n=5)",
    )
    assert explain_change(Session(dataset), ComparisonOptions(), "", "new")[-1].text.startswith(
        "task-clock +20.0%"
    )


@pytest.mark.parametrize(
    ("runs", "expected"),
    [
        ({"a": {"cycles": {"value": 1e9, "running_fraction": 0.25}}}, "cycles counted for 25% of a"),
        ({"a": {"elapsed": [1, 1, 1, 1, 1, 2]}}, "elapsed is noisy in a (1.000 s to 2.000 s)"),
        ({"a": {"cycles": 1e9}, "b": {"cycles:u": 1e9}}, "privilege levels differ: cycles and cycles:u"),
        ({"a": {"cycles": 1e9}, "b": {"cpu_core/cycles/": 1e9}}, "PMUs differ: cycles and cpu_core/cycles/"),
        ({"a": {("x", "time"): 1}, "b": {("y", "time"): 1}}, "names differ: x only in a; y only in b"),
        (
            {"a": create_perf_counters(), "b": create_perf_counters(1e6, 1e6, 0.001, 0.001)},
            "fell by over 90% in b",
        ),
    ],
)
def test_data_quality_warnings(runs, expected):
    assert expected in join_texts(runs)
