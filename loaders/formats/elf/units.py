"""The compile unit of each symbol, from DWARF.

Parsing every entry of .debug_info takes minutes on a large binary, so only each unit's top entry is
parsed. It has the address ranges of the unit's code. Variables are found by their location expressions.
"""

import posixpath
import re
from bisect import bisect_left
from collections import defaultdict
from collections.abc import Iterator

import polars as pl
from elftools.dwarf.compileunit import CompileUnit
from elftools.dwarf.die import DIE
from elftools.dwarf.dwarfinfo import DWARFInfo
from elftools.dwarf.ranges import BaseAddressEntry

from perfdive.loaders.formats.elf.debug_files import DWARF_ERRORS, find_debug_file
from perfdive.loaders.formats.elf.image import Image, convert_to_signed
from perfdive.loaders.formats.elf.symbols import FILE, Symbols

_LTO_UNIT = "<artificial>"  # GCC's name for a partition of link-time optimization
_RUST_UNIT = re.compile(r".*/@/(\w+)\.[0-9a-f]+-cgu\.\d+")  # the group is the crate
# A DW_OP_addr expression with its length, unless it follows a register as the value of a call's argument.
_LOCATIONS = {
    size: re.compile(rb"%c\x03(?<!\x01[\x50-\x6f]..)(?=(.{%d}))" % (size + 1, size), re.DOTALL)
    for size in (4, 8)
}
_ADDRESS_TABLE_HEADER_BYTES = 8

type _Range = tuple[int, int]


def read_compile_units(image: Image, symbols: Symbols) -> pl.Series:
    """Return the unit of each canonical symbol, or null. Raise `InputError` if the DWARF is malformed."""
    units: list[str | None] = [None] * len(symbols.starts)
    if image.is_object:
        files = symbols.entries.filter(pl.col("name") != "", type=FILE)["name"]
        units = [files[0]] * len(units) if len(files) == 1 else units
    elif debug_image := image if _has_units(image) else find_debug_file(image, image.source.path):
        try:
            dwarf = debug_image.elf.get_dwarf_info(relocate_dwarf_sections=False, follow_links=False)
            if _has_units(debug_image):
                _assign_units(dwarf, symbols, units)
        except DWARF_ERRORS as error:
            raise debug_image.create_error(f"its DWARF cannot be read: {error!r}") from None
    return pl.Series(units, dtype=pl.String)


def _has_units(image: Image) -> bool:
    return bool(image.find_section(".debug_info") or image.find_section(".zdebug_info"))


def _assign_units(dwarf: DWARFInfo, symbols: Symbols, units: list[str | None]) -> None:
    """Set the elements of `units`. A template has its first unit, whose copy the linker keeps."""
    starts, is_code = symbols.starts, symbols.canonical["is_code"].to_list()
    variables = {address: index for index, address in enumerate(starts) if not is_code[index]}
    names = _get_unit_names(dwarf)
    for unit in dwarf.iter_CUs():
        top_entry, name = unit.get_top_DIE(), names[unit.cu_offset]
        if name == _LTO_UNIT:
            ranges = [(names[offset], extent) for offset, extent in _iter_lto_ranges(dwarf, top_entry)]
        else:
            ranges = [(name, extent) for extent in _iter_ranges(dwarf, top_entry)]
            for address in _iter_variable_addresses(dwarf, unit):
                if (index := variables.get(address)) is not None:
                    units[index] = units[index] or name
        for unit_name, (start, end) in ranges:
            first = bisect_left(starts, convert_to_signed(start))
            # The ranges of discarded code start at 0, or at another address that has no symbol.
            if starts[first : first + 1] == [convert_to_signed(start)] and (start or is_code[first]):
                for index in range(first, bisect_left(starts, convert_to_signed(end))):
                    units[index] = units[index] or unit_name


def _get_text_attribute(entry: DIE, attribute: str) -> str:
    value = entry.attributes[attribute].value if attribute in entry.attributes else None
    return value.decode(errors="replace") if isinstance(value, bytes) else ""


def _get_unit_names(dwarf: DWARFInfo) -> dict[int, str | None]:
    """Return each unit's name by its offset. The directory is included only if the name is ambiguous."""
    paths: dict[int, tuple[str, str]] = {}
    directories = defaultdict(set)
    for unit in dwarf.iter_CUs():
        top_entry = unit.get_top_DIE()
        directory = _get_text_attribute(top_entry, "DW_AT_comp_dir")
        name = _get_text_attribute(top_entry, "DW_AT_name") or _get_text_attribute(
            top_entry, "DW_AT_dwo_name"
        )
        if crate := _RUST_UNIT.fullmatch(name):
            directory, name = "", crate[1]
        elif name == _LTO_UNIT:
            directory = ""
        elif directory:
            name = name.removeprefix(f"{directory}/")
        paths[unit.cu_offset] = directory, name
        directories[name].add(directory)
    return {
        offset: posixpath.normpath(posixpath.join(directory if len(directories[name]) > 1 else "", name))
        if name
        else None
        for offset, (directory, name) in paths.items()
    }


def _iter_ranges(dwarf: DWARFInfo, entry: DIE) -> Iterator[_Range]:
    attributes = entry.attributes
    if "DW_AT_ranges" in attributes and (range_lists := dwarf.range_lists()):
        assert isinstance(entry.cu, CompileUnit)
        unit_start = entry.cu.get_top_DIE().attributes.get("DW_AT_low_pc")
        base = unit_start.value if unit_start else 0
        for item in range_lists.get_range_list_at_offset(attributes["DW_AT_ranges"].value, entry.cu):
            if isinstance(item, BaseAddressEntry):
                base = item.base_address
            else:
                offset = 0 if item.is_absolute else base
                yield offset + item.begin_offset, offset + item.end_offset
    elif "DW_AT_low_pc" in attributes and "DW_AT_high_pc" in attributes:
        start, end = attributes["DW_AT_low_pc"].value, attributes["DW_AT_high_pc"]
        yield start, end.value if end.form.startswith("DW_FORM_addr") else start + end.value


def _iter_lto_ranges(dwarf: DWARFInfo, top_entry: DIE) -> Iterator[tuple[int, _Range]]:
    """Yield the ranges of each function and variable under `top`, with the offset of its source unit."""
    for entry in top_entry.iter_children():
        if entry.tag == "DW_TAG_namespace":
            yield from _iter_lto_ranges(dwarf, entry)
            continue
        ranges = list(_iter_ranges(dwarf, entry))
        location = entry.attributes.get("DW_AT_location")
        if location and location.form == "DW_FORM_exprloc" and location.value[:1] == [3]:  # DW_OP_addr
            address = _decode_address(dwarf, bytes(location.value[1:]))
            ranges.append((address, address + 1))
        origin = entry
        for _ in range(2 if ranges else 0):  # a clone refers to an abstract instance in the same partition
            if origin.cu is top_entry.cu and "DW_AT_abstract_origin" in origin.attributes:
                origin = origin.get_DIE_from_attribute("DW_AT_abstract_origin")
        yield from ((origin.cu.cu_offset, extent) for extent in ranges)


def _decode_address(dwarf: DWARFInfo, data: bytes) -> int:
    return int.from_bytes(data, "little" if dwarf.config.little_endian else "big")


def _iter_variable_addresses(dwarf: DWARFInfo, unit: CompileUnit) -> Iterator[int]:
    """Yield candidates for the addresses of the variables that `unit` defines."""
    size, attributes = unit["address_size"], unit.get_top_DIE().attributes
    assert dwarf.debug_info_sec
    stream = dwarf.debug_info_sec.stream
    stream.seek(unit.cu_offset)
    encoded = _LOCATIONS[size].findall(stream.read(unit.size))
    if "DW_AT_addr_base" in attributes and dwarf.debug_addr_sec:  # DWARF 5 from Clang and Go
        stream = dwarf.debug_addr_sec.stream
        stream.seek(attributes["DW_AT_addr_base"].value - _ADDRESS_TABLE_HEADER_BYTES)
        length = _decode_address(dwarf, stream.read(4))
        # Go has one table for all units, and it lists only functions.
        table = b"" if _is_go_unit(unit) else stream.read(length)
        encoded += [table[offset : offset + size] for offset in range(4, len(table), size)]
    return (convert_to_signed(_decode_address(dwarf, data)) for data in encoded)


def _is_go_unit(unit: CompileUnit) -> bool:
    return _get_text_attribute(unit.get_top_DIE(), "DW_AT_producer").startswith("Go ")
