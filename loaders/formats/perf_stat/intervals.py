"""The rows of `perf stat -I`, of which a file may have millions.

One line of each shape is parsed, and expressions slice the fields out of the others.
"""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import polars as pl

from perfdive.frames import encode_strings, repeat_until_next
from perfdive.loaders.formats.parsing.source import DIGITS_TO_ZERO, Source
from perfdive.loaders.formats.perf_stat.metrics import (
    CORE_GROUP_SUFFIX,
    get_counter_unit,
    parse_comment_metric,
)
from perfdive.loaders.formats.perf_stat.syntax import (
    Fields,
    Spans,
    Syntax,
    detect_decimal_mark,
    parse_number,
)
from perfdive.model import Notice

_CHUNK_BYTES = 16 << 20
_FIELDS = (
    "time",
    "id",
    "cpu",
    "value",
    "event",
    "cgroup",
    "running_percent",
    "metric_value",
    "comment",
    "group",
)
_SHAPE_SCHEMA = pl.Schema(
    {"unit": pl.String(), "factor": pl.Float64(), "missing": pl.String(), "resolution": pl.Float64()}
)


class PartitionedLines(NamedTuple):
    intervals: pl.DataFrame  # the fields of the rows that have a timestamp
    other_lines: list[tuple[int, str]]  # every other line


def partition_lines(source: Source, syntax: Syntax) -> PartitionedLines:
    source = source.replace_invalid_utf8()  # a log may hold any bytes
    frames, other_lines, all_rows = [], list[tuple[int, str]](), list[Fields]()
    for lines in _iterate_line_chunks(source):
        samples = lines["text"][lines["shape"].arg_unique()].to_list()
        rows = [row if (row := syntax.parse_fields(line)) and "time" in row else {} for line in samples]
        all_rows += rows
        if not all(rows):
            is_interval = pl.Series([bool(row) for row in rows])[lines["shape"]]
            other_lines += lines["line", "text"].filter(~is_interval).rows()
            lines = lines.filter(is_interval)
        frames.append(_slice_fields(lines, samples, rows, syntax, detect_decimal_mark(all_rows)))
    return PartitionedLines(pl.concat(frames), other_lines)


def _iterate_line_chunks(source: Source) -> Iterator[pl.DataFrame]:
    """Yield each `line` number, `text` and `shape` index, in chunks that bound the copies of the text."""
    start = line_count = 0
    while start < len(source.data):
        end = source.data.find(b"\n", start + _CHUNK_BYTES) + 1 or len(source.data)
        chunk = Source(source.name, source.data[start:end])
        _, shapes = encode_strings(pl.read_lines(chunk.data.translate(DIGITS_TO_ZERO)).to_series())
        lines = chunk.read_lines()
        yield lines.with_columns(lines["line"] + line_count, shape=shapes)
        start, line_count = end, line_count + lines.height


def _slice_fields(
    lines: pl.DataFrame, samples: list[str], rows: list[Fields], syntax: Syntax, mark: str
) -> pl.DataFrame:
    spans = [
        _convert_to_byte_spans(line, syntax.find_spans(line) or {}) if row else {}
        for line, row in zip(samples, rows, strict=True)
    ]
    for row, field_spans in zip(rows, spans, strict=True):
        if not parse_comment_metric(row.get("comment", ""), ""):
            field_spans.pop("comment", None)
            field_spans.pop("metric_value", None)

    def gather_by_shape(values: Sequence[object] | pl.Series, dtype: pl.DataType) -> pl.Expr:
        series = pl.Series(values, dtype=dtype)
        return pl.lit(series[0], dtype) if series.n_unique() == 1 else pl.lit(series).gather("shape")

    def slice_field(name: str) -> pl.Expr:
        field_spans = [line_spans.get(name) for line_spans in spans]
        if not any(field_spans):
            return pl.lit(None, pl.String).alias(name)
        starts = gather_by_shape([span and span[0] for span in field_spans], pl.Int32())
        lengths = gather_by_shape([span and span[1] - span[0] for span in field_spans], pl.UInt32())
        return pl.col("text").cast(pl.Binary).bin.slice(starts, lengths).cast(pl.String).alias(name)

    def parse_decimal(name: str) -> pl.Expr:
        literal = pl.col(name)
        if name == "value" and syntax.kind == "text":
            literal = literal.str.replace_all(rf"[^0-9{mark}]", "")
        if mark == ",":
            literal = literal.str.replace(",", ".", literal=True)
        return literal.cast(pl.Float64, strict=False)

    shape_properties = pl.DataFrame(
        [_get_shape_properties(row, mark, syntax) for row in rows], schema=_SHAPE_SCHEMA
    )
    running_fraction = parse_decimal("running_percent") / 100
    return (
        lines.lazy()
        .select(
            "line",
            *map(slice_field, _FIELDS),
            *(gather_by_shape(column, column.dtype).alias(column.name) for column in shape_properties),
        )
        .select(
            *("line", "unit", "missing", "resolution", "comment", "group"),
            metric="event",
            time=pl.col("time").cast(pl.Float64, strict=False),
            scope=pl.coalesce("id", "CPU" + pl.col("cpu")),
            benchmark="cgroup",
            value=parse_decimal("value") * pl.col("factor"),
            metric_value=parse_decimal("metric_value"),
            running_fraction=pl.when(running_fraction < 1, pl.col("missing").is_null()).then(
                running_fraction
            ),
        )
        .collect(engine="in-memory")
    )


def _convert_to_byte_spans(line: str, spans: Spans) -> Spans:
    """Convert character spans to byte spans, which Polars slices twice as fast."""
    return {
        name: (len(line[:start].encode()), len(line[:end].encode())) for name, (start, end) in spans.items()
    }


def _get_shape_properties(row: Fields, mark: str, syntax: Syntax) -> dict[str, object]:
    if "event" not in row:
        return {}
    missing = row["value"][1:-1] if row["value"].startswith("<") else None
    resolution = None if missing or syntax.kind == "json" else parse_number(row["value"], mark)[1]
    unit, factor = get_counter_unit(row["event"], row.get("unit"), resolution)
    return {
        "unit": unit,
        "factor": factor,
        "missing": missing,
        "resolution": resolution and resolution * factor,
    }


def build_interval_rows(
    source: Source, intervals: pl.DataFrame, date_lines: list[int]
) -> tuple[pl.DataFrame, list[Notice]]:
    """Return rows with their series' first line in `block_line`. A date or clock reset starts a series."""
    lines, times = intervals["line"], intervals["time"]
    resets = (times.slice(1) < times.head(-1)).fill_null(True).arg_true() + 1
    starts = pl.concat([resets, lines.search_sorted(pl.Series([0, *date_lines], dtype=lines.dtype))])
    starts = starts.filter(starts < len(lines)).unique().sort()
    intervals = intervals.with_columns(block_line=repeat_until_next(lines[starts], starts, len(lines)))
    intervals, notices = _drop_truncated_interval(source, intervals)
    rows = _fill_durations(_select_counters(intervals))
    if intervals["comment"].null_count() < intervals.height:
        rows = pl.concat([rows, _select_metrics(intervals)], how="diagonal")
    if rows.is_empty():
        raise source.create_error("no counters: the intervals contain only comments", intervals["line"][0])
    return rows.drop("comment", "group", "metric_value"), notices


def _select_counters(intervals: pl.DataFrame) -> pl.DataFrame:
    if not intervals["metric"].null_count():
        return intervals
    # perf prints the running percentage on the last line of a counter's metrics.
    counter = pl.coalesce("metric", "group").is_not_null().cum_sum()
    running_fraction = pl.when(pl.col("missing").is_null()).then(
        pl.col("running_fraction").max().over(counter)
    )
    return intervals.with_columns(running_fraction=running_fraction).drop_nulls("metric")


def _fill_durations(counters: pl.DataFrame) -> pl.DataFrame:
    """Take duration_time from the timestamps in a series where perf 6.16 to 6.18 did not count some."""
    is_duration = pl.col("metric").str.starts_with("duration_time")
    uncounted = (
        counters["metric"].filter(counters["missing"] == "not counted") if counters["missing"].count() else ()
    )
    if not any(name.startswith("duration_time") for name in set(uncounted)):
        return counters
    time, series = pl.col("time"), ("block_line", "scope", "benchmark", "metric")
    needs_filling = is_duration & (pl.col("missing") == "not counted").any().over(series)
    duration = pl.coalesce(time.diff().over(series), "value", time)
    return counters.with_columns(
        value=pl.when(needs_filling).then(duration).otherwise("value"),
        missing=pl.when(~needs_filling).then("missing"),
    )


def _select_metrics(intervals: pl.DataFrame) -> pl.DataFrame:
    comments = intervals.with_columns(parent=pl.coalesce("metric", "group"))
    comments = comments.select(
        *("line", "block_line", "time", "scope", "metric_value", "comment"),
        pl.col("benchmark").forward_fill(),
        pl.col("parent").forward_fill().fill_null(""),
    ).drop_nulls("comment")
    definitions = [
        (comment, parent, metric.name, metric.unit, metric.factor)
        for comment, parent in comments.select("comment", "parent").unique().rows()
        if (metric := parse_comment_metric(comment, parent))
    ]
    names = dict.fromkeys(("comment", "parent", "metric", "unit"), pl.String) | {"factor": pl.Float64}
    value = pl.col("metric_value") * pl.col("factor")
    return (
        comments.join(
            pl.DataFrame(definitions, names, orient="row"), on=["comment", "parent"], maintain_order="left"
        )
        .with_columns(is_in_core_group=pl.col("parent").str.ends_with(CORE_GROUP_SUFFIX))
        .with_columns(value=pl.when(value.is_finite()).then(value), is_ratio=True)
        .with_columns(missing=pl.when(pl.col("value").is_null()).then(pl.lit("not counted")))
        .drop("parent", "factor")
    )


def _drop_truncated_interval(source: Source, intervals: pl.DataFrame) -> tuple[pl.DataFrame, list[Notice]]:
    """Drop an incomplete last interval, which would add to some totals and not to others."""
    lengths = intervals["time"].rle().struct.field("len")
    if len(lengths) < 2 or intervals["block_line"][-1] != intervals["block_line"][-lengths[-1] - 1]:
        return intervals, []
    complete, last = intervals.head(-lengths[-1]), intervals.tail(lengths[-1])
    events, expected = set(last["metric"]), set(complete["metric"].tail(lengths[-2]))
    # Idle threads have no rows, so the expected row count is known only if it is constant.
    is_constant = lengths.head(-1).tail(20).n_unique() == 1
    if not is_constant or (
        lengths[-1] >= lengths[-2] and (events == expected or source.data.endswith(b"\n"))
    ):
        return intervals, []
    return complete, [source.create_warning("the last interval is truncated and is skipped", last["line"][0])]
