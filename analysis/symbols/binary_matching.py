"""Pairing of binaries whose names differ, such as app-old and app-new, or libz.so.1.2 and libz.so.1.3."""

import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import NamedTuple

_LIBRARY_EXTENSION = re.compile(r"\.(?:so|ko|dylib|dll|map|oat|odex)\b")
_VERSION = re.compile(r"[-.]\d+")
_MIN_SYMBOL_OVERLAP = 0.5


class SourceGroup(NamedTuple):
    """Either the profiles or the binaries of one run."""

    run: str
    is_binary: bool


class BinaryKey(NamedTuple):
    group: SourceGroup
    benchmark: str
    name: str


type _SymbolGetter = Callable[[BinaryKey], frozenset[str]]
type _Groups = Mapping[SourceGroup, list[BinaryKey]]


def match_binaries(
    binaries: Iterable[BinaryKey], get_symbols: _SymbolGetter
) -> dict[BinaryKey, tuple[str, str]]:
    """Return the common benchmark and name of each of `binaries`. The first group's name is retained."""
    distinct = list(dict.fromkeys(binaries))
    assigned = _assign_benchmarks(distinct)
    benchmarks: dict[str, dict[SourceGroup, list[BinaryKey]]] = defaultdict(lambda: defaultdict(list))
    for binary in distinct:
        benchmarks[assigned.get(binary, binary.benchmark)][binary.group].append(binary)
    return {
        binary: (benchmark, name)
        for benchmark, groups in benchmarks.items()
        for binary, name in _resolve_names(groups, get_symbols)
    }


def is_executable(name: str) -> bool:
    return _is_file(name) and not _is_library(name)


def _assign_benchmarks(binaries: list[BinaryKey]) -> dict[BinaryKey, str]:
    """Assign each binary file that has no profile of its own to the only benchmark that ran it."""
    benchmarks: dict[str, set[str]] = defaultdict(set)
    for binary in binaries:
        if not binary.group.is_binary:
            benchmarks[binary.name].add(binary.benchmark)
    profiled = set().union(*benchmarks.values())
    assigned = {}
    for binary in binaries:
        candidates = benchmarks.get(binary.name, profiled)
        if binary.group.is_binary and binary.benchmark not in profiled and len(candidates) == 1:
            (assigned[binary],) = candidates
    return assigned


def _resolve_names(groups: _Groups, get_symbols: _SymbolGetter) -> Iterator[tuple[BinaryKey, str]]:
    retained: dict[str, BinaryKey] = {}  # the first binary of each retained name
    aliases: dict[str, str] = {}
    for binaries in groups.values():
        used_names = {binary.name for binary in binaries}
        for binary in binaries:
            name = binary.name
            if name not in retained and _is_file(name):
                candidates = [
                    key for key in retained.values() if key.name not in used_names and _is_file(key.name)
                ]
                alias = aliases.get(name) or _find_alias(binary, candidates, groups, get_symbols)
                if alias and alias not in used_names:
                    name = aliases[binary.name] = alias
                    used_names.add(alias)
            retained.setdefault(name, binary)
            yield binary, name


def _find_alias(
    binary: BinaryKey, candidates: list[BinaryKey], groups: _Groups, get_symbols: _SymbolGetter
) -> str | None:
    for other in candidates:
        if _is_library(binary.name) and _VERSION.sub("", binary.name) == _VERSION.sub("", other.name):
            return other.name
        is_same_kind = other.group.is_binary == binary.group.is_binary
        if is_same_kind and _is_main_binary(binary, groups) and _is_main_binary(other, groups):
            return other.name
    overlaps = [
        (_compute_overlap(get_symbols(binary), get_symbols(other)), other.name)
        for other in candidates
        if _is_library(other.name) == _is_library(binary.name)
    ]
    overlap, name = max(overlaps, default=(0, ""))
    return name if overlap > _MIN_SYMBOL_OVERLAP else None


def _compute_overlap(first: frozenset[str], second: frozenset[str]) -> float:
    return len(first & second) / (min(len(first), len(second)) or 1)


def _is_main_binary(binary: BinaryKey, groups: _Groups) -> bool:
    """Return true for the only binary file of a run, or its only executable."""
    binaries = groups[binary.group]
    executables = [other for other in binaries if is_executable(other.name)]
    return executables == [binary] or (binary.group.is_binary and len(binaries) == 1)


def _is_library(name: str) -> bool:
    return _LIBRARY_EXTENSION.search(name) is not None


def _is_file(name: str) -> bool:
    """Return false for [kernel.kallsyms], [unknown], and the unnamed binary of folded stacks."""
    return bool(name) and not name.startswith("[")
