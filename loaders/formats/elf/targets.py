"""Label the target of an address independently of where the linker placed it.

Functions and variables are labeled by name, and constants by content. None means unresolved.
"""

import hashlib
import re
import struct
from bisect import bisect_left, bisect_right
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from itertools import chain

import numpy as np
import polars as pl

from perfdive.loaders.formats.elf.image import TLS_BASE, Array, Section
from perfdive.loaders.formats.elf.plt import find_got_slot
from perfdive.loaders.formats.elf.pointers import guess_pointers, read_relative_table
from perfdive.loaders.formats.elf.references import ADDRESS_TAKEN, END_OF, INDEXED, Program
from perfdive.loaders.formats.elf.relocations import format_offset, read_tls_offset
from perfdive.loaders.formats.elf.symbols import Symbol, find_end_before_padding, normalize_name

_TEXT = re.compile(rb"[\t\n\r\x1b\x20-\x7e\x80-\xf4]*")
_MAX_DISPLAY_LENGTH = 48
_MAX_POINTER_DEPTH = 2  # the number of pointers followed between constants
_MAX_ARRAY_BIAS = 16  # the maximum distance by which a compiler biases an array's base
_MAIN_MODULE = 1  # in the first of the two slots of the argument of __tls_get_addr
_CLASS_TABLE = "_ZT"  # a vtable or type_info: adding a method does not change a constructor


def compute_md5(content: bytes) -> str:
    return hashlib.md5(content, usedforsecurity=False).hexdigest()


def label_by_name(program: Program, address: int) -> str:
    """Return the name of the symbol at `address`, following the PLT and the GOT, or else "data"."""
    slot = find_got_slot(program.image, address) or address
    section = program.image.find_section_at(slot)
    target = (
        program.relocations.get(slot, address) if section and section.name.startswith(".got") else address
    )
    if isinstance(target, str):
        return target
    if symbol := program.symbols.find_symbol(target):
        return format_offset(normalize_name(symbol.name), symbol.get_offset(target))
    return "data"


@dataclass
class _Memo:
    """Results by their arguments, separated by whether they depend on the name of a duplicate."""

    independent: dict[tuple[int, ...], str | None] = field(default_factory=dict)
    dependent: dict[tuple[int, ...], str | None] = field(default_factory=dict)


class TargetLabeler:
    def __init__(self, program: Program, referenced: Array) -> None:
        self.program, self.image, self.symbols = program, program.image, program.symbols
        self.names = {symbol.address: normalize_name(symbol.name) for symbol in self.symbols.by_address}
        self.duplicates: Collection[int] = ()  # the addresses of the symbols that `qualify_names` renames
        self._duplicate_use_count = 0
        self._labels, self._digests = _Memo(), _Memo()
        guessed_pointers = dict(guess_pointers(program))
        self.pointers = guessed_pointers | program.relocations
        self.pointer_sites = sorted(self.pointers)
        # An anonymous constant extends to the next referenced address.
        relocation_targets = [target for target in program.relocations.values() if isinstance(target, int)]
        strings = [target for target in set(guessed_pointers.values()) if self.image.read_string(target)]
        ends = [section.end for section in self.image.loaded_sections]
        other_bounds = np.array([*relocation_targets, *strings, *ends, *self.symbols.starts], np.int64)
        self.bounds: list[int] = pl.Series(np.append(referenced, other_bounds)).unique().sort().to_list()
        is_unnamed = self.image.match_sections(referenced, "is_constant") & (
            self.symbols.find_indexes(referenced) < 0
        )
        self.tables = {
            address: entries
            for address in referenced[is_unnamed & (referenced % 4 == 0)].tolist()
            if (entries := read_relative_table(program, address, self._find_next_bound(address)))
        }
        self.bounds = sorted([*self.bounds, *chain(*self.tables.values())])
        comment = self.image.find_section(".comment")
        self.terminates_strings = not comment or b"rustc" not in self.image.read_section(comment)

    def qualify_names(self, suffixes: Mapping[int, str]) -> None:
        """Append `suffixes` to the names of the `duplicates`, and discard the results that contain one."""
        self.names |= {address: self.names[address] + suffix for address, suffix in suffixes.items()}
        for memo in (self._labels, self._digests):
            memo.dependent.clear()

    def get_name(self, symbol: Symbol) -> str:
        self._duplicate_use_count += symbol.address in self.duplicates
        return self.names[symbol.address]

    def get_label(self, address: int, width: int = ADDRESS_TAKEN, depth: int = 0) -> str | None:
        return self._get_memoized_label(self._labels, self._compute_label, (address, width, depth))

    def list_labels(self, addresses: Array, widths: Array) -> list[str | None]:
        """Return the label of each address. Most are branch targets, whose functions are found together."""
        indexes = self.symbols.find_indexes(addresses)
        is_in_function = self._is_unique_function[indexes] & (widths == ADDRESS_TAKEN)
        by_address, get_label = self.symbols.by_address, self.get_label
        indexes[~is_in_function] = -1
        return [
            get_label(address, width) if index < 0 else self._format_offset(by_address[index], address)
            for address, width, index in zip(
                addresses.tolist(), widths.tolist(), indexes.tolist(), strict=True
            )
        ]

    @cached_property
    def _is_unique_function(self) -> Array:
        """A mask of the canonical symbols, followed by False for the index -1."""
        symbols = self.symbols.canonical
        return np.append(symbols["is_code"] & ~symbols["address"].is_in(list(self.duplicates)), False)

    def hash_data(self, start: int, end: int, depth: int, is_padded: bool = False) -> str | None:
        return self._get_memoized_label(self._digests, self._hash_data, (start, end, depth, is_padded))

    def list_dependent_labels(self) -> dict[tuple[int, int], str | None]:
        """Return the labels so far that depend on the name of a duplicate, by address and width."""
        return {
            (address, width): label
            for (address, width, depth), label in self._labels.dependent.items()
            if not depth
        }

    def _get_memoized_label(
        self, memo: _Memo, compute: Callable[..., str | None], key: tuple[int, ...]
    ) -> str | None:
        if key in memo.independent:
            return memo.independent[key]
        if key in memo.dependent:
            self._duplicate_use_count += 1
            return memo.dependent[key]
        use_count = self._duplicate_use_count
        result = compute(*key)
        (memo.independent if use_count == self._duplicate_use_count else memo.dependent)[key] = result
        return result

    def _compute_label(self, address: int, width: int, depth: int) -> str | None:
        section = self.image.find_section_at(address)
        if section and section.name.startswith(".got"):
            is_table = address == self.program.got_address and width <= 0
            return "GOT" if is_table else self._label_got_slot(address, depth)
        if symbol := self._find_target_symbol(address, width, section):
            label = self._label_symbol_offset(symbol, address, depth)
            if label and not symbol.is_code and address + width > symbol.end:  # one load spans two variables
                other = self.get_label(symbol.end, address + width - symbol.end, depth)
                return other and f"{label} {other}"
            return label
        if (slot := find_got_slot(self.image, address)) is not None:
            return self._label_got_slot(slot, depth)
        if section and section.name.startswith(".eh_frame"):
            return section.name
        if section and section.type == "SHT_PROGBITS" and self._is_constant(address, width, section):
            return self._label_constant(address, width, depth)
        return self.symbols.labels.get(address) or self._label_padding(address, section)

    def _is_constant(self, address: int, width: int, section: Section) -> bool:
        """Anonymous writable data is a local variable's initializer, unless it is padding."""
        if section.is_constant:
            return width > 0 or not section.is_executable
        if self.symbols.is_stripped or address in self.symbols.labels:
            return False
        end = self._find_next_bound(address)
        return bool(
            self._list_pointer_sites(address, end)
            or self.image.read_bytes(address, end - address).strip(b"\0")
        )

    def _find_next_bound(self, address: int) -> int:
        return self.bounds[bisect_right(self.bounds, address)]

    def _find_target_symbol(self, address: int, width: int, section: Section | None) -> Symbol | None:
        if width == END_OF:
            return self.symbols.find_symbol(address - 1)
        symbol = self.symbols.find_symbol(address)
        if width == INDEXED and section and not section.is_constant:
            next_symbol = self._find_next_symbol(address)
            if _is_array(next_symbol) and not (symbol and symbol.address == address and _is_array(symbol)):
                return next_symbol
        return symbol

    def _find_next_symbol(self, address: int) -> Symbol | None:
        index = bisect_right(self.symbols.starts, address)
        next_symbol = self.symbols.by_address[index : index + 1]
        return next_symbol[0] if next_symbol and next_symbol[0].address - address <= _MAX_ARRAY_BIAS else None

    def _label_padding(self, address: int, section: Section | None) -> str | None:
        """Label an address in padding relative to the previous symbol or the next variable."""
        if address == 0:
            return "0"  # an undefined weak symbol
        if self.symbols.is_stripped:
            return None
        symbol = self.symbols.find_symbol(address - 1)
        if not (section and section.is_executable):
            symbol = (
                symbol
                or self._find_next_symbol(address)
                or self.symbols.find_symbol(address - _MAX_ARRAY_BIAS)
            )
        elif find_end_before_padding(self.image, address - 1, self._find_next_bound(address)) > address:
            return None  # anonymous code or table
        return format_offset(self.get_name(symbol), address - symbol.address) if symbol else None

    def _format_offset(self, symbol: Symbol, address: int) -> str:
        return format_offset(self.get_name(symbol), symbol.get_offset(address))

    def _label_symbol_offset(self, symbol: Symbol, address: int, depth: int) -> str | None:
        name = self._format_offset(symbol, address)
        section = None if symbol.is_code or depth else self.image.find_section_at(symbol.address)
        if not section or not section.is_constant or name.startswith(_CLASS_TABLE):
            return name
        digest = self.hash_data(symbol.address, symbol.end, 0)
        return digest and f"{name} #{digest[:12]}"

    def _label_got_slot(self, address: int, depth: int) -> str | None:
        """Label a GOT slot by its content."""
        image = self.image
        target = self.program.relocations.get(address)
        if target is None:
            target = image.read_integer(address, image.word_size)
            if target == _MAIN_MODULE:
                target = read_tls_offset(image, address)
            elif target and 0 <= image.thread_pointer + target - TLS_BASE < image.tls_size:
                target += image.thread_pointer
        if isinstance(target, str):
            return target
        section = image.find_section_at(target)
        if section and section.name.startswith((".got", ".plt", ".iplt")):
            return self.get_label(target, depth=depth + 1) if depth <= _MAX_POINTER_DEPTH else None
        return self.get_label(target, depth=depth)

    def _label_constant(self, address: int, width: int, depth: int) -> str | None:
        end = address + width if width > 0 else self._find_next_bound(address)
        content = self.image.read_bytes(address, end - address)
        if width <= 0:
            if address in self.tables and depth <= _MAX_POINTER_DEPTH:
                labels = [self.get_label(target, depth=depth + 1) for target in self.tables[address]]
                return None if None in labels else f"table #{compute_md5(repr(labels).encode())[:12]}"
            if (text := self._extract_string(address, content, depth)) is not None:
                return _quote_string(text)
            if cases := self._label_jump_table(address, content):
                return cases
        elif not self._list_pointer_sites(address, end):
            return _format_literal(content)
        if depth > _MAX_POINTER_DEPTH:
            return "data"
        digest = self.hash_data(address, end, depth, is_padded=width <= 0)
        return digest and f"data #{digest[:12]}"

    def _extract_string(self, address: int, content: bytes, depth: int) -> bytes | None:
        """Return the string at `address` if `content` is all text or data points at it."""
        if address in self.pointers:
            return None
        text = content.rstrip(b"\0")
        terminated_text = self.image.read_string(address) if self.terminates_strings else None
        if terminated_text and (depth or len(terminated_text) >= len(content)):
            return terminated_text
        return text if _TEXT.fullmatch(text) else None

    def _label_jump_table(self, address: int, content: bytes) -> str | None:
        """Label a jump table, absolute or self-relative, by offsets within its function."""
        length = len(content.rstrip(b"\0"))
        entries: Iterable[int | str | None]
        if address in self.pointers:
            entries = map(self.pointers.get, range(address, address + length, self.image.word_size))
        else:
            is_padded = content[:length] + bytes(-length % 4)
            entries = map(address.__add__, struct.unpack(f"<{len(is_padded) // 4}i", is_padded))
        targets, symbols = [], dict[int, Symbol | None]()
        for target in entries:
            if not isinstance(target, int):
                return None
            if target not in symbols:
                if not (section := self.image.find_section_at(target)) or not section.is_executable:
                    return None
                symbols[target] = self.symbols.find_symbol(target)
            targets.append(target)
        function_counts = Counter(filter(None, map(symbols.get, set(targets))))
        if not function_counts or len(targets) < 2:
            return None
        function = max(
            function_counts, key=lambda symbol: (function_counts[symbol], symbol.end - symbol.address)
        )
        cases = {target: self._label_switch_case(function, target) for target in symbols}
        return f"cases {' '.join(map(cases.__getitem__, targets))}" if all(cases.values()) else None

    def _label_switch_case(self, function: Symbol, target: int) -> str:
        """An unreachable case targets the function's end or an empty cold part."""
        if label := self.symbols.local_labels.get((function.address, target)):
            return f"<{label}>"
        symbol = function if function.address <= target <= function.end else self.symbols.find_symbol(target)
        return f"<{self.get_name(symbol)}{target - symbol.address:+#x}>" if symbol else ""

    def _list_pointer_sites(self, start: int, end: int) -> list[int]:
        return self.pointer_sites[
            bisect_left(self.pointer_sites, start) : bisect_left(self.pointer_sites, end)
        ]

    def _hash_data(self, start: int, end: int, depth: int, is_padded: bool) -> str | None:
        """Return the md5 of the data from `start` to `end`, with each pointer replaced by its label."""
        content = bytearray(self.image.read_bytes(start, end - start))
        labels = []
        for site in self._list_pointer_sites(start, end):
            target = self.pointers[site]
            label = target if isinstance(target, str) else self.get_label(target, depth=depth + 1)
            if label is None:
                return None
            if not (self.image.is_object and site in self.program.relocations):
                content[site - start : site - start + self.image.word_size] = bytes(self.image.word_size)
            labels.append(f"{site - start}={label}")
        size = "" if is_padded else str(end - start)
        return compute_md5(bytes(content).rstrip(b"\0") + "\0".join(["", size, *labels]).encode())


def _is_array(symbol: Symbol | None) -> bool:
    return symbol is not None and symbol.end - symbol.address > 8


def _quote_string(text: bytes) -> str:
    escaped = repr(text[:_MAX_DISPLAY_LENGTH])[2:-1]
    return f'"{escaped}"' if len(text) <= _MAX_DISPLAY_LENGTH else f'"{escaped}..." #{compute_md5(text)[:12]}'


def _format_literal(content: bytes) -> str:
    """Format a loaded constant, adding its floating-point value if that is plausible."""
    number = f"={int.from_bytes(content, 'little'):#x}"
    if len(content) in (4, 8):
        (value,) = struct.unpack("<f" if len(content) == 4 else "<d", content)
        if 1e-30 < abs(value) < 1e30:
            return f"{number} ({value:.7g})"
    return number
