"""The command-line grammar and help text. It does not import Polars, so that --help is fast."""

import argparse
import math
import re
from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import Any, NoReturn
lazy from importlib.metadata import version

COMMANDS = {
    "run": "measure commands or git revisions, save the results, and open them",
    "report": "print a view as text, Markdown, CSV or JSON",
    "check": "gate CI: exit 0 without a regression, 1 with one, 2 if inconclusive",
    "export": "write the loaded data as Parquet or CSV",
    "demo": "open the synthetic results that ship with perfdive",
    "completion": "print the completion script for bash, zsh or fish",
}
VIEWS = ("summary", "counters", "symbols", "calltree", "lines", "size", "cpu", "slices", "setup", "history")
DEMO_PATH = Path(__file__).with_name("demo") / "thumbd.parquet"

_MAX_REPETITIONS = 100_000
_OPERANDS = {None: " [PATH ...]", "demo": "", "completion": " SHELL", "run": " [LABEL=]COMMAND ..."}

_DESCRIPTION = "Open performance results, and see what changed, where and why.\n\ncommands:\n" + "\n".join(
    f"  {name:<11} {text}" for name, text in COMMANDS.items()
)
_EPILOG = """\
examples:
  perfdive demo                              explore synthetic results; ? lists the keys
  perfdive run old=./old/app new=./new/app   measure two builds, and compare them
  perfdive before.txt after.txt              compare two runs; the first is the baseline
  perfdive results/old results/new           a directory is a run
  perfdive old='a/*.txt' new='b/*.txt'       name runs, and pool files as repetitions
  perfdive old/app new/app                   compare the size and code of two binaries
  perfdive board:results/old board:results/new
  perfdive report old new --format md        Markdown for a pull request
  perfdive check old new --threshold 5

formats (detected by content; gzip, xz and zstd too):
  counters  perf stat, simpleperf stat, toplev, likwid, Google Benchmark, hyperfine,
            JMH, pytest-benchmark, go test -bench, Criterion, cargo bench, and
            Markdown, CSV and TSV tables
  symbols   perf.data, perf report, perf script, folded stacks, pprof, callgrind,
            cachegrind, speedscope, V8 .cpuprofile, cProfile, Python's sampler,
            ELF, Linaro TCWG
  cpu       raw Perfetto traces, android_cpu, ftrace, atrace, systrace, trace-cmd,
            pidstat
  setup     Collective Knowledge, MAQAO ONE View, JSON and key=value settings
  history   asv, github-action-benchmark, CSV with a commit or date column, and a
            directory with any of the above for each commit
"""


class UsageError(Exception):
    pass


class _Parser(argparse.ArgumentParser):
    def print_help(self, file: Any = None) -> None:
        """Only here read the terminal's width, for which argparse imports shutil and its compressors."""
        self.formatter_class = argparse.RawDescriptionHelpFormatter
        super().print_help(file)

    def error(self, message: str) -> NoReturn:
        raise UsageError(f"{message} (see {self.prog} --help)")


class _VersionAction(argparse.Action):
    def __call__(self, parser: argparse.ArgumentParser, *_: object, **__: object) -> None:
        print(f"perfdive {version('perfdive')}")
        parser.exit()


def _parse_threshold(text: str) -> tuple[str, float]:
    metric, _, number = text.rpartition("=")
    try:
        if 0 <= (value := float(number.removesuffix("%"))) < math.inf:
            return metric, value / 100
    except ValueError:
        pass
    raise argparse.ArgumentTypeError(f"{text} is not PERCENT or METRIC=PERCENT")


def _parse_row_count(text: str) -> int:
    if not text.isdecimal() or len(text) > 9:
        raise argparse.ArgumentTypeError(f"{text} is not a number of rows")
    return int(text)


def _parse_size(text: str) -> tuple[int, int]:
    width, _, height = text.partition("x")
    if not (
        width.isdecimal() and height.isdecimal() and 20 <= int(width) <= 1000 and 5 <= int(height) <= 500
    ):
        raise argparse.ArgumentTypeError(f"{text} is not COLUMNSxLINES, from 20x5 to 1000x500")
    return int(width), int(height)


def _parse_count(minimum: int, text: str) -> int:
    if not re.fullmatch("[0-9]{1,6}", text) or not minimum <= int(text) <= _MAX_REPETITIONS:
        raise argparse.ArgumentTypeError(f"{text} is not a number from {minimum} to {_MAX_REPETITIONS:,}")
    return int(text)


def _parse_seconds(text: str) -> float:
    if not re.fullmatch(r"[0-9]{0,9}\.?[0-9]{1,9}s?", text) or not float(text.removesuffix("s")):
        raise argparse.ArgumentTypeError(f"{text} is not a positive number of seconds")
    return float(text.removesuffix("s"))


def _parse_cpu_list(text: str) -> frozenset[int]:
    matches = [re.fullmatch("([0-9]{1,4})(?:-([0-9]{1,4}))?", part) for part in text.split(",")]
    ranges = [range(int(match[1]), int(match[2] or match[1]) + 1) if match else () for match in matches]
    if not all(ranges):
        raise argparse.ArgumentTypeError(f"{text} is not a list of CPUs, such as 2 or 0,4-7")
    return frozenset[int]().union(*ranges)


def _add_run_arguments(parser: argparse.ArgumentParser) -> None:
    parser.set_defaults(forced_format=None, split=None, watch=False, keys="", screenshot=None)
    parser.add_argument("commands", nargs="+", metavar="[LABEL=]COMMAND", help="the first is the baseline")
    add_argument = parser.add_argument_group("measurement").add_argument
    add_argument("-o", "--output", metavar="DIRECTORY", help="new or empty (default: perfdive-DATE-TIME)")
    add_argument(
        "--runs",
        type=partial(_parse_count, 1),
        metavar="N",
        help="timed repetitions of each command (default: enough to resolve the threshold)",
    )
    add_argument(
        "--warmup",
        type=partial(_parse_count, 0),
        default=1,
        metavar="N",
        help="untimed runs first (default: 1)",
    )
    add_argument(
        "--time-limit",
        type=_parse_seconds,
        metavar="SECONDS",
        help="for all measurements (default: 15 for each command or revision; none with --runs)",
    )
    add_argument("--prepare", metavar="COMMAND", help="run this before each repetition, untimed")
    add_argument(
        "--cpu", type=_parse_cpu_list, default=frozenset(), metavar="LIST", help="pin to these CPUs: 0,4-7"
    )
    add_argument("--no-profile", action="store_true", help="record no call stacks")
    add_argument("--check", action="store_true", help="print and exit as `perfdive check` does")
    add_argument(
        "--revisions",
        nargs="+",
        default=[],
        metavar="REVISION",
        help="measure COMMAND at these git revisions, or at each commit of a range A..B",
    )
    add_argument("--build", metavar="COMMAND", help="build each revision with this")


def build_parser(command: str | None) -> argparse.ArgumentParser:
    parser = _Parser(
        prog=f"perfdive {command or ''}".strip(),
        usage="%(prog)s [options]" + _OPERANDS.get(command, " PATH ..."),
        description=COMMANDS[command] if command else _DESCRIPTION,
        epilog=None if command else _EPILOG,
        formatter_class=partial(argparse.HelpFormatter, width=80),  # until `print_help`
        allow_abbrev=False,
    )
    add_argument = parser.add_argument
    if command == "completion":
        add_argument("shell", choices=("bash", "zsh", "fish"))
        return parser
    add_argument("--version", action=_VersionAction, nargs=0, help="print the version and exit")
    if command == "run":
        _add_run_arguments(parser)
    elif command != "demo":
        add_argument(
            "paths",
            nargs="+" if command else "*",
            metavar="PATH",
            help="a file, directory, LABEL=PATH, host:path or -",
        )
    if command != "run":
        add_argument("--from", dest="forced_format", metavar="FORMAT", help="read the files as this format")
        add_argument(
            "--split", metavar="TEMPLATE", help="extract labels from names: '{benchmark}-{run}-{rep}'"
        )
    add_argument("--show-secrets", action="store_true", help="do not mask values that look like secrets")
    add_argument("--view", choices=VIEWS, help="the pane to show")
    add_argument("--repository", metavar="PATH", help="order the commits of a history by this git repository")
    add_argument("--baseline", metavar="RUN", help="the run to compare with (default: the first)")
    add_argument(
        "--threshold",
        type=_parse_threshold,
        action="append",
        default=[],
        metavar="[METRIC=]PERCENT",
        help="the smallest significant change (default: 3)",
    )
    add_argument("--sort", metavar="COLUMN", help="sort by this column; COLUMN:reverse inverts it")
    add_argument(
        "--filter", default="", metavar="TEXT", help="only rows that contain this text or match this pattern"
    )
    add_argument(
        "--top", type=_parse_row_count, metavar="N", help="only the first N rows at each level; 0 for all"
    )
    add_argument(
        "--by",
        choices=("thread", "core", "core-type", "section", "unit", "namespace"),
        default="thread",
        metavar="GROUP",
        help="group CPU time by thread, core or core-type; size by section, unit or namespace",
    )
    add_argument("--range", metavar="START:END", help="only these seconds of each trace, for cpu and slices")
    add_argument("--event", help="the event to compare, where a profile has several")
    add_argument("--metric", action="append", default=[], metavar="NAME=EXPR", help="add a derived metric")
    add_argument("--ascii", action="store_true", help="draw with ASCII only")
    if command in ("report", "check", "run"):
        output_formats = ("text", "md", "csv", "json") if command == "report" else ("text", "md", "json")
        add_argument("--format", choices=output_formats, default="text", help="default: text")
    if command in ("check", "run"):
        add_argument("--history", metavar="PATH", help="compare the last run with this history")
        add_argument(
            "--gate",
            action="append",
            default=[],
            metavar="METRIC",
            help="gate this metric instead of the defaults",
        )
    if command == "export":
        add_argument(
            "-o", "--output", required=True, metavar="FILE", help="a name that ends in .parquet or .csv"
        )
    if command in (None, "demo"):
        add_argument("--watch", action="store_true", help="reload when the files change")
        add_argument(
            "--keys", default="", help="keys to press first, with spaces between: '3 enter /hash enter'"
        )
        add_argument(
            "--screenshot", metavar="FILE", help="write the screen as .svg or .txt, without a terminal"
        )
        add_argument(
            "--size",
            type=_parse_size,
            default=(100, 30),
            metavar="WxH",
            help="of the screenshot (default: 100x30)",
        )
        add_argument("--light", action="store_true", help="give the screenshot a light background")
    if command in (None, "demo", "export"):
        add_argument("--force", action="store_true", help="overwrite the output file")
    return parser


def parse_arguments(argv: Sequence[str]) -> argparse.Namespace:
    command = argv[0] if argv and argv[0] in COMMANDS else None
    defaults = argparse.Namespace(command=command, gate=[], history=None, repository=None, format="text")
    if command == "demo":
        defaults.paths = [str(DEMO_PATH)]
    return build_parser(command).parse_intermixed_args(argv[1:] if command else argv, defaults)
