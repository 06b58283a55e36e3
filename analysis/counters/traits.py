"""Infer a metric's group, direction and aggregation from its name and unit."""

import re
from functools import lru_cache
from itertools import pairwise
from typing import NamedTuple

from perfdive.analysis.counters.events import CLOCKS, TIME_UNITS, CounterEvent, parse_event
from perfdive.model import HIGHER_IS_BETTER, LOWER_IS_BETTER, NO_DIRECTION

TIME, THROUGHPUT, DERIVED, MEMORY, OTHER = "Time", "Throughput", "Derived", "Memory and size", "Other"
_HARDWARE_GROUPS = ("Pipeline", "Branches", "Caches", "TLB", "Floating point")
GROUPS = (TIME, THROUGHPUT, DERIVED, *_HARDWARE_GROUPS, MEMORY, "Energy", "System", OTHER)


def _split_words(text: str) -> frozenset[str]:
    return frozenset(text.split())


# A metric belongs to the first group that has a word of its name.
_GROUP_WORDS = {
    "TLB": _split_words("tlb dtlb itlb stlb tlbs tablewalker"),
    "Branches": _split_words("branch branches br brn bp mispredicts baclears"),
    "Caches": _split_words(
        "cache dcache icache l1 l1d l1i l2 l2d l3 l3d llc ll dc ic prefetch prefetches offcore"
    ),
    "Floating point": _split_words("fp fpu flop flops sse avx simd fma vfp ase sve x87"),
    "Pipeline": _split_words(
        "stall stalled stalls slots topdown tma uops inst instr instructions retired dispatch idq"
        " frontend backend clk unhalted ex de ls cycles cpi"
    ),
    "System": _split_words("faults switches migrations sched syscalls irq"),
}
_TIME_WORDS = _split_words("time duration elapsed latency lat runtime walltime") | TIME_UNITS - {"s"}
_THROUGHPUT_WORDS = _split_words(
    "throughput bandwidth qps rps tps fps iops gbps mbps gflops mflops tflops speedup"
)
_SIZE_WORDS = _split_words("size bytes rss maxrss memory heap footprint")
_ENERGY_WORDS = _split_words("energy joules")
_RATIO_WORDS = _split_words(
    "per ratio rate ipc cpi mpki ghz mhz frequency utilized utilised utilization utilisation % percent"
    " pct avg average mean share speedup intensity power temperature"
)
_RATIO_UNITS = _split_words("% Hz kHz MHz GHz W C")
_WORK_UNITS = ("/s", "flops", "/j", "/w", "fps", "qps", "rps", "tps", "iops", "bps", "mips")
# As in allocs/op, or Go's custom ns/elem. The groups match a memory cost and a time.
_COST_PER_ITEM = re.compile(
    r"(?i)(?:(allocs?|allocations|[kmg]?i?b(?=/)|bytes(?=/))|([mnuµ]?s|sec)(?=/)|cycles(?=/))(?:/| per )"
    r"(?!(?:[mnuµ]?s|sec|second|min|minute|h|hour|cycle|clock|clk|j|joule|w|watt|insn|inst|instr\w*)$)\w+"
)
# A rate of these is not a throughput.
_NON_WORK_WORDS = _split_words(
    "memory dram miss misses faults switches migrations errors failures retries timeouts drops dropped"
    " alloc allocs allocated allocations churn gc l2 l3 l2d muops cost price usd dollars energy joules"
)
_NON_COST_WORDS = _split_words(
    "saved savings available remaining idle processed freed reclaimed uptime battery mtbf"
)
_GAIN_WORDS = _split_words("reduction decrease improvement gain")  # in a cost; "reduction time" is a time
_NON_COST_ROLES = _split_words("start_time end_time batch_size free_memory memory_free bytes_per_cycle")
_ARTIFACT_WORDS = _split_words("binary code text file obj object exe executable image rodata data bss")
_HIGHER_IS_BETTER_WORDS = _split_words("ipc hit hits retiring score efficiency ghz flop flops")
_INSTRUCTION_WORDS = _split_words("insn insns inst instr instruction instructions")
_DISPERSION_WORDS = _split_words("stddev stdev std stderr variance cv")
# The approximate cost of one event, in cycles.
_PENALTIES = (
    (_split_words("faults switches migrations"), 2000.0),
    (_split_words("hit hits"), 1.0),
    (_split_words("miss misses misp mis refill replacement"), 20.0),
)
MIN_COST_FRACTION = 0.1  # of the cycles; an event whose change costs less is negligible


class MetricTraits(NamedTuple):
    group: str
    direction: int
    gate_direction: int  # the direction under `--gate`
    role: str
    is_ratio: bool  # never summed over CPUs or intervals
    is_exact: bool  # the size of a build artifact, which has no noise
    penalty: float | None


@lru_cache(maxsize=1 << 16)
def get_traits(metric: str, unit: str | None) -> MetricTraits:
    event = parse_event(metric)
    words = frozenset(event.words)
    hardware_group = next((group for group, keywords in _GROUP_WORDS.items() if words & keywords), None)
    group, direction = _classify_quantity(event, unit, hardware_group) or (
        hardware_group or OTHER,
        NO_DIRECTION,
    )
    is_gain = any(
        word in _TIME_WORDS | _SIZE_WORDS and next_word in _GAIN_WORDS
        for word, next_word in pairwise(event.words)
    )
    is_non_cost = words & _NON_COST_WORDS or event.role in _NON_COST_ROLES or is_gain
    if (
        words & _DISPERSION_WORDS
        or "%" in words
        or unit == "%"
        or (direction == LOWER_IS_BETTER and is_non_cost)
    ):
        group, direction = hardware_group or OTHER, NO_DIRECTION
    if event.role == "cycles" or "cycles" in (unit, *event.words[:1]) or event.role == "ref_cycles":
        group, direction = "Pipeline", LOWER_IS_BETTER if _is_total_cycle_count(event, unit) else NO_DIRECTION
    if event.role in ("ipc", "ghz"):
        group = DERIVED
    # A hardware count is no ratio, even if it is named like de_no_dispatch_per_slot.
    is_ratio = (
        (bool(words & _RATIO_WORDS) and not (unit == "" and "per" in words and hardware_group))
        or unit in _RATIO_UNITS
        or "/" in (unit or "")
        or group == THROUGHPUT
    )
    is_artifact_size = event.role in ("size", "text") or bool(
        words & _ARTIFACT_WORDS and words & {"size", "bytes"}
    )
    penalty = next((cost for keywords, cost in _PENALTIES if words & keywords), 1.0)
    return MetricTraits(
        group,
        direction,
        direction or (HIGHER_IS_BETTER if words & _HIGHER_IS_BETTER_WORDS else LOWER_IS_BETTER),
        event.role,
        is_ratio,
        is_exact=group == MEMORY and is_artifact_size,
        penalty=penalty if hardware_group and not (unit or direction or is_ratio) else None,
    )


def _is_total_cycle_count(event: CounterEvent, unit: str | None) -> bool:
    """Return true for all cycles, which are a cost, and false for a subset such as stalled cycles."""
    is_per_work = event.words[:2] == ("cycles", "per") and event.words[-1] not in TIME_UNITS
    is_per_work = is_per_work and event.words[-1] not in _INSTRUCTION_WORDS  # CPI has no direction
    return event.role in ("cycles", "ref_cycles") or (unit != "%" and is_per_work)


def _classify_quantity(
    event: CounterEvent, unit: str | None, hardware_group: str | None
) -> tuple[str, int] | None:
    """Return the group and direction of a time, throughput, size or energy, or None."""
    words = frozenset(event.words)
    rate = (THROUGHPUT, HIGHER_IS_BETTER) if not words & _NON_WORK_WORDS else None
    if unit == "s/s":  # a utilization
        return None
    if count := _COST_PER_ITEM.fullmatch(unit or " ".join(event.words)):
        return (MEMORY if count[1] else TIME if count[2] else "Pipeline"), LOWER_IS_BETTER
    if unit:
        cost = {"s": TIME, "B": MEMORY, "J": "Energy"}.get("B" if unit.endswith("-bytes") else unit)
        return (cost, LOWER_IS_BETTER) if cost else rate if unit.lower().endswith(_WORK_UNITS) else None
    is_per_time = event.words[-2:-1] == ("per",) and event.words[-1] in TIME_UNITS | {"min", "hour"}
    is_per_time &= not words & {"latency", "time"}  # as in "latency at 100 req/s"
    numerator, _, denominator = " ".join(event.words).partition(" per ")
    is_per_time |= denominator.endswith("time") and not _TIME_WORDS.intersection(numerator.split())
    if is_per_time or (words & _THROUGHPUT_WORDS and unit is None):
        return rate
    if unit == "" or hardware_group:
        return None
    if event.role in CLOCKS or words & _TIME_WORDS:
        return TIME, LOWER_IS_BETTER
    if words & _SIZE_WORDS:
        return MEMORY, LOWER_IS_BETTER
    return ("Energy", LOWER_IS_BETTER) if words & _ENERGY_WORDS else None
