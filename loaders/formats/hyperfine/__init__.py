"""hyperfine 1 and 2: JSON with each run's values; CSV, markup tables and console output with statistics."""

import re

from perfdive.loaders.formats.hyperfine import text
from perfdive.loaders.formats.parsing import harness_console, harness_files
from perfdive.loaders.formats.parsing.source import PREFIX_BYTES, Source, SourcePrefix
from perfdive.model import Dataset
lazy from perfdive.loaders.formats.hyperfine.commands import create_dataset

_V1_CSV_COLUMNS = ("command", "mean", "stddev", "median", "user", "system")
_V2_CSV_HEADER = (  # in any column order
    r"(?im)^(?=.*\bcommand\b)(?=.*\b(?:time.(?:wall.clock|cpu|user|system)|memory.peak.resident|cpu.cycles"
    r'|instructions|cache.references|(?:cache|branch).misses).unit\b)[\w "]++([,;\t])'
)
_JSON_KEYS = (
    ("mean", "stddev", "user", "system"),
    ("times", "exit_codes"),
    ("time_wall_clock",),
    ("primary_metric",),
)


def sniff(prefix: SourcePrefix) -> bool:
    return (
        bool(_find_csv_header(prefix.text))
        or _is_json(prefix)
        or text.has_markup_table(prefix.text)
        or harness_console.is_console_output(prefix.data, "hyperfine")
    )


def load(source: Source) -> Dataset:
    if header := _find_csv_header(source.text):
        results = harness_files.read_csv_results(source, header)
    elif _is_json(SourcePrefix(source.data)) or source.text.lstrip().startswith("{"):
        results = harness_files.read_json_results(source, "results", text.HARNESS_OUTPUT)
    else:
        results = text.read_text(source)
    return create_dataset(source, results)


def _find_csv_header(content: str) -> re.Match[str] | None:
    if header := harness_files.find_csv_header(content, _V1_CSV_COLUMNS, "system"):
        return header
    has_marker = "stddev" in content[:PREFIX_BYTES].lower()
    return re.compile(_V2_CSV_HEADER).search(content, 0, PREFIX_BYTES) if has_marker else None


def _is_json(prefix: SourcePrefix) -> bool:
    return any(harness_files.has_json_keys(prefix, "results", "command", *keys) for keys in _JSON_KEYS)
