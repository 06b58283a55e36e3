"""The zoom, cursor and search of a flame graph."""

from collections.abc import Iterator, Sequence
from functools import lru_cache

from perfdive.analysis.symbols.calltree import CallFrame, CallTree
from perfdive.analysis.symbols.flame_search import FrameSearch
from perfdive.views.symbols.calltree_base import MappingRow
from perfdive.views.symbols.flame import FlameView
from perfdive.views.symbols.flame_layout import LAYOUT_DEPTH, Box, FlameLayout, Selection
from perfdive.views.symbols.rows import get_search_text
from perfdive.views.table import CursorPosition

_NEARBY_DEPTH = 40
_MIN_VISIBLE_SHARE = 0.1  # of the zoomed frame, after zooming in to a narrow match


class FlameState:
    def __init__(self, view: FlameView, width: int) -> None:
        assert view.tree
        self.view, self.tree, self.width = view, view.tree, width
        self.first_depth = 0  # of the top line
        self.search: FrameSearch | None = None
        self._search_key: tuple[object, ...] = ()
        self._zoom_history: list[Selection] = []
        self._selection = Selection(self.tree.root)
        self._create_layout = lru_cache(maxsize=16)(FlameLayout)
        self._select_node(self.tree.index.find_node(*view.path) if view.path else None)

    @property
    def zoom(self) -> Selection:
        """The last zoom that has a width in the displayed run."""
        run = self.view.displayed_run
        zooms = (zoom for zoom in reversed(self._zoom_history) if zoom.frame.compute_width(run) > 0)
        return next(zooms, Selection(self.tree.root))

    @property
    def layout(self) -> FlameLayout:
        layout = self._create_layout(self.zoom, self.view.displayed_run, self.width)
        layout.extend_rows(self._selection.depth + LAYOUT_DEPTH)
        return layout

    @property
    def selected_box(self) -> Box:
        return self.layout.find_box(self._selection)

    def update_view(self, view: FlameView, width: int, search_text: str) -> None:
        """Follow a change of view, keeping the zoom and cursor on the corresponding frames."""
        assert view.tree
        previous_run, self.view, self.width = self.view.displayed_run, view, width
        if view.displayed_run is not previous_run:  # the ranks of merged frames differ
            self._zoom_history = [zoom for zoom in self._zoom_history if zoom.first_rank is None]
        if view.tree is not self.tree:
            self._replace_tree(view.tree)
        if (key := (self.tree, view.displayed_run, search_text)) != self._search_key:
            self._search_key, self.search = key, None
            if search_text:
                self.search = FrameSearch(
                    self.tree, view.displayed_run, get_search_text(view.session), search_text
                )

    def get_cursor(self) -> CursorPosition:
        selection = self.selected_box.selection
        row, *_ = self.get_rows([selection, *map(Selection, self.view.list_charted_children(*selection))])
        return self.view.create_cursor(MappingRow(0, {**row.values, "selection": selection}))

    def get_rows(self, selections: Sequence[Selection]) -> list[MappingRow]:
        view = self.view
        return view.frame_values.get_selection_rows(
            selections, view.displayed_run, self._iter_nearby_frames()
        )

    def _iter_nearby_frames(self) -> Iterator[Selection]:
        """Yield the frames that the graph probably displays."""
        depth = self.selected_box.selection.depth
        rows = self.layout.rows[max(depth - _NEARBY_DEPTH, 0) : depth + _NEARBY_DEPTH]
        yield from (box.selection for row in rows for box in row)

    def select_frame(self, selection: Selection) -> None:
        self._selection = selection

    def move_vertically(self, count: int) -> None:
        """Move `count` levels down to the widest children, or up if it is negative."""
        selection = self.selected_box.selection
        for _ in range(-count):
            selection = selection.parent or selection
        layout = self.layout
        for _ in range(count):
            if not (children := layout.list_children(selection)):
                break
            selection = max(
                children, key=lambda box: (box.selection.first_rank is None, box.right - box.left)
            ).selection
        self._selection = selection

    def move_horizontally(self, count: int) -> None:
        box = self.selected_box
        row = self.layout.rows[box.selection.depth]
        self._selection = row[max(min(row.index(box) + count, len(row) - 1), 0)].selection

    def move_to_hottest(self) -> None:
        """Select the displayed frame with the most self cost or, if one regressed, the largest increase."""
        view, min_depth = self.view, max(self.zoom.depth, 1)
        frames = [box.frame for box in self.layout.boxes if box.first_rank is None]
        frames = [frame for frame in frames if frame.depth >= min_depth] or frames
        rows = dict(zip(frames, view.frame_values.get_rows(frames), strict=True))
        name = "inclusive" if view.is_inverted else "cost"
        prefix = "base_" if view.displayed_run is view.comparison.base else ""
        costs = {frame: row[prefix + name] for frame, row in rows.items()}
        if view.is_differential:
            regressed = {frame: row for frame, row in rows.items() if row["verdict"] == "worse"}
            costs = {frame: row[name] - row[f"base_{name}"] for frame, row in regressed.items()} or costs
        self._selection = Selection(max(costs, key=costs.__getitem__))

    def move_to_match(self, step: int) -> bool:
        """Select the next match, or the previous if `step` is -1, zooming so that it is visible."""
        frame = self.search.find_next(self._selection.frame, step) if self.search else None
        if frame is None:
            return False
        self._selection, path_frames = Selection(frame), frame.list_path_frames()
        while self._selection not in self.layout.boxes and self._zoom_history:
            self._zoom_history.pop()
        if self._selection not in self.layout.boxes:
            run = self.view.displayed_run
            max_width = frame.compute_width(run) / _MIN_VISIBLE_SHARE
            zoom = next(ancestor for ancestor in path_frames if ancestor.compute_width(run) <= max_width)
            self._zoom_history.append(Selection(zoom))
            if self._selection not in self.layout.boxes:
                self._zoom_history[-1] = self._selection
        return True

    def zoom_in(self) -> None:
        """Zoom to the selected box, which may be an ancestor of the current zoom."""
        selection = self._selection = self.selected_box.selection
        self._zoom_history = [
            zoom
            for zoom in self._zoom_history
            if zoom.depth < selection.depth or (zoom.depth == selection.depth and zoom.first_rank is not None)
        ]
        if selection.depth:
            self._zoom_history.append(selection)
        if selection.first_rank is not None:
            self._selection = Selection(selection.frame)
            self.move_vertically(1)

    def zoom_out(self) -> bool:
        """Return to the previous zoom, or return false if there is none."""
        if (zoom := self.zoom) not in self._zoom_history:
            return False
        del self._zoom_history[self._zoom_history.index(zoom) :]
        return True

    def scroll_to_selection(self, height: int) -> None:
        depth, margin = self.selected_box.selection.depth, min(height // 4, 3)
        first_depth = min(max(self.first_depth, depth + margin + 1 - height), depth - margin)
        self.first_depth = max(min(first_depth, len(self.layout.rows) - height), 0)

    def _replace_tree(self, tree: CallTree) -> None:
        previous, frame, self.tree = self.tree, self._selection.frame, tree
        self._create_layout.cache_clear()
        if tree.is_inverted == previous.is_inverted:
            self._zoom_history = [Selection(zoom.frame.find_in(tree)) for zoom in self._zoom_history]
            self._zoom_history = [zoom for zoom in dict.fromkeys(self._zoom_history) if zoom.depth]
            self._selection = Selection(frame.find_in(tree))
        else:
            self._zoom_history, self._selection = [], Selection(tree.root)
            self._select_node(frame.node)

    def _select_node(self, node: int | None) -> None:
        """Select the widest displayed frame of `node`, if it has one."""
        frames: list[CallFrame] = [box.frame for box in self.layout.boxes if box.frame.node == node]
        if frames:
            run = self.view.displayed_run
            self._selection = Selection(max(frames, key=lambda frame: frame.compute_width(run)))
