"""Synthetic histories with known change points."""

import hashlib
import json
import random
from datetime import UTC, datetime, timedelta

from tests.support import get_report


def get_hash(index):
    return hashlib.sha1(f"commit {index}".encode()).hexdigest()


def get_date(index):
    return (datetime(2026, 1, 1, 12, tzinfo=UTC) + timedelta(days=index)).isoformat()


def generate_series(levels, count=30, noise=0.003, seed=1):
    """`levels` maps the index at which each level starts to its value."""
    generator = random.Random(seed)
    starts = [max(start for start in levels if start <= index) for index in range(count)]
    return [levels[start] * generator.lognormvariate(0, noise) for start in starts]


def write_history(path, series, unit="ms", subjects=None):
    """Write a long table. `series` maps each benchmark to its values, in which None is a gap."""
    lines = ["commit,date,benchmark,value,unit" + (",subject" if subjects else "")]
    for index, values in enumerate(zip(*series.values(), strict=True)):
        suffix = f",{subjects.get(index, 'Update dependencies')}" if subjects else ""
        lines += [
            f"{get_hash(index)},{get_date(index)},{name},{value:.9g},{unit}{suffix}"
            for name, value in zip(series, values, strict=True)
            if value is not None
        ]
    path.write_text("\n".join([*lines, ""]))
    return path


def write_google_benchmark(path, times, **context):
    """`times` maps each benchmark to its repetitions, in milliseconds."""
    benchmarks = [
        {"name": name, "run_name": name, "run_type": "iteration", "repetition_index": index, "iterations": 9}
        | {"real_time": time, "cpu_time": time, "time_unit": "ms"}
        for name, repetitions in times.items()
        for index, time in enumerate(repetitions)
    ]
    path.parent.mkdir(parents=True, exist_ok=True)
    context = {"num_cpus": 4, "mhz_per_cpu": 3000, "library_build_type": "release"} | context
    path.write_text(json.dumps({"context": context, "benchmarks": benchmarks}))
    return path


def get_history_rows(level, *args):
    return [row for row in get_report("history", *args)["rows"] if row["level"] == level]


def list_changes(*args):
    """Return each distinct commit and verdict."""
    return list(
        dict.fromkeys((row["commit"], row["verdict"]) for row in get_history_rows("change_point", *args))
    )
