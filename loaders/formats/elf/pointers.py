"""Find pointers in data that has no relocations, by their values."""

import re
from collections.abc import Iterator
from itertools import filterfalse, groupby, islice

import numpy as np

from perfdive.loaders.formats.elf.image import Image, Section
from perfdive.loaders.formats.elf.references import Program
from perfdive.loaders.formats.elf.symbols import Symbol

_END_OF_STRING = re.compile(rb"[\t\n\x20-\x7e]{5,}\0+")
_MAX_FIELD_OFFSET = 64  # the largest likely offset of a pointer to a field


def guess_pointers(program: Program) -> Iterator[tuple[int, int]]:
    """Yield the address and target of each pointer.

    Some integers fall in the program's address range by chance, so a variable contains pointers only
    if most of its candidates have likely targets.
    """
    image = program.image
    for section in image.loaded_sections if image.is_position_dependent else ():
        if section.is_executable or section.type != "SHT_PROGBITS" or section.name.startswith(".eh_frame"):
            continue
        pointers = _iter_candidates(image, section)
        for variable, group in groupby(pointers, lambda pointer: program.symbols.find_symbol(pointer[0])):
            last_site = variable.end - image.word_size if variable else section.end
            candidates = [(site, value) for site, value in group if site <= last_site]
            if variable is None:
                yield from _filter_anonymous_pointers(program, candidates)
            elif image.is_object:
                yield from candidates
            else:
                yield from _filter_variable_pointers(program, variable, candidates)


def read_relative_table(program: Program, start: int, end: int) -> list[int]:
    """Return the targets of a table of self-relative offsets to strings or variables, or [].

    LLVM emits these for a switch that selects a string in position-independent code.
    """
    image, section = program.image, program.image.find_section_at(start)
    if start % 4 or end - start < 8 or not section or not section.is_constant or section.is_executable:
        return []
    content, targets = image.read_bytes(start, end - start), []
    for offset in range(0, min(len(content.rstrip(b"\0")), len(content) - 3), 4):
        distance = int.from_bytes(content[offset : offset + 4], "little", signed=True)
        target = start + distance
        target_section = image.find_section_at(target)
        if 0 <= distance < offset + 4 or not target_section or target_section.is_executable:
            return []
        targets.append(target)
    # At most a quarter of the targets may be inside an object.
    unlikely_targets = islice(filterfalse(program.is_object_start, targets), len(targets) // 4, None)
    return targets if len(set(targets)) > 1 and next(unlikely_targets, None) is None else []


def _filter_variable_pointers(
    program: Program, variable: Symbol, candidates: list[tuple[int, int]]
) -> list[tuple[int, int]]:
    likelihoods = [_is_likely_pointer(program, variable, value) for _, value in candidates]
    if 2 * sum(likelihoods) <= len(candidates):
        return []
    return [
        pointer
        for pointer, is_likely in zip(candidates, likelihoods, strict=True)
        if is_likely or program.is_address(pointer[1])
    ]


def _filter_anonymous_pointers(
    program: Program, candidates: list[tuple[int, int]]
) -> Iterator[tuple[int, int]]:
    """Reject isolated candidates that are three-character strings; table entries are adjacent."""
    word_size, sites = program.image.word_size, {site for site, _ in candidates}
    for site, value in candidates:
        is_isolated = site - word_size not in sites and site + word_size not in sites
        is_text = is_isolated and len(program.image.read_string(site) or b"") == 3
        if (not is_text or program.is_object_start(value)) and (
            _is_likely_pointer(program, None, value) or program.is_address(value)
        ):
            yield site, value


def _iter_candidates(image: Image, section: Section) -> Iterator[tuple[int, int]]:
    word_size, padding = image.word_size, -section.address % image.word_size
    content = image.read_section(section)[padding:]
    dtype = "<i8" if word_size == 8 else "<u4"
    values = np.frombuffer(content, dtype, len(content) // word_size).astype(np.int64)
    rows = np.flatnonzero(image.contains_addresses(values) & (values != 0))
    for offset, value in zip((rows * word_size).tolist(), values[rows].tolist(), strict=True):
        if not _END_OF_STRING.fullmatch(content, max(offset - 3, 0), offset + word_size):
            yield section.address + padding + offset, value


def _is_likely_pointer(program: Program, variable: Symbol | None, value: int) -> bool:
    symbol = program.symbols.find_symbol(value)
    if symbol is None:
        section = program.image.find_section_at(value)
        return program.image.read_string(value) is not None or bool(section and "plt" in section.name)
    offset = value - symbol.is_thumb - symbol.address
    if symbol.is_code:  # only jump tables and static label tables point into a function
        return offset == 0 or ("." in variable.name if variable else program.image.word_size == 8)
    section = program.image.find_section_at(value)
    return offset % 4 == 0 and (offset <= _MAX_FIELD_OFFSET or not (section and section.is_constant))
