"""Pair the metrics and benchmarks whose names differ only by an alias, a CPU count or spelling."""

from collections import Counter

import polars as pl

from perfdive.analysis.counters.events import parse_event
from perfdive.analysis.session import Session, cache_in_session
from perfdive.frames import list_distinct

CPU_SUFFIX = r"-\d{1,4}$"  # the GOMAXPROCS that `go test` appends to a benchmark's name
_GO_METRICS = ("ns/op", "sec/op")
_UNIT_NAME = r"(?:[nuμm]?s|secs?|seconds|[kmg]i?b(?:/s)?|bytes)"
_UNIT_SUFFIX = rf" ?[(\[]{_UNIT_NAME}[)\]]$|_{_UNIT_NAME}$"


def _normalize_spelling(name: pl.Expr) -> pl.Expr:
    return name.str.normalize("NFKC").str.replace_all(r"\s+", " ").str.to_lowercase()


_BENCHMARK_KEY = _normalize_spelling(pl.col("benchmark"))
# An event's modifiers are case-sensitive. Values are in base units, so a name's unit is only spelling.
_METRIC_KEY = (
    pl.when(pl.col("metric").str.contains(r"[:/][a-zA-Z]*[GH]"))
    .then("metric")
    .otherwise(_normalize_spelling(pl.col("metric")).str.replace(_UNIT_SUFFIX, ""))
)


@cache_in_session
def pair_measurements(session: Session) -> pl.DataFrame:
    """Return the dataset's measurements, in which paired names have the spelling of their first run."""
    measurements = session.dataset.measurements
    if len(session.dataset.runs) < 2:
        return measurements
    benchmarks, metrics = (list_distinct(measurements[column]) for column in ("benchmark", "metric"))
    if len(benchmarks) > 1 and not set(_GO_METRICS).isdisjoint(metrics):
        measurements = _pair_go_benchmarks(measurements, benchmarks)
    if _has_equal_keys(benchmarks, _BENCHMARK_KEY):
        measurements = _pair_spellings(measurements, "benchmark", [], _BENCHMARK_KEY)
    if _has_equal_keys(metrics, _METRIC_KEY):
        measurements = _pair_spellings(measurements, "metric", ["benchmark", "unit"], _METRIC_KEY)
    return _pair_events(measurements, metrics)


def _has_equal_keys(names: pl.Series, key: pl.Expr) -> bool:
    return len(names) > 1 and names.to_frame().select(key).to_series().n_unique() < len(names)


def _pair_spellings(measurements: pl.DataFrame, column: str, scope: list[str], key: pl.Expr) -> pl.DataFrame:
    """Pair the names in `column` whose `key` and `scope` columns are equal."""
    identity = ["run", *scope, column]
    names = measurements.select(identity).unique(maintain_order=True)
    renames = _find_renames(names.with_columns(key=pl.struct(*scope, key.alias("spelling"))), column)
    paired = measurements.join(renames, on=identity, how="left", nulls_equal=True, maintain_order="left")
    return paired.with_columns(pl.coalesce("paired", column).alias(column)).select(measurements.columns)


def _pair_go_benchmarks(measurements: pl.DataFrame, benchmarks: pl.Series) -> pl.DataFrame:
    name = pl.col("benchmark")
    if not _has_equal_keys(benchmarks, name.str.replace(r"(?:-\d{1,4})+$", "")):
        return measurements
    names = measurements.lazy().filter(pl.col("metric").is_in(_GO_METRICS)).select("run", "benchmark")
    # A sub-benchmark can end in a number of its own, so its suffix must be that of the whole run.
    is_uniform = name.str.extract(CPU_SUFFIX, 0).n_unique().over("run") == 1
    is_uniform &= name.n_unique().over("run") > 1
    key = pl.when(is_uniform | ~name.str.contains("/")).then(name.str.replace(CPU_SUFFIX, "")).otherwise(name)
    renames = _find_renames(names.unique(maintain_order=True).with_columns(key=key).collect(), "benchmark")
    if renames.is_empty():
        return measurements
    paired = measurements.join(renames, on=["run", "benchmark"], how="left", maintain_order="left")
    old, new = (pl.col(column).str.extract(r"-(\d+)$").fill_null("1") for column in ("paired", "benchmark"))
    return paired.with_columns(
        benchmark=pl.coalesce("paired", name),
        note=pl.coalesce(
            "note", pl.when(pl.col("paired").is_not_null()).then(pl.format("GOMAXPROCS {} → {}", old, new))
        ),
    ).select(measurements.columns)


def _pair_events(measurements: pl.DataFrame, metrics: pl.Series) -> pl.DataFrame:
    """Wall times are not paired, because their aliases, such as `total time`, may cover different work."""
    events = {metric: parse_event(metric) for metric in metrics}
    identities = {metric: f"{e.role}/{e.pmu}/{e.modifier}" for metric, e in events.items() if e.is_counter}
    counts = Counter(identities.values())
    if not (aliases := [pair for pair in identities.items() if counts[pair[1]] > 1]):
        return measurements
    keys = pl.DataFrame(aliases, ["metric", "event"], orient="row")
    names = (
        measurements.select("run", "benchmark", "metric", "unit")
        .join(keys, on="metric", maintain_order="left")
        .unique(["run", "benchmark", "metric"], keep="first", maintain_order=True)
    )
    renames = _find_renames(names.with_columns(key=pl.struct("benchmark", "event", "unit")), "metric")
    paired = measurements.join(renames, on=["run", "benchmark", "metric"], how="left", maintain_order="left")
    return paired.with_columns(metric=pl.coalesce("paired", "metric")).select(measurements.columns)


def _find_renames(names: pl.DataFrame, column: str) -> pl.DataFrame:
    """Return the rows of `names` to rename, with the new value of `column` in `paired`.

    Among the names of one `key`, those that every run has are exact matches. The others are paired
    if at most one remains in each run.
    """
    return (
        names.filter(pl.len().over("key", column) < pl.col("run").n_unique().over("key"))
        .filter(pl.col("run").is_unique().all().over("key"))
        .with_columns(paired=pl.col(column).first().over("key"))
        .filter(pl.col("paired") != pl.col(column))
    )
