"""Identify a trace's threads and processes. The kernel reuses ids, so each task gets a unique key."""

from typing import Self

import polars as pl

from perfdive.immutable import value_class
from perfdive.loaders.formats.sched.events import IDLE_TID, SchedEvents
from perfdive.model import TASKS

UNKNOWN_PROCESS = "(process unknown)"
UNKNOWN_PROCESS_ID = 0
_FIRST_REUSE_KEY = 2**31  # above every tid


@value_class
class TaskKeys:
    """A task's key is its tid, unless an earlier task ran under that tid."""

    reuses: pl.DataFrame  # `reused_tid` has `key` after `time`; sorted by time

    @classmethod
    def from_events(cls, events: SchedEvents) -> Self:
        exits = events.exits.filter(pl.col("tid") != IDLE_TID).sort("time")
        switches = events.switches.filter(pl.col("tid").is_in(exits["tid"].implode())).sort("time")
        lifetimes = switches.join_asof(
            exits.with_columns(exit_time="time"),
            on="time",
            by="tid",
            allow_exact_matches=False,
            check_sortedness=False,
        ).select(reused_tid="tid", time="exit_time")
        reuses = lifetimes.unique(maintain_order=True).filter(~pl.col("reused_tid").is_first_distinct())
        return cls(reuses.sort("time").with_row_index("key", _FIRST_REUSE_KEY))

    def replace_ids(self, events: pl.DataFrame, *columns: str) -> pl.DataFrame:
        """Replace the ids in `columns` with the keys that they have at each event's `time`."""
        for column in columns if len(self.reuses) else ():
            matches = (
                events.select("time", reused_tid=column)
                .with_row_index()
                .sort("time")
                .join_asof(
                    self.reuses, on="time", by="reused_tid", allow_exact_matches=False, check_sortedness=False
                )
            )
            events = events.with_columns(matches.sort("index")["key"].fill_null(events[column]).alias(column))
        return events

    def get_id(self, column: str) -> pl.Expr:
        return pl.col(column).replace(self.reuses["key"], self.reuses["reused_tid"])


def resolve_processes(events: SchedEvents, markers: pl.DataFrame, keys: TaskKeys) -> dict[int, int]:
    """Return each thread's process key: as recorded, else from its creation, else from its `markers`."""

    def get_first_pids(rows: pl.DataFrame) -> dict[int, int]:
        return dict(rows.unique("tid", keep="first").select("tid", "pid").iter_rows())

    declared = get_first_pids(keys.replace_ids(events.memberships, "tid", "pid"))
    processes = get_first_pids(markers.filter(phase="B").drop_nulls("pid")) | declared
    creations = keys.replace_ids(events.creations.sort("time"), "tid", "member_tid")
    for tid, member_tid in creations.select("tid", "member_tid").iter_rows():
        if tid not in declared and (pid := tid if member_tid == tid else processes.get(member_tid)):
            processes[tid] = pid
    return {pid: pid for pid in processes.values()} | processes


def build_tasks(
    events: SchedEvents, keys: TaskKeys, threads: pl.DataFrame, process_ids: pl.Series
) -> pl.DataFrame:
    """Return TASKS for `threads` and `process_ids`. An unnamed process takes its main thread's name."""

    def get_latest_name(names: pl.DataFrame, column: str) -> pl.Expr:
        named = keys.replace_ids(names, "tid").filter(pl.col("name") != "")
        latest = named.sort("time", maintain_order=True).unique("tid", keep="last")
        return pl.col(column).replace_strict(
            latest["tid"], latest["name"], default=None, return_dtype=pl.String
        )

    is_known = pl.col("process_id") != UNKNOWN_PROCESS_ID
    pid = pl.when(is_known).then(keys.get_id("process_id"))
    process_name = pl.coalesce(
        get_latest_name(names, "process_id") for names in (events.process_names, events.thread_names)
    )
    processes = process_ids.unique().sort().to_frame("process_id")
    rows = [
        processes.with_columns(
            pid=pid, name=pl.when(is_known).then(process_name).otherwise(pl.lit(UNKNOWN_PROCESS))
        ),
        threads.with_columns(
            pid=pid, tid=keys.get_id("thread_id"), name=get_latest_name(events.thread_names, "thread_id")
        ),
    ]
    return pl.concat([TASKS.to_frame(), *rows], how="diagonal_relaxed")
