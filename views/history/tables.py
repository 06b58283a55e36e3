"""The tables of the History pane: series, commits, and the records of JSON and CSV reports."""

import textwrap
from typing import ClassVar

import polars as pl

from perfdive.analysis.formatting import format_count, format_quantity
from perfdive.immutable import value_class
from perfdive.views.cells import Span, StyledText, render_change
from perfdive.views.history.base import HistoryView
from perfdive.views.history.chart import render_trend
from perfdive.views.history.commits import (
    describe_history,
    format_range,
    get_commit_date,
    get_commit_label,
    get_commit_subject,
)
from perfdive.views.history.rows import (
    IS_OPEN_REGRESSION,
    PRIMARY_METRICS,
    RECORD_FIELDS,
    build_commit_tree,
    build_record_tree,
    build_series_frame,
    group_changes,
)
from perfdive.views.table import Column, NavigationTarget, Row, TableModel, View, ViewAction, join_search_text

_TREND_WIDTH, _NARROW_TREND_WIDTH = 24, 16
_MAX_SUBJECT_LENGTH = 40


@value_class
class _TableView(HistoryView):
    def get_records_view(self) -> View:
        return RecordsView(self.session, self.options)

    def _create_model(self, frame: pl.DataFrame, columns: list[Column], *, is_tree: bool) -> TableModel:
        if self.series["machine"].n_unique() > 1:
            columns.insert(
                1, Column("machine", "machine", _render_machine, pl.col("machine"), "left", priority=4)
            )
        metric = [] if self.metric == PRIMARY_METRICS else [self.metric]
        threshold = f", threshold {self.options.threshold * 100:g}%"
        return TableModel(
            frame,
            columns,
            self._render_headline(),
            caption=describe_history(self.history) + ("" if self.is_narrow else threshold),
            breadcrumb=metric,
            get_search_text=join_search_text(
                frame, "name", "benchmark", "machine", *(["subject"] if is_tree else [])
            ),
            quick_filters={
                "regressions": IS_OPEN_REGRESSION if is_tree else pl.col("has_regression"),
                "improvements": pl.col("verdict") == "better" if is_tree else pl.col("has_improvement"),
            },
            empty_message="No change points." if is_tree else "No series.",
        )

    def _render_headline(self) -> StyledText:
        """Name the commit whose regressions, still present, are the largest in sum."""
        groups = group_changes(self.analysis, self.metric)
        if groups.is_empty():
            return f"No change point in {format_count(self.series.height, 'series', 'series')}."
        top_group = groups.sort("impact", pl.col("verdict") != "unsure", "magnitude", descending=True).row(
            0, named=True
        )
        count = (
            top_group["regression_count"] if top_group["verdict"] == "worse" else top_group["series_count"]
        )
        delta = render_change(top_group["change"], top_group["verdict"])
        subject = get_commit_subject(self.history, top_group["range_start"], top_group["range_end"])
        other_count = groups.filter(pl.col("impact") > 0).height - 1
        others = f"; {format_count(other_count, 'other commit')} regressed" if other_count > 0 else ""
        return [
            Span(format_range(self.history, top_group["range_start"], top_group["range_end"]), "bold"),
            f" {textwrap.shorten(subject, _MAX_SUBJECT_LENGTH, placeholder='…')}" if subject else "",
            f": {top_group['main_name']} ",
            Span(delta.text.strip() or "changed from zero", delta.style),
            f" and {count - 1:,} more" if count > 1 else "",
            " (fixed)" if top_group["fixed_run"] is not None else "",
            others,
        ]


@value_class
class SeriesView(_TableView):
    HELP_TITLE: ClassVar[str] = "History"

    def build_table_model(self) -> TableModel:
        history, analysis = self.history, self.analysis
        width = _NARROW_TREND_WIDTH if self.is_narrow else _TREND_WIDTH

        def render_sparkline(row: Row) -> StyledText:
            return render_trend(analysis, row["series"], width)

        def render_commit(row: Row) -> str:
            if row["run_index"] is None:
                return ""
            return format_range(history, row["range_start"], row["range_end"])

        def render_note(row: Row) -> StyledText:
            if row["fixed_regression_run"] is not None:
                return Span(f"fixes {get_commit_label(history, row['fixed_regression_run'])}", "dim")
            if row["open_run"] not in (None, row["run_index"]):
                return Span(f"regressed at {get_commit_label(history, row['open_run'])}", "dim")
            return Span(get_commit_subject(history, row["range_start"], row["range_end"]), "dim")

        run = pl.col("group_run")
        columns = [
            Column("benchmark", "benchmark", lambda row: row["name"], pl.col("name"), "left", "middle"),
            create_value_column("latest", "latest", "latest", priority=3),
            Column("trend", "trend", render_sparkline, pl.col("change_count"), "left"),
            create_change_column("last change"),
            Column("commit", "commit", render_commit, run, "left"),
            Column(
                "date",
                "date",
                lambda row: get_commit_date(history, row["run_index"]),
                run,
                "left",
                priority=2,
            ),
            Column("note", "note", render_note, pl.col("open_run"), "left", "end", priority=1),
        ]
        return self._create_model(build_series_frame(analysis, self.metric), columns, is_tree=False)

    def get_report_view(self) -> View:
        return self.open_commits() if len(self.analysis.changes) else self

    def open_commits(self) -> View:
        return CommitsView(self.session, self.options, self.is_narrow, self.metric)

    ACTIONS: ClassVar[tuple[ViewAction, ...]] = (
        ViewAction(
            "c",
            "commits",
            "Group the change points by commit",
            lambda view, _: NavigationTarget(view.open_commits()),
            needs_row=False,
            tab="Commits",
        ),
        *HistoryView.ACTIONS,
    )


@value_class
class CommitsView(_TableView):
    TAB: ClassVar[str] = "Commits"

    def build_table_model(self) -> TableModel:
        history = self.history

        def render_name(row: Row) -> StyledText:
            if row["parent"] is not None:
                return str(row["name"])
            commits = format_range(history, row["range_start"], row["range_end"])
            subject = get_commit_subject(history, row["range_start"], row["range_end"])
            return [Span(commits, "bold"), f" {subject}".rstrip()]

        def render_counts(row: Row) -> StyledText:
            if row["parent"] is not None:
                return ""
            worse, better = row["regression_count"], row["improvement_count"]
            counts = (
                (worse, "!", "worse"),
                (better, "✓", "better"),
                (row["series_count"] - worse - better, " ", ""),
            )
            return [Span(f" {count:,}{mark}", style) for count, mark, style in counts if count]

        def render_note(row: Row) -> StyledText:
            if row["fixed_run"] is not None:
                return [Span("fixed", "better"), f" by {get_commit_label(history, row['fixed_run'])}"]
            if row["is_common"]:
                return Span("whole suite", "unsure")
            return f"{row['fixed_count']:,} fixed" if row["fixed_count"] else ""

        def render_date(row: Row) -> str:
            return get_commit_date(history, row["group_run"]) if row["parent"] is None else ""

        columns = [
            Column("commit", "commit", render_name, pl.col("group_run"), "left", "end"),
            Column("series", "series", render_counts, pl.col("series_count")),
            create_value_column("before", "before", "base_value", priority=2),
            create_value_column("after", "after", "value", priority=2),
            create_change_column("delta"),
            Column("date", "date", render_date, pl.col("group_run"), "left", priority=1),
            Column("note", "note", render_note, pl.col("fixed_run"), "left"),
        ]
        return self._create_model(build_commit_tree(self.analysis, self.metric), columns, is_tree=True)


@value_class
class RecordsView(HistoryView):
    @property
    def runs(self) -> tuple[str, ...]:
        return self.history.data.runs

    def build_table_model(self) -> TableModel:
        sort_keys = {"benchmark": "name", "machine": "machine", "latest": "value", "delta": "change"}
        sort_keys |= {"commit": "run_index", "date": "run_index", "before": "base_value", "after": "value"}
        columns = [Column(key, key, lambda _: "", pl.col(name)) for key, name in sort_keys.items()]
        return TableModel(build_record_tree(self.analysis), columns)

    def build_records(self, rows: pl.Series) -> pl.DataFrame:
        return self.table_model.frame[rows].select(RECORD_FIELDS)


def create_value_column(key: str, title: str, source: str, priority: int | None = None) -> Column:
    return Column(
        key, title, lambda row: format_quantity(row[source], row["unit"]), pl.col(source), priority=priority
    )


def create_change_column(title: str) -> Column:
    return Column("delta", title, lambda row: render_change(row["change"], row["verdict"]), pl.col("change"))


def _render_machine(row: Row) -> str:
    return row["machine_label"] or ""
