"""The output of `perf stat` for each benchmark."""

import random

REPETITIONS = 8
GHZ = 2.4

# For each benchmark and run, in millions: cycles, instructions, branches, branch misses, loads, load misses.
COUNTS = {
    "decode": ((2980, 6410, 905, 31.2, 1620, 22.4), (2770, 6370, 880, 19.8, 1612, 22.3)),
    "resize": ((4420, 7950, 412, 2.1, 2310, 96.0), (5390, 12680, 731, 2.3, 3980, 97.1)),
    "encode": ((3610, 9120, 1130, 17.5, 2480, 14.9), (3622, 9131, 1131, 17.6, 2483, 15.0)),
}
EVENTS = ("cycles", "instructions", "branches", "branch-misses", "L1-dcache-loads", "L1-dcache-load-misses")


def generate_perf_stat(benchmark, run_index):
    generator = random.Random(f"{benchmark}{run_index}")
    for _ in range(REPETITIONS):
        time_factor = generator.gauss(1, 0.007)
        jitter = (
            time_factor - 1,
            generator.gauss(0, 0.0002),
            generator.gauss(0, 0.0002),
            *(generator.gauss(0, sigma) for sigma in (0.01, 0.0003, 0.01)),
        )
        counts = [
            round(count * 1e6 * (1 + relative_error))
            for count, relative_error in zip(COUNTS[benchmark][run_index], jitter, strict=True)
        ]
        seconds = counts[0] / GHZ / 1e9
        yield f"\n Performance counter stats for './thumbd --bench {benchmark}':\n"
        yield f"{seconds * 1e3:18,.2f} msec task-clock"
        yield f"{generator.randint(2040, 2060):18,}      page-faults"
        yield from (f"{count:18,}      {event}" for event, count in zip(EVENTS, counts, strict=True))
        yield f"\n{seconds + 0.002:18.9f} seconds time elapsed\n"
