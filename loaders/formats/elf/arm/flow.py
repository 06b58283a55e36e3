"""Decode instruction boundaries and branch targets from the bits of a batch."""

from functools import cached_property

import numpy as np

from perfdive.immutable import identity_class
from perfdive.loaders.formats.elf.disassembler import A32, A64, THUMB
from perfdive.loaders.formats.elf.image import AARCH64, Array
from perfdive.loaders.formats.elf.references import Batch, Program

NEXT, CALL, JUMP, BRANCH = range(4)
ALWAYS = 14  # a condition code
PC = 15  # a register number
NOPS = (0xE320F000, 0xE1A00000, THUMB | 0xBF00, THUMB | 0x46C0, THUMB | 0x8000F3AF, A64 | 0xD503201F)


@identity_class
class DecodedCode:
    """Arrays with one entry for each instruction, and the addresses of embedded data."""

    addresses: Array
    words: Array
    data: Array

    @cached_property
    def _words_by_set(self) -> dict[int, tuple[Array, Array]]:
        """The indexes and 32-bit words of the instructions of each instruction set."""
        indexes = {key: np.flatnonzero(self.words & (THUMB | A64) == key) for key in (A32, THUMB, A64)}
        return {key: (rows, self.words[rows].astype(np.uint32)) for key, rows in indexes.items()}

    def find_matches(self, instruction_set: int, mask: int, bits: int) -> Array:
        """Return the indexes of the instructions whose word has `bits` under `mask`."""
        indexes, words = self._words_by_set[instruction_set]
        return indexes.compress(words & mask == bits)

    @cached_property
    def sizes(self) -> Array:
        return np.where((self.words & THUMB != 0) & (self.words & 0xFFFF < 0xE800), 2, 4)

    @cached_property
    def conditions(self) -> Array:
        """Each instruction's condition code: from its encoding in Arm, from its IT block in Thumb."""
        codes = np.where(self.words < THUMB, np.minimum(self.words >> 28, ALWAYS), ALWAYS)
        blocks = self.find_matches(THUMB, 0xFF00, 0xBF00)
        for step in range(4):
            blocks = blocks[(self.words[blocks] << step & 15 != 0) & (blocks + step + 1 < len(codes))]
            codes[blocks + step + 1] = self.words[blocks] >> 4 & 14 | self.words[blocks] >> 4 - step & 1
        return codes

    @cached_property
    def branches(self) -> tuple[Array, Array, Array]:
        """Each instruction's flow type and, for a direct branch, its target and the mask of that field."""
        flow, targets, masks = (np.zeros(len(self.words), np.int64) for _ in range(3))
        for instruction_set, mask, bits, flow_type, field, distance in _BRANCHES:
            rows = self.find_matches(instruction_set, mask, bits)
            flow[rows], masks[rows] = flow_type, field
            targets[rows] = self.addresses[rows] + distance(self.words[rows])
        targets[self.find_matches(THUMB, 0xD000F800, 0xC000F000)] &= ~3  # blx switches to Arm code
        # The last two condition codes of a Thumb branch encode other instructions.
        flow[self.find_matches(THUMB, 0xFE00, 0xDE00)] = NEXT
        flow[self.find_matches(THUMB, 0xD000FB80, 0x8000F380)] = NEXT
        flow[(flow == JUMP) & (self.conditions != ALWAYS)] = BRANCH
        return flow, targets, masks


def extract_signed(words: Array, position: int, bits: int) -> Array:
    sign = 1 << bits - 1
    return (words >> position & 2 * sign - 1 ^ sign) - sign


def _decode_thumb_far_offset(words: Array) -> Array:
    sign = words >> 10 & 1
    high = sign << 23 | (words >> 29 & 1 ^ sign ^ 1) << 22 | (words >> 27 & 1 ^ sign ^ 1) << 21
    distance: Array = extract_signed(high | (words & 0x3FF) << 11 | words >> 16 & 0x7FF, 0, 24) * 2 + 4
    return distance


def _decode_thumb_conditional_offset(words: Array) -> Array:
    high = (words >> 10 & 1) << 19 | (words >> 27 & 1) << 18 | (words >> 29 & 1) << 17
    distance: Array = extract_signed(high | (words & 0x3F) << 11 | words >> 16 & 0x7FF, 0, 20) * 2 + 4
    return distance


def _decode_arm_exchange_offset(words: Array) -> Array:
    distance: Array = extract_signed(words, 0, 24) * 4 + 8 + (words >> 23 & 2)
    return distance


_BRANCHES = (
    (A64, 0xFC000000, 0x14000000, JUMP, 0x03FFFFFF, lambda words: extract_signed(words, 0, 26) * 4),
    (A64, 0xFC000000, 0x94000000, CALL, 0x03FFFFFF, lambda words: extract_signed(words, 0, 26) * 4),
    (A64, 0xFF000000, 0x54000000, BRANCH, 0x00FFFFE0, lambda words: extract_signed(words, 5, 19) * 4),
    (A64, 0x7E000000, 0x34000000, BRANCH, 0x00FFFFE0, lambda words: extract_signed(words, 5, 19) * 4),
    (A64, 0x7E000000, 0x36000000, BRANCH, 0x0007FFE0, lambda words: extract_signed(words, 5, 14) * 4),
    (A32, 0x0F000000, 0x0A000000, JUMP, 0x00FFFFFF, lambda words: extract_signed(words, 0, 24) * 4 + 8),
    (A32, 0x0F000000, 0x0B000000, CALL, 0x00FFFFFF, lambda words: extract_signed(words, 0, 24) * 4 + 8),
    (A32, 0xFE000000, 0xFA000000, CALL, 0x01FFFFFF, _decode_arm_exchange_offset),
    (THUMB, 0xF000, 0xD000, BRANCH, 0x00FF, lambda words: extract_signed(words, 0, 8) * 2 + 4),
    (THUMB, 0xF800, 0xE000, JUMP, 0x07FF, lambda words: extract_signed(words, 0, 11) * 2 + 4),
    (THUMB, 0xF500, 0xB100, BRANCH, 0x02F8, lambda words: (words >> 3 & 64 | words >> 2 & 62) + 4),
    (THUMB, 0xD000F800, 0x8000F000, BRANCH, 0x2FFF043F, _decode_thumb_conditional_offset),
    (THUMB, 0xD000F800, 0x9000F000, JUMP, 0x2FFF07FF, _decode_thumb_far_offset),
    (THUMB, 0xD000F800, 0xD000F000, CALL, 0x2FFF07FF, _decode_thumb_far_offset),
    (THUMB, 0xD001F800, 0xC000F000, CALL, 0x2FFE07FF, _decode_thumb_far_offset),
)


def get_instruction_size(word: int) -> int:
    return 2 if word & THUMB and word & 0xFFFF < 0xE800 else 4


def read_code(program: Program, batch: Batch) -> DecodedCode:
    addresses = np.arange(batch.address, batch.address + len(batch.data), 2)

    def fill_ranges(starts: Array, values: Array) -> Array:
        """Return the value of the range that contains each address. values[0] precedes the first range."""
        bounds = ((starts - batch.address + 1) // 2).clip(0, len(addresses))
        return values.repeat(np.diff(bounds, prepend=0, append=len(addresses)))

    function_bounds = np.column_stack([batch.starts, batch.ends]).ravel()
    is_in_function = fill_ranges(function_bounds, np.arange(len(function_bounds) + 1) % 2 == 1)
    range_starts, range_types = program.symbols.mapping_symbols
    if len(range_starts):
        first, last = np.searchsorted(range_starts, (batch.address, batch.address + len(batch.data)), "right")
        range_starts, range_types = range_starts[first:last], range_types[np.arange(first - 1, last)]
    else:
        range_starts = batch.starts[1:]
        range_types = np.array(["t" if function.is_thumb else "a" for function in batch.functions])
    is_thumb, is_data = (is_in_function & fill_ranges(range_starts, range_types == kind) for kind in "td")
    words = batch.words[: len(batch.data) : 2]
    is_start = is_in_function & ~is_thumb & ~is_data & (addresses & 3 == 0)
    if program.image.machine == AARCH64:
        return DecodedCode(addresses[is_start], words[is_start] | np.int64(A64), addresses[is_data])

    # In a sequence of halfwords with a 32-bit prefix, every second one starts an instruction.
    is_wide = is_thumb & (words & 0xFFFF >= 0xE800)
    positions = np.arange(1, len(is_wide) + 1, dtype=np.int32)
    is_wide &= positions - np.maximum.accumulate(positions * ~is_wide) & 1 == 1
    rows = np.flatnonzero(is_start | is_thumb & ~np.append(False, is_wide[:-1]))
    words = np.where(is_thumb & ~is_wide, words & 0xFFFF, words)[rows] | is_thumb[rows] * THUMB
    return DecodedCode(addresses[rows], words, addresses[is_data])
