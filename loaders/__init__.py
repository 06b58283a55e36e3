"""Load performance results into Polars frames. docs/python.md describes this API."""

import os

import polars as pl
lazy import pandas as pd

from perfdive.model import Dataset, InputError
lazy from perfdive.loaders.detection import LoadedSource
lazy from perfdive.loaders.formats.table import load_frame
lazy from perfdive.loaders.grouping import InputGroup, assign_runs
lazy from perfdive.loaders.history.request import HistoryRequest
lazy from perfdive.loaders.inputs import Inputs
lazy from perfdive.loaders.merging import merge_sources

__all__ = ["Dataset", "InputError", "from_table", "load", "to_pandas"]


def load(
    *paths: str | os.PathLike[str],
    format: str | None = None,
    split: str | None = None,
    secrets: bool = False,
    history: bool = False,
    repository: str | os.PathLike[str] | None = None,
) -> Dataset:
    """Load `paths` as the command does. The result's `notices` list what could not be read."""
    if not paths:
        raise InputError("", "give at least one path")
    request = HistoryRequest("force" if history else "attach", os.fspath(repository) if repository else None)
    with Inputs([os.fspath(path) for path in paths], format, split, secrets, history=request) as inputs:
        return inputs.load()


def from_table(table: pl.DataFrame | pd.DataFrame, name: str = "table") -> Dataset:
    """Load a Polars or pandas table of measurements, in any layout that a CSV file may have."""
    if not isinstance(table, pl.DataFrame):
        has_label_index = table.index.name is not None or table.index.dtype.kind not in "iu"
        columns = (table.reset_index() if has_label_index else table).items()
        table = pl.DataFrame([_convert_column(str(label), column) for label, column in columns])
    source = LoadedSource(name, "table", load_frame(table, name))
    return merge_sources(assign_runs([InputGroup(name, [source])]))


def to_pandas(data: Dataset) -> dict[str, pd.DataFrame]:
    """Return the frames of `data` as pandas frames, by name."""
    return {
        name: pd.DataFrame({column.name: column.to_numpy() for column in getattr(data, name)})
        for name in ("measurements", "symbols", "cpu", "settings")
    }


def _convert_column(name: str, column: pd.Series) -> pl.Series:
    """Convert through Python objects, because `pl.from_pandas` requires pyarrow for strings."""
    return pl.Series(name, column.astype(object).where(column.notna(), None).tolist(), strict=False)
