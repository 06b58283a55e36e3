"""A breakdown of CPU time as a tree, in which every row's children add up to it."""

from collections.abc import Sequence

import polars as pl

from perfdive.analysis.cpu.tasks import UNNAMED_TASK
from perfdive.analysis.cpu.usage import CORE, CORE_LEVELS, CORE_TYPE, LEVELS, PROCESS, THREAD, CpuUsage
from perfdive.immutable import identity_class
from perfdive.model import CPU_LEVEL

_REMAINDER_NAME = "[other]"
ROOT = 0  # the node of the whole trace
_KEY_TYPES = {PROCESS: pl.UInt32(), THREAD: pl.UInt32(), CORE: pl.Int32(), CORE_TYPE: pl.String()}


@identity_class
class CpuTree:
    # parent, level, name, count, duplicate_index, pid, tid, process_name, thread_name,
    # and its key at each of LEVELS
    nodes: pl.DataFrame
    # node, trace, VALUES, and the time on each core type. A trace has no row for a node that it lacks.
    values: pl.DataFrame


def get_core_type_column(core_type: str) -> str:
    return f"on {core_type}"


def build_cpu_tree(usage: CpuUsage, levels: Sequence[str]) -> CpuTree:
    """Build a tree with one depth for each of `levels`."""
    nodes = [pl.DataFrame({"node": [ROOT], "level": ["trace"]}, {"node": pl.UInt32, "level": CPU_LEVEL})]
    parents = _get_usage_rows(usage, ()).with_columns(node=pl.lit(ROOT, pl.UInt32))
    values = [parents]
    for depth, level in enumerate(levels):
        path = ["trace", *levels[:depth]]
        rows = _get_usage_rows(usage, levels[: depth + 1])
        rows = rows.join(parents.select(*path, parent="node"), path, maintain_order="left")
        rows = pl.concat([rows, _build_remainders(parents, rows, path)], how="diagonal")
        rows, new_nodes = _assign_nodes(rows, levels[: depth + 1], sum(map(len, nodes)))
        nodes.append(new_nodes)
        values.append(rows)
        parents = rows.drop_nulls(level)
    nodes.append(pl.DataFrame(schema={**_KEY_TYPES, "parent": pl.UInt32}))
    all_nodes = pl.concat(nodes, how="diagonal", rechunk=True)
    stacked = pl.concat(values, how="diagonal").drop(*LEVELS, "parent", strict=False)
    return CpuTree(_add_names(all_nodes, usage, THREAD in levels), stacked)


def _get_usage_rows(usage: CpuUsage, levels: Sequence[str]) -> pl.DataFrame:
    rows, types = usage.sum_by(levels), usage.traces.core_types
    if not types or any(level in levels for level in CORE_LEVELS):
        return rows
    keys, runtime, core_type = ["trace", *levels], pl.col("runtime_ns"), pl.col(CORE_TYPE)
    type_times = usage.sum_by([*levels, CORE_TYPE]).select(
        *keys, *((runtime * (core_type == name)).alias(get_core_type_column(name)) for name in types)
    )
    return rows.join(type_times.group_by(keys).sum(), keys, "left", maintain_order="left")


def _build_remainders(parents: pl.DataFrame, children: pl.DataFrame, path: list[str]) -> pl.DataFrame:
    """Return the time of each of `parents` that is in none of its `children`."""
    child_totals = children.group_by("trace", node="parent").agg(child_ns=pl.col("runtime_ns").sum())
    remainders = parents.join(child_totals, ["trace", "node"], "left", maintain_order="left").select(
        *path, parent="node", runtime_ns=pl.col("runtime_ns") - pl.col("child_ns").fill_null(0)
    )
    return remainders.filter(pl.col("runtime_ns") != 0)


def _assign_nodes(
    rows: pl.DataFrame, path: Sequence[str], first_node: int
) -> tuple[pl.DataFrame, pl.DataFrame]:
    """Return `rows` with a `node` column, and those nodes. A remainder has a null key."""
    level, keys = path[-1], ["parent", path[-1]]
    if rows["trace"].min() == rows["trace"].max():  # the rows of one trace are distinct
        rows = rows.with_row_index("node", first_node)
        nodes = rows["node", "parent", *path]
    else:
        nodes = rows["parent", *path].unique(keys, maintain_order=True).with_row_index("node", first_node)
        rows = rows.join(nodes["node", *keys], keys, nulls_equal=True, maintain_order="left")
    node_level = (
        pl.when(pl.col(level).is_null()).then(pl.lit("rest", CPU_LEVEL)).otherwise(pl.lit(level, CPU_LEVEL))
    )
    return rows, nodes.with_columns(level=node_level)


def _add_names(nodes: pl.DataFrame, usage: CpuUsage, has_threads: bool) -> pl.DataFrame:
    processes = usage.get_tasks(PROCESS)
    process = processes.with_columns(label=_build_process_labels(usage))[nodes[PROCESS]]
    thread = (usage.get_tasks(THREAD) if has_threads else processes.clear())[nodes[THREAD]]
    level = pl.col("level")
    name = (
        pl.when(level == PROCESS)
        .then(process["label"])
        .when(level == THREAD)
        .then(thread["name"].fill_null(UNNAMED_TASK))
        .when(level == CORE)
        .then("core " + pl.col(CORE).cast(pl.String))
        .when(level == CORE_TYPE)
        .then(CORE_TYPE)
        .otherwise(pl.lit(_REMAINDER_NAME))
    )
    task_columns = {
        key: pl.when(level == PROCESS).then(process[key]).when(level == THREAD).then(thread[key])
        for key in ("count", "duplicate_index")
    }
    return nodes.with_columns(
        name=name,
        process_name=process["name"],
        thread_name=thread["name"],
        pid=process["number"],
        tid=thread["number"],
        **task_columns,
    )


def _build_process_labels(usage: CpuUsage) -> pl.Series:
    """Label an unnamed process with its pid and its thread with the most CPU time."""
    processes = usage.get_tasks(PROCESS)
    if not processes["name"].has_nulls():
        return processes["name"]
    if len(usage.traces.table) > 1:
        return processes["name"].fill_null(UNNAMED_TASK)
    top_threads = (
        usage.sum_by([PROCESS, THREAD]).sort("runtime_ns", maintain_order=True).unique(PROCESS, keep="last")
    )
    threads = usage.get_tasks(THREAD)["name"].gather(top_threads[THREAD])
    thread = pl.int_range(pl.len()).replace_strict(
        top_threads[PROCESS], threads, default=None, return_dtype=pl.String
    )
    pid = pl.format("pid {}", "number").fill_null(UNNAMED_TASK)
    return processes.select(pl.coalesce("name", pid + " (" + thread + ")", pid)).to_series()
