"""speedscope's JSON. The profiles are synthetic."""

import json

import pytest

from perfdive.model import InputError
from tests.support.profile_readers import (
    check_byte_mutations,
    check_truncations,
    get_line_costs,
    load_profile,
    load_table,
)
from tests.support.profiles import get_stack_costs

FRAMES = [
    {"name": "main"},
    {"name": "run", "file": "/src/app.py", "line": 4},
    {"name": "run", "file": "/src/app.py", "line": 5},
    {"name": "[self]"},
]
SAMPLED = {
    "type": "sampled",
    "unit": "milliseconds",
    "samples": [[0, 1], [0, 1], [0, 2], [], [0]],
    "weights": [10, 10, 10, 10, 10],
}


def create_evented(*events):
    rows = [{"type": kind, "frame": frame, "at": time} for kind, frame, time in events]
    return {"type": "evented", "unit": "microseconds", "events": rows}


EVENTED = create_evented(("O", 0, 1), ("O", 1, 3), ("C", 1, 8), ("O", 3, 8), ("C", 3, 9), ("C", 0, 9))


def encode_document(*profiles, exporter="py-spy@0.4.1"):
    return json.dumps({"shared": {"frames": FRAMES}, "profiles": profiles, "exporter": exporter}).encode()


def test_sampled_lines_are_one_function_and_threads_add_up():
    table = load_table(encode_document(SAMPLED, SAMPLED))
    assert get_stack_costs(table) == {"main;run (app.py)": 60e6, "main": 20e6}
    assert get_line_costs(table) == {("/src/app.py", 4): 40e6, ("/src/app.py", 5): 20e6}
    assert table.values["samples"].sum() == 8


def test_definition_lines_distinguish_functions():
    table = load_table(encode_document(SAMPLED, exporter="other"))
    assert table.values["origin"].to_list() == [None, "app.py:4", "app.py:5"]
    assert table.line_costs is None


def test_events_give_self_time_without_sample_counts():
    table = load_table(encode_document(EVENTED))
    assert get_stack_costs(table) == {"main": 3000, "main;run (app.py)": 5000}
    assert "samples" not in table.values


def test_different_units_are_different_events():
    content = encode_document(SAMPLED, SAMPLED | {"unit": "bytes"}, SAMPLED | {"unit": "none"})
    totals = {table.unit: table.values["cost"].sum() for table in load_profile(content).symbol_tables}
    assert totals == {"ns": 40e6, "B": 40, "samples": 40}


@pytest.mark.parametrize(
    ("profile", "message"),
    [
        (SAMPLED | {"weights": [1]}, r"profiles\[0\]: it has 5 samples, but 1 weights"),
        (SAMPLED | {"weights": [-1] * 5}, "is -1"),
        (SAMPLED | {"samples": [[4]] * 5}, "frame 4 is undefined"),
        (create_evented(("O", 0, 1), ("O", 1, 2)), "truncated, with 2 frames open"),
        (create_evented(("O", 0, 1), ("C", 1, 2)), r"events\[1\] neither opens"),
        (create_evented(("O", 0, 2), ("C", 0, 1)), r"events\[1\] is earlier"),
        (
            create_evented(*((kind, 0, i + (kind == "C") * 20_000) for kind in "OC" for i in range(20_000))),
            "limit",
        ),
    ],
)
def test_malformed_profile_is_refused(profile, message):
    with pytest.raises(InputError, match=message):
        load_table(encode_document(profile))


def test_truncation_and_mutation_are_reported():
    check_truncations(encode_document(SAMPLED, EVENTED), "speedscope", step=7)
    check_byte_mutations(encode_document(SAMPLED, EVENTED), "speedscope")


def test_times_are_whole_nanoseconds():
    profile = SAMPLED | {"unit": "seconds", "samples": [[0, 1]], "weights": [1 / 3]}
    assert get_stack_costs(load_table(encode_document(profile))) == {"main;run (app.py)": 333_333_333}
