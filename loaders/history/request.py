"""What a command requests of a history, and the checks that are cheap enough for every input."""

import re
from collections.abc import Sequence
from functools import partial
from typing import Literal

from perfdive.immutable import value_class
from perfdive.loaders.detection import LoadedSource, load_source
from perfdive.loaders.formats.parsing.source import Source
from perfdive.loaders.grouping import InputGroup
from perfdive.model import UNNAMED, InputError
lazy from perfdive.loaders.formats.history_table import read_history_table
lazy from perfdive.loaders.history.table_source import create_table_source

MIN_ORDERED_COMMITS = 3  # that make a history, if `perfdive run` or --repository states their order

_HISTORY_FORMATS = ("asv", "github_action", "history_table")
_HISTORY_COLUMN = re.compile(rb"(?i)commit|sha|rev|hash|changeset|date|time|day|when|epoch|\bts\b|ed.at")
_HEADER_BYTES = 4096


@value_class
class HistoryRequest:
    """`mode` applies to input that is detected as a history, and could also be compared as runs.

    prefer: it is loaded as a history. attach: it is loaded as both. ignore: it is loaded as runs.
    force: any input is loaded as a history.
    """

    mode: Literal["prefer", "attach", "ignore", "force"] = "attach"
    repository: str | None = None
    reference: str | None = None  # the path of the history to which the input's last run is appended

    @property
    def is_forced(self) -> bool:
        return self.mode == "force"

    def is_possible(self, sources: Sequence[LoadedSource]) -> bool:
        if self.is_forced or any(map(has_commit_runs, sources)):
            return True
        return self.mode != "ignore" and len(sources) >= MIN_ORDERED_COMMITS

    def load_file(self, source: Source, format_name: str | None, relative_path: str = "") -> LoadedSource:
        """Call `load_source`, unless `source` is a table that is to be read, or only valid, as a history."""
        is_table = format_name in (None, "table") and _HISTORY_COLUMN.search(source.data, 0, _HEADER_BYTES)
        load_table = partial(self._load_table, source, format_name, relative_path)
        if is_table and self.mode != "ignore" and (loaded := load_table()):
            return loaded
        try:
            return load_source(source, format_name, relative_path)
        except InputError:
            if is_table and self.mode == "ignore" and (loaded := load_table()):
                return loaded
            raise

    def _load_table(self, source: Source, format_name: str | None, relative_path: str) -> LoadedSource | None:
        try:
            table = read_history_table(source, self.is_forced or bool(self.repository))
        except InputError:  # the table format reports it
            return None
        return create_table_source(source, format_name, table, relative_path) if table else None


def has_commit_runs(source: LoadedSource) -> bool:
    """Return whether each run of `source` is a commit. A single asv result is an ordinary run."""
    return source.format in _HISTORY_FORMATS and source.data.runs != (UNNAMED,)


def has_history_tables(groups: Sequence[InputGroup]) -> bool:
    return any(source.format == "history_table" for group in groups for source in group.sources)


def is_comparable(groups: Sequence[InputGroup]) -> bool:
    """Return whether `groups` have an ordinary comparison."""
    return not any(
        has_commit_runs(source) or (source.data.history and source.data.history.is_primary)
        for group in groups
        for source in group.sources
    )
