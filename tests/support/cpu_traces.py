"""Synthetic android_cpu metrics, and the CPU pane's rows for any input."""

import json
import random

import polars as pl

from perfdive.analysis.options import ComparisonOptions
from perfdive.analysis.session import Session
from perfdive.loaders.formats import android_cpu
from perfdive.model import Dataset, InputError
from perfdive.views.cpu.view import CpuView
from tests.support import create_source

MS = 1_000_000


def _build_core_metrics(times):
    """Cores 0 to 3 are little, at 1 GHz; the others are big, at 2 GHz."""
    khz = [1_000_000 if core < 4 else 2_000_000 for core, _ in times]
    runtime, work = sum(ns for _, ns in times), sum(ns * f for (_, ns), f in zip(times, khz, strict=True))
    speeds = {"min_freq_khz": min(khz), "max_freq_khz": max(khz), "avg_freq_khz": work // runtime}
    return {"mcycles": work // 10**12, "runtime_ns": runtime, **speeds}


def _build_usage(times):
    if not times:
        return {}
    cores = {core: [t for t in times if t[0] == core] for core, _ in times}
    types = {"little": [t for t in times if t[0] < 4], "big": [t for t in times if t[0] >= 4]}
    return {
        "metrics": _build_core_metrics(times),
        "core": [{"id": core, "metrics": _build_core_metrics(on)} for core, on in cores.items()],
        "core_type": [{"type": name, "metrics": _build_core_metrics(on)} for name, on in types.items() if on],
    }


def build_metric(processes, seconds=None, first_pid=100):
    """`processes` are (name, threads), and threads are (name, {core: nanoseconds})."""
    process_info = [
        {
            **({"name": name} if name else {}),
            "process": {"pid": first_pid + index},
            "threads": [{"name": thread, **_build_usage(list(cores.items()))} for thread, cores in threads],
            **_build_usage([time for _, cores in threads for time in cores.items()]),
        }
        for index, (name, threads) in enumerate(processes)
    ]
    length = {"trace_metadata": {"trace_duration_ns": round(seconds * 1e9)}} if seconds else {}
    return {"android_cpu": {"process_info": process_info}, **length}


def format_text_proto(message, indent=""):
    lines = []
    for key, values in message.items():
        for value in values if isinstance(values, list) else [values]:
            if isinstance(value, dict):
                lines.append(f"{indent}{key} {{\n{format_text_proto(value, indent + '  ')}{indent}}}\n")
            else:
                lines.append(f"{indent}{key}: {json.dumps(value)}\n")
    return "".join(lines)


def build_process_metric(seconds=None, **milliseconds):
    """Processes of one thread each, on core 0."""
    return build_metric([(name, [(name, {0: round(ms * MS)})]) for name, ms in milliseconds.items()], seconds)


def build_dataset(**runs):
    """Each run is a metric, or a list of them to pool."""
    frames = [
        android_cpu.load(create_source(json.dumps(message))).cpu.with_columns(
            run=pl.lit(run), repetition=pl.lit(repetition, pl.UInt32)
        )
        for run, messages in runs.items()
        for repetition, message in enumerate(messages if isinstance(messages, list) else [messages])
    ]
    return Dataset(runs=tuple(runs), cpu=pl.concat(frames))


def get_records(data, options=None, **state):
    view = CpuView(Session(data), options or ComparisonOptions(), **state)
    return view.build_records(pl.int_range(len(view.table_model.frame), eager=True)).to_dicts()


def get_runtimes(data, level, **state):
    return {row[level]: row["runtime_ns"] for row in get_records(data, **state) if row["level"] == level}


def count_loadable_mutations(load, text, count=40):
    """Load seeded mutations of `text`, and return how many gave data. Others must raise InputError."""
    rng, data, loaded = random.Random(1), text.encode(), 0
    for _ in range(count):
        at, other = rng.randrange(len(data)), rng.randrange(len(data))
        noise = rng.choice([b"{", b"}", b'"', b"\n", b"-", b"9" * 25, b"\xff", b" ", b":", b"\\", b"[", b""])
        changed = rng.choice(
            [
                data[: at + 1],
                data[:at] + noise + data[at + rng.randrange(3) :],
                data[:at] + data[at + rng.randrange(200) :],
                data[:at] + data[other : other + 200] + data[at:],
            ]
        )
        try:
            result = load(create_source(changed or b"x"))
        except InputError:
            continue
        loaded += 1
        if not result.cpu.is_empty() and loaded % 4 == 0:
            get_records(result)
    return loaded
