"""Write the demo: synthetic results of an imaginary thumbnail service, built by two compilers.

The new build no longer vectorizes the resize filter, so `resize` runs more instructions and takes
longer, the binary grows, and the service's workers use more CPU time, on bigger cores. `decode` gets a
little faster, and `encode` does not change. The history shows the commit that did it.

The demo is an export, which opens without the parsers of binaries, profiles and traces.
Run `python -m scripts.make_demo` to refresh it.
"""

import json
from contextlib import chdir
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory

from perfdive.cli.arguments import DEMO_PATH
from perfdive.loaders import load
from perfdive.loaders.export import export
from perfdive.model import Notice
from scripts.demo import COMMITS, RUNS
from scripts.demo.counters import COUNTS, generate_perf_stat
from scripts.demo.cpu import build_cpu_metric, build_trace
from scripts.demo.history import generate_history_csv
from scripts.demo.symbols import build_binary_table, build_profile_table

NOTICE = Notice("", "these results are generated, and describe no real program", kind="synthetic")


def build_settings(run_index):
    return {
        "about": "synthetic data, made for the perfdive demo",
        "build": {
            "compiler": ("gcc 13.2.0", "gcc 14.1.0")[run_index],
            "cflags": ("-O3 -ffast-math -flto -mcpu=cortex-a78", "-O3 -flto -mcpu=cortex-a78")[run_index],
            "commit": COMMITS[run_index],
        },
        "machine": {"cpu": "4x Cortex-A55, 4x Cortex-A78", "governor": "performance", "kernel": "6.6.30"},
        "workload": {"images": 400, "output": "320x240", "workers": 2},
    }


def generate_files():
    yield "history.csv", "\n".join(generate_history_csv()) + "\n"
    for run_index, run in enumerate(RUNS):
        for benchmark in COUNTS:
            yield f"{run}/{benchmark}.txt", "\n".join(generate_perf_stat(benchmark, run_index))
        yield f"{run}/cpu.json", json.dumps(build_cpu_metric(run_index))
        yield f"{run}/setup.json", json.dumps(build_settings(run_index))


def build_dataset():
    with TemporaryDirectory() as directory, chdir(directory):
        for name, text in generate_files():
            Path(name).parent.mkdir(exist_ok=True)
            Path(name).write_text(text)
        data, history = load(*RUNS), load("history.csv", history=True).history
    run_indexes = range(len(RUNS))
    builders = build_profile_table, build_binary_table
    return replace(
        data,
        symbol_tables=tuple(build(run_index) for run_index in run_indexes for build in builders),
        traces=tuple(build_trace(run_index, data.cpu) for run_index in run_indexes),
        history=replace(history, data=replace(history.data, notices=(NOTICE,), sources={}), is_primary=False),
        notices=(*data.notices, NOTICE),
        sources={},
    )


if __name__ == "__main__":
    export(build_dataset(), DEMO_PATH, overwrite=True)
