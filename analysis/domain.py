"""The domains of analysis. Each is imported only if the dataset has data for it."""

from collections.abc import Callable
from typing import NamedTuple, Protocol

from perfdive.analysis.comparison import Comparison
from perfdive.analysis.finding import Finding
from perfdive.analysis.options import ComparisonOptions
from perfdive.analysis.session import Session
from perfdive.model import Dataset
lazy import perfdive.analysis.counters.domain as counters
lazy import perfdive.analysis.cpu.domain as cpu
lazy import perfdive.analysis.setup.domain as setup
lazy import perfdive.analysis.symbols.domain as symbols


class Domain(Protocol):
    """A module that builds metric tables from a dataset. It never computes a verdict."""

    def compare_totals(self, session: Session, options: ComparisonOptions) -> list[Comparison]:
        """Return the comparisons whose `is_gated` nodes `check` evaluates."""

    def collect_findings(self, session: Session, options: ComparisonOptions) -> list[Finding]: ...

    def explain_change(
        self,
        session: Session,
        options: ComparisonOptions,
        benchmark: str,
        run: str,
        batch: tuple[str, ...] = (),
    ) -> list[Finding]:
        """Return the contributors to the change of `benchmark` in `run`, the largest first.

        `batch` has all benchmarks of `run` that the caller will request, so that they can share queries.
        """


class DomainEntry(NamedTuple):
    has_data: Callable[[Dataset], bool]
    load: Callable[[], Domain]


DOMAINS = {
    "counters": DomainEntry(lambda dataset: not dataset.measurements.is_empty(), lambda: counters),
    "symbols": DomainEntry(lambda dataset: bool(dataset.symbol_tables), lambda: symbols),
    "cpu": DomainEntry(lambda dataset: bool(dataset.traces) or not dataset.cpu.is_empty(), lambda: cpu),
    "setup": DomainEntry(lambda dataset: not dataset.settings.is_empty(), lambda: setup),
}


def list_domains_with_data(session: Session) -> list[str]:
    return [name for name, entry in DOMAINS.items() if entry.has_data(session.dataset)]


def compare_domain_totals(session: Session, options: ComparisonOptions) -> list[tuple[str, Comparison]]:
    """Return each comparison that `check` evaluates, with the name of its domain."""
    return [
        (name, comparison)
        for name in list_domains_with_data(session)
        for comparison in DOMAINS[name].load().compare_totals(session, options)
    ]
