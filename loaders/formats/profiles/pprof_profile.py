"""The parser of pprof profiles. Each sample type is an event, and an inlined function is a symbol."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from functools import cache
from itertools import accumulate, batched, chain, pairwise
from typing import Any, NamedTuple

import numpy as np
import polars as pl
from google.protobuf.message import DecodeError
from numpy.typing import NDArray

from perfdive.loaders.formats.parsing.protobuf import MessageSchema, build_message_classes, iterate_fields
from perfdive.loaders.formats.parsing.source import Source
from perfdive.loaders.formats.profiles.batches import process_groups, repeat_indexes, split_stack_tables
from perfdive.loaders.formats.profiles.call_tree import check_frame_count
from perfdive.loaders.formats.profiles.functions import compute_origins
from perfdive.loaders.formats.profiles.names import (
    KERNEL,
    UNRESOLVED,
    normalize_binaries,
    normalize_cost_unit,
    normalize_symbol,
)
from perfdive.loaders.formats.profiles.symbol_tables import build_symbol_tables
from perfdive.model import Dataset, Notice

_SCHEMA: MessageSchema = {
    "Profile": {
        "sample_type": (1, "repeated ValueType"),
        "sample": (2, "repeated bytes"),
        "mapping": (3, "repeated Mapping"),
        "location": (4, "repeated bytes"),
        "function": (5, "repeated Function"),
        "string_table": (6, "repeated bytes"),
        "period_type": (11, "ValueType"),
        "period": (12, "int64"),
        "default_sample_type": (14, "uint64"),
    },
    "ValueType": {"type": (1, "uint64"), "unit": (2, "uint64")},
    "Sample": {"location_id": (1, "repeated uint64"), "value": (2, "repeated int64")},
    "Mapping": {"id": (1, "uint64"), "filename": (5, "uint64")},
    # Scalars are declared as repeated, for `_merge_messages`.
    "Location": {
        "id": (1, "repeated uint64"),
        "mapping_id": (2, "repeated uint64"),
        "line": (4, "repeated bytes"),
    },
    "Line": {"function_id": (1, "repeated uint64"), "line": (2, "repeated uint64")},
    "Function": {
        "id": (1, "uint64"),
        "name": (2, "uint64"),
        "system_name": (3, "uint64"),
        "filename": (4, "uint64"),
    },
}
_BATCH_SIZE = 20_000
_MAX_SAMPLE_TYPES = 64
_VALUE_TERMINATOR = -(2**63)
_ID_TERMINATOR, _LINES_TERMINATOR = 0xFD1C_59A3_7E42_B608, 0xFD1C_59A3_7E42_B609  # ids can be any number
_MAX_DENSE_ID = 1 << 24

type _Indexes = NDArray[np.integer[Any]]
type _Costs = NDArray[np.float64]
type _Weights = dict[tuple[str, str], tuple[_Costs, _Costs | None]]  # cost and samples by (event, unit)


class _Locations(NamedTuple):
    """The arrays have an entry for each line of each location, innermost first.

    Entry 0 has id 0, for an empty stack. Entry 0 of each list is an empty string.
    """

    ids: _Indexes
    lines: _Indexes
    function_rows: _Indexes  # indexes into `symbols` and `files`
    mapping_rows: _Indexes  # indexes into `binary_paths`
    symbols: list[str]
    files: list[str]
    binary_paths: list[str]


class _Profile(NamedTuple):
    source: Source
    locations: _Locations
    stacks: list[tuple[_Indexes, _Indexes]]  # for each batch: concatenated stacks, and their lengths
    weights: _Weights


@cache
def _get_message_classes() -> dict[str, Any]:
    return build_message_classes(_SCHEMA)


def read_pprof(sources: Sequence[Source]) -> list[Dataset]:
    profiles = _decode_profiles(sources)
    layouts = (
        tuple((key, samples is None) for key, (_, samples) in profile.weights.items()) for profile in profiles
    )
    return process_groups(profiles, layouts, lambda members, _: _build_datasets(members))


def _build_datasets(profiles: Sequence[_Profile]) -> Iterator[Dataset]:
    """`profiles` have the same events."""
    locations = _concat_locations([profile.locations for profile in profiles])
    weights = {}
    for key in profiles[0].weights:
        costs, samples = zip(*(profile.weights[key] for profile in profiles), strict=True)
        weights[key] = pl.select(
            cost=pl.Series(np.concatenate(costs)),
            samples=pl.lit(None, pl.Float64) if samples[0] is None else pl.Series(np.concatenate(samples)),
        )
    tables = split_stack_tables(*build_symbol_tables(locations, _concat_stacks(profiles), weights))
    resolved_sources = set(locations["source"].filter(locations["symbol"] != UNRESOLVED).unique())
    resolved_sources |= {index for index, profile in enumerate(profiles) if profile.locations.ids.size == 1}
    message = "the profile has no function names; add them with `pprof -proto BINARY PROFILE`"
    for index, profile in enumerate(profiles):
        notices = () if index in resolved_sources else (Notice(profile.source.name, message),)
        yield Dataset(symbol_tables=tuple(tables[index]), notices=notices)


def _concat_stacks(profiles: Sequence[_Profile]) -> pl.Series:
    """Move the stacks out of `profiles`, as lists of rows in their concatenated locations."""
    frames, lengths, offset = [], [], 0
    for profile in profiles:
        frames += [rows + offset if offset else rows for rows, _ in profile.stacks]
        lengths += [counts for _, counts in profile.stacks]
        offset += profile.locations.ids.size
        profile.stacks.clear()
    counts = np.concatenate(lengths)
    slices = pl.DataFrame({"start": np.cumsum(counts) - counts, "length": counts})
    whole = pl.lit(pl.Series(np.concatenate(frames)).implode())
    frames.clear()
    return slices.select(frames=whole.list.slice("start", "length")).to_series()


def _concat_locations(parts: Sequence[_Locations]) -> pl.DataFrame:
    def concat_rows(rows: list[_Indexes], lists: list[list[str]]) -> _Indexes:
        offsets = accumulate(map(len, lists), initial=0)
        return np.concatenate([each + offset for each, offset in zip(rows, offsets, strict=False)])

    ids, lines, function_rows, mapping_rows, names, files, paths = map(list, zip(*parts, strict=True))
    symbols = pl.DataFrame(
        {
            "symbol": list(chain(*names)),
            "file": list(chain(*files)),
            "source": repeat_indexes(list(map(len, names))),
        }
    ).with_columns(normalize_symbol(pl.col("symbol")).alias("symbol"), pl.col("file").replace("", None))
    symbols = symbols.with_columns(compute_origins(symbols))
    binaries = normalize_binaries(pl.Series("binary", list(chain(*paths))))
    binaries = binaries.scatter(list(accumulate(map(len, paths[:-1]), initial=0)), "")
    location_id = pl.lit(pl.Series(np.concatenate(ids)))
    return (
        symbols[concat_rows(function_rows, names)]
        .hstack([binaries[concat_rows(mapping_rows, paths)], pl.Series("line", np.concatenate(lines))])
        .with_columns(
            kernel=pl.col("binary") == KERNEL,
            inlined=pl.when(location_id == location_id.shift(-1)).then("symbol"),
        )
    )


def _decode_profiles(sources: Sequence[Source]) -> list[_Profile]:
    """An error may name the wrong one of several `sources`, which the caller then loads separately."""
    try:
        messages = [_get_message_classes()["Profile"].FromString(source.data) for source in sources]
        lines = _decode_locations([[b"", *message.location[:]] for message in messages])
    except DecodeError:
        raise sources[0].create_error(_describe_decode_error(sources[0].data)) from None
    return list(map(_decode_profile, sources, messages, lines, strict=True))


def _decode_profile(source: Source, profile: Any, lines: Sequence[_Indexes]) -> _Profile:
    strings = [text.decode(errors="replace") for text in profile.string_table]
    if not strings or strings[0]:
        raise source.create_error("the profile is truncated or malformed: it has no string table")
    if not 0 < len(profile.sample_type) <= _MAX_SAMPLE_TYPES:
        cause = f"the profile has {len(profile.sample_type)} sample types; expected 1 to {_MAX_SAMPLE_TYPES}"
        raise source.create_error(cause)
    if not profile.sample:
        if "contentions" not in _get_strings(source, strings, [each.type for each in profile.sample_type]):
            raise source.create_error("the profile has no samples")
        # A program without contention has a total of zero.
        zero_sample = _get_message_classes()["Sample"](value=[0] * len(profile.sample_type))
        profile.sample.append(zero_sample.SerializeToString())

    locations = _read_locations(source, profile, strings, lines)
    stacks, values = _read_samples(source, profile, locations.ids)
    return _Profile(source, locations, stacks, _compute_weights(source, profile, strings, values))


def _describe_decode_error(data: bytes) -> str:
    offset = 0
    for field in iterate_fields(data):
        if field.end > len(data):
            return f"the profile is truncated: the field at byte {offset:,} ends after the file"
        offset = field.end
    if offset < len(data):
        return f"the profile is truncated or malformed at byte {offset:,}"
    return "the profile has a malformed location, function or mapping"


def _get_strings(source: Source, strings: list[str], indexes: list[int]) -> list[str]:
    if (index := max(indexes, default=0)) >= len(strings):
        raise source.create_error(f"the profile is truncated or malformed: string {index:,} is undefined")
    return [strings[index] for index in indexes]


class _IdIndex:
    """The row numbers of the `ids` of the message type `name`. Ids are usually small, but need not be."""

    def __init__(self, source: Source, name: str, ids: _Indexes) -> None:
        self._source, self._name, self._ids = source, name, ids
        sorted_ids = np.sort(ids)
        if (sorted_ids[1:] == sorted_ids[:-1]).any():
            raise source.create_error(f"the profile is malformed: two {name}s have the same id")
        self._row_by_id = np.full(min(int(sorted_ids[-1]) + 1, _MAX_DENSE_ID), -1, np.int32)
        is_dense = ids < _MAX_DENSE_ID
        self._row_by_id[ids[is_dense]] = np.flatnonzero(is_dense)

    def find_rows(self, references: _Indexes) -> _Indexes:
        if references.max() < self._row_by_id.size:
            rows = self._row_by_id[references.view(np.int64)]
        else:
            all_rows = np.arange(self._ids.size)
            rows = pl.Series(references).replace_strict(pl.Series(self._ids), all_rows, default=-1).to_numpy()
        if rows.min() < 0:
            cause = f"{self._name} {references[rows.argmin()]:,} is undefined"
            raise self._source.create_error(f"the profile is truncated or malformed: {cause}")
        return rows


def _merge_messages(name: str, messages: Sequence[bytes], **terminators: list[Any]) -> Any:
    """Parse `messages` as one, in whose repeated fields `terminators` follow the values of each.

    No Python code runs for each message.
    """
    message_class = _get_message_classes()[name]
    return message_class.FromString(message_class(**terminators).SerializeToString().join((*messages, b"")))


def _read_scalars(field: Any, message_count: int) -> _Indexes:
    """Return each message's last value in the merged `field`, or 0 if it has none."""
    values: _Indexes = np.array(field, np.uint64)
    ends: _Indexes = (values == _ID_TERMINATOR).nonzero()[0]
    if ends.size != message_count:
        raise DecodeError
    values[ends] = 0
    return values[ends - 1]  # the last value is a terminator, so it also serves the index -1


def _decode_locations(profiles: Sequence[Sequence[bytes]]) -> list[list[_Indexes]]:
    """Return for each of `profiles` the location id, mapping id, function id and number of each line."""
    messages, end = list(chain.from_iterable(profiles)), [_ID_TERMINATOR]
    last_line = _get_message_classes()["Line"](line=[_LINES_TERMINATOR]).SerializeToString()
    locations = _merge_messages("Location", messages, id=end, mapping_id=end, line=[last_line])
    lines = _merge_messages("Line", locations.line[:], function_id=end, line=end)
    function_ids, numbers = (
        _read_scalars(field, len(locations.line)) for field in (lines.function_id, lines.line)
    )
    is_last = numbers == _LINES_TERMINATOR
    if np.count_nonzero(is_last) != len(messages):
        raise DecodeError
    numbers[is_last] = 0
    # The terminator of a location without lines remains as its only line.
    rows = (~is_last | np.append(True, is_last[:-1])).nonzero()[0]
    owners = (is_last.cumsum() - is_last)[rows]
    ids = (_read_scalars(field, len(messages))[owners] for field in (locations.id, locations.mapping_id))
    columns = [*ids, function_ids[rows], numbers[rows].view(np.int64)]
    bounds = owners.searchsorted(list(accumulate(map(len, profiles), initial=0)))
    return [[column[start:stop] for column in columns] for start, stop in pairwise(bounds.tolist())]


def _read_locations(
    source: Source, profile: Any, strings: list[str], columns: Sequence[_Indexes]
) -> _Locations:
    ids, mapping_ids, function_ids, lines = columns
    functions, mappings = profile.function[:], profile.mapping[:]
    # Some writers omit the mappings that their locations refer to.
    row_by_mapping = defaultdict(int, {mapping.id: row for row, mapping in enumerate(mappings, 1)})
    mapping_rows = np.fromiter(map(row_by_mapping.__getitem__, mapping_ids.tolist()), np.intp)
    names = _get_strings(source, strings, [0, *(each.name or each.system_name for each in functions)])
    files = _get_strings(source, strings, [0, *(function.filename for function in functions)])
    paths = _get_strings(source, strings, [0, *(mapping.filename for mapping in mappings)])
    defined_ids = np.array([0, *(function.id for function in functions)], np.uint64)
    function_rows = _IdIndex(source, "function", defined_ids).find_rows(function_ids)
    return _Locations(ids, lines, function_rows, mapping_rows, names, files, paths)


def _read_samples(
    source: Source, profile: Any, line_ids: _Indexes
) -> tuple[list[tuple[_Indexes, _Indexes]], _Indexes]:
    """Return `_Profile.stacks`, as indexes into `line_ids` from the root, and each sample's values."""
    bounds = np.concatenate([[True], line_ids[1:] != line_ids[:-1], [True]]).nonzero()[0]
    first_rows = bounds[:-1]
    ids, line_counts = line_ids[first_rows], bounds[1:] - first_rows
    if ids.size != len(profile.location) + 1:
        raise source.create_error("the profile is malformed: two locations have the same id")
    index, has_inlining = _IdIndex(source, "location", ids), ids.size < line_ids.size
    stacks: list[tuple[_Indexes, _Indexes]] = []
    values, frame_count = [], 0
    for batch in batched(profile.sample[:], _BATCH_SIZE, strict=False):
        references, batch_values = _decode_samples(source, batch, len(profile.sample_type))
        is_terminator = references == 0
        stack_ends = np.flatnonzero(is_terminator)
        # The terminator of an empty stack remains as its only frame.
        is_terminator[stack_ends[_get_lengths(stack_ends + 1) == 1]] = False
        stack_ends += 1 - np.cumsum(is_terminator[stack_ends])
        rows = index.find_rows(references[~is_terminator])
        frame_count += int(line_counts[rows].sum()) if has_inlining else rows.size
        check_frame_count(source, frame_count)
        if has_inlining:
            counts = line_counts[rows]
            ends = np.cumsum(counts)
            stack_ends = ends[stack_ends - 1]
            rows = np.repeat(first_rows[rows] - (ends - counts), counts) + np.arange(ends[-1])
        # Reversing the batch puts each root first, and the samples in reverse order.
        stacks.append((rows[::-1].astype(np.uint32), _get_lengths(stack_ends)[::-1]))
        values.append(batch_values[::-1])
    return stacks, np.concatenate(values)


def _get_lengths(ends: _Indexes) -> _Indexes:
    lengths = ends.copy()
    lengths[1:] -= ends[:-1]
    return lengths


def _decode_samples(source: Source, samples: tuple[bytes, ...], type_count: int) -> tuple[_Indexes, _Indexes]:
    """Return the location ids of `samples`, with 0 after each stack, and a row of values for each."""
    try:
        merged = _merge_messages("Sample", samples, location_id=[0], value=[_VALUE_TERMINATOR])
    except DecodeError:
        raise source.create_error("the profile has a malformed sample") from None
    references, values = np.array(merged.location_id, np.uint64), np.array(merged.value, np.int64)
    if references.size - np.count_nonzero(references) != len(samples) or references[-1]:
        raise source.create_error("the profile has a malformed sample, with the location id 0")
    row_length = type_count + 1
    if (
        values.size != len(samples) * row_length
        or (values[type_count::row_length] != _VALUE_TERMINATOR).any()
    ):
        raise source.create_error(f"the profile has a malformed sample, without exactly {type_count} values")
    return references, values.reshape(-1, row_length)[:, :-1]


def _compute_weights(source: Source, profile: Any, strings: list[str], values: _Indexes) -> _Weights:
    """Return `cost` and `samples` by (event, unit), with the default sample type first."""
    if values.min() < 0:
        raise source.create_error("the profile is a difference, with negative values; open its two inputs")
    value_types = [*profile.sample_type, profile.period_type]
    *names, period_name = _get_strings(source, strings, [each.type for each in value_types])
    *units, period_unit = _get_strings(source, strings, [each.unit for each in value_types])
    (default_name,) = _get_strings(source, strings, [profile.default_sample_type])
    if len(set(names)) < len(names):
        names = [
            f"{name}_{unit}" if names.count(name) > 1 else name
            for name, unit in zip(names, units, strict=True)
        ]
    columns: dict[str, _Costs] = dict(zip(names, values.T.astype(np.float64), strict=True))

    def count_samples(name: str, unit: str) -> _Costs | None:
        prefix = name.removesuffix("objects").removesuffix("space")
        if period_unit == "bytes" and {f"{prefix}objects", f"{prefix}space"} <= columns.keys():
            sizes = columns[f"{prefix}space"]
            return _count_heap_samples(columns[name], sizes, unit, profile.period)
        if count_name := next((each for each in ("samples", "sample") if each in columns), None):
            return columns[count_name]
        if (name, unit) == (period_name, period_unit) and unit != "count" and profile.period > 0:
            return columns[name] / int(profile.period)
        return None

    default_name = default_name if default_name in names else names[-1]
    weights = {}
    for name, unit in sorted(zip(names, units, strict=True), key=lambda each: each[0] != default_name):
        event = name or "weight"
        base_unit, factor = normalize_cost_unit(unit)
        key = event, event if base_unit in ("", "count") else base_unit
        weights[key] = columns[name] * factor, count_samples(name, unit)
    return weights


def _count_heap_samples(values: _Costs, sizes: _Costs, unit: str, period: int) -> _Costs | None:
    """Return the sample counts that give the error of `values`, or None if every allocation was recorded.

    A heap profiler samples one byte in `period`, so an object with probability 1 - exp(-size / period).
    """
    if period <= 1:
        return None
    if unit == "bytes":
        return values / period
    return np.round(values * (1 - np.exp(-sizes / np.maximum(values, 1) / period)))
