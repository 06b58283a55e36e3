"""Canonical names of events, binaries and symbols, independent of the tool that printed them."""

import re
from collections import Counter
from collections.abc import Iterable

import polars as pl

from perfdive.loaders.formats.parsing.units import normalize_unit

UNRESOLVED = "[unresolved]"
UNKNOWN_BINARY = "[unknown]"
KERNEL = "[kernel.kallsyms]"

_MODIFIERS = re.compile(r"[ukhIGHpPSDWebR]+")
_ALIASES = {"cpu-cycles": "cycles", "branch-instructions": "branches", "faults": "page-faults"}
_SAMPLING_TERMS = ("period=", "freq=", "call-graph=", "stack-size=", "max-stack=", "time=")
_RAW_ADDRESS = r"^(?:0x[0-9a-fA-F]+|0{8,16}|\[unknown\]|unknown|)$|\[\+[0-9a-f]+\]$"


def normalize_event(event: str) -> str:
    """Remove the sampling options from `event`: cycles:ppp becomes cycles, and cycles:Pu cycles:u."""
    name, modifiers = _split_modifiers(event)
    if name.count("/") == 2:
        pmu, terms, modifiers = name.split("/")
        selector, inner_modifiers = _split_modifiers(
            ",".join(term for term in terms.split(",") if not term.startswith(_SAMPLING_TERMS))
        )
        modifiers += inner_modifiers
        if pmu == "cpu" and selector and "=" not in selector:
            name = selector
        else:
            name = f"{pmu}/{_ALIASES.get(selector, selector)}/" if selector else pmu
    levels = "".join(level for level in "uk" if level in modifiers)
    scope = {"uk": "", "": "h" if "h" in modifiers else ""}.get(levels, levels)
    scope += "G" if "G" in modifiers and "H" not in modifiers else ""
    scope += "I" if "I" in modifiers else ""
    return _ALIASES.get(name, name) + ("" if name.endswith("/") or not scope else ":") + scope


def _split_modifiers(event: str) -> tuple[str, str]:
    name, _, suffix = event.rpartition(":")
    return (name, suffix) if name and _MODIFIERS.fullmatch(suffix) else (event, "")


def normalize_events(events: Iterable[str]) -> dict[str, str]:
    """Map each of `events` to its canonical name, or to itself if that name would be shared."""
    names = {event: normalize_event(event) for event in events}
    name_counts = Counter(names.values())
    return {event: name if name_counts[name] == 1 else event for event, name in names.items()}


def normalize_binaries(paths: pl.Series) -> pl.Series:
    """Return the file names of `paths`, with one canonical name for the kernel, each module and JIT code."""
    unique_paths = paths.unique()
    names = pl.select(
        pl.lit(unique_paths)
        .str.strip_suffix(" (deleted)")
        .str.split("/")
        .list.last()
        .str.replace(r"\+0x[0-9a-f]+$", "")  # perf script -F dsoff
        .str.replace(r"^(?:vmlinux(?:-.*)?|\[kernel\.(?:vmlinux|kallsyms)\].*)$", KERNEL)
        .str.replace(r"^(?:perf-[0-9]+\.map|jitted-[0-9]+-[0-9]+\.so|\[JIT\] tid [0-9]+)$", "[JIT]")
        .str.replace(r"^(.+)\.ko(?:\.[a-z]+)?$", "[$1]")
        .replace("unknown", UNKNOWN_BINARY)
    )
    return paths.replace_strict(unique_paths, names.to_series())


def normalize_symbol(symbol: pl.Expr) -> pl.Expr:
    """Replace raw addresses, which differ between runs, with UNRESOLVED."""
    return pl.when(symbol.str.contains(_RAW_ADDRESS)).then(pl.lit(UNRESOLVED)).otherwise(symbol)


def normalize_cost_unit(unit: str) -> tuple[str, float]:
    """Return the unit to store for `unit` and the conversion factor. Times are in nanoseconds."""
    base_unit, factor = normalize_unit(unit)
    return ("ns", round(factor * 1e9, 3)) if base_unit == "s" else (base_unit, factor)
