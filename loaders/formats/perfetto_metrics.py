"""Any other metrics of Perfetto's trace processor, as a tree of settings."""

from perfdive.loaders.formats import android_cpu
from perfdive.loaders.formats.parsing.source import SourcePrefix
from perfdive.loaders.formats.perfetto.detection import find_first_metric

load = android_cpu.load


def sniff(prefix: SourcePrefix) -> bool:
    return find_first_metric(prefix) is not None
