"""Convert parsed arguments to the inputs and comparison options that every command uses."""

import sys
from argparse import Namespace
from dataclasses import replace

from perfdive.analysis.formatting import format_list
from perfdive.analysis.options import SIZE_GROUPINGS, ComparisonOptions
from perfdive.analysis.session import Session
from perfdive.cli.output import print_error
from perfdive.loaders.history.request import HistoryRequest
from perfdive.loaders.inputs import Inputs
from perfdive.model import Dataset, InputError
from perfdive.views.panes import resolve_run
lazy from perfdive.analysis.cpu.ranges import resolve_time_range


def create_inputs(arguments: Namespace) -> Inputs:
    return Inputs(
        arguments.paths,
        arguments.forced_format,
        arguments.split,
        arguments.show_secrets,
        _print_progress,
        _create_history_request(arguments),
    )


def _create_history_request(arguments: Namespace) -> HistoryRequest:
    """Any other view, a gate and the rows of JSON and CSV compare runs, even those of a history."""
    request = HistoryRequest("prefer", arguments.repository, arguments.history)
    if arguments.view == "history":
        return replace(request, mode="force")
    if arguments.command in ("export", "demo"):
        return replace(request, mode="attach")
    is_comparison = arguments.view or arguments.baseline or arguments.forced_format == "table"
    is_comparison = is_comparison or arguments.command == "check" or arguments.format in ("json", "csv")
    return replace(request, mode="ignore") if is_comparison and not arguments.repository else request


def _print_progress(message: str) -> None:
    if sys.stderr.isatty():
        print_error(message)


def load_dataset(arguments: Namespace) -> Dataset:
    with create_inputs(arguments) as inputs:
        return inputs.load()


def create_options(arguments: Namespace, data: Dataset) -> ComparisonOptions:
    """Raise `InputError` if `--event` or `--baseline` names nothing in `data`."""
    events = sorted({table.event for table in data.symbol_tables if table.event})
    if arguments.event and arguments.event not in events:
        raise InputError(
            "--event",
            f"no profile has {arguments.event}; the events are {format_list(events, 10) or 'none'}",
        )
    thresholds = dict(arguments.threshold)
    return ComparisonOptions(
        baselines=(resolve_run(arguments.baseline, Session(data)),) if arguments.baseline else (),
        threshold=thresholds.pop("", ComparisonOptions.threshold),
        metric_thresholds=tuple(thresholds.items()),
        formulas=tuple(arguments.metric),
        event=arguments.event,
        time_range=resolve_time_range(arguments.range, data) if arguments.range is not None else None,
        by=ComparisonOptions.by if arguments.by in SIZE_GROUPINGS else arguments.by,
        size_grouping=arguments.by if arguments.by in SIZE_GROUPINGS else ComparisonOptions.size_grouping,
        gates=tuple(arguments.gate),
    )
