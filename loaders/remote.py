"""Copy `host:path` into a temporary directory through the user's ssh.

The host runs a fixed script that reads the path from standard input, so a path is never shell code.
"""

import os
import re
import shutil
import subprocess
import tarfile
import tempfile
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path, PurePosixPath
from typing import IO

from perfdive.immutable import value_class
from perfdive.loaders.directories import MAX_FILES
from perfdive.loaders.reading import MAX_FILE_BYTES, ProgressCallback, describe_os_error
from perfdive.model import InputError, Notice

CONNECT_TIMEOUT_SECONDS = 30  # includes the time to type a jump host's password
STAMP_TIMEOUT_SECONDS = 45
_PROGRESS_BYTES = 50_000_000
_MAX_STDERR_BYTES = 64 << 20

_ADDRESS = re.compile(r"((?:\w[\w.-]*@)?(?:\w[\w.-]*|\[[0-9A-Fa-f:.]+\])):(?!//)(.*)", re.DOTALL)
_SSH_OPTIONS = (
    # As scp does, override the parts of ssh_config that are meant for interactive logins.
    "RemoteCommand=none",
    "PermitLocalCommand=no",
    "ClearAllForwardings=yes",
    "ForwardAgent=no",
    "ForwardX11=no",
    f"ConnectTimeout={CONNECT_TIMEOUT_SECONDS}",
    "ServerAliveInterval=5",
    "ServerAliveCountMax=3",
)
# With IFS empty, an unquoted variable undergoes pathname expansion only. The stamp lists each file's name,
# size and modification time on standard error, through GNU or BSD stat.
_STAMP_SCRIPT = (
    'export LC_ALL=C; IFS=; read -r directory; read -r name; cd "$directory" || exit 2; '
    'if [ -e "$name" ]; then set -- "$name"; else set -- $name; fi; '
    '[ -e "$1" ] || { echo no such file or directory >&2; exit 2; }; '
    'if stat -c %s . >/dev/null 2>&1; then flags=-Lc fields="%n %s %y"; '
    'else flags=-Lf fields="%N %z %m"; fi; '
    'find -L "$@" -type f -exec stat $flags "perfdive-stamp $fields" {} + >&2 2>/dev/null'
)
_FETCH_SCRIPT = f'{_STAMP_SCRIPT}; exec tar -chf - "$@"'
_STAMP_LINE = re.compile(r"perfdive-stamp (.*)\n")
# GNU tar exits with 1 after these warnings. BusyBox and toybox exit with 1 after any error.
_TAR_WARNING = re.compile(
    r"tar: (.*): (?:(File removed before we read it)|file changed as we read it|.* ignored)"
)
# Its standard input closes when perfdive exits for any reason, SIGKILL included.
_CLEANUP_SCRIPT = 'trap "" HUP INT TERM; echo; read -r line; rm -rf -- "$1"'


@value_class
class RemoteCopy:
    directory: Path
    name_prefix: str  # the remote name of `directory`
    pattern: str  # the file name or pattern within `directory`
    stamp: str
    notices: tuple[Notice, ...]


@dataclass
class _SshProcess:
    process: subprocess.Popen[bytes]
    error_file: IO[bytes]

    def read_errors(self) -> tuple[str, list[str]]:
        """Return the stamp and the other lines of standard error."""
        self.error_file.seek(0)
        text = self.error_file.read(_MAX_STDERR_BYTES).decode(errors="replace")
        return "\n".join(sorted(_STAMP_LINE.findall(text))), _STAMP_LINE.sub("", text).strip().splitlines()


def is_remote_path(argument: str) -> bool:
    return bool(_ADDRESS.fullmatch(argument))


class RemoteClient:
    """Owns the ssh processes and local copies. `close` may be called while another thread is fetching."""

    def __init__(self) -> None:
        self._root = Path(tempfile.mkdtemp(prefix="perfdive-"))
        self._processes: set[subprocess.Popen[bytes]] = set()
        self._write_lock = threading.Lock()
        self._is_closed = False
        command = ["/bin/sh", "-c", _CLEANUP_SCRIPT, "sh", str(self._root)]
        self._cleanup_process = subprocess.Popen(
            command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL, process_group=0
        )
        assert self._cleanup_process.stdout
        self._cleanup_process.stdout.readline()  # signals are ignored from here on

    def close(self) -> None:
        """Kill running ssh processes and delete every copy."""
        if self._is_closed:
            return
        self._is_closed = True
        for process in list(self._processes):
            process.kill()
        # A thread that keeps the lock past the timeout is blocked on a read, and creates no more files.
        if self._write_lock.acquire(timeout=1):
            self._write_lock.release()
        self._cleanup_process.communicate()

    def delete_copy(self, copy: RemoteCopy) -> None:
        shutil.rmtree(copy.directory, ignore_errors=True)

    def get_stamp(self, name: str) -> str:
        """Return a value that changes when the files of `name` do. Raise `InputError` if ssh fails."""
        with self._run_ssh(name, _STAMP_SCRIPT, subprocess.DEVNULL, allow_prompt=False) as ssh:
            try:
                status = ssh.process.wait(STAMP_TIMEOUT_SECONDS)
            except subprocess.TimeoutExpired:
                raise InputError(name, f"no reply within {STAMP_TIMEOUT_SECONDS} s") from None
            stamp, errors = ssh.read_errors()
        if not stamp and status in (1, 127):
            raise InputError(name, "cannot be listed; --watch needs find and stat on the host")
        if status not in (0, 1, 2):  # 1: find skipped an entry. 2: the path does not exist
            raise InputError(name, errors[-1] if errors else f"ssh exited with {status}")
        return stamp

    def fetch_copy(self, name: str, progress: ProgressCallback, *, allow_prompt: bool) -> RemoteCopy:
        host, remote_directory, pattern = _split_address(name)
        progress(f"Connecting to {host} (timeout {CONNECT_TIMEOUT_SECONDS} s)")
        with ExitStack() as on_error:
            with self._lock_for_writing(name):
                directory = Path(tempfile.mkdtemp(dir=self._root))
            on_error.callback(shutil.rmtree, directory, ignore_errors=True)
            with self._run_ssh(name, _FETCH_SCRIPT, subprocess.PIPE, allow_prompt=allow_prompt) as ssh:
                assert ssh.process.stdout
                archive_error = self._extract_archive(ssh.process.stdout, directory, name, progress)
                ssh.process.stdout.close()
                status = ssh.process.wait()
                stamp, errors = ssh.read_errors()
            tar_errors = [line for line in errors if line.startswith("tar: ")]
            warnings = [match for line in tar_errors if (match := _TAR_WARNING.fullmatch(line))]
            if status > 1 or (status == 1 and not 0 < len(warnings) == len(tar_errors)):
                causes = [line for line in tar_errors if not _TAR_WARNING.fullmatch(line)][:1] or errors[-1:]
                raise InputError(name, causes[0] if causes else archive_error or f"ssh exited with {status}")
            if archive_error or status < 0:
                raise InputError(name, archive_error or f"ssh was terminated by signal {-status}")
            on_error.pop_all()
        prefix = f"{host}:{remote_directory.rstrip('/')}/" if remote_directory else f"{host}:"
        notices = [
            Notice(prefix + match[1].removeprefix("./"), "not read: deleted, or a broken link", kind="unread")
            for match in warnings
            if match[2]
        ]
        return RemoteCopy(directory, prefix, pattern, stamp, tuple(notices))

    @contextmanager
    def _lock_for_writing(self, name: str) -> Iterator[None]:
        with self._write_lock:
            if self._is_closed:
                raise InputError(name, "the transfer was cancelled")
            yield

    @contextmanager
    def _run_ssh(self, name: str, script: str, stdout: int, *, allow_prompt: bool) -> Iterator[_SshProcess]:
        host, directory, pattern = _split_address(name)
        options = _SSH_OPTIONS if allow_prompt else (*_SSH_OPTIONS, "BatchMode=yes")
        command = ["ssh", "-T", *(f"-o{option}" for option in options)]
        command += ["--", re.sub(r"[][]", "", host), f"sh -c '{script}'"]
        with tempfile.TemporaryFile() as request, tempfile.TemporaryFile() as error_file:
            request.write(
                os.fsencode(f"{'' if directory.startswith('/') else './'}{directory}\n./{pattern}\n")
            )
            request.seek(0)
            try:
                with self._lock_for_writing(name):
                    process = subprocess.Popen(command, stdin=request, stdout=stdout, stderr=error_file)
                    self._processes.add(process)
            except OSError:
                raise InputError(name, "no such local file, and ssh is not installed") from None
            with process:
                try:
                    yield _SshProcess(process, error_file)
                finally:
                    process.kill()
                    self._processes.discard(process)

    def _extract_archive(
        self, stream: IO[bytes], directory: Path, name: str, progress: ProgressCallback
    ) -> str | None:
        """Extract the files and directories of a tar stream. Return an error message if it is malformed."""
        total_bytes, reported_bytes = 0, -_PROGRESS_BYTES
        try:
            with tarfile.open(fileobj=stream, mode="r|") as archive:
                for count, member in enumerate(archive, 1):
                    total_bytes += member.size
                    if count > MAX_FILES or total_bytes > MAX_FILE_BYTES:
                        limit = f"{MAX_FILES:,} files or {MAX_FILE_BYTES >> 30} GiB"
                        raise InputError(name, f"contains more than the limit of {limit}")
                    if total_bytes >= reported_bytes + _PROGRESS_BYTES:
                        progress(f"Copying {name}" + (f" ({total_bytes / 1e6:,.0f} MB)" if count > 1 else ""))
                        reported_bytes = total_bytes
                    if member.isfile() or member.isdir() or member.islnk():
                        with self._lock_for_writing(name):
                            archive.extract(member, directory, filter="data")
        except tarfile.FilterError as error:
            raise InputError(
                name, f"the host sent a file outside the directory: {error.tarinfo.name}"
            ) from None
        except OSError as error:
            raise InputError(
                name, f"cannot be copied to {self._root.parent}: {describe_os_error(error)}"
            ) from None
        except (tarfile.TarError, OverflowError, KeyError) as error:
            return f"the reply is not a complete tar archive ({error}); does a login script print something?"
        return None


def _split_address(name: str) -> tuple[str, str, str]:
    """Split `name` into the host, a directory, and the rest of the path from its first wildcard."""
    match = _ADDRESS.fullmatch(name)
    assert match
    host, path = match.groups()
    if "\n" in path or "\0" in path:
        raise InputError(name, "a remote path cannot contain a line break")
    parts = PurePosixPath(re.sub("^~(/|$)", "", path)).parts  # ssh starts in the home directory
    if not parts or parts[-1] in ("..", "/"):
        parts = (*parts, ".")
    index = next((i for i, part in enumerate(parts) if re.search(r"[*?[]", part)), len(parts) - 1)
    return host, str(PurePosixPath(*parts[:index])) if index else "", "/".join(parts[index:])
