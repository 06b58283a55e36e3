"""Split a callgrind file into header fields, specifications (`fn=...`) and cost lines, as columns."""

import io
import re
from collections import defaultdict
from collections.abc import Sequence
from typing import Any

import numpy as np
import polars as pl
from numpy.typing import NDArray

from perfdive.immutable import identity_class, value_class
from perfdive.loaders.formats.parsing.source import Source

_IS_COST_START = np.isin(np.arange(256), list(b"0123456789+-*"))
_KEYS = pl.Enum(
    ["ob", "fl", "fi", "fe", "fn", "cob", "cfi", "cfl", "cfn", "calls", "jump", "jcnd", "jfi", "jfn"]
)
_FIELD = re.compile(r"([a-z]+):\s*(.*?)\s*")
_POSITION = r"(?:\*|[-+]?(?:0x[0-9a-fA-F]+|[0-9]{1,18}))"
_MAX_EVENTS = 64


@value_class
class HeaderField:
    key: str
    value: str
    line: int


@identity_class
class CallgrindLines:
    """The lines of a batch of sources."""

    sources: Sequence[Source]
    fields: dict[int, list[HeaderField]]  # by source
    events: list[str]
    # `source`, `line`, `key`, `value`, and the `start` and `count` of the rows of `costs` that follow it.
    specifications: pl.DataFrame
    costs: pl.DataFrame  # a column for each of `events`, in order
    source_lines: pl.Series | None  # of each row of `costs`

    def list_fields(self, source_index: int, key: str) -> list[HeaderField]:
        return [field for field in self.fields[source_index] if field.key == key]


def split_lines(sources: Sequence[Source]) -> CallgrindLines:
    """Parse `sources`, which end with a newline and have the same events, positions and creator.

    Raise InputError at the first malformed line, which it locates only in a single source.
    """
    source, data = sources[0], b"".join(each.data for each in sources)
    buffer = np.frombuffer(data, np.uint8)
    starts = np.concatenate(([0], np.flatnonzero(buffer == ord("\n"))[:-1] + 1))
    is_cost = _IS_COST_START[buffer[starts]]
    other_indexes = np.flatnonzero(~is_cost)
    run_starts = np.flatnonzero(np.diff(is_cost, prepend=not is_cost[0]))
    is_cost_byte = np.repeat(is_cost[run_starts], np.diff(starts[run_starts], append=len(data)))
    cost_bytes = buffer[is_cost_byte].data
    texts = Source(
        source.name, buffer[np.logical_not(is_cost_byte, out=is_cost_byte)].tobytes()
    ).read_lines()["text"]
    if texts.len() != other_indexes.size or texts.is_empty():
        raise source.create_error("not a callgrind profile: it has no header", 1)

    others = texts.str.splitn("=", 2).struct.rename_fields(["key", "value"]).struct.unnest()
    others = others.with_columns(
        pl.when(pl.col("value").is_not_null()).then(pl.col("key").cast(_KEYS, strict=False)),
        line=pl.Series(other_indexes + 1),
        start=pl.Series(other_indexes - np.arange(other_indexes.size)),
    )
    first_lines = np.searchsorted(starts, np.cumsum([0, *(len(each.data) for each in sources[:-1])]))
    source_indexes = np.searchsorted(first_lines, other_indexes, side="right") - 1
    others = others.with_columns(source=pl.Series(source_indexes, dtype=pl.UInt32))
    others = others.with_columns(pl.col("line") - pl.Series(first_lines[source_indexes]))
    is_specification = others["key"].is_not_null()
    fields = _parse_fields(sources, others.select("source", "line", text=texts).filter(~is_specification))
    layouts = {
        (
            tuple(_get_columns(each, fields[index], "events", None)),
            tuple(_get_columns(each, fields[index], "positions", "line")),
        )
        for index, each in enumerate(sources)
    }
    ((events, positions),) = layouts
    first_costs = first_lines - np.searchsorted(other_indexes, first_lines)
    table = _read_costs(source, cost_bytes, is_cost, positions, len(events))
    start = pl.col("start")
    specifications = others.filter(is_specification)
    specifications = specifications.with_columns(count=start.shift(-1, fill_value=table.height) - start)
    source_lines = None
    if "line" in positions:
        # In Valgrind's output, the position of a call or jump is not the base of the next relative one.
        is_from_valgrind = any(
            each.key == "creator" and each.value.startswith("callgrind") for each in fields[0]
        )
        is_branch = pl.col("key").is_in(["calls", "jump", "jcnd"]) & (pl.col("count") > 0)
        skipped_rows = specifications.filter(is_branch & is_from_valgrind)["start"]
        source_lines = _resolve_positions(table.to_series(positions.index("line")), skipped_rows, first_costs)
    costs = table[:, len(positions) :].select(pl.all().cast(pl.Float64).fill_null(0).name.prefix("cost"))
    _check_first_functions(sources, fields, specifications, [*first_costs.tolist(), costs.height])
    return CallgrindLines(sources, fields, list(events), specifications, costs.rechunk(), source_lines)


def _check_first_functions(
    sources: Sequence[Source],
    fields: dict[int, list[HeaderField]],
    specifications: pl.DataFrame,
    bounds: list[int],
) -> None:
    """Check that each source has cost lines, which are between its `bounds`, and a function for the first."""
    functions = specifications.filter(key="fn").group_by("source").agg(pl.col("start").first())
    first_starts = dict(functions.rows())
    for index, source in enumerate(sources):
        if bounds[index] == bounds[index + 1]:
            cause = "the profile is empty or truncated: it has no cost lines"
            raise source.create_error(cause, source.data.count(b"\n"))
        if first_starts.get(index) != bounds[index]:
            raise source.create_error("a cost line precedes the first `fn=`", fields[index][-1].line)


def _parse_fields(sources: Sequence[Source], lines: pl.DataFrame) -> dict[int, list[HeaderField]]:
    text = pl.col("text")
    fields = defaultdict(list)
    for index, line, content in lines.filter(
        text.str.strip_chars() != "", ~text.str.starts_with("#")
    ).iter_rows():
        if not (match := _FIELD.fullmatch(content)):
            raise sources[index].create_error(f"malformed line: {content[:40]!r}", line)
        fields[index].append(HeaderField(match[1], match[2], line))
    return fields


def _get_columns(source: Source, fields: list[HeaderField], key: str, default: str | None) -> list[str]:
    """Return the words of the header field `key`, which must be equal in all parts of the file."""
    matches = [field for field in fields if field.key == key]
    for field in matches:
        words = field.value.split()
        if words != matches[0].value.split():
            raise source.create_error(f"`{key}:` differs from that of line {matches[0].line}", field.line)
        if not 0 < len(set(words)) == len(words) <= _MAX_EVENTS:
            raise source.create_error(f"`{key}:` must have 1 to {_MAX_EVENTS} distinct names", field.line)
    if matches:
        return matches[0].value.split()
    if default is None:
        last_line = fields[-1].line if fields else 1
        raise source.create_error(f"the profile is truncated or malformed: it has no `{key}:`", last_line)
    return [default]


def _read_costs(
    source: Source, data: memoryview, is_cost: NDArray[Any], positions: Sequence[str], event_count: int
) -> pl.DataFrame:
    """Return the cost lines `data` as text positions and integer costs. Omitted costs are null."""
    types = [pl.String] * len(positions) + [pl.Int64] * event_count
    schema = {str(index): dtype for index, dtype in enumerate(types)}
    if not data:
        return pl.DataFrame(schema=schema)

    def parse_table(text: bytes | memoryview) -> pl.DataFrame | None:
        # A trailing space adds an empty column.
        columns = {**schema, "end": pl.Int64}
        stream = io.BytesIO(b"".join((" ".join(columns).encode(), b"\n", text)))
        try:
            table = pl.read_csv(stream, separator=" ", quote_char=None, schema=columns)
        except pl.exceptions.PolarsError:
            return None
        # Consecutive spaces leave a null before a value.
        has_gap = any(
            left.has_nulls() and (left.is_null() & right.is_not_null()).any()
            for left, right in zip(table[:, :-1], table[:, 1:], strict=True)
        )
        if has_gap or table["end"].count() or table.to_series(len(positions) - 1).has_nulls():
            return None
        return table.drop("end")

    table = parse_table(data)
    if table is None or not _has_valid_lines(table, positions):
        texts = Source(source.name, bytes(data)).read_lines()["text"].str.replace_all(r"[ \t]+", " ")
        pattern = (
            f"^{_POSITION}(?: {_POSITION}){{{len(positions) - 1}}}(?: -?[0-9]{{1,18}}){{0,{event_count}}} ?$"
        )
        invalid_rows = (~texts.str.contains(pattern)).arg_true()
        table = parse_table(texts.str.join("\n").item().encode()) if invalid_rows.is_empty() else None
        if table is None:
            row = invalid_rows[0] if invalid_rows.len() else 0
            line = int(np.flatnonzero(is_cost)[row]) + 1
            raise source.create_error(f"malformed cost line: {texts[row][:40]!r}", line)
    return table


def _has_valid_lines(table: pl.DataFrame, positions: Sequence[str]) -> bool:
    if "line" not in positions:
        return True
    texts = table.to_series(positions.index("line"))
    return texts.cast(pl.Int64, strict=False).null_count() == (texts == "*").sum()


def _resolve_positions(texts: pl.Series, skipped_rows: pl.Series, first_rows: NDArray[Any]) -> pl.Series:
    """Convert `texts`, which are absolute, relative (`+2`, `-2`) or unchanged (`*`), to absolute numbers.

    Each of `skipped_rows` is treated as unchanged, and each of `first_rows` as relative to 0.
    """
    if not skipped_rows.is_empty():
        texts = texts.rechunk().scatter(skipped_rows, "*")
    values = texts.cast(pl.Int64, strict=False).fill_null(0).to_numpy()
    is_absolute = (texts >= "0").to_numpy(writable=True)
    is_absolute[first_rows[first_rows < values.size]] = True
    absolute_rows = np.flatnonzero(is_absolute)
    sums = np.cumsum(values)
    sums -= np.repeat(sums[absolute_rows] - values[absolute_rows], np.diff(absolute_rows, append=values.size))
    return pl.Series("line", sums)
