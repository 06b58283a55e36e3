"""Crashes in Valgrind's profiles. The text profiles are synthetic; the others are recorded."""

import subprocess

import pytest

from tests.support import require_program, run_cli
from tests.support.results import write_file

pytestmark = pytest.mark.usefixtures("working_directory")

PROGRAM = """
#include <stdlib.h>
volatile int sink;
int main(void) {
    char mode = *getenv("MODE");
    for (int i = 0; i < 100000; i++)
        sink += i;
    if (mode == 's')
        *(volatile int *)0 = 1;
    if (mode == 'a')
        abort();
    return 0;
}
"""
START = "(below main)"


def write_profile(path, *functions, start_cost=1):
    lines = "".join(f"fn={name}\n1 {start_cost if name == START else 1}\n" for name in functions)
    write_file(path, f"# callgrind format\nevents: Ir Dr\nfn=main\n1 1000 5\n{lines}")


@pytest.mark.parametrize("tool", ["callgrind", "cachegrind"])
def test_recorded_crash_is_a_new_failure(tool):
    write_file("app.c", PROGRAM)
    subprocess.run([require_program("gcc"), "-static", "app.c", "-o", "app"], check=True)
    for mode, returncode in (("normal", 0), ("segv", -11), ("abort", -6)):
        command = [require_program("valgrind"), f"--tool={tool}", f"--{tool}-out-file={mode}", "./app"]
        process = subprocess.run(command, env={"MODE": mode}, capture_output=True, check=False)
        assert process.returncode == returncode
    for mode, cause in (("segv", "without calling exit"), ("abort", "aborted")):
        status, output, _ = run_cli("check", "normal", mode)
        assert status == 1
        assert f"now fails in {mode}" in output
        assert cause in output


@pytest.mark.parametrize(
    ("old", "new", "expected_status"),
    [
        ((START, "exit"), (START, "_Exit"), 0),
        ((START,), (START,), 0),  # a server that is always stopped by a signal
        ((START, "exit"), (), 0),  # a stripped binary
        ((START, "exit"), (START,), 1),
        ((START,), (START, "abort"), 1),
        ((START, "exit"), (START, "__rustc::rust_panic", "exit"), 1),
        ((START, "rust_panic", "exit"), (START, "rust_panic", "exit"), 0),
        ((START,), (START, "exit"), 2),
    ],
)
def test_termination_is_compared_between_runs(old, new, expected_status):
    write_profile("old", *old)
    write_profile("new", *new)
    assert run_cli("check", "old", "new")[0] == expected_status


def test_caller_without_a_cost_is_no_evidence_of_the_start():
    write_profile("old", START, "exit")
    write_profile("new", START, start_cost=0)
    assert run_cli("check", "old", "new")[0] == 0


def test_only_the_benchmark_that_crashed_fails():
    for run, sort_functions in (("old", (START, "exit")), ("new", (START,))):
        write_profile(f"{run}/server.out", START)
        write_profile(f"{run}/scan.out", START, "exit")
        write_profile(f"{run}/sort.out", *sort_functions)
    output = run_cli("check", "old", "new")[1]
    assert "Regression in 1 of 3" in output
    assert "sort now fails in new" in output


def test_crash_fails_the_history_gate():
    for day in range(1, 7):
        write_profile(f"history/2026-01-0{day}/app.out", START, "exit")
    write_profile("new/app.out", START)
    status, output, _ = run_cli("check", "new", "--history", "history")
    assert (status, "now fails" in output) == (1, True)
