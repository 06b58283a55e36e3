"""Parse an event name into its vendor-independent role, PMU and modifier."""

import re
from functools import lru_cache
from typing import NamedTuple

# Each role, which is also an event name, and its aliases: perf's, Intel's, AMD's, Arm's,
# likwid's, PAPI's and those of tables. An earlier alias takes precedence.
_ALIASES = {
    "elapsed": "duration_time elapsed_time time_elapsed seconds_time_elapsed wall_time wall_clock wall"
    " wall_clock_time real_time real duration total_time total_test_time execution_time exec_time"
    " application_time runtime_rdtsc rdtsc_runtime runtime run_time time seconds",
    "task_clock": "cpu_clock cpu_time",
    "user": "user_time utime seconds_user",
    "sys": "system sys_time system_time stime seconds_sys",
    "cycles": "cpu_cycles cpu_clk_unhalted_thread cpu_clk_unhalted_thread_p cpu_clk_unhalted_core"
    " cpu_clk_unhalted_core_p ls_not_halted_cyc cpu_clocks_unhalted papi_tot_cyc",
    "instructions": "inst_retired_any inst_retired_any_p ex_ret_instr inst_retired instr_retired_any"
    " retired_instructions instructions_retired papi_tot_ins insns",
    "branches": "branch_instructions br_inst_retired_all_branches ex_ret_brn br_retired"
    " retired_branch_instr papi_br_ins",
    "branch_misses": "br_misp_retired_all_branches ex_ret_brn_misp br_mis_pred_retired br_mis_pred"
    " retired_misp_branch_instr papi_br_msp",
    "cache_references": "cache_refs longest_lat_cache_reference",
    "cache_misses": "longest_lat_cache_miss",
    "l1_dcache_loads": "mem_inst_retired_all_loads l1d_cache all_data_cache_accesses",
    "l1_dcache_load_misses": "l1d_replacement l1d_cache_refill",
    "l1_icache_load_misses": "l1i_cache_refill",
    "l2d_cache": "l2_rqsts_references",
    "l2d_cache_refill": "l2_rqsts_miss",
    "llc_loads": "ll_cache_rd",
    "llc_load_misses": "ll_cache_miss_rd",
    "dtlb_load_misses": "l1d_tlb_refill",
    "stalled_cycles_frontend": "idle_cycles_frontend stall_frontend",
    "stalled_cycles_backend": "idle_cycles_backend stall_backend",
    "fp_ret_sse_avx_ops_all": "retired_sse_avx_flops_all",
    "context_switches": "cs",
    "cpu_migrations": "migrations",
    "page_faults": "faults",
}
_ROLES = {
    alias: (role, preference)
    for role, aliases in _ALIASES.items()
    for preference, alias in enumerate([role, *aliases.split()])
}
CLOCKS = frozenset({"elapsed", "task_clock", "user", "sys"})  # the same under any PMU or modifier
TIME_UNITS = frozenset("s sec secs second seconds ms msec us usec µs ns nsec minute".split())  # noqa: SIM905

_MODIFIER = "[ukhIGHpPSDWebR]{1,6}"
_QUALIFIED = re.compile(rf"(\w+)/([^/]+?)(?::({_MODIFIER}))?/:?({_MODIFIER})?")
_PLAIN = re.compile(rf"(.*?)(?::({_MODIFIER}))?(?: [\[(]((?:cpu_|armv)\w+)[\])])?", re.DOTALL)
_WORD = re.compile(r"[^\W_]+|%")


class CounterEvent(NamedTuple):
    role: str  # a known event's common name, or else its words joined by underscores
    preference: int  # among the aliases of one role
    pmu: str
    modifier: str  # only the letters that change what is counted
    words: tuple[str, ...]

    @property
    def is_counter(self) -> bool:
        """True for a known event whose aliases all count the same quantity."""
        return self.role in _ALIASES and self.role not in CLOCKS - {"task_clock"}


@lru_cache(maxsize=1 << 16)
def parse_event(metric: str) -> CounterEvent:
    if match := _QUALIFIED.fullmatch(metric):
        pmu, name, modifier = match[1], match[2], (match[3] or "") + (match[4] or "")
    else:
        match = _PLAIN.fullmatch(metric)
        assert match
        name, modifier, pmu = match.groups("")
    name = "flop/s" if name == "FLOPS" else name  # FLOPs and flops are counts
    words = tuple(_WORD.findall(name.lower().removeprefix("raw-").replace("/", " per ")))
    alias = "_".join(words)
    # "Total time (ms)" and "elapsed_s" include their unit.
    unitless = "_".join(words[:-1]) if words[-1:] and words[-1] in TIME_UNITS and "per" not in words else ""
    role, preference = _ROLES.get(alias) or _ROLES.get(unitless) or (alias, 0)
    if role in CLOCKS:
        return CounterEvent(role, preference, "", "", words)
    privilege_levels = "".join(letter for letter in "ukhIGH" if letter in modifier)
    return CounterEvent(role, preference, "" if pmu == "cpu" else pmu, privilege_levels, words)


def matches_event_alias(name: str, metric: str) -> bool:
    """Return true if `name` is an alias of `metric`. `cycles` also matches `cpu_core/cpu-cycles/u`."""
    requested, event = parse_event(name), parse_event(metric)
    is_same_context = (requested.pmu, requested.modifier) in (("", ""), (event.pmu, event.modifier))
    return bool(requested.role) and requested.role == event.role and is_same_context
