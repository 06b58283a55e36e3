"""The `perfdive` entry point: configure the process, dispatch one command, and exit with its status."""

import sys
from argparse import Namespace
from collections.abc import Sequence
from typing import NoReturn
lazy import traceback

from perfdive.cli.arguments import UsageError, parse_arguments
from perfdive.cli.lazy_imports import enable_lazy_imports
from perfdive.cli.process import enable_interrupts, exit_process, prepare_process
lazy from perfdive.cli.commands.check import run_check
lazy from perfdive.cli.commands.explore import run_explorer
lazy from perfdive.cli.commands.export import run_export
lazy from perfdive.cli.commands.report import run_report
lazy from perfdive.cli.commands.run import run_measurements
lazy from perfdive.cli.completion import render_completion_script
lazy from perfdive.cli.output import print_error
lazy from perfdive.loaders.reading import describe_os_error
lazy from perfdive.model import InputError


def main() -> NoReturn:
    prepare_process()
    enable_lazy_imports()
    try:
        status = run_command(sys.argv[1:])
        sys.stdout.flush()
    except BrokenPipeError:
        status = 0
    except OSError as error:  # loaders raise InputError, so this is a write error such as a full disk
        print_error(f"{error.filename or 'standard output'}: cannot be written: {describe_os_error(error)}")
        status = 2
    except KeyboardInterrupt:
        status = 130
    except Exception:  # Python's default status, 1, would report a regression
        traceback.print_exc()
        status = 2
    exit_process(status)


def run_command(argv: Sequence[str]) -> int:
    """Return the exit status of the command line `argv`. Expected errors print one line and return 2."""
    try:
        arguments = parse_arguments(argv)
    except UsageError as error:
        print(f"perfdive: {ascii(str(error))[1:-1]}", file=sys.stderr)
        return 2
    try:
        return _dispatch_command(arguments)
    except InputError as error:
        print_error(error)
    except FileExistsError as error:
        print_error(f"{error}: exists; --force overwrites it")
    except MemoryError:
        print_error("the input does not fit in the memory that this process may use")
    return 2


def _dispatch_command(arguments: Namespace) -> int:
    if arguments.command == "completion":
        print(render_completion_script(arguments.shell))
        return 0
    enable_interrupts()
    match arguments.command:
        case "run":
            return run_measurements(arguments, _dispatch_command)
        case "check":
            return run_check(arguments)
        case "export":
            return run_export(arguments)
        case None | "demo" if arguments.screenshot or sys.stdout.isatty():
            if (status := run_explorer(arguments)) is not None:
                return status
    return run_report(arguments)
