"""Read a binary into a symbol table and its build settings."""

import hashlib
import os
import threading
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import cache, cached_property, partial
from pathlib import PurePosixPath
from weakref import WeakValueDictionary

import polars as pl

from perfdive.frames import cast_to_schema
from perfdive.loaders.formats.elf.image import X86_64, Image, read_image
from perfdive.loaders.formats.elf.symbolizer import BinarySymbolizer
from perfdive.loaders.formats.elf.symbols import Symbols, read_symbols
from perfdive.loaders.formats.elf.toolchain import read_build_settings
from perfdive.loaders.formats.parsing.deferral import request_deferral
from perfdive.loaders.formats.parsing.source import Source
from perfdive.model import SECTIONS, SETTINGS, SYMBOL_NODES, Dataset, Notice, SymbolTable
lazy from perfdive.loaders.formats.elf.child_process import call_in_child_process
lazy from perfdive.loaders.formats.elf.debug_files import find_debug_file
lazy from perfdive.loaders.formats.elf.hashing import (
    SymbolHashes,
    combine_hashes,
    find_named_references,
    hash_symbols,
)
lazy from perfdive.loaders.formats.elf.instructions import disassemble_functions
lazy from perfdive.loaders.formats.elf.references import Program, read_program
lazy from perfdive.loaders.formats.elf.units import read_compile_units

HASH_SOURCE = "perfdive"
_MAX_IMMEDIATE_CODE_BYTES = 1 << 16  # under a tenth of a second of hashing
_ANDROID_RELOCATIONS = ("SHT_ANDROID_REL", "SHT_ANDROID_RELA", 0x60000001, 0x60000002)
_HASH_COLUMNS = pl.Schema({"md5": pl.String, "duplicate_names_hash": pl.String})

_hashing_lock = threading.Lock()  # held while this process hashes a binary


@dataclass(eq=False)
class _Binary:
    """The symbols of a file, and their hashes on demand. Row 0 of its frames is the binary itself."""

    image: Image
    debug_image: Image | None
    hashes: SymbolHashes | None = field(default=None, init=False)
    _hash_columns: pl.DataFrame | None = field(default=None, init=False)
    _instructions: dict[int, pl.DataFrame] = field(default_factory=dict, init=False)  # by row
    # A key may need the hashes that a background thread is computing.
    _lock: threading.Lock = field(default_factory=threading.Lock, init=False)

    def get_hash_columns(self) -> pl.DataFrame:
        with self._lock:
            if self._hash_columns is None:
                self._hash_columns = self._compute_hash_columns()
            return self._hash_columns

    @cached_property
    def symbols(self) -> Symbols:
        return read_symbols(self.image, self.debug_image)

    @cached_property
    def program(self) -> Program:
        return read_program(self.image, self.symbols)

    def disassemble_row(self, row: int) -> pl.DataFrame:
        self.get_hash_columns()
        assert self.hashes
        if row not in self._instructions:
            functions = self.symbols.list_functions(row - 1, row)
            self._instructions[row] = disassemble_functions(self.program, self.hashes.references, functions)
        return self._instructions[row]

    def preview_row(self, row: int) -> pl.DataFrame:
        functions = self.symbols.list_functions(row - 1, row)
        return disassemble_functions(self.program, find_named_references(self.program, functions), functions)

    def _hash_symbols(self) -> SymbolHashes:
        """While another thread is hashing, a child process hashes a large binary on another core."""
        if not _hashing_lock.acquire(blocking=False):
            if _is_child_process_faster(self.image):
                debug_data = self.debug_image.data if self.debug_image else None
                function = partial(_hash_file, self.image.data, debug_data)
                if hashes := call_in_child_process(function, overlapped=lambda: self.symbols):
                    return hashes
            _hashing_lock.acquire()
        try:
            return hash_symbols(self.program)
        finally:
            _hashing_lock.release()

    def _compute_hash_columns(self) -> pl.DataFrame:
        """The binary's md5 covers its functions, or all loaded bytes if one of them has no md5."""
        if _find_unhashable_reason(self.image):
            first_row = pl.DataFrame([(_hash_sections(self.image), None)], _HASH_COLUMNS, orient="row")
            return pl.concat([first_row, first_row.clear(len(self.symbols.canonical))])
        self.hashes = self._hash_symbols()
        functions = self.hashes.by_symbol.filter(self.symbols.canonical["is_code"])
        is_complete = len(functions) and not self.symbols.is_stripped and not functions["md5"].has_nulls()
        md5 = combine_hashes(functions, "md5") if is_complete else _hash_sections(self.image)
        row = md5, combine_hashes(functions, "duplicate_names_hash")
        return pl.DataFrame([row], _HASH_COLUMNS, orient="row").vstack(self.hashes.by_symbol.drop("name"))


# The binaries that are in use, by content and debug file: benchmarks share binaries, and a reload keeps most.
_binaries = WeakValueDictionary[tuple[bytes, bytes | None], _Binary]()


def read_binary(source: Source) -> Dataset:
    source.progress("reading symbols")
    image = read_image(source)
    binary = _open_binary(image)
    unhashable_reason = _find_unhashable_reason(image)
    is_slow = (
        not (unhashable_reason or binary.hashes) and _measure_code_size(image) > _MAX_IMMEDIATE_CODE_BYTES
    )
    if not (is_deferred := is_slow and request_deferral(source.name)):
        binary.get_hash_columns()  # before the symbols are read, so that a child process starts early
    symbols = binary.symbols
    attributes = _list_attributes(image, symbols)

    def compute_hashes() -> tuple[pl.DataFrame, tuple[Notice, ...]]:
        hashes = binary.get_hash_columns()
        texts = () if unhashable_reason else _describe_missing_hashes(symbols, hashes["md5"][1:])
        return attributes.with_columns(hashes), tuple(Notice(source.name, text) for text in texts)

    values, hash_notices = (attributes, ()) if is_deferred else compute_hashes()
    level = pl.when(pl.col("symbol").is_null()).then(pl.lit("binary")).otherwise(pl.lit("symbol"))
    nodes, name = _prepend_null(symbols.canonical["name"]).to_frame("symbol"), PurePosixPath(source.name).name
    table = SymbolTable(
        cast_to_schema(nodes.with_columns(level=level, binary=pl.lit(name)), SYMBOL_NODES),
        values,
        hash_source=HASH_SOURCE,
        symbolize=BinarySymbolizer(image, symbols, source.path),
        sections=_list_sections(image),
        read_compile_units=cache(lambda: _prepend_null(read_compile_units(image, symbols))),
        complete=not symbols.is_stripped,
        disassemble=None if unhashable_reason else binary.disassemble_row,
        preview_instructions=None if unhashable_reason else binary.preview_row,
        compute_hashes=compute_hashes if is_deferred else None,
    )
    settings = [
        {"path": ["binary", key], "value": value} for key, value in read_build_settings(image).items()
    ]
    notices = [Notice(source.name, text) for text in _describe_limitations(symbols, unhashable_reason)]
    return Dataset(
        symbol_tables=(table,), settings=cast_to_schema(settings, SETTINGS), notices=(*notices, *hash_notices)
    )


def _open_binary(image: Image) -> _Binary:
    """A stripped file takes its symbols from its debug file."""
    path = image.source.path
    debug_image = find_debug_file(image, path) if path and not image.has_symbol_table else None
    key = image.data, debug_image.data if debug_image else None
    return _binaries.setdefault(key, _Binary(image, debug_image))


def _hash_file(data: bytes, debug_data: bytes | None) -> SymbolHashes:
    image = read_image(Source("", data))
    debug_image = read_image(Source("", debug_data)) if debug_data else None
    return hash_symbols(read_program(image, read_symbols(image, debug_image)))


def _measure_code_size(image: Image) -> int:
    return sum(section.size for section in image.loaded_sections if section.is_executable)


def _is_child_process_faster(image: Image) -> bool:
    """Hashing must take much longer than starting an interpreter. Arm code takes twice as long as x86-64."""
    min_size = 1 << (20 if image.machine == X86_64 else 19)
    return _measure_code_size(image) >= min_size and (os.process_cpu_count() or 1) > 1


def _prepend_null(series: pl.Series) -> pl.Series:
    return pl.concat([series.clear(1), series], rechunk=True)


def _list_attributes(image: Image, symbols: Symbols) -> pl.DataFrame:
    """Return the values of the binary and of each symbol, with null hashes."""
    values = symbols.canonical.select(
        pl.col("size").replace(0, None),
        *(pl.lit(None, dtype).alias(name) for name, dtype in _HASH_COLUMNS.items()),
        "kind",
        "origin",
        section=pl.Series([section.name for section in image.sections]).gather(symbols.canonical["section"]),
    )
    binary_row = {"size": sum(section.size for section in image.loaded_sections)}
    return pl.concat([pl.DataFrame([binary_row], values.schema), values])


def _list_sections(image: Image) -> pl.DataFrame:
    rows: list[tuple[str | None, int, int]] = [
        (section.name, section.size * section.is_allocated, section.size * section.is_stored)
        for section in image.sections
        if section.size and section.type != "SHT_NULL"
    ]
    rows.append((None, 0, len(image.data) - sum(file_size for _, _, file_size in rows)))
    return pl.DataFrame(rows, SECTIONS, orient="row")


def _is_debug_file(image: Image) -> bool:
    return any(section.is_executable and not section.is_stored for section in image.loaded_sections)


def _find_unhashable_reason(image: Image) -> str | None:
    """Return why no symbol of `image` can be hashed, or None."""
    if not image.machine:
        return "its instruction set is unsupported"
    if _is_debug_file(image):
        return "it is a debug file, which contains no code"
    if any(section.type in _ANDROID_RELOCATIONS for section in image.loaded_sections):
        return "its relocations are in Android's packed form"
    return None


def _hash_sections(image: Image) -> str | None:
    if _is_debug_file(image):
        return None
    digest, data = hashlib.md5(usedforsecurity=False), memoryview(image.data)
    for section in image.sections:
        if section.is_stored and section.type != "SHT_NOTE" and (section.is_allocated or image.is_object):
            digest.update(data[section.offset : section.offset + section.size])
    return digest.hexdigest()


def _describe_limitations(symbols: Symbols, unhashable_reason: str | None) -> Iterator[str]:
    if symbols.is_stripped:
        has_exports = len(symbols.canonical) > 0
        detail = "only the symbols that it exports are listed" if has_exports else "it has no symbols"
        yield f"the binary is stripped: {detail}"
    if unhashable_reason:
        yield f"only sizes are compared: {unhashable_reason}"


def _describe_missing_hashes(symbols: Symbols, md5s: pl.Series) -> Iterator[str]:
    functions = md5s.filter(symbols.canonical["is_code"])
    if functions.has_nulls() and not symbols.is_stripped:
        yield (
            f"{functions.null_count():,} of {len(functions):,} functions have no md5: "
            "they have unresolved references"
        )
