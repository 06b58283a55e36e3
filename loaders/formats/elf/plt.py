"""Decode PLT stubs, through which code calls functions of other libraries."""

import re
import struct

from perfdive.loaders.formats.elf.image import AARCH64, X86_64, Array, Image

_X86_JUMP = re.compile(rb"(?:\xf3\x0f\x1e\xfa)?(?:\x41\xbb....)?\xf2?\xff\x25(....)", re.DOTALL)
_A64_LANDING_PAD = b"\x5f\x24\x03\xd5"  # bti c
_THUMB_TO_ARM = b"\x78\x47"  # bx pc


def find_got_slot(image: Image, address: int) -> int | None:
    """Return the GOT slot that the PLT stub at `address` jumps through, or None if there is no stub."""
    section = image.find_section_at(address)
    if not section or not section.name.startswith((".plt", ".iplt")):
        return None
    stub = image.read_bytes(address, 24).ljust(24, b"\0")
    if image.machine == X86_64:
        jump = _X86_JUMP.match(stub)
        return address + jump.end() + int.from_bytes(jump[1], "little", signed=True) if jump else None
    prefix_size = 4 if stub.startswith(_A64_LANDING_PAD if image.machine == AARCH64 else _THUMB_TO_ARM) else 0
    words = struct.unpack_from("<4I", stub, prefix_size)
    decode_stub = _decode_aarch64_stub if image.machine == AARCH64 else _decode_arm_stub
    return decode_stub(address + prefix_size, words)


def decode_adrp[T: (int, Array)](word: T, address: T) -> T:
    """Return the result of the AArch64 adrp or adr instruction `word` at `address`."""
    distance = (((word >> 5 & 0x7FFFF) << 2 | word >> 29 & 3) ^ 1 << 20) - (1 << 20)
    shift = (word >> 31 & 1) * 12
    return (address >> shift) + distance << shift


def _decode_aarch64_stub(address: int, words: tuple[int, ...]) -> int | None:
    page, load = words[:2]
    if page & 0x1F00001F != 0x10000010 or load & 0xFFC003FF != 0xF9400211:  # adrp x16; ldr x17, [x16]
        return None
    return decode_adrp(page, address) + (load >> 10 & 0xFFF) * 8


def _decode_arm_stub(address: int, words: tuple[int, ...]) -> int | None:
    slot = address + 8
    for word in words:
        if word & 0xFFFFF000 == 0xE5BCF000:  # ldr pc, [ip, #n]!
            return slot + (word & 0xFFF) & 0xFFFFFFFF
        if word & 0xFFFCF000 != 0xE28CC000:  # add ip, pc or ip, #n
            break
        slot += (word & 0xFF) * 0x1_0000_0001 >> (word >> 7 & 30) & 0xFFFFFFFF
    return None
