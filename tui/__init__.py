"""The Textual explorer, and the two functions of the Python API that display or compare a dataset."""

lazy import pandas as pd
lazy import polars as pl

lazy from perfdive.analysis.options import ComparisonOptions
lazy from perfdive.analysis.session import Session
lazy from perfdive.loaders import from_table
lazy from perfdive.model import Dataset
lazy from perfdive.tui.launch import explore_dataset
lazy from perfdive.views.panes import open_named_view, resolve_run
lazy from perfdive.views.report import build_expanded_table, build_records

__all__ = ["compare", "explore"]


def explore(data: Dataset | pl.DataFrame | pd.DataFrame) -> None:
    """Open the explorer on a dataset, or on a table of measurements, until the user quits."""
    explore_dataset(data if isinstance(data, Dataset) else from_table(data))


def compare(
    data: Dataset, view: str | None = None, *, baseline: str | None = None, threshold: float = 3
) -> pl.DataFrame:
    """Return the rows of `perfdive report --format json`. `threshold` is a percentage."""
    session = Session(data)
    options = ComparisonOptions((resolve_run(baseline, session),) if baseline else (), threshold / 100)
    return build_records(build_expanded_table(open_named_view(view, session, options), "json"))
