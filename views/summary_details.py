"""The details of a Summary row: the samples, the contributors, and a chart from each pane that has one."""

from collections.abc import Iterator, Sequence
from functools import partial
from typing import Literal

import polars as pl

from perfdive.analysis.domain import list_domains_with_data
from perfdive.analysis.finding import Finding
from perfdive.analysis.formatting import format_count, format_percent, format_quantity
from perfdive.analysis.gate import describe_required_repetitions
from perfdive.analysis.options import ComparisonOptions
from perfdive.analysis.session import Session
from perfdive.analysis.summary import Summary, SummaryEntry, Total, format_total_value, list_contributors
from perfdive.immutable import value_class
from perfdive.model import History
from perfdive.views.cells import VERDICT_MARKS, Span, StyledText, highlight_status
from perfdive.views.charts import (
    Distribution,
    ValueBar,
    get_bar_style,
    render_distributions,
    render_scatter_plot,
    render_value_chart,
)
from perfdive.views.table import PANE_TITLES, ActionResult, DetailSection, FindingTarget
lazy from perfdive.analysis.counters.comparison import compare_counters
lazy from perfdive.analysis.counters.contributors import attribute_change
lazy from perfdive.analysis.history.series import get_point_table
lazy from perfdive.views.counters.contributors import chart_changed_counters
lazy from perfdive.views.cpu.view import CpuView
lazy from perfdive.views.symbols.contributors import chart_benchmark_symbols

_SIDES: tuple[Literal["base_", ""], ...] = ("base_", "")
_MAX_RUN_LABEL_LENGTH = 16
_MAX_LISTED_SETTINGS = 8
_MAX_HISTORY_MEASUREMENTS = 200_000  # reducing more to series would delay `tab`
_MAX_TREND_POINTS = 100


def create_text_section(*lines: StyledText, target: ActionResult = None) -> DetailSection:
    return DetailSection("", lambda _width, _height: lines, target=target)


def find_top_contributor(
    session: Session, options: ComparisonOptions, total: Total, contributors: Sequence[Finding]
) -> str:
    """Return the first symbol or task of `contributors`, or else the main factor of the time."""
    if subject := next(filter(None, (item.subject for item in contributors)), None):
        return subject
    # Of the contributors from counters, only the factors have no verdict.
    if total["pane"] != "counters" or not any(
        item.pane == "counters" and not item.verdict for item in contributors
    ):
        return ""
    comparison = compare_counters(session, options, None)
    series = comparison.series.filter(benchmark=total["benchmark"], metric=total["metric"])["series"]
    cells = comparison.get_cells(series).filter(run=total["run"]).to_dicts()
    return attribute_change(comparison, cells[0]).format_main_contributor() if cells else ""


def has_supplementary_charts(session: Session) -> bool:
    has_counters_and_symbols = {"counters", "symbols"} <= set(list_domains_with_data(session))
    return has_counters_and_symbols or _get_charted_history(session) is not None


def _get_charted_history(session: Session) -> History | None:
    history = session.dataset.history
    return history if history and history.data.measurements.height <= _MAX_HISTORY_MEASUREMENTS else None


def chart_single_run(
    session: Session, options: ComparisonOptions, finding: Finding
) -> Iterator[DetailSection]:
    """Chart the largest costs in the pane and benchmark of `finding`."""
    benchmark, run = finding.location.get("benchmark", ""), session.dataset.runs[0]
    target = FindingTarget(finding.pane, finding.location)
    if finding.pane == "cpu":
        yield from CpuView(session, options).chart_processes(benchmark, run, target)
    elif finding.pane == "symbols":
        yield from chart_benchmark_symbols(session, options, benchmark, run, target)


@value_class
class TotalDetails:
    session: Session
    options: ComparisonOptions
    summary: Summary
    entry: SummaryEntry
    total: Total
    baseline: str

    def list_sections(self) -> Iterator[DetailSection]:
        total = self.total
        if total["verdict"] != "failed":
            yield DetailSection("", self._render_samples, is_elastic=True)
        if total["verdict"] == "unsure" and not total["issue_text"]:
            hint = describe_required_repetitions(total["required_repetitions"])
            yield create_text_section(Span(f"Not significant: {hint}", "unsure"))
        contributors = self.entry.finding.contributors or list_contributors(self.session, self.options, total)
        yield from map(_create_contributor_section, contributors)
        if total["detectable_change"] is not None:
            change = format_percent(total["detectable_change"])
            yield create_text_section(Span(f"smallest detectable regression {change}", "dim"))
        yield from self._chart_domains()
        yield from self._list_settings()

    def list_supplementary_sections(self) -> Iterator[DetailSection]:
        if "symbols" in list_domains_with_data(self.session):
            yield from self._chart_counters()
        yield from self._chart_history()

    def _render_samples(self, width: int, height: int) -> Sequence[StyledText]:
        """Chart both runs' samples on one axis or, without repetitions, their values as bars."""
        total = self.total
        bars = {
            side: ValueBar(run[-_MAX_RUN_LABEL_LENGTH:], value, format_total_value(total, side), style)
            for side, run, style in zip(
                _SIDES,
                (self.baseline, total["run"]),
                ("accent", get_bar_style(total["verdict"])),
                strict=True,
            )
            if (value := total[f"{side}value"]) is not None
        }
        samples = {side: self.summary.get_samples(total, side) for side in _SIDES}
        if len(bars) < 2 or not all(len(values) > 1 for values in samples.values()):
            return render_value_chart(list(bars.values()), width)
        label_width = max(len(bar.label) for bar in bars.values())
        distributions = [
            Distribution([Span(f"{bar.label:{label_width}}  ", "dim"), bar.text], samples[side], bar.style)
            for side, bar in bars.items()
        ]
        lines = render_distributions(
            distributions, lambda value: format_total_value({**total, "value": value}, ""), width, height - 1
        )
        # At the minimum height, the contributors matter more than the axis.
        return [*lines, ""] if height else lines[:-1]

    def _chart_domains(self) -> Iterator[DetailSection]:
        session, options = self.session, self.options
        benchmark, run = self.total["benchmark"], self.total["run"]
        location = {"benchmark": benchmark, "run": run}
        if self.total["pane"] == "cpu":
            yield from CpuView(session, options).chart_processes(
                benchmark, run, FindingTarget("cpu", location)
            )
        if "symbols" in list_domains_with_data(session):
            location_in_symbols = self.entry.finding.location if self.total["pane"] == "symbols" else location
            target = FindingTarget("symbols", location_in_symbols)
            yield from chart_benchmark_symbols(session, options, benchmark, run, target)
        else:
            yield from self._chart_counters()

    def _chart_counters(self) -> Iterator[DetailSection]:
        if "counters" in list_domains_with_data(self.session):
            comparison = compare_counters(self.session, self.options, None)
            if comparison.baseline == self.baseline:
                benchmark, run = self.total["benchmark"], self.total["run"]
                target = FindingTarget("counters", {"benchmark": benchmark, "run": run})
                yield from chart_changed_counters(comparison, benchmark, run, target)

    def _list_settings(self) -> Iterator[DetailSection]:
        settings = [entry.finding for entry in self.summary.entries if entry.status == "config"]
        if settings and len(self.options.select_visible_runs(self.session.dataset.runs)) == 2:
            lines: list[StyledText] = [
                [Span(f"{key}{separator}", "changed"), value]
                for setting in settings[:_MAX_LISTED_SETTINGS]
                for key, separator, value in [setting.text.partition(": ")]
            ]
            target = FindingTarget("setup", settings[0].location)
            yield DetailSection("Setup", lambda _width, _height: lines, "differences", target, is_docked=True)

    def _chart_history(self) -> Iterator[DetailSection]:
        """Chart the total's latest values, if the history has exactly one series of it."""
        if not (history := _get_charted_history(self.session)):
            return
        table = get_point_table(history)
        is_match = (pl.col("benchmark") == self.total["benchmark"]) & (
            pl.col("metric") == self.total["metric"]
        )
        matches = table.series.with_row_index().filter(is_match)
        if matches.height != 1 or matches["n"].item() < 3:
            return
        points = table.get_points(matches["index"].item()).tail(_MAX_TREND_POINTS)
        commits = history.runs["commit_label"].gather(points["run_index"])
        format_tick = partial(format_quantity, unit=matches["unit"].item())
        render_lines = partial(
            render_scatter_plot, points["value"].to_list(), (commits[0], commits[-1]), format_tick
        )
        note = f"last {format_count(points.height, 'commit')}"
        yield DetailSection("History", render_lines, note, FindingTarget("history", {}), is_elastic=True)


def _create_contributor_section(finding: Finding) -> DetailSection:
    """The label has the number of the pane that a click opens."""
    number = list(PANE_TITLES).index(finding.pane) + 1
    label = Span(f"[{number}] ", "dim")
    text = highlight_status(finding.text, finding.verdict if finding.verdict in VERDICT_MARKS else "")
    return create_text_section([label, *text], target=FindingTarget(finding.pane, finding.location))
