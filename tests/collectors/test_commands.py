"""Labels, direct execution, and the executables that a command names."""

import shutil

import pytest

from perfdive.collectors.commands import Target, derive_benchmark_name, parse_targets, split_label
from perfdive.model import InputError


@pytest.mark.parametrize(
    ("argument", "label", "command"),
    [
        ("old=./old/app input", "old", "./old/app input"),
        ("O2=./app input", "O2", "./app input"),
        ("A=sleep 1", "A", "sleep 1"),
        ("A=cd build && ./app", "A", "cd build && ./app"),
        ("gcc-14.2=./app", "gcc-14.2", "./app"),
        ("four=THREADS=4 ./app", "four", "THREADS=4 ./app"),
        ("THREADS=4 ./app", None, "THREADS=4 ./app"),
        ("LD_PRELOAD=./malloc.so ./app", None, "LD_PRELOAD=./malloc.so ./app"),
        ("CC=sh make", None, "CC=sh make"),
        ("./app --size=4", None, "./app --size=4"),
        ("dd if=a of=b", None, "dd if=a of=b"),
    ],
)
def test_label_is_distinguished_from_variable(argument, label, command):
    assert split_label(argument) == (label, command)


@pytest.mark.parametrize(
    ("arguments", "labels", "benchmark"),
    [
        (["./old/app input", "./new/app input"], ["old", "new"], "app"),
        (["gzip -1 a", "gzip -9 a"], ["1", "9"], "gzip"),
        (["gzip a", "xz a"], ["gzip", "xz"], "command"),
        (["./app", "./app"], ["app", "app#2"], "app"),
        (["./app", "app=taskset -c 1 ./app"], ["app#2", "app"], "app"),
        ([".. .."], ["command"], "command"),
    ],
)
def test_derived_names(arguments, labels, benchmark):
    targets = parse_targets(arguments)
    assert ([target.label for target in targets], derive_benchmark_name(targets)) == (labels, benchmark)


@pytest.mark.parametrize("arguments", [["old="], [" "], ["a=true", "a=false"]])
def test_empty_command_or_duplicate_label_is_refused(arguments):
    with pytest.raises(InputError, match=r"empty|given to 2"):
        parse_targets(arguments)


def test_simple_command_runs_without_shell():
    assert Target("a", "sleep '$(1)' \"2; 3\"").build_argv() == ["sleep", "$(1)", "2; 3"]


@pytest.mark.parametrize(
    "command",
    [
        "ls *",
        "ls | wc",
        "A=1 ls",
        "ls ~",
        "exit 1",
        "ls 'a",
        "ls $HOME",
        "ls \"'$HOME'\"",
        "./missing",
        "ls\nls",
    ],
)
def test_other_command_runs_in_shell(command):
    assert Target("a", command).build_argv() == ["sh", "-c", command]


@pytest.mark.parametrize(
    ("command", "names"),
    [
        ("./app ./other", ["app"]),
        ("A=1 taskset -c 0 ./app <input", ["app"]),
        ("./app|./other", ["app", "other"]),
        ("./link", ["app"]),
        ("gzip ./app", []),
        ("./script", []),
    ],
)
def test_executables_are_programs_outside_system_directories(tmp_path, command, names):
    for name in ("app", "other"):
        shutil.copy("/bin/true", tmp_path / name)
    (tmp_path / "link").symlink_to("app")
    (tmp_path / "script").write_text("#!/bin/sh\n")
    (tmp_path / "script").chmod(0o755)
    assert [path.name for path in Target("a", command, tmp_path).find_executables()] == names
