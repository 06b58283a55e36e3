"""The inputs of a format reader.

The bytes are decompressed and, if they are text, UTF-8 with plain newlines and free of
colour codes and paste wrappers. A wrapper's own line is left blank, so that line numbers are
those of the user's file: formats skip blank lines, leading ones too.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import KW_ONLY, replace
from functools import cached_property
from itertools import islice
from pathlib import Path

import polars as pl

from perfdive.immutable import identity_class
from perfdive.model import InputError, Notice

PREFIX_BYTES = 1 << 16
DIGITS_TO_ZERO = bytes.maketrans(b"123456789", b"0" * 9)  # gives lines of one layout the same text
MAX_BATCH_SOURCES = 1024
MAX_NESTING = 100
MAX_STREAM_BYTES = 1 << 30  # of a pipe, or of a file after decompression
MAX_EXPANSION = 500  # the ratio of decompressed to compressed size
MIN_BOMB_BYTES = 32 << 20  # smaller outputs may have any ratio


def find_marker(data: bytes, marker: bytes, start: int = 0, end: int | None = None) -> int:
    """Return `data.find(marker, start, end)`, for a `marker` that is usually absent from a large file.

    A search for one byte is 20 times faster, and generated text uses few distinct bytes after its header.
    """
    end = len(data) if end is None else min(end, len(data))
    for byte in marker if end - start > PREFIX_BYTES else ():
        end = min(end, data.rfind(byte, start, end) + len(marker))
    return data.find(marker, start, end)


@identity_class
class SourcePrefix:
    """The start of a source, for format detection."""

    data: bytes  # the complete content: for a magic number, or a marker anywhere in a long log

    @cached_property
    def text(self) -> str:
        return self.data[:PREFIX_BYTES].decode(errors="replace").lstrip("\n")

    @cached_property
    def lines(self) -> list[str]:
        """The first 200 complete, non-blank lines."""
        lines = self.text.split("\n")
        complete_lines = lines[:-1] if len(self.data) > PREFIX_BYTES and len(lines) > 1 else lines
        return list(islice(filter(str.strip, complete_lines), 200))


@identity_class
class Source:
    name: str  # the display name, for messages
    data: bytes
    path: Path | None = None  # a plain local file with these same bytes, if there is one
    progress: Callable[[str], None] = lambda _: None  # reports the current stage of a slow load

    @cached_property
    def text(self) -> str:
        return self.data.decode(errors="replace")

    def replace_invalid_utf8(self) -> Source:
        return self if self.data.isascii() else replace(self, data=self.text.encode())

    def read_lines(self) -> pl.DataFrame:
        """Every line's `text` with its `line` number, for parsing with expressions."""
        try:
            return pl.read_lines(self.data, name="text", row_index_name="line", row_index_offset=1)
        except pl.exceptions.ComputeError:
            raise self.create_error("contains binary data among its text") from None

    def create_error(self, cause: str, line: int | None = None) -> InputError:
        return InputError(self.name, cause, line)

    def create_empty_error(self, notices: Sequence[Notice], default_cause: str) -> InputError:
        """Return the error for a source without a valid record: the first of `notices`, if there is one."""
        cause, line = (notices[0].text, notices[0].line) if notices else (default_cause, None)
        return self.create_error(cause, line)

    def create_nesting_error(self, line: int | None = None) -> InputError:
        return self.create_error(f"nested more than {MAX_NESTING} levels deep", line)

    def create_warning(self, cause: str, line: int | None = None) -> Notice:
        return Notice(self.name, cause, line, "damaged")


@identity_class
class BlockSource(Source):
    """A large file of a format in `BLOCK_FORMATS`. Its `data` is only a prefix."""

    _: KW_ONLY
    # Yields blocks of complete lines, or None where the file is not plain UTF-8 or a line is too long.
    iterate_blocks: Callable[[], Iterator[bytes | None]]
    read_whole: Callable[[], Source]


@identity_class
class SourceDirectory:
    name: str
    path: Path
    read: Callable[[Path], Source]  # opens a file in it, as any other input is opened
