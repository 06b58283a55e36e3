"""JMH's JSON, CSV and console output. JSON and the full log hold each iteration's score."""

import re

from perfdive.loaders.formats.parsing import harness_console, harness_files
from perfdive.loaders.formats.parsing.source import Source, SourcePrefix
from perfdive.model import Dataset
lazy from perfdive.loaders.formats.jmh.scores import create_dataset
lazy from perfdive.loaders.formats.jmh.text import HARNESS_OUTPUT, convert_csv, read_console

_CSV_COLUMNS = ("Benchmark", "Mode", "Threads", "Samples", "Score")


def sniff(prefix: SourcePrefix) -> bool:
    return (
        _is_json(prefix)
        or bool(_find_csv_header(prefix.text))
        or harness_console.is_console_output(prefix.data, "jmh")
    )


def load(source: Source) -> Dataset:
    if header := _find_csv_header(source.text):
        results = convert_csv(harness_files.read_csv_results(source, header))
    elif _is_json(SourcePrefix(source.data)) or re.match(r"\s*\[\s*\{", source.text):
        results = harness_files.read_json_results(source, None, HARNESS_OUTPUT)
    else:
        results = read_console(source)
    return create_dataset(source, results)


def _find_csv_header(text: str) -> re.Match[str] | None:
    return harness_files.find_csv_header(text, _CSV_COLUMNS, "Score")


def _is_json(prefix: SourcePrefix) -> bool:
    return harness_files.has_json_keys(prefix, "jmhVersion") or harness_files.has_json_keys(
        prefix, "benchmark", "mode", "primaryMetric"
    )
