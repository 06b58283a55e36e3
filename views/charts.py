"""Charts for the detail panel and for table cells. Each returns lines that fit the given width."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import groupby, pairwise
from typing import NamedTuple

import polars as pl

from perfdive.views.cells import VERDICT_MARKS, Span, StyledText, render_bar, render_change, render_sparkline
from perfdive.views.table import ActionResult, Column, DetailSection, Row
from perfdive.views.text import Line, OutputCharset, get_line_width, get_text_width, pad_line

_MIN_BAR_WIDTH, _MAX_BAR_WIDTH = 6, 20
_MAX_LABEL_WIDTH = 36
_CHANGE_WIDTH = 9
_MIN_CHANGE_SPAN, _MAX_BAR_CHANGE = 0.2, 1.0
_MAX_HISTOGRAM_HEIGHT, _MAX_BUCKET_COUNT = 5, 40
_MAX_COLUMN_WIDTH, _MAX_CHART_HEIGHT = 8, 12
_MIN_PLOT_SPAN = 0.1  # of the largest value, so that negligible noise is not magnified


class DeltaBar(NamedTuple):
    label: str
    length: float  # signed, in any unit that the chart's bars share
    change: float | None
    verdict: str | None


class ValueBar(NamedTuple):
    label: str
    value: float
    text: str
    style: str = "accent"


class Distribution(NamedTuple):
    label: StyledText
    samples: pl.Series  # ascending
    style: str = "accent"


def get_bar_style(verdict: str | None) -> str:
    return verdict if verdict in VERDICT_MARKS else "accent"


def render_delta_bar(length: float | None, verdict: str | None, extent: Iterable[float], width: int) -> Line:
    """Return `width` cells with a bar from an axis. The scale covers zero and the values of `extent`."""
    limits = [0, *extent]
    low, high = min(limits), max(limits)
    scale = (width - 1) / (high - low or 1)
    left_width = round(-low * scale)
    style = "dim" if verdict in (None, "same") else get_bar_style(verdict)
    left, right = (
        render_bar(sign * (length or 0) * scale / (side_width or 1), side_width)
        for sign, side_width in ((-1, left_width), (1, width - 1 - left_width))
    )
    return [Span(left[::-1].replace("╸", "╺"), style), Span("│", "dim"), Span(right, style)]


def clamp_change(change: float | None) -> float:
    """Limit a bar's length, so that one large change does not flatten the others."""
    return max(min(change or 0, _MAX_BAR_CHANGE), -_MAX_BAR_CHANGE)


def compute_change_extent(changes: Iterable[object]) -> tuple[float, float]:
    """Return the limits of a bar column's scale, which is wide enough for small changes to look small."""
    lengths = [0, *(clamp_change(change) for change in changes if isinstance(change, float))]
    low, high = min(lengths), max(lengths)
    factor = max(_MIN_CHANGE_SPAN / (high - low or 1), 1)
    return low * factor, high * factor


def create_bar_column(draw_chart: Callable[[Row, int], StyledText], priority: int) -> Column:
    """Return an untitled column that reports omit, because its `render_cell` is blank."""
    return Column("bar", "", lambda _: "", align="left", priority=priority, draw_chart=draw_chart)


def render_delta_chart(bars: Sequence[DeltaBar], width: int) -> list[StyledText]:
    """Return a label, a relative change and a bar on either side of an axis for each of `bars`."""
    extent = [bar.length for bar in bars]
    lines: list[StyledText] = []
    for label, bar in zip(_fit_labels([bar.label for bar in bars], width), bars, strict=True):
        bar_width = _clamp_bar_width(width - get_line_width(label) - _CHANGE_WIDTH - 1)
        text = render_change(bar.change, bar.verdict)
        change = pad_line(
            [text if text.text else Span("new " if bar.length > 0 else "-100% ", "dim")],
            _CHANGE_WIDTH,
            "right",
        )
        lines.append([*label, *change, " ", *render_delta_bar(bar.length, bar.verdict, extent, bar_width)])
    return lines


def render_value_chart(bars: Sequence[ValueBar], width: int, scale: float = 0) -> list[StyledText]:
    """Return a label, a text and a bar from zero for each of `bars`. A full bar is `scale`, if given."""
    scale = scale or max((abs(bar.value) for bar in bars), default=0) or 1
    text_width = max((get_text_width(bar.text) for bar in bars), default=0)
    lines: list[StyledText] = []
    for label, bar in zip(_fit_labels([bar.label for bar in bars], width), bars, strict=True):
        bar_width = _clamp_bar_width(width - get_line_width(label) - text_width - 3)
        chart = Span(render_bar(abs(bar.value) / scale, bar_width), bar.style)
        lines.append([*label, f"  {bar.text:>{text_width}} ", chart])
    return lines


def create_delta_section(
    title: str, note: str, bars: Sequence[DeltaBar], target: ActionResult = None
) -> DetailSection:
    return DetailSection(title, lambda width, _: render_delta_chart(bars, width), note, target)


def create_value_section(
    title: str, note: str, bars: Sequence[ValueBar], scale: float = 0, target: ActionResult = None
) -> DetailSection:
    return DetailSection(title, lambda width, _: render_value_chart(bars, width, scale), note, target)


def render_columns(values: Sequence[float | None], low: float, high: float, height: int) -> list[str]:
    """Return `height` lines, top first, with a column from `low` for each of `values`. None is blank."""
    band = (high - low) / height or 1
    return [
        render_sparkline(
            [None if value is None or (level and value <= floor) else value for value in values],
            floor,
            floor + band,
        )
        for level in reversed(range(height))
        for floor in [low + level * band]
    ]


def render_column_chart(
    points: Sequence[ValueBar | None],
    limits: tuple[float, float],
    format_tick: Callable[[float], str],
    width: int,
    height: int,
) -> list[StyledText]:
    """Return the last `points` that fit as columns. The last of `height` lines has their labels."""
    ticks = _format_ticks(limits, format_tick, height)
    chart_width = max(width - get_text_width(ticks[0]), 1)
    points = points[-chart_width:]
    column_width = min(chart_width // len(points), _MAX_COLUMN_WIDTH)
    gap = [None] * (column_width // 3)
    cells = [cell for point in points for cell in (*[point] * (column_width - len(gap)), *gap)]
    styles = [cell.style if cell else "" for cell in cells]
    rows = render_columns([cell and cell.value for cell in cells], *limits, len(ticks))
    labels = " " * get_text_width(ticks[0])
    for index, point in enumerate(points):
        padding = get_text_width(ticks[0]) + index * column_width - get_text_width(labels)
        if point and padding >= min(index, 1) and get_text_width(labels + point.label) + padding <= width:
            labels += " " * padding + point.label
    return [
        *([Span(tick, "dim"), *apply_styles(row, styles)] for tick, row in zip(ticks, rows, strict=True)),
        Span(labels, "dim"),
    ]


def render_scatter_plot(
    values: Sequence[float],
    end_labels: tuple[str, str],
    format_tick: Callable[[float], str],
    width: int,
    height: int,
) -> list[StyledText]:
    """Plot two or more `values` at equal distances. The last of `height` lines has `end_labels`."""
    low, high = min(values), max(values)
    padding = max(_MIN_PLOT_SPAN * max(high, -low) - (high - low), 0) / 2 or float(low == high)
    low, high = low - padding, high + padding
    ticks = _format_ticks((low, high), format_tick, height)
    chart_width = max(width - get_text_width(ticks[0]), 2)
    rows = [[" "] * chart_width for _ in ticks]
    for index, value in enumerate(values):
        y = round((high - value) / (high - low) * (len(rows) - 1))
        rows[y][index * (chart_width - 1) // (len(values) - 1)] = "•"
    first, last = end_labels
    return [
        *([Span(tick, "dim"), Span("".join(row), "accent")] for tick, row in zip(ticks, rows, strict=True)),
        Span(f"{'':{get_text_width(ticks[0])}}{first} {last.rjust(chart_width - len(first) - 1)}", "dim"),
    ]


def _format_ticks(limits: tuple[float, float], format_tick: Callable[[float], str], height: int) -> list[str]:
    """Return the vertical axis, top first, of a chart that has `height` lines with its labels."""
    low, high = map(format_tick, limits)
    ticks = [high, *[""] * (min(height - 1, _MAX_CHART_HEIGHT) - 2), low]
    return [f"{tick:>{max(len(low), len(high))}} │" for tick in ticks]


def render_distributions(
    distributions: Sequence[Distribution], format_tick: Callable[[float], str], width: int, height: int
) -> list[StyledText]:
    """Return a histogram of each of `distributions` on shared scales. The last line has the limits."""
    extremes = [item.samples[end] for item in distributions if len(item.samples) for end in (0, -1)]
    low, high = min(extremes), max(extremes)
    labels = [OutputCharset().encode_line(item.label) for item in distributions]
    label_width = max(map(get_line_width, labels)) + 1
    start, end = format_tick(low), format_tick(high)
    has_label_lines = width - label_width < len(start + end) + 4  # above the histograms, which need the width
    if has_label_lines:
        label_width, height = 0, height - len(labels)
    chart_width = width - label_width
    bucket_width = -(-chart_width // _MAX_BUCKET_COUNT)
    row_count = max(min((height - 1) // len(distributions), _MAX_HISTOGRAM_HEIGHT), 1)
    histograms = [
        _count_in_buckets(item.samples, low, high, chart_width // bucket_width) for item in distributions
    ]
    max_share = max(max(counts) / (sum(counts) or 1) for counts in histograms)
    lines: list[StyledText] = []
    for item, label, counts in zip(distributions, labels, histograms, strict=True):
        sample_count = sum(counts)
        cells = [count / sample_count if count else None for count in counts for _ in range(bucket_width)]
        # The headroom separates a histogram from the one above it.
        *rows, bottom = render_columns(cells, 0, max_share * (1 + 0.2 / row_count), row_count)
        lines += [label] if has_label_lines else []
        lines += ([Span(" " * label_width), Span(row, item.style)] for row in rows)
        styles = [item.style if cell else "dim" for cell in cells]
        lines.append(
            [
                *pad_line([] if has_label_lines else label, label_width),
                *apply_styles(bottom.replace(" ", "_"), styles),
            ]
        )
    axis_width = chart_width // bucket_width * bucket_width
    return [*lines, Span(f"{'':{label_width}}{start} {end.rjust(axis_width - len(start) - 1)}", "dim")]


def _count_in_buckets(samples: pl.Series, low: float, high: float, bucket_count: int) -> list[int]:
    """The last bucket includes `high`."""
    edges = [low + ((high - low) or 1) * index / bucket_count for index in range(1, bucket_count)]
    ends = samples.search_sorted(pl.Series(edges, dtype=pl.Float64), "left").to_list()
    return [end - start for start, end in pairwise([0, *ends, len(samples)])]


def apply_styles(text: Sequence[str], styles: Sequence[str]) -> Iterator[Span]:
    for style, cells in groupby(zip(text, styles, strict=True), lambda cell: cell[1]):
        yield Span("".join(character for character, _ in cells), style)


def _fit_labels(labels: Sequence[str], width: int) -> list[Line]:
    charset = OutputCharset()
    label_width = min(max(map(get_text_width, labels), default=0), _MAX_LABEL_WIDTH, width * 3 // 5)
    return [
        pad_line(charset.truncate_line(charset.encode_line(label), label_width, "symbol"), label_width)
        for label in labels
    ]


def _clamp_bar_width(width: int) -> int:
    return max(min(width, _MAX_BAR_WIDTH), _MIN_BAR_WIDTH)
