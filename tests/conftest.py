import os
import signal
import threading

import pytest
from hypothesis import settings

for name in ("NO_COLOR", "TEXTUAL_THEME", "COLUMNS", "LINES"):
    os.environ.pop(name, None)
os.environ["TEXTUAL_FPS"] = "250"  # as on a terminal; each key of a test waits for a frame

settings.register_profile("quick", derandomize=True, max_examples=40, deadline=None, database=None)
settings.load_profile("quick")


def pytest_make_parametrize_id(val, argname):
    """Keep bytes out of test ids: an archive holds the time of day, and parallel workers must agree."""
    return argname if isinstance(val, bytes) else None


def pytest_addoption(parser):
    parser.addoption("--snapshot-update", action="store_true", help="rewrite the files in screenshots/")


@pytest.fixture(autouse=True)
def fail_on_thread_exception(monkeypatch):
    """Interrupt the main thread, which may be waiting for the result of the thread that raised."""
    errors = []

    def interrupt_main_thread(arguments):
        errors.append(arguments.exc_value)
        signal.pthread_kill(threading.main_thread().ident, signal.SIGUSR1)

    def fail_test(*_):
        raise pytest.fail.Exception(f"a background thread raised {errors[0]!r}") from errors[0]

    signal.signal(signal.SIGUSR1, fail_test)
    monkeypatch.setattr(threading, "excepthook", interrupt_main_thread)


@pytest.fixture
def working_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return tmp_path
