"""The details of a series: its runs in rank order, the evidence for one cell, and its breakdowns."""

from collections.abc import Iterator
from dataclasses import replace
from functools import cached_property, partial

import polars as pl

from perfdive.analysis.counters.breakdowns import IntervalValues, collect_intervals, split_by_scope
from perfdive.analysis.counters.contributors import attribute_change
from perfdive.analysis.counters.messages import Cell, format_sample_sizes, format_value
from perfdive.analysis.counters.primaries import get_primary_metrics
from perfdive.analysis.formatting import format_change, format_count, format_percent, format_quantity
from perfdive.analysis.options import ComparisonOptions
from perfdive.analysis.session import Session
from perfdive.immutable import value_class
from perfdive.views.cells import VERDICT_LABELS, Span, StyledText, get_plain_text, render_bar, split_spans
from perfdive.views.charts import (
    Distribution,
    ValueBar,
    create_value_section,
    get_bar_style,
    render_column_chart,
    render_distributions,
)
from perfdive.views.counters.cell_renderer import (
    DIRECTION_LABELS,
    MULTIPLEXED_MARK,
    NOTE_MARK,
    SPARKLINE_WIDTH,
    format_p_value,
)
from perfdive.views.counters.columns import CounterLayout
from perfdive.views.counters.contributors import chart_benchmarks, chart_changed_counters
from perfdive.views.table import DetailSection

_NO_VERDICT_REASONS = {
    "rounding": "insufficient precision",
    "zero": "zero in both runs",
    "units": "different units",
}
_MAX_RANKED_RUNS, _MAX_LEADING_RUNS, _MAX_PLOTS, _MAX_SCOPES = 32, 10, 3, 8
_MAX_MEMBER_CHARTS, _MAX_MEMBER_CHART_HEIGHT = 5, 5
_MIN_PLOT_HEIGHT, _MAX_PLOT_HEIGHT = 4, 8
_MIN_CHART_WIDTH, _MAX_CHART_WIDTH, _MAX_LABEL_WIDTH = 8, 32, 24


@value_class
class CellDetails:
    session: Session
    options: ComparisonOptions
    layout: CounterLayout
    series: int
    cursor_run: str | None
    denominator: str | None

    @cached_property
    def _cells(self) -> pl.DataFrame:
        run_count = len(self.layout.comparison.runs)
        cells = self.layout.comparison.cells.slice(self.series * run_count, run_count)
        return cells.with_row_index("run_index")

    @cached_property
    def _cell(self) -> Cell:
        """The cell of the cursor's run, or else of the run that changed most, with its series' columns."""
        comparison, run = self.layout.comparison, self.cursor_run
        if run is None or (run == comparison.baseline and len(comparison.runs) == 2):
            magnitude = pl.when(~pl.col("is_baseline")).then(pl.col("change").abs().fill_null(0))
            run_index = self._cells.select(magnitude.arg_max()).item() or 0
        else:
            run_index = comparison.runs.index(run)
        series = comparison.series.row(self.series, named=True)
        return self._cells.row(run_index, named=True) | {
            key: series[key] for key in ("is_geomean", "is_ratio")
        }

    def format_title(self) -> str:
        cell, denominator = self._cell, self.denominator
        name = f"{cell['benchmark']} {cell['metric']}".strip()
        if denominator and not cell["is_ratio"] and cell["metric"] != denominator:
            name += f" per {denominator}"
        return f"{name}, {DIRECTION_LABELS[cell['direction']]}" if cell["direction"] else name

    def format_caption(self) -> str:
        cell = self._cell
        if cell["evidence"] in ("samples", "summaries") and cell["base_value"]:
            bounds = self.layout.comparison.add_bounds(self._cells.slice(cell["run_index"], 1))
            low, high = (format_change(bounds[end][0] / abs(cell["base_value"])) for end in ("low", "high"))
            return f"95% CI [{low}, {high}]  {format_sample_sizes(cell)}".strip()
        if cell["evidence"] == "ranges":
            return f"{format_sample_sizes(cell)}: no CI".removeprefix(": ")
        return "exact" if cell["evidence"] == "exact" else f"n={cell['n']}" if cell["n"] else ""

    def list_sections(self, *, lists_benchmarks: bool) -> Iterator[DetailSection]:
        """The ranking comes first, unless it is so long that it would hide the other lines."""
        cell, comparison = self._cell, self.layout.comparison
        issue_lines = list(self._render_issues())
        summary_lines = [
            *self._render_product(),
            *self._render_formula(),
            *self._render_verdict(),
            *self._render_notes(),
        ]
        is_long = self._cells.height > _MAX_LEADING_RUNS
        leading, trailing = (issue_lines + summary_lines, []) if is_long else (issue_lines, summary_lines)

        def render_lines(width: int, height: int) -> list[StyledText]:
            has_ranking = self._cells.height > 1 or (cell["n"] or 0) > 1
            ranking = (
                self._render_ranking(width, height - len(issue_lines + summary_lines) - 1)
                if has_ranking
                else []
            )
            return [*leading, *ranking, *trailing] or [f"{self._run_name}: {format_value(cell)}"]

        yield DetailSection("", render_lines, is_elastic=True)
        has_breakdowns = not cell["is_geomean"] and not self.denominator
        if has_breakdowns:
            yield from self._chart_timelines()
            yield from self._chart_scopes()
        if not cell["is_baseline"] and (self._is_primary or cell["is_geomean"]):
            yield from chart_changed_counters(comparison, cell["benchmark"], cell["run"])
        if has_breakdowns:
            yield from self._tabulate_samples()
        if lists_benchmarks and not cell["is_baseline"]:
            yield from chart_benchmarks(comparison, cell["metric"], cell["run"])

    def chart_members(self) -> Iterator[DetailSection]:
        """For a geomean, chart the samples of the benchmarks that changed most."""
        cell, comparison = self._cell, self.layout.comparison
        if not cell["is_geomean"]:
            return
        members = (comparison.summary.series["metric"] == cell["metric"]).arg_true()
        cells = comparison.get_run_cells(members, cell["run"], "series", "benchmark", "change", "n")
        cells = cells.filter(pl.col("n") > 1)
        top = cells.sort(pl.col("change").abs(), descending=True, nulls_last=True, maintain_order=True)
        for series, benchmark in top.head(_MAX_MEMBER_CHARTS).select("series", "benchmark").iter_rows():
            member = replace(self, series=series, cursor_run=cell["run"])
            yield DetailSection(benchmark, member._render_member, member.format_caption())

    def _render_member(self, width: int, height: int) -> list[StyledText]:
        return self._render_ranking(width, min(height, _MAX_MEMBER_CHART_HEIGHT))

    def _tabulate_samples(self) -> Iterator[DetailSection]:
        rows = [["", "n", "min", "median", "max"]]
        for cell in self._cells.head(_MAX_LEADING_RUNS).to_dicts():
            if len(samples := self._get_samples(cell)) > 1:
                values = (
                    format_value(cell | {"value": value})
                    for value in (samples[0], cell["value"], samples[-1])
                )
                rows.append([self.layout.abbreviate_run(cell["run"]), f"{cell['n']:,}", *values])

        def render_lines(width: int, _: int) -> list[StyledText]:
            sizes = [max(map(len, column)) for column in zip(*rows, strict=True)]
            name_width = max(min(sizes[0], width - sum(sizes[1:]) - 8), 2)
            return [
                Span(
                    "  ".join([_pad_label(name, name_width), *map(str.rjust, texts, sizes[1:], strict=True)]),
                    "" if name else "dim",
                )
                for name, *texts in rows
            ]

        if len(rows) > 1:
            yield DetailSection("Samples", render_lines)

    @property
    def _run_name(self) -> str:
        return self.layout.abbreviate_run(self._cell["run"])

    @property
    def _is_primary(self) -> bool:
        return bool(get_primary_metrics(self.session).get(self._cell["benchmark"]) == self._cell["metric"])

    def _render_issues(self) -> Iterator[StyledText]:
        cell = self._cell
        if cell["failure"]:
            yield Span(f"{self._run_name} failed: {cell['failure']}", "failed")
        elif cell["base_failure"]:
            yield Span(f"baseline failed: {cell['base_failure']}", "failed")
        elif cell["missing"]:
            yield f"{self._run_name}: {cell['missing']}"
        if cell["warning"]:
            yield Span(f"{self._run_name}: {cell['warning']}", "unsure")

    def _render_product(self) -> Iterator[StyledText]:
        cell = self._cell
        if self._is_primary and not self.denominator:
            attribution = attribute_change(self.layout.comparison, cell)
            if attribution.factors:
                yield f"{self._run_name}: {attribution.format_product()}"

    def _render_formula(self) -> Iterator[StyledText]:
        cell, comparison = self._cell, self.layout.comparison
        if cell["is_geomean"]:
            yield f"geomean of {format_count(cell['benchmark_count'] or 0, 'benchmark')} valid in every run"
            return
        for formula in comparison.summary.samples.formulas.get(cell["metric"], ()):
            metrics = set(formula.inputs.values())
            series = comparison.series.filter(pl.col("metric").is_in(metrics), benchmark=cell["benchmark"])
            inputs = comparison.get_run_cells(series["series"], cell["run"], "metric", "value", "unit")
            inputs = inputs.drop_nulls("value")
            if inputs.height == len(metrics):
                yield f"= {formula.text}"
                values = ", ".join(f"{row['metric']} {format_value(row)}" for row in inputs.to_dicts())
                yield Span(f"{self._run_name}: {values}", "dim")
                return

    def _render_verdict(self) -> Iterator[StyledText]:
        cell, verdict = self._cell, self._cell["verdict"]
        if reason := _NO_VERDICT_REASONS.get(cell["evidence"]):
            yield f"{self._run_name}: no verdict, {reason}"
        elif verdict is not None and verdict != "failed":
            summary_lines = f", threshold {format_percent(cell['threshold'])}"
            p_value = self.layout.comparison.compute_p_values(self._cells.slice(cell["run_index"], 1))[0]
            if p_value is not None:
                summary_lines += f", p={format_p_value(p_value)}".replace("=<", "<")
            yield [
                f"{self._run_name}: ",
                Span(VERDICT_LABELS.get(verdict, "changed"), verdict),
                Span(summary_lines, "dim"),
            ]

    def _render_notes(self) -> Iterator[StyledText]:
        cell = self._cell
        if cell["statistic"]:
            yield Span(f"source: {cell['statistic']} only, no samples", "dim")
        if (fraction := cell["running_fraction"]) is not None:
            yield f"{MULTIPLEXED_MARK} multiplexed: counted {format_percent(fraction)} of the time"
        if cell["note"]:
            yield f"{NOTE_MARK} {cell['note']}"

    def _render_ranking(self, width: int, height: int) -> list[StyledText]:
        """Render the best run first: a bar for each or, with repetitions, histograms on one axis."""
        layout, renderer = self.layout, self.layout.renderer
        is_valid = pl.all_horizontal(pl.col("failure", "warning").is_null())
        score = pl.when(is_valid).then(pl.col("value") * (self._cell["direction"] or 1))
        is_listed = (pl.int_range(pl.len()) < _MAX_RANKED_RUNS) | pl.col("is_baseline")
        ranked = self._cells.sort(score, descending=True, nulls_last=True, maintain_order=True)
        cells = ranked.filter(is_listed | (pl.col("run") == self._cell["run"])).to_dicts()
        names = [layout.abbreviate_run(cell["run"]) for cell in cells]
        numbers = [get_plain_text(renderer.render_value(self.series, cell["run_index"])) for cell in cells]
        name_width = min(max(map(len, names)), _MAX_LABEL_WIDTH, width // 3)
        number_width = max(map(len, numbers))
        distributions = []
        for cell, name, number in zip(cells, names, numbers, strict=True):
            delta = renderer.render_delta(self.series, cell["run_index"])
            if cell["is_baseline"] and len(cells) > 1:
                delta = Span("baseline", "dim")
            delta_width = 9 if len(cells) > 1 else 0
            label: list[str | Span] = [
                Span(_pad_label(name, name_width), "bold" if cell["run"] == self._cell["run"] else ""),
                f"  {number:>{number_width}}",
                Span(
                    f" {get_plain_text(delta):>{delta_width}}", delta.style if isinstance(delta, Span) else ""
                ),
            ]
            distributions.append(Distribution(label, self._get_samples(cell), get_bar_style(cell["verdict"])))
        extremes = [item.samples[end] for item in distributions if len(item.samples) for end in (0, -1)]
        low, high = min(extremes, default=0), max(extremes, default=0)
        if low < high and any(len(item.samples) > 1 for item in distributions):
            lines = render_distributions(
                distributions, partial(format_quantity, unit=self._cell["unit"]), width, height
            )
        else:
            bar_width = max(min(width - name_width - number_width - 13, _MAX_CHART_WIDTH), _MIN_CHART_WIDTH)
            scale = max(-low, high) or 1
            lines = [
                [
                    *split_spans(label),
                    " ",
                    Span(render_bar(abs(samples[0]) / scale if len(samples) else None, bar_width), style),
                ]
                for label, samples, style in distributions
            ]
        if len(cells) < ranked.height:
            lines.append(Span(f"+{format_count(ranked.height - len(cells), 'more run')}", "dim"))
        return lines

    def _get_samples(self, cell: Cell) -> pl.Series:
        """Return the sorted samples. A summary or geomean has one value."""
        if cell["value"] is None or cell["failure"]:
            return pl.Series(dtype=pl.Float64)
        if cell["statistic"] or cell["sample_offset"] is None:
            return pl.Series([cell["value"]], dtype=pl.Float64)
        return self.layout.comparison.summary.values.slice(cell["sample_offset"], cell["n"])

    def _chart_timelines(self) -> Iterator[DetailSection]:
        cell, comparison = self._cell, self.layout.comparison
        intervals = collect_intervals(self.session, self.options.formulas).get(
            (cell["benchmark"], cell["metric"])
        )
        if not intervals:
            return
        runs = comparison.runs if len(comparison.runs) <= _MAX_PLOTS else (comparison.baseline, cell["run"])

        def get_timelines(bucket_count: int) -> dict[str, IntervalValues]:
            by_run = intervals.get_buckets(bucket_count)
            return {run: by_run[run] for run in runs if run in by_run}

        def render_lines(run: str, width: int, height: int) -> list[StyledText]:
            timelines = get_timelines(max(width - 12, _MIN_CHART_WIDTH))
            values = [
                0,
                *(value for each in timelines.values() for value in each.values if value is not None),
            ]
            points = [None if value is None else ValueBar("", value, "") for value in timelines[run].values]
            height = min(max(height, _MIN_PLOT_HEIGHT), _MAX_PLOT_HEIGHT)
            format_tick = partial(format_quantity, unit=cell["unit"])
            return render_column_chart(points, (min(values), max(values)), format_tick, width, height)

        for run, timeline in get_timelines(SPARKLINE_WIDTH).items():
            title = f"{self.layout.abbreviate_run(run)} over {format_quantity(timeline.seconds, 's')}"
            note = "" if intervals.is_ratio else "per second"
            yield DetailSection(title, partial(render_lines, run), note, is_elastic=True)

    def _chart_scopes(self) -> Iterator[DetailSection]:
        if not self.session.dataset.measurements["scope"].count():
            return
        cell = self._cell
        scopes = split_by_scope(
            self.session, self.options.formulas, cell["benchmark"], cell["metric"], cell["run"]
        )
        values = scopes["value"].drop_nulls().to_list()
        total = 0 if cell["is_ratio"] or cell["role"] == "elapsed" else sum(values)
        bars = [
            ValueBar(scope, 0, "no value")
            if value is None
            else ValueBar(
                scope,
                value,
                format_quantity(value, cell["unit"])
                + (f" {format_percent(value / total):>5}" if total else ""),
            )
            for scope, value in scopes.head(_MAX_SCOPES).rows()
        ]
        note = self._run_name
        if scopes.height > len(bars) and values:
            note = f"+{scopes.height - len(bars):,} more, min {format_quantity(values[-1], cell['unit'])}"
        if bars:
            yield create_value_section("By CPU, socket or thread", note, bars)


def _pad_label(label: str, width: int) -> str:
    return label.ljust(width) if len(label) <= width else f"…{label[1 - width :]}"
