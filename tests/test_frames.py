from itertools import accumulate

import polars as pl
import pytest

from perfdive.frames import (
    RowSet,
    cast_to_schema,
    encode_strings,
    find_run_starts,
    list_distinct,
    repeat_until_next,
)


@pytest.mark.parametrize("run_lengths", [[], [1], [2, 1, 3], [9000], [4000, 1, 5000]])
@pytest.mark.parametrize("dtype", [pl.String, pl.Categorical])
def test_repeat_until_next_fills_each_run(run_lengths, dtype):
    names = ["a", None, "c"][: len(run_lengths)]
    *starts, length = accumulate(run_lengths, initial=0)
    filled = repeat_until_next(pl.Series("name", names, dtype), pl.Series(starts, dtype=pl.UInt32), length)
    assert (filled.name, filled.dtype) == ("name", dtype)
    assert filled.to_list() == [name for name, n in zip(names, run_lengths, strict=True) for _ in range(n)]


def test_list_distinct_keeps_the_order_of_appearance():
    assert list_distinct(pl.Series([None, "b", "b", "a", None, "b"])).to_list() == ["b", "a"]


@pytest.mark.parametrize(
    ("columns", "expected"),
    [
        ([[]], []),
        ([[None]], [0]),
        ([[1, 1, None, None, 1, 2]], [0, 2, 4, 5]),
        ([[1, 1, 1, 2], [5, 6, 6, 6]], [0, 1, 3]),
    ],
)
def test_run_starts_are_where_any_column_changes(columns, expected):
    assert find_run_starts(*(pl.Series(values, dtype=pl.Int8) for values in columns)).to_list() == expected


@pytest.mark.parametrize("run_length", [1, 7, 5000])
def test_long_column_is_encoded_by_first_appearance(run_length):
    names = ["a name that is not inlined", "b", "c"]
    indices = [row // run_length % 3 for row in range(30_000)]
    distinct, actual = encode_strings(pl.Series([names[index] for index in indices]))
    assert (distinct.to_list(), actual.to_list()) == (names, indices)


def test_concatenation_of_large_frames_keeps_null_columns():
    schema = pl.Schema({"value": pl.Int64, "note": pl.String, "path": pl.List(pl.String)})
    frames = [
        cast_to_schema(pl.DataFrame({"value": range(start, start + 15_000)}), schema) for start in (0, 15_000)
    ]
    actual = RowSet.concat_frames([RowSet(frame, schema) for frame in frames])
    assert actual.schema == schema
    assert actual.rows() == [(value, None, None) for value in range(30_000)]
