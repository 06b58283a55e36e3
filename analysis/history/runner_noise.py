"""Remove the noise that all series share at one commit, as on CI runners of varying speed."""

import numpy as np

from perfdive.analysis.history.segmentation import Floats, Indices, compute_quantile, segment_signal

MAX_SAMPLED_SERIES = 200
_MIN_SERIES = 8
_MIN_COMMITS = 20
_MIN_CORRELATION = 0.4


def estimate_runner_offsets(signal: Floats, commits: Indices, commit_count: int) -> Floats | None:
    """Return each commit's median residual, or None if two halves of the rows do not agree on it.

    `commits` has the shape of `signal`, which is left-aligned and padded with NaN.
    """
    if len(signal) < _MIN_SERIES or signal.shape[1] < _MIN_COMMITS:
        return None

    def compute_commit_medians(values: Floats, rows: slice = slice(None)) -> Floats:
        row_indices, columns = np.nonzero(~np.isnan(values[rows]))
        by_commit = np.full((commit_count, len(values[rows])), np.nan, np.float32)
        by_commit[commits[rows][row_indices, columns], row_indices] = values[rows][row_indices, columns]
        return np.nan_to_num(compute_quantile(by_commit))

    differences = np.diff(signal, axis=1, prepend=np.nan)
    halves = [compute_commit_medians(differences, slice(start, None, 2)) for start in (0, 1)]
    # Clipping keeps a few real steps that all series share from passing as shared noise.
    halves = [half.clip(*np.quantile(half, [0.1, 0.9])) for half in halves]
    if not np.corrcoef(halves)[0, 1] > _MIN_CORRELATION:
        return None
    return compute_commit_medians(signal - segment_signal(signal).levels)


def subtract_runner_offsets(signal: Floats, offsets: Floats) -> Floats:
    """Subtract `offsets`, which have the shape of `signal`, times each row's own sensitivity to them."""
    differences = np.diff(offsets, axis=1)
    is_informative = np.abs(differences) > compute_quantile(np.abs(differences) + 0 * signal[:, 1:])[:, None]
    sensitivity = compute_quantile(np.where(is_informative, np.diff(signal, axis=1) / differences, np.nan))
    return signal - np.nan_to_num(sensitivity)[:, None] * offsets
