"""Google Benchmark's console table, converted to the fields of its JSON."""

import re
from collections.abc import Iterable
from itertools import takewhile
from typing import Any

from perfdive.loaders.formats.parsing.harness import ResultList, get_resolution
from perfdive.loaders.formats.parsing.harness_console import DECIMAL, TIME_UNIT, ConsoleLog
from perfdive.loaders.formats.parsing.source import Source
from perfdive.loaders.formats.parsing.units import normalize_unit

BANNER = r"Run on \(|CPU Caches:|L\d (?:Data|Instruction|Unified)|Load Average:|\*\*\*WARNING|\d{4}-\d\d-\d\d"

_BANNER_FIELDS = {
    "date": r"(\d{4}-\d\d-\d\d.*)",
    "executable": r"Running (.+)",
    "num_cpus": r"Run on \((\d+) X",
    "mhz_per_cpu": r"Run on \(\d+ X ([\d.]+)",
    "load_avg": r"Load Average: (.+)",
}
_HEADER = r"Benchmark\s++Time(\(ns\))?\s++CPU(?:\(ns\))?\s++Iterations(.*)"
_NAME = r"(?P<name>\S.*?)(?<=\S)\s++"
_TIME = r"\d++(?:[.,]\d++)?(?:e[-+]\d++)?"
_ROW = (
    rf"{_NAME}(?P<real_time>{_TIME}) (?P<time_unit>{TIME_UNIT})\s++(?P<cpu_time>{_TIME}) (?P=time_unit)"
    r"\s++(?P<iterations>\d++)(?!\S)"
)
_UNITLESS_ROW = rf"{_NAME}(?P<real_time>\d++)\s++(?P<cpu_time>\d++)\s++(?P<iterations>\d++)(?!\S)"
_STATUS_ROW = rf"{_NAME}(?P<status>ERROR OCCURRED|SKIPPED): '(?P<message>.*?)'?$"
# A complexity fit, or a statistic in percent such as the coefficient of variation.
_DERIVED_ROW = rf"{_NAME}(?:(?<=\s)(?:{DECIMAL}|-?nan) %\s++(?:{DECIMAL}|-?nan) %)|.*_BigO\s"
_COUNTER_VALUE = r"(-?\d++(?:\.\d++)?(?:e[-+]\d++)?|-?nan|-?inf)([kKMGTPEZYmunpfazy]?)(i?)(/s|s)?(?!\S)"
_LEGACY_RATE = rf"\s({DECIMAL})([kMGT]?)(B/s| items/s)"  # before 1.5, in powers of 1024
_SI_PREFIXES = "yzafpnum kMGTPEZY"
_CRASH = r"Segmentation fault|\(core dumped\)|terminate called|^Aborted|^Killed|Illegal instruction"


def parse_banner(lines: Iterable[str]) -> dict[str, str]:
    return {
        key: match[1]
        for line in lines
        for key, pattern in _BANNER_FIELDS.items()
        if (match := re.match(pattern, line))
    }


def read_console(source: Source) -> ResultList:
    log = ConsoleLog(source, "google_benchmark", BANNER)
    document: dict[str, Any] = {}
    banner_lines: list[str] = []
    row_pattern, counter_header = _ROW, ""
    table_names: set[str] = set()
    follows_row = False
    for line in log:
        row = re.match(row_pattern, line)
        name = row["name"] if row and not follows_row else None
        if name in table_names and log.entries[-1].fields["name"] != name:
            document, table_names = dict(document), set()  # a second table, pasted without its header
        follows_row = bool(row)
        if header := re.match(_HEADER, line):
            row_pattern, counter_header = _UNITLESS_ROW if header[1] else _ROW, header[2]
            document = {"context": parse_banner(banner_lines) or document.get("context")}
            banner_lines, table_names = [], set()
            log.captions.add_line("")
        elif row:
            table_names.add(row["name"])
            rest = line[row.end() :]
            if log.is_unterminated and not rest.endswith("/s"):
                rest = rest.rpartition(" ")[0]
            fields = _parse_times(row.groupdict())
            log.add_entry(_parse_counters(rest, counter_header) | fields, document)
        elif status := re.match(_STATUS_ROW, line):
            is_error = status["status"] != "SKIPPED"
            keys = ("error_occurred", "error_message") if is_error else ("skipped", "skip_message")
            log.add_entry({"name": status["name"], keys[0]: True, keys[1]: status["message"]}, document)
        elif re.match(_DERIVED_ROW, line):
            continue
        elif re.search(rf"\d {TIME_UNIT}\s++{_TIME} {TIME_UNIT}|\s\s{_TIME} {TIME_UNIT}\s*+[\d.]*+$", line):
            log.report_malformed()
        elif re.search(_CRASH, line):
            cause = "the program crashed, so benchmarks may be missing"
            log.notices[:] = log.notices or [source.create_warning(cause, log.line_number)]
        else:
            banner_lines.append(line)
            log.captions.add_line(line)
    return log.get_results()


def _parse_times(cells: dict[str, str]) -> dict[str, Any]:
    real_time, cpu_time = (cells[key].replace(",", ".") for key in ("real_time", "cpu_time"))
    unit, iterations = cells.get("time_unit", "ns"), int(cells["iterations"])
    return {
        "name": cells["name"],
        "real_time": real_time,
        "cpu_time": cpu_time,
        "time_unit": unit,
        "iterations": iterations,
        "repetitions": iterations,  # true of aggregates, which alone use it
        "time_resolution": None if "e" in real_time else get_resolution(real_time, normalize_unit(unit)[1]),
    }


def _parse_counters(text: str, header: str) -> dict[str, float]:
    """Parse `NAME=VALUE` pairs or, with --benchmark_counters_tabular, the columns of `header`."""
    counters = {}
    for number, prefix, unit in re.findall(_LEGACY_RATE, text):
        name = "bytes_per_second" if unit == "B/s" else "items_per_second"
        counters[name] = _scale_counter(name, number, prefix, is_binary=True)
    text = re.sub(_LEGACY_RATE, "", text)
    if header.strip() in ("", "UserCounters..."):
        pair_pattern, position = re.compile(rf"\s*+([^=]++)={_COUNTER_VALUE}"), 0
        while pair := pair_pattern.match(text, position):
            counters[pair[1]] = _scale_counter(pair[1], pair[2], pair[3], bool(pair[4]))
            position = pair.end()
        return counters
    cells = list(filter(None, takewhile(bool, (re.fullmatch(_COUNTER_VALUE, word) for word in text.split()))))
    names = header.split()
    if len(names) > len(cells):  # a name holds a space; each column is at least 10 wide
        names = [name.strip() for name in re.findall(r" (.{10}\S*)", header)]
    if len(names) <= len(cells):
        for name, cell in zip(names, cells, strict=False):
            counters[name] = _scale_counter(name, cell[1], cell[2], bool(cell[3]))
    return counters


def _scale_counter(name: str, number: str, prefix: str, is_binary: bool) -> float:
    """Versions before 1.8.3 print `bytes_per_second` in powers of 1024 without marking it with `i`."""
    base = 1024.0 if is_binary or name == "bytes_per_second" else 1000.0
    exponent = _SI_PREFIXES.index(prefix.replace("K", "k") or " ") - _SI_PREFIXES.index(" ")
    return float(number) * base**exponent
