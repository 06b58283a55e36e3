"""Android's `simpleperf stat`, as text or with `--csv`.

With `--interval` it prints a block for each interval, which holds the totals so far or, with
`--interval-only-values`, that interval's counts. Only the values distinguish these from repeated runs.
"""

import re
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import pairwise

from perfdive.loaders.formats.parsing import harness
from perfdive.loaders.formats.parsing.harness import MeasurementRow
from perfdive.loaders.formats.parsing.source import Source, SourcePrefix, find_marker
from perfdive.model import COMMAND_PATH, Dataset, Notice
lazy from perfdive.loaders.formats.parsing.run_labels import (
    BlockContext,
    assign_run_names,
    is_heading,
    measure_duration,
)

_TITLE = "Performance counter statistics"
_HEADER_PATTERN = r"#.* event_name +# count / runtime"
_FOOTER_PATTERN = r"\s*Total test time[:,] ?(\d+\.\d+)[ ,]seconds"
_COUNT_PATTERN = r"(?P<count>\d++(?:\.\d++)?\(ms\)|\d[\d,]*+)"
_TEXT_ROW_PATTERN = (
    r"\s*+(?:(?P<thread>\S.{0,63}?)\s++\d++\s++(?P<tid>\d++)\s++)??(?:(?P<cpu>\d++)\s++)??"
    rf"{_COUNT_PATTERN}\s++(?P<event>[A-Za-z]\S*+)\s++#(?P<comment>.*)"
)
_CSV_ROW_PATTERN = (
    r"(?:(?P<thread>.{0,64}?),\d++,(?P<tid>\d++),)??(?:(?P<cpu>\d++),)??"
    r"(?P<count>\d++(?:\.\d++\(ms\))?),(?P<event>[A-Za-z][^,\s]*+),(?P<comment>.*,)$"
)


@dataclass
class _CounterBlock:
    line: int
    command: str = ""  # simpleperf's arguments, where a terminal's log shows them
    counters: dict[tuple[str, str | None], MeasurementRow] = field(default_factory=dict)  # by event and scope
    seconds: float | None = None
    is_invocation_start: bool = False  # a command line or a heading precedes it
    preamble: list[str] = field(default_factory=list)  # the text since the previous block


def sniff(prefix: SourcePrefix) -> bool:
    if find_marker(prefix.data, f"{_TITLE}:\n".encode()) >= 0 or f"{_TITLE},\n" in prefix.text:
        return True
    has_keywords = "Total test time" in prefix.text or "# count / runtime" in prefix.text
    return has_keywords and bool(
        re.search(f"^(?:{_FOOTER_PATTERN}| *{_HEADER_PATTERN})", prefix.text, re.MULTILINE)
    )


def load(source: Source) -> Dataset:
    blocks, notices = _parse_blocks(source)
    if not blocks:
        raise source.create_error("simpleperf printed no counters", notices[0].line if notices else None)
    all_series = list(_iterate_series(blocks))
    run_names, run_notices = assign_run_names(source, [_create_context(series) for series in all_series])
    rows, commands = [], {}
    repetition_counts: Counter[str] = Counter()
    for run, series in zip(run_names, all_series, strict=True):
        series_rows = list(series[0].counters.values())
        if len(series) > 1:
            is_cumulative, notice = _classify_intervals(source, series)
            series_rows = _create_interval_rows(series, is_cumulative)
            notices.append(notice)
        if (seconds := series[-1].seconds) is not None:
            series_rows.append({"metric": "elapsed", "unit": "s", "value": seconds, "primary": True})
        for row in series_rows:
            row.update(run=run, repetition=repetition_counts[run])
        rows += series_rows
        repetition_counts[run] += 1
        commands[run] = series[0].command
    if "hardware counter multiplexing" in source.text and "%)" not in source.text:
        text = "counters were multiplexed, so the counts are too low by an unknown factor; count fewer events"
        notices.append(Notice(source.name, text, kind="ambiguous"))
    settings = [
        {"run": run, "path": COMMAND_PATH, "value": text} for run, text in commands.items() if run and text
    ]
    return harness.create_dataset(
        rows, settings, notices + run_notices, commands, runs_are_variants=len(commands) > 1
    )


def _create_context(series: list[_CounterBlock]) -> BlockContext:
    block, seconds = series[0], series[-1].seconds
    sizes = {"elapsed": measure_duration(seconds, has_command=bool(block.command))} if seconds else {}
    return BlockContext(block.line, block.command, block.preamble, sizes)


def _parse_blocks(source: Source) -> tuple[list[_CounterBlock], list[Notice]]:
    blocks, malformed_lines = [_CounterBlock(1)], []
    is_csv = f"{_TITLE}," in source.text or "Total test time," in source.text
    # A thread's name may end in a number, so only the heading shows that no CPU follows its ids.
    lacks_cpu_column = re.search(r" tid +count ", source.text)
    text_pattern = _TEXT_ROW_PATTERN.replace("<cpu>", "<cpu>(?!)") if lacks_cpu_column else _TEXT_ROW_PATTERN
    pattern = re.compile(_CSV_ROW_PATTERN if is_csv else text_pattern)
    has_titles = _TITLE in source.text
    terminated_line_count = source.text.count("\n")  # an unterminated row may lack its percentage
    row_counts: Counter[tuple[int, str, str | None]] = Counter()
    command, preamble, has_invocation = "", list[str](), False
    for line_number, line in enumerate(source.text.split("\n"), 1):
        block = blocks[-1]
        is_outside_block = block.seconds is not None or (has_titles and len(blocks) == 1)
        is_header = " event_name " in line and re.match(f" *{_HEADER_PATTERN}", line)
        if _TITLE in line or (is_header and (is_outside_block or block.counters)):
            is_start = has_invocation or any(map(is_heading, preamble))
            blocks.append(
                _CounterBlock(line_number, command, is_invocation_start=is_start, preamble=preamble)
            )
            preamble, has_invocation = [], False
        elif "simpleperf stat " in line and (invocation := re.search(r"simpleperf stat ([^`]*)$", line)):
            command, has_invocation = invocation[1].strip(), True
            block.command = block.command if block.counters else command
        elif is_outside_block or (not has_titles and not block.counters and not pattern.match(line)):
            if line.strip() and not re.match(r"simpleperf [DIWE] | *#.* event_name ", line):
                (preamble if is_outside_block else block.preamble).append(line)
        elif "Total test time" in line and (footer := re.match(_FOOTER_PATTERN, line)):
            block.seconds = float(footer[1])
        elif line_number <= terminated_line_count and (row := pattern.match(line)):
            counter = _create_counter_row(row)
            # Several rows may be event groups or disjoint sets of CPUs, so they are not combined.
            row_counts[block.line, counter["metric"], counter["scope"]] += 1
            if (count := row_counts[block.line, counter["metric"], counter["scope"]]) > 1:
                counter["metric"] += f" #{count}"
            block.counters[counter["metric"], counter["scope"]] = counter
        elif has_titles and re.match(r"\s*\d[\d,.]*(?:\(ms\))?(?:[ ,]|$)", line):
            malformed_lines.append(line_number)
    notices = [source.create_warning("malformed row", line_number) for line_number in malformed_lines[:1]]
    truncated_blocks = [block for block in blocks[has_titles:] if block.seconds is None]
    notices += [
        source.create_warning("this block is truncated", block.line) for block in truncated_blocks[:1]
    ]
    complete_blocks = [block for block in blocks if block.counters and block.seconds is not None]
    # A truncated block has no time, so it cannot be classified as an interval or a repetition.
    return complete_blocks or [block for block in truncated_blocks if block.counters], notices


def _create_counter_row(row: re.Match[str]) -> MeasurementRow:
    count = row["count"].replace(",", "")
    is_time = count.endswith("(ms)")
    scopes = (row["tid"] and f"{row['thread']}-{row['tid']}", row["cpu"] and f"CPU{row['cpu']}")
    counter: MeasurementRow = {
        "metric": row["event"],
        "unit": "s" if is_time else "",
        "value": float(count.removesuffix("(ms)")) / (1e3 if is_time else 1),
        "scope": " ".join(filter(None, scopes)) or None,
    }
    match = "%)" in row["comment"] and re.search(r"\((\d{1,2})%\)", row["comment"])
    # On one CPU, a fraction below 1 is the time that the thread ran there, and the count is complete.
    if match and not row["cpu"]:
        running_fraction = int(match[1]) / 100
        counter["running_fraction"] = running_fraction
        if running_fraction:  # unlike perf, simpleperf prints the unscaled count
            counter["value"] /= running_fraction
            counter["resolution"] = counter["value"] / int(match[1])
        else:
            counter |= {"value": None, "missing": "not counted"}
    return counter


def _iterate_series(blocks: list[_CounterBlock]) -> Iterator[list[_CounterBlock]]:
    """Group `blocks` into series whose times increase in equal steps. The last step may be shorter."""
    start = 0
    while start < len(blocks):
        step, end = blocks[start].seconds or 0, start + 1
        while end < len(blocks) and not blocks[end].is_invocation_start:
            duration = (blocks[end].seconds or 0) - (blocks[end - 1].seconds or 0)
            if step and 0.8 * step < duration < 1.2 * step:
                end += 1
                continue
            if end > start + 1 and 0 < duration < step:
                end += 1
            break
        yield blocks[start:end]
        start = end


def _classify_intervals(source: Source, series: list[_CounterBlock]) -> tuple[bool, Notice]:
    """Return whether the counts of `series` are cumulative, and a notice that states how they are read."""
    totals = [
        [block.counters.get(key, {}).get("value") or 0 for block in series] for key in series[0].counters
    ]
    if "--interval" in series[0].command:
        is_cumulative, is_certain = "--interval-only-values" not in series[0].command, True
    else:
        is_cumulative = all(before <= after for values in totals for before, after in pairwise(values))
        has_growth = any(values[-1] > 1.5 * values[0] for values in totals)
        # Two blocks may equally be two runs, of which the second took twice as long.
        is_certain = len(series) > 2 and (has_growth or not is_cumulative)
    kind = "cumulative" if is_cumulative else "per-interval"
    text = f"{len(series)} blocks are read as the intervals of one run, with {kind} counts"
    if is_certain:
        return is_cumulative, Notice(source.name, text, series[0].line, "assumed")
    text += "; add each `simpleperf stat` command line above its output"
    return is_cumulative, Notice(source.name, text, series[0].line, "ambiguous")


def _create_interval_rows(series: list[_CounterBlock], is_cumulative: bool) -> list[MeasurementRow]:
    rows = []
    previous_totals: dict[tuple[str, str | None], float] = {}
    for block in series:
        for key, row in block.counters.items():
            if row["value"] is None:
                continue
            rows.append(row | {"time": block.seconds, "value": row["value"] - previous_totals.get(key, 0)})
            previous_totals[key] = row["value"] if is_cumulative else 0
    return rows
