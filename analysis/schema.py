"""The frames that a domain gives to the comparison core, and the frame that it gets back.

Frames align by position: the row of a run and a node is `run_index * node_count + node`. A column that
would be all null is left out, which keeps a table of a million symbols small.
"""

from dataclasses import field

import polars as pl

from perfdive.immutable import identity_class

VERDICT = pl.Enum(["worse", "better", "same", "unsure", "changed", "failed"])

# exact: no noise. samples: repetitions. summaries: a mean with its standard error and n.
# ranges: only the extent of each run is known, which may be a single value.
EVIDENCE = pl.Enum(["exact", "samples", "summaries", "ranges"])

# Why a pair of estimates cannot be compared as usual. The core detects `missing`, `rounding`,
# `suspected_crash` and `zero_baseline`; a domain states the others in ESTIMATES.
ISSUES_WITHOUT_CHANGE = ("missing", "unit_mismatch", "incomparable")
ISSUES_WITHOUT_VERDICT = (*ISSUES_WITHOUT_CHANGE, "size_mismatch", "rounding")
ISSUES_WITHOUT_SIGNIFICANCE = (
    *("truncated", "suspected_crash", "ambiguous_duration"),
    *("variable_iterations", "unknown_noise"),
)
ISSUE = pl.Enum([*ISSUES_WITHOUT_VERDICT, *ISSUES_WITHOUT_SIGNIFICANCE, "zero_baseline"])

# One row for each compared quantity. A domain may add columns, which the core ignores.
NODES = pl.Schema(
    {
        "benchmark": pl.String(),  # with `metric`, the name of a gated node
        "metric": pl.String(),
        "label": pl.String(),  # the metric's name for display, where that differs
        "unit": pl.String(),
        "direction": pl.Int8(),  # null means that lower is better
        "is_exact": pl.Boolean(),  # it has no noise, provided that its repetitions are equal
        "is_gated": pl.Boolean(),
        "total_node": pl.UInt32(),  # `impact` is the delta over this node's baseline value
        "noise_group": pl.UInt32(),  # shared by the benchmark totals of one metric, which pool their noise
        # The nodes of a `crash_group` are a suspected crash if all of its indicators fall by over 90%.
        "crash_group": pl.UInt32(),
        "is_crash_indicator": pl.Boolean(),
        "min_delta": pl.Float64(),  # a delta of at most this is never significant
        "resolution": pl.Float64(),  # the last printed digit
        "noise_floor": pl.Float64(),  # values below this have no verdict, unless the delta is large
    }
)

# One row for each run and node.
ESTIMATES = pl.Schema(
    {
        "value": pl.Float64(),  # the median of the samples, or the source's summary; any numeric type
        "n": pl.UInt32(),  # null means one value, or a summary of an unknown number
        "sample_offset": pl.UInt32(),  # into `MetricTable.samples`; null for a summary or a single value
        "min": pl.Float64(),
        "max": pl.Float64(),
        "stderr": pl.Float64(),
        "stddev": pl.Float64(),
        "is_confidence_interval": pl.Boolean(),  # `min` and `max` already bound the true value
        "event_count": pl.Float64(),  # the profile samples behind `value`, in one repetition
        "period": pl.Float64(),  # the cost of one sample, where `event_count` is 0
        "is_failed": pl.Boolean(),
        "is_identical_code": pl.Boolean(),  # the same code and arguments as in the baseline
        "issue": ISSUE,  # applies to each pair that has this estimate
        # Why there is no value, though the run lists the node; or, for `incomparable`, a predicate
        # that follows the metric's name, such as "is known only as percentages".
        "reason": pl.String(),
    }
)

# One row for each compared run and node. The baseline's own rows have only the values and `failed`.
COMPARISON = pl.Schema(
    {
        "base_value": pl.Float64(),  # both values keep the type that they have in the estimates
        "value": pl.Float64(),
        "change": pl.Float64(),  # value / base_value - 1
        "verdict": VERDICT,
        "issue": ISSUE,
    }
)


@identity_class
class MetricTable:
    runs: tuple[str, ...]
    nodes: pl.DataFrame  # any of the columns of NODES; it may have none
    estimates: pl.DataFrame  # `value`, and any other columns of ESTIMATES
    # An estimate owns the `n` values from its `sample_offset`, in ascending order.
    samples: pl.Series = field(default_factory=lambda: pl.Series(dtype=pl.Float64))
    min_impact: float = 0.0  # a smaller absolute impact is never significant
    ignore_zero_pairs: bool = False  # zero in both runs has no verdict: an unused counter reads zero

    @property
    def node_count(self) -> int:
        return self.estimates.height // len(self.runs)

    def get_estimates(self, run: str) -> pl.DataFrame:
        return self.estimates.slice(self.runs.index(run) * self.node_count, self.node_count)
