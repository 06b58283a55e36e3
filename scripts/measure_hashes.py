"""Measure how often the function hash is wrong, on static libraries linked in two shuffled orders.

python scripts/measure_hashes.py COMPILER LINK-FLAGS LIBRARY.a...
"""

import io
import random
import shlex
import subprocess
import sys
import tempfile
import time
from bisect import bisect_right
from pathlib import Path

import polars as pl
from elftools.elf.constants import SH_FLAGS
from elftools.elf.elffile import ELFFile

from perfdive.loaders.formats import elf
from perfdive.loaders.formats.parsing.source import Source


def read_functions(data):
    (table,) = elf.load(Source("measured", data)).symbol_tables
    rows = table.nodes.hstack(table.values).filter(pl.col("symbol").is_unique(), level="symbol")
    return rows.filter(pl.col("kind").is_null(), pl.col("size") > 0).select(
        "symbol", "size", "md5", "duplicate_names_hash"
    )


def link_shuffled(command, objects, seed):
    order = random.Random(seed).sample(objects, len(objects))
    output = objects[0].with_name("linked")
    options = ["-o", output, "-Wl,--unresolved-symbols=ignore-all", "-lm"]
    subprocess.run([*command, *order, *options], check=True, stderr=subprocess.DEVNULL)
    return output.read_bytes()


def list_defined_functions(file):
    symbols = file.get_section_by_name(".symtab")
    return [
        symbol
        for symbol in (symbols.iter_symbols() if symbols else ())
        if symbol["st_info"]["type"] == "STT_FUNC" and symbol["st_size"] and symbol["st_shndx"] != "SHN_UNDEF"
    ]


def get_start_address(file, symbol):
    return symbol["st_value"] & ~1 if file["e_machine"] == "EM_ARM" else symbol["st_value"]


def flip_function_bits(data):
    file, flipped, generator = ELFFile(io.BytesIO(data)), bytearray(data), random.Random(0)
    sections = list(file.iter_sections())
    for symbol in {symbol["st_value"]: symbol for symbol in list_defined_functions(file)}.values():
        section = sections[symbol["st_shndx"]]
        start = get_start_address(file, symbol) - section["sh_addr"] + section["sh_offset"]
        flipped[start + generator.randrange(symbol["st_size"])] ^= 1 << generator.randrange(8)
    return bytes(flipped)


def edit_constants(path):
    """Change every string and number literal of an object. Its relocations name the functions affected."""
    data = bytearray(path.read_bytes())
    file = ELFFile(io.BytesIO(bytes(data)))
    sections, edited = list(file.iter_sections()), {}
    relocated = {section["sh_info"] for section in sections if section["sh_type"] in ("SHT_REL", "SHT_RELA")}
    for index, section in enumerate(sections):
        if (
            section.name.startswith(".rodata")
            and section["sh_flags"] & SH_FLAGS.SHF_MERGE
            and index not in relocated
        ):
            content, step, is_text = (
                section.data(),
                section["sh_entsize"],
                section["sh_flags"] & SH_FLAGS.SHF_STRINGS,
            )
            edited[index] = {
                offset for offset in range(0, len(content), step) if content[offset] > 1 or not is_text
            }
            for offset in edited[index]:
                data[section["sh_offset"] + offset] ^= 1
    path.write_bytes(data)
    functions, affected = (
        sorted(list_defined_functions(file), key=lambda s: (s["st_shndx"], s["st_value"])),
        set(),
    )
    locations = [(symbol["st_shndx"], get_start_address(file, symbol)) for symbol in functions]
    for section in sections if edited else ():
        if (
            section["sh_type"] in ("SHT_REL", "SHT_RELA")
            and sections[section["sh_info"]]["sh_flags"] & SH_FLAGS.SHF_EXECINSTR
        ):
            symbols = sections[section["sh_link"]]
            for entry in section.iter_relocations():
                symbol = symbols.get_symbol(entry["r_info_sym"])
                addend = entry["r_addend"] if entry.is_RELA() and not symbol.name.startswith(".L") else 0
                if symbol["st_value"] + addend in edited.get(symbol["st_shndx"], ()):
                    function = functions[bisect_right(locations, (section["sh_info"], entry["r_offset"])) - 1]
                    affected.add(function.name)
    return affected


def print_error_counts(title, base, other, false_verdict):
    # A library may contain several builds of an inline function; the linker keeps the first.
    paired = base.join(other, on=["symbol", "size"])
    equal = pl.col("md5") == pl.col("md5_right")
    undecided = equal.is_null() | (
        equal & pl.col("duplicate_names_hash").ne_missing(pl.col("duplicate_names_hash_right"))
    )
    unknown, errors = paired.filter(undecided), paired.filter(~undecided, equal == (false_verdict == "same"))
    print(
        f"{title}: {len(paired):,} functions, {len(errors)} falsely {false_verdict}, {len(unknown)} undecided"
    )
    print("   ", *errors["symbol"].head(5))


def main(compiler, flags, *libraries):
    command = [compiler, *shlex.split(flags)]
    with tempfile.TemporaryDirectory() as directory:
        for index, library in enumerate(libraries):
            (members := Path(directory, str(index))).mkdir()
            subprocess.run(["ar", "x", Path(library).resolve()], cwd=members, check=True)
        entry = [compiler, "-c", "-x", "c", "-", "-o", Path(directory, "main.o")]
        subprocess.run(entry, input=b"int main(void) { return 0; }", check=True)
        objects = sorted(Path(directory).rglob("*.o"))
        first = link_shuffled(command, objects, 1)
        started = time.process_time()
        base = read_functions(first)
        print(f"loaded in {time.process_time() - started:.1f} s of CPU time")
        print_error_counts("shuffled", base, read_functions(link_shuffled(command, objects, 2)), "changed")
        typed = [symbol.name for symbol in list_defined_functions(ELFFile(io.BytesIO(first)))]
        flipped = read_functions(flip_function_bits(first)).filter(pl.col("symbol").is_in(typed))
        print_error_counts("one bit flipped", base, flipped, "same")
        affected = list(set().union(*map(edit_constants, objects)))
        edited = read_functions(link_shuffled(command, objects, 1)).filter(pl.col("symbol").is_in(affected))
        print_error_counts("literals edited", base, edited, "same")


if __name__ == "__main__":
    main(*sys.argv[1:])
