"""cProfile's files, compared with the standard library's pstats."""

import cProfile
import json
import marshal
import pstats

import pytest

from perfdive.loaders.formats import pstats as pstats_format
from perfdive.model import InputError
from tests.support import get_report
from tests.support.profile_readers import (
    check_byte_mutations,
    check_truncations,
    get_edge_costs,
    get_function_costs,
    load_table,
)
from tests.support.profiles import check_batch

MAIN, INIT = ("/src/app.py", 1, "main"), ("/src/app.py", 5, "__init__")
STATS = {
    MAIN: (1, 1, 0.5, 2.0, {}),
    INIT: (2, 2**40, 1.0, 1.0, {MAIN: (3, 2, 1.0, 1.0)}),
    ("/src/app.py", 9, "__init__"): (1, 1, 0.5, 0.5, {MAIN: (1, 1, 0.5, 0.5)}),
}


def compute_fibonacci(index):
    return (
        compute_fibonacci(index - 1) + compute_fibonacci(index - 2) if index > 1 else len(json.dumps(index))
    )


def test_batch_equals_separate_loads():
    sampled = {("__sampled__",): True, MAIN: (2, 5, 0.002, 0.005, {}), INIT: (3, 3, 0.003, 0.003, {MAIN: 3})}
    profiles = [
        {INIT: STATS[INIT]},
        STATS,
        sampled,
        {MAIN: STATS[MAIN]},
        {("__sampled__",): True, MAIN: (4, 4, 0.04, 0.04, {})},
        {("/lib/app.py", 1, "main"): (1, 1, 3.0, 3.0, {MAIN: 1})},
        sampled,
    ]
    check_batch(pstats_format, list(map(marshal.dumps, profiles)))


def test_costs_equal_pstats(tmp_path):
    profiler = cProfile.Profile()
    profiler.runcall(compute_fibonacci, 12)
    profiler.dump_stats(tmp_path / "app.prof")
    stats = {key[2]: entry for key, entry in pstats.Stats(str(tmp_path / "app.prof")).stats.items()}
    table = load_table((tmp_path / "app.prof").read_bytes())
    name = "compute_fibonacci (test_pstats.py)"
    assert get_function_costs(table)[name] == pytest.approx(
        [1e9 * x for x in stats["compute_fibonacci"][2:4]]
    )
    assert get_edge_costs(table)[name, "dumps (__init__.py)"] == pytest.approx(1e9 * stats["dumps"][3])
    assert (name, name) not in get_edge_costs(table)
    assert not table.is_exact


def test_doubling_of_a_negligible_time_is_inconclusive(tmp_path):
    for name, factor in (("old", 1), ("new", 2)):
        stats = {MAIN: (1, 1, 0.2 * factor, 1.0, {}), INIT: (1, 1, 24e-6 * factor, 24e-6 * factor, {})}
        (tmp_path / name).write_bytes(marshal.dumps(stats))
    rows = get_report("symbols", tmp_path / "old", tmp_path / "new")["rows"]
    verdicts = {row["symbol"]: row["verdict"] for row in rows if row["level"] == "symbol"}
    assert verdicts == {"main (app.py)": "worse", "__init__ (app.py)": "unsure"}


@pytest.mark.parametrize("version", range(marshal.version + 1))
def test_methods_with_one_name_keep_their_rows_in_each_marshal_version(version):
    table = load_table(marshal.dumps(STATS, version))
    assert table.values.rows() == [
        ("app.py:1", 0.5e9, 2e9),
        ("app.py:5", 1e9, 1e9),
        ("app.py:9", 0.5e9, 0.5e9),
    ]
    assert table.call_edges["call_count"].to_list() == [3, 1]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (marshal.dumps({MAIN: compute_fibonacci.__code__}), "unexpected type code 'c'"),
        (b"{\xa9\x03" + b"r\0\0\0\0" * 3 + b"N0", "at byte 8: reference 0 is undefined"),
        (b"{)\x03(\xff\xff\xff\x7f\0\0\0", "exceeds the limit"),
        (b"{" + b")\x03" * 5000 + b"\0\0\0", "nested"),
        (marshal.dumps(STATS) * 2, "data follows the end"),
        (marshal.dumps({MAIN: (1, 1, float("nan"), 1.0, {})}), "is nan"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_malformed_profile_is_refused(content, message):
    with pytest.raises(InputError, match=message):
        load_table(content)


@pytest.mark.parametrize(
    ("new_lines", "is_paired"),
    [((11, 21, 31), True), ((20, 30, 40), True), ((10, 25, 35), True), ((10, 25, 38), False)],
)
def test_methods_pair_if_their_definitions_move_together(tmp_path, new_lines, is_paired):
    for run, lines in (("old", (10, 20, 30)), ("new", new_lines)):
        stats = {
            (f"/{run}/app.py", line, "__init__"): (1, 1, cost, cost, {}) for cost, line in enumerate(lines, 1)
        }
        (tmp_path / run).write_bytes(marshal.dumps(stats))
    rows = get_report("symbols", tmp_path / "old", tmp_path / "new")["rows"]
    costs = {(row["base_cost"], row["cost"]) for row in rows if row["level"] == "symbol"}
    moved = {(2e9, 2e9), (3e9, 3e9)} if is_paired else {(2e9, None), (3e9, None), (None, 2e9), (None, 3e9)}
    assert costs == {(1e9, 1e9), *moved}


def test_truncation_and_mutation_are_reported():
    check_truncations(marshal.dumps(STATS), "pstats")
    check_byte_mutations(marshal.dumps(STATS), "pstats")
