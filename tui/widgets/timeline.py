"""The timeline's layout, keys and mouse actions."""

import math
from collections.abc import Sequence
from functools import partial
from itertools import accumulate
from typing import ClassVar, NamedTuple, cast

import numpy as np
from textual import events
from textual.binding import Binding, BindingType

from perfdive.analysis.formatting import find_common_prefix
from perfdive.tui.widgets.view_widget import ViewHost, ViewWidget
from perfdive.views.cells import Span, split_spans
from perfdive.views.table import Row, StatusMessage
from perfdive.views.text import Line, get_text_width, pad_line
from perfdive.views.timeline.chart import ChartStyle, merge_spans, render_axis
from perfdive.views.timeline.view import TimeCursor, TimelineView
from perfdive.views.timeline.window import TimeWindow

_UNLIMITED = 1 << 40
_MAX_RUN_WIDTH = 12
_MAX_SERIES = 4  # runs in one track; `x` hides a run
_MAX_TRACK_HEIGHT = 4
_TRACK_SCREEN_FRACTION = 0.65
_TIME_KEY = "time_ns"


class _Layout(NamedTuple):
    name_width: int
    run_width: int  # 0 with one run
    chart_width: int
    value_width: int

    @property
    def chart_x(self) -> int:
        return 1 + self.name_width + self.run_width + 1


class Timeline(ViewWidget):
    HELP_TITLE = "Timeline"
    BINDINGS: ClassVar[list[BindingType]] = [
        Binding("+,enter", "open_row", "zoom in", tooltip="Zoom in at the cursor"),
        Binding("-", "zoom(False)", "zoom out", tooltip="Zoom out"),
        Binding("right,l", "move_time(1)", tooltip="Next time bucket; pans at the edge"),
        Binding("left,h", "move_time(-1)", tooltip="Previous time bucket; pans at the edge"),
        Binding("L,shift+right", "pan(0.5)", "pan", tooltip="Pan right by half the range"),
        Binding("H,shift+left", "pan(-0.5)", tooltip="Pan left by half the range"),
        Binding("0", f"move_to_edge(-{_UNLIMITED})", tooltip="Start of the trace"),
        Binding("$", f"move_to_edge({_UNLIMITED})", tooltip="End of the trace"),
        Binding("p", "move_to_peak", "peak", tooltip="Move to the track's highest value in the range"),
        Binding("=", "prompt_for_range", "range", tooltip="Enter a time range"),
        Binding("space", "toggle_expanded", "expand", tooltip="Expand or collapse the track"),
        Binding("down,j", "move_rows(1)", tooltip="Next track"),
        Binding("up,k", "move_rows(-1)", tooltip="Previous track"),
        Binding("pagedown,ctrl+f", "move_pages(1)", tooltip="Page down"),
        Binding("pageup,ctrl+b", "move_pages(-1)", tooltip="Page up"),
        Binding("g,home", f"move_rows(-{_UNLIMITED})", tooltip="First track"),
        Binding("G,end", f"move_rows({_UNLIMITED})", tooltip="Last track"),
    ]

    def __init__(self, host: ViewHost) -> None:
        super().__init__(host)
        self._page_size = 1
        # The lines of each displayed row, so that a cursor move computes nothing.
        self._cache_key: tuple[object, ...] = ()
        self._charts: dict[tuple[int, int], list[tuple[str, list[Span], str]]] = {}

    @property
    def view(self) -> TimelineView:
        return cast(TimelineView, self.navigation.view)

    def _compute_layout(self) -> _Layout:
        width, runs = self.app.size.width, self.view.track_runs
        run_width = (
            min(max(map(get_text_width, runs)), _MAX_RUN_WIDTH, width // 11) + 1 if len(runs) > 1 else 0
        )
        name_width, value_width = min(width // 5 + 2, 34), 9
        return _Layout(
            name_width, run_width, max(width - name_width - run_width - value_width - 4, 1), value_width
        )

    def _get_bucket(self) -> int:
        window, bucket_count = self.view.window, self._compute_layout().chart_width
        time = self.navigation.widget_state.get(_TIME_KEY, (window.start_ns + window.end_ns) / 2)
        return max(min(int((time - window.start_ns) * bucket_count / window.width_ns), bucket_count - 1), 0)

    def _set_bucket(self, bucket: int) -> None:
        """`bucket` may lie outside the window."""
        window = self.view.window
        self.navigation.widget_state[_TIME_KEY] = (
            window.start_ns + (bucket + 0.5) * window.width_ns / self._compute_layout().chart_width
        )

    def get_cursor(self) -> TimeCursor | None:
        if not (cursor := self.navigation.cursor):
            return None
        return TimeCursor(cursor.row, cursor.column, self._get_bucket(), self._compute_layout().chart_width)

    def format_position(self) -> str:
        row_count = len(self.navigation.projection)
        return f"{self.navigation.cursor_index + 1:,}/{row_count:,}" if row_count else ""

    def is_action_listed(self, action: str) -> bool:
        if action == "toggle_expanded":
            return self.navigation.projection.is_indented
        return self.view.window.to_range() is not None or not action.startswith(("pan", "zoom(False"))

    def go_back(self) -> bool:
        if self.view.window.to_range() is None:
            return False
        self.host.state.apply_result(self.view.with_time_range(None))
        return True

    # Drawing

    def measure_height(self, width: int, max_height: int) -> int:
        return min(
            1 + max(sum(self._measure_rows(self.navigation.projection.get_rows(0, max_height))), 1),
            max_height,
        )

    def _count_series(self) -> int:
        return min(len(self.view.track_runs), _MAX_SERIES) - self._is_differential()

    def _is_differential(self) -> bool:
        return self.view.is_differential and len(self.view.track_runs) > 1

    def _measure_rows(self, rows: Sequence[Row]) -> list[int]:
        """Return each row's line count. Tracks are taller where all of them still fit on the screen."""
        series_count, screen_height = self._count_series(), self.app.size.height
        if self._is_differential():
            return [series_count] * len(rows)
        lines_per_series = screen_height * _TRACK_SCREEN_FRACTION / series_count
        max_height = max(min(int(lines_per_series / 4), _MAX_TRACK_HEIGHT), 1)
        height = int((lines_per_series - max_height) / max(len(self.navigation.projection) - 1, 1))
        height = max(min(height, max_height), 1)
        return [series_count * (max_height if row["is_tall"] else height) for row in rows]

    def build_lines(self, width: int, height: int) -> Sequence[Line]:
        navigation, layout = self.navigation, self._compute_layout()
        projection, bucket = navigation.projection, self._get_bucket()
        if self._cache_key[1:] != (layout,) or self._cache_key[0] is not self.view:
            self._cache_key, self._charts = (self.view, layout), {}
        self._scroll_to_cursor(height - 1)
        lines = [self._build_axis(layout, bucket)]
        self._page_size = 0
        for index, row in enumerate(
            projection.get_rows(navigation.scroll_index, height), navigation.scroll_index
        ):
            if len(lines) >= height:
                break
            for line in self._build_row(row, layout, bucket, index == navigation.cursor_index):
                self.add_click_target(0, len(lines), width, partial(self._select_row, index))
                lines.append(line)
            self._page_size += len(lines) <= height
        if not len(projection):
            lines.append([Span("  No track matches the filter.", "dim")])
        window = range(navigation.scroll_index, navigation.scroll_index + self._page_size)
        return self.add_scrollbar(lines[:height], 1, window, len(projection), self._select_row)

    def _scroll_to_cursor(self, height: int) -> None:
        """Keep the cursor's row on screen, and leave no empty lines after the last row."""
        navigation = self.navigation

        def find_first_index(last_index: int) -> int:
            start = max(last_index - height, 0)
            rows = navigation.projection.get_rows(start, last_index + 1 - start)
            heights = accumulate(reversed(self._measure_rows(rows)))
            return last_index + 1 - max(sum(total <= height for total in heights), 1)

        max_index = min(navigation.cursor_index, find_first_index(max(len(navigation.projection) - 1, 0)))
        navigation.scroll_index = max(
            min(navigation.scroll_index, max_index), find_first_index(navigation.cursor_index)
        )

    def _build_axis(self, layout: _Layout, bucket: int) -> Line:
        left = [Span(f" {self.navigation.projection.columns[0].title}".ljust(layout.chart_x), "dim")]
        right = Span(("abs" if self._is_differential() else "mean").rjust(layout.value_width + 1), "dim")
        return self.charset.encode_line(
            [*left, *render_axis(self.view.window, layout.chart_width, bucket), right]
        )

    def _build_row(self, row: Row, layout: _Layout, bucket: int, is_selected: bool) -> list[Line]:
        projection, charset = self.navigation.projection, self.charset
        name = [Span(projection.get_prefix(row), "dim"), *split_spans(projection.columns[0].render_cell(row))]
        name = charset.truncate_line(charset.encode_line(name), layout.name_width - 1, "middle")
        key = (row.id, self._measure_rows([row])[0])
        if key not in self._charts:
            self._charts[key] = self._build_charts(row, layout)
        lines = []
        for offset, (run, cells, value) in enumerate(self._charts[key]):
            label = [
                Span(charset("▌" if is_selected and not offset else " ")),
                *pad_line([] if offset else name, layout.name_width),
            ]
            if is_selected and not offset:
                label = [Span(span.text, "cursor") for span in label]
            if is_selected:
                cells = [
                    *cells[:bucket],
                    Span(cells[bucket].text, "cursor" if not self.app.no_color else "reverse"),
                    *cells[bucket + 1 :],
                ]
                if charset.ascii and cells[bucket].text == " ":
                    cells[bucket] = Span("|", cells[bucket].style)
            run_label = charset.truncate_line(charset.encode_line(Span(run, "dim")), layout.run_width - 1)
            value_label = pad_line(charset.encode_line(value), layout.value_width + 1, "right")
            lines.append(
                [
                    *label,
                    *pad_line(run_label, layout.run_width, "right"),
                    Span(charset("│"), "dim"),
                    *merge_spans(cells),
                    *value_label,
                ]
            )
        return lines

    def _build_charts(self, row: Row, layout: _Layout) -> list[tuple[str, list[Span], str]]:
        """Return the run label, the cells and the value label of each line of `row`."""
        view, is_differential = self.view, self._is_differential()
        style = ChartStyle(self.charset.ascii, self.color_count == 256)
        track = view.compute_track(row, view.window.compute_edges(layout.chart_width))
        means = view.compute_means(row)
        height, lines = self._measure_rows([row])[0] // self._count_series(), []
        for index, run in list(enumerate(_shorten_labels(view.track_runs, layout.run_width - 1)))[
            is_differential:_MAX_SERIES
        ]:
            mean, sign = means[index], ""
            if is_differential:
                mean -= means[0]
                mean, sign = abs(mean), "+" if mean > 1e-9 else "-" if mean < -1e-9 else ""
                charts = [
                    style.render_differences(
                        track.series[index] - track.series[0], track.scale, track.has_direction
                    )
                ]
            else:
                is_baseline = index == 0 and len(means) > 1
                charts = style.render_values(
                    track.series[index], track.scale, track.palette, height, is_baseline
                )
            value = "" if math.isnan(mean) else sign + view.format_value(row, mean)
            lines += [("", cells, "") for cells in charts[:-1]]
            lines.append((run if layout.run_width else "", charts[-1], value))
        return lines

    # Actions

    def action_open_row(self) -> None:
        self.action_zoom(True)

    def action_prompt_for_range(self) -> None:
        self.host.run_view_action(self.view.prompt_for_range)

    def action_zoom(self, is_inward: bool) -> None:
        self._set_bucket(self._get_bucket())
        self._show_window(self.view.window.zoom_at(self.navigation.widget_state[_TIME_KEY], is_inward))

    def action_pan(self, fraction: float) -> None:
        bucket = self._get_bucket()
        self._show_window(self.view.window.pan_by(fraction), bucket)

    def action_move_to_edge(self, direction: int) -> None:
        self._show_window(
            self.view.window.pan_by(direction), 0 if direction < 0 else self._compute_layout().chart_width - 1
        )

    def action_move_time(self, step: int) -> None:
        bucket = self._get_bucket() + step
        self._set_bucket(bucket)
        is_inside = 0 <= bucket < self._compute_layout().chart_width
        self._show_window(self.view.window if is_inside else self.view.window.pan_by(step / 4))

    def action_move_to_peak(self) -> None:
        if cursor := self.navigation.cursor:
            edges = self.view.window.compute_edges(self._compute_layout().chart_width)
            series = self.view.compute_track(cursor.row, edges).series
            values = series[-1] - series[0] if self._is_differential() else series[-1]
            self._set_bucket(int(np.nan_to_num(abs(values)).argmax()))
            self.host.update_cursor()

    def action_move_pages(self, count: int) -> None:
        self.action_move_rows(count * max(self._page_size, 1))

    def action_toggle_expanded(self) -> None:
        navigation = self.navigation
        projection, cursor = navigation.projection, navigation.cursor
        if not cursor or not projection.is_indented:
            self.host.run_view_action(lambda: StatusMessage("This timeline has no nested tracks."))
        elif projection.is_branch(cursor.row):
            self.host.run_view_action(
                partial(
                    navigation.set_expanded, cursor.row.id, is_expanded=not projection.is_expanded(cursor.row)
                )
            )
        elif ancestors := projection.tree.list_ancestors(cursor.row.id):
            self.host.run_view_action(partial(navigation.set_expanded, ancestors[-1], is_expanded=False))

    def on_mouse_down(self, event: events.MouseDown) -> None:
        """`LineWidget`'s handler then selects the row."""
        layout = self._compute_layout()
        if event.button == 1 and 0 <= (bucket := event.x - layout.chart_x) < layout.chart_width:
            self._set_bucket(bucket)
            self.host.update_cursor()

    def on_mouse_scroll_down(self) -> None:
        self.action_move_rows(1)

    def on_mouse_scroll_up(self) -> None:
        self.action_move_rows(-1)

    def _select_row(self, index: int) -> None:
        self.action_move_rows(index - self.navigation.cursor_index)

    def _show_window(self, window: TimeWindow, bucket: int | None = None) -> None:
        if window.to_range() != self.view.window.to_range():
            self.host.run_view_action(partial(self.view.with_time_range, window.to_range()))
        if bucket is not None:
            self._set_bucket(bucket)
        self.host.update_cursor()


def _shorten_labels(runs: Sequence[str], width: int) -> Sequence[str]:
    """Omit the common prefix of `runs` if truncation to `width` would leave nothing else."""
    length = len(find_common_prefix(runs))
    is_hidden = length >= width - 1 and max(map(len, runs)) > width
    return [f"…{run[length:]}" for run in runs] if is_hidden else runs
