"""Collective Knowledge experiments: an entry directory, or one `ckp-*` file of a point."""

import os
from itertools import islice

from perfdive.loaders.formats.parsing.source import Source, SourceDirectory, SourcePrefix
from perfdive.model import Dataset
lazy from perfdive.loaders.formats.ck.entry import load_entry, load_point

_SIGNATURE_KEYS = ('"characteristics_list"', '"##characteristics#', '"##choices#', '"##features#')
_CHOICES_SIBLING_KEYS = ('"choices_order"', '"sub_points"', '"module_uoa"', '"data_uoa"', '"cmd_key"')
_MAX_SNIFFED_NAMES = 32


def sniff(prefix: SourcePrefix) -> bool:
    text = prefix.text
    if not text.lstrip().startswith("{"):
        return False
    return any(key in text for key in _SIGNATURE_KEYS) or (
        '"choices"' in text and any(key in text for key in _CHOICES_SIBLING_KEYS)
    )


def load(source: Source) -> Dataset:
    return load_point(source)


def sniff_directory(directory: SourceDirectory) -> bool:
    """Return whether most sampled names are point files, or any is and `.cm` exists."""
    try:
        with os.scandir(directory.path) as entries:
            names = [entry.name for entry in islice(entries, _MAX_SNIFFED_NAMES)]
    except OSError:
        return False
    point_file_count = sum(name.startswith("ckp-") for name in names)
    return point_file_count > 0 and (2 * point_file_count > len(names) or ".cm" in names)


def load_directory(directory: SourceDirectory) -> Dataset:
    return load_entry(directory)
