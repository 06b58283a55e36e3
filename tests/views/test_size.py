"""The Size view and the size contributors, on compiled programs. Expected sizes come from binutils."""

import json
import re
import subprocess
from collections import Counter

import pytest

from tests.support import find_row, get_report, require_program, run_cli
from tests.support.binaries import compile_binary

MAIN = """
#include <stdio.h>
extern int table[];
int scale(int), consume(int *);
char buffer[%d];
int main(int count, char **arguments) { buffer[count] = 1; puts("%s"); return scale(count) + consume(table); }
"""
LIBRARY = """
int table[300] = {1};
__attribute__((noinline, used)) int scale(int index) { return table[index] * 3; }
__attribute__((noinline, used)) int consume(int *values) { return values[7]++; }
"""
TEMPLATES = """
namespace geo { template <int N> struct Grid {
    __attribute__((noinline)) static int fill(volatile int *cells) {
        _Pragma("GCC unroll 64") for (int i = 0; i < 64; i++) cells[i] = N + i;
        return N;
    }
}; }
int cells[64];
int main() { return %s; }
"""
RUST = """
fn main() {
    let mut words: Vec<String> = std::env::args().collect();
    if cfg!(sorted) { words.sort(); words.sort_by_key(|word| word.len()); words.sort_unstable(); }
    println!("{words:?}");
}
"""
GO = """package main
import "os"
//go:noinline
func double[T int | string](value T) T { return value + value }
func main() { os.Exit(double(len(double(os.Args[0])))) }
"""
SIZE_FIELDS = ("size", "base_size", "file_size", "base_file_size")


def run_tool(name, *arguments, directory=None):
    command = [require_program(name), *arguments]
    return subprocess.run(command, cwd=directory, capture_output=True, text=True, check=True).stdout


def build_program(directory, flags="-g", compiler="gcc", buffer_size=16, text="hi"):
    directory.mkdir()
    (directory / "main.c").write_text(MAIN % (buffer_size, text))
    (directory / "library.c").write_text(LIBRARY)
    run_tool(compiler, "-O2", *flags.split(), "main.c", "library.c", "-o", "app", directory=directory)
    return directory / "app"


def get_rows(grouping, *paths):
    return get_report("size", *paths, "--by", grouping)["rows"]


def get_memory_size(path):
    return int(run_tool("size", path).splitlines()[1].split()[3])


def list_symbol_sizes(path):
    fields = (line.split(maxsplit=3) for line in run_tool("nm", "-SC", "--size-sort", path).splitlines())
    return [(name, int(size, 16)) for _, size, _, name in fields]


def list_contributors(*paths):
    return [row["text"] for row in get_report("summary", *paths)["rows"] if row["lead"]]


@pytest.fixture(scope="module")
def programs(tmp_path_factory):
    directory = tmp_path_factory.mktemp("programs")
    return {
        "old": build_program(directory / "old"),
        "string": build_program(directory / "string", text="x" * 40_002),
        "array": build_program(directory / "array", buffer_size=16 + 16_000_000),
        "stripped": build_program(directory / "stripped", "-s", text="x" * 40_002),
    }


def test_sections_equal_readelf(programs):
    rows = get_rows("section", programs["array"])
    pattern = r"\] (\S+) +(\w+) +\w{16} \w+ (\w+) \w\w +([A-Za-z]*) "
    expected = {
        name: (int(size, 16) * ("A" in flags), int(size, 16) * (kind != "NOBITS"))
        for name, kind, size, flags in re.findall(pattern, run_tool("readelf", "-SW", programs["array"]))
    }
    assert {
        row["name"]: (row["size"], row["file_size"]) for row in rows if row["level"] == "section"
    } == expected
    buffer = find_row(rows, name="buffer")
    assert (buffer["parent"], buffer["size"], buffer["file_size"]) == (".bss", 16_000_016, 0)


@pytest.mark.parametrize("grouping", ["section", "unit", "namespace"])
@pytest.mark.parametrize("run", ["string", "array", "stripped"])
def test_rows_add_up_to_the_binary_and_to_their_parents(programs, grouping, run):
    old, new = programs["old"], programs[run]
    rows = get_rows(grouping, old, new)
    expected = get_memory_size(new), get_memory_size(old), new.stat().st_size, old.stat().st_size
    for field, total in zip(SIZE_FIELDS, expected, strict=True):
        assert sum(row[field] or 0 for row in rows if row["level"] in (grouping, "rest")) == total
        sums = Counter()
        for row in rows:
            sums[row["parent"]] += row[field] or 0
        assert all(
            (row[field] or 0) == sums[row["name"]]
            for row in rows
            if row["depth"] == 1 and row["name"] in sums
        )


@pytest.mark.parametrize(
    ("compiler", "flags"),
    [
        ("gcc", "-g -ffunction-sections -Wl,--gc-sections"),
        ("gcc", "-gdwarf-4 -gz -no-pie"),
        ("gcc", "-g -flto"),
        ("clang", "-gdwarf-5 -ffunction-sections"),
        ("clang", "-gdwarf-4"),
        ("arm-linux-gnueabihf-gcc", "-g"),
    ],
)
def test_symbols_belong_to_the_unit_that_defines_them(tmp_path, compiler, flags):
    path = build_program(tmp_path / "build", flags, compiler)
    rows, sizes = get_rows("unit", path), dict(list_symbol_sizes(path))
    expected = {"main.c": ["main", "buffer"], "library.c": ["scale", "consume", "table"]}
    assert {row["name"]: row["size"] for row in rows if row["level"] == "unit"} == {
        unit: sum(sizes.get(name, 0) for name in names) for unit, names in expected.items()
    }


@pytest.mark.parametrize("strip_option", ["--strip-debug", "--strip-all"])
@pytest.mark.parametrize("lookup", ["debuglink", "build id"])
def test_units_are_read_from_a_separate_debug_file(tmp_path, monkeypatch, strip_option, lookup):
    is_linked = lookup == "debuglink"
    path = build_program(tmp_path / "build", f"-g -Wl,--build-id={'none' if is_linked else '0xabcdef01'}")
    sizes = dict(list_symbol_sizes(path))
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    debug_file = tmp_path / ("build/.debug/app.dbg" if is_linked else "debuginfod_client/abcdef01/debuginfo")
    debug_file.parent.mkdir(parents=True)
    run_tool("objcopy", "--only-keep-debug", "--compress-debug-sections", path, debug_file)
    run_tool("objcopy", strip_option, *([f"--add-gnu-debuglink={debug_file}"] if is_linked else []), path)
    assert {row["name"]: row["size"] for row in get_rows("unit", path) if row["level"] == "unit"} == {
        "main.c": sizes["main"] + sizes["buffer"],
        "library.c": sizes["scale"] + sizes["consume"] + sizes["table"],
    }
    run_tool("objcopy", "--only-keep-debug", build_program(tmp_path / "other", text="bye"), debug_file)
    assert not [row for row in get_rows("unit", path) if row["level"] == "unit"]


def test_units_pair_across_build_directories(tmp_path):
    for run in ("old", "new"):
        directory = build_program(tmp_path / run).parent
        run_tool(
            "gcc",
            "-g",
            directory / "main.c",
            directory / "library.c",
            "-o",
            directory / "app",
            directory="/usr",
        )
    rows = get_rows("unit", tmp_path / "old/app", tmp_path / "new/app")
    assert [row["delta"] for row in rows if row["level"] == "unit"] == [0, 0]


def test_stripped_run_has_null_unit_sizes(programs):
    paths = programs["old"], programs["stripped"]
    unit = find_row(get_rows("unit", *paths), name="main.c")
    assert (unit["size"], unit["verdict"]) == (None, None)
    assert "no compile units in stripped" in run_cli("report", *paths, "--view", "size", "--by", "unit")[1]


def test_malformed_dwarf_is_an_error_only_for_units(programs, tmp_path):
    (tmp_path / "abbreviations").write_bytes(b"\xff" * 8)
    path = tmp_path / "app"
    run_tool("objcopy", f"--update-section=.debug_abbrev={tmp_path}/abbreviations", programs["old"], path)
    status, _, stderr = run_cli("report", path, "--view", "size", "--by", "unit")
    assert status == 2 and "its DWARF cannot be read" in stderr
    assert find_row(get_rows("section", path), name=".debug_abbrev")["file_size"] == 8


@pytest.mark.parametrize("run", ["string", "stripped"])
def test_string_is_attributed_to_its_section(programs, run):
    contributors = list_contributors(programs["old"], programs[run])
    assert re.fullmatch(r"\.rodata \+40\.0\d kB, 100% of the delta", contributors[0])
    assert not any("main" in text for text in contributors)


def test_bss_is_not_file_growth(programs):
    paths = programs["old"], programs["array"]
    assert list_contributors(*paths)[0].startswith("buffer +16.00 MB in .bss (memory only)")
    status, stdout, _ = run_cli("check", *paths)
    assert status == 1 and "app memory size is" in stdout
    assert run_cli("check", *paths, "--gate", "file_size")[0] == 0
    assert run_cli("check", programs["old"], programs["string"], "--gate", "file_size")[0] == 1


@pytest.mark.parametrize(("new_buffer_size", "memory_verdict"), [(16_000_000, "same"), (8_000_000, "better")])
def test_bss_does_not_mask_growth_of_the_image(tmp_path, new_buffer_size, memory_verdict):
    old = build_program(tmp_path / "old", buffer_size=16_000_000)
    new = build_program(tmp_path / "new", buffer_size=new_buffer_size, text="x" * 40_000)
    rows = (line.split() for line in run_tool("size", old, new).splitlines()[1:])
    base_size, size = (int(text) + int(data) for text, data, *_ in rows)
    status, stdout, _ = run_cli("check", old, new, "--format", "json")
    gates = {gate["metric"]: gate for gate in json.loads(stdout)["gates"]}
    assert status == 1 and gates["size"]["verdict"] == memory_verdict
    assert gates["image_size"]["change"] == pytest.approx(size / base_size - 1)
    assert run_cli("check", old, new, "--gate", "size")[0] == 0
    assert run_cli("check", old, new, "--threshold", "size=9999")[0] == 0


def test_template_instances_are_one_contributor(tmp_path):
    old, new = (
        compile_binary(
            tmp_path / run / "app",
            TEMPLATES % "+".join(f"geo::Grid<{n}>::fill(cells)" for n in range(count)),
            language="c++",
        )
        for run, count in (("old", 1), ("new", 9))
    )
    base_size, size = (
        sum(size for name, size in list_symbol_sizes(path) if "::fill" in name) for path in (old, new)
    )
    row = find_row(get_rows("namespace", old, new), name="geo::Grid::fill")
    assert (row["base_size"], row["size"], row["symbol_count"], row["verdict"]) == (
        base_size,
        size,
        9,
        "worse",
    )
    assert list_contributors(old, new)[0].startswith(f"geo::Grid::fill +{size - base_size} B in 8 instances")


def test_rust_generics_are_grouped_by_module(tmp_path):
    (tmp_path / "app.rs").write_text(RUST)
    old, new = tmp_path / "old", tmp_path / "new"
    run_tool("rustc", "-O", "app.rs", "-o", old, directory=tmp_path)
    run_tool("rustc", "-O", "--cfg=sorted", "app.rs", "-o", new, directory=tmp_path)
    base_size, size = (
        sum(size for name, size in list_symbol_sizes(path) if name.startswith("core::slice::sort::"))
        for path in (old, new)
    )
    assert find_row(get_rows("namespace", old, new), name="core::slice::sort")["delta"] == size - base_size
    assert re.match(r"core::slice::sort \+.* in \d+ symbols", list_contributors(old, new)[0])


def test_go_generics_are_grouped_by_package(tmp_path):
    (tmp_path / "app.go").write_text(GO)
    run_tool("go", "build", "app.go", directory=tmp_path)
    sizes = [size for name, size in list_symbol_sizes(tmp_path / "app") if name.startswith("main.double[")]
    row = find_row(get_rows("namespace", tmp_path / "app"), name="main.double")
    assert (row["parent"], row["size"], row["symbol_count"]) == ("main", sum(sizes), 2)


@pytest.mark.parametrize("extension", ["parquet", "csv"])
def test_export_keeps_sections_and_units(programs, tmp_path, extension):
    paths, exported = (programs["old"], programs["array"]), tmp_path / f"data.{extension}"
    assert run_cli("export", *paths, "-o", exported)[0] == 0
    for grouping in ("section", "unit"):
        assert get_rows(grouping, exported) == get_rows(grouping, *paths)


def test_each_compared_run_has_its_rows(programs):
    rows = get_rows("section", programs["old"], programs["string"], programs["array"])
    deltas = {row["run"]: row["delta"] for row in rows if row["name"] == ".bss"}
    base_size, size = (
        int(run_tool("size", programs[run]).splitlines()[1].split()[2]) for run in ("old", "array")
    )
    assert deltas == {"string": 0, "array": size - base_size}


def test_profile_without_binary_has_no_sizes(tmp_path):
    (tmp_path / "app.folded").write_text("main;work 10\nmain 3\n")
    status, _, stderr = run_cli("report", tmp_path / "app.folded", "--view", "size")
    assert status == 2 and "needs an ELF binary" in stderr
