"""The displayed part of the time axis: its buckets, ticks, zoom and pan."""

import math
import re
from collections.abc import Iterator
from typing import NamedTuple

lazy import numpy as np

from perfdive.analysis.cpu.ranges import TimeRange
from perfdive.analysis.timeline import FloatArray

_MIN_WIDTH_NS = 1000
_UNITS = ((10**9, "s"), (10**6, "ms"), (10**3, "µs"), (1, "ns"))


class TimeWindow(NamedTuple):
    start_ns: int
    end_ns: int
    duration_ns: int  # of the longest trace

    @classmethod
    def from_range(cls, time_range: TimeRange | None, duration_ns: int) -> TimeWindow:
        """A range that starts after `duration_ns` gives the whole axis."""
        start, end = time_range if time_range and time_range[0] < duration_ns else (0, None)
        duration_ns = max(duration_ns, 1)
        # A round window may end shortly after the trace.
        return cls(start, end if end and end - duration_ns < (end - start) / 10 else duration_ns, duration_ns)

    @property
    def width_ns(self) -> int:
        return self.end_ns - self.start_ns

    def to_range(self) -> TimeRange | None:
        return (
            None if self.start_ns == 0 and self.end_ns >= self.duration_ns else (self.start_ns, self.end_ns)
        )

    def compute_edges(self, bucket_count: int) -> FloatArray:
        return np.linspace(self.start_ns, self.end_ns, bucket_count + 1).round()

    def zoom_at(self, time_ns: float, is_inward: bool) -> TimeWindow:
        """Step through widths of 1, 2 and 5 times a power of ten, and keep `time_ns` where it is."""
        widths = _iterate_round_numbers()
        if is_inward:
            width = max((each for each in widths if _MIN_WIDTH_NS <= each <= self.width_ns * 0.7), default=0)
        else:
            width = next((each for each in widths if each >= self.width_ns * 1.4), self.duration_ns)
        if not width:
            return self
        start = time_ns - (time_ns - self.start_ns) * width / self.width_ns
        return self._create_window(start, self.duration_ns if width > 0.7 * self.duration_ns else width)

    def pan_by(self, fraction: float) -> TimeWindow:
        return self._create_window(self.start_ns + fraction * self.width_ns, self.width_ns)

    def enclose_range(self, start_ns: int, end_ns: int) -> TimeWindow:
        """Return the narrowest round window that has a margin around the range."""
        min_width = max(1.25 * (end_ns - start_ns), _MIN_WIDTH_NS)
        width = next((each for each in _iterate_round_numbers() if each >= min_width), self.duration_ns)
        return self._create_window((start_ns + end_ns - width) / 2, min(width, self.duration_ns))

    def _create_window(self, start: float, width: int) -> TimeWindow:
        """Round `start`, so that the range is short to type after `--range`."""
        step = 10 ** max(int(math.log10(width)) - 1, 0)
        start_ns = max(
            min(round(start / step) * step, math.ceil((self.duration_ns - width) / step) * step), 0
        )
        return self._replace(start_ns=start_ns, end_ns=start_ns + width)

    def list_ticks(self, column_count: int) -> list[tuple[int, str]]:
        """Return the column and label of round times, far enough apart for their labels."""
        for step in _iterate_round_numbers():
            if step * column_count / self.width_ns >= len(self.format_time(self.end_ns, step)) + 3:
                break
        times = range(-(-self.start_ns // step) * step, self.end_ns, step)
        return [
            ((time - self.start_ns) * column_count // self.width_ns, self.format_time(time, step))
            for time in times
        ]

    def format_time(self, time_ns: float, resolution_ns: float) -> str:
        factor, unit = next(each for each in _UNITS if self.duration_ns >= each[0])
        digit_count = max(math.ceil(math.log10(factor / max(resolution_ns, 1)) - 1e-9), 0)
        return f"{time_ns / factor:.{digit_count}f} {unit}"

    def format_range(self, start_ns: float, end_ns: float, step_count: int = 1) -> str:
        """Use the digits that resolve `step_count` steps of the range, without trailing zeros."""
        start, end = (self.format_time(time, (end_ns - start_ns) / step_count) for time in (start_ns, end_ns))
        return re.sub(r"(\.[0-9]*[1-9])0+\b|\.0+\b", r"\1", f"{start.partition(' ')[0]}–{end}")


def _iterate_round_numbers() -> Iterator[int]:
    return (digit * 10**exponent for exponent in range(19) for digit in (1, 2, 5))
