"""Read the state of the machine that explains noise and differences. Nothing here changes a setting."""

import os
import re
import time
from collections.abc import Collection, Mapping
from pathlib import Path

_CPU_DIRECTORY = Path("/sys/devices/system/cpu")
_PERFORMANCE_VARIABLE = re.compile(
    r"(?:OMP|GOMP|KMP|MALLOC|TCMALLOC|MIMALLOC)_\w+|\w+_(?:NUM|MAX)_THREADS"
    r"|LD_(?:PRELOAD|LIBRARY_PATH|BIND_NOW)|GLIBC_TUNABLES|CUDA_VISIBLE_DEVICES|OPENBLAS_CORETYPE"
    r"|GO(?:MAXPROCS|GC|MEMLIMIT|DEBUG|AMD64)|PYTHON(?:HASHSEED|OPTIMIZE|MALLOC|_GIL|_JIT)"
    r"|NODE_OPTIONS|JAVA_TOOL_OPTIONS|CC|CXX|(?:C|CXX|F|LD|RUST)FLAGS|LANG|LC_ALL"
)
_LOAD_SAMPLE_SECONDS = 0.2
_IDLE_FIELDS = slice(3, 5)  # idle and iowait, in /proc/stat
_TOTAL_FIELDS = slice(8)  # the guest times that follow are included in user and nice


def is_performance_variable(name: str) -> bool:
    return bool(_PERFORMANCE_VARIABLE.fullmatch(name))


def select_performance_variables(environment: Mapping[str, str]) -> dict[str, str]:
    return {name: value for name, value in sorted(environment.items()) if is_performance_variable(name)}


def read_initial_environment() -> dict[str, str]:
    """Return the environment that this process was started with, without what it or Python has set since."""
    entries = os.fsdecode(Path("/proc/self/environ").read_bytes()).split("\0")
    return dict(entry.split("=", 1) for entry in entries if entry.find("=") > 0)


def read_system_file(path: Path) -> str:
    """Return the stripped text of `path`, or "" if this kernel or container does not provide it."""
    try:
        return path.read_text(errors="replace").strip()
    except OSError:
        return ""


def read_machine_settings(cpus: Collection[int]) -> dict[str, str]:
    """Return the settings that are known. The governor is that of `cpus`."""
    governors = {read_system_file(_CPU_DIRECTORY / f"cpu{cpu}/cpufreq/scaling_governor") for cpu in cpus}
    no_turbo = read_system_file(_CPU_DIRECTORY / "intel_pstate/no_turbo")
    boost = read_system_file(_CPU_DIRECTORY / "cpufreq/boost")
    model = re.search(r"(?m)^(?:model name|cpu|uarch)\s*: (.+)", read_system_file(Path("/proc/cpuinfo")))
    system = os.uname()
    settings = {
        "hostname": system.nodename,
        "kernel": system.release,
        "arch": system.machine,
        "cpu": " ".join(model[1].split()) if model else "",
        "cpus_online": str(os.sysconf("SC_NPROCESSORS_ONLN")),
        "governor": ", ".join(sorted(governors - {""})),
        "turbo": {"0": "on", "1": "off"}.get(no_turbo) or {"0": "off", "1": "on"}.get(boost, ""),
        "smt": {"0": "off", "1": "on"}.get(read_system_file(_CPU_DIRECTORY / "smt/active"), ""),
    }
    return {key: value for key, value in settings.items() if value}


def measure_busy_cpus(cpus: Collection[int]) -> float:
    """Return the sum of the utilization of `cpus`, each from 0 to 1, while this process sleeps."""
    before = _read_cpu_ticks()
    time.sleep(_LOAD_SAMPLE_SECONDS)
    after = _read_cpu_ticks()
    busy_cpus = 0.0
    for cpu in before.keys() & after.keys() & set(cpus):
        ticks = [end - start for start, end in zip(before[cpu], after[cpu], strict=True)]
        if total := sum(ticks[_TOTAL_FIELDS]):
            busy_cpus += 1 - sum(ticks[_IDLE_FIELDS]) / total
    return busy_cpus


def _read_cpu_ticks() -> dict[int, list[int]]:
    lines = re.findall(r"(?m)^cpu(\d+) (.*)", read_system_file(Path("/proc/stat")))
    return {int(cpu): list(map(int, fields.split())) for cpu, fields in lines}
