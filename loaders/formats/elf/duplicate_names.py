"""Distinguish symbols with the same name: clones, local statics and instances of a generic.

Their numbers differ between builds, so the md5 omits them and would miss a switch from one to
another. A second hash identifies them by content and by referring functions. Those can change without
a switch, so code whose second hash alone differs is neither identical nor changed.
"""

from collections import defaultdict
from collections.abc import Mapping

import polars as pl

from perfdive.loaders.formats.elf.symbols import NUMBER_PLACEHOLDER
from perfdive.loaders.formats.elf.targets import TargetLabeler, compute_md5


def hash_duplicate_names(
    labeler: TargetLabeler, references: pl.DataFrame, hashes: Mapping[int, str | None]
) -> dict[int, str]:
    """Return the second hash by symbol address. Leaves the names of `labeler` qualified."""
    symbols = labeler.symbols
    if not labeler.duplicates:
        return {}
    plain_labels = labeler.list_dependent_labels()
    targets = pl.Series([target for target, _ in plain_labels], dtype=pl.Int64)
    references = references.filter(pl.col("target").is_in(targets.implode()))
    referrers = _find_variable_referrers(labeler, references)
    labeler.qualify_names(
        {address: f" {hashes.get(address)} {sorted(referrers[address])}" for address in labeler.duplicates}
    )
    qualified_labels = {
        key: label
        for key, plain_label in plain_labels.items()
        if (label := labeler.get_label(*key)) != plain_label
    }
    labels_by_symbol = defaultdict(list)
    for function, target, width in references.select("function", "target", "width").iter_rows():
        if (target, width) in qualified_labels:
            labels_by_symbol[function].append(qualified_labels[target, width])
    for symbol in (symbol for symbol in symbols.by_address if not symbol.is_code):
        if (digest := labeler.hash_data(symbol.address, symbol.end, 0)) != hashes[symbol.address]:
            labels_by_symbol[symbol.address].append(digest)
    return {address: compute_md5(repr(labels).encode()) for address, labels in labels_by_symbol.items()}


def find_duplicate_names(labeler: TargetLabeler) -> frozenset[int]:
    """Return the addresses whose name is ambiguous within a file's scope. Constants are hashed by content."""
    symbols, name = labeler.symbols, pl.col("name")
    canonical = symbols.canonical.with_columns(
        name=pl.Series(list(labeler.names.values()), dtype=pl.String),
        is_constant=labeler.image.match_sections(symbols.canonical["address"].to_numpy(), "is_constant"),
    )
    canonical = canonical.with_columns(name_hash=name.hash())  # faster to group by
    is_ambiguous = (pl.len().over("name_hash", "origin") > 1) | (
        (pl.len() > 1) & pl.col("origin").has_nulls()
    ).over("name_hash")
    # A unique local static is included too, since another build may add one with its name.
    is_ambiguous_variable = ~pl.col("is_constant") & (
        is_ambiguous | name.str.contains(NUMBER_PLACEHOLDER, literal=True)
    )
    return frozenset(
        canonical.filter(pl.when("is_code").then(is_ambiguous).otherwise(is_ambiguous_variable))["address"]
    )


def _find_variable_referrers(labeler: TargetLabeler, references: pl.DataFrame) -> dict[int, set[str]]:
    """Return the names of the functions that refer to each variable, by its address."""
    referrers, find_symbol = defaultdict(set), labeler.symbols.find_symbol
    for function, target in references.select("function", "target").unique().iter_rows():
        if (variable := find_symbol(target)) and not variable.is_code and (referrer := find_symbol(function)):
            referrers[variable.address].add(labeler.get_name(referrer))
    return referrers
