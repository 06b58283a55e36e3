"""The symbol table, reduced to one symbol for each address range."""

import re
from bisect import bisect_right
from functools import cached_property
from typing import NamedTuple

import numpy as np
import polars as pl

from perfdive.immutable import identity_class
from perfdive.loaders.formats.elf.image import ARM, TLS_BASE, X86_64, Array, Image, Section, read_string_at

_ENTRY_FIELDS = {
    4: [("name", "u4"), ("value", "u4"), ("size", "u4"), ("info", "u1"), ("other", "u1"), ("section", "u2")],
    8: [("name", "u4"), ("info", "u1"), ("other", "u1"), ("section", "u2"), ("value", "i8"), ("size", "i8")],
}
NO_TYPE, OBJECT, FUNCTION, FILE, THREAD_LOCAL, INDIRECT = 0, 1, 2, 4, 6, 10
_LOCAL, _WEAK = 0, 2
_RESERVED_SECTIONS, _EXTENDED_SECTION = 0xFF00, 0xFFFF
_MAX_PADDING_BYTES = 63
_MAPPING_SYMBOL = r"^\$[adtx](\.|$)"  # Arm mapping symbols, which start a range of code or data

# Every GCC program has these functions, which refer to __TMC_END__.
_STARTUP_FUNCTIONS = pl.DataFrame({"function": ["register_tm_clones", "deregister_tm_clones"]})
NUMBER_PLACEHOLDER = ".N"  # replaces the number of a clone or of a local static variable
_NUMBER = re.compile(r"\.\d+")
_DECORATION = re.compile(r"\.(?:llvm|lto_priv|__uniq|localalias)(?:\.\d+)?|17h[0-9a-f]{16}(?=E)|@.*")
_VENEER = re.compile(r"__(.+)_(?:veneer|from_thumb|from_arm)$|__\w+Thunk_(.+)")
_X86_PADDING = re.compile(
    rb"(?:\x90|\xcc|\x66{0,6}\x2e?\x0f\x1f(?:\0|\x40\0|\x44\0\0|\x80\0{4}|\x84\0{5})|\x66\x90)$"
)
_ARM_PADDING = re.compile(rb"(?:\x1f\x20\x03\xd5|\0\0\0\0)$")


class Symbol(NamedTuple):
    name: str
    address: int
    end: int
    is_code: bool
    is_thumb: bool

    def get_offset(self, address: int) -> int:
        """The lowest bit of a Thumb function's address selects the instruction set."""
        return address - self.address & (~1 if self.is_thumb else ~0)


@identity_class
class Symbols:
    """`canonical` is the `entries` without aliases or overlaps, in address order."""

    entries: pl.DataFrame
    canonical: pl.DataFrame
    is_stripped: bool

    @cached_property
    def by_address(self) -> list[Symbol]:
        return list(map(Symbol._make, self.canonical.select(Symbol._fields).iter_rows()))

    @cached_property
    def starts(self) -> list[int]:
        return self.canonical["address"].to_list()

    @cached_property
    def labels(self) -> dict[int, str]:
        """The names of symbols without a size, such as linker-defined ones, by address."""
        named = self.entries.filter(_is_named_symbol(), pl.col("size") == 0).sort("name", descending=True)
        return dict(named.select("address", "name").iter_rows())

    @cached_property
    def local_labels(self) -> dict[tuple[int, int], str]:
        """Unsized labels that share an address with the next symbol, by (function, target) address."""
        unsized = self.entries.filter(_is_named_symbol(), size=0).select("name", target="address")
        cold = unsized.with_columns(function=pl.col("name").str.extract(r"^(.+)\.cold(?:\.\d+)?$"))
        clones = unsized.filter(name="__TMC_END__").join(_STARTUP_FUNCTIONS, how="cross")
        functions = self.canonical.select("address", function="name")
        matches = pl.concat([cold, clones]).join(functions, on="function").select("address", "target", "name")
        return {(function, target): normalize_name(name) for function, target, name in matches.iter_rows()}

    @cached_property
    def mapping_symbols(self) -> tuple[Array, Array]:
        """The start address of each range of Arm code or data, and its type: a, t, x or d."""
        is_mapping = pl.col("name").str.contains(_MAPPING_SYMBOL) & (pl.col("section") > 0)
        entries = self.entries.filter(is_mapping).sort("address")
        return entries["address"].to_numpy(), np.array(entries["name"].str.slice(1, 1).to_list(), "U1")

    def list_functions(self, start: int = 0, end: int | None = None) -> list[Symbol]:
        """Return the functions among the canonical symbols from index `start` to `end`."""
        return [symbol for symbol in self.by_address[start:end] if symbol.is_code]

    def find_symbol(self, address: int) -> Symbol | None:
        index = bisect_right(self.starts, address) - 1
        return self.by_address[index] if index >= 0 and address < self.by_address[index].end else None

    def find_indexes(self, addresses: Array) -> Array:
        """Return the index of the symbol that contains each of `addresses`, or -1."""
        starts, ends = self._bounds
        indexes = np.searchsorted(starts, addresses, "right") - 1
        return np.where(addresses < ends[indexes], indexes, -1)

    @cached_property
    def _bounds(self) -> tuple[Array, Array]:
        return self.canonical["address"].to_numpy(), np.append(self.canonical["end"].to_numpy(), 0)

    def find_address(self, name: str) -> int | None:
        matches = self.entries.filter(pl.col("name") == name, pl.col("section") > 0)["address"]
        return matches[0] if len(matches) else None


def normalize_name(name: str) -> str:
    """Remove the parts of `name` that differ between two builds of the same source."""
    veneer = _VENEER.match(name) if name.startswith("__") else None
    name = veneer[1] or veneer[2] if veneer else name
    if "." in name or "17h" in name or "@" in name:  # ten times faster than searching for the patterns
        return _NUMBER.sub(NUMBER_PLACEHOLDER, _DECORATION.sub("", name))
    return name


def read_symbols(image: Image, debug_image: Image | None = None) -> Symbols:
    """Read the symbol table of `debug_image` if it has one for the same sections, or else that of `image`."""
    if not (debug_image and debug_image.has_symbol_table and _have_same_sections(image, debug_image)):
        debug_image = image
    tables = {section.type: section for section in debug_image.sections}
    entries = _read_entries(debug_image, tables.get("SHT_SYMTAB") or tables.get("SHT_DYNSYM"))
    canonical = _select_canonical_symbols(image, entries)
    return Symbols(
        entries, canonical, "SHT_SYMTAB" not in tables or _is_missing_locals(image, entries, canonical)
    )


def _have_same_sections(*images: Image) -> bool:
    first, second = (
        [(index, section.address) for index, section in enumerate(image.sections) if section.is_allocated]
        for image in images
    )
    return first == second


def _is_missing_locals(image: Image, entries: pl.DataFrame, canonical: pl.DataFrame) -> bool:
    """`strip --discard-all` leaves a table without static functions, whose code then has no name."""
    text = image.find_section(".text")
    if not text or len(entries.filter(binding=_LOCAL, type=FUNCTION)):
        return False
    symbols = canonical.filter(pl.col("address").is_between(text.address, text.end, "left"))
    gaps = np.append(symbols["address"], text.end) - np.append(text.address, symbols["end"])
    return bool((gaps > _MAX_PADDING_BYTES).any())


def read_names(image: Image, table: Section) -> list[str]:
    offsets = image.read_table(table, _ENTRY_FIELDS[image.word_size])["name"]
    names = image.read_section(image.get_linked_section(table, table.link))
    if len(offsets) and offsets.max() > len(names):
        raise image.create_error("a symbol's name is outside the string table")
    return [read_string_at(names, offset) for offset in offsets.tolist()]


def _read_entries(image: Image, table: Section | None) -> pl.DataFrame:
    """Return all entries in table order. `section` is 0 unless the symbol is in an allocated section."""
    fields = _ENTRY_FIELDS[image.word_size]
    raw_entries = image.read_table(table, fields) if table else np.zeros(0, fields)
    section_indexes = _read_section_indexes(image, raw_entries)
    symbol_type = raw_entries["info"] & 15
    address = raw_entries["value"].astype(np.int64)
    if image.is_object:
        address += np.array([section.address for section in image.sections])[section_indexes]
    else:
        address[symbol_type == THREAD_LOCAL] += TLS_BASE
    is_thumb = (
        (image.elf["e_machine"] == "EM_ARM") & np.isin(symbol_type, (FUNCTION, INDIRECT)) & (address & 1 == 1)
    )
    return pl.DataFrame(
        {
            "name": pl.Series(read_names(image, table) if table else [], dtype=pl.String),
            "address": address - is_thumb,
            "size": raw_entries["size"].astype(np.int64),
            "type": symbol_type,
            "binding": raw_entries["info"] >> 4,
            "hidden": raw_entries["other"] & 3 != 0,
            "section": section_indexes,
            "is_thumb": is_thumb,
        }
    )


def _read_section_indexes(image: Image, raw_entries: Array) -> Array:
    indexes = raw_entries["section"].astype(np.int64)
    is_extended = indexes == _EXTENDED_SECTION
    indexes[indexes >= _RESERVED_SECTIONS] = 0
    for section in image.sections:
        if section.type == "SHT_SYMTAB_SHNDX" and section.size == 4 * len(raw_entries):
            indexes[is_extended] = image.read_table(section, [("number", "u4")])["number"][is_extended]
    if len(indexes) and indexes.max() >= len(image.sections):
        raise image.create_error("a symbol is in a section that does not exist")
    allocated_indexes: Array = (
        indexes * np.array([section.is_allocated for section in image.sections])[indexes]
    )
    return allocated_indexes


def _is_named_symbol() -> pl.Expr:
    return (
        (pl.col("section") > 0)
        & pl.col("type").is_in([NO_TYPE, OBJECT, FUNCTION, THREAD_LOCAL, INDIRECT])
        & ~pl.col("name").str.contains(rf"{_MAPPING_SYMBOL}|^\.L|^$")
    )


def _select_canonical_symbols(image: Image, entries: pl.DataFrame) -> pl.DataFrame:
    name, address, size, binding = pl.col("name"), pl.col("address"), pl.col("size"), pl.col("binding")
    sections = pl.DataFrame(
        [
            (section.address, section.end, section.is_executable, section.is_stored)
            for section in image.sections
        ],
        {"section_start": pl.Int64, "section_end": pl.Int64, "executable": pl.Boolean, "stored": pl.Boolean},
        orient="row",
    )
    source_file = pl.when(pl.col("type") == FILE).then(name).forward_fill().replace("", None)
    is_code = pl.col("executable") & (pl.col("type") != OBJECT)
    underscore_count = name.str.len_bytes() - name.str.strip_chars_start("_").str.len_bytes()
    alias = pl.when(address.is_duplicated()).then(name)  # sorting by every name is slow
    perf_alias_order = [size == 0, binding == _WEAK, binding == _LOCAL, underscore_count]
    symbols = (
        entries.hstack(sections[entries["section"]])
        .lazy()
        .with_columns(origin=pl.when(binding == _LOCAL, ~pl.col("hidden")).then(source_file), is_code=is_code)
        .filter(
            _is_named_symbol(),
            address.is_between("section_start", "section_end", "left"),
            (size > 0) | pl.col("is_code"),
        )
        .sort(address, *perf_alias_order, -name.str.len_bytes().cast(pl.Int64), alias)
        .with_columns(size.max().over(address).clip(0, pl.col("section_end") - address))
        .filter(address.is_first_distinct())
        .filter((address >= (address + size).cum_max().shift()).fill_null(True))
        .with_columns(
            end=pl.when(size > 0)
            .then(address + size)
            .otherwise(pl.min_horizontal(address.shift(-1), "section_end")),
            kind=pl.when(~pl.col("is_code")).then(
                pl.when("stored").then(pl.lit("data")).otherwise(pl.lit("bss"))
            ),
        )
        .collect()
    )
    unsized = symbols.with_row_index().filter(size == 0).select("index", "address", "end")
    ends = [find_end_before_padding(image, start, end) for _, start, end in unsized.iter_rows()]
    return symbols.with_columns(symbols["end"].scatter(unsized["index"], ends)) if ends else symbols


def find_end_before_padding(image: Image, start: int, end: int) -> int:
    """Return `end` less trailing alignment padding, for assembly functions without a `.size`."""
    code = image.read_bytes(start, end - start)
    padding = _X86_PADDING if image.machine == X86_64 else _ARM_PADDING
    size = len(code)
    while image.machine != ARM and (match := padding.search(code, max(size - 16, 1), size)):
        size = match.start()
    return start + size if code else end
