"""The JSON and CSV fields of the Symbols table."""

from collections.abc import Sequence

import polars as pl

from perfdive.analysis.session import Session
from perfdive.analysis.symbols.comparison import SymbolComparison
from perfdive.analysis.symbols.values import VECTOR_COLUMNS, RunValues, get_inclusive_costs
from perfdive.model import SYMBOL_VALUES


def build_records(session: Session, comparisons: Sequence[SymbolComparison], rows: pl.Series) -> pl.DataFrame:
    """Return one record for each of `rows` and `comparisons`."""
    frames = [_build_run_records(session, comparison, rows) for comparison in comparisons]
    if len(frames) == 1:
        return frames[0]
    values = pl.col("cost", "base_cost", "size", "base_size", "status", "base_status")
    records = pl.concat([frame.with_row_index() for frame in frames], how="diagonal")
    return (
        records.filter(pl.any_horizontal(values.is_not_null()))
        .sort("index", maintain_order=True)
        .drop("index")
    )


def _build_run_records(session: Session, comparison: SymbolComparison, rows: pl.Series) -> pl.DataFrame:
    def gather_values(side: RunValues | None, name: str) -> pl.Expr:
        if side is None or name not in side.columns:
            return pl.lit(None, SYMBOL_VALUES[name])
        return pl.lit(side.columns[name].rechunk()[rows])

    def get_status(side: RunValues | None) -> pl.Expr:
        if side is None or not side.failures:
            return pl.lit(None, pl.String)
        return pl.col("benchmark_node").replace_strict(
            dict(side.failures), default=None, return_dtype=pl.String
        )

    base, new, index = comparison.base, comparison.new, comparison.index
    optional = {
        prefix + name: gather_values(side, name)
        for name in VECTOR_COLUMNS
        if any(name in side.columns for side in comparison.sides.values())
        for prefix, side in (("", new), ("base_", base))
    }
    for prefix, side in comparison.sides.items():
        if side.has_inclusive_costs:
            optional[f"{prefix}inclusive"] = pl.lit(get_inclusive_costs(session, side).gather(rows))
    # Gathering from a column of many chunks is several times slower.
    nodes = comparison.frame[rows].hstack([column.rechunk()[rows] for column in index.nodes.drop("level")])
    return nodes.select(
        "level",
        pl.col("benchmark", "binary").cast(pl.String),
        pl.when(pl.col("level") != "rest").then("symbol").alias("symbol"),  # null beside a symbol's loops too
        "loop",
        pl.lit(new.run).alias("run"),
        *("cost", "base_cost"),
        pl.lit(comparison.unit, pl.String).alias("unit"),
        *("change", "verdict", "code", "size", "base_size"),
        *comparison.compare_size(nodes),
        md5=gather_values(new, "md5"),
        base_md5=gather_values(base, "md5"),
        status=get_status(new),
        base_status=get_status(base),
        event=pl.lit(comparison.event and comparison.event.name, pl.String),
        samples="samples",
        base_samples="base_samples",
        moved_with=pl.lit(index.nodes["symbol"].gather(nodes["move_peer"])),
        kind=gather_values(new, "kind").fill_null(gather_values(base, "kind")),
        origin=gather_values(new, "origin").fill_null(gather_values(base, "origin")),
        **optional,
    )
