"""Convert a block of totals to measurement rows, including the standard errors of `perf stat -r`."""

import math
from collections.abc import Hashable, Iterator, Sequence
from itertools import chain, pairwise, starmap
from typing import Any

from perfdive.frames import Columns, convert_to_columns
from perfdive.loaders.formats.parsing.source import DIGITS_TO_ZERO
from perfdive.loaders.formats.perf_stat.blocks import StatBlock
from perfdive.loaders.formats.perf_stat.metrics import (
    CORE_GROUP_SUFFIX,
    get_counter_unit,
    parse_comment_metric,
)
from perfdive.loaders.formats.perf_stat.operands import Operands, parse_metric_value
from perfdive.loaders.formats.perf_stat.syntax import Fields, Syntax, parse_decimal, parse_number
lazy from perfdive.loaders.formats.perf_stat.summaries import SummaryCorrector

type Row = dict[str, Any]

_NAME_FIELDS = ("event", "unit", "id", "cpu", "cgroup", "group", "comment")


class TotalsLayout:
    """The rows of a block as a function of its numbers, for any block that differs only in those.

    `is_ratio` marks the metrics that perf computed. Only the row of one CPU, thread or cgroup has a `scope`
    or a `benchmark`, which holds its cgroup.
    """

    def __init__(self, block: StatBlock, syntax: Syntax, *, is_shared: bool = True) -> None:
        """Unless it `is_shared`, the layout applies only to `block`."""
        self.operands, self._is_shared = Operands(block), is_shared
        self._is_json = syntax.kind == "json"
        self._has_stderr = any("stderr_percent" in row for row in block.rows)
        self._rows: list[Row] = []  # the cells that depend on no number
        self._values: list[tuple[int | None, float]] = []  # the operand and factor of each row
        # Each maps a row index to an operand. A standard error without one is zero.
        self._running_percents: dict[int, int] = {}
        self._stderr_percents: dict[int, int | None] = {}
        self._stderrs: dict[int, int] = {}
        for lines in _group_continuation_lines(block.rows):
            self._add_lines(lines)
        for line, footer in enumerate(block.footers.values(), len(block.rows)):
            self._add_footer(line, footer, block.elapsed_times)
        self._run_count, self._corrector = block.run_count, None
        if self._has_stderr or (block.run_count or 1) > 1:
            self._corrector = SummaryCorrector(block, self._rows, self.operands)
            for row in self._rows:
                row.update(statistic="mean", n=block.run_count)
        self.constant_columns = convert_to_columns(self._rows)

    def compute_columns(self, literals: list[str]) -> Columns:
        """Return the rows for `literals`, the text of `operands`. Results share their constant columns."""
        numbers = self.operands.parse_literals(literals)
        values: list[Any] = [
            None if index is None else numbers[index] * factor for index, factor in self._values
        ]
        columns = {**self.constant_columns, "value": values}
        for row, index in self._running_percents.items():
            if numbers[index] < 100:
                columns.setdefault("running_fraction", [None] * len(values))[row] = numbers[index] / 100
        if not (self._corrector or self._stderr_percents or self._stderrs):
            return columns
        errors: list[Any] = [None] * len(values)
        columns["stderr"] = errors
        for row, percent in self._stderr_percents.items():
            errors[row] = values[row] * (0 if percent is None else numbers[percent]) / 100
        for row, index in self._stderrs.items():
            errors[row] = numbers[index]
        if self._corrector and self._run_count:
            error_ratio = math.sqrt(self._run_count)
            columns["stddev"] = [error and error * error_ratio for error in errors]
        return self._corrector.correct_columns(columns, numbers) if self._corrector else columns

    def _add_row(self, row: Row, operand: int | None, factor: float) -> int:
        self._rows.append(row)
        self._values.append((operand, factor))
        return len(self._rows) - 1

    def _add_lines(self, lines: range) -> None:
        """Add the rows of one counter or metric group."""
        first = fields = self.operands.lines[lines[0]]
        if len(lines) > 1:  # perf prints the counter's percentages on the last line
            fields = {
                name: text for line in reversed(lines) for name, text in self.operands.lines[line].items()
            }
        first_index = len(self._rows)
        if "event" in first:
            self._add_counter(lines, fields)
        if "comment" in fields:
            self._add_metrics(lines, first)
        if "id" in fields or "cpu" in fields or "cgroup" in fields:
            scope = f"CPU{fields['cpu']}" if "cpu" in fields else fields.get("id")
            for row in self._rows[first_index:]:
                row.update(scope=scope, benchmark=fields.get("cgroup", ""))

    def _add_counter(self, lines: range, fields: Fields) -> None:
        event, literal = fields["event"], fields["value"]
        if literal[0] == "<":
            unit, _ = get_counter_unit(event, fields.get("unit"), None)
            self._add_row({"metric": event, "unit": unit, "missing": literal[1:-1]}, None, 1.0)
            return
        # JSON has six decimals whatever it counts.
        resolution = None if self._is_json else parse_number(literal, self.operands.mark)[1]
        unit, factor = get_counter_unit(event, fields.get("unit"), resolution)
        counter = {"metric": event, "unit": unit, "resolution": resolution and resolution * factor}
        row = self._add_row(counter, self.operands.add_field(lines[0], "value"), factor)
        if self._is_shared or fields.get("running_percent") != "100.00":
            self._add_running_percent(row, lines)
        # Text omits a standard error of zero. In a per-CPU or per-thread row, it is that of the total.
        if self._has_stderr and "id" not in fields and "cpu" not in fields:
            self._stderr_percents[row] = self.operands.add_first_field(lines, "stderr_percent")

    def _add_metrics(self, lines: range, first: Fields) -> None:
        parent = first.get("event") or first.get("group", "")
        for line in lines:
            fields = self.operands.lines[line]
            if not (metric := parse_comment_metric(fields.get("comment", ""), parent)):
                continue
            cells = parse_metric_value(fields.get("metric_value", ""), metric.factor)
            operand = None if cells.pop("value") is None else self.operands.add_field(line, "metric_value")
            flags = {"is_ratio": True, "is_in_core_group": parent.endswith(CORE_GROUP_SUFFIX)}
            row = self._add_row(
                cells | flags | {"metric": metric.name, "unit": metric.unit}, operand, metric.factor
            )
            if "group" in first and operand is not None:  # a group has no counter row to show it
                self._add_running_percent(row, range(line, lines.stop))

    def _add_running_percent(self, row: int, lines: range) -> None:
        if (operand := self.operands.add_first_field(lines, "running_percent")) is not None:
            self._running_percents[row] = operand

    def _add_footer(self, line: int, footer: Fields, elapsed_times: list[str]) -> None:
        cells: Row = {"metric": footer["name"], "unit": "s", "primary": footer["name"] == "elapsed"}
        if elapsed_times and cells["primary"]:
            times = list(map(parse_decimal, elapsed_times))
            cells |= {"min": min(times), "max": max(times)}
        row = self._add_row(cells, self.operands.add_field(line, "seconds"), 1.0)
        if "error" in footer:
            self._stderrs[row] = self.operands.add_field(line, "error")
        elif "stderr_percent" in footer:
            self._stderr_percents[row] = self.operands.add_field(line, "stderr_percent")


def build_totals(blocks: Sequence[StatBlock], syntax: Syntax) -> Iterator[Columns]:
    """Yield the rows of each of `blocks`. Those that differ only in the digits of numbers share a layout."""
    layouts: dict[Hashable, TotalsLayout] = {}
    is_shared = len(blocks) > 1
    for block in blocks:
        lines = [*block.rows, *block.footers.values()]
        key = _describe_layout(block, lines) if is_shared else None
        layout = layouts.get(key) or layouts.setdefault(key, TotalsLayout(block, syntax, is_shared=is_shared))
        yield layout.compute_columns([lines[line][name] for line, name in layout.operands.fields])


def _describe_layout(block: StatBlock, lines: list[Fields]) -> Hashable:
    text = "\n".join(chain.from_iterable(map(dict.values, lines))).encode()
    # The resolution of scientific notation depends on its digits.
    shape = text if b"+" in text else text.translate(DIGITS_TO_ZERO)
    names = [row.get(name) for row in block.rows for name in _NAME_FIELDS]
    return shape, block.run_count, *map(tuple, lines), *names, *block.elapsed_times


def are_whole_totals(columns: Columns) -> bool:
    """Return whether each row is the only row of its metric, and covers every scope and interval."""
    metrics = columns.get("metric", [])
    is_partial = any(columns.get("scope", ())) or any(columns.get("benchmark", ())) or "time" in columns
    return not is_partial and len(set(metrics)) == len(metrics)


def _group_continuation_lines(rows: list[Fields]) -> Iterator[range]:
    starts = [index for index, row in enumerate(rows) if "event" in row or "group" in row or not index]
    return starmap(range, pairwise([*starts, len(rows)]))
