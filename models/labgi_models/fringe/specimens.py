"""Random objects for training: how they deform, where they are flawed, and how they are lit and marked."""

import math

import torch
import torch.nn.functional as F
from torch import Generator, Tensor

from labgi_models.fringe.noise_models import uneven_beam
from labgi_models.optics.interferograms import as_phase, random_plane, random_surface, uniform

Shape = tuple[int, int]


def chance(generator: Generator, probability: float) -> bool:
    return uniform(generator) < probability


def log_uniform(generator: Generator, low: float, high: float) -> float:
    return low * math.pow(high / low, uniform(generator))


def clouds(shape: Shape, cell_px: float, generator: Generator) -> Tensor:
    """Noise of about unit variance that is smooth over `cell_px`."""
    cells = torch.randn(1, 1, *(int(side / cell_px) + 2 for side in shape), generator=generator)
    return F.interpolate(cells, shape, mode="bicubic", align_corners=True)[0, 0]


def radius_squared(shape: Shape, smallest: float, largest: float, generator: Generator) -> Tensor:
    """1 on the rim of a random ellipse, whose half-axes are given in image sides."""
    radius = uniform(generator, smallest, largest)
    down, across = (
        (torch.linspace(0, 1, side) - uniform(generator, 0.2, 0.8)) / (radius * uniform(generator, 0.75, 1.3))
        for side in shape
    )
    return down[:, None] ** 2 + across**2


def deformation(shape: Shape, period_px: float, generator: Generator, tilted: float = 0.25) -> Tensor:
    """The phase of a sound object in radians, whose densest fringes are about `period_px` apart.

    The share `tilted` of objects have a tilt or a carrier, which makes their fringes evenly dense.
    """
    surface = random_surface(shape, generator)
    if chance(generator, 0.12):  # a lens on a flat, or a dish: rings that grow ever finer
        surface = 0.1 * uniform(generator) * surface + radius_squared(shape, 0.3, 0.6, generator)
    elif chance(generator, tilted):
        surface += random_plane(shape, generator) * log_uniform(generator, 6, 150)
    if chance(generator, 0.14):  # a wide debond: dense rings among broad fringes
        dome = (1 - radius_squared(shape, 0.12, 0.45, generator)).clamp(min=0)
        surface += dome ** uniform(generator, 1, 2) * uniform(generator, -6, 6)
    if chance(generator, 0.06):  # a crease
        surface += torch.tanh(random_plane(shape, generator) * uniform(generator, 4, 25)) * uniform(generator)
    phase = as_phase(surface, period_px, generator)
    if chance(generator, 0.12):  # real fringes waver
        phase += clouds(shape, period_px * uniform(generator, 1.5, 4), generator) * uniform(generator, 0, 0.5)
    return phase


def clamped(shape: Shape, period_px: float | None, generator: Generator) -> Tensor:
    """The phase of an object that is zero at its clamp. With no period, the load is under a fringe or two."""
    if chance(generator, 0.6):  # a plate
        form = (1 - radius_squared(shape, 0.25, 0.7, generator)).clamp(min=0) ** uniform(generator, 1, 3)
    elif chance(generator, 0.35):  # a cantilever
        plane = random_plane(shape, generator)
        form = (plane - plane.min() * uniform(generator)).clamp(min=0) ** uniform(generator, 1, 2)
    else:
        form = torch.exp(-radius_squared(shape, 0.1, 0.35, generator).clamp(max=20))
    if period_px is None:
        return form * (log_uniform(generator, 0.8, 12) / form.max().clamp(min=1e-6))
    steepest = torch.hypot(*torch.gradient(form)).max().clamp(min=1e-6)
    return form * (2 * math.pi / period_px / steepest)


def flaws(shape: Shape, grain_px: float, share: float, generator: Generator) -> tuple[Tensor, Tensor]:
    """The phase that blisters, cracks and steps add to this `share` of objects, and 1 where they are."""
    phase, where = torch.zeros(shape), torch.zeros(shape)
    if chance(generator, share):
        for _ in range(1 + int(uniform(generator, 0, 9) * math.prod(shape) / 256**2)):
            width_px = log_uniform(generator, max(3.5, 2 * grain_px), max(11, 4.5 * grain_px))
            down, across = (
                (torch.arange(side) - uniform(generator, 0, side))
                / (width_px * uniform(generator, 0.8, 1.25))
                for side in shape
            )
            squared = (down[:, None] ** 2 + across**2).clamp(max=40)
            blister = (
                torch.exp(-squared / 2) if chance(generator, 0.6) else (1 - squared / 5).clamp(min=0) ** 2
            )
            phase += blister * log_uniform(generator, 1.3, 4) * (1 if chance(generator, 0.5) else -1)
            where = torch.maximum(where, (2 * blister).clamp(max=1))
    for probability in (0.4 * share, 0.15 * share):
        if chance(generator, probability):
            distance_px = random_plane(shape, generator) * max(shape)
            if chance(generator, 0.25):  # the edge of a part, which is often square to the camera
                axis = int(chance(generator, 0.5))
                along = torch.arange(shape[axis]) - uniform(generator, 0.1, 0.9) * shape[axis]
                distance_px = (along if axis else along[:, None]).expand(shape)
            elif chance(generator, 0.5):
                distance_px += clouds(shape, uniform(generator, 20, 90), generator) * uniform(generator, 0, 8)
            opening = torch.full(shape, uniform(generator, 1, 2 * math.pi - 1))
            if chance(generator, 0.35):  # a crack that closes towards its tip
                opening *= (random_plane(shape, generator) * uniform(generator, 2, 8)).clamp(min=0).sqrt()
            elif chance(generator, 0.3):  # the two sides tilt apart
                opening += random_plane(shape, generator) * uniform(generator, 0, 20)
            phase += (distance_px > 0) * opening
            where = torch.maximum(where, 0.5 * (distance_px.abs() < 3 * grain_px) * (opening != 0))
    return phase, where


def aperture(shape: Shape, generator: Generator) -> Tensor:
    """1 on the object, 0 beside it and in shadows."""
    inside = torch.ones(shape)
    if chance(generator, 0.12):
        inside *= radius_squared(shape, 0.35, 0.7, generator) < 1
    if chance(generator, 0.05):
        inside *= random_plane(shape, generator) < 0.15
    if chance(generator, 0.04):
        inside *= radius_squared(shape, 0.06, 0.2, generator) > 1
    return inside


def illumination(inside: Tensor, generator: Generator) -> Tensor:
    """An uneven beam on the object, and a little stray light beside it."""
    shape = (inside.shape[0], inside.shape[1])
    light = inside + (1 - inside) * 0.15 * uniform(generator) ** 3
    if chance(generator, 0.55):
        light *= uneven_beam(shape, generator, 0.6 if chance(generator, 0.35) else 0.9)
    if chance(generator, 0.3):
        light *= 1 + uniform(generator, 0, 0.12) * clouds(shape, uniform(generator, 30, 100), generator)
    return light


def markings(shape: Shape, generator: Generator) -> Tensor:
    """The reflectivity of an object with sharp-edged paint, inlays and engraved lines; 1 where it is bare."""
    reflectivity = torch.ones(shape)
    for darkest, brightest, finest_px in ((0.15, 0.7, 40), (1.4, 4, 12), (0.3, 4, 6)):
        if chance(generator, 0.6):
            blots = clouds(shape, log_uniform(generator, finest_px, 5 * finest_px), generator)
            if chance(generator, 0.6):
                marked = blots > uniform(generator, 0.5, 1.6)
            else:
                marked = blots.abs() < uniform(generator, 0.05, 0.2)
            if finest_px < 40:  # ornaments come in groups
                marked &= clouds(shape, 120, generator) > uniform(generator, -0.5, 0.5)
            reflectivity[marked] = log_uniform(generator, darkest, brightest)
    return reflectivity


def ornaments(shape: Shape, generator: Generator) -> Tensor:
    """The reflectivity of a decorated object, such as a musical instrument."""
    reflectivity = markings(shape, generator)
    if chance(generator, 0.6):
        reflectivity = (reflectivity * markings(shape, generator)).clamp(max=4)
    texture = clouds(shape, log_uniform(generator, 3, 12), generator)
    if chance(generator, 0.5):  # leaves and petals
        reflectivity *= 1 - (reflectivity > 1.3) * (texture > 0.5) * uniform(generator, 0.1, 0.6)
    if chance(generator, 0.6):  # an outline, with an ornamented rim
        radius = radius_squared(shape, 0.4, 1.0, generator).sqrt()
        rim = radius > 1 - uniform(generator, 0, 0.12)
        ornament = log_uniform(generator, 0.3, 1) + (texture > 0.3) * uniform(generator, 0, 1.5)
        reflectivity = torch.where(rim, ornament, reflectivity) * (radius < 1)
    return reflectivity
