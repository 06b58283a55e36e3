"""Find the blocks of totals among a source's lines. A block is the output of one `perf stat`."""

import re
from collections.abc import Iterable
from dataclasses import dataclass, field
from itertools import pairwise

from perfdive.loaders.formats.parsing.run_labels import is_heading
from perfdive.loaders.formats.perf_stat.markers import DATE_PREFIX, TITLE, is_common_event, is_title
from perfdive.loaders.formats.perf_stat.syntax import (
    DECIMAL_PATTERN,
    Fields,
    Syntax,
    create_field_parser,
    create_span_finder,
    parse_decimal,
)

type NumberedLines = list[tuple[int, str]]
type CounterKey = tuple[str | None, ...]

_FOOTER_PATTERN = re.compile(
    rf"\s*+(?P<seconds>{DECIMAL_PATTERN})\s++(?:\+-\s++(?P<error>{DECIMAL_PATTERN})\s++)?seconds\s++"
    rf"(?:time\s++)?(?P<name>elapsed|user|sys)(?:\s++\(\s*+\+-\s*+(?P<stderr_percent>{DECIMAL_PATTERN})%)?"
)
find_footer_spans = create_span_finder(_FOOTER_PATTERN)
_parse_footer = create_field_parser(find_footer_spans)
_TITLE_END_PATTERN = re.compile(r"(?:'\)?| \((\d{1,9}) runs?\)):\s*$")
_MAX_TITLE_LINES = 200
_MAX_EVENT_GROUPS = 16  # that share an event within one block


@dataclass(slots=True)
class StatBlock:
    first_line: int  # of its title or first row
    last_line: int = 0  # of its last row or footer
    command: str | None = None  # None if it has no title
    run_count: int | None = None  # of -r
    date: tuple[int, str] | None = None  # the line number and text of "# started on"
    rows: list[Fields] = field(default_factory=list)
    row_lines: list[int] = field(default_factory=list)
    footers: dict[str, Fields] = field(default_factory=dict)
    elapsed_times: list[str] = field(default_factory=list)  # of each run, from --table
    other_lines: NumberedLines = field(default_factory=list)  # neither rows nor footers

    def get_counter_keys(self) -> list[CounterKey]:
        return [
            (row.get("id") or row.get("cpu"), row.get("cgroup"), row["event"])
            for row in self.rows
            if "event" in row
        ]


class _BlockScanner:
    def __init__(self, syntax: Syntax) -> None:
        self.syntax = syntax
        self.blocks = [StatBlock(1)]
        self.prefix_width = 0  # of the text that a log puts before each line of the current block
        self.title_lines: list[str] | None = None  # set while a multi-line title is incomplete
        self.follows_heading = False

    def scan_lines(self, lines: Iterable[tuple[int, str]]) -> None:
        for line_number, line in lines:
            if not line:
                continue
            if line.startswith(DATE_PREFIX):
                date = line_number, line.removeprefix(DATE_PREFIX).strip()
                self._append_block(StatBlock(line_number, date=date))
                self.prefix_width, self.title_lines = 0, None
            elif TITLE in line and is_title(line):
                self._open_block(line_number, line)
            elif self.title_lines is not None:
                self._extend_title(line)
            elif line := line[self.prefix_width :]:
                self._scan_body(line_number, line)

    def _append_block(self, block: StatBlock) -> None:
        previous = self.blocks[-1]
        if previous.command is None and not (
            previous.rows or previous.footers or previous.date or previous.other_lines
        ):
            self.blocks.pop()
        self.blocks.append(block)

    def _open_block(self, line_number: int, line: str) -> None:
        prefix, _, target = line.partition(TITLE)
        block, previous = StatBlock(line_number, line_number, ""), self.blocks[-1]
        if previous.command is None and not previous.rows and not previous.footers:
            block.date, previous.date = previous.date, None
        self._append_block(block)
        self.prefix_width = len(prefix.rstrip())
        self.title_lines = []
        self._extend_title(target)

    def _extend_title(self, line: str) -> None:
        assert self.title_lines is not None
        self.title_lines.append(line)
        if title := parse_title(self.title_lines):
            self.blocks[-1].command, self.blocks[-1].run_count = title
            self.title_lines = None

    def _scan_body(self, line_number: int, line: str) -> None:
        block = self.blocks[-1]
        is_inside_title = block.command is not None and not block.footers
        if "seconds" in line and (footer := _parse_footer(line)):
            if block.footers.setdefault(footer["name"], footer) is footer:
                block.last_line = line_number
        elif (row := self.syntax.parse_fields(line)) and "time" not in row:
            if not is_inside_title:
                if self.syntax.kind == "text" and _is_prose(row):
                    return
                block = self._select_untitled_block(line_number)
            block.rows.append(row)
            block.row_lines.append(line_number)
            block.last_line, self.follows_heading = line_number, False
        elif block.run_count and (table_row := re.match(rf"\s*({DECIMAL_PATTERN}) \([-+]", line)):
            block.elapsed_times.append(table_row[1])
        else:
            block.other_lines.append((line_number, line))
            # In text, a comment among the rows is an annotation; the footer ends the block.
            self.follows_heading |= self.syntax.kind != "text" and is_heading(line)

    def _select_untitled_block(self, line_number: int) -> StatBlock:
        """Return the block of a row that no title precedes."""
        block = self.blocks[-1]
        if block.footers or (block.rows and self.follows_heading):
            block = StatBlock(line_number)
            self.blocks.append(block)
        elif not block.rows and block.command is None:
            block.first_line = line_number
        return block


def parse_title(lines: list[str]) -> tuple[str, int | None] | None:
    """Return the command and run count in the `lines` after `TITLE`, or None if they continue."""
    title_end = _TITLE_END_PATTERN.search(lines[-1])
    target, run_count = " ".join(map(str.strip, lines)).rstrip(":"), None
    # A paste may lack the colon, so only an unclosed quote continues the title.
    if not title_end and target.startswith("'") and target.count("'") == 1 and len(lines) < _MAX_TITLE_LINES:
        return None
    if title_end and title_end[1]:
        run_count, target = int(title_end[1]), target.rpartition(" (")[0]
    return target[1:].removesuffix("'") if target.startswith("'") else target.replace("'", ""), run_count


def find_blocks(lines: Iterable[tuple[int, str]], syntax: Syntax) -> list[StatBlock]:
    scanner = _BlockScanner(syntax)
    scanner.scan_lines(lines)
    blocks = [part for block in scanner.blocks for part in _split_block(block)]
    untitled = [block for block in blocks if block.command is None]
    has_titles = len(untitled) < len(blocks)
    for block in untitled if syntax.kind == "text" else ():
        if "elapsed" in block.footers:
            continue
        if has_titles or not any(is_common_event(row.get("event", "")) for row in block.rows):
            block.rows.clear()  # program output
            block.footers.clear()
    return blocks


def _is_prose(row: Fields) -> bool:
    """Return whether `row` may be program output such as "20 tests passed"."""
    event = row.get("event", "-")
    if row.keys() & {"metric_value", "running_percent", "stderr_percent"} or row.get("value", "<")[0] == "<":
        return False
    if event.rstrip(".,!").isalpha():
        return not is_common_event(event) and event not in ("cs", "migrations", "slots")
    return "cgroup" in row and not is_common_event(event)


def _split_block(block: StatBlock) -> list[StatBlock]:
    """Split consecutive rows without a title into the outputs of separate invocations."""
    if block.command is not None or len(starts := _find_invocation_starts(block)) < 2:
        return [block]
    row_indices = [index for index, row in enumerate(block.rows) if "event" in row]
    bounds = [0, *(row_indices[start] for start in starts[1:]), len(block.rows)]
    parts = [
        StatBlock(block.row_lines[start], block.row_lines[end - 1], rows=block.rows[start:end])
        for start, end in pairwise(bounds)
    ]
    parts[0].date, parts[0].other_lines = block.date, block.other_lines
    parts[-1].footers, parts[-1].last_line = block.footers, block.last_line
    return parts


def _find_invocation_starts(block: StatBlock) -> list[int]:
    """Return the index of each counter that starts an invocation.

    A repeated counter starts one, except that event groups repeat a counter within an invocation.
    The evidence for groups is multiplexing, or a date or footer that delimits the rows.
    """
    keys = block.get_counter_keys()
    if len(set(keys)) == len(keys):
        return [0]
    starts, seen_keys = [0], set[CounterKey]()
    for index, key in enumerate(keys):
        if key in seen_keys:
            starts.append(index)
            seen_keys.clear()
        seen_keys.add(key)
    for period in [index for index, key in enumerate(keys) if key == keys[0]][1:_MAX_EVENT_GROUPS]:
        if len(keys) - period >= min(period, 2) and keys[period:] == keys[:-period]:
            return list(range(0, len(keys), period))
    is_multiplexed = any(0 < parse_decimal(row.get("running_percent", "0")) < 100 for row in block.rows)
    has_text_between = any(block.first_line < number < block.row_lines[-1] for number, _ in block.other_lines)
    has_groups = is_multiplexed and not has_text_between and len(starts) < _MAX_EVENT_GROUPS
    return [0] if block.date or block.footers or has_groups else starts
