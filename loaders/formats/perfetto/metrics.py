"""Load a TraceMetrics message: android_cpu becomes the CPU frame, and other metrics become settings."""

import re
from collections import Counter
from typing import Any

import polars as pl

from perfdive.frames import cast_to_schema
from perfdive.loaders.formats.parsing.documents import iterate_setting_rows
from perfdive.loaders.formats.parsing.source import Source
from perfdive.loaders.formats.perfetto.cpu import build_cpu_rows
from perfdive.loaders.formats.perfetto.device import parse_fingerprint
from perfdive.loaders.formats.perfetto.fields import FieldTable, read_fields, unquote_string
from perfdive.model import CPU, SETTINGS, Dataset, Notice

type Message = dict[str, list[Any]]  # each key's values: strings or nested messages

_EMPTY_METRIC_MESSAGE = (
    "android_cpu is empty: the trace may lack sched/sched_switch events, or the process ids that "
    "linux.process_stats records (an ftrace or systrace text opens as it is)"
)
_VOLATILE_KEYS = {
    "trace_uuid",
    "trace_size_bytes",
    "trace_duration_ns",
    "sched_duration_ns",
    "unique_session_name",
}
_NAME_KEYS = ("name", "process_name", "package_name", "thread_name", "type")


def read_metrics(source: Source) -> Dataset:
    field_table = read_fields(source)
    metrics = _split_metrics(field_table)
    cpu = [fields for key, fields in metrics if key == "android_cpu"]
    other_metrics = _build_message([fields for key, fields in metrics if key != "android_cpu"], field_table)
    metadata = [message for message in other_metrics.get("trace_metadata", []) if isinstance(message, dict)]
    notices = [*field_table.notices, *_create_loss_notices(source, metadata)]

    traces: list[pl.DataFrame] = []
    for index, fields in enumerate(cpu):  # appended output has several
        rows, warnings = build_cpu_rows(source, _drop_truncated_process(fields, field_table))
        notices += warnings
        if not rows.is_empty():
            duration = _get_duration_ns(metadata[index]) if len(metadata) == len(cpu) else None
            trace = pl.DataFrame(
                {"level": "trace", "duration_ns": duration}, schema_overrides={"duration_ns": pl.Int64}
            )
            traces.append(pl.concat([trace, rows], how="diagonal").with_columns(repetition=len(traces)))
    settings = _build_settings(source, other_metrics, metadata)
    if cpu and not traces:
        notices.append(Notice(source.name, _EMPTY_METRIC_MESSAGE))
    if not traces and not settings:
        raise source.create_empty_error(notices, "all metrics are empty")
    frame = pl.concat(cast_to_schema(trace, CPU) for trace in traces) if traces else CPU.to_frame()
    return Dataset(cpu=frame, settings=cast_to_schema(settings, SETTINGS), notices=tuple(notices))


def _split_metrics(field_table: FieldTable) -> list[tuple[str, pl.DataFrame]]:
    """Return each metric's name and fields. The first field is the metric's block."""
    fields, parent = field_table.fields, pl.col("parent")
    wrappers = fields.filter(parent.is_null(), key="metrics")["index"]
    top_level_fields = fields.filter(parent.is_null() | parent.is_in(wrappers.implode()))
    ends = [*top_level_fields["index"][1:], len(fields)]
    return [
        (key, fields[start:end])
        for key, start, end in zip(top_level_fields["key"], top_level_fields["index"], ends, strict=False)
        if key != "metrics" and not key.startswith("__annotations")
    ]


def _drop_truncated_process(fields: pl.DataFrame, field_table: FieldTable) -> pl.DataFrame:
    if not field_table.unclosed_blocks:
        return fields
    truncated = fields.filter(pl.col("index").is_in(field_table.unclosed_blocks), key="process_info")
    return fields if truncated.is_empty() else fields.filter(pl.col("index") < truncated["index"][0])


def _build_message(metrics: list[pl.DataFrame], field_table: FieldTable) -> Message:
    root: Message = {}
    messages: dict[int | None, Message] = {}
    # The last value of a truncated file may be incomplete.
    truncated = len(field_table.fields) - 1 if field_table.unclosed_blocks else None
    for fields in metrics:
        for index, parent, key, value in fields.select("index", "parent", "key", "value").iter_rows():
            if index != truncated:
                content = messages.setdefault(index, {}) if value is None else unquote_string(value)
                messages.get(parent, root).setdefault(key, []).append(content)
    return root


def _get_string(message: Message, key: str) -> str:
    value = message.get(key, [""])[0]
    return value if isinstance(value, str) else ""


def _get_integer(message: Message, key: str) -> int:
    text = _get_string(message, key)
    return int(text) if re.fullmatch(r"[0-9]{1,18}", text) else 0


def _get_duration_ns(metadata: Message) -> int | None:
    return _get_integer(metadata, "trace_duration_ns") or _get_integer(metadata, "sched_duration_ns") or None


def _create_loss_notices(source: Source, metadata: list[Message]) -> list[Notice]:
    # The count covers every data source, so the scheduler events may still be complete.
    loss_count = sum(_get_integer(message, "data_loss_count") for message in metadata)
    cause = f"the trace lost data (data_loss_count is {loss_count:,}), so time may be missing"
    return [Notice(source.name, cause)] if loss_count else []


def _build_settings(source: Source, metrics: Message, metadata: list[Message]) -> list[dict[str, Any]]:
    device = parse_fingerprint(_get_string(metadata[0], "android_build_fingerprint")) if metadata else {}
    tree = {**({"device": device} if device else {}), **_build_tree(metrics, _find_repeated_paths(metrics))}
    return [
        row | {"role": "noise" if row["path"][-1] in _VOLATILE_KEYS else "setting"}
        for row in iterate_setting_rows(source, tree)
    ]


def _find_repeated_paths(message: Message, path: tuple[str, ...] = ()) -> set[tuple[str, ...]]:
    """Return the paths of fields that occur more than once. Protobuf text does not declare its lists."""
    paths = {(*path, key) for key, values in message.items() if len(values) > 1}
    for key, values in message.items():
        paths.update(
            *(_find_repeated_paths(value, (*path, key)) for value in values if isinstance(value, dict))
        )
    return paths


def _build_tree(
    message: Message, repeated_paths: set[tuple[str, ...]], path: tuple[str, ...] = ()
) -> dict[str, Any]:
    tree: dict[str, Any] = {}
    for key, values in message.items():
        content = [
            _build_tree(value, repeated_paths, (*path, key)) if isinstance(value, dict) else value
            for value in values
        ]
        is_list = (*path, key) in repeated_paths
        tree[key] = dict(zip(_label_items(values), content, strict=True)) if is_list else content[0]
    return tree


def _label_items(values: list[Any]) -> list[str]:
    """Label list items by name, or by index if they have none, so that runs can be aligned."""
    name_counts: Counter[str] = Counter()
    labels = []
    for index, value in enumerate(values):
        names = (_get_string(value, key) for key in _NAME_KEYS) if isinstance(value, dict) else iter(())
        name = next(filter(None, names), str(index))
        name_counts[name] += 1
        labels.append(name if name_counts[name] == 1 else f"{name} ({name_counts[name]})")
    return labels
