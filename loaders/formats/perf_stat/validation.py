"""Report the malformed rows and truncated blocks of `perf stat` output."""

import re

from perfdive.loaders.formats.parsing.source import Source
from perfdive.loaders.formats.perf_stat.blocks import NumberedLines, StatBlock
from perfdive.loaders.formats.perf_stat.markers import DATE_PREFIX
from perfdive.loaders.formats.perf_stat.metrics import parse_comment_metric
from perfdive.loaders.formats.perf_stat.syntax import Syntax
from perfdive.model import Notice

_INTERVAL_START_PATTERN = r"\s*+\d++\.\d{9}\b"
_COMPLETE_FOOTER_PATTERN = r"seconds +(?:time elapsed|user|sys)"
ROW_START_PATTERN = r"\s*(?:[\d{,]|<n|CPU\d|[SN]\d|Perf)"


def drop_truncated_row(
    source: Source, blocks: list[StatBlock], lines: NumberedLines, syntax: Syntax
) -> Notice | None:
    """Remove the incomplete fields of an unterminated last line from `blocks`, and return a warning.

    perf terminates every line, but a complete paste may also lack its final newline.
    """
    block = blocks[-1]
    if block.date and not (block.rows or block.footers or block.other_lines):
        ends_with_date = source.data.rstrip().rpartition(b"\n")[2].startswith(DATE_PREFIX.encode())
        if ends_with_date:
            return source.create_warning("no counters follow this date", block.first_line)
        return None
    last_line = source.data[source.data.rfind(b"\n") + 1 :].decode(errors="replace")
    if last_line.rstrip()[-1:] in ("", "}", "]"):
        return None
    warning = source.create_warning("the file is truncated in this line", source.data.count(b"\n") + 1)
    if syntax.kind == "json" and last_line.lstrip().startswith("{"):
        return warning
    if not lines or lines[-1][1] != last_line:
        return None
    row = syntax.parse_fields(last_line)
    if row and block.rows:
        metric = parse_comment_metric(row.get("comment", ""), "")
        if block.command is not None and not block.footers:
            block.rows.pop()
            return warning
        if metric and "_" not in row["comment"]:
            block.rows[-1].pop("comment", None)  # such as the "CPU" of "CPUs utilized"
            return warning
    if row or re.search(_COMPLETE_FOOTER_PATTERN, last_line) or not re.match(ROW_START_PATTERN, last_line):
        return None
    return warning


def create_parse_warnings(
    source: Source, blocks: list[StatBlock], syntax: Syntax, first_interval_line: int | None
) -> list[Notice]:
    notices = []
    for block in blocks:
        expects_rows = block.rows and (block.command is not None or syntax.kind != "text")
        start = 1 if expects_rows else first_interval_line
        malformed_lines = [
            line_number
            for line_number, line in block.other_lines
            if start and line_number >= start and _is_malformed_row(line_number, line, block, syntax)
        ]
        if malformed_lines:
            suffix = f", and {len(malformed_lines) - 1:,} more" if len(malformed_lines) > 1 else ""
            notices.append(source.create_warning(f"malformed row{suffix}", malformed_lines[0]))
        if block.command is not None and "elapsed" not in block.footers:
            text = "this block has no elapsed time, so it may be truncated"
            notices.append(
                Notice(source.name, text, block.first_line, "damaged" if block is blocks[-1] else "note")
            )
    if _has_truncated_last_block(blocks):
        notices.append(source.create_warning("the last block is truncated", blocks[-1].first_line))
    return notices


def _has_truncated_last_block(blocks: list[StatBlock]) -> bool:
    """Return whether a last block without a footer has only the first counters of all the others."""
    if len(blocks) < 3 or blocks[-1].footers or blocks[-1].command is not None:
        return False
    key_lists = [block.get_counter_keys() for block in blocks if block.rows]
    if len(key_lists) < 3:
        return False
    expected, *others, last = key_lists
    return all(keys == expected for keys in others) and last != expected and last == expected[: len(last)]


def _is_malformed_row(line_number: int, line: str, block: StatBlock, syntax: Syntax) -> bool:
    if syntax.kind == "json":
        return '"counter-value"' in line or '"event"' in line
    if re.match(_INTERVAL_START_PATTERN, line):
        return True
    if block.footers and line_number > block.last_line:
        return False
    has_row_start = bool(re.match(r"\s*(?:\d|<not |CPU\d)", line))
    if syntax.kind == "text":
        return has_row_start and block.command is not None
    delimiter = re.escape(syntax.separator)
    has_row_start = has_row_start and " " not in line.strip().partition(syntax.separator)[0]
    has_row_end = re.search(rf"{delimiter}\d++{delimiter}\d++[.,]\d\d{delimiter}", line)
    return line.count(syntax.separator) >= 4 and bool(has_row_start or has_row_end)
