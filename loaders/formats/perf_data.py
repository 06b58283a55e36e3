"""A recording by `perf record`, read through the installed perf.

With `--threads` or `--kcore`, a recording is a directory whose header is the file `data`.
"""

from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from perfdive.loaders.formats.parsing.source import Source, SourceDirectory, SourcePrefix
from perfdive.model import Dataset
lazy from perfdive.loaders.formats.profiles.recording import read_recording

_MAGIC_NUMBERS = (b"PERFILE2", b"2ELIFREP", b"PERFFILE")
_HEADER_FILE = "data"


def sniff(prefix: SourcePrefix) -> bool:
    return prefix.data.startswith(_MAGIC_NUMBERS)


def load(source: Source) -> Dataset:
    path = source.path
    is_header_file = path and path.name == _HEADER_FILE and _is_recording_directory(path.parent)
    return read_recording(source, path.parent if path and is_header_file else None)


def sniff_directory(directory: SourceDirectory) -> bool:
    return _is_recording_directory(directory.path)


def load_directory(directory: SourceDirectory) -> Dataset:
    header = directory.read(directory.path / _HEADER_FILE)
    return read_recording(replace(header, name=directory.name), directory.path)


def _is_recording_directory(path: Path) -> bool:
    with suppress(OSError):
        if (path / _HEADER_FILE).is_file() and ((path / "data.0").exists() or (path / "kcore_dir").exists()):
            with (path / _HEADER_FILE).open("rb") as header:
                return header.read(8) in _MAGIC_NUMBERS
    return False
