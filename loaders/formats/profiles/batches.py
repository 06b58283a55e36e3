"""Support for parsing many sources at once, since each Polars call has a fixed cost.

A `source` column holds each row's index in the batch. The rows of one source are adjacent.
"""

from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Sequence
from dataclasses import replace
from itertools import accumulate

import polars as pl

from perfdive.loaders.formats.parsing.source import Source
from perfdive.model import SymbolTable

IS_SOURCE_START = pl.col("source").ne_missing(pl.col("source").shift())


def process_groups[Item, Key: Hashable, Result](
    items: Sequence[Item], keys: Iterable[Key], process: Callable[[list[Item], Key], Iterable[Result]]
) -> list[Result]:
    """Return a result for each of `items`, calling `process` once for all that have the same key."""
    indexes_by_key = defaultdict(list)
    for index, key in enumerate(keys):
        indexes_by_key[key].append(index)
    results: dict[int, Result] = {}
    for key, indexes in indexes_by_key.items():
        results |= zip(indexes, process([items[index] for index in indexes], key), strict=True)
    return [results[index] for index in range(len(items))]


def read_batch_lines(sources: Sequence[Source]) -> pl.DataFrame:
    """Return the `source`, `line` and `text` of each line. Any source but the last may gain a blank line."""
    lines = replace(sources[0], data=b"\n".join([source.data for source in sources])).read_lines()
    line_counts = (source.data.count(b"\n") + 1 for source in sources[:-1])
    offsets = pl.Series(list(accumulate(line_counts, initial=0)), dtype=pl.UInt32)
    indexes = offsets.search_sorted(lines["line"], side="left") - 1
    return lines.with_columns(pl.col("line") - offsets.gather(indexes), source=indexes)


def collect_by_source[Value](rows: Iterable[tuple[int, Value]]) -> defaultdict[int, list[Value]]:
    values = defaultdict(list)
    for source, value in rows:
        values[source].append(value)
    return values


def split_frame(frame: pl.DataFrame, sources: pl.Series) -> dict[int, pl.DataFrame]:
    """Return the rows of `frame` for each value of `sources`, which is aligned with it."""
    counts, keys = (column.to_list() for column in sources.rle().struct.unnest())
    return dict(zip(keys, map(frame.slice, accumulate(counts, initial=0), counts, strict=False), strict=True))


def repeat_indexes(counts: list[int]) -> pl.Series:
    """Return each index of `counts`, repeated by its positive count."""
    indexes = pl.int_range(len(counts), dtype=pl.UInt32).repeat_by(pl.Series(counts, dtype=pl.UInt32))
    return pl.select(index=indexes.explode()).to_series()


def split_stack_tables(*tables: SymbolTable) -> dict[int, list[SymbolTable]]:
    """Split the results of `build_symbol_tables` by the `source` of their locations."""
    sources, sources_with_calls = tables[0].values["source"], set()
    if tables[0].stacks is not None:
        frames = tables[0].stacks["frames"].list
        sources_with_calls = set(sources[frames.first().filter(frames.len() > 1)].unique())
    parts = split_symbol_tables(
        [replace(table, values=table.values.drop("source")) for table in tables], sources
    )
    return {
        source: members if source in sources_with_calls else [replace(part, stacks=None) for part in members]
        for source, members in parts.items()
    }


def split_symbol_tables(tables: Sequence[SymbolTable], sources: pl.Series) -> dict[int, list[SymbolTable]]:
    """Split `tables`, which share their nodes, by the `sources` of those. No row may span two sources."""
    nodes = split_frame(tables[0].nodes, sources)
    if len(nodes) == 1:
        return {sources[0]: list(tables)}
    numbered_sources = sources.to_frame("source").with_row_index()
    first_nodes = numbered_sources.select(pl.col("index").first().over("source")).to_series()

    def split_references(frame: pl.DataFrame | None, *columns: str) -> dict[int, pl.DataFrame]:
        if frame is None:
            return {}
        rows = frame[columns[0]].list.first() if frame[columns[0]].dtype == pl.List else frame[columns[0]]
        return split_frame(frame.with_columns(pl.col(columns) - first_nodes[rows]), sources[rows])

    parts: dict[int, list[SymbolTable]] = {source: [] for source in nodes}
    for table in tables:
        stacks = split_references(table.stacks, "frames")
        line_costs = split_references(table.line_costs, "node")
        call_edges = split_references(table.call_edges, "caller", "callee")
        no_edges = None if table.call_edges is None else table.call_edges.clear()
        for source, values in split_frame(table.values, sources).items():
            part = replace(
                table,
                nodes=nodes[source],
                values=values,
                stacks=stacks.get(source),
                line_costs=line_costs.get(source),
                call_edges=call_edges.get(source, no_edges),
            )
            parts[source].append(part)
    return parts
