"""simpleperf stat, on synthetic samples in the layout that its source code prints."""

import pytest
from pytest import approx

from tests.support.counter_formats import (
    check_mutations,
    check_truncations,
    get_parse_warnings,
    get_rows,
    get_values,
    load_text,
    sum_by_metric,
)

TEXT = """Performance counter statistics:

#          count  event_name       # count / runtime
       1,320,496  cpu-cycles       # 1.100000 GHz
  120.500000(ms)  task-clock       # 0.120000 cpus used
             250  page-faults:u    # 2.075 K/sec     (40%)

Total test time: 1.002500 seconds.
"""
CSV = """Performance counter statistics,
1320496,cpu-cycles,1.100000,GHz,
120.500000(ms),task-clock,0.120000,cpus used,
250,page-faults:u,2.075,K/sec,(40%),
Total test time,1.002500,seconds,
"""


def load_simpleperf(text):
    return load_text("simpleperf_stat", text)


def format_blocks(*counts_and_times):
    return "".join(
        f"Performance counter statistics,\n{count},cpu-cycles,,\nTotal test time,{time:f},seconds,\n"
        for count, time in counts_and_times
    )


@pytest.mark.parametrize("text", [TEXT, CSV, TEXT.partition("\n")[2]], ids=["text", "csv", "no title"])
def test_counter_totals_are_loaded(text):
    dataset = load_simpleperf(text)
    assert sum_by_metric(dataset) == approx(
        {"cpu-cycles": 1320496, "task-clock": 0.1205, "page-faults:u": 250 / 0.4, "elapsed": 1.0025}
    )
    assert (get_rows(dataset, "page-faults:u")[0]["running_fraction"], dataset.notices) == (0.4, ())


@pytest.mark.parametrize(
    ("scope_cells", "scope"),
    [
        (["3"], "CPU3"),
        (["Jit pool 2", "40", "41"], "Jit pool 2-41"),
        (["main", "40", "41", "3"], "main-41 CPU3"),
    ],
)
def test_cores_and_threads(scope_cells, scope):
    text = TEXT.replace("1,320,496", "  ".join([*scope_cells, "1,320,496"]))
    text = text.replace(
        "#          count", "# thread_name  pid  tid  count" if len(scope_cells) == 3 else "# count"
    )
    csv = CSV.replace("1320496", ",".join([*scope_cells, "1320496"]))
    for output in (text, csv):
        assert [(row["scope"], row["value"]) for row in get_rows(load_simpleperf(output), "cpu-cycles")] == [
            (scope, 1320496)
        ]


def test_intervals_are_distinguished_from_repetitions():
    cumulative = load_simpleperf(format_blocks((10, 1.0), (30, 2.01), (35, 2.5)))
    assert (get_values(cumulative, "cpu-cycles"), get_values(cumulative, "elapsed")) == ([10, 20, 5], [2.5])
    assert cumulative.notices[0].kind == "assumed"
    assert get_values(
        load_simpleperf(format_blocks((10, 1.0), (20, 2.01), (5, 2.5))), "cpu-cycles", repetition=0
    ) == [
        10,
        20,
        5,
    ]
    repeated = load_simpleperf(format_blocks((10, 1.0), (11, 1.01), (12, 1.02)))
    assert [(row["repetition"], row["value"]) for row in get_rows(repeated, "cpu-cycles")] == [
        (0, 10),
        (1, 11),
        (2, 12),
    ]


@pytest.mark.parametrize("text", [TEXT, CSV], ids=["text", "csv"])
def test_corrupt_and_truncated_input(text):
    assert get_parse_warnings(load_simpleperf(text[: text.index("Total")]))
    check_mutations("simpleperf_stat", text)
    check_truncations("simpleperf_stat", text, 2)


def test_pastes_without_titles():
    untitled = TEXT.partition("\n")[2]
    assert get_values(load_simpleperf(untitled + untitled.replace("496", "500")), "cpu-cycles") == [
        1320496,
        1320500,
    ]
    assert get_values(load_simpleperf(untitled.partition("Total")[0]), "task-clock") == [0.1205]


def test_different_commands_are_not_pooled():
    dataset = load_simpleperf(
        "".join(f"$ simpleperf stat {command}\n{TEXT}" for command in ("./a", "./b", "./a"))
    )
    assert dataset.measurements.filter("primary")["run", "repetition"].rows() == [
        ("./a", 0),
        ("./b", 0),
        ("./a", 1),
    ]


def test_labels_separate_runs():
    dataset = load_simpleperf(f"Before:\n{format_blocks((10, 1.0))}After:\n{format_blocks((20, 2.0))}")
    assert dataset.measurements.filter("primary")["run", "value"].rows() == [("Before", 1), ("After", 2)]


def test_command_line_resolves_ambiguous_intervals():
    text = format_blocks((10, 1.0), (11, 2.0))
    assert load_simpleperf(text).notices[0].kind == "ambiguous"
    dataset = load_simpleperf(f"$ simpleperf stat --interval 1000 --interval-only-values ./a\n{text}")
    assert (get_values(dataset, "cpu-cycles"), dataset.notices[0].kind) == ([10, 11], "assumed")


def test_multiplexing_without_percentages_is_ambiguous():
    text = TEXT.replace("(40%)", "") + "simpleperf W hardware counter multiplexing\n"
    assert [notice.kind for notice in load_simpleperf(text).notices] == ["ambiguous"]


def test_duplicate_event_keeps_both_rows():
    totals = sum_by_metric(load_simpleperf(TEXT.replace("page-faults:u", "cpu-cycles").replace("(40%)", "")))
    assert (totals["cpu-cycles"], totals["cpu-cycles #2"]) == (1320496, 250)
