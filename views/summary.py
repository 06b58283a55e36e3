"""The Summary pane: a row for each benchmark with its contributors below it, then the other findings."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import cached_property
from typing import Any

import polars as pl

from perfdive.analysis.finding import Finding
from perfdive.analysis.formatting import format_change, format_count
from perfdive.analysis.options import ComparisonOptions
from perfdive.analysis.session import Session
from perfdive.analysis.summary import (
    Status,
    Summary,
    SummaryEntry,
    Total,
    build_summary,
    format_total_value,
    get_metric_label,
)
from perfdive.immutable import value_class
from perfdive.views.cells import Span, StyledText, render_change
from perfdive.views.charts import clamp_change, compute_change_extent, create_bar_column, render_delta_bar
from perfdive.views.notices import NoticesView
from perfdive.views.summary_details import (
    TotalDetails,
    chart_single_run,
    create_text_section,
    find_top_contributor,
    has_supplementary_charts,
)
from perfdive.views.table import (
    PANE_TITLES,
    ActionResult,
    Column,
    CursorPosition,
    DetailSection,
    FindingTarget,
    NavigationTarget,
    Row,
    TableModel,
    View,
)
lazy from perfdive.views.setup.view import SetupView

_STATUS_LABELS: dict[Status, Span] = {
    "failed": Span("FAILED", "failed bold"),
    "regressed": Span("REGRESSED", "worse bold"),
    "inconclusive": Span("inconclusive", "unsure"),
    "improved": Span("IMPROVED", "better bold"),
    "changed": Span("changed", "changed"),
    "no change": Span("no change", "dim"),
    "note": Span("note", "dim"),
    "config": Span("config", "changed"),
    "warning": Span("WARNING", "unsure"),
}
_COUNTED_STATUSES: dict[Status, tuple[str, str]] = {
    "failed": ("new failure", "new failures"),
    "regressed": ("regression", "regressions"),
    "inconclusive": ("inconclusive", "inconclusive"),
    "improved": ("improvement", "improvements"),
    "warning": ("warning", "warnings"),
}
_SOURCE_LABELS = {"counters": "counters", "symbols": "symbols", "cpu": "CPU", "setup": "config"}
_MAX_EXPANDED_ENTRIES = 4


def render_status_counts(summary: Summary) -> list[Span]:
    """Return "2 regressions, 1 improvement", or the summary of a comparison without changes."""
    counts = summary.status_counts
    spans = [
        Span(format_count(counts[status], *nouns), _STATUS_LABELS[status].style)
        for status, nouns in _COUNTED_STATUSES.items()
        if counts[status]
    ]
    if counts["no change"] and not any(
        counts[status] for status in ("failed", "regressed", "inconclusive", "improved", "changed")
    ):
        spans.insert(0, Span("No significant change"))
    return [part for span in spans for part in (Span(", "), span)][1:] or [Span("Findings")]


def format_interval(summary: Summary, total: Total) -> str:
    interval = summary.compute_interval(total)
    return f"[{format_change(interval[0])}, {format_change(interval[1])}]" if interval else ""


def format_sample_counts(total: Total) -> str:
    base_count, count = total["base_n"] or 1, total["n"] or 1
    return "exact" if total["is_exact"] else str(count) if count == base_count else f"{base_count}+{count}"


@value_class
class SummaryView(View):
    is_report: bool = False

    @cached_property
    def summary(self) -> Summary:
        return build_summary(self.session, self.options)

    @cached_property
    def _rows(self) -> list[tuple[SummaryEntry, Finding, int | None]]:
        """For each row: its entry, its finding, and for a contributor the index of its parent row."""
        rows: list[tuple[SummaryEntry, Finding, int | None]] = []
        for entry in self.summary.entries:
            parent = len(rows)
            rows.append((entry, entry.finding, None))
            rows += [(entry, contributor, parent) for contributor in entry.finding.contributors]
        return rows

    @cached_property
    def _run_names(self) -> tuple[str, str]:
        """The titles of the two value columns."""
        runs = self.options.select_visible_runs(self.runs)
        baseline = self.options.select_baseline(runs)
        return baseline, next(run for run in runs if run != baseline) if len(runs) == 2 else "value"

    @cached_property
    def _explained_entries(self) -> list[SummaryEntry]:
        """Beside a regression, an improvement's contributors would push the changed settings off screen."""
        skips_improvements = self.summary.status_counts["regressed"] > 0 and not self.is_report
        entries = [
            entry
            for entry in self.summary.entries
            if entry.finding.contributors and not (skips_improvements and entry.status == "improved")
        ]
        return entries[:_MAX_EXPANDED_ENTRIES]

    def _is_initially_expanded(self, entry: SummaryEntry) -> bool:
        """In the explorer, the details list a total's contributors."""
        is_collapsed = not self.is_report and entry.total is not None
        return not is_collapsed and any(entry is other for other in self._explained_entries)

    def build_table_model(self) -> TableModel:
        frame = pl.DataFrame(
            [
                (
                    finding.text,
                    parent,
                    self._is_initially_expanded(entry),
                    finding.verdict,
                    finding.pane,
                    finding.kind.name.lower(),
                    entry.status,
                )
                for entry, finding, parent in self._rows
            ],
            schema={"name": pl.String, "parent": pl.UInt32, "open": pl.Boolean}
            | dict.fromkeys(("verdict", "pane", "kind", "status"), pl.String),
            orient="row",
        )
        is_single_run = len(self.session.dataset.runs) == 1
        return TableModel(
            frame,
            list(self._build_columns()),
            "One run. Give a second to see what changed."
            if is_single_run
            else render_status_counts(self.summary),
            "" if is_single_run else f"threshold {self.options.threshold * 100:g}%",
            empty_message="There is nothing to compare.",
            render_spanning_cell=self._render_text if self._has_totals else None,
            quick_filters={
                "regressions": pl.col("status").is_in(["failed", "regressed"]),
                "improvements": pl.col("status") == "improved",
            },
        )

    @property
    def _has_totals(self) -> bool:
        return any(entry.total for entry in self.summary.entries)

    def _get_total(self, row: Row) -> Total | None:
        entry, _, parent = self._rows[row.id]
        return entry.total if parent is None and not (entry.total and entry.total["issue_text"]) else None

    def _render_text(self, row: Row) -> StyledText | None:
        return None if self._get_total(row) else Span(row["name"], "" if row["parent"] is None else "dim")

    def _render_status(self, row: Row) -> StyledText:
        entry, finding, parent = self._rows[row.id]
        return (
            _STATUS_LABELS[entry.status]
            if parent is None
            else Span(_SOURCE_LABELS.get(finding.pane, ""), "dim")
        )

    def _build_columns(self) -> Iterator[Column]:
        yield Column("kind", "status", self._render_status, align="left")
        if not self._has_totals:
            yield Column("finding", "finding", lambda row: row["name"], align="left", overflow="wrap")
            return
        totals = [entry.total for entry in self.summary.entries if entry.total]
        extent = compute_change_extent(total["change"] for total in totals)
        baseline, compared = self._run_names
        has_many_runs = len(self.options.select_visible_runs(self.runs)) > 2

        def build_column(
            key: str, title: str, render: Callable[[Total], StyledText], **fields: Any
        ) -> Column:
            return Column(
                key, title, lambda row: render(total) if (total := self._get_total(row)) else "", **fields
            )

        def render_name(total: Total) -> str:
            return str(
                total["benchmark"] or total["group"] or ("all tasks" if total["pane"] == "cpu" else "total")
            )

        if not has_many_runs or any(total["benchmark"] for total in totals):
            yield build_column(
                "finding", "name", render_name, align="left", overflow="middle", is_pinned=True
            )
        if has_many_runs:
            yield build_column("run", "run", lambda total: total["run"], align="left", overflow="middle")
        yield build_column("metric", "metric", get_metric_label, align="left", overflow="end")
        yield build_column(
            "base", baseline, lambda total: format_total_value(total, "base_"), priority=3, overflow="middle"
        )
        yield build_column(
            "value", compared, lambda total: format_total_value(total, ""), priority=3, overflow="middle"
        )
        yield build_column("change", "delta", _render_delta, is_pinned=True)
        if not self.is_report:

            def draw_bar(row: Row, width: int) -> StyledText:
                total = self._get_total(row)
                return (
                    render_delta_bar(clamp_change(total["change"]), total["verdict"], extent, width)
                    if total
                    else ""
                )

            yield create_bar_column(draw_bar, priority=2)
            yield Column(
                "contributor",
                "top contributor",
                self._render_top_contributor,
                align="left",
                overflow="symbol",
                priority=1,
            )
        yield build_column("interval", "95% CI", self._render_interval, priority=0)
        yield build_column("n", "n", format_sample_counts, priority=0)

    def _render_interval(self, total: Total) -> StyledText:
        return Span(format_interval(self.summary, total), "" if self.is_report else "dim")

    def _render_top_contributor(self, row: Row) -> StyledText:
        return self._top_contributors.get(row.id, "")

    @cached_property
    def _top_contributors(self) -> dict[int, str]:
        return {
            index: find_top_contributor(self.session, self.options, entry.total, finding.contributors)
            for index, (entry, finding, parent) in enumerate(self._rows)
            if entry.total and parent is None and finding.contributors
        }

    def list_detail_sections(self, cursor: CursorPosition) -> Iterator[DetailSection]:
        entry, finding, parent = self._rows[cursor.row.id]
        if not entry.total or entry.total["issue_text"] or parent is not None:
            yield create_text_section(finding.text)
        if details := self._get_total_details(entry):
            yield from details.list_sections()
        elif entry.status == "config":
            yield from SetupView(self.session, self.options).list_overview_sections()
        elif len(self.runs) == 1 and entry.status == "note":
            yield from chart_single_run(self.session, self.options, finding)

    def list_supplementary_sections(self, cursor: CursorPosition) -> Iterator[DetailSection]:
        if details := self._get_total_details(self._rows[cursor.row.id][0]):
            yield from details.list_supplementary_sections()

    def get_supplement_label(self) -> str:
        has_totals = any(entry.total for entry in self.summary.entries)
        return "charts" if has_totals and has_supplementary_charts(self.session) else ""

    def _get_total_details(self, entry: SummaryEntry) -> TotalDetails | None:
        if not entry.total:
            return None
        return TotalDetails(self.session, self.options, self.summary, entry, entry.total, self._run_names[0])

    def get_details_title(self, cursor: CursorPosition) -> StyledText:
        entry = self._rows[cursor.row.id][0]
        return (entry.total["benchmark"] or get_metric_label(entry.total)) if entry.total else entry.status

    def get_details_caption(self, cursor: CursorPosition) -> StyledText:
        if not (total := self._rows[cursor.row.id][0].total) or total["change"] is None:
            return ""
        counts, interval = format_sample_counts(total), format_interval(self.summary, total)
        return (
            counts
            if total["is_exact"]
            else f"95% CI {interval}  n={counts}"
            if interval
            else f"n={counts}: no CI"
        )

    def open_row(self, cursor: CursorPosition) -> ActionResult:
        finding = self._rows[cursor.row.id][1]
        if finding.pane not in PANE_TITLES:
            return NavigationTarget(NoticesView(self.session, self.options))
        return FindingTarget(finding.pane, finding.location)

    def prefetch_row(self, cursor: CursorPosition) -> FindingTarget | None:
        return target if isinstance(target := self.open_row(cursor), FindingTarget) else None

    def get_report_view(self) -> View:
        return replace(self, is_report=True)

    def build_records(self, rows: pl.Series) -> pl.DataFrame:
        totals = [
            entry.total if parent is None and entry.total else {}
            for entry, _, parent in map(self._rows.__getitem__, rows)
        ]
        fields = dict.fromkeys(("benchmark", "run", "metric", "unit"), pl.String) | dict.fromkeys(
            ("base_value", "value", "change"), pl.Float64
        )
        return self.table_model.frame[rows].select(
            pl.col("name").alias("text"),
            "verdict",
            pl.col("pane").alias("view"),
            pl.col("kind").replace("data_issue", "doubt"),
            pl.col("parent").is_not_null().alias("lead"),
            *(
                pl.Series(name, [total.get(name) for total in totals], dtype)
                for name, dtype in fields.items()
            ),
        )


def _render_delta(total: Total) -> Span:
    is_from_zero = total["change"] is None and total["verdict"] != "failed"
    return (
        Span("new ", total["verdict"] or "")
        if is_from_zero
        else render_change(total["change"], total["verdict"])
    )


def open_view(session: Session, options: ComparisonOptions) -> View:
    return SummaryView(session, options)
