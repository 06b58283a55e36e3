"""The decision that `check` makes from the gated totals of every domain."""

from collections.abc import Mapping
from enum import IntEnum
from itertools import compress
from typing import Any

import polars as pl

from perfdive.analysis.domain import compare_domain_totals
from perfdive.analysis.formatting import format_change, format_count, format_list, format_percent
from perfdive.analysis.options import ComparisonOptions
from perfdive.analysis.search import match_filter
from perfdive.analysis.session import Session
from perfdive.analysis.totals import GATES, list_gated_totals
from perfdive.frames import cast_to_schema
from perfdive.immutable import value_class
from perfdive.model import NoticeKind

_TOTALS = pl.Schema(
    {**GATES, "label": pl.String(), "is_inconclusive": pl.Boolean(), "is_identical_code": pl.Boolean()}
)
_DEFAULT_REPETITIONS = 5  # requested where the noise is unknown


class GateStatus(IntEnum):
    PASS = 0
    REGRESSION = 1
    INCONCLUSIVE = 2


@value_class
class GateResult:
    status: GateStatus
    text: str
    reasons: list[str]
    sensitivity: str  # the smallest regression that could have been detected
    gates: pl.DataFrame  # GATES
    slowdowns: frozenset[str]  # those of `reasons` that only state a change over the threshold


def evaluate_gate(session: Session, options: ComparisonOptions, pattern: str = "") -> GateResult:
    """Evaluate the gated totals whose benchmark or metric matches `pattern`."""
    frames = [
        list_gated_totals(comparison).with_columns(pane=pl.lit(name))
        for name, comparison in compare_domain_totals(session, options)
    ]
    return decide_gate(frames, session, options, pattern)


def decide_gate(
    frames: list[pl.DataFrame], session: Session, options: ComparisonOptions, pattern: str
) -> GateResult:
    """Decide from `frames` of `list_gated_totals`, each with a `pane`.

    Malformed or ambiguous input outranks a regression, which outranks an inconclusive total.
    """
    dataset = session.dataset
    totals = pl.concat([_TOTALS.to_frame(), *(cast_to_schema(frame, _TOTALS) for frame in frames)])
    known_metrics = pl.concat([totals["metric"], dataset.measurements["metric"]])
    unknown_metrics = [name for name in options.gates if name not in totals["metric"]]
    unknown_metrics += [name for name, _ in options.metric_thresholds if name not in known_metrics]
    if pattern:
        totals = totals.filter(_match_totals(totals, pattern))
    verdict, has_issue = pl.col("verdict"), pl.col("issue_text").is_not_null()
    compared = totals.filter(verdict.is_not_null(), ~has_issue)
    regressed = totals.filter((verdict == "failed") | ((verdict == "worse") & ~has_issue))
    inconclusive = totals.filter(has_issue | pl.col("is_inconclusive"), verdict.ne_missing("failed"))
    regressed = regressed.sort("loss", descending=True)
    regressions = [_describe_total(total) for total in regressed.iter_rows(named=True)]
    slowdowns = frozenset(compress(regressions, regressed["verdict"] == "worse"))
    issues = [_describe_total(total) for total in inconclusive.iter_rows(named=True)]

    def create_result(status: GateStatus, text: str, *reasons: str) -> GateResult:
        sensitivity = _describe_sensitivity(compared)
        return GateResult(status, text, list(reasons), sensitivity, totals[GATES.names()], slowdowns)

    def create_inconclusive(cause: str, *reasons: str) -> GateResult:
        return create_result(GateStatus.INCONCLUSIVE, f"Inconclusive: {cause}.", *reasons)

    def list_notices(kind: NoticeKind) -> list[str]:
        return [str(notice) for notice in dataset.notices if notice.kind == kind]

    if notices := list_notices("damaged"):
        return create_inconclusive("an input is malformed or truncated", *notices, *regressions)
    if notices := list_notices("ambiguous"):
        return create_inconclusive("an input is ambiguous", *notices, *regressions)
    if dataset.is_baseline_guessed and not options.baselines:
        return create_inconclusive(f"name the baseline with --baseline ({format_list(dataset.runs, 5)})")
    if unknown_metrics:
        return create_inconclusive(f"no metric is named {format_list(unknown_metrics)}")
    if regressions:
        text = f"Regression in {len(regressions):,} of {format_count(len(totals), 'gated total')}."
        return create_result(GateStatus.REGRESSION, text, *regressions, *issues)
    if notices := list_notices("unread"):
        return create_inconclusive("a result was not read", *notices, *issues)
    if issues:
        cause = f"{len(issues):,} of {format_count(len(totals), 'gated total')} cannot be compared"
        return create_inconclusive(cause, *issues)
    if compared.is_empty():
        return create_inconclusive(
            "there is only one run" if len(dataset.runs) < 2 else "the runs share no gated total"
        )
    metrics = format_list(compared["metric"].unique(maintain_order=True).to_list())
    return create_result(
        GateStatus.PASS, f"No regression in {format_count(len(compared), 'gated total')} ({metrics})."
    )


def _match_totals(totals: pl.DataFrame, pattern: str) -> pl.Series:
    names = [totals[column].fill_null("").str.to_lowercase() for column in ("benchmark", "metric")]
    mask = match_filter(pl.concat(names), pattern)
    return mask.head(len(totals)) | mask.tail(len(totals))


def _format_name(total: Mapping[str, Any]) -> str:
    label = total["label"] if total["pane"] == "symbols" else None  # "memory size" or "file size"
    return " ".join(filter(None, (total["benchmark"], label or total["metric"])))


def _describe_total(total: Mapping[str, Any]) -> str:
    if total["verdict"] == "failed":
        return f"{total['benchmark'] or 'the benchmark'} now fails in {total['run']}"
    if total["issue_text"]:
        return f"{_format_name(total)} {total['issue_text']}"
    change = "changed from zero" if total["change"] is None else f"is {format_change(total['change'])}"
    text = f"{_format_name(total)} {change} in {total['run']}"
    if total["verdict"] == "worse":
        return f"{text}, over the threshold of {format_percent(total['threshold'])}"
    cause = "with identical code" if total["is_identical_code"] else "but not significantly"
    return f"{text}, {cause}; {describe_required_repetitions(total['required_repetitions'])}"


def describe_required_repetitions(count: int | None) -> str:
    amount = f"{_DEFAULT_REPETITIONS} or more" if count is None else f"about {count:,}"
    return f"{amount} repetitions of each run would resolve it"


def _describe_sensitivity(compared: pl.DataFrame) -> str:
    totals = compared.drop_nulls("detectable_change").sort("detectable_change", maintain_order=True)
    if totals.is_empty():
        return ""
    typical, worst = (totals.row(index, named=True) for index in ((totals.height - 1) // 2, -1))
    typical_text, worst_text = (format_percent(total["detectable_change"]) for total in (typical, worst))
    if typical_text == worst_text:
        return f"Smallest detectable regression: {worst_text}."
    return f"Smallest detectable regression: {typical_text} (median), {worst_text} ({_format_name(worst)})."
