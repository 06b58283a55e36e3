"""ELF executables, shared libraries and object files: each symbol's size, and a hash of its code."""

from perfdive.loaders.formats.parsing.source import Source, SourcePrefix
from perfdive.model import Dataset
lazy from perfdive.loaders.formats.elf.reader import read_binary


def sniff(prefix: SourcePrefix) -> bool:
    return prefix.data.startswith(b"\x7fELF")


def load(source: Source) -> Dataset:
    return read_binary(source)
