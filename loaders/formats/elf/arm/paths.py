"""Follow a register's value through a function's control flow until it is overwritten."""

import re
from collections.abc import Iterator

import numpy as np

from perfdive.loaders.formats.elf.arm.effects import Effect, EffectKind, StackSlot, decode_effect
from perfdive.loaders.formats.elf.arm.flow import ALWAYS, BRANCH, CALL, JUMP, NEXT, NOPS, DecodedCode
from perfdive.loaders.formats.elf.arm.registers import estimate_registers, match_stack_loads
from perfdive.loaders.formats.elf.image import Array
from perfdive.loaders.formats.elf.references import ALL_BITS, Batch, Program

_NO_RETURN_CALL = 4  # a further flow type
_NO_RETURN = re.compile(
    r"_*(?:GI_+)?(?:abort|exit|Exit|assert_fail|assert_func|stack_chk_fail(?:_local)?|chk_fail|fortify_fail|"
    r"libc_fatal|(?:sig)?longjmp(?:_chk)?|errx?|pthread_exit|Unwind_Resume|cxa_(?:re)?throw\w*|cxa_end_cleanup|"
    r"cxa_bad_\w+|cxa_call_\w+|ZSt\d+(?:__throw_|terminate|__glibcxx_assert_fail)\w*)$"
)
_CALL_EFFECT = Effect(EffectKind.CALL, 0, 0)
_MAX_COPIES = 40  # of one value, by moves and stack spills
_STEPS_PER_INSTRUCTION = 300  # bounds the traversal to linear time in the function's length


class PathLimitError(Exception):
    pass


class ControlFlow:
    """The control flow of a batch. Instructions are identified by index."""

    def __init__(self, program: Program, batch: Batch, code: DecodedCode) -> None:
        flow, targets, _ = code.branches
        calls = np.flatnonzero(flow == CALL)
        self._program, self._targets = program, targets.data
        names = {target: program.resolve_callee(target) for target in set(targets[calls].tolist())}
        no_return_targets = [target for target, name in names.items() if name and _NO_RETURN.match(name)]
        calls = calls[code.conditions[calls] == ALWAYS]
        flow = flow.copy()
        flow[calls[np.isin(targets[calls], no_return_targets)]] = _NO_RETURN_CALL
        flow[calls[np.isin(code.addresses[calls] + 4, code.data)]] = _NO_RETURN_CALL
        branches = np.flatnonzero((flow == JUMP) | (flow == BRANCH))
        branches = branches[~batch.is_external_target(code.addresses[branches], targets[branches])]
        jumps = np.full(len(flow), -1)
        jumps[branches] = np.searchsorted(code.addresses, targets[branches])
        self.addresses, self.words, self._jumps = code.addresses.data, code.words.data, jumps.data
        self._flow, self._conditions = (array.astype(np.uint8).tobytes() for array in (flow, code.conditions))
        registers = np.where(flow == NEXT, estimate_registers(code), np.where(flow == CALL, 1, ALL_BITS))
        registers = registers.astype(np.uint32)
        # For each register, 1 at the instructions that may use it or change the path. Decoding clears some.
        self._candidates = [bytearray(registers & 1 << register != 0) for register in range(32)]
        self._may_load_slot = match_stack_loads(code).tobytes()
        self._is_call = (flow == CALL).tobytes()
        self._is_irregular = (registers == ALL_BITS).tobytes()
        is_entry = np.zeros(len(flow) + 1, bool)
        is_entry[jumps[branches]] = is_entry[np.searchsorted(code.addresses, batch.starts)] = True
        # Equal numbers have no branch target between them. A conditional instruction has a unique one.
        self._blocks = np.where(code.conditions == ALWAYS, is_entry[:-1].cumsum(), -1 - np.arange(len(flow)))
        self.enter_function(range(0))

    def enter_function(self, indexes: range) -> None:
        """Restrict traversal to the function that consists of the instructions at `indexes`."""
        self.indexes, self._remaining_steps = indexes, len(indexes) * _STEPS_PER_INSTRUCTION
        self._cases: list[int] | None = None
        self._loads: dict[StackSlot, list[tuple[int, int]]] | None = None

    def iter_uses(self, origin: int, register: int) -> Iterator[tuple[int, Effect]]:
        """Yield the instructions that read the value that instruction `origin` wrote to `register`.

        A call reads its first argument and overwrites no other register, since interprocedural register
        allocation keeps values in any register that the callee preserves.
        """
        if register < 0:  # the stack pointer or the zero register
            return
        flow, jumps, conditions = self._flow, self._jumps, self._conditions
        candidates, end_index = self._candidates[register], self.indexes.stop
        bit, opposite_condition = 1 << register, conditions[origin] ^ 1
        pending, visited = [origin + 1], {-1}  # `find` returns -1 at the end of the function
        while pending:
            index = pending.pop()
            while (index := candidates.find(1, index, end_index)) not in visited:
                visited.add(index)
                flow_type = flow[index]
                if conditions[index] == opposite_condition and 0 <= index - origin < 5:
                    pass  # the other branch of the same condition
                elif flow_type == NEXT:
                    effect = decode_effect(self.words[index])
                    kind = effect.kind
                    is_argument = register == 0 and kind is EffectKind.CALL
                    if is_use := effect.base == register or effect.reads & bit or is_argument:
                        yield index, effect
                    if kind is EffectKind.RETURN or kind is EffectKind.SWITCH:
                        if kind is EffectKind.SWITCH:
                            pending += self._get_switch_cases()
                        if conditions[index] == ALWAYS:
                            break
                    elif effect.writes & bit or is_argument:
                        break
                    elif not is_use:
                        candidates[index] = 0
                elif (target := jumps[index]) >= 0:
                    pending.append(target)
                    if flow_type == JUMP:
                        break
                else:
                    if register == 0:
                        yield index, _CALL_EFFECT
                    if flow_type != BRANCH:
                        break
                index += 1
        self._remaining_steps -= len(visited)
        if self._remaining_steps < 0:
            raise PathLimitError

    def find_next_candidates(self, origins: Array, registers: Array) -> tuple[Array, Array]:
        """Return the index of the next instruction that may use each of `registers`, and a mask of the calls.

        The index is -1 unless control always passes from the origin to that instruction, and from nowhere
        else. A call in the mask takes the value as its argument, or does not return.
        """
        pairs = zip(origins.tolist(), registers.tolist(), strict=True)
        indexes = np.array(
            [self._candidates[register].find(1, origin + 1) for origin, register in pairs], int
        )
        flow = np.frombuffer(self._flow, np.uint8)[indexes]
        is_linear = (indexes >= 0) & (self._blocks[indexes] == self._blocks[origins])
        is_linear &= (flow != BRANCH) & (np.asarray(self._jumps)[indexes] < 0)
        return np.where(is_linear, indexes, -1), is_linear & (flow != NEXT)

    def iter_copy_uses(self, origin: int, register: int) -> Iterator[tuple[int, Effect, int]]:
        """Yield the uses of a value and its register at each, following moves and stack spills."""
        copies = [(origin, register)]
        for start, current_register in copies:
            for index, effect in self.iter_uses(start, current_register):
                if effect.kind is EffectKind.MOVE and effect.base == current_register:
                    new_copies = [(index, effect.result)]
                elif not (new_copies := self._list_reloads(effect, current_register) if effect.slots else []):
                    yield index, effect, current_register
                    continue
                copies += [copy for copy in new_copies if copy not in copies][: _MAX_COPIES - len(copies)]

    def list_callees(self) -> set[str | None]:
        targets = {self._targets[index] for index in self._select_indexes(self._is_call)}
        return set(map(self._program.resolve_callee, targets))

    def _select_indexes(self, mask: bytes) -> Iterator[int]:
        """Yield the indexes of the current function at which `mask` is 1."""
        index = self.indexes.start - 1
        while (index := mask.find(1, index + 1, self.indexes.stop)) >= 0:
            yield index

    def _list_reloads(self, effect: Effect, register: int) -> list[tuple[int, int]]:
        """Return the instruction and register of each load of a slot in which `effect` saves `register`."""
        slots = [slot for slot, stored in effect.slots if stored == register and not effect.writes]
        if slots and self._loads is None:
            self._loads = {}
            for index in self._select_indexes(self._may_load_slot):
                if (load := decode_effect(self.words[index])).writes:
                    for slot, loaded in load.slots:
                        self._loads.setdefault(slot, []).append((index, loaded))
        return [load for slot in slots for load in (self._loads or {}).get(slot, ())]

    def _get_switch_cases(self) -> list[int]:
        """Return the possible targets of an indirect jump: code that is otherwise unreachable."""
        if self._cases is None:
            reached = set(self._jumps[self.indexes.start : self.indexes.stop])
            self._cases, is_unreachable = [], False
            for index in self.indexes:
                if self.words[index] in NOPS and index not in reached:
                    continue
                if is_unreachable and index not in reached:
                    self._cases.append(index)
                is_unreachable = bool(self._is_irregular[index]) and self._ends_path(index)
        return self._cases

    def _ends_path(self, index: int) -> bool:
        if self._flow[index] != NEXT:
            return self._flow[index] in (JUMP, _NO_RETURN_CALL)
        return decode_effect(self.words[index]).kind in (EffectKind.RETURN, EffectKind.SWITCH)
