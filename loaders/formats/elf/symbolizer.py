"""The `symbolize` callables of symbol tables: the source frames of instructions, resolved on demand."""

from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

import polars as pl

from perfdive.loaders.formats.elf.image import Image, read_image
from perfdive.loaders.formats.elf.symbols import Symbols, read_symbols
from perfdive.loaders.formats.elf.toolchain import read_build_id
from perfdive.loaders.formats.parsing.source import Source
from perfdive.model import SOURCE_FRAMES, InputError, Symbolization
lazy from perfdive.loaders.formats.elf.debug_files import find_debug_file, has_line_table, measure_debug_bytes
lazy from perfdive.loaders.formats.elf.lines import Frame, resolve_addresses

_ADDRESS_MASK = (1 << 64) - 1


@dataclass(eq=False)
class BinarySymbolizer:
    image: Image
    symbols: Symbols
    path: Path | None  # a separate debug file may be beside it
    _debug_image: Image | None = field(default=None, init=False)
    _frames: dict[int, list[Frame]] = field(default_factory=dict, init=False)  # by address
    _definitions: dict[Image | None, pl.DataFrame] = field(default_factory=dict, init=False)  # by debug file

    def __call__(self, instructions: pl.DataFrame, max_debug_bytes: int | None) -> Symbolization:
        """Symbolize instructions of the binary's own table, whose row 0 is the binary itself."""
        starts = self.symbols.canonical["address"].gather(instructions["node"] - 1)
        return self.symbolize_instructions(instructions.with_columns(start=starts), max_debug_bytes)

    def find_starts(self, functions: pl.DataFrame, max_debug_bytes: int | None) -> pl.DataFrame:
        """Add `start` to the `functions` that `symbol`, or `symbol` and `origin`, identify."""
        debug_image = self._find_debug_image(max_debug_bytes) if self.symbols.is_stripped else None
        if debug_image not in self._definitions:
            symbols = read_symbols(debug_image) if debug_image else self.symbols
            self._definitions[debug_image] = _list_definitions(symbols)
        definitions = self._definitions[debug_image]
        candidates = functions.with_columns(name=_strip_version("symbol")).join(definitions, on="name")
        is_same_origin = (pl.col("origin") == pl.col("defined_in")).fill_null(True)
        return candidates.filter(is_same_origin).unique("node", keep="none").select("node", "start")

    def symbolize_instructions(
        self, instructions: pl.DataFrame, max_debug_bytes: int | None
    ) -> Symbolization:
        """`instructions` has `node`, `offset`, and the `start` address of the function."""
        try:
            image, base_address = self._require_debug_image(max_debug_bytes), self._get_base_address()
            keys = [
                (node, offset, (start + offset - base_address) & _ADDRESS_MASK)
                for node, offset, start in instructions.select("node", "offset", "start").iter_rows()
            ]
            if unresolved := sorted({address for _, _, address in keys} - self._frames.keys()):
                resolved = resolve_addresses(image, unresolved)
                self._frames |= {address: resolved.get(address, []) for address in unresolved}
        except InputError as error:
            return Symbolization(SOURCE_FRAMES.to_frame(), f"{self._name}: {error.notice.text}")
        rows = [
            (node, offset, depth, *frame)
            for node, offset, address in keys
            for depth, frame in enumerate(self._frames[address])
        ]
        return Symbolization(pl.DataFrame(rows, SOURCE_FRAMES, orient="row"))

    @property
    def _name(self) -> str:
        return Path(self.image.source.name).name

    def _find_debug_image(self, max_bytes: int | None) -> Image | None:
        if self._debug_image is None:
            is_embedded = has_line_table(self.image)
            self._debug_image = (
                self.image if is_embedded else find_debug_file(self.image, self.path, max_bytes)
            )
        return self._debug_image

    def _require_debug_image(self, max_bytes: int | None) -> Image:
        if not (image := self._find_debug_image(max_bytes)):
            raise InputError(self._name, "no debug information; build with -g, or install its debug file")
        if max_bytes is not None and measure_debug_bytes(image) > max_bytes:
            raise InputError(self._name, f"its debug information exceeds {max_bytes:,} bytes")
        return image

    def _get_base_address(self) -> int:
        """In an object file, line tables use offsets within each section."""
        if not self.image.is_object:
            return 0
        sections = [section for section in self.image.loaded_sections if section.is_executable]
        if len(sections) != 1:
            raise InputError(self._name, "lines are ambiguous in an object file with several code sections")
        return sections[0].address


def open_unidentified_binary(path: Path, recorded_time: float) -> BinarySymbolizer | None:
    """Open a binary that has no build id, unless it was modified after `recorded_time`."""
    with suppress(OSError, InputError):
        if path.stat().st_mtime <= recorded_time and read_build_id(data := path.read_bytes()) is None:
            image = read_image(Source(path.name, data, path))
            return BinarySymbolizer(image, read_symbols(image), path)
    return None


def _list_definitions(symbols: Symbols) -> pl.DataFrame:
    entries = symbols.entries.filter(pl.col("section") > 0).join(
        symbols.canonical.filter("is_code").select("address", "origin"), on="address"
    )
    return entries.select(_strip_version("name"), start="address", defined_in="origin").unique()


def _strip_version(column: str) -> pl.Expr:
    return pl.col(column).str.replace("@.*", "")
