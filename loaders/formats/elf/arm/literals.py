"""Trace Arm and Thumb addresses, which start as a value from a literal pool or from movw and movt.

The value is an absolute address, or an offset from the pc, the GOT or the thread-local block.
Its uses determine which.
"""

from collections.abc import Sequence

import numpy as np

from perfdive.loaders.formats.elf.arm import chains
from perfdive.loaders.formats.elf.arm.effects import EffectKind, decode_effect
from perfdive.loaders.formats.elf.arm.flow import DecodedCode
from perfdive.loaders.formats.elf.arm.tracing import PARTIAL_ADDRESS, UNKNOWN, AddressTrace, Target
from perfdive.loaders.formats.elf.disassembler import A32, THUMB
from perfdive.loaders.formats.elf.image import TLS_BASE, Array
from perfdive.loaders.formats.elf.references import ALL_BITS, TLS_LOOKUP_FUNCTION, Batch
from perfdive.loaders.formats.elf.symbols import Symbol

_LITERAL, _LOW_HALF, _HIGH_HALF, _THREAD_POINTER, _ADD_PC = range(1, 6)
START_PATTERNS = (
    (A32, 0x0F7F0000, 0x051F0000, _LITERAL),
    (A32, 0x0FF00000, 0x03000000, _LOW_HALF),
    (A32, 0x0FF00000, 0x03400000, _HIGH_HALF),
    (A32, 0x0FFF0FFF, 0x0E1D0F70, _THREAD_POINTER),
    (A32, 0x0FFF0FF0, 0x008F0000, _ADD_PC),
    (THUMB, 0xF800, 0x4800, _LITERAL),
    (THUMB, 0xFF7F, 0xF85F, _LITERAL),
    (THUMB, 0x8000FBF0, 0xF240, _LOW_HALF),
    (THUMB, 0x8000FBF0, 0xF2C0, _HIGH_HALF),
    (THUMB, 0x0FFFFFFF, 0x0F70EE1D, _THREAD_POINTER),
    (THUMB, 0xFF78, 0x4478, _ADD_PC),
)
_PC_RELATIVE_KINDS = (EffectKind.ADD_PC, EffectKind.LOAD_PC)


def resolve_chains(trace: AddressTrace, batch: Batch, code: DecodedCode, kinds: Array) -> Array:
    """Resolve the literals that are added to the pc and used once. Return the indexes that need no trace.

    `kinds` has each instruction's kind in START_PATTERNS. The other loads go to `trace.literal_loads`.
    """
    loads = np.flatnonzero(kinds == _LITERAL)
    sites, registers = _decode_literal_loads(code, loads)
    values = batch.words[(sites - batch.address).clip(0, len(batch.data))].astype(int)
    uses = chains.find_last_uses(trace, loads, registers)
    additions = uses["index"]
    addresses = _read_pc(code.addresses[additions], code.words[additions]) + values & ALL_BITS
    _, site_rows, load_counts = np.unique(sites, return_inverse=True, return_counts=True)
    got_address = trace.program.got_address
    is_simple = (uses["kind"] == chains.ADD_PC) & (load_counts[site_rows] == 1)
    is_simple &= (addresses != got_address) & (sites + values != got_address)
    is_simple &= ~batch.is_external_target(code.addresses[loads], sites) & ~trace.match_relocations(sites)
    rows = np.flatnonzero(is_simple)
    is_resolved, targets = chains.resolve_addresses(trace, additions[rows], registers[rows], addresses[rows])
    rows = rows[is_resolved]
    trace.literal_targets.update(zip(sites[rows].tolist(), targets, strict=True))
    indexes, *operands = (np.delete(column, rows).tolist() for column in (loads, sites, values, registers))
    trace.literal_loads.update(zip(indexes, zip(*operands, strict=True), strict=True))
    return np.append(loads[rows], additions[rows])


def _read_pc[T: (int, Array)](address: T, word: T) -> T:
    """Return the value of the pc in the instruction `word` at `address`."""
    pc: T = address + 8 - word // THUMB * 4
    return pc


def _decode_literal_loads(code: DecodedCode, indexes: Array) -> tuple[Array, Array]:
    """Return the address that each `ldr` from the pc reads, and the register that it loads."""
    words = code.words[indexes]
    offsets, is_added, registers = np.select(
        [words < THUMB, code.sizes[indexes] == 4],
        [
            (words & 0xFFF, words >> 23 & 1, words >> 12 & 15),
            (words >> 16 & 0xFFF, words >> 7 & 1, words >> 28 & 15),
        ],
        np.array([(words & 0xFF) * 4, np.ones_like(words), words >> 8 & 7]),
    )
    return (_read_pc(code.addresses[indexes], words) & ~3) + np.where(is_added, offsets, -offsets), registers


def trace_function(trace: AddressTrace, function: Symbol, matches: Sequence[tuple[int, int]]) -> None:
    """`matches` has the index and kind of each instruction that matches START_PATTERNS."""
    starts: list[list[int]] = [[], [], [], [], [], []]  # by kind
    for index, kind in matches:
        starts[kind].append(index)
    trace.got_loads.clear()
    non_address_loads = [index for index in starts[_LITERAL] if not _trace_literal(trace, function, index)]
    for index in starts[_LOW_HALF] if starts[_HIGH_HALF] else ():
        _trace_halfwords(trace, index)
    if non_address_loads:
        tls_base = _find_tls_base(trace, bool(starts[_THREAD_POINTER]))
        for index in non_address_loads:
            _trace_offset(trace, index, tls_base)
    for index in starts[_ADD_PC]:
        if (
            index not in trace.resolved_addresses
            and decode_effect(trace.control_flow.words[index]).kind is EffectKind.ADD_PC
        ):
            trace.instruction_targets[index] = UNKNOWN, ""


def _find_tls_base(trace: AddressTrace, reads_thread_pointer: bool) -> int | None:
    """Return the address to which the current function adds thread-local offsets, if any."""
    callees = trace.control_flow.list_callees() if trace.image.tls_size else set()
    if TLS_LOOKUP_FUNCTION in callees:
        return TLS_BASE
    return trace.image.thread_pointer if reads_thread_pointer or "__aeabi_read_tp" in callees else None


def _trace_literal(trace: AddressTrace, function: Symbol, index: int) -> bool:
    """Trace the literal load at `index`. Return False if its value is not an address."""
    site, value, register = trace.literal_loads[index]
    if not function.address <= site < function.end:
        trace.instruction_targets[index] = UNKNOWN, ""
        return True
    target: Target | None
    if site + value == trace.program.got_address:  # start-up code locates the GOT this way
        target = trace.trace_address(index, register, site + value)
    else:
        target = _trace_value(trace, index, register, value, site in trace.program.relocations)
    if target and (site not in trace.literal_targets or target != PARTIAL_ADDRESS):
        trace.literal_targets[site] = target
    return target is not None


def _trace_value(
    trace: AddressTrace, origin: int, register: int, value: int, is_relocated: bool
) -> Target | None:
    """Return the target of `value`. If `is_relocated`, the relocation supplies the target."""
    control_flow = trace.control_flow
    for index, effect, _ in control_flow.iter_copy_uses(origin, register):
        if effect.kind in _PC_RELATIVE_KINDS and index not in trace.resolved_addresses:
            pc = _read_pc(control_flow.addresses[index], control_flow.words[index])
            address = trace.resolved_addresses[index] = pc + value & ALL_BITS
            if is_relocated:
                break
            if effect.kind is EffectKind.LOAD_PC:
                return address, 4
            return trace.trace_address(index, effect.result, address)
    if is_relocated:
        return PARTIAL_ADDRESS
    return trace.trace_address(origin, register, value) if trace.program.is_address(value) else None


def _trace_halfwords(trace: AddressTrace, origin: int) -> None:
    low = decode_effect(trace.control_flow.words[origin])
    for index, high in trace.control_flow.iter_uses(origin, low.result):
        if high.kind is not EffectKind.INSERT:
            continue
        value = low.offset | high.offset
        if target := _trace_value(trace, index, high.result, value, trace.is_relocated(index)):
            trace.instruction_targets[origin] = PARTIAL_ADDRESS, low.form
            trace.instruction_targets[index] = target, high.form


def _trace_offset(trace: AddressTrace, index: int, tls_base: int | None) -> None:
    site, value, register = trace.literal_loads[index]
    image, got_address = trace.image, trace.program.got_address
    value -= value >> 31 << 32  # gold puts slots before the table's address
    section = (
        image.find_section_at(got_address + value)
        if got_address and trace.got_loads and value % 4 == 0
        else None
    )
    is_variable = tls_base is not None and 0 <= tls_base + value - TLS_BASE < image.tls_size
    if got_address and section and section.name.startswith(".got"):
        uses = (use for use, _ in trace.control_flow.iter_uses(index, register))
        if not is_variable or not trace.got_loads.isdisjoint(uses):
            trace.literal_targets[site] = got_address + value, 4
            return
    if tls_base and is_variable:
        trace.literal_targets[site] = trace.trace_address(index, register, tls_base + value)
