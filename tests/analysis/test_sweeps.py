"""Sweeps: which settings vary, which run is best, and how it scales. The data are synthetic."""

from dataclasses import replace

import polars as pl
import pytest

from perfdive.analysis.counters.findings import collect_findings
from perfdive.analysis.counters.sweep_axes import find_sweep
from perfdive.analysis.counters.sweeps.findings import describe_sweep
from perfdive.analysis.counters.sweeps.ranking import aggregate_by_levels, list_rankable_series, rank_runs
from perfdive.analysis.finding import FindingKind
from perfdive.analysis.options import ComparisonOptions
from perfdive.analysis.session import Session
from perfdive.frames import cast_to_schema
from perfdive.loaders import load
from perfdive.model import MEASUREMENTS, SETTINGS, Dataset
from tests.support import find_row, get_corpus_path, get_report, run_cli


def create_sweep(names, *points, role="choice", unit="s"):
    """Each point is its settings' values and then its result. The runs are r0, r1..."""
    runs = tuple(f"r{number}" for number in range(len(points)))
    measurements, settings = [], []
    for run, (*values, result) in zip(runs, points, strict=True):
        fields = result if isinstance(result, dict) else {"value": result}
        measurements.append({"run": run, "metric": "m", "unit": unit, "primary": True, **fields})
        settings += [
            {"run": run, "path": name.split("."), "value": str(value), "role": role}
            for name, value in zip(names.split(), values, strict=True)
        ]
    return Dataset(
        runs, cast_to_schema(measurements, MEASUREMENTS), settings=cast_to_schema(settings, SETTINGS)
    )


def rank_dataset(dataset, **options):
    return rank_runs(Session(dataset), ComparisonOptions(**options), None)


def get_column(dataset, name):
    return dict(rank_dataset(dataset).rows["run", name].rows())


def test_best_run_is_first_and_failed_run_is_last():
    dataset = create_sweep(
        "opt", ("-O1", 4), ("-O2", 2), ("-O3", {"value": 0.1, "failure": "crash"}), ("-Os", 2.02)
    )
    assert rank_dataset(dataset).rows["run"].to_list() == ["r1", "r3", "r0", "r2"]
    assert get_column(dataset, "change")["r0"] == 1
    assert describe_sweep(rank_dataset(dataset)) == (
        "r1 (-O2) is best: m 2.000 s, 2.0x better than the worst;"
        " 1 run not significantly different; 1 run failed"
    )


def test_zero_time_is_not_best():
    dataset = create_sweep("opt", ("a", 4), ("b", 0), ("c", 2))
    assert rank_dataset(dataset).rows["run"].to_list() == ["r2", "r0", "r1"]
    assert describe_sweep(rank_dataset(dataset)).endswith("1 run may not have finished")


def test_no_best_run_if_all_are_tied():
    text = describe_sweep(rank_dataset(create_sweep("opt", ("a", 2.02), ("b", 2), ("c", 2.04))))
    assert text == "Runs not significantly different: m 2.000 s to 2.040 s, led by r1 (opt=b)"


def test_unique_label_does_not_prevent_speedups():
    points = [(1, "a", "w", 8), (2, "a", "x", 4), (1, "b", "y", 9), (2, "b", "z", 6)]
    dataset = create_sweep("threads algo tag", *points, role="setting")
    assert get_column(dataset, "speedup") == {"r0": 1, "r1": 2, "r2": 1, "r3": 1.5}


def test_baseline_and_hidden_runs_apply():
    dataset = create_sweep("opt", ("a", 4), ("b", 2), ("c", 1))
    rows = rank_dataset(dataset, baselines=("r0",), hidden=frozenset({"r2"})).rows
    assert rows["run", "change"].rows() == [("r1", -0.5), ("r0", None)]


def test_smaller_problem_is_ranked_separately():
    dataset = create_sweep("size tile_size", (10, 4, 0.1), (1000, 4, 9), (1000, 8, 6))
    assert rank_dataset(dataset).rows["run", "change"].rows() == [("r2", None), ("r1", 0.5), ("r0", None)]
    assert "1 run with a different problem size (size)" in describe_sweep(rank_dataset(dataset))


def test_no_best_run_if_all_problem_sizes_differ():
    dataset = create_sweep("n", (1, 1), (10, 12), (100, 150))
    assert rank_dataset(dataset).best is None
    assert "no best run: different problem sizes (n)" in describe_sweep(rank_dataset(dataset))


def test_throughput_is_ranked_across_problem_sizes():
    dataset = create_sweep("batch", (1, 10), (8, 30), (64, 20), unit="ops/s")
    assert rank_dataset(dataset).best["run"] == "r1"
    assert "2 runs with a different problem size (batch)" in describe_sweep(rank_dataset(dataset))


def test_speedup_is_relative_to_fewest_workers_with_equal_settings():
    dataset = create_sweep(
        "NUM_THREADS algo", (1, "a", 12), (4, "a", 4), (2, "b", 10), (8, "b", 5), (4, "c", 9)
    )
    assert get_column(dataset, "speedup") == pytest.approx({"r0": 1, "r1": 3, "r2": 1, "r3": 2, "r4": None})
    assert get_column(dataset, "efficiency") == pytest.approx(
        {"r0": 1, "r1": 0.75, "r2": 1, "r3": 0.5, "r4": None}
    )


def test_negative_scaling_reports_best_and_largest_worker_count():
    dataset = create_sweep("np", (1, 100), (4, 300), (16, 200), unit="ops/s")
    assert describe_sweep(rank_dataset(dataset)) == (
        "Best with 4 processes: m 300 ops/s, a speed-up of 3.00 over 1 process (efficiency 75%);"
        " 16 processes: a speed-up of 2.00 (efficiency 12%)"
    )


@pytest.mark.parametrize(
    ("names", "second", "has_scaling"),
    [
        ("threads size", (10, 20, 40), False),  # weak scaling
        ("threads processes", (4, 2, 1), False),  # the same four cores, split three ways
        ("threads launcher", ("x 1", "x 2", "x 4"), True),
        ("threads_per_block launcher", ("a", "a", "a"), False),
    ],
)
def test_worker_axis_detection(names, second, has_scaling):
    dataset = create_sweep(names, *zip((1, 2, 4), second, (9, 6, 4), strict=True))
    assert (rank_dataset(dataset).workers is not None) == has_scaling


@pytest.mark.parametrize(
    ("name", "values", "is_sweep"),
    [("unroll", (1, 2, 4, 8), True), ("unroll", (1, 1, 2, 2), False), ("mhz_per_cpu", (1, 2, 3, 4), False)],
)
def test_undeclared_settings_must_identify_runs_and_exclude_machine_properties(name, values, is_sweep):
    assert (
        find_sweep(Session(create_sweep(name, *((value, 1) for value in values), role="setting"))) is not None
    ) == is_sweep


def test_all_zero_metric_is_not_rankable():
    dataset = create_sweep("opt", ("a", 0), ("b", 0), ("c", 0))
    rates = dataset.measurements.with_columns(
        metric=pl.lit("rate"), unit=pl.lit("ops/s"), value=5.0, primary=False
    )
    dataset = replace(dataset, measurements=pl.concat([dataset.measurements, rates]))
    assert list_rankable_series(Session(dataset), ComparisonOptions()) == [("", "rate")]


def test_benchmarks_are_ranked_by_geomean_and_failure_disqualifies():
    dataset = create_sweep("opt", ("a", 1), ("b", 4), ("c", 0.5))
    valid = dataset.measurements.with_columns(benchmark=pl.lit("y"), value=pl.Series([64.0, 4, 1]))
    failing = valid.with_columns(benchmark=pl.lit("z"), failure=pl.Series([None, None, "crash"]))
    first = dataset.measurements.with_columns(benchmark=pl.lit("x"))
    rows = rank_dataset(replace(dataset, measurements=pl.concat([first, valid, failing]))).rows
    assert rows["run"].to_list() == ["r1", "r0", "r2"]
    assert rows["value"][0] == pytest.approx(4)


def test_level_aggregation_fixes_problem_size():
    dataset = create_sweep("x y size", (2, 1, 9, 5), (2, 2, 9, 3), (10, 1, 9, 4), (10, 1, 1, 0.1))
    aggregates, fixed_axes = aggregate_by_levels(
        rank_dataset(dataset), [find_sweep(Session(dataset)).get_axis("x")]
    )
    assert aggregates["level0", "value", "worst", "runs"].rows() == [(0, 3, 5, 2), (1, 4, 4, 1)]
    assert [axis.key for axis in fixed_axes] == ["size"]


def test_regressions_require_explicit_baseline():
    dataset = replace(create_sweep("opt", ("a", 2), ("b", 1), ("c", 8)), is_baseline_guessed=True)
    assert collect_findings(Session(dataset), ComparisonOptions())[0].text.startswith("r1 (opt=b) is best")
    assert FindingKind.REGRESSION not in [
        finding.kind for finding in collect_findings(Session(dataset), ComparisonOptions())
    ]
    assert FindingKind.REGRESSION in [
        finding.kind for finding in collect_findings(Session(dataset), ComparisonOptions(baselines=("r0",)))
    ]


def test_best_run_is_reported_once():
    dataset = create_sweep("compiler", ("gcc", 120), ("icc", 121), ("clang", 40))
    findings = collect_findings(Session(dataset), ComparisonOptions())
    assert [finding.location["run"] for finding in findings if finding.kind == FindingKind.IMPROVEMENT] == [
        "r2"
    ]


def test_speedups_match_maqao_table():
    directory = get_corpus_path("setup/maqao-lua/sobel-scalability")
    expected = pl.read_csv(directory / "shared/run_0/scala_app.csv", separator=";")
    dataset = load(directory)
    for name in ("speedup", "efficiency"):
        assert get_column(dataset, name) == pytest.approx(dict(expected["run_name", name].rows()))
    assert "speed-up of 2.45" in get_report("summary", directory)["rows"][0]["text"]


def test_json_report_has_row_for_each_metric_and_run():
    rows = get_report("counters", get_corpus_path("setup/ck/rpi3-susan-gcc4"))["rows"]
    assert len(rows) == 5 * len({row["metric"] for row in rows})
    assert find_row(rows, run="-O3", metric="execution_time")["change"] == pytest.approx(
        0.04304555 / 0.1166 - 1, abs=1e-3
    )


def test_larger_problem_is_not_a_regression(tmp_path):
    path = tmp_path / "sizes.csv"
    path.write_text("version,N,time (s)\nseq,64,2.00\nseq,4096,80.0\nomp,64,1.00\nomp,4096,10.0\n")
    verdicts = {row["run"]: row["verdict"] for row in get_report("counters", path)["rows"]}
    assert verdicts == {"seq N=64": None, "omp N=64": "better", "seq N=4096": None, "omp N=4096": None}
    status, out, _ = run_cli("check", path)
    assert (status, out.count("is for a different problem size in")) == (2, 2)


def test_different_problem_size_does_not_hide_other_warnings(tmp_path):
    path = tmp_path / "sizes.csv"
    path.write_text("version,N,time (s)\nseq,64,2.00\nseq,4096,80.0\nomp,64,n/a\nomp,4096,10.0\n")
    text = " ".join(row["text"] for row in get_report("summary", path)["rows"])
    assert "is missing from omp N=64: no value" in text
    assert "is for a different problem size" not in text
