"""Linaro TCWG benchmark results: a CSV of benchmarks, binaries and hot symbols.

A comparison has each field twice, as `sample_x` and `sample_y`; a single run has it once.
"""

from perfdive.loaders.formats.parsing.source import Source, SourcePrefix
from perfdive.loaders.formats.tcwg.header import find_header
from perfdive.model import Dataset
lazy from perfdive.loaders.formats.tcwg.results import build_dataset


def sniff(prefix: SourcePrefix) -> bool:
    return find_header(prefix) is not None


def load(source: Source) -> Dataset:
    header = find_header(SourcePrefix(source.data))
    if header is None:
        raise source.create_error("no header that names benchmark, symbol and sample or size")
    return build_dataset(source, header)
