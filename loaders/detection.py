"""Detect a source's format from its content, and load it."""

import os
import re
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from stat import S_ISREG
from typing import Literal

from perfdive.loaders.formats import (
    BINARY_FORMATS,
    BLOCK_FORMATS,
    DIRECTORY_FORMATS,
    FORMATS,
    get_directory_format,
    get_format,
)
from perfdive.loaders.formats.parsing.source import Source, SourceDirectory, SourcePrefix
from perfdive.loaders.reading import (
    ProgressCallback,
    is_binary,
    open_blocks,
    read_bytes,
    read_file,
    read_prefix_if_decisive,
)
from perfdive.model import COMMAND_PATH, Dataset, InputError
lazy from perfdive.loaders.formats.unsupported import describe_undetected_source

# Their `load` always raises an error that names what to open instead.
UNSUPPORTED_FORMATS = ("unsupported",)
INTERNAL_ERROR_PREFIX = "internal error while parsing it as"
# Results may follow a long log, so text up to this size is searched in full for a known format.
MAX_SEARCH_BYTES = 256 << 20
_SMALL_FILE_BYTES, _MAX_TEMPLATE_BYTES = 16 << 10, 256 << 10
_START_TIME = re.compile(rb"# started on ([^\n]+)")  # perf stat
_TITLE_START = b"Performance counter stats for '"
_TITLE_WITH_COMMAND = re.compile(_TITLE_START + rb"""[^'"\n]*""")
_HEADER_BYTES = 4096
_NUMBER_BYTES = b" 0123456789.,"
UNMARKED_FORMATS = (None, "table", "settings")  # their detection depends on the values


@dataclass(eq=False)
class LoadedSource:
    """A parsed source that `assign_runs` has not yet mapped to a run."""

    name: str
    format: str
    data: Dataset
    relative_path: str = ""  # from the directory that the user named; empty for a file argument
    start_time: str | None = None  # as a header spells it, where no setting has it
    kind: Literal["counters", "profile", "binary", "cpu", "settings"] = field(init=False)

    def __post_init__(self) -> None:
        if self.data.get_row_set("measurements").height:
            self.kind = "counters"
        elif self.data.symbol_tables:
            self.kind = "profile" if any(table.event for table in self.data.symbol_tables) else "binary"
        else:
            self.kind = "cpu" if self.data.traces or self.data.get_row_set("cpu").height else "settings"

    @cached_property
    def command(self) -> str | None:
        """The command that was measured, if the source has one run and records it."""
        settings = self.data.get_row_set("settings")
        paths = settings.list_values("path") if len(self.data.runs) == 1 else []
        path = tuple(COMMAND_PATH)
        return str(settings.list_values("value")[paths.index(path)]) if path in paths else None

    @cached_property
    def benchmarks(self) -> set[str]:
        """The benchmark names that the source itself records."""
        names = set(self.data.get_row_set("measurements").list_values("benchmark"))
        if self.data.symbol_tables and (column := self.data.symbol_tables[0].nodes["benchmark"]).max():
            names.update(column.unique().to_list())
        return names - {""}

    @property
    def is_export(self) -> bool:
        return self.format == "exported" and bool(self.data.sources)


def resolve_format_name(name: str) -> str:
    normalized = name.lower().replace("-", "_")
    if normalized not in FORMATS:
        supported = ", ".join(sorted(set(FORMATS) - set(UNSUPPORTED_FORMATS)))
        raise InputError("--from", f"no format is named {name}; the formats are {supported}")
    return normalized


def detect_format(source: Source) -> str | None:
    return _find_format(source, BINARY_FORMATS if is_binary(source.data) else FORMATS)


def _find_format(source: Source, candidates: Iterable[str]) -> str | None:
    prefix = SourcePrefix(source.data)
    return next((name for name in candidates if get_format(name).sniff(prefix)), None)


def create_caching_detector() -> Callable[[Source], str | None]:
    """Return a `detect_format` that runs once for small texts that differ only in their numbers.

    The command in a title of `perf stat` is ignored too, since each benchmark has its own.
    """
    formats_by_template: dict[int, str | None] = {}

    def detect_cached_format(source: Source) -> str | None:
        if len(source.data) > _MAX_TEMPLATE_BYTES or 0 in source.data:
            return detect_format(source)
        data = _TITLE_WITH_COMMAND.sub(_TITLE_START, source.data)
        template = hash(data.translate(None, _NUMBER_BYTES))
        cached_format = formats_by_template.get(template)
        if cached_format not in UNMARKED_FORMATS:
            return cached_format
        source = Source(source.name, data)
        if not cached_format or cached_format != _find_format(source, filter(None, UNMARKED_FORMATS)):
            formats_by_template[template] = detect_format(source)
        return formats_by_template[template]

    return detect_cached_format


def read_and_detect(
    path_text: str,
    name: str,
    forced_format: str | None,
    progress: ProgressCallback,
    detect: Callable[[Source], str | None] = detect_format,
    small_content: bytes | None = None,
) -> tuple[Source, str | None]:
    """Read a file and return its format. The source is only a prefix if that suffices to reject it.

    `small_content` is the result of `read_small_file`, if the caller has it.
    """
    path = Path(path_text)
    if (raw_bytes := small_content or read_small_file(path_text)) is not None:
        source = read_bytes(raw_bytes, name, path, progress)
        return source, forced_format or detect(source)
    if blocks := open_blocks(path, name, progress):
        for candidate in BLOCK_FORMATS:
            if forced_format in (None, candidate) and get_format(candidate).sniff(SourcePrefix(blocks.data)):
                return blocks, candidate
    if not forced_format and (prefix := read_prefix_if_decisive(path, name, MAX_SEARCH_BYTES)):
        format_name = detect_format(prefix)
        if format_name is None or format_name in UNSUPPORTED_FORMATS:
            return prefix, format_name
    source = read_file(path, name, progress)
    return source, forced_format or detect(source)


def read_small_file(path: str) -> bytes | None:
    """Return None if `path` is large, is no regular file or is unreadable, which `read_file` reports.

    `open` would make twice as many system calls, which matters for thousands of files.
    """
    try:
        status = os.stat(path)  # noqa: PTH116
        if not S_ISREG(status.st_mode) or status.st_size > _SMALL_FILE_BYTES:
            return None
        descriptor = os.open(path, os.O_RDONLY)
        try:
            data = os.read(descriptor, status.st_size + 1)
        finally:
            os.close(descriptor)
    except OSError:
        return None
    return data if len(data) == status.st_size else None


def detect_directory_format(directory: SourceDirectory) -> str | None:
    return next(
        (name for name in DIRECTORY_FORMATS if get_directory_format(name).sniff_directory(directory)), None
    )


def create_loaded_source(source: Source, format_name: str, data: Dataset, relative_path: str) -> LoadedSource:
    match = _START_TIME.search(source.data, 0, _HEADER_BYTES)
    start_time = match[1].decode(errors="replace") if match else None
    return LoadedSource(source.name, format_name, data, relative_path, start_time=start_time)


def load_source(source: Source, format_name: str | None, relative_path: str = "") -> LoadedSource:
    """Parse `source` as `format_name`. Every failure but `MemoryError` is raised as `InputError`."""
    if format_name is None:
        line = source.data.count(b"\n", 0, len(source.data) - len(source.data.lstrip(b"\n"))) + 1
        raise source.create_error(describe_undetected_source(SourcePrefix(source.data)), line)
    try:
        return create_loaded_source(source, format_name, get_format(format_name).load(source), relative_path)
    except InputError, MemoryError:
        raise
    except Exception as error:  # a parser bug must not prevent the other files from loading
        raise convert_parser_error(error, source.name, format_name) from error


def convert_parser_error(error: Exception, name: str, format_name: str) -> InputError:
    if isinstance(error, UnicodeError):  # a JSON escape can encode an unpaired surrogate
        return InputError(name, "contains an escape that is no Unicode character")
    cause = f"{type(error).__name__}: {error}".partition("\n")[0]
    return InputError(name, f"{INTERNAL_ERROR_PREFIX} {format_name} ({cause})")
