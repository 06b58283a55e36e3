"""Decode the boundaries and fields of x86-64 instructions.

Lookup tables decode a whole batch several times faster than Capstone, and cover vector extensions
that it does not support.
"""

from typing import NamedTuple

import numpy as np

from perfdive.loaders.formats.elf.image import Array
from perfdive.loaders.formats.elf.references import Batch


def build_opcode_table(text: str) -> Array:
    """A table that is true for these hex opcodes and ranges. 1xx is 0F xx, 2xx 0F 38 xx, 3xx 0F 3A xx."""
    table = np.zeros(0x800, bool)
    for item in text.split():
        first, _, last = item.partition("-")
        table[int(first, 16) : int(last or first, 16) + 1] = True
    return table


_HAS_MODRM = build_opcode_table(
    "0-3 8-b 10-13 18-1b 20-23 28-2b 30-33 38-3b 63 69 6b 80-8f c0 c1 c6 c7 d0-d3 d8-df f6 f7 fe ff 100-103 "
    "10d 10f-12f 140-176 178-17f 190-19f 1a3-1a5 1ab-1c7 1d0-3ff 500-6ff"
)
# These have 2 bytes after a 66 prefix.
_WORD_IMMEDIATE = build_opcode_table("5 d 15 1d 25 2d 35 3d 68 69 81 a9 b8-bf c7 f7")
_NEAR_BRANCH, _SHORT_BRANCH = build_opcode_table("e8 e9 180-18f"), build_opcode_table("70-7f e0-e3 eb")
BRANCH = _NEAR_BRANCH | _SHORT_BRANCH
_BYTE_IMMEDIATE = _SHORT_BRANCH | build_opcode_table(
    "4 c 14 1c 24 2c 34 3c 6a 6b 80 83 a8 b0-b7 c0 c1 c6 cd e4-e7 f6 "
    "10f 170-173 1a4 1ac 1ba 1c2 1c4-1c6 300-3ff"
)
_IMMEDIATE_SIZE = (
    _BYTE_IMMEDIATE
    + 2 * build_opcode_table("c2 ca")
    + 3 * build_opcode_table("c8")
    + 4 * (_WORD_IMMEDIATE | _NEAR_BRANCH)
    + 8 * build_opcode_table("a0-a3")
)
_INVALID = build_opcode_table("6 7 e 16 17 1e 1f 27 2f 37 3f 60 61 82 9a ce d4-d6 ea 400-4ff 700-7ff")

# An opcode is described by one byte: these flags, and the size of its immediate in the low four bits.
_MODRM, _UNARY, _MAY_NARROW, _MAY_WIDEN = 0x10, 0x20, 0x40, 0x80
_OPCODE_FLAGS = (
    _IMMEDIATE_SIZE
    + _MODRM * _HAS_MODRM
    + _UNARY * build_opcode_table("f6 f7")  # only `test` has an immediate
    + _MAY_NARROW * _WORD_IMMEDIATE
    + _MAY_WIDEN * build_opcode_table("b8-bf")
).astype(np.uint8)

REX_B, REX_X, REX_R, WIDE, _PREFIX, _NARROW, FS, _ESCAPE = (1 << bit for bit in range(8))
_PREFIXES = build_opcode_table("26 2e 36 3e 40-4f 64-67 f0 f2 f3")[:256] * np.uint8(_PREFIX)
_PREFIXES[0x40:0x50] |= np.arange(16, dtype=np.uint8)
_PREFIXES[0x66] |= _NARROW
_PREFIXES[0x64] |= FS
_PREFIXES[[0x0F, 0x62, 0xC4, 0xC5]] = _ESCAPE
_STRIDE = 8  # a power of two


def _build_escape_tables() -> tuple[Array, Array]:
    """Return the size of an escape sequence and the opcode map that it selects, by its first two bytes."""
    second, first = np.divmod(np.arange(0x10000), 0x100)
    forms = [first == 0x62, first == 0xC4, first == 0xC5, second == 0x38, second == 0x3A]
    maps = np.select(forms, [second & 7, np.minimum(second & 31, 7), 1, 2, 3], 1)
    return np.select(forms, [4, 3, 2, 2, 2], 1).astype(np.uint8), maps << 8


_ESCAPE_SIZES, _ESCAPE_MAPS = _build_escape_tables()


class InstructionLayout(NamedTuple):
    """Arrays with one entry for each instruction. Offsets are relative to the batch."""

    start: Array
    prefixes: Array
    opcode: Array
    modrm: Array  # 0xC0, a register, where there is none
    sib: Array  # the byte after the ModRM, even if it is no SIB
    displacement: Array  # size in bytes
    immediate: Array  # size in bytes
    end: Array

    def select_rows(self, rows: Array) -> InstructionLayout:
        return InstructionLayout(*(column.take(rows) for column in self))


def decode_batch(batch: Batch) -> tuple[InstructionLayout, Array]:
    """Return the instruction layout of `batch`, and the addresses at which decoding failed.

    An instruction is decoded at every offset, and those that a function's start leads to are kept.
    The arrays of all offsets hold bytes and are combined by arithmetic, which NumPy runs with SIMD.
    """
    classes = _translate_bytes(batch.bytes, _PREFIXES)
    opcode, modrm, sib, displacement, immediate, body = _decode_bodies(batch, classes >= _ESCAPE)
    prefix_count, prefixes, body = _skip_prefixes(classes[: len(body)] & ~np.uint8(_ESCAPE), body)
    is_narrow = (body & _MAY_NARROW != 0) & (prefixes & (_NARROW | WIDE) == _NARROW)
    is_wide = (body >= _MAY_WIDEN) & (prefixes & WIDE != 0)
    size_change = _to_bytes(is_wide) * 4 - _to_bytes(is_narrow) * 2  # modulo 256
    sizes = (prefix_count + (body & 0x3F) + size_change)[: len(batch.data)]

    starts, ends = batch.starts - batch.address, batch.ends - batch.address
    start = _find_instruction_starts(sizes, starts, ends)
    offset = start + prefix_count.take(start)
    layout = InstructionLayout(
        start,
        prefixes.take(start),
        opcode.take(offset),
        modrm.take(offset),
        sib.take(offset),
        displacement.take(offset),
        immediate.take(offset) + size_change.take(start),
        start + sizes.take(start),
    )
    last_ends = layout.end[np.searchsorted(start, ends) - 1]
    invalid = start[_INVALID.take(layout.opcode)]
    return layout, np.append(invalid, starts[last_ends > ends]) + batch.address


def _to_bytes(mask: Array) -> Array:
    return mask.view(np.uint8)


def _translate_bytes(code: Array, table: Array) -> Array:
    """Return `table[code]`, without converting each byte to a 64-bit index."""
    return np.frombuffer(bytearray(code).translate(table[:256].tobytes()), np.uint8)


def _decode_bodies(batch: Batch, is_escape: Array) -> tuple[Array, Array, Array, Array, Array, Array]:
    """Decode an instruction without prefixes at each offset.

    Return its opcode, ModRM, SIB, the sizes of its displacement and immediate, and its total size with the
    flags _MAY_NARROW and _MAY_WIDEN.
    """
    code, count = batch.bytes, len(batch.bytes) - 8
    opcode, modrm, sib = (
        code[:count].astype(np.uint16),
        code[1 : count + 1].copy(),
        code[2 : count + 2].copy(),
    )
    flags, size = _translate_bytes(code[:count], _OPCODE_FLAGS), np.ones(count, np.uint8)
    rows = np.flatnonzero(is_escape[:count])
    escapes = batch.words[rows] & 0xFFFF
    escape_sizes = _ESCAPE_SIZES.take(escapes)
    words = batch.words[rows + escape_sizes]
    escaped_opcodes = _ESCAPE_MAPS.take(escapes) | words & 0xFF
    opcode[rows], modrm[rows], sib[rows] = escaped_opcodes, words >> 8, words >> 16
    flags[rows], size[rows] = _OPCODE_FLAGS.take(escaped_opcodes), escape_sizes + 1

    has_modrm = flags & _MODRM != 0
    modrm = modrm * _to_bytes(has_modrm) + _to_bytes(~has_modrm) * 0xC0
    mode, has_sib = modrm & 0xC0, (modrm & 7 == 4) & (modrm < 0xC0)
    has_no_base = (modrm & 0xC7 == 5) | ((modrm & 0xC7 == 4) & (sib & 7 == 5))
    displacement = _to_bytes((mode == 0x80) | has_no_base) * 4 + _to_bytes(mode == 0x40)
    flags *= _to_bytes((flags & _UNARY == 0) | (modrm & 0x30 == 0))
    immediate = flags & 15
    size += displacement + immediate + _to_bytes(has_modrm) + _to_bytes(has_sib)
    return opcode, modrm, sib, displacement, immediate, size | flags & (_MAY_NARROW | _MAY_WIDEN)


def _skip_prefixes(prefixes: Array, bodies: Array) -> tuple[Array, Array, Array]:
    """Return, for each offset, the count and flags of the prefixes from there, and the body after them.

    Each step doubles the number of bytes that were examined, up to 16.
    """
    is_unfinished = _to_bytes(prefixes != 0)
    counts, bodies = is_unfinished.copy(), bodies * (1 - is_unfinished)
    for step in (1, 2, 4, 8):
        mask = is_unfinished[:-step]
        counts[:-step] += mask * counts[step:]
        prefixes[:-step] |= mask * prefixes[step:]
        bodies[:-step] |= mask * bodies[step:]
        is_unfinished[:-step] = mask & is_unfinished[step:]
    return counts, prefixes, bodies


def _find_instruction_starts(sizes: Array, starts: Array, ends: Array) -> Array:
    """Return the offsets that instructions of `sizes` lead to from each of `starts`, up to its end in `ends`.

    The Python loop visits only every `_STRIDE`th instruction, and array lookups fill in the others.
    """
    successors = np.arange(len(sizes) + 1)
    successors[:-1] += sizes
    strides = successors
    for _ in range(_STRIDE.bit_length() - 1):
        strides = strides.take(strides, mode="clip")
    next_offsets, offsets = strides.data, []
    for offset, end in zip(starts.tolist(), ends.tolist(), strict=True):
        while offset < end:
            offsets.append(offset)
            offset = next_offsets[offset]
    steps = [np.array(offsets, np.intp)]
    limits = np.repeat(ends, np.diff(np.searchsorted(steps[0], ends), prepend=0))
    for _ in range(_STRIDE - 1):
        steps.append(successors.take(steps[-1], mode="clip"))
    visited = np.stack(steps, axis=1)
    instructions: Array = visited[visited < limits[:, None]]
    return instructions
