"""Whether a free path is in fact a steady rotation or translation, which is the simpler account."""

import math

import torch
from torch import Tensor

from labgi_models.ghost.measurement import Shape
from labgi_models.motion.kinds import Rotation, Steady, Translation
from labgi_models.motion.maps import ANGLE, pixel_of, point_of, units_per_pixel

UNSEEN = 0.04  # units by which a path may stray from a steady one, beyond its own errors
DECISIVE_DEVIATIONS = 4.0
MOST_SPEED_CHANGE = 0.5  # over the run, as a share of the mean speed


def _fitted(columns: Tensor, series: Tensor) -> tuple[Tensor, Tensor]:
    """The factors (S, K) of columns (S, N, K) in series (S, N), and what they leave."""
    factors = torch.linalg.pinv(columns) @ series[..., None]
    return factors[..., 0], series - (columns @ factors)[..., 0]


def _is_noise(left: Tensor, unit: float = 1.0) -> bool:
    """Whether the first row is no larger than the others' scatter about it."""
    size, scatter = (float(each.abs().square().mean().sqrt()) for each in (left[0], left[1:] - left[0]))
    return size * unit < 1.6 * scatter * unit + UNSEEN


def _error(draws: Tensor) -> Tensor:
    return (draws[1:] - draws[0]).square().mean(0).sqrt()


def as_steady(
    times: Tensor,
    poses: Tensor,
    middle: complex,
    radius: float,
    shape: Shape,
    centre: tuple[float, float] | None,
) -> Steady | None:
    """The steady motion that a rigid path amounts to, if any.

    Args:
        times: (N,), in shots.
        poses: (S, N, 3): the path, and then draws from its posterior.
        middle: Of the object's light.
        radius: About how far that light lies from its middle.
        shape: Of the patterns.
        centre: Of a rotation, if it is known.
    """
    span, angles = float(times[-1]), poses[..., ANGLE]
    powers, turns = ((times / span)[:, None] ** torch.arange(3))[None], (-1j * angles).exp()
    places = torch.complex(poses[..., 0], poses[..., 1]) + turns * middle
    line, left = _fitted(powers[..., :2].to(places), places)
    if _is_noise(left) and _is_noise(angles - angles.mean(1, keepdim=True), radius):
        velocity = torch.view_as_real(line[:, 1]).flip(1) / span / units_per_pixel(shape)
        (down, right), errors = velocity[0].tolist(), _error(velocity).tolist()
        return Translation((down, right), (errors[0], errors[1]))
    factors, left = _fitted(powers, angles)
    if not _is_noise(left, radius):
        return None
    speed, change = factors[0, 1:].tolist()
    if abs(change) < DECISIVE_DEVIATIONS * _error(factors)[2] or _is_noise(
        _fitted(powers[..., :2], angles)[1], radius
    ):
        (factors, left), change = _fitted(powers[..., :2], angles), 0.0
        speed = float(factors[0, 1])
    if abs(2 * change) > MOST_SPEED_CHANGE * abs(speed + change):
        return None
    turns = (-1j * (angles - left)).exp()[..., None]
    pivots, left = _fitted(torch.cat([torch.ones_like(turns), turns], 2), places)
    pixels = pixel_of(pivots[:, 0], shape)
    (row, column), errors = pixels[0].tolist(), _error(pixels).tolist()
    if _is_noise(_fitted(turns, places - point_of(centre, shape))[1]):
        (row, column), errors = centre or ((shape[0] - 1) / 2, (shape[1] - 1) / 2), [0.0, 0.0]
    elif centre is not None or not _is_noise(left):
        return None
    unit = math.degrees(1 / span)
    error = float(_error(factors)[1]) * unit
    return Rotation(speed * unit, (row, column), error, (errors[0], errors[1]), 2 * change * unit / span)
