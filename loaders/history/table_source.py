"""A history table as a source that can also be read as a comparison, from the same cells."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, replace

from perfdive.loaders.detection import LoadedSource, create_loaded_source, load_source
from perfdive.loaders.formats.history_table import HistoryTable
from perfdive.loaders.formats.parsing.source import Source
from perfdive.loaders.grouping import InputGroup
lazy from perfdive.loaders.formats.table.unpivot import build_dataset


@dataclass(eq=False, kw_only=True)
class _TableSource(LoadedSource):
    load_as_runs: Callable[[], LoadedSource]


def create_table_source(
    source: Source, format_name: str | None, table: HistoryTable, relative_path: str
) -> LoadedSource:
    def load_as_runs() -> LoadedSource:
        if format_name and table.grid:
            return create_loaded_source(source, format_name, build_dataset([table.grid]), relative_path)
        return load_source(source, format_name, relative_path)

    return _TableSource(source.name, "history_table", table.data, relative_path, load_as_runs=load_as_runs)


def load_tables_as_runs(group: InputGroup) -> InputGroup:
    """Replace each history table of `group` with the result of the `table` format, unless that fails."""

    def convert_source(source: LoadedSource) -> LoadedSource:
        if isinstance(source, _TableSource):
            with suppress(Exception):
                return source.load_as_runs()
        return source

    return replace(group, sources=list(map(convert_source, group.sources)))
