"""The synthetic files that the scenes open. Each function writes to the current directory."""

import math
import random
import subprocess
from pathlib import Path

from tests.support import ROOT, require_program

BUILDS = """\
| counter | gemm-O2 | gemm-O3 | gemm-unroll | gemm-neon |
|---|---|---|---|---|
| time (s) | 8.412 | 6.105 | 9.870 | 3.944 |
| cycles | 20188000000 | 14652000000 | 23690000000 | 9466000000 |
| instructions | 52310000000 | 31870000000 | 44120000000 | 14260000000 |
| branches | 6530000000 | 3310000000 | 1740000000 | 1690000000 |
| branch-misses | 12400000 | 11900000 | 12100000 | 6300000 |
| L1-dcache-loads | 17410000000 | 9020000000 | 17380000000 | 4660000000 |
| L1-dcache-load-misses | 402000000 | 398000000 | 1310000000 | 396000000 |
| dTLB-load-misses | 2100000 | 2080000 | 2150000 | 2090000 |
"""
FAILURES = """\
benchmark,symbol,sample_x,sample_y,size_x,size_y,status_x,status_y
compress,compress.exe,9120,9180,80412,80412,-1,-1
compress,[.] longest_match,5200,5230,1204,1204,-1,-1
raytrace,raytrace.exe,7400,31,301220,298800,-1,failed-to-run
solver,solver.exe,11050,12410,150900,163420,-1,-1
solver,[.] relax,8000,9330,2200,3410,-1,-1
weather,weather.exe,-1,-1,-1,-1,failed-to-build,failed-to-build
"""
STACKS = {
    "serve;parse;lookup": (2100, 4900),
    "serve;render;lookup": (600, 640),
    "serve;parse;lookup;hash": (900, 2050),
    "serve;parse": (3100, 3060),
    "serve;render": (4200, 4230),
    "serve;render;escape": (1500, 820),
    "serve": (300, 310),
}
DOT_ASSEMBLY = (
    "movi d0, #0; cbz x2, 2f; mov x3, #0; 1: ldr d1, [x0, x3, lsl #3]; ldr d2, [x1, x3, lsl #3]; {};"
    " add x3, x3, #1; cmp x3, x2; b.ne 1b; 2: ret"
)


def write_text_inputs():
    rng = random.Random(7)
    files = {"builds.md": BUILDS, "failures.csv": FAILURES}
    for run_index, run in enumerate(("old", "new")):
        files[f"{run}.folded"] = "".join(f"{stack} {costs[run_index]}\n" for stack, costs in STACKS.items())
        files[f"{run}.env"] = f"OMP_NUM_THREADS={8 + 8 * run_index}\nUPLOAD_TOKEN=synthetic-{run}\nLANG=C\n"
    files["truncated.folded"] = files["new.folded"].partition("escape")[0] + "esc"
    files["tiles.csv"] = "tile,unroll,time (ms)\n" + "".join(
        f"{tile},{unroll},{40 + 9 * math.log2(tile / 64) ** 2 + 5 * math.log2(unroll / 4) ** 2:.1f}\n"
        for tile in (16, 32, 64, 128)
        for unroll in (1, 2, 4, 8)
    )
    files["threads.csv"] = "threads,time (s)\n" + "".join(
        f"{threads},{60 * (0.06 + 0.94 / threads):.2f}\n" for threads in (1, 2, 4, 8, 16, 32)
    )
    files["intervals.csv"] = "".join(
        f"{second:.9f},CPU{cpu},"
        f"{round(count * (1 + (slowdown if 20 < second < 34 else 0)) * rng.gauss(1, 0.04))},,"
        f"{event},1000000000,100.00,,\n"
        for second in range(1, 61)
        for event, count, slowdown in (
            ("cycles", 2e9, 0),
            ("instructions", 4e9, -0.6),
            ("cache-misses", 3e6, 7),
        )
        for cpu in range(2)
    )
    trace = ROOT / "tests/fixtures/thumbd/after/cpu.json"
    files["cpu.json"] = trace.read_text()
    for name, text in files.items():
        Path(name).write_text(text)


def write_binaries():
    """Assemble the binaries, so that they do not depend on the compiler's version."""
    for run, step in (("old", "fmadd d0, d1, d2, d0"), ("new", "fmul d1, d1, d2; fadd d0, d0, d1")):
        functions = {"dot": DOT_ASSEMBLY.format(step), "twice": "fadd d0, d0, d0; ret"}
        functions |= {"half": "fmov d1, #0.5; fmul d0, d0, d1; ret"} if run == "new" else {}
        text = "".join(
            f".globl {name}\n.type {name}, %function\n{name}: {body}\n.size {name}, .-{name}\n"
            for name, body in functions.items()
        )
        command = [require_program("aarch64-linux-gnu-gcc"), "-c", "-x", "assembler", "-", "-o", f"{run}.o"]
        subprocess.run(command, input=text.encode(), check=True)
