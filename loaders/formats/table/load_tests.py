"""Give a direction to the work that a load test completed within its fixed duration."""

import polars as pl

from perfdive.model import HIGHER_IS_BETTER

_DURATION = (
    r"(?i)^(?:(?:total|test|run|wall)[ _-]?)?(?:elapsed|duration|runtime|time|seconds|secs)(?:[ _-]?time)?"
    r"(?:[ _(\[]*(?:m?s|secs?|seconds|min)[)\]]?)?$"
)
_COMPLETED_WORK = (
    r"(?i)^(?:(?:total|completed)[ _-]?)?(?:ops|operations|requests|transactions|queries|frames|score)$"
)
_ROUND_SECONDS = 5
_TOLERANCE = 0.02


def set_completed_work_direction(cells: pl.DataFrame) -> pl.DataFrame:
    """Mark counts such as `requests` as higher-is-better where the duration is constant and round."""
    metric = pl.col("metric")
    is_count = metric.str.contains(_COMPLETED_WORK)
    if not cells.select(is_count.any()).item():
        return cells
    duration = pl.col("value").filter(metric.str.contains(_DURATION))
    nominal_duration = (duration.min() / _ROUND_SECONDS).round() * _ROUND_SECONDS
    is_fixed = (duration / nominal_duration - 1).abs().max() <= _TOLERANCE
    direction = pl.when(is_count, is_fixed.over("source", "benchmark")).then(
        pl.lit(HIGHER_IS_BETTER, pl.Int8)
    )
    return cells.with_columns(direction=pl.coalesce("direction", direction))
