"""A synthetic application start on a phone of 8 cores. In `after`, image decoding takes longer."""

import random
from pathlib import Path

from tests.support.perfetto_traces import (
    create_bundle,
    create_event,
    create_marker,
    create_process_tree,
    create_switch,
    serialize_packets,
    write_traces,
)
from tests.tui.scenes import LARGE, Scene

_STEP_MS, _DURATION_MS = 2, 2000
_CLUSTERS = {range(4): (300, 1800), range(4, 6): (400, 2250), range(6, 8): (500, 2800)}  # MHz
_PROCESSES = {
    "com.example.gallery": [100, 101, 102, 103],
    "system_server": [200, 201],
    "surfaceflinger": [300],
    "thumbd": [400],
    "kswapd0": [50],
    "logd": [500],
}


def _build_trace(decode_ms):
    rng, resumed = random.Random(1), 760 + decode_ms
    # tid, name, cores, and (start, end, utilization) for each phase
    threads = [
        (100, "example.gallery", (6, 7), [(260, 700, 0.95), (700, resumed, 0.2), (resumed, 2000, 0.35)]),
        (101, "RenderThread", (4, 5), [(resumed - 60, resumed + 200, 0.8), (resumed + 200, 2000, 0.3)]),
        (102, "ImageDecoder", (7, 6), [(700, 700 + decode_ms, 1)]),
        (103, "Jit thread pool", (2, 3), [(340, 620, 0.7), (1500, 1640, 0.8)]),
        (200, "system_server", (4, 5), [(60, 300, 0.85), (resumed, resumed + 90, 0.7)]),
        (201, "android.anim", (0, 1), [(120, 480, 0.5), (resumed, resumed + 260, 0.45)]),
        (300, "surfaceflinger", (1, 0), [(140, 480, 0.4), (resumed, 2000, 0.3)]),
        (400, "thumbd", (5, 4, 3), [(640, 640 + decode_ms, 0.75)]),
        (50, "kswapd0", (3, 2), [(420, 600, 0.8), (760, 640 + decode_ms, 0.55)]),
        (500, "logd", (0, 1, 2), [(0, 2000, 0.08)]),
    ]
    events, loads, frequencies = [[] for _ in range(8)], dict.fromkeys(_CLUSTERS, 0), {}
    for ms in range(0, _DURATION_MS, _STEP_MS):
        busy = {}
        for tid, name, cores, phases in threads:
            utilization = next((value for start, end, value in phases if start <= ms < end), 0)
            core = next((core for core in cores if core not in busy), None)
            if rng.random() < utilization**0.5 > 0 and core is not None:
                busy[core] = utilization**0.5
                events[core] += [
                    create_switch(ms, 0, tid, name),
                    create_switch(ms + _STEP_MS * busy[core], tid, 0),
                ]
        for cores, (low, high) in _CLUSTERS.items():
            loads[cores] += (max(busy.get(core, 0) for core in cores) - loads[cores]) / 10
            khz = round(low + (high - low) * loads[cores], -2) * 1000
            if frequencies.get(cores) != khz:
                frequencies[cores] = khz
                events[0] += [
                    create_event(ms, 0, cpu_frequency={"state": int(khz), "cpu_id": core}) for core in cores
                ]
    events[0] = [create_switch(0, 0, 0), *events[0], create_switch(_DURATION_MS, 0, 0)]
    slices = [
        (200, "startProcess: com.example.gallery", 70, 255),
        (100, "bindApplication", 262, 520),
        (100, "OpenDexFilesFromOat", 270, 365),
        (100, "activityStart", 524, 690),
        (100, "inflate", 560, 672),
        (100, "activityResume", 695, resumed),
        (102, "decodeBitmap 4032x3024", 700, 700 + decode_ms),
        *((103, f"JIT compiling {index}", 340 + 7 * index, 345 + 7 * index) for index in range(40)),
        *(
            (tid, f"{name} {index}", 1400 + 16 * index, 1400 + 16 * index + ms)
            for tid, name, ms in (
                (100, "Choreographer#doFrame", 5),
                (101, "DrawFrames", 4.5),
                (300, "composite", 3),
            )
            for index in range(36)
        ),
    ]
    for tid, name, start, end in slices:
        events[0] += [create_marker(start, tid, f"B|{tid // 100 * 100}|{name}"), create_marker(end, tid, "E")]
    return serialize_packets(
        create_process_tree(**_PROCESSES), *(create_bundle(core, *items) for core, items in enumerate(events))
    )


def write_inputs():
    write_traces(Path(), before=_build_trace(decode_ms=210), after=_build_trace(decode_ms=520))


_BOTH = "before.pftrace after.pftrace"
TITLE, ORDER = "Timeline and slices", 45
SCENES = [
    Scene(name, caption, arguments, keys, size, has_color="ascii" not in name, write_inputs=write_inputs)
    for name, caption, arguments, keys, size in [
        (
            "timeline",
            "Cores, frequencies and threads of a raw Perfetto trace",
            "after.pftrace",
            "T /gallery enter escape space h h h h h h h",
            LARGE,
        ),
        ("timeline-comparison", "Two traces on one scale, by process", _BOTH, "T v j", "120x27"),
        ("timeline-ascii", "Zoomed, as differences, in ASCII", f"{_BOTH} --ascii", "T + d", "80x24"),
        ("slices", "atrace slices of two traces", _BOTH, "S", "120x24"),
    ]
]
