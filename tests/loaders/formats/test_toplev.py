"""toplev's CSV. The fixtures are synthetic, in the layout of pmu-tools' `tl_output.py`."""

import pytest
from pytest import approx

from perfdive.model import InputError
from tests.support import find_row, get_report
from tests.support.counter_formats import (
    check_mutations,
    check_truncations,
    get_parse_warnings,
    get_rows,
    get_settings,
    get_values,
    load_text,
    sum_by_metric,
)

HEADER = "Area,Value,Unit,Description,Sample,Stddev,Multiplex,Bottleneck,Idle\n"
TEXT = f"""# 4.8-full-perf on Lab CPU [skl]
{HEADER}Frontend_Bound,21.5,% Slots <,"Stalls, in the front end",,0.0,50.0,,
Backend_Bound.Memory_Bound,36.0,% Slots,,,0.0,100.0,<==,
IPC,1.25,Metric,,,0.0,100.0,,
Instructions,5000,Count,,,0.0,100.0,,
"""
EXPECTED = {"Frontend_Bound": 21.5, "Backend_Bound.Memory_Bound": 36, "IPC": 1.25, "Instructions": 5000}


def format_rows(columns, *rows):
    return f"{columns},{HEADER}" + "".join(f"{row},,,0.0,100.0,,\n" for row in rows)


@pytest.mark.parametrize(
    "text",
    [
        TEXT,
        TEXT.rstrip(),
        f"building\n{TEXT}done\n",
        TEXT.replace("5000", '"5,000"'),
        TEXT.replace("21.5", "２１．５"),
        TEXT.replace("Stalls, in", "Stalls,\nin"),
        f"{TEXT}Total,5058.75,,,,0.0,350.0,,\n",
        TEXT.replace("Description,", "")
        .replace(",,,0.0", ",,0.0")
        .replace('"Stalls, in the front end",', ""),
        TEXT.replace(",", ";").replace("21.5", "21,5").replace("5000", "5.000"),
    ],
)
def test_nodes_are_metrics_of_one_run(text):
    dataset = load_text("toplev", text)
    assert (dataset.runs, sum_by_metric(dataset), dataset.notices) == (("",), EXPECTED, ())
    (row,) = get_rows(dataset, "Frontend_Bound")
    assert (row["unit"], row["running_fraction"]) == ("%", 0.5)
    assert get_settings(dataset)["CPU"][0] == "Lab CPU [skl]"


def test_counts_are_summed_and_ratios_averaged_over_busy_cores(tmp_path):
    path = tmp_path / "toplev.csv"
    rows = [
        f"{core},{cells}"
        for core, share in (("C0", 20), ("C1", 40))
        for cells in (f"Retiring,{share},% Slots", f"UopPI,{share / 20},Metric", "Instructions,100,Count")
    ]
    path.write_text(format_rows("CPUs", *rows) + "C2,Retiring,90,% Slots,,,0.0,100.0,,Y\n")
    report = get_report("counters", path)["rows"]
    values = [find_row(report, metric=name)["value"] for name in ("Retiring", "UopPI", "Instructions")]
    assert values == approx([30, 1.5, 200])


def test_summary_and_socket_rows_replace_their_parts():
    rows = (
        "1.0,S0,Instructions,30,Count",
        "SUMMARY,S0-C0,Instructions,40,Count",
        "SUMMARY,S0,Instructions,70,Count",
    )
    assert get_values(load_text("toplev", format_rows("Timestamp,CPUs", *rows)), "Instructions") == [70]


def test_core_types_are_separate_metrics():
    text = format_rows("Timestamp,CPUs", "1.0,core,Retiring,40,% Slots", "1.0,atom,Retiring,10,% Slots")
    assert sum_by_metric(load_text("toplev", text)) == {"cpu_core/Retiring/": 40, "cpu_atom/Retiring/": 10}


def test_appended_output_is_a_repetition_unless_labelled():
    assert [row["repetition"] for row in get_rows(load_text("toplev", TEXT * 2), "IPC")] == [0, 1]
    assert load_text("toplev", f"Before:\n{TEXT}After:\n{TEXT}").runs == ("Before", "After")


def test_columns_layout_is_refused():
    with pytest.raises(InputError, match="--columns"):
        load_text(
            "toplev", "Area,Node,C0,C1,Description,Sample,Stddev,Multiplex\nFE,Frontend_Bound,1,2,,,,\n"
        )


def test_corrupt_and_truncated_input():
    assert get_parse_warnings(load_text("toplev", TEXT[: TEXT.index("00,Count")]))[0].line == 6
    check_mutations("toplev", TEXT, 30)
    check_truncations("toplev", TEXT, 5)
