"""Print the gate's error rates on simulated suites, as docs/statistics.md tabulates them.

python scripts/benchmarks/gate_error_rates.py [--sizes 1 100] [--suites 300] [--seed 1]
"""

import argparse

import numpy as np
import polars as pl

from perfdive.analysis.comparison import compare_runs
from perfdive.analysis.schema import MetricTable
from perfdive.analysis.totals import list_gated_totals

NOISE_MODELS = ("uniform", "outliers", "mixed")


def simulate_suite(rng, noise_model, repetitions, slowdowns):
    """Return the gated totals of one suite, in which benchmark i is `slowdowns[i]` times as slow."""
    size = len(slowdowns)
    sigma = np.exp(rng.uniform(np.log(0.005), np.log(0.04), (size, 1))) if noise_model == "mixed" else 0.02
    samples = np.exp(rng.normal(0, 1, (2, size, repetitions)) * sigma)
    if noise_model == "outliers":
        samples *= np.where(rng.random(samples.shape) < 0.05, rng.uniform(1.1, 1.5, samples.shape), 1)
    samples[1] *= np.array(slowdowns)[:, None]
    samples = np.sort(samples.reshape(2 * size, repetitions))
    estimates = pl.DataFrame(
        {"value": np.median(samples, axis=1), "min": samples[:, 0], "max": samples[:, -1]}
    )
    estimates = estimates.with_columns(
        n=pl.lit(repetitions, pl.UInt32), sample_offset=pl.int_range(2 * size, dtype=pl.UInt32) * repetitions
    )
    nodes = pl.DataFrame({"is_gated": [True] * size}).with_columns(noise_group=pl.lit(0, pl.UInt32))
    table = MetricTable(("old", "new"), nodes, estimates, pl.Series(samples.ravel()))
    return list_gated_totals(compare_runs(table, "old", ["new"], 0.03))


def measure_error_rates(noise_model, repetitions, size, suite_count, seed=1):
    """Return the fractions of unchanged suites that exit 1 and 2, and of 10% and 2x regressions found."""
    rng, statuses = np.random.default_rng(seed), []
    for _ in range(suite_count):
        totals = simulate_suite(rng, noise_model, repetitions, [1] * size)
        statuses.append(1 if "worse" in totals["verdict"] else 2 if totals["is_inconclusive"].any() else 0)
    rates = [statuses.count(1) / suite_count, statuses.count(2) / suite_count]
    slow_count = max(size // 10, 1)
    for slowdown in (1.1, 2):
        slowdowns = [slowdown] * slow_count + [1] * (size - slow_count)
        suites = (simulate_suite(rng, noise_model, repetitions, slowdowns) for _ in range(suite_count // 4))
        rates.append(np.mean([(totals["verdict"][:slow_count] == "worse").mean() for totals in suites]))
    return rates


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--sizes", type=int, nargs="+", default=[100])
    parser.add_argument("--repetitions", type=int, nargs="+", default=[1, 3, 5, 10])
    parser.add_argument("--suites", type=int, default=300)
    parser.add_argument("--seed", type=int, default=1)
    arguments = parser.parse_args()
    print(
        "| Benchmarks | Noise | Repetitions | Unchanged: exit 1 | Unchanged: exit 2 | 10% found | 2x found |"
    )
    print("|--:|:--|--:|--:|--:|--:|--:|")
    for size in arguments.sizes:
        for noise_model in NOISE_MODELS:
            for repetitions in arguments.repetitions:
                rates = measure_error_rates(noise_model, repetitions, size, arguments.suites, arguments.seed)
                cells = [size, noise_model, repetitions, *(f"{rate:.1%}" for rate in rates)]
                print(f"| {' | '.join(map(str, cells))} |", flush=True)


if __name__ == "__main__":
    main()
