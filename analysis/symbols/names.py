"""Symbol names: demangling, abbreviation, and removal of the parts that differ between builds."""

import re
from collections.abc import Callable
from itertools import batched
lazy from concurrent.futures import ThreadPoolExecutor

import polars as pl
lazy from multi_demangle import DemangleOptions, demangle_symbol, demangle_symbols

from perfdive.analysis.concurrency import pause_hook

_MANGLED_PREFIXES = ("_Z", "__Z", "_R")
_RUST_NAME = r"^(?:_R[A-Z]|_ZN[0-9A-Za-z_$.]+17h[0-9a-f]{16}E)[0-9A-Za-z_$.]*$"
_BATCH_SIZE = 10_000
_MAX_CHUNKS = 6  # above 8, Polars rechunks a series for each gather
_CLONE_SUFFIX = (
    r"\.(?:constprop|isra|part|lto_priv|llvm|clone|specialized|__uniq|__part)\.\d+"
    r"|\.(?:cold|localalias|argprom|argelim|\d+)"
)
_BUILD_SUFFIXES = rf"(?:{_CLONE_SUFFIX}| \[clone [^\]]*\]|::h[0-9a-f]{{16}}|@@?[A-Z][\w.]*)+$"
# These numbers distinguish OpenMP regions and Go closures, of which a profile may list any subset.
_ORDINAL_SUFFIX = r"(_omp_fn|omp_outlined\.?|\.func\d+)\.(\d+)"
# Demanglers differ in spacing, and print a template argument as either 3ul or (unsigned long)3.
_INTEGER_LITERAL_OR_SPACE = r"\((?:unsigned )?(?:long long|long|int)\)(-?\d+)|\b(\d+)[ul]{1,3}\b| "
# A name that is only an address, or an offset into a binary, has no other identity.
_ADDRESS = r"([^+])0x[0-9a-fA-F]{8,}|(\$\$Lambda\$\d+[./])\d+\b"
# Thread and process ids, and the serial numbers of generated Java classes.
_RUNTIME_ID = (
    r"(\$\$Lambda)\$\d+|(\$Proxy|Generated\w+Accessor|\btid[:=] ?|^process |^thread \()\d+"
    r"|(CGLIB\$\$|ByteBuddy\$)\w+|(\S)-\d+/\d+$"
)
_LINE_NUMBER = r"(\.[A-Za-z]\w*):\d+(?::\d+)?(?:: \d+:\d+)?|:\d+:\d+"
# A file that is named for its role is identified by its last directory.
_DIRECTORY = r"([ (])[^ ()]*?[/\\]((?:[\w.-]+[/\\](?:__init__|index|mod)|[\w.-]+)\.[A-Za-z]\w*)(\)|$)"
_TRAILING_QUALIFIERS = re.compile(r"(?: ?(?:const|volatile|&)){1,4}$")
_PARENTHESIS = re.compile(r"[()]")
_BRACKET_OR_SPACE = re.compile(r"[<>() ]")


def demangle_name(name: str) -> str:
    if not name.startswith(_MANGLED_PREFIXES):
        return name
    mangled = re.split("[@ ]", name, maxsplit=1)[0]
    return f"{demangle_symbol(mangled)}{name[len(mangled) :]}"


def abbreviate_symbol(name: str, max_length: int = 40) -> str:
    """Return `name` demangled, without parameters, and with its middle elided beyond `max_length`."""
    text = _split_parameters(demangle_name(name).partition(" [clone ")[0])[0]
    if len(text) > max_length:
        text = re.sub(r"(?<=\w)<.*>", "<…>", text[:2000] + text[2000:][-200:])
    head_length = max_length // 3
    return text if len(text) <= max_length else f"{text[:head_length]}…{text[head_length - max_length + 1 :]}"


def demangle_names(names: pl.Series, *, parameters: bool = True, return_type: bool = True) -> pl.Series:
    return map_batches(names, lambda batch: _demangle_batch(batch, parameters, return_type))


def build_search_text(names: pl.Series) -> pl.Series:
    """Return each name in lower case: demangled, and then raw on a second line if that differs."""

    def convert_batch(batch: pl.Series) -> pl.Series:
        rows = batch.str.contains(r"[^\x00-@\[-\x7f]").arg_true()  # an upper-case or non-ASCII character
        raw = batch[rows]
        demangled = _demangle_batch(raw, parameters=True, return_type=True)
        both = pl.when(demangled != raw).then(pl.concat_str(demangled, raw, separator="\n"))
        return batch.clone().scatter(rows, pl.select(both.otherwise(raw).str.to_lowercase()).to_series())

    return map_batches(names, convert_batch)


def normalize_signatures(names: pl.Series) -> pl.Series:
    """Return names that are equal for a function and its clones, and differ for overloads."""

    def convert_batch(batch: pl.Series) -> pl.Series:
        demangled = demangle_names(_strip_build_suffixes(batch), return_type=False)
        return _normalize_spelling(demangled, r">\(", lambda name: "".join(_split_parameters(name)))

    return map_batches(names, convert_batch)


def normalize_names(names: pl.Series) -> pl.Series:
    """Return names as perf prints them, which are equal for overloads and clones."""
    demangled = demangle_names(_strip_build_suffixes(names), parameters=False, return_type=False)
    return _normalize_spelling(demangled, r"\)[ a-z&]*$", lambda name: _split_parameters(name)[0])


def get_family_names(names: pl.Series) -> pl.Series:
    """Return names that are equal for all the symbols that any pairing rule could pair."""

    def convert_batch(batch: pl.Series) -> pl.Series:
        stable = _list_stable_names(batch)["name_without_directory"]
        return normalize_names(stable.str.replace(_BUILD_SUFFIXES, ""))

    return map_batches(names, convert_batch)


def list_name_variants(names: pl.Series, family_names: pl.Series) -> pl.DataFrame:
    """Return the `signature`, the `bare_name` and the stable variants of each of `names`."""
    # Demangling takes most of the time, and a Rust name has no parameters for these to differ in.
    rows = (~names.str.contains(_RUST_NAME)).arg_true()
    return _list_stable_names(names).with_columns(
        signature=family_names.clone().scatter(rows, normalize_signatures(names[rows])),
        bare_name=family_names.clone().scatter(rows, normalize_names(names[rows])),
    )


def _list_stable_names(names: pl.Series) -> pl.DataFrame:
    """Return `names` without each volatile part. Each column also lacks what the previous one does."""
    rows = (~names.str.contains(_RUST_NAME)).arg_true()
    without_address = names[rows].str.replace_all(_ADDRESS, "${1}${2}")
    without_ids = without_address.str.replace_all(_RUNTIME_ID, "${1}${2}${3}${4}")
    without_line = without_ids.str.replace_all(_LINE_NUMBER, "${1}")
    columns = {
        "name_without_address": without_address,
        "name_without_ids": without_ids,
        "name_without_line": without_line,
        "name_without_directory": without_line.str.replace(_DIRECTORY, "${1}${2}${3}"),
    }
    return pl.DataFrame({key: names.clone().scatter(rows, column) for key, column in columns.items()})


def _strip_build_suffixes(names: pl.Series) -> pl.Series:
    return names.str.replace(_ORDINAL_SUFFIX, "${1}_${2}").str.replace(_BUILD_SUFFIXES, "")


def map_batches(names: pl.Series, convert: Callable[[pl.Series], pl.Series]) -> pl.Series:
    """Convert `names` in parallel batches, which limit the live Python strings and the time with the GIL."""
    if len(names) <= _BATCH_SIZE:
        return convert(names)
    pause = pause_hook.get()

    def convert_slice(offset: int) -> pl.Series:
        pause()
        return convert(names.slice(offset, _BATCH_SIZE))

    with ThreadPoolExecutor(pl.thread_pool_size()) as pool:
        # Rechunking all results at once would double their memory.
        results = pool.map(convert_slice, range(0, len(names), _BATCH_SIZE))
        chunks = batched(results, len(names) // _BATCH_SIZE // _MAX_CHUNKS + 1, strict=False)
        return pl.concat([pl.concat(chunk, rechunk=True) for chunk in chunks])


def _demangle_batch(names: pl.Series, parameters: bool, return_type: bool) -> pl.Series:
    rows = names.str.contains(f"^(?:{'|'.join(_MANGLED_PREFIXES)})").arg_true()
    if rows.is_empty():
        return names
    options = DemangleOptions(parameters=parameters, return_type=return_type)
    mangled, version = names[rows].str.splitn("@", 2).struct.unnest()
    demangled = pl.Series("name", demangle_symbols(mangled.to_list(), options, unique=False))
    joined = pl.select(pl.concat_str(demangled, version, separator="@", ignore_nulls=True))
    return names.clone().scatter(rows, joined.to_series())


def _normalize_spelling(names: pl.Series, pattern: str, rewrite: Callable[[str], str]) -> pl.Series:
    """Apply `rewrite`, which parses nested brackets in Python, only to the names that match `pattern`."""
    if not (rows := names.str.contains(pattern).arg_true()).is_empty():
        names = names.clone().scatter(rows, [rewrite(name) for name in names.gather(rows)])
    return names.str.replace_all(_INTEGER_LITERAL_OR_SPACE, "${1}${2}")


def _split_parameters(name: str) -> tuple[str, str]:
    """Split a demangled `name` into the function, without its return type, and the parameters."""
    tail_start = max(len(name) - 24, 0)
    text = name[:tail_start] + _TRAILING_QUALIFIERS.sub("", name[tail_start:])
    if text.endswith("operator()"):
        return text, ""
    depth = 0
    for parenthesis in _PARENTHESIS.finditer(text[::-1]) if text.endswith(")") else ():
        depth += 1 if parenthesis[0] == ")" else -1
        if depth == 0:
            function = text[: -parenthesis.end()]
            # Parentheses after a space hold a source position, as in "main (app.py)".
            return (
                (_strip_return_type(function), name[len(function) :]) if function[-1:].strip() else (name, "")
            )
    return name, ""


def _strip_return_type(name: str) -> str:
    """Only the name of a function template has a return type."""
    if not name.endswith(">") or "operator" in name:
        return name
    depth = 0
    for delimiter in _BRACKET_OR_SPACE.finditer(name[::-1]):
        if delimiter[0] != " ":
            depth += 1 if delimiter[0] in ">)" else -1
        elif depth == 0:
            return name[len(name) - delimiter.start() :]
    return name
