"""Write small synthetic result files."""

import json
from pathlib import Path

from tests.support import ROOT, get_report

# Synthetic counters, symbols, CPU times and settings of the program in the demo, in their tools' formats.
DEMO = [ROOT / "tests/fixtures/thumbd" / run for run in ("before", "after")]
# Names that a spreadsheet, Markdown or a terminal would interpret.
SPECIAL_NAMES = [
    "=cmd()",
    "@team",
    "+1",
    "'quoted",
    "a|b",
    "<b>x</b>",
    "[a](b)",
    "*x*",
    "_y_",
    "`z`",
    "\\x1b",
    "\x9b2J",
    ":smile:",
]


def write_file(path, content):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    Path(path).write_bytes(content.encode() if isinstance(content, str) else content)


def write_perf_stat(path, seconds, command="./app"):
    write_file(
        path,
        f" Performance counter stats for '{command}':\n\n  {seconds * 1000:.2f} msec task-clock\n\n"
        f"  {seconds:.9f} seconds time elapsed\n",
    )


def write_hyperfine(path, **seconds_by_command):
    results = [
        {"command": command, "mean": seconds, "median": seconds, "times": [seconds], "exit_codes": [0]}
        for command, seconds in seconds_by_command.items()
    ]
    write_file(path, json.dumps({"results": results}))


def write_special_names(path):
    write_file(path, "".join(f"main;{name} 5\n" for name in SPECIAL_NAMES))


def write_trace(path, seconds):
    process = {"name": "app", "metrics": {"runtime_ns": round(seconds * 1e9)}}
    write_file(path, json.dumps({"android_cpu": {"process_info": [process]}}))


def get_elapsed(*arguments):
    """Return the elapsed time and sample count of each benchmark and run."""
    return {
        (row["benchmark"] or "", row["run"]): (row["value"], row["n"])
        for row in get_report("counters", *arguments)["rows"]
        if row["metric"] == "elapsed" and row["benchmark"] != "geomean"
    }
