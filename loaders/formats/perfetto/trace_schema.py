"""The fields of perfetto_trace.proto that perfdive reads. Text is `bytes`, since it may not be UTF-8."""

from functools import cache
from typing import Any

from perfdive.loaders.formats.parsing.protobuf import MessageSchema, build_message_classes

# The payloads of FtraceEvent: name to (field number, fields).
EVENT_PAYLOADS = {
    "print": (3, {"buf": (2, "bytes")}),
    "sched_switch": (4, {"prev_pid": (2, "int32"), "next_comm": (5, "bytes"), "next_pid": (6, "int32")}),
    "cpu_frequency": (11, {"state": (1, "uint32"), "cpu_id": (2, "int32")}),
    "task_newtask": (235, {"pid": (1, "int32"), "comm": (2, "bytes"), "clone_flags": (3, "int64")}),
    "task_rename": (236, {"pid": (1, "int32"), "newcomm": (3, "bytes")}),
    "sched_process_free": (240, {"pid": (2, "int32")}),
}
# Parsing a declared field is twice as fast as preserving an unknown one.
_UNUSED_FIELDS = {
    "print": {"ip": (1, "uint64")},
    "sched_switch": {
        "prev_comm": (1, "bytes"),
        "prev_prio": (3, "int32"),
        "prev_state": (4, "int64"),
        "next_prio": (7, "int32"),
    },
}

_SCHEMA: MessageSchema = {
    "TracePacket": {
        "ftrace_events": (1, "FtraceEventBundle"),
        "process_tree": (2, "ProcessTree"),
        "timestamp": (8, "int64"),
        "trusted_packet_sequence_id": (10, "uint32"),
        "track_event": (11, "bytes"),
        "trace_config": (33, "TraceConfig"),
        "ftrace_stats": (34, "FtraceStats"),
        "previous_packet_dropped": (42, "bool"),
        "system_info": (45, "SystemInfo"),
        "compressed_packets": (50, "bytes"),
        "service_event": (69, "TracingServiceEvent"),
        "machine_id": (98, "uint32"),
        "zstd_compressed_packets": (133, "bytes"),
    },
    "FtraceEventBundle": {
        "cpu": (1, "uint32"),
        "event": (2, "repeated bytes"),
        "lost_events": (3, "bool"),
        "compact_sched": (4, "CompactSched"),
        "ftrace_clock": (5, "int32"),
        "ftrace_timestamp": (6, "int64"),
        "boot_timestamp": (7, "int64"),
        "last_read_event_timestamp": (9, "int64"),
        "previous_bundle_end_timestamp": (10, "int64"),
    },
    "CompactSched": {
        "switch_timestamp": (1, "repeated int64"),
        "switch_next_pid": (3, "repeated int32"),
        "intern_table": (5, "repeated bytes"),
        "switch_next_comm_index": (6, "repeated uint32"),
    },
    # Parsing concatenated messages merges them. With repeated scalars, concatenated events give columns.
    "FtraceEventColumns": {
        "timestamp": (1, "repeated int64"),
        "pid": (2, "repeated int32"),
        **{name: (number, f"{name}_columns") for name, (number, _) in EVENT_PAYLOADS.items()},
    },
    **{
        f"{name}_columns": {field: (number, f"repeated {kind}") for field, (number, kind) in fields.items()}
        | _UNUSED_FIELDS.get(name, {})
        for name, (_, fields) in EVENT_PAYLOADS.items()
    },
    "ProcessTree": {"processes": (1, "repeated Process"), "threads": (2, "repeated Thread")},
    "Process": {"pid": (1, "int32"), "cmdline": (3, "repeated bytes")},
    "Thread": {"tid": (1, "int32"), "name": (2, "bytes"), "tgid": (3, "int32")},
    "TraceConfig": {"data_sources": (2, "repeated DataSource")},
    "DataSource": {"config": (1, "DataSourceConfig")},
    "DataSourceConfig": {"ftrace_config": (100, "FtraceConfig")},
    "FtraceConfig": {"preserve_ftrace_buffer": (23, "bool")},
    "FtraceStats": {"phase": (1, "int32"), "cpu_stats": (2, "repeated FtraceCpuStats")},
    "FtraceCpuStats": {"overrun": (3, "uint64"), "dropped_events": (8, "uint64")},
    "SystemInfo": {"utsname": (1, "Utsname"), "android_build_fingerprint": (2, "bytes")},
    "Utsname": {"release": (3, "bytes"), "machine": (4, "bytes")},
    "TracingServiceEvent": {"tracing_started": (2, "bool")},
}


@cache
def get_message_classes() -> dict[str, Any]:
    return build_message_classes(_SCHEMA)
