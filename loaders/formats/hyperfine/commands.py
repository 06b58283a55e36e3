"""hyperfine's entries as measurements. Each command is a run."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from itertools import groupby, zip_longest
from typing import Any, NamedTuple

from perfdive.loaders.formats.hyperfine.text import get_unit
from perfdive.loaders.formats.parsing import harness
from perfdive.loaders.formats.parsing.flat_keys import format_value
from perfdive.loaders.formats.parsing.harness import PRIMARY_TIME, Entry, MeasurementRow, ResultList
from perfdive.loaders.formats.parsing.harness_captions import REVISION_WORD, Occurrence, label_runs
from perfdive.loaders.formats.parsing.source import Source
from perfdive.model import COMMAND_PATH, LOWER_IS_BETTER, UNNAMED, Dataset

# Version 2's metrics take version 1's names, so that results pair across an upgrade.
_V1_NAMES = {"time_wall_clock": "time", "time_user": "user", "time_system": "system"}
_V2_CSV_STATISTICS = ("unit", "mean", "stddev", "median", "min", "max")
_V1_MEMORY = "memory_usage_byte"


class _Command(NamedTuple):
    name: str
    parameters: dict[str, str]
    rows: list[MeasurementRow]
    entry: Entry


def create_dataset(source: Source, results: ResultList) -> Dataset:
    commands = harness.parse_entries(source, results, _parse_command)
    for _, invocation in groupby(commands, lambda command: id(command.entry.document)):
        _mask_inherited_memory(list(invocation))
    assignments, runs_are_commands = _assign_runs(commands)
    rows, settings = [], defaultdict[str, dict[tuple[str, ...], MeasurementRow]](dict)
    for (run, benchmark), command in zip(assignments, commands, strict=True):
        for row in command.rows:
            row.update(run=run, benchmark=benchmark)
        rows += command.rows
        for setting in _iterate_settings(source, command):
            settings[run].setdefault(tuple(setting["path"]), setting | {"run": run})
    setting_rows = (row for by_path in settings.values() for row in by_path.values())
    return harness.create_dataset(
        rows, setting_rows, results.notices, settings, runs_are_commands and len(settings) > 1
    )


def _iterate_settings(source: Source, command: _Command) -> Iterator[MeasurementRow]:
    fields, document, _ = command.entry
    yield {"path": COMMAND_PATH, "value": str(fields["command"])}
    for name, value in command.parameters.items():
        yield {"path": ["parameters", name], "value": value, "role": "choice"}
    metadata = document.get("metadata") if isinstance(document, dict) else None
    context = {"environment": fields.get("environment") or {}, "metadata": metadata or {}}
    yield from harness.create_setting_rows(source, context, ("start_time",))


def _assign_runs(commands: list[_Command]) -> tuple[list[tuple[str, str]], bool]:
    """Return each command's run and benchmark, and whether the runs are named after the commands."""
    if len(commands) == 1:
        return [(UNNAMED, "")], False
    captions = label_runs([Occurrence(None, command.entry.captions) for command in commands])
    sections = defaultdict(list)
    for caption, command in zip(captions, commands, strict=True):
        sections[caption].append(command)
    names = {caption: _label_commands(section) for caption, section in sections.items()}
    distinct_names = {name for section in names.values() for name in section}
    are_disjoint = len(distinct_names) == len(commands)
    if len(sections) == 1 or (are_disjoint and len(sections) == len(commands)):
        return [(name, "") for name in _label_commands(commands)], True
    if are_disjoint:
        variants = {caption: _drop_common_words(section) for caption, section in names.items()}
        if len({frozenset(section) for section in variants.values()}) == 1:
            names = variants
    iterators = {caption: iter(section) for caption, section in names.items()}
    pairs = [(next(iterators[caption]), caption) for caption in captions]
    if len(distinct_names) == 1:
        return [(caption, "") for caption in captions], False
    if not are_disjoint and any(re.search(REVISION_WORD, caption) for caption in sections):
        return [(caption, name) for name, caption in pairs], False
    return pairs, True


def _drop_common_words(names: Sequence[str]) -> list[str]:
    """Reduce `./old a.txt` and `./new a.txt` to `./old` and `./new`, unless the results would collide."""
    common = set.intersection(*(set(name.split()) for name in names))
    reduced = [" ".join(word for word in name.split() if word not in common) for name in names]
    return reduced if all(reduced) and len(set(reduced)) == len(names) else list(names)


def _label_commands(commands: list[_Command]) -> list[str]:
    """One command may be timed twice, with no parameter or with one that only `--prepare` uses."""
    name_counts = Counter(command.name for command in commands)
    label_counts: Counter[str] = Counter()
    labels = []
    for command in commands:
        parameters = ", ".join(f"{name}={value}" for name, value in command.parameters.items())
        is_ambiguous = name_counts[command.name] > 1 and parameters
        label = f"{command.name} ({parameters})" if is_ambiguous else command.name
        label_counts[label] += 1
        labels.append(
            f"{label} #{label_counts[label]}".strip() if label_counts[label] > 1 or not label else label
        )
    return labels


def _mask_inherited_memory(commands: list[_Command]) -> None:
    """Version 1.20 reports the peak memory of all commands so far, which only bounds a later command's."""
    rows_by_command = [
        [row for row in command.rows if row["metric"] == _V1_MEMORY and row["value"]] for command in commands
    ]
    sizes = [row["value"] for rows in rows_by_command for row in rows]
    if sizes != sorted(sizes):
        return
    earlier_peak = 0.0
    for rows in filter(None, rows_by_command):
        peak = rows[-1]["value"]
        for row in rows:
            if row["value"] <= earlier_peak:
                row.update(value=None, missing="hyperfine repeated an earlier command's peak")
        earlier_peak = peak


def _parse_command(entry: Entry) -> _Command:
    fields = entry.fields
    parameters = {
        name: format_value(value["value"] if isinstance(value, dict) else value)
        for name, value in (fields.get("parameters") or {}).items()
    }
    parameters |= {
        key.partition("_")[2]: value for key, value in fields.items() if key.startswith("parameter_")
    }
    if "measurements" in fields or "summary" in fields:
        is_json = isinstance(entry.document, dict)
        primary = entry.document.get("primary_metric", "time_wall_clock") if is_json else None
        rows = list(_iterate_v2_rows(fields, primary))
    elif "mean" not in fields and (summary := _parse_v2_csv_row(fields)):
        is_reordered = next(iter(fields)) != "command" and "time_wall_clock" in summary
        rows = list(_iterate_v2_rows({"summary": summary}, "time_wall_clock" if is_reordered else None))
    else:
        rows = list(_iterate_v1_rows(fields))
    command = str(fields["command"])
    return _Command(str(fields.get("name") or command), parameters, rows, entry)


def _parse_v2_csv_row(cells: dict[str, str]) -> dict[str, dict[str, str]]:
    """Group the columns METRIC_STATISTIC by metric."""
    summary: dict[str, dict[str, str]] = defaultdict(dict)
    for column, cell in cells.items():
        metric, _, statistic = column.replace(" ", "_").rpartition("_")
        if metric and statistic in _V2_CSV_STATISTICS and not column.startswith("parameter_"):
            summary[metric][statistic] = cell
    for metric, statistics in summary.items():
        if "unit" not in statistics:
            raise KeyError(f"{metric}_unit")
    return summary


def _describe_failure(exit_code: object) -> str | None:
    if exit_code in (0, "0"):
        return None
    return "killed by a signal" if exit_code is None else f"exit code {exit_code}"


def _iterate_v2_rows(fields: Any, primary: str | None) -> Iterator[MeasurementRow]:
    """Where `primary` is None, it is the first metric, which is how hyperfine orders them."""

    def describe_metric(name: str, quantity: Any) -> tuple[MeasurementRow, float]:
        unit, factor = get_unit(name, quantity.get("unit"))
        row = {"metric": _V1_NAMES.get(name, name), "unit": unit, "primary": name == primary}
        return row | {"direction": LOWER_IS_BETTER if name == primary else None}, factor

    for repetition, measurement in enumerate(fields.get("measurements") or ()):
        labels = {"repetition": repetition, "failure": _describe_failure(measurement.get("exit_code", 0))}
        for name, quantity in measurement.items():
            if isinstance(quantity, dict) and quantity["value"] is not None:
                row, factor = describe_metric(name, quantity)
                yield row | labels | harness.create_value_row(quantity["value"], factor)
    if fields.get("measurements"):
        return
    if not fields["summary"]:
        yield PRIMARY_TIME | harness.create_failure_row(fields["failure"])
    for name, statistics in fields["summary"].items():
        primary = primary or name
        row, factor = describe_metric(name, statistics)
        row |= harness.create_summary_row(statistics, statistics.get("count", fields.get("count")), factor)
        yield row | {"failure": fields.get("failure"), "resolution": statistics.get("resolution")}


def _iterate_v1_rows(fields: Any) -> Iterator[MeasurementRow]:
    failures = [_describe_failure(code) for code in fields.get("exit_codes") or ()]
    first_failure = next(filter(None, failures), None)

    def iterate_samples(metric: MeasurementRow, values: list[Any]) -> Iterator[MeasurementRow]:
        for repetition, (value, failure) in enumerate(zip_longest(values, failures[: len(values)])):
            yield metric | harness.create_value_row(value) | {"repetition": repetition, "failure": failure}

    times = list(fields.get("times") or ())
    yield from iterate_samples(PRIMARY_TIME, times)
    if not times:
        yield PRIMARY_TIME | harness.create_summary_row(fields) | {"failure": first_failure}
    for metric in ("user", "system"):
        if metric in fields:
            summary = harness.create_summary_row({"mean": fields[metric]}, len(times))
            yield {"metric": metric, "unit": "s", **summary, "failure": first_failure}
    yield from iterate_samples({"metric": _V1_MEMORY, "unit": "B"}, list(fields.get(_V1_MEMORY) or ()))
