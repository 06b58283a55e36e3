"""Merge loaded sources into one dataset, each under its assigned run and benchmark."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace
from posixpath import basename
from typing import NamedTuple

import polars as pl

from perfdive.frames import RowSet, find_run_starts, repeat_until_next
from perfdive.immutable import value_class
from perfdive.loaders.detection import LoadedSource
from perfdive.model import COMMAND_PATH, CPU, MEASUREMENTS, SETTINGS, Dataset, Notice, SymbolTable, Trace

_MAX_JOINED_VALUES = 8
_MAX_FOLDED_TOTAL_RATIO = 100  # sample counts and periods differ by 1,000x or more


class RunAssignment(NamedTuple):
    """The destination of one run of one source. Sources with the same destination are repetitions."""

    source: LoadedSource
    source_run: str
    run: str
    benchmark: str = ""  # a prefix for the source's benchmark names


@value_class
class RunMapping:
    assignments: Sequence[RunAssignment]
    runs: Sequence[str]
    notices: Sequence[Notice]
    is_baseline_guessed: bool = False


def merge_sources(mapping: RunMapping, notices: Sequence[Notice] = ()) -> Dataset:
    assignments = mapping.assignments
    sources = list(dict.fromkeys(item.source for item in assignments))
    files_by_run: dict[str, list[str]] = defaultdict(list)
    for item in assignments:
        if files_by_run[item.run][-1:] != [item.source.name]:
            files_by_run[item.run].append(item.source.name)
    for item in assignments:  # an export lists its original files
        files_by_run[item.run] += item.source.data.sources.get(item.source_run, ())
    return Dataset(
        runs=tuple(mapping.runs),
        measurements=_merge_samples(assignments, "measurements", MEASUREMENTS),
        symbol_tables=tuple(_merge_symbol_tables(assignments)),
        cpu=_merge_samples(assignments, "cpu", CPU),
        settings=_merge_settings(assignments),
        traces=tuple(_merge_traces(assignments)),
        notices=(
            *notices,
            *(notice for source in sources for notice in source.data.notices),
            *mapping.notices,
        ),
        sources={run: tuple(files) for run, files in files_by_run.items()},
        is_baseline_guessed=mapping.is_baseline_guessed,
    )


def concat_source_rows(sources: Sequence[LoadedSource], frame_name: str, *columns: str) -> pl.DataFrame:
    """Concatenate `frame_name` of `sources`, or only its `columns`, and add each row's `source` index."""
    return _concat_row_sets([source.data.get_row_set(frame_name) for source in sources], columns)


def _concat_row_sets(row_sets: Sequence[RowSet], columns: Sequence[str] = ()) -> pl.DataFrame:
    rows = RowSet.concat_frames([item for item in row_sets if item.height] or row_sets[:1], columns)
    ends = pl.Series([item.height for item in row_sets], dtype=pl.UInt32).cum_sum()
    return rows.with_columns(
        source=pl.lit(ends).search_sorted(pl.int_range(rows.height, dtype=pl.UInt32), "right")
    )


def _concat_frames(
    assignments: Sequence[RunAssignment], frame_name: str
) -> tuple[pl.DataFrame, list[RunAssignment]] | None:
    """Concatenate `frame_name` of every source, adding each row's `assignment` index, `run` and `prefix`.

    The indices refer to the returned assignments, whose frames are not empty.
    """
    row_sets = {
        item.source: row_set
        for item in assignments
        if (row_set := item.source.data.get_row_set(frame_name)).height
    }
    if not row_sets:
        return None
    assignments = [item for item in assignments if item.source in row_sets]
    indices = {source: index for index, source in enumerate(row_sets)}
    rows = _concat_row_sets(list(row_sets.values()))
    sources, source_runs, runs, prefixes = zip(*assignments, strict=True)
    lookup = pl.DataFrame(
        {
            "source": [indices[source] for source in sources],
            "run": source_runs,
            "label": runs,
            "prefix": prefixes,
        },
        schema_overrides={"source": pl.UInt32},
    ).with_row_index("assignment")
    # Consecutive rows mostly have one source and run, so each such range is looked up once.
    starts = find_run_starts(rows["source"], rows["run"])
    labels = rows["source", "run"][starts].join(lookup, ["source", "run"], "left", maintain_order="left")
    labels = labels["assignment", "prefix", "label"].rename({"label": "run"})
    rows = rows.with_columns(repeat_until_next(column, starts, rows.height) for column in labels)
    return (rows.drop_nulls("assignment") if labels["assignment"].has_nulls() else rows), assignments


def _renumber_repetitions(rows: pl.DataFrame, keys: list[str]) -> pl.DataFrame:
    """Offset each assignment's repetitions by the count in earlier assignments with the same `keys`."""
    counts = rows.group_by("assignment", *keys).agg(count=pl.col("repetition").max() + 1).sort("assignment")
    offset = pl.col("count").cum_sum().over(keys) - pl.col("count")
    offsets = counts.select("assignment", *keys, offset=offset)
    joined = rows.join(offsets, on=["assignment", *keys], maintain_order="left")
    return joined.with_columns(pl.col("repetition") + pl.col("offset"))


def _prefix_benchmark(prefix: pl.Expr) -> pl.Expr:
    benchmark = pl.col("benchmark")
    joined = pl.when(benchmark == "").then(prefix).otherwise(prefix + "/" + benchmark)
    return pl.when(prefix == "").then(benchmark).otherwise(joined).alias("benchmark")


def _merge_samples(assignments: Sequence[RunAssignment], frame_name: str, schema: pl.Schema) -> pl.DataFrame:
    """Merge the frame `frame_name`, whose rows have a run, a benchmark and a repetition."""
    source = assignments[0].source if assignments else None
    if source and list(assignments) == [(source, run, run, "") for run in source.data.runs]:
        return source.data.get_row_set(frame_name).get_frame()[schema.names()].rechunk()
    if not (concatenated := _concat_frames(assignments, frame_name)):
        return schema.to_frame()
    rows, assignments = concatenated
    if any(item.benchmark for item in assignments):
        rows = rows.with_columns(_prefix_benchmark(pl.col("prefix")))
    if len({(item.run, item.benchmark) for item in assignments}) < len(assignments):
        rows = _renumber_repetitions(rows, ["run", "benchmark"])
    return rows.select(schema.names())


def _merge_symbol_tables(assignments: Sequence[RunAssignment]) -> Iterator[SymbolTable]:
    repetition_counts: Counter[tuple[str, str, str | None]] = Counter()
    prefixed_nodes: dict[tuple[int, str], pl.DataFrame] = {}  # tables that shared a frame still share one
    has_folded_weights = _have_common_folded_unit(assignments)
    for item in assignments:
        if not item.source.data.symbol_tables:
            continue
        tables = [table for table in item.source.data.symbol_tables if table.run == item.source_run]
        if has_folded_weights and item.source.format == "folded":
            tables = [replace(table, event="weight", unit="weight") for table in tables]
        for table in tables:
            nodes = table.nodes
            if item.benchmark:
                key = (id(nodes), item.benchmark)
                if key not in prefixed_nodes:
                    prefixed_nodes[key] = _prefix_nodes(nodes, item.benchmark)
                nodes = prefixed_nodes[key]
            repetition = table.repetition + repetition_counts[item.run, item.benchmark, table.event]
            yield replace(table, nodes=nodes, run=item.run, repetition=repetition)
        for event in {table.event for table in tables} - {None}:
            last_repetition = max(table.repetition for table in tables if table.event == event)
            repetition_counts[item.run, item.benchmark, event] += last_repetition + 1


def _prefix_nodes(nodes: pl.DataFrame, prefix: str) -> pl.DataFrame:
    if not (nodes["benchmark"] == "").all(ignore_nulls=False):
        return nodes.with_columns(_prefix_benchmark(pl.lit(prefix)))
    # This avoids a query for each of hundreds of profiles.
    names = pl.Series("benchmark", [prefix]).new_from_index(0, nodes.height)
    return nodes.clone().replace_column(nodes.get_column_index("benchmark"), names)


def _have_common_folded_unit(assignments: Sequence[RunAssignment]) -> bool:
    """Return whether folded stacks were inferred to have different units, but have comparable totals."""
    tables = [
        t for item in assignments if item.source.format == "folded" for t in item.source.data.symbol_tables
    ]
    if len({table.unit for table in tables}) < 2:
        return False
    totals: dict[str | None, list[float]] = defaultdict(list)
    for table in tables:
        totals[table.unit].append(float(table.values["cost"].sum()))
    return min(totals["weight"]) < _MAX_FOLDED_TOTAL_RATIO * max(totals["samples"])


def _merge_traces(assignments: Sequence[RunAssignment]) -> Iterator[Trace]:
    """Label each trace as `_merge_samples` labels its CPU rows. Traces without any come last."""
    repetition_counts: Counter[tuple[str, str]] = Counter()
    if not any(item.source.data.traces for item in assignments):
        return
    for item in sorted(assignments, key=lambda item: item.source.data.cpu.is_empty()):
        traces = [trace for trace in item.source.data.traces if trace.run == item.source_run]
        for trace in traces:
            benchmark = "/".join(filter(None, (item.benchmark, trace.benchmark)))
            repetition = trace.repetition + repetition_counts[item.run, benchmark]
            yield replace(trace, run=item.run, benchmark=benchmark, repetition=repetition)
        cpu_labels = (
            item.source.data.cpu.filter(run=item.source_run).select("benchmark", "repetition").unique()
        )
        labels = [*cpu_labels.rows(), *((trace.benchmark, trace.repetition) for trace in traces)]
        for name, last_repetition in dict(sorted(labels)).items():
            repetition_counts[item.run, "/".join(filter(None, (item.benchmark, name)))] += last_repetition + 1


def _merge_settings(assignments: Sequence[RunAssignment]) -> pl.DataFrame:
    if not (concatenated := _concat_frames(assignments, "settings")):
        return SETTINGS.to_frame()
    rows, assignments = concatenated
    if len({item.run for item in assignments}) == len(assignments):
        return rows.select(SETTINGS.names())
    rows = _qualify_binary_settings(rows, assignments)
    # Each benchmark has a separate command, and each settings file of a directory has separate keys.
    settings_files = [index for index, item in enumerate(assignments) if item.source.format == "settings"]
    is_command = pl.col("path") == COMMAND_PATH
    has_several_commands = pl.col("prefix").filter(is_command).n_unique().over("run") > 1
    needs_prefix = (pl.col("prefix") != "") & (
        pl.col("assignment").is_in(settings_files) | (is_command & has_several_commands)
    )
    path = pl.when(needs_prefix).then(pl.concat_list("prefix", "path")).otherwise("path")
    rows = rows.with_columns(path=path).unique(["run", "path", "value"], keep="first", maintain_order=True)
    rows = rows.group_by("run", "path", maintain_order=True).agg(
        "value",
        pl.col("role").first(),
        display_value=pl.coalesce("display_value", "value"),
        has_display_value=pl.col("display_value").count() > 0,
    )
    return rows.with_columns(
        _join_values("value"), display_value=pl.when("has_display_value").then(_join_values("display_value"))
    ).select(SETTINGS.names())


def _qualify_binary_settings(rows: pl.DataFrame, assignments: Sequence[RunAssignment]) -> pl.DataFrame:
    """Rewrite `binary.KEY` as `binaries.NAME.KEY` in every run, if any run has several binaries."""
    names = {
        index: item.source.relative_path or basename(item.source.name)
        for index, item in enumerate(assignments)
        if item.source.format == "elf"
    }
    if len({(assignments[i].run, name) for i, name in names.items()}) == len(
        {assignments[i].run for i in names}
    ):
        return rows
    name = pl.col("assignment").replace_strict(names, default=None, return_dtype=pl.String)
    qualified_path = pl.concat_list(pl.lit("binaries"), name, pl.col("path").list.slice(1))
    return rows.with_columns(path=pl.when(name.is_not_null()).then(qualified_path).otherwise("path"))


def _join_values(column: str) -> pl.Expr:
    """Join the values that a key has in the sources of one run. A volatile key keeps only its first."""
    values = pl.col(column).list
    ellipsis = pl.when(values.len() > _MAX_JOINED_VALUES).then(pl.lit(" | …")).otherwise(pl.lit(""))
    joined = values.sort().list.head(_MAX_JOINED_VALUES).list.join(" | ") + ellipsis
    return pl.when(pl.col("role") == "noise").then(values.first()).otherwise(joined)
