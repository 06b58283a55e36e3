"""References: the sites in code that encode an address or a part of one."""

from collections.abc import Iterable, Iterator, Sequence
from functools import cached_property
from itertools import chain

import numpy as np
import polars as pl

from perfdive.immutable import identity_class
from perfdive.loaders.formats.elf.image import TLS_BASE, Array, Image
from perfdive.loaders.formats.elf.plt import find_got_slot
from perfdive.loaders.formats.elf.relocations import Relocations, apply_relocations
from perfdive.loaders.formats.elf.symbols import Symbol, Symbols

REFERENCES = pl.Schema(
    {
        "site": pl.Int64(),
        "mask": pl.UInt32(),  # the bits of the four bytes at `site` that the hash excludes
        "target": pl.Int64(),  # null for a partial address, such as a page
        "width": pl.Int64(),  # the access size in bytes, or one of the constants below
        "form": pl.String(),  # the instruction's template, if `mask` covers all of it
    }
)
SITE, TARGET, WIDTH = 0, 2, 3  # columns of a matrix of references
ADDRESS_TAKEN = 0
END_OF = -1  # the address is a loop bound, one past the end of an array
INDEXED = -2  # an index is added, so the address may precede the array, as in a[i - 1]
UNRESOLVED_ADDRESS = -(1 << 62)  # the target of a reference that cannot be decoded
ALL_BITS = 0xFFFFFFFF
TLS_LOOKUP_FUNCTION = "__tls_get_addr"

_BATCH_BYTES = 1 << 17  # keeps a batch's arrays in the CPU cache
_OVERRUN = 48  # padding for decoding an instruction that starts at the last byte


@identity_class
class Program:
    image: Image
    symbols: Symbols
    relocations: Relocations

    @cached_property
    def got_address(self) -> int | None:
        """The base address of GOT offsets."""
        table = self.image.find_section(".got")
        return self.symbols.find_address("_GLOBAL_OFFSET_TABLE_") or (table.address if table else None)

    @cached_property
    def array_ends(self) -> Array:
        return self.symbols.canonical.filter(~pl.col("is_code"), pl.col("size") >= 16)["end"].to_numpy()

    @cached_property
    def tls_variables(self) -> Array:
        return self.symbols.canonical.filter(pl.col("address") >= TLS_BASE)["address"].to_numpy()

    @cached_property
    def tls_lookup_addresses(self) -> Array:
        """The addresses through which __tls_get_addr can be called."""
        stubs = [
            range(section.address, section.end, 8)
            for section in self.image.loaded_sections
            if section.name.startswith(".plt")
        ]
        entries = [*chain(*stubs), self.symbols.find_address(TLS_LOOKUP_FUNCTION) or UNRESOLVED_ADDRESS]
        return np.sort(
            [address for address in entries if self.resolve_callee(address) == TLS_LOOKUP_FUNCTION]
        )

    @cached_property
    def code_relocations(self) -> pl.DataFrame:
        """The unapplied relocations of code as REFERENCES, with a symbol's `name` in place of `form`."""
        mask = 0 if self.image.is_object else ALL_BITS
        sites = np.fromiter(self.relocations, np.int64)
        code_sites = sites[self.image.match_sections(sites, "is_executable")].tolist()
        rows = [
            (site, mask, None, ADDRESS_TAKEN, target)
            if isinstance(target, str)
            else (site, mask, target, ADDRESS_TAKEN, "")
            for site, target in zip(code_sites, map(self.relocations.get, code_sites), strict=True)
        ]
        return pl.DataFrame(rows, REFERENCES, orient="row").rename({"form": "name"})

    def resolve_callee(self, address: int) -> str | None:
        """Return the name of the function at `address`, following a PLT stub."""
        slot = find_got_slot(self.image, address)
        target = address if slot is None else self.relocations.get(slot)
        symbol = self.symbols.find_symbol(target) if isinstance(target, int) else None
        return symbol.name if symbol else target if isinstance(target, str) else None

    def is_object_start(self, address: int) -> bool:
        symbol = self.symbols.find_symbol(address)
        return address - symbol.is_thumb == symbol.address if symbol else self.image.is_string_start(address)

    def is_address(self, number: int) -> bool:
        """Return whether the integer `number` in position-dependent code or data is likely an address."""
        image = self.image
        if not image.is_position_dependent or number == 0:
            return False
        section = next(filter(None, map(image.find_section_at, (number, number - 1, number + 8))), None)
        if not section or image.is_object:
            return section is not None or number in self.symbols.labels
        if self.is_object_start(number):
            return True
        if (symbol := self.symbols.find_symbol(number)) and symbol.is_code:
            return False
        is_data = section.type in ("SHT_PROGBITS", "SHT_NOBITS", "SHT_INIT_ARRAY", "SHT_FINI_ARRAY")
        is_round = number % 10_000 == 0 or (number + 1) % 0x10000 <= 1
        is_unwind_table = section.name.startswith((".eh_frame", ".gcc_except"))
        return number in self.symbols.labels or (is_data and not is_round and not is_unwind_table)


@identity_class
class Batch:
    """Adjacent functions that are decoded together."""

    functions: Sequence[Symbol]
    address: int
    data: bytes

    @cached_property
    def bytes(self) -> Array:
        return np.frombuffer(self.data + bytes(_OVERRUN), np.uint8)

    @cached_property
    def words(self) -> Array:
        """The 32-bit word at each byte offset."""
        return np.ndarray(len(self.bytes) - 3, "<u4", self.bytes, strides=1)

    @cached_property
    def starts(self) -> Array:
        return np.array([function.address for function in self.functions])

    @cached_property
    def ends(self) -> Array:
        return np.array([function.end for function in self.functions])

    def find_function_indexes(self, addresses: Array) -> Array:
        return np.searchsorted(self.starts, addresses, "right") - 1

    def is_external_target(self, sites: Array, targets: Array) -> Array:
        """Return a mask of the branches at `sites` whose `targets` are outside their function."""
        indexes = self.find_function_indexes(sites)
        is_external: Array = (targets < self.starts[indexes]) | (targets >= self.ends[indexes])
        return is_external


def read_program(image: Image, symbols: Symbols) -> Program:
    linked, relocations = apply_relocations(image, symbols)
    return Program(linked, symbols, relocations)


def iter_batches(image: Image, functions: Sequence[Symbol]) -> Iterator[Batch]:
    """Group the stored `functions` into batches that are contiguous in both file and memory."""
    pending: list[Symbol] = []
    file_offset_delta = 0
    for function in functions:
        section = image.find_section_at(function.address)
        if not section or not section.is_stored or function.end > section.end:
            continue
        if pending and (
            section.offset - section.address != file_offset_delta
            or function.end - pending[0].address > _BATCH_BYTES
        ):
            yield _create_batch(image, pending, file_offset_delta)
            pending = []
        pending.append(function)
        file_offset_delta = section.offset - section.address
    if pending:
        yield _create_batch(image, pending, file_offset_delta)


def create_references(
    sites: Array, targets: Array | int, mask: Array | int = ALL_BITS, width: Array | int = ADDRESS_TAKEN
) -> Array:
    """Return REFERENCES without forms as a matrix, which costs far less per batch than a frame."""
    references = np.empty((len(sites), 4), np.int64)
    for index, column in enumerate((sites, mask, targets, width)):
        references[:, index] = column
    return references


def convert_to_frame(matrices: Iterable[Array]) -> pl.DataFrame:
    columns = np.concatenate([np.empty((0, 4), np.int64), *matrices]).T
    return pl.DataFrame(dict(zip(REFERENCES, columns, strict=False))).with_columns(form=None).cast(REFERENCES)


def _create_batch(image: Image, functions: list[Symbol], file_offset_delta: int) -> Batch:
    start, end = functions[0].address, functions[-1].end
    return Batch(functions, start, image.data[start + file_offset_delta : end + file_offset_delta])
