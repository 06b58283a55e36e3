"""The counter totals that `check` gates."""

from dataclasses import replace

import polars as pl

from perfdive.analysis.comparison import Comparison, compare_runs
from perfdive.analysis.counters.comparison import compare_counters
from perfdive.analysis.counters.primaries import select_gates
from perfdive.analysis.options import ComparisonOptions
from perfdive.analysis.session import Session, cache_in_session
from perfdive.analysis.totals import list_gated_totals


@cache_in_session
def compare_gates(session: Session, options: ComparisonOptions) -> Comparison:
    """Return the pane's comparison, with the names and directions that `options.gates` imply."""
    core = compare_counters(session, options, None).core
    table, threshold = core.table, core.threshold
    if not options.gates and table.nodes["is_crash_indicator"].equals(table.nodes["is_gate_crash_indicator"]):
        return core
    nodes = table.nodes.with_columns(is_crash_indicator="is_gate_crash_indicator")
    if options.gates:
        gates = select_gates(session, options.formulas, options.gates)
        indicators = (
            nodes.filter("is_crash_indicator").with_columns(is_gated=False).drop("noise_group", strict=False)
        )
        gated = nodes[gates["series"]].with_columns(metric=gates["gate"], direction=gates["direction"])
        nodes = pl.concat([gated, indicators], how="diagonal")
        rows = pl.concat([nodes["series"] + index * table.node_count for index in range(len(table.runs))])
        table = replace(table, estimates=table.estimates[rows])
        threshold = threshold.gather(nodes["series"]) if isinstance(threshold, pl.Series) else threshold
    return compare_runs(replace(table, nodes=nodes), core.baseline, core.runs, threshold)


@cache_in_session
def list_gated_cells(session: Session, options: ComparisonOptions) -> pl.DataFrame:
    """Return the cells of the gated series, the baseline's too, with the gate's verdict and warning."""
    counters, gates = compare_counters(session, options, None), compare_gates(session, options)
    nodes = gates.table.nodes.with_row_index("node").filter("is_gated")
    results = list_gated_totals(gates).select(
        "node", "run", "verdict", "issue", "loss", "is_inconclusive", warning="issue_text"
    )
    cells = counters.get_cells(nodes["series"]).drop("issue", "warning").rename({"verdict": "pane_verdict"})
    index = pl.int_range(cells.height, eager=True) // len(counters.runs)
    # Only the gate checks a table without units for a crash, so the verdict is that of the pane.
    verdict = pl.when(pl.col("issue") == "suspected_crash").then("pane_verdict").otherwise("verdict")
    return (
        cells.with_columns(
            *nodes["node", "direction"][index], group=counters.series["group"].gather(cells["series"])
        )
        .join(results, on=["node", "run"], how="left", maintain_order="left")
        .with_columns(verdict=verdict, has_peers=(~pl.col("exact")).sum().over("benchmark", "run") > 1)
    )
