"""github-action-benchmark's `data.js`, its external JSON file, or one result of its custom tools.

The script is parsed, never evaluated.
"""

import json
import math
import re
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import lru_cache
from typing import Any

from perfdive.frames import cast_to_schema
from perfdive.loaders.formats.parsing.commits import CommitInfo, build_commit_settings
from perfdive.loaders.formats.parsing.documents import iterate_setting_rows, read_json
from perfdive.loaders.formats.parsing.source import Source, SourcePrefix
from perfdive.loaders.formats.parsing.units import normalize_unit
from perfdive.model import HIGHER_IS_BETTER, LOWER_IS_BETTER, MEASUREMENTS, UNNAMED, Dataset
lazy from perfdive.loaders.formats.table.quantities import normalize_custom_unit

_ASSIGNMENT = re.compile(rb"""\s*window(?:\.BENCHMARK_DATA|\[["']BENCHMARK_DATA["']\])\s*=""")
_TOOL_DIRECTIONS = {"customBiggerIsBetter": HIGHER_IS_BETTER, "customSmallerIsBetter": LOWER_IS_BETTER}
_METRICS = {"s": "time", "B": "memory"}
_EXTRA_METRIC = re.compile(r"\s*(\S+)\s+(\S.*?)\s*")
_RUN_KEYS = ("commit", "date", "benches", "tool")
_FIRST_RECORD = re.compile(r'\s*\[\s*(\{(?:[^{}"]++|"(?:[^"\\]|\\.)*+")*+\})')
_REQUIRED_KEYS, _OPTIONAL_KEYS = {"name", "value", "unit"}, {"range", "extra"}
_GOOGLE_AGGREGATE = re.compile(r"(.+)_(mean|median|stddev|cv|BigO|RMS)")
_GO_NAME = re.compile(r"Benchmark(\S*)(?: \((\S+)\))?")
_JMH_NAME = re.compile(r"(\S+) \( (\{.*\}) \)")


def sniff(prefix: SourcePrefix) -> bool:
    if _ASSIGNMENT.match(prefix.data):
        return True
    if record := _FIRST_RECORD.match(prefix.text):
        with suppress(ValueError, RecursionError):
            fields = json.loads(record[1])
            return fields.keys() - _OPTIONAL_KEYS == _REQUIRED_KEYS and type(fields["value"]) in (int, float)
    is_object = prefix.text.lstrip().startswith("{")
    return is_object and all(f'"{key}"' in prefix.text for key in ("entries", "commit", "benches"))


def load(source: Source) -> Dataset:
    assignment = _ASSIGNMENT.match(source.data)
    start = assignment.end() if assignment else 0
    body = b"\n" * source.data.count(b"\n", 0, start) + source.data[start:].rstrip().removesuffix(b";")
    document = read_json(replace(source, data=body))
    if isinstance(document, list) and document:
        return _load_custom_result(source, document)
    suites = document.get("entries") if isinstance(document, dict) else None
    if not isinstance(suites, dict):
        raise source.create_error("not a github-action-benchmark history: it has no object `entries`")
    runs: dict[str, CommitInfo] = {}
    rows: list[dict[str, Any]] = []
    settings: list[dict[str, Any]] = []
    notices = []
    for suite, entries in suites.items():
        for number, entry in enumerate(entries if isinstance(entries, list) else [entries], 1):
            run = f"{suite} #{number}"
            try:
                info = _read_commit(entry)
                run_rows = list(_iterate_rows(entry, run, f"{suite}/" if len(suites) > 1 else ""))
            except (KeyError, AttributeError, TypeError, ValueError, OverflowError) as error:
                cause = f"it has no key {error}" if isinstance(error, KeyError) else error
                notices.append(source.create_warning(f"run {number} of {suite} is skipped: {cause}"))
                continue
            runs[run] = info
            rows += run_rows
            context = {key: value for key, value in entry.items() if key not in _RUN_KEYS}
            settings += (row | {"run": run} for row in iterate_setting_rows(source, context))
    if not rows:
        raise source.create_error(notices[0].text if notices else "the history has no results")
    return Dataset(
        runs=tuple(runs),
        measurements=cast_to_schema(rows, MEASUREMENTS),
        settings=build_commit_settings(runs, settings),
        notices=tuple(notices),
    )


def _load_custom_result(source: Source, benches: list[Any]) -> Dataset:
    try:
        rows = list(_iterate_rows({"benches": benches, "tool": "custom"}, UNNAMED, ""))
    except (KeyError, AttributeError, TypeError, ValueError, OverflowError) as error:
        cause = f"it has no key {error}" if isinstance(error, KeyError) else error
        raise source.create_error(f"malformed benchmark record: {cause}") from None
    return Dataset(measurements=cast_to_schema(rows, MEASUREMENTS))


def list_harness_names(run: str, benchmark: str) -> list[str]:
    """Return the names that its harness's own output may give `benchmark`, without Go's CPU count."""
    name = benchmark.removeprefix(f"{run.rpartition(' #')[0]}/")
    names = [benchmark, name]
    if match := _GO_NAME.fullmatch(name):
        names.append(f"{match[2]}.{match[1]}" if match[2] else match[1])
    elif match := _JMH_NAME.fullmatch(name):
        with suppress(ValueError, RecursionError):
            parameters = sorted(json.loads(match[2]).items())
            names.append(match[1] + "".join(f"/{key}={value}" for key, value in parameters))
    return names


def _remove_aggregates(benches: Sequence[Mapping[str, Any]]) -> list[Mapping[str, Any]]:
    """Remove Google Benchmark's aggregates. The median represents a benchmark that has no repetitions."""
    names = {bench["name"] for bench in benches}
    selected_records = []
    for bench in benches:
        match = _GOOGLE_AGGREGATE.fullmatch(bench["name"])
        if not match or not names & {f"{match[1]}_stddev", f"{match[1]}_BigO"}:
            selected_records.append(bench)
        elif match[2] == "median" and match[1] not in names:
            selected_records.append({**bench, "name": match[1]})
    return selected_records


def _read_commit(entry: Mapping[str, Any]) -> CommitInfo:
    commit = entry["commit"]
    return CommitInfo(
        commit=str(commit["id"]),
        commit_time=str(commit.get("timestamp") or ""),
        run_time=str(entry.get("date") or ""),
        subject=str(commit.get("message") or "").partition("\n")[0],
    )


@lru_cache
def _describe_unit(declared_unit: str) -> tuple[str, str, float]:
    """Return the metric that `declared_unit` measures, its base unit, and the factor to that."""
    unit, factor = normalize_custom_unit(declared_unit)
    metric = _METRICS.get(unit) or ("throughput" if unit.endswith("/s") else unit or "value")
    if not unit.endswith("/s") and unit != normalize_unit(declared_unit)[0]:
        # Go may list ns/elem beside ns/op.
        metric += "/" + re.split(r"(?i)/|[ _]per[ _]", declared_unit, maxsplit=1)[1].strip()
    return metric, unit, factor


def _iterate_rows(entry: Mapping[str, Any], run: str, prefix: str) -> Iterator[dict[str, Any]]:
    """Yield each measurement once. Go lists one as `NAME`, and again as `NAME - UNIT`."""
    tool = entry.get("tool")
    values: dict[tuple[bool, str, str], list[float]] = defaultdict(list)
    first_units: dict[str, str] = {}
    for bench in _remove_aggregates(entry["benches"]) if tool == "googlecpp" else entry["benches"]:
        name = str(bench["name"])
        unit, *extra_metrics = str(bench.get("unit") or "").split("\t")
        is_split = tool in ("go", None) and name.endswith(f" - {unit}")
        name = name.removesuffix(f" - {unit}") if is_split else name
        first_units.setdefault(name, unit)
        value = bench["value"]
        values[is_split, name, unit].append(math.nan if value is None else float(value))
        for match in filter(None, map(_EXTRA_METRIC.fullmatch, extra_metrics)):
            values[False, name, match[2]].append(float(match[1]))
    repetitions: dict[tuple[str, str], int] = defaultdict(int)
    tool_direction = _TOOL_DIRECTIONS.get(str(tool))
    for (is_split, name, declared_unit), numbers in values.items():
        if is_split and (False, name, declared_unit) in values:
            continue
        metric, unit, factor = _describe_unit(declared_unit)
        direction = LOWER_IS_BETTER if unit == "allocs/op" else tool_direction
        for number in numbers:
            yield {
                "run": run,
                "benchmark": prefix + name,
                "metric": metric,
                "unit": unit,
                "value": number * factor if math.isfinite(number) else None,
                "direction": direction,
                "primary": declared_unit == first_units[name],
                "repetition": repetitions[name, metric],
            }
            repetitions[name, metric] += 1
