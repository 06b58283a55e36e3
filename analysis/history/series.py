"""Reduce a history to its series and their points. A gap has no row, so memory follows the points."""

from collections.abc import Iterator

import polars as pl

from perfdive.analysis.counters.totals import IS_NUMBER, sum_measurements
from perfdive.analysis.counters.traits import get_traits
from perfdive.analysis.session import cache_per_owner
from perfdive.frames import cast_to_schema
from perfdive.immutable import identity_class
from perfdive.model import LOWER_IS_BETTER, MEASUREMENTS, NO_DIRECTION, Dataset, History, SymbolTable

SERIES_KEYS = ("benchmark", "metric", "unit", "machine")
_STANDARD_ROLES = ("elapsed", "task_clock", "cycles")  # in order of preference as the primary metric
_TICK_BASED_ROLES = ("user", "sys")
_MIN_MAGNITUDE = 1e-100  # a ratio to a smaller value could overflow
_COST_UNITS = {
    "s": ("s", 1.0),
    "B": ("B", 1.0),
    **dict.fromkeys(("ns", "cpu-clock", "task-clock"), ("s", 1e-9)),
}
_DURATION_TOLERANCE = 0.02
PROFILE_SUFFIX, _TRACE_METRIC = " (profile)", "CPU time"
_LACKS_SPREAD = pl.col("statistic").is_not_null() & pl.coalesce("stddev", "stderr", "min").is_null()
_TRAITS = pl.Schema(
    {
        "metric": pl.String(),
        "unit": pl.String(),
        "default_direction": pl.Int8(),
        "gate_direction": pl.Int8(),
        "is_exact_metric": pl.Boolean(),
        "role": pl.String(),
    }
)


@identity_class
class PointTable:
    # SERIES_KEYS, `direction`, `gate_direction`, `is_exact`, `is_primary`, and the `n` points from `offset`.
    # With `omits_failures`, the source does not record whether a run finished.
    series: pl.DataFrame
    # Sorted by `series` and `run_index`. `value` is the median of the point's repetitions, which are
    # the `n` rows of `samples` from `sample_offset`. A `note` marks a change of the benchmark itself.
    points: pl.DataFrame
    samples: pl.DataFrame  # `value`, ascending within a point, and for a summary its `n` and `lacks_spread`
    failures: pl.DataFrame  # `benchmark`, `run_index` and `failure`

    def get_points(self, series: int) -> pl.DataFrame:
        return self.points.slice(self.series["offset"][series], self.series["n"][series])


@cache_per_owner
def get_point_table(history: History) -> PointTable:
    """The cache outlives a session, because opening a change point starts a new one."""
    data = history.data
    columns = ["run", "benchmark", "metric", "unit", "value", "direction", "primary", "exact", "note", "n"]
    totals = cast_to_schema(list(_iterate_totals(data)), MEASUREMENTS)
    rows = pl.concat(
        frame.select(*columns, "failure", "repetition", lacks_spread=_LACKS_SPREAD)
        for frame in (sum_measurements(data.measurements), totals)
    )
    run_index = pl.col("run").cast(pl.Enum(data.runs)).to_physical().cast(pl.UInt32)
    rows = rows.with_columns(run_index=run_index).drop("run")
    failures = rows.drop_nulls("failure").select("benchmark", "run_index", "repetition", "failure")
    if not failures.is_empty():
        rows = rows.join(failures, ["benchmark", "run_index", "repetition"], "anti", maintain_order="left")
    rows = rows.with_columns(value=pl.when(pl.col("value").abs() < _MIN_MAGNITUDE).then(0).otherwise("value"))
    is_zero_time = pl.col("primary") & (pl.col("unit") == "s") & (pl.col("value") <= 0)
    rows = rows.filter(IS_NUMBER, ~is_zero_time.fill_null(False))
    rows = rows.with_columns(machine=history.runs["machine"].gather(rows["run_index"]))

    series = (
        rows.with_row_index("row")
        .group_by(SERIES_KEYS, maintain_order=True)
        .agg("row", pl.col("direction").max(), pl.col("primary", "exact").any())
    )
    members = series.select("row").with_row_index("series").explode("row").drop_nulls()
    samples = rows["run_index", "value", "n", "lacks_spread", "note"][members["row"]].with_columns(
        members["series"]
    )
    point_key = pl.col("series").cast(pl.UInt64) * len(data.runs) + pl.col("run_index")
    samples = samples.with_columns(key=point_key)
    if not (samples["key"].diff() > 0).all() or not samples["key"].is_sorted():
        samples = samples.sort("key", "value")
    points = _build_points(samples)
    counts = points["series"].rle().struct.field("len")
    series = series.drop("row").with_columns(n=counts, offset=counts.cum_sum() - counts)
    series = _add_traits(series.with_columns(is_fixed_duration=_find_fixed_durations(points)))
    return PointTable(series, points, samples["value", "n", "lacks_spread"], failures.drop("repetition"))


def _build_points(samples: pl.DataFrame) -> pl.DataFrame:
    counts = samples["key"].rle().struct.field("len")
    offsets, values = counts.cum_sum() - counts, samples["value"]
    medians = (values.gather(offsets + (counts - 1) // 2) + values.gather(offsets + counts // 2)) / 2
    points = samples.select("series", "run_index", "note")[offsets]
    return points.with_columns(value=medians, n=counts, sample_offset=offsets)


def _find_fixed_durations(points: pl.DataFrame) -> pl.Series:
    """Return whether each series stays at one whole number, as the duration of a load test does."""
    value = pl.col("value")
    nominal = value.first().round()
    is_fixed = (nominal >= 1) & ((value - nominal).abs().max() <= _DURATION_TOLERANCE * nominal)
    return points.group_by("series", maintain_order=True).agg(is_fixed=is_fixed)["is_fixed"]


def _add_traits(series: pl.DataFrame) -> pl.DataFrame:
    """A benchmark's primary metrics are its harness's, or else its best standard or directed ones."""
    traits = [
        (metric, unit, each.direction, each.gate_direction, each.is_exact, each.role)
        for metric, unit in series.select("metric", "unit").unique().iter_rows()
        for each in [get_traits(metric, unit)]
    ]
    series = series.join(
        pl.DataFrame(traits, _TRAITS, orient="row"),
        ["metric", "unit"],
        nulls_equal=True,
        maintain_order="left",
    ).with_columns(direction=pl.coalesce("direction", "default_direction"))
    role, benchmark = pl.col("role"), ("benchmark", "machine")
    is_directed = (pl.col("direction") != NO_DIRECTION) & ~role.is_in(_TICK_BASED_ROLES)
    # An instruction count is a cost only where it substitutes for a time.
    is_proxy = (role == "instructions") & ~is_directed.any().over(benchmark)
    series = series.with_columns(direction=pl.when(is_proxy).then(LOWER_IS_BETTER).otherwise("direction"))
    ranks = {name: rank for rank, name in enumerate(_STANDARD_ROLES, 1)}
    rank = pl.coalesce(
        pl.when("primary").then(0),
        pl.when((role != "elapsed") | ~pl.col("is_fixed_duration")).then(
            role.replace_strict(ranks, default=None, return_dtype=pl.Int32)
        ),
        pl.when(is_directed).then(len(ranks) + 1).otherwise(len(ranks) + 2),
    )
    metric = pl.col("metric")
    is_perf_total = (pl.col("primary") & (metric == "elapsed")) | (
        role.is_in(_STANDARD_ROLES) & ((pl.col("unit") == "") | metric.str.contains("^(task|cpu)-clock"))
    )
    omits_failures = is_perf_total | metric.str.ends_with(PROFILE_SUFFIX) | (metric == _TRACE_METRIC)
    return series.with_columns(rank=rank).select(
        *SERIES_KEYS,
        "n",
        "offset",
        pl.col("direction").cast(pl.Int8),
        gate_direction=pl.col("direction").replace(NO_DIRECTION, None).fill_null(pl.col("gate_direction")),
        is_exact=pl.col("exact") | pl.col("is_exact_metric"),
        is_primary=pl.col("rank") == pl.col("rank").min().over(benchmark),
        omits_failures=omits_failures.fill_null(False),
    )


def _iterate_totals(data: Dataset) -> Iterator[dict[str, object]]:
    """Yield as MEASUREMENTS the total of each profile, binary and trace."""
    for table in data.symbol_tables:
        labels = {"run": table.run, "repetition": table.repetition, "direction": LOWER_IS_BETTER}
        if table.event and "cost" in table.values and not table.is_truncated and table.unit != "%":
            unit, factor = _COST_UNITS.get((table.unit or "").partition(":")[0], ("", 1.0))
            metric = table.event + PROFILE_SUFFIX
            for name, total, failure in _sum_table(table, "cost", "benchmark"):
                row = {"benchmark": name, "metric": metric, "unit": unit, "value": total * factor}
                yield labels | row | {"failure": failure, "exact": table.is_exact}
        if "size" in table.values and not table.event:
            for name, total, _ in _sum_table(table, "size", "binary"):
                row = {"benchmark": name, "metric": "size", "unit": "B", "value": total, "exact": True}
                yield labels | row
    keys = ("run", "benchmark", "repetition")
    tasks = data.cpu.filter(pl.col("level").is_in(["process", "thread"]))
    levels = tasks.group_by(*keys, "level", maintain_order=True).agg(pl.col("runtime_ns").sum())
    for row in levels.group_by(keys, maintain_order=True).agg(value=pl.max("runtime_ns") / 1e9).to_dicts():
        yield row | {"metric": _TRACE_METRIC, "unit": "s", "direction": LOWER_IS_BETTER}


def _sum_table(table: SymbolTable, column: str, key: str) -> Iterator[tuple[str, float, str | None]]:
    """A listed parent includes its children, so the total of `column` is the largest sum over one level."""
    status = table.values["status"] if "status" in table.values else pl.lit(None, pl.String)
    level = pl.col("level").cast(pl.String).replace("rest", "symbol")
    rows = table.nodes.select(level, pl.col(key).fill_null(""), value=table.values[column], status=status)
    levels = rows.drop_nulls("value").group_by(key, "level", maintain_order=True)
    sums = levels.agg(pl.col("value").sum().cast(pl.Float64), pl.col("status").max())
    return sums.group_by(key, maintain_order=True).agg(pl.max("value"), pl.max("status")).iter_rows()
