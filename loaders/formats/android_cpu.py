"""Perfetto's android_cpu metric, as text or JSON, alone or among other metrics."""

import re

from perfdive.loaders.formats.parsing.source import Source, SourcePrefix
from perfdive.loaders.formats.perfetto.detection import find_first_metric
from perfdive.model import Dataset
lazy from perfdive.loaders.formats.perfetto.metrics import read_metrics


def sniff(prefix: SourcePrefix) -> bool:
    # A metric of any length may precede android_cpu.
    return find_first_metric(prefix) is not None and bool(
        re.search(rb'android(?:_cpu|Cpu)"?[\s:]*[{<]', prefix.data)
    )


def load(source: Source) -> Dataset:
    return read_metrics(source)
