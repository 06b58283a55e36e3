"""Identity of processes and threads: by id within one trace, and by name across traces."""

from enum import Enum

import polars as pl

UNNAMED_TASK = "(unnamed)"

_BINDER_PATTERN = r"^((?:Hw|vnd)?[Bb]inder:)[0-9]+"  # these names contain their process's id
_POOL_PATTERNS = {
    "thread": (
        (_BINDER_PATTERN + r"_[0-9A-F]*$", "${1}*_*"),
        (r"([-_:#/. ]u?)[0-9]+", "${1}*"),
        (r"([A-Za-z]{3})[0-9]+$", "${1}*"),
    ),
    # Numbers distinguish programs, but not the kernel's workers or a browser's sandboxes.
    "process": (
        (r"^kworker/.*", "kworker/*"),
        (r"^([a-z_]+[/:])[0-9]+$", "${1}*"),
        (r"(:[a-z_]+process)[0-9]+.*", "${1}*"),
    ),
}


class TaskMatching(Enum):
    ID = "id"
    NAME = "name"
    POOL = "pool"  # by name, ignoring serial numbers


def identify_tasks(
    rows: pl.DataFrame, level: str, matching: TaskMatching
) -> tuple[pl.DataFrame, pl.DataFrame]:
    """Return the task index of each `id` in `rows`, and the table of tasks.

    `rows` has `trace`, `id`, `name`, `number` (the pid or tid) and `owner` (a thread's process index).
    A task has `name`, `count` (its most members in one trace) and `duplicate_index` within its name.
    """
    name, number = pl.col("name"), pl.col("number")
    rows = rows.with_columns(group=_get_group_name(level, matching))
    identity = pl.col("id") if matching is TaskMatching.ID else pl.col("group")
    if matching is TaskMatching.POOL and level == "process" and rows["trace"].n_unique() == 1:
        identity = pl.coalesce(identity, pl.format("\n{}", "id"))  # here an unnamed one still has its pid
    tasks = (
        rows.with_columns(count=pl.len().over("trace", "owner", identity))
        .group_by("owner", identity.alias("identity"), maintain_order=True)
        .agg(
            "id",
            pl.col("count").max(),
            pl.col("group").first(),
            name=name.first(),
            has_one_name=name.min() == name.max(),
            number=number.first(),
            has_one_number=number.min() == number.max(),
        )
        .with_row_index(level)
    )
    task_table = tasks.select(
        "owner",
        "count",
        name=pl.when("has_one_name").then(name).otherwise("group"),
        number=pl.when("has_one_number").then(number),
    )
    task_table = task_table.with_columns(duplicate_index=index_duplicates(pl.struct("owner", "name")))
    return tasks[level, "id"].explode("id"), task_table


def index_duplicates(key: pl.Expr) -> pl.Expr:
    """Return each row's index among those of equal `key`. For many keys, `over` is ten times slower."""
    return (key.rank("ordinal") - key.rank("min")).cast(pl.Int64)


def _get_group_name(level: str, matching: TaskMatching) -> pl.Expr:
    name = pl.col("name")
    if matching is TaskMatching.POOL:
        for pattern, replacement in _POOL_PATTERNS[level]:
            name = name.str.replace_all(pattern, replacement)
    return name.str.replace(_BINDER_PATTERN, "${1}*") if matching is TaskMatching.NAME else name
