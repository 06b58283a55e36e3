"""`perfdive report`: print one view, or the Summary followed by every pane."""

from argparse import Namespace
from collections.abc import Iterable
from pathlib import Path

from perfdive.analysis.options import ComparisonOptions
from perfdive.analysis.session import Session
from perfdive.cli.options import create_options, load_dataset
from perfdive.cli.output import print_report, render_panes, render_view
from perfdive.model import InputError
from perfdive.views.markdown import MAX_COMMENT_LENGTH, quote_notices, truncate_markdown
from perfdive.views.panes import open_named_view, resolve_pane
from perfdive.views.text import escape_control_characters
lazy from perfdive.loaders.discovery import discover_inputs
lazy from perfdive.views.comment import render_comment
lazy from perfdive.views.summary import SummaryView


def run_report(arguments: Namespace) -> int:
    if not arguments.paths:
        _print_discovered_inputs()
        return 0
    data = load_dataset(arguments)
    session, options = Session(data), create_options(arguments, data)
    pane = resolve_pane(arguments.view, session)
    if pane == "summary" and arguments.sort:
        raise InputError("--sort", "the Summary has a fixed order; select a pane to sort with --view")
    print_report(arguments, data, _render_report(arguments, session, options, pane))
    return 0


def _render_report(
    arguments: Namespace, session: Session, options: ComparisonOptions, pane: str
) -> Iterable[str]:
    is_comparison = len(session.dataset.runs) > 1 and pane != "history"
    if arguments.format in ("text", "md") and not arguments.view and (pane == "summary" or is_comparison):
        summary = SummaryView(session, options)
        sections = render_panes(arguments, session, options)
        if arguments.format == "md":
            return [render_comment(summary, sections)]
        panes = (f"\n== {title} ==\n{text}" for title, text in sections.items())
        return [*render_view(arguments, summary, pattern=arguments.filter), *panes]
    chunks = render_view(
        arguments, open_named_view(arguments.view, session, options), arguments.sort, arguments.filter
    )
    if arguments.format != "md":
        return chunks
    notices = (notice for notice in session.dataset.notices if notice.kind != "skipped")
    text = "".join([quote_notices(notices), *chunks])
    return [truncate_markdown(text, MAX_COMMENT_LENGTH) if arguments.top is None else text]


def _print_discovered_inputs() -> None:
    inputs = discover_inputs(Path())
    print("Results in this directory; give perfdive one or more of them:")
    for name, formats in inputs:
        print(escape_control_characters(f"  {name}  ({formats})"))
