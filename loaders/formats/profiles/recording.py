"""Read a perf.data file: its samples, its header, and the binaries with the recorded build ids."""

import os
import re
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from pathlib import Path

import polars as pl

from perfdive.frames import cast_to_schema
from perfdive.loaders.formats.parsing.source import Source
from perfdive.loaders.formats.profiles.address_resolution import resolve_samples
from perfdive.loaders.formats.profiles.perf_file import (
    UnsupportedRecordingError,
    check_complete,
    has_truncated_features,
)
from perfdive.loaders.formats.profiles.perf_process import PerfRunner, create_perf_runner
from perfdive.loaders.formats.profiles.sampled_binaries import (
    SampledBinary,
    add_origins,
    collect_build_settings,
    load_binaries,
)
from perfdive.loaders.formats.profiles.samples import Samples
from perfdive.loaders.formats.profiles.script import (
    SCRIPT_ARGUMENTS,
    parse_sampled_frames,
    parse_samples,
)
from perfdive.model import SETTINGS, SOURCE_FRAMES, Dataset, Notice, Symbolization, SymbolTable
lazy from perfdive.loaders.formats.elf.symbolizer import BinarySymbolizer, open_unidentified_binary

_MAX_BINARY_BYTES = 1 << 30
_DATA_LOSS_WARNING = re.compile(
    r"lost \d|out of order|unknown events|invalid callchains|unprocessable", re.IGNORECASE
)


def read_recording(source: Source, directory: Path | None = None) -> Dataset:
    """Read the recording `source`, or the recording `directory` whose header file it is."""
    check_complete(source, directory)
    with create_perf_runner(source, directory) as original_perf:
        samples, perf = _read_samples(original_perf, directory)
        # Line numbers refer to perf's output, not to the input file.
        notices = [replace(notice, line=None) for notice in samples.headers[0].notices]
        if has_truncated_features(source):
            cause = "the recording is truncated after its samples, so build ids and settings may be missing"
            notices.append(source.create_warning(cause))
        notices += [
            Notice(source.name, f"perf: {line}", kind="damaged" if "lost" in line else "note")
            for line in dict.fromkeys(perf.stderr_lines)
            if _DATA_LOSS_WARNING.search(line)
        ]
        tables = samples.build_tables(samples.locations)[0]
        binaries = list(load_binaries(perf, tables, notices))
    locations = add_origins(samples.locations, binaries)
    if "origin" in locations:
        tables = samples.build_tables(locations)[0]
    recorded_binaries = _RecordedBinaries(source, binaries, samples.locations)
    tables = tuple(_attach_symbolizer(table, recorded_binaries) for table in tables)
    settings = cast_to_schema(samples.headers[0].settings, SETTINGS)
    return Dataset(
        symbol_tables=(*tables, *(table for binary in binaries for table in binary.dataset.symbol_tables)),
        settings=pl.concat([settings, *collect_build_settings(binaries)]),
        notices=tuple(notices),
    )


class _RecordedBinaries:
    """Opens the symbolizer of each binary that a recording sampled."""

    def __init__(self, source: Source, binaries: Sequence[SampledBinary], locations: pl.DataFrame) -> None:
        self._symbolizers: dict[str, BinarySymbolizer | None] = {}
        for binary in binaries:
            if isinstance(symbolizer := binary.dataset.symbol_tables[0].symbolize, BinarySymbolizer):
                symbolizer.path = Path(binary.path)
                self._symbolizers[binary.source.name] = symbolizer
        paths = locations.select("binary", "path").drop_nulls().unique().unique("binary", keep="none")
        self._paths = {binary: Path(path) for binary, path in paths.iter_rows() if path.startswith("/")}
        self._recorded_time = source.path.stat().st_mtime if source.path else 0.0

    def symbolize_instructions(
        self, functions: pl.DataFrame, instructions: pl.DataFrame, max_debug_bytes: int | None
    ) -> Symbolization:
        """`functions` has the `node`, `binary`, `symbol` and `origin` of each function of a profile."""
        results = [Symbolization(SOURCE_FRAMES.to_frame())]
        requested = functions.join(instructions, on="node", how="semi")
        for (binary,), rows in requested.partition_by("binary", as_dict=True).items():
            if symbolizer := self._open_symbolizer(str(binary), max_debug_bytes):
                located = instructions.join(symbolizer.find_starts(rows, max_debug_bytes), on="node")
                results.append(symbolizer.symbolize_instructions(located, max_debug_bytes))
            else:
                results.append(results[0]._replace(reason=f"{binary}: the binary is not loaded"))
        reason = next((result.reason for result in results if result.reason), "")
        return Symbolization(pl.concat(result.frames for result in results), reason)

    def _open_symbolizer(self, binary: str, max_bytes: int | None) -> BinarySymbolizer | None:
        if binary not in self._symbolizers and (path := self._paths.get(binary)):
            with suppress(OSError):
                if path.is_file() and path.stat().st_size <= (max_bytes or _MAX_BINARY_BYTES):
                    self._symbolizers[binary] = open_unidentified_binary(path, self._recorded_time)
        return self._symbolizers.get(binary)


def _attach_symbolizer(table: SymbolTable, binaries: _RecordedBinaries) -> SymbolTable:
    origin = pl.lit(table.values.get_column("origin", default=None), pl.String)
    functions = table.nodes.select("binary", "symbol", origin=origin).with_row_index("node")
    return replace(table, symbolize=partial(binaries.symbolize_instructions, functions))


def _read_samples(perf: PerfRunner, directory: Path | None) -> tuple[Samples, PerfRunner]:
    """Return the samples, and the runner that read them."""
    perf.source.progress("reading samples")
    # perf refuses the file of another user, and must not be given a copy of it instead.
    if perf.recording.stat().st_uid in (0, os.geteuid()):
        with suppress(UnsupportedRecordingError):
            return resolve_samples(perf, directory)
    perf.source.progress("running perf script")
    with perf.open_output(*SCRIPT_ARGUMENTS, "-i", str(perf.recording)) as stream:
        return parse_samples(perf.source, stream, partial(_read_sampled_frames, perf)), perf


def _read_sampled_frames(perf: PerfRunner) -> pl.Series:
    with perf.open_output(*SCRIPT_ARGUMENTS, "--hide-call-graph", "-i", str(perf.recording)) as stream:
        return parse_sampled_frames(stream)[0]["frame"]
