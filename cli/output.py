"""Print reports on standard output, and warnings and errors on standard error."""

import os
import sys
from argparse import Namespace
from collections.abc import Iterable
from contextlib import suppress

from perfdive.analysis.domain import list_domains_with_data
from perfdive.analysis.options import ComparisonOptions
from perfdive.analysis.session import Session
from perfdive.loaders.notices import limit_similar_notices
from perfdive.model import Dataset
from perfdive.views import report
from perfdive.views.panes import get_pane, select_default_pane
from perfdive.views.table import PANE_TITLES, View
from perfdive.views.text import OutputCharset, escape_control_characters
lazy from perfdive.views.symbols.size import SizeView

_MAX_FOLDED_ROWS = 60


def print_error(message: object) -> None:
    with suppress(OSError):  # an unwritable standard error must not change the exit status
        print(f"perfdive: {escape_control_characters(str(message))}", file=sys.stderr)


def print_warnings(data: Dataset) -> None:
    for notice in limit_similar_notices(data.notices):
        print_error(f"{notice.severity}: {notice}")


def render_view(
    arguments: Namespace, view: View, sort: str | None = None, pattern: str = ""
) -> Iterable[str]:
    """Render the rows of `view` that match `pattern`, as `--format`, `--top` and `--ascii` specify."""
    table = report.build_expanded_table(view, arguments.format, sort, pattern, arguments.top)
    if arguments.format in ("text", "md") and arguments.top is None:
        is_folded = arguments.format == "md" and not arguments.view
        table = (
            report.limit_row_count(table, _MAX_FOLDED_ROWS) if is_folded else report.limit_row_count(table)
        )
    width = os.get_terminal_size().columns if sys.stdout.isatty() else None
    return report.render_table(table, arguments.format, OutputCharset.for_output(arguments.ascii), width)


def render_panes(arguments: Namespace, session: Session, options: ComparisonOptions) -> dict[str, str]:
    """Render each pane but the Summary, by title. `--sort` applies to the pane that opens first."""
    sorted_pane = select_default_pane(session) if arguments.sort else None
    # The sections of a comment are collapsed, so it also includes the groupings of size.
    has_sizes = arguments.format == "md" and any(
        table.sections is not None for table in session.dataset.symbol_tables
    )
    sections = {}
    for grouping in ("section", "namespace") if has_sizes else ():
        view: View = SizeView(session, options, grouping=grouping)
        sections[f"Size by {grouping}"] = "".join(render_view(arguments, view, pattern=arguments.filter))
    for name in list_domains_with_data(session):
        view, sort = (
            get_pane(name).open_view(session, options),
            arguments.sort if name == sorted_pane else None,
        )
        sections[PANE_TITLES[name]] = "".join(render_view(arguments, view, sort, arguments.filter))
    return sections


def print_report(arguments: Namespace, data: Dataset, chunks: Iterable[str]) -> None:
    """Print `chunks`, and the notices of `data` unless the JSON already includes them."""
    if arguments.format != "json":
        print_warnings(data)
    try:
        sys.stdout.writelines(chunks)
        sys.stdout.flush()
    except BrokenPipeError:  # `check | head` prints no error, and keeps its exit status
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
