"""Derive run and benchmark labels from paths."""

import re
from collections import Counter
from collections.abc import Callable, Sequence
from functools import lru_cache
from string import digits
from typing import Any

from perfdive.model import InputError

_EXTENSIONS = re.compile(
    r"\.(?<=[^/]\.)(?:(?:txt|text|log|out|csv|tsv|md|jsonl?|toml|ini|env|html|data|folded|textproto|parquet"
    r"|pftrace|perfetto-trace)(?:\.(?:gz|xz|zst|bz2))?|gz|xz|zst|bz2)$",
    re.IGNORECASE,
)
# "v2" and "O3" name a build, not a repetition.
_BUILD_NAME = re.compile(r"[vVO](?<![A-Za-z].)[\d.]+$")
_SUFFIX_SEPARATORS = tuple("-_. #")
_DIGITS = re.compile(r"(\d+)")
_BASELINE_NAME = re.compile(r"(?<![a-z])(old|before|base|baseline|main|master|ref|reference)(?![a-z])", re.I)
# At the start of a caption, or beside a candidate's name, these also denote the baseline.
_BASELINE_WORD = (
    r"(?:old|before|base|baseline|main|master|ref|reference|without|unpatched|vanilla|stock|orig|original"
    r"|upstream|trunk|previous)(?![a-z])"
)
_CANDIDATE_WORD = r"(?<![a-z])(?:new|after|patch|patched|pr|candidate|optimi[sz]ed|modified|fixed)(?![a-z])"
_MAX_TEMPLATE_FIELDS = 6
_CACHED_PATH_COUNT = 1 << 16


@lru_cache(maxsize=_CACHED_PATH_COUNT)
def strip_extension(path: str) -> str:
    return _EXTENSIONS.sub("", path, count=1)


@lru_cache(maxsize=_CACHED_PATH_COUNT)
def _split_numeric_suffix(path: str) -> tuple[str, str]:
    stem = strip_extension(path)
    head = stem.rstrip(digits)
    if head == stem or _BUILD_NAME.search(stem):
        return stem, ""
    return head[:-1] if head.endswith(_SUFFIX_SEPARATORS) else head, stem[len(head) :]


def strip_numeric_suffix(path: str) -> str:
    """Return `path` without its extension and trailing number, which the files of a series share."""
    return _split_numeric_suffix(path)[0]


def get_numeric_suffix(path: str) -> str:
    """Return the digits that end the stem of `path`, or "" if it is not part of a series."""
    return _split_numeric_suffix(path)[1]


@lru_cache(maxsize=_CACHED_PATH_COUNT)
def get_natural_sort_key(name: str) -> tuple[str | tuple[int, str], ...]:
    """Return a key that orders digit sequences of any length by value."""
    parts: list[Any] = _DIGITS.split(name)
    for index in range(1, len(parts), 2):
        number = parts[index].lstrip("0")
        parts[index] = len(number), number
    return tuple(parts)


def has_later_baseline(runs: Sequence[str]) -> bool:
    """Return whether the names of `runs` suggest that the baseline is not the first."""
    first, *others = (run.lower() for run in runs)
    if re.search(rf"(?<![a-z]){_BASELINE_WORD}", first):
        return False
    pattern = (
        rf"(?<![a-z]){_BASELINE_WORD}" if re.search(_CANDIDATE_WORD, first) else rf"^{_BASELINE_WORD}(?: |$)"
    )
    return any(re.search(pattern, run) for run in others)


def sort_baseline_first(names: Sequence[str]) -> list[str]:
    """Sort `names` in natural order, and move a conventional baseline name to the front."""
    ordered = sorted(names, key=get_natural_sort_key)
    candidates = [name for name in ordered if _BASELINE_NAME.search(name)]
    first = candidates[:1] if len(candidates) < len(ordered) else []
    return first + [name for name in ordered if name not in first]


def find_shortest_unique_labels(paths: Sequence[str]) -> list[str]:
    """Return the shortest part of each path that distinguishes it from the others."""
    distinct_count = len(set(paths))
    for normalize in (strip_extension, str):
        components = [
            [part for part in re.split("[/:]", normalize(path)) if part] or [path] for path in paths
        ]
        for labels in _list_candidate_labels(components):
            if len(set(labels)) == distinct_count:
                return _number_duplicates(labels)
    return _number_duplicates(paths)


def _list_candidate_labels(components: list[list[str]]) -> list[list[str]]:
    """List single components from the end, and then longer sequences that precede the common suffix."""
    min_length, max_length = min(map(len, components)), max(map(len, components))
    single_components = [[path[-offset] for path in components] for offset in range(1, min_length + 1)]
    common_length = next(
        (i for i, labels in enumerate(single_components) if len(set(labels)) > 1), min_length - 1
    )
    prefixes = [path[: len(path) - common_length] for path in components]
    return single_components + [
        ["/".join(path[-count:]) for path in prefixes] for count in range(2, max_length + 1)
    ]


def _number_duplicates(labels: Sequence[str]) -> list[str]:
    counts: Counter[str] = Counter()
    unique_labels = []
    for label in labels:
        counts[label] += 1
        unique_labels.append(label if counts[label] == 1 else f"{label}#{counts[label]}")
    return unique_labels


def compile_split_template(template: str) -> Callable[[str], dict[str, str] | None]:
    """Return a function that extracts the fields of `template` from the end of a path or column name."""
    parts = re.split(r"\{(\w*)\}", template)
    fields = parts[1::2]
    names = [name for name in fields if name not in ("", "_")]
    patterns = {"benchmark": "(?P<benchmark>[^/]+)", "run": "(?P<run>[^/]+)", "rep": r"(?P<rep>[^/]*?\d+)"}
    if not names or len(fields) > _MAX_TEMPLATE_FIELDS or len(set(names) & set(patterns)) < len(names):
        raise InputError(
            "--split", "give each of {benchmark}, {run} and {rep} at most once; {_} skips a part"
        )
    body = "".join(patterns.get(part, "[^/]+?") if i % 2 else re.escape(part) for i, part in enumerate(parts))
    pattern = re.compile(f"(?:^|/){body}$")

    def extract_fields(name: str) -> dict[str, str] | None:
        match = pattern.search(strip_extension(name)) or pattern.search(name)
        return match.groupdict() if match else None

    return extract_fields


def mask_numbers(path: str) -> str:
    """Replace each number and hash in `path` with 0, so that the files of a series have one path."""
    return re.sub(r"[0-9a-f]{7,}|\d+", "0", path)
