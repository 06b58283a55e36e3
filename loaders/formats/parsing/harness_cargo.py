"""The console output of `cargo bench`, in which targets that use Criterion and libtest may alternate."""

import re

from perfdive.loaders.formats.parsing import harness
from perfdive.loaders.formats.parsing.harness import PRIMARY_TIME, Benchmark, MeasurementRow
from perfdive.loaders.formats.parsing.harness_console import DECIMAL, TIME_UNIT, ConsoleLog
from perfdive.loaders.formats.parsing.harness_names import qualify_names
from perfdive.loaders.formats.parsing.source import Source
from perfdive.loaders.formats.parsing.units import normalize_unit
from perfdive.model import HIGHER_IS_BETTER, Dataset

THROUGHPUT = {"metric": "thrpt", "direction": HIGHER_IS_BETTER}

_HARNESS_OUTPUT = (
    r"running \d+ test|test |Gnuplot|Benchmarking |change:|time: |thrpt: |\d+ \([\d.]+%\) "
    r"|No change in|Change within|Performance has|Unable to complete|Criterion\.rs|Executable |Doc-tests"
    r"|slope |mean "
)
_INTERVAL = rf"\[\s*+({DECIMAL}) *+([^\s\]]++) ++({DECIMAL}) *+([^\s\]]++) ++({DECIMAL}) *+([^\s\]]++)\s*+\]"
_GROUPED_NUMBER = r"\d[\d,]*+(?:\.\d++)?"
_BENCH_RESULT = (
    rf"bench:\s++({_GROUPED_NUMBER}) (\S+)/iter \(\+/- ({_GROUPED_NUMBER})\)(?: = ({_GROUPED_NUMBER}) MB/s)?"
)
_PROGRESS = r"Benchmarking (.+?)(?:: (?:Warming up|Collecting|Analyzing|Profiling).*)?$"
_INTERVAL_WIDTH = 2 * 1.96  # of Criterion's 95% confidence interval, in standard errors
_ELEMENT_FACTORS = {"": 1.0, "K": 1e3, "M": 1e6, "G": 1e9}


def load_cargo_log(source: Source, format_name: str) -> Dataset:
    log = ConsoleLog(source, format_name, _HARNESS_OUTPUT)
    parser = _CargoParser(log)
    for line in log:
        parser.parse_line(line)
    parser.abandon_benchmark()
    results = log.get_results()
    names = qualify_names((entry.fields["scoped_name"] for entry in results.entries), "::")
    benchmarks = [
        Benchmark(names[key := entry.fields["scoped_name"]], "::".join(key), entry.fields["rows"], entry)
        for entry in results.entries
    ]
    return harness.combine_benchmarks(benchmarks, results.notices)


def _get_unit(symbol: str) -> tuple[str, float]:
    if elements := re.fullmatch(r"([KMG]?)elem/s", symbol):
        return "elem/s", _ELEMENT_FACTORS[elements[1]]
    return normalize_unit(symbol)


def _parse_interval(interval: re.Match[str]) -> MeasurementRow:
    """Convert Criterion's `[lower estimate upper]`, in which each number has its own unit."""
    lower, estimate, upper = (
        float(interval[index]) * _get_unit(interval[index + 1])[1] for index in (1, 3, 5)
    )
    unit, factor = _get_unit(interval[4])
    return harness.create_summary_row({"mean": estimate}) | {
        "unit": unit,
        "stderr": harness.parse_number(abs(upper - lower) / _INTERVAL_WIDTH),
        "resolution": harness.get_resolution(interval[3], factor),
    }


class _CargoParser:
    def __init__(self, log: ConsoleLog) -> None:
        self._log = log
        self._target = ""
        self._is_in_failure_report = False  # libtest's dump of each failed benchmark's output
        self._pending: tuple[str, int] | None = None  # a started benchmark's name and line number
        self._sample_count: int | None = None
        self._unclassified_line = ""  # Criterion prints a long name on the line above its time
        self._rows: list[MeasurementRow] = []  # of the last result, while further lines may add to it

    def parse_line(self, line: str) -> None:
        if line == "failures:" or line.startswith(("test ", "running ")):
            self._is_in_failure_report = line == "failures:"
        if self._is_in_failure_report:
            return
        previous_line, self._unclassified_line = self._unclassified_line, ""
        time = re.search(rf"(?:^|\s)time:\s++(?={_INTERVAL})", line) if "time:" in line else None
        if time and (interval := re.compile(_INTERVAL).match(line, time.end())) and interval[4][-1] != "%":
            name = line[: time.start()].strip()
            if name and previous_line:
                self._add_caption(previous_line)
            self._add_criterion_result(name or previous_line, interval)
            return
        if previous_line:
            self._add_caption(previous_line)
        if not self._parse_libtest_line(line) and not self._parse_status_line(line):
            if line:
                self._unclassified_line = line
            else:
                self._add_caption(line)

    def abandon_benchmark(self) -> None:
        if self._pending:
            self._log.report_malformed(self._pending[1])
        self._pending = None

    def _add_caption(self, line: str) -> None:
        if not self._pending:  # otherwise the benchmark printed it
            self._log.captions.add_line(line)

    def _add_result(self, name: str, rows: list[MeasurementRow]) -> None:
        self._log.add_entry({"scoped_name": (self._target, name), "rows": rows})
        self._rows, self._pending, self._sample_count = rows, None, None

    def _add_criterion_result(self, name: str, interval: re.Match[str]) -> None:
        # A terminal's progress messages overwrite each other, but a saved log may join them.
        if name.startswith("Benchmarking ") or not name:
            joined = re.match(r"Benchmarking (.+?)(?::|$)", name)
            name = joined[1] if joined else self._pending[0] if self._pending else ""
        if not name:
            self._log.report_malformed()
            return
        row = _parse_interval(interval) | {"n": self._sample_count}
        self._add_result(name, [PRIMARY_TIME | row])

    def _parse_libtest_line(self, line: str) -> bool:
        test = re.match(r"(?:test (\S.*?)|(\S++))\s++\.\.\.(?:\s++(.*))?$", line)
        name = (test[1] or test[2]) if test else self._pending[0] if self._pending else None
        status = (test[3] or "") if test else line
        if name and (result := re.search(_BENCH_RESULT, status)):
            median, deviation = (result[index].replace(",", "") for index in (1, 3))
            unit, factor = normalize_unit(result[2])
            row = harness.create_summary_row({"median": median, "stddev": deviation}, factor=factor)
            rows = [PRIMARY_TIME | row | {"unit": unit, "resolution": harness.get_resolution(median, factor)}]
            if result[4]:
                rate = harness.create_value_row(result[4].replace(",", ""), 1e6)
                rows.append(THROUGHPUT | rate | {"unit": "B/s", "resolution": 1e6})
            self._add_result(name, rows)
        elif name and status == "FAILED":
            self._add_result(name, [PRIMARY_TIME | harness.create_failure_row("failed")])
        elif "bench: " in line and (test or "/iter" in line):
            self._log.report_malformed()
        elif test and test[1] and not status.startswith(("ok", "ignored")):
            self.abandon_benchmark()
            self._pending = test[1], self._log.line_number
        elif name and status == "ok":
            self._pending = None
        else:
            return False
        return True

    def _parse_status_line(self, line: str) -> bool:
        if target := re.match(r"Running (?:.*\()?\S*deps[/\\](\w+)-[0-9a-f]{8,}", line):
            self.abandon_benchmark()
            self._target = target[1]
        elif progress := re.match(_PROGRESS, line):
            if line.endswith(progress[1]):  # also the start of a sentence
                return False
            self._pending = progress[1], self._log.line_number
            if samples := re.search(r"Collecting (\d{1,9}) samples", line):
                self._sample_count = int(samples[1])
        elif rate := re.match(rf"thrpt:\s++{_INTERVAL}", line):
            if len(self._rows) == 1 and "/" in rate[4]:
                self._rows.append(THROUGHPUT | _parse_interval(rate) | {"n": self._rows[0].get("n")})
        elif outliers := re.match(r"Found \d+ outliers among (\d{1,9}) measurements", line):
            for row in self._rows:
                row["n"] = int(outliers[1])
        elif self._pending and re.match(r"thread .* panicked|error: bench failed|.*\(signal: \d+", line):
            self._add_result(self._pending[0], [PRIMARY_TIME | harness.create_failure_row(line[:200])])
        elif re.match(r"error: (?:bench failed|could not compile)", line):
            if not any(entry.fields["rows"][0].get("failure") for entry in self._log.entries):
                cause = "cargo failed, so benchmarks may be missing"
                self._log.notices[:] = [self._log.source.create_warning(cause, self._log.line_number)]
        elif re.search(rf"(?:^|\s)time:\s++\[\s*+[\d.]++(?: ?{TIME_UNIT}|$)", line):
            self._log.report_malformed()
        else:
            return False
        return True
