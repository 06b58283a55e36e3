"""Decode ftrace event bundles into frames, in batches, without a Python object for each field."""

from collections import defaultdict
from collections.abc import Sequence
from operator import attrgetter
from typing import Any

import numpy as np
import polars as pl
from google.protobuf.message import DecodeError
from numpy.typing import NDArray

from perfdive.loaders.formats.perfetto.trace_schema import EVENT_PAYLOADS, get_message_classes
from perfdive.loaders.formats.sched.markers import MARKER_PATTERN

type Integers = NDArray[np.int64]

_BATCH_EVENTS = 50_000  # bounds the memory for Python objects, and keeps the arrays in the cache
_MAX_CORES = 4096
_CLONE_THREAD = 0x10000
_WORD_BYTES = 8
_CONTINUATION_BITS = np.uint64(0x8080808080808080)
_COLUMN_TYPES = {
    "position": pl.UInt32,
    "time": pl.Int64,
    "core": pl.Int32,
    "name": pl.String,
    "text": pl.String,
}


class BundleDecoder:
    """Collects frames by the field names of `SchedEvents`. Each row has its bundle's index as `position`."""

    def __init__(self) -> None:
        self.frames: dict[str, list[pl.DataFrame]] = defaultdict(list)
        self.cores: list[int] = []  # of each bundle
        self.malformed_event_count = 0
        self._start_batch()

    def add_bundle(self, bundle: Any) -> bool:
        """Return false, and skip `bundle`, if it is inconsistent."""
        compact = bundle.compact_sched
        switch_count = len(compact.switch_timestamp)
        if bundle.cpu >= _MAX_CORES or not (
            switch_count == len(compact.switch_next_pid) == len(compact.switch_next_comm_index)
        ):
            return False
        self._events += bundle.event[:]  # slicing is faster than iterating
        if switch_count:
            self._compact.MergeFrom(compact)
        self.cores.append(bundle.cpu)
        self._sizes.append(
            (len(bundle.event), switch_count, len(compact.intern_table) if switch_count else 0)
        )
        if len(self._events) + len(self._compact.switch_timestamp) >= _BATCH_EVENTS:
            self.flush()
        return True

    def flush(self) -> None:
        if self._sizes:
            positions = np.arange(len(self.cores) - len(self._sizes), len(self.cores))
            event_counts, switch_counts, name_counts = np.array(self._sizes).T
            ended_tids = self._decode_events(self._events, np.repeat(positions, event_counts))
            self._decode_compact_switches(positions, switch_counts, name_counts, ended_tids)
        self._start_batch()

    def _start_batch(self) -> None:
        self._events: list[bytes] = []
        self._compact = get_message_classes()["CompactSched"]()
        self._sizes: list[tuple[int, int, int]] = []  # each bundle's events, compact switches and names

    def _append_rows(self, frame_name: str, **columns: Any) -> None:
        if len(columns["time"]):
            series = [
                pl.Series(name, values).cast(_COLUMN_TYPES.get(name, pl.UInt32), strict=False)
                for name, values in columns.items()
            ]
            self.frames[frame_name].append(pl.DataFrame(series))

    def _decode_events(self, events: list[bytes], positions: Integers) -> Integers:
        """Return the tids that these `events` create or free."""
        try:
            batch = _EventBatch(events, positions)
        except DecodeError:
            is_valid = [_is_valid_event(event) for event in events]
            self.malformed_event_count += is_valid.count(False)
            valid_events = [
                event for event, is_event_valid in zip(events, is_valid, strict=True) if is_event_valid
            ]
            batch = _EventBatch(valid_events, positions[is_valid])

        created, freed = batch.get_positions("task_newtask"), batch.get_positions("sched_process_free")
        new_tids, freed_tids = (
            batch.get_integers(name, "pid") for name in ("task_newtask", "sched_process_free")
        )
        is_thread = batch.get_integers("task_newtask", "clone_flags") & _CLONE_THREAD != 0
        member_tids = np.where(is_thread, batch.get_writers("task_newtask"), new_tids)
        self._append_rows("creations", **created, tid=new_tids, member_tid=member_tids)
        self._append_rows("exits", position=created["position"], time=created["time"] - 1, tid=new_tids)
        self._append_rows("exits", **freed, tid=freed_tids)
        for payload, field in (("task_newtask", "comm"), ("task_rename", "newcomm")):
            names = _decode_column(batch.get_values(payload, field))
            named_tids = batch.get_integers(payload, "pid")
            self._append_rows("thread_names", **batch.get_positions(payload), tid=named_tids, name=names)

        khz, cores = (batch.get_integers("cpu_frequency", field) for field in ("state", "cpu_id"))
        self._append_rows("frequencies", **batch.get_positions("cpu_frequency"), core=cores, khz=khz)
        if len(texts := _decode_column(batch.get_values("print", "buf"))):
            self._append_rows(
                "markers", **batch.get_positions("print"), tid=batch.get_writers("print"), text=texts
            )
            markers = self.frames["markers"]
            markers[-1] = markers[-1].filter(pl.col("text").str.contains(MARKER_PATTERN))

        switches, ended_tids = batch.get_positions("sched_switch"), np.concatenate([new_tids, freed_tids])
        tids, previous_tids = (
            batch.get_integers("sched_switch", field) for field in ("next_pid", "prev_pid")
        )
        self._append_rows("switches", **switches, tid=tids, previous_tid=previous_tids)
        comms = batch.get_values("sched_switch", "next_comm")
        self._append_switch_names(switches, tids, comms, np.arange(len(tids)), ended_tids)
        return ended_tids

    def _decode_compact_switches(
        self, positions: Integers, switch_counts: Integers, name_counts: Integers, ended_tids: Integers
    ) -> None:
        """Each bundle has its own intern table, and timestamps that are deltas from its first."""
        compact = self._compact
        if not compact.switch_timestamp:
            return
        bundle_indices = np.repeat(np.arange(len(positions)), switch_counts)
        sums = np.concatenate([[0], np.cumsum(np.asarray(compact.switch_timestamp))])  # may wrap around
        times = sums[1:] - sums[np.cumsum(switch_counts) - switch_counts][bundle_indices]
        switches = {"position": positions[bundle_indices], "time": times}
        tids = np.asarray(compact.switch_next_pid)
        self._append_rows("switches", **switches, tid=tids, previous_tid=np.full(len(tids), -1))
        name_indices = np.asarray(compact.switch_next_comm_index).astype(np.int64)
        has_name = name_indices < name_counts[bundle_indices]
        self.malformed_event_count += int((~has_name).sum())
        name_indices += (np.cumsum(name_counts) - name_counts)[bundle_indices]
        named = {name: column[has_name] for name, column in switches.items()}
        self._append_switch_names(
            named, tids[has_name], compact.intern_table, name_indices[has_name], ended_tids
        )

    def _append_switch_names(
        self,
        switches: dict[str, Integers],
        tids: Integers,
        names: Sequence[bytes],
        name_indices: Integers,
        ended_tids: Integers,
    ) -> None:
        """Decode only each thread's latest name, and every name of `ended_tids`, which may be reused."""
        order = switches["time"].argsort(kind="stable")
        latest = order[pl.Series(tids[order]).is_last_distinct().to_numpy()]
        is_selected = np.isin(tids, ended_tids)
        is_selected[latest] = True
        rows = np.flatnonzero(is_selected)
        self._append_rows(
            "thread_names",
            **{name: column[rows] for name, column in switches.items()},
            tid=tids[rows],
            name=_decode_column([names[index] for index in name_indices[rows].tolist()]),
        )


class _EventBatch:
    """The fields of serialized FtraceEvent messages, as columns. Raises `DecodeError`."""

    def __init__(self, events: list[bytes], positions: Integers) -> None:
        data = b"".join(events)
        merged = _parse_columns(data)
        if len(merged.sched_switch.next_pid) == len(events):
            numbers = np.full(len(events), EVENT_PAYLOADS["sched_switch"][0])
        else:
            numbers = _find_payload_numbers(data, np.fromiter(map(len, events), np.int64, len(events)))

        def read_column(path: str, rows: Integers | range, default: object = 0) -> Sequence[Any]:
            get_column = attrgetter(path)
            values: Sequence[Any] = get_column(merged)
            if len(values) == len(rows):
                return values
            # Some events omit the field, so the merged values do not line up with them.
            return [(get_column(_parse_columns(events[row])) or [default])[-1] for row in rows]

        self._positions = positions
        self._times, self._writers = (
            np.asarray(read_column(name, range(len(events))), np.int64) for name in ("timestamp", "pid")
        )
        self._rows = {name: np.flatnonzero(numbers == number) for name, (number, _) in EVENT_PAYLOADS.items()}
        self._columns = {
            (payload, field): read_column(
                f"{payload}.{field}", self._rows[payload], b"" if kind == "bytes" else 0
            )
            for payload, (_, fields) in EVENT_PAYLOADS.items()
            for field, (_, kind) in fields.items()
        }

    def get_positions(self, payload: str) -> dict[str, Integers]:
        rows = self._rows[payload]
        return {"position": self._positions[rows], "time": self._times[rows]}

    def get_writers(self, payload: str) -> Integers:
        """Return the tid of the thread that logged each event of the type `payload`."""
        return self._writers[self._rows[payload]]

    def get_integers(self, payload: str, field: str) -> Integers:
        return np.asarray(self._columns[payload, field], np.int64)

    def get_values(self, payload: str, field: str) -> Sequence[bytes]:
        return self._columns[payload, field]


def decode_texts(values: Sequence[bytes]) -> list[str]:
    return [value.decode(errors="replace") for value in values]


def _decode_column(values: Sequence[bytes]) -> pl.Series:
    try:
        return pl.Series(values[:], dtype=pl.Binary).cast(pl.String)
    except pl.exceptions.PolarsError:  # invalid UTF-8
        return pl.Series(decode_texts(values), dtype=pl.String)


def _parse_columns(data: bytes) -> Any:
    return get_message_classes()["FtraceEventColumns"].FromString(data)


def _is_valid_event(event: bytes) -> bool:
    try:
        _parse_columns(event)
    except DecodeError:
        return False
    return True


def _find_payload_numbers(data: bytes, lengths: Integers) -> Integers:
    """Return the number of each event's first field that is no varint, or 0. `data` joins the events."""
    padded = data + bytes(3 * _WORD_BYTES)
    # A word at every byte offset, so that one load finds the end of a varint.
    words: NDArray[np.uint64] = np.ndarray((len(padded) - _WORD_BYTES,), "<u8", padded, strides=(1,))
    ends = np.cumsum(lengths)
    numbers, rows, offsets = np.zeros_like(lengths), np.arange(len(lengths)), ends - lengths
    while len(rows):
        tags = words[offsets].view(np.int64)
        is_long_tag = tags & 0x80 != 0
        is_inside = offsets < ends[rows]
        is_varint = is_inside & (tags & 7 == 0)
        if not is_varint.all():
            numbers[rows] = np.where(is_inside, (tags & 0x7F | is_long_tag * (tags >> 1 & 0x7F80)) >> 3, 0)
            rows, offsets = rows[is_varint], offsets[is_varint]
        offsets = _skip_varints(words, _skip_varints(words, offsets))
    return numbers


def _skip_varints(words: NDArray[np.uint64], offsets: Integers) -> Integers:
    """Return the end offset of the varint at each of `offsets`."""
    terminators = ~words[offsets] & _CONTINUATION_BITS
    ends = offsets + (np.bitwise_count(terminators ^ (terminators - np.uint64(1))) >> 3)
    if len(long_rows := np.flatnonzero(terminators == 0)):
        ends[long_rows] = _skip_varints(words, ends[long_rows])
    return np.minimum(ends, len(words) - 1)
