"""Profiles whose costs do not measure a fixed amount of work, and so cannot prove a regression."""

from collections.abc import Collection

import polars as pl

from perfdive.analysis.session import cache_per_owner
from perfdive.model import Dataset

CONTENTION_EVENTS = ("delay", "contentions")  # of Go's block and mutex profiles
_HEAP_EVENTS = ("alloc_space", "alloc_objects", "inuse_space", "inuse_objects")
# The functions of harnesses that choose an iteration count to fill a fixed time.
_HARNESS_SYMBOL = (
    r"^testing\.\(\*B\)\.(?:runN|launch|RunParallel)"  # Go
    r"|^benchmark::internal::BenchmarkRunner::|^_ZN9benchmark8internal15BenchmarkRunner"
    r"|^<?criterion::(?:bencher|routine)::|^_ZN9criterion7(?:bencher|routine)"
    r"|_(?:thrpt|avgt|sample)_jmhStub"
)


def list_time_based_benchmarks(dataset: Dataset, runs: Collection[str]) -> list[str]:
    """Return the benchmarks of `runs` whose profiles cover a number of iterations that a harness chose."""
    profiles = [table for table in dataset.symbol_tables if table.event and table.run in runs]
    names = [
        name for table in profiles for name in _find_harness_benchmarks(dataset).get(id(table.nodes), ())
    ]
    # The stacks of other goroutines lack the harness, which may then appear only in the CPU profile.
    for table in profiles if names else ():
        if table.event in (*CONTENTION_EVENTS, *_HEAP_EVENTS):
            names += table.nodes["benchmark"].unique().to_list()
    return names


def has_harness_results(dataset: Dataset, runs: Collection[str]) -> bool:
    """Return whether each of `runs` has a harness's own figure. A process's elapsed time is not one."""
    results = dataset.measurements.filter("primary", pl.col("metric") != "elapsed")
    return set(runs) <= set(results["run"].unique())


@cache_per_owner
def _find_harness_benchmarks(dataset: Dataset) -> dict[int, set[str]]:
    """Return the benchmarks that have a harness's symbol, by the `id` of each profile's nodes.

    One query searches all profiles, because each query compiles the pattern. Runs may share their nodes.
    """
    frames = {id(table.nodes): table.nodes for table in dataset.symbol_tables if table.event}
    symbols = pl.concat((nodes["symbol"] for nodes in frames.values()), rechunk=False).to_frame().lazy()
    is_harness = symbols.select(pl.col("symbol").str.contains(_HARNESS_SYMBOL)).collect().to_series()
    benchmarks, offset = {}, 0
    for key, nodes in frames.items() if is_harness.any() else ():
        benchmarks[key] = set(nodes["benchmark"].filter(is_harness.slice(offset, nodes.height)).unique())
        offset += nodes.height
    return benchmarks
