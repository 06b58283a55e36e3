"""The kernel events that a trace reader extracts. Every `time` is in nanoseconds, on one clock."""

from dataclasses import field

import polars as pl

from perfdive.immutable import value_class

IDLE_TID = 0

# `position` orders the events of one core: it is a line number, or the index of a bundle.
SWITCHES = pl.Schema(
    {
        "position": pl.UInt32(),
        "time": pl.Int64(),
        "core": pl.Int32(),
        "tid": pl.UInt32(),  # null starts no span
        "previous_tid": pl.UInt32(),  # null if the event does not state it
    }
)
# Events of `core` were lost before the first event at `position` or later.
LOSSES = pl.Schema({"position": pl.UInt32(), "core": pl.Int32(), "count": pl.Int64()})
FREQUENCIES = pl.Schema({"time": pl.Int64(), "core": pl.Int32(), "khz": pl.UInt32()})
MARKERS = pl.Schema({"time": pl.Int64(), "tid": pl.UInt32(), "text": pl.String()})
EXITS = pl.Schema({"time": pl.Int64(), "tid": pl.UInt32()})  # after `time`, `tid` may name another task
NAMES = pl.Schema({"time": pl.Int64(), "tid": pl.UInt32(), "name": pl.String()})
MEMBERSHIPS = pl.Schema({"time": pl.Int64(), "tid": pl.UInt32(), "pid": pl.UInt32()})
# `member_tid` is a thread of the new task's process: its creator, or the task itself after a fork.
CREATIONS = pl.Schema({"time": pl.Int64(), "tid": pl.UInt32(), "member_tid": pl.UInt32()})


@value_class
class SchedEvents:
    switches: pl.DataFrame  # SWITCHES, in the order of `position`
    losses: pl.DataFrame  # LOSSES, in the order of `position`
    frequencies: pl.DataFrame  # FREQUENCIES
    markers: pl.DataFrame  # MARKERS
    exits: pl.DataFrame  # EXITS
    thread_names: pl.DataFrame  # NAMES; the latest is used
    process_names: pl.DataFrame  # NAMES, by the main thread's tid; the latest is used
    memberships: pl.DataFrame  # MEMBERSHIPS; the first row of a thread is used
    creations: pl.DataFrame = field(default_factory=CREATIONS.to_frame)
    has_line_numbers: bool = False  # `position` is a line of the source
