"""Run the targets in interleaved rounds: warm-up, pilot, timed repetitions, and then profiles."""

import math
import random
import shutil
import time
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from pathlib import Path
from typing import Protocol

from perfdive.analysis.formatting import format_percent
from perfdive.collectors import planning
from perfdive.collectors.perf import (
    BUILD_ID_DIRECTORY,
    CounterRow,
    PerfSupport,
    build_record_argv,
    copy_hard_links,
    count_events,
    has_lost_samples,
    has_samples,
)
from perfdive.collectors.process import Launcher, SignalInterrupt
from perfdive.collectors.results import Sample, TargetResults
from perfdive.immutable import value_class

_MAX_RECORDINGS = 3  # of one profile, while perf loses samples
_LOSS_CAUSE = "perf lost samples, because the machine is busy"


@value_class
class RunOptions:
    repetition_count: int | None = None  # None leaves it to the pilot
    warmup_count: int = 1
    time_limit: float = math.inf  # in seconds; finite if `repetition_count` is None
    threshold: float = 0.03
    prepare_command: str | None = None
    cpus: frozenset[int] = frozenset()


@value_class
class Progress:
    phase: str
    completed_count: int
    total_count: int
    current_label: str
    remaining_seconds: float | None = None
    results: Sequence[TargetResults] = ()


class Reporter(Protocol):
    def show_progress(self, progress: Progress) -> None: ...
    def show_warning(self, text: str) -> None: ...


class Experiment:
    """Collects into `results`, which hold the finished repetitions even after an interruption."""

    def __init__(
        self,
        results: Sequence[TargetResults],
        options: RunOptions,
        perf: PerfSupport,
        launcher: Launcher,
        reporter: Reporter,
    ) -> None:
        self._results, self._options, self._perf = results, options, perf
        self._launcher, self._reporter = launcher, reporter
        self._argvs = {item: item.target.build_argv() for item in results}
        self._start_time = time.monotonic()
        self._round_seconds: float | None = None  # the mean of the latest phase, with all overhead
        self._reserved_seconds = 0.0  # for the profiles

    def measure_targets(self) -> None:
        """Take the timed samples. Those of the warm-up and the pilot are discarded, unless one fails."""
        options = self._options
        try:
            self._run_timed_rounds("Warm-up", options.warmup_count)
        except SignalInterrupt:
            self._discard_samples()
            raise
        repetition_count = options.repetition_count or self._run_pilot()
        self._run_timed_rounds("Measuring", repetition_count, self._is_out_of_time)

    def _run_pilot(self) -> int:
        """Return the number of timed repetitions."""
        options = self._options
        deadline = time.monotonic() + planning.PILOT_TIME_SHARE * options.time_limit

        def is_pilot_over(_: int) -> bool:
            return self._round_seconds is not None and time.monotonic() + self._round_seconds > deadline

        if not is_pilot_over(0):
            self._run_timed_rounds("Pilot", planning.MAX_PILOT_ROUNDS, is_pilot_over)
        if not (active := self._list_active()) or not self._round_seconds:
            return 0
        pilot_times = [item.list_times() for item in active]
        required_count = planning.estimate_required_repetitions(pilot_times, options.threshold)
        count = planning.plan_repetitions(required_count, self._round_seconds, self._get_available_seconds())
        if count < (required_count or 0):
            self._reporter.show_warning(
                f"resolving {format_percent(options.threshold)} at this noise needs about {required_count:,} "
                f"repetitions, and {count:,} are planned; raise --time-limit, or give --runs"
            )
        return count

    def _get_available_seconds(self) -> float:
        return self._start_time + self._options.time_limit - self._reserved_seconds - time.monotonic()

    def _is_out_of_time(self, completed_count: int) -> bool:
        return completed_count >= planning.MIN_REPETITIONS and self._get_available_seconds() <= 0

    def _list_active(self) -> list[TargetResults]:
        return [item for item in self._results if not item.failure]

    def _discard_samples(self) -> None:
        for item in self._list_active():
            item.samples.clear()

    def _iterate_rounds(
        self, phase: str, round_count: int, should_stop: Callable[[int], bool]
    ) -> Iterator[tuple[int, TargetResults]]:
        """Yield the round's index with each target that has not failed, in a new random order each round."""
        start_time = time.monotonic()
        for index in range(round_count):
            if not (active := self._list_active()) or should_stop(index):
                return
            random.shuffle(active)
            for position, item in enumerate(active):
                remaining_seconds = self._estimate_remaining(
                    phase, round_count - index - position / len(active)
                )
                self._reporter.show_progress(
                    Progress(phase, index, round_count, item.target.label, remaining_seconds, self._results)
                )
                yield index, item
            self._round_seconds = (time.monotonic() - start_time) / (index + 1)

    def _estimate_remaining(self, phase: str, round_count: float) -> float | None:
        if self._round_seconds is None or phase in ("Warm-up", "Pilot"):
            return None
        seconds = round_count * self._round_seconds
        if phase == "Measuring" and round_count > planning.MIN_REPETITIONS:
            seconds = min(seconds, max(self._get_available_seconds(), 0))
        return seconds + self._reserved_seconds

    def _run_timed_rounds(
        self, phase: str, round_count: int, should_stop: Callable[[int], bool] = lambda _: False
    ) -> None:
        """Replace the samples of the previous phase with those of `round_count` rounds."""
        self._discard_samples()
        for _, item in self._iterate_rounds(phase, round_count, should_stop):
            item.samples.append(self._measure_sample(item))
            if item.failure:
                self._reporter.show_warning(f"{item.target.label} failed: {item.failure}")
            if phase != "Measuring" or len(item.samples) <= planning.MIN_REPETITIONS:
                self._reserved_seconds = math.prod(self._plan_profiles())

    def _measure_sample(self, item: TargetResults) -> Sample:
        while True:
            if failed_sample := self._run_prepare_command(item):
                return failed_sample
            counters: list[CounterRow] = []
            observe = partial(count_events, self._perf.events, counters)
            process = self._launcher.run_process(self._argvs[item], item.target, self._options.cpus, observe)
            if process.failure or not process.was_suspended:
                return Sample(process, counters, process.failure)

    def _run_prepare_command(self, item: TargetResults) -> Sample | None:
        """Return a failed sample if `--prepare` fails."""
        if not (command := self._options.prepare_command):
            return None
        process = self._launcher.run_process(["sh", "-c", command], item.target, keep_background=True)
        return Sample(process, [], f"--prepare: {process.failure}") if process.failure else None

    def _select_frequency(self) -> int | None:
        cpu_seconds = [item.compute_median_cpu_seconds() for item in self._list_active() if item.samples]
        return planning.select_frequency(cpu_seconds) if cpu_seconds else None

    def _plan_profiles(self) -> tuple[int, float]:
        """Return the number of profile rounds, and the seconds that each takes."""
        if not self._perf.record_options or not self._select_frequency():
            return 0, 0.0
        active = self._list_active()
        round_seconds = self._round_seconds or sum(sum(item.list_times()[-1:]) for item in active)
        seconds = planning.estimate_profile_round_seconds(round_seconds, len(active))
        return planning.plan_profile_count(seconds, len(active), self._options.time_limit), seconds

    def record_profiles(self, benchmark: str) -> None:
        """Write BENCHMARK.perf-N.data for each target that has not failed."""
        if not self._perf.record_options or not self._list_active():
            return
        if not (frequency := self._select_frequency()):
            self._reporter.show_warning("no profiles: a command uses too little CPU time to be sampled")
            return
        profile_count, self._round_seconds = self._plan_profiles()
        self._reserved_seconds = 0.0
        paths: list[Path] = []
        try:
            for index, item in self._iterate_rounds("Profiling", profile_count, lambda _: False):
                paths.append(item.directory / f"{benchmark}.perf-{index + 1}.data")
                attempts = (self._record_profile(item, frequency, paths[-1]) for _ in range(_MAX_RECORDINGS))
                if cause := next((cause for cause in attempts if cause != _LOSS_CAUSE), _LOSS_CAUSE):
                    self._reporter.show_warning(f"profiling stopped: {item.target.label}: {cause}")
                    break
        finally:
            self._delete_incomplete_round(paths)

    def _record_profile(self, item: TargetResults, frequency: int, path: Path) -> str | None:
        """Return why the recording failed, or None. `path` exists only if it is complete."""
        if failed_sample := self._run_prepare_command(item):
            return failed_sample.failure
        partial_path = path.with_name(".perf.data")
        argv = build_record_argv(self._argvs[item], self._perf, frequency, partial_path)
        try:
            process = self._launcher.run_process(argv, item.target, self._options.cpus)
            if process.failure or not has_samples(process.stderr_tail):
                return process.failure or "perf recorded no samples"
            if has_lost_samples(process.stderr_tail):
                return _LOSS_CAUSE
            partial_path.replace(path)
        finally:
            partial_path.unlink(missing_ok=True)
        return None

    def _delete_incomplete_round(self, paths: Sequence[Path]) -> None:
        """Delete the profiles of an incomplete round, so that every run has the same number."""
        active = self._list_active()
        recorded = [path for path in paths if path.exists()]
        complete_count = len(recorded) - len(recorded) % len(active)
        for path in recorded[complete_count:]:
            path.unlink()
        for item in active:
            if complete_count:
                copy_hard_links(item.directory / BUILD_ID_DIRECTORY)
            else:
                shutil.rmtree(item.directory / BUILD_ID_DIRECTORY, ignore_errors=True)
