"""Google Benchmark's JSON, CSV and console output."""

import re
from collections.abc import Iterator

from perfdive.loaders.formats.parsing import harness_console, harness_files
from perfdive.loaders.formats.parsing.harness import Entry, ResultList
from perfdive.loaders.formats.parsing.source import Source, SourcePrefix
from perfdive.model import Dataset, InputError
lazy from perfdive.loaders.formats.google_benchmark.console import BANNER, parse_banner, read_console
lazy from perfdive.loaders.formats.google_benchmark.records import create_dataset

_CSV_COLUMNS = ("name", "iterations", "real_time", "cpu_time", "time_unit")
_TEXT_COLUMNS = ("name", "label", "error_message")


def sniff(prefix: SourcePrefix) -> bool:
    return (
        bool(_find_csv_header(prefix.text))
        or _is_json(prefix)
        or harness_console.is_console_output(prefix.data, "google_benchmark")
    )


def load(source: Source) -> Dataset:
    if header := _find_csv_header(source.text):
        table = harness_files.read_csv_results(source, header, BANNER)
        results = ResultList(list(_convert_csv_entries(table.entries)), table.notices)
    elif not _is_json(SourcePrefix(source.data)) and not source.text.lstrip().startswith("{"):
        results = read_console(source)
    else:
        try:
            results = harness_files.read_json_results(source, "benchmarks", BANNER)
            is_valid = not results.notices
        except InputError:
            is_valid = False
        if not is_valid:
            repaired = Source(source.name, _repair_json(source.text).encode())
            results = harness_files.read_json_results(repaired, "benchmarks", BANNER)
    return create_dataset(source, results)


def _find_csv_header(text: str) -> re.Match[str] | None:
    return harness_files.find_csv_header(text, _CSV_COLUMNS, "time_unit")


def _is_json(prefix: SourcePrefix) -> bool:
    return harness_files.has_json_keys(
        prefix, "benchmarks", "real_time", "cpu_time"
    ) or harness_files.has_json_keys(prefix, "context", "num_cpus", "mhz_per_cpu")


def _repair_json(text: str) -> str:
    """The library formats values with C++ streams, one a line, and some versions emit invalid JSON."""
    return re.sub(
        r'(?m)^([ \t]*+"[^"\n]*+": )(.*[^,\n])(?=,?$)', lambda field: field[1] + _repair_value(field[2]), text
    )


def _repair_value(value: str) -> str:
    if re.fullmatch(r"-?(?:nan|inf)(?:\(\w*\))?|-?1\.#\w+|[\d.]+%", value):
        return "NaN"
    if re.fullmatch(r"\d{1,3}(?:(?:[,'’\s]\d{2,3})*[,'’\s]\d{3}(?:\.\d+)?|(?:\.\d{3}){2,})", value):
        return re.sub(r"[,'’\s]" if value.count(".") < 2 else r"\.", "", value)
    if re.fullmatch(r"-?\d+,\d+(?:e[-+]\d+)?|\[\d[\d,]*\]", value):  # a decimal comma
        return "[]" if value.startswith("[") else value.replace(",", ".")
    if value.startswith('"') and re.search(r'\\[^"\\/bfnrtu]', value.replace("\\\\", "")):  # a Windows path
        return value.replace("\\", "\\\\")
    return value


def _convert_csv_entries(entries: list[Entry]) -> Iterator[Entry]:
    preamble, document = None, None
    for entry in entries:
        if entry.document is not preamble:
            preamble, document = entry.document, {"context": parse_banner(entry.document)}
        fields = {column: _parse_cell(column, cell) for column, cell in entry.fields.items()}
        fields["repetitions"] = fields.get("iterations")  # true of aggregates, which alone use it
        if fields.get("error_occurred") is False and "real_time" not in fields:
            fields |= {"skipped": True, "skip_message": fields.get("error_message", "")}
        yield Entry(fields, document, entry.captions)


def _parse_cell(column: str, cell: str) -> object:
    if column == "error_occurred":
        return cell.lower() == "true"
    is_number = re.fullmatch(r"-?(?:\d+(?:\.\d+)?(?:e[-+]?\d+)?|nan|inf)", cell.lower())
    return float(cell) if is_number and column not in _TEXT_COLUMNS else cell
