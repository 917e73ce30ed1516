"""Frame merging: move every shot's pattern to where it would have met the object at one base position."""

import math
from collections.abc import Callable
from dataclasses import replace

import torch
from torch import Tensor

from labgi_models.ghost.measurement import DenseMeasurement
from labgi_models.motion.kinds import Motion, Rotation
from labgi_models.optics.warp import move_adjoint


def turned_degrees(rotation: Rotation, shots: Tensor) -> Tensor:
    """The angle through which the object has turned, this many shots after the first."""
    return shots.double() * (
        rotation.degrees_per_shot + rotation.degrees_per_shot_squared * shots.double() / 2
    )


def merge(
    measurement: DenseMeasurement, shots_of: Callable[[Tensor], Tensor], motion: Motion, base: float = 0
) -> DenseMeasurement:
    """The measurement of an object that stands where the moving one was, `base` shots after the first.

    `shots_of` gives the times of pattern numbers. The paper's step 1 (within a BGF) and step 2 (across BGFs)
    compose into one move for each shot, so no pattern is resampled twice.
    """

    def read(numbers: Tensor) -> Tensor:
        shots = shots_of(numbers)
        if isinstance(motion, Rotation):
            degrees = turned_degrees(motion, shots) - turned_degrees(motion, torch.tensor(base))
            return move_adjoint(measurement.read(numbers), degrees, centre=motion.centre)
        shifts = (shots - base)[:, None] * torch.tensor(motion.pixels_per_shot)
        return move_adjoint(measurement.read(numbers), torch.zeros(len(shots)), shifts)

    return replace(measurement, read=read)


def sharp_shots(motion: Motion, radius_px: float, grain_px: float) -> float:
    """The paper's Eq. 7: how many shots pass before a point at this radius has moved by one grain."""
    if isinstance(motion, Rotation):
        speed = abs(math.radians(motion.degrees_per_shot)) * radius_px
    else:
        speed = math.hypot(*motion.pixels_per_shot)
    return grain_px / speed if speed else math.inf
