"""The toolchain of a binary: compiler, flags, linker and build id."""

import io
import re
import zlib
from collections.abc import Iterable
from contextlib import suppress
lazy from compression import zstd

from elftools.common.exceptions import ELFError
from elftools.construct import ConstructError
from elftools.elf.constants import SH_FLAGS
from elftools.elf.notes import iter_notes

from perfdive.loaders.formats.elf.image import Image, read_image
from perfdive.loaders.formats.parsing.source import Source
from perfdive.model import InputError

_MAX_DEBUG_BYTES = 1 << 30
_ZDEBUG_HEADER_BYTES = 12  # "ZLIB" and the uncompressed size
_ZSTD_MAGIC = b"\x28\xb5\x2f\xfd"
# DW_AT_producer values, matched in .debug_str to avoid parsing compile units.
_PRODUCER = re.compile(
    rb"\0((?:GNU (?:C|Fortran|Ada|D|Go|GIMPLE|Objective-C)[+\w]* \d|(?:[\w()]{1,20} ){0,3}[cf]lang"
    rb"(?:-new)? (?:version \d|LLVM)|Intel\(R\) )[^\0]*)"
)
_LINKER = re.compile(r"Linker: |mold ")


def read_build_id(data: bytes) -> str | None:
    """Return the GNU build id in hexadecimal, or None if `data` has none or is malformed."""
    with suppress(InputError):
        image = read_image(Source("", data))
        for section in (section for section in image.sections if section.type == "SHT_NOTE"):
            with suppress(ELFError, ConstructError):
                for note in iter_notes(image.elf, section.offset, section.size):
                    if (note["n_name"], note["n_type"]) == ("GNU", "NT_GNU_BUILD_ID"):
                        return str(note["n_desc"])
    return None


def read_build_settings(image: Image) -> dict[str, str]:
    """Return the toolchain settings of `image`, listing every value where compile units differ."""
    producers = [
        match.decode(errors="replace") for match in _PRODUCER.findall(b"\0" + _read_debug_strings(image))
    ]
    parts = [producer.partition(" -") for producer in producers]
    comment = image.find_section(".comment")
    comments = image.read_section(comment).decode(errors="replace").split("\0") if comment else []
    settings = {
        "machine": image.machine or str(image.elf["e_machine"]).removeprefix("EM_"),
        "compiler": _join_unique(compiler for compiler, _, _ in parts)
        or _join_unique(text for text in comments if not _LINKER.match(text)),
        "flags": _join_unique(f"-{flags}" for _, _, flags in parts if flags),
        "linker": _join_unique(text.removeprefix("Linker: ") for text in comments if _LINKER.match(text)),
    }
    return {key: value for key, value in settings.items() if value}


def _join_unique(texts: Iterable[str]) -> str:
    return "; ".join(sorted(set(texts) - {""}))


def _read_debug_strings(image: Image) -> bytes:
    """Return the decompressed debug strings, or b"" if they are absent or malformed."""
    section = image.find_section(".debug_str") or image.find_section(".zdebug_str")
    if not section:
        return b""
    content = image.read_section(section)
    if section.name == ".zdebug_str":
        content = content[_ZDEBUG_HEADER_BYTES:]
    elif section.flags & SH_FLAGS.SHF_COMPRESSED:
        content = content[image.elf.structs.Elf_Chdr.sizeof() :]
    else:
        return content
    try:
        if content.startswith(_ZSTD_MAGIC):
            # lld writes one frame for each shard, and ZstdFile reads them all.
            return zstd.ZstdFile(io.BytesIO(content)).read(_MAX_DEBUG_BYTES)
        return zlib.decompressobj().decompress(content, _MAX_DEBUG_BYTES)
    except zlib.error, zstd.ZstdError, EOFError:
        return b""
