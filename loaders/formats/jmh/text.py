"""JMH's CSV, result table and log, converted to the fields of its JSON."""

import re
from itertools import pairwise
from typing import Any

from perfdive.loaders.formats.parsing.harness import Entry, ResultList, get_resolution
from perfdive.loaders.formats.parsing.harness_console import ConsoleLog
from perfdive.loaders.formats.parsing.source import Source
from perfdive.model import Notice

HARNESS_OUTPUT = (
    r"# (?:JMH|VM|Blackhole|Warmup|Measurement|Timeout|Threads|Benchmark|Parameters|Run |Fork|Detect|\*\*\*)"
    r"|Iteration +\d|(?:Secondary r|R)esult\b|\(min, avg|CI \(|\d+[.,]\d|≈|\[ *\d|N = |mean =|Histogram,"
    r"|Percentiles,|p\(|REMEMBER:|why the numbers|experiments, perform|the benchmarking env|Do not assume"
    r"|extra caution|works, and factor|different JVMs|modes can be|Benchmark result is saved"
)

_CSV_RESOLUTION = 1e-6  # JMH prints %f, and a spreadsheet drops the trailing zeros
_MODES = {"Throughput": "thrpt", "Average": "avgt", "Sampling": "sample", "Single": "ss"}
_SETTING_KEYS = {"JMH version": "jmhVersion", "VM invoker": "jvm", "VM options": "jvmArgs"}
_NUMBER = r"(?:-?\d[\d,]*+(?:\.\d++)?|NaN)"
_SCORE = rf"(?P<score>{_NUMBER}|[≈?] ?(?:0|10[⁻⁰¹²³⁴-⁹?]++))"
_UNIT = r"(?P<unit>[^\s\d±≈?]\S*+)"
_HEADER = r"Benchmark\s.*\bMode\s++(?:(?:Cnt|Samples)\s++)?Score\s"
_ROW = (
    rf"(?P<name>[\w$]\S*+)(?P<parameters>\s.*?)?\s(?P<mode>thrpt|avgt|sample|ss)\s++(?:(?P<count>\d++)\s++)?"
    rf"{_SCORE}(?:\s*+(?:[^\s\d]{{1,3}}\s*+)?(?P<error>{_NUMBER}))?\s++{_UNIT}"
)
_ITERATION = rf"{_SCORE}(?: \S{{1,3}}\(99[.,]9%\) ?{_NUMBER})? (?P<unit>ops/\w++|\w++/op)$"
_SUPERSCRIPTS = str.maketrans("⁻⁰¹²³⁴⁵⁶⁷⁸⁹", "-0123456789")


def convert_csv(table: ResultList) -> ResultList:
    """A secondary metric has a row of its own, named BENCHMARK:METRIC, below its benchmark's."""
    entries: list[Entry] = []
    for entry in table.entries:
        cells = entry.fields
        name, _, secondary_name = cells.get("benchmark", "").partition(":")
        error = next((cells[key] for key in cells if key.startswith("score error")), "")
        metric = {
            "score": cells.get("score", "").replace(",", "."),  # JMH follows the locale
            "scoreError": error.replace(",", "."),
            "scoreUnit": cells.get("unit"),
            "n": cells.get("samples"),
            "resolution": _CSV_RESOLUTION,
        }
        if secondary_name and entries:
            entries[-1].fields["secondaryMetrics"][secondary_name] = metric
            continue
        parameters = {key.partition(" ")[2]: cells[key] for key in cells if key.lower().startswith("param: ")}
        fields = {key: cells[key] for key in ("mode", "threads") if key in cells}
        fields |= {"benchmark": name, "params": parameters, "primaryMetric": metric, "secondaryMetrics": {}}
        entries.append(entry._replace(fields=fields))
    return ResultList(entries, table.notices)


def read_console(source: Source) -> ResultList:
    log = ConsoleLog(source, "jmh", HARNESS_OUTPUT)
    parser = _ConsoleParser(log)
    for line in log:
        parser.parse_line(line)
    parser.drop_incomplete_trials()
    return log.get_results()


def _parse_score(match: re.Match[str]) -> dict[str, Any]:
    """JMH prints a score below 0.0005 as a power of ten, which is no measurement."""
    score, unit = match["score"], match["unit"]
    if score.startswith(("≈", "?")):
        exponent = score.lstrip("≈? ").removeprefix("10").translate(_SUPERSCRIPTS)
        magnitude = f"1e{exponent}" if re.fullmatch(r"-\d\d?", exponent) else "0"
        return {"score": magnitude, "scoreUnit": unit, "resolution": 1e-3, "is_magnitude": True}
    score = _normalize_number(score)
    return {"score": score, "scoreUnit": unit, "resolution": get_resolution(score)}


def _normalize_number(number: str) -> str:
    return number.replace(",", "" if "." in number or number.count(",") > 1 else ".")


class _ConsoleParser:
    """Reads the log of each trial, and the table that summarizes the trials."""

    def __init__(self, log: ConsoleLog) -> None:
        self._log = log
        self._header = ""
        self._is_measuring = False  # a measured iteration has started, and its score has not come
        self._settings: dict[str, str] = {}  # printed above the next trial's name
        self._trial: dict[str, Any] = {}  # the fields of the trial that is running
        self._incomplete_lines: dict[int, int] = {}  # by the id of a trial's fields, where it starts
        self._pending_trials: dict[tuple[str, str], list[dict[str, Any]]] = {}  # by method and mode
        self._row_fields: dict[str, Any] = {}  # of the last primary row

    def parse_line(self, line: str) -> None:
        if setting := re.match(r"# (JMH version|VM invoker|VM options|Threads|Benchmark mode): (.+)", line):
            self._parse_setting(setting[1], setting[2])
        elif line.startswith("# Benchmark: "):
            self._start_trial(line.removeprefix("# Benchmark: "))
        elif re.match(_HEADER, line):
            self._header, self._trial = line, {}
            self._log.captions.add_line("")
        elif self._trial:
            self._parse_trial_line(line)
        elif row := re.match(_ROW, line):
            self._parse_row(row)
        elif re.match(r"[\w.$:]++\s.*(?<!\S)(?:thrpt|avgt|sample|ss)\s++\d", line):
            self._log.report_malformed()
        else:
            self._log.captions.add_line(line)

    def drop_incomplete_trials(self) -> None:
        for line_number in self._incomplete_lines.values():
            self._log.report_malformed(line_number)
        entries = self._log.entries
        entries[:] = [entry for entry in entries if id(entry.fields) not in self._incomplete_lines]

    def _parse_setting(self, key: str, value: str) -> None:
        self._trial = {}
        if key == "Benchmark mode":
            self._settings["mode"] = _MODES.get(re.split(r"\W", value)[0], value)
        elif key == "Threads":
            self._settings["threads"] = value.split()[0]
        else:
            self._settings[_SETTING_KEYS[key]] = value.replace("<none>", "")

    def _start_trial(self, name: str) -> None:
        metric: dict[str, Any] = {"rawData": [[]]}
        self._trial = self._settings | {"benchmark": name, "params": {}, "primaryMetric": metric}
        self._log.add_entry(self._trial)
        self._incomplete_lines[id(self._trial)] = self._log.line_number
        key = name.rpartition(".")[2], self._trial.get("mode", "")
        self._pending_trials.setdefault(key, []).append(self._trial)
        self._is_measuring = False

    def _parse_trial_line(self, line: str) -> None:
        trial, metric = self._trial, self._trial["primaryMetric"]
        if line.startswith("# Parameters: ("):
            trial["params"] = dict(re.findall(r"(\w+) = (.*?)(?=, \w+ = |\)$)", line))
        elif line.startswith(("<failure", "<forked VM failed")) or line.endswith("<failure>"):
            trial["failure"] = "failed"
            self._incomplete_lines.pop(id(trial), None)
        elif line.startswith(("Result", "# Run complete")):
            if line.startswith("Result") and metric["rawData"][0]:
                self._incomplete_lines.pop(id(trial), None)
            self._trial = {}
        else:
            # Whatever the benchmark prints comes between an iteration's label and its score.
            if line.startswith(("Iteration ", "# Warmup")):
                self._is_measuring = line.startswith("Iteration ")
            if self._is_measuring and (score := re.search(rf"(?<![\d.,]){_ITERATION}", line)):
                metric |= _parse_score(score)
                metric["rawData"][0].append(metric["score"])
                self._is_measuring = False

    def _parse_row(self, row: re.Match[str]) -> None:
        name, _, secondary_name = row["name"].partition(":")
        error = _normalize_number(row["error"] or "")
        metric = _parse_score(row) | {"scoreError": error, "n": row["count"] or 1}
        if secondary_name:
            if self._row_fields.get("benchmark", "").endswith(name.rpartition(".")[2]):
                self._row_fields.setdefault("secondaryMetrics", {})[secondary_name] = metric
            return
        parameters = self._parse_parameters(row)
        if parameters is None or not re.fullmatch(r"ops/(?:[num]?s|min|hr|day)|\w+/op", row["unit"]):
            self._log.report_malformed()
            self._row_fields = {}
            return
        if trial := self._pop_trial(name, row["mode"], parameters):
            self._incomplete_lines.pop(id(trial), None)
            logged_count = len(trial["primaryMetric"]["rawData"][0])
            # A log may be abridged. In sample mode the table counts operations, not iterations.
            if not logged_count or (logged_count != int(row["count"] or 1) and row["mode"] != "sample"):
                trial["primaryMetric"] = metric
            self._row_fields = trial
        else:
            fields = {"benchmark": name, "mode": row["mode"], "params": parameters, "primaryMetric": metric}
            self._row_fields = fields
            self._log.add_entry(fields)
        if metric.get("is_magnitude") and not self._log.notices:
            cause = f"JMH printed only the order of magnitude of {name}; use a smaller unit, as with -tu ns"
            self._log.notices.append(Notice(self._log.source.name, cause, self._log.line_number, "unread"))

    def _pop_trial(self, name: str, mode: str, parameters: dict[str, str]) -> dict[str, Any] | None:
        """Return the logged trial that a table row summarizes. The table abbreviates package names."""
        trials = self._pending_trials.get((name.rpartition(".")[2], mode), [])
        suffix = "." + ".".join(name.split(".")[-2:])
        for index, trial in enumerate(trials):
            if f".{trial['benchmark']}".endswith(suffix) and trial["params"] == parameters:
                return trials.pop(index)
        return None

    def _parse_parameters(self, row: re.Match[str]) -> dict[str, str] | None:
        columns = list(re.finditer(r"\((\w+)\)", self._header))
        text = row["parameters"] or ""
        candidates = [text.split(), re.split(r"\s{2,}", text.strip())]
        if self._header.find("Mode ", columns[-1].end() if columns else 0) + 4 == row.end("mode"):
            ends = [row.end("name"), *(column.end() for column in columns)]  # values are right-aligned
            candidates.insert(0, [row.string[start:end].strip() for start, end in pairwise(ends)])
        names = [column[1] for column in columns] or [f"param{n}" for n in range(1, len(text.split()) + 1)]
        values = next((values for values in candidates if len(values) == len(names)), None)
        if values is None:
            return None
        return {name: value for name, value in zip(names, values, strict=True) if value != "N/A"}
