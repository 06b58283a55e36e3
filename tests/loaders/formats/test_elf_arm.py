"""The shortcuts in Arm address tracing, checked against Capstone and against the full trace."""

import numpy as np
import pytest

from perfdive.loaders.formats.elf import reader
from perfdive.loaders.formats.elf.arm import effects, registers
from perfdive.loaders.formats.elf.arm.effects import EffectKind, decode_effect, disassemble_effect
from perfdive.loaders.formats.elf.arm.flow import DecodedCode
from perfdive.loaders.formats.elf.arm.paths import ControlFlow
from perfdive.loaders.formats.elf.disassembler import A32, A64, THUMB
from tests.support.binaries import C_PROGRAM, compile_binary

# The mask and bits of instructions that may have sp or x29 as their base.
STACK_BASES = {
    A64: [(0x0A0003A0, 0x080003A0)],
    A32: [(0x080F0000, 0x000D0000), (0x0E0F00F0, 0x000D00D0)],
    THUMB: [(0xE000, 0x8000), (0xEE0F, 0xE80D)],
}
# The load has two predecessors, with different pages in x1.
JOINED_PAGES = """
.data
.type first, %object; first: .word 1; .size first, 4
.balign 4096
.type second, %object; second: .word 2; .size second, 4
.text
.global _start; .type _start, %function
_start: adrp x1, first; cbz x0, 1f; adrp x1, second
1: ldr w1, [x1, :lo12:second]; ret
.size _start, . - _start
"""


def generate_code(instruction_set, patterns, word_count):
    """Return `word_count` random instructions for each mask and bits in `patterns`."""
    generator = np.random.default_rng(0)
    words = np.concatenate(
        [generator.integers(0, 1 << 32, word_count) & ~mask | bits for mask, bits, *_ in patterns]
    )
    if instruction_set == THUMB:  # the first halfword determines the size
        words = np.where(words & 0xFFFF < 0xE800, words & 0xFFFF, words)
    return DecodedCode(np.arange(len(words)) * 4, words | instruction_set, words[:0])


@pytest.mark.parametrize("instruction_set", [A32, THUMB, A64])
def test_estimated_registers_include_those_that_capstone_decodes(instruction_set):
    patterns = [row[1:] for row in registers._REGISTER_FIELDS if row[0] == instruction_set]
    code = generate_code(instruction_set, patterns, 1000)
    for word, estimate in zip(code.words.tolist(), registers.estimate_registers(code).tolist(), strict=True):
        if estimate != 0xFFFFFFFF:
            effect = disassemble_effect(word)
            assert effect.kind not in (EffectKind.CALL, EffectKind.RETURN, EffectKind.SWITCH), hex(word)
            assert not (effect.reads | effect.writes | 1 << effect.base + 1 >> 1) & ~estimate, hex(word)


@pytest.mark.parametrize("instruction_set", [A32, THUMB, A64])
def test_stack_loads_include_those_that_capstone_decodes(instruction_set):
    code = generate_code(instruction_set, STACK_BASES[instruction_set], 3000)
    decoded = map(disassemble_effect, code.words.tolist())
    is_load = np.array([bool(effect.writes and effect.slots) for effect in decoded])
    assert is_load.any()
    assert registers.match_stack_loads(code)[is_load].all()


@pytest.mark.parametrize("instruction_set", [A32, THUMB, A64])
def test_scaled_offsets_equal_those_that_capstone_decodes(instruction_set):
    for word in generate_code(instruction_set, effects._OFFSET_FIELDS[instruction_set], 1000).words.tolist():
        assert decode_effect(word) == disassemble_effect(word), hex(word)


def test_sve_break_instruction_is_not_a_breakpoint():
    brka, brk = 0x25104020, 0xD4200000
    assert [decode_effect(A64 | word).kind for word in (brka, brk)] == [EffectKind.OTHER, EffectKind.RETURN]


@pytest.mark.parametrize("flags", ["-O2 -static", "-O0 -fPIC -shared", "-O2 -fPIC -c"])
@pytest.mark.parametrize("target", ["aarch64", "thumb", "arm"])
def test_references_resolved_in_bulk_equal_the_traced_ones(monkeypatch, tmp_path, target, flags):
    data = compile_binary(tmp_path / "program", C_PROGRAM, flags, target).read_bytes()
    references = reader._hash_file(data, None).references

    def find_no_candidates(self, origins, _):
        return np.full(len(origins), -1), np.zeros(len(origins), bool)

    monkeypatch.setattr(ControlFlow, "find_next_candidates", find_no_candidates)
    assert references.equals(reader._hash_file(data, None).references)


def test_load_from_two_different_pages_has_no_hash(tmp_path):
    path = compile_binary(tmp_path / "program", JOINED_PAGES, "-nostdlib -static", "aarch64", "assembler")
    hashes = reader._hash_file(path.read_bytes(), None).by_symbol
    assert hashes.filter(name="_start")["md5"].to_list() == [None]
