"""From two builds and their real recordings to the one function that changed."""

import pytest

from tests.support import find_row, get_report, run_cli
from tests.support.profiles import build_workload, record_profile


@pytest.fixture(scope="module")
def recordings(tmp_path_factory):
    home = tmp_path_factory.mktemp("home")
    rounds = {"old": 10_000_000, "new": 80_000_000}
    return [
        record_profile(home, build_workload(home / name / f"app-{name}", count), "-g")
        for name, count in rounds.items()
    ]


def get_symbol_rows(*paths):
    return [row for row in get_report("symbols", *paths)["rows"] if row["level"] == "symbol"]


def test_changed_function_ranks_first_and_others_are_identical(recordings):
    rows = get_symbol_rows(*recordings)
    assert (rows[0]["symbol"], rows[0]["code"], rows[0]["verdict"]) == ("work", "changed", "worse")
    assert rows[0]["cost"] > 2 * rows[0]["base_cost"] and rows[0]["size"] > 0
    for symbol in ("steady", "descend", "main"):
        assert find_row(rows, symbol=symbol, binary=rows[0]["binary"])["code"] == "same"


def test_check_fails_and_names_the_changed_function(recordings):
    status, out, _ = run_cli("check", *recordings)
    assert status == 1 and "work" in out


def test_recording_against_itself_shows_no_change(recordings):
    rows = get_symbol_rows(f"a={recordings[0]}", f"b={recordings[0]}")
    assert find_row(rows, symbol="work")["verdict"] == "same"
    assert {row["change"] for row in rows} <= {0, None}
    assert {row["code"] for row in rows} <= {"same", None}
