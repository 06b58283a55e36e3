"""pytest-benchmark's JSON, which may hold each round's time, and its console tables."""

import math
import re

from perfdive.loaders.formats.parsing import harness, harness_console, harness_files
from perfdive.loaders.formats.parsing.harness import PRIMARY_TIME, Benchmark, Entry, MeasurementRow
from perfdive.loaders.formats.parsing.harness_captions import COMMAND_RANK
from perfdive.loaders.formats.parsing.source import Source, SourcePrefix
from perfdive.model import Dataset
lazy from perfdive.loaders.formats.pytest_benchmark.console import read_console

_VOLATILE_KEYS = ("datetime", "time", "author_time", "hz_actual", "hz_actual_friendly")
_MEDIAN_ERROR_PER_IQR = 1.2533 / 1.349  # √(π/2) standard errors of a mean; an IQR is 1.349 deviations
_MIN_ROUNDS_FOR_QUARTILES = 10


def sniff(prefix: SourcePrefix) -> bool:
    return _is_json(prefix) or harness_console.is_console_output(prefix.data, "pytest_benchmark")


def load(source: Source) -> Dataset:
    if _is_json(SourcePrefix(source.data)) or source.text.lstrip().startswith("{"):
        results = harness_files.read_json_results(source, "benchmarks")
    else:
        results = read_console(source)
    benchmarks = harness.parse_entries(source, results, _parse_entry)
    return harness.combine_benchmarks(
        benchmarks, results.notices, lambda entries: _create_settings(source, entries[0])
    )


def _is_json(prefix: SourcePrefix) -> bool:
    return harness_files.has_json_keys(
        prefix, "machine_info", "python_implementation"
    ) or harness_files.has_json_keys(prefix, "benchmarks", "fullname", "stats")


def _create_settings(source: Source, entry: Entry) -> list[MeasurementRow]:
    context = {key: value for key, value in (entry.document or {}).items() if key != "benchmarks"}
    machine = context.get("machine_info")
    cpu = machine.get("cpu") if isinstance(machine, dict) else None
    if isinstance(cpu, dict) and isinstance(cpu.get("flags"), list):
        cpu["flags"] = " ".join(map(str, cpu["flags"]))  # by index, one added flag would shift the rest
    return harness.create_setting_rows(source, context, _VOLATILE_KEYS)


def _parse_entry(entry: Entry) -> Benchmark:
    fields, stats = entry.fields, entry.fields["stats"]
    name = str(fields.get("fullname") or fields["name"])
    # The console prints the test's name without its module and class.
    benchmark_id = re.sub(r"^[^[]*::", "", name)
    commit = (entry.document or {}).get("commit_info")
    if isinstance(commit, dict) and commit.get("id"):
        entry = entry._replace(captions=(*entry.captions, (COMMAND_RANK, str(commit["id"])[:12])))
    times = stats.get("data")
    # The list may be abridged, in which case the statistics remain correct.
    if times and len(times) == stats.get("rounds", len(times)):
        return Benchmark(name, benchmark_id, [PRIMARY_TIME.copy()], entry, harness.parse_numbers(times))
    row: MeasurementRow = PRIMARY_TIME | harness.create_summary_row(stats, stats.get("rounds"))
    row |= {"failure": fields.get("failure"), "resolution": harness.parse_number(fields.get("resolution"))}
    q1, q3, iqr = (harness.parse_number(stats.get(key)) for key in ("q1", "q3", "iqr"))
    iqr = abs(q3 - q1) if q1 and q3 else iqr
    if row["statistic"] == "median" and iqr is not None and (row["n"] or 0) >= _MIN_ROUNDS_FOR_QUARTILES:
        # One slow round can multiply the mean's error, but does not move the median.
        row["stderr"] = _MEDIAN_ERROR_PER_IQR * iqr / math.sqrt(row["n"])
    return Benchmark(name, benchmark_id, [row], entry)
