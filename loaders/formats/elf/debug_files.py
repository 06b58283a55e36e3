"""Find the file that holds a binary's debug information. Only local directories are searched."""

import os
import struct
import zlib
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from elftools.common.exceptions import DWARFError, ELFError
from elftools.construct import ConstructError

from perfdive.loaders.formats.elf.image import Image, read_image, read_string_at
from perfdive.loaders.formats.elf.toolchain import read_build_id
from perfdive.loaders.formats.parsing.source import Source
from perfdive.model import InputError

SYSTEM_DEBUG_DIRECTORY = Path("/usr/lib/debug")
_MAX_DEBUG_FILE_BYTES = 2 << 30
_DEBUG_PREFIXES = (".debug_", ".zdebug_")
# pyelftools reports malformed input with any of these.
DWARF_ERRORS = (
    *(DWARFError, ELFError, ConstructError, struct.error, zlib.error),
    *(AssertionError, AttributeError, LookupError, NotImplementedError, OverflowError, TypeError, ValueError),
)


def has_line_table(image: Image) -> bool:
    names = [f"{prefix}line" for prefix in _DEBUG_PREFIXES]
    return any(section.name in names and section.is_stored and section.size for section in image.sections)


def measure_debug_bytes(image: Image) -> int:
    return sum(section.size for section in image.sections if section.name.startswith(_DEBUG_PREFIXES))


def find_debug_file(image: Image, binary_path: Path | None, max_bytes: int | None = None) -> Image | None:
    """Return the separate debug file of `image`, which has its build id or its debug link's checksum."""
    build_id, link = read_build_id(image.data), image.find_section(".gnu_debuglink")
    link_data = image.read_section(link) if link else b""
    checksum = int.from_bytes(link_data[-4:], "little" if image.elf.little_endian else "big")
    for path in _iter_candidate_paths(build_id, Path(read_string_at(link_data, 0)).name, binary_path):
        with suppress(OSError, InputError):
            if not path.is_file() or path.stat().st_size > (max_bytes or _MAX_DEBUG_FILE_BYTES):
                continue
            data = path.read_bytes()
            is_match = read_build_id(data) == build_id if build_id else zlib.crc32(data) == checksum
            if is_match and has_line_table(debug_image := read_image(Source(path.name, data, path))):
                return debug_image
    return None


def _iter_candidate_paths(build_id: str | None, link_name: str, binary_path: Path | None) -> Iterator[Path]:
    """Yield the locations that GDB searches, and those of the caches of perf and debuginfod."""
    if binary_path:
        directory = binary_path.absolute().parent
        name = link_name or f"{binary_path.name}.debug"
        yield from (directory / name, directory / ".debug" / name)
        yield SYSTEM_DEBUG_DIRECTORY.joinpath(*directory.parts[1:], name)
    if build_id:
        home = Path(os.environ.get("HOME") or "/")  # `Path.home` raises an error for a user without one
        entry = Path(".build-id", build_id[:2], build_id[2:])
        yield SYSTEM_DEBUG_DIRECTORY / f"{entry}.debug"
        yield Path(os.environ.get("PERF_BUILDID_DIR") or home / ".debug", entry, "debug")
        yield Path(
            os.environ.get("XDG_CACHE_HOME") or home / ".cache", "debuginfod_client", build_id, "debuginfo"
        )
