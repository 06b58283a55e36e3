"""The cells that each frame of a flame graph occupies, and the values that it displays."""

from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from perfdive.analysis.session import Session, cache_in_session
from perfdive.analysis.symbols.calltree import Amounts, CallFrame
from perfdive.analysis.symbols.calltree_comparison import TreeAmounts, compare_amounts, concatenate_amounts
from perfdive.analysis.symbols.calltree_sources import Array
from perfdive.analysis.symbols.comparison import SymbolComparison
from perfdive.analysis.symbols.names import demangle_name
from perfdive.analysis.symbols.values import RunValues
from perfdive.views.symbols.calltree_base import ROOT_NAME, MappingRow

MERGED_NAME = ".."
LAYOUT_DEPTH = 256  # laid out below the cursor; more than the height of a terminal
_MIN_FRAME_CELLS = 3
_WIDE_TERMINAL_CELLS = 250
_RESERVED_CELLS = 4  # for the merged children of the zoomed frame, so that the cursor can reach them
_CELLS_PER_MERGED_FRAME = 10  # on average, after zooming in to merged frames


class Selection(NamedTuple):
    """`frame` or, if `first_rank` is not None, its children from that index of `rank_children`."""

    frame: CallFrame
    first_rank: int | None = None

    @property
    def depth(self) -> int:
        return self.frame.depth + (self.first_rank is not None)

    @property
    def parent(self) -> Selection | None:
        frame = self.frame.parent if self.first_rank is None else self.frame
        return Selection(frame) if frame else None


class Box(NamedTuple):
    selection: Selection
    left: float
    right: float

    @property
    def cells(self) -> range:
        return range(int(self.left + 0.5), int(self.right + 0.5))


class FlameLayout:
    """The boxes of each depth, from left to right. The ancestors of `zoom` have the full width."""

    def __init__(self, zoom: Selection, run: RunValues, width: int) -> None:
        self.zoom, self.run, self.width = zoom, run, width
        self.rows = [[Box(Selection(frame), 0, width)] for frame in zoom.frame.list_path_frames()]
        self.boxes = {box.selection: box for (box,) in self.rows}
        self._next_row = list(self._compute_zoomed_boxes())

    def extend_rows(self, max_depth: int) -> None:
        """Lay out every depth up to `max_depth`."""
        while self._next_row and len(self.rows) <= max_depth:
            self.rows.append(self._next_row)
            self.boxes |= {box.selection: box for box in self._next_row}
            parents = (box for box in self._next_row if box.selection.first_rank is None)
            self._next_row = [child for box in parents for child in self._compute_child_boxes(box)]

    def find_box(self, selection: Selection) -> Box:
        """Return the box of `selection`, the one that it is merged into, or its nearest ancestor's."""
        while selection not in self.boxes:
            parent = selection.parent
            assert parent
            if parent in self.boxes:
                merged = (box for box in self.list_children(parent) if box.selection.first_rank is not None)
                return next(merged, self.boxes[parent])
            selection = parent
        return self.boxes[selection]

    def list_children(self, parent: Selection) -> list[Box]:
        self.extend_rows(parent.depth + 1)
        row = self.rows[parent.depth + 1] if parent.depth + 1 < len(self.rows) else []
        return [box for box in row if box.selection.parent == parent]

    def _compute_zoomed_boxes(self) -> Iterator[Box]:
        frame, first_rank = self.zoom
        order, costs = (values[first_rank:] for values in frame.rank_children(self.run))
        if not len(order):
            return
        total, max_count = frame.compute_width(self.run), len(order)
        if first_rank is not None:
            max_count = max(self.width // _CELLS_PER_MERGED_FRAME, 1)
            total = costs[:max_count].sum()
        scale = self.width / total
        count = min(int(np.count_nonzero(costs * scale >= _MIN_FRAME_CELLS)), max_count)
        is_reserved = count < len(order) and (count == max_count or costs[count:].sum() * scale < 1)
        if is_reserved:
            scale = max(self.width - _RESERVED_CELLS, 1) / total
        merged_width = _RESERVED_CELLS if is_reserved else costs[count:].sum() * scale
        yield from _create_boxes(
            frame, order[:count], costs[:count] * scale, 0, first_rank or 0, merged_width
        )

    def _compute_child_boxes(self, box: Box) -> Iterator[Box]:
        frame = box.selection.frame
        order, costs = frame.rank_children(self.run)
        widths = costs * ((box.right - box.left) / frame.compute_width(self.run))
        count = np.count_nonzero(widths >= _MIN_FRAME_CELLS)
        merged_width = widths[count:].sum() if count < len(widths) else 0
        return _create_boxes(frame, order[:count], widths[:count], box.left, 0, merged_width)


class FrameValues:
    """The rows of `compare_amounts` for the frames that have been displayed."""

    def __init__(self, session: Session, comparison: SymbolComparison) -> None:
        self._session, self._comparison = session, comparison
        self._rows = _get_row_cache(session, comparison)

    def get_row(self, frame: CallFrame) -> MappingRow:
        return self.get_rows([frame])[0]

    def get_rows(self, frames: Sequence[CallFrame]) -> list[MappingRow]:
        return self.get_selection_rows([Selection(frame) for frame in frames], self._comparison.new)

    def get_selection_rows(
        self, selections: Sequence[Selection], run: RunValues, nearby: Iterable[Selection] = ()
    ) -> list[MappingRow]:
        """Each row also has `name` and `node`, which is None for merged frames. `run` ranks those.

        A comparison has a high fixed cost, so one that is needed also computes the rows of `nearby`.
        """

        def list_keys(items: Iterable[Selection]) -> list[tuple[Selection, RunValues | None]]:
            return [(selection, None if selection.first_rank is None else run) for selection in items]

        keys = list_keys(selections)
        if any(key not in self._rows for key in keys):
            missing = [key for key in dict.fromkeys([*keys, *list_keys(nearby)]) if key not in self._rows]
            tree = selections[0].frame.tree
            amounts = [
                _get_amounts(selection, run) for selection, _ in [(Selection(tree.root), run), *missing]
            ]
            totals, self_amounts = map(concatenate_amounts, zip(*amounts, strict=True))
            nodes = np.array([tree.benchmark, *(selection.frame.node for selection, _ in missing)])
            part = TreeAmounts(tree, nodes, totals, self_amounts)
            rows = compare_amounts(self._session, self._comparison, [part]).rows(named=True)
            for key, values in zip(missing, rows[1:], strict=True):
                frame, first_rank = key[0]
                values |= {"name": frame.name if frame.depth else ROOT_NAME, "node": frame.node}
                if first_rank is not None:
                    # Which frames are merged depends on their cost in one run, so a delta would be biased.
                    values |= dict.fromkeys(("node", "change", "verdict", "delta"))
                    values |= {
                        "name": MERGED_NAME,
                        "merged_count": len(frame.rank_children(run).rows) - first_rank,
                    }
                self._rows[key] = MappingRow(0, values)
        return [self._rows[key] for key in keys]


@cache_in_session
def _get_row_cache(
    _: Session, comparison: SymbolComparison
) -> dict[tuple[Selection, RunValues | None], MappingRow]:
    return {}


def expand_wide_frames(root: CallFrame, run: RunValues, max_depth: int) -> None:
    """Expand the frames that a wide terminal displays without a zoom, so that their layout is quick."""
    frames, min_width = [root], root.compute_width(run) * _MIN_FRAME_CELLS / _WIDE_TERMINAL_CELLS
    for frame in frames:
        rows, widths = frame.rank_children(run)
        if frame.depth < max_depth:
            frames += map(frame.get_child, rows[widths > min_width].tolist())


def _create_boxes(
    parent: CallFrame, rows: Array, widths: Array, left: float, first_rank: int, merged_width: float
) -> Iterator[Box]:
    """Yield the children `rows` in order of name, so that every run has the same order, then the rest."""
    frames = [parent.get_child(row) for row in rows.tolist()]
    pairs = list(zip(frames, widths.tolist(), strict=True))
    if len(pairs) > 1:
        pairs.sort(key=lambda pair: (demangle_name(pair[0].name), pair[0].node))
    for frame, width in pairs:
        yield Box(Selection(frame), left, left + width)
        left += width
    if (
        merged_width
        and (merged := Box(Selection(parent, first_rank + len(frames)), left, left + merged_width)).cells
    ):
        yield merged


def _get_amounts(selection: Selection, run: RunValues) -> tuple[Amounts, Amounts]:
    """Return the total and self amounts of `selection`."""
    frame, first_rank = selection
    if first_rank is None:
        return frame.totals, frame.self_amounts
    rows = frame.rank_children(run).rows[first_rank:]
    totals = Amounts(*(values[rows].sum(axis=0, keepdims=True) for values in frame.child_level.totals))
    return totals, totals
