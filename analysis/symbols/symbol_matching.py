"""Pairing of the symbols of different sources.

Equal names are paired with expressions. The remaining symbols are grouped into families by their
normalized name, and each family is paired by successively weaker keys. A key pairs symbols only if
no source has two candidates, unless their order cannot produce a false "identical".
"""

import re
from collections import Counter, defaultdict
from collections.abc import Callable, Hashable, Iterable, Iterator
from dataclasses import dataclass, fields
from functools import reduce
from operator import and_, attrgetter, itemgetter

import polars as pl

from perfdive.analysis.symbols.names import get_family_names, list_name_variants

_NUMERIC_SUFFIX = re.compile(r"\.\d+")
_DEFINITION_ORIGIN = re.compile(r"(.*?):(\d{1,10})(?::(\d{1,10}))?")  # file, line, column
_COLD_SUFFIX = r"\.cold\b"


@dataclass(eq=False, slots=True)
class _MatchedSymbol:
    row: int
    parent: int
    has_binary_name: bool
    is_binary: bool  # its source is a binary, not a profile
    is_data: bool
    is_cold: bool
    symbol: str
    origin: str | None
    md5: str | None
    signature: str
    bare_name: str
    # Each also lacks what the previous one does.
    name_without_address: str
    name_without_ids: str
    name_without_line: str
    name_without_directory: str
    group_mask: int  # a bit for each source group that lists it
    recording_mask: int  # a bit for each run and repetition that lists it
    merged_into: _MatchedSymbol | None = None

    def merge_symbol(self, other: _MatchedSymbol) -> None:
        self.group_mask |= other.group_mask
        self.recording_mask |= other.recording_mask
        other.merged_into = self


type _Key = Callable[[_MatchedSymbol], Hashable]  # None excludes the symbol

# Each key has a flag that pairs its indistinguishable symbols by position. That is harmless for equal
# hashes, and no equal hashes remain for the last key.
_PAIRING_KEYS: tuple[tuple[_Key, bool], ...] = (
    (lambda s: (s.symbol, s.origin), False),
    (lambda s: s.md5 and (s.signature, s.origin, s.md5), True),
    (lambda s: (_NUMERIC_SUFFIX.sub("", s.symbol), s.origin) if s.is_binary else None, False),
    (lambda s: (s.signature, s.origin, s.is_cold), False),
    (lambda s: s.md5 and (s.signature, s.md5), False),
    (lambda s: (s.signature, s.is_cold), False),
    (lambda s: s.signature, False),
    (lambda s: s.name_without_line, False),
    (lambda s: s.name_without_directory, False),
    (lambda s: (s.symbol, s.origin), True),
)


def match_symbols(
    symbols: pl.DataFrame, add_columns: Callable[[pl.DataFrame], pl.DataFrame]
) -> Iterator[pl.DataFrame]:
    """Yield each symbol's `row` with the `first_row` of the same symbol. A later frame takes precedence.

    `symbols` has row, source, source_count, and a `key` of the name and binary; binaries precede
    profiles. For the symbols that their names do not pair, `add_columns` adds group, recording,
    is_binary, benchmark_node, parent, has_binary_name, symbol, origin, md5 and kind.
    """
    if symbols.is_empty():
        return
    symbols = symbols.sort("key", maintain_order=True)
    key, source = symbols.drop_in_place("key"), symbols["source"]
    is_start = key.ne_missing(key.shift())
    name_ids, starts = is_start.cum_sum() - 1, is_start.arg_true()
    symbols = symbols.with_columns(first_row=symbols["row"].gather(starts).gather(name_ids))
    yield symbols
    counts = (starts.shift(-1, fill_value=symbols.height) - starts).gather(name_ids)
    is_duplicate = name_ids.is_in(name_ids.filter(~is_start & (source == source.shift())).implode())
    unpaired = symbols.with_columns(is_duplicate=is_duplicate).filter(
        is_duplicate | (counts < symbols["source_count"])
    )
    if not unpaired.is_empty():
        unpaired = _separate_duplicates(add_columns(unpaired.sort("row")))
        yield unpaired.with_columns(first_row=_match_families(unpaired))


def _separate_duplicates(symbols: pl.DataFrame) -> pl.DataFrame:
    """Undo the pairing by name across source groups, for each name that some source lists twice."""
    if not symbols["is_duplicate"].any():
        return symbols
    is_distinguished = (
        pl.col("is_binary") | pl.col("origin").is_not_null() | (pl.len().over("first_row", "source") > 1)
    )
    duplicates = (
        symbols.with_row_index()
        .filter("is_duplicate")
        .with_columns(
            separate_group=pl.when(is_distinguished).then("group"),
            separate_origin=pl.when(is_distinguished).then("origin"),
            ordinal=pl.int_range(pl.len()).over("first_row", "source", "origin"),
        )
    )
    identity = ("first_row", "separate_group", "separate_origin", "ordinal")
    first_rows = duplicates.select(pl.col("row").first().over(identity)).to_series()
    return symbols.with_columns(symbols["first_row"].scatter(duplicates["index"], first_rows))


def _match_families(symbols: pl.DataFrame) -> pl.Series:
    """Return the `first_row` of each of `symbols` once their families are paired."""
    members = _list_family_members(symbols)
    if members.is_empty():
        return symbols["first_row"]
    # Most symbols of two Rust builds differ only in a hash. Any key would pair those that each binary
    # defines once, so they need no objects.
    identity = pl.struct("family", "parent", "is_data", pl.col("signature").hash(), "is_cold").hash()
    is_single = (pl.len() == pl.col("source_count")) & (pl.len() == pl.col("group").n_unique())
    is_paired = is_single.over("identity") & pl.col("is_binary").all().over("family")
    members = members.with_columns(identity=identity).with_columns(is_paired=is_paired)
    paired = members.filter("is_paired").select("first_row", target=pl.col("row").min().over("identity"))
    targets = dict(paired.iter_rows())
    is_pairable = ((pl.col("group").n_unique() > 1) | ~pl.col("is_binary").all()).over("family")
    for family in _build_families(members.filter(~pl.col("is_paired")).filter(is_pairable)):
        _match_family(family)
        for symbol in family:
            target = symbol
            while target.merged_into:
                target = target.merged_into
            targets[symbol.row] = target.row
    return symbols["first_row"].replace(list(targets), list(targets.values()))


def _list_family_members(symbols: pl.DataFrame) -> pl.DataFrame:
    """Return the `symbols` whose `family` has several `first_row`s, with the columns of `_MatchedSymbol`."""
    names = symbols["symbol"].unique()  # each benchmark may have the same symbols
    family_names = symbols["symbol"].replace_strict(names, get_family_names(names))
    family = family_names.hash() ^ symbols["benchmark_node"].hash(1)
    members = symbols.with_columns(family=family, family_name=family_names).filter(
        pl.col("first_row").n_unique().over("family") > 1
    )
    if members.is_empty():
        return members
    return members.with_columns(
        *list_name_variants(members["symbol"], members["family_name"]),
        is_data=pl.col("kind").is_in(["data", "bss"]).fill_null(False),
        is_cold=pl.col("symbol").str.contains(_COLD_SUFFIX),
    )


def _build_families(members: pl.DataFrame) -> Iterable[list[_MatchedSymbol]]:
    masks: dict[int, list[int]] = defaultdict(lambda: [0, 0])
    for row, group, recording in members.select("first_row", "group", "recording").iter_rows():
        masks[row][0] |= 1 << group
        masks[row][1] |= 1 << recording
    distinct = members.filter(pl.col("row") == pl.col("first_row"))
    columns = [field.name for field in fields(_MatchedSymbol) if field.name in members]
    families = defaultdict(list)
    for key, values in zip(distinct["family"], distinct.select(columns).iter_rows(), strict=True):
        families[key].append(_MatchedSymbol(*values, *masks[values[0]]))
    return families.values()


def _match_family(family: list[_MatchedSymbol]) -> None:
    defined = _pair_symbols([symbol for symbol in family if symbol.is_binary])
    if not (sampled := [symbol for symbol in family if not symbol.is_binary]):
        return
    functions = [symbol for symbol in defined if not symbol.is_data]
    # Addresses and ids differ in each process, and therefore between the repetitions of one run too.
    for field in ("name_without_address", "name_without_ids"):
        volatile = [s for s in sampled if s.name_without_ids != s.symbol and not s.merged_into]
        for group in _group_symbols(volatile, attrgetter(field)):
            _merge_unambiguous(group, attrgetter("recording_mask"))
    for symbol in [symbol for symbol in sampled if not symbol.merged_into]:
        if (function := _find_function(symbol, functions)) and not function.group_mask & symbol.group_mask:
            function.merge_symbol(symbol)
    # An edit may move all of the definitions, or only those that equal lines do not pair.
    remaining = _pair_shifted_definitions([symbol for symbol in sampled if not symbol.merged_into])
    remaining = _pair_shifted_definitions(_pair_symbols(remaining))
    for group in _group_symbols(remaining, attrgetter("bare_name")):
        # Only one profile may print parameters, but f(int) never pairs with f(long).
        if len({symbol.signature for symbol in group} - {group[0].bare_name}) == 1:
            _merge_unambiguous(group)


def _find_function(sampled: _MatchedSymbol, functions: list[_MatchedSymbol]) -> _MatchedSymbol | None:
    """Return the only one of `functions` that the profile's symbol `sampled` can denote."""
    candidates = [
        other for other in functions if other.parent == sampled.parent or not sampled.has_binary_name
    ]
    keys: list[_Key] = [attrgetter("symbol", "origin")] if sampled.origin else []
    keys += [attrgetter("symbol"), attrgetter("signature")]
    if sampled.signature == sampled.bare_name or all(
        other.signature == other.bare_name for other in candidates
    ):
        keys.append(attrgetter("bare_name"))
    for get_key in keys:
        if matches := [other for other in candidates if get_key(other) == get_key(sampled)]:
            # perf prints one name for a C++ function and its cold part, which rarely runs.
            matches = [other for other in matches if other.is_cold == sampled.is_cold] or matches
            return matches[0] if len(matches) == 1 else None
    return None


def _pair_symbols(symbols: list[_MatchedSymbol]) -> list[_MatchedSymbol]:
    """Merge `symbols` by each of the pairing keys, and return those that were not merged into another."""
    for get_key, is_positional in _PAIRING_KEYS:
        if reduce(and_, map(attrgetter("group_mask"), symbols), -1):  # one source group lists them all
            break
        for group in _group_symbols(symbols, get_key):
            for candidates in _group_by_position(group) if is_positional else [group]:
                _merge_unambiguous(candidates)
        symbols = [symbol for symbol in symbols if not symbol.merged_into]
    return symbols


def _pair_shifted_definitions(symbols: list[_MatchedSymbol]) -> list[_MatchedSymbol]:
    """Merge functions with one name and file whose definitions have all moved by the same line count."""
    definitions = defaultdict(list)
    for symbol in symbols:
        if match := _DEFINITION_ORIGIN.fullmatch(symbol.origin or ""):
            position = int(match[2]), int(match[3] or 0)
            definitions[symbol.parent, symbol.symbol, match[1], symbol.group_mask].append((position, symbol))
    layouts = defaultdict(list)
    for (*key, _), entries in definitions.items():
        entries.sort(key=itemgetter(0))
        (first_line, _), _ = entries[0]
        offsets = tuple((line - first_line, column) for (line, column), _ in entries)
        if len(entries) > 1:
            layouts[*key, offsets].append([symbol for _, symbol in entries])
    for sequences in layouts.values():
        for candidates in zip(*sequences, strict=True):
            _merge_unambiguous(list(candidates))
    return [symbol for symbol in symbols if not symbol.merged_into]


def _group_symbols(symbols: list[_MatchedSymbol], get_key: _Key) -> list[list[_MatchedSymbol]]:
    groups = defaultdict(list)
    for symbol in symbols:
        if key := get_key(symbol):
            groups[symbol.parent, symbol.is_data, key].append(symbol)
    return [group for group in groups.values() if len(group) > 1]


def _group_by_position(symbols: list[_MatchedSymbol]) -> Iterable[list[_MatchedSymbol]]:
    counts: Counter[int] = Counter()
    positions = defaultdict(list)
    for symbol in symbols:
        positions[counts[symbol.group_mask]].append(symbol)
        counts[symbol.group_mask] += 1
    return positions.values()


def _merge_unambiguous(
    symbols: list[_MatchedSymbol], get_mask: Callable[[_MatchedSymbol], int] = attrgetter("group_mask")
) -> None:
    """Merge those of `symbols` that are unpaired, unless two of them have a bit of their masks in common."""
    masks = set(map(get_mask, symbols))
    incomplete_masks = {mask for mask in masks if any(not mask & other for other in masks)}
    unpaired = [symbol for symbol in symbols if get_mask(symbol) in incomplete_masks]
    union = 0
    for mask in map(get_mask, unpaired):
        if union & mask:
            return
        union |= mask
    for symbol in unpaired[1:]:
        unpaired[0].merge_symbol(symbol)
