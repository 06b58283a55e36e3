"""Hashes are shared between identical binaries, and deferred on request."""

import struct

import pytest

from perfdive import loaders
from perfdive.loaders.formats.elf.image import read_image
from perfdive.loaders.formats.parsing.deferral import add_pending_hashes, allow_deferral, has_verdicts_on_code
from tests.support import create_source
from tests.support.binaries import compile_binary, load_binary

# 0x06 is not an instruction, so `invalid` has no hash.
LARGE_PROGRAM = """
void invalid(void) { __asm__(".byte 6"); }
int main(void) { __asm__(".fill 100000, 1, 0xb8"); return %d; }
"""


def load_deferred(*paths):
    with allow_deferral():
        return loaders.load(*paths)


def test_deferred_hashes_equal_immediate_ones_and_need_no_file(tmp_path):
    path = compile_binary(tmp_path / "app", LARGE_PROGRAM % 1)
    content, pending = path.read_bytes(), load_deferred(path)
    assert pending.symbols["md5"].count() == 0 and not pending.notices
    path.unlink()
    completed = add_pending_hashes(pending)
    path.write_bytes(content + b"\0")  # other content, so that it is hashed again
    expected = loaders.load(path)
    assert completed.symbols.equals(expected.symbols) and completed.symbols["md5"].count() > 1
    assert pending.symbols["size"].equals(expected.symbols["size"])
    assert completed.notices == expected.notices and "have no md5" in completed.notices[0].text


def test_known_hashes_are_not_deferred(tmp_path):
    path = compile_binary(tmp_path / "app", LARGE_PROGRAM % 2)
    (complete,) = load_binary(path).symbol_tables
    with allow_deferral() as files:
        (reloaded,) = load_binary(path).symbol_tables
    assert not files and reloaded.values.equals(complete.values)


def test_hashes_of_a_small_binary_are_not_deferred(tmp_path):
    with allow_deferral() as files:
        (table,) = load_binary(compile_binary(tmp_path / "app", "int main(void) { return 8; }")).symbol_tables
    assert not files and table.values["md5"][0]


def test_disassembly_does_not_wait_for_completion(tmp_path):
    (table,) = load_deferred(compile_binary(tmp_path / "app", LARGE_PROGRAM % 3)).symbol_tables
    assert table.disassemble(table.nodes["symbol"].index_of("main"))["text"][-2] == "movl $3, %eax"


def test_malformed_relocations_become_a_notice_on_completion(tmp_path):
    path = compile_binary(tmp_path / "app", LARGE_PROGRAM % 4)
    content = bytearray(path.read_bytes())
    relocations = read_image(create_source(bytes(content), "app")).find_section(".rela.dyn")
    struct.pack_into("<I", content, relocations.offset + 12, 9999)  # the first entry's symbol index
    path.write_bytes(content)
    (notice,) = add_pending_hashes(load_deferred(path)).notices
    assert notice.kind == "damaged" and "refers to a symbol that does not exist" in notice.text


@pytest.mark.parametrize(("profiled_runs", "expected"), [(["old"], False), (["old", "new"], True)])
def test_only_compared_profiles_have_verdicts_on_code(tmp_path, profiled_runs, expected):
    for run in ("old", "new"):
        compile_binary(tmp_path / run / "app", "int main(void) { return 0; }")
    for run in profiled_runs:
        (tmp_path / run / "app.folded").write_text("main;parse 90\nmain 10\n")
    assert has_verdicts_on_code(load_deferred(tmp_path / "old", tmp_path / "new")) is expected
