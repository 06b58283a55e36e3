"""Find a value such as 1.534 or 1,534 whose other reading fits the integers of its series.

A reader gives such a value the resolution 0.001, whichever reading it assumed.
"""

import polars as pl

from perfdive.analysis.counters.frames import create_nulls, gather_by_slot

_MAX_RATIO = 32  # beyond sqrt(1000), the other reading is closer on a logarithmic scale


def find_ambiguous_separators(samples: pl.DataFrame, cell_count: int) -> pl.Series:
    """Return the `ambiguity` of each cell of `samples`, as a predicate that follows the metric's name.

    The integers may be in any run or file. One or two decimals in the same metric and run determine the mark.
    """
    step, number = pl.col("resolution"), pl.col("number")
    if not _mixes_integers_and_three_decimals(samples):
        return create_nulls(samples["note"], cell_count).alias("ambiguity")
    samples = samples.filter(pl.col("value") > 0, step > 0).select(
        "cell",
        "series",
        number=(pl.col("value") / step.min().over("series")).round() / 1000,
        scale=(step / step.min().over("series")).round(),
        has_decimal_mark=(step / step.min()).round().is_in([10.0, 100.0]).any().over("metric", "run"),
    )
    integers = pl.when(pl.col("scale") == 1000, number < 1000).then(number)
    low, high = integers.min().over("series") / _MAX_RATIO, integers.max().over("series") * _MAX_RATIO
    is_decimal = number < 1000
    ambiguous = samples.filter(
        ~pl.col("has_decimal_mark"),
        pl.col("scale") == 1,
        number.is_between(1, 999_999) & (is_decimal | (number % 1 == 0)),
        ~number.is_between(low, high),
        pl.when(is_decimal).then(number * 1000).otherwise(number / 1000).is_between(low, high),
    )
    digits = [round(value * 1000 if value < 1000 else value) for value in ambiguous["number"]]
    texts = [f"may have a thousands separator in one run: write {n} or {n / 1000:.4f}" for n in digits]
    return gather_by_slot(pl.Series("ambiguity", texts, pl.String), ambiguous["cell"], cell_count)


def _mixes_integers_and_three_decimals(samples: pl.DataFrame) -> bool:
    steps, step = samples["resolution"], pl.col("resolution")
    if not steps.count() or not (steps / 500 > steps.min()).any():
        return False
    ratios = samples.group_by("series").agg((step.max() / step.min()).round())
    return (ratios["resolution"] == 1000).any()
