"""More synthetic inputs for the benchmark: the output of harnesses and experiment tools, and real builds."""

import json
import shutil
import subprocess
import sys
from pathlib import Path

from inputs import EVENTS, MARKER_NAME, generate_timings

from tests.support.binaries import compile_binary


def _write_json(path, document):
    Path(path).write_text(json.dumps(document, indent=1))


def write_jmh(path, benchmarks, run_index):
    def create_entry(name, times):
        metric = {"score": times[0], "scoreUnit": "us/op", "rawData": [times[:5], times[5:]]}
        return {"jmhVersion": "1.37", "benchmark": name, "mode": "avgt", "primaryMetric": metric}

    _write_json(path, [create_entry(*benchmark) for benchmark in generate_timings(benchmarks, 10, run_index)])


def write_hyperfine(path, commands, run_index):
    constant_fields = {"stddev": 1, "user": 0.5, "system": 0.25, "exit_codes": [0] * 100}
    results = [
        {"command": n, "mean": times[0], "times": times, **constant_fields}
        for n, times in generate_timings(commands, 100, run_index)
    ]
    _write_json(path, {"results": results})


def write_pytest_benchmark(path, tests, rounds, run_index):
    def create_entry(name, times):
        stats = {"min": min(times), "max": max(times), "mean": times[0], "rounds": rounds, "data": times}
        return {"name": name, "fullname": f"test_all.py::{name}", "stats": stats}

    entries = [create_entry(*benchmark) for benchmark in generate_timings(tests, rounds, run_index)]
    _write_json(path, {"machine_info": {"node": "board"}, "benchmarks": entries})


def write_likwid(path, regions, run_index):
    """CSV, with 32 hardware threads."""
    threads = ",".join(f"HWThread {thread}" for thread in range(32))
    lines = ["STRUCT,Info,1", "CPU name:,Sample"]
    for name, times in generate_timings(regions, 32, run_index):
        seconds = ",".join(f"{ms / 1e3:.6f}" for ms in times)
        counts = ",".join(str(round(ms * 2e6)) for ms in times)
        lines += [f"TABLE,Region {name},Group 1 Raw,MEM,10", f"Region Info,{threads}"]
        lines += [f"RDTSC Runtime [s],{seconds}", f"Event,Counter,{threads}"]
        lines += [f"EVENT_{event},PMC{event},{counts}" for event in range(10)]
        lines += [f"TABLE,Region {name},Group 1 Metric,MEM,1", f"Metric,{threads}"]
        lines += [f"Runtime (RDTSC) [s],{seconds}"]
    Path(path).write_text("\n".join(lines) + "\n")


def write_simpleperf_stat(path, threads):
    """With --per-thread and --per-core."""
    lines = (
        f"  worker{thread}  40  {41 + thread}  {core}  {1_000_000 + thread * core:,}  {event}  # 1.1 M/sec\n"
        for event in (*EVENTS[:-1], MARKER_NAME)
        for thread in range(threads)
        for core in range(8)
    )
    header = "Performance counter statistics:\n\n# thread_name  pid  tid  cpu  count  event_name  # rate\n"
    Path(path).write_text(f"{header}{''.join(lines)}\nTotal test time: 10.0 seconds.\n")


def write_pidstat(path, seconds):
    """With -t: 50 processes of 10 threads."""

    def format_row(clock, ids, share, name):
        return f"{clock}  1000  {ids}  {share:.2f}  0.00  0.00  0.00  {share:.2f}  1  {name}\n"

    with Path(path).open("w") as file:
        file.write("Linux 6.1.0 (board) \t01/02/27 \t_aarch64_\t(8 CPU)\n")
        clocks = [f"{10 + s // 3600}:{s // 60 % 60:02}:{s % 60:02}" for s in range(seconds + 1)]
        for second in range(seconds):
            file.write(
                f"\n{clocks[second]}  UID  TGID  TID  %usr %system  %guest  %wait  %CPU  CPU  Command\n"
            )
            for pid in range(100, 5100, 100):
                name, share = (MARKER_NAME, 9) if pid == 3700 else (f"app{pid}", 1)
                file.write(format_row(clocks[second + 1], f"{pid}  -", 10 * share, name))
                file.writelines(
                    format_row(clocks[second + 1], f"-  {pid + n}", share, f"|__t{n}") for n in range(10)
                )


def write_ck(directory, points):
    Path(directory).mkdir()
    for number, (name, times) in enumerate(generate_timings(points, 4, 0)):
        choices = {"env": {"KERNEL": name, **{f"KNOB_{bit}": number >> bit & 1 for bit in range(4)}}}
        platform = {f"cpu{core}": {f"key{key}": key for key in range(40)} for core in range(8)}
        setup = {"choices": choices, "choices_order": [], "features": {"platform": platform}}
        runs = [{"run": {"execution_time": time / 1e4 if MARKER_NAME in name else time}} for time in times]
        _write_json(f"{directory}/ckp-{number:016x}.features.json", {**setup, "sub_points": 1})
        _write_json(f"{directory}/ckp-{number:016x}.0001.json", {**setup, "characteristics_list": runs})


def write_maqao(directory, functions, run_index):
    """A ONE View directory, with three loops in each function."""
    costs = {
        name: times[0] / 1e3 * (functions if MARKER_NAME in name else 1)
        for name, times in generate_timings(functions, 1, run_index)
    }
    loops = [(name, cost / 4, loop) for name, cost in costs.items() for loop in range(3)]
    tables = {
        "run_0/global_metrics": ["metric;help;value", f"application_time;;{sum(costs.values())}"],
        "lprof_npsu_run_0/lprof_functions": [
            "function_name;module;time_s",
            *(f"{name};app;{cost}" for name, cost in costs.items()),
        ],
        "lprof_npsu_run_0/lprof_loops": [
            "loop_id;module;function_name;source_info;time_s",
            *(
                f"{n};app;{name};{name}.c:{loop}1-{loop}9;{cost}"
                for n, (name, cost, loop) in enumerate(loops)
            ),
        ],
    }
    for name, lines in tables.items():
        path = Path(directory, "shared", f"{name}.csv")
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text("".join(f"{line};\n" for line in lines))
    _write_json(
        f"{directory}/config.json", {"config": {"executable": "./app", "run_command": "<executable>"}}
    )


def write_binary(path, functions, target, run_index):
    """Each function has a loop, a global, a string and two calls. One grows in the second build."""
    text = "#include <stdio.h>\n#define NOINLINE __attribute__((noinline))\n"
    text += "NOINLINE int f0(int x) { return x; }\n"
    for n in range(1, functions):
        loop = f"for (int i = 0; i < x; i++) g{n}[i & 7] += f{n // 2}(i) * {n};"
        text += f"int g{n}[8]; NOINLINE int f{n}(int x) {{ {loop}"
        text += f' return puts("text {n}") + g{n // 2 or 1}[3]; }}\n'
    calls = "".join(f"x += f{n}(x);" for n in range(functions * run_index // 2))
    compile_binary(
        Path(path),
        f"int {MARKER_NAME}(int);\n{text}int {MARKER_NAME}(int x) {{ {calls} }} int main() {{}}",
        "-O1",
        target,
    )


def copy_rustc_library(directory, _):
    """The Rust compiler's own library, which has about 100,000 symbols in 150 MB."""
    sysroot = subprocess.check_output(["rustc", "--print", "sysroot"], text=True).strip()
    Path(directory).mkdir()
    shutil.copy(next(Path(sysroot, "lib").glob("librustc_driver-*.so")), directory)


def write_recording(directory, seconds):
    """A real perf.data with call graphs, at 10 kHz."""
    text = f"""#include <time.h>
    volatile long sink;
    void {MARKER_NAME}(int depth) {{
        if (depth) {MARKER_NAME}(depth - 1); else for (int i = 0; i < 9999; i++) sink++; }}
    int main() {{ while (clock() < {seconds} * CLOCKS_PER_SEC) {MARKER_NAME}(sink % 16); }}"""
    program = compile_binary(Path(directory, "app").resolve(), text, "-O0 -g")
    command = ["perf", "record", "-q", "-N", "-g", "-e", "cpu-clock:u", "-F", "10000"]
    subprocess.run([*command, "-o", f"{directory}/perf.data", program], check=True)


def write_python_recording(path, seconds, *options):
    """A real perf.data of CPython as it compiles a module, which has many distinct stacks."""
    script = f"""import argparse, ast, inspect, time
while time.process_time() < {seconds}:
    ast.dump(ast.parse(text := inspect.getsource(argparse))), compile(text, "", "exec")"""
    command = ["perf", "record", "-q", "-N", "-e", "cpu-clock:u", *options, "-o", path]
    subprocess.run([*command, sys.executable, "-c", script], check=True)
