"""A phone whose gallery application requests resized images: its `android_cpu` metric, and its trace."""

import random
from bisect import insort
from collections import defaultdict
from itertools import accumulate, pairwise

import polars as pl

from perfdive.frames import cast_to_schema
from perfdive.model import CPU_SPANS, FREQUENCY_SPANS, SLICES, TASKS, Trace
from scripts.demo import RUNS

# For each thread and run, milliseconds on each core. Cores 0 to 3 are little, and 4 to 7 big.
THREADS = {
    "thumbd": {
        "worker-1": ({1: 410, 2: 120, 5: 290}, {1: 160, 5: 620, 6: 240}),
        "worker-2": ({0: 380, 3: 160, 6: 270}, {6: 515, 4: 310, 3: 190}),
        "io": ({0: 96, 2: 41}, {0: 92, 2: 44}),
        "thumbd": ({0: 22}, {1: 22}),
    },
    "com.example.gallery": {
        "RenderThread": ({4: 305, 7: 188}, {4: 296, 7: 201}),
        "example.gallery": ({2: 142, 7: 217}, {2: 150, 7: 211}),
        "Binder:812_1": ({1: 18}, {1: 19}),
        "Binder:812_2": ({3: 12}, {3: 11}),
    },
    "surfaceflinger": {"surfaceflinger": ({3: 96, 4: 214}, {3: 99, 4: 209})},
    "kworker/u16:2": {"kworker/u16:2": ({0: 31, 1: 17}, {0: 30, 1: 19})},
}
CORE_KHZ = (1_400_000,) * 4 + (2_400_000,) * 4
DURATION_NS = 5 * 10**9

# The milliseconds at which a thread wakes up. The gallery draws frames after each request to the workers.
REQUEST_TIMES = (150, 800, 1350, 2100, 2750, 3400, 4200)
FRAME_TIMES = tuple(time + 240 + 33 * index for time in REQUEST_TIMES for index in range(8))
# For each thread that draws, its slice and its delay in milliseconds from the start of a frame.
FRAME_STAGES = {
    "example.gallery": ("Choreographer#doFrame", 0),
    "RenderThread": ("DrawFrames", 9),
    "surfaceflinger": ("composite", 21),
}
# The shares of a request's baseline duration before and after `filter_row`, which takes the remainder.
TO_LINEAR_SHARE, FILTER_COLUMN_SHARE = 0.14, 0.38


def build_cpu_usage(by_core):
    def compute_metrics(cores):
        milliseconds = sum(by_core[core] for core in cores)
        cycles = sum(by_core[core] * CORE_KHZ[core] for core in cores)
        return {
            "mcycles": cycles // 10**6,
            "runtime_ns": milliseconds * 10**6,
            "min_freq_khz": min(CORE_KHZ[core] for core in cores),
            "max_freq_khz": max(CORE_KHZ[core] for core in cores),
            "avg_freq_khz": cycles // milliseconds,
        }

    cores_by_type = {
        "little": [core for core in by_core if core < 4],
        "big": [core for core in by_core if core >= 4],
    }
    return {
        "metrics": compute_metrics(by_core),
        "core": [{"id": core, "metrics": compute_metrics([core])} for core in sorted(by_core)],
        "core_type": [
            {"type": core_type, "metrics": compute_metrics(cores)}
            for core_type, cores in cores_by_type.items()
            if cores
        ],
    }


def build_cpu_metric(run_index):
    processes = []
    for name, threads in THREADS.items():
        cores = {core for values_by_run in threads.values() for core in values_by_run[run_index]}
        total = {
            core: sum(values_by_run[run_index].get(core, 0) for values_by_run in threads.values())
            for core in cores
        }
        thread_rows = [
            {"name": thread, **build_cpu_usage(values_by_run[run_index])}
            for thread, values_by_run in threads.items()
        ]
        processes.append({"name": name, **build_cpu_usage(total), "threads": thread_rows})
    return {"android_cpu": {"process_info": processes}, "trace_metadata": {"trace_duration_ns": DURATION_NS}}


def split_runtime(milliseconds, weights):
    """Return nanoseconds in proportion to `weights`, whose sum is exactly `milliseconds`."""
    ends = [milliseconds * 10**6 * weight // sum(weights) for weight in accumulate(weights)]
    return [end - start for start, end in pairwise([0, *ends])]


def reserve_interval(intervals, earliest_ns, duration_ns):
    """Insert the first free interval from `earliest_ns` into the sorted `intervals`, and return it."""
    start_ns = earliest_ns
    for busy_start_ns, busy_end_ns in intervals:
        if busy_start_ns < start_ns + duration_ns:
            start_ns = max(start_ns, busy_end_ns)
    insort(intervals, interval := (start_ns, start_ns + duration_ns))
    return interval


def schedule_thread(name, milliseconds_by_core, intervals_by_core):
    """Yield the spans of each wake-up of the thread `name`, as (core, start_ns, end_ns)."""
    generator = random.Random(name)
    wake_times = (
        [time + FRAME_STAGES[name][1] for time in FRAME_TIMES] if name in FRAME_STAGES else REQUEST_TIMES
    )
    weights = [generator.randint(70, 130) for _ in wake_times]
    durations = {core: split_runtime(total, weights) for core, total in milliseconds_by_core.items()}
    end_ns = 0
    for index, wake_time in enumerate(wake_times):
        spans, end_ns = [], max(end_ns, wake_time * 10**6)
        for core in durations:
            start_ns, end_ns = reserve_interval(intervals_by_core[core], end_ns, durations[core][index])
            spans.append((core, start_ns, end_ns))
        yield spans


def list_request_slices(start_ns, end_ns, slowdown):
    """Return the slices of one request, which takes `slowdown` times as long as in the baseline."""
    baseline_ns = (end_ns - start_ns) / slowdown
    rows_start_ns = start_ns + round(int(baseline_ns * TO_LINEAR_SHARE), -3)
    rows_end_ns = end_ns - round(int(baseline_ns * FILTER_COLUMN_SHARE), -3)
    return [
        ("resize_image", start_ns, end_ns),
        ("to_linear", start_ns, rows_start_ns),
        ("filter_row", rows_start_ns, rows_end_ns),
        ("filter_column", rows_end_ns, end_ns),
    ]


def build_trace(run_index, cpu):
    """Return a trace whose spans add up to the frame `cpu`, which was loaded from `build_cpu_metric`."""
    rows = cpu.filter(pl.col("level").is_in(["process", "thread"]), run=RUNS[run_index])
    tasks = cast_to_schema(rows, TASKS)
    values_by_thread = {name: values for threads in THREADS.values() for name, values in threads.items()}
    intervals_by_core, spans, slices = defaultdict(list), [], []
    for task in tasks.drop_nulls("thread_id").iter_rows(named=True):
        name, values_by_run = task["name"], values_by_thread[task["name"]]
        slowdown = sum(values_by_run[run_index].values()) / sum(values_by_run[0].values())
        for wake_up in schedule_thread(name, values_by_run[run_index], intervals_by_core):
            spans += [
                task | {"core": core, "khz": CORE_KHZ[core], "start_ns": start_ns, "end_ns": end_ns}
                for core, start_ns, end_ns in wake_up
            ]
            start_ns, end_ns = wake_up[0][1], wake_up[-1][2]
            if name in FRAME_STAGES:
                slices.append(task | {"name": FRAME_STAGES[name][0], "start_ns": start_ns, "end_ns": end_ns})
            elif name.startswith("worker"):
                slices += [
                    task | dict(zip(("name", "start_ns", "end_ns"), fields, strict=True))
                    for fields in list_request_slices(start_ns, end_ns, slowdown)
                ]
    frequencies = [(0, DURATION_NS, core, khz) for core, khz in enumerate(CORE_KHZ)]
    return Trace(
        DURATION_NS,
        tasks,
        cast_to_schema(pl.DataFrame(spans), CPU_SPANS).sort("start_ns", "core"),
        pl.DataFrame(frequencies, FREQUENCY_SPANS, orient="row"),
        cast_to_schema(pl.DataFrame(slices), SLICES),
        run=RUNS[run_index],
    )
