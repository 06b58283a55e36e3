"""The statistics against SciPy, exhaustive counting, published tables and benchstat's own output."""

import itertools
import random
import re

import numpy as np
import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

from perfdive.analysis import statistics
from perfdive.loaders import load
from perfdive.tui import compare
from tests.support import get_corpus_path


def flatten_pairs(pairs):
    values, rows = [], []
    for base, new in pairs:
        rows.append((len(values), len(base), len(values) + len(base), len(new)))
        values += sorted(base) + sorted(new)
    frame = pl.DataFrame(rows, ["base_sample_offset", "base_n", "sample_offset", "n"], orient="row")
    return pl.Series(values, dtype=pl.Float64), frame


def draw_samples(seed, *sizes, digits=12):
    rng = random.Random(seed)
    return tuple(
        [round(rng.gauss(10 + side / 3, 1), digits) for _ in range(n)] for side, n in enumerate(sizes)
    )


def test_median_interval_ranks_match_benchstat():
    published = {6: (1, 6), 7: (1, 7), 8: (1, 7), 9: (2, 8), 10: (2, 9), 11: (2, 9), 12: (3, 10)}
    published |= {15: (4, 12), 20: (6, 15), 30: (10, 21), 0: None, 1: None, 5: None}
    assert {n: statistics.compute_median_ranks(n) for n in published} == published


@pytest.mark.parametrize("n", [31, 50, 101, 1000, 9987])
def test_large_sample_interval_has_nominal_coverage_and_minimal_width(n):
    low, high = statistics.compute_median_ranks(n)
    covered = stats.binom(n, 0.5).cdf
    assert covered(high - 1) - covered(low - 1) >= 0.95 > covered(high - 2) - covered(low)


def test_p_value_without_ties_matches_scipy_for_mixed_sizes():
    pairs = [
        draw_samples(seed, m, n)
        for seed, (m, n) in enumerate([(2, 2), (5, 5), (4, 19), (19, 4), (5, 5), (50, 50)])
    ]
    expected = [stats.mannwhitneyu(*pair, method="exact").pvalue for pair in pairs]
    assert statistics.compute_mann_whitney_p_values(*flatten_pairs(pairs), {}).to_list() == pytest.approx(
        expected
    )


@pytest.mark.parametrize(
    ("m", "n", "digits"), [(51, 60, 12), (26, 10, 0), (400, 300, 1), (6000, 40, 1), (30, 4000, 12)]
)
def test_p_value_of_large_samples_uses_tie_and_continuity_corrections(m, n, digits):
    pair = draw_samples(m, m, n, digits=digits)
    expected = stats.mannwhitneyu(*pair, method="asymptotic").pvalue
    assert statistics.compute_mann_whitney_p_values(*flatten_pairs([pair]), {})[0] == pytest.approx(expected)


@given(*[st.lists(st.integers(0, 3), min_size=2, max_size=6)] * 2)
def test_p_value_with_ties_matches_permutation_test(base, new):
    ranks = stats.rankdata(base + new)
    sums = np.array([sum(chosen) for chosen in itertools.combinations(ranks, len(base))])
    observed, mean = ranks[: len(base)].sum(), len(base) * (len(ranks) + 1) / 2
    tail = (
        1 if observed == mean else (sums <= observed).mean() if observed < mean else (sums >= observed).mean()
    )
    actual = statistics.compute_mann_whitney_p_values(*flatten_pairs([(base, new), (new, base)]), {})
    assert actual.to_list() == pytest.approx([min(2 * tail, 1)] * 2)


# The two-sided 5% critical values of U, from the standard tables.
@pytest.mark.parametrize(("m", "n", "u"), [(4, 4, 0), (5, 5, 2), (5, 10, 8), (10, 10, 23), (20, 20, 127)])
def test_shift_interval_excludes_critical_count_of_differences(m, n, u):
    base, new = draw_samples(u, m, n)
    differences = sorted(b - a for a in base for b in new)
    assert statistics.compute_shift_intervals(*flatten_pairs([(base, new)])).row(0) == (
        differences[u],
        differences[-1 - u],
    )


def test_shift_interval_of_large_samples_approximates_exact_interval():
    base, new = draw_samples(1, 1500, 1200)
    differences = np.sort(np.subtract.outer(new, base), axis=None)
    outside = int(1500 * 1200 / 2 - 1.96 * (1500 * 1200 * 2701 / 12) ** 0.5)
    actual = statistics.compute_shift_intervals(*flatten_pairs([(base, new)])).row(0)
    assert actual == pytest.approx((differences[outside], differences[-1 - outside]), abs=2e-3)


def test_welch_margin_matches_scipy():
    base, new = draw_samples(3, 4, 9)
    sides = [(pl.lit(stats.sem(side)), pl.lit(len(side))) for side in (base, new)]
    interval = stats.ttest_ind(new, base, equal_var=False).confidence_interval()
    margin = pl.select(statistics.compute_welch_margin(*sides)).item()
    assert margin == pytest.approx((interval.high - interval.low) / 2, rel=2e-3)


def test_crc_comparison_matches_benchstat():
    directory = get_corpus_path("counters/oracle-benchstat")
    rows = compare(load(f"old={directory}/crc-old.txt", f"new={directory}/crc-new.txt"), "counters")
    tables = (directory / "crcIgnore.stdout").read_text().split("\n\n")
    line = re.compile(r"^(CRC\S+) +\S+ ± +(\d+)% +\S+ ± +(\d+)% +(\S+) \(p=(\S+) n=(\S+)\)", re.MULTILINE)
    checked = 0
    for metric, table in zip(("ns/op", "MB/s"), tables, strict=True):
        for name, *printed in line.findall(table):
            old, new = rows.filter(benchmark=name, metric=metric).to_dicts()
            delta = "~" if new["p"] > 0.05 else f"{new['change']:+.2%}"
            spreads = [f"{100 * row['spread']:.0f}" for row in (old, new)]
            assert [*spreads, delta, f"{new['p']:.3f}", str(new["n"])] == printed, name
            checked += 1
        geomean = rows.filter(benchmark="geomean", metric=metric, run="new")["change"].item()
        assert table.split()[-1] == f"{geomean:+.2%}"
    assert checked == 72
