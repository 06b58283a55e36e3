"""The functions of docs/python.md."""

import pandas as pd
import polars as pl
import pytest

from perfdive.loaders import InputError, from_table, load, to_pandas
from perfdive.model import Dataset
from perfdive.tui import compare
from tests.support.results import DEMO


def test_aggregates_agree_with_pandas():
    data = load(*DEMO)
    frames = to_pandas(data)
    medians = frames["measurements"].groupby(["benchmark", "metric", "run"])["value"].median()
    actual = pd.DataFrame(compare(data, "counters").to_dicts()).set_index(["benchmark", "metric", "run"])[
        "value"
    ]
    pd.testing.assert_series_equal(actual[medians.index], medians)
    symbols = frames["symbols"].query("level == 'binary' and run == 'after'")
    totals = compare(data, "symbols").filter(level="benchmark").select("benchmark", "cost")
    assert dict(totals.rows()) == symbols.groupby("benchmark")["cost"].sum().to_dict()
    threads = frames["cpu"].query("level == 'thread' and run == 'after'")
    assert compare(data, "cpu").filter(level="process")["runtime_ns"].sum() == threads["runtime_ns"].sum()


@pytest.mark.parametrize("frame_class", [pl.DataFrame, pd.DataFrame])
def test_from_table_accepts_polars_and_pandas(frame_class):
    data = from_table(
        frame_class({"counter": ["cycles", "instructions"], "a": [100.0, 50], "b": [150.0, 50]})
    )
    assert compare(data, baseline="b").filter(metric="cycles", run="a")["change"].item() == pytest.approx(
        -1 / 3
    )


def test_to_pandas_converts_each_dtype_without_pyarrow():
    data = load(*DEMO)
    frames = to_pandas(data)
    assert frames["measurements"][["value", "repetition"]].dtypes.tolist() == ["float64", "uint32"]
    for name, column in (("measurements", "metric"), ("symbols", "level"), ("settings", "role")):
        assert pd.api.types.is_string_dtype(frames[name][column])
    for name, frame in frames.items():
        expected = getattr(data, name)
        assert list(frame.columns) == expected.columns
        for column in expected:
            assert frame[column.name].isna().tolist() == column.is_null().to_list()
            values = [list(v) if column.dtype == pl.List else v for v in frame[column.name].dropna()]
            assert values == column.drop_nulls().to_list()


def test_to_pandas_keeps_the_columns_of_empty_frames():
    frames = to_pandas(Dataset())
    assert [len(frame) for frame in frames.values()] == [0, 0, 0, 0]
    assert frames["measurements"]["value"].dtype == "float64"
    assert list(frames["cpu"].columns) == Dataset().cpu.columns


@pytest.mark.parametrize("label_dtype", ["str", "string", "object", "category"])
@pytest.mark.parametrize("value_dtype", ["float64", "float32", "Int64", "Float64", "object", "category"])
def test_from_table_accepts_nullable_and_categorical_columns(label_dtype, value_dtype):
    table = pd.DataFrame({"counter": ["cycles", "instructions"], "a": [100, 50], "b": [150, None]})
    table = table.astype({"counter": label_dtype, "a": value_dtype, "b": value_dtype})
    for layout in (table, table.set_index("counter")):
        rows = from_table(layout).measurements.drop_nulls("value")["run", "metric", "value"].rows()
        assert sorted(rows) == [("a", "cycles", 100), ("a", "instructions", 50), ("b", "cycles", 150)]


@pytest.mark.parametrize("label_dtype", [pl.Categorical, pl.Enum(["cycles", "instructions"])])
def test_from_table_accepts_polars_enums(label_dtype):
    table = pl.DataFrame(
        {"counter": pl.Series(["cycles", "instructions"], dtype=label_dtype), "a": [9, 5], "b": [8, 4]}
    )
    assert from_table(table).measurements.filter(metric="cycles")["run", "value"].rows() == [
        ("a", 9),
        ("b", 8),
    ]


def test_from_table_converts_timedeltas_to_seconds():
    table = pd.DataFrame({"run": ["a", "b"], "elapsed": pd.to_timedelta(["1.5s", "250ms"])})
    assert from_table(table).measurements["run", "value", "unit"].rows() == [
        ("a", 1.5, "s"),
        ("b", 0.25, "s"),
    ]


def test_from_table_keeps_numbers_in_a_column_of_mixed_types():
    table = pd.DataFrame(
        {"counter": ["cycles", "instructions", "branches"], "a": [100, "n/a", 2.5], "b": [1, 2, 3]}
    )
    assert from_table(table).measurements.filter(run="a")["value"].drop_nulls().to_list() == [100, 2.5]


@pytest.mark.parametrize(
    "table",
    [pd.DataFrame(), pd.DataFrame({"counter": [], "a": []}), pl.DataFrame(), pd.DataFrame({"a": [[1], [2]]})],
    ids=["no columns", "no rows", "polars", "lists"],
)
def test_from_table_rejects_a_table_without_measurements(table):
    with pytest.raises(InputError):
        from_table(table)
