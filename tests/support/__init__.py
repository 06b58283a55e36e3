"""Shared test functions: corpus paths, required programs, and in-process CLI runs."""

import contextlib
import io
import json
import os
import shutil
import time
from pathlib import Path

import pytest

from perfdive.loaders.formats.parsing.source import Source
lazy from perfdive.cli.main import run_command

ROOT = Path(__file__).resolve().parents[2]
SHARED = ROOT.parent / "shared"


def require_resource(is_present, description):
    """Skip the test unless `is_present`. In CI, where every test must run, fail instead."""
    if not is_present:
        (pytest.fail if os.environ.get("CI") else pytest.skip)(f"needs {description}")


def get_corpus_path(relative_path=""):
    require_resource(SHARED.is_dir(), "the shared corpus")
    return SHARED / "corpus" / relative_path


def require_program(name):
    path = shutil.which(name, path=f"{os.environ['PATH']}:/usr/sbin")
    require_resource(path, name)
    return path


def wait_until(predicate):
    deadline = time.monotonic() + 60
    while not predicate():
        assert time.monotonic() < deadline
        time.sleep(0.02)


def create_source(text, name="input"):
    return Source(name, text.encode() if isinstance(text, str) else text)


def run_cli(*args):
    """Run the command in this process, and return its exit status, stdout and stderr."""
    stdout, stderr = io.StringIO(), io.StringIO()
    with contextlib.redirect_stdout(stdout), contextlib.redirect_stderr(stderr):
        status = run_command([str(arg) for arg in args])
    return status, stdout.getvalue(), stderr.getvalue()


def get_report(view, *args):
    status, stdout, stderr = run_cli("report", *args, "--view", view, "--format", "json")
    assert status == 0, stderr
    return json.loads(stdout)


def find_row(rows, **fields):
    """Return the only one of `rows` whose values equal `fields`."""
    (row,) = [row for row in rows if all(row[key] == value for key, value in fields.items())]
    return row
