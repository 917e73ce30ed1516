"""Fringe images as real benches save them. A network draws what its training held, so these hold it all."""

import math

import torch
import torch.nn.functional as F
from torch import Generator, Tensor

from labgi_models.fringe.noise_models import Example, exposed, paper_speckle, uneven_beam
from labgi_models.fringe.smoothing import gaussian_blur
from labgi_models.fringe.specimens import (
    Shape,
    aperture,
    chance,
    clamped,
    clouds,
    deformation,
    flaws,
    illumination,
    log_uniform,
    markings,
    ornaments,
    radius_squared,
)
from labgi_models.optics.interferograms import (
    GREY,
    decorrelated,
    ideal_fringes,
    imaged,
    random_surface,
    rough_surface,
    surface_shape,
    uniform,
)


def raw_frames(shape: Shape, generator: Generator) -> Example:
    """Two camera frames of speckle, before and after a load that may be nil, or may spoil the speckle."""
    return _loaded(shape, generator, may_be_even=True)


def subtraction_fringes(shape: Shape, generator: Generator) -> Example:
    """The difference of two such frames: its size, its square, or its positive part."""
    example = _loaded(shape, generator, may_be_even=False)
    assert example.reference is not None
    picture = _difference(example.noisy, example.reference, generator)
    return _published(example._replace(noisy=_saved(picture, generator), reference=None), generator)


def plain_fringes(shape: Shape, generator: Generator) -> Example:
    """An interferogram without speckle, or with speckle that was averaged: mild noise on a pedestal."""
    is_clean = chance(generator, 0.5)
    grain = log_uniform(generator, 1, 2 if is_clean else 5)
    period = log_uniform(generator, 2.6, 12) if is_clean else max(grain * log_uniform(generator, 3, 24), 4.5)
    added, where = flaws(shape, grain, 0.25, generator)
    phase = deformation(shape, min(period, 0.3 * shape[0]), generator) + added
    inside = aperture(shape, generator)
    light, fringes = illumination(inside, generator), ideal_fringes(phase)
    clean, fringes = fringes * inside, torch.where(inside > 0, fringes, GREY)
    if chance(generator, 0.1):  # markings stay as they are, so that nobody takes them for fringes
        reflectivity = markings(shape, generator)
        light, clean = light * reflectivity, (clean * reflectivity).clamp(max=1)
    if not is_clean and chance(generator, 0.12):
        image = light * paper_speckle(
            phase * inside, uniform(generator, 1, 150), uniform(generator, 0, 50), generator
        )
    else:
        if chance(generator, 0.5):  # visibility is seldom even, and dense fringes lose theirs first
            visibility = (0.7 + 0.2 * clouds(shape, uniform(generator, 50, 150), generator)).clamp(0.25, 1)
            fringes = (
                0.5
                + (gaussian_blur(fringes, grain * uniform(generator, 0.3, 0.6 if is_clean else 1.2)) - 0.5)
                * visibility
            )
        pedestal = log_uniform(generator, 0.2, 5) if is_clean else log_uniform(generator, 0.03, 2)
        image = (pedestal + (fringes + 0.005) ** uniform(generator, 0.45, 1.3)) * light
        contrast = log_uniform(generator, *((0.005, 0.1) if is_clean else (0.08, 0.7))) / (1 + pedestal)
        image = _mottled(image, contrast, grain, generator)
    noisy = _saved(image, generator, may_blur=not is_clean)
    return _published(Example(noisy, clean, flaws=where), generator)


def no_fringes(shape: Shape, generator: Generator) -> Example:
    """Speckle or a mottled surface, with no fringes at all: an even grey."""
    grain = log_uniform(generator, 1, 3) if chance(generator, 0.3) else uniform(generator, 2.5, 6)
    inside = aperture(shape, generator) if chance(generator, 0.5) else torch.ones(shape)
    light = illumination(inside, generator) if chance(generator, 0.4) else inside
    clean, blank = GREY * inside, inside
    if chance(generator, 0.12):
        reflectivity = markings(shape, generator)
        light, clean = light * reflectivity, (clean * reflectivity).clamp(max=1)
        blank = inside * (reflectivity == 1)
    if chance(generator, 0.8):
        # Coarse speckle reaches the network binned.
        binning = 2 if shape[0] < 200 and chance(generator, 0.6) else 1
        grain = uniform(generator, 4, 8.5) if binning > 1 else grain
        wide = light.repeat_interleave(binning, 0).repeat_interleave(binning, 1)
        phase = torch.full_like(wide, uniform(generator, 1, math.pi))
        correlation = 0 if chance(generator, 0.5) else uniform(generator, 0.4, 1)
        before, after = _frames(phase, wide, grain, correlation, generator, reference_share=0.4)
        image = after if chance(generator, 0.5) else _difference(after, before, generator)
        image = F.avg_pool2d(image[None], binning)[0]
    elif chance(generator, 0.35):
        image = _mottled(light, log_uniform(generator, 0.01, 0.4), grain, generator)
    else:
        image = light * (1 + log_uniform(generator, 0.015, 0.2) * _smoothed_noise(shape, generator))
    return _published(Example(_saved(image, generator), clean, blank=blank), generator)


def time_averaged_fringes(shape: Shape, generator: Generator) -> Example:
    """A vibrating object over a camera's noise floor. The fringes are |J₀|, brightest at the nodes.

    They stay so where the object is decorated and hardly moves. Otherwise they pass for fringes under an
    uneven beam, and get full contrast.
    """
    is_decorated = chance(generator, 0.5)
    if not is_decorated and chance(generator, 0.5):  # a clamped plate's first mode
        mode = (1 - radius_squared(shape, 0.4, 0.7, generator)).clamp(min=0) ** uniform(generator, 1, 2)
    else:
        mode = random_surface(shape, generator)
        mode = mode - mode.flatten()[int(uniform(generator, 0, mode.numel()))]  # a node, or a place near one
    least, most = (1, 6) if is_decorated else (8, 30)
    mode = mode.abs() * (log_uniform(generator, least, most) * shape[0] / 256 / mode.abs().max())
    mode += uniform(generator, 0, 2) * is_decorated
    fringes = torch.special.bessel_j0(mode).abs()
    reflectivity = ornaments(shape, generator) if is_decorated else aperture(shape, generator)
    floor = uniform(generator, 0, 0.35)
    signal = reflectivity * (floor + (1 - floor) * fringes) * uneven_beam(shape, generator)
    signal *= 1 + uniform(generator, 0, 0.15) * clouds(shape, uniform(generator, 30, 100), generator)
    contrast = log_uniform(generator, 0.1, 0.5 if is_decorated else 0.35)
    signal = _mottled(signal, contrast, log_uniform(generator, 1, 3 if is_decorated else 5), generator)
    noise = 1 + uniform(generator, 0.03, 0.15) * torch.randn(shape, generator=generator)
    image = torch.hypot(
        signal.clamp(min=0), log_uniform(generator, 0.05, 0.6 if is_decorated else 0.2) * noise
    )
    if not is_decorated:
        fringes = (mode - math.pi / 4).clamp(min=0).cos().square()  # J₀² without its envelope
    clean = (reflectivity * fringes).clamp(max=1)
    return _published(Example(_saved(image, generator), clean), generator)


def wrapped_map(shape: Shape, generator: Generator) -> Example:
    """A wrapped phase map, which keeps its saw teeth. It belongs in `filter_phase`, but people try it."""
    grain = log_uniform(generator, 1, 3)
    phase = deformation(shape, log_uniform(generator, 10, 80), generator)
    inside = aperture(shape, generator)
    if chance(generator, 0.4):  # a flaw in a flat field, already filtered
        phase = flaws(shape, 4, 1, generator)[0] * uniform(generator, 1, 3) + uniform(generator, -0.5, 0.5)
        field = torch.polar(
            inside, phase + log_uniform(generator, 0.04, 0.3) * _smoothed_noise(shape, generator)
        )
    else:
        noise = torch.complex(clouds(shape, grain, generator), clouds(shape, grain, generator))
        field = torch.polar(inside, phase) + log_uniform(generator, 0.05, 0.7) * noise
    clean = torch.where(inside > 0, (phase / (2 * math.pi) + 0.5) % 1, GREY)
    return Example(((field.angle() / (2 * math.pi) + 0.5) * 255).round(), clean, blank=1 - inside)


def _loaded(shape: Shape, generator: Generator, may_be_even: bool) -> Example:
    grain = log_uniform(generator, 1, 5) if chance(generator, 0.25) else uniform(generator, 1.3, 3.2)
    correlation, flawed = 1 - 0.15 * uniform(generator) ** 2, 0.25
    kind, widest_px = uniform(generator), 0.35 * shape[0]
    if may_be_even and chance(generator, 0.08):  # no load, or a piston
        phase = torch.full(shape, uniform(generator, 0, math.pi) * chance(generator, 0.4))
    elif kind < 0.09:  # a small load
        phase = clamped(shape, None, generator)
    elif kind < 0.25:  # dense fringes
        grain = log_uniform(generator, 1, 3)
        phase = deformation(shape, max(grain * uniform(generator, 3.2, 7), 4.5), generator, tilted=0.65)
    elif kind < 0.48:  # faint fringes
        correlation = uniform(generator, 0.4, 0.8)
        period_px = min(grain * log_uniform(generator, 5, 16), widest_px / 2)
        phase = (clamped if chance(generator, 0.3) else deformation)(shape, period_px, generator)
    else:  # an inspection
        flawed = 0.95
        phase = deformation(
            shape, min(grain * log_uniform(generator, 7, 26), widest_px), generator, tilted=0.5
        )
    added, where = flaws(shape, grain, flawed, generator)
    phase = phase + added
    inside = aperture(shape, generator)
    light, fringes = illumination(inside, generator), ideal_fringes(phase)
    spoilt = None
    if chance(
        generator, 0.06 if may_be_even else 0.02
    ):  # the surface has changed here, or everywhere, and the fringes are lost
        largest = 3 if may_be_even else 0.4
        spoilt = (radius_squared(shape, 0.15, largest, generator) < 1) * inside
        phase = phase + spoilt * torch.rand(shape, generator=generator) * 2 * math.pi
        fringes, where = torch.lerp(fringes, torch.tensor(GREY), spoilt), where * (1 - spoilt)
    clean = fringes * inside
    if chance(generator, 0.02):
        reflectivity = markings(shape, generator)
        light, clean = light * reflectivity, (clean * reflectivity).clamp(max=1)
    before, after = _frames(phase * inside, light, grain, correlation, generator)
    return Example(after, clean, before, blank=spoilt, flaws=where)


def _frames(
    phase: Tensor,
    light: Tensor,
    grain_px: float,
    correlation: float,
    generator: Generator,
    reference_share: float = 1.0,
) -> Tensor:
    """(2, H, W): what a camera reads before and after. `reference_share` of benches have a second beam."""
    shape = (phase.shape[0], phase.shape[1])
    surface, fresh = rough_surface(2, surface_shape(shape, grain_px), generator)
    surfaces = torch.stack([surface, decorrelated(surface, fresh, correlation)])
    is_round = chance(generator, 0.6)
    fields = imaged(surfaces, torch.stack([torch.zeros(shape), phase]), grain_px, is_round)
    amplitude = light.clamp(min=0).sqrt()
    if not chance(generator, reference_share):
        ratio, reference = 0.0, torch.zeros(shape)
    elif chance(generator, 0.5):  # a smooth reference wave, which may light the object's shadows too
        ratio = log_uniform(generator, 0.6, 6)
        reference = amplitude if chance(generator, 0.6) else uneven_beam(shape, generator).sqrt()
    else:  # a second speckle field, as in shearography and in-plane ESPI
        ratio = log_uniform(generator, 0.5, 2)
        other = rough_surface(1, surface_shape(shape, grain_px), generator)[0]
        reference = imaged(other, torch.zeros(shape), grain_px, is_round) * amplitude
    fields = fields * amplitude + math.sqrt(ratio) * reference
    frames = (fields.real.square() + fields.imag.square()) / (1 + ratio)
    if chance(generator, 0.2):  # depolarised light, whose speckle does not interfere
        frames = torch.lerp(
            frames,
            (frames[0] / light.clamp(min=0.05)).flip(0, 1).clamp(max=8) * light,
            uniform(generator, 0, 0.4),
        )
    if chance(generator, 0.25):  # each pixel gathers light from all of its area
        frames = gaussian_blur(frames, uniform(generator, 0.3, 0.6))
    if chance(generator, 0.3):  # the laser drifts
        frames[1] *= uniform(generator, 0.95, 1.05)
    level = log_uniform(generator, 15, 110)
    shot_noise = (
        log_uniform(generator, 0.01, 0.08) * frames.sqrt() * torch.randn(frames.shape, generator=generator)
    )
    black = uniform(generator, 0, 0.15)
    return exposed(frames + shot_noise + black, level, level * log_uniform(generator, 0.005, 0.09), generator)


def _difference(after: Tensor, before: Tensor, generator: Generator) -> Tensor:
    difference, form = after - before, uniform(generator)
    if form < 0.09:
        return difference.square()
    return difference.clamp(min=0) if form < 0.13 else difference.abs()


def _smoothed_noise(shape: Shape, generator: Generator) -> Tensor:
    """Noise of unit variance, as a program's own filter leaves it."""
    noise = gaussian_blur(torch.randn(shape, generator=generator), log_uniform(generator, 1.2, 7))
    return noise / noise.std()


def _mottled(image: Tensor, contrast: float, grain_px: float, generator: Generator) -> Tensor:
    """With what is left of speckle after averaging, and a camera's noise."""
    shape = (image.shape[0], image.shape[1])
    image = image * (1 + contrast * clouds(shape, grain_px, generator))
    image *= 1 + contrast * uniform(generator, 0, 0.4) * clouds(shape, 3 * grain_px, generator)
    return image + torch.randn(shape, generator=generator) * log_uniform(generator, 0.002, 0.08)


def _saved(image: Tensor, generator: Generator, may_blur: bool = True) -> Tensor:
    """What acquisition programs do to a picture: smoothing, gamma, a raised black, clipping, few levels."""
    if chance(generator, 0.55):  # many do nothing
        return image.clamp(min=0)
    if chance(generator, 0.1):  # a video camera's lines differ a little in gain
        image = image * (1 + torch.randn(len(image), 1, generator=generator) * uniform(generator, 0, 0.12))
    if may_blur and chance(generator, 0.3):
        image = gaussian_blur(image, log_uniform(generator, 0.4, 1.6))
    elif may_blur and chance(generator, 0.1):  # enlarged from fewer pixels
        small = F.interpolate(
            image[None, None],
            scale_factor=uniform(generator, 0.4, 0.7),
            mode="bilinear",
            antialias=True,
            recompute_scale_factor=True,
        )
        image = F.interpolate(small, image.shape, mode="nearest-exact")[0, 0]
    image = image.clamp(min=0) / image.square().mean().sqrt().clamp(min=1e-9)
    if chance(generator, 0.25):
        image = image ** uniform(generator, 0.5, 1.3)
    if chance(generator, 0.3):
        image += uniform(generator, -0.15, 0.7)
    levels = log_uniform(generator, 30 if may_blur else 100, 255)
    white = float(image.max()) * (
        uniform(generator, 0.5 if may_blur else 0.85, 1) if chance(generator, 0.4) else 1
    )
    white = max(white, float(image.mean() + 0.8 * image.std()))
    return ((image / white).clamp(0, 1) * levels).round()


def _published(example: Example, generator: Generator) -> Example:
    """Now and then with a caption burnt in, or cut from a figure with its margin. Both stay as they are."""
    height, width = example.noisy.shape
    covered, drawn = torch.zeros(height, width, dtype=torch.bool), torch.zeros(height, width)
    if chance(generator, 0.05):
        margins = [
            int(side * uniform(generator, 0, 0.15)) * chance(generator, 0.8)
            for side in (height, height, width, width)
        ]
        covered[:] = True
        covered[margins[0] : height - margins[1], margins[2] : width - margins[3]] = False
        if chance(generator, 0.2):
            covered |= radius_squared((height, width), 0.45, 0.7, generator) > 1
        drawn[:] = chance(generator, 0.8)
    if chance(generator, 0.05):
        rows, columns = int(height * uniform(generator, 0.08, 0.3)), int(width * uniform(generator, 0.2, 0.8))
        top, left = int(uniform(generator, 0, height - rows)), int(uniform(generator, 0, width - columns))
        strokes = clouds((rows, columns), uniform(generator, 8, 20), generator).abs() < 0.25
        box = (slice(top, top + rows), slice(left, left + columns))
        covered[box], drawn[box] = strokes | chance(generator, 0.7), strokes.float()
    if not covered.any():
        return example
    white = example.noisy.max() * (log_uniform(generator, 1, 5) if chance(generator, 0.6) else 1)
    return example._replace(
        noisy=torch.where(covered, drawn * white, example.noisy),
        clean=torch.where(covered, drawn, example.clean),
        blank=None if example.blank is None else example.blank * ~covered,
    )
