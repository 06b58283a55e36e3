"""The comparison core, on metric tables that belong to no domain."""

import polars as pl
import pytest

from perfdive.analysis.comparison import compare_runs, compute_intervals, describe_rows
from perfdive.analysis.schema import ESTIMATES, NODES, MetricTable
from perfdive.analysis.totals import list_gated_totals


def build_table(base, new, nodes=None, min_impact=0.0):
    """An estimate is a number, None, a list of samples, or a dict of ESTIMATES columns."""
    rows, samples = [], []
    for estimate in [*base, *new]:
        if isinstance(estimate, list):
            rows.append(
                {"value": pl.Series(estimate, dtype=pl.Float64).median(), "n": len(estimate)}
                | {"min": min(estimate), "max": max(estimate), "sample_offset": len(samples)}
            )
            samples += sorted(estimate)
        else:
            rows.append(estimate if isinstance(estimate, dict) else {"value": estimate})
    estimates = pl.from_dicts(rows, {name: ESTIMATES[name] for name in {"value"}.union(*rows)})
    node_frame = pl.DataFrame(nodes or {}, {name: NODES[name] for name in nodes or {}})
    return MetricTable(
        ("old", "new"), node_frame, estimates, pl.Series(samples, dtype=pl.Float64), min_impact
    )


def compare_samples(base, new, threshold=0.03, min_impact=0.0, **nodes):
    return compare_runs(build_table(base, new, nodes, min_impact), "old", ["new"], threshold)


@pytest.mark.parametrize(
    ("base", "new", "nodes", "verdict", "issue"),
    [
        (100, 103, {}, "same", None),
        (100, 105, {}, "unsure", None),
        (100, 107, {}, "worse", None),
        (100, 90, {}, "better", None),
        (100, 90, {"direction": 1}, "worse", None),
        (100, 90, {"direction": 0}, "changed", None),
        (100, 104, {"is_exact": True}, "worse", None),
        (100, 110, {"min_delta": 10}, "unsure", None),
        (0, 5, {}, "worse", "zero_baseline"),
        (0, 0, {}, "same", None),
        (100, None, {}, None, "missing"),
        (1, 2, {"resolution": 1}, None, "rounding"),
        (7, 9, {"noise_floor": 100}, None, "rounding"),
        (7, 50, {"noise_floor": 100}, "worse", None),
        (100, 2, {}, "better", None),
        (100, 2, {"crash_group": 0, "is_crash_indicator": True}, "unsure", "suspected_crash"),
        (100, {"value": 50, "is_failed": True}, {}, "failed", None),
        ({"value": 50, "is_failed": True}, 100, {}, None, None),
        ({"value": 50, "issue": "truncated"}, 100, {}, "unsure", "truncated"),
        (50, {"value": 100, "issue": "size_mismatch"}, {}, None, "size_mismatch"),
        ({"value": 100, "event_count": 100}, {"value": 120, "event_count": 120}, {}, "unsure", None),
        ({"value": 100, "event_count": 1000}, {"value": 120, "event_count": 1200}, {}, "worse", None),
        ({"value": 10, "stddev": 1, "min": 9, "max": 90}, {"value": 50, "stddev": 2}, {}, "worse", None),
        ([99, 100, 100, 101, 102], [109, 110, 110, 111, 112], {}, "worse", None),
        ([80, 90, 100, 110, 120], [90, 100, 110, 120, 130], {}, "unsure", None),
    ],
)
def test_verdict_and_issue(base, new, nodes, verdict, issue):
    comparison = compare_samples([base], [new], **{name: [value] for name, value in nodes.items()})
    assert comparison.frame.select("verdict", "issue").row(0) == (verdict, issue)


def test_crash_requires_every_indicator_to_fall():
    comparison = compare_samples(
        [100] * 6,
        [1, 1, 50, 1, 100, 50],
        crash_group=[0, 0, 0, 1, 1, 1],
        is_crash_indicator=[True, True, False] * 2,
    )
    assert comparison.frame["issue"].to_list() == ["suspected_crash"] * 3 + [None] * 3


def test_impact_is_relative_to_the_total():
    comparison = compare_samples([1000, 999, 1], [1200, 1198.5, 1.5], min_impact=0.001, total_node=[0, 0, 0])
    assert describe_rows(comparison, pl.Series([2, 0]))["impact"].to_list() == pytest.approx([0.0005, 0.2])
    assert comparison.frame["verdict"].to_list() == ["worse", "worse", "unsure"]


def test_rows_are_ordered_by_run_then_node():
    table = build_table([10, 20], [20, 21], {"total_node": [1, 1]})
    comparison = compare_runs(table, "old", ["new", "old"], pl.Series([0.03, 0.1]))
    assert comparison.frame["verdict"].to_list() == ["worse", "same", None, None]
    assert describe_rows(comparison, pl.Series([0]))["impact"].to_list() == [0.5]


def test_interval_of_separated_samples():
    comparison = compare_samples([[1, 2, 3, 4], 1], [[11, 12, 13, 14], 2])
    rows = pl.Series([0, 1])
    assert compute_intervals(comparison, rows).select("low", "high", "has_interval").rows() == [
        (7, 13, True),
        (1, 1, False),
    ]


def test_gated_totals_state_why_they_cannot_be_compared():
    comparison = compare_samples(
        [10, 10, None, {"reason": "not counted"}, 10],
        [None, {"reason": "not counted"}, 10, 10, 20],
        is_gated=[True, True, True, True, False],
    )
    assert list_gated_totals(comparison)["issue_text"].to_list() == [
        "is missing from new",
        "is missing from new: not counted",
        None,
        "is missing from old: not counted",
    ]
