"""Measure the accuracy of `perfdive run`, as docs/run.md tabulates it. It needs gcc and hyperfine.

python scripts/benchmarks/run_accuracy.py agreement    overhead, and agreement with hyperfine
python scripts/benchmarks/run_accuracy.py verdicts     wrong verdicts on an unchanged program
"""

import argparse
import io
import json
import math
import multiprocessing
import os
import random
import statistics
import subprocess
import tempfile
import time
from collections import Counter
from contextlib import chdir, contextmanager, nullcontext, redirect_stderr, redirect_stdout
from itertools import batched
from pathlib import Path

from perfdive.cli.main import run_command
from perfdive.collectors.commands import Target
from perfdive.collectors.experiment import Experiment, RunOptions
from perfdive.collectors.perf import PerfSupport
from perfdive.collectors.process import open_launcher
from perfdive.collectors.results import TargetResults, write_results

# Does fixed work: argv[1] is roughly microseconds on a 3 GHz CPU.
PROGRAM = """
#include <stdlib.h>
int main(int argc, char **argv) {
  unsigned hash = 1;
  for (long i = 1000 * atol(argv[1]); i > 0; i--) hash = hash * 31 + (hash >> 7);
  return hash == 1;
}
"""
LOAD_PERIOD_SECONDS, LOAD_SLICE_SECONDS = 3.7, 0.004


class SilentReporter:
    def show_progress(self, progress):
        pass

    def show_warning(self, text):
        raise RuntimeError(text)


def measure_commands(commands, repetition_count, cpu):
    """Measure `commands` as one invocation does, without its perf probe, settings and report."""
    results = [TargetResults(Target(label, command), Path(label)) for label, command in commands.items()]
    options = RunOptions(repetition_count, cpus=frozenset({cpu}))
    with open_launcher() as launcher:
        Experiment(results, options, PerfSupport(), launcher, SilentReporter()).measure_targets()
    return results


def time_with_perfdive(command, repetition_count, cpu):
    return measure_commands({"a": command}, repetition_count, cpu)[0].list_times()


def time_with_hyperfine(command, repetition_count, cpu):
    options = ["-N", "--warmup=1", f"--runs={repetition_count}", "--export-json=hyperfine.json"]
    subprocess.run(
        ["taskset", "-c", str(cpu), "hyperfine", *options, command], check=True, capture_output=True
    )
    return json.loads(Path("hyperfine.json").read_text())["results"][0]["times"]


def print_agreement(cpu):
    """Alternate the tools in batches, so that both have the same conditions."""
    print("| Command | n | hyperfine | perfdive | Difference | Overhead: hyperfine | Overhead: perfdive |")
    for command, batch_size, batch_count in (
        ("./spin 600", 100, 10),
        ("sleep 1", 3, 3),
        ("./spin 1000000", 2, 16),
    ):
        tools = (time_with_hyperfine, time_with_perfdive)
        times, overheads = {tool: [] for tool in tools}, {tool: [] for tool in tools}
        for _ in range(batch_count):
            for tool in random.sample(tools, 2):
                start = time.perf_counter()
                batch = tool(command, batch_size, cpu)
                overheads[tool].append(
                    (time.perf_counter() - start) / (batch_size + 1) - statistics.mean(batch)
                )
                times[tool] += batch
        expected, actual = (statistics.median(times[tool]) * 1e3 for tool in tools)
        cells = [f"`{command}`", batch_size * batch_count, f"{expected:.3f} ms", f"{actual:.3f} ms"]
        base_batches, batches = (
            map(statistics.median, batched(times[tool], batch_size, strict=True)) for tool in tools
        )
        ratios = [value / base for base, value in zip(base_batches, batches, strict=True)]
        cells += [f"{actual / expected - 1:+.2%} ± {statistics.stdev(ratios) / math.sqrt(batch_count):.2%}"]
        cells += [f"{statistics.median(overheads[tool]) * 1e3:.2f} ms" for tool in tools]
        print("|", " | ".join(map(str, cells)), "|", flush=True)


def generate_load(cpu):
    """Use a share of `cpu` that varies sinusoidally from 0 to 1."""
    os.sched_setaffinity(0, {cpu})
    while True:
        start = time.monotonic()
        share = (1 + math.sin(2 * math.pi * start / LOAD_PERIOD_SECONDS)) / 2
        while time.monotonic() < start + share * LOAD_SLICE_SECONDS:
            pass
        time.sleep((1 - share) * LOAD_SLICE_SECONDS)


@contextmanager
def run_background_load(cpu):
    process = multiprocessing.get_context("spawn").Process(target=generate_load, args=(cpu,))
    process.start()
    try:
        time.sleep(2)  # for its imports
        yield
    finally:
        process.kill()
        process.join()


def compare_unchanged_program(is_interleaved, repetition_count, cpu):
    """Return the verdict on elapsed time, and the exit status of `check`."""
    commands = dict.fromkeys(("old", "new"), "./spin 10000")
    batches = [commands] if is_interleaved else [{label: command} for label, command in commands.items()]
    for item in [item for batch in batches for item in measure_commands(batch, repetition_count, cpu)]:
        write_results(item, "spin", ())
    with redirect_stdout(io.StringIO()) as output, redirect_stderr(io.StringIO()):
        status = run_command(["check", "old", "new", "--format", "json"])
    gates = json.loads(output.getvalue())["gates"]
    return next(gate["verdict"] for gate in gates if gate["metric"] == "elapsed"), status


def print_verdicts(cpu, trial_count, repetition_count):
    print("| Added load | Order | Trials | `worse` or `better` | `check` exits 1 | `check` exits 2 |")
    for load, context in (("none", nullcontext()), ("varying", run_background_load(cpu))):
        counts = {True: Counter(), False: Counter()}
        with context:
            for _ in range(trial_count):
                for is_interleaved in random.sample(list(counts), 2):
                    counts[is_interleaved].update(
                        compare_unchanged_program(is_interleaved, repetition_count, cpu)
                    )
        for is_interleaved, count in counts.items():
            order = "interleaved" if is_interleaved else "all of A, then all of B"
            cells = (load, order, trial_count, count["worse"] + count["better"], count[1], count[2])
            print("|", " | ".join(map(str, cells)), "|", flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("experiment", choices=("agreement", "verdicts"))
    parser.add_argument("--cpu", type=int, default=max(os.sched_getaffinity(0)))
    parser.add_argument("--trials", type=int, default=30)
    parser.add_argument("--runs", type=int, default=20)
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as directory, chdir(directory):
        subprocess.run(["gcc", "-O2", "-xc", "-", "-o", "spin"], input=PROGRAM, text=True, check=True)
        if arguments.experiment == "agreement":
            print_agreement(arguments.cpu)
        else:
            print_verdicts(arguments.cpu, arguments.trials, arguments.runs)
        print(f"Load average: {os.getloadavg()[0]:.1f} on {os.cpu_count()} CPUs")


if __name__ == "__main__":
    main()
