"""Detect the settings that a sweep varies, including worker counts and problem sizes."""

import re
from collections import Counter
from collections.abc import Sequence
from functools import cached_property

import polars as pl

from perfdive.analysis.session import Session, cache_in_session
from perfdive.immutable import identity_class

_MIN_DECLARED_RUNS = 3  # with choices that a harness declares
_MIN_INFERRED_RUNS = 4  # with settings that are not declared as choices
_MAX_INFERRED_AXES = 6
_MAX_INFERRED_VALUE_LENGTH = 40
_UNSET = "-"
_PATH_SEPARATOR = "\x1f"

_WORKER_WORDS = {
    "threads": "threads thread nthreads",
    "processes": "processes procs nprocs nproc np ranks",
    "workers": "workers concurrency parallelism",
    "jobs": "jobs j",
    "cores": "cores cpus",
    "nodes": "nodes",
}
_COUNT_WORDS = {"num", "number", "nb", "worker_count", "max"}
_PROBLEM_SIZE_NAME = re.compile(
    r"\b(?:size|sizes|mtx|matrix|shape|dataset|input|problem|workload|elements|items|rows|cols|length|len"
    r"|iterations|iters|batch|resolution|data uoa|cmd key)\b|^[nmk]$"
)
_TUNING_NAME = re.compile(
    r"\b(?:block|tile|chunk|cache|buf|buffer|work|group|page|vector|heap|stack|pool|queue)\b"
)
# Recorded properties of the machine and the build are not parameters of an experiment.
_CONTEXT_NAME = re.compile(
    r"(?i)^(?:command|context|machine|commit|features|characteristics|observed|binary|cpu\b|os\b|kernel)"
    r"|load_avg|mhz|freq|host|version|seed|date|time|path|dir\b|file|output|\bname\b"
)


@identity_class
class SweepAxis:
    key: str  # the setting's path, joined with dots
    title: str
    levels: tuple[str, ...]  # its values, in numeric or natural order
    level_indices: tuple[int, ...]  # each run's level, in the order of `Sweep.runs`
    numbers: tuple[float, ...] | None  # the levels, if all are numbers

    @cached_property
    def _words(self) -> list[str]:
        return re.findall(r"[a-z]+", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", self.title).lower())

    @cached_property
    def is_flag(self) -> bool:
        """True if the levels are compiler flags, which need no title."""
        return all(level == _UNSET or re.match(r"--?[A-Za-z]", level) for level in self.levels)

    @cached_property
    def workers(self) -> str | None:
        """The counted noun, such as "threads", if the axis sets the parallelism."""
        words = [word for word in self._words if word not in _COUNT_WORDS]
        if not words or "block" in words or not self.numbers or any(n < 1 or n % 1 for n in self.numbers):
            return None
        return next((noun for noun, names in _WORKER_WORDS.items() if words[-1] in names.split()), None)

    @cached_property
    def is_problem_size(self) -> bool:
        name = " ".join(self._words)
        return bool(_PROBLEM_SIZE_NAME.search(name)) and not (
            self.is_flag or self.workers or _TUNING_NAME.search(name)
        )

    def is_correlated_with(self, other: SweepAxis) -> bool:
        pairs = set(zip(self.level_indices, other.level_indices, strict=True))
        return len(pairs) == len(self.levels) == len(other.levels)

    def format_level(self, level: int) -> str:
        value = self.levels[level]
        return value if self.is_flag and value != _UNSET else f"{self.title}={value}"


@identity_class
class Sweep:
    runs: tuple[str, ...]
    axes: tuple[SweepAxis, ...]
    is_declared: bool = True  # the source declares these settings as choices

    @cached_property
    def sizes(self) -> list[SweepAxis]:
        return [axis for axis in self.axes if axis.is_problem_size]

    def get_axis(self, key: str) -> SweepAxis | None:
        return next((axis for axis in self.axes if axis.key == key), None)

    def group_runs(self, axes: Sequence[SweepAxis]) -> pl.Series:
        """Return a group index for each run, equal for runs that agree on `axes`, in level order."""
        points = list(zip(*(axis.level_indices for axis in axes), strict=True)) or [()] * len(self.runs)
        order = {point: index for index, point in enumerate(sorted(set(points)))}
        return pl.Series([order[point] for point in points], dtype=pl.UInt32)

    def list_settings(self, run_index: int) -> list[str]:
        """Return the formatted settings of the run at `run_index`."""
        assigned = (axis for axis in self.axes if axis.levels[axis.level_indices[run_index]] != _UNSET)
        return [axis.format_level(axis.level_indices[run_index]) for axis in assigned]


@cache_in_session
def find_sweep(session: Session) -> Sweep | None:
    """Return the sweep over declared choices, or over a few settings that identify every run."""
    if len(session.dataset.runs) < _MIN_DECLARED_RUNS or session.dataset.settings.is_empty():
        return None
    runs = session.dataset.list_runs_in(session.dataset.measurements)
    if len(runs) < _MIN_DECLARED_RUNS or session.dataset.measurements["benchmark"].n_unique() > len(runs):
        return None
    choices = _build_axes(session, runs, "choice")
    # A command or a revision identifies a build, which is compared with the baseline and not ranked.
    if declared := tuple(axis for axis in choices if not re.match(r"command$|git\.", axis.key)):
        return Sweep(runs, declared)
    if len(runs) < _MIN_INFERRED_RUNS:
        return None
    candidates = [axis for axis in _build_axes(session, runs, "setting") if _is_plausible_parameter(axis)]
    # A text that is unique to each run, such as a commit, is a parameter only as a last resort.
    parameters = [axis for axis in candidates if axis.numbers or len(axis.levels) < len(runs)]
    for axes in (parameters, candidates):
        sweep = Sweep(runs, tuple(axes), is_declared=False)
        if 0 < len(axes) <= _MAX_INFERRED_AXES and sweep.group_runs(axes).is_unique().all():
            return sweep
    return None


def _is_plausible_parameter(axis: SweepAxis) -> bool:
    is_short = max(map(len, axis.levels)) <= _MAX_INFERRED_VALUE_LENGTH
    return is_short and _UNSET not in axis.levels and not _CONTEXT_NAME.search(axis.key)


def _build_axes(session: Session, runs: Sequence[str], role: str) -> tuple[SweepAxis, ...]:
    """Return the varying settings that have `role`, ordered by the number of runs that set them."""
    varying = (
        session.dataset.settings.filter(
            pl.col("role") == role, pl.col("run").is_in(runs), pl.col("value") != ""
        )
        .group_by(key=pl.col("path").list.join(_PATH_SEPARATOR), maintain_order=True)
        .agg("run", "value")
        .filter((pl.col("value").list.n_unique() > 1) | (pl.col("run").list.n_unique() < len(runs)))
        .sort(pl.col("run").list.len(), descending=True, maintain_order=True)
    )
    paths = [key.split(_PATH_SEPARATOR) for key in varying["key"]]
    name_counts = Counter(path[-1] for path in paths)
    axes = []
    for path, (_, value_runs, values) in zip(paths, varying.iter_rows(), strict=True):
        is_unique_name = name_counts[path[-1]] == 1 and not path[-1].isdigit()
        title = path[-1].removeprefix("CK_") if is_unique_name else ".".join(path[-2:])
        by_run = dict(zip(value_runs, values, strict=True))
        axes.append(_create_axis(".".join(path), title, [by_run.get(run, _UNSET) for run in runs]))
    return tuple(axis for axis in axes if len(axis.levels) > 1)


def _create_axis(key: str, title: str, values: Sequence[str]) -> SweepAxis:
    numbers = {value: float(value) for value in set(values) if re.fullmatch(r"-?\d{1,18}(?:\.\d+)?", value)}

    def compute_natural_key(value: str) -> tuple[bool, float, str]:
        return value not in numbers, numbers.get(value, 0), re.sub(r"\d+", lambda n: n[0].zfill(20), value)

    levels = sorted(sorted(set(values)), key=compute_natural_key)
    indices = {level: index for index, level in enumerate(levels)}
    numeric = tuple(map(numbers.__getitem__, levels)) if len(numbers) == len(levels) else None
    return SweepAxis(key, title, tuple(levels), tuple(map(indices.__getitem__, values)), numeric)
