"""Limit the process's thread count and memory use, and terminate its children on exit."""

import gc
import os
import signal
import sys
from contextlib import suppress
from typing import NoReturn

lazy import polars as pl

_MAX_THREADS = 8
# Polars' allocator then reuses what one thread has freed for another, and soon returns the rest.
_ALLOCATOR_OPTIONS = "narenas:1,oversize_threshold:0,dirty_decay_ms:50,muzzy_decay_ms:0"


def prepare_process() -> None:
    """Set environment variables and signal handlers. Call it before importing Polars."""
    core_count = os.process_cpu_count() or 1
    os.environ.setdefault("POLARS_MAX_THREADS", str(min(core_count, _MAX_THREADS)))
    # Later options win. A parent process that has imported Polars always passes some on.
    inherited_options = os.environ.get("_RJEM_MALLOC_CONF")
    os.environ["_RJEM_MALLOC_CONF"] = ",".join(filter(None, (inherited_options, _ALLOCATOR_OPTIONS)))
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    # Imports and loading make many objects and no garbage; collecting would add 10% to start-up.
    gc.set_threshold(1_000_000, 20, 20)
    sys.setswitchinterval(0.0005)  # by default, each Polars call waits 5 ms for a busy worker thread
    for signal_number in (signal.SIGHUP, signal.SIGTERM):
        if signal.getsignal(signal_number) != signal.SIG_IGN:  # as under nohup
            signal.signal(signal_number, lambda number, _: sys.exit(128 + number))
    for stream in (sys.stdout, sys.stderr):
        if reconfigure := getattr(stream, "reconfigure", None):
            reconfigure(errors="replace")


def enable_interrupts() -> None:
    """Let SIGINT end a blocking read or wait. Polars' import installs a handler that would restart it."""
    pl.thread_pool_size()  # resolves the lazy imports up to the extension module
    signal.siginterrupt(signal.SIGINT, True)


def exit_process(status: int) -> NoReturn:
    """Terminate the perf or ssh children of an interrupted load, and exit without joining its thread."""
    with suppress(OSError):
        for task in os.scandir("/proc/self/task"):
            with suppress(OSError), open(f"{task.path}/children") as children:  # noqa: PTH123
                for child in children.read().split():
                    os.kill(int(child), signal.SIGTERM)
    os._exit(status)
