"""Overlap independent steps on large tables, and pause background work during a key."""

from collections.abc import Callable
from contextvars import ContextVar
lazy from concurrent.futures import ThreadPoolExecutor

MIN_CONCURRENT_ROWS = 100_000
# A long computation calls this between its steps. In a background thread, it blocks during a key.
pause_hook = ContextVar[Callable[[], object]]("pause_hook", default=lambda: None)


def run_concurrently[A, B](first: Callable[[], A], second: Callable[[], B], row_count: int) -> tuple[A, B]:
    """Return both results. Most Polars kernels use one core, and release the GIL.

    Below `MIN_CONCURRENT_ROWS`, the functions run in order in this thread.
    """
    if row_count < MIN_CONCURRENT_ROWS:
        return first(), second()
    with ThreadPoolExecutor(1) as pool:
        future = pool.submit(second)
        return first(), future.result()
