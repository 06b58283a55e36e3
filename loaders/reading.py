"""Read, decompress and decode a file or stream into a `Source`, within the limits of docs/limits.md."""

import codecs
import io
import os
import re
import stat
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO

lazy from bs4 import UnicodeDammit
lazy from xopen import xopen

from perfdive.loaders.formats.parsing.source import (
    MAX_EXPANSION,
    MAX_STREAM_BYTES,
    MIN_BOMB_BYTES,
    BlockSource,
    Source,
)
from perfdive.loaders.formats.perfetto.detection import is_binary_message, starts_with_text
from perfdive.loaders.paste import normalize_lines, strip_paste_artifacts
from perfdive.model import InputError

MAX_FILE_BYTES = 4 << 30
MAX_LINE_BYTES = 128 << 20
_CHUNK_BYTES = 1 << 20
# Of gzip, bzip2, xz and Zstandard. Other files do not need xopen, whose import takes 20 ms.
_COMPRESSION_MAGIC_NUMBERS = (b"\x1f\x8b", b"BZh", b"\xfd7zXZ\0", b"\x28\xb5\x2f\xfd")
_PREFIX_BYTES = 4 << 20
BLOCK_BYTES = 8 << 20
_CONTROL_BYTES = bytes([*range(1, 7), *range(14, 27), *range(28, 32)])
_BINARY_TEST_BYTES = 1024
# The empty first string and the length of the next. The rest of the table can pass for text.
_PPROF_STRING_TABLE = re.compile(rb"(?<!\0)2\x002[\x01-\x1f]")
_TRACE_PACKET_TAG = b"\x0a"
EMPTY_FILE_MESSAGE = "the file is empty"

type ProgressCallback = Callable[[str], None]


def ignore_progress(_: str) -> None:
    """The default `ProgressCallback`."""


def describe_os_error(error: OSError) -> str:
    return (error.strerror or str(error)).lower()


def read_file(path: Path, name: str, progress: ProgressCallback = ignore_progress) -> Source:
    try:
        with path.open("rb") as file:
            status = os.fstat(file.fileno())
            is_regular = stat.S_ISREG(status.st_mode)
            if status.st_size > MAX_FILE_BYTES:
                raise InputError(name, f"larger than the limit of {MAX_FILE_BYTES >> 30} GiB")
            raw_bytes = file.read() if is_regular else read_stream(file, name)
    except OSError as error:
        raise InputError(name, describe_os_error(error)) from None
    return read_bytes(raw_bytes, name, path if is_regular else None, progress)


def open_blocks(path: Path, name: str, progress: ProgressCallback) -> BlockSource | None:
    """Return `path` as a source of blocks if it is large, starts with UTF-8 text and ends with a newline."""

    def iterate_blocks() -> Iterator[bytes | None]:
        try:
            with path.open("rb") as file:
                while block := _read_whole_lines(file, BLOCK_BYTES):
                    yield _normalize_block(block)
        except OSError:  # `read_whole` reports it
            yield None

    try:
        if not (path.is_file() and BLOCK_BYTES < path.stat().st_size <= MAX_FILE_BYTES):
            return None
        with path.open("rb") as file:
            prefix = _normalize_block(_read_whole_lines(file, _CHUNK_BYTES))
            file.seek(-1, os.SEEK_END)
            has_final_newline = file.read(1) == b"\n"
    except OSError:
        return None
    if not (prefix and has_final_newline) or is_binary(prefix) or strip_paste_artifacts(prefix) != prefix:
        return None
    return BlockSource(
        name, prefix, iterate_blocks=iterate_blocks, read_whole=lambda: read_file(path, name, progress)
    )


def _read_whole_lines(file: BinaryIO, byte_count: int) -> bytes:
    """Read `byte_count` bytes and the rest of their last line. The end is found first, to avoid a copy."""
    start = file.tell()
    file.seek(byte_count, os.SEEK_CUR)
    byte_count += len(file.readline(_CHUNK_BYTES))
    file.seek(start)
    return file.read(byte_count)


def _normalize_block(block: bytes) -> bytes | None:
    """Return `block` as `read_bytes` would, or None if that depends on the rest of its file."""
    if not (is_ascii := block.isascii()):
        block = block.removeprefix(codecs.BOM_UTF8)
        try:
            if "\ufeff" in block.decode():
                return None
        except UnicodeDecodeError:
            return None
    return normalize_lines(block, is_ascii=is_ascii) if block.endswith(b"\n") else None


def read_prefix(path: Path, name: str) -> Source:
    """Return the first 4 MiB of `path`, decompressed and decoded."""
    with _open_decompressed(path, name) as stream:
        return read_bytes(stream.read(_PREFIX_BYTES), name)


def read_prefix_if_decisive(path: Path, name: str, max_text_bytes: int) -> Source | None:
    """Return the prefix of a large file that is binary or exceeds `max_text_bytes`, and otherwise None."""
    if not path.is_file() or (size := path.stat().st_size) <= _PREFIX_BYTES:
        return None
    with _open_decompressed(path, name) as stream:
        is_decisive = size > max_text_bytes or is_binary(stream.read(_BINARY_TEST_BYTES))
    return read_prefix(path, name) if is_decisive and size <= MAX_FILE_BYTES else None


@contextmanager
def _open_decompressed(path: Path, name: str) -> Iterator[BinaryIO]:
    try:
        with path.open("rb") as file:
            is_compressed = file.peek().startswith(_COMPRESSION_MAGIC_NUMBERS)
            with xopen(file, "rb", threads=0) if is_compressed else file as stream:
                yield stream
    except InputError:
        raise
    except Exception as error:  # each decompressor raises a different exception type
        raise InputError(name, f"cannot be read: {error}") from None


def read_bytes(
    raw_bytes: bytes, name: str, path: Path | None = None, progress: ProgressCallback = ignore_progress
) -> Source:
    data = _decompress_input(raw_bytes, name)
    if not is_binary(data):
        data = strip_paste_artifacts(_convert_to_utf8(data))
        _check_line_length(data, name)
    if not data or data.isspace():
        raise InputError(name, EMPTY_FILE_MESSAGE)
    return Source(name, data, path if data is raw_bytes else None, progress)


def read_stream(stream: BinaryIO, name: str, compressed: BinaryIO | None = None) -> bytes:
    """Read `stream` to its end. Expansion is relative to the offset in `compressed`, to stop a bomb early."""
    buffer = io.BytesIO()
    while chunk := stream.read(_CHUNK_BYTES):
        buffer.write(chunk)
        if compressed and buffer.tell() > max(compressed.tell() * MAX_EXPANSION, MIN_BOMB_BYTES):
            raise InputError(name, f"expands past the limit of {MAX_EXPANSION} times; decompress it first")
        if buffer.tell() > MAX_STREAM_BYTES:
            cause = f"longer than the limit of {MAX_STREAM_BYTES >> 30} GiB for a pipe or a compressed file"
            raise InputError(name, f"{cause}; save it as a plain file")
    return buffer.getvalue()


def _decompress_input(raw_bytes: bytes, name: str) -> bytes:
    if not raw_bytes.startswith(_COMPRESSION_MAGIC_NUMBERS) or raw_bytes.isascii():
        return raw_bytes
    raw_stream = io.BytesIO(raw_bytes)
    try:
        with xopen(raw_stream, "rb", threads=0) as stream:
            return read_stream(stream, name, raw_stream)
    except InputError:
        raise
    except Exception as error:  # each decompressor raises a different exception type
        if isinstance(error, EOFError) and is_binary_message(prefix := _decompress_prefix(raw_bytes)):
            # A trace keeps its complete packets. The tag of one more marks it as truncated in any case.
            return prefix + _TRACE_PACKET_TAG
        raise InputError(name, f"cannot be decompressed: {error}") from None


def _decompress_prefix(raw_bytes: bytes) -> bytes:
    """Return what a truncated stream yields. It has already passed the limits of `read_stream`."""
    buffer = io.BytesIO()
    with suppress(EOFError), xopen(io.BytesIO(raw_bytes), "rb", threads=0) as stream:
        while chunk := stream.read(_BINARY_TEST_BYTES):
            buffer.write(chunk)
    return buffer.getvalue()


def is_binary(data: bytes) -> bool:
    """Text in any encoding has few control characters, and never three consecutive zero bytes."""
    if data.startswith(b"PAR1"):
        return True
    if starts_with_text(data):
        return False
    start = data[:_BINARY_TEST_BYTES]
    control_count = len(start) - len(start.translate(None, _CONTROL_BYTES))
    is_utf16 = start.count(0) > control_count
    return (
        b"\0\0\0" in start
        or is_binary_message(data)  # a trace's first packets may be mostly names
        or (b"2\x002" in start and bool(_PPROF_STRING_TABLE.search(start)))
        or (control_count > max(len(start) // 20, 4) and not is_utf16)
    )


def _convert_to_utf8(data: bytes) -> bytes:
    if data.isascii():  # avoids importing bs4, and two copies of a large file
        return data
    text = str(UnicodeDammit(data, user_encodings=["utf-8", "cp1252", "latin-1"]).unicode_markup)
    if "\ufeff" in text:
        # `cat` keeps each file's byte-order mark, which is mid-line if the previous file lacks a newline.
        text = re.sub(f"(?<=[^\r\n\ufeff])\ufeff(?={re.escape(text[:4])})", "\n", text).replace("\ufeff", "")
    return text.encode()


def _check_line_length(data: bytes, name: str) -> None:
    start = 0
    while start + MAX_LINE_BYTES < len(data):
        end = data.rfind(b"\n", start, start + MAX_LINE_BYTES)
        if end < 0:
            line = data.count(b"\n", 0, start) + 1
            raise InputError(name, f"a line is longer than the limit of {MAX_LINE_BYTES >> 20} MiB", line)
        start = end + 1
