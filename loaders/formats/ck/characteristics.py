"""Measurements, failure reasons and metadata from the repetitions of CK points."""

import re
from collections.abc import Iterable, Iterator, Mapping
from functools import lru_cache
from typing import NamedTuple

import polars as pl

from perfdive.frames import cast_to_schema
from perfdive.loaders.formats.ck.points import PIPELINE_STATE, Point
from perfdive.loaders.formats.parsing.flat_keys import KEY_SEPARATOR, FlatDocument, format_value
from perfdive.loaders.formats.parsing.units import normalize_unit
from perfdive.model import HIGHER_IS_BETTER, LOWER_IS_BETTER, MEASUREMENTS, NO_DIRECTION

_EXECUTION_TIME = "execution_time"
_SIGNAL_RETURN_CODES = range(129, 160)  # the shell's 128 + signal number
_STAGE_PREFIX = re.compile(rf"^(?:run{KEY_SEPARATOR}run_time_state|run|compile){KEY_SEPARATOR}")
_METADATA_NAME = re.compile(
    r"^(?:CL_|pipeline_state|(?:gpu_)?current_freq|repeat$|return_code$)|(?:_hash|md5_sum|_id|_uid)$"
)
_CK_TIME = re.compile(r"(?:execution|compilation)_time(?:_with_module|_kernel_\d+)?$")
_CK_SIZE = re.compile(r"(?:binary|obj)_size$|obj_sizes#")
_UNIT_SUFFIX = re.compile(r"(.+)[#_ ]([^#_ ]+)$")


class _Metric(NamedTuple):
    key: str
    metric: str
    unit: str | None
    factor: float
    direction: int | None


def extract_metadata(point: Point) -> FlatDocument:
    """Return non-measurement characteristics, such as the device, with distinct values joined."""
    values_by_key: dict[str, dict[str, None]] = {}
    for repetition in point.repetitions:
        for key, value in repetition.items():
            if not _is_measurement(key, value):
                values_by_key.setdefault(key, {})[format_value(value)] = None
    return {
        f"characteristics{KEY_SEPARATOR}{key}": next(iter(values)) if "std" in key[-6:] else ", ".join(values)
        for key, values in values_by_key.items()
    }


def get_failure_reason(repetition: FlatDocument) -> str | None:
    def get_field(stage: str, key: str) -> object:
        return repetition.get(f"{stage}{KEY_SEPARATOR}{key}")

    def has_failed(stage: str, key: str) -> bool:
        statuses = (get_field(stage, key), get_field(stage, f"{key}_bool"))
        return any(status not in (None, "", "yes", True) for status in statuses)

    reason = get_field("run", "fail_reason") or get_field("compile", "fail_reason")
    if has_failed("compile", "compilation_success"):
        return str(reason or "did not compile")
    if get_field("run", "output_check_failed") in ("yes", True):
        return str(reason or "wrong output")
    return_code = _parse_number(str(get_field("run", "return_code"))) or 0
    # CK records a success for any return code if the program sets `ignore_return_code`, even after a signal.
    is_signal = return_code < 0 or return_code in _SIGNAL_RETURN_CODES
    is_ignored = get_field("run", "run_success") == "yes" and not is_signal
    if has_failed("run", "run_success") or (return_code and not is_ignored):
        return str(reason or (f"exit status {return_code:.0f}" if return_code else "the run failed"))
    if get_field(PIPELINE_STATE, "fail") == "yes":
        return str(get_field(PIPELINE_STATE, "fail_reason") or "the pipeline failed")
    return None


def build_measurements(points: Mapping[str, Point]) -> pl.DataFrame:
    samples = pl.DataFrame(
        [row for run, point in points.items() for row in _iterate_samples(run, point)],
        schema={"run": pl.String, "key": pl.String, "value": pl.Float64, "failure": pl.String},
        orient="row",
    )
    if samples.is_empty():
        return MEASUREMENTS.to_frame()
    metrics = _select_metrics(samples["key"].unique(maintain_order=True))
    schema = {"key": pl.String, "metric": pl.String, "unit": pl.String, "factor": pl.Float64}
    metric_frame = pl.DataFrame(metrics, schema={**schema, "direction": pl.Int8}, orient="row")
    value, metric = pl.col("value"), pl.col("metric")
    rows = samples.join(metric_frame, on="key", maintain_order="left")
    primary = _select_primary_metric(
        metrics, set(rows.filter(value > 0, value.is_finite())["metric"].unique())
    )
    is_primary = metric.eq_missing(primary)
    # CK writes 0 for a timer that the program never started.
    is_timer = metric.str.starts_with(_EXECUTION_TIME) | (is_primary & pl.col("unit").eq_missing("s"))
    is_unmeasured = (is_timer & (value <= 0)).fill_null(False)
    rows = (
        rows.filter(~is_unmeasured | is_primary | (metric == _EXECUTION_TIME))
        .with_columns(value=pl.when(~is_unmeasured & value.is_finite()).then(value * pl.col("factor")))
        .with_columns(
            missing=pl.when(value.is_null()).then(pl.lit("not measured")),
            repetition=pl.int_range(pl.len()).over("run", "metric"),
        )
    )
    return cast_to_schema(_add_failure_rows(primary, rows).with_columns(primary=is_primary), MEASUREMENTS)


def _iterate_samples(run: str, point: Point) -> Iterator[tuple[str, str, float | None, str | None]]:
    for repetition in point.repetitions:
        failure = get_failure_reason(repetition)
        if failure and f"run{KEY_SEPARATOR}{_EXECUTION_TIME}" not in repetition:
            yield run, f"run{KEY_SEPARATOR}{_EXECUTION_TIME}", None, failure
        for key, value in repetition.items():
            if _is_measurement(key, value):
                for number in value.removeprefix("@@").split(",") if type(value) is str else (value,):
                    yield run, key, _parse_number(number), failure


def _is_measurement(key: str, value: object) -> bool:
    """Return whether `value` is a number, or a series of samples written "@@1.2,3.4"."""
    if type(value) is str:
        # A version or a hash may look like a number, so a string requires a name with a unit.
        return value[:2] == "@@" or (_has_unit(key) and _parse_number(value) is not None)
    return (type(value) is float or type(value) is int) and _is_metric(key)


@lru_cache(maxsize=1 << 14)
def _has_unit(key: str) -> bool:
    return _is_metric(key) and _classify_metric(key, _get_metric_name(key)).unit is not None


def _get_metric_name(key: str) -> str:
    return _STAGE_PREFIX.sub("", key).replace(KEY_SEPARATOR, "#")


@lru_cache(maxsize=1 << 14)
def _is_metric(key: str) -> bool:
    return not _METADATA_NAME.search(_get_metric_name(key))


def _parse_number(value: str | float) -> float | None:
    try:
        return float(value)
    except ValueError, OverflowError:
        return None


def _select_metrics(keys: Iterable[str]) -> list[_Metric]:
    """Classify `keys`, omitting redundant ones: the total of inner repeats, a time in a coarser unit."""
    metrics: dict[str, _Metric] = {}
    for key in sorted(keys, key=lambda key: key.count(KEY_SEPARATOR) > 1):
        name = key.replace(KEY_SEPARATOR, "#") if _get_metric_name(key) in metrics else _get_metric_name(key)
        metrics[name] = _classify_metric(key, name)
    metrics.pop(f"total_{_EXECUTION_TIME}", None)
    finest_by_quantity: dict[str, _Metric] = {}
    for metric in sorted(metrics.values(), key=lambda metric: metric.factor):
        finest_by_quantity.setdefault(_get_quantity_key(metric), metric)
    return [metric for metric in metrics.values() if finest_by_quantity[_get_quantity_key(metric)] is metric]


def _get_quantity_key(metric: _Metric) -> str:
    stem, _, unit = metric.metric.rpartition("#")
    return f"{stem}#s" if stem and normalize_unit(unit)[0] == "s" else metric.metric


def _classify_metric(key: str, name: str) -> _Metric:
    if _CK_TIME.match(name):
        # The suffixed variants include CK's overhead, or a number of inner repeats that varies by point.
        return _Metric(key, name, "s", 1, LOWER_IS_BETTER if name.endswith("_time") else NO_DIRECTION)
    if _CK_SIZE.match(name):
        return _Metric(key, name, "B", 1, LOWER_IS_BETTER)
    suffix = match[2] if (match := _UNIT_SUFFIX.match(name)) else name
    # "_min" is a minimum, far more often than minutes.
    unit, factor = normalize_unit("" if suffix == "min" else suffix)
    if unit.endswith("/s"):
        return _Metric(key, name, unit, factor, HIGHER_IS_BETTER)
    if unit in ("s", "B", "J"):
        return _Metric(key, name, unit, factor, LOWER_IS_BETTER)
    return _Metric(key, name, None, 1, NO_DIRECTION if "flop" in suffix.lower() else None)


def _select_primary_metric(metrics: Iterable[_Metric], positive_metrics: set[str]) -> str | None:
    """Prefer `execution_time`, then a throughput (independent of problem size), then any time."""
    usable = [
        metric
        for metric in metrics
        if metric.metric in positive_metrics and metric.direction and not metric.key.startswith("compile")
    ]
    candidates = (
        [metric for metric in usable if metric.metric == _EXECUTION_TIME]
        or [metric for metric in usable if metric.direction == HIGHER_IS_BETTER]
        or [metric for metric in usable if metric.unit == "s"]
    )
    return candidates[0].metric if candidates else None


def _add_failure_rows(primary: str | None, rows: pl.DataFrame) -> pl.DataFrame:
    """Add a null `primary` row for each failed run that has none, so that the failure is reported."""
    primary_rows = rows.filter(pl.col("metric") == pl.lit(primary))
    failed_rows = rows.filter(pl.col("failure").is_not_null()).join(primary_rows, on="run", how="anti")
    if primary_rows.is_empty() or failed_rows.is_empty():
        return rows
    template_row = primary_rows.head(1).select("metric", "unit", "direction", missing=pl.lit("not measured"))
    failure_rows = (
        failed_rows.unique("run", maintain_order=True)
        .select("run", "failure")
        .join(template_row, how="cross")
    )
    return pl.concat([rows, failure_rows], how="diagonal")
