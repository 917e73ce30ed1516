"""From a detector's readings to one bucket for each pattern."""

from dataclasses import replace

import numpy as np

from labgi.data.errors import LabgiError
from labgi.data.notices import Notice
from labgi.files.choices import ImportOptions, named
from labgi.files.interpretation import Readings, Series


def as_told(trace: Readings, options: ImportOptions) -> Readings:
    """The readings from the first sample on, averaged over each pattern if the options say how."""
    if options.sync:
        sync = named(trace.beside, options.sync, "sync", "The table of the buckets")[1]
        edges = sync_edges(sync, options.first_sample)
    elif options.samples_per_pattern:
        edges = even_edges(len(trace.values), options.first_sample, options.samples_per_pattern)
    elif options.first_sample >= len(trace.values):
        raise LabgiError("No bucket is left. Check --first-sample.")
    else:
        return trace.rows(slice(options.first_sample, None))
    return averaged(trace, edges, options.settle)


def even_edges(samples: int, first: int, period: float) -> Series:
    """Where each whole pattern begins, and where the last one ends."""
    return first + period * np.arange(int((samples - first + 0.5) // period) + 1, dtype=np.float64)


def sync_edges(sync: Series, first: int) -> Series:
    """The same from a trigger channel's rising edges. Two thresholds keep noise from adding edges."""
    low, high = np.nanmin(sync), np.nanmax(sync)
    decided = np.flatnonzero(np.abs(sync - (low + high) / 2) > (high - low) / 6)
    is_high = sync[decided] > (low + high) / 2
    starts = decided[np.diff(is_high.astype(np.int8), prepend=0) > 0]
    starts = starts[starts >= first]
    if len(starts) < 2:
        raise LabgiError("The sync channel has fewer than two rising edges. Choose another with --sync.")
    return np.append(starts, min(len(sync), starts[-1] + np.quantile(np.diff(starts), 0.25))).astype(
        np.float64
    )


def averaged(trace: Readings, edges: Series, settle: float) -> Readings:
    """The mean between each two edges, less the first part, while the modulator and the detector settle."""
    if len(edges) < 2:
        raise LabgiError(
            "The trace is shorter than one pattern. Check --samples-per-pattern and --first-sample."
        )
    bounds = np.minimum(np.floor(edges + 0.5), len(trace.values)).astype(np.intp)
    # A pause between two patterns is no part of either.
    lengths = np.minimum(np.diff(bounds), int(np.ceil(np.median(np.diff(edges)))))
    starts, stops = bounds[:-1] + (lengths * settle).astype(np.intp), bounds[:-1] + lengths
    spans, is_read = np.column_stack([starts, stops]).ravel(), ~np.isnan(trace.values)
    sums, counts = (
        np.add.reduceat(np.concatenate([each, each[:1]]), spans)[::2]
        for each in (np.where(is_read, trace.values, 0), is_read.astype(np.int32))
    )
    text = (
        f"The trace is averaged over {len(sums):,} steps of {np.median(np.diff(edges)):g} samples, "
        f"leaving out the first {settle:.0%} of each."
    )
    steps = replace(
        trace.rows(starts), values=sums / np.where(counts, counts, np.nan), beside={}, triggers=None
    )
    return steps.assuming(Notice("trace_averaged", text))
