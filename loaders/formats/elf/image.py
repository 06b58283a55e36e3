"""The sections of an ELF file, mapped to their addresses.

pyelftools reads the headers. Tables are read as NumPy arrays, which is 100 times faster than parsing
each entry. Addresses are signed, so that kernel addresses fit in 64-bit arithmetic.
"""

import io
import re
from bisect import bisect_right
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np
from elftools.common.exceptions import ELFError
from elftools.construct import ConstructError
from elftools.elf.constants import SH_FLAGS
from elftools.elf.elffile import ELFFile
from numpy.typing import NDArray

from perfdive.immutable import identity_class
from perfdive.loaders.formats.parsing.source import Source

Array = NDArray[Any]

X86_64, AARCH64, ARM = "x86-64", "AArch64", "Arm"
_MACHINES = {("EM_X86_64", 64): X86_64, ("EM_AARCH64", 64): AARCH64, ("EM_ARM", 32): ARM}

# Thread-local variables have offsets, so they are mapped to a separate address range.
TLS_BASE = 0x1B3D_7A91 << 32
# The load address of an object file, chosen so that constants are unlikely to resemble addresses.
_OBJECT_BASE = 0x5B3D_7000
_PADDING_BYTES = 32
_ASCII = re.compile(rb"[\t\n\r\x1b\x20-\x7e]*")
_MAX_SECTION_SIZE = 1 << 48


@dataclass(slots=True)
class Section:
    """A section header. The derived fields are stored, because hashing reads them millions of times."""

    name: str
    type: str | int
    flags: int
    address: int
    offset: int
    size: int
    link: int
    info: int
    alignment: int
    end: int = field(init=False)
    is_allocated: bool = field(init=False)
    is_executable: bool = field(init=False)
    is_stored: bool = field(init=False)
    is_thread_local: bool = field(init=False)
    is_constant: bool = field(init=False)

    def __post_init__(self) -> None:
        self.end = self.address + self.size
        self.is_allocated = bool(self.flags & SH_FLAGS.SHF_ALLOC)
        self.is_executable = bool(self.flags & SH_FLAGS.SHF_EXECINSTR)
        self.is_stored = self.type not in ("SHT_NOBITS", "SHT_NULL")
        self.is_thread_local = bool(self.flags & SH_FLAGS.SHF_TLS)
        is_read_only = not self.flags & SH_FLAGS.SHF_WRITE or self.name.startswith(".data.rel.ro")
        self.is_constant = self.is_stored and is_read_only


@identity_class
class Image:
    source: Source
    elf: ELFFile
    data: bytes
    sections: Sequence[Section]

    @cached_property
    def machine(self) -> str | None:
        """The instruction set, or None if it is unsupported."""
        return _MACHINES.get((self.elf["e_machine"], self.elf.elfclass)) if self.elf.little_endian else None

    @cached_property
    def word_size(self) -> int:
        return self.elf.elfclass // 8

    @cached_property
    def is_object(self) -> bool:
        return bool(self.elf["e_type"] == "ET_REL")

    @cached_property
    def is_position_dependent(self) -> bool:
        """Whether addresses are stored as integers without relocations."""
        return bool(self.elf["e_type"] != "ET_DYN")

    @cached_property
    def loaded_sections(self) -> list[Section]:
        return sorted(
            (section for section in self.sections if section.is_allocated and section.size),
            key=lambda section: section.address,
        )

    @cached_property
    def _starts(self) -> list[int]:
        return [section.address for section in self.loaded_sections]

    @cached_property
    def tls_size(self) -> int:
        return max(
            (section.end - TLS_BASE for section in self.loaded_sections if section.is_thread_local), default=0
        )

    @cached_property
    def thread_pointer(self) -> int:
        """The base of TLS offsets: the end of the block on x86-64, two words before its start on Arm."""
        alignment = max(
            (section.alignment for section in self.loaded_sections if section.is_thread_local), default=1
        )
        if self.machine == X86_64:
            return TLS_BASE + self.tls_size + -self.tls_size % alignment
        return TLS_BASE - max(2 * self.word_size, alignment)

    def find_section_at(self, address: int) -> Section | None:
        index = bisect_right(self._starts, address)
        return section if index and address < (section := self.loaded_sections[index - 1]).end else None

    def match_sections(self, addresses: Array, flag: str, before: int = 0, after: int = 0) -> Array:
        """Return a mask of the `addresses` in a section that has `flag`, extended by `before` and `after`."""
        sections = [section for section in self.loaded_sections if getattr(section, flag)]
        starts = np.array([section.address - before for section in sections], np.int64)
        ends = np.array([np.iinfo(np.int64).min, *(section.end + after for section in sections)])
        return np.less(addresses, ends[np.searchsorted(starts, addresses, "right")])

    def contains_addresses(self, addresses: Array) -> Array:
        """Return a mask of the `addresses` that lie in a section or in its padding."""
        return self.match_sections(addresses, "is_allocated", _PADDING_BYTES, _PADDING_BYTES + 1)

    def find_section(self, name: str) -> Section | None:
        return next((section for section in self.sections if section.name == name), None)

    @cached_property
    def has_symbol_table(self) -> bool:
        return any(section.type == "SHT_SYMTAB" for section in self.sections)

    def read_bytes(self, address: int, size: int) -> bytes:
        """Return up to `size` bytes at `address`, limited to what its section stores."""
        section = self.find_section_at(address)
        if not section or not section.is_stored:
            return b""
        start = section.offset + address - section.address
        return self.data[start : start + min(size, section.end - address)]

    def read_string(self, address: int) -> bytes | None:
        """Return the NUL-terminated ASCII string at `address` in constant data, or None."""
        section = self.find_section_at(address)
        if not section or not section.is_constant or section.is_executable:
            return None
        text = _ASCII.match(
            self.data, section.offset + address - section.address, section.offset + section.size
        )
        return text[0] if text and self.data[text.end() : text.end() + 1] == b"\0" else None

    def is_string_start(self, address: int) -> bool:
        return len(self.read_string(address) or b"") > 1 and self.read_bytes(address - 1, 1) in (b"", b"\0")

    def read_integer(self, address: int, size: int) -> int:
        return int.from_bytes(self.read_bytes(address, size), "little", signed=size == 8)

    def read_section(self, section: Section) -> bytes:
        return self.data[section.offset : section.offset + section.size] if section.is_stored else b""

    def read_table(self, section: Section, fields: Sequence[tuple[str, str]]) -> Array:
        order = "<" if self.elf.little_endian else ">"
        entry = np.dtype([(name, order + kind) for name, kind in fields])
        content = self.read_section(section)
        if len(content) % entry.itemsize:
            raise self.create_error(f"{section.name} ends in the middle of an entry")
        return np.frombuffer(content, entry)

    def get_linked_section(self, section: Section, index: int) -> Section:
        if index >= len(self.sections):
            raise self.create_error(f"{section.name} refers to a section that does not exist")
        return self.sections[index]

    def create_error(self, cause: str) -> Exception:
        return self.source.create_error(f"malformed ELF file: {cause}")


def read_image(source: Source) -> Image:
    try:
        elf = ELFFile(io.BytesIO(source.data))
        sections = _read_sections(source, elf)
    except ELFError, ConstructError, OverflowError, ValueError, TypeError:
        raise source.create_error("the ELF file is truncated, or its headers are malformed") from None
    image = Image(source, elf, source.data, sections)
    for section in sections:
        if section.is_stored and section.offset + section.size > len(source.data):
            raise source.create_error(f"the ELF file is truncated: section {section.name} runs past its end")
        if section.size > _MAX_SECTION_SIZE or abs(section.address) >= TLS_BASE:
            raise image.create_error(f"section {section.name} has an impossible size or address")
    return replace(
        image, sections=_assign_addresses(image) if image.is_object else _relocate_tls_sections(sections)
    )


def convert_to_signed(address: int) -> int:
    return address - (address >> 63 << 64)


def read_string_at(table: bytes, offset: int) -> str:
    return table[offset : max(table.find(b"\0", offset), offset)].decode(errors="replace")


def _read_sections(source: Source, elf: ELFFile) -> list[Section]:
    if elf["e_type"] == "ET_CORE":
        raise source.create_error("this is a core dump; open the program itself")
    if not elf["e_shoff"] or not elf.num_sections():
        raise source.create_error(
            "the ELF file is stripped of its section table; open the file as it was linked"
        )
    layout = elf.structs.Elf_Shdr
    size = layout.sizeof()
    end = elf["e_shoff"] + elf.num_sections() * size
    if end > len(source.data):
        raise source.create_error(f"the ELF file is truncated: it has {len(source.data):,} of {end:,} bytes")
    headers = [
        layout.parse(source.data[offset : offset + size]) for offset in range(elf["e_shoff"], end, size)
    ]
    if elf.get_shstrndx() >= len(headers):
        raise ELFError
    table = headers[elf.get_shstrndx()]
    names = source.data[table.sh_offset : table.sh_offset + table.sh_size]
    return [
        Section(
            name=read_string_at(names, header.sh_name),
            type=header.sh_type,
            flags=header.sh_flags,
            address=convert_to_signed(header.sh_addr),
            offset=header.sh_offset,
            size=header.sh_size,
            link=header.sh_link,
            info=header.sh_info,
            alignment=min(max(header.sh_addralign, 1), 1 << 30),
        )
        for header in headers
    ]


def _assign_addresses(image: Image) -> list[Section]:
    """Assign addresses to an object file's sections: stored ones in file order, then the others."""
    next_address = _OBJECT_BASE + len(image.data)
    sections = []
    for section in image.sections:
        next_address += 64 + -next_address % 64
        sections.append(
            replace(section, address=_OBJECT_BASE + section.offset if section.is_stored else next_address)
        )
        next_address += 0 if section.is_stored else section.size
    return sections


def _relocate_tls_sections(sections: list[Section]) -> list[Section]:
    start = min((section.address for section in sections if section.is_thread_local), default=0)
    return [
        replace(section, address=TLS_BASE + section.address - start) if section.is_thread_local else section
        for section in sections
    ]
