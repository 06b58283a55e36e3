"""Which files of a directory are loaded, skipped or reported as unread. All inputs are synthetic."""

import subprocess
from pathlib import Path

import pytest

from perfdive.loaders import InputError, load
from perfdive.loaders.detection import LoadedSource
from perfdive.loaders.duplicates import skip_converted_profiles
from perfdive.loaders.notices import limit_notices_per_file
from perfdive.model import Notice
from tests.support import get_report, require_program, run_cli
from tests.support.results import get_elapsed, write_file, write_perf_stat

GZIP_HEADER = b"\x1f\x8b\x08\x00\x00\x00\x00\x00"
TIME_OUTPUT = "real\t0m1.000s\nuser\t0m0.900s\nsys\t0m0.100s\n"


@pytest.fixture(autouse=True)
def equal_runs(working_directory):
    write_perf_stat("old/stat.txt", 1)
    write_perf_stat("new/stat.txt", 1)


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("README.md", "# Results\n\nMeasured on the board.\n"),
        ("README.md", "| benchmark | time (s) |\n|---|---|\n| sort | 3 |\n| hash | oops |\n| scan | 4 |\n"),
        ("main.c", "#include <stdio.h>\nint main(void) { return 0; }\n"),
        ("run.sh", "#!/bin/sh\nCC=gcc\nperf stat ./app\n"),
        ("build.log", "cc -O2 main.c\nmain.c:3: warning: unused variable\n"),
        ("bench-build.log", "compiled in 3.1 s\nlinked in 0.4 s\n"),
        ("bench.log", "Starting the benchmarks\nDone\n"),
        ("stderr.txt", ""),
        ("flame.svg", '<svg version="1.1"></svg>\n'),
        ("plot.png", b"\x89PNG\r\n\x1a\n\0\0\0\rIHDR"),
    ],
)
def test_files_that_are_not_results_do_not_fail_check(name, content):
    write_file(f"new/{name}", content)
    assert run_cli("check", "old", "new")[0] == 0


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("time.txt", TIME_OUTPUT),
        ("bench.log", TIME_OUTPUT),
        ("bench.log", "sort finished after 31 ms\nthe scan took 12 ms in total\n"),
        ("bench.json", '[{"name": "sort", "threads": 2, "value": 3.217, "unit": "ms"}]'),
        ("bench.json", ""),
        ("cpu.folded", ""),
        ("results.csv", "Segmentation fault\n"),
        ("more.txt.gz", GZIP_HEADER),
        ("a/b/c/d/e/f/stat.txt", "too deep to be read"),
    ],
)
def test_unread_result_fails_check_and_is_named(name, content):
    write_file(f"new/{name}", content)
    status, output, _ = run_cli("check", "old", "new")
    assert status == 2
    assert f"new/{name.removesuffix('stat.txt')}" in output
    assert run_cli("report", "old", "new")[0] == 0


def test_broken_link_fails_check():
    Path("new/more.txt").symlink_to("absent")
    assert run_cli("check", "old", "new")[0] == 2


@pytest.mark.parametrize("content", ["", "Segmentation fault\n"])
@pytest.mark.parametrize("arguments", [("old", "new"), (".", "--baseline", "old")])
def test_file_is_unread_if_it_has_results_in_another_run(content, arguments):
    write_file("old/stacks.txt", "main;work 100\n")
    write_file("new/stacks.txt", content)
    status, output, _ = run_cli("check", *arguments)
    assert status == 2
    assert "new/stacks.txt: not read" in output


def test_unsupported_file_is_skipped_beside_its_conversion():
    write_file("new/stat.time", TIME_OUTPUT)
    assert run_cli("check", "old", "new")[0] == 0


def test_name_that_does_not_match_split_fails_check():
    write_perf_stat("new/other.txt", 1)
    assert run_cli("check", ".", "--split", "{run}/stat", "--baseline", "old")[0] == 2


@pytest.mark.parametrize("export_path", ["new/all.csv", "new/saved/all.parquet", "all.csv"])
def test_previous_export_is_not_pooled(export_path):
    Path("new/saved").mkdir()
    assert run_cli("export", "old", "new", "-o", export_path)[0] == 0
    assert run_cli("check", "old", "new")[0] == 0
    write_perf_stat("new/stat.txt", 2)
    expected = {("stat", "old"): (1, 1), ("stat", "new"): (2, 1)}
    assert get_elapsed("old", "new") == get_elapsed(".") == expected


def test_export_of_other_files_is_unread_beside_results_and_loaded_alone():
    write_perf_stat("other.txt", 7)
    Path("exports").mkdir()
    for path in ("new/other.csv", "exports/other.csv"):
        run_cli("export", "other.txt", "-o", path)
    assert run_cli("check", "old", "new")[0] == 2
    assert list(get_elapsed("exports").values()) == [(7, 1)]


@pytest.mark.parametrize(
    ("name", "cost", "kind"),
    [("perf.folded", 7, "skipped"), ("out.folded", 500, "skipped"), ("out.folded", 7, "unread")],
)
def test_text_profile_beside_perf_data_is_a_conversion_if_stem_or_total_matches(name, cost, kind):
    write_file("recording", "main;work 500\n")
    write_file(name, f"main;work {cost}\n")
    recording = LoadedSource("perf.data", "perf_data", load("recording"), "perf.data")
    notices = []
    assert skip_converted_profiles([LoadedSource(name, "folded", load(name), name), recording], notices) == [
        recording
    ]
    assert [notice.kind for notice in notices] == [kind]


def test_results_after_a_long_log_are_loaded():
    log = "compiling another translation unit of the project\n" * 100_000
    write_file("new/stat.txt", log + Path("new/stat.txt").read_text())
    assert get_elapsed("old", "new")["stat", "new"] == (1, 1)


def test_large_binary_of_unknown_format_is_refused_from_its_prefix(monkeypatch):
    with Path("disk.img").open("wb") as file:
        file.truncate(1 << 30)
    monkeypatch.delattr("perfdive.loaders.detection.read_file")
    with pytest.raises(InputError, match="not a format"):
        load("disk.img")


def test_setup_keys_name_each_of_several_binaries():
    write_file("main.c", "int main(void) { return 0; }\n")
    for path, level in (("old/a", "-O2"), ("old/b", "-O2"), ("new/a", "-O2"), ("new/b", "-O0")):
        subprocess.run([require_program("gcc"), "-g", "-c", level, "main.c", "-o", path], check=True)
    rows = get_report("setup", "old", "new")["rows"]
    assert {row["key"] for row in rows if row["differs"] and "flags" in row["key"]} == {"binaries.b.flags"}


def test_repeated_notices_are_counted_and_keep_their_kind():
    notices = [Notice("a", f"'x{line}' is not a number", line, "damaged") for line in range(1, 1001)]
    other = Notice("a", "the separator is ambiguous", kind="ambiguous")
    limited = limit_notices_per_file([*notices, other])
    assert limited == (
        *notices[:9],
        Notice("a", "'x10' is not a number (and 990 more warnings)", 10, "damaged"),
        other,
    )
    assert limit_notices_per_file(limited) == limited


def test_one_warning_about_many_files_is_printed_ten_times():
    for number in range(40):
        write_file(f"new/{number}.json", "")
    errors = run_cli("report", "old", "new")[2].splitlines()
    assert len(errors) == 10
    assert errors[-1].endswith("(and 30 more warnings)")


def write_callgrind(path, cost, position="part: 1", trigger="Program termination", event="Ir"):
    write_file(
        path,
        f"# callgrind format\nversion: 1\ncreator: callgrind-3.22.0\npid: 7\ncmd:  ./app\n{position}\n\n"
        f"desc: Trigger: {trigger}\n\npositions: line\nevents: {event}\nsummary: {cost}\n\n"
        f"fl=(1) app.c\nfn=(1) main\n3 {cost}\n\ntotals: {cost}\n",
    )


def list_profile_totals(path):
    return [row["cost"] for row in get_report("symbols", path)["rows"] if row["level"] == "symbol"]


def test_callgrind_threads_of_one_process_are_added():
    write_file("threads/callgrind.out.7", "")
    write_callgrind("threads/callgrind.out.7-01", 500, "part: 1\nthread: 1")
    write_callgrind("threads/callgrind.out.7-02", 400, "part: 1\nthread: 2")
    assert list_profile_totals("threads") == [900]
    assert run_cli("check", "threads", "threads")[0] == 0


def test_callgrind_dumps_of_one_process_are_added():
    write_callgrind("dumps/callgrind.out.7.1", 500, trigger="--dump-before=sort")
    write_callgrind("dumps/callgrind.out.7", 400, "part: 2")
    assert list_profile_totals("dumps") == [900]


@pytest.mark.parametrize(("cost", "expected_status"), [(500, 0), (600, 1)])
def test_profiles_of_different_events_are_all_gated(cost, expected_status):
    for run, read_count in (("before", 500), ("after", cost)):
        write_callgrind(f"{run}/code.out", 900)
        write_callgrind(f"{run}/data.out", read_count, event="Dr")
    assert run_cli("check", "before", "after")[0] == expected_status


def test_file_argument_pairs_with_the_only_file_of_a_directory():
    write_perf_stat("slow.txt", 2)
    assert [run_cli("check", "old", path)[0] for path in ("new/stat.txt", "slow.txt")] == [0, 1]


@pytest.mark.parametrize("names", [("run-1", "run-2"), ("4f1c9ab", "d27e305")])
def test_empty_file_in_a_series_of_results_is_unread(names):
    write_perf_stat(f"series/{names[0]}.txt", 1)
    write_file(f"series/{names[1]}.txt", "")
    assert [notice.file for notice in load("series").notices if notice.kind == "unread"] == [
        f"series/{names[1]}.txt"
    ]
