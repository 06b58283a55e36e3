"""Hashing in a child process, which happens while another thread is hashing."""

import os
import sys
from functools import partial

import pytest

from perfdive.loaders.formats.elf import reader
from perfdive.loaders.formats.elf.child_process import call_in_child_process
from tests.support.binaries import C_PROGRAM, compile_binary, load_binary


def test_function_runs_in_another_process_and_its_failure_gives_none():
    calls = []
    assert call_in_child_process(os.getppid, partial(calls.append, "overlapped")) == os.getpid()
    assert calls == ["overlapped"]
    assert call_in_child_process(partial(int, "x"), list) is None


@pytest.mark.parametrize("executable", [None, "", "/bin/false"])
def test_missing_interpreter_gives_none(monkeypatch, executable):
    monkeypatch.setattr(sys, "executable", executable)
    assert call_in_child_process(partial(len, bytes(1 << 20)), list) is None


def test_module_in_the_working_directory_is_not_imported(monkeypatch, tmp_path):
    (tmp_path / "pickle.py").write_text("raise SystemExit")
    monkeypatch.chdir(tmp_path)
    assert call_in_child_process(partial(len, "abc"), list) == 3


@pytest.mark.parametrize("target", ["x86-64", "aarch64", "thumb"])
def test_hashes_and_instructions_equal_those_of_this_process(monkeypatch, tmp_path, target):
    path = compile_binary(tmp_path / "program", C_PROGRAM, target=target)

    def read_rows():
        monkeypatch.setattr(reader, "_binaries", {})
        table = load_binary(path).symbol_tables[0]
        return table.values.rows(), table.disassemble(table.nodes["symbol"].index_of("main")).rows()

    expected = read_rows()
    monkeypatch.setattr(reader, "_is_child_process_faster", lambda _: True)
    with reader._hashing_lock:
        assert read_rows() == expected
