"""Synthetic raw traces, serialized by Perfetto's official protobuf classes."""

from perfetto.protos.perfetto.trace.perfetto_trace_pb2 import Trace

MS = 1_000_000
START_NS = 5_000 * MS


def serialize_packets(*packets):
    return Trace(packet=packets).SerializeToString()


def create_switch(ms, previous_tid, tid, name=None):
    fields = {"prev_pid": previous_tid, "next_pid": tid, "next_comm": name or f"task{tid}"}
    return create_event(ms, previous_tid, sched_switch=fields)


def create_marker(ms, tid, text):
    return create_event(ms, tid, print={"buf": text + "\n"})


def create_event(ms, tid, **payload):
    return {"timestamp": START_NS + round(ms * MS), "pid": tid, **payload}


def create_bundle(core, *events, **fields):
    return {"ftrace_events": {"cpu": core, "event": events, **fields}}


def create_process_tree(**processes):
    """Each value lists a process's tids, its pid first."""
    return {
        "process_tree": {
            "processes": [{"pid": tids[0], "cmdline": [name]} for name, tids in processes.items()],
            "threads": [{"tid": tid, "tgid": tids[0]} for tids in processes.values() for tid in tids[1:]],
        }
    }


def build_app_trace(slices=(), duration_ms=1000, render_ms=200):
    """`app` runs `main` on core 0 for 0-100 ms and `render` on core 1 from 500 ms; `log` for 100-400 ms.

    Core 0 is at 1 GHz until 250 ms, then at 2 GHz. `slices` are (name, start, end) on `main`.
    """
    frequencies = [
        create_event(ms, 0, cpu_frequency={"state": khz, "cpu_id": 0})
        for ms, khz in ((0, 10**6), (250, 2 * 10**6))
    ]
    markers = [
        marker
        for name, start, end in slices
        for marker in (create_marker(start, 10, f"B|10|{name}"), create_marker(end, 10, "E|10"))
    ]
    return serialize_packets(
        create_process_tree(app=[10, 11], log=[20]),
        create_bundle(
            0,
            create_switch(0, 0, 10, "main"),
            create_switch(100, 10, 20, "log"),
            create_switch(400, 20, 0),
            create_switch(duration_ms, 0, 10, "main"),
        ),
        create_bundle(1, create_switch(500, 0, 11, "render"), create_switch(500 + render_ms, 11, 0)),
        create_bundle(2, *frequencies, *markers),
    )


def write_traces(directory, **traces):
    """Return the paths, in order. Each run is named after its key."""
    for name, data in traces.items():
        (directory / f"{name}.pftrace").write_bytes(data)
    return [directory / f"{name}.pftrace" for name in traces]
