"""What the command imports at start-up, and the correctness of its lazy imports."""

import json
import signal
import subprocess
import sys
from collections import Counter
from contextlib import suppress

import pytest

# Import every module of perfdive, or else those on standard input. Print what each global name is bound to.
_DESCRIBE_GLOBALS = """
import importlib, json, pkgutil, sys, types
import perfdive
from perfdive.cli.lazy_imports import LAZY_PACKAGES, enable_lazy_imports

if names := json.load(sys.stdin):
    enable_lazy_imports()
    del sys.modules["ssl"]  # the eager process has it
for name in names or [module.name for module in pkgutil.walk_packages(perfdive.__path__, "perfdive.")]:
    importlib.import_module(name)
names = names or [name for name in sys.modules if name.partition(".")[0] in LAZY_PACKAGES]

def describe_value(value):
    if issubclass(type(value), types.ModuleType):  # Polars has a subclass for its own lazy imports
        return f"module {value.__name__}"
    if issubclass(type(value), (type, types.FunctionType)):
        return f"{type(value).__name__} {value.__name__}"
    return type(value).__name__

def describe_globals(module):
    keys = [key for key in list(vars(module)) if not key.startswith("__")]
    return {key: describe_value(getattr(module, key)) for key in keys}

print(json.dumps({name: describe_globals(sys.modules[name]) for name in names}))
"""
_LIST_MODULES = """
import sys
from perfdive.cli import main
main.exit_process = lambda status: print(status, *(name for name in sys.modules if sys.modules[name]))
main.main()
"""


def describe_globals(module_names):
    process = subprocess.run(
        [sys.executable, "-c", _DESCRIBE_GLOBALS],
        input=json.dumps(module_names),
        capture_output=True,
        text=True,
    )
    assert process.returncode == 0, process.stderr
    return json.loads(process.stdout)


def test_lazy_imports_bind_the_same_objects_as_eager_imports():
    eager = describe_globals([])
    lazy = describe_globals(sorted(eager, reverse=True))  # each submodule before its package's names are used
    assert eager["polars"]["len"] == "function len"
    differences = {
        f"{module}.{name}": (description, lazy[module].get(name))
        for module, names in eager.items()
        for name, description in names.items()
        if lazy[module].get(name) != description
    }
    assert differences == {}


def list_imported_modules(*arguments):
    """Run the command, and return the names in `sys.modules` when it exits."""
    process = subprocess.run(
        [sys.executable, "-c", _LIST_MODULES, *arguments], capture_output=True, text=True
    )
    status, *names = process.stdout.splitlines()[-1].split()
    assert status == "0", process.stderr
    return set(names)


@pytest.fixture
def small_table(tmp_path):
    path = tmp_path / "times.csv"
    path.write_text("metric,old,new\ncycles,1000000,1001000\ninstructions,2000000,2000000\n")
    return path


def test_small_check_imports_only_what_it_uses(small_table):
    modules = list_imported_modules("check", small_table)
    unused = {
        "asyncio",
        "numpy",
        "shutil",
        "textual",
        "rich",
        "polars.io.iceberg",
        "perfdive.analysis.symbols",
    }
    assert not modules & unused
    counts = Counter(name.partition(".")[0] for name in modules)
    assert counts["polars"] < 130 and counts["perfdive"] < 160, counts


def test_first_screen_imports_only_what_it_uses(small_table, tmp_path):
    modules = list_imported_modules(small_table, "--screenshot", tmp_path / "screen.txt")
    unused = {"markdown_it", "numpy", "pygments", "ssl", "rich.table", "textual.widgets._tree"}
    assert "textual.app" in modules and not modules & unused


def test_python_api_leaves_the_import_mode_unchanged(small_table):
    code = "import sys; from perfdive import loaders, tui; tui.compare(loaders.load(sys.argv[1])); import ssl"
    code += "; print(sys.get_lazy_imports(), sys.get_lazy_imports_filter())"
    assert subprocess.check_output([sys.executable, "-c", code, small_table], text=True) == "normal None\n"


def test_interrupt_ends_a_blocked_read():
    argv = [sys.executable, "-c", "from perfdive.cli.main import main; main()", "report", "-"]
    with subprocess.Popen(argv, stdin=subprocess.PIPE) as process:
        process.stdin.write(b"\n" * (1 << 20))  # more than the pipe holds, so the command is reading
        process.stdin.flush()
        for _ in range(60):  # Python misses a signal that arrives between two reads
            process.send_signal(signal.SIGINT)
            with suppress(subprocess.TimeoutExpired):
                process.wait(1)
        assert process.returncode in (130, -signal.SIGINT)
