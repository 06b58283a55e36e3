"""Overview findings: a single run, the geomean, and what was compared if nothing changed."""

import polars as pl

from perfdive.analysis.counters.comparison import CounterComparison
from perfdive.analysis.counters.messages import create_finding, describe_change, format_value
from perfdive.analysis.counters.priority import compute_priorities
from perfdive.analysis.counters.traits import TIME
from perfdive.analysis.finding import Finding, FindingKind
from perfdive.analysis.formatting import format_change, format_count, format_list, format_percent

_KEY_METRICS = "^(IPC|GHz|GFLOP/s|CPUs utilized)"
_VERDICT_LABELS = {"worse": "regressed", "better": "improved"}


def _match_benchmark(benchmark: str | None) -> pl.Expr:
    return pl.lit(True) if benchmark is None else pl.col("benchmark") == benchmark


def describe_single_run(
    comparison: CounterComparison, totals: pl.DataFrame, benchmark: str | None
) -> Finding:
    is_valid = pl.col("value").is_not_null() & pl.col("failure").is_null()
    totals = totals.filter(is_valid)
    if benchmark is None and len(comparison.benchmarks) > 1:
        text = format_count(len(comparison.benchmarks), "benchmark")
        if (totals := totals.filter(pl.col("direction") != 0)).is_empty():
            return create_finding(text, FindingKind.OVERVIEW)
        comparable = totals.filter(
            pl.col(name).eq_missing(pl.col(name).first()) for name in ("metric", "unit")
        )
        cell = comparable.sort(pl.col("value") * pl.col("direction")).row(0, named=True)
        extreme = "slowest" if cell["group"] == TIME or cell["direction"] > 0 else "largest"
        text += f"; {extreme}: {cell['benchmark']} ({cell['metric']} {format_value(cell)})"
        return create_finding(text, FindingKind.OVERVIEW, cell)
    cells = comparison.cells.filter(is_valid, _match_benchmark(benchmark))
    key_cells = cells.filter(pl.col("metric").str.contains(_KEY_METRICS))
    selected = [*totals.head(1).to_dicts(), *key_cells.head(4).to_dicts()] or cells.head(2).to_dicts()
    if not selected:
        return create_finding("No measurements", FindingKind.OVERVIEW)
    first, values = selected[0], ", ".join(f"{cell['metric']} {format_value(cell)}" for cell in selected)
    statistic = f" ({first['statistic'] or 'median'}, n={first['n']})" if (first["n"] or 1) > 1 else ""
    return create_finding(f"1 run: {values}{statistic}", FindingKind.OVERVIEW, first)


def describe_geomean(comparison: CounterComparison, totals: pl.DataFrame, run_prefix: str) -> list[Finding]:
    if "benchmark_count" not in comparison.cells or totals.is_empty():
        return []
    metric = totals["metric"].mode().sort()[0]
    geomeans = comparison.cells.filter(pl.col("benchmark_count") > 1, metric=metric).drop_nulls("change")
    if geomeans.is_empty():
        return []
    cell = geomeans.sort(pl.col("change").abs(), descending=True).row(0, named=True)
    verdicts = totals.filter(metric=metric, run=cell["run"])["verdict"]
    counts = {label: int((verdicts == verdict).sum()) for verdict, label in _VERDICT_LABELS.items()}
    fields = [format_count(cell["benchmark_count"], "benchmark")]
    fields += [f"{count:,} {label}" for label, count in counts.items() if count]
    text = describe_change(cell | {"run": cell["run"].removeprefix(run_prefix)}, has_values=False)
    return [create_finding(f"{text} ({', '.join(fields)})", FindingKind.OVERVIEW, cell)]


def describe_unchanged(
    comparison: CounterComparison, totals: pl.DataFrame, benchmark: str | None
) -> list[Finding]:
    """Describe what was compared, and the largest change in a metric that is not gated."""
    findings = []
    if (compared := totals.filter(pl.col("verdict").is_not_null(), pl.col("warning").is_null())).height:
        cell = compared.sort(pl.col("change").abs(), descending=True, nulls_last=True).row(0, named=True)
        metrics, runs = (
            format_list(compared[c].unique(maintain_order=True).to_list(), 2) for c in ("metric", "run")
        )
        fields = [f"{comparison.baseline} → {runs}"]
        if (benchmark_count := compared["benchmark"].n_unique()) > 1:
            fields.append(format_count(benchmark_count, "benchmark"))
        fields.append(
            f"{'max delta' if compared.height > 1 else 'delta'} {format_change(cell['change']) or 'new'}"
        )
        status = "No change" if cell["verdict"] == "same" else "No significant change"
        text = f"{status} over {format_percent(cell['threshold'])} in {metrics} ({', '.join(fields)})"
        findings.append(
            create_finding(text, FindingKind.OVERVIEW, cell, verdict=cell["verdict"], impact=0.01)
        )
    has_change = _match_benchmark(benchmark) & pl.col("is_compared") & pl.col("change").is_not_null()
    is_changed = pl.col("verdict").is_in(["changed"] if findings else ["changed", "worse", "better"])
    if len(indices := comparison.cells.select((has_change & is_changed).arg_true()).to_series()):
        changes = comparison.cells["series", "value", "base_value", "change", "verdict"][indices]
        cell = comparison.cells.row(
            indices[compute_priorities(comparison, changes).arg_max() or 0], named=True
        )
        text = f"Max delta: {describe_change(cell)}"
        findings.append(create_finding(text, FindingKind.OVERVIEW, cell, verdict=cell["verdict"]))
    if findings or totals["failure"].count() or totals["warning"].count():
        return findings
    if not (metric_count := comparison.cells.filter(has_change)["metric"].n_unique()):
        text = f"No metric of {comparison.baseline} matches another run"
        return [create_finding(text, FindingKind.DATA_ISSUE, impact=1)]
    text = f"No significant change in {format_count(metric_count, 'metric')} ({len(comparison.runs):,} runs)"
    return [create_finding(text, FindingKind.OVERVIEW, verdict="same")]
