"""Read a recording's samples by having perf resolve each distinct address once.

`perf script` prints every frame of every sample, which takes far longer than decoding them. It is given
a copy of the recording with one synthetic sample for each distinct address, so the names are perf's own.
"""

import os
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np
import polars as pl

from perfdive.loaders.formats.parsing.source import Source
from perfdive.loaders.formats.profiles.perf_file import (
    Event,
    Records,
    RecordType,
    SampleField,
    UnsupportedRecordingError,
    expand_records,
    read_events,
    read_records,
    write_copy,
)
from perfdive.loaders.formats.profiles.perf_process import PerfRunner
from perfdive.loaders.formats.profiles.perf_samples import AddressStacks, check_events, decode_samples
from perfdive.loaders.formats.profiles.samples import Samples
from perfdive.loaders.formats.profiles.script import (
    SCRIPT_ARGUMENTS,
    create_samples,
    parse_sampled_frames,
)
from perfdive.loaders.formats.profiles.validation import MAX_LOST_SHARE
from perfdive.model import InputError, Notice

_QUERY_FIELDS = SampleField.IDENTIFIER | SampleField.IP | SampleField.TID | SampleField.PERIOD
_QUERY = np.dtype(
    [
        *(("type", "<u4"), ("cpu_mode", "<u2"), ("size", "<u2")),
        *(("id", "<u8"), ("address", "<u8"), ("pid", "<u4"), ("tid", "<u4"), ("period", "<u8")),
    ]
)
_FILTERED_BY_BPF_FLAG = 1 << 15


def resolve_samples(perf: PerfRunner, directory: Path | None) -> tuple[Samples, PerfRunner]:
    """Return the samples and a runner on the copy, or raise UnsupportedRecordingError."""
    source = perf.source
    if directory and (directory / "kcore_dir").exists():
        raise UnsupportedRecordingError("its kernel symbols are in its directory")
    records = read_records(source)
    events = read_events(source, records)
    check_events(events)
    records = expand_records(source, records, directory)
    decoded = decode_samples(records, events)
    event_indexes = decoded.stacks.group_by("event").agg(pl.col("time").min()).sort("time", "event")["event"]
    queries = _create_queries(decoded.addresses, [events[index] for index in event_indexes])

    source.progress(f"resolving {decoded.addresses.height:,} addresses")
    perf = replace(perf, recording=perf.temporary_directory / "addresses.data", stderr_lines=[])
    try:
        write_copy(perf.recording, source, events, _QUERY_FIELDS, _merge_records(decoded.metadata, queries))
        if source.path:  # perf prints it as the date of the recording
            os.utime(perf.recording, (0, source.path.stat().st_mtime))
        with perf.open_output(*SCRIPT_ARGUMENTS, "-i", str(perf.recording)) as stream:
            resolved_queries, comments = parse_sampled_frames(stream)
    except (OSError, InputError) as error:
        raise UnsupportedRecordingError(f"its copy cannot be written or read: {error}") from None
    resolved_queries = resolved_queries.sort("period")
    if not resolved_queries["period"].equals(
        pl.int_range(1, queries.height + 1, eager=True).cast(pl.Float64)
    ):
        raise UnsupportedRecordingError("perf did not print one line for each address")

    names = resolved_queries["event"].tail(len(event_indexes)).cast(pl.String)
    ranks = pl.DataFrame({"index": event_indexes, "event": names})
    stacks = ranks.join(decoded.stacks, left_on="index", right_on="event", maintain_order="left_right")
    frames = resolved_queries["frame"].head(decoded.addresses.height).cast(pl.String)
    notices = tuple(_describe_losses(source, records, decoded))
    return create_samples(frames, stacks, comments, notices), perf


def _create_queries(addresses: pl.DataFrame, events: Sequence[Event]) -> pl.DataFrame:
    """Return `addresses`, then a row that yields the name of each of `events`. `period` is the row number."""
    ids = pl.Series("id", [event.ids[0] if event.ids else 0 for event in events], pl.UInt64)
    address_queries = addresses.with_columns(id=pl.lit(ids[0], pl.UInt64))
    event_queries = addresses.head(1).join(ids.to_frame(), how="cross", maintain_order="right")
    return pl.concat([address_queries, event_queries]).with_row_index("period", offset=1)


def _merge_records(metadata: Records, queries: pl.DataFrame) -> Iterator[bytes]:
    """Yield `metadata`, with each query as a sample after the record that is its `version`."""
    queries = queries.sort("version", maintain_order=True).with_columns(tid="pid")
    samples = np.empty(queries.height, _QUERY)
    samples["type"], samples["size"] = RecordType.SAMPLE, _QUERY.itemsize
    for name in ("cpu_mode", "id", "address", "pid", "tid", "period"):
        samples[name] = queries[name].to_numpy()
    ends = np.searchsorted(queries["version"].to_numpy(), np.arange(len(metadata.offsets))).tolist()
    start = 0
    for end, record in zip(ends, metadata.iter_bytes(), strict=True):
        if end > start:
            yield samples[start:end].tobytes()
        yield record
        start = end
    yield samples[start:].tobytes()


def _describe_losses(source: Source, records: Records, decoded: AddressStacks) -> Iterator[Notice]:
    """perf's warnings would count the samples of the copy."""
    overflows = records.select_types(RecordType.LOST)
    if len(overflows.offsets):
        count = overflows.read_field(16).sum()
        yield source.create_warning(f"perf record lost {count:,} records, because its buffer was full")
    losses = records.select_types(RecordType.LOST_SAMPLES)
    lost_count = int(losses.read_field(8)[losses.flags & _FILTERED_BY_BPF_FLAG == 0].sum())
    total = lost_count + int(decoded.stacks["samples"].sum())
    if lost_count > MAX_LOST_SHARE * total:
        yield source.create_warning(f"perf record lost {lost_count:,} of {total:,} samples")
