"""The binary layout of perf.data: its events and records, and a copy of it with other records.

The layout is that of tools/perf/Documentation/perf.data-file-format.txt and linux/perf_event.h.
"""

import struct
from array import array
from collections.abc import Iterable, Iterator, Sequence
from enum import IntEnum, IntFlag
from functools import cached_property
from itertools import count
from pathlib import Path
from typing import Any, NamedTuple
lazy from compression import zstd

import numpy as np
from numpy.typing import NDArray

from perfdive.immutable import value_class
from perfdive.loaders.formats.parsing.source import MAX_EXPANSION, MAX_STREAM_BYTES, MIN_BOMB_BYTES, Source
from perfdive.model import InputError

type Integers = NDArray[np.integer[Any]]

RECORD_HEADER_BYTES = 8
_MIN_REPEAT_COUNT, _MAX_RUN_LENGTH = 32, 2048
_MAX_DIRECTORY_BYTES = 4 << 30
_MAGIC_NUMBER = b"PERFILE2"
_PIPE_HEADER_BYTES = 16
_FILE_HEADER = "8sQQQQQQ16xQ"  # the fields of _FileHeader
_DATA_SECTION_OFFSET, _FEATURES_OFFSET, _FILE_HEADER_BYTES = 40, 72, 104
_SECTION_BYTES = 16  # an offset and a size
_DIRECTORY_FEATURE = 1 << 24  # HEADER_DIR_FORMAT
_ATTRIBUTES = struct.Struct("<IIQQQQQ24xQ")  # perf_event_attr, up to branch_sample_type
_SAMPLE_TYPE_OFFSET = 24
_SAMPLE_ID_ALL = 1 << 18


class RecordType(IntEnum):
    MMAP = 1
    LOST = 2
    COMM = 3
    EXIT = 4
    THROTTLE = 5
    UNTHROTTLE = 6
    FORK = 7
    READ = 8
    SAMPLE = 9
    MMAP2 = 10
    LOST_SAMPLES = 13
    SWITCH = 14
    SWITCH_CPU_WIDE = 15
    KSYMBOL = 17
    BPF_EVENT = 18
    TEXT_POKE = 20
    HEADER_ATTR = 64  # the first of the types that perf writes, which have no timestamp
    HEADER_TRACING_DATA = 66
    FINISHED_ROUND = 68
    AUXTRACE_INFO = 70
    AUXTRACE = 71
    COMPRESSED = 81
    COMPRESSED2 = 83


class SampleField(IntFlag):
    """The bits of `sample_type`. Up to CALLCHAIN, they are in the order of a sample's fields."""

    IDENTIFIER = 1 << 16
    IP = 1 << 0
    TID = 1 << 1
    TIME = 1 << 2
    ADDR = 1 << 3
    ID = 1 << 6
    STREAM_ID = 1 << 9
    CPU = 1 << 7
    PERIOD = 1 << 8
    READ = 1 << 4
    CALLCHAIN = 1 << 5
    BRANCH_STACK = 1 << 11
    REGS_USER = 1 << 12


class UnsupportedRecordingError(Exception):
    """The samples of a recording can be decoded only by `perf script`."""


class _FileHeader(NamedTuple):
    magic: bytes
    size: int
    event_size: int
    events_offset: int
    events_size: int
    data_offset: int
    data_size: int
    features: int  # the first 64 bits


@value_class
class Event:
    offset: int  # of its perf_event_attr
    ids: tuple[int, ...]
    type: int
    config: int
    period: int
    fields: SampleField
    flags: int
    branch_sample_type: int

    @property
    def has_timestamps(self) -> bool:
        """Whether its samples and its other records all have a time."""
        return SampleField.TIME in self.fields and bool(self.flags & _SAMPLE_ID_ALL)

    @cached_property
    def field_offsets(self) -> dict[SampleField, int]:
        """The offset of each field in a sample record, or 0 if it is absent."""
        fields = [field for field in SampleField if field in self.fields]
        return dict.fromkeys(SampleField, 0) | dict(zip(fields, count(RECORD_HEADER_BYTES, 8), strict=False))


@value_class
class Records:
    data: bytes
    offsets: Integers

    def read_field(self, offset: int | Integers, dtype: str = "<u8") -> Integers:
        """Return the integer at `offset` in each record."""
        if np.size(offset) == 1 and self._word_indices is not None:  # aligned reads are twice as fast
            return read_integers(memoryview(self.data)[np.sum(offset) :], self._word_indices, dtype, 8)
        return read_integers(self.data, self.offsets + offset, dtype)

    @cached_property
    def _word_indices(self) -> Integers | None:
        return None if np.bitwise_or.reduce(self.offsets) % 8 else self.offsets >> 3

    @cached_property
    def types(self) -> Integers:
        return self.read_field(0, "<u4")

    @cached_property
    def flags(self) -> Integers:
        return self.read_field(4, "<u2")

    @cached_property
    def sizes(self) -> Integers:
        return self.read_field(6, "<u2").astype(np.int64)

    def select_rows(self, rows: NDArray[Any] | slice) -> Records:
        return Records(self.data, self.offsets[rows])

    def match_types(self, *types: RecordType) -> NDArray[np.bool]:
        is_match = np.zeros(len(self.offsets), bool)
        for record_type in types:
            is_match |= self.types == record_type.value
        return is_match

    def select_types(self, *types: RecordType) -> Records:
        return self.select_rows(self.match_types(*types))

    def iter_bytes(self) -> Iterator[bytes]:
        return iter_slices(self.data, self.offsets, self.offsets + self.sizes)


def read_integers(
    data: bytes | memoryview, indices: Integers, dtype: str = "<u8", stride: int = 1
) -> Integers:
    """Return the integer at the byte offset `index * stride`, for each of `indices`."""
    integer_count = max((len(data) - np.dtype(dtype).itemsize) // stride + 1, 0)
    integers: Integers = np.ndarray(integer_count, dtype, data, strides=stride)
    try:
        return integers[indices]
    except IndexError:
        raise UnsupportedRecordingError("a record is shorter than its fields") from None


def iter_slices(data: bytes, starts: Integers, ends: Integers) -> Iterator[bytes]:
    return map(data.__getitem__, map(slice, starts.tolist(), ends.tolist(), strict=True))


def check_complete(source: Source, directory: Path | None) -> None:
    """Raise InputError if `source` is truncated, which perf does not always report."""
    if not (header := _read_header(source)):
        return
    if header.data_size == 0:
        raise source.create_error("the recording is unfinished: perf record is still running, or was killed")
    if (end := header.data_offset + header.data_size) > len(source.data):
        raise source.create_error(f"the recording is truncated: {len(source.data):,} of {end:,} bytes")
    if not directory and header.features & _DIRECTORY_FEATURE:
        raise source.create_error(
            "its samples are in the files data.N; open the directory that perf record wrote"
        )


def _read_header(source: Source) -> _FileHeader | None:
    """Return None for a recording in pipe mode, whose header is among its records."""
    byte_order = ">" if source.data.startswith(b"2") else "<"
    if source.data[8:16] == struct.pack(f"{byte_order}Q", _PIPE_HEADER_BYTES):
        return None
    if len(source.data) < _FILE_HEADER_BYTES:
        raise source.create_error("the recording is truncated")
    return _FileHeader(*struct.unpack_from(byte_order + _FILE_HEADER, source.data))


def read_records(source: Source) -> Records:
    if not source.data.startswith(_MAGIC_NUMBER):
        raise UnsupportedRecordingError("it is big-endian, or of version 1")
    if has_truncated_features(source):
        raise UnsupportedRecordingError("its features are truncated")
    start, end = _PIPE_HEADER_BYTES, len(source.data)
    if header := _read_header(source):
        start, end = header.data_offset, header.data_offset + header.data_size
    return _index_records(source, "the recording", source.data, start, end)


def expand_records(source: Source, records: Records, directory: Path | None) -> Records:
    """Return `records`, those of the files data.N in `directory`, and the content of compressed ones."""
    files = [records]
    paths = sorted(filter(Path.is_file, directory.glob("data.*"))) if directory else []
    try:
        if sum(path.stat().st_size for path in paths) > _MAX_DIRECTORY_BYTES:
            raise UnsupportedRecordingError(f"its files exceed {_MAX_DIRECTORY_BYTES} bytes")
        for path in paths:
            if data := path.read_bytes():
                files.append(_index_records(source, path.name, data, 0, len(data)))
    except OSError as error:
        raise source.create_error(f"{error.filename} cannot be read: {error.strerror}") from None
    for data in filter(None, list(map(_decompress_records, files))):
        try:
            files.append(_index_records(source, "the stream", data, 0, len(data)))
        except InputError as error:  # perf record does not always flush the end of the stream
            raise UnsupportedRecordingError(str(error)) from None
    if len(files) == 1:
        return records
    starts = np.cumsum([0, *(len(file.data) for file in files[:-1])])
    return Records(
        b"".join(file.data for file in files),
        np.concatenate([file.offsets + start for file, start in zip(files, starts, strict=True)]),
    )


def _index_records(source: Source, description: str, data: bytes, start: int, end: int) -> Records:
    sizes, offset, last_offset = array("H"), start, end - RECORD_HEADER_BYTES
    previous_size = repeat_count = 0
    while offset <= last_offset and (size := data[offset + 6] + 256 * data[offset + 7]) >= 8:
        if size != previous_size:
            previous_size, repeat_count = size, 0
        elif (repeat_count := repeat_count + 1) == _MIN_REPEAT_COUNT:
            # Samples without callchains have one size, so their run is indexed at once.
            run_end = min(offset + size * _MAX_RUN_LENGTH, last_offset + 1)
            size_bytes = (data[offset + index : run_end + index : size] for index in (6, 7))
            run_length = min(len(each) - len(each.lstrip(each[:1])) for each in size_bytes)
            sizes += array("H", [size]) * run_length
            offset, repeat_count = offset + size * run_length, 0
            continue
        sizes.append(size)
        offset += size
    offsets = np.concatenate(([start], sizes), dtype=np.int64)
    records = Records(data, offsets.cumsum(out=offsets)[:-1])
    # The size of the last two omits the payload that follows them, so later offsets are invalid.
    trace_types = RecordType.AUXTRACE_INFO, RecordType.AUXTRACE, RecordType.HEADER_TRACING_DATA
    if len(records.select_types(*trace_types).offsets):
        raise UnsupportedRecordingError("it contains trace data")
    if offset <= last_offset:
        raise source.create_error(f"{description} has a malformed record at byte {offset:,}")
    if offset != end:
        cause = "is truncated" if end == len(data) else "has a malformed record"
        raise source.create_error(
            f"{description} {cause} at byte {offsets[-2] if offset > end else offset:,}"
        )
    return records


def _decompress_records(records: Records) -> bytes:
    """Return the content of the compressed `records`, which are parts of one Zstandard stream."""
    compressed = records.select_types(RecordType.COMPRESSED, RecordType.COMPRESSED2)
    if not len(compressed.offsets):
        return b""
    stream = b"".join(
        record[16 : 16 + int.from_bytes(record[8:16], "little")]  # without the padding
        if record[0] == RecordType.COMPRESSED2
        else record[RECORD_HEADER_BYTES:]
        for record in compressed.iter_bytes()
    )
    max_bytes = min(max(len(stream) * MAX_EXPANSION, MIN_BOMB_BYTES), MAX_STREAM_BYTES)
    decompressor = zstd.ZstdDecompressor()
    try:
        data = decompressor.decompress(stream, max_bytes)
    except zstd.ZstdError as error:
        raise UnsupportedRecordingError(str(error)) from None
    if len(data) == max_bytes or decompressor.unused_data:
        raise UnsupportedRecordingError(f"it is not one stream of under {max_bytes} bytes")
    return data


def read_events(source: Source, records: Records) -> list[Event]:
    data = records.data
    try:
        if header := _read_header(source):
            size = header.event_size
            offsets = range(header.events_offset, header.events_offset + header.events_size, size)
            return [
                _read_event(data, offset, *struct.unpack_from("<QQ", data, offset + size - _SECTION_BYTES))
                for offset in offsets
            ]
        attributes = records.select_types(RecordType.HEADER_ATTR)
        starts = attributes.offsets + RECORD_HEADER_BYTES
        id_offsets = starts + attributes.read_field(RECORD_HEADER_BYTES + 4, "<u4")
        id_sizes = attributes.offsets + attributes.sizes - id_offsets
        return [_read_event(data, *row) for row in np.column_stack([starts, id_offsets, id_sizes]).tolist()]
    except (struct.error, ValueError, OverflowError) as error:
        raise UnsupportedRecordingError(f"its events are malformed: {error}") from None


def _read_event(data: bytes, offset: int, ids_offset: int, ids_size: int) -> Event:
    event_type, _, config, period, fields, _, flags, branch_type = _ATTRIBUTES.unpack_from(data, offset)
    ids = struct.unpack_from(f"<{ids_size // 8}Q", data, ids_offset)
    return Event(offset, ids, event_type, config, period, SampleField(fields), flags, branch_type)


def write_copy(
    path: Path, source: Source, events: Sequence[Event], fields: SampleField, records: Iterable[bytes]
) -> None:
    """Write `source` with other `records`, whose samples have `fields` and which perf reads in file order."""
    data, header = memoryview(source.data), _read_header(source)
    patches = {
        event.offset: struct.pack("<QQQ", fields, 0, event.flags & ~_SAMPLE_ID_ALL) for event in events
    }
    with path.open("wb") as file:
        if not header:
            # The events come first, as records without a timestamp, so they keep their order.
            file.write(data[:_PIPE_HEADER_BYTES])
            for offset, patch in patches.items():
                start, patch_start = offset - RECORD_HEADER_BYTES, offset + _SAMPLE_TYPE_OFFSET
                end = start + int.from_bytes(data[start + 6 : offset], "little")
                file.writelines([data[start:patch_start], patch, data[patch_start + len(patch) : end]])
            file.writelines(records)
            return
        # The original records become a hole, and the new ones follow the end, so all offsets stay valid.
        table_offset = header.data_offset + header.data_size
        file.write(data[: header.data_offset])
        file.seek(table_offset)
        file.write(data[table_offset:])
        file.writelines(records)
        data_section = struct.pack("<QQ", len(data), file.tell() - len(data))
        for feature, section in _read_feature_sections(source.data, table_offset).items():
            if feature != _DIRECTORY_FEATURE:
                file.write(section)
        for offset, patch in (
            (_DATA_SECTION_OFFSET, data_section),
            (_FEATURES_OFFSET, struct.pack("<Q", header.features & ~_DIRECTORY_FEATURE)),
            *((offset + _SAMPLE_TYPE_OFFSET, patch) for offset, patch in patches.items()),
        ):
            file.seek(offset)
            file.write(patch)


def has_truncated_features(source: Source) -> bool:
    """Return whether `source` ends within the features, such as the build ids, that follow its records."""
    header = _read_header(source)
    if not header or header.magic != _MAGIC_NUMBER:
        return False
    return any(
        len(section) < _SECTION_BYTES or sum(struct.unpack("<QQ", section)) > len(source.data)
        for section in _read_feature_sections(source.data, header.data_offset + header.data_size).values()
    )


def _read_feature_sections(data: bytes, table_offset: int) -> dict[int, bytes]:
    """Return the packed offset and size of each feature's section, by the feature's bit."""
    bitmap = int.from_bytes(data[_FEATURES_OFFSET:_FILE_HEADER_BYTES], "little")
    features = [1 << bit for bit in range(bitmap.bit_length()) if bitmap >> bit & 1]
    offsets = count(table_offset, _SECTION_BYTES)
    return {
        feature: data[offset : offset + _SECTION_BYTES]
        for feature, offset in zip(features, offsets, strict=False)
    }
