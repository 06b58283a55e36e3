"""Convert a harness's own output to the names and metrics of a github-action-benchmark history."""

import re
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace

import polars as pl

from perfdive.frames import cast_to_schema
from perfdive.loaders.detection import LoadedSource
from perfdive.loaders.formats.github_action import list_harness_names
from perfdive.loaders.grouping import InputGroup
from perfdive.model import HIGHER_IS_BETTER, MEASUREMENTS

_CPU_COUNT = re.compile(r"-\d+$")
_PYTEST_UNIT = "iter/s"


def adapt_candidates(candidates: Sequence[InputGroup], history: Sequence[InputGroup]) -> list[InputGroup]:
    frames = [
        source.data.measurements
        for group in history
        for source in group.sources
        if source.format == "github_action"
    ]
    if not frames:
        return list(candidates)
    series = pl.concat(frames).unique("benchmark", keep="last", maintain_order=True)
    return [
        replace(group, sources=[_adapt_source(source, series) for source in group.sources])
        for group in candidates
    ]


def _adapt_source(source: LoadedSource, series: pl.DataFrame) -> LoadedSource:
    """`series` has the latest row of each benchmark of the history."""
    rows = source.data.measurements
    if rows.is_empty():
        return source
    rows = rows.with_columns(pl.col("benchmark").replace(_match_names(source, series)))
    if source.format == "pytest_benchmark":
        rows = _convert_to_rates(rows, series.filter(unit=_PYTEST_UNIT)["benchmark"])
    return replace(source, data=replace(source.data, measurements=rows))


def _match_names(source: LoadedSource, series: pl.DataFrame) -> dict[str, str]:
    """Return the history's name for each benchmark of `source` that pairs one to one."""
    names_by_alias = defaultdict(set)
    for run, benchmark in series.select("run", "benchmark").iter_rows():
        for alias in list_harness_names(run, benchmark):
            names_by_alias[alias].add(benchmark)
    matches = defaultdict(list)
    for name in source.benchmarks:
        aliases = [name]
        if source.format == "go_bench":
            aliases = [
                _CPU_COUNT.sub("", alias) for alias in (source.data.benchmark_ids.get(name, name), name)
            ]
        history_names = next(filter(None, map(names_by_alias.get, aliases)), set[str]())
        if len(history_names) == 1:
            matches[min(history_names)].append(name)
    return {names[0]: history_name for history_name, names in matches.items() if len(names) == 1}


def _convert_to_rates(rows: pl.DataFrame, benchmarks: pl.Series) -> pl.DataFrame:
    """The action records the inverse of the mean of pytest-benchmark's rounds. A median cannot give it."""
    is_round = pl.col("benchmark").is_in(benchmarks.implode()) & pl.col("statistic").is_null()
    is_round = (is_round & pl.col("primary") & (pl.col("value") > 0)).fill_null(False)
    rates = (
        rows.filter(is_round)
        .group_by("run", "benchmark", maintain_order=True)
        .agg(value=1 / pl.mean("value"), n=pl.len())
        .with_columns(
            metric=pl.lit("throughput"),
            unit=pl.lit(_PYTEST_UNIT),
            statistic=pl.lit("mean"),
            direction=HIGHER_IS_BETTER,
            primary=True,
        )
    )
    return pl.concat([rows.filter(~is_round), cast_to_schema(rates, MEASUREMENTS)])
