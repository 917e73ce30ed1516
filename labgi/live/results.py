"""What the live threads publish. Each result is frozen, and names the shots it came from."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from labgi.ghost.options import Options
from labgi.ghost.result import Reconstruction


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
    """The differential correlation of the raw shots, (H, W) or (C, H, W), and the newest of those shots."""

    values: NDArray[np.float32]
    span: Span
    lag: int
    reference: NDArray[Any]
    triggers: NDArray[np.int64]
    buckets: NDArray[np.float64]  # the mean of any channels
    latency_s: float  # from the last shot's arrival in the ring to this result


@dataclass(frozen=True, slots=True, eq=False)
class LiveImage:
    reconstruction: Reconstruction
    span: Span
    options: Options
    latency_s: float
    rate_hz: float  # triggers a second, by the shots' own times
    uncompensated: Reconstruction | None = None
    grain_px: float | None = None  # measured only where a motion was found
    is_streamed: bool = False  # carried forward from an earlier image, whose verdict and notices it bears
