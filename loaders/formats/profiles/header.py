"""The settings in the header of a recording, as `--header` and simpleperf print it."""

import re
from collections.abc import Iterable
from typing import Any

from perfdive.model import COMMAND_PATH

_FIELDS = {
    "hostname": (["machine", "hostname"], "setting"),
    "os release": (["machine", "kernel"], "setting"),
    "arch": (["machine", "arch"], "setting"),
    "cpudesc": (["machine", "cpu"], "setting"),
    "cpuid": (["machine", "cpuid"], "setting"),
    "nrcpus online": (["machine", "cpus_online"], "setting"),
    "total memory": (["machine", "memory"], "setting"),
    "perf version": (["perf", "version"], "setting"),
    "cmdline": (["perf", "cmdline"], "noise"),  # contains the output file name
    "captured on": (["perf", "date"], "noise"),
}

# Options of `perf record` and `simpleperf record` that consume the next argument.
_OPTION_WITH_VALUE = re.compile(
    r"-[agqsvdTPRNBinbW]*[ceFfCDGjkmoprtu]"
    r"|--(?:event|filter|pid|tid|uid|cpu|count|freq|output|mmap-pages|call-graph|cgroup|delay|clockid"
    r"|realtime|branch-filter|max-size|control|affinity|mmap-flush|proc-map-timeout|synth|vmlinux"
    r"|num-thread-synthesize|switch-max-files|switch-output-event|duration|app|symfs|size-limit)"
)


def read_header(lines: Iterable[str]) -> list[dict[str, Any]]:
    """Return rows of SETTINGS."""
    fields: dict[str, str] = {}
    for line in lines:
        key, _, value = line.lstrip("# ").partition(":")
        if value.strip():
            fields.setdefault(key.strip().lower(), value.strip())
    rows: list[dict[str, Any]] = [
        {"path": path, "value": fields[key], "role": role}
        for key, (path, role) in _FIELDS.items()
        if key in fields
    ]
    if command := parse_workload_command(fields.get("cmdline", "")):
        rows.insert(0, {"path": COMMAND_PATH, "value": command, "role": "setting"})
    return rows


def find_omitted_stack_scope(lines: Iterable[str]) -> str | None:
    """Return "user" or "kernel" if an event in the header `lines` samples it but omits it from stacks."""
    for line in lines:
        # DWARF and LBR call graphs replace the kernel's user stack with their own.
        has_user_unwinder = "STACK_USER" in line or "BRANCH_STACK" in line
        for scope in ("kernel",) if has_user_unwinder else ("kernel", "user"):
            if f"exclude_callchain_{scope} = 1" in line and f"exclude_{scope} = 1" not in line:
                return scope
    return None


def has_own_address_in_stacks(lines: Iterable[str]) -> bool:
    """Return whether, by the header `lines`, each stack starts at the address of its sample.

    That holds for DWARF stacks of software events, which are unwound from the sampled registers.
    """
    events = [line for line in lines if line.startswith("# event : ") and "name = dummy" not in line]
    is_unwound = all(re.search(r" type = 1\b", line) and "STACK_USER" in line for line in events)
    return bool(events) and is_unwound and not find_omitted_stack_scope(events)


def parse_workload_command(cmdline: str) -> str:
    """Return the command that the `record` invocation `cmdline` ran, or "" if it attached to a process."""
    arguments = cmdline.split()
    index = arguments.index("record") + 1 if "record" in arguments else len(arguments)
    while index < len(arguments) and arguments[index].startswith("-"):
        if arguments[index] == "--":
            return " ".join(arguments[index + 1 :])
        index += 2 if _OPTION_WITH_VALUE.fullmatch(arguments[index]) else 1
    return " ".join(arguments[index:])
