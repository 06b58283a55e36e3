"""Select the instructions that may use a register or a stack slot by their bits, since decoding is slow."""

from functools import reduce
from operator import or_

import numpy as np

from perfdive.loaders.formats.elf.arm.flow import PC, DecodedCode
from perfdive.loaders.formats.elf.disassembler import A32, A64, THUMB
from perfdive.loaders.formats.elf.image import Array
from perfdive.loaders.formats.elf.references import ALL_BITS

# Instructions that name their general registers in fixed fields, and are no call, return or indirect jump:
# instruction set, mask, bits, the width of a field, and the position of each. A later row overrides, and
# None allows any register and any control flow.
_REGISTER_FIELDS = (
    (A64, 0x08000000, 0x08000000, 5, (0, 5, 10, 16)),
    (A64, 0x1C000000, 0x10000000, 5, (0, 5)),
    (A64, 0x1F800000, 0x13800000, 5, (0, 5, 16)),  # extr
    (A64, 0x3F000000, 0x08000000, 0, None),  # casp uses pairs of registers
    (A64, 0x1F000000, 0x10000000, 5, (0,)),  # adr and adrp
    (A64, 0x1F800000, 0x12800000, 5, (0,)),  # movz, movn and movk
    (A64, 0x1E000000, 0x0A000000, 5, (0, 5, 16)),  # arithmetic and logic on two registers
    (A64, 0x3F000000, 0x39000000, 5, (0, 5)),  # ldr and str with an unsigned offset
    (A64, 0x3F000000, 0x3D000000, 5, (5,)),  # the same for a vector register
    (A64, 0x3E000000, 0x28000000, 5, (0, 5, 10)),  # ldp and stp
    (A64, 0x3E000000, 0x2C000000, 5, (5,)),  # the same for vector registers
    (A64, 0xFE000000, 0x1E000000, 0, ()),  # floating point
    (A64, 0xFF00FC00, 0x1E000000, 5, (0, 5)),  # conversions to and from integers
    (A64, 0xFF200000, 0x1E000000, 5, (0, 5)),  # conversions to and from fixed point
    (A32, 0x08000000, 0x00000000, 4, (0, 8, 12, 16)),
    (A32, 0x0E000090, 0x00000090, 0, None),  # ldrd and ldrexd use pairs of registers
    (A32, 0x0F900000, 0x01000000, 0, None),  # bx and blx
    (A32, 0x0FF000F0, 0x07F000F0, 0, None),  # udf
    (A32, 0x0800F000, 0x0000F000, 0, None),  # writes the pc
    (A32, 0x080F0000, 0x000F0000, 0, None),  # may write the pc
    (A32, 0x0F000E10, 0x0E000A00, 0, ()),  # floating point
    (A32, 0x0F200E00, 0x0D000A00, 4, (16,)),  # vldr and vstr
    (THUMB, 0x8000, 0x0000, 3, (0, 3)),
    (THUMB, 0xF800, 0x1800, 3, (0, 3, 6)),
    (THUMB, 0xF000, 0x5000, 3, (0, 3, 6)),
    (THUMB, 0xF000, 0x8000, 3, (0, 3)),
    (THUMB, 0xE000, 0x2000, 3, (8,)),
    (THUMB, 0xF800, 0x4800, 3, (8,)),
    (THUMB, 0xF000, 0x9000, 3, (8,)),  # ldr and str on the stack
    (THUMB, 0xF000, 0xA000, 3, (8,)),  # adr and add sp
    (THUMB, 0xFC00, 0x4400, 0, None),  # high registers
    (THUMB, 0xFFF8, 0x4478, 3, (0,)),  # add pc
    (THUMB, 0xFDC0, 0x4400, 3, (0, 3)),  # add and mov of low registers
    (THUMB, 0xFF00, 0xB000, 0, ()),  # adjusts the stack pointer
    (THUMB, 0xFF00, 0xBF00, 0, ()),  # it and nop
    (THUMB, 0xFE00, 0xEA00, 4, (0, 16, 24)),
    (THUMB, 0x8000F800, 0x0000F000, 4, (0, 24)),
    (THUMB, 0xFE00, 0xF800, 4, (0, 16, 28)),
    (THUMB, 0xFF60, 0xE940, 4, (0, 24, 28)),  # ldrd and strd without writeback
    (THUMB, 0xFF1F, 0xF90F, 0, None),  # may update the pc as a base
    (THUMB, 0xF000FE00, 0xF000F800, 0, None),  # loads the pc
    (THUMB, 0xF000FF60, 0xF000E940, 0, None),
    (THUMB, 0x0F00E000, 0x0F00E000, 0, None),  # may write the pc
    (THUMB, 0x0E10EF00, 0x0A00EE00, 0, ()),  # floating point
    (THUMB, 0x0E00FF20, 0x0A00ED00, 4, (0,)),  # vldr and vstr
)

# Loads of general registers from sp or x29: instruction set, mask and bits.
_STACK_LOADS = (
    (A64, 0x0E4003A0, 0x084003A0),
    (A32, 0x0E1F0000, 0x041D0000),  # ldr
    (A32, 0x0E5F00F0, 0x004D00D0),  # ldrd
    (THUMB, 0xF800, 0x9800),  # ldr
    (THUMB, 0xFF7F, 0xF85D),  # ldr.w
    (THUMB, 0xFE5F, 0xE85D),  # ldrd
)


def estimate_registers(code: DecodedCode) -> Array:
    """Return a bit mask of the general registers that each instruction may use."""
    registers = np.full(len(code.words), ALL_BITS)
    for instruction_set, mask, bits, width, positions in _REGISTER_FIELDS:
        rows = code.find_matches(instruction_set, mask, bits)
        words = code.words[rows]
        fields = (1 << (words >> position & (1 << width) - 1) for position in positions or ())
        registers[rows] = ALL_BITS if positions is None else reduce(or_, fields, 1 << PC)
    return registers


def match_stack_loads(code: DecodedCode) -> Array:
    """Return a mask of the instructions that may load a general register from a stack slot."""
    is_load = np.zeros(len(code.words), bool)
    for pattern in _STACK_LOADS:
        is_load[code.find_matches(*pattern)] = True
    return is_load
