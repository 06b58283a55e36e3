"""pytest-benchmark's console tables, converted to the fields of its JSON."""

import re
from collections import Counter
from typing import Any

from perfdive.loaders.formats.parsing.harness import Entry, ResultList, get_resolution
from perfdive.loaders.formats.parsing.harness_captions import LABEL_RANK
from perfdive.loaders.formats.parsing.harness_console import ConsoleLog
from perfdive.loaders.formats.parsing.harness_names import qualify_names
from perfdive.loaders.formats.parsing.source import Source
from perfdive.loaders.formats.parsing.units import normalize_unit
from perfdive.model import Notice

_HARNESS_OUTPUT = (
    r"Legend:|Outliers:|OPS:|\(\*\) Outliers|platform \w+ --|benchmark: |rootdir:|plugins:"
    r"|configfile:|cachedir:"
    r"|collect(?:ed|ing)|Saved |Wrote |Comparing against|.*\[ *\d+%\]$|\S+\.py\b|[.sxF]+$|E  |_+ .* _+$"
    r"|=* ?(?:test session starts|(?:short test|warnings) summary|FAILURES|\d+ (?:passed|failed))"
)
_TIME_COLUMNS = ("min", "max", "mean", "stddev", "median", "iqr")
_RELATIVE_VALUE = r"\s\((?:>?[\d,]++\.\d++|-?inf|nan)\)"
_SAVED_RUN_SUFFIX = r"(.*\S) \((NOW|\d{4}\S*)\)"  # of --benchmark-compare


def read_console(source: Source) -> ResultList:
    log = ConsoleLog(source, "pytest_benchmark", _HARNESS_OUTPUT)
    columns: list[str] = []
    group, factor, table_start, session_start = "", 1.0, 0, 0
    for line in log:
        if title := re.match(r"-* ?benchmark(?: '(.*)')?: \d+ tests", line):
            group, columns = title[1] or "", []
        elif header := re.match(r"Name \(time in (\w+)\)(.*)", line):
            columns = re.sub(r"\(\S+\)", "", header[2]).lower().split()
            unit, factor = normalize_unit(header[1])
            if unit != "s" or not {"mean", "median"} & set(columns):
                cause = "this table has no Mean or Median time; add one to --benchmark-columns"
                raise source.create_error(cause, log.line_number)
            table_start = len(log.entries)
            log.captions.add_line("")
        elif columns and not line.strip("-"):
            continue
        elif columns and (fields := _parse_row(line, columns, factor, log.is_unterminated)):
            log.add_entry(fields | {"group": group, "table": table_start})
        elif columns and re.search(r"\s\d[\d,]*+\.\d{4}", line):
            log.report_malformed()
        elif failure := re.match(r"FAILED (.*?::.*?)(?: - (.*))?$", line):
            for entry in log.entries[session_start:]:
                if f"::{failure[1]}".endswith(f"::{entry.fields['name']}"):
                    entry.fields["failure"] = failure[2] or "failed"
        else:
            if line.startswith("Legend:"):
                columns = []
            elif re.match(r"=* ?\d+ (?:passed|failed)", line):
                session_start = len(log.entries)
            log.captions.add_line(line)
    results = log.get_results()
    entries = sorted(map(_move_saved_run_to_captions, results.entries), key=_get_table_order)
    _assign_full_names(source, entries, results.notices)
    return ResultList(entries, results.notices)


def _parse_row(line: str, columns: list[str], factor: float, may_be_truncated: bool) -> dict[str, Any] | None:
    name, *cells = re.sub(_RELATIVE_VALUE, " ", line).rsplit(None, len(columns)) or [""]
    if len(cells) < len(columns) or not all(re.fullmatch(r"\d[\d,.;]*|inf|nan", cell) for cell in cells):
        return None
    numbers = {column: cell.replace(",", "") for column, cell in zip(columns, cells, strict=True)}
    times = {column: numbers[column] for column in _TIME_COLUMNS if column in numbers}
    if not all(re.fullmatch(r"\d+\.\d+", time) for time in times.values()):
        return None
    if (
        may_be_truncated
        and line[-1] != ")"
        and columns[-1] != "iterations"
        and not re.search(r"\.\d{4}$", line)
    ):
        return None
    stats = {column: float(time) * factor for column, time in times.items()}
    resolution = get_resolution(times.get("median") or times["mean"], factor)
    return {"name": name, "stats": stats | {"rounds": numbers.get("rounds")}, "resolution": resolution}


def _move_saved_run_to_captions(entry: Entry) -> Entry:
    if not (suffix := re.fullmatch(_SAVED_RUN_SUFFIX, entry.fields["name"])):
        return entry
    fields = entry.fields | {"name": suffix[1], "saved_run": suffix[2]}
    return Entry(fields, None, (*entry.captions, (LABEL_RANK, suffix[2])))


def _get_table_order(entry: Entry) -> str:
    """Saved runs are numbered, and so sort before NOW."""
    return str(entry.fields.get("saved_run", ""))


def _assign_full_names(source: Source, entries: list[Entry], notices: list[Notice]) -> None:
    """Tests of different modules may share a name, in different groups or within one table."""
    names = qualify_names(((entry.fields["group"], entry.fields["name"]) for entry in entries), "::")
    counts: Counter[tuple[object, ...]] = Counter()
    for fields, _, captions in entries:
        name = names[fields["group"], fields["name"]]
        counts[key := (name, fields["table"], captions)] += 1
        fields["fullname"] = f"{name} #{counts[key]}" if counts[key] > 1 else name
    if duplicate := next((key[0] for key, count in counts.items() if count > 1), None):
        cause = f"several tests are named {duplicate}, and are numbered by time; use --benchmark-name=long"
        notices.append(Notice(source.name, cause, kind="ambiguous"))
