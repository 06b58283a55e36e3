"""Logs and settings files whose measurements differ between runs. All inputs are synthetic."""

import pytest

from tests.support import run_cli
from tests.support.results import write_file, write_perf_stat

RESULTS = [
    ("run.log", "Loading the model\n" * 50 + "sort: {} ms\n" + "Cleaning up\n" * 50),
    ("run.log", "2026-03-01 10:00:00 INFO start\n2026-03-01 10:00:09 INFO query took {}\n"),
    ("run.log", "real\t0m{}.000s\nuser\t0m0.900s\nsys\t0m0.100s\n"),
    ("stdout.txt", "Welcome to the solver\nThe final score is {}\nGoodbye\n"),
    ("stderr", "warming up\nserved {} req/s\n"),
    ("app.out", "Function  Best Rate MB/s  Avg time\nCopy:  {}.5  0.01\n" + "Solution validates\n" * 9),
    ("job.log", "Starting the job now\nElapsed time was 00:01:{}\nAll done here\n"),
    ("events.log", '{{"level": "info"}}\n{{"level": "info", "query_ms": {}}}\n'),
    ("out.json", '{{"latency_ms": {}, "threads": 4}}'),
    ("out.json", '{{"requestsPerSecond": {}, "threads": 4}}'),
    ("out.json", '{{"latency": {{"fft": {}}}, "threads": 4}}'),
    ("out.json", '{{"fft": "{} ms", "threads": 4}}'),
    (
        "run.log",
        "Starting the test now\nThread Stats Avg\nLatency 6 us\nRequests/sec: 74{}.53\nAll done here\n",
    ),
    ("run.log", "Starting the test now\nCoreMark 1.0 : {}345.6 / GCC\nAll done here\n"),
    ("run.log", "Starting the test now\nindex build: {} ms\nAll done here\n"),
    ("out.json", '{{"max_rss_kb": {}00, "threads": 4}}'),
    ("out.txt", "sort {}.5\nscan 3.25\nhash 7.75\n"),
    ("out.txt", "threads=4\nqps={}\n"),
    ("out.yaml", "threads: 4\nstartup_time: {}\n"),
]
NON_RESULTS = [
    ("README.md", "# Results\n\nThe benchmark took {} ms on this board.\n"),
    ("build.log", "cc -O2 main.c\ndone after {} s\n"),
    ("ci.log", "Compiling app\nFinished `release` profile target(s) in {}.1s\n12 passed in 0.{}s\n"),
    ("run.log", "2026-03-01 10:00:{} INFO pid 4{} started\n2026-03-01 10:01:{} INFO timeout is 30 s\n"),
    ("run.log", "Running the suite\nStart time is 1{}.5\nTime: 10:00:{}\nThe time is Sat May {}\n"),
    ("free.txt", "        total   used\nMem:     8000   1{}\nSwap:    1000   {}\n"),
    ("uptime.txt", " 10:00:01 up {} min,  2 users,  load average: 0.{}, 0.10, 0.05\n"),
    ("dmesg.txt", "[    0.100000] Booting the kernel\n[    1.200000] probe of sda took {} usecs\n"),
    ("notes.txt", "The run took {} s because of the fan.\nIt needs a second attempt.\n"),
    ("tools.txt", "runtime: {}.0.1\nMemory speed: {}00 MT/s\n"),
    ("tools.json", '{{"cuda_runtime": "{}.1", "java": {{"runtime": {}}}}}'),
    ("config.json", '{{"latency_ms": {}, "threads": 4}}'),
    ("meta.json", '{{"timeout_ms": {}, "threads": {}, "time": 17672256{}, "build_time": 202601{}}}'),
    ("machine.txt", "CPU(s): {}\nThread(s) per core: {}\nBogoMIPS: 48{}.00\nCPU MHz: 24{}.000\n"),
    ("tuning.txt", "kernel.sched_latency_ns = {}000\nnet.ipv4.tcp_keepalive_time = {}\nvm.swappiness = 1\n"),
]


@pytest.fixture(autouse=True)
def equal_runs(working_directory):
    write_perf_stat("old/stat.txt", 1)
    write_perf_stat("new/stat.txt", 1)


def write_runs(name, template, old_value=12, new_value=24):
    for run, value in (("old", old_value), ("new", new_value)):
        write_file(f"{run}/{name}", template.format(*[value] * 4))


@pytest.mark.parametrize(("name", "template"), RESULTS)
def test_changed_measurement_fails_check_and_names_its_file(name, template):
    write_runs(name, template)
    status, output, _ = run_cli("check", "old", "new")
    assert status == 2
    assert f"new/{name}: " in output


@pytest.mark.parametrize(("name", "template"), NON_RESULTS)
def test_changed_file_without_measurements_passes_check(name, template):
    write_runs(name, template)
    assert run_cli("check", "old", "new")[0] == 0


@pytest.mark.parametrize(("name", "template"), [RESULTS[0], RESULTS[8]])
def test_unchanged_or_new_measurement_passes_check(name, template):
    write_runs(name, template, 12, 12)
    write_file(f"new/extra/{name}", template.format(30))
    assert run_cli("check", "old", "new")[0] == 0


@pytest.mark.parametrize(
    "arguments",
    [
        (".", "--baseline", "old"),
        ("old/*", "new/*"),
        ("a=old/stat.txt", "a=old/out.json", "b=new/stat.txt", "b=new/out.json"),
    ],
)
def test_runs_are_identified_for_each_form_of_arguments(arguments):
    write_runs("out.json", '{{"latency_ms": {}, "threads": 4}}', 120, 240)
    status, output, _ = run_cli("check", *arguments)
    assert status == 2
    assert "'latency_ms' differs between runs" in output


@pytest.mark.parametrize("names", [("job-4107.log", "job-4211.log"), ("old.log", "new.log")])
def test_logs_pair_despite_different_names_and_units(names):
    write_file(f"old/{names[0]}", "Starting\nsort finished after 900 ms\n")
    write_file(f"new/{names[1]}", "Starting\nsort finished after 1.8 s\n")
    assert run_cli("check", "old", "new")[0] == 2


def test_log_beside_a_result_with_its_stem_passes_check():
    write_runs("stat.log", "sort finished after {} ms\n")
    assert run_cli("check", "old", "new")[0] == 0


@pytest.mark.parametrize(("latency", "expected_status"), [(120, 0), (240, 2)])
def test_run_is_compared_with_its_history(latency, expected_status):
    for day in range(1, 7):
        write_perf_stat(f"history/2026-01-0{day}/stat.txt", 1)
        write_file(f"history/2026-01-0{day}/out.json", '{"latency_ms": 120, "threads": 4}')
    write_file("new/out.json", f'{{"latency_ms": {latency}, "threads": 4}}')
    assert run_cli("check", "new", "--history", "history")[0] == expected_status
