"""What the live threads publish. Each result is frozen, and names the shots it came from."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from labgi.ghost.options import Options
from labgi.ghost.result import Reconstruction
from labgi_models.ghost.correlation import CorrelationSums
from labgi_models.ghost.trust import Trust


@dataclass(frozen=True, slots=True)
class Span:
    """`count` shots, from trigger `first` to trigger `last`; the last was taken at `time_s` into the run."""

    first: int
    last: int
    count: int
    time_s: float

    def __str__(self) -> str:
        return f"{self.count:,} shots, {self.first:,} to {self.last:,}"


@dataclass(frozen=True, slots=True, eq=False)
class Correlation:
    """The differential correlation image, and the newest of the raw material."""

    values: NDArray[np.float32]
    span: Span
    lag: int
    sums: CorrelationSums
    reference: NDArray[Any]
    triggers: NDArray[np.int64]
    buckets: NDArray[np.float64]
    latency_s: float  # from the last shot's arrival in the ring to this result


@dataclass(frozen=True, slots=True, eq=False)
class LiveImage:
    reconstruction: Reconstruction
    span: Span
    options: Options
    trust: Trust  # up to a second older than the image. `reconstruction.trust` is too slow for the window
    latency_s: float
    rate_hz: float  # triggers a second, by the shots' own times
    uncompensated: Reconstruction | None = None
    grain_px: float | None = None  # measured only where a motion was found
