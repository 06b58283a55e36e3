"""Scheduler events as text: ftrace, atrace, `trace-cmd report`, and systrace's HTML and JSON."""

import re

from perfdive.loaders.formats.parsing.source import Source, SourcePrefix
from perfdive.model import Dataset
lazy from perfdive.loaders.formats.ftrace.events import read_text_trace

_EVENT_PATTERN = (
    r"\S-\d+ +(?:\( *[-\d]+\) +)?(?:\[\d+\] *(?:[a-zA-Z.][\w.]* +)?|\d+[a-zA-Z.][\w.]* +)\d+\.\d+: +\w+:"
)


def sniff(prefix: SourcePrefix) -> bool:
    text = prefix.text
    if text[:15].lower().startswith(("<!doctype html", "<html")):
        # Megabytes of viewer scripts precede the events.
        return b"# tracer: " in prefix.data or b"<title>Android System Trace" in prefix.data
    if text.startswith("{"):
        return (
            text.startswith(('{"traceEvents"', '{\n  "traceEvents"', '{"systemTrace'))
            and b'"systemTraceEvents"' in prefix.data
        )
    if "# tracer: " in text[:1000] or "TRACE:\nx" in text[:100]:
        return True
    return any(
        ": " in line and "-" in line and re.search(_EVENT_PATTERN, line[:160]) for line in prefix.lines[:30]
    )


def load(source: Source) -> Dataset:
    return read_text_trace(source)
