"""The effect of one instruction on the general registers, parsed from Capstone's text."""

import re
from dataclasses import dataclass
from enum import Enum, auto
from functools import lru_cache

from perfdive.loaders.formats.elf.arm.flow import PC, get_instruction_size
from perfdive.loaders.formats.elf.disassembler import A32, A64, THUMB, disassemble_code

PLACEHOLDER = "@"  # replaces the offset in an instruction's form

_REGISTER_NUMBERS = {f"{letter}{number}": number for letter in "xwr" for number in range(31)}
_REGISTER_NUMBERS |= {"sb": 9, "sl": 10, "fp": 11, "ip": 12, "lr": 14, "pc": PC}
_WORD = re.compile(r"\w+")
_IMMEDIATE = r"#(-?(?:0x[0-9a-f]+|\d+))"
_ACCESS = re.compile(rf"\[(\w+)(?:, {_IMMEDIATE})?\](!?)$")
_ADDITION_OPERANDS = re.compile(rf"(\w+), (?:(\w+), )?(?:{_IMMEDIATE}(, lsl #12)?|(\w+)(,.*)?)$")
_LAST_IMMEDIATE = re.compile(rf"{_IMMEDIATE}(, lsl #16)?$")
_CONDITION = "(?:eq|ne|hs|lo|mi|pl|vs|vc|hi|ls|ge|lt|gt|le)?"
_ADD = re.compile(rf"(add|sub)[sw]?{_CONDITION}(?:\.w)?$")
_MOVE = re.compile(rf"movs?{_CONDITION}(?:\.w)?$")
_WRITES_NOTHING = re.compile(
    r"st(?!l?x|rex)|c?cm[pn]|tst|teq|[ct]bn?z|tb[bh]|b[rx]|bl[rx]|push|prf|pl[di]|mcr|ret"
)
_WRITES_TWO = re.compile(r"ldn?p|lda?xp|ldrd|ldrexd|[su]m(?:ul|la)l(?!.* x)|vmov\S* \w+, \w+, d")
_WRITES_SECOND = re.compile(r"ld(?:add|clr|set|eor)|swp")
_READS_DESTINATION = re.compile(r"add|sub|and|orr|eor|bic|ls[lr]|asr|mul")
_REGISTER_BYTES = {"b": 1, "h": 2, "s": 4, "w": 4, "x": 8, "d": 8, "q": 16}
# Instructions whose offset is proportional to an unsigned field, and whose effect is otherwise independent
# of it: mask, bits, and the field's position and mask.
_OFFSET_FIELDS = {
    A64: (
        (0x3B000000, 0x39000000, 10, 0xFFF),  # ldr and str
        (0x1F800000, 0x11000000, 10, 0xFFF),  # add, sub and cmp
        (0x3A200000, 0x28000000, 15, 0x3F),  # ldp and stp with a positive offset
        (0x1F000000, 0x10000000, 5, 0x7FFFF),  # adr and adrp, whose effect has no offset
        (0x7FE00000, 0x52800000, 5, 0xFFFF),  # movz
    ),
    A32: ((0xFE000000, 0xE4000000, 0, 0xFFF),),  # ldr and str
    THUMB: (
        (0xE000, 0x6000, 6, 0x1F),  # ldr and str
        (0xF000, 0x9000, 0, 0xFF),  # the same on the stack
        (0xF800, 0x4800, 0, 0xFF),  # ldr from the pc
        (0xE000, 0x2000, 0, 0xFF),  # mov, cmp, add and sub
        (0xFF80, 0xF880, 16, 0xFFF),  # ldr.w and str.w
        (0xFF40, 0xE940, 16, 0xFF),  # ldrd and strd
    ),
}


type StackSlot = tuple[str, int]  # a base register and an offset


class EffectKind(Enum):
    OTHER = auto()
    ACCESS = auto()  # a load or store at base + offset
    ADD = auto()  # of an offset to the base
    INDEX = auto()  # adds two registers
    MOVE = auto()
    INSERT = auto()  # movt or movk: the offset replaces half of the register
    COMPARE = auto()
    ADD_PC = auto()
    LOAD_PC = auto()  # loads from pc + base
    CALL = auto()
    RETURN = auto()
    SWITCH = auto()  # an indirect jump


@dataclass(slots=True)
class Effect:
    kind: EffectKind
    reads: int  # a bit for each register, apart from the base
    writes: int
    base: int = -1
    result: int = -1
    offset: int = 0
    width: int = 0
    form: str = ""
    slots: tuple[tuple[StackSlot, int], ...] = ()  # on the stack, each with the register stored or loaded


@lru_cache(maxsize=1 << 18)
def decode_effect(word: int) -> Effect:
    """Instructions that differ only in an offset share one call of Capstone, with 1 in that field."""
    instruction_set = word & (THUMB | A64)
    for mask, bits, position, field in _OFFSET_FIELDS[instruction_set]:
        if word & mask == bits and (factor := word >> position & field) > 1:
            return _scale_offset(decode_effect(word - (factor - 1 << position)), factor)
    return disassemble_effect(word)


def disassemble_effect(word: int) -> Effect:
    code = (word & 0xFFFFFFFF).to_bytes(get_instruction_size(word), "little")
    for _, _, mnemonic, operands in disassemble_code(word & (THUMB | A64), code, count=1):
        return _parse_effect(mnemonic, operands, bool(word & A64))
    return Effect(EffectKind.OTHER, 0, 0)


def _scale_offset(unit: Effect, factor: int) -> Effect:
    offset = unit.offset * factor
    slots = unit.slots and tuple(
        ((base, slot_offset + offset - unit.offset), register) for (base, slot_offset), register in unit.slots
    )
    return Effect(
        unit.kind, unit.reads, unit.writes, unit.base, unit.result, offset, unit.width, unit.form, slots
    )


@lru_cache(maxsize=1 << 12)
def _parse_register_mask(text: str) -> int:
    return sum({1 << _REGISTER_NUMBERS[name] for name in _WORD.findall(text) if name in _REGISTER_NUMBERS})


def _parse_effect(mnemonic: str, operands: str, is_a64: bool) -> Effect:
    written, read = _split_operands(mnemonic, operands)
    reads, writes = _parse_register_mask(read), _parse_register_mask(written)
    result = _REGISTER_NUMBERS.get(written, -1)
    if kind := _classify_control_flow(mnemonic, operands, not is_a64 and writes >> PC & 1 == 1):
        return Effect(kind, reads, writes)
    if access := _ACCESS.search(operands):
        return _parse_access(mnemonic, operands, access, writes, is_a64)
    if (add := _ADD.match(mnemonic)) and (terms := _ADDITION_OPERANDS.match(operands)):
        return _parse_addition(mnemonic, terms, -1 if add[1] == "sub" else 1, reads, writes)
    if mnemonic.startswith("ldr") and "[pc, " in operands:
        return Effect(EffectKind.LOAD_PC, 0, writes, (reads & ~(1 << PC)).bit_length() - 1, result)
    if _MOVE.match(mnemonic) and read in _REGISTER_NUMBERS and result >= 0:
        return Effect(EffectKind.MOVE, 0, writes, _REGISTER_NUMBERS[read], result)
    if mnemonic.startswith("mov") and (immediate := _LAST_IMMEDIATE.search(operands)):
        kind = EffectKind.INSERT if mnemonic[3:4] in ("t", "k") else EffectKind.OTHER
        form = f"{mnemonic} {written}, {PLACEHOLDER}"
        offset = int(immediate[1], 0) << 16 * (mnemonic.startswith("movt") or bool(immediate[2]))
        return Effect(kind, 0, writes, result if kind is EffectKind.INSERT else -1, result, offset, form=form)
    kind = EffectKind.COMPARE if mnemonic.startswith(("cmp", "ccmp")) else EffectKind.OTHER
    return Effect(kind, reads, writes, result=result)


def _split_operands(mnemonic: str, operands: str) -> tuple[str, str]:
    """Return the text of the written operands and of the read operands."""
    first, _, rest = operands.partition(", ")
    second, _, others = rest.partition(", ")
    if mnemonic.startswith(("ldm", "pop")):
        read, _, written = operands.partition("{")
    elif mnemonic.startswith("mrc"):
        written, read = others, ""
    elif _WRITES_NOTHING.match(mnemonic) or mnemonic.startswith(("vst", "vldm")):
        written, read = "", operands
    elif _WRITES_TWO.match(f"{mnemonic} {operands}"):
        written, read = f"{first} {second}", others
    elif _WRITES_SECOND.match(mnemonic):
        written, read = second, f"{first} {others}"
    else:
        written, read = first, operands if not others and _READS_DESTINATION.match(mnemonic) else rest
    if "!" in operands or "], " in operands:  # the base is updated
        written += " " + (operands.partition("[")[2] or operands).partition(",")[0]
    return written, read


def _classify_control_flow(mnemonic: str, operands: str, writes_pc: bool) -> EffectKind | None:
    if mnemonic.startswith("brk") and mnemonic != "brk":  # SVE's operations on predicates
        return None
    if mnemonic.startswith(("blr", "blx", "svc")):
        return EffectKind.CALL
    if mnemonic.startswith(("ret", "brk", "udf", "trap")) or (mnemonic.startswith("bx") and operands == "lr"):
        return EffectKind.RETURN
    if writes_pc and (mnemonic.startswith(("pop", "ldm")) or "[sp" in operands or operands == "pc, lr"):
        return EffectKind.RETURN
    return EffectKind.SWITCH if writes_pc or mnemonic.startswith(("br", "bx", "tbb", "tbh")) else None


def _parse_access(mnemonic: str, operands: str, access: re.Match[str], writes: int, is_a64: bool) -> Effect:
    data_operands = operands[: access.start()]
    form = f"{mnemonic} {data_operands}[{access[1]}, {PLACEHOLDER}]{access[3]}"
    width = 0 if access[3] else _get_access_width(mnemonic.partition(".")[0], data_operands, is_a64)
    base = _REGISTER_NUMBERS.get(access[1], -1)
    result = _REGISTER_NUMBERS.get(data_operands.removesuffix(", "), -1)
    stored = 0 if mnemonic.startswith("ld") else _parse_register_mask(data_operands)
    offset, size = int(access[2] or "0", 0), 8 if is_a64 else 4
    registers = [
        _REGISTER_NUMBERS[name] for name in _WORD.findall(data_operands) if name in _REGISTER_NUMBERS
    ]
    is_stack_slot = access[1] in ("sp", "x29") and width == size * len(registers)
    slots = tuple(
        ((access[1], offset + index * size), register)
        for index, register in enumerate(registers)
        if is_stack_slot
    )
    return Effect(EffectKind.ACCESS, stored, writes, base, result, offset, width, form, slots)


def _get_access_width(mnemonic: str, data_operands: str, is_a64: bool) -> int:
    """Return the access size in bytes, or 0 if unknown: the constant then extends to the next one."""
    if not (match := re.match(rf"v?(?:ld|st)(?:u?r|p)(s?[bhw]|d)?{_CONDITION}$", mnemonic)):
        return 0
    letter, suffix = data_operands[0], match[1]
    if suffix and suffix != "d":
        size = _REGISTER_BYTES[suffix[-1]]
    else:
        size = _REGISTER_BYTES.get(letter, 0) if is_a64 or letter == "d" else 4
    return size * data_operands.count(",")


def _parse_addition(mnemonic: str, terms: re.Match[str], sign: int, reads: int, writes: int) -> Effect:
    destination, first, immediate, is_shifted, second, shift = terms.groups()
    result, base = _REGISTER_NUMBERS.get(destination, -1), _REGISTER_NUMBERS.get(first or destination, -1)
    if immediate:
        form = f"{mnemonic} {destination}, {first or destination}, {PLACEHOLDER}"
        offset = sign * int(immediate, 0) << (12 if is_shifted else 0)
        return Effect(EffectKind.ADD, 0, writes, base, result, offset, form=form)
    if "pc" in (first, second) and not shift:
        return Effect(
            EffectKind.ADD_PC, 0, writes, _REGISTER_NUMBERS.get(second, -1) if first == "pc" else base, result
        )
    return Effect(EffectKind.INDEX if sign > 0 else EffectKind.OTHER, reads, writes, result=result)
