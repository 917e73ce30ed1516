"""The batch group frame: the newest shots, which the worker merges into one image."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from labgi.acquisition.ring import Ring
from labgi.acquisition.source import Source
from labgi.data.shots import Shots
from labgi.data.stacks import Stack
from labgi.live.plan import Plan, pixels_of
from labgi_drivers.channels import PATTERN

SURE_SHOTS = 128  # a lag found from fewer may yet be corrected
_PROBE_SHOTS = 512
_GROWING_VALUES = 2**24  # of the patterns of an open-ended image, while shots arrive
_WHOLE_VALUES = 2**29  # of an image that must have every shot: a 128 × 128 basis with its inverses


@dataclass(frozen=True, slots=True)
class Batch:
    shots: Shots
    patterns: Stack  # calibrated or computed as they are read, since a method may take only the newest
    buckets: NDArray[np.float64]
    basis: int | None  # the length of the Hadamard or Fourier sequence, where the patterns are one

    def rows(self, rows: slice) -> tuple[NDArray[Any], NDArray[np.float64], NDArray[np.int64]]:
        return self.patterns[rows], self.buckets[rows], self.shots.trigger[rows]

    @property
    def lag_probe(self) -> slice | None:
        """The newest rows that can show the lag.

        Of a basis only the start can: further on, shifted buckets are just another image's spectrum.
        """
        count = len(self.shots)
        if self.basis is None:
            return slice(max(0, count - _PROBE_SHOTS), count)
        places = self.shots.channels[PATTERN] % self.basis
        starts = np.flatnonzero((np.diff(places, prepend=self.basis) < 0) & (places < 8))
        starts = starts[count - starts >= min(SURE_SHOTS, self.basis, count)]
        return slice(int(starts[-1]), min(count, int(starts[-1]) + _PROBE_SHOTS)) if len(starts) else None


def assemble(source: Source, ring: Ring, plan: Plan, ended: bool) -> Batch:
    """Takes a bounded number of shots, however long the run."""
    pixels, sequence = pixels_of(source), source.sequence
    # Part of a basis is not a noisier image but another one: its last patterns hold only the fine detail.
    basis = sequence.period if sequence and sequence.kind in ("hadamard", "fourier") else None
    most = max(_PROBE_SHOTS, (_WHOLE_VALUES if ended or basis else _GROWING_VALUES) // pixels)
    if basis and not ended:
        most = min(most, basis)
    shots = ring.recent(min(plan.window_for(pixels) or most, ring.written - plan.start))
    sample = source.measurement(shots[:0])[0]
    shape = (len(shots), *sample.shape[1:])
    patterns = Stack(shape, sample.dtype, lambda start, stop: source.measurement(shots[start:stop])[0])
    return Batch(shots, patterns, plan.calibration.buckets(shots), basis)
