"""Objects for the general prior. Slits, rings, charts and photographs are left out, to test on."""

import math
from collections.abc import Callable

import torch
from torch import Tensor
from torch.nn import functional

from labgi_models.ghost.priors import stationary_prior
from labgi_models.training.images import resized

Maker = Callable[[int, int, torch.Generator], Tensor]  # (count, side, generator) -> images


def _uniform(generator: torch.Generator, low: float, high: float, *shape: int) -> Tensor:
    return low + (high - low) * torch.rand(*shape, 1, 1, generator=generator)


def _edge(inside: Tensor, side: int) -> Tensor:
    """Coverage of each pixel, from a signed distance in half-fields."""
    return (inside * side / 2 + 0.5).clamp(0, 1)


def _shapes(count: int, side: int, generator: torch.Generator, layers: int, largest: float) -> Tensor:
    """(count, layers, side, side) masks of ellipses, boxes and triangles; some images keep to the axes."""
    axis = (2 * torch.arange(side) + 1 - side) / side
    down, across = (a - _uniform(generator, -0.7, 0.7, count, layers) for a in (axis[:, None], axis))
    angle = _uniform(generator, 0, 2 * math.pi, count, layers) * (_uniform(generator, 0, 1, count, 1) < 0.65)
    u, v = down * angle.cos() + across * angle.sin(), across * angle.cos() - down * angle.sin()
    a, b = (_uniform(generator, math.log(0.05), math.log(largest), count, layers).exp() for _ in range(2))
    kind = _uniform(generator, 0, 1, count, layers)
    radius = torch.hypot(u / a, v / b) + 1e-6
    ellipse = (1 - radius) * radius / (torch.hypot(u / a**2, v / b**2) + 1e-6)
    box = torch.minimum(a - u.abs(), b - v.abs())
    triangle = torch.minimum(a - u, ((u + a) * b - 2 * a * v.abs()) / torch.hypot(b, 2 * a))
    return _edge(torch.where(kind < 0.35, ellipse, torch.where(kind < 0.85, box, triangle)), side)


def _fields(count: int, side: int, generator: torch.Generator, steepness: float, knee: Tensor) -> Tensor:
    """Smooth random fields of unit variance."""
    prior = stationary_prior((side, side))
    half_periods = prior.frequencies.norm(dim=1) * side / math.pi
    spectrum = (1 + (half_periods / knee.view(-1, 1)) ** 2) ** -steepness * (half_periods > 0)
    fields = prior.synthesise(torch.randn(count, side * side, generator=generator) * spectrum)
    return fields / fields.std((1, 2), keepdim=True)


def _masks(count: int, side: int, generator: torch.Generator) -> Tensor:
    """A few apertures, some with a part cut out."""
    shapes = _shapes(count, side, generator, 5, 0.8)
    shapes[:, 1:] *= _uniform(generator, 0, 1, count, 4) < _uniform(generator, 0.2, 1, count, 1)
    return shapes[:, :4].amax(1) * (
        1 - shapes[:, 4] * (shapes[:, 4].sum((1, 2), True) < shapes[:, 0].sum((1, 2), True))
    )


def _blobs(count: int, side: int, generator: torch.Generator) -> Tensor:
    """Level sets of a smooth field: islands, or the bands along their shores."""
    field = _fields(count, side, generator, 4, _uniform(generator, 5, 16, count))
    axis = ((2 * torch.arange(side) + 1 - side) / side) ** 2
    field = (
        field
        - _uniform(generator, 0, 4, count) * (axis[:, None] + axis - 0.3)
        - _uniform(generator, -0.3, 0.6, count)
    )
    slope = torch.hypot(*torch.gradient(field, dim=(1, 2), spacing=2 / side)) + 1e-3
    band = _uniform(generator, 0.04, 0.16, count) - field.abs() / (
        0.5 * slope + 0.5 * slope.mean((1, 2), True)
    )
    return _edge(torch.where(_uniform(generator, 0, 1, count) < 0.55, field / slope, band), side)


def _scenes(
    count: int, side: int, generator: torch.Generator, layers: int = 8, largest: float = 0.9
) -> Tensor:
    """Shaded, textured shapes that hide each other."""
    shapes = _shapes(count, side, generator, layers, largest)
    image = _uniform(generator, 0, 0.9, count) + 0.1 * _fields(count, side, generator, 2, torch.tensor(3.0))
    for shape in shapes.unbind(1):
        image = torch.lerp(image, _uniform(generator, 0, 1, count), shape)
    texture = _fields(count, side, generator, 0.75, torch.tensor(3.0)) * _uniform(generator, 0, 0.2, count)
    return (image + texture).clamp(0.02, 1.1)


def glyphs(images: Tensor, hard: float, jitter: float = 1.0) -> Maker:
    """Images of a set, turned, scaled and shifted; the share `hard` of them is cut to sharp masks."""

    def make(count: int, side: int, generator: torch.Generator) -> Tensor:
        chosen = images[torch.randint(len(images), (count,), generator=generator)]
        angle = (
            _uniform(generator, -math.pi, math.pi, count) * (_uniform(generator, 0, 1, count) < 0.6) * jitter
        )
        zoom = 1 + _uniform(generator, -0.25, 0.4, count) * jitter
        cos, sin = zoom * angle.cos(), zoom * angle.sin()
        shifts = [_uniform(generator, -0.2, 0.2, count) * jitter for _ in range(2)]
        matrix = torch.cat([cos, -sin, shifts[0], sin, cos, shifts[1]], 1).view(count, 2, 3)
        grid = functional.affine_grid(matrix, [count, 1, side, side], align_corners=False)
        moved = functional.grid_sample(resized(chosen, side)[:, None], grid, align_corners=False)[:, 0]
        sharp = ((moved - _uniform(generator, 0.2, 0.5, count)) * side / 20 + 0.5).clamp(0, 1)
        return torch.where(_uniform(generator, 0, 1, count) < hard, sharp, moved)

    return make


def general_objects(digits: Tensor, fashion: Tensor) -> Maker:
    """Masks, blobs, scenes and glyphs; some inverted, on a grey ground or unevenly clear."""
    makers = [_masks, _blobs, _scenes, glyphs(digits, 0.6), _masks, _blobs, _scenes, glyphs(fashion, 0.5)]

    def make(count: int, side: int, generator: torch.Generator) -> Tensor:
        images = torch.cat([maker(-(-count // len(makers)), side, generator) for maker in makers])[:count]
        images = torch.where(_uniform(generator, 0, 1, count) < 0.12, (1 - images).clamp_min(0), images)
        ground = _uniform(generator, 0, 0.3, count) * (_uniform(generator, 0, 1, count) < 0.12)
        shading = _fields(count, side, generator, 3, torch.tensor(3.0)) * (
            _uniform(generator, 0, 1, count) < 0.15
        )
        return (images + ground) * (0.15 * shading).exp()

    return make


def with_scenes(general: Maker, photographs: Maker | None) -> Maker:
    """Those objects among photographs and "dead leaves": many shapes of all sizes that hide each other."""

    def make(count: int, side: int, generator: torch.Generator) -> Tensor:
        kinds = torch.rand(count, generator=generator)
        objects, scenes = int((kinds < 0.36).sum()), int((kinds > 0.42).sum()) * (photographs is not None)
        parts = [photographs(scenes, side, generator)] if photographs and scenes else []
        if objects:
            parts.append(general(16, side, generator)[torch.randperm(16, generator=generator)[:objects]])
        if leaves := count - sum(map(len, parts)):
            parts.append(_scenes(leaves, side, generator, 40, 0.5))
        # Some are faint marks on a clear slide, and none is wholly dark.
        ground = _uniform(generator, math.log(0.2), math.log(30), count).exp()
        return torch.cat(parts) + torch.where(_uniform(generator, 0, 1, count) < 0.08, ground, 1e-4)

    return make
