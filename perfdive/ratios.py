"""The weights by which the ratios of CPUs and intervals average to the ratio of their totals."""

import polars as pl

SENSOR_UNITS = ("'C", "C", "rpm", "V", "A", "W", "Watts", "mWatts", "MHz")

REPETITION_KEYS = ["benchmark", "run", "repetition"]
_PER_TIME = r"(?i)utili[sz]|busy|(?:^|[^s].)idle|residency|power|temperature|bandwidth|per.sec|^GHz$"
_PER_INSTRUCTION = r"(?i)per.(?:\w*k\w*.)?ins|pki|(?:\b|_)cpi(?:\b|_)|miss|hit"
_ACTIVITY_PATTERNS = {
    "cycles": r"(?i)^(?:\w+/)?(?:(?:cpu.)?cycles|cpu_clk_unhalted\.thread|(?:topdown\.)?slots)(?:[/:]\w*)?$",
    "instructions": r"(?i)^(?:\w+/)?(?:instructions|inst_retired(?:\.any)?)(?:[/:]\w*)?$",
    "frequency": "^GHz$",
    "task_clock": "^task-clock",
}


def compute_ratio_weights(ratios: pl.DataFrame, measurements: pl.DataFrame) -> pl.Series:
    """Return a weight for each row of `ratios`, or null where it has no value.

    The weight estimates the ratio's denominator from the `measurements` of its scope and interval. It is
    the first that exists of the instructions or cycles, the largest count, the frequency and the task
    clock. For a ratio over time, or without any of those, it is the interval's length.
    """
    metric, value, time = pl.col("metric"), pl.col("value"), pl.col("time")
    unit, series = pl.col("unit").fill_null(""), [*REPETITION_KEYS, "metric"]
    counter_names, ratio_names = measurements["metric"].unique(), ratios["metric"].unique()

    def match_metric(names: pl.Series, pattern: str) -> pl.Expr:
        return metric.is_in(names.filter(names.str.contains(pattern)).implode())

    counts = {
        name: pl.when(match_metric(counter_names, pattern)).then(value)
        for name, pattern in _ACTIVITY_PATTERNS.items()
    }
    counts["max_count"] = pl.when(pl.col("unit") == "", ~metric.is_in(ratio_names.implode())).then(value)
    cycles, instructions, frequency, task_clock, max_count = (
        pl.when((pl.col(name).max() > 0).over(series)).then(pl.col(name).fill_null(0)) for name in counts
    )
    duration = pl.coalesce(time - time.shift(fill_value=0).over(*series, "scope", order_by="time"), 1)
    activity = pl.coalesce(cycles, instructions, max_count, frequency * duration, task_clock, duration)
    weight = (
        pl.when(match_metric(ratio_names, _PER_TIME) | unit.is_in(SENSOR_UNITS) | unit.str.ends_with("/s"))
        .then(duration)
        .when(match_metric(ratio_names, _PER_INSTRUCTION))
        .then(pl.coalesce(instructions, activity))
        .otherwise(activity)
    )
    keys = [*REPETITION_KEYS, "scope", "time"]
    totals = (
        measurements.select(*keys, **counts)
        .group_by(keys)
        .agg(pl.sum(*_ACTIVITY_PATTERNS), pl.max("max_count"))
    )
    rows = ratios.join(totals, on=keys, how="left", nulls_equal=True, maintain_order="left")
    return rows.select(weight=pl.when(value.is_not_null()).then(weight.clip(1e-9))).to_series()
