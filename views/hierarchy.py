"""Operations on sets of rows in a tree, which a frame's `parent` column defines.

A set of rows is a Boolean mask with one element more than the frame; that last element is the virtual
parent of the top-level rows. Indexing, `filter` and `new_from_index` call Polars' kernels directly,
whereas `gather` and `pl.repeat` first plan a query, which takes 50 µs. Paths are followed by pointer
jumping, so the number of passes is logarithmic in the depth of the tree.
"""

from collections.abc import Iterable
from functools import cached_property

import polars as pl

from perfdive.analysis.masks import create_false_mask, fill_false, repeat_value
from perfdive.frames import mask_run_ends


class RowHierarchy:
    def __init__(self, frame: pl.DataFrame) -> None:
        self.size = len(frame)
        self._parent_column = frame["parent"] if "parent" in frame.columns else None

    @cached_property
    def parents(self) -> pl.Series:
        if self._parent_column is None:
            return repeat_value(self.size, pl.UInt32, self.size)
        return self._parent_column.cast(pl.UInt32).rechunk().fill_null(self.size)

    @cached_property
    def branches(self) -> pl.Series:
        return self.create_mask(self.parents.filter(self._is_last_sibling))

    @cached_property
    def _branch_rows(self) -> pl.Series:
        return self.branches.head(self.size).arg_true()

    @cached_property
    def _branch_links(self) -> pl.Series:
        return _link_to_parents(self.parents, self._branch_rows)

    @cached_property
    def _is_last_sibling(self) -> pl.Series:
        return mask_run_ends(self.parents)

    def create_mask(self, rows: Iterable[int] | pl.Series) -> pl.Series:
        mask = create_false_mask(self.size + 1)
        indices = rows if isinstance(rows, pl.Series) else pl.Series(list(rows), dtype=pl.UInt32)
        return mask.scatter(indices, True) if len(indices) else mask

    def mask_children(self, mask: pl.Series) -> pl.Series:
        if mask.sum() == 1:  # a comparison is many times faster than a gather
            return pad_mask(self.parents == mask.arg_max())
        return pad_mask(mask[self.parents])

    def mask_descendants(self, mask: pl.Series) -> pl.Series:
        """Traverse only the branches, which are few, so that the leaves are scanned once."""
        if not (inside := mask & self.branches).any():
            return inside
        inside |= self.mask_connected(self.branches, inside)
        if (outside := self.branches & ~inside).sum() == 1:  # the fast path of `mask_children`
            return ~self.mask_children(outside) & ~self.create_mask([self.size])
        return self.mask_children(inside)

    def mask_connected(self, mask: pl.Series, roots: pl.Series) -> pl.Series:
        """Return the branches in `mask` that descend from one of `roots` through `mask` only."""
        if (members := mask[self._branch_rows].arg_true()).is_empty():
            return self.create_mask([])
        rows, links = self._branch_rows[members], _link_to_parents(self._branch_links.head(-1), members)
        is_connected = pad_mask(roots[self.parents[rows]])
        while links.min() != len(rows):
            is_connected, links = is_connected | is_connected[links], links[links]
        return self.create_mask(rows.filter(is_connected.head(len(rows))))

    def mask_parents(self, mask: pl.Series) -> pl.Series:
        """A row that precedes a sibling in `mask` has nothing to add, and is skipped."""
        is_last_member = mask.head(self.size) & (self._is_last_sibling | ~mask.slice(1))
        return self.create_mask(self.parents.filter(is_last_member))

    def mask_ancestors(self, mask: pl.Series) -> pl.Series:
        rows, links = self._branch_rows, self._branch_links
        is_ancestor = pad_mask(self.mask_parents(mask)[rows])
        while links.min() != len(rows):
            is_ancestor, links = is_ancestor.scatter(links.filter(is_ancestor), True), links[links]
        return self.create_mask(rows.filter(is_ancestor.head(len(rows))))

    def compute_preorder_ranks(self, rows: pl.Series) -> pl.Series:
        """Return the rank in preorder of each of `rows`, in which siblings must be adjacent."""
        parents, root = _link_to_parents(self.parents, rows), len(rows)
        has_next_sibling = pad_mask(parents.head(root - 1) == parents.slice(1, root - 1))
        last_siblings = (~has_next_sibling).arg_true()
        first_siblings = repeat_value(0, pl.UInt32, 1).append(last_siblings.head(-1) + 1)
        # A subtree is followed by the next sibling of the nearest ancestor that has one, or else by the root.
        links = _create_range(root + 1).scatter(last_siblings, parents[last_siblings])
        while not links.equals(next_links := links[links]):
            links = next_links
        successors = (links + 1).zip_with(links != root, links)
        successors.scatter(parents[first_siblings], first_siblings).scatter(root, root)
        distances = repeat_value(1, pl.UInt32, root + 1).scatter(root, 0)  # to the end of the order
        for _ in range(root.bit_length()):
            distances, successors = distances + distances[successors], successors[successors]
        return root - distances.head(root)


def _link_to_parents(parents: pl.Series, rows: pl.Series) -> pl.Series:
    """Return the index in `rows` of each one's parent, or else of a last, self-linked element."""
    indices = repeat_value(len(rows), pl.UInt32, len(parents) + 1).scatter(rows, _create_range(len(rows)))
    return indices[parents[rows]].append(repeat_value(len(rows), pl.UInt32, 1)).rechunk()


def pad_mask(mask: pl.Series) -> pl.Series:
    """Return `mask` without nulls, followed by false for the virtual parent."""
    return fill_false(mask).clone().append(create_false_mask(1)).rechunk()


def _create_range(length: int) -> pl.Series:
    return pl.int_range(length, dtype=pl.UInt32, eager=True)
