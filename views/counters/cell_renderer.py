"""Render the cells of a counter comparison."""

from collections.abc import Sequence
from functools import cached_property, lru_cache
from typing import Any, cast

import polars as pl

from perfdive.analysis.counters.comparison import CounterComparison, select_sample_pairs
from perfdive.analysis.counters.messages import get_display_unit
from perfdive.analysis.counters.summaries import ABSENT
from perfdive.analysis.formatting import Scale, format_percent, format_quantity, select_scale
from perfdive.analysis.statistics import compute_mann_whitney_p_values
from perfdive.views.cells import VERDICT_MARKS, Span, StyledText, render_change, split_spans

DIRECTION_LABELS = {-1: "lower is better", 0: "", 1: "higher is better"}
MULTIPLEXED_MARK, NOTE_MARK = "~", "*"
SPARKLINE_WIDTH = 24
MAX_SHARED_SCALE_RATIO = 1000  # values that differ by more have separate unit prefixes
_MAX_REASON_LENGTH = len("not supported")


def format_p_value(p_value: float) -> str:
    return "<0.001" if p_value < 0.001 else f"{p_value:.3f}"


class CellRenderer:
    def __init__(self, comparison: CounterComparison) -> None:
        self._comparison = comparison
        self._columns = comparison.cells.to_dict()
        self._run_count = len(comparison.runs)
        self._get_scale = lru_cache(maxsize=1024)(self._select_shared_scale)
        self._get_p_values = lru_cache(maxsize=1024)(self._compute_p_values)

    def get_field(self, name: str, series: int, run: int) -> Any:
        return self._columns[name].item(series * self._run_count + run)

    def _slice_field(self, name: str, series: int) -> pl.Series:
        """Return the field `name` of `series` for each run."""
        return self._columns[name].slice(series * self._run_count, self._run_count)

    def _select_shared_scale(self, series: int) -> Scale | None:
        values = self._slice_field("value", series)
        is_nonzero = values != 0
        units = self._slice_field("unit", series).filter(is_nonzero)
        if units.n_unique() != 1:
            return None
        nonzero = values.filter(is_nonzero)
        magnitudes = nonzero.abs() if cast(float, nonzero.min()) < 0 else nonzero  # `abs` runs a query
        low, high = cast(tuple[float, float], (magnitudes.min(), magnitudes.max()))
        if high > low * MAX_SHARED_SCALE_RATIO:
            return None
        return select_scale(low, get_display_unit(self.get_field("metric", series, 0), units[0]))

    @cached_property
    def _sample_pairs(self) -> pl.DataFrame:
        return select_sample_pairs(self._comparison.cells)

    def _compute_p_values(self, series: int) -> list[float | None]:
        pairs = self._sample_pairs.slice(series * self._run_count, self._run_count)
        summary = self._comparison.summary
        return compute_mann_whitney_p_values(summary.values, pairs, summary.p_values).to_list()

    def _format_number(self, series: int, run: int) -> str:
        value, unit = self.get_field("value", series, run), self.get_field("unit", series, run)
        if unit == "%" and value and 1e-4 <= abs(value) < 0.1:
            return f"{value:.2g}%"
        if scale := self._get_scale(series):
            return format_quantity(value, unit, scale)
        return format_quantity(value, get_display_unit(self.get_field("metric", series, 0), unit))

    def render_value(self, series: int, run: int, *, has_delta: bool = False) -> StyledText:
        """A failed run's value is displayed only if a delta beside it reports the failure."""
        if self.get_field("failure", series, run):
            return Span(self._format_number(series, run), "dim") if has_delta else Span("failed", "failed")
        if reason := self.get_field("missing", series, run):
            return Span("-" if reason == ABSENT or len(reason) > _MAX_REASON_LENGTH else reason, "dim")
        fields = (("running_fraction", MULTIPLEXED_MARK), ("note", NOTE_MARK))
        marks = "".join(mark for name, mark in fields if self.get_field(name, series, run))
        number = self._format_number(series, run)
        return [Span(marks, "dim"), number] if marks else number

    def render_delta(self, series: int, run: int, *, has_value: bool = True) -> StyledText:
        """Without a value beside it, an undefined delta is replaced by the value."""
        change, verdict = self.get_field("change", series, run), self.get_field("verdict", series, run)
        evidence = self.get_field("evidence", series, run)
        if evidence == "rounding" and change != 0:
            return Span("n/a ", "dim")
        if (change is not None and evidence != "zero") or verdict == "failed":
            return render_change(change, verdict)
        if not has_value:
            return [*split_spans(self.render_value(series, run)), " "]
        return Span(f"new{VERDICT_MARKS.get(verdict, ' ')}", verdict) if verdict else ""

    def render_spread(self, series: int, run: int) -> StyledText:
        """Render the 95% CI of a median, or a summary's standard error or deviation."""
        spread, value = self.get_field("spread", series, run), self.get_field("value", series, run)
        if self.get_field("statistic", series, run) and value:
            for label, name in (("se", "stderr"), ("sd", "stddev")):
                if (error := self.get_field(name, series, run)) is not None:
                    return Span(f"{label} {format_percent(error / value)}", "dim")
        return Span("" if spread is None or not value else f"±{spread:.0%}", "dim")

    def render_p_value(self, series: int, run: int) -> StyledText:
        p_value = self._get_p_values(series)[run]
        return Span("" if p_value is None else format_p_value(p_value), "dim")

    def render_sample_sizes(self, series: int) -> StyledText:
        sizes = [n for n in self._slice_field("n", series).to_list() if n]
        extremes = dict.fromkeys((min(sizes), max(sizes))) if sizes else {}
        return Span("-".join(map(str, extremes)), "dim")

    def render_note(self, series: int, runs: Sequence[int]) -> StyledText:
        """Render the most severe failure, warning or note among `runs`."""
        for name, style in (("failure", "failed"), ("warning", "unsure"), ("note", "dim")):
            if (column := self._slice_field(name, series)).count():
                texts = column.to_list()
                return Span(next(filter(None, (texts[run] for run in runs)), ""), style)
        fraction = cast(float | None, self._slice_field("running_fraction", series).min())
        return Span("" if fraction is None else f"counted {format_percent(fraction)} of the time", "dim")
