"""The columns of the CPU table, the most important first. A column without values is omitted."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import polars as pl

from perfdive.analysis.cpu.comparison import CpuComparison
from perfdive.analysis.cpu.findings import MIN_MIGRATION, format_cpu_delta, format_cpu_time
from perfdive.analysis.cpu.tree import get_core_type_column
from perfdive.analysis.formatting import format_quantity
from perfdive.immutable import value_class
from perfdive.views.cells import Span, StyledText, render_change, render_share_bar
from perfdive.views.charts import create_bar_column, render_delta_bar
from perfdive.views.cpu.rows import get_column_name, select_run_column
from perfdive.views.table import Column, Row

_MAX_DETAILED_RUNS = 5  # with more runs beside the baseline, cycles and frequencies are only in the details


def build_columns(comparisons: Sequence[CpuComparison], frame: pl.DataFrame, title: str) -> list[Column]:
    is_per_second = all(run.is_per_second for comparison in comparisons for run in comparison.runs)
    builder = _ColumnBuilder(comparisons[0], frame, is_per_second)
    columns = (
        builder.build_for_comparison() if comparisons[0].compared_indices else builder.build_for_one_run()
    )
    return [Column("name", title, _render_name, pl.col("name"), "left", "middle"), *filter(None, columns)]


def build_change_column(key: str, title: str, run: int, run_name: str) -> Column:
    """The frame must have `status`, `change` and `verdict` for the index `run`."""

    def render_cell(row: Row) -> StyledText:
        if status := row[get_column_name("status", run)]:
            return Span("new " if status == "new" else "removed ", "changed")
        return render_change(row[get_column_name("change", run)], row[get_column_name("verdict", run)])

    status = select_run_column("status", run)
    sort_key = (
        pl.when(status == "new")
        .then(float("inf"))
        .when(status == "gone")
        .then(-1)
        .otherwise(select_run_column("change", run))
    )
    return Column(key, title, render_cell, sort_key, run=run_name, group=run_name, role="delta")


def format_gigahertz(kilohertz: float) -> str:
    return f"{kilohertz / 1e6:.2f}"


def format_mcycles(mcycles: float) -> str:
    return "<0.1" if 0 < mcycles < 0.1 else format_quantity(round(mcycles) if mcycles >= 100 else mcycles)


def _format_utilization(utilization: float) -> str:
    return f"{utilization:.1%}" if utilization >= 0 else ""


def render_task_name(row: Row, style: str) -> StyledText:
    """Append the number of tasks that `row` merges."""
    name = Span(row["name"], style)
    return [name, Span(f" ×{row['count']}", "dim")] if (row["count"] or 0) > 1 else name


def _render_name(row: Row) -> StyledText:
    return render_task_name(row, "dim" if row["level"] == "rest" or row["is_idle"] else "")


@value_class
class _ColumnBuilder:
    comparison: CpuComparison
    frame: pl.DataFrame
    is_per_second: bool

    def build_for_one_run(self) -> Iterator[Column | None]:
        def render_share(share: float) -> StyledText:
            return render_share_bar(share, 8) if share >= 0 else ""

        yield self._build_value("runtime_ns", 0, "runtime", "CPU time", format_cpu_time)
        yield self._build_value("share", 0, "share", "% of total".ljust(15), render_share)
        yield self._build_value("utilization", 0, "utilisation", "%CPU", _format_utilization, 6)
        yield self._build_residency()
        yield self._build_value("mcycles", 0, "mcycles", "Mcycles", format_mcycles, 4)
        for name, priority in (("avg", 3), ("min", 1), ("max", 1)):
            yield self._build_value(f"{name}_freq_khz", 0, name, f"{name} GHz", format_gigahertz, priority)
        if self.frame["id"].count():
            yield Column(
                "pid", "pid/tid", lambda row: Span(str(row["id"] or ""), "dim"), pl.col("id"), priority=2
            )

    def build_for_comparison(self) -> Iterator[Column | None]:
        runs, (base, *others) = self.comparison.runs, self.comparison.ordered_indices
        yield self._build_cost(base)
        for run in others:
            yield self._build_cost(run)
            yield self._build_change(run)
        if len(others) == 1:
            source, per_second = (get_column_name(name, others[0]) for name in ("delta", "per_second"))
            yield Column(
                "difference",
                "abs",
                lambda row: "" if row[source] is None else format_cpu_delta(row[source], row[per_second]),
                pl.col(source),
                priority=6,
            )
            yield self._build_delta_bar(others[0])
        if len(others) > _MAX_DETAILED_RUNS:
            return
        yield from map(self._build_migration, others)
        for run in (base, *others):
            yield self._build_value(
                "mcycles", run, self._get_key("mcycles", run), f"{runs[run].name} Mcycles", format_mcycles, 2
            )
            if run != base:
                title = "cycles/s" if runs[run].is_per_second else "cycles"
                render = partial(render_change, verdict=None)
                yield self._build_value("mcycles_change", run, self._get_key("cycles", run), title, render, 3)
        for run in (base, *others):
            yield self._build_value(
                "avg_freq_khz", run, self._get_key("avg", run), f"{runs[run].name} GHz", format_gigahertz, 1
            )

    def _build_delta_bar(self, run: int) -> Column:
        delta, verdict = (get_column_name(name, run) for name in ("delta", "verdict"))
        extent = self.frame.select(low=pl.min(delta), high=pl.max(delta)).fill_null(0).row(0)
        return create_bar_column(
            lambda row, width: render_delta_bar(row[delta], row[verdict], extent, width), 4
        )

    def _get_key(self, name: str, run: int) -> str:
        """The first compared run has the plain key, so that `--sort change` works."""
        return (
            name if run == self.comparison.compared_indices[0] else f"{name}:{self.comparison.runs[run].name}"
        )

    def _build_value(
        self,
        name: str,
        run: int,
        key: str,
        title: str,
        render: Callable[[Any], StyledText],
        priority: int | None = None,
    ) -> Column | None:
        source = get_column_name(name, run)
        if source not in self.frame or not self.frame[source].count():
            return None

        def render_cell(row: Row) -> StyledText:
            return "" if row[source] is None else render(row[source])

        return Column(
            key, title, render_cell, pl.col(source), run=self.comparison.runs[run].name, priority=priority
        )

    def _build_cost(self, run: int) -> Column | None:
        key, title = self._get_key("runtime", run), self.comparison.runs[run].name
        column = (
            self._build_value(
                "utilization", run, key, title, lambda value: format_cpu_time(value * 1e9, True)
            )
            if self.is_per_second
            else self._build_value("runtime_ns", run, key, title, format_cpu_time)
        )
        is_baseline = run == self.comparison.baseline_index
        return column and replace(
            column, group=title, role=None if is_baseline else "value", is_pinned=is_baseline
        )

    def _build_change(self, run: int) -> Column:
        traced_run = self.comparison.runs[run]
        title = "delta/s" if traced_run.is_per_second and not self.is_per_second else "delta"
        return build_change_column(self._get_key("change", run), title, run, traced_run.name)

    def _build_residency(self) -> Column | None:
        core_types = self.comparison.core_types
        if not (names := [get_column_name(get_core_type_column(name), 0) for name in core_types]):
            return None

        def render_cell(row: Row) -> StyledText:
            return "/".join(f"{row[name]:4.0%}" for name in names if row[name] is not None).lstrip()

        return Column("core-types", "/".join(core_types), render_cell, pl.col(names[-1]), priority=5)

    def _build_migration(self, run: int) -> Column | None:
        """Show the core type that gained most of a row's time."""
        core_types, sides = self.comparison.core_types, (self.comparison.baseline_index, run)
        migration = select_run_column("migration", run)
        if not core_types or not self.frame.select((migration >= MIN_MIGRATION).any()).item():
            return None

        def render_cell(row: Row) -> StyledText:
            if (row[get_column_name("migration", run)] or 0) < MIN_MIGRATION:
                return ""
            shares = {
                name: [row[get_column_name(get_core_type_column(name), side)] or 0 for side in sides]
                for name in core_types
            }
            name, (before, after) = max(shares.items(), key=lambda item: item[1][1] - item[1][0])
            return Span(f"{name} {before:.0%}→{after:.0%}", "changed")

        key, run_name = self._get_key("moved", run), self.comparison.runs[run].name
        return Column(key, "cluster residency", render_cell, migration, "left", run=run_name, priority=5)
