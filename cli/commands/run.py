"""`perfdive run`: measure commands, and save results for the explorer, `report` or `check` to open."""

import math
import os
import shlex
import sys
from argparse import Namespace
from collections.abc import Callable
from datetime import datetime
from pathlib import Path

from perfdive.analysis.formatting import format_list
from perfdive.analysis.gate import GateStatus
from perfdive.analysis.options import ComparisonOptions
from perfdive.cli.commands.run_progress import ProgressDisplay
from perfdive.cli.output import print_error
from perfdive.collectors.collection import CollectionRequest, collect_results
from perfdive.collectors.commands import parse_targets
from perfdive.collectors.experiment import RunOptions
from perfdive.collectors.process import SignalInterrupt
from perfdive.collectors.results import create_output_directory
from perfdive.collectors.revisions import resolve_revisions
from perfdive.model import InputError
from perfdive.views.text import OutputCharset

_DEFAULT_SECONDS_PER_RUN = 15
_MIN_HISTORY_LENGTH = 3


def run_measurements(arguments: Namespace, open_results: Callable[[Namespace], int]) -> int:
    """Collect results, and return the status of `open_results` on the arguments that load them."""
    request = _create_request(arguments)
    create_output_directory(request.output_directory)
    if not arguments.output:
        (request.output_directory / ".gitignore").write_text("*\n")
    saved_labels: list[str] = []
    try:
        with ProgressDisplay(OutputCharset.for_output(arguments.ascii)) as display:
            collect_results(request, display, saved_labels)
    except SignalInterrupt as interrupt:
        print_error("interrupted")
        return 128 + interrupt.signal_number
    finally:
        if paths := _list_result_paths(request, saved_labels):
            print_error(f"saved; to open the results again: {shlex.join(['perfdive', *paths])}")
    if not paths:
        raise InputError("--build", "failed at every revision")
    command = "check" if arguments.check else None if arguments.format == "text" else "report"
    view = arguments.view
    if _is_history(request, saved_labels) and arguments.check:
        paths = _list_result_paths(request, [saved_labels[0], saved_labels[-1]])
    elif _is_history(request, saved_labels):
        view = view or "history"
    status = open_results(Namespace(**vars(arguments) | {"command": command, "paths": paths, "view": view}))
    if arguments.check and (labels := _list_unbuilt_labels(request, saved_labels)):
        print_error(f"inconclusive: {format_list(labels)} failed to build")
        return status or GateStatus.INCONCLUSIVE
    return status


def _list_unbuilt_labels(request: CollectionRequest, saved_labels: list[str]) -> list[str]:
    """Return the revisions that the user named and that failed to build. Those inside a range are gaps."""
    end_positions = (None, 0, len(request.revisions) - 1)
    named_labels = (revision.label for revision in request.revisions if revision.position in end_positions)
    return [label for label in named_labels if label not in saved_labels]


def _create_request(arguments: Namespace) -> CollectionRequest:
    """Raise `InputError` for any argument that can be refused before a command runs."""
    if sys.platform != "linux":
        raise InputError("run", f"needs Linux, and this is {sys.platform}")
    if arguments.build and not arguments.revisions:
        raise InputError("--build", "needs --revisions")
    if arguments.gate and not arguments.check:
        raise InputError("--gate", "needs --check")
    if arguments.revisions and len(arguments.commands) > 1:
        raise InputError("--revisions", "takes one command; quote it if it has arguments")
    if unavailable := arguments.cpu - os.sched_getaffinity(0):
        raise InputError("--cpu", f"CPU {min(unavailable)} is not available to this process")
    targets = parse_targets(arguments.commands)
    revisions = resolve_revisions(arguments.revisions) if arguments.revisions else []
    run_count = len(revisions or targets)
    if arguments.check and run_count < 2:
        raise InputError("--check", "needs two or more commands or revisions")
    default_time_limit = math.inf if arguments.runs else _DEFAULT_SECONDS_PER_RUN * run_count
    thresholds = dict(arguments.threshold)
    options = RunOptions(
        repetition_count=arguments.runs,
        warmup_count=arguments.warmup,
        time_limit=arguments.time_limit or default_time_limit,
        threshold=thresholds.get("elapsed", thresholds.get("", ComparisonOptions.threshold)),
        prepare_command=arguments.prepare,
        cpus=arguments.cpu,
    )
    directory = Path(arguments.output or f"perfdive-{datetime.now():%Y%m%d-%H%M%S}")
    return CollectionRequest(
        targets, directory, options, revisions, arguments.build, not arguments.no_profile
    )


def _is_history(request: CollectionRequest, labels: list[str]) -> bool:
    return any(revision.position for revision in request.revisions) and len(labels) >= _MIN_HISTORY_LENGTH


def _list_result_paths(request: CollectionRequest, labels: list[str]) -> list[str]:
    """Return the path arguments that load the runs `labels`, in order."""
    directory = request.output_directory
    if _is_history(request, labels):
        return [_format_path(directory)]
    return [_format_path(directory / label) for label in labels]


def _format_path(path: Path) -> str:
    """Prevent `path` from being parsed as an option, a label or a host."""
    is_ambiguous = not path.is_absolute() and (str(path)[0] in "-~" or set(str(path)) & set("=:"))
    return f"./{path}" if is_ambiguous else str(path)
