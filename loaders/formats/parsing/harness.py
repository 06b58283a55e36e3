"""Measurement rows, settings and datasets for the readers of benchmark harnesses."""

import math
from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from itertools import chain, repeat
from operator import eq
from typing import Any, NamedTuple

import polars as pl

from perfdive.frames import Columns, cast_to_schema, convert_to_columns
from perfdive.loaders.formats.parsing.documents import iterate_setting_rows
from perfdive.loaders.formats.parsing.harness_captions import Captions, Occurrence, label_runs
from perfdive.loaders.formats.parsing.levels import expand_summary
from perfdive.loaders.formats.parsing.source import PREFIX_BYTES, Source, SourcePrefix, find_marker
from perfdive.model import LOWER_IS_BETTER, MEASUREMENTS, UNNAMED, Dataset, Notice

type MeasurementRow = dict[str, Any]
type Sample = tuple[MeasurementRow, Mapping[str, float | None]]  # shared columns, and values by metric

PRIMARY_TIME = {"metric": "time", "unit": "s", "direction": LOWER_IS_BETTER, "primary": True}
_NOT_A_NUMBER = "not a number"


class Entry(NamedTuple):
    """One result, with the field names of the harness's JSON whichever syntax it was read from."""

    fields: Any
    document: Any = None  # one object for all entries of a JSON document or a table
    captions: Captions = ()


class ResultList(NamedTuple):
    entries: list[Entry]
    notices: list[Notice]


class Benchmark(NamedTuple):
    name: str
    id: str  # see Dataset.benchmark_ids
    rows: list[MeasurementRow]  # the primary metric first
    entry: Entry
    # If there are any, `rows` is one row that describes them all: a row for each would be slow to build.
    values: Sequence[float | None] = ()


def get_marker_context(prefix: SourcePrefix, marker: str) -> str:
    """Return the text around the first `marker` that is beyond `prefix.text`."""
    offset = find_marker(prefix.data, marker.encode(), PREFIX_BYTES)
    return "" if offset < 0 else prefix.data[offset - 4096 : offset + 4096].decode(errors="replace")


def parse_entries[T](source: Source, results: ResultList, parse: Callable[[Entry], T]) -> list[T]:
    """Apply `parse` to each entry. Invalid entries add a warning to `results.notices`."""
    parsed, errors = [], []
    for index, entry in enumerate(results.entries, 1):
        try:
            parsed.append(parse(entry))
        except KeyError as error:
            errors.append(f"result {index} has no {error}")
        except ValueError as error:
            errors.append(f"result {index} has an invalid value: {str(error).rpartition(': ')[2][:80]}")
        except TypeError, AttributeError, OverflowError:
            errors.append(f"result {index} has a value of the wrong type")
    if not parsed:
        raise source.create_error(errors[0])
    if errors:
        suffix = f", and {len(errors) - 1:,} more are malformed" if len(errors) > 1 else ""
        results.notices.append(source.create_warning(errors[0] + suffix))
    return parsed


def parse_number(value: Any, factor: float = 1.0) -> float | None:
    """Return `value * factor`, or None if `value` is empty or not finite."""
    if value is None or value == "":
        return None
    scaled = float(value) * factor
    return scaled if math.isfinite(scaled) else None


def parse_numbers(values: list[Any]) -> list[float | None]:
    """Return `parse_number` of each of `values`, which are usually finite floats already."""
    is_parsed = set(map(type, values)) == {float} and math.isfinite(sum(values))
    return values if is_parsed else list(map(parse_number, values))


def get_resolution(number: str, factor: float = 1.0) -> float:
    """Return the value of the last printed digit of the decimal `number`, times `factor`."""
    return factor * 10.0 ** -len(number.partition(".")[2])


def create_value_row(value: Any, factor: float = 1.0) -> MeasurementRow:
    scaled = parse_number(value, factor)
    return {"value": scaled, "missing": _NOT_A_NUMBER if scaled is None else None}


def create_failure_row(reason: str) -> MeasurementRow:
    return {"value": None, "missing": "failed", "failure": reason}


def create_summary_row(statistics: Mapping[str, Any], n: Any = None, factor: float = 1.0) -> MeasurementRow:
    """Return a row for `statistics` of `n` samples. Its value is the median, or else the mean."""
    statistic = "median" if statistics.get("median") is not None else "mean"
    spread = {name: parse_number(statistics.get(name), factor) for name in ("stddev", "min", "max")}
    sample_count = int(n) if n and 0 < int(n) < 2**32 else None
    if sample_count == 1:
        spread["stddev"] = None  # written as 0, which would claim that there is no noise
    row = create_value_row(statistics[statistic], factor)
    return {**row, "statistic": statistic, "n": sample_count, **spread}


def expand_samples(
    samples: Sequence[Sample],
    describe_metric: Callable[[str], MeasurementRow],
    get_factor: Callable[[str], float] = lambda _: 1.0,
) -> Columns:
    """Return one row for each value of each sample. A sample's `metric` column names its primary metric."""
    names = [name for _, values in samples for name in values]
    columns = convert_to_columns([row for row, values in samples for _ in values])
    columns["primary"], columns["metric"] = list(map(eq, columns["metric"], names, strict=True)), names
    descriptions = {name: describe_metric(name) for name in set(names)}
    for key in set[str]().union(*descriptions.values()):
        own = {name: description[key] for name, description in descriptions.items() if key in description}
        columns[key] = list(map(own.get, names, columns.get(key) or repeat(None), strict=False))
    factors = {name: get_factor(name) for name in descriptions}
    scaled = (value and value * factors[name] for _, values in samples for name, value in values.items())
    columns["value"] = [value if value is not None and math.isfinite(value) else None for value in scaled]
    if None in columns["value"] or "missing" in columns:
        reasons = zip(columns["value"], columns.get("missing") or repeat(None), strict=False)
        columns["missing"] = [
            (reason or _NOT_A_NUMBER) if value is None else None for value, reason in reasons
        ]
    return columns


def create_setting_rows(
    source: Source, document: Any, volatile_keys: Collection[str] = ()
) -> list[MeasurementRow]:
    """Return a setting for each leaf of `document`. Leaves under `volatile_keys` have the role `noise`."""
    rows = iterate_setting_rows(source, document) if isinstance(document, dict) else ()
    return [row | {"role": "noise" if set(row["path"]) & set(volatile_keys) else "setting"} for row in rows]


def create_dataset(
    rows: pl.DataFrame | Columns | Iterable[MeasurementRow],
    settings: Iterable[MeasurementRow],
    notices: Iterable[Notice],
    runs: Iterable[str] = (UNNAMED,),
    runs_are_variants: bool = False,
    benchmark_ids: Mapping[str, str] | None = None,
) -> Dataset:
    if isinstance(rows, pl.DataFrame):
        rows = cast_to_schema(rows, MEASUREMENTS)
    return Dataset(
        tuple(runs),
        rows if isinstance(rows, pl.DataFrame | dict) else list(rows),
        settings=list(settings),
        notices=tuple(notices),
        runs_are_variants=runs_are_variants,
        benchmark_ids=benchmark_ids or {},
    )


def _list_primary_samples(benchmark: Benchmark) -> list[float]:
    if benchmark.values:
        return list(filter(None, benchmark.values))
    rows, first = benchmark.rows, benchmark.rows[0]
    if first["value"] and first.get("statistic"):
        deviation = first.get("stddev") or (first.get("stderr") or 0) * math.sqrt(first.get("n") or 1)
        return expand_summary(first["value"], deviation)
    return [row["value"] for row in rows if row["value"] and row["metric"] == first["metric"]]


def _expand_values(rows: list[MeasurementRow], benchmarks: Sequence[Benchmark]) -> pl.DataFrame:
    """Return `rows`, with that of a benchmark that has `values` repeated for each of them."""
    values = [each.values or [row["value"]] for each in benchmarks for row in each.rows]
    names = set[str]().union(*rows) | {"missing"}
    frame = cast_to_schema(rows, pl.Schema({name: MEASUREMENTS[name] for name in names}))
    repetition, counts = pl.col("repetition"), pl.Series(map(len, values), dtype=pl.UInt32)
    frame = frame.with_columns(pl.int_ranges(repetition, repetition + counts, dtype=pl.UInt32))
    frame = frame.explode("repetition").with_columns(
        value=pl.Series(list(chain.from_iterable(values)), dtype=pl.Float64)
    )
    if not frame["value"].has_nulls():
        return frame.drop("missing")
    reason = pl.col("missing").fill_null(_NOT_A_NUMBER)
    return frame.with_columns(missing=pl.when(pl.col("value").is_null()).then(reason))


def combine_benchmarks(
    benchmarks: Sequence[Benchmark],
    notices: Iterable[Notice],
    create_settings: Callable[[list[Entry]], Iterable[MeasurementRow]] = lambda _: (),
) -> Dataset:
    """Assign `benchmarks` to runs by their captions. Rows of one run, name and metric are repetitions."""
    occurrences = [
        Occurrence((each.name, each.rows[0]["metric"]), each.entry.captions, _list_primary_samples(each))
        for each in benchmarks
    ]
    entries_by_run = defaultdict(list)
    counts: Counter[tuple[str, str, str]] = Counter()
    for benchmark, run in zip(benchmarks, label_runs(occurrences), strict=True):
        entries_by_run[run].append(benchmark.entry)
        for row in benchmark.rows:
            key = run, benchmark.name, row["metric"]
            row.update(run=run, benchmark=benchmark.name, repetition=counts[key])
            counts[key] += len(benchmark.values) or 1
    rows = [row for benchmark in benchmarks for row in benchmark.rows]
    has_values = any(benchmark.values for benchmark in benchmarks)
    measurements = _expand_values(rows, benchmarks) if has_values else rows
    settings = (
        row | {"run": run} for run, entries in entries_by_run.items() for row in create_settings(entries)
    )
    benchmark_ids = {benchmark.name: benchmark.id for benchmark in benchmarks}
    return create_dataset(measurements, settings, notices, entries_by_run, benchmark_ids=benchmark_ids)
