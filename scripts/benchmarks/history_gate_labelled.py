"""Print the false-alarm rate of `check --history` on labelled series, as docs/statistics.md states it.

python scripts/benchmarks/history_gate_labelled.py SERIES.json.gz [--points 20] [--seed 1]

The file maps each series' name to its `values` and its `annotations`: one list of change indices for
each annotator. A checked point has no annotation within MARGIN points, and the series before it is its
history.
"""

import argparse
import gzip
import json
import random
from pathlib import Path

import polars as pl
from history_gate import check_last_commit

COMMIT_COUNT, MARGIN = 100, 10


def sample_windows(series, count, rng):
    """Return up to `count` lists of COMMIT_COUNT values of history, followed by three unchanged ones."""
    changes = {index for indices in series["annotations"] for index in indices}
    values = series["values"]
    indices = [
        index
        for index in range(COMMIT_COUNT, len(values) - MARGIN)
        if changes.isdisjoint(range(index - MARGIN, index + MARGIN + 1))
    ]
    return [
        values[index - COMMIT_COUNT : index + 3] for index in rng.sample(indices, min(count, len(indices)))
    ]


def check_windows(windows, repetitions, slowdown, suite_size):
    """Return each window's exit status. The new run's repetitions are consecutive commits."""
    rows = pl.DataFrame(
        [
            (str(name), str(min(index, COMMIT_COUNT)), max(index - COMMIT_COUNT, 0), float(value))
            for name, window in enumerate(windows)
            for index, value in enumerate(window[: COMMIT_COUNT + repetitions])
        ],
        ["benchmark", "run", "repetition", "value"],
        orient="row",
    ).with_columns(value=pl.col("value") * pl.when(run=str(COMMIT_COUNT)).then(slowdown).otherwise(1))
    return check_last_commit(rows, COMMIT_COUNT, suite_size)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("path", type=Path)
    parser.add_argument("--points", type=int, default=20, help="for each series")
    parser.add_argument("--seed", type=int, default=1)
    arguments = parser.parse_args()
    rng = random.Random(arguments.seed)
    all_series = json.loads(gzip.decompress(arguments.path.read_bytes())).values()
    samples = list(filter(None, (sample_windows(series, arguments.points, rng) for series in all_series)))
    windows = [window for sample in samples for window in sample]
    print(f"{len(windows):,} points of {len(samples)} series")
    print("| Suite size | Repetitions | Unchanged: exit 1 | Unchanged: exit 2 | 25% slower |")
    print("|--:|--:|--:|--:|--:|")
    for suite_size in (1, 100):
        for repetitions in (1, 3):
            unchanged, slower = (check_windows(windows, repetitions, k, suite_size) for k in (1, 1.25))
            rates = (unchanged == 1, unchanged == 2, slower == (1 if repetitions > 1 else 2))
            print(f"| {suite_size} | {repetitions} | {' | '.join(f'{rate.mean():.2%}' for rate in rates)} |")


if __name__ == "__main__":
    main()
