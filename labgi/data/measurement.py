"""Patterns with their buckets, ready for a reconstruction."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import NDArray

from labgi.data.errors import LabgiError
from labgi.data.stacks import Stack


@dataclass(frozen=True, eq=False)
class Measurement:
    """What `labgi.reconstruct` takes. The patterns stay on disk if they are large."""

    patterns: Stack
    buckets: NDArray[np.float64]
    triggers: NDArray[np.int64]  # with a jump where shots were lost
    notes: tuple[str, ...] = ()  # what was inferred, in sentences
    origin: Mapping[str, Any] = field(default_factory=dict)  # saved with each result
    lag: int | None = None  # as measured at the bench
    object_frames: Stack | None = None  # of a camera in the object arm, for the estimator "frames"

    def __len__(self) -> int:
        return len(self.buckets)


def shot_range(shots: slice, count: int) -> range:
    rows = range(count)[shots]
    if not rows:
        raise LabgiError(f"That range holds none of the {count:,} shots. Choose one within 0:{count}.")
    return rows
