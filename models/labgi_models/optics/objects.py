"""Named test objects, as transmission from 0 to 1."""

from collections.abc import Callable
from itertools import pairwise

import torch
from torch import Tensor
from torch.nn import functional

from labgi_models.errors import ModelError

Outline = Callable[[Tensor, Tensor], Tensor]  # (down, across), each from −1 to 1 -> transmission


def draw(outline: Outline, shape: tuple[int, int]) -> Tensor:
    """Render an outline with smooth edges, centred, at the scale of the field's shorter side."""
    fine = 4 if max(shape) <= 256 else 1
    down, across = ((2 * torch.arange(n * fine) + 1 - n * fine) / (min(shape) * fine) for n in shape)
    image = outline(*torch.meshgrid(down, across, indexing="ij")).float()
    return functional.avg_pool2d(image[None], fine)[0]


def stroke_distance(down: Tensor, across: Tensor, points: list[tuple[float, float]]) -> Tensor:
    """The distance to a line through `points`."""
    nearest = torch.full_like(down, torch.inf)
    for (y0, x0), (y1, x1) in pairwise(points):
        dy, dx = y1 - y0, x1 - x0
        along = (((down - y0) * dy + (across - x0) * dx) / (dy**2 + dx**2 + 1e-9)).clamp(0, 1)
        nearest = torch.minimum(nearest, torch.hypot(down - y0 - along * dy, across - x0 - along * dx))
    return nearest


def _seven(down: Tensor, across: Tensor) -> Tensor:
    return stroke_distance(down, across, [(-0.45, -0.4), (-0.45, 0.38), (0.62, -0.1)]) < 0.11


def _double_slit(down: Tensor, across: Tensor) -> Tensor:
    return ((across.abs() - 0.25).abs() < 0.1) & (down.abs() < 0.6)


def _ring(down: Tensor, across: Tensor) -> Tensor:
    return (torch.hypot(down, across) - 0.5).abs() < 0.12


def _chart(down: Tensor, across: Tensor) -> Tensor:
    """Groups of three bars, upright above and level below, ever finer to the right."""
    image = torch.zeros_like(down, dtype=torch.bool)
    for left, bar in ((-0.88, 0.14), (-0.04, 0.09), (0.55, 0.06)):
        for top, upright in ((-0.8, True), (0.1, False)):
            y, x = (down - top) / bar, (across - left) / bar
            image |= (y >= 0) & (y < 5) & (x >= 0) & (x < 5) & ((x if upright else y) % 2 < 1)
    return image


OBJECTS: dict[str, Outline] = {"seven": _seven, "double-slit": _double_slit, "chart": _chart, "ring": _ring}


def named_object(name: str, shape: tuple[int, int]) -> Tensor:
    """One of `OBJECTS`, (H, W)."""
    if name not in OBJECTS:
        raise ModelError(f"There is no object {name!r}. Choose one of {', '.join(OBJECTS)}.")
    return draw(OBJECTS[name], shape)
