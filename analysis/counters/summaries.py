"""Summary statistics of each metric, benchmark and run, independent of any baseline.

A series is one metric of one benchmark. The cells are a dense grid, whose row is
`series * run_count + run_index`, so that runs are compared by index without a join.
"""

from dataclasses import field

import polars as pl

from perfdive.analysis.counters.derived import CounterSamples, compute_samples
from perfdive.analysis.counters.frames import (
    aggregate_columns,
    create_nulls,
    gather_by_slot,
    gather_rows,
    has_values,
    select_first_values,
)
from perfdive.analysis.counters.separators import find_ambiguous_separators
from perfdive.analysis.counters.totals import ADDITIVE_COLUMNS
from perfdive.analysis.counters.traits import DERIVED, GROUPS, get_traits
from perfdive.analysis.masks import create_false_mask, fill_false, is_present, keep_where
from perfdive.analysis.session import Session, cache_in_session
from perfdive.analysis.statistics import PValueCache, compute_median_ranks
from perfdive.frames import encode_strings, find_indices, map_runs
from perfdive.immutable import identity_class
from perfdive.model import NO_DIRECTION, InputError

GROUP = pl.Enum(GROUPS)
ABSENT = "not in this run"
_TICK_NOISE_FLOOR = 0.1  # seconds; user and system time are counted in scheduler ticks of up to 10 ms
_MIN_SIGNIFICANT_STEPS = 100  # rounding steps
_MAX_SPARSE_CELLS, _MAX_CELLS_PER_VALUE = 500_000, 10
_SERIES_FIELDS = ("series", "benchmark", "metric", "role", "exact", "is_derived")
_TRAITS = pl.Schema(
    {
        "group": GROUP,
        "default_direction": pl.Int8(),
        "gate_direction": pl.Int8(),
        "role": pl.String(),
        "is_ratio": pl.Boolean(),
        "default_exact": pl.Boolean(),
        "penalty": pl.Float64(),
    }
)


@identity_class
class CounterSummary:
    runs: tuple[str, ...]
    # benchmark, metric, unit, direction, primary, is_derived, and the metric's traits
    series: pl.DataFrame
    # run, value, unit, direction, n, min, max, spread, stderr, stddev, statistic, running_fraction,
    # missing, failure, note, ambiguity, _SERIES_FIELDS, and the sample_offset of its n sorted `values`
    cells: pl.DataFrame
    values: pl.Series
    samples: CounterSamples
    p_values: PValueCache = field(default_factory=dict)


@cache_in_session
def summarize_counters(
    session: Session, formulas: tuple[str, ...], denominator: str | None
) -> CounterSummary:
    """With a `denominator`, each metric that is not a ratio is divided by that metric."""
    samples = compute_samples(session, formulas)
    runs, indexed = _index_samples(session, formulas)
    if denominator:
        indexed = _divide_by_denominator(indexed, summarize_counters(session, formulas, None), denominator)
    series = _build_series(indexed, samples)
    # A failed repetition's value is used only if the cell has no other.
    valid = indexed["cell", "value", "failure"]
    valid = valid.drop_nulls("value") if valid["value"].has_nulls() else valid
    if has_values(valid, "failure"):
        is_failed = pl.col("failure").is_not_null()
        valid = valid.filter(~is_failed | is_failed.all().over("cell"))
    sorted_samples = valid["cell", "value"]
    if not (valid["cell"].slice(1) > valid["cell"].slice(0, max(valid.height - 1, 0))).all():
        sorted_samples = sorted_samples.sort("cell", "value")
    cells = _add_source_fields(_compute_order_statistics(sorted_samples, series.height * len(runs)), indexed)
    labels = (
        summarize_counters(session, formulas, None).cells[[*_SERIES_FIELDS, "run", "ambiguity", "failure"]]
        if denominator
        else _build_labels(series, runs, indexed)
    )
    cells = labels.hstack([*cells, series["direction"][labels["series"]]])
    return CounterSummary(runs, series, cells, sorted_samples["value"], samples)


def _build_labels(series: pl.DataFrame, runs: tuple[str, ...], indexed: pl.DataFrame) -> pl.DataFrame:
    """Return the columns of the cells that a denominator does not change."""
    cell = pl.int_range(series.height * len(runs), dtype=pl.UInt32, eager=True)
    cells = gather_rows(series[_SERIES_FIELDS], cell // len(runs))
    run = pl.Series("run", runs)[cell % len(runs)]
    return _add_failures(cells.hstack([run, find_ambiguous_separators(indexed, cells.height)]), indexed)


def _divide_by_denominator(indexed: pl.DataFrame, summary: CounterSummary, denominator: str) -> pl.DataFrame:
    series, run_count = summary.series, len(summary.runs)
    denominators = series["benchmark", "series"].filter(series["metric"] == denominator)
    denominator_series = series[["benchmark"]].join(denominators, "benchmark", "left", maintain_order="left")
    cell = denominator_series["series"][indexed["series"]] * run_count + indexed["cell"] % run_count
    is_denominator = indexed["metric"] == denominator
    rows = indexed["cell", "value"].filter(is_denominator)
    medians = rows.group_by("cell").agg(pl.col("value").median())
    divisors = gather_by_slot(medians["value"], medians["cell"], summary.cells.height)[cell]
    if rows.height and indexed["repetition"].max():
        keys = cell.cast(pl.UInt64) * (1 << 32) + indexed["repetition"]
        candidates = rows.with_columns(key=keys.filter(is_denominator)).sort("key")
        matches = candidates["key", "value"][candidates["key"].head(-1).search_sorted(keys)]
        paired = keep_where(matches["value"], matches["key"] == keys)
        divisors = paired.zip_with(is_present(paired) & ~is_present(indexed["statistic"]), divisors)
    is_exempt = pl.lit((series["is_ratio"] | (series["metric"] == denominator))[indexed["series"]])
    is_usable = is_exempt | pl.lit(fill_false(divisors > 1e-100))
    columns = [name for name in ADDITIVE_COLUMNS if has_values(indexed, name)]
    return indexed.with_columns(
        pl.col(columns) / pl.when(is_exempt).then(1.0).when(is_usable).then(divisors),
        # Time per instruction can rise while time falls, so a quotient has no direction.
        direction=pl.when(is_exempt).then("direction").otherwise(pl.lit(NO_DIRECTION, pl.Int8)),
        unit=pl.when(is_exempt | (pl.col("unit") != "")).then("unit"),
        missing=pl.coalesce("missing", pl.when(~is_usable).then(pl.lit(f"no {denominator} to divide by"))),
    )


@cache_in_session
def _index_samples(session: Session, formulas: tuple[str, ...]) -> tuple[tuple[str, ...], pl.DataFrame]:
    """Return the runs, and the samples with the index of their `series` and `cell`."""
    runs = session.dataset.list_runs_in(session.dataset.measurements)
    frame = compute_samples(session, formulas).frame
    series = map_runs(_index_series, frame["benchmark"], frame["metric"])
    _validate_grid_size(series.n_unique(), len(runs), frame.height)
    cell = series * len(runs) + find_indices(frame["run"], runs)
    return runs, frame.hstack([series.cast(pl.UInt32).alias("series"), cell.cast(pl.UInt32).alias("cell")])


def _index_series(benchmark: pl.Series, metric: pl.Series) -> pl.Series:
    """Number the pairs by benchmark and then by metric, each in order of appearance."""
    metrics, series = encode_strings(metric)
    if (benchmark != benchmark.first()).any():
        return (encode_strings(benchmark)[1].cast(pl.UInt64) * len(metrics) + series).rank("dense") - 1
    return series


def _validate_grid_size(series_count: int, run_count: int, value_count: int) -> None:
    """Raise `InputError` if the memory of the dense grid would not be linear in `value_count`."""
    if series_count * run_count > max(_MAX_SPARSE_CELLS, _MAX_CELLS_PER_VALUE * value_count):
        raise InputError(
            "",
            f"too sparse to compare: {series_count:,} benchmark metrics by {run_count:,} runs, with only"
            f" {value_count:,} values. The limit is {_MAX_SPARSE_CELLS:,} cells, or {_MAX_CELLS_PER_VALUE}"
            " for each value; pass fewer runs or benchmarks",
        )


def _build_series(indexed: pl.DataFrame, samples: CounterSamples) -> pl.DataFrame:
    aggregations = select_first_values("benchmark", "metric", "unit", "direction")
    aggregations |= {"primary": pl.col("primary").any(), "exact": pl.col("exact").any()}
    aggregations["is_integer"] = (pl.col("value").floor() == pl.col("value")).all()
    # A spreadsheet drops trailing zeros, so a measured series takes its finest resolution.
    is_derived, step = pl.col("metric").is_in(list(samples.formulas)), pl.col("resolution")
    aggregations["resolution"] = (
        pl.when(is_derived.first()).then(step.median()).otherwise(step.min())
        if samples.formulas
        else step.min()
    )
    series = aggregate_columns(indexed, ["series"], aggregations).sort("series")
    metric_units = series["metric", "unit"].unique()
    traits = pl.DataFrame([get_traits(*row) for row in metric_units.iter_rows()], _TRAITS, orient="row")
    is_main = pl.col("metric").is_in(
        [name for name, (first, *_) in samples.formulas.items() if not first.is_secondary]
    )
    return (
        series.join(
            metric_units.hstack(traits), on=["metric", "unit"], nulls_equal=True, maintain_order="left"
        )
        .with_columns(
            direction=pl.coalesce("direction", "default_direction"),
            primary=pl.col("primary").fill_null(False),
            is_derived=is_derived,
            group=pl.when(is_main).then(pl.lit(DERIVED, GROUP)).otherwise("group"),
            is_ratio=pl.col("is_ratio") | is_derived,
            exact=(pl.col("exact").fill_null(False) | pl.col("default_exact")) & ~is_derived,
            penalty=pl.when(~is_derived).then("penalty"),
        )
        .select(
            pl.exclude("default_direction", "default_exact", "is_integer"), noise_floor=_compute_noise_floor()
        )
    )


def _compute_noise_floor() -> pl.Expr:
    """Return the value below which a ratio is meaningless: 1 to 2 migrations, 0.0002 to 0.0009."""
    is_count = pl.col("is_integer") & (pl.col("unit").fill_null("") == "") & ~pl.col("is_ratio")
    step = pl.max_horizontal("resolution", pl.when(is_count).then(1.0))
    is_tick_based = pl.col("role").is_in(["user", "sys"]) & (pl.col("unit") == "s")
    return (
        pl.when(is_tick_based, pl.col("direction") != NO_DIRECTION)
        .then(_TICK_NOISE_FLOOR)
        .when(pl.col("direction") == NO_DIRECTION, ~pl.col("exact"))
        .then(_MIN_SIGNIFICANT_STEPS * step)
    )


def _compute_order_statistics(sorted_samples: pl.DataFrame, cell_count: int) -> pl.DataFrame:
    cell = pl.int_range(cell_count + 1, dtype=pl.UInt32, eager=True)
    edges = sorted_samples["cell"].search_sorted(cell)
    sizes = edges.diff(null_behavior="drop").cast(pl.UInt32)
    ranks = {n: bounds for n in sizes.unique() if (bounds := compute_median_ranks(n))}
    grid = pl.DataFrame({"sample_offset": edges[:-1], "n": sizes})
    n = pl.when(pl.col("n") > 0).then("n")

    def get_sample(offset: pl.Expr) -> pl.Expr:
        return pl.lit(sorted_samples["value"]).gather(pl.col("sample_offset") + offset)

    def get_bound(side: int) -> pl.Expr:
        offsets = {size: bounds[side] - 1 for size, bounds in ranks.items()}
        return get_sample(pl.col("n").replace_strict(offsets, default=None, return_dtype=pl.UInt32))

    if sizes.max() in (None, 0, 1):  # the three columns then share one buffer
        return grid.with_columns(value=get_sample(n * 0)).with_columns(
            min="value", max="value", margin=pl.lit(None, pl.Float64)
        )
    median = get_sample((n - 1) // 2) / 2 + get_sample(n // 2) / 2
    margin = (
        pl.max_horizontal(get_bound(1) - median, median - get_bound(0)) if ranks else pl.lit(None, pl.Float64)
    )
    return grid.with_columns(value=median, min=get_sample(n * 0), max=get_sample(n - 1), margin=margin)


def _add_source_fields(grid: pl.DataFrame, indexed: pl.DataFrame) -> pl.DataFrame:
    """Add the source's fields to `grid`. A single summary keeps its declared size and spread."""
    summary = {"n": "source_n", "min": "source_min", "max": "source_max"}
    fields = ["unit", "missing", "note", "statistic", "running_fraction", "stderr", "stddev", *summary]
    columns = [
        _select_minimum(indexed, field, grid.height).alias(summary.get(field, field)) for field in fields
    ]
    is_listed = create_false_mask(grid.height).scatter(indexed["cell"], True).alias("is_listed")
    cells, sample_stderr = grid.hstack([*columns, is_listed]), pl.lit(None, pl.Float64)
    if has_values(indexed, "statistic"):
        error = (pl.col("value").std() / pl.col("value").count().sqrt()).over("cell")
        sample_stderr = pl.lit(_select_minimum(indexed.select("cell", error), "value", grid.height))
    is_summary = pl.col("statistic").is_not_null() & (pl.col("n") == 1)
    pooled = pl.when(pl.col("statistic").is_not_null(), pl.col("n") > 1)
    reason = pl.when("is_listed").then(pl.col("missing").fill_null("no value")).otherwise(pl.lit(ABSENT))
    spread = pl.when(pl.col("margin") == 0).then(0.0).otherwise(pl.col("margin") / pl.col("value").abs())
    return cells.select(
        "value",
        "unit",
        pl.when(~is_summary).then("sample_offset"),
        *(
            pl.when(is_summary).then(source_field).otherwise(sample_field).alias(sample_field)
            for sample_field, source_field in summary.items()
        ),
        spread=pl.when(spread.is_finite()).then(spread),
        statistic=pl.when(is_summary).then("statistic"),
        stderr=pl.when(is_summary).then("stderr").otherwise(sample_stderr),
        stddev=pl.when(is_summary).then("stddev"),
        running_fraction=pl.when(pl.col("running_fraction") < 1, pl.col("n") > 0).then("running_fraction"),
        missing=pl.when(pl.col("n") == 0).then(reason),
        note=pl.coalesce("note", pooled.then(pl.format("each repetition is itself a {}", "statistic"))),
    )


def _select_minimum(indexed: pl.DataFrame, field: str, cell_count: int) -> pl.Series:
    """Return each cell's minimum of a numeric `field`, or any non-null value of a text field."""
    if not has_values(indexed, field):
        return create_nulls(indexed[field], cell_count)
    rows = indexed["cell", field]
    if rows[field].has_nulls():
        rows = rows.drop_nulls()
    if rows[field].dtype.is_numeric():
        rows = rows.sort(field, descending=True)
    return gather_by_slot(rows[field], rows["cell"], cell_count)


def _add_failures(cells: pl.DataFrame, indexed: pl.DataFrame) -> pl.DataFrame:
    """Set `failure` in each cell of a benchmark and run in which any metric records one."""
    if not has_values(indexed, "failure"):
        return cells.hstack([create_nulls(indexed["failure"], cells.height)])
    cause = pl.col("failure").first(ignore_nulls=True)
    failed_repetition, repetition = (
        pl.col("repetition").filter(pl.col("failure").is_not_null()),
        pl.col("repetition"),
    )
    partial_failure = pl.format(
        "{} in {} of {} repetitions", cause, failed_repetition.n_unique(), repetition.n_unique()
    )
    failures = indexed.group_by("benchmark", "run").agg(
        failure=pl.when(failed_repetition.n_unique() < repetition.n_unique())
        .then(partial_failure)
        .otherwise(cause)
    )
    return cells.join(failures, on=["benchmark", "run"], how="left", maintain_order="left")
