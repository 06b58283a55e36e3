"""Read a raw Perfetto trace's kernel events, by the rules of Perfetto's trace processor."""

import re
from dataclasses import replace
from typing import Any

import numpy as np
import polars as pl

from perfdive.frames import cast_to_schema
from perfdive.loaders.formats.parsing.source import Source
from perfdive.loaders.formats.perfetto.bundles import BundleDecoder, decode_texts
from perfdive.loaders.formats.perfetto.device import parse_fingerprint
from perfdive.loaders.formats.perfetto.packets import PacketReader
from perfdive.loaders.formats.sched import events as sched
from perfdive.loaders.formats.sched.accounting import build_dataset
from perfdive.model import SETTINGS, Dataset, InputError, Notice

_NO_SWITCHES_MESSAGE = (
    "the trace has no sched_switch events; add `sched/sched_switch` to the ftrace_events of its config, "
    "or record with `perfetto -o FILE -t 10s sched freq`"
)
_START_OF_TRACE, _END_OF_TRACE = 1, 2  # FtraceStats.Phase


def read_raw_trace(source: Source) -> Dataset:
    packets, parser = PacketReader(source), _TraceParser()
    for packet in packets:
        if not parser.add_packet(packet):
            packets.record_malformed_packet()
    events = parser.build_events()
    notices = [*packets.list_warnings(), *parser.list_notices(source)]
    try:
        dataset = build_dataset(source, events, _NO_SWITCHES_MESSAGE)
    except InputError as error:
        raise source.create_error("; ".join(notice.text for notice in (*notices, error.notice))) from None
    settings = ({"path": list(path), "value": value} for path, value in parser.settings.items())
    return replace(dataset, settings=cast_to_schema(settings, SETTINGS), notices=(*notices, *dataset.notices))


class _TraceParser:
    def __init__(self) -> None:
        self.settings: dict[tuple[str, str], str] = {}
        self._bundles = BundleDecoder()
        self._losses: list[tuple[int, int, None]] = []
        self._memberships: list[tuple[int, int, int]] = []
        self._process_names: list[tuple[int, int, str]] = []
        self._thread_names: list[tuple[int, int, str]] = []
        self._start_times: list[int] = []  # one for each of several concatenated traces
        self._preserves_buffer = False
        self._coverage_starts: dict[int, int] = {}  # by core: its events are complete from this time
        self._clock_pairs: list[tuple[int, int, int]] = []  # position, ftrace time, offset to boot time
        self._ftrace_clock_positions: list[int] = []
        self._ftrace_sequences: set[int] = set()
        self._overrun_count = 0
        self._initial_overrun_count: int | None = None
        self._track_event_count = self._other_machine_count = 0

    def add_packet(self, packet: Any) -> bool:
        """Return false if `packet` is inconsistent."""
        if packet.HasField("track_event"):
            self._track_event_count += 1
        elif packet.machine_id:  # another machine has its own cores and tids
            self._other_machine_count += packet.HasField("ftrace_events")
        elif packet.HasField("ftrace_events"):
            return self._add_bundle(packet)
        elif packet.HasField("process_tree"):
            self._add_process_tree(packet.process_tree, packet.timestamp)
        elif packet.service_event.tracing_started:
            self._start_times.append(packet.timestamp)
        elif packet.HasField("trace_config"):
            configs = (source.config.ftrace_config for source in packet.trace_config.data_sources)
            self._preserves_buffer |= any(config.preserve_ftrace_buffer for config in configs)
        elif packet.HasField("ftrace_stats"):
            self._add_statistics(packet.ftrace_stats)
        elif packet.HasField("system_info"):
            self._add_system_info(packet.system_info)
        return True

    def _add_bundle(self, packet: Any) -> bool:
        bundle, position = packet.ftrace_events, len(self._bundles.cores)
        if not self._bundles.add_bundle(bundle):
            return False
        if bundle.lost_events:
            self._losses.append((position, bundle.cpu, None))
        # The service also sets `previous_packet_dropped` on the first packet of each sequence.
        if packet.previous_packet_dropped and packet.trusted_packet_sequence_id in self._ftrace_sequences:
            self._losses += [(position, core, None) for core in self._coverage_starts]
        self._ftrace_sequences.add(packet.trusted_packet_sequence_id)
        self._coverage_starts.setdefault(
            bundle.cpu, bundle.previous_bundle_end_timestamp or bundle.last_read_event_timestamp
        )
        if bundle.ftrace_clock:
            self._ftrace_clock_positions.append(position)
            ftrace_time, boot_time = bundle.ftrace_timestamp, bundle.boot_timestamp
            if bundle.HasField("ftrace_timestamp") and min(ftrace_time, boot_time) >= 0:
                self._clock_pairs.append((position, ftrace_time, boot_time - ftrace_time))
        return True

    def _add_process_tree(self, tree: Any, time: int) -> None:
        for process in tree.processes:
            if process.pid > 0:
                self._memberships.append((time, process.pid, process.pid))
                self._process_names.append(
                    (time, process.pid, _get_process_name(decode_texts(process.cmdline)))
                )
        for thread in tree.threads:
            if thread.tid > 0 and thread.tgid > 0:
                self._memberships.append((time, thread.tid, thread.tgid))
                self._thread_names.append((time, thread.tid, thread.name.decode(errors="replace")))

    def _add_statistics(self, statistics: Any) -> None:
        count = sum(core.overrun + core.dropped_events for core in statistics.cpu_stats)
        if statistics.phase == _START_OF_TRACE:
            self._initial_overrun_count = count
        elif statistics.phase == _END_OF_TRACE and self._initial_overrun_count is not None:
            self._overrun_count = max(self._overrun_count, count - self._initial_overrun_count)

    def _add_system_info(self, info: Any) -> None:
        texts = [info.android_build_fingerprint, info.utsname.release, info.utsname.machine]
        fingerprint, kernel, architecture = decode_texts(texts)
        settings = {("device", key): value for key, value in parse_fingerprint(fingerprint).items()}
        settings |= {("machine", "kernel"): kernel, ("machine", "architecture"): architecture}
        self.settings |= {path: value for path, value in settings.items() if value}

    def build_events(self) -> sched.SchedEvents:
        self._bundles.flush()
        start_time = 0 if self._preserves_buffer else max(min(self._start_times, default=0), 0)
        # Before every core's buffer has events, time would be counted on only some of the cores.
        coverage_start = max([start_time, *self._coverage_starts.values()])
        # A name in the process tree applies only to a thread that no event names.
        event_names = self._collect_frame("thread_names", sched.NAMES, start_time)
        tree_names = pl.DataFrame(self._thread_names, sched.NAMES, orient="row").join(
            event_names, "tid", "anti"
        )
        return sched.SchedEvents(
            switches=self._build_switches(start_time, coverage_start),
            losses=pl.DataFrame(self._losses, sched.LOSSES, orient="row"),
            frequencies=self._collect_frame("frequencies", sched.FREQUENCIES, start_time).drop_nulls(),
            markers=self._collect_frame("markers", sched.MARKERS, coverage_start).drop_nulls(),
            exits=self._collect_frame("exits", sched.EXITS, start_time).drop_nulls(),
            thread_names=pl.concat([tree_names, event_names.drop_nulls()]),
            process_names=pl.DataFrame(self._process_names, sched.NAMES, orient="row"),
            memberships=pl.DataFrame(self._memberships[::-1], sched.MEMBERSHIPS, orient="row"),
            creations=self._collect_frame("creations", sched.CREATIONS, start_time).drop_nulls(),
        )

    def _collect_frame(self, name: str, schema: pl.Schema, start_time: int) -> pl.DataFrame:
        """Return the decoded frame `name` on the boot clock, without the events before `start_time`."""
        if not (parts := self._bundles.frames.pop(name, None)):
            return schema.to_frame()
        frame = pl.concat(parts)
        if self._clock_pairs:
            frame = frame.with_columns(time=self._convert_to_boot_time(frame))
        if name == "switches":
            frame = frame.with_columns(
                core=pl.Series(self._bundles.cores, dtype=pl.Int32).gather(frame["position"])
            )
        is_retained = frame["time"] >= start_time
        return (frame if is_retained.all() else frame.filter(is_retained)).select(schema.names())

    def _convert_to_boot_time(self, events: pl.DataFrame) -> pl.Series:
        """Use the latest clock pair that precedes an event in the file and in time, or else the first."""
        pair_positions, pair_times, offsets = np.array(self._clock_pairs).T
        positions, times = events["position"].to_numpy(), events["time"].to_numpy()
        pair_counts = np.minimum(
            np.searchsorted(pair_positions, positions, "right"), np.searchsorted(pair_times, times, "right")
        )
        uses_ftrace_clock = np.isin(positions, self._ftrace_clock_positions)
        return pl.Series(times + offsets[np.maximum(pair_counts - 1, 0)] * uses_ftrace_clock)

    def _build_switches(self, start_time: int, coverage_start: int) -> pl.DataFrame:
        switches = self._collect_frame("switches", sched.SWITCHES, start_time)
        time, tid = pl.col("time"), pl.col("tid")
        if switches["previous_tid"].has_nulls():
            # The trace processor uses a core's first compact switch only to learn the running thread.
            is_first = pl.col("previous_tid").is_null() & pl.col("core").is_first_distinct()
            switches = switches.with_columns(pl.when(~is_first).then(tid))
        if len(start_times := pl.Series(self._start_times, dtype=pl.Int64).unique().sort()) > 1:
            recording = pl.lit(start_times).search_sorted(time, "right")
            is_last = pl.struct("core", recording=recording).is_last_distinct()
            switches = switches.with_columns(pl.when(~is_last).then(tid))
        return switches.filter(time >= coverage_start) if coverage_start > start_time else switches

    def list_notices(self, source: Source) -> list[Notice]:
        notices = []
        if count := self._bundles.malformed_event_count:
            notices.append(source.create_warning(f"malformed event; {count:,} skipped"))
        if count := self._overrun_count:
            cause = f"{count:,} events were lost in a buffer overrun; increase ftrace_config.buffer_size_kb"
            notices.append(source.create_warning(cause))
        if count := self._other_machine_count:
            notices.append(
                Notice(source.name, f"event bundles of other machines: {count:,} skipped", kind="unread")
            )
        if count := self._track_event_count:
            text = f"track events (Chrome, the Perfetto SDK) are not read: {count:,} skipped"
            notices.append(Notice(source.name, text, kind="skipped"))
        return notices


def _get_process_name(arguments: list[str]) -> str:
    """A worker's suffix names its latest job, and Chrome rewrites its arguments as one string."""
    if not arguments:
        return ""
    if worker := re.match(r"kworker/u?[0-9]+:[0-9]+H?", arguments[0]):
        return worker[0]
    return arguments[0].partition(" -")[0]
