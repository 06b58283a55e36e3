"""MAQAO ONE View: an experiment directory, or one of its configurations, tables or reports."""

import os.path

from perfdive.loaders.formats.maqao.detection import detect_file_kind
from perfdive.loaders.formats.parsing.source import Source, SourceDirectory, SourcePrefix
from perfdive.model import Dataset
lazy from perfdive.loaders.formats.maqao.experiment import load_experiment
lazy from perfdive.loaders.formats.maqao.files import load_file


def sniff(prefix: SourcePrefix) -> bool:
    return detect_file_kind(prefix.text) is not None


def load(source: Source) -> Dataset:
    return load_file(source)


def sniff_directory(directory: SourceDirectory) -> bool:
    shared = directory.path / "shared"
    marker_paths = ("run_0/config.json", "run_0/config.lua", "global_metrics.lua", "lprof_npsu_run_0")
    # Unlike the Path methods, these return False for an unreadable directory.
    return os.path.isdir(shared) and any(os.path.exists(shared / marker_path) for marker_path in marker_paths)  # noqa: PTH110, PTH112


def load_directory(directory: SourceDirectory) -> Dataset:
    return load_experiment(directory)
