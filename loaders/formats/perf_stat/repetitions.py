"""Parse the output of each `perf stat` invocation in a source, in every syntax that the source has."""

import re
from bisect import bisect
from dataclasses import replace
from typing import NamedTuple

import polars as pl

from perfdive.frames import Columns, concat_columns, convert_to_columns
from perfdive.loaders.formats.parsing.source import Source
from perfdive.loaders.formats.perf_stat.blocks import NumberedLines, StatBlock, find_blocks
from perfdive.loaders.formats.perf_stat.detection import detect_other_syntax, detect_primary_syntax
from perfdive.loaders.formats.perf_stat.markers import DATE_PREFIX
from perfdive.loaders.formats.perf_stat.spreadsheet import restore_csv
from perfdive.loaders.formats.perf_stat.syntax import JSON_SYNTAX, Syntax
from perfdive.loaders.formats.perf_stat.totals import Row, build_totals
from perfdive.loaders.formats.perf_stat.validation import create_parse_warnings, drop_truncated_row
from perfdive.model import TRUNCATED_TOTAL_NOTE, Notice
lazy from perfdive.loaders.formats.perf_stat.intervals import build_interval_rows, partition_lines
lazy from perfdive.loaders.formats.perf_stat.metric_only import iterate_metric_rows

_TIMESTAMP_PATTERN = re.compile(rb" *+\d++\.\d{9}(?! seconds| \+-)")
_INTERVAL_PATTERN = re.compile(b"\n" + _TIMESTAMP_PATTERN.pattern)


class Repetition(NamedTuple):
    block: StatBlock
    columns: Columns
    has_intervals: bool = False  # its interval rows have its first line in `block_line`


class ParsedOutput(NamedTuple):
    repetitions: list[Repetition]  # in file order
    interval_frames: list[pl.DataFrame]
    lines: NumberedLines  # all but the interval rows
    notices: list[Notice]


class _Scan(NamedTuple):
    source: Source
    syntaxes: list[Syntax]  # all that were tried; the last one found `blocks`
    lines: NumberedLines
    blocks: list[StatBlock]
    intervals: pl.DataFrame | None


def parse_output(source: Source) -> ParsedOutput:
    return _parse_scan(_scan_restored_source(source))


def _scan_restored_source(source: Source) -> _Scan:
    """A spreadsheet has not altered a source whose every line is a row of CSV or JSON."""
    scan = _scan_primary_syntax(source)
    if scan.syntaxes[0].kind != "text" and not any(block.other_lines for block in scan.blocks):
        return scan
    return scan if (restored := restore_csv(source)) is source else _scan_primary_syntax(restored)


def _scan_primary_syntax(source: Source) -> _Scan:
    syntax = detect_primary_syntax(source)
    if syntax is JSON_SYNTAX and re.match(rb"\s*(\[|\{\n)", source.data):
        source = _convert_to_json_lines(source)
    return _scan_source(source, [syntax])


def _scan_source(source: Source, syntaxes: list[Syntax]) -> _Scan:
    syntax, intervals = syntaxes[-1], None
    if has_interval_rows(source.data, syntax):
        interval_fields, lines = partition_lines(source, syntax)
        intervals = None if interval_fields.is_empty() else interval_fields
    else:
        lines = list(enumerate(source.text.split("\n"), 1))
    return _Scan(source, syntaxes, lines, find_blocks(lines, syntax), intervals)


def _parse_scan(scan: _Scan) -> ParsedOutput:
    """Parse the blocks of `scan`, and its remaining rows in any syntax not yet tried."""
    source, syntaxes, lines, blocks, intervals = scan
    other_lines = [line for block in blocks for line in block.other_lines]
    other_syntax = detect_other_syntax([line for _, line in other_lines], syntaxes) if other_lines else None
    if other_syntax is None:
        return _parse_blocks(source, syntaxes[-1], lines, blocks, intervals)

    extracted = _extract_rows(lines, other_lines, other_syntax)
    extracted_text = "\n".join(extracted.get(number, "") for number in range(1, source.data.count(b"\n") + 2))
    second = _parse_scan(_scan_source(Source(source.name, extracted_text.encode()), [other_syntax]))
    remaining_text = "\n".join(
        "" if number in extracted else line for number, line in enumerate(source.text.split("\n"), 1)
    )
    first = _parse_scan(_scan_source(Source(source.name, remaining_text.encode()), [other_syntax, *syntaxes]))
    return ParsedOutput(
        sorted(first.repetitions + second.repetitions, key=lambda repetition: repetition.block.first_line),
        first.interval_frames + second.interval_frames,
        first.lines,
        first.notices + second.notices,
    )


def has_interval_rows(data: bytes, syntax: Syntax) -> bool:
    if syntax.kind == "json":
        return b'"interval"' in data
    return bool(_TIMESTAMP_PATTERN.match(data) or _INTERVAL_PATTERN.search(data))


def _extract_rows(lines: NumberedLines, other_lines: NumberedLines, syntax: Syntax) -> dict[int, str]:
    """Return those of `other_lines` that are rows in `syntax`, and the dates that precede them."""
    rows = {number: line for number, line in other_lines if syntax.parse_fields(line)}
    date = None
    for number, line in lines:
        if line.startswith(DATE_PREFIX):
            date = {number: line}
        elif line.strip() and not line.startswith("#"):
            if date and number in rows:
                rows |= date
            date = None
    return rows


def _parse_blocks(
    source: Source,
    syntax: Syntax,
    lines: NumberedLines,
    blocks: list[StatBlock],
    intervals: pl.DataFrame | None,
) -> ParsedOutput:
    truncation_warning = drop_truncated_row(source, blocks, lines, syntax)
    notices: list[Notice] = []
    if intervals is not None:
        date_lines = [block.date[0] for block in blocks if block.date]
        intervals, notices = build_interval_rows(source, intervals, date_lines)
        if notices or truncation_warning:
            is_last_series = pl.col("block_line") == intervals["block_line"].max()
            intervals = intervals.with_columns(
                note=pl.when(is_last_series).then(pl.lit(TRUNCATED_TOTAL_NOTE))
            )
        repetitions = _pair_series_with_summaries(blocks, intervals, lines, syntax)
    elif any(block.rows for block in blocks):
        repetitions = _create_repetitions(blocks, syntax)
    else:
        repetitions, notices = _parse_metric_only(source, blocks, lines, syntax)
    notices += create_parse_warnings(
        source, blocks, syntax, None if intervals is None else intervals["line"][0]
    )
    if truncation_warning and not any(notice.kind == "damaged" for notice in notices):
        notices.append(truncation_warning)
    repetitions = [each for each in repetitions if each.columns.get("value") or each.has_intervals]
    repetitions.sort(key=lambda repetition: repetition.block.first_line)
    return ParsedOutput(repetitions, [] if intervals is None else [intervals], lines, notices)


def _create_repetitions(blocks: list[StatBlock], syntax: Syntax) -> list[Repetition]:
    return list(map(Repetition, blocks, build_totals(blocks, syntax), strict=True))


def _convert_to_json_lines(source: Source) -> Source:
    """Put each object on one line. `jq` spreads an object over several lines, or puts all on one."""

    def join_object(match: re.Match[bytes]) -> bytes:
        return match[0].replace(b"\n", b" ") + b"\n" * max(match[0].count(b"\n"), 1)

    return Source(source.name, re.sub(rb"\{[^{}]*\}", join_object, source.data))


def _pair_series_with_summaries(
    blocks: list[StatBlock], intervals: pl.DataFrame, lines: NumberedLines, syntax: Syntax
) -> list[Repetition]:
    """A block directly after intervals is their `--summary`, which adds only its command and time."""
    series_bounds = intervals.group_by("block_line").agg(pl.col("line").max())
    nonblank_lines = [number for number, line in lines if line.strip()]
    blocks_by_line = {block.first_line: block for block in blocks if block.rows or block.footers}
    dates = [block.date for block in blocks if block.date]
    repetitions = []
    for first_line, last_line in sorted(series_bounds.rows(), reverse=True):  # the nearest has the summary
        date_index = bisect(dates, (first_line, ""))
        block = StatBlock(first_line, last_line, date=dates[date_index - 1] if date_index else None)
        next_index, columns = bisect(nonblank_lines, last_line), {}
        if next_index < len(nonblank_lines) and (
            summary := blocks_by_line.pop(nonblank_lines[next_index], None)
        ):
            block = replace(block, command=summary.command, last_line=summary.last_line)
            # With intervals, perf prints user and system times that it did not measure.
            footers = {name: footer for name, footer in summary.footers.items() if name == "elapsed"}
            (columns,) = build_totals([replace(summary, rows=[], footers=footers, run_count=None)], syntax)
        repetitions.append(Repetition(block, columns, has_intervals=True))
    return repetitions + _create_repetitions(list(blocks_by_line.values()), syntax)


def _parse_metric_only(
    source: Source, blocks: list[StatBlock], lines: NumberedLines, syntax: Syntax
) -> tuple[list[Repetition], list[Notice]]:
    repetitions = [(each, list[Row]()) for each in _create_repetitions(blocks, syntax)]
    first_lines = [block.first_line for block in blocks]
    current_by_block = dict(enumerate(repetitions))
    last_times: dict[tuple[int, str | None], float] = {}
    malformed_lines = []
    for line_number, rows in iterate_metric_rows(lines, syntax):
        if rows is None:
            malformed_lines.append(line_number)
        elif rows:
            index = max(bisect(first_lines, line_number) - 1, 0)
            scope, time = rows[0].get("scope"), rows[0].get("time") or 0.0
            if last_times.get((index, scope), -1.0) >= time:
                current_by_block[index] = (
                    Repetition(StatBlock(line_number, command=blocks[index].command), {}),
                    [],
                )
                repetitions.append(current_by_block[index])
                last_times.clear()
            last_times[index, scope] = time
            (block, _, _), block_rows = current_by_block[index]
            if block.command is None and not block.last_line:
                block.first_line = line_number
            block.last_line = max(block.last_line, line_number)
            block_rows.extend(rows)
    text = "these values do not match the metric names above them"
    return [
        Repetition(block, concat_columns([footers, convert_to_columns(rows)]))
        for (block, footers, _), rows in repetitions
    ], [source.create_warning(text, line_number) for line_number in malformed_lines[:1]]
