"""The findings that each domain reports to the Summary and to `check`."""

from collections.abc import Mapping, Sequence
from dataclasses import field
from enum import IntEnum

from perfdive.immutable import value_class

MAX_HEADLINE_LENGTH = 154  # two lines of 80 columns, less what wrapping wastes


class FindingKind(IntEnum):
    """Findings are ranked by kind, in this order, and then by impact."""

    NEW_FAILURE = 0
    REGRESSION = 1
    IMPROVEMENT = 2
    OLD_FAILURE = 3
    OVERVIEW = 4  # nothing changed, a sweep's best run, a single run's largest costs
    SETUP = 5
    DATA_ISSUE = 6  # invalid or unreliable data


KIND_BY_VERDICT = {"worse": FindingKind.REGRESSION, "better": FindingKind.IMPROVEMENT}


@value_class
class Finding:
    text: str  # one plain sentence, with its numbers
    kind: FindingKind
    pane: str  # the pane that `location` refers to
    verdict: str | None = None
    impact: float = 0.0  # as a fraction of its total, so that it is comparable across panes
    location: Mapping[str, str] = field(default_factory=dict)  # the names that identify a row of `pane`
    contributors: tuple[Finding, ...] = ()
    subject: str = ""  # the symbol or task with which `text` starts, if any
    is_ranking: bool = False  # a sweep's result, which replaces the changes against its arbitrary first run


def build_headline(findings: Sequence[Finding]) -> str:
    """Return the text of the first of `findings`, followed by the second's if both fit in two lines."""
    text = "; ".join(finding.text.removesuffix(".") for finding in findings[:2])
    return text if len(text) <= MAX_HEADLINE_LENGTH else findings[0].text
