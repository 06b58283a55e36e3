"""The view of a pane for which the input has no data."""

import polars as pl

from perfdive.immutable import value_class
from perfdive.views.table import PANE_TITLES, Column, TableModel, View


@value_class
class EmptyPaneView(View):
    pane: str = ""
    commands: tuple[str, ...] = ()  # shell commands that record the pane's data and open it

    def build_table_model(self) -> TableModel:
        lines = [f"The input has no data for {PANE_TITLES[self.pane]}. To record some:", ""]
        return TableModel(
            pl.DataFrame(schema={"name": pl.String}),
            [Column("name", "name", lambda row: row["name"])],
            empty_message="\n".join([*lines, *(f"$ {command}" for command in self.commands)]),
        )
