"""Locate and read the binaries that a recording sampled, by build id."""

import os
import re
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

import polars as pl

from perfdive.immutable import value_class
from perfdive.loaders.formats.parsing.source import Source
from perfdive.loaders.formats.profiles.names import UNRESOLVED
from perfdive.loaders.formats.profiles.perf_process import PerfRunner
from perfdive.model import Dataset, InputError, Notice, SymbolTable
lazy from perfdive.loaders.formats.elf.image import read_image
lazy from perfdive.loaders.formats.elf.reader import read_binary
lazy from perfdive.loaders.formats.elf.symbols import read_symbols
lazy from perfdive.loaders.formats.elf.toolchain import read_build_id

_PAGE_BYTES = 4096
_BUILD_ID_DIGITS = 40  # perf truncates a longer id, and before 5.10 pads a shorter one with zeros
_MIN_BINARY_SHARE = 0.01
_MIN_SYSTEM_BINARY_SHARE = 0.1
_SYSTEM_DIRECTORIES = ("/lib", "/usr/lib")
_MAX_BINARY_BYTES = 1 << 30


@value_class
class SampledBinary:
    path: str
    source: Source
    dataset: Dataset


def add_origins(locations: pl.DataFrame, binaries: list[SampledBinary]) -> pl.DataFrame:
    """Add `origin` to `locations` if any is in a function whose name is not unique in its binary.

    Functions are matched by the page offset of their start, which is independent of the load address.
    """
    key = ["binary", "symbol", "page_offset"]
    duplicates = []
    for binary in binaries:
        names = binary.dataset.symbol_tables[0].nodes.filter(pl.col("symbol").is_duplicated())
        if names.join(locations, on=["binary", "symbol"], how="semi").is_empty():
            continue
        functions = read_symbols(read_image(binary.source)).canonical.filter("is_code")
        duplicates.append(
            functions.filter(pl.col("name").is_duplicated()).select(
                "origin",
                binary=pl.lit(binary.source.name),
                symbol="name",
                page_offset=pl.col("address") % _PAGE_BYTES,
            )
        )
    if not duplicates:
        return locations
    page_offset = ((pl.col("address") - pl.col("offset")) % _PAGE_BYTES).cast(pl.Int64)
    origins = pl.concat(duplicates).unique(key, keep="none")
    return locations.with_columns(page_offset=page_offset).join(
        origins, on=key, how="left", maintain_order="left"
    )


def collect_build_settings(binaries: list[SampledBinary]) -> Iterator[pl.DataFrame]:
    """Yield settings keyed by binary name. A single program omits it, so that app-old pairs with app-new."""
    programs = [binary.path for binary in binaries if ".so" not in binary.source.name]
    for binary in binaries:
        qualified_path = pl.concat_list(
            pl.lit("binaries"), pl.lit(binary.source.name), pl.col("path").list.last()
        )
        if programs == [binary.path]:
            yield binary.dataset.settings
        elif not _is_system_binary(binary.path):
            yield binary.dataset.settings.with_columns(path=qualified_path)


def _compute_binary_shares(tables: tuple[SymbolTable, ...]) -> dict[str, tuple[float, bool]]:
    """Return each binary's largest share of an event's samples, and whether any of its symbols has a name."""
    samples = pl.col("samples")
    rows = pl.concat(
        table.nodes.with_columns(samples=table.values["samples"])
        .with_columns(samples / samples.sum())
        .group_by("binary")
        .agg(samples.sum(), has_symbols=(pl.col("symbol") != UNRESOLVED).any())
        for table in tables
    )
    maxima = rows.group_by("binary").agg(samples.max(), pl.col("has_symbols").any())
    return {binary: (share, has_symbols) for binary, share, has_symbols in maxima.iter_rows()}


def load_binaries(
    perf: PerfRunner, tables: tuple[SymbolTable, ...], notices: list[Notice]
) -> Iterator[SampledBinary]:
    """Yield each binary whose share of the samples in `tables` reaches the minimum."""
    shares = _compute_binary_shares(tables)

    def add_notice(text: str) -> None:
        notices.append(Notice(perf.source.name, text))

    # perf omits a binary that has no build id. Names in brackets are not files.
    default_builds = {name: [(name, "")] for name in sorted(shares) if not name.startswith("[")}
    for name, builds in (default_builds | _list_sampled_binaries(perf)).items():
        share, has_symbols = shares.get(name, (0.0, False))
        path, build_id = builds[0]
        if share < (_MIN_SYSTEM_BINARY_SHARE if _is_system_binary(path) else _MIN_BINARY_SHARE):
            continue
        if len({build_id for _, build_id in builds}) > 1:
            add_notice(f"several different binaries are named {name}; their samples are summed")
        elif not build_id:
            add_notice(f"no build id was recorded for {name}, so its code is not compared")
        elif (data := _read_recorded_binary(perf, path, build_id)) is None:
            effect_text = "code is not compared" if has_symbols else "symbols are unknown"
            add_notice(
                f"{path} is missing or rebuilt, and not in perf's build-id cache, so its {effect_text}"
            )
        else:
            source = Source(name, data, progress=perf.source.progress)
            try:
                dataset = read_binary(source)
            except InputError as error:
                add_notice(f"the code of {name} is not compared: {error.notice.text}")
            else:
                # A binary's notices do not affect the profile, and system binaries are always stripped.
                if not _is_system_binary(path):
                    notices.extend(replace(notice, kind="note") for notice in dataset.notices)
                yield SampledBinary(path, source, dataset)


def _is_system_binary(path: str) -> bool:
    return path.startswith(_SYSTEM_DIRECTORIES)


def _list_sampled_binaries(perf: PerfRunner) -> dict[str, list[tuple[str, str]]]:
    """Return the path and build id of each program and library, by file name."""
    files: dict[str, list[tuple[str, str]]] = {}
    for line in perf.read_output("buildid-list", "-i", str(perf.recording)).splitlines():
        if match := re.fullmatch(r"([0-9a-f]*) +(/.*)", line):
            files.setdefault(Path(match[2]).name, []).append((match[2], match[1]))
    return files


def _read_recorded_binary(perf: PerfRunner, path: str, build_id: str) -> bytes | None:
    """Return the content of `path`, or of its copy in perf's cache, if it has `build_id`."""
    for candidate in _iter_candidate_paths(perf, path, build_id):
        try:
            if not candidate.is_file() or candidate.stat().st_size > _MAX_BINARY_BYTES:
                continue
            data = candidate.read_bytes()
        except OSError:
            continue
        if (actual_id := read_build_id(data)) and _normalize_build_id(actual_id) == _normalize_build_id(
            build_id
        ):
            return data
    return None


def _normalize_build_id(build_id: str) -> str:
    return build_id[:_BUILD_ID_DIGITS].ljust(_BUILD_ID_DIGITS, "0")


def _iter_candidate_paths(perf: PerfRunner, path: str, build_id: str) -> Iterator[Path]:
    yield Path(path)
    entry = Path(
        perf.local_cache_directory or _find_cache_directory(perf), ".build-id", build_id[:2], build_id[2:]
    )
    yield from (entry / "elf", entry)  # old versions link to the file itself


def _find_cache_directory(perf: PerfRunner) -> str | Path:
    try:
        configured_directory = perf.read_output("config", "buildid.dir").strip().partition("=")[2]
    except InputError:
        configured_directory = ""
    return configured_directory or os.environ.get("PERF_BUILDID_DIR") or Path.home() / ".debug"
