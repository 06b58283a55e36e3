"""What the timeline widget requires of a view, and the actions that every timeline has."""

from collections.abc import Sequence
from dataclasses import replace
from typing import ClassVar, NamedTuple

from perfdive.analysis.cpu.ranges import TimeRange, format_seconds, parse_time_range
from perfdive.analysis.timeline import FloatArray
from perfdive.immutable import value_class
from perfdive.model import InputError
from perfdive.views.table import CursorPosition, PromptRequest, Row, View, ViewAction
from perfdive.views.timeline.window import TimeWindow


@value_class
class TimeCursor(CursorPosition):
    bucket: int
    bucket_count: int


class Track(NamedTuple):
    """One row's values, which share a scale between runs."""

    series: Sequence[FloatArray]  # for each run, a value in each bucket; NaN where nothing was recorded
    scale: float  # the value that fills a cell
    palette: str  # a key of `chart.PALETTES`
    has_direction: bool = True  # lower is better


@value_class
class TimelineView(View):
    """The frame has `is_tall`, which is true for a row that gets several lines even on a full screen."""

    is_differential: bool = False

    TAB: ClassVar[str] = "Timeline"

    @property
    def window(self) -> TimeWindow:
        raise NotImplementedError

    @property
    def track_runs(self) -> Sequence[str]:
        """The runs of each track's series, the baseline first."""
        raise NotImplementedError

    def with_time_range(self, time_range: TimeRange | None) -> TimelineView:
        raise NotImplementedError

    def compute_track(self, row: Row, edges: FloatArray) -> Track:
        raise NotImplementedError

    def compute_means(self, row: Row) -> list[float]:
        """Return each run's mean over the window."""
        return [float(series[0]) for series in self.compute_track(row, self.window.compute_edges(1)).series]

    def format_value(self, row: Row, value: float) -> str:
        """`value` is not NaN."""
        raise NotImplementedError

    def list_widgets(self) -> tuple[str, ...]:
        return ("timeline",)

    def get_cursor_range(self, cursor: CursorPosition) -> tuple[int, int]:
        if not isinstance(cursor, TimeCursor):
            return self.window[:2]
        start, end = map(
            int, self.window.compute_edges(cursor.bucket_count)[cursor.bucket : cursor.bucket + 2]
        )
        return start, max(end, start + 1)

    def get_details_caption(self, cursor: CursorPosition) -> str:
        edges = self.window.compute_edges(cursor.bucket_count if isinstance(cursor, TimeCursor) else 1)
        return f"full scale {self.format_value(cursor.row, self.compute_track(cursor.row, edges).scale)}"

    def format_window(self) -> str:
        return self.window.format_range(*self.window[:2], step_count=100)

    def get_details_title(self, cursor: CursorPosition) -> str:
        return f"{cursor.row['name']}, {self.window.format_range(*self.get_cursor_range(cursor))}"

    def prompt_for_range(self) -> PromptRequest:
        def apply_range(text: str) -> TimelineView:
            time_range = parse_time_range(text or ":")
            if time_range and time_range[0] >= self.window.duration_ns:
                raise InputError("", f"The trace ends at {format_seconds(self.window.duration_ns)} s.")
            return self.with_time_range(time_range)

        return PromptRequest("Time range (START:END in seconds)", apply_range)

    ACTIONS: ClassVar[tuple[ViewAction, ...]] = (
        ViewAction(
            "d",
            "diff",
            "Show each run's difference from the baseline, or its values",
            lambda view, _: replace(view, is_differential=not view.is_differential),
            is_available=lambda view: len(view.track_runs) > 1,
            needs_row=False,
            unavailable_reason="There is only one run",
        ),
    )
