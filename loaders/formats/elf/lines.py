"""Resolve addresses to source lines with llvm-symbolizer or addr2line, or else with pyelftools."""

import os
import posixpath
import re
import shutil
import subprocess
import tempfile
from bisect import bisect_left
from collections.abc import Iterator, Sequence
from itertools import pairwise
from pathlib import Path

from elftools.dwarf.compileunit import CompileUnit
from elftools.dwarf.lineprogram import LineProgram

from perfdive.loaders.formats.elf.debug_files import DWARF_ERRORS
from perfdive.loaders.formats.elf.image import Image
from perfdive.model import InputError

# With these arguments, both print an address, then a function and a position for each inlined frame.
_SYMBOLIZER_ARGUMENTS = {
    "llvm-symbolizer": ("--output-style=GNU", "--no-demangle", "-a", "-f", "-i", "-e"),
    "addr2line": ("-a", "-f", "-i", "-e"),
}
_TIMEOUT_SECONDS = 120
_POSITION = re.compile(r"(.*):(\d{1,9}|\?)(?: \(discriminator \d+\))?")
_ADDRESS_LINE = re.compile(r"^0x([0-9a-f]+)\n", re.MULTILINE)

type Frame = tuple[str | None, str | None, int | None]  # the inlined function, the file and the line


def resolve_addresses(image: Image, addresses: Sequence[int]) -> dict[int, list[Frame]]:
    """Return the frames of each of `addresses`, innermost first. Raise InputError if that fails."""
    for name, arguments in _SYMBOLIZER_ARGUMENTS.items():
        if program := shutil.which(name):
            return dict(_parse_output(_run_symbolizer([program, *arguments], image, addresses)))
    try:
        return dict(_read_line_tables(image, sorted(addresses)))
    except DWARF_ERRORS:
        raise InputError(image.source.name, "its debug information is malformed or unsupported") from None


def _run_symbolizer(command: Sequence[str], image: Image, addresses: Sequence[int]) -> str:
    """Run `command` on a copy of `image`, whose file may have been rebuilt since it was loaded."""
    environment = {**os.environ, "DEBUGINFOD_URLS": "", "LLVM_SYMBOLIZER_OPTS": "", "LC_ALL": "C"}
    try:
        with tempfile.TemporaryDirectory(prefix="perfdive-") as directory:
            copy = Path(directory, "binary")
            copy.write_bytes(image.data)
            return subprocess.run(
                [*command, copy],
                input="".join(f"{address:#x}\n" for address in addresses).encode(),
                capture_output=True,
                env=environment,
                timeout=_TIMEOUT_SECONDS,
                check=True,
            ).stdout.decode(errors="replace")
    except OSError as error:
        cause = error.strerror
    except subprocess.TimeoutExpired:
        cause = f"timeout after {_TIMEOUT_SECONDS} s"
    except subprocess.CalledProcessError as error:
        cause = f"exit status {error.returncode}"
    raise InputError(image.source.name, f"{Path(command[0]).name} failed ({cause})")


def _parse_output(output: str) -> Iterator[tuple[int, list[Frame]]]:
    fields = _ADDRESS_LINE.split(output)
    frames_by_text: dict[str, list[Frame]] = {}
    for address, text in zip(fields[1::2], fields[2::2], strict=True):
        if text not in frames_by_text:
            lines = text.strip("\n").split("\n")
            inlined_names = [*lines[:-2:2], None]  # the last function is the symbol itself
            frames_by_text[text] = list(map(_parse_frame, inlined_names, lines[1::2], strict=False))
        yield int(address, 16), frames_by_text[text]


def _parse_frame(inlined: str | None, position: str) -> Frame:
    match = _POSITION.fullmatch(position)
    if not match or match[1] == "??" or match[2] in ("0", "?"):
        return inlined, None, None
    return inlined, posixpath.normpath(match[1]), int(match[2])


def _read_line_tables(image: Image, addresses: Sequence[int]) -> Iterator[tuple[int, list[Frame]]]:
    """Yield the innermost position of each of the sorted `addresses`. A line table names no functions."""
    dwarf = image.elf.get_dwarf_info(follow_links=False)
    ranges = dwarf.get_aranges()
    unit_offsets = {ranges.cu_offset_at_addr(address) if ranges else None for address in addresses}
    for unit in dwarf.iter_CUs():
        if None not in unit_offsets and unit.cu_offset not in unit_offsets:  # Clang and Go write no ranges
            continue
        if not (program := dwarf.line_program_for_CU(unit)):
            continue
        states = [entry.state for entry in program.get_entries() if entry.state]
        for state, next_state in pairwise(states):
            start, end = (bisect_left(addresses, bound.address) for bound in (state, next_state))
            if start < end and state.line and not state.end_sequence:
                frame: Frame = None, _get_file_path(unit, program, state.file), state.line
                yield from ((address, [frame]) for address in addresses[start:end])


def _get_file_path(unit: CompileUnit, program: LineProgram, file_index: int) -> str:
    """Files count from 0 since DWARF 5. Before, they count from 1, and directory 0 is implicit."""
    is_zero_based = program["version"] >= 5
    entry = program["file_entry"][file_index if is_zero_based else file_index - 1]
    directories = [*([] if is_zero_based else [b""]), *program["include_directory"]]
    build_directory = unit.get_top_DIE().attributes.get("DW_AT_comp_dir")
    path = posixpath.join(
        build_directory.value if build_directory else b"", directories[entry.dir_index], entry.name
    )
    return posixpath.normpath(path.decode(errors="replace"))
