"""Align the runs' settings by key, and find the keys that differ.

A setting is one scalar key, or a complete list of scalars.
"""

import re
from collections import defaultdict
from collections.abc import Sequence
from functools import cache, cached_property
from typing import NamedTuple

import polars as pl

from perfdive.analysis.session import Session, cache_in_session
from perfdive.frames import encode_strings
from perfdive.immutable import identity_class, value_class
from perfdive.model import ROLE

type KeyPath = tuple[str, ...]

ROLES: list[str] = ROLE.categories.to_list()  # by precedence, where runs give one key different roles
_MIN_SHARED_RUNS = 50
_KEY_SEPARATOR = "\x1f"
_NUMBER = r"^[-+]?(?:0|[1-9][0-9]{0,14})(?:\.[0-9]{0,17})?(?:[eE](?:[-+][0-9]{1,3}|[0-9]))?$"
# 3.10 is not 3.1 where it is a version.
_NON_WORD = re.compile(r"[\W_]+")
_VERSION_KEY = re.compile(
    r"vers|release|\bver\b|_ver\b|python|kernel|compiler|gcc|clang|llvm|cuda|glibc|\bgo\b"
)
_VOLATILE_KEY = re.compile(
    r"(?:^|[ _.-])(?:date|datetime|timestamp|uu?id|guid|pid|ppid|bogomips|job_?id|session_id|load_?avg"
    r"|(?:created|started|finished|updated)(?:_at)?|(?:start|end)_?time|uptime|invocation_id)$"
    r"|^(?:_|shlvl|oldpwd|ssh_(?:client|connection|tty|auth_sock)|tmux(?:_pane)?|windowid|cpu mhz)$"
)
_NUMBERED_BLOCK = re.compile(
    r"(?:cpu|core|processor|node|socket|policy|gpu|thread)?[ _-]?[0-9]+", re.IGNORECASE
)
_BLOCK_ID_KEYS = ("processor", "core id", "apicid", "initial apicid", "id", "index")


class SettingValue(NamedTuple):
    raw: str
    display: str
    normalized: tuple[str, ...]  # equal where two values only differ in spelling


@value_class
class Setting:
    index: int
    path: KeyPath
    role: str
    run_count: int  # the runs that define it
    differs: bool  # a missing key is a difference
    has_conflict: bool  # the runs that define it have different values
    value_count: int  # distinct values; for a list, the maximum over its items

    @property
    def key(self) -> str:
        return ".".join(self.path)

    @cached_property
    def snake_case_suffix(self) -> str:
        # "model name", with a space, is the CPU's key in lscpu and /proc/cpuinfo.
        suffix = "_".join(self.path[-3:])[-60:].lower().replace("model name", "cpu_model_name")
        return _NON_WORD.sub("_", suffix).strip("_")

    @property
    def is_relevant(self) -> bool:
        return self.role in ("choice", "setting")


@identity_class
class AlignedSettings:
    rows: pl.DataFrame  # setting, item, key, run, value, display_value, normalized, role; sorted
    paths: Sequence[KeyPath]  # by setting index
    row_offsets: Sequence[int]  # of each setting's first row, then the row count
    duplicate_blocks: dict[KeyPath, list[str]]  # a numbered block, and its equal siblings

    def get_values(self, setting_index: int, run: str | None = None) -> dict[str, SettingValue]:
        """Return the setting's value by run, or only that of `run`. A list's items are joined."""
        start, end = self.row_offsets[setting_index : setting_index + 2]
        columns = [
            self.rows.get_column(name).slice(start, end - start)
            for name in ("run", "value", "display_value", "normalized")
        ]
        if run is not None:
            columns = [column.filter(columns[0] == run) for column in columns]
        runs, *fields = columns
        is_scalar = self.rows.get_column("item").item(start) < 0
        # Most settings have one value in a thousand runs.
        if is_scalar and len(runs) > _MIN_SHARED_RUNS and all(field.n_unique() == 1 for field in fields[:2]):
            raw_text, display_text, normalized_text = (field[0] for field in fields)
            return dict.fromkeys(
                runs.to_list(), SettingValue(raw_text, display_text or raw_text, (normalized_text,))
            )
        raw, display_values, normalized_values = (field.to_list() for field in fields)
        display_values = [display or text for display, text in zip(display_values, raw, strict=True)]
        if is_scalar:
            values = map(
                cache(SettingValue), raw, display_values, zip(normalized_values, strict=True), strict=True
            )
            return dict(zip(runs.to_list(), values, strict=True))
        items: dict[str, list[tuple[str, ...]]] = defaultdict(list)
        for item_run, *item in zip(runs.to_list(), raw, display_values, normalized_values, strict=True):
            items[item_run].append(tuple(item))
        fields_by_run = {run: zip(*run_items, strict=True) for run, run_items in items.items()}
        return {
            run: SettingValue(", ".join(raw_items), _format_items(display_items), normalized_items)
            for run, (raw_items, display_items, normalized_items) in fields_by_run.items()
        }


def _format_items(items: Sequence[str]) -> str:
    if len(items) > 2 and len(set(items)) == 1 and items[0]:
        return f"{items[0]} ×{len(items)}"
    return (" " if items[0].startswith("-") else ", ").join(filter(None, items))


@cache_in_session
def align_settings(session: Session) -> AlignedSettings:
    settings = session.dataset.settings
    keys, key_indices = encode_strings(settings["path"].list.join(_KEY_SEPARATOR))
    paths = [tuple(key.split(_KEY_SEPARATOR)) for key in keys]
    list_paths = _find_list_paths(paths)
    setting_indices: dict[KeyPath, int] = {}
    key_frame = pl.DataFrame(
        {
            "key": keys,
            "setting": [
                setting_indices.setdefault(
                    path[:-1] if path[:-1] in list_paths else path, len(setting_indices)
                )
                for path in paths
            ],
            "item": [int(path[-1]) if path[:-1] in list_paths else -1 for path in paths],
            "is_version": [bool(_VERSION_KEY.search(" ".join(path[-2:]).lower())) for path in paths],
            "is_volatile": [
                bool(_VOLATILE_KEY.search(path[-2 if path[:-1] in list_paths else -1].lower()))
                for path in paths
            ],
        }
    )
    sort_keys = key_frame.select(pl.struct("setting", "item").rank("dense")).to_series()[key_indices]
    order = sort_keys.to_frame("rank").select(pl.arg_sort_by("rank", maintain_order=True)).to_series()
    rows = settings.drop("path")[order].hstack(key_frame[key_indices[order]])
    values, value_indices = encode_strings(rows["value"].fill_null(""))
    text = pl.lit(values).str.strip_chars()
    number = pl.when(text.str.contains(_NUMBER)).then(text.cast(pl.Float64, strict=False)).cast(pl.String)
    version, other = (
        spelling.str.strip_suffix(".0").gather(value_indices)
        for spelling in (text, pl.coalesce(number, text))
    )
    role = pl.col("role").to_physical()
    is_volatile = pl.col("is_volatile") & (role == ROLES.index("setting"))
    rows = rows.with_columns(
        pl.col("value").fill_null(""),
        normalized=pl.when("is_version").then(version).otherwise(other),
        role=pl.when(is_volatile).then(ROLES.index("noise")).otherwise(role),
    ).drop("is_version", "is_volatile")
    starts = [0, *rows["setting"].rle().struct[0].cum_sum()]
    return AlignedSettings(
        rows, list(setting_indices), starts, _find_duplicate_blocks(rows, list(setting_indices))
    )


def _find_list_paths(paths: Sequence[KeyPath]) -> set[KeyPath]:
    """The paths whose children are all scalars, numbered from 0 or 1."""
    items: dict[KeyPath, list[int]] = defaultdict(list)
    non_list_paths: set[KeyPath] = {()}
    for path in paths:
        if path[-1].isascii() and path[-1].isdigit() and len(path[-1]) < 9:
            items[path[:-1]].append(int(path[-1]))
        else:
            non_list_paths.add(path[:-1])
    for parent in {path[:-1] for path in paths}:
        non_list_paths.update(parent[:depth] for depth in range(len(parent)))
    return {
        path for path, indices in items.items() if path not in non_list_paths and max(indices) <= len(indices)
    }


def _find_duplicate_blocks(rows: pl.DataFrame, paths: Sequence[KeyPath]) -> dict[KeyPath, list[str]]:
    """Map each numbered block, such as a core, to the later siblings that equal it in every run."""
    block_names = {
        name for name in {name for path in paths for name in path[:-1]} if _NUMBERED_BLOCK.fullmatch(name)
    }
    if len(block_names) < 2:
        return {}
    # This is several times faster than the hash of a struct.
    content = (pl.col("run").hash(1) ^ pl.col("item").hash(2) ^ pl.col("normalized").hash(3)).hash()
    hashes = rows.select("setting", "role", digest=content)
    digests = hashes.group_by("setting").agg(pl.col("digest").sum(), pl.col("role").min()).sort("setting")
    blocks: dict[KeyPath, set[tuple[KeyPath, int]]] = defaultdict(set)
    for path, (_, digest, role) in zip(paths, digests.iter_rows(), strict=True):
        is_ignored = ROLES[role] in ("noise", "internal") or _VOLATILE_KEY.search(path[-1].lower())
        if not is_ignored and path[-1] not in _BLOCK_ID_KEYS:
            for depth in (depth for depth, name in enumerate(path[:-1], 1) if name in block_names):
                blocks[path[:depth]].add((path[depth:], digest))
    blocks_by_content: dict[object, list[KeyPath]] = defaultdict(list)
    for block, block_content in blocks.items():
        blocks_by_content[block[:-1], frozenset(block_content)].append(block)
    return {
        first: [block[-1] for block in duplicates]
        for first, *duplicates in blocks_by_content.values()
        if duplicates
    }


@cache_in_session
def list_setup_runs(session: Session) -> tuple[str, ...]:
    return session.dataset.list_runs_in(session.dataset.settings)


@cache_in_session
def compare_settings(session: Session, runs: tuple[str, ...]) -> list[Setting]:
    """Return the settings that any of `runs` defines, in file order."""
    settings = align_settings(session)
    duplicate_paths = {
        (*first[:-1], name) for first, names in settings.duplicate_blocks.items() for name in names
    }
    run_count, has_conflict = pl.col("run_count"), pl.col("value_count") > 1
    settings_frame = (
        _compare_keys(session, runs)
        .group_by("setting")
        .agg(
            pl.col("role").min(),
            run_count.max(),
            pl.col("differs").any(),
            (has_conflict.any() | (run_count.n_unique() > 1)).alias("has_conflict"),
            pl.col("value_count").max(),
        )
        .sort("setting")
    )
    results = []
    for index, role, *fields in settings_frame.iter_rows():
        path = settings.paths[index]
        is_duplicate = duplicate_paths and any(
            path[:depth] in duplicate_paths for depth in range(1, len(path))
        )
        role_name = "repeat" if is_duplicate and ROLES[role] != "internal" else ROLES[role]
        results.append(Setting(index, path, role_name, *fields))
    return results


def are_runs_disjoint(session: Session, runs: tuple[str, ...]) -> bool:
    """Return whether no two of `runs` define the same key."""
    return len(runs) > 1 and all(
        setting.run_count == 1 for setting in compare_settings(session, runs) if setting.is_relevant
    )


@cache_in_session
def _compare_keys(session: Session, runs: tuple[str, ...]) -> pl.DataFrame:
    rows = align_settings(session).rows.lazy()
    if len(runs) < len(list_setup_runs(session)):
        rows = rows.filter(pl.col("run").is_in(runs))
    return (
        rows.group_by("setting", "item")
        .agg(
            pl.col("key").first(),
            pl.col("role").min(),
            run_count=pl.len(),
            value_count=pl.col("normalized").n_unique(),
        )
        .with_columns(differs=(pl.col("run_count") < len(runs)) | (pl.col("value_count") > 1))
        .sort("setting", "item")
        .collect()
    )


def build_setting_records(
    session: Session, runs: tuple[str, ...], settings_frame: pl.DataFrame
) -> pl.DataFrame:
    """Return a row for each run and each key of `settings_frame` (columns `setting`, `role`)."""
    values = align_settings(session).rows.lazy().select("setting", "item", "run", "value", "display_value")
    return (
        settings_frame.lazy()
        .join(_compare_keys(session, runs).lazy().drop("role"), on="setting", maintain_order="left_right")
        .with_columns(pl.col("key").str.replace_all(_KEY_SEPARATOR, ".", literal=True))
        .join(pl.LazyFrame({"run": runs}), how="cross", maintain_order="left_right")
        .join(values, on=["setting", "item", "run"], how="left", maintain_order="left")
        .select("key", "run", "value", "differs", pl.col("display_value").alias("shown"), "role")
        .collect()
    )


def group_runs_by_value(
    values: dict[str, SettingValue], runs: Sequence[str]
) -> list[tuple[SettingValue | None, list[str]]]:
    """Return each distinct value with the runs that have it, in the order of `runs`."""
    groups: dict[object, tuple[SettingValue | None, list[str]]] = {}
    for run in runs:
        value = values.get(run)
        groups.setdefault(value and value.normalized, (value, []))[1].append(run)
    return list(groups.values())
