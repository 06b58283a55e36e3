"""`perfdive check`: print the gate's decision and the Summary, and exit with its status."""

import sys
from argparse import Namespace
from collections.abc import Iterable

from perfdive.analysis.gate import GateResult, GateStatus, evaluate_gate
from perfdive.analysis.session import Session
from perfdive.cli.options import create_options, load_dataset
from perfdive.cli.output import print_error, print_report, render_panes, render_view
from perfdive.views.report import build_expanded_table, render_json
from perfdive.views.summary import SummaryView
from perfdive.views.table import View
from perfdive.views.text import OutputCharset
lazy from perfdive.analysis.history.gate import evaluate_history_gate
lazy from perfdive.views.comment import render_comment
lazy from perfdive.views.history.gate import HistoryGateView
lazy from perfdive.views.markdown import MAX_COMMENT_LENGTH, escape_markdown, quote_notices, truncate_markdown

_MAX_REASONS = 20


def run_check(arguments: Namespace) -> int:
    data = load_dataset(arguments)
    session, options = Session(data), create_options(arguments, data)
    view: View
    if arguments.history:
        gate = evaluate_history_gate(session, options, arguments.filter)
        result, view = gate.result, HistoryGateView(session, options, totals=gate.totals)
    else:
        result, view = evaluate_gate(session, options, arguments.filter), SummaryView(session, options)
    if result.status == GateStatus.INCONCLUSIVE and not sys.stdout.isatty():
        print_error(result.text)
    print_report(arguments, data, _render_result(arguments, view, result))
    return result.status


def _render_result(arguments: Namespace, view: View, result: GateResult) -> Iterable[str]:
    if arguments.format == "json":
        gates = result.gates.rename({"pane": "view", "issue_text": "doubt"})  # the documented field names
        fields = {name: getattr(result, name) for name in ("status", "text", "reasons", "sensitivity")}
        table = build_expanded_table(view, "json")
        return render_json(table, **fields, gates=gates.fill_nan(None).to_dicts())
    if arguments.format == "md" and isinstance(view, SummaryView):
        return [render_comment(view, render_panes(arguments, view.session, view.options), result)]
    reasons = list(result.reasons[:_MAX_REASONS])
    if len(result.reasons) > _MAX_REASONS:
        reasons.append(f"and {len(result.reasons) - _MAX_REASONS:,} more")
    if arguments.format == "md":
        blocks = (
            f"### {escape_markdown(result.text)}\n",
            "".join(f"- {escape_markdown(reason)}\n" for reason in reasons),
            f"{escape_markdown(result.sensitivity)}\n",
        )
        table_text = quote_notices(view.session.dataset.notices) + "".join(render_view(arguments, view))
        return [truncate_markdown("\n".join([*filter(str.strip, blocks), table_text]), MAX_COMMENT_LENGTH)]
    lines = [result.text, *(f"- {reason}" for reason in reasons), result.sensitivity]
    charset = OutputCharset.for_output(arguments.ascii)
    decision = "".join(f"{charset(line)}\n" for line in lines if line)
    return [decision, "\n", *render_view(arguments, view)]
