"""A ghost image, with what was done to get it."""

from collections.abc import Mapping
from dataclasses import dataclass
from io import BytesIO

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from labgi.data.notices import Notice
from labgi_models.ghost.trust import Trust
from labgi_models.motion.kinds import Motion

_NOTEBOOK_PX = 256  # the least length of the picture's longer side


@dataclass(frozen=True, eq=False, repr=False)
class Reconstruction:
    """The result of `labgi.reconstruct`. It is small, can be pickled, and shows itself in a notebook.

    Attributes:
        values: (H, W), or (C, H, W) on one scale and with one sign. Unclipped; larger means that more light
            reached the bucket.
        image: The same in 0..1, for viewing.
        std: The error of each value, as one standard deviation. It is large where the prior had to supply
            what the shots did not measure. None unless the method is `unrolled`, `bayes`, or `lsq` on a
            whole basis.
        method: The one that made the image.
        prior: The one that it used, if it takes any.
        has_signal: False where the buckets hold no image for these patterns.
        fits: False where this image does not explain the buckets. A notice then names the likely cause.
        notices: Everything that was found or corrected, each with a `code` and a `text`.
        flaws: The size of each flaw of the bench, by the code of its notice.
        trust: Figures of merit that need no truth.
        motion: The motion that was undone, if any.
        lag: Of the newest shots: `buckets[i + lag]` belongs to `patterns[i]`.
        inverted: The buckets fell as the light rose, so their sign was changed.
        outliers: The rows of the buckets that were left out as spikes or dropouts.
        shots: How many made the image.
        first_trigger: Of the shots that were looked at. A motion's time counts from here.
        last_trigger: Likewise.
        grid: The (rows, columns) on which the method worked, before its image was resampled.
        weights_sha256: Of the weights that were used, if any.
    """

    values: NDArray[np.float32]
    image: NDArray[np.float32]
    std: NDArray[np.float32] | None
    method: str
    prior: str | None
    has_signal: bool
    fits: bool
    notices: tuple[Notice, ...]
    flaws: Mapping[str, float]
    trust: Trust
    motion: Motion | None
    lag: int
    inverted: bool
    outliers: tuple[int, ...]
    shots: int
    first_trigger: int
    last_trigger: int
    grid: tuple[int, int]
    weights_sha256: str | None

    @property
    def warnings(self) -> tuple[str, ...]:
        """The sentences of `notices`."""
        return tuple(notice.text for notice in self.notices)

    def __repr__(self) -> str:
        verdict = "fits" if self.fits else "does not fit" if self.has_signal else "no signal"
        codes = f"; notices: {', '.join(notice.code for notice in self.notices)}" if self.notices else ""
        size = "×".join(map(str, self.values.shape))
        return f"Reconstruction({size} by {self.method} from {self.shots:,} shots; {verdict}{codes})"

    def _repr_png_(self) -> bytes:
        """Three channels show as colour, and any other number as their mean."""
        image = self.image.reshape(-1, *self.image.shape[-2:])
        picture = Image.fromarray(
            np.uint8(255 * (np.moveaxis(image, 0, 2) if len(image) == 3 else image.mean(0)))
        )
        zoom, png = -(-_NOTEBOOK_PX // max(picture.size)), BytesIO()
        picture.resize((zoom * picture.width, zoom * picture.height), Image.Resampling.NEAREST).save(
            png, "png"
        )
        return png.getvalue()


def for_viewing(values: NDArray[np.floating], from_zero: bool = False) -> NDArray[np.float32]:
    """Values scaled to 0..1 with no knowledge of the truth; `from_zero` keeps an opaque object black."""
    low, high = np.quantile(values, [0.001, 0.999])
    # A few hot pixels may saturate, but a point object must not.
    high = max(high, (low + values.max()) / 2)
    low = min(low, 0) if from_zero else low
    return np.asarray(np.clip((values - low) / ((high - low) or 1), 0, 1), np.float32)
