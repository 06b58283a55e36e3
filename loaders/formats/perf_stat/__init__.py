"""`perf stat` output as text, with `-x SEP` or with `-j`, alone or anywhere in a program's log."""

from perfdive.loaders.formats.parsing.source import Source, SourcePrefix
from perfdive.loaders.formats.perf_stat.markers import DATE_PREFIX, has_title, iterate_candidate_lines
from perfdive.model import Dataset, InputError
lazy from perfdive.loaders.formats.perf_stat.detection import detect_syntax
lazy from perfdive.loaders.formats.perf_stat.runs import load_batch
lazy from perfdive.loaders.formats.perf_stat.spreadsheet import detect_spreadsheet_separator

__all__ = ["load", "load_batch", "sniff"]


def sniff(prefix: SourcePrefix) -> bool:
    if has_title(prefix.data) or prefix.text.startswith(DATE_PREFIX):
        return True
    lines = list(iterate_candidate_lines(prefix.data))
    return bool(lines and (detect_syntax(lines) or detect_spreadsheet_separator(lines)))


def load(source: Source) -> Dataset:
    (result,) = load_batch([source])
    if isinstance(result, InputError):
        raise result
    return result
