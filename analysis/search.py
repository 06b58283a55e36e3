"""Filter matching, shared by the explorer, the report and the gate."""

import re

import polars as pl

from perfdive.analysis.masks import collect_columns

_METACHARACTERS = re.compile(r"[|^$*+?[\\]")
# Matching is linear in the text, but also in the pattern, which a counted repeat multiplies.
_LARGE_REPETITION = re.compile(r"\{\d*,?\d{3}|\}.*\{.*\}.*\{|\}\)*\{")
_MAX_PATTERN_LENGTH = 200


def match_filter(lowercase: pl.Series, text: str) -> pl.Series:
    """Return a mask of the `lowercase` values that contain `text` or, if none does, match it as a pattern.

    Symbol names contain `(`, `[`, `*` and `.`, so the literal match takes precedence.
    """
    mask = find_matches(lowercase, text.lower(), is_literal=True)
    if (
        mask.any()
        or not _METACHARACTERS.search(text)
        or _LARGE_REPETITION.search(text)
        or len(text) > _MAX_PATTERN_LENGTH
    ):
        return mask
    try:
        return find_matches(lowercase, f"(?i){text}", is_literal=False)
    except pl.exceptions.PolarsError:
        return mask


def find_matches(texts: pl.Series, pattern: str, *, is_literal: bool) -> pl.Series:
    is_match = pl.first().str.contains(pattern, literal=is_literal).fill_null(False)
    return collect_columns(texts.to_frame().lazy().select(is_match), len(texts))[0]
