"""A ghost image, with what was done to get it."""

from collections.abc import Mapping
from dataclasses import dataclass
from io import BytesIO

import numpy as np
import torch
from numpy.typing import ArrayLike, NDArray
from PIL import Image
from torch import Tensor

from labgi.data.errors import LabgiError
from labgi.data.notices import Notice
from labgi.ghost.inputs import Units
from labgi.ghost.timeline import Timeline
from labgi_models.compute import inference
from labgi_models.ghost.trust import Trust
from labgi_models.motion.found import Found
from labgi_models.motion.kinds import Motion, Steady, Trajectory
from labgi_models.motion.poses import steady_trajectory
from labgi_models.motion.scene import Scene

_NOTEBOOK_PX = 256  # the least length of the picture's longer side
MOVIE_FRAMES = 100  # unless the shots are named
MAX_MOVIE_VALUES = 2**30


@dataclass(frozen=True, slots=True)
class Moving:
    """What it takes to draw a moving object at any shot, and to follow it through later ones."""

    scene: Scene
    timeline: Timeline
    path: Found | None
    units: Units
    newest: Tensor | None = None  # the pose in which the live tracker drew it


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
        motion: None, or the `Rotation`, `Translation` or `Trajectory` that was undone. `values` then shows
            the scene at `base_shot`.
        lag: Of the newest shots: `buckets[i + lag]` belongs to `patterns[i]`.
        inverted: The buckets fell as the light rose, so their sign was changed.
        outliers: The rows of the buckets that were left out as spikes or dropouts.
        shots: How many made the image.
        first_trigger: Of the shots that were looked at. A motion's time counts from here.
        last_trigger: Likewise.
        grid: The (rows, columns) on which the method worked, before its image was resampled.
        weights_sha256: Of the weights that were used, if any.
        moving: For `movie` and the live tracker.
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
    moving: Moving | None = None

    @property
    def warnings(self) -> tuple[str, ...]:
        """The sentences of `notices`."""
        return tuple(notice.text for notice in self.notices)

    @property
    def path(self) -> Trajectory | None:
        """`motion` as a pose for each shot, whatever its kind."""
        if self.moving is None or not isinstance(self.motion, Steady):
            return self.motion if isinstance(self.motion, Trajectory) else None
        return steady_trajectory(self.motion, self.moving.timeline.times, self.moving.scene.warp.base)

    @property
    def _span(self) -> int:
        return (
            self.last_trigger - self.first_trigger
            if self.moving is None
            else int(self.moving.timeline.shots[-1])
        )

    def movie_shots(self, frames: int = MOVIE_FRAMES) -> NDArray[np.int64]:
        """At most this many shots, evenly spaced from the first to the last."""
        return np.linspace(0, self._span, min(frames, self._span + 1)).round().astype(np.int64)

    @inference()
    def movie(self, shots: ArrayLike | None = None) -> NDArray[np.float32]:
        """The scene at some shots, in the unit of `values`.

        Args:
            shots: (T,), counted from the first, in triggers. They need not be whole. None is `movie_shots()`.

        Returns:
            (T, H, W), or (T, C, H, W). One number gives one frame, with no first axis.
        """
        wanted, span = np.asarray(self.movie_shots() if shots is None else shots), self._span
        if wanted.dtype.kind not in "iuf" or wanted.ndim > 1 or not np.isfinite(wanted).all():
            raise LabgiError("The shots of a movie must be a list of numbers, such as range(0, 2000, 20).")
        if wanted.size * self.values.size > MAX_MOVIE_VALUES:
            raise LabgiError(f"{wanted.size:,} frames pass the limit of 4 GB. Ask for fewer at a time.")
        if isinstance(self.motion, Trajectory) and ((wanted < 0) | (wanted > span)).any():
            raise LabgiError(f"The path is known only from shot 0 to shot {span:,}.")
        shape = (*wanted.shape, *self.values.shape)
        if self.moving is None or not wanted.size:
            return np.broadcast_to(self.values, shape).copy()
        times = self.moving.timeline.at(torch.from_numpy(wanted.astype(np.float64).ravel()))
        return self.moving.scene.at(times).numpy().reshape(shape)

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
