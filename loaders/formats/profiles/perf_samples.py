"""Decode the sample records of perf.data into distinct stacks of addresses."""

import platform
from collections import defaultdict
from collections.abc import Iterator, Sequence
from itertools import count, pairwise

import numpy as np
import polars as pl
from numpy.typing import NDArray

from perfdive.immutable import value_class
from perfdive.loaders.formats.profiles.address_spaces import (
    CPU_MODE_MASK,
    HYPERVISOR_MODE,
    KERNEL_MODE,
    USER_MODE,
    AddressSpaces,
)
from perfdive.loaders.formats.profiles.perf_file import (
    Event,
    Integers,
    Records,
    RecordType,
    SampleField,
    UnsupportedRecordingError,
    iter_slices,
    read_integers,
)
from perfdive.loaders.formats.profiles.symbol_tables import factorize_rows

_BLOCK_BYTES = 64 << 20
_CHUNK_BYTES = 4 << 20  # the temporary arrays of one chunk reuse the memory of the previous one
# In a callchain, a value from PERF_CONTEXT_MAX up is a marker, which gives the mode of the next addresses.
_MIN_MARKER = 2**64 - 4095
_MODE_BY_MARKER = {2**64 - 32: HYPERVISOR_MODE, 2**64 - 128: KERNEL_MODE, 2**64 - 512: USER_MODE}
_CONTEXT_KEYS = ("event", "user_version", "kernel_version", "cpu_mode", "callchain")
_BPF_OUTPUT_EVENT = (1, 10)  # type and config; off-CPU samples are encoded in its payload
_BRANCH_CALL_STACK = 1 << 11
_DEFER_CALLCHAIN = 1 << 38
_FIELDS_AFTER_TIME = SampleField.ID | SampleField.STREAM_ID | SampleField.CPU | SampleField.IDENTIFIER
# These do not affect symbols. EXIT would make some versions of perf discard the mappings of live threads.
_OMITTED_TYPES = (
    *(RecordType.SAMPLE, RecordType.READ, RecordType.LOST, RecordType.LOST_SAMPLES, RecordType.EXIT),
    *(RecordType.THROTTLE, RecordType.UNTHROTTLE, RecordType.SWITCH, RecordType.SWITCH_CPU_WIDE),
    *(RecordType.HEADER_ATTR, RecordType.FINISHED_ROUND, RecordType.COMPRESSED, RecordType.COMPRESSED2),
)


@value_class
class AddressStacks:
    metadata: Records  # the records that perf needs to resolve an address, in time order
    addresses: pl.DataFrame  # `version`, `cpu_mode`, `address` and `pid`; one row for each symbol key
    # `event` (an index), `time` of the first sample, `periods`, `samples`, and `frames`: indexes into
    # `addresses`, of the callchain from its root and then of the sample's own address.
    stacks: pl.DataFrame


def decode_samples(records: Records, events: Sequence[Event]) -> AddressStacks:
    """`events` have passed `check_events`."""
    samples = records.select_types(RecordType.SAMPLE)
    if not len(samples.offsets):
        raise UnsupportedRecordingError("it contains no sample records")
    metadata = records.select_rows(~records.match_types(*_OMITTED_TYPES))
    times = _read_metadata_times(metadata, events)
    order = np.argsort(times, kind="stable")
    metadata, times = metadata.select_rows(order), times[order]
    spaces = AddressSpaces(metadata)

    address_blocks: list[pl.DataFrame] = []
    stack_blocks = []
    for block in _split_records(samples, _BLOCK_BYTES):
        callchain_ids: dict[bytes, int] = defaultdict(count().__next__)
        chunks = [
            _read_sample_fields(chunk, events, spaces, times, callchain_ids)
            for chunk in _split_records(block, _CHUNK_BYTES)
        ]
        stacks = _aggregate_samples(pl.concat(chunks, rechunk=False))
        if not stacks["cpu_mode"].is_in(list(_MODE_BY_MARKER.values())).all():
            raise UnsupportedRecordingError("a sample is in a guest")
        addresses, frames = _read_frames(records.data, stacks)
        frames += pl.Series([sum(previous.height for previous in address_blocks)], dtype=pl.UInt32)
        address_blocks.append(addresses)
        stack_blocks.append(stacks.select("event", "time", "periods", "samples", frames=frames))
    addresses, indexes = factorize_rows(spaces.add_symbol_keys(pl.concat(address_blocks)), "scope", "offset")
    distinct_frames = pl.lit(indexes.implode()).list.gather(pl.col("frames"))
    return AddressStacks(metadata, addresses, pl.concat(stack_blocks).with_columns(frames=distinct_frames))


def check_events(events: Sequence[Event]) -> None:
    """Raise UnsupportedRecordingError if perf computes samples or frames that the records do not list."""
    if len({event.has_timestamps for event in events}) != 1:
        raise UnsupportedRecordingError("only some events have timestamps")
    for event in events:
        if SampleField.IP | SampleField.TID not in event.fields:
            raise UnsupportedRecordingError("samples have no address or no pid")
        if SampleField.READ in event.fields or (event.type, event.config) == _BPF_OUTPUT_EVENT:
            raise UnsupportedRecordingError("a record encodes other samples")
        if event.flags & _DEFER_CALLCHAIN:
            raise UnsupportedRecordingError("user callchains are in separate records")
        # perf unwinds from user registers (DWARF, AArch64's link register), from LBR, and on POWER.
        if SampleField.CALLCHAIN in event.fields and (
            SampleField.REGS_USER in event.fields
            or (SampleField.BRANCH_STACK in event.fields and event.branch_sample_type & _BRANCH_CALL_STACK)
            or platform.machine().startswith("ppc")
        ):
            raise UnsupportedRecordingError("stacks need unwinding")


def _find_events(records: Records, events: Sequence[Event], id_offset: int | Integers) -> Integers:
    """Return the index of each record's event, or a single 0. perf's own records have the id 0."""
    if len(events) == 1:
        return np.zeros(1, np.int64)
    index_by_id = {0: 0} | {event_id: index for index, event in enumerate(events) for event_id in event.ids}
    ids = pl.Series(records.read_field(id_offset))
    known_ids = pl.Series(index_by_id.keys(), dtype=pl.UInt64)
    indexes = ids.replace_strict(known_ids, pl.Series(index_by_id.values()), default=None)
    if indexes.has_nulls():
        raise UnsupportedRecordingError("a record has an unknown event id")
    return indexes.cast(pl.Int64).to_numpy()


def _read_metadata_times(metadata: Records, events: Sequence[Event]) -> Integers:
    """Return the time in each record's trailer, or its offset if the recording has no timestamps."""
    if not events[0].has_timestamps:
        return metadata.offsets.astype(np.uint64)
    has_trailer = metadata.types < RecordType.HEADER_ATTR
    records = metadata.select_rows(has_trailer)
    distances = np.array([8 + 8 * (event.fields & _FIELDS_AFTER_TIME).bit_count() for event in events])
    # Trailers can differ only if they end with IDENTIFIER.
    indexes = _find_events(records, events, records.sizes - 8) if len(set(distances)) > 1 else 0
    times = np.zeros(len(has_trailer), np.uint64)
    times[has_trailer] = records.read_field(records.sizes - distances[indexes])
    return times


def _split_records(records: Records, byte_count: int) -> Iterator[Records]:
    offsets = records.offsets
    starts = dict.fromkeys(offsets.searchsorted(range(offsets[0], offsets[-1] + 1, byte_count)))
    for start, end in pairwise([*starts, len(offsets)]):
        yield records.select_rows(slice(start, end))


def _aggregate_samples(rows: pl.DataFrame) -> pl.DataFrame:
    """Return one row for the `rows` that have the same event, address spaces, address and callchain."""
    keys = [name for name in _CONTEXT_KEYS if rows[name].min() != rows[name].max()]  # each key has a cost
    sums = (
        rows.lazy()
        .with_row_index()
        .group_by("address", *keys)
        .agg(pl.col("index", "time").min(), pl.col("periods").sum(), samples=pl.len())
        .sort("index")
        .collect(engine="streaming")  # periods are integers, so the order of their sum has no effect
    )
    return sums.with_columns(rows[name][sums["index"]] for name in (*_CONTEXT_KEYS, "start", "depth"))


def _read_sample_fields(
    samples: Records,
    events: Sequence[Event],
    spaces: AddressSpaces,
    metadata_times: Integers,
    callchain_ids: dict[bytes, int],
) -> pl.DataFrame:
    """Return a row for each of `samples`. Its callchain has `depth` addresses at the byte offset `start`."""
    id_offset = events[0].field_offsets[SampleField.IDENTIFIER] or events[0].field_offsets[SampleField.ID]
    event_indexes, sizes = _find_events(samples, events, id_offset), samples.sizes

    def find_field(field: SampleField) -> Integers:
        offsets = np.array([event.field_offsets[field] for event in events])[event_indexes]
        if (offsets + 8 > sizes).any():
            raise UnsupportedRecordingError(f"a sample ends before its field {field.name}")
        return offsets

    def read_field(field: SampleField, default: int | Integers = 0) -> Integers:
        values = samples.read_field(offsets := find_field(field))
        return values if offsets.all() else np.where(offsets, values, default)

    times = read_field(SampleField.TIME) if events[0].has_timestamps else samples.offsets.astype(np.uint64)
    record_counts = np.searchsorted(metadata_times, times, side="right")
    pids = samples.read_field(find_field(SampleField.TID), "<u4")
    fixed_periods = np.array([event.period for event in events], np.uint64)[event_indexes]
    depth_offsets = find_field(SampleField.CALLCHAIN)
    starts, depths = samples.offsets + (depth_offsets + 8), np.zeros(len(pids), np.uint16)
    callchains: Integers = np.zeros(len(pids), np.uint32)
    if depth_offsets.any():
        recorded_depths = read_field(SampleField.CALLCHAIN).astype(np.int64)
        if ((recorded_depths < 0) | (recorded_depths >= (sizes - depth_offsets) // 8)).any():
            raise UnsupportedRecordingError("a callchain is longer than its sample")
        depths[:] = recorded_depths
        slices = iter_slices(samples.data, starts, starts + 8 * recorded_depths)
        callchains = np.fromiter(map(callchain_ids.__getitem__, slices), np.uint32, len(pids))
    return pl.DataFrame(
        {
            "event": np.broadcast_to(event_indexes, len(pids)).astype(np.uint32),
            "user_version": spaces.find_versions(pids, record_counts),
            "kernel_version": spaces.find_kernel_versions(record_counts),
            "cpu_mode": (samples.flags & CPU_MODE_MASK).astype(np.uint8),
            "address": read_field(SampleField.IP),
            "callchain": callchains,
            "start": starts,
            "depth": depths,
            "time": times,
            "periods": read_field(SampleField.PERIOD, fixed_periods).astype(np.float64),
        }
    )


def _read_frames(data: bytes, stacks: pl.DataFrame) -> tuple[pl.DataFrame, pl.Series]:
    """Return the distinct addresses of `stacks`, and each stack's indexes into them."""
    # The sample's own address takes the slot before its callchain.
    lengths = stacks["depth"].to_numpy().astype(np.int64) + 1
    first_rows = np.cumsum(lengths) - lengths
    offsets = np.repeat(stacks["start"].to_numpy() - 8 - 8 * first_rows, lengths)
    addresses = read_integers(data, offsets + np.arange(0, 8 * len(offsets), 8))
    is_marker = addresses >= _MIN_MARKER
    is_marker[first_rows] = False
    addresses[first_rows] = stacks["address"].to_numpy()

    # A segment is a sample's own address, or a marker and the addresses up to the next one.
    is_segment_start = is_marker.copy()
    is_segment_start[first_rows] = True
    starts = np.flatnonzero(is_segment_start)
    if not is_marker[first_rows[lengths > 1] + 1].all():
        raise UnsupportedRecordingError("a callchain does not start with a marker")
    stack_indexes = np.searchsorted(first_rows, starts, side="right") - 1
    segments = _describe_segments(stacks, stack_indexes, addresses[starts], is_marker[starts])
    segment_indexes = (np.cumsum(is_segment_start, dtype=np.uint32) - 1)[~is_marker]
    rows = segments[segment_indexes].with_columns(address=addresses[~is_marker]).filter("is_valid")
    distinct_rows, indexes = factorize_rows(rows, "version", "cpu_mode", "address")
    frames = indexes.to_frame("frames").group_by(rows["stack"].set_sorted(), maintain_order=True).all()
    return distinct_rows.drop("stack", "is_valid"), frames["frames"].list.reverse()


def _describe_segments(
    stacks: pl.DataFrame, stack_indexes: Integers, first_values: Integers, is_marker: NDArray[np.bool]
) -> pl.DataFrame:
    """Return the `stack`, `cpu_mode`, `version` and `is_valid` of each segment."""
    cpu_mode, is_callchain = pl.col("cpu_mode"), pl.lit(pl.Series(is_marker))
    marker_modes = pl.Series(first_values).replace_strict(
        _MODE_BY_MARKER, default=None, return_dtype=pl.UInt8
    )
    return (
        stacks.with_row_index("stack")[stack_indexes]
        .with_columns(cpu_mode=pl.when(is_callchain).then(marker_modes).otherwise(cpu_mode))
        .select(
            "stack",
            cpu_mode,
            version=pl.when(cpu_mode == KERNEL_MODE).then("kernel_version").otherwise("user_version"),
            # Without frame pointers, any value can be read as a frame. At an unknown marker, perf
            # discards the whole callchain.
            is_valid=~(
                is_callchain & pl.col("stack").is_in(pl.col("stack").filter(cpu_mode.is_null()).implode())
            ),
        )
    )
