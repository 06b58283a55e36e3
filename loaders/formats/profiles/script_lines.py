"""Split the lines of `perf script` into samples and stack frames.

`-F` selects the fields, but their order is fixed: command, pid, CPU, time, period, event, then the
frame (address, symbol, binary) or, on the following lines, a stack of frames with the leaf first.
"""

import re

import polars as pl

from perfdive.immutable import value_class
from perfdive.loaders.formats.profiles.batches import IS_SOURCE_START

# perf pads an address to 16 characters and a period to 10, unlike names and pids.
_ADDRESS = " (?:" + "|".join(f" {{{16 - digits}}}[0-9a-f]{{{digits}}}" for digits in range(1, 17)) + ")"
_PERIOD = "(?:^| )(" + "|".join(f" {{{10 - digits}}}[0-9]{{{digits}}}" for digits in range(1, 10))
_PERIOD += "|[0-9]{10,}) *$"
_TIME = r"[0-9]\.[0-9]+: "
_EVENT = r"[^ :]: "
_AFTER_DATA_ADDRESS = f"[^ \t] ?({_ADDRESS} )"  # `-F addr` comes before the frame
_AFTER_FRAME = r" +(?:(?:ilen|insn): |0x[0-9a-f]+/0x|ABI:[0-9]).*"


@value_class
class FieldLayout:
    """The optional fields that are present in a file."""

    has_time: bool
    has_event: bool
    has_binary: bool
    may_have_other_fields: bool = True  # before or after the frame

    @classmethod
    def detect_fields(cls, lines: list[str]) -> FieldLayout:
        headers = [line[:200] + " " for line in lines if not line.startswith("\t")]
        after_timestamps = [
            match.string[match.end() :] for header in headers if (match := re.search(_TIME, header))
        ]
        before_frames = [re.split(_ADDRESS + " ", header)[0] + " " for header in after_timestamps or headers]
        return cls(
            has_time=bool(after_timestamps),
            has_event=any(re.search(_EVENT, header) for header in before_frames),
            has_binary=sum(bool(re.search(r" \((?:[/\[]|inlined\))", line)) for line in lines) * 10
            > len(lines),
        )


def split_lines(lines: pl.DataFrame, layout: FieldLayout) -> pl.DataFrame:
    """Replace each line's `text` with its `frame`, and `event` and `period` if it is a sample's `start`."""
    text, start = pl.col("text"), pl.col("start")
    is_stack_line = text.str.starts_with("\t")
    if layout.has_time or layout.has_event:
        starts = ~is_stack_line & text.str.contains(_TIME if layout.has_time else r"[^ :]:(?: |$)")
    else:
        # With no field before a stack, only a blank line separates consecutive samples.
        after_gap = IS_SOURCE_START | ((pl.col("line").cast(pl.Int64).diff() > 1) & is_stack_line.shift())
        starts = (
            pl.when(is_stack_line)
            .then(after_gap)
            .otherwise(~text.str.contains(r"^  [^ ]+(?: \(inlined\))?$"))
        )
    rows = lines.with_columns(start=starts)
    header_rows = rows.select((start & ~is_stack_line).arg_true()).to_series()
    headers = (
        _split_headers(rows.select(text)[header_rows].lazy(), layout)
        .select("frame", "event", "period")
        .collect()
    )
    return rows.select(
        "source",
        "line",
        "start",
        *(
            headers[name].clear(rows.height).scatter(header_rows, headers[name])
            for name in ("event", "period")
        ),
        frame=rows["text"].rechunk().scatter(header_rows, headers["frame"]),
    )


def _split_headers(headers: pl.LazyFrame, layout: FieldLayout) -> pl.LazyFrame:
    text, header = pl.col("text"), pl.col("header")
    if layout.has_time:
        headers = headers.with_columns(text.str.replace(f"^.*?{_TIME}", ""))
    if layout.has_event:
        headers = headers.with_columns(_split_once(text + " ", ": ", "header", "frame"))
        headers = headers.with_columns(event=header.str.split(" ").list.last())
        headers = headers.with_columns(header.str.strip_suffix(pl.col("event")))
    else:
        headers = headers.with_columns(header=text.str.replace(f"{_ADDRESS}(?: [^ ].*)?$", ""))
        headers = headers.with_columns(frame=text.str.strip_prefix(header), event=pl.lit(None, pl.String))
    # Without padding, only a preceding timestamp distinguishes a period from a pid.
    period = header.str.strip_chars()
    if not layout.has_time:
        period = pl.when(header.str.contains(_PERIOD)).then(period.str.split(" ").list.last())
    return headers.with_columns(period=period.cast(pl.UInt64, strict=False).cast(pl.Float64))


def parse_locations(frames: pl.Series, layout: FieldLayout) -> pl.DataFrame:
    """Return the `address`, `symbol`, `offset` and `path` of `frames`; a non-frame has a null address."""
    symbol, path = pl.col("symbol"), pl.col("path")
    if layout.may_have_other_fields:
        if frames.str.contains(_AFTER_DATA_ADDRESS).any():
            frames = frames.str.replace(f"^.*{_AFTER_DATA_ADDRESS}", "$1")
        frames = frames.str.replace(_AFTER_FRAME, "")
    text = pl.col("text").str.strip_chars()
    locations = frames.to_frame("text").lazy().select(_split_once(text, " ", "address", "symbol"))
    if layout.has_binary:
        locations = _split_paths(locations)
    else:
        inlined = pl.when(symbol.str.ends_with(" (inlined)")).then(pl.lit("inlined")).otherwise(pl.lit(""))
        locations = locations.with_columns(symbol.str.strip_suffix(" (inlined)"), path=inlined)
    locations = locations.with_columns(_split_once(symbol.str.strip_chars(), "+0x", "symbol", "offset"))
    return locations.select(
        pl.when(symbol.is_not_null() & path.is_not_null())
        .then(_parse_hexadecimal("address"))
        .alias("address"),
        symbol,
        path,
        _parse_hexadecimal("offset"),
    ).collect()


def _split_paths(locations: pl.LazyFrame) -> pl.LazyFrame:
    """Split `path` from `symbol`. Both may contain " (", but only before a path does a slash follow."""
    symbol, path = pl.col("symbol"), pl.col("path")
    locations = locations.with_columns(symbol=" " + symbol)
    absolute = "/" + symbol.str.splitn(" (/", 2).struct[1]
    last_group = pl.when(symbol.str.contains(" (", literal=True)).then(symbol.str.split(" (").list.last())
    locations = locations.with_columns(
        path=pl.when(symbol.str.ends_with(")")).then(pl.coalesce(absolute, last_group))
    )
    # With `-F srcline`, an inlined frame ends at its offset, and the next line has "(inlined)".
    inlined_marker = pl.when(symbol.str.contains(r"\+0x[0-9a-f]+$")).then(pl.lit("inlined"))
    return locations.with_columns(
        symbol.str.strip_suffix((" (" + path).fill_null("")),
        path.str.strip_suffix(")").fill_null(inlined_marker),
    )


def _split_once(text: pl.Expr, separator: str, left_column: str, right_column: str) -> pl.Expr:
    return text.str.splitn(separator, 2).struct.rename_fields([left_column, right_column]).struct.unnest()


def _parse_hexadecimal(column: str) -> pl.Expr:
    return pl.col(column).str.to_integer(base=16, dtype=pl.UInt64, strict=False)
