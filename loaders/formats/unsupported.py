"""Recognized formats that perfdive does not load. Each is refused by name, with an alternative input."""

import re
from typing import NamedTuple

from perfdive.loaders.formats.parsing.source import Source, SourcePrefix
from perfdive.model import Dataset

_PREFIX_LINE_COUNT = 12
_HEADER_LINE_COUNT = 40
_OPEN_BINARIES = "open the binaries themselves, which give sizes and code by symbol"
_USE_PIDSTAT = "record with `pidstat -t -u 1` and open that"
_OPEN_RESULTS = "open the results that it was made from"
_UNPACK = "unpack it and open the directory"
_USE_FOLDED = "convert it to folded stacks and open those"
_USE_CSV = "write its results as a CSV table and open that"


class _TextSignature(NamedTuple):
    substrings: str  # "|"-separated substrings; one must occur, so most patterns are never compiled
    pattern: str  # matches one of the first lines
    description: str
    hint: str
    contains_results: bool = False


class _UnsupportedFormat(NamedTuple):
    description: str
    hint: str
    contains_results: bool = False  # False for derived reports and for files without measurements

    def __str__(self) -> str:
        return f"this is {self.description}; {self.hint}"


_TEXT_SIGNATURES = (
    _TextSignature(
        "Baseline",
        r"^# *(?:Baseline(?:/\d)?\b.*(?:Delta|Ratio|Weighted diff|Cycles Diff)|Delta.*Baseline)",
        "perf diff output, which compares shares and not costs",
        "open both perf.data files, or `perf report --stdio -n` of each",
    ),
    _TextSignature(
        "] ",
        r"^[-+] +\d+[.,]\d+% .*\[[.kgu]\] ",
        "a paste from perf report's interactive screen, without its totals",
        "open perf.data, or the output of `perf report --stdio -n`",
    ),
    _TextSignature(
        "bss", r"^\s*text\s+data\s+bss\s+(?:dec|oct|total)\b", "the output of size", _OPEN_BINARIES
    ),
    _TextSignature("addr", r"^section\s+size\s+addr\s*$", "the output of size -A", _OPEN_BINARIES),
    _TextSignature(
        "vmsize",
        r"(?:^|[,\t])vmsize[,\t]filesize\b",
        "bloaty output, which may contain deltas",
        _OPEN_BINARIES,
    ),
    _TextSignature(
        "VM SIZE", r"^\s*(?:FILE SIZE\s+VM SIZE|VM SIZE\s+FILE SIZE)", "bloaty output", _OPEN_BINARIES
    ),
    _TextSignature("load average", r"^top - .*load average", "the output of top", _USE_PIDSTAT),
    _TextSignature(
        "PID", r"^\s*(?:[A-Z]+\s+)*PID\s+.*\b(?:COMMAND|CMD|ARGS)\s*$", "a list of processes", _USE_PIDSTAT
    ),
    _TextSignature(
        '"sysstat"', r'^\s*\{?\s*"sysstat"\s*:', "sysstat's JSON", f"{_USE_PIDSTAT}, without -o JSON"
    ),
    _TextSignature("-memory-", r"^procs -+memory-+", "the output of vmstat", _USE_PIDSTAT),
    _TextSignature(
        "%idle", r"%iowait\b.*%idle\s*$", "a report on the whole machine from sysstat", _USE_PIDSTAT
    ),
    _TextSignature(
        "Runtime |wait time",
        r"^\s*Task\s*\|\s*Runtime ms|^\s*time\s+cpu\s+task name\s+wait time|^Runtime summary\s*$",
        "a report from perf sched",
        "open an ftrace or Perfetto trace with sched_switch events",
    ),
    _TextSignature(
        "│|,CI|/op|speed",
        r"^\s+│.*│\s*\n\s+│.*│\s*\n\S.* ± |^,\S[^,]*,CI(?:,|$)|^name\s+(?:old )?(?:time/op|speed|alloc/op)\b",
        "benchstat's own output",
        "open the `go test -bench` files that it compared",
    ),
    _TextSignature(
        "Time Old",
        r"^Benchmark\s+Time\s+CPU\s+Time Old\s+Time New",
        "the output of compare.py",
        "open the two JSON files that it compared",
    ),
    _TextSignature(
        "real|being timed|maxresident",
        r"\Areal\s+\d.*\nuser\s+\d.*\nsys\s+\d|\A\s*Command being timed: |\A[\d.]+user [\d.]+system ",
        "the output of time",
        "measure with `perf stat` or `hyperfine --export-json` and open that",
        contains_results=True,
    ),
    _TextSignature(
        "usecs/call",
        r"^% time\s+seconds\s+usecs/call",
        "a summary from strace or ltrace",
        "record with `perf stat` or `perf record` and open that",
    ),
    _TextSignature(
        "Flat profile:", r"^Flat profile:$", "a report from gprof", _USE_FOLDED, contains_results=True
    ),
    _TextSignature(
        "tottime",
        r"^\s*ncalls\s+tottime\s+percall",
        "a text report from cProfile",
        "open the file that `python -m cProfile -o FILE` writes",
        contains_results=True,
    ),
    _TextSignature(
        "<svg", r"^\s*(?:<[?!][^>]*>\s*)*<svg\b", "an SVG image", "for a flame graph, open its folded stacks"
    ),
    _TextSignature("<", r"(?i)\A\s*<(?:!doctype html|html)\b", "a web page", _OPEN_RESULTS),
)

# Description, hint, and patterns that must all match in the prefix of a JSON document.
_JSON_SIGNATURES = (
    ("a V8 heap profile or legacy CPU profile", _USE_FOLDED, r'"functionName":', r'"head":\s*\{'),
    (
        "a Firefox profile",
        _USE_FOLDED,
        r'"meta":\s*\{',
        r'"(?:preprocessedProfileVersion|stackwalk|stackTable)":',
    ),
    ("a Chrome trace", "open an ftrace or Perfetto trace", r'"traceEvents":|"ph":\s*"[A-Za-z]"'),
)
_SOURCE_CODE = (
    r"^(?:#!/|#\s*(?:include|define|pragma)\b|package [\w.]+;?$|import [\w(\"{]|from [\w.]+ import |use \w+::"
    r"|(?:def|fn|func|function|class) \w+.*[:{]$|[\w *]+\(.*\) \{$)"
)
_LOG_LINE = r"\W{0,2}(?:\d{4}[-/]\d\d[-/]\d\d|\w{3} +\d+ \d\d:|\d\d:\d\d:\d\d|TRACE|DEBUG|INFO|WARN|ERROR)"
_MIN_DATA_NUMBER_COUNT = 100
_NM_LINE = r"(?:[0-9a-f]{8,16}(?: [0-9a-f]{8,16})?| {8,16}) [A-Za-z?-] \S"

_MAGIC_NUMBERS = (
    ((b"%PDF-",), "a PDF document", _OPEN_RESULTS),
    ((b"\x89PNG", b"\xff\xd8\xff", "ÿØÿ".encode(), b"GIF87a", b"GIF89a"), "an image", _OPEN_RESULTS),
    ((b"\xd0\xcf\x11\xe0",), "an Office document", "save the sheet as CSV and open that"),
    ((b"PK\x03\x04", b"PK\x05\x06", b"7z\xbc\xaf", b"Rar!\x1a"), "an archive", _UNPACK),
    ((b"!<arch>\n",), "a static library", "open the linked program, or an object file from `ar x`"),
    (
        (b"\xcf\xfa\xed\xfe", b"\xce\xfa\xed\xfe", b"MZ\x90\0"),
        "a Mach-O or Windows binary",
        "only ELF is read",
    ),
    ((b"SQLite format 3\0",), "an SQLite database", "export a table as CSV and open that"),
)


def sniff(prefix: SourcePrefix) -> bool:
    return _identify_format(prefix) is not None


def load(source: Source) -> Dataset:
    raise source.create_error(describe_undetected_source(SourcePrefix(source.data)))


def describe_undetected_source(prefix: SourcePrefix) -> str:
    """Return the error message for a source that no reader loads."""
    unsupported = _identify_format(prefix) or _identify_content(prefix)
    return (
        str(unsupported) if unsupported else "not a format that perfdive knows (perfdive --help lists them)"
    )


def contains_results(prefix: SourcePrefix) -> bool:
    """Return whether a source that no reader loads contains measurements, which `check` must not skip."""
    unsupported = _identify_format(prefix) or _identify_content(prefix)
    return unsupported is not None and unsupported.contains_results


def is_json_data(prefix: SourcePrefix) -> bool:
    """Return whether `prefix` is JSON that consists mostly of numeric arrays or of records of numbers."""
    if not _is_json(prefix):
        return False
    element_count = len(re.findall(r"[\[,]\s*-?\d[\d.eE+-]*+\s*+(?=[,\]])", prefix.text))
    numeric_keys = re.findall(r'"([^"]{1,80}+)":\s*-?\d', prefix.text)
    number_count = element_count + len(numeric_keys) - len(set(numeric_keys))
    return number_count >= max(_MIN_DATA_NUMBER_COUNT, prefix.text.count('":') // 5)


def _is_json(prefix: SourcePrefix) -> bool:
    return re.match(r'\s*(?:\[\s*)*(?:\{\s*"|\[\s*-?[\d.]+\s*,)', prefix.text) is not None


def _identify_format(prefix: SourcePrefix) -> _UnsupportedFormat | None:
    """Identify a format by its signature. This takes precedence over the readers of loosely defined text."""
    if unsupported := _identify_binary_format(prefix.data):
        return unsupported
    if _is_json(prefix):
        for description, hint, *patterns in _JSON_SIGNATURES:
            if all(re.search(pattern, prefix.text) for pattern in patterns):
                return _UnsupportedFormat(description, hint, contains_results=True)
    unsupported = _identify_text_format([line[:400] for line in prefix.lines[:_HEADER_LINE_COUNT]])
    # A log may start with any of these formats and continue with perf stat output.
    return unsupported if unsupported and b"Performance counter stat" not in prefix.data else None


def _identify_binary_format(data: bytes) -> _UnsupportedFormat | None:
    if data.startswith(b"PK") and (b"xl/workbook" in data or b"opendocument.spreadsheet" in data):
        return _UnsupportedFormat(
            "a spreadsheet", "save the sheet as CSV and open that", contains_results=True
        )
    if data[257:262] == b"ustar":
        return _UnsupportedFormat("an archive", _UNPACK)
    # A header of the 32-bit or 64-bit words 0, 3 and 0, or a heap profile's first line.
    if re.match(rb"\0{4}\x03\0{7}|\0{8}\x03\0{15}|heap profile: *\d", data):
        return _UnsupportedFormat(
            "a gperftools profile", "convert it with `pprof -proto` and open that", True
        )
    matches = (
        _UnsupportedFormat(name, hint) for magic, name, hint in _MAGIC_NUMBERS if data.startswith(magic)
    )
    return next(matches, None)


def _identify_text_format(lines: list[str]) -> _UnsupportedFormat | None:
    lines = lines[:_PREFIX_LINE_COUNT]
    start = "\n".join(lines)
    for signature in _TEXT_SIGNATURES:
        has_substring = any(substring in start for substring in signature.substrings.split("|"))
        if has_substring and re.search(signature.pattern, start, re.MULTILINE):
            return _UnsupportedFormat(signature.description, signature.hint, signature.contains_results)
    # With several files, nm prints each file name as a heading.
    symbols = [line for line in lines if not line.endswith(":")]
    if symbols and all(re.match(_NM_LINE, line) for line in symbols):
        return _UnsupportedFormat("the output of nm", _OPEN_BINARIES)
    return None


def _identify_content(prefix: SourcePrefix) -> _UnsupportedFormat | None:
    """Classify a source that no reader claimed. Unlike signatures, these patterns also match valid input."""
    if _is_json(prefix):
        has_results = re.search(
            r'(?i)(?:time|elapsed|latency|mean|score|values?|_[mun]s)":\s*[\[\d]', prefix.text
        )
        return _UnsupportedFormat("JSON data in an unknown format", _USE_CSV, bool(has_results))
    lines = [line[:400] for line in prefix.lines]
    if any(re.match(_SOURCE_CODE, line) for line in lines):
        return _UnsupportedFormat("source code", "open the results of running it")
    if len(lines) > 1 and 2 * sum(bool(re.match(_LOG_LINE, line)) for line in lines) > len(lines):
        return _UnsupportedFormat("a log without results in a known format", _USE_CSV)
    return None
