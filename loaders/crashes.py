"""Detect a crash in a Valgrind profile, which is complete and records no signal or exit status."""

from collections.abc import Sequence
from dataclasses import replace

import polars as pl

from perfdive.model import SymbolTable

# The functions that show each stage of a process, as Valgrind names them.
_STAGE_BY_SYMBOL = {
    "(below main)": "start",
    **dict.fromkeys(("exit", "_exit", "_Exit", "quick_exit"), "exit"),
    "abort": "abort",
    **dict.fromkeys(("rust_panic", "__rustc::rust_panic"), "panic"),
}
_ABORT_STATUS = "the program aborted"


def mark_crashed_profiles(tables: Sequence[SymbolTable]) -> tuple[SymbolTable, ...]:
    """Return `tables`, with a `status` in the exact profiles of each process that crashed.

    A server is always stopped by a signal, and a program may stop the instrumentation or catch a panic.
    Only an abort is therefore a failure unless another process of the benchmark ended normally.
    """
    profiles = {
        (table.run, table.repetition, table.nodes["benchmark"].first()): table
        for table in reversed(tables)  # the first event counts instructions
        if table.is_exact and table.event
    }
    statuses = {
        process: _describe_termination(stages)
        for process, stages in zip(profiles, _list_stages(list(profiles.values())), strict=True)
        if "start" in stages
    }
    finished_benchmarks = {benchmark for (*_, benchmark), status in statuses.items() if status is None}

    def add_status(table: SymbolTable) -> SymbolTable:
        benchmark = table.nodes["benchmark"].first()
        status = statuses.get((table.run, table.repetition, benchmark))
        if status == _ABORT_STATUS or (status and benchmark in finished_benchmarks):
            return replace(table, values=table.values.with_columns(status=pl.lit(status)))
        return table

    return tuple(add_status(table) if table.is_exact else table for table in tables)


def _list_stages(profiles: Sequence[SymbolTable]) -> list[set[str]]:
    """Return the stages that have a cost in each profile. `--toggle-collect` lists callers without one."""
    symbols = pl.concat(profile.nodes["symbol"] for profile in profiles)
    rows = symbols.is_in(list(_STAGE_BY_SYMBOL)).arg_true()
    costs = pl.concat(profile.values["cost"] for profile in profiles)[rows]
    indices = pl.Series([profile.nodes.height for profile in profiles]).cum_sum().search_sorted(rows, "right")
    stages = [set[str]() for _ in profiles]
    for index, symbol, cost in zip(indices, symbols[rows], costs, strict=True):
        if cost:
            stages[index].add(_STAGE_BY_SYMBOL[symbol])
    return stages


def _describe_termination(stages: set[str]) -> str | None:
    if "exit" in stages:
        return "the program panicked" if "panic" in stages else None
    return _ABORT_STATUS if "abort" in stages else "the program terminated without calling exit"
