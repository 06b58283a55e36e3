"""A ONE View experiment directory. It can hold 10,000 files, so only known paths are opened."""

import os.path
from collections.abc import Callable, Iterator
from pathlib import Path

import perfdive.loaders.formats.maqao.configs as configs
import perfdive.loaders.formats.maqao.metrics as metrics
import perfdive.loaders.formats.maqao.profile as profile
from perfdive.immutable import value_class
from perfdive.loaders.formats.maqao.files import read_config, read_machine, read_metrics
from perfdive.loaders.formats.maqao.tables import parse_number, read_table
from perfdive.loaders.formats.parsing.source import Source, SourceDirectory
from perfdive.model import UNNAMED, Dataset, InputError, Notice


@value_class
class _ExperimentRun:
    name: str
    config: list[configs.Setting]
    metadata: list[configs.Setting]  # the command, the machine, and what MAQAO observed
    measurements: list[metrics.Measurement]
    nodes: list[profile.Node]
    sampling_rate: float | None  # samples per second


def load_experiment(directory: SourceDirectory) -> Dataset:
    notices: list[Notice] = []
    runs = [
        _read_run(directory, run_directory, profile_directory, notices)
        for run_directory, profile_directory in _iterate_run_directories(directory.path)
    ]
    if not any(run.config or run.measurements or run.nodes for run in runs):
        warnings = (notice for notice in notices if notice.kind == "damaged")
        raise InputError.from_notice(next(warnings, Notice(directory.name, "no results")))
    labels = configs.make_unique_names([run.name for run in runs]) if len(runs) > 1 else [UNNAMED]
    runs_by_label = dict(zip(labels, runs, strict=True))
    _mark_choices(runs)
    return Dataset(
        runs=tuple(runs_by_label),
        measurements=[
            row | {"run": label} for label, run in runs_by_label.items() for row in run.measurements
        ],
        symbol_tables=tuple(
            symbol_table
            for label, run in runs_by_label.items()
            for symbol_table in profile.build_symbol_tables(
                run.nodes, label, _get_profiled_time(run), run.sampling_rate
            )
        ),
        settings=configs.build_settings_frame(
            row | {"run": label}
            for label, run in runs_by_label.items()
            for row in (*run.config, *run.metadata)
        ),
        notices=tuple(dict.fromkeys(notices)),
    )


def _iterate_run_directories(root: Path) -> Iterator[tuple[Path, Path]]:
    """Yield each run's result and profile directories. Version 2.12 has one run, directly in `shared`."""
    shared = root / "shared"
    indices = sorted(int(path.name[4:]) for path in shared.glob("run_*") if path.name[4:].isdecimal())
    for index in indices:
        yield shared / f"run_{index}", shared / f"lprof_npsu_run_{index}"
    if not indices:
        yield shared, shared / "lprof"


def _read_run(
    directory: SourceDirectory, run_directory: Path, profile_directory: Path, notices: list[Notice]
) -> _ExperimentRun:
    def parse_first_valid[T](parse: Callable[[Source, list[Notice]], T], *paths: Path) -> T | None:
        """Return the result of `parse` for the first of `paths` that exists and is well-formed."""
        for path in filter(os.path.isfile, paths):
            try:
                return parse(directory.read(path), notices)
            except InputError as error:
                notices.append(error.notice)
        return None

    def parse_config(
        source: Source, notices: list[Notice]
    ) -> tuple[list[configs.Setting], list[configs.Setting]]:
        config = read_config(source, notices)
        return configs.build_config_settings(source, config), configs.build_command_settings(config)

    # The root has the user's original configuration, which describes only the first run.
    config_directories = (
        (run_directory, directory.path) if run_directory.name in ("shared", "run_0") else (run_directory,)
    )
    candidates = (
        parent / f"config.{extension}" for parent in config_directories for extension in ("json", "lua")
    )
    config_settings, command = parse_first_valid(parse_config, *candidates) or ([], [])
    metric_rows = parse_first_valid(
        read_metrics, run_directory / "global_metrics.csv", run_directory / "global_metrics.lua"
    )
    if metric_rows is None:
        cause = f"{run_directory.name} has no global metrics: the run is incomplete"
        notices.append(Notice(directory.name, cause, kind="damaged"))
    measurements, observed = metrics.split_metrics(metric_rows or [])
    machine_paths = (
        run_directory / "local_vars.csv",
        run_directory / "local_vars.txt",
        directory.path / "local_vars.txt",
    )
    machine = parse_first_valid(read_machine, *machine_paths) or []
    # Each process dumps its environment, and the dumps differ mainly in the MPI rank.
    environment_paths = sorted(run_directory.glob("env_*.txt"))
    environment = (
        parse_first_valid(lambda source, _: configs.read_environment_settings(source), *environment_paths[:1])
        or []
    )
    categories = parse_first_valid(read_table, profile_directory / "lprof_categorization.csv") or []
    functions = parse_first_valid(profile.read_profile, profile_directory / "lprof_functions.csv") or []
    expert_loops = parse_first_valid(profile.read_profile, run_directory / "expert_loops.csv") or []
    loops = parse_first_valid(profile.read_profile, profile_directory / "lprof_loops.csv") or expert_loops
    names = [row["value"] for row in metric_rows or [] if row["metric"] == "__name"]
    names += [row["value"] for row in config_settings if row["path"] == ["base_run_name"]]
    return _ExperimentRun(
        name=names[0] if names else "",
        config=config_settings,
        metadata=[*command, *observed, *machine, *environment],
        measurements=measurements + metrics.parse_categories(categories),
        nodes=profile.build_nodes([*functions, *loops], expert_loops),
        sampling_rate=metrics.compute_sampling_rate(categories),
    )


def _get_profiled_time(run: _ExperimentRun) -> float | None:
    return next((row["value"] for row in run.measurements if row["metric"] == "profiled_time"), None)


def _mark_choices(runs: list[_ExperimentRun]) -> None:
    """Mark differing settings as choices and, if none is numeric, differing thread and process counts."""
    configs.mark_choices(run.config for run in runs if run.config)
    choice_values = [row["value"] for run in runs for row in run.config if row.get("role") == "choice"]
    if all(parse_number(value) is None for value in choice_values):
        count_paths = (["observed", "threads"], ["observed", "processes"])
        observed_counts = ([row for row in run.metadata if row["path"] in count_paths] for run in runs)
        configs.mark_choices(rows for rows in observed_counts if rows)
