"""Find all references of a batch: branches and tables by decoding, and the others by tracing."""

from collections.abc import Iterable
from itertools import pairwise, repeat

import numpy as np
import polars as pl

from perfdive.loaders.formats.elf.arm import literals, pages
from perfdive.loaders.formats.elf.arm.flow import CALL, NEXT, DecodedCode, extract_signed, read_code
from perfdive.loaders.formats.elf.arm.paths import ControlFlow, PathLimitError
from perfdive.loaders.formats.elf.arm.tracing import UNKNOWN, AddressTrace
from perfdive.loaders.formats.elf.disassembler import A64
from perfdive.loaders.formats.elf.image import ARM, Array
from perfdive.loaders.formats.elf.references import (
    ALL_BITS,
    REFERENCES,
    UNRESOLVED_ADDRESS,
    Batch,
    Program,
    convert_to_frame,
    create_references,
)


def find_references(program: Program, batches: Iterable[Batch]) -> pl.DataFrame:
    if program.image.machine == ARM and not len(program.symbols.mapping_symbols[0]):
        # Literal pools are indistinguishable from code.
        return convert_to_frame(create_references(batch.starts, UNRESOLVED_ADDRESS, 0) for batch in batches)
    decoded, traced, table_entries = [], [], []
    for batch in batches:
        code = read_code(program, batch)
        decoded += _decode_references(batch, code)
        traced.append(_convert_trace(_trace_batch(program, batch, code), code))
        table_entries.append(_find_table_entries(program, batch, code))
    return pl.concat([convert_to_frame(decoded), *traced, convert_to_frame(table_entries)], rechunk=True)


def _decode_references(batch: Batch, code: DecodedCode) -> list[Array]:
    flow, targets, masks = code.branches
    branches = np.flatnonzero(flow != NEXT)
    is_external = batch.is_external_target(code.addresses[branches], targets[branches])
    exits = branches[is_external | (flow[branches] == CALL)]
    loads = code.find_matches(A64, 0x3B000000, 0x18000000)
    constants = code.addresses[loads] + extract_signed(code.words[loads], 5, 19) * 4
    return [
        create_references(code.addresses[exits], targets[exits], masks[exits]),
        create_references(code.addresses[loads], constants, 0x00FFFFE0, 4 << (code.words[loads] >> 30 & 3)),
    ]


def _find_table_entries(program: Program, batch: Batch, code: DecodedCode) -> Array:
    """Find addresses in the embedded data of position-dependent code: jump tables and far addresses."""
    image = program.image
    sites = code.data[code.data % image.word_size == 0] if image.is_position_dependent else code.data[:0]
    values = batch.words[sites - batch.address].astype(np.int64)
    is_address = ~batch.is_external_target(sites, values) & (values != 0)
    if image.machine != ARM:
        is_address |= np.array([program.is_address(value) for value in values.tolist()], bool)
    return create_references(sites[is_address], values[is_address])


def _trace_batch(program: Program, batch: Batch, code: DecodedCode) -> AddressTrace:
    tracer = literals if program.image.machine == ARM else pages
    kinds = np.zeros(len(code.words), np.int8)
    for instruction_set, mask, bits, kind in tracer.START_PATTERNS:
        kinds[code.find_matches(instruction_set, mask, bits)] = kind
    control_flow = ControlFlow(program, batch, code)
    trace = AddressTrace(program, control_flow)
    kinds[tracer.resolve_chains(trace, batch, code, kinds)] = 0
    indexes = np.flatnonzero(kinds)
    starts = list(zip(indexes.tolist(), kinds[indexes].tolist(), strict=True))
    bounds = np.append(np.searchsorted(code.addresses, batch.starts), len(code.words))
    for function, (start_index, end_index), (first, last) in zip(
        batch.functions,
        pairwise(bounds.tolist()),
        pairwise(np.searchsorted(indexes, bounds).tolist()),
        strict=True,
    ):
        if first < last:
            control_flow.enter_function(range(start_index, end_index))
            try:
                tracer.trace_function(trace, function, starts[first:last])
            except PathLimitError:
                trace.instruction_targets[start_index] = UNKNOWN, ""
    return trace


def _convert_trace(trace: AddressTrace, code: DecodedCode) -> pl.DataFrame:
    """Return the REFERENCES of the instructions, and then those of the literals."""
    indexes = np.fromiter(trace.instruction_targets, np.intp)
    sites = np.append(code.addresses[indexes], np.fromiter(trace.literal_targets, np.int64))
    masks = np.full(len(sites), ALL_BITS)
    masks[np.flatnonzero(code.sizes[indexes] == 2)] = 0xFFFF
    entries = [*trace.instruction_targets.values(), *zip(trace.literal_targets.values(), repeat(""))]
    targets, widths = ([target[field] for target, _ in entries] for field in (0, 1))
    forms = [form for _, form in entries]
    return pl.DataFrame([sites, masks, targets, widths, forms], REFERENCES, orient="col")
