"""The expected values of `../shared/cases`, checked in this process."""

import runpy
import subprocess
import tomllib
from contextlib import chdir
from types import SimpleNamespace

import pytest

from tests.support import SHARED, get_corpus_path, run_cli

CASE_FILES = [
    *("core", "counters", "symbols", "cpu", "traces", "experiments", "history"),
    *("faults-reports", "faults-upstream", "faults-usage"),
]


def list_cases():
    """Yield a placeholder if the cases are absent, so that the test skips, or fails in CI."""
    if not SHARED.is_dir():
        yield pytest.param(None, None, id="absent")
        return
    for name in CASE_FILES:
        document = tomllib.loads((SHARED / f"cases/{name}.toml").read_text())
        root = SHARED / "cases" / document.get("root", "../corpus")
        for index, case in enumerate(document["case"]):
            yield pytest.param(case, root, id=f"{name}-{index}-{case['args'][0]}")


@pytest.fixture(scope="module")
def run_case():
    """The shared checker's `run_case`, with its subprocess call replaced by `run_cli`."""
    get_corpus_path()
    function = runpy.run_path(SHARED / "tools/check_cases.py")["run_case"]

    def run_in_process(argv, cwd, **_):
        with chdir(cwd):
            return subprocess.CompletedProcess(argv, *run_cli(*argv[1:]))

    function.__globals__["subprocess"] = SimpleNamespace(run=run_in_process)
    return function


@pytest.mark.parametrize(("case", "root"), list(list_cases()))
def test_shared_case_passes(run_case, case, root):
    assert run_case(case, "perfdive", root) == []
