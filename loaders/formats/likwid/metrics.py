"""Combine the per-thread values of likwid's events and metrics."""

import math
import re
from collections.abc import Iterator, Mapping
from functools import cached_property
from itertools import filterfalse, permutations

from perfdive.immutable import value_class
from perfdive.loaders.formats.likwid.tables import LikwidTable, parse_cell, parse_value
from perfdive.loaders.formats.parsing import harness
from perfdive.loaders.formats.parsing.harness import MeasurementRow
from perfdive.loaders.formats.parsing.units import normalize_unit

type ColumnValues = Mapping[str, MeasurementRow]  # by thread, or by column of a STAT table

_RUNTIME_METRICS = ("RDTSC Runtime [s]", "Runtime (RDTSC) [s]")
_RATIO_NAME_PATTERN = re.compile(
    r"(?i)\b(?:ratio|rate|per|cpi|ipc|intensity|avg|average|duration|latency|utili[sz]ation|occupancy"
    r"|share|fraction|clock|frequency|temperature|level)\b|[/%]"
)
_CYCLE_EVENTS = ("CPU_CLK_UNHALTED_CORE", "CPU_CLOCKS_UNHALTED", "CPU_CYCLES", "PM_RUN_CYC")
_INSTRUCTION_EVENTS = ("INSTR_RETIRED_ANY", "RETIRED_INSTRUCTIONS", "INST_RETIRED", "PM_RUN_INST_CMPL")
_FIT_TOLERANCE = 1e-4


@value_class
class _GroupEvents:
    """The event counts of a group. Only its ratios need them."""

    tables: list[LikwidTable]

    @cached_property
    def core_counts(self) -> dict[str, dict[str, float]]:
        """By event, then by thread or STAT column."""
        counts: dict[str, dict[str, float]] = {}
        for table in self.tables:
            for cells in filterfalse(_is_uncore, table.rows):
                values = (parse_value(cell) or 0.0 for cell in cells[2:])
                event_counts = counts.setdefault(cells[0].removesuffix(" STAT"), {})
                event_counts.update(zip(table.header[2:], values, strict=True))
        return counts

    @cached_property
    def threads_without_uncore(self) -> set[str]:
        """The threads that read no uncore counter. They show 0 for metrics derived from those."""
        for table in self.tables:
            if uncore_rows := list(filter(_is_uncore, table.rows)):
                columns = list(zip(table.header, *uncore_rows, strict=True))[2:]
                return {thread for thread, *cells in columns if not any(map(parse_value, cells))}
        return set()

    def find_counts(self, names: tuple[str, ...]) -> dict[str, float]:
        return next((self.core_counts[name] for name in names if name in self.core_counts), {})


def _is_uncore(cells: list[str]) -> bool:
    return not cells[1].startswith(("PMC", "FIXC", "TSC", "TMP", "VTG", "TMA"))


def iterate_group_rows(group: list[LikwidTable]) -> Iterator[MeasurementRow]:
    per_thread_kinds = {table.header[0] for table in group if "Sum" not in table.header}
    rows_by_key: dict[tuple[str, str | None], MeasurementRow] = {}
    events = _GroupEvents([table for table in group if table.header[0] == "Event"])
    for table in group:
        if "Sum" in table.header and table.header[0] in per_thread_kinds:
            continue
        is_event, names = table.header[0] == "Event", set()
        for cells in table.rows:
            name, is_uncore = cells[0].removesuffix(" STAT"), is_event and _is_uncore(cells)
            if is_event and not is_uncore and name in names:  # with an option that likwid does not print
                name += f":{cells[1]}"
            names.add(name)
            for row in _iterate_metric_rows(name, table.header, cells, events):
                first = rows_by_key.setdefault((name, row.get("scope")), row)
                # An uncore event has a row for each memory channel or cache slice.
                if first is not row and is_uncore and row["value"] is not None:
                    first.update(value=(first["value"] or 0) + row["value"], missing=None)
    _recompute_intensity(list(rows_by_key.values()))
    primary = next((name for name in _RUNTIME_METRICS if (name, None) in rows_by_key), None)
    for (name, _), row in rows_by_key.items():
        row["primary"] = name == primary
        yield row


def _recompute_intensity(rows: list[MeasurementRow]) -> None:
    """likwid divides one thread's operations by its socket's total bytes, so their mean is wrong."""
    flops = next((row["value"] for row in rows if row["unit"] == "MFLOP/s"), None)
    bandwidth = next((row["value"] for row in rows if row["metric"] == "Memory bandwidth [MBytes/s]"), None)
    for row in rows:
        is_mean = row["metric"].partition(" [")[0] == "Operational intensity" and row.get("note")
        if is_mean and flops is not None and bandwidth:
            note = "the total FLOP rate divided by the total memory bandwidth"
            row.update(harness.create_value_row(flops * 1e6 / bandwidth), note=note, resolution=None)


def _iterate_metric_rows(
    name: str, header: list[str], cells: list[str], events: _GroupEvents
) -> Iterator[MeasurementRow]:
    is_event = header[0] == "Event"
    if name == "call count":
        return
    unit_match = re.search(r"\[([^\[\]]+)\]$|\b(\w+/s)$", name)
    unit, factor = normalize_unit(unit_match[1] or unit_match[2]) if unit_match else (None, 1.0)
    columns = {
        column: parse_cell(cell, factor)
        for column, cell in list(zip(header, cells, strict=True))[1 + is_event :]
    }
    values = [row["value"] for row in columns.values() if row["value"] is not None]
    if is_event:
        unit = "J" if cells[1].startswith("PWR") else ""
        is_additive = not name.startswith(("TEMP", "VOLTAGE"))
    elif unit is None:
        counts = [row["value"] or 0.0 for column, row in columns.items() if column != "Avg"]
        is_additive = all(count.is_integer() for count in counts) and not _RATIO_NAME_PATTERN.search(name)
    else:
        is_additive = unit in ("s", "B", "J", "W") or unit.endswith("/s")
    metric = {"metric": name, "unit": unit}
    if "Sum" in columns:
        yield metric | _select_statistic(name, columns, is_additive, events)
    elif len(columns) == 1 or not values:
        yield from (metric | row for row in list(columns.values())[:1])
    elif name in _RUNTIME_METRICS:  # the threads run concurrently
        yield metric | max(columns.values(), key=lambda row: row["value"] or 0)
    elif not is_additive:
        yield metric | _average_threads(columns, events)
    elif unit == "W" or "/" in (unit or ""):  # analysis would average these over scopes
        yield metric | {"value": sum(values)}
    else:
        yield from ({**metric, **row, "scope": column} for column, row in columns.items())


def _select_statistic(
    name: str, columns: ColumnValues, is_additive: bool, events: _GroupEvents
) -> MeasurementRow:
    """Return the value over all threads from a row of a STAT table."""
    if name in _RUNTIME_METRICS or is_additive:
        return columns.get("Max" if name in _RUNTIME_METRICS else "Sum") or parse_cell("", 1)
    cycles, instructions = (
        events.find_counts(names).get("Sum") for names in (_CYCLE_EVENTS, _INSTRUCTION_EVENTS)
    )
    if name in ("CPI", "IPC") and cycles and instructions:
        return {"value": cycles / instructions if name == "CPI" else instructions / cycles}
    has_zeros = columns["Sum"]["value"] and not columns.get("Min", {}).get("value")
    note = "the mean of the threads, of which some show 0" if has_zeros else "the mean of the threads"
    return (columns.get("Avg") or parse_cell("", 1)) | {"note": note}


def _average_threads(columns: ColumnValues, events: _GroupEvents) -> MeasurementRow:
    """Weight each thread's ratio by its denominator, which gives the ratio of the totals."""
    columns = {thread: row for thread, row in columns.items() if row["value"] is not None}
    nonzero_threads = {thread for thread, row in columns.items() if row["value"]}
    weights: Mapping[str, float] = {}
    excluded_threads = events.threads_without_uncore
    if nonzero_threads and excluded_threads and not nonzero_threads & excluded_threads:
        columns = {thread: row for thread, row in columns.items() if thread not in excluded_threads}
    else:
        weights = _find_denominator(columns, events) or events.find_counts(_CYCLE_EVENTS)
    weights = {thread: weights.get(thread, 0.0) for thread in columns}
    weighting = ", weighted by their counts"
    if sum(weights.values()) <= 0:
        weights, weighting = dict.fromkeys(columns, 1.0), ""
    mean = sum(row["value"] * weights[thread] for thread, row in columns.items()) / sum(weights.values())
    note = f"the mean of {len(columns)} threads{weighting}"
    return harness.create_value_row(mean) | {
        "note": note if len(columns) > 1 else "only one thread has a value"
    }


def _find_denominator(columns: ColumnValues, events: _GroupEvents) -> Mapping[str, float] | None:
    """Return the counts `b` for which some event `a` gives `value = scale * a / b` on every thread.

    The output does not include the formulas. A scale of 1 or 100 is preferred to any other constant.
    """
    reference = max(columns, key=lambda thread: abs(columns[thread]["value"]))
    fits = []
    for numerator, denominator in permutations(list(events.core_counts.values())[:16], 2):
        if not (numerator.get(reference) and denominator.get(reference)):
            continue
        scale = columns[reference]["value"] * denominator[reference] / numerator[reference]
        if all(
            math.isclose(
                row["value"],
                scale * numerator.get(thread, 0) / denominator[thread],
                rel_tol=_FIT_TOLERANCE,
                abs_tol=row["resolution"] or 0,
            )
            for thread, row in columns.items()
            if denominator.get(thread)
        ):
            if any(math.isclose(scale, expected, rel_tol=0.01) for expected in (1, 100)):
                return denominator
            fits.append(denominator)
    return fits[0] if fits else None
