"""The single frame of which each level of the Symbols table shows a subtree.

A row's index is its node's id. One more row, the last, is the parent of the benchmarks. A row without
a value in the displayed runs has no parent, which excludes it from the tree.
"""

from collections.abc import Sequence
from functools import cached_property

import polars as pl

from perfdive.analysis.masks import fill_false, is_present
from perfdive.analysis.session import Session, cache_in_session, cache_per_owner
from perfdive.analysis.symbols.comparison import MIN_REPORTED_RANK, SymbolComparison
from perfdive.analysis.symbols.index import append_null_rows, get_symbol_index
from perfdive.analysis.symbols.names import build_search_text
from perfdive.frames import list_distinct
from perfdive.immutable import identity_class
from perfdive.views.hierarchy import RowHierarchy

# A symbol with fewer samples is negligible, unless it is a larger share of a very short profile.
_MIN_SAMPLES, _MAX_UNDERSAMPLED_SHARE = 5, 0.01


@identity_class
class SymbolTree:
    frame: pl.DataFrame
    is_across_binaries: bool  # the symbols are children of their benchmark

    @property
    def root(self) -> int:
        return self.frame.height - 1

    @cached_property
    def hierarchy(self) -> RowHierarchy:
        return RowHierarchy(self.frame)

    def has_children(self, row: int) -> bool:
        return bool(self.hierarchy.branches[row])

    @cache_per_owner
    def list_first_children(self, row: int) -> list[int]:
        """Return at most two."""
        return (self.hierarchy.parents == row).arg_true().head(2).to_list()

    def skip_single_children(self, row: int, *, only_unnamed: bool = False) -> int:
        """Descend from `row` through each benchmark or binary that is an only child and has children."""
        while len(children := self.list_first_children(row)) == 1 and self.has_children(child := children[0]):
            if self.frame["level"][child] == "symbol" or (only_unnamed and self.frame["name"][child]):
                break
            row = child
        return row

    def list_path_rows(self, row: int) -> list[int]:
        """Return the ancestors of `row` from the root, followed by `row`."""
        rows = [row]
        while (parent := self.frame["parent"][rows[0]]) is not None:
            rows.insert(0, parent)
        return rows

    def contains_row(self, row: int) -> bool:
        return self.list_path_rows(row)[0] == self.root

    def get_path(self, row: int) -> tuple[str, ...]:
        return tuple(self.frame["key" if "key" in self.frame else "name"].gather(self.list_path_rows(row)))

    def find_descendants(self, row: int) -> pl.Series:
        """Return a mask of the nodes under `row`."""
        parents = self.frame["parent"]
        mask = parents.is_not_null()
        if row != self.root:
            link = "benchmark_node" if self.frame["level"][row] == "benchmark" else "parent"
            mask &= self.frame[link].eq_missing(row)
            if link == "parent" and (self.frame["level"] == "loop").any():
                mask |= mask.gather(parents).fill_null(False)
            mask.scatter(row, False)
        return mask.head(-1)


@cache_per_owner
def has_several_binaries(comparison: SymbolComparison) -> bool:
    """Return whether any benchmark has more than one."""
    return comparison.aggregates.filter(level="binary")["parent"].is_duplicated().any()


@cache_per_owner
def is_grouped_by_default(comparison: SymbolComparison) -> bool:
    """Return false if the input is only profiles, whose binaries have no totals of their own."""
    binaries = comparison.aggregates.filter(level="binary")["id"]
    parents_with_totals = pl.concat(side.cutoffs["parent"] for side in comparison.sides.values())
    return comparison.measure == "size" or binaries.is_in(parents_with_totals.implode()).any()


@cache_in_session
def build_symbol_tree(
    session: Session,
    comparisons: Sequence[SymbolComparison],
    is_across_binaries: bool,
    marks_negligible: bool,
) -> SymbolTree:
    """Return the rows of the first of `comparisons` that have a value in any of them."""
    rows = comparisons[0].frame
    masks = (_find_rows_with_values(comparison, is_across_binaries) for comparison in comparisons)
    is_included = pl.select(pl.any_horizontal(masks)).to_series()
    # If only hot symbols have a size, their binary and benchmark have no value.
    parents = list_distinct(rows["parent"].filter(is_included))
    is_included.scatter(pl.concat([parents, rows["benchmark_node"][parents]]), True)
    parent = pl.col("parent").fill_null(rows.height)
    if is_across_binaries:
        binaries = parents.filter(rows["level"].gather(parents) == "binary")
        is_included.scatter(binaries, False)
        parent = pl.when(pl.col("parent").is_in(binaries.implode())).then("benchmark_node").otherwise(parent)
    names = _get_names_and_keys(session, is_across_binaries)
    pin = (pl.col("level") == "rest").cast(pl.Int8) + pl.col("is_failed").cast(pl.Int8) * 2
    frame = rows.with_columns(*names, parent=pl.when(is_included).then(parent), pin=pin)
    if marks_negligible:
        frame = frame.with_columns(is_negligible=pl.all_horizontal(map(_find_negligible_rows, comparisons)))
    root = append_null_rows(frame.clear(), 1).with_columns(pl.Series(column.name, [""]) for column in names)
    return SymbolTree(frame.vstack(root), is_across_binaries)


@cache_in_session
def get_search_text(session: Session) -> pl.Series:
    return build_search_text(get_symbol_index(session).names).extend_constant("", 1)


def _find_rows_with_values(comparison: SymbolComparison, is_across_binaries: bool) -> pl.Series:
    values = pl.col("cost", "base_cost", "size", "base_size")
    mask = comparison.frame.select(pl.any_horizontal(values.is_not_null(), "is_failed")).to_series()
    rest = comparison.frame[comparison.index.get_rest_nodes(comparison.index.rest_nodes)]
    has_remainder = pl.any_horizontal((pl.col("cost", "base_cost") if is_across_binaries else values) != 0)
    return mask.scatter(rest["id"], rest.select(has_remainder.fill_null(False)).to_series())


def _find_negligible_rows(comparison: SymbolComparison) -> pl.Series:
    """Return a mask of the symbols with a negligible share in each run, and the same size and code."""
    frame = comparison.frame
    is_changed = (frame["size"] != frame["base_size"]) | (frame["code"] != "same")
    mask = (frame["level"] == "symbol") & ~fill_false(is_changed)
    for prefix in comparison.sides:
        value = frame[prefix + comparison.measure]
        share = value / value[frame["benchmark_node"]]  # NaN is not below any number
        is_undersampled = (frame[f"{prefix}samples"] < _MIN_SAMPLES) & (share < _MAX_UNDERSAMPLED_SHARE)
        mask &= ~is_present(value) | (share < MIN_REPORTED_RANK) | is_undersampled
    return fill_false(mask)


@cache_in_session
def _get_names_and_keys(session: Session, is_across_binaries: bool) -> list[pl.Series]:
    """Siblings may share a name: [unresolved] in several binaries, or static functions."""
    index = get_symbol_index(session)
    if not is_across_binaries and not any(
        "origin" in table.values for table in session.dataset.symbol_tables
    ):
        return [index.names]
    hashes = index.names.hash() ^ index.links["benchmark_node"].hash(1)
    repeated = index.links[(~hashes.is_first_distinct()).arg_true()]
    ordinal = pl.int_range(1, pl.len() + 1).over(hashes[repeated["id"]])
    numbered = repeated.with_columns(key=pl.format("{}#{}", index.names[repeated["id"]], ordinal))
    numbered = numbered.filter(pl.col("level") != "binary")
    return [index.names, index.names.alias("key").scatter(numbered["id"], numbered["key"])]
