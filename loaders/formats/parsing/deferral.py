"""Lets the explorer show the sizes of binaries before their code hashes are computed."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import replace

from perfdive.model import Dataset, InputError, Notice, SymbolTable

_deferred_files: ContextVar[list[str] | None] = ContextVar("deferred_files", default=None)


@contextmanager
def allow_deferral() -> Iterator[list[str]]:
    """Yield a list that receives the name of each file that is loaded without hashes within the block."""
    files: list[str] = []
    with _deferred_files.set(files):
        yield files


def request_deferral(file: str) -> bool:
    """Return true if the loader of `file` may set `SymbolTable.compute_hashes` instead of calling it."""
    if (files := _deferred_files.get()) is not None:
        files.append(file)
    return files is not None


def has_verdicts_on_code(dataset: Dataset) -> bool:
    """Return whether profiles are compared. Their verdicts depend on whether the code is identical."""
    tables = (dataset.history.data if dataset.history else dataset).symbol_tables
    return len({table.run for table in tables if table.event}) > 1


def add_pending_hashes(dataset: Dataset) -> Dataset:
    """Return `dataset` with every code hash. No input is read again."""
    notices = list(dataset.notices)
    tables = tuple(_add_table_hashes(table, notices) for table in dataset.symbol_tables)
    history = dataset.history and replace(dataset.history, data=add_pending_hashes(dataset.history.data))
    return replace(dataset, symbol_tables=tables, notices=tuple(notices), history=history)


def _add_table_hashes(table: SymbolTable, notices: list[Notice]) -> SymbolTable:
    if not table.compute_hashes:
        return table
    try:
        values, hash_notices = table.compute_hashes()
    except InputError as error:
        notices.append(error.notice)
        return replace(table, compute_hashes=None, disassemble=None)
    notices += hash_notices
    return replace(table, values=values, compute_hashes=None)
