"""likwid-perfctr's tables of events and metrics, as text or with `-O` as CSV.

A marker region is a benchmark, and each hardware thread is a scope. The STAT tables summarise
the per-thread columns, so they are read only where those are absent.
"""

import re
from collections import Counter

from perfdive.loaders.formats.likwid.tables import (
    HEADER_PATTERN,
    LikwidTable,
    count_threads,
    iterate_groups,
    parse_tables,
    restore_csv,
)
from perfdive.loaders.formats.parsing import harness
from perfdive.loaders.formats.parsing.harness import MeasurementRow
from perfdive.loaders.formats.parsing.source import Source, SourcePrefix
from perfdive.model import Dataset
lazy from perfdive.loaders.formats.likwid.metrics import iterate_group_rows
lazy from perfdive.loaders.formats.parsing.run_labels import BlockContext, assign_run_names, measure_duration


def sniff(prefix: SourcePrefix) -> bool:
    if ("STRUCT" in prefix.text and "STRUCT,Info," in restore_csv(prefix.text)) or all(
        f"\nCPU {key}:\t" in prefix.text for key in ("name", "type", "clock")
    ):
        return True
    text = prefix.text + harness.get_marker_context(prefix, "Runtime (RDTSC)")
    has_keywords = "Runtime (RDTSC)" in text or ("Event" in text and "Counter" in text)
    return has_keywords and bool(re.search(HEADER_PATTERN, text, re.MULTILINE))


def load(source: Source) -> Dataset:
    source = Source(source.name, restore_csv(source.text).encode())
    tables, notices = parse_tables(source)
    groups = list(iterate_groups(tables))
    first_tables = [group[0] for group in groups]
    rows_by_group = [list(iterate_group_rows(group)) for group in groups]
    if not any(rows_by_group):
        raise source.create_error("contains no complete likwid table", notices[0].line if notices else None)
    benchmarks = _name_benchmarks(first_tables)
    contexts = list(map(_create_context, first_tables, benchmarks, rows_by_group, strict=True))
    run_names, run_notices = assign_run_names(source, contexts)
    rows: list[MeasurementRow] = []
    repetition_counts: Counter[tuple[str, str]] = Counter()
    for run, benchmark, group_rows in zip(run_names, benchmarks, rows_by_group, strict=True):
        labels = {"run": run, "benchmark": benchmark, "repetition": repetition_counts[run, benchmark]}
        for row in group_rows:
            row.update(labels)
        rows += group_rows
        repetition_counts[run, benchmark] += 1
    runs = dict.fromkeys(run_names)
    settings = [{"run": run, **row} for row in _create_settings(source, tables) for run in runs]
    return harness.create_dataset(
        rows, settings, notices + run_notices, runs, runs_are_variants=len(runs) > 1
    )


def _create_context(table: LikwidTable, benchmark: str, rows: list[MeasurementRow]) -> BlockContext:
    sizes = {
        f"{benchmark} runtime".lstrip(): measure_duration(row["value"], has_command=bool(table.region))
        for row in rows
        if row["primary"] and row["value"]
    }
    return BlockContext(table.line, None, table.preamble, sizes)


def _name_benchmarks(tables: list[LikwidTable]) -> list[str]:
    """Qualify a region by its thread count if that varies, and by its event group if groups alternate."""
    thread_counts = [count_threads(table) for table in tables]
    variants = {(table.region, count) for table, count in zip(tables, thread_counts, strict=True) if count}
    variant_counts = Counter(region for region, _ in variants)
    # Each of several groups counts, and times, only a part of the run.
    has_several_groups = len({table.group_number for table in tables} - {""}) > 1
    names = []
    for table, thread_count in zip(tables, thread_counts, strict=True):
        parts = [table.region]
        if variant_counts[table.region] > 1:
            parts.append(f"threads={thread_count}")
        if has_several_groups:
            parts.append(f"group={table.group_name}")
        names.append("/".join(filter(None, parts)))
    return names


def _create_settings(source: Source, tables: list[LikwidTable]) -> list[MeasurementRow]:
    fields = dict(re.findall(r"^(CPU (?:name|type|clock)):[\t, ]+([^,\n]*[^,\s])", source.text, re.MULTILINE))
    fields["group"] = ", ".join(dict.fromkeys(table.group_name for table in tables if table.group_name))
    roles = {"CPU clock": "noise"}  # measured anew in each run
    return [{"path": [key], "value": value, "role": roles.get(key)} for key, value in fields.items() if value]
