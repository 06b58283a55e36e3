"""The Summary: one entry for each benchmark and compared run, joining all domains, then other findings."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from typing import Any, Literal, cast

import polars as pl

from perfdive.analysis.comparison import Comparison, compute_intervals
from perfdive.analysis.domain import DOMAINS, compare_domain_totals, list_domains_with_data
from perfdive.analysis.evidence import MIN_INTERVAL_SAMPLES
from perfdive.analysis.finding import Finding, FindingKind
from perfdive.analysis.formatting import format_change, format_count, format_list, format_quantity
from perfdive.analysis.options import ComparisonOptions
from perfdive.analysis.session import Session, cache_in_session
from perfdive.analysis.totals import get_status_index, list_gated_totals, sort_by_priority
from perfdive.immutable import identity_class, value_class

type Status = Literal[
    "failed", "regressed", "inconclusive", "improved", "changed", "no change", "note", "config", "warning"
]
type Total = Mapping[str, Any]  # a row of `list_gated_totals`, with its `pane` and `comparison_index`

WARNINGS_PANE = "warnings"
# The statuses of a total, in descending priority. The last includes small inconclusive changes.
_TOTAL_STATUSES: tuple[Status, ...] = (
    "failed",
    "regressed",
    "inconclusive",
    "improved",
    "changed",
    "no change",
)
_STATUS_BY_KIND: dict[FindingKind, Status] = {
    FindingKind.NEW_FAILURE: "failed",
    FindingKind.REGRESSION: "regressed",
    FindingKind.IMPROVEMENT: "improved",
    FindingKind.OLD_FAILURE: "warning",
    FindingKind.OVERVIEW: "note",
    FindingKind.SETUP: "config",
    FindingKind.DATA_ISSUE: "warning",
}
_KIND_BY_STATUS = {
    status: kind for kind, status in _STATUS_BY_KIND.items() if kind <= FindingKind.IMPROVEMENT
}
_MAX_ENTRIES_PER_STATUS = 200
_MAX_UNCHANGED_ENTRIES = 8  # more are counted in one entry
_MAX_EXPLAINED_ENTRIES = 10
_MAX_CONTRIBUTORS = 5  # from each domain
_DISPLAYED_UNITS = ("s", "ns", "B", "J", "B/s", "%")
_TOTAL_COLUMNS = (
    *("row", "benchmark", "run", "metric", "label", "unit", "base_value", "value", "change", "loss"),
    *("verdict", "issue_text", "is_suspect", "is_inconclusive", "detectable_change", "required_repetitions"),
    *("threshold", "n", "base_n", "sample_offset", "base_sample_offset", "is_identical_code", "is_exact"),
)


@value_class
class SummaryEntry:
    status: Status
    finding: Finding
    total: Total | None = None  # None if the entry is only text


@identity_class
class Summary:
    entries: list[SummaryEntry]
    status_counts: Counter[Status]  # includes the benchmarks that have no entry of their own
    comparisons: list[Comparison]

    def compute_interval(self, total: Total) -> tuple[float, float] | None:
        """Return the 95% confidence interval of the change of an entry's `total`, if it has one."""
        bounds = self._delta_intervals.get((total["comparison_index"], total["row"]))
        base = abs(total["base_value"] or 0)
        if not (bounds and base):
            return None
        low, high = (bound / base for bound in bounds)
        # The bounds are differences, and noisy samples can put one below what a positive value allows.
        return max(low, -1.0) if total["value"] > 0 else low, high

    @cached_property
    def _delta_intervals(self) -> dict[tuple[int, int], tuple[float, float]]:
        """The interval of each entry that has one, by comparison index and row."""
        rows_by_comparison = defaultdict(list)
        for total in filter(None, (entry.total for entry in self.entries)):
            if min(total["n"] or 0, total["base_n"] or 0) >= MIN_INTERVAL_SAMPLES:
                rows_by_comparison[total["comparison_index"]].append(total["row"])
        return {
            (index, row): (low, high)
            for index, rows in rows_by_comparison.items()
            for row, low, high in compute_intervals(self.comparisons[index], pl.Series(rows))
            .filter("has_interval")["row", "low", "high"]
            .iter_rows()
        }

    def get_samples(self, total: Total, side: Literal["base_", ""]) -> pl.Series:
        offset = total[f"{side}sample_offset"]
        samples = self.comparisons[total["comparison_index"]].table.samples
        return samples.clear() if offset is None else samples.slice(offset, total[f"{side}n"] or 0)


@cache_in_session
def collect_findings(session: Session, options: ComparisonOptions) -> list[Finding]:
    """Return the findings of every domain, and one for the notices that keep `check` from passing."""
    findings = [
        finding
        for name in list_domains_with_data(session)
        for finding in DOMAINS[name].load().collect_findings(session, options)
    ]
    if notices := [
        notice for notice in session.dataset.notices if notice.kind in ("damaged", "ambiguous", "unread")
    ]:
        text = f"{notices[0]} (+{len(notices) - 1:,} more)" if len(notices) > 1 else str(notices[0])
        findings.append(Finding(text, FindingKind.DATA_ISSUE, WARNINGS_PANE, impact=1))
    return sorted(findings, key=lambda finding: (finding.kind, not finding.is_ranking, -abs(finding.impact)))


@cache_in_session
def build_summary(session: Session, options: ComparisonOptions) -> Summary:
    findings = collect_findings(session, options)
    has_baseline = len(session.dataset.runs) > 1 and not any(item.is_ranking for item in findings)
    compared = compare_domain_totals(session, options) if has_baseline else []
    comparisons = [comparison for _, comparison in compared]
    frames = [
        list_gated_totals(comparison).select(*_TOTAL_COLUMNS, pane=pl.lit(pane), comparison_index=index)
        for index, (pane, comparison) in enumerate(compared)
    ]
    has_result = pl.coalesce("verdict", "issue_text").is_not_null()
    totals = pl.concat(frames).filter(has_result) if frames else pl.DataFrame()
    if totals.is_empty():
        entries = [SummaryEntry(_get_status(finding), finding) for finding in findings]
        return Summary(entries, Counter(entry.status for entry in entries), comparisons)
    totals = _rank_totals(totals)
    entries, status_counts = _build_total_entries(session, options, totals, findings)
    for finding in findings:
        if not _is_replaced(finding, totals):
            entry = SummaryEntry(_get_status(finding), finding)
            if superseded := _find_superseded_entry(finding, entries):
                entries.remove(superseded)
                status_counts[superseded.status] -= 1
                contributors = (replace(superseded.finding, contributors=()), *finding.contributors)
                entry = replace(entry, finding=replace(finding, contributors=contributors))
            entries.append(entry)
            status_counts[entry.status] += 1
    order = (*_TOTAL_STATUSES, "config", "note", "warning")
    return Summary(sorted(entries, key=lambda entry: order.index(entry.status)), status_counts, comparisons)


def _find_superseded_entry(finding: Finding, entries: Sequence[SummaryEntry]) -> SummaryEntry | None:
    """Return the entry of the benchmark whose other metric, such as memory, changed in `finding`."""
    if finding.kind not in (FindingKind.REGRESSION, FindingKind.IMPROVEMENT):
        return None
    return next((entry for entry in entries if entry.total and _matches_total(finding, entry.total)), None)


def _matches_total(finding: Finding, total: Total) -> bool:
    return (finding.location.get("benchmark", ""), finding.location.get("run")) == (
        total["benchmark"],
        total["run"],
    )


def _get_status(finding: Finding) -> Status:
    if finding.kind > FindingKind.OVERVIEW or finding.verdict not in ("unsure", "same", "changed"):
        return _STATUS_BY_KIND[finding.kind]
    return (
        "no change"
        if finding.verdict == "same"
        else "inconclusive"
        if finding.verdict == "unsure"
        else "changed"
    )


def _rank_totals(totals: pl.DataFrame) -> pl.DataFrame:
    """Sort by `status_index`, and add `group`, a total's benchmark, and `is_primary` for its first total."""
    # With one benchmark, the binaries' sizes and an unnamed trace are of that benchmark.
    is_size = (pl.col("pane") == "symbols") & pl.col("metric").str.ends_with("size")
    names = totals.filter(~is_size)["benchmark"].unique()
    names = names.filter(names != "") if len(names) > 1 else names
    return (
        totals.with_columns(
            status_index=get_status_index(), group=pl.lit(names[0]) if len(names) == 1 else "benchmark"
        )
        .sort("status_index", "comparison_index", maintain_order=True)
        .with_columns(
            is_primary=pl.struct("group", "run").is_first_distinct(),
            is_only_group=pl.col("group").n_unique() == 1,
        )
        .pipe(sort_by_priority)
    )


def _is_replaced(finding: Finding, totals: pl.DataFrame) -> bool:
    """Return true if a benchmark's entry already states `finding`, or lists it as a contributor."""
    location = finding.location
    is_match = (totals["benchmark"] == location.get("benchmark", "")) & (
        totals["run"] == location.get("run", "")
    )
    if finding.kind == FindingKind.DATA_ISSUE:
        issues = totals["issue_text"].drop_nulls().unique().head(_MAX_ENTRIES_PER_STATUS)
        return any(issue in finding.text for issue in issues) or (
            finding.verdict == "unsure"
            and (totals["is_inconclusive"].filter(is_match).any() or _has_timed_change(finding, totals))
        )
    if finding.kind in (FindingKind.OLD_FAILURE, FindingKind.SETUP) or location.get("benchmark") == "geomean":
        return False
    if finding.pane != "counters" or finding.kind == FindingKind.NEW_FAILURE:
        return finding.verdict is not None or finding.kind != FindingKind.OVERVIEW
    is_other_metric = (
        "metric" in location and location["metric"] not in totals["metric"].filter(is_match).to_list()
    )
    if finding.kind == FindingKind.OVERVIEW or not is_other_metric or not finding.impact:
        return True
    return bool(
        (totals["status_index"].filter(is_match) <= _TOTAL_STATUSES.index(_get_status(finding))).any()
    )


def _has_timed_change(finding: Finding, totals: pl.DataFrame) -> bool:
    """Return true if `finding` is about the profile of a benchmark whose own timing changed significantly."""
    name = finding.location.get("benchmark", "")
    timed = totals.filter(
        pl.col("verdict").is_in(["worse", "better"]),
        pl.col("benchmark") == name if name else pl.col("is_only_group"),
        pane="counters",
        run=finding.location.get("run", ""),
    )
    return finding.pane == "symbols" and not timed.is_empty()


def _build_total_entries(
    session: Session, options: ComparisonOptions, totals: pl.DataFrame, findings: Sequence[Finding]
) -> tuple[list[SummaryEntry], Counter[Status]]:
    entries: list[SummaryEntry] = []
    status_counts: Counter[Status] = Counter()
    secondary = totals.filter(~pl.col("is_primary"), pl.col("verdict").ne_missing("same"))
    primary = totals.filter("is_primary")
    explained = primary.head(_MAX_EXPLAINED_ENTRIES).filter(
        pl.col("status_index") != _TOTAL_STATUSES.index("no change")
    )
    for (status_index,), rows in primary.group_by("status_index", maintain_order=True):
        status = _TOTAL_STATUSES[cast(int, status_index)]
        status_counts[status] = rows.height
        listed = rows.head(_MAX_ENTRIES_PER_STATUS)
        if status == "no change" and rows.height > _MAX_UNCHANGED_ENTRIES:
            listed = rows.clear()
        for total in listed.iter_rows(named=True):
            entry = SummaryEntry(status, _describe_total(total, status), total)
            contributors = list(_list_related_findings(total, secondary, findings))
            if status != "no change" and len(entries) < _MAX_EXPLAINED_ENTRIES:
                batch = tuple(explained.filter(run=total["run"])["group"])
                contributors += list_contributors(session, options, total, batch)
            unique = {contributor.text: contributor for contributor in contributors}
            entries.append(
                replace(entry, finding=replace(entry.finding, contributors=tuple(unique.values())))
            )
        if not (omitted := rows.slice(listed.height)).is_empty():
            entries.append(
                SummaryEntry(status, _describe_omitted(omitted, status, has_listed=not listed.is_empty()))
            )
    return entries, status_counts


def list_contributors(
    session: Session, options: ComparisonOptions, total: Total, batch: tuple[str, ...] = ()
) -> list[Finding]:
    """Return what each domain has to explain the change of the total's benchmark."""
    contributors: list[Finding] = []
    # An unnamed profile, binary or trace belongs to the only benchmark.
    names = [total["group"], total["benchmark"], ""] if total["is_only_group"] else [total["group"]]
    for pane in list_domains_with_data(session):
        domain = DOMAINS[pane].load()
        explanations = (
            domain.explain_change(session, options, name, total["run"], batch)
            for name in dict.fromkeys(names)
        )
        contributors += next(filter(None, explanations), [])[:_MAX_CONTRIBUTORS]
    return contributors


def _list_related_findings(
    total: Total, secondary: pl.DataFrame, findings: Sequence[Finding]
) -> Iterator[Finding]:
    """Yield the benchmark's other totals that changed, and the cause of its failure."""
    if not secondary.is_empty():
        for other in (
            secondary.filter(group=total["group"], run=total["run"])
            .head(_MAX_CONTRIBUTORS)
            .iter_rows(named=True)
        ):
            yield _describe_total(other, _TOTAL_STATUSES[other["status_index"]], is_contributor=True)
    failures = (finding for finding in findings if finding.kind == FindingKind.NEW_FAILURE and finding.impact)
    yield from (finding for finding in failures if _matches_total(finding, total))


def get_metric_label(total: Total) -> str:
    is_sampled = (total["pane"], total["metric"]) == ("symbols", "cost") and total["unit"] not in (
        "s",
        "ns",
        None,
    )
    return str(total["label"] or (total["unit"] if is_sampled else total["metric"]))


def format_total_value(total: Total, side: Literal["base_", ""]) -> str:
    unit = total["unit"] or ""
    return format_quantity(
        total[f"{side}value"], unit if unit in _DISPLAYED_UNITS or unit.endswith("/s") else ""
    )


def _describe_total(total: Total, status: Status, *, is_contributor: bool = False) -> Finding:
    name = "" if is_contributor and total["benchmark"] == total["group"] else total["benchmark"]
    subject = f"{name}: {get_metric_label(total)}" if name else get_metric_label(total)
    if status == "failed":
        text = f"{name or total['run']} failed{f' in {total["run"]}' if name else ''}"
    elif total["issue_text"]:
        text = f"{subject} {total['issue_text']}"
    else:
        values = f"{format_total_value(total, 'base_')} → {format_total_value(total, '')}"
        run = "" if is_contributor else f" in {total['run']}"
        qualifier = ", inconclusive" if total["verdict"] == "unsure" else ""
        text = f"{subject} {format_change(total['change']) or 'rose from zero'}{run}{qualifier} ({values})"
    kind = _KIND_BY_STATUS.get(
        status, FindingKind.DATA_ISSUE if status == "inconclusive" else FindingKind.OVERVIEW
    )
    location = {"benchmark": total["benchmark"], "run": total["run"], "metric": total["metric"]}
    return Finding(text, kind, total["pane"], total["verdict"], abs(total["change"] or 0), location)


def _describe_omitted(totals: pl.DataFrame, status: Status, *, has_listed: bool) -> Finding:
    first = totals.row(0, named=True)
    text = format_count(totals.height, "more benchmark" if has_listed else "benchmark")
    verdict = first["verdict"]
    if status == "no change":
        verdict, unsure_count = "same", totals["verdict"].eq("unsure").sum()
        text += f" ({format_list(totals['metric'].unique(maintain_order=True).to_list())})"
        text += (
            f", {unsure_count:,} of them beyond the threshold but not significantly" if unsure_count else ""
        )
    kind = _KIND_BY_STATUS.get(status, FindingKind.OVERVIEW)
    return Finding(text, kind, first["pane"], verdict, location={"run": first["run"]})
