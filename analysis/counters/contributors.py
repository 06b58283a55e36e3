"""Factor a change in time into instructions, IPC, frequency and utilization, and find related counters."""

import math
from collections.abc import Mapping, Sequence
from itertools import pairwise
from typing import NamedTuple

import polars as pl

from perfdive.analysis.counters.comparison import CounterComparison
from perfdive.analysis.counters.events import parse_event
from perfdive.analysis.counters.frames import filter_rows
from perfdive.analysis.counters.messages import Cell, format_delta, format_values
from perfdive.analysis.counters.traits import MIN_COST_FRACTION, TIME
from perfdive.analysis.formatting import format_change, format_ratio
from perfdive.analysis.session import cache_per_owner

# Each role is the previous one times a rate, so the ratios of the rates multiply to the ratio of the times.
_CHAIN = ("instructions", "cycles", "task_clock", "elapsed")
_FREQUENCY, _UTILIZATION = "frequency", "CPU utilization"
# The name of the rate between two roles, and whether it is earlier / later.
_RATES = {
    ("instructions", "cycles"): ("IPC", True),
    ("instructions", "task_clock"): ("CPU time per instruction", False),
    ("instructions", "elapsed"): ("time per instruction", False),
    ("cycles", "task_clock"): (_FREQUENCY, True),
    ("cycles", "elapsed"): ("cycles per second", True),
    ("task_clock", "elapsed"): (_UTILIZATION, True),
}
_TYPICAL_HERTZ = 3e9
_MAX_RELATED_COUNTERS = 3
_MIN_RELATIVE_CHANGE = 0.5  # of a related counter, as a fraction of the total's change
_MIN_EFFECT = 0.005  # a smaller factor rounds to 1.00x


class Factor(NamedTuple):
    name: str
    ratio: float  # new / base
    is_divisor: bool

    @property
    def effect(self) -> float:
        """The contribution to the logarithm of the time."""
        return -math.log(self.ratio) if self.is_divisor else math.log(self.ratio)

    def format_delta(self) -> str:
        return f"{self.name} {format_change(self.ratio - 1)}"

    def format_term(self) -> str:
        if self.name == "IPC":
            return f"* CPI {_format_multiple(1 / self.ratio)}"
        return f"{'/' if self.is_divisor else '*'} {self.name} {_format_multiple(self.ratio)}"


class Attribution(NamedTuple):
    total: Cell
    factors: Sequence[Factor] = ()  # none, or at least two
    related_counters: Sequence[Cell] = ()

    def format_main_contributor(self) -> str:
        """Return the largest factor, unless it only restates the time; otherwise a related counter."""
        main = _find_main_factor(self.factors, self.total)
        if main and main.name not in ("cycles", "CPU time"):
            return main.format_delta()
        return format_delta(self.related_counters[0]) if self.related_counters else ""

    def format_product(self) -> str:
        """Return "elapsed 1.22x = instructions 1.59x * CPI 0.76x", without factors that round to 1."""
        factors = [factor for factor in self.factors if abs(factor.effect) >= _MIN_EFFECT] or self.factors
        product = " ".join(factor.format_term() for factor in factors)
        product = product.removeprefix("* ") if product.startswith("*") else f"1 {product}"
        return f"{self.total['metric']} {_format_multiple(_get_ratio(self.total))} = {product}"

    def list_contributors(self) -> list[tuple[str, str]]:
        """Return the text of each contributor, and the metric that it refers to."""
        contributors = []
        if self.factors:
            contributors.append((", ".join(map(Factor.format_delta, self.factors)), self.total["metric"]))
        if self.related_counters:
            changes = ", ".join(f"{format_delta(c)} ({format_values(c)})" for c in self.related_counters)
            contributors.append((f"related: {changes}", self.related_counters[0]["metric"]))
        return contributors


def attribute_change(comparison: CounterComparison, total: Cell) -> Attribution:
    """Attribute the change in the cell `total`. Only a time, or a count of cycles, has contributors."""
    is_time = comparison.series["group"][total["series"]] == TIME and total["role"] not in ("user", "sys")
    last_role = total["role"] if total["role"] in _CHAIN else "elapsed" if is_time else None
    if last_role is None or not total["change"] or min(total["value"], total["base_value"]) <= 0:
        return Attribution(total)
    cells = _list_candidate_cells(comparison, total["benchmark"], total["run"])
    chain = _select_chain(cells, last_role, total)
    factors = _compute_factors(chain)
    main = _find_main_factor(factors, total)
    # If instructions explain the change, events that only scale with them add nothing.
    min_penalty = 1 if main and main.name == "instructions" else 0
    return Attribution(total, factors, _find_related_counters(cells, chain, total, min_penalty))


@cache_per_owner
def _list_candidate_cells(comparison: CounterComparison, benchmark: str, run: str) -> Sequence[Cell]:
    is_candidate = pl.col("role").is_in(_CHAIN) | pl.col("penalty").is_not_null()
    series = filter_rows(
        comparison.series, (pl.col("benchmark") == benchmark) & ~pl.col("is_geomean") & is_candidate
    )
    fields = ["metric", "role", "unit", "value", "base_value", "change", "verdict"]
    cells = comparison.get_run_cells(series["series"], run, *fields).hstack([series["penalty"]]).to_dicts()
    return [cell for cell in cells if cell["change"] is not None]


def _select_chain(cells: Sequence[Cell], last_role: str, total: Cell) -> dict[str, Cell]:
    """Return a cell for each role of `_CHAIN` up to `last_role`, all with one PMU and modifier."""
    candidates = [
        (parse_event(cell["metric"]), cell)
        for cell in cells
        if cell["role"] in _CHAIN and min(cell["value"], cell["base_value"]) > 0
    ]
    candidates.sort(key=lambda pair: (pair[0].modifier, pair[0].preference))
    counts = [event for event, _ in candidates if event.role in _CHAIN[:2]]
    context = ("", "")
    # perf scales each core type of a hybrid CPU up to the whole run, so neither explains the time.
    if len({event.pmu for event in counts}) == 1:
        reference = parse_event(total["metric"]) if last_role == "cycles" else counts[0]
        context = (reference.pmu, reference.modifier)
    chain: dict[str, Cell] = {}
    for role in _CHAIN[: _CHAIN.index(last_role)]:
        for event, cell in candidates:
            if event.role == role and (role == "task_clock" or (event.pmu, event.modifier) == context):
                chain.setdefault(role, cell)
    return chain | {last_role: total}


def _compute_factors(chain: Mapping[str, Cell]) -> list[Factor]:
    first = next(iter(chain))
    factors = [Factor("CPU time" if first == "task_clock" else first, _get_ratio(chain[first]), False)]
    for earlier, later in pairwise(chain):
        name, is_divisor = _RATES[earlier, later]
        if name == _FREQUENCY and parse_event(chain[earlier]["metric"]).modifier:
            name = "counted cycles per CPU second"  # also changes with the time in the kernel
        ratio = (_get_ratio(chain[later]) / _get_ratio(chain[earlier])) ** (-1 if is_divisor else 1)
        if name != _UTILIZATION or abs(math.log(ratio)) >= _MIN_EFFECT:
            factors.append(Factor(name, ratio, is_divisor))
    return factors if len(factors) > 1 else []


def _find_main_factor(factors: Sequence[Factor], total: Cell) -> Factor | None:
    return max(factors, key=lambda factor: factor.effect * total["change"], default=None)


def _find_related_counters(
    cells: Sequence[Cell], chain: Mapping[str, Cell], total: Cell, min_penalty: float
) -> list[Cell]:
    """Return the counters that changed with `total`, by enough to cost a part of its change in cycles."""
    if cycles := chain.get("cycles"):
        cycle_delta = abs(cycles["value"] - cycles["base_value"])
    elif total["unit"] == "s":
        cycle_delta = abs(total["value"] - total["base_value"]) * _TYPICAL_HERTZ
    else:
        return []
    related = [
        cell
        for cell in cells
        if cell["verdict"] == "changed"
        and cell["role"] != "instructions"
        and cell["change"] / total["change"] > _MIN_RELATIVE_CHANGE
        and (cell["penalty"] or 0) > min_penalty
        and abs(cell["value"] - cell["base_value"]) * cell["penalty"] >= MIN_COST_FRACTION * cycle_delta
    ]
    return sorted(related, key=lambda cell: -abs(cell["change"]))[:_MAX_RELATED_COUNTERS]


def _get_ratio(cell: Cell) -> float:
    return float(cell["value"] / cell["base_value"])


def _format_multiple(ratio: float) -> str:
    return format_ratio(ratio) if ratio >= 10 else f"{ratio:.2f}x" if ratio >= 0.1 else f"{ratio:.2g}x"
