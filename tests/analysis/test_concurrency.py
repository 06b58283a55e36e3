from contextvars import copy_context
from threading import Barrier, get_ident

import polars as pl
import pytest

from perfdive.analysis.concurrency import MIN_CONCURRENT_ROWS, pause_hook, run_concurrently
from perfdive.analysis.symbols.names import demangle_names


def test_steps_on_a_small_table_run_in_the_calling_thread():
    assert run_concurrently(get_ident, get_ident, MIN_CONCURRENT_ROWS - 1) == (get_ident(), get_ident())


def test_steps_on_a_large_table_overlap_and_keep_their_order():
    barrier = Barrier(2, timeout=60)
    results = run_concurrently(
        lambda: (barrier.wait(), "a"), lambda: (barrier.wait(), "b"), MIN_CONCURRENT_ROWS
    )
    assert [name for _, name in results] == ["a", "b"]


def test_error_of_the_other_thread_is_raised():
    with pytest.raises(ZeroDivisionError):
        run_concurrently(int, lambda: 1 / 0, MIN_CONCURRENT_ROWS)


def test_demangling_calls_the_pause_hook_for_each_batch():
    calls, context = [], copy_context()
    context.run(pause_hook.set, lambda: calls.append(None))
    names = context.run(demangle_names, pl.Series(["_Z1fv"] * 30_000))
    assert (len(calls), names.unique().to_list()) == (3, ["f()"])
