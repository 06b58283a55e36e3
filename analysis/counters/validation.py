"""Warnings about the quality of counter data. `totals` is always a frame from `list_gated_cells`."""

from collections.abc import Iterator

import polars as pl

from perfdive.analysis.counters.comparison import CounterComparison
from perfdive.analysis.counters.events import parse_event
from perfdive.analysis.counters.frames import filter_rows, has_values
from perfdive.analysis.counters.messages import (
    Cell,
    create_finding,
    describe_change,
    format_name,
    format_remainder,
    format_value,
)
from perfdive.analysis.counters.pairing import CPU_SUFFIX
from perfdive.analysis.counters.summaries import ABSENT
from perfdive.analysis.evidence import MIN_INTERVAL_SAMPLES
from perfdive.analysis.finding import Finding, FindingKind
from perfdive.analysis.formatting import format_count, format_list, format_percent

_BLOCKING_IMPACT = 0.9  # of a warning that makes `check` exit 2
_MIN_RUNNING_FRACTION = 0.95


def find_data_quality_issues(comparison: CounterComparison, totals: pl.DataFrame) -> list[Finding]:
    return [
        *_find_incomparable_totals(
            filter_rows(totals, ~pl.col("is_other_size"))
        ),  # the sweep's finding counts those
        *_find_inconclusive_totals(totals),
        *_find_missing_intervals_and_noise(totals),
        *_find_unpaired_benchmarks(comparison, totals),
        *_find_unpaired_events(comparison),
        *_find_multiplexed_counters(comparison.cells),
        *_find_cell_notes(comparison.cells),
    ]


def find_blocking_issues(totals: pl.DataFrame) -> list[Finding]:
    warnings = (*_find_incomparable_totals(totals), *_find_inconclusive_totals(totals))
    return [warning for warning in warnings if warning.impact >= _BLOCKING_IMPACT]


def _create_warning(text: str, cell: Cell, impact: float, verdict: str | None = None) -> Finding:
    return create_finding(text, FindingKind.DATA_ISSUE, cell, impact=impact, verdict=verdict)


def _find_incomparable_totals(totals: pl.DataFrame) -> Iterator[Finding]:
    if not has_values(totals, "warning"):
        return
    is_crash = pl.col("issue").eq_missing("suspected_crash")
    for (has_crashed,), rows in totals.drop_nulls("warning").group_by(is_crash, maintain_order=True):
        cell = rows.row(0, named=True)
        text = f"{format_name(cell)} {cell['warning']}{format_remainder(rows.height - 1)}"
        yield _create_warning(text, cell, _BLOCKING_IMPACT, "unsure" if has_crashed else None)


def _find_inconclusive_totals(totals: pl.DataFrame) -> Iterator[Finding]:
    if (rows := filter_rows(totals, pl.col("warning").is_null() & (pl.col("verdict") == "unsure"))).height:
        cell = rows.sort("is_inconclusive", "loss", descending=True).row(0, named=True)
        text = f"{describe_change(cell)}, inconclusive{format_remainder(rows.height - 1)}"
        yield _create_warning(text, cell, _BLOCKING_IMPACT if cell["is_inconclusive"] else 0.6, "unsure")


def _find_missing_intervals_and_noise(totals: pl.DataFrame) -> Iterator[Finding]:
    if (rows := filter_rows(totals, pl.col("evidence") == "ranges")).height:
        text = f"n<{MIN_INTERVAL_SAMPLES} or no spread in {format_count(rows.height, 'comparison')}: no CI"
        if rows["n"].eq_missing(1).all() and rows["base_n"].eq_missing(1).all():
            text = "n=1: no CI"
        yield create_finding(text, FindingKind.OVERVIEW, rows.row(0, named=True))
    is_reported = (pl.col("verdict") == "unsure").any().over("series")
    is_noisy = (pl.col("spread") > 2 * pl.col("threshold")) & pl.col("failure").is_null()
    if has_values(totals, "spread") and (noisy := filter_rows(totals, is_noisy & ~is_reported)).height:
        cell = noisy.sort("spread", descending=True).row(0, named=True)
        extent = f"{format_value(cell, 'min')} to {format_value(cell, 'max')}"
        text = f"{format_name(cell)} is noisy in {cell['run']} ({extent}){format_remainder(noisy.height - 1)}"
        yield _create_warning(text, cell, 0.4)


def _find_unpaired_benchmarks(comparison: CounterComparison, totals: pl.DataFrame) -> Iterator[Finding]:
    """Report the first run that both lacks benchmarks of the baseline and has new ones."""
    if len(comparison.benchmarks) < 2 or not (totals["missing"] == ABSENT).any():
        return
    listed = comparison.summary.cells.filter(pl.col("missing").ne_missing(ABSENT))
    benchmarks = dict(listed.group_by("run").agg(pl.col("benchmark").unique()).iter_rows())
    baseline = set(benchmarks[comparison.baseline])
    for run in comparison.runs:
        removed, added = sorted(baseline.difference(benchmarks[run])), sorted(set(benchmarks[run]) - baseline)
        if removed and added:
            removed_stems, added_stems = (
                set(pl.Series(n).str.replace(CPU_SUFFIX, "")) for n in (removed, added)
            )
            reason = "numeric suffixes differ" if removed_stems & added_stems else "names differ"
            sides = ((removed, comparison.baseline), (added, run))
            names = "; ".join(
                f"{format_list([n or '(unnamed)' for n in side], 2)} only in {r}" for side, r in sides
            )
            cell = comparison.cells.filter(benchmark=added[0], run=run).row(0, named=True)
            yield _create_warning(f"Not paired, {reason}: {names}", cell, 0.8)
            return


def _find_unpaired_events(comparison: CounterComparison) -> Iterator[Finding]:
    """An unprivileged perf appends `:u`, and a hybrid CPU adds a PMU, so the runs count different events."""
    if not has_values(comparison.cells, "missing"):
        return
    absent = comparison.cells.filter(pl.col("role").is_in(["cycles", "instructions"]), missing=ABSENT)
    first_by_role: dict[str, Cell] = {}
    for cell in absent.unique("metric", keep="first", maintain_order=True).iter_rows(named=True):
        first = first_by_role.setdefault(cell["role"], cell)
        first_event, event = parse_event(first["metric"]), parse_event(cell["metric"])
        if first["run"] != cell["run"] and (first_event.pmu, first_event.modifier) != (
            event.pmu,
            event.modifier,
        ):
            reason = "PMUs" if first_event.modifier == event.modifier else "privilege levels"
            yield _create_warning(
                f"Not paired, {reason} differ: {first['metric']} and {cell['metric']}", cell, 0.7
            )
            return


def _find_multiplexed_counters(cells: pl.DataFrame) -> Iterator[Finding]:
    multiplexed = filter_rows(
        cells, (pl.col("running_fraction") < _MIN_RUNNING_FRACTION) & ~pl.col("is_derived")
    )
    if multiplexed.height:
        cell = multiplexed.sort("running_fraction").row(0, named=True)
        count = format_count(multiplexed["metric"].n_unique(), "multiplexed counter")
        fraction = format_percent(cell["running_fraction"])
        text = f"{count}: {cell['metric']} counted for {fraction} of {cell['run']}"
        yield _create_warning(text, cell, 0.2)


def _find_cell_notes(cells: pl.DataFrame) -> Iterator[Finding]:
    if not has_values(cells, "note"):
        return
    notes = (
        cells["benchmark", "metric", "run", "note"]
        .filter(~pl.col("note").str.contains("^(the mean of|each repetition)"))
        .group_by("note", maintain_order=True)
        .agg(pl.all().first(), metrics=pl.col("metric").unique(maintain_order=True))
    )
    for cell in notes.unique("metric", keep="first", maintain_order=True).head(2).iter_rows(named=True):
        yield _create_warning(f"{format_list(cell['metrics'])}: {cell['note'].rstrip('.')}", cell, 0.25)
