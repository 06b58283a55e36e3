"""Describe a sweep: its best run, and how it scales."""

import polars as pl

from perfdive.analysis.counters.comparison import UNFINISHED
from perfdive.analysis.counters.messages import Cell
from perfdive.analysis.counters.sweep_axes import Sweep
from perfdive.analysis.counters.sweeps.ranking import SweepRanking, is_sweep_default_view, rank_runs
from perfdive.analysis.finding import Finding, FindingKind
from perfdive.analysis.formatting import format_count, format_percent, format_quantity, format_ratio
from perfdive.analysis.options import ComparisonOptions
from perfdive.analysis.session import Session

SWEEP_RUN_KEY = "sweep"  # the key in `Finding.location` that selects a run of the sweep's table
_MAX_LISTED_SETTINGS = 3
_BASELINE_KINDS = (FindingKind.REGRESSION, FindingKind.IMPROVEMENT, FindingKind.OVERVIEW)


def add_sweep_finding(session: Session, options: ComparisonOptions, findings: list[Finding]) -> list[Finding]:
    """Prepend the best run to `findings`, and remove those that it repeats or makes meaningless.

    Without a chosen baseline, the baseline is only the first point of the sweep.
    """
    ranking = rank_runs(session, options, None) if is_sweep_default_view(session) else None
    if not ranking:
        return findings
    location = {"benchmark": ranking.series[0], "metric": ranking.series[1], "run": ranking.rows["run"][0]}
    has_best_run = ranking.best is not None and not _is_tie(ranking)
    is_baseline_arbitrary = ranking.sweep.is_declared and session.dataset.is_baseline_guessed
    excluded_kinds: tuple[FindingKind, ...] = ()
    if (ranking.sweep.sizes or is_baseline_arbitrary) and not options.baselines:
        excluded_kinds = _BASELINE_KINDS
    elif ranking.workers and not options.baselines:  # improvements over one worker repeat the speed-ups
        excluded_kinds = (FindingKind.IMPROVEMENT,)
    findings = [finding for finding in findings if finding.kind not in excluded_kinds]
    repeats = [
        f for f in findings if has_best_run and f.location == location and f.verdict == "better" and f.impact
    ]
    best = Finding(
        describe_sweep(ranking),
        FindingKind.IMPROVEMENT if has_best_run else FindingKind.OVERVIEW,
        "counters",
        "better" if repeats else None,
        location=location | {SWEEP_RUN_KEY: location["run"]},
        contributors=repeats[0].contributors if repeats else (),
        is_ranking=True,
    )
    return [best, *(finding for finding in findings if finding not in repeats)]


def describe_sweep(ranking: SweepRanking) -> str:
    if (best := ranking.best) is None:
        parts = [_describe_range(ranking)]
    else:
        noun = ranking.workers.workers if ranking.workers and best["speedup"] is not None else None
        parts = _describe_scaling(ranking, best, noun) if noun else [_describe_best(ranking, best)]
        if (tie_count := _count_ties(ranking)) and not _is_tie(ranking):
            parts.append(f"{format_count(tie_count, 'run')} not significantly different")
        if count := ranking.rows.filter("is_valid", ~pl.col("has_same_problem_size")).height:
            parts.append(
                f"{format_count(count, 'run')} with a different problem size ({ranking.sweep.sizes[0].title})"
            )
    counts = {"failed": ranking.rows["failure"].count(), UNFINISHED: ranking.rows["warning"].count()}
    return "; ".join([*parts, *(f"{format_count(n, 'run')} {status}" for status, n in counts.items() if n)])


def is_named_after_settings(sweep: Sweep, run_index: int) -> bool:
    run, settings = sweep.runs[run_index], tuple(sweep.list_settings(run_index))
    is_contained = all(setting in run or setting.partition("=")[2] in run.split() for setting in settings)
    return run.startswith(settings) or (bool(settings) and is_contained)


def _format_run(ranking: SweepRanking, row: Cell) -> str:
    """Return the run's name, followed by its settings unless the name contains them."""
    settings = ranking.sweep.list_settings(row["run_index"])
    if (
        is_named_after_settings(ranking.sweep, row["run_index"])
        or not 0 < len(settings) <= _MAX_LISTED_SETTINGS
    ):
        return str(row["run"])
    return f"{row['run']} ({' '.join(settings)})"


def _format_result(ranking: SweepRanking, value: float) -> str:
    """Omit the name of a rate that is named after its unit, such as EXECUTION#Gflops/s."""
    text, unit = format_quantity(value, ranking.unit), ranking.unit or ""
    return text if "/" in unit and ranking.name.endswith(unit) else f"{ranking.name} {text}"


def _select_comparable_rows(ranking: SweepRanking) -> pl.DataFrame:
    return ranking.rows.filter("is_valid", "has_same_problem_size")


def _count_ties(ranking: SweepRanking) -> int:
    """Count the runs that are not significantly worse than the best; 0 if verdicts refer to another run."""
    is_tied = _select_comparable_rows(ranking)["verdict"][1:].is_in(["same", "unsure"]).fill_null(True)
    return int(is_tied.sum()) if ranking.reference == ranking.rows["run"][0] else 0


def _is_tie(ranking: SweepRanking) -> bool:
    return 0 < _count_ties(ranking) == _select_comparable_rows(ranking).height - 1


def _describe_best(ranking: SweepRanking, best: Cell) -> str:
    rows = _select_comparable_rows(ranking)
    low, high = sorted((best["value"], rows["value"][-1]))
    if low == high and rows.height > 1:
        return f"All {rows.height:,} runs: {_format_result(ranking, high)}"
    if _is_tie(ranking):
        extent = " to ".join(format_quantity(end, ranking.unit) for end in (low, high))
        return (
            f"Runs not significantly different: {ranking.name} {extent}, led by {_format_run(ranking, best)}"
        )
    text = f"{_format_run(ranking, best)} is best: {_format_result(ranking, best['value'])}"
    return f"{text}, {format_ratio(high / low)} better than the worst" if 0 < low < high else text


def _describe_scaling(ranking: SweepRanking, best: Cell, noun: str) -> list[str]:
    peers = ranking.rows.filter(pl.col("speedup").is_not_null(), peer_group=best["peer_group"])
    largest = peers.sort("worker_count", descending=True, maintain_order=True).row(0, named=True)

    def format_workers(count: float) -> str:
        return format_count(int(count), "process" if noun == "processes" else noun.removesuffix("s"), noun)

    def format_speedup(row: Cell, reference: str = "") -> str:
        return (
            f"a speed-up of {row['speedup']:.2f}{reference} (efficiency {format_percent(row['efficiency'])})"
        )

    subject = f"{_format_run(ranking, best)} is best"
    if peers.height == ranking.rows["is_valid"].sum():
        subject = f"Best with {format_workers(best['worker_count'])}"
    parts = [f"{subject}: {_format_result(ranking, best['value'])}"]
    if best["worker_count"] > best["base_worker_count"]:
        parts[0] += f", {format_speedup(best, f' over {format_workers(best["base_worker_count"])}')}"
    if largest["worker_count"] > best["worker_count"]:
        parts.append(f"{format_workers(largest['worker_count'])}: {format_speedup(largest)}")
    return parts


def _describe_range(ranking: SweepRanking) -> str:
    rows = ranking.rows.filter("is_valid").sort("value")
    if rows.is_empty():
        return f"No run has a valid {ranking.name}"
    low, high = (
        f"{format_quantity(v, ranking.unit)} in {run}" for run, v in rows["run", "value"][[0, -1]].rows()
    )
    if rows.height == 1:
        return f"{ranking.name} {low}"
    reason = (
        f"different problem sizes ({ranking.sweep.sizes[0].title})" if ranking.direction else "no direction"
    )
    return f"{ranking.name} {low} to {high}; no best run: {reason}"
