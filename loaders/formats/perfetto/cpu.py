"""Convert the fields of any version of android_cpu to rows of the CPU frame."""

import polars as pl

from perfdive.loaders.formats.parsing.source import Source
from perfdive.loaders.formats.perfetto.fields import unquote_string
from perfdive.model import Notice

# `cpu`, `duration_ns` and `normalized_cpu_cycles` are the first version's, from 2019.
_LEVEL_BY_KEY = {
    "process_info": "process",
    "threads": "thread",
    "core": "core",
    "cpu": "core",
    "core_type": "core_type",
}
_COLUMN_BY_KEY = {
    "id": "core",
    "pid": "pid",
    "runtime_ns": "runtime_ns",
    "duration_ns": "runtime_ns",
    "mcycles": "mcycles",
    "normalized_cpu_cycles": "mcycles",
    "min_freq_khz": "min_freq_khz",
    "avg_freq_khz": "avg_freq_khz",
    "max_freq_khz": "max_freq_khz",
}
_MAX_CORE = 8191
_MAX_NUMBER = 10**17  # three years of nanoseconds


def build_cpu_rows(source: Source, fields: pl.DataFrame) -> tuple[pl.DataFrame, list[Notice]]:
    """Return CPU rows and parse warnings for `fields`, the descendants of one android_cpu block."""
    blocks = fields.filter(pl.col("value").is_null())
    rows = _build_hierarchy(source, blocks)
    scalars = _select_scalars(blocks, fields).join(
        rows.select("index").with_row_index("row"), "index", maintain_order="left"
    )
    numbers, notices = _parse_numbers(source, scalars)
    columns = {"name": _scatter_values(_parse_names(scalars), len(rows))}
    for (key,), values in numbers.partition_by("key", as_dict=True).items():
        if values["row"].n_unique() < len(values):
            line = values.filter(~pl.col("row").is_first_distinct())["line"][0]
            raise source.create_error(f"{key} is duplicated; a preceding line may be missing", line)
        name, column = _COLUMN_BY_KEY[str(key)], _scatter_values(values, len(rows))
        columns[name] = columns[name].fill_null(column) if name in columns else column
    rows = rows.with_columns(**columns)
    _check_duplicate_cores(source, rows)
    return rows, notices


def _check_duplicate_cores(source: Source, rows: pl.DataFrame) -> None:
    for level, key in (("core", "core"), ("core_type", "name")):
        cores = rows.select("parent", "line", "level", key=key if key in rows else None).filter(level=level)
        if cores.n_unique(["parent", "key"]) < len(cores):
            line = cores.filter(~pl.struct("parent", "key").is_first_distinct())["line"][0]
            raise source.create_error(f"this {level.replace('_', ' ')} is duplicated within one task", line)


def _build_hierarchy(source: Source, blocks: pl.DataFrame) -> pl.DataFrame:
    """Return a row for each process, thread, core and core type, with the ids of its ancestors."""
    level, index, parent = pl.col("level"), pl.col("index"), pl.col("parent")
    rows = blocks.select(
        "index", "line", "parent", level=pl.col("key").replace_strict(_LEVEL_BY_KEY, default=None)
    )
    last_process = pl.when(level == "process").then(index).forward_fill()
    last_thread = pl.when(level == "thread").then(index).forward_fill()
    rows = rows.drop_nulls("level").with_columns(
        process_id=last_process,
        thread_id=pl.when((level == "thread") | (parent == last_thread)).then(last_thread),
    )
    # A missing brace would otherwise attribute one row's time to another.
    has_valid_parent = (
        pl.when(level == "process")
        .then(parent == parent.first())
        .otherwise((parent == pl.col("process_id")) | (parent == pl.col("thread_id")).fill_null(False))
    )
    invalid_rows = rows.filter(~has_valid_parent.fill_null(False))
    if not invalid_rows.is_empty():
        cause = f"this {invalid_rows['level'][0]} has an unexpected parent; a brace may be missing"
        raise source.create_error(cause, invalid_rows["line"][0])
    return rows


def _select_scalars(blocks: pl.DataFrame, fields: pl.DataFrame) -> pl.DataFrame:
    """Return each scalar with its row's `index`. Those in `metrics` and `process` belong to the parent."""
    nested_blocks = blocks.filter(pl.col("key").is_in(["metrics", "process"])).select(
        parent="index", grandparent="parent"
    )
    values = fields.filter(pl.col("value").is_not_null()).join(
        nested_blocks, "parent", "left", maintain_order="left"
    )
    return values.select("key", "value", "line", index=pl.coalesce("grandparent", "parent"))


def _parse_numbers(source: Source, scalars: pl.DataFrame) -> tuple[pl.DataFrame, list[Notice]]:
    numbers = scalars.filter(pl.col("key").is_in(list(_COLUMN_BY_KEY))).with_columns(
        pl.col("value").str.strip_chars('"').str.strip_suffix(".0").cast(pl.Int64, strict=False)
    )
    max_value = pl.when(pl.col("key") == "id").then(_MAX_CORE).otherwise(_MAX_NUMBER)
    is_valid = pl.col("value").is_between(0, max_value).fill_null(False)
    invalid_rows = numbers.filter(~is_valid)
    if invalid_rows.is_empty():
        return numbers, []
    cause = f"{invalid_rows['key'][0]} is not an integer in the valid range; {len(invalid_rows):,} skipped"
    return numbers.filter(is_valid), [source.create_warning(cause, invalid_rows["line"][0])]


def _parse_names(scalars: pl.DataFrame) -> pl.DataFrame:
    names = scalars.filter(pl.col("key").is_in(["name", "type"]))
    texts = {value: unquote_string(value) or None for value in names["value"].unique()}
    return names.with_columns(pl.col("value").replace_strict(texts, return_dtype=pl.String)).drop_nulls(
        "value"
    )


def _scatter_values(values: pl.DataFrame, row_count: int) -> pl.Series:
    nulls = pl.Series([None], dtype=values["value"].dtype).new_from_index(0, row_count)
    return nulls.scatter(values["row"], values["value"])
