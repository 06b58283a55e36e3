"""The parts of the demo's synthetic data. Each pair of values is for the runs of `RUNS`."""

RUNS = ("before", "after")
COMMITS = ("4f1c9ab", "d27e305")
