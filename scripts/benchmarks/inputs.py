"""Synthetic inputs for the benchmark. In each, the first screen must show the row named `MARKER_NAME`."""

import json
import marshal
from pathlib import Path

import numpy as np
import polars as pl

MARKER_NAME = "needle"
VERBS = pl.Series(["load", "link", "pack", "trim", "rank", "wait", "copy", "seek"])
EVENTS = ["cycles", "instructions", "branches", "branch-misses", "cache-references"]
EVENTS += ["cache-misses", "LLC-loads", "LLC-load-misses", "page-faults", "context-switches"]


def _create_generator():
    return np.random.default_rng(2027)


def _write_lines(path, frame, line):
    frame.select(line).write_csv(path, include_header=False, quote_style="never")


def _generate_symbol_names(count, is_long=False):
    """A third are mangled; long ones all are, and are about 250 characters once demangled."""
    number = pl.int_range(count)
    word = pl.format("{}_item_{}", pl.lit(VERBS).gather(number % len(VERBS)), number)
    strings = "St6vectorINSt7__cxx1112basic_stringIcSt11char_traitsIcESaIcEEESaIS8_EE"
    nested = "_ZN6engine8pipeline5StageI" + strings + "E{}{}ERKSA_m"
    mangled = pl.format(nested if is_long else "_Z{}{}Pdm", word.str.len_bytes(), word)
    return pl.select(pl.when(pl.lit(is_long) | (number % 3 == 0)).then(mangled).otherwise(word)).to_series()


def write_comparison(path, rows, benchmarks=200, is_long=False):
    """A Linaro TCWG comparison."""
    generator, rows_per_benchmark = _create_generator(), rows // benchmarks
    samples, sizes = generator.integers(40, 2400, rows), generator.integers(8, 9000, rows)
    is_rebuilt = generator.random(rows) < 0.05
    hashes = [
        pl.Series(np.frombuffer(generator.bytes(16 * rows).hex().encode(), "S32")).cast(pl.String)
        for _ in "xy"
    ]
    table = pl.DataFrame(
        {
            "benchmark": np.minimum(np.arange(rows) // rows_per_benchmark, benchmarks - 1),
            "symbol": _generate_symbol_names(rows, is_long),
            "sample_x": samples,
            "sample_y": np.rint(samples * generator.uniform(0.98, 1.02, rows)).astype(int),
            "size_x": sizes,
            "size_y": sizes + 16 * is_rebuilt,
            "symbol_md5sum_x": hashes[0],
            "symbol_md5sum_y": hashes[1].zip_with(pl.Series(is_rebuilt), hashes[0]),
        }
    )
    marker_index = rows * 3 // 4 + 1
    for column, value in {
        "symbol": MARKER_NAME,
        "sample_x": 300 * rows_per_benchmark,
        "sample_y": 900 * rows_per_benchmark,
    }.items():
        table[marker_index, column] = value
    is_total_row = pl.int_range(pl.len()).over("benchmark") == 0
    totals = pl.col("^(sample|size)_.$")
    table = table.with_columns(
        pl.when(is_total_row).then(totals.sum().over("benchmark")).otherwise(totals).name.keep(),
        benchmark=pl.format("{}.suite_r", pl.col("benchmark") + 100),
        symbol=pl.when(is_total_row).then(pl.lit("suite_base.default")).otherwise("[.] " + pl.col("symbol")),
    )
    metrics = ["sample", "size", "num_vect_loops", "num_sve_loops", "symbol_md5sum", "status"]
    ratios = [
        (
            100 * pl.col(f"{metric}_y") // pl.col(f"{metric}_x") if metric in metrics[:2] else pl.lit("n/a")
        ).alias(f"rel_{metric}")
        for metric in metrics
    ]
    value_columns = [
        name if name in table else pl.lit(-1).alias(name)
        for metric in metrics
        for name in (f"{metric}_x", f"{metric}_y")
    ]
    table.select("benchmark", "symbol", *ratios, *value_columns).write_csv(path)


def write_matrix(path, counters, runs):
    """A Markdown table of counters by runs."""
    generator = _create_generator()
    values = generator.uniform(1, 900, (counters, 1)) * generator.uniform(0.96, 1.04, (counters, runs))
    names = [f"unit{number % 17}.event{number}" for number in range(counters)]
    names[counters * 3 // 4], values[counters * 3 // 4] = MARKER_NAME, [500] + [7000] * (runs - 1)
    rows = [["counter", *(f"run{number}" for number in range(runs))], ["---"] * (runs + 1)]
    rows += [[name, *(f"{value:.4f}" for value in row)] for name, row in zip(names, values, strict=True)]
    Path(path).write_text("".join(f"| {' | '.join(row)} |\n" for row in rows))


def write_intervals(path, lines, cpu_count=50):
    """`perf stat -I 100 -A -x,`."""
    number = pl.int_range(lines)
    frame = pl.select(
        tick=number // (10 * cpu_count) + 1,
        cpu=number % cpu_count,
        event=pl.lit(pl.Series([*EVENTS[:-1], MARKER_NAME])).gather(number // cpu_count % 10),
    )
    frame = frame.with_columns(count=_create_generator().integers(10**5, 10**8, lines))
    tick = pl.col("tick")
    _write_lines(
        path,
        frame,
        pl.format(
            "  {}.{}00000000,CPU{},{},,{},100000000,100.00,,", tick // 10, tick % 10, "cpu", "count", "event"
        ),
    )


def write_android_cpu(path, processes):
    """Ten threads a process, each on six of eight cores."""
    generator = _create_generator()

    def format_metrics(ns, indent):
        fields = {
            "mcycles": ns // 600_000,
            "runtime_ns": ns,
            "min_freq_khz": 300_000,
            "max_freq_khz": 2_400_000,
            "avg_freq_khz": 1_666_000,
        }
        return (
            f"{indent}metrics {{\n"
            + "".join(f"{indent}  {k}: {v}\n" for k, v in fields.items())
            + f"{indent}}}\n"
        )

    def format_usage(cores, indent):
        parts = [("core", f"id: {core}", ns) for core, ns in enumerate(cores) if ns]
        parts += [
            ("core_type", 'type: "little"', sum(cores[:4])),
            ("core_type", 'type: "big"', sum(cores[4:])),
        ]
        blocks = (
            f"{indent}{kind} {{\n{indent}  {key}\n{format_metrics(ns, indent + '  ')}{indent}}}\n"
            for kind, key, ns in parts
        )
        return format_metrics(sum(cores), indent) + "".join(blocks)

    with Path(path).open("w") as file:
        file.write("android_cpu {\n")
        for process in range(processes):
            has_marker = process == processes * 3 // 4
            times = generator.integers(10**6, 10**8, (10, 8)) * generator.permuted(
                np.tile([1] * 6 + [0] * 2, (10, 1)), axis=1
            )
            process_name = MARKER_NAME if has_marker else f"org.sample.app{process}"
            times *= 40 if has_marker else 1
            file.write(f'  process_info {{\n    name: "{process_name}"\n')
            for thread, cores in enumerate(times.tolist()):
                name = f"{VERBS[thread % 8]}{thread}"
                file.write(f'    threads {{\n      name: "{name}"\n{format_usage(cores, " " * 6)}    }}\n')
            file.write(format_usage(times.sum(axis=0).tolist(), " " * 4) + "  }\n")
        file.write("}\n")


def write_ftrace(path, switches):
    number = pl.int_range(switches)
    tids = pl.Series(_create_generator().integers(100, 2100, switches)).scatter(range(0, switches, 5), 99)
    frame = pl.select(cpu=number % 8, us=number * 7 + 10**6, next=tids).with_columns(
        prev=pl.col("next").shift(8, fill_value=100)
    )

    def get_task_name(tid):
        return pl.when(pl.col(tid) == 99).then(pl.lit(MARKER_NAME)).otherwise(pl.format("task{}", tid))

    line = pl.format(
        "  {}-{}  ({}) [00{}] d..2 {}.{}: sched_switch: prev_comm={} prev_pid={} prev_prio=120 prev_state=S"
        " ==> next_comm={} next_pid={} next_prio=120",
        *(
            get_task_name("prev"),
            "prev",
            "prev",
            "cpu",
            pl.col("us") // 10**6,
            (pl.col("us") % 10**6).cast(pl.String).str.zfill(6),
        ),
        *(get_task_name("prev"), "prev", get_task_name("next"), "next"),
    )
    _write_lines(path, frame, line)


def _generate_stacks(count, depth, run_index):
    """Frames from the leaf to the root. The marker leaf is three times as frequent in run 1."""
    generator = _create_generator()
    frames = (
        pl.Series(generator.integers(0, 5000, (count, depth)))
        .cast(pl.List(pl.String))
        .list.eval("routine_" + pl.element())
    )
    has_marker = pl.Series(generator.random(count) < (0.05, 0.15)[run_index])
    return pl.select(
        frames=pl.when(has_marker).then(pl.concat_list(pl.lit(MARKER_NAME), frames)).otherwise(frames)
    )


def write_folded(path, stacks, depth, run_index):
    _write_lines(
        path,
        _generate_stacks(stacks, depth, run_index),
        pl.col("frames").list.reverse().list.join(";") + " 20",
    )


def write_deep_folded(path, stacks, depth, run_index):
    """A recursion, whose deepest stack ends in the marker and has most of the cost."""
    frames = [f"routine_{level % 7}" for level in range(depth)]
    lines = [f"{';'.join(frames[: depth - index])};leaf_{index} 20\n" for index in range(1, stacks)]
    lines.append(f"{';'.join(frames)};{MARKER_NAME} {100 * stacks * (1 + run_index)}\n")
    Path(path).write_text("".join(lines))


def write_callgrind(path, functions, run_index):
    """Each function has 30 lines, and calls two others."""
    costs = _create_generator().integers(1, 10_000, (functions, 30))
    costs[-1] *= functions * (1 + run_index) // 10
    names = [*(f"routine_{index}" for index in range(functions - 1)), MARKER_NAME]
    totals = costs.sum(axis=1)
    for index in range(functions - 1, 0, -1):
        totals[(index - 1) // 2] += totals[index]
    lines = ["# callgrind format", "version: 1", "positions: line", "events: Ir", "fl=main.c"]
    for index, row in enumerate(costs.tolist()):
        lines += [f"fn={names[index]}", *(f"{40 * index + 1 + line} {cost}" for line, cost in enumerate(row))]
        for callee in range(2 * index + 1, min(2 * index + 3, functions)):
            lines += [f"cfn={names[callee]}", f"calls=1 {40 * callee + 1}", f"* {totals[callee]}"]
    Path(path).write_text("\n".join([*lines, ""]))


def write_history(path, series_count, commit_count):
    """Each series has a step of 10% every 500 commits on average. The marker triples in the last five."""
    generator, shape = _create_generator(), (commit_count, series_count)
    steps = np.where(generator.random(shape) < 0.002, generator.choice([-0.1, 0.1], shape), 0)
    values = 100 * np.exp(steps.cumsum(axis=0) + generator.normal(0, 0.02, shape))
    values[-5:, -1] *= 3
    names = pl.Series([*(f"suite.case{index}" for index in range(series_count - 1)), MARKER_NAME])
    commits, series = map(pl.Series, np.indices(shape).reshape(2, -1))
    pl.select(
        commit=pl.format("c{}", commits),
        date=pl.from_epoch(1_700_000_000 + 3600 * pl.lit(commits)),
        benchmark=names[series],
        value=pl.Series(values.ravel()),
        unit=pl.lit("ms"),
    ).write_csv(path, float_precision=4)


def write_folded_files(directory, benchmarks, run_index):
    """One folded profile of 50 symbols for each benchmark."""
    Path(directory).mkdir()
    for name, weights in generate_timings(benchmarks, 50, run_index):
        lines = (f"main;routine_{index} {weight:.0f}\n" for index, weight in enumerate(weights))
        Path(directory, f"{name}x.folded").write_text("".join(lines))


def write_pstats_files(directory, benchmarks, run_index):
    """One cProfile file of 50 functions for each benchmark."""
    Path(directory).mkdir()
    main = ("app.py", 1, "main")
    for name, weights in generate_timings(benchmarks, 50, run_index):
        totals = [(1, 1, float(weight) / 1e6, float(weight) / 1e6) for weight in weights]
        stats = {
            ("app.py", 5 * index + 5, f"routine_{index}"): (*each, {main: each})
            for index, each in enumerate(totals)
        }
        stats[main] = (1, 1, 0.0, sum(each[3] for each in totals), {})
        Path(directory, f"{name}x.prof").write_bytes(marshal.dumps(stats))


def write_perf_script(path, samples):
    frames = (
        pl.col("frames")
        .list.eval("\t    55d0c4a01f20 " + pl.element() + "+0x40 (/opt/sample/bin/server)")
        .list.join("\n")
    )
    header = pl.format("server 4711 {}.250000:     250000 cycles:u: \n", pl.int_range(pl.len()))
    _write_lines(path, _generate_stacks(samples, 16, 1), header + frames + "\n")


def write_perf_report(path, symbols):
    shares = np.full(symbols, 50 / symbols)
    rows = [
        f"    {share:.2f}%  1  server  server  [.] routine_{number}" for number, share in enumerate(shares)
    ]
    header = f"# Samples: {2 * symbols} of event 'cycles'\n# Event count (approx.): {2000 * symbols}\n#\n"
    columns = "# Overhead  Samples  Command  Shared Object  Symbol\n#\n"
    Path(path).write_text(
        f"{header}{columns}   50.00%  {symbols}  server  server  [.] {MARKER_NAME}\n" + "\n".join(rows) + "\n"
    )


def generate_timings(benchmarks, repetitions, run_index, seed=0):
    noise = np.random.default_rng(run_index + 2 * seed).normal(1, 0.01, (benchmarks, repetitions))
    times = _create_generator().uniform(100, 9000, (benchmarks, 1)) * noise
    names = [f"Case{number}" for number in range(benchmarks)]
    names[benchmarks * 3 // 4] = f"Case_{MARKER_NAME}"
    times[benchmarks * 3 // 4] *= 1 + 2 * run_index
    return zip(names, times.tolist(), strict=True)


def write_go_bench(path, benchmarks, run_index):
    lines = (
        f"Benchmark{n}-8 \t 5000 \t {t:.1f} ns/op \t 64 B/op\n"
        for n, times in generate_timings(benchmarks, 10, run_index)
        for t in times
    )
    Path(path).write_text("goos: linux\n" + "".join(lines))


def write_google_benchmark(path, benchmarks, run_index):
    constant_fields = {"run_type": "iteration", "iterations": 5000, "time_unit": "ns"}
    rows = [
        {"name": n, "run_name": n, **constant_fields, "real_time": t, "cpu_time": t}
        for n, times in generate_timings(benchmarks, 10, run_index)
        for t in times
    ]
    Path(path).write_text(json.dumps({"context": {"num_cpus": 8}, "benchmarks": rows}, indent=1))


def write_history_files(directory, commit_count, benchmarks):
    """A Google Benchmark file for each commit. The marker triples in the last five."""
    Path(directory).mkdir()
    for commit in range(commit_count):
        path, is_slow = Path(directory, f"commit-{commit}.json"), commit >= commit_count - 5
        rows = [
            {"name": name, "run_type": "iteration", "real_time": time, "cpu_time": time, "time_unit": "ns"}
            for name, times in generate_timings(benchmarks, 3, int(is_slow), seed=commit)
            for time in times
        ]
        path.write_text(json.dumps({"context": {"num_cpus": 8}, "benchmarks": rows}, indent=1))


def write_stat_files(directory, benchmarks, repetitions, run_index):
    """One tiny `perf stat` file for each repetition of each benchmark."""
    Path(directory).mkdir(parents=True)
    for name, times in generate_timings(benchmarks, repetitions, run_index):
        for repetition, ms in enumerate(times):
            counts = "".join(
                f"{round(ms * 2e6 / (1 + n) ** 3):16,}      {event}\n" for n, event in enumerate(EVENTS[:4])
            )
            text = f" Performance counter stats for './{name}':\n\n{ms:16.2f} msec task-clock\n"
            text += f"{counts}\n{ms / 1e3:16.9f} seconds time elapsed\n"
            Path(directory, f"{name}-{repetition}.txt").write_text(text)


def write_table_files(directory, benchmarks, repetitions, run_index):
    """One CSV table of one row for each repetition of each benchmark."""
    Path(directory).mkdir()
    for name, times in generate_timings(benchmarks, repetitions, run_index):
        for repetition, ms in enumerate(times):
            text = f"benchmark,time (ms),cycles\n{name},{ms:.3f},{round(ms * 2e6)}\n"
            Path(directory, f"{name}-{repetition}.csv").write_text(text)


def write_sweep(path, runs):
    """A CSV table of runs as rows, with two parameters."""
    generator = _create_generator()
    table = pl.DataFrame(
        {
            "tile": [f"t{n}" for n in range(runs)],
            "threads": np.arange(runs) % 16 + 1,
            "time (s)": generator.uniform(2, 9, runs),
        }
    )
    table[runs * 3 // 4, "tile"], table[runs * 3 // 4, "time (s)"] = MARKER_NAME, 1.0
    table.with_columns(**{event: generator.integers(10**6, 10**9, runs) for event in EVENTS}).write_csv(path)


def write_settings(directory, runs, keys):
    Path(directory).mkdir()
    for run in range(runs):
        tree = {
            f"group{group}": {f"key{group}_{key}": key for key in range(20)} for group in range(keys // 20)
        }
        Path(directory, f"run{run}.json").write_text(json.dumps({**tree, MARKER_NAME: run}))
