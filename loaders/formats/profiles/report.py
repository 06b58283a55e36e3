"""Parse a batch of reports. The sections that have the same columns are parsed together."""

import math
import re
from bisect import bisect_left
from collections import defaultdict
from collections.abc import Iterator, Sequence

import polars as pl

from perfdive.loaders.formats.parsing.source import Source
from perfdive.loaders.formats.profiles.batches import collect_by_source, read_batch_lines, split_frame
from perfdive.loaders.formats.profiles.report_costs import MIN_COMPLETE_SHARE, add_tables, parse_number
from perfdive.loaders.formats.profiles.report_runs import ParsedSection, assign_runs
from perfdive.loaders.formats.profiles.report_sections import (
    HEADING,
    MARKER,
    ReportSection,
    find_sections,
    guess_columns,
    read_rows,
)
from perfdive.loaders.formats.profiles.validation import MAX_LOST_SHARE
from perfdive.model import Dataset, Notice

# Call graph lines: indented deeper than any row, drawn as a tree, or in the folded style.
_CALL_GRAPH = r"^(?: *$| *(?:\||--[-0-9 ])| {10}[^%]*$| *[0-9]+[.,][0-9]+%(?: [^ ]+(?: [^ \[][^ ]*)*)? *$)"
_INDENTED_ROW = rf"^ {{10}}[^|]*{MARKER}|^ +[0-9]+  "  # a right-aligned first column, such as Period
_LOST_SAMPLES = re.compile(r"Total Lost Samples: (\d{1,18})")

type _NumberedLines = list[tuple[int, str]]


def read_reports(sources: Sequence[Source]) -> list[Dataset]:
    text = pl.col("text")
    lines = read_batch_lines(sources).with_columns(is_heading=text.str.contains(HEADING))
    headings = _list_lines(lines.filter("is_heading"))
    sections_by_source = [find_sections(source, headings[index]) for index, source in enumerate(sources)]
    sections = [section for each in sections_by_source for section in each]
    starts = [index << 32 | section.line for index, each in enumerate(sections_by_source) for section in each]
    position = pl.col("source").cast(pl.Int64) * 2**32 + pl.col("line")
    body = lines.filter(
        ~pl.col("is_heading"), ~text.str.contains(_CALL_GRAPH) | text.str.contains(_INDENTED_ROW)
    ).with_columns(section=pl.lit(pl.Series(starts)).search_sorted(position, side="right") - 1)

    indexes_by_layout = defaultdict(list)
    for index, section_lines in split_frame(body, body["section"]).items():
        section = sections[index]
        has_heading = bool(section.columns)
        section.columns = section.columns or guess_columns(section_lines["text"])
        layout = section.separator, len(section.events), *section.columns
        indexes_by_layout[has_heading, layout].append(index)
    unparsed_lines = [body.clear()]
    for (has_heading, _), indexes in indexes_by_layout.items():
        cells = read_rows(sections[indexes[0]], body.filter(pl.col("section").is_in(indexes)))
        if not has_heading:
            _check_guessed_shares(sections, cells)
        unparsed_lines.append(cells.filter(pl.col("row").is_null()).select(body.columns))
        _report_unparsed_lines(sections, unparsed_lines[-1])
        rows = _drop_truncated_rows(sections, indexes, cells.filter(pl.col("row").is_not_null()))
        if not rows.is_empty():
            add_tables(sections, rows)
    other_lines = _list_lines(pl.concat(unparsed_lines))
    return [
        _create_dataset(source, sections_by_source[index], headings[index], other_lines[index])
        for index, source in enumerate(sources)
    ]


def _list_lines(lines: pl.DataFrame) -> dict[int, _NumberedLines]:
    return collect_by_source(zip(lines["source"].to_list(), lines.select("line", "text").rows(), strict=True))


def _count_lines(source: Source) -> int:
    return source.data.count(b"\n") + (not source.data.endswith(b"\n"))


def _check_guessed_shares(sections: Sequence[ReportSection], cells: pl.DataFrame) -> None:
    if "children0" in cells.columns:
        inconsistent = cells.filter(parse_number("children0") < parse_number("share0"))
        for index, line in inconsistent.select("section", "line").head(1).rows():
            cause = "the two percentages are not Children and Self; include the report's column heading"
            raise sections[index].source.create_error(cause, line)


def _report_unparsed_lines(sections: Sequence[ReportSection], lines: pl.DataFrame) -> None:
    line = pl.col("line")
    malformed = line.filter(pl.col("text").str.contains(f"{MARKER}|^ *[0-9]+[.,][0-9]+%"))
    summaries = lines.group_by("section").agg(
        pl.len(), line.first(), malformed_count=malformed.len(), malformed_line=malformed.first()
    )
    for index, count, first_line, malformed_count, malformed_line in summaries.rows():
        section = sections[index]
        if malformed_count:
            cause = f"skipped rows that do not match the columns: {malformed_count:,}"
            section.notices.append(section.source.create_warning(cause, malformed_line))
        else:
            text = f"skipped lines that are not part of the report: {count:,}"
            section.notices.append(Notice(section.source.name, text, first_line, "skipped"))


def _drop_truncated_rows(
    sections: Sequence[ReportSection], indexes: list[int], rows: pl.DataFrame
) -> pl.DataFrame:
    """Handle a missing final newline: the file is truncated unless its last rows sum to the total."""
    for index in indexes:
        section, source = sections[index], sections[index].source
        if not section.is_unterminated:
            continue
        own_rows, last_line = rows.filter(section=index), _count_lines(source)
        column, total = ("share0", 100) if "share0" in rows else ("period0", section.total or math.inf)
        if (
            column in rows
            and own_rows.select(parse_number(column).sum()).item() >= total * MIN_COMPLETE_SHARE
        ):
            section.is_unterminated = False
            if last_line in own_rows["line"]:
                message = "the last line has no newline; its name is assumed to be complete"
                section.notices.append(Notice(source.name, message, last_line, "assumed"))
        else:
            rows = rows.remove(section=index, line=last_line)
    return rows


def _create_dataset(
    source: Source, sections: list[ReportSection], headings: _NumberedLines, other_lines: _NumberedLines
) -> Dataset:
    lines = sorted(headings + other_lines)
    parsed_sections, start = [], 0
    for section in sections:
        if section.tables:
            end = bisect_left(lines, (section.line or section.first_row, ""))
            parsed_sections.append(ParsedSection([text for _, text in lines[start:end]], section.tables))
            start = bisect_left(lines, (section.last_row, ""))
    if not parsed_sections:
        raise source.create_error("the report has no rows: it is empty or truncated", _count_lines(source))
    notices = [notice for section in sections for notice in section.notices]
    if sections[-1].is_unterminated:
        notices.insert(0, source.create_warning("the file is truncated", _count_lines(source)))
    return assign_runs(source, parsed_sections, [*notices, *_report_lost_samples(source, headings, sections)])


def _report_lost_samples(
    source: Source, headings: _NumberedLines, sections: list[ReportSection]
) -> Iterator[Notice]:
    if lost_count := sum(map(int, _LOST_SAMPLES.findall("\n".join(text for _, text in headings)))):
        message = f"perf lost {lost_count} samples, so costs are too low; record with a larger --mmap-pages"
        is_significant = lost_count > MAX_LOST_SHARE * sum(section.samples or 0 for section in sections)
        yield Notice(source.name, message, kind="damaged" if is_significant else "note")
