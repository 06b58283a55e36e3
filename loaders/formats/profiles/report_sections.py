"""The layout of a report: a section for each event or group, with its totals, columns and rows."""

import re
from collections.abc import Iterable
from dataclasses import dataclass, field

import polars as pl

from perfdive.loaders.formats.parsing.source import Source
from perfdive.loaders.formats.profiles.names import normalize_events
from perfdive.model import Notice, SymbolTable

_TITLES = r"(?:Overhead|Latency|Children|Self|Samples|Period|Command|Shared Object|Symbol)"
HEADING = (
    rf"^(?: *#|(?:Cmdline|Arch|Event|Samples|Event count|Time in ns|Error Callchains): | *{_TITLES}[ ,])"
)
MARKER = r"\[[.kguH]\] "

_EVENTS = re.compile(r"Samples: (\d+)([KMG]?) +of events? '([^']*)'|Events: (\d+)([KMG]?) +(\S+)")
_SIMPLEPERF_EVENT = re.compile(r"Event: (\S+)")
_SAMPLES = re.compile(r"Samples: (\d{1,18})$")
_TOTAL = re.compile(r"(?:Event count(?: \(approx\.\))?|Time in ns): (\d{1,20})(?!\d)")
_SEPARATOR = r"[^\w\s:/]|\t"
_COLUMNS = re.compile(rf"(?:^|  |({_SEPARATOR}) *){_TITLES}(?: *({_SEPARATOR})|  |$)")
_HEADERLESS = re.compile(r"[ +-]*\d+[.,]\d+% +(\d+[.,]\d+% +)?(\d+  +)?(.*?)\[[.k]\] ")
_MULTIPLIERS = {"": 1, "K": 10**3, "M": 10**6, "G": 10**9}

# Columns with one number for each event of a group.
_NUMERIC_COLUMNS = {
    "Overhead": "share",
    "Self": "share",
    "Children": "children",
    "Samples": "samples",
    "Sample": "samples",
    "Period": "period",
    "EventCount": "period",
    "SelfEventCount": "period",
}
# Percentages of something other than the event count.
_IGNORED_SHARE_COLUMNS = ("Latency", "sys", "usr", "guest sys", "guest usr")
_NAME_COLUMNS = {"Shared Object": "binary", "Symbol": "symbol"}


@dataclass
class ReportSection:
    source: Source
    line: int
    events: list[str] = field(default_factory=list)
    samples: int | None = None  # rounded down, as in "36K"
    total: int | None = None
    columns: list[str] = field(default_factory=list)
    separator: str | None = None
    binary: str = ""  # set when a filter selects one binary, whose column perf then omits
    is_unterminated: bool = False  # it ends the file without a newline, and is not known to be complete
    # The results of parsing its rows:
    first_row: int = 0
    last_row: int = 0
    tables: list[SymbolTable] = field(default_factory=list)
    notices: list[Notice] = field(default_factory=list)

    def get_event_name(self, index: int) -> str:
        return self.events[index] if self.events else "overhead"


def find_sections(source: Source, headings: Iterable[tuple[int, str]]) -> list[ReportSection]:
    """Return the sections that the numbered lines `headings` start, after one for the preceding lines."""
    sections = [ReportSection(source, 0)]
    binary = ""
    for line, heading in headings:
        text = heading.lstrip("# ").rstrip()
        if match := _EVENTS.match(text[:2000]):
            count, suffix, names = match.groups()[:3] if match[1] else match.groups()[3:]
            samples = int(count[:18]) * _MULTIPLIERS[suffix]
            sections.append(ReportSection(source, line, _split_event_group(names), samples, binary=binary))
        elif match := _SIMPLEPERF_EVENT.match(text):
            sections.append(ReportSection(source, line, [match[1]]))
        elif match := _SAMPLES.match(text):
            sections[-1].samples = int(match[1])
        elif text.startswith("dso: "):
            binary = text.removeprefix("dso: ")
        elif ": " not in text and (match := _COLUMNS.search(text[:2000])):
            separator = sections[-1].separator = match[1] or match[2]
            titles = text.split(separator) if separator else re.split(r"  +", text)
            sections[-1].columns = [title.strip() for title in titles]
        if match := _TOTAL.search(text):
            sections[-1].total = int(match[1])
    sections[-1].is_unterminated = not source.data.endswith((b"\n", b")\n#"))
    names = normalize_events(event for section in sections for event in section.events)
    for section in sections:
        section.events = [names[event] for event in section.events]
    return sections


def _split_event_group(names: str) -> list[str]:
    members = names.partition("{ ")[2].removesuffix(" }")
    return (members or names).split(", ")


def guess_columns(rows: pl.Series) -> list[str]:
    """Infer the columns of `rows` that have no heading, assuming perf's default order."""
    for row in rows.head(20):
        if match := _HEADERLESS.match(row[:400]):
            shares = ["Children", "Self"] if match[1] else ["Overhead"]
            name_count = len(re.split(r"  +", match[3].strip())) if match[3].strip() else 0
            names = [*["Command"] * (name_count - 1), "Shared Object"] if name_count else []
            return [*shares, *(["Samples"] if match[2] else []), *names, "Symbol"]
    return []


def read_rows(section: ReportSection, lines: pl.DataFrame) -> pl.DataFrame:
    """Add the cells of `lines`: `binary`, `symbol`, `marker`, and numbers such as `share0` for event 0.

    `row` is null on a line that does not match the columns.
    """
    if not section.columns:
        return lines.with_columns(row=None)
    _check_columns(section)
    cells = lines.with_columns(pl.col("text").str.extract_groups(_build_row_pattern(section)).struct.unnest())
    if section.separator == "," and "symbol" in cells.columns:
        # perf replaces the separator with a dot in names; no symbol has a dot before a space.
        # simpleperf quotes the name.
        symbol = pl.col("symbol").str.replace_all(". ", ", ", literal=True).str.strip_chars('"')
        cells = cells.with_columns(symbol)
    return cells


def _check_columns(section: ReportSection) -> None:
    source, columns, line = section.source, set(section.columns), section.line or None
    if any(" / " in title for title in columns):
        raise source.create_error("a hierarchical report cannot be read; omit --hierarchy", line)
    if not columns & _NAME_COLUMNS.keys():
        raise source.create_error(
            "the report has no Symbol or Shared Object column; use --sort dso,symbol", line
        )
    if not any(_NUMERIC_COLUMNS.get(title) in ("share", "period") for title in columns):
        raise source.create_error("the report has no Overhead or Self column; use --no-children", line)
    if len(section.columns) * max(len(section.events), 1) > 500:
        raise source.create_error("the report has too many columns", line)


def _build_row_pattern(section: ReportSection) -> str:
    """Match cells by delimiter, not by the ruler: old versions right-align names, and long ones overflow."""
    pattern, previous, used_names = "^[ +-]*(?<row>)", "", set()
    for title in section.columns:
        name = _NUMERIC_COLUMNS.get(title) or _NAME_COLUMNS.get(title) or "other"
        name = "other" if name in used_names else name
        used_names.add(name)
        name = "ignored_share" if title in _IGNORED_SHARE_COLUMNS else name
        if not previous:
            delimiter = ""
        elif section.separator:
            delimiter = rf" *\x{{{ord(section.separator):x}}} *"
        else:
            delimiter = "  +" if previous in ("other", *_NAME_COLUMNS.values()) else " +"
        pattern += _build_cell_pattern(name, delimiter, section)
        previous = name
    return pattern + " *$"


def _build_cell_pattern(name: str, delimiter: str, section: ReportSection) -> str:
    if name == "symbol":
        marker_delimiter = delimiter if section.separator else delimiter.replace("  ", " ")
        return rf"(?:{marker_delimiter}(?<marker>{MARKER}) *|{delimiter})(?<symbol>[^ |].*?)"
    if name == "binary":
        # With -v, an address and the kind of symbol table follow.
        return delimiter + r"(?<binary>[^ |].*?)(?: +0x[0-9a-f]+ +[^ ])?"
    if name == "other":
        return delimiter + "[^ |].*?"
    if name == "ignored_share":
        return delimiter + " +".join(["(?:[0-9]+[.,][0-9]+%?|N/A)"] * (len(section.events) or 1))
    # simpleperf --raw-period prints periods in place of percentages.
    number = "[0-9]+[.,][0-9]+%?|[0-9]+|N/A" if name in ("share", "children") else "[0-9]+"
    return delimiter + " +".join(
        f"(?<{name}{event_index}>{number})" for event_index in range(len(section.events) or 1)
    )
