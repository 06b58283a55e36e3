"""Criterion.rs: its console output, its `target/criterion` directory, and a single `estimates.json`.

Each benchmark has a directory up to three levels deep, with a subdirectory for each saved baseline.
"""

import os
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace
from itertools import islice
from pathlib import Path
from typing import NamedTuple

from perfdive.loaders.formats.parsing import harness, harness_console, harness_files
from perfdive.loaders.formats.parsing.documents import read_json
from perfdive.loaders.formats.parsing.harness import PRIMARY_TIME, MeasurementRow
from perfdive.loaders.formats.parsing.source import Source, SourceDirectory, SourcePrefix
from perfdive.model import UNNAMED, Dataset, InputError, Notice
lazy from perfdive.loaders.formats.parsing.harness_cargo import THROUGHPUT, load_cargo_log

_LATEST = "new"
_MAX_DEPTH = 4  # group, function, parameter and baseline
_PROBED_SUBDIRECTORIES = 3
_THROUGHPUT_UNITS = {"Bytes": "B/s", "BytesDecimal": "B/s", "Elements": "elem/s", "Bits": "bit/s"}
_FIELD_ERRORS = (KeyError, TypeError, ValueError, AttributeError, ArithmeticError)


class _SavedResult(NamedTuple):
    rows: list[MeasurementRow]
    modified_time: float


def sniff(prefix: SourcePrefix) -> bool:
    return _is_estimates(prefix) or harness_console.is_console_output(prefix.data, "criterion")


def load(source: Source) -> Dataset:
    if _is_estimates(SourcePrefix(source.data)):
        return harness.create_dataset([_parse_estimates(source)], (), ())
    return load_cargo_log(source, "criterion")


def sniff_directory(directory: SourceDirectory) -> bool:
    """Claim Criterion's output directory or a part of it, but no directory above it."""
    path = next(_find_results(directory.path, _MAX_DEPTH, _PROBED_SUBDIRECTORIES), None)
    if path is None:
        return False
    try:
        benchmark_depth = len(
            Path(read_json(directory.read(path / "benchmark.json"))["directory_name"]).parts
        )
    except (InputError, *_FIELD_ERRORS):
        return False
    return len(path.relative_to(directory.path).parts) <= benchmark_depth + 1


def load_directory(directory: SourceDirectory) -> Dataset:
    baselines: dict[str, dict[str, _SavedResult]] = defaultdict(dict)
    notices: list[Notice] = []
    for path in _find_results(directory.path, _MAX_DEPTH, None):
        try:
            name, rows = _read_result(directory, path)
            baselines[path.name][name] = _SavedResult(rows, (path / "benchmark.json").stat().st_mtime)
        except InputError as error:
            notices.append(error.notice)
    if not baselines:
        raise InputError.from_notice(notices[0])
    runs = _order_baselines(baselines)
    labels = runs if len(runs) > 1 else [UNNAMED]
    measurements = [
        row | {"run": label, "benchmark": name}
        for run, label in zip(runs, labels, strict=True)
        for name, result in baselines[run].items()
        for row in result.rows
    ]
    dataset = harness.create_dataset(measurements, (), notices, labels)
    return replace(
        dataset, is_baseline_guessed=len(runs) > 2 or (len(runs) == 2 and _LATEST not in baselines)
    )


def _is_estimates(prefix: SourcePrefix) -> bool:
    return harness_files.has_json_keys(prefix, "mean", "median_abs_dev", "std_dev", "point_estimate")


def _find_results(path: Path, depth: int, max_subdirectories: int | None) -> Iterator[Path]:
    """Yield the directories under `path` that hold one baseline of one benchmark."""
    if all(os.access(path / name, os.F_OK) for name in ("benchmark.json", "estimates.json")):
        yield path
        return
    try:
        with os.scandir(path) as entries:
            names = [entry.name for entry in entries if depth and entry.is_dir(follow_symlinks=False)]
    except OSError:
        return
    for name in islice(sorted(names, key=lambda name: (name == "report", name)), max_subdirectories):
        yield from _find_results(path / name, depth - 1, max_subdirectories)


def _read_result(directory: SourceDirectory, path: Path) -> tuple[str, list[MeasurementRow]]:
    source = directory.read(path / "benchmark.json")
    try:
        benchmark = read_json(source)
        name, throughput = str(benchmark["full_id"]), dict(benchmark.get("throughput") or {})
        amounts = {
            _THROUGHPUT_UNITS[kind]: float(throughput[kind]) for kind in _THROUGHPUT_UNITS.keys() & throughput
        }
        if not (path / "sample.json").is_file():
            return name, [_parse_estimates(directory.read(path / "estimates.json"))]
        source = directory.read(path / "sample.json")
        sample = read_json(source)
        counts, totals = (sample["iters"], sample["times"]) if isinstance(sample, dict) else sample
        times = [total / count * 1e-9 for count, total in zip(counts, totals, strict=True)]
        if not times:
            raise source.create_error("contains no samples")
    except _FIELD_ERRORS:
        raise source.create_error("a field that Criterion writes is missing or malformed") from None
    rows = [PRIMARY_TIME | harness.create_value_row(time) | {"repetition": n} for n, time in enumerate(times)]
    rows += [
        THROUGHPUT | harness.create_value_row(amount / time) | {"unit": unit, "repetition": index}
        for unit, amount in amounts.items()
        for index, time in enumerate(times)
        if time
    ]
    return name, rows


def _parse_estimates(source: Source) -> MeasurementRow:
    estimates = read_json(source)
    try:
        statistics = {
            "median": estimates["median"]["point_estimate"],
            "stddev": estimates["std_dev"]["point_estimate"],
        }
        error = harness.parse_number(estimates["median"].get("standard_error"), 1e-9)
        return PRIMARY_TIME | harness.create_summary_row(statistics, factor=1e-9) | {"stderr": error}
    except _FIELD_ERRORS:
        raise source.create_error("a field that Criterion writes is missing or malformed") from None


def _order_baselines(baselines: dict[str, dict[str, _SavedResult]]) -> list[str]:
    """Return the baselines, oldest first. Saving one copies `new`, which is then omitted as a duplicate."""
    latest = baselines.get(_LATEST, {})
    saved = {baseline: results for baseline, results in baselines.items() if baseline != _LATEST}
    copies = {
        baseline: {name for name in results.keys() & latest if results[name].rows == latest[name].rows}
        for baseline, results in saved.items()
    }
    order = sorted(
        saved,
        key=lambda baseline: (
            len(copies[baseline]),
            max(result.modified_time for result in saved[baseline].values()),
        ),
    )
    return order if latest.keys() <= set().union(*copies.values()) else [*order, _LATEST]
