"""Run the installed perf on a recording, offline and in a temporary working directory."""

import os
import shutil
import subprocess
import tempfile
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import field
from pathlib import Path
from typing import IO

from perfdive.immutable import value_class
from perfdive.loaders.formats.parsing.source import Source
from perfdive.model import InputError

# A malformed recording can make perf loop forever. The timeout allows for DWARF unwinding.
_BASE_TIMEOUT_SECONDS = 60
_TIMEOUT_SECONDS_PER_BYTE = 2e-6
_EXPORT_HINT = "run `perf script` where it was recorded, and open that text"


@value_class
class PerfRunner:
    program: str
    source: Source
    recording: Path
    temporary_directory: Path
    local_cache_directory: Path | None  # the build-id cache beside the recording, as `perfdive run` writes it
    stderr_lines: list[str] = field(default_factory=list)  # accumulated over all invocations

    @contextmanager
    def open_output(self, *args: str) -> Iterator[IO[bytes]]:
        """Yield perf's standard output. A failure of perf takes precedence over the consumer's error."""
        with (
            tempfile.TemporaryFile(dir=self.temporary_directory) as stderr_file,
            self._start_process(args, stderr_file) as process,
        ):
            assert process.stdout
            byte_count = len(self.source.data) + sum(
                path.lstat().st_size for path in self.recording.glob("data.*")
            )
            timeout = _BASE_TIMEOUT_SECONDS + _TIMEOUT_SECONDS_PER_BYTE * byte_count
            watchdog = threading.Timer(timeout, process.kill)
            watchdog.daemon = True
            watchdog.start()
            try:
                try:
                    yield process.stdout
                except InputError:
                    self._check_exit_status(process, stderr_file, args[0])
                    raise
                self._check_exit_status(process, stderr_file, args[0])
            finally:
                watchdog.cancel()
                process.kill()

    def read_output(self, *args: str) -> str:
        with self.open_output(*args) as stream:
            return stream.read().decode(errors="replace")

    def _start_process(self, args: tuple[str, ...], stderr_file: IO[bytes]) -> subprocess.Popen[bytes]:
        environment = {**os.environ, "DEBUGINFOD_URLS": "", "LC_ALL": "C", "PERF_PAGER": "cat"}
        cache_options = ("--buildid-dir", str(cache)) if (cache := self.local_cache_directory) else ()
        try:
            return subprocess.Popen(
                [self.program, *cache_options, *args],
                stdin=subprocess.DEVNULL,
                stdout=subprocess.PIPE,
                stderr=stderr_file,
                cwd=self.temporary_directory,
                env=environment,
            )
        except OSError as error:
            raise self.source.create_error(
                f"perf cannot be started ({error.strerror}); {_EXPORT_HINT}"
            ) from None

    def _check_exit_status(
        self, process: subprocess.Popen[bytes], stderr_file: IO[bytes], command: str
    ) -> None:
        status = process.wait()
        stderr_file.seek(0)
        lines = [
            " ".join(line.split()) for line in stderr_file.read(1 << 16).decode(errors="replace").splitlines()
        ]
        lines = [line.replace(str(self.recording), self.source.name) for line in lines if line]
        self.stderr_lines.extend(lines)
        if status == 0:
            return
        outcome = f"was terminated by signal {-status}" if status < 0 else "failed"
        cause = " ".join(lines[:3])[:300] or f"exit status {status}"
        # perf reads only files of the user or of root.
        hint = "open a copy that you own" if "not owned by" in cause else _EXPORT_HINT
        raise self.source.create_error(f"perf {command} {outcome} ({cause}); {hint}") from None


@contextmanager
def create_perf_runner(source: Source, recording_directory: Path | None) -> Iterator[PerfRunner]:
    program = shutil.which("perf")
    if not program:
        raise source.create_error(
            f"a perf.data file needs perf, which is not on PATH; install it, or {_EXPORT_HINT}"
        )
    with tempfile.TemporaryDirectory(prefix="perfdive-") as directory:
        path = recording_directory or source.path
        recording = path.absolute() if path else Path(directory, "perf.data")
        if not path:
            try:
                recording.write_bytes(source.data)
            except OSError as error:
                raise source.create_error(
                    f"cannot write a temporary copy for perf: {error.strerror}"
                ) from None
        cache = recording.parent / ".debug"
        local_cache = cache if source.path and (cache / ".build-id").is_dir() else None
        yield PerfRunner(str(Path(program).absolute()), source, recording, Path(directory), local_cache)
