"""Rigid motion of images, and its adjoint."""

import torch
from torch import Tensor
from torch.nn import functional


def image_centre(shape: tuple[int, ...]) -> tuple[float, float]:
    """The middle of an image as (row, column), where pixel centres are whole numbers."""
    return (shape[-2] - 1) / 2, (shape[-1] - 1) / 2


def _sampling_grid(
    images: Tensor, degrees: Tensor, shifts: Tensor | None, centre: tuple[float, float] | None
) -> Tensor:
    height, width = images.shape[-2:]
    row, column = centre or image_centre(images.shape)
    radians = torch.deg2rad(degrees.double() % 360).to(images)[:, None]
    shifts = images.new_zeros(len(degrees), 2) if shifts is None else shifts.to(images)
    down = torch.arange(height).to(images) - row - shifts[:, :1]
    across = torch.arange(width).to(images) - column - shifts[:, 1:]
    cos, sin = radians.cos(), radians.sin()
    x = ((cos * across + column + 0.5) * (2 / width) - 1)[:, None] - (sin * down * (2 / width))[..., None]
    y = ((sin * across + row + 0.5) * (2 / height) - 1)[:, None] + (cos * down * (2 / height))[..., None]
    return torch.stack([x, y], -1)


def move(
    images: Tensor, degrees: Tensor, shifts: Tensor | None = None, centre: tuple[float, float] | None = None
) -> Tensor:
    """Turn by `degrees` (N,) anticlockwise about `centre`, then shift by `shifts` (N, 2) as (row, column).

    `images` is (H, W) or (N, H, W), and the result (N, H, W). What comes from outside the field is dark.
    """
    stack = images.expand(len(degrees), -1, -1)[:, None]
    grid = _sampling_grid(images, degrees, shifts, centre)
    return functional.grid_sample(stack, grid, "bilinear", align_corners=False)[:, 0]


def move_adjoint(
    patterns: Tensor, degrees: Tensor, shifts: Tensor | None = None, centre: tuple[float, float] | None = None
) -> Tensor:
    """Patterns that give, on the unmoved object, the buckets that `patterns` gave on the moved one.

    Interpolating sharp patterns backwards would alias them; the adjoint is exact.
    """
    stack = patterns[:, None]
    grid = _sampling_grid(patterns, degrees, shifts, centre)
    merged: Tensor = torch.ops.aten.grid_sampler_2d_backward(stack, stack, grid, 0, 0, False, [True, False])[
        0
    ]
    return merged[:, 0]
