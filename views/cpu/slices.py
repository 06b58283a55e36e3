"""The table of slices: atrace markers by process, thread and name, in one run or between runs."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import cached_property, partial
from typing import Any, ClassVar

import polars as pl

from perfdive.analysis.cpu.findings import format_cpu_delta, format_cpu_time
from perfdive.analysis.cpu.ranges import find_untimed_run, format_time_range
from perfdive.analysis.cpu.slice_findings import describe_slices
from perfdive.analysis.cpu.slices import SliceComparison, compare_slices, list_sliced_runs
from perfdive.analysis.finding import build_headline
from perfdive.analysis.formatting import format_count, format_list
from perfdive.analysis.options import ComparisonOptions
from perfdive.analysis.session import Session
from perfdive.immutable import value_class
from perfdive.model import InputError
from perfdive.views.cells import Span, StyledText
from perfdive.views.cpu.columns import build_change_column
from perfdive.views.cpu.rows import (
    build_quick_filters,
    expand_to_runs,
    get_column_name,
    join_run_columns,
    select_run_column,
)
from perfdive.views.cpu.timeline import CpuTimelineView
from perfdive.views.table import (
    ActionResult,
    Column,
    CursorPosition,
    NavigationTarget,
    Row,
    TableModel,
    View,
    join_search_text,
)

NO_SLICES_MESSAGE = "No slices: record atrace categories, as in `perfetto -o FILE -t 10s sched gfx view am`"
_STATISTICS: dict[str, tuple[str, Callable[[Any], str]]] = {
    "duration_ns": ("total", format_cpu_time),
    "count": ("count", "{:,}".format),
    "mean_ns": ("mean", format_cpu_time),
    "max_ns": ("max", format_cpu_time),
}


def open_slices(session: Session, options: ComparisonOptions) -> SlicesView:
    if not list_sliced_runs(session):
        raise InputError("--view", NO_SLICES_MESSAGE.replace("No", "the input has no", 1))
    return SlicesView(session, options)


@value_class
class SlicesView(View):
    TAB: ClassVar[str] = "Slices"

    @property
    def runs(self) -> tuple[str, ...]:
        return list_sliced_runs(self.session)

    @cached_property
    def comparison(self) -> SliceComparison:
        if not self.runs:
            raise LookupError("slices")
        return compare_slices(self.session, self.options)

    def build_table_model(self) -> TableModel:
        comparison, others = self.comparison, self.comparison.compared_indices
        frame = join_run_columns(comparison).with_columns(
            process_label=pl.coalesce("process", pl.format("pid {}", "pid")),
            thread_label=pl.when("is_async")
            .then(pl.lit("[async]"))
            .otherwise(pl.coalesce("thread", pl.format("tid {}", "tid"))),
        )
        sort_key = select_run_column("duration_ns", comparison.baseline_index).fill_null(0)
        if others:  # among equal deltas, the longer slice comes first
            sort_key = sort_key * 1e-12 + pl.max_horizontal(
                select_run_column("delta", run).abs().fill_null(0) for run in others
            )
        findings = list(describe_slices(comparison))[:1]
        empty_headline = "No slice changed significantly" if len(frame) else ""
        caption = (
            [" → ".join(comparison.runs[run] for run in comparison.ordered_indices)]
            if len(others) == 1
            else []
        )
        if self.options.time_range:
            caption.append(format_time_range(self.options.time_range))
        return TableModel(
            frame,
            list(self._build_columns(frame)),
            headline=build_headline(findings) if findings else empty_headline,
            caption=", ".join(caption),
            default_sort_key=sort_key,
            get_search_text=join_search_text(frame, "name", "thread_label", "process_label", "benchmark"),
            empty_message="No slice overlaps this time range.",
            quick_filters=build_quick_filters(others),
        )

    def _build_columns(self, frame: pl.DataFrame) -> Iterator[Column]:
        runs, (base, *others) = self.comparison.runs, self.comparison.ordered_indices

        def build_statistic(name: str, run: int, key: str, title: str, priority: int | None = None) -> Column:
            source = get_column_name(name, run)
            render = partial(_render_statistic, source, _STATISTICS[name][1])
            return Column(key, title, render, pl.col(source), run=runs[run], priority=priority)

        def build_label(key: str, source: str, priority: int) -> Column:
            def render_label(row: Row) -> Span:
                return Span(row[source] or "", "dim")

            return Column(key, key, render_label, pl.col(source), "left", "middle", priority=priority)

        yield Column("name", "slice", lambda row: row["name"], pl.col("name"), "left", "end")
        if not others:
            yield build_statistic("duration_ns", base, "duration", "total")
            for name, priority in (("count", 6), ("mean_ns", 3), ("max_ns", 2)):
                yield build_statistic(name, base, _STATISTICS[name][0], _STATISTICS[name][0], priority)
        else:
            yield replace(
                build_statistic("duration_ns", base, f"duration:{runs[base]}", runs[base]), is_pinned=True
            )
        for run in others:
            suffix = "" if run == others[0] else f":{runs[run]}"
            duration = build_statistic("duration_ns", run, f"duration{suffix}", runs[run])
            yield replace(duration, group=runs[run], role="value")
            yield build_change_column(f"change{suffix}", "delta", run, runs[run])
        if len(others) == 1:
            delta = get_column_name("delta", others[0])
            render_delta = partial(_render_statistic, delta, format_cpu_delta)
            yield Column("difference", "abs", render_delta, pl.col(delta), priority=2)
            count = select_run_column("count", others[0])
            yield Column("count", "count", partial(_render_counts, others[0]), count, priority=3)
        yield build_label("thread", "thread_label", 5)
        yield build_label("process", "process_label", 4)
        if frame["benchmark"].n_unique() > 1:
            yield build_label("benchmark", "benchmark", 7)

    def render_details(self, cursor: CursorPosition, width: int) -> Sequence[StyledText]:
        row, comparison = cursor.row, self.comparison
        ids = [f"{name} {row[name]}" for name in ("pid", "tid") if row[name] is not None]
        lines: list[StyledText] = [
            [f"{row['process_label']} › {row['thread_label']}  ", Span(", ".join(ids), "dim")]
        ]
        label_width = max(map(len, comparison.runs))
        for run in comparison.ordered_indices:
            line = (
                [Span(comparison.runs[run].ljust(label_width + 2), "dim")] if len(comparison.runs) > 1 else []
            )
            for name, (label, format_value) in _STATISTICS.items():
                if (value := row[get_column_name(name, run)]) is not None:
                    line += [Span(f"{label} ", "dim"), Span(f"{format_value(value)}  ")]
            lines.append(line if row[get_column_name("count", run)] is not None else [*line, "no slices"])
        if any(
            row[get_column_name("issue", run)] == "ambiguous_duration" for run in comparison.compared_indices
        ):
            lines.append(
                Span("The count follows the traces' durations: compare the means, or use --range.", "unsure")
            )
        if len(names := comparison.groups.list_names(row["group"], self.options.time_range)) > 1:
            lines.append(Span(f"{format_count(len(names), 'name')}: {format_list(names, 3)}", "dim"))
        return lines

    def get_details_caption(self, cursor: CursorPosition) -> StyledText:
        trace_count = min(cursor.row[get_column_name("n", run)] for run in range(len(self.comparison.runs)))
        return "n=1: no CI" if trace_count == 1 and len(self.comparison.runs) > 1 else f"n={trace_count}"

    def open_row(self, cursor: CursorPosition) -> ActionResult:
        """Open the timeline around the longest instance, of the last run that has one."""
        row, dataset = cursor.row, self.session.dataset
        runs = [*reversed(self.comparison.compared_indices), self.comparison.baseline_index]
        run = next((run for run in runs if row[get_column_name("max_ns", run)] is not None), None)
        if (
            run is None
            or dataset.cpu.filter(run=self.comparison.runs[run], benchmark=row["benchmark"]).is_empty()
            or find_untimed_run(dataset) is not None
        ):
            return None
        start, duration, repetition = (
            row[get_column_name(name, run)] for name in ("max_start_ns", "max_ns", "max_repetition")
        )
        timeline = CpuTimelineView(
            self.session, self.options, benchmark=row["benchmark"], group_by="thread", repetition=repetition
        )
        timeline = timeline.with_time_range(timeline.window.enclose_range(start, start + duration).to_range())
        task = timeline.find_task(row["process"], row["thread"], row["tid"])
        return NavigationTarget(timeline, (task["key"],) if task else ())

    def locate_finding(self, names: Mapping[str, str]) -> NavigationTarget:
        return NavigationTarget(self, (names["slice"],) if "slice" in names else ())

    def build_records(self, rows: pl.Series) -> pl.DataFrame:
        comparison = self.comparison
        records = expand_to_runs(comparison, rows.to_frame("node"))
        is_compared = pl.lit(bool(comparison.compared_indices))
        return records.select(
            pl.when("is_async").then(pl.lit("async_slice")).otherwise(pl.lit("slice")).alias("level"),
            pl.Series("run", comparison.runs).gather(records["run_index"]),
            *("benchmark", "process", "pid", "thread", "tid", "name", "count"),
            pl.when(is_compared).then("base_count"),
            "duration_ns",
            pl.when(is_compared).then("base_duration_ns"),
            "change",
            pl.col("verdict").cast(pl.String),
            *("status", "mean_ns", "max_ns"),
        )


def _render_statistic(source: str, format_value: Callable[[Any], str], row: Row) -> str:
    return "" if row[source] is None else format_value(row[source])


def _render_counts(run: int, row: Row) -> StyledText:
    base_count, count = (row[get_column_name(name, run)] or 0 for name in ("base_count", "count"))
    return Span(f"{count:,}", "dim") if count == base_count else f"{base_count:,}→{count:,}"
