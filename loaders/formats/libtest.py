"""The `bench:` lines of `cargo bench`, from libtest, the bencher crate or Criterion's bencher format."""

from perfdive.loaders.formats.parsing import harness_console
from perfdive.loaders.formats.parsing.source import Source, SourcePrefix
from perfdive.model import Dataset
lazy from perfdive.loaders.formats.parsing.harness_cargo import load_cargo_log


def sniff(prefix: SourcePrefix) -> bool:
    return harness_console.is_console_output(prefix.data, "libtest")


def load(source: Source) -> Dataset:
    return load_cargo_log(source, "libtest")
