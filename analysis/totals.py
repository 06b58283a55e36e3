"""The gated totals of a comparison, each with the reason why it cannot be compared, if there is one."""

import math

import polars as pl

from perfdive.analysis.comparison import Comparison, describe_rows
from perfdive.analysis.schema import VERDICT
from perfdive.analysis.session import cache_per_owner
from perfdive.model import NO_DIRECTION

# One row for each gated total and each run but the baseline. `check` writes them as `gates` in its JSON.
GATES = pl.Schema(
    {
        "pane": pl.String(),
        "benchmark": pl.String(),
        "metric": pl.String(),
        "run": pl.String(),
        "change": pl.Float64(),
        "loss": pl.Float64(),  # the change, signed so that positive is worse
        "threshold": pl.Float64(),
        "verdict": VERDICT,  # "failed" only for a failure that the baseline does not share
        "issue_text": pl.String(),  # why it has no verdict, as a predicate: "is missing from new"
        "detectable_change": pl.Float64(),
        "required_repetitions": pl.UInt32(),  # only where the verdict is "unsure"
    }
)


@cache_per_owner
def list_gated_totals(comparison: Comparison) -> pl.DataFrame:
    """Return `describe_rows` of the gated nodes, with `run`, `loss`, `issue_text` and ASSESSMENT.

    `is_inconclusive` marks a possible regression that is too large to pass.
    """
    table = comparison.table
    is_gated = table.nodes["is_gated"] if "is_gated" in table.nodes else pl.Series(dtype=pl.Boolean)
    nodes = is_gated.arg_true()
    index = pl.int_range(len(nodes) * len(comparison.runs), dtype=pl.UInt32, eager=True)
    stride = max(len(nodes), 1)
    totals = describe_rows(comparison, index // stride * table.node_count + nodes[index % stride])
    may_have_issue = totals["issue"].count() or NO_DIRECTION in totals["direction"].to_list()
    is_loss = pl.col("direction") * pl.col("delta") < 0
    assessments = comparison.assessments.filter(pl.col("row").is_in(totals["row"].implode()))
    return (
        totals.filter(~pl.col("is_baseline"))
        .join(assessments, on="row", how="left", maintain_order="left")
        .with_columns(
            pl.col("benchmark").fill_null(""),
            run=pl.lit(pl.Series(comparison.runs, dtype=pl.String)).gather(pl.col("run_index")),
            loss=-pl.col("direction") * pl.col("change"),
            verdict=pl.when(~pl.col("base_is_failed")).then("verdict"),
        )
        .with_columns(
            issue_text=describe_issue(comparison.baseline) if may_have_issue else pl.lit(None, pl.String),
            is_inconclusive=((pl.col("verdict") == "unsure") & pl.col("is_suspect") & is_loss).fill_null(
                False
            ),
            required_repetitions=pl.when(pl.col("verdict") == "unsure").then("required_repetitions"),
        )
    )


def get_status_index() -> pl.Expr:
    """Return 0 to 5 for a gated total: failed, regressed, inconclusive, improved, changed or unchanged."""
    verdict, has_issue = pl.col("verdict"), pl.col("issue_text").is_not_null()
    conditions = (
        verdict == "failed",
        (verdict == "worse") & ~has_issue,
        has_issue | pl.col("is_inconclusive"),
        verdict == "better",
        verdict == "changed",
    )
    return pl.coalesce(
        *(pl.when(condition).then(index) for index, condition in enumerate(conditions)), len(conditions)
    )


def sort_by_priority(totals: pl.DataFrame) -> pl.DataFrame:
    """Sort gated `totals` by `get_status_index`, then by descending magnitude of their change."""
    return totals.sort(get_status_index(), -pl.col("change").abs().fill_null(math.inf), maintain_order=True)


def describe_issue(baseline: str) -> pl.Expr:
    """Return why a row of `list_gated_totals` cannot be compared, or null."""
    issue, run = pl.col("issue"), pl.col("run")
    is_large_loss = pl.col("loss").fill_null(1) > 2 * pl.col("threshold")

    def describe_missing(name: pl.Expr, reason: str) -> pl.Expr:
        return pl.concat_str(pl.format("is missing from {}", name), reason, separator=": ", ignore_nulls=True)

    cases = (
        (issue == "incomparable", pl.col("reason").fill_null("cannot be compared")),
        ((issue == "missing") & pl.col("base_value").is_not_null(), describe_missing(run, "reason")),
        (
            (issue == "missing") & pl.all_horizontal(pl.col("value", "base_reason").is_not_null()),
            describe_missing(pl.lit(baseline), "base_reason"),
        ),
        (issue == "suspected_crash", pl.format("fell by over 90% in {}, which may not have finished", run)),
        (issue == "truncated", pl.lit("is incomplete, because a file is truncated")),
        (issue == "size_mismatch", pl.format("is for a different problem size in {}", run)),
        (issue == "unit_mismatch", pl.format("has different units in {} and {}", pl.lit(baseline), run)),
        ((issue == "rounding") & is_large_loss, pl.format("has insufficient precision in {}", run)),
        (
            issue == "variable_iterations",
            pl.format(
                "depends on the iteration count that the harness chose; add the harness's output, "
                "or set a fixed count and pass --gate '{}'",
                "metric",
            ),
        ),
        (
            (issue == "ambiguous_duration") & is_large_loss,
            pl.format("rose in {}, which was CPU-bound and traced for longer", run),
        ),
        (
            (pl.col("direction") == NO_DIRECTION)
            & ((pl.col("verdict") == "changed") | ((pl.col("verdict") == "unsure") & pl.col("is_suspect"))),
            pl.format("changed in {} and has no known direction; --gate takes a rise as worse", run),
        ),
    )
    return pl.coalesce(pl.when(condition).then(text) for condition, text in cases)
