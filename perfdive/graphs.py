"""The strongly connected components of a directed graph, which are the recursion cycles of a call graph."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence


def list_components(
    vertices: Iterable[int], sources: Sequence[int], targets: Sequence[int]
) -> list[list[int]]:
    """Return the components that `vertices` reach, in topological order, by Kosaraju's algorithm.

    The edges are from each of `sources` to the corresponding one of `targets`.
    """
    predecessors, visited = group_by_vertex(targets, sources), set[int]()
    postorder = _list_postorder(vertices, group_by_vertex(sources, targets), set())
    return [
        _list_postorder([root], predecessors, visited) for root in reversed(postorder) if root not in visited
    ]


def group_by_vertex(vertices: Sequence[int], values: Sequence[int]) -> defaultdict[int, list[int]]:
    groups = defaultdict(list)
    for vertex, value in zip(vertices, values, strict=True):
        groups[vertex].append(value)
    return groups


def _list_postorder(roots: Iterable[int], adjacency: Mapping[int, list[int]], visited: set[int]) -> list[int]:
    """Search depth first from `roots`, skipping and extending `visited`."""
    postorder, stack = [], [(-1, iter(roots))]
    while stack:
        for vertex in stack[-1][1]:
            if vertex not in visited:
                visited.add(vertex)
                stack.append((vertex, iter(adjacency.get(vertex, ()))))
                break
        else:
            postorder.append(stack.pop()[0])
    return postorder[:-1]
