"""One run's values in node order, with parent totals, rest nodes, and repetitions combined."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import polars as pl

from perfdive.analysis.masks import create_false_mask, fill_nulls, invert_indices, is_present, repeat_value
from perfdive.analysis.session import Session, cache_in_session
from perfdive.analysis.symbols.events import ProfileEvent, get_event, group_tables_by_run
from perfdive.analysis.symbols.index import (
    MIN_SHARED_ROWS,
    SymbolIndex,
    append_null_rows,
    get_symbol_index,
    share_column,
)
from perfdive.analysis.symbols.tables import combine_repetitions
from perfdive.immutable import identity_class
from perfdive.model import SYMBOL_VALUES, SymbolTable
lazy from perfdive.analysis.symbols.stacks import compute_all_inclusive_costs

VECTOR_COLUMNS = ("vector_loops", "sve_loops", "vectorised", "vector_use")
_ATTRIBUTES = ("size", "md5", "duplicate_names_hash", "kind", "origin", *VECTOR_COLUMNS)
_RELATIVE_EPSILON = 1e-9
_MIN_ROWS_FOR_SLICE_SUMS = 50_000

# For each parent that has a total of its own: the highest cost that an unlisted child can have.
_CUTOFFS = pl.Schema({"parent": pl.UInt32(), "cutoff": pl.Float64()})

type _Columns = dict[str, pl.Series]
type _ColumnsAndCutoffs = tuple[_Columns, pl.DataFrame]


@identity_class
class RunValues:
    run: str
    # The columns of SYMBOL_VALUES that have any value, and possibly `hash_source` and `repetition_costs`.
    columns: Mapping[str, pl.Series]
    cutoffs: pl.DataFrame
    failures: Mapping[int, str]  # the status, by benchmark node
    complete_binaries: frozenset[int]  # those whose symbols are all listed
    symbol_tables: Sequence[SymbolTable]
    profiles: Sequence[SymbolTable]  # the tables of the selected event

    @property
    def has_inclusive_costs(self) -> bool:
        return any(table.stacks is not None or "inclusive" in table.values for table in self.profiles)

    def get_value(self, column: str, node: int) -> Any:
        return self.columns[column][node] if column in self.columns else None


@cache_in_session
def get_run_values(session: Session, run: str, event: ProfileEvent | None) -> RunValues:
    index, tables = get_symbol_index(session), group_tables_by_run(session)[run]
    profiles = [table for table in tables if event and get_event(table) == event]
    complete_binaries = _find_complete_binaries(index, tables)
    columns = _collect_attributes(index, tables)
    if "size" in columns:
        columns |= _add_totals(index, {"size": columns["size"]}, complete_binaries)[0]
        _share_values(tables, {"size": columns["size"]})
    costs, cutoffs = _collect_costs(index, profiles)
    _share_values(profiles, costs)
    columns = {name: column for name, column in (columns | costs).items() if column.count()}
    return RunValues(
        run, columns, cutoffs, _find_failures(index, tables), complete_binaries, tables, profiles
    )


@cache_in_session
def get_inclusive_costs(session: Session, values: RunValues) -> pl.Series:
    """Return each symbol's cost including its callees. These overlap, so other levels are null."""
    index = get_symbol_index(session)
    ids = {
        replace(table, values=costs.to_frame("cost")): index.ids[table]
        for table, costs in compute_all_inclusive_costs(values.profiles).items()
    }
    costs = _collect_costs(replace(index, ids=ids), list(ids))[0].get("cost", pl.lit(None, pl.Float64))
    return index.links.with_columns(inclusive=pl.when(level="symbol").then(costs))["inclusive"]


def get_cutoff(cutoffs: pl.DataFrame) -> pl.Expr:
    """Return the cutoff of each row's parent, or null if that parent is only the sum of its children."""
    return pl.col("parent").replace_strict(*cutoffs.get_columns(), default=None, return_dtype=pl.Float64)


def sum_or_null(column: pl.Expr) -> pl.Expr:
    return pl.when(column.count() > 0).then(column.sum())


def _share_values(tables: Sequence[SymbolTable], columns: _Columns) -> None:
    """Free each column of a large table that `columns` starts with: adding totals rarely changes a value."""
    for values in (table.values for table in tables if table.values.height >= MIN_SHARED_ROWS):
        for name, column in columns.items():
            if name in values and values[name].equals(column.head(values.height), check_dtypes=True):
                share_column(values, column.alias(name))


def _align_to_nodes(
    index: SymbolIndex, parts: Mapping[SymbolTable, pl.DataFrame], aggregate: pl.Expr
) -> _Columns:
    """Reorder `parts`, which have their tables' rows, by node. `aggregate` combines a node's rows."""
    ids = pl.concat([index.ids[table] for table in parts])
    values = pl.concat(parts.values(), how="diagonal_relaxed", rechunk=False)
    node_count = index.nodes.height
    if ids.equals(index.links["id"].head(len(ids))):
        return append_null_rows(values, node_count - values.height).to_dict()
    rows = invert_indices(ids, node_count)
    if rows.count() < len(ids):
        values = values.group_by(ids.alias("node")).agg(aggregate)
        rows = invert_indices(values.drop_in_place("node"), node_count)
    return {column.name: column[rows] for column in values}


def _has_values(table: SymbolTable, column: str) -> bool:
    return column in table.values and table.values[column].count() > 0


def _collect_attributes(index: SymbolIndex, tables: Sequence[SymbolTable]) -> _Columns:
    columns: _Columns = {}
    hash_sources = pl.Enum(sorted({table.hash_source or "" for table in index.ids}))
    for name in _ATTRIBUTES:
        parts = {
            table: table.values[name].cast(SYMBOL_VALUES[name]).to_frame()
            for table in tables
            if _has_values(table, name)
        }
        if not parts:
            continue
        aggregate = pl.all().drop_nulls().first()
        if name == "md5":
            parts = {
                table: part.hstack(
                    [repeat_value(table.hash_source or "", hash_sources, part.height).alias("hash_source")]
                )
                for table, part in parts.items()
            }
            # Repetitions that ran different code have no common hash.
            aggregate = pl.when(pl.col("md5").min() == pl.col("md5").max()).then(aggregate).name.keep()
        columns |= _align_to_nodes(index, parts, aggregate)
    return columns


def _collect_costs(index: SymbolIndex, profiles: Sequence[SymbolTable]) -> _ColumnsAndCutoffs:
    tables = [table for table in profiles if _has_values(table, "cost")]
    repetitions = list(dict.fromkeys(table.repetition for table in tables))
    if len(repetitions) < 2:
        return _sum_costs(index, tables) if tables else ({}, _CUTOFFS.to_frame())
    # Each repetition has its own copy of the nodes, so that one pass sums them all.
    node_count = index.nodes.height
    offsets = {repetition: position * node_count for position, repetition in enumerate(repetitions)}
    copies = _repeat_index(index, tables, offsets)
    columns, cutoffs = _sum_costs(copies, tables)
    original_nodes = copies.links["id"] % node_count
    is_listed = create_false_mask(node_count).scatter(
        original_nodes.filter(is_present(columns["cost"])), True
    )
    costs, samples = (
        _fill_unsampled(copies, name, columns, cutoffs, is_listed) for name in ("cost", "samples")
    )
    combined = combine_repetitions(
        *([column.slice(offset, node_count) for offset in offsets.values()] for column in (costs, samples))
    )
    return combined.to_dict(), cutoffs.group_by(pl.col("parent") % node_count).max()


def _repeat_index(
    index: SymbolIndex, tables: Sequence[SymbolTable], offsets: Mapping[int, int]
) -> SymbolIndex:
    """Return an index with a copy of the nodes at each of `offsets`, by the repetition of `tables`."""
    node_count = index.nodes.height
    rows = pl.int_range(node_count * len(offsets), dtype=pl.UInt32, eager=True)
    links = pl.concat([index.links] * len(offsets), rechunk=True)
    return SymbolIndex(
        pl.concat([index.nodes] * len(offsets), rechunk=False),
        links.with_columns(pl.col("id", "parent", "benchmark_node") + (rows - rows % node_count)),
        {table: index.ids[table] + offsets[table.repetition] for table in tables},
    )


def _fill_unsampled(
    index: SymbolIndex, name: str, columns: _Columns, cutoffs: pl.DataFrame, is_listed: pl.Series
) -> pl.Series:
    """Return the column `name`, with 0 for the symbols that only other repetitions sampled."""
    links, node_count = index.links, len(is_listed)
    column = columns.get(name, columns["cost"].clear(links.height))
    is_unsampled = is_listed[links["id"] % node_count] & column.gather(links["benchmark_node"]).is_not_null()
    if not cutoffs.is_empty():
        is_omitted = links["parent"].is_in(cutoffs["parent"].implode()) | (links["level"] == "rest")
        has_cutoffs = (links["id"] // node_count).is_in((cutoffs["parent"] // node_count).implode())
        is_unsampled &= ~(is_omitted & has_cutoffs)
    return pl.select(pl.coalesce(column, pl.when(is_unsampled).then(0.0))).to_series()


def _sum_costs(index: SymbolIndex, tables: Sequence[SymbolTable]) -> _ColumnsAndCutoffs:
    is_sample_count = all(table.unit == "samples" and "samples" in table.values for table in tables)
    names = ["cost"] if is_sample_count else ["cost", "samples"]
    parts = {
        table: pl.DataFrame(
            [table.values[name].cast(pl.Float64) for name in names if _has_values(table, name)]
        )
        for table in tables
    }
    columns, cutoffs = _add_totals(index, _align_to_nodes(index, parts, sum_or_null(pl.all()).name.keep()))
    return columns | {"samples": columns["cost"]} if is_sample_count else columns, cutoffs


def _add_totals(
    index: SymbolIndex, listed: _Columns, complete_binaries: frozenset[int] = frozenset()
) -> _ColumnsAndCutoffs:
    """Set each parent without a value to the sum of its children, and each rest node to the remainder."""
    columns = {name: column.rechunk() for name, column in listed.items()}
    cutoffs = [_CUTOFFS.to_frame()]
    for level in ("loop", "symbol", "binary") if index.has_loops else ("symbol", "binary"):
        sums = _sum_by_parent(index, columns, level)
        parents = sums["parent"]
        rest_nodes = index.get_rest_nodes(parents)
        has_rest = is_present(rest_nodes)
        for name, column in columns.items():
            totals = column[parents]
            needs_sum = ~is_present(totals)
            if rest_nodes.count():
                remainders = _compute_remainders(totals, sums[name])
                column.scatter(rest_nodes.filter(has_rest), remainders.filter(has_rest))
                if name == "cost":
                    cutoff = sums["min_cost"].zip_with(sums["min_cost"] < remainders, remainders)
                    cutoffs.append(
                        pl.DataFrame({"parent": parents, "cutoff": cutoff}).filter(has_rest & ~needs_sum)
                    )
            if name == "size" and level != "binary" and totals.has_nulls():
                needs_sum &= parents.is_in(list(complete_binaries))  # hot symbols are only part of a binary
            if needs_sum.any():
                column.scatter(parents.filter(needs_sum), sums[name].filter(needs_sum))
    return columns, pl.concat(cutoffs)


def _sum_by_parent(index: SymbolIndex, columns: _Columns, level: str) -> pl.DataFrame:
    children = pl.DataFrame({**index.links["level", "parent"].to_dict(), **columns})
    aggregates = [sum_or_null(pl.col(name)) for name in columns]
    if "cost" in columns:
        children = children.hstack([columns["cost"].alias("min_cost")])
        aggregates.append(pl.col("min_cost").min())
    if level == "binary":
        children = children[index.aggregates["id"]]
    elif children.height >= _MIN_ROWS_FOR_SLICE_SUMS and all(map(_is_whole, columns.values())):
        # Adjacent siblings are added as slices, ten times faster, but without error compensation.
        slices = children.hstack([index.sibling_slices]).lazy().group_by("slice")
        children = slices.agg(pl.first("level", "parent"), *aggregates).collect(engine="in-memory")
    # The streaming engine adds in a nondeterministic order, which would change the last digits.
    return children.lazy().filter(level=level).group_by("parent").agg(aggregates).collect(engine="in-memory")


def _is_whole(column: pl.Series) -> bool:
    is_whole = (pl.first() == pl.first().floor()).all()
    return column.dtype.is_integer() or column.to_frame().lazy().select(is_whole).collect().item()


def _compute_remainders(totals: pl.Series, sums: pl.Series) -> pl.Series:
    """Rounded costs may slightly exceed their total, and are clamped. Sizes are exact."""
    remainders = fill_nulls(totals - sums, totals)
    if not totals.dtype.is_float():
        return remainders
    return remainders.zip_with(remainders > totals * _RELATIVE_EPSILON, totals * 0)


def _find_failures(index: SymbolIndex, tables: Sequence[SymbolTable]) -> dict[int, str]:
    """A status on any row applies to the whole benchmark."""
    failures: dict[int, str] = {}
    for table in tables:
        if _has_values(table, "status"):
            status = table.values["status"]
            benchmarks = index.links["benchmark_node"].gather(index.ids[table].filter(status.is_not_null()))
            failures |= dict(zip(benchmarks, status.drop_nulls(), strict=True))
    return failures


def _find_complete_binaries(index: SymbolIndex, tables: Sequence[SymbolTable]) -> frozenset[int]:
    if not (ids := [index.ids[table] for table in tables if table.complete]):
        return frozenset()
    listed = index.links[pl.concat(ids)].filter(pl.col("level").is_in(["binary", "symbol"]))
    return frozenset(
        listed.select(pl.when(level="binary").then("id").otherwise("parent").unique()).to_series()
    )
