"""Derived metrics, the unit guess and the user's own formulas."""

import contextlib

import pytest
from hypothesis import given
from hypothesis import strategies as st

from perfdive.analysis.counters.comparison import compare_counters
from perfdive.analysis.options import ComparisonOptions
from perfdive.analysis.session import Session
from perfdive.loaders import load
from perfdive.model import InputError
from tests.support import get_corpus_path
from tests.support.measurements import create_dataset, create_dataset_from_rows, get_cells


def compute_derived_values(metrics, *formulas, **fields):
    cells = get_cells(create_dataset({"a": metrics}, **fields), formulas=formulas)
    return {name: row["value"] for name, row in cells.items() if name not in metrics}


def test_core_table_matches_reference_values():
    cells = get_cells(load(get_corpus_path("core/lu-counters.txt")), "LUsmallv4w1")
    expected = {"IPC": 2.733, "GHz": 3.496, "GFLOP/s": 3.115, "FLOPs per cycle": 0.890, "FMA share": 99.8}
    expected |= {"branch miss rate": 0.494, "branch MPKI": 0.822, "L1d miss rate": 6.68, "L1d MPKI": 33.1}
    expected |= {"cache miss rate": 38.34, "L2 miss rate": 1.90}
    assert {name: cells[name]["value"] for name in expected} == pytest.approx(expected, rel=2e-3)
    assert "billions and times in ms" in cells["GHz"]["note"]
    assert cells["IPC"]["note"] is None


@pytest.mark.parametrize(
    ("instructions", "cycles"),
    [
        ("inst_retired.any", "cpu_clk_unhalted.thread"),
        ("ex_ret_instr", "ls_not_halted_cyc"),
        ("armv8_pmuv3_0/inst_retired/", "armv8_pmuv3_0/cpu_cycles/"),
        ("INSTR_RETIRED_ANY", "CPU_CLK_UNHALTED_CORE"),
        ("instructions:u", "cpu-cycles:upp"),
        ("cpu/instructions/", "cycles"),
    ],
)
def test_ipc_is_derived_from_vendor_event_names(instructions, cycles):
    assert compute_derived_values({instructions: 300, cycles: 200}) == {"IPC": 1.5}


def test_events_combine_only_within_one_pmu_and_modifier():
    assert compute_derived_values({"instructions:u": 300, "cycles": 200}) == {}
    assert compute_derived_values({"cpu_core/instructions/": 300, "cpu_atom/cycles/": 200}) == {}
    counters = {"instructions:u": 300, "cycles:u": 100, "instructions:k": 50, "cycles:k": 100}
    assert compute_derived_values(counters) == {"IPC:u": 3, "IPC:k": 0.5}
    hybrid = {"cpu_core/instructions/u": 300, "cpu_core/cycles:u/": 100, "cpu_atom/instructions/u": None}
    assert compute_derived_values(hybrid | {"cpu_atom/cycles/u": None}) == {"IPC (cpu_core)": 3}


def test_event_aliases_share_one_derived_metric():
    dataset = create_dataset(
        {"old": {"instructions": 400, "cycles": 200}, "new": {"instructions": 400, "cpu-cycles": 100}}
    )
    assert get_cells(dataset)["IPC"]["change"] == 1


def test_source_cpi_is_recomputed_from_summed_counts():
    cells = get_cells(create_dataset({"a": {"CPI": 10.25, "instructions": 400, "cycles": 200}}))
    assert cells["CPI"]["value"] == 0.5


def test_intel_flops_are_weighted_by_lane_count():
    events = {"scalar_double": 1e9, "256b_packed_double": 1e9, "512b_packed_single": 1e9}
    metrics = {f"fp_arith_inst_retired.{name}": count for name, count in events.items()}
    assert compute_derived_values(metrics | {"elapsed": 2})["GFLOP/s"] == (1 + 4 + 16) / 2


@pytest.mark.parametrize(
    "events",
    [
        {"topdown-retiring": 400, "topdown-bad-spec": 100, "topdown-fe-bound": 200, "topdown-be-bound": 300},
        {"cycles": 250, "uops_retired.retire_slots": 400, "uops_issued.any": 460}
        | {"int_misc.recovery_cycles": 10, "idq_uops_not_delivered.core": 200},
        {"ex_ret_ops": 400, "de_src_op_disp.all": 500, "de_no_dispatch_per_slot.no_ops_from_frontend": 200}
        | {"de_no_dispatch_per_slot.backend_stalls": 300, "de_no_dispatch_per_slot.smt_contention": 0},
        {"op_retired": 400, "op_spec": 500, "stall_slot_frontend": 200, "stall_slot_backend": 300},
    ],
)
def test_top_down_level_one(events):
    percentages = {"retiring": 40, "bad speculation": 10, "frontend bound": 20, "backend bound": 30}
    assert compute_derived_values(events) == pytest.approx(
        {f"top-down {name}": share for name, share in percentages.items()}
    )


def test_ratio_is_computed_per_repetition_or_from_medians():
    row = get_cells(create_dataset({"a": {"instructions": [100, 400, 900], "cycles": [100, 100, 450]}}))[
        "IPC"
    ]
    assert (row["value"], row["n"]) == (2, 3)
    disjoint = {"instructions": [100, 300, None, None], "cycles": [None, None, 50, 150]}
    row = get_cells(create_dataset({"a": disjoint}))["IPC"]
    assert (row["value"], row["n"]) == (2, 1)
    mean = {"value": 4, "statistic": "mean", "n": 3}
    assert compute_derived_values({"task-clock": mean, "elapsed": [1, 2, 3]}) == {"CPUs utilized": 2}


def test_source_value_is_kept_only_if_not_recomputable():
    dataset = create_dataset({"old": {"IPC": 9.9, "instructions": 300, "cycles": 200}, "new": {"IPC": 3.0}})
    assert (get_cells(dataset, "old")["IPC"]["value"], get_cells(dataset)["IPC"]["value"]) == (1.5, 3)


def test_derived_metric_inherits_uncertainty_of_inputs():
    def create_run(cycles):
        summary = {"statistic": "mean", "n": 5}
        return {
            "instructions": {"value": 1e9, **summary},
            "cycles": {"value": cycles, "stderr": 2e8, "running_fraction": 0.5, "note": "a sum", **summary},
        }

    row = get_cells(create_dataset({"old": create_run(1e9), "new": create_run(1.2e9)}))["IPC"]
    assert (row["verdict"], row["counted"], row["n"], row["note"]) == ("unsure", 0.5, 5, "a sum")


def test_units_are_inferred_only_if_one_scale_fits_every_run():
    seconds_and_ms = {"cycles": 8e9, "task-clock": 4000, "elapsed": 1.0}
    assert compute_derived_values(seconds_and_ms, unit=None) == pytest.approx({"GHz": 2, "CPUs utilized": 4})
    assert compute_derived_values({"cycles": 50e9, "task-clock": 1}, unit=None) == {}
    dataset = create_dataset(
        {"a": {"cycles": 3, "task-clock": 1}, "b": {"cycles": 3, "task-clock": 1000}}, unit=None
    )
    assert "GHz" not in get_cells(dataset)
    assert (
        compute_derived_values({"cycles": 3e9, "elapsed": 1}) == {}
    )  # stated units, but not how many CPUs ran
    assert compute_derived_values({"cycles": 3e6, "task-clock": 1}) == {"GHz": pytest.approx(0.003)}


def test_metrics_are_normalized_by_denominator():
    runs = {"old": {"elapsed": 4, "instructions": 400, "cycles": 200, "x": 200}}
    runs["new"] = {"elapsed": 2, "instructions": 100, "cycles": 100, "x": 200}
    rows = compare_counters(Session(create_dataset(runs)), ComparisonOptions(), "instructions").cells.filter(
        run="new"
    )
    assert {metric: rest for metric, *rest in rows.select("metric", "value", "verdict").rows()} == {
        "elapsed": [0.02, "changed"],
        "instructions": [100, "changed"],
        "cycles": [1, "changed"],
        "x": [2, "changed"],
        "IPC": [1, "changed"],
    }


def test_each_repetition_is_divided_by_its_own_denominator_or_else_the_median():
    samples = {
        ("a", "instructions"): {0: 10, 1: 20, 3: 60},
        ("a", "x"): {0: 10, 1: 40, 2: 60, 3: 240},
        ("b", "instructions"): {1: 5},
        ("b", "x"): {0: 35, 1: 40},
        ("c", "x"): {0: 1, 1: 2},
    }
    rows = [
        {"run": "old", "benchmark": benchmark, "metric": metric, "repetition": index, "value": value}
        for (benchmark, metric), values in samples.items()
        for index, value in values.items()
    ]
    comparison = compare_counters(
        Session(create_dataset_from_rows(rows)), ComparisonOptions(), "instructions"
    )
    assert comparison.cells.filter(metric="x")["benchmark", "min", "value", "max"].rows() == [
        ("a", 1, 2.5, 4),
        ("b", 7, 7.5, 8),
        ("c", None, None, None),
    ]


EVENTS = {"L1-dcache-loads": 80, "L1-dcache-load-misses": 8, "fp.all:u": 4, "cpu_core/cycles/u": 16}
EVENTS |= {"a": 5, "b": 3, "a-b": 100, "Page faults (k)": 7, "cpu_core/instructions/u": 32}


@pytest.mark.parametrize(
    ("text", "value"),
    [
        ("L1-dcache-load-misses/fp.all:u", 2),
        ("(L1-dcache-loads-L1-dcache-load-misses) / cpu_core/cycles/u", 4.5),
        ("a-b", 100),
        ("a - b", 2),
        ("-a * 1e-1 + 2 ** b", 7.5),
        ("'Page faults (k)' + Page faults (k)", 14),
        ("max(a, b) + min(a, 1) + sqrt(abs(-fp.all:u))", 8),
        ("cycles / 2", 8),
        ("IPC (cpu_core) * 2", 4),
        ("a / (b - 3)", None),
        ("a * 9 ** 9 ** 9", None),
    ],
)
def test_formula_matches_complete_event_names(text, value):
    assert compute_derived_values(EVENTS, f"mine = {text}").get("mine") == value


def test_formula_can_use_earlier_formula():
    assert compute_derived_values(EVENTS, "x=a+b", "y=x*x")["y"] == 64


@pytest.mark.parametrize(
    ("definition", "message"),
    [
        ("a+b", "name=expression"),
        ("x=L1-dcache-lods/a", "no metric named 'L1-dcache-lods'; did you mean 'L1-dcache-loads'"),
        ("x=__import__('os').getcwd()", "no metric named"),
        ("x=a if b else a", "no metric named 'if'"),
        ("x=[a]", "cannot parse"),
        ("x=a +", "cannot parse"),
        ("x=a(b)", "cannot parse"),
        ("x=3", "names no metric"),
        ("a=b", "taken"),
        ("x=" + "(" * 240 + "a" + ")" * 240, "cannot parse"),
        ("x=" + "a+" * 400 + "a", "limit"),
    ],
)
def test_invalid_formula_reports_cause(definition, message):
    with pytest.raises(InputError, match=message):
        compute_derived_values(EVENTS, definition)


@given(st.lists(st.sampled_from([*"ab+-*/()., '\\\n\0#0", "**", "max", "1e999", "m0", "é"]), max_size=8))
def test_arbitrary_formula_evaluates_or_raises_input_error(tokens):
    with contextlib.suppress(InputError):
        assert set(compute_derived_values({"a": 5, "b": 3}, "x=a" + "".join(tokens))) <= {"x"}


def test_ratio_of_single_digit_counts_has_no_verdict():
    cells = get_cells(
        load(get_corpus_path("core/lu-counters.txt")), "LUsmallv4w256"
    )  # 0.0002 to 0.0007 misses
    assert (cells["L1-icache-load-misses"]["verdict"], cells["L1i MPKI"]["verdict"]) == (None, None)
    assert cells["L1d MPKI"]["verdict"] == "changed"
