"""Start a command in its own process group, and measure its time and resource usage.

Linux carries `ru_maxrss` across `exec`, so a child of Python would report Python's memory as its peak.
Each command is therefore forked by `sh`, which is then killed so that this process adopts the child. The
child blocks until it is pinned and perf is attached, and the timer starts when it is released.
"""

import ctypes
import os
import resource
import signal
import subprocess
import tempfile
import time
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext, suppress
from pathlib import Path
from typing import IO

from perfdive.collectors.commands import Target
from perfdive.collectors.machine import read_system_file
from perfdive.immutable import value_class
from perfdive.model import InputError

# The final `:` prevents the shell from running the subshell without a fork.
_LAUNCH_SCRIPT = """(
read -r perfdive_pid perfdive_rest </proc/self/stat && echo "$perfdive_pid" &&
read -r perfdive_rest && exec "$@" </dev/null >/dev/null
); :"""
_PR_SET_CHILD_SUBREAPER = 36
_STOP_SIGNALS = (signal.SIGINT, signal.SIGHUP, signal.SIGTERM, signal.SIGQUIT)
_TERMINAL_SIGNALS = (signal.SIGTTIN, signal.SIGTTOU)
_TERMINATION_TIMEOUT_SECONDS = 1.0
_POLL_SECONDS = 0.005
_STDERR_TAIL_BYTES = 1 << 16
_FAILURE_LINES, _FAILURE_LENGTH = 3, 300

type ProcessObserver = Callable[[int], AbstractContextManager[object]]  # is given the process id


class SignalInterrupt(BaseException):
    def __init__(self, signal_number: int) -> None:
        self.signal_number = signal_number


@value_class
class ProcessResult:
    elapsed_seconds: float
    usage: resource.struct_rusage
    exit_cause: str | None  # None for exit code 0
    stderr_tail: str
    was_suspended: bool  # this process was stopped during it, so `elapsed_seconds` may be too long

    @property
    def failure(self) -> str | None:
        """The exit code or signal with the end of standard error, on one line; None for a success."""
        lines = [" ".join(line.split()) for line in self.stderr_tail.splitlines() if line.strip()]
        tail = " | ".join(lines[-_FAILURE_LINES:])[-_FAILURE_LENGTH:]
        return f"{self.exit_cause}: {tail}" if self.exit_cause and tail else self.exit_cause


class Launcher:
    """Runs commands. Obtain one from `open_launcher`."""

    def __init__(self) -> None:
        self.resume_count = 0

    def run_process(
        self,
        argv: Sequence[str],
        target: Target,
        cpus: Collection[int] = (),
        observe: ProcessObserver = nullcontext,
        keep_background: bool = False,
    ) -> ProcessResult:
        """Run `argv` in the directory and environment of `target`, pinned to `cpus` if there are any.

        Processes that it leaves running are terminated, or with `keep_background` when the launcher closes.
        """
        with tempfile.TemporaryFile() as stderr_file, ExitStack() as cleanup:
            shell = cleanup.enter_context(_start_shell(argv, target, stderr_file))
            assert shell.stdin and shell.stdout
            termination = cleanup.enter_context(ExitStack())
            termination.callback(_terminate_group, shell.pid)
            pid_line = shell.stdout.readline()
            shell.kill()
            shell.wait()
            if not pid_line:
                raise InputError("sh", f"cannot start a process: {_read_tail(stderr_file).strip()}")
            pid, resume_count = int(pid_line), self.resume_count
            termination.callback(_terminate_group, pid)  # `timeout`, for one, starts its own group
            if cpus:
                os.sched_setaffinity(pid, cpus)
            with observe(pid):
                start = time.perf_counter()
                os.write(shell.stdin.fileno(), b"\n")
                exit_cause, usage = _wait_for_exit(pid)
                elapsed_seconds = time.perf_counter() - start
            if keep_background:
                termination.pop_all()
            was_suspended = resume_count != self.resume_count
            return ProcessResult(elapsed_seconds, usage, exit_cause, _read_tail(stderr_file), was_suspended)


@contextmanager
def open_launcher() -> Iterator[Launcher]:
    """Yield a launcher. The first stop signal then raises `SignalInterrupt`, and later ones are ignored."""
    launcher = Launcher()

    def handle_stop(signal_number: int, _: object) -> None:
        for number in stop_signals:
            signal.signal(number, lambda *_: None)
        raise SignalInterrupt(signal_number)

    def handle_resume(*_: object) -> None:
        launcher.resume_count += 1

    stop_signals = [number for number in _STOP_SIGNALS if signal.getsignal(number) != signal.SIG_IGN]
    with ExitStack() as cleanup:
        for number in stop_signals:
            cleanup.callback(signal.signal, number, signal.signal(number, handle_stop))
        cleanup.callback(signal.signal, signal.SIGCONT, signal.signal(signal.SIGCONT, handle_resume))
        _set_subreaper(True)
        cleanup.callback(_set_subreaper, False)
        cleanup.callback(_terminate_child_groups, _list_child_groups() | {os.getpgrp()})
        yield launcher


def _list_child_groups() -> set[int]:
    groups = set()
    for path in Path("/proc/self/task").glob("*/children"):
        for pid in read_system_file(path).split():
            with suppress(ProcessLookupError):
                groups.add(os.getpgid(int(pid)))
    return groups


def _terminate_child_groups(excluded_groups: set[int]) -> None:
    """Terminate the groups of all children, and then of the descendants that are adopted as a result."""
    while groups := _list_child_groups() - excluded_groups:
        for group_id in groups:
            _terminate_group(group_id)
        excluded_groups = excluded_groups | groups


def _set_subreaper(is_enabled: bool) -> None:
    arguments = map(ctypes.c_ulong, (is_enabled, 0, 0, 0))
    if ctypes.CDLL(None, use_errno=True).prctl(_PR_SET_CHILD_SUBREAPER, *arguments):
        raise InputError("prctl", f"cannot become a child subreaper: {os.strerror(ctypes.get_errno())}")


def _start_shell(argv: Sequence[str], target: Target, stderr_file: IO[bytes]) -> subprocess.Popen[bytes]:
    try:
        return subprocess.Popen(
            ["/bin/sh", "-c", _LAUNCH_SCRIPT, "sh", *argv],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=stderr_file,
            cwd=target.working_directory,
            env=target.environment,
            process_group=0,
        )
    except OSError as error:
        raise InputError(target.label, f"cannot be started: {error}") from None


def _wait_for_exit(pid: int) -> tuple[str | None, resource.struct_rusage]:
    """Return why `pid` failed, or None, and its usage. A read of the terminal would stop it forever."""
    while True:
        _, status, usage = os.wait4(pid, os.WUNTRACED)
        if os.WIFEXITED(status):
            return f"exit code {os.WEXITSTATUS(status)}" if os.WEXITSTATUS(status) else None, usage
        if os.WIFSIGNALED(status):
            return f"killed by signal {os.WTERMSIG(status)} ({signal.strsignal(os.WTERMSIG(status))})", usage
        if os.WSTOPSIG(status) in _TERMINAL_SIGNALS:
            return "stopped for terminal input", usage


def _reap_group(group_id: int) -> bool:
    """Reap the children in `group_id` that have exited. Return whether any is still running."""
    try:
        while os.waitpid(-group_id, os.WNOHANG)[0]:
            pass
    except ChildProcessError:
        return False
    return True


def _terminate_group(group_id: int) -> None:
    """Send SIGTERM and then SIGKILL. The id cannot have been reused while a child is still in the group."""
    for signal_number in (signal.SIGTERM, signal.SIGKILL):
        if not _reap_group(group_id):
            return
        with suppress(ProcessLookupError, PermissionError):
            os.killpg(group_id, signal_number)
        deadline = time.monotonic() + _TERMINATION_TIMEOUT_SECONDS
        while _reap_group(group_id) and time.monotonic() < deadline:
            time.sleep(_POLL_SECONDS)


def _read_tail(file: IO[bytes]) -> str:
    size = os.fstat(file.fileno()).st_size
    offset = max(0, size - _STDERR_TAIL_BYTES)
    return os.pread(file.fileno(), _STDERR_TAIL_BYTES, offset).decode(errors="replace")
