"""The view of the `w` key: the loaders' notices, and the input files of each run."""

import polars as pl

from perfdive.analysis.formatting import format_list
from perfdive.analysis.grouping import describe_grouping
from perfdive.immutable import value_class
from perfdive.views.cells import Span, StyledText
from perfdive.views.table import Column, Row, TableModel, View

# By `Notice.kind`, in display order.
_KIND_LABELS = {
    "damaged": Span("malformed", "worse"),
    "unread": Span("not loaded", "worse"),
    "ambiguous": Span("ambiguous", "unsure"),
    "assumed": Span("assumed", "unsure"),
}


@value_class
class NoticesView(View):
    def build_table_model(self) -> TableModel:
        dataset, kinds = self.session.dataset, list(_KIND_LABELS)
        notices = sorted(dataset.notices, key=lambda notice: [*kinds, notice.kind].index(notice.kind))
        rows = [(str(notice), str(notice.kind)) for notice in notices]
        rows += [(f"{run}: {format_list(files, 6)}", "run") for run, files in dataset.sources.items()]
        columns = [
            Column("kind", "kind", _render_kind, align="left"),
            Column("text", "warning or input files", lambda row: row["name"], align="left", overflow="wrap"),
        ]
        return TableModel(
            pl.DataFrame(rows, schema={"name": pl.String, "kind": pl.String}, orient="row"),
            columns,
            caption=describe_grouping(self.session),
            breadcrumb=("Warnings and input files",),
        )


def _render_kind(row: Row) -> StyledText:
    return _KIND_LABELS.get(row["kind"], Span(row["kind"], "dim"))
