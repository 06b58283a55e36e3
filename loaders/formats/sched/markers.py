"""Pair atrace markers into slices.

`B|pid|name` pairs with `E`, `S|pid|name|cookie` with `F|pid|name|cookie`, and `G|pid|track|name|cookie`
with `H|pid|track|cookie`. The last two kinds are asynchronous: they belong to a process, not to a thread.
"""

import polars as pl

MARKER_PATTERN = r"^(?:[BSFGH]\||E(?:\||\s*$))"


def parse_markers(markers: pl.DataFrame) -> pl.DataFrame:
    """Return `time`, `tid`, `phase`, `pid` and `name` in time order, since threads migrate between cores."""
    fields = pl.col("text").str.strip_chars_end("\n\r\0 ").str.splitn("|", 3)
    return (
        markers.sort("time", maintain_order=True)
        .select("time", "tid", fields.struct.rename_fields(["phase", "pid", "name"]))
        .unnest("text")
        .with_columns(pl.col("pid").cast(pl.UInt32, strict=False).replace(0, None))
    )


def pair_markers(markers: pl.DataFrame) -> pl.DataFrame:
    """Return `time`, `end_time`, `name`, and the `tid` of a synchronous or `pid` of an asynchronous slice.

    A marker whose counterpart lies outside the trace has no slice.
    """
    phase, name = pl.col("phase"), pl.col("name")
    synchronous = _pair_by_depth(markers.filter(phase.is_in(["B", "E"])), pl.col("tid")).drop("pid")
    has_track = phase.is_in(["G", "H"])
    asynchronous = markers.filter(
        ~phase.is_in(["B", "E"]), pl.col("pid").is_not_null(), name.is_not_null()
    ).with_columns(
        stack=pl.when(has_track).then(name.str.replace(r"\|.*\|", "|")).otherwise(name),
        name=pl.when(has_track)
        .then(name.str.replace(r"^[^|]*\|", ""))
        .otherwise(name)
        .str.replace(r"\|-?[0-9]+$", ""),
    )
    slices = pl.concat(
        [synchronous, _pair_by_depth(asynchronous, pl.struct("pid", "stack").rank("dense")).drop("tid")],
        how="diagonal",
    )
    return slices.with_columns(name.fill_null("")).sort("time", maintain_order=True)


def _pair_by_depth(markers: pl.DataFrame, stack_id: pl.Expr) -> pl.DataFrame:
    """Within one stack, a begin's end is the next marker at the same depth."""
    is_begin, key = pl.col("is_begin"), pl.col("key")
    markers = markers.with_columns(
        is_begin=pl.col("phase").is_in(["B", "S", "G"]), key=stack_id.cast(pl.UInt64)
    )
    depth = (2 * is_begin.cast(pl.Int32) - 1).cum_sum().over(key) - is_begin.cast(pl.Int32)
    # One integer sorts several times faster than two columns.
    markers = markers.with_columns(key * 2**32 + (depth.cast(pl.Int64) + 2**31).cast(pl.UInt64))
    ordered = markers.drop("phase").sort(key, maintain_order=True)
    return ordered.with_columns(end_time=pl.col("time").shift(-1)).filter(is_begin, key.shift(-1) == key)
