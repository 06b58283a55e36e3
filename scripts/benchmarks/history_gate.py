"""Print the error rates of `check --history` on simulated suites, as docs/panes/history.md tabulates them.

python scripts/benchmarks/history_gate.py [--suites 100] [--seed 1]
"""

import argparse

import numpy as np
import polars as pl

from perfdive.analysis.history.gate import compare_last_run
from perfdive.analysis.options import ComparisonOptions
from perfdive.frames import cast_to_schema
from perfdive.model import HISTORY_RUNS, MEASUREMENTS, Dataset, History

NOISE_MODELS = ("uniform", "outliers", "mixed", "shared")
BENCHMARK_COUNT, COMMIT_COUNT, SLOW_COUNT = 100, 60, 1000


def simulate_checks(rng, noise_model, repetitions, slowdowns):
    """Return the exit statuses in suites of BENCHMARK_COUNT, where benchmark i is `slowdowns[i]` as slow."""
    shape = (len(slowdowns), COMMIT_COUNT + repetitions)
    sigma = (
        np.exp(rng.uniform(np.log(0.003), np.log(0.08), (shape[0], 1))) if noise_model == "mixed" else 0.02
    )
    values = np.exp(rng.normal(0, 1, shape) * sigma)
    if noise_model == "outliers":
        values *= np.where(rng.random(shape) < 0.05, rng.uniform(1.1, 1.5, shape), 1)
    if noise_model == "shared":  # repetitions on one runner repeat its error
        values[:, COMMIT_COUNT:] = values[:, [COMMIT_COUNT]]
    values[:, COMMIT_COUNT:] *= slowdowns[:, None]
    benchmark, column = np.indices(shape).reshape(2, -1)
    commit = np.minimum(column, COMMIT_COUNT)
    rows = pl.DataFrame(
        {"benchmark": benchmark, "run": commit, "repetition": column - commit, "value": values.ravel()}
    )
    return check_last_commit(rows, COMMIT_COUNT, BENCHMARK_COUNT)


def check_last_commit(rows, commit_count, suite_size):
    """Return each benchmark's exit status. `rows` are times, whose `run` is from 0 to `commit_count`."""
    measurements = cast_to_schema(rows.with_columns(metric=pl.lit("time"), unit=pl.lit("s")), MEASUREMENTS)
    indices = range(commit_count + 1)
    runs = cast_to_schema([{"commit_index": index, "machine": ""} for index in indices], HISTORY_RUNS)
    history = History(Dataset(tuple(map(str, indices)), measurements), runs, "name")
    totals = compare_last_run(history, ComparisonOptions(), suite_size)
    is_inconclusive = pl.col("issue_text").is_not_null() | pl.col("is_inconclusive")
    status = pl.when(pl.col("verdict") == "worse").then(1).when(is_inconclusive).then(2).otherwise(0)
    return totals.select(status).to_series().to_numpy()


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--suites", type=int, default=100)
    parser.add_argument("--seed", type=int, default=1)
    arguments = parser.parse_args()
    print("| Noise | Repetitions | Unchanged: exit 1 | Unchanged: exit 2 | 10% slower | 25% slower |")
    print("|:--|--:|--:|--:|--:|--:|")
    for noise_model in NOISE_MODELS:
        for repetitions in (3,) if noise_model == "shared" else (1, 3):
            rng = np.random.default_rng(arguments.seed)
            slowdowns = np.repeat(
                [1, 1.1, 1.25], [BENCHMARK_COUNT * arguments.suites, SLOW_COUNT, SLOW_COUNT]
            )
            statuses = simulate_checks(rng, noise_model, repetitions, slowdowns)
            unchanged = statuses[slowdowns == 1].reshape(arguments.suites, BENCHMARK_COUNT)
            has_failure = (unchanged == 1).any(axis=1)
            rates = [has_failure.mean(), ((unchanged == 2).any(axis=1) & ~has_failure).mean()]
            expected_status = 1 if repetitions > 1 else 2
            rates += [(statuses[slowdowns == slowdown] == expected_status).mean() for slowdown in (1.1, 1.25)]
            print(
                f"| {noise_model} | {repetitions} | {' | '.join(f'{rate:.0%}' for rate in rates)} |",
                flush=True,
            )


if __name__ == "__main__":
    main()
