"""The parser of the binary format of Python's sampling profiler.

The layout is in CPython's InternalDocs/profiling_binary_format.md. The standard library's reader is a
private C module without a decompression limit.
"""

import struct
from collections import defaultdict
from compression import zstd

from perfdive.immutable import identity_class
from perfdive.loaders.formats.parsing.protobuf import read_varint
from perfdive.loaders.formats.parsing.source import Source
from perfdive.loaders.formats.profiles.call_tree import ROOT, CallTreeBuilder
from perfdive.loaders.formats.profiles.functions import SourceFrame
from perfdive.loaders.formats.profiles.stack_profiles import Stack
from perfdive.model import Notice

_VERSION = 1
_HEADER_FORMAT, _HEADER_BYTES = "4xI12xQQ4xQQII", 64
_FOOTER_FORMAT, _FOOTER_BYTES = "IIQ16x", 32
_THREAD_KEY_BYTES = 12
_REPEAT, _FULL, _SUFFIX, _POP_PUSH = range(4)
_MODES = dict(enumerate(("wall", "cpu", "gil", "all", "exception"), 1))
_MODE_MASK = 7
_MAX_SAMPLE_BYTES = 256 << 20
_MAX_STRING_BYTES = 1 << 13
_PROFILER_FILE = "_sync_coordinator.py"  # starts the profiled program; the profiler's reports omit it


@identity_class
class SampleRecording:
    frames: list[SourceFrame]
    stacks: list[Stack]
    interval: int  # in microseconds
    mode: str | None
    notices: tuple[Notice, ...] = ()


def create_frame(function: str, file: str, line: int) -> SourceFrame:
    """The file "~" marks a synthetic frame, such as <GC> or <native>."""
    return SourceFrame(function) if file == "~" else SourceFrame(function, file, line)


def read_binary(source: Source) -> SampleRecording:
    data = source.data
    byte_order = "<" if data.startswith(b"HCAT") else ">"
    truncation_error = source.create_error(
        f"the profile is truncated: it has no footer at byte {len(data):,}"
    )
    if len(data) < _HEADER_BYTES + _FOOTER_BYTES:
        raise truncation_error
    header = struct.unpack_from(byte_order + _HEADER_FORMAT, data)
    version, interval, sample_count, strings_offset, frames_offset, compression, configuration = header
    if version != _VERSION:
        raise source.create_error(f"the profile has format version {version}; expected {_VERSION}")
    string_count, frame_count, file_size = struct.unpack(byte_order + _FOOTER_FORMAT, data[-_FOOTER_BYTES:])
    if file_size != len(data):
        raise truncation_error

    section = "string table"
    try:
        strings = _read_strings(data[strings_offset:frames_offset], string_count)
        section = "frame table"
        frames = _read_frames(data[frames_offset:-_FOOTER_BYTES], frame_count, strings)
        section = "sample data"
        records = data[_HEADER_BYTES:strings_offset]
        tree, counts = _read_samples(_decompress_samples(source, records) if compression else records, frames)
    except (IndexError, ValueError, zstd.ZstdError) as error:
        cause = "an index or length is out of range" if isinstance(error, IndexError) else error
        raise source.create_error(f"the profile has malformed {section}: {cause}") from None
    if (total := sum(counts.values())) != sample_count:
        raise source.create_error(
            f"the profile has {total:,} samples, but its header states {sample_count:,}"
        )
    stacks = tree.list_stacks(source, counts, counts)
    if profiler_frames := {
        index for index, frame in enumerate(frames) if (frame.file or "").endswith(_PROFILER_FILE)
    }:
        stacks = [
            stack._replace(frames=visible_frames)
            for stack in stacks
            if (visible_frames := [frame for frame in stack.frames if frame not in profiler_frames])
        ]
    return SampleRecording(frames, stacks, interval, _MODES.get(configuration & _MODE_MASK))


def _decompress_samples(source: Source, data: bytes) -> bytes:
    decompressor = zstd.ZstdDecompressor()
    records = decompressor.decompress(data, _MAX_SAMPLE_BYTES + 1)
    if len(records) > _MAX_SAMPLE_BYTES:
        raise source.create_error(f"the samples expand past the limit of {_MAX_SAMPLE_BYTES >> 20} MiB")
    return records


def _read_strings(data: bytes, count: int) -> list[str]:
    strings, offset = [], 0
    for _ in range(count):
        length, start = read_varint(data, offset)
        offset = start + length
        if offset > len(data) or length > _MAX_STRING_BYTES:
            raise ValueError(f"a string has the length {length:,}")
        strings.append(data[start:offset].decode(errors="replace"))
    return strings


def _read_frames(data: bytes, count: int, strings: list[str]) -> list[SourceFrame]:
    frames, offset = [], 0
    for _ in range(count):
        fields = []
        for _ in range(6):  # file, function, line, end line, column, end column
            value, offset = read_varint(data, offset)
            fields.append(value)
        offset += 1  # opcode
        file, function, zigzag_line = fields[:3]
        frames.append(create_frame(strings[function], strings[file], (zigzag_line >> 1) ^ -(zigzag_line & 1)))
    return frames


def _read_samples(data: bytes, frames: list[SourceFrame]) -> tuple[CallTreeBuilder, dict[int, int]]:
    """Return the sample count of each stack. A record is relative to its thread's previous stack."""
    tree = CallTreeBuilder()
    counts: dict[int, int] = defaultdict(int)
    stack_by_thread: dict[bytes, int] = {}
    offset = 0
    while offset < len(data):
        thread = data[offset : offset + _THREAD_KEY_BYTES]
        encoding = data[offset + _THREAD_KEY_BYTES]
        stack = stack_by_thread.get(thread, ROOT)
        value, offset = read_varint(data, offset + _THREAD_KEY_BYTES + 1)
        if encoding == _REPEAT:
            for _ in range(value):
                offset = read_varint(data, offset)[1] + 1  # time delta, status
            counts[stack] += value
            continue
        offset += 1  # status
        if encoding == _FULL:
            stack = ROOT
        elif encoding in (_SUFFIX, _POP_PUSH):
            value, offset = read_varint(data, offset)
            if value > tree.depths[stack]:
                raise ValueError("a record refers to more frames than the previous stack has")
            for _ in range(value if encoding == _POP_PUSH else tree.depths[stack] - value):
                stack = tree.parents[stack]
        else:
            raise ValueError(f"a record has the unknown encoding {encoding}")
        push_count, offset = read_varint(data, offset)
        pushed_frames = []
        for _ in range(push_count):
            frame, offset = read_varint(data, offset)
            pushed_frames.append(frame)
        for frame in reversed(pushed_frames):
            if frame >= len(frames):
                raise ValueError(f"frame {frame:,} is undefined")
            stack = tree.push_frame(stack, frame)
        stack_by_thread[thread] = stack
        counts[stack] += 1
    return tree, counts
