"""Resolve in bulk the addresses that are used at most once, in the basic block that computes them.

No other trace reaches such a use, so its target equals the one that `tracing` finds, in any order.
"""

from collections.abc import Iterable

import numpy as np

from perfdive.loaders.formats.elf.arm.effects import EffectKind, decode_effect
from perfdive.loaders.formats.elf.arm.tracing import PARTIAL_ADDRESS, AddressTrace, Target
from perfdive.loaders.formats.elf.image import Array, Image
from perfdive.loaders.formats.elf.references import ADDRESS_TAKEN

# The kind of a value's last use. The last three have the value as their base and overwrite it. After _OPAQUE,
# such as a call, it is dead and no address was derived from it. _UNKNOWN needs a trace.
_UNKNOWN, _OPAQUE, ACCESS, ADD, ADD_PC = range(5)
_BASE_KINDS = {EffectKind.ACCESS: ACCESS, EffectKind.ADD: ADD, EffectKind.ADD_PC: ADD_PC}
_USE = np.dtype([("index", int), ("kind", int), ("offset", int), ("width", int), ("form", object)])


def find_last_uses(trace: AddressTrace, origins: Array, registers: Array) -> Array:
    """Return a _USE record for the value that each of `origins` writes to its entry in `registers`."""
    indexes, is_call = trace.control_flow.find_next_candidates(origins, registers)
    words = np.asarray(trace.control_flow.words)[indexes]
    keys, rows = np.unique(np.where(is_call | (indexes < 0), -1, words << 5 | registers), return_inverse=True)
    uses = np.array([_classify_use(key >> 5, key & 31) for key in keys.tolist()], _USE)[rows]
    uses["index"] = indexes
    uses["kind"][is_call] = _OPAQUE
    return uses


def resolve_addresses(
    trace: AddressTrace, origins: Array, registers: Array, addresses: Array
) -> tuple[Array, list[Target]]:
    """Record the accesses to `addresses`. Return a mask of the resolved `origins`, and their targets."""
    uses = find_last_uses(trace, origins, registers)
    accessed = addresses + uses["offset"]
    is_base = (uses["kind"] == ACCESS) & _is_same_data_section(trace.image, addresses, accessed)
    record_accesses(trace, uses[is_base], accessed[is_base])
    is_resolved = is_base | (uses["kind"] == _OPAQUE)
    rows = zip(addresses[is_resolved].tolist(), is_base[is_resolved].tolist(), strict=True)
    return is_resolved, [
        PARTIAL_ADDRESS if is_partial else (address, ADDRESS_TAKEN) for address, is_partial in rows
    ]


def record_accesses(trace: AddressTrace, uses: Array, addresses: Array) -> None:
    targets = zip(addresses.tolist(), uses["width"].tolist(), strict=True)
    record_targets(trace, uses["index"], targets, uses["form"])


def record_targets(
    trace: AddressTrace, indexes: Array, targets: Iterable[Target], forms: Iterable[str]
) -> None:
    trace.instruction_targets.update(zip(indexes.tolist(), zip(targets, forms, strict=False), strict=True))


def _classify_use(word: int, register: int) -> tuple[int, int, int, int, str]:
    """Return a _USE record with index 0. `word` is -1 if there is no instruction to decode."""
    if word >= 0:
        effect = decode_effect(word)
        if (effect.writes & ~effect.reads) >> register & 1 and effect.kind is not EffectKind.SWITCH:
            kind = _BASE_KINDS.get(effect.kind, _UNKNOWN) if effect.base == register else _OPAQUE
            return 0, kind, effect.offset, effect.width, effect.form
    return 0, _UNKNOWN, 0, 0, ""


def _is_same_data_section(image: Image, bases: Array, addresses: Array) -> Array:
    starts = np.array([section.address for section in image.loaded_sections])
    sizes = np.array([0 if section.is_executable else section.size for section in image.loaded_sections])
    indexes = np.searchsorted(starts, bases, "right") - 1
    is_same: Array = (starts[indexes] <= np.minimum(bases, addresses)) & (
        np.maximum(bases, addresses) < (starts + sizes)[indexes]
    )
    return is_same
