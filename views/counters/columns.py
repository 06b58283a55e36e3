"""The columns of a counter table, with either runs or series as columns."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any, Literal, NamedTuple

import polars as pl

from perfdive.analysis.counters.comparison import CounterComparison
from perfdive.analysis.counters.priority import compute_change_magnitudes
from perfdive.immutable import identity_class
from perfdive.views.cells import Span, StyledText
from perfdive.views.counters.cell_renderer import CellRenderer
from perfdive.views.table import Column, Row

type DisplayMode = Literal["both", "deltas", "values"]
_MAX_TITLE_LENGTH = 24
_SERIES, _RUN_INDEX = pl.col("series"), pl.col("run_index")
_RESERVED_KEYS = ("name", "change", "p", "n", "notes")


@identity_class
class CounterLayout:
    comparison: CounterComparison
    renderer: CellRenderer
    run_indices: Sequence[int]  # into `comparison.runs`, in display order
    run_prefix: str
    mode: DisplayMode

    def abbreviate_run(self, run: str) -> str:
        return run.removeprefix(self.run_prefix)

    def build_sort_key(self, field: str, series: pl.Expr | int, run_index: pl.Expr | int) -> pl.Expr:
        """A failed run's value, or a change without a verdict, sorts last."""
        cells, is_valid = self.comparison.cells, pl.col("failure").is_null()
        change = pl.coalesce("change", pl.col("value").sign() * float("inf"))
        if field == "magnitude":
            keys = compute_change_magnitudes(cells)
        else:
            key = pl.when(pl.col("verdict").is_not_null()).then(change) if field == "change" else field
            keys = cells.select(pl.when(is_valid | (field == "spread")).then(key)).to_series()
        return pl.lit(keys).gather(series * len(self.comparison.runs) + run_index)


class TransposedTable(NamedTuple):
    frame: pl.DataFrame
    columns: list[Column]
    series_by_column: dict[str, int]


def _truncate_title(name: str) -> str:
    half = _MAX_TITLE_LENGTH // 2
    return name if len(name) <= _MAX_TITLE_LENGTH else f"{name[: half - 1]}…{name[-half:]}"


def render_series_cell(render: Callable[[int], StyledText], row: Row) -> StyledText:
    return "" if row["series"] is None else render(row["series"])


def build_run_columns(
    layout: CounterLayout, extremes: Mapping[str, str], build_extra_columns: Callable[[int], list[Column]]
) -> list[Column]:
    """Return a group of columns for each run. `extremes` has the verdicts of the best and worst runs."""
    comparison, renderer, run_count = layout.comparison, layout.renderer, len(layout.comparison.runs)
    has_spread = any(comparison.cells[name].count() for name in ("spread", "stderr", "stddev"))
    has_spread &= layout.mode == "both" or (layout.mode == "values" and run_count <= 2)

    def create_column(
        key: str, title: str, render: Callable[..., StyledText], field: str, index: int, **options: Any
    ) -> Column:
        run, render_cell = comparison.runs[index], partial(render_series_cell, partial(render, run=index))
        is_pinned = run == comparison.baseline or run in extremes
        sort_key = partial(layout.build_sort_key, field, _SERIES, index)
        return Column(key, title, render_cell, sort_key, run=run, group=run, is_pinned=is_pinned, **options)

    columns = []
    for index in layout.run_indices:
        run = comparison.runs[index]
        title = _truncate_title(layout.abbreviate_run(run))
        if run_count > 2 and (run == comparison.baseline or extremes.get(run) == "better"):
            title += " (base)" if run == comparison.baseline else " (best)"
        has_delta = run != comparison.baseline and layout.mode != "values"
        delta_key = "change" if run_count == 2 else f"{run} change"
        if has_delta and layout.mode == "deltas":
            render_delta = partial(renderer.render_delta, has_value=False)
            columns.append(create_column(delta_key, f"{title} ", render_delta, "change", index, role="delta"))
            continue
        key = f"{run} value" if run in _RESERVED_KEYS else run
        render_value = partial(renderer.render_value, has_delta=has_delta)
        columns.append(create_column(key, title, render_value, "value", index, role="value"))
        if has_spread:
            columns.append(
                create_column(f"{run} spread", "±", renderer.render_spread, "spread", index, priority=2)
            )
        if has_delta:
            columns.append(
                create_column(delta_key, "delta ", renderer.render_delta, "change", index, role="delta")
            )
        columns += (replace(column, run=run, group=run) for column in build_extra_columns(index))
    return columns + _build_row_summary_columns(layout)


def _build_row_summary_columns(layout: CounterLayout) -> list[Column]:
    renderer, cells, run_count = layout.renderer, layout.comparison.cells, len(layout.comparison.runs)
    columns = []
    if run_count > 2:

        def render_max_delta(row: Row) -> StyledText:
            return "" if row["run_index"] is None else renderer.render_delta(row["series"], row["run_index"])

        sort_key = partial(layout.build_sort_key, "magnitude", _SERIES, _RUN_INDEX)
        columns.append(Column("change", "max delta ", render_max_delta, sort_key, priority=1))
    if (cells["n"] > 1).any():
        columns.append(
            Column("n", "n", partial(render_series_cell, renderer.render_sample_sizes), priority=3)
        )
    if any(cells[name].count() for name in ("failure", "warning", "note", "running_fraction")):
        render_note = partial(render_series_cell, partial(renderer.render_note, runs=layout.run_indices))
        columns.append(Column("notes", "notes", render_note, align="left", overflow="end", priority=0))
    return columns


def build_transposed_table(layout: CounterLayout, series_rows: pl.DataFrame) -> TransposedTable:
    """Return a row for each run, and columns for each of `series_rows`."""
    comparison, renderer, run_count = layout.comparison, layout.renderer, len(layout.comparison.runs)
    runs = [comparison.runs[index] for index in layout.run_indices]
    verdicts = (
        comparison.get_cells(series_rows["series"], "run", "verdict")
        .group_by(key="run")
        .agg(**select_filter_flags(pl.Expr.any))
    )
    frame = pl.DataFrame(
        {"name": map(layout.abbreviate_run, runs), "key": runs, "run_index": layout.run_indices}
    )

    def render_name(row: Row) -> StyledText:
        return Span(row["name"], "bold" if row["key"] == comparison.baseline and run_count > 1 else "")

    def render_value(series: int, row: Row) -> StyledText:
        has_delta = layout.mode != "values" and row["key"] != comparison.baseline
        return renderer.render_value(series, row["run_index"], has_delta=has_delta)

    def render_delta(series: int, row: Row) -> StyledText:
        return renderer.render_delta(series, row["run_index"], has_value=layout.mode != "deltas")

    name_column = Column("run", "run", render_name, pl.col("name"), align="left", overflow="middle")
    table = TransposedTable(
        frame.join(verdicts, on="key", how="left", maintain_order="left"), [name_column], {}
    )

    def add_column(
        key: str, title: str, render: Callable[[int, Row], StyledText], field: str, series: int
    ) -> None:
        key = f"{key} {series}" if key in table.series_by_column or key == "run" else key
        table.series_by_column[key] = series
        sort_key = partial(layout.build_sort_key, field, series, _RUN_INDEX)
        table.columns.append(Column(key, title, partial(render, series), sort_key, group=str(series)))

    for name, series in series_rows.select("name", "series").iter_rows():
        if layout.mode != "deltas" or run_count == 1:
            add_column(name, _truncate_title(name), render_value, "value", series)
        if layout.mode != "values" and run_count > 1:
            title = "delta" if layout.mode == "both" else _truncate_title(name)
            add_column(f"{name} change", f"{title} ", render_delta, "change", series)
    return table


def select_filter_flags(reduce_any: Callable[[pl.Expr], pl.Expr]) -> dict[str, pl.Expr]:
    """Return the frame columns behind the quick filters. `reduce_any` combines the cells of one row."""
    verdict = pl.col("verdict")
    return {
        "has_regression": reduce_any(verdict.is_in(["worse", "failed"]).fill_null(False)),
        "has_improvement": reduce_any(verdict.eq_missing("better")),
    }
