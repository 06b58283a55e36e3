"""Conventions of BenchmarkDotNet's summary table that its headers do not state."""

from dataclasses import replace

import polars as pl

from perfdive.loaders.formats.table.grid import Grid
from perfdive.loaders.formats.table.quantities import strip_unit


def find_first_result_index(grid: Grid) -> int:
    """Return the index of `Mean`, which follows the job and parameter columns; 0 for other tables."""
    names = [strip_unit(header) for header in grid.header] if "Method" in grid.header[:4] else []
    mean_index = names.index("Mean") if "Mean" in names else 0
    return (
        mean_index
        if names[mean_index + 1 : mean_index + 2] == ["Error"] or "Allocated" in names[mean_index:]
        else 0
    )


def normalize_allocations(grid: Grid) -> Grid:
    """Rewrite `Allocated`: KB is 1,024 bytes, and a dash is 0 B if the benchmark ran."""
    mean_index = find_first_result_index(grid)
    if not mean_index or "Allocated" not in grid.header:
        return grid
    index, size = grid.header.index("Allocated"), pl.col("size")
    rows = pl.DataFrame(
        {"size": grid.get_column(index), "ran": grid.get_column(mean_index).str.contains(r"\d")}
    )
    normalized = (
        pl.when("ran", size == "-").then(pl.lit("0 B")).otherwise(size.str.replace("([KMGT])B$", "${1}iB"))
    )
    cell_indices = pl.int_range(index, len(grid.cells), len(grid.header), eager=True)
    return replace(grid, cells=grid.cells.clone().scatter(cell_indices, rows.select(normalized).to_series()))
