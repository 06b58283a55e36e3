"""Google Benchmark's entries as measurements.

Each repetition is an entry, and so is each aggregate. Aggregates are read only for a benchmark without
repetitions, as after `--benchmark_report_aggregates_only`.
"""

import re
from collections import Counter
from collections.abc import Iterator
from itertools import groupby
from typing import Any, NamedTuple

from perfdive.loaders.formats.parsing import harness
from perfdive.loaders.formats.parsing.flat_keys import format_value
from perfdive.loaders.formats.parsing.harness import Entry, MeasurementRow, ResultList, Sample
from perfdive.loaders.formats.parsing.harness_captions import COMMAND_RANK, Captions, Occurrence, label_runs
from perfdive.loaders.formats.parsing.source import Source
from perfdive.loaders.formats.parsing.units import normalize_unit
from perfdive.model import COMMAND_PATH, HIGHER_IS_BETTER, LOWER_IS_BETTER, NO_DIRECTION, Dataset

_AGGREGATES = ("mean", "median", "stddev", "cv", "min", "max")
_TIMES = ("real_time", "cpu_time")
_STANDARD_FIELDS = frozenset(
    (
        *(*_TIMES, "name", "run_name", "run_type", "time_unit", "time_resolution", "threads", "iterations"),
        *("family_index", "per_family_instance_index", "repetitions", "repetition_index"),
    )
)
_KNOWN_METRICS = {
    **dict.fromkeys(_TIMES, ("s", LOWER_IS_BETTER)),
    "bytes_per_second": ("B/s", HIGHER_IS_BETTER),
    "items_per_second": ("items/s", HIGHER_IS_BETTER),
    "allocs_per_iter": ("", LOWER_IS_BETTER),
    "max_bytes_used": ("B", LOWER_IS_BETTER),
    "total_allocated_bytes": ("B", None),  # over all iterations, whose count varies
    "net_heap_growth": ("B", None),
}
_PER_TIME_NAME = r"(?:/|[_ ](?i:per)[_ ]|(?<=[a-z])Per)[\w ]*(?i:time|duration|elapsed)$"
_VOLATILE_KEYS = ("date", "load_avg", "mhz_per_cpu")  # the frequency is a momentary reading
_MAX_REPETITION_RATIO = 2


class _Record(NamedTuple):
    benchmark: str
    aggregate: str | None
    values: dict[str, float | None]  # times in seconds
    repetition_count: int | None
    failure: str | None
    skip_reason: str | None
    entry: Entry


def create_dataset(source: Source, results: ResultList) -> Dataset:
    records = [record for record in harness.parse_entries(source, results, _parse_entry) if record]
    benchmarks = [
        (name, samples, group[0].entry)
        for _, table in groupby(records, lambda record: (id(record.entry.document), record.entry.captions))
        for name, group in _group_by_benchmark(list(table))
        if (samples := list(_iterate_samples(group)))
    ]
    if not benchmarks:
        raise source.create_error("contains no times")
    runs = label_runs(
        [Occurrence(name, _get_captions(entry), _list_times(samples)) for name, samples, entry in benchmarks]
    )
    offsets: Counter[tuple[str, str]] = Counter()
    contexts: dict[str, object] = {}
    for run, (name, samples, entry) in zip(runs, benchmarks, strict=True):
        contexts.setdefault(run, entry.document.get("context"))
        for row, _ in samples:
            row.update(run=run, benchmark=name, metric="real_time")
            row["repetition"] += offsets[run, name]
        offsets[run, name] = samples[-1][0]["repetition"] + 1
    rows = harness.expand_samples(
        [sample for _, samples, _ in benchmarks for sample in samples], _describe_metric
    )
    settings = [
        row | {"run": run, "path": COMMAND_PATH if row["path"] == ["executable"] else row["path"]}
        for run, context in contexts.items()
        for row in harness.create_setting_rows(source, context, _VOLATILE_KEYS)
    ]
    return harness.create_dataset(rows, settings, results.notices, contexts)


def _list_times(samples: list[Sample]) -> list[float]:
    return [time for _, values in samples if (time := values.get("real_time"))]


def _get_captions(entry: Entry) -> Captions:
    context = entry.document.get("context")
    executable = context.get("executable") if isinstance(context, dict) else None
    caption = COMMAND_RANK, str(executable)
    return (*entry.captions, caption) if executable and caption not in entry.captions else entry.captions


def _parse_entry(entry: Entry) -> _Record | None:
    """Return None for a complexity fit, which has no iterations."""
    fields = entry.fields
    name, aggregate = str(fields["name"]), fields.get("aggregate_name")
    failure = skip_reason = None
    values = {}
    if fields.get("error_occurred"):
        failure = format_value(fields.get("error_message") or "failed")
    elif fields.get("skipped"):
        skip_reason = f"skipped: {fields.get('skip_message', '')}".strip(": ")
    elif name.endswith(("_BigO", "_RMS")) and not fields.get("iterations"):
        return None
    else:
        unit, factor = normalize_unit(fields.get("time_unit") or "ns")
        if unit != "s":
            raise ValueError(f"{unit!r} is not a time unit")
        values = {key: harness.parse_number(fields[key], factor) for key in _TIMES}
        if not _STANDARD_FIELDS.issuperset(fields):
            values |= {
                key: harness.parse_number(value)
                for key, value in fields.items()
                if key not in _STANDARD_FIELDS and type(value) in (int, float)
            }
    benchmark = str(fields.get("run_name") or name.removesuffix(f"_{aggregate}"))
    # An aggregate's `iterations` is its repetition count, in the versions that name the aggregate.
    count = fields.get("repetitions") or (fields.get("iterations") if aggregate else None)
    return _Record(
        benchmark, aggregate and str(aggregate), values, count and int(count), failure, skip_reason, entry
    )


def _group_by_benchmark(records: list[_Record]) -> Iterator[tuple[str, list[_Record]]]:
    """Group one table's records. A second benchmark registered under one name is `NAME #2`."""
    benchmarks: dict[str, dict[object, list[_Record]]] = {}
    for record in _mark_aggregates(records):
        registrations, fields = benchmarks.setdefault(record.benchmark, {}), record.entry.fields
        if "family_index" in fields:
            key: object = f"{fields['family_index']} {fields.get('per_family_instance_index')}"
        else:
            key = next(reversed(registrations), 0)
            if registrations and _is_new_registration(registrations[key][-1], record):
                key = len(registrations)
        registrations.setdefault(key, []).append(record)
    for name, registrations in benchmarks.items():
        for number, group in enumerate(registrations.values(), 1):
            yield f"{name} #{number}" if number > 1 else name, group


def _is_new_registration(previous: _Record, record: _Record) -> bool:
    """Repetitions share an iteration count, which the library calibrates anew for each registration."""
    if record.aggregate or record.entry.fields.get("iterations") == previous.entry.fields.get("iterations"):
        return False
    if previous.aggregate:
        return bool(record.values)
    times: list[Any] = [item.values.get("real_time") for item in (previous, record)]
    counts = [item.entry.fields.get("iterations") for item in (previous, record)]
    return all(
        all(isinstance(number, int | float) for number in pair)
        and max(pair) > _MAX_REPETITION_RATIO * min(pair)
        for pair in (times, counts)
    )


def _mark_aggregates(records: list[_Record]) -> Iterator[_Record]:
    """Only recent JSON marks aggregates. Elsewhere they have a suffix, as a benchmark's own name may."""
    names = {record.benchmark for record in records}
    previous = None  # the preceding record, if it is an unmarked aggregate
    for record in records:
        stem, _, suffix = record.benchmark.rpartition("_")
        if record.aggregate or "run_type" in record.entry.fields:
            previous = None
        elif suffix in _AGGREGATES and {f"{stem}_mean", f"{stem}_stddev"} <= names:
            previous = record._replace(benchmark=stem, aggregate=suffix)
        elif previous and _is_custom_statistic(record, previous) and f"{record.benchmark}_mean" not in names:
            previous = record._replace(benchmark=previous.benchmark, aggregate=record.benchmark)
        else:
            previous = None
        yield previous or record


def _is_custom_statistic(record: _Record, aggregate: _Record) -> bool:
    """A statistic from `ComputeStatistics` has any suffix, and follows the others with the same count."""
    has_prefix = record.benchmark.startswith(f"{aggregate.benchmark}_")
    return (
        has_prefix and bool(record.repetition_count) and record.repetition_count == aggregate.repetition_count
    )


def _iterate_samples(records: list[_Record]) -> Iterator[Sample]:
    repetitions = [record for record in records if not record.aggregate]
    for index, record in enumerate(repetitions):
        if reason := record.failure or record.skip_reason:
            yield {"repetition": index, "missing": reason, "failure": record.failure}, dict.fromkeys(_TIMES)
        else:
            yield {"repetition": index, "resolution": _get_resolution(record)}, record.values
    if any(record.values for record in repetitions):
        return
    aggregate_sets: list[dict[str, _Record]] = [{}]  # several where results were merged
    for record in records:
        if record.aggregate and record.values:
            if record.aggregate in aggregate_sets[-1]:
                aggregate_sets.append({})
            aggregate_sets[-1][record.aggregate] = record
    for index, aggregates in enumerate(aggregate_sets, len(repetitions)):
        if center := aggregates.get("median") or aggregates.get("mean"):
            for metric in center.values:
                statistics = {name: record.values.get(metric) for name, record in aggregates.items()}
                row = harness.create_summary_row({"mean": None} | statistics, center.repetition_count)
                row |= {"repetition": index, "resolution": _get_resolution(center)}
                yield row, {metric: row["value"]}


def _get_resolution(record: _Record) -> float | None:
    resolution = record.entry.fields.get("time_resolution")
    return resolution if isinstance(resolution, float) else None


def _describe_metric(name: str) -> MeasurementRow:
    # No file records whether a counter is a rate, and `Samples/WallTime` must not be taken for a time.
    default = None, NO_DIRECTION if re.search(_PER_TIME_NAME, name) else None
    unit, direction = _KNOWN_METRICS.get(name, default)
    return {"unit": unit, "direction": direction} | ({} if name in _TIMES else {"resolution": None})
