"""Recognize the run names that denote the sides of a comparison, such as old and new."""

import re
from collections.abc import Iterable, Sequence

from perfdive.loaders.formats.table import vocabulary

MAX_SIDE_COUNT = 10  # the distinct names of a column that `are_sides` needs
# Elsewhere these words have other meanings, so they denote a side only as a whole run name.
_BASELINE_NAME = re.compile(r"(?i)origin/(?:main|master|trunk)|head[~^]\d*|pre|stable|parent|prod(?:uction)?")


def find_side(name: str) -> str:
    """Return the first word of `name` that denotes a side, or ""."""
    return next((word for word in vocabulary.split_words(name) if word in vocabulary.SIDE_WORDS), "")


def are_sides(names: Iterable[str]) -> bool:
    """Return whether all `names` denote sides, and at least two different ones."""
    sides = {find_side(name) for name in names}
    return len(sides) > 1 and all(sides)


def move_baseline_first(runs: Sequence[str]) -> tuple[str, ...]:
    """Return `runs` with the baseline first, if their names identify it. Otherwise keep their order."""
    has_sides = are_sides(runs)

    def get_rank(run: str) -> int:
        if _BASELINE_NAME.fullmatch(run):
            return len(vocabulary.BASELINE_PRECEDENCE) - 1
        words = set(vocabulary.split_words(run))
        if words & vocabulary.CANDIDATE_WORDS:
            return len(vocabulary.BASELINE_PRECEDENCE) + 1
        # A keyword within a longer name, as in "bert-base", is evidence only if all runs have one.
        keywords = words if has_sides or len(words) == 1 else set()
        ranks = (rank for rank, group in enumerate(vocabulary.BASELINE_PRECEDENCE) if group & keywords)
        return next(ranks, len(vocabulary.BASELINE_PRECEDENCE))

    baseline = min(runs, key=get_rank)
    return (baseline, *(run for run in runs if run != baseline))


def starts_with_later_version(runs: Sequence[str]) -> bool:
    """Return whether all `runs` are version numbers or dates, and the first is not the oldest."""
    if all(re.match(r"\d{4}-\d\d-\d\d", run) for run in runs):
        return runs[0] != min(runs)
    if not all(re.fullmatch(r"v\d{1,9}|v?\d{1,9}(?:\.\d{1,9})+", run) for run in runs):
        return False
    versions = [[int(part) for part in run.removeprefix("v").split(".")] for run in runs]
    return versions[0] != min(versions)
