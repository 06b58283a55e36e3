"""Group the slices of several traces by process, thread and name, and total the groups in a time range."""

from collections.abc import Sequence

import polars as pl

from perfdive.analysis.cpu.ranges import TimeRange
from perfdive.analysis.cpu.tasks import TaskMatching, identify_tasks, index_duplicates
from perfdive.analysis.cpu.usage import ID_STRIDE, PROCESS, THREAD
from perfdive.analysis.session import Session, cache_in_session
from perfdive.cpu_spans import clip_to_range
from perfdive.immutable import identity_class
from perfdive.model import Trace

_ID_PATTERNS = (
    (r"[0-9a-fA-F]{8}(?:-[0-9a-fA-F]{4}){3}-[0-9a-fA-F]{12}|0[xX][0-9a-fA-F]+", "0"),
    (r"[\w-]{22}==", "0"),  # the random directory of an installed Android package
    (r"\b(?:[0-9a-f]*[0-9][0-9a-f]*|[a-f]{7,})\b", "0"),
    (r"(^|[\s=:(])-([0-9])", "${1}${2}"),
    (r"[0-9]+(?:\.[0-9]+)*", "*"),
)


@identity_class
class SliceGroups:
    """The part of a comparison that depends on neither the time range nor the baseline."""

    traces: Sequence[Trace]
    # In trace and time order: trace, group, name_index, start_ns, end_ns, and `uncovered_start_ns`,
    # from which no earlier slice of the same thread and group overlaps it
    slices: pl.DataFrame
    names: pl.Series
    groups: pl.DataFrame  # benchmark, process, pid, thread, tid, is_async, and the `pattern` of its names

    def list_names(self, group: int, time_range: TimeRange | None) -> list[str]:
        """Return the distinct names of the slices of `group` that overlap `time_range`."""
        slices = _clip_slices(self.slices.filter(self.slices["group"] == group), time_range)
        return self.names[slices["name_index"].unique(maintain_order=True)].to_list()

    def sum_groups(self, time_range: TimeRange | None) -> tuple[pl.DataFrame, pl.DataFrame]:
        """Return a node for each group in `time_range`, and its totals in each trace that has it."""
        start, end, name_index = pl.col("start_ns"), pl.col("end_ns"), pl.col("name_index")
        slices = _clip_slices(self.slices, time_range).select(
            start,
            name_index,
            cell=pl.col("trace").cast(pl.UInt64) * len(self.groups) + pl.col("group"),
            elapsed=end - start,
            uncovered=(end - pl.max_horizontal(start, "uncovered_start_ns")).clip(0),
        )
        totals = slices.group_by("cell", maintain_order=True).agg(
            count=pl.len(),
            duration_ns=pl.sum("uncovered"),
            sum_ns=pl.sum("elapsed"),
            max_ns=pl.max("elapsed"),
            max_start_ns=start.get(pl.col("elapsed").arg_max()),
            min_name=name_index.min(),
            max_name=name_index.max(),
        )
        totals = totals.with_columns(
            trace=(pl.col("cell") // len(self.groups)).cast(pl.UInt32),
            group=(pl.col("cell") % len(self.groups)).cast(pl.UInt32),
        )
        nodes = totals.group_by("group", maintain_order=True).agg(pl.min("min_name"), pl.max("max_name"))
        name = pl.when(nodes["min_name"] == nodes["max_name"]).then(self.names[nodes["min_name"]])
        nodes = self.groups[nodes["group"]].with_columns(nodes["group"], name=name.otherwise("pattern"))
        key = pl.concat_str("benchmark", "process", "thread", "name", separator="\n", ignore_nulls=True)
        nodes = nodes.with_row_index("node").with_columns(key=key)
        nodes = nodes.with_columns(key=pl.format("{}\n{}", "key", index_duplicates(pl.col("key"))))
        return nodes, totals.join(nodes["group", "node"], "group")


def group_slice_names(names: pl.Series) -> pl.Series:
    """Return `names` with `*` in place of each number, address and id."""
    for pattern, replacement in _ID_PATTERNS:
        names = names.str.replace_all(pattern, replacement)
    return names


@cache_in_session
def group_slices(session: Session, runs: tuple[str, ...]) -> SliceGroups:
    """At least one of `runs` must have slices."""
    traces = [trace for trace in session.dataset.traces if trace.run in runs and len(trace.slices)]
    slices = _concat_traces([trace.slices for trace in traces])
    tasks, task_ids = _identify_slice_tasks(traces)
    task = _get_task_id(slices).replace_strict(task_ids["id"], task_ids["task"], return_dtype=pl.UInt64)
    names = slices["name"].unique()
    name_index = slices["name"].cast(pl.Enum(names)).to_physical()
    name_patterns = group_slice_names(names)
    patterns = name_patterns.unique().sort()
    pattern_index = patterns.search_sorted(name_patterns)[name_index]
    keys = task * len(patterns) + pattern_index
    distinct_keys = keys.unique()
    groups = tasks[distinct_keys // len(patterns)].with_columns(
        pattern=patterns[distinct_keys % len(patterns)]
    )
    group = keys.replace_strict(distinct_keys, pl.int_range(len(groups), dtype=pl.UInt32, eager=True))
    slices = slices.select(
        "trace",
        "start_ns",
        "end_ns",
        group=group,
        name_index=name_index,
        uncovered_start_ns=_find_uncovered_starts(slices, pattern_index, len(patterns)),
    )
    return SliceGroups(traces, slices, names, groups)


def _clip_slices(slices: pl.DataFrame, time_range: TimeRange | None) -> pl.DataFrame:
    if not time_range:
        return slices
    return clip_to_range(slices.lazy(), time_range[0], time_range[1] or 2**62).collect(engine="streaming")


def _concat_traces(frames: Sequence[pl.DataFrame]) -> pl.DataFrame:
    """Add each frame's index as `trace`, and make the task ids unique across them."""
    return pl.concat(
        (
            frame.with_columns(
                pl.col("process_id", "thread_id").cast(pl.UInt64) + index * ID_STRIDE,
                trace=pl.lit(index, pl.UInt32),
            )
            for index, frame in enumerate(frames)
        ),
        rechunk=True,
    )


def _get_task_id(rows: pl.DataFrame) -> pl.Series:
    """Return an even id for a thread, and an odd one for a process."""
    return rows.select(id=pl.coalesce(2 * pl.col("thread_id"), 2 * pl.col("process_id") + 1)).to_series()


def _identify_slice_tasks(traces: Sequence[Trace]) -> tuple[pl.DataFrame, pl.DataFrame]:
    """Return the processes and then the threads, and the index `task` among them of each `id`."""
    rows = _concat_traces([trace.tasks for trace in traces])
    rows = rows.with_columns(
        _get_task_id(rows), benchmark=pl.Series([t.benchmark for t in traces])[rows["trace"]]
    )
    matching = TaskMatching.POOL if len(traces) > 1 else TaskMatching.ID
    process_rows = rows.filter(pl.col("thread_id").is_null())
    process_ids, processes = identify_tasks(
        process_rows.rename({"pid": "number", "benchmark": "owner"}), PROCESS, matching
    )
    owners = process_ids.select(process_id=pl.col("id") // 2, owner=PROCESS)
    thread_rows = rows.drop_nulls("thread_id").join(owners, "process_id", maintain_order="left")
    thread_ids, threads = identify_tasks(thread_rows.rename({"tid": "number"}), THREAD, matching)
    processes = processes.select(benchmark="owner", process="name", pid="number", is_async=True)
    threads = processes[threads["owner"]].with_columns(
        thread=threads["name"], tid=threads["number"], is_async=False
    )
    task_ids = [
        process_ids.select("id", task=PROCESS),
        thread_ids.select("id", task=pl.col(THREAD) + len(processes)),
    ]
    return pl.concat([processes, threads], how="diagonal"), pl.concat(task_ids)


def _find_uncovered_starts(slices: pl.DataFrame, pattern_index: pl.Series, pattern_count: int) -> pl.Series:
    """A slice inside another of its group, as in recursion, adds to the count but not to the duration."""
    stack = slices["thread_id"] * pattern_count + pattern_index
    rows = slices.select("start_ns", "end_ns", stack=stack).with_row_index()
    rows = rows.drop_nulls("stack").sort("stack", maintain_order=True)
    # Each stack gets its own interval of one axis, which is many times faster than `cum_max().over()`.
    offset = pl.col("stack").rle_id().cast(pl.Int128) * 2**64
    covered_until = (offset + pl.col("end_ns")).cum_max().shift() - offset
    starts = rows.select(pl.max_horizontal("start_ns", covered_until).cast(pl.Int64)).to_series()
    return slices["start_ns"].clone().scatter(rows["index"], starts)
