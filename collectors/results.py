"""The samples of one target, and the files that hold them."""

import os
import statistics
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path

from perfdive.collectors.commands import Target
from perfdive.collectors.machine import select_performance_variables
from perfdive.collectors.perf import CounterRow
from perfdive.collectors.process import ProcessResult
from perfdive.frames import cast_to_schema
from perfdive.immutable import value_class
from perfdive.loaders.export import export
from perfdive.loaders.reading import describe_os_error
from perfdive.model import COMMAND_PATH, LOWER_IS_BETTER, MEASUREMENTS, SETTINGS, Dataset, InputError

_RSS_RESOLUTION_BYTES = 32 * 4096.0  # the kernel updates the count in batches of 32 pages

type SettingRow = dict[str, object]  # columns of SETTINGS


@value_class
class Sample:
    process: ProcessResult
    counters: list[CounterRow]
    failure: str | None

    @property
    def cpu_seconds(self) -> float:
        return self.process.usage.ru_utime + self.process.usage.ru_stime

    @property
    def peak_bytes(self) -> int:
        return self.process.usage.ru_maxrss * 1024

    def list_rows(self) -> list[CounterRow]:
        usage = self.process.usage
        elapsed = {"metric": "elapsed", "unit": "s", "value": self.process.elapsed_seconds}
        quantities = (
            ("cpu-time", "s", self.cpu_seconds),
            ("user", "s", usage.ru_utime),
            ("sys", "s", usage.ru_stime),
            ("page-faults", "", usage.ru_minflt + usage.ru_majflt),
            ("context-switches", "", usage.ru_nvcsw + usage.ru_nivcsw),
        )
        return [
            elapsed | {"primary": True, "direction": LOWER_IS_BETTER},
            *({"metric": name, "unit": unit, "value": float(value)} for name, unit, value in quantities),
            {
                "metric": "peak-memory",
                "unit": "B",
                "value": float(self.peak_bytes),
                "resolution": _RSS_RESOLUTION_BYTES,
            },
            *self.counters,
        ]


@dataclass(eq=False)
class TargetResults:
    target: Target
    directory: Path
    samples: list[Sample] = field(default_factory=list)

    @property
    def failure(self) -> str | None:
        """A target is not run again after a failure, so only its last sample can have one."""
        return self.samples[-1].failure if self.samples else None

    def list_times(self) -> list[float]:
        return [sample.process.elapsed_seconds for sample in self.samples]

    def compute_median_cpu_seconds(self) -> float:
        return statistics.median(sample.cpu_seconds for sample in self.samples)


def create_output_directory(path: Path) -> None:
    """Create `path`. Raise `InputError` if it is a file, or a directory that is not empty."""
    try:
        if os.path.lexists(path) and any(path.iterdir()):
            raise InputError(str(path), "the output directory is not empty")
        path.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise InputError(str(path), f"cannot be the output directory: {describe_os_error(error)}") from None


def create_setting_rows(group: str, values: Mapping[str, str], role: str = "setting") -> Iterator[SettingRow]:
    for key, value in values.items():
        yield {"path": [group, key], "value": _replace_surrogates(value), "role": role}


def _replace_surrogates(text: str) -> str:
    return os.fsencode(text).decode(errors="replace")


def write_results(results: TargetResults, benchmark: str, shared_settings: Iterable[SettingRow]) -> None:
    """Write the samples and settings as BENCHMARK.csv, and copy the target's executables beside it."""
    target = results.target
    measurements = (
        row | {"repetition": repetition, "failure": sample.failure}
        for repetition, sample in enumerate(results.samples)
        for row in sample.list_rows()
    )
    # This is how a perf.data header spells the command, so the two values merge.
    command = " ".join(" ".join(target.build_argv()).split())
    settings: list[SettingRow] = [
        {"path": COMMAND_PATH, "value": _replace_surrogates(command), "role": "choice"},
        *create_setting_rows("git", target.revision, "choice"),
        *create_setting_rows("environment", select_performance_variables(target.environment)),
        *shared_settings,
    ]
    dataset = Dataset(
        measurements=cast_to_schema(measurements, MEASUREMENTS), settings=cast_to_schema(settings, SETTINGS)
    )
    results.directory.mkdir(exist_ok=True)
    export(dataset, results.directory / f"{benchmark}.csv", overwrite=True)
    for executable in target.find_executables():
        executable.copy(results.directory / executable.name).chmod(executable.stat().st_mode & 0o755 | 0o200)
