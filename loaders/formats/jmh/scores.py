"""JMH's entries, one for each benchmark, mode and set of parameters, as measurements."""

import math
from collections import defaultdict
from collections.abc import Iterator
from typing import Any, NamedTuple

from perfdive.loaders.formats.parsing import harness
from perfdive.loaders.formats.parsing.flat_keys import format_value
from perfdive.loaders.formats.parsing.harness import Benchmark, Entry, MeasurementRow, ResultList
from perfdive.loaders.formats.parsing.harness_captions import COMMAND_RANK
from perfdive.loaders.formats.parsing.source import Source
from perfdive.loaders.formats.parsing.units import normalize_unit
from perfdive.model import HIGHER_IS_BETTER, LOWER_IS_BETTER, NO_DIRECTION, Dataset

_RESULT_FIELDS = ("benchmark", "mode", "params", "primaryMetric", "secondaryMetrics", "failure")
_JVM_FIELDS = ("jvm", "jdkVersion", "jvmArgs")
_T_QUANTILES = (636.62, 31.599, 12.924, 8.610, 6.869, 5.959, 5.408, 5.041)  # two-sided 99.9%, from n=2
_ALLOCATION_RESOLUTION = 0.1  # in B/op: the harness's own allocations, divided among the operations


class _Trial(NamedTuple):
    name: str
    short_name: str  # without the package, as the result table prints it
    mode: str
    thread_count: str
    primary_rows: list[MeasurementRow]
    secondary_rows: list[MeasurementRow]
    entry: Entry


def create_dataset(source: Source, results: ResultList) -> Dataset:
    trials = harness.parse_entries(source, results, _parse_trial)
    thread_counts, first_modes = defaultdict(set), dict[str, str]()
    for trial in trials:
        thread_counts[trial.name].add(trial.thread_count)
        first_modes.setdefault(trial.name, trial.mode)
    benchmarks = []
    for trial in trials:
        suffix = f"/threads={trial.thread_count}"
        name = trial.name + suffix if len(thread_counts[trial.name]) > 1 else trial.name
        is_first_mode = trial.mode == first_modes[trial.name]
        rows = [*trial.primary_rows]
        # Each mode measures the secondary metrics again.
        rows += [
            row if is_first_mode else row | {"metric": f"{row['metric']} ({trial.mode})"}
            for row in trial.secondary_rows
        ]
        benchmarks.append(Benchmark(name, trial.short_name + suffix, rows, trial.entry))
    return harness.combine_benchmarks(benchmarks, results.notices, _iterate_settings)


def _parse_trial(entry: Entry) -> _Trial:
    fields = entry.fields
    parameters = "".join(f"/{name}={value}" for name, value in sorted((fields.get("params") or {}).items()))
    mode, name = str(fields["mode"]), str(fields["benchmark"])
    if "failure" in fields:
        primary_rows = [{"metric": mode, **harness.create_failure_row(fields["failure"])}]
    elif fields["primaryMetric"].get("is_magnitude"):
        primary_rows = [{"metric": mode, "value": None, "missing": "printed only as an order of magnitude"}]
    else:
        primary_rows = list(_iterate_rows(mode, fields["primaryMetric"]))
    # Converters write a mode that contradicts the unit, and the unit decides.
    unit = primary_rows[0].get("unit", "")
    is_rate = unit.endswith("/s") or (unit != "s" and mode == "thrpt")
    direction = HIGHER_IS_BETTER if is_rate else LOWER_IS_BETTER
    for row in primary_rows:
        row.update(direction=direction, primary=True)
    secondary_rows = [
        # Only a value per operation is a cost: faster code allocates more per second.
        row | {"direction": None if metric["scoreUnit"].endswith("/op") else NO_DIRECTION}
        for key, metric in (fields.get("secondaryMetrics") or {}).items()
        if metric["scoreUnit"] != "---"  # a profiler's text, such as ·stack
        for row in _iterate_secondary_rows(key, metric, len(primary_rows))
    ]
    jvm = tuple((COMMAND_RANK, _format_setting(fields[key])) for key in _JVM_FIELDS if fields.get(key))
    return _Trial(
        name + parameters,
        ".".join(name.split(".")[-2:]) + parameters,
        mode,
        str(fields.get("threads", 1)),
        primary_rows,
        secondary_rows,
        entry._replace(captions=entry.captions + jvm),
    )


def _list_scores(metric: Any) -> list[Any]:
    return [score for fork in metric.get("rawData") or () for score in fork]


def _iterate_secondary_rows(name: str, metric: Any, iteration_count: int) -> Iterator[MeasurementRow]:
    """The GC profiler's MB is 2**20 bytes, and it omits an iteration whose value is 0."""
    if not name.lstrip("·").startswith("gc."):
        yield from _iterate_rows(name, metric)
        return
    unit = metric["scoreUnit"].replace("MB/", "MiB/")
    if scores := _list_scores(metric):
        scores += [0] * (iteration_count - len(scores))
    resolution = _ALLOCATION_RESOLUTION if unit == "B/op" else metric.get("resolution")
    yield from _iterate_rows(
        name, metric | {"scoreUnit": unit, "rawData": [scores], "resolution": resolution}
    )


def _iterate_rows(name: str, metric: Any) -> Iterator[MeasurementRow]:
    unit, factor = normalize_unit(metric["scoreUnit"])
    labels = {
        "metric": name,
        "unit": unit,
        "resolution": harness.parse_number(metric.get("resolution"), factor),
    }
    histograms = (histogram for fork in metric.get("rawDataHistogram") or () for histogram in fork)
    scores = _list_scores(metric) + [
        _compute_histogram_mean(histogram) for histogram in histograms if histogram
    ]
    for score in scores:
        yield labels | harness.create_value_row(score, factor)
    if not scores:
        row = harness.create_summary_row({"mean": metric["score"]}, metric.get("n"), factor)
        error, n = harness.parse_number(metric.get("scoreError"), factor), row["n"] or 0
        yield labels | row | {"stderr": error / _get_t_quantile(n) if error and n > 1 else None}


def _get_t_quantile(n: int) -> float:
    """Return JMH's error in standard errors. Beyond the table, use a series that is accurate to 0.5%."""
    if n - 2 < len(_T_QUANTILES):
        return _T_QUANTILES[n - 2]
    return 3.2905 + 9.730 / (n - 1) + 26.13 / (n - 1) ** 2 + 53.3 / (n - 1) ** 3


def _compute_histogram_mean(histogram: list[list[float]]) -> float:
    """Return the score of one iteration in sample mode."""
    total = sum(count for _, count in histogram)
    return math.fsum(value * count for value, count in histogram) / total if total else math.nan


def _format_setting(value: Any) -> str:
    return " ".join(map(str, value)) if isinstance(value, list) else format_value(value)


def _iterate_settings(entries: list[Entry]) -> Iterator[MeasurementRow]:
    """Each entry repeats the JVM and the options. A key with several values lists them all."""
    values_by_key: defaultdict[str, dict[str, None]] = defaultdict(dict)
    for entry in entries:
        for key, value in entry.fields.items():
            if key not in _RESULT_FIELDS:
                values_by_key[key][_format_setting(value)] = None
    for key, values in values_by_key.items():
        yield {"path": [key], "value": "; ".join(values)}
