"""Resolve path arguments, and load them into one dataset, repeatedly if the user reloads."""

import glob
import os
import re
import sys
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Self

from perfdive.immutable import value_class
from perfdive.loaders.batching import PendingSource, SourceBatch
from perfdive.loaders.detection import (
    LoadedSource,
    create_caching_detector,
    read_and_detect,
    resolve_format_name,
)
from perfdive.loaders.directories import (
    MAX_FILES,
    DirectoryContents,
    UnparsedFile,
    get_path_in_run,
    list_directory_entries,
    load_directory,
)
from perfdive.loaders.formats.parsing.harness_names import merge_benchmark_ids, unify_benchmark_names
from perfdive.loaders.grouping import InputGroup, assign_runs
from perfdive.loaders.history.request import HistoryRequest, has_history_tables, is_comparable
from perfdive.loaders.labels import get_natural_sort_key, strip_extension
from perfdive.loaders.merging import merge_sources
from perfdive.loaders.notices import limit_notices_per_file
from perfdive.loaders.reading import (
    ProgressCallback,
    describe_os_error,
    ignore_progress,
    read_bytes,
    read_stream,
)
from perfdive.loaders.secrets import mask_secrets
from perfdive.model import Dataset, History, InputError, Notice
lazy from perfdive.loaders.crashes import mark_crashed_profiles
lazy from perfdive.loaders.history.assembly import build_history
lazy from perfdive.loaders.history.pairing import adapt_candidates
lazy from perfdive.loaders.history.table_source import load_tables_as_runs
lazy from perfdive.loaders.remote import RemoteClient, RemoteCopy, is_remote_path
lazy from perfdive.loaders.unparsed_results import report_changed_measurements

type _OptionalRemoteCopy = RemoteCopy | None  # `dataclass` would resolve the lazy import, but not an alias


@value_class
class PathArgument:
    name: str
    label: str | None
    piped_bytes: bytes | None = None  # a pipe can be read only once
    remote_copy: _OptionalRemoteCopy = None

    def expand_paths(self) -> list[tuple[Path, str]]:
        """Return each matching local path, with its name for messages."""
        copy = self.remote_copy
        if not copy and os.path.lexists(self.name) and not self.name.startswith("~"):
            return [(Path(self.name), self.name.rstrip("/") or self.name)]
        root, prefix = (copy.directory, copy.name_prefix) if copy else (Path(), "")
        pattern = copy.pattern if copy else os.path.expanduser(self.name)  # noqa: PTH111 (Path drops "./")
        names = [pattern] if os.path.lexists(root / pattern) else glob.glob(pattern, root_dir=root)  # noqa: PTH207
        if not names:
            raise InputError(
                self.name, "nothing matches" if glob.has_magic(pattern) else "no such file or directory"
            )
        names.sort(key=get_natural_sort_key)
        return [(root / name, prefix + (name.rstrip("/") or name)) for name in names]


class Inputs:
    """A context manager. Entering it reads pipes and may prompt for ssh, so the terminal must be free."""

    def __init__(
        self,
        paths: Sequence[str],
        forced_format: str | None = None,
        split: str | None = None,
        show_secrets: bool = False,
        connection_progress: ProgressCallback = ignore_progress,
        history: HistoryRequest | None = None,
    ) -> None:
        self.paths = paths
        self._history = history or HistoryRequest()
        self._forced_format = resolve_format_name(forced_format) if forced_format else None
        self._split = split
        self._show_secrets = show_secrets
        self._connection_progress = connection_progress
        self._arguments: list[PathArgument] = []
        self._remote_client: RemoteClient | None = None
        self._is_first_load = True

    def __enter__(self) -> Self:
        if len(self.paths) > MAX_FILES:
            raise InputError("", f"more than the limit of {MAX_FILES:,} files")
        try:
            for path in [*self.paths, *filter(None, [self._history.reference])]:
                self._arguments.append(self._open_argument(path))
        except BaseException:
            self.close()
            raise
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        """Delete the copies of remote files. Another thread may still be loading."""
        if self._remote_client:
            self._remote_client.close()

    @property
    def is_remote(self) -> bool:
        return self._remote_client is not None

    def get_stamp(self) -> list[object]:
        """Return a value that changes when a file is written, added or removed.

        Before the first load, a remote path has the stamp of the copy that will be loaded. After it,
        `InputError` is raised if the host is unreachable.
        """
        stamps: list[object] = []
        for argument in self._arguments:
            if self._remote_client and (copy := argument.remote_copy):
                stamps.append(
                    copy.stamp if self._is_first_load else self._remote_client.get_stamp(argument.name)
                )
            elif argument.piped_bytes is None:
                with suppress(InputError, OSError):
                    stamps.extend(_stat_files(argument))
        return stamps

    def load(self, progress: ProgressCallback = ignore_progress) -> Dataset:
        """Load every path, fetching remote ones again after the first call.

        A file that cannot be loaded becomes a notice. If none can, the first error is raised.
        """
        if not self._is_first_load:
            self._refresh_remote_copies(progress)
        self._is_first_load = False
        request = self._history
        if request.reference:
            return self._load_with_reference(progress)
        groups, notices = self._load_groups(
            self._arguments, _ArgumentLoader(self._forced_format, request, progress)
        )
        history = self._find_history(groups, notices)
        is_compared = not history or request.mode == "attach"
        if is_compared and request.mode != "ignore" and has_history_tables(groups):
            groups = list(map(load_tables_as_runs, groups))
        if history and not (is_compared and is_comparable(groups)):
            return self._finish_history(history).select_latest()
        data = merge_sources(assign_runs(groups, self._split), notices)
        data = replace(
            data,
            benchmark_ids=merge_benchmark_ids(source.data for group in groups for source in group.sources),
            history=history and replace(self._finish_history(history), is_primary=False),
        )
        return self._finish_dataset(data)

    def _load_groups(
        self, arguments: Sequence[PathArgument], loader: _ArgumentLoader
    ) -> tuple[list[InputGroup], list[Notice]]:
        groups, notices = loader.load_arguments(arguments)
        if not (groups := [group for group in groups if group.sources]):
            error = next((notice for notice in notices if notice.kind in ("damaged", "unread")), None)
            error = error or Notice(arguments[0].name, "contains no results that perfdive recognises")
            (error,) = self._mask_secrets(Dataset(notices=(error,))).notices
            raise InputError(error.file, error.text, error.line)
        return _unify_benchmark_names(groups), notices

    def _find_history(self, groups: Sequence[InputGroup], notices: Sequence[Notice]) -> History | None:
        sources = [source for group in groups for source in group.sources]
        if len(sources) == 1 and (exported := sources[0].data.history):
            return exported if self._history.mode != "ignore" or exported.is_primary else None
        is_possible = self._history.is_possible(sources) and not (self._split and not self._history.is_forced)
        return build_history(groups, self._history, notices) if is_possible else None

    def _load_with_reference(self, progress: ProgressCallback) -> Dataset:
        """Load the last argument as a history, and append the last run of the others."""
        request = replace(self._history, mode="force")
        loader = _ArgumentLoader(self._forced_format, request, progress)
        groups, notices = self._load_groups(self._arguments[-1:], loader)
        candidates, candidate_notices = groups, notices
        if self._arguments[:-1] != self._arguments[-1:]:
            candidates, candidate_notices = self._load_groups(self._arguments[:-1], loader)
        unified = _unify_benchmark_names([*groups, *candidates])
        candidates = adapt_candidates(unified[len(groups) :], groups)
        history = build_history(unified[: len(groups)], request, notices, candidates)
        if not history:
            raise InputError("--history", "it contains no results")
        data = replace(
            history.data, notices=tuple(dict.fromkeys([*candidate_notices, *history.data.notices]))
        )
        return self._finish_history(replace(history, data=data)).select_latest()

    def _finish_history(self, history: History) -> History:
        runs = history.runs
        for column in ("subject", "machine"):
            texts = tuple(runs[column].drop_nulls().unique(maintain_order=True))
            if texts and (masked := self._mask_secrets(Dataset(runs=texts)).runs) != texts:
                runs = runs.with_columns(runs[column].replace(texts, masked))
        return replace(history, data=self._finish_dataset(history.data), runs=runs)

    def _finish_dataset(self, data: Dataset) -> Dataset:
        if any(table.is_exact and table.event for table in data.symbol_tables):
            data = replace(data, symbol_tables=mark_crashed_profiles(data.symbol_tables))
        return self._mask_secrets(replace(data, notices=limit_notices_per_file(data.notices)))

    def _mask_secrets(self, data: Dataset) -> Dataset:
        return data if self._show_secrets else mask_secrets(data)

    def _open_argument(self, path: str) -> PathArgument:
        if path != "-" and os.path.isfile(path):  # noqa: PTH113 (a shell may pass thousands)
            return PathArgument(path, None)
        match = None if os.path.lexists(path) else re.fullmatch(r"([^=/:]+)=(.+)", path, re.DOTALL)
        if match and glob.has_magic(path) and glob.glob(path):  # noqa: PTH207
            match = None
        label, name = match.groups() if match else (None, path)
        if name == "-":
            if sys.stdin is None or sys.stdin.isatty():
                raise InputError("stdin", "nothing is piped in")
            return PathArgument("stdin", label, read_stream(sys.stdin.buffer, "stdin"))
        if (local_path := Path(name)).exists() and not (local_path.is_file() or local_path.is_dir()):
            pipe_number = sum(argument.piped_bytes is not None for argument in self._arguments) + 1
            pipe_name = f"pipe{pipe_number}" if re.fullmatch(r"/(dev|proc/self)/fd/\d+", name) else name
            try:
                with local_path.open("rb") as pipe:
                    return PathArgument(pipe_name, label, read_stream(pipe, name))
            except OSError as error:
                raise InputError(name, describe_os_error(error)) from None
        if ":" in name and not os.path.lexists(name) and not glob.glob(name) and is_remote_path(name):  # noqa: PTH207
            self._remote_client = self._remote_client or RemoteClient()
            copy = self._remote_client.fetch_copy(name, self._connection_progress, allow_prompt=True)
            return PathArgument(name, label, remote_copy=copy)
        argument = PathArgument(name, label)
        argument.expand_paths()  # reports a missing path before any file is parsed
        return argument

    def _refresh_remote_copies(self, progress: ProgressCallback) -> None:
        for index, argument in enumerate(self._arguments):
            if self._remote_client and argument.remote_copy:
                copy = self._remote_client.fetch_copy(argument.name, progress, allow_prompt=False)
                self._arguments[index] = replace(argument, remote_copy=copy)
                self._remote_client.delete_copy(argument.remote_copy)


class _ArgumentLoader:
    """Loads the files of all arguments as one batch, since a shell may expand a pattern to thousands."""

    def __init__(
        self, forced_format: str | None, request: HistoryRequest, progress: ProgressCallback
    ) -> None:
        self._forced_format, self._progress, self._load_file = forced_format, progress, request.load_file
        self._detect = create_caching_detector()
        self._batch = SourceBatch(request.load_file)
        self._unparsed_files: list[UnparsedFile] = []  # of every call, so that a run pairs with its history

    def load_arguments(self, arguments: Sequence[PathArgument]) -> tuple[list[InputGroup], list[Notice]]:
        """Return a group for each of `arguments`, and a notice for each file that was not loaded."""
        submitted = [self._submit_argument(argument) for argument in arguments]
        self._batch.flush_sources()
        groups, notices, directories = [], list[Notice](), []
        for argument, (name, items) in zip(arguments, submitted, strict=True):
            notices += argument.remote_copy.notices if argument.remote_copy else ()
            sources, is_directory = [], False
            for item in items:
                if isinstance(item, DirectoryContents):
                    directories.append(item)
                    sources += item.sources
                    is_directory = True
                elif isinstance(item.result, LoadedSource):
                    sources.append(item.result)
                elif item.result:
                    notices.append(item.result.notice)
            groups.append(InputGroup(name, sources, argument.label, is_directory))
            run = (argument.label or argument.name) if len(arguments) > 1 else None
            self._unparsed_files += _list_unparsed_files(items, run)
        if len({file.run for file in self._unparsed_files}) > 1:
            notices += report_changed_measurements(self._unparsed_files)
        return groups, notices + _list_directory_notices(directories)

    def _submit_argument(self, argument: PathArgument) -> tuple[str, list[PendingSource | DirectoryContents]]:
        """Return the name of the argument's group, and the contents of each of its paths."""
        paths = argument.expand_paths() if argument.piped_bytes is None else [(Path(), argument.name)]
        items = [self._submit_path(path, name, argument.piped_bytes) for path, name in paths]
        path, name = paths[0]
        if len(paths) > 1:
            name = _strip_wildcards(argument.name)
        return path.resolve().name if name in (".", "..") else name, items

    def _submit_path(
        self, path: Path, name: str, piped_bytes: bytes | None
    ) -> PendingSource | DirectoryContents:
        self._progress(name)
        try:
            if piped_bytes is not None:
                source = read_bytes(piped_bytes, name, None, self._progress)
                return self._batch.submit_source(source, self._forced_format or self._detect(source))
            if path.is_dir():
                return load_directory(path, name, self._forced_format, self._progress, self._load_file)
            return self._batch.submit_source(
                *read_and_detect(str(path), name, self._forced_format, self._progress, self._detect)
            )
        except InputError as error:
            return PendingSource(None, "", error)


def _list_unparsed_files(
    items: Sequence[PendingSource | DirectoryContents], run: str | None
) -> Iterator[UnparsedFile]:
    """`run` is None for the only argument, whose runs are its paths or the entries of its directory."""
    for item in items:
        if isinstance(item, PendingSource):
            if item.format == "settings" and isinstance(source := item.result, LoadedSource):
                yield UnparsedFile(source.name, run or source.name, Path(source.name).name, source)
            continue
        contents: dict[str, Path | LoadedSource] = {path: item.root / path for path in item.log_paths}
        contents |= {source.relative_path: source for source in item.sources if source.format == "settings"}
        for path, content in contents.items():
            name = f"{item.name}/{path}"
            if run or len(items) > 1:
                yield UnparsedFile(name, run or item.name, path, content)
            else:
                yield UnparsedFile(name, path.partition("/")[0], get_path_in_run(path, 1), content)


def _list_directory_notices(directories: Sequence[DirectoryContents]) -> list[Notice]:
    run_depth = 1 if len(directories) == 1 else 0  # the runs of a single directory are its subdirectories
    sources = (source for contents in directories for source in contents.sources if source.kind != "settings")
    loaded_paths = {get_path_in_run(source.relative_path, run_depth) for source in sources}
    return [notice for contents in directories for notice in contents.list_notices(loaded_paths, run_depth)]


def _stat_files(argument: PathArgument) -> Iterator[tuple[Path, int, int]]:
    for root, name in argument.expand_paths():
        paths = (
            (Path(entry.path) for entry in list_directory_entries(root, name)) if root.is_dir() else [root]
        )
        for path in paths:
            for file in sorted(path.rglob("*")) if path.is_dir() else [path]:
                status = file.stat()
                yield file, status.st_size, status.st_mtime_ns


def _unify_benchmark_names(groups: Sequence[InputGroup]) -> list[InputGroup]:
    if not any(source.data.benchmark_ids for group in groups for source in group.sources):
        return list(groups)
    datasets = iter(unify_benchmark_names([source.data for group in groups for source in group.sources]))
    return [
        replace(group, sources=[replace(source, data=next(datasets)) for source in group.sources])
        for group in groups
    ]


def _strip_wildcards(pattern: str) -> str:
    parts = strip_extension(pattern).split("/")
    stripped = (re.sub(r"[-_. ]*(?:[*?]|\[[^]]*\])+", "", part).strip("-_") for part in parts)
    return "/".join(filter(None, stripped)) or "all"
