"""The parser of folded stacks, for a batch of sources."""

import math
from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from typing import Any

import polars as pl

from perfdive.loaders.formats.parsing.source import Source
from perfdive.loaders.formats.profiles.batches import read_batch_lines, split_stack_tables
from perfdive.loaders.formats.profiles.names import normalize_symbol
from perfdive.loaders.formats.profiles.source_frames import parse_source_frames
from perfdive.loaders.formats.profiles.symbol_tables import build_symbol_tables, factorize_strings
from perfdive.model import UNNAMED, Dataset, Notice, SymbolTable

_WEIGHT = r" ([0-9]+(?:\.[0-9]+)?(?:[eE][-+]?[0-9]{1,2})?)"
_THREAD_FRAME = r"tid:[0-9]+;"  # the root in Python's sampler, which differs between any two runs
_MAX_SAMPLE_COUNT = 1e8  # one CPU-day at 1 kHz; weights with a larger sum are periods or durations
_MIN_PERIOD = 1000


def read_folded(sources: Sequence[Source]) -> list[Dataset]:
    """Return a dataset for each of `sources`. Raise `InputError` if any has no stack."""
    rows = _parse_weights(_read_lines(sources))
    summaries = _summarize_sources(rows)
    members_by_layout = defaultdict(list)
    for index, source in enumerate(sources):
        summary = summaries.get(index, {})
        if not summary.get("weights"):
            raise source.create_error("no line is a stack followed by a weight", summary.get("first_line"))
        summary["period"] = infer_period(summary["weights"], summary["total"])
        members_by_layout[summary["has_two_weights"], summary["period"]].append(index)

    tables: list[list[SymbolTable]] = [[] for _ in sources]
    for (has_two_weights, period), members in members_by_layout.items():
        valid_rows = rows.filter("is_valid", pl.col("source").is_in(members))
        locations, frames = _parse_stacks(valid_rows, is_batch=len(members) > 1)
        unit = "samples" if period == 1 else "weight"
        weight_columns = {"before": "before", "after": "after"} if has_two_weights else {UNNAMED: "after"}
        for run, column in weight_columns.items():
            samples = pl.col(column) / pl.lit(period, pl.Float64)
            weights = valid_rows.select(cost=column, samples=samples)
            (table,) = build_symbol_tables(locations, frames, {(unit, unit): weights})
            for index, (part,) in split_stack_tables(table).items():
                is_truncated = not (summaries[index]["is_last_valid"] or sources[index].data.endswith(b"\n"))
                tables[index].append(replace(part, run=run, is_truncated=is_truncated))
    return [
        Dataset(
            runs=tuple(table.run for table in tables[index]),
            symbol_tables=tuple(tables[index]),
            notices=_create_notices(source, summaries[index]),
        )
        for index, source in enumerate(sources)
    ]


def _read_lines(sources: Sequence[Source]) -> pl.DataFrame:
    """Return the `source` index, `line` and `text` of each line that is not blank or a comment."""
    text = pl.col("text")
    # An empty stack leaves only the space before its weight.
    lines = read_batch_lines(sources).with_columns(text.str.strip_chars_end())
    return lines.filter(text != "", ~text.str.starts_with("#"))


def _parse_weights(lines: pl.DataFrame) -> pl.DataFrame:
    """Add `after`, `is_valid`, `has_two_weights` and, where that is true, `before`."""
    rows = _split_weight(lines, "after")
    rows = _split_weight(rows, "before").with_columns(one_weight_text=rows["text"])
    before, after, has_two_weights = pl.col("before"), pl.col("after"), pl.col("has_two_weights")
    # A frame may end in a number ("Thread 1"), so a second weight must be on nearly every line.
    one_weight_count = after.count().cast(pl.Int64) - before.count()
    is_two_weight_source = (one_weight_count <= 1 + pl.len() // 100) & (before.count() > one_weight_count)
    return rows.with_columns(has_two_weights=is_two_weight_source.over("source")).with_columns(
        text=pl.when(has_two_weights).then("text").otherwise("one_weight_text"),
        before=pl.when(has_two_weights).then(before),
        is_valid=after.is_not_null() & (before.is_not_null() | ~has_two_weights),
    )


def _summarize_sources(rows: pl.DataFrame) -> dict[int, dict[str, Any]]:
    line, is_valid = pl.col("line"), pl.col("is_valid")
    weights = pl.col("after").filter(is_valid).append(pl.col("before").filter(is_valid)).drop_nulls()
    summaries = rows.group_by("source").agg(
        pl.col("has_two_weights").any(),
        weights=weights.unique(),
        total=weights.sum(),
        line_count=pl.len(),
        first_line=line.first(),
        last_line=line.last(),
        is_last_valid=is_valid.last(),
        malformed_count=(~is_valid).sum(),
        first_malformed_line=line.filter(~is_valid).first(),
    )
    return {summary["source"]: summary for summary in summaries.iter_rows(named=True)}


def _parse_stacks(rows: pl.DataFrame, *, is_batch: bool) -> tuple[pl.DataFrame, pl.Series]:
    """Return the locations and each row's frames."""
    stack_texts = rows["text"].str.strip_chars_start().str.replace(f"^{_THREAD_FRAME}", "")
    names, frames = factorize_strings(stack_texts.str.split(";"))
    symbol = pl.col("symbol")
    locations = parse_source_frames(names).with_columns(
        symbol=normalize_symbol(symbol), kernel=symbol.str.ends_with("_[k]"), binary=pl.lit("")
    )
    if not is_batch:
        return locations.with_columns(source=rows["source"][0]), frames
    keys = frames.cast(pl.List(pl.UInt64)) + rows["source"].cast(pl.UInt64) * len(names)
    used_keys = keys.explode().unique(maintain_order=True)
    indexes = pl.int_range(len(used_keys), dtype=pl.UInt32, eager=True)
    return (
        locations[used_keys % len(names)].with_columns(source=used_keys // len(names)),
        keys.list.eval(pl.element().replace_strict(used_keys, indexes)),
    )


def _split_weight(lines: pl.DataFrame, column: str) -> pl.DataFrame:
    """Move the trailing number of each line's `text` to `column`, which is null if there is none."""
    text = pl.col("text")
    weight = text.str.tail(40).str.extract(_WEIGHT + "$")
    return lines.with_columns(weight.alias(column)).with_columns(
        text.str.strip_suffix(pl.col(column).fill_null("")).str.strip_chars_end(),
        pl.col(column).cast(pl.Float64),
    )


def infer_period(unique_weights: Collection[float], total: float) -> int | None:
    """Return the weight of one sample, or None if the weights do not determine it."""
    if not all(weight.is_integer() for weight in unique_weights):
        return None
    divisor = math.gcd(*map(int, unique_weights))
    if divisor >= _MIN_PERIOD and len(unique_weights) > 3:
        return divisor
    return 1 if total < _MAX_SAMPLE_COUNT else None


def _create_notices(source: Source, summary: Mapping[str, Any]) -> tuple[Notice, ...]:
    last_line = summary["last_line"]
    notices = []
    if line := summary["first_malformed_line"]:
        cause = (
            f"skipped {summary['malformed_count']:,} of {summary['line_count']:,} lines that have no weight"
        )
        notices.append(source.create_warning("the file is truncated" if line == last_line else cause, line))
    if source.data[-1:].isdigit() and summary["is_last_valid"]:
        message = "the last line has no newline; its weight is assumed to be complete"
        notices.append(Notice(source.name, message, last_line, "assumed"))
    return tuple(notices)
