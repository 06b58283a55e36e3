"""Find and read the source files that a profile or a binary's debug information names."""

import posixpath
import stat
from codecs import BOM_UTF8
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import field
from itertools import product
from pathlib import Path, PurePosixPath
lazy import subprocess

import polars as pl

from perfdive.analysis.session import Session, cache_in_session
from perfdive.immutable import identity_class

MAX_SOURCE_BYTES = 16 << 20
_MAX_LINE_LENGTH = 400
_TAB_WIDTH = 4
_SHORT_HASH_DIGITS = 12
# An export and its source files are often copied together, which gives them new times in any order.
_EXPORT_COPY_SECONDS = 10
# A profile can name any path, and a report may be published, so other kinds of file are never read.
_SOURCE_SUFFIXES = {
    "adb", "ads", "asm", "c", "c++", "cc", "cjs", "cl", "clj", "cpp", "cppm", "cr", "cs", "cu", "cuh",
    "cxx", "d", "dart", "def", "erl", "ex", "f", "f03", "f08", "f77", "f90", "f95", "for", "go", "groovy",
    "h", "h++", "hh", "hpp", "hs", "hxx", "i", "inc", "inl", "ipp", "java", "jl", "js", "jsx", "kt", "l",
    "ll", "lua", "m", "mjs", "ml", "mm", "mts", "nim", "pas", "php", "pl", "pm", "pxd", "py", "pyx", "r",
    "rb", "rs", "s", "scala", "swift", "tcc", "tpp", "ts", "tsx", "v", "y", "yy", "zig",
}  # fmt: skip
# Many packages have a file with one of these names, so the name alone does not identify it.
_AMBIGUOUS_NAMES = ("__init__.py", "__main__.py", "index.js", "lib.rs", "mod.rs")


@identity_class
class SourceFile:
    path: Path  # COMMIT:PATH for a file in git
    lines: Sequence[str]
    modified_time: float

    def get_line(self, number: int | None) -> str | None:
        return self.lines[number - 1] if number and 0 < number <= len(self.lines) else None


@identity_class
class SourceFinder:
    """Finds the source files of one run."""

    directories: Sequence[Path]  # those of the run's input files, then the working directory
    recorded_time: float | None  # the last modification of the run's input files
    commit: str | None = None  # the revision that `perfdive run --revisions` built
    _files: dict[str, SourceFile | None] = field(default_factory=dict)

    def find_file(self, file: str | None) -> SourceFile | None:
        """Return the first candidate for `file` that is older than the run, or else the first candidate."""
        if file and file not in self._files:
            candidates = filter(None, self._iter_candidates(file))
            first = next(candidates, None)
            if first and self.is_modified(first):
                first = next((other for other in candidates if not self.is_modified(other)), first)
            self._files[file] = first
        return self._files[file] if file else None

    def is_modified(self, source: SourceFile) -> bool:
        return self.recorded_time is not None and source.modified_time > self.recorded_time

    def _iter_candidates(self, file: str) -> Iterator[SourceFile | None]:
        """Yield `file`, then ever shorter suffixes of it in `commit`, or else in each directory."""
        path = PurePosixPath(file.replace("\\", "/"))
        if path.is_absolute():
            yield _read_source_file(Path(path))
        if self.commit:  # a working tree may be at any other commit
            suffixes = _list_suffixes(PurePosixPath(posixpath.normpath(path)))
            yield from (_read_committed_file(root, self.commit, suffixes) for root in self.directories[::-1])
        else:
            for suffix, directory in product(_list_suffixes(path), self.directories):
                yield _read_source_file(directory / suffix)


@cache_in_session
def get_source_finder(session: Session, run: str) -> SourceFinder:
    directories, times = [], []
    for path in map(Path, session.dataset.sources.get(run, ())):
        with suppress(OSError, ValueError):
            times.append(path.stat().st_mtime + (_EXPORT_COPY_SECONDS if path.suffix == ".parquet" else 0))
            directories.append(path.parent)
    is_commit = (pl.col("path") == ["git", "commit"]) & pl.col("value").str.contains("^[0-9a-f]+$")
    commits = session.dataset.settings.filter(is_commit, run=run, role="choice")["value"]
    return SourceFinder(
        list(dict.fromkeys([*directories, Path()])),
        max(times, default=None),
        commits[0] if commits.n_unique() == 1 else None,
    )


def _list_suffixes(path: PurePosixPath) -> list[str]:
    parts = path.parts[path.is_absolute() :]
    is_ambiguous = len(parts) > 1 and path.name in _AMBIGUOUS_NAMES
    return ["/".join(parts[start:]) for start in range(len(parts) - is_ambiguous)]


def _read_source_file(path: Path) -> SourceFile | None:
    """Return None unless `path` is a regular text file of source code, of at most MAX_SOURCE_BYTES."""
    with suppress(OSError, ValueError):
        status = path.stat()
        path = path.resolve()
        if _has_source_name(path) and stat.S_ISREG(status.st_mode) and status.st_size <= MAX_SOURCE_BYTES:
            return _decode_source(path, path.read_bytes(), status.st_mtime)
    return None


def _read_committed_file(directory: Path, commit: str, suffixes: Sequence[str]) -> SourceFile | None:
    """Return the first of `suffixes` that is a source file in `commit`, in the repository of `directory`."""

    def run_cat_file(*arguments: str, stdin: bytes = b"") -> bytes:
        # A partial clone would otherwise download a missing object.
        argv = ["git", "-C", str(directory), "-c", "protocol.allow=never", "cat-file", *arguments]
        return subprocess.run(argv, input=stdin, capture_output=True, check=True).stdout

    paths = [path for path in suffixes if path.isprintable() and not path.startswith("../")]
    with suppress(OSError, subprocess.CalledProcessError):
        queries = "".join(f"{commit}:{path}\n" for path in paths).encode()
        responses = run_cat_file("--batch-check=%(objecttype) %(objectsize)", stdin=queries).splitlines()
        for path, response in zip(paths, responses, strict=True):
            kind, _, size = response.partition(b" ")
            if kind == b"blob" and _has_source_name(Path(path)) and int(size) <= MAX_SOURCE_BYTES:
                data = run_cat_file("blob", f"{commit}:{path}")
                return _decode_source(Path(f"{commit[:_SHORT_HASH_DIGITS]}:{path}"), data, 0)
    return None


def _has_source_name(path: Path) -> bool:
    is_standard_header = not path.suffix and "include" in path.parts and "c++" in path.parts
    return path.suffix[1:].lower() in _SOURCE_SUFFIXES or is_standard_header


def _decode_source(path: Path, data: bytes, modified_time: float) -> SourceFile | None:
    if b"\0" in data:
        return None
    # Unlike `str.splitlines`, compilers do not end a line at a form feed.
    lines = [
        line[:_MAX_LINE_LENGTH].decode(errors="replace").expandtabs(_TAB_WIDTH).rstrip()
        for line in data.removeprefix(BOM_UTF8).splitlines()
    ]
    return SourceFile(path, lines, modified_time)
