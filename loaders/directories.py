"""Load the results in a directory tree, and report each file that was not loaded."""

import os
import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from itertools import batched
from pathlib import Path
from posixpath import basename, splitext
from typing import NamedTuple

from perfdive.loaders.batching import PendingSource, SourceBatch, SourceLoader
from perfdive.loaders.detection import (
    UNMARKED_FORMATS,
    UNSUPPORTED_FORMATS,
    LoadedSource,
    create_caching_detector,
    detect_directory_format,
    load_source,
    read_and_detect,
    read_small_file,
)
from perfdive.loaders.formats import get_directory_format
from perfdive.loaders.formats.parsing.source import Source, SourceDirectory, SourcePrefix
from perfdive.loaders.labels import get_natural_sort_key, mask_numbers
from perfdive.loaders.reading import (
    EMPTY_FILE_MESSAGE,
    ProgressCallback,
    describe_os_error,
    ignore_progress,
    is_binary,
    read_file,
)
from perfdive.model import InputError, Notice
lazy from perfdive.loaders.formats.callgrind import combine_dumps, is_partial_dump
lazy from perfdive.loaders.formats.unsupported import contains_results

MAX_FILES = 50_000
MAX_DEPTH = 5
MAX_BINARIES = 100
_MAX_LISTED_NAMES = 20
_PREFETCH_COUNT = 64

# These are compiled on first use, which a single file's start-up does not need.
_DOCUMENT_OR_CODE_NAME = (
    r"(?i:readme|license|licence|copying|changelog|contributing|todo|makefile|dockerfile)(?:\.\w+)?"
    r"|CMakeLists\.txt|.*\.(?:c|cc|cpp|cxx|h|hpp|rs|go|java|kt|cs|py|rb|pl|jl|js|ts|sh|bash|cmake|mk|ipynb)"
)
# A log that is named after a measurement is no auxiliary file.
_RESULT_LOG_NAME = r"(?i)(?!.*(?:build|make|configure|install|err)).*(?:bench|result|timing|latenc).*\.log"
_LOG_NAME = r".*\.(?:log|err|stderr)|stderr(?:\.txt)?"
# A file with one of these extensions is a result even if it is empty or of an unknown format.
_RESULT_NAME = r".*\.(?:csv|tsv|folded|collapsed|data|parquet|prof|pprof|trace)(?:\.(?:gz|xz|zst|bz2))?"
_OUTPUT_NAME = r"(?i)(?:stdout|output|log)\b"
_MEASUREMENT = (
    r"(?i)\d ?(?:[mnuµ]?s|[mnu]?secs?|\w*seconds|[kmgt]?flops|\w+/s(?:ec)?)\b|(?:/sec|per sec\w*)\W+\d"
)
_MIN_MEASUREMENT_FRACTION = 0.2  # of the lines of a result in an unknown format
# The times in these files are not those of a benchmark.
_NON_BENCHMARK_NAME = (
    r"(?i)(?:build|make|ninja|compile|configure|install|dmesg|journal|syslog|logcat)(?![a-z])"
    r"|(?:notes?|versions?|cmd|command)\b|^(?:git|commit)(?![a-z])|\.(?:md|rst|html?|diff|patch)$"
)
_JSON_NAME = r".*\.jsonl?"


class DirectoryEntry(NamedTuple):
    """A file, or a subdirectory that `directory_format` loads as one source."""

    path: str
    relative_path: str
    directory_format: str | None = None


class UnparsedFile(NamedTuple):
    """A skipped log or a settings file, either of which may contain results."""

    name: str
    run: str
    path_in_run: str
    content: Path | LoadedSource


@dataclass
class DirectoryContents:
    root: Path
    name: str
    sources: list[LoadedSource] = field(default_factory=list)
    notices: list[Notice] = field(default_factory=list)
    skipped_paths: list[str] = field(default_factory=list)  # entries that show no sign of being results
    log_paths: list[str] = field(default_factory=list)  # those of them that may be a benchmark's output

    def skip_entry(self, relative_path: str, unread_cause: str | None = None) -> None:
        """Record an entry that is not loaded. With `unread_cause`, it may be a result."""
        if unread_cause:
            self.notices.append(
                Notice(f"{self.name}/{relative_path}", f"not read: {unread_cause}", kind="unread")
            )
        else:
            self.skipped_paths.append(relative_path)

    def list_notices(self, loaded_paths: set[str], run_depth: int) -> list[Notice]:
        """List every notice. A skipped entry is unread if its `get_path_in_run` is in `loaded_paths`."""
        unread = [path for path in self.skipped_paths if get_path_in_run(path, run_depth) in loaded_paths]
        text = "not read: it contains no results, but a file of this name in another run does"
        notices = [*self.notices, *(Notice(f"{self.name}/{path}", text, kind="unread") for path in unread)]
        notices += self._report_series_gaps(set(self.skipped_paths).difference(unread))
        if self.skipped_paths:
            text = f"skipped {', '.join(self.skipped_paths[:_MAX_LISTED_NAMES])}"
            excess = len(self.skipped_paths) - _MAX_LISTED_NAMES
            notices.append(
                Notice(self.name, f"{text} and {excess:,} more" if excess > 0 else text, kind="skipped")
            )
        return notices

    def _report_series_gaps(self, paths: set[str]) -> list[Notice]:
        """Report each of `paths` that differs from the path of a result only in numbers or hashes."""
        results = (source for source in self.sources if paths and source.kind != "settings")
        templates = {mask_numbers(source.relative_path) for source in results}
        text = "not read: it contains no results, but other files of its series do"
        return [
            Notice(f"{self.name}/{path}", text, kind="unread")
            for path in sorted(paths)
            if mask_numbers(path) in templates
        ]


def get_path_in_run(relative_path: str, run_depth: int) -> str:
    """Remove the `run_depth` leading directories that name the run."""
    return relative_path.split("/", run_depth)[-1]


def open_directory(path: Path, name: str, progress: ProgressCallback = ignore_progress) -> SourceDirectory:
    return SourceDirectory(
        name, path, lambda file: read_file(file, f"{name}/{os.path.relpath(file, path)}", progress)
    )


def list_directory_entries(
    root: Path, name: str, skip: Callable[[str, str | None], None] = lambda *_: None
) -> list[DirectoryEntry]:
    """List the entries under `root`, and call `skip` on the others. A symbolic link cycle is entered once."""
    visited: set[Path] = set()

    def walk_directory(path: Path, relative_path: str, depth: int) -> Iterator[DirectoryEntry]:
        if path.resolve() in visited:
            return skip(f"{relative_path}/", None)
        if depth > MAX_DEPTH:
            return skip(f"{relative_path}/", f"deeper than the limit of {MAX_DEPTH} levels")
        visited.add(path.resolve())
        try:
            if directory_format := detect_directory_format(open_directory(path, name)):
                yield DirectoryEntry(str(path), relative_path, directory_format)
                return None
            with os.scandir(path) as listing:
                children = sorted(listing, key=lambda child: get_natural_sort_key(child.name))
        except OSError as error:
            if not relative_path:
                raise InputError(name, describe_os_error(error)) from None
            return skip(f"{relative_path}/", describe_os_error(error))
        for child in children:
            child_path = f"{relative_path}/{child.name}".lstrip("/")
            if child.name.startswith("."):
                continue
            # Unlike the methods of `child`, these return False for a symbolic link cycle.
            is_link = child.is_symlink()
            if os.path.isdir(child) if is_link else child.is_dir():  # noqa: PTH112
                yield from walk_directory(Path(child.path), child_path, depth + 1)
            elif (os.path.isfile(child) if is_link else child.is_file()) and not child.name.endswith(".old"):  # noqa: PTH113
                yield DirectoryEntry(child.path, child_path)
            else:
                is_lost = not Path(child.path).exists() and not _is_auxiliary(child.name)
                skip(child_path, "a broken link, or inaccessible" if is_lost else None)
        return None

    entries = []
    for entry in walk_directory(root, "", 0):
        entries.append(entry)
        if len(entries) > MAX_FILES:
            raise InputError(
                name, f"contains more than the limit of {MAX_FILES:,} files; name the ones to open"
            )
    return entries


def load_directory(
    root: Path,
    name: str,
    forced_format: str | None,
    progress: ProgressCallback,
    load_file: SourceLoader = load_source,
) -> DirectoryContents:
    contents = DirectoryContents(root, name)
    entries = list_directory_entries(root, name, contents.skip_entry)
    binary_count, unsupported_causes = 0, dict[str, str]()
    dumps: dict[str, Source] = {}
    text_paths = set()
    detect, batch, results = create_caching_detector(), SourceBatch(load_file), list[PendingSource]()
    for number, ((path, relative_path, format_name), content) in enumerate(_prefetch_entries(entries), 1):
        entry_name = f"{name}/{relative_path}".rstrip("/")
        progress(f"{entry_name} ({number:,} of {len(entries):,})")
        try:
            if format_name:
                directory = open_directory(Path(path), entry_name, progress)
                data = get_directory_format(format_name).load_directory(directory)
                loaded = LoadedSource(entry_name, format_name, data, relative_path)
                results.append(PendingSource(format_name, relative_path, loaded))
                continue
            source, format_name = read_and_detect(path, entry_name, forced_format, progress, detect, content)
            if _may_be_log(source, format_name):
                text_paths.add(relative_path)
            binary_count += format_name == "elf"
            if format_name == "elf" and binary_count > MAX_BINARIES:
                contents.skip_entry(relative_path, f"past the limit of {MAX_BINARIES} binaries")
            elif format_name == "callgrind" and is_partial_dump(source):
                dumps[relative_path] = source
            elif _is_loadable(relative_path, source, format_name):
                results.append(batch.submit_source(source, format_name, relative_path))
            elif _has_measurements(basename(relative_path), source):
                unsupported_causes[relative_path] = "it has times or rates in an unknown format"
            else:
                contents.skip_entry(relative_path)
        except InputError as error:
            results.append(PendingSource(format_name, relative_path, error))
    if dumps:
        dumps = combine_dumps(dumps)
        # With --separate-threads, Valgrind leaves an empty file at the path of the combined profile.
        results = [item for item in results if item.relative_path not in dumps]
        results += (batch.submit_source(dump, "callgrind", path) for path, dump in dumps.items())
        results.sort(key=lambda item: list(map(get_natural_sort_key, item.relative_path.split("/"))))
    batch.flush_sources()
    for item in results:
        if isinstance(item.result, LoadedSource):
            contents.sources.append(item.result)
        elif item.result and (item.format in UNSUPPORTED_FORMATS or _is_result_log(item)):
            unsupported_causes[item.relative_path] = item.result.notice.text
        elif item.result:
            _record_error(contents, item.relative_path, item.format, item.result)
    _skip_documents(contents)
    # A file in an unsupported format has been converted if a loaded file has the same stem.
    sources = contents.sources if unsupported_causes or contents.skipped_paths else []
    loaded_stems = {_get_stem(source.relative_path) for source in sources if source.kind != "settings"}
    for relative_path, cause in unsupported_causes.items():
        file_name = basename(relative_path)
        is_redundant = _get_stem(relative_path) in loaded_stems or (
            _is_auxiliary(file_name) and not re.fullmatch(_RESULT_LOG_NAME, file_name)
        )
        contents.skip_entry(relative_path, None if is_redundant else cause)
    contents.log_paths = [
        path
        for path in contents.skipped_paths
        if path in text_paths
        and _get_stem(path) not in loaded_stems
        and not re.fullmatch(_DOCUMENT_OR_CODE_NAME, basename(path))
        and not re.search(_NON_BENCHMARK_NAME, basename(path))
    ]
    return contents


def _may_be_log(source: Source, format_name: str | None) -> bool:
    if format_name in UNSUPPORTED_FORMATS:
        return contains_results(SourcePrefix(source.data)) and not is_binary(source.data)
    return format_name in UNMARKED_FORMATS and not is_binary(source.data) and source.data[:2] != b"#!"


def _prefetch_entries(entries: list[DirectoryEntry]) -> Iterator[tuple[DirectoryEntry, bytes | None]]:
    """Yield each entry with its content if it is a small file. System calls are faster in a sequence."""
    for chunk in batched(entries, _PREFETCH_COUNT, strict=False):
        yield from [(entry, read_small_file(entry.path)) for entry in chunk]


def _record_error(
    contents: DirectoryContents, relative_path: str, format_name: str | None, error: InputError
) -> None:
    """Record a file that failed to load as malformed, unread or skipped. `format_name` is None if unknown."""
    file_name = basename(relative_path)
    if error.notice.text == EMPTY_FILE_MESSAGE:
        is_result = re.fullmatch(_RESULT_NAME, file_name) or re.fullmatch(_JSON_NAME, file_name)
        contents.skip_entry(relative_path, EMPTY_FILE_MESSAGE if is_result else None)
    elif re.fullmatch(_DOCUMENT_OR_CODE_NAME, file_name) or (
        re.fullmatch(_LOG_NAME, file_name) and format_name in UNMARKED_FORMATS
    ):
        contents.skip_entry(relative_path)
    elif format_name:
        contents.notices.append(error.notice)
    else:
        contents.skip_entry(relative_path, error.notice.text)


def _is_result_log(item: PendingSource) -> bool:
    return item.format in (None, "table") and bool(
        re.fullmatch(_RESULT_LOG_NAME, basename(item.relative_path))
    )


def _get_stem(path: str) -> str:
    return splitext(path.removesuffix(".gz"))[0]


def _is_auxiliary(file_name: str) -> bool:
    return bool(re.fullmatch(_DOCUMENT_OR_CODE_NAME, file_name) or re.fullmatch(_LOG_NAME, file_name))


def _is_loadable(relative_path: str, source: Source, format_name: str | None) -> bool:
    """Return whether to pass `source` to `load_source`, which explains why a result is unsupported."""
    if format_name in (None, "unsupported"):
        has_result_name = format_name is None and re.fullmatch(_RESULT_NAME, basename(relative_path))
        return bool(has_result_name) or contains_results(SourcePrefix(source.data))
    return True


def _has_measurements(file_name: str, source: Source) -> bool:
    """Return whether text in no known format appears to be a benchmark's result."""
    head = source.data[:4096]
    is_output = re.search(_OUTPUT_NAME, file_name) and not re.fullmatch(_RESULT_LOG_NAME, file_name)
    if b"\0" in head or head.startswith(b"#!") or is_output or re.search(_NON_BENCHMARK_NAME, file_name):
        return False
    lines = [line for line in head.decode(errors="replace").splitlines() if line.strip()]
    return sum(bool(re.search(_MEASUREMENT, line)) for line in lines) > _MIN_MEASUREMENT_FRACTION * len(lines)


def _skip_documents(contents: DirectoryContents) -> None:
    """Skip a README or source file that parses as results, if there are other results."""
    pattern = re.compile(_DOCUMENT_OR_CODE_NAME)
    documents = {
        source
        for source in contents.sources
        if pattern.fullmatch(source.relative_path.rpartition("/")[2])
        and (source.kind != "settings" or source.data.notices)
    }
    if documents and any(s.kind != "settings" and s not in documents for s in contents.sources):
        contents.skipped_paths += sorted(source.relative_path for source in documents)
        contents.sources = [source for source in contents.sources if source not in documents]
