"""Show the progress of `perfdive run` on standard error. It draws only between repetitions."""

import math
import statistics
import sys
import time
from collections.abc import Sequence
from contextlib import suppress
from typing import Self

from rich.console import Console, Group
from rich.live import Live
from rich.table import Column, Table
from rich.text import Text

from perfdive.analysis.formatting import format_change, format_percent, format_quantity
from perfdive.cli.output import print_error
from perfdive.collectors.experiment import Progress
from perfdive.collectors.results import TargetResults
from perfdive.views.text import OutputCharset, escape_control_characters

_REFRESH_SECONDS = 0.25
_BAR_WIDTH = 20
_RESERVED_LINES = 4


class ProgressDisplay:
    """On a terminal, a table that is redrawn in place; otherwise one line for each phase."""

    def __init__(self, charset: OutputCharset) -> None:
        self._charset = charset
        self._console = Console(stderr=True, force_terminal=sys.stderr.isatty(), highlight=False)
        self._live = Live(console=self._console, auto_refresh=False, transient=True, redirect_stdout=False)
        self._phase = ""
        self._refresh_time = -math.inf

    def __enter__(self) -> Self:
        if self._console.is_interactive:
            self._live.start()
        return self

    def __exit__(self, *_: object) -> None:
        with suppress(OSError):  # after a hang-up there is no terminal
            self._live.stop()

    def show_warning(self, text: str) -> None:
        print_error(f"warning: {text}")

    def show_progress(self, progress: Progress) -> None:
        is_new_phase, self._phase = progress.phase != self._phase, progress.phase
        if not self._console.is_interactive:
            if is_new_phase and progress.remaining_seconds is not None:
                counts = f"{progress.total_count:,} of each command"
                print_error(f"{progress.phase.lower()}: {counts}, {_format_remaining(progress)}")
        elif is_new_phase or time.monotonic() > self._refresh_time + _REFRESH_SECONDS:
            self._refresh_time = time.monotonic()
            with suppress(OSError):
                self._live.update(self._render_progress(progress), refresh=True)

    def _create_text(self, text: str, style: str = "") -> Text:
        return Text(self._charset(escape_control_characters(text)), style, no_wrap=True, overflow="crop")

    def _render_progress(self, progress: Progress) -> Group:
        bar = "█" * (_BAR_WIDTH * progress.completed_count // progress.total_count)
        count = f"{progress.completed_count:,}/{progress.total_count:,}"
        fields = (progress.phase, f"[{bar:{_BAR_WIDTH}}]", count, _format_remaining(progress))
        status = self._create_text("  ".join(filter(None, (*fields, progress.current_label))), "bold")
        if not progress.results:
            return Group(status)
        row_limit = max(self._console.height - _RESERVED_LINES, 1)
        hidden_count = len(progress.results) - row_limit
        footer = [self._create_text(f"and {hidden_count:,} more", "dim")] if hidden_count > 0 else []
        return Group(status, self._render_estimates(progress.results[:row_limit]), *footer)

    def _render_estimates(self, results: Sequence[TargetResults]) -> Table:
        titles = ("n", "elapsed", "stddev", "change", "CPU time", "peak memory")
        table = Table(
            Column("run", max_width=max(self._console.width - 60, 8)),
            *(Column(title, justify="right", no_wrap=True) for title in titles),
            box=None,
            header_style="dim",
            pad_edge=False,
        )
        for item in results:
            cells = (item.target.label, *_format_estimates(item, results[0]))
            table.add_row(*map(self._create_text, cells))
        return table


def _format_remaining(progress: Progress) -> str:
    if progress.remaining_seconds is None:
        return ""
    minutes, seconds = divmod(math.ceil(progress.remaining_seconds), 60)
    return f"{minutes}:{seconds:02} left"


def _format_estimates(item: TargetResults, baseline: TargetResults) -> tuple[str, ...]:
    times = item.list_times()
    if item.failure or not times:
        return str(len(times)), "failed" if item.failure else ""
    median = statistics.median(times)
    is_comparable = item is not baseline and baseline.samples and not baseline.failure
    return (
        f"{len(times):,}",
        format_quantity(median, "s"),
        format_percent(statistics.stdev(times) / median) if len(times) > 1 else "",
        format_change(median / statistics.median(baseline.list_times()) - 1) if is_comparable else "",
        format_quantity(item.compute_median_cpu_seconds(), "s"),
        format_quantity(statistics.median(sample.peak_bytes for sample in item.samples), "B"),
    )
