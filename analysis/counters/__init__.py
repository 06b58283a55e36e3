"""Counters and benchmark results: totals, derived metrics, comparisons, findings and sweeps."""
