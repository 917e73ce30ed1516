"""Fringe images as real benches save them, for training a network that works outside the protocols."""

import math

import torch
import torch.nn.functional as F
from torch import Generator, Tensor

from labgi_models.fringe.protocols import Pair, exposed, paper_speckle, speckle_frames, uneven_beam
from labgi_models.fringe.smoothing import gaussian_blur
from labgi_models.optics.interferograms import as_phase, ideal_fringes, random_plane, random_surface, uniform

Shape = tuple[int, int]


def _chance(generator: Generator, probability: float) -> bool:
    return uniform(generator) < probability


def _log_uniform(generator: Generator, low: float, high: float) -> float:
    return low * math.pow(high / low, uniform(generator))


def _clouds(shape: Shape, cell_px: float, generator: Generator) -> Tensor:
    """Noise of about unit variance that is smooth over `cell_px`."""
    cells = torch.randn(1, 1, *(int(side / cell_px) + 2 for side in shape), generator=generator)
    return F.interpolate(cells, shape, mode="bicubic", align_corners=True)[0, 0]


def _radius_squared(shape: Shape, smallest: float, largest: float, generator: Generator) -> Tensor:
    """1 on the rim of a random ellipse, whose half-axes are given in image sides."""
    radius = uniform(generator, smallest, largest)
    down, across = (
        (torch.linspace(0, 1, side) - uniform(generator, 0.2, 0.8)) / (radius * uniform(generator, 0.75, 1.3))
        for side in shape
    )
    return down[:, None] ** 2 + across**2


def _phase(shape: Shape, period_px: float, generator: Generator) -> Tensor:
    surface = random_surface(shape, generator)
    if _chance(generator, 0.15):  # a carrier
        surface += random_plane(shape, generator) * _log_uniform(generator, 3, 60)
    if _chance(generator, 0.25):  # a blister over a debond: dense rings among broad fringes
        blister = (1 - _radius_squared(shape, 0.12, 0.45, generator)).clamp(min=0)
        surface += blister ** uniform(generator, 1, 2) * uniform(generator, -6, 6)
    if _chance(generator, 0.15):  # a crease
        surface += torch.tanh(random_plane(shape, generator) * uniform(generator, 4, 25)) * uniform(generator)
    phase = as_phase(surface, period_px, generator)
    if _chance(generator, 0.3):  # real fringes waver
        phase += _clouds(shape, period_px * uniform(generator, 1.5, 4), generator) * uniform(
            generator, 0, 0.5
        )
    if _chance(generator, 0.12):  # a crack
        phase += (random_plane(shape, generator) > 0) * uniform(generator, 0, 2 * math.pi)
    return phase


def _aperture(shape: Shape, generator: Generator) -> Tensor:
    """1 on the object, 0 beside it and in shadows."""
    inside = torch.ones(shape)
    if _chance(generator, 0.22):
        inside *= _radius_squared(shape, 0.35, 0.7, generator) < 1
    if _chance(generator, 0.1):
        inside *= random_plane(shape, generator) < 0.15
    if _chance(generator, 0.05):
        inside *= _radius_squared(shape, 0.06, 0.2, generator) > 1
    return inside


def _markings(shape: Shape, generator: Generator) -> Tensor:
    """The reflectivity of an object with sharp-edged paint, inlays and engraved lines; 1 where it is bare."""
    reflectivity = torch.ones(shape)
    for darkest, brightest, finest_px in ((0.15, 0.7, 40), (1.4, 4, 12), (0.3, 4, 6)):
        if _chance(generator, 0.6):
            blots = _clouds(shape, _log_uniform(generator, finest_px, 5 * finest_px), generator)
            if _chance(generator, 0.6):
                marked = blots > uniform(generator, 0.5, 1.6)
            else:
                marked = blots.abs() < uniform(generator, 0.05, 0.2)
            if finest_px < 40:  # ornaments come in groups
                marked &= _clouds(shape, 120, generator) > uniform(generator, -0.5, 0.5)
            reflectivity[marked] = _log_uniform(generator, darkest, brightest)
    return reflectivity


def _subtracted(phase: Tensor, light: Tensor, grain_px: float, generator: Generator) -> Tensor:
    correlation = 1 - 0.45 * uniform(generator) ** 2
    frames = torch.cat(speckle_frames(phase, grain_px, correlation, generator)) * light
    level = _log_uniform(generator, 15, 110)
    before, after = exposed(frames, level, level * _log_uniform(generator, 0.01, 0.12), generator)
    difference: Tensor = after - before
    form = uniform(generator)
    if form < 0.2:
        return difference.square()
    return difference.clamp(min=0) if form < 0.27 else difference.abs()


def _averaged(fringes: Tensor, light: Tensor, grain_px: float, generator: Generator) -> Tensor:
    """A plain interferogram, or speckle fringes averaged over frames or pixels: mild noise on a pedestal."""
    shape = (fringes.shape[0], fringes.shape[1])
    if _chance(generator, 0.5):  # visibility is seldom even, and dense fringes lose theirs first
        visibility = (0.7 + 0.2 * _clouds(shape, uniform(generator, 50, 150), generator)).clamp(0.25, 1)
        fringes = 0.5 + (gaussian_blur(fringes, grain_px * uniform(generator, 0.3, 1.2)) - 0.5) * visibility
    pedestal = _log_uniform(generator, 0.03, 1.5)
    image = (pedestal + (fringes + 0.005) ** uniform(generator, 0.45, 1.2)) * light
    contrast = _log_uniform(generator, 0.03, 0.5) / (1 + pedestal)
    image *= 1 + contrast * _clouds(shape, grain_px, generator)
    image *= 1 + contrast * uniform(generator, 0, 0.4) * _clouds(shape, 3 * grain_px, generator)
    return image + torch.randn(shape, generator=generator) * _log_uniform(generator, 0.002, 0.08)


def _saved(image: Tensor, grain_px: float, generator: Generator) -> Tensor:
    """What acquisition programs do to a picture: smoothing, gamma, a raised black, clipping, few levels."""
    if _chance(generator, 0.12):  # a video camera's lines differ a little in gain
        lines = torch.randn(len(image), 1, generator=generator) * uniform(generator, 0, 0.12)
        image = image * (1 + lines)
    if _chance(generator, 0.3):
        image = gaussian_blur(image, grain_px * uniform(generator, 0.25, 0.7))
    image = image.clamp(min=0) / image.square().mean().sqrt()
    if _chance(generator, 0.2):
        image = image ** uniform(generator, 0.5, 1.3)
    if _chance(generator, 0.25):
        image += uniform(generator, -0.15, 0.7)
    levels = _log_uniform(generator, 60, 255)
    white = float(image.max()) * (uniform(generator, 0.5, 1) if _chance(generator, 0.4) else 1)
    return ((image / white).clamp(0, 1) * levels).round()


def _labelled(pair: Pair, generator: Generator) -> Pair:
    """With a caption burnt in: white strokes on black, far brighter than the speckle."""
    height, width = pair.noisy.shape
    rows, columns = int(height * uniform(generator, 0.08, 0.3)), int(width * uniform(generator, 0.2, 0.8))
    top, left = int(uniform(generator, 0, height - rows)), int(uniform(generator, 0, width - columns))
    strokes = (_clouds((rows, columns), uniform(generator, 8, 20), generator).abs() < 0.25).float()
    box = (slice(top, top + rows), slice(left, left + columns))
    pair.noisy[box] = (strokes * pair.noisy.mean() * uniform(generator, 3, 10)).clamp(max=255).round()
    pair.clean[box] = strokes
    return pair


def real_fringes(shape: Shape, generator: Generator) -> Pair:
    """One of: subtraction speckle, a plain interferogram, or either with no fringes at all."""
    grain = _log_uniform(generator, 1, 5)
    kind = uniform(generator)
    is_dense = _chance(generator, 0.85)
    grains_per_fringe = _log_uniform(generator, 3, 24) if is_dense else 60
    phase = _phase(shape, min(max(grain * grains_per_fringe, 4.5), 0.3 * shape[0]), generator)
    inside = _aperture(shape, generator)
    beam = uneven_beam(shape, generator, 0.45) if _chance(generator, 0.55) else torch.ones(shape)
    light = beam * (inside + (1 - inside) * 0.15 * uniform(generator) ** 3)
    light *= 1 + uniform(generator, 0, 0.12) * _clouds(shape, uniform(generator, 30, 100), generator)
    fringes = ideal_fringes(phase)
    clean = fringes * inside
    if _chance(generator, 0.22):  # no fringes: an even grey
        is_dense = False
        phase, fringes = torch.full(shape, uniform(generator, 1, math.pi)), torch.full(shape, 0.5)
        # Even speckle cannot be told from one broad bright fringe, so its grey is near that fringe's.
        clean = inside * (0.85 if kind < 0.67 else 0.5)
    # Markings stay as they are, with their sharp edges, so that nobody takes them for fringes.
    if _chance(generator, 0.06 if kind < 0.67 else 0.25 if is_dense else 0.6):
        markings = _markings(shape, generator)
        light, clean = light * markings, (clean * markings).clamp(max=1)
    if kind < 0.6:
        image = _subtracted(phase, light, grain, generator)
    elif kind < 0.67:
        image = light * paper_speckle(phase, uniform(generator, 1, 150), uniform(generator, 0, 50), generator)
    else:
        image = _averaged(fringes, light, grain, generator)
    pair = Pair(_saved(image, grain, generator), clean)
    return _labelled(pair, generator) if _chance(generator, 0.07) else pair


def time_averaged_fringes(shape: Shape, generator: Generator) -> Pair:
    """A vibrating, decorated object over a camera's noise floor. The fringes are |J₀|, brightest at nodes."""
    mode = random_surface(shape, generator)
    mode = mode - mode.flatten()[int(uniform(generator, 0, mode.numel()))]  # a node, or a place near one
    mode *= _log_uniform(generator, 1, 12) * shape[0] / 256 / mode.abs().max()
    fringes = torch.special.bessel_j0(mode + uniform(generator, 0, 2)).abs()
    reflectivity = _markings(shape, generator)
    if _chance(generator, 0.6):
        reflectivity = (reflectivity * _markings(shape, generator)).clamp(max=4)
    texture = _clouds(shape, _log_uniform(generator, 3, 12), generator)
    if _chance(generator, 0.5):  # leaves and petals
        reflectivity *= 1 - (reflectivity > 1.3) * (texture > 0.5) * uniform(generator, 0.1, 0.6)
    if _chance(generator, 0.6):  # an outline, with an ornamented rim
        radius = _radius_squared(shape, 0.4, 1.0, generator).sqrt()
        rim = radius > 1 - uniform(generator, 0, 0.12)
        ornament = _log_uniform(generator, 0.3, 1) + (texture > 0.3) * uniform(generator, 0, 1.5)
        reflectivity = torch.where(rim, ornament, reflectivity) * (radius < 1)
    floor = uniform(generator, 0, 0.35)
    signal = reflectivity * (floor + (1 - floor) * fringes) * uneven_beam(shape, generator)
    signal *= 1 + uniform(generator, 0, 0.15) * _clouds(shape, uniform(generator, 30, 100), generator)
    grain = _log_uniform(generator, 1, 3)
    signal *= 1 + _log_uniform(generator, 0.1, 0.5) * _clouds(shape, grain, generator)
    noise = 1 + uniform(generator, 0.03, 0.15) * torch.randn(shape, generator=generator)
    image = torch.hypot(signal.clamp(min=0), _log_uniform(generator, 0.05, 0.6) * noise)
    pair = Pair(_saved(image, grain, generator), (reflectivity * fringes).clamp(max=1))
    return _labelled(pair, generator) if _chance(generator, 0.15) else pair
