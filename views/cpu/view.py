"""The state and actions of the CPU table."""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from functools import cached_property

import polars as pl

from perfdive.analysis.cpu.comparison import (
    CpuComparison,
    compare_traces,
    find_shared_levels,
    list_traced_runs,
)
from perfdive.analysis.cpu.domain import collect_time_findings
from perfdive.analysis.cpu.ranges import find_untimed_run, format_time_range
from perfdive.analysis.cpu.slices import list_sliced_runs
from perfdive.analysis.cpu.usage import CORE, CORE_LEVELS, CORE_TYPE, PROCESS, THREAD
from perfdive.analysis.evidence import MIN_INTERVAL_SAMPLES
from perfdive.analysis.finding import FindingKind, build_headline
from perfdive.immutable import value_class
from perfdive.views.cells import StyledText
from perfdive.views.cpu.columns import build_columns
from perfdive.views.cpu.details import chart_tasks, list_sections, render_title
from perfdive.views.cpu.rows import build_quick_filters, build_records, build_rows, select_run_column
from perfdive.views.cpu.slices import NO_SLICES_MESSAGE, SlicesView
from perfdive.views.cpu.timeline import CpuTimelineView
from perfdive.views.table import (
    ActionResult,
    CursorPosition,
    DetailSection,
    NavigationTarget,
    TableModel,
    View,
    ViewAction,
    join_search_text,
)

_GROUPINGS = (THREAD, CORE, CORE_TYPE)
_MAX_OVERVIEW_SPANS = 300_000


@value_class
class CpuView(View):
    group_by: str | None = None  # a level; by default, that of the options
    is_inverted: bool = False  # cores or core types are the top level
    merge_pools: bool = False
    show_idle: bool = False  # list each idle thread instead of their count

    @property
    def runs(self) -> tuple[str, ...]:
        return list_traced_runs(self.session)

    @cached_property
    def available_groupings(self) -> list[str]:
        levels = find_shared_levels(self.session, self.options.select_visible_runs(self.runs))
        return [level for level in _GROUPINGS if level in levels]

    @property
    def requested_grouping(self) -> str:
        return self.group_by or self.options.by.replace("-", "_")

    @cached_property
    def core_level(self) -> str | None:
        """Core or core type, if the tree is grouped by one."""
        candidates = (
            (self.requested_grouping, *CORE_LEVELS) if self.is_inverted else (self.requested_grouping,)
        )
        return next(
            (level for level in candidates if level in CORE_LEVELS and level in self.available_groupings),
            None,
        )

    @cached_property
    def levels(self) -> tuple[str, ...]:
        if self.core_level is None:
            requested = [PROCESS, THREAD, CORE]
        else:
            requested = [self.core_level, PROCESS, THREAD] if self.is_inverted else [PROCESS, self.core_level]
        return tuple(level for level in requested if level in (PROCESS, *self.available_groupings))

    @cached_property
    def comparisons(self) -> list[CpuComparison]:
        runs = self.options.select_visible_runs(self.runs)
        return compare_traces(self.session, self.options, runs, self.levels, self.merge_pools)

    def build_table_model(self) -> TableModel:
        frame = build_rows(self.comparisons, self.levels, self.show_idle)
        others = self.comparisons[0].compared_indices
        sort_key = select_run_column("runtime_ns", 0)
        if others:
            # Among rows with equal impacts, the larger comes first.
            tie_breaker = select_run_column("share", self.comparisons[0].baseline_index).fill_null(0) * 1e-12
            sort_key = (
                pl.max_horizontal(select_run_column("impact", run).abs() for run in others) + tie_breaker
            )
        return TableModel(
            frame,
            build_columns(self.comparisons, frame, self.levels[0].replace("_", " ")),
            headline=self._build_headline() if self.has_headline else "",
            caption=self._build_caption(),
            default_sort_key=sort_key,
            get_search_text=join_search_text(frame, "name", "id"),
            quick_filters=build_quick_filters(others),
        )

    def _build_headline(self) -> str:
        """The first finding, then a warning about it or its largest contributor."""
        if not (findings := collect_time_findings(self.session, self.options)):
            return "No benchmark has a trace in both runs"
        first = findings[0]
        warnings = [
            other
            for other in findings
            if other.kind == FindingKind.DATA_ISSUE and other.location == first.location
        ]
        return build_headline([first, *warnings, *first.contributors])

    def _build_caption(self) -> str:
        comparison = self.comparisons[0]
        grouping = (self.core_level or self.requested_grouping).replace("_", " ")
        names = [comparison.runs[run].name for run in comparison.ordered_indices]
        parts = [" → ".join(names)] if len(names) == 2 else []
        if self.core_level or self.requested_grouping in self.available_groupings:
            parts.append(f"{grouping}s first" if self.levels[0] in CORE_LEVELS else f"by {grouping}")
        elif self.requested_grouping != THREAD:
            parts.append(f"no {grouping}s recorded")
        if self.options.time_range:
            parts.insert(0, format_time_range(self.options.time_range))
        return ", ".join([*parts, "merged"] if self.merge_pools else parts)

    def list_detail_sections(self, cursor: CursorPosition) -> Iterator[DetailSection]:
        comparison = self.comparisons[cursor.row["benchmark_index"]]
        # Indexing a large trace would delay the first screen.
        is_small = sum(len(trace.spans) for trace in self.session.dataset.traces) <= _MAX_OVERVIEW_SPANS
        timeline = self._timelines.get(comparison.benchmark) if is_small else None
        children = self.table_model.frame.filter(parent=cursor.row.id)
        return list_sections(comparison, cursor.row, children, timeline)

    def chart_processes(self, benchmark: str, run: str, target: ActionResult) -> Iterator[DetailSection]:
        for index, comparison in enumerate(self.comparisons):
            names = [traced.name for traced in comparison.runs]
            if comparison.benchmark == benchmark and run in names:
                rows = self.table_model.frame.filter(level=PROCESS, benchmark_index=index)
                yield from chart_tasks(comparison, rows, names.index(run), target)

    @cached_property
    def has_timestamps(self) -> bool:
        return bool(self.session.dataset.traces) and find_untimed_run(self.session.dataset) is None

    @cached_property
    def _timelines(self) -> dict[str, CpuTimelineView]:
        """By benchmark; empty unless every trace has timestamps."""
        if not self.has_timestamps:
            return {}
        timeline = CpuTimelineView(self.session, self.options, group_by=PROCESS, merge_pools=self.merge_pools)
        return {each.benchmark: replace(timeline, benchmark=each.benchmark) for each in self.comparisons}

    def prefetch_results(self) -> None:
        for timeline in list(self._timelines.values())[:1]:
            replace(timeline, group_by=CORE).prefetch_tracks()

    def list_next_views(self, cursor: CursorPosition) -> list[View]:
        inverted = replace(self, is_inverted=not self.is_inverted)
        return [self.cycle_grouping(), inverted, replace(self, merge_pools=not self.merge_pools)]

    def get_details_title(self, cursor: CursorPosition) -> StyledText:
        return render_title(cursor.row)

    def get_details_caption(self, cursor: CursorPosition) -> StyledText:
        runs = self.comparisons[cursor.row["benchmark_index"]].runs
        trace_count = min(run.trace_count for run in runs)
        lacks_interval = len(runs) > 1 and trace_count < MIN_INTERVAL_SAMPLES
        return f"n={trace_count}: no CI" if lacks_interval else f"n={trace_count}"

    def locate_finding(self, names: Mapping[str, str]) -> NavigationTarget:
        if "slice" in names:
            return SlicesView(self.session, self.options).locate_finding(names)
        path = tuple(names[level] for level in (PROCESS, THREAD) if level in names)
        # Findings between runs name whole pools.
        merge_pools = bool(self.comparisons[0].compared_indices) and any("*" in name for name in path)
        if len(self.comparisons) > 1:
            path = (names.get("benchmark", ""), *path)
        return NavigationTarget(
            replace(self, group_by=THREAD, is_inverted=False, merge_pools=merge_pools), path
        )

    def build_records(self, rows: pl.Series) -> pl.DataFrame:
        return build_records(self.comparisons, self.table_model.frame[rows])

    def cycle_grouping(self) -> CpuView:
        later = _GROUPINGS[_GROUPINGS.index(self.core_level or THREAD) + 1 :]
        level = next(
            (level for level in later if level in self.available_groupings), self.available_groupings[0]
        )
        return replace(self, group_by=level, is_inverted=self.is_inverted and level != THREAD)

    def open_timeline(self, cursor: CursorPosition | None) -> NavigationTarget:
        """Select the track of the cursor's thread, which would be hidden in a collapsed process."""
        benchmark = self.comparisons[cursor.row["benchmark_index"] if cursor else 0].benchmark
        timeline = CpuTimelineView(
            self.session, self.options, benchmark=benchmark, merge_pools=self.merge_pools
        )
        if cursor and (row := cursor.row)["level"] == THREAD:
            track = timeline.find_task(row["process_name"], row["thread_name"], row["id"])
            if track and track["kind"] == THREAD:
                process_key = timeline.table_model.frame["key"][track["parent"]]
                return NavigationTarget(timeline, (process_key, track["key"]))
        return NavigationTarget(timeline)

    ACTIONS = (
        ViewAction(
            "T",
            "timeline",
            "Show utilization and frequency over time. Zooming restricts the table to that range",
            open_timeline,
            is_available=lambda view: view.has_timestamps,
            needs_row=False,
            unavailable_reason="No timestamps: open the raw trace, ftrace text or pidstat intervals",
            tab="Timeline",
        ),
        ViewAction(
            "S",
            "slices",
            "List atrace slices by process, thread and name",
            lambda view, _: NavigationTarget(SlicesView(view.session, view.options)),
            is_available=lambda view: bool(list_sliced_runs(view.session)),
            needs_row=False,
            unavailable_reason=NO_SLICES_MESSAGE,
            tab=SlicesView.TAB,
        ),
        ViewAction(
            "v",
            "group by",
            "Group each process by thread, by core or by core type",
            lambda view, _: view.cycle_grouping(),
            is_available=lambda view: len(view.available_groupings) > 1,
            needs_row=False,
            unavailable_reason="No per-core times: record sched_switch events",
        ),
        ViewAction(
            "t",
            "invert",
            "Invert the tree: core or core type, then process, then thread",
            lambda view, _: replace(view, is_inverted=not view.is_inverted),
            is_available=lambda view: any(level in view.available_groupings for level in CORE_LEVELS),
            needs_row=False,
            unavailable_reason="No per-core times: record sched_switch events",
        ),
        ViewAction(
            "m",
            "merge",
            "Merge tasks of one name, and pools such as Binder:123_4",
            lambda view, _: replace(view, merge_pools=not view.merge_pools),
            needs_row=False,
        ),
        ViewAction(
            "n",
            "idle threads",
            "List the idle threads, or only count them",
            lambda view, _: replace(view, show_idle=not view.show_idle),
            is_available=lambda view: view.table_model.frame["is_idle"].any(),
            needs_row=False,
            unavailable_reason="No idle threads",
        ),
    )
