"""Compare the parts into which a total is divided: calls, call paths or source lines."""

from collections.abc import Mapping

import polars as pl

from perfdive.analysis.comparison import compare_runs
from perfdive.analysis.symbols.comparison import SymbolComparison
from perfdive.analysis.symbols.tables import build_cost_table


def compare_parts(
    comparison: SymbolComparison,
    parts: pl.DataFrame,
    benchmarks: pl.Series,
    costs: Mapping[str, pl.DataFrame],
) -> pl.DataFrame:
    """Return the `change` and `verdict` of each of `parts`, which are the nodes of `build_cost_table`.

    `costs` has a frame for each column prefix. A part has the failure and issue of its
    node in `benchmarks`.
    """
    flags = comparison.frame["id", "is_failed", "issue"][benchmarks].select(
        "is_failed",
        is_identical_code=pl.col("id").is_in(comparison.identical_benchmarks),
        issue=pl.when(pl.col("issue") != "zero_baseline").then("issue"),
    )
    table = build_cost_table(
        parts.with_columns(is_exact=True) if comparison.is_exact else parts,
        {side.run: costs[prefix].hstack(flags) for prefix, side in comparison.sides.items()},
    )
    result = compare_runs(table, comparison.baseline, [comparison.new.run], comparison.thresholds["cost"])
    return result.frame["change", "verdict"]


def add_deltas(rows: pl.DataFrame, column: str) -> pl.DataFrame:
    """Add `delta`, the difference of `column` from the baseline's, to the `rows` that were compared."""
    delta = pl.col(column) - pl.col(f"base_{column}")
    return rows.with_columns(delta=pl.when(pl.col("verdict") != "failed").then(delta))
