"""Why symbols with related names were not paired across two runs."""

import polars as pl

from perfdive.analysis.session import Session, cache_in_session
from perfdive.analysis.symbols.comparison import SymbolComparison
from perfdive.analysis.symbols.names import get_family_names

_MAX_SYMBOLS = 20_000  # of the largest share; each must be demangled
_EXPLANATIONS = pl.Schema({"id": pl.UInt32, "share": pl.Float64, "family": pl.String, "reason": pl.String})


@cache_in_session
def explain_unpaired_symbols(_: Session, comparison: SymbolComparison) -> pl.DataFrame:
    """Return the `id`, `share`, `family` and `reason` of each unpaired symbol, in descending order of share.

    A symbol without a candidate in the other run is omitted.
    """
    is_in_base, is_in_new = (
        pl.coalesce(f"{prefix}cost", f"{prefix}size").is_not_null() for prefix in ("base_", "")
    )
    value = pl.max_horizontal(comparison.measure, f"base_{comparison.measure}")
    rows = (
        comparison.frame.lazy()
        .filter(is_in_base != is_in_new, ~pl.col("is_failed"), comparison.base is not None, level="symbol")
        .select("id", "parent", "benchmark_node", is_in_base=is_in_base, value=value)
        .collect()
    )
    if rows["is_in_base"].all() or not rows["is_in_base"].any():
        return _EXPLANATIONS.to_frame()
    totals = comparison.frame[rows["benchmark_node"]].select(value).to_series()
    rows = rows.with_columns(share=(pl.col("value") / totals).fill_nan(None))
    rows = rows.sort("share", "id", descending=[True, False], nulls_last=True).head(_MAX_SYMBOLS)
    base_count, count = (
        flag.sum().over("family", "benchmark_node") for flag in (pl.col("is_in_base"), ~pl.col("is_in_base"))
    )
    runs = pl.lit(comparison.baseline), pl.lit(comparison.new.run)
    reason = (
        pl.when(base_count + count > 2)
        .then(pl.format("ambiguous, {} in {} and {} in {}", base_count, runs[0], count, runs[1]))
        .when(pl.col("parent").n_unique().over("family", "benchmark_node") > 1)
        .then(pl.lit("in different binaries"))
        .otherwise(pl.lit("different signature or ordinal"))
    )
    return (
        rows.with_columns(family=get_family_names(comparison.index.gather_names(rows["id"])))
        .filter(~pl.col("family").str.starts_with("["), base_count > 0, count > 0)
        .select("id", "share", "family", reason=reason)
    )
