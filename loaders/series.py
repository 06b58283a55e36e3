"""Evidence on whether numbered files are repetitions of one workload: their numbers and their values."""

import re
from collections.abc import Collection, Sequence

import polars as pl

from perfdive.loaders.detection import LoadedSource
from perfdive.loaders.labels import get_numeric_suffix, strip_numeric_suffix
from perfdive.loaders.merging import concat_source_rows

# Repetitions differ by less than this factor, once one outlier in five files is excluded.
MAX_SPREAD = 1.5
_FILES_PER_OUTLIER = 5
# Added to each total, because process start-up and sampling error dominate smaller ones.
_NOISE_SECONDS = 0.01
_NOISE_SAMPLES = 50

_MIN_INDEX_DENSITY = 0.75  # 1, 2, 4 is a parameter; 1, 2, 4, 5 lacks one repetition
_MAX_INDEX = 9_999
_REPETITION_NAME = re.compile(
    r"(?<![a-z])(?:run|rep|repeat|repetition|trial|try|attempt|round|take|iter|iteration)$", re.IGNORECASE
)
_PARAMETER_NAME = re.compile(
    r"(?<![a-z])(?:n?threads?|n?procs?|np|j|jobs|workers?|cores?|cpus|gpus|nodes|ranks|clients|size|level|depth"
    r"|batch|scale|q|query|case|config|variant|input|dataset|workload|problem|kernel|part|day)$",
    re.IGNORECASE,
)
_TOTAL_COLUMNS = ("run", "benchmark", "repetition", "metric", "unit", "value", "primary", "failure")
_TOTALS = pl.Schema({"series": pl.Int64(), "key": pl.String(), "total": pl.Float64()})


def has_repetition_indices(paths: Collection[str]) -> bool:
    """Return whether the numbers that end `paths` count up from 0 or 1, or follow a word such as "run".

    Versions, sizes, dates and commit hashes do neither, and a number after a word such as "threads" is a
    parameter. A path without a number has the index 1.
    """
    if all(_PARAMETER_NAME.search(strip_numeric_suffix(path)) for path in paths):
        return False
    indices = {int(get_numeric_suffix(path) or 1) for path in paths}
    index_range = max(indices) - min(*indices, 1) + 1
    is_named = all(_REPETITION_NAME.search(strip_numeric_suffix(path)) for path in paths)
    return (is_named and max(indices) <= _MAX_INDEX) or len(indices) > _MIN_INDEX_DENSITY * index_range


def compute_spreads(series_list: Sequence[Sequence[LoadedSource]]) -> list[float]:
    """Return each series' ratio of its largest total to its smallest, as a median over benchmarks."""
    members = [(index, source) for index, sources in enumerate(series_list) for source in sources]
    if not members:
        return []
    totals = pl.concat([_compute_counter_totals(members), _compute_cost_totals(members)])
    total = pl.col("total").sort()
    window_count = pl.len() // _FILES_PER_OUTLIER + 1  # of sorted totals, each without its outliers
    spreads = dict(
        totals.filter(pl.col("total") > 0)
        .group_by("series", "key")
        .agg(spread=(total.tail(window_count) / total.head(window_count)).min(), file_count=pl.len())
        .filter(pl.col("file_count") > 1)
        .group_by("series")
        .agg(pl.col("spread").median())
        .iter_rows()
    )
    return [spreads.get(index, 1.0) for index in range(len(series_list))]


def _compute_counter_totals(members: Sequence[tuple[int, LoadedSource]]) -> pl.DataFrame:
    """Return each source's median of each primary metric, or of every metric if none is primary."""
    series, sources = zip(*members, strict=True)
    rows = concat_source_rows(sources, "measurements", *_TOTAL_COLUMNS)
    is_primary = pl.col("primary").fill_null(False)
    is_process_time = (pl.col("unit") == "s") & (pl.col("benchmark") == "")
    return (
        rows.with_columns(series=pl.Series(series).gather(rows["source"]))
        .lazy()
        .filter(
            is_primary | ~is_primary.any().over("series"), pl.col("failure").is_null(), pl.col("value") > 0
        )
        .group_by(
            "source", "repetition", "series", key=pl.concat_str("run", "benchmark", "metric", separator="\0")
        )
        .agg(total=pl.col("value").sum() + is_process_time.any() * _NOISE_SECONDS)
        .group_by("series", "key", "source")
        .agg(pl.col("total").median())
        .drop("source")
        .collect(engine="in-memory")
    )


def _compute_cost_totals(members: Sequence[tuple[int, LoadedSource]]) -> pl.DataFrame:
    """Return the cost of each event of each profile, and the CPU time or utilisation of each trace."""
    totals = []
    for index, source in members:
        for table in source.data.symbol_tables:
            if "samples" in table.values:
                totals.append((index, table.event, float(table.values["samples"].sum()) + _NOISE_SAMPLES))
            elif "cost" in table.values:
                totals.append((index, table.event, float(table.values["cost"].sum())))
        if source.data.get_row_set("cpu").height:
            cpu = source.data.cpu
            runtime = (
                cpu.group_by("level").agg(pl.col("runtime_ns").sum()).select(pl.max("runtime_ns")).item()
            )
            totals.append((index, "cpu", (runtime + _NOISE_SECONDS * 1e9) / (cpu["duration_ns"].sum() or 1)))
    return pl.DataFrame(totals, _TOTALS, orient="row")
