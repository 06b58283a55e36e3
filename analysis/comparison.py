"""The comparison core: the change, verdict and issue of each node in each run, against a baseline."""

from collections.abc import Sequence
from dataclasses import replace

import polars as pl

from perfdive.analysis.evidence import ASSESSMENT, assess_evidence, classify_evidence, compute_delta_bounds
from perfdive.analysis.masks import (
    add_outer,
    collect_columns,
    create_false_mask,
    fill_false,
    fill_nulls,
    invert_indices,
    is_present,
    keep_where,
    repeat_value,
)
from perfdive.analysis.schema import (
    ESTIMATES,
    ISSUE,
    ISSUES_WITHOUT_CHANGE,
    ISSUES_WITHOUT_SIGNIFICANCE,
    ISSUES_WITHOUT_VERDICT,
    NODES,
    VERDICT,
    MetricTable,
)
from perfdive.analysis.thresholds import compute_change, exceeds_threshold
from perfdive.immutable import identity_class
from perfdive.model import LOWER_IS_BETTER, NO_DIRECTION

_CRASH_RATIO = 0.1
_MAX_COARSE_STEPS = 34  # in a value of fewer rounding steps than this, one step is over 3%
_MIN_FLOOR_FRACTION = 0.2  # of `noise_floor`: 7 to 50 context switches is a change, though both are small
_NO_ASSESSMENTS = pl.DataFrame(schema={**ASSESSMENT, "row": pl.UInt32})
_PAIRS = {**NODES, **ESTIMATES, **{f"base_{name}": dtype for name, dtype in ESTIMATES.items()}}
_DEFAULTS = {
    name: pl.Series(name, [False if dtype == pl.Boolean else None], dtype) for name, dtype in _PAIRS.items()
} | {"direction": pl.Series("direction", [LOWER_IS_BETTER], NODES["direction"])}
_NAMES_WITH_DEFAULTS = [name for name, default in _DEFAULTS.items() if default.count()]
_ISSUES = {name: pl.Series("issue", [name], ISSUE) for name in (*ISSUE.categories, None)}
_VERDICTS = {name: pl.Series("verdict", [name], VERDICT) for name in (*VERDICT.categories, None)}


@identity_class
class Comparison:
    table: MetricTable
    baseline: str
    runs: tuple[str, ...]  # the runs of `frame`, which may include the baseline
    threshold: float | pl.Series  # a series has one value for each node
    frame: pl.DataFrame  # COMPARISON
    assessments: pl.DataFrame  # `row` and the columns of `assess_evidence`, for the gated rows


def compare_runs(
    table: MetricTable, baseline: str, runs: Sequence[str], threshold: float | pl.Series
) -> Comparison:
    """Compare each of `runs` with `baseline`. A series `threshold` has one value for each node."""
    pairs = _align_runs(_drop_unused_columns(table), baseline, runs, threshold)
    value, base_value, is_failed = pairs["value"], pairs["base_value"], _get_flag(pairs, "is_failed")
    is_compared = ~(_get_flag(pairs, "is_baseline") | is_failed | _get_flag(pairs, "base_is_failed"))
    issue = keep_where(_detect_issues(pairs, table.node_count), is_compared)
    change, is_changed = _compute_changes(base_value, value, pairs.get_column("threshold", default=threshold))
    change = keep_where(change, is_compared & ~_has_issue(issue, ISSUES_WITHOUT_CHANGE))
    has_verdict = is_compared & ~_has_issue(issue, ISSUES_WITHOUT_VERDICT)
    if table.ignore_zero_pairs:
        has_verdict &= fill_false((value != 0) | (base_value != 0))

    # Most nodes of a large table are within the threshold, and need no evidence.
    is_required = is_changed | _get_flag(pairs, "is_gated")
    if "noise_group" in pairs:
        is_required |= is_present(pairs["noise_group"])
    assessments, is_significant = _NO_ASSESSMENTS, create_false_mask(pairs.height)
    if (is_assessed := has_verdict & is_required).any():
        rows = is_assessed.arg_true()
        selected = pairs[rows].with_columns(issue[rows], change[rows])
        assessments = _assess_rows(table, _fill_columns(selected, rows, table, baseline, threshold))
        is_significant.scatter(rows, assessments["is_significant"])
        assessments = assessments[_get_flag(selected, "is_gated").arg_true()]

    direction = _fill_default(pairs.get_column("direction", default=_DEFAULTS["direction"]))
    verdict = _decide_verdict(
        is_failed, has_verdict, is_changed, is_significant, value > base_value, direction
    )
    frame = pl.DataFrame([base_value, value, change, verdict, issue])
    return Comparison(table, baseline, tuple(runs), threshold, frame, assessments)


def select_runs(comparison: Comparison, runs: Sequence[str]) -> Comparison:
    """Return `comparison` for only `runs`, which include its baseline. No run affects another's results."""
    node_count, indices = comparison.table.node_count, {run: i for i, run in enumerate(comparison.runs)}
    nodes = pl.int_range(node_count, dtype=pl.UInt32, eager=True)
    rows = add_outer(pl.Series([indices[run] * node_count for run in runs], dtype=pl.UInt32), nodes)
    assessed_rows = invert_indices(rows, comparison.frame.height)[comparison.assessments["row"]]
    assessments = comparison.assessments.with_columns(row=assessed_rows).drop_nulls("row")
    return replace(comparison, runs=tuple(runs), frame=comparison.frame[rows], assessments=assessments)


def _drop_unused_columns(table: MetricTable) -> MetricTable:
    """No verdict depends on a name, and a flag that no row has is the default. Both are slow to gather."""

    def is_used(column: pl.Series) -> bool:
        return column.any() if column.dtype == pl.Boolean else column.dtype != pl.String

    nodes, estimates = (pl.DataFrame([*filter(is_used, frame)]) for frame in (table.nodes, table.estimates))
    return replace(table, nodes=nodes, estimates=estimates)


def _decide_verdict(
    is_failed: pl.Series,
    has_verdict: pl.Series,
    is_changed: pl.Series,
    is_significant: pl.Series,
    is_rise: pl.Series,
    direction: pl.Series,
) -> pl.Series:
    """The only function that produces a verdict. `direction` may be one value for all rows."""
    cases = (
        (is_failed, "failed"),
        (~has_verdict, None),
        (~is_changed, "same"),
        (~is_significant, "unsure"),
        (direction == NO_DIRECTION, "changed"),
        (is_rise == (direction == LOWER_IS_BETTER), "worse"),
    )
    verdict = _VERDICTS["better"].new_from_index(0, len(is_failed))
    for condition, name in reversed(cases):
        if condition.any():
            verdict = _VERDICTS[name].zip_with(condition, verdict)
    return verdict


def _compute_changes(
    base_value: pl.Series, value: pl.Series, threshold: float | pl.Series
) -> list[pl.Series]:
    """Return each `change`, and whether it exceeds `threshold`. A change from zero is null, and does."""
    columns = [base_value, value, threshold] if isinstance(threshold, pl.Series) else [base_value, value]
    limit = pl.col("threshold") if isinstance(threshold, pl.Series) else threshold
    change = compute_change(pl.col("base_value"), pl.col("value")).alias("change")
    is_changed = exceeds_threshold(pl.col("change"), limit).fill_null(True).alias("is_changed")
    return collect_columns(
        pl.LazyFrame(columns).with_columns(change).select("change", is_changed), len(value)
    )


def describe_rows(comparison: Comparison, rows: pl.Series) -> pl.DataFrame:
    """Return everything known of `rows`, which index `comparison.frame`.

    The result has every column of NODES, ESTIMATES (the baseline's with the prefix `base_`) and
    COMPARISON, and `row`, `node`, `run_index`, `is_baseline`, `threshold`, `delta`, `impact` and `evidence`.
    """
    table, baseline, threshold = comparison.table, comparison.baseline, comparison.threshold
    pairs = _align_runs(table, baseline, comparison.runs, threshold, rows).with_columns(
        comparison.frame[rows]
    )
    described = _fill_columns(pairs, rows, table, baseline, threshold)
    is_compared = is_present(described["change"]) | _has_issue(described["issue"], ("zero_baseline",))
    return described.hstack([keep_where(classify_evidence(described), is_compared)])


def compute_intervals(comparison: Comparison, rows: pl.Series) -> pl.DataFrame:
    """Return `describe_rows` with `low` and `high`, the bounds on each delta.

    They are a 95% confidence interval where `has_interval`, and otherwise the extremes of the delta.
    """
    described = describe_rows(comparison, rows)
    return described.hstack(compute_delta_bounds(described, comparison.table.samples))


def _align_runs(
    table: MetricTable,
    baseline: str,
    runs: Sequence[str],
    threshold: float | pl.Series,
    rows: pl.Series | None = None,
) -> pl.DataFrame:
    """Put each estimate of `runs`, or only `rows`, beside its node and the baseline's estimate.

    All rows of one run copy nothing.
    """
    node_count = table.node_count
    names = [name for name in table.estimates.columns if name in ESTIMATES]
    shared = [column.alias(f"base_{column.name}") for column in table.get_estimates(baseline)[names]]
    shared += [column for column in table.nodes if column.name in NODES]
    if isinstance(threshold, pl.Series):
        shared.append(threshold.alias("threshold"))
    if len(runs) == 1:
        pairs = table.get_estimates(runs[0])[names].hstack(shared)
        pairs = pairs if rows is None else pairs[rows]
        return pairs.hstack(
            [repeat_value(runs[0] == baseline, pl.Boolean, pairs.height).alias("is_baseline")]
        )
    row = (
        pl.int_range(len(runs) * node_count, dtype=pl.UInt32, eager=True)
        if rows is None
        else rows.cast(pl.UInt32)
    )
    indices = {run: index for index, run in enumerate(table.runs)}
    run_index = pl.Series([indices[run] for run in runs], dtype=pl.UInt32)[row // max(node_count, 1)]
    node = row % max(node_count, 1)
    estimates = table.estimates[names]
    if rows is not None or tuple(runs) != table.runs:
        estimates = estimates[run_index * node_count + node]
    is_baseline = (run_index == indices[baseline]).alias("is_baseline")
    return estimates.hstack([*pl.DataFrame(shared)[node], is_baseline])


def _fill_columns(
    pairs: pl.DataFrame, rows: pl.Series, table: MetricTable, baseline: str, threshold: float | pl.Series
) -> pl.DataFrame:
    """Add the absent and the derived columns to `pairs`, which are the `rows` of a comparison."""
    height, node_count, present_names = pairs.height, max(table.node_count, 1), set(pairs.columns)
    value, base_value = (pairs[name].cast(pl.Float64) for name in ("value", "base_value"))
    total = base_value
    if "total_node" in present_names:
        total = table.get_estimates(baseline)["value"][pairs["total_node"]].cast(pl.Float64)
    row, delta = rows.cast(pl.UInt32), value - base_value
    derived = {"row": row, "node": row % node_count, "run_index": row // node_count, "delta": delta}
    derived["impact"] = keep_where(delta / total.abs(), total != 0)
    if "threshold" not in present_names:
        derived["threshold"] = repeat_value(threshold, pl.Float64, height)
    filled = [_fill_default(pairs[name]) for name in _NAMES_WITH_DEFAULTS if name in present_names]
    absent = [
        default.new_from_index(0, height) for name, default in _DEFAULTS.items() if name not in present_names
    ]
    added = [*absent, *(column.alias(name) for name, column in derived.items())]
    return pairs.with_columns(value, base_value, *filled).hstack(added)


def _fill_default(column: pl.Series) -> pl.Series:
    return fill_nulls(column, _DEFAULTS[column.name])


def _assess_rows(table: MetricTable, pairs: pl.DataFrame) -> pl.DataFrame:
    gated_count = int(table.nodes["is_gated"].sum()) if "is_gated" in table.nodes else 0
    assessments = assess_evidence(pairs.hstack([classify_evidence(pairs)]), table.samples, gated_count)
    is_eligible = pairs["delta"].abs() > fill_nulls(pairs["min_delta"], pl.Series([0.0]))
    if table.min_impact:
        is_eligible &= ~fill_false(pairs["impact"].abs() < table.min_impact)
    is_eligible &= ~_has_issue(pairs["issue"], ISSUES_WITHOUT_SIGNIFICANCE)
    columns = assessments.to_dict()
    return pl.DataFrame(
        columns | {"is_significant": columns["is_significant"] & is_eligible, "row": pairs["row"]}
    )


def _detect_issues(pairs: pl.DataFrame, node_count: int) -> pl.Series:
    value, base = pairs["value"], pairs["base_value"]
    cases = [(~is_present(column), _ISSUES["missing"]) for column in (value, base) if column.has_nulls()]
    if "issue" in pairs:
        cases.insert(0, (_has_issue(pairs["issue"], ("incomparable",)), _ISSUES["incomparable"]))
        cases += [(is_present(issue), issue) for issue in pairs["issue", "base_issue"] if issue.count()]
    if any(name in pairs and pairs[name].count() for name in ("resolution", "noise_floor")):
        cases.append((_find_rounding_errors(pairs), _ISSUES["rounding"]))
    if "is_crash_indicator" in pairs:
        cases.append((_find_suspected_crashes(pairs, node_count), _ISSUES["suspected_crash"]))
    cases.append(((base == 0) & (value != 0), _ISSUES["zero_baseline"]))
    issues = _ISSUES[None].new_from_index(0, pairs.height)
    for condition, issue in reversed(cases):
        if condition.any():
            issues = issue.zip_with(condition, issues)
    return issues.alias("issue")


def _find_rounding_errors(pairs: pl.DataFrame) -> pl.Series:
    """Return true where the delta is one step of a coarse last digit, or all is below the noise floor."""
    value, base = pl.col("value"), pl.col("base_value")
    step, floor = (pl.col(name) if name in pairs else pl.lit(0.0) for name in ("resolution", "noise_floor"))
    larger, distance = pl.max_horizontal(value.abs(), base.abs()), (value - base).abs()
    is_one_step = (distance < 1.5 * step) & (distance > 0) & (larger < _MAX_COARSE_STEPS * step)
    is_below_floor = (larger > 0) & (pl.max_horizontal(larger, distance / _MIN_FLOOR_FRACTION) < floor)
    is_exact = pl.col("is_exact").fill_null(False) if "is_exact" in pairs else pl.lit(False)
    return collect_columns(pairs.lazy().select(is_below_floor | (is_one_step & ~is_exact)), pairs.height)[0]


def _find_suspected_crashes(pairs: pl.DataFrame, node_count: int) -> pl.Series:
    """Return a mask of the rows whose crash group has only indicators that fell by over 90%."""
    rows = pairs["is_crash_indicator"].arg_true()
    indicators = pairs["crash_group", "value", "base_value"][rows]
    has_dropped = indicators["value"] < _CRASH_RATIO * indicators["base_value"]
    if not has_dropped.any():
        return create_false_mask(pairs.height)

    def get_key(row: pl.Expr) -> pl.Expr:
        return pl.col("crash_group").cast(pl.UInt64) * pairs.height + row // node_count

    groups = (
        indicators.select(key=get_key(pl.lit(rows)), has_dropped=has_dropped)
        .drop_nulls()
        .group_by("key")
        .agg(pl.all().all())
    )
    crashed_keys = groups.filter("has_dropped")["key"].implode()
    return pairs.select(get_key(pl.int_range(pl.len(), dtype=pl.UInt32)).is_in(crashed_keys)).to_series()


def _has_issue(issues: pl.Series, names: Sequence[str]) -> pl.Series:
    mask = create_false_mask(len(issues))
    for name in names if issues.count() else ():
        mask |= issues == _ISSUES[name]
    return fill_false(mask)


def _get_flag(pairs: pl.DataFrame, name: str) -> pl.Series:
    return fill_false(pairs[name]) if name in pairs else create_false_mask(pairs.height)
