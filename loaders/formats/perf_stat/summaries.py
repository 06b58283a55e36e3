"""Correct the counters of `perf stat -r` if they are not means, as in perf 6.1 and 6.3."""

import math
from collections.abc import Mapping, Sequence
from itertools import compress
from typing import Any

from perfdive.frames import Columns
from perfdive.loaders.formats.perf_stat.blocks import StatBlock
from perfdive.loaders.formats.perf_stat.metrics import is_clock
from perfdive.loaders.formats.perf_stat.operands import Operands, parse_metric_value

_RATE_FACTORS = {"/sec": 1.0, "K/sec": 1e3, "M/sec": 1e6, "G/sec": 1e9, "GHz": 1e9}
_MAX_SUM_RATIO = 0.85  # the rates of a sum over runs imply a clock of at most this fraction of it


class SummaryCorrector:
    """Checks counters against the rates that perf printed. `rows` end with the footers of `block`."""

    def __init__(self, block: StatBlock, rows: Sequence[Mapping[str, Any]], operands: Operands) -> None:
        self._run_count = block.run_count
        self._counter_rows = range(len(rows) - len(block.footers))
        self._clock_rows = [
            index
            for index, row in enumerate(rows)
            if "clock" in row["metric"] and is_clock(row["metric"]) and not row.get("scope")
        ]
        self._elapsed_row = next((index for index, row in enumerate(rows) if row.get("primary")), None)
        self._rates: list[tuple[int, int, float, float]] = []  # count and rate operands, resolution, scale
        self._utilizations: list[tuple[int, float]] = []  # the operand and resolution of "CPUs utilized"
        for line, fields in enumerate(block.rows):
            comment = fields.get("comment", "").strip()
            has_count = fields.get("value", "<")[0] != "<" and "unit" not in fields
            if "utilized" not in comment and not (has_count and comment in _RATE_FACTORS):
                continue
            if (metric := parse_metric_value(fields.get("metric_value", ""), 1.0))["value"] is None:
                continue
            operand, resolution = operands.add_field(line, "metric_value"), metric["resolution"] or 1
            if scale := _RATE_FACTORS.get(comment):
                self._rates.append((operands.add_field(line, "value"), operand, resolution, scale))
            else:
                self._utilizations.append((operand, resolution))

    def correct_columns(self, columns: Columns, numbers: Sequence[float]) -> Columns:
        """Return `columns` with corrections, without modifying its lists. `numbers` are the operands."""
        values, implied_seconds, sum_note = columns["value"], None, None
        if clock_rows := [row for row in self._clock_rows if values[row]]:
            utilizations = [(numbers[index], step) for index, step in self._utilizations if numbers[index]]
            ranges = self._list_implied_clock_ranges(values, numbers, utilizations)
            implied_seconds = _find_clock_mismatch(columns, clock_rows, ranges)
            if utilizations and columns["metric"][clock_rows[0]].startswith("task"):
                sum_note = self._describe_possible_sum(utilizations[0][0])
        if self._are_sums_over_runs(columns, has_contradiction=implied_seconds is not None or bool(sum_note)):
            return self._convert_sums_to_means(columns)
        if implied_seconds is not None:
            return self._convert_to_last_run(columns, clock_rows[0], implied_seconds)
        return self._fill_counter_rows(columns, note=sum_note) if sum_note else columns

    def _list_implied_clock_ranges(
        self, values: list[float], numbers: Sequence[float], utilizations: list[tuple[float, float]]
    ) -> list[tuple[float, float]]:
        """List the clock range in seconds that each printed rate implies, allowing for its rounding."""
        ranges = [
            (0.99 * (count - 1) / ((rate + step) * scale), 1.01 * (count + 1) / ((rate - step) * scale))
            for count_index, rate_index, step, scale in self._rates
            if (count := numbers[count_index]) > 20 and (rate := numbers[rate_index]) > 20 * step
        ]
        if utilizations and self._elapsed_row is not None:
            (utilization, step), elapsed = utilizations[0], values[self._elapsed_row]
            ranges.append((0.75 * (utilization - step) * elapsed, 1.25 * (utilization + step) * elapsed))
        return ranges

    def _describe_possible_sum(self, utilization: float) -> str | None:
        if not (self._run_count and 0.9 < utilization / self._run_count < 1.02):
            return None
        return (
            f"{utilization:g} CPUs utilized matches the {self._run_count} runs, so this may be their sum, "
            "which some versions of perf stat -r print in place of the mean"
        )

    def _are_sums_over_runs(self, columns: Columns, *, has_contradiction: bool) -> bool:
        """Return whether the counters have the standard error that perf 6.3 computes from running sums.

        For N equal runs, that is sqrt((N + 1) / 12) / N of the sum: 14.14% for 5, and 9.57% for 10.
        """
        values, errors, elapsed = columns["value"], columns["stderr"], self._elapsed_row
        if not self._run_count or elapsed is None or errors[elapsed] is None:
            return False
        expected = math.sqrt((self._run_count + 1) / 12) / self._run_count
        ratios = [errors[row] / values[row] for row in self._counter_rows if errors[row] and values[row]]
        match_count = sum(
            [math.isclose(ratio, expected, rel_tol=0.1) for ratio in ratios if ratio > expected / 2]
        )
        if 2 * match_count <= len(ratios) or not (has_contradiction or match_count > 1):
            return False
        return bool(errors[elapsed] < values[elapsed] * expected / 3)

    def _convert_sums_to_means(self, columns: Columns) -> Columns:
        note = f"perf printed the sum of {self._run_count} runs; this is their mean"
        columns = self._fill_counter_rows(columns, stderr=None, stddev=None, note=note)
        for name in columns.keys() & {"value", "resolution"}:
            columns[name] = [
                cell / self._run_count if cell and row in self._counter_rows else cell
                for row, cell in enumerate(columns[name])
            ]
        if "is_ratio" not in columns:
            return columns
        is_kept = [not is_ratio for is_ratio in columns["is_ratio"]]
        return {name: list(compress(cells, is_kept)) for name, cells in columns.items()}

    def _convert_to_last_run(self, columns: Columns, clock_row: int, implied_seconds: float) -> Columns:
        """Give each counter the error of one run, since the printed standard error is that of the mean.

        Without a run count, the ratio of the two errors is at least the clock's distance from its mean.
        """
        name, seconds, errors = columns["metric"][clock_row], columns["value"][clock_row], columns["stderr"]
        distance = abs(seconds - implied_seconds) / (errors[clock_row] or math.inf)
        error_ratio = math.sqrt(self._run_count) if self._run_count else max(distance, math.sqrt(2))
        statistic = "last run" if implied_seconds > _MAX_SUM_RATIO * seconds else "last run or sum"
        note = (
            f"{name} is {seconds:.3g} s, but perf's rates imply {implied_seconds:.3g} s: "
            f"this version of perf stat -r prints the {statistic} in place of the mean"
        )
        columns = self._fill_counter_rows(columns, statistic=statistic, note=note, stderr=None, stddev=None)
        for row in self._counter_rows:
            if errors[row] is not None:
                columns["stderr"][row] = columns["stddev"][row] = errors[row] * error_ratio
        return columns

    def _fill_counter_rows(self, columns: Columns, **cells: object) -> Columns:
        """Return a copy of `columns` in which every row but the footers has `cells`."""
        count, nulls = len(self._counter_rows), [None] * len(columns["value"])
        return columns | {
            name: [cell] * count + columns.get(name, nulls)[count:] for name, cell in cells.items()
        }


def _find_clock_mismatch(
    columns: Columns, clock_rows: list[int], ranges: list[tuple[float, float]]
) -> float | None:
    """Return the midpoint of the first of `ranges` that contains the value of none of `clock_rows`."""
    rounding = columns["resolution"][clock_rows[0]] or 0
    clocks = [columns["value"][row] for row in clock_rows]
    for low, high in ranges:
        for clock in clocks:
            if low - rounding <= clock <= high + rounding:
                break
        else:
            return (low + high) / 2
    return None
