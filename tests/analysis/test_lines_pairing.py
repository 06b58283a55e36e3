"""The pairing of source files and of line numbers, on synthetic text."""

from pathlib import Path

import pytest

from perfdive.analysis.symbols.lines_pairing import pair_by_shift, pair_by_text, pair_files
from perfdive.analysis.symbols.source_files import SourceFile


def list_targets(positions):
    return [position if position == int(position) else None for position in positions.values()]


def test_files_pair_by_longest_common_suffix():
    base_files, files = (
        ["/old/a/util.h", "/old/b/util.h", "/old/x.c"],
        ["/new/b/util.h", "/new/a/util.h", "/new/y.c"],
    )
    assert dict(pair_files(base_files, files)) == {
        "/old/a/util.h": "/new/a/util.h",
        "/old/b/util.h": "/new/b/util.h",
    }


@pytest.mark.parametrize(
    ("new_text", "expected"),
    [
        ("x,y,a,b,c,d,e,f,g", [3, 4, 5, 6, 7, 8, 9]),
        ("a,  b,\tc,d,e,f,g", [1, 2, 3, 4, 5, 6, 7]),
        ("a,b,edited,d,e,f,g", [1, 2, 3, 4, 5, 6, 7]),
        ("a,b,e,f,g", [1, 2, None, None, 3, 4, 5]),
        ("a,b,,d,e,f,g", [1, 2, None, 4, 5, 6, 7]),
        ("d,e,f,g,a,b,c", [5, 6, 7, 1, 2, 3, 4]),
    ],
)
def test_text_pairing(new_text, expected):
    base, new = (SourceFile(Path(), text.split(","), 0) for text in ("a,b,c,d,e,f,g", new_text))
    assert list_targets(pair_by_text(base, new)) == expected


BASE_WEIGHTS = {10: 50, 11: 400, 12: 90, 15: 700, 16: 20, 18: 300}


@pytest.mark.parametrize(
    ("weights", "expected"),
    [
        ({17: 50, 18: 4000, 19: 90, 22: 700, 23: 20, 25: 300}, [17, 18, 19, 22, 23, 25]),
        ({10: 50, 11: 400, 12: 90, 13: 5000, 16: 700, 17: 20, 19: 300}, [10, 11, 12, 16, 17, 19]),
        ({10: 50, 11: 400, 12: 700, 13: 20, 15: 300}, [10, 11, None, 12, 13, 15]),
    ],
)
def test_shift_follows_insertions_and_deletions(weights, expected):
    assert list_targets(pair_by_shift(BASE_WEIGHTS, BASE_WEIGHTS, weights)) == expected


def test_function_of_one_line_pairs_although_its_cost_changed():
    assert pair_by_shift([16], {16: 4}, {17: 77}) == {16: 17}


@pytest.mark.parametrize(
    "weights",
    [{10: 700, 11: 50, 12: 400, 15: 90, 16: 700, 18: 20}, {10: 55, 11: 4000, 13: 400, 15: 650, 18: 310}],
)
def test_changed_costs_are_not_paired_by_shift(weights):
    assert pair_by_shift(BASE_WEIGHTS, BASE_WEIGHTS, weights) is None
