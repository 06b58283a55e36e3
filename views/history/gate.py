"""The table that `check --history` prints: each gated series against its level."""

from dataclasses import field

import polars as pl

from perfdive.analysis.formatting import format_count, format_percent
from perfdive.analysis.history.gate import BASELINE
from perfdive.immutable import value_class
from perfdive.views.history.tables import create_change_column, create_value_column
from perfdive.views.table import Column, TableModel, View

_RECORD_FIELDS = (
    *("benchmark", "metric", "run", "value", "base_value", "unit", "change", "verdict"),
    *("threshold", "noise", "repetition_count", "level_points"),
)


@value_class
class HistoryGateView(View):
    totals: pl.DataFrame = field(default_factory=pl.DataFrame)  # `HistoryGate.totals`

    @property
    def runs(self) -> tuple[str, ...]:
        return BASELINE, self.session.dataset.runs[-1]

    def build_table_model(self) -> TableModel:
        history = self.session.dataset.history
        assert history
        name = pl.concat_str(
            pl.col("benchmark").replace("", None), "metric", separator=" ", ignore_nulls=True
        )
        excess = (pl.col("loss") / pl.col("threshold")).fill_null(float("inf"))
        frame = self.totals.with_columns(name=name).sort(excess, descending=True, maintain_order=True)

        columns = [
            Column("name", "benchmark", lambda row: row["name"], pl.col("name"), "left", "middle"),
            create_value_column("base_value", "level", "base_value"),
            create_value_column("value", self.runs[1], "value"),
            create_change_column("delta"),
            Column("limit", "limit", lambda row: format_percent(row["threshold"]), pl.col("threshold")),
            Column("n", "n", lambda row: str(row["repetition_count"] or ""), pl.col("repetition_count")),
        ]
        caption = f"history: {format_count(history.runs.height - 1, 'commit')} by {history.order}"
        return TableModel(frame, columns, caption=caption, empty_message="No series is in both.")

    def build_records(self, rows: pl.Series) -> pl.DataFrame:
        return self.table_model.frame[rows].select(_RECORD_FIELDS)
