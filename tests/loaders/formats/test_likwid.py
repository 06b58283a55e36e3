"""likwid-perfctr, on synthetic samples and on the corpus."""

import pytest
from pytest import approx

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

TABLES = {
    "Raw": """Region Info,HWThread 0,HWThread 1
RDTSC Runtime [s],2.000000,3.000000
call count,1,1
Event,Counter,HWThread 0,HWThread 1
INSTR_RETIRED_ANY,FIXC0,1000,3000
CAS_COUNT_RD,MBOX0C0,15,0
CAS_COUNT_RD,MBOX1C0,25,-""",
    "Raw STAT": """Event,Counter,Sum,Min,Max,Avg
INSTR_RETIRED_ANY STAT,FIXC0,4000,1000,3000,2000
CAS_COUNT_RD STAT,MBOX0C0,15,0,15,7.5
CAS_COUNT_RD STAT,MBOX1C0,25,0,25,12.5""",
    "Metric": """Metric,HWThread 0,HWThread 1
Runtime (RDTSC) [s],2.0000,3.0000
Clock [MHz],2000.0000,3000.0000
Memory bandwidth [MBytes/s],1.5000,2.5000""",
    "Metric STAT": """Metric,Sum,Min,Max,Avg
Runtime (RDTSC) [s] STAT,5.0000,2.0000,3.0000,2.5000
Clock [MHz] STAT,5000.0000,2000.0000,3000.0000,2500.0000
Memory bandwidth [MBytes/s] STAT,4.0000,1.5000,2.5000,2.0000""",
}
TOTALS = {
    "INSTR_RETIRED_ANY": 4000,
    "CAS_COUNT_RD": 40,
    "Runtime (RDTSC) [s]": 3,
    "Clock [MHz]": 2500,
    "Memory bandwidth [MBytes/s]": 4e6,
}


def format_csv(region="solve"):
    return "STRUCT,Info,3\nCPU name:,Some CPU,,\n" + "".join(
        f"TABLE,Region {region},Group 1 {kind},MEM,3,,\n" + table.replace("\n", ",,\n") + ",,\n"
        for kind, table in TABLES.items()
    )


def format_text(region="solve", kinds=TABLES):
    border = "+-------+-------+\n"
    tables = [
        border + "".join(f"| {line.replace(',', ' | ')} |\n" for line in TABLES[kind].split("\n")) + border
        for kind in kinds
    ]
    return f"CPU name:\tSome CPU\nRegion {region}, Group 1: MEM\n" + "\n".join(tables)


@pytest.mark.parametrize("format_output", [format_csv, format_text])
def test_threads_are_summed_without_stat_tables(format_output):
    dataset = load_text("likwid", format_output())
    assert sum_by_metric(dataset) == approx(TOTALS | {"RDTSC Runtime [s]": 3})
    assert [row["scope"] for row in get_rows(dataset, "INSTR_RETIRED_ANY")] == ["HWThread 0", "HWThread 1"]
    assert dataset.measurements.filter("primary")["metric"].to_list() == ["RDTSC Runtime [s]"]
    assert (get_settings(dataset)["CPU name"][0], get_settings(dataset)["group"][0], dataset.notices) == (
        "Some CPU",
        "MEM",
        (),
    )


def test_csv_saved_by_a_spreadsheet():
    assert sum_by_metric(
        load_text("likwid", format_csv().replace(",", ";").replace(".", ","))
    ) == sum_by_metric(load_text("likwid", format_csv()))


def test_stat_tables_alone():
    assert sum_by_metric(load_text("likwid", format_text(kinds=["Raw STAT", "Metric STAT"]))) == approx(
        TOTALS
    )


@pytest.mark.parametrize("format_output", [format_csv, format_text])
def test_regions_are_benchmarks_and_repeat(format_output):
    actual = get_rows(
        load_text("likwid", format_output("a") + format_output("b") + format_output("a")), "Clock [MHz]"
    )
    assert [(row["benchmark"], row["repetition"]) for row in actual] == [("a", 0), ("b", 0), ("a", 1)]


@pytest.mark.parametrize("format_output", [format_csv, format_text])
def test_corrupt_and_truncated_input(format_output):
    text = format_output()
    assert get_parse_warnings(load_text("likwid", text[: text.index("Clock")]))
    check_mutations("likwid", text)
    check_truncations("likwid", text[: text.index("CAS_COUNT_RD")], 2)


def test_corpus_file_has_expected_values():
    dataset = load_corpus_file("likwid", "counters/likwid/text-table.txt")
    assert (get_values(dataset, "RETIRED_INSTRUCTIONS"), get_values(dataset, "CPI")) == (
        [15503700975],
        [0.7364],
    )
    dataset = load_corpus_file("likwid", "counters/likwid/csv-markers-flops-dp.log")
    assert get_values(dataset, "DP MFLOP/s", benchmark="multMatVet_COM_OTIM") == [3152.0248]
    assert not dataset.notices


def format_tables(*tables):
    return "".join(
        "".join(f"| {line.replace(',', ' | ')} |\n" for line in table.split(";")) + "+---+\n"
        for table in tables
    )


def test_uncore_metrics_exclude_threads_without_uncore_counters():
    dataset = load_text(
        "likwid",
        format_tables(
            "Event,Counter,Core 0,Core 1,Core 8,Core 9;CAS_COUNT_RD,MBOX0C0,5,0,7,0;"
            "PWR_PKG_ENERGY,PWR0,2.5,0,3,0",
            "Metric,Core 0,Core 1,Core 8,Core 9;Runtime (RDTSC) [s],1,1,1,1;Uncore Clock [MHz],2000,0,2400,0;"
            "Load ratio,0,2,0,6;DP [MFLOP/s],100,100,100,100;AVX DP [MFLOP/s],9,9,9,9;"
            "Memory bandwidth [MBytes/s],50,0,150,0;Operational intensity,2,0,0.6667,0",
        ),
    )
    actual = sum_by_metric(dataset)
    assert (actual["Uncore Clock [MHz]"], actual["Load ratio"], actual["Operational intensity"]) == (
        2200,
        2,
        2,
    )
    assert get_rows(dataset, "PWR_PKG_ENERGY")[0]["unit"] == "J"


def test_duplicate_core_event_and_annotation():
    text = format_tables("Event,Counter,Core 0,Core 1;STALLS,PMC1,10,20;STALLS,PMC3,1,2")
    dataset = load_text("likwid", text.replace("20 |", "20 | <-- high"))
    assert (sum_by_metric(dataset), dataset.notices) == ({"STALLS": 30, "STALLS:PMC3": 3}, ())


def test_different_thread_counts_are_not_pooled():
    text = format_tables(
        "Metric,Core 0;Runtime (RDTSC) [s],8",
        "Metric,Sum,Min,Max,Avg;Runtime (RDTSC) [s] STAT,12,3,3,3",
        "Metric,Core 0,Core 1;Runtime (RDTSC) [s],5,5",
        "Metric,Sum,Min,Max,Avg;Runtime (RDTSC) [s] STAT,10,5,5,5",
    )
    actual = load_text("likwid", text).measurements["benchmark", "value"].rows()
    assert actual == [("threads=1", 8), ("threads=4", 3), ("threads=2", 5)]


def test_ratio_is_that_of_the_summed_events():
    text = format_tables(
        "Event,Counter,Core 0,Core 1;INSTR_RETIRED_ANY,FIXC0,4000,100;CPU_CLK_UNHALTED_CORE,FIXC1,2000,2000;"
        "CPU_CLK_UNHALTED_REF,FIXC2,1000,4000;BRANCHES,PMC0,800,10;BRANCH_MISSES,PMC1,8,5",
        "Metric,Core 0,Core 1;CPI,0.5000,20.0000;Clock [MHz],4000.0000,1000.0000;"
        "Branch misprediction ratio,0.0100,0.5000;Branch share [%],20.0000,10.0000;Branch misses,8,5",
    )
    actual = sum_by_metric(load_text("likwid", text))
    expected = {
        "CPI": 4000 / 4100,
        "Clock [MHz]": 2000 * 4000 / 5000,
        "Branch misprediction ratio": 13 / 810,
        "Branch share [%]": 100 * 810 / 4100,
        "Branch misses": 13,
    }
    assert {name: actual[name] for name in expected} == approx(expected)


def test_stat_tables_give_summed_counts_and_cpi():
    text = format_tables(
        "Event,Counter,Sum,Min,Max,Avg;INSTR_RETIRED_ANY STAT,FIXC0,4100,100,4000,2050;"
        "CPU_CLK_UNHALTED_CORE STAT,FIXC1,4000,2000,2000,2000",
        "Metric,Sum,Min,Max,Avg;CPI STAT,20.5,0.5,20,10.25;L1 DTLB load misses STAT,13,5,8,6.5000",
    )
    actual = sum_by_metric(load_text("likwid", text))
    assert (actual["CPI"], actual["L1 DTLB load misses"]) == approx((4000 / 4100, 13))


def test_alternating_groups_are_not_repetitions():
    second_group = format_text().replace("Group 1: MEM", "Group 2: L2")
    rows = get_rows(load_text("likwid", format_text() + second_group), "Clock [MHz]")
    assert [row["benchmark"] for row in rows] == ["solve/group=MEM", "solve/group=L2"]


@pytest.mark.parametrize("format_output", [format_csv, format_text])
def test_labels_separate_runs(format_output):
    output = format_output("a") + format_output("b")
    dataset = load_text("likwid", f"Before:\n{output}After:\n{output}")
    assert [(row["run"], row["benchmark"]) for row in get_rows(dataset, "Clock [MHz]")] == [
        (run, region) for run in ("Before", "After") for region in "ab"
    ]
