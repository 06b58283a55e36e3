"""The screen of a load that is still running."""

import time
from collections.abc import Sequence

from textual.app import ComposeResult
from textual.screen import Screen
from textual.timer import Timer

from perfdive.tui.loading import DatasetLoader
from perfdive.tui.widgets.bars import TabBar
from perfdive.tui.widgets.lines import LineWidget
from perfdive.views.cells import Span
from perfdive.views.text import Line

PROGRESS_INTERVAL = 0.25


class LoadingPanel(LineWidget):
    def __init__(self, loader: DatasetLoader | None) -> None:
        super().__init__()
        self._loader = loader
        self._start_time = time.monotonic()

    def build_lines(self, width: int, height: int) -> Sequence[Line]:
        stage, progress = (self._loader.stage, self._loader.progress) if self._loader else ("Loading", "")
        elapsed = Span(f"{time.monotonic() - self._start_time:.0f} s", "dim")
        lines: list[Line] = [[] for _ in range(max(height, 4))]
        lines[0] = self.build_rule([Span(stage, "bold")], [elapsed], width, is_active=True)
        lines[2] = self.charset.truncate_line(self.charset.encode_line(["   ", progress]), width, "middle")
        lines[-1] = [Span(" q", "accent bold"), Span(" quit")]
        return lines


class LoadingScreen(Screen[None]):
    def __init__(self, loader: DatasetLoader | None) -> None:
        super().__init__()
        self._panel = LoadingPanel(loader)
        self._timer: Timer | None = None

    def compose(self) -> ComposeResult:
        yield TabBar()
        yield self._panel

    def on_mount(self) -> None:
        self._timer = self.set_interval(PROGRESS_INTERVAL, self._panel.invalidate_lines)

    def on_screen_suspend(self) -> None:
        if self._timer:
            self._timer.stop()
