"""Assign the reports that were concatenated in one file to runs and repetitions."""

import re
from collections import Counter
from dataclasses import replace
from typing import Any

from perfdive.immutable import value_class
from perfdive.loaders.formats.parsing.source import Source
from perfdive.loaders.formats.profiles.header import read_header
from perfdive.model import COMMAND_PATH, UNNAMED, Dataset, Notice, SymbolTable

# "Before:", "=== with LTO ===" or "# after", but none of perf's own comments.
_CAPTION = re.compile(r"(?:[ =*-]*+|#{2,}+ *+)(\w[\w ./+-]{0,40}?)[ :=*#-]*+|# (\w+):?")


@value_class
class ParsedSection:
    preamble: list[str]  # the lines between the previous section's rows and this one's heading
    tables: list[SymbolTable]


def assign_runs(source: Source, sections: list[ParsedSection], notices: list[Notice]) -> Dataset:
    """Give each distinct caption, or else each recorded command, a run. Repeats are repetitions."""
    labels = _find_labels(sections) if len(sections) > 1 else [""]
    runs = labels if len(set(labels)) > 1 else [UNNAMED] * len(labels)
    tables = []
    counts: Counter[tuple[str, str | None]] = Counter()
    for section, label, run in zip(sections, labels, runs, strict=True):
        for table in section.tables:
            repetition = counts[run, table.event]
            counts[run, table.event] += 1
            tables.append(replace(table, run=run, repetition=repetition))
            if repetition and not label:
                message = (
                    f"the reports of {table.event} are pooled as repetitions; put each in a separate file"
                )
                notices.append(Notice(source.name, message, kind="ambiguous"))
    settings: dict[tuple[str, ...], dict[str, Any]] = {}
    for section, run in zip(sections, runs, strict=True):
        for row in read_header(section.preamble):
            settings.setdefault((run, *row["path"]), {**row, "run": run})
    return Dataset(
        runs=tuple(dict.fromkeys(runs)),
        symbol_tables=tuple(tables),
        settings=list(settings.values()),
        notices=tuple(dict.fromkeys(notices)),
    )


def _find_labels(sections: list[ParsedSection]) -> list[str]:
    """Return each section's label: "" if none identifies it, or the previous one for a further event."""
    captions = [_find_caption(section.preamble) for section in sections]
    commands = [_find_command(section.preamble) for section in sections]
    explicit_labels = captions if len(set(captions) - {""}) > 1 else commands
    labels: list[str] = []
    events: set[str | None] = set()
    for section, label in zip(sections, explicit_labels, strict=True):
        section_events = {table.event for table in section.tables}
        is_continuation = bool(labels) and not label and events.isdisjoint(section_events)
        labels.append(labels[-1] if is_continuation else label)
        events = events | section_events if is_continuation else section_events
    return labels if all(labels) else [""] * len(labels)


def _find_caption(preamble: list[str]) -> str:
    matches = filter(None, map(_CAPTION.fullmatch, reversed(preamble)))
    return next((match[1] or match[2] for match in matches), "")


def _find_command(preamble: list[str]) -> str:
    return next((row["value"] for row in read_header(preamble) if row["path"] == COMMAND_PATH), "")
