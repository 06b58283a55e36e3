"""List the inputs in a directory without parsing them, for `perfdive` without a path."""

import os
from contextlib import suppress
from pathlib import Path

from perfdive.loaders.detection import UNSUPPORTED_FORMATS, detect_directory_format, detect_format
from perfdive.loaders.directories import open_directory
from perfdive.loaders.labels import get_natural_sort_key
from perfdive.loaders.reading import read_prefix
from perfdive.model import InputError

_MAX_ENTRIES = 500
_MAX_SUBDIRECTORY_ENTRIES = 12


def discover_inputs(directory: Path) -> list[tuple[str, str]]:
    """Return the name and formats of each entry of `directory` that contains results."""
    inputs = [
        (
            f"{path.name}/" if path.is_dir() else path.name,
            ", ".join(name.replace("_", " ") for name in sorted(formats)),
        )
        for path in _list_entries(directory, _MAX_ENTRIES)
        if (formats := _detect_formats(path, max_depth=2)) - {"settings"}
    ]
    if not inputs:
        raise InputError("", "no results in this directory; give a path, or try perfdive demo")
    return inputs


def _list_entries(directory: Path, limit: int) -> list[Path]:
    with suppress(OSError):
        names = [name for name in os.listdir(directory) if not name.startswith(".")]  # noqa: PTH208
        return [directory / name for name in sorted(names, key=get_natural_sort_key)[:limit]]
    return []


def _detect_formats(path: Path, max_depth: int) -> set[str]:
    with suppress(InputError, OSError):
        if path.is_file():
            format_name = detect_format(read_prefix(path, path.name))
            return {format_name} if format_name and format_name not in UNSUPPORTED_FORMATS else set()
        if path.is_dir() and max_depth:
            if format_name := detect_directory_format(open_directory(path, path.name)):
                return {format_name}
            entries = _list_entries(path, _MAX_SUBDIRECTORY_ENTRIES)
            return set().union(*(_detect_formats(entry, max_depth - 1) for entry in entries))
    return set()
