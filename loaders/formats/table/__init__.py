"""Generic tables of measurements: Markdown, CSV, TSV or aligned with spaces.

`layout` locates the tables in a text, `grid` splits one into cells, `roles` classifies its columns,
and `unpivot` converts the cells to measurements.
"""

from dataclasses import replace

import polars as pl

from perfdive.loaders.formats.parsing.source import Source, SourcePrefix
from perfdive.loaders.formats.table.layout import (
    add_index_column,
    find_tables,
    find_width_mismatch,
    is_single_column,
    is_truncated_header,
    join_multiline_cells,
)
from perfdive.model import Dataset
lazy from perfdive.loaders.formats.table.batches import load_batch
lazy from perfdive.loaders.formats.table.grid import convert_frame_to_grid, read_grid
lazy from perfdive.loaders.formats.table.unpivot import build_dataset

__all__ = ["load", "load_batch", "load_frame", "sniff"]


def sniff(prefix: SourcePrefix) -> bool:
    has_measurements = any(table.has_measurements for table in find_tables(prefix.data))
    return (
        has_measurements
        or is_truncated_header(prefix.lines)
        or is_single_column(prefix.lines)
        or bool(find_width_mismatch(prefix.lines))
    )


def load(source: Source) -> Dataset:
    source = add_index_column(source)
    all_tables = find_tables(source.data)
    # With --from, a table is loaded even if its headers name no measurements.
    tables = [table for table in all_tables if table.has_measurements] or all_tables
    if not tables and (cause := find_width_mismatch(SourcePrefix(source.data).lines)):
        raise source.create_error(cause, 2)
    if not tables:
        raise source.create_error("no table found: it needs a header row, and rows with numbers beneath")
    lines = replace(source, data=join_multiline_cells(source.data)).read_lines()
    skipped_lines = [table.line for table in all_tables if table not in tables]
    return build_dataset([read_grid(source, lines, table) for table in tables], skipped_lines)


def load_frame(frame: pl.DataFrame, name: str) -> Dataset:
    """Load `frame` like the equivalent CSV. Line numbers in messages are 1-based row numbers."""
    return build_dataset([convert_frame_to_grid(frame, name)])
