"""Time perfdive in a pseudo-terminal, beside other tools, and print Markdown tables.

summary  the table of docs/performance.md; installs VisiData and dataframe-textual in the work directory
keys     the latency and output size of each key on a million symbols
formats  every input shape through the explorer, each report format and Python
scaling  the explorer's time and memory from 100,000 to 10 million rows
"""

import argparse
import os
import re
import statistics
import subprocess
import sys
import tempfile
import time
from functools import cache
from pathlib import Path
from threading import Thread

sys.path.insert(0, str(Path(__file__).resolve().parents[2]))

import inputs
import tool_inputs
import traces
from inputs import MARKER_NAME
from keys import describe_slowest_keys, iterate_key_samples, measure_key

from tests.support import ROOT
from tests.support.terminal import DOWN, ENTER, ESCAPE, PAGE_DOWN, RIGHT, Terminal

MILLION = 1_000_000
TIMEOUT_SECONDS = 600
# The loading screen may name the marker's file, but has no key hints.
ANSWER_PATTERN = rf"(?s){MARKER_NAME}.*\? help"
SMALL_FILE_PATTERN = r"\d\d\d\.suite_r"
SYMBOL_KEYS = (
    ("drill in", ENTER),
    ("drill out", ESCAPE),
    ("expand all", "+"),
    ("collapse all", "-"),
    ("flatten", "f"),
    ("sort by name", "s"),
    ("next column", RIGHT),
    ("next column", RIGHT),
    ("sort by a number", "s"),
    ("last row", "G"),
    ("change baseline", "b"),
    ("open the filter", "/"),
    *(("filter", letter) for letter in "item_77"),
)


@cache
def install_packages(directory, *requirements):
    """Return the `bin` directory of a virtual environment. Unlike a checkout, it has compiled bytecode."""
    if not Path(directory).exists():
        subprocess.run([sys.executable, "-m", "venv", directory], check=True)
    subprocess.run([f"{directory}/bin/pip", "install", "-q", *requirements], check=True)
    return Path(directory, "bin").absolute()


def create_input(write, name, *args):
    if not Path(name).exists():
        write(name, *args)
    return name


def create_pair(write, name, *args):
    return [create_input(write, f"{name}-{run}", *args, index) for index, run in enumerate(("old", "new"))]


def create_comparison(row_count):
    return create_input(
        inputs.write_comparison, f"symbols-{row_count}.csv", row_count, min(row_count // 9, 200)
    )


def create_recording():
    return create_input(tool_inputs.write_recording, "recording", 10) + "/perf.data"


def create_binaries(target):
    return create_pair(tool_inputs.write_binary, target, 10_000, target)


def print_table(header, rows):
    print(f"\n| {' | '.join(header)} |\n|{'---|' * len(header)}", flush=True)
    for row in rows:
        print(f"| {' | '.join(row)} |", flush=True)


def open_terminal(*command):
    return Terminal(*command, size=(160, 48), env={"HOME": str(Path.cwd())})


def measure_first_screen(*command, pattern=ANSWER_PATTERN):
    """Return the seconds until `pattern` is on the screen, and the peak megabytes by then."""
    with open_terminal(*command) as terminal:
        # The emulator lags behind the program, which meanwhile starts its background work.
        waiter = Thread(target=terminal.wait_for_text, args=(pattern, TIMEOUT_SECONDS), daemon=True)
        waiter.start()
        peaks = []
        while waiter.is_alive():
            assert terminal.process.poll() is None, f"{command} exited:\n{terminal.screen}"
            peaks.append((time.perf_counter(), terminal.get_peak_megabytes()))
            waiter.join(0.02)
        assert re.search(pattern, terminal.screen), f"{command} timed out"
        later_peaks = (megabytes for moment, megabytes in peaks if moment >= terminal.output_time)
        return terminal.latency, next(later_peaks, terminal.get_peak_megabytes())


def measure_first_key(*command):
    """Return the seconds from launch until the help, requested on the first screen, is displayed."""
    with open_terminal(*command) as terminal:
        start_time = terminal.input_time
        terminal.wait_for_text(SMALL_FILE_PATTERN).send_keys("?").wait_for_text(r"(?i)pgdn|page ?down")
        return terminal.output_time - start_time


def measure_steady_memory(*command):
    """Return the peak megabytes after the explorer's background work."""
    with open_terminal(*command) as terminal:
        terminal.wait_for_text(ANSWER_PATTERN, TIMEOUT_SECONDS).wait_until_quiet(3)
        return terminal.get_peak_megabytes()


def measure_wall_time(*command):
    start_time = time.perf_counter()
    result = subprocess.run(command, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE, text=True)
    seconds = time.perf_counter() - start_time
    assert result.returncode == 0 or "check" in command, result.stderr
    return seconds


def measure_symbol_keys(program):
    """Return the name, milliseconds and bytes of each of SYMBOL_KEYS, at its first use."""
    with open_terminal(program, create_comparison(MILLION), "--view", "symbols") as terminal:
        terminal.wait_for_text(ANSWER_PATTERN, TIMEOUT_SECONDS).wait_until_quiet(3)
        return [(name, *measure_key(terminal, keys)[:2]) for name, keys in SYMBOL_KEYS]


def measure_visidata_sort(visidata):
    """Return the seconds and peak megabytes to load a million symbols and sort them by their change."""
    with open_terminal(visidata, create_comparison(MILLION)) as terminal:
        start_time = terminal.input_time
        terminal.wait_for_text(rf"{MILLION} rows", TIMEOUT_SECONDS).send_keys("ll#]")
        terminal.wait_for_text(MARKER_NAME, TIMEOUT_SECONDS)
        return terminal.output_time - start_time, terminal.get_peak_megabytes()


def install_peers():
    Path(".visidatarc").write_text("options.motd_url = ''\n")  # prevents a network request at start-up
    directory = install_packages("peers", "visidata", "dataframe-textual")
    return directory / "vd", directory / "dv"


def iterate_summary_rows(programs, other_visidata):
    visidata, dataframe_textual = install_peers()
    small, large, largest = map(create_comparison, (36, MILLION, 10 * MILLION))

    def measure_medians(measure, count=3, candidates=programs):
        """Alternate between the programs, so that a change in machine load affects each equally."""
        samples = [[measure(program) for program in candidates] for _ in range(count)]
        return [statistics.median(column) for column in zip(*samples, strict=True)]

    def time_command(*arguments, count=3, candidates=programs):
        return measure_medians(lambda program: measure_wall_time(program, *arguments), count, candidates)

    def format_row(name, unit, values, reference_name, references):
        digits = 2 if unit == "s" else 0
        cells = [
            f"{value:,.{digits}f} {unit} ({value / reference:.2f}x)"
            for value, reference in zip(values, references, strict=False)
        ]
        return [name, f"{reference_name}: {references[0]:,.{digits}f} {unit}", *cells]

    def repeat_reference(value):
        return [value] * len(programs)

    peer_sample = statistics.median_low(measure_visidata_sort(visidata) for _ in range(3))
    seconds, megabytes = map(repeat_reference, peer_sample)
    samples = [[measure_first_screen(program, large) for _ in range(3)] for program in programs]
    own_seconds, own_megabytes = zip(*map(statistics.median_low, samples), strict=True)
    yield format_row("1M symbols: largest regression on screen", "s", own_seconds, "VisiData", seconds)
    yield format_row("1M symbols: peak memory by then", "MB", own_megabytes, "VisiData", megabytes)
    if other_visidata:
        other_seconds, other_megabytes = map(repeat_reference, measure_visidata_sort(other_visidata))
        yield format_row("1M symbols: on screen", "s", own_seconds, "other VisiData", other_seconds)
        yield format_row("1M symbols: peak memory", "MB", own_megabytes, "other VisiData", other_megabytes)
    peaks = [measure_steady_memory(program, large) for program in programs]
    yield format_row("1M symbols: peak after background work", "MB", peaks, "VisiData", megabytes)
    peaks = [measure_first_screen(program, largest)[1] for program in programs]
    file_size = repeat_reference(Path(largest).stat().st_size / 2**20)
    yield format_row("10M symbols: peak memory by the first screen", "MB", peaks, "the file", file_size)
    slowest_keys = measure_medians(lambda program: max(sample[1] for sample in measure_symbol_keys(program)))
    yield ["1M symbols: slowest key", "", *(f"{milliseconds:.0f} ms" for milliseconds in slowest_keys)]

    peers = {"dataframe-textual": dataframe_textual, "VisiData": visidata}
    *start_times, first_peer, second_peer = measure_medians(
        lambda program: measure_first_screen(program, small, pattern=SMALL_FILE_PATTERN)[0],
        5,
        [*programs, *peers.values()],
    )
    for name, reference in zip(peers, (first_peer, second_peer), strict=True):
        yield format_row("36 rows: first screen", "s", start_times, name, repeat_reference(reference))
    times = measure_medians(lambda program: measure_first_key(program, small), 5)
    yield format_row("36 rows: first key answered", "s", times, "first screen", start_times)
    python = programs[0].with_name("python")
    import_time = repeat_reference(
        statistics.median(measure_wall_time(python, "-c", "import polars") for _ in range(5))
    )
    for command in ("check", "report"):
        times = time_command(command, small, count=5)
        yield format_row(f"36 rows: `{command}`", "s", times, "`import polars`", import_time)

    for name, directories, candidates in (
        ("5,000 `perf stat` files", create_pair(inputs.write_stat_files, "stat-500", 500, 5), programs),
        ("2,000 CSV tables", create_pair(inputs.write_table_files, "tables", 200, 5), programs),
        ("400 folded profiles", create_pair(inputs.write_folded_files, "profiles", 200), programs),
        # Version 0.1.0 does not read pstats.
        ("400 pstats profiles", create_pair(inputs.write_pstats_files, "pstats", 200), programs[:1]),
    ):
        times, single_times = (
            time_command("report", *paths, count=5, candidates=candidates)
            for paths in (directories, [min(Path(directories[0]).iterdir())])
        )
        yield format_row(f"{name}: `report`", "s", times, "one file", single_times)

    def time_first_screen(paths, count=3, pattern=ANSWER_PATTERN):
        return measure_medians(
            lambda program: measure_first_screen(program, *paths, pattern=pattern)[0], count
        )

    targets = {name: create_binaries(name.lower()) for name in ("x86-64", "AArch64", "Thumb")}
    for interface, measure in (
        ("first screen", lambda paths: measure_first_screen(programs[0], *paths)[0]),
        ("`report`", lambda paths: measure_wall_time(programs[0], "report", *paths)),
    ):
        x86_time, *arm_times = measure_medians(measure, 5, targets.values())
        for name, seconds in zip(("AArch64", "Thumb"), arm_times, strict=True):
            title = f"{name} ELF, 2 x 10,000 functions: {interface}"
            yield format_row(title, "s", [seconds], "x86-64", [x86_time])

    libraries = create_pair(tool_inputs.copy_rustc_library, "rustc")
    for name, times in (
        ("first screen", time_first_screen(libraries, 1, r"(?s)librustc_driver.*\? help")),
        ("`report`", time_command("report", *libraries, count=1)),
    ):
        yield [f"`librustc_driver`, two copies: {name}", "", *(f"{seconds:.1f} s" for seconds in times)]

    write_python = tool_inputs.write_python_recording
    for name, recording in (
        ("100,000 stacks, few distinct", create_recording()),
        ("200,000 stacks of CPython", create_input(write_python, "stacks.data", 10, "-g", "-F", "20000")),
        ("1M samples without stacks", create_input(write_python, "flat.data", 20, "-F", "50000")),
    ):
        times = time_first_screen([recording], pattern=r"(?s)\d%.*\? help")
        reference = repeat_reference(measure_wall_time("perf", "report", "--stdio", "-i", recording))
        yield format_row(f"`perf.data`, {name}: first screen", "s", times, "`perf report --stdio`", reference)


def print_summary(programs, arguments):
    header = ["Measure", "Reference", *("perfdive", "previous version")[: len(programs)]]
    print_table(header, iterate_summary_rows(programs, arguments.visidata))


def print_keys(programs, _):
    samples = measure_symbol_keys(programs[0])
    with open_terminal(programs[0], create_comparison(MILLION), "--view", "symbols") as terminal:
        terminal.wait_for_text(ANSWER_PATTERN, TIMEOUT_SECONDS).send_keys("f").wait_until_quiet(3)
        samples += [
            (name, *measure_key(terminal, keys)[:2])
            for name, keys in (("down", DOWN), ("page down", PAGE_DOWN))
        ]
    print_table(["Key", "ms", "bytes"], ([name, f"{ms:.0f}", f"{size:,}"] for name, ms, size in samples))


def list_shapes():
    """Return the functions that create each input shape's paths, by its name."""

    def define_single(*args):
        return lambda: [create_input(*args)]

    def define_pair(*args):
        return lambda: create_pair(*args)

    return {
        "36-row comparison": lambda: [create_comparison(36)],
        "1M symbols in 200 benchmarks": lambda: [create_comparison(MILLION)],
        "1M symbols in one benchmark": define_single(inputs.write_comparison, "one.csv", MILLION, 1),
        "1M symbols in 20,000 benchmarks": define_single(
            inputs.write_comparison, "many.csv", MILLION, 20_000
        ),
        "200,000 long C++ names": define_single(inputs.write_comparison, "long.csv", 200_000, 20, True),
        "2 x 20,000 folded stacks, 200 deep": define_pair(inputs.write_folded, "folded", 20_000, 200),
        "2 x 200 folded stacks, 2,000 deep": define_pair(inputs.write_deep_folded, "deep", 200, 2000),
        "callgrind, 2 x 10,000 functions x 30 lines": define_pair(
            inputs.write_callgrind, "callgrind", 10_000
        ),
        "400 small folded profiles": define_pair(inputs.write_folded_files, "profiles", 200),
        "100 MB of `perf script`": define_single(inputs.write_perf_script, "script.txt", 100_000),
        "`perf report`, 200,000 symbols": define_single(inputs.write_perf_report, "report.txt", 200_000),
        "2,000 counters x 200 runs": define_single(inputs.write_matrix, "matrix.md", 2000, 200),
        "100 counters x 1,000 runs": define_single(inputs.write_matrix, "runs.md", 100, 1000),
        "A sweep of 1,000 points": define_single(inputs.write_sweep, "sweep.csv", 1000),
        "1M lines of `perf stat -I`": define_single(inputs.write_intervals, "intervals.csv", MILLION),
        "100,000 intervals of `perf stat -I`": define_single(inputs.write_intervals, "ticks.csv", MILLION, 1),
        "5,000 small `perf stat` files": define_pair(inputs.write_stat_files, "stat-500", 500, 5),
        "2,000 small CSV tables": define_pair(inputs.write_table_files, "tables", 200, 5),
        "Go, 2 x 10,000 benchmarks x 10": define_pair(inputs.write_go_bench, "go", 10_000),
        "Google Benchmark, 2 x 10,000 x 10": define_pair(inputs.write_google_benchmark, "google", 10_000),
        "JMH, 2 x 10,000 x 10": define_pair(tool_inputs.write_jmh, "jmh", 10_000),
        "hyperfine, 2 x 1,000 x 100": define_pair(tool_inputs.write_hyperfine, "hyperfine", 1000),
        "pytest-benchmark, 2 x 2,000 x 100": define_pair(
            tool_inputs.write_pytest_benchmark, "pytest", 2000, 100
        ),
        "pytest-benchmark, 2 x 25 x 50,000": define_pair(
            tool_inputs.write_pytest_benchmark, "rounds", 25, 50_000
        ),
        "likwid, 2 x 500 regions x 32 threads": define_pair(tool_inputs.write_likwid, "likwid", 500),
        "`simpleperf stat`, 80,000 lines": define_single(
            tool_inputs.write_simpleperf_stat, "simple.txt", 1000
        ),
        "20 MB of android_cpu": define_single(inputs.write_android_cpu, "cpu.textproto", 1000),
        "100 MB of ftrace": define_single(inputs.write_ftrace, "ftrace.txt", 600_000),
        "Perfetto, 1M switches and 250,000 slices": define_single(
            traces.write_trace, "slices.pftrace", 2000, 0.25
        ),
        "`pidstat -t`, 550,000 lines": define_single(tool_inputs.write_pidstat, "pidstat.txt", 1000),
        "CK, 1,000 points": define_single(tool_inputs.write_ck, "ck", 1000),
        "MAQAO, 2 x 10,000 functions": define_pair(tool_inputs.write_maqao, "maqao", 10_000),
        **{
            f"ELF, 2 x 10,000 functions, {target}": lambda target=target: create_binaries(target)
            for target in ("x86-64", "aarch64", "thumb")
        },
        "`perf.data`, 100,000 stacks": lambda: [create_recording()],
        "A history of 1,000 series x 1,000 commits": define_single(
            inputs.write_history, "history.csv", 1000, 1000
        ),
        "A history of 1,000 files x 100 benchmarks": define_single(
            inputs.write_history_files, "history-files", 1000, 100
        ),
        "1,000 settings files x 400 keys": define_single(inputs.write_settings, "settings", 1000, 400),
    }


def find_slowest_keys(program, paths):
    with open_terminal(program, *paths) as terminal:
        terminal.wait_for_text(ANSWER_PATTERN, TIMEOUT_SECONDS)
        return describe_slowest_keys(iterate_key_samples(terminal))


def print_formats(programs, arguments):
    program, formats = programs[0], ("text", "md", "csv", "json")
    script = "import sys; from perfdive import loaders, tui; tui.compare(loaders.load(*sys.argv[1:]))"

    def measure_shape(name, paths):
        seconds, megabytes = measure_first_screen(program, *paths)
        times = [
            seconds,
            *(
                measure_wall_time(program, "report", *paths, "--format", format_name)
                for format_name in formats
            ),
            measure_wall_time(program, "check", *paths),
            measure_wall_time(program.with_name("python"), "-c", script, *paths),
        ]
        return [
            name,
            *(f"{value:.2f}" for value in times),
            f"{megabytes:,.0f}",
            *find_slowest_keys(program, paths),
        ]

    print_table(
        [
            "Input",
            "explorer",
            *formats,
            "check",
            "Python",
            "peak MB",
            "slowest key, ms",
            "slowest acknowledged key, ms",
        ],
        (
            measure_shape(name, create())
            for name, create in list_shapes().items()
            if re.search(arguments.shape, name)
        ),
    )


def print_scaling(programs, _):
    def create_intervals(row_count):
        return create_input(inputs.write_intervals, f"intervals-{row_count}.csv", row_count)

    def measure_sizes(name, create):
        samples = (measure_first_screen(programs[0], create(10**exponent)) for exponent in (5, 6, 7))
        return [name, *(f"{seconds:.2f} s, {megabytes:,.0f} MB" for seconds, megabytes in samples)]

    print_table(
        ["Input", "100,000 rows", "1M rows", "10M rows"],
        map(measure_sizes, ("Symbols", "`perf stat -I`"), (create_comparison, create_intervals), strict=True),
    )


def main():
    tables = {
        "summary": print_summary,
        "keys": print_keys,
        "formats": print_formats,
        "scaling": print_scaling,
    }
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("tables", nargs="*", choices=tables, help="default: all")
    parser.add_argument("--keep", type=Path, metavar="DIRECTORY", help="keep the inputs and packages there")
    for option, program in (("--previous", "perfdive"), ("--visidata", "VisiData")):
        parser.add_argument(
            option, type=os.path.abspath, metavar="PROGRAM", help=f"another {program}, for the summary"
        )
    parser.add_argument("--shape", default="", metavar="REGEX", help="select the inputs of `formats`")
    arguments = parser.parse_args()
    previous = [Path(arguments.previous)] if arguments.previous else []
    os.environ.pop("PYTHONPATH", None)  # it could shadow the installed packages
    with tempfile.TemporaryDirectory() as temporary_directory:
        directory = arguments.keep or Path(temporary_directory)
        directory.mkdir(exist_ok=True)
        os.chdir(directory)
        programs = [install_packages("installed", str(ROOT)) / "perfdive", *previous]
        for name in arguments.tables or tables:
            tables[name](programs, arguments)


if __name__ == "__main__":
    main()
