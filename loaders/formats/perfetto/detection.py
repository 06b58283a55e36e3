"""Detect a raw trace, and a TraceMetrics message in protobuf text, JSON or binary."""

import re
from itertools import islice

from perfdive.loaders.formats.parsing.protobuf import LENGTH_DELIMITED, iterate_fields
from perfdive.loaders.formats.parsing.source import SourcePrefix

# Protobuf has no magic number. These are the tags of Trace.packet and TraceMetrics.android_cpu.
_PACKET_TAG, ANDROID_CPU_TAG = b"\x0a", b"\x32"
_SNIFFED_PACKET_COUNT = 4
_CONTROL_TO_ZERO = bytes(byte if byte >= 32 or byte in b"\t\n\r" else 0 for byte in range(256))

# The families of TraceMetrics' fields, in snake_case or camelCase.
_METRIC_PATTERN = (
    r"(?:(?:android|chrome|wattson|webview)(?:_[a-z]|[A-Z])\w*|(?i:trace_?(?:metadata|stats)"
    r"|java_?heap\w+|(?:codec|display)_?metrics|unsymbolized_?frames|profiler_?smaps|g2d))"
)
# Perfetto's documentation wraps the metrics in one more block, and extensions are in brackets.
_TEXT_PATTERN = rf"(?m)^[ \t]*(?:metrics\s*\{{\s*)?(?:{_METRIC_PATTERN}|\[perfetto\.protos\.\w+\])[\s:]*[{{<]"
_JSON_PATTERN = (
    rf'\s*\{{\s*(?:"metrics"\s*:\s*\{{\s*)?"(?:{_METRIC_PATTERN}|perfetto\.protos\.\w+)"\s*:\s*\{{'
)
_KEYWORDS = "android chrome wattson webview trace java etrics unsymbol smaps g2d perfetto"


def find_first_metric(prefix: SourcePrefix) -> int | None:
    """Return the message's offset in `prefix.text`, or None. A prompt and log lines may precede it."""
    brace_offset = prefix.text.find("{")
    if brace_offset < 0 or not any(
        keyword in prefix.text[: brace_offset + 200] for keyword in _KEYWORDS.split()
    ):
        return None
    start = prefix.text.rfind("\n", 0, brace_offset) + 1
    if re.compile(_JSON_PATTERN).match(prefix.text, start):
        return start
    match = re.compile(_TEXT_PATTERN).search(prefix.text, 0, brace_offset + 200)
    return match.start() if match and match.start() <= brace_offset else None


def starts_with_text(data: bytes) -> bool:
    """Return whether the first 4 KiB of `data` have no control characters but tabs and newlines."""
    return 0 not in data[:4096].translate(_CONTROL_TO_ZERO)


def is_binary_message(data: bytes) -> bool:
    """Return whether `data` starts a serialized Trace or TraceMetrics."""
    if not data.startswith((_PACKET_TAG, ANDROID_CPU_TAG)) or starts_with_text(data):
        return False
    valid_count = end_offset = 0
    for number, wire_type, start, end in islice(iterate_fields(data), _SNIFFED_PACKET_COUNT):
        if wire_type != LENGTH_DELIMITED or (data.startswith(_PACKET_TAG) and number != 1):
            return False
        if end > len(data):
            break
        if not _is_message(data[start:end]):
            return False
        valid_count, end_offset = valid_count + 1, end
    return valid_count > 1 or end_offset == len(data)


def _is_message(data: bytes) -> bool:
    fields = list(islice(iterate_fields(data), 100))
    is_complete = len(fields) == 100 or (bool(fields) and fields[-1].end == len(data))
    return is_complete and all(field.number for field in fields)
