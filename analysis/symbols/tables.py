"""Metric tables for the comparison core, over any set of nodes: symbols, calls, stack prefixes or lines."""

from collections.abc import Mapping, Sequence

import polars as pl

from perfdive.analysis.schema import MetricTable

_MIN_IMPACT = 0.001  # without sample counts: one interrupt can double a time that is smaller than this


def combine_repetitions(costs: Sequence[pl.Series], samples: Sequence[pl.Series]) -> pl.DataFrame:
    """Return each node's median `cost`, mean `samples` and sorted `repetition_costs`.

    Each series is one repetition, in node order. A null is left out; pass 0 for a node without samples.
    """

    def transpose_repetitions(repetitions: Sequence[pl.Series]) -> pl.Series:
        columns = [series.alias(str(index)) for index, series in enumerate(repetitions)]
        lists = pl.select(pl.concat_list(columns)).to_series()
        return lists.list.drop_nulls() if any(column.has_nulls() for column in columns) else lists

    node_costs = transpose_repetitions(costs)
    return pl.DataFrame(
        {
            "cost": node_costs.list.median(),
            "samples": transpose_repetitions(samples).list.mean(),
            "repetition_costs": node_costs.list.eval(pl.element().sort()),  # 50x faster than list.sort
        }
    )


def build_cost_table(nodes: pl.DataFrame, costs: Mapping[str, pl.DataFrame]) -> MetricTable:
    """Return the table of `nodes`, which has `total_node` and any other columns of NODES.

    `costs` has a frame for each run, in node order, with `cost` and `samples`. It may also have the
    `repetition_costs` of `combine_repetitions`, and columns of ESTIMATES such as `issue`.
    """
    frames = []
    for frame in costs.values():
        if (is_unsampled := frame["samples"] == 0).any():
            rows = is_unsampled.arg_true()
            totals = nodes["total_node"][rows]
            periods = (frame["cost"][totals] / frame["samples"][totals]).fill_nan(None)
            frame = frame.hstack([periods.alias("period").clear(frame.height).scatter(rows, periods)])
        frames.append(frame.rename({"cost": "value", "samples": "event_count"}))
    estimates = pl.concat(frames, how="diagonal", rechunk=False)
    if "repetition_costs" not in estimates:
        is_exact = "is_exact" in nodes and nodes["is_exact"].any()
        has_known_error = is_exact or estimates["event_count"].count()
        return MetricTable(tuple(costs), nodes, estimates, min_impact=0.0 if has_known_error else _MIN_IMPACT)
    repetitions = estimates.drop_in_place("repetition_costs").list
    count = repetitions.len().replace(0, None)
    estimates = estimates.with_columns(
        n=count, sample_offset=count.cum_sum() - count, min=repetitions.min(), max=repetitions.max()
    )
    return MetricTable(tuple(costs), nodes, estimates, repetitions.explode().drop_nulls())


def build_size_table(nodes: pl.DataFrame, sizes: Mapping[str, pl.DataFrame]) -> MetricTable:
    """Return the table of exact sizes. `sizes` has a frame for each run, in node order, with `size`."""
    estimates = pl.concat(sizes.values(), how="diagonal", rechunk=False).rename({"size": "value"})
    is_exact = pl.repeat(True, estimates.height // len(sizes), eager=True).alias("is_exact")
    return MetricTable(tuple(sizes), pl.DataFrame([*nodes, is_exact]), estimates)
