"""Build the dataset: assign each block and each series of intervals to a run and a repetition."""

from collections.abc import Sequence

import polars as pl

from perfdive.frames import Columns, cast_columns, concat_columns
from perfdive.loaders.formats.parsing.run_labels import assign_run_names
from perfdive.loaders.formats.parsing.source import Source
from perfdive.loaders.formats.perf_stat.aggregation import build_additive_rows
from perfdive.loaders.formats.perf_stat.context import iterate_contexts
from perfdive.loaders.formats.perf_stat.duplicates import (
    has_duplicate_intervals,
    has_duplicates,
    resolve_duplicates,
)
from perfdive.loaders.formats.perf_stat.repetitions import ParsedOutput, parse_output
from perfdive.loaders.formats.perf_stat.totals import Row, are_whole_totals
from perfdive.model import COMMAND_PATH, MEASUREMENTS, UNNAMED, Dataset, InputError
lazy from perfdive.loaders.formats.perf_stat.templates import match_template

_ROW_SCHEMA = pl.Schema({**MEASUREMENTS, "is_ratio": pl.Boolean(), "is_in_core_group": pl.Boolean()})
_LABEL_COLUMNS = ("run", "repetition", "failure")


def load_batch(sources: Sequence[Source]) -> list[Dataset | InputError]:
    """Return the dataset of each of `sources`, or an error if it has no counters."""
    return [
        Dataset(measurements=match.columns, settings=_create_settings(UNNAMED, match.command, match.date))
        if len(sources) > 1 and (match := match_template(source))
        else _build_dataset(source, parse_output(source))
        for source in sources
    ]


def _build_dataset(source: Source, output: ParsedOutput) -> Dataset | InputError:
    if not output.repetitions:
        return _create_no_counters_error(source, output)
    contexts, signals = zip(*iterate_contexts(output.repetitions, output.lines), strict=True)
    run_names, notices = assign_run_names(source, contexts)
    repetition_counts: dict[str, int] = {}
    parts, settings, labels_by_line = [], [], {}
    needs_aggregation = bool(output.interval_frames)
    for (block, columns, _), context, run, signal in zip(
        output.repetitions, contexts, run_names, signals, strict=True
    ):
        repetition = repetition_counts.get(run, 0)
        repetition_counts[run] = repetition + 1
        labels = labels_by_line[block.first_line] = {"run": run, "repetition": repetition, "failure": signal}
        row_count = len(columns.get("value", ()))
        # A label that is empty or 0 is the schema's default.
        parts.append(columns | {name: [label] * row_count for name, label in labels.items() if label})
        needs_aggregation |= not are_whole_totals(columns)
        if not repetition:
            settings += _create_settings(run, context.command, block.date[1] if block.date else None)
    interval_frames = [_label_intervals(frame, labels_by_line) for frame in output.interval_frames]
    rows = concat_columns(parts)
    return Dataset(
        tuple(repetition_counts),
        _aggregate_measurements(rows, interval_frames) if needs_aggregation else rows,
        settings=settings,
        notices=(*output.notices, *notices),
        runs_are_variants=len(repetition_counts) > 1,
        is_baseline_guessed=len(repetition_counts) > 2,
    )


def _create_settings(run: str, command: str | None, date: str | None) -> list[Row]:
    settings = [{"run": run, "path": COMMAND_PATH, "value": command, "role": "setting"}] if command else []
    if date is not None:
        settings.append({"run": run, "path": ["date"], "value": date, "role": "noise"})
    return settings


def _create_no_counters_error(source: Source, output: ParsedOutput) -> InputError:
    if output.notices:
        return source.create_error(f"no counters: {output.notices[0].text}", output.notices[0].line)
    for line_number, line in output.lines:
        if line.strip() and not line.startswith("#"):
            return source.create_error("no counters: no line is a row of perf stat", line_number)
    return source.create_error("perf stat printed no counters")


def _label_intervals(intervals: pl.DataFrame, labels_by_line: dict[int, Row]) -> pl.DataFrame:
    def create_column(name: str) -> pl.Expr:
        values = {line: labels[name] for line, labels in labels_by_line.items()}
        if len(set(values.values())) == 1:
            return pl.lit(next(iter(values.values())), MEASUREMENTS[name]).alias(name)
        return pl.col("block_line").replace_strict(values, return_dtype=MEASUREMENTS[name]).alias(name)

    return intervals.with_columns(map(create_column, _LABEL_COLUMNS))


def _aggregate_measurements(rows: Columns, interval_frames: list[pl.DataFrame]) -> pl.DataFrame:
    totals = cast_columns(rows, _ROW_SCHEMA)
    frame = pl.concat([*interval_frames, totals], how="diagonal")
    if has_duplicates(totals) or any(map(has_duplicate_intervals, interval_frames)):
        frame = resolve_duplicates(frame)
    return build_additive_rows(frame)
