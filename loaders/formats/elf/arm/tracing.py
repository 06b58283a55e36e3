"""Trace a complete address from the instruction that computes it to those that use it.

GCC addresses all variables of a file from one section anchor, so a load's offset can select a
variable as well as a field. Such a load refers to the address that it accesses, and an address that
is only the base of others has no target.

The first trace that reaches an instruction determines its target, so hashes depend on the order of traversal.
"""

import numpy as np

from perfdive.loaders.formats.elf.arm.effects import Effect, EffectKind
from perfdive.loaders.formats.elf.arm.paths import ControlFlow
from perfdive.loaders.formats.elf.image import ARM, Array, Section
from perfdive.loaders.formats.elf.references import ADDRESS_TAKEN, END_OF, UNRESOLVED_ADDRESS, Program

_MAX_TRACE_DEPTH = 40  # the maximum length of a chain of derived values
_MAX_ARRAY_BIAS = 8  # the maximum distance before an array at which a pre-increment loop starts

type Target = tuple[int | None, int]  # the `target` and `width` of REFERENCES

PARTIAL_ADDRESS: Target = None, ADDRESS_TAKEN
UNKNOWN: Target = UNRESOLVED_ADDRESS, ADDRESS_TAKEN


class AddressTrace:
    """The references of one batch. Instructions are identified by their index in `control_flow`."""

    def __init__(self, program: Program, control_flow: ControlFlow) -> None:
        self.program, self.image, self.control_flow = program, program.image, control_flow
        self.instruction_targets: dict[int, tuple[Target, str]] = {}  # with the instruction's form
        self.literal_targets: dict[int, Target] = {}  # by site
        self.resolved_addresses: dict[int, int] = {}  # the first address computed for each instruction
        self.literal_loads: dict[int, tuple[int, int, int]] = {}  # the site, value and register of each
        self.got_loads: set[int] = set()  # the current function's instructions that read the GOT's address
        self._got_address = program.got_address if self.image.machine == ARM else None

    def is_relocated(self, index: int) -> bool:
        return self.control_flow.addresses[index] in self.program.relocations

    def match_relocations(self, sites: Array) -> Array:
        return np.fromiter(map(self.program.relocations.__contains__, sites.tolist()), bool, len(sites))

    def resolve_offset(
        self, index: int, effect: Effect, base: int, depth: int = 0, is_indexed: bool = False
    ) -> bool:
        """Record that instruction `index` adds its offset to `base`; False if it also has another base."""
        address = base + effect.offset
        if index in self.resolved_addresses:
            return self.resolved_addresses[index] == address
        self.resolved_addresses[index] = address
        if effect.kind is EffectKind.ADD:
            target = self.trace_address(index, effect.result, address, depth + 1, is_indexed)
        else:
            target = address, ADDRESS_TAKEN if is_indexed else effect.width
        self.instruction_targets[index] = target, effect.form
        return True

    def trace_address(
        self, origin: int, register: int, address: int, depth: int = 0, is_indexed: bool = False
    ) -> Target:
        """Trace `address` in `register`, and return the target of the instruction `origin`."""
        section = self.image.find_section_at(address) or self.image.find_section_at(address + _MAX_ARRAY_BIAS)
        if not section or section.is_executable or depth > _MAX_TRACE_DEPTH:
            return address, ADDRESS_TAKEN
        uses = self.control_flow.iter_uses(origin, register)
        if address == self._got_address:
            self.got_loads.update(index for index, _ in uses)
            return address, ADDRESS_TAKEN
        target: Target | None = None
        for index, effect in uses:
            kind = effect.kind
            if (kind is EffectKind.MOVE or kind is EffectKind.INDEX) and index not in self.resolved_addresses:
                self.resolved_addresses[index] = address
                use_target = self.trace_address(
                    index, effect.result, address, depth + 1, is_indexed or kind is EffectKind.INDEX
                )
            elif (
                (kind is EffectKind.ACCESS or kind is EffectKind.ADD)
                and not effect.reads >> register & 1
                and self._selects_variable(section, address, effect, is_indexed)
                and self.resolve_offset(index, effect, address, depth, is_indexed)
            ):
                use_target = PARTIAL_ADDRESS
            else:
                use_target = address, END_OF if kind is EffectKind.COMPARE else ADDRESS_TAKEN
            # Among the uses, a taken address overrides a loop bound, which overrides a partial address.
            if target is None or target is PARTIAL_ADDRESS or use_target == (address, ADDRESS_TAKEN):
                target = use_target
        return target or (address, ADDRESS_TAKEN)

    def _selects_variable(self, base_section: Section, base: int, effect: Effect, is_indexed: bool) -> bool:
        """Return whether the offset of `effect` selects a variable, as opposed to other arithmetic."""
        if is_indexed and effect.offset < 0:
            return False
        may_be_end = effect.offset > 0 and effect.kind is EffectKind.ADD
        address = base + effect.offset - may_be_end
        if base_section.address <= address < base_section.end:
            return True
        section = self.image.find_section_at(address)
        return section is not None and section.address - _MAX_ARRAY_BIAS <= base <= section.end
