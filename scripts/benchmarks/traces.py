"""Time a raw Perfetto trace in a pseudo-terminal, beside the official classes' time to only parse it.

    python scripts/benchmarks/traces.py [TRACE]

Without TRACE, it writes a synthetic one: 2 million plain sched_switch events of 1,600 threads on 8 cores.
"""

import argparse
import os
import random
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parents[2]))

from inputs import MARKER_NAME

from tests.support.perfetto_traces import (
    create_bundle,
    create_marker,
    create_process_tree,
    create_switch,
    serialize_packets,
)
from tests.support.terminal import PERFDIVE, Terminal

CORE_COUNT, PROCESS_COUNT, BUNDLE_SIZE = 8, 200, 500
REPETITIONS = 5
SLICE_NAMES = ("doFrame", "inflate", "measure", "layout", "draw", "query", "upload")
PARSE_ONLY = """
import resource, sys, time
from perfetto.protos.perfetto.trace.perfetto_trace_pb2 import Trace
data = open(sys.argv[1], "rb").read()
wall, cpu = time.perf_counter(), time.process_time()
trace = Trace.FromString(data)
print(time.perf_counter() - wall, time.process_time() - cpu, resource.getrusage(0).ru_maxrss / 1024)
"""
LOAD_ONLY = """
import resource, sys, time
from perfdive.loaders import load
import perfdive.loaders.formats.perfetto.trace, perfdive.loaders.inputs
wall, cpu = time.perf_counter(), time.process_time()
load(sys.argv[1])
print(time.perf_counter() - wall, time.process_time() - cpu, resource.getrusage(0).ru_maxrss / 1024)
"""


def write_trace(path, bundle_count=4000, slice_fraction=0):
    """The process `MARKER_NAME` runs most often. `slice_fraction` of the switches also start a slice."""
    rng, times, running = random.Random(1), [0.0] * CORE_COUNT, [0] * CORE_COUNT
    pids = range(1000, 1000 + PROCESS_COUNT * CORE_COUNT, CORE_COUNT)
    names = [MARKER_NAME, *(f"app{pid}" for pid in pids[1:])]
    processes = {name: range(pid, pid + CORE_COUNT) for name, pid in zip(names, pids, strict=True)}
    with Path(path).open("wb") as file:
        file.write(serialize_packets(create_process_tree(**processes)))
        for index in range(bundle_count):
            core, events = index % CORE_COUNT, []
            for pid in rng.choices([pids[0], *pids], k=BUNDLE_SIZE):
                tid, start, end = pid + core, times[core], times[core] + rng.uniform(0.01, 0.5)
                events.append(create_switch(start, running[core], tid, f"worker-{tid}"))
                events[-1]["sched_switch"] |= {
                    "prev_comm": f"worker-{running[core]}",
                    "prev_prio": 120,
                    "prev_state": 1,
                    "next_prio": 120,
                }
                if rng.random() < slice_fraction:
                    name = f"{rng.choice(SLICE_NAMES)} {rng.randrange(1000)}"
                    events += [create_marker(start, tid, f"B|{pid}|{name}"), create_marker(end, tid, "E")]
                times[core], running[core] = end, tid
            file.write(serialize_packets(create_bundle(core, *events)))


def measure_script(code, path):
    """Return wall seconds, CPU seconds and peak megabytes."""
    return [float(word) for word in subprocess.check_output([sys.executable, "-c", code, path]).split()]


def measure_first_screen(path):
    with Terminal(PERFDIVE, path, size=(160, 48)) as terminal:
        seconds = terminal.wait_for_text("% of total", 600).latency
        return seconds, terminal.get_cpu_ticks() / os.sysconf("SC_CLK_TCK"), terminal.get_peak_megabytes()


def measure_keys(path):
    """Return the label, and the wall and CPU milliseconds of each press, for each kind of key."""
    keys = {
        "open the timeline": "T",
        "zoom in": "++++++",
        "pan": "LLLHHH",
        "move the cursor": "lllj",
        "zoom out": "-----",
        "return to the table, in the range": "T",
    }
    with Terminal(PERFDIVE, path, size=(160, 48)) as terminal:
        terminal.wait_for_text("% of total", 600).wait_until_quiet(3)

        def press_key(key):
            ticks = terminal.get_cpu_ticks()
            if not terminal.send_keys(key).wait_until_quiet(1):
                terminal.wait_until_quiet(5)
            return terminal.latency * 1e3, (terminal.get_cpu_ticks() - ticks) * 1e3 / os.sysconf("SC_CLK_TCK")

        return {
            label: [press_key(key) for key in presses] for label, presses in keys.items()
        }, terminal.get_peak_megabytes()


def print_tables(path):
    megabytes = path.stat().st_size / 2**20
    measures = {
        "Official classes: parse only": lambda: measure_script(PARSE_ONLY, path),
        "perfdive: load": lambda: measure_script(LOAD_ONLY, path),
        "perfdive: process start to first screen": lambda: measure_first_screen(path),
    }
    # Interleaved, so that the machine's load affects all of them alike.
    rounds = [[measure() for measure in measures.values()] for _ in range(REPETITIONS)]
    medians = [
        list(map(statistics.median, zip(*samples, strict=True))) for samples in zip(*rounds, strict=True)
    ]
    print(f"| {megabytes:.0f} MB trace | Wall time | CPU time | Peak memory |\n|---|--:|--:|--:|")
    for label, (wall, cpu, peak) in zip(measures, medians, strict=True):
        times = f"{wall:.2f} s ({wall / medians[0][0]:.1f}x) | {cpu:.2f} s ({cpu / medians[0][1]:.1f}x)"
        print(f"| {label} | {times} | {peak:.0f} MB ({peak / megabytes:.1f}x the file) |")
    presses, peak = measure_keys(path)
    print("\n| Key | Median wall time | Median CPU time |\n|---|--:|--:|")
    for label, samples in presses.items():
        wall, cpu = map(statistics.median, zip(*samples, strict=True))
        print(f"| {label} | {wall:.0f} ms | {cpu:.0f} ms |")
    print(f"\nPeak memory after these keys: {peak:.0f} MB ({peak / megabytes:.1f}x the file)")


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("trace", nargs="?", type=Path, help="an uncompressed trace")
    with tempfile.TemporaryDirectory() as directory:
        if not (path := parser.parse_args().trace):
            write_trace(path := Path(directory, "large.pftrace"))
        print_tables(path)


if __name__ == "__main__":
    main()
