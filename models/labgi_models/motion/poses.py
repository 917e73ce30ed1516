"""The pose of the object at any time, and the same in the user's terms."""

import math
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from labgi_models.ghost.measurement import Shape
from labgi_models.motion.kinds import Rotation, Series, Steady, Trajectory, Translation
from labgi_models.motion.maps import (
    AFFINE,
    ANGLE,
    BENDS,
    LOG_SCALE,
    RIGID,
    MotionModel,
    point_of,
    units_per_pixel,
)

SMALLER = 0.05  # in the logarithm of the scale

Centre = tuple[float, float] | None


def between(times: Tensor, known: Tensor, values: Tensor) -> Tensor:
    """(N, ...): values (K, ...) at the `known` times, interpolated linearly and held beyond the ends."""
    after = torch.searchsorted(known, times.contiguous()).clamp(1, len(known) - 1)
    share = ((times - known[after - 1]) / (known[after] - known[after - 1])).clamp(0, 1)
    return values[after - 1].lerp(values[after], share.view(-1, *[1] * (values.ndim - 1)))


@dataclass(frozen=True, slots=True)
class SampledPoses:
    """Poses at the times of some shots."""

    model: MotionModel
    times: Tensor
    values: Tensor  # (N, size)

    def at(self, times: Tensor) -> Tensor:
        """(N, size)."""
        return between(times, self.times, self.values)


@dataclass(frozen=True, slots=True)
class SteadyPoses:
    """The poses of a steady motion, which goes on for ever."""

    motion: Steady
    shape: Shape
    model = RIGID

    def at(self, times: Tensor) -> Tensor:
        """(N, 3)."""
        if isinstance(self.motion, Translation):
            down, right = self.motion.pixels_per_shot
            return times[:, None] * times.new_tensor([right, down, 0]) * units_per_pixel(self.shape)
        angles = self.motion.degrees_at(times).deg2rad()
        shifts = point_of(self.motion.centre, self.shape) * (1 - (-1j * angles).exp())
        return torch.stack([shifts.real, shifts.imag, angles], 1)


Poses = SampledPoses | SteadyPoses


def poses_of(known: Trajectory, times: Tensor, shape: Shape) -> SampledPoses:
    """The poses of a trajectory whose shots were taken at these times."""
    angles = torch.from_numpy(np.unwrap(np.radians(known.degrees)))
    scales, shears = torch.tensor(known.scales), torch.tensor(known.shears)
    values = torch.cat([torch.zeros_like(shears), angles[:, None], scales.log()[:, None], shears], 1)
    centre = torch.tensor([point_of(known.centre, shape)], dtype=torch.complex128)
    drawn_in = torch.view_as_real(centre - AFFINE.forward(values, centre)[:, 0])
    values[:, :ANGLE] = drawn_in + torch.tensor(known.shifts).flip(1) * units_per_pixel(shape)
    return SampledPoses(AFFINE, times, values)


def sharpest_time(poses: Poses, base: float) -> float:
    """When to take the object's picture: at the time `base`, unless it is usually much larger than then."""
    if isinstance(poses, SteadyPoses) or poses.model.size <= LOG_SCALE:
        return base
    usual = poses.values[:, LOG_SCALE].median(0)
    is_small = poses.at(poses.times.new_tensor([base]))[0, LOG_SCALE] < usual.values - SMALLER
    return float(poses.times[usual.indices]) if is_small else base


def relative(poses: Tensor, base: Tensor, centre: Centre, shape: Shape) -> Tensor:
    """(..., 6): the degrees, shifts, scale and shears that take the object from a base pose to each pose."""

    def affine(values: Tensor) -> Tensor:
        values = functional.pad(values, (0, BENDS - values.shape[-1]))
        return AFFINE.weights(values.reshape(-1, BENDS)).view(*values.shape[:-1], 3).movedim(-1, 0)

    (shift, turn, skew), (base_shift, base_turn, base_skew) = affine(poses), affine(base)
    area = base_turn.abs().square() - base_skew.abs().square()
    along = (turn * base_turn.conj() - skew * base_skew.conj()) / area
    mirrored = (skew * base_turn - turn * base_skew) / area
    pivot = point_of(centre, shape)
    moved = shift + along * (pivot - base_shift) + mirrored * (pivot - base_shift).conj() - pivot
    turned = functional.pad(poses, (0, 1))[..., ANGLE] - functional.pad(base, (0, 1))[..., ANGLE]
    degrees = (turned - (along * (1j * turned).exp()).angle()).rad2deg()
    moved, shear = moved / units_per_pixel(shape), mirrored / along
    return torch.stack([degrees, moved.imag, moved.real, along.abs(), shear.real, shear.imag], -1)


def trajectory(values: Tensor, errors: Tensor, centre: Centre, model: str) -> Trajectory:
    """From rows (N, 6) as `relative` gives them."""

    def parts(table: Series) -> tuple[Series, Series, Series, Series]:
        return table[:, 0], table[:, 1:3], table[:, 3], table[:, 4:]

    return Trajectory(*parts(values.numpy().round(12)), centre, model, parts(errors.numpy().round(12)))


def steady_trajectory(motion: Steady, times: Tensor, base: float) -> Trajectory:
    """A steady motion as a pose at each time, counted from the one at the time `base`."""
    values, since = torch.zeros(2, len(times), 6, dtype=torch.float64), (times - base)[:, None]
    values[0, :, 3] = 1
    if isinstance(motion, Translation):
        values[0, :, 1:3] = since * since.new_tensor(motion.pixels_per_shot)
        values[1, :, 1:3] = since.abs() * since.new_tensor(motion.pixels_per_shot_error)
        return trajectory(values[0], values[1], None, "translation")
    values[0, :, 0] = motion.degrees_at(times) - motion.degrees_at(base)
    values[1, :, 0] = since[:, 0].abs() * motion.degrees_per_shot_error
    return trajectory(values[0], values[1], motion.centre, "rotation")


def sharp_shots(motion: Steady, radius_px: float, grain_px: float) -> float:
    """The paper's Eq. 7: how many shots pass before a point at this radius has moved by one grain."""
    if isinstance(motion, Rotation):
        speed = abs(math.radians(motion.degrees_per_shot)) * radius_px
    else:
        speed = math.hypot(*motion.pixels_per_shot)
    return grain_px / speed if speed else math.inf
