"""Load many small sources together, which shares the fixed cost of each Polars call among them."""

import os
import re
from collections import defaultdict
from collections.abc import Callable
from contextlib import suppress
from contextvars import copy_context
from dataclasses import dataclass
from functools import partial
lazy from concurrent.futures import ThreadPoolExecutor

from perfdive.frames import RowSet
from perfdive.loaders.detection import LoadedSource, convert_parser_error, create_loaded_source
from perfdive.loaders.formats import BATCH_FORMATS
from perfdive.loaders.formats.parsing.source import MAX_BATCH_SOURCES, Source
from perfdive.model import InputError
lazy from perfdive.loaders.formats.history_columns import has_history_column
lazy from perfdive.loaders.formats.parsing.commits import parse_dates
lazy from perfdive.loaders.formats.table.layout import find_tables
lazy from perfdive.loaders.formats.table.quantities import is_speed_metric

type SourceLoader = Callable[[Source, str | None, str], LoadedSource]  # takes a format and a relative path

_MAX_SOURCE_BYTES = 256 << 10
_MAX_BATCH_BYTES = 4 << 20
_SHORT_NUMBER = re.compile(r"\d{1,4}(?:\.\d+)?")  # never a date
_MAX_CONCURRENT_BYTES, _MAX_THREADS = 128 << 20, 8


@dataclass(slots=True)
class PendingSource:
    format: str | None
    relative_path: str
    result: LoadedSource | InputError | None = None  # final once its batch is flushed


class SourceBatch:
    """Parses the sources of `BATCH_FORMATS` together, and builds one frame from the rows of all sources."""

    def __init__(self, load_file: SourceLoader) -> None:
        self._load_file = load_file
        self._unparsed: dict[str, list[tuple[PendingSource, Source]]] = defaultdict(list)
        self._deferred: list[tuple[PendingSource, Source]] = []
        self._parsed: list[PendingSource] = []
        self._concurrent: list[tuple[PendingSource, Source]] = []
        self._byte_count = self._source_count = 0

    def submit_source(
        self, source: Source, format_name: str | None, relative_path: str = ""
    ) -> PendingSource:
        pending = PendingSource(format_name, relative_path)
        # These parsers wait for child processes, so several sources are parsed at once.
        if format_name == "perf_data" or (format_name == "elf" and len(source.data) > _MAX_SOURCE_BYTES):
            self._concurrent.append((pending, source))
            if sum(len(each.data) for _, each in self._concurrent) > _MAX_CONCURRENT_BYTES:
                self._parse_concurrently()
            return pending
        if len(source.data) > _MAX_SOURCE_BYTES:
            self._parse_source(pending, source)
        elif format_name and format_name in BATCH_FORMATS:
            self._unparsed[format_name].append((pending, source))
        else:  # alternating with system calls makes a parser a fifth slower
            self._deferred.append((pending, source))
        self._byte_count += len(source.data)
        self._source_count += 1
        if self._byte_count > _MAX_BATCH_BYTES or self._source_count == MAX_BATCH_SOURCES:
            self.flush_sources()
        return pending

    def flush_sources(self) -> None:
        """Set the final `result` of each source that was submitted."""
        self._parse_concurrently()
        tables = self._unparsed.pop("table", [])
        for member in tables:  # only `load_file` reads a history
            is_batched = len(tables) > 1 and not _may_be_history(member[1])
            (self._unparsed["table"] if is_batched else self._deferred).append(member)
        for member in self._deferred:
            self._parse_source(*member)
        self._deferred.clear()
        while self._unparsed:
            self._parse_batch(*self._unparsed.popitem())
        loaded = [(item, item.result) for item in self._parsed if isinstance(item.result, LoadedSource)]
        self._parsed, self._byte_count, self._source_count = [], 0, 0
        with suppress(Exception):  # a value that no frame can hold is attributed to its source below
            return _build_frames([source for _, source in loaded])
        for pending, source in loaded:
            try:
                _build_frames([source])
            except Exception as error:
                pending.result = convert_parser_error(error, source.name, source.format)
        return None

    def _parse_source(self, pending: PendingSource, source: Source) -> None:
        try:
            pending.result = self._load_file(source, pending.format, pending.relative_path)
        except InputError as error:
            pending.result = error.with_traceback(None)  # its frames would keep the source in memory
        self._parsed.append(pending)

    def _parse_concurrently(self) -> None:
        members, self._concurrent = self._concurrent, []
        if len(members) == 1:
            self._parse_source(*members[0])
        elif members:
            executor = ThreadPoolExecutor(min(os.process_cpu_count() or 1, _MAX_THREADS))
            try:
                tasks = [partial(self._parse_source, *member) for member in members]
                for future in [executor.submit(copy_context().run, task) for task in tasks]:
                    future.result()
            finally:
                executor.shutdown(wait=False, cancel_futures=True)

    def _parse_batch(self, format_name: str, members: list[tuple[PendingSource, Source]]) -> None:
        try:
            datasets = BATCH_FORMATS[format_name]().load_batch([source for _, source in members])
        except Exception:  # one malformed source must not prevent the others from loading
            if len(members) == 1:
                self._parse_source(*members[0])
            else:
                self._parse_batch(format_name, members[: len(members) // 2])
                self._parse_batch(format_name, members[len(members) // 2 :])
        else:
            for (pending, source), data in zip(members, datasets, strict=True):
                if data is None:
                    self._parse_source(pending, source)
                    continue
                if isinstance(data, InputError):
                    pending.result = data
                else:
                    pending.result = create_loaded_source(source, format_name, data, pending.relative_path)
                self._parsed.append(pending)


def _may_be_history(source: Source) -> bool:
    """Return whether a table has a column of commits or dates. Most columns named "time" hold durations."""
    return any(
        not is_speed_metric(header)
        or parse_dates(row[index] for row in table.rows if not _SHORT_NUMBER.fullmatch(row[index]))
        for table in find_tables(source.data)
        for index, header in enumerate(table.header)
        if has_history_column([header])
    )


def _build_frames(sources: list[LoadedSource]) -> None:
    for frame_name in ("measurements", "settings"):
        RowSet.build_shared_frame([source.data.get_row_set(frame_name) for source in sources])
