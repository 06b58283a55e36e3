"""The format registry. To add a format, add its `lazy import` and its entry in `FORMATS`.

A format is a module with two functions. `sniff(prefix)` returns whether the content is of this format,
cheaply and without regard to the file name. `load(source)` returns the valid records with a notice for
each malformed one, and raises `InputError` if none is valid. A format that spans a directory also has
`sniff_directory(directory)` and `load_directory(directory)`, and an entry in `DIRECTORY_FORMATS`. One
that parses many small sources faster together has `load_batch(sources)`, and an entry in `BATCH_FORMATS`.
"""

from collections.abc import Callable, Sequence
from typing import Protocol

from perfdive.loaders.formats.parsing.source import Source, SourceDirectory, SourcePrefix
from perfdive.model import Dataset, InputError
lazy import perfdive.loaders.formats.android_cpu as android_cpu
lazy import perfdive.loaders.formats.asv as asv
lazy import perfdive.loaders.formats.callgrind as callgrind
lazy import perfdive.loaders.formats.ck as ck
lazy import perfdive.loaders.formats.cpuprofile as cpuprofile
lazy import perfdive.loaders.formats.criterion as criterion
lazy import perfdive.loaders.formats.elf as elf
lazy import perfdive.loaders.formats.exported as exported
lazy import perfdive.loaders.formats.folded as folded
lazy import perfdive.loaders.formats.ftrace as ftrace
lazy import perfdive.loaders.formats.github_action as github_action
lazy import perfdive.loaders.formats.go_bench as go_bench
lazy import perfdive.loaders.formats.google_benchmark as google_benchmark
lazy import perfdive.loaders.formats.hyperfine as hyperfine
lazy import perfdive.loaders.formats.jmh as jmh
lazy import perfdive.loaders.formats.libtest as libtest
lazy import perfdive.loaders.formats.likwid as likwid
lazy import perfdive.loaders.formats.maqao as maqao
lazy import perfdive.loaders.formats.perf_data as perf_data
lazy import perfdive.loaders.formats.perf_report as perf_report
lazy import perfdive.loaders.formats.perf_script as perf_script
lazy import perfdive.loaders.formats.perf_stat as perf_stat
lazy import perfdive.loaders.formats.perfetto_metrics as perfetto_metrics
lazy import perfdive.loaders.formats.perfetto_trace as perfetto_trace
lazy import perfdive.loaders.formats.pidstat as pidstat
lazy import perfdive.loaders.formats.pprof as pprof
lazy import perfdive.loaders.formats.pstats as pstats
lazy import perfdive.loaders.formats.pytest_benchmark as pytest_benchmark
lazy import perfdive.loaders.formats.python_sampler as python_sampler
lazy import perfdive.loaders.formats.settings as settings
lazy import perfdive.loaders.formats.simpleperf_stat as simpleperf_stat
lazy import perfdive.loaders.formats.speedscope as speedscope
lazy import perfdive.loaders.formats.table as table
lazy import perfdive.loaders.formats.tcwg as tcwg
lazy import perfdive.loaders.formats.toplev as toplev
lazy import perfdive.loaders.formats.unsupported as unsupported


class Format(Protocol):
    def sniff(self, prefix: SourcePrefix, /) -> bool: ...

    def load(self, source: Source, /) -> Dataset: ...


class DirectoryFormat(Protocol):
    def sniff_directory(self, directory: SourceDirectory, /) -> bool: ...

    def load_directory(self, directory: SourceDirectory, /) -> Dataset: ...


class BatchFormat(Protocol):
    def load_batch(self, sources: Sequence[Source], /) -> Sequence[Dataset | InputError | None]:
        """Return a result for each of `sources`; None to `load` it. An exception divides the batch."""


# In detection order, the most specific first. The lambda defers each import until that format is tried.
FORMATS: dict[str, Callable[[], Format]] = {
    "tcwg": lambda: tcwg,
    "exported": lambda: exported,
    "elf": lambda: elf,
    "perf_data": lambda: perf_data,
    "perfetto_trace": lambda: perfetto_trace,
    "pstats": lambda: pstats,
    "python_sampler": lambda: python_sampler,
    "pprof": lambda: pprof,
    "callgrind": lambda: callgrind,
    "speedscope": lambda: speedscope,
    "cpuprofile": lambda: cpuprofile,
    "android_cpu": lambda: android_cpu,
    "perfetto_metrics": lambda: perfetto_metrics,
    "github_action": lambda: github_action,
    "google_benchmark": lambda: google_benchmark,
    "hyperfine": lambda: hyperfine,
    "pytest_benchmark": lambda: pytest_benchmark,
    "jmh": lambda: jmh,
    "asv": lambda: asv,
    "criterion": lambda: criterion,
    "libtest": lambda: libtest,
    "ck": lambda: ck,
    "maqao": lambda: maqao,
    "ftrace": lambda: ftrace,
    "pidstat": lambda: pidstat,
    "unsupported": lambda: unsupported,
    "perf_report": lambda: perf_report,
    "toplev": lambda: toplev,
    "simpleperf_stat": lambda: simpleperf_stat,
    "perf_stat": lambda: perf_stat,
    "likwid": lambda: likwid,
    "go_bench": lambda: go_bench,
    "perf_script": lambda: perf_script,
    "folded": lambda: folded,
    "table": lambda: table,
    "settings": lambda: settings,
}
DIRECTORY_FORMATS: dict[str, Callable[[], DirectoryFormat]] = {
    "asv": lambda: asv,
    "ck": lambda: ck,
    "maqao": lambda: maqao,
    "criterion": lambda: criterion,
    "perf_data": lambda: perf_data,
}
BATCH_FORMATS: dict[str, Callable[[], BatchFormat]] = {
    "callgrind": lambda: callgrind,
    "cpuprofile": lambda: cpuprofile,
    "folded": lambda: folded,
    "perf_report": lambda: perf_report,
    "perf_script": lambda: perf_script,
    "perf_stat": lambda: perf_stat,
    "pprof": lambda: pprof,
    "pstats": lambda: pstats,
    "python_sampler": lambda: python_sampler,
    "settings": lambda: settings,
    "speedscope": lambda: speedscope,
    "table": lambda: table,
}
# These accept a `BlockSource`. They must come first in `FORMATS`, and be detectable from a prefix.
BLOCK_FORMATS = ("tcwg",)
BINARY_FORMATS = (
    "exported",
    "elf",
    "perf_data",
    "perfetto_trace",
    "pstats",
    "python_sampler",
    "pprof",
    "unsupported",
)


def get_format(name: str) -> Format:
    return FORMATS[name]()


def get_directory_format(name: str) -> DirectoryFormat:
    return DIRECTORY_FORMATS[name]()
