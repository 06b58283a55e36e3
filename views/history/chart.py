"""The chart of one series: its points, its levels and its change points, as lines of spans."""

import numpy as np
import polars as pl
from numpy.typing import NDArray

from perfdive.analysis.formatting import format_quantity, select_scale
from perfdive.analysis.history.changes import HistoryAnalysis
from perfdive.analysis.session import cache_per_owner
from perfdive.analysis.timeline import FloatArray
from perfdive.immutable import value_class
from perfdive.model import History
from perfdive.views.cells import VERDICT_MARKS, Span, StyledText, render_change, render_sparkline
from perfdive.views.charts import apply_styles
from perfdive.views.history.commits import get_commit_date, get_commit_label

_AXIS_WIDTH = 11
_MIN_WINDOW_COMMITS = 8
_LOG_SCALE_RATIO = 20  # between the highest and the lowest level
_MIN_SPAN = 0.06  # of the level, so that negligible noise is not magnified
_OUTLIER_QUANTILE = 0.01
_BRAILLE_BITS = np.array([[0x01, 0x08], [0x02, 0x10], [0x04, 0x20], [0x40, 0x80]])


@value_class
class Chart:
    lines: list[list[Span]]
    points_by_column: dict[int, int]  # the nearest point of each screen column, for the mouse


@value_class
class _Scale:
    """Maps a value to 0 at the bottom and 1 at the top."""

    low: float
    high: float
    is_logarithmic: bool

    @classmethod
    def fit_values(cls, values: FloatArray, levels: FloatArray) -> _Scale:
        is_logarithmic = bool(values.min() > 0 and levels.max() > _LOG_SCALE_RATIO * levels.min() > 0)
        low, high = np.quantile(values, [_OUTLIER_QUANTILE, 1 - _OUTLIER_QUANTILE], method="nearest")
        low, high = min(low, levels.min()), max(high, levels.max())
        padding = max(_MIN_SPAN * max(abs(low), abs(high)) - (high - low), 0) / 2 or float(high == low)
        return cls(float(low - padding), float(high + padding), is_logarithmic)

    def get_heights(self, values: FloatArray) -> FloatArray:
        if self.is_logarithmic:
            return np.log(np.maximum(values / self.low, 0.1)) / np.log(self.high / self.low)
        return (values - self.low) / (self.high - self.low)

    def get_value(self, fraction: float) -> float:
        if self.is_logarithmic:
            return float(self.low * (self.high / self.low) ** fraction)
        return self.low + fraction * (self.high - self.low)


def _compute_levels(values: FloatArray, starts: list[int]) -> FloatArray:
    """Return the median of each segment of `values`."""
    counts = np.diff([*starts, len(values)])
    ordered = values[np.lexsort((values, np.repeat(np.arange(len(starts)), counts)))]
    medians: FloatArray = ordered[starts + (counts - 1) // 2] / 2 + ordered[starts + counts // 2] / 2
    return medians


def get_max_zoom(history: History) -> int:
    return max(int(history.runs["commit_index"][-1]) // _MIN_WINDOW_COMMITS, 1).bit_length() - 1


@cache_per_owner
def render_trend(analysis: HistoryAnalysis, series: int, width: int) -> StyledText:
    """Return a sparkline over the whole history, with each change point in the color of its verdict."""
    points, changes = analysis.table.get_points(series), analysis.get_changes(series)
    commits = analysis.runs["commit_index"]
    commit_count = commits[-1] + 1
    width = min(width, commit_count)
    cells = commits[points["run_index"]].to_numpy().astype(int) * width // commit_count
    values = points["value"].to_numpy()
    filled_cells, starts = np.unique(cells, return_index=True)
    medians = _compute_levels(values, starts.tolist())
    scale = _Scale.fit_values(medians, medians)
    heights: list[float | None] = [None] * width
    # Without a change point, the variation is noise, and takes only the lower half.
    # A full cell would touch the row above.
    factor = 0.8 if len(changes) else 0.45
    for cell, height in zip(filled_cells.tolist(), scale.get_heights(medians).tolist(), strict=True):
        heights[cell] = height * factor
    styles = ["dim"] * width
    offset = analysis.table.series["offset"][series]
    for point, end, verdict in changes["point", "end_point", "verdict"].rows():
        if verdict == "unsure":
            continue
        # A cell belongs to the level of most of its points, but every level has at least one.
        start = cells[min(point + len(values) // width // 2, end - 1) - offset]
        styles[start:] = [verdict] * (width - start)
    return list(apply_styles(list(render_sparkline(heights, 0, 1)), styles))


class _Canvas:
    def __init__(self, width: int, height: int) -> None:
        self.width = width
        self.characters = [[" "] * width for _ in range(height)]
        self.styles = [[""] * width for _ in range(height)]

    def write_text(self, row: int, column: int, text: str, style: str) -> None:
        text = text[: max(self.width - column, 0)]
        self.characters[row][column : column + len(text)] = text
        self.styles[row][column : column + len(text)] = [style] * len(text)

    def write_label(self, row: int, column: int, text: str, style: str) -> bool:
        """Write `text` only where it touches no other, and return whether it fits."""
        start, end = max(column - 1, 0), column + len(text) + 1
        if column < 0 or end > self.width + 1 or set(self.characters[row][start:end]) != {" "}:
            return False
        self.write_text(row, column, text, style)
        return True


def render_chart(
    history: History,
    analysis: HistoryAnalysis,
    point: int,
    *,
    zoom: int,
    size: tuple[int, int],
    is_ascii: bool,
) -> Chart:
    """Draw the series of `point`, which is selected. Each step of `zoom` halves the commits around it."""
    table = analysis.table
    series = table.points["series"][point]
    points, changes = table.get_points(series), analysis.get_changes(series)
    offset = table.series["offset"][series]
    values, selected = points["value"].to_numpy(), point - offset
    commits = history.runs["commit_index"].gather(points["run_index"]).cast(pl.Int64).to_numpy()
    span = max(int(commits[-1] - commits[0]) >> zoom, 1)
    first = int(np.clip(commits[selected] - span // 2, commits[0], max(commits[-1] - span, commits[0])))
    visible = np.flatnonzero((commits >= first) & (commits <= first + span))
    starts = [0, *(changes["point"] - offset).to_list()]
    level_of_point = np.searchsorted(starts, np.arange(len(values)), "right") - 1
    levels = _compute_levels(values, starts)
    scale = _Scale.fit_values(values[visible], levels[level_of_point[visible]])

    width, height = max(size[0] - _AXIS_WIDTH - 1, 2), max(size[1] - 1, 1)
    canvas = _Canvas(width, height + 1)
    # Positions are in cells, and a cell's center is an integer.
    x = (commits - first) / span * (width - 1)
    y = (1 - scale.get_heights(values)) * (height - 1)
    columns = np.rint(x).astype(int)
    level_rows = np.clip(np.rint((1 - scale.get_heights(levels)) * (height - 1)), 0, height - 1).astype(int)
    styles = ["", *changes["verdict"]]
    for level in np.unique(level_of_point[visible]).tolist():
        start = max(columns[starts[level]], 0)
        end = min(columns[starts[level + 1]] if level + 1 < len(starts) else columns[-1] + 1, width)
        canvas.write_text(level_rows[level], start, "─" * (end - start), f"{styles[level]} dim")
        if level and starts[level] >= visible[0]:
            _draw_step(canvas, start, level_rows[level - 1], level_rows[level], f"{styles[level]} dim")
    point_styles = [styles[level] for level in level_of_point[visible]]
    is_dense = len(visible) > 2 * width and not is_ascii
    _draw_points(canvas, x[visible], y[visible], point_styles, is_dense=is_dense)
    canvas.write_text(int(np.clip(round(y[selected]), 0, height - 1)), columns[selected], "●", "accent bold")
    _draw_labels(
        canvas, history, points, changes.with_columns(pl.col("point") - offset), columns, selected, visible
    )

    unit = table.series["unit"][series]
    lines = [
        [Span(_format_tick(scale, row, height, unit), "dim"), *apply_styles(characters, row_styles)]
        for row, (characters, row_styles) in enumerate(zip(canvas.characters, canvas.styles, strict=True))
    ]
    nearest = np.rint(np.interp(np.arange(width), x[visible], visible)).astype(int) + offset
    return Chart(lines, dict(enumerate(nearest.tolist(), _AXIS_WIDTH)))


def _draw_step(canvas: _Canvas, column: int, old_row: int, new_row: int, style: str) -> None:
    for row in range(min(old_row, new_row), max(old_row, new_row) + 1):
        canvas.write_text(row, column, "│", style)


def _draw_points(canvas: _Canvas, x: FloatArray, y: FloatArray, styles: list[str], *, is_dense: bool) -> None:
    """Dense points are Braille dots, of which a cell has 2 by 4. An arrow is a point beyond the scale."""
    last_row = len(canvas.characters) - 2
    dot_x, dot_y = ((x + 0.5) * 2).astype(int), np.floor((y + 0.5) * 4).astype(int)
    cells: dict[tuple[int, int], int] = {}
    for column, row, style in zip(dot_x.tolist(), dot_y.tolist(), styles, strict=True):
        cell = (row // 4, column // 2)
        if not 0 <= cell[0] <= last_row:
            canvas.write_text(0 if row < 0 else last_row, cell[1], "↑" if row < 0 else "↓", "dim")
            continue
        cells[cell] = cells.get(cell, 0) | _BRAILLE_BITS[row % 4, column % 2]
        canvas.write_text(*cell, chr(0x2800 + cells[cell]) if is_dense else "•", style)


def _draw_labels(
    canvas: _Canvas,
    history: History,
    points: pl.DataFrame,
    changes: pl.DataFrame,
    columns: NDArray[np.int64],
    selected: int,
    visible: NDArray[np.int64],
) -> None:
    """Label the selected point, then as many change points as fit, and then the ends of the axis."""
    row = len(canvas.characters) - 1
    labels = {selected: ("", "accent bold")}
    largest_first = changes.sort(pl.col("change").abs(), descending=True)
    for point, change, verdict in largest_first["point", "change", "verdict"].rows():
        style = verdict + (" bold" if point == selected else "")
        labels[point] = (f" {render_change(change, verdict).text.strip()}".rstrip(), style)
    for point, (delta, style) in labels.items():
        if visible[0] <= point <= visible[-1]:
            column, text = int(columns[point]), get_commit_label(history, points["run_index"][point]) + delta
            mark = delta[-1] if delta[-1:] in VERDICT_MARKS.values() else "▲"
            candidates = ((column, f"▲ {text}"), (column - len(text) - 1, f"{text} ▲"), (column, mark))
            for start, label in candidates:
                if canvas.write_label(row, start, label, style):
                    break
    for point, is_last in ((visible[0], False), (visible[-1], True)):
        run = points["run_index"][int(point)]
        text = get_commit_date(history, run) or get_commit_label(history, run)
        canvas.write_label(row, canvas.width - len(text) if is_last else 0, text, "dim")


def _format_tick(scale: _Scale, row: int, height: int, unit: str | None) -> str:
    if row == height:
        return ("log " if scale.is_logarithmic else "").rjust(_AXIS_WIDTH)
    interval_count = min(max((height - 1) // 3, 1), 4)
    is_labeled = any(row == round(tick * (height - 1) / interval_count) for tick in range(interval_count + 1))
    value = scale.get_value(1 - row / max(height - 1, 1))
    shared_scale = None if scale.is_logarithmic else select_scale(scale.high, unit)
    text = format_quantity(value, unit, shared_scale) if is_labeled else ""
    if len(text) > _AXIS_WIDTH - 2:
        text = format_quantity(value)
    return f"{text[: _AXIS_WIDTH - 2]:>{_AXIS_WIDTH - 2}} │"
