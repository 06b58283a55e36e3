"""Files that are refused with what to open instead. Fixtures outside the corpus are synthetic."""

import io
import json
import struct
import subprocess
import sys
import tarfile
import zipfile

import pytest

from perfdive.loaders.detection import detect_format
from perfdive.loaders.formats import settings, table, unsupported
from perfdive.loaders.formats.parsing.source import SourcePrefix
from perfdive.loaders.reading import read_file
from tests.support import get_corpus_path, require_program, run_cli


def get_error_message(tmp_path, content):
    path = tmp_path / "input"
    path.write_bytes(content.encode() if isinstance(content, str) else content)
    status, out, err = run_cli("report", path)
    assert (status, out, err.count("\n")) == (2, "", 1)
    return err


def create_zip(name):
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w") as archive:
        archive.writestr(name, "run,time\na,1\n")
    return buffer.getvalue()


def create_tar():
    buffer = io.BytesIO()
    with tarfile.open(fileobj=buffer, mode="w:gz") as archive:
        archive.addfile(tarfile.TarInfo("results.csv"))
    return buffer.getvalue()


SAMPLES = {
    "time": (b"\nreal\t0m1.234s\nuser\t0m1.100s\nsys\t0m0.100s\n", "perf stat"),
    "zip": (create_zip("results.csv"), "unpack it"),
    "tar": (create_tar(), "unpack it"),
    "xlsx": (create_zip("xl/workbook.xml"), "save the sheet as CSV"),
    "pdf": (b"%PDF-1.7\n%\xe2\xe3\n1 0 obj\n", "a PDF"),
    "png": (b"\x89PNG\r\n\x1a\n\0\0\0\rIHDR", "an image"),
    "jpeg": (b"\xff\xd8\xff\xe0\0\x10JFIF\0\x01", "an image"),
    "flame graph": ('<?xml version="1.0"?>\n<svg width="9"></svg>\n', "folded stacks"),
    "bloaty": ("sections,vmsize,filesize\n.text,100,100\n.data,-8,-8\n", "open the binaries"),
    "sched latency": (
        "-----\n  Task   |   Runtime ms  | Switches | Avg delay ms |\n-----\n"
        "  cc1:7  |  9.5 ms |  4 | avg: 0.1 ms |\n",
        "sched_switch",
    ),
    "sched timehist": ("   time    cpu  task name   wait time  sch delay   run time\n", "sched_switch"),
    "ps": ("  PID TTY  TIME CMD\n    7 ?  00:00:01 cc1\n", "pidstat"),
    "old benchstat": ("name  old time/op  new time/op  delta\nSum-8  5ns ± 1%  4ns ± 1%  -20%\n", "go test"),
    "gperftools": (struct.pack("<5Q", 0, 3, 0, 10000, 0), "a gperftools profile"),
    "chrome trace": ('{"traceEvents": [{"name": "a", "ph": "X", "ts": 1, "dur": 5}]}', "a Chrome trace"),
    "chrome trace array": ('[{"name": "a", "ph": "B", "ts": 1},\n', "a Chrome trace"),
}


@pytest.mark.parametrize("kind", SAMPLES)
def test_refusal_names_an_alternative_input(tmp_path, kind):
    content, hint = SAMPLES[kind]
    assert hint in get_error_message(tmp_path, content)


@pytest.mark.parametrize("command", ["size", "size -A", "nm -D", "nm -D -S -td"])
def test_real_binutils_output(tmp_path, command):
    tool, *options = command.split()
    output = subprocess.run(
        [require_program(tool), *options, sys.executable], capture_output=True, check=True
    ).stdout
    assert f"the output of {tool}" in get_error_message(tmp_path, output)


def test_log_that_continues_with_perf_stat_is_not_refused():
    sizes = b"   text data bss dec hex filename\n 1 2 3 6 6 a.out\n"
    assert unsupported.sniff(SourcePrefix(sizes))
    assert not unsupported.sniff(SourcePrefix(sizes + b" Performance counter stats for './a.out':\n"))


def test_unsupported_corpus_files_are_not_tables_or_settings():
    supported_formats = {
        "gbench-repetitions.csv": "google_benchmark",
        "interval-in-log.txt": "perf_stat",
        "compare.index.html": "maqao",
        "sysstat-At.json": "pidstat",
        "java-tui-paste.txt": "jmh",
    }
    paths = [*get_corpus_path("other").glob("*/*"), *get_corpus_path("counters").glob("*/*.stdout")]
    detected = {path.name: detect_format(read_file(path, path.name)) for path in paths}
    assert len(detected) > 25
    assert detected == {name: supported_formats.get(name, "unsupported") for name in detected}


@pytest.mark.parametrize(
    ("pattern", "description", "has_results"),
    [
        ("other/firefox/*", "a Firefox profile", True),
        ("programs/*/*.*", "source code", False),
    ],
)
def test_corpus_files_are_refused_by_name(pattern, description, has_results):
    paths = list(get_corpus_path().glob(pattern))
    assert paths
    for path in paths:
        source = read_file(path, path.name)
        prefix = SourcePrefix(source.data)
        assert detect_format(source) in ("unsupported", None), path
        assert description in unsupported.describe_undetected_source(prefix), path
        assert unsupported.contains_results(prefix) == has_results, path


@pytest.mark.parametrize(
    ("text", "description", "has_results"),
    [
        (json.dumps({"points": [[x, x * x] for x in range(99)]}), "JSON data", False),
        (json.dumps([{"name": "a", "time": x} for x in range(200)]), "JSON data", True),
        ('{"level": "info"}\n{"level": "warn"}\n', "JSON data", False),
        ("2026-01-01 10:00:01 INFO took 12 ms\n2026-01-01 10:00:02 INFO took 13 ms\n", "a log", False),
        ("#!/bin/sh\nN=4\nM=5\n", "source code", False),
    ],
    ids=["arrays", "records", "json lines", "log", "script"],
)
def test_generic_content_is_named(text, description, has_results):
    prefix = SourcePrefix(text.encode())
    assert not table.sniff(prefix)
    assert not settings.sniff(prefix)
    assert description in unsupported.describe_undetected_source(prefix)
    assert unsupported.contains_results(prefix) == has_results
