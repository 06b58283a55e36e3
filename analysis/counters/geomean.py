"""Each metric's geometric mean over the benchmarks that have a valid value in every run."""

import polars as pl

from perfdive.analysis.comparison import Comparison, compare_runs, describe_rows
from perfdive.analysis.counters.metric_table import transpose_indices
from perfdive.analysis.schema import ISSUE, MetricTable

GEOMEAN = "geomean"
_MIN_RATIO = 1e-9
# A geomean has the first of these that one of its benchmarks has.
_EVIDENCE_ORDER = pl.Enum(["ranges", "samples", "summaries", "exact", "rounding", "zero"])


def compare_geomeans(
    series: pl.DataFrame, cells: pl.DataFrame, comparison: Comparison
) -> tuple[pl.DataFrame, pl.DataFrame]:
    """Return the geomeans' series and cells, to append to `series` and `cells`."""
    geomeans = series.unique("metric", keep="first", maintain_order=True).with_columns(
        source_series="series",
        series=pl.int_range(series.height, series.height + pl.len(), dtype=pl.UInt32),
        benchmark=pl.lit(GEOMEAN),
        is_geomean=True,
        is_gated=False,
    )
    # One name can have two units, such as a time and a throughput. Only the first is averaged.
    keys = ["metric", "unit", "direction"]
    targets = series.select(keys).join(geomeans, on=keys, how="left", nulls_equal=True, maintain_order="left")
    members = cells.select(
        "series", "run", "value", "base_value", "change", "low", "high", "evidence", "failure", "warning"
    )
    means = _aggregate_geomeans(members.with_columns(target=targets["series"].gather(cells["series"])))
    reason = pl.when(pl.col("benchmark_count") > 0).then(pl.lit("needs values above zero"))
    grid = (
        geomeans.select("benchmark", "series", *keys)
        .join(
            cells.head(len(comparison.runs))["run", "is_baseline"], how="cross", maintain_order="left_right"
        )
        .join(means, on=["series", "run"], how="left", maintain_order="left")
        .with_columns(
            evidence=pl.when(pl.col("change").is_not_null()).then("evidence"),
            missing=pl.when(pl.col("value").is_null()).then(
                reason.otherwise(pl.lit("no benchmark is in every run"))
            ),
        )
    )
    threshold = comparison.threshold
    if isinstance(threshold, pl.Series):
        threshold = threshold.gather(geomeans["source_series"])
    table = _build_ratio_table(comparison.runs, geomeans, grid)
    ratios = compare_runs(table, comparison.baseline, comparison.runs, threshold)
    results = describe_rows(ratios, transpose_indices(len(table.runs), table.node_count))
    bounds = {end: (pl.col(end) - 1) * pl.col("base_value") for end in ("low", "high")}
    return geomeans.drop("source_series"), grid.with_columns(*results["verdict", "threshold"], **bounds)


def _aggregate_geomeans(cells: pl.DataFrame) -> pl.DataFrame:
    """Return a row for each geomean and run, whose `low` and `high` bound its ratio to the baseline.

    They are the geomeans of the benchmarks' bounds. That assumes fully correlated errors, which is
    the case if the machine drifts between runs.
    """
    value, base = pl.col("value"), pl.col("base_value")
    is_valid = value.is_not_null() & pl.all_horizontal(pl.col("failure", "warning").is_null())
    cells = cells.drop_nulls("target").with_columns(
        is_valid=is_valid & pl.col("evidence").ne_missing("units")
    )
    if not cells["is_valid"].all():
        # A run without any value of the metric does not exclude benchmarks from the other runs' means.
        cells = cells.with_columns(has_metric=pl.col("is_valid").any().over("target", "run"))
        cells = cells.filter((pl.col("is_valid") | ~pl.col("has_metric")).all().over("series"), "is_valid")

    def compute_geomean(values: pl.Expr) -> pl.Expr:
        is_defined = ((values > 0) & values.is_finite()).fill_null(False).all()
        return pl.when(is_defined).then(values.log().mean().exp())

    def compute_bound(end: str) -> pl.Expr:
        ratio = pl.when(value == base, base == 0).then(1.0).otherwise(1 + pl.col(end) / base)
        return compute_geomean(ratio.clip(_MIN_RATIO))

    return cells.group_by(pl.col("target").alias("series"), "run").agg(
        value=compute_geomean(value),
        base_value=compute_geomean(base).fill_null(1),  # the scale of the bounds
        change=compute_geomean(pl.col("change") + 1) - 1,
        low=compute_bound("low"),
        high=compute_bound("high"),
        evidence=pl.col("evidence").cast(_EVIDENCE_ORDER).min().cast(cells["evidence"].dtype),
        benchmark_count=pl.len(),
    )


def _build_ratio_table(runs: tuple[str, ...], geomeans: pl.DataFrame, grid: pl.DataFrame) -> MetricTable:
    def select_ratio(ratio: pl.Expr) -> pl.Expr:
        return pl.when("is_baseline").then(1.0).when(pl.col("evidence") != "zero").then(ratio)

    estimates = grid.select(
        value=select_ratio(pl.col("change") + 1),
        min=select_ratio(pl.col("low")),
        max=select_ratio(pl.col("high")),
        is_confidence_interval=pl.col("evidence") != "ranges",
        issue=pl.when(pl.col("evidence") == "rounding").then(pl.lit("rounding", ISSUE)),
    )
    return MetricTable(
        runs, geomeans[["direction"]], estimates[transpose_indices(geomeans.height, len(runs))]
    )
