"""Convert rows to frames with a declared schema, sharing one conversion among many small sources."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import lru_cache, reduce
from itertools import accumulate, chain, pairwise
from operator import or_
from typing import Any, cast

import polars as pl

_MIN_MEAN_RUN_LENGTH = 600  # above it, filling each run is faster than a cumulative sum
_MIN_LARGE_ROWS = 20_000  # below it, the cost of a Polars call exceeds that of its rows
_MIN_ENCODED_PATHS = 1000  # above it, converting only the distinct ones is faster
_DEFAULTS: Mapping[str, object] = {"run": "", "benchmark": "", "repetition": 0, "role": "setting"}


def cast_to_schema(rows: pl.DataFrame | Iterable[Mapping[str, Any]], schema: pl.Schema) -> pl.DataFrame:
    """Return `rows` with exactly the columns of `schema`. Missing columns are null, or take `_DEFAULTS`."""
    empty = _create_empty_frame(*schema.items())
    if not isinstance(rows, pl.DataFrame):
        rows = _convert_records(list(rows), schema)
    if rows.is_empty():
        return empty.clone()
    # Evaluating an expression costs more than parsing a small file, so unchanged columns are skipped.
    present_dtypes = {
        name: dtype for name, dtype in zip(rows.columns, rows.dtypes, strict=True) if name in schema
    }
    conversions = {
        name: pl.col(name).cast(schema[name])
        for name in present_dtypes
        if present_dtypes[name] != schema[name]
    }
    for name in _DEFAULTS.keys() & schema.keys():
        if name not in present_dtypes or rows[name].has_nulls():
            default = pl.lit(_DEFAULTS[name], schema[name])
            conversions[name] = (
                pl.col(name).cast(schema[name]).fill_null(default) if name in present_dtypes else default
            )
    rows = rows.with_columns(**conversions) if conversions else rows
    rows = pl.concat([empty, rows], how="diagonal")
    return rows if rows.width == empty.width else rows.select(empty.columns)


def encode_strings(strings: pl.Series) -> tuple[pl.Series, pl.Series]:
    """Return the distinct `strings` in order of appearance, and the index of each of `strings` among them."""
    distinct = list_distinct(strings)
    return distinct, find_indices(strings, distinct)


def find_indices(column: pl.Series, names: Sequence[str] | pl.Series) -> pl.Series:
    """Return the index in `names` of each value of `column`."""
    return map_runs(lambda values: values.cast(pl.Enum(names)).to_physical().cast(pl.UInt32), column)


def _convert_records(records: list[Mapping[str, Any]], schema: pl.Schema) -> pl.DataFrame:
    """Return the columns of `schema` that any of `records` has."""
    dtypes = {name: schema[name] for name in schema.keys() & set().union(*records)}
    if not isinstance(dtypes.get("path"), pl.List) or len(dtypes) == 1:
        return pl.from_dicts(records, dtypes) if dtypes else pl.DataFrame()
    # Polars creates a series for each list, so each distinct path is converted once.
    paths: dict[tuple[str, ...], int] = {}
    indices = [paths.setdefault(tuple(record["path"]), len(paths)) for record in records]
    column = pl.Series("path", list(map(list, paths)), dtypes.pop("path")).gather(indices)
    return pl.from_dicts(records, dtypes).hstack([column])


def _convert_to_list(column: pl.Series) -> list[Any]:
    if column.name != "path":
        return column.to_list()
    if len(column) < _MIN_ENCODED_PATHS:
        return list(map(tuple, column.to_list()))
    keys = column.list.join("\0")
    paths = list(map(tuple, column[keys.arg_unique()].to_list()))
    return [paths[index] for index in encode_strings(keys)[1].to_list()]


@lru_cache
def _create_empty_frame(*columns: tuple[str, pl.DataType]) -> pl.DataFrame:
    return pl.Schema(columns).to_frame()


def mask_run_ends(*columns: pl.Series) -> pl.Series:
    """Return true for the last row, and where any of `columns` differs from the next row."""
    is_changed = reduce(or_, (column.head(-1).ne_missing(column.slice(1)) for column in columns))
    return is_changed.append(pl.Series([True]).head(len(columns[0]))).rechunk()


def find_run_starts(*columns: pl.Series) -> pl.Series:
    """Return the first row, and those in which any of `columns` differs from the previous row."""
    ends = mask_run_ends(*columns).arg_true()
    return pl.Series([0], dtype=pl.UInt32).append(ends + 1).head(len(ends)).rechunk()


def repeat_until_next(values: pl.Series, starts: pl.Series, length: int) -> pl.Series:
    """Return `length` rows, with each of `values` from its row in `starts`, which begin at 0, to the next."""
    if not 0 < len(starts) * _MIN_MEAN_RUN_LENGTH <= length:
        return values[pl.Series([False]).new_from_index(0, length).scatter(starts, True).cum_sum() - 1]
    bounds = enumerate(pairwise([*starts, length]))
    return pl.concat(
        (values.new_from_index(index, end - start) for index, (start, end) in bounds), rechunk=True
    )


def map_runs(function: Callable[..., pl.Series], *columns: pl.Series) -> pl.Series:
    """Return `function(*columns)`, which must map equal rows to equal values.

    If most rows repeat the previous one, as the labels of samples do, it receives only the others.
    """
    length = len(columns[0])
    if length < _MIN_LARGE_ROWS or len(starts := find_run_starts(*columns)) > length // 4:
        return function(*columns)
    return repeat_until_next(function(*(column[starts] for column in columns)), starts, length)


def rechunk_frame(frame: pl.DataFrame) -> pl.DataFrame:
    """Equal to `frame.rechunk()`, but the all-null columns of a large frame take no memory."""
    if frame.height < _MIN_LARGE_ROWS:
        return frame.rechunk()
    return pl.DataFrame(
        [column.rechunk() if column.count() else column.new_from_index(0, frame.height) for column in frame]
    )


def list_distinct(column: pl.Series) -> pl.Series:
    """Return the distinct non-null values in order. Only one of adjacent equal ones is hashed."""
    return column.filter(mask_run_ends(column)).drop_nulls().unique(maintain_order=True)


_MAX_SLICES_PER_FRAME = 16  # more ranges are gathered in one call

type Columns = dict[str, list[Any]]
type Rows = pl.DataFrame | Sequence[Mapping[str, Any]] | Columns


def concat_columns(parts: Sequence[Columns]) -> Columns:
    """A column that one of `parts` lacks is null in its rows."""
    columns: Columns = {name: [] for name in set[str]().union(*parts)}
    for part in parts:
        nulls = [None] * len(next(iter(part.values()), ()))
        for name, values in columns.items():
            values += part.get(name, nulls)
    return columns


def convert_to_columns(records: Sequence[Mapping[str, Any]]) -> Columns:
    return {name: [record.get(name) for record in records] for name in set[str]().union(*records)}


def cast_columns(columns: Columns, schema: pl.Schema) -> pl.DataFrame:
    """Like `cast_to_schema`, for lists of values."""
    names = [name for name in schema if name in columns]
    return cast_to_schema(
        pl.DataFrame([pl.Series(name, columns[name], schema[name]) for name in names]), schema
    )


class RowSet:
    """The rows of one frame of a `Dataset`.

    Creating or even slicing a frame costs as much as parsing a small file. So Python rows are converted on
    first use, or by `build_shared_frame` together with those of other sources.
    """

    __slots__ = ("_lists", "_offset", "_rows", "_schema", "height")

    def __init__(self, rows: Rows, schema: pl.Schema) -> None:
        self._rows, self._schema, self._offset = rows, schema, 0
        self.height = len(next(iter(rows.values()), ())) if type(rows) is dict else len(rows)
        self._lists: Columns | None = None  # the columns of a shared frame, as they are read

    @staticmethod
    def build_shared_frame(row_sets: Sequence[RowSet]) -> None:
        """Convert each of `row_sets` that is not yet a frame into a range of a shared one."""
        for kind in (list, dict):
            if members := [item for item in row_sets if type(item._rows) is kind and item.height]:
                frame, offset, lists = RowSet._convert_rows(members), 0, dict[str, list[Any]]()
                for item in members:
                    item._rows, item._offset, item._lists = frame, offset, lists
                    offset += item.height

    @staticmethod
    def split_frame(frame: pl.DataFrame, heights: Iterable[int]) -> list[RowSet]:
        """Return consecutive ranges of `frame`, which has exactly the columns of its schema."""
        row_sets, schema, offset, lists = [], frame.schema, 0, dict[str, list[Any]]()
        for height in heights:
            item = RowSet((), schema)
            item._rows, item._offset, item._lists, item.height = frame, offset, lists, height
            row_sets.append(item)
            offset += height
        return row_sets

    @staticmethod
    def _convert_rows(row_sets: Sequence[RowSet]) -> pl.DataFrame:
        """`row_sets` have either records or columns."""
        schema, parts = row_sets[0]._schema, [cast(Any, item._rows) for item in row_sets]
        if not isinstance(parts[0], dict):
            return cast_to_schema(chain.from_iterable(parts), schema)
        return cast_columns(concat_columns(parts), schema)

    @staticmethod
    def concat_frames(row_sets: Sequence[RowSet], columns: Sequence[str] = ()) -> pl.DataFrame:
        """Concatenate `row_sets`, or only their `columns`. Adjacent ranges of a frame are one slice."""
        ranges: list[list[Any]] = []  # the frame, start and end of each
        last: list[Any] = [None, 0, 0]
        for item in row_sets:
            if item._rows is not last[0] or item._offset != last[2]:
                ranges.append(last := [item._get_whole_frame(), item._offset, item._offset])
            last[2] += item.height
        frames: dict[int, pl.DataFrame] = {id(frame): frame for frame, _, _ in ranges}
        selected = {key: frame[list(columns)] if columns else frame for key, frame in frames.items()}
        if len(ranges) <= _MAX_SLICES_PER_FRAME * len(frames):
            slices = (selected[id(frame)].slice(start, end - start) for frame, start, end in ranges)
            return rechunk_frame(pl.concat(slices))
        offsets = dict(zip(frames, accumulate(map(len, frames.values()), initial=0), strict=False))
        bounds = [(offsets[id(frame)] + start, offsets[id(frame)] + end) for frame, start, end in ranges]
        indexes = pl.DataFrame(bounds, ["start", "end"], orient="row").select(
            pl.int_ranges("start", "end", dtype=pl.UInt32).explode(empty_as_null=False)
        )
        return pl.concat(selected.values(), rechunk=True)[indexes.to_series()]

    def get_frame(self) -> pl.DataFrame:
        frame = self._get_whole_frame()
        return frame if self._lists is None else frame.slice(self._offset, self.height)

    def list_values(self, column: str) -> list[Any]:
        """Return the values of `column`. Each path is a tuple."""
        if self._lists is None:
            return _convert_to_list(self.get_frame()[column]) if self.height else []
        if column not in self._lists:
            self._lists[column] = _convert_to_list(self._get_whole_frame()[column])
        return self._lists[column][self._offset : self._offset + self.height]

    def _get_whole_frame(self) -> pl.DataFrame:
        if not isinstance(self._rows, pl.DataFrame):
            self._rows = self._convert_rows([self])
        return self._rows
