"""perf stat, on synthetic samples, on the corpus and on the real tool."""

import json
import math
import subprocess

import pytest
from hypothesis import given
from hypothesis import strategies as st
from pytest import approx

from perfdive.loaders.formats import perf_stat
from perfdive.loaders.formats.parsing.source import SourcePrefix
from perfdive.model import InputError
from tests.support import create_source, find_row, get_report, require_program, require_resource
from tests.support.counter_formats import (
    check_mutations,
    check_truncations,
    get_parse_warnings,
    get_rows,
    get_settings,
    get_values,
    load_corpus_file,
    load_text,
    sum_by_metric,
)

TEXT = """
 Performance counter stats for './solve 8':

          1,500.25 msec task-clock                       #    0.998 CPUs utilized
             2,909      page-faults                      #    1.939 K/sec
     4,500,000,000      cycles                           #    2.999 GHz                         (80.00%)
     9,000,000,000      instructions                     #    2.00  insn per cycle
                                                  #    0.10  stalled cycles per insn     (60.00%)
   <not supported>      LLC-loads
     <not counted>      branches                                                                (0.00%)

       1.503000000 seconds time elapsed

       1.400000000 seconds user
       0.100000000 seconds sys

"""
COUNTS = {"task-clock": 1.50025, "page-faults": 2909, "cycles": 4.5e9, "instructions": 9e9}
CSV = """1500.25,msec,task-clock,1500250000,100.00,0.998,CPUs utilized
2909,,page-faults,1500250000,100.00,1.939,K/sec
4500000000,,cycles,1200200000,80.00,2.999,GHz
9000000000,,instructions,900150000,60.00,2.00,insn per cycle
,,,,0.10,stalled cycles per insn
<not supported>,,LLC-loads,0,100.00,,
"""
JSON = "".join(
    f'{{"counter-value" : "{value}", "unit" : "{unit}", "event" : "{event}", "event-runtime" : 15, '
    f'"pcnt-running" : {running_percent}, "metric-value" : "1.000000", "metric-unit" : "M/sec"}}\n'
    for value, unit, event, _, running_percent, *_ in (
        line.split(",") for line in CSV.splitlines() if line[0] != ","
    )
)
INTERVALS = "#           time CPU                    counts unit events\n" + "".join(
    f"  {second}.000100000 CPU{cpu} {count * second + cpu:>18,}      {event:<20} #    1.000 M/sec  (50.00%)\n"
    for second in (1, 2, 3)
    for event, count in (("cycles", 999_000), ("instructions", 400))
    for cpu in (0, 11)
)
TOPDOWN = """
 Performance counter stats for 'system wide':

         8,000,000      cpu_core/TOPDOWN.SLOTS/          #     40.0 %  tma_retiring
                                                  #     10.5 %  tma_frontend_bound       (50.00%)
             TopdownL1 (cpu_atom)                 #     20.0 %  tma_retiring
                                                  #      nan %  tma_frontend_bound
           500,000      UNC_M_CAS_COUNT.RD               #     32.0 MB/s  memory_bandwidth_read
             1,000      branch-misses                    #      0.3 %  branch_miss_rate

       1.000000000 seconds time elapsed
"""
METRIC_ONLY = """
 Performance counter stats for 'system wide':

                   %  tma_retiring %  tma_bad_speculation       insn per cycle branch-misses of all branches
S0-D0-C0        2             30.0                    5.0                 1.00                          0.50%
S0-D0-C1        2             50.0                                        2.00                          1.50%

       1.000000000 seconds time elapsed
"""


def load_perf_stat(text):
    return load_text("perf_stat", text)


def select_counts(dataset):
    return {name: total for name, total in sum_by_metric(dataset).items() if name in COUNTS}


def localize_numbers(text, group, mark):
    return text.replace("./", "\0").translate({ord(","): group, ord("."): mark}).replace("\0", "./")


def test_block_gives_counters_times_and_the_command():
    dataset = load_perf_stat(TEXT)
    assert sum_by_metric(dataset) == approx(
        COUNTS | {"LLC-loads": 0, "branches": 0, "elapsed": 1.503, "user": 1.4, "sys": 0.1}
    )
    assert [get_rows(dataset, name)[0]["missing"] for name in ("LLC-loads", "branches")] == [
        "not supported",
        "not counted",
    ]
    assert get_values(dataset, "branches") == [None]
    assert [get_rows(dataset, name)[0]["running_fraction"] for name in COUNTS] == [None, None, 0.8, 0.6]
    assert dataset.measurements.filter("primary")["metric"].to_list() == ["elapsed"]
    assert (dataset.runs, get_settings(dataset), dataset.notices) == (
        ("",),
        {"command": ("./solve 8", "setting")},
        (),
    )


@pytest.mark.parametrize(("group", "mark"), [(".", ","), ("\u202f", ","), (" ", ","), ("’", "."), ("", ",")])
def test_every_locale_gives_the_same_numbers(group, mark):
    assert sum_by_metric(load_perf_stat(localize_numbers(TEXT, group, mark))) == sum_by_metric(
        load_perf_stat(TEXT)
    )
    intervals = localize_numbers(INTERVALS, group, mark).replace(",000100000", ".000100000")
    assert sum_by_metric(load_perf_stat(intervals)) == sum_by_metric(load_perf_stat(INTERVALS))


@pytest.mark.parametrize(
    "paste",
    [
        "\n".join(" ".join(line.split()) for line in TEXT.split("\n")),
        TEXT.partition(":\n")[2],
        TEXT.partition(":\n")[2].partition("\n\n")[0],
        TEXT.replace("\n", "\n\n"),
        "".join(f"2030-01-01T10:00:00.1234567Z {line}\n" for line in TEXT.split("\n")),
        'grep "Performance counter stats for" log\n'
        + "12 tests passed\n" * 9000
        + TEXT
        + "3 warnings\n500 cycles\n",
        "12 tests passed\n" + TEXT.partition(":\n")[2] + "3 warnings\n",
    ],
    ids=["collapsed", "no title", "rows alone", "double spaced", "prefixed", "in a log", "no title in a log"],
)
def test_pastes_and_logs(paste):
    dataset = load_perf_stat(paste)
    assert select_counts(dataset) == approx(COUNTS)
    assert set(sum_by_metric(dataset)) <= set(sum_by_metric(load_perf_stat(TEXT)))
    assert not dataset.notices


@pytest.mark.parametrize("separator", [",", ";", "\t", " ", "|", ":", "-", "::", "SEP"])
def test_any_separator(separator):
    dataset = load_perf_stat(CSV.replace(",", separator))
    assert sum_by_metric(dataset) == approx(COUNTS | {"LLC-loads": 0})
    assert get_rows(dataset, "cycles")[0]["running_fraction"] == 0.8


@pytest.mark.parametrize("separator", [",", ";"])
def test_decimal_comma_in_csv_is_parsed(separator):
    dataset = load_perf_stat(
        "12,50_msec_task-clock_1,25%_12500000_100,00_0_CPUs utilized\n".replace("_", separator)
    )
    assert (get_values(dataset, "task-clock"), get_rows(dataset, "task-clock")[0]["stderr"]) == (
        [0.0125],
        approx(0.00015625),
    )


@pytest.mark.parametrize("indent", [None, 2])
def test_json_lines_and_jq_output(indent):
    assert select_counts(load_perf_stat(JSON)) == approx(COUNTS)
    assert select_counts(
        load_perf_stat(json.dumps([json.loads(line) for line in JSON.splitlines()], indent=indent))
    ) == approx(COUNTS)


@pytest.mark.parametrize(
    ("row", "seconds"),
    [
        ("1920.159821 task-clock", 1.920159821),
        ("0.463108      task-clock (msec)", 0.000463108),
        ("519.53 msec task-clock", 0.51953),
        ("178,470,528      task-clock", 0.178470528),
    ],
)
def test_each_form_of_task_clock(row, seconds):
    assert get_values(load_perf_stat(f"  {row}   #  1.000 CPUs utilized\n"), "task-clock") == [
        approx(seconds)
    ]


@pytest.mark.parametrize(
    ("text", "csv", "scope"),
    [
        ("CPU3", "CPU3", "CPU3"),
        ("S0-D0-L3-ID0   16", "S0-D0-L3-ID0,16", "S0-D0-L3-ID0"),
        ("N1   8", "N1,8", "N1"),
        ("Web Content-2-417", "Web Content-2-417", "Web Content-2-417"),
    ],
)
@pytest.mark.parametrize("time", ["", "1.000000000"])
def test_scope_is_parsed_from_text_and_csv(text, csv, scope, time):
    for row in (f"{time} {text}   1,148      page-faults\n", f"{time},{csv},1148,,page-faults,9,100.00,,\n"):
        (actual,) = get_rows(load_perf_stat(row.lstrip(",")), "page-faults")
        assert (actual["scope"], actual["value"]) == (scope, 1148)


def test_cgroups_are_scopes_unless_nested():
    def get_scopes(*cgroups):
        dataset = load_perf_stat("".join(f"5,,cycles,{cgroup},9,100.00,,\n" for cgroup in cgroups))
        return dataset.measurements.select("benchmark", "scope", "repetition").rows()

    assert get_scopes("a", "ab") == [("", "a", 0), ("", "ab", 0)]
    assert get_scopes("a", "a/b") == [("a", None, 0), ("a/b", None, 0)]
    assert get_scopes("", "a") == [("", None, 0), ("a", None, 0)]


def test_blocks_of_one_command_are_repetitions_and_commands_are_runs():
    other_events = TEXT.replace("instructions", "ref-cycles")
    dataset = load_perf_stat(TEXT + TEXT.replace("solve 8", "solve 9") + other_events)
    assert (dataset.runs, dataset.runs_are_variants) == (("./solve 8", "./solve 9"), True)
    assert [row["repetition"] for row in get_rows(dataset, "cycles", run="./solve 8")] == [0, 1]
    assert [row["repetition"] for row in get_rows(dataset, "ref-cycles")] == [1]
    for text in (CSV, JSON, INTERVALS, TEXT.partition(":\n")[2]):
        assert {row["repetition"] for row in get_rows(load_perf_stat(text * 3), "cycles")} == {0, 1, 2}


def test_multiline_command_and_crash():
    assert get_settings(load_perf_stat(TEXT.replace("solve 8", "solve\n8")))["command"][0] == "./solve 8"
    dataset = load_perf_stat("./solve: Segmentation fault\n" + TEXT + TEXT)
    assert [row["failure"] for row in get_rows(dataset, "elapsed")] == ["Segmentation fault", None]


def test_intervals_keep_their_time_and_their_summary_is_not_added():
    dataset = load_perf_stat("# started on Monday\n\n" + INTERVALS + TEXT)
    assert sum_by_metric(dataset) == {
        "cycles": 999_000 * 12 + 33,
        "instructions": 400 * 12 + 33,
        "elapsed": 1.503,
    }
    assert dataset.measurements["repetition"].max() == 0
    assert [(row["time"], row["running_fraction"]) for row in get_rows(dataset, "cycles", scope="CPU11")] == [
        (second + 0.0001, 0.5) for second in (1, 2, 3)
    ]
    assert get_settings(dataset) == {"command": ("./solve 8", "setting"), "date": ("Monday", "noise")}


@pytest.mark.parametrize("chunk_bytes", [1, 70, 1 << 20])
def test_intervals_do_not_depend_on_their_chunks(monkeypatch, chunk_bytes):
    monkeypatch.setattr("perfdive.loaders.formats.perf_stat.intervals._CHUNK_BYTES", chunk_bytes)
    text = """# started on Monday
     1.000000000      1.500      cycles   (50,00%)
     2.000000000      2.500      cycles
     3.000000000 garbled
     1.000000000          7      cycles
# started on Tuesday
     4.000000000  1.000.000      cycles
# started on Wednesday, and was killed
     9.000000000          9      cycles
"""
    dataset = load_perf_stat(text)
    assert dataset.measurements["repetition", "time", "value"].rows() == [
        (0, 1, 1500),
        (0, 2, 2500),
        (1, 1, 7),
        (2, 4, 1e6),
        (3, 9, 9),
    ]
    assert [notice.line for notice in dataset.notices if notice.kind == "damaged"] == [4]


@given(st.lists(st.lists(st.integers(0, 10**14), min_size=2, max_size=2), min_size=1, max_size=6))
def test_interval_counts_of_any_width_round_trip(count_pairs):
    text = "".join(
        f"{second * 7.5:16.9f} {count:>18,}      {event}\n"
        for second, pair in enumerate(count_pairs, 1)
        for event, count in zip(("L1-dcache-load-misses", "L2-dcache-load-misses"), pair, strict=True)
    )
    assert load_perf_stat(text).measurements["value"].to_list() == [
        count for pair in count_pairs for count in pair
    ]


def format_intervals(text, second):
    lines = text.partition(":\n\n")[2].partition("\n\n")[0].split("\n")
    return "".join(f"     {second}.000000000 {line}\n" for line in lines)


@pytest.mark.parametrize(
    "text", [TOPDOWN, "#           time  counts unit events\n" + format_intervals(TOPDOWN, 1)]
)
def test_only_metrics_that_cannot_be_recomputed_are_kept(text):
    dataset = load_perf_stat(text)
    actual = {row["metric"]: (row["value"], row["unit"]) for row in dataset.measurements.to_dicts()}
    actual.pop("elapsed", None)
    assert actual == {
        "cpu_core/TOPDOWN.SLOTS/": (8e6, ""),
        "cpu_core/tma_retiring/": (40, "%"),
        "cpu_core/tma_frontend_bound/": (10.5, "%"),
        "cpu_atom/tma_retiring/": (20, "%"),
        "cpu_atom/tma_frontend_bound/": (None, "%"),
        "UNC_M_CAS_COUNT.RD": (5e5, ""),
        "memory_bandwidth_read": (32e6, "B/s"),
        "branch-misses": (1000, ""),
        "branch miss rate": (0.3, "%"),
    }
    assert get_rows(dataset, "cpu_core/TOPDOWN.SLOTS/")[0]["running_fraction"] == 0.5


def test_top_down_in_csv_and_json():
    csv = CSV + ",4000,100.00,,,,TopdownL1 (cpu_core)\n,,,,,4.6,%  tma_retiring\n,,,,23.1,bad speculation\n"
    assert [
        get_values(load_perf_stat(csv), f"cpu_core/{name}/") for name in ("tma_retiring", "bad speculation")
    ] == [
        [4.6],
        [23.1],
    ]
    lines = '{"metricgroup" : "TopdownL1"}\n{"metric-value" : "4.6", "metric-unit" : "%  tma_retiring"}\n'
    assert get_values(load_perf_stat(JSON + lines), "tma_retiring") == [4.6]


def test_rates_are_summed_over_sockets_and_ratios_are_averaged():
    text = "".join(
        f"S{socket},8,5,,cycles,9,100.00,{metric_value},MB/s  read_bw\n"
        f"S{socket},8,,,,,,{metric_value},ns  miss_latency\n"
        for socket, metric_value in ((0, 10), (1, 30))
    )
    assert sum_by_metric(load_perf_stat(text)) == approx(
        {"cycles": 10, "read_bw": 40e6, "miss_latency": 20e-9}
    )


def test_metric_only():
    dataset = load_perf_stat(METRIC_ONLY)
    assert get_values(dataset, "tma_retiring") == [30, 50]
    assert (
        get_values(dataset, "tma_bad_speculation", scope="S0-D0-C0")
        == get_values(dataset, "tma_bad_speculation")
        == [5]
    )
    assert get_values(dataset, "insn per cycle") == [1.5]
    assert [(row["value"], row["unit"]) for row in get_rows(dataset, "branch-misses of all branches")] == [
        (0.5, "%"),
        (1.5, "%"),
    ]
    assert not dataset.notices


@pytest.mark.parametrize(
    "text",
    [
        "#           time     %  tma_retiring\n     1.000000000     30.0\n     2.000000000     50.0\n",
        " time,%  tma_retiring,GHz,\n     1.000000000,30.0,2.0,\n     2.000000000,50.0,2.0,\n",
        '{"interval" : 1.000000000, "%  tma_retiring" : "30.0"}\n'
        '{"interval" : 2.000000000, "%  tma_retiring" : "50.0"}\n',
    ],
)
def test_metric_only_intervals(text):
    actual = get_rows(load_perf_stat(text * 2), "tma_retiring")
    assert [(row["repetition"], row["time"], row["value"]) for row in actual] == [
        (repetition, time, value) for repetition in (0, 1) for time, value in ((1, 30), (2, 50))
    ]


def load_repeat_block(clock, cpus_utilized, rate="10.000"):
    return load_perf_stat(f""" Performance counter stats for './solve' (4 runs):
        {clock} msec task-clock   #    {cpus_utilized} CPUs utilized   ( +-  2.00% )
        1,000      page-faults    #   {rate} K/sec
        0.12500 +- 0.00100 seconds time elapsed  ( +-  0.80% )
    """)


@pytest.mark.parametrize(
    ("clock", "rate", "statistic"), [("110.00", "10.000", "last run"), ("200.00", "8.000", "last run or sum")]
)
def test_last_run_has_the_error_of_one_run(clock, rate, statistic):
    dataset = load_repeat_block(clock, "0.880", rate)
    row, deviation = get_rows(dataset, "task-clock")[0], approx(float(clock) / 1000 * 0.02 * math.sqrt(4))
    assert (row["statistic"], row["stderr"], row["stddev"]) == (statistic, deviation, deviation)
    assert get_rows(dataset, "elapsed")[0]["statistic"] == "mean"


def test_equal_means_with_different_last_runs_are_no_regression(tmp_path):
    """Both files are of runs with a mean of 100 ms, and a standard error of 4 ms."""
    for name, clock in (("old", 80), ("new", 125)):
        (tmp_path / name).write_text(
            f"{clock}.00,msec,task-clock,{400 / clock:.2f}%,{clock}000000,100.00,1.000,CPUs utilized\n"
            "1000,,page-faults,0.00%,100000000,100.00,10.000,K/sec\n"
        )
    rows = get_report("counters", tmp_path / "old", tmp_path / "new")["rows"]
    assert find_row(rows, metric="task-clock", run="new")["verdict"] == "unsure"


def test_repeats_are_summaries():
    dataset = load_repeat_block("100.00", "0.800")
    fields = ("statistic", "n", "stderr", "stddev", "note")
    assert [get_rows(dataset, "task-clock")[0][name] for name in fields] == [
        "mean",
        4,
        approx(0.002),
        approx(0.004),
        None,
    ]
    assert [get_rows(dataset, "elapsed")[0][name] for name in fields] == ["mean", 4, 0.001, 0.002, None]
    assert get_rows(dataset, "page-faults")[0]["stderr"] == 0
    assert dataset.measurements.height == 3


@pytest.mark.parametrize(
    ("printed_values", "evidence"),
    [
        (("400.00", "0.800", "2.500"), "imply 0.1 s"),
        (("120.00", "0.960", "10.000"), "imply 0.1 s"),
        (("495.00", "3.960", "2.020"), "matches the 4 runs"),
    ],
)
def test_inconsistent_repeat_summary_has_note(printed_values, evidence):
    dataset = load_repeat_block(*printed_values)
    assert evidence in get_rows(dataset, "page-faults")[0]["note"]
    assert get_rows(dataset, "elapsed")[0]["note"] is None


@pytest.mark.parametrize(
    "text",
    [
        TEXT[: TEXT.index("   <not supported>")],
        TEXT[: TEXT.index("ructions")],
        TEXT[: TEXT.index("ser\n")],
        TEXT.replace("4,500,000,000", "4,5?0,000,000"),
        TEXT + TEXT[:40],
        CSV[: CSV.index("0.00,2.00")],
        CSV.replace("1500.25", "n/a"),
        CSV * 2 + CSV[: CSV.index("9000")],
        "# started on Monday\n\n" + CSV + "# started on Tuesday\n\n",
        JSON[: JSON.index("9000") + 3],
        INTERVALS[: INTERVALS.rindex("  3.000100000")],
        INTERVALS[: INTERVALS.rindex("ructions")],
    ],
    ids=range(12),
)
def test_malformed_or_truncated_input_is_reported(text):
    dataset = load_perf_stat(text)
    assert get_parse_warnings(dataset)[0].line
    assert set(sum_by_metric(dataset)) <= set(sum_by_metric(load_perf_stat(TEXT)))


def test_truncated_interval_is_skipped():
    dataset = load_perf_stat(INTERVALS[: INTERVALS.rindex("  3.000100000")])
    assert sum_by_metric(dataset) == {"cycles": 999_000 * 6 + 22, "instructions": 400 * 6 + 22}


def test_long_line_of_separators_does_not_backtrack():
    assert select_counts(load_perf_stat(CSV + "," + "1," * 5000 + "!\n")) == approx(COUNTS)


def test_no_counters_is_an_error():
    with pytest.raises(InputError, match="no counters"):
        load_perf_stat("# started on Monday\n\n")
    with pytest.raises(InputError, match="only comments"):
        load_perf_stat("# started on Monday\n\n   1.000000000    #   0.10  stalled cycles per insn\n")


@pytest.mark.parametrize(
    "text",
    [
        "metric,old,new\ncycles,100,200\ninstructions,300,100.00\n",
        "id,build,event,count,share\n1,old,cycles,123,99.50\n",
        "1000 cycles\n2000 instructions\n",
        "    250000 cpu-clock: \n    250000 cpu-clock: \n",
        'print("Performance counter stats for", name)\n',
        "name,tma_retiring,GHz\nold,30.0,2.0\n",
    ],
)
def test_similar_formats_are_not_detected(text):
    assert not perf_stat.sniff(SourcePrefix(create_source(text).data))


@pytest.mark.parametrize("text", [TEXT, CSV, JSON, INTERVALS, TOPDOWN, METRIC_ONLY], ids=range(6))
def test_corrupt_and_truncated_input(text):
    check_mutations("perf_stat", text, 30 if text is INTERVALS else 80)
    if text is not METRIC_ONLY:
        check_truncations("perf_stat", text, 23 if text is INTERVALS else 3)


@pytest.mark.parametrize(
    ("file", "metric", "value", "count"),
    [
        ("perf-stat-text/hybrid-de-locale.txt", "context-switches", 2909, 1),
        ("perf-stat-text/append30-nnbsp-joules.txt", "power/energy-pkg/", 48.96, 30),
        ("perf-stat-text/new-style-topdown-indian.txt", "cpu_core/instructions/u", 18402624823, 1),
        ("perf-stat-text/interval-uncore.txt", "unc_m2m_directory_lookup.state_a", 7137, 51),
        ("perf-stat-csv/two-runs-with-comments.csv", "cpu_core/cycles/u", 2829909250, 2),
        ("perf-stat-json/interval-ceph.jsonl", "task-clock", 9.658998476, 12),
        ("captured/comma-in-event.csv", "software/config=2,period=1000/", 143, 1),
        ("captured/de-locale-invalid.jsonl", "task-clock", 0.028403942, 1),
        ("captured/per-cpu-interval-summary.csv", "page-faults", 64, 6),
    ],
)
def test_corpus_file_has_expected_values(file, metric, value, count):
    dataset = load_corpus_file("perf_stat", f"counters/{file}")
    assert (get_values(dataset, metric)[0], len(get_values(dataset, metric)), dataset.notices) == (
        approx(value),
        count,
        (),
    )


def test_corpus_repeats():
    for file in ("repeat-bug-last-run-6.1.txt", "repeat-bug-sum-6.3.txt"):
        assert get_rows(load_corpus_file("perf_stat", f"counters/captured/{file}"), "page-faults")[0]["note"]
    dataset = load_corpus_file("perf_stat", "counters/perf-stat-text/repeat1000-continuation.txt")
    assert get_rows(dataset, "instructions")[0]["stddev"] == approx(4299124 * 0.0045 * math.sqrt(1000))
    assert not dataset.measurements["note"].count()


@pytest.mark.parametrize("syntax", [[], ["-x", ";"], ["-j"]])
@pytest.mark.parametrize("mode", [[], ["-r", "2"], ["-I", "20", "--summary"]])
def test_real_perf_output(syntax, mode):
    command = [
        require_program("perf"),
        "stat",
        *syntax,
        *mode,
        "-e",
        "duration_time,page-faults:u",
        "sleep",
        "0.05",
    ]
    result = subprocess.run(command, capture_output=True, text=True, check=False, timeout=30)
    require_resource(result.returncode == 0, "permission to count events")
    dataset = load_perf_stat(result.stderr)
    assert sum_by_metric(dataset)["duration_time"] >= 0.04
    assert 20 < sum_by_metric(dataset)["page-faults:u"] < 2000
    assert (dataset.measurements["repetition"].max(), dataset.notices) == (0, ())


@pytest.mark.parametrize(
    "row",
    [
        "TIME,5,,cycles,1,100.00,,\n",
        '{"interval" : TIME, "counter-value" : "5", "event" : "cycles", "pcnt-running" : 100.00}\n',
    ],
)
def test_out_of_range_timestamp_is_reported(row):
    text = "".join(row.replace("TIME", f"{seconds}.000000000") for seconds in ("1", "9" * 400, "3"))
    dataset = load_text("perf_stat", text)
    assert (dataset.measurements["time"].to_list(), get_parse_warnings(dataset)[0].line) == ([1, 3], 2)


def format_block(*lines):
    return "\n".join([" Performance counter stats for './a':", *lines, " 1.000000000 seconds time elapsed\n"])


@pytest.mark.parametrize(
    ("label", "name", "unit"),
    [
        ("percent of slots  retiring", "retiring", "%"),
        ("percent of slots retiring", "retiring", "%"),
        ("%slots  backend_bound", "backend_bound", "%"),
        ("per TLB access  walk_ratio", "walk_ratio", "per TLB access"),
        ("%  tma_retiring   <== look", "tma_retiring", "%"),
        ("%  tma_retiring   <---- look", "tma_retiring", "%"),
    ],
)
def test_metric_with_multiword_unit_or_annotation(label, name, unit):
    dataset = load_text("perf_stat", format_block("  5,000  cycles", f"   TopdownL1   #   12.5 {label}"))
    assert [(row["value"], row["unit"]) for row in get_rows(dataset, name)] == [(12.5, unit)]


@pytest.mark.parametrize("time", ["", "1.000100000"])
def test_top_down_without_the_heading_of_the_second_core_type(time):
    lines = [
        f" {time}   5,000   cpu_core/cycles/",
        f" {time}   TopdownL1 (cpu_core)  #  60.0 %  tma_backend_bound",
        f" {time}                         #  40.0 %  tma_retiring       (90.00%)",
        f" {time}                         #  30.0 %  tma_retiring",
        f" {time}                         #  70.0 %  tma_backend_bound  (10.00%)",
    ]
    dataset = load_text("perf_stat", "\n".join([*lines, ""]) if time else format_block(*lines))
    names = [f"cpu_{pmu}/tma_{name}/" for pmu in ("core", "atom") for name in ("backend_bound", "retiring")]
    assert [sum_by_metric(dataset)[name] for name in names] == [60, 40, 70, 30]
    assert time or [get_rows(dataset, name)[0]["running_fraction"] for name in names] == [0.9, 0.9, 0.1, 0.1]


@pytest.mark.parametrize(
    "lines",
    [
        [" frontend bound   backend bound", "S0-C1  1   10.0%   20.0%", "           30.0%   40.0%"],
        ["S0-C1  1   10.0%   20.0%", "S0-C1  1  web.slice   30.0%   40.0%"],
    ],
    ids=["wrapped", "cgroup"],
)
def test_metric_only_lines_that_mismatch_header_are_reported(lines):
    dataset = load_text("perf_stat", format_block("        retiring   bad speculation", *lines))
    assert (get_values(dataset, "retiring"), len(get_parse_warnings(dataset))) == ([10], 1)


def test_metric_only_json_by_socket():
    text = "".join(
        f'{{"socket" : "S{n}", "counters" : 4, "hits  tlb_hit" : "{n + 5}.0", "ns  wait" : "{n + 1}.0"}}\n'
        for n in (0, 1)
    )
    assert sum_by_metric(load_text("perf_stat", text)) == approx({"tlb_hit": 11, "wait": 1.5e-9})


@pytest.mark.parametrize("description", ["Speicherzugriffsfehler", "段错误", "Terminado (killed)"])
def test_translated_signal_is_a_failure(description):
    dataset = load_perf_stat(f"./solve: {description}\n{TEXT}")
    assert [row["failure"] for row in get_rows(dataset, "elapsed")] == [description]
