"""Resolve the relocations of a binary.

An object file is linked in memory against the symbols that it defines, so that its code is decoded
like a program's. Unresolved relocations keep their symbol names.
"""

from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import polars as pl

from perfdive.loaders.formats.elf.image import AARCH64, ARM, TLS_BASE, X86_64, Image, Section
from perfdive.loaders.formats.elf.symbols import Symbols, normalize_name, read_names

_RELATIVE_TYPES = {X86_64: (8, 37), AARCH64: (1027, 1032), ARM: (23, 160)}  # RELATIVE and IRELATIVE
_TLS_OFFSET_TYPES = {X86_64: (17, 18, 36), AARCH64: (1029, 1030, 1031), ARM: (13, 18, 19)}
_TLS_MODULE_TYPES = {X86_64: 16, AARCH64: 1028, ARM: 17}
# Their addends include -4 for the size of the field.
_X86_FROM_FIELD_END = (2, 4, 9, 19, 20, 22, 26, 34, 41, 42)
_RELR_TYPES = ("SHT_RELR", 19, 0x6FFFFF00)


# Maps a relocation's site to its target address, or to a symbol name.
type Relocations = dict[int, int | str]


class _Field(NamedTuple):
    size: int
    encode: Callable[[int, int, int], int]  # arguments: old value, symbol plus addend, site


def _create_low12_field(shift: int) -> _Field:
    return _Field(4, lambda old, value, _: old | (value & 0xFFF) >> shift << 10)


def _encode_page(old: int, value: int, site: int) -> int:
    pages = (value >> 12) - (site >> 12)
    return old | (pages & 3) << 29 | (pages >> 2 & 0x7FFFF) << 5


def _create_halfword_field(shift: int, *bit_fields: tuple[int, int, int]) -> _Field:
    """Describe a movw or movt. Each of `bit_fields` is (instruction bit, value bit, mask)."""

    def encode_halfword(old: int, value: int, _: int) -> int:
        addend = sum((old >> position & mask) << bit for position, bit, mask in bit_fields)
        half = value + (addend ^ 0x8000) - 0x8000 >> shift
        for position, bit, mask in bit_fields:
            old = old & ~(mask << position) | (half >> bit & mask) << position
        return old

    return _Field(4, encode_halfword)


_ARM_HALFWORD = (0, 0, 0xFFF), (16, 12, 15)
_THUMB_HALFWORD = (16, 0, 0xFF), (28, 8, 7), (10, 11, 1), (0, 12, 15)
_ABSOLUTE_32, _ABSOLUTE_64 = (_Field(size, lambda old, value, _: old + value) for size in (4, 8))
_PC_RELATIVE = _Field(4, lambda old, value, site: old + value - site)
_FIELDS = {
    X86_64: {1: _ABSOLUTE_64, 2: _PC_RELATIVE, 4: _PC_RELATIVE, 10: _ABSOLUTE_32, 11: _ABSOLUTE_32},
    AARCH64: {257: _ABSOLUTE_64, 261: _PC_RELATIVE, 275: _Field(4, _encode_page)}
    | {
        relocation_type: _create_low12_field(shift)
        for relocation_type, shift in {277: 0, 278: 0, 284: 1, 285: 2, 286: 3, 299: 4}.items()
    },
    ARM: {
        2: _ABSOLUTE_32,
        3: _PC_RELATIVE,
        43: _create_halfword_field(0, *_ARM_HALFWORD),
        44: _create_halfword_field(16, *_ARM_HALFWORD),
    }
    | {47: _create_halfword_field(0, *_THUMB_HALFWORD), 48: _create_halfword_field(16, *_THUMB_HALFWORD)},
}


def apply_relocations(image: Image, symbols: Symbols) -> tuple[Image, Relocations]:
    if image.is_object:
        return _link_object(image, symbols)
    targets: Relocations = {}
    for section in image.loaded_sections:
        if section.type in ("SHT_REL", "SHT_RELA"):
            targets.update(_read_dynamic_relocations(image, section))
        elif section.type in _RELR_TYPES:
            targets.update(
                (site, image.read_integer(site, image.word_size)) for site in _read_relr_sites(image, section)
            )
    return image, targets


def format_offset(name: str, offset: int) -> str:
    return f"{name}{offset:+#x}" if offset else name


def read_tls_offset(image: Image, slot: int) -> int | str:
    """Read the word after the TLS module `slot`: a variable's offset, or 0 for the whole block."""
    offset = image.read_integer(slot + image.word_size, image.word_size)
    return TLS_BASE + offset if offset else "thread-locals"


def _read_entries(image: Image, section: Section, symbol_count: int) -> Iterator[tuple[int, int, int, int]]:
    """Return each relocation's site, type, symbol index and addend."""
    has_addend = section.type == "SHT_RELA"
    fields = [("site", "i8" if image.word_size == 8 else "u4"), ("info", f"u{image.word_size}")]
    table = image.read_table(section, [*fields, ("addend", f"i{image.word_size}")] if has_addend else fields)
    symbol, relocation_type = np.divmod(table["info"], 1 << (32 if image.word_size == 8 else 8))
    if len(table) and symbol.max() >= max(symbol_count, 1):
        raise image.create_error(f"{section.name} refers to a symbol that does not exist")
    addends = table["addend"].tolist() if has_addend else [0] * len(table)
    return zip(table["site"].tolist(), relocation_type.tolist(), symbol.tolist(), addends, strict=True)


def _read_dynamic_relocations(image: Image, section: Section) -> Iterator[tuple[int, int | str]]:
    assert image.machine
    table = image.get_linked_section(section, section.link)
    names = read_names(image, table) if table.type in ("SHT_DYNSYM", "SHT_SYMTAB") else []
    for site, relocation_type, symbol, addend in _read_entries(image, section, len(names)):
        if symbol and names[symbol]:
            yield site, format_offset(normalize_name(names[symbol]), addend)
            continue
        value = addend if section.type == "SHT_RELA" else image.read_integer(site, image.word_size)
        if relocation_type in _RELATIVE_TYPES[image.machine]:
            yield site, value
        elif relocation_type in _TLS_OFFSET_TYPES[image.machine]:
            yield site, TLS_BASE + value
        elif relocation_type == _TLS_MODULE_TYPES[image.machine]:
            yield site, read_tls_offset(image, site)


def _read_relr_sites(image: Image, section: Section) -> Iterator[int]:
    """Decode RELR: an address, then bitmaps of the words that follow it."""
    site, bits = 0, image.word_size * 8 - 1
    for entry in image.read_table(section, [("entry", f"u{image.word_size}")])["entry"].tolist():
        if entry & 1:
            yield from (site + bit * image.word_size for bit in range(bits) if entry >> bit + 1 & 1)
            site += bits * image.word_size
        else:
            yield entry
            site = entry + image.word_size


def _link_object(image: Image, symbols: Symbols) -> tuple[Image, Relocations]:
    assert image.machine
    data = bytearray(image.data)
    unresolved: Relocations = {}
    entries = symbols.entries.select("name", pl.col("address") + pl.col("is_thumb"), "section").rows()
    for section in image.sections:
        if section.type not in ("SHT_REL", "SHT_RELA"):
            continue
        target_section = image.get_linked_section(section, section.info)
        if not target_section.is_allocated or not target_section.is_stored or not entries:
            continue
        for offset, relocation_type, symbol, addend in _read_entries(image, section, len(entries)):
            if not 0 <= offset < target_section.size:
                raise image.create_error(f"{section.name} points outside {target_section.name}")
            name, address, section_index = entries[symbol]
            site, file_offset = target_section.address + offset, target_section.offset + offset
            if section_index and (field := _FIELDS[image.machine].get(relocation_type)):
                old = int.from_bytes(data[file_offset : file_offset + field.size], "little")
                new = field.encode(old, address + addend, site) % (1 << 8 * field.size)
                data[file_offset : file_offset + field.size] = new.to_bytes(field.size, "little")
            elif symbol:
                addend += 4 if image.machine == X86_64 and relocation_type in _X86_FROM_FIELD_END else 0
                unresolved[site] = (
                    address + addend if section_index else format_offset(normalize_name(name), addend)
                )
    return replace(image, data=bytes(data)), unresolved
