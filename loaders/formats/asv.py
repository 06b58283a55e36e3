"""airspeed velocity (asv) results, versions 1 and 2: one result file, or a `results` directory."""

import itertools
import math
import re
from collections import defaultdict
from collections.abc import Iterator, Mapping
from contextlib import suppress
from functools import lru_cache
from typing import Any, NamedTuple

from perfdive.frames import cast_to_schema
from perfdive.loaders.formats.parsing.commits import CommitInfo, build_commit_settings
from perfdive.loaders.formats.parsing.documents import iterate_setting_rows, read_json
from perfdive.loaders.formats.parsing.source import Source, SourceDirectory, SourcePrefix
from perfdive.model import LOWER_IS_BETTER, MEASUREMENTS, UNNAMED, Dataset, InputError, Notice
lazy from perfdive.loaders.formats.table.quantities import is_throughput, normalize_custom_unit

_INDEX_NAME, _MACHINE_NAME = "benchmarks.json", "machine.json"
_MAX_VERSION = 2
_MAX_COMBINATIONS = 100_000
_BENCHMARK_TYPE = re.compile(r"(?:^|\.)(time|peak_?mem|mem|track)[^.]*$", re.IGNORECASE)
_METRICS = {"time": ("time", "s"), "peakmem": ("peak memory", "B"), "mem": ("memory", "B")}
_ADDRESS = re.compile(r" at 0x[0-9a-fA-F]+(?=>)")
_VERSION_NOTE = "the benchmark's code changed"


class _ResultFile(NamedTuple):
    info: CommitInfo
    date: float
    rows: list[dict[str, Any]]  # MEASUREMENTS without `run`; one with a value has its benchmark's `version`
    settings: list[dict[str, Any]]


def sniff(prefix: SourcePrefix) -> bool:
    is_object = prefix.text.lstrip().startswith("{")
    return is_object and all(key in prefix.data for key in (b'"commit_hash"', b'"results"', b'"params"'))


def load(source: Source) -> Dataset:
    units: dict[str, str] = {}
    if source.path and (index := source.path.absolute().parent.parent / _INDEX_NAME).is_file():
        with suppress(InputError, OSError):
            units = _read_units(Source(str(index), index.read_bytes()))
    return _build_dataset({UNNAMED: _read_result_file(source, units)}, [])


def sniff_directory(directory: SourceDirectory) -> bool:
    path = directory.path
    if (path / _INDEX_NAME).is_file():
        return any(path.glob(f"*/{_MACHINE_NAME}"))
    return (path / _MACHINE_NAME).is_file() and (path.absolute().parent / _INDEX_NAME).is_file()


def load_directory(directory: SourceDirectory) -> Dataset:
    is_root = (directory.path / _INDEX_NAME).is_file()
    root = directory.path if is_root else directory.path / ".."
    notices: list[Notice] = []
    try:
        units = _read_units(directory.read(root / _INDEX_NAME))
    except InputError as error:
        units = {}
        notices.append(error.notice)
    files: dict[str, _ResultFile] = {}
    machine = directory.path.absolute().name
    for path in sorted(directory.path.glob("*/*.json" if is_root else "*.json")):
        if path.name != _MACHINE_NAME and not path.name.startswith("."):
            try:
                run = f"{path.parent.name if is_root else machine}/{path.stem}"
                files[run] = _read_result_file(directory.read(path), units)
            except InputError as error:
                notices.append(error.notice)
    if not files:
        cause = f"contains no valid asv result ({notices[0]})" if notices else "contains no asv result"
        raise InputError(directory.name, cause)
    return _build_dataset(dict(sorted(files.items(), key=lambda item: item[1].date)), notices)


def _read_units(source: Source) -> dict[str, str]:
    index = read_json(source)
    entries = index.items() if isinstance(index, dict) else ()
    return {
        name: str(entry["unit"]) for name, entry in entries if isinstance(entry, dict) and "unit" in entry
    }


def _build_dataset(files: Mapping[str, _ResultFile], notices: list[Notice]) -> Dataset:
    """Combine `files`, which are in date order, and add a note where a benchmark's version changes."""
    latest_versions: dict[tuple[object, ...], dict[str, str]] = defaultdict(dict)
    for run, file in files.items():
        versions = latest_versions[file.info.host, file.info.environment]
        for row in file.rows:
            row["run"] = run
            if version := row.get("version"):
                if versions.get(row["benchmark"], version) != version:
                    row["note"] = _VERSION_NOTE
                versions[row["benchmark"]] = version
    rows = itertools.chain.from_iterable(file.rows for file in files.values())
    settings = (row | {"run": run} for run, file in files.items() for row in file.settings)
    return Dataset(
        runs=tuple(files),
        measurements=cast_to_schema(rows, MEASUREMENTS),
        settings=build_commit_settings({run: file.info for run, file in files.items()}, settings),
        notices=tuple(notices),
    )


def _read_result_file(source: Source, units: Mapping[str, str]) -> _ResultFile:
    document = read_json(source)
    try:
        if int(document.get("version", 1)) > _MAX_VERSION:
            raise source.create_error(f"asv result version {document['version']} is not supported")
        parameters, date = dict(document["params"]), document.get("date") or 0
        info = CommitInfo(
            commit=str(document["commit_hash"]),
            commit_time=str(int(date)) if date else None,
            host=str(parameters.pop("machine", "")),
            environment=str(document.get("env_name") or document.get("python") or ""),
        )
        settings = [row for row in iterate_setting_rows(source, parameters, ["params"]) if row["value"]]
        file = _ResultFile(info, float(date), [], settings)
        for name, result in document["results"].items():
            if "result_columns" in document:  # trailing null columns are omitted
                result = dict(zip(document["result_columns"], result or (), strict=False))
            elif not isinstance(result, dict):
                result = {"result": result}
            version = result.get("version") or document.get("benchmark_version", {}).get(name)
            file.rows.extend(_iterate_rows(name, result, units.get(name), version))
    except KeyError as error:
        raise source.create_error(f"not an asv result: it has no key {error}") from None
    except (AttributeError, TypeError, ValueError, OverflowError) as error:
        raise source.create_error(f"malformed asv result: {error}") from None
    return file


@lru_cache(maxsize=1 << 16)
def _describe_metric(name: str, declared_unit: str | None) -> tuple[dict[str, Any], float]:
    """Return the fields that all rows of the benchmark `name` share, and the factor to their unit."""
    match = _BENCHMARK_TYPE.search(name)
    metric, unit = _METRICS.get(match[1].lower().replace("_", "") if match else "", ("value", ""))
    factor = 1.0
    if declared_unit and declared_unit != "unit":  # "unit" is asv's placeholder
        unit, factor = normalize_custom_unit(declared_unit)
    # asv reports a rise in any benchmark as a regression; a rate keeps the direction of its unit.
    direction = None if unit not in ("", "s", "B") and is_throughput(unit) else LOWER_IS_BETTER
    return {
        "benchmark": name,
        "metric": metric,
        "unit": unit,
        "direction": direction,
        "primary": True,
    }, factor


def _iterate_rows(
    name: str, result: Mapping[str, Any], declared_unit: str | None, version: str | None
) -> Iterator[dict[str, Any]]:
    """Yield a row for each combination of parameters. null is a failure, and NaN a skipped combination."""
    fields, factor = _describe_metric(name, declared_unit)
    axes = result.get("params") or []
    if (count := math.prod(map(len, axes))) > _MAX_COMBINATIONS:
        raise ValueError(f"{name} has more than the limit of {_MAX_COMBINATIONS:,} parameter combinations")
    values = result.get("result")
    values = values if isinstance(values, list) else [values] * count
    if len(values) != count:
        raise ValueError(f"{name} has {len(values)} results for {count} parameter combinations")
    repeat_counts = itertools.chain(_list_repeat_counts(result), itertools.repeat(None))
    for combination, value, repeat_count in zip(
        itertools.product(*axes), values, repeat_counts, strict=False
    ):
        row = fields.copy()
        if axes:
            row["benchmark"] += f"({_ADDRESS.sub('', ', '.join(map(str, combination)))})"
        if repeat_count and value is not None:
            row["statistic"], row["n"] = "median", repeat_count
        if value is None:
            row["failure"] = "asv recorded no result"
        elif math.isfinite(number := float(value)):
            row["value"], row["version"] = number * factor, version
        else:
            continue
        yield row


def _list_repeat_counts(result: Mapping[str, Any]) -> list[int | None]:
    """Return the number of samples behind each combination's median. Version 1 has it in `stats`."""
    counts = result.get("stats_repeat") or [
        stats and stats.get("repeat") for stats in result.get("stats") or ()
    ]
    return [count if isinstance(count, int) and 1 < count < 2**31 else None for count in counts]
