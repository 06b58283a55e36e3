"""Find the displacements and immediates that are addresses. Capstone supplies only operand widths."""

import re
from collections.abc import Iterable
from functools import lru_cache
from itertools import pairwise

import numpy as np
import polars as pl

from perfdive.loaders.formats.elf.disassembler import X86_INTEL, disassemble_code
from perfdive.loaders.formats.elf.image import TLS_BASE, Array
from perfdive.loaders.formats.elf.references import (
    ADDRESS_TAKEN,
    ALL_BITS,
    END_OF,
    INDEXED,
    SITE,
    TARGET,
    UNRESOLVED_ADDRESS,
    WIDTH,
    Batch,
    Program,
    convert_to_frame,
    create_references,
)
from perfdive.loaders.formats.elf.x86.layout import (
    BRANCH,
    FS,
    REX_B,
    REX_R,
    REX_X,
    WIDE,
    InstructionLayout,
    build_opcode_table,
    decode_batch,
)

_LOAD_OPCODES = build_opcode_table("68 a0-a3 b8-bf")
_TAKES_ADDRESS = _LOAD_OPCODES | build_opcode_table("5 2d 3d 81 c7")
_COMPARE_OPCODES, _MOVES_OR_ADDS = build_opcode_table("39 3b"), build_opcode_table("1 3 29 2b 89 8b 8d")
_LEA, _STORE_IMMEDIATE, _ARITHMETIC, _ADD_EAX, _COMPARE_EAX, _CALL = 0x8D, 0xC7, 0x81, 0x05, 0x3D, 0xE8
_ARGUMENT_REGISTERS = 0b11_1100_0110  # rcx, rdx, rsi, rdi, r8 and r9
_LOOKAHEAD_BOUNDS = (1, 32, 1000)  # in instructions; most registers are used in the first range
_WIDTHS = {"byte": 1, "word": 2, "dword": 4, "qword": 8, "tbyte": 10, "xword": 10}
_WIDTHS |= {"xmmword": 16, "ymmword": 32, "zmmword": 64}


def find_references(program: Program, batches: Iterable[Batch]) -> pl.DataFrame:
    return convert_to_frame(_find_batch_references(program, batch) for batch in batches)


def _find_batch_references(program: Program, batch: Batch) -> Array:
    layout, undecoded = decode_batch(batch)
    branches = _find_branches(batch, layout)
    parts = [
        create_references(undecoded, UNRESOLVED_ADDRESS, 0),
        branches,
        _find_rip_relative_references(program, batch, layout),
    ]
    if program.image.is_position_dependent:
        parts += _find_absolute_references(program, batch, layout)
    if program.image.tls_size and not program.image.is_object:
        parts += _find_tls_offsets(program, batch, layout, branches)
    references = np.concatenate(parts)
    _mark_loop_ends(program, batch, layout, references)
    return references


def _mark_loop_ends(program: Program, batch: Batch, layout: InstructionLayout, references: Array) -> None:
    """Set END_OF on each array end that is loaded into a register and next used in a comparison."""
    rows = np.flatnonzero(
        (references[:, WIDTH] == ADDRESS_TAKEN) & _is_in_sorted(references[:, TARGET], program.array_ends)
    )
    origins = np.searchsorted(layout.start, references[rows, SITE] - batch.address) - 1
    for start, end in pairwise(_LOOKAHEAD_BOUNDS):
        if not len(rows):
            break
        # Each row has the loading instruction, and then a window of later ones.
        indexes = origins[:, None] + np.append(0, np.arange(start, end))
        window = layout.select_rows(indexes.clip(max=len(layout.start) - 1))
        used_registers, results = _compute_register_masks(window)
        is_use = ((used_registers & results[:, :1] != 0) & (indexes < len(layout.start)))[:, 1:]
        first_opcodes = window.opcode[np.arange(len(rows)), 1 + is_use.argmax(axis=1)]
        is_used = is_use.any(axis=1)
        references[rows[is_used & _COMPARE_OPCODES[first_opcodes]], WIDTH] = END_OF
        is_pending = ~is_used & (results[:, 0] != 0)
        rows, origins = rows[is_pending], origins[is_pending]


def _is_in_sorted(values: Array, candidates: Array) -> Array:
    """Like `np.isin`, which would sort `candidates` again for each batch."""
    is_match: Array = np.searchsorted(candidates, values, "right") > np.searchsorted(candidates, values)
    return is_match


def _compute_register_masks(layout: InstructionLayout) -> tuple[Array, Array]:
    """Return, for each instruction, bit masks of its possible pointer operands and of its destination."""

    def to_bit_mask(number: Array, extension: int) -> Array:
        bits: Array = np.uint16(1) << (number & 7 | (layout.prefixes & extension != 0) * np.uint8(8))
        return bits

    is_memory_operand, has_sib = (layout.modrm < 0xC0) & (layout.modrm & 0xC7 != 5), layout.modrm & 7 == 4
    register, rm_register = to_bit_mask(layout.modrm >> 3, REX_R), to_bit_mask(layout.modrm, REX_B)
    base = (
        np.where(has_sib, to_bit_mask(layout.sib, REX_B) | to_bit_mask(layout.sib >> 3, REX_X), rm_register)
        * is_memory_operand
    )
    operands = (register | rm_register * (layout.modrm >= 0xC0)) * (_COMPARE_OPCODES | _MOVES_OR_ADDS)[
        layout.opcode
    ]
    destination = to_bit_mask(layout.opcode.astype(np.uint8), REX_B) * (layout.opcode >> 3 == 0xB8 >> 3)
    used_registers = base | operands | destination | (layout.opcode == _CALL) * np.uint16(_ARGUMENT_REGISTERS)
    return used_registers, destination | register * (layout.opcode == _LEA)


def _extract_fields(
    batch: Batch, layout: InstructionLayout, mask: Array, immediate: bool
) -> tuple[InstructionLayout, Array, Array]:
    """Return the instructions in `mask`, with the address and value of their displacement or immediate."""
    selected = layout.select_rows(np.flatnonzero(mask))
    offsets = selected.end - selected.immediate - (0 if immediate else 4)
    return selected, offsets + batch.address, batch.words[offsets].astype(np.int32).astype(np.int64)


def _find_branches(batch: Batch, layout: InstructionLayout) -> Array:
    selected, sites, distance = _extract_fields(batch, layout, BRANCH.take(layout.opcode), True)
    is_short = selected.immediate == 1
    targets = batch.address + selected.end + np.where(is_short, distance.astype(np.int8), distance)
    # A recursive call may go through the PLT in one build and directly to the function in another.
    is_external = batch.is_external_target(sites, targets) | (selected.opcode == _CALL)
    return create_references(sites, targets, np.where(is_short, 0xFF, ALL_BITS))[is_external]


def _find_rip_relative_references(program: Program, batch: Batch, layout: InstructionLayout) -> Array:
    selected, sites, distance = _extract_fields(batch, layout, layout.modrm & 0xC7 == 5, False)
    targets = batch.address + selected.end + distance
    return create_references(sites, targets, width=_compute_access_widths(program, batch, selected, targets))


def _compute_access_widths(
    program: Program, batch: Batch, selected: InstructionLayout, targets: Array
) -> Array:
    widths = np.full(len(targets), ADDRESS_TAKEN)
    rows = np.flatnonzero((selected.opcode != _LEA) & program.image.match_sections(targets, "is_constant"))
    columns = (selected.start, selected.end - selected.immediate, selected.end)
    widths[rows] = [
        _get_operand_width(batch.data[start : after - 4] + bytes(4) + batch.data[after:end])
        for start, after, end in zip(*(column[rows].tolist() for column in columns), strict=True)
    ]
    return widths


@lru_cache(maxsize=1 << 14)
def _get_operand_width(instruction: bytes) -> int:
    for _, _, mnemonic, operands in disassemble_code(X86_INTEL, instruction, count=1):
        if "comis" in mnemonic:  # Capstone reports the vector width for these scalar comparisons
            return 8 if mnemonic.endswith("d") else 4
        if match := re.search(r"(\w+) ptr", operands):
            return _WIDTHS.get(match[1], ADDRESS_TAKEN)
    return ADDRESS_TAKEN


def _find_absolute_references(program: Program, batch: Batch, layout: InstructionLayout) -> list[Array]:
    """Find the absolute addresses in position-dependent code, distinguished from constants by value."""
    is_indexed = (layout.displacement == 4) & (layout.modrm & 0xC7 != 5)
    selected, sites, values = _extract_fields(batch, layout, is_indexed, False)
    is_address = program.image.contains_addresses(values)
    has_no_register = (selected.modrm & 0xC7 == 4) & (selected.sib == 0x25) & (selected.prefixes & REX_X == 0)
    widths = np.where(has_no_register, ADDRESS_TAKEN, INDEXED)
    displacements = create_references(sites, values, width=widths)[is_address]

    # A pointer may be loaded as 32 bits, but it is stored, added and compared as 64.
    is_pointer_sized = (layout.prefixes & WIDE != 0) | _LOAD_OPCODES[layout.opcode]
    is_bitwise = (layout.opcode == _ARITHMETIC) & ~np.isin(layout.modrm >> 3 & 7, (0, 5, 7))
    mask = _TAKES_ADDRESS[layout.opcode] & (layout.immediate >= 4) & is_pointer_sized & ~is_bitwise
    selected, sites, values = _extract_fields(batch, layout, mask, True)
    high = batch.words[sites - batch.address + 4].astype(np.int64)
    values = np.where(selected.immediate == 8, high << 32 | values & 0xFFFFFFFF, values)
    is_address = program.image.contains_addresses(values)
    is_address[is_address] = [program.is_address(value) for value in values[is_address].tolist()]
    is_comparison = (selected.opcode == _COMPARE_EAX) | (
        (selected.opcode == _ARITHMETIC) & (selected.modrm >> 3 & 7 == 7)
    )
    widths = np.where(is_comparison, END_OF, ADDRESS_TAKEN)
    return [displacements, create_references(sites, values, width=widths)[is_address]]


def _mask_functions(batch: Batch, layout: InstructionLayout, addresses: Array) -> Array:
    """Return a mask of the instructions of each function that contains one of `addresses`."""
    is_selected = np.zeros(len(batch.functions), bool)
    is_selected[batch.find_function_indexes(addresses)] = True
    return is_selected.repeat(np.diff(np.searchsorted(layout.start, batch.ends - batch.address), prepend=0))


def _find_tls_offsets(program: Program, batch: Batch, layout: InstructionLayout, calls: Array) -> list[Array]:
    """Find thread-local offsets in functions that obtain a TLS base.

    The linker writes four bytes, where an assembler would encode a small constant in one.
    """
    image = program.image
    fs_instructions, _, offsets = _extract_fields(batch, layout, layout.prefixes & FS != 0, False)
    is_stack_guard = (fs_instructions.displacement == 4) & (offsets > 0)
    lookups = calls[_is_in_sorted(calls[:, TARGET], program.tls_lookup_addresses), SITE]
    if is_stack_guard.all() and not len(lookups):
        return []
    has_thread_pointer = _mask_functions(
        batch, layout, fs_instructions.start[~is_stack_guard] + batch.address
    )
    has_tls_block, has_fs_prefix = _mask_functions(batch, layout, lookups), layout.prefixes & FS != 0
    has_displacement = (layout.displacement == 4) & (layout.modrm & 0xC7 != 5)
    has_offset_immediate = ((layout.opcode == _STORE_IMMEDIATE) | (layout.opcode == _ARITHMETIC)) & (
        layout.modrm >> 3 == 0x18
    )
    has_offset_immediate = (has_offset_immediate | (layout.opcode == _ADD_EAX)) & (
        layout.prefixes & WIDE != 0
    )
    references = []
    for mask, base, immediate in (
        (has_thread_pointer & has_displacement, image.thread_pointer, False),
        (has_thread_pointer & has_offset_immediate, image.thread_pointer, True),
        (has_tls_block & has_displacement & ~has_fs_prefix, TLS_BASE, False),
    ):
        selected, sites, values = _extract_fields(batch, layout, mask, immediate)
        targets = base + values
        is_oversized = (values == values.astype(np.int8)) & (selected.opcode != _STORE_IMMEDIATE)
        is_on_stack = (selected.modrm & 7 == 5) | ((selected.modrm & 7 == 4) & (selected.sib & 7 == 4))
        is_variable = _is_in_sorted(targets, program.tls_variables) & (immediate | ~is_on_stack)
        is_address = (is_oversized | is_variable | (selected.prefixes & FS != 0)) & (targets >= TLS_BASE)
        is_address &= targets < TLS_BASE + image.tls_size
        references.append(create_references(sites[is_address], targets[is_address]))
    return references
