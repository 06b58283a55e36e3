"""Infer the scale of a table without units, from the power of 1,000 that gives a plausible frequency."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import field

import polars as pl

from perfdive.analysis.counters.formulas import Formula
from perfdive.immutable import value_class

# Each range spans less than a factor of 1,000, so at most one power can fit.
PLAUSIBLE_HERTZ = (0.2e9, 7e9)
PLAUSIBLE_BUSY_CPUS = (0.5, 256.0)
_INTERPRETATIONS = {
    -1: "times were in ms",
    -2: "times were in µs",
    -3: "times were in ns",
    -4: "counts were in billions and times in ms",
}


@value_class
class InferredUnits:
    unitless: Mapping[str, frozenset[str]] = field(default_factory=dict)  # runs, by metric
    # The factor that converts each time to seconds, if the counts are unscaled.
    factors: Mapping[str, float] = field(default_factory=dict)
    note: str | None = None

    def list_affected_runs(self, formula: Formula) -> tuple[str, ...]:
        """Return the runs in which `formula` has an input without a unit."""
        inputs = formula.inputs.values() if formula.clocks else ()
        return tuple(frozenset[str]().union(*(self.unitless.get(metric, ()) for metric in inputs)))


def infer_units(samples: pl.DataFrame, formulas: Sequence[Formula]) -> InferredUnits:
    input_metrics = list(
        {metric for formula in formulas if formula.clocks for metric in formula.inputs.values()}
    )
    if not input_metrics or not samples["unit"].has_nulls():
        return InferredUnits()
    medians = (
        samples.filter(pl.col("metric").is_in(input_metrics), pl.col("value") > 0)
        .group_by("metric", "run", maintain_order=True)
        .agg(pl.col("value").median(), pl.col("unit").is_null().any())
    )
    values: dict[str, dict[str, float]] = {metric: {} for metric in input_metrics}
    unitless: dict[str, set[str]] = {metric: set() for metric in input_metrics}
    for metric, run, value, is_unitless in medians.iter_rows():
        values[metric][run] = value
        if is_unitless:
            unitless[metric].add(run)
    unscaled = InferredUnits({metric: frozenset(runs) for metric, runs in unitless.items()})

    def compute_ratios(formula: Formula, runs: Sequence[str]) -> list[float]:
        numerators, denominators = (values[metric] for metric in formula.inputs.values())
        return [
            numerators[run] / denominators[run] for run in runs if run in numerators and run in denominators
        ]

    for clock in (formula for formula in formulas if formula.name.startswith("GHz")):
        runs = unscaled.list_affected_runs(clock)
        hertz = compute_ratios(clock, runs)
        exponent = _find_scale_exponent(hertz, PLAUSIBLE_HERTZ)
        if exponent is None:
            continue
        (time,) = clock.clocks
        factors = {time: 1000.0**exponent}
        for utilization in (
            formula for formula in formulas if formula.clocks[:1] == (time,) and len(formula.clocks) == 2
        ):
            wall_time = utilization.clocks[1]
            wall_exponent = (
                _find_scale_exponent(compute_ratios(utilization, runs), PLAUSIBLE_BUSY_CPUS)
                if unscaled.list_affected_runs(utilization)
                else 0
            )
            if wall_exponent is not None:
                factors[wall_time] = 1000.0 ** (exponent + wall_exponent)
        is_unscaled = set(factors.values()) == {1} and not clock.requires_inference
        note = (
            None
            if is_unscaled
            else _describe_inference(
                sorted(hertz)[len(hertz) // 2], exponent, bool(unitless[time]), clock.requires_inference
            )
        )
        return InferredUnits(unscaled.unitless, factors, note)
    return unscaled


def _find_scale_exponent(ratios: Sequence[float], bounds: tuple[float, float]) -> int | None:
    """Return the exponent of 1,000 that scales all of `ratios` into `bounds`, or None."""
    if not ratios or not 1e-30 < ratios[0] < 1e30:
        return None
    exponent = math.floor(math.log(ratios[0] / bounds[0], 1000))
    return exponent if all(bounds[0] <= ratio / 1000.0**exponent <= bounds[1] for ratio in ratios) else None


def _describe_inference(hertz: float, exponent: int, time_is_unitless: bool, uses_wall_time: bool) -> str:
    clock = f"{hertz / 1000.0**exponent / 1e9:.2f}"
    interpretation = (
        f", as if {_INTERPRETATIONS[exponent]}" if time_is_unitless and exponent in _INTERPRETATIONS else ""
    )
    utilization = " on one busy CPU" if uses_wall_time else ""
    return f"units inferred from {clock} GHz{utilization}{interpretation}"
