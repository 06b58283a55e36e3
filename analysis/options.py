"""The options of a comparison, set on the command line or by keys."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import filterfalse
from typing import Literal

from perfdive.immutable import value_class

Grouping = Literal["thread", "core", "core-type"]
type SizeGrouping = Literal["section", "unit", "namespace"]
SIZE_GROUPINGS: tuple[SizeGrouping, ...] = ("section", "unit", "namespace")


@value_class
class ComparisonOptions:
    baselines: tuple[str, ...] = ()  # latest choice first; a pane takes the first that it has
    threshold: float = 0.03
    metric_thresholds: tuple[tuple[str, float], ...] = ()
    hidden: frozenset[str] = frozenset()  # runs
    formulas: tuple[str, ...] = ()  # the user's own metrics, each "name=expression"
    event: str | None = None  # which event of a profile to compare
    by: Grouping = "thread"
    time_range: tuple[int, int | None] | None = None  # nanoseconds from a trace's start; None is its end
    size_grouping: SizeGrouping = "section"
    gates: tuple[str, ...] = ()  # metrics for `check` to gate, in place of the default ones

    def select_visible_runs(self, runs: Sequence[str]) -> tuple[str, ...]:
        return (self.hidden and tuple(filterfalse(self.hidden.__contains__, runs))) or tuple(runs)

    def select_baseline(self, runs: Sequence[str]) -> str:
        visible_runs = self.select_visible_runs(runs)
        return next((run for run in self.baselines if run in visible_runs), visible_runs[0])

    def with_baseline(self, run: str) -> ComparisonOptions:
        return replace(self, baselines=(run, *(other for other in self.baselines if other != run)))

    def with_hidden_run(self, run: str) -> ComparisonOptions:
        return replace(self, hidden=self.hidden | {run})

    def get_threshold(self, metric: str) -> float:
        return dict(self.metric_thresholds).get(metric, self.threshold)
