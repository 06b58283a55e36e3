"""A raw Perfetto trace. Metrics in binary are detected too, and refused with the command for text."""

from perfdive.loaders.formats.parsing.source import Source, SourcePrefix
from perfdive.loaders.formats.perfetto.detection import ANDROID_CPU_TAG, is_binary_message
from perfdive.model import Dataset
lazy from perfdive.loaders.formats.perfetto.trace import read_raw_trace


def sniff(prefix: SourcePrefix) -> bool:
    return is_binary_message(prefix.data)


def load(source: Source) -> Dataset:
    if source.data.startswith(ANDROID_CPU_TAG):
        command = "trace_processor_shell --run-metrics android_cpu,trace_metadata --metrics-output=text"
        raise source.create_error(f"Perfetto's metrics are in binary; write them as text: {command} TRACE")
    return read_raw_trace(source)
