"""hyperfine's console output and its Markdown, Org and AsciiDoc tables, converted to version 2's fields."""

import re
from typing import Any, NamedTuple

from perfdive.loaders.formats.parsing.harness import Entry, ResultList, get_resolution
from perfdive.loaders.formats.parsing.harness_captions import Captions
from perfdive.loaders.formats.parsing.harness_console import DECIMAL, ConsoleLog
from perfdive.loaders.formats.parsing.source import Source
from perfdive.loaders.formats.parsing.units import normalize_unit
from perfdive.model import Notice

HARNESS_OUTPUT = r"Summary$|.* ran$|.*\d (?:times (?:faster|slower) than|as fast)|Relative speed|[\d.]++ "

_METRICS_BY_LABEL = {
    "wall time": "time_wall_clock",
    "cpu time": "time_cpu",
    "user time": "time_user",
    "system time": "time_system",
    "memory": "memory_peak_resident",
    "cpu cycles": "cpu_cycles",
    "instructions": "instructions",
    "cache references": "cache_references",
    "cache misses": "cache_misses",
    "branch misses": "branch_misses",
}
_LABEL = f"(?i:{'|'.join(_METRICS_BY_LABEL)})"
_COUNT_FACTORS = {"": 1.0, "count": 1.0, "k": 1e3, "M": 1e6, "B": 1e9}
_QUANTITY = rf"({DECIMAL})(?: ?([a-zA-Zµμ]++))?"
_PLUS_MINUS = r"(?:±|\+/?-|[^\s\d]{1,3})"  # also as a wrong encoding renders it
_HEADER = (
    rf"\|[ *]*+Command[ *]*+\|[ *]*+Mean(?: (?P<label>{_LABEL}))?(?: \[(?P<unit>\w+)\])?[ *]*+\|"
    r"(?:(?P<range>[ *]*+Min \[\w+\][ *]*+\|[ *]*+Max \[\w+\][ *]*+\|)"
    r"|(?:[ *]*+(?:Relative|Change|Factor)[ *]*+\|)++ *$)"
)
_CELL = r"[ *_]*+(\d[\d,]*+(?:\.\d++)?)[ *_]*+"


class _MarkupTable(NamedTuple):
    metric: str
    unit: str
    has_range: bool


def get_unit(metric: str, symbol: str | None) -> tuple[str, float]:
    """Return the base unit and factor of `symbol`. For an event count, `B` means billions."""
    if metric.startswith(("time_", "memory_")):
        base_unit = "s" if metric.startswith("time_") else "B"
        unit, factor = normalize_unit(symbol or base_unit)
        if unit != base_unit:
            raise ValueError(f"{symbol!r} is not a unit of {metric}")
        return unit, factor
    symbol = symbol or ""
    return ("", _COUNT_FACTORS[symbol]) if symbol in _COUNT_FACTORS else normalize_unit(symbol)


def has_markup_table(text: str) -> bool:
    return (
        "Mean" in text and "Command" in text and bool(re.search(f"(?m){_HEADER}", _join_asciidoc_rows(text)))
    )


def _join_asciidoc_rows(text: str) -> str:
    """AsciiDoc has one cell a line. Put each row on its first line, and keep the line numbers."""
    if "|===" not in text:
        return text
    return re.sub(
        r"(?m)(?:^\| .*[^|\n]\n){2,}",
        lambda row: row[0].replace("\n", "") + "|" + "\n" * row[0].count("\n"),
        text,
    )


def read_text(source: Source) -> ResultList:
    """A file with both forms prints each result twice, so only the console output of those is kept."""
    log = ConsoleLog(
        Source(source.name, _join_asciidoc_rows(source.text).encode()), "hyperfine", HARNESS_OUTPUT
    )
    console, table = _ConsoleParser(log), None
    for line in log:
        if header := re.search(_HEADER, line):
            metric = _METRICS_BY_LABEL[(header["label"] or "wall time").lower()]
            table = _MarkupTable(metric, header["unit"], bool(header["range"]))
            log.captions.add_line("")
        elif not line.startswith("|"):
            table = None if line else table
            console.parse_line(line)
        elif not line.strip("|:-+= "):
            continue
        elif table:
            _parse_table_row(log, table, line)
        elif not log.notices:
            cause = "skipped a table that is not hyperfine's"
            log.notices.append(Notice(source.name, cause, log.line_number, "skipped"))
    console.finish_command()
    printed = {_get_identity(entry) for entry in log.entries if entry.document == "console"}
    log.entries = [
        entry for entry in log.entries if entry.document == "console" or _get_identity(entry) not in printed
    ]
    return log.get_results()


def _get_identity(entry: Entry) -> tuple[str, str]:
    means = (statistics["mean"] for statistics in entry.fields["summary"].values())
    return entry.fields["command"], f"{next(means, 0):.3g}"


def _parse_table_row(log: ConsoleLog, table: _MarkupTable, line: str) -> None:
    range_cells = rf"{_CELL}\|{_CELL}\|" if table.has_range else ""
    row = re.match(rf"\|(.*?)(?<!\\)\|{_CELL}(?:(?:±|\+/?-){_CELL})?\|{range_cells}", line)
    # A comma groups digits only in a number that also has a decimal point.
    numbers = [
        cell and cell.replace(",", "" if "." in cell else ".") for cell in (row.groups()[1:] if row else ())
    ]
    quantities = dict(zip(("mean", "stddev", "min", "max"), ((n, table.unit) for n in numbers), strict=False))
    if not row or not (statistics := _convert_statistics(table.metric, quantities)):
        log.report_malformed()
        return
    command = row[1].strip()
    while wrapped := re.fullmatch(r"(\*\*|[`=*])(.+)\1", command):
        command = wrapped[2]
    log.add_entry({"command": command.replace("\\|", "|"), "summary": {table.metric: statistics}})


def _convert_statistics(metric: str, quantities: dict[str, Any]) -> dict[str, Any] | None:
    """Convert each (number, unit) in `quantities` to the base unit. Return None if any is invalid."""
    try:
        statistics = {
            name: float(number) * get_unit(metric, symbol)[1]
            for name, (number, symbol) in quantities.items()
            if number
        }
    except ValueError:
        return None
    if "mean" in statistics:
        mean, symbol = quantities["mean"]
        statistics["resolution"] = get_resolution(mean, get_unit(metric, symbol)[1])
    return statistics


class _ConsoleParser:
    def __init__(self, log: ConsoleLog) -> None:
        self._log = log
        self._fields: dict[str, Any] = {}  # of the current command
        self._start_line = 0
        self._captions: Captions = ()

    def parse_line(self, line: str) -> None:
        summary = self._fields.get("summary")
        if title := re.match(r"Benchmark #?(\d+): (.*?)(?: \((\d+) runs?\))?$", line):
            self._start_command(title[2], starts_invocation=title[1] == "1")
            self._fields["count"] = title[3]
        elif time := re.search(r"Time \((mean|abs) .{1,12}\):\s*+(.*)", line):
            if summary or not self._fields:
                self._start_command("", starts_invocation=True)
            self._parse_v1_times(time[2], is_single_run=time[1] == "abs")
        elif line.startswith("Range ("):
            self._parse_v1_range(line)
        elif self._fields.get("count") and (row := re.match(rf"({_LABEL})\s\s++(\d.*)", line)):
            self._parse_v2_row(_METRICS_BY_LABEL[row[1].lower()], row[2])
        elif self._fields and re.match(
            r"Warning: Ignoring non-zero exit|Error: .*(?:terminated|signal)", line
        ):
            code = re.search(r"exit code:? (\d+)", line)
            self._fields["failure"] = f"exit code {code[1]}" if code else "non-zero exit code"
        elif summary or not self._fields or "failure" in self._fields:  # otherwise the command's output
            self._log.captions.add_line(line)

    def _start_command(self, command: str, starts_invocation: bool) -> None:
        self.finish_command()
        self._fields, self._start_line = {"command": command, "summary": {}}, self._log.line_number
        entries = self._log.entries
        self._captions = self._log.captions.get_captions()
        if entries and not starts_invocation:
            self._captions = entries[-1].captions

    def finish_command(self) -> None:
        if self._fields.get("summary") or "failure" in self._fields:
            self._log.entries.append(Entry(self._fields, "console", self._captions))
        elif self._fields:
            self._log.report_malformed(self._start_line)
        self._fields = {}

    def _add_statistics(self, metric: str, names: tuple[str, ...], match: re.Match[str] | None) -> None:
        groups = match.groups() if match else ()
        quantities = dict(zip(names, zip(groups[::2], groups[1::2], strict=False), strict=False))
        has_units = all(symbol or not number for number, symbol in quantities.values())
        statistics = _convert_statistics(metric, quantities)
        if statistics and (has_units or not metric.startswith(("time_", "memory_"))):
            self._fields["summary"].setdefault(metric, {}).update(statistics)
        else:
            self._log.report_malformed()

    def _parse_v1_times(self, text: str, is_single_run: bool) -> None:
        match = re.match(rf"{_QUANTITY}(?:\s++{_PLUS_MINUS}\s++{_QUANTITY})?", text)
        self._add_statistics("time_wall_clock", ("mean", "stddev"), match)
        self._fields["count"] = 1 if is_single_run else None
        for label in ("User", "System"):
            if self._fields["summary"] and (match := re.search(rf"{label}:\s*+{_QUANTITY}[,\]]", text)):
                self._add_statistics(f"time_{label.lower()}", ("mean",), match)

    def _parse_v1_range(self, line: str) -> None:
        if "time_wall_clock" in self._fields.get("summary", ()):
            match = re.search(rf"\):\s*+{_QUANTITY}\s++\S++\s++{_QUANTITY}(?:\s++(\d++) runs)?", line)
            self._add_statistics("time_wall_clock", ("min", "max"), match)
            self._fields["count"] = match and match[5]

    def _parse_v2_row(self, metric: str, text: str) -> None:
        spread = rf"\s++±\s++{_QUANTITY}\s++{_QUANTITY}\s++…\s++{_QUANTITY}"
        match = re.match(_QUANTITY + ("" if self._fields["count"] == "1" else spread), text)
        self._add_statistics(metric, ("mean", "stddev", "min", "max"), match)
