"""The context of a block: the typed command line and any terminating signal."""

import re
from bisect import bisect_left
from collections import Counter, defaultdict
from collections.abc import Iterator
from typing import Any

from perfdive.loaders.formats.parsing.run_labels import BlockContext, WorkloadSize, measure_duration
from perfdive.loaders.formats.parsing.signals import FAULT_SIGNALS, SIGNALS
from perfdive.loaders.formats.perf_stat.blocks import NumberedLines
from perfdive.loaders.formats.perf_stat.markers import DATE_PREFIX
from perfdive.loaders.formats.perf_stat.repetitions import Repetition

# perf reports a terminating signal with psignal(3).
_SIGNAL_PATTERN = re.compile(rf"(?:^|\s|\^C)(?P<program>\S++)(?<=:) (?P<signal>{SIGNALS})\s*$")
# A shell that perf started reports the crash of its child, and then exits normally.
_SHELL_CRASH_PATTERN = re.compile(rf"(?:^|line \d+: +\d+ )({FAULT_SIGNALS})(?: +\(core dumped\)|\s*$|  )")
# The messages of perf and of language runtimes for a program that ended without a signal.
_FATAL_ERROR_PATTERN = re.compile(
    r"Workload failed: |thread 'main' (?:\(\d+\) )?panicked at |Exception in thread \"main\" "
    r"|terminate called |panic: |==\d+==ERROR: AddressSanitizer|\S+: error while loading shared libraries"
)
_PYTHON_TRACEBACK = "Traceback (most recent call last):"
_PYTHON_EXCEPTION_PATTERN = re.compile(r"[\w.]+(?:Error|Exception|Interrupt)(?::|$)")
_INVOCATION_PATTERN = re.compile(
    r"(?P<wrapper>(?:(?<!\S)(?:\w+=\S+|(?:taskset|numactl|chrt|nice)\b[^;|&]*?) +(?:sudo +)?)*)"
    r"(?<!\S)\S*?perf +stat\b(?P<arguments>[^;|>`]*)"
)
# The options that choose the events and the output format, which do not change the workload.
_OUTPUT_OPTIONS_PATTERN = re.compile(
    r"(?: +(?:-[erxoMI] ?\S+|--(?:event|repeat|output|metrics|field-separator)[ =]\S+|-[dBjv]+"
    r"|--(?:append|detailed|table|topdown|metric-only)|--)(?!\S))+"
)
_SYSTEM_TARGETS = ("system wide", "CPU(s) ", "process id ", "thread id ", "BPF program")
_SHELLS = ("sh", "bash", "dash", "zsh")
_WALL_TIMES = ("elapsed", "duration_time")
_SECONDS_PER_UNIT = {**dict.fromkeys(_WALL_TIMES, 1.0), "task-clock": 1.0, "cycles": 3e-10}
_MAX_INSTRUCTION_RATIO = 2.0
_STARTUP_INSTRUCTIONS = 1e7


def iterate_contexts(
    repetitions: list[Repetition], lines: NumberedLines
) -> Iterator[tuple[BlockContext, str | None]]:
    """Yield the context of each of `repetitions`, and the signal or error that terminated it, if any."""

    preambles = [
        _slice_lines(lines, repetitions[index - 1].block.last_line + 1 if index else 0, block.first_line)
        for index, (block, _, _) in enumerate(repetitions)
    ]
    commands = _get_commands(repetitions, preambles)
    for index, repetition in enumerate(repetitions):
        block, preamble = repetition.block, preambles[index]
        # The message precedes totals, but follows the intervals that were printed before the signal.
        message_lines = [] if index and repetitions[index - 1].has_intervals else preamble
        if repetition.has_intervals:
            end = repetitions[index + 1].block.first_line if index + 1 < len(repetitions) else float("inf")
            message_lines = [*message_lines, *_slice_lines(lines, block.first_line, end)]
        signal = _find_signal(message_lines, block.command) if message_lines else None
        labels = [line for line in preamble if "perf stat" not in line and not _find_signal([line], None)]
        if message_lines and (fatal_error := _find_fatal_error(message_lines)):
            message_start, message = fatal_error
            message_texts = set(message_lines[message_start:])
            signal, labels = signal or message, [line for line in labels if line not in message_texts]
        sizes = {} if signal or len(repetitions) == 1 else _get_workload_sizes(repetition)
        yield BlockContext(block.first_line, commands[index], labels, sizes), signal


def _slice_lines(lines: NumberedLines, start: int, end: float) -> list[str]:
    """Return the lines from number `start` to before `end`, without blank lines and dates."""
    selected = lines[bisect_left(lines, (start,)) : bisect_left(lines, (end,))]
    return [line for _, line in selected if line.strip() and not line.startswith(DATE_PREFIX)]


def _get_commands(repetitions: list[Repetition], preambles: list[list[str]]) -> list[str | None]:
    """Return each block's title, or its typed command line if several of those have that title."""
    titles = [repetition.block.command for repetition in repetitions]
    if len(titles) == 1:
        return titles
    title_counts = Counter(titles)
    invocation_lists = [_parse_invocations(preamble) for preamble in preambles]
    commands: list[str | None] = []
    latest_by_title: dict[str | None, list[str]] = {}
    distinct_by_title: defaultdict[str | None, set[str]] = defaultdict(set)
    for index, title in enumerate(titles):
        invocations = latest_by_title[title] = invocation_lists[index] or latest_by_title.get(title, [])
        distinct_by_title[title].update(invocations)
        # After a list of command lines, as in a pasted script, any of them may have printed a block.
        is_in_batch = len(set(invocations)) > 1 and not all(invocation_lists[index : index + 2])
        commands.append(
            f"{title or 'block'} #{index + 1}" if is_in_batch else invocations[-1] if invocations else title
        )
    return [
        command if len(distinct_by_title[title]) > 1 and title_counts[title] > 1 else title
        for title, command in zip(titles, commands, strict=True)
    ]


def _parse_invocations(lines: list[str]) -> list[str]:
    """Return each `perf stat` command line in `lines`, without what cannot affect the workload."""
    invocations = []
    for line in lines:
        if "perf stat" in line and (match := _INVOCATION_PATTERN.search(line[:1000])):
            arguments = re.sub(r" \d$", "", match["arguments"])  # the descriptor of a redirection
            arguments = re.sub(rf"^((?: +-[aA]+)*){_OUTPUT_OPTIONS_PATTERN.pattern}", r"\1", arguments)
            invocations.append(" ".join(f"{match['wrapper']} {arguments}".split()))
    return invocations


def _is_program_command(command: str | None) -> bool:
    return bool(command and not command.startswith(_SYSTEM_TARGETS))


def _find_signal(lines: list[str], command: str | None) -> str | None:
    program = (command or "").partition(" ")[0] if _is_program_command(command) else ""
    for line in reversed(lines):
        match = _SIGNAL_PATTERN.search(line[-300:]) if ": " in line else None
        if match and match["program"].endswith(f"{program}:"):
            return match["signal"]
        # A program of any name may be a shell script, whose last output then reports the crash.
        may_be_shell = program.rpartition("/")[2] in _SHELLS or program.endswith(".sh") or line is lines[-1]
        if may_be_shell and (match := _SHELL_CRASH_PATTERN.search(line)):
            return match[1]
    return None


def _find_fatal_error(lines: list[str]) -> tuple[int, str] | None:
    """Return the index at which a fatal error starts in `lines`, and its message."""
    start = max((index for index, line in enumerate(lines) if "perf stat" in line), default=0)
    for index, line in enumerate(lines[start:], start):
        if _FATAL_ERROR_PATTERN.match(line):
            return index, line[:80].strip()
        # A handled exception may be logged in the same form, but other output then follows it.
        if line.startswith(_PYTHON_TRACEBACK) and _PYTHON_EXCEPTION_PATTERN.match(lines[-1]):
            return index, lines[-1][:80].strip()
    return None


def _get_workload_sizes(repetition: Repetition) -> dict[str, WorkloadSize]:
    command = repetition.block.command
    is_system_wide = command is not None and not _is_program_command(command)
    sizes = {}
    metrics = repetition.columns.get("metric", [])
    nulls: list[Any] = [None] * len(metrics)
    columns = (repetition.columns.get(name, nulls) for name in ("value", "scope", "benchmark", "stddev"))
    for metric, value, scope, cgroup, stddev in zip(metrics, *columns, strict=True):
        name = metric.partition(":")[0].removeprefix("cpu-")
        if scope or cgroup or not value:
            continue
        if is_system_wide and name not in _WALL_TIMES:
            continue  # the counts include unrelated processes
        if name == "instructions":
            sizes[metric] = WorkloadSize(value + _STARTUP_INSTRUCTIONS, _MAX_INSTRUCTION_RATIO)
        elif name in _SECONDS_PER_UNIT:
            size = measure_duration(value * _SECONDS_PER_UNIT[name], has_command=_is_program_command(command))
            if name == "elapsed" and stddev:  # -r states the noise
                size = WorkloadSize(size.value, min(size.max_ratio, 1.25 + 10 * stddev / value), stddev)
            sizes[metric] = size
    return sizes
