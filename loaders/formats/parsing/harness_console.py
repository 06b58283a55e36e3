"""Detection and line-by-line reading of a harness's console output, amid build logs and prose."""

import re
from collections.abc import Iterator
from typing import Any

from perfdive.loaders.formats.parsing.harness import Entry, ResultList
from perfdive.loaders.formats.parsing.harness_captions import CaptionTracker
from perfdive.loaders.formats.parsing.source import Source, find_marker
from perfdive.model import Notice

DECIMAL = r"\d++(?:\.\d++)?"
TIME_UNIT = r"(?:[pnuµμm]?s|min|h)\b"

_MAX_LINE_LENGTH = 2000
_MAX_DETECTION_BYTES = 1 << 24
_MAX_CANDIDATE_LINES = 20
# What build tools, CI logs, e-mail and source comments put before each line.
_MARGIN = (
    r"\s*+(?:(?:\[(?i:info|java|exec|stdout)\]|\[?\d{4}-\d\d-\d\dT[\d:.]++Z?\]?|\[\d\d:\d\d:\d\d[\d.]*+\]"
    r"|//[/!]?|\*|>|\d{1,4}:|#\d++ \d++\.\d++)(?:\s++|$)){0,3}"
)
# By format: substrings of which a line must hold one, and the pattern that the line then matches.
_SIGNATURES = {
    "google_benchmark": (
        ("s  ", "Iterations"),
        rf"\S.*?\s{DECIMAL} {TIME_UNIT}\s++{DECIMAL} {TIME_UNIT}\s++\d++(?:$|\s++\S+=|\s++\S+/s)"
        r"|Benchmark\s++Time(?:\(ns\))?\s++CPU(?:\(ns\))?\s++Iterations",
    ),
    "hyperfine": (
        ("Time (", " runs)", " run)"),
        r"Time \((?:mean|abs) .{1,12}\):|Benchmark \d+: .* \(\d+ runs?\)$",
    ),
    "pytest_benchmark": (("(time in ",), r"Name \(time in \w+\)\s+[A-Z]"),
    "jmh": (
        ("Score", "# Benchmark mode:", "avgt ", "thrpt "),
        r"Benchmark\s.*\bMode\s++(?:(?:Cnt|Samples)\s++)?Score\s|# Benchmark mode: "
        r"|[\w.$]++\s++(?:avgt|thrpt)\s++\d[\d.,\s]*+(?:±[\d.,\s]++)?(?:ops/\w+|\w+/op)$",
    ),
    "criterion": (("time:   [", "time: "), rf"(?:.*\s)?time:\s++\[\s*+{DECIMAL} ?{TIME_UNIT}"),
    "libtest": (("/iter (+/-",), r"(?:(?:test )?\S.*\.\.\. )?bench:\s++[\d,.]++ \S+/iter \(\+/-"),
    "go_bench": ((" ns/op",), rf"Benchmark\S*+\s++\d++\s++{DECIMAL} ns/op"),
}
_CARGO_FORMATS = {"criterion", "libtest"}  # one `cargo bench` log holds both, and either reader reads both
# A harness that ran under one of these profilers is read as the profiler's output.
_PROFILER_MARKERS = (b"Performance counter stat", b"Runtime (RDTSC)")


def strip_margin(line: str) -> str:
    return re.sub(_MARGIN, "", line[:_MAX_LINE_LENGTH], count=1).rstrip()


def is_console_output(data: bytes, format_name: str) -> bool:
    return _find_signature(data, format_name) is not None and not any(
        find_marker(data, marker) >= 0 for marker in _PROFILER_MARKERS
    )


def _find_signature(data: bytes, format_name: str) -> int | None:
    """Return the offset of a line that only this format prints."""
    markers, pattern = _SIGNATURES[format_name]
    for marker in markers:
        end = 0
        for _ in range(_MAX_CANDIDATE_LINES):
            if (offset := find_marker(data, marker.encode(), end, _MAX_DETECTION_BYTES)) < 0:
                break
            start = data.rfind(b"\n", 0, offset) + 1
            end = data.find(b"\n", offset) + 1 or len(data)
            line = data[start : min(end, start + _MAX_LINE_LENGTH)].decode(errors="replace")
            if re.match(pattern, strip_margin(line)):
                return start
    return None


class ConsoleLog:
    """Iterates over a source's lines, and collects the entries that a parser finds in them."""

    def __init__(self, source: Source, format_name: str, harness_output: str) -> None:
        self.source = source
        self.line_number = 0
        self.is_unterminated = False  # the current line has no newline, so it may be truncated
        self.captions = CaptionTracker(harness_output)
        self.entries: list[Entry] = []
        self.notices: list[Notice] = []
        self._format_name = format_name
        self._malformed_lines: list[int] = []

    def __iter__(self) -> Iterator[str]:
        lines = self.source.text.split("\n")
        for self.line_number, line in enumerate(lines, 1):
            self.is_unterminated = self.line_number == len(lines)
            yield strip_margin(line)

    def add_entry(self, fields: Any, document: Any = None) -> None:
        self.entries.append(Entry(fields, document, self.captions.get_captions()))

    def report_malformed(self, line_number: int | None = None) -> None:
        self._malformed_lines.append(line_number or self.line_number)

    def get_results(self) -> ResultList:
        """Return the entries, with notices for malformed lines and for other harnesses' output."""
        first_malformed = min(self._malformed_lines, default=None)
        if not self.entries:
            raise self.source.create_error("contains no complete results", first_malformed)
        if first_malformed:
            cause = "this result is truncated or malformed"
            self.notices.append(self.source.create_warning(cause, first_malformed))
        own_formats = _CARGO_FORMATS if self._format_name in _CARGO_FORMATS else {self._format_name}
        for name in _SIGNATURES:
            if name not in own_formats and (offset := _find_signature(self.source.data, name)) is not None:
                cause = f"these {name} results were not read; save each harness's output in its own file"
                line_number = self.source.data.count(b"\n", 0, offset) + 1
                self.notices.append(Notice(self.source.name, cause, line_number, "unread"))
        entries = self.entries
        if trailer := self.captions.get_trailer():
            entries = [
                entry._replace(captions=tuple(text for text in entry.captions if text not in trailer))
                for entry in entries
            ]
        return ResultList(entries, self.notices)
