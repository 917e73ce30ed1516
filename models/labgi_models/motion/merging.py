"""Frame merging: move every shot's pattern to where it would have met the object in one base pose."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import lru_cache
from typing import NamedTuple, Self

import torch
from torch import Tensor
from torch.nn import functional

from labgi_models.ghost.measurement import BLOCK_VALUES, DenseMeasurement, Shape
from labgi_models.motion.maps import BENDS, pixel_of, units_per_pixel
from labgi_models.motion.poses import Poses
from labgi_models.optics.warp import sample, sample_adjoint

BENT_NODES = 11  # along each side, at which a bending map is inverted; polynomials fill in the rest
WIDEST_MARGIN = 0.75  # of the field
TILE = 4  # the canvas grows by this many pixels at a time


class Canvas(NamedTuple):
    """Where the picture of the object lies, in the patterns' pixels. It contains the field."""

    top: int
    left: int
    height: int
    width: int


@lru_cache(maxsize=8)
def _spread(length: int, nodes: int) -> Tensor:
    """(length, nodes): interpolates from Chebyshev's nodes to each pixel."""
    pixels, degrees = (2 * torch.arange(length).double() + 1) / length - 1, torch.arange(nodes)
    return ((pixels[:, None] ** degrees) @ (_nodes(nodes)[:, None] ** degrees).inverse()).float()


def _nodes(count: int) -> Tensor:
    return -torch.linspace(0, torch.pi, count, dtype=torch.float64).cos()


@dataclass(frozen=True, slots=True)
class Warp:
    """From a picture of the object as it stood at the time `base`, to the field at any time."""

    poses: Poses
    base: float
    shape: Shape
    canvas: Canvas

    @classmethod
    def of(cls, poses: Poses, base: float, shape: Shape) -> Self:
        """On a canvas that is just the field."""
        return cls(poses, base, shape, Canvas(0, 0, *shape))

    def at_base(self, points: Tensor) -> Tensor:
        """Where the object's points (...) lie in the picture."""
        pose = self.poses.at(torch.tensor([self.base], dtype=torch.float64))
        return self.poses.model.forward(pose, points.flatten()).view(points.shape)

    def holding(self, points: Tensor) -> Self:
        """On a canvas that also holds these points of the picture."""
        places, most = pixel_of(functional.pad(points, (0, 1)), self.shape), WIDEST_MARGIN * max(self.shape)
        beyond = torch.stack([-places.amin(0), places.amax(0) + 1 - torch.tensor(self.shape)])
        (top, left), (bottom, right) = ((beyond.clamp(0, most) / TILE).round().long() * TILE).tolist()
        return replace(
            self, canvas=Canvas(-top, -left, top + self.shape[0] + bottom, left + self.shape[1] + right)
        )

    def _grid(self, poses: Tensor, device: torch.device) -> Tensor:
        """(N, H, W, 2): the point of the canvas that each pixel shows, as `sample` takes it."""
        (height, width), model, canvas = self.shape, self.poses.model, self.canvas
        nodes = BENT_NODES if model.size > BENDS else 2
        axis = _nodes(nodes) / 2 * units_per_pixel(self.shape)
        places = (axis[:, None] * (1j * height) + axis * width).flatten()
        points = self.at_base(model.inverse(poses, places.to(torch.complex64) if nodes > 2 else places))
        pixels = pixel_of(points, self.shape) + 0.5 - torch.tensor(canvas[:2])
        coarse = (
            (2 * pixels / torch.tensor(canvas[2:]) - 1).flip(2).float().view(-1, nodes, 2 * nodes).to(device)
        )
        across = torch.kron(_spread(width, nodes), torch.eye(2, dtype=torch.float32)).to(device)
        return (_spread(height, nodes).to(device) @ coarse @ across.T).view(-1, height, width, 2)

    def drawn(self, pictures: Tensor, poses: Tensor) -> Tensor:
        """(N, C, H, W): pictures (C, h, w) on the canvas, in each of these poses."""
        parts = poses.split(max(1, BLOCK_VALUES // pictures.numel()))
        return torch.cat([sample(pictures, self._grid(part, pictures.device)) for part in parts])

    def merged(self, measurement: DenseMeasurement, times_of: Callable[[Tensor], Tensor]) -> DenseMeasurement:
        """The measurement of the picture. `times_of` gives the times of pattern numbers.

        The paper's step 1 (within a BGF) and step 2 (across BGFs) compose into one move for each shot, so no
        pattern is resampled twice.
        """
        shape = self.canvas.height, self.canvas.width

        def read(numbers: Tensor) -> Tensor:
            grid = self._grid(self.poses.at(times_of(numbers)), measurement.buckets.device)
            return sample_adjoint(measurement.read(numbers), grid, shape)

        return replace(measurement, read=read, shape=shape)
