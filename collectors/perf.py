"""Count events and record call stacks with the installed perf, for one process and its children."""

import os
import re
import shutil
import subprocess
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from perfdive.collectors.machine import read_system_file
from perfdive.immutable import value_class

HARDWARE_EVENTS = ("cycles", "instructions", "branches", "branch-misses", "cache-references", "cache-misses")
BUILD_ID_DIRECTORY = ".debug"  # beside a recording, where its loader looks

_PARANOID_PATH = Path("/proc/sys/kernel/perf_event_paranoid")
_MAX_USABLE_PARANOID = 2
_PROBE_TIMEOUT_SECONDS = 30
_COUNTER_LINE = re.compile(r"(?m)^([\d.]+|<not counted>),[^,]*,([^,]+),\d+,([\d.]+)")
# In order of preference. Compilers omit frame pointers, and without --no-bpf-event perf takes 1 s to exit.
# Recent kernels deny an unprivileged user any call stack that does not exclude the kernel's frames.
_RECORD_OPTIONS = (
    "--no-bpf-event --call-graph dwarf --mmap-pages 2M",  # the default buffer holds about 60 samples
    "--no-bpf-event --call-graph dwarf",
    "--no-bpf-event --call-graph dwarf --all-user --user-callchains",
    "--call-graph dwarf",
    "-g --all-user --user-callchains",
    "-g",
)

type CounterRow = dict[str, Any]  # columns of MEASUREMENTS


@value_class
class PerfSupport:
    """What perf can do for this user on this machine."""

    events: tuple[str, ...] = ()
    record_options: tuple[str, ...] = ()  # empty if it cannot record
    limitation: str | None = None  # what is not collected, and what to change


def probe_perf(needs_profiles: bool) -> PerfSupport:
    if not shutil.which("perf"):
        hint = "install linux-perf (Debian), linux-tools (Ubuntu) or perf"
        return PerfSupport(limitation=f"no hardware counters or profiles: perf is not on PATH; {hint}")
    probe = _run_probe("stat", "-x,", "-e", "task-clock")
    if probe.returncode:
        return PerfSupport(limitation=f"no hardware counters or profiles: {_explain_failure(probe)}")
    events = tuple(
        event
        for event in HARDWARE_EVENTS
        if _COUNTER_LINE.search(_run_probe("stat", "-x,", "-e", event).stderr)
    )
    limitation = None if events else "no hardware counters: this machine exposes no PMU to perf"
    if not needs_profiles:
        return PerfSupport(events, limitation=limitation)
    with tempfile.TemporaryDirectory(prefix="perfdive-") as directory:
        for options in map(str.split, _RECORD_OPTIONS):
            probe = _run_probe("record", "-N", "-B", "-e", "cpu-clock", *options, "-o", f"{directory}/data")
            if not probe.returncode:
                return PerfSupport(events, tuple(options), limitation)
    return PerfSupport(events, limitation=f"no profiles: {_explain_failure(probe)}")


def _run_probe(*arguments: str) -> subprocess.CompletedProcess[str]:
    argv = ["perf", *arguments, "--", "true"]
    try:
        return subprocess.run(
            argv,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            errors="replace",
            env=os.environ | {"LC_ALL": "C"},
            timeout=_PROBE_TIMEOUT_SECONDS,
        )
    except (OSError, subprocess.TimeoutExpired) as error:
        return subprocess.CompletedProcess(argv, 1, "", str(error))


def _explain_failure(probe: subprocess.CompletedProcess[str]) -> str:
    if "perf_event_paranoid" not in probe.stderr:
        return f"perf failed: {' '.join(probe.stderr.split())[:200] or f'exit code {probe.returncode}'}"
    level = read_system_file(_PARANOID_PATH)
    if level.isdecimal() and int(level) > _MAX_USABLE_PARANOID:
        return f"perf_event_paranoid is {level}; `sudo sysctl kernel.perf_event_paranoid=2` allows them"
    return "perf_event_open is denied; it needs kernel.perf_event_paranoid<=2, or CAP_PERFMON in a container"


@contextmanager
def count_events(events: Sequence[str], rows: list[CounterRow], pid: int) -> Iterator[None]:
    """Count `events` in `pid` and its future children while the context is open, and append to `rows`.

    perf's own workload signals that counting has begun, and ends it when its input is closed.
    """
    if not events:
        yield
        return
    with subprocess.Popen(
        ["perf", "stat", "-x,", "-e", ",".join(events), "-p", str(pid), "--", "sh", "-c", "echo; read _"],
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        errors="replace",
        env=os.environ | {"LC_ALL": "C"},
        process_group=0,
    ) as perf:
        assert perf.stdout
        perf.stdout.readline()
        try:
            yield
        finally:
            _, output = perf.communicate("\n")
    rows += parse_counters(output)


def parse_counters(output: str) -> list[CounterRow]:
    """Parse the CSV of `perf stat -x,`, without the events that are not supported."""
    return [
        {"metric": event, "unit": "", "missing": "not counted"}
        if count.startswith("<")
        else {"metric": event, "unit": "", "value": float(count), "running_fraction": float(percent) / 100}
        for count, event, percent in _COUNTER_LINE.findall(output)
    ]


def build_record_argv(argv: Sequence[str], support: PerfSupport, frequency: int, output: Path) -> list[str]:
    """Return the invocation that profiles `argv`, and caches the sampled binaries beside `output`."""
    output = output.absolute()
    return [
        *("perf", "--buildid-dir", str(output.with_name(BUILD_ID_DIRECTORY))),
        *("record", "-e", "cpu-clock", "-F", str(frequency), *support.record_options),
        *("-o", str(output), "--", *argv),
    ]


def has_samples(record_stderr: str) -> bool:
    """Return whether the last summary line of `perf record` has a sample count, which it omits for 0."""
    summaries = re.findall(r"\[ perf record: Captured and wrote .*", record_stderr)
    return bool(summaries and re.search(r"\(~?[1-9]\d* samples\)", summaries[-1]))


def has_lost_samples(record_stderr: str) -> bool:
    return bool(re.search(r"(?m)^Processed \d+ (?:events|samples) and lost ", record_stderr))


def copy_hard_links(directory: Path) -> None:
    """Replace the hard links in a build-id cache with copies, which a rebuild in place cannot change."""
    for path in list(directory.rglob("*")):
        if not path.is_symlink() and path.is_file() and path.stat().st_nlink > 1:
            path.copy(path.with_name(f"{path.name}.copy")).replace(path)
