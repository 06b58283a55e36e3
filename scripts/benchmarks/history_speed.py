"""Time a history of 1,000 series by 1,000 commits against the million-symbol comparison, and its detection.

python scripts/benchmarks/history_speed.py [--ruptures]

`--ruptures` also times KernelCPD, and needs `pip install ruptures`. All data is synthetic.
"""

import argparse
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import polars as pl
from inputs import write_comparison
lazy import ruptures

from perfdive.analysis.history.change_points import detect_change_points

SIZE = 1000
NOISE = 0.02


def generate_values(series_count, point_count):
    rng = np.random.default_rng(1)
    shape = (series_count, point_count)
    steps = np.where(rng.random(shape) < 0.002, rng.choice([-0.1, 0.1], shape), 0)
    return 100 * np.exp(steps.cumsum(axis=1) + rng.normal(0, NOISE, shape))


def write_history(path, values, stagger=0):
    """Series i starts `stagger * i` commits after the first, which makes the matrix sparse."""
    series, point = np.indices(values.shape).reshape(2, -1)
    rows = pl.DataFrame({"index": point + stagger * series, "series": series, "value": values.ravel()})
    rows.sort("index").select(
        commit=pl.format("c{}", "index"),
        date=pl.from_epoch(1_700_000_000 + 3600 * pl.col("index")),
        benchmark=pl.format("suite.case{}", "series"),
        value="value",
        unit=pl.lit("ms"),
    ).write_csv(path, float_precision=4)


def measure_first_screen(path):
    """Return the wall time, CPU time and peak memory of drawing the first screen, at its fastest of three."""
    screen = path.with_suffix(".screen.txt")
    command = [Path(sys.executable).with_name("perfdive"), path, "--size", "160x48", "--screenshot", screen]
    results = []
    for _ in range(3):
        start = time.perf_counter()
        with subprocess.Popen([*command, "--force"]) as process:
            _, status, usage = os.wait4(process.pid, 0)
        if status:
            raise SystemExit(f"perfdive failed on {path.name}")
        results.append((time.perf_counter() - start, usage.ru_utime + usage.ru_stime, usage.ru_maxrss / 1024))
    return np.min(results, axis=0)


def measure_cpu_time(function):
    start = time.process_time()
    function()
    return time.process_time() - start


def run_kernel_cpd(values):
    for series in np.log(values):
        detector = ruptures.KernelCPD("rbf", min_size=2, params={"gamma": 1 / (5 * NOISE) ** 2})
        detector.fit(series).predict(pen=1)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--ruptures", action="store_true")
    arguments = parser.parse_args()
    values = generate_values(SIZE, SIZE)
    writers = {
        "1,000,000 symbols": lambda path: write_comparison(path, SIZE * SIZE),
        "1,000 series x 1,000 commits": lambda path: write_history(path, values),
        "10,000 series of 100 points, over 10,099 commits": lambda path: write_history(
            path, generate_values(10 * SIZE, SIZE // 10), stagger=1
        ),
    }
    print("| Input to first screen | Wall time | CPU time | Peak memory |\n|:--|--:|--:|--:|")
    with tempfile.TemporaryDirectory() as directory:
        for name, write in writers.items():
            write(path := Path(directory, "input.csv"))
            wall_time, cpu_time, memory = measure_first_screen(path)
            print(f"| {name} | {wall_time:.1f} s | {cpu_time:.1f} s | {memory:.0f} MB |", flush=True)
    offsets = np.arange(SIZE + 1) * SIZE
    commits = np.tile(np.arange(SIZE), SIZE)
    cpu_time = measure_cpu_time(lambda: detect_change_points(values.ravel(), offsets, commits=commits))
    print(f"\nDetection: {cpu_time:.2f} s of CPU")
    if arguments.ruptures:
        print(f"ruptures KernelCPD: {measure_cpu_time(lambda: run_kernel_cpd(values)):.2f} s of CPU")


if __name__ == "__main__":
    main()
