"""Synthetic counter datasets, written as {run: {metric: value or repetitions}}."""

from perfdive.analysis.counters.comparison import compare_counters
from perfdive.analysis.options import ComparisonOptions
from perfdive.analysis.session import Session
from perfdive.frames import cast_to_schema
from perfdive.model import MEASUREMENTS, Dataset

_TIME_METRICS = ("elapsed", "task-clock", "user", "sys", "time")


def generate_rows(runs, **fields):
    """A metric may be a (benchmark, metric) pair, and a value a dict of that row's own fields."""
    for run, metrics in runs.items():
        for name, values in metrics.items():
            benchmark, metric = name if isinstance(name, tuple) else ("", name)
            for repetition, value in enumerate(values if isinstance(values, list) else [values]):
                row = {"run": run, "benchmark": benchmark, "metric": metric, "repetition": repetition}
                row |= {"unit": "s" if metric in _TIME_METRICS else "", **fields}
                yield row | (value if isinstance(value, dict) else {"value": value})


def create_dataset_from_rows(rows):
    frame = cast_to_schema(rows, MEASUREMENTS)
    return Dataset(tuple(frame["run"].unique(maintain_order=True)), frame)


def create_dataset(runs, **fields):
    return create_dataset_from_rows(generate_rows(runs, **fields))


def build_records(dataset, options):
    comparison = compare_counters(Session(dataset), options, None)
    return comparison.build_records(comparison.cells)


def get_cells(dataset, run=None, **options):
    """One run's rows, the last run's by default: by metric, or by benchmark and metric."""
    rows = build_records(dataset, ComparisonOptions(**options)).filter(run=run or dataset.runs[-1]).to_dicts()
    return {(row["benchmark"], row["metric"]) if row["benchmark"] else row["metric"]: row for row in rows}


def create_perf_counters(instructions=4e9, cycles=2e9, task_clock=1.0, elapsed=1.0, **metrics):
    return {
        "instructions": instructions,
        "cycles": cycles,
        "task-clock": task_clock,
        "elapsed": elapsed,
        **metrics,
    }
