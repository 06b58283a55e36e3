"""Totals of time spans by track and time bucket, at a cost that does not depend on the span count."""

from collections.abc import Sequence
from typing import Any

import polars as pl
lazy import numpy as np
lazy from numpy.typing import NDArray

type FloatArray = NDArray[np.float64]
type TrackIds = Sequence[int] | NDArray[np.int64]

_CHUNK_SIZE = 1 << 16


class SpanIndex:
    """Prefix sums over `spans`, which have `track`, `start_ns`, `end_ns` and optionally `weight`.

    The spans of one track must not overlap. Tracks are laid end to end on one axis, so that a single
    binary search serves any number of them.
    """

    def __init__(self, spans: pl.DataFrame) -> None:
        distinct = spans.lazy().select(pl.col("track").unique()).collect(engine="streaming")["track"].sort()
        self.tracks: NDArray[np.int64] = distinct.cast(pl.Int64).to_numpy()
        self._stride = float(spans.select(pl.col("end_ns").max()).item() or 0) + 1
        rank = pl.col("track").replace_strict(distinct, distinct.arg_sort(), return_dtype=pl.Float64)
        positions = spans.lazy().select(rank.cast(pl.Float64) * self._stride + pl.col("start_ns"))
        starts = positions.collect(engine="streaming").to_series().to_numpy()
        order = starts.argsort()

        def sort_column(values: NDArray[Any], first_value: float) -> FloatArray:
            """A first, empty span precedes every query."""
            column = np.empty(len(order) + 1)
            column[0] = first_value
            for offset in range(0, len(order), _CHUNK_SIZE):  # avoids a second copy of the column
                column[1:][offset : offset + _CHUNK_SIZE] = values[order[offset : offset + _CHUNK_SIZE]]
            return column

        self._starts = sort_column(starts, -1)
        del starts
        self._durations = sort_column((spans["end_ns"] - spans["start_ns"]).to_numpy(), 0)
        has_weights = "weight" in spans and spans["weight"].count() > 0
        self._weights = sort_column(spans["weight"].fill_null(1).to_numpy(), 0) if has_weights else None
        self._totals = np.cumsum(
            self._durations if self._weights is None else self._durations * self._weights
        )

    def integrate_tracks(self, tracks: TrackIds, edges: FloatArray) -> FloatArray:
        """Return weight times nanoseconds, with a row for each of `tracks` and a column between `edges`."""
        ranks = self.tracks.searchsorted(tracks)
        times = ranks[:, None] * self._stride + edges.clip(0, self._stride - 1)
        indices = self._starts.searchsorted(times, "right") - 1
        remaining = np.maximum(self._starts.take(indices) + self._durations.take(indices) - times, 0)
        if self._weights is not None:
            remaining *= self._weights.take(indices)
        totals: FloatArray = np.diff(self._totals.take(indices) - remaining)
        totals[self.tracks.searchsorted(tracks, "right") == ranks] = 0  # tracks without any span
        return totals

    def compute_means(self, tracks: TrackIds, edges: FloatArray, end_ns: int) -> FloatArray:
        """Return the mean total weight of `tracks` in each bucket. It is NaN after `end_ns`."""
        return divide_or_nan(self.integrate_tracks(tracks, edges).sum(axis=0), np.diff(edges.clip(0, end_ns)))


def divide_or_nan(numerators: FloatArray, denominators: FloatArray) -> FloatArray:
    return numerators / np.where(denominators > 0, denominators, np.nan)
