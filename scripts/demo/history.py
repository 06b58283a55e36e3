"""A nightly measurement of each benchmark, before and after the commit that changes the compiler."""

import hashlib
import random
from datetime import date, timedelta
from itertools import pairwise
from statistics import median

from scripts.demo import COMMITS

COMMIT_COUNT, COMPILER_UPDATE_INDEX = 60, 42
FIRST_DATE = date(2026, 1, 31)
RELATIVE_NOISE = 0.006

# For each benchmark, its milliseconds from each commit index.
LEVELS = {
    "resize": {0: 1848, COMPILER_UPDATE_INDEX: 2249},
    "decode": {0: 1246, COMPILER_UPDATE_INDEX: 1160},
    "encode": {0: 1509, 14: 1710, 23: 1509},
}
CHANGE_SUBJECTS = {
    14: "Try every prediction mode",
    23: "Stop the mode search early",
    COMPILER_UPDATE_INDEX: "Update to gcc 14 and drop -ffast-math",
}
OTHER_SUBJECTS = ("Update dependencies", "Fix a typo", "Add a test", "Log the image size", "Rename an option")


def generate_series(levels, generator):
    """Yield a value for each commit. The median of the values at each of `levels` is that level."""
    for start, end in pairwise([*levels, COMMIT_COUNT]):
        factors = [generator.gauss(1, RELATIVE_NOISE) for _ in range(start, end)]
        yield from (levels[start] * factor / median(factors) for factor in factors)


def generate_history_csv():
    generator = random.Random(1)
    series = {name: list(generate_series(levels, generator)) for name, levels in LEVELS.items()}
    compared_commits = dict(enumerate(COMMITS, COMPILER_UPDATE_INDEX - 1))
    yield "commit,date,benchmark,metric,value,unit,subject"
    for index in range(COMMIT_COUNT):
        commit = compared_commits.get(index) or hashlib.sha1(f"commit {index}".encode()).hexdigest()[:7]
        subject = CHANGE_SUBJECTS.get(index) or generator.choice(OTHER_SUBJECTS)
        for benchmark, values in series.items():
            date_text = (FIRST_DATE + timedelta(index)).isoformat()
            yield f"{commit},{date_text},{benchmark},elapsed,{values[index]:.1f},ms,{subject}"
