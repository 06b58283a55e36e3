"""Compute derived metrics for each repetition, so that they have a distribution."""

import operator
from collections.abc import Mapping
from functools import cache, reduce
from itertools import chain

import polars as pl

from perfdive.analysis.counters.builtin_formulas import list_builtin_formulas
from perfdive.analysis.counters.formulas import Formula, parse_formula
from perfdive.analysis.counters.frames import (
    aggregate_columns,
    gather_by_slot,
    has_values,
    select_first_values,
)
from perfdive.analysis.counters.pairing import pair_measurements
from perfdive.analysis.counters.totals import IS_NUMBER, BreakdownAxis, sum_measurements
from perfdive.analysis.counters.unit_inference import InferredUnits, infer_units
from perfdive.analysis.masks import create_false_mask, fill_nulls
from perfdive.analysis.session import Session, cache_in_session
from perfdive.frames import find_indices, list_distinct
from perfdive.immutable import identity_class
from perfdive.model import InputError
from perfdive.ratios import REPETITION_KEYS

type _Fields = dict[str, pl.Series]
_CELL_KEYS = ["benchmark", "run", "metric"]
_ERROR_FIELDS = ("resolution", "stderr")  # propagated by perturbing each input in turn
_MINIMUM_FIELDS = ("running_fraction", "n", "statistic", "note")  # a result takes its inputs' minimum


@identity_class
class CounterSamples:
    """One row for each repetition of each metric, measured or derived."""

    frame: pl.DataFrame
    formulas: dict[str, list[Formula]]  # by name, in display order
    units: InferredUnits


@cache_in_session
def _sum_repetitions(session: Session) -> pl.DataFrame:
    totals = sum_measurements(pair_measurements(session))
    stderr = pl.coalesce("stderr", pl.col("stddev") / pl.col("n").sqrt())
    return totals.with_columns(stderr=stderr) if has_values(totals, "stddev") else totals


@cache_in_session
def compute_samples(session: Session, definitions: tuple[str, ...]) -> CounterSamples:
    """Raise `InputError` if one of the user's `definitions` is invalid."""
    measured = _sum_repetitions(session)
    metrics = list_distinct(measured["metric"]).to_list()
    formulas: dict[str, list[Formula]] = {}
    for formula in list_builtin_formulas(metrics):
        formulas.setdefault(formula.name, []).append(formula)
    units = infer_units(measured, list(chain(*formulas.values())))
    for definition in definitions:
        formula = parse_formula(definition, list(dict.fromkeys([*metrics, *formulas])))
        if formula.name in metrics and formula.name not in formulas:
            raise InputError("", f"metric {formula.name!r}: that name is taken by a measured metric")
        if formula.name in formula.inputs.values():
            raise InputError("", f"metric {formula.name!r}: its expression refers to itself")
        formulas.pop(formula.name, None)
        formulas[formula.name] = [formula]
    return CounterSamples(_add_derived_metrics(measured, formulas, units, REPETITION_KEYS), formulas, units)


@cache_in_session
def compute_breakdown(session: Session, definitions: tuple[str, ...], axis: BreakdownAxis) -> pl.DataFrame:
    """Return the measured and derived metrics for each value of `axis`."""
    samples = compute_samples(session, definitions)
    measurements = pair_measurements(session)
    if measurements[axis].has_nulls():
        measurements = measurements.filter(pl.col(axis).is_not_null())
    return _add_derived_metrics(
        sum_measurements(measurements, axis), samples.formulas, samples.units, [*REPETITION_KEYS, axis]
    )


def _add_derived_metrics(
    measured: pl.DataFrame, formulas: dict[str, list[Formula]], units: InferredUnits, keys: list[str]
) -> pl.DataFrame:
    input_metrics = sorted(
        {name for formula in chain(*formulas.values()) for name in formula.inputs.values()}
    )
    if not formulas or (inputs := measured.filter(pl.col("metric").is_in(input_metrics))).is_empty():
        return measured
    derived = _evaluate_formulas(inputs, input_metrics, formulas, units, keys)
    if keys == REPETITION_KEYS and _has_missing_repetitions(inputs):
        # Events from different repetitions, or a summary and samples, give one value from their medians.
        aggregations = {"value": pl.col("value").median(), "repetition": pl.lit(0, pl.UInt32)}
        aggregations |= select_first_values("failure", *_ERROR_FIELDS)
        aggregations |= {field: pl.col(field).min() for field in _MINIMUM_FIELDS}
        paired = derived.filter(pl.len().over(_CELL_KEYS) > 1)
        medians = aggregate_columns(inputs, _CELL_KEYS, aggregations)
        from_medians = _evaluate_formulas(medians, input_metrics, formulas, units, keys)
        derived = pl.concat([paired, from_medians.join(paired, on=_CELL_KEYS, how="anti")], how="diagonal")
    # The source's value is kept only if it cannot be recomputed.
    if measured["metric"].is_in(list(formulas)).any():
        measured = measured.join(derived, on=_CELL_KEYS, how="anti", maintain_order="left")
    return pl.concat([measured, derived], how="diagonal")


def _has_missing_repetitions(inputs: pl.DataFrame) -> bool:
    """Return true if a metric lacks a value in a repetition that another metric has."""
    if not inputs["repetition"].max():
        return False
    counts = inputs.group_by("benchmark", "run").agg(
        pl.col("value").count(), expected=pl.col("metric").n_unique() * pl.col("repetition").n_unique()
    )
    return bool((counts["value"] != counts["expected"]).any())


def _evaluate_formulas(
    inputs: pl.DataFrame,
    metrics: list[str],
    formulas: dict[str, list[Formula]],
    units: InferredUnits,
    keys: list[str],
) -> pl.DataFrame:
    fields = ["value", *(field for field in (*_ERROR_FIELDS, *_MINIMUM_FIELDS) if has_values(inputs, field))]
    rows, table = _pivot_inputs(inputs, metrics, fields, keys)
    match_runs = cache(lambda runs: rows["run"].is_in(runs) if runs else create_false_mask(rows.height))
    results = []
    for name, alternatives in formulas.items():
        best, *others = (
            _evaluate_formula(formula, table, fields, units, match_runs(units.list_affected_runs(formula)))
            for formula in alternatives
        )
        for other in others:
            has_value = best["value"] * 0 == 0  # finite
            best = {field: best[field].zip_with(has_value, other[field]) for field in best}
        table[name] = best
        results.append(best)
    metadata = pl.DataFrame(
        [(first.name, first.unit, first.direction) for first, *_ in formulas.values()],
        {"metric": pl.String, "unit": pl.String, "direction": pl.Int8},
        orient="row",
    )
    columns = [pl.concat(result[field] for result in results).alias(field) for field in results[0]]
    inference_note = pl.when("is_inferred").then(pl.lit(units.note, pl.String))
    errors = (
        pl.when(pl.col(field).is_finite(), pl.col(field) > 0).then(pl.col(field).sqrt())
        for field in _ERROR_FIELDS
        if field in fields
    )
    return (
        metadata.join(rows, how="cross", maintain_order="left_right")
        .hstack(columns)
        .filter(IS_NUMBER)
        .with_columns(*errors, note=pl.coalesce(inference_note, *(["note"] if "note" in fields else [])))
        .drop("is_inferred")
    )


def _pivot_inputs(
    inputs: pl.DataFrame, metrics: list[str], fields: list[str], keys: list[str]
) -> tuple[pl.DataFrame, dict[str, _Fields]]:
    """Return a frame with a row for each repetition, and each metric's `fields` aligned with it."""
    indexed = inputs.with_row_index("source")
    groups = indexed.group_by(keys, maintain_order=True).agg(
        pl.col("failure").first(ignore_nulls=True), "source"
    )
    pairs = groups[["source"]].with_row_index("row").explode("source")
    slots = find_indices(inputs["metric"], metrics)[pairs["source"]] * groups.height + pairs["row"]
    gathered = inputs[fields][gather_by_slot(pairs["source"], slots, len(metrics) * groups.height)].to_dict()
    gathered |= {field: gathered[field].fill_null(0) for field in _ERROR_FIELDS if field in fields}
    table = {
        metric: {field: gathered[field].slice(index * groups.height, groups.height) for field in fields}
        for index, metric in enumerate(metrics)
    }
    return groups[[*keys, "failure"]], table


def _evaluate_formula(
    formula: Formula,
    table: Mapping[str, _Fields],
    fields: list[str],
    units: InferredUnits,
    is_inferred: pl.Series,
) -> _Fields:
    operands = {metric: dict(table[metric]) for metric in formula.inputs.values()}
    for metric in formula.clocks if formula.requires_inference or is_inferred.any() else ():
        factor = pl.when(is_inferred).then(pl.lit(units.factors.get(metric), pl.Float64))
        scale = pl.select(factor if formula.requires_inference else factor.otherwise(1.0)).to_series()
        operands[metric] |= {
            field: operands[metric][field] * scale for field in fields if field not in _MINIMUM_FIELDS
        }
    values = {metric: operand["value"] for metric, operand in operands.items()}
    result = {"value": formula.compute_values(values), "is_inferred": is_inferred}
    for field in fields[1:]:
        if field in _MINIMUM_FIELDS:
            result[field] = reduce(_select_smaller, (operand[field] for operand in operands.values()))
            continue
        perturbed = (
            values | {metric: operand["value"] + operand[field]} for metric, operand in operands.items()
        )
        errors = [formula.compute_values(inputs) - result["value"] for inputs in perturbed]
        result[field] = reduce(operator.add, (error * error for error in errors))  # a variance
    return result


def _select_smaller(first: pl.Series, second: pl.Series) -> pl.Series:
    """Return the smaller value of each row, ignoring nulls."""
    return first.zip_with(first < second, fill_nulls(second, first))
