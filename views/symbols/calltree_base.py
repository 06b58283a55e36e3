"""The state, text and actions that the call tree and the flame graph share."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from typing import Any

from perfdive.analysis.formatting import format_quantity
from perfdive.analysis.symbols.messages import append_unit, format_amount, format_delta
from perfdive.analysis.symbols.names import demangle_name
from perfdive.immutable import value_class
from perfdive.views.cells import Span, StyledText, render_change
from perfdive.views.symbols.base import RunPairView
from perfdive.views.table import ActionResult, CursorPosition, Row, StatusMessage, View, ViewAction
lazy from perfdive.analysis.symbols.calltree import CallTree

ROOT_NAME = "all"


@value_class
class MappingRow:
    """A `Row` that belongs to no frame."""

    id: int
    values: Mapping[str, Any]

    def __getitem__(self, column: str, /) -> Any:
        return self.values[column]


@value_class
class CallPathView(RunPairView):
    """Its rows have `name`, `node`, and the columns of `compare_amounts`."""

    is_inverted: bool = False
    table_type: type[RunPairView] = RunPairView  # the view whose actions on a symbol also work on a frame

    TAB = "Flame"

    @cached_property
    def symbol_table(self) -> RunPairView:
        return self.table_type(self.session, self.options, self.is_narrow, self.run)

    def describe_trees(self, trees: Sequence[CallTree]) -> list[str]:
        names, is_estimated = self.comparison.index.names, any(tree.is_estimated for tree in trees)
        pairs = dict.fromkeys(pair for tree in trees for pair in tree.renamed_roots.items())
        return [
            *(f"{names[old]} paired with {names[new]}" for old, new in pairs),
            *(["inverted"] if self.is_inverted else []),
            *(["estimated from call edges"] if is_estimated else []),
        ]

    def get_details_title(self, cursor: CursorPosition) -> StyledText:
        return demangle_name(cursor.row["name"])

    def render_costs(self, row: Row, root: Row) -> Iterator[StyledText]:
        """Yield the lines for the total and self cost of `row`, as shares of `root` and as values."""
        unit, prefixes = self.comparison.unit, self.comparison.sides
        for label, name in (("total", "inclusive"), ("root" if self.is_inverted else "self", "cost")):
            values = [row[prefix + name] for prefix in prefixes]
            text = " → ".join(
                "no call stacks" if value is None else format_amount(value, unit) for value in values
            )
            share = f"{row[name] / root['inclusive']:6.1%}  " if root["inclusive"] else ""
            line: list[str | Span] = [Span(f"{label:7}", "dim"), share, append_unit(text, unit)]
            if name == "inclusive" and row["delta"] is not None:
                line += ["  ", render_frame_change(row), f" {format_delta(row['delta'], unit)}"]
            if name == "inclusive" and unit != "samples" and row["samples"] is not None:
                counts = " → ".join(format_quantity(row[f"{prefix}samples"]) for prefix in prefixes)
                line.append(Span(f"  {counts} samples", "dim"))
            if label != "root":  # in an inverted tree, this is the cost of the stacks that start here
                yield line

    def run_table_action(self, cursor: CursorPosition | None, *, key: str) -> ActionResult:
        """Run the Symbols table's action `key`, with its cursor on the symbol of `cursor`."""
        if cursor is not None:
            node = cursor.row["node"]
            if node is None:
                return StatusMessage("These frames are merged: press enter to zoom in")
            cursor = replace(cursor, row=MappingRow(node, self.comparison.get_node(node)))
        action = self.find_table_action(key)
        assert action
        result = action.handler(self.symbol_table, cursor)
        return replace(self, run=result.run) if isinstance(result, self.table_type) else result

    def find_table_action(self, key: str) -> ViewAction | None:
        table: View = self.symbol_table
        return next((item for item in table.ACTIONS if item.key == key and item.is_available(table)), None)


def render_frame_change(row: Row) -> Span:
    """Return the change of the total cost with its verdict; "new" for a path that the baseline lacks."""
    if row["verdict"] == "changed":  # only the paths of `_find_moved_frames` have no direction
        return Span("moved ", "accent")
    change = render_change(row["change"], row["verdict"])
    if row["change"] is None and row["delta"]:
        marked = render_change(0.0, row["verdict"])
        return Span(f"new{marked.text[-1]}", marked.style)
    return change


def _forward_action(key: str, label: str, description: str, reason: str) -> ViewAction:
    return ViewAction(
        key,
        label,
        description,
        lambda view, cursor: view.run_table_action(cursor if key in "ac" else None, key=key),
        lambda view: view.find_table_action(key) is not None,
        needs_row=key in "ac",
        unavailable_reason=reason,
    )


INVERT_ACTION = ViewAction(
    "t",
    "invert",
    "Start from the functions that have self cost and show their callers, or start from the roots",
    lambda view, _: replace(view, is_inverted=not view.is_inverted),
    needs_row=False,
)
TABLE_ACTIONS = (
    _forward_action("a", "annotate", "Annotate the frame's function", "No source lines or machine code"),
    _forward_action("c", "callers", "Show the callers and callees of the frame's function", "No call stacks"),
    _forward_action("E", "event", "Compare another event of the profiles", "No other event"),
    _forward_action("{", "", "Compare the previous run with the baseline", "No other run has symbols"),
    _forward_action("}", "", "Compare the next run with the baseline", "No other run has symbols"),
)
