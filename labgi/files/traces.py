"""From a detector's readings to one bucket for each pattern."""

import numpy as np
from numpy.typing import NDArray

from labgi.data.errors import LabgiError

Series = NDArray[np.float64]
_EVIDENCE = 16  # patterns; fewer cannot show a layout


def looks_paired(readings: Series) -> bool:
    """A pattern and its inverse always add up to the same light. Medians ignore a basis's huge terms."""
    if len(readings) % 2 or len(readings) < 2 * _EVIDENCE:
        return False
    positive, negative = readings[::2], readings[1::2]
    # From pair to pair, so that drift does not count. Unrelated readings give a ratio near 1.
    total, contrast = (
        np.median(np.abs(np.diff(each))) for each in (positive + negative, positive - negative)
    )
    return bool(total < 0.4 * contrast)


def looks_stepped(trace: Series, patterns: int) -> bool:
    """Whether the trace divides evenly among the patterns, and changes chiefly as each one begins."""
    period, left_over = divmod(len(trace), patterns)
    if left_over or period < 2 or patterns < _EVIDENCE:
        return False
    changes = np.abs(np.diff(trace, prepend=trace[0])).reshape(patterns, period).mean(axis=0)
    early = max(1, period // 4)
    return bool(changes[:early].max() > 1.5 * changes[early:].max())


def even_edges(samples: int, first: int, period: float) -> Series:
    """Where each whole pattern begins, and where the last one ends."""
    return first + period * np.arange(int((samples - first + 0.5) // period) + 1, dtype=np.float64)


def sync_edges(sync: Series, first: int) -> Series:
    """The same from a trigger channel's rising edges. Two thresholds keep noise from adding edges."""
    low, high = sync.min(), sync.max()
    decided = np.flatnonzero(np.abs(sync - (low + high) / 2) > (high - low) / 6)
    is_high = sync[decided] > (low + high) / 2
    starts = decided[np.diff(is_high.astype(np.int8), prepend=0) > 0]
    starts = starts[starts >= first]
    if len(starts) < 2:
        raise LabgiError("The sync channel has fewer than two rising edges. Choose another with --sync.")
    return np.append(starts, min(len(sync), starts[-1] + np.quantile(np.diff(starts), 0.25))).astype(
        np.float64
    )


def averaged(trace: Series, edges: Series, settle: float) -> Series:
    """The mean between each two edges, less the first part, while the modulator and the detector settle."""
    if len(edges) < 2:
        raise LabgiError(
            "The trace is shorter than one pattern. Check --samples-per-pattern and --first-sample."
        )
    bounds = np.minimum(np.floor(edges + 0.5), len(trace)).astype(np.intp)
    # A pause between two patterns is no part of either.
    lengths = np.minimum(np.diff(bounds), int(np.ceil(np.median(np.diff(edges)))))
    starts, stops = bounds[:-1] + (lengths * settle).astype(np.intp), bounds[:-1] + lengths
    sums = np.add.reduceat(np.append(trace, 0.0), np.column_stack([starts, stops]).ravel())[::2]
    return np.asarray(sums / (stops - starts))
