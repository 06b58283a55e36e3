"""Pair the source files and the line numbers of two runs.

A line's `position` is its number in the compared run. A line that only the baseline has gets a
fractional position, after that of the preceding line.
"""

import math
from bisect import bisect_right
from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import cached_property
from itertools import product, takewhile
from typing import Any

lazy import numpy as np
lazy from numpy.typing import NDArray

from perfdive.analysis.session import cache_per_owner
from perfdive.analysis.symbols.disassembly import find_matching_blocks, pair_lines
from perfdive.analysis.symbols.source_files import SourceFile

_FRACTION_SCALE = 2**-32
_MIN_MOVED_LINES = 3
_MAX_SHIFTS = 12
_MIN_WEIGHT = 1e-300
_MAX_SCORED_LINES = 100
_MIN_SHIFT_PENALTY = 1.5  # between the scores of one line with a different and with an equal weight

type _Array = NDArray[Any]


class Positions(dict[int, float]):
    """The position of each line, by its number in the baseline."""

    @cached_property
    def base_lines(self) -> Mapping[float, int]:
        return {position: line for line, position in self.items()}


def pair_files(
    base_files: Iterable[str | None], files: Iterable[str | None]
) -> Iterator[tuple[str | None, str | None]]:
    """Yield the pairs of paths that have a common suffix, longest first. None is an unknown file."""
    unpaired_base, unpaired = set(base_files), set(files)
    candidates = [
        (-_count_common_components(base_file or "", file or ""), base_file or "", file or "")
        for base_file, file in product(unpaired_base, unpaired)
    ]
    for negative_count, base_file, file in sorted(candidates):
        if negative_count and (base_file or None) in unpaired_base and (file or None) in unpaired:
            unpaired_base.remove(base_file or None)
            unpaired.remove(file or None)
            yield base_file or None, file or None


def _count_common_components(base_file: str, file: str) -> int:
    pairs = zip(reversed(base_file.split("/")), reversed(file.split("/")), strict=False)
    return sum(1 for _ in takewhile(lambda pair: pair[0] == pair[1], pairs))


@cache_per_owner
def pair_by_text(base: SourceFile, new: SourceFile) -> Positions:
    """Return the position of every line of `base`. Indentation is ignored, and moved blocks are paired."""
    texts = [[" ".join(line.split()) for line in source.lines] for source in (base, new)]
    matches = _match_blocks(texts, [range(len(text)) for text in texts], 1)
    for min_size in (_MIN_MOVED_LINES, None):
        unmatched = [
            [index for index in range(len(text)) if index not in matched]
            for text, matched in zip(texts, (matches, set(matches.values())), strict=True)
        ]
        matches |= (
            _match_blocks(texts, unmatched, min_size) if min_size else _match_edits(texts, unmatched, matches)
        )
    return _fill_positions(range(1, len(base.lines) + 1), {old + 1: new + 1 for old, new in matches.items()})


def _match_blocks(
    texts: Sequence[Sequence[str]], indexes: Sequence[Sequence[int]], min_size: int
) -> dict[int, int]:
    """Match the blocks of at least `min_size` equal lines among the `indexes` of both `texts`."""
    base, new = ([text[index] for index in selected] for text, selected in zip(texts, indexes, strict=True))
    return {
        indexes[0][base_start + step]: indexes[1][new_start + step]
        for base_start, new_start, size in find_matching_blocks(base, new)
        if size >= min_size
        for step in range(size)
    }


def _match_edits(
    texts: Sequence[Sequence[str]], unmatched: Sequence[Sequence[int]], matches: Mapping[int, int]
) -> dict[int, int]:
    """Match the non-blank `unmatched` lines that follow the same matched line in both `texts`."""
    hunks: dict[int | None, tuple[list[int], list[int]]] = {}
    for side, indexes in enumerate(unmatched):
        previous, preceding_match = None, None
        for index in indexes:
            if index - 1 != previous:
                preceding_match = (index - 1 if side else matches[index - 1]) if index else None
            previous = index
            if texts[side][index]:
                hunks.setdefault(preceding_match, ([], []))[side].append(index)
    return {
        base_indexes[old]: new_indexes[new]
        for base_indexes, new_indexes in hunks.values()
        for old, new in _pair_edited_lines(
            [texts[0][index] for index in base_indexes], [texts[1][index] for index in new_indexes]
        )
    }


def _pair_edited_lines(base: Sequence[str], new: Sequence[str]) -> Iterator[tuple[int, int]]:
    pairs = zip(*pair_lines(base, new), strict=True)
    return ((old, index) for old, index in pairs if old is not None and index is not None)


def pair_by_shift(
    lines: Iterable[int], base_weights: Mapping[int, float], weights: Mapping[int, float]
) -> Positions | None:
    """Estimate the position of the baseline's `lines` without their text. Return None if none moved.

    The weights are each line's instruction count or cost. An edit shifts all later lines equally, so
    this finds the piecewise constant shift under which the weights agree best.
    """
    if not base_weights or not weights or base_weights.keys() == weights.keys():
        return None
    starts = sorted(base_weights)
    shifts = _find_best_shifts(starts, base_weights, weights)
    # Similar weights occur by chance, so a shift must also pair as many lines as their numbers do.
    shifted = {line + shift for line, shift in zip(starts, shifts, strict=True)}
    if not any(shifts) or len(shifted & weights.keys()) < len(base_weights.keys() & weights.keys()):
        return None
    targets = {line: line + shifts[max(bisect_right(starts, line) - 1, 0)] for line in {*lines, *starts}}
    # Of the lines that have one target, only the most similar keeps it.
    scores = _score_weights(_get_weights(base_weights, targets), _get_weights(weights, targets.values()))
    ranked = [line for _, line in sorted(zip(scores.tolist(), targets, strict=True))]
    line_by_target = {targets[line]: line for line in ranked if targets[line] > 0}
    return _fill_positions(sorted(targets), {line: target for target, line in line_by_target.items()})


def _get_weights(weights: Mapping[int, float], lines: Iterable[int]) -> _Array:
    return np.array([weights.get(line, 0) for line in lines], float)


def _score_weights(base_weights: _Array, weights: _Array) -> _Array:
    """Return 0 where either weight is 0, and otherwise from 1 to 2, which is for equal weights."""
    low, high = np.minimum(base_weights, weights), np.maximum(base_weights, weights)
    scores: _Array = np.where(low > 0, 1 + (low / np.maximum(high, _MIN_WEIGHT)) ** 2, 0)
    return scores


def _select_top_lines(weights: Mapping[int, float]) -> tuple[_Array, _Array]:
    lines = sorted(weights, key=weights.__getitem__, reverse=True)[:_MAX_SCORED_LINES]
    return np.array(lines), _get_weights(weights, lines)


def _list_candidate_shifts(base_weights: Mapping[int, float], weights: Mapping[int, float]) -> list[int]:
    """Return 0, then the shifts under which the lines with the highest weights agree best."""
    (base_lines, base_values), (lines, values) = map(_select_top_lines, (base_weights, weights))
    differences = (lines - base_lines[:, None]).ravel()
    shifts, first_indices, indices = np.unique(differences, return_index=True, return_inverse=True)
    shift_scores = np.bincount(indices, np.rint(100 * _score_weights(base_values[:, None], values).ravel()))
    return list(
        dict.fromkeys([0, *shifts[np.lexsort((first_indices, -shift_scores))[:_MAX_SHIFTS]].tolist()])
    )


def _find_best_shifts(
    lines: Sequence[int], base_weights: Mapping[int, float], weights: Mapping[int, float]
) -> list[int]:
    """Return the shift of each of the sorted `lines`, by the Viterbi algorithm."""
    candidates = _list_candidate_shifts(base_weights, weights)
    targets, new_lines = np.array(lines)[:, None] + candidates, np.array(sorted(weights))
    nearest = new_lines[:-1].searchsorted(targets)
    line_scores = _score_weights(
        _get_weights(base_weights, lines)[:, None],
        _get_weights(weights, new_lines.tolist())[nearest] * (new_lines[nearest] == targets),
    )
    # The number of accidental matches grows with that of `lines`.
    penalty = max(_MIN_SHIFT_PENALTY, 1.5 * math.log(len(lines)))
    # A shift that pairs every line of both runs needs no other evidence, even in a function of one line.
    offset = min(weights) - lines[0]
    default_shift = offset if {line + offset for line in lines} == weights.keys() else 0
    score_rows = [[0.0 if shift == default_shift else -penalty for shift in candidates]]
    for row in line_scores.tolist():
        min_score = max(score_rows[-1]) - penalty
        score_rows.append(
            [
                (score if score > min_score else min_score) + line_score
                for score, line_score in zip(score_rows[-1], row, strict=True)
            ]
        )
    indices = [score_rows[-1].index(max(score_rows[-1]))]
    for scores in reversed(score_rows[1:-1]):
        best = max(scores)
        indices.append(indices[-1] if scores[indices[-1]] >= best - penalty else scores.index(best))
    return [candidates[index] for index in reversed(indices)]


def _fill_positions(lines: Iterable[int], targets: Mapping[int, int]) -> Positions:
    """Return `targets`, and a fractional position for each of the sorted `lines` that has no target."""
    positions, previous = Positions(), 0
    for line in lines:
        previous = targets.get(line, previous)
        positions[line] = previous if line in targets else previous + line * _FRACTION_SCALE
    return positions
