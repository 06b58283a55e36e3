"""Fixtures are synthetic. One test runs the real pidstat, on a process that it starts."""

import subprocess
import sys

import pytest

from perfdive.loaders.formats import pidstat
from perfdive.loaders.formats.parsing.source import SourcePrefix
from perfdive.loaders.reading import read_file
from perfdive.model import InputError
from tests.support import create_source, find_row, get_corpus_path, require_program
from tests.support.cpu_traces import MS, count_loadable_mutations, get_records, get_runtimes

BANNER = "Linux 6.1.0 (bench) \t01/02/25 \t_aarch64_\t(4 CPU)\n\n"
THREADS = (
    BANNER
    + """\
23:59:57      UID      TGID       TID    %usr %system  %guest   %wait    %CPU   CPU  Command
23:59:59     1000        50         -  140.00   10.00    0.00    0.00  150.00     2  server
23:59:59     1000         -        50   90.00   10.00    0.00    0.00  100.00     2  |__server
23:59:59     1000         -        51   20.00    0.00    0.00    0.00   20.00     1  |__io pool 1

23:59:57      UID      TGID       TID   cswch/s nvcswch/s  Command
23:59:59     1000        50         -    500.00     70.00  server

23:59:59      UID      TGID       TID    %usr %system  %guest   %wait    %CPU   CPU  Command
00:00:01     1000        50        51    5.00    0.00    0.00    0.00    5.00     1  (server)__io pool 1

Average:      UID      TGID       TID    %usr %system  %guest   %wait    %CPU   CPU  Command
Average:     1000        50         -   72.50    5.00    0.00    0.00   77.50     -  server
"""
)
PLAIN = (
    BANNER
    + """\
12:59:58      UID       PID    %usr %system  %guest    %CPU   CPU  Command
12:59:59     1000        50   30.00   10.00    0.00   40.00     2  my server
13:00:00     1000        50   10.00   10.00    0.00   20.00     2  my server
Average:     1000        50   20.00   10.00    0.00   30.00     -  my server
"""
)
HORIZONTAL = "#      Time   UID       PID    %usr %system  %guest    %CPU   CPU  minflt/s  Command\n"


def load_pidstat(text):
    assert pidstat.sniff(SourcePrefix(text.encode()))
    return pidstat.load(create_source(text))


def test_runtime_is_percent_times_interval_and_unlisted_threads_form_rest_row():
    dataset = load_pidstat(THREADS)
    assert get_runtimes(dataset, "process") == {"server": 3100 * MS}
    assert get_runtimes(dataset, "thread") == {"server": 2000 * MS, "io pool 1": 500 * MS}
    assert find_row(get_records(dataset), level="rest")["runtime_ns"] == 600 * MS
    assert find_row(get_records(dataset), level="process")["utilisation"] == pytest.approx(0.775)
    assert not dataset.notices


@pytest.mark.parametrize(
    "text",
    [
        PLAIN,
        PLAIN.replace("12:59:58", "12:59:58 PM")
        .replace("12:59:59", "12:59:59 PM")
        .replace("13:00:00", "01:00:00 PM"),
        PLAIN.replace("12:59:5", "170000000").replace("13:00:00", "1700000010"),
        PLAIN.replace("12:59:58", "12시 59분 58초")
        .replace("12:59:59", "12시 59분 59초")
        .replace("13:00:00", "13시 00분 00초"),
        PLAIN.replace(".00", ",00").replace("Average:", "Moyenne :"),
        PLAIN.replace(".00", ".0%"),
        PLAIN.replace("     UID", "USER    ").replace("    1000", "postgres"),
        PLAIN.replace("     UID", "").replace("    1000", ""),
        PLAIN.replace("40.00", "10.00").replace("0.00   20.00", "0.00    5.00"),
        "$ pidstat -e ./server 1\n" + PLAIN.replace("13:00:00", "listening on 80\n13:00:00").rstrip(),
        HORIZONTAL + " 1700000001 0 50 40.00 0.00 0.00 40.00 1 0.00  my server\n"
        " 1700000002 0 50 20.00 0.00 0.00 20.00 1 0.00  my server\n",
    ],
)
def test_all_layouts_give_equal_runtimes(text):
    dataset = load_pidstat(text)
    (row,) = get_records(dataset)
    assert (row["process"], row["pid"], row["runtime_ns"]) == ("my server", 50, 600 * MS)
    assert row["utilisation"] == pytest.approx(0.3)
    assert not dataset.notices


def test_empty_interval_adds_duration_but_no_runtime():
    rows = "".join(f" 17000000{second} 0 50 50.00 0.00 0.00 50.00 1 0.00  a\n" for second in (12, 14, 20))
    (row,) = get_records(load_pidstat(HORIZONTAL + rows))
    assert (row["runtime_ns"], row["utilisation"]) == (3000 * MS, 0.3)


def test_missing_interval_is_reported():
    dataset = load_pidstat(
        "".join(line for line in THREADS.splitlines(keepends=True) if line.startswith("Average"))
    )
    assert get_runtimes(dataset, "process") == {"server": 775 * MS}
    assert dataset.notices[0].kind == "ambiguous"


def test_each_banner_starts_a_repetition():
    dataset = load_pidstat(PLAIN + PLAIN)
    assert (dataset.cpu["repetition"].n_unique(), get_runtimes(dataset, "process")) == (
        2,
        {"my server": 600 * MS},
    )


def test_wrapped_counter_is_skipped():
    dataset = load_pidstat(PLAIN.replace("40.00", "479136209706741632.00"))
    assert get_runtimes(dataset, "process") == {"my server": 200 * MS}
    assert (dataset.notices[0].kind, dataset.notices[0].line) == ("damaged", 4)


@pytest.mark.parametrize("length", [4, 50, 72])
def test_truncated_row_is_reported(length):
    dataset = load_pidstat(PLAIN[: PLAIN.index("13:00:00") + length])
    assert get_runtimes(dataset, "process") == {"my server": 400 * MS}
    assert [(notice.text, notice.line) for notice in dataset.notices] == [("the report is truncated", 5)]


def test_missing_cpu_columns_raise_error_with_command():
    with pytest.raises(InputError, match="pidstat -u"):
        load_pidstat("12:00:00  UID  PID  cswch/s nvcswch/s  Command\n12:00:01  0  5  1.00  2.00  a\n")


def test_corrupt_input_loads_or_raises_input_error():
    assert count_loadable_mutations(pidstat.load, THREADS) > 0


def test_corpus_text_and_json_give_equal_rows():
    names = ("cpu/pidstat/sysstat-At.txt", "other/pidstat/sysstat-At.json")
    text, json_rows = (get_records(pidstat.load(read_file(get_corpus_path(name), name))) for name in names)
    assert text == json_rows
    assert find_row(text, level="process", pid=7900)["runtime_ns"] == (41296 + 83 + 112 + 402) * 2 * 10**5


WORKLOAD = """
import pathlib, sys, threading, time
def wait_for_reports(count):
    count_reports = lambda: pathlib.Path(sys.argv[1]).read_text().count("|__") // 2  # two threads
    final_count = count_reports() + count
    while count_reports() < final_count: time.sleep(0.1)
def consume_cpu():
    wait_for_reports(1)
    start = time.thread_time()
    while time.thread_time() < start + 0.2: pass
    print(threading.get_native_id(), time.thread_time() - start, flush=True)
    wait_for_reports(2)
thread = threading.Thread(target=consume_cpu)
thread.start()
thread.join()
"""


def test_real_pidstat_matches_thread_clock(tmp_path):
    """The workload exits by itself, and pidstat writes to a file, so no read can block."""
    executable, path = require_program("pidstat"), tmp_path / "cpu.txt"
    path.touch()
    argv = [sys.executable, "-c", WORKLOAD, path]
    with subprocess.Popen(argv, stdout=subprocess.PIPE, text=True) as workload:
        command = [executable, "-t", "-p", str(workload.pid), "1"]
        with path.open("w") as output, subprocess.Popen(command, stdout=output) as monitor:
            try:
                tid, seconds = workload.communicate(timeout=60)[0].split()
            finally:
                monitor.kill()
                workload.kill()
    rows = get_records(load_pidstat(path.read_text()))
    thread_seconds = find_row(rows, level="thread", tid=int(tid))["runtime_ns"] / 1e9
    assert thread_seconds == pytest.approx(float(seconds), abs=0.06)
    assert find_row(rows, level="process")["pid"] == workload.pid


def test_thread_without_process_row_keeps_its_runtime():
    dataset = load_pidstat(
        "10:00:00  TGID  TID  %usr %system  %guest  %CPU  CPU  Command\n"
        "10:00:01     -    7  2.00    0.00    0.00  2.00    0  |__orphan\n"
        "10:00:01    20    -  5.00    0.00    0.00  5.00    0  first\n"
        "10:00:01     -   21  5.00    0.00    0.00  5.00    0  |__worker\n"
        "10:00:01    30    -  9.00    0.00    0.00  9.00    0  second\n"
        "10:00:02     -   21  1.00    0.00    0.00  1.00    0  |__worker\n"
    )
    processes = dataset.cpu.filter(level="process").select("name", "runtime_ns")
    assert dict(processes.rows()) == {"(process unknown)": 20 * MS, "first": 60 * MS, "second": 90 * MS}


@pytest.mark.parametrize(
    ("percent", "second_report", "expected"),
    [
        (80, True, {"nginx": 200 * MS, "java": 1600 * MS}),
        (1, True, {"nginx": 200 * MS, "java": 20 * MS}),
        (80, False, {"nginx": 100 * MS, "(process unknown)": 800 * MS}),
    ],
)
def test_thread_is_not_attributed_to_an_unrelated_process_above_it(percent, second_report, expected):
    nginx = [(100, "-", 10, "nginx"), ("-", 100, 10, "|__nginx")]
    worker = ("-", 205, percent, "|__worker")
    reports = [[*nginx, worker], [*nginx, (200, "-", percent, "java"), worker]][: 1 + second_report]
    text = "10:00:00  TGID  TID  %usr %system  %guest  %CPU  CPU  Command\n" + "".join(
        f"10:00:0{second}  {pid}  {tid}  {usage}.00  0.00  0.00  {usage}.00  0  {name}\n"
        for second, report in enumerate(reports, 1)
        for pid, tid, usage, name in report
    )
    assert dict(load_pidstat(text).cpu.filter(level="process")["name", "runtime_ns"].rows()) == expected
