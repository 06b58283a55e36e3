"""Run a function in a second interpreter, since threads share the GIL.

`multiprocessing` would either fork, which can deadlock Polars' thread pool, or run the caller's script again.
"""

import pickle
import subprocess
import sys
from collections.abc import Callable
from contextlib import suppress

_CHILD_SCRIPT = """
import gc, os, pickle, sys
gc.disable()
sys.path[:] = pickle.load(sys.stdin.buffer)
if lazy_import_filter := pickle.load(sys.stdin.buffer):
    sys.set_lazy_imports_filter(lazy_import_filter)
    sys.set_lazy_imports("all")
pickle.dump(pickle.load(sys.stdin.buffer)(), sys.stdout.buffer)
sys.stdout.flush()
os._exit(0)
"""


def call_in_child_process[T](function: Callable[[], T], overlapped: Callable[[], object]) -> T | None:
    """Return the result of the picklable `function`, or None if it raises or the process fails.

    This thread calls `overlapped` meanwhile.
    """
    request = b"".join(map(pickle.dumps, (sys.path, sys.get_lazy_imports_filter(), function)))
    command, pipe = [sys.executable or "", "-P", "-c", _CHILD_SCRIPT], subprocess.PIPE
    with (
        suppress(OSError, EOFError, pickle.UnpicklingError),
        subprocess.Popen(command, stdin=pipe, stdout=pipe, stderr=subprocess.DEVNULL) as process,
    ):
        assert process.stdin and process.stdout
        # `communicate` writes 4 kB at a time, and would wait for the GIL after each write.
        process.stdin.write(request)
        process.stdin.close()
        overlapped()
        result: T = pickle.loads(process.stdout.read())
        return result
    return None
