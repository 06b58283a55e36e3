"""Pairing of event aliases and Go CPU suffixes across runs, on synthetic data."""

import pytest

from perfdive.analysis.counters.pairing import pair_measurements
from perfdive.analysis.session import Session
from tests.support.measurements import create_dataset, get_cells


def pair_new_names(old, new, column):
    dataset = create_dataset({"old": dict.fromkeys(old, 1), "new": dict.fromkeys(new, 1)})
    return pair_measurements(Session(dataset)).filter(run="new")[column].to_list()


@pytest.mark.parametrize(
    ("old", "new", "expected"),
    [
        (["cycles"], ["cpu-cycles"], ["cycles"]),
        (
            ["cpu-cycles:u", "branches:u"],
            ["cycles:u", "branch-instructions:u"],
            ["cpu-cycles:u", "branches:u"],
        ),
        (["task-clock"], ["task-clock:u"], ["task-clock:u"]),  # the synthetic units differ
        (["cycles"], ["cpu-cycles:u"], ["cpu-cycles:u"]),
        (["cycles"], ["cycles", "cpu-cycles"], ["cycles", "cpu-cycles"]),
        (["cycles"], ["cpu-cycles", "ls_not_halted_cyc"], ["cpu-cycles", "ls_not_halted_cyc"]),
        (["total time"], ["exec time"], ["exec time"]),
    ],
)
def test_event_aliases_pair_if_one_candidate_remains(old, new, expected):
    assert pair_new_names(old, new, "metric") == expected


@pytest.mark.parametrize(
    ("old", "new", "expected"),
    [
        ("Insert-8 Reset-8", "Insert-16 Reset-16", "Insert-8 Reset-8"),
        ("Insert", "Insert-4", "Insert"),
        ("Insert Insert-2 Insert-8", "Insert Insert-2 Insert-16", "Insert Insert-2 Insert-8"),
        ("Insert-8", "Insert-4 Insert-16", "Insert-4 Insert-16"),
        (
            "Read/size-64-8 Read/size-128-8",
            "Read/size-64-4 Read/size-256-4",
            "Read/size-64-8 Read/size-256-4",
        ),
        ("Read/size-64 Read/size-128", "Read/size-64 Read/size-256", "Read/size-64 Read/size-256"),
    ],
)
def test_go_cpu_suffixes_pair_if_one_candidate_remains(old, new, expected):
    old, new = ([(name, "ns/op") for name in names.split()] for names in (old, new))
    assert pair_new_names(old, new, "benchmark") == expected.split()


def test_numeric_suffix_is_not_paired_outside_go():
    assert pair_new_names([("size-8", "time")], [("size-16", "time")], "benchmark") == ["size-16"]


def test_paired_benchmark_is_compared_and_noted():
    runs = {"old": {("Insert-8", "ns/op"): 4}, "new": {("Insert-16", "ns/op"): 6}}
    cell = get_cells(create_dataset(runs, unit="s"))["Insert-8", "ns/op"]
    assert (cell["change"], cell["verdict"], cell["note"]) == (0.5, "worse", "GOMAXPROCS 8 → 16")
