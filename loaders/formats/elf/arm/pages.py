"""Trace AArch64 addresses: a page, to which later instructions add the low twelve bits."""

from collections.abc import Sequence
from itertools import repeat

import numpy as np

from perfdive.loaders.formats.elf.arm import chains
from perfdive.loaders.formats.elf.arm.effects import PLACEHOLDER, EffectKind, decode_effect
from perfdive.loaders.formats.elf.arm.flow import DecodedCode
from perfdive.loaders.formats.elf.arm.tracing import PARTIAL_ADDRESS, UNKNOWN, AddressTrace
from perfdive.loaders.formats.elf.disassembler import A64
from perfdive.loaders.formats.elf.image import Array
from perfdive.loaders.formats.elf.plt import decode_adrp
from perfdive.loaders.formats.elf.references import ADDRESS_TAKEN, Batch
from perfdive.loaders.formats.elf.symbols import Symbol

_PAGE, _THREAD_POINTER, _THREAD_OFFSET = 1, 2, 3
START_PATTERNS = (
    (A64, 0x1F000000, 0x10000000, _PAGE),  # adrp and adr
    (A64, 0xFFFFFFE0, 0xD53BD040, _THREAD_POINTER),  # mrs tpidr_el0
    (A64, 0xFFFFFFE0, 0xD2A00000, _THREAD_OFFSET),  # movz #0, lsl #16, which only a linker writes
)
_OFFSET_KINDS = (EffectKind.ACCESS, EffectKind.ADD)
_CALLEE_SAVED = range(19, 29)
_PAGE_FORMS = [f"adrp x{register}, {PLACEHOLDER}" for register in range(32)]

# Maps an instruction without its destination register to the page that it completes.
type _Completions = dict[int, int]


def resolve_chains(trace: AddressTrace, batch: Batch, code: DecodedCode, kinds: Array) -> Array:
    """Resolve the pages of adrp that are used once. Return the indexes that need no trace.

    `kinds` has each instruction's kind in START_PATTERNS.
    """
    origins = np.flatnonzero(kinds == _PAGE)
    words = code.words[origins]
    # A page in a callee-saved register may have further uses, in exception handlers.
    is_simple = (words >> 31 & 1 == 1) & ~np.isin(words & 31, _CALLEE_SAVED)
    origins = origins[is_simple & ~trace.match_relocations(code.addresses[origins])]
    registers = code.words[origins] & 31
    uses = chains.find_last_uses(trace, origins, registers)
    addresses = decode_adrp(code.words[origins], code.addresses[origins]) + uses["offset"]
    loads, additions = (np.flatnonzero(uses["kind"] == kind) for kind in (chains.ACCESS, chains.ADD))
    chains.record_accesses(trace, uses[loads], addresses[loads])
    is_resolved, targets = chains.resolve_addresses(
        trace, uses["index"][additions], registers[additions], addresses[additions]
    )
    additions = additions[is_resolved]
    chains.record_targets(trace, uses["index"][additions], targets, uses["form"][additions])
    rows = np.append(loads, additions)
    forms = map(_PAGE_FORMS.__getitem__, registers[rows].tolist())
    chains.record_targets(trace, origins[rows], repeat(PARTIAL_ADDRESS), forms)
    return origins[rows]


def trace_function(trace: AddressTrace, function: Symbol, starts: Sequence[tuple[int, int]]) -> None:
    completions: _Completions = {}
    for index, kind in starts:
        if kind == _PAGE and not trace.is_relocated(index):
            _trace_page(trace, function, index, completions)
        elif kind == _THREAD_POINTER:
            _trace_thread_pointer(trace, index)
        elif kind == _THREAD_OFFSET:
            _trace_tls_offset(trace, index)
    # Exception handlers are not reachable by branches. Assume that the same low bits added to the
    # same register complete the same address as elsewhere in the function.
    indexes = trace.control_flow.indexes if completions else range(0)
    for index, word in enumerate(trace.control_flow.words[indexes.start : indexes.stop], indexes.start):
        if word >> 5 in completions and index not in trace.resolved_addresses:
            trace.resolve_offset(index, decode_effect(word), completions[word >> 5])


def _trace_page(trace: AddressTrace, function: Symbol, index: int, completions: _Completions) -> None:
    word, address = trace.control_flow.words[index], trace.control_flow.addresses[index]
    value, register = decode_adrp(word, address), word & 31
    # To avoid a Cortex-A53 erratum, the linker turns an adrp at the end of a page into an adr.
    if word >> 31 & 1 or (value % 4096 == 0 and address % 4096 >= 0xFF8):
        is_resolved = _trace_page_offsets(trace, index, register, value, completions)
        trace.instruction_targets[index] = PARTIAL_ADDRESS if is_resolved else UNKNOWN, _PAGE_FORMS[register]
    elif not function.address <= value < function.end:
        trace.instruction_targets[index] = (
            trace.trace_address(index, register, value),
            f"adr x{register}, {PLACEHOLDER}",
        )


def _trace_page_offsets(
    trace: AddressTrace, origin: int, register: int, page: int, completions: _Completions
) -> bool:
    """Record the instructions that add low bits to `page`. Return False if a use is unresolved."""
    is_resolved = False
    for index, effect, current_register in trace.control_flow.iter_copy_uses(origin, register):
        if effect.base == current_register and effect.kind in _OFFSET_KINDS:
            if not trace.resolve_offset(index, effect, page):
                return False
            is_resolved = True
            if current_register in _CALLEE_SAVED and effect.offset:
                completions[trace.control_flow.words[index] >> 5] = page
        elif effect.kind is not EffectKind.CALL:
            return False
    return is_resolved


def _trace_thread_pointer(trace: AddressTrace, origin: int) -> None:
    """A variable's offset is added in two steps, the first of them shifted."""
    words = trace.control_flow.words
    for index, effect, _ in trace.control_flow.iter_copy_uses(origin, words[origin] & 31):
        if (
            words[index] & 0xFFC00000 == 0x91400000
            and effect.kind is EffectKind.ADD
            and not trace.is_relocated(index)
        ):
            is_resolved = _trace_page_offsets(
                trace, index, effect.result, trace.image.thread_pointer + effect.offset, {}
            )
            trace.instruction_targets[index] = PARTIAL_ADDRESS if is_resolved else UNKNOWN, effect.form


def _trace_tls_offset(trace: AddressTrace, origin: int) -> None:
    for index, effect in trace.control_flow.iter_uses(origin, trace.control_flow.words[origin] & 31):
        if effect.kind is EffectKind.INSERT:
            trace.instruction_targets[index] = (
                (trace.image.thread_pointer + effect.offset, ADDRESS_TAKEN),
                effect.form,
            )
