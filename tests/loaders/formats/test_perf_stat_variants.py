"""Signals, duplicate events, mixed syntaxes and re-saved CSV. All fixtures are synthetic."""

import csv
import io
import signal
import subprocess

import pytest
from pytest import approx

from tests.support import find_row, get_report, require_program, require_resource
from tests.support.counter_formats import get_parse_warnings, get_rows, get_values, load_text, sum_by_metric

CSV_ROWS = (
    "808.57,msec,task-clock,808574611,100.00,0.998,CPUs utilized\n"
    "123457000000,,cycles,808574611,62.50,,\n"
    "<not supported>,,LLC-loads,0,100.00,,\n"
)
JSON_ROW = '{"counter-value" : "70.0", "unit" : "", "event" : "cycles", "pcnt-running" : 100.00, "a" : "b"}\n'


def load_perf_stat(text):
    return load_text("perf_stat", text)


def format_block(*rows, command="./app"):
    return "\n".join([f" Performance counter stats for '{command}':", *rows, " 1.0 seconds time elapsed\n"])


def format_intervals(*rows, times=(1, 2)):
    return "".join(f"     {time}.000000000 {row}\n" for time in times for row in rows)


@pytest.mark.parametrize(
    "name",
    [
        "HUP",
        "INT",
        "QUIT",
        "ILL",
        "TRAP",
        "ABRT",
        "BUS",
        "FPE",
        "KILL",
        "USR1",
        "SEGV",
        "PIPE",
        "ALRM",
        "TERM",
        "XCPU",
        "XFSZ",
        "PROF",
        "SYS",
        "RTMIN",
    ],
)
def test_every_terminating_signal_is_a_failure(name):
    description = signal.strsignal(signal.Signals[f"SIG{name}"])
    block = format_block("  5,000  cycles")
    dataset = load_perf_stat(f"{block}progress 50%./app: {description}\n\n{block}{block}")
    assert [row["failure"] for row in get_rows(dataset, "elapsed")] == [None, description, None]


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("./app: Killed\n" + CSV_ROWS, "Killed"),
        ("./app: Killed\n" + format_block("  5,000  cycles", command="system wide"), "Killed"),
        (format_intervals("5,000  cycles:u  (50.00%)", "5,000  cycles") + "./app: Killed\n", "Killed"),
        ("Aborted (core dumped)\n" + format_block("  5,000  cycles", command="sh -c ./app"), "Aborted"),
        ("worker: Terminated\n" + format_block("  5,000  cycles"), None),
        ("./app: Finished\n" + format_block("  5,000  cycles"), None),
    ],
)
def test_signal_message_in_other_layouts(text, expected):
    assert {row["failure"] for row in get_rows(load_perf_stat(text), "cycles")} == {expected}


def test_real_perf_reports_a_terminating_signal():
    command = [require_program("perf"), "stat", "-e", "page-faults:u", "sh", "-c", "sleep 0.1; kill -USR1 $$"]
    result = subprocess.run(command, capture_output=True, text=True, check=False, timeout=30)
    require_resource("time elapsed" in result.stderr, "permission to count events")
    assert get_rows(load_perf_stat(result.stderr), "elapsed")[0]["failure"] == "User defined signal 1"


DUPLICATE_COUNTS = [(1000, "cycles", 25), (10, "branch-misses", 25), (2000, "cycles", 75), (7, "faults", 75)]
DUPLICATE_TEXT = [f"  {count:,}  {event}  ({percent}.00%)" for count, event, percent in DUPLICATE_COUNTS]
DUPLICATE_CSV = "".join(f"{count},,{event},9,{percent}.00,,\n" for count, event, percent in DUPLICATE_COUNTS)


@pytest.mark.parametrize(
    ("text", "count"),
    [
        (format_block(*DUPLICATE_TEXT), 1),
        (format_intervals(*DUPLICATE_TEXT), 2),
        (DUPLICATE_CSV, 1),
        (DUPLICATE_CSV * 3, 3),
        (("# started on Monday\n" + DUPLICATE_CSV) * 2, 2),
    ],
)
def test_duplicate_event_is_the_mean_weighted_by_running_time(text, count):
    rows = get_rows(load_perf_stat(text), "cycles")
    assert [row["value"] for row in rows] == [0.25 * 1000 + 0.75 * 2000] * count
    assert "more than once" in rows[0]["note"]


def test_miss_rate_is_recomputed_only_if_both_operands_are_counted(tmp_path):
    path = tmp_path / "stat.txt"
    path.write_text(
        format_block(
            "  10,000  LLC-loads       #   60.0 %  llc_miss_rate",
            "   1,234  branch-misses   #    1.2 %  branch_miss_rate",
            " 100,000  branches        #  500.0 M/sec  branch_frequency",
        )
    )
    rows = get_report("counters", path)["rows"]
    assert find_row(rows, metric="LLC miss rate")["value"] == 60
    assert find_row(rows, metric="branch miss rate")["value"] == approx(1.234)


@pytest.mark.parametrize("third_value", ["1,000,000,000", "2,000,000,000"])
def test_uncounted_duration_time_comes_from_timestamps(third_value):
    values = ["1,000,000,000", "<not counted>", third_value]
    text = "#           time   counts unit events\n" + "".join(
        format_intervals(f"{value}   duration_time", times=[time]) for time, value in enumerate(values, 1)
    )
    assert get_values(load_perf_stat(text), "duration_time") == approx([1, 1, 1])


@pytest.mark.parametrize(
    "text",
    [
        "socket,ctrs,%  tma_retiring,%  tma_backend_bound,\nS0,8,38.5,36.0,\n",
        "core,cpus,retiring,backend bound\nS0-C0,1,38.5,36.0,\n",
        "core;cpus;retiring;backend bound\nS0-C0;1;38,5;36\n",
        " time,node,ctrs,%  tma_retiring,%  tma_backend_bound,\n     1.000000000,N0,8,38.5,36.0,\n",
        "cpu,%  tma_retiring,%  tma_backend_bound,\nCPU0,38.5,36.0,\n",
    ],
)
def test_metric_only_csv_with_scope_columns(text):
    dataset = load_perf_stat(text)
    assert (dataset.measurements["value", "unit"].rows(), dataset.notices) == ([(38.5, "%"), (36, "%")], ())


@pytest.mark.parametrize("order", [(0, 1, 2), (1, 0, 2), (2, 1, 0), (1, 2), (2, 1), (3, 0), (1, 3)])
def test_every_syntax_in_one_file_is_read(order):
    blocks = [
        (format_block("  5,000  cycles"), 5000),
        ("# started on Monday\n\n60,,cycles,9,100.00,,\n", 60),
        (JSON_ROW, 70),
        ("     1.000000000;80;;cycles;9;100.00;;\n", 80),
    ]
    dataset = load_perf_stat("".join(f"# block {index}\n{blocks[index][0]}" for index in order))
    assert sorted(get_values(dataset, "cycles")) == sorted(blocks[index][1] for index in order)
    assert (len(dataset.runs), dataset.notices) == (len(order), ())


@pytest.mark.parametrize("prefix", ["", '"interval" : 1.000000000, '])
def test_truncated_json_line_is_reported(prefix):
    first_line = JSON_ROW.replace("{", "{" + prefix)
    last_line = first_line.replace("cycles", "faults")
    for length in range(1, len(last_line) - 1, 7):
        assert get_parse_warnings(load_perf_stat(first_line + last_line[:length]))[0].line == 2


@pytest.mark.parametrize(
    ("delimiter", "quoting", "replacements"),
    [
        (",", csv.QUOTE_MINIMAL, {}),
        (",", csv.QUOTE_ALL, {}),
        (",", csv.QUOTE_MINIMAL, {"123457000000": "1.23457E+11"}),
        (",", csv.QUOTE_MINIMAL, {"123457000000": "123,457,000,000"}),
        (";", csv.QUOTE_MINIMAL, {"808.57": "808,57", "62.50": "62,5", "123457000000": "1,23457E+11"}),
        ("\t", csv.QUOTE_MINIMAL, {}),
    ],
)
@pytest.mark.parametrize("time_cells", [[], ["1.0001"]])
def test_csv_saved_by_a_spreadsheet(delimiter, quoting, replacements, time_cells):
    replacements = {"100.00": "100", "62.50": "62.5"} | replacements
    output = io.StringIO()
    writer = csv.writer(output, delimiter=delimiter, quoting=quoting, lineterminator="\n")
    writer.writerows([["# started on Monday", *[""] * 6], [""] * 7])
    for row in csv.reader(CSV_ROWS.splitlines()):
        writer.writerow([*time_cells, *(replacements.get(cell, cell) for cell in row)])
    dataset = load_perf_stat(output.getvalue())
    assert sum_by_metric(dataset) == approx({"task-clock": 0.80857, "cycles": 1.23457e11, "LLC-loads": 0})
    assert (get_rows(dataset, "cycles")[0]["running_fraction"], dataset.notices) == (0.625, ())


@pytest.mark.parametrize(
    ("label", "metric", "expected"),
    [
        ("tma_info_core_ilp", "tma_info_core_ilp", (900 * 4 + 100 * 2) / 1000),
        ("%  tma_retiring", "tma_retiring", (900 * 4 + 100 * 2) / 1000),
        ("tma_info_memory_l1mpki", "tma_info_memory_l1mpki", (300 * 4 + 100 * 2) / 400),
        ("%  dtlb_miss_rate", "dTLB miss rate", (300 * 4 + 100 * 2) / 400),
        ("%  cpu_utilization", "cpu_utilization", (4 + 2) / 2),
    ],
)
@pytest.mark.parametrize("parts", [("CPU0", "CPU1"), ("1.000000000", "2.000000000")])
def test_ratio_is_weighted_by_its_denominator(tmp_path, parts, label, metric, expected):
    path = tmp_path / "stat.csv"
    path.write_text(
        "".join(
            f"{part},{cycles},,cycles,1000,100.00,{ratio},{label}\n{part},{instructions},,instructions,1000,100.00,,\n"
            for part, cycles, instructions, ratio in zip(
                parts, (900, 100), (300, 100), (4.0, 2.0), strict=True
            )
        )
    )
    rows = get_report("counters", path)["rows"]
    assert [row["value"] for row in rows if row["metric"] == metric] == [pytest.approx(expected)]


@pytest.mark.parametrize("unit", ["", "%  "])
@pytest.mark.parametrize(
    "template",
    [
        "{cpu},{misses},,l2_miss,1000,100.00,{ratio},{unit}l2_ratio\n{cpu},{weight},,l2_access,1000,100.00,,\n",
        "{cpu},{weight},,CPU_CYCLES,1000,100.00,{ratio},{unit}l2_ratio\n",
        "{cpu},{weight}.00,msec,task-clock,1000,100.00,{ratio},{unit}l2_ratio\n",
    ],
)
def test_idle_cpu_does_not_distort_a_ratio_without_cycles(tmp_path, template, unit):
    path = tmp_path / "stat.csv"
    path.write_text(
        template.format(cpu="CPU0", weight=9900, misses=990, ratio="10.0", unit=unit)
        + template.format(cpu="CPU1", weight=100, misses=90, ratio="90.0", unit=unit)
    )
    rows = get_report("counters", path)["rows"]
    assert [row["value"] for row in rows if row["metric"] == "l2_ratio"] == [approx(100 * 1080 / 10_000)]


def test_metric_only_ratios_are_weighted_by_the_frequency_of_each_cpu(tmp_path):
    path = tmp_path / "stat.csv"
    path.write_text("cpu,GHz,insn per cycle,%  tma_retiring,\nCPU0,2.97,2.00,50.0,\nCPU1,0.03,0.20,5.0,\n")
    values = {row["metric"]: row["value"] for row in get_report("counters", path)["rows"]}
    assert values == approx({"GHz": 1.5, "insn per cycle": 1.982, "tma_retiring": 49.55})


def test_summary_belongs_to_the_last_of_consecutive_series():
    dataset = load_perf_stat(format_intervals("5 cycles") * 6 + format_block(" 10 cycles"))
    assert get_rows(dataset, "cycles", run="./app")[0]["value"] == 5
    assert dataset.runs[-1] == "./app"
