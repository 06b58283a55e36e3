"""The built-in derived metrics: formulas over event roles, and their binding to measured events."""

import ast
import re
from collections.abc import Iterator, Mapping, Sequence

from perfdive.analysis.counters.events import CLOCKS, parse_event
from perfdive.analysis.counters.formulas import Formula
from perfdive.model import HIGHER_IS_BETTER, NO_DIRECTION

_SLOTS = "(topdown_retiring + topdown_bad_spec + topdown_fe_bound + topdown_be_bound)"
_ISSUED = "uops_issued_any + 4 * int_misc_recovery_cycles"
_ZEN = "de_no_dispatch_per_slot_"
# Zen 4 and 5 differ in width, so the slots are taken as the sum of their parts.
_ZEN_SLOTS = (
    f"({_ZEN}no_ops_from_frontend + {_ZEN}backend_stalls + {_ZEN}smt_contention + de_src_op_disp_all)"
)
# Arm cores differ in width too, and every slot either stalls or holds an operation.
_ARM_SLOTS = "(stall_slot_frontend + stall_slot_backend + op_spec)"
# Valid only for one busy CPU, so it requires unit inference to find the result plausible.
_CLOCK_BY_WALL_TIME = "cycles / elapsed / 1e9"

# A name, a unit, and its formulas: the first whose events were all counted is used.
_DEFINITIONS: tuple[tuple[str, ...], ...] = (
    ("IPC", "", "instructions / cycles"),
    ("CPI", "", "cycles / instructions"),
    ("GHz", "", "cycles / task_clock / 1e9", _CLOCK_BY_WALL_TIME),
    ("CPUs utilized", "", "task_clock / elapsed"),
    ("GFLOP/s", "", "flops / elapsed / 1e9", "flops / task_clock / 1e9"),
    ("FLOPs per cycle", "", "flops / cycles"),
    ("FMA share", "%", "100 * fp_ret_sse_avx_ops_mac_flops / flops"),
    ("branch miss rate", "%", "100 * branch_misses / branches"),
    ("cache miss rate", "%", "100 * cache_misses / cache_references"),
    ("L1d miss rate", "%", "100 * l1_dcache_load_misses / l1_dcache_loads"),
    (
        "L2 miss rate",
        "%",
        "100 * l2_cache_misses_from_dc_misses / l2_cache_accesses_from_dc_misses",
        "100 * l2d_cache_refill / l2d_cache",
    ),
    ("LLC miss rate", "%", "100 * llc_load_misses / llc_loads"),
    ("branch MPKI", "", "1000 * branch_misses / instructions"),
    ("cache MPKI", "", "1000 * cache_misses / instructions"),
    ("L1d MPKI", "", "1000 * l1_dcache_load_misses / instructions"),
    ("L1i MPKI", "", "1000 * l1_icache_load_misses / instructions"),
    ("LLC MPKI", "", "1000 * llc_load_misses / instructions"),
    # TLB load events differ between vendors, so there is no TLB miss rate.
    ("dTLB MPKI", "", "1000 * dtlb_load_misses / instructions"),
    ("frontend stall share", "%", "100 * stalled_cycles_frontend / cycles"),
    ("backend stall share", "%", "100 * stalled_cycles_backend / cycles"),
    (
        "top-down retiring",
        "%",
        f"100 * topdown_retiring / {_SLOTS}",
        "100 * uops_retired_retire_slots / (4 * cycles)",
        f"100 * ex_ret_ops / {_ZEN_SLOTS}",
        f"100 * op_retired / {_ARM_SLOTS}",
    ),
    (
        "top-down bad speculation",
        "%",
        f"100 * topdown_bad_spec / {_SLOTS}",
        f"100 * ({_ISSUED} - uops_retired_retire_slots) / (4 * cycles)",
        f"100 * (de_src_op_disp_all - ex_ret_ops) / {_ZEN_SLOTS}",
        f"100 * (op_spec - op_retired) / {_ARM_SLOTS}",
    ),
    (
        "top-down frontend bound",
        "%",
        f"100 * topdown_fe_bound / {_SLOTS}",
        "100 * idq_uops_not_delivered_core / (4 * cycles)",
        f"100 * {_ZEN}no_ops_from_frontend / {_ZEN_SLOTS}",
        f"100 * stall_slot_frontend / {_ARM_SLOTS}",
    ),
    (
        "top-down backend bound",
        "%",
        f"100 * topdown_be_bound / {_SLOTS}",
        f"100 - 100 * (idq_uops_not_delivered_core + {_ISSUED}) / (4 * cycles)",
        f"100 * {_ZEN}backend_stalls / {_ZEN_SLOTS}",
        f"100 * stall_slot_backend / {_ARM_SLOTS}",
    ),
)
_MAIN_METRICS = ("IPC", "GHz", "CPUs utilized", "GFLOP/s", "top-down")
_THROUGHPUTS = ("GFLOP/s",)

# `flops` is the sum of whichever events of one family were counted, each times its operations.
_INTEL_LANES = {"scalar_double": 1, "scalar_single": 1} | {
    f"{bits}b_packed_{precision}": bits // width
    for bits in (128, 256, 512)
    for precision, width in (("double", 64), ("single", 32))
}
_FLOPS: tuple[Mapping[str, int], ...] = (
    {"fp_ret_sse_avx_ops_all": 1},
    {f"fp_arith_inst_retired_{kind}": lanes for kind, lanes in _INTEL_LANES.items()},
)
_AMD_PARTS = [f"fp_ret_sse_avx_ops_{kind}_flops" for kind in ("add_sub", "mult", "mac", "div")]
_ROLE = re.compile(r"\b[a-z]\w+")


def list_builtin_formulas(metrics: Sequence[str]) -> list[Formula]:
    """Return the formulas whose inputs are in `metrics`, within one PMU and modifier.

    One name can have several formulas, in order of preference.
    """
    contexts: dict[tuple[str, str], dict[str, list[str]]] = {("", ""): {}}
    for metric in sorted(metrics, key=lambda metric: parse_event(metric).preference):
        event = parse_event(metric)
        contexts.setdefault((event.pmu, event.modifier), {}).setdefault(event.role, []).append(metric)
    clocks = {role: candidates for role, candidates in contexts["", ""].items() if role in CLOCKS}
    formulas = []
    for name, unit, *texts in _DEFINITIONS:
        if name == "CPI" and name not in metrics:  # only replaces a source's mean over threads
            continue
        bindings = {context: list(_bind_roles(texts, roles, clocks)) for context, roles in contexts.items()}
        usable_contexts = sorted(
            (context for context in contexts if bindings[context]), key=lambda context: "atom" in context[0]
        )
        direction = HIGHER_IS_BETTER if name in _THROUGHPUTS else NO_DIRECTION
        for pmu, modifier in usable_contexts:
            label = name
            if modifier and any(other != modifier for _, other in usable_contexts):
                label += f":{modifier}"
            if pmu and (pmu.startswith("cpu_") or any(other != pmu for other, _ in usable_contexts)):
                label += f" ({pmu})"
            formulas += [
                _create_formula(label, *binding, unit, direction) for binding in bindings[pmu, modifier]
            ]
    return formulas


def _bind_roles(
    texts: Sequence[str], roles: Mapping[str, list[str]], clocks: Mapping[str, list[str]]
) -> Iterator[tuple[str, dict[str, str]]]:
    for template in texts:
        text = _ROLE.sub(
            lambda role: _build_flops_expression(roles) if role[0] == "flops" else role[0], template
        )
        required_roles = _ROLE.findall(text)
        candidates = {role: roles.get(role) or clocks.get(role, []) for role in required_roles}
        if all(candidates.values()) and any(role in roles for role in required_roles):
            for choice in range(max(map(len, candidates.values()))):
                yield text, {role: names[min(choice, len(names) - 1)] for role, names in candidates.items()}


def _build_flops_expression(roles: Mapping[str, list[str]]) -> str:
    families = (*_FLOPS, dict.fromkeys(_AMD_PARTS, 1)) if all(map(roles.get, _AMD_PARTS)) else _FLOPS
    for family in families:
        terms = [
            role if lanes == 1 else f"{lanes} * {role}" for role, lanes in family.items() if role in roles
        ]
        if terms:
            return f"({' + '.join(terms)})" if len(terms) > 1 else terms[0]
    return "flops"


def _create_formula(name: str, text: str, inputs: Mapping[str, str], unit: str, direction: int) -> Formula:
    display_text = _ROLE.sub(lambda role: inputs[role[0]], text)
    clocks = tuple(metric for role, metric in inputs.items() if role in CLOCKS)
    tree = ast.parse(text, mode="eval").body
    return Formula(
        name,
        display_text,
        tree,
        inputs,
        unit,
        direction,
        not name.startswith(_MAIN_METRICS),
        clocks,
        text == _CLOCK_BY_WALL_TIME,
    )
