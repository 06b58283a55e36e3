"""The symbol index: one table of nodes for all the symbol tables of a dataset.

A node's id is its row in that table, so runs are compared by position. Where sources spell a name
differently, the node has the last run's spelling, and a binary's in preference to a profile's.
"""

import re
from bisect import bisect_left
from collections.abc import Iterable, Mapping, Sequence
from functools import cached_property
from itertools import accumulate
from typing import Any

import polars as pl

from perfdive.analysis.masks import find_span, keep_where, repeat_value
from perfdive.analysis.session import Session, cache_in_session, cache_per_owner
from perfdive.analysis.symbols.events import group_tables_by_run
from perfdive.analysis.symbols.hierarchy import LEVELS, build_hierarchy, get_source_group
from perfdive.frames import find_run_starts, list_distinct, repeat_until_next
from perfdive.immutable import identity_class
from perfdive.model import SYMBOL_NODES, SymbolTable
lazy from perfdive.analysis.symbols.symbol_matching import match_symbols

MIN_SHARED_ROWS = 100_000  # below it, `share_column` saves too little memory
_MATCHING_COLUMNS = ("origin", "md5", "kind")
_LINK_COLUMNS = ("parent", "benchmark_node")
_NODE_NAME = pl.when(level="rest").then(pl.lit("[other]")).otherwise(pl.coalesce(LEVELS[::-1]))
_NUMBERED_DUPLICATE = re.compile(r"(.*) #(\d+)", re.DOTALL)


@identity_class
class SymbolIndex:
    """`nodes` and `links` are separate because Polars copies a frame whose columns are chunked unevenly."""

    nodes: pl.DataFrame  # SYMBOL_NODES
    links: pl.DataFrame  # id, level, parent, benchmark_node
    ids: Mapping[SymbolTable, pl.Series]  # the node of each row of a table

    @cached_property
    def aggregates(self) -> pl.DataFrame:
        """The benchmark, binary and rest nodes, with their links and `name`."""
        level = self.links["level"]
        return self._select_nodes((level != "symbol") & (level != "loop"))

    @cached_property
    def rest_nodes(self) -> Mapping[int, int]:
        """Each rest node, by its parent."""
        return dict(self.aggregates.filter(level="rest")["parent", "id"].iter_rows())

    @cached_property
    def names(self) -> pl.Series:
        """Each node's name at its own level."""
        others = self._other_nodes
        return self.nodes["symbol"].rechunk().alias("name").scatter(others["id"], others["name"])

    @cached_property
    def _other_nodes(self) -> pl.DataFrame:
        """The nodes that are not symbols, in order of `id`."""
        return self._select_nodes(self.links["level"] != "symbol") if self.has_loops else self.aggregates

    @cached_property
    def sibling_slices(self) -> pl.Series:
        """An ascending number that adjacent nodes of one parent and level share."""
        starts = find_run_starts(*self.links["level", "parent"])
        return repeat_until_next(starts, starts, self.links.height).alias("slice").set_sorted()

    @cached_property
    def has_loops(self) -> bool:
        return self.nodes["loop"].count() > 0

    def gather_names(self, nodes: pl.Series) -> pl.Series:
        """Return `names.gather(nodes)`, without building `names` for every node."""
        return _gather_rows(self.nodes, nodes).select(name=_NODE_NAME).to_series()

    def get_rest_nodes(self, parents: Iterable[int]) -> pl.Series:
        return pl.Series([self.rest_nodes.get(parent) for parent in parents], dtype=pl.UInt32)

    def get_node(self, node: int) -> dict[str, Any]:
        fields = self.nodes.row(node, named=True) | self.links.row(node, named=True)
        if fields["level"] == "symbol":
            return fields | {"name": fields["symbol"]}
        others = self._other_nodes  # `names` would copy a column of every node
        return fields | {"name": others["name"][bisect_left(others["id"], node)]}

    def get_path(self, node: int) -> tuple[str, ...]:
        """Return the arguments of `find_node`. The second symbol of one name in a binary is "name #2"."""
        names = [name for name in self.nodes.row(node)[1:4] if name is not None]
        if self.links["level"][node] == "symbol" and (
            ordinal := self._find_symbols(self.links["parent"][node], names[-1]).index(node)
        ):
            names[-1] += f" #{ordinal + 1}"
        return tuple(names)

    def find_node(self, benchmark: str, binary: str | None = None, symbol: str | None = None) -> int | None:
        nodes = self._find_nodes(benchmark, binary, symbol)
        if not nodes and (duplicate := _NUMBERED_DUPLICATE.fullmatch(symbol or "")):
            nodes = self._find_nodes(benchmark, binary, duplicate[1])[int(duplicate[2]) - 1 :]
        return nodes[0] if nodes else None

    def find_rows(self, table: SymbolTable, node: int) -> list[int]:
        """Return the rows of `table` that map to `node`."""
        return (self.ids[table] == node).arg_true().to_list()

    @cache_per_owner
    def _find_nodes(self, benchmark: str, binary: str | None = None, symbol: str | None = None) -> list[int]:
        path = {"benchmark": benchmark} if binary is None else {"benchmark": benchmark, "binary": binary}
        level = "benchmark" if binary is None and symbol is None else "binary"
        nodes = self.aggregates.filter(level=level, **path)["id"].to_list()
        if symbol is None:
            return nodes
        return sorted(node for parent in nodes for node in self._find_symbols(parent, symbol))

    def _find_symbols(self, parent: int, name: str) -> list[int]:
        span = find_span(self.links["parent"] == parent)
        links = self.links[span]
        is_match = (links["parent"] == parent) & (links["level"] == "symbol")
        return links["id"].filter(is_match & (self.nodes["symbol"][span] == name)).to_list()

    def _select_nodes(self, mask: pl.Series) -> pl.DataFrame:
        ids = mask.arg_true()
        return _gather_rows(self.nodes, ids).with_columns(*self.links[ids], name=_NODE_NAME)


@cache_in_session
def get_symbol_index(session: Session) -> SymbolIndex:
    # The first spelling is kept, so the last run comes first, and binaries precede profiles.
    tables = [table for run_tables in reversed(group_tables_by_run(session).values()) for table in run_tables]
    tables.sort(key=lambda table: table.event is not None)
    sources: dict[int, SymbolTable] = {}  # one table for each distinct frame of nodes
    for table in tables:
        sources.setdefault(id(table.nodes), table)
    names, links = build_hierarchy(list(sources.values()))
    ids = None
    if len(sources) > 1:
        first_rows = _find_first_rows(names, links, list(sources.values()))
        is_first = first_rows == links["row"]
        ids = (is_first.cum_sum() - 1).gather(first_rows)
        names = pl.DataFrame([column.filter(is_first) for column in names])
        is_listed = pl.repeat(False, len(is_first), eager=True).scatter(
            first_rows.filter(links["is_listed"]), True
        )
        links = links.select("level", *_LINK_COLUMNS, is_listed=is_listed).filter(is_first)
        links = links.with_columns(ids.gather(links[link]).alias(link) for link in _LINK_COLUMNS)
    names, links = _append_rest_nodes(names, links)
    ids = links["id"] if ids is None else ids
    offsets = dict(
        zip(sources, accumulate((s.nodes.height for s in sources.values()), initial=0), strict=False)
    )
    table_ids = {table: ids.slice(offsets[id(table.nodes)], table.nodes.height) for table in tables}
    index = SymbolIndex(names, links, table_ids)
    if names.height >= MIN_SHARED_ROWS and not index.has_loops:
        symbols = keep_where(index.names, links["level"] == "symbol").alias("symbol")
        share_column(names, symbols)
        if len(sources) == 1:
            share_column(tables[0].nodes, symbols)
    return index


def share_column(frame: pl.DataFrame, column: pl.Series) -> None:
    """Free a column of `frame` by replacing it, in place, with the equal first rows of `column`."""
    frame.replace_column(frame.get_column_index(column.name), column.head(frame.height))


def append_null_rows(frame: pl.DataFrame, count: int) -> pl.DataFrame:
    """Return `frame` followed by `count` rows of nulls, without copying it."""
    return frame.vstack(frame.clear()[repeat_value(None, pl.UInt32, count)])


def _gather_rows(frame: pl.DataFrame, rows: pl.Series) -> pl.DataFrame:
    """Return `rows` of `frame` with exactly the types of SYMBOL_NODES."""
    return pl.DataFrame([column[rows].cast(SYMBOL_NODES[column.name]) for column in frame])


def _find_first_rows(names: pl.DataFrame, links: pl.DataFrame, sources: Sequence[SymbolTable]) -> pl.Series:
    """Return, for each row, the first row that is the same node."""
    source_columns = pl.DataFrame(
        {
            "group": _number_distinct([get_source_group(source) for source in sources]),
            "recording": _number_distinct([(source.run, source.repetition) for source in sources]),
            "is_binary": [source.event is None for source in sources],
        }
    )

    def add_matching_columns(symbols: pl.DataFrame) -> pl.DataFrame:
        rows = symbols["row"]
        return symbols.with_columns(
            *links.select(_LINK_COLUMNS)[rows],
            *source_columns[symbols["source"]],
            *(_gather_source_values(sources, name, rows) for name in _MATCHING_COLUMNS),
            names["symbol"].gather(rows),
            has_binary_name=names["binary"].gather(rows) != "",
        )

    # A 64-bit hash replaces the name, because a join on a million strings needs twice the memory.
    key = names["symbol"].hash().rechunk() ^ links["parent"].hash(1)
    symbols = links.select("row", "source", "source_count", key=key).filter(links["level"] == "symbol")
    first_rows = links["first_row"].fill_null(pl.lit(links["row"]))
    for matches in match_symbols(symbols, add_matching_columns):
        first_rows.scatter(matches["row"], matches["first_row"])
    if not (loops := links.filter(level="loop")).is_empty():
        loops = loops.with_columns(
            names["loop"].gather(loops["row"]), parent=first_rows.gather(loops["parent"])
        )
        first_rows.scatter(
            loops["row"], loops.select(pl.col("row").first().over("parent", "loop")).to_series()
        )
    return first_rows


def _number_distinct(keys: Sequence[object]) -> list[int]:
    numbers: dict[object, int] = {}
    return [numbers.setdefault(key, len(numbers)) for key in keys]


def _gather_source_values(sources: Sequence[SymbolTable], name: str, rows: pl.Series) -> pl.Expr:
    """Return the column `name` at `rows` of the concatenated `sources`; null for an added parent."""
    if not any(name in source.values for source in sources):
        return pl.lit(None, pl.String).alias(name)
    nulls = pl.Series(name, dtype=pl.String).clear(max(source.nodes.height for source in sources))
    values = pl.concat(
        source.values.get_column(name, default=nulls[: source.nodes.height]) for source in sources
    )
    return pl.lit(values.gather(rows, null_on_oob=True))


def _append_rest_nodes(names: pl.DataFrame, links: pl.DataFrame) -> tuple[pl.DataFrame, pl.DataFrame]:
    """Add a rest node under each parent that a source lists, whose total may exceed its children's."""
    parents = list_distinct(links["parent"]).sort()
    parents = parents.filter(links["is_listed"][parents])
    links, level = links["level", *_LINK_COLUMNS], pl.lit("rest", SYMBOL_NODES["level"])
    rest_links = links[parents].with_columns(level=level, parent=parents)
    return (
        names.vstack(names[parents].with_columns(level=level)),
        pl.concat([links, rest_links], rechunk=True).with_row_index("id"),
    )
