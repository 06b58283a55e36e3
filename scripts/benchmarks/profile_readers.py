"""Compare the CPU time of `perfdive report` with that of callgrind_annotate and `go tool pprof -top`.

python scripts/benchmarks/profile_readers.py [--callgrind FILE] [--pprof FILE] [--repetitions 3]

The commands alternate, and each must print the function with the most self cost.
"""

import argparse
import json
import os
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path

PERFDIVE_REPORT = [str(Path(sys.executable).with_name("perfdive")), "report", "--view", "symbols"]
PEER_COMMANDS = {"callgrind": ["callgrind_annotate"], "pprof": ["go", "tool", "pprof", "-top"]}


def measure_command(command, expected_text):
    """Return the CPU seconds and peak megabytes of `command`, whose output must contain `expected_text`."""
    with tempfile.TemporaryFile() as output:
        process = subprocess.Popen(command, stdout=output, stderr=subprocess.STDOUT)
        _, status, usage = os.wait4(process.pid, 0)
        process.returncode = os.waitstatus_to_exitcode(status)
        output.seek(0)
        if process.returncode or expected_text.encode() not in output.read():
            sys.exit(f"{command[0]} exited with {process.returncode}, or did not print {expected_text}")
    return usage.ru_utime + usage.ru_stime, usage.ru_maxrss / 1024


def find_hottest_function(path):
    report = subprocess.check_output([*PERFDIVE_REPORT, "--format", "json", "--top", "0", path])
    rows = [row for row in json.loads(report)["rows"] if row["level"] == "symbol"]
    return max(rows, key=lambda row: row["cost"])["symbol"]


def compare_with_peer(peer_command, path, repetition_count):
    """Return the cells of one table row, with medians over `repetition_count` runs."""
    function = find_hottest_function(path)
    rounds = [
        [measure_command([*command, path], function) for command in (PERFDIVE_REPORT, peer_command)]
        for _ in range(repetition_count)
    ]
    own, peer = (
        [statistics.median(values) for values in zip(*samples, strict=True)]
        for samples in zip(*rounds, strict=True)
    )
    cells = [f"{seconds:.2f} s, {megabytes:,.0f} MB" for seconds, megabytes in (own, peer)]
    size = f"{Path(path).stat().st_size / 1e6:.0f} MB"
    return [f"`{' '.join(peer_command)}`", size, *cells, f"{peer[0] / own[0]:.1f}x"]


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    for name in PEER_COMMANDS:
        parser.add_argument(f"--{name}", metavar="FILE")
    parser.add_argument("--repetitions", type=int, default=3)
    args = parser.parse_args()
    paths = {name: path for name in PEER_COMMANDS if (path := getattr(args, name))}
    if not paths:
        parser.error("give --callgrind, --pprof or both")
    if "pprof" in paths:  # Go builds the tool on first use
        subprocess.run(["go", "tool", "pprof", "-help"], capture_output=True, check=False)
    print("| Peer | Input | perfdive | Peer | CPU time ratio |\n|---|--:|--:|--:|--:|")
    for name, path in paths.items():
        print(f"| {' | '.join(compare_with_peer(PEER_COMMANDS[name], path, args.repetitions))} |", flush=True)


if __name__ == "__main__":
    main()
