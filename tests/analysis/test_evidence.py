"""Significance against pooled noise. Error rates are those that the design requires, on seeded suites."""

import math
import random

import polars as pl
import pytest
from scipy import stats

from perfdive.analysis.noise import convert_z_to_t
from perfdive.analysis.totals import list_gated_totals
from scripts.benchmarks.gate_error_rates import measure_error_rates
from tests.analysis.test_comparison import compare_samples


def compare_suite(base, new, **nodes):
    nodes = {"is_gated": [True] * len(base), "noise_group": [0] * len(base)} | nodes
    return list_gated_totals(compare_samples(base, new, **nodes))


def draw_suite(seed, size, repetitions, sigma=0.02, factor=1):
    rng = random.Random(seed)
    return [[100 * factor * rng.lognormvariate(0, sigma) for _ in range(repetitions)] for _ in range(size)]


@pytest.mark.parametrize("freedom", [3, 4, 8, 30, 1000])
@pytest.mark.parametrize("tail", [0.005, 5e-5])
def test_t_quantile_is_slightly_above_scipys(freedom, tail):
    quantile = pl.select(convert_z_to_t(pl.lit(stats.norm.isf(tail)), pl.lit(freedom))).item()
    assert 0.999 <= quantile / stats.t.isf(tail, freedom) < 1.2


def test_single_benchmark_limit_is_students_t():
    base, new = [99, 100, 102], [108, 110, 113]
    logs = [[math.log(value) for value in side] for side in (base, new)]
    limit = stats.t.isf(0.005, 4) * math.sqrt(sum(stats.tvar(side) for side in logs) / 3)
    (total,) = compare_suite([base], [new]).to_dicts()
    assert total["verdict"] == "worse"
    assert total["detectable_change"] == pytest.approx(math.expm1(limit), rel=0.03)


@pytest.mark.parametrize(
    ("noise_model", "repetitions", "min_detected"),
    [("uniform", 1, 0), ("outliers", 3, 0.35), ("mixed", 10, 0.9)],
)
def test_error_rates(noise_model, repetitions, min_detected):
    regressions, inconclusive, small, large = measure_error_rates(noise_model, repetitions, 100, 20)
    assert regressions <= 0.05 and regressions + inconclusive <= 0.1
    assert small >= min_detected and large >= 0.95


def test_slow_baseline_outlier_does_not_hide_regression():
    base, new = draw_suite(1, 30, 5), draw_suite(2, 30, 5)
    base[0], new[0] = [99, 100, 100, 101, 145], [109, 110, 110, 111, 112]
    assert compare_suite(base, new)["verdict"][0] == "worse"


def test_throughput_outliers_are_the_low_ones():
    base, new = draw_suite(1, 30, 5), draw_suite(2, 30, 5)
    base[0], new[0] = [70, 99, 100, 100, 101], [88, 89, 90, 90, 91]
    assert compare_suite(base, new, direction=[1] * 30)["verdict"][0] == "worse"


def test_noisy_benchmark_does_not_use_the_low_noise_of_its_suite():
    base, new = draw_suite(1, 50, 3, 0.002), draw_suite(2, 50, 3, 0.002)
    base[0], new[0] = [85, 100, 118], [98, 112, 135]
    total = compare_suite(base, new).row(0, named=True)
    assert (total["verdict"], total["is_inconclusive"]) == ("unsure", True)
    assert total["required_repetitions"] > 20


@pytest.mark.parametrize(("direction", "factor", "fastest"), [(-1, 1.2, 50), (1, 0.8, 200)])
def test_one_fast_sample_among_many_does_not_hide_regression(direction, factor, fastest):
    (base,), (new,) = draw_suite(1, 1, 200), draw_suite(2, 1, 200, factor=factor)
    assert compare_suite([base], [[fastest, *new]], direction=[direction])["verdict"][0] == "worse"


def test_noise_is_not_pooled_across_groups():
    base, new = ([value for (value,) in draw_suite(seed, 20, 1, 0.05)] for seed in (1, 2))
    base[0], new[0] = 100, 110
    assert compare_suite(base, new)["verdict"][0] == "unsure"
    assert compare_suite(base, new, noise_group=[0] + [1] * 19)["verdict"][0] == "worse"


def test_shift_common_to_the_suite_is_a_change():
    verdicts = compare_suite(draw_suite(1, 100, 1), draw_suite(2, 100, 1, factor=1.1))["verdict"]
    assert (verdicts == "worse").sum() > 90


def test_suite_of_large_changes_is_not_all_noise():
    factors = [0.4, 0.5, 0.6, 0.8, 0.9, 1, 1.1, 1.3, 1.5, 1.8, 2, 3]
    totals = compare_suite([100] * 12, [100 * factor for factor in factors])
    assert totals["verdict"][-3:].to_list() == ["worse"] * 3
    assert totals["is_inconclusive"][7:9].all()


@pytest.mark.parametrize(
    ("value", "verdict", "is_inconclusive"),
    [(105, "unsure", False), (113, "unsure", True), (160, "worse", False)],
)
def test_single_rerun_of_identical_code(value, verdict, is_inconclusive):
    totals = compare_suite([100], [{"value": value, "is_identical_code": True}])
    assert totals.select("verdict", "is_inconclusive").row(0) == (verdict, is_inconclusive)
