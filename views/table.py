"""The protocol between a pane's views and their two consumers, the explorer and the report.

A `View` is immutable state. It builds one `TableModel`, which holds every row. Sorting, filtering,
collapsing and flattening are generic and never rebuild the model, and only visible cells are
rendered. An action returns an `ActionResult` and has no side effects.
"""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import field
from functools import cached_property
from typing import Any, ClassVar, Literal, NamedTuple, Protocol

import polars as pl

from perfdive.analysis.options import ComparisonOptions
from perfdive.analysis.session import Session
from perfdive.immutable import identity_class, value_class
from perfdive.views.cells import StyledText
from perfdive.views.hierarchy import RowHierarchy

PANE_TITLES = {
    "summary": "Summary",
    "counters": "Counters",
    "symbols": "Symbols",
    "cpu": "CPU",
    "setup": "Setup",
    "history": "History",
}

type QuickFilter = Literal["regressions", "improvements", "changed code"]
type Overflow = Literal["end", "middle", "symbol", "wrap"]


class Row(Protocol):
    """A row of `TableModel.frame`. A column's values are fetched on first access."""

    @property
    def id(self) -> int:
        """The row's index in the frame."""

    def __getitem__(self, column: str, /) -> Any: ...


@identity_class
class Column:
    """One column. A view lists every column at any terminal width, and the explorer fits them.

    To fit, the explorer truncates columns that have an `overflow`, drops those that have a `priority`,
    drops each `value` whose group has a `delta`, and only then scrolls. In a table of at most 200
    rows and 100 columns it also hides a column whose cells are all blank.
    """

    key: str  # unique in the table, and stable: `--sort` accepts it, the title or the run
    title: str
    render_cell: Callable[[Row], StyledText]
    # Over the frame; numbers sort descending first, text ascending. A function defers building it.
    sort_key: pl.Expr | Callable[[], pl.Expr] | None = None
    align: Literal["left", "right"] = "right"
    overflow: Overflow | None = None  # how text is truncated; None never truncates
    run: str | None = None  # the run that the column shows, which `b` makes the baseline
    priority: int | None = None  # None is required; the lowest priority is dropped first
    is_pinned: bool = False  # stays on screen while others scroll: the baseline, best and worst runs
    group: str | None = None  # adjacent columns of one group scroll together
    role: Literal["value", "delta"] | None = None  # a delta takes the title of its group's dropped value
    is_hidden: bool = False  # not displayed, but `--sort` still accepts it
    # In the explorer, replaces `render_cell` and takes the table's unused width. The cursor skips it.
    draw_chart: Callable[[Row, int], StyledText] | None = None
    is_tile: bool = False  # a cell of a heat map: it grows in both directions, in its first span's style

    @cached_property
    def sort_expression(self) -> pl.Expr:
        assert self.sort_key is not None
        return self.sort_key if isinstance(self.sort_key, pl.Expr) else self.sort_key()


@identity_class
class TableModel:
    """Rows and columns. The first column is pinned, and shows the tree's indentation.

    `frame` has a `name` (String), which with its ancestors' names identifies a row across reloads
    and makes it searchable from the command palette. It may have:

        parent  UInt32   the parent's index, which makes the table a tree; null at the top level
        key     String   replaces the name as identifier where siblings share a name
        pin     integer  the primary sort key among siblings in any order: totals -1, remainders 1
        open    Boolean  expanded initially
        leaf    Boolean  listed when flattened; by default, the rows without children
    """

    frame: pl.DataFrame
    columns: Sequence[Column]
    headline: StyledText = ""  # the main finding, above the table
    caption: str = ""  # what is compared, and how: "old → new", "by thread"
    default_sort_key: pl.Expr | None = None  # descending; None keeps the frame's order
    root: int | None = None  # show only the descendants of this row
    hierarchy: RowHierarchy | None = None  # of `frame`, if several tables share it
    row_mask: pl.Series | None = None  # show only these rows and their ancestors
    get_search_text: Callable[[], pl.Series] | None = None  # each row's text for `/`; default: its name
    is_search_text_lowercase: bool = False  # avoids a lowercased copy for each tree
    empty_message: str = "No rows."
    has_short_details: bool = False  # beside a long table, the details get only their minimum height
    breadcrumb: Sequence[str] = ()  # the panel's title: ("resize", "thumbd"); default: the pane's name
    # Boolean expressions over the frame for the global keys R, I and C, whose state the explorer keeps.
    quick_filters: Mapping[QuickFilter, pl.Expr] = field(default_factory=dict)
    # Where this returns text, it replaces every cell but the first, and does not affect column widths.
    render_spanning_cell: Callable[[Row], StyledText | None] | None = None


@value_class
class CursorPosition:
    row: Row
    column: Column


@value_class
class NavigationTarget:
    """Push `view` onto the navigation stack, with the cursor on the row at `path` and on `column`."""

    view: View
    path: tuple[str, ...] = ()  # keys or names, from the top level of the frame
    column: str | None = None  # a `Column.key`
    pane: str | None = None  # the pane that `view` belongs to, if it is not the current one
    replaces_view: bool = False  # pop the current view first
    tab_owner: NavigationTarget | None = None  # the table that `view` is a tab of, if it is not on the stack


class FindingTarget(NamedTuple):
    """Push the view that `locate_finding(names)` returns for the initial view of `pane`."""

    pane: str
    names: Mapping[str, str]


class DatasetTarget(NamedTuple):
    """Push `summary`, of two runs of the same history, and make its session that of every pane."""

    summary: View


class PromptRequest(NamedTuple):
    """Prompt for a line of text. `on_submit` may raise `InputError`, whose message is displayed."""

    prompt: str
    on_submit: Callable[[str], ActionResult]
    choices: Sequence[str] = ()  # if not empty, the user selects one of these
    initial_text: str = ""


class StatusMessage(NamedTuple):
    text: str


class CursorMove(NamedTuple):
    row: int  # an index into the frame


class LoadRequest(NamedTuple):
    paths: tuple[str, ...]


@value_class
class DetailSection:
    """A part of the detail panel. A wide panel arranges its sections in up to three columns."""

    title: str  # sections without one are in the first column, below the panel's title
    render_lines: Callable[[int, int], Sequence[StyledText]]  # takes a width and a height
    note: str = ""
    target: ActionResult = None  # the result of a click
    is_elastic: bool = False  # is rendered again with the free height of its column
    is_docked: bool = False  # stays at the bottom of the first column, because every row has it


class ViewAction(NamedTuple):
    """A key of one view. It yields a binding, a footer key, and entries in help, palette and manual.

    An action with a `tab` is also a view tab: `[`, `]` and a click run it on the view that declares it,
    which is the tab "Table". Its handler returns a `NavigationTarget` to a view with that `TAB`.
    """

    key: str
    label: str  # one or two words, for the footer
    description: str
    handler: Callable[[Any, Any], ActionResult]  # takes the view and its `CursorPosition`
    is_available: Callable[[Any], bool] = lambda _: True  # takes the view
    needs_row: bool = True  # if false, the handler also runs on an empty table, with a cursor of None
    unavailable_reason: str = ""  # displayed when the key is pressed and `is_available` is false
    tab: str | None = None


@value_class
class View:
    """Subclasses add state as fields. State holds names and never indices, so that it stays valid
    for reloaded data and for other options."""

    session: Session
    options: ComparisonOptions
    is_narrow: bool = False  # under 110 columns. Use it to change a layout, never to omit a column
    has_headline: bool = field(default=True, kw_only=True)  # false for JSON and CSV, which do not print it

    ACTIONS: ClassVar[tuple[ViewAction, ...]] = ()
    TAB: ClassVar[str] = "Table"  # the view tab that is active while this view is displayed
    HELP_TITLE: ClassVar[str] = ""  # the heading of its keys in the manual; default: `TAB`

    def build_table_model(self) -> TableModel:
        raise NotImplementedError

    @cached_property
    def table_model(self) -> TableModel:
        return self.build_table_model()

    @property
    def runs(self) -> tuple[str, ...]:
        """The runs that have data for this pane, including hidden ones."""
        return self.session.dataset.runs

    def list_widgets(self) -> tuple[str, ...]:
        """Return the keys of `tui.widgets.registry.VIEW_WIDGETS` that display this view, top first."""
        return ("table",)

    def open_row(self, cursor: CursorPosition) -> ActionResult:
        """Handle `enter`. None expands a collapsed row, and otherwise enlarges the details."""
        return None

    def render_details(self, cursor: CursorPosition, width: int) -> Sequence[StyledText]:
        """Return the detail panel's lines, the most important first: as few as three may be visible.

        The panel follows the cursor, so this must be fast. `width` is 48 or more; longer lines wrap.
        """
        return ()

    def list_detail_sections(self, cursor: CursorPosition) -> Iterable[DetailSection]:
        """Yield the panel's sections, the most important first. Those below the screen are not requested."""
        yield DetailSection("", lambda width, _: self.render_details(cursor, width))

    def list_supplementary_sections(self, cursor: CursorPosition) -> Iterable[DetailSection]:
        """Yield the sections that only a focused panel shows, which limits the output of a cursor move."""
        return ()

    def get_supplement_label(self) -> str:
        """Return the footer's label for `tab` if there are supplementary sections, whatever the cursor."""
        return ""

    def get_details_title(self, cursor: CursorPosition) -> StyledText:
        """Return the text at the left of the detail panel's top rule."""
        return str(cursor.row["name"] or "")

    def get_details_caption(self, cursor: CursorPosition) -> StyledText:
        """Return the text at the right of the detail panel's top rule, such as "n=1: no CI"."""
        return ""

    def get_run_at(self, cursor: CursorPosition) -> str | None:
        """Return the run that `b` makes the baseline, or None to prompt for one."""
        return cursor.column.run

    def locate_finding(self, names: Mapping[str, str]) -> NavigationTarget:
        """Return the view, row and column that show the finding identified by `names`."""
        return NavigationTarget(self)

    def get_report_view(self) -> View:
        """Return the view that holds every row of every level, for text and Markdown reports."""
        return self

    def get_records_view(self) -> View:
        """Return the view whose rows JSON and CSV reports list."""
        return self.get_report_view()

    def get_export_view(self) -> View:
        """Return the view that `e` writes. Another view than this one is written fully expanded."""
        return self

    def prefetch_results(self) -> None:
        """Fill the session's caches for a slow key. This runs in a background thread."""

    def prefetch_row(self, cursor: CursorPosition) -> View | FindingTarget | None:
        """Return what a key would open here, if it is slow. This runs whenever the cursor rests."""
        return None

    def list_next_views(self, cursor: CursorPosition) -> list[View]:
        """Return the views that a key would put in place of this one, if each needs another comparison.

        They are built whenever the cursor rests, and their results are cached until it next does.
        """
        return []

    def build_records(self, rows: pl.Series) -> pl.DataFrame:
        """Return the JSON and CSV fields of the frame indices `rows`, in that order."""
        return self.table_model.frame[rows]


# A `View` replaces the current view; `ComparisonOptions` apply to every pane.
type ActionResult = (
    View
    | ComparisonOptions
    | NavigationTarget
    | FindingTarget
    | DatasetTarget
    | PromptRequest
    | StatusMessage
    | CursorMove
    | LoadRequest
    | None
)


def build_verdict_filters(verdict: pl.Expr) -> dict[QuickFilter, pl.Expr]:
    """Return the `quick_filters` of a table whose rows have `verdict`."""
    return {"regressions": verdict == "worse", "improvements": verdict == "better"}


def join_search_text(frame: pl.DataFrame, *columns: str) -> Callable[[], pl.Series]:
    """Return the `get_search_text` of a table that is searched in several `columns` of `frame`."""
    return lambda: frame.select(pl.concat_str(columns, separator=" ", ignore_nulls=True)).to_series()
