"""The ELF format, on synthetic programs that real compilers build."""

import contextlib
import random
import re
import struct
import subprocess
from dataclasses import replace
from functools import cache
from pathlib import Path

import pytest

from perfdive.loaders.formats import elf
from perfdive.loaders.formats.elf.image import read_image
from perfdive.loaders.formats.elf.references import iter_batches
from perfdive.loaders.formats.elf.symbols import normalize_name, read_symbols
from perfdive.loaders.formats.elf.toolchain import read_build_id
from perfdive.loaders.formats.elf.x86.layout import decode_batch
from perfdive.loaders.formats.parsing.source import Source, SourcePrefix
from perfdive.model import InputError
from tests.support import create_source, get_corpus_path, require_program
from tests.support.binaries import (
    C_PROGRAM,
    CXX_PROGRAM,
    TARGETS,
    compile_binary,
    load_binary,
    read_symbol_rows,
    require_tool,
)
from tests.support.symbol_tables import create_dataset, get_nodes

PIE, NO_PIE, SHARED = "-fPIE -pie", "-fno-pie -no-pie", "-fPIC -shared"
# With anchors, GCC selects other instructions for a variable that has moved far.
NO_ANCHORS = "-fno-section-anchors"
STATIC = "-O2 -fno-pie -static"
DEFAULT_FLAGS = {
    "x86-64": f"-O2 {PIE}",
    "aarch64": f"-O2 {PIE} {NO_ANCHORS}",
    "thumb": f"-O2 {PIE} {NO_ANCHORS}",
    "arm": f"-O2 {NO_PIE} {NO_ANCHORS}",
}


def read_command_output(*command):
    return subprocess.run(command, capture_output=True, text=True, check=True).stdout


def read_function_hashes(path):
    return {
        normalize_name(name): row["md5"]
        for name, row in read_symbol_rows(path).items()
        if row["kind"] is None
    }


def find_changed_functions(old, new):
    assert None not in old.values()
    return {name for name in old if name in new and old[name] != new[name]}


def disassemble_function(path, name):
    return (
        load_binary(path).symbol_tables[0].disassemble(read_symbol_rows(path)[name]["row"])["text"].to_list()
    )


@pytest.fixture(scope="module")
def build_program(tmp_path_factory):
    """Builds the C program, once for each set of flags."""
    return cache(
        lambda flags, target="x86-64": compile_binary(
            tmp_path_factory.mktemp("elf") / "app", C_PROGRAM, flags, target
        )
    )


@pytest.fixture(scope="module")
def app(build_program):
    return build_program("-O2 -g")


@pytest.mark.parametrize(
    ("target", "flags"),
    [
        *DEFAULT_FLAGS.items(),
        ("x86-64", f"-O0 {NO_PIE}"),
        ("x86-64", f"-O3 -march=sapphirerapids {SHARED}"),
        ("x86-64", "-O1 -c"),
        ("aarch64", f"-O0 -fuse-ld=gold {SHARED}"),
        ("aarch64", f"-O1 -mcmodel=tiny {NO_ANCHORS}"),
        ("aarch64", "-O0 -c"),
        ("thumb", f"-Os {SHARED} {NO_ANCHORS}"),
        ("thumb", "-O1 -c -fno-pie -ffunction-sections -fdata-sections"),
    ],
)
def test_moved_functions_are_the_same_and_edited_ones_are_not(build_program, target, flags):
    base, moved, edited = (
        read_function_hashes(build_program(f"{flags} -D{name}", target))
        for name in ("BASE", "MOVED", "EDITED")
    )
    assert find_changed_functions(base, moved) == set()
    assert find_changed_functions(base, edited) == set(re.findall(r"\b(edit_\w+)\(", C_PROGRAM))


@pytest.mark.parametrize("flags", [f"-O2 {PIE}", f"-O0 {NO_PIE}"])
def test_clang_builds(tmp_path, flags):
    base, moved, edited = (
        read_function_hashes(
            compile_binary(tmp_path / name, C_PROGRAM, f"{flags} -D{name}", compiler=require_program("clang"))
        )
        for name in ("BASE", "MOVED", "EDITED")
    )
    assert find_changed_functions(base, moved) == set()
    assert find_changed_functions(base, edited) == set(re.findall(r"\b(edit_\w+)\(", C_PROGRAM))


@pytest.mark.parametrize("target", ["x86-64", "aarch64"])
def test_switch_between_duplicate_names_is_never_identical(tmp_path, target):
    text = """
        static int one asm("count.1"), two asm("count.2");
        static int up(int) asm("step.constprop.0"), down(int) asm("step.constprop.1");
        static int up(int x) { return x + 3; }
        static int down(int x) { return x - 3; }
        int first(void) { return one++; }
        int second(void) { return two--; }
        int reads(void) { return EITHER(one, two); }
        int calls(int x) { return EITHER(up, down)(x); }
        int main(int x) { return up(x) + down(x); }"""
    tables = [
        replace(
            load_binary(
                compile_binary(tmp_path / run / "app", text, f"-O0 -DEITHER(a,b)={run}", target)
            ).symbol_tables[0],
            run=run,
        )
        for run in "ab"
    ]
    code = {row["name"]: row["code"] for row in get_nodes(create_dataset(*tables))}
    assert (code["reads"], code["calls"], code["main"]) == (None, None, "same")
    assert get_nodes(create_dataset(*tables), "binary")[0]["code"] is None


def test_cxx_functions_with_exceptions_and_vtables(tmp_path):
    base, moved, edited = (
        read_function_hashes(
            compile_binary(tmp_path / name, CXX_PROGRAM, f"-O0 -std=c++17 -D{name}", language="c++")
        )
        for name in ("BASE", "MOVED", "EDITED")
    )
    assert len(base) > 30
    assert find_changed_functions(base, moved) == set()
    assert find_changed_functions(base, edited) == {"_Z14edit_exceptionv"}


@pytest.mark.parametrize("target", ["aarch64", "thumb", "arm"])
def test_anchor_offset_resolves_to_its_variable(tmp_path, target):
    def build_program(order, name):
        # Variables are laid out in the order of their first use.
        uses = "".join(f"int use_{variable}(void) {{ return {variable}; }}" for variable in order)
        text = f"int a = 1, b = 2, c = 3; {uses} int get(void) {{ return {name}; }} int main(void) {{}}"
        return compile_binary(tmp_path / f"{order}{name}", text, "-O1", target)

    one, other, swapped = build_program("abc", "b"), build_program("acb", "b"), build_program("acb", "c")
    outputs = [
        read_command_output(require_tool(target, "objdump"), "--disassemble=get", path)
        for path in (one, other, swapped)
    ]
    offsets = [re.findall(r"ldr\s+[wr]0, \[\w+, #(\d+)\]", output) for output in outputs]
    assert offsets[1] != offsets[0] == offsets[2] != []
    assert (
        read_function_hashes(one)["get"]
        == read_function_hashes(other)["get"]
        != read_function_hashes(swapped)["get"]
    )
    assert any("<b>" in text for text in disassemble_function(one, "get"))


def test_static_programs(build_program):
    base, moved = (read_symbol_rows(build_program(f"{STATIC} -D{name}")) for name in ("BASE", "MOVED"))
    shared = [name for name in base if name in moved and base[name]["kind"] is None]
    same = {name for name in shared if base[name]["md5"] and base[name]["md5"] == moved[name]["md5"]}
    assert {"calls", "thread_locals", "streams", "main", "malloc"} <= same
    assert len(same) > 0.97 * len(shared) > 800


def test_renumbered_clones_and_local_statics(tmp_path):
    text = """
        static __attribute__((noinline)) int scale(int x, int by) { while (x %% 97) x += by; return x; }
        %s int count(void) { static int seen; return ++seen; }
        int use(int x) { return scale(x, 3) + 1; } %s
    """
    extra = "int extra%d(int x) { static int seen; return scale(x, %d) + ++seen; }"
    old, new = (
        read_symbol_rows(
            compile_binary(tmp_path / name, text % parts, "-O3 -c --param ipa-cp-eval-threshold=1")
        )
        for name, parts in (("old", ("", "")), ("new", (extra % (1, 5), extra % (2, 7))))
    )
    assert {"scale.constprop.0", "scale.constprop.2", "seen.2"} & set(old) == {"scale.constprop.0"}
    assert {"scale.constprop.2", "seen.2"} <= set(new)
    assert [old[name]["md5"] for name in ("use", "count")] == [new[name]["md5"] for name in ("use", "count")]


def test_same_named_statics_are_distinguished(tmp_path):
    text = "int f(void) { int *p; { static int n; p = &n; n++; } { static int n; return %s++; } }"
    same, other = (
        read_function_hashes(compile_binary(tmp_path / "f.o", text % name, "-O0 -c"))
        for name in ("n", "(*p)")
    )
    assert same["f"] != other["f"]
    assert any(
        "<n.N (2)>" in line
        for line in disassemble_function(compile_binary(tmp_path / "f.o", text % "n", "-O0 -c"), "f")
    )


@pytest.mark.parametrize("target", TARGETS)
def test_sizes_agree_with_binutils(build_program, target):
    path = build_program(f"{DEFAULT_FLAGS[target]} -DBASE", target)
    (table,) = load_binary(path).symbol_tables
    assert table.values["size"][0] == int(read_command_output(require_tool(target, "size"), path).split()[9])
    lines = [
        line.split()
        for line in read_command_output(require_tool(target, "nm"), "-S", "-td", path).splitlines()
    ]
    sized = {fields[3]: (fields[0], int(fields[1])) for fields in lines if len(fields) == 4}
    actual_sizes = {name: row["size"] for name, row in read_symbol_rows(path).items() if row["size"]}
    assert actual_sizes == {name: sized[name][1] for name in actual_sizes}
    assert (
        sum(actual_sizes.values()) == sum(size for _, size in set(sized.values())) < table.values["size"][0]
    )


def test_symbol_table_fields(app):
    data, rows = load_binary(app), read_symbol_rows(app)
    (table,) = data.symbol_tables
    assert (table.complete, table.event, table.hash_source) == (True, None, "perfdive")
    assert table.nodes.row(0) == ("binary", "", "app", None, None)
    assert [rows[name]["kind"] for name in ("main", "first", "row", "local_one")] == [
        None,
        "data",
        "bss",
        "data",
    ]
    assert (rows["hidden_count"]["origin"], rows["main"]["origin"]) == ("<stdin>", None)
    assert {"left", "left_alias", "__left"} & set(rows) == {
        "left_alias"
    }  # perf takes the longest strong name
    assert data.notices == ()


def test_binary_hash_ignores_order_but_not_names(tmp_path):
    def hash_binary(*bodies):
        text = "".join(f"int {name}(int x) {{ return x * {factor}; }}" for name, factor in bodies)
        return (
            load_binary(compile_binary(tmp_path / "a.so", text, f"-O1 {SHARED}"))
            .symbol_tables[0]
            .values["md5"][0]
        )

    assert (
        hash_binary(("f", 3), ("g", 77))
        == hash_binary(("g", 77), ("f", 3))
        != hash_binary(("f", 77), ("g", 3))
    )


@pytest.mark.parametrize("flags", [PIE, NO_PIE, f"{PIE} -Wl,-z,pack-relative-relocs"])
def test_data_is_hashed_by_pointer_targets(tmp_path, flags):
    def hash_table(padding, word):
        text = (
            f'int main() {{ puts("{padding}"); }} void *table[] = {{ main, "{word}", &table[1], (void *)7 }};'
        )
        return read_symbol_rows(compile_binary(tmp_path / "app", text, f"-O1 {flags}"))["table"]["md5"]

    assert hash_table("a", "one") == hash_table("a" * 99, "one") != hash_table("a", "two")


def test_compiler_and_flags(app, tmp_path):
    def read_settings(path):
        return {
            key[-1]: value for key, value in load_binary(path).settings.select("path", "value").iter_rows()
        }

    version = read_command_output(require_program("gcc"), "-dumpfullversion").strip()
    assert version in read_settings(app)["compiler"]
    assert "-O2" in read_settings(app)["flags"].split()
    assert (
        "-Os"
        in read_settings(compile_binary(tmp_path / "packed", "int main() {}", "-Os -g -gz"))["flags"].split()
    )
    plain = read_settings(compile_binary(tmp_path / "plain", "int main() {}"))
    assert version in plain["compiler"] and "flags" not in plain


def test_build_id(app, tmp_path):
    assert (
        read_build_id(app.read_bytes())
        == read_command_output(require_program("readelf"), "-n", app).split("Build ID:")[1].split()[0]
    )
    assert (
        read_build_id(compile_binary(tmp_path / "none", "int main() {}", "-Wl,--build-id=none").read_bytes())
        is None
    )
    assert read_build_id(app.read_bytes()[:999]) is None
    assert read_build_id(b"#!/bin/sh") is None


@pytest.mark.parametrize("option", ["--strip-all", "--discard-all"])
def test_stripped_library_is_incomplete_and_has_a_notice(tmp_path, option):
    path = compile_binary(tmp_path / "lib.so", C_PROGRAM, f"-O1 {SHARED}")
    subprocess.run([require_program("strip"), option, path], check=True)
    data, rows = load_binary(path), read_symbol_rows(path)
    assert not data.symbol_tables[0].complete
    assert ["stripped" in notice.text for notice in data.notices] == [True]
    assert rows["tail_call"]["md5"] and rows["calls"]["md5"] is None and rows["edit_static"]["md5"] is None


def test_debug_file_gives_sizes(app, tmp_path):
    subprocess.run([require_program("objcopy"), "--only-keep-debug", app, tmp_path / "debug"], check=True)
    data = load_binary(tmp_path / "debug")
    assert read_symbol_rows(tmp_path / "debug")["main"]["size"] == read_symbol_rows(app)["main"]["size"]
    assert data.symbol_tables[0].values["md5"].drop_nulls().is_empty()
    assert "debug file" in data.notices[0].text


@pytest.mark.parametrize(("target", "flags"), [("x86-64", "-m32"), ("aarch64", "-mbig-endian")])
def test_other_machines_give_sizes(tmp_path, target, flags):
    path = compile_binary(
        tmp_path / "f.o", "int n[5]; int f(int x) { return n[x]; }", f"-c -fno-pie {flags}", target
    )
    rows = read_symbol_rows(path)
    assert (rows["n"]["size"], rows["f"]["size"] > 0, rows["f"]["md5"]) == (20, True, None)
    assert "only sizes" in load_binary(path).notices[0].text


def test_x86_instruction_boundaries_match_objdump(build_program):
    path = build_program(f"{STATIC} -DBASE")
    output = read_command_output(require_program("objdump"), "-d", "--no-show-raw-insn", path)
    expected = {int(address, 16) for address in re.findall(r"^ *([0-9a-f]+):\t", output, re.MULTILINE)}
    image = read_image(create_source(path.read_bytes()))
    actual = set()
    for batch in iter_batches(image, read_symbols(image).list_functions()):
        layout, undecoded = decode_batch(batch)
        assert len(undecoded) == 0
        actual.update((layout.start + batch.address).tolist())
    assert len(actual) > 50_000
    assert len(actual - expected) < 20  # objdump joins fwait to the next instruction


@pytest.mark.parametrize("target", TARGETS)
def test_disassembly_is_free_of_addresses(build_program, target):
    base, moved = (build_program(f"{DEFAULT_FLAGS[target]} -D{name}", target) for name in ("BASE", "MOVED"))
    tables = [(load_binary(path).symbol_tables[0], read_symbol_rows(path)) for path in (base, moved)]
    disassembly = {}
    for name in ("calls", "tail_call", "globals", "switches", "streams", "sum_row", "first"):
        old, new = (table.disassemble(rows[name]["row"])["text"].to_list() for table, rows in tables)
        assert old == new
        disassembly[name] = "\n".join(old)
    assert '<"tail %d\\n">' in disassembly["tail_call"] and "<printf>" in disassembly["tail_call"]
    assert (
        "<right>" in disassembly["calls"]
        and "<hidden_total>" in disassembly["globals"]
        and "<+0x" in disassembly["sum_row"]
    )
    assert disassembly["first"] == ""
    table, rows = tables[0]
    preview = "\n".join(table.preview_instructions(rows["tail_call"]["row"])["text"])
    assert preview == disassembly["tail_call"].replace('"tail %d\\n"', "data")


def test_label_replaces_the_displacement_beside_an_equal_immediate(tmp_path):
    path = compile_binary(tmp_path / "flag.o", "extern char flag; void clear(void) { flag = 0; }", "-O2 -c")
    (table,) = load_binary(path).symbol_tables
    texts = table.disassemble(read_symbol_rows(path)["clear"]["row"])["text"]
    assert any(re.fullmatch(r"movb \$0, <flag.*>\(%rip\)", text) for text in texts)


def test_symbol_name_that_is_not_utf8_is_kept(tmp_path):
    path = compile_binary(tmp_path / "app", "int cafeX; int main(void) { return cafeX; }")
    path.write_bytes(path.read_bytes().replace(b"cafeX", b"cafe\xe9"))
    assert "cafe\ufffd" in read_symbol_rows(path)


def test_progress_is_reported(app):
    messages = []
    elf.load(Source("app", app.read_bytes(), progress=messages.append))
    assert any("functions" in text for text in messages)


def test_other_formats_are_not_detected(app):
    assert elf.sniff(SourcePrefix(app.read_bytes()[:10]))
    files = [path for path in Path(get_corpus_path()).rglob("*") if path.is_file()]
    assert files and not any(elf.sniff(SourcePrefix(path.read_bytes()[:64])) for path in files)


@pytest.mark.parametrize("size", [4, 40, 64, 5000, -1])
def test_truncated_file_is_rejected(app, size):
    with pytest.raises(InputError, match="truncated"):
        elf.load(create_source(app.read_bytes()[:size]))


def test_core_dump_and_a_file_without_sections_are_refused(app):
    core, bare = bytearray(app.read_bytes()), bytearray(app.read_bytes())
    struct.pack_into("<H", core, 16, 4)
    struct.pack_into("<Q", bare, 40, 0)
    for data, cause in ((core, "core dump"), (bare, "stripped")):
        with pytest.raises(InputError, match=cause):
            elf.load(create_source(bytes(data)))


def generate_mutations(data, seed, count):
    """Copies with a few bytes overwritten, half of them in the section table."""
    generator = random.Random(seed)
    (table,) = struct.unpack_from("<Q", data, 40) if data[4] == 2 else struct.unpack_from("<I", data, 32)
    nonzero_offsets = [offset for offset, byte in enumerate(data) if byte]
    for _ in range(count):
        copy = bytearray(data)
        for _ in range(generator.choice((1, 3, 20))):
            offset = generator.choice(
                (generator.randrange(table, len(data)), generator.choice(nonzero_offsets[4:]) + 1)
            ) % len(data)
            copy[offset] = generator.choice((0, 1, 0x80, 0xFF, generator.randrange(256)))
        yield bytes(copy)


@pytest.mark.parametrize(
    ("target", "flags"),
    [("x86-64", f"-O0 {NO_PIE}"), ("aarch64", "-O0 -c"), ("thumb", DEFAULT_FLAGS["thumb"])],
)
def test_mutated_file_loads_or_raises_input_error(build_program, target, flags):
    loaded = 0
    for data in generate_mutations(build_program(f"{flags} -DBASE", target).read_bytes(), 1, 15):
        with contextlib.suppress(InputError):
            (table,) = elf.load(create_source(data)).symbol_tables
            for row in range(0, table.nodes.height if table.disassemble else 0, 9):
                table.disassemble(row)
            loaded += 1
    assert 0 < loaded < 15


@pytest.mark.parametrize("compression", ["zlib", "zlib-gnu", "zstd"])
def test_settings_are_independent_of_debug_compression(app, tmp_path, compression):
    copy = tmp_path / "app"
    subprocess.run(
        [require_program("objcopy"), f"--compress-debug-sections={compression}", app, copy], check=True
    )
    assert copy.stat().st_size < app.stat().st_size
    assert load_binary(copy).settings.equals(load_binary(app).settings)


def test_x86_instructions_around_an_invalid_one_are_decoded(tmp_path):
    numbered = [f"addl ${value:#x}, %ecx" for value in range(0x100, 0x300)]
    body = [*numbered[:300], ".byte 06", *numbered, "1: jne 1b", "jmp 2f", *["nop"] * 200, "2: retq"]
    text = "\n".join([".type f, @function", "f:", *body, ".size f, . - f\n"])
    path = compile_binary(tmp_path / "f.o", text, "-c", language="assembler")
    table = load_binary(path).symbol_tables[0]
    branch_offset = 6 * (300 + len(numbered)) + 1
    branches = [f"jne <+{branch_offset:#x}>", f"jmp <+{branch_offset + 2 + 5 + 200:#x}>"]
    expected = [*numbered[:300], ".byte 06 <?>", *numbered, *branches, *["nop"] * 200, "retq"]
    assert table.disassemble(table.nodes["symbol"].index_of("f"))["text"].to_list() == expected
