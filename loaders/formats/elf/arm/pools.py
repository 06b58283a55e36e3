"""Normalize the padding before an Arm literal pool, which depends on the function's address.

A pool is aligned more strictly than its function, so a moved function gains or loses a nop.
"""

import numpy as np

from perfdive.loaders.formats.elf.arm.flow import NOPS, read_code
from perfdive.loaders.formats.elf.disassembler import A32, THUMB
from perfdive.loaders.formats.elf.image import Array
from perfdive.loaders.formats.elf.references import Batch, Program

# PC-relative instructions: instruction set, mask, bits, and the offset's position, mask and unit.
_PC_RELATIVE_PATTERNS = (
    (A32, 0x0FFF0000, 0x059F0000, 0, 0xFFF, 1),  # ldr
    (A32, 0x0FBF0E00, 0x0D9F0A00, 0, 0xFF, 4),  # vldr
    (A32, 0x0FFF0F00, 0x028F0000, 0, 0xFF, 1),  # adr
    (THUMB, 0xF800, 0x4800, 0, 0xFF, 4),  # ldr
    (THUMB, 0xF800, 0xA000, 0, 0xFF, 4),  # adr
    (THUMB, 0xFFFF, 0xF8DF, 16, 0xFFF, 1),  # ldr.w
    (THUMB, 0x0E00FFBF, 0x0A00ED9F, 16, 0xFF, 4),  # vldr
)


def remove_pool_padding(program: Program, batch: Batch, code: Array) -> dict[int, int]:
    """Remove the nops before each function's last pool, and make offsets relative to the pool's start.

    Modifies `code` in place, and returns the new end of each shortened function.
    """
    decoded = read_code(program, batch)
    function_indexes = batch.find_function_indexes(decoded.addresses)
    ends = decoded.addresses + decoded.sizes
    is_effective = ~np.isin(decoded.words, NOPS)
    pools, paddings = batch.starts.copy(), batch.starts.copy()
    np.maximum.at(pools, function_indexes, ends)
    np.maximum.at(paddings, function_indexes[is_effective], ends[is_effective])
    for instruction_set, mask, bits, position, field, unit in _PC_RELATIVE_PATTERNS:
        rows = decoded.find_matches(instruction_set, mask, bits)
        offsets = (decoded.words[rows] >> position & field) * unit
        pool_offsets = (
            (decoded.addresses[rows] + (4 if instruction_set else 8) & ~3)
            + offsets
            - pools[function_indexes[rows]]
        )
        sites = decoded.addresses[rows][pool_offsets >= 0] - batch.address
        values = (pool_offsets[pool_offsets >= 0] // unit & field) << position
        for byte in range(4):  # the words at adjacent sites overlap
            changes = (code[sites + byte] ^ values >> 8 * byte) & field << position >> 8 * byte
            code[sites + byte] ^= changes.astype(np.uint8)
    new_ends = {}
    for function_index in np.flatnonzero((paddings < pools) & (pools < batch.ends)).tolist():
        padding, pool, end = (
            int(addresses[function_index]) - batch.address for addresses in (paddings, pools, batch.ends)
        )
        code[padding : padding + end - pool] = code[pool:end]
        new_ends[batch.functions[function_index].address] = padding + end - pool
    return new_ends
