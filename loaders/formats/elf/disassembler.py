"""Capstone's disassemblers, which a key may need while a background thread is hashing."""

import threading
from functools import cache

import capstone

# Instruction sets. The first three are added to an instruction's bits.
A32, THUMB, A64, X86_INTEL, X86_ATT = 0, 1 << 32, 1 << 33, 1, 2
_MODES = {
    A32: (capstone.CS_ARCH_ARM, capstone.CS_MODE_ARM),
    THUMB: (capstone.CS_ARCH_ARM, capstone.CS_MODE_THUMB),
    A64: (capstone.CS_ARCH_ARM64, capstone.CS_MODE_ARM),
} | dict.fromkeys((X86_INTEL, X86_ATT), (capstone.CS_ARCH_X86, capstone.CS_MODE_64))

_lock = threading.Lock()


def disassemble_code(instruction_set: int, code: bytes, count: int = 0) -> list[tuple[int, int, str, str]]:
    """Return the address, size, mnemonic and operands of the first `count` instructions, or of all for 0."""
    if instruction_set == THUMB and code[1:2] == b"\xbf":  # a disassembler retains the state of an IT block
        return list(_create_disassembler(THUMB).disasm_lite(code, 0, count))
    with _lock:
        return list(_get_disassembler(instruction_set).disasm_lite(code, 0, count))


def _create_disassembler(instruction_set: int) -> capstone.Cs:
    disassembler = capstone.Cs(*_MODES[instruction_set])
    if instruction_set == X86_ATT:
        disassembler.syntax = capstone.CS_OPT_SYNTAX_ATT
    return disassembler


_get_disassembler = cache(_create_disassembler)
