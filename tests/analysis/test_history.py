"""Change points as reported, their two sides, and `check --history`."""

import json

import pytest

from perfdive.analysis.history.changes import analyze_history
from perfdive.analysis.history.sides import select_sides
from perfdive.analysis.options import ComparisonOptions
from perfdive.loaders import load
from perfdive.tui import compare
from tests.support import find_row, run_cli
from tests.support.histories import (
    generate_series,
    get_date,
    get_hash,
    get_history_rows,
    list_changes,
    write_google_benchmark,
    write_history,
)
from tests.support.results import write_perf_stat


def test_change_points_name_commits_levels_and_fixes(tmp_path):
    path = write_history(tmp_path / "h.csv", {"sort": generate_series({0: 100, 11: 120, 17: 100, 23: 150})})
    changes = get_history_rows("change_point", path)
    assert [(row["previous_commit"], row["commit"], row["verdict"], row["fixed_by"]) for row in changes] == [
        (get_hash(10), get_hash(11), "worse", get_hash(17)),
        (get_hash(16), get_hash(17), "better", None),
        (get_hash(22), get_hash(23), "worse", None),
    ]
    assert [row["change"] for row in changes] == pytest.approx([0.2, -1 / 6, 0.5], abs=0.01)
    assert (changes[0]["base_value"], changes[0]["date"]) == (pytest.approx(0.1, rel=0.01), get_date(11))
    assert list_changes(path, "--threshold", "40") == [(get_hash(23), "worse")]


def test_partial_recovery_is_not_a_fix_and_direction_is_per_metric(tmp_path):
    path = write_history(tmp_path / "h.csv", {"sort": generate_series({0: 100, 10: 50, 20: 70})}, "ops/s")
    changes = get_history_rows("change_point", path)
    assert [(row["verdict"], row["fixed_by"]) for row in changes] == [("worse", None), ("better", None)]


def test_series_with_a_gap_joins_the_commit_that_others_name(tmp_path):
    series = {name: generate_series({0: 10, 11: 12}, seed=seed) for seed, name in enumerate("abc")}
    series["c"][10:14] = [None] * 4
    path = write_history(tmp_path / "h.csv", series)
    change = find_row(get_history_rows("change_point", path), benchmark="c")
    assert [change[name] for name in ("range_start", "commit", "group_commit")] == [
        *map(get_hash, (9, 14, 11))
    ]
    assert " and 2 more" in run_cli("report", path)[1].splitlines()[0]


def test_short_history_with_repetitions_is_compared_commit_by_commit(tmp_path):
    for index, level in enumerate([10, 10, 10, 12]):
        write_google_benchmark(
            tmp_path / f"v{index}.json", {"sort": generate_series({0: level}, 5, seed=index)}
        )
    assert set(list_changes(tmp_path)) == {("v3", "worse")}


def test_sides_pool_each_series_only_within_its_own_levels(tmp_path):
    series = {"sort": generate_series({0: 10, 11: 12}), "read": generate_series({0: 10, 13: 20}, seed=2)}
    history = load(write_history(tmp_path / "h.csv", series)).history
    sides = select_sides(history, analyze_history(history, ComparisonOptions()), 10, 11)
    assert sides.runs == (get_hash(10)[:7], get_hash(11)[:7])
    rows = compare(sides, "counters").to_dicts()
    verdicts = {row["benchmark"]: row["verdict"] for row in rows}
    assert (verdicts["sort"], verdicts["read"]) == ("worse", "same")


def run_gate(tmp_path, history, values, *args, unit="ms"):
    write_history(tmp_path / "history.csv", history, unit)
    rows = [f"{name},{value},{unit}" for name, repetitions in values.items() for value in repetitions]
    (tmp_path / "new.csv").write_text("\n".join(["benchmark,value,unit", *rows, ""]))
    status, stdout, _ = run_cli("check", tmp_path / "new.csv", "--history", tmp_path / "history.csv", *args)
    return status, stdout


@pytest.mark.parametrize(
    ("levels", "noise", "values", "unit", "expected_status"),
    [
        ({0: 100}, 0.003, [105, 105.2, 104.9], "ms", 1),
        ({0: 100}, 0.08, [105, 105.2, 104.9], "ms", 0),
        ({0: 100}, 0.08, [200, 205, 190], "ms", 1),
        ({0: 100}, 0.003, [100, 101, 130], "ms", 0),
        ({0: 100}, 0.003, [100, 125, 130], "ms", 0),
        ({0: 100}, 0.003, [102.5, 125, 130], "ms", 2),
        ({0: 100}, 0.003, [105], "ms", 2),
        ({0: 100}, 0.003, [160], "ms", 2),
        ({0: 100}, 0.003, [200], "ms", 1),
        ({0: 100}, 0.003, [50], "ops/s", 1),
        ({0: 100}, 0.003, [10], "ms", 0),
        ({0: 100, 20: 300, 21: 100}, 0.003, [300], "ms", 2),
        ({0: 100, 20: 300, 21: 100}, 0.003, [900], "ms", 1),
        ({0: 100}, 0.003, [101], "ms", 0),
        ({0: 100}, 0.003, [80], "ms", 0),
        ({0: 100}, 0.003, [90, 90.1, 89.9], "ops/s", 1),
        ({0: 100}, 0.003, [110, 110.1, 109.9], "ops/s", 0),
        ({0: 100}, 0, [105], "ms", 2),
        ({0: 1000}, 0, [1050], "instructions", 1),
        ({0: 0}, 0, [64], "B", 1),
        ({0: 100, 46: 150}, 0.003, [150, 150.5, 149.5], "ms", 0),
        ({0: 150, 46: 100}, 0.003, [110, 110.5, 109.5], "ms", 1),
    ],
)
def test_gate_uses_level_and_noise_of_the_series(tmp_path, levels, noise, values, unit, expected_status):
    history = {"sort": generate_series(levels, 50, noise)}
    status, stdout = run_gate(tmp_path, history, {"sort": values}, unit=unit)
    assert status == expected_status, stdout


@pytest.mark.parametrize(
    ("outlier", "suite_size", "value", "expected_status"),
    [(110, 10, 112, 0), (110, 10, 118, 2), (110, 9, 112, 2), (100, 10, 112, 2), (140, 10, 125, 2)],
)
def test_suite_passes_one_sample_like_its_earlier_outliers(
    tmp_path, outlier, suite_size, value, expected_status
):
    history = {f"b{index}": generate_series({0: 100}, seed=index) for index in range(suite_size)}
    history["b0"][15] = outlier
    values = {name: [100] for name in history} | {"b0": [value]}
    assert run_gate(tmp_path, history, values)[0] == expected_status


def test_gate_names_the_benchmarks_to_repeat(tmp_path):
    history = {"sort": generate_series({0: 100}), "read": generate_series({0: 100}, seed=2)}
    _, stdout = run_gate(tmp_path, history, {"sort": [110], "read": [100], "added": [5]}, "--format", "json")
    result = json.loads(stdout)
    (reason,) = result["reasons"]
    assert reason.startswith("sort time is +")
    assert reason.endswith("over its limit of 3.0%, in 1 repetition; repeat it 3 times")
    assert find_row(result["gates"], benchmark="sort")["required_repetitions"] == 3
    assert run_gate(tmp_path, history, {"sort": [110], "read": [100]}, "--format", "md")[1].startswith(
        "### Inc"
    )


def test_gate_fails_closed_on_missing_or_unrelated_benchmarks(tmp_path):
    history = {"sort": generate_series({0: 100}), "read": generate_series({0: 100}, seed=2)}
    status, stdout = run_gate(tmp_path, history, {"sort": [100]})
    assert status == 2
    assert "read time is missing from new" in stdout
    assert run_gate(tmp_path, history, {"other": [100]})[0] == 2


def test_gate_on_a_short_history_compares_samples(tmp_path):
    history = {"sort": generate_series({0: 100}, 3)}
    assert run_gate(tmp_path, history, {"sort": [150, 151, 149]})[0] == 1
    assert run_gate(tmp_path, history, {"sort": [100, 101, 99]})[0] == 0


def test_gate_keeps_the_candidate_out_of_its_history_and_ignores_a_gap(tmp_path):
    for index, value in enumerate(generate_series({0: 100}, 20)):
        write_google_benchmark(tmp_path / f"{get_hash(index)}.json", {"sort": [value]}, date=get_date(index))
    (tmp_path / f"{get_hash(3)}.json").write_text('{"context": {"num_cpus": 4}, "benchmarks": [{"na')
    new = write_google_benchmark(
        tmp_path / f"{get_hash(20)}.json", {"sort": [110, 111, 109]}, date=get_date(20)
    )
    status, stdout, _ = run_cli("check", new, "--history", tmp_path)
    assert status == 1, stdout
    assert "history: 19 commits" in stdout


def test_gate_on_an_earlier_commit_ignores_the_later_ones(tmp_path):
    for index, value in enumerate(generate_series({0: 100, 12: 120}, 24)):
        write_google_benchmark(tmp_path / f"commit-{index}.json", {"sort": [value] * 3})
    statuses = [
        run_cli("check", tmp_path / f"commit-{i}.json", "--history", tmp_path)[0] for i in (11, 12, 23)
    ]
    assert statuses == [0, 1, 0]


def test_gate_pairs_a_harness_result_with_a_table(tmp_path):
    history = write_history(tmp_path / "history.csv", {"sort": generate_series({0: 100})})
    new = write_google_benchmark(tmp_path / "new.json", {"sort": [110, 111, 109]})
    assert run_cli("check", new, "--history", history)[0] == 1


def test_gate_treats_a_zero_time_as_missing(tmp_path):
    history = write_history(tmp_path / "history.csv", {"sort": generate_series({0: 100})})
    new = write_google_benchmark(tmp_path / "new.json", {"sort": [0, 0, 0]})
    assert run_cli("check", new, "--history", history)[0] == 2


@pytest.mark.parametrize(("row", "expected_status"), [("read,5,ops/s,ok", 2), ("read,100,ms,failed", 1)])
def test_gate_evaluates_a_benchmark_that_the_latest_commit_lacks(tmp_path, row, expected_status):
    values = generate_series({0: 100})
    history = write_history(tmp_path / "history.csv", {"sort": values, "read": [*values[:-1], None]})
    (new := tmp_path / "new.csv").write_text(f"benchmark,value,unit,status\nsort,100,ms,ok\n{row}\n")
    assert run_cli("check", new, "--history", history)[0] == expected_status


@pytest.mark.parametrize(("elapsed", "expected_status"), [(0.5, 0), (0.01, 2)])
def test_gate_suspects_a_crash_in_perf_stat(tmp_path, elapsed, expected_status):
    for index, value in enumerate(generate_series({0: 1}, 9)):
        write_perf_stat(tmp_path / f"history/commit-{index}/stat.txt", value)
    write_perf_stat(new := tmp_path / "new.txt", elapsed)
    assert run_cli("check", new, "--history", tmp_path / "history")[0] == expected_status


@pytest.mark.parametrize(("rate", "expected_status"), [(600, 0), (400, 1)])
def test_gate_evaluates_the_throughput_beside_a_fixed_duration(tmp_path, rate, expected_status):
    rows = [
        f"{get_hash(index)},{get_date(index)},1.{index}.0,10.01,{value:.1f}"
        for index, value in [*enumerate(generate_series({0: 600}, 12)), *[(12, rate)] * 3]
    ]
    (path := tmp_path / "history.csv").write_text("\n".join(["commit,date,release,seconds,rps", *rows, ""]))
    assert run_cli("check", path, "--history", path)[0] == expected_status


def test_profile_series_is_in_seconds(tmp_path):
    profile = {"type": "sampled", "unit": "milliseconds", "samples": [[0]], "weights": [250]}
    for index in range(2):
        document = {"shared": {"frames": [{"name": "main"}]}, "profiles": [profile]}
        (tmp_path / f"commit-{index}.json").write_text(json.dumps(document))
    (row,) = get_history_rows("series", tmp_path)
    assert (row["value"], row["unit"]) == (pytest.approx(0.25), "s")


@pytest.mark.parametrize(("last_value", "expected_status"), [(100, 0), (120, 1)])
def test_gate_on_the_history_directory_evaluates_its_latest_commit(tmp_path, last_value, expected_status):
    for index, value in enumerate([*generate_series({0: 100}, 10), last_value]):
        write_google_benchmark(tmp_path / f"commit-{index}.json", {"sort": [value] * 3})
    assert run_cli("check", tmp_path, "--history", tmp_path)[0] == expected_status
