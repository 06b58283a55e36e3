"""The rows of the CPU table, with every run's values side by side, and their JSON records."""

from collections.abc import Sequence
from typing import Any

import polars as pl

from perfdive.analysis.cpu.comparison import CpuComparison, RunTable
from perfdive.analysis.cpu.tree import ROOT
from perfdive.analysis.cpu.usage import PROCESS, THREAD
from perfdive.analysis.schema import VERDICT
from perfdive.model import CPU_LEVEL
from perfdive.views.table import QuickFilter

_COMPARED_FIELDS = {
    "base_runtime_ns": pl.Int64(),
    "change": pl.Float64(),
    "verdict": VERDICT,
    "status": pl.String(),
    "per_second": pl.Boolean(),
    "runtime_change": pl.Float64(),
    "base_mcycles": pl.Float64(),
    "mcycles_change": pl.Float64(),
}


def get_column_name(name: str, run_index: int) -> str:
    return f"{run_index} {name}"


def select_run_column(name: str, run_index: int) -> pl.Expr:
    return pl.col(get_column_name(name, run_index))


def join_run_columns(table: RunTable[Any]) -> pl.DataFrame:
    """Return the nodes of `table`, with every run's values side by side."""
    runs = range(len(table.runs))
    return table.nodes.hstack(
        [column.alias(get_column_name(column.name, run)) for run in runs for column in table.get_values(run)]
    )


def expand_to_runs(table: RunTable[Any], nodes: pl.DataFrame) -> pl.DataFrame:
    """Return the values of each `node` of `nodes` in each compared run, or in the only run."""
    runs = pl.DataFrame({"run_index": table.compared_indices or [0]}, {"run_index": pl.UInt32})
    pairs = nodes.join(runs, how="cross", maintain_order="left_right")
    values = table.values[pairs["run_index"] * len(table.nodes) + pairs["node"]]
    return table.nodes[pairs["node"]].hstack([*values.drop("node", "run_index"), *pairs.drop("node")])


def build_quick_filters(run_indices: Sequence[int]) -> dict[QuickFilter, pl.Expr]:
    """A new row counts as a regression, and a removed one as an improvement."""

    def has_verdict(verdict: str, status: str) -> pl.Expr:
        return pl.any_horizontal(
            (select_run_column("verdict", run) == verdict) | (select_run_column("status", run) == status)
            for run in run_indices
        ).fill_null(False)

    if not run_indices:
        return {}
    return {"regressions": has_verdict("worse", "new"), "improvements": has_verdict("better", "gone")}


def build_rows(comparisons: Sequence[CpuComparison], levels: Sequence[str], show_idle: bool) -> pl.DataFrame:
    """Concatenate the benchmarks' trees. A root has a row only if there are several."""
    frames, offset = [], 0
    for index, comparison in enumerate(comparisons):
        rows = _build_tree_rows(comparison, levels, show_idle, has_root=len(comparisons) > 1)
        frames.append(rows.with_columns(pl.col("parent") + offset, benchmark_index=index))
        offset += rows.height
    return pl.concat(frames, how="diagonal_relaxed")


def _build_tree_rows(
    comparison: CpuComparison, levels: Sequence[str], show_idle: bool, has_root: bool
) -> pl.DataFrame:
    runs = range(len(comparison.runs))
    level, parent = pl.col("level"), pl.col("parent")
    runtimes = [select_run_column("runtime_ns", run) for run in runs]
    has_no_time = pl.all_horizontal(runtime.fill_null(0) == 0 for runtime in runtimes)
    name = (
        pl.when(level == "trace")
        .then(pl.lit(comparison.benchmark))
        .when(level == "rest", pl.max_horizontal(runtimes) < 0)
        .then(pl.lit("[rounding]"))
        .otherwise("name")
    )
    rows = join_run_columns(comparison).with_columns(
        is_idle=(level == THREAD) & has_no_time & ~pl.col("node").is_in(parent.implode()),
        id=pl.when(level == PROCESS).then("pid").when(level == THREAD).then("tid"),
        key=pl.when(pl.col("duplicate_index") > 0)
        .then(pl.format("{} #{}", "name", "duplicate_index"))
        .otherwise(name),
        members=pl.lit(None, pl.List(pl.UInt32)),
        name=name,
    )
    if not show_idle and rows["is_idle"].any():
        rows = pl.concat([rows.filter(~pl.col("is_idle")), _count_idle_threads(rows)], how="diagonal")
    if not has_root:
        rows = rows.filter(level != "trace")
    # Nodes are in ascending order, and only rows without children were removed or appended.
    parent_index = pl.col("node").drop_nulls().search_sorted(parent.fill_null(ROOT))
    deepest = THREAD if THREAD in levels else levels[-1]
    return rows.with_columns(
        parent=pl.when(parent.is_not_null() if has_root else parent != ROOT)
        .then(parent_index)
        .cast(pl.UInt32),
        pin=(level == "rest").cast(pl.Int8) + pl.col("is_idle"),
        open=((parent == ROOT) & ((parent == ROOT).sum() == 1)).fill_null(True),
        leaf=(level == deepest) | ((level == "rest") & pl.col(deepest).is_null() & ~pl.col("is_idle")),
    )


def _count_idle_threads(rows: pl.DataFrame) -> pl.DataFrame:
    """Return one row for each parent, which has its idle threads as `members`."""
    idle = (
        rows.filter("is_idle")
        .group_by("parent", maintain_order=True)
        .agg(pl.col("count").sum(), members="node")
    )
    noun = pl.when(pl.col("count") == 1).then(pl.lit("thread")).otherwise(pl.lit("threads"))
    name = pl.format("[{} idle {}]", "count", noun)
    return idle.select(
        "parent", "members", name=name, key=pl.lit("[idle]"), level=pl.lit("rest", CPU_LEVEL), is_idle=True
    )


def build_records(comparisons: Sequence[CpuComparison], rows: pl.DataFrame) -> pl.DataFrame:
    """Return a record for each node and each run but the baseline. Idle threads are all listed."""
    rows = rows.select("benchmark_index", "members", "node").with_row_index("order")
    records = pl.concat(
        [
            _build_benchmark_records(comparison, rows.filter(benchmark_index=index))
            for index, comparison in enumerate(comparisons)
        ],
        how="vertical_relaxed",
    )
    return records.sort("order", maintain_order=True).drop("order")


def _build_benchmark_records(comparison: CpuComparison, rows: pl.DataFrame) -> pl.DataFrame:
    nodes = rows.select("order", node=pl.coalesce("members", pl.concat_list("node"))).explode("node")
    records = expand_to_runs(comparison, nodes)
    records = records.with_columns(
        pl.lit(None, dtype).alias(name) for name, dtype in _COMPARED_FIELDS.items() if name not in records
    )
    return records.select(
        "order",
        pl.col("level").cast(pl.String),
        pl.Series("run", [run.name for run in comparison.runs]).gather(records["run_index"]),
        pl.col("process_name").alias("process"),
        "pid",
        pl.col("thread_name").alias("thread"),
        "tid",
        "core",
        "core_type",
        "count",
        "runtime_ns",
        "base_runtime_ns",
        "change",
        pl.col("verdict").cast(pl.String),
        "status",
        "per_second",
        "runtime_change",
        "share",
        pl.col("utilization").alias("utilisation"),
        "mcycles",
        "base_mcycles",
        "mcycles_change",
        pl.col("min_freq_khz", "avg_freq_khz", "max_freq_khz").round().cast(pl.Int64),
        benchmark=pl.lit(comparison.benchmark),
    )
