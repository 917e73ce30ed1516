"""How an object moved. Pairs are (row, column), and time counts in shots. This module loads no torch."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from labgi_models.errors import ModelError

Series = NDArray[np.float64]
# The free paths, from the simplest.
PATH_MODELS = ("rigid", "affine", "layers", "bending")


@dataclass(frozen=True, slots=True)
class Rotation:
    """A turn, anticlockwise on screen where positive. Each error is one standard deviation."""

    degrees_per_shot: float  # at the first shot
    centre: tuple[float, float] | None = None  # None is the middle of the image
    degrees_per_shot_error: float = 0.0
    centre_error: tuple[float, float] = (0.0, 0.0)
    degrees_per_shot_squared: float = 0.0  # how much the speed grows with each shot

    def speed_at(self, shots: float) -> float:
        """Degrees a shot, this many shots after the first."""
        return self.degrees_per_shot + self.degrees_per_shot_squared * shots

    def degrees_at(self, shots: Any) -> Any:
        """The angle through which the object has turned, this many shots after the first."""
        return shots * self.speed_at(shots / 2)


@dataclass(frozen=True, slots=True)
class Translation:
    """A slide at constant velocity. Each error is one standard deviation."""

    pixels_per_shot: tuple[float, float]
    pixels_per_shot_error: tuple[float, float] = (0.0, 0.0)


class Trajectory:
    """A pose for each of N shots: the object is sheared, scaled and turned about `centre`, and then shifted.

    To give known poses, pass any of `degrees`, `shifts`, `scales` and `shears`. A path that labgi found is
    counted from the pose at `base_shot`.

    Attributes:
        degrees: (N,), anticlockwise on screen.
        shifts: (N, 2), down and to the right, in pixels.
        scales: (N,), the magnification.
        shears: (N, 2): the stretch along the rows, and that along the falling diagonal, as fractions.
        centre: A (row, column). None is the middle of the image.
        model: "known", or the model that was fitted. Under "bending", the poses are the affine part of the
            motion, and under "layers" those of the object in front.
        degrees_error: One standard deviation of each, as are `shifts_error`, `scales_error` and
            `shears_error`. Zeros for known poses.
    """

    FIELDS = ("degrees", "shifts", "scales", "shears")

    def __init__(
        self,
        degrees: ArrayLike | None = None,
        shifts: ArrayLike | None = None,
        scales: ArrayLike | None = None,
        shears: ArrayLike | None = None,
        centre: tuple[float, float] | None = None,
        model: str = "known",
        errors: tuple[Series, ...] | None = None,
    ) -> None:
        given = dict(zip(self.FIELDS, (degrees, shifts, scales, shears), strict=True))
        arrays = {name: _series(name, each) for name, each in given.items() if each is not None}
        if len(counts := {len(each) for each in arrays.values()}) != 1:
            found = ", ".join(f"{len(each):,} {name}" for name, each in arrays.items()) or "none"
            raise ModelError(f"A trajectory needs degrees, shifts or scales for every shot, but has {found}.")
        (count,) = counts
        self.degrees = arrays.get("degrees", np.zeros(count))
        self.shifts = arrays.get("shifts", np.zeros((count, 2)))
        self.scales = arrays.get("scales", np.ones(count))
        self.shears = arrays.get("shears", np.zeros((count, 2)))
        if self.scales.min() <= 0 or np.hypot(*self.shears.T).max() >= 1:
            raise ModelError("The scales of a trajectory must be above 0, and its shears under 1.")
        self.centre, self.model = centre, model
        errors = errors or tuple(np.zeros_like(getattr(self, name)) for name in self.FIELDS)
        self.degrees_error, self.shifts_error, self.scales_error, self.shears_error = errors

    @classmethod
    def of(cls, poses: ArrayLike) -> "Trajectory":
        """From degrees (N,), shifts (N, 2), or rows of degrees, down, right and perhaps scale."""
        table = _series("poses", poses)
        match table.shape[1:]:
            case () | (1,):
                return cls(table.ravel())
            case (2,):
                return cls(shifts=table)
            case (3 | 4 as width,):
                return cls(table[:, 0], table[:, 1:3], table[:, 3] if width == 4 else None)
        raise ModelError(
            "Known poses must be degrees (shots,), shifts (shots, 2), or rows of degrees, down, right and "
            f"perhaps scale, not of the shape {table.shape}."
        )

    def __len__(self) -> int:
        return len(self.degrees)

    def __repr__(self) -> str:
        return f"Trajectory({self.model}, {len(self):,} shots: {self.extent})"

    @property
    def extent(self) -> str:
        """How far the object moves, in words."""
        down, across = np.ptp(self.shifts, axis=0)
        growth = self.scales.max() / self.scales.min() - 1
        text = f"it spans {np.ptp(self.degrees):.1f}°, {down:.1f} px down and {across:.1f} px across"
        return f"{text}, and its size changes by {growth:.1%}" if growth else text


def _series(name: str, values: ArrayLike) -> Series:
    try:
        array = np.array(values, np.float64)
    except (TypeError, ValueError) as error:
        raise ModelError(f"The {name} of a trajectory are not one array of numbers: {error}") from error
    wanted = {"degrees": (), "scales": (), "poses": array.shape[1:]}.get(name, (2,))
    if not array.ndim or not array.size or array.shape[1:] != wanted:
        shape = "(shots, 2)" if wanted else "(shots,)"
        raise ModelError(f"The {name} of a trajectory must have the shape {shape}, not {array.shape}.")
    if len(bad := np.nonzero(~np.isfinite(array))[0]):
        raise ModelError(f"The {name} of a trajectory hold NaN or infinite values, first at shot {bad[0]:,}.")
    return array


Steady = Rotation | Translation
Motion = Steady | Trajectory
