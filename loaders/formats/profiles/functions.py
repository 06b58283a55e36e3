"""The names of functions in profiles that state each function's source file."""

from collections.abc import Iterable
from itertools import count
from typing import NamedTuple

import polars as pl

from perfdive.loaders.formats.profiles.symbol_tables import MAX_LINE


class SourceFrame(NamedTuple):
    function: str
    file: str | None = None
    line: int | None = None  # the sampled line
    definition: str | None = None  # the position that distinguishes equal names in `file`


_FRAME_SCHEMA = {"function": pl.String, "file": pl.String, "line": pl.Int64, "definition": pl.String}


def build_locations(frames: Iterable[SourceFrame], sources: pl.Series | None = None) -> pl.DataFrame:
    """Return the locations of `build_symbol_tables`, with symbols spelled "function (file name)"."""
    # The profiles of a batch mostly have the same frames, which are converted once.
    frame_indexes: dict[SourceFrame, int] = {}
    indexes = pl.Series(
        [frame_indexes.setdefault(each, len(frame_indexes)) for each in frames], dtype=pl.UInt32
    )
    rows = [
        frame if 0 < (frame.line or 0) <= MAX_LINE else frame._replace(line=None) for frame in frame_indexes
    ]
    # The credentials and query of a script's URL do not identify it, and may be secret.
    file = pl.col("file").replace("", None).str.replace(r"^(https?://)(?:[^/@]*@)?([^?#]*).*", "${1}${2}")
    file_name = file.str.extract(r"([^/\\]+)[/\\]*$")
    locations = pl.DataFrame(rows, _FRAME_SCHEMA, orient="row").with_columns(
        file,
        symbol=pl.coalesce(pl.format("{} ({})", "function", file_name), "function"),
        binary=pl.lit(""),
        kernel=False,
    )
    locations = locations[indexes].with_columns(source=pl.lit(0 if sources is None else sources))
    origin = pl.concat_str(compute_origins(locations), "definition", separator=":", ignore_nulls=True)
    return locations.with_columns(origin=origin.replace("", None))


def compute_origins(functions: pl.DataFrame) -> pl.Series:
    """Return the shortest suffix of each `file` that is unique among the files of its `symbol`.

    Functions with equal names then pair across runs that were recorded in different directories.
    """
    origins = functions["file"].str.extract(r"([^/\\]*)$").alias("origin")
    key = ["symbol", *(["source"] if "source" in functions else [])]
    files = functions.select(*key, "file", origin=origins).drop_nulls()
    files = files.filter(pl.col("symbol").is_duplicated()).unique()
    groups = files.group_by(*key, "origin").agg("file").filter(pl.col("file").list.len() > 1)
    if groups.is_empty():
        return origins
    suffixes = [suffix for paths in groups["file"].to_list() for suffix in _find_unique_suffixes(paths)]
    joined = functions.select(*key, "file").join(
        groups.explode("file").with_columns(origin=pl.Series(suffixes)),
        [*key, "file"],
        "left",
        maintain_order="left",
    )
    return joined["origin"].fill_null(origins)


def _find_unique_suffixes(paths: list[str]) -> list[str]:
    """Return the last components of the distinct `paths`, doubling their count until all differ."""
    for exponent in count(1):
        suffixes = ["/".join(path.split("/")[-(2**exponent) :]) for path in paths]
        if len(set(suffixes)) == len(paths):
            break
    return suffixes
