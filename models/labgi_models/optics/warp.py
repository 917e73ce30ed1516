"""Moving images, and the adjoint of that."""

import torch
from torch import Tensor
from torch.nn import functional


def image_centre(shape: tuple[int, ...]) -> tuple[float, float]:
    """The middle of an image as (row, column), where pixel centres are whole numbers."""
    return (shape[-2] - 1) / 2, (shape[-1] - 1) / 2


def _sampling_grid(
    images: Tensor,
    degrees: Tensor,
    shifts: Tensor | None,
    centre: tuple[float, float] | None,
    scales: Tensor | None,
) -> Tensor:
    height, width = images.shape[-2:]
    row, column = centre or image_centre(images.shape)
    radians = torch.deg2rad(degrees.double() % 360).to(images)[:, None]
    shifts = images.new_zeros(len(degrees), 2) if shifts is None else shifts.to(images)
    down = torch.arange(height).to(images) - row - shifts[:, :1]
    across = torch.arange(width).to(images) - column - shifts[:, 1:]
    sizes = 1 if scales is None else scales.to(images)[:, None]
    cos, sin = radians.cos() / sizes, radians.sin() / sizes
    x = ((cos * across + column + 0.5) * (2 / width) - 1)[:, None] - (sin * down * (2 / width))[..., None]
    y = ((sin * across + row + 0.5) * (2 / height) - 1)[:, None] + (cos * down * (2 / height))[..., None]
    return torch.stack([x, y], -1)


def move(
    images: Tensor,
    degrees: Tensor,
    shifts: Tensor | None = None,
    centre: tuple[float, float] | None = None,
    scales: Tensor | None = None,
) -> Tensor:
    """Magnify by `scales` (N,) and turn by `degrees` (N,) anticlockwise about `centre`, then shift.

    `shifts` is (N, 2), as (row, column). `images` is (H, W) or (N, H, W), and the result (N, H, W).
    What comes from outside the field is dark.
    """
    return sample(images[..., None, :, :], _sampling_grid(images, degrees, shifts, centre, scales))[:, 0]


def sample(images: Tensor, grid: Tensor) -> Tensor:
    """(N, C, H, W): images (C, h, w) at the points (N, H, W, 2) of a grid, as (x, y) from −1 to 1."""
    return functional.grid_sample(images.expand(len(grid), -1, -1, -1), grid, "bilinear", align_corners=False)


def sample_adjoint(patterns: Tensor, grid: Tensor, shape: tuple[int, int]) -> Tensor:
    """Patterns that give, on an image of this shape, the buckets that `patterns` gave on its samples.

    Interpolating sharp patterns backwards would alias them; the adjoint is exact.
    """
    # This is grid_sample's gradient. Through autograd it takes a quarter longer, and a second to load.
    blank = patterns.new_zeros(()).expand(len(grid), 1, *shape)
    gradients = torch.ops.aten.grid_sampler_2d_backward(
        patterns[:, None], blank, grid, 0, 0, False, [True, False]
    )
    merged: Tensor = gradients[0][:, 0]
    return merged
