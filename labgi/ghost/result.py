"""A ghost image, with what was done to get it."""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from labgi_models.ghost.trust import Trust
from labgi_models.motion.kinds import Motion


@dataclass(frozen=True, eq=False)
class Reconstruction:
    """The result of `labgi.reconstruct`."""

    values: NDArray[np.float32]  # (H, W), unclipped; larger means that more light reached the bucket
    image: NDArray[np.float32]  # the same in 0..1, for viewing
    method: str  # the one that ran
    prior: str | None
    motion: Motion | None
    lag: int  # of the newest shots
    has_signal: bool
    warnings: tuple[str, ...]
    inverted: bool  # the buckets fell with the light, so their sign was changed
    outliers: tuple[int, ...]  # the rows of the buckets that were left out
    shots: int  # how many made the image
    first_trigger: int  # of the shots that were looked at; a motion's time counts from here
    last_trigger: int
    weights_sha256: str | None
    _assess: Callable[[], Trust] = field(repr=False)

    @cached_property
    def trust(self) -> Trust:
        """Figures of merit that need no truth. They are computed on first use, from the same arrays."""
        return self._assess()


def for_viewing(values: NDArray[np.floating], from_zero: bool = False) -> NDArray[np.float32]:
    """Values scaled to 0..1 with no knowledge of the truth; `from_zero` keeps an opaque object black."""
    low, high = np.quantile(values, [0.001, 0.999])
    # A few hot pixels may saturate, but a point object must not.
    high = max(high, (low + values.max()) / 2)
    low = min(low, 0) if from_zero else low
    return np.asarray(np.clip((values - low) / ((high - low) or 1), 0, 1), np.float32)
