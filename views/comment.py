"""A pull-request comment: the decision, the totals that changed and their contributors; the rest folded."""

from collections.abc import Iterator, Mapping, Sequence
from itertools import zip_longest

from perfdive.analysis.finding import Finding
from perfdive.analysis.formatting import format_change, format_count, format_list, truncate_text
from perfdive.analysis.gate import GateResult
from perfdive.analysis.summary import SummaryEntry, format_total_value, get_metric_label
from perfdive.views.cells import get_plain_text
from perfdive.views.markdown import (
    MAX_COMMENT_LENGTH,
    escape_markdown,
    escape_paragraph,
    format_code,
    format_table,
    truncate_markdown,
)
from perfdive.views.summary import SummaryView, format_interval, format_sample_counts, render_status_counts

_MAX_TOTALS = 10
_MAX_CONTRIBUTORS = 5
_MAX_NOTES = 4
_MAX_TEXT_LENGTH = 300
_MAX_NAME_LENGTH = 100
_CHANGED_STATUSES = ("failed", "regressed", "inconclusive", "improved", "changed")


def render_comment(view: SummaryView, sections: Mapping[str, str], gate: GateResult | None = None) -> str:
    """Render at most 40 visible lines. `sections` are Markdown by title, and are truncated to fit."""
    entries = view.summary.entries
    changed = [entry for entry in entries if entry.total and entry.status in _CHANGED_STATUSES]
    decision = gate.text if gate else get_plain_text(render_status_counts(view.summary))
    blocks = [
        [f"### {escape_markdown(decision)}"],
        [_describe_comparison(view, gate)],
        _render_totals(view, changed[:_MAX_TOTALS]),
        _render_contributors(changed),
        _render_notes(view, changed, gate),
    ]
    folded = dict(sections)
    if len(changed) > _MAX_TOTALS:
        title = format_count(len(changed) - _MAX_TOTALS, "more changed total")
        folded = {title: "\n".join(_render_totals(view, changed[_MAX_TOTALS:])), **folded}
    notices = [notice for notice in view.session.dataset.notices if notice.kind != "skipped"]
    for severity in ("warning", "note"):
        if items := [f"- {_escape_text(str(notice))}" for notice in notices if notice.severity == severity]:
            folded[format_count(len(items), severity)] = "\n".join(items)
    comment = "\n\n".join("\n".join(block) for block in blocks if block) + "\n"
    for index, (title, body) in enumerate(folded.items()):
        budget = (MAX_COMMENT_LENGTH - len(comment)) // (len(folded) - index) - 100
        body = truncate_markdown(body, budget).rstrip()
        comment += f"\n<details><summary>{title}</summary>\n\n{body}\n\n</details>"
    return comment + "\n" if folded else comment


def _escape_text(text: str, max_length: int = _MAX_TEXT_LENGTH) -> str:
    return escape_paragraph(truncate_text(text, max_length))


def _describe_comparison(view: SummaryView, gate: GateResult | None) -> str:
    runs = view.options.select_visible_runs(view.runs)
    baseline = view.options.select_baseline(runs)
    names = {run: format_code(truncate_text(run, _MAX_NAME_LENGTH)) for run in runs}
    compared = format_list([name for run, name in names.items() if run != baseline])
    parts = [f"{names[baseline]} → {compared}" if compared else names[baseline]]
    if gate:
        parts.append(get_plain_text(render_status_counts(view.summary)).lower())
    if unchanged_count := view.summary.status_counts["no change"]:
        parts.append(f"{unchanged_count:,} unchanged")
    text = f"{', '.join(parts)}. Threshold {view.options.threshold * 100:g}%."
    return f"{text} {_escape_text(gate.sensitivity)}" if gate and gate.sensitivity else text


def _render_totals(view: SummaryView, entries: Sequence[SummaryEntry]) -> list[str]:
    rows = []
    for status, total in ((entry.status, entry.total) for entry in entries if entry.total):
        emphasis = "**" if status in ("failed", "regressed") else ""
        change = "" if status == "failed" else format_change(total["change"])
        rows.append(
            {
                "Status": f"{emphasis}{status}{emphasis}",
                "Benchmark": _escape_text(total["benchmark"] or total["group"], _MAX_NAME_LENGTH),
                "Run": _escape_text(total["run"], _MAX_NAME_LENGTH) if len(view.runs) > 2 else "",
                "Metric": _escape_text(get_metric_label(total), _MAX_NAME_LENGTH),
                "Before": _escape_text(format_total_value(total, "base_")),
                "After": _escape_text(format_total_value(total, "")),
                "Delta": f"{emphasis}{change}{emphasis}" if change else "",
                "95% CI": escape_markdown(format_interval(view.summary, total)),
                "n": format_sample_counts(total),
            }
        )
    if not rows:
        return []
    titles = [title for title in rows[0] if any(row[title] for row in rows)]
    alignments = (
        "left" if title in ("Status", "Benchmark", "Run", "Metric") else "right" for title in titles
    )
    return format_table(titles, alignments, ([row[title] for title in titles] for row in rows))


def _format_contributor(finding: Finding) -> str:
    if finding.subject and finding.text.startswith(finding.subject):
        details = truncate_text(finding.text.removeprefix(finding.subject), _MAX_TEXT_LENGTH)
        return format_code(truncate_text(finding.subject, _MAX_NAME_LENGTH)) + escape_markdown(details)
    return _escape_text(finding.text)


def _render_contributors(entries: Sequence[SummaryEntry]) -> list[str]:
    """Take the entries' contributors in turn, and each entry's symbols and tasks before its counters."""
    ranked = [
        [(entry, item) for item in sorted(entry.finding.contributors, key=lambda item: not item.subject)]
        for entry in entries
    ]
    for candidates in ranked:
        # One slot is kept for the counters, which show whether the work or its speed changed.
        if counters := next((pair for pair in candidates if not pair[1].subject), None):
            candidates.remove(counters)
            candidates.insert(min(1, len(candidates)), counters)
    selected = [pair for pairs in zip_longest(*ranked) for pair in pairs if pair][:_MAX_CONTRIBUTORS]
    lines = []
    for entry in entries:
        name = entry.total and len(entries) > 1 and (entry.total["benchmark"] or entry.total["run"])
        prefix = f"{_escape_text(name, _MAX_NAME_LENGTH)}: " if name else ""
        lines += [f"- {prefix}{_format_contributor(item)}" for owner, item in selected if owner is entry]
    return ["**Largest contributors**", *lines] if lines else []


def _render_notes(view: SummaryView, changed: Sequence[SummaryEntry], gate: GateResult | None) -> list[str]:
    notes = list(dict.fromkeys(_list_notes(view, changed, gate)))
    lines = [f"- {_escape_text(note)}" for note in notes[:_MAX_NOTES]]
    if len(notes) > _MAX_NOTES:
        lines[-1] += f" (+{len(notes) - _MAX_NOTES:,} more)"
    return ["**Notes**", *lines] if lines else []


def _list_notes(view: SummaryView, changed: Sequence[SummaryEntry], gate: GateResult | None) -> Iterator[str]:
    """The table already states each regression, so only the gate's other reasons are repeated."""
    if gate:
        yield from (reason for reason in gate.reasons if reason not in gate.slowdowns)
    else:
        yield from (entry.finding.text for entry in changed if entry.total and entry.total["issue_text"])
    others = [entry for entry in view.summary.entries if not entry.total and entry.status != "no change"]
    yield from (
        entry.finding.text for entry in sorted(others, key=lambda entry: entry.status in ("note", "config"))
    )
