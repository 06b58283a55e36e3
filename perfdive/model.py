"""The one model that every format loads into: a few Polars frames with declared schemas.

Units are normalised at load (seconds, bytes, joules, B/s). What is missing is null, never 0 or -1.
A format that holds a single run leaves its label as `UNNAMED`; grouping names it after its path.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Literal, NamedTuple, cast

import polars as pl

from perfdive.frames import Rows, RowSet, cast_to_schema, list_distinct

UNNAMED = ""

LOWER_IS_BETTER, NO_DIRECTION, HIGHER_IS_BETTER = -1, 0, 1

MEASUREMENTS = pl.Schema(
    {
        "run": pl.String(),
        "benchmark": pl.String(),  # "" where the source names none
        "metric": pl.String(),  # as the file spells it
        "unit": pl.String(),  # "" for a count; null where the source states no unit
        "value": pl.Float64(),
        "direction": pl.Int8(),  # if null, inferred from the metric's name and unit
        "primary": pl.Boolean(),  # the harness's main metric
        "exact": pl.Boolean(),  # the source declares the value deterministic
        "repetition": pl.UInt32(),  # from 0; rows of one repetition add up over scope and time
        "scope": pl.String(),  # a CPU, socket, thread or cgroup
        "time": pl.Float64(),  # the end of an interval, in seconds
        "running_fraction": pl.Float64(),  # the share of time on a multiplexed counter, 0 to 1
        "missing": pl.String(),  # why there is no value
        "failure": pl.String(),  # why this repetition failed, even if it has a value
        "note": pl.String(),  # an assumption or contradiction to show beside the value
        "resolution": pl.Float64(),  # the last printed digit, where rounding may matter
        # Only where the source holds a summary in place of samples:
        "statistic": pl.String(),  # what the value is: "mean" or "median"
        "n": pl.UInt32(),
        "stddev": pl.Float64(),
        "stderr": pl.Float64(),
        "min": pl.Float64(),
        "max": pl.Float64(),
    }
)

# A note that withholds the verdict. Format-1 exports store this text and it is compared by value: keep it.
TRUNCATED_TOTAL_NOTE = "only part of the total, since its file is cut short"

SYMBOL_LEVEL = pl.Enum(["benchmark", "binary", "symbol", "loop", "rest"])

# A node is named by its path. Names below its level are null; "" is a name the source lacks.
# A large table may store `benchmark` and `binary` as Categorical, which takes a quarter of the memory.
SYMBOL_NODES = pl.Schema(
    {
        "level": SYMBOL_LEVEL,
        "benchmark": pl.String(),
        "binary": pl.String(),  # a file name, without its directory
        "symbol": pl.String(),  # raw, without "[.] "
        "loop": pl.String(),
    }
)

SYMBOL_VALUES = pl.Schema(
    {
        "cost": pl.Float64(),  # self cost, in the symbol table's unit
        "samples": pl.Float64(),  # the sample count behind the cost
        "inclusive": pl.Float64(),  # cost with callees, where a source states it and has no stacks
        "size": pl.Int64(),
        "md5": pl.String(),
        "duplicate_names_hash": pl.String(),  # of the same-named targets that md5 does not distinguish
        "vector_loops": pl.Int32(),
        "sve_loops": pl.Int32(),
        "vectorised": pl.Float64(),  # a loop's share of vector instructions, 0 to 1
        "vector_use": pl.Float64(),  # a loop's share of the vector width in use, 0 to 1
        "status": pl.String(),  # why the benchmark failed
        "kind": pl.String(),  # "data" or "bss" for what is not code; "kernel"
        "origin": pl.String(),  # the source file, which distinguishes same-named static symbols
        "section": pl.String(),  # a name in the symbol table's `sections`
        "compile_unit": pl.String(),
    }
)

# `frames` and `node` are row numbers in the symbol table's nodes. Frames run from the root to the leaf.
STACKS = pl.Schema({"frames": pl.List(pl.UInt32), "cost": pl.Float64(), "samples": pl.Float64()})
INSTRUCTION_SAMPLES = pl.Schema({"node": pl.UInt32(), "offset": pl.UInt64(), "cost": pl.Float64()})

# Self cost by source line, one row for each key. The rows of a node add up to at most its self cost.
LINE_COSTS = pl.Schema(
    {
        "node": pl.UInt32(),
        "file": pl.String(),  # as the profile spells it; null where it states only a line
        "line": pl.Int32(),  # from 1
        "inlined": pl.String(),  # the innermost inlined function, if the line is in one
        "cost": pl.Float64(),
        "samples": pl.Float64(),
    }
)

# Totals by caller and callee, from a format without stacks. Recursion counts once; no node calls itself.
CALL_EDGES = pl.Schema(
    {
        "caller": pl.UInt32(),
        "callee": pl.UInt32(),
        "cost": pl.Float64(),  # the inclusive cost of these calls
        "samples": pl.Float64(),
        "call_count": pl.Float64(),
    }
)

# The sections of one binary, and a row without a name for its headers and padding. `size` is in memory.
SECTIONS = pl.Schema({"name": pl.String(), "size": pl.Int64(), "file_size": pl.Int64()})

INSTRUCTIONS = pl.Schema({"offset": pl.UInt64(), "text": pl.String()})

# The source position of an instruction at depth 0, then that of each inlined call that contains it.
SOURCE_FRAMES = pl.Schema(
    {
        "node": pl.UInt32(),
        "offset": pl.UInt64(),
        "depth": pl.UInt32(),
        "inlined": pl.String(),  # the function that contains the line; null for the node's own function
        "file": pl.String(),
        "line": pl.Int32(),  # null if unknown
    }
)

CPU_LEVEL = pl.Enum(["trace", "process", "thread", "core", "core_type", "rest"])

# Each level is stored as the file gives it, since its averages cannot be recomputed; analysis adds
# the totals that a file omits. The threads, cores and core types of a process are three views
# of the same time, and never add up. Every process and thread has a row of its own level.
CPU = pl.Schema(
    {
        "run": pl.String(),
        "benchmark": pl.String(),  # the trace's name where a run has several traces, and otherwise ""
        "repetition": pl.UInt32(),  # from 0 within one run and benchmark
        "level": CPU_LEVEL,
        "process_id": pl.UInt32(),  # ids are unique within one run, benchmark and repetition
        "thread_id": pl.UInt32(),  # null on the core or core type of a whole process
        "name": pl.String(),  # of the process, thread or core type
        "pid": pl.Int64(),
        "tid": pl.Int64(),
        "core": pl.Int32(),
        "runtime_ns": pl.Int64(),  # if null, the sum of the child rows
        "clocked_ns": pl.Int64(),  # the part of it whose frequency is known, if not all or none
        "mcycles": pl.Float64(),
        "min_freq_khz": pl.Float64(),
        "avg_freq_khz": pl.Float64(),
        "max_freq_khz": pl.Float64(),
        # On the trace's own row:
        "duration_ns": pl.Int64(),
        "tick_ns": pl.Int64(),  # where time is counted in clock ticks
    }
)

# The frames of a `Trace`. Times count from its first context switch, and ids are those of its CPU rows.
TASKS = pl.Schema(
    {
        "process_id": pl.UInt32(),
        "thread_id": pl.UInt32(),  # null on a process's own row
        "pid": pl.Int64(),
        "tid": pl.Int64(),
        "name": pl.String(),
    }
)

# A thread on one core at one frequency, or one sampling interval of a thread. Spans never count time twice.
CPU_SPANS = pl.Schema(
    {
        "start_ns": pl.Int64(),
        "end_ns": pl.Int64(),
        "process_id": pl.UInt32(),
        "thread_id": pl.UInt32(),  # null for the time of a process that is in none of its threads
        "core": pl.Int32(),
        "khz": pl.UInt32(),
        "utilization": pl.Float64(),  # the mean over a sampling interval; null means 1
    }
)

FREQUENCY_SPANS = pl.Schema(
    {"start_ns": pl.Int64(), "end_ns": pl.Int64(), "core": pl.Int32(), "khz": pl.UInt32()}
)

# The time between a begin marker and its end marker.
SLICES = pl.Schema(
    {
        "start_ns": pl.Int64(),
        "end_ns": pl.Int64(),
        "process_id": pl.UInt32(),
        "thread_id": pl.UInt32(),  # null for an asynchronous slice
        "name": pl.String(),
    }
)

TRACE_FRAMES = {"tasks": TASKS, "spans": CPU_SPANS, "frequencies": FREQUENCY_SPANS, "slices": SLICES}

# choice: a parameter that the experiment varied. noise: differs between any two runs. internal: the
# tool's own state, or a disabled key. repeat: a copy of another part of the same run's settings.
ROLE = pl.Enum(["choice", "setting", "noise", "internal", "repeat"])

SETTINGS = pl.Schema(
    {
        "run": pl.String(),
        "path": pl.List(pl.String),  # a list, because real keys hold dots
        "value": pl.String(),
        "display_value": pl.String(),  # the formatted value ("1.9 GHz"), where that differs
        "role": ROLE,
    }
)

COMMAND_PATH = ["command"]  # the path of the setting that holds what was run

# One row for each run of a history, oldest first. A run is one commit on one machine.
HISTORY_RUNS = pl.Schema(
    {
        "commit": pl.String(),  # as the input spells it
        "commit_label": pl.String(),  # abbreviated
        "commit_index": pl.Int64(),  # counts the measured commits
        "position": pl.Int64(),  # counts all first-parent commits, if they are known
        "machine": pl.String(),  # with its environment and branch; "" if the input names none
        "date": pl.String(),  # ISO 8601
        "subject": pl.String(),
    }
)


class _FrameField:
    """A field of `Dataset` that is set to `Rows`, and read as a frame."""

    def __init__(self, schema: pl.Schema) -> None:
        self._schema = schema

    def __set_name__(self, _: type, name: str) -> None:
        self._name = name

    def __get__(self, dataset: Dataset | None, _: type) -> pl.DataFrame:
        # `dataclass` reads the default from the class.
        return cast(pl.DataFrame, ()) if dataset is None else dataset.get_row_set(self._name).get_frame()

    def __set__(self, dataset: Dataset, rows: Rows | RowSet) -> None:
        dataset.__dict__[self._name] = rows if isinstance(rows, RowSet) else RowSet(rows, self._schema)


# damaged: the input is malformed or truncated. ambiguous: a guess could change a verdict, and the text
# names the option that resolves it. unread: a recognised result was not loaded. assumed: a guess that
# cannot change a verdict. skipped: a file or block that holds no results. synthetic: the data is generated.
type NoticeKind = Literal["damaged", "ambiguous", "unread", "assumed", "skipped", "note", "synthetic"]


@dataclass(frozen=True)
class Notice:
    """A warning about an input. The kinds damaged, ambiguous and unread make `check` exit 2."""

    file: str
    text: str
    line: int | None = None
    kind: NoticeKind = "note"

    @property
    def severity(self) -> str:
        return "note" if self.kind == "synthetic" else "warning"

    def __str__(self) -> str:
        location = f"{self.file}:{self.line}" if self.line else self.file
        return f"{location}: {self.text}" if location else self.text


class InputError(Exception):
    """An input, or an option's value, that cannot be used. The message is one located line."""

    def __init__(self, file: str, cause: str, line: int | None = None) -> None:
        self.notice = Notice(file, cause, line, "damaged")
        super().__init__(str(self.notice))

    @classmethod
    def from_notice(cls, notice: Notice) -> InputError:
        return cls(notice.file, notice.text, notice.line)


class Symbolization(NamedTuple):
    frames: pl.DataFrame  # SOURCE_FRAMES
    reason: str = ""  # why a binary has no frames, such as "app has no debug information"


# Takes the `node` and `offset` of instructions, and the largest size of debug information to read, if any.
type Symbolize = Callable[[pl.DataFrame, int | None], Symbolization]


@dataclass(frozen=True, eq=False)
class SymbolTable:
    """One source's symbol values for one run and one event.

    A source lists the nodes that it has values for, in any order, and analysis adds the parents
    that it omits. A listed parent holds its total cost or size; the excess over its children
    becomes a `rest` row. Tables that share one `nodes` frame are already aligned.
    """

    nodes: pl.DataFrame  # SYMBOL_NODES
    values: pl.DataFrame  # aligned with `nodes`; any columns of SYMBOL_VALUES
    run: str = UNNAMED
    repetition: int = 0
    event: str | None = None  # null for a binary, which has no costs
    unit: str | None = None  # of the cost: "samples", "s", or the event's name for its periods
    hash_source: str | None = None  # hashes are comparable only within one source
    complete: bool = False  # every symbol of its binaries is listed, so absence means added or removed
    is_truncated: bool = False  # the source is truncated, so any cost may be too low
    is_exact: bool = False  # the costs are deterministic counts, without sampling error or noise
    stacks: pl.DataFrame | None = None  # STACKS
    call_edges: pl.DataFrame | None = None  # CALL_EDGES; a call tree built from them is an estimate
    line_costs: pl.DataFrame | None = None  # LINE_COSTS
    instruction_samples: pl.DataFrame | None = None  # INSTRUCTION_SAMPLES
    disassemble: Callable[[int], pl.DataFrame] | None = None  # a node's row to its INSTRUCTIONS
    # Like `disassemble`, which waits for pending hashes, but with one label for all unnamed constants.
    preview_instructions: Callable[[int], pl.DataFrame] | None = None
    symbolize: Symbolize | None = None
    sections: pl.DataFrame | None = None  # SECTIONS, of the binary that is the first node
    read_compile_units: Callable[[], pl.Series] | None = None  # the `compile_unit` of `values`, on demand
    # Set while the code hashes are pending. Returns `values` with the hashes, and the notices about them.
    compute_hashes: Callable[[], tuple[pl.DataFrame, tuple[Notice, ...]]] | None = None

    def read_values(self) -> pl.DataFrame:
        """Return `values` with the columns that are read on demand. Raise `InputError` if that fails."""
        read = self.read_compile_units
        return self.values.with_columns(compile_unit=read()) if read else self.values

    def convert_to_line_costs(self, frames: pl.DataFrame) -> pl.DataFrame:
        """Return the LINE_COSTS of the `instruction_samples` that have a line in `frames` (SOURCE_FRAMES)."""
        assert self.instruction_samples is not None
        positions = frames.filter(pl.col("line").is_not_null(), depth=0)
        costs = (
            self.instruction_samples.join(positions, on=["node", "offset"], maintain_order="left")
            .group_by("node", "file", "line", "inlined", maintain_order=True)
            .agg(pl.col("cost").sum())
        )
        if "samples" in self.values:  # estimated with the function's mean period
            periods = (self.values["cost"] / self.values["samples"]).gather(costs["node"])
            costs = costs.with_columns(samples=(pl.col("cost") / periods).fill_nan(0).round())
        return cast_to_schema(costs, LINE_COSTS)


@dataclass(frozen=True, eq=False)
class Trace:
    """The timestamped events behind the CPU rows of the same run, benchmark and repetition."""

    duration_ns: int
    tasks: pl.DataFrame  # TASKS
    spans: pl.DataFrame  # CPU_SPANS
    frequencies: pl.DataFrame = field(default_factory=FREQUENCY_SPANS.to_frame)
    slices: pl.DataFrame = field(default_factory=SLICES.to_frame)
    run: str = UNNAMED
    benchmark: str = ""
    repetition: int = 0


@dataclass(frozen=True, eq=False)
class Dataset:
    """The data loaded from one source, or merged from several."""

    runs: tuple[str, ...] = (UNNAMED,)  # in order; the first is the default baseline
    measurements: _FrameField = _FrameField(MEASUREMENTS)
    symbol_tables: tuple[SymbolTable, ...] = ()
    cpu: _FrameField = _FrameField(CPU)
    settings: _FrameField = _FrameField(SETTINGS)
    notices: tuple[Notice, ...] = ()
    traces: tuple[Trace, ...] = ()
    # The runs are the commands or points of one experiment. Beside other sources they become its
    # benchmarks, under the same names or, where they have choices, paired by those.
    runs_are_variants: bool = False
    # Benchmark name to an identifier that depends on its record alone, such as a Go package and function.
    # A source qualifies a name only where it must, so two sources may spell one benchmark differently.
    benchmark_ids: Mapping[str, str] = field(default_factory=dict)
    # Set by grouping:
    sources: Mapping[str, tuple[str, ...]] = field(default_factory=dict)  # by run
    is_baseline_guessed: bool = False
    history: History | None = None

    def get_row_set(self, frame_name: str) -> RowSet:
        """Return the rows of `measurements`, `cpu` or `settings`, without creating their frame."""
        return self.__dict__[frame_name]  # type: ignore[no-any-return]

    def select_runs(self, runs: Sequence[str]) -> Dataset:
        """Return the data of `runs` alone."""
        frames: dict[str, Any] = {
            name: rows.get_frame().filter(pl.col("run").is_in(runs))
            for name, rows in vars(self).items()
            if isinstance(rows, RowSet)
        }
        return replace(
            self,
            runs=tuple(runs),
            symbol_tables=tuple(table for table in self.symbol_tables if table.run in runs),
            sources={run: self.sources.get(run, ()) for run in runs},
            **frames,
        )

    @property
    def symbols(self) -> pl.DataFrame:
        """The nodes and values of every symbol table, concatenated."""
        labels = pl.Schema({"run": pl.String, "repetition": pl.UInt32, "event": pl.String, "unit": pl.String})
        frames = [
            pl.concat([table.nodes, table.values], how="horizontal").with_columns(
                pl.lit(getattr(table, name), dtype).alias(name) for name, dtype in labels.items()
            )
            for table in self.symbol_tables
        ]
        return pl.concat([labels.to_frame(), SYMBOL_NODES.to_frame(), *frames], how="diagonal_relaxed")

    def list_runs_in(self, frame: pl.DataFrame) -> tuple[str, ...]:
        """Return the runs that have rows in `frame`, in dataset order."""
        present_runs = set(list_distinct(frame["run"]))
        return tuple(run for run in self.runs if run in present_runs)


@dataclass(frozen=True, eq=False)
class History:
    """Results in commit order."""

    data: Dataset
    runs: pl.DataFrame  # HISTORY_RUNS, row for row with `data.runs`
    order: str  # what ordered the commits, such as "commit time"
    # The dataset that has this history holds just two of its runs. Otherwise it holds the same input
    # loaded as an ordinary comparison.
    is_primary: bool = True

    def select_latest(self) -> Dataset:
        """Return a dataset of this history, with the latest two runs of one machine."""
        runs = self.runs.select("machine", run=pl.Series(self.data.runs))
        machines = runs["machine"].filter(runs["machine"].is_duplicated())
        latest = runs.filter(machine=machines[-1]) if len(machines) else runs
        dataset = self.data.select_runs(latest["run"].tail(2).to_list())
        return replace(dataset, history=replace(self, is_primary=True))
