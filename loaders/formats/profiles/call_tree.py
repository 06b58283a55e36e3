"""Stacks from the formats that store a call tree, or the changes between consecutive stacks."""

from array import array
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from perfdive.loaders.formats.parsing.source import Source
from perfdive.loaders.formats.profiles.stack_profiles import Stack

ROOT = 0
MAX_STACK_FRAMES = 100_000_000  # in all stacks; their size can be quadratic in that of the file


@dataclass(eq=False)
class CallTreeBuilder:
    """A prefix tree of stacks. A node is an index into the lists; ROOT is the empty stack."""

    parents: list[int] = field(default_factory=lambda: [ROOT])
    frames: list[int] = field(default_factory=lambda: [0])
    depths: list[int] = field(default_factory=lambda: [0])
    _children: dict[tuple[int, int], int] = field(default_factory=dict)

    def push_frame(self, parent: int, frame: int) -> int:
        """Return the node of the stack `parent` with `frame` as a new leaf."""
        node = self._children.setdefault((parent, frame), len(self.parents))
        if node == len(self.parents):
            self.parents.append(parent)
            self.frames.append(frame)
            self.depths.append(self.depths[parent] + 1)
        return node

    def list_stacks(
        self, source: Source, costs: Mapping[int, float], samples: Mapping[int, float] | None = None
    ) -> list[Stack]:
        """Return the stacks of the nodes in `costs`, except ROOT."""
        leaves = [node for node in costs if node != ROOT]
        check_frame_count(source, sum(self.depths[node] for node in leaves))
        return [
            Stack(self._list_frames(node), float(costs[node]), float(samples[node]) if samples else None)
            for node in leaves
        ]

    def _list_frames(self, node: int) -> Sequence[int]:
        frames = []
        while node != ROOT:
            frames.append(self.frames[node])
            node = self.parents[node]
        return array("I", frames[::-1])


def check_frame_count(source: Source, frame_count: int) -> None:
    if frame_count > MAX_STACK_FRAMES:
        raise source.create_error(
            f"the stacks have {frame_count:,} frames, over the limit of {MAX_STACK_FRAMES:,}"
        )
