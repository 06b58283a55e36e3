"""`perfdive run` on real processes."""

import json
import os
import signal
import subprocess
import sys
from pathlib import Path

import pytest

from perfdive.collectors import experiment, machine, perf, planning
from perfdive.loaders import load
from tests.support import find_row, get_report, require_program, run_cli, wait_until
from tests.support.durations import use_declared_durations

PERFDIVE = [sys.executable, "-c", "from perfdive.cli.main import main; main()"]
PROGRAM = """
#include <stdlib.h>
#include <string.h>
__attribute__((noinline)) void spin(void) {
  for (unsigned long i = 0, x = 3; i < ITERATIONS; i++) { x *= x; asm volatile("" : "+r"(x)); }
}
int main(int argc, char **argv) {
  if (argc == 1) return spin(), 0;
  size_t size = atol(argv[1]);
  char *volatile memory = malloc(size);
  memset(memory, 1, size);
  return memory[size - 1] != 1;
}
"""


@pytest.fixture(autouse=True)
def isolate_test(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(machine, "_LOAD_SAMPLE_SECONDS", 0)
    monkeypatch.setattr(perf, "HARDWARE_EVENTS", ())


def measure_commands(*arguments, runs=3):
    return run_cli("run", *arguments, "-o", "out", "--runs", runs, "--no-profile")


def list_values(label, metric="elapsed", column="value"):
    return load(f"out/{label}").measurements.filter(metric=metric)[column].to_list()


def build_program(path, iteration_count):
    Path(path).parent.mkdir(exist_ok=True)
    argv = [require_program("gcc"), "-g", "-O2", f"-DITERATIONS={iteration_count}", "-xc", "-", "-o", path]
    subprocess.run(argv, input=PROGRAM, text=True, check=True)


def run_git(*arguments):
    identity = ["-c", "user.name=Test", "-c", "user.email=test@example.invalid"]
    return subprocess.run(["git", *identity, *arguments], capture_output=True, text=True, check=True).stdout


def test_rounds_are_interleaved_in_random_order_after_prepare():
    measure_commands(
        "a=printf a >>log", "b=printf b >>log", "--prepare", "printf . >>log", "--warmup", 2, runs=30
    )
    log = Path("log").read_text()
    assert len(log) == 4 * 32
    assert {log[start : start + 4] for start in range(0, len(log), 4)} == {".a.b", ".b.a"}
    assert list_values("a", column="repetition") == list(range(30))


def test_pilot_chooses_the_count_and_is_discarded():
    assert run_cli("run", "a=echo >>log", "-o", "out", "--threshold", 10**6, "--no-profile")[0] == 0
    assert len(list_values("a")) == 10
    assert len(Path("log").read_text()) > 1 + 10


def test_time_limit_leaves_three_repetitions():
    measure_commands("a=sleep 0.01", "--time-limit", 0.001, runs=1000)
    assert [time >= 0.01 for time in list_values("a")] == [True] * 3


def test_peak_memory_excludes_the_parent():
    build_program("./app", 0)
    measure_commands("small=./app 1", "large=./app 50000000", "shell=./app 50000000; true")
    assert max(list_values("small", "peak-memory")) < 4e6
    for label in ("large", "shell"):
        assert list_values(label, "peak-memory") == pytest.approx([52e6] * 3, abs=3e6)


def test_check_passes_on_identical_commands(monkeypatch):
    use_declared_durations(monkeypatch)
    status, output, _ = measure_commands("true", "true", "--check", "--format", "json", runs=5)
    assert status == 0
    assert not load("out/true", "out/true#2").notices
    assert {row["verdict"] for row in json.loads(output)["gates"]} == {"same"}


def test_check_fails_on_regression(monkeypatch):
    use_declared_durations(monkeypatch)
    assert measure_commands("old=echo 1 >&2", "new=echo 2 >&2", "--check", runs=6)[0] == 1


@pytest.mark.parametrize(
    ("command", "failure"),
    [
        ("seq 5 >&2; exit 3", "exit code 3: 3 | 4 | 5"),
        ("kill -INT $$", "killed by signal 2 (Interrupt)"),
        ("kill -TTIN $$", "stopped for terminal input"),
        ("./missing", "exit code 127: "),
        ("echo >>count; test $(wc -l <count) -lt 3", "exit code 1"),
    ],
)
def test_failure_is_recorded_and_fails_check(command, failure):
    status, _, errors = measure_commands("old=true", f"new={command}", "--check")
    assert status == 1
    assert f"new failed: {failure}" in errors
    assert list_values("new", column="failure")[-1].startswith(failure)
    assert list_values("old", column="failure") == [None] * 3


def test_failing_prepare_command_fails_check():
    assert measure_commands("a=true", "b=true", "--prepare", "false", "--check")[0] == 2
    assert list_values("a", column="failure") == ["--prepare: exit code 1"]


def test_background_processes_are_terminated():
    measure_commands("sleep 100 & echo $! >>pids", "--prepare", "sleep 100 & echo $! >>pids", runs=1)
    assert [Path("/proc", pid).exists() for pid in Path("pids").read_text().split()] == [False] * 4


def test_repetition_is_repeated_after_a_suspension():
    measure_commands("a=echo >>count; test $(wc -l <count) != 2 || kill -CONT $PPID")
    assert (len(Path("count").read_text()), len(list_values("a"))) == (1 + 3 + 1, 3)


def test_cpu_option_pins_the_command():
    cpu = max(os.sched_getaffinity(0))
    measure_commands("grep Cpus_allowed_list /proc/self/status >mask", "--cpu", cpu, runs=1)
    assert Path("mask").read_text().split()[1] == str(cpu)


def test_counters_cover_the_command_and_its_children(monkeypatch):
    require_program("perf")
    build_program("./app", 0)
    monkeypatch.setattr(perf, "HARDWARE_EVENTS", ("minor-faults", "no-such-event"))
    measure_commands("a=./app 20000000; true")
    (metric,) = {name for name in load("out/a").measurements["metric"] if "minor" in name or "such" in name}
    assert list_values("a", metric) == pytest.approx(list_values("a", "page-faults"), abs=100)


def test_counter_output_is_parsed():
    output = "5000,,cpu_core/cycles/u,900,75.00,,\n<not counted>,,cpu_atom/cycles/u,0,0.00,,\n"
    assert perf.parse_counters(output + "<not supported>,,branches,0,100.00,,\n") == [
        {"metric": "cpu_core/cycles/u", "unit": "", "value": 5000, "running_fraction": 0.75},
        {"metric": "cpu_atom/cycles/u", "unit": "", "missing": "not counted"},
    ]


@pytest.mark.parametrize(
    ("script", "hint"),
    [(None, "install linux-perf"), ("echo perf_event_paranoid setting is 4 >&2; exit 255", "paranoid=2")],
)
def test_unusable_perf_leaves_the_other_metrics(tmp_path, monkeypatch, script, hint):
    if script:
        Path("perf").write_text(f"#!/bin/sh\n{script}\n")
        Path("perf").chmod(0o755)
    Path("paranoid").write_text("4\n")
    monkeypatch.setattr(perf, "_PARANOID_PATH", Path("paranoid"))
    monkeypatch.setenv("PATH", str(tmp_path))
    status, _, errors = run_cli("run", "a=/bin/true", "-o", "out", "--runs", 2)
    assert (status, len(list_values("a", "peak-memory"))) == (0, 2)
    assert hint in errors


def test_profiles_join_the_benchmark_and_outlive_the_build(monkeypatch):
    monkeypatch.setattr(planning, "_MAX_PROFILES", 2)
    require_program("perf")
    use_declared_durations(monkeypatch)
    build_program("old/app", 60_000_000)
    build_program("new/app", 70_000_000)
    run_cli("run", "./old/app", "./new/app", "-o", "out", "--runs", 1, "--view", "setup")
    for label in ("old", "new"):
        Path(label, "app").write_bytes(b"rebuilt in place")
    Path("out").rename("moved")
    data = load("moved/old", "moved/new")
    assert not data.notices
    assert {table.repetition for table in data.symbol_tables if table.stacks is not None} == {0, 1}
    assert not [value for value in data.settings["value"] if " | " in value]
    row = find_row(get_report("symbols", "moved/old", "moved/new")["rows"], symbol="spin")
    assert (row["benchmark"], row["code"]) == ("app", "changed")
    assert row["cost"] > 0 and row["base_cost"] > 0


@pytest.mark.parametrize(("loss_count", "expected"), [(2, ["true.perf-1.data"]), (3, [])])
def test_profile_that_lost_samples_is_recorded_again(monkeypatch, loss_count, expected):
    script = f"""
        echo >"$0"; echo >>count
        test $(wc -l <count) -gt {loss_count} || echo 'Processed 90 events and lost 1 chunks!' >&2
        echo '[ perf record: Captured and wrote 1 MB perf.data (80 samples) ]' >&2
    """
    require_program("perf")
    monkeypatch.setattr(experiment, "build_record_argv", lambda *args: ["sh", "-c", script, str(args[-1])])
    monkeypatch.setattr(planning, "_MAX_PROFILES", 1)
    use_declared_durations(monkeypatch)
    errors = run_cli("run", "a=true", "-o", "out", "--runs", 1)[2]
    assert [path.name for path in Path("out/a").glob("*.data")] == expected
    assert ("perf lost samples" in errors) == (not expected)


@pytest.mark.parametrize("signal_number", [signal.SIGINT, signal.SIGHUP, signal.SIGTERM])
def test_signal_ends_the_group_and_keeps_finished_repetitions(signal_number):
    command = (
        "a=echo >>count; if test $(wc -l <count) = 4; then timeout 100 sleep 100 & echo $! >pid; wait; fi"
    )
    with subprocess.Popen([*PERFDIVE, "run", command, "-o", "out", "--runs", "9", "--no-profile"]) as process:
        wait_until(lambda: Path("pid").exists() and Path("pid").read_text())
        process.send_signal(signal_number)
    assert process.returncode == 128 + signal_number
    assert not Path("/proc", Path("pid").read_text().strip()).exists()
    assert list_values("a", column="failure") == [None] * 2


def test_command_has_the_users_environment_and_only_allowed_variables_are_saved():
    environment = {"PATH": os.environ["PATH"], "OMP_NUM_THREADS": "3", "UNRELATED": "private"}
    environment["PYTHONPATH"] = os.environ.get("PYTHONPATH", "")
    argv = [*PERFDIVE, "run", "a=env >variables", "--runs", "1", "--no-profile"]
    subprocess.run(argv, env=environment, check=True, capture_output=True)
    variables = dict(line.split("=", 1) for line in Path("variables").read_text().splitlines())
    assert variables.keys() - {"PWD", "SHLVL", "_"} == environment.keys()
    (directory,) = Path().glob("perfdive-*")
    settings = load(directory / "a").settings.select("path", "value").rows()
    assert [row for row in settings if row[0][0] == "environment"] == [
        (["environment", "OMP_NUM_THREADS"], "3")
    ]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["-o", "."], "not empty"),
        (["-o", "file"], "cannot be the output directory"),
        (["--runs", "0"], "not a number from 1"),
        (["--time-limit", "0"], "not a positive number"),
        (["--cpu", "3-1"], "not a list of CPUs"),
        (["--cpu", "9999"], "not available"),
        (["--build", "make"], "needs --revisions"),
        (["--check"], "two or more"),
        (["--revisions", "HEAD"], "not a git repository"),
    ],
)
def test_invalid_arguments_run_nothing(arguments, message):
    Path("file").touch()
    status, _, errors = run_cli("run", "touch marker", *arguments)
    assert (status, [path.name for path in Path().iterdir()]) == (2, ["file"])
    assert message in errors


@pytest.fixture
def commits(tmp_path, monkeypatch):
    """Five commits of sub/source. The third does not build, and the working tree has a staged change."""
    require_program("git")
    use_declared_durations(monkeypatch)
    run_git("init", "-q", "-b", "main", "repository")
    (tmp_path / "repository/sub").mkdir()
    monkeypatch.chdir(tmp_path / "repository/sub")
    for index, source in enumerate(["true", "true # 2", "if", "true # 4", "echo 2 >&2"]):
        Path("source").write_text(source)
        run_git("add", ".")
        run_git("commit", "-qm", f"Change {index}")
    Path("source").write_text("exit 9")
    run_git("add", ".")
    return run_git("rev-list", "--reverse", "HEAD").split()


def measure_revisions(*arguments):
    build = "sh -n source && cp source built"
    return run_cli(
        "run", "sh built", "--build", build, "-o", "../../out", "--runs", 6, "--no-profile", *arguments
    )


def test_revisions_leave_the_repository_unchanged(commits):
    def read_repository():
        return {path: path.read_bytes() for path in Path("..").rglob("*") if path.is_file()}

    before = read_repository()
    status, output, errors = measure_revisions("--check", "--revisions", "main~1", "HEAD")
    assert status == 1
    assert "uncommitted changes" in errors
    assert "config" not in output
    assert read_repository() == before
    assert find_row(get_report("setup", "../../out/HEAD")["rows"], key="git.commit")["value"] == commits[-1]


def test_named_revision_that_fails_to_build_is_inconclusive(commits):
    status, _, errors = measure_revisions("--check", "--revisions", "main~4", "main~3", "main~2")
    assert status == 2
    assert "main~2 failed to build" in errors


def test_check_compares_the_ends_of_a_range(commits):
    status, output, _ = measure_revisions("--revisions", "main~4..main", "--check", "--format", "json")
    assert (status, [gate["run"] for gate in json.loads(output)["gates"]]) == (1, [commits[-1][:12]])


def test_several_commands_are_compared_and_not_ranked(monkeypatch):
    use_declared_durations(monkeypatch)
    output = measure_commands("a=echo 1 >&2", "b=echo 2 >&2", "c=echo 4 >&2")[1]
    assert "+300%" in output and "is best" not in output


def test_range_has_a_gap_for_a_failed_build(commits):
    status, output, _ = measure_revisions("--revisions", "main~4..", "--format", "json")
    series = find_row(json.loads(output)["rows"], level="series", metric="elapsed")
    assert (status, series["n"]) == (0, 4)
    assert commits[-1].startswith(series["commit"])
    files = [[path.name for path in Path("../../out", commit[:12]).iterdir()] for commit in commits]
    assert files == [["sh.csv"], ["sh.csv"], ["build.log"], ["sh.csv"], ["sh.csv"]]
    assert len(run_git("worktree", "list").splitlines()) == 1
