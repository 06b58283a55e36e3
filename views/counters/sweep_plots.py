"""A sweep's metric against one setting as a plot, and against two as a heat map."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import cached_property, partial

import polars as pl

from perfdive.analysis.counters.summaries import summarize_counters
from perfdive.analysis.counters.sweep_axes import SweepAxis
from perfdive.analysis.counters.sweeps.ranking import (
    SeriesKey,
    SweepRanking,
    aggregate_by_levels,
    format_series_name,
    list_rankable_series,
    rank_runs,
)
from perfdive.analysis.formatting import Scale, format_count, format_percent, format_quantity, select_scale
from perfdive.immutable import value_class
from perfdive.views.cells import Span, StyledText, render_bar
from perfdive.views.charts import ValueBar, create_value_section, render_column_chart
from perfdive.views.counters.cell_renderer import DIRECTION_LABELS, MAX_SHARED_SCALE_RATIO
from perfdive.views.table import (
    ActionResult,
    Column,
    CursorPosition,
    DetailSection,
    PromptRequest,
    Row,
    TableModel,
    View,
    ViewAction,
)

_SHADES = "░▒▓█"
_HEAT_LEVEL_COUNT = 8  # as in the theme
_MAX_CHARTED_AXES, _MAX_CHARTED_LEVELS = 4, 12


@value_class
class RankedView(View):
    series: SeriesKey | None = None  # None selects the primary metric

    @property
    def ranking(self) -> SweepRanking | None:
        """None if a reload or hidden runs leave nothing to rank."""
        return rank_runs(self.session, self.options, self.series)

    @property
    def runs(self) -> tuple[str, ...]:
        return summarize_counters(self.session, self.options.formulas, None).runs


def _prompt_for_metric(view: RankedView, _: CursorPosition | None) -> ActionResult:
    choices = {format_series_name(key): key for key in list_rankable_series(view.session, view.options)}
    return (
        PromptRequest("Metric", lambda name: replace(view, series=choices[name]), tuple(choices))
        if choices
        else None
    )


METRIC_ACTION = ViewAction(
    "m", "metric", "Select the metric that ranks the runs", _prompt_for_metric, needs_row=False
)


def create_empty_model() -> TableModel:
    columns = [Column("run", "run", lambda row: row["name"])]
    return TableModel(pl.DataFrame(schema={"name": pl.String}), columns, empty_message="No runs to rank.")


def _select_shared_scale(ranking: SweepRanking) -> Scale | None:
    magnitudes = ranking.rows["value"].drop_nulls().abs().sort()
    if magnitudes.is_empty() or magnitudes[-1] > MAX_SHARED_SCALE_RATIO * magnitudes[0]:
        return None
    return select_scale(magnitudes[len(magnitudes) // 2], ranking.unit)


def build_value_column(ranking: SweepRanking, field: str = "value", title: str | None = None) -> Column:
    scale = _select_shared_scale(ranking)

    def render_cell(row: Row) -> StyledText:
        text = format_quantity(row[field], ranking.unit, scale)
        return (
            text if row["is_valid"] else Span(text or ("" if row["failure"] else row["missing"] or ""), "dim")
        )

    return Column(field, title or ranking.name, render_cell, pl.col(field) * (ranking.direction or 1))


def build_scaling_columns(ranking: SweepRanking) -> list[Column]:
    def render_speedup(row: Row) -> str:
        return "" if row["speedup"] is None else f"{row['speedup']:.2f}"

    def render_efficiency(row: Row) -> str:
        return "" if row["efficiency"] is None else format_percent(row["efficiency"])

    columns = [
        Column("speedup", "speed-up", render_speedup, pl.col("speedup")),
        Column("efficiency", "efficiency", render_efficiency, pl.col("efficiency"), priority=2),
    ]
    return columns if ranking.workers else []


def build_bar_column(
    ranking: SweepRanking, rows: pl.DataFrame, width: int, priority: int | None = None
) -> Column:
    """Bars start at zero, so that their lengths are proportional. `width` applies to reports."""
    maximum = rows.filter("is_valid").select(pl.col("value").abs().max()).item() or 1

    def draw_bar(row: Row, width: int) -> StyledText:
        return Span(render_bar(abs(row["value"]) / maximum, width), "accent") if row["is_valid"] else ""

    title, render_cell = DIRECTION_LABELS[ranking.direction], partial(draw_bar, width=width)
    return Column("bar", title, render_cell, align="left", priority=priority, draw_chart=draw_bar)


@value_class
class _ChartView(RankedView):
    axis_keys: tuple[str, ...] = ()

    ACTIONS = (METRIC_ACTION,)

    def build_chart(self, ranking: SweepRanking, points: pl.DataFrame) -> tuple[pl.DataFrame, list[Column]]:
        """Return a row for each level of the first axis, and the columns that follow its name."""
        raise NotImplementedError

    @cached_property
    def axes(self) -> list[SweepAxis]:
        return [axis for key in self.axis_keys if self.ranking and (axis := self.ranking.sweep.get_axis(key))]

    @cached_property
    def aggregation(self) -> tuple[pl.DataFrame, list[SweepAxis]]:
        if not self.ranking or len(self.axes) < len(self.axis_keys):
            return pl.DataFrame(), []
        return aggregate_by_levels(self.ranking, self.axes)

    def build_table_model(self) -> TableModel:
        ranking, points = self.ranking, self.aggregation[0]
        if not ranking or points.is_empty():
            return create_empty_model()
        frame, columns = self.build_chart(ranking, points)
        names = pl.lit(pl.Series(self.axes[0].levels)).gather(pl.col("level0"))
        title = " \\ ".join(axis.title for axis in self.axes)
        level = Column("setting", title, lambda row: row["name"], -pl.col("level0"), "left", "middle")
        return TableModel(
            frame.sort("level0").with_columns(name=names),
            [level, *columns],
            self._format_headline(ranking),
            breadcrumb=(ranking.name,),
        )

    def get_details_title(self, cursor: CursorPosition) -> StyledText:
        return self.axes[0].format_level(cursor.row["level0"])

    def list_size_columns(self, ranking: SweepRanking) -> list[str]:
        """Return the level columns that set the problem size, along which costs are not comparable."""
        sizes = ranking.sweep.sizes if ranking.direction < 0 else []
        return [f"level{i}" for i, axis in enumerate(self.axes) if any(map(axis.is_correlated_with, sizes))]

    def _format_headline(self, ranking: SweepRanking) -> StyledText:
        points, fixed_axes = self.aggregation
        best, extreme = points.row(0, named=True), "best" if ranking.direction else "highest"
        has_size_axis = bool(self.list_size_columns(ranking))
        parts = [f"{ranking.name} by {' and '.join(axis.title for axis in self.axes)}"]
        if not has_size_axis:
            levels = " ".join(axis.format_level(best[f"level{i}"]) for i, axis in enumerate(self.axes))
            parts[0] += f": {extreme} at {levels}, {format_quantity(best['value'], ranking.unit)}"
        if points["runs"].sum() > points.height:
            parts.append(f"{extreme} run of each point")
        if fixed_axes:
            levels = " ".join(axis.format_level(axis.level_indices[best["run_index"]]) for axis in fixed_axes)
            parts.append(f"only {levels}")
        if len(self.axes) == 1 or not ranking.direction:
            return "; ".join(parts)
        return [
            "; ".join([*parts, f"{DIRECTION_LABELS[ranking.direction]}: worst "]),
            *(_render_shade(level, 1) for level in range(0, _HEAT_LEVEL_COUNT, 2)),
            " best for each problem size" if has_size_axis else " best",
        ]


def _render_shade(level: int, width: int) -> Span:
    return Span(_SHADES[level * len(_SHADES) // _HEAT_LEVEL_COUNT] * width, f"heat-glyph-{level}")


def chart_parameter_effects(
    ranking: SweepRanking, run_index: int, excluded: SweepAxis | None = None
) -> Iterator[DetailSection]:
    """Chart the best value at each level of each parameter, and highlight the levels of one run."""
    for axis in ranking.sweep.axes[:_MAX_CHARTED_AXES]:
        if axis is excluded or not 1 < len(axis.levels) <= _MAX_CHARTED_LEVELS:
            continue
        points = aggregate_by_levels(ranking, [axis])[0].sort("level0")
        bars = [
            ValueBar(
                axis.levels[level],
                value,
                format_quantity(value, ranking.unit),
                "accent" if level == axis.level_indices[run_index] else "dim",
            )
            for level, value in points.select("level0", "value").iter_rows()
        ]
        if len(bars) > 1:
            note = f"{'best' if ranking.direction else 'highest'} {ranking.name} at each level"
            yield create_value_section(axis.title, note, bars)


def _describe_point(ranking: SweepRanking, points: pl.DataFrame) -> DetailSection:
    line: StyledText = "No run has these settings"
    if run_count := int(points["runs"].sum()):
        note = f"  best of {format_count(run_count, 'run')}" if run_count > 1 else ""
        value = format_quantity(points["value"][0], ranking.unit)
        line = [Span(f"{points['run'][0]}  ", "dim"), Span(value, "bold"), Span(note, "dim")]
    return DetailSection("", lambda _width, _height: [line])


@value_class
class PlotView(_ChartView):
    TAB = "Plot"

    def build_chart(self, ranking: SweepRanking, points: pl.DataFrame) -> tuple[pl.DataFrame, list[Column]]:
        columns = [
            build_value_column(ranking),
            build_bar_column(ranking, points, 24 if self.is_narrow else 56),
        ]
        # Speed-ups are comparable only among runs whose other settings are equal.
        if self.axes[0] is ranking.workers and points["peer_group"].n_unique() == 1:
            columns += build_scaling_columns(ranking)
        if points["runs"].sum() > points.height:
            columns += [
                Column("runs", "runs", lambda row: str(row["runs"]), pl.col("runs"), priority=0),
                build_value_column(ranking, "median", "median"),
                build_value_column(ranking, "worst", "worst" if ranking.direction else "lowest"),
            ]
        return points, columns

    def list_detail_sections(self, cursor: CursorPosition) -> Iterator[DetailSection]:
        if not (ranking := self.ranking):
            return
        points = self.aggregation[0].filter(level0=cursor.row["level0"])
        yield _describe_point(ranking, points)
        format_value = partial(format_quantity, unit=ranking.unit)
        yield self._plot_field("", "value", format_value, cursor.row.id)
        if any(column.key == "speedup" for column in self.table_model.columns):
            yield self._plot_field("speed-up", "speedup", "{:.2f}".format, cursor.row.id)
            yield self._plot_field("efficiency", "efficiency", format_percent, cursor.row.id)
        yield from chart_parameter_effects(ranking, points["run_index"][0], self.axes[0])

    def _plot_field(
        self, title: str, field: str, format_tick: Callable[[float], str], selected: int
    ) -> DetailSection:
        """Plot `field` from zero for the levels around the row `selected`, which is highlighted."""
        rows = self.table_model.frame.select("name", field).rows()
        points = [
            None if value is None else ValueBar(name, value, "", "accent" if index == selected else "dim")
            for index, (name, value) in enumerate(rows)
        ]
        values = [0, *(point.value for point in points if point)]

        def render_lines(width: int, height: int) -> list[StyledText]:
            visible = points[: max(selected + width // 3, width // 2)]
            return render_column_chart(visible, (min(values), max(values)), format_tick, width, height)

        return DetailSection(title, render_lines, is_elastic=True)

    def build_records(self, rows: pl.Series) -> pl.DataFrame:
        fields = ("run", "value", "median", "worst", "runs", "speedup", "efficiency")
        frame = self.table_model.frame[rows]
        return frame.select(pl.col("name").alias("setting"), *(field for field in fields if field in frame))


@value_class
class HeatMapView(_ChartView):
    TAB = "Heat map"

    def build_chart(self, ranking: SweepRanking, points: pl.DataFrame) -> tuple[pl.DataFrame, list[Column]]:
        score = pl.col("value") * (ranking.direction or 1)
        fraction = ((score - score.min()) / (score.max() - score.min())).fill_nan(1)
        if size_columns := self.list_size_columns(ranking):
            fraction = fraction.over(size_columns)
        shaded_points = points.with_columns(
            shade=(fraction * _HEAT_LEVEL_COUNT).clip(0, _HEAT_LEVEL_COUNT - 1).cast(pl.Int8)
        )
        cells = {(row["level0"], row["level1"]): row for row in shaded_points.iter_rows(named=True)}
        best, scale = next(iter(cells.values())), _select_shared_scale(ranking)
        if scale and "/" in scale[1]:  # the unit of a rate is as long as the number, and is in the headline
            scale = (scale[0], scale[1].removesuffix(f" {ranking.unit}"))

        def build_column(level: int) -> Column:
            def render_cell(row: Row) -> StyledText:
                if not (cell := cells.get((row["level0"], level))):
                    return Span("·  ", "dim")
                style = f"heat-{cell['shade']}" + (" bold" if cell is best else "")
                number = format_quantity(cell["value"], ranking.unit, scale)
                return [Span(f"{number} ", style), _render_shade(cell["shade"], 2)]

            values = {key[0]: cell["value"] for key, cell in cells.items() if key[1] == level}
            value = pl.col("level0").replace_strict(values, default=None, return_dtype=pl.Float64)
            return Column(
                f"level:{level}",
                self.axes[1].levels[level],
                render_cell,
                value * (ranking.direction or 1),
                is_tile=True,
            )

        return points.select("level0").unique(), [build_column(i) for i in points["level1"].unique().sort()]

    def list_detail_sections(self, cursor: CursorPosition) -> Iterator[DetailSection]:
        if not (ranking := self.ranking):
            return
        points = self.aggregation[0].filter(level0=cursor.row["level0"])
        if cursor.column.key.startswith("level:"):
            points = points.filter(level1=int(cursor.column.key.removeprefix("level:")))
        yield _describe_point(ranking, points)
        if not points.is_empty():
            yield from chart_parameter_effects(ranking, points["run_index"][0])

    def build_records(self, rows: pl.Series) -> pl.DataFrame:
        if (points := self.aggregation[0]).is_empty():
            return points
        cells = self.table_model.frame[rows].join(
            points.sort("level1"), on="level0", maintain_order="left_right"
        )
        across = pl.lit(pl.Series(self.axes[1].levels)).gather(pl.col("level1"))
        return cells.select(pl.col("name").alias("down"), across.alias("across"), "run", "value", "runs")
