"""Disassemble a function, replacing addresses with the labels that its hash uses.

An offset within the function is written `<+0x1c>`.
"""

import re
from bisect import bisect_right
from collections.abc import Iterator, Sequence
from functools import lru_cache
from itertools import batched

import numpy as np
import polars as pl

from perfdive.loaders.formats.elf.arm.effects import PLACEHOLDER
from perfdive.loaders.formats.elf.arm.flow import ALWAYS, NEXT, get_instruction_size, read_code
from perfdive.loaders.formats.elf.disassembler import A64, THUMB, X86_ATT, disassemble_code
from perfdive.loaders.formats.elf.hashing import slice_references
from perfdive.loaders.formats.elf.image import X86_64, convert_to_signed
from perfdive.loaders.formats.elf.plt import decode_adrp
from perfdive.loaders.formats.elf.references import ALL_BITS, Batch, Program, iter_batches
from perfdive.loaders.formats.elf.symbols import Symbol, normalize_name
from perfdive.loaders.formats.elf.x86.layout import BRANCH, InstructionLayout, decode_batch
from perfdive.model import INSTRUCTIONS

_LONG_DECIMAL = re.compile(r"(?<=\$)\d{19,}")  # how Capstone prints some negative numbers
_TARGET = re.compile(r"#?-?(?:0x[0-9a-f]+|\d+)$")
_LITERAL_LOAD = re.compile(r"\[pc(?:, #(-?\w+))?\]$")
# Replaces each address before decoding, so that instructions which differ only in one are decoded once.
_X86_FIELD = 0x5A3C7E19
_X86_FIELD_BYTES = _X86_FIELD.to_bytes(4, "little")
_X86_GROUP_SIZE = 200  # Capstone stops at the first invalid instruction of a group

type _Lines = tuple[list[int], list[str]]  # the offset and the text of each instruction
type _Reference = tuple[int, str, str]  # an offset, a form and a label


def disassemble_functions(
    program: Program, references: pl.DataFrame, functions: Sequence[Symbol]
) -> pl.DataFrame:
    """Return the INSTRUCTIONS of `functions`. `references` has each `site`, `form` and `label`."""
    disassemble = _disassemble_x86 if program.image.machine == X86_64 else _disassemble_arm
    frames = [INSTRUCTIONS.to_frame()]
    for batch in iter_batches(program.image, functions):
        label = "<" + pl.col("label").replace("", "base").fill_null("?") + ">"
        own_prefix = f"<{normalize_name(batch.functions[0].name)}+0x"
        rows = slice_references(references, batch.address, batch.address + len(batch.data)).select(
            pl.col("site") - batch.address, "form", label.str.replace_all(own_prefix, "<+0x", literal=True)
        )
        lines = disassemble(program, batch, rows.rows())
        frames.append(pl.DataFrame(lines, INSTRUCTIONS, orient="col"))
    return pl.concat(frames)


def _decode_instruction(instruction_set: int, code: bytes) -> str:
    """Return the text of `code` at address 0."""
    for _, size, mnemonic, operands in disassemble_code(instruction_set, code, count=1):
        if size == len(code):
            return _format_instruction(instruction_set, mnemonic, operands)
    return f".byte {code.hex(' ')}"


def _format_instruction(instruction_set: int, mnemonic: str, operands: str) -> str:
    if instruction_set == X86_ATT and mnemonic.startswith("nop"):
        return "nop"  # padding, of any length
    if "$" in operands:
        operands = _LONG_DECIMAL.sub(lambda number: hex(convert_to_signed(int(number[0]))), operands)
    return f"{mnemonic} {operands}".rstrip()


def _decode_x86_instructions(codes: Sequence[bytes]) -> list[str]:
    """Return the text of each of `codes`, in which the operand of a BRANCH is arbitrary.

    One call of Capstone decodes many distinct ones. Those that it misses are decoded separately.
    """
    texts: dict[bytes, str] = {}
    for group in batched(dict.fromkeys(codes), _X86_GROUP_SIZE, strict=False):
        data = b"".join(group)
        texts |= {
            data[offset : offset + size]: _format_instruction(X86_ATT, mnemonic, operands)
            for offset, size, mnemonic, operands in disassemble_code(X86_ATT, data)
            if "xbegin" not in mnemonic  # its text depends on its address
        }
    texts |= {code: _decode_instruction(X86_ATT, code) for code in set(codes).difference(texts)}
    return list(map(texts.__getitem__, codes))


def _clear_x86_branches(batch: Batch, layout: InstructionLayout) -> tuple[bytearray, dict[int, str]]:
    """Return the code with 0 as each branch's distance, and the text of each target by instruction index."""
    indexes = np.flatnonzero(BRANCH.take(layout.opcode))
    ends, sizes = layout.end[indexes], layout.immediate[indexes].astype(np.int64)
    distances = batch.words[ends - sizes].astype(np.int64) << 64 - 8 * sizes >> 64 - 8 * sizes
    code = batch.bytes.copy()
    for byte in range(1, 5):
        code[ends[sizes >= byte] - byte] = 0
    targets = map("<+{:#x}>".format, (ends + distances).tolist())
    return bytearray(code[: len(batch.data)]), dict(zip(indexes.tolist(), targets, strict=True))


def _disassemble_x86(_program: Program, batch: Batch, references: Sequence[_Reference]) -> _Lines:
    layout = decode_batch(batch)[0]
    starts, ends = layout.start.tolist(), layout.end.tolist()
    indexes = (np.searchsorted(layout.start, [offset for offset, _, _ in references], "right") - 1).tolist()
    code, branch_targets = _clear_x86_branches(batch, layout)
    for index, (offset, _, label) in zip(indexes, references, strict=True):
        if index in branch_targets:
            branch_targets[index] = label
        elif starts[index] < offset <= ends[index] - 4:
            size = 8 if layout.immediate.item(index) == 8 == ends[index] - offset else 4
            code[offset : offset + size] = _X86_FIELD.to_bytes(size, "little")
    data = bytes(code)
    texts = _decode_x86_instructions([data[start:end] for start, end in zip(starts, ends, strict=True)])
    for index, target in branch_targets.items():
        texts[index] = f"{texts[index].rpartition(' ')[0]} {target}"
    for index, (_, _, label) in zip(indexes, references, strict=True):
        if index not in branch_targets:
            # An immediate is first in AT&T syntax, but last in the encoding.
            before, field, after = texts[index].rpartition(hex(_X86_FIELD))
            undecoded = after.replace(f" {_X86_FIELD_BYTES.hex(' ')}", "")
            texts[index] = f"{before}{label}{after}" if field else f"{undecoded} {label}"
    return starts, texts


def _disassemble_arm(program: Program, batch: Batch, references: Sequence[_Reference]) -> _Lines:
    labels = {offset: label for offset, _, label in references}
    code = read_code(program, batch)
    flow, targets, _ = code.branches
    texts = dict(_iter_data_lines(batch, set((code.data - batch.address).tolist())))
    columns = (code.addresses - batch.address, code.words, flow, targets - batch.address, code.conditions)
    for offset, word, flow_type, target, condition in zip(
        *(column.tolist() for column in columns), strict=True
    ):
        text = _decode_arm_instruction(word, condition)
        if flow_type != NEXT:
            text = _TARGET.sub(f"<+{target:#x}>", text)
        elif text.startswith("adr ") and word & A64 and (target := _TARGET.search(text)):
            text = f"{text[: target.start()]}<+{decode_adrp(word, offset):#x}>"
        elif load := _LITERAL_LOAD.search(text):
            pc = batch.address + offset + (4 if word & THUMB else 8) & ~3
            site = pc - batch.address + int(load[1] or "0", 0)
            literal = batch.data[site : site + (8 if text.startswith(("vldr d", "ldrd")) else 4)]
            value = labels[site] if site in labels else f"{int.from_bytes(literal, 'little'):#x}"
            text = f"{text[: load.start()]}={value}"
        texts[offset] = text
    offsets = sorted(texts)
    for site, form, label in references:
        if count := bisect_right(offsets, site):
            texts[offsets[count - 1]] = _insert_arm_label(texts[offsets[count - 1]], form, label)
    return offsets, [texts[offset] for offset in offsets]


@lru_cache(maxsize=1 << 16)
def _decode_arm_instruction(word: int, condition: int) -> str:
    """A conditional Thumb instruction is decoded after an IT instruction, to show its condition."""
    code = (word & ALL_BITS).to_bytes(get_instruction_size(word), "little")
    if not word & THUMB or condition >= ALWAYS:
        return _decode_instruction(word & (THUMB | A64), code)
    decoded = disassemble_code(THUMB, bytes([condition << 4 | 8, 0xBF]) + code)
    return " ".join(decoded[1][2:]).rstrip() if len(decoded) > 1 else f".byte {code.hex(' ')}"


def _iter_data_lines(batch: Batch, offsets: set[int]) -> Iterator[tuple[int, str]]:
    next_offset = 0
    for offset in sorted(offsets):
        if offset >= next_offset:
            is_word = (batch.address + offset) % 4 == 0 and offset + 2 in offsets
            size = 4 if is_word else 2
            value = int.from_bytes(batch.data[offset : offset + size], "little")
            yield offset, f"{'.word' if is_word else '.short'} {value:#x}"
            next_offset = offset + size


def _insert_arm_label(text: str, form: str, label: str) -> str:
    if form:
        operands = form.partition(" ")[2].replace(PLACEHOLDER, label)
        return f"{form.split()[0] if form.startswith('adr') else text.split()[0]} {operands}"
    if text.endswith(">") and "<+" in text:
        return text[: text.rindex("<+")] + label
    if text.endswith("]"):
        return f"{text[:-1]}, {label}]"
    return f"{_TARGET.sub('', text.removesuffix(', lsl #12')).rstrip()} {label}"
