"""The concatenated rows of all sources, each linked to its parent.

A million symbols have few distinct parents, so expressions assign rows to sibling groups, and
Python handles only the groups.
"""

from collections import Counter, defaultdict
from collections.abc import Sequence
from functools import cache
from typing import NamedTuple

import polars as pl

from perfdive.analysis.symbols.binary_matching import BinaryKey, SourceGroup, match_binaries
from perfdive.analysis.symbols.names import normalize_names
from perfdive.frames import find_run_starts, repeat_until_next
from perfdive.model import SYMBOL_NODES, SymbolTable

LEVELS = ("benchmark", "binary", "symbol", "loop")
_AGGREGATE_LEVELS = LEVELS[:2]
_LINKS = dict.fromkeys(("source", "parent", "benchmark_node", "first_row"), pl.UInt32())

type _Path = tuple[str, ...]


class _SiblingGroup(NamedTuple):
    """The rows of one source and level that share a parent."""

    row: int  # the first one
    source: int
    level: str
    benchmark: str
    binary: str
    symbol: str  # empty except for loops


def get_source_group(table: SymbolTable) -> SourceGroup:
    return SourceGroup(table.run, table.event is None)


def build_hierarchy(sources: Sequence[SymbolTable]) -> tuple[pl.DataFrame, pl.DataFrame]:
    """Return the nodes of `sources`, followed by the parents that none lists, and their links:

    level
    parent, benchmark_node  row numbers
    is_listed               whether a source lists the node
    row
    source                  an index into `sources`
    first_row               for a benchmark or binary, the first row of that name
    source_count            the number of sources that list its benchmark

    A single source needs no matching, and lacks the last four.
    """
    frames = [source.nodes for source in sources] or [SYMBOL_NODES.to_frame()]
    names = pl.concat(frames, how="vertical_relaxed", rechunk=len(sources) > 100)
    group_ids, groups = _group_siblings(names, sources)
    listed_paths: list[_Path] = [
        (g.benchmark,) if g.level == "benchmark" else (g.benchmark, g.binary) for g in groups
    ]
    paths = _resolve_paths(names, group_ids, groups, sources) if len(sources) > 1 else listed_paths
    links, added = _link_groups(names, groups, paths)
    if len(sources) > 1:
        counts = Counter(node for node, _ in set(links.select("benchmark_node", "source").iter_rows()))
        source_count = pl.col("benchmark_node").replace_strict(counts)
        links, added = (frame.with_columns(source_count=source_count) for frame in (links, added))
    else:
        links = links.drop("source", "first_row")
    if paths != listed_paths:
        resolved = pl.DataFrame([(*path, None)[:2] for path in paths], LEVELS[:2], orient="row")
        names = names.rechunk().with_columns(resolved[group_ids])
    listed = links[group_ids].hstack([names["level"].rechunk()]).with_columns(is_listed=True)
    links = pl.concat(
        [listed, added.with_columns(is_listed=False).select(listed.columns)], how="vertical_relaxed"
    )
    names = names.vstack(added[names.columns].cast(names.schema))
    return names, links.rechunk().with_row_index("row") if len(sources) > 1 else links


def _group_siblings(
    names: pl.DataFrame, sources: Sequence[SymbolTable]
) -> tuple[pl.Series, list[_SiblingGroup]]:
    """Return each row's group index, and the groups. Only the first of adjacent siblings is hashed."""
    ends = pl.Series([source.nodes.height for source in sources], dtype=pl.UInt32).cum_sum()
    is_start = (names["level"] == "loop").rechunk().scatter(ends.filter(ends < names.height), True)
    is_start.scatter(find_run_starts(*names["level", "benchmark", "binary"]), True)
    rows = is_start.arg_true().alias("row")
    starts = pl.DataFrame([rows, *(names[name][rows] for name in _SiblingGroup._fields[2:])]).select(
        "row",
        ends.search_sorted(rows, side="right").alias("source"),
        "level",
        pl.col("benchmark", "binary").cast(pl.String).fill_null(""),
        symbol=pl.when(level="loop").then("symbol").fill_null(""),
    )
    first_rows = starts.select(pl.col("row").first().over(_SiblingGroup._fields[1:])).to_series()
    groups = starts.filter(first_rows == rows)
    group_ids = repeat_until_next(groups["row"].search_sorted(first_rows), rows, names.height)
    return group_ids, [_SiblingGroup(*values) for values in groups.iter_rows()]


def _resolve_paths(
    names: pl.DataFrame, group_ids: pl.Series, groups: list[_SiblingGroup], sources: Sequence[SymbolTable]
) -> list[_Path]:
    """Return each group's benchmark and binary, after renamed binaries are matched."""
    source_groups = [get_source_group(source) for source in sources]
    keys = [BinaryKey(source_groups[group.source], group.benchmark, group.binary) for group in groups]
    members: dict[BinaryKey, list[int]] = defaultdict(list)
    for group_id, group in enumerate(groups):
        if group.level != "benchmark":
            members[keys[group_id]].append(group_id)

    @cache
    def get_symbols(key: BinaryKey) -> frozenset[str]:
        symbols = names["symbol"].gather(group_ids.is_in(members[key]).arg_true()).drop_nulls()
        return frozenset(normalize_names(symbols.filter(~symbols.str.starts_with("["))))

    matches = match_binaries(members, get_symbols)
    return [
        (group.benchmark,)
        if group.level == "benchmark"
        else matches.get(key, (group.benchmark, group.binary))
        for group, key in zip(groups, keys, strict=True)
    ]


def _link_groups(
    names: pl.DataFrame, groups: list[_SiblingGroup], paths: list[_Path]
) -> tuple[pl.DataFrame, pl.DataFrame]:
    """Return the links of each group, and the names and links of the parents that had to be added."""
    rows = {
        path: group.row
        for group, path in zip(groups[::-1], paths[::-1], strict=True)
        if group.level in _AGGREGATE_LEVELS
    }
    loop_parents, row_count = _find_loop_parents(names, groups), names.height
    added: list[tuple[object, ...]] = []

    def add_node(path: _Path, source: int) -> int:
        parent = get_or_add_node(path[:-1]) if len(path) > 1 else None
        row = row_count + len(added)
        padded_path = (*path, None, None, None)[: len(LEVELS)]
        added.append((LEVELS[len(path) - 1], *padded_path, source, parent, rows.get(path[:1], row), None))
        return row

    def get_or_add_node(path: _Path) -> int:
        return rows[path] if path in rows else rows.setdefault(path, add_node(path, 0))

    links = []
    for group, path in zip(groups, paths, strict=True):
        parent = first_row = None
        if group.level in _AGGREGATE_LEVELS:
            parent, first_row = get_or_add_node(path[:1]) if len(path) > 1 else None, rows[path]
        elif group.level != "loop":
            parent = get_or_add_node(path)
        elif (
            parent := loop_parents.get((group.source, group.benchmark, group.binary, group.symbol))
        ) is None:
            parent = add_node((*path, group.symbol), group.source)
        links.append((group.source, parent, get_or_add_node(path[:1]), first_row))
    added_schema = {**SYMBOL_NODES, **_LINKS}
    return pl.DataFrame(links, _LINKS, orient="row"), pl.DataFrame(added, added_schema, orient="row")


def _find_loop_parents(names: pl.DataFrame, groups: list[_SiblingGroup]) -> dict[tuple[object, ...], int]:
    """Return the row of each symbol that has loops, by its source and names."""
    symbols = [group.symbol for group in groups if group.level == "loop"]
    if not symbols:
        return {}
    starts = pl.Series([group.row for group in groups], dtype=pl.UInt32)
    parents = names.with_row_index("row").filter(pl.col("symbol").is_in(symbols), level="symbol").reverse()
    # Groups are ordered by their first rows, and therefore by source.
    sources = (groups[end - 1].source for end in starts.search_sorted(parents["row"], side="right"))
    rows = parents.select("row", *LEVELS[:3]).iter_rows()
    return {(source, *path): row for source, (row, *path) in zip(sources, rows, strict=True)}
