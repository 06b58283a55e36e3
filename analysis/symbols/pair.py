"""The values of one run beside the baseline's, for every node of the symbol index."""

from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import Any, Literal
lazy from concurrent.futures import ThreadPoolExecutor

import polars as pl

from perfdive.analysis.concurrency import MIN_CONCURRENT_ROWS
from perfdive.analysis.formatting import format_list
from perfdive.analysis.options import ComparisonOptions
from perfdive.analysis.session import Session, cache_in_session, cache_per_owner
from perfdive.analysis.symbols.code import CODE_STATUS, compare_code, find_identical_benchmarks
from perfdive.analysis.symbols.events import (
    PERCENT_UNIT,
    ProfileEvent,
    group_tables_by_run,
    list_events,
    select_event,
)
from perfdive.analysis.symbols.index import SymbolIndex, get_symbol_index
from perfdive.analysis.symbols.values import RunValues, get_run_values, sum_or_null
from perfdive.analysis.workloads import list_time_based_benchmarks
from perfdive.immutable import identity_class
from perfdive.model import SYMBOL_VALUES

type Measure = Literal["cost", "size"]
type Node = Mapping[str, Any]


@identity_class
class RunPair:
    index: SymbolIndex
    base: RunValues | None  # None if there is only one run
    new: RunValues
    event: ProfileEvent | None
    measure: Measure  # the quantity that ranks the nodes and has their verdict
    incomparable_reason: str | None  # a predicate of "cost", such as "is missing from new"
    identical_benchmarks: Sequence[int]  # those with identical code and equal arguments
    # `index.links`; cost, samples and size, the baseline's with the prefix `base_`; is_failed; code.
    frame: pl.DataFrame

    @property
    def unit(self) -> str | None:
        return self.event.unit if self.event else None

    @property
    def sides(self) -> dict[str, RunValues]:
        """The runs, by the prefix of their columns."""
        return {"base_": self.base, "": self.new} if self.base else {"": self.new}

    @property
    def baseline(self) -> str:
        return (self.base or self.new).run

    @property
    def is_exact(self) -> bool:
        return all(profile.is_exact for side in self.sides.values() for profile in side.profiles)

    @cached_property
    def aggregates(self) -> pl.DataFrame:
        """The rows of the benchmarks and binaries, with `name` and `benchmark`."""
        return self._select_aggregates()

    def _select_aggregates(self) -> pl.DataFrame:
        ids, *names = _list_aggregate_names(self.index)
        return self.frame[ids].hstack(names)

    @cached_property
    def benchmarks(self) -> pl.DataFrame:
        """The rows of `aggregates` that are benchmarks."""
        return self.aggregates.filter(level="benchmark")

    def get_node(self, node: int) -> Node:
        return self.index.get_node(node) | self.frame.row(node, named=True)


@cache_per_owner
def _list_aggregate_names(index: SymbolIndex) -> list[pl.Series]:
    return index.aggregates.filter(pl.col("level") != "rest")["id", "name", "benchmark"].get_columns()


def select_runs(session: Session, options: ComparisonOptions) -> tuple[str | None, Sequence[str]]:
    """Return the baseline, or None if there is only one run, and the other runs."""
    runs = options.select_visible_runs(tuple(group_tables_by_run(session)))
    if len(runs) < 2:
        return None, runs
    baseline = options.select_baseline(runs)
    return baseline, [run for run in runs if run != baseline]


def get_run_pair(session: Session, options: ComparisonOptions, run: str | None = None) -> RunPair:
    """Pair the baseline with `run` or, if that is not a compared run, with the first one."""
    baseline, runs = select_runs(session, options)
    run = run if run is not None and run in runs else runs[0]
    event = select_event(session, [run] if baseline is None else [baseline, run], options.event)
    return build_run_pair(session, baseline, run, event)


@cache_in_session
def build_run_pair(session: Session, baseline: str | None, run: str, event: ProfileEvent | None) -> RunPair:
    node_count = sum(table.nodes.height for table in session.dataset.symbol_tables)
    if baseline is not None and node_count >= MIN_CONCURRENT_ROWS:
        with ThreadPoolExecutor() as pool:  # fills the caches
            pool.submit(list_time_based_benchmarks, session.dataset, (baseline, run))
            pool.map(lambda name: get_run_values(session, name, event), (baseline, run))
    index = get_symbol_index(session)
    new = get_run_values(session, run, event)
    base = None if baseline is None else get_run_values(session, baseline, event)
    sides = [side for side in (base, new) if side]
    has_cost, has_size = ([name in side.columns for side in sides] for name in ("cost", "size"))
    measure: Measure = "cost" if all(has_cost) or (any(has_cost) and not all(has_size)) else "size"
    columns = {
        prefix + name: side.columns[name]
        if side and name in side.columns
        else pl.lit(None, SYMBOL_VALUES[name])
        for name in ("cost", "samples", "size")
        for prefix, side in (("base_", base), ("", new))
    }
    failed_nodes = [node for side in sides for node in side.failures]
    is_failed = pl.col("benchmark_node").is_in(failed_nodes) if failed_nodes else False
    frame = index.links.with_columns(**columns, is_failed=is_failed)
    if base is None:
        frame = frame.with_columns(code=pl.lit(None, CODE_STATUS))
        return RunPair(index, None, new, event, measure, None, (), frame)
    if all(has_size):
        frame = _restrict_sizes_to_common_binaries(index, frame)
    frame = frame.with_columns(code=compare_code(session, frame, base, new))
    reason = _find_incomparable_reason(session, base, new, event) if any(has_cost) else None
    identical = find_identical_benchmarks(session, frame, base.run, new.run) if frame["code"].count() else []
    return RunPair(index, base, new, event, measure, reason, identical, frame)


def _restrict_sizes_to_common_binaries(index: SymbolIndex, frame: pl.DataFrame) -> pl.DataFrame:
    """Sum each benchmark's size over the binaries of both runs: a newly sampled library is not growth."""
    aggregates = frame[index.aggregates["id"]]
    if aggregates["base_size"].is_null().equals(aggregates["size"].is_null()):
        return frame
    sizes = pl.col("base_size", "size")
    totals = (
        aggregates.filter(level="binary")
        .filter(pl.all_horizontal(sizes.count().over("benchmark_node") > 0))
        .group_by("benchmark_node")
        .agg(sum_or_null(sizes.filter(pl.all_horizontal(sizes.is_not_null()))).name.keep())
    )
    return frame.with_columns(
        frame[name].scatter(totals["benchmark_node"], totals[name]) for name in ("base_size", "size")
    )


def _find_incomparable_reason(
    session: Session, base: RunValues, new: RunValues, event: ProfileEvent | None
) -> str | None:
    if "cost" in base.columns and "cost" in new.columns:
        for side in (new, base):
            if any(profile.is_truncated for profile in side.profiles):
                return f"is incomplete in {side.run}, whose profile is truncated"
        return "is known only as percentages" if event and event.unit == PERCENT_UNIT else None
    present, absent = (new, base) if "cost" in new.columns else (base, new)
    other_events = [other for other in list_events(session, absent.run) if other != event]
    if not other_events or event is None:
        return f"is missing from {absent.run}"
    if same_name := next((other for other in other_events if other.name == event.name), None):
        units = ["seconds" if unit == "s" else unit for unit in (event.unit, same_name.unit)]
    else:
        units = [event.name, format_list([other.name for other in other_events])]
    return f"is counted in {units[0]} in {present.run}, but in {units[1]} in {absent.run}"
