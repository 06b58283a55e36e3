"""Alignment of two lists of instructions."""

from collections import Counter

import polars as pl
from hypothesis import given
from hypothesis import strategies as st

from perfdive.analysis.symbols.disassembly import LINES, align_lines


def create_lines(*texts):
    """Each instruction is four bytes long."""
    return pl.DataFrame(
        [("f", 4 * index, text, None) for index, text in enumerate(texts)], LINES, orient="row"
    )


def get_statuses(base, new):
    return "".join(status[0] for status in align_lines(create_lines(*base), create_lines(*new))["status"])


def test_insertion_preserves_surrounding_branches():
    base = ["cbz <+0x10>", "load", "add", "bne <+0x4>", "ret"]
    new = ["cbz <+0x14>", "load", "mul", "add", "bne <+0x4>", "ret"]
    assert get_statuses(base, new) == "ssasss"


def test_insertion_at_label_preserves_branch():
    assert get_statuses(["b <+0x8>", "nop", "ret"], ["b <+0x8>", "nop", "pop", "ret"]) == "ssas"


def test_retargeted_branch_is_changed():
    assert get_statuses(["b <+0x8>", "inc", "dec", "ret"], ["b <+0xc>", "inc", "dec", "ret"]) == "csss"


def test_jump_table_targets_are_compared():
    base = ["lea <cases <+0x4> <+0x8>>", "inc", "dec"]
    assert get_statuses(base, ["push", "lea <cases <+0x8> <+0xc>>", "inc", "dec"]) == "asss"
    assert get_statuses(base, ["lea <cases <+0x8> <+0x4>>", "inc", "dec"]) == "css"


def test_differing_lines_are_paired_by_mnemonic():
    rows = align_lines(
        create_lines("push", "add 1", "ret"), create_lines("push", "mul 2", "add 3", "xor 4", "ret")
    )
    assert rows.select("base_text", "text", "hunk").rows()[1:4] == [
        (None, "mul 2", 1),
        ("add 1", "add 3", 1),
        (None, "xor 4", 1),
    ]


def test_single_run_has_no_statuses():
    assert align_lines(create_lines(), create_lines("ret"))["status"].to_list() == [None]
    assert align_lines(create_lines(), create_lines()).is_empty()


def test_large_repetitive_function_is_aligned():
    base = [
        f"op{index % 7} r{index % 5}" if index % 10 else f"jne <+{4 * (index + 9):#x}>"
        for index in range(50_000)
    ]
    new = [
        "push",
        *(f"jne <+{4 * (index + 10):#x}>" if index % 10 == 0 else base[index] for index in range(50_000)),
    ]
    assert get_statuses(base, new) == "a" + "s" * 50_000


def test_large_function_is_aligned_around_a_long_insertion():
    base = [f"call <f{index}>" if index % 50 == 0 else f"op{index % 7}" for index in range(20_000)]
    new = [*base[:9000], *["push"] * 12_000, *base[9000:15_000], *base[15_100:]]
    assert Counter(get_statuses(base, new)) == {"s": 19_900, "a": 12_000, "r": 100}


INSTRUCTION_LISTS = st.lists(
    st.sampled_from(["a 1", "a 2", "b 1", "ret", "b <+0x0>", "b <+0x8>"]), min_size=1, max_size=12
)


@given(INSTRUCTION_LISTS, INSTRUCTION_LISTS)
def test_every_instruction_appears_once_and_in_order(base, new):
    rows = align_lines(create_lines(*base), create_lines(*new))
    assert rows["base_text"].drop_nulls().to_list() == base
    assert rows["text"].drop_nulls().to_list() == new
    assert set(get_statuses(base, base)) == {"s"}
